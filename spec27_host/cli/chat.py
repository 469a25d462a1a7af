"""The conversations of `spec27 try`, in which the person at the terminal is the user."""

from typing import TYPE_CHECKING, Any

from spec27_host.cli import output
from spec27_host.cli.chat_view import ChatView
from spec27_host.cli.messages import Interrupted, NextLine
from spec27_host.engine.dialogue import Dialogue
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, Transcript
from spec27_host.runtime.agent import Agent, interpreter_of, name_of
from spec27_host.runtime.session import SessionHost
from spec27_host.users.user import OUT_OF_TURNS, Message, Stop

if TYPE_CHECKING:
    from spec27_host.runs.recordings import Recording

_HELP = "/reset reloads the agent and starts again. /quit or Ctrl-D ends."


class TerminalUser:
    """With `commands`, a line such as /reset is an order to Spec27, and not a message."""

    def __init__(self, next_line: NextLine, *, commands: bool, is_interactive: bool) -> None:
        self.is_interactive = is_interactive
        self.wants_reset = self.has_left = self.was_interrupted = False
        self._next_line = next_line
        self._commands = commands

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        return await self.read() if turns_left else OUT_OF_TURNS

    async def read(self) -> Message | Stop:
        try:
            while (line := await self._next_line()) is not None:
                match line.strip() if self._commands else "":
                    case "/quit" | "/exit":
                        break
                    case "/reset":
                        self.wants_reset = True
                        return Stop(reason=None)
                    case "/help":
                        output.note(_HELP)
                    case _:
                        return Message(line)
        except Interrupted:
            self.has_left = self.was_interrupted = True
            return Stop(Ending.CANCELLED, None)
        self.has_left = True
        return Stop(reason=None) if self.is_interactive else Stop()


class Chat:
    """One conversation after another, for as long as the user asks for a /reset."""

    def __init__(
        self,
        agent: Agent,
        user: TerminalUser,
        view: ChatView,
        max_turns: int | None,
        recording: "Recording | None",
        given: dict[str, Any],
    ) -> None:
        self.transcript: Transcript | None = None
        """The latest conversation's."""
        self._agent = agent
        self._user = user
        self._view = view
        self._max_turns = max_turns
        self._recording = recording
        self._given = given

    async def run(self, host: SessionHost, on_event: Listener | None) -> None:
        user, name = self._user, name_of(self._agent)
        greeting = f"Talking to {name}, run by {interpreter_of(self._agent)}.\n{_HELP}"
        if not await self._converse(host, on_event, greeting if user.is_interactive else None):
            return
        while not user.has_left:
            if user.wants_reset:
                user.wants_reset = False
                await self._converse(
                    host, on_event, f"Reloaded {name}. This is a new conversation."
                )
            elif user.is_interactive:
                output.note(f"The conversation is over. {_HELP}")
                await user.read()
            else:
                return

    async def _converse(
        self, host: SessionHost, on_event: Listener | None, greeting: str | None
    ) -> bool:
        """False if the agent does not load."""
        self._view.spin("loading")
        plan = None if self._recording is None else self._recording.plan()
        session = await host.open(self._agent, given=self._given, on_event=on_event, plan=plan)
        self._view.settle()
        has_loaded = session.transcript.ending is None
        try:
            if has_loaded:
                if greeting:
                    output.note(greeting)
                await Dialogue(session, self._user, self._max_turns).run()
        finally:
            self.transcript = session.transcript
            self._view.show_end(session.transcript)
        if self._recording is not None and session.transcript.played_out:
            self._recording.save(session.recorded, session.unused)
        return has_loaded
