"""All that one conversation is opened with."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from spec27_host.records.errors import ConfigError
from spec27_host.records.events import Listener
from spec27_host.records.injection import Injection
from spec27_host.records.past import Mode, Past
from spec27_host.records.traffic import Fault, Played, TrafficPlan
from spec27_host.runtime.agent import Agent


class Recorder(Protocol):
    """What a session needs of its conversation's recording.

    A session `continues` a recording if it is an exact branch, which takes up where its parent was.
    """

    def plan(self, agent: Agent, *, continues: bool) -> TrafficPlan:
        """Say what the gateway is to replay and to keep."""

    def add(self, played: Played, *, continues: bool) -> None:
        """Take what a session has played, once it has ended."""


@dataclass(frozen=True)
class Opening:
    """An agent, and the inputs of one conversation with it. `Host.open` describes the first five.

    The files that are hidden from the agent are among its options, since they shape its template.
    """

    agent: Agent
    context: Mapping[str, Any] | None = None
    secrets: Mapping[str, str] | None = None
    on_event: Listener | None = None
    given: Mapping[str, Any] | None = None
    faults: Sequence[Fault] = ()
    recording: Recorder | None = None
    past: Past | None = None
    """The earlier turns, if the conversation is a branch."""
    injection: Injection | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise ConfigError(f"Expected an Agent, as in Agent({str(self.agent)!r}).")

    def branch(self, past: Past | None) -> Self:
        """Return the opening of another conversation, with a new id, that starts from `past`."""
        context = {**(self.context or {}), "conversation_id": str(uuid.uuid4())}
        return replace(self, context=context, past=past)

    @property
    def is_exact_branch(self) -> bool:
        return self.past is not None and self.past.mode is Mode.EXACT

    def traffic_plan(self) -> TrafficPlan | None:
        """Return what the conversation asks of the gateway, or None if it has no need of it."""
        past, plan = self.past, TrafficPlan()
        is_rewound = past and past.traffic is not None and not past.mode.is_live
        if self.recording is not None:
            plan = self.recording.plan(self.agent, continues=self.is_exact_branch)
        elif not (self.faults or self.injection or is_rewound):
            return None
        plan.faults, plan.injection = list(self.faults), self.injection
        if past is not None and past.mode.is_edited:
            plan.moments = plan.moments[len(past.clock) :]
        return plan
