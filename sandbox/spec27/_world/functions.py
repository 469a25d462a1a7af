"""The two functions that a fixture or a service may define: `setup(given)` and `state()`."""

from __future__ import annotations

import json

from spec27._python.failures import ContractError
from spec27._python.memory import collecting_rarely
from spec27._world.state_json import StateWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

EARLY_STATE = "early state"
"""The call of a fixture's `state` before its agent loads, which gives nothing if it fails."""
MAX_STATE_BYTES = 16 * 2**20  # `records/state.py` in the host has the same limit.
_write = StateWriter()


def defined_in(module: ModuleType, *, is_optional: bool) -> list[str]:
    """Return which of `setup` and `state` a module defines.

    Raises ContractError if one is not a function, or if both are missing and that is not allowed.
    """
    names = [name for name in ("setup", "state") if hasattr(module, name)]
    for name in names:
        if not callable(value := getattr(module, name)):
            raise ContractError(
                f"{name} must be a function, and is of type {type(value).__name__}. Give that "
                f"another name, and add: def {name}({'given' if name == 'setup' else ''}): ..."
            )
    if not (names or is_optional):
        raise ContractError("It defines neither setup(given) nor state(). Add one of them.")
    return names


def call(module: ModuleType, name: str, given: bytes) -> object:
    """Call `setup` or `state`, and return its value, which may need awaiting."""
    return module.setup(json.loads(given)) if name == "setup" else module.state()


def answer_of(name: str, value: object) -> bytes:
    """Encode a function's value for the host: the state as JSON, and nothing for `setup`."""
    if name == "setup":
        return b""
    if not isinstance(value, dict):
        raise ContractError(f"state() returned {type(value).__name__}. Return a dict of JSON data.")
    try:
        with collecting_rarely():
            data = _write(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError(
            f"state() returned a value that is not JSON data ({error}). "
            "Use only dicts, lists, text, numbers, booleans and None."
        ) from None
    if len(data) > MAX_STATE_BYTES:
        raise ContractError(
            f"state() returned {len(data) / 2**20:.1f} MB of JSON, and the limit is "
            f"{MAX_STATE_BYTES // 2**20} MB. Leave out what cannot change."
        )
    return data
