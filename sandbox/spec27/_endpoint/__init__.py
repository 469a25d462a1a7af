"""The built-in agent that talks to a deployed service, for an agent that is given by `url`."""

import re

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
"""What the host checks in the settings, and the agent fills in."""
