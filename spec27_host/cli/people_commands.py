"""`spec27 turn`, `review` and `arena`: what people add to a run."""

from typing import TYPE_CHECKING

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.flags import argument, option
from spec27_host.records.errors import ConfigError

if TYPE_CHECKING:
    from spec27_host.records.results import Wait
    from spec27_host.store.store import Store


turn = flags.subcommands("Answer a conversation that is waiting for a person.")
review = flags.subcommands("Score conversations yourself, to test the judge.")
arena = flags.subcommands("Rank agents by voting on pairs of their conversations.")

_ID = argument("ID", "The id of a conversation or a run, or the first characters of that id.")
# Accepted and ignored, so that a command line written for AgentClash works here too.
_RUN = typer.Option(None, "--run", hidden=True)


def _waiting(store: "Store", name: str) -> dict[str, "Wait"]:
    """Return the waits of the named run or conversation, by conversation id."""
    from spec27_host.store import waits

    return waits.waiting(store, _whole_id(store, name)[0])


def _whole_id(store: "Store", name: str) -> tuple[str, bool]:
    """Return the id of the named run or conversation, and whether it is a run."""
    from spec27_host.store.store import NotFound

    try:
        return store.run(name).run_id, True
    except NotFound:
        return store.conversation(name)[1].id, False


@turn.command()
def status(
    name: str = _ID,
    run: str | None = _RUN,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Show which conversations are waiting for a person."""
    with flags.open_store(store) as opened:
        found = _waiting(opened, name)
    statuses = [{"run_agent_id": key, **wait.status()} for key, wait in found.items()]
    lines = []
    for key, wait in found.items():
        line = f"{key} is awaiting a human for turn {wait.turn_index}, in {wait.phase_id}"
        lines.append(f"{line}: {wait.prompt_hint}" if wait.prompt_hint else line)
    value = (statuses[0] | {"waiting": statuses}) if statuses else {"awaiting_human": False}
    nobody = ["This conversation or run is not waiting for a person."]
    output.answer(as_json, value, lines or nobody)


@turn.command()
def submit(
    name: str = _ID,
    message: str = option(
        "TEXT", "Send this as the user's message.", "--message", "-m", default=...
    ),
    index: int | None = option(
        "N", "Send the message only if the conversation is waiting at this turn.", "--turn"
    ),
    run: str | None = _RUN,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Send the user's message to a waiting conversation."""
    from spec27_host.store import waits

    with flags.open_store(store) as opened:
        if len(found := list(_waiting(opened, name))) > 1:
            raise ConfigError(
                f"Several conversations are waiting. Name one: {', '.join(found[:10])}"
            )
        if not found:  # The conversation that did wait can say what became of its turn.
            id, is_a_run = _whole_id(opened, name)
            found = [waits.latest_in(opened, id) if is_a_run else id]
        waits.submit(opened, found[0], message, index)
    output.answer(as_json, {"status": "submitted"}, ["Submitted."])


@review.command()
def queue(
    workspace: str = flags.WORKSPACE, as_json: bool = flags.JSON, store: str | None = flags.STORE
) -> None:
    """List the conversations that are waiting for a review."""
    from spec27_host.store import reviews

    with flags.open_store(store) as opened:
        found = reviews.queue(opened, workspace, 100)
    value = [{"run_agent_id": result.id, "case": result.case} for result in found]
    lines = [f"{result.id[:8]}  {result.case}" for result in found]
    output.answer(as_json, value, lines or ["Nothing awaits review."])


@review.command()
def add(
    name: str = argument("ID", "The id of the conversation to score."),
    score: float = option("1-5", "Your score, from 1 (worst) to 5 (best).", default=...),
    notes: str = option("TEXT", "Store these notes with the score.", default=""),
    rubric_key: str = option(
        "KEY",
        "If a pack has several judges, the key of the judge to compare this score with.",
        default="",
    ),
    index: int = option(
        "N", "The turn that the review is about, counted from 0.", "--turn", default=0
    ),
    workspace: str = flags.WORKSPACE,
    store: str | None = flags.STORE,
) -> None:
    """Record your score for a conversation."""
    import getpass

    from spec27_host.store import reviews

    notes, rubric_key = (text.encode(errors="replace").decode() for text in (notes, rubric_key))
    written = reviews.Review(
        run_agent_id=name,
        turn_index=index,
        score=score,
        rubric_key=rubric_key,
        notes=notes,
        reviewer_user_id=getpass.getuser(),
    )
    with flags.open_store(store) as opened:
        reviews.add(opened, workspace, written)
    output.show([("Recorded.", None)])


@review.command()
def agreement(
    workspace: str = flags.WORKSPACE, as_json: bool = flags.JSON, store: str | None = flags.STORE
) -> None:
    """Show how often the judge agrees with people's reviews."""
    from spec27_host.runs import calibration

    with flags.open_store(store) as opened:
        found = calibration.agreement(opened, workspace)
    worst = [
        f"  {pair.run_agent_id[:8]}  {pair.case}: people {pair.people:.1f}, judge {pair.judge:.1f}"
        for pair in found.worst
    ]
    output.answer(as_json, found, [found.describe(), *worst])


@arena.command()
def tasks(
    workspace: str = flags.WORKSPACE, as_json: bool = flags.JSON, store: str | None = flags.STORE
) -> None:
    """List the pairs that await a vote, and show the first.

    The two conversations of a pair are shown without their agents' names.
    """
    from spec27_host.reports.conversation import speech_lines
    from spec27_host.store.arena import pending

    with flags.open_store(store) as opened:
        found = pending(opened, workspace)
        lines = [f"{task.id[:8]}  {task.case_key}" for task in found]
        for task in found[:1]:
            for side, key in (("left", task.left_run_agent_id), ("right", task.right_run_agent_id)):
                said = speech_lines(opened.conversation(key)[1].turns)
                lines += [f"\n{side}:", *(text for text, _ in said)]
            lines.append(f"\nspec27 arena vote {task.id[:8]} left|right|tie")
    output.answer(as_json, found, lines or ["No pair awaits a vote."])


@arena.command()
def vote(
    task: str = argument("TASK", "The pair's id, from `spec27 arena tasks`."),
    winner: str = argument(
        "WINNER",
        "The better conversation: `left`, `right` or its id. Give `tie` if neither is better.",
    ),
    workspace: str = flags.WORKSPACE,
    store: str | None = flags.STORE,
) -> None:
    """Record which conversation of a pair was better."""
    from spec27_host.runs import voting

    with flags.open_store(store) as opened:
        voting.vote(opened, workspace, task, winner)
    output.show([("Recorded.", None)])


@arena.command()
def ranking(
    run: str | None = option("RUN", "Count only the votes on this run's conversations."),
    workspace: str = flags.WORKSPACE,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Rank the agents by the votes on their conversations."""
    from spec27_host.runs import voting

    with flags.open_store(store) as opened:
        run_id = opened.run(run, workspace).run_id if run else run
        found = voting.ranking(opened, workspace, run_id)
    lines = [f"{s.rating:>5}  {s.agent}: won {s.wins} of {s.votes}" for s in found]
    output.answer(as_json, found, lines or ["There are no votes yet."])
