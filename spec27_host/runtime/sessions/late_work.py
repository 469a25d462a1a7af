"""Let an agent finish what its turns have left running, so that the checks see that too."""

import os
import re
import time

import anyio

from spec27_host.runtime import source_code
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.sessions.calling import AgentCaller
from spec27_host.runtime.sessions.lasting_loops import Loop, LoopReader

_HORIZON_SECONDS, _MAX_SECONDS = 5, 5.5
_POLL_SECONDS = 0.02
_MAX_ROUNDS = 20  # A timer that sets itself again would never be over.
_UNFINISHED = (
    "The agent was still at work 5 s after its last reply, in a thread, a task, a timer, a "
    "process or a query. Have it finish before it replies."
)
_NOT_YET_DUE = (
    "The agent has work that is due more than 5 s after its last reply, and that could not be "
    "run early."
)
_NEVER_OVER = (
    "A turn of the agent began a timer that kept setting itself again when it was run early. Have "
    "the agent cancel it."
)
_CHANGED_EARLY = (
    "A timer that was run early, after the last reply, changed the state. Have the agent finish "
    "before it replies."
)
_NOT_OBSERVED = (
    "The agent left a timer that is due more than 5 s after its last reply. Add `observe: true` "
    "to the agent, so that the timer can be run early without reaching a real server."
)
_SCHEDULED = "The agent uses a job scheduler, whose later jobs cannot be seen or run early."
_LOOP_WITH_A_CALL = "The agent has a loop that calls {}, and a turn may have left it a job."
_LOOP_BESIDE_A_FIXTURE = "The agent has a loop that may later change the fixture's state."
_REFUSED_EARLY = "A timer that was run early sent a request to a real server, which was refused."
_MAY_HAVE_A_TIMER = "The agent's program cannot be asked whether it has left a timer, and {}."
_OR_DECLARE = " If it does nothing that matters after 5 s, give the agent `late_work: 5`."
_SETS_A_TIMER = re.compile(
    r"(?i)\b(\w*sleep(_\w+)?|after(func)?|tick|interval(_at)?|alarm|setitimer|delay|schedule\w*"
    r"|\w*(timer|ticker)\w*|\w*timedwait|wait_(for|until|timeout))(?=\(| \d)"
    r"|With(Timeout|Deadline)(?=\((?s:.{0,500}?)(?<!case )<-\w+\.Done\(\))"  # Go's other sleep.
)


async def wait_for(caller: AgentCaller) -> None:
    """Wait until the agent is idle, and run its later timers early. Note what stays unknown."""
    agent, reader = caller.request.agent, LoopReader(caller.request.agent)
    if agent.late_work is not None:
        deadline = time.monotonic() + agent.late_work
        while await _settled(caller, reader, deadline) and time.monotonic() < deadline:
            await anyio.sleep(_POLL_SECONDS)
        return
    traffic = caller.observation and caller.observation.traffic
    status = await _settled(caller, reader, time.monotonic() + _MAX_SECONDS)
    reason = _NOT_OBSERVED if status == b"later" and not traffic else _NOT_YET_DUE
    # The guard cannot refuse what goes to a live host, or over a connection that it cannot read.
    if status == b"later" and traffic and not (traffic.rules.live_hosts or traffic.findings.gaps):
        traffic.guard.refuse_all()
        status = await _run_early(caller, reader)
        reason = _NEVER_OVER if status == b"later" else reason
    loops = await reader.loops_in(status)
    if status not in (b"later", b"stuck"):
        reason = await _doubt_about(status, loops, agent)
    if reason and traffic:
        traffic.findings.add_gap(reason + _OR_DECLARE)
    if caller.world is not None:
        if traffic and traffic.guard.has_refused_a_timer:
            reason = reason or _REFUSED_EARLY
        if agent.fixture and loops:
            reason = reason or _LOOP_BESIDE_A_FIXTURE
        caller.world.doubts += [reason + _OR_DECLARE] * bool(reason)


async def _doubt_about(status: bytes, loops: list[Loop], agent: Agent) -> str:
    """Say why an agent that has no timer left to run may yet act, or return "" if it cannot."""
    notes = status.split(b"\0")
    if call := next(filter(None, (loop.doubtful_call for loop in loops)), None):
        return _LOOP_WITH_A_CALL.format(call[:100])
    if b"running" in notes or b"scheduled" in notes:
        return _UNFINISHED if b"running" in notes else _SCHEDULED
    if b"unasked" in notes or b"partly unasked" in notes:
        return await anyio.to_thread.run_sync(_doubt_from_source, agent, b"unasked" in notes)
    return ""


def _doubt_from_source(agent: Agent, is_all_of_it: bool) -> str:
    """Say why a program that cannot be asked may have a timer, or return "" if it sets none.

    If it is only part of the agent and has no source here, it is a library, as an MCP server is.
    """
    files = source_code.files_of(agent, source_code.OTHER_LANGUAGES)
    for path in files:
        if found := _SETS_A_TIMER.search(source_code.written_text_of(path)):
            return _MAY_HAVE_A_TIMER.format(f"{os.path.basename(path)} uses {found[0]}")
    has_no_source = is_all_of_it and not (files or source_code.files_of(agent, (".sh",)))
    return _MAY_HAVE_A_TIMER.format("its source is not in its folder") * has_no_source


async def _run_early(caller: AgentCaller, reader: LoopReader) -> bytes:
    """Run the later timers, and those that they set. Return the status of what is left."""
    world, status, deadline = caller.world, b"later", time.monotonic() + _MAX_SECONDS
    before = world and await world.snapshot()
    for _ in range(_MAX_ROUNDS):
        if status == b"later" and caller.guest.is_idle:
            await caller.guest.call("bring forward", b"")
            status = await _settled(caller, reader, deadline, was_busy=True)
    # A check may mean the state of either moment, as with a cart that expires.
    if world is not None and await world.snapshot() != before:
        world.doubts.append(_CHANGED_EARLY + _OR_DECLARE)
    return status


async def _settled(
    caller: AgentCaller, reader: LoopReader, deadline: float, *, was_busy: bool = False
) -> bytes:
    """Wait for the work that is due soon. Return the status of what is left, as the guest says."""
    observation, world = caller.observation, caller.world
    while caller.guest.is_idle:
        answer = await caller.guest.call("late work", b"")
        status = answer if isinstance(answer, bytes) else b""
        if status != b"running" and world is not None and await world.has_a_query_running():
            status = b"running"
        loops = await reader.loops_in(status)
        is_due = any(loop.doubtful_call and loop.seconds <= _HORIZON_SECONDS for loop in loops)
        # A request has been seen already, but its answer may lead to another.
        is_busy = status == b"running" or is_due or bool(observation and observation.awaited())
        if not (is_busy or was_busy) or time.monotonic() > deadline:
            return status
        was_busy = is_busy  # There is a short pause between two steps of work.
        await anyio.sleep(_POLL_SECONDS)
    return b""
