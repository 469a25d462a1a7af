"""Make a `process` function of an agent that has none: a framework's object, an app or a command.

An adapter for a framework imports that framework, which the agent has imported already.
"""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

USUAL_NAMES = ("root_agent", "graph", "agent")
"""What a module with no `process` may call its framework's object."""

# For a package and one of its classes, the module that adapts an object of that class.
_ADAPTERS = {
    ("langgraph", "Pregel"): "for_langgraph",
    ("langgraph", "StateGraph"): "for_langgraph",
    ("langchain", "AgentExecutor"): "for_langgraph",
    ("langchain_classic", "AgentExecutor"): "for_langgraph",
    ("agents", "AgentBase"): "for_openai_agents",
    ("pydantic_ai", "AbstractAgent"): "for_pydantic_ai",
    ("google", "BaseAgent"): "for_adk",
    ("google", "BaseNode"): "for_adk",
    ("google", "App"): "for_adk",
}
PACKAGES = {package for package, _ in _ADAPTERS}


def adapter_for(agent: object) -> str | None:
    """Return the name of the module that adapts an object, or None if no module does."""
    classes = ((str(c.__module__).partition(".")[0], c.__name__) for c in type(agent).__mro__)
    return next((_ADAPTERS[each] for each in classes if each in _ADAPTERS), None)


def adapt(agent: object) -> Callable[[str], object]:
    """Return the `process` function for a framework's object."""
    module = import_module(f"{__name__}.{adapter_for(agent)}")
    process: Callable[[str], object] = module.adapt(agent)
    return process
