"""How the kit reaches the host. Outside a sandbox, as in a unit test, nothing listens."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from spec27._python.wire import Wire

wire: Wire | None = None
settings: dict[str, Any] = {}
"""The conversation's settings, from the host's `load`."""
share_clock: Callable[[], dict[str, str]] = dict
"""Gives the variables with which a command follows a repeatable agent's clock and seed."""
descriptor: int | None = None
"""For a command that chats, the socket on which the warden has sent its terminal."""


def tell(*message: object) -> None:
    """Send a message to the host. Outside a sandbox, or in a fork of the agent, do nothing."""
    if wire is not None and wire.is_owner:
        wire.send(*message)
