"""The benchmark's conversations through Inspect, in one process, with no model and no sandbox."""

import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver

EXPECTED = [f"{n}: hi" for n in range(1, 7)]


@solver
def converse():
    async def solve(state, generate):
        state.messages = []
        for turn in range(1, 7):
            state.messages.append(ChatMessageUser(content="hi"))
            state.messages.append(ChatMessageAssistant(content=f"{turn}: hi"))
        return state

    return solve


@scorer(metrics=[accuracy()])
def replies():
    async def score(state, target):
        return Score(value=[message.text for message in state.messages[1::2]] == EXPECTED)

    return score


with tempfile.TemporaryDirectory() as logs:
    task = Task(
        dataset=[Sample(input="hi") for _ in range(200)], solver=converse(), scorer=replies()
    )
    (log,) = eval(task, model=None, display="none", log_dir=logs)
    print(
        round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples),
        "passed",
    )
