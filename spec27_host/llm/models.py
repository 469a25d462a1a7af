"""What the models of one run share: connections, a token budget, and a reason to stop."""

import ssl
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
import msgspec

from spec27_host.llm.model import Model
from spec27_host.llm.responses import Response
from spec27_host.llm.settings import ModelSettings
from spec27_host.records.errors import ConfigError
from spec27_host.records.transcript import Usage

if TYPE_CHECKING:
    import httpx


class Stop(NamedTuple):
    reason: str
    message: str


class Models:
    def __init__(self, budget: int | None = None) -> None:
        self.stopped: Stop | None = None
        self._budget = budget
        self._spent = 0
        self._models: dict[bytes, Model] = {}
        self._idle: dict[bool, list[httpx.AsyncClient]] = {True: [], False: []}
        self._tls: ssl.SSLContext | None = None

    def get(self, settings: ModelSettings) -> Model:
        if (key := msgspec.json.encode(settings)) not in self._models:
            self._models[key] = Model(settings, self)
        return self._models[key]

    async def check(self, wanted: list[tuple[str, ModelSettings]]) -> dict[str, Usage]:
        """Try each distinct model once, all at the same time. Returns what that used, by role."""
        usage: dict[str, Usage] = {}
        errors: list[str] = []
        distinct: dict[bytes, tuple[str, Model]] = {}
        for role, settings in wanted:
            model = self.get(settings)
            same = (model.url, settings.model, settings.api_key_env, settings.request)
            distinct.setdefault(msgspec.json.encode(same), (role, model))

        async def check(role: str, model: Model) -> None:
            try:
                await model.check(usage.setdefault(role, Usage()))
            except ConfigError as error:
                errors.append(f"The {role} cannot be used: {error}")

        async with anyio.create_task_group() as group:
            for role, model in distinct.values():
                group.start_soon(check, role, model)
        if errors:
            raise ConfigError(min(errors))
        return usage

    def spend(self, tokens: int) -> None:
        self._spent += tokens
        if self._budget is not None and self._spent >= self._budget:
            self.stop("token_budget", f"The budget of {self._budget:,} tokens is spent.")

    def stop(self, reason: str, message: str) -> None:
        self.stopped = self.stopped or Stop(reason, message)

    async def post(
        self, url: str, headers: dict[str, str], body: dict[str, Any], timeout: float
    ) -> Response:
        """Raises OSError if no response comes."""
        import httpx

        # A client for each call under way: one pool's bookkeeping grows with the square of them.
        is_secure = url.startswith("https")
        if idle := self._idle[is_secure]:
            client = idle.pop()
        else:
            if is_secure and self._tls is None:
                self._tls = httpx.create_ssl_context()
            # An empty context trusts nobody, and spares plain HTTP the reading of certificates.
            tls = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            client = httpx.AsyncClient(verify=tls, timeout=None)
        try:
            with anyio.fail_after(timeout):
                reply = await client.post(url, headers=headers, json=body)
        except TimeoutError:
            raise OSError(f"no answer in {timeout:g} s; its timeout can be raised") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise OSError(str(error) or type(error).__name__) from None
        finally:
            idle.append(client)
        return Response(reply.status_code, reply.headers, reply.text)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for idle in self._idle.values():
                while idle:
                    await idle.pop().aclose()
