"""What a server's response means. No I/O."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

_PASSING = (408, 409, 425, 429)
_FILTERED = re.compile(r"content.?(filter|policy)|moderation|flagged|guardrail", re.I)
_NO_MODEL = re.compile(r"model.{0,80}(not.found|not exist)|(valid|unknown|such) model", re.I)
_NO_FORMAT = re.compile(r"response.?format|json.?schema|structured.output|grammar", re.I)


class Response:
    def __init__(self, status: int, headers: Mapping[str, str], text: str) -> None:
        body: Any = None
        with suppress(ValueError, RecursionError):
            body = json.loads(text)
        choice = _get(body, "choices", 0)
        self.finish = _get(choice, "finish_reason")
        self.content = _text(_get(choice, "message", "content"))
        self.tokens = [_count(_get(body, "usage", f"{n}_tokens")) for n in ("prompt", "completion")]
        self.retry_after = _retry_after(headers)
        self.status = status
        self.problem = ""
        """Empty if there is an answer to read, however poor."""

        # A failure can come inside a 200, with part of an answer beside it.
        error = _get(body, "error") or _get(choice, "error")
        self._details = json.dumps(error) if error else text[:2000] * (status != 200)
        refusal = _get(choice, "message", "refusal")
        if status != 200 or error or self.finish == "error":
            code = _get(error, "code")
            if status == 200:
                self.status = code if isinstance(code, int) else 502
            said = _get(error, "message") or error or _get(body, "message") or text
            self.problem = f"HTTP {self.status}: {' '.join(str(said).split())[:2000]}"
        elif self.finish == "content_filter" or refusal:
            self.status, self._details = 400, "content_filter"
            self.problem = f"a refusal: {refusal or 'its content filter stopped the reply'}"
        elif choice is None:
            self.status, self.problem = 502, f"something other than a completion: {text[:2000]!r}"
        if _FILTERED.search(self._details) and self.status >= 500:
            self.status = 400

    @property
    def is_fatal(self) -> bool:
        """Whether every other request would fail too: the key, the credit or the model's name."""
        if _FILTERED.search(self._details):
            return False
        no_model = self.status == 400 and bool(_NO_MODEL.search(self._details))
        no_credit = "insufficient_quota" in self._details
        return self.status in (401, 402, 403, 404, 405) or no_model or no_credit

    @property
    def may_pass(self) -> bool:
        return self.status in _PASSING or self.status >= 500

    @property
    def rejects_request(self) -> bool:
        return self.status in (400, 415, 422) and not _FILTERED.search(self._details)

    @property
    def may_reject_format(self) -> bool:
        return self.rejects_request or bool(_NO_FORMAT.search(self._details))


def _get(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(_get(part, "text")) for part in content)
    return content if isinstance(content, str) else ""


def _count(value: object) -> int:
    return value if isinstance(value, int) and 0 < value < 2**40 else 0


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
