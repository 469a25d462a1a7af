"""A session on this machine: its start, its turns and its end."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import json
from msgspec.structs import replace

from spec27._msgpack import utf8
from spec27_host.records.errors import CannotBranch, ConfigError, ConversationEnded, Spec27Error
from spec27_host.records.events import Listener, deliver
from spec27_host.records.past import BACKTRACKED, Past, PastTurn
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded
from spec27_host.records.transcript import Ending, Failure, Transcript, Turn
from spec27_host.runtime.sessions import diagnosis
from spec27_host.runtime.sessions.calling import AgentCaller
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange, size_of
from spec27_host.runtime.sessions.logs import clip
from spec27_host.runtime.sessions.rate_limiter import RateLimiter
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.tracing import ConversationTrace
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Stopwatch, Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.sessions.observation import Observation
    from spec27_host.runtime.worlds.world import World


class LocalSession:
    """The `Session` for a conversation whose sandbox is on this machine.

    Any task may send to it or close it, and its turns run one at a time.
    """

    node: str | None = None

    def __init__(
        self,
        request: Request,
        warden: Callable[[], Warden],
        rate_limiter: RateLimiter | None,
        on_event: Listener | None,
        on_end: Callable[["LocalSession"], None],
        observation: "Observation | None",
        reopen: Callable[..., Awaitable["LocalSession"]],
        listening: Stopwatch,
    ) -> None:
        """Make a session, which has no sandbox until `start` is called.

        `reopen` is the host's `open`, with this session's arguments filled in. `listening` times
        the listeners of all the host's sessions, since any of them may block the host's event loop.
        """
        self.id = request.id
        self.transcript = Transcript(id=self.id, reports_tools=False, clock=request.clock)
        self.reopen = reopen
        self.unmasked_turns: list[Turn] = []
        self.unmasked_world: WorldRecord | None = None
        self.read_context = False
        self.recorded: list[Recorded] = []
        self.unused: list[Recorded] = []
        self._observation = observation
        self.load_error: Spec27Error | None = None
        self._request = request
        self._agent = request.agent
        self._on_event = on_event
        self._on_end = on_end
        self._exchange = Exchange(
            self.id, request.mask, request.limit, has_listener=on_event is not None
        )
        self._wakeup = Wakeup()
        self._lock = anyio.Lock(fast_acquire=True)
        self._caller = AgentCaller(
            request=request,
            transcript=self.transcript,
            exchange=self._exchange,
            wakeup=self._wakeup,
            warden=warden,
            rate_limiter=rate_limiter,
            observation=observation,
            listening=listening,
            checkpoint=self._checkpoint,
            require_live=self.require_live,
        )
        self.states = self._caller.states
        self._transcript_bytes = 0
        self._max_transcript_bytes = request.agent.max_transcript * 2**20
        self._is_busy = True
        self._is_reading_last_state = False
        self._trace = ConversationTrace(request)

    def mask(self, text: str) -> str:
        return self._request.mask(text)

    async def send(self, text: str, seconds_left: float = math.inf) -> Turn:
        if not isinstance(text, str):
            raise ConfigError(f"A message must be a string, not {type(text).__name__}.")
        if not text.isascii():
            text = utf8(text).decode()
        async with self._lock:
            self.require_live()
            self._request.ends_at = time.monotonic() + seconds_left
            span = self._trace.begin_turn(len(self.transcript.turns))
            try:
                return await self._turn(text)
            finally:
                span.end(self.transcript.error and self.transcript.ending)

    async def start(self, past: Past | None = None) -> None:
        """Load the agent, and replay the `past` of a branch.

        If that fails, the session ends and `load_error` says why.
        """
        try:
            breakdown = await (self._caller.load() if past is None else self._rebuild(past))
        except BaseException:
            await self._end(Ending.CANCELLED)
            raise
        self.read_context = self._exchange.read_context
        self.transcript.reports_tools = self._exchange.reports_tools
        if breakdown:
            breakdown = await self._end_with_breakdown(breakdown)
            if breakdown.reason == "refused":
                raise ConfigError(breakdown.failure.message)
            self.load_error = breakdown.as_error(self.transcript)
        self._is_busy = False

    async def _rebuild(self, past: Past) -> Breakdown | None:
        from spec27_host.runtime.branches.rebuilding import Rebuilder

        transcript, answered_turns = self.transcript, self._caller.answered_turns
        transcript.branched_from = past.id
        if breakdown := await Rebuilder(past, self._caller, self._take_turn).run():
            return breakdown
        transcript.turns += [turn.shown for turn in answered_turns]
        self._transcript_bytes = sum(map(_size_of_turn, transcript.turns))
        self.unmasked_turns += [turn.unmasked for turn in answered_turns]
        self._exchange.index = transcript.shared_turns = len(answered_turns)
        if self._observation is not None:
            self._observation.describe_view(transcript)
        return None

    @property
    def past(self) -> Past:
        from spec27_host.runtime.branches import branch_past

        return branch_past.past_of(self._caller, self.unmasked_world)

    def past_for_an_edited_agent(self) -> Past:
        """Return the past for a branch whose agent may have been edited since this session."""
        from spec27_host.runtime.branches import branch_past

        return branch_past.for_an_edited_agent(self.past, self._caller)

    async def wait_for_open_requests(self) -> None:
        """Wait briefly for the agent's background requests, so that a branch has their answers.

        Raises CannotBranch if a request stays unanswered.
        """
        if self._observation is not None and (url := await self._observation.unanswered()):
            raise CannotBranch(
                f"The agent's request to {url} has no answer yet, so a branch cannot replay it. "
                "Try again once the request has been answered."
            )

    @property
    def packed_traffic(self) -> bytes | None:
        if self._observation is None or self.transcript.ending is None:
            return None
        from spec27_host.runtime.branches import branch_past

        return branch_past.packed_traffic(self._observation)

    @property
    def differing_requests(self) -> int:
        return 0 if self._observation is None else self._observation.differing_requests

    async def _turn(self, text: str) -> Turn:
        exchange, shown = self._exchange, self._request.mask(text)
        breakdown = None
        if size_of(text) > self._request.limit:
            breakdown, shown = diagnosis.too_large(self._agent, "The message"), clip(shown, 500)
        exchange.index = len(self.transcript.turns)
        self._caller.begin_turn(exchange.index)
        exchange.emit("turn_started", text=shown)
        self._is_busy = True
        try:
            breakdown = breakdown or await self._caller.call_with_restarts(text)
        except BaseException:
            self._record(shown, None)
            await self._end(Ending.CANCELLED)
            raise
        if not breakdown:
            size = self._transcript_bytes + len(text) + size_of(exchange.reply)
            if size > self._max_transcript_bytes:
                breakdown = diagnosis.transcript_too_large(self._agent)
        if breakdown:
            self._record(shown, None)
            raise (await self._end_with_breakdown(breakdown)).as_error(self.transcript)
        turn = self._record(shown, exchange.reply)
        self._caller.answered_turns.append(
            PastTurn(text, exchange.reply, turn, self.unmasked_turns[-1])
        )
        self._is_busy = False
        while exchange.events:
            await self._deliver()
        return turn

    def _take_turn(self, user: str, reply: str | None) -> tuple[Turn, Turn]:
        """Collect what has happened since the last turn, masked and unmasked.

        `reply` is unmasked, and None if the turn broke.
        """
        exchange = self._exchange
        reports, unmasked_reports = exchange.extras.take()
        if self._observation is not None:
            seen, unmasked_seen = self._observation.add_to_turn(unmasked_reports)
            reports, unmasked_reports = reports | seen, unmasked_reports | unmasked_seen
            self._observation.describe_view(self.transcript)
        turn = Turn(
            index=exchange.index,
            user=user,
            reply=reply and self._request.mask(reply),
            seconds=self._caller.seconds(),
            logs=self._caller.guest.take_logs(),
            attempts=self._caller.attempts,
            diverged=any(
                replay.differs for attempt in self._caller.attempts for replay in attempt.replay
            ),
            **reports,
        )
        has_secret = reply != turn.reply or unmasked_reports != reports
        return turn, replace(turn, reply=reply, **unmasked_reports) if has_secret else turn

    def _record(self, user: str, reply: str | None) -> Turn:
        """Add the turn that has just ended to the transcript."""
        exchange, (turn, unmasked) = self._exchange, self._take_turn(user, reply)
        self.transcript.turns.append(turn)
        self.unmasked_turns.append(unmasked)
        self._transcript_bytes += _size_of_turn(turn)
        self.transcript.reports_tools = exchange.reports_tools
        exchange.emit("turn_finished", text=turn.reply or "", turn=turn)
        exchange.index += 1
        return turn

    async def state(self) -> dict[str, Any] | None:
        """Return the state of the fixture and services. See `Conversation.state`."""
        world = await self.read_world()
        return None if world is None else world.state

    async def read_world(self) -> WorldRecord | None:
        """Return the state that `state` gives, with its changes since the conversation began."""
        async with self._lock:
            if self.transcript.ending is not None or self._caller.world is None:
                return self.transcript.world
            self._is_busy = True
            try:
                found = await self._caller.read_world()
            except BaseException:
                await self._end(Ending.CANCELLED)
                raise
            if isinstance(found, Breakdown):
                raise (await self._end_with_breakdown(found)).as_error(self.transcript)
            self._is_busy = False
            return found and found.masked

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        if self.transcript.ending is None and self._is_busy:
            ending, reason = Ending.CANCELLED, None  # Another task is waiting for a turn.
        elif self.transcript.ending is None:
            if breakdown := self._caller.guest.find_breakdown():
                ending, reason, failure = breakdown
            elif ending is not Ending.CANCELLED:
                await self._end(ending, reason, failure, gently=True)
                return
        await self._end(ending, reason, failure)

    def _conclude(self, ending: Ending, reason: str | None, failure: Failure | None) -> None:
        """Set the transcript's ending, unless it has one already."""
        transcript = self.transcript
        if transcript.ending is None:
            transcript.ending, transcript.reason, transcript.error = ending, reason, failure

    async def _end_with_breakdown(self, breakdown: Breakdown) -> Breakdown:
        """End the session after a breakdown. Returns the true cause, which may be a service."""
        await self._end(*breakdown)
        transcript = self.transcript
        if transcript.ending and transcript.error:
            return Breakdown(transcript.ending, transcript.reason, transcript.error)
        return breakdown

    async def _end(
        self,
        ending: Ending,
        reason: str | None = None,
        failure: Failure | None = None,
        *,
        gently: bool = False,
    ) -> None:
        """End the session and clean up. With `gently`, the agent's exit handlers get to run."""
        is_first = self.transcript.ending is None
        self._conclude(ending, reason, failure)
        self._is_reading_last_state = False
        self._wakeup.notify()
        if gently:  # What the agent requests as it exits belongs to no turn.
            self._caller.begin_turn(len(self.transcript.turns))
        try:
            if is_first and self._caller.world is not None and self.transcript.played_out:
                await self._read_last_state(self._caller.world, ending, gently)
            elif gently:
                await self._caller.guest.finish()
        finally:
            await self._clean_up()

    async def _read_last_state(self, world: "World", ending: Ending, gently: bool) -> None:
        """Record the world's last state.

        A fixture or a service may turn out to have failed, and the ending then changes.
        """
        transcript, self._is_reading_last_state = self.transcript, True
        outcome: tuple[Ending, str | None, Failure | None] | None = (Ending.CANCELLED, None, None)
        try:
            with suppress(ConversationEnded):  # Another task has closed the session meanwhile.
                found = await world.end(self._caller.guest, ending, gently=gently)
                outcome = found if isinstance(found, Breakdown) else None
                if not isinstance(found, Breakdown | None):
                    transcript.world, self.unmasked_world = found
        finally:
            self._is_reading_last_state = False
            if outcome is not None:
                transcript.ending, transcript.reason, transcript.error = outcome

    async def _clean_up(self) -> None:
        """Kill the sandboxes, and add what came after the last turn to the transcript."""
        try:
            await self._caller.kill_and_wait()
            sandbox = self._caller.guest.sandbox
            self.transcript.scratch = sandbox.kept_scratch if sandbox else None
            self._end_observation()
        finally:
            self._on_end(self)
            self._trace.end(self.transcript)
        if self._lock.locked() and self._lock.statistics().owner != anyio.get_current_task():
            return  # The logs belong to the turn that another task is about to record.
        self.transcript.logs += self._caller.guest.take_logs()
        self.transcript.steps += self._exchange.extras.take_denials()
        if self._observation is not None:
            self.transcript.steps += self._observation.take_rest()
            self._observation.describe_view(self.transcript)
        while self._exchange.events and self.transcript.ending is not Ending.CANCELLED:
            await self._deliver()

    def _end_observation(self) -> None:
        """Collect the recording, and change an ordinary ending if the gateway has a reason to.

        The reason may be a replay miss as the agent exits, or an injected fault that never fired.
        """
        observation, transcript = self._observation, self.transcript
        if observation is None:
            return
        self.recorded, self.unused = observation.recording()
        is_ordinary = transcript.played_out and not transcript.broken
        # A fault may have been meant for a turn that a branch, or its parent, goes on to.
        is_whole = transcript.reason != BACKTRACKED and not observation.rewinder.inherited
        unfired = observation.unfired_fault() if is_whole else None
        if is_ordinary and (breakdown := observation.stopped() or unfired):
            transcript.ending, transcript.reason, transcript.error = breakdown

    def require_live(self) -> None:
        """Raise ConversationEnded if the conversation has ended."""
        if self.transcript.ending is not None:
            error = ConversationEnded(
                f"This conversation is over ({self.transcript.ending}). Open another."
            )
            error.transcript = self.transcript
            raise error

    async def _checkpoint(self) -> None:
        """Deliver one waiting event, and raise if the conversation has ended."""
        if self._exchange.events:
            await self._deliver()  # Just one, so that a slow listener cannot put off a deadline.
        if not self._is_reading_last_state:
            self.require_live()

    async def _deliver(self) -> None:
        assert self._on_event is not None
        with self._caller.listening:
            await deliver(self._on_event, self._exchange.events.popleft(), self.id)


def _size_of_turn(turn: Turn) -> int:
    texts = len(turn.user) + size_of(turn.reply or "") + len(turn.logs)
    if not (turn.steps or turn.task or turn.attempts):
        return texts
    return texts + len(json.encode([turn.steps, turn.task, turn.attempts]))
