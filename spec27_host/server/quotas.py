"""Quotas: the limits on what each workspace may use of a server."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec
from anyio import to_thread

from spec27_host.records.errors import ConfigError, HostError
from spec27_host.server.errors import Refusal
from spec27_host.server.metrics import Metrics
from spec27_host.store import spending
from spec27_host.store.store import Store

EVERY_WORKSPACE = "*"
_REFRESH_SECONDS = 1.0

_Limit = Annotated[int, msgspec.Meta(ge=0)] | None


class Quota(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One workspace's limits. A null value means no limit."""

    conversations: _Limit = None
    """Live conversations at once. Each run also plays at most this many conversations at once."""
    runs: _Limit = None
    """Runs under way at once."""
    tokens: _Limit = None
    """Model tokens in a day, from midnight UTC."""


class Limits(NamedTuple):
    """The limits of the whole server, and the quota of each workspace."""

    conversations: int
    runs: int
    idle_timeout: float
    quotas: Mapping[str, Quota]


def quotas_of(
    workspaces: Collection[str], given: Mapping[str, Mapping[str, int | None]], **totals: int
) -> dict[str, Quota]:
    """Return each workspace's quota, or raise ConfigError.

    A limit in a workspace's own entry overrides the same limit in the entry for every workspace.
    Where neither has one, several workspaces get equal shares of the server's `totals`.
    """
    if unknown := given.keys() - {*workspaces, EVERY_WORKSPACE}:
        raise ConfigError(
            f"There is a quota for {min(unknown)}, which has no token. The workspaces are: "
            f"{', '.join(sorted(workspaces))}."
        )
    try:
        shares = {name: max(1, total // len(workspaces)) for name, total in totals.items()}
        shared = {**(shares if len(workspaces) > 1 else {}), **given.get(EVERY_WORKSPACE, {})}
        return {w: msgspec.convert({**shared, **given.get(w, {})}, Quota) for w in workspaces}
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(
            f"A quota is a whole number of conversations, runs or tokens: {error}."
        ) from None


def over_quota(code: str, workspace: str, limit: str, retry_seconds: float) -> Refusal:
    """Return the 429 for a workspace that has reached `limit`, such as `2 runs at once`."""
    message = f"The workspace {workspace} has reached its quota of {limit}."
    return Refusal(429, code, message, {"Retry-After": str(round(retry_seconds))})


class TokenMeter:
    """Counts the model tokens that each workspace uses in a day.

    The counts are kept in the store, so that they survive a restart and are shared between servers.
    """

    def __init__(self, store: Store, quotas: Mapping[str, Quota], metrics: Metrics) -> None:
        self._metrics = metrics
        self._store = store
        self._quotas = quotas
        self._unsaved: Counter[str] = Counter()
        self._stored: dict[str, tuple[int, int]] = {}
        """For each workspace, a day and the total that the store last gave for that day."""
        self._syncing: dict[str, asyncio.Task[None]] = {}
        self._synced_at: dict[str, float] = {}

    def add(self, workspace: str, tokens: int) -> None:
        if tokens:
            self._metrics.tokens.inc(tokens)
            self._unsaved[workspace] += tokens
            self._sync_soon(workspace)

    def used(self, workspace: str) -> int:
        day, stored = self._stored.get(workspace, (0, 0))
        return self._unsaved[workspace] + (stored if day == spending.today() else 0)

    def refusal(self, workspace: str) -> Refusal | None:
        """Return a 429 if the workspace has used up today's tokens, or else None."""
        limit = self._quotas[workspace].tokens
        if limit is None or self.used(workspace) < limit:
            return None
        until_tomorrow = spending.DAY_SECONDS - time.time() % spending.DAY_SECONDS
        return over_quota("too_many_tokens", workspace, f"{limit:,} tokens a day", until_tomorrow)

    async def require_quota_left(self, workspace: str) -> None:
        """Raise a 429 if the workspace has used up today's tokens."""
        if self._quotas[workspace].tokens is not None:
            await self.refresh(workspace)
            if refusal := self.refusal(workspace):
                raise refusal

    async def refresh(self, workspace: str) -> None:
        """Read the workspace's total from the store. During an outage, the last total is kept."""
        if time.monotonic() > self._synced_at.get(workspace, 0) + _REFRESH_SECONDS:
            self._synced_at[workspace] = time.monotonic()
            await asyncio.wait([self._sync_soon(workspace)], timeout=_REFRESH_SECONDS)

    async def save(self) -> None:
        for workspace in [name for name, tokens in self._unsaved.items() if tokens > 0]:
            await self._sync_soon(workspace)

    def _sync_soon(self, workspace: str) -> asyncio.Task[None]:
        if workspace not in self._syncing or self._syncing[workspace].done():
            self._syncing[workspace] = asyncio.create_task(self._sync(workspace))
        return self._syncing[workspace]

    async def _sync(self, workspace: str) -> None:
        # If the store fails, the tokens stay in `_unsaved` and are saved by the next sync.
        with suppress(HostError):
            while True:
                tokens, day = self._unsaved[workspace], spending.today()
                total = await to_thread.run_sync(spending.add, self._store, workspace, tokens)
                self._unsaved[workspace] -= tokens
                self._stored[workspace] = (day, total)
                if not self._unsaved[workspace]:
                    return
