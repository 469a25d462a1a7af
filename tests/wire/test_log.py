"""A conversation's log, and the views that are made from it. None of this needs a process."""

import pytest

from spec27_host import ConversationEnded, Ending, ToolStep, Turn
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.entries import Answered, Branched, Ended, Missed, Said
from spec27_host.records.masking import Masker

SECRET = "made-up-secret"


def log_of(*entries, has_listener=False):
    log = ConversationLog("id", Masker([SECRET]), has_listener=has_listener)
    log.extend(*entries)
    return log


def turn(index=0, user="hi", reply="hello", **more):
    return Turn(index=index, user=user, reply=reply, **more)


def test_the_log_keeps_a_secret_that_nothing_which_leaves_it_shows():
    call = ToolStep(source="reported", started=0, name="send", arguments={"text": SECRET})
    leak = turn(user=f"Is it {SECRET}?", reply=f"It is {SECRET}.", steps=[call])
    log = log_of(Said(leak), Answered(leak), has_listener=True)
    assert log.turns == [leak] and log.has_lost_secrets
    assert [event.text for event in log.events] == ["Is it ***?", "It is ***."]
    assert log.transcript.turns[0].tool_calls[0].arguments == {"text": "***"}
    assert SECRET not in str((log.transcript, log.events))


def test_a_secret_that_only_the_user_said_was_not_given_away():
    assert not log_of(Answered(turn(user=SECRET))).has_lost_secrets


def test_the_same_entries_give_the_same_views():
    log = log_of(Answered(turn()), Missed(), Answered(turn(1, reply=SECRET)), Ended(Ending.TIMEOUT))
    again = log_of(*log.entries)
    assert (again.transcript, again.turns) == (log.transcript, log.turns)
    assert [each.mismatch for each in log.transcript.turns] == [True, False]


def test_the_turns_that_a_branch_plays_again_are_counted_and_not_announced():
    entries = Branched("parent"), Answered(turn(), is_shared=True), Answered(turn(1))
    log = log_of(*entries, has_listener=True)
    assert (log.transcript.branched_from, log.transcript.shared_turns) == ("parent", 1)
    assert [(event.type, event.index) for event in log.events] == [("turn_finished", 1)]


def test_a_conversation_ends_once():
    log = log_of()
    log.require_live()
    assert log.end(Ended(Ending.TIMEOUT)) and not log.end(Ended(Ending.FINISHED))
    with pytest.raises(ConversationEnded, match="timeout"):
        log.require_live()


def test_prints_are_joined_for_a_listener_that_falls_behind():
    log = log_of(has_listener=True)
    for _ in range(1000):
        log.show("log", "x")
    assert len(log.events) < 100 and "".join(event.text for event in log.events) == "x" * 1000
