"""Take a run from its start to its reports and exit status."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from spec27_host.cli import output, resume_collecting
from spec27_host.cli.gate_flags import GateFlags
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.figures.gate import GateResult
from spec27_host.records.progress import Observer
from spec27_host.records.results import Result
from spec27_host.reports import files, terminal
from spec27_host.reports import gate as gate_report
from spec27_host.reports.lines import STYLES, Lines
from spec27_host.runs.backup import Backup
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.session import SessionHost
from spec27_host.specs.model import Spec
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place
from spec27_host.warden.start import WardenProcess

if TYPE_CHECKING:  # These import SQLAlchemy, which a new run does while its sandboxes start.
    from spec27_host.runs.runner import Runner
    from spec27_host.runs.view import RunView
    from spec27_host.store.store import Store


def drive(
    prepare: Callable[[SessionHost, Callable[[], Store]], Awaitable[Runner]],
    place: Place,
    reports: dict[str, str],
    *,
    as_json: bool,
    early: WardenProcess | None = None,
    subject: list[Spec] | str,
    gate_flags: GateFlags,
    events: str | None = None,
    cluster: str | None = None,
) -> None:
    """Carry out a run, print and write its reports, and exit with its status.

    `prepare` builds the runner, given the host and a function that opens the store. `subject` is
    the specs of a new run, or the name of a stored run. `early` is a warden that has already been
    started.
    """
    runners: list[Runner] = []
    deadline = Deadline()
    outputs = reports | ({"events": events} if events else {})

    @cache
    def open_store() -> Store:
        from spec27_host.store.store import Store

        return stack.enter_context(
            Store(place, create=not isinstance(subject, str), deadline=deadline)
        )

    def inputs() -> list[str]:
        """Return the files that the run reads, which no report may overwrite."""
        if isinstance(subject, str):
            specs = [plan.spec for plan in open_store().plans(open_store().run(subject).run_id)]
        else:
            specs = subject
        own = [file for spec in specs for file in spec.inputs]
        own += [path for path in outputs.values() if _is_a_recording(path, specs[0])]
        return [*place.files, *gate_flags.files, *own]

    async def work() -> None:
        host = await _join_cluster(cluster) if cluster else LocalHost(early=early)
        async with aclosing(host):
            runners.append(runner := await prepare(host, open_store))
            resume_collecting()
            await run(runner)

    async def run(runner: Runner) -> None:
        from spec27_host.runs.runner import Hooks

        observers: list[Observer] = []
        if events:
            from spec27_host.agentclash.events import sending_to

            observers.append(
                sending_to(stack.enter_context(_writing_events(events)), runner.run_id)
            )
        if runner.waits_for_people:
            from spec27_host.cli.takeover import Takeover

            observers.append(Takeover(runner.ledger.store, place).observe)
        with _progress(runner) as count:
            await runner.run(Hooks(stack.enter_context(closing(Backup())), observers, count))

    with ExitStack() as stack:
        if outputs:
            files.check_destinations(outputs, inputs())
        apply_gate = gate_flags.read(open_store)
        interrupted = until_interrupted(work, deadline.shorten)
        if not runners:
            raise typer.Exit(interrupted)
        view, failure = runners[0].ledger.view, runners[0].ledger.failure
        if isinstance(failure, ConfigError) and view.summary.not_run == view.summary.total:
            raise failure
        view.has_host_failed = failure is not None
        if apply_gate is not None:
            view.gate = apply_gate(view)
        is_written = present(view, reports, as_json=as_json)
    raise typer.Exit(interrupted or view.exit_status or (0 if is_written else 3))


def _is_a_recording(path: str, spec: Spec) -> bool:
    """Whether a path is where a recording would be: a JSON file in a subfolder of their folder."""
    real, folders = Path(os.path.realpath(path)), filter(None, (spec.record, spec.replay))
    return real.suffix == ".json" and any(map(real.parent.parent.is_relative_to, folders))


@contextmanager
def _writing_events(path: str) -> Iterator[Callable[[object], None]]:
    """Yield a listener that adds each event to a file. If that fails, raise HostError at the end.

    The run goes on meanwhile, since its results are worth more than its events.
    """
    errors: list[OSError] = []

    def write(event: object) -> None:
        try:
            if not errors:
                print(json.dumps(event), file=file, flush=True)
        except OSError as error:
            errors.append(error)

    file = open(path, "w")  # noqa: SIM115
    try:
        yield write
    finally:
        with suppress(OSError):  # It could only fail to write the same event again.
            file.close()
    if errors:
        raise HostError(f"Cannot write the events to {path}: {errors[0].strerror}.")


async def _join_cluster(address: str) -> SessionHost:
    try:
        from spec27_host.runtime.cluster.host import ClusterHost
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"--ray needs {error.name}. Install it beside Spec27: pip install ray"
        ) from None
    host = ClusterHost(address)
    await host.connect()
    return host


def present(view: RunView, reports: dict[str, str], *, as_json: bool, whole: bool = False) -> bool:
    """Print a run's results and write its report files. Return whether all were written."""
    write_error = None
    try:
        files.write_reports(view, reports)
    except HostError as error:
        write_error = str(error)
    if as_json:
        with output.writing_to(sys.stdout):
            files.write_json(view, sys.stdout)
        for note in view.run.notes:
            output.note(note)
        if view.gate is not None:
            output.note(" ".join(gate_report.sentences(view.gate)))
    else:
        output.show(terminal.run_lines(view, whole=whole))
        output.show(_gate_lines(view.gate) if view.gate else ())
    if view.review.recorded:
        from spec27_host.reports import review

        text = review.recorded_text(view.review.recorded, view.review.credentials.values())
        output.note(text) if as_json else output.show([(text, None), *review.lines(view.review)])
    if write_error:
        output.error(write_error)
    return not write_error


def _gate_lines(gate: GateResult) -> Lines:
    if gate.comparison is not None:
        from spec27_host.reports import comparison

        yield "\nThis run (B) against the baseline (A):", "bold"
        yield from comparison.lines(gate.comparison)
    yield from gate_report.lines(gate)


@contextmanager
def _progress(runner: Runner) -> Iterator[Callable[[Result], None]]:
    """Show a progress bar on a terminal, and yield the function that counts each result."""
    # A bar would redraw itself over what a person is typing.
    if not sys.stderr.isatty() or runner.waits_for_people:
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
    ]
    verdicts: Counter[str] = Counter()

    def count(result: Result) -> None:
        verdicts[result.verdict] += 1
        so_far = ", ".join(f"{verdicts[v]} {v}" for v in STYLES if verdicts[v])
        bar.update(task, advance=1, description=so_far)

    output.note(f"Run {runner.run_id}")
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=runner.count)
        yield count
