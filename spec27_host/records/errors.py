"""Every error says whose fault it is: the caller's, the host's or the agent's."""

from spec27_host.records.transcript import Transcript


class Spec27Error(Exception):
    transcript: Transcript | None = None
    """The conversation so far, if there was one."""


class ConfigError(Spec27Error):
    """The options or input cannot be used. Nothing was run."""


class HostError(Spec27Error):
    """The host could not do its part. This is not the agent's doing."""


class ConversationEnded(Spec27Error):
    """A message was sent to a conversation that is over."""


class CannotBranch(ConfigError):
    """A conversation lacks the turns that were asked for, or cannot be rewound safely."""


class Diverged(Spec27Error):
    """A branch did not come out as the conversation had. The message has the first difference."""


class AgentError(Spec27Error):
    """The agent broke the conversation."""

    transcript: Transcript


class AgentLoadError(AgentError):
    """The agent could not be loaded."""


class AgentRaised(AgentError):
    """`process` raised, or returned something that is not a reply."""


class AgentTimeout(AgentError):
    """The agent did not answer in time, and was killed."""


class AgentCrashed(AgentError):
    """The agent's process exited, was killed, or broke the protocol."""


class LimitExceeded(AgentError):
    """The agent went past a limit, which `transcript.reason` names."""
