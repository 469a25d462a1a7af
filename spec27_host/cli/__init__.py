"""The `spec27` command."""

import gc
import os
import sys
from contextlib import nullcontext, suppress

from spec27_host.cli.quick_exit import has_run_a_specs_python, quick_exit


def main() -> None:
    """Run the command line. `try` and `run` start the warden before they import the rest."""
    # Checked before the imports, some of which do not exist on Windows.
    if sys.platform == "win32":
        sys.stderr.write("Spec27 needs Linux or macOS. On Windows, run it inside WSL 2.\n")
        sys.exit(2)
    try:
        _main()
    except Exception as error:
        # Python's own status for an exception is 1, which here means that the agent failed.
        try:
            from spec27_host.cli.last_resort import report

            report(error)
        finally:
            sys.exit(3)


def _main() -> None:
    from spec27_host.warden.start import WardenProcess

    # pydantic's search for plugins reads every package's metadata, and the best known plugin sends
    # telemetry.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Results are many small objects with few cycles, which the usual threshold would visit often.
    gc.set_threshold(20_000)
    early = None
    if sys.argv[1:2] in (["try"], ["run"]) and "--ray" not in sys.argv:
        if sys.argv[1] == "run" and sys.platform == "linux":
            # A run's processes wake each other often. As batch work, each first finishes its step.
            with suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        gc.disable()  # Imports make no garbage, and looking for it takes a fifth of their time.
        # The warden gets ready on another core while this process does its imports.
        with suppress(OSError):
            early = WardenProcess(probes_at_once=sys.argv[1] == "run")
    with quick_exit() if sys.argv[1:2] == ["run"] else nullcontext():
        from spec27_host.cli.entry import run

        run(early)


def resume_collecting() -> None:
    """Turn the garbage collector back on. Call this once a command's imports are done."""
    # Frozen objects are not finalized at exit, so a file that a check left open would lose its end.
    if not has_run_a_specs_python():
        gc.freeze()
    gc.enable()
