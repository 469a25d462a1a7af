"""Load whatever can be run: a spec, a dataset alone, or an AgentClash pack."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.specs import datasets
from spec27_host.specs.documents import Document
from spec27_host.specs.model import Spec
from spec27_host.specs.problems import Problems
from spec27_host.specs.reading import SpecReader
from spec27_host.textfile import read_text

Source = str | os.PathLike[str] | Mapping[str, Any]

_MAX_MEGABYTES = 8


def load_spec(source: Source, ceiling: Ceiling | None = None) -> Spec:
    """`source` is a file's path, or a mapping with paths from the current folder."""
    problems = Problems()
    path = None if isinstance(source, Mapping) else Path(os.path.expanduser(source))
    if path is None or path.suffix.lower() in datasets.SUFFIXES:
        try:
            text = json.dumps({"dataset": path.name} if path else source, default=_plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"A spec must be plain data: {error}.") from None
        document = Document("spec.json", text, problems)
        document.name = str(path or "the spec")
    elif path.suffix in SUFFIXES:
        raise ConfigError(f"{path} is code, not a spec. Use: spec27 run SPEC --agent {path}")
    else:
        document = Document(str(path), read_text(path, "spec", _MAX_MEGABYTES), problems)
    if isinstance(document.data, dict) and document.data.keys() & {"pack", "input_sets"}:
        from spec27_host.agentclash.packs import PackReader

        spec = PackReader(document, path).read()
    else:
        spec = SpecReader(document, path, ceiling).read()
    problems.check()
    if ceiling is not None:
        _refuse_the_hosts_rights(spec)
    spec.notices += problems.warnings()
    return spec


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
