"""Spec27's errors. Each class says who caused the error: the caller, the host or the agent."""

from spec27_host.records.transcript import Transcript


class Spec27Error(Exception):
    """The base class of the errors that Spec27 raises."""

    transcript: Transcript | None = None
    """The conversation so far, if there was one."""


class ConfigError(Spec27Error):
    """The options or input cannot be used. Nothing was run."""


class HostError(Spec27Error):
    """The host failed to do its part. The agent is not the cause."""


class ConversationEnded(Spec27Error):
    """A message was sent to a conversation that is over."""


class CannotBranch(ConfigError):
    """A conversation cannot be branched: it has too few turns, or replaying is unsafe."""


class Diverged(Spec27Error):
    """A branch's replayed turns differed from the original conversation's.

    The message describes the first difference.
    """


class AgentError(Spec27Error):
    """The base class of the errors by which an agent breaks its conversation."""

    transcript: Transcript
    """The conversation, up to and including the failure."""


class AgentLoadError(AgentError):
    """The agent could not be loaded."""


class AgentRaised(AgentError):
    """The agent's `process` function raised, or returned something that is not a reply."""


class AgentTimeout(AgentError):
    """The agent did not answer in time, and was killed."""


class AgentCrashed(AgentError):
    """The agent's process exited, was killed, or broke the protocol."""


class LimitExceeded(AgentError):
    """The agent exceeded a limit. `transcript.reason` names the limit."""
