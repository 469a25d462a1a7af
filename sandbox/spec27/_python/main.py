"""The guest's two roles: a template that forks, or a fresh process for one conversation."""

from __future__ import annotations

import os

from spec27 import _children
from spec27._link import NO_FOLDER
from spec27._python import environ, loader, own_files, quick_imports, shared_memory, tool_reports
from spec27._python.failures import KIT
from spec27._python.layout import Layout
from spec27._python.memory import with_room_for_frames
from spec27._python.serving import serve


@with_room_for_frames
def main(arguments: list[str], at_start: set[str]) -> None:
    """Run as a template or as one sandbox, as the warden's `arguments` say.

    `at_start` names the modules that the interpreter had before it imported any of ours.
    """
    role, workdir, modules_name, path, function, root, *numbers = arguments
    is_built_in = path.startswith(KIT)  # It imports nothing from the root, which is its command's.
    layout = Layout(path, function, "" if is_built_in else root)
    descriptors = [int(number) for number in numbers]
    environ.record_reads()
    quick_imports.install()
    tool_reports.watch_imports()
    shared_memory.install()
    _children.carry_variables()
    if "SPEC27_GATEWAY_CA" in os.environ or (is_built_in and root):
        _children.hook_interpreters()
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
        # The process starts in its temporary folder, which is directly in its scratch folder.
        os.chdir(f"../{workdir}")
        if modules_name == "copy":
            own_files.use_private_copy(root or os.path.dirname(path), os.getcwd())
    except FileNotFoundError:
        os._exit(NO_FOLDER)
    serve(layout, *descriptors)
