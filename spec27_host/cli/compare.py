"""`spec27 compare`."""

from typing import Annotated

import msgspec
import typer

from spec27_host.cli import flags, output
from spec27_host.store.place import Place


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: RUN, RUN:AGENT or AGENT.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The candidate, likewise.")],
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="The two agents' run. [default: their newest]"),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail on any newly failing case.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: flags.Json = False,
    store: flags.Store = None,
) -> None:
    """Set two runs or agents side by side. Exits with 1 on a regression."""
    from spec27_host.reports import comparison
    from spec27_host.runs import comparing
    from spec27_host.store.store import Store

    with Store(Place(store), create=False) as opened:
        found = comparing.compare(opened, a, b, run)
    if as_json:
        output.print_json(msgspec.to_builtins(found))
    else:
        output.show((comparison.markdown if markdown else comparison.lines)(found))
    is_worse = found.verdict == "regression" or (strict and found.newly_failing)
    raise typer.Exit(1 if is_worse else 3 if found.unscored else 0)
