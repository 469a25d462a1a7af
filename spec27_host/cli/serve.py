"""`spec27 serve`."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from spec27_host.cli import flags, output
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.runtime.options import one_of

_LEVELS = ("debug", "info", "warning", "error")
_OFF_LOOPBACK = (
    "%s can be reached from other machines, and this server has no TLS. Tokens and conversations "
    "travel in the clear unless a proxy with TLS stands in front of it."
)


def serve(
    folder: Annotated[
        str | None, typer.Argument(metavar="[FOLDER]", help="The agents and specs that it may run.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Listen here.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8027,
    workspace: flags.Workspace = "default",
    isolation: Annotated[str, typer.Option(metavar="auto|strict|process")] = "strict",
    ceiling: Annotated[
        str | None, typer.Option(metavar="FILE", help="The most that any agent is granted.")
    ] = None,
    quota: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[WORKSPACE:]NAME=N", help="Limit conversations, runs, or tokens in a day."
        ),
    ] = None,
    max_conversations: Annotated[int, typer.Option(metavar="N", min=1, help="Live at once.")] = 256,
    max_runs: Annotated[int, typer.Option(metavar="N", min=1, help="Under way at once.")] = 8,
    idle_timeout: Annotated[
        float, typer.Option(metavar="S", help="Close a conversation that is unused for so long.")
    ] = 600,
    grace: Annotated[
        float, typer.Option(metavar="S", min=0, help="At SIGTERM, wait so long for turns to end.")
    ] = 20,
    resume: Annotated[
        bool, typer.Option("--resume", help="Resume the runs that a server left interrupted.")
    ] = False,
    log_format: Annotated[str, typer.Option(metavar="text|json")] = "text",
    log_level: Annotated[str, typer.Option(metavar="|".join(_LEVELS))] = "info",
    model: flags.Model = None,
    store: flags.Store = None,
) -> None:
    """Serve the operator's API and pages."""
    import secrets

    try:
        from spec27_host.server import create_app
        from spec27_host.server.listening import Server
        from spec27_host.server.log_output import LogOutput
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The server needs {error.name}. Add it: pip install fastapi uvicorn"
        ) from None
    level = one_of("log_level", log_level, _LEVELS).upper()
    as_json = one_of("log_format", log_format, ("text", "json")) == "json"
    given = os.environ.get("SPEC27_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    with closing(LogOutput(as_json=as_json)) as handler, _errors_logged(as_json=as_json):
        logger.setLevel(level)
        logger.handlers = logging.getLogger("uvicorn").handlers = [handler]
        tokens = _tokens(token, workspace)
        app = create_app(
            folder,
            tokens=tokens,
            store=store,
            isolation=isolation,
            ceiling=None if ceiling is None else _read_ceiling(ceiling),
            quotas=_quotas(quota or []),
            max_conversations=max_conversations,
            max_runs=max_runs,
            idle_timeout=idle_timeout,
            grace=grace,
            resume=resume,
            model=model,
        )
        with _listen(host, port) as listener:
            name = f"[{host}]" if ":" in host else host
            address = f"http://{name}:{listener.getsockname()[1]}/"
            lines = [f"Serving the workspace {workspace} at {address}"]
            lines += [] if given else [f"Token: {token}", f"Sign in: {address}?token={token}"]
            if others := sorted(set(tokens.values()) - {workspace}):
                lines.append(f"Also serving, by SPEC27_TOKENS: {', '.join(others)}")
            server = Server(app)
            server.on_start = lambda: output.show((line, None) for line in lines)
            server.run([listener])


@contextmanager
def _errors_logged(*, as_json: bool) -> Iterator[None]:
    """In a JSON log, the error that ends the command is JSON too."""
    try:
        yield
    except Spec27Error as error:
        if not as_json:
            raise
        logger.error("%s", error)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 3) from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 comes first.
        if not ipaddress.ip_address(address[0]).is_loopback:
            logger.warning(_OFF_LOOPBACK, host)
        listener = socket.create_server(address, family=family, backlog=2048)
        # Its connections inherit this. Without it, an answer's body waits 40 ms behind its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(
            f"Cannot listen on port {port} of {host}: {cause}. Choose another --port or --host."
        ) from None


def _tokens(token: str, workspace: str) -> dict[str, str]:
    """The workspace of each token."""
    tokens = {token: workspace}
    entries = os.environ.get("SPEC27_TOKENS", "").replace("\n", ",").split(",")
    for number, entry in enumerate(filter(str.strip, entries), 1):
        name, _, key = (part.strip() for part in entry.partition("="))
        if not (name and key):
            raise ConfigError(
                f"Entry {number} of SPEC27_TOKENS is not of the form WORKSPACE=TOKEN."
            )
        if tokens.setdefault(key, name) != name:
            raise ConfigError(
                f"The workspaces {tokens[key]} and {name} have the same token, so that one could "
                "open the other. Give each its own."
            )
    return tokens


def _quotas(entries: list[str]) -> dict[str, dict[str, int | None]]:
    quotas: dict[str, dict[str, int | None]] = {}
    for entry in entries:
        subject, _, number = entry.partition("=")
        workspace, _, name = subject.rpartition(":")
        digits = number.strip().replace("_", "").replace(",", "")
        if not (digits.isdecimal() and len(digits) < 19):
            raise ConfigError(
                f"--quota {entry} is not of the form runs=2, or team-a:tokens=1000000 for one "
                "workspace."
            )
        quotas.setdefault(workspace.strip() or "*", {})[name.strip()] = int(digits)
    return quotas


def _read_ceiling(name: str) -> dict[str, Any]:
    """The keywords of a Ceiling, from YAML or JSON. Relative paths start at the file."""
    from spec27_host.runtime.options import many
    from spec27_host.specs.documents import Document, typed
    from spec27_host.specs.problems import Problems
    from spec27_host.textfile import read_text

    path, problems = Path(name).expanduser(), Problems()
    keywords = typed(Document(name, read_text(path, "ceiling", 1), problems).data)
    problems.check()
    if not (isinstance(keywords, dict) and keywords):
        raise ConfigError(f"{name} must be a mapping of a Ceiling's keywords, such as memory: 512.")
    if blank := [key for key, value in keywords.items() if value is None]:
        raise ConfigError(f"{name} gives no value for {blank[0]}. Give one, or leave it out.")
    if not isinstance(keywords.get("keep_scratch", False), bool):
        raise ConfigError(f"In {name}, keep_scratch must be true or false.")
    for key in keywords.keys() & {"allow_read", "allow_write"}:
        keywords[key] = [path.parent / Path(str(each)).expanduser() for each in many(keywords[key])]
    return keywords
