"""Write cases as a spec that reads back the same."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from spec27_host.atomic_file import write_atomically
from spec27_host.engine.checks.kinds import CONDITIONS
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case, Expectation
from spec27_host.records.errors import HostError
from spec27_host.runtime import endpoint
from spec27_host.runtime.agent import convert_paths
from spec27_host.specs.documents import Bare, typed
from spec27_host.specs.model import WORLD_OPTIONS, AgentChoice, Spec
from spec27_host.specs.templates import LITERAL_BRACES, map_texts


class _Dumper(yaml.SafeDumper):
    """Writes YAML with no aliases, and quotes any text that would read back as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        is_plain = text.isprintable() and typed(Bare(text)) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def write_spec(path: Path, spec: Spec, description: str) -> None:
    """Write a spec that has one scripted case and one agent."""
    write_with_cases(path, *_top_and_cases(path, spec, description))


def spec_as_yaml(path: Path, spec: Spec, description: str) -> str:
    """Return the YAML that `write_spec` would write at `path`."""
    return "".join(_yaml_parts(*_top_and_cases(path, spec, description), ""))


def _top_and_cases(
    path: Path, spec: Spec, description: str
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    formatter = _Formatter(path)
    (case,) = spec.cases
    top = {"description": description, **formatter.agent_and_judge(spec, spec.judge)}
    if spec.trials > 1:
        top["trials"] = spec.trials
    return _without_empty(top), [formatter.case(case)]


def shared_fields(path: Path, spec: Spec, judge: ModelSettings | None) -> dict[str, Any]:
    """Return the top-level keys to write at `path`, for a spec loaded with `shared_only`."""
    formatter = _Formatter(path)
    shared = {
        key: value for key, value in formatter.case(*spec.checked_cases).items() if key != "name"
    }
    return formatter.agent_and_judge(spec, judge) | shared


def write_with_cases(
    path: Path, top: dict[str, Any], cases: Iterable[dict[str, Any] | str], comment: str = ""
) -> None:
    """Write a spec's top-level keys and its cases, as JSON or YAML by the file's suffix.

    A string among the cases is a comment, which JSON leaves out. If `cases` is not a list, the
    cases are written one at a time, since there may be very many.
    """
    is_json = path.suffix.lower() == ".json"
    parts: Iterable[str] = _json_parts(top, cases) if is_json else _yaml_parts(top, cases, comment)
    if isinstance(cases, list):
        parts = list(parts)  # Kept, so that the error can show them if the file cannot be written.
    try:
        with write_atomically(path) as file:
            file.writelines(parts)
    except OSError as error:
        rest = (
            f"It would hold:\n{''.join(parts)}" if isinstance(parts, list) else "Name another file."
        )
        raise HostError(f"Cannot write {path}: {error.strerror}. {rest}") from None


def _json_parts(top: dict[str, Any], cases: Iterable[dict[str, Any] | str]) -> Iterator[str]:
    yield f'{_as_json(top).removesuffix("}").rstrip()},\n  "cases": [\n'
    for number, case in enumerate(case for case in cases if not isinstance(case, str)):
        yield (",\n" if number else "") + textwrap.indent(_as_json(case), " " * 4)
    yield "\n  ]\n}\n"


def _yaml_parts(
    top: dict[str, Any], cases: Iterable[dict[str, Any] | str], comment: str
) -> Iterator[str]:
    yield f"{comment}{_as_yaml(top)}cases:\n"
    yield from (f"\n{case}" if isinstance(case, str) else _as_yaml([case]) for case in cases)


def literal(text: str) -> str:
    """Escape what would be read as a placeholder."""
    return re.sub(r"\{\{(?!\{)", LITERAL_BRACES, text)


def _plain(value: object) -> Any:
    """Convert records and subclasses of str to the plain types that YAML and JSON can write."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


def _as_json(value: object) -> str:
    return json.dumps(_plain(value), indent=2)


def _as_yaml(value: object) -> str:
    return yaml.dump(_plain(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _judge(settings: ModelSettings, spec: Spec) -> dict[str, Any]:
    """Return the keys under a spec's `judge` that give these settings."""
    fields: dict[str, Any] = msgspec.to_builtins(settings)
    price = settings.price and {"input": settings.price[0], "output": settings.price[1]}
    extra = fields.pop("request", None)
    fields |= {} if spec.tests_its_judge else {"controls": False}
    more = {"extra_body": extra, "price": price, "guidance": spec.judge_guidance}
    return fields | _without_empty(more)


class _Formatter:
    """Turns the parts of a spec back into the keys to write in the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._folder = os.path.dirname(os.path.realpath(path))

    def agent_and_judge(self, spec: Spec, judge: ModelSettings | None) -> dict[str, Any]:
        """Return the first agent, its fixture and services, and the judge if the case needs one."""
        fields: dict[str, Any] = {}
        if spec.agents and spec.agents[0].path:
            agent = spec.agents[0]
            world = _without_empty({name: agent.options.get(name) for name in WORLD_OPTIONS})
            own = {name: value for name, value in agent.options.items() if name not in world}
            fields = {"agent": self._agent(replace(agent, options=own))}
            fields |= convert_paths(world, self._relative)
        if judge and spec.cases[0].is_judged:
            fields["judge"] = _judge(judge, spec)
        return fields

    def _relative(self, path: str) -> str:
        """Return a path relative to the spec, so that a checkout can be moved.

        The path stays absolute if it has only the root in common with the spec's folder.
        """
        if not os.path.isabs(path) or os.path.commonpath([path, self._folder]) == "/":
            return path
        return os.path.relpath(path, self._folder)

    def _function(self, name: str) -> str:
        file, _, function = name.rpartition(":")
        return f"{self._relative(file)}:{function}"

    def _agent(self, agent: AgentChoice) -> object:
        options = convert_paths(_without_empty(agent.options), self._relative)
        if endpoint.name_for(options):
            return options
        path = self._relative(agent.path or "")
        return {"path": path, **options} if options else path

    def _checks(self, expected: list[Expectation]) -> object:
        found: list[dict[str, Any]] = []
        for entry in expected:
            kind, value = entry.kind, entry.value
            if kind == "python":
                value = self._function(value)
            elif isinstance(value, float) and value.is_integer():
                value = int(value)
            else:
                value = map_texts(value, literal, keys=kind == "state")
            if CONDITIONS[kind].takes == "tools" and isinstance(value, dict) and "besides" in value:
                value = [*value.pop("besides"), value]
            found.append({kind: value})
        return found[0] if len(found) == 1 else found

    def case(self, case: Case) -> dict[str, Any]:
        """Return the keys of a case, with the turns of its first phase as its script."""
        turns = [
            {"say": literal(say.text), "expect": self._checks(say.expect)}
            if say.expect
            else literal(say.text)
            for phase in case.phases[:1]
            for say in phase.turns
        ]
        fields = {
            "name": case.name,
            "category": case.category,
            "tags": case.tags,
            "instructions": literal(case.whole_instructions or ""),
            "context": case.context,
            "given": map_texts(case.given, literal, keys=True),
            "variables": case.variables,
            "faults": case.faults,
            "inject": map_texts(msgspec.to_builtins(case.inject), literal),
            "turns": turns,
            "expect": self._checks(case.expect),
            "never": self._checks(case.never),
            "checks": list(map(self._function, case.checks)),
            "criteria": list(map(literal, case.criteria)),
            "policy": literal(case.policy or ""),
        }
        return _without_empty(fields)
