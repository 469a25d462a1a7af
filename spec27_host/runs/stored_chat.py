"""Keep a live conversation: as a run of its own, to be reviewed and reopened, or as a case."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from anyio import to_thread
from msgspec.structs import asdict, replace

from spec27_host.records.cases import Case, Phase, Say
from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.summary import summarize
from spec27_host.records.past import Past
from spec27_host.records.results import total_usage
from spec27_host.records.traffic import TrafficPlan
from spec27_host.runs import stored_secrets
from spec27_host.runs.planning import blank_result, jobs
from spec27_host.runs.starting import create_run
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import Agent, options_of
from spec27_host.runtime.sessions.local_session import LocalSession
from spec27_host.specs import writing
from spec27_host.specs.model import AgentChoice, Spec
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.store import Store

_PHASE = "script"
_ADVICE = (
    "Saved from a chat. Its paths start at the top of the server's folder, so keep it there. "
    "Add checks: without them, the case passes whenever the agent does not break."
)


class Opening(NamedTuple):
    """What a live conversation was opened with."""

    name: str
    """The agent's name, as it is shown."""
    agent: Agent
    context: dict[str, Any]
    given: dict[str, Any]
    plan: TrafficPlan | None = None
    past: Past | None = None
    """The earlier turns, if the conversation continues a stored one."""
    options: Mapping[str, Any] = {}
    """The agent's options as its spec gives them, without the paths that the server hides."""
    note: str | None = None
    """What has changed in the spec since the stored conversation was played."""


async def store_chat(store: Store, workspace: str, opening: Opening, chat: LocalSession) -> str:
    """Store a live conversation that has ended as a run of its own, and return the run's id.

    The conversation is unscored, unless the agent broke it.
    """
    spec = _spec_of(workspace, opening, chat)
    mask = stored_secrets.mask_without_agents(spec)
    spec.cases = stored_secrets.masked_cases(spec.cases, mask)
    suite = Suite.for_scoring([spec], [mask])
    (job,) = jobs(spec)
    (evaluation,) = suite.evaluations.values()
    turns = [replace(turn, phase=_PHASE, actor="scripted") for turn in chat.transcript.turns]
    result = replace(
        blank_result(job, chat.id),
        **asdict(replace(chat.transcript, turns=turns)),
        usage=total_usage(*({"agent": turn.usage} for turn in turns if turn.usage)),
        sampled=bool(turns),
        packed_traffic=chat.packed_traffic,
    )
    result = await evaluation.grader(job.case, []).grade(result)
    run, _ = await to_thread.run_sync(create_run, store, suite, {}, ())
    await despite_an_outage(store, lambda: store.save(run.run_id, {0: result}, []))
    run.status, run.summary = "finished", summarize([result], {})
    await despite_an_outage(store, lambda: store.update(run))
    return run.run_id


def as_a_case(opening: Opening, chat: LocalSession, folder: Path) -> str:
    """Return a spec, as YAML to be saved in `folder`, that repeats the user's messages so far.

    The spec holds no secret.
    """
    if not chat.transcript.turns:
        raise ConfigError("Nothing has been said yet, so there is no case to download.")
    spec = _spec_of("default", opening, chat)
    spec.cases[0].name = f"chat-{chat.id[:8]}"
    spec.agents[0].options = {k: v for k, v in opening.options.items() if k != "isolation"}
    plan = stored_secrets.make_plan(spec, stored_secrets.mask_without_agents(spec), [])
    (agent,) = plan.spec.agents
    # A variable that holds a key is named as a secret, so that its value stays on the server.
    secrets = [*agent.options.get("secrets", []), *plan.withheld.get(agent.name, [])]
    agent.options = agent.options | {"secrets": list(dict.fromkeys(secrets))}
    return writing.spec_as_yaml(folder / "chat.spec27.yaml", plan.spec, _ADVICE)


def _spec_of(workspace: str, opening: Opening, chat: LocalSession) -> Spec:
    script = [Say(text=turn.user) for turn in chat.transcript.turns]
    case = Case(
        name="live conversation",
        phases=[Phase(id=_PHASE, actor="scripted", turns=script)],
        instructions=opening.context.get("instructions"),
        context=opening.context.get("data", {}),
        given=opening.given,
        faults=opening.plan.faults if opening.plan else [],
        is_unchecked=True,
    )
    path, options = str(opening.agent.path), options_of(opening.agent)
    agent = AgentChoice(name=opening.name, path=path, options=options)
    return Spec(name=f"Chat with {opening.name}", cases=[case], agents=[agent], workspace=workspace)
