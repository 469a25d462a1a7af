"""Find a web app's chat route, and the body that it takes, in the app's source."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spec27._endpoint.client import FORM
from spec27_host.authoring.first_spec.project import top_folder
from spec27_host.authoring.first_spec.sources import sources_of
from spec27_host.neighbours import syntax_tree

_APPS = ("FastAPI", "Flask", "Quart", "Starlette", "Litestar", "create_app")
_LIKELY_ROUTES = ("chat", "ask", "message", "invoke", "agent", "query", "convers", "complet")
_ROUTE_IN_JAVASCRIPT = re.compile(r"""\.post\(\s*["'`](/[^"'`]*)["'`]""")
_FIELDS_IN_JAVASCRIPT = re.compile(
    r"\{([^{}]*)\}[^=\n]*=\s*(?:await\s+)?[\w.]*\.(?:body|json\(\))|\.body\??\.(\w+)"
)
_FIELD_IN_PYTHON = re.compile(r"""(?:\.get\(|\[)'(\w+)'""")
# For the names that a field may have, the placeholder that goes in it. The likeliest come first.
_PLACEHOLDERS = {
    "{{input}}": r"(user_?)?(message|prompt|question|query|input)|msg|text|content",
    "{{messages}}": r"messages",
    "{{conversation_id}}": r"(session|thread|conversation|chat)_?id",
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def assigned_calls(tree: ast.Module | _Function) -> Iterator[tuple[str, ast.Call]]:
    """Yield each name to which a module assigns the result of a call, with that call."""
    for node in tree.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(name)], value=ast.Call() as call)
                | ast.AnnAssign(target=ast.Name(name), value=ast.Call() as call)
            ):
                yield name, call


def in_python(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name of each app in a file that has a chat route, with the options for that."""
    if apps := _apps_in(syntax_tree(path)):
        files = sources_of(path.resolve(), top_folder(path.resolve())).files
        trees = list(map(syntax_tree, files))
        if options := _likeliest([each for tree in trees for each in _routes(tree, trees)]):
            yield from ((name, options) for name in apps)


def _apps_in(tree: ast.Module) -> list[str]:
    """Return the names of a module's apps, or else those of its functions that make one."""

    def made_in(holder: ast.Module | _Function) -> list[str]:
        calls = assigned_calls(holder)
        return [name for name, call in calls if ast.unparse(call.func).endswith(_APPS)]

    functions = (node for node in tree.body if isinstance(node, _Function))
    return made_in(tree) or [each.name for each in functions if made_in(each)]


def _routes(tree: ast.Module, trees: list[ast.Module]) -> Iterator[dict[str, Any]]:
    for function in (node for node in ast.walk(tree) if isinstance(node, _Function)):
        for decorator in function.decorator_list:
            match decorator:
                case ast.Call(ast.Attribute(owner, method), [ast.Constant(str(route)), *_]) if (
                    method == "post" or "'POST'" in ast.unparse(decorator)
                ):
                    url = _prefix_of(ast.unparse(owner), tree, trees) + route
                    is_a_form = re.search(r"\bForm\(|request\.form\b", ast.unparse(function))
                    yield _options(url, list(_fields(function, trees)), is_a_form=bool(is_a_form))


def _prefix_of(router: str, tree: ast.Module, trees: list[ast.Module]) -> str:
    """Return what comes before a router's routes: where it is mounted, and its own prefix."""
    made = [call for name, call in assigned_calls(tree) if name == router]
    mounts = [
        node
        for each in trees
        for node in ast.walk(each)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith((".include_router", ".register_blueprint"))
        and not any(ast.unparse(call.func).endswith(_APPS) for call in made)
    ]
    named = [call for call in mounts if call.args and ast.unparse(call.args[0]).endswith(router)]
    keywords = (each for call in [*(named or mounts)[:1], *made] for each in call.keywords)
    prefixes = (each.value for each in keywords if each.arg in ("prefix", "url_prefix"))
    return "".join(str(each.value) for each in prefixes if isinstance(each, ast.Constant))


def _fields(function: _Function, trees: list[ast.Module]) -> Iterator[str]:
    """Yield the names that a handler may read from a request's body."""
    classes = {n.name: n for tree in trees for n in tree.body if isinstance(n, ast.ClassDef)}
    for argument in function.args.args:
        kind = ast.unparse(argument.annotation) if argument.annotation else ""
        models = [classes[kind]] if kind in classes else []
        for model in models:  # The list grows by each model's bases.
            bases = (classes.get(ast.unparse(base)) for base in model.bases)
            models += [base for base in bases if base and base not in models]
            yield from (ast.unparse(n.target) for n in model.body if isinstance(n, ast.AnnAssign))
        if not models:
            yield argument.arg
    yield from _FIELD_IN_PYTHON.findall(ast.unparse(function))


def in_javascript(source: str) -> dict[str, Any] | None:
    """Return the options for the chat route of an app such as Express's, if it has one."""
    parts = _ROUTE_IN_JAVASCRIPT.split(source)
    found = []
    for route, handler in zip(parts[1::2], parts[2::2], strict=True):
        read = " ".join(a or b for a, b in _FIELDS_IN_JAVASCRIPT.findall(handler))
        found.append(_options(route, re.findall(r"\w+", read), is_a_form=False))
    return _likeliest(found)


def _options(route: str, fields: list[str], *, is_a_form: bool) -> dict[str, Any]:
    request = {}
    for placeholder, names in _PLACEHOLDERS.items():
        fitting = (field for field in fields if re.fullmatch(names, field, re.I))
        if field := next(fitting, None):
            request[field] = placeholder
    options: dict[str, Any] = {"url": re.sub(r"\{.*?\}|<.*?>|:\w+", "{{conversation_id}}", route)}
    has_the_message = {"{{input}}", "{{messages}}"} & set(request.values())
    options |= {"request": request} if has_the_message else {}
    return options | ({"headers": {"Content-Type": FORM}} if is_a_form else {})


def _likeliest(routes: list[dict[str, Any]]) -> dict[str, Any] | None:
    def rank(options: dict[str, Any]) -> tuple[bool, int, int]:
        url = options["url"].lower()
        words = (number for number, word in enumerate(_LIKELY_ROUTES) if word in url)
        return "request" not in options, next(words, len(_LIKELY_ROUTES)), len(url)

    best = min(routes, key=rank, default=None)
    return best if best and rank(best)[:2] != (True, len(_LIKELY_ROUTES)) else None
