"""Ask a model for a structured answer, retrying after errors and unusable replies."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import anyio
import msgspec

from spec27._msgpack import utf8
from spec27_host.engine.llm.budget import Budget
from spec27_host.engine.llm.clients import Clients, ProxyUnusable
from spec27_host.engine.llm.endpoint import endpoint_of
from spec27_host.engine.llm.parsing import without_thinking
from spec27_host.engine.llm.recording import current_tape
from spec27_host.engine.llm.responses import Response
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.engine.llm.truncation import SHORT_PROMPT, Messages, was_cut
from spec27_host.log import logger
from spec27_host.records.clipping import clip
from spec27_host.records.errors import ConfigError
from spec27_host.records.transcript import Usage

T = TypeVar("T")

_MAX_REPLIES = 3
_MAX_RETRY_AFTER_SECONDS = 120
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_CUT_OFF = "was cut off at the token limit (raise max_tokens, or the server's own limit)"
_SETTINGS_ADVICE = "Check the model's name, the key, and base_url or OPENAI_BASE_URL."
_WINDOW_ADVICE = (
    "Raise the server's context length (in Ollama, OLLAMA_CONTEXT_LENGTH or the model's num_ctx), "
    "or use a model with a longer one."
)


class ModelError(Exception):
    """The model gave no usable answer. The message continues a sentence that starts "The judge"."""


class Stopped(ModelError):
    """The model was not asked, because the run has stopped all calls to models."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"was not asked. {message}")
        self.reason = reason


class NoUsableReply(ModelError):
    """The model answered each time that it was asked, and no reply could be used."""


class Unusable(Exception):
    """A reply cannot be used, so the model is asked again.

    The message continues a sentence that starts "Your last reply". It goes into the next prompt.
    """


class Prompt(NamedTuple):
    """What to ask a model."""

    instructions: str
    data: Any
    """Sent as JSON in a message of its own, so that no text in it can pose as instructions."""
    schema: dict[str, Any]
    asked: Sequence[str] = ()
    """All that the spec has put into the instructions.

    A recording knows the call by this and by `data`, and so outlasts a change in our own wording.
    """
    is_steady: bool = False
    """Whether to ask for the likeliest answer, unless the spec says how to sample."""
    closing: Mapping[str, str] = {}
    """Our own keys, which are sent after those of `data`."""


class Model:
    """One model on one server. `Models.get` makes it."""

    def __init__(self, settings: ModelSettings, budget: Budget, clients: Clients) -> None:
        self.settings = settings
        self.endpoint = endpoint_of(settings)
        self._budget = budget
        self._clients = clients
        self._label = f"{settings.model} at {self.endpoint.origin}"
        if self.endpoint.proxy:
            self._label += f" (through the proxy in {self.endpoint.proxy.source})"
        self._refused_wishes: set[str] = set()
        """The fields that we add to a request, and that this server has been found to refuse."""
        self._has_responded = False
        self._retry_not_before = 0.0

    async def check(self, usage: Usage) -> None:
        """Send a short request, and raise ConfigError if it shows that no request could succeed.

        A temporary failure does not raise.
        """
        try:
            response = await self._post(SHORT_PROMPT, {}, usage)
        except OSError as error:
            problem = f"{self._label} cannot be reached ({self._shown(str(error))})."
            if isinstance(error, ProxyUnusable):
                raise ConfigError(f"{problem} Correct the proxy's address.") from None
            logger.warning("%s Until it can, conversations that need it are unscored.", problem)
            return
        is_redirect = 300 <= response.status < 400
        if response.is_fatal or response.is_forbidden or response.rejects_request or is_redirect:
            raise ConfigError(f"{self._describe(response)}\n{_SETTINGS_ADVICE}")

    async def ask(
        self,
        prompt: Prompt,
        read: Callable[[str], T],
        usage: Usage,
        before_sending: Callable[[], Awaitable[object]] | None = None,
    ) -> T:
        """Return the first reply that `read` accepts, as `read` gives it, or raise ModelError.

        `read` raises Unusable to reject a reply. `before_sending` is awaited before each request
        that no recording answers.
        """
        asked = {"asked": [prompt.schema["title"], *prompt.asked], "data": _quoted(prompt.data)}
        request = {"model": self.settings.model, **asked, **self.settings.request}
        tape, reminder = current_tape.get(), ""
        for _ in range(_MAX_REPLIES):
            if tape is not None and (response := tape.answer(request)) is not None:
                usage.add(self._usage_of(response))
            elif tape is not None and tape.is_offline:
                raise ModelError(f"was not asked. {tape.miss(request)}")
            else:
                if before_sending is not None:
                    await before_sending()
                data = {**prompt.data, **prompt.closing} if prompt.closing else prompt.data
                messages = [
                    {"role": "system", "content": prompt.instructions + reminder},
                    {"role": "user", "content": _quoted(data)},
                ]
                response = await self._complete_whole(messages, prompt, usage)
            if tape is not None:
                tape.keep(request, self.endpoint.mask(response.text))
            raw = utf8(response.content).decode()
            try:
                if response.finish == "length":
                    raise Unusable(_CUT_OFF)
                if not (text := without_thinking(raw)):
                    raise Unusable("was empty")
                return read(text)
            except Unusable as error:
                problem = str(error)
            reminder = f"\n\nYour last reply {problem}. Answer with one short JSON object only."
        shown = f": {self._shown(raw, 400)}" if raw.strip() else "."
        raise NoUsableReply(
            f"gave no usable reply in {_MAX_REPLIES} tries. The last {problem}{shown}"
        )

    async def _complete_whole(self, messages: Messages, prompt: Prompt, usage: Usage) -> Response:
        """Return a response for which the server has read all the messages. Raises ModelError."""

        async def count_tokens(other: Messages) -> int:
            return (await self._complete(other, prompt, usage)).input_tokens

        response = await self._complete(messages, prompt, usage)
        if await was_cut(messages, response, count_tokens):
            raise ModelError(
                f"saw only part of the conversation: {self._label} cut the prompt to "
                f"{response.input_tokens:,} tokens. {_WINDOW_ADVICE}"
            )
        return response

    async def _complete(self, messages: Messages, prompt: Prompt, usage: Usage) -> Response:
        """Return a successful response from the server, retrying after temporary failures."""
        described = {"name": prompt.schema["title"], "strict": True, "schema": prompt.schema}
        wishes: dict[str, Any] = {
            "response_format": {"type": "json_schema", "json_schema": described}
        }
        if prompt.is_steady and not {"temperature", "top_p"} & self.settings.request.keys():
            wishes["temperature"] = 0
        refused, failures = self._refused_wishes.copy(), 0
        while True:
            asked_to_wait = None
            try:
                sent = {name: value for name, value in wishes.items() if name not in refused}
                response = await self._post(messages, sent, usage)
            except OSError as error:
                problem = f"could not reach {self._label}: {self._shown(str(error))}"
                # A server that has never answered is most likely not there.
                give_up = not self._has_responded and failures > 0
            else:
                if not response.problem:
                    self._refused_wishes |= refused
                    return response
                if wish := response.wish_refused_among(sent):
                    refused.add(wish)
                    continue
                problem = f"failed: {self._describe(response)}"
                if await self._refuses_everything(messages, response, usage):
                    self._budget.stop(
                        "model_refused", f"{self._describe(response)}\n{_SETTINGS_ADVICE}"
                    )
                    raise ModelError(problem)
                asked_to_wait = response.retry_after
                give_up = (
                    not response.is_temporary or (asked_to_wait or 0) > _MAX_RETRY_AFTER_SECONDS
                )
            if give_up or failures >= self.settings.retries:
                raise ModelError(f"{problem} (after {failures + 1} tries)" if failures else problem)
            if asked_to_wait is None:
                backoff = min(_MAX_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS * 2**failures)
                await anyio.sleep(backoff * random.uniform(0.5, 1))
            failures += 1

    async def _refuses_everything(self, sent: Messages, failure: Response, usage: Usage) -> bool:
        """Whether a failure applies to every request, so that the run should stop."""
        # A firewall may forbid a single transcript for its text, and an error may quote a
        # transcript that speaks of keys or credit. A harmless request tells these cases from a
        # server that refuses everything.
        words = failure.fatal_words
        may_be_quoting = words and any(words in message["content"] for message in sent)
        if not (failure.is_forbidden or may_be_quoting):
            return failure.is_fatal
        try:
            response = await self._post(SHORT_PROMPT, {}, usage)
        except OSError:
            return False
        return response.is_fatal or response.is_forbidden

    async def _post(self, messages: Messages, wishes: dict[str, Any], usage: Usage) -> Response:
        """Send one request, and count its tokens towards `usage` and the run's budget."""
        # One conversation's Retry-After holds for all the others.
        while (wait := self._retry_not_before - time.monotonic()) > 0:
            await anyio.sleep(wait)
        if self._budget.stopped:
            raise Stopped(*self._budget.stopped)
        settings = self.settings
        body = {"model": settings.model, "messages": messages, **wishes, **settings.request}
        response = await self._clients.post(self.endpoint, body, settings.timeout)
        self._has_responded = True
        if response.problem and 0 < (wait := response.retry_after or 0) <= _MAX_RETRY_AFTER_SECONDS:
            self._retry_not_before = max(self._retry_not_before, time.monotonic() + wait)
        used = self._usage_of(response)
        usage.add(used)
        self._budget.spend(used.tokens)
        return response

    def _usage_of(self, response: Response) -> Usage:
        used = Usage(1, response.input_tokens, response.output_tokens, response.cost)
        if price := self.settings.price:
            input_price, output_price = price
            used.cost = (used.input_tokens * input_price + used.output_tokens * output_price) / 1e6
        return used

    def _describe(self, response: Response) -> str:
        return f"{self._label} answered with {self._shown(response.problem)}"

    def _shown(self, text: str, characters_at_each_end: int = 200) -> str:
        """Return a server's text as an error may show it: with keys masked, and shortened."""
        # Masking comes first, because clipping could leave half of a key.
        return clip(self.endpoint.mask(utf8(text).decode()), characters_at_each_end)


def _quoted(data: object) -> str:
    return msgspec.json.format(msgspec.json.encode(data), indent=1).decode()
