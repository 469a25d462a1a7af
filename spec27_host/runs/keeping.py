"""Put a spec in the form that is stored, with no secret in it, and get it back."""

import hashlib
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import SUFFIXES
from spec27_host.runtime.environment import env_files, keys_among, read_env_file
from spec27_host.runtime.masking import Masker
from spec27_host.specs.model import Case, Spec
from spec27_host.store.records import Plan

_NOT_TEXT = {
    "name",
    "id",
    "kind",
    "actor",
    "trigger",
    "team",
    "strategy",
    "category",
    "checks",
    "key",
    "type",
    "target",
    "mode",
    "models",
    "source",
    "parts",
    "aggregation",
    "metrics",
    "variants",
}
_MAX_FILES = 500


def make_plan(spec: Spec, mask: Masker, reports: list[str]) -> Plan:
    agents, withheld = [], {}
    for agent in spec.agents:
        env = agent.options.get("env", {})
        names = [n for n, v in env.items() if mask(v) != v or keys_among({n: v})]
        if names:
            withheld[agent.name] = names
            plain = {name: value for name, value in env.items() if name not in names}
            agent = replace(agent, options=agent.options | {"env": plain})
        agents.append(agent)
    cases = masked_cases(spec.cases, mask)
    return Plan(
        spec=replace(spec, cases=cases, agents=agents),
        masked=cases != spec.cases,
        fingerprints={agent.name: fingerprint(agent.path or "") for agent in agents},
        withheld=withheld,
        reports=reports,
    )


def masked_cases(cases: list[Case], mask: Masker) -> list[Case]:
    def walk(value: Any, is_data: bool) -> Any:
        if isinstance(value, dict):
            return {
                key: item
                if key in _NOT_TEXT and not is_data
                else walk(item, is_data or key in ("variables", "context"))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [walk(item, is_data) for item in value]
        return mask(value) if isinstance(value, str) else value

    if not mask:
        return cases
    return [msgspec.convert(walk(msgspec.to_builtins(case), False), Case) for case in cases]


def true_cases(plan: Plan, mask: Masker) -> list[Case]:
    """Only the spec's file has the secrets that were masked in the plan."""
    if not plan.masked:
        return plan.spec.cases
    from spec27_host.specs.loading import load_spec

    names = {case.name for case in plan.spec.cases}
    cases = (
        [c for c in load_spec(plan.spec.path).cases if c.name in names] if plan.spec.path else []
    )
    if masked_cases(cases, mask) != plan.spec.cases:
        raise ConfigError(
            "This run's cases hold a secret, so they were not stored whole, and the spec or the "
            "secret has changed since. Put it back, or start a new run."
        )
    return cases


def mask_without_agents(spec: Spec) -> Masker:
    """For when an agent's file, or one of its secrets, may be gone."""
    secrets = []
    for agent in spec.agents:
        options, from_file = agent.options, {}
        with suppress(ConfigError):
            if "env_file" in options:
                from_file = read_env_file(Path(options["env_file"]), lenient=True)
        given = {**os.environ, **from_file, **options.get("env", {})}
        secrets += [given.get(name, "") for name in options.get("secrets", [])]
        files = env_files([os.path.dirname(agent.path or ""), *options.get("allow_read", [])])
        secrets += keys_among(from_file) + [key for file in files for key in file.secrets()]
    return Masker(secrets)


def require_withheld(plan: Plan, spec: Spec) -> None:
    for agent in spec.agents:
        given = [*agent.options.get("env", {}), *agent.options.get("secrets", [])]
        if lacking := [name for name in plan.withheld.get(agent.name, []) if name not in given]:
            raise ConfigError(
                f"{lacking[0]} looked like a key, so its value was not stored. "
                f"Pass it again: --env {lacking[0]}=... or --secret {lacking[0]}"
            )


def fingerprint(agent: str) -> str:
    """Of its file, the code beside it, and the packages beside it."""
    digest, top = hashlib.sha256(), os.path.dirname(agent)
    files = [agent]
    for folder, folders, names in islice(os.walk(top), _MAX_FILES):
        folders[:] = sorted(f for f in folders if os.path.exists(f"{folder}/{f}/__init__.py"))
        files += [f"{folder}/{name}" for name in sorted(names) if name.endswith(SUFFIXES)]
    for file in files[:_MAX_FILES]:
        with suppress(OSError):
            if os.path.isfile(file):
                digest.update(hashlib.sha256(Path(file).read_bytes()).digest())
    return digest.hexdigest()
