"""Remove the secrets from a spec before it is stored, and restore them when it is used again."""

from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from spec27_host.agentclash.card import judge_models, with_judge_model
from spec27_host.engine.checks.kinds import CONDITIONS
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import MASK, Masker, mask_data
from spec27_host.runs.fingerprints import digests, fingerprint
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.environment import keys_among
from spec27_host.runtime.secrets import Secrets
from spec27_host.runtime.worlds.database_option import without_password
from spec27_host.specs.model import Spec, with_world
from spec27_host.store.records import Plan

# These name things, and must stay as they are even if a secret happens to be spelt the same.
_IDENTIFIER_FIELDS = {
    *("name", "id", "kind", "actor", "trigger", "team", "strategy", "category", "variants"),
    *("checks", "function", "key", "type", "target", "mode", "models", "source", "parts"),
    *("aggregation", "metrics", "tags"),
}
_DATA_FIELDS = ("variables", "context", "config")
_MAX_SECRET_CHARACTERS = 1024
_CHANGED = (
    "This run's {} hold a secret, so they were not stored whole, and the spec or the secret has "
    "changed since. Undo the change, or start a new run."
)


def make_plan(spec: Spec, mask: Masker, reports: list[str]) -> Plan:
    """Make the plan that is stored for a spec. The plan holds no secret."""
    agents, withheld, stored = [], {}, without_secrets(spec, mask)
    for agent in stored.agents:
        env = agent.options.get("env", {})
        if names := _names_with_secrets(env, mask):
            withheld[agent.name] = names
            plain = {name: value for name, value in env.items() if name not in names}
            agent = replace(agent, options=agent.options | {"env": plain})
        agents.append(agent)
    return Plan(
        spec=replace(stored, agents=agents),
        masked=stored.checked_cases != spec.checked_cases,
        fingerprints={a.name: fingerprint(a.path or "", a.options.get("root")) for a in agents},
        withheld=withheld,
        reports=reports,
        digests=digests(spec, mask),
    )


def without_secrets(spec: Spec, mask: Masker) -> Spec:
    """Mask the spec's text and its models' keys. Of the agents' options, mask only worlds."""
    return replace(
        _with_checked_cases(spec, masked_cases(spec.checked_cases, mask)),
        agents=[replace(a, options=_world_masked(a.options, mask)) for a in spec.agents],
        world=_world_masked(spec.world, mask),
        judge=spec.judge and spec.judge.without_keys(),
        simulator=spec.simulator and spec.simulator.without_keys(),
        judge_guidance=spec.judge_guidance and mask(spec.judge_guidance),
        notices=[],  # They have been shown, and may quote part of a secret.
    )


def _names_with_secrets(env: dict[str, Any], mask: Masker) -> list[str]:
    """Return the names of the variables that hold a secret, or what looks like a key."""
    texts = {name: str(value) for name, value in env.items()}
    return [name for name, text in texts.items() if mask(text) != text or keys_among({name: text})]


def _world_masked(options: dict[str, Any], mask: Masker) -> dict[str, Any]:
    def masked(entry: dict[str, Any]) -> dict[str, Any]:
        new = {key: mask_data(mask, entry[key]) for key in ("env", "replies") if key in entry}
        if "env" in new:
            new["env"] |= dict.fromkeys(_names_with_secrets(new["env"], mask), MASK)
        return entry | new

    if options.get("database"):
        options = options | {"database": without_password(options["database"])}
    if "services" not in options:
        return options
    services = {origin: masked(entry) for origin, entry in options["services"].items()}
    return options | {"services": services}


def masked_cases(cases: list[Case], mask: Masker) -> list[Case]:
    """Mask the secrets in the cases' text and data. Fields that name things are not masked."""

    def walk(value: Any, is_data: bool) -> Any:
        if isinstance(value, list):
            return [walk(item, is_data) for item in value]
        if not isinstance(value, dict):
            return mask_text(value) if isinstance(value, str) else value
        if not is_data and "phases" in value and "given" in value:  # This is the case itself.
            given = mask_data(mask, value.pop("given"))
            return walk(value, False) | {"given": given}
        if (
            not is_data
            and isinstance(value.get("value"), dict | list)
            and value["kind"] in CONDITIONS
        ):
            return value | {"value": mask_data(mask, value["value"])}
        return {
            key: item
            if key in _IDENTIFIER_FIELDS and not is_data
            else walk(item, is_data or key in _DATA_FIELDS)
            for key, item in value.items()
        }

    def masked(case: Case) -> Case:
        if _has_a_secret_across_parts(case.instruction_parts, mask):
            case = replace(case, instructions=case.whole_instructions, instruction_parts=[])
        changed = msgspec.convert(walk(msgspec.to_builtins(case), False), Case)
        # A field with no secret keeps its original object, which other cases may share.
        pairs = zip(astuple(case), astuple(changed), Case.__struct_fields__, strict=True)
        return replace(case, **{name: new for old, new, name in pairs if old != new})

    mask_text = cache(mask)  # Cases share their large texts, and so can share the masked ones.
    return list(map(masked, cases)) if mask else cases


def _has_a_secret_across_parts(parts: list[str], mask: Masker) -> bool:
    """Whether a secret spans two parts, so that masking each part alone would miss it."""
    ends = [
        p
        if len(p) < 2 * _MAX_SECRET_CHARACTERS
        else f"{p[:_MAX_SECRET_CHARACTERS]}\n{p[-_MAX_SECRET_CHARACTERS:]}"
        for p in parts
    ]
    return mask("".join(ends)) != "".join(map(mask, ends))


def restored(spec: Spec, has_masked_cases: bool, mask: Masker) -> Spec:
    """Return a stored spec with its secrets, which are taken from the spec's file.

    Raises ConfigError if a case or a service that held one has changed in the file.
    """
    if has_masked_cases:
        spec = _with_checked_cases(spec, _unmasked_cases(spec, mask))
    return with_model_keys(spec if spec.imported else _with_worlds(spec, mask))


def _with_checked_cases(spec: Spec, cases: list[Case]) -> Spec:
    if spec.shared_checks is None:
        return replace(spec, cases=cases)
    return replace(spec, shared_checks=cases[0])


def _unmasked_cases(spec: Spec, mask: Masker) -> list[Case]:
    written = {case.name: case for case in _load_from_file(spec).checked_cases}
    cases = []
    for stored in spec.checked_cases:
        if MASK not in str(stored):
            cases.append(stored)
            continue
        case = written.get(stored.name) and _with_run_choices(written[stored.name], stored)
        if case is None or masked_cases([case], mask) != masked_cases([stored], mask):
            raise ConfigError(_CHANGED.format("cases"))
        cases.append(case)
    return cases


def _with_run_choices(case: Case, stored: Case) -> Case:
    """Give a case from the spec's file the models and trials of its stored copy."""
    if len(models := judge_models(stored)) == 1:
        case = with_judge_model(case, models.pop())
    if not any(phase.model for phase in stored.phases):
        case = replace(case, phases=[replace(phase, model=None) for phase in case.phases])
    return replace(case, trials=stored.trials)


def _with_worlds(spec: Spec, mask: Masker) -> Spec:
    """Take from the spec's file the secrets that were masked in its services and its database."""

    def whole(options: dict[str, Any]) -> dict[str, Any]:
        masked = [name for name in ("services", "database") if MASK in str(options.get(name))]
        return options | {name: as_written(name, options) for name in masked}

    def as_written(name: str, options: dict[str, Any]) -> Any:
        written, stored = _load_from_file(spec), _world_masked(options, mask)[name]
        for own in (written.world, *(agent.options for agent in written.agents)):
            merged = with_world(written.world, own)
            if _world_masked(merged, mask).get(name) == stored:
                return merged[name]
        raise ConfigError(
            _CHANGED.format("services" if name == "services" else "database settings")
        )

    agents = [replace(agent, options=whole(agent.options)) for agent in spec.agents]
    return replace(spec, agents=agents, world=whole(spec.world))


def with_model_keys(spec: Spec) -> Spec:
    """Take from the spec's file the keys that were masked in its models' headers and queries."""

    def whole(stored: ModelSettings | None) -> ModelSettings | None:
        if stored is None or MASK not in str(stored.server()):
            return stored
        with suppress(ConfigError):  # The model then says what it lacks, if it is needed.
            written = _load_from_file(spec)
            for own in filter(None, [written.judge, written.simulator]):
                if own.server().without_keys() == stored.server():
                    return replace(
                        stored, base_url=own.base_url, headers=own.headers, query=own.query
                    )
        return stored

    return replace(spec, judge=whole(spec.judge), simulator=whole(spec.simulator))


def _load_from_file(spec: Spec) -> Spec:
    from spec27_host.loading import load_spec

    if not spec.path:
        return Spec(name=spec.name, cases=[])
    return load_spec(spec.path, shared_only=spec.imported is not None)


def mask_of(spec: Spec) -> Masker:
    """Make a spec's masker without making its agents, whose files or secrets may be gone."""
    return Masker(value for a in spec.agents for value in Secrets(a.path or "", a.options))


def require_withheld(plan: Plan, spec: Spec) -> None:
    """Raise ConfigError unless every variable that was not stored has been given again."""
    for agent in spec.agents:
        given = [*agent.options.get("env", {}), *map(name_in, agent.options.get("secrets", []))]
        if lacking := [name for name in plan.withheld.get(agent.name, []) if name not in given]:
            raise ConfigError(
                f"{lacking[0]} looked like a key, so its value was not stored. "
                f"Pass it again: --env {lacking[0]}=... or --secret {lacking[0]}"
            )
