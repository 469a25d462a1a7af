"""Give the engine a session, a user and a grader for each conversation of a spec."""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from spec27_host.engine.playing import AskPerson, Trial
from spec27_host.records.events import Listener
from spec27_host.records.progress import Observer
from spec27_host.records.results import Result, Wait, total_usage
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import NODE_LOST, WORLD_ERROR, Transcript, Usage
from spec27_host.runs.openings import agents_of, mask_for, opening_for
from spec27_host.runs.planning import Job, blank_result, size
from spec27_host.runs.resources import Evaluation, RunModels
from spec27_host.runs.sampling import is_sampled
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.session import Session, SessionHost
from spec27_host.specs.model import Spec

if TYPE_CHECKING:
    from spec27_host.runs.recordings.recording import Recording

_MAX_STARTS = 5  # How often a conversation is started if its nodes keep dying.


@dataclass
class AgentState:
    """Whether an agent can load. Until that is known, one conversation at a time tries it."""

    agent: Agent
    can_load: bool = False
    failure: Transcript | None = None
    """A load failure that every conversation would meet, so the agent is not tried again."""
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class Player:
    """Plays a spec's conversations, and knows nothing of where they are stored.

    Raises ConfigError if an agent cannot be run. `hide` lists files that agents must not read,
    besides the spec's own.
    """

    def __init__(
        self,
        spec: Spec,
        host: SessionHost,
        hide: Iterable[str] = (),
        models: RunModels | None = None,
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
        self, job: Job, observers: Sequence[Observer] = (), ask_person: AskPerson | None = None
    ) -> Result | None:
        """Play and score one conversation. Returns None if its agent is known not to load.

        Without `ask_person`, human phases are skipped. Raises ConfigError if the host refuses the
        agent.
        """
        recordings = self.evaluation.recordings
        ask_once = ask_person and _remembering_answers(ask_person)
        # The usage of lost attempts gets its own role, so it counts against no limit or score.
        lost_usage: dict[str, Usage] = {}
        try_offline = True
        for _ in range(_MAX_STARTS):
            name = str(uuid.uuid4())
            sampled = is_sampled(name, job.case.sample_rate)
            blank = replace(blank_result(job, name), usage=lost_usage, sampled=sampled)
            trial = Trial(job.case, blank, self.evaluation, observers)
            recording = await recordings.open(job, try_offline=try_offline) if recordings else None
            if (result := await self._play_once(job, trial, recording, ask_once)) is None:
                break
            if recording and recording.is_tried_offline and result.reason == REPLAY_MISS:
                try_offline = False  # Its responses were recorded ones, and so cost nothing.
            elif result.reason == NODE_LOST:
                lost_usage = total_usage(*({"lost": usage} for usage in result.usage.values()))
            else:
                if recordings and recording:
                    await recordings.save(recording, job, result)
                break
        return result

    async def _play_once(
        self, job: Job, trial: Trial, recording: "Recording | None", ask: AskPerson | None
    ) -> Result | None:
        recordings, state = self.evaluation.recordings, self.agents[job.agent]
        opening = opening_for(state.agent, job.case, trial.blank, recording, self.on_event)
        if (session := await self._open(state, opening)) is None:
            return None
        if recordings is None or recording is None:
            return await trial.play(session, self._host, ask)
        trial.pack_recording = recording.pack
        with recordings.for_models(recording, job, trial.blank.id, session.log.mask):
            return await trial.play(session, self._host, ask)

    async def _open(self, state: AgentState, opening: Opening) -> Session | None:
        """Open a session, or return None if the agent is known not to load."""
        if not state.can_load:
            async with state.lock:
                if state.failure is not None:
                    return None
                if not state.can_load:
                    first = await self._host.open(opening)
                    transcript = first.log.transcript
                    # A load that depended on its context or its world may fail for one case alone.
                    state.can_load = (
                        transcript.ending is None
                        or first.log.described.read_context
                        or transcript.reason in (REPLAY_MISS, WORLD_ERROR)
                        or bool(opening.given)
                    )
                    state.failure = None if state.can_load else transcript
                    return first
        return await self._host.open(opening)


def _remembering_answers(ask_person: AskPerson) -> AskPerson:
    """Wrap `ask_person` so that a restarted conversation asks nobody the same thing twice."""
    answers: dict[object, str | None] = {}

    async def ask(
        result: Result, wait: Wait, announce: Callable[[], Awaitable[None]]
    ) -> str | None:
        so_far = (wait.phase_id, *((turn.user, turn.reply) for turn in result.turns))
        answers[so_far] = answers.get(so_far) or await ask_person(result, wait, announce)
        return answers[so_far]

    return ask
