"""What an agent's options ask of the gateway."""

from collections.abc import Mapping
from typing import NamedTuple

from spec27_host.gateway.keys import Key
from spec27_host.records.masking import Masker


class Rules(NamedTuple):
    """The options of one conversation's agent that the gateway applies."""

    conversation_id: str
    open_network: bool
    allow_hosts: tuple[tuple[str, int], ...]
    keys: list[Key]
    token_limit: int | None
    ignore: tuple[str, ...]
    """Regular expressions for the parts of a request that may differ from its recording."""
    may_restart: bool
    authority_files: tuple[str, ...]
    """Files of further certificate authorities, which the agent's options name."""
    max_turn_bytes: int
    """The limit on the bodies that one turn's steps hold."""
    mask: Masker
    own_servers: frozenset[str] = frozenset()
    """The servers of the agent's model, or of the agent itself, each as HOST:PORT."""
    has_services: bool = False
    live_hosts: tuple[tuple[str, int], ...] = ()
    """Those of `allow_hosts` that are reached for real in a replay too."""
    secrets: Mapping[str, str] = {}
    """The value of each variable that the agent has as a secret."""
