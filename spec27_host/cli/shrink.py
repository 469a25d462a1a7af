"""`spec27 shrink`."""

import shlex
import sys
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.agent_options import with_agent_options
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.local_host import LocalHost
from spec27_host.store.place import Place

if TYPE_CHECKING:
    from spec27_host.shrinking.pinning import Script
    from spec27_host.shrinking.shrinker import Shrinker
    from spec27_host.shrinking.subject import Subject


@with_agent_options
def shrink(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A conversation, or a run for its first failure.")
    ],
    path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The new spec.")],
    no_reduce: Annotated[
        bool, typer.Option("--no-reduce", help="Pin it as it was, with no replay.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Keep each turn that has this, whole.")
    ] = None,
    passes_with: Annotated[
        str | None, typer.Option(metavar="AGENT", help="A good agent, which must pass the case.")
    ] = None,
    max_replays: Annotated[int, typer.Option(metavar="N", min=1)] = 500,
    token_budget: Annotated[int, typer.Option(metavar="N", min=1)] = 500_000,
    force: flags.Force = False,
    replay: flags.Replay = None,
    model: flags.Model = None,
    judge_model: flags.Judge = None,
    as_json: flags.Json = False,
    store: flags.Store = None,
    *,
    options: dict[str, Any],
) -> None:
    """Reduce a failed conversation to a small scripted spec."""
    from spec27_host.reports import files, terminal
    from spec27_host.runs.planning import Choices
    from spec27_host.shrinking.subject import Subject
    from spec27_host.store.store import Store

    choices = Choices(
        options=options, token_budget=token_budget, judge_model=judge_model or model, replay=replay
    )
    with Store(Place(store), create=False) as opened:
        subject = Subject(opened, name, choices)
    files.check_new_spec(path, subject.spec.inputs, force=force)

    script, status, facts = subject.script, 0, {}
    if no_reduce:
        notes = subject.write(path, script, subject.rules)
        notes += [f"It lacks the check {lost}." for lost in subject.left_out()]
    else:
        shrinker, status = _search(subject, keep or [], passes_with, max_replays)
        facts = _facts(shrinker)
        if not any(shrinker.before):
            _give_up(shrinker, facts, as_json)
            raise typer.Exit(status or (1 if shrinker.before else 3))
        script, trials = shrinker.reduction.best, shrinker.trials_to_catch(0.99)
        notes = _findings(shrinker, trials) + subject.write(path, script, shrinker.rules, trials)
    script = {index: subject.mask(text) for index, text in script.items()}
    if as_json:
        written = {"output": str(path), "turns": list(script.values()), "notes": notes}
        output.print_json(facts | written)
    else:
        said = [
            f"  {index:>2} user>  {terminal.one_line(text)}"
            for index, text in enumerate(script.values())
        ]
        size = f"{_size(script)}, of {_size(subject.script)}"
        done = f"Wrote {path}: {size}.\nRun it: spec27 run {shlex.quote(str(path))}"
        output.show((line, None) for line in [*said[:20], *notes, done])
    raise typer.Exit(status)


def _search(
    subject: "Subject", keep: list[str], good: str | None, budget: int
) -> tuple["Shrinker", int]:
    from spec27_host.cli.interrupts import until_interrupted
    from spec27_host.reports.terminal import one_line
    from spec27_host.shrinking.shrinker import Shrinker

    fault, shown = subject.fault(), ""
    made: list[Shrinker] = []
    held = {i for i, text in subject.script.items() if any(part in text for part in keep)}
    if absent := [part for part in keep if not any(part in subject.script[i] for i in held)]:
        raise ConfigError(f"--keep {absent[0]}: no turn has this. Give it as the user said it.")

    def show_progress() -> None:
        nonlocal shown
        size = _size(made[0].reduction.best)
        line = f"Replay {made[0].replays} of at most {budget}: {size}"
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif size != shown or made[0].replays % 25 == 0:
            output.note(line)
        shown = size

    async def work() -> None:
        async with aclosing(LocalHost()) as host:
            player = subject.player(host, fault.rules, good)
            await player.evaluation.check_models([], player.evaluation.spec.cases)
            made.append(
                Shrinker(player, subject.case, subject.result, subject.script, fault, budget)
            )
            made[0].on_replay = show_progress
            output.note(f"Shrinking {subject.result.id[:8]}: {one_line(fault.name)}")
            output.note("warning: each replay runs the agent again, and repeats its side effects.")
            try:
                await made[0].run(held)
            finally:
                await player.evaluation.models.aclose()

    status = until_interrupted(work)
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if not made:
        raise typer.Exit(status)
    made[0].notes += ["It was interrupted. A smaller case may exist."] * bool(status)
    return made[0], status


def _size(script: "Script") -> str:
    words = sum(len(text.split()) for text in script.values())
    return f"{len(script)} turn{'s' * (len(script) != 1)} and {words:,} word{'s' * (words != 1)}"


def _facts(shrinker: "Shrinker") -> dict[str, object]:
    before, after = shrinker.before, shrinker.after
    return {
        "reproduced": any(before),
        "flaky": any(before) and not all(before + after),
        "before": {"failed": sum(before), "replays": len(before)},
        "after": {"failed": sum(after), "replays": len(after)},
        "replays": shrinker.replays,
        "tokens": shrinker.tokens,
    }


def _findings(shrinker: "Shrinker", trials: int) -> list[str]:
    before, after = shrinker.before, shrinker.after
    seen = f"The failure came back in {sum(before)} of {len(before)} replays"
    seen += f", and the small case's in {sum(after)} of {len(after)}" * bool(after)
    flaky = f" It is flaky, so the spec has {trials} trials." * (trials > 1)
    tokens = f" and {shrinker.tokens:,} tokens" * bool(shrinker.tokens)
    return [f"{seen}.{flaky}", f"That took {shrinker.replays} replays{tokens}.", *shrinker.notes]


def _give_up(shrinker: "Shrinker", facts: dict[str, object], as_json: bool) -> None:
    if as_json:
        output.print_json(facts | {"output": None, "turns": [], "notes": shrinker.notes})
    last = shrinker.last
    lines = [
        f"The failure did not reproduce in {len(shrinker.before)} replays, so nothing was written.",
        f"The last one {last.verdict}" + f": {last.why}" * bool(last.why) + ".",
        "It is rare, or mended, or needs something outside the conversation. --no-reduce pins it.",
    ]
    output.error("\n".join(lines * bool(shrinker.before) + shrinker.notes))
