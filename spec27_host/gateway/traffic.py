"""Follow one conversation's requests from their start until they are steps of a turn.

The gateway's thread begins and ends them, and the session's thread takes them after each turn.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count

from msgspec.structs import replace

from spec27_host.gateway import reading
from spec27_host.gateway.access import Access
from spec27_host.gateway.bodies import Budget
from spec27_host.gateway.exchange import Exchange, TextHeaders, header
from spec27_host.gateway.findings import Findings
from spec27_host.gateway.postgres import DatabaseRoute
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.gateway.recordings.kept import KeptTraffic
from spec27_host.gateway.recordings.stand_ins import StandIns
from spec27_host.gateway.recordings.streamed_text import credentials_in
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.gateway.responders.faults import Faults
from spec27_host.gateway.responders.guard import Guard
from spec27_host.gateway.responders.injecting import Injector
from spec27_host.gateway.responders.replaying import EarlierTurns, Replayer
from spec27_host.gateway.responders.responder import Responder
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.stop import Stop
from spec27_host.records.traffic import Recorded, StandIn, TrafficPlan
from spec27_host.records.transcript import AnyStep


class Traffic:
    """One conversation's requests under way. When one is over, `findings` and `kept` get it."""

    def __init__(self, rules: Rules, plan: TrafficPlan) -> None:
        self.rules = rules
        self.plan = plan
        self.access = Access(
            rules, is_offline=plan.is_offline, is_sealed=plan.injection is not None
        )
        self.faults = Faults(plan.faults)
        stand_ins = StandIns(plan.stand_ins, rules.mask, rules.conversation_id, rules.secrets)
        self.tape = Tape(plan.replay or [], stand_ins, rules.ignore)
        self.earlier_turns: EarlierTurns | None = None
        self.has_steps_already = False
        """Whether turns are being replayed whose steps the transcript has from their first time."""
        self.repeats_turns = False
        """Whether turns are being played again, and so must change nothing outside the sandbox."""
        self.database: DatabaseRoute | None = None
        self.stop: Stop | None = None
        self.kill: Callable[[], object] = lambda: None
        """Ends the sandbox. Only the gateway's thread may call it."""
        self.turn = -1
        """The turn that is under way, or -1 while the agent loads."""
        self.requests = 0
        """How many requests have begun, not counting private ones (see `Exchange.is_private`)."""
        self.requests_by_port: Counter[int] = Counter()
        """The same count for each port."""
        self.lock = threading.RLock()
        self._budget = Budget()
        self.findings = Findings(rules)
        self.injector: Injector | None = None
        if plan.injection is not None and plan.injection.text:
            self.injector = Injector(plan.injection, self._add_step, rules)
        self.guard = Guard(rules, self.findings, plan.injection, self.injector)
        self.already_sent: Responder | None = None
        """In a branch, answers what the parent's background work went on to send for real."""
        self.kept = KeptTraffic(rules, self._budget, records=plan.records)
        self._recording: Replayer | None = None
        if plan.replay is not None:
            self._recording = Replayer(self.tape, plan, is_offline=plan.is_offline)
        self._ticks = count()
        self._open: list[Exchange] = []
        self._shown_early: dict[Exchange, int] = {}
        """For each exchange that became a step while it was open, its response's size then."""

    def _add_step(self, step: AnyStep) -> None:
        if not self.has_steps_already:
            self.findings.add_step(step)

    def tape_of(self, kept: list[Recorded], stand_ins: Iterable[StandIn] = ()) -> Tape:
        """Return a tape of the conversation's own exchanges, or of those of a branch's past."""
        rules = self.rules
        known = StandIns(stand_ins, rules.mask, rules.conversation_id, rules.secrets)
        return Tape([replace(each, is_loose=True) for each in kept], known, rules.ignore)

    def responders(self, service: Responder) -> list[Responder]:
        """Return those who may answer a request now, in the order in which they are asked."""
        chain: list[Responder | None] = [self.injector, self.earlier_turns, service]
        if self.earlier_turns is None:
            chain = [self.injector, self.faults, service, self.guard]
            chain += [self._recording, self.already_sent]
        return [responder for responder in chain if responder is not None]

    @property
    def replayer(self) -> Replayer | None:
        """Whichever responder now answers from recorded exchanges, if one does."""
        return self.earlier_turns or self._recording

    @property
    def is_offline(self) -> bool:
        """Whether nothing may reach the network now."""
        return (replayer := self.replayer) is not None and replayer.is_offline

    def may_have_answers(self, port: int) -> bool:
        """Whether a recording or a fault could answer some request to this port."""
        replayer = self.replayer
        return bool(self.faults) or (replayer is not None and replayer.has_port(port))

    def begin_turn(self, index: int) -> None:
        with self.lock:
            self.settle()
            self.turn, self.findings.unreached = index, None

    def begin(
        self, method: str, url: str, headers: TextHeaders, port: int, is_private: bool
    ) -> Exchange:
        """Register a new request, and return its exchange."""
        exchange = Exchange(method, url, headers, self._budget, kept_bytes=self.kept.max_body_bytes)
        with self.lock:
            if not is_private:
                self.requests += 1
                self.requests_by_port[port] += 1
            exchange.number, exchange.turn = self.requests, self.turn
            exchange.is_private = is_private
            exchange.on_end = partial(self._ended, next(self._ticks))
            self.findings.note_reached(url.split("/")[2].partition(":")[0], port)
            self._open.append(exchange)
        return exchange

    def _ended(self, began: int, exchange: Exchange) -> None:
        kind = header(exchange.response_headers, "content-type")
        # A stream that stays open for later requests overlaps them all, and has its own `waits`.
        if not (exchange.method == "GET" and "event-stream" in kind):
            exchange.order = began, next(self._ticks)
        self._find_credentials(exchange)

    def _find_credentials(self, exchange: Exchange) -> None:
        # A recording lists the credentials of its bodies, which saves a replay the search.
        is_listed = exchange.source == "recording" and self.earlier_turns is None
        # What is ignored in a request, such as a signed assertion, is new and so is not listed.
        is_the_same = is_listed and exchange.is_to_a_model and not self.rules.ignore
        seen = exchange.as_seen(with_request=not is_the_same, with_response=not is_listed)
        self.rules.mask.learn(credentials_in(seen))

    def end(self, stop: Stop) -> None:
        """Kill the sandbox. If several reasons are given, the first is kept."""
        self.stop = self.stop or stop
        self.kill()

    def keep(self, recorded: Recorded, turn: int | None = None) -> None:
        """Keep an exchange of `turn` or of the current turn, unless it is being repeated."""
        if self.earlier_turns is None:
            self.kept.add(recorded, self.turn if turn is None else turn)

    def note_failed_connection(self, attempt: Recorded | None, server: object, hint: str) -> None:
        """Keep a connection or a lookup that failed, and a hint for the agent's likely error."""
        with self.lock:
            if attempt is not None:
                self.keep(attempt)
            self.settle()  # An earlier request that is settled later would clear the hint.
            self.findings.unreached = str(server), hint.format(server)
            self.findings.note_failed(str(server))

    def settle(self) -> None:
        """Turn finished exchanges into steps, free their bodies, and enforce the token limit."""
        with self.lock:
            is_restarting = self.earlier_turns is not None and self.earlier_turns.is_a_restart
            finished = [each for each in self._open if each.is_over]
            if self.injector is not None:
                self.injector.listen()
            for exchange in finished:
                self._open.remove(exchange)
                self._read(exchange)
                is_needed = not exchange.is_private or exchange.source == "fault"
                kept = exchange.as_recorded() if is_needed else None
                if exchange.is_for_a_service and not is_restarting:
                    self.kept.add_service_request(exchange)
                exchange.request.release()
                exchange.response.release()
                if kept is not None:
                    kept.is_fault = exchange.source in ("fault", "refusal")
                    self.keep(kept, exchange.turn)

    def _read(self, exchange: Exchange) -> None:
        """Count a finished exchange's tokens, and add its step unless that was already shown."""
        findings, place = self.findings, exchange.url.partition("?")[0][:200]
        findings.unreached = None
        if exchange.status is None and exchange.error is not None:
            findings.unreached = place, f"Its request to {place} failed: {exchange.error}"
        is_shown = exchange in self._shown_early
        has_grown = exchange.response.size > self._shown_early.pop(exchange, 0)
        if is_shown or not self.has_steps_already:
            found = self._parsed(exchange)
            too_many = None if is_shown else findings.add(found)
            if is_shown and (found.is_to_a_model or found.gap) and has_grown:
                findings.add_gap(reading.gap_for(exchange))
            too_costly = findings.count_tokens(found.tokens)
            self.stop = self.stop or too_many or too_costly

    def _parsed(self, exchange: Exchange) -> ParsedExchange:
        found = reading.read(exchange)
        if exchange.status == 401 and self.rules.secrets:
            held = [*self.rules.secrets.values(), *(key.placeholder for key in self.rules.keys)]
            sent = [exchange.url, *(value for _, value in exchange.request_headers)]
            found.lacks_its_key = not any(key.strip() in text for key in held for text in sent)
        return found

    def take(self) -> tuple[list[ParsedExchange], list[AnyStep]]:
        """Return the requests and denials since the last call, with unfinished ones as they are."""
        with self.lock:
            self.settle()
            for exchange in self._open:
                if exchange not in self._shown_early and not self.has_steps_already:
                    self._shown_early[exchange] = exchange.response.size
                    self._find_credentials(exchange)
                    too_many = self.findings.add(self._parsed(exchange))
                    self.stop = self.stop or too_many
            return self.findings.take()

    def abandon_open(self) -> None:
        """End the exchanges that are under way. Once the sandbox has gone, none would finish."""
        with self.lock:
            for exchange in self._open:
                exchange.end("unfinished")
            self.settle()

    def under_way(self) -> list[Exchange]:
        """Return the unfinished exchanges that go to a server outside the sandboxes."""
        with self.lock:
            self.settle()
            return [each for each in self._open if not each.is_private]
