"""Find what has changed when cases are recorded again, for a pull request's review."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest

from spec27_host.formats.fields import decode_json
from spec27_host.gateway import outages
from spec27_host.gateway.recordings.differences import VARYING_VALUES, Difference, setup_of
from spec27_host.gateway.recordings.recording_file import Content, Outcome, SaidAndDone
from spec27_host.records.clipping import clip
from spec27_host.records.results import Result
from spec27_host.records.review import Change, Review
from spec27_host.records.state import path_text
from spec27_host.records.transcript import ToolCall, Transcript

_KEPT_CHARACTERS = 1000
_MAX_STATE_CHANGES = 50
_VARYING = re.compile("|".join(VARYING_VALUES))


def outcome_of(transcript: Transcript) -> Outcome:
    """Return what a recording notes of its conversation. The transcript is masked already."""
    turns = [
        SaidAndDone(
            clip(turn.user, _KEPT_CHARACTERS),
            list(map(_call, turn.tool_calls)),
            turn.reply and clip(turn.reply, _KEPT_CHARACTERS),
        )
        for turn in transcript.turns
    ]
    state = [
        f"{path_text(each.path)}: {'removed' if each.kind == 'removed' else _json(each.after)}"
        for each in transcript.state_changes[:_MAX_STATE_CHANGES]
    ]
    return Outcome(transcript.verdict if isinstance(transcript, Result) else None, turns, state)


def _call(call: ToolCall) -> str:
    result = "" if call.result is None else f" -> {_json(call.result)}"
    return f"{call.name}({_json(call.arguments)}){result}"


def _json(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False, default=str), _KEPT_CHARACTERS // 4)


def add_to(review: Review, case: str, old: Content, new: Content) -> None:
    """Add what differs between a case's earlier recording and its new one."""
    review.recorded_again += 1
    before, now = _setups(old), _setups(new)
    review.edits.update(set(filter(_differs, _edits(before, now))))
    if old.conversation is None or new.conversation is None:
        review.not_comparable += 1
    elif changes := list(filter(_differs, _changes(old.conversation, new.conversation))):
        review.cases[case] = changes


def _setups(content: Content) -> dict[str, list[str]]:
    """Return each system prompt and tool that the agent has given a model, by what it is."""
    found: dict[str, list[str]] = {}
    for each in (each for each in content.exchanges if each.role == "agent"):
        request = decode_json(each.request)
        for codec in [c for c in outages.codecs_of(each) if c.is_request(request)][:1]:
            for what, text in setup_of(codec, request).items():
                found.setdefault(what, []).append(text)
    return found


def _edits(before: dict[str, list[str]], now: dict[str, list[str]]) -> Iterator[Change]:
    for what, texts in now.items():
        earlier = dict.fromkeys(before.get(what, [""]))
        for text in (text for text in dict.fromkeys(texts) if text not in earlier):
            words = set(text.split())
            nearest = min(earlier, key=lambda old: len(words ^ set(old.split())))
            yield from (Change(what, *pair) for pair in Difference(what, nearest, text).excerpts())
    if now:
        yield from (Change(what, "(offered)", "(nothing)") for what in before.keys() - now.keys())


def _changes(old: Outcome, new: Outcome) -> Iterator[Change]:
    yield Change("Verdict", str(old.verdict), str(new.verdict))
    for index, (a, b) in enumerate(zip_longest(old.turns, new.turns, fillvalue=SaidAndDone(""))):
        yield Change(f"Turn {index}, user", a.user, b.user)
        yield Change(f"Turn {index}, tools", "\n".join(a.calls), "\n".join(b.calls))
        yield Change(f"Turn {index}, reply", a.reply or "", b.reply or "")
    states = [[_VARYING.sub("…", line) for line in each.state] for each in (old, new)]
    only = ([line for line in a if line not in b] for a, b in (states, states[::-1]))
    yield Change("State", *map("\n".join, only))


def _differs(change: Change) -> bool:
    """Whether more has changed than ids and the time of day, which are new in each recording."""
    return _VARYING.sub(_kept, change.old) != _VARYING.sub(_kept, change.new)


def _kept(varying: re.Match[str]) -> str:
    """Keep a date or an hour that stands alone, since it may be what the agent has booked."""
    return varying[0] if re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d:\d\d", varying[0]) else ""
