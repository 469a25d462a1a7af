"""One host's gateway. It has a thread and a loop of its own, so a busy caller slows no agent."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context

import anyio

from spec27_host.gateway import trust
from spec27_host.gateway.admission import Admission
from spec27_host.gateway.authority import Authority
from spec27_host.gateway.entrances import ProxyEntrance, WardenEntrance
from spec27_host.gateway.services import Services
from spec27_host.gateway.traffic import Traffic
from spec27_host.log import logger


class Gateway:
    def __init__(self) -> None:
        self._authority = Authority()
        self._loop = asyncio.new_event_loop()
        self._scopes: set[anyio.CancelScope] = set()
        # A daemon, so that a host that is never closed cannot hang the exit.
        self._thread = threading.Thread(target=self._run, name="spec27-gateway", daemon=True)
        self._thread.start()

    def certificates_for_a_sandbox(self, own_files: tuple[str, ...]) -> tuple[bytes, bytes]:
        """All that it is to trust, and the part of that which is not usual."""
        extra = self._authority.certificate + trust.certificates_in(own_files)
        return extra + trust.certificates_in(trust.usual_files()), extra

    def serve(
        self, traffic: Traffic, entrance: WardenEntrance | ProxyEntrance, services: Services
    ) -> Callable[[], object]:
        """Serve one sandbox. Returns what to call once that has gone. It closes `services`."""
        scope: Future[anyio.CancelScope] = Future()

        async def work() -> None:
            with anyio.CancelScope() as own:
                scope.set_result(own)
                self._scopes.add(own)
                try:
                    await entrance.serve(Admission(traffic, services, self._authority))
                except Exception:
                    logger.exception("The gateway failed")
                    traffic.add_gap("The gateway failed.")
                finally:
                    self._scopes.discard(own)
                    services.close()

        def cancel() -> None:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(
                    lambda: scope.add_done_callback(lambda s: s.result().cancel())
                )

        # In a context of its own: the caller's may say that the running event loop is trio's.
        Context().run(asyncio.run_coroutine_threadsafe, work(), self._loop)
        return cancel

    def close(self) -> None:
        """Blocks until every connection is closed."""
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _run(self) -> None:
        async def cancel_all() -> None:
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for scope in self._scopes:
                    scope.cancel()
                await asyncio.wait(tasks, timeout=0.1)

        self._loop.run_forever()
        self._loop.run_until_complete(cancel_all())
        self._loop.close()
