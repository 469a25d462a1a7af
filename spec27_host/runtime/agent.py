"""An agent's file, and the options that it runs under."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, dataclass_transform

from spec27_host.records.errors import ConfigError
from spec27_host.records.traffic import Origin
from spec27_host.runtime import endpoint, environment, programs
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.entry_point import SUFFIXES, locate
from spec27_host.runtime.interpreter import find_node, find_python
from spec27_host.runtime.options import (
    Allowance,
    Choice,
    Command,
    Count,
    File,
    Folder,
    FunctionName,
    Headers,
    Hosts,
    JsonData,
    Names,
    Number,
    Option,
    PathLike,
    PathList,
    Patterns,
    Program,
    Rate,
    SecretNames,
    Switch,
    Variables,
    Wait,
    WholeNumber,
    Words,
)
from spec27_host.runtime.secrets import Secrets
from spec27_host.runtime.worlds.database_option import Database
from spec27_host.runtime.worlds.services import Services

if TYPE_CHECKING:
    from spec27_host.runtime.worlds.world_plan import WorldPlan

ISOLATIONS = ("auto", "strict", "process")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class _TakesOptions:
    """Tells type checkers that a subclass takes the options that it declares as keywords."""


class Agent(_TakesOptions):
    """A chat agent to run: its file or URL, and the options that it runs under.

        agent = Agent("agent.py", timeout=30, secrets=["OPENAI_API_KEY"])

    `path` is a Python, JavaScript or TypeScript file that defines `process(input)`. It may also be
    `file.py:name` or `package.module:name`, for a function, a framework's agent or a web app, or it
    may be the URL of a deployed agent. An agent that is a `command` has no path. Making an Agent
    starts no conversation: pass it to `Host.open` for that.

    Each option is a keyword, and afterwards an attribute that you can read. The same options are
    the command's flags and the keys under a spec's `agent`. `docs/reference/options.md` explains
    them. An option that is left out or None gets its default, or the value in the host's `Ceiling`
    if that is lower.

    Raises ConfigError if the file or an option cannot be used.
    """

    if TYPE_CHECKING:
        path: Option[PathLike, Path] = field(kw_only=False, default=Option(None, ""))
    function: FunctionName = FunctionName(
        "NAME", "The function, agent or app to call, as in FILE:NAME. [default: process]", "free"
    )
    root: Folder = Folder(
        "DIR",
        "The folder that the agent may read, imports from and starts in. [default: the folder "
        "of its file, or for a command the spec's folder or else the current one]",
        "beside",
    )
    command: Command = Command(
        "COMMAND",
        "Run this program as the agent. It serves HTTP at its URL, or else chats on its standard "
        "streams.",
        "its own",
    )
    prompt: Words = Words(
        "TEXT",
        "What a command prints when it is ready for a message. [default: what it first prints so]",
        "free",
    )
    timeout: Number = Number("S", "Seconds that the agent may take for each turn.", 60)
    load_timeout: Number = Number(
        "S", "Seconds to preload the agent's packages, and as many again to load the agent.", 60
    )
    late_work: Wait = Wait(
        "S",
        "Seconds that the agent may go on working after its last reply. The checks then ignore "
        "whatever it would do later. [default: wait 5 s, and account for later timers]",
        "free",
    )
    python: Program = Program(
        "PATH",
        "The agent's Python interpreter, or its virtual environment. [default: the nearest "
        ".venv, or else the active environment, or else Spec27's own]",
        "its own",
    )
    node: Program = Program(
        "PATH", "Node.js, for a JavaScript agent. [default: on the PATH]", "its own"
    )
    secrets: SecretNames = SecretNames(
        "NAME[@HOST]",
        "Pass this environment variable to the agent, and mask its value. With @HOST, the agent"
        " gets a placeholder, and only requests to that host get the value.",
        "listed",
        flag="--secret",
    )
    env: Variables = Variables("K=V", "Set an environment variable for the agent.", "free")
    env_file: File = File(
        "FILE",
        "Set the variables in a dotenv file of up to 1 MB, and mask the keys among them.",
        "beside",
    )
    memory: Number = Number(
        "MB", "MB of real memory that all the agent's processes may use together.", 1024, most=10**9
    )
    disk: Number = Number(
        "MB", "MB that the agent may add to its scratch folder.", 1024, most=10**9
    )
    processes: WholeNumber = WholeNumber(
        "N", "The most processes that the agent may have at once.", 64, most=10**6
    )
    max_message: Number = Number(
        "MB", "The size of the largest message or reply, in MB.", 16, most=1024
    )
    max_transcript: Number = Number(
        "MB",
        "The size of the largest transcript, in MB. A conversation that would exceed it ends as"
        " limit_exceeded.",
        256,
        most=10**6,
    )
    network: Choice = Choice("Whether the agent can use the network.", ("open", "none"), "its own")
    allow_hosts: Hosts = Hosts(
        "HOST:PORT",
        "Let the agent reach only these hosts, over TCP.",
        "listed",
        flag="--allow-host",
    )
    live_hosts: Hosts = Hosts(
        "HOST:PORT",
        "Let the agent reach this host for real, also in a replay, and record none of that.",
        "its own",
        flag="--live-host",
    )
    allow_read: PathList = PathList("Let the agent read this file or folder.", "within")
    allow_write: PathList = PathList(
        "Let the agent write this file or folder. All conversations share it.", "within"
    )
    hide: PathList = PathList(
        "Hide this file or folder from the agent, even in the agent's own folder.",
        "free",
        must_exist=False,
    )
    isolation: Choice = Choice(
        "How to confine the agent: as far as this machine allows (auto), fully or else refuse "
        "to start (strict), or not at all (process).",
        ISOLATIONS,
        "its own",
    )
    no_preload: Switch = Switch(None, "Start a new interpreter for each conversation.", "free")
    keep_scratch: Switch = Switch(
        None,
        "Keep the files that the agent wrote. The transcript's `scratch` names their folder.",
        "its own",
    )
    trace_reads: Switch = Switch(
        None, "Also record the reads that the sandbox denies. This is slower.", "free"
    )
    observe: Switch = Switch(
        None,
        "Record the agent's HTTP and HTTPS requests, and its models' tool calls, through the "
        "gateway.",
        "free",
    )
    tools: Names = Names(
        "NAME",
        "A tool that the agent has, so that a check may forbid it even where the agent neither "
        "calls it nor offers it to its model.",
        "free",
        flag="--tool",
    )
    token_limit: Allowance = Allowance(
        "N", "End a conversation once the agent has used more than this many tokens in it.", "free"
    )
    replay_ignore: Patterns = Patterns(
        "REGEX",
        "Ignore text that matches this regular expression when a request is compared with its "
        "recording, and when replayed turns are compared with the original ones.",
        "free",
    )
    repeatable: Switch = Switch(
        None,
        "Give a turn that is played again the same random numbers, ids and time. "
        "Recording and replaying turn this on.",
        "free",
    )
    fixture: File = File(
        "FILE",
        "Run this file's setup(given) in the agent's process, before the agent loads.",
        "its own",
    )
    services: Services = Services(
        "Answer the agent's requests to an origin from this app, which gets its own sandbox.",
        lambda: OPTIONS,
    )
    database: Database = Database(
        "URL",
        "Give each conversation a private copy of this PostgreSQL database, at DATABASE_URL.",
    )
    retries: Count = Count(
        "N", "How many times to call the agent again in a turn that raised an error. [default: 0]"
    )
    restarts: Count = Count(
        "N",
        "How many times to restart the agent in a turn that timed out or crashed. The earlier "
        "turns are then played again, with their requests answered by the gateway. [default: 0]",
    )
    rate_limit: Rate = Rate(
        "N",
        "The most turns a minute, over all the agent's conversations. They are evenly spaced, "
        "and the wait does not count as the agent's time.",
        "free",
    )
    url: Words = Words(
        "URL",
        "The URL of a deployed agent or of a command's server, or the chat route of a web app.",
        "its own",
    )
    protocol: Choice = Choice("The protocol of a deployed agent.", endpoint.PROTOCOLS, "free")
    model: Words = Words(
        "NAME",
        "The model to ask a deployed agent for, with the openai protocol.",
        "free",
        flag="--agent-model",
    )
    headers: Headers = Headers(
        "K=V", "Send this header in each request to a deployed agent.", "free", flag="--header"
    )
    request: JsonData = JsonData(
        "JSON",
        "The JSON to send to a deployed agent, with {{input}} for the user's message.",
        "free",
    )
    reply: Words = Words(
        "PATH", "Where the reply is in a deployed agent's JSON, as in choices[0].text.", "free"
    )
    session: Words = Words(
        "PATH", "Where the session id is in a deployed agent's JSON, or else header:NAME.", "free"
    )

    if not TYPE_CHECKING:

        def __init__(self, path="", **options):
            if sys.platform == "win32":
                raise ConfigError("Spec27 needs Linux or macOS. On Windows, run it inside WSL 2.")
            given = {name: value for name, value in options.items() if value is not None}
            path, implied = locate(path or endpoint.file_for(given), root=options.get("root"))
            given = implied | ({"root": "."} if "command" in given else {}) | given
            self.path = _agent_file(path, has_root="root" in given)
            if unknown := options.keys() - OPTIONS.keys():
                raise TypeError(f"Agent() got an unexpected keyword argument {min(unknown)!r}")
            self._take_options(given)
            self._find_environment()
            self._plan_world()
            self._note_links(path, given)

    def __repr__(self) -> str:
        return f"Agent({name_of(self) if endpoint.built_in(self.path) else str(self.path)!r})"

    def _note_links(self, path: str, options: dict[str, Any]) -> None:
        """Remember the symbolic links in the agent's paths, for `latest_release`."""
        paths: list[str] = []

        def note(name: str) -> str:
            paths.append(os.path.abspath(os.path.expanduser(name)))
            return paths[-1]

        # A generator has been used up, so those options are taken as they were resolved.
        named = {
            name: OPTIONS[name].to_plain(getattr(self, name)) if isinstance(v, Iterator) else v
            for name, v in options.items()
        }
        self._make_again = partial(Agent, note(path), **convert_paths(named, note))
        self._link_targets = {p: real for p in paths if (real := os.path.realpath(p)) != p}
        self._latest: Agent | None = None
        """The agent that the links lead to, once one of them has changed."""

    def _take_options(self, given: dict[str, Any]) -> None:
        """Check the options, alone and against each other, and set them as attributes."""
        for name, option in OPTIONS.items():
            setattr(self, name, option.check(given.get(name, option.default)))
        self._named = set(given)
        """The names of the options that were given, rather than left to their defaults."""
        self._trusted = True
        """Whether the options may open further files to the agent. False under a ceiling."""
        has_bound_secret = any("@" in entry for entry in self.secrets)
        is_served = self.services or self.database or self.live_hosts or (self.command and self.url)
        if self.token_limit or self.replay_ignore or is_served or has_bound_secret:
            self.observe = True
        if self.restarts and "observe" not in given:  # So that a restart repeats no real request.
            self.observe = True
        if (self.late_work or 0) > self.timeout:
            raise ConfigError("--late-work is longer than --timeout. Lower it, or raise that.")
        if self.allow_hosts:
            if given.get("network") == "open":
                raise ConfigError("--allow-host limits the network, so leave out --network open.")
            self.network = "none"
        chosen = {name for name in OPTIONS if getattr(self, name) not in (None, {}, "auto")}
        endpoint.check_kind(self.path, self.url, {name: OPTIONS[name].flag for name in chosen})
        if self.root and not self.command and not self.path.is_relative_to(self.root):
            raise ConfigError(
                f"{self.path} is not under --root {self.root}. Name a folder above it."
            )
        if any(self.path.is_relative_to(path) for path in self.hide):
            raise ConfigError(
                f"--hide would hide the agent itself, {self.path}. "
                "Name only files and folders that do not hold the agent."
            )

    def _find_environment(self) -> None:
        """Choose the agent's interpreter, and collect its environment variables."""
        if is_deployed(self):  # The built-in agent needs no packages.
            self.python, self.node = find_python(self.path, self.python or sys.executable), None
        elif self.command:  # The project's environment is first on the command's PATH.
            self.python, self.node = find_python(folder_of(self) / "command", self.python), None
        elif self.path.suffix == ".py":
            self.python, self.node = find_python(self.path, self.python), None
        else:
            self.python, self.node = None, find_node(self.node)
        from_file = environment.read_env_file(self.env_file) if self.env_file else {}
        self._given = from_file | self.env
        """The variables from the `env` and `env_file` options."""
        self._env = environment.base_environment(interpreter_of(self))
        self._programs, self._env["PATH"] = programs.beyond(self._env["PATH"], self.command)
        """The programs on the host's PATH that the agent may run, wherever they are installed."""
        if self.database:
            self._env["SPEC27_DATABASE_VARIABLE"] = self.database["variable"]
        self._env |= self._given
        if self.url or self.command:
            settings = {name: getattr(self, name) for name in endpoint.OPTIONS}
            self._env |= endpoint.variable_for(
                settings, {*self._given, *map(name_in, self.secrets)}
            )
        self._last_recipe: tuple[object, bytes] | None = None
        self._secrets = Secrets(str(self.path), options_of(self))

    def _plan_world(self) -> None:
        self._world: WorldPlan | None = None
        self._apps: dict[Origin, Agent] = {}
        self._spec_folder: Path | None = None
        """The folder of the agent's spec. A ceiling allows a fixture and services there too."""
        if self.fixture or self.services:
            from spec27_host.runtime.worlds import world_plan

            self._world = world_plan.WorldPlan(self.path, options_of(self))
            for origin, (path, options) in self._world.apps.items():
                with world_plan.about_the_service(origin):
                    self._apps[origin] = Agent(path, **options)


OPTIONS: dict[str, Option[Any, Any]] = {
    name: value for name, value in vars(Agent).items() if isinstance(value, Option)
}
# For `help(Agent)` and `inspect.signature`.
vars(Agent)["__init__"].__signature__ = inspect.Signature(
    [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    + [inspect.Parameter("path", inspect.Parameter.POSITIONAL_OR_KEYWORD, default="")]
    + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in OPTIONS]
)


def latest_release(agent: Agent) -> Agent:
    """Return the agent that this agent's paths lead to, after any symbolic link has changed.

    A deployment swaps such a link for a new release. Raises ConfigError if the agent that the links
    lead to cannot be used.
    """
    targets = {path: os.path.realpath(path) for path in agent._link_targets}
    if targets != agent._link_targets:
        agent._latest, agent._link_targets = agent._make_again(), targets
    return note_spec_folder(agent._latest, agent._spec_folder) if agent._latest else agent


def also_hiding(agent: Agent, files: list[str]) -> Agent:
    """Return a copy of the agent, as its paths lead to it now, that cannot read these files."""
    other = copy(agent)
    other.hide = OPTIONS["hide"].check([*agent.hide, *files])
    other._named = agent._named | {"hide"}
    other._link_targets, other._latest, other._last_recipe = {}, None, None
    return other


def interpreter_of(agent: Agent) -> Path:
    interpreter = agent.python or agent.node
    assert interpreter is not None
    return interpreter


def search_path_of(agent: Agent) -> str:
    """Return the PATH of an agent's sandbox."""
    return agent._env["PATH"]


def name_of(agent: Agent) -> str:
    return endpoint.name_for(options_of(agent)) or agent.path.name


def is_deployed(agent: Agent) -> bool:
    """Whether an agent runs on a server of its own, and not in its sandbox."""
    return str(agent.path) == endpoint.AGENT_FILE


def folder_of(agent: Agent) -> Path:
    """Return the folder that an agent may read, and starts in."""
    return agent.root or agent.path.parent


def options_of(agent: Agent) -> dict[str, Any]:
    """Return the keywords, as plain data, that would make this agent again."""
    values = {name: getattr(agent, name) for name in OPTIONS if name in agent._named}
    return {
        name: OPTIONS[name].to_plain(value) for name, value in values.items() if value or value == 0
    }


def was_given(agent: Agent, option: str) -> bool:
    return option in agent._named


def world_of(agent: Agent) -> "WorldPlan | None":
    """Return the plan of the agent's fixture and services, or None if it has neither."""
    return agent._world


def apps_of(agent: Agent) -> dict[Origin, Agent]:
    """Return an agent's services that have code, each as the Agent that describes its sandbox."""
    return agent._apps


def note_spec_folder(agent: Agent, folder: str | os.PathLike[str] | None) -> Agent:
    """Note the folder of the spec that the agent's options come from, and return the agent."""
    agent._spec_folder = Path(folder) if folder else None
    return agent


def convert_paths(options: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Apply a function to every path among an agent's plain options."""
    return {name: OPTIONS[name].convert_paths(value, convert) for name, value in options.items()}


def secrets_of(agent: Agent) -> Secrets:
    return agent._secrets


def _agent_file(name: str, *, has_root: bool) -> Path:
    """Return the real path of an agent's file. Raises ConfigError if it cannot be used."""
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if path.is_dir():
            raise ConfigError(f"{name} is a folder. Name the file in it that defines process.")
        if not path.is_file():
            advice = " A module's name starts at --root." if has_root else ""
            if re.match(r"(localhost|[\w.-]+:\d+)(/|$)", name):
                advice = f" If it is a URL, write: http://{name}"
            raise ConfigError(f"There is no agent file {name}. {_advice_for_missing(path)}{advice}")
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the agent file {name!r}: {error}.") from None
    if not os.access(path, os.R_OK):
        raise ConfigError(f"Cannot read the agent file {name}. Check its permissions.")
    if path.suffix not in SUFFIXES:
        raise ConfigError(
            f"{name} is not an agent. Give a .py, .js or .ts file that has process(input)."
        )
    return path


def _advice_for_missing(path: Path) -> str:
    """Return advice for a missing file, which names a similar file if there is one."""
    from difflib import get_close_matches

    similar = get_close_matches(
        path.name, [f.name for f in path.parent.glob("*") if f.suffix in SUFFIXES], 1
    )
    return f"Did you mean {similar[0]}?" if similar else f"Check the path: it leads to {path}."
