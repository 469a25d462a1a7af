"""Say how a request differs from the nearest one in a recording."""

import re
import shlex
from collections.abc import Mapping, Sequence
from os.path import commonprefix

from spec27_host.records.traffic import Recorded

_AROUND = 50
_SHOWN = 200
_CONTEXT = 20
_RECORD_AGAIN = "To record what is missing, add --record with the same folder."
# Values that differ from run to run, from the most particular to the most general.
_PATTERNS = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"\d{4}-\d\d-\d\d",
    r"\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"\b1\d{9}(\.\d+|\d{3,9})?\b",
    r"\b[0-9a-f]{16,}\b",
)


def explain(request: str, recorded: Mapping[str, Sequence[Recorded]]) -> tuple[str, str]:
    """A message and a hint. `recorded` has the unused answers to each recorded request."""
    what = request.partition("\n")[0][:_SHOWN]
    if recorded.get(request):
        hint = "Play this case live, or have it fetch less."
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
    same_url = first.partition("\n")[0] == second.partition("\n")[0]
    # By their words, since a date that is repeated leaves the two little in common at either end.
    words = [set(re.findall(r"[^\W\d]+", text)) for text in (first, second)]
    return same_url, -len(words[0] ^ words[1]) - abs(len(first) - len(second)) / 100


def _shared_ends(first: str, second: str) -> tuple[int, int]:
    """How many characters they have in common at their starts, and then at their ends."""
    start = len(commonprefix([first, second]))
    return start, len(commonprefix([first[start:][::-1], second[start:][::-1]]))


def _excerpt(text: str, start: int, end: int) -> str:
    begin, stop = max(0, start - _AROUND), min(len(text) - end + _AROUND, start + _SHOWN)
    shown = text[begin:stop].replace("\n", " ")
    return f"{'…' if begin else ''}{shown}{'…' if stop < len(text) else ''}"


def _patterns_for(first: str, second: str, start: int) -> list[str]:
    """Patterns that make two requests the same, if any are found."""

    def without(text: str, patterns: list[str]) -> str:
        for pattern in patterns:
            text = re.sub(pattern, "\0", text)
        return text

    def are_enough(patterns: list[str]) -> bool:
        return without(first, patterns) == without(second, patterns)

    # Otherwise the word in which they differ, by what comes before it.
    before = re.sub(r"[\w.-]*$", "", first[max(0, start - 60) : start]).rpartition("\n")[2]
    before = re.sub(r"^[A-Z]+ (?=http)", "", before)  # A pattern is applied to the URL alone.
    before = before if len(before) <= _CONTEXT else re.sub(r"^\w+", "", before[-_CONTEXT:])
    by_place = [re.escape(before).replace("\\ ", " ") + r"[\w.-]+"] if before else []
    is_a_number = any(character.isdigit() for character in (first[start:][:3] + second[start:][:3]))
    for needed in (list(_PATTERNS), [*_PATTERNS, *by_place] if is_a_number else []):
        if needed and are_enough(needed):
            for pattern in reversed(needed.copy()):
                if are_enough(fewer := [each for each in needed if each != pattern]):
                    needed = fewer
            return needed
    return []
