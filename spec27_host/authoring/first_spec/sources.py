"""Read an agent's source files, for the functions that they offer and what they import."""

import ast
import os
import re
from pathlib import Path
from typing import NamedTuple

from spec27_host.neighbours import follow_imports, syntax_tree
from spec27_host.runtime.source_code import text_of

_MAX_FILES = 500
_LIKELY_NAME = re.compile(r"answer|ask|chat|handle|reply|respond|agent|converse|process", re.I)
_HANDLER_OR_TOOL = re.compile(r"\.(get|post|put|patch|delete|route|websocket)\(|tool")
_JS_DEFAULT = re.compile(
    r"export\s+default\s+(async\s+)?(function\b[^(]*)?\(\s*\w+[^,)]*\)|"
    r"export\s+(async\s+)?function\*?\s+process\b|export\s+const\s+process\b"
)
_JS_EXPORT = re.compile(
    r"export\s+(?:async\s+)?(?:function\*?|const)\s+(\w+)[^(\n]*\(\s*\w+[^,)]*\)"
)
_JS_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["']([^"'\n]+)["']""")
_JS_IMPORT_SUFFIXES = ("", ".ts", ".js", ".mjs", ".mts", "/index.ts", "/index.js")


class Sources(NamedTuple):
    """The source files of an agent, and what they import."""

    files: list[Path]
    """The agent's file, and the project's files that it imports, directly or not."""
    imports: set[str]
    """Every module or package that those files import."""


def functions_in(path: Path) -> list[str]:
    """Return the names of a file's functions that could be the agent.

    If the file defines `process`, that is the only name. Otherwise they are the functions that take
    one message and are named like an agent.
    """
    if path.suffix == ".py":
        names = [name for node in syntax_tree(path).body for name in _python_functions(node)]
    else:
        source = text_of(path)
        names = ["process"] if _JS_DEFAULT.search(source) else _JS_EXPORT.findall(source)
    if "process" in names:
        return ["process"]
    return [name for name in names if _LIKELY_NAME.search(name) and not name.startswith("_")]


def _python_functions(node: ast.stmt) -> list[str]:
    """Return the function that a statement defines, if one string is enough to call it.

    An assignment or an import counts only if it binds the name `process`.
    """
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        if node.name != "process" and _HANDLER_OR_TOOL.search(decorators):
            return []
        positional = [*node.args.posonlyargs, *node.args.args]
        required = len(positional) - len(node.args.defaults)
        needs_keywords = None in node.args.kw_defaults
        if not positional or required > 1 or needs_keywords:
            return []
        annotation = positional[0].annotation
        takes_text = annotation is None or "str" in ast.unparse(annotation)
        return [node.name] if takes_text else []
    if isinstance(node, ast.Assign):
        names = [ast.unparse(target) for target in node.targets]
    elif isinstance(node, ast.ImportFrom):
        names = [alias.asname or alias.name for alias in node.names if alias.asname or node.level]
    else:
        names = []
    return [name for name in names if name == "process"]


def sources_of(path: Path, project: Path) -> Sources:
    """Follow the imports of the agent at `path` through its project."""
    return _python_sources(path, project) if path.suffix == ".py" else _javascript_sources(path)


def _python_sources(path: Path, project: Path) -> Sources:
    above = [folder for folder in path.parents if folder.is_relative_to(project)]

    def folder_with(name: str) -> Path | None:
        for folder in (*above, project / "src"):
            if os.path.isfile(folder / f"{name}.py") or any((folder / name).glob("*.py")):
                return folder
        return None

    trees = follow_imports(path, folder_with)
    imports: set[str] = set()
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imports.add(node.module)
    return Sources(list(trees), imports)


def _javascript_sources(path: Path) -> Sources:
    files, imports = [path], set()
    for file in files:  # The list grows as imports are found.
        for name in _JS_IMPORT.findall(text_of(file)):
            if not name.startswith("."):
                imports.add(name)
                continue
            # In TypeScript, an import of `x.js` may mean the source file `x.ts`.
            starts = [str(file.parent / name), str(file.parent / name.removesuffix(".js"))]
            choices = (start + ending for start in starts for ending in _JS_IMPORT_SUFFIXES)
            found = next(filter(os.path.isfile, choices), None)
            if found and len(files) < _MAX_FILES and Path(found).resolve() not in files:
                files.append(Path(found).resolve())
    return Sources(files, imports)
