"""The frames that a sandbox may send. Each is a msgpack array that starts with its name.

The host sends `load` with the settings, then `turn` with an index and text, then `end`.
"""

from typing import Annotated

import msgspec

_Name = Annotated[str, msgspec.Meta(max_length=500)]


class _Frame(msgspec.Struct, array_like=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Loaded(_Frame):
    pass


class Piece(_Frame):
    turn: int
    text: str


class Reply(_Frame):
    turn: int
    text: str


class Raised(msgspec.Struct):
    type: str
    message: str
    traceback: str
    exit_status: int | None = None
    missed_variables: list[str] = []
    os_errors: list[tuple[int, str]] = []


class Failed(_Frame):
    turn: int
    error: Raised


class Learned(_Frame):
    """What the first conversation imported, and which variables it changed."""

    modules: Annotated[list[_Name], msgspec.Meta(max_length=20_000)]
    variables: Annotated[list[_Name], msgspec.Meta(max_length=5000)]


class Paused(_Frame):
    """The agent has reached a `breakpoint()`."""


class Lookup(_Frame):
    """A name that the agent is resolving. It only labels a refusal, and so needs no trust."""

    host: _Name
    port: _Name


Frame = Loaded | Piece | Reply | Failed | Learned | Paused | Lookup

_decoder = msgspec.msgpack.Decoder(Frame)


def decode(body: bytes) -> Frame:
    """Raises ValueError, and nothing else, on what is not a frame."""
    try:
        frame: Frame = _decoder.decode(body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return frame
