"""The figures of `/metrics`. No label names a workspace, since the route needs no token."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from spec27_host.records.transcript import Transcript, Turn

_TURN_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One app's Prometheus metrics.

    They have their own registry, so that they are not mixed with those of a program that embeds the
    app.
    """

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector("spec27", registry=registry)
        self.requests = Counter(
            "spec27_requests",
            "Answered requests.",
            ["method", "route", "status"],
            registry=registry,
        )
        self.request_seconds = Histogram(
            "spec27_request_seconds", "Time to answer a request.", ["route"], registry=registry
        )
        self.refusals = Counter(
            "spec27_refusals", "Requests that got an error.", ["code"], registry=registry
        )
        self.verdicts = Counter(
            "spec27_verdicts", "Scored conversations of runs.", ["verdict"], registry=registry
        )
        self.tokens = Counter(
            "spec27_tokens", "Tokens of agents, simulators and judges.", registry=registry
        )
        self._conversations = Counter(
            "spec27_conversations", "Ended conversations.", ["ending"], registry=registry
        )
        self._turn_seconds = Histogram(
            "spec27_turn_seconds",
            "Agents' time in a turn.",
            registry=registry,
            buckets=_TURN_BUCKETS,
        )

    def count_a_turn(self, turn: Turn) -> None:
        self._turn_seconds.observe(turn.seconds)

    def count_an_ending(self, transcript: Transcript) -> None:
        self._conversations.labels(transcript.ending).inc()

    def add_gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(name, about, registry=self.registry).set_function(read)
