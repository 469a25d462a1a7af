"""Read a spec, with its datasets, and report all that is wrong with it at once."""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import SUFFIXES
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.specs import datasets
from spec27_host.specs.cases import CaseBuilder
from spec27_host.specs.documents import Document, Where
from spec27_host.specs.forms import validate
from spec27_host.specs.model import AgentChoice, Case, Spec
from spec27_host.specs.model_form import settings_of
from spec27_host.specs.problems import Problems, SpecError, suggest
from spec27_host.specs.schema import AgentForm, CaseForm, DatasetForm, SpecForm
from spec27_host.textfile import read_text

Source = str | os.PathLike[str] | Mapping[str, Any]

_MAX_MEGABYTES = 8


def load_spec(source: Source, ceiling: Ceiling | None = None) -> Spec:
    """`source` is a spec's or dataset's path, or a mapping with paths from the current folder."""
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
        from spec27_host.specs.packs import PackReader

        spec = PackReader(document, path).read()
    else:
        spec = _Reader(document, path, ceiling).read()
    problems.check()
    if ceiling is not None:
        _refuse_reach(spec)
    return spec


def _plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _refuse_reach(spec: Spec) -> None:
    """Under a ceiling a spec is not trusted, and these would act with the host's own rights."""
    models = [model for model in (spec.judge, spec.simulator) if model]
    asked = {
        "Python checks": any(case.functions for case in spec.cases),
        "base_url or api_key_env": any(model.base_url or model.api_key_env for model in models),
    }
    if refused := [what for what, is_asked in asked.items() if is_asked]:
        raise ConfigError(
            f"Under this host's ceiling, a spec may not have {refused[0]}. Remove it."
        )


class _Reader:
    def __init__(self, document: Document, path: Path | None, ceiling: Ceiling | None) -> None:
        self._ceiling = ceiling
        self._document = document
        self._path = path
        self._folder = path.parent if path else Path()
        self._cases: dict[str, Case] = {}
        self._files = [path] if path else []

    def read(self) -> Spec:
        document, data = self._document, self._document.data
        if not isinstance(data, dict):
            document.complain([], "A spec is a mapping, with cases or a dataset.")
            document.problems.check()
        # Cases are checked one by one, so that a fault in one hides none in another.
        listed = data["cases"] if isinstance(data.get("cases"), list) else []
        rest = {k: v for k, v in data.items() if k != "$schema" and not (k == "cases" and listed)}
        form = validate(SpecForm, rest, document) or SpecForm()
        for index, written in enumerate(listed):
            self._read_case(form, written, ["cases", index])
        for index, dataset in enumerate(form.dataset):
            self._read_dataset(form, dataset, ["dataset", *[index] * (len(form.dataset) > 1)])
        if not self._cases and not document.problems:
            document.complain([], "There is nothing to run. Add cases or a dataset.")
        cases = list(self._cases.values())
        functions = {name.rpartition(":")[0] for case in cases for name in case.functions}
        stem = self._path.name.split(".")[0] if self._path else ""
        return Spec(
            name=form.name or stem or "spec",
            cases=cases,
            path=os.path.abspath(self._path) if self._path else None,
            files=[*map(os.path.realpath, self._files), *sorted(functions)],
            agents=[self._agent(agent) for agent in form.agent],
            judge=settings_of(form.judge),
            simulator=settings_of(form.simulator),
            trials=form.trials,
            concurrency=form.concurrency,
            token_budget=form.token_budget,
        )

    def _read_case(self, spec: SpecForm, written: Any, where: Where) -> None:
        before = len(self._document.problems)
        form = validate(CaseForm, written, self._document, where)
        is_whole = len(self._document.problems) == before

        def complain(inner: Where, message: str) -> None:
            if inner or is_whole:  # A case may seem to lack only what was misspelt.
                self._document.complain([*where, *inner], message)

        if form is not None:
            case = CaseBuilder(form, spec, self._folder, complain).build(
                f"case-{int(where[1]) + 1}"
            )
            self._add(case, partial(complain, ["name"]))

    def _read_dataset(self, spec: SpecForm, form: DatasetForm, where: Where) -> None:
        problems = self._document.problems
        path = self._folder / os.path.expanduser(form.path)
        self._files.append(path)
        if self._ceiling is not None and not self._ceiling._may_read(path, self._folder):
            self._document.complain(where, "This host's ceiling allows only files beside the spec.")
            return
        for ours in form.columns.keys() - set(datasets.COLUMNS):
            advice = suggest(ours, datasets.COLUMNS, "columns")
            self._document.complain([*where, "columns", ours], f"Unknown column. {advice}")
        has_checks = bool(spec.criteria or spec.never or spec.checks or spec.policy)
        rows = datasets.Dataset(path, form, problems, has_checks).cases()
        try:
            for number, (line, row) in enumerate(rows, 1):

                def complain(inner: Where, message: str, line: int = line) -> None:
                    problems.add(path, line, "".join(f"{key}: " for key in inner[:1]) + message)

                builder = CaseBuilder(row, spec, self._folder, complain, verbatim=True)
                self._add(builder.build(f"{path.stem}-{number}"), partial(complain, []))
        except SpecError as error:
            for problem in error.problems:
                problems.add(*problem)
        except ConfigError as error:
            self._document.complain(where, str(error))

    def _add(self, case: Case, complain: Any) -> None:
        if self._cases.setdefault(case.name, case) is not case:
            complain(f"Another case is named {case.name}. Give each its own name.")

    def _agent(self, form: AgentForm) -> AgentChoice:
        def beside(name: str) -> str:
            return os.path.abspath(self._folder / os.path.expanduser(name))

        options = form.model_dump(exclude_unset=True, exclude={"path", "name"})
        for key in options.keys() & {"allow_read", "allow_write", "hide"}:
            options[key] = list(map(beside, options[key]))
        if form.env_file:
            options["env_file"] = beside(form.env_file)
        for key in options.keys() & {"python", "node"}:
            if "/" in options[key] or os.path.exists(beside(options[key])):
                options[key] = beside(options[key])
        path = form.path and beside(form.path)
        if path and self._ceiling is not None and not self._ceiling._may_read(path, self._folder):
            self._document.complain(
                ["agent"], "This host's ceiling allows only files beside the spec."
            )
        return AgentChoice(name=form.name or form.path or "", path=path, options=options)
