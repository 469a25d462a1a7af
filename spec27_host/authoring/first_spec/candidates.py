"""Find what could be a project's agent, by reading its files."""

import ast
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum, auto
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.authoring.first_spec import routes
from spec27_host.authoring.first_spec.sources import functions_in, sources_of
from spec27_host.formats.fields import get
from spec27_host.neighbours import syntax_tree
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.runtime.source_code import text_of

_MAX_FILES_SEARCHED = 2000
_MAX_CANDIDATES_LISTED = 8
_PROCESS_TAKING_INPUT = re.compile(r"\b(def|function\*?) process\(\s*input\b")
_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__", "build", "dist", "tests", "test"}
_FRAMEWORKS = re.compile(
    r"^\s*(from|import) (agents|langchain|langgraph|deepagents|pydantic_ai|google\.adk)\b", re.M
)
_MAKES_AN_AGENT = re.compile(
    r"(^|\.)(Agent|(Llm|Sequential|Parallel|Loop)Agent|AgentExecutor|create_(react_|deep_)?agent)$"
    r"|(?<!\bre)\.compile$"
)
# What a team of agents calls the one that the user talks to first.
_LEADS = re.compile(r"[:_](triage|main|supervisor|orchestrator|coordinator|router)(_agent)?$")
_READS_A_TERMINAL = re.compile(r"(?<![\w.])input\(|to_thread\(\s*input\b|\bcreateInterface\(")
_HAS_A_LOOP = re.compile(r"\bwhile\b|for ?\(;;\)|for await|\.on\(\s*.line|\.question\(")
_LISTENS = re.compile(r"\.listen\(\s*(\d{2,5})\b|\bport\b[^\n;]{0,60}?\b(\d{4,5})\b", re.I)


class Kind(IntEnum):
    """The kinds of candidate, the likeliest first."""

    CONTRACT = auto()
    DECLARED = auto()
    """In `langgraph.json`, or as ADK's `root_agent`."""
    WEB_APP = auto()
    START_SCRIPT = auto()
    OBJECT = auto()
    TERMINAL = auto()
    FUNCTION = auto()
    OTHER_WEB_APP = auto()
    """One whose route is likely, but whose source does not show where the message goes."""


class Candidate(NamedTuple):
    """Something that could be the agent, as the arguments of `Agent`."""

    kind: Kind
    name: str
    """Its path, with any name in the file. Empty for a command."""
    options: dict[str, Any] = {}
    others: tuple[str, ...] = ()
    """The `arguments` of the candidates that were passed over for this one."""

    @property
    def arguments(self) -> str:
        """What chooses this candidate on the command line of `init`."""
        return shlex.join([self.name] if self.name else ["--command", self.options["command"]])


def find_agent(folder: Path) -> Candidate:
    """Return the likeliest agent under a folder. Raises ConfigError unless there is just one."""
    files = list(islice(_source_files(folder), _MAX_FILES_SEARCHED + 1))
    if len(files) > _MAX_FILES_SEARCHED:
        raise ConfigError(
            f"There are over {_MAX_FILES_SEARCHED:,} source files here, too many to search. "
            "Name the agent: spec27 init FILE:NAME"
        )
    found = [*_declared_in(folder), *(each for file in files for each in in_file(file))]
    if not found:
        lists = (folder / name for name in ("langgraph.json", "package.json"))
        broken = (file.name for file in lists if file.exists() and _json_in(file) is None)
        raise ConfigError(
            "".join(f"{name} is not valid JSON. " for name in broken)
            + "Nothing here looks like an agent. Name yours (spec27 init FILE:NAME, spec27 init "
            "--command COMMAND, or spec27 init URL), or copy one from `spec27 registry list`."
        )
    return likeliest(found)


def likeliest(found: list[Candidate]) -> Candidate:
    """Return the one candidate of the likeliest kind. Raises ConfigError if there are several."""
    best = min(each.kind for each in found)
    rivals = list({each.arguments: each for each in found if each.kind == best}.values())
    leaders = [each for each in rivals if best == Kind.OBJECT and _LEADS.search(each.name)]
    if len(chosen := leaders or rivals) == 1:
        # A plain function is most likely a helper of the agent.
        others = {each.arguments for each in found if each.kind != Kind.FUNCTION}
        return chosen[0]._replace(others=tuple(sorted(others - {chosen[0].arguments})))
    listed = "".join(f"\n  spec27 init {c.arguments}" for c in rivals[:_MAX_CANDIDATES_LISTED])
    raise ConfigError(f"{len(rivals):,} things here could be the agent. Name one:{listed}")


def _declared_in(folder: Path) -> Iterator[Candidate]:
    """Yield the graphs of `langgraph.json`, and the start script of `package.json`."""
    graphs = get(_json_in(folder / "langgraph.json"), "graphs")
    for graph in graphs.values() if isinstance(graphs, dict) else ():
        if ".py:" in (name := str(get(graph, "path") or graph)):
            yield Candidate(Kind.DECLARED, os.path.normpath(name))
    if get(_json_in(folder / "package.json"), "scripts", "start"):
        options = options_for("npm start", folder)
        yield Candidate(Kind.START_SCRIPT, "", {"command": "npm start"} | options)


def files_run_by(command: str | list[str], folder: Path) -> list[Path]:
    """Return the source files that a command names, itself or through a script of npm's."""
    words = shlex.split(command) if isinstance(command, str) else command
    if words[0] in ("npm", "pnpm", "yarn"):
        words = str(get(_json_in(folder / "package.json"), "scripts", words[-1])).split()
    # A build's output has the same name as its source.
    sources = [
        re.sub(r"^(\./)?(dist|build)/(.*)\.js$", rf"{top}\3.ts", w)
        for w in words
        for top in ("src/", "")
    ]
    for module in (name.replace(".", "/") for flag, name in pairwise(words) if flag == "-m"):
        sources += [f"{top}{module}{end}.py" for top in ("", "src/") for end in ("", "/__main__")]
    paths = (folder / word for word in dict.fromkeys([*words, *sources]))
    return [path for path in paths if path.suffix in SUFFIXES and os.path.isfile(path)]


def options_for(command: str | list[str], folder: Path) -> dict[str, Any]:
    """Return the `url` and the `request` of a JavaScript command that serves a chat route."""
    named = [file for file in files_run_by(command, folder) if file.suffix != ".py"]
    text = "\n".join(text_of(file) for main in named for file in sources_of(main, folder).files)
    if (route := routes.in_javascript(text)) is None:
        return {}
    port = next((found[1] or found[2] for found in _LISTENS.finditer(text)), "3000")
    return route | {"url": f"http://localhost:{port}{route['url']}"}


def in_file(path: Path) -> Iterator[Candidate]:
    """Yield the candidates in one file."""
    name, text = os.path.relpath(path), text_of(path)
    for function in functions_in(path):
        # Many helpers are called `process`, but few of them have a parameter named `input`.
        is_ours = function == "process" and _PROCESS_TAKING_INPUT.search(text)
        entry = name if function == "process" else f"{name}:{function}"
        yield Candidate(Kind.CONTRACT if is_ours else Kind.FUNCTION, entry)
    if _READS_A_TERMINAL.search(text) and _HAS_A_LOOP.search(text):
        program = "python" if path.suffix == ".py" else "node"
        built = (f"{folder}/{path.stem}.js" for folder in ("dist", "build") if path.suffix == ".ts")
        script = next(filter(os.path.isfile, built), name)
        yield Candidate(Kind.TERMINAL, "", {"command": shlex.join([program, script])})
    if path.suffix != ".py":
        return
    for app, options in routes.in_python(path):
        yield Candidate(
            Kind.WEB_APP if "request" in options else Kind.OTHER_WEB_APP, f"{name}:{app}", options
        )
    for agent in _agents_in(path) if _FRAMEWORKS.search(text) else ():
        yield Candidate(Kind.DECLARED if agent == "root_agent" else Kind.OBJECT, f"{name}:{agent}")


def _agents_in(path: Path) -> list[str]:
    """Return the names of a module's agents, other than those that are part of a later one."""
    agents: list[str] = []
    for name, call in routes.assigned_calls(syntax_tree(path)):
        maker = call.func.value if isinstance(call.func, ast.Subscript) else call.func
        if _MAKES_AN_AGENT.search(ast.unparse(maker)) or name == "root_agent":
            parts = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
            agents = [*(each for each in agents if each not in {*parts, name}), name]
    return agents


def _json_in(path: Path) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text_of(path))
    return None


def _source_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if _is_searched(Path(folder, name)))
        for name in sorted(names):
            path = Path(folder, name)
            if name.endswith(SUFFIXES) and not name.startswith("test_") and os.path.isfile(path):
                yield path


def _is_searched(folder: Path) -> bool:
    is_left_out = folder.name.startswith(".") or folder.name in _NOT_SEARCHED
    return not (is_left_out or os.path.exists(folder / "pyvenv.cfg"))
