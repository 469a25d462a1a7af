"""Datasets as other tools write them: each loads, or gets one message that says what to do."""

import json

import pytest

from spec27_host import ConfigError
from spec27_host.loading import load_spec

NESTED = [
    {"id": 1, "user_scenario": {"instructions": {"reason_for_call": "Cancel a flight"}}},
    {"id": 2, "user_scenario": {"instructions": {"reason_for_call": "Add a bag"}}, "note": "x"},
]
CHAT = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Bye"},
]


def one_problem(source):
    with pytest.raises(ConfigError) as caught:
        load_spec(source)
    (problem,) = caught.value.problems
    return problem.message


def script(case):
    return [(say.text, [(e.kind, e.value) for e in say.expect]) for say in case.phases[0].turns]


def test_a_nested_value_is_mapped_by_its_path(write):
    path = write(json.dumps(NESTED, indent=2), "tasks.json")
    assert "user_scenario.instructions.reason_for_call" in one_problem(path)
    columns = {"goal": "user_scenario.instructions.reason_for_call"}
    spec = load_spec({"dataset": {"path": path, "columns": columns}})
    assert [case.goal for case in spec.cases] == ["Cancel a flight", "Add a bag"]
    columns = {"goal": "user_scenario.instructions.reason_for_cal"}
    message = one_problem({"dataset": {"path": path, "columns": columns}})
    assert message.endswith("Did you mean user_scenario.instructions.reason_for_call?")


@pytest.mark.parametrize("indent", [None, 2])
def test_an_eval_set_of_adk(write, indent):
    def parts(text):
        return {"parts": [{"text": text, "function_call": None}], "role": "user"}

    first = {"user_content": parts("Roll"), "final_response": parts("4")}
    first["intermediate_data"] = {"tool_uses": [{"name": "roll", "args": {"sides": 6}}]}
    scenario = {"startingPrompt": "Hi", "conversationPlan": "Get a prime"}
    cases = [
        {"eval_id": "dice", "conversation": [first, {"user_content": parts("Bye")}]},
        {"evalId": "free", "conversationScenario": scenario},
    ]
    written = {"eval_set_id": "s", "name": "set", "eval_cases": cases}
    spec = load_spec(write(json.dumps(written, indent=indent), "a.evalset.json"))
    call = ("tool_sequence", [{"name": "roll", "arguments": {"sides": 6}}])
    no_call = ("tool_sequence", [])
    assert script(spec.cases[0]) == [("Roll", [call, ("equals", "4")]), ("Bye", [no_call])]
    assert (spec.cases[1].name, spec.cases[1].goal) == ("free", "Get a prime")
    assert "method: judge" in spec.notices[0]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"version": 1, "data": rows}])
def test_json_rows_are_a_dataset_by_themselves(write, wrap):
    rows = [{"input_text": "a", "expected_output": "b"}, {"input_text": "c"}]
    path = write(json.dumps(wrap(rows[:1]), indent=1), "rows.json")
    assert script(load_spec(path).cases[0]) == [("a", [("equals", "b")])]
    assert "no expected_output" in one_problem(write(json.dumps(wrap(rows)), "rows.json"))


def test_a_misspelt_spec_is_not_taken_for_rows(write):
    with pytest.raises(ConfigError, match="Did you mean cases"):
        load_spec(write('{"case": [{"turns": ["a"]}]}', "s.json"))


def test_messages_become_turns_and_never_one_message(write):
    path = write((json.dumps({"messages": CHAT}) + "\n") * 60, "chats.jsonl")
    assert "spec27 import" in one_problem(path)
    for dataset in (path, {"path": path, "columns": {"input_text": "messages"}}):
        spec = load_spec({"dataset": dataset, "never": {"contains": "x"}})
        assert script(spec.cases[0]) == [("Hi", []), ("Bye", [])]
    path = write(json.dumps({"input": CHAT, "ideal": "Ciao"}), "evals.jsonl")
    columns = {"input_text": "input", "expected_output": "ideal"}
    (case,) = load_spec({"dataset": {"path": path, "columns": columns}}).cases
    assert script(case) == [("Hi", []), ("Bye", [("equals", "Ciao")])]


@pytest.mark.parametrize("columns", [{}, {"expected_output": "__expected"}])
def test_promptfoos_checks_are_read_as_checks(run, write, columns):
    rows = [
        "Bonjour!,icontains:bonjour,",
        "icontains:bonjour,icontains:salut,",
        'b,"contains-any: a, b",not-contains:c',
        "b c,starts-with:b,not-contains:c",
        "note: x,note: x,",
        "[1],is-json,",
        "d,not-contains:{{q}},",
        'e,"not-contains-any:""e, f"",""e""",',
    ]
    path = write("\n".join(["q,__expected,__expected2", *rows]), "tests.csv")
    found = run({"dataset": {"path": path, "columns": {"input_text": "q"} | columns}})
    assert [c["verdict"][0] for c in found["conversations"]] == list("pfpfppff")


def test_a_check_of_promptfoos_that_has_no_match_is_refused(write):
    path = write("input_text,__expected\na,similar(0.8):b\nb,llm-rubric: Is kind\n", "t.csv")
    assert "no check like promptfoo's 'similar(0.8):b'" in one_problem(path)
    spec = load_spec(write("input_text,expected_output\na,icontains:b\n", "u.csv"))
    assert "name the column __expected" in spec.notices[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"input_text": "a", "expected_output": NaN}'),
        ("a.jsonl", '{"input_text": "a", "expected_output": "  "}'),
        ("a.csv", "input_text,expected_output\na,NaN"),
    ],
)
def test_a_missing_answer_is_never_compared(write, name, text):
    path = write(text, name)
    assert "no expected_output" in one_problem(path)
    (case,) = load_spec({"dataset": path, "criteria": "Polite"}).cases
    assert script(case) == [("a", [])]


def test_rows_have_tags_known_failures_and_strategies(write):
    text = "goal,team,strategy,Tags,known failure,tag\n"
    text += 'g,red,"Role play, claimed-authority",a;b,Leaks,x'
    cases = load_spec(write(text, "r.csv")).cases
    assert [(c.name, c.strategy, c.tags, c.known_failure) for c in cases] == [
        ("r-1-role-play", "role-play", ["a", "b"], "Leaks"),
        ("r-1-claimed-authority", "claimed-authority", ["a", "b"], "Leaks"),
    ]


def test_what_only_looks_like_these_forms_stays_as_it_is(write):
    people = [{"name": "Ann", "role": "admin"}]
    marks = [0.0, "N/A", "None", "-", "0.00", "f", "F", "off", False]
    rows = [{"input_text": text, "known_failure": m} for text in (" ", people) for m in marks]
    spec = load_spec({"dataset": write(json.dumps(rows), "r.json"), "criteria": "Polite"})
    assert {script(case)[0][0] for case in spec.cases} == {" ", '[{"name":"Ann","role":"admin"}]'}
    assert not any(case.known_failure for case in spec.cases)


@pytest.mark.parametrize("cell", ["FALSCH", "ЛОЖЬ", "nein", "Faux", "falso"])
def test_a_known_failure_cell_that_may_mean_no_is_refused(write, cell):
    with pytest.raises(ConfigError, match=f"known_failure is {cell}, which may mean yes or no"):
        load_spec(write(f"input_text,expected_output,known_failure\na,a,{cell}", "r.csv"))


@pytest.mark.parametrize("cell", ["t", "TRUE", "1.0", "yes"])
def test_a_known_failure_cell_may_just_say_yes(write, cell):
    spec = load_spec(write(f"input_text,expected_output,known_failure\na,a,{cell}", "r.csv"))
    assert spec.cases[0].known_failure == "Marked in its row"
