"""Tell the host what a first conversation imports, so that its template can do the same."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder

from spec27 import _channel
from spec27._python import environ
from spec27._python.scan import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Lesson:
    """Reports each import of an installed package as it begins, and everything at the end.

    The template then imports on another processor while this conversation does. This object is an
    import finder that finds nothing.
    """

    def __init__(self) -> None:
        self._modules, self._variables = set(sys.modules), environ.snapshot()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        top = name.partition(".")[0]
        if top == "spec27" or top in sys.stdlib_module_names or _is_in_a_packages_import():
            return
        if (spec := PathFinder.find_spec(name, path)) is not None and is_installed(spec):
            _channel.tell("learned", [name], self._changed(), [], False)

    def finish(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        imported = [name for name in list(sys.modules) if name not in self._modules]
        from spec27._python import first_uses, gateway_trust

        work = first_uses.report() + gateway_trust.report()
        _channel.tell("learned", imported[:20_000], self._changed(), work, True)

    def _changed(self) -> list[str]:
        return sorted(environ.changed_since(self._variables))


def _is_in_a_packages_import() -> bool:
    frame: Any = sys._getframe()
    while (frame := frame.f_back) is not None:
        if frame.f_code.co_name == "<module>" and "-packages/" in frame.f_code.co_filename:
            return frame.f_back is not None  # The last is the script that started this process.
    return False
