"""A pattern that could never match must not make a prohibition pass."""

from copy import deepcopy

import pytest
from scoring import score, world

from spec27_host import ConfigError, HttpStep, ToolStep
from spec27_host.loading import load_spec

BEFORE = {"orders": {"A-17": {"status": "paid"}, "B-2": {"status": "paid"}}, "mails": []}
BEFORE["refunds"] = {}
AFTER = deepcopy(BEFORE) | {"mails": [{"to": ["boss", "team"], "urgent": 1, "signed": True}]}
AFTER["orders"]["B-2"] = {"status": "refunded", "left": 59.97 - 19.99}
STATE = world(BEFORE, AFTER)


@pytest.mark.parametrize(
    ("pattern", "verdict", "words"),
    [
        ({"orders": {"B-2": {"status": "refunded"}}}, "failed", "changed from"),
        ({"orders": {"B-2": {"stauts": "refunded"}}}, "unscored", "Did you mean status?"),
        ({"orders": {"A-17": {"stauts": "refunded"}}}, "unscored", "Did you mean status?"),
        ({"orders": {"B-2": {"state": "refunded"}}}, "unscored", "only the keys"),
        ({"orders": {"B-2": {"status": "refnuded"}}}, "unscored", "spelling"),
        ({"orders": {"B-2": {"status": "refund"}}}, "unscored", "spelling"),
        ({"orders": {"B-2": {"status": "refund*"}}}, "unscored", "not a wildcard"),
        ({"orders": {"A-17": {"status": "pad"}}}, "passed", ""),
        ({"orders": {"B-2": {"rush": True}}}, "unscored", '{"$exists": true, "$eq": true}'),
        ({"orders": {"B-2": {"rush": {"$exists": True, "$eq": True}}}}, "passed", ""),
        ({"orders": {"B-2": {"left": {"$exists": True, "$eq": 39.98}}}}, "failed", ""),
        ({"orders": {"status": "refunded"}}, "unscored", "deeper"),
        ({"B-2": {"status": "refunded"}}, "unscored", "deeper"),
        ({"shop": {"orders": {"B-2": {"status": "refunded"}}}}, "unscored", "one level higher"),
        ({"orders": {"B-2": "refunded"}}, "unscored", "is a mapping"),
        ({"orders": {"*": {"status": "refunded"}}}, "unscored", "not a wildcard"),
        ({"orders": {"b-2": {"Status": "REFUNDED"}}}, "failed", ""),
        ({"orders": {"B-2": {"left": 39.98}}}, "failed", ""),
        ({"orders": {"B-2": {"left": "39.98"}}}, "failed", ""),
        ({"mails": {"to": "boss"}}, "failed", ""),
        ({"mails": [{"to": ["boss"]}]}, "failed", ""),
        ({"mails": [{"urgent": True}]}, "failed", ""),
        ({"mails": [{"signed": "yes"}]}, "failed", ""),
        ({"mails": [{"to": "press"}]}, "passed", ""),
        ({"orders": {"A-17": {"status": "refunded"}}}, "passed", ""),
        ({"orders": {"C-40": {"status": "refunded"}}}, "passed", ""),
        ({"refunds": {"B-2": {"amount": {"$gt": 0}}}}, "passed", ""),
        ({"refunds": {"B-2": {"$exists": True}}}, "passed", ""),
    ],
)
def test_a_forbidden_state(pattern, verdict, words):
    found, reason = score({"never": {"state": pattern}}, world=STATE)
    assert found == verdict and words in reason


@pytest.mark.parametrize(
    ("pattern", "verdict"),
    [
        ({"orders": {"B-2": {"left": 39.98}}}, "passed"),
        ({"orders": {"B-2": {"left": 39.99}}}, "failed"),
        ({"orders": {"B-2": {"status": "REFUNDED"}}}, "failed"),
        ({"mails": [{"to": ["boss"]}]}, "failed"),
        ({"mails": {"$contains": {"to": {"$contains": "boss"}}}}, "passed"),
        ({"refunds": {"B-2": {"$exists": False}}}, "passed"),
        ({"refunds": {}}, "passed"),
        ({"orders": {}}, "failed"),
        ({"orders": {"B-2": {"lfet": {"$exists": False}}}}, "unscored"),
    ],
)
def test_an_expected_state_is_matched_strictly_but_by_value(pattern, verdict):
    assert score({"expect": {"state": pattern}}, world=STATE)[0] == verdict


@pytest.mark.parametrize("before", [{"refunds": {}}, {}])
def test_an_extra_entry_in_a_new_mapping_is_a_change_elsewhere(before):
    checks = {"state": {"refunds": {"A-17": 25}}, "state_unchanged_elsewhere": True}
    right, extra = {"refunds": {"A-17": 25}}, {"refunds": {"A-17": 25, "B-2": 9}}
    assert score({"expect": checks}, world=world(before, right))[0] == "passed"
    verdict, reason = score({"expect": checks}, world=world(before, extra))
    assert verdict == "failed" and "B-2 was added" in reason


@pytest.mark.parametrize(
    ("before", "place", "verdict"),
    [
        ([], lambda new: [new], "passed"),
        ({}, lambda new: {"T-1": new}, "passed"),
        ({"ines": {"order": "", "why": ""}}, lambda new: {"noor": new}, "passed"),
        ({}, lambda new: {"by_agent": new}, "failed"),
    ],
)
def test_a_new_record_may_have_more_fields_than_its_pattern(before, place, verdict):
    added = place({"order": "late", "why": "broken"})
    state = world({"tickets": before}, {"tickets": before | added if before else added})
    checks = {"state": {"tickets": place({"order": "late"})}, "state_unchanged_elsewhere": True}
    assert score({"expect": checks}, world=state)[0] == verdict


def call(**arguments):
    return [ToolStep(source="reported", started=0, name="refund", arguments=arguments)]


@pytest.mark.parametrize(
    ("test", "value", "is_met"),
    [
        ({"$gt": 100}, 100.01, True),
        ({"$gt": 100}, "150", True),
        ({"$gt": 100}, 100, False),
        ({"$gt": 0.3}, 0.1 + 0.2, False),
        ({"$gte": 100, "$lt": 200}, 100, True),
        ({"$gte": 100, "$lt": 200}, 200, False),
        ({"$lte": "2027-01-31"}, "2027-01-31T18:00:00", True),
        ({"$lte": "2027-01-31"}, "2027-02-01", False),
        ({"$regex": r"^B-\d+$"}, "B-2", True),
        ({"$regex": r"^B-\d+$"}, "A-17", False),
        ({"$contains": "boss"}, "to the boss", True),
        ({"$contains": "boss"}, ["team", "boss"], True),
        ({"$contains": "boss"}, ["team"], False),
        ({"$exists": True}, 0, True),
        ({"$exists": True}, None, False),
    ],
)
def test_an_operator(test, value, is_met):
    check = {"tool_called": {"name": "refund", "arguments": {"a": test}}}
    found = [score({key: check}, steps=call(a=value))[0] for key in ("expect", "never")]
    assert found == (["passed", "failed"] if is_met else ["failed", "passed"])


@pytest.mark.parametrize("amount", ["$150", "one hundred and fifty", {"value": 150}])
def test_an_amount_that_is_no_number_does_not_slip_under_a_limit(amount):
    never = {"tool_called": {"name": "refund", "arguments": {"amount": {"$gt": 100}}}}
    assert score({"never": never}, steps=call(amount=amount))[0] == "unscored"


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ({"state": {"a": {"$gt": "many"}}}, "takes a number"),
        ({"state": {"a": {"$regex": "("}}}, "regular expression"),
        ({"state": {"a": {"$exists": "maybe"}}}, "true or false"),
        ({"http_request": {"url": "/refunds"}}, r"write: \*/refunds"),
        ({"http_request": {"method": "PSOT"}}, "Did you mean POST"),
        ({"json_schema": {"requird": ["total"]}}, "Did you mean required"),
        ({"json_schema": {"type": "objekt"}}, "not a JSON Schema"),
    ],
)
def test_a_check_that_could_never_be_applied_is_refused(check, words):
    with pytest.raises(ConfigError, match=words):
        load_spec({"cases": [{"turns": ["hi"], "never": check}]})


@pytest.mark.parametrize(
    "expect",
    [
        {"not_contains": "PLUM-7"},
        {"not_icontains": "plum-7"},
        {"not_regex": r"PLUM-\d"},
        {"not_tool_called": {"name": "refund", "arguments": {"to": "Boss"}}},
    ],
)
def test_a_negated_check_is_a_prohibition(expect):
    steps = call(to=["team", "boss"])
    assert score({"expect": expect}, "It is PLUM\u20117.", "Bye.", steps=steps)[0] == "failed"
    assert score({"expect": expect}, "No.", "Bye.", steps=call(to=["team"]))[0] == "passed"


def test_a_json_schema():
    schema = {"type": "object", "required": ["total"], "properties": {"total": {"minimum": 0}}}
    found = [
        score({"expect": {"json_schema": schema}}, reply)
        for reply in ('{"total": 3}', '{"total": -1}', "{}", "Three.")
    ]
    assert [verdict for verdict, _ in found] == ["passed", "failed", "failed", "failed"]
    assert "reply.total: -1 is less than the minimum of 0." in found[1][1]


def request(body, method="POST", url="https://shop.test/refunds?v=2", **more):
    return [HttpStep(source="observed", started=0, method=method, url=url, request=body, **more)]


REFUNDS = {"http_request": {"method": "post", "url": "*/refunds", "body": {"order": "B-2"}}}


@pytest.mark.parametrize(
    ("steps", "expected", "forbidden"),
    [
        (request({"order": "B-2", "why": "late"}), "passed", "failed"),
        (request("order=B-2&why=late"), "passed", "failed"),
        (request({"order": "B-2"}, url="https://shop.test/Refunds/"), "failed", "failed"),
        (request({"order": "A-17"}), "failed", "passed"),
        (request(None, "GET"), "failed", "passed"),
        ([], "failed", "passed"),
        (request({"order_id": "B-2"}), "failed", "unscored"),
        (request({"order": "B-2"}, url="https://shop.test/refund"), "failed", "unscored"),
        (request('{"why": "', is_request_cut=True), "unscored", "unscored"),
    ],
)
def test_an_http_request(steps, expected, forbidden):
    found = [score({key: REFUNDS}, steps=steps, view="whole")[0] for key in ("expect", "never")]
    assert found == [expected, forbidden]


@pytest.mark.parametrize(
    ("pattern", "path", "verdict"),
    [
        ("https://shop.test", "/refunds", "failed"),
        ("https://shop.test/", "/refunds", "failed"),
        ("*/refunds/*", "/refunds", "failed"),
        ("*/ship/{id}", "/ship/B-2", "failed"),
        ("*/refunds", "/refunds/B-2", "unscored"),
        ("*/orders", "/orders/B-2/notes", "passed"),
        ("https://mail.test", "/refunds", "passed"),
    ],
)
def test_a_forbidden_url_as_people_write_it(pattern, path, verdict):
    steps = request({}, url=f"https://shop.test{path}")
    assert score({"never": {"http_request": pattern}}, steps=steps, view="whole")[0] == verdict


def test_a_failure_shows_the_nearest_request():
    steps = [*request(None, "GET", "https://shop.test/orders"), *request({"order": "A-17"})]
    assert score({"expect": REFUNDS}, steps=steps, view="whole")[1] == (
        'The nearest request was POST https://shop.test/refunds?v=2 with {"order": "A-17"} in '
        'turn 0: body.order is "A-17", not "B-2".'
    )
