"""The script that an agent's interpreter runs. Older Pythons must be able to parse it."""

import os
import sys


def load_kit() -> None:
    """Make `spec27` importable without putting the host's site-packages on the path."""
    from importlib.machinery import ModuleSpec, SourceFileLoader

    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    loader = SourceFileLoader("spec27", os.path.join(folder, "__init__.py"))
    spec = ModuleSpec("spec27", loader, origin=loader.path, is_package=True)
    spec.submodule_search_locations = [folder]
    kit = sys.modules["spec27"] = type(sys)("spec27")
    vars(kit).update(__spec__=spec, __path__=[folder], __file__=loader.path, __package__="spec27")
    loader.exec_module(kit)


if __name__ == "__main__":
    if sys.hexversion < 0x030A0000:
        sys.exit(
            "Agents need Python 3.10 or later, and this is "
            + sys.version.split()[0]
            + ". Choose another interpreter with --python."
        )
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    at_start = set(sys.modules)
    load_kit()

    from spec27._python.main import main

    main(sys.argv[1:], at_start)
elif __name__ == "__mp_main__":
    load_kit()  # A worker that `multiprocessing` spawned is about to import the agent.

    from spec27._python.own_files import use_parents_private_copy

    use_parents_private_copy()
