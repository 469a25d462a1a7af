"""Have each of a fixture's functions note a slip that escapes from it.

The agent may catch such an exception, and nothing else would then show it.
"""

from __future__ import annotations

import ast
import os
import sys
from functools import wraps
from opcode import opmap

from spec27._python.failures import is_authors_file
from spec27._world import doubts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WATCHED = f"__import__('sys').modules['{__name__}'].watched"
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # The flags of a code object.

_called: set[object] = set()
"""The code of each of the fixture's functions that has been called."""


def compile_a_fixture(source: bytes, path: str) -> Any:
    doubts.watch_coroutines(lambda code: code.co_filename == watched.__code__.co_filename)
    return compile(_Watch().visit(ast.parse(source, path)), path, "exec", dont_inherit=True)


class _Watch(ast.NodeTransformer):
    def generic_visit(self, node: Any) -> Any:
        node = super().generic_visit(node)
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            return node
        watch = ast.parse(_WATCHED, mode="eval").body
        for part in ast.walk(watch):
            ast.copy_location(part, node)
        if isinstance(node, ast.Lambda):
            return ast.copy_location(ast.Call(watch, [node], []), node)
        node.decorator_list.append(watch)
        return node


def watched(function: Any) -> Any:
    """Wrap a function in another of its kind. A call with the wrong arguments is a slip too."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        with _Escapes(function):
            return function(*arguments, **keywords)

    def iterate(*arguments: Any, **keywords: Any) -> Any:
        with _Escapes(function):
            return (yield from function(*arguments, **keywords))

    async def wait(*arguments: Any, **keywords: Any) -> Any:
        with _Escapes(function):
            return await function(*arguments, **keywords)

    flags = function.__code__.co_flags
    # Python itself waits for the exceptions of a method such as __next__.
    if flags & _ASYNC_GENERATOR or function.__name__.startswith("__"):
        return function
    return wraps(function)(wait if flags & _COROUTINE else iterate if flags & _GENERATOR else call)


def is_a_fixtures(value: Any) -> bool:
    """Whether a value is one of the fixture's functions."""
    return type(value) is type(watched) and value.__globals__ is globals()


def is_unused(value: Any) -> bool:
    return is_a_fixtures(value) and value.__wrapped__.__code__ not in _called


class _Escapes:
    def __init__(self, function: Any) -> None:
        self._function = function

    def __enter__(self) -> None:
        _called.add(self._function.__code__)

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        path, caller = self._function.__code__.co_filename, sys._getframe(1).f_back
        if not isinstance(error, Exception) or (caller and caller.f_code.co_filename == path):
            return  # The fixture's own code may catch it.
        if trace.tb_next is None:
            name = f"{self._function.__name__} in {os.path.basename(path)}"
            doubts.note(f"was called with arguments that {name} does not take. Add them.")
            return
        while trace.tb_next is not None:
            trace = trace.tb_next
        code = trace.tb_frame.f_code
        is_raised = code.co_code[trace.tb_lasti] == opmap["RAISE_VARARGS"]
        if not (is_raised and is_authors_file(code.co_filename)):  # Otherwise the author meant it.
            doubts.note_exception(error)
