"""`spec27 try --goal`: play and judge one conversation, live."""

import sys
from contextlib import aclosing
from typing import Any

from spec27_host.cli import output, resume_collecting
from spec27_host.cli.chat.chat_view import ChatView
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.loading import load_spec
from spec27_host.log import logger
from spec27_host.records.entries import Answered
from spec27_host.records.errors import ConfigError
from spec27_host.records.progress import Progress, Scored, Started
from spec27_host.records.results import Result
from spec27_host.reports.conversation import check_lines
from spec27_host.reports.lines import STYLES
from spec27_host.runs.planning import Choices, jobs, settle
from spec27_host.runs.player import Player
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.specs.problems import SpecError
from spec27_host.warden.start import WardenProcess


def try_goal(
    case: dict[str, Any], choices: Choices, early: WardenProcess | None, as_json: bool
) -> int:
    """Play and judge the one case that the flags describe, and return the exit status."""
    try:
        spec = settle(load_spec({"cases": [case]}), choices)
    except SpecError as error:
        # The case came from flags, so turn "cases[0].max_turns …" into "--max-turns …".
        problem = error.problems[0].message.removeprefix("cases[0].").replace("_", "-", 1)
        raise ConfigError(f"--{problem}") from None
    for notice in spec.notices:
        if "fixture" in notice and choices.options.keys() & {"fixture", "services"}:
            continue  # The flags give the world that this one-case spec lacks.
        logger.warning("%s", notice.partition("cases[0]")[2].lstrip(".: ") or notice)
    view = ChatView(sys.stderr if as_json else sys.stdout, echo=True)
    results: list[Result] = []
    resume_collecting()

    async def observe(_: str, progress: Progress) -> None:
        """Keep the result, and say what the terminal is waiting for."""
        if isinstance(progress, Started | Answered):
            view.start_spinner("the user is typing")
        elif isinstance(progress, Scored):
            results.append(progress.result)
            view.start_spinner("judging")

    async def work() -> None:
        async with aclosing(LocalHost(early=early)) as host:
            player = Player(spec, host)
            player.on_event = None if as_json else view.on_event
            view.start_spinner("loading")
            await player.evaluation.check_models(spec.cases, spec.cases)
            async with aclosing(player.evaluation.models):
                await player.play(next(jobs(spec)), [observe])

    try:
        interrupted = until_interrupted(work)
    finally:
        view.stop_spinner()
    if not results:
        return interrupted
    view.show_end(result := results[-1])
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show(check_lines(result))
        verdict = f"{result.verdict.upper()} ({result.reason or result.ending})"
        output.show([(verdict, STYLES[result.verdict])])
    return interrupted or {"passed": 0, "failed": 1, "unscored": 3}[result.verdict]
