"""Ask one model for one structured answer, through whatever goes wrong on the way."""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec

from spec27._msgpack import utf8
from spec27_host.llm.parsing import without_thinking
from spec27_host.llm.responses import Response
from spec27_host.llm.settings import ModelSettings
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.records.transcript import Usage
from spec27_host.runtime.logs import clip
from spec27_host.runtime.masking import Masker

if TYPE_CHECKING:
    from spec27_host.llm.models import Models

T = TypeVar("T")

_ANSWERS = 3
_LONGEST_WAIT = 120
_CUT_OFF = "was cut off at the token limit (raise max_tokens, or the server's own limit)"
_ADVICE = "Check the model's name, the key, and base_url or OPENAI_BASE_URL."


class ModelError(Exception):
    """The model gave no usable answer. The message completes "The judge …"."""


class Stopped(ModelError):
    """No more calls will be made in this run."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"was not asked. {message}")
        self.reason = reason


class Unusable(Exception):
    """Raised by a reader of replies. The message completes "The reply …"."""


class Model:
    def __init__(self, settings: ModelSettings, models: "Models") -> None:
        self.settings = settings
        self.url = settings.url()
        self._models = models
        key = settings.key()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._mask = Masker([key] * (len(key) >= 8))
        scheme, _, rest = self.url.partition("://")
        self._where = f"{settings.model} at {scheme}://{rest.split('/')[0].rpartition('@')[2]}"
        self._structured = True
        self._reached = False
        self._quiet_until = 0.0

    async def check(self, usage: Usage) -> None:
        """Raises ConfigError if no request could succeed. A passing fault is not that."""
        try:
            response = await self._post([{"role": "user", "content": "Say OK."}], None, usage)
        except OSError as error:
            logger.warning(
                "%s cannot be reached (%s). Until it can, what needs it is unscored.",
                self._where,
                error,
            )
            return
        if response.is_fatal or response.rejects_request or 300 <= response.status < 400:
            raise ConfigError(f"{self._describe(response)}\n{_ADVICE}")

    async def ask(
        self,
        instructions: str,
        data: object,
        schema: dict[str, Any],
        read: Callable[[str], T],
        usage: Usage,
    ) -> T:
        """`data` goes as JSON in a message of its own, so no text in it can end its quotation."""
        quoted = msgspec.json.format(msgspec.json.encode(data), indent=1).decode()
        reminder = ""
        for _ in range(_ANSWERS):
            messages = [
                {"role": "system", "content": instructions + reminder},
                {"role": "user", "content": quoted},
            ]
            response = await self._complete(messages, schema, usage)
            raw = utf8(response.content).decode()
            try:
                if response.finish == "length":
                    raise Unusable(_CUT_OFF)
                if not (text := without_thinking(raw)):
                    raise Unusable("was empty")
                return read(text)
            except Unusable as error:
                fault = str(error)
            reminder = f"\n\nYour last reply {fault}. Answer with one short JSON object only."
        shown = f": {clip(self._mask(raw), 400)}" if raw.strip() else "."
        raise ModelError(f"gave no usable reply in {_ANSWERS} tries. The last {fault}{shown}")

    async def _complete(
        self, messages: list[dict[str, str]], schema: dict[str, Any], usage: Usage
    ) -> Response:
        structured, failures = self._structured, 0
        while True:
            asked_to_wait = None
            try:
                response = await self._post(messages, schema if structured else None, usage)
            except OSError as error:
                problem = f"could not reach {self._where}: {error}"
                # A server that has never answered is most likely not there.
                hopeless = not self._reached and failures > 0
            else:
                if not response.problem:
                    self._structured &= structured
                    return response
                if structured and response.may_reject_format:
                    structured = False
                    continue
                problem = f"failed: {self._describe(response)}"
                if response.is_fatal:
                    self._models.stop("model_refused", f"{self._describe(response)}\n{_ADVICE}")
                    raise ModelError(problem)
                asked_to_wait = response.retry_after
                hopeless = not response.may_pass or (asked_to_wait or 0) > _LONGEST_WAIT
            if hopeless or failures >= self.settings.retries:
                raise ModelError(problem + f" (after {failures + 1} tries)" * bool(failures))
            if asked_to_wait is None:
                await anyio.sleep(min(30, 0.5 * 2**failures) * random.uniform(0.5, 1))
            failures += 1

    async def _post(
        self, messages: list[dict[str, str]], schema: dict[str, Any] | None, usage: Usage
    ) -> Response:
        # One conversation's Retry-After holds for all the others.
        while (wait := self._quiet_until - time.monotonic()) > 0:
            await anyio.sleep(wait)
        if self._models.stopped:
            raise Stopped(*self._models.stopped)
        settings = self.settings
        body = {"model": settings.model, "messages": messages, **settings.request}
        if schema is not None:
            described = {"name": schema["title"], "strict": True, "schema": schema}
            body.setdefault("response_format", {"type": "json_schema", "json_schema": described})
        response = await self._models.post(self.url, self._headers, body, settings.timeout)
        self._reached = True
        if response.problem and 0 < (response.retry_after or 0) <= _LONGEST_WAIT:
            until = time.monotonic() + (response.retry_after or 0)
            self._quiet_until = max(self._quiet_until, until)
        used = Usage(1, *response.tokens)
        if price := settings.price:
            used.cost = (used.input_tokens * price[0] + used.output_tokens * price[1]) / 1e6
        usage.add(used)
        self._models.spend(used.tokens)
        return response

    def _describe(self, response: Response) -> str:
        return (
            f"{self._where} answered with {clip(self._mask(utf8(response.problem).decode()), 200)}"
        )
