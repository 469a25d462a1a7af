"""Send requests through the `openai` package, which is imported on the first one."""

import os
import re
import ssl
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import anyio

from spec27_host.engine.llm.endpoint import Endpoint
from spec27_host.engine.llm.responses import Response
from spec27_host.proxies import Proxy
from spec27_host.records.errors import ConfigError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": "spec27",
}
# The package adds these to each request, beside its `default_headers`.
_PER_REQUEST_HEADERS = ("authorization", "x-stainless-retry-count", "x-stainless-read-timeout")
_PROXY_LOGIN_ERROR = re.compile(r"\b407\b|password|authentication", re.I)


class ProxyUnusable(OSError):
    """The proxy refused its login, or is not the kind of proxy that its address says."""


class Clients:
    """The open connections of one run.

    Each concurrent call has its own client, because the time that a shared client's pool spends on
    bookkeeping grows with the square of the number of calls.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[str, Proxy | None], list[AsyncOpenAI]] = defaultdict(list)
        self._building = anyio.Lock()
        self._tls: ssl.SSLContext | None = None

    async def post(self, endpoint: Endpoint, body: dict[str, Any], timeout: float) -> Response:
        """Send one request, without retrying.

        Raises OSError if no response comes, and ConfigError if a setting of the environment makes
        the request impossible.
        """
        idle = self._idle[endpoint.origin, endpoint.proxy]
        if idle:
            client = idle.pop()
        else:
            # The first client takes over half a second, which would hold up every conversation.
            async with self._building:
                client = await anyio.to_thread.run_sync(self._build, endpoint)
        try:
            with anyio.fail_after(timeout):
                return await _send(client, endpoint, body)
        except TimeoutError:
            raise OSError(
                f"no answer in {timeout:g} s; raise the model's timeout if it needs longer"
            ) from None
        finally:
            idle.append(client)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for idle in self._idle.values():
                while idle:
                    await idle.pop().close()

    def _build(self, endpoint: Endpoint) -> "AsyncOpenAI":
        import httpx2
        import openai

        tls = self._tls_for(endpoint.origin)
        try:
            proxy = None
            if endpoint.proxy:
                url = endpoint.proxy.url
                proxy = httpx2.Proxy(url, ssl_context=self._tls_for(url))
            http_client = httpx2.AsyncClient(
                # An empty context trusts nobody, and spares plain HTTP the reading of certificates.
                verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=proxy,
                trust_env=False,
                follow_redirects=False,  # A redirect could take the key to another server.
            )
            return openai.AsyncOpenAI(
                api_key="unused",  # The package requires a key. `_send` replaces its header.
                base_url=endpoint.origin,
                http_client=http_client,
                max_retries=0,
                timeout=None,
            )
        except httpx2.InvalidURL:
            or_proxy = f", or of the proxy in {endpoint.proxy.source}," if endpoint.proxy else ""
            raise ConfigError(
                f"The address of {endpoint.origin}{or_proxy} is not valid. Correct it."
            ) from None

    def _tls_for(self, url: str) -> ssl.SSLContext | None:
        if not url.lower().startswith("https:"):
            return None
        self._tls = self._tls or _load_certificates()
        return self._tls


def _load_certificates() -> ssl.SSLContext:
    """Load the certificates in SSL_CERT_FILE, or else in SSL_CERT_DIR, or else the system's."""
    import httpx2

    file, folders = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    # OpenSSL accepts a folder that is not there, and then trusts no server.
    if not file and folders and not any(map(os.path.isdir, folders.split(os.pathsep))):
        raise ConfigError(f"SSL_CERT_DIR is {folders}, which is not a folder. Correct or unset it.")
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        key_log = os.environ.get("SSLKEYLOGFILE")
        variable = "SSLKEYLOGFILE" if key_log and error.filename == key_log else "SSL_CERT_FILE"
        raise ConfigError(
            f"{variable} is {os.environ.get(variable)}, which cannot be used "
            f"({error.strerror}). Correct or unset it."
        ) from None


async def _send(client: "AsyncOpenAI", endpoint: Endpoint, body: dict[str, Any]) -> Response:
    import httpx2
    import openai
    from socksio import SOCKSError

    # The package's own headers describe this machine, and include OPENAI_CUSTOM_HEADERS, whose
    # keys may be meant for another server. None of them is sent.
    unwanted = (*client.default_headers, *_PER_REQUEST_HEADERS)
    omitted = {name.lower(): openai.omit for name in unwanted}
    headers: dict[str, str | openai.Omit] = {**omitted, **_HEADERS, **endpoint.headers}
    try:
        # Servers depart from OpenAI's types in many ways, so `Response` reads the raw reply.
        reply = await client.post(
            endpoint.url, cast_to=httpx2.Response, body=body, options={"headers": headers}
        )
    except openai.APIStatusError as error:
        reply = error.response
    except SOCKSError:
        raise ProxyUnusable("the proxy does not speak SOCKS5") from None
    except (openai.APIError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        # The package says only "Connection error." The reason is in the error that it wraps.
        cause = (error.__cause__ or error) if isinstance(error, openai.APIError) else error
        if isinstance(cause, httpx2.ProxyError) and _PROXY_LOGIN_ERROR.search(str(cause)):
            raise ProxyUnusable(f"the proxy refused the login: {cause}") from None
        raise OSError(str(cause) or type(cause).__name__) from None
    if reply.status_code == 407:
        raise ProxyUnusable("the proxy refused the login: HTTP 407")
    return Response(reply.status_code, reply.headers, reply.text)
