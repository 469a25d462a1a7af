"""The guest's two roles: a template that forks, or a fresh process for one conversation."""

from __future__ import annotations

import os

from spec27._link import NO_FOLDER
from spec27._python import environ, loader, own_files, quick_imports, tool_reports
from spec27._python.layout import Layout
from spec27._python.session import serve


def main(arguments: list[str], at_start: set[str]) -> None:
    """`at_start` names the modules that the interpreter had before any of ours."""
    role, workdir, modules_name, path, function, root, *numbers = arguments
    layout = Layout(path, function, root)
    descriptors = [int(number) for number in numbers]
    environ.record_reads()
    quick_imports.install()
    tool_reports.watch_imports()
    if "SPEC27_GATEWAY_CA" in os.environ:
        from spec27._python import gateway_trust

        gateway_trust.install()
    if role == "template":
        from spec27._python.template import Template

        # This returns only in a forked child.
        descriptors = Template(layout, workdir, *descriptors).run(at_start)
    else:
        loader.prepare(layout, at_start)
    try:
        os.chdir(f"../{workdir}")  # It starts in the temporary folder, at the top of its scratch.
        if modules_name == "copy":
            own_files.name_the_copy(root or os.path.dirname(path), os.getcwd())
    except FileNotFoundError:
        os._exit(NO_FOLDER)
    serve(layout, *descriptors)
