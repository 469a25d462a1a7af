"""The agent file that a sandbox loads. The host passes its settings in one variable."""

from __future__ import annotations

import json
import os

from spec27._endpoint.protocols import PROTOCOLS

_settings = json.loads(os.environ["SPEC27_ENDPOINT"])
process = PROTOCOLS[_settings["protocol"]](_settings).send
