"""What a release promised. A pin changes only with CHANGELOG.md, and a stored sample never."""

import inspect
import json
import re
import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from reference import commands

from spec27 import State, context
from spec27_host.server import create_app
from support import spec27

HERE = Path(__file__).parent


def surface():
    for name in ("spec27", "spec27_host", "spec27_host.server"):
        module = import_module(name)
        for export in module.__all__:
            yield from _of_value(f"{name}.{export}", getattr(module, export))
    yield from _of_value("spec27.context", type(context))
    yield from _of_value("spec27.Scope", type(State().task))
    for name, _, flags in commands():
        yield from (name, *(f"{name} {flag}" for flag in flags))
    served = create_app(tokens={"made-up": "default"}, store=":memory:")
    served.state.service.store.close()
    for path, methods in served.openapi()["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)


def _of_value(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (
            f"{name}({key})" for key in inspect.signature(value).parameters if key != "self"
        )
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        if key == "__init__" and inspect.isfunction(member):
            assigned = re.findall(
                r"self\.([a-z]\w*)(?:: [^=\n]*)?(?:,| =)", inspect.getsource(member)
            )
            yield from (f"{name}.{attribute}" for attribute in assigned)
        is_made_by_users = key == "__init__" and not name.endswith(
            ("Conversation", "State", "Scope")
        )
        if not key.startswith("_") or (is_made_by_users and inspect.isfunction(member)):
            yield from _of_value(f"{name}.{key}", member)


def test_nothing_public_comes_or_goes_unnoticed():
    assert set((HERE / "public.txt").read_text().splitlines()) == set(surface())


def holds(found, wanted):
    """Later releases may add fields."""
    if isinstance(wanted, dict):
        return all(holds(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted


@pytest.mark.slow
def test_a_store_of_format_0001_opens_whole(tmp_path):
    with closing(sqlite3.connect(store := tmp_path / "runs.db")) as database:
        database.executescript((HERE / "0001.sql").read_text())
    for command, wanted in json.loads((HERE / "0001.json").read_text()).items():
        assert holds(
            json.loads(spec27(*command.split(), "--json", "--store", store).stdout), wanted
        )
