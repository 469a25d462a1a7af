"""`spec27 compare`."""

from typing import Annotated

import msgspec
import typer

from spec27_host.cli import flags, gate_flags, output
from spec27_host.store.place import Place


def compare(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="The baseline: RUN, RUN:AGENT, AGENT, or a file from --json."
        ),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The candidate, likewise.")],
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="The two agents' run. [default: their newest]"),
    ] = None,
    strict: gate_flags.Strict = False,
    max_rise: gate_flags.MaxRise = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: flags.Json = False,
    store: flags.Store = None,
) -> None:
    """Set two runs or agents side by side. Exits with 1 on a regression."""
    from spec27_host.figures.rises import parse_limits
    from spec27_host.reports import comparison
    from spec27_host.runs import comparing, sides
    from spec27_host.store.store import Store

    limits = parse_limits(max_rise or [])
    with Store(Place(store), create=False) as opened:
        found = comparing.compare(*sides.choose(opened, a, b, run), limits)
    if as_json:
        output.print_json(msgspec.to_builtins(found))
    else:
        output.show((comparison.markdown if markdown else comparison.lines)(found))
    raise typer.Exit(found.exit_status(strict=strict))
