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
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.specs import datasets
from spec27_host.specs.documents import Document
from spec27_host.specs.model import service_files, unshared
from spec27_host.specs.problems import Problems
from spec27_host.textfile import read_text

_MAX_MEGABYTES = 16
_CASE_KEYS = ("cases", "dataset", "input_sets")
_SPEC_KEYS = ("agent", *_CASE_KEYS)
_RESTRICTIONS = ("network", "allow_hosts", "hide", "isolation")
_OUR_OUTPUT = re.compile(r'\W*(run_id":\s*"[\w-]+",\s*")?format":\s*\d')
_FUNCTION_FILE = re.compile(r"""(?<![^\s"'\[,])([^\s"'\[,]+\.py):\w""")
_NAMED_SUFFIXES = (*SUFFIXES, *datasets.SUFFIXES, ".json")
# A path may be a word, a quoted string, or the rest of its line.
_POSSIBLE_PATHS = (
    re.compile(r"""[^\s"'\[\]{},:#]+"""),
    re.compile(r"""(?<=["'])[^"'\n:]+"""),
    re.compile(r"""(?<=[-:,\[] )[^"'\[\]{},:#\n]+"""),
)


class _Mention(NamedTuple):
    """What one spec says of an agent that it names."""

    options: dict[str, Any]
    first_case: Case


class Survey:
    """What the specs at `paths` say. Agents are known by their real paths."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.answers: list[str] = []
        """The specs, and the files that they name, which no agent may read."""
        self.modules: list[str] = []
        """The files that their Python imports, which an agent may read only by name."""
        self.specs: list[str] = []
        """Those that load."""
        self.named_agents: set[str] = set()
        self.services: set[str] = set()
        self.has_faults = False
        self._mentions: dict[str, _Mention] = {}
        self._faults: dict[str, str] = {}
        """For an agent, why a spec that may restrict it cannot be used."""
        self._unassigned_fault: str | None = None
        """The same, for a spec whose agent cannot be told."""
        for path in paths:
            try:
                self._read(path)
            except ConfigError:
                self._read_broken(path)

    def options_of(self, agent: str) -> dict[str, Any]:
        """The options from the first spec that gives it any. Raises ConfigError if in doubt."""
        fault = self._faults.get(agent)
        if fault is None and agent not in self._mentions:
            fault = self._unassigned_fault
        if fault is not None:
            name = os.path.basename(agent)
            raise ConfigError(f"{name} is not started, because a spec may restrict it. {fault}")
        return self._mentions[agent].options if agent in self._mentions else {}

    def first_case_of(self, agent: str) -> Case | None:
        """The first case of the spec that an agent's options come from."""
        return self._mentions[agent].first_case if agent in self._mentions else None

    def _read(self, path: str) -> None:
        spec = load_spec(path, or_json_rows=False)  # Such a file may be an agent's own data.
        self.specs.append(path)
        self.answers += spec.files
        worlds = [spec.world, *(agent.options for agent in spec.agents)]
        self.services.update(file for options in worlds for file in service_files(options))
        # What a spec shares with all of its own agents holds no answers.
        for options in [agent.options for agent in spec.agents] or [{}]:
            self.modules += unshared(spec.modules, options)
        own = {os.path.realpath(agent.path): agent.options for agent in spec.agents if agent.path}
        self.named_agents.update(own)
        for agent, options in own.items():
            earlier = self._mentions.get(agent)
            # A spec that only names an agent must not take away another's restrictions or secrets.
            if earlier is None or (options and not earlier.options):
                self._mentions[agent] = _Mention(options, spec.cases[0])
            if options and not os.path.isfile(agent):
                self.has_faults = True
                self._unassigned_fault = (
                    f"{path} gives options to {agent}, which does not exist. Correct its path."
                )

    def _read_broken(self, path: str) -> None:
        fault = f"{path} does not load. To see why, run: spec27 validate {path}"
        try:
            text = _raw_text(path)
        except OSError:
            if os.path.isfile(path):
                self.has_faults, self._unassigned_fault = True, fault
            return
        if not (".spec27." in os.path.basename(path) or _count_keys(_SPEC_KEYS, text)):
            return
        if not _OUR_OUTPUT.match(text) and _is_spec(path):
            self.has_faults = True
            named = _files_named_in(text, folder := os.path.dirname(path))
            self._faults |= dict.fromkeys(named, fault)
            self.answers += [path, *named]
            code = _files_named_in(" ".join(_FUNCTION_FILE.findall(text)), folder)
            self.modules += [module for file in code for module in imports_of(file).files]
            agents = [file for file in named if file.endswith(SUFFIXES) and file not in code]
            if _may_restrict(text) and len(agents) < max(1, _count_keys(["path"], text)):
                self._unassigned_fault = fault
        elif _count_keys(_CASE_KEYS, text):
            self.answers.append(path)  # Such as a report, which holds answers too.


def _raw_text(path: str) -> str:
    """The start of a file, whatever is wrong with it. Dropping NULs makes UTF-16 readable."""
    try:
        return read_text(Path(path), "spec", _MAX_MEGABYTES)
    except ConfigError:
        with open(path, "rb") as file:
            return file.read(_MAX_MEGABYTES * 2**20).replace(b"\0", b"").decode(errors="replace")


def _is_spec(path: str) -> bool:
    """Tell a spec with a mistake from other YAML or JSON. What cannot be parsed may be a spec."""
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
    """Whether a spec has been put in a list, or under a key, by mistake."""
    if isinstance(data, dict):
        has_cases = any(key in data for key in _CASE_KEYS)
        return ("agent" in data and has_cases) or _holds_a_spec(list(data.values()))
    return isinstance(data, list) and any(map(_holds_a_spec, data))


def _may_restrict(text: str) -> bool:
    """Other tools' files also have keys such as `agent` and `env`, but no cases beside them."""
    return bool(_count_keys(OPTIONS if _count_keys(_CASE_KEYS, text) else _RESTRICTIONS, text))


def _count_keys(keys: Iterable[str], text: str) -> int:
    return len(re.findall(rf"""\b({"|".join(keys)})["']?\s*:""", text))


def _files_named_in(text: str, folder: str) -> list[str]:
    """The real paths of the agents, checks and datasets that a spec's text mentions."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    names = {name.strip() for pattern in _POSSIBLE_PATHS for name in pattern.findall(text)}
    paths = (os.path.join(folder, os.path.expanduser(name)) for name in names)
    return sorted(
        os.path.realpath(path)
        for path in paths
        if path.lower().endswith(_NAMED_SUFFIXES) and os.path.isfile(path)
    )
