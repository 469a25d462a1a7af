"""The agent file that a sandbox loads. The host passes its settings in one variable."""

from __future__ import annotations

import json
import os

from spec27._endpoint.protocols import service_for

process = service_for(json.loads(os.environ["SPEC27_ENDPOINT"])).send
