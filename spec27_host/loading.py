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
    """Load the specs of one run, and give each a distinct name. Raises ConfigError.

    A folder stands for the specs in it.
    """
    named: list[Source] = []
    guessed: list[str] = []  # Files in a folder that were taken for specs by their content alone.
    for source in sources:
        if not isinstance(source, Mapping) and os.path.isdir(folder := os.path.expanduser(source)):
            in_folder = folders.specs_in(folder)
            named += in_folder
            guessed += [path for path in in_folder if not folders.is_named_as_a_spec(path)]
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
    for path in datasets_read.intersection(map(os.path.realpath, guessed)):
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
    spec_errors = [error for error in errors if isinstance(error, SpecError)]
    if len(spec_errors) == len(errors):
        return SpecError(*(problem for error in spec_errors for problem in error.problems))
    return ConfigError("\n".join(map(str, errors)))


def _with_distinct_names(specs: list[Spec]) -> list[Spec]:
    """Rename the specs that share a name to their paths from the folder that holds them all."""
    counts = Counter(spec.name for spec in specs)
    for name in [name for name, count in counts.items() if count > 1]:
        alike = [spec for spec in specs if spec.name == name]
        paths = [spec.path for spec in alike if spec.path]
        if len(paths) < len(alike):
            raise ConfigError(f"Several specs are named {name}. Give each a `name` of its own.")
        for spec, path in zip(alike, paths, strict=True):
            spec.name = os.path.relpath(path, os.path.commonpath(paths))
        alike[0].notices.append(
            f"Several specs are named {name}, so this run calls them "
            f"{', '.join(spec.name for spec in alike)}. Baselines go by these "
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
    """Load one spec, dataset or pack. Raises ConfigError if it cannot be used.

    `source` is a file's path, or a mapping whose paths are relative to the current folder. With
    `shared_only`, the spec has no cases, but only the checks that they all share. With
    `or_json_rows` false, a JSON file must be a spec, and is never taken for a dataset.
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
            problems = Problems()  # The dataset's reader reports the file's problems afresh.
            document = _as_a_document(source, path, problems)
    if isinstance(document.data, dict) and document.data.keys() & {"pack", "input_sets"}:
        if shared_only:
            raise ConfigError(f"{path} is a pack, which has no shared checks. Name a spec.")
        from spec27_host.agentclash.packs import PackReader

        spec = PackReader(document, path).read()
    else:
        spec = SpecReader(document, path, ceiling).read(shared_only=shared_only)
    problems.check()
    if ceiling is not None:
        _refuse_trusted_features(spec)
    spec.notices += problems.warnings()
    return spec


def _as_a_document(source: Source, dataset: Path | None, problems: Problems) -> Document:
    """Return the document for a spec that is a mapping, or for a spec of just one dataset."""
    try:
        text = json.dumps({"dataset": dataset.name} if dataset else source, default=_as_json_type)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A spec must be plain data: {error}.") from None
    document = Document("spec.json", text, problems)
    document.name = str(dataset or "the spec")
    return document


def _is_a_json_list(path: Path) -> bool:
    """Return whether a file holds a JSON list.

    Only its start is read, since a dataset may be larger than the limit for a spec.
    """
    with suppress(OSError, ValueError):
        if path.suffix.lower() == ".json" and path.is_file():
            with open(path, "rb") as file:
                return file.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return False


def _holds_rows(data: Any) -> bool:
    """Return whether JSON data is a dataset: a list, or an object with a list and no spec keys."""
    if not isinstance(data, dict):
        return isinstance(data, list)
    spec_keys = ("cases", "dataset", "agent", "input_sets", "pack", "expect", "never", "format")
    is_like_a_spec = any(get_close_matches(key.lower(), spec_keys, 1, 0.75) for key in data)
    return bool(json_rows.keys_of_lists(data)) and not is_like_a_spec


def _as_json_type(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _refuse_trusted_features(spec: Spec) -> None:
    """Refuse whatever would act with the host's own rights.

    Under a ceiling, the author of a spec is not trusted.
    """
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
