"""The user of a whole case: its phases, each considered once, in order."""

from collections.abc import Callable
from functools import partial

from spec27_host.engine.llm.model import ModelError, Stopped
from spec27_host.engine.users import varying
from spec27_host.engine.users.backtracking import BacktrackingUser
from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.human import HumanUser
from spec27_host.engine.users.model import ModelUser
from spec27_host.engine.users.python import PythonUser
from spec27_host.engine.users.scripted import ScriptedUser
from spec27_host.engine.users.user import Message, Stop, User
from spec27_host.records.cases import ORIGINAL, Phase
from spec27_host.records.transcript import Ending, Failure, Transcript

ACTORS: dict[str, Callable[[Phase, UserContext], User]] = {
    "scripted": ScriptedUser,
    "llm": ModelUser,
    "human": HumanUser,
    "python": PythonUser,
}


class CaseUser:
    """Plays a whole case, by handing the conversation to each phase's actor in turn.

    If the conversation is a variant of its case, this also perturbs each message.
    """

    def __init__(self, context: UserContext) -> None:
        self._context = context
        self._phases = iter(context.case.phases)
        self._actor: User | None = None
        self._last_model: ModelUser | None = None
        self._last_expecting_turn: int | None = None
        self._stop = Stop()

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        try:
            said = await self._from_the_phases(transcript, turns_left)
            if isinstance(said, Message) and turns_left:
                if said.expectation_number is not None:
                    self._last_expecting_turn = len(transcript.turns)
                return await self._varied(said)
        except Stopped as stop:
            return Stop(Ending.CANCELLED, stop.reason)
        except ModelError as error:
            failure = Failure("SimulatorError", f"The simulator {error}")
            return Stop(Ending.SIMULATOR_ERROR, None, failure)
        return said

    async def _from_the_phases(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        """Return the current actor's next message. When an actor is done, go to the next phase."""
        while actor := self._actor or await self._next_actor(transcript):
            self._actor = actor
            said = await actor.next_message(transcript, turns_left)
            if isinstance(said, Message) or said.ending is not Ending.FINISHED:
                return said
            if said.back_to is not None:
                return said
            self._actor = None
            if isinstance(actor, ModelUser):
                self._last_model = actor
            if said.reason is not None:
                self._stop = said
        return self._stop

    async def _next_actor(self, transcript: Transcript) -> User | None:
        """Return the actor of the next phase whose trigger holds, or None if no phase is left."""
        for phase in self._phases:
            if await self._is_triggered(phase, transcript):
                make = partial(ACTORS[phase.actor], phase, self._context)
                if self._context.case.backtracks and phase.actor in ("llm", "python"):
                    return BacktrackingUser(make, self._context)
                return make()
        return None

    async def _is_triggered(self, phase: Phase, transcript: Transcript) -> bool:
        match phase.trigger:
            case "on_assistant_mismatch":
                index = self._last_expecting_turn
                return index is not None and transcript.turns[index].mismatch
            case "on_max_llm_turns":
                return self._last_model is not None and self._last_model.used_all_its_turns
            case "on_validator_fail":
                return await self._context.fails_so_far("validator")
            case "on_agent_loop":
                said = [" ".join((t.reply or "").casefold().split()) for t in transcript.turns]
                return bool(said) and said[-1] in said[:-1]
        return phase.is_unconditional

    async def _varied(self, message: Message) -> Message:
        """Return the message with the perturbation of this conversation's variant applied."""
        context, text = self._context, message.text
        rules, variant = context.case.perturbations, context.variant or ORIGINAL
        if rules is None or variant == ORIGINAL or message.actor == "human":
            return message
        # A secret must not reach the paraphrasing model, and with a typo it would not be masked.
        if context.mask(text) != text:
            return message
        if variant.startswith("paraphrase"):
            model = context.simulator(None)
            varied = await varying.paraphrase(model, text, variant, rules, context.notes.usage)
        else:
            varied = varying.vary(text, variant, rules)
        if varied != text:
            context.notes.varied_turns += 1
        return message._replace(text=varied)
