"""The kit: helpers that an agent may import. It is in every sandbox, with nothing to install.

`context` describes the current conversation. `report_tool_call` and `report_usage` tell Spec27 what
a turn did. `Skill` is a base class for an agent that asks the user for what a task lacks.
`gather_messages` and `drop_greeting` help to wrap a service that does not send exactly one reply to
each message.
"""

from spec27._context import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27._pooling import drop_greeting, gather_messages
    from spec27._reporting import report_tool_call, report_usage
    from spec27._skills import Progress, Skill, State
    from spec27._tasks import Artifact, Completed, Failed, InputRequired, Rejected

__all__ = [
    "Artifact",
    "Completed",
    "Failed",
    "InputRequired",
    "Progress",
    "Rejected",
    "Skill",
    "State",
    "context",
    "drop_greeting",
    "gather_messages",
    "report_tool_call",
    "report_usage",
]

if not TYPE_CHECKING:
    # Every sandbox imports this package and most use only `context`, so the rest loads on demand.
    def __getattr__(name):
        from importlib import import_module

        if name in __all__:
            for module in ("_reporting", "_tasks", "_skills", "_pooling"):
                if found := getattr(import_module(f"spec27.{module}"), name, None):
                    return found
        raise AttributeError(f"module 'spec27' has no attribute {name!r}")
