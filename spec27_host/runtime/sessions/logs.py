"""What an agent prints: decoded, masked, and capped for each turn."""

import codecs

from spec27_host.records.clipping import omission
from spec27_host.records.masking import MaskedStream, Masker

_KEPT_CHARACTERS = 32_000  # Characters at each end: the start shows what began, the end what broke.


class Logs:
    """Collects what is printed during a turn, and keeps the start and the end of it."""

    def __init__(self, mask: Masker) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream = MaskedStream(mask)
        self._head = ""
        self._tail = ""
        self._dropped = 0
        self._fed = False

    def add(self, data: bytes, *, last: bool = False) -> str:
        """Add printed bytes, and return the part of the text that can be shown at once."""
        self._fed = True
        text = self._stream.feed(self._decoder.decode(data, last), last=last)
        shown = text[: _KEPT_CHARACTERS - len(self._head)]
        self._head += shown
        tail = self._tail + text[len(shown) :]
        self._dropped += max(0, len(tail) - _KEPT_CHARACTERS)
        self._tail = tail[-_KEPT_CHARACTERS:]
        return shown

    @property
    def so_far(self) -> str:
        return self._head + self._tail

    def take(self) -> tuple[str, str]:
        """Clear the logs. Returns all of them, and the end of them that `add` has not returned."""
        if not self._fed:
            return "", ""
        rest = self.add(b"", last=True)
        self._fed = False
        late = (omission(self._dropped) if self._dropped else "") + self._tail
        whole = self._head + late
        self._head, self._tail, self._dropped = "", "", 0
        return whole, rest + late
