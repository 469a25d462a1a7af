"""The routes for monitoring a server. Only the route for a workspace's usage needs a token."""

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder

from spec27_host.server import bodies
from spec27_host.server.errors import json_response
from spec27_host.server.quotas import Quota
from spec27_host.server.service import CurrentService

public = APIRouter(tags=["monitoring"])
router = APIRouter(prefix="/v1/workspaces/{workspace}", tags=["monitoring"])

_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


@public.get("/health", **bodies.documented(bodies.Health))
async def health(service: CurrentService) -> Response:
    """Report that the server's process is answering."""
    return json_response(bodies.Health("ok", service.live.counts.total()))


@public.get("/ready", **bodies.documented(bodies.Ready, 200, 503))
async def ready(service: CurrentService) -> Response:
    """Report whether the server can take work.

    It can if its store answers, a sandbox starts, and it is not shutting down.
    """
    if service.is_draining:
        return json_response(bodies.Ready("draining", {}), 503)
    checks = await service.readiness.checks()
    if all(checks.values()):
        return json_response(bodies.Ready("ready", checks))
    return json_response(bodies.Ready("not_ready", checks), 503)


@public.get("/metrics", response_class=Response, responses={200: _TEXT})
async def metrics(service: CurrentService, request: Request) -> Response:
    """Return the server's metrics, in Prometheus's format."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service.metrics.registry), media_type=media_type)


@router.get("/usage", **bodies.documented(bodies.WorkspaceUsage))
async def usage(service: CurrentService, workspace: str) -> Response:
    """Return the workspace's live conversations, runs and tokens today, beside its quota.

    A null in the quota means no limit.
    """
    await service.token_meter.refresh(workspace)
    live, runs = service.live.counts[workspace], service.runs.counts[workspace]
    used = Quota(live, runs, service.token_meter.used(workspace))
    return json_response(bodies.WorkspaceUsage(used, service.quotas[workspace]))
