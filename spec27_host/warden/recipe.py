"""The recipe: how to start and confine one agent, as the host describes it."""

from __future__ import annotations

import os

from spec27._msgpack import unpack


class Recipe:
    """An agent's file, interpreter, environment, permissions and limits, unpacked from a message.

    Sandboxes with equal recipes share a pool and a template. Paths and variables travel as bytes,
    since they need not be valid text.
    """

    def __init__(self, packed: bytes) -> None:
        fields = unpack(packed)
        self.path: str = os.fsdecode(fields["path"])
        self.function: str = fields["function"]
        self.root: str = os.fsdecode(fields["root"])
        """The folder that `--root` names, or else empty."""
        self.folder = self.root or os.path.dirname(self.path)
        self.fixture: bytes = fields["fixture"]
        """The path of a file that runs before the agent, or else empty."""
        self.serves: bool = fields["serves"]
        """Whether this is a service, which gets its requests on a channel from the gateway."""
        self.has_terminal: bool = fields["has_terminal"]
        """Whether this is a command that chats, which gets a pseudo-terminal on a channel."""
        self.own_port: int = fields["own_port"]
        """The port of a command that serves HTTP, all of whose ports are private. Otherwise 0."""
        self.interpreter: str = os.fsdecode(fields["interpreter"])
        self.is_javascript: bool = fields["is_javascript"]
        self.env = {os.fsdecode(k): os.fsdecode(v) for k, v in fields["env"].items()}
        self.private: list[str] = fields["private"]
        """The names of the variables whose values each conversation sets for itself."""
        self.preload: bool = fields["preload"]
        self.load_timeout: float = fields["load_timeout"]
        self.keep_scratch: bool = fields["keep_scratch"]
        self.trust: str = fields["trust"]
        """The name of the certificates that an observed agent trusts. Empty for other agents."""
        self.trace_reads: bool = fields["trace_reads"]
        self.home: str = os.fsdecode(fields["home"])
        """The real home folder, which is never a sandbox's HOME."""
        self.isolation: str = fields["isolation"]
        self.open_network: bool = fields["open_network"]
        self.allow_hosts = [(host, port) for host, port in fields["allow_hosts"]]
        self.metadata_addresses: list[str] = fields["metadata_addresses"]

        # In bytes, bytes and processes; 0 for no limit.
        self.memory: int = fields["memory"]
        self.disk: int = fields["disk"]
        self.processes: int = fields["processes"]
        self.named_limits: list[str] = fields["named_limits"]
        """The limits that the user set, as opposed to defaults."""

        paths = {name: list(map(os.fsdecode, found)) for name, found in fields["paths"].items()}
        self.allow_read = paths["allow_read"]
        self.allow_write = paths["allow_write"]
        self.hide = paths["hide"]
        self.runtime_files = paths["runtime_files"]
        self.python_path = paths["python_path"]
        self.programs = paths["programs"]
        self.user_base = paths["user_base"]
        self.follows_links: bool = fields["follows_links"]
        """Whether an environment in the agent's own folder may point to code outside it."""
