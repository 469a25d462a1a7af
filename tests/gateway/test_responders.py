"""The responders, and the order in which they are asked. None of this needs a process."""

import pytest

from spec27_host.gateway.responders.services import CannedReplies
from spec27_host.gateway.rewinder import Rewinder
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.masking import Masker
from spec27_host.records.traffic import CannedReply, Fault, Recorded, TrafficPlan

URL = "http://shop.test/orders"
RECORDED = Recorded(method="GET", url=URL, status=200, response=b"recorded")
RULES = Rules(
    conversation_id="made-up-id",
    open_network=True,
    allow_hosts=(),
    keys=[],
    token_limit=None,
    ignore=(),
    may_restart=True,
    authority_files=(),
    max_turn_bytes=2**20,
    mask=Masker([]),
)


def traffic_with(**plan):
    return Traffic(RULES, TrafficPlan(**plan))


def answers(traffic, url=URL, replies=None, is_private=False):
    """Return the answers to one request, up to the first that settles it."""
    exchange, found = traffic.begin("GET", url, [], 80, is_private or replies is not None), []
    for responder in traffic.responders(CannedReplies(replies)):
        if (answer := responder.answer(exchange)) is not None:
            found.append(answer)
            if answer.response or answer.stop:
                break
    return found


def test_a_fault_answers_before_the_recording_until_it_is_used_up():
    traffic = traffic_with(faults=[Fault(url="*/orders", status=503, times=1)], replay=[RECORDED])
    (first,), (second,), (third,) = (answers(traffic) for _ in range(3))
    assert (first.source, first.response.status) == ("fault", 503)
    assert (second.source, second.response.response) == ("recording", b"recorded")
    assert third.stop.reason == "replay_miss"


def test_a_fault_that_only_delays_passes_the_request_on():
    delay, answer = answers(traffic_with(faults=[Fault(url="*", delay=2)], replay=[RECORDED]))
    assert (delay.delay, delay.response, answer.source) == (2, None, "recording")


def test_a_request_goes_to_its_server_if_the_run_may_record_it():
    assert answers(traffic_with()) == []
    assert answers(traffic_with(replay=[RECORDED], may_go_live=True), f"{URL}/new") == []


@pytest.mark.parametrize(("path", "status"), [("/orders", 201), ("/other", 404)])
def test_a_service_is_never_answered_from_the_recording(path, status):
    traffic = traffic_with(replay=[RECORDED])
    (answer,) = answers(traffic, replies=[CannedReply(path=path, status=201)])
    assert answer.response.status == status
    assert answers(traffic, is_private=True) == [] and traffic.tape.unused() == [RECORDED]


def test_a_switch_of_protocol_cannot_be_replayed():
    (answer,) = answers(traffic_with(replay=[Recorded(method="GET", url=URL, status=101)]))
    assert answer.response is None and "not HTTP/1.1" in answer.stop.message


def test_a_restart_is_answered_from_the_earlier_turns_alone():
    traffic = traffic_with(faults=[Fault(url="*", status=503)])
    traffic.keep(Recorded(method="GET", url=URL, status=200), turn=0)
    traffic.begin_turn(1)
    traffic.keep(Recorded(method="GET", url=f"{URL}/of-the-failed-attempt", status=200))
    (rewinder := Rewinder(traffic)).begin_restart()
    assert [each.url for each in rewinder.unrepeated_requests()] == [URL]
    assert answers(traffic)[0].response.status == 200
    assert answers(traffic, f"{URL}/of-the-failed-attempt")[0].stop.reason == "replay_miss"
    rewinder.resume()
    assert answers(traffic)[0].response.status == 503
