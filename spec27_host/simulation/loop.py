"""The one conversation loop: a case's phases, each considered once, in order."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from spec27_host.llm.model import Model, ModelError, Stopped
from spec27_host.records.errors import AgentError, HostError
from spec27_host.records.events import deliver
from spec27_host.records.results import ORIGINAL, Result, Wait
from spec27_host.records.transcript import Ending, Failure, Turn, Usage
from spec27_host.runtime.conversation import Conversation
from spec27_host.scoring.scorer import Scorer
from spec27_host.simulation import limits, llm_user, varying
from spec27_host.simulation.events import Narrator, TurnEvent
from spec27_host.specs.model import Case, Phase, Say

Announce = Callable[[], Awaitable[None]]
Answers = dict[object, str]
"""What people have said, by all that came before it, for a conversation that starts again."""


class Cast(NamedTuple):
    """Who plays the user, and who hears of it."""

    simulator: Callable[[str | None], Model]
    """By its name, or else the run's."""
    person: Callable[[Result, Wait, Announce], Awaitable[str | None]] | None
    """Calls the function once it can be answered. Gives None at the timeout."""
    listener: Callable[[TurnEvent], object] | None
    run_id: str


class _Over(Exception):
    """Its arguments are the ending, its reason, and any failure."""


class Simulation:
    """`result` shares the conversation's turns, and gains its usage and its waits."""

    def __init__(
        self,
        chat: Conversation,
        case: Case,
        result: Result,
        scorer: Scorer,
        cast: Cast,
        on_turn: Callable[[Turn], None],
        answers: Answers,
    ) -> None:
        self._chat = chat
        self._turns = chat.transcript.turns
        self._case = case
        self._result = result
        self._scorer = scorer
        self._cast = cast
        self._on_turn = on_turn
        self._answers = answers
        self._narrator = Narrator(cast.run_id, result.id)
        self._mismatch = False
        self._was_capped = False
        self._reason = "script_ended"
        chat._request.ends_at = time.monotonic() + (case.limits.seconds or math.inf)

    async def play(self) -> None:
        """Ends the conversation, whatever happens. The transcript says how."""
        ending, reason, failure = Ending.CANCELLED, None, None
        actors = {"scripted": self._script, "llm": self._improvise, "human": self._hand_over}
        try:
            for phase in self._case.phases:
                if await self._is_triggered(phase):
                    await actors[phase.actor](phase)
            ending, reason = Ending.FINISHED, self._reason
        except _Over as over:
            ending, reason, failure = over.args
        except Stopped as stop:
            reason = stop.reason
        except ModelError as error:
            ending = Ending.SIMULATOR_ERROR
            failure = Failure("SimulatorError", f"The simulator {error}")
        except (AgentError, HostError) as error:
            # If the conversation raised this, it has its ending already.
            ending, failure = Ending.HOST_ERROR, Failure("HostError", str(error))
        finally:
            await self._chat._close(ending, reason, failure)
        end = self._chat.transcript
        whole = replace(self._result, turns=self._turns, ending=end.ending, reason=end.reason)
        await self._tell(self._narrator.ended(whole))

    async def _is_triggered(self, phase: Phase) -> bool:
        match phase.trigger:
            case "on_assistant_mismatch":
                return self._mismatch
            case "on_max_llm_turns":
                return self._was_capped
            case "on_validator_fail":
                return any(c.passed is False for c in await self._scorer.validate(self._turns))
            case "on_agent_loop":
                said = [" ".join((turn.reply or "").casefold().split()) for turn in self._turns]
                return bool(said) and said[-1] in said[:-1]
        return phase.trigger != "never"

    def _room(self) -> float:
        room = (self._case.max_turns or math.inf) - len(self._turns)
        if room <= 0:
            raise _Over(Ending.MAX_TURNS, None, None)
        return room

    async def _script(self, phase: Phase) -> None:
        for say in phase.turns:
            self._room()
            await self._say(phase, say)
        self._reason = "script_ended"

    async def _improvise(self, phase: Phase) -> None:
        model = self._cast.simulator(phase.model)
        usage = self._result.usage.setdefault("simulator", Usage())
        spoken, most = 0, phase.max_turns or math.inf
        self._was_capped = False
        while spoken < most:
            left = int(min(self._room(), most - spoken))
            said = await llm_user.next_message(model, self._case, phase, self._turns, left, usage)
            spoken += 1
            self._reason = said.stops or "script_ended"
            # A last message that also says stop is still delivered: it may be the go-ahead.
            if said.text:
                await self._say(phase, Say(text=said.text), model.settings.model)
            if said.stops or (
                "max_turns" not in phase.until and _holds(phase.until, self._turns[-1])
            ):
                return
        self._was_capped = True

    async def _hand_over(self, phase: Phase) -> None:
        self._room()
        wait = Wait(len(self._turns), phase.id, phase.persona, time.time(), phase.timeout)
        self._result.waits.append(wait)
        if self._cast.person is None:
            wait.outcome = "skipped"
            return
        began = time.monotonic()
        so_far = (phase.id, *((turn.user, turn.reply) for turn in self._turns))
        text = self._answers.get(so_far) or await self._cast.person(
            replace(self._result, turns=self._turns),
            wait,
            lambda: self._tell(self._narrator.awaiting(wait.as_turn(), wait.prompt_hint)),
        )
        self._chat._request.ends_at += time.monotonic() - began  # The wait is not the agent's.
        wait.outcome = "timed_out" if text is None else "answered"
        if text is None:
            raise _Over(Ending.HUMAN_TIMEOUT, "fail" if phase.fails_on_timeout else "stop", None)
        self._answers[so_far] = text
        await self._say(phase, Say(text=text))
        self._reason = "script_ended"

    async def _say(self, phase: Phase, say: Say, simulator: str | None = None) -> None:
        self._keep_to_limits(1)
        text = say.text if phase.actor == "human" else await self._varied(say.text)
        self._result.varied_turns += text != say.text
        index, mismatch = len(self._turns), False
        about = {"phase": phase.id, "actor": phase.actor, "simulator": simulator, "at": time.time()}
        if self._cast.listener is not None:
            opening = Turn(index=index, user=self._chat._request.mask(text), reply=None)
            await self._tell(self._narrator.asked(replace(opening, **about)))
        try:
            turn = await self._chat.send(text)
            if (raw := self._chat._said[-1][1]) != turn.reply:
                self._scorer.replies[index] = raw
            if say.expect:
                found = await self._scorer.check_turn(say, turn)
                self._mismatch = mismatch = any(check.passed is False for check in found)
        finally:
            if len(self._turns) > index:
                self._turns[index] = replace(self._turns[index], mismatch=mismatch, **about)
                self._on_turn(self._turns[index])
        await self._tell(self._narrator.answered(self._turns[index]))
        self._keep_to_limits(0)

    def _keep_to_limits(self, coming: int) -> None:
        if passed := limits.passed(self._case.limits, self._turns, self._result.usage, coming):
            raise _Over(Ending.LIMIT_EXCEEDED, passed[0], Failure("LimitExceeded", passed[1]))

    async def _varied(self, text: str) -> str:
        rules, variant = self._case.perturbations, self._result.variant or ORIGINAL
        # A secret must reach no model, and with a slip in it, would no longer be masked.
        if rules is None or variant == ORIGINAL or self._chat._request.mask(text) != text:
            return text
        if not variant.startswith("paraphrase"):
            return varying.vary(text, variant, rules, self._case.name)
        usage = self._result.usage.setdefault("simulator", Usage())
        return await varying.paraphrase(self._cast.simulator(None), text, variant, rules, usage)

    async def _tell(self, events: Iterable[TurnEvent]) -> None:
        if (listener := self._cast.listener) is not None:
            for event in events:
                await deliver(listener, event, self._chat.id)


def _holds(until: list[str], turn: Turn) -> bool:
    def holds(condition: str) -> bool:
        kind, _, text = condition.partition(":")
        said = {"assistant_emitted": turn.reply, "user_token": turn.user}.get(kind) or ""
        return bool(text.strip()) and text.strip().casefold() in said.casefold()

    return bool(until) and all(map(holds, until))
