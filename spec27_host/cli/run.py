"""`spec27 run`. It imports its heavy parts only when it is called, while its specs are read."""

import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import typer

from spec27_host.cli import flags, gate_flags
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.flags import argument, option
from spec27_host.cli.gate_flags import GateFlags
from spec27_host.cli.parallel_read import ParallelRead
from spec27_host.runtime.sessions.session import SessionHost
from spec27_host.store.place import Place, make_folder


def run(
    context: typer.Context,
    paths: list[str] = argument(
        "SPEC...", "The specs, datasets or AgentClash packs to run, or folders that hold them."
    ),
    events: str | None = option(
        "FILE", "Write each turn's events to this file as they happen, as JSON Lines."
    ),
    cluster: str | None = flags.RAY,
    as_json: bool = flags.JSON,
    verbose: bool = flags.VERBOSE,
    store: str | None = flags.STORE,
    chosen: dict[str, Any] = flags.run_options(),
    reports: dict[str, str] = flags.REPORTS,
    gate: GateFlags = gate_flags.ALL,
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Evaluate an agent against one or more specs.

    Plays the conversation of each case, scores it, and stores the results as one run. Exits with 0
    if all passed, 1 if any failed, 2 for bad input, and 3 if some could not be scored.
    """
    with ParallelRead(paths) as reading:
        import anyio

        from spec27_host.cli.driver import drive
        from spec27_host.runs.planning import Choices, settle_all
        from spec27_host.runs.suite import Suite

        # Sandboxes should start as soon as the specs have been read. So what they need is imported
        # now, and the slowest import, which they do not need, is left to a thread.
        anyio.run(anyio.sleep, 0)
        if has_recordings := bool(chosen.get("record") or chosen.get("replay")):
            for module in ("gateway.gateway", "runs.recordings.spec_recordings"):
                import_module(f"spec27_host.{module}")
        else:
            threading.Thread(target=_import_ahead, args=["sqlalchemy"]).start()
        written_specs = reading.specs()

    specs = settle_all(written_specs, Choices(options=options, **chosen))
    place = Place(store, chosen["workspace"])
    answer_files = [*reports.values(), *gate.files]  # The agent must not read these.

    async def prepare(host: SessionHost, open_store: Callable[[], Any]) -> Any:
        suite = Suite.for_playing(
            specs, host, [*place.files, *answer_files, *filter(None, [events])]
        )
        if place.file:  # If it appeared in the agent's folder later, the template would start over.
            with suppress(OSError):  # Opening the store reports it.
                make_folder(place.file.parent)
        suite.warm_up()
        overhead = await suite.check_models()
        from spec27_host.runs.starting import start

        if has_recordings:  # The agent is still importing its packages, so this costs no time.
            from spec27_host.gateway.prices import price_list

            price_list()
        return await start(open_store(), suite, overhead, answer_files)

    drive(
        prepare,
        place,
        reports,
        as_json=as_json,
        early=context.obj,
        subject=specs,
        gate_flags=gate,
        events=events,
        cluster=cluster,
    )


def _import_ahead(module: str) -> None:
    with suppress(Exception):  # The main thread imports it too, and reports the error.
        import_module(module)
