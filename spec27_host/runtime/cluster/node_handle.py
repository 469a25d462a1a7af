"""The run's handle on one node."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.runtime.cluster.bundle import AgentBundle
from spec27_host.runtime.cluster.node import Node, Report

_HEAD_CHECK_SECONDS = 5.0
_decode = msgspec.json.Decoder(Report).decode


class NodeLost(Exception):
    """The node has died, cannot be reached, or cannot run the agent. Another node may be tried."""


class NodeHandle:
    """Starts a `Node` actor on one machine of the cluster, and makes calls to it.

    `node` is an entry of `ray.nodes()`. `warned` holds the warnings that the run has already shown.
    """

    def __init__(
        self, node: dict[str, Any], warned: set[str], is_head_dead: Callable[[], Awaitable[bool]]
    ) -> None:
        self.name = f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}"
        self.cores = node["Resources"]["CPU"]
        self.load = 0
        """The number of sessions that are open on the node."""
        self.is_lost = False
        self.refusal: ConfigError | None = None
        """Why the node cannot run this run's agents, if it cannot."""
        self._warned = warned
        self._is_head_dead = is_head_dead
        self._installed: set[int] = set()
        self._installing = asyncio.Lock()
        # The actor reserves no core: its sandboxes are not Ray's workers, and mostly wait.
        self._actor: Any = (
            ray.remote(Node)
            .options(
                num_cpus=0,
                max_concurrency=100_000,
                # Otherwise, when a run is killed, Ray kills the processes that would clean up.
                runtime_env={"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}},
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            .remote()
        )

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the node's actor. Raises NodeLost if the node has gone."""
        if self.is_lost:
            raise NodeLost
        try:
            return await self._wait_for(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise HostError(f"The node {self.name} raised {type(error.cause).__name__}.") from None
        except ray.exceptions.RayError as error:
            if "ModuleNotFoundError" in str(error) or "failed to import" in str(error):
                raise ConfigError(
                    f"The node {self.name} cannot import Spec27. Install it beside Ray there."
                ) from None
            if not self.is_lost:
                self.is_lost = True
                cause = type(error).__name__
                logger.warning(
                    "The node %s is lost (%s). Its conversations start again.", self.name, cause
                )
                # A node that is only unreachable must not carry on. Killing its actor hangs if the
                # head is dead, so that is done in a thread.
                threading.Thread(target=self._kill, daemon=True).start()
            raise NodeLost from None

    async def _wait_for(self, call: Awaitable[Any]) -> Any:
        """Wait for a call's result, or raise NodeLost if the cluster's head dies meanwhile.

        Without a head, Ray may neither finish a call nor fail it.
        """
        result = asyncio.ensure_future(call)
        try:
            while True:
                await asyncio.wait([result], timeout=_HEAD_CHECK_SECONDS)
                if result.done():
                    return result.result()
                if await self._is_head_dead():
                    self.is_lost = True
                    raise NodeLost
        finally:
            result.cancel()

    def _kill(self) -> None:
        with suppress(Exception):
            ray.kill(self._actor)

    async def ask(self, method: str, *arguments: object) -> Report:
        """Call a method that returns a `Report`, and log the report's new warnings."""
        report = _decode(await self.call(method, *arguments))
        for warning in set(report.warnings) - self._warned:
            self._warned.add(warning)
            logger.warning("On %s: %s", self.name, warning)
        return report

    async def install(self, number: int, bundle: AgentBundle) -> None:
        """Send an agent's files to the node, once. Raises NodeLost if the node cannot run it."""
        async with self._installing:
            if not (self.refusal or number in self._installed):
                try:
                    await self._install(number, bundle)
                except ConfigError as error:
                    self.refusal = error
        if self.refusal:
            raise NodeLost

    async def _install(self, number: int, bundle: AgentBundle) -> None:
        if (theirs := await self.call("version")) != (ours := version("spec27-host")):
            raise ConfigError(f"The node {self.name} has Spec27 {theirs}. Install {ours} there.")
        if error := (await self.ask("install", number, bundle)).error:
            _, message = error
            raise ConfigError(f"On the node {self.name}: {message}")
        self._installed.add(number)
