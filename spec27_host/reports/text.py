"""Format values, steps and changes in state as text that is safe to show."""

import json
import re
from collections.abc import Iterator

from spec27_host.records.state import BEFORE_THE_LAST_TURN, path_text
from spec27_host.records.transcript import (
    AnyStep,
    DeniedStep,
    HttpStep,
    InjectedStep,
    ModelStep,
    ToolStep,
    Transcript,
    Turn,
    Usage,
)

_MAX_VALUE_CHARACTERS = 500
# Controls other than tab and newline, the marks that reorder text, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def plain(text: str) -> str:
    """Return text with escape sequences in place of the characters that are unsafe to show."""
    text = text.replace("\r\n", "\n")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short(text: str, limit: int) -> str:
    """Cut text that exceeds `limit` characters, and say how long it was."""
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 case` and `2 cases`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def denial_text(step: DeniedStep) -> str:
    return f"{step.action} {step.target}"


def denials_text(denials: list[DeniedStep]) -> str:
    """Return all the denials on one line, for a report that has no room for their hints."""
    return "; ".join(map(denial_text, denials))


def turn_notes(turn: Turn, *, live: bool = False, with_steps: bool = True) -> Iterator[str]:
    """Yield a line for each thing that happened in a turn, other than its message and reply.

    `live` leaves out the retries and progress updates, which were already shown as they happened.
    """
    if not live:
        for attempt in turn.attempts:
            yield f"{attempt.then} after {attempt.error.type}: {attempt.error.message}"
    for replay in (replay for attempt in turn.attempts for replay in attempt.replay):
        if replay.differs:
            yield f"on replay, turn {replay.index} got another reply: {replay.reply}"
    if with_steps:
        yield from step_notes(turn.steps)
    if task := turn.task:
        if not live:
            yield from (f"progress: {update}" for update in task.progress)
        slot = f", slot {task.slot}" if task.slot else ""
        yield f"task {task.state}{slot}"
        for artifact in task.artifacts:
            shown = artifact.media_type if artifact.encoding else _json(artifact.content)
            yield f"artifact {artifact.name}: {shown}"
    if turn.usage:
        yield _tokens_text(turn.usage)


def step_notes(steps: list[AnyStep]) -> Iterator[str]:
    """Yield a line for each step, except denials, which are shown separately with their hints."""
    for step in steps:
        if isinstance(step, ToolStep):
            arguments = "" if step.arguments is None else _json(step.arguments)
            result = "" if step.result is None else f" -> {_json(step.result)}"
            outcome = result if step.ran else ", asked for but not known to have run"
            yield f"tool {step.name}({arguments}){outcome}"
        elif isinstance(step, InjectedStep):
            yield f"injected into {step.target}: {_json(step.text)}"
        elif isinstance(step, HttpStep):
            yield f"http {step.method} {step.url} -> {_outcome(step)}"
        elif isinstance(step, ModelStep):
            usage = step.usage
            tokens = f", {_tokens_text(usage)}" if usage else ""
            cost = f", cost {usage.cost:.6f}" if usage and usage.cost is not None else ""
            yield f"model {step.model or step.url} -> {_outcome(step)}{tokens}{cost}"


def state_notes(transcript: Transcript, limit: int = 200) -> Iterator[str]:
    """Yield a line for each change in a conversation's state, up to `limit` changes.

    A conversation that has no world yields nothing.
    """
    if transcript.world is None:
        return
    changes = transcript.state_changes
    for change in changes[:limit]:
        before, after = (
            short(_json(value), _MAX_VALUE_CHARACTERS) for value in (change.before, change.after)
        )
        if change.kind == "added":
            description = f"added {after}"
        elif change.kind == "removed":
            description = f"removed {before}"
        else:
            description = f"{before} -> {after}"
        yield f"{path_text(change.path)}: {description}"
    if len(changes) > limit:
        yield f"… and {counted(len(changes) - limit, 'more change')}"
    if BEFORE_THE_LAST_TURN in transcript.world.doubts:
        yield BEFORE_THE_LAST_TURN
    if transcript.world.is_partial:
        yield "the fixture's part could not be read"
    elif not changes:
        yield "unchanged"


def _tokens_text(usage: Usage) -> str:
    return f"{counted(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out"


def _outcome(step: HttpStep | ModelStep) -> str:
    """Return a request's status, with its error and its duration in brackets."""
    took = "replayed" if step.replayed else duration(step.seconds)
    return f"{step.status or 'no answer'} ({', '.join(filter(None, [step.error, took]))})"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
