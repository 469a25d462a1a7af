"""Proxies and certificates."""

import json
import select
import socket
import ssl
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
import trustme

from model_calls import JUDGED, ask, check, endpoint
from model_server import ModelServer, Raw
from spec27_host import ConfigError
from spec27_host.engine.llm.model import ModelError
from support import ECHO, spec27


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
