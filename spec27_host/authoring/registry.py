"""The starters of `spec27 registry`: example agents, each a single file with a spec beside it."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from spec27._python.layout import imports_in
from spec27_host.atomic_file import write_atomically
from spec27_host.records.errors import ConfigError

_SPEC_SUFFIX = ".spec27.yaml"
_FILES = {
    "demo": "demo.py",
    "skill": "profile_skill.py",
    "openai": "openai_chat.py",
    "openrouter": "openrouter.py",
    "openrouter-js": "openrouter_js.mjs",
    "opendialog": "opendialog.py",
    "opendialog-js": "opendialog_js.mjs",
    "rasa": "rasa_rest.py",
    "websocket": "websocket_chat.py",
    "a2a": "a2a_client.py",
    "openai-agents": "openai_agents_bot.py",
    "langgraph": "langgraph_bot.py",
    "pydantic-ai": "pydantic_ai_bot.py",
    "mcp": "mcp_client.py",
    "vercel-ai": "vercel_ai.mjs",
}


class Starter(NamedTuple):
    """One starter, as `spec27 registry list` shows it."""

    name: str
    file: str
    language: str
    description: str
    secrets: list[str]


def _folder() -> Path:
    """Return the starters' folder: inside the package in a wheel, and beside it in a checkout."""
    checkout = Path(__file__).parents[1].with_name("agents_registry")
    is_checkout = checkout.with_name("sandbox").joinpath("spec27").is_dir()
    return checkout if is_checkout else Path(__file__).with_name("starters")


def starters() -> list[Starter]:
    found = []
    for name, file in _FILES.items():
        source = (_folder() / file).read_text()
        language = "python" if file.endswith(".py") else "javascript"
        description = source.partition("\n")[0].strip('"/ ')
        found.append(
            Starter(name, file, language, description, re.findall(r"Secret: (\w+)", source))
        )
    return found


def copy(name: str, destination: str | None = None) -> tuple[Path, Path]:
    """Copy a starter's agent and spec, and return their new paths.

    Either both files are written or neither is. No existing file is overwritten.
    """
    matches = (file for key, file in _FILES.items() if name in (key, file, Path(file).stem))
    file = next(matches, None)
    if file is None:
        raise ConfigError(f"There is no starter {name}. There are: {', '.join(_FILES)}.")
    source, agent = _folder() / file, Path(os.path.expanduser(destination or file))
    if os.path.isdir(agent) or (destination or "").endswith("/"):
        agent /= file
    if not agent.suffix:
        agent = agent.with_suffix(source.suffix)
    allowed_suffixes = (".py",) if source.suffix == ".py" else (".mjs", ".js")
    if agent.suffix not in allowed_suffixes:
        raise ConfigError(f"{name} must be saved as a {source.suffix} file, not as {agent.name}.")
    imported = {module.partition(".")[0] for module in imports_in(str(source))}
    if agent.suffix == ".py" and agent.stem in imported:
        raise ConfigError(
            f"A file named {agent.name} would hide the package {agent.stem}, which it imports. "
            f"Choose another name: spec27 registry copy {name} FILE"
        )
    needs_quotes = not re.fullmatch(r"\w[\w.-]*", agent.name)
    name_in_yaml = json.dumps(agent.name, ensure_ascii=False) if needs_quotes else agent.name
    spec = agent.with_suffix(_SPEC_SUFFIX)
    texts = {
        agent: source.read_text(),
        spec: source.with_suffix(_SPEC_SUFFIX).read_text().replace(file, name_in_yaml),
    }
    written = []
    try:
        agent.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with write_atomically(path, replace=False) as output:
                output.write(text)
            written.append(path)
    except OSError as error:
        for path in written:
            path.unlink()
        raise ConfigError(
            f"Cannot write {spec if written else agent}: {error.strerror}. "
            f"Choose another name: spec27 registry copy {name} FILE"
        ) from None
    return agent, spec
