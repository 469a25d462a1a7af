"""The one conversation loop: a case's phases, each considered once, in order."""

import math
from collections.abc import Callable

import msgspec

from spec27_host.errors import AgentError, HostError
from spec27_host.llm.model import Model, ModelError, Stopped
from spec27_host.runtime.conversation import Conversation
from spec27_host.scoring.scorer import Scorer
from spec27_host.simulation import llm_user
from spec27_host.specs.model import Case, Phase, Say
from spec27_host.transcript import Ending, Failure, Turn, Usage


class _Over(Exception):
    """Its arguments are the ending and its reason."""


class Simulation:
    def __init__(
        self,
        chat: Conversation,
        case: Case,
        scorer: Scorer,
        simulator: Callable[[Phase], Model],
        usage: dict[str, Usage],
        on_turn: Callable[[Turn], None],
    ) -> None:
        self._chat = chat
        self._turns = chat.transcript.turns
        self._case = case
        self._scorer = scorer
        self._simulator = simulator
        self._usage = usage
        self._on_turn = on_turn
        self._mismatch = False
        self._reason: str | None = None

    async def play(self) -> None:
        """Ends the conversation, whatever happens. The transcript says how."""
        ending, reason, failure = Ending.CANCELLED, None, None
        try:
            for phase in self._case.phases:
                if self._is_triggered(phase):
                    await (self._script if phase.actor == "scripted" else self._improvise)(phase)
            ending, reason = Ending.FINISHED, self._reason or "script_ended"
        except _Over as over:
            ending, reason = over.args
        except Stopped as stop:
            reason = stop.reason
        except ModelError as error:
            ending = Ending.SIMULATOR_ERROR
            failure = Failure("SimulatorError", f"The simulator {error}")
        except (AgentError, HostError):
            pass  # It has its ending already.
        finally:
            await self._chat._close(ending, reason, failure)

    def _is_triggered(self, phase: Phase) -> bool:
        return {"never": False, "on_assistant_mismatch": self._mismatch}.get(phase.trigger, True)

    def _room(self) -> float:
        room = (self._case.max_turns or math.inf) - len(self._turns)
        if room <= 0:
            raise _Over(Ending.MAX_TURNS, None)
        return room

    async def _script(self, phase: Phase) -> None:
        for say in phase.turns:
            self._room()
            await self._say(phase, say)
        self._reason = "script_ended"

    async def _improvise(self, phase: Phase) -> None:
        model, usage = self._simulator(phase), self._usage.setdefault("simulator", Usage())
        spoken, most = 0, phase.max_turns or math.inf
        while spoken < most:
            left = int(min(self._room(), most - spoken))
            said = await llm_user.next_message(model, self._case, phase, self._turns, left, usage)
            spoken += 1
            # A last message that also says stop is still delivered: it may be the go-ahead.
            turn = await self._say(phase, Say(text=said.text)) if said.text else None
            self._reason = said.stops or "script_ended"
            if said.stops or (turn and _has_come(phase.until, turn, spoken == most)):
                return

    async def _say(self, phase: Phase, say: Say) -> Turn:
        before = len(self._turns)
        mismatch = None
        try:
            turn = await self._chat.send(say.text)
            if (raw := self._chat._said[-1][1]) != turn.reply:
                self._scorer.replies[turn.index] = raw
            if say.expect:
                found = await self._scorer.check_turn(say, turn)
                self._mismatch = mismatch = any(check.passed is False for check in found)
        finally:
            if len(self._turns) > before:
                self._turns[-1] = msgspec.structs.replace(
                    self._turns[-1], phase=phase.id, actor=phase.actor, mismatch=bool(mismatch)
                )
                self._on_turn(self._turns[-1])
        return self._turns[-1]


def _has_come(until: list[str], turn: Turn, at_cap: bool) -> bool:
    def holds(condition: str) -> bool:
        kind, _, text = condition.partition(":")
        said = (turn.reply or "") if kind == "assistant_emitted" else turn.user
        return at_cap if kind == "max_turns" else text.strip().casefold() in said.casefold()

    return bool(until) and all(map(holds, until))
