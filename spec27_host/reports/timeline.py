"""Prepare a conversation for its page: a timeline of each turn's steps, and a tree of branches."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from spec27_host import formats
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import AnyStep, DeniedStep, ModelStep, Transcript, Turn
from spec27_host.reports.text import denial_text, plain, short, step_notes

_MAX_BODY_CHARACTERS = 20_000
_TERMINAL_ESCAPES = re.compile(r"\x1b\[[0-9;:?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)")


class ShownStep(NamedTuple):
    """One step in a turn's timeline."""

    kind: str
    title: str
    start: float
    length: float
    """`start` and `length` are fractions of the turn's duration."""
    parts: list[tuple[str, str]]
    """The (heading, text) pairs that are shown when the step is expanded."""


class ShownTurn(NamedTuple):
    """A turn, with its timeline and the failed checks that cite it."""

    turn: Turn
    steps: list[ShownStep]
    failed_checks: list[CheckResult]


class Branch(NamedTuple):
    """A node in the tree of a conversation's branches."""

    result: Result
    is_shown: bool
    """Whether this is the branch whose turns the page shows in full."""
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
    """Return a step's note without its first word, which the page shows as a badge."""
    return short(next(step_notes([step])).partition(" ")[2], 300)


def _parts(step: AnyStep) -> list[tuple[str, str]]:
    names = {
        "denied": ["hint"],
        "tool": ["arguments", "result"],
        "http": ["request", "response"],
        "model": ["response"],
        "injected": ["text", "given"],
    }[step.kind]
    values = ((name.capitalize(), getattr(step, name)) for name in names)
    return [(name, _as_text(value)) for name, value in values if value is not None]


def _new_parts_of_prompts(transcript: Transcript) -> Iterator[list[tuple[str, str]]]:
    """Yield the (heading, text) pairs of each model call's prompt.

    A prompt usually repeats the previous one, so only the messages that it adds are included.
    """
    earlier: list[tuple[str, Any]] = []
    calls = (
        step for turn in transcript.turns for step in turn.steps if isinstance(step, ModelStep)
    )
    for call, request in zip(calls, transcript.model_requests(), strict=False):
        codec = formats.for_step(call.url, call.response)
        messages = codec.prompt(request) or [("request", request)]
        same = 0
        while same < min(len(earlier), len(messages) - 1) and earlier[same] == messages[same]:
            same += 1
        messages_text = "message" if same == 1 else f"{same:,} messages"
        repeated = [("Prompt", f"The first {messages_text} of the call before.")] if same else []
        yield repeated + [(f"Prompt: {role}", _as_text(text)) for role, text in messages[same:]]
        earlier = messages


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
    return short(text, _MAX_BODY_CHARACTERS)


def without_colours(logs: str) -> str:
    return plain(_TERMINAL_ESCAPES.sub("", logs))


def branch_tree(result: Result) -> list[Branch]:
    """Return the roots of the tree of a conversation's branches.

    A branch's parent is the branch that first played the last of its shared turns.
    """
    by_id = {each.id: each for each in (*result.branches, result)}
    nodes = {name: Branch(each, each is result, []) for name, each in by_id.items()}
    roots: list[Branch] = []
    for name, each in by_id.items():
        parent = by_id.get(each.branched_from or "")
        while parent is not None and parent.shared_turns >= each.shared_turns:
            parent = by_id.get(parent.branched_from or "")
        (roots if parent is None else nodes[parent.id].children).append(nodes[name])
    return roots
