"""Write a scripted case as a spec that reads back the same."""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from spec27_host.llm.settings import ModelSettings
from spec27_host.records.cases import Case, Expectation
from spec27_host.records.errors import HostError
from spec27_host.runtime.agent import convert_paths
from spec27_host.specs.documents import Bare, typed
from spec27_host.specs.model import AgentChoice, Spec
from spec27_host.specs.templates import LITERAL_BRACES, map_texts


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        is_plain = text.isprintable() and typed(Bare(text)) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def write_spec(path: Path, spec: Spec, description: str) -> None:
    """`spec` has one scripted case and one agent."""
    form = _Form(os.path.dirname(os.path.realpath(path)))
    (case,), (agent,) = spec.cases, spec.agents
    world = _given({name: agent.options.get(name) for name in ("fixture", "services")})
    own = {name: value for name, value in agent.options.items() if name not in world}
    fields = {
        "description": description,
        "agent": form.agent(replace(agent, options=own)),
        **convert_paths(world, form.near),
        "judge": case.is_judged and spec.judge and _judge(spec.judge, spec.judge_guidance),
        "trials": spec.trials > 1 and spec.trials,
        "cases": [form.case(case)],
    }
    data = msgspec.json.decode(msgspec.json.encode(_given(fields), enc_hook=str))
    if path.suffix.lower() == ".json":
        text = json.dumps(data, indent=2) + "\n"
    else:
        text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise HostError(f"Cannot write {path}: {error.strerror}. It would hold:\n{text}") from None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _judge(settings: ModelSettings, guidance: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(settings)
    price = settings.price and {"input": settings.price[0], "output": settings.price[1]}
    extra = fields.pop("request", None)
    return fields | _given({"extra_body": extra, "price": price, "guidance": guidance})


class _Form:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def near(self, path: str) -> str:
        """Relative, so that a checkout can move, unless the two share only the root."""
        if not os.path.isabs(path) or os.path.commonpath([path, self._folder]) == "/":
            return path
        return os.path.relpath(path, self._folder)

    def _function(self, name: str) -> str:
        file, _, function = name.rpartition(":")
        return f"{self.near(file)}:{function}"

    def _text(self, text: str) -> str:
        """Escape what would be read as a placeholder."""
        return re.sub(r"\{\{(?!\{)", LITERAL_BRACES, text)

    def agent(self, agent: AgentChoice) -> object:
        options = convert_paths(_given(agent.options), self.near)
        if "url" in options:
            return options
        path = self.near(agent.path or "")
        return {"path": path, **options} if options else path

    def _checks(self, expected: list[Expectation]) -> object:
        found: list[dict[str, Any]] = []
        for kind, value in ((entry.kind, entry.value) for entry in expected):
            if kind == "python":
                value = self._function(value)
            elif isinstance(value, float) and value.is_integer():
                value = int(value)
            else:
                value = map_texts(value, self._text, keys=kind == "state")
            found.append({kind: value})
        return found[0] if len(found) == 1 else found

    def case(self, case: Case) -> dict[str, Any]:
        turns = [
            {"say": self._text(say.text), "expect": self._checks(say.expect)}
            if say.expect
            else self._text(say.text)
            for say in case.phases[0].turns
        ]
        fields = {
            "name": case.name,
            "category": case.category,
            "tags": case.tags,
            "instructions": self._text(case.instructions or ""),
            "context": case.context,
            "given": map_texts(case.given, self._text, keys=True),
            "variables": case.variables,
            "faults": case.faults,
            "turns": turns,
            "expect": self._checks(case.expect),
            "never": self._checks(case.never),
            "checks": list(map(self._function, case.checks)),
            "criteria": list(map(self._text, case.criteria)),
            "policy": self._text(case.policy or ""),
        }
        return _given(fields)
