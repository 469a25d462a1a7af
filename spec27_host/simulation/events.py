"""AgentClash's `turn.*` events. They can be told live, or told again from a stored conversation."""

import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from spec27_host.records.results import Result
from spec27_host.records.transcript import Turn

TurnEvent = dict[str, Any]

_STOP_REASONS = {"finished": "completed", "human_timeout": "human_turn_timeout"}


class Narrator:
    def __init__(self, run_id: str, conversation_id: str) -> None:
        self._run_id = run_id
        self._id = conversation_id
        self._count = 0

    def _event(
        self, kind: str, turn: Turn | None, at: float | None = None, **payload: object
    ) -> TurnEvent:
        self._count += 1
        where = {"turn_index": turn.index, "phase_id": turn.phase} if turn else {}
        return {
            "event_id": str(uuid.uuid5(uuid.UUID(self._id), str(self._count))),
            "schema_version": 1,
            "run_id": self._run_id,
            "run_agent_id": self._id,
            "sequence_number": self._count,
            "event_type": kind,
            "source": "multi_turn_engine",
            "occurred_at": datetime.fromtimestamp(
                at or (turn and turn.at) or time.time(), UTC
            ).isoformat(),
            "payload": where | payload,
            "summary": where | ({"actor": turn.actor} if turn else {}),
        }

    def awaiting(self, turn: Turn, hint: str | None) -> Iterator[TurnEvent]:
        yield self._event("turn.awaiting_human", turn, prompt_hint=hint or "")

    def asked(self, turn: Turn) -> Iterator[TurnEvent]:
        if turn.actor == "llm":
            model = {"provider_key": "openai-compatible", "provider_model_id": turn.simulator}
            yield self._event("turn.user.simulated", turn, None, **model)
        yield self._event("turn.user.message", turn, actor=turn.actor, content=turn.user)

    def answered(self, turn: Turn) -> Iterator[TurnEvent]:
        if turn.reply is not None:
            yield self._event("turn.assistant.message", turn, content=turn.reply)
            yield self._event("turn.completed", turn, mismatch=turn.mismatch)

    def ended(self, result: Result) -> Iterator[TurnEvent]:
        if result.is_complete:
            turns, ending = result.turns, str(result.ending)
            yield self._event(
                "conversation.completed",
                None,
                (turns[-1].at or 0) + turns[-1].seconds if turns else None,
                turn_count=len(turns),
                actors_used=sorted({turn.actor or "" for turn in turns}),
                mismatch_turns=[turn.index for turn in turns if turn.mismatch] or None,
                human_turn_count=sum(turn.actor == "human" for turn in turns),
                stop_reason=_STOP_REASONS.get(ending, ending),
                final_output=turns[-1].reply if turns else "",
            )

    def retell(self, result: Result) -> Iterator[TurnEvent]:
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
