"""Report a conversation as AgentClash's `turn.*` events, live or from its stored result."""

import time
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from spec27_host.records.entries import Answered, Said
from spec27_host.records.events import deliver
from spec27_host.records.progress import Finished, Observer, Progress, Scored, Waiting
from spec27_host.records.transcript import Turn

TurnEvent = dict[str, Any]

_SCHEMA_VERSION = "2026-03-15"
_PROVIDER = "openai-compatible"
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

    def events_of(self, progress: Progress) -> Iterator[TurnEvent]:
        match progress:
            case Waiting(_, wait):
                hint = wait.prompt_hint or ""
                yield self._event("turn.awaiting_human", wait.as_turn(), prompt_hint=hint)
            case Said(turn):
                if turn.actor == "llm":
                    model = {"provider_key": _PROVIDER, "provider_model_id": turn.simulator}
                    yield self._event("turn.user.simulated", turn, None, **model)
                yield self._event("turn.user.message", turn, actor=_actor(turn), content=turn.user)
            case Answered(turn) if turn.reply is not None:
                yield self._event("turn.assistant.message", turn, content=turn.reply)
                yield self._event("turn.completed", turn, mismatch=turn.mismatch)
            case Finished(result) if result.is_complete:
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


def _actor(turn: Turn) -> str:
    """Return the turn's actor as AgentClash names it.

    AgentClash refuses an actor that it does not know, and it has no Python user.
    """
    return "scripted" if turn.actor == "python" else turn.actor or ""


def sending_to(listener: Callable[[TurnEvent], object], run_id: str) -> Observer:
    """Return an observer that gives a listener the events of a run's conversations."""
    makers: dict[str, EventMaker] = {}

    async def observe(id: str, progress: Progress) -> None:
        if isinstance(progress, Scored):
            makers.pop(id, None)
            return
        for event in makers.setdefault(id, EventMaker(run_id, id)).events_of(progress):
            await deliver(listener, event, id)

    return observe
