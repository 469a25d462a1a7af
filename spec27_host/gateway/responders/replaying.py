"""Answer requests from recorded exchanges: a recording's, or a conversation's earlier turns."""

import threading
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import urlsplit

from msgspec.structs import replace

from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.recordings.pacing import Pacer
from spec27_host.gateway.recordings.signatures import has_an_unchecked_one
from spec27_host.gateway.recordings.stored_answers import digest_of_request
from spec27_host.gateway.recordings.streamed_text import credentials_in
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.gateway.recordings.writes import WriteOrder
from spec27_host.gateway.responders.faults import Faults
from spec27_host.gateway.responders.responder import Answer
from spec27_host.gateway.stop import Stop, cannot_replay
from spec27_host.records.traffic import REPLAY_MISS, SAFE_METHODS, Recorded, TrafficPlan

_NEWLY_SIGNED = "A replay cannot check the signature of {}, and the code that signs has changed."


class Replayer:
    """Answers from a tape. If it `is_offline`, a request that the tape lacks is a replay miss."""

    def __init__(self, tape: Tape, plan: TrafficPlan, *, is_offline: bool) -> None:
        """`plan` has what the tape was made of, if its order is to be kept."""
        recorded = plan.replay or []
        self.tape = tape
        self._unproven = {
            position
            for position, each in enumerate(recorded if plan.has_new_signing else ())
            if has_an_unchecked_one(each, plan.stand_ins)
        }
        self._pacer = Pacer(recorded)
        self._order = WriteOrder(recorded, tape.taken) if recorded else None
        self.is_offline = is_offline
        self._lock = threading.Lock()

    def answer(self, exchange: Exchange) -> Answer | None:
        if exchange.is_private:
            return None
        asked = exchange.as_recorded()
        recorded = None if asked.outcome == "too large" else self.take(asked)
        if recorded is not None and self.tape.last_taken in self._unproven:
            message = _NEWLY_SIGNED.format(f"{asked.method} {recorded.url.partition('?')[0][:200]}")
            stop = Stop(REPLAY_MISS, message, "Record again, so that the real server checks it.")
            return Answer(stop=stop, error="it may be signed wrongly") if self.is_offline else None
        if recorded is not None and not _switches_protocol(recorded):
            return self._in_its_place(recorded, self.tape.last_taken)
        if not self.is_offline:
            return None
        with self._lock:
            if recorded is None:
                stop = Stop(REPLAY_MISS, *self._explain_miss(asked))
            else:
                stop = cannot_replay(exchange.url)
        return Answer(stop=stop, error="it is not in the recording")

    def _in_its_place(self, recorded: Recorded, position: int) -> Answer:
        """Return an answer that waits for what came before it, and is a miss if a write did not."""
        order, is_next = self._order, self._pacer.asked(recorded)
        if order is None:
            return Answer(recorded, source="recording")

        def is_due(is_overdue: bool) -> bool:
            is_held = order.is_awaited(position) and not is_overdue
            return not is_held and (is_next is None or is_next(is_overdue))

        def instead() -> Answer | None:
            if (objection := order.objection_to(position)) is None:
                return None
            what = f"{recorded.method} {recorded.url.partition('?')[0][:200]}"
            message = f"The answer to {what} was recorded {objection}, so it may be another now."
            stop = Stop(REPLAY_MISS, message, "If you meant that change, record again.")
            return Answer(stop=stop, error="it is out of order") if self.is_offline else Answer()

        return Answer(recorded, source="recording", is_due=is_due, instead=instead)

    def take(self, request: Recorded) -> Recorded | None:
        """Use up and return the recorded response to a request, if there is one."""
        with self._lock:
            return self.tape.take(request)

    def has_port(self, port: int) -> bool:
        with self._lock:
            return self.tape.has_port(port)

    def unused(self) -> list[Recorded]:
        with self._lock:
            return self.tape.unused()

    def _explain_miss(self, request: Recorded) -> tuple[str, str]:
        return self.tape.explain_miss(request)


class EarlierTurns(Replayer):
    """Answers while a restart or a branch plays a conversation's earlier turns again.

    No fault fires meanwhile, because the tape has the faults' responses. A branch gives its
    `faults`, since one that the earlier turns used up must not fire again after them.
    """

    def __init__(self, tape: Tape, faults: Faults | None = None) -> None:
        super().__init__(tape, TrafficPlan(), is_offline=True)
        self.is_a_restart = faults is None
        self.differing = 0
        """How many requests got the response to a different request."""
        self._faults = faults

    def answer(self, exchange: Exchange) -> Answer | None:
        if self._faults is not None:
            self._faults.for_request(exchange.method, exchange.url)
        if not exchange.is_private:
            return super().answer(exchange)
        # A private request is made again, unless a fault answered it the first time.
        from_a_fault = self.take_identical(exchange.as_recorded())
        return None if from_a_fault is None else Answer(from_a_fault)

    def take_identical(self, request: Recorded) -> Recorded | None:
        return self.take(request)


class EditedTurns(EarlierTurns):
    """Answers an edited agent in a branch's earlier turns, although its requests may have changed.

    A request gets the response to an identical request. Failing that, it gets the next response
    that the same host gave in the same turn, preferably for the same path.

    `stored` comes from `as_stored`. `tape` is an empty tape of the new conversation, which
    normalises requests. `turn` returns the current turn.
    """

    def __init__(
        self, stored: list[Recorded], tape: Tape, faults: Faults, turn: Callable[[], int]
    ) -> None:
        super().__init__(tape, faults)
        self._stored = stored.copy()
        self._turn = turn

    def take(self, request: Recorded) -> Recorded | None:
        if matches := self._identical_to(request):
            return self._use_up(matches[0], request)
        if request.method in ("LOOKUP", "CONNECT", "TUNNEL"):
            return None
        url, turn = urlsplit(self.tape.for_storage(replace(request, request=b"")).url), self._turn()
        same_turn = [e for e in self._stored if (e.turn, e.method) == (turn, request.method)]
        if not (same_host := [each for each in same_turn if urlsplit(each.url)[:2] == url[:2]]):
            return None
        self.differing += 1
        same_path = (each for each in same_host if urlsplit(each.url).path == url.path)
        return self._use_up(next(same_path, same_host[0]), request)

    def has_port(self, port: int) -> bool:
        return bool(self._stored)

    def take_identical(self, request: Recorded) -> Recorded | None:
        return next((self._use_up(each, request) for each in self._identical_to(request)), None)

    def _identical_to(self, request: Recorded) -> list[Recorded]:
        self.tape.stand_ins.mask.learn(credentials_in(request))
        digest = digest_of_request(self.tape, request)
        return [each for each in self._stored if each.request == digest]

    def _use_up(self, found: Recorded, request: Recorded) -> Recorded | None:
        if found.outcome == "too large":
            return None
        self._stored.remove(found)
        return self.tape.for_this_conversation(found, request)

    def _explain_miss(self, request: Recorded) -> tuple[str, str]:
        what = self.tape.describe_loosely(request).partition("\n")[0][:200]
        return f"No answer is stored for its request {what}.", ""


class AlreadySent:
    """Keeps a branch's timers from repeating what they went on to send in the branch's parent.

    `take` uses up and returns the parent's response to an identical request.
    """

    def __init__(self, take: Callable[[Recorded], Recorded | None]) -> None:
        self._take = take

    def answer(self, exchange: Exchange) -> Answer | None:
        if exchange.is_private or exchange.is_to_a_model or exchange.method in SAFE_METHODS:
            return None
        recorded = self._take(exchange.as_recorded())
        return None if recorded is None else Answer(recorded, source="recording")


def _switches_protocol(answer: Recorded) -> bool:
    is_a_tunnel = answer.method == "CONNECT" and 200 <= (answer.status or 0) < 300
    return is_a_tunnel or answer.status == HTTPStatus.SWITCHING_PROTOCOLS
