"""Decide what a run will do, from its specs and the caller's choices."""

import os
import re
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash import card
from spec27_host.engine.checks.participation import only_forbids, reads_traffic
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.records.transcript import Ending
from spec27_host.runs.case_selection import choose_cases
from spec27_host.runs.recordings.names import with_folders
from spec27_host.runtime import endpoint
from spec27_host.runtime.agent import OPTIONS, Agent, convert_paths, name_of, options_of
from spec27_host.runtime.entry_point import locate
from spec27_host.runtime.options import PathLike
from spec27_host.specs.model import AgentChoice, Spec, with_world
from spec27_host.warden.policy.paths import is_within

MAX_CONVERSATIONS = 5_000_000


class Choices(msgspec.Struct, kw_only=True):
    """The caller's flags or arguments, which override the spec."""

    agents: Sequence[Agent | PathLike] = ()
    options: Mapping[str, Any] = {}
    cases: Sequence[str] = ()
    tags: Sequence[str] = ()
    trials: int | None = None
    concurrency: int | None = None
    token_budget: int | None = None
    model: str | None = None
    simulator_model: str | None = None
    judge_model: str | None = None
    skip_human: bool = False
    workspace: str | None = None
    record: PathLike | None = None
    replay: PathLike | None = None
    prunes: bool = False


class Job(NamedTuple):
    """One conversation that a run has planned."""

    position: int
    """The conversation's place in the run, from 0."""
    case: Case
    trial: int
    agent: str
    variant: str | None = None
    spec: str | None = None
    """The name of the job's spec, in a run of several specs."""


def by_key(specs: Sequence[Spec]) -> dict[str | None, Spec]:
    """Key a run's specs as `Job.spec` does: by name, or by None in a run of a single spec."""
    return {spec.name if len(specs) > 1 else None: spec for spec in specs}


def jobs(*specs: Spec) -> Iterator[Job]:
    """Yield a run's jobs in order.

    Agents alternate, so a run that stops early treats them alike.
    """
    positions = count()
    for key, spec in by_key(specs).items():
        for case, trials in spec.planned():
            for trial, variant, agent in product(range(trials), case.variants, spec.agent_names):
                yield Job(next(positions), case, trial, agent, variant, key)


def blank_result(job: Job, conversation_id: str) -> Result:
    """Make the result of a job's conversation before anything has happened in it."""
    case = job.case
    return Result(
        id=conversation_id,
        agent=job.agent,
        case=case.name,
        trial=job.trial,
        variant=job.variant,
        injected_into=case.inject.target if case.inject else None,
        category=case.category,
        reports_tools=False,
        spec=job.spec,
        tags=case.tags,
        known_failure=case.known_failure,
    )


def relabelled(result: Result, case: Case) -> Result:
    """Return a stored result with the current category, tags and known failure of its case."""
    return replace(result, category=case.category, tags=case.tags, known_failure=case.known_failure)


def not_run(job: Job, run_id: str) -> Result:
    """Make the result that stands for a conversation that never began."""
    result = blank_result(job, str(uuid.uuid5(uuid.UUID(run_id), str(job.position))))
    return replace(result, ending=Ending.CANCELLED, reason="not_run")


def size(spec: Spec) -> int:
    """Count the conversations of a spec."""
    return sum(len(case.variants) * trials for case, trials in spec.planned()) * len(
        spec.agent_names
    )


def settle(spec: Spec, choices: Choices) -> Spec:
    """Apply the caller's choices to a spec. Raises ConfigError if a choice cannot be used."""
    return settle_all([spec], choices)[0]


def settle_all(specs: Sequence[Spec], choices: Choices) -> list[Spec]:
    """Apply the caller's choices to a run's specs. A spec with no chosen case is left out."""
    chosen = choose_cases(specs, choices.cases, choices.tags)
    settled = [_settle(spec, choices) for spec in chosen]
    if sum(map(size, settled)) > MAX_CONVERSATIONS:
        raise ConfigError(
            f"A run may have at most {MAX_CONVERSATIONS:,} conversations. Lower --trials."
        )
    return settled


def _settle(spec: Spec, choices: Choices) -> Spec:
    numbers = {}
    for name in ("trials", "concurrency", "token_budget"):
        if (value := getattr(choices, name)) is not None:
            if not isinstance(value, int) or value < 1:
                raise ConfigError(f"--{name.replace('_', '-')} must be 1 or more, not {value!r}.")
            numbers[name] = value
    judge = _model_settings(spec.judge, spec.simulator, choices.judge_model or choices.model)
    simulator = _model_settings(
        spec.simulator, spec.judge, choices.simulator_model or choices.model
    )
    if not (judge and judge.model):
        judge = _model_settings(spec.judge, simulator, None)
    if not (simulator and simulator.model):
        simulator = _model_settings(spec.simulator, judge, None)
    spec = replace(
        spec,
        cases=[_apply_to_case(case, choices) for case in spec.cases],
        shares_budget=spec.shares_budget or choices.token_budget is not None,
        chosen_judge=choices.judge_model or choices.model or spec.chosen_judge,
        skip_human=spec.skip_human or choices.skip_human,
        workspace=workspace_name(choices.workspace or spec.workspace),
        agents=_agents(spec, choices),
        is_selection=spec.is_selection
        or bool(choices.cases or choices.tags)
        or bool(choices.agents and len(spec.agents) > 1),
        judge=judge,
        simulator=simulator,
        **numbers,
    )
    return _with_recordings(spec, choices)


def _with_recordings(spec: Spec, choices: Choices) -> Spec:
    """Apply the choices about recordings, and observe the agents if the spec needs that."""
    folders = {
        name: os.path.realpath(os.path.expanduser(folder))
        for name in ("record", "replay")
        if (folder := getattr(choices, name)) is not None
    }
    spec = replace(spec, **folders)
    if choices.prunes and not (spec.record or spec.replay):
        raise ConfigError(
            "--prune-recordings needs a folder of recordings. Add --replay DIR or --record DIR."
        )
    implied: dict[str, Any] = {"replay_ignore": spec.replay_ignore} if spec.replay_ignore else {}
    is_steered = any(case.faults or case.inject or case.backtracks for case in spec.cases)
    if spec.record or spec.replay or is_steered:
        implied["observe"] = True
    agents = spec.agents
    needs_traffic = any(reads_traffic(case) or card.reads_traffic(case) for case in spec.cases)
    if needs_traffic or any(map(only_forbids, spec.cases)):
        agents = [_observed_by_default(agent, needs_traffic) for agent in agents]
    if implied:
        agents = [replace(agent, options=_merge(agent.options, implied)) for agent in agents]
    return replace(
        spec,
        agents=agents,
        prunes=spec.prunes or choices.prunes,
        is_whole=spec.is_whole and not (choices.cases or choices.tags or choices.trials),
    )


def _is_deployed(agent: AgentChoice) -> bool:
    return endpoint.built_in(agent.path or "") == endpoint.AGENT_FILE


def _observed_by_default(agent: AgentChoice, needs_traffic: bool) -> AgentChoice:
    """Observe an agent unless its options say otherwise, for its checks or to see an outage."""
    is_unconfined = agent.options.get("isolation") == "process"
    is_observed_anyway = agent.options.get("restarts")
    if _is_deployed(agent) or is_observed_anyway or (is_unconfined and not needs_traffic):
        return agent
    return replace(agent, options={"observe": True} | agent.options)


def replay_flag(spec: Spec) -> str | None:
    """Return the flag that uses a run's recordings again, if that run was only a replay."""
    if spec.replay is None or spec.record:
        return None
    return f"--replay {shlex.quote(os.path.relpath(spec.replay))}"


def workspace_name(name: str) -> str:
    """Return the name, or raise ConfigError if it is not valid for a workspace."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise ConfigError(
            f"A workspace's name may have only letters, digits, '.', '_' and '-': {name!r}."
        )
    return name


def _apply_to_case(case: Case, choices: Choices) -> Case:
    """Let the caller's trials and models override those of a case, its phases and judges."""
    if case.trials and choices.trials:
        case = replace(case, trials=None)
    if case.steered and (choices.simulator_model or choices.model):
        case = replace(case, phases=[replace(phase, model=None) for phase in case.phases])
    if name := choices.judge_model or choices.model:
        case = card.with_judge_model(case, name)
    return case


def _model_settings(
    own: ModelSettings | None, other: ModelSettings | None, name: str | None
) -> ModelSettings | None:
    """Return the settings for the judge or the simulator. `name` overrides the model.

    A role with no settings of its own uses the other role's model and server.
    """
    if own is None and other is not None:
        price = other.price if name in (None, other.model) else None
        own = replace(other.server(), price=price)
    if name and not name.isprintable():
        raise ConfigError(f"{name!r} is not a model's name. Type it again.")
    if own is not None and own.model and name not in (None, own.model):
        own = replace(own, price=None)  # The price was for another model.
    name = name or next((role.model for role in (own, other) if role and role.model), None)
    return replace(own or ModelSettings(), model=name) if name else own


def _agents(spec: Spec, choices: Choices) -> list[AgentChoice]:
    """Return the agents to run, each with a unique name and its final options."""
    agents = [
        agent_named(spec, agent, choices.options.get("root")) for agent in choices.agents
    ] or spec.agents
    if (name := endpoint.name_for(choices.options)) and not any(each.path for each in agents):
        named = agent_named(spec, endpoint.file_for(choices.options), None)
        root = {"root": os.getcwd()} if choices.options.get("command") else {}
        agents = [replace(named, name=name, options=root | named.options)]
    settled: dict[str, AgentChoice] = {}
    for agent in agents:
        name, number = agent.name, 1
        while name in settled:
            number += 1
            name = f"{agent.name} ({number})"
        options = _merge(with_world(spec.world, agent.options), choices.options)
        chosen = list(dict.fromkeys([*agent.chosen, *_names_of(choices.options)]))
        settled[name] = replace(agent, name=name, options=options, chosen=chosen)
    return with_folders(list(settled.values()), [agent for agent in spec.agents if agent.path])


def _names_of(options: Mapping[str, Any]) -> list[str]:
    variables = [f"env.{name}" for name in options.get("env") or {}]
    return [*(name for name in options if name != "env"), *variables]


def with_current_options(stored: AgentChoice, current: Spec) -> AgentChoice:
    """Give a stored agent the options that its spec has now, apart from those the caller set."""
    named = [each for each in current.agents if each.name == stored.name]
    entry = named[0] if named else agent_named(current, _as_a_caller_names(stored), None)
    options, old = with_world(current.world, entry.options), stored.options
    # The run may have turned the gateway on, which its stored responses need.
    kept = {name: old[name] for name in ("observe", *stored.chosen) if name in old}
    variables = {k: v for k, v in old.get("env", {}).items() if f"env.{k}" in stored.chosen}
    return replace(
        stored, options=_merge(options, kept | ({"env": variables} if variables else {}))
    )


def _as_a_caller_names(agent: AgentChoice) -> str:
    return str(agent.options["url"] if _is_deployed(agent) else agent.path or "")


def agent_named(spec: Spec, agent: Agent | PathLike, root: PathLike | None) -> AgentChoice:
    """Resolve an agent that the caller names, with the options that it inherits from the spec."""
    if isinstance(agent, Agent):
        hidden = {"hide": spec.agents[0].options.get("hide", [])} if spec.agents else {}
        options = _merge(hidden, options_of(agent))
        name, chosen = name_of(agent), _names_of(options)
        return AgentChoice(name=name, path=str(agent.path), options=options, chosen=chosen)
    first = spec.agents[0].options if spec.agents else {}
    path, implied = locate(agent, root=root or first.get("root"))
    path = os.path.abspath(path)
    # It runs as the spec's own entry for that file would, or else as the spec's first agent.
    real = os.path.realpath(path)
    same_file = [
        entry for entry in spec.agents if entry.path and os.path.realpath(entry.path) == real
    ]
    same_file.sort(key=lambda entry: entry.options.get("url") != implied.get("url"))
    options = same_file[0].options if same_file else _for_another_file(spec, real)
    name = os.fsencode(agent).decode(errors="replace")
    return AgentChoice(name=name, path=path, options=options | implied)


def _for_another_file(spec: Spec, path: str) -> dict[str, Any]:
    """Return the first agent's options, without those that apply only to that agent's file."""
    options = dict(spec.agents[0].options) if spec.agents else {}
    if spec.agents and spec.agents[0].path:
        for name in ("function", *endpoint.OPTIONS):
            options.pop(name, None)
        if "root" in options and not is_within(path, os.path.realpath(options["root"])):
            del options["root"]
    return options


def _merge(options: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `given` into `options`. Paths become absolute, so a run can resume from any folder."""
    merged = dict(options)
    if given.get("network"):
        merged.pop("allow_hosts", None)
    elif given.get("allow_hosts"):
        merged.pop("network", None)
    for name, value in convert_paths(given, _absolute).items():
        merged[name] = OPTIONS[name].merge(merged.get(name), value)
    return merged


def _absolute(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))
