"""Find the specs around an agent that a run does not use, and the files that they name.

They are hidden too, since they may hold the answers to the run's own cases. The warden finds
recordings, baselines and reports by itself.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spec27_host.formats.fields import decode_json, get, items
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import Agent, options_of
from spec27_host.runtime.endpoint import built_in
from spec27_host.specs import folders
from spec27_host.textfile import as_text, read_text

if TYPE_CHECKING:
    from spec27_host.specs.model import Spec

_MAX_FOLDERS = 20_000
_HEAD_CHARACTERS = 16_384
_CASE_KEYS = {"turns", "goal", "user", "user_simulator", "team"}
_PYTHON_FUNCTION = re.compile(r"""([^\s"'\[\]{},]+\.py):\w""")


def of_other_specs(specs: Iterable["Spec"]) -> list[str]:
    """Return the other specs in the folders of these specs and their agents, with their files."""
    tops, needed, skipped = set(), set(), set()
    for spec in specs:
        for agent in spec.agents:
            own_tops, own_files = _places_of(agent.path or "", agent.options)
            tops |= own_tops
            needed |= own_files
        tops |= {*filter(None, [spec.folder])}
        needed |= {*map(os.path.realpath, spec.fixtures), *spec.modules}
        skipped |= {*spec.files, spec.record, spec.replay}
    return sorted(_found_in(tops, skipped) - needed)


def around(agent: Agent) -> list[str]:
    """Return the specs in the folder of an agent that is used without one, with their files."""
    tops, needed = _places_of(str(agent.path), options := options_of(agent))
    fixture = [os.path.realpath(options["fixture"])] if options.get("fixture") else []
    return sorted(_found_in(tops, set()) - needed - {*fixture})


def _places_of(path: str, options: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """Return the folders that an agent can read, and the files that it needs or is given."""
    paths = [path] if path and not built_in(path) else []
    tops = {*map(os.path.dirname, paths), *filter(None, [options.get("root")])}
    return tops, {*map(os.path.realpath, [*paths, *options.get("allow_read", [])])}


def _found_in(tops: set[str], skipped: set[str | None]) -> set[str]:
    candidates = {file for top in tops for file in _candidates(os.path.realpath(top), skipped)}
    found = {os.path.realpath(file) for spec in candidates for file in _files_of(Path(spec))}
    return set(filter(os.path.isfile, found))


def _candidates(top: str, skipped: set[str | None]) -> Iterator[str]:
    for folder, inner, names in islice(os.walk(top), _MAX_FOLDERS):
        inner[:] = [
            n for n in inner if not folders.is_private(n) and f"{folder}/{n}" not in skipped
        ]
        paths = (
            f"{folder}/{name}" for name in names if name.lower().endswith(folders.SPEC_SUFFIXES)
        )
        yield from (path for path in paths if path not in skipped and os.path.isfile(path))


def _files_of(path: Path) -> Iterator[Path]:
    """Yield a spec, its datasets, its checks and its services. Yield nothing for any other file."""
    is_named = folders.is_named_as_a_spec(str(path))
    if is_named:
        yield path
    data: Any = None
    with suppress(OSError, ConfigError), as_text(open(path, "rb"), "replace") as file:
        if is_named or folders.has_a_spec_key(file.read(_HEAD_CHARACTERS)):
            data = _parsed(text := read_text(path, "spec", folders.MAX_MEGABYTES))
    has_cases = any(case.keys() & _CASE_KEYS for case in items(data, "cases"))
    is_a_spec = (
        has_cases or get(data, "input_sets") or (get(data, "dataset") and get(data, "agent"))
    )
    if not (isinstance(data, dict) and (is_named or is_a_spec)):
        return
    agents = {_path_in(each) for each in _listed(data.get("agent"))}
    owners = [data, *_listed(data.get("agent"))]
    services = [
        s
        for each in owners
        if isinstance(get(each, "services"), dict)
        for s in each["services"].values()
    ]
    names = {
        *map(_path_in, [*_listed(data.get("dataset")), *services]),
        *_PYTHON_FUNCTION.findall(text),
    }
    yield from (path, *(path.parent / name for name in names - agents if name))


def _parsed(text: str) -> Any:
    from spec27_host.specs.documents import Document
    from spec27_host.specs.problems import Problems

    # JSON with a slip, such as a trailing comma, is often YAML still.
    return decode_json(text) or Document("spec.yaml", text, Problems()).data


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _path_in(entry: Any) -> str:
    """Return the file of an agent, a dataset or a service, which is a path or has one."""
    path = get(entry, "path") or entry
    return re.sub(r"(?<=\.py):[\w.]+$|\0", "", path) if isinstance(path, str) else ""
