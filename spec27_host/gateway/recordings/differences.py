"""Say, in an author's terms, what differs between two requests."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

from spec27_host import formats
from spec27_host.formats.codec import INSTRUCTIONS, Codec
from spec27_host.formats.fields import decode_json, get, result_in
from spec27_host.formats.offers import TOOL_KEYS, definitions_in
from spec27_host.gateway.recordings.long_texts import sentences
from spec27_host.records.traffic import Recorded

SYSTEM_PROMPT = "The system prompt"
VARYING_VALUES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"\d{4}-\d\d-\d\d",
    r"\d\d:\d\d(:\d\d(\.\d+)?)?",
    r"\b1\d{9}(\.\d+|\d{3,9})?\b",
    r"\b[0-9a-f]{16,}\b",
)
"""What times and ids look like, from the most particular to the most general."""
_MARGIN_CHARACTERS = 50
_MAX_SHOWN_CHARACTERS = 200
_MAX_COMPARED_SENTENCES = 2000
_SPEAKERS = {"user": "A message of the user", "assistant": "An earlier answer of the model"}


class Difference(NamedTuple):
    """One part of a request, such as the system prompt, with its two texts."""

    what: str
    old: str
    new: str

    def excerpts(self) -> list[tuple[str, str]]:
        """Return each passage that differs, old and new, with a few words around it."""
        old, new = (sentences(text)[:_MAX_COMPARED_SENTENCES] for text in (self.old, self.new))
        passages: list[tuple[str, str]] = []
        for kind, a, a_end, b, b_end in SequenceMatcher(None, old, new).get_opcodes():
            if kind == "replace" and a_end - a == b_end - b:
                passages += zip(old[a:a_end], new[b:b_end], strict=True)
            elif kind != "equal":
                passages.append(("".join(old[a:a_end]), "".join(new[b:b_end])))
        return [_around_the_change(*pair) for pair in passages or [(self.old, self.new)]]


def between(old: Recorded, new: Recorded) -> Iterator[Difference]:
    """Yield the parts in which two requests differ. Both are in their normal form."""
    return (each for each in _parts(old, new) if each.old != each.new)


def _parts(old: Recorded, new: Recorded) -> Iterator[Difference]:
    place = f"{new.method} {new.url.partition('?')[0][:_MAX_SHOWN_CHARACTERS]}"
    yield Difference("The address of a request", *(f"{e.method} {e.url}" for e in (old, new)))
    before, now = decode_json(old.request), decode_json(new.request)
    codecs = formats.for_request(new.method, new.url, now)
    codec = next(
        (each for each in codecs if each.is_request(now) and each.is_request(before)), None
    )
    if new.role == "model":
        yield from _of_our_own_call(before, now)
    elif codec is not None:
        yield from _of_a_call(codec, before, now)
    headers = dict(old.request_headers), dict(new.request_headers)
    for name in sorted({*headers[0], *headers[1]}):
        values = (f"{name}: {each[name]}" if name in each else "" for each in headers)
        yield Difference(f"The header {name} of the request {place}", *values)
    bodies = (each.request.decode(errors="backslashreplace") for each in (old, new))
    yield Difference(f"The body of the request {place}", *bodies)


def _of_our_own_call(old: Any, new: Any) -> Iterator[Difference]:
    who = "the judge" if get(new, "asked", 0) == "verdict" else "the simulator"
    yield Difference(f"What the spec tells {who}", *(_text(get(e, "asked")) for e in (old, new)))
    yield Difference(
        f"The conversation that {who} sees", *(_text(get(e, "data")) for e in (old, new))
    )
    for name in {**old, **new}:
        yield Difference(f"The setting {name} of {who}", _text(old.get(name)), _text(new.get(name)))


def setup_of(codec: Codec, request: Any) -> dict[str, str]:
    """Return the texts that an author writes for a model: its system prompt and its tools."""
    prompt = (_text(part) for role, part in codec.prompt(request) if INSTRUCTIONS.fullmatch(role))
    tools = definitions_in(request)
    return {SYSTEM_PROMPT: "\n".join(prompt)} | {
        f"The definition of the tool {name}": _text(tool) for name, tool in tools
    }


def _of_a_call(codec: Codec, old: Any, new: Any) -> Iterator[Difference]:
    before, now = setup_of(codec, old), setup_of(codec, new)
    for what in before | now:
        yield Difference(what, before.get(what, ""), now.get(what, ""))
    for name in (name for name in old | new if name not in (*codec.prompt_keys, *TOOL_KEYS)):
        values = (_text(each[name]) if name in each else "" for each in (old, new))
        yield Difference(f"The model's setting {name}", *values)
    results = (codec.results(request, whole_history=True) for request in (old, new))
    for first, second in zip(*results, strict=False):
        tool = f"the tool {second.name}" if second.name else "a tool"
        yield Difference(f"The result of {tool}", _text(first.result), _text(second.result))
    messages = [
        [p for p in codec.prompt(e) if not INSTRUCTIONS.fullmatch(p[0])] for e in (old, new)
    ]
    for (old_role, said), (role, says) in zip_longest(*messages, fillvalue=("", "")):
        is_in_step = role == old_role and len(messages[0]) == len(messages[1])
        what = _SPEAKERS.get(role, "") if is_in_step else ""
        yield Difference(what or "The history that the model is given", _text(said), _text(says))


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"parts"}:
        value = value["parts"]
    if isinstance(value, list) and isinstance(joined := result_in(value), str):
        return joined
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _around_the_change(old: str, new: str) -> tuple[str, str]:
    start = len(commonprefix([old, new]))
    end = len(commonprefix([old[start:][::-1], new[start:][::-1]]))

    def excerpt(text: str) -> str:
        begin = max(0, start - _MARGIN_CHARACTERS)
        stop = min(len(text) - end + _MARGIN_CHARACTERS, start + _MAX_SHOWN_CHARACTERS)
        shown = text[begin:stop].replace("\n", " ").strip()
        return f"{'…' * bool(begin)}{shown}{'…' * (stop < len(text))}" if text else "(nothing)"

    shown = excerpt(old), excerpt(new)
    # White space alone may differ.
    return shown if shown[0] != shown[1] else (repr(old[start:][:20]), repr(new[start:][:20]))
