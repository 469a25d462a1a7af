"""All that the gateway knows of one conversation.

The gateway's thread adds to it, and the session's thread takes from it after each turn.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from spec27_host.gateway import reading
from spec27_host.gateway.access import Access
from spec27_host.gateway.bodies import (
    MAX_BODY,
    MAX_BODY_FOR_BRANCHES,
    MAX_HELD_FOR_BRANCHES,
    Budget,
)
from spec27_host.gateway.exchange import Exchange, TextHeaders
from spec27_host.gateway.faults import Faults
from spec27_host.gateway.loose_tape import LooseTape
from spec27_host.gateway.reading import Reading
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.tape import Tape
from spec27_host.gateway.upstream import Destination
from spec27_host.records.past import Past
from spec27_host.records.traffic import REPLAY_MISS, Fault, Recorded, TrafficPlan
from spec27_host.records.transcript import DeniedStep

_MAX_GAPS = 20
_MAX_DENIALS = 50
_MAX_KEPT = 100_000
_MAX_COMPARED = 64 * 1024


class Stop(NamedTuple):
    """Why the gateway ended a conversation."""

    reason: str
    message: str
    hint: str | None = None


class Traffic:
    def __init__(self, rules: Rules, plan: TrafficPlan) -> None:
        self.rules = rules
        self.plan = plan
        self.access = Access(rules, is_offline=plan.is_offline)
        self.faults = Faults(plan.faults)
        self.stop: Stop | None = None
        self.kill: Callable[[], object] = lambda: None
        """Ends the sandbox. Only the gateway's thread may call it."""
        self.last_trouble: str | None = None
        """Why the last request of this turn got no answer, which its client cannot know."""
        self.gaps: list[str] = []
        self.turn = -1
        """The turn that is under way, or -1 while the agent loads."""
        self.requests = 0
        self.requests_by_port: Counter[int] = Counter()
        """How many have begun, other than private ones."""
        self.kept: list[Recorded] = []
        """Every exchange so far, unmasked, if a recording, a restart or a branch needs them."""
        self.tape = self._tape_of(plan.replay or [])
        self.service_requests: list[Recorded] = []
        """Those to its services, without their answers, if a branch may be compared with them."""
        self._rewound: Tape | LooseTape | None = None
        self._is_rebuilding = False
        self.first_own = 0
        """In a branch, where its own exchanges begin among those that are kept."""
        self.inherited: list[Recorded] = []
        """In a branch of an edited agent, the stored answers of its earlier turns."""
        self._of_broken_attempts: set[int] = set()
        self._lock = threading.RLock()
        self._budget = self._budget_for_kept = Budget()
        self._kept_bytes = MAX_BODY
        if not (plan.records or rules.may_restart):
            # A budget of its own, so that it never takes the room for reading a model's calls.
            self._budget_for_kept = Budget(MAX_HELD_FOR_BRANCHES)
            self._kept_bytes = MAX_BODY_FOR_BRANCHES if rules.may_branch else 0
        self._tokens = 0
        self._open: list[Exchange] = []
        self._shown_early: set[Exchange] = set()
        self._readings: list[Reading] = []
        self._denials: dict[str, DeniedStep] = {}
        self._turn_bytes = 0

    def _tape_of(self, recorded: list[Recorded]) -> Tape:
        return Tape(recorded, self.rules.conversation_id, self.rules.ignore, self.rules.mask)

    @property
    def is_offline(self) -> bool:
        """Whether nothing may reach the network now."""
        return self.plan.is_offline or self._rewound is not None

    @property
    def has_recording(self) -> bool:
        return self.plan.replay is not None or self._rewound is not None

    @property
    def _keeps(self) -> bool:
        return self._kept_bytes > 0

    def begin_turn(self, index: int) -> None:
        with self._lock:
            self.settle()
            self.turn, self.last_trouble = index, None

    def begin(
        self, method: str, url: str, headers: TextHeaders, port: int, is_private: bool
    ) -> Exchange:
        exchange = Exchange(method, url, headers, self._budget, kept_bytes=self._kept_bytes)
        with self._lock:
            if not is_private:
                self.requests += 1
                self.requests_by_port[port] += 1
            exchange.number, exchange.turn = self.requests, self.turn
            exchange.is_private = is_private
            self._open.append(exchange)
        return exchange

    def may_have_answers(self, destination: Destination) -> bool:
        """Whether a recording or a fault could answer some request to this place."""
        with self._lock:
            return bool(self.faults) or (self._rewound or self.tape).has_port(destination.port)

    def recorded_answer(self, request: Recorded) -> Recorded | None:
        with self._lock:
            return (self._rewound or self.tape).take(request)

    def miss(self, request: Recorded) -> None:
        with self._lock:
            self.end(Stop(REPLAY_MISS, *(self._rewound or self.tape).explain_miss(request)))

    def cannot_replay(self, place: str) -> None:
        message = f"The traffic to {place} is not HTTP/1.1, and so cannot be replayed."
        self.end(Stop(REPLAY_MISS, message, "Play this case live."))

    def fault_for(self, exchange: Exchange) -> Fault | None:
        """None while earlier turns are replayed, whose answers include those of their faults."""
        if self._rewound is None:
            return self.faults.for_request(exchange.method, exchange.url)
        if self._is_rebuilding:  # A fault that has been used up must not fire again in the branch.
            self.faults.for_request(exchange.method, exchange.url)
        return None

    def earlier_fault(self, exchange: Exchange) -> Recorded | None:
        """While earlier turns are replayed, the answer that a fault gave to a private request."""
        with self._lock:
            if isinstance(self._rewound, LooseTape):
                return self._rewound.take(exchange.as_recorded(), exactly=True)
            return None if self._rewound is None else self._rewound.take(exchange.as_recorded())

    def refuse_host(self, target: str) -> None:
        self.deny(
            target, f"The sandbox refused a connection to {target}. Add --allow-host {target}."
        )

    def end(self, stop: Stop) -> None:
        self.stop = self.stop or stop
        self.kill()

    def keep(self, recorded: Recorded, turn: int | None = None) -> None:
        """`turn` is the one in which it began, if that may not be the current one."""
        if self._keeps and self._rewound is None and len(self.kept) < _MAX_KEPT:
            recorded.turn = self.turn if turn is None else turn
            size = len(recorded.request) + len(recorded.response)
            if size > self._budget_for_kept.left // 2:
                recorded.request, recorded.response, recorded.outcome = b"", b"", "too large"
            else:
                self._budget_for_kept.left -= size
            self.kept.append(recorded)

    def add_gap(self, reason: str) -> None:
        reason = self.rules.mask(reason)[:500]
        if reason not in self.gaps and len(self.gaps) < _MAX_GAPS:
            self.gaps.append(reason)

    def deny(self, target: str, hint: str) -> None:
        step = DeniedStep(
            source="observed", started=time.time(), action="connect", target=target, hint=hint
        )
        with self._lock:
            self.last_trouble = hint
            if len(self._denials) < _MAX_DENIALS:
                self._denials.setdefault(target, step)

    def settle(self) -> None:
        """Read the exchanges that are over, and enforce the limit on tokens."""
        with self._lock:
            for exchange in [each for each in self._open if each.is_over]:
                self._open.remove(exchange)
                self._read(exchange)
                is_needed = not exchange.is_private or exchange.source == "fault"
                kept = exchange.as_recorded() if self._keeps and is_needed else None
                if self._keeps and exchange.is_for_a_service:
                    self._keep_service_request(exchange)
                exchange.request.release()
                exchange.response.release()
                if kept is not None:
                    kept.is_fault = exchange.source == "fault"
                    self.keep(kept, exchange.turn)

    def _keep_service_request(self, exchange: Exchange) -> None:
        if len(self.service_requests) < _MAX_KEPT and (self._is_rebuilding or not self._rewound):
            body, _ = exchange.request_body(_MAX_COMPARED)
            self.service_requests.append(
                Recorded(turn=exchange.turn, method=exchange.method, url=exchange.url, request=body)
            )

    def _read(self, exchange: Exchange) -> None:
        is_unanswered = exchange.status is None and exchange.error is not None
        place = exchange.url.partition("?")[0][:200]
        self.last_trouble = (
            f"Its request to {place} failed: {exchange.error}" if is_unanswered else None
        )
        if exchange in self._shown_early:
            self._shown_early.discard(exchange)
            self._count(reading.read(exchange).tokens)
        elif self._rewound is None and not self._is_rebuilding:
            self._add(found := reading.read(exchange))
            self._count(found.tokens)

    def _add(self, found: Reading) -> None:
        if found.gap:
            self.add_gap(found.gap)
        self._turn_bytes += found.size
        if self._turn_bytes > self.rules.max_turn_bytes:
            found.drop_bodies()
        if len(self._readings) < reading.MAX_STEPS:
            self._readings.append(found)
        else:
            message = (
                f"The agent made over {reading.MAX_STEPS:,} requests in one turn, and was stopped."
            )
            self.stop = self.stop or Stop("requests", message)

    def _count(self, tokens: int) -> None:
        self._tokens += tokens
        limit = self.rules.token_limit
        if limit is not None and self._tokens > limit:
            message = (
                f"The agent used {self._tokens:,} tokens, and was stopped. "
                f"If it needs more than {limit:,}, raise --token-limit."
            )
            self.stop = self.stop or Stop("token_limit", message)

    def take(self) -> tuple[list[Reading], list[DeniedStep]]:
        """What has begun since the last call. One that is under way is shown as it stands."""
        with self._lock:
            self.settle()
            for exchange in self._open:
                if exchange not in self._shown_early and self._rewound is None:
                    self._shown_early.add(exchange)
                    self._add(reading.read(exchange))
            readings, denials = self._readings, list(self._denials.values())
            self._readings, self._denials, self._turn_bytes = [], {}, 0
        return sorted(readings, key=lambda each: each.step.started), denials

    def abandon_open(self) -> None:
        """Once the sandbox has gone, nothing that is under way will end."""
        with self._lock:
            for exchange in self._open:
                exchange.end("unfinished")
            self.settle()

    def rewind(self) -> None:
        """Until `resume`, answer only from what the earlier turns got, and show nothing again."""
        with self._lock:
            self.abandon_open()
            self._of_broken_attempts.update(
                id(each) for each in self.kept if each.turn == self.turn
            )
            self.service_requests = [e for e in self.service_requests if e.turn != self.turn]
            self._rewound = self._tape_of(self.of_good_attempts())
            self.requests_by_port.clear()

    def of_good_attempts(self) -> list[Recorded]:
        """What is kept, without the exchanges of the attempts that were restarted."""
        with self._lock:
            self.settle()
            return [each for each in self.kept if id(each) not in self._of_broken_attempts]

    def under_way(self) -> list[Exchange]:
        """The requests that have left the sandboxes, and whose answers are not over."""
        with self._lock:
            self.settle()
            return [each for each in self._open if not each.is_private]

    def for_a_branch(self) -> list[Recorded]:
        """With the requests that are under way, which a branch must not send again either."""
        with self._lock:
            unfinished = [replace(each.as_recorded(), turn=each.turn) for each in self.under_way()]
            return self.of_good_attempts() + unfinished

    def begin_rebuilding(self, past: Past) -> None:
        """Until `resume`, show nothing, and unless `past` is live, answer only from its traffic."""
        earlier = past.traffic or []
        self._is_rebuilding = True
        self._tokens = sum(turn.shown.usage.tokens for turn in past.turns if turn.shown.usage)
        if past.is_loose and not past.is_live:
            self._rewound = LooseTape(earlier, self._tape_of([]), lambda: self.turn)
            self.inherited = earlier
            for each in self.plan.replay or []:  # Those of the earlier turns are used up.
                if each.turn < len(past.turns) and each.method not in ("LOOKUP", "CONNECT"):
                    self.tape.take(each)
        elif not past.is_live:
            self._rewound = self._tape_of(earlier)
            self.kept = earlier.copy()
            self._budget_for_kept.left -= sum(len(e.request) + len(e.response) for e in earlier)
            self.first_own = len(earlier)

    def not_asked_again(self) -> list[Recorded]:
        """The requests of the past that the replay has not made."""
        with self._lock:
            unused = [] if self._rewound is None else self._rewound.unused()
        return [each for each in unused if each.method not in ("LOOKUP", "CONNECT")]

    @property
    def differing_requests(self) -> int:
        return self._rewound.differing if isinstance(self._rewound, LooseTape) else 0

    def first_difference_for_services(self, earlier: list[Recorded]) -> str | None:
        """How the replay's requests to its services differ from these, if they do."""
        with self._lock:
            self.settle()
            tape = self._tape_of(earlier)
            for each in self.service_requests:
                if tape.take(each) is None:
                    return f"In turn {each.turn}: {tape.explain_miss(each)[0]}"
        return next(map(self.not_made_again, tape.unused()), None)

    def not_made_again(self, request: Recorded) -> str:
        what = self.tape.describe(request).partition("\n")[0][:200]
        when = f"In turn {request.turn}" if request.turn >= 0 else "While loading"
        return f"{when}, the request {what} was not made again."

    def resume(self) -> None:
        with self._lock:
            self.settle()
            self._rewound, self._is_rebuilding = None, False
