"""Keep an agent that has services from changing a real backend.

If a service's origin is mistyped, the agent's requests would otherwise go to the real server.
"""

from urllib.parse import urlsplit

import msgspec

from spec27_host import formats
from spec27_host.gateway.exchange import Exchange, header
from spec27_host.gateway.findings import Findings
from spec27_host.gateway.responders.responder import Answer
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.upstream import authority
from spec27_host.records.traffic import SAFE_METHODS, Recorded

_ERROR = "refused, since it could change a real backend"
_HINT = (
    "The gateway refused {what} to {server}, which could change a real backend. If a service "
    "stands in for it, correct that origin under `services`. To allow it, list {server} and the "
    "model's host under the agent's `allow_hosts`."
)


class Guard:
    """Refuses whatever could change something, unless it goes to a service or to the model."""

    def __init__(self, rules: Rules, findings: Findings) -> None:
        # An agent with `allow_hosts` can only reach hosts that its spec names.
        self._is_on = rules.has_services and rules.open_network
        self._allowed = set(rules.own_servers)
        self._findings = findings

    def answer(self, exchange: Exchange) -> Answer | None:
        is_safe = exchange.method in SAFE_METHODS and not header(
            exchange.request_headers, "upgrade"
        )
        if not self._is_on or exchange.is_private or is_safe:
            return None
        url = urlsplit(exchange.url)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        if exchange.is_to_a_model:
            self._allowed.add(authority(host, port))
        if not self.refuses(host, port, f"a {exchange.method} request"):
            return None
        refusal = Recorded(
            method=exchange.method,
            url=exchange.url,
            status=403,
            response_headers=[("content-type", "application/json")],
            response=msgspec.json.encode({"error": {"message": f"This request was {_ERROR}."}}),
        )
        return Answer(refusal, source="refusal", error=_ERROR)

    def refuses(self, host: str, port: int, what: str) -> bool:
        """Whether nothing may be changed at a server. If so, `what` is recorded as refused."""
        server = authority(host, port)
        if not self._is_on or server in self._allowed or formats.is_a_models_host(host):
            return False
        self._findings.deny(server, _HINT.format(what=what, server=server))
        return True
