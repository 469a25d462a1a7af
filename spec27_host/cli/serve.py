"""`spec27 serve`."""

import os
import signal
import socket
from contextlib import suppress
from typing import Annotated

import typer

from spec27_host.cli import flags, output
from spec27_host.records.errors import ConfigError


def serve(
    folder: Annotated[
        str | None, typer.Argument(metavar="[FOLDER]", help="The agents and specs that it may run.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8027,
    workspace: flags.Workspace = "default",
    isolation: Annotated[str, typer.Option(metavar="auto|strict|process")] = "strict",
    max_conversations: Annotated[int, typer.Option(metavar="N", min=1, help="Live at once.")] = 256,
    idle_timeout: Annotated[
        float, typer.Option(metavar="S", help="Close one unused so long.")
    ] = 600,
    model: flags.Model = None,
    store: flags.Store = None,
) -> None:
    """Serve the operator's API and pages, on loopback."""
    import secrets

    try:
        import uvicorn

        from spec27_host.server import create_app
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The server needs {error.name}. Add it: pip install fastapi uvicorn"
        ) from None
    given = os.environ.get("SPEC27_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    others = [
        entry.strip().partition("=") for entry in os.environ.get("SPEC27_TOKENS", "").split(",")
    ]
    app = create_app(
        folder,
        tokens={key: name for name, _, key in others if name} | {token: workspace},
        store=store,
        isolation=isolation,
        max_conversations=max_conversations,
        idle_timeout=idle_timeout,
        model=model,
    )
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
        ) from None
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    lines = [f"Serving the workspace {workspace} at {address}"]
    lines += [] if given else [f"Token: {token}", f"Sign in: {address}?token={token}"]
    output.show((line, None) for line in lines)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # First, so that no request is still waiting for an agent or for events.
            await app.state.service.aclose()
            await super().shutdown(sockets)

    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    # Once it has shut down, uvicorn raises the signal again. Being asked to stop is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, suppress(KeyboardInterrupt):
        Server(config).run([listener])
