"""Under root, run the promises' tests once more as a user with no privileges."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support import ROOT

NOBODY = 65534


def _copy(source, target, *left_out):
    def link(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    ignore = shutil.ignore_patterns(*left_out)
    shutil.copytree(source, target, ignore=ignore, copy_function=link, dirs_exist_ok=True)


def _install(name, site):
    try:
        package = distribution(name)
    except PackageNotFoundError:
        return
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        source = Path(package.locate_file(top))
        if not (site / top).exists():
            (_copy if source.is_dir() else shutil.copy)(source, site / top)
    for needed in _dependencies_of(name):
        _install(needed, site)


def _dependencies_of(name):
    for needed in map(Requirement, distribution(name).requires or []):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            yield needed.name


@pytest.fixture
def public_copy():
    """Root's interpreter and checkout are often in a folder that nobody else may enter."""
    with tempfile.TemporaryDirectory() as name:
        top, library = Path(name), Path(os.__file__).parent
        top.chmod(0o755)
        python = Path(os.path.realpath(sys.executable))
        if not all(folder.stat().st_mode & 0o001 for folder in python.parents):
            unneeded = ("site-packages", "test", "config-*", "idlelib")
            _copy(library, top / "lib" / library.name, *unneeded)
            for shared in library.parent.glob("libpython*"):
                shutil.copy(shared, top / "lib")
            (top / "bin").mkdir()
            python = Path(shutil.copy(python, top / "bin/python"))
        (site := top / "env/lib" / library.name / "site-packages").mkdir(parents=True)
        (top / "env/bin").mkdir()
        (top / "env/bin/python").symlink_to(python)
        (top / "env/pyvenv.cfg").write_text(f"home = {python.parent}\n")
        for package in ("pytest", "psutil", *_dependencies_of("spec27-host")):
            _install(package, site)
        for folder in ("spec27_host", "sandbox/spec27", "tests"):
            shutil.copytree(ROOT / folder, site / Path(folder).name)
        yield top, site


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["namespaces", "plain"])
def test_the_promises_hold_for_an_ordinary_user(public_copy, machine):
    top, site = public_copy
    (home := top / "home").mkdir()
    user = {}
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    env = {"PYTHONPATH": site / "tests", "LD_LIBRARY_PATH": top / "lib", "TMPDIR": home}
    tests = [site / "tests/promises", site / "tests/runtime/test_shortage.py"]
    chosen = f"test_shortage or [{machine}- or [{machine}]"
    done = subprocess.run(
        [top / "env/bin/python", "-m", "pytest", "-q", "-pno:cacheprovider", *tests, "-k", chosen],
        env={"PATH": os.defpath, **env},
        cwd=home,
        capture_output=True,
        text=True,
        **user,
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
