"""Hash the parts of an agent's code whose effect the requests in a replay do not show.

An answer comes at once in a replay, so no timeout fires, and no server checks a signature. A
recording keeps these hashes, which tell whether that is still harmless.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator

from spec27_host.records.credentials import names_one
from spec27_host.records.traffic import CodeHashes
from spec27_host.runtime.agent import Agent, folder_of
from spec27_host.runtime.interpreter import project_folders
from spec27_host.runtime.source_code import CODE, files_of, written_text_of

_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".env")
_USUAL_SETTINGS = re.compile(r"(?i)(config|settings).*\.(json|ya?ml|toml|ini)$|^\.env$")
_NAME_OF_SETTINGS = re.compile(r"""["'/]([\w.-]*\.(?:json|ya?ml|toml|ini|cfg|env))["']""")
_LIMITS_A_WAIT = re.compile(
    r"(?i)time_?out|timeo\b|deadline|wait_?for\b|(move_on|fail)_(after|at)|call_later|max[-_]?time"
    r"|\b(alarm|race|timer|wait|result|after)\("
)
_SIGNS = re.compile(r"(?i)hmac|hashlib|crypto|signature|\bjw[st]|\bjose\b|sign(er|ed)?\w*\(")
_NAME = re.compile(r"[A-Za-z_]\w*")
_IS_SET = re.compile(r"""\b([A-Za-z_]\w*)["']?\s*[:=]""")
_NUMBER = re.compile(r"\b\d")
_NAMED_NUMBER = re.compile(r"""\b([A-Za-z_]\w*)["']? *[:=] *["']?(\d*\.?\d+)(m?s|m)?(?![\w@])""")
_SETS_A_NAME = re.compile(r"\s*(?:(?:export|const|let|var) )*([\w.]+)\s*:?=\s*([\w.]+);?\s*$")
_MAX_LINES_OF_A_CALL = 20
_IMPORTED = re.compile(r"""\b(?:from|import|require)[ (]+["']?(@[\w-]+/[\w-]+|[\w-]+)""")
_VERSION = re.compile(r'"version": *"([^"]*)"')
# A framework makes its requests through these, although the agent may import none of them.
_CLIENTS = {"aiohttp", "anthropic", "botocore", "httpx", "litellm", "openai", "requests", "urllib3"}
_LISTS_OF_LIBRARIES = ("go.mod", "Cargo.lock", "pom.xml", "build.gradle", "Gemfile.lock")


def hashes_of(agent: Agent) -> CodeHashes:
    files = files_of(agent, (*CODE, *_SETTINGS))
    code = [written_text_of(path) for path in files if path.endswith(CODE)]
    named = {name for text in code for name in _NAME_OF_SETTINGS.findall(text)}
    settings = (
        path
        for path in files
        if (name := os.path.basename(path)) in named or _USUAL_SETTINGS.search(name)
    )
    variables = "\n".join(f"{name}={value}" for name, value in sorted(agent.env.items()))
    # A short password could be found from its hash. So only numbers count, and only two digits.
    given = _NAMED_NUMBER.findall("\n".join([variables, *map(written_text_of, settings)]))
    numbers = [f"{name}={float(n):.2g}{unit}" for name, n, unit in given if not names_one(name)]
    lines = [line for text in code for line in text.splitlines()]
    lines += [*numbers, f"timeout={agent.timeout}", " ".join(agent.command or ())]
    return CodeHashes(
        timeouts=_hash(sorted("".join(line.split()) for line in _about_timeouts(lines))),
        libraries=_hash(_libraries_of(agent, code)),
        signing=_hash(text for text in code if _SIGNS.search(text)),
    )


def _libraries_of(agent: Agent, code: list[str]) -> Iterator[str]:
    """Yield the name and version of each library that may give the agent's requests a timeout."""
    imported = {name for text in code for name in _IMPORTED.findall(text)}
    yield from sorted(imported & _CLIENTS)
    names = {name.lower() for name in imported} | _CLIENTS
    packages = "lib/python*/site-packages/*.dist-info"
    for path in sorted(agent.python.parent.parent.glob(packages)) if agent.python else ():
        name = path.name.partition("-")[0].lower()
        if names.intersection([name, *name.split("_")]):
            yield path.name
    for folder in project_folders(folder_of(agent)):
        for name in sorted(imported) if (folder / "node_modules").is_dir() else ():
            manifest = written_text_of(folder / "node_modules" / name / "package.json")
            yield from (name + version for version in _VERSION.findall(manifest))
        yield from filter(None, (written_text_of(folder / name) for name in _LISTS_OF_LIBRARIES))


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
