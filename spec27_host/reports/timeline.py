"""A conversation as its page shows it: each turn's steps in time, and its branches as a tree."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import AnyStep, DeniedStep, ModelStep, Transcript, Turn
from spec27_host.reports.text import denial_text, plain, short, step_notes

_MAX_BODY = 20_000
_COLOURS = re.compile(r"\x1b\[[0-9;:?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)")
_PROMPT_KEYS = ("system", "systemInstruction", "instructions", "messages", "input", "contents")


class ShownStep(NamedTuple):
    kind: str
    title: str
    start: float
    length: float
    """Both are shares of the turn's time."""
    parts: list[tuple[str, str]]
    """Each has a heading and a text."""


class ShownTurn(NamedTuple):
    turn: Turn
    steps: list[ShownStep]
    failed_checks: list[CheckResult]


class Branch(NamedTuple):
    result: Result
    is_shown: bool
    children: list["Branch"]


def shown_turns(transcript: Transcript) -> Iterator[ShownTurn]:
    checks = [c for c in getattr(transcript, "checks", []) if c.passed is False and c.decides]
    prompts = _new_parts_of_prompts(transcript)
    for turn in transcript.turns:
        began = min((step.started for step in turn.steps), default=0)
        span = max([turn.seconds, *(step.started + step.seconds - began for step in turn.steps)])
        steps = [
            ShownStep(
                step.kind,
                denial_text(step) if isinstance(step, DeniedStep) else _title(step),
                (step.started - began) / (span or 1),
                step.seconds / (span or 1),
                next(prompts) + _parts(step) if isinstance(step, ModelStep) else _parts(step),
            )
            for step in turn.steps
        ]
        yield ShownTurn(turn, steps, [check for check in checks if turn.index in check.turns])


def _title(step: AnyStep) -> str:
    return short(next(step_notes([step])).partition(" ")[2], 300)


def _parts(step: AnyStep) -> list[tuple[str, str]]:
    names = {
        "denied": ["hint"],
        "tool": ["arguments", "result"],
        "http": ["request", "response"],
        "model": ["response"],
    }[step.kind]
    values = ((name.capitalize(), getattr(step, name)) for name in names)
    return [(name, _as_text(value)) for name, value in values if value is not None]


def _new_parts_of_prompts(transcript: Transcript) -> Iterator[list[tuple[str, str]]]:
    """Each prompt repeats the one before, so only what it adds is shown."""
    earlier: list[tuple[str, Any]] = []
    for request in transcript.model_requests():
        messages = list(_messages_of(request))
        same = 0
        while same < min(len(earlier), len(messages) - 1) and earlier[same] == messages[same]:
            same += 1
        repeated = [("Prompt", f"The first {same:,} messages of the call before.")] if same else []
        yield repeated + [(f"Prompt: {role}", _as_text(text)) for role, text in messages[same:]]
        earlier = messages


def _messages_of(request: Any) -> Iterator[tuple[str, Any]]:
    keys = [key for key in _PROMPT_KEYS if isinstance(request, dict) and request.get(key)]
    if not keys:
        yield "request", request
    for key in keys:
        for item in request[key] if isinstance(request[key], list) else [request[key]]:
            fields = item if isinstance(item, dict) else {"content": item}
            rest = {name: value for name, value in fields.items() if name != "role" and value}
            yield str(fields.get("role", key)), rest["content"] if [*rest] == ["content"] else rest


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
    return short(text, _MAX_BODY)


def without_colours(logs: str) -> str:
    return plain(_COLOURS.sub("", logs))


def branch_tree(result: Result) -> list[Branch]:
    """Each branch is under the one in which the last of its shared turns was first played."""
    by_id = {each.id: each for each in (*result.branches, result)}
    nodes = {name: Branch(each, each is result, []) for name, each in by_id.items()}
    roots: list[Branch] = []
    for name, each in by_id.items():
        parent = by_id.get(each.branched_from or "")
        while parent is not None and parent.shared_turns >= each.shared_turns:
            parent = by_id.get(parent.branched_from or "")
        (roots if parent is None else nodes[parent.id].children).append(nodes[name])
    return roots
