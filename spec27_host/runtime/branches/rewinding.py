"""Decide whether a conversation can be rewound safely, and whether a replay came out the same."""

import json
import re
from collections.abc import Callable
from os.path import commonprefix

import msgspec

from spec27_host.gateway.recordings.patterns import IgnorePatterns
from spec27_host.records.errors import CannotBranch
from spec27_host.records.past import DIVERGED, Past
from spec27_host.records.state import WorldRecord, path_text
from spec27_host.records.traffic import Recorded
from spec27_host.records.transcript import Ending, Failure, HttpStep, Turn
from spec27_host.runtime.agent import Agent, world_of
from spec27_host.runtime.sessions.diagnosis import Breakdown

NOT_OBSERVED = (
    "The agent is not observed, so a replay would send its earlier requests again. Add --observe."
)
_HINT = "To let a part differ, name it with --replay-ignore REGEX."
REPEATABLE_HINT = "If it uses random ids, the clock or the order of a set, add --repeatable."
_KEPT_BY_OPENAI = re.compile(r"/v1/(threads|conversations)\b")
_LEADING_CHARACTERS, _SHOWN_CHARACTERS = 40, 200


def obstacle_for(agent: Agent, *, is_observed: bool) -> str | None:
    """Return why this agent's options make a replay of its turns unsafe, or None if they do not."""
    world = world_of(agent)
    if agent.url and agent.protocol != "openai":
        return f"The agent's state is on the server at {agent.url}, which cannot be taken back."
    if agent.isolation == "process":
        return "The agent is not confined, so a replay could change files a second time."
    if agent.allow_write:
        return f"The agent may write to {agent.allow_write[0]}, and a replay would do so again."
    services = world.apps if world else {}
    for origin, service in services.items():
        has_a_network = service.allow_hosts or service.network == "open"
        if has_a_network or service.allow_write or service.isolation == "process":
            return f"The service {origin} can reach outside its sandbox, and that is not recorded."
    if not is_observed and (agent.allow_hosts or agent.network != "none"):
        return NOT_OBSERVED
    return None


def obstacle_in(traffic: list[Recorded]) -> str | None:
    """Return why an agent's requests make a replay of its turns unsafe, or None if they do not."""
    if any(map(_is_in_a_hosted_conversation, traffic)):
        return "The agent's history is kept by its model's server, which cannot be taken back."
    return None


def _is_in_a_hosted_conversation(exchange: Recorded) -> bool:
    """Whether a request uses a conversation whose history the model's server keeps."""
    url = exchange.url.partition("?")[0]
    if url.endswith("/responses") and b'"conversation"' in exchange.request:
        try:
            return bool(msgspec.json.decode(exchange.request).get("conversation"))
        except (msgspec.DecodeError, AttributeError, RecursionError):
            return False
    return "openai" in url and bool(_KEPT_BY_OPENAI.search(url))


def past_to_keep(past: Past, turns: int | None, *, live: bool, how_to_ask: str) -> Past:
    """Return the first `turns` turns of a past, for a branch. None stands for all of them.

    Raises CannotBranch if there are too few turns, or if a replay is unsafe and `live` is false.
    `how_to_ask` tells the user how to ask for a live replay.
    """
    count = len(past.turns) if turns is None else turns
    answered = len(past.turns)
    if isinstance(count, bool) or not (isinstance(count, int) and 0 <= count <= answered):
        noun = "turn" if answered == 1 else "turns"
        raise CannotBranch(
            f"This conversation has {answered} answered {noun}, so a branch can keep 0 to "
            f"{answered}, and not {count!r}."
        )
    if past.obstacle is not None and not live:
        raise CannotBranch(
            f"This conversation cannot be rewound safely. {past.obstacle} To play its turns "
            f"again live, with all their side effects, {how_to_ask}."
        )
    return msgspec.structs.replace(past.until(count), is_live=live)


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
