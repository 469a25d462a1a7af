"""Run chat agents through whole conversations, each in its own confined process.

Start with `Agent`, which describes an agent, and `Host`, which opens conversations with it. Only
the names in `__all__`, here and in `spec27_host.server`, are public. The rest may change.
"""

TYPE_CHECKING = False  # Type checkers take this name as true, and `typing` is slow to import.
if TYPE_CHECKING:
    from spec27_host.api.blocking import BlockingConversation, BlockingHost
    from spec27_host.api.evaluate import evaluate
    from spec27_host.api.host import Conversation, Host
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
        InjectedStep,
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
    from spec27_host.runtime.agent import Agent
    from spec27_host.runtime.ceiling import Ceiling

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
    "InjectedStep",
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
    "api.host",
    "api.blocking",
    "api.evaluate",
)

if not TYPE_CHECKING:
    # Names load on first use, because the warden imports this package with no site-packages.
    def __getattr__(name):
        from importlib import import_module

        if name in __all__:
            for module in _MODULES:
                if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
