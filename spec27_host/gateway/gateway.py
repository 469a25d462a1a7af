"""Run the gateway in a thread of the host."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context

import anyio

from spec27_host.gateway import trust
from spec27_host.gateway.admission import Admission
from spec27_host.gateway.authority import CertificateAuthority
from spec27_host.gateway.ingress import ProxyIngress, WardenIngress
from spec27_host.gateway.responders.services import Services
from spec27_host.gateway.traffic import Traffic
from spec27_host.log import logger


class Gateway:
    """Serves the connections of all of one host's observed sandboxes.

    The gateway has its own thread and event loop, so that a busy caller slows no agent.
    """

    def __init__(self) -> None:
        self._authority = CertificateAuthority()
        self._loop = asyncio.new_event_loop()
        self._scopes: set[anyio.CancelScope] = set()
        # A daemon, so that a host that is never closed cannot hang the exit.
        self._thread = threading.Thread(target=self._run, name="spec27-gateway", daemon=True)
        self._thread.start()

    def certificates_for_a_sandbox(self, own_files: tuple[str, ...]) -> tuple[bytes, bytes]:
        """Return two PEM bundles: all that a sandbox must trust, and only the additions.

        The additions are the gateway's authority and the certificates in `own_files`.
        """
        extra = self._authority.certificate + trust.additions_in(own_files)
        return extra + trust.certificates_in(trust.usual_files()), extra

    def serve(
        self, traffic: Traffic, ingress: WardenIngress | ProxyIngress, services: Services
    ) -> Callable[[], object]:
        """Start serving one sandbox. Return a function to call once the sandbox has gone.

        The gateway closes `services` when it stops serving.
        """
        scope: Future[anyio.CancelScope] = Future()

        async def work() -> None:
            with anyio.CancelScope() as own_scope:
                scope.set_result(own_scope)
                self._scopes.add(own_scope)
                try:
                    await ingress.serve(Admission(traffic, services, self._authority))
                except Exception:
                    logger.exception("The gateway failed")
                    traffic.findings.add_gap("The gateway failed.")
                finally:
                    self._scopes.discard(own_scope)
                    services.close()

        def cancel() -> None:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(
                    lambda: scope.add_done_callback(lambda s: s.result().cancel())
                )

        # Use a new context, because the caller's may say that the running event loop is trio's.
        Context().run(asyncio.run_coroutine_threadsafe, work(), self._loop)
        return cancel

    def close(self) -> None:
        """Stop the gateway's thread, and wait until every connection is closed."""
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
