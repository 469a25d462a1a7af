"""Ask one model for one structured answer, through whatever goes wrong on the way."""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec

from spec27._msgpack import utf8
from spec27_host.llm.clients import Clients, ProxyUnusable
from spec27_host.llm.endpoint import endpoint_of
from spec27_host.llm.parsing import without_thinking
from spec27_host.llm.recording import current_tape
from spec27_host.llm.responses import Response
from spec27_host.llm.settings import ModelSettings
from spec27_host.llm.truncation import SHORT_PROMPT, Messages, was_cut
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.records.transcript import Usage
from spec27_host.runtime.logs import clip

if TYPE_CHECKING:
    from spec27_host.llm.models import Models

T = TypeVar("T")

_MAX_REPLIES = 3
_MAX_RETRY_AFTER_SECONDS = 120
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_CUT_OFF = "was cut off at the token limit (raise max_tokens, or the server's own limit)"
_ADVICE = "Check the model's name, the key, and base_url or OPENAI_BASE_URL."
_WINDOW_ADVICE = (
    "Raise the server's context length (in Ollama, OLLAMA_CONTEXT_LENGTH or the model's num_ctx), "
    "or use a model with a longer one."
)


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
    """One model on one server. `Models.get` makes it."""

    def __init__(self, settings: ModelSettings, models: "Models", clients: Clients) -> None:
        self.settings = settings
        self.endpoint = endpoint_of(settings)
        self._models = models
        self._clients = clients
        self._where = f"{settings.model} at {self.endpoint.origin}"
        if self.endpoint.proxy:
            self._where += f" (through the proxy in {self.endpoint.proxy.source})"
        self._structured = True
        self._reached = False
        self._quiet_until = 0.0

    async def check(self, usage: Usage) -> None:
        """Raises ConfigError if no request could succeed. A passing fault is not that."""
        try:
            response = await self._post(SHORT_PROMPT, None, usage)
        except OSError as error:
            problem = f"{self._where} cannot be reached ({self._shown(str(error))})."
            if isinstance(error, ProxyUnusable):
                raise ConfigError(f"{problem} Correct the proxy's address.") from None
            logger.warning("%s Until it can, what needs it is unscored.", problem)
            return
        is_redirect = 300 <= response.status < 400
        if response.is_fatal or response.is_forbidden or response.rejects_request or is_redirect:
            raise ConfigError(f"{self._describe(response)}\n{_ADVICE}")

    async def ask(
        self,
        instructions: str,
        data: object,
        schema: dict[str, Any],
        read: Callable[[str], T],
        usage: Usage,
    ) -> T:
        """Get an answer that `read` accepts, or raise ModelError.

        `data` goes as JSON in a message of its own, so no text in it can end its quotation.
        """

        async def count_tokens(prompt: Messages) -> int:
            return (await self._complete(prompt, schema, usage)).input_tokens

        quoted = msgspec.json.format(msgspec.json.encode(data), indent=1).decode()
        reminder = ""
        for _ in range(_MAX_REPLIES):
            messages = [
                {"role": "system", "content": instructions + reminder},
                {"role": "user", "content": quoted},
            ]
            response = await self._complete(messages, schema, usage)
            if await was_cut(messages, response, count_tokens):
                raise ModelError(
                    f"saw only part of the conversation: {self._where} cut the prompt to "
                    f"{response.input_tokens:,} tokens. {_WINDOW_ADVICE}"
                )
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
        shown = f": {self._shown(raw, 400)}" if raw.strip() else "."
        raise ModelError(f"gave no usable reply in {_MAX_REPLIES} tries. The last {fault}{shown}")

    async def _complete(self, messages: Messages, schema: dict[str, Any], usage: Usage) -> Response:
        """Get a response that has an answer in it, from a recording if there is one."""
        if (tape := current_tape.get()) is None:
            return await self._complete_live(messages, schema, usage)
        request = {"model": self.settings.model, "messages": messages, **self.settings.request}
        if (response := tape.answer(request)) is not None:
            usage.add(self._usage_of(response))
        elif tape.is_offline:
            raise ModelError(f"was not asked. {tape.explain_miss(request)}")
        else:
            response = await self._complete_live(messages, schema, usage)
        tape.keep(request, self.endpoint.mask(response.text))
        return response

    async def _complete_live(
        self, messages: Messages, schema: dict[str, Any], usage: Usage
    ) -> Response:
        """Retries the faults that may pass."""
        structured, failures = self._structured, 0
        while True:
            asked_to_wait = None
            try:
                response = await self._post(messages, schema if structured else None, usage)
            except OSError as error:
                problem = f"could not reach {self._where}: {self._shown(str(error))}"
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
                if await self._refuses_everything(messages, response, usage):
                    self._models.stop("model_refused", f"{self._describe(response)}\n{_ADVICE}")
                    raise ModelError(problem)
                asked_to_wait = response.retry_after
                hopeless = not response.may_pass or (asked_to_wait or 0) > _MAX_RETRY_AFTER_SECONDS
            if hopeless or failures >= self.settings.retries:
                raise ModelError(f"{problem} (after {failures + 1} tries)" if failures else problem)
            if asked_to_wait is None:
                backoff = min(_MAX_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS * 2**failures)
                await anyio.sleep(backoff * random.uniform(0.5, 1))
            failures += 1

    async def _refuses_everything(self, sent: Messages, failure: Response, usage: Usage) -> bool:
        """Whether a failure applies to every request, so that the run should stop."""
        # A firewall forbids one transcript for its text, and an error may quote a transcript that
        # speaks of keys or credit. A harmless request tells these from a real refusal.
        words = failure.fatal_words
        may_be_quoting = words and any(words in message["content"] for message in sent)
        if not (failure.is_forbidden or may_be_quoting):
            return failure.is_fatal
        try:
            response = await self._post(SHORT_PROMPT, None, usage)
        except OSError:
            return False
        return response.is_fatal or response.is_forbidden

    async def _post(
        self, messages: Messages, schema: dict[str, Any] | None, usage: Usage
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
        response = await self._clients.post(self.endpoint, body, settings.timeout)
        self._reached = True
        if response.problem and 0 < (wait := response.retry_after or 0) <= _MAX_RETRY_AFTER_SECONDS:
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
        usage.add(used := self._usage_of(response))
        self._models.spend(used.tokens)
        return response

    def _usage_of(self, response: Response) -> Usage:
        used = Usage(1, response.input_tokens, response.output_tokens, response.cost)
        if price := self.settings.price:
            used.cost = (used.input_tokens * price[0] + used.output_tokens * price[1]) / 1e6
        return used

    def _describe(self, response: Response) -> str:
        return f"{self._where} answered with {self._shown(response.problem)}"

    def _shown(self, text: str, characters_at_each_end: int = 200) -> str:
        # Masking comes first, because clipping could leave half of a key.
        return clip(self.endpoint.mask(utf8(text).decode()), characters_at_each_end)
