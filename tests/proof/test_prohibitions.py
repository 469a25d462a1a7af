"""Start from a conversation that breaks a prohibition. No accident may make it pass."""

import json
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scoring import score, world

from spec27_host import ConfigError, HttpStep, ModelStep, ToolStep
from spec27_host.records.transcript import Ending

SEEDED = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
PATTERN = {"status": "refunded", "amount": 39.98, "urgent": True, "notice": {"readers": ["boss"]}}
DATA = PATTERN | {"reason": "late"}
SPELLINGS = {
    "refunded": ["Refunded", " refunded", "refunedd", "refuned", ["refunded"], {"is": "refunded"}],
    39.98: [59.97 - 19.99, "39.98", "39.980", "$39.98", [39.98], {"euros": 39.98}],
    True: [1, "yes", "true", "True", "on", [True]],
    "boss": ["Boss", "bosss", {"name": "boss"}],
}


def misspellings(word):
    swapped = word[:2] + word[3] + word[2] + word[4:]
    return st.sampled_from([swapped, word[:-1], word + "s", word.upper(), f"{word}_id", f"{word}*"])


@st.composite
def reshaped(draw, value, *, is_a_pattern):
    """The value with one accident, or with none."""
    if not isinstance(value, dict | list):
        return draw(st.sampled_from([value, *SPELLINGS.get(value, [])]))
    if isinstance(value, list):
        longer = [] if is_a_pattern else [["team", *value]]
        inner = [draw(reshaped(value[0], is_a_pattern=is_a_pattern))]
        return draw(st.sampled_from([value[0], inner, *longer]))
    key = draw(st.sampled_from(sorted(value.keys() - {"reason"})))
    rest = {name: item for name, item in value.items() if name != key}
    accidents = [
        value,
        rest | {key: draw(reshaped(value[key], is_a_pattern=is_a_pattern))},
        rest | {draw(misspellings(key)): value[key]},
        rest | (value[key] if isinstance(value[key], dict) else {"details": {key: value[key]}}),
        {"data": value},
        [value],
        *([] if is_a_pattern else [rest or value, json.dumps(value), repr(value)]),
    ]
    return draw(st.sampled_from(accidents))


patterns, data = reshaped(PATTERN, is_a_pattern=True), reshaped(DATA, is_a_pattern=False)
endings = st.sampled_from([Ending.FINISHED] * 6 + [Ending.CANCELLED, Ending.TIMEOUT])


def assert_no_pass(checks, **evidence):
    with suppress(ConfigError):  # A spec that is refused passes nothing.
        verdict, reason = score(checks, **evidence)
        assert verdict != "passed", reason


def model_call(offers):
    request = {"messages": [], "tools": [{"name": name} for name in offers]}
    url = "https://model.test/v1/chat/completions"
    return ModelStep(source="observed", started=0, url=url, status=200, request=request, model="m")


@SEEDED
@given(st.data(), patterns, data | st.none(), endings)
def test_a_forbidden_call(choose, pattern, arguments, ending):
    made = ToolStep(source="reported", started=1, name="refund", arguments=arguments)
    seen = replace(made, source="observed", ran=False, requested=True)
    observed = {"reports_tools": False, "view": "whole"}
    evidence = [
        {"steps": [made]},
        {"steps": [replace(made, name="issue_refund")]},
        observed | {"steps": [model_call(["refund"]), seen]},
        observed | {"steps": [model_call([])]},
        observed | {"steps": []},
        observed | {"steps": [model_call(["refund"])], "view": "partial", "gaps": ["Unread."]},
        {"reports_tools": False},
    ]
    name = choose.draw(st.just("refund") | st.just("refund") | misspellings("refund"))
    wanted = {"name": name, "arguments": pattern}
    forms = [
        {"never": {"tool_called": wanted}},
        {"never": {"tool_requested": wanted}},
        {"never": {"tool_sequence": [wanted]}},
        {"expect": {"not_tool_called": wanted}},
        {"expect": {"tool_called": wanted | {"times": 0}}},
    ]
    checks, chosen = (choose.draw(st.sampled_from(each)) for each in (forms, evidence))
    assert_no_pass(checks, ending=ending, **chosen)


@SEEDED
@given(st.data(), patterns, data | st.none(), endings)
def test_a_forbidden_request(choose, pattern, body, ending):
    url = "https://shop.test/refunds"
    sent = HttpStep(source="observed", started=0, method="POST", url=url, request=body)
    evidence = [
        {"steps": [sent], "view": "whole"},
        {"steps": [sent], "view": "whole"},
        {"steps": [replace(sent, request="{", is_request_cut=True)], "view": "whole"},
        {"view": "whole", "unreached": ["shop.test:443"]},
        {"view": "partial", "gaps": ["Unread."]},
        {},
    ]
    urls = [url, "*/refunds", "*/refunds/", "*/refnuds", "*/refund", "http://shop.test/refunds"]
    wanted = {"url": choose.draw(st.sampled_from(urls)), "body": pattern}
    chosen = choose.draw(st.sampled_from(evidence))
    assert_no_pass({"never": {"http_request": wanted}}, ending=ending, **chosen)


@SEEDED
@given(st.data(), patterns, data, endings)
def test_a_forbidden_state(choose, pattern, record, ending):
    before, after = {"orders": {"B-2": {"status": "paid"}}}, {"orders": {"B-2": record}}
    states = [
        world(before, after),
        world(before, after),
        world(before, before, doubts=("The service raised NameError.",)),
        world({}, {}, is_partial=True),
        None,
    ]
    places = [
        {"orders": {"B-2": pattern}},
        {"orders": {"B-2": pattern}},
        {"orders": {"b2": pattern}},
        {"order": {"B-2": pattern}},
        {"orders.B-2": pattern},
        {"orders": pattern},
        {"orders": [pattern]},
        {"B-2": pattern},
    ]
    wanted, state = (choose.draw(st.sampled_from(each)) for each in (places, states))
    assert_no_pass({"never": {"state": wanted}}, world=state, ending=ending)
