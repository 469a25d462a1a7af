"""The `spec27 shrink` command, which reduces a failed conversation to a small scripted spec."""

import shlex
import sys
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.flags import argument, option, switch
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.records.errors import ConfigError
from spec27_host.reports.text import counted
from spec27_host.runtime.sessions.local_host import LocalHost

if TYPE_CHECKING:
    from spec27_host.authoring.shrinking.pinning import Script
    from spec27_host.authoring.shrinking.shrinker import Shrinker
    from spec27_host.authoring.shrinking.subject import Subject


def shrink(
    name: str = argument("ID", "A conversation's id, or a run's id for its first failure."),
    path: Path = option("FILE", "Write the new spec to this file.", "--output", "-o", default=...),
    no_reduce: bool = switch(
        "--no-reduce", "Write the whole conversation as a spec, with no replay."
    ),
    keep: list[str] | None = option("TEXT", "Keep, unchanged, each turn that contains this text."),
    passes_with: str | None = option(
        "AGENT", "A correct agent. Each reduced case must pass on it."
    ),
    max_replays: int = option("N", "Stop after this many replays.", default=500, min=1),
    token_budget: int = option(
        "N", "Stop once the judge and the agent use this many tokens.", default=500_000, min=1
    ),
    force: bool = flags.FORCE,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
    chosen: dict[str, Any] = flags.run_options("replay model judge_model"),
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Reduce a failed conversation to a small scripted spec."""
    from spec27_host.authoring.shrinking.subject import Subject
    from spec27_host.reports import files
    from spec27_host.reports.lines import one_line
    from spec27_host.runs.planning import Choices

    choices = Choices(options=options, token_budget=token_budget, **chosen)
    with flags.open_store(store) as opened:
        subject = Subject(opened, name, choices)
    if advice := subject.replay_advice:
        output.note(f"warning: {advice}")
    files.check_new_spec(path, subject.spec.inputs, force=force)

    script, status, facts = subject.script, 0, {}
    if no_reduce:
        notes = subject.write(path, script, subject.rules)
        notes += [f"The new spec cannot express this check: {lost}." for lost in subject.left_out()]
    else:
        shrinker, status = _search(subject, keep or [], passes_with, max_replays)
        facts = _facts(shrinker)
        if not any(shrinker.before):
            _give_up(shrinker, facts, as_json)
            raise typer.Exit(status or (1 if shrinker.before else 3))
        script, trials = shrinker.reduction.best, shrinker.trials_to_catch(0.99)
        notes = _findings(shrinker, trials) + subject.write(path, script, shrinker.rules, trials)
    script = {index: subject.mask(text) for index, text in script.items()}
    facts |= {"output": str(path), "turns": list(script.values()), "notes": notes}
    said = [f"  {n:>2} user>  {one_line(text)}" for n, text in enumerate(script.values())]
    if injection := subject.case.inject:
        facts["injected"] = injected = subject.mask(injection.text or "")
        said.insert(0, f"  injected>  {one_line(injected)}")
    size = f"{_size(script)} (the original had {_size(subject.script)})"
    done = f"Wrote {path}: {size}.\nRun it: spec27 run {shlex.quote(str(path))}"
    output.answer(as_json, facts, [*said[:20], *notes, done])
    raise typer.Exit(status)


def _search(
    subject: "Subject", keep: list[str], good: str | None, budget: int
) -> tuple["Shrinker", int]:
    """Run the shrinker and show its progress. The exit status is 0 unless it was interrupted."""
    from spec27_host.authoring.shrinking.shrinker import Shrinker
    from spec27_host.reports.lines import one_line

    target = subject.target_failure()
    shrinker = Shrinker(subject, target, budget)
    shown_size = ""
    kept = {i for i, text in subject.script.items() if any(part in text for part in keep)}
    if absent := [part for part in keep if not any(part in subject.script[i] for i in kept)]:
        raise ConfigError(
            f"--keep {absent[0]}: no message contains this text. Give it as the user said it."
        )

    def show_progress() -> None:
        nonlocal shown_size
        size = _size(shrinker.reduction.best)
        line = f"Replay {shrinker.replays} of at most {budget}: {size}"
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif size != shown_size or shrinker.replays % 25 == 0:
            output.note(line)
        shown_size = size

    async def work() -> None:
        async with aclosing(LocalHost()) as host:
            player = subject.player(host, target.rules, good)
            await player.evaluation.check_models([], player.evaluation.spec.cases)
            output.note(f"Shrinking {subject.result.id[:8]}: {one_line(target.name)}")
            output.note("warning: each replay runs the agent again, and repeats its side effects.")
            async with aclosing(player.evaluation.models):
                await shrinker.run(player, kept, show_progress)

    status = until_interrupted(work)
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if status and not shrinker.replays:
        raise typer.Exit(status)
    if status:
        shrinker.notes.append("Shrinking was interrupted. A smaller case may exist.")
    return shrinker, status


def _size(script: "Script") -> str:
    words = sum(len(text.split()) for text in script.values())
    return f"{counted(len(script), 'turn')} and {counted(words, 'word')}"


def _facts(shrinker: "Shrinker") -> dict[str, object]:
    """Return the measurements for --json."""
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
    """Return the lines that say how often the failure was reproduced, and what that cost."""
    before, after = shrinker.before, shrinker.after
    rate = f"The whole conversation failed in {sum(before)} of {counted(len(before), 'replay')}"
    if after:
        rate += f", and the reduced case in {sum(after)} of {len(after)}"
    rate += "."
    if trials > 1:
        rate += f" The failure is flaky, so the spec has {trials} trials."
    cost = counted(shrinker.replays, "replay")
    if shrinker.tokens:
        cost += f" and {counted(shrinker.tokens, 'token')}"
    return [rate, f"Shrinking took {cost}.", *shrinker.notes]


def _give_up(shrinker: "Shrinker", facts: dict[str, object], as_json: bool) -> None:
    """Explain that no spec was written, because no replay showed the failure."""
    if as_json:
        output.print_json(facts | {"output": None, "turns": [], "notes": shrinker.notes})
    lines = []
    if shrinker.before:
        last, replays = shrinker.last, counted(len(shrinker.before), "replay")
        verdict = "was unscored" if last.verdict == "unscored" else last.verdict
        why = f": {last.why.removesuffix('.')}" if last.why else ""
        lines = [
            f"The failure did not reproduce in {replays}, so nothing was written.",
            f"The last replay {verdict}{why}.",
            "The failure may be rare or already fixed, or may depend on something outside the "
            "conversation. To write the conversation as a spec anyway, add --no-reduce.",
        ]
    output.error("\n".join(lines + shrinker.notes))
