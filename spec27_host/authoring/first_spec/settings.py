"""Decide what goes under `agent` in a first spec, and how each line is explained."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.authoring.first_spec import candidates, project
from spec27_host.authoring.first_spec.sources import Sources, functions_in, sources_of
from spec27_host.authoring.first_spec.variables import variables_in
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.agent import OPTIONS, Agent, is_deployed, options_of
from spec27_host.runtime.interpreter import project_folders
from spec27_host.runtime.source_code import text_of
from spec27_host.runtime.worlds.database_option import without_password

_FUNCTION_COMMENT = "What answers the user: a function, a framework's agent or a web app."
_URL_WITH_A_TOKEN = re.compile(r"\w+://[^/]*(.*[?@]|(/[^/]+){3})")
_VARIABLES_ALWAYS_SET = {
    "HOME",
    "TMPDIR",
    "PATH",
    "LANG",
    "PWD",
    "NODE_ENV",
    *environment.INHERITED,
}


class Setting(NamedTuple):
    """One line under `agent` in the spec, with the comment above it."""

    key: str
    value: Any
    """None for a line that is only a comment."""
    comment: str = ""
    is_active: bool = True
    """False for a suggestion, which is written as a comment."""
    to_do: str = ""
    """What the author must do about it before the spec runs."""


def settings_for(agent: Agent, flags: dict[str, Any], spec_folder: Path) -> list[Setting]:
    """Return the lines to write under `agent`.

    `flags` are the options that the author gave. They override what is found in the project.
    """
    if keys := [name for name, value in agent.env.items() if _is_secret(name, value)]:
        raise ConfigError(
            f"--env {keys[0]} looks like a key, which would be written into the spec. "
            f"Set it in your shell, and use --secret {keys[0]}."
        )

    if agent.database and without_password(agent.database) != agent.database:
        raise ConfigError(
            "--database has a password, which would be written into the spec. Leave that out of "
            "the URL, and set PGPASSWORD in your shell."
        )

    top = spec_folder if is_deployed(agent) else agent.root or project.top_folder(agent.path)

    def relative_to_spec(path: str) -> str:
        absolute = Path(os.path.abspath(path))
        repository = [each for each in project_folders(spec_folder) if (each / ".git").exists()]
        is_near = any(map(absolute.is_relative_to, [top, spec_folder, *repository]))
        return os.path.relpath(absolute, spec_folder) if is_near else str(absolute)

    def as_written(key: str, value: Any) -> Any:
        return None if value is None else OPTIONS[key].convert_paths(value, relative_to_spec)

    # An interpreter is written as the author gave it, since it may be a name to find on the PATH.
    given = options_of(agent) | {name: flags[name] for name in ("python", "node") if name in flags}
    settings = []
    if agent.command:
        settings.append(Setting("command", given.pop("command")))
        if top == spec_folder:
            del given["root"]
    elif not is_deployed(agent):
        settings.append(Setting("path", relative_to_spec(str(agent.path))))
        if agent.function:
            settings.append(Setting("function", given.pop("function"), _FUNCTION_COMMENT))
    if not is_deployed(agent):
        for found in _settings_from_project(agent, top, has_python="python" in flags):
            value = found.value
            if found.is_active and found.key in given:
                value = OPTIONS[found.key].merge(value, given.pop(found.key))
            settings.append(found._replace(value=as_written(found.key, value)))
    return settings + [Setting(key, as_written(key, value)) for key, value in given.items()]


def _settings_from_project(agent: Agent, top: Path, *, has_python: bool) -> Iterator[Setting]:
    """Yield the settings that the project's files suggest."""
    if not (agent.function or agent.command):
        yield from _function_setting(agent.path)
    elif agent.function and not re.search(
        rf"\b{re.escape(agent.function.partition('.')[0])}\b", text_of(agent.path)
    ):
        raise ConfigError(f"{agent.path.name} has nothing named {agent.function}. Check the name.")
    if top != agent.path.parent and not agent.command:
        yield Setting(
            "root", str(top), "The agent may read this folder, and starts in a private copy of it."
        )
    files = candidates.files_run_by(agent.command, top) if agent.command else [agent.path]
    if any(file.suffix == ".py" for file in files) and not has_python:
        yield _interpreter_setting(agent, top)
    each = [sources_of(file, top) for file in files]
    sources = Sources(
        [f for one in each for f in one.files], {n for one in each for n in one.imports}
    )
    if outside := [
        str(project.top_folder(file.resolve()))
        for file in files
        if not file.resolve().is_relative_to(top)
    ]:
        yield Setting("allow_read", outside, "The command names a file here, outside its root.")
    env_file, in_file = _env_file_setting(agent, top)
    yield from env_file
    known = {*in_file, *agent.env, *agent.secrets, *_VARIABLES_ALWAYS_SET}
    known |= {agent.database["variable"]} if agent.database else set()
    wanted = {
        name: needed for name, needed in variables_in(sources, top).items() if name not in known
    }
    yield from _variable_settings(wanted)
    if hidden := _hidden_entries_named(sources, top, agent):
        comment = "The agent's code names these hidden paths. Uncomment this to let it read them."
        yield Setting("allow_read", hidden, comment, is_active=False)


def _function_setting(path: Path) -> Iterator[Setting]:
    """Yield a `function` setting, unless the file defines `process`, which is the default."""
    if functions_in(path) != ["process"]:
        to_do = f"{path.name} has no function named process. In the spec, name the one to call."
        yield Setting("function", "NAME", _FUNCTION_COMMENT, is_active=False, to_do=to_do)


def _interpreter_setting(agent: Agent, top: Path) -> Setting:
    """Return a `python` setting, or a comment that says which Python is used without one."""
    if folder := project.unusual_environment(top):
        return Setting("python", f"{folder}/bin/python", "The project's virtual environment.")
    if agent.python and agent.python.parent.parent.name == ".venv" and _is_near(agent.python, top):
        return Setting("", None, "No python is given, so the agent runs in the project's .venv.")
    comment = "No python is given, so the agent runs in the active Python environment."
    return Setting("", None, comment)


def _is_near(python: Path, top: Path) -> bool:
    """Return whether an interpreter's `.venv` is in the project, or in a folder above it."""
    venv_parent = python.parents[2]
    return venv_parent.is_relative_to(top) or top.is_relative_to(venv_parent)


def _env_file_setting(agent: Agent, top: Path) -> tuple[list[Setting], dict[str, str]]:
    """Return the setting for the project's `.env`, if there is one, and that file's variables."""
    if agent.env_file:
        return [], environment.read_env_file(agent.env_file)
    folders = [top] if agent.command else agent.path.parents
    files = [folder / ".env" for folder in folders if folder.is_relative_to(top)]
    if (file := next(filter(os.path.isfile, files), None)) is None:
        return [], {}
    try:
        variables = environment.read_env_file(file)
    except ConfigError as error:
        to_do = f"{error} Then uncomment env_file."
        comment = "This file has an error. Correct it, and then uncomment this line."
        return [Setting("env_file", str(file), comment, is_active=False, to_do=to_do)], {}
    comment = "The agent gets the variables in this file. In CI, list them under secrets instead."
    return [Setting("env_file", str(file), comment)], variables


def _variable_settings(wanted: dict[str, bool]) -> Iterator[Setting]:
    """Yield the settings that give the agent the environment variables that it reads.

    `wanted` maps each variable to whether it is required. An agent does not inherit the shell's
    variables, so the spec must pass on each one that is set.
    """
    values = {name: os.environ[name] for name in wanted if os.environ.get(name)}
    unset = [name for name in wanted if name not in values]
    needed = [name for name in unset if wanted[name]]
    needed_keys = list(filter(environment.names_a_secret, needed))
    secrets = sorted([name for name in values if _is_secret(name, values[name])] + needed_keys)
    if secrets:
        to_do = f"Set {', '.join(needed_keys)} in your shell." if needed_keys else ""
        yield Setting(
            "secrets",
            secrets,
            "These variables are passed on from your shell, and masked.",
            to_do=to_do,
        )
    if plain := {name: value for name, value in values.items() if name not in secrets}:
        to_do = f"The spec now holds your shell's values of {', '.join(plain)}. Check them."
        yield Setting("env", plain, "These values were copied from your shell.", to_do=to_do)
    if missing := ", ".join(name for name in needed if name not in needed_keys):
        to_do = f"The agent needs {missing}. Add a value under env in the spec."
        yield Setting("", None, f"The agent needs a value under env for: {missing}.", to_do=to_do)
    if optional := ", ".join(name for name in unset if name not in needed):
        comment = f"The agent may also read these, which were not set: {optional}."
        yield Setting("", None, f"{comment} List them under secrets or env.")


def _is_secret(name: str, value: str) -> bool:
    """Return whether a variable may be a secret. Doubt counts as yes, since specs get committed."""
    if _URL_WITH_A_TOKEN.match(value) or "WEBHOOK" in name.upper():
        return True
    return environment.names_a_secret(name) or bool(environment.keys_among({name: value}))


def _hidden_entries_named(sources: Sources, top: Path, agent: Agent) -> list[str]:
    """Return the project's dot files and folders that the agent's code names but may not read."""
    text = "".join(map(text_of, sources.files))
    named = set(re.findall(r"""["'/](\.\w[\w.-]*)["'/]""", text)) - {".env", ".venv", ".spec27"}
    paths = [top / name for name in sorted(named) if os.path.exists(top / name)]
    return [str(path) for path in paths if path not in agent.allow_read]
