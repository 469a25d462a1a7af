"""A user that the spec's author has written as a Python function."""

from spec27_host.engine.user_code.errors import FunctionError
from spec27_host.engine.users.backtracking import requested_backtrack
from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.user import OUT_OF_TURNS, Message, Stop
from spec27_host.records.cases import Phase
from spec27_host.records.transcript import Backtrack, Ending, Failure, Transcript


class PythonUser:
    """Calls a function with the transcript. The function returns the next message or None."""

    def __init__(self, phase: Phase, context: UserContext) -> None:
        self._phase = phase
        self._context = context

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        if not turns_left:
            return OUT_OF_TURNS
        phase, context = self._phase, self._context
        last = transcript.turns[-1] if transcript.turns else None
        try:
            said = await context.functions.call(
                phase.function or "", transcript, context.case, last, context.notes.tried
            )
            if isinstance(said, Backtrack) and context.case.backtracks:
                return requested_backtrack(said, transcript)
            if not isinstance(said, str | None):
                raise FunctionError(
                    f"returned {type(said).__name__}. Return text, or None to stop."
                )
        except FunctionError as error:
            message = context.mask(f"The user's function {error}".encode(errors="replace").decode())
            return Stop(Ending.SIMULATOR_ERROR, None, Failure("SimulatorError", message[:4000]))
        return Stop() if said is None else Message(said, phase.id, phase.actor)
