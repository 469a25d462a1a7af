"""Answer requests from recorded exchanges: a recording's, or a conversation's earlier turns."""

import threading
from http import HTTPStatus

from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.recordings.loose_tape import LooseTape
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.gateway.responders.faults import Faults
from spec27_host.gateway.responders.responder import Answer
from spec27_host.gateway.stop import Stop, cannot_replay
from spec27_host.records.traffic import REPLAY_MISS, Recorded


class Replayer:
    """Answers from a tape. If it `is_offline`, a request that the tape lacks is a replay miss."""

    def __init__(self, tape: Tape | LooseTape, *, is_offline: bool) -> None:
        self.tape = tape
        self.is_offline = is_offline
        self._lock = threading.Lock()

    def answer(self, exchange: Exchange) -> Answer | None:
        if exchange.is_private:
            return None
        asked = exchange.as_recorded()
        recorded = None if asked.outcome == "too large" else self.take(asked)
        if recorded is not None and not _switches_protocol(recorded):
            return Answer(recorded, source="recording")
        if not self.is_offline:
            return None
        with self._lock:
            if recorded is None:
                stop = Stop(REPLAY_MISS, *self.tape.explain_miss(asked))
            else:
                stop = cannot_replay(exchange.url)
        return Answer(stop=stop, error="it is not in the recording")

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


class EarlierTurns(Replayer):
    """Answers while a restart or a branch plays a conversation's earlier turns again.

    No fault fires meanwhile, because the tape has the faults' responses. A branch gives its
    `faults`, since one that the earlier turns used up must not fire again after them.
    """

    def __init__(self, tape: Tape | LooseTape, faults: Faults | None = None) -> None:
        super().__init__(tape, is_offline=True)
        self.is_a_restart = faults is None
        self._faults = faults

    def answer(self, exchange: Exchange) -> Answer | None:
        if self._faults is not None:
            self._faults.for_request(exchange.method, exchange.url)
        if not exchange.is_private:
            return super().answer(exchange)
        # A private request is made again, unless a fault answered it the first time.
        with self._lock:
            if isinstance(self.tape, LooseTape):
                from_a_fault = self.tape.take(exchange.as_recorded(), exactly=True)
            else:
                from_a_fault = self.tape.take(exchange.as_recorded())
        return None if from_a_fault is None else Answer(from_a_fault)


def _switches_protocol(answer: Recorded) -> bool:
    is_a_tunnel = answer.method == "CONNECT" and 200 <= (answer.status or 0) < 300
    return is_a_tunnel or answer.status == HTTPStatus.SWITCHING_PROTOCOLS
