"""Check what one conversation asks for, and put it as the warden and the guest need it."""

import math
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from spec27._msgpack import unpack
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.agent import OPTIONS, Agent, interpreter_of, keys_in_files, named_secrets
from spec27_host.runtime.masking import Masker
from spec27_host.runtime.options import PathLike, PathList

_LIMITS = {"memory": 2**20, "disk": 2**20, "processes": 1}


class _Context(msgspec.Struct):
    conversation_id: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())
    case: str | None = None
    trial: int = 0
    instructions: str | None = None
    data: dict[str, Any] = {}


class Request:
    def __init__(
        self,
        agent: Agent,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        terminal: str | None = None,
    ) -> None:
        self.agent = agent
        self.terminal = terminal
        self.ends_at = math.inf
        """The `time.monotonic` moment by which the whole conversation must be over."""
        self.limit = int(agent.max_message * 2**20)
        self.context = _context(context or {})
        self.id: str = self.context["conversation_id"]
        self._private = environment.checked(secrets or {}, "secrets=")
        shared = named_secrets(agent, without=self._private)
        self.mask = Masker([*shared.values(), *self._private.values(), *keys_in_files(agent)])
        self.is_watched = agent.isolation != "process" or bool(agent._named & _LIMITS.keys())
        env = {k: v for k, v in (agent._env | shared).items() if k not in self._private}
        self.given = {*env, *self._private}
        # Conversations with equal recipes share a template, so it holds nothing of just one.
        inputs = (shared, sorted(self._private))
        if agent._last_recipe is None or agent._last_recipe[0] != inputs:
            agent._last_recipe = (inputs, _recipe(agent, env, inputs[1]))
        self.recipe = agent._last_recipe[1]

    @property
    def settings(self) -> dict[str, object]:
        return {
            "context": self.context,
            "env": _as_bytes(self._private),
            "terminal": self.terminal,
            "report_lookups": self.agent.network != "open",
        }


def _recipe(agent: Agent, env: dict[str, str], private: list[str]) -> bytes:
    """`warden/recipe.py` reads this."""
    if agent.network != "open":
        # Only TCP can be held to a list of hosts, so names must be looked up over TCP too.
        env = {"RES_OPTIONS": "use-vc"} | env
    named = [name for name in _LIMITS if name in agent._named]
    limited = named if agent.isolation == "process" else _LIMITS
    limits = {name: math.ceil(getattr(agent, name) * _LIMITS[name]) for name in limited}

    interpreter = interpreter_of(agent)
    is_ours = interpreter.parent == Path(sys.executable).parent and "PYTHONPATH" not in env

    def places(*variables: str) -> list[str]:
        chosen = [name for name in variables if agent._trusted or name not in agent._given]
        return [p for name in chosen for p in env.get(name, "").split(":") if os.path.isabs(p)]

    paths: dict[str, Iterable[PathLike]] = {
        **{name: getattr(agent, name) for name, o in OPTIONS.items() if isinstance(o, PathList)},
        "allow_read": [*agent.allow_read, *filter(None, [agent.env_file])],
        "runtime_files": places(*environment.INHERITED),
        "python_path": places("PYTHONPATH"),
        "user_base": places("PYTHONUSERBASE"),
    }
    return msgspec.msgpack.encode(
        {
            "path": os.fsencode(agent.path),
            "function": agent.function or "",
            "root": os.fsencode(agent.root or ""),
            "interpreter": os.fsencode(interpreter),
            "is_javascript": agent.node is not None,
            "env": _as_bytes(env),
            "private": private,
            # Hostile code in a template could reach all of its forks, so `strict` allows one only
            # in the host's own environment, where the operator chose what is installed.
            "preload": not agent.no_preload and (agent.isolation != "strict" or is_ours),
            "load_timeout": agent.load_timeout,
            "keep_scratch": agent.keep_scratch,
            "trace_reads": agent.trace_reads,
            "home": os.fsencode(os.path.expanduser("~").rstrip("/")),
            "isolation": agent.isolation,
            "open_network": agent.network == "open",
            "allow_hosts": agent.allow_hosts,
            **{name: limits.get(name, 0) for name in _LIMITS},
            "named_limits": named,
            "paths": {name: list(map(os.fsencode, found)) for name, found in paths.items()},
            "follows_links": agent._trusted,
        }
    )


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
