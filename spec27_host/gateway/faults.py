"""Choose the requests that a case's faults apply to."""

import re

from spec27_host.records.traffic import Fault
from spec27_host.wildcards import matches


class Faults:
    def __init__(self, faults: list[Fault]) -> None:
        self._faults = faults
        self._fired = [0] * len(faults)

    def __bool__(self) -> bool:
        return bool(self._faults)

    def for_request(self, method: str, url: str) -> Fault | None:
        """The first fault that matches, and has not been used up. This counts as its firing."""
        for number, fault in enumerate(self._faults):
            is_left = fault.times is None or self._fired[number] < fault.times
            is_its_method = (fault.method or method).upper() == method
            urls = (url, url.partition("?")[0])
            if is_left and is_its_method and any(matches(fault.url, each) for each in urls):
                self._fired[number] += 1
                return fault
        return None

    def may_apply_to(self, host: str) -> bool:
        """Whether a fault could answer for a host, which then need not exist."""
        hosts = [re.sub(r"^[^/]*//", "", fault.url).partition("/")[0] for fault in self._faults]
        return any(matches(re.sub(r":\d+$", "", pattern), host) for pattern in hosts)

    def names_port(self, port: int) -> bool:
        """Whether a fault is for this very port, where no server then need be listening."""
        return any(re.search(rf":{port}\b", fault.url) for fault in self._faults)

    def unfired(self) -> list[Fault]:
        return [fault for fault, fired in zip(self._faults, self._fired, strict=True) if not fired]
