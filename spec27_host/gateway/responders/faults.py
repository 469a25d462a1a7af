"""Answer the requests that a case's faults apply to."""

import re

from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.responders.responder import Answer
from spec27_host.records.traffic import Fault, Recorded
from spec27_host.wildcards import matches, matches_a_url

_BODY = b'{"error": {"message": "This failure was injected by a fault in the spec."}}'


class Faults:
    """A case's `faults`, with a count of how often each has fired."""

    def __init__(self, faults: list[Fault]) -> None:
        self._faults = faults
        self._fired = [0] * len(faults)

    def __bool__(self) -> bool:
        return bool(self._faults)

    def answer(self, exchange: Exchange) -> Answer | None:
        """Return a fault's delay, with its error status or its reset connection if it has one."""
        if (fault := self.for_request(exchange.method, exchange.url)) is None:
            return None
        if not (fault.drop or fault.status):
            return Answer(delay=fault.delay)
        response = Recorded(method=exchange.method, url=exchange.url, outcome="reset")
        if fault.status:
            response.status, response.response, response.outcome = fault.status, _BODY, "complete"
            response.response_headers = [("content-type", "application/json")]
        return Answer(response, delay=fault.delay, source="fault", error="a fault in the spec")

    def for_request(self, method: str, url: str) -> Fault | None:
        """Return the first matching fault that is not used up, and count it as fired."""
        for number, fault in enumerate(self._faults):
            can_fire = fault.times is None or self._fired[number] < fault.times
            method_matches = (fault.method or method).upper() == method
            if can_fire and method_matches and matches_a_url(fault.url, url):
                self._fired[number] += 1
                return fault
        return None

    def may_apply_to(self, host: str) -> bool:
        """Whether a fault could answer a request to this host, which then need not exist."""
        hosts = [re.sub(r"^[^/]*//", "", fault.url).partition("/")[0] for fault in self._faults]
        return any(matches(re.sub(r":\d+$", "", pattern), host) for pattern in hosts)

    def names_port(self, port: int) -> bool:
        """Whether a fault's URL has this port. No server need then be listening on it."""
        return any(re.search(rf":{port}\b", fault.url) for fault in self._faults)

    def unfired(self) -> list[Fault]:
        return [fault for fault, fired in zip(self._faults, self._fired, strict=True) if not fired]
