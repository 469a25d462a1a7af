"""Answer requests from a list of recorded exchanges."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.exchange import header
from spec27_host.gateway.recordings.patterns import IGNORED, IgnorePatterns
from spec27_host.gateway.recordings.redaction import CONVERSATION_ID, for_storage, is_compared
from spec27_host.records.masking import mask_bytes
from spec27_host.records.traffic import Recorded


class Tape:
    """Replays recorded exchanges. Each one answers one identical request, and is then used up."""

    def __init__(
        self,
        recorded: list[Recorded],
        conversation_id: str,
        ignore: tuple[str, ...],
        mask: Callable[[str], str],
    ) -> None:
        self._id = conversation_id
        self._mask = mask
        self._without_ignored = IgnorePatterns(ignore)
        self._unused: dict[str, deque[Recorded]] = defaultdict(deque)
        for each in recorded:
            self._unused[self.describe(each)].append(each)

    def take(self, request: Recorded) -> Recorded | None:
        """Use up and return the first recorded response to an identical request, if any."""
        answers = self._unused.get(self.describe(request))
        if not answers or answers[0].outcome == "too large":
            return None
        return self.for_this_conversation(answers.popleft())

    def for_this_conversation(self, found: Recorded) -> Recorded:
        """Return a stored exchange with this conversation's id in place of the placeholder."""
        headers = [(n, v.replace(CONVERSATION_ID, self._id)) for n, v in found.response_headers]
        response = found.response.replace(CONVERSATION_ID.encode(), self._id.encode())
        return replace(found, response=response, response_headers=headers)

    def has_port(self, port: int) -> bool:
        """Whether any recorded request may have been to this port."""
        urls = [text.partition("\n")[0] for text in self._unused]
        marker = {80: " http://", 443: " https://"}.get(port, f":{port}")
        return any(marker in url or IGNORED in url for url in urls)

    def unused(self) -> list[Recorded]:
        return [each for answers in self._unused.values() for each in answers]

    def explain_miss(self, request: Recorded) -> tuple[str, str]:
        """Return how a request differs from the nearest recorded one, and what to do about it."""
        from spec27_host.gateway.recordings.misses import explain

        if request.outcome == "too large":
            message = f"The request to {request.url[:200]} is too large to replay."
            return message, "Run this case against the real server."
        described = self.describe(request)
        first_line = described.partition("\n")[0] + "\n"
        # A recorded request that was too large has no body, so match it by method and URL.
        for text, answers in self._unused.items():
            if text.startswith(first_line) and answers and answers[0].outcome == "too large":
                described = text
        return explain(described, self._unused)

    def normalise(self, exchange: Recorded) -> Recorded:
        """Return the form that is stored: no secrets, and nothing that varies from run to run."""
        exchange = for_storage(exchange, self._id, self._mask)
        body = exchange.request
        kind = header(exchange.request_headers, "content-type")
        if boundary := re.search(r'boundary="?([^";]+)', kind):
            body = body.replace(boundary[1].encode("latin-1"), b"boundary")
        headers = sorted(
            (
                name,
                self._without_ignored(
                    value.replace(boundary[1], "boundary") if boundary else value
                ),
            )
            for name, value in exchange.request_headers
            if is_compared(name)
        )
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            body = msgspec.json.encode(msgspec.json.decode(body), order="sorted")
        if self._without_ignored:
            body = mask_bytes(self._without_ignored, body)
        return replace(
            exchange, url=self._without_ignored(exchange.url), request_headers=headers, request=body
        )

    def describe(self, exchange: Recorded) -> str:
        """Return a request as normalised text. Two requests match if their texts are equal."""
        each = self.normalise(replace(exchange, response=b"", response_headers=[]))
        headers = "".join(f"{name}: {value}\n" for name, value in each.request_headers)
        return (
            f"{each.method} {each.url}\n{headers}\n{each.request.decode(errors='backslashreplace')}"
        )
