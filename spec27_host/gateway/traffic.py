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
    MAX_BODY_BYTES,
    MAX_BRANCH_BODY_BYTES,
    MAX_BRANCH_HELD_BYTES,
    Budget,
)
from spec27_host.gateway.exchange import Exchange, TextHeaders
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.gateway.recordings.loose_tape import LooseTape
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.gateway.responders.faults import Faults
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.upstream import Destination
from spec27_host.records.past import Past
from spec27_host.records.traffic import REPLAY_MISS, Fault, Recorded, TrafficPlan
from spec27_host.records.transcript import DeniedStep

GATEWAY_ERROR = "gateway_error"

_MAX_GAPS = 20
_MAX_DENIALS = 50
_MAX_KEPT_EXCHANGES = 100_000
_MAX_COMPARED_BYTES = 64 * 1024


class Stop(NamedTuple):
    """Why the gateway ended a conversation."""

    reason: str
    message: str
    hint: str | None = None


class Traffic:
    """One conversation's requests, denials and gaps, and the recordings that may answer them."""

    def __init__(self, rules: Rules, plan: TrafficPlan) -> None:
        self.rules = rules
        self.plan = plan
        self.access = Access(rules, is_offline=plan.is_offline)
        self.faults = Faults(plan.faults)
        self.stop: Stop | None = None
        self.kill: Callable[[], object] = lambda: None
        """Ends the sandbox. Only the gateway's thread may call it."""
        self.last_request_error: str | None = None
        """Why this turn's last request got no response, which the agent's client cannot know."""
        self._last_server = ""
        self.gaps: list[str] = []
        """Notes on traffic that the gateway could not read."""
        self.turn = -1
        """The turn that is under way, or -1 while the agent loads."""
        self.requests = 0
        """How many requests have begun, not counting private ones (see `Exchange.is_private`)."""
        self.requests_by_port: Counter[int] = Counter()
        """The same count for each port."""
        self.kept: list[Recorded] = []
        """Every exchange so far, unmasked, if a recording, a restart or a branch needs them."""
        self.tape = self._tape_of(plan.replay or [])
        self.service_requests: list[Recorded] = []
        """The requests to services, without responses, against which a branch is compared."""
        self._earlier_turns: Tape | LooseTape | None = None
        """The tape that answers requests while a restart or a branch replays earlier turns."""
        self._is_rebuilding = False
        self._has_steps_already = False
        """Whether turns are being replayed whose steps the transcript has from their first time."""
        self.first_own_index = 0
        """In a branch, the index in `kept` of the first exchange that the branch itself made."""
        self.inherited: list[Recorded] = []
        """In a branch of an edited agent, the stored responses of the earlier turns."""
        self._ids_from_failed_attempts: set[int] = set()
        self._lock = threading.RLock()
        self._budget = self._budget_for_kept = Budget()
        self._kept_bytes = MAX_BODY_BYTES
        if not (plan.records or rules.may_restart):
            # A separate budget, so that kept bodies leave room for reading calls to models.
            self._budget_for_kept = Budget(MAX_BRANCH_HELD_BYTES)
            self._kept_bytes = MAX_BRANCH_BODY_BYTES if rules.may_branch else 0
        self._tokens = 0
        self._open: list[Exchange] = []
        self._shown_early: set[Exchange] = set()
        self._readings: list[ParsedExchange] = []
        self._denials: dict[str, DeniedStep] = {}
        self._turn_bytes = 0

    def _tape_of(self, recorded: list[Recorded]) -> Tape:
        return Tape(recorded, self.rules.conversation_id, self.rules.ignore, self.rules.mask)

    @property
    def is_offline(self) -> bool:
        """Whether nothing may reach the network now."""
        return self.plan.is_offline or self._earlier_turns is not None

    @property
    def has_recording(self) -> bool:
        return self.plan.replay is not None or self._earlier_turns is not None

    @property
    def unreached(self) -> tuple[str, str] | None:
        """The server that this turn's last attempt did not reach, and why."""
        return (self._last_server, self.last_request_error) if self.last_request_error else None

    @property
    def _keeps_exchanges(self) -> bool:
        return self._kept_bytes > 0

    def begin_turn(self, index: int) -> None:
        with self._lock:
            self.settle()
            self.turn, self.last_request_error = index, None

    def begin(
        self, method: str, url: str, headers: TextHeaders, port: int, is_private: bool
    ) -> Exchange:
        """Register a new request, and return its exchange."""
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
        """Whether a recording or a fault could answer some request to this destination."""
        with self._lock:
            return bool(self.faults) or (self._earlier_turns or self.tape).has_port(
                destination.port
            )

    def recorded_answer(self, request: Recorded) -> Recorded | None:
        """Use up and return the recorded response to a request, if there is one."""
        with self._lock:
            return (self._earlier_turns or self.tape).take(request)

    def miss(self, request: Recorded) -> None:
        """End the conversation because a request is not in the recording."""
        with self._lock:
            self.end(Stop(REPLAY_MISS, *(self._earlier_turns or self.tape).explain_miss(request)))

    def cannot_replay(self, place: str) -> None:
        """End the conversation because its traffic to `place` is in a protocol with no replay."""
        message = f"The traffic to {place} is not HTTP/1.1, and so cannot be replayed."
        self.end(Stop(REPLAY_MISS, message, "Run this case against the real server."))

    def fault_for(self, exchange: Exchange) -> Fault | None:
        """Return the fault that fires for a request, if any.

        None fires while earlier turns are replayed, because their tape has the faults' responses.
        """
        if self._earlier_turns is None:
            return self.faults.for_request(exchange.method, exchange.url)
        if self._is_rebuilding:  # A fault that has been used up must not fire again in the branch.
            self.faults.for_request(exchange.method, exchange.url)
        return None

    def earlier_fault(self, exchange: Exchange) -> Recorded | None:
        """While earlier turns are replayed, return what a fault answered to a private request."""
        with self._lock:
            if isinstance(self._earlier_turns, LooseTape):
                return self._earlier_turns.take(exchange.as_recorded(), exactly=True)
            return (
                None
                if self._earlier_turns is None
                else self._earlier_turns.take(exchange.as_recorded())
            )

    def refuse_host(self, target: str) -> None:
        self.deny(
            target, f"The sandbox refused a connection to {target}. Add --allow-host {target}."
        )

    def end(self, stop: Stop) -> None:
        """Kill the sandbox. If several reasons are given, the first is kept."""
        self.stop = self.stop or stop
        self.kill()

    def keep(self, recorded: Recorded, turn: int | None = None) -> None:
        """Keep an exchange, if a recording, a restart or a branch may need it.

        `turn` is the turn in which the exchange began, by default the current one.
        """
        if (
            self._keeps_exchanges
            and self._earlier_turns is None
            and len(self.kept) < _MAX_KEPT_EXCHANGES
        ):
            recorded.turn = self.turn if turn is None else turn
            size = len(recorded.request) + len(recorded.response)
            if size > self._budget_for_kept.left // 2:
                recorded.request, recorded.response, recorded.outcome = b"", b"", "too large"
            else:
                self._budget_for_kept.left -= size
            self.kept.append(recorded)

    def add_gap(self, reason: str) -> None:
        """Note that the gateway could not read some of the traffic."""
        reason = self.rules.mask(reason)[:500]
        if reason not in self.gaps and len(self.gaps) < _MAX_GAPS:
            self.gaps.append(reason)

    def deny(self, target: str, hint: str) -> None:
        """Record a refused connection as a step. Only the first for each target is kept."""
        step = DeniedStep(
            source="observed", started=time.time(), action="connect", target=target, hint=hint
        )
        with self._lock:
            self._last_server, self.last_request_error = target, hint
            if len(self._denials) < _MAX_DENIALS:
                self._denials.setdefault(target, step)

    def note_failed_connection(self, server: object, hint: str) -> None:
        """Keep a hint for the error that the agent may raise because a server is not running."""
        with self._lock:
            self.settle()  # An earlier request that is settled later would clear the hint.
            self._last_server, self.last_request_error = str(server), hint.format(server)

    def settle(self) -> None:
        """Turn finished exchanges into steps, free their bodies, and enforce the token limit."""
        with self._lock:
            for exchange in [each for each in self._open if each.is_over]:
                self._open.remove(exchange)
                self._read(exchange)
                is_needed = not exchange.is_private or exchange.source == "fault"
                kept = exchange.as_recorded() if self._keeps_exchanges and is_needed else None
                if self._keeps_exchanges and exchange.is_for_a_service:
                    self._keep_service_request(exchange)
                exchange.request.release()
                exchange.response.release()
                if kept is not None:
                    kept.is_fault = exchange.source == "fault"
                    self.keep(kept, exchange.turn)

    def _keep_service_request(self, exchange: Exchange) -> None:
        is_restarting = self._earlier_turns is not None and not self._is_rebuilding
        if len(self.service_requests) < _MAX_KEPT_EXCHANGES and not is_restarting:
            body, _ = exchange.request_body(_MAX_COMPARED_BYTES)
            self.service_requests.append(
                Recorded(turn=exchange.turn, method=exchange.method, url=exchange.url, request=body)
            )

    def _read(self, exchange: Exchange) -> None:
        """Count a finished exchange's tokens, and add its step unless that was already shown."""
        is_unanswered = exchange.status is None and exchange.error is not None
        place = exchange.url.partition("?")[0][:200]
        self._last_server = place
        self.last_request_error = (
            f"Its request to {place} failed: {exchange.error}" if is_unanswered else None
        )
        if exchange in self._shown_early:
            self._shown_early.discard(exchange)
            self._count_tokens(reading.read(exchange).tokens)
        elif not self._has_steps_already:
            found = reading.read(exchange)
            self._add_to_turn(found)
            self._count_tokens(found.tokens)

    def _add_to_turn(self, found: ParsedExchange) -> None:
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

    def _count_tokens(self, tokens: int) -> None:
        self._tokens += tokens
        limit = self.rules.token_limit
        if limit is not None and self._tokens > limit:
            message = (
                f"The agent used {self._tokens:,} tokens, and was stopped. "
                f"If it needs more than {limit:,}, raise --token-limit."
            )
            self.stop = self.stop or Stop("token_limit", message)

    def take(self) -> tuple[list[ParsedExchange], list[DeniedStep]]:
        """Return the requests and denials since the last call, with unfinished ones as they are."""
        with self._lock:
            self.settle()
            for exchange in self._open:
                if exchange not in self._shown_early and not self._has_steps_already:
                    self._shown_early.add(exchange)
                    self._add_to_turn(reading.read(exchange))
            readings, denials = self._readings, list(self._denials.values())
            self._readings, self._denials, self._turn_bytes = [], {}, 0
        return sorted(readings, key=lambda each: each.step.started), denials

    def abandon_open(self) -> None:
        """End the exchanges that are under way. Once the sandbox has gone, none would finish."""
        with self._lock:
            for exchange in self._open:
                exchange.end("unfinished")
            self.settle()

    def rewind(self) -> None:
        """Begin a restart: until `resume`, answer from the earlier turns, and add no steps."""
        with self._lock:
            self.abandon_open()
            self._ids_from_failed_attempts.update(
                id(each) for each in self.kept if each.turn == self.turn
            )
            self.service_requests = [e for e in self.service_requests if e.turn != self.turn]
            self._earlier_turns = self._tape_of(self._without_failed_attempts())
            self._has_steps_already = True
            self.requests_by_port.clear()

    def _without_failed_attempts(self) -> list[Recorded]:
        """Return the kept exchanges, except those of attempts that ended in a restart."""
        with self._lock:
            self.settle()
            return [each for each in self.kept if id(each) not in self._ids_from_failed_attempts]

    def under_way(self) -> list[Exchange]:
        """Return the unfinished exchanges that go to a server outside the sandboxes."""
        with self._lock:
            self.settle()
            return [each for each in self._open if not each.is_private]

    def for_a_branch(self) -> list[Recorded]:
        """Return the exchanges that a branch replays.

        They include the requests that are under way, which a branch must not send again either.
        """
        with self._lock:
            unfinished = [replace(each.as_recorded(), turn=each.turn) for each in self.under_way()]
            return self._without_failed_attempts() + unfinished

    def begin_rebuilding(self, past: Past) -> None:
        """Begin to rebuild a branch from `past`.

        Until `resume`, requests are answered only from its traffic, unless it is live.
        """
        earlier = past.traffic or []
        self._is_rebuilding, self._has_steps_already = True, past.is_exact
        if past.is_exact:
            self._tokens = sum(turn.shown.usage.tokens for turn in past.turns if turn.shown.usage)
        if past.is_loose and not past.is_live:
            self._earlier_turns = LooseTape(earlier, self._tape_of([]), lambda: self.turn)
            self.inherited = earlier
            for each in self.plan.replay or []:  # Use up the recording's earlier turns too.
                if each.turn < len(past.turns) and each.method not in ("LOOKUP", "CONNECT"):
                    self.tape.take(each)
        elif not past.is_live:
            self._earlier_turns = self._tape_of(earlier)
            self.kept = earlier.copy()
            self._budget_for_kept.left -= sum(len(e.request) + len(e.response) for e in earlier)
            self.first_own_index = len(earlier)

    def unrepeated_requests(self) -> list[Recorded]:
        """Return the earlier turns' requests that their replay has not made."""
        with self._lock:
            unused = [] if self._earlier_turns is None else self._earlier_turns.unused()
        return [each for each in unused if each.method not in ("LOOKUP", "CONNECT")]

    @property
    def differing_requests(self) -> int:
        """How many of an edited agent's requests got the response to a different request."""
        return self._earlier_turns.differing if isinstance(self._earlier_turns, LooseTape) else 0

    def first_difference_for_services(self, earlier: list[Recorded]) -> str | None:
        """Describe how the replay's requests to services differ from `earlier`, or return None."""
        with self._lock:
            self.settle()
            tape = self._tape_of(earlier)
            for each in self.service_requests:
                if tape.take(each) is None:
                    return f"In turn {each.turn}: {tape.explain_miss(each)[0]}"
        return next(map(self.explain_unrepeated, tape.unused()), None)

    def explain_unrepeated(self, request: Recorded) -> str:
        """Return the message for a request that the replay of the earlier turns did not make."""
        what = self.tape.describe(request).partition("\n")[0][:200]
        when = f"In turn {request.turn}" if request.turn >= 0 else "While loading"
        return f"{when}, the request {what} was not made again."

    def resume(self) -> None:
        """Stop replaying the earlier turns."""
        with self._lock:
            self.settle()
            self._earlier_turns = None
            self._is_rebuilding = self._has_steps_already = False
