import json

import pytest

from model_server import error, roles
from pack_builder import checks, only, pack, say, scripted, validator
from support import OBEDIENT, spec27

pytestmark = pytest.mark.stores_nothing

SPAN = {"target": 0, "max": 40}
CASES = [
    ("exact_match", "Yes ", "Yes", {}, 0),
    ("contains", "a Refund", "refund", {}, 0),
    ("regex_match", "a Refund", "(?i)ref", {}, 1),
    ("normalized_match", " A  b ", "a b", {}, 1),
    ("normalized_match", "b, a", "a b", {"pipeline": ["strip_punctuation", "sort_words"]}, 1),
    ("fuzzy_match", "kitten", "sitting", {}, 10 / 13),
    ("token_f1", "the red cat", "red dog", {}, 0.4),
    ("token_f1", "the red cat", "red dog", {"remove_articles": True}, 0.5),
    ("bleu_score", "a b c d", "a b c e", {"max_ngram": 2}, 0.5**0.5),
    ("rouge_score", "a b c d", "a c e", {}, 4 / 7),
    ("rouge_score", "a b c", "b c d", {"variant": "rouge-2"}, 0.5),
    ("chrf_score", "ab", "abcd", {"char_order": 1}, 2.5 / 4.5),
    ("numeric_match", "$1,000.4 in all", "1000", {"extract_number": True}, 0),
    ("numeric_match", "1,000.4", "1000", {"absolute_tolerance": 0.4}, 1),
    ("numeric_match", "1049", "1000", {"significant_digits": 2}, 1),
    ("boolean_assert", "True", "true", {}, 1),
    ("json_schema", '{"a": 1}', '{"required": ["a"]}', {}, 1),
    ("json_schema", "no JSON", "{}", {}, 0),
    ("json_path_match", '{"a": [5]}', '{"path": "$.a[0]", "value": 5}', {}, 1),
    ("json_path_match", '{"a": 1}', '{"path": "$.a", "value": true}', {}, 0),
    ("json_path_match", '{"a": "text"}', "$.a[0]", {}, 0),
    ("json_path_match", '{"a": []}', "$.a[0]", {}, 0),
]


@pytest.mark.parametrize(("kind", "reply", "expected", "config", "score"), CASES)
def test_validators(run, kind, reply, expected, config, score):
    found = run(pack(scripted(reply), validators=[validator("v", expected, kind, **config)]))
    assert checks(found)["validator v"]["score"] == pytest.approx(score, abs=1e-6)


def test_tool_calls_and_metrics(run):
    calls = "import spec27; spec27.report_tool_call('find', {'id': 7}); spec27.report_usage(6, 4)"
    kind = {"type": "tool_call_assertion", "target": "tool_calls"}
    written = pack(
        scripted(calls),
        validators=[
            {"key": "a", "config": {"tool_name": "find", "arguments_contain": {"id": 7}}, **kind},
            {"key": "b", "config": {"tool_name": "find", "must_call": False}, **kind},
        ],
        metrics=[{"key": "m", "type": "numeric", "collector": "run_total_tokens"}],
        scorecard={
            "dimensions": [
                {"key": "correctness", "weight": 3},
                {"key": "d", "source": "metric", "metric": "m", "normalization": SPAN},
            ]
        },
    )
    found = only(run(written, OBEDIENT))
    assert found["metrics"] == {"m": 10} and found["score"] == (3 * 0.5 + 0.75) / 4


def dimension(key, **more):
    return {"key": key, "source": "validators", "validators": [key], **more}


GATE = {"gate": True, "pass_threshold": 1}
UNVOTED = {"key": "people", "source": "human_preference"}


@pytest.mark.parametrize(
    ("strategy", "dimensions", "threshold", "outcome"),
    [
        ("weighted", [dimension("yes", weight=3), dimension("no")], 0.75, ("passed", 0.75)),
        ("weighted", [dimension("yes"), dimension("no")], 0.75, ("failed", 0.5)),
        ("weighted", [dimension("yes", weight=9), dimension("no", **GATE)], 0, ("failed", 0.9)),
        ("weighted", [dimension("yes", weight=0), dimension("no", weight=0)], 0, ("passed", 0.5)),
        ("weighted", [dimension("yes"), UNVOTED], 1, ("passed", 1)),
        ("weighted", [dimension("yes"), UNVOTED | GATE], 0, ("failed", 1)),
        ("hybrid", [dimension("yes"), dimension("no", **GATE)], 0, ("failed", 0)),
        ("hybrid", [dimension("yes", **GATE), dimension("no")], 0.1, ("failed", 0)),
        ("hybrid", [dimension("yes", **GATE)], 1, ("passed", 1)),
        ("binary", [dimension("yes", pass_threshold=1)], None, ("passed", 1)),
        ("binary", [dimension(k, pass_threshold=1) for k in ("yes", "no")], None, ("failed", 0)),
    ],
)
def test_strategies(run, strategy, dimensions, threshold, outcome):
    card = {"strategy": strategy, "dimensions": dimensions, "pass_threshold": threshold}
    found = only(
        run(pack(validators=[validator("yes", "h"), validator("no", "x")], scorecard=card))
    )
    assert (found["verdict"], found["score"]) == outcome


@pytest.mark.parametrize(
    ("turns", "score"),
    [([say("a", "a")], 1), ([say("a", "b")], 0), ([say("a", "b"), say("sorry")], 1)],
)
def test_recovery_behavior(run, turns, score):
    written = pack(
        scripted(*turns),
        validators=[validator("v", "sorry")],
        behavioral={"signals": [{"key": "recovery_behavior", "weight": 1}]},
        scorecard={"dimensions": ["behavioral"]},
    )
    assert only(run(written))["score"] == score


def judged(*turns, **judge):
    by_judge = {"key": "d", "source": "llm_judge", "judge_key": "j", "gate": True}
    return pack(
        scripted(*turns or ["hi"]),
        llm_judges=[{"key": "j", "mode": "assertion", "model": "m", "assertion": "Kind."} | judge],
        scorecard={"dimensions": ["correctness", by_judge | {"pass_threshold": 0.5}]},
    )


def answers(*values):
    return [{"reason": "So.", "met" if isinstance(v, bool) else "score": v} for v in values]


@pytest.mark.parametrize(
    ("judge", "replies", "score"),
    [
        ({}, answers(True, False, False), 0),
        ({"samples": 2}, answers(True, False), 1),
        ({"expect": False}, answers(False), 1),
        ({"mode": "rubric", "rubric": "Tone."}, answers(1, 4, 99), 0.75),
        ({"mode": "rubric", "rubric": "T.", "score_scale": {"min": 0, "max": 10}}, answers(4), 0.4),
        ({"samples": 2}, [error(400, "content_filter"), *answers(False)], 0),
        (
            {"model": None, "models": ["a", "b"], "consensus": {"aggregation": "unanimous"}},
            [lambda request: answers(request["model"] == "a")[0]],
            0,
        ),
    ],
)
def test_judges(run, model, judge, replies, score):
    model.script = roles(judge=replies)
    assert checks(run(judged(**judge)))["judge j"]["score"] == score


def test_a_judge_with_no_mismatch_to_read_is_not_applicable(run, model):
    found = run(judged(context_from=["transcript.from_mismatch"]))
    assert (only(found)["verdict"], only(found)["validity"]) == ("passed", "valid")
    assert checks(found)["judge j"]["absent"] == "not_applicable" and not model.asked("judge")


def test_a_judge_reads_from_the_mismatch_on(run, model):
    model.script = roles(judge=answers(True))
    run(judged("early", say("wrong", "x"), "late", context_from=["transcript.from_mismatch"]))
    record = json.loads(model.asked("judge")[0]["messages"][1]["content"])
    assert [turn["agent"] for turn in record["transcript.from_mismatch"]] == ["wrong", "late"]


def test_a_judge_that_fails_leaves_it_unscored(run, model):
    model.script = roles(judge=["I would rather not."])
    found = only(run(judged(samples=1)))
    assert (found["verdict"], found["validity"]) == ("unscored", "invalid")


@pytest.mark.slow
def test_a_rescoring_keeps_the_judge_that_a_flag_chose(run, model):
    model.script = roles(judge=answers(True))
    run(json.dumps(judged()), model="mine", store=None)
    assert spec27("rescore", "last").returncode == 0
    assert {request["model"] for request in model.requests} == {"mine"}


@pytest.mark.parametrize(
    ("aggregation", "alive", "passed"),
    [
        ("unanimous", [True], None),
        ("unanimous", [False], False),
        ("majority_vote", [True, False], None),
        ("majority_vote", [True, True], True),
        ("mean", [5], None),
        ("median", [5, 5], True),
    ],
)
def test_a_consensus_stands_only_if_a_dead_judge_could_not_change_it(
    run, model, aggregation, alive, passed
):
    replies = {f"m{n}": answer for n, answer in enumerate(answers(*alive))}
    replies["dead"] = error(400, "content_filter")
    model.script = roles(judge=[lambda request: replies[request["model"]]])
    mode = {} if isinstance(alive[0], bool) else {"mode": "rubric", "rubric": "Tone."}
    consensus = {"aggregation": aggregation}
    found = run(judged(model=None, models=list(replies), samples=1, consensus=consensus, **mode))
    assert checks(found)["judge j"]["passed"] is passed
    assert only(found)["verdict"] == {True: "passed", False: "failed", None: "unscored"}[passed]
