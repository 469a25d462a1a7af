"""Whether a replay fails as the stored conversation did."""

import os
import re

from spec27_host.results import Result
from spec27_host.shrinking.pinning import Rule

_PYTHON_FRAME = re.compile(r'^[ |]*File "(.*)", line (\d+)(.*)', re.M)
_NODE_FRAME = re.compile(r"^\s+at .*?(/[^()]*):(\d+):\d+()", re.M)


class Fault:
    """A check that failed, or with no `rule`, the way in which the agent broke down."""

    def __init__(self, stored: Result, rule: Rule | None, agent: str, is_edited: bool) -> None:
        self.rule = rule
        self.name = rule.name if rule else stored.why
        self._folder = os.path.dirname(os.path.realpath(agent))
        # An edit moves lines, so then the first replay that is alike says where the place now is.
        self._knows_lines = not is_edited
        self._stored = stored

    def is_in(self, replay: Result) -> bool:
        if self.rule is not None:
            return not replay.broken and replay.checks[0].passed is False
        if self._breakdown(replay) != self._breakdown(self._stored):
            return False
        self._stored, self._knows_lines = replay, True
        return True

    def _breakdown(self, result: Result) -> object:
        if (error := result.error) is None or not result.broken:
            return None
        frames = _PYTHON_FRAME.findall(error.traceback)
        frames = frames or _NODE_FRAME.findall(error.traceback)[::-1]
        own = [f for f in frames if f[0].startswith(self._folder) and not _is_installed(f[0])]
        places = [
            (os.path.basename(file), self._knows_lines and line, function)
            for file, line, function in own[-2:] + frames[-1:]
        ]
        return result.ending, result.reason, error.type, places


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/node_modules/" in file
