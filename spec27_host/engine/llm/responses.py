"""Interpret a model server's response: its content, its usage, and any error. No I/O."""

import json
import math
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from spec27_host.formats import openai_chat
from spec27_host.formats.fields import count, get
from spec27_host.formats.messages.events import words_in
from spec27_host.formats.usage import own_cost

_TEMPORARY_STATUSES = (408, 409, 425, 429)
_FATAL_STATUSES = (401, 402, 404, 405)
_MAX_DETAILS_CHARACTERS = 2000
_FILTERED = re.compile(r"content.?(filter|policy)|moderation|flagged|guardrail", re.I)
_NO_MODEL = re.compile(r"model.{0,80}(not.found|not exist)|(valid|unknown|such) model", re.I)
_NO_FORMAT = re.compile(r"response.?format|json.?schema|structured.output|grammar", re.I)
# OpenAI sends these with a 429, and Anthropic with a 400.
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit|credit balance is too low"
    r"|reached your specified (workspace )?API usage limit",
    re.I,
)
# Gemini sends these with a 400.
_BAD_KEY = re.compile(
    r"API.key.(not valid|invalid|expired)|(pass a valid|invalid|incorrect).API.key", re.I
)


class Response:
    """One response to a request for a completion, in any of the shapes that servers give it."""

    def __init__(self, status: int, headers: Mapping[str, str], text: str) -> None:
        self.text = text
        body = _parsed(text)
        choice = get(body, "choices", 0)
        self.finish = get(choice, "finish_reason")
        self.content = words_in(get(choice, "message", "content"))
        self.status = status
        self.problem = ""
        """What went wrong. Empty if there is a reply to read, however poor it is."""

        usage = get(body, "usage")
        tokens = openai_chat.tokens_in(body)
        self.input_tokens, self.output_tokens = tokens.input, tokens.output
        by_anthropic = (count(usage, f"cache_{kind}_input_tokens") for kind in ("read", "creation"))
        by_openai = count(usage, "prompt_tokens_details", "cached_tokens")
        self.cached_tokens = max(by_openai, sum(by_anthropic))
        self.cost = own_cost(usage)
        """What the server says that it charged, if it says."""

        # A failure can come inside a 200, with part of an answer beside it.
        error = get(body, "error") or get(choice, "error")
        self.retry_after = _retry_after(headers, error)
        """The seconds that the server asks the client to wait, if it asks."""
        self._details = ""
        refusal = get(choice, "message", "refusal")
        if status != 200 or error or self.finish == "error":
            code = get(error, "code")
            if status == 200:
                self.status = code if isinstance(code, int) else 502
            if error:
                self._details = json.dumps(error)
            elif status != 200:
                self._details = text[:_MAX_DETAILS_CHARACTERS]
            message = get(error, "message") or error or get(body, "message") or text
            self.problem = " ".join(
                f"HTTP {self.status}: {message} {_provider_message(error)}".split()
            )
        elif self.finish == "content_filter" or refusal:
            self.status, self._details = 400, "content_filter"
            self.problem = f"a refusal: {refusal or 'its content filter stopped the reply'}"
        elif choice is None:
            self.status, self.problem = 502, f"something other than a completion: {text!r}"
        if _FILTERED.search(self._details) and self.status >= 500:
            self.status = 400

    @property
    def is_fatal(self) -> bool:
        """Whether every request would fail too, because of the key, the credit or the model."""
        if _FILTERED.search(self._details):
            return False
        return self.status in _FATAL_STATUSES or bool(self.fatal_words)

    @property
    def fatal_words(self) -> str:
        """The words of the error that make it fatal, where its status alone does not."""
        if self.status in _FATAL_STATUSES:
            return ""
        patterns = [_NO_CREDIT, _BAD_KEY, _NO_MODEL] if self.status == 400 else [_NO_CREDIT]
        return next((found[0] for each in patterns if (found := each.search(self._details))), "")

    @property
    def is_forbidden(self) -> bool:
        """Whether this is a 403, which may be about the key or only about this request's text."""
        return self.status == 403

    @property
    def is_temporary(self) -> bool:
        """Whether the failure may go away, so that a retry is worthwhile."""
        return self.status in _TEMPORARY_STATUSES or self.status >= 500

    @property
    def rejects_request(self) -> bool:
        """Whether the server finds the request invalid, and not because of a content filter."""
        return self.status in (400, 415, 422) and not _FILTERED.search(self._details)

    def wish_refused_among(self, sent: Collection[str]) -> str | None:
        """Return which of the fields that we added to a request the server may not support.

        Reasoning models take no `temperature`, and older servers no `response_format`.
        """
        if (
            "temperature" in sent
            and self.rejects_request
            and "temperature" in self._details.lower()
        ):
            return "temperature"
        if "response_format" in sent and (self.rejects_request or _NO_FORMAT.search(self._details)):
            return "response_format"
        return "temperature" if "temperature" in sent and self.rejects_request else None


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        body = json.loads(text)
        # Gemini wraps an error in a list.
        return body[0] if get(body, 0, "error") else body
    return None


def _amount(value: object) -> float | None:
    """Read a finite number that is not negative from JSON or a header, or return None."""
    with suppress(ValueError):
        number = float(str(value))
        if math.isfinite(number) and number >= 0:
            return number
    return None


def _provider_message(error: object) -> str:
    """Return the error of the provider behind OpenRouter, which OpenRouter's message omits."""
    if not (raw := get(error, "metadata", "raw")):
        return ""
    body = _parsed(raw) if isinstance(raw, str) else raw
    message = get(body, "error", "message") or get(body, "message") or raw
    return f"({get(error, 'metadata', 'provider_name') or 'the provider'}: {message})"


def _retry_after(headers: Mapping[str, str], error: object) -> float | None:
    """Return the seconds to wait before a retry, from the headers or from the error's body."""
    from email.utils import parsedate_to_datetime

    if (milliseconds := _amount(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    hints = [header, get(error, "metadata", "retry_after_seconds")]
    if isinstance(details := get(error, "details"), list):
        hints += [str(get(detail, "retryDelay")).removesuffix("s") for detail in details]
    return next((seconds for seconds in map(_amount, hints) if seconds is not None), None)
