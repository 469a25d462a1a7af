"""Addresses, headers and query parameters."""

import pytest

from model_calls import JUDGED, ask, check, endpoint
from model_server import error, roles, verdict
from spec27_host import ConfigError
from spec27_host.engine.llm.settings import ModelSettings


@pytest.mark.parametrize(
    ("written", "requested"),
    [
        ("/openai/deployments/d?api-version=2025", "/openai/deployments/d/…?api-version=2025"),
        ("/openai/deployments/d/…?api-version=2025", "/openai/deployments/d/…?api-version=2025"),
        ("/openai/deployments/d/", "/openai/deployments/d/…?api-version=2024-10-21"),
        ("/?api-version=2025-01-01", "/openai/deployments/m/…?api-version=2025-01-01"),
        ("?api-version=preview", "/openai/v1/…?api-version=preview"),
        ("/openai/v1/", "/openai/v1/…"),
    ],
)
def test_azure_gets_its_path_its_version_and_its_key(model, paths, monkeypatch, written, requested):
    address = model.url.removesuffix("/v1") + written.replace("…", "chat/completions")
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    ask()
    assert paths == [requested.replace("…", "chat/completions")]
    assert model.headers[0]["api-key"] == "made-up-key"
    assert model.headers[0]["Authorization"] == "Bearer made-up-key"


def test_a_bare_azure_resource_is_known_by_its_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "eyJ-an-entra-token")
    found = endpoint(base_url="https://shop.openai.azure.com/")
    assert found.url == "https://shop.openai.azure.com/openai/v1/chat/completions"
    assert found.headers == {"authorization": "Bearer eyJ-an-entra-token"}


def test_a_spec_gives_headers_and_a_query(run, model, paths, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "a key&more")
    model.script = roles(judge=[verdict(True)])
    spec = f"""
        judge:
          model: m
          base_url: {model.url}?keep=1&day=old
          headers:
            authorization: Token ${{GATEWAY_KEY}}
            X-Team: 007
          query:
            day: 2025-01-01
            code: ${{GATEWAY_KEY}}
        criteria: Is kind
        cases: [{{turns: [hi]}}]
    """
    assert run(spec)["summary"]["passed"] == 1
    assert paths[-1] == "/v1/chat/completions?keep=1&day=2025-01-01&code=a%20key%26more"
    assert model.headers[-1].get_all("Authorization") == ["Token a key&more"]
    assert (model.headers[-1]["X-Team"], model.headers[-1]["api-key"]) == ("007", None)


def test_a_specs_own_key_keeps_the_default_key_at_home(model):
    ask(headers={"Api-Key": "the-specs-key"}, query={"api-version": "preview"})
    assert model.headers[0].get_all("api-key") == ["the-specs-key"]
    assert "Authorization" not in model.headers[0]


def test_keys_in_headers_and_the_query_are_masked_in_errors(model, monkeypatch):
    monkeypatch.setenv("TENANT", "from/variable")
    model.script = lambda _: error(401, "No literal-token, from%2Fvariable or in-the-url for blue")
    headers = {"Authorization": "Bearer literal-token", "X-Team": "blue"}
    with pytest.raises(ConfigError) as raised:
        check({"base_url": f"{model.url}?key=in-the-url&t=${{TENANT}}", "headers": headers})
    assert "No ***, *** or *** for blue" in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"headers": {"X-A": "${NOT_SET}"}}, "header X-A needs NOT_SET, which is not set"),
        ({"query": {"a": "${NOT_SET}"}}, "query parameter a needs NOT_SET"),
        ({"headers": {"X-A": "${TWO_LINES}"}}, "X-A must be one line"),
        ({"headers": {"api-key": "***"}}, "Run the spec file again"),
        ({"base_url": "http://127.0.0.1/v1?key=***"}, "Run the spec file again"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "must be an address"),
        ({"base_url": "http://[::1/v1"}, "must be an address"),
    ],
)
def test_settings_that_cannot_be_used_name_the_remedy(monkeypatch, settings, words):
    monkeypatch.setenv("TWO_LINES", "a\r\nX-Injected: b")
    with pytest.raises(ConfigError, match=words):
        endpoint(**settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"headers": {"X-A": "a\r\nX-Injected: b"}}, "one line"),
        ({"headers": {"X-A: a": "b"}}, "one word"),
        ({"headers": {"Content-Length": "0"}}, "Remove it"),
        ({"query": {"a": "b\n"}}, "one line"),
    ],
)
def test_a_spec_cannot_inject_into_a_request(run, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        run(JUDGED | {"judge": {"model": "m", **settings}})
    assert not model.requests


def test_settings_are_stored_without_the_keys_that_a_spec_wrote_out():
    kept = {"Authorization": "Bearer ${T}", "Cookie": "a=${A}; b=${B}", "X-Title": "My tests"}
    keys = {"api-key": "k", "cookie": "a=1; b=${B}", "X-Route": "sk-abcdef", "X-Token": "abcdef"}
    settings = ModelSettings(
        model="m",
        base_url="http://h/v1?api-version=2024-10-21&key=k&token=${T}",
        headers=kept | keys,
        query={"key": "k", "region": "eu"},
    )
    assert settings.without_keys() == ModelSettings(
        model="m",
        base_url="http://h/v1?api-version=2024-10-21&key=***&token=${T}",
        headers=kept | dict.fromkeys(keys, "***"),
        query={"key": "***", "region": "eu"},
    )
    assert settings.query["key"] == "k"


def test_a_borrowed_server_has_none_of_the_models_own_settings():
    server = {"base_url": "u", "api_key_env": "K", "headers": {"a": "b"}, "query": {"c": "d"}}
    settings = ModelSettings(model="m", request={"seed": 1}, price=(1, 2), votes=3, **server)
    assert settings.server() == ModelSettings(**server)


def test_models_that_differ_in_headers_or_query_are_each_checked(model):
    check({}, {"timeout": 5}, {"headers": {"X-Team": "a"}}, {"query": {"team": "a"}})
    assert len(model.requests) == 3
