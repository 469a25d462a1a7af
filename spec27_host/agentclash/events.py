"""Report a conversation as AgentClash's `turn.*` events, live or from its stored result."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from spec27_host.engine.observer import Observer
from spec27_host.records.events import deliver
from spec27_host.records.results import Result, Wait
from spec27_host.records.transcript import Turn

TurnEvent = dict[str, Any]

_SCHEMA_VERSION = "2026-03-15"
_STOP_REASONS = {"finished": "completed", "human_timeout": "human_turn_timeout"}


class EventMaker:
    """Makes the events of one conversation, numbered in the order in which they are asked for."""

    def __init__(self, run_id: str, conversation_id: str) -> None:
        self._run_id = run_id
        self._id = conversation_id
        self._count = 0

    def _event(
        self, kind: str, turn: Turn | None, at: float | None = None, **payload: object
    ) -> TurnEvent:
        self._count += 1
        where: dict[str, object] = (
            {"turn_index": turn.index, "phase_id": turn.phase} if turn else {}
        )
        summary = where | ({"actor": _actor(turn)} if turn else {})
        occurred_at = at or (turn.at if turn else None) or time.time()
        if "mismatch" in payload:
            summary["mismatch"] = payload["mismatch"]
        return {
            "event_id": str(uuid.uuid5(uuid.UUID(self._id), str(self._count))),
            "schema_version": _SCHEMA_VERSION,
            "run_id": self._run_id,
            "run_agent_id": self._id,
            "sequence_number": self._count,
            "event_type": kind,
            "source": "multi_turn_engine",
            "occurred_at": datetime.fromtimestamp(occurred_at, UTC).isoformat(),
            "payload": where | payload,
            "summary": summary,
        }

    def awaiting(self, turn: Turn, hint: str | None) -> Iterator[TurnEvent]:
        """Yield the event which says that a person is to type this turn's message."""
        yield self._event("turn.awaiting_human", turn, prompt_hint=hint or "")

    def asked(self, turn: Turn) -> Iterator[TurnEvent]:
        """Yield the events for the user's message."""
        if turn.actor == "llm":
            model = {"provider_key": "openai-compatible", "provider_model_id": turn.simulator}
            yield self._event("turn.user.simulated", turn, None, **model)
        yield self._event("turn.user.message", turn, actor=_actor(turn), content=turn.user)

    def answered(self, turn: Turn) -> Iterator[TurnEvent]:
        """Yield the events for the agent's reply, if there is one."""
        if turn.reply is not None:
            yield self._event("turn.assistant.message", turn, content=turn.reply)
            yield self._event("turn.completed", turn, mismatch=turn.mismatch)

    def ended(self, result: Result) -> Iterator[TurnEvent]:
        """Yield the closing event, if the conversation is complete."""
        if result.is_complete:
            turns, ending = result.turns, str(result.ending)
            yield self._event(
                "conversation.completed",
                None,
                (turns[-1].at or 0) + turns[-1].seconds if turns else None,
                turn_count=len(turns),
                actors_used=sorted(set(map(_actor, turns))),
                mismatch_turns=[turn.index for turn in turns if turn.mismatch] or None,
                human_turn_count=sum(turn.actor == "human" for turn in turns),
                stop_reason=_STOP_REASONS.get(ending, ending),
                final_output=turns[-1].reply if turns else "",
            )

    def stored_events(self, result: Result) -> Iterator[TurnEvent]:
        """Yield all the events of a stored conversation, in the order in which they happened."""
        # Until a conversation has ended, its record lacks the waits that have been answered.
        waits = {wait.turn_index: wait for wait in result.waits}
        for turn in result.turns:
            if turn.actor == "human":
                wait = waits.get(turn.index)
                yield from self.awaiting(
                    wait.as_turn() if wait else turn, wait.prompt_hint if wait else None
                )
            yield from self.asked(turn)
            yield from self.answered(turn)
        for wait in result.waits:
            if wait.turn_index == len(result.turns) and wait.outcome in ("waiting", "timed_out"):
                yield from self.awaiting(wait.as_turn(), wait.prompt_hint)
        yield from self.ended(result)


def _actor(turn: Turn) -> str:
    """Return the turn's actor as AgentClash names it.

    AgentClash refuses an actor that it does not know, and it has no Python user.
    """
    return "scripted" if turn.actor == "python" else turn.actor or ""


class EventSender(Observer):
    """Gives a listener the events of one conversation as they happen."""

    def __init__(
        self, run_id: str, conversation_id: str, listener: Callable[[TurnEvent], object]
    ) -> None:
        self._events = EventMaker(run_id, conversation_id)
        self._id = conversation_id
        self._listener = listener

    async def on_wait(self, wait: Wait) -> None:
        await self._send(self._events.awaiting(wait.as_turn(), wait.prompt_hint))

    async def on_message(self, turn: Turn) -> None:
        await self._send(self._events.asked(turn))

    async def on_turn(self, turn: Turn) -> None:
        await self._send(self._events.answered(turn))

    async def on_end(self, result: Result) -> None:
        await self._send(self._events.ended(result))

    async def _send(self, events: Iterable[TurnEvent]) -> None:
        for event in events:
            await deliver(self._listener, event, self._id)
