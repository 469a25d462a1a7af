"""Find where a branch's replay differs from its past."""

import json
from collections.abc import Callable
from os.path import commonprefix

import msgspec

from spec27_host.gateway.recordings.patterns import IgnorePatterns
from spec27_host.records.past import DIVERGED
from spec27_host.records.state import WorldRecord, path_text
from spec27_host.records.transcript import Ending, Failure, HttpStep, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.sessions.diagnosis import Breakdown

_HINT = "To let a part differ, name it with --replay-ignore REGEX."
REPEATABLE_HINT = "If it uses random ids, the clock or the order of a set, add --repeatable."
_LEADING_CHARACTERS, _SHOWN_CHARACTERS = 40, 200


class Differences:
    """Compares a replay with its past, apart from what `replay_ignore` names.

    A method that returns a Breakdown gives the first difference, or None if there is none.
    """

    def __init__(self, agent: Agent, mask: Callable[[str], str]) -> None:
        self._ignoring = IgnorePatterns(agent.replay_ignore)
        self._mask = mask

    def in_replies(self, turn: int, before: str, now: str) -> Breakdown | None:
        if self._ignoring(before) == self._ignoring(now):
            return None
        # Masked first, since a pattern or an excerpt could cut a secret in two.
        before, now = (self._ignoring(self._mask(text)) for text in (before, now))
        start = max(0, len(commonprefix([before, now])) - _LEADING_CHARACTERS)
        was, became = (
            ("…" if start else "") + text[start : start + _SHOWN_CHARACTERS]
            for text in (before, now)
        )
        return diverged(
            f"In turn {turn}, the reply differs:\n  before: {was!r}\n  now:    {became!r}"
        )

    def in_actions(self, before: Turn, now: Turn, old_id: str, new_id: str) -> bool:
        """Whether the agent called other tools, or made other requests, in any order."""

        def actions(turn: Turn) -> list[str]:
            calls = [(call.name, call.arguments) for call in turn.tool_calls]
            requests = [(s.method, s.url, s.request) for s in turn.steps if isinstance(s, HttpStep)]
            texts = (
                msgspec.json.encode(each, order="sorted").decode() for each in (*calls, *requests)
            )
            return sorted(self._ignoring(text.replace(old_id, new_id)) for text in texts)

        return actions(before) != actions(now)

    def in_states(self, turns: int, before: WorldRecord, now: WorldRecord) -> Breakdown | None:
        if before == now:
            return None
        texts = [msgspec.json.encode(world.shared_state()) for world in (before, now)]
        return self._in_json("After 1 turn" if turns == 1 else f"After {turns} turns", texts)

    def in_first_states(self, before: WorldRecord, now: WorldRecord) -> Breakdown | None:
        if before.packed_initial == now.packed_initial:
            return None
        return self._in_json("Before the first turn", [before.initial_json, now.initial_json])

    def _in_json(self, when: str, texts: list[bytes]) -> Breakdown | None:
        if self._ignoring(texts[0].decode()) == self._ignoring(texts[1].decode()):
            return None
        for change in WorldRecord.between(*texts).changes:
            was, became = (
                json.dumps({change.path[-1]: value}, ensure_ascii=False, separators=(",", ":"))
                for value in (change.before, change.after)
            )
            if change.kind != "changed" or self._ignoring(was) != self._ignoring(became):
                was, became = (self._mask(text)[1:-1][:_SHOWN_CHARACTERS] for text in (was, became))
                place = self._mask(path_text(["state", *change.path]))
                return diverged(f"{when}, {place} differs:\n  before: {was}\n  now:    {became}")
        return None


def diverged(message: str) -> Breakdown:
    return Breakdown(Ending.HOST_ERROR, DIVERGED, Failure("Diverged", message, hint=_HINT))
