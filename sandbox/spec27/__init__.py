"""The kit that an agent may import. It is present in every sandbox, with nothing to install."""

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
    # Every sandbox imports this package, and most use none of these.
    def __getattr__(name):
        from importlib import import_module

        for module in ("_reporting", "_tasks", "_skills", "_pooling") if name in __all__ else ():
            if found := getattr(import_module(f"spec27.{module}"), name, None):
                return found
        raise AttributeError(f"module 'spec27' has no attribute {name!r}")
