"""`spec27 serve`."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.flags import argument, option, switch
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.runtime.options import one_of

_LEVELS = ("debug", "info", "warning", "error")
_NOT_LOOPBACK_WARNING = (
    "%s can be reached from other machines, and this server has no TLS. Tokens and conversations "
    "travel in the clear unless a proxy with TLS stands in front of it."
)


def serve(
    folder: str | None = argument(
        "[FOLDER]", "The folder of agents and specs that the server may run.", default=None
    ),
    host: str = option("ADDRESS", "Listen on this address.", default="127.0.0.1"),
    port: int = option(
        "N", "Listen on this port. 0 picks a free one.", default=8027, min=0, max=65535
    ),
    workspace: str = flags.WORKSPACE,
    isolation: str = option(
        "auto|strict|process",
        "How every agent is confined, whatever its spec says. `strict` refuses to run "
        "an agent unless the sandbox keeps all its promises, `auto` keeps those that "
        "the machine allows, and `process` confines nothing.",
        default="strict",
    ),
    ceiling: str | None = option(
        "FILE",
        "A YAML or JSON file of the most access and resources that any agent gets, "
        "whatever its spec asks for.",
    ),
    quota: list[str] | None = option(
        "[WORKSPACE:]NAME=N",
        "Limit a workspace's live `conversations`, its `runs` under way, or its "
        "`tokens` in a day, as in runs=2. Without WORKSPACE, the limit applies to each "
        "workspace. Repeat the flag for several limits.",
    ),
    max_conversations: int = option(
        "N", "Allow this many live conversations at once.", default=256, min=1
    ),
    max_runs: int = option("N", "Allow this many runs to be under way at once.", default=8, min=1),
    idle_timeout: float = option(
        "S", "Close a live conversation that is unused for this many seconds.", default=600
    ),
    grace: float = option(
        "S",
        "At SIGTERM, wait this many seconds for the work that is under way to finish.",
        default=20,
        min=0,
    ),
    resume: bool = switch("--resume", "Resume the runs that a server left interrupted."),
    log_format: str = option(
        "text|json",
        "Write the log as plain text, or as one JSON object on each line.",
        default="text",
    ),
    log_level: str = option(
        "|".join(_LEVELS), "Log only messages of this level or above.", default="info"
    ),
    model: str | None = flags.MODEL,
    store: str | None = flags.STORE,
) -> None:
    """Serve the HTTP API and the web pages.

    Clients sign in with the token in SPEC27_TOKEN. If that is not set, the server makes a token and
    prints it.
    """
    import secrets

    try:
        from spec27_host.server.app import create_app
        from spec27_host.server.listening import Server
        from spec27_host.server.log_output import LogOutput
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The server needs {error.name}. Add it: pip install fastapi prometheus-client uvicorn"
        ) from None
    level = one_of("log_level", log_level, _LEVELS).upper()
    as_json = one_of("log_format", log_format, ("text", "json")) == "json"
    given = os.environ.get("SPEC27_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    with closing(LogOutput(as_json=as_json)) as handler, _errors_logged(as_json=as_json):
        logger.setLevel(level)
        logger.handlers = logging.getLogger("uvicorn").handlers = [handler]
        tokens = _workspaces_by_token(token, workspace)
        app = create_app(
            folder,
            tokens=tokens,
            store=store,
            isolation=isolation,
            ceiling=None if ceiling is None else _read_ceiling(ceiling),
            quotas=_parse_quotas(quota or []),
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
            if not given:
                lines += [f"Token: {token}", f"Sign in: {address}?token={token}"]
            if others := sorted(set(tokens.values()) - {workspace}):
                lines.append(f"Also serving, by SPEC27_TOKENS: {', '.join(others)}")
            server = Server(app)
            server.on_start = lambda: output.show((line, None) for line in lines)
            server.run([listener])


@contextmanager
def _errors_logged(*, as_json: bool) -> Iterator[None]:
    """If the log is in JSON, report an error that ends the command through that log."""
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
            logger.warning(_NOT_LOOPBACK_WARNING, host)
        listener = socket.create_server(address, family=family, backlog=2048)
        # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(
            f"Cannot listen on port {port} of {host}: {cause}. Choose another --port or --host."
        ) from None


def _workspaces_by_token(token: str, workspace: str) -> dict[str, str]:
    """Map each token to its workspace: the server's own token, and those of SPEC27_TOKENS."""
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
                f"The workspaces {tokens[key]} and {name} have the same token, so each could "
                "read the other's runs. Give each workspace its own token."
            )
    return tokens


def _parse_quotas(entries: list[str]) -> dict[str, dict[str, int | None]]:
    """Parse the --quota flags into limits by workspace, where `*` stands for every workspace."""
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
    """Read the keywords of a Ceiling from a YAML or JSON file.

    Relative paths in the file start at the file's folder.
    """
    from spec27_host.runtime.options import many
    from spec27_host.specs.documents import Document, typed
    from spec27_host.specs.problems import Problems
    from spec27_host.textfile import read_text

    path, problems = Path(name).expanduser(), Problems()
    keywords = typed(Document(name, read_text(path, "ceiling", 1), problems).data)
    problems.check()
    if not (isinstance(keywords, dict) and keywords):
        raise ConfigError(
            f"{name} must be a mapping of limits and permissions, such as memory: 512."
        )
    if blank := [key for key, value in keywords.items() if value is None]:
        raise ConfigError(f"{name} gives no value for {blank[0]}. Give one, or leave it out.")
    if not isinstance(keywords.get("keep_scratch", False), bool):
        raise ConfigError(f"In {name}, keep_scratch must be true or false.")
    for key in keywords.keys() & {"allow_read", "allow_write"}:
        keywords[key] = [path.parent / Path(str(each)).expanduser() for each in many(keywords[key])]
    return keywords
