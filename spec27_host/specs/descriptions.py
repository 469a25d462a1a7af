"""Read the description of each key of a spec from the docstring under its declaration.

Python discards such docstrings, so they are read from the source. Only the JSON Schema needs
them, and a run never imports this module.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


def attribute_docstrings(form: type) -> dict[str, str]:
    """Return the docstring of each attribute of a class and of its bases, as one line."""
    docstrings: dict[str, str] = {}
    for base in reversed(form.__mro__):
        if base.__module__.startswith("spec27_host."):
            for statements in pairwise(_class_bodies(base.__module__).get(base.__name__, [])):
                match statements:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = " ".join(text.split())
    return docstrings


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except OSError:  # An installation without its source still has a valid schema.
        return {}
    return {node.name: node.body for node in tree.body if isinstance(node, ast.ClassDef)}
