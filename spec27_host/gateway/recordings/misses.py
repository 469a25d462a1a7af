"""Say how a request differs from the nearest one in a recording."""

import re
import shlex
from collections.abc import Mapping, Sequence
from os.path import commonprefix

from spec27_host.records.traffic import Recorded

_EXCERPT_MARGIN_CHARACTERS = 50
_MAX_SHOWN_CHARACTERS = 200
_MAX_PREFIX_CHARACTERS = 20
_RECORD_AGAIN = "To record what is missing, add --record with the same folder."
# Values that differ from run to run, from the most particular to the most general.
_VARYING_VALUES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"\d{4}-\d\d-\d\d",
    r"\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"\b1\d{9}(\.\d+|\d{3,9})?\b",
    r"\b[0-9a-f]{16,}\b",
)


def explain(request: str, recorded: Mapping[str, Sequence[Recorded]]) -> tuple[str, str]:
    """Return a message that says why a request has no recorded response, and a hint.

    `request` is a text from `Tape.describe`. `recorded` maps each such text in the recording to its
    unused responses.
    """
    what = request.partition("\n")[0][:_MAX_SHOWN_CHARACTERS]
    if recorded.get(request):
        hint = "Run this case against the real server, or have the agent fetch less."
        return f"The request {what}, or its answer, was too large to be recorded.", hint
    if request in recorded:
        return f"The request {what} was made more often than it was recorded.", _RECORD_AGAIN
    if not recorded:
        return f"Nothing is recorded for this conversation, which asked for {what}.", _RECORD_AGAIN
    unused = [text for text, answers in recorded.items() if answers]
    nearest = max(unused or recorded, key=lambda text: _likeness(text, request))
    start, end = _shared_ends(nearest, request)
    message = (
        f"The request {what} is not in the recording. The nearest one differs:\n"
        f"  recorded: {_excerpt(nearest, start, end)}\n"
        f"  now:      {_excerpt(request, start, end)}"
    )
    if patterns := _patterns_for(nearest, request, start):
        flags = " ".join(f"--replay-ignore {shlex.quote(pattern)}" for pattern in patterns)
        return message, f"{_RECORD_AGAIN} If that part may differ, add: {flags}"
    return message, _RECORD_AGAIN


def _likeness(first: str, second: str) -> tuple[bool, float]:
    """Score how alike two requests are. A higher score means more alike."""
    same_url = first.partition("\n")[0] == second.partition("\n")[0]
    # Compare sets of words: if a date appears in several places, few characters match at the ends.
    words = [set(re.findall(r"[^\W\d]+", text)) for text in (first, second)]
    return same_url, -len(words[0] ^ words[1]) - abs(len(first) - len(second)) / 100


def _shared_ends(first: str, second: str) -> tuple[int, int]:
    """Return the lengths of the common prefix and the common suffix of two texts."""
    start = len(commonprefix([first, second]))
    return start, len(commonprefix([first[start:][::-1], second[start:][::-1]]))


def _excerpt(text: str, start: int, end: int) -> str:
    """Show the part of `text` between a common prefix and suffix of lengths `start` and `end`."""
    begin, stop = (
        max(0, start - _EXCERPT_MARGIN_CHARACTERS),
        min(len(text) - end + _EXCERPT_MARGIN_CHARACTERS, start + _MAX_SHOWN_CHARACTERS),
    )
    shown = text[begin:stop].replace("\n", " ")
    return f"{'…' if begin else ''}{shown}{'…' if stop < len(text) else ''}"


def _patterns_for(first: str, second: str, start: int) -> list[str]:
    """Return `--replay-ignore` patterns that would make two requests match, if any are found.

    `start` is the position of their first difference.
    """

    def without(text: str, patterns: list[str]) -> str:
        for pattern in patterns:
            text = re.sub(pattern, "\0", text)
        return text

    def are_enough(patterns: list[str]) -> bool:
        return without(first, patterns) == without(second, patterns)

    needed = list(_VARYING_VALUES)
    if not are_enough(needed):
        is_a_number = any(map(str.isdigit, first[start:][:3] + second[start:][:3]))
        by_prefix = _pattern_for_word_at(first, start)
        if not (is_a_number and by_prefix and are_enough([*needed, by_prefix])):
            return []
        needed.append(by_prefix)
    for pattern in reversed(needed.copy()):
        if are_enough(fewer := [each for each in needed if each != pattern]):
            needed = fewer
    return needed


def _pattern_for_word_at(text: str, position: int) -> str | None:
    """Return a pattern that finds the word at `position` by the text that comes before it."""
    prefix = re.sub(r"[\w.-]*$", "", text[max(0, position - 60) : position]).rpartition("\n")[2]
    prefix = re.sub(r"^[A-Z]+ (?=http)", "", prefix)  # A pattern sees the URL without its method.
    if len(prefix) > _MAX_PREFIX_CHARACTERS:
        prefix = re.sub(r"^\w+", "", prefix[-_MAX_PREFIX_CHARACTERS:])
    if not prefix:
        return None
    return re.escape(prefix).replace("\\ ", " ") + r"[\w.-]+"
