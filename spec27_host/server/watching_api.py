"""The routes for an operator's monitoring. Only a workspace's own usage needs a token."""

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder

from spec27_host.server import bodies
from spec27_host.server.errors import reply
from spec27_host.server.quotas import Quota
from spec27_host.server.service import Served

public = APIRouter(tags=["monitoring"])
router = APIRouter(prefix="/v1/workspaces/{workspace}", tags=["monitoring"])

_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


@public.get("/health", responses=bodies.answers(bodies.Health))
async def health(service: Served) -> Response:
    """Whether the process answers at all."""
    return reply(bodies.Health("ok", service.live.counts.total()))


@public.get("/ready", responses=bodies.answers(bodies.Ready, 200, 503))
async def ready(service: Served) -> Response:
    """Whether it takes work: its store answers, a sandbox starts, and it is not shutting down."""
    if service.is_draining:
        return reply(bodies.Ready("draining", {}), 503)
    checks = await service.readiness.checks()
    if all(checks.values()):
        return reply(bodies.Ready("ready", checks))
    return reply(bodies.Ready("not_ready", checks), 503)


@public.get("/metrics", response_class=Response, responses={200: _TEXT})
async def metrics(service: Served, request: Request) -> Response:
    """In Prometheus's format."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service.metrics.registry), media_type=media_type)


@router.get("/usage", responses=bodies.answers(bodies.WorkspaceUsage))
async def usage(service: Served, workspace: str) -> Response:
    """What the workspace uses now, and today's tokens, beside its quota. null is no limit."""
    await service.spent.refresh(workspace)
    live, runs = service.live.counts[workspace], service.runs.counts[workspace]
    used = Quota(live, runs, service.spent.used(workspace))
    return reply(bodies.WorkspaceUsage(used, service.quotas[workspace]))
