"""Answer requests from a list of recorded exchanges."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from spec27_host.gateway.exchange import TextHeaders
from spec27_host.gateway.recordings import echoes, signatures
from spec27_host.gateway.recordings.normal_form import (
    normal_request,
    normal_response,
    with_request_swapped,
    with_response_swapped,
)
from spec27_host.gateway.recordings.patterns import IGNORED, IgnorePatterns, between
from spec27_host.gateway.recordings.stand_ins import StandIns
from spec27_host.gateway.recordings.streamed_text import credentials_in
from spec27_host.records.traffic import Recorded

ANY_CREDENTIAL = "{{credential}}"
"""In a loose request, matches any one word."""
_CREDENTIAL_HEADER = re.compile(
    r"authorization|cookie|api-?key|secret|signature|subscription-key|idempotency-key"
    r"|(?<!page-)(?<!next-)(?<!continuation-)token"
)
_TO_THE_JUDGE = b'{"asked":["verdict"'


class Tape:
    """Replays recorded exchanges. Each one answers one matching request, and is then used up."""

    def __init__(
        self, recorded: Iterable[Recorded], stand_ins: StandIns, ignore: tuple[str, ...]
    ) -> None:
        self.stand_ins = stand_ins
        self._patterns = IgnorePatterns(ignore)
        self._recorded: dict[str, deque[Recorded]] = defaultdict(deque)
        """The unused answers to each request, which is given as `describe` gives it."""
        self._loose: dict[str, Recorded] = {}
        self._loose_texts: tuple[int, dict[str, str]] = (-1, {})
        self._positions: dict[int, int] = {}
        self.taken: set[int] = set()
        self.last_taken = -1
        """With `taken`, the positions in `recorded` of the exchanges that have been used up."""
        for position, each in enumerate(recorded):
            self._positions[id(each)] = position
            self._recorded[text := self._text(each, str)].append(each)
            if each.is_loose:
                self._loose[text] = each

    def take(self, request: Recorded) -> Recorded | None:
        """Use up and return the first recorded exchange whose request matches, if any."""
        answers = self._recorded.get(self.describe(request)) or self._with_other_credentials(
            request
        )
        if not answers or answers[0].outcome == "too large":
            return None
        self.last_taken = self._positions[id(answers[0])]
        self.taken.add(self.last_taken)
        return self.for_this_conversation(answers.popleft(), request)

    def _with_other_credentials(self, request: Recorded) -> deque[Recorded] | None:
        """Find the answers to a request that differs from the recorded one only in those."""
        start = f"{request.method} "
        left = [text for text, answers in self._recorded.items() if answers]
        for now in dict.fromkeys([self.describe(request), self._text(request, str)]):
            for text in left if self.stand_ins.all else ():
                if text.startswith(start) and self.stand_ins.bind(text, now):
                    return self._recorded[text]
        self.stand_ins.mask.learn(credentials_in(request))
        if self._loose_texts[0] != (known := len(self.stand_ins.mask.credentials)):
            self._loose_texts = known, {t: self.describe_loosely(e) for t, e in self._loose.items()}
        now, loose = self.describe_loosely(request), self._loose_texts[1]
        found = (text for text in left if text in loose and _matches(loose[text], now))
        return self._recorded.get(next(found, ""))

    def for_this_conversation(self, found: Recorded, request: Recorded) -> Recorded:
        """Return a stored exchange with this conversation's own values in its response."""
        found = with_response_swapped(found, self.stand_ins.restore, may_be_split=False)
        if not self._patterns:
            return found
        return echoes.with_new_values(found, request, *map(self._ignored_in, (found, request)))

    def has_port(self, port: int) -> bool:
        """Whether any recorded request may have been to this port."""
        urls = [self.stand_ins.restore(text.partition("\n")[0]) for text in self._recorded]
        marker = {80: " http://", 443: " https://"}.get(port, f":{port}")
        return any(marker in url or IGNORED in url or " ***" in url for url in urls)

    def unused(self) -> list[Recorded]:
        return [each for answers in self._recorded.values() for each in answers]

    def explain_miss(self, request: Recorded) -> tuple[str, str]:
        """Return how a request differs from the nearest recorded one, and what to do about it."""
        from spec27_host.gateway.recordings import misses

        self.stand_ins.mask.learn(credentials_in(request))
        is_loose = bool(self._loose)

        def shown(exchange: Recorded) -> Recorded:
            exchange = _without_credential_headers(exchange) if is_loose else exchange
            return self._without_ignored(self._normal(exchange, self.stand_ins.masked))

        was_recorded = self.describe(request) in self._recorded
        return misses.explain(shown(request), list(map(shown, self.unused())), was_recorded)

    def for_storage(self, exchange: Recorded) -> Recorded:
        """Return an exchange with stand-ins, and without the ignored parts of its request.

        If the response repeats one of those, they stay, so that a replay can tell which it was.
        """
        hide = self.stand_ins.hide
        exchange = normal_response(self._normal(exchange, hide))
        exchange = with_response_swapped(exchange, hide, may_be_split=True)
        is_echoed = self._patterns and echoes.has_any(exchange, self._ignored_in(exchange))
        return exchange if is_echoed else self._without_ignored(exchange)

    def describe(self, exchange: Recorded) -> str:
        """Return a request as text. Two requests match if their texts are equal."""
        return self._text(exchange, self.stand_ins.hide)

    def describe_loosely(self, exchange: Recorded) -> str:
        """Return a request as text that does not tell one credential from another, or from none."""
        return self._text(_without_credential_headers(exchange), self.stand_ins.masked)

    def _text(self, exchange: Recorded, swap: Callable[[str], str]) -> str:
        return _as_text(self._without_ignored(self._normal(exchange, swap)))

    def _normal(self, exchange: Recorded, swap: Callable[[str], str]) -> Recorded:
        return normal_request(signatures.described(exchange, self.stand_ins.secrets), swap)

    def _without_ignored(self, normal: Recorded) -> Recorded:
        # A judge must be shown what the agent has really said.
        if not self._patterns or (normal.role == "model" and _TO_THE_JUDGE in normal.request[:20]):
            return normal
        return with_request_swapped(normal, self._patterns)

    def _ignored_in(self, exchange: Recorded) -> list[str]:
        normal = self._normal(exchange, self.stand_ins.hide)
        return (
            between(_as_text(self._without_ignored(normal)).split(IGNORED), _as_text(normal)) or []
        )


def _as_text(normal: Recorded) -> str:
    headers = "".join(f"{name}: {value}\n" for name, value in normal.request_headers)
    body = normal.request.decode(errors="backslashreplace")
    return f"{normal.method} {normal.url}\n{headers}\n{body}"


def _without_credential_headers(exchange: Recorded) -> Recorded:
    kept: TextHeaders = [h for h in exchange.request_headers if not _CREDENTIAL_HEADER.search(h[0])]
    return replace(exchange, request_headers=kept)


def _matches(loose: str, text: str) -> bool:
    words = between(loose.split(ANY_CREDENTIAL), text)
    return words is not None and not re.search(r'["&\s]', "".join(words))
