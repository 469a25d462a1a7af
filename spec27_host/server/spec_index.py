"""Read a folder's specs, to learn each agent's options and the files that no agent may read.

A spec may restrict its agent, so a mistake in it must never leave that agent unrestricted.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.loading import load_spec
from spec27_host.neighbours import imports_of
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import OPTIONS
from spec27_host.runtime.endpoint import built_in
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.specs import datasets
from spec27_host.specs.documents import Document
from spec27_host.specs.model import service_files, unshared
from spec27_host.specs.problems import Problems
from spec27_host.textfile import read_text

_MAX_MEGABYTES = 16
_CASE_KEYS = ("cases", "dataset", "input_sets")
_SPEC_KEYS = ("agent", *_CASE_KEYS)
_RESTRICTION_KEYS = ("network", "allow_hosts", "hide", "isolation")
_SPEC27_OUTPUT = re.compile(r'\W*(run_id":\s*"[\w-]+",\s*")?format":\s*\d')
_FUNCTION_FILE = re.compile(r"""(?<![^\s"'\[,])([^\s"'\[,]+\.py):\w""")
_NAMED_SUFFIXES = (*SUFFIXES, *datasets.SUFFIXES, ".json")
# A path may be a word, a quoted string, or the rest of its line.
_POSSIBLE_PATHS = (
    re.compile(r"""[^\s"'\[\]{},:#]+"""),
    re.compile(r"""(?<=["'])[^"'\n:]+"""),
    re.compile(r"""(?<=[-:,\[] )[^"'\[\]{},:#\n]+"""),
)


class _AgentSettings(NamedTuple):
    """What one spec says about an agent that it names."""

    options: dict[str, Any]
    spec: str
    first_case: Case


class SpecIndex:
    """An index of what the specs at `paths` say. Agents are identified by their real paths."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.answer_files: list[str] = []
        """The specs, and the files that they name, which no agent may read."""
        self.modules: list[str] = []
        """The files that the specs' Python code imports. An agent needs `allow_read` for them."""
        self.specs: dict[str, list[str]] = {}
        """The specs that load without an error, each with the names of its cases."""
        self.broken: dict[str, str] = {}
        """The specs that do not load, each with its error."""
        self.named_agents: set[str] = set()
        self.fileless: dict[str, str] = {}
        """The specs that stand for their command or URL, each with the built-in agent for that."""
        self.services: set[str] = set()
        self.has_errors = False
        self._agent_settings: dict[str, _AgentSettings] = {}
        self._errors: dict[str, str] = {}
        """For each agent that a broken spec may restrict, why that spec cannot be used."""
        self._unassigned_error: str | None = None
        """Why a broken spec cannot be used, if it is unclear which agent that spec restricts."""
        for path in sorted(paths, key=_is_a_saved_chat):
            try:
                self._read(path)
            except ConfigError as error:
                self._read_broken(path, str(error))

    def options_of(self, agent: str) -> dict[str, Any]:
        """Return an agent's options, from the first spec that gives it any.

        Raises ConfigError if a broken spec may have been meant to restrict the agent.
        """
        error = self._errors.get(agent)
        if error is None and agent not in self._agent_settings:
            error = self._unassigned_error
        if error is not None:
            name = os.path.basename(agent)
            raise ConfigError(f"{name} is not started, because a spec may restrict it. {error}")
        return self._agent_settings[agent].options if agent in self._agent_settings else {}

    def first_case_of(self, agent: str) -> tuple[str, Case] | None:
        """Return the spec that an agent's options come from, and its first case."""
        found = self._agent_settings.get(agent)
        return found and (found.spec, found.first_case)

    def _read(self, path: str) -> None:
        spec = load_spec(path, or_json_rows=False)  # A file of JSON rows may be an agent's data.
        self.specs[path] = [case.name for case in spec.cases]
        self.answer_files += spec.files
        worlds = [spec.world, *(agent.options for agent in spec.agents)]
        self.services.update(file for options in worlds for file in service_files(options))
        # A module that a spec lets all of its own agents read is not an answer file.
        for options in [agent.options for agent in spec.agents] or [{}]:
            self.modules += unshared(spec.modules, options)
        own = {os.path.realpath(agent.path): agent.options for agent in spec.agents if agent.path}
        self.named_agents.update(own)
        if spec.agents and (file := built_in((first := spec.agents[0]).path or "")):
            self.fileless[name := os.path.realpath(path)] = file
            self._agent_settings[name] = _AgentSettings(first.options, path, spec.cases[0])
        for agent, options in own.items():
            earlier = self._agent_settings.get(agent)
            # A spec that only names an agent must not take away another's restrictions or secrets.
            if earlier is None or (options and not (earlier.options or _is_a_saved_chat(path))):
                self._agent_settings[agent] = _AgentSettings(options, path, spec.cases[0])
            if options and not os.path.isfile(agent):
                self.has_errors = True
                self._unassigned_error = (
                    f"{path} gives options to {agent}, which does not exist. Correct its path."
                )

    def _read_broken(self, path: str, cause: str) -> None:
        """Read what can be learned from a file that does not load, in case it is a broken spec."""
        error = f"{path} does not load. To see why, run: spec27 validate {path}"
        try:
            text = _raw_text(path)
        except OSError:
            if os.path.isfile(path):
                self.has_errors, self.broken[path] = True, cause
                self._unassigned_error = error
            return
        if not (".spec27." in os.path.basename(path) or _count_keys(_SPEC_KEYS, text)):
            return
        if not _SPEC27_OUTPUT.match(text) and _is_spec(path):
            self.has_errors, self.broken[path] = True, cause
            folder = os.path.dirname(path)
            named = _files_named_in(text, folder)
            self._errors |= dict.fromkeys(named, error)
            self.answer_files += [path, *named]
            code = _files_named_in(" ".join(_FUNCTION_FILE.findall(text)), folder)
            self.modules += [module for file in code for module in imports_of(file)]
            agents = [file for file in named if file.endswith(SUFFIXES) and file not in code]
            # With fewer agent files than `path` keys, some agent of the spec was not identified.
            if _may_restrict(text) and len(agents) < max(1, _count_keys(["path"], text)):
                self._unassigned_error = error
        elif _count_keys(_CASE_KEYS, text):
            # It may be a report, which also reveals what is expected.
            self.answer_files.append(path)


def _is_a_saved_chat(path: str) -> bool:
    """Whether a spec is a chat's download, which must not replace the agent's own spec."""
    return bool(re.match(r"chat-[0-9a-f]{8}\b", os.path.basename(path)))


def _raw_text(path: str) -> str:
    """Return the start of a file as text, even if its size or encoding is not allowed."""
    try:
        return read_text(Path(path), "spec", _MAX_MEGABYTES)
    except ConfigError:
        with open(path, "rb") as file:
            # Dropping the NUL bytes makes UTF-16 readable.
            return file.read(_MAX_MEGABYTES * 2**20).replace(b"\0", b"").decode(errors="replace")


def _is_spec(path: str) -> bool:
    """Tell a broken spec from other YAML or JSON. A file that does not parse counts as a spec."""
    if ".spec27." in os.path.basename(path):
        return True
    try:
        data = Document(path, read_text(Path(path), "spec", _MAX_MEGABYTES), Problems()).data
    except ConfigError:
        return True
    if isinstance(data, dict) and "format" in data and "agent" not in data:
        return False  # A report.
    is_at_the_top = isinstance(data, dict) and any(key in data for key in _SPEC_KEYS)
    return is_at_the_top or _holds_a_spec(data)


def _holds_a_spec(data: Any) -> bool:
    """Return whether a spec has been put in a list, or under a key, by mistake."""
    if isinstance(data, dict):
        has_cases = any(key in data for key in _CASE_KEYS)
        return ("agent" in data and has_cases) or _holds_a_spec(list(data.values()))
    return isinstance(data, list) and any(map(_holds_a_spec, data))


def _may_restrict(text: str) -> bool:
    """Return whether a broken spec's text has a key that may restrict an agent."""
    # Other tools' files also have keys such as `agent` and `env`, but no cases beside them.
    keys = OPTIONS if _count_keys(_CASE_KEYS, text) else _RESTRICTION_KEYS
    return bool(_count_keys(keys, text))


def _count_keys(keys: Iterable[str], text: str) -> int:
    return len(re.findall(rf"""\b({"|".join(keys)})["']?\s*:""", text))


def _files_named_in(text: str, folder: str) -> list[str]:
    """Return the real paths of the agents, checks and datasets that a spec's text mentions."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    names = {name.strip() for pattern in _POSSIBLE_PATHS for name in pattern.findall(text)}
    paths = (os.path.join(folder, os.path.expanduser(name)) for name in names)
    return sorted(
        os.path.realpath(path)
        for path in paths
        if path.lower().endswith(_NAMED_SUFFIXES) and os.path.isfile(path)
    )
