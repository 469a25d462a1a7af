"""Make any text safe to show."""

import json
import re
from collections.abc import Iterator

from spec27_host.records.state import path_text
from spec27_host.records.transcript import (
    AnyStep,
    DeniedStep,
    HttpStep,
    ModelStep,
    ToolStep,
    Transcript,
    Turn,
)

_MAX_VALUE = 500
# Controls other than tab and newline, the marks that reorder text, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def plain(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


def counted(count: int, noun: str) -> str:
    """As in `1 case` and `2 cases`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def denial_text(step: DeniedStep) -> str:
    return f"{step.action} {step.target}"


def denials_text(denials: list[DeniedStep]) -> str:
    """All in one line, for a report that has no room for the hints."""
    return "; ".join(map(denial_text, denials))


def turn_notes(turn: Turn, *, live: bool = False, with_steps: bool = True) -> Iterator[str]:
    """What else happened in a turn. `live` leaves out what was shown as it happened."""
    for attempt in [] if live else turn.attempts:
        yield f"{attempt.then} after {attempt.error.type}: {attempt.error.message}"
    for replay in (replay for attempt in turn.attempts for replay in attempt.replay):
        if replay.differs:
            yield f"on replay, turn {replay.index} got another reply: {replay.reply}"
    yield from step_notes(turn.steps if with_steps else [])
    if task := turn.task:
        yield from (f"progress: {update}" for update in ([] if live else task.progress))
        yield f"task {task.state}" + f", slot {task.slot}" * bool(task.slot)
        for artifact in task.artifacts:
            shown = artifact.media_type if artifact.encoding else _json(artifact.content)
            yield f"artifact {artifact.name}: {shown}"
    if turn.usage:
        yield f"{turn.usage.input_tokens:,} tokens in, {turn.usage.output_tokens:,} out"


def step_notes(steps: list[AnyStep]) -> Iterator[str]:
    """A line for each step. Denials are shown apart, with their hints."""
    for step in steps:
        if isinstance(step, ToolStep):
            arguments = "" if step.arguments is None else _json(step.arguments)
            result = "" if step.result is None else f" -> {_json(step.result)}"
            yield f"tool {step.name}({arguments}){result}"
        elif isinstance(step, HttpStep):
            yield f"http {step.method} {step.url} -> {_outcome(step)}"
        elif isinstance(step, ModelStep):
            usage = step.usage
            tokens = (
                f", {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage else ""
            )
            cost = f", cost {usage.cost:.6f}" if usage and usage.cost is not None else ""
            yield f"model {step.model or step.url} -> {_outcome(step)}{tokens}{cost}"


def state_notes(transcript: Transcript, most: int = 200) -> Iterator[str]:
    """A line for each change in its state, up to `most`. Nothing if it has no state."""
    if transcript.world is None:
        return
    changes = transcript.state_changes
    for change in changes[:most]:
        before, after = (short(_json(value), _MAX_VALUE) for value in (change.before, change.after))
        how = {"added": f"added {after}", "removed": f"removed {before}"}
        yield f"{path_text(change.path)}: {how.get(change.kind, f'{before} -> {after}')}"
    if len(changes) > most:
        yield f"… and {len(changes) - most:,} more changes"
    if transcript.world.is_partial:
        yield "the fixture's part could not be read"
    elif not changes:
        yield "unchanged"


def _outcome(step: HttpStep | ModelStep) -> str:
    took = "replayed" if step.replayed else duration(step.seconds)
    return f"{step.status or 'no answer'} ({', '.join(filter(None, [step.error, took]))})"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
