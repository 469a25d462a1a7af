"""Get the agent or the app that a name stands for, when it names a function that makes one."""

from __future__ import annotations

from types import FunctionType, ModuleType

from spec27._python.failures import ContractError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_a_factory(value: object) -> bool:
    """Whether a value is a function that takes no message, or only LangGraph's `config`."""
    if not isinstance(value, FunctionType):
        return False
    names = value.__code__.co_varnames[: value.__code__.co_argcount]
    is_named_so = value.__name__.startswith(("create_", "make_", "build_", "get_"))
    return names in ((), ("config",)) or (
        is_named_so and len(names) == len(value.__defaults__ or ())
    )


def made_by(factory: Any) -> object:
    """Call a factory, and return the agent or the app that it makes."""
    needs_config = factory.__code__.co_argcount > len(factory.__defaults__ or ())
    made = factory(*[{"configurable": {}}] * needs_config)
    if hasattr(made, "__await__"):
        from spec27._python.event_loop import event_loop

        return event_loop().run_until_complete(made)
    return made


def app_in(module: ModuleType, name: str) -> Any:
    """Return the app with this name, or the one that a function with this name makes."""
    app: Any = module
    for part in name.split("."):
        app = getattr(app, part, None)
    if is_a_factory(app):
        app = made_by(app)
    if not callable(app) or isinstance(app, type):
        is_mcp = any(hasattr(type(value), "streamable_http_app") for value in vars(module).values())
        example = "server.streamable_http_app()" if is_mcp else "FastAPI()"
        raise ContractError(f"It has no ASGI or WSGI app named {name}. Add one: {name} = {example}")
    return app
