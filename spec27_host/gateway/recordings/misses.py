"""Say why a request has no recorded answer, and what to do about it."""

import re
import shlex
from collections.abc import Sequence
from os.path import commonprefix

from spec27_host.gateway.recordings import differences
from spec27_host.gateway.recordings.differences import VARYING_VALUES
from spec27_host.records.traffic import Recorded

_MAX_URL_CHARACTERS = 200
_MAX_PREFIX_CHARACTERS = 20
_MAX_EXCERPTS = 3
_RECORD_AGAIN = "To record what is missing, add --record with the same folder."
_AN_ID = re.compile(r"(?=.*[A-Za-z].*\d.*[A-Za-z]|.*\d.*[A-Za-z].*\d)[\w.-]{8,}")


def explain(request: Recorded, unused: Sequence[Recorded], was_recorded: bool) -> tuple[str, str]:
    """Return a message and a hint. The message's first line is the same for one cause everywhere.

    `request` and the `unused` exchanges are masked, and in their normal form. The request
    `was_recorded` if an identical one has used up its answers.
    """
    what = f"{request.method} {request.url[:_MAX_URL_CHARACTERS]}"
    same_place = [
        each for each in unused if (each.method, each.url) == (request.method, request.url)
    ]
    if any(each.outcome == "too large" for each in (request, *same_place)):
        hint = "Run this case against the real server, or have the agent fetch less."
        return f"The request {what}, or its answer, was too large to be recorded.", hint
    if was_recorded:
        return f"The request {what} was made more often than it was recorded.", _RECORD_AGAIN
    if not unused:
        return (
            f"Nothing more is recorded for this conversation, which asked for {what}.",
            _RECORD_AGAIN,
        )
    nearest = max(same_place or unused, key=lambda each: _likeness(each, request))
    if (found := next(differences.between(nearest, request), None)) is None:
        return (
            f"The request {what} has another credential than the recorded one.",
            f"{_RECORD_AGAIN} If a credential may differ, give it to the agent with --secret.",
        )
    lines = [f"{found.what} differs from the recording:"]
    for old, new in found.excerpts()[:_MAX_EXCERPTS]:
        lines += [f"  recorded: {old}", f"  now:      {new}"]
    patterns = _patterns_for(_text(nearest), _text(request)) if request.role == "agent" else []
    flags = " ".join(f"--replay-ignore {shlex.quote(pattern)}" for pattern in patterns)
    return "\n".join(lines), _RECORD_AGAIN + (flags and f" If that part may differ, add: {flags}")


def _text(request: Recorded) -> str:
    headers = (value for _, value in request.request_headers)
    return "\n".join([request.url, *headers, request.request.decode(errors="backslashreplace")])


def _likeness(recorded: Recorded, request: Recorded) -> tuple[bool, float]:
    """Score how alike two requests are. A higher score means more alike."""
    first, second = _text(recorded), _text(request)
    # Compare sets of words: if a date appears in several places, few characters match at the ends.
    words = [set(re.findall(r"[^\W\d]+", text)) for text in (first, second)]
    distance = len(words[0] ^ words[1]) + abs(len(first) - len(second)) / 100
    return recorded.turn == request.turn, -distance


def _patterns_for(first: str, second: str) -> list[str]:
    """Return patterns that would make two requests match, if only times and ids differ."""

    def without(text: str, patterns: Sequence[str]) -> str:
        for pattern in patterns:
            text = re.sub(pattern, "\0", text)
        return text

    def are_enough(patterns: list[str]) -> bool:
        return without(first, patterns) == without(second, patterns)

    needed = list(VARYING_VALUES)
    if not are_enough(needed):
        by_prefix = _pattern_for_an_id(without(first, needed), without(second, needed))
        if not (by_prefix and are_enough(needed := [*needed, by_prefix])):
            return []
    for pattern in reversed(needed.copy()):
        if are_enough(fewer := [each for each in needed if each != pattern]):
            needed = fewer
    return needed


def _pattern_for_an_id(first: str, second: str) -> str | None:
    """If the first word that differs is a random id, return a pattern for it and its prefix."""
    before = re.sub(r"[\w.-]*$", "", shared := commonprefix([first, second])[-200:])
    start = len(commonprefix([first, second])) - len(shared) + len(before)
    old, new = (re.split(r"[^\w.-]", text[start:][:200])[0] for text in (first, second))
    # Two random ids differ in most places, and a wrong seat or order number in few.
    is_random = sum(a != b for a, b in zip(old, new, strict=False)) >= 5
    prefix = re.split("[\n\0]", before)[-1]
    if len(prefix) > _MAX_PREFIX_CHARACTERS:
        prefix = re.sub(r"^\w+", "", prefix[-_MAX_PREFIX_CHARACTERS:])
    if not (prefix and is_random and _AN_ID.fullmatch(old) and _AN_ID.fullmatch(new)):
        return None
    return re.escape(prefix).replace("\\ ", " ") + r"[\w.-]+"
