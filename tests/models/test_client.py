"""The openai package."""

import subprocess
import sys
import threading

import pytest

from model_calls import ask, check
from model_server import Raw, error
from spec27_host import ConfigError
from spec27_host.engine.llm.model import ModelError


def test_the_openai_package_is_not_imported_until_a_model_is_called():
    code = (
        "import sys; from spec27_host.engine.llm.models import Models, ModelSettings\n"
        "Models().get(ModelSettings(model='m'))\n"
        "assert not {'openai', 'httpx2', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_server_that_needs_no_key_gets_none_and_no_telemetry(model, monkeypatch, anyio_backend):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "an-admin-key")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer other\nX-Other: é")
    assert ask(backend=anyio_backend) == "heard 2"
    plain = {"host", "accept", "accept-encoding", "connection", "user-agent"}
    assert set(map(str.lower, model.headers[0])) == plain | {"content-type", "content-length"}


def test_the_organization_and_project_go_only_with_their_own_key(model, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OTHER_KEY"):
        monkeypatch.setenv(name, name.lower())
    ask()
    ask(api_key_env="OTHER_KEY")
    assert [(h["OpenAI-Organization"], h["OpenAI-Project"]) for h in model.headers] == [
        ("openai_org_id", "openai_project_id"),
        (None, None),
    ]


def test_a_redirect_is_not_followed(model):
    model.script = lambda _: Raw("", 307, {"Location": f"{model.url}/elsewhere"})
    with pytest.raises(ConfigError, match="HTTP 307"):
        check()
    assert len(model.requests) == 1


def test_only_our_own_retries_are_made(model):
    model.script = lambda _: error(500, "broken", Retry_After="0")
    with pytest.raises(ModelError, match="after 2 tries"):
        ask(retries=1)
    assert len(model.requests) == 2


def test_a_call_that_takes_too_long_is_given_up(model, anyio_backend):
    finished = threading.Event()
    model.script = lambda _: finished.wait(30) and "late"
    with pytest.raises(ModelError, match=r"no answer in 0\.05 s"):
        ask(timeout=0.05, retries=0, backend=anyio_backend)
    finished.set()
