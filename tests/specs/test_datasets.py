import pytest

from spec27_host import ConfigError
from spec27_host.loading import load_spec

CLEAN = 'input_text,expected_output,category\n"Café, please",007,drinks\n"two\nlines",no,\n'
ROWS = [("Café, please", "007", "drinks"), ("two\nlines", "no", None)]


def rows(path):
    cases = load_spec(path).cases
    says = [case.phases[0].turns[0] for case in cases]
    return [(s.text, s.expect[0].value, c.category) for s, c in zip(says, cases, strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        'input_text\texpected_output\tcategory\nCafé, please\t007\tdrinks\n"two\nlines"\tno'.encode(
            "utf-16"
        ),
        'sep=;\nInput Text;EXPECTED_OUTPUT; Category\nCafé, please;007;drinks\n"two\nlines";no;',
        "Goal,,\nSupport questions, March\n\n" + CLEAN + ",,\n\n",
        "inputText , expected-output , category,\n"
        '"Café, please" , 007 , drinks,\n"two\nlines" , no\n',
    ],
)
def test_a_table_as_people_save_it(write, content):
    assert rows(write(content, "rows.csv")) == ROWS


def test_a_table_in_another_encoding_is_refused_with_the_steps_for_excel(write):
    with pytest.raises(ConfigError, match=r"line 2: this is not UTF-8.*Excel"):
        rows(write(CLEAN.encode("cp1252"), "rows.csv"))


def test_json_lines(write):
    lines = """
        {"input_text": "Café, please", "expected_output": "007", "category": "drinks"}

        {"input_text": "two\\nlines", "expected_output": "no", "category": null}
        {"input_text": "{{not_a_variable}}", "expected_output": 1.10}
    """
    assert rows(write(lines, "rows.jsonl")) == [*ROWS, ("{{not_a_variable}}", "1.10", None)]


def test_methods_goals_and_variables(write):
    write(
        """\
        question,expected_output,method,goal,persona,order
        a,x | y,Permitted values,,,1
        b,"[""x|y""]",one_of,,,2
        c,Paris,,,,3
        ,,,Get a refund,Terse,4
        """,
        "rows.csv",
    )
    spec = """
        never: {contains: "order {{order}}"}
        dataset: {path: rows.csv, method: judge, columns: {input_text: question}}
    """
    one, two, judged, goal = load_spec(write(spec, "spec.yaml")).cases
    assert [c.phases[0].turns[0].expect[0].value for c in (one, two)] == [["x", "y"], ["x|y"]]
    assert "Paris" in judged.criteria[0]
    assert (goal.goal, goal.phases[0].persona, goal.max_turns) == ("Get a refund", "Terse", 6)
    assert (goal.name, goal.never[0].value) == ("rows-4", "order 4")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("question,answer\na,b", ":1: There is no input_text"),
        ("input_text,expected_ouput\na,b", "Did you mean expected_output"),
        ("input_text,expected_output\na,b\nc, d,e", ":3: This row has 3 cells"),
        ('input_text,expected_output\na,b\n"c,d\ne,f', ":3: This row cannot be read"),
        ("input_text,expected_output\n,b", ":2: This row has no input_text"),
        ("input_text,expected_output\n", "no rows"),
        ("goal,max_turns\na,many", ":2: max_turns"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("goal\n" + "a\n" * 100_001, "100,000 rows"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_names_the_line_and_the_cause(write, content, words):
    with pytest.raises(ConfigError, match=words):
        load_spec(write(content, "rows.csv"))


def test_a_mapped_column_must_be_there(write):
    write("input_text,Answer\nhi,hello", "rows.csv")
    spec = "never: {contains: x}\ndataset: {path: rows.csv, columns: {expected_output: Answr}}"
    with pytest.raises(ConfigError, match="Did you mean Answer"):
        load_spec(write(spec, "spec.yaml"))
