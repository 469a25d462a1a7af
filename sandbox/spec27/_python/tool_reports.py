"""Learn whether the agent's loaded code names `report_tool_call`.

If it does, a turn with no report is evidence that no tool was called. If it does not, the host
knows nothing about its tools.
"""

from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType

from spec27._python import loader

_FUNCTION = "report_tool_call"
_PYC_HEADER_BYTES = 16

# Each module that names the function, with the process that loaded it.
_modules: dict[str, int] = {}


def watch_imports() -> None:
    """Look at each module's bytes as Python reads them, which costs no further reading."""
    read = SourceFileLoader.get_data
    needle = _FUNCTION.encode()

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        data = read(self, path)
        if path == self.path or str(path).endswith(".pyc"):
            is_ours = self.name.partition(".")[0] in ("spec27", "spec27_host")
            if needle in data and not is_ours and _file_names_function(data, str(path)):
                _modules[self.name] = os.getpid()
            else:
                _modules.pop(self.name, None)  # An outdated .pyc is read before its source.
        return data

    SourceFileLoader.get_data = get_data  # type: ignore[assignment,method-assign]


def are_made() -> bool:
    """Whether any module that the agent has loaded names `report_tool_call`."""
    # A template also imports modules speculatively, which count only once the agent asks for them.
    return any(name in sys.modules or pid == os.getpid() for name, pid in list(_modules.items()))


def _file_names_function(data: bytes, path: str) -> bool:
    """Whether a file's compiled code names the function. Comments and docstrings do not count."""
    source, code = loader.compiled.get(path, (None, None))
    try:
        if path.endswith(".pyc"):
            code = marshal.loads(data[_PYC_HEADER_BYTES:])
        elif source != data:
            code = compile(data, path, "exec", dont_inherit=True)
    except Exception:
        return False  # The import itself will report what is wrong.
    return isinstance(code, CodeType) and _code_names_function(code)


def _code_names_function(code: CodeType) -> bool:
    texts = [value for value in code.co_consts if isinstance(value, str)]
    inner = (value for value in code.co_consts if isinstance(value, CodeType))
    return _FUNCTION in code.co_names or _FUNCTION in texts or any(map(_code_names_function, inner))
