"""Mask the turns, steps and states that leave a conversation's log."""

from base64 import b64decode, b64encode
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.records.credentials import is_credential, without_credentials
from spec27_host.records.masking import MASK, Masker, mask_bytes, mask_data
from spec27_host.records.transcript import (
    AnyStep,
    Artifact,
    DeniedStep,
    HttpStep,
    Task,
    ToolStep,
    Turn,
    tool_calls_among,
)


def masked_turn(turn: Turn, mask: Masker) -> Turn:
    """Return a turn as it may be shown or stored. That is the same object if it has no secret."""
    if not (mask or turn.steps or turn.outage):
        return turn
    steps, outage = [masked_step(step, mask) for step in turn.steps], turn.outage
    shown = replace(
        turn,
        user=mask(turn.user),
        reply=turn.reply and mask(turn.reply),
        task=turn.task and _masked_task(turn.task, mask),
        steps=steps,
        tool_calls=tool_calls_among(steps),
        outage=outage and replace(outage, message=without_credentials(mask(outage.message))),
    )
    return turn if shown == turn else shown


def masked_step(step: AnyStep, mask: Masker) -> AnyStep:
    if isinstance(step, DeniedStep):
        return replace(step, target=mask(step.target), hint=mask(step.hint))
    if isinstance(step, ToolStep):
        clean = masked_traffic if step.source == "observed" else mask_data
        arguments, result = clean(mask, step.arguments), clean(mask, step.result)
        return replace(step, name=mask(step.name), arguments=arguments, result=result)
    url, error = without_credentials(mask(step.url)), step.error and mask(step.error)
    step = replace(step, url=url, error=error, response=masked_traffic(mask, step.response))
    if isinstance(step, HttpStep):
        return replace(step, request=masked_traffic(mask, step.request))
    return replace(step, model=step.model and mask(step.model))


def masked_traffic(mask: Masker, value: Any) -> Any:
    """Mask the secrets in the JSON data of a body, and also whatever looks like a credential."""
    if isinstance(value, str):
        return without_credentials(mask(value))
    if isinstance(value, list):
        return [masked_traffic(mask, item) for item in value]
    if not isinstance(value, dict):
        return mask_data(mask, value)
    return {
        mask(name): MASK
        if isinstance(item, str) and is_credential(name)
        else masked_traffic(mask, item)
        for name, item in value.items()
    }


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
