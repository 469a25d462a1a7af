"""The built-in agent that talks to a deployed service, for an agent that is given by `url`."""

import re

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
"""Matches `{{name}}`. The host checks each placeholder, and the agent fills it in."""
