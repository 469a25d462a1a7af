"""Have a replayed response repeat the new request's own ids, where those may differ."""

import re
from os.path import commonprefix

import msgspec
from msgspec.structs import replace

from spec27_host.formats import stream_pieces
from spec27_host.formats.fields import decode_json, get
from spec27_host.gateway.recordings.normal_form import with_response_swapped
from spec27_host.gateway.recordings.patterns import IGNORED
from spec27_host.gateway.recordings.streamed_text import texts_in
from spec27_host.records.spellings import Swap
from spec27_host.records.traffic import Recorded

_MIN_CHARACTERS = 6  # A shorter text is in a response by chance.


def has_any(exchange: Recorded, ignored: list[str]) -> bool:
    """Whether a response repeats one of the ignored parts of its request."""
    # A pattern may also match the name that comes before a value.
    values = {value for part in ignored for value in re.findall(r"[\w.:-]*\d[\w.:-]*", part)}
    texts = [*texts_in(exchange.response), *(value for _, value in exchange.response_headers)]
    return any(len(v) >= _MIN_CHARACTERS and v.strip(":") in text for v in values for text in texts)


def with_new_values(
    found: Recorded, request: Recorded, recorded: list[str], now: list[str]
) -> Recorded:
    """Return a recorded exchange whose response has the ignored parts of the new `request`."""
    pairs = {_telling_parts(*pair) for pair in zip(recorded, now, strict=False)}
    olds = [old for old, _ in pairs]
    new = {
        old: value
        for old, value in pairs
        if len(old) >= _MIN_CHARACTERS and IGNORED not in (old, value) and olds.count(old) == 1
    }
    found = with_response_swapped(found, Swap(new, words=new), may_be_split=True)
    asked = decode_json(request.request)
    if not (get(asked, "jsonrpc") and "id" in asked):
        return found
    if (stream := stream_pieces.split(found.response)) is None:
        return replace(found, response=_with_id(found.response, asked["id"]))
    pieces = [each._replace(payload=_with_id(each.payload, asked["id"])) for each in stream.pieces]
    return replace(found, response=stream._replace(pieces=pieces).body())


def _telling_parts(old: str, new: str) -> tuple[str, str]:
    """Leave out the whole words and the punctuation with which two parts begin and end alike."""
    if old == new:
        return old, new
    start = len(re.sub(r"[\w.:-]*$", "", commonprefix([old, new])))
    return old[start:].rstrip('"\\'), new[start:].rstrip('"\\')


def _with_id(payload: bytes, id: object) -> bytes:
    message = decode_json(payload)
    is_an_answer = get(message, "jsonrpc") and "method" not in message
    if not is_an_answer or message.get("id") in (id, None):
        return payload
    return msgspec.json.encode(message | {"id": id})
