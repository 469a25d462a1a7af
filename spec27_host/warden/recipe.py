"""How to start one agent, as the host describes it."""

from __future__ import annotations

import os

from spec27._msgpack import unpack


class Recipe:
    """Paths and variables travel as bytes, since they need not be valid text."""

    def __init__(self, packed: bytes) -> None:
        fields = unpack(packed)
        self.path: str = os.fsdecode(fields["path"])
        self.folder = os.path.dirname(self.path)
        self.python: str = os.fsdecode(fields["python"])
        self.env = {os.fsdecode(k): os.fsdecode(v) for k, v in fields["env"].items()}
        self.private: list[str] = fields["private"]
        """Variables that each conversation brings for itself."""
        self.preload: bool = fields["preload"]
        self.load_timeout: float = fields["load_timeout"]
        self.keep_scratch: bool = fields["keep_scratch"]
