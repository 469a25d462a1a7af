import pytest

from pack_builder import ALWAYS, llm, pack, scripted, validator
from spec27_host import ConfigError
from spec27_host.loading import load_spec
from support import ROOT

JUDGE = {"key": "j", "mode": "assertion", "model": "m", "assertion": "It is kind."}


def with_version(**keys):
    written = pack()
    written["version"] |= keys
    return written


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (with_version(execution_mode="native"), "only multi_turn packs, and this one is native"),
        (with_version(assets=[{"key": "a", "path": "b"}]), "cannot stage assets"),
        (pack() | {"security": {"x": 1}}, "cannot honour security"),
        (pack(validators=[validator("v", "x", "file_exists")]), "cannot run file_exists"),
        (pack(validators=[validator("v", "x", target="file:out")]), "cannot read file:out"),
        (pack(validators=[validator("v", "(", "regex_match")]), "not a regular expression"),
        (pack(validators=[validator("v", "x", "fuzzy_match", treshold=1)]), "mean threshold?"),
        (pack(validators=[ALWAYS, ALWAYS]), "key v is used twice"),
        (pack(validators=[ALWAYS | {"expected_from": "case.payload.x"}]), "this case lacks"),
        (pack(validators=[validator("v", "{", "json_schema")]), "is not JSON"),
        (pack(case={"inputs": [{"key": "i", "path": "a.txt"}]}), "cannot stage path"),
        (pack(validatos=[]), "Did you mean validators?"),
        (pack(post_execution_checks=[{"key": "f"}]), "cannot run post_execution_checks"),
        (pack(llm_judges=[JUDGE | {"mode": "n_wise"}]), "cannot run n_wise"),
        (pack(llm_judges=[JUDGE], judge_mode="deterministic"), "mode with no llm_judges"),
        (pack(scorecard={"dimensions": [{"key": "correctness", "gate": True}]}), "pass_threshold"),
        (pack(scorecard={"dimensions": ["correctness"], "strategy": "hybrid"}), "gate: true"),
        (pack(scripted("{{absent}}")), "{{absent}} is not in the payload"),
        (pack(scripted("a"), llm(trigger="on_judge_below")), "cannot honour on_judge_below"),
        (pack(scripted("a"), llm(trigger="always")), "Only the first trigger"),
        (pack(llm(until=["never"])), "Expected assistant_emitted:TEXT"),
        (
            pack(scripted({"message": "a", "expects": [{"kind": "vibes", "value": "x"}]})),
            "No reply could meet vibes",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(written, words):
    with pytest.raises(ConfigError) as caught:
        load_spec(written)
    assert words in str(caught.value)


def test_unknown_keys_outside_the_evaluation_are_ignored():
    written = pack(scripted("hi", mood="sour"), case={"note": 1}) | {"extra": 1}
    assert load_spec(written).notices == []


def test_the_packs_own_tools_get_one_notice():
    written = with_version(sandbox={"network_access": False}, tool_policy={"allow_shell": False})
    (notice,) = load_spec(written).notices
    assert "sandbox, tool_policy govern AgentClash's own tools" in notice


def test_a_validator_that_the_user_can_satisfy_gets_a_warning():
    written = pack(validators=[validator("said", "refund", target="transcript.full")])
    (notice,) = load_spec(written).notices
    assert "said reads transcript.full, so the user's own lines" in notice


def test_every_case_of_every_input_set_is_read():
    written = pack()
    (first,) = written["input_sets"]
    first["cases"].append(first["cases"][0] | {"case_key": "two"})
    written["input_sets"].append({"key": "t", "name": "T", "cases": first["cases"][:1]})
    assert [case.name for case in load_spec(written).cases] == ["s/one", "two", "t/one"]


def test_a_fault_has_its_line(write):
    text = (ROOT / "examples/late_parcel.yaml").read_text()
    line = text[: text.index("actor: llm")].count("\n") + 1
    with pytest.raises(ConfigError, match=rf"pack.yaml:{line}: .*phases\[2\].actor"):
        load_spec(write(text.replace("actor: llm", "actor: robot"), "pack.yaml"))
