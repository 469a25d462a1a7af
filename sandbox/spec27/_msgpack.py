"""The part of msgpack that the wire needs: all but extension types."""

from __future__ import annotations

from struct import Struct
from struct import error as StructError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_DEPTH = 200
_U8, _U16, _U32, _U64, _I64, _F64 = (Struct(">" + code) for code in "BHIQqd")
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + offset: Struct(">" + code) for offset, code in enumerate("fdBHIQbhiq")}
_SIZED: dict[int, tuple[type, Struct]] = {
    0xC4: (bytes, _U8),
    0xC5: (bytes, _U16),
    0xC6: (bytes, _U32),
    0xD9: (str, _U8),
    0xDA: (str, _U16),
    0xDB: (str, _U32),
    0xDC: (list, _U16),
    0xDD: (list, _U32),
    0xDE: (dict, _U16),
    0xDF: (dict, _U32),
}


def utf8(text: str) -> bytes:
    """Encode any string. Halves of a surrogate pair are joined; a lone one becomes U+FFFD."""
    try:
        return str.encode(text)
    except UnicodeEncodeError:
        return str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def pack(value: object) -> bytes:
    if isinstance(value, str):
        data = utf8(value)
        return _header(len(data), 0xA0, 32, b"\xdb") + data
    if isinstance(value, (list, tuple)):
        return _header(len(value), 0x90, 16, b"\xdd") + b"".join(map(pack, value))
    if value is None:
        return b"\xc0"
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        if value < 0:
            return b"\xd3" + _I64.pack(value)
        return _U8.pack(value) if value < 0x80 else b"\xcf" + _U64.pack(value)
    if isinstance(value, float):
        return b"\xcb" + _F64.pack(value)
    if isinstance(value, bytes):
        return b"\xc6" + _U32.pack(len(value)) + value
    if isinstance(value, dict):
        pairs = b"".join(pack(key) + pack(item) for key, item in value.items())
        return _header(len(value), 0x80, 16, b"\xdf") + pairs
    raise TypeError(f"msgpack cannot hold a {type(value).__name__}")


def _header(size: int, short_tag: int, short_limit: int, long_tag: bytes) -> bytes:
    return _U8.pack(short_tag | size) if size < short_limit else long_tag + _U32.pack(size)


def unpack(data: bytes) -> Any:
    """Decode exactly one value. Anything else raises ValueError."""
    try:
        value, end = _read(data, 0, 0)
    except (LookupError, TypeError, StructError) as error:
        raise ValueError(f"not msgpack: {error!r}") from None
    if end != len(data):
        raise ValueError("not msgpack: the value and the data differ in length")
    return value


def _read(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    """Decode the value at offset `at`. Return the value and the offset that follows it."""
    tag = data[at]
    at += 1
    kind: type
    if tag < 0x80:
        return tag, at
    if tag < 0x90:
        kind, size = dict, tag & 0x0F
    elif tag < 0xA0:
        kind, size = list, tag & 0x0F
    elif tag < 0xC0:
        kind, size = str, tag & 0x1F
    elif tag >= 0xE0:
        return tag - 0x100, at
    elif tag in _CONSTANTS:
        return _CONSTANTS[tag], at
    elif tag in _NUMBERS:
        return _NUMBERS[tag].unpack_from(data, at)[0], at + _NUMBERS[tag].size
    else:
        kind, layout = _SIZED[tag]
        size = layout.unpack_from(data, at)[0]
        at += layout.size

    if kind is str:
        return data[at : at + size].decode(), at + size
    if kind is bytes:
        return data[at : at + size], at + size
    if depth > _MAX_DEPTH:
        raise ValueError(f"nested more than {_MAX_DEPTH} deep")
    items = []
    for _ in range(size if kind is list else size * 2):
        item, at = _read(data, at, depth + 1)
        items.append(item)
    if kind is list:
        return items, at
    return dict(zip(items[::2], items[1::2], strict=True)), at
