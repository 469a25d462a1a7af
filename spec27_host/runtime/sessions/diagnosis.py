"""Say what broke a conversation, in words that name the remedy."""

import errno
import os
import signal
from typing import NamedTuple

from msgspec.structs import replace

from spec27._frames import FrameTooLarge
from spec27_host.records import errors
from spec27_host.records.clipping import clip
from spec27_host.records.past import DIVERGED
from spec27_host.records.transcript import Ending, Failure, Transcript
from spec27_host.runtime.agent import Agent, interpreter_of, name_of
from spec27_host.runtime.sessions import hints
from spec27_host.runtime.sessions.denials import NO_SHARED_MEMORY
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.protocol import Raised
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.sandbox import Sandbox
from spec27_host.warden.policy.paths import TREE

_ERRORS: dict[Ending, type[errors.Spec27Error]] = {
    Ending.LOAD_ERROR: errors.AgentLoadError,
    Ending.AGENT_ERROR: errors.AgentRaised,
    Ending.TIMEOUT: errors.AgentTimeout,
    Ending.CRASHED: errors.AgentCrashed,
    Ending.LIMIT_EXCEEDED: errors.LimitExceeded,
    Ending.HOST_ERROR: errors.HostError,
}
_SHORTAGES = {
    errno.EMFILE: "The host is out of file descriptors; each open conversation holds three. "
    "Raise the limit (ulimit -n), or close some conversations.",
    errno.ENFILE: "The machine is out of file descriptors. "
    "Raise fs.file-max, or lower max_conversations.",
    errno.EAGAIN: "The host cannot start another process. Raise the limit (ulimit -u, or the "
    "container's pids.max), or lower max_conversations.",
    errno.ENOMEM: "The machine, or its container, ran out of memory. Add some, or run fewer "
    "conversations at once.",
    errno.ENOSPC: "The disk for scratch folders is full. Free some space, or set TMPDIR.",
}
_SCRATCH_REMOVED = (
    "Something removed the conversation's scratch folder while it ran. Exclude the folders "
    "named spec27-scratch-* from cleaning, or set TMPDIR."
)
_SIGNALS = {
    "SIGKILL": " Spec27 did not send it, so look for a kill command.",
    "SIGSEGV": " That is a segmentation fault, in native code. "
    "To see where, pass --env PYTHONFAULTHANDLER=1.",
}


class Breakdown(NamedTuple):
    """What broke a conversation: the ending that it causes, its reason, and the error to show.

    The runtime returns a Breakdown instead of raising, because a retry or a restart may still
    recover from it. `as_error` makes the exception for one that does end the conversation.
    """

    ending: Ending
    reason: str | None
    failure: Failure

    def while_loading(self) -> "Breakdown":
        """Return this as a load error, unless it is the host's error or an exceeded limit."""
        if self.ending in (Ending.HOST_ERROR, Ending.LIMIT_EXCEEDED):
            return self
        return self._replace(ending=Ending.LOAD_ERROR)

    def with_hint(self, hint: str) -> "Breakdown":
        return self._replace(failure=replace(self.failure, hint=hint))

    def as_error(self, transcript: Transcript) -> errors.Spec27Error:
        failure = self.failure
        text = f"{failure.type}: {failure.message}" if failure.traceback else failure.message
        kind = errors.Diverged if self.reason == DIVERGED else _ERRORS[self.ending]
        error = kind(f"{text}\n{failure.hint}" if failure.hint else text)
        error.transcript = transcript
        return error


def error_of(transcript: Transcript) -> errors.Spec27Error | None:
    """Return the exception for the error that ended a conversation, if one did."""
    ending, reason, failure = transcript.ending, transcript.reason, transcript.error
    return Breakdown(ending, reason, failure).as_error(transcript) if ending and failure else None


def with_message(ending: Ending, reason: str | None, message: str) -> Breakdown:
    """Make a Breakdown with a message of the host's own, rather than an agent's exception."""
    return Breakdown(ending, reason, Failure(_ERRORS[ending].__name__, message))


def raised(request: Request, error: Raised, sandbox: Sandbox, exchange: Exchange) -> Breakdown:
    """Describe an exception that the agent raised, masked and with a hint if there is one."""
    agent, mask = request.agent, request.mask
    if sandbox.promises and error.failed_paths(errno.EFBIG):
        return over_limit(agent, "disk")
    # The private copy will be gone by the time that anyone reads this, so name the real files.
    tree = f"{sandbox.folder}/{TREE}/"
    message, traceback = (text.replace(tree, "/") for text in (error.message, error.traceback))
    error = replace(error, message=message, traceback=traceback)
    hint = hints.for_error(agent, error, request.variables)
    if not (request.observes or agent.url):  # These two name the server themselves.
        hint = hint or hints.for_refused_connection(error)
    if sandbox.promises:
        sandbox.drain_logs()
        denial = hints.for_denial(agent, error, sandbox.folder, exchange.printed, exchange.denials)
        hint = denial or hint
    failure = Failure(
        clip(mask(error.type), 100),
        clip(mask(error.message), 4000),
        clip(mask(error.traceback), 16_000),
        hint and mask(hint),
    )
    if hint is NO_SHARED_MEMORY:  # The same agent works on a machine that has namespaces.
        return Breakdown(Ending.HOST_ERROR, None, failure)
    if error.exit_status is not None:
        return Breakdown(Ending.CRASHED, f"exit {error.exit_status}", failure)
    return Breakdown(Ending.AGENT_ERROR, "unhandled" if error.is_stray else None, failure)


def turn_timeout(agent: Agent) -> Breakdown:
    message = (
        f"The agent did not answer within {agent.timeout:g} s, and was killed. "
        "If it needs longer, raise --timeout."
    )
    return with_message(Ending.TIMEOUT, None, message)


def out_of_time(_: Agent) -> Breakdown:
    message = "The conversation ran past the pack's max_duration_ms or case_timeout_seconds."
    return with_message(Ending.LIMIT_EXCEEDED, "max_duration_ms", message)


def load_timeout(agent: Agent, package: str = "") -> Breakdown:
    doing = f"importing {package}" if package else "loading"
    where = "into process" if agent.node else 'under `if __name__ == "__main__":`'
    message = (
        f"{name_of(agent)} was still {doing} after {agent.load_timeout:g} s, and was killed. "
        f"Move any loop or long wait {where}, or raise --load-timeout."
    )
    return with_message(Ending.LOAD_ERROR, "timeout", message)


def hang(seconds: float) -> Breakdown:
    """Describe a fixture or a service that hung, and could not even say where it was stuck."""
    return with_message(Ending.TIMEOUT, None, f"It did not answer within {seconds:g} s.")


def too_large(agent: Agent, what: str) -> Breakdown:
    message = f"{what} is over {agent.max_message:g} MiB. Shorten it, or raise --max-message."
    return with_message(Ending.LIMIT_EXCEEDED, "max_message", message)


def transcript_too_large(agent: Agent) -> Breakdown:
    message = (
        f"The conversation's transcript would be over {agent.max_transcript:g} MiB. "
        "If it needs more, raise --max-transcript."
    )
    return with_message(Ending.LIMIT_EXCEEDED, "max_transcript", message)


def over_limit(agent: Agent, limit: str) -> Breakdown:
    what = {
        "memory": f"used more than {agent.memory:g} MB of memory",
        "disk": f"wrote more than {agent.disk:g} MB to its scratch disk",
        "processes": f"ran more than {agent.processes:g} processes, or too many threads",
    }[limit]
    message = f"The agent {what}, and was stopped. If it needs more, raise --{limit}."
    return with_message(Ending.LIMIT_EXCEEDED, limit, message)


def os_error(number: int, detail: str) -> Breakdown:
    """Describe a failure of the host that has this errno, such as a lack of descriptors."""
    general = f"The host could not start the sandbox: {detail or os.strerror(number)}."
    return with_message(
        Ending.HOST_ERROR, errno.errorcode.get(number), _SHORTAGES.get(number, general)
    )


def death(agent: Agent, sandbox: Sandbox) -> Breakdown:
    """Describe a sandbox that has ended, or has sent something that the protocol forbids."""
    if isinstance(sandbox.protocol_error, FrameTooLarge):
        return too_large(agent, "The agent's reply")
    if sandbox.protocol_error is not None:
        message = (
            "The agent wrote garbage to the pipe that carries its replies. "
            "It should write only to descriptors that it opened, and to 1 and 2."
        )
        return with_message(Ending.CRASHED, "protocol", message)
    match sandbox.cause:
        case ["os_error", number, detail]:
            return os_error(number, detail)
        case ["preload_timeout", package]:
            return load_timeout(agent, package)
        case ["limit", limit]:
            return over_limit(agent, limit)
        case ["unfit" | "refused" as kind, message]:
            return with_message(Ending.HOST_ERROR, kind, message)
        case ["scratch_removed"]:
            return with_message(Ending.HOST_ERROR, "scratch_removed", _SCRATCH_REMOVED)
        case [kind]:
            message = "A process that the host relies on died. Try again, or run spec27 doctor."
            return with_message(Ending.HOST_ERROR, kind, message)
    status = sandbox.status or 0
    if status >= 0:
        message = f"The agent's process, {interpreter_of(agent)}, exited with status {status}."
        return with_message(Ending.CRASHED, f"exit {status}", message)
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    message = f"The agent's process was killed by {name}.{_SIGNALS.get(name, '')}"
    return with_message(Ending.CRASHED, name, message)
