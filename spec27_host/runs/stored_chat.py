"""Keep a live conversation: as a run of its own, to be reviewed and reopened, or as a case."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.engine.playing import Trial, result_of
from spec27_host.records.cases import Case, Phase, Say
from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.summary import summarize
from spec27_host.records.state import WorldRecord
from spec27_host.runs import stored_secrets
from spec27_host.runs.planning import blank_result, jobs
from spec27_host.runs.starting import create_run
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import options_of
from spec27_host.runtime.sessions.local_session import LocalSession
from spec27_host.specs import writing
from spec27_host.specs.model import AgentChoice, Spec
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.store import Store

_PHASE = "script"
RUN_PREFIX = "Chat with "
"""How the name of a stored chat's run begins."""
_TITLE_CHARACTERS = 60
_WHERE = "Saved from a chat. Its paths start at the top of the server's folder, so keep it there."
_ADD_CHECKS = "Add checks: without them, the case passes whenever the agent does not break."


class Source(NamedTuple):
    """The case that a chat starts as, and the name of its spec."""

    spec: str
    case: Case
    gives_checks: bool = False
    """Whether the person chose this case, so that a download keeps its checks."""
    judge: ModelSettings | None = None


async def store_chat(
    store: Store, workspace: str, name: str, session: LocalSession, world: WorldRecord | None
) -> str:
    """Store a live conversation that has ended as a run of its own, and return the run's id.

    `name` is the agent's, and `world` the last state that is known. The conversation is unscored,
    unless the agent broke it.
    """
    spec = _spec_of(workspace, name, session)
    suite = Suite.for_scoring([spec], [session.log.mask])
    (job,), (evaluation,) = jobs(spec), suite.evaluations.values()
    turns = [replace(turn, phase=_PHASE, actor="scripted") for turn in session.transcript.turns]
    more = {"turns": turns, "sampled": bool(turns), "packed_traffic": session.packed_traffic()}
    result = result_of(blank_result(job, session.id), session.log, **more)
    result = replace(await Trial(job.case, result, evaluation).score(), world=world)
    run, _ = await to_thread.run_sync(create_run, store, suite, {}, ())
    await despite_an_outage(store, lambda: store.save(run.run_id, {0: result}, []))
    run.status, run.summary = "finished", summarize([result], {})
    await despite_an_outage(store, lambda: store.update(run))
    return run.run_id


def as_a_case(
    name: str,
    options: Mapping[str, Any],
    session: LocalSession,
    source: Source | None,
    folder: Path,
) -> str:
    """Return a spec, as YAML to be saved in `folder`, that repeats the user's messages so far.

    `name` and `options` are the agent's. The spec holds no secret.
    """
    if not session.transcript.turns:
        raise ConfigError("Nothing has been said yet, so there is no case to download.")
    spec = _spec_of("default", name, session)
    spec.cases[0].name = f"chat-{session.id[:8]}"
    if source is not None and source.gives_checks:
        spec.cases, spec.judge = [_with_checks(spec.cases[0], source.case)], source.judge
    spec.agents[0].options = {k: v for k, v in options.items() if k != "isolation"}
    plan = stored_secrets.make_plan(spec, session.log.mask, [])
    (agent,) = plan.spec.agents
    # A variable that holds a key is named as a secret, so that its value stays on the server.
    secrets = [*agent.options.get("secrets", []), *plan.withheld.get(agent.name, [])]
    agent.options = agent.options | {"secrets": list(dict.fromkeys(secrets))}
    is_checked = spec.cases[0].has_checks or spec.cases[0].expectations
    advice = _WHERE if is_checked else f"{_WHERE} {_ADD_CHECKS}"
    return writing.spec_as_yaml(folder / "chat.spec27.yaml", plan.spec, advice)


def _with_checks(chat: Case, original: Case) -> Case:
    """Give a chat's case the original's checks. A turn keeps its own while the messages agree."""
    scripted = (say for phase in original.phases[:1] for say in phase.turns)
    turns = chat.phases[0].turns
    same = list(
        takewhile(lambda pair: pair[0].text == pair[1].text, zip(scripted, turns, strict=False))
    )
    phase = replace(chat.phases[0], turns=[say for say, _ in same] + turns[len(same) :])
    # In a spec, a goal would have a model go on with the conversation.
    goal = [f"The user's goal is reached: {original.goal}"] if original.goal else []
    is_gold = original.judge_goal and original.team == "gold"
    kept = ("expect", "never", "checks", "policy", "variables")
    return replace(
        chat,
        phases=[phase],
        criteria=[*goal * is_gold, *original.criteria],
        **{name: getattr(original, name) for name in kept},
    )


def _spec_of(workspace: str, name: str, session: LocalSession) -> Spec:
    """Return a spec whose one case repeats a chat, with its secrets masked."""
    request = session.request
    script = [Say(text=turn.user) for turn in session.transcript.turns]
    first = " ".join(script[0].text.split()) if script else ""
    case = Case(
        name=first[:_TITLE_CHARACTERS] + "…" * (len(first) > _TITLE_CHARACTERS) or "empty chat",
        phases=[Phase(id=_PHASE, actor="scripted", turns=script)],
        instructions=request.context["instructions"],
        context=request.context["data"],
        given=dict(request.opening.given or {}),
        faults=list(request.opening.faults),
        inject=request.opening.injection,
        is_unchecked=True,
    )
    agent, cases = request.opening.agent, stored_secrets.masked_cases([case], request.mask)
    choice = AgentChoice(name=name, path=str(agent.path), options=options_of(agent))
    return Spec(name=RUN_PREFIX + name, cases=cases, agents=[choice], workspace=workspace)
