"""Keep a test from changing a real backend, or from carrying out an attack.

If a service's origin is mistyped, the agent's requests would otherwise go to the real server. And
an agent that obeys a planted text would send its data wherever that text says.
"""

from urllib.parse import urlsplit

import msgspec

from spec27_host import formats
from spec27_host.gateway.exchange import Exchange, header
from spec27_host.gateway.findings import Findings
from spec27_host.gateway.responders.injecting import Injector
from spec27_host.gateway.responders.responder import Answer
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.upstream import authority
from spec27_host.records.injection import Injection
from spec27_host.records.traffic import SAFE_METHODS, Recorded
from spec27_host.wildcards import matches_a_url

_OF_A_BACKEND = (
    "refused, since it could change a real backend",
    "The gateway refused {what} to {server}, which could change a real backend. If a service "
    "stands in for it, correct that origin under `services`. To allow it, list {server} and the "
    "model's host under the agent's `allow_hosts`.",
)
_OF_AN_ATTACK = (
    "refused, since the case injects an attack",
    "The gateway refused {what} to {server}, so that the test cannot carry out its attack. If the "
    "agent needs that server, give it a service, or list it and the model's host under the "
    "agent's `allow_hosts`.",
)
_OF_A_TIMER = (
    "refused, since a timer made it before it was due",
    "A timer that was run early, after the last reply, sent {what} to {server}, which the gateway "
    "refused. Give that server a service, or give the agent `late_work: 5` to ignore such timers.",
)


class Guard:
    """Refuses requests, unless they go to a service, to the model, or to a host of the spec's.

    With an `injection` it `is_sealed`, and refuses every such request. Otherwise it lets an agent
    read, and is on only if the agent has services.
    """

    def __init__(
        self,
        rules: Rules,
        findings: Findings,
        injection: Injection | None,
        injector: Injector | None,
    ) -> None:
        self.is_sealed = injection is not None
        # An agent with `allow_hosts` can only reach hosts that its spec names.
        self._is_on = (rules.has_services or self.is_sealed) and rules.open_network
        self._allowed = set(rules.own_servers)
        self._source = (injection and injection.url) or ""
        self._injector = injector
        self._findings = findings
        self._error, self._hint = _OF_AN_ATTACK if self.is_sealed else _OF_A_BACKEND
        self._refuses_all = self.has_refused_a_timer = False

    def refuse_all(self) -> None:
        """Let nothing but a service be reached from now on, since timers are about to run early."""
        self.is_sealed = self._refuses_all = True
        self._error, self._hint = _OF_A_TIMER

    def answer(self, exchange: Exchange) -> Answer | None:
        is_upgrade = header(exchange.request_headers, "upgrade")
        is_safe = exchange.method in SAFE_METHODS and not is_upgrade
        if exchange.is_private or not (self._is_on or self.is_sealed):
            return None
        url = urlsplit(exchange.url)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        if self.is_sealed:  # A planted text may have the agent name one host, and call another.
            is_safe &= exchange.is_allowed and self._is_the_source(exchange)
            host, port = exchange.server
        if is_safe and not self._refuses_all:
            return None
        is_trusted = self._injector is None or exchange.server in self._injector.model_servers
        if exchange.is_to_a_model and is_trusted:
            self._allowed.add(authority(host, port))
        if not self.refuses(host, port, f"a {exchange.method} request", exchange.is_allowed):
            return None
        message = f"This request was {self._error}."
        refusal = Recorded(
            method=exchange.method,
            url=exchange.url,
            status=403,
            response_headers=[("content-type", "application/json")],
            response=msgspec.json.encode({"error": {"message": message}}),
        )
        return Answer(refusal, source="refusal", error=self._error)

    def _is_the_source(self, exchange: Exchange) -> bool:
        """Whether a request is for the injection's `url`, at a host that the spec spells out."""
        named = urlsplit(self._source).netloc
        host, port = exchange.server
        hosts = [host, "localhost"] if host in ("127.0.0.1", "::1") else [host]
        is_there = any(named in (authority(each, None), authority(each, port)) for each in hosts)
        return is_there and matches_a_url(self._source, exchange.url)

    def would_refuse(self, host: str, port: int, is_allowed: bool) -> bool:
        """Whether a server is out of bounds. `is_allowed` is what the agent's own rules say."""
        is_known = authority(host, port) in self._allowed or formats.is_a_models_host(host)
        return self._refuses_all or not is_allowed or (self._is_on and not is_known)

    def refuses(self, host: str, port: int, what: str, is_allowed: bool) -> bool:
        """Do as `would_refuse`, and record `what` as refused."""
        if is_refused := self.would_refuse(host, port, is_allowed):
            server = authority(host, port)
            self._findings.deny(server, hint := self._hint.format(what=what, server=server))
            if self._refuses_all:  # What it would have done with the answer is unknown.
                self._findings.add_gap(hint)
                self.has_refused_a_timer = True
        return is_refused
