"""Load whatever can be run: a spec, a dataset alone, or an AgentClash pack."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.specs import datasets, folders, json_rows
from spec27_host.specs.documents import Document
from spec27_host.specs.model import Spec
from spec27_host.specs.problems import Problems, SpecError
from spec27_host.specs.reading import SpecReader
from spec27_host.textfile import read_text

Source = str | os.PathLike[str] | Mapping[str, Any]


def load_specs(sources: Sequence[Source], ceiling: Ceiling | None = None) -> list[Spec]:
    """The specs of one run, each with a name of its own. A folder stands for the specs in it."""
    named: list[Source] = []
    found: list[str] = []
    for source in sources:
        if not isinstance(source, Mapping) and os.path.isdir(folder := os.path.expanduser(source)):
            in_it = folders.specs_in(folder)
            named += in_it
            found += [path for path in in_it if not folders.is_named_as_a_spec(path)]
        else:
            named.append(source)
    specs: dict[object, Spec] = {}
    errors: dict[object, ConfigError] = {}
    for number, source in enumerate(named):
        key = number if isinstance(source, Mapping) else os.path.realpath(source)
        try:
            if key not in specs:
                specs[key] = load_spec(source, ceiling)
        except ConfigError as error:
            errors[key] = error
    # A file that only looks like a spec may be the dataset of one.
    datasets_read = {file for key, spec in specs.items() for file in spec.files if file != key}
    for path in datasets_read.intersection(map(os.path.realpath, found)):
        specs.pop(path, None)
        errors.pop(path, None)
    if errors:
        raise _as_one_error(list(errors.values()))
    if not specs:
        raise ConfigError("There is nothing to run. Name a spec, or a folder of them.")
    return _with_distinct_names(list(specs.values()))


def _as_one_error(errors: list[ConfigError]) -> ConfigError:
    if len(errors) == 1:
        return errors[0]
    if all(isinstance(error, SpecError) for error in errors):
        return SpecError(*(p for e in errors if isinstance(e, SpecError) for p in e.problems))
    return ConfigError("\n".join(map(str, errors)))


def _with_distinct_names(specs: list[Spec]) -> list[Spec]:
    """Specs that share a name are known by their paths, from the folder that holds them all."""
    for name in [name for name, count in Counter(s.name for s in specs).items() if count > 1]:
        alike = [spec for spec in specs if spec.name == name]
        paths = [spec.path for spec in alike if spec.path]
        if len(paths) < len(alike):
            raise ConfigError(f"Several specs are named {name}. Give each a `name` of its own.")
        for spec, path in zip(alike, paths, strict=True):
            spec.name = os.path.relpath(path, os.path.commonpath(paths))
        alike[0].notices.append(
            f"Several specs are named {name}, so this run calls them "
            f"{', '.join(spec.name for spec in alike)}. Recordings and baselines go by these "
            "names. To have names that do not depend on what else is run, give each a `name`."
        )
    return specs


def load_spec(
    source: Source,
    ceiling: Ceiling | None = None,
    *,
    shared_only: bool = False,
    or_json_rows: bool = True,
) -> Spec:
    """`source` is a file's path, or a mapping with paths from the current folder.

    With `shared_only`, its one case has no user, and the checks that all its cases share.
    Without `or_json_rows`, a JSON file must be a spec, and is not taken for a dataset.
    """
    problems = Problems()
    path = None if isinstance(source, Mapping) else Path(os.path.expanduser(source))
    if (
        path is None
        or path.suffix.lower() in datasets.SUFFIXES
        or (or_json_rows and _is_a_json_list(path))
    ):
        document = _as_a_document(source, path, problems)
    elif path.suffix in SUFFIXES:
        raise ConfigError(f"{path} is code, not a spec. Use: spec27 run SPEC --agent {path}")
    else:
        document = Document(str(path), read_text(path, "spec", folders.MAX_MEGABYTES), problems)
        if or_json_rows and path.suffix.lower() == ".json" and _holds_rows(document.data):
            document = _as_a_document(source, path, problems := Problems())
    if isinstance(document.data, dict) and document.data.keys() & {"pack", "input_sets"}:
        if shared_only:
            raise ConfigError(f"{path} is a pack, which has no shared checks. Name a spec.")
        from spec27_host.agentclash.packs import PackReader

        spec = PackReader(document, path).read()
    else:
        spec = SpecReader(document, path, ceiling).read(shared_only=shared_only)
    problems.check()
    if ceiling is not None:
        _refuse_the_hosts_rights(spec)
    spec.notices += problems.warnings()
    return spec


def _as_a_document(source: Source, dataset: Path | None, problems: Problems) -> Document:
    """For a spec that is a mapping, or for a dataset alone."""
    try:
        text = json.dumps({"dataset": dataset.name} if dataset else source, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A spec must be plain data: {error}.") from None
    document = Document("spec.json", text, problems)
    document.name = str(dataset or "the spec")
    return document


def _is_a_json_list(path: Path) -> bool:
    """Told from its start, since a dataset may be larger than a spec."""
    with suppress(OSError, ValueError):
        if path.suffix.lower() == ".json" and path.is_file():
            with open(path, "rb") as file:
                return file.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return False


def _holds_rows(data: Any) -> bool:
    """Whether it is a dataset: a list, or an object that holds one and is not meant as a spec."""
    if not isinstance(data, dict):
        return isinstance(data, list)
    spec_keys = ("cases", "dataset", "agent", "input_sets", "pack", "expect", "never", "format")
    is_like_a_spec = any(get_close_matches(key.lower(), spec_keys, 1, 0.75) for key in data)
    return bool(json_rows.keys_of_lists(data)) and not is_like_a_spec


def _plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _refuse_the_hosts_rights(spec: Spec) -> None:
    """Under a ceiling a spec is not trusted, and these would act with the host's own rights."""
    models = [model for model in (spec.judge, spec.simulator) if model]
    asked = {
        "Python checks or users": any(case.functions for case in spec.cases),
        "base_url or api_key_env": any(model.base_url or model.api_key_env for model in models),
        "a model's headers or query": any(model.headers or model.query for model in models),
    }
    if refused := [what for what, is_asked in asked.items() if is_asked]:
        raise ConfigError(
            f"Under this host's ceiling, a spec may not have {refused[0]}. Remove it."
        )
