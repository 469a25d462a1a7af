"""Keep credentials out of a recording, and put back those that a replay has.

A *stand-in* is a made-up value that takes the place of one credential throughout a recording. In a
replay it is *bound* to a real value: that of the secret with the same name, or whatever the agent
first sends in its place. From then on, responses have the real value again.
"""

import hashlib
import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote, unquote_plus

from msgspec.structs import replace

from spec27_host.formats.fields import decode_json
from spec27_host.gateway.recordings.patterns import between
from spec27_host.gateway.recordings.streamed_text import texts_in
from spec27_host.records.credentials import Credential
from spec27_host.records.masking import MASK, Masker
from spec27_host.records.spellings import Swap, respelled, spellings
from spec27_host.records.traffic import Recorded, StandIn

CONVERSATION_ID = "{{conversation_id}}"
# A short id that an embedder chose could be part of any word.
_MIN_ID_CHARACTERS = 16
_MAX_BOUND_CHARACTERS = 16_384
_DELIMITERS = set('"&<>\n ,;')
_NO_VALUE = ("None", "null", "undefined")
# One changed value in 4,096 gets past a check, which is too short to confirm a guess.
_CHECK_DIGITS = 3


def placeholder(secret: str) -> str:
    """Return the value of a secret that is not set in a replay, if no recording has its shape."""
    return f"spec27-replay-{secret}"


class StandIns:
    """The stand-ins of one conversation. `secrets` has the value of each named secret."""

    def __init__(
        self,
        recorded: Iterable[StandIn],
        mask: Masker,
        conversation_id: str,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self.mask = mask
        self.all: dict[str, StandIn] = {}
        self.secrets = secrets or {}
        self._id = conversation_id
        self.adopt(recorded)

    def adopt(self, recorded: Iterable[StandIn]) -> None:
        """Add the stand-ins of a recording, and bind those whose secrets are set."""
        new = (each for each in recorded if each.text not in self.all)
        self._update(replace(e, value=self.secrets.get(e.secret) or e.value) for e in new)

    def _update(self, changed: Iterable[StandIn]) -> None:
        self.all = self.all | {each.text: each for each in changed}
        hiding, restoring = dict[str, str](), {CONVERSATION_ID: self._id}
        bound = [each for each in self.all.values() if each.value not in ("", each.text)]
        for each in reversed(bound):
            hiding |= respelled(each.value, each.text)
            restoring |= respelled(each.text, each.value)
        if self._hides_id:
            hiding[self._id] = CONVERSATION_ID
        self._by_spelling = {
            form: each for each in self.all.values() for form in spellings(each.text) if form
        }
        # A stand-in is left as it is, although a short value may occur in it.
        unchanged = {text: text for text in self.all}
        words = {e.value for e in bound if Credential(e.value, e.kind).is_a_word}
        self.hide: Callable[[str], str] = Swap(unchanged | hiding, words)
        """Replaces each known credential in a text with its stand-in."""
        self.restore: Callable[[str], str] = Swap(restoring)
        self._finder = Swap(dict.fromkeys([*self._by_spelling, CONVERSATION_ID], MASK))
        values = ((v, each.kind) for each in self.all.values() for v in (each.value, each.text))
        self.mask.learn(Credential(*pair) for pair in values if pair[0] != MASK)

    @property
    def unrestored(self) -> list[str]:
        """The stand-ins that the agent may hold in place of a real value."""
        unbound = [each.text for each in self.all.values() if each.value in ("", each.text)]
        return unbound + [
            value for name, value in self.secrets.items() if value == placeholder(name)
        ]

    def signs(self) -> list[str]:
        """Return the texts whose presence shows that an unrestored stand-in has been passed on."""
        if not (unrestored := self.unrestored):
            return []
        from spec27_host.gateway.recordings.shapes import telling_parts

        made_up = (
            each for each in unrestored if each != MASK and not each.startswith(placeholder(""))
        )
        parts = {part for each in made_up for part in telling_parts(each)}
        return sorted(parts.union(*map(spellings, unrestored)) - {""})

    def masked(self, text: str) -> str:
        return self.mask(text.replace(self._id, CONVERSATION_ID) if self._hides_id else text)

    @property
    def _hides_id(self) -> bool:
        return len(self._id) >= _MIN_ID_CHARACTERS

    def cover(self, exchanges: Sequence[Recorded], is_written: Callable[[str], bool]) -> None:
        """Give a stand-in to each named secret, and to each known credential in these exchanges.

        `is_written` says whether the agent's code or the user's messages spell a value out.
        """
        from spec27_host.gateway.recordings.shapes import made_up

        names = {value: name for name, value in reversed([*self.secrets.items()])}
        taken = {value for each in self.all.values() for value in (each.text, each.value)}
        if not (new := [c for c in self.mask.credentials if c.value not in {*taken, self._id}]):
            return
        texts = [pair for each in exchanges for pair in _texts_of(each)]
        places = {credential: _first_place(credential.value, texts) for credential in new}
        added: list[StandIn] = []
        numbers = Counter[str]()
        for (value, kind), place in sorted(places.items(), key=lambda pair: pair[1]):
            if not (name := names.get(value, "")) and place[0] == len(texts):
                continue
            label = name or kind
            while True:
                numbers[label] += 1
                text = made_up(value, f"{label} {numbers[label]}", is_a_password=kind == "password")
                is_free = text not in taken and not any(text in each for each, _ in texts)
                if is_free or text == value or numbers[label] > len(new) + 100:
                    break
            taken.add(text)
            is_issued = not name and texts[place[0]][1]
            is_fixed = not name and kind != "secret" and (kind == "parameter" or is_written(value))
            check = _check_of(value) if is_fixed else ""
            added.append(StandIn(text, kind, name, is_issued, check, value))
        self._update(added)

    def bind(self, template: str, text: str) -> bool:
        """Whether a request is the recorded one, with real values in place of its stand-ins.

        If it is, those stand-ins are bound to those values.
        """
        if (pattern := self._finder.pattern_for(template)) is None:
            return False
        parts, found = re.split(f"({pattern.pattern})", template), dict[str, str]()
        if (written := between(parts[::2], text)) is None:
            return False
        if not all(self._fits(*pair, found) for pair in zip(parts[1::2], written, strict=True)):
            return False
        self._update(replace(self.all[old], value=value) for old, value in found.items())
        return True

    def _fits(self, form: str, written: str, found: dict[str, str]) -> bool:
        """Whether a text may be in the place of a stand-in. A new value is added to `found`."""
        if form == CONVERSATION_ID:
            return written in (form, self._id)
        each = self._by_spelling[form]
        value = found.get(each.text, each.value)
        if written in (form, MASK) or (value and written in spellings(value)):
            return True
        other = self._by_spelling.get(written)
        if other is not None and _is_the_agents_own(other) and other.value:
            written = other.value  # Two tokens that it signed may be the same this time.
        elif other is not None or set(written) & _DELIMITERS - set(form):
            return False
        if each.text in found or written in _NO_VALUE or len(written) > _MAX_BOUND_CHARACTERS:
            return False
        position = spellings(each.text).index(form)
        spelt_so = (v for v in _readings(written) if spellings(v)[position:][:1] == (written,))
        value = written if other is not None else next(spelt_so, written)
        if each.check:
            value = next((v for v in _readings(written) if _check_of(v) == each.check), "")
        elif not _is_the_agents_own(each):
            return False
        found[each.text] = value
        return bool(value)


def _is_the_agents_own(each: StandIn) -> bool:
    """Whether the agent may have another value in each run: from a file, or one that it signs."""
    return not (each.is_issued or each.check or (each.secret and each.value))


def _texts_of(exchange: Recorded) -> Iterator[tuple[str, bool]]:
    """Yield each text of an exchange, and whether it is the response's."""
    for text in (exchange.url, *(value for _, value in exchange.request_headers)):
        yield text, False
    yield from ((text, False) for text in texts_in(exchange.request))
    yield from ((value, True) for _, value in exchange.response_headers)
    yield from ((text, True) for text in texts_in(exchange.response))


def _first_place(value: str, texts: list[tuple[str, bool]]) -> tuple[int, int]:
    """Return the number of the first text that has a value, and the value's position in it."""
    forms = set(filter(str.strip, spellings(value)))
    for number, (text, _) in enumerate(texts):
        if positions := [text.index(form) for form in forms if form in text]:
            return number, min(positions)
    return len(texts), 0


def _readings(written: str) -> list[str]:
    """Return the values that a text may be a spelling of."""
    once = str(decode_json(f'"{written}"') or written)
    twice = str(decode_json(f'"{once}"') or once)
    return [written, once, twice, unquote(written), unquote_plus(written), html.unescape(written)]


def _check_of(value: str) -> str:
    return hashlib.sha256(b"spec27 " + value.encode(errors="replace")).hexdigest()[:_CHECK_DIGITS]


def in_use(stand_ins: Iterable[StandIn], exchanges: Sequence[Recorded]) -> list[StandIn]:
    """Return the stand-ins that some exchanges have."""
    texts = [pair for each in exchanges for pair in _texts_of(each)]
    return [each for each in stand_ins if _first_place(each.text, texts)[0] < len(texts)]
