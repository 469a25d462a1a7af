"""The benchmark's conversations through openevals, in one process."""

from openevals.simulators import run_multiturn_simulation

EXPECTED = [f"{n}: hi" for n in range(1, 7)]
turns: dict[str, int] = {}


def app(message, *, thread_id, **_):
    turns[thread_id] = turns.get(thread_id, 0) + 1
    return {"role": "assistant", "content": f"{turns[thread_id]}: {message['content']}"}


def check(*, outputs, **_):
    return {"key": "replies", "score": [m["content"] for m in outputs[1::2]] == EXPECTED}


results = [
    run_multiturn_simulation(app=app, user=["hi"] * 6, max_turns=6, trajectory_evaluators=[check])
    for _ in range(200)
]
print(sum(result["evaluator_results"][0]["score"] for result in results), "passed")
