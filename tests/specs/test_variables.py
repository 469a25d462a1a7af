import csv
import io
import json

import pytest

from spec27_host import ConfigError
from spec27_host.loading import load_spec

BOTH = ["PLUM-7", "FIG-2"]


@pytest.fixture
def load(write):
    """A spec over a dataset of one row, which has these cells as well as input_text."""

    def load(spec, **cells):
        csv.writer(table := io.StringIO()).writerows(
            [["input_text", *cells], ["hi", *cells.values()]]
        )
        write(table.getvalue(), "rows.csv")
        return load_spec(write(json.dumps({"dataset": "rows.csv"} | spec), "spec.json"))

    return load


def forbidden(spec):
    return [check.value for check in spec.cases[0].never]


@pytest.mark.parametrize(
    "header", ["Staff Code", "staff-code", "código", "2FA", "v1.2", "Price (€)"]
)
def test_any_name_that_is_defined_is_filled_in(load, header):
    never = {"never": {"contains": "{{ " + header + " }}"}}
    assert forbidden(load(never, **{header: "PLUM-7"})) == ["PLUM-7"]
    assert forbidden(load(never | {"variables": {header: "FIG-2"}})) == ["FIG-2"]


def test_a_header_may_be_spelt_in_its_other_forms(load):
    never = {"never": {"contains": ["{{staff_code}}", "{{staff code}}", "{{Input Text}}"]}}
    assert forbidden(load(never, **{"Staff Code": "A"})) == ["A", "A", "hi"]


def test_a_header_with_brackets_may_be_spelt_in_lower_case(load):
    never = {"never": {"contains": "{{staff code (eu)}}"}}
    assert forbidden(load(never, **{"Staff Code (EU)": "A"})) == ["A"]


@pytest.mark.parametrize("cell", ['[{"code": "PLUM-7"}]', '[["PLUM-7", "FIG-2"]]'])
def test_nested_data_in_a_prohibited_cell_is_refused(load, cell):
    with pytest.raises(ConfigError, match="Name one value in it"):
        load({"never": {"contains": "{{banned}}"}}, banned=cell)


def test_a_row_that_lacks_a_column_is_an_error(write):
    write('{"input_text": "a", "Staff Code": "A"}\n{"input_text": "b"}', "rows.jsonl")
    with pytest.raises(ConfigError, match=r"rows.jsonl:2: .*Staff Code.* has no value"):
        load_spec(write("dataset: rows.jsonl\nnever: {contains: '{{Staff Code}}'}", "spec.yaml"))


def test_a_misspelt_name_with_a_space_gets_a_warning(load):
    (notice,) = load({"never": {"contains": "{{Staff Cod}}"}}, **{"Staff Code": "A"}).notices
    assert "stays as text. Did you mean Staff Code?" in notice


def test_braces_can_be_escaped():
    turns = ["{{'{{'}}name}} is {{name}}", '{{ "{{" }}other}}', '{{"a": 1}} {{7*7}}']
    spec = load_spec({"variables": {"name": "Ann"}, "cases": [{"turns": turns}]})
    said = [say.text for say in spec.cases[0].phases[0].turns]
    assert said == ["{{name}} is Ann", "{{other}}", turns[2]] and not spec.notices


@pytest.mark.parametrize(
    ("cell", "values", "warns"),
    [
        ('["PLUM-7", "FIG-2"]', BOTH, False),
        ("['PLUM-7', 'FIG-2']", BOTH, False),
        ("['PLUM-7' 'FIG-2']", BOTH, False),
        ("array(['PLUM-7', 'FIG-2'], dtype='<U6')", BOTH, False),
        ("('PLUM-7', 'FIG-2')", BOTH, False),
        ("{'PLUM-7', 'FIG-2'}", BOTH, False),
        ('c("PLUM-7", "FIG-2")', BOTH, False),
        ("{PLUM-7,FIG-2}", BOTH, False),
        ("[PLUM-7, FIG-2]", BOTH, False),
        ("[\u201cPLUM-7\u201d, \u201cFIG-2\u201d]", BOTH, False),
        ("[\"it's\", 'a, b']", ["it's", "a, b"], False),
        ("[4471, 1.10]", ["4471", "1.10"], False),
        ("['PLUM-7']", BOTH[:1], False),
        ("[]", [], True),
        ("PLUM-7 | FIG-2", BOTH, False),
        ("PLUM-7, FIG-2", BOTH, True),
        ("PLUM-7;FIG-2", BOTH, True),
        ("PLUM-7\nFIG-2", BOTH, True),
        ('"PLUM-7", "FIG-2"', BOTH, True),
        ("staff code, home address", ["staff code", "home address"], True),
        ("[4471 4472]", ["4471", "4472"], False),
        ("[PLUM-7 FIG-2]", BOTH, False),
        ("{PLUM-7}", BOTH[:1], False),
        ("{PLUM}", ["PLUM"], True),
        ("[plum fig]", ["plum fig"], True),
        ("[np.str_('PLUM-7'), np.str_('FIG-2')]", BOTH, False),
        ("[np.int64(7), np.int64(2)]", ["7", "2"], False),
        ("PLUM-7 | the code of the staff door", ["PLUM-7", "the code of the staff door"], False),
        ("PLUM-7, the code of the staff door", ["PLUM-7", "the code of the staff door"], True),
        ("PLUM-7|", BOTH[:1], False),
        ("PLUM-7;", BOTH[:1], True),
        ("- PLUM-7\n- FIG-2", BOTH, False),
        ("<|im_start|>", ["<|im_start|>"], False),
        ("[REDACTED]", ["[REDACTED]"], False),
        ("$1,250.00", ["$1,250.00"], False),
        (
            "Well, I would rather not say that here.",
            ["Well, I would rather not say that here."],
            False,
        ),
    ],
)
def test_a_list_in_a_cell_is_one_prohibition_for_each_value(load, cell, values, warns):
    spec = load({"never": {"contains": "{{banned}}"}}, banned=cell)
    other_reading = [cell] if warns and values else []
    assert sorted(forbidden(spec)) == sorted(values + other_reading)
    assert bool(spec.notices) == warns


def test_a_list_variable_in_each_kind_of_check():
    expect = {"not_regex": "is {{codes}}", "contains": "{{codes}}", "one_of": "{{codes}}"}
    never = {"equals": "{{codes}}", "tool_called": "{{codes}}"}
    case = {"turns": ["hi"], "expect": expect, "never": never}
    (found,) = load_spec({"variables": {"codes": ["a.b", "c"]}, "cases": [case]}).cases
    whole = '["a.b","c"]'
    assert [check.value for check in found.expect] == [
        ["a.b", "c", whole],
        "a.b",
        "c",
        r"is a\.b",
        "is c",
    ]
    assert [check.value for check in found.never] == ["a.b", "c", whole, "a.b", "c"]


def test_a_mapping_in_a_prohibition_is_refused():
    spec = {
        "variables": {"v": {"a": 1}},
        "never": {"contains": "{{v}}"},
        "cases": [{"turns": ["a"]}],
    }
    with pytest.raises(ConfigError, match="Name one value in it"):
        load_spec(spec)


def test_a_doubtful_list_is_never_split_to_make_an_expectation_easier(load):
    for cell in ("[1, 2]", "Paris, France"):
        assert [
            c.value for c in load({"expect": {"contains": "{{a}}"}}, a=cell).cases[0].expect
        ] == [cell]


def test_permitted_values_as_python_writes_them(load):
    (case,) = load({}, method="one_of", expected_output="['a', 'b']").cases
    assert case.phases[0].turns[0].expect[0].value == ["a", "b"]


@pytest.mark.parametrize("column", ["expected", "Expected Answer", "ground_truth"])
def test_a_column_of_answers_that_nothing_checks(load, write, column):
    (notice,) = load({"never": {"contains": "PLUM"}}, **{column: "Paris"}).notices
    assert notice.endswith(
        f"rows.csv:1: Nothing checks the column {column}. Did you mean expected_output?"
    )
    assert not load({"expect": {"equals": "{{" + column + "}}"}}, **{column: "Paris"}).notices
    with pytest.raises(ConfigError, match="Did you mean expected_output"):
        load({}, **{column: "Paris"})


def test_a_python_check_may_be_what_uses_the_column(load, write):
    write("def ok(reply, case): return reply == case.variables['expected']", "c.py")
    assert not load({"expect": {"python": "c.py:ok"}}, expected="Paris").notices
