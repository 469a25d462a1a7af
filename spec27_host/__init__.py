"""Run chat agents through whole conversations, each in its own confined process.

Only the names in `__all__`, and `spec27_host.server`'s, are public. All else may change.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.records.errors import (
        AgentCrashed,
        AgentError,
        AgentLoadError,
        AgentRaised,
        AgentTimeout,
        ConfigError,
        ConversationEnded,
        Diverged,
        HostError,
        LimitExceeded,
        Spec27Error,
    )
    from spec27_host.records.events import Event
    from spec27_host.records.state import StateChange
    from spec27_host.records.transcript import (
        Artifact,
        Attempt,
        Backtrack,
        DeniedStep,
        Ending,
        Failure,
        HttpStep,
        ModelStep,
        Replay,
        Step,
        Task,
        ToolCall,
        ToolStep,
        Transcript,
        Turn,
        Usage,
    )
    from spec27_host.runs.evaluate import evaluate
    from spec27_host.runtime.agent import Agent
    from spec27_host.runtime.blocking import BlockingConversation, BlockingHost
    from spec27_host.runtime.ceiling import Ceiling
    from spec27_host.runtime.host import Conversation, Host

__all__ = [
    "Agent",
    "AgentCrashed",
    "AgentError",
    "AgentLoadError",
    "AgentRaised",
    "AgentTimeout",
    "Artifact",
    "Attempt",
    "Backtrack",
    "BlockingConversation",
    "BlockingHost",
    "Ceiling",
    "ConfigError",
    "Conversation",
    "ConversationEnded",
    "DeniedStep",
    "Diverged",
    "Ending",
    "Event",
    "Failure",
    "Host",
    "HostError",
    "HttpStep",
    "LimitExceeded",
    "ModelStep",
    "Replay",
    "Spec27Error",
    "StateChange",
    "Step",
    "Task",
    "ToolCall",
    "ToolStep",
    "Transcript",
    "Turn",
    "Usage",
    "evaluate",
]

_MODULES = (
    "records.transcript",
    "records.errors",
    "records.events",
    "runtime.agent",
    "runtime.ceiling",
    "runtime.host",
    "runtime.blocking",
    "runs.evaluate",
)

if not TYPE_CHECKING:
    # Names load on first use, because the warden imports this package with no site-packages.
    def __getattr__(name):
        from importlib import import_module

        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                globals()[name] = found
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
