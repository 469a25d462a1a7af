"""The agent file that a sandbox loads for a `command`. Its settings come in a variable."""

from __future__ import annotations

import json
import os
from collections.abc import Callable

from spec27._adapters.server import Server
from spec27._adapters.terminal import Terminal

_settings = json.loads(os.environ.pop("SPEC27_ENDPOINT"))
process: Callable[[str], object] = (
    Server(_settings).send if _settings["url"] else Terminal(_settings).send
)
