"""Answer requests from recorded ones, and keep those that were made."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.exchange import header
from spec27_host.gateway.redaction import CONVERSATION_ID, for_storage, is_compared
from spec27_host.records.traffic import Recorded

IGNORED = "{{ignored}}"
_MATCH_TIMEOUT_SECONDS = 2


class Tape:
    def __init__(
        self,
        recorded: list[Recorded],
        conversation_id: str,
        ignore: tuple[str, ...],
        mask: Callable[[str], str],
    ) -> None:
        self._id = conversation_id
        self._mask = mask
        self._patterns = []
        if ignore:
            import regex  # It can give up, where an agent's text would make `re` run for hours.

            self._patterns = list(map(regex.compile, ignore))
        self._unused: dict[str, deque[Recorded]] = defaultdict(deque)
        for each in recorded:
            self._unused[self.describe(each)].append(each)

    def take(self, request: Recorded) -> Recorded | None:
        """The first unused answer to the same request, if there is one."""
        answers = self._unused.get(self.describe(request))
        if not answers or answers[0].outcome == "too large":
            return None
        found = answers.popleft()
        headers = [(n, v.replace(CONVERSATION_ID, self._id)) for n, v in found.response_headers]
        response = found.response.replace(CONVERSATION_ID.encode(), self._id.encode())
        return replace(found, response=response, response_headers=headers)

    def has_port(self, port: int) -> bool:
        """Whether any recorded request may have been to this port."""
        urls = [text.partition("\n")[0] for text in self._unused]
        usual = {80: " http://", 443: " https://"}.get(port, f":{port}")
        return any(usual in url or IGNORED in url for url in urls)

    def unused(self) -> list[Recorded]:
        return [each for answers in self._unused.values() for each in answers]

    def explain_miss(self, request: Recorded) -> tuple[str, str]:
        """How a request differs from the nearest recorded one, and what to do about it."""
        from spec27_host.gateway.misses import explain

        if request.outcome == "too large":
            return f"The request to {request.url[:200]} is too large to replay.", "Play it live."
        return explain(self.describe(request), self._unused)

    def normalise(self, exchange: Recorded) -> Recorded:
        """The form that is stored: with no secret, and nothing that varies from run to run."""
        exchange = for_storage(exchange, self._id, self._mask)
        body = exchange.request
        kind = header(exchange.request_headers, "content-type")
        if boundary := re.search(r'boundary="?([^";]+)', kind):
            body = body.replace(boundary[1].encode("latin-1"), b"boundary")
        headers = sorted(
            (name, self._ignoring(value.replace(boundary[1], "boundary") if boundary else value))
            for name, value in exchange.request_headers
            if is_compared(name)
        )
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            body = msgspec.json.encode(msgspec.json.decode(body), order="sorted")
        if self._patterns:
            body = self._ignoring(body.decode(errors="surrogateescape")).encode(
                errors="surrogateescape"
            )
        return replace(
            exchange, url=self._ignoring(exchange.url), request_headers=headers, request=body
        )

    def describe(self, exchange: Recorded) -> str:
        """Two requests are the same if this text is."""
        each = self.normalise(replace(exchange, response=b"", response_headers=[]))
        headers = "".join(f"{name}: {value}\n" for name, value in each.request_headers)
        return (
            f"{each.method} {each.url}\n{headers}\n{each.request.decode(errors='backslashreplace')}"
        )

    def _ignoring(self, text: str) -> str:
        for pattern in self._patterns:
            # What is marked already is left alone, so that doing this twice changes nothing.
            with suppress(TimeoutError):
                parts = text.split(IGNORED)
                text = IGNORED.join(
                    pattern.sub(_mark, part, timeout=_MATCH_TIMEOUT_SECONDS) for part in parts
                )
        return text


def _mark(match: object) -> str:
    return IGNORED if match[0] else ""  # type: ignore[index]
