"""Mask the turns, steps and states that leave a conversation's log."""

from base64 import b64decode, b64encode
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from spec27_host.records.masking import Masker, mask_bytes, mask_data
from spec27_host.records.transcript import (
    AnyStep,
    Artifact,
    Attempt,
    DeniedStep,
    Failure,
    HttpStep,
    InjectedStep,
    Replay,
    Task,
    ToolStep,
    Turn,
    tool_calls_among,
)

Record = TypeVar("Record", bound=Failure | Attempt | Replay | Turn)
_PRINTED = ("logs", "message", "traceback", "hint")
_encode = msgspec.json.Encoder(enc_hook=str).encode


def masked_turn(turn: Turn, mask: Masker) -> Turn:
    """Return a turn as it may be shown or stored. That is the same object if it has no secret."""
    if not mask:
        return turn
    steps = [masked_step(step, mask) for step in turn.steps]
    shown = replace(
        turn,
        user=mask(turn.user),
        reply=turn.reply and mask(turn.reply),
        task=turn.task and _masked_task(turn.task, mask),
        steps=steps,
        tool_calls=tool_calls_among(steps),
        outage=turn.outage and masked_record(turn.outage, mask),
    )
    return turn if shown == turn else shown


def masked_step(step: AnyStep, mask: Masker) -> AnyStep:
    if isinstance(step, DeniedStep):
        return replace(step, target=mask(step.target), hint=mask(step.hint))
    if isinstance(step, InjectedStep):
        given = masked_json(mask, step.given)
        return replace(step, target=mask(step.target), text=mask(step.text), given=given)
    if isinstance(step, ToolStep):
        arguments, result = masked_json(mask, step.arguments), masked_json(mask, step.result)
        return replace(step, name=mask(step.name), arguments=arguments, result=result)
    url, error = mask(step.url), step.error and mask(step.error)
    step = replace(step, url=url, error=error, response=masked_json(mask, step.response))
    if isinstance(step, HttpStep):
        return replace(step, request=masked_json(mask, step.request))
    return replace(step, model=step.model and mask(step.model))


def masked_json(mask: Masker, value: Any) -> Any:
    """Mask JSON data. Most has no secret, and a search of its text is far quicker than a walk."""
    return mask_data(mask, value) if mask and mask.may_be_in_json(_encode(value)) else value


def masked_record(record: Record, mask: Masker) -> Record:
    """Mask the prints and the error messages in a failure, an attempt or a turn."""

    def masked(name: str, value: Any) -> Any:
        if isinstance(value, Failure | Attempt | Replay):
            return masked_record(value, mask)
        if name in ("attempts", "replay"):
            return [masked_record(each, mask) for each in value]
        is_a_text = name in _PRINTED or (name == "reply" and isinstance(record, Replay))
        return mask(value) if is_a_text and value else value

    return replace(record, **{name: masked(name, value) for name, value in asdict(record).items()})


def _masked_task(task: Task, mask: Masker) -> Task:
    def masked(artifact: Artifact) -> Artifact:
        if artifact.encoding is None:
            content = mask_data(mask, artifact.content)
        else:
            content = b64encode(mask_bytes(mask, b64decode(artifact.content))).decode()
        return Artifact(mask(artifact.name), mask(artifact.media_type), content, artifact.encoding)

    artifacts, progress = list(map(masked, task.artifacts)), list(map(mask, task.progress))
    return Task(task.state, task.slot and mask(task.slot), artifacts, progress)


def masked_state(text: bytes, mask: Masker) -> bytes:
    """Mask the secrets in the JSON text of a state.

    Most states hold no secret, and a search of the text is far quicker than parsing it.
    """
    if not mask.may_be_in_json(text):
        return text
    state = msgspec.json.decode(text)
    masked = mask_data(mask, state)
    return text if masked == state else msgspec.json.encode(masked)
