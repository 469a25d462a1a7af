"""The source has no import circles, counting imports made for types or inside functions."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)


def test_no_modules_import_each_other():
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for package in (ROOT / "spec27_host", ROOT / "sandbox/spec27")
        for file in package.rglob("*.py")
    }
    graph = {
        module: {name if name in files else parent for name, parent in imported_by(file)}
        & files.keys()
        for module, file in files.items()
    }

    order = list(TopologicalSorter(graph).static_order())  # Raises CycleError, with the circle.

    assert order.index("spec27_host.records.transcript") < order.index("spec27_host.cli.run")
