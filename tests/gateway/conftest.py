import ssl
from contextlib import ExitStack

import pytest
import trustme
from web import FETCH, Proxy, Web

from spec27_host import Agent
from support import OBEDIENT, converse


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """Of the tests' servers. Its `file` holds its certificate."""
    authority = trustme.CA()
    authority.file = tmp_path_factory.mktemp("authority") / "ca.pem"
    authority.cert_pem.write_to_path(authority.file)
    return authority


@pytest.fixture
def serve(authority):
    """Start a server, with TLS if it is given the names for its certificate."""
    with ExitStack() as stack:

        def serve(*names, kind=Web):
            context = None
            if names:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                authority.issue_cert(*names).configure_cert(context)
            return stack.enter_context(kind(context))

        yield serve


@pytest.fixture
def web(serve):
    return serve()


@pytest.fixture
def secure(serve):
    return serve("localhost", "127.0.0.1")


@pytest.fixture
def trusting(authority):
    return {"SSL_CERT_FILE": str(authority.file)}


@pytest.fixture
def observe(host, shared, trusting):
    """Hold a conversation under the gateway. The agent runs each message, and has `fetch`."""

    def observe(*messages, source=OBEDIENT + FETCH, env=None, **options):
        agent = Agent(shared(source), observe=True, env=trusting | (env or {}), **options)
        return converse(host, agent, *messages)

    return observe


@pytest.fixture
def proxy(serve, monkeypatch):
    """The host's corporate proxy. Behind it, no name is ever sent to a real name server."""
    proxy = serve(kind=Proxy)
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy", raising=False)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:made-up@127.0.0.1:{proxy.port}")
    return proxy
