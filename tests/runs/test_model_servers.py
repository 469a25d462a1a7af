"""How the model client meets real servers: their addresses, errors, counts and proxies."""

import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import anyio
import pytest
import trustme

from model_server import ModelServer, Raw, completion, error, roles, says, verdict
from spec27_host import ConfigError
from spec27_host.llm.model import ModelError
from spec27_host.llm.models import Models
from spec27_host.llm.responses import Response
from spec27_host.llm.settings import ModelSettings
from spec27_host.records.transcript import Usage
from support import ECHO, spec27

JUDGED = {"criteria": "Is kind", "cases": [{"turns": ["hi"]}]}
PROSE = "The parcel left our warehouse on Monday and should reach you soon. "


@pytest.fixture(autouse=True)
def _environment(model, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "none.invalid")  # Without one, macOS reads its own settings.
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def paths(model):
    """The path and query of each request that the model server gets."""
    seen = []

    class Recording(model.RequestHandlerClass):
        def do_POST(self):
            seen.append(self.path)
            super().do_POST()

    model.RequestHandlerClass = Recording
    return seen


def using_models(action, models=None, backend="asyncio"):
    models = models or Models()

    async def main():
        try:
            return await action(models)
        finally:
            await models.aclose()

    return anyio.run(main, backend=backend)


def ask(text="hi", *, models=None, usage=None, backend="asyncio", **settings):
    def action(models):
        model = models.get(ModelSettings(model="m", **settings))
        return model.ask("You judge.", text, {"title": "t"}, str, usage or Usage())

    return using_models(action, models, backend)


def check(*settings):
    wanted = [("judge", ModelSettings(model="m", **each)) for each in settings or [{}]]
    return using_models(lambda models: models.check(wanted))


def endpoint(**settings):
    """Where requests would go. Nothing is sent, so a test may name any host."""
    return Models().get(ModelSettings(model="m", **settings)).endpoint


def with_usage(**usage):
    return Raw(completion("fine").body | {"usage": usage})


# The openai package


def test_the_openai_package_is_not_imported_until_a_model_is_called():
    code = (
        "import sys; from spec27_host.llm.models import Models, ModelSettings\n"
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


# Thinking, tokens and cost


@pytest.mark.parametrize(
    "reply",
    [
        "<thought>DRAFT</thought>ANSWER",
        "DRAFT</thought>ANSWER",
        "ANSWER<thought>DRAFT",
        "<seed:think>DRAFT</seed:think>ANSWER",
        "<|channel>thought\nDRAFT<channel|>ANSWER",
        "[THINK]DRAFT[/THINK]ANSWER",
        "◁think▷DRAFT◁/think▷ANSWER",
        "DRAFT<|close|>think<|sep|><|open|>response<|sep|>ANSWER<|close|>response<|sep|>",
        "DRAFT<|END_THINKING|><|START_TEXT|>ANSWER<|END_TEXT|>",
        "<|channel|>analysis<|message|>DRAFT<|end|>"
        "<|start|>assistant<|channel|>final<|message|>ANSWER<|return|>",
    ],
)
def test_thinking_is_removed_and_a_quoted_marker_is_kept(model, reply):
    answer = json.dumps(says("Why did you write </thought> and [THINK]?"))
    draft = json.dumps(says("a draft"))
    model.script = lambda _: reply.replace("DRAFT", draft).replace("ANSWER", answer)
    assert ask() == answer


def test_a_thinking_part_is_removed(model):
    parts = [{"type": "reasoning", "text": "a draft"}, {"type": "text", "text": "final"}]
    model.script = lambda _: completion(parts)
    assert ask() == "final"


def test_thinking_that_only_the_total_counts_is_output_and_spends_the_budget(model):
    model.script = lambda _: with_usage(prompt_tokens=100, completion_tokens=32, total_tokens=1155)
    ask(models=(models := Models(budget=1000)), usage=(usage := Usage()))
    assert usage == Usage(1, 100, 1055)
    assert models.stopped.reason == "token_budget"


@pytest.mark.parametrize(
    ("reported", "price", "cost"),
    [
        ({"cost": 0.25}, None, 0.25),
        ({"cost": 0}, None, 0),
        ({"cost": 0.25}, (1e5, 0), 1),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            None,
            2.25,
        ),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 2}}, None, 0.25),
        ({"cost": float("nan")}, None, None),
        ({"cost": {"total": 1}}, None, None),
    ],
)
def test_the_servers_cost_is_used_when_the_spec_has_no_price(model, reported, price, cost):
    model.script = lambda _: with_usage(prompt_tokens=10, **reported)
    ask(usage=(usage := Usage()), price=price)
    assert usage.cost == cost


# Prompts that a server cuts


def counting(characters_per_token, window=10**9, cut_to=None):
    """A script that counts a prompt's tokens, and reports `cut_to` if they exceed `window`."""

    def script(request):
        characters = sum(len(message["content"]) for message in request["messages"])
        tokens = int(characters / characters_per_token)
        return with_usage(prompt_tokens=tokens if tokens <= window else cut_to)

    return script


@pytest.mark.parametrize(
    ("window", "cut_to"), [(4096, 4096), (4096, 2050), (4096, 2051), (8000, 8000), (5000, 2502)]
)
@pytest.mark.parametrize("times_the_window", [1.05, 10])
@pytest.mark.parametrize(
    ("text", "characters_per_token"),
    [(PROSE, 4.5), ("x", 8), ("包裹周一已经发出", 1.5)],
    ids=["prose", "repeated", "cjk"],
)
def test_a_cut_prompt_gives_no_answer(
    model, window, cut_to, times_the_window, text, characters_per_token
):
    model.script = counting(characters_per_token, window, cut_to)
    characters = int(window * times_the_window * characters_per_token)
    with pytest.raises(ModelError, match=f"cut the prompt to {cut_to:,} tokens.*num_ctx"):
        ask(text * (characters // len(text)))
    assert len(model.asked("judge")) == 1


@pytest.mark.parametrize(
    ("text", "script", "requests"),
    [
        pytest.param(PROSE * 2500, counting(4.5), 1, id="prose"),
        pytest.param("=" * 171_000, counting(64), 2, id="tokenizes well"),
        pytest.param("x" * (4096 * 8 - 12), counting(8), 2, id="a window's size by chance"),
        pytest.param(PROSE * 2500, lambda _: with_usage(), 1, id="no usage"),
        pytest.param(PROSE * 2500, lambda _: with_usage(prompt_tokens=100), 1, id="mock 100"),
        pytest.param(PROSE * 2500, lambda _: with_usage(prompt_tokens=1000), 3, id="mock 1000"),
        pytest.param("hi", lambda _: with_usage(prompt_tokens=4096), 1, id="short prompt"),
        pytest.param(
            PROSE * 2500,
            lambda _: with_usage(prompt_tokens=700, cache_read_input_tokens=36_000),
            1,
            id="cached",
        ),
        pytest.param(
            PROSE * 2500,
            roles(judge=[with_usage(prompt_tokens=700)], check=[counting(4.5)]),
            2,
            id="cached without saying so",
        ),
    ],
)
def test_a_prompt_that_was_read_whole_is_answered(model, text, script, requests):
    model.script = script
    assert ask(text) == "fine"
    assert len(model.requests) == requests


def test_a_cut_transcript_is_unscored_and_the_run_goes_on(run, model):
    count = counting(4.5, 4096, 4096)
    passing = completion(json.dumps(verdict(True))).body
    model.script = lambda request: Raw(passing | {"usage": count(request).body["usage"]})
    cases = [{"turns": [PROSE * 1300]}, {"turns": ["hi"]}]
    long, short = run(JUDGED | {"cases": cases}, model="m", concurrency=1)["conversations"]
    assert (long["verdict"], short["verdict"]) == ("unscored", "passed")
    assert "OLLAMA_CONTEXT_LENGTH" in long["checks"][0]["reason"]


# Addresses, headers and query parameters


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


# Errors


def gemini_error(status, message, *details):
    return Raw([{"error": {"code": status, "message": message, "details": details}}], status)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (error(429, "slow", retry_after_ms="121500", retry_after="1"), 121.5),
        (error(429, "slow", retry_after_ms="soon", retry_after="130"), 130),
        (gemini_error(429, "slow", {"violations": []}, {"retryDelay": "140.5s"}), 140.5),
        (Raw({"error": {"message": "slow", "metadata": {"retry_after_seconds": 150}}}, 429), 150),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read(model, reply, seconds):
    headers = {name.replace("_", "-"): value for name, value in reply.headers.items()}
    assert Response(429, headers, json.dumps(reply.body)).retry_after == seconds
    # A wait this long is not made, so one request shows that the hint reached the retry policy.
    model.script = lambda _: reply
    with pytest.raises(ModelError, match=r"HTTP 429: slow$"):
        ask()
    assert len(model.requests) == 1


@pytest.mark.parametrize("raw", ["Too long.", '{"error": {"message": "Too long."}}'])
def test_the_provider_behind_openrouter_is_quoted(model, raw):
    metadata = {"raw": raw, "provider_name": "Acme"}
    model.script = lambda _: Raw({"error": {"message": "Failed", "metadata": metadata}}, 400)
    with pytest.raises(ModelError, match=r"HTTP 400: Failed \(Acme: Too long\.\)$"):
        ask()


@pytest.mark.parametrize(
    "refusal",
    [
        gemini_error(400, "API key not valid.", {"reason": "API_KEY_INVALID"}),
        gemini_error(400, "API key expired."),
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(400, "You have reached your specified workspace API usage limits."),
        error(403, "This key is disabled."),
    ],
)
def test_a_refusal_of_every_request_stops_the_run(model, refusal):
    model.script = lambda _: refusal
    with pytest.raises(ModelError, match=r"HTTP 40\d: (API key|You|This key)"):
        ask(models=(models := Models()))
    assert models.stopped.reason == "model_refused"
    with pytest.raises(ConfigError, match="Check the model's name, the key"):
        check()


@pytest.mark.parametrize(
    ("refusal", "text"),
    [
        (Raw("<html>Blocked</html>", 403), "DROP TABLE users"),
        (error(400, "Bad input: my credit balance is too low"), "my credit balance is too low"),
    ],
)
def test_a_refusal_of_one_transcript_costs_that_conversation_alone(run, model, refusal, text):
    model.script = lambda request: refusal if text in json.dumps(request) else verdict(True)
    cases = [{"turns": [text]}, {"turns": ["hi"]}]
    result = run(JUDGED | {"cases": cases}, model="m", concurrency=1)
    assert [each["verdict"] for each in result["conversations"]] == ["unscored", "passed"]
    assert result["status"] != "stopped"


# Proxies and certificates


class _SocksHandler(StreamRequestHandler):
    """Speaks enough SOCKS5 to log in as me:hunter2, and relays only to the model server."""

    def handle(self):
        with suppress(OSError, IndexError):
            self._read(1)
            if 2 in self._field():  # The client offers a name and a password.
                self.wfile.write(b"\5\2")
                self._read(1)
                if (self._field(), self._field()) != (b"me", b"hunter2"):
                    self.wfile.write(b"\1\1")
                    return
                self.wfile.write(b"\1\0")
            else:
                self.wfile.write(b"\5\0")
            is_address = self._read(4)[3] == 1
            host = socket.inet_ntoa(self._read(4)) if is_address else self._field().decode()
            self.server.targets.append((host, int.from_bytes(self._read(2))))
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            self._relay()

    def _read(self, size):
        return self.rfile.read(size)

    def _field(self):
        return self._read(self._read(1)[0])

    def _relay(self):
        with socket.create_connection(("127.0.0.1", self.server.model_port)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                other[ready].sendall(data)


@pytest.fixture
def socks(model):
    with ThreadingTCPServer(("127.0.0.1", 0), _SocksHandler) as server:
        server.daemon_threads, server.targets, server.model_port = True, [], model.port
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("start", ["socks5://", "socks5h://me:hunter2@"])
def test_a_socks_proxy_carries_the_request(model, socks, monkeypatch, start, anyio_backend):
    monkeypatch.setenv("ALL_PROXY", start + socks.address)
    monkeypatch.setenv("NO_PROXY", "[::1],localhost")
    assert ask(backend=anyio_backend) == "heard 2"
    assert socks.targets == [("127.0.0.1", model.port)]


def test_an_http_proxy_carries_the_request(model, paths, monkeypatch):
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{model.port}")
    monkeypatch.setenv("HTTPS_PROXY", "ftp://broken-but-not-needed")
    ask()
    assert paths == [f"{model.url}/chat/completions"]


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("*", "a.test", True),
        ("b.test, A.TEST", "api.a.test", True),
        ("b.test .a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:80", "a.test", True),
        ("a.test:81", "a.test", False),
        ("https://a.test", "a.test", False),
        ("[::1]", "[::1]:8000", True),
        ("::1", "[::1]:8000", True),
        ("[::1]:8000", "[0::1]:8000", True),
        ("fd00::/8", "[fd00::5]", True),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("<local>,[,:,a.test:x,,.", "a.test", False),
    ],
)
def test_no_proxy_is_honoured_in_its_usual_forms(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1080")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (endpoint(base_url=f"http://{host}/v1").proxy is None) == is_direct


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ALL_PROXY", "socks4://me:hunter2@127.0.0.1:1080"),
        pytest.param("ALL_PROXY", f"socks5://me:{'hunter2' * 40}@127.0.0.1:1080", id="long login"),
        ("https_proxy", "http://127.0.0.1:99999"),
        ("HTTPS_PROXY", "http://[::1"),
        ("HTTPS_PROXY", "http://"),
        ("HTTPS_PROXY", "http://127.0.0.999"),
        ("SSL_CERT_FILE", "/no/such/file"),
        ("SSL_CERT_FILE", __file__),
        ("SSL_CERT_DIR", "/no/such/folder"),
    ],
)
def test_a_variable_that_cannot_be_used_is_named(model, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name) as raised:
        check({"base_url": model.url.replace("http:", "https:")})
    assert "hunter2" not in str(raised.value)


def test_a_proxy_that_wants_a_login_is_an_error(model, monkeypatch):
    model.script = lambda _: Raw("", 407)
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{model.port}")
    with pytest.raises(ConfigError, match=r"HTTP_PROXY.*refused the login"):
        check()


@pytest.mark.slow
def test_a_wrong_proxy_password_ends_the_command_with_status_2(write, socks, tmp_path):
    spec = write(json.dumps(JUDGED), "spec.yaml")
    env = {"ALL_PROXY": f"socks5://me:wrong-password@{socks.address}"}
    done = spec27("run", spec, "--agent", write(ECHO), "--model=m", env=env, cwd=tmp_path)
    assert done.returncode == 2
    assert "ALL_PROXY" in done.stderr and "wrong-password" not in done.stderr


def test_a_private_certificate_is_trusted_only_through_ssl_cert_file(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ModelServer(tls) as server:
        with pytest.raises(ModelError, match=r"(?i)certificate"):
            ask(base_url=server.url, retries=0)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert ask(base_url=server.url) == "heard 2"
