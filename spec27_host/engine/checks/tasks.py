"""Conditions on the task of a `Skill`: its state, its slot and its artifacts."""

from spec27_host.engine.checks.conditions import Condition, Finding, Subject

_NO_TASK = Finding(False, "The turn has no task: the agent is not a Skill.")


async def _task_state(wanted: str, subject: Subject) -> Finding:
    task = subject.turns[-1].task
    return Finding(task.state == wanted, f"It was {task.state}.") if task else _NO_TASK


async def _slot(wanted: str, subject: Subject) -> Finding:
    if (task := subject.turns[-1].task) is None:
        return _NO_TASK
    slot = task.slot or "null"
    return Finding(slot == wanted, f"It was {slot}.")


async def _artifact(wanted: str, subject: Subject) -> Finding:
    if not (tasks := [turn.task for turn in subject.turns if turn.task]):
        return _NO_TASK
    names = [artifact.name for task in tasks for artifact in task.artifacts]
    listed = subject.evidence.mask(", ".join(names))[:500] or "none"
    return Finding(wanted in names, f"Its artifacts were: {listed}.")


TASK_STATE = Condition("state", _task_state, "replies")
SLOT = Condition("text", _slot, "replies")
ARTIFACT = Condition("texts", _artifact, "replies", reads="turns")
