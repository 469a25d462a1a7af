"""Play one turn with the agent of a new spec, to find what the spec still lacks."""

from contextlib import aclosing
from pathlib import Path

from spec27_host.loading import load_spec
from spec27_host.records.clipping import clip
from spec27_host.records.errors import ConfigError
from spec27_host.records.progress import Progress, Scored
from spec27_host.records.results import Result
from spec27_host.runs.planning import Choices, jobs, settle
from spec27_host.runs.player import Player
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.store.place import Place


async def try_one_turn(path: Path) -> tuple[bool, list[str]]:
    """Play the spec's first case and store nothing. Return whether it passed, and lines to show."""
    results: list[Result] = []

    async def keep(_: str, progress: Progress) -> None:
        if isinstance(progress, Scored):
            results.append(progress.result)

    try:
        spec = settle(load_spec(path), Choices(options={"hide": Place(None, None).files}))
        async with aclosing(LocalHost()) as host:
            player = Player(spec, host)
            async with aclosing(player.evaluation.models):
                await player.play(next(jobs(spec)), [keep])
    except ConfigError as problem:
        return False, [f"It cannot run yet. {problem}"]
    result = results[-1]
    denials = [step.hint for step in result.denials]
    if (error := result.error) is not None:
        kind = f"{error.type}: " if error.traceback else ""
        advice = dict.fromkeys(filter(None, [error.hint, *denials]))
        return False, [f"It did not answer Hello yet. {kind}{error.message}", *advice]
    said = f"It answered Hello with: {clip(result.turns[0].reply or '(nothing)', 300)}"
    return result.verdict == "passed", [said, *denials]
