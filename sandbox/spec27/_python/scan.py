"""Read the agent's code, without running it, to see what a template may import for it."""

from __future__ import annotations

import ast
import os
import site
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder

from spec27._python import loader
from spec27._python.layout import Layout

_MAX_FILES = 500
_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (os.path.dirname(os.__file__), *site.getsitepackages(), site.USER_SITE)
    if folder
)
# Code that mentions one of these may change what a later import does.
_PATCHING_ATTRIBUTES = {"modules", "meta_path", "path_hooks", "use", "reload"}
_PATCHING_ATTRIBUTES |= {"model_config", "model_fields", "model_rebuild", "__annotations__"}
_PATCHING_PREFIXES = ("patch", "setattr", "inject", "instrument", "install")


def is_installed(spec: ModuleSpec) -> bool:
    """Whether a module is part of Python or of an installed package.

    A package that is installed in editable mode counts as the author's own code.
    """
    if spec.has_location and spec.origin:
        return spec.origin.startswith(_INSTALLED)
    return all(place.startswith(_INSTALLED) for place in spec.submodule_search_locations or ())


def find(name: str, path: list[str] | None = None) -> ModuleSpec | None:
    """Locate a module as the agent would, importing nothing."""
    if name in sys.builtin_module_names:
        return ModuleSpec(name, None)
    if spec := PathFinder.find_spec(name, path):
        return spec
    others = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not PathFinder)
    return next((spec for spec in others if spec), None)


class Scan:
    """What the source of an agent and its own modules shows about their imports.

    `fixture` is the path of a file that runs before the agent, or is empty.
    """

    def __init__(self, layout: Layout, fixture: str) -> None:
        self.leading: list[str] = []
        """Installed modules that are imported before the agent's code can have done anything."""
        self.files: list[str] = []
        self.may_patch = False
        """Whether the agent may patch modules, so that it matters when an import happens."""
        self.is_async = False
        self.uses_kit = False
        self._search = [*layout.import_path, *sys.path]
        self._after_side_effects = False
        self._fixture = fixture
        if fixture:
            self._search.append(os.path.dirname(fixture))
            self._scan_file(fixture)
        for path in layout.files():
            self._scan_file(path)

    def _scan_file(self, path: str) -> None:
        if path in self.files:
            return
        self.files.append(path)
        try:
            if len(self.files) > _MAX_FILES or not path.endswith(".py"):
                raise ValueError("cannot be scanned")
            with open(path, "rb") as file:
                source = file.read()
            with warnings.catch_warnings(record=True) as raised:
                warnings.simplefilter("always")
                tree = ast.parse(source, path)
                code = compile(tree, path, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            self._after_side_effects = self.may_patch = True
            return  # The conversation reports what is wrong.
        if not raised:  # Otherwise each conversation compiles it, and shows the warnings.
            loader.compiled[path] = (source, code)
        self._scan_statements(tree.body, path)
        self._after_side_effects |= path == self._fixture and b"setup" in source
        self._scan_whole_tree(tree, path)

    def _scan_statements(self, body: list[ast.stmt], path: str) -> None:
        """Follow a module's top-level statements in order, to find the leading imports."""
        for node in body:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._scan_import(node, path, leading=True)
            elif isinstance(node, ast.Try) and all(
                isinstance(child, (ast.Import, ast.ImportFrom)) for child in node.body
            ):
                self._scan_statements(node.body, path)
                self._after_side_effects |= any(
                    map(_has_side_effects, [*node.handlers, *node.orelse, *node.finalbody])
                )
            else:
                self._after_side_effects |= _has_side_effects(node)

    def _scan_whole_tree(self, tree: ast.Module, path: str) -> None:
        """Look through all of a module's code for later imports, async functions and patches."""
        nodes = list(ast.walk(tree))
        imported = {(n.asname or n.name).split(".")[0] for n in nodes if isinstance(n, ast.alias)}
        harmless = self._patches_of_own_code(nodes) if path == self._fixture else set()
        for node in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._scan_import(node, path, leading=False)
            self.is_async |= isinstance(node, ast.AsyncFunctionDef)
            self.may_patch |= node not in harmless and _may_patch(node, imported)

    def _patches_of_own_code(self, nodes: list[ast.AST]) -> set[ast.AST]:
        """Return the nodes of a fixture that patch only the author's own modules.

        A fixture that replaces one of the agent's functions changes no installed package.
        """
        own = set()
        for node in nodes:
            if isinstance(node, ast.Import):
                names = [alias for alias in node.names if self._is_own(alias.name)]
                own |= {alias.asname or alias.name.partition(".")[0] for alias in names}
            elif isinstance(node, ast.ImportFrom) and self._is_own(node.module or ""):
                own |= {alias.asname or alias.name for alias in node.names}

        def is_own(target: ast.expr) -> bool:
            if isinstance(target, ast.Constant):
                return self._is_own(str(target.value))
            return _root_name(target) in own

        patches: set[ast.AST] = set()
        for node in nodes:
            if isinstance(node, ast.Call) and node.args and is_own(node.args[0]):
                patches.update(ast.walk(node.func))
            elif isinstance(node, ast.Attribute) and is_own(node):
                patches.add(node)
        return patches

    def _is_own(self, dotted_name: str) -> bool:
        top = dotted_name.partition(".")[0]
        spec = find(top, self._search) if top.isidentifier() and top != "spec27" else None
        return spec is not None and not is_installed(spec)

    def _scan_import(self, node: ast.Import | ast.ImportFrom, path: str, *, leading: bool) -> None:
        search = self._search
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            names = [prefix + name for name in names]
            if node.level:
                search = [os.path.normpath(os.path.join(path, *[".."] * node.level))]
        for name in names:
            top = name.partition(".")[0]
            self.uses_kit |= top == "spec27" and name not in ("spec27", "spec27.context")
            spec = None if top == "spec27" else find(top, search)
            if spec is not None and not is_installed(spec):
                # A module that is imported later has no leading imports, and its side effects do
                # not come before the leading imports of other modules.
                before = self._after_side_effects
                self._after_side_effects |= not leading
                self._scan_own_module(spec, name.split(".")[1:])
                if not leading:
                    self._after_side_effects = before
            elif spec is not None and leading and not self._after_side_effects:
                self.leading.append(name)

    def _scan_own_module(self, spec: ModuleSpec | None, rest: list[str]) -> None:
        """Scan one of the author's modules, and then each submodule that `rest` names."""
        while spec is not None:
            if spec.origin:
                self._scan_file(spec.origin)
            places = spec.submodule_search_locations
            spec = PathFinder.find_spec(rest.pop(0), list(places)) if rest and places else None


def _has_side_effects(node: ast.AST) -> bool:
    """Whether running this could change anything beyond the module's own names."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return bool(node.decorator_list) or _has_side_effects(node.args)
    if isinstance(node, (ast.Call, ast.Raise, ast.While, ast.With, ast.AugAssign)):
        return True
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return True
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test):
        return any(map(_has_side_effects, node.orelse))
    if isinstance(node, (ast.Import, ast.ImportFrom)) or getattr(node, "decorator_list", None):
        return True
    return any(map(_has_side_effects, ast.iter_child_nodes(node)))


def _may_patch(node: ast.AST, imported: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in ("setattr", "patch")
    if not isinstance(node, ast.Attribute):
        return False
    return _root_name(node) in imported and (
        not isinstance(node.ctx, ast.Load)
        or node.attr in _PATCHING_ATTRIBUTES
        or node.attr.startswith(_PATCHING_PREFIXES)
    )


def _root_name(node: ast.expr) -> str | None:
    """Return the `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
