"""Give the engine a session, a user and a grader for each conversation of a spec."""

import os
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from spec27_host.agentclash.sampling import is_sampled
from spec27_host.engine.llm.models import Models
from spec27_host.engine.observer import Observer
from spec27_host.engine.playing import Participants, play, result_of
from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.phases import CaseUser
from spec27_host.records.errors import ConfigError
from spec27_host.records.events import Listener
from spec27_host.records.past import Past
from spec27_host.records.results import Result, Wait, total_usage
from spec27_host.records.traffic import REPLAY_MISS, Recorded, TrafficPlan
from spec27_host.records.transcript import NODE_LOST, WORLD_ERROR, Transcript, Usage
from spec27_host.runs.author_code import modules_of
from spec27_host.runs.planning import Job, blank_result, size
from spec27_host.runs.spec_resources import Evaluation
from spec27_host.runtime.agent import (
    Agent,
    named_secrets,
    note_spec_folder,
    unnamed_keys,
    with_answer_files_hidden,
)
from spec27_host.runtime.masking import Masker
from spec27_host.runtime.recorded_agent import agent_for
from spec27_host.runtime.sessions.session import Session, SessionHost
from spec27_host.specs.model import Spec, unshared

_MAX_STARTS = 5  # How often a conversation is started if its nodes keep dying.

AskPerson = Callable[[Result, Wait, Sequence[Observer]], Awaitable[str | None]]
"""Waits for a person's message, and returns None at the timeout.

It tells the observers as soon as a person can answer.
"""


@dataclass
class AgentState:
    """Whether an agent can load. Until that is known, one conversation at a time tries it."""

    agent: Agent
    can_load: bool = False
    failure: Transcript | None = None
    """A load failure that every conversation would meet, so the agent is not tried again."""
    lock: anyio.Lock = field(default_factory=anyio.Lock)


def agents_of(spec: Spec, hide: Iterable[str] = ()) -> dict[str, Agent]:
    """Return the spec's agents by name. None may read the spec's files or those in `hide`."""
    if not (spec.agents and all(agent.path for agent in spec.agents)):
        where = os.path.relpath(spec.path) if spec.path else "the spec"
        raise ConfigError(f"There is no agent to run. Add --agent FILE, or `agent:` to {where}.")
    agents, modules = {}, modules_of(spec)
    for choice in spec.agents:
        path = os.path.realpath(choice.path or "")
        # `load_functions` refuses an agent that is among these, and explains it better.
        answer_files = [f for f in (*spec.files, *unshared(modules, choice.options)) if f != path]
        options = with_answer_files_hidden(choice.options, [*answer_files, *hide])
        agent = agent_for(path, options, spec.record, spec.replay)
        agents[choice.name] = note_spec_folder(agent, spec.folder)
    return agents


def context_of(job: Job, conversation_id: str) -> dict[str, Any]:
    """Return the context that the agent is given about its case."""
    return {
        "conversation_id": conversation_id,
        "case": job.case.name,
        "trial": job.trial,
        "instructions": job.case.whole_instructions,
        "data": job.case.context,
    }


def mask_for(agents: Iterable[Agent]) -> Masker:
    """Make a masker for the agents' secrets. Raises ConfigError if a named secret is not set."""
    return Masker(s for a in agents for s in (*named_secrets(a).values(), *unnamed_keys(a)))


class Player:
    """Plays a spec's conversations, and knows nothing of where they are stored.

    Raises ConfigError if an agent cannot be run. `hide` lists files that agents must not read,
    besides the spec's own.
    """

    def __init__(
        self, spec: Spec, host: SessionHost, hide: Iterable[str] = (), models: Models | None = None
    ) -> None:
        agents = agents_of(spec, hide)
        self.agents = {name: AgentState(agent) for name, agent in agents.items()}
        self.evaluation = Evaluation(spec, mask_for(agents.values()), models)
        self.on_event: Listener | None = None
        self._host = host
        for agent in agents.values():
            host.prepare(agent, 0)

    def warm_up(self, most: int) -> None:
        """Have up to this many sandboxes started ahead of their conversations."""
        each = min(size(self.evaluation.spec), most) // len(self.agents)
        for state in self.agents.values():
            self._host.prepare(state.agent, each)

    async def play(
        self,
        job: Job,
        observers_of: Callable[[str], Sequence[Observer]] = lambda _: (),
        ask_person: AskPerson | None = None,
    ) -> Result | None:
        """Play and score one conversation. Returns None if its agent is known not to load.

        `observers_of` is called with the conversation's id. Without `ask_person`, human phases are
        skipped. Raises ConfigError if the host refuses the agent.
        """
        ask_once = ask_person and _remembering_answers(ask_person)
        # The usage of lost attempts gets its own role, so it counts against no limit or score.
        lost_usage: dict[str, Usage] = {}
        for _ in range(_MAX_STARTS):
            name = str(uuid.uuid4())
            sampled = is_sampled(name, job.case.sample_rate)
            blank = replace(blank_result(job, name), usage=lost_usage, sampled=sampled)
            result = await self._play_once(job, blank, observers_of, ask_once)
            if result is None or result.reason != NODE_LOST:
                break
            lost_usage = total_usage(*({"lost": usage} for usage in result.usage.values()))
        return result

    async def _play_once(
        self,
        job: Job,
        blank: Result,
        observers_of: Callable[[str], Sequence[Observer]],
        ask_person: AskPerson | None,
    ) -> Result | None:
        recordings = self.evaluation.recordings
        recording = None if recordings is None else await recordings.open(job)
        plan = None if recording is None else recording.plan()
        # A live simulator says other things each time, so only a script's turns can be compared.
        is_scripted = all(phase.actor == "scripted" for phase in job.case.phases)
        if plan is not None and not (plan.is_offline or is_scripted):
            plan.turns_with_a_model = []
        if job.case.faults:
            plan = replace(plan or TrafficPlan(), faults=job.case.faults)
        if (session := await self._open(job, blank.id, plan)) is None:
            return None
        sessions = [session]

        async def open_branch(past: Past) -> Session:
            rest = plan
            if plan is not None and plan.replay is not None:
                rest = replace(plan, replay=sessions[-1].unused)
            sessions.append(await self._opener(job, blank.id, rest)(past=past))
            return sessions[-1]

        def made() -> list[Recorded]:
            return [exchange for each in sessions for exchange in each.recorded]

        play_it = partial(self._play, job, blank, session, open_branch, observers_of(blank.id))
        if recordings is None or recording is None:
            return await play_it(ask_person, lambda: None)
        with recordings.for_models(recording, job, blank.id):
            result = await play_it(ask_person, lambda: recording.pack(made()))
        await recordings.save(recording, job, result, made(), sessions[-1].unused)
        return result

    async def _play(
        self,
        job: Job,
        blank: Result,
        session: Session,
        open_branch: Callable[[Past], Awaitable[Session]],
        observers: Sequence[Observer],
        ask_person: AskPerson | None,
        pack_recording: Callable[[], bytes | None],
    ) -> Result:
        async def ask(transcript: Transcript, wait: Wait) -> str | None:
            assert ask_person is not None
            return await ask_person(result_of(blank, transcript, participants), wait, observers)

        async def fails_so_far(kind: str, transcript: Transcript) -> bool:
            grader = make_grader(participants.session.unmasked_turns)
            return await grader.fails_so_far(kind, transcript)

        evaluation = self.evaluation
        make_grader = partial(evaluation.grader, job.case)
        context = UserContext(
            case=job.case,
            variant=job.variant,
            simulator=evaluation.simulator,
            functions=evaluation.functions,
            mask=session.mask,
            fails_so_far=fails_so_far,
            ask_person=ask if ask_person else None,
        )
        participants: Participants = Participants(
            session, CaseUser(context), context.notes, open_branch, pack_recording
        )
        return await play(blank, participants, make_grader, observers)

    def _opener(
        self, job: Job, conversation_id: str, plan: TrafficPlan | None
    ) -> Callable[..., Awaitable[Session]]:
        return partial(
            self._host.open,
            self.agents[job.agent].agent,
            context=context_of(job, conversation_id),
            given=job.case.given,
            on_event=self.on_event,
            plan=plan,
            may_branch=True,
        )

    async def _open(
        self, job: Job, conversation_id: str, plan: TrafficPlan | None
    ) -> Session | None:
        """Open a session, or return None if the agent is known not to load."""
        state = self.agents[job.agent]
        open_session = self._opener(job, conversation_id, plan)
        if not state.can_load:
            async with state.lock:
                if state.failure is not None:
                    return None
                if not state.can_load:
                    first = await open_session()
                    # A load that depended on its context or its world may fail for one case alone.
                    state.can_load = (
                        first.transcript.ending is None
                        or first.read_context
                        or first.transcript.reason in (REPLAY_MISS, WORLD_ERROR)
                        or bool(job.case.given)
                    )
                    state.failure = None if state.can_load else first.transcript
                    return first
        return await open_session()


def _remembering_answers(ask_person: AskPerson) -> AskPerson:
    """Wrap `ask_person` so that a restarted conversation asks nobody the same thing twice."""
    answers: dict[object, str | None] = {}

    async def ask(result: Result, wait: Wait, observers: Sequence[Observer]) -> str | None:
        so_far = (wait.phase_id, *((turn.user, turn.reply) for turn in result.turns))
        answers[so_far] = answers.get(so_far) or await ask_person(result, wait, observers)
        return answers[so_far]

    return ask
