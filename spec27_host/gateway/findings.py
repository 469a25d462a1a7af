"""Collect what the gateway has seen for the transcript, and hold it to the limits on a turn."""

import threading
import time

from spec27_host.gateway.reading import MAX_STEPS, ParsedExchange
from spec27_host.gateway.repeats import Repeats
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.stop import Stop
from spec27_host.gateway.upstream import Destination
from spec27_host.records.transcript import AnyStep, DeniedStep

_MAX_GAPS = 20
_MAX_DENIALS = 50


class Findings:
    """The requests and denials that the session has not yet taken, and the gaps in the view."""

    def __init__(self, rules: Rules) -> None:
        self.gaps: list[str] = []
        """Notes on traffic that the gateway could not read."""
        self.tokens = 0
        self.unreached: tuple[str, str] | None = None
        """The server that this turn's last attempt did not reach, and why.

        The agent's client cannot know the reason.
        """
        self.live_host_down: str | None = None
        """The live host that the agent last tried, if that attempt failed."""
        self.failed_servers: list[str] = []
        """The names that were not found, and the addresses that refused to connect."""
        self._rules = rules
        self._lock = threading.Lock()
        self._readings: list[ParsedExchange] = []
        self._denials: dict[str, DeniedStep] = {}
        self._steps: list[AnyStep] = []
        self._turn_bytes = 0
        self._repeats = Repeats()

    def add_gap(self, reason: str) -> None:
        """Note that the gateway could not read some of the traffic."""
        reason = self._rules.mask(reason)[:500]
        if reason not in self.gaps and len(self.gaps) < _MAX_GAPS:
            self.gaps.append(reason)

    def deny(self, target: str, hint: str) -> None:
        """Record a refused connection as a step. Only the first for each target is kept."""
        step = DeniedStep(
            source="observed", started=time.time(), action="connect", target=target, hint=hint
        )
        with self._lock:
            self.unreached = target, hint
            if len(self._denials) < _MAX_DENIALS:
                self._denials.setdefault(target, step)

    def add_step(self, step: AnyStep) -> None:
        with self._lock:
            self._steps.append(step)

    def note_attempt(self, destination: Destination, *, has_connected: bool) -> None:
        if destination.is_live:
            self.live_host_down = None if has_connected else str(destination)

    def note_failed(self, server: str) -> None:
        if server not in self.failed_servers and len(self.failed_servers) < _MAX_DENIALS:
            self.failed_servers.append(server)

    def note_reached(self, host: str, port: int) -> None:
        """Forget the failures on the way to a server, at other addresses or in other domains."""
        self.failed_servers = [
            failed
            for failed in self.failed_servers
            if not (failed.endswith(f":{port}") or f"{failed}.".startswith(f"{host}."))
        ]

    def refuse_host(self, target: str) -> None:
        self.deny(
            target, f"The sandbox refused a connection to {target}. Add --allow-host {target}."
        )

    def add(self, found: ParsedExchange) -> Stop | None:
        """Add a request to the turn. Returns a Stop if the turn has too many."""
        if found.gap:
            self.add_gap(found.gap)
        with self._lock:
            self._repeats.count_once(found)
            self._turn_bytes += found.size
            if self._turn_bytes > self._rules.max_turn_bytes:
                found.drop_bodies()
            if len(self._readings) < MAX_STEPS:
                self._readings.append(found)
                return None
        message = f"The agent made over {MAX_STEPS:,} requests in one turn, and was stopped."
        return Stop("requests", message)

    def count_tokens(self, tokens: int) -> Stop | None:
        """Count a request's tokens. Returns a Stop if the conversation has used too many."""
        self.tokens += tokens
        limit = self._rules.token_limit
        if limit is None or self.tokens <= limit:
            return None
        message = (
            f"The agent used {self.tokens:,} tokens, and was stopped. "
            f"If it needs more than {limit:,}, raise --token-limit."
        )
        return Stop("token_limit", message)

    def take(self) -> tuple[list[ParsedExchange], list[AnyStep]]:
        """Return the requests, and the other steps such as denials, since the last call."""
        if self._repeats.unfetched:
            self.add_gap("The agent did not fetch a response that a model made in the background.")
        with self._lock:
            readings, steps = self._readings, [*self._denials.values(), *self._steps]
            self._readings, self._denials, self._steps, self._turn_bytes = [], {}, [], 0
        return sorted(readings, key=lambda each: each.step.started), steps
