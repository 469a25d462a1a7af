"""A Python that an agent has started runs this first. Every version must be able to parse it."""

import os
import sys


def _enter():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if sys.hexversion >= 0x030A0000:
        boot = os.path.join(os.path.dirname(os.path.dirname(here)), "_python", "boot.py")
        names = {"__name__": "spec27_boot", "__file__": boot}  # type: dict[str, object]
        with open(boot, "rb") as file:
            exec(compile(file.read() + b"\nload_kit()", boot, "exec"), names)
        __import__("spec27._children", fromlist=["*"]).enter_a_child()
    # This module has taken the place of any that the interpreter has of its own.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


_enter()
