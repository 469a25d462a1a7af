"""Flags that several commands take."""

from typing import Annotated, Any

import typer


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Json = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, with nothing else on stdout.")
]
Store = Annotated[
    str | None,
    _option(
        "--store",
        "URL",
        "The database of runs: a SQLite file or a database URL. [default: SPEC27_STORE or "
        ".spec27/runs.db]",
    ),
]
Model = Annotated[
    str | None,
    _option(
        "--model",
        "NAME",
        "The model that simulates users and judges conversations. It is not the agent's own model.",
    ),
]
Simulator = Annotated[
    str | None,
    _option("--simulator-model", "NAME", "The model that simulates users. This overrides --model."),
]
Judge = Annotated[
    str | None,
    _option(
        "--judge-model", "NAME", "The model that judges conversations. This overrides --model."
    ),
]
Concurrency = Annotated[
    int | None,
    _option("--concurrency", "N", "Work on this many conversations at once. [default: 8]"),
]
Budget = Annotated[
    int | None,
    _option(
        "--token-budget",
        "N",
        "Stop once Spec27's own calls to models have used this many tokens. The agent's tokens "
        "do not count.",
    ),
]
SkipHuman = Annotated[
    bool,
    typer.Option(
        "--skip-human",
        help="Skip the phases in which a person types the user's messages. The results record "
        "each skip.",
    ),
]
Workspace = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        envvar="SPEC27_WORKSPACE",
        help="Use this workspace. A workspace keeps one team's runs, reviews and votes apart "
        "from the others in the store.",
    ),
]
Ray = Annotated[
    str | None,
    _option(
        "--ray",
        "ADDRESS",
        "Run the sandboxes on this Ray cluster: `auto`, or the head's HOST:PORT.",
    ),
]
Junit = Annotated[str | None, _option("--junit", "FILE", "Write a JUnit XML report to this file.")]
Html = Annotated[str | None, _option("--html", "FILE", "Write an HTML report to this file.")]
Csv = Annotated[str | None, _option("--csv", "FILE", "Write a CSV report to this file.")]
Markdown = Annotated[
    str | None,
    _option("--markdown", "FILE", "Write a Markdown summary, for a pull request, to this file."),
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the --output file if it exists.")]
Run = Annotated[
    str,
    typer.Argument(metavar="RUN", help="A run's id, the first characters of its id, or `last`."),
]
Record = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Record the HTTP requests and their responses in this folder, for --replay.",
    ),
]
Replay = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Answer HTTP requests from the recordings in this folder, with no network and no "
        "API key.",
    ),
]


def reports(**paths: str | None) -> dict[str, str]:
    """Return the path of each report that the user asked for, by its kind."""
    return {kind: path for kind, path in paths.items() if path}
