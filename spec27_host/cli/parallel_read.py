"""Read the specs of `spec27 run` in a child process, while this process imports the store.

Two libraries take most of the time of a small run: pydantic, which validates specs, and SQLAlchemy.
Threads cannot import them at the same time, but processes can. The child passes the specs back in
the form in which the store keeps them.
"""

from typing import TYPE_CHECKING

from spec27_host.forks import Fork
from spec27_host.records.errors import ConfigError

if TYPE_CHECKING:
    from spec27_host.specs.model import Spec

# The first byte of the child's answer says what the rest is.
_SPECS, _ERROR = b"S", b"E"


class ParallelRead(Fork[list[str]]):
    """Starts to read specs when it is made, and leaves no child behind when it is left."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(_answer_for, paths)

    def specs(self) -> "list[Spec]":
        """Wait for the specs, and return them. Raises ConfigError if one cannot be used."""
        answer = self.answer() or b""
        kind, text = answer[:1], answer[1:].decode(errors="surrogateescape")
        if kind == _ERROR:
            raise ConfigError(text)
        return _decode(text) if kind == _SPECS else _load(self.given)


def _answer_for(paths: list[str]) -> bytes:
    """Return the child's answer, which is empty if the specs would not arrive unchanged."""
    from spec27_host.store.records import Plan
    from spec27_host.store.shared_values import encode_plans

    try:
        specs = _load(paths)
    except ConfigError as error:
        return _ERROR + str(error).encode(errors="surrogateescape")
    text = encode_plans([Plan(spec=spec) for spec in specs])
    return _SPECS + text.encode() if _decode(text) == specs else b""


def _load(paths: list[str]) -> "list[Spec]":
    from spec27_host.loading import load_specs

    return load_specs(paths)


def _decode(text: str) -> "list[Spec]":
    from spec27_host.store.upgrading import decode_plans

    return [plan.spec for plan in decode_plans(text)]
