"""`spec27 compare`."""

import typer

from spec27_host.cli import flags, gate_flags, output
from spec27_host.cli.flags import argument, option, switch


def compare(
    a: str = argument(
        "A",
        "The baseline. Give a run's id, RUN:AGENT for one agent of a run, an agent's "
        "name, or a file that --write-baseline or --json wrote.",
    ),
    b: str = argument("B", "The candidate to compare with the baseline, in any of the same forms."),
    run: str | None = option(
        "RUN",
        "Compare two agents within this run. [default: the newest run that has both]",
        "--run",
    ),
    strict: bool = gate_flags.STRICT,
    max_rise: list[str] | None = gate_flags.MAX_RISE,
    markdown: bool = switch("--markdown", "Print the comparison as Markdown, for a pull request."),
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Compare the results of two runs, or of two agents.

    Exits with 1 if B is a regression against A, which means that its pass rate is lower by more
    than chance explains. If B is a replay, any newly failing check is a regression.
    """
    from spec27_host.records.figures.gate import Gate, decide
    from spec27_host.records.figures.rises import parse_limits
    from spec27_host.reports import comparison, gate
    from spec27_host.runs.comparisons import comparing, sides

    limits = parse_limits(max_rise or [])
    with flags.open_store(store) as opened:
        baseline, candidate = sides.choose(opened, a, b, run)
        found = comparing.compare(baseline, candidate, limits)
        result = decide(Gate(strict=strict, only_compares=True), candidate.summary(), found)
    if as_json:
        output.print_json(found)
    else:
        output.show(comparison.markdown(found) if markdown else comparison.lines(found))
    if result.exit_status and as_json:
        output.note(" ".join(gate.sentences(result)))
    elif result.exit_status:
        output.show(gate.lines(result))
    raise typer.Exit(result.exit_status)
