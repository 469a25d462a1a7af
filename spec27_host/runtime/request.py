"""Check what one conversation asks for, and put it as the warden and the guest need it."""

import os
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from spec27._msgpack import unpack
from spec27_host.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.masking import Masker


class _Context(msgspec.Struct):
    conversation_id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    case: str | None = None
    trial: int = 0
    instructions: str | None = None
    data: dict[str, Any] = {}


class Request:
    def __init__(
        self, agent: Agent, context: Mapping[str, Any] | None, secrets: Mapping[str, str] | None
    ) -> None:
        self.agent = agent
        self.context = _context(context or {})
        self.id: str = self.context["conversation_id"]
        self._private = environment.checked(secrets or {}, "secrets=")
        shared = agent._secret_values(self._private)
        env = {k: v for k, v in (agent._env | shared).items() if k not in self._private}
        self.given = {*env, *self._private}
        self.mask = Masker([*shared.values(), *self._private.values(), *agent._keys])
        # Conversations with equal recipes share a template, so it holds nothing of just one.
        self.recipe = msgspec.msgpack.encode(
            {
                "path": os.fsencode(agent.path),
                "python": os.fsencode(agent.python),
                "env": _as_bytes(env),
                "private": sorted(self._private),
                "preload": agent.preload,
                "load_timeout": agent.load_timeout,
                "keep_scratch": agent.keep_scratch,
            }
        )

    def settings(self, scratch: str) -> dict[str, object]:
        places = {name: scratch + "/tmp" for name in ("HOME", "TMPDIR") if name not in self.given}
        return {
            "context": self.context,
            "env": _as_bytes(places | self._private),
            "folder": os.fsencode(scratch + "/files"),
        }


def _as_bytes(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {_encode(name): _encode(value) for name, value in variables.items()}


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _context(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keys other than the context's own fields go into its `data`."""
    try:
        plain = msgspec.to_builtins(dict(given), builtin_types=[bytes])
        extra = {
            key: plain.pop(key) for key in list(plain) if key not in _Context.__struct_fields__
        }
        context = msgspec.convert(plain, _Context)
        context.data = extra | context.data
        fields = msgspec.structs.asdict(context)
        if given:
            unpack(msgspec.msgpack.encode(fields))  # The guest must be able to read it.
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise ConfigError(f"context= must be a mapping of plain data: {error}.") from None
    return fields
