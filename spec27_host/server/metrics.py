"""The figures of `/metrics`. No label names a workspace, since the route needs no token."""

from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from spec27_host.records.transcript import Transcript, Turn

_PREFIX = "spec27"
_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One app's Prometheus metrics.

    They have their own registry, so that they are not mixed with those of a program that embeds the
    app.
    """

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(_PREFIX, registry=self.registry)
        counter = partial(Counter, namespace=_PREFIX, registry=self.registry)
        histogram = partial(Histogram, namespace=_PREFIX, registry=self.registry)
        self.requests = counter("requests", "Answered requests.", ["method", "route", "status"])
        self.request_seconds = histogram("request_seconds", "Time to answer a request.", ["route"])
        self.refusals = counter("refusals", "Requests that got an error.", ["code"])
        self.verdicts = counter("verdicts", "Scored conversations of runs.", ["verdict"])
        self.tokens = counter("tokens", "Tokens of agents, simulators and judges.")
        self._conversations = counter("conversations", "Ended conversations.", ["ending"])
        self._turn_seconds = histogram("turn_seconds", "Agents' time in a turn.", buckets=_BUCKETS)

    def count_a_turn(self, turn: Turn) -> None:
        self._turn_seconds.observe(turn.seconds)

    def count_an_ending(self, transcript: Transcript) -> None:
        self._conversations.labels(transcript.ending).inc()

    def add_gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(name, about, namespace=_PREFIX, registry=self.registry).set_function(read)
