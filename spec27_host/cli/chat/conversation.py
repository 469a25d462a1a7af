"""The conversations of `spec27 try`, in which the person at the terminal is the user."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spec27_host.cli import output
from spec27_host.cli.chat.chat_view import ChatView
from spec27_host.cli.chat.messages import Interrupted, NextLine
from spec27_host.engine.dialogue import Dialogue
from spec27_host.engine.users.user import OUT_OF_TURNS, Message, Stop
from spec27_host.records.errors import ConfigError
from spec27_host.records.past import BACKTRACKED, DIVERGED
from spec27_host.records.transcript import Ending, Transcript
from spec27_host.runtime.agent import interpreter_of, name_of
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.local_session import LocalSession

if TYPE_CHECKING:
    from spec27_host.runs.recordings.recording import Recording

_HELP = "/back undoes a turn. /reset reloads the agent and starts again. /quit or Ctrl-D exits."
_BACK = re.compile(r"/back(?:\s+(\d{1,6}))?")


class TerminalUser:
    """The user of `spec27 try`, whose messages come from the keyboard, a pipe or `-m`.

    With `commands`, a line such as /reset is a command to Spec27, and not a message.
    """

    def __init__(self, next_line: NextLine, *, commands: bool, is_interactive: bool) -> None:
        self.is_interactive = is_interactive
        self.wants_reset = self.has_left = self.was_interrupted = False
        self.go_back: Callable[[int], Awaitable[bool]]
        """Takes back the given number of turns, and returns whether a branch was opened."""
        self._next_line = next_line
        self._commands = commands

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        return await self.read() if turns_left else OUT_OF_TURNS

    async def read(self) -> Message | Stop:
        """Read lines until one is a message or ends the conversation."""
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
                    case command if back := _BACK.fullmatch(command):
                        if await self.go_back(max(1, int(back[1] or 1))):
                            return Stop(reason=BACKTRACKED)
                    case command if command.startswith("/back "):
                        output.note("/back takes a number of turns, as in /back 2.")
                    case _:
                        return Message(line)
        except Interrupted:
            self.has_left = self.was_interrupted = True
            return Stop(Ending.CANCELLED, None)
        self.has_left = True
        return Stop(reason=None) if self.is_interactive else Stop()


@dataclass
class Chat:
    """One conversation after another, for as long as the user asks for a /reset or a /back."""

    opening: Opening
    user: TerminalUser
    view: ChatView
    max_turns: int | None
    recording: "Recording | None"
    live: bool = False
    """Whether /back may play the earlier turns live."""
    transcript: Transcript | None = None
    """The transcript of the latest conversation."""

    async def run(self, host: LocalHost) -> None:
        self._host, agent = host, self.opening.agent
        self._branch: LocalSession | None = None
        user, name = self.user, name_of(agent)
        user.go_back = self._go_back
        greeting = f"Talking to {name}, run by {interpreter_of(agent)}.\n{_HELP}"
        first = await self._open(self.opening)
        if not await self._converse(first, greeting if user.is_interactive else None):
            return
        while not user.has_left:
            if user.wants_reset:
                user.wants_reset = False
                session = await self._open(self.opening.branch(None))
                await self._converse(session, f"Reloaded {name}. This is a new conversation.")
            elif self._branch is not None:
                branch, self._branch = self._branch, None
                await self._converse(branch, f"Back before turn {len(branch.transcript.turns)}.")
            elif user.is_interactive:
                output.note(f"The conversation is over. {_HELP}")
                await user.read()
            else:
                return

    async def _open(self, opening: Opening) -> LocalSession:
        self.view.start_spinner("loading")
        session = await self._host.open(opening)
        self.view.stop_spinner()
        if opening.past is not None and session.transcript.ending is None:
            self.view.show_past(session.transcript, session.log.described.differing_requests)
        return session

    async def _go_back(self, count: int) -> bool:
        """Open a branch without the last `count` turns. If that fails, say why and return False.

        As with --from, the agent may have been edited since those turns were played.
        """
        from spec27_host.runtime.branches import pasts

        session = self._session
        if session.observation is not None:
            await (
                session.observation.unanswered()
            )  # One that stays so gets no answer in the branch.
        unmasked = replace(
            session.transcript, id=session.request.conversation_id, turns=session.log.turns
        )
        past = pasts.for_an_edited_agent(self.opening.agent, unmasked, session.packed_traffic())
        kept = min(len(past.turns), max(0, len(unmasked.turns) - count))
        try:
            past = pasts.to_keep(past, kept, live=self.live, how_to_ask="start with --live")
            branch = await self._open(self.opening.branch(replace(past, id=session.id)))
        except ConfigError as error:
            self.view.stop_spinner()
            output.error(str(error))
            return False
        if branch.transcript.ending is not None:
            self.view.show_end(_with_live_hint(branch.transcript))
            output.note("No turn was taken back.")
            return False
        self._branch = branch
        return True

    async def _converse(self, session: LocalSession, greeting: str | None) -> bool:
        """Hold one conversation to its end. Return False if the agent did not load."""
        self._session = session
        has_loaded = session.transcript.ending is None
        try:
            if has_loaded:
                if greeting:
                    output.note(greeting)
                limit = self.max_turns and self.max_turns + session.transcript.shared_turns
                await Dialogue(session, self.user, limit).run()
        finally:
            self.transcript = session.transcript
            self.view.show_end(_with_live_hint(session.transcript))
        if self.recording is not None and not session.transcript.shared_turns:
            _save(self.recording, session.transcript)
        return has_loaded


def _save(recording: "Recording", transcript: Transcript) -> None:
    from spec27_host.reports.review import recorded_text
    from spec27_host.runs.recordings.recording import notes_on, share_texts

    if kept := recording.save(transcript):
        output.note(*notes_on([kept]))
    elif recording.target is not None and recording.written is not None:
        share_texts([recording.target.parent])
        output.note(recorded_text(1, (each.kind for each in recording.credentials)))


def _with_live_hint(transcript: Transcript) -> Transcript:
    """Add a hint about --live to a transcript whose earlier turns could not be replayed."""
    if transcript.reason != DIVERGED or transcript.error is None:
        return transcript
    hint = (
        "The responses to an agent's requests are stored only if the conversation was played with "
        "--observe. To play the earlier turns live, with their side effects, add --live."
    )
    return replace(transcript, error=replace(transcript.error, hint=hint))
