"""Choose the interpreter that runs an agent."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from spec27_host.records.errors import ConfigError

PROJECT_MARKERS = ("pyproject.toml", "setup.py", "requirements.txt", "package.json", ".git")
_PRINT_OWN_PATH = {
    "python": ["-I", "-c", "import sys; print(sys.executable)"],
    "node": ["-p", "process.execPath"],
}


def find_python(agent: Path, chosen: str | os.PathLike[str] | None) -> Path:
    """Return the chosen Python, or else the project's, the active environment's, or this one.

    Links in the result are not resolved: a virtual environment is known by the link's own path.
    """
    if chosen is not None:
        return _named("python", os.path.expanduser(chosen))
    environments = (place / ".venv" for place in project_folders(agent.parent))
    if environment := next(filter(os.path.isdir, environments), None):
        python = environment / "bin/python"
        if not os.path.isfile(python):
            raise ConfigError(
                f"The agent's environment, {environment}, has no bin/python that you can run. "
                "Make it again, or choose an interpreter with --python."
            )
        return python
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (active := os.environ.get(variable)) and os.path.isfile(f"{active}/bin/python"):
            return Path(active, "bin/python").absolute()
    return Path(sys.executable)


def project_folders(folder: Path) -> Iterator[Path]:
    """Yield the agent's own folder, and the folders above it that may be part of its project."""
    for place in (folder, *folder.parents):
        # Above the agent's own folder, a home or a shared folder such as /tmp is no project.
        if place != folder and (str(place) == os.path.expanduser("~") or _is_shared(place)):
            break
        yield place
        if os.path.exists(place / ".git"):
            break


def _is_shared(folder: Path) -> bool:
    """Whether a folder is sticky and writable by everyone, as /tmp is."""
    return folder.is_dir() and folder.stat().st_mode & 0o1002 == 0o1002


def find_node(chosen: str | os.PathLike[str] | None) -> Path:
    if chosen is None and not shutil.which("node"):
        raise ConfigError(
            "A JavaScript agent needs Node.js 20 or later, and there is no node on the PATH. "
            "Install it, or name it with --node PATH."
        )
    return _named("node", os.path.expanduser(chosen or "node"))


def _named(kind: str, name: str) -> Path:
    """Return the interpreter for a name, which is a program or an environment's folder."""
    found = shutil.which(os.path.join(name, "bin", kind)) or shutil.which(name)
    if found is None:
        raise ConfigError(f"--{kind} {name} is not a program. Give the path of an interpreter.")
    try:
        if _is_shim(found, kind):
            question = [found, *_PRINT_OWN_PATH[kind]]
            answer = subprocess.run(
                question, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=20
            )
            found = shutil.which(os.fsdecode(answer.stdout.strip())) or found
    except (OSError, subprocess.SubprocessError):
        raise ConfigError(
            f"{found} does not run. Give --{kind} the path of an interpreter that does."
        ) from None
    return Path(os.path.abspath(found))


def _is_shim(program: str, kind: str) -> bool:
    """Whether a program is a version manager's shim, which must be run to find the interpreter.

    A shim needs the shell's environment, which agents lack. Only a program on the PATH counts,
    because any other may come from the agent's author and must not run outside a sandbox.
    """
    if os.path.dirname(program) not in os.get_exec_path():
        return False
    with open(program, "rb") as file:
        return file.read(2) == b"#!" or kind not in os.path.basename(os.path.realpath(program))
