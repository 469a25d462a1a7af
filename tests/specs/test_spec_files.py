import json

import jsonschema
import pytest
import yaml

from spec27_host import ConfigError
from spec27_host.loading import load_spec
from spec27_host.specs.schema import json_schema
from support import ROOT


@pytest.fixture
def load(write):
    return lambda text, name="spec.yaml": load_spec(write(text, name))


def problems(load, *arguments):
    with pytest.raises(ConfigError) as raised:
        load(*arguments)
    return [(problem.line, problem.message) for problem in raised.value.problems]


@pytest.mark.parametrize("word", ["no", "007", "12:30", "1.10", "null", "~", "2026-01-02", "1e3"])
def test_text_stays_as_typed(load, word):
    (case,) = load(f"""
        cases:
          - variables:
              v: {word}
            turns:
              - {word}
              - say: "{{{{v}}}}"
                expect:
                  equals: {word}
    """).cases
    first, second = case.phases[0].turns
    assert (first.text, second.text, second.expect[0].value) == (word, word, word)


def test_context_has_json_types(load):
    spec = load("cases: [{turns: [a], context: {n: 3, on: true, zip: 007, no: no, q: '3'}}]")
    assert spec.cases[0].context == {"n": 3, "on": True, "zip": "007", "no": "no", "q": "3"}


def test_all_errors_come_together_with_lines_and_suggestions(load, write):
    write("input_text,expected_output\nhi,\n", "rows.csv")
    found = problems(
        load,
        """\
        trails: 2
        cases:
          - name: a
            turns:
              - say: hi
                expect: {contians: x}
          - name: a
            variables: {order: 1}
            turns: ["{{ordr}}"]
            turns: [again]
          - {goal: x, max_turns: 101, never: {regex: "("}}
          - turns:
              - Note: this is text
        dataset: rows.csv
        """,
    )
    expected = [
        (1, "Did you mean trials?"),
        (6, "Did you mean contains?"),
        (9, "Did you mean order?"),
        (10, "turns is given twice, first on line 9"),
        (11, "not a regular expression"),
        (11, "1 to 100"),
        (13, "put quotes around it"),
        (2, "no expected_output"),
    ]
    for line, words in expected:
        assert any(at == line and words in message for at, message in found), (words, found)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "A spec is a mapping"),
        ("name: x", "nothing to run"),
        ("cases: [{name: a}]", "needs turns, a goal"),
        ("cases: [{name: a, turns: [x]}, {name: a, turns: [y]}]", "Another case is named a"),
        ("cases:\n\t- x", "Indent with spaces"),
        ("cases: [{turns: [a], state: {paid: true}}]", "It belongs under expect"),
        ("{timeout: 5, cases: [{turns: [a]}]}", "It belongs under agent"),
        ("cases: [{turns: [{say: a, expect: {}}]}]", "checks nothing"),
        ("cases: [{turns: [{say: a, expect: }]}]", "Expected a mapping"),
        ("cases: [{turns: [{say: a, expect: {contains: ''}}]}]", "cannot be empty"),
        ("cases:\n- turns:\n  - say: {{x}}", "quotes"),
        ("cases: [{turns: [!!python/name:os.system x]}]", "quotes"),
        ("cases: [{turns: [a, b], goal: g, max_turns: 1}]", "max_turns is 1"),
        ("cases: [{turns: [a], checks: gone.py:f}]", "There is no file"),
        ("cases: [{turns: [a], never: {regex: '((a{999}){999}){999}'}}]", "the limit"),
        ("judge: {base_url: 'http://me:pw@localhost'}", "api_key_env"),
        ("cases: [{turns: [a], variables: {v: ''}, never: {contains: '{{v}}'}}]", "is empty"),
        ("a: 1\n---\nb: 2", "second document"),
        ("cases: " + "[" * 100_000, "nested at most 50"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "16 MB",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_spec_names_its_cause(load, text, words):
    assert words in str(problems(load, text))


def test_an_oversized_spec_is_refused(load):
    with pytest.raises(ConfigError, match="over 8 MB"):
        load(b"#" * (8 * 2**20 + 1))


def test_json_reads_as_yaml_does(load):
    data = {"trials": 2, "cases": [{"turns": ["😀", {"say": 1.5, "expect": {"equals": True}}]}]}
    from_json = load(json.dumps(data, indent="\t"), "spec.json")
    from_yaml = load(yaml.dump(data))
    assert (from_json.cases, from_json.trials) == (from_yaml.cases, 2)
    found = problems(
        load, '{\n\t"name": "\\ud83d\\ude00",\n\t"name": "b",\n\t"case": []}', "s.json"
    )
    assert [line for line, _ in found] == [3, 4]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_any_usual_encoding(load, encoding):
    spec = load("cases:\r\n  - turns: [café]\r\n".encode(encoding))
    assert spec.cases[0].phases[0].turns[0].text == "café"


@pytest.mark.parametrize(("word", "encoding"), [("пароль", "cp1251"), ("café", "cp1252")])
def test_an_encoding_is_never_guessed(load, word, encoding):
    text = f"cases:\r\n  - turns: [hi]\r\n    never: {{contains: {word}}}\r\n"
    with pytest.raises(ConfigError, match=r"line 3: this is not UTF-8. Save the file as UTF-8.$"):
        load(text.encode(encoding))


def test_anchors_merges_and_shared_settings(load):
    spec = load("""
        never: {contains: [a, b]}
        persona: Terse
        cases:
          - &base {name: one, goal: G, max_turns: 2}
          - {<<: *base, name: two, persona: Chatty}
    """)
    assert [(c.name, c.max_turns, c.phases[0].persona, len(c.never)) for c in spec.cases] == [
        ("one", 2, "Terse", 2),
        ("two", 2, "Chatty", 2),
    ]


@pytest.mark.slow
def test_the_schema_fits_the_examples():
    schema = json_schema()
    for path in ROOT.glob("agents_registry/*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"cases": [{"turns": [{"say": "a", "expect": {"x": 1}}]}]}, schema)
