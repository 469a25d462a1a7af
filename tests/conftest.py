import gc
import os
import ssl
import tempfile
from pathlib import Path
from textwrap import dedent

import certifi
import pytest

from model_server import ModelServer
from postgres import running_postgres
from spec27_host import BlockingHost
from spec27_host.runtime.environment import CERTIFICATE_VARIABLES
from support import ECHO


def pytest_collection_finish():
    gc.freeze()  # The tests' libraries are large, and every full collection would walk them.
    gc.set_threshold(20_000)  # As the command does.


@pytest.fixture(autouse=True, scope="session")
def _plain_environment():
    """A developer's own environment must not choose the interpreter, or reach a real model."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in ("VIRTUAL_ENV", "CONDA_PREFIX") or name.startswith(("OPENAI_", "SPEC27_")):
                patch.delenv(name)
        patch.setenv("NO_PROXY", "*")
        yield


@pytest.fixture(autouse=True, scope="session")
def _one_public_authority(tmp_path_factory):
    """No test reaches a public server, and each TLS client would take 25 ms to read them all.

    The commands that tests start still have the real ones.
    """
    usual = ssl.get_default_verify_paths()
    first, end, _ = Path(certifi.where()).read_text().partition("-----END CERTIFICATE-----\n")
    (file := tmp_path_factory.mktemp("public") / "cacert.pem").write_text(first + end)
    with pytest.MonkeyPatch.context() as patch:
        for name in CERTIFICATE_VARIABLES:
            patch.delenv(name, raising=False)
        patch.setattr(certifi, "where", lambda: str(file))
        paths = usual._replace(openssl_cafile=str(file))
        patch.setattr(ssl, "get_default_verify_paths", lambda: paths)
        yield


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def host():
    with BlockingHost() as host:
        yield host


@pytest.fixture
def write(tmp_path):
    """Write a file in the agent's folder, and return its path."""

    def write(content, name="agent.py"):
        path = (tmp_path / "project" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture(scope="session")
def _agents_by_source():
    return {}


@pytest.fixture
def shared(write, tmp_path, tmp_path_factory, _agents_by_source):
    """Do as `write` does for an agent that has no other files, in a folder that tests share.

    They then share its template too, whose start would be most of a test's time.
    """

    def shared(source):
        if (tmp_path / "project").exists():
            return write(source)
        if source not in _agents_by_source:
            path = _agents_by_source[source] = tmp_path_factory.mktemp("shared") / "agent.py"
            path.write_text(dedent(source))
        return _agents_by_source[source]

    return shared


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which hosts that start from now on keep their scratch."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def venv(tmp_path):
    """The site-packages of an empty `.venv` in the agent's folder."""
    import venv

    venv.create(folder := tmp_path / "project/.venv", symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def run(host, write, shared, model, monkeypatch, tmp_path, request):
    """Evaluate a spec, given as YAML or a mapping, against an agent's source."""
    from spec27_host import evaluate  # The ordinary user's copy lacks what this imports.

    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(spec, source=ECHO, **choices):
        if request.node.get_closest_marker("stores_nothing") and isinstance(source, str):
            # An agent's template depends on which store and which spec are hidden from it.
            source = source if isinstance(spec, str) else shared(source)
            choices = {"store": ":memory:"} | choices
        spec = write(spec, "spec.yaml") if isinstance(spec, str) else spec
        agent = write(source) if isinstance(source, str) else source
        return host._thread.call(lambda: evaluate(spec, agent, host=host._host, **choices))

    return run


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    """Of a new, empty store."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/runs.db"
    return request.getfixturevalue("postgres").new_database()
