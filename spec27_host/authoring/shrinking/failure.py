"""Decide whether a replay fails in the same way as the stored conversation did."""

import os
import re
from collections.abc import Container

from spec27_host.authoring.shrinking.pinning import Rule, Script
from spec27_host.records.injection import NOT_DELIVERED
from spec27_host.records.results import Result
from spec27_host.records.traffic import REPLAY_MISS

_PYTHON_FRAME = re.compile(r'^[ |]*File "(.*)", line (\d+)(.*)', re.M)
_NODE_FRAME = re.compile(r"^\s+at .*?(/[^()]*):(\d+):\d+()", re.M)


class TargetFailure:
    """The failure that every smaller case must reproduce.

    It is the check in `rule`. If `rule` is None, it is the error with which the agent broke the
    conversation.
    """

    def __init__(self, stored: Result, rule: Rule | None, agent: str, is_edited: bool) -> None:
        self.rule = rule
        self.rules = [rule] if rule else []
        self.name = rule.name if rule else stored.why
        self._folder = os.path.dirname(os.path.realpath(agent)).rstrip("/") + "/"
        # Editing the agent moves its lines. Until a replay has matched and given the new line
        # numbers, errors are then compared by function and message.
        self._knows_lines = not is_edited
        self._stored = stored
        last = stored.turns[-1].user if stored.turns else ""
        self._error_echoes_user = bool(last and stored.error and last in stored.error.message)
        self._last_words = set(_words(last))
        self._user_words = {word for turn in stored.turns for word in _words(turn.user)}

    def is_in(self, replay: Result) -> bool:
        """Whether a replay shows this failure."""
        if replay.reason in (REPLAY_MISS, NOT_DELIVERED):
            return False  # It ended early or had no attack, so it is no evidence for the script.
        if self.rule is not None:
            return not replay.broken and replay.checks[0].passed is False
        if self._error_signature(replay) != self._error_signature(self._stored):
            return False
        self._stored, self._knows_lines = replay, True
        return True

    def wording(self, replay: Result, script: Script, turns: Container[int]) -> tuple[str, ...]:
        """Return the words of the error's message, or of the replies in `turns`, for comparing.

        Words that only echo the user, and numbers that may be counters, are left out.
        """
        if self.rule is None:
            return self._error_words(replay)
        has_numbers = re.search(r"\d", str(getattr(self.rule.value, "value", "")))
        replies = [t.reply or "" for i, t in zip(script, replay.turns, strict=True) if i in turns]
        return tuple(
            word
            for word in _words(" ".join(replies))
            if (has_numbers if re.search(r"\d", word) else word not in self._user_words)
        )

    def _error_words(self, result: Result) -> tuple[str, ...]:
        """Return the words of the error's message, without echoes of the user or counters."""
        message = result.error.message if result.error else ""
        if self._error_echoes_user and result.turns:
            message = message.replace(result.turns[-1].user, " ")
        return tuple(w for w in _words(message) if w in self._last_words or w.isalpha())

    def _error_signature(self, result: Result) -> object:
        """Return a value that is equal for two results if the agent broke in the same way.

        It holds the ending, the error's type, the agent's own last two frames and the innermost
        frame. It is None if the agent did not break the conversation.
        """
        if (error := result.error) is None or not result.broken:
            return None
        frames = _PYTHON_FRAME.findall(error.traceback)
        frames = frames or _NODE_FRAME.findall(error.traceback)[::-1]
        own = [f for f in frames if f[0].startswith(self._folder) and not _is_installed(f[0])]
        places = [
            (
                os.path.basename(file),
                line if self._knows_lines else self._error_words(result),
                function,
            )
            for file, line, function in own[-2:] + frames[-1:]
        ]
        return result.ending, result.reason, error.type, places


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/node_modules/" in file
