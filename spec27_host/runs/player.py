"""Play and score the conversations of one spec. This knows nothing of where they are stored."""

import os
import re
import uuid
from collections.abc import Iterable
from functools import partial
from typing import Any

import anyio
import msgspec

from spec27_host.records.errors import AgentError, ConfigError, HostError
from spec27_host.records.events import Listener
from spec27_host.records.results import Result, Sink, add_usage
from spec27_host.records.transcript import NODE_LOST, Transcript, Usage
from spec27_host.runs.marker import Marker
from spec27_host.runs.planning import Job, blank_result, size
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.conversation import Conversation
from spec27_host.runtime.host import Host
from spec27_host.runtime.masking import Masker
from spec27_host.scoring.scorer import Scorer
from spec27_host.simulation.loop import Answers, Cast, Simulation
from spec27_host.specs.model import Spec

_DOUBTFUL_LOADS = 3
_LAST_CHECKS = 2
_STARTS = 5  # Of a conversation whose nodes die.
_HEAD_START = 100
_NOWHERE = Sink()


class Entrant:
    """One agent of a run. Until it has loaded once, only one conversation at a time tries it."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.has_loaded = self.is_to_blame = False
        self.lock = anyio.Lock()
        # A load that reads its context may fail for one case alone.
        reads_context = re.search(rb"spec27(\.| import .*)context", agent.path.read_bytes())
        self.chances = _DOUBTFUL_LOADS if reads_context else 1


class Player(Marker):
    """Raises ConfigError if an agent cannot be run. `hide` adds to the spec's own files."""

    def __init__(self, spec: Spec, host: Host, hide: Iterable[str] = ()) -> None:
        if not (spec.agents and all(agent.path for agent in spec.agents)):
            raise ConfigError(
                "There is no agent to run. Add --agent FILE, or `agent:` to the spec."
            )
        self.on_event: Listener | None = None
        self.entrants: dict[str, Entrant] = {}
        self._host = host
        secrets = []
        for choice in spec.agents:
            if os.path.realpath(choice.path or "") in spec.files:
                raise ConfigError(f"{choice.name} holds checks too. Give them a file of their own.")
            hidden = [*choice.options.get("hide", []), *spec.files, *hide]
            options: dict[str, Any] = {**choice.options, "hide": hidden}
            agent = Agent(choice.path or "", **options)
            secrets += agent._secrets()
            if host._ceiling is not None:
                host._ceiling._apply(agent)
            self.entrants[choice.name] = Entrant(agent)
        super().__init__(spec, Masker(secrets))
        self.cast = Cast(self.simulator, person=None, listener=None, run_id="")

    def warm_up(self) -> None:
        """Have sandboxes started while the run does the rest of its preparing."""
        each = min(size(self.spec), _HEAD_START) // len(self.entrants)
        for entrant in self.entrants.values():
            self._host._prepare(entrant.agent, each)

    async def play(self, job: Job, sink: Sink = _NOWHERE) -> Result | None:
        """None if its agent has turned out not to load. Raises ConfigError if it is refused."""
        answers: Answers = {}
        lost: dict[str, Usage] = {}  # Apart, so that it counts against no limit or score.
        for _ in range(_STARTS):
            result, scorer = blank_result(job, str(uuid.uuid4())), self.scorer(job.case)
            add_usage(result.usage, lost)
            if not await self._converse(job, result, scorer, sink, answers):
                return None
            if result.reason != NODE_LOST:
                break
            sink.note(job.position, result)
            lost = {}
            for usage in result.usage.values():
                add_usage(lost, {"lost": usage})
        result.sampled = result.played_out and _is_sampled(result.id, job.case.sample_rate)
        try:
            await scorer.check(result)
            if scorer.needs_judge(result):
                await sink.save(job.position, result)  # The agent's part need never be repeated.
                await self.judge(scorer, result)
        finally:
            await sink.save(job.position, result)
        return result

    async def _converse(
        self, job: Job, result: Result, scorer: Scorer, sink: Sink, answers: Answers
    ) -> bool:
        """Fills in `result`, unless the agent has turned out not to load."""
        if not isinstance(chat := await self._open(job, result), Conversation):
            if chat is not None:
                _fill(result, chat, scorer)
            return chat is not None
        result.isolation, result.node = chat.transcript.isolation, chat._node
        sink.note(job.position, result)
        on_turn = partial(sink.turn, result.id)
        try:
            await Simulation(chat, job.case, result, scorer, self.cast, on_turn, answers).play()
        except anyio.get_cancelled_exc_class():
            # Its checks are made now or never: only they see what masking took out.
            with anyio.move_on_after(_LAST_CHECKS, shield=True):
                _fill(result, chat.transcript, scorer)
                await scorer.check(result)
            sink.note(job.position, result)
            raise
        _fill(result, chat.transcript, scorer)
        return True

    async def _open(self, job: Job, result: Result) -> Conversation | Transcript | None:
        entrant = self.entrants[job.agent]
        if not entrant.has_loaded:
            async with entrant.lock:
                if not entrant.chances:
                    return None
                if not entrant.has_loaded:
                    opened = await self._try_to_open(entrant.agent, job, result)
                    entrant.has_loaded = isinstance(opened, Conversation)
                    entrant.chances -= not entrant.has_loaded
                    entrant.is_to_blame = not isinstance(opened, Conversation) and opened.broken
                    return opened
        return await self._try_to_open(entrant.agent, job, result)

    async def _try_to_open(
        self, agent: Agent, job: Job, result: Result
    ) -> Conversation | Transcript:
        context = {
            "conversation_id": result.id,
            "case": job.case.name,
            "trial": job.trial,
            "instructions": job.case.instructions,
            "data": job.case.context,
        }
        try:
            return await self._host.open(agent, context=context, on_event=self.on_event)
        except (AgentError, HostError) as error:
            if error.transcript is None:
                raise
            return error.transcript


def _fill(result: Result, transcript: Transcript, scorer: Scorer) -> None:
    result.masked = bool(scorer.replies)
    for usage in filter(None, (turn.usage for turn in transcript.turns)):
        result.usage.setdefault("agent", Usage()).add(usage)
    for name, value in msgspec.structs.asdict(transcript).items():
        setattr(result, name, value)


def _is_sampled(conversation_id: str, rate: float) -> bool:
    """AgentClash's rule, on the id's 32-bit FNV-1a hash."""
    hashed = 0x811C9DC5
    for byte in uuid.UUID(conversation_id).bytes if rate else ():
        hashed = (hashed ^ byte) * 0x01000193 % 2**32
    return hashed % 10_000 < rate * 10_000
