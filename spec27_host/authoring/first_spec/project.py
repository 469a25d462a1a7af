"""Find a project's top folder and its virtual environment."""

import os
from pathlib import Path

from spec27_host.runtime.interpreter import PROJECT_MARKERS, project_folders
from spec27_host.runtime.source_code import text_of


def top_folder(path: Path) -> Path:
    """Return the top folder of a file's project. It is never a home folder or a shared folder."""
    folders = list(project_folders(path.parent))
    marked = [folder for folder in folders if any((folder / m).exists() for m in PROJECT_MARKERS)]
    if path.suffix != ".py" and (workspaces := list(filter(_is_workspace, marked))):
        return workspaces[0]
    if marked:
        # A package may hold its own requirements.txt, and is still imported from the folder above.
        return next((each for each in marked if not (each / "__init__.py").exists()), marked[0])
    if Path.cwd() in folders and Path.cwd().name:
        return Path.cwd()
    outside_packages = (folder for folder in folders if not (folder / "__init__.py").exists())
    return next(outside_packages, path.parent)


def _is_workspace(folder: Path) -> bool:
    """Return whether a folder is the top of a JavaScript monorepo."""
    has_list = '"workspaces"' in text_of(folder / "package.json")
    return has_list or (folder / "pnpm-workspace.yaml").exists()


def unusual_environment(top: Path) -> Path | None:
    """Return the project's virtual environment, unless it is `.venv`, which needs no setting."""
    if os.path.isdir(top / ".venv"):
        return None
    found = [file.parent for file in sorted(top.glob("*/pyvenv.cfg"))]
    usable = [folder for folder in found if os.path.isfile(folder / "bin/python")]
    return usable[0] if usable else None
