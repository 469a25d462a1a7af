"""Check what one conversation asks for, and prepare it for the warden and the guest."""

import math
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from spec27._msgpack import unpack
from spec27_host.gateway.keys import placeholder_for
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.entries import Seeded, Waited
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import Masker
from spec27_host.records.traffic import Origin
from spec27_host.runtime import endpoint, environment
from spec27_host.runtime.agent import OPTIONS, Agent, folder_of, interpreter_of
from spec27_host.runtime.bound_secrets import keys_in, name_in
from spec27_host.runtime.ceiling import Ceiling, apply_ceiling
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.options import PathLike, PathList
from spec27_host.runtime.sessions.debugger import Debugger
from spec27_host.runtime.worlds.database_option import url_of
from spec27_host.warden.policy import cloud_addresses

if TYPE_CHECKING:
    from spec27_host.gateway.postgres import DatabaseRoute

# Each limit that the warden enforces, with the size of its option's unit.
_LIMITS = {"memory": 2**20, "disk": 2**20, "processes": 1}
# Look up each name over TCP, as it was written. gRPC's own resolver would not follow these.
_LOOKUPS_BY_THE_GATEWAY = {
    "RES_OPTIONS": "use-vc ndots:0",
    "LOCALDOMAIN": ".",
    "GRPC_DNS_RESOLVER": "native",
}


class _Context(msgspec.Struct):
    conversation_id: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())
    case: str | None = None
    trial: int = 0
    instructions: str | None = None
    data: dict[str, Any] = {}


class Request:
    """An opening that has been checked, and the log of its conversation.

    The warden builds the sandbox from `recipe`, and the guest loads the agent with `settings`.
    Raises ConfigError if the opening cannot be used. `served` is for the sandbox of a service: it
    is the request of the agent that the service serves.
    """

    def __init__(
        self,
        opening: Opening,
        ceiling: Ceiling | None = None,
        debugger: Debugger | None = None,
        served: "Request | None" = None,
    ) -> None:
        self.opening = opening
        self.agent = agent = apply_ceiling(ceiling, opening.agent) if ceiling else opening.agent
        self.serves, self._served = served is not None, served
        self.debugger = debugger
        self.ends_at = math.inf
        """The `time.monotonic` moment by which the whole conversation must be over."""
        self.limit = int(agent.max_message * 2**20)
        """The size of the largest message or reply, in bytes."""
        self.context = _context(opening.context or {})
        self.id: str = self.context["conversation_id"]
        if opening.past is not None and not opening.past.mode.is_live:
            self.context["conversation_id"] = opening.past.conversation_id
        self.conversation_id: str = self.context["conversation_id"]
        """The id that the agent is given. In a branch it is that of the first conversation."""
        own = environment.checked(opening.secrets or {}, "secrets=")
        self._private = {name_in(entry): value for entry, value in own.items()}
        """The secrets of this conversation alone, which must stay out of the shared template."""
        of_the_copy = {agent.database["variable"]: ""} if agent.database else {}
        shared = agent._secrets.required(without=self._private | of_the_copy)
        self.secrets = shared | self._private
        self.database_url = _database_url(agent, self._private) if agent.database else ""
        self.database_copy: tuple[str, DatabaseRoute] | None = None
        """The URL of the conversation's copy and the way there, once its world has made one."""
        self._private |= of_the_copy
        self.log: ConversationLog
        if served is None:
            mask = Masker([*agent._secrets, *own.values()])
            self.log = ConversationLog(self.id, mask, has_listener=opening.on_event is not None)
        else:
            self.log = served.log
        self.mask = self.log.mask
        self.given = _as_json(opening.given)
        self.plan = opening.traffic_plan()
        self._recorded_moments = iter(self.plan.moments if self.plan else ())
        self.zone: str | None = served.zone if served else None
        """The time zone of a conversation that is recorded or replayed."""
        if opening.recording is not None and self.plan is not None and "TZ" not in agent._given:
            self.zone = self.plan.zone or environment.time_zone()
        if agent.repeatable and served is None:
            self._take_a_seed()
        self.services: dict[Origin, Request] = {
            origin: Request(Opening(app, self.context), served=self)
            for origin, app in agent._apps.items()
        }
        self.keys = keys_in([*agent.secrets, *own], self.secrets)
        self.observes = self.plan is not None or agent.observe or bool(self.keys)
        self.awaits_late_work = self.observes or bool(agent.fixture)
        """Whether anything would see what the agent does after its last reply."""
        self.authority_files = _authority_files(agent) if self.observes else ()
        for name in {name_in(entry) for entry in (*agent.secrets, *own) if "@" in entry}:
            holder = self._private if name in self._private else shared
            _refuse_a_readable_copy(agent, name, holder[name])
            holder[name] = placeholder_for(name)
        self.trust = _name_for(self.authority_files) if self.observes else ""
        """A name for the certificates that the sandbox trusts, or "" if it is not observed."""
        self.has_limits = agent.isolation != "process" or bool(agent._named & _LIMITS.keys())
        """Whether the warden enforces limits on the sandbox's memory, disk or processes."""
        env = {k: v for k, v in (agent._env | shared).items() if k not in self._private}
        self.variables = {*env, *self._private}
        # Conversations with equal recipes share a template, so a recipe has no private values.
        private_names = sorted(self._private)
        inputs = (shared, private_names, self.trust)
        if agent._last_recipe is None or agent._last_recipe[0] != inputs:
            recipe = _recipe(agent, env, private_names, self.trust, self.serves)
            agent._last_recipe = (inputs, recipe)
        self.recipe = agent._last_recipe[1]

    def _take_a_seed(self) -> None:
        past, recorded = self.opening.past, self.plan and self.plan.seed
        if seed := past.seed if past and past.clock else recorded or os.urandom(16).hex():
            self.log.append(Seeded(seed))
        if waits := {*(past.waits if past else ()), *(self.plan.waits if self.plan else ())}:
            self.log.append(Waited(sorted(waits)))

    def moment_of(self, turn: int) -> float | None:
        """Return the Unix time that the agent is to see in a turn, if it is repeatable."""
        moments = (self._served or self)._recorded_moments
        return self.log.moment_of(turn, moments) if self.agent.repeatable else None

    def settings(self, variables: Mapping[str, str]) -> dict[str, object]:
        """Return the settings of the `load` message. `variables` are for this sandbox alone."""
        seed, file = (
            self.log.transcript.seed,
            self.agent.path.name.encode(errors="replace").decode(),
        )
        zone = {"TZ": self.zone} if self.zone and self.agent.repeatable else {}
        if self.agent.database and self.database_copy:
            variables = {**variables, self.agent.database["variable"]: self.database_copy[0]}
        played = [*(self.plan.moments if self.plan else ()), *self.log.transcript.clock]
        return {
            "serves": self.serves,
            "context": self.context,
            "env": _as_bytes({**zone, **self._private, **variables}),
            "debugger": self.debugger and self.debugger.mode,
            "is_replayed": bool((plan := (self._served or self).plan) and plan.moments),
            "is_offline": bool(self.plan and self.plan.is_offline and not self.agent.live_hosts),
            # A stored conversation may have no seed, and was then seeded by the file's name.
            "seed": file if seed is None else f"{seed} {file if self.serves else ''}",
            "moment": self.moment_of(-1),
            # The clock repeats its waits in a turn that was played before, and else measures them.
            "waits": None if self.serves else [played, self.log.transcript.clock_waits],
            "awaits_late_work": self.awaits_late_work,
            "report_lookups": self.agent.network != "open" and not self.observes,
            "fixture": os.fsencode(self.agent.fixture or ""),
            "timeout": self.agent.timeout,
            "load_timeout": self.agent.load_timeout,
        }


def _database_url(agent: Agent, secrets: Mapping[str, str]) -> str:
    from importlib.util import find_spec

    if find_spec("psycopg") is None:
        raise ConfigError('database needs psycopg beside Spec27: pip install "psycopg[binary]"')
    return url_of(agent.database or {}, agent._given | dict(secrets))


def _paths_in(agent: Agent, env: Mapping[str, str], *variables: str) -> list[str]:
    """Return the paths that variables list. Under a ceiling, those that the agent set list none."""
    chosen = [name for name in variables if agent._trusted or name not in agent._given]
    return [path for name in chosen for path in env.get(name, "").split(":") if path]


def _authority_files(agent: Agent) -> tuple[str, ...]:
    """Return the files of further certificates that the agent's variables tell it to trust."""
    paths = _paths_in(agent, agent._env, *environment.CERTIFICATE_VARIABLES)
    return tuple(dict.fromkeys(os.path.join(folder_of(agent), path) for path in paths))


def _name_for(files: tuple[str, ...]) -> str:
    import hashlib

    return f"trust-{hashlib.sha256(os.fsencode(':'.join(files))).hexdigest()[:16]}"


def _refuse_a_readable_copy(agent: Agent, name: str, value: str) -> None:
    """Raise ConfigError if the agent can read a bound secret's value in a dotenv file."""
    for file in agent._secrets.env_files:
        is_withheld = agent.isolation == "strict" and file.path != agent.env_file
        is_hidden = is_withheld or any(file.path.is_relative_to(path) for path in agent.hide)
        if not is_hidden and value in file.secrets():
            raise ConfigError(
                f"{name} is to stay out of the sandbox, but the agent can read it in {file.path}. "
                f"Remove it from that file, or add: --hide {shlex.quote(str(file.path))}"
            )


def _recipe(
    agent: Agent, env: dict[str, str], private: list[str], trust: str, serves: bool
) -> bytes:
    """Encode all that the warden needs to build a sandbox. `warden/recipe.py` decodes it."""
    if trust:
        env |= _LOOKUPS_BY_THE_GATEWAY
    elif agent.network != "open":
        # Only TCP can be held to a list of hosts, so names must be looked up over TCP too.
        env = {"RES_OPTIONS": "use-vc"} | env
    if agent.repeatable:
        env = {"PYTHONHASHSEED": "0"} | env  # So that a set has one order in every interpreter.
    named = [name for name in _LIMITS if name in agent._named]
    limited = named if agent.isolation == "process" else _LIMITS
    limits = {name: math.ceil(getattr(agent, name) * _LIMITS[name]) for name in limited}

    interpreter = interpreter_of(agent)
    is_ours = interpreter.parent == Path(sys.executable).parent and "PYTHONPATH" not in env

    def places(*variables: str) -> list[str]:
        return list(filter(os.path.isabs, _paths_in(agent, env, *variables)))

    world = agent._world
    for_the_fixture, withheld = (world.readable, world.withheld) if world else ([], [])
    paths: dict[str, Iterable[PathLike]] = {
        **{name: getattr(agent, name) for name, o in OPTIONS.items() if isinstance(o, PathList)},
        "allow_read": [*agent.allow_read, *filter(None, [agent.env_file]), *for_the_fixture],
        "hide": [*agent.hide, *withheld],
        "runtime_files": places(*environment.INHERITED),
        "python_path": places("PYTHONPATH"),
        # Under a ceiling, a command could name any of the operator's programs.
        "programs": [
            p for p in agent._programs if agent._trusted or Path(p).name in ("node", "uv")
        ],
        "user_base": places("PYTHONUSERBASE"),
    }
    return msgspec.msgpack.encode(
        {
            "path": os.fsencode(agent.path),
            "function": agent.function or "",
            "root": os.fsencode(agent.root or ""),
            "fixture": os.fsencode(agent.fixture or ""),
            "serves": serves,
            "has_terminal": bool(agent.command and not agent.url),
            "own_port": endpoint.port_of(agent.url) if agent.command and agent.url else 0,
            "interpreter": os.fsencode(interpreter),
            "is_javascript": agent.node is not None,
            "env": _as_bytes(env),
            "private": private,
            # Hostile code in a template could reach all of its forks, so `strict` allows one only
            # in the host's own environment, where the operator chose what is installed.
            "preload": not agent.no_preload and (agent.isolation != "strict" or is_ours),
            "load_timeout": agent.load_timeout,
            "keep_scratch": agent.keep_scratch,
            "trust": trust,
            "trace_reads": agent.trace_reads,
            "home": os.fsencode(os.path.expanduser("~").rstrip("/")),
            "isolation": agent.isolation,
            "open_network": agent.network == "open",
            "allow_hosts": agent.allow_hosts,
            "metadata_addresses": cloud_addresses.from_the_environment(),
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


def _as_json(given: Mapping[str, Any] | None) -> bytes:
    try:
        if isinstance(given, Mapping | None):
            return msgspec.json.encode(dict(given or {}))
        problem = f"it is {type(given).__name__}"
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        problem = str(error)
    raise ConfigError(f"given must be a mapping of JSON data: {problem}.")


def _context(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a context, and return its fields. Keys that are not fields go into its `data`."""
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
