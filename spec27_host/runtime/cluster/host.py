"""A host that opens each conversation on the least busy node."""

import atexit
import logging
import os
import socket
import time
from contextlib import suppress

import anyio
import ray
from anyio import to_thread

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, HostError, Spec27Error
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.cluster.bundle import AgentBundle, pack
from spec27_host.runtime.cluster.node_handle import NodeHandle, NodeLost
from spec27_host.runtime.cluster.session import RemoteSession
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.rate_limiter import RateLimits
from spec27_host.runtime.sessions.request import Request
from spec27_host.threads import in_daemon_thread

NODE_REFRESH_SECONDS = 5.0
_NODE_WAIT_SECONDS = 60.0
_HEAD_WAIT_SECONDS = 15.0
_NEVER_SECONDS = 10**6
_EXTRA_OPEN_ATTEMPTS = 5
_SHUTDOWN_TIMEOUT_SECONDS = 10
_ADVICE = "See `ray status`, then go on with spec27 resume."


class ClusterHost:
    """The SessionHost of a run with `--ray`. It needs asyncio, and its sessions have no events."""

    def __init__(self, address: str) -> None:
        self._rate_limits = RateLimits()
        self._address = address
        self._nodes: dict[str, NodeHandle] = {}
        self._bundles: dict[Agent, tuple[int, AgentBundle]] = {}
        self._warned: set[str] = set()
        self._refreshed_at = 0.0
        self._head = ""
        self._head_lost_at: float | None = None

    async def connect(self) -> None:
        # Off the main thread, Ray leaves the run's signal handlers alone.
        self._head = await to_thread.run_sync(_connect, self._address, abandon_on_cancel=True)

    def prepare(self, agent: Agent, count: int) -> None:
        """Pack the agent's files for the nodes, once, and give the agent a number."""
        if agent not in self._bundles:
            self._bundles[agent] = (len(self._bundles), pack(agent))

    async def open(self, opening: Opening) -> RemoteSession:
        """Open a session on the least busy node, and try another node if that one is lost."""
        assert opening.on_event is None
        agent = opening.agent
        self.prepare(agent, 0)
        rate_limiter = self._rate_limits.limiter_for(agent)
        for _ in range(_EXTRA_OPEN_ATTEMPTS + len(self._nodes)):
            with suppress(NodeLost):
                session = RemoteSession(Request(opening), await self._choose_node(), rate_limiter)
                await session.start(*self._bundles[agent])
                return session
        raise HostError(f"Each node died as it opened a conversation. {_ADVICE}")

    async def _choose_node(self) -> NodeHandle:
        """Return the least busy node that can run the agents, waiting for one if there is none."""
        deadline = time.monotonic() + _NODE_WAIT_SECONDS
        while time.monotonic() < deadline:
            if await self._is_head_dead():
                raise HostError(f"The cluster's head, {self._head}, does not answer. {_ADVICE}")
            if self._head_lost_at is not None:
                await anyio.sleep(0.05)
                continue
            refusals = [node.refusal for node in self._nodes.values() if node.refusal]
            if usable := [n for n in self._nodes.values() if not (n.is_lost or n.refusal)]:
                for text in {str(refusal) for refusal in refusals} - self._warned:
                    self._warned.add(text)
                    logger.warning("%s That node is left out.", text)
                return min(usable, key=_load_per_core)
            if refusals:
                raise refusals[0]
            await anyio.sleep(0.05)
        raise HostError(f"The cluster has had no node for {_NODE_WAIT_SECONDS:g} s. {_ADVICE}")

    async def _is_head_dead(self) -> bool:
        """Whether the head has been silent too long. First refreshes the nodes, if that is due."""
        if time.monotonic() > self._refreshed_at + NODE_REFRESH_SECONDS:
            await self._refresh_nodes()
        lost_at = self._head_lost_at
        return lost_at is not None and time.monotonic() > lost_at + _HEAD_WAIT_SECONDS

    async def _refresh_nodes(self) -> None:
        """Start a host on each node that is new or has lost its host. Note if the head fails."""
        self._refreshed_at = time.monotonic()
        joined = None
        with anyio.move_on_after(NODE_REFRESH_SECONDS), suppress(ray.exceptions.RayError, OSError):
            joined = await in_daemon_thread(self._start_missing_hosts)
        if joined is None:
            self._head_lost_at = self._head_lost_at or time.monotonic()
            return
        self._head_lost_at = None
        self._nodes.update(joined)

    def _start_missing_hosts(self) -> dict[str, NodeHandle]:
        """Start a host on each node that has none. If the head dies meanwhile, this hangs."""
        _check_reachable(self._head)  # Ray's own call would wait for a dead head to come back.
        joined = {}
        for node in ray.nodes():  # type: ignore[no-untyped-call]
            known = self._nodes.get(node["NodeID"])
            if node["Alive"] and node["Resources"].get("CPU") and (not known or known.is_lost):
                joined[node["NodeID"]] = NodeHandle(node, self._warned, self._is_head_dead)
        return joined

    async def aclose(self) -> None:
        async def shut_down(node: NodeHandle) -> None:
            with suppress(NodeLost, Spec27Error):
                await node.call("shut_down")

        with anyio.move_on_after(_SHUTDOWN_TIMEOUT_SECONDS, shield=True):
            async with anyio.create_task_group() as group:
                for node in self._nodes.values():
                    group.start_soon(shut_down, node)
        with anyio.move_on_after(_SHUTDOWN_TIMEOUT_SECONDS, shield=True):
            atexit.unregister(ray.shutdown)  # Without a head it hangs, and so would the exit.
            await in_daemon_thread(ray.shutdown)


def _load_per_core(node: NodeHandle) -> float:
    return float((node.load + 1) / node.cores)


def _check_reachable(address: str) -> None:
    """Raise OSError unless something accepts a TCP connection at HOST:PORT."""
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


def _connect(address: str) -> str:
    """Join the Ray cluster, and return its head's address. Raises ConfigError."""
    advice = "Give the head node's HOST:PORT, or `auto` on a machine of the cluster."
    if "://" in address:
        raise ConfigError(f"--ray does not go through Ray Client. {advice}")
    try:
        if address != "auto":
            # Ray itself would try for minutes, or for `local` start a cluster of its own.
            _check_reachable(address)
        # Ray's support for `uv run` would send the working folder, specs included, to every node.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
        # A minute after losing its head, Ray would end this process, with no report and status 1.
        os.environ.update(RAY_gcs_rpc_server_reconnect_timeout_s=str(_NEVER_SECONDS))
        # Ray records the command line, which may hold a key or a store's password.
        setattr(ray._private.utils, "get_entrypoint_name", lambda: "spec27")  # noqa: B010, SLF001
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        return str(ray.get_runtime_context().gcs_address)
    except Exception as error:
        cause = " ".join(str(error).split())[:500]
        raise ConfigError(f"Cannot join the Ray cluster at {address}: {cause}. {advice}") from None
