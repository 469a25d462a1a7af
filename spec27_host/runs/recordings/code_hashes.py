"""Hash the parts of an agent's code whose effect the requests in a replay do not show.

An answer comes at once in a replay, so no timeout fires, and no server checks a signature. A
recording keeps these hashes, which tell whether that is still harmless.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from spec27_host.records.traffic import CodeHashes
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.entry_point import SUFFIXES

_CODE = (*SUFFIXES, ".go", ".rs", ".java", ".kt", ".cs", ".rb", ".php", ".c", ".cpp", ".sh")
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".env")
_USUAL_SETTINGS = re.compile(r"(?i)(config|settings).*\.(json|ya?ml|toml|ini)$|^\.env$")
_NAME_OF_SETTINGS = re.compile(r"""["'/]([\w.-]*\.(?:json|ya?ml|toml|ini|cfg|env))["']""")
_NOT_THE_AGENTS = ("node_modules", "site-packages", "tests", "test", "__pycache__")
_MAX_FILES, _MAX_FILE_BYTES = 100_000, 2**20
_LIMITS_A_WAIT = re.compile(
    r"(?i)time_?out|timeo\b|deadline|wait_?for\b|(move_on|fail)_(after|at)|call_later|max[-_]?time"
    r"|\b(alarm|race|timer|wait|result|after)\("
)
_SIGNS = re.compile(r"(?i)hmac|hashlib|crypto|signature|\bjw[st]|\bjose\b|sign(er|ed)?\w*\(")
_NAME = re.compile(r"[A-Za-z_]\w*")
_IS_SET = re.compile(r"""\b([A-Za-z_]\w*)["']?\s*[:=]""")
_NUMBER = re.compile(r"\b\d")
_NAMED_NUMBER = re.compile(r"""\b([A-Za-z_]\w*)["']? *[:=] *["']?([\d.]+(?:m?s|m)?)(?![\w@])""")
_SETS_A_NAME = re.compile(r"\s*(?:(?:export|const|let|var) )*([\w.]+)\s*:?=\s*([\w.]+);?\s*$")
_MAX_LINES_OF_A_CALL = 20


def hashes_of(agent: Agent) -> CodeHashes:
    files = list(islice(_files_of(agent), _MAX_FILES))
    code = [_text_of(path) for path in files if path.endswith(_CODE)]
    named = {name for text in code for name in _NAME_OF_SETTINGS.findall(text)}
    settings = (
        path
        for path in files
        if (name := os.path.basename(path)) in named or _USUAL_SETTINGS.search(name)
    )
    variables = "\n".join(f"{name}={value}" for name, value in sorted(agent.env.items()))
    # Only their numbers count, since a short password could be found from its hash.
    numbers = _NAMED_NUMBER.findall("\n".join([variables, *map(_text_of, settings)]))
    lines = [line for text in code for line in text.splitlines()]
    lines += [*map("=".join, numbers), f"timeout={agent.timeout}", " ".join(agent.command or ())]
    return CodeHashes(
        timeouts=_hash(sorted("".join(line.split()) for line in _about_timeouts(lines))),
        signing=_hash(text for text in code if _SIGNS.search(text)),
    )


def _files_of(agent: Agent) -> Iterator[str]:
    for folder, folders, names in os.walk(agent.root or agent.path.parent):
        is_own = (f for f in folders if not f.startswith(".") and f not in _NOT_THE_AGENTS)
        folders[:] = [] if "pyvenv.cfg" in names else sorted(is_own)
        for name in sorted(names):
            if name.endswith((*_CODE, *_SETTINGS)) and not name.startswith("test_"):
                yield os.path.join(folder, name)


def _text_of(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE_BYTES:
            return Path(path).read_text(errors="replace")
    return ""


def _about_timeouts(lines: list[str]) -> set[str]:
    """Return the lines that limit a wait, and those that give a number to a name in them."""
    found = set()
    for number in (n for n, line in enumerate(lines) if _LIMITS_A_WAIT.search(line)):
        depth = 0
        for line in lines[number : number + _MAX_LINES_OF_A_CALL]:
            found.add(line)
            if (depth := depth + line.count("(") - line.count(")")) <= 0:
                break
    names = {name.lower() for line in found for name in _NAME.findall(line)}
    for alias in filter(None, map(_SETS_A_NAME.match, reversed(lines))):
        if alias[1].rpartition(".")[2].lower() in names:
            names.add(alias[2].rpartition(".")[2].lower())
            found.add(alias[0])
    numbers = (line.lower() for line in lines if _NUMBER.search(line))
    return found | {line for line in numbers if names.intersection(_IS_SET.findall(line))}


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:8]
