"""Read a spec and its datasets, and report all that is wrong with them at once."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from spec27_host.neighbours import imports_of
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import endpoint
from spec27_host.runtime.ceiling import Ceiling, may_read
from spec27_host.specs import datasets
from spec27_host.specs.agent_form import AgentFile, AgentForm, choice_of, with_absolute_paths
from spec27_host.specs.cases import CaseBuilder
from spec27_host.specs.documents import Document, Reporter, Where
from spec27_host.specs.forms import validate
from spec27_host.specs.model import WORLD_OPTIONS, AgentChoice, Spec, service_files, with_world
from spec27_host.specs.model_form import settings_of
from spec27_host.specs.problems import Problems, SpecError, suggest
from spec27_host.specs.schema import CaseForm, DatasetForm, SpecForm
from spec27_host.specs.sharing import Sharing
from spec27_host.specs.templates import leaves, names_in

_OUTSIDE_THE_CEILING = "This host's ceiling allows only files beside the spec. Move the file there."


class SpecReader:
    """Reads one document as a spec, and adds each error to the document's `problems`.

    `path` is None for a spec that is not a file. With a `ceiling`, the spec may name only the files
    that the ceiling allows.
    """

    def __init__(self, document: Document, path: Path | None, ceiling: Ceiling | None) -> None:
        self._ceiling = ceiling
        self._document = document
        self._path = path
        self._folder = path.parent if path else Path()
        self._sharing = Sharing()
        self._cases: dict[str, Case] = {}
        self._files = [path] if path else []

    def read(self, *, shared_only: bool = False) -> Spec:
        """Return the spec, which is usable only if the document has no problems afterwards.

        With `shared_only`, the spec has no cases, but only the checks that they all share.
        """
        document, data = self._document, self._document.data
        if not isinstance(data, dict):
            advice = (
                " If these are cases, put `cases:` above them." if isinstance(data, list) else ""
            )
            document.complain([], "A spec is a mapping, with cases or a dataset." + advice)
            document.problems.check()
        # Cases are validated one by one, so that an error in one hides no error in another.
        listed = data["cases"] if isinstance(data.get("cases"), list) else []
        rest = {key: value for key, value in data.items() if key != "$schema"}
        if listed:
            del rest["cases"]
        for inner_form in (AgentForm, CaseForm):
            inner_form.model_rebuild()  # Built first, they are reused by SpecForm and built once.
        form = validate(SpecForm, rest, document.within()) or SpecForm()
        if shared_only:
            self._read_shared_checks(form)
        else:
            for index, written in enumerate(listed):
                self._read_case(form, written, index)
            for index, dataset in enumerate(form.dataset):
                where: Where = ["dataset", index] if len(form.dataset) > 1 else ["dataset"]
                self._read_dataset(form, dataset, where, self._names_used(rest))
        if not self._cases and not document.problems:
            document.complain([], "There is nothing to run. Add cases or a dataset.")
        self._warn_of_blank_restrictions(data.get("agent"))
        spec = self._spec(form)
        return replace(spec, cases=[], shared_checks=spec.cases[0]) if shared_only else spec

    def _spec(self, form: SpecForm) -> Spec:
        """Put the cases that have been read together with the spec's agents and settings."""
        cases = list(self._cases.values())
        python_files = sorted(
            {name.rpartition(":")[0] for case in cases for name in case.functions}
        )
        stem = self._path.name.split(".")[0] if self._path else ""
        written = form.model_dump(exclude_unset=True, by_alias=True, include=set(WORLD_OPTIONS))
        world = with_absolute_paths(self._folder, written)
        agents = [self._agent(agent, world) for agent in form.agent]
        services = self._check_world_files([world, *(agent.options for agent in agents)], cases)
        return Spec(
            name=form.name or stem or "spec",
            cases=cases,
            path=os.path.abspath(self._path) if self._path else None,
            files=[*map(os.path.realpath, self._files), *python_files, *services],
            modules=self._modules(python_files),
            agents=agents,
            world=world,
            judge=settings_of(form.judge),
            judge_guidance=form.judge.guidance if form.judge else None,
            tests_its_judge=form.judge is None or form.judge.controls,
            simulator=settings_of(form.simulator),
            trials=form.trials,
            concurrency=form.concurrency,
            token_budget=form.token_budget,
            replay_ignore=form.replay_ignore,
        )

    def _read_shared_checks(self, spec: SpecForm) -> None:
        """Read the checks by which imported conversations are scored."""
        document = self._document
        form = CaseForm.model_validate({"turns": ["-"]})
        report = document.within()
        case = CaseBuilder(form, spec, self._folder, report, self._sharing).build("imported")[0]
        case = replace(case, name="imported", phases=[], faults=[], perturbations=None, arena=False)
        case = replace(case, inject=None, judges_injection=False)
        if not (case.has_checks or document.problems):
            document.complain(
                [],
                "This has no checks at its top, so it cannot score imported conversations. Add "
                "expect, never, checks, criteria or policy there. A case's own are not used.",
            )
        self._cases[case.name] = case

    def _read_case(self, spec: SpecForm, written: Any, index: int) -> None:
        problems, report = self._document.problems, self._document.within("cases", index)
        before = len(problems)
        form = validate(CaseForm, written, report)
        is_valid = len(problems) == before

        def complain(where: Where, message: str) -> None:
            # A case with a misspelt key seems to lack that key, which needs no second error.
            if where or is_valid:
                report.complain(where, message)

        if form is not None:
            lenient = Reporter(complain, report.warn)
            builder = CaseBuilder(form, spec, self._folder, lenient, self._sharing)
            self._add(builder.build(f"case-{index + 1}"), partial(complain, ["name"]))

    def _read_dataset(
        self, spec: SpecForm, form: DatasetForm, where: Where, used: set[str]
    ) -> None:
        problems = self._document.problems
        path = self._folder / os.path.expanduser(form.path)
        self._files.append(path)
        if self._ceiling is not None and not may_read(self._ceiling, path, self._folder):
            self._document.complain(where, _OUTSIDE_THE_CEILING)
            return
        for ours in form.columns.keys() - set(datasets.COLUMNS):
            advice = suggest(ours, datasets.COLUMNS, "columns")
            self._document.complain([*where, "columns", ours], f"Unknown column. {advice}")

        has_checks = bool(spec.criteria or spec.expect or spec.never or spec.checks or spec.policy)
        dataset = datasets.Dataset(path, form, problems, has_checks, used)
        try:
            for number, (line, case, row) in enumerate(dataset.cases(), 1):
                report = _row_reporter(problems, path, line)
                builder = CaseBuilder(case, spec, self._folder, report, self._sharing, row)
                self._add(builder.build(f"{path.stem}-{number}"), partial(report.complain, []))
        except SpecError as error:
            for problem in error.problems:
                problems.add(*problem)
        except ConfigError as error:
            self._document.complain(where, str(error))

    def _names_used(self, written: Any) -> set[str]:
        """Return the names by which a spec may use a dataset's columns.

        Those are the names in its placeholders, and the quoted words in its Python files.
        """
        texts = leaves(written)
        names = {name.partition(".")[0] for text in texts for name in names_in(text)}
        for file in {text.rpartition(":")[0] for text in texts if ".py:" in text}:
            with suppress(OSError, ValueError):
                if self._ceiling is None and (self._folder / file).is_file():
                    source = (self._folder / file).read_text(errors="replace")
                    names.update(re.findall(r"""["'](\w+)["']""", source))
        return names

    def _add(self, cases: list[Case], complain: Callable[[str], None]) -> None:
        for case in cases:
            if self._cases.setdefault(case.name, case) is not case:
                complain(f"Another case is named {case.name}. Give each its own name.")

    def _modules(self, python_files: list[str]) -> list[str]:
        """Return the files that the spec's Python files import, to hide them from the agent."""
        if self._ceiling is not None:  # Such a spec is not trusted, and its Python is refused.
            return []
        files = filter(os.path.isfile, python_files)
        found = {module for file in files for module in imports_of(file)}
        return sorted(found - set(python_files))

    def _agent(self, form: AgentFile, world: dict[str, Any]) -> AgentChoice:
        agent = choice_of(form, self._folder)
        agent.options = with_world(world, agent.options)
        if form.path and "command" in agent.options:
            self._document.complain(["agent"], "An agent has a path or a command. Leave one out.")
        elif form.path and "url" in form.model_fields_set and endpoint.name_for(agent.options):
            advice = "Leave one out. For a web app, url is only its route, such as /chat."
            self._document.complain(["agent"], f"An agent has a path or a url. {advice}")
        is_built_in = endpoint.built_in(agent.path or "")
        file = agent.options.get("root") if is_built_in else agent.path
        if file and self._ceiling and not may_read(self._ceiling, file, self._folder):
            self._document.complain(["agent"], _OUTSIDE_THE_CEILING)
        for path in agent.options.get("hide", []):
            if self._ceiling is None and not os.path.lexists(path):
                self._document.warn(
                    ["agent", "hide"], f"There is no {path} to hide. Check the path."
                )
        return agent

    def _check_world_files(self, options: list[dict[str, Any]], cases: list[Case]) -> list[str]:
        """Check the fixtures and services in each set of options. Return the services' files."""
        services = list(dict.fromkeys(file for each in options for file in service_files(each)))
        fixtures = list({each["fixture"] for each in options if "fixture" in each})
        for key, files in (("services", services), ("fixture", fixtures)):
            for file in files:
                if self._ceiling and not may_read(self._ceiling, file, self._folder):
                    self._document.complain([key], _OUTSIDE_THE_CEILING)
                elif not os.path.isfile(file):
                    self._document.complain([key], f"There is no file {file}. Check the path.")
        checks = (check for case in cases for check in (*case.expect, *case.never))
        has_state_checks = any(check.kind.startswith("state") for check in checks)
        needs_a_world = has_state_checks or any(case.given for case in cases)
        has_a_world = services or fixtures or any(each.get("database") for each in options)
        if needs_a_world and not (has_a_world or self._document.problems):
            self._document.warn(
                [], "given and checks of the state need a fixture or a service's file. Add one."
            )
        return services

    def _warn_of_blank_restrictions(self, written: Any) -> None:
        """Warn of an empty `network` or `allow_hosts`, which leaves the network open."""
        for agent in written if isinstance(written, list) else [written]:
            if isinstance(agent, dict) and not (agent.get("network") or agent.get("allow_hosts")):
                for key in agent.keys() & {"network", "allow_hosts"}:
                    advice = "For no network, write network: none."
                    self._document.warn(
                        ["agent", key], f"This is empty, so the network is open. {advice}"
                    )


def _row_reporter(problems: Problems, path: Path, line: int) -> Reporter:
    """Return a reporter that puts each problem on one line of a dataset."""

    def with_key(where: Where, message: str) -> str:
        return f"{where[0]}: {message}" if where else message

    return Reporter(
        complain=lambda where, message: problems.add(path, line, with_key(where, message)),
        warn=lambda where, message: problems.warn(path, line, with_key(where, message)),
    )
