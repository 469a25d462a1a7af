"""Flags that several commands take."""

from typing import Annotated, Any

import typer


def _option(flag: str, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False, **more)


Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Store = Annotated[
    str | None,
    _option("--store", "URL", "A URL or file. [default: SPEC27_STORE or .spec27/runs.db]"),
]
Model = Annotated[str | None, _option("--model", "NAME", "The model for every role.")]
Simulator = Annotated[
    str | None, _option("--simulator-model", "NAME", "The model that plays users.")
]
Judge = Annotated[str | None, _option("--judge-model", "NAME", "The model that judges.")]
Concurrency = Annotated[
    int | None, _option("--concurrency", "N", "Conversations at once. [default: 8]")
]
Budget = Annotated[int | None, _option("--token-budget", "N", "Stop after this many tokens.")]
SkipHuman = Annotated[bool, typer.Option("--skip-human", help="Skip human phases, and record it.")]
Workspace = Annotated[
    str, typer.Option(metavar="NAME", envvar="SPEC27_WORKSPACE", help="The workspace.")
]
Ray = Annotated[str | None, _option("--ray", "ADDRESS", "Put the sandboxes on this Ray cluster.")]
Junit = Annotated[str | None, _option("--junit", "FILE", "Write a JUnit report.")]
Html = Annotated[str | None, _option("--html", "FILE", "Write an HTML report.")]
Csv = Annotated[str | None, _option("--csv", "FILE", "Write a CSV report.")]
Markdown = Annotated[
    str | None, _option("--markdown", "FILE", "Write a summary for a pull request.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file of --output if it exists.")]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, its start, or `last`.")]
Record = Annotated[
    str | None, typer.Option(metavar="DIR", help="Play live, and write all traffic there.")
]
Replay = Annotated[
    str | None, typer.Option(metavar="DIR", help="Answer from there, with no network and no key.")
]


def reports(**paths: str | None) -> dict[str, str]:
    """The reports that were asked for, by kind."""
    return {kind: path for kind, path in paths.items() if path}
