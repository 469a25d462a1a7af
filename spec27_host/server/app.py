"""Assemble the server's ASGI app from its routes, middleware and error handlers."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer

from spec27_host.api.host import Host, local_host_of
from spec27_host.records.errors import ConfigError
from spec27_host.reports.pages import environment
from spec27_host.runs.planning import workspace_name
from spec27_host.runtime import options
from spec27_host.runtime.agent import ISOLATIONS
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.server import (
    bodies,
    errors,
    live_api,
    monitoring_api,
    operator_api,
    pages,
    runs_api,
)
from spec27_host.server.folder import Folder
from spec27_host.server.guard import Guard
from spec27_host.server.pages.signing_in import refusal_page
from spec27_host.server.quotas import Limits, quotas_of
from spec27_host.server.request_log import RequestLog
from spec27_host.server.service import Service
from spec27_host.store.place import Place
from spec27_host.store.store import Store


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the responses' schemas. They are msgspec types, which FastAPI cannot read."""
        document = super().openapi()
        document["components"]["schemas"] |= bodies.schemas()
        return document


def create_app(
    folder: str | os.PathLike[str] | None = None,
    *,
    tokens: Mapping[str, str],
    store: str | os.PathLike[str] | None = None,
    isolation: str = "strict",
    ceiling: Ceiling | Mapping[str, Any] | None = None,
    max_conversations: int = 256,
    idle_timeout: float = 600,
    model: str | None = None,
    quotas: Mapping[str, Mapping[str, int | None]] | None = None,
    max_runs: int = 8,
    grace: float = 0,
    resume: bool = False,
) -> FastAPI:
    """Return an ASGI app, to serve or to mount in another app.

    `folder` holds the agents and specs that the app may run. `tokens` maps each bearer token to its
    workspace. `quotas` maps a workspace, or `*` for every workspace, to its limits on
    `conversations`, `runs` and `tokens`. At shutdown, turns that are under way get `grace` seconds
    to finish. With `resume`, the app resumes interrupted runs by itself.

    An app that mounts this one should enter `app.router.lifespan_context(app)` in its own lifespan,
    so that runs are saved at shutdown.
    """
    if not tokens or not all(token.isascii() and token.split() == [token] for token in tokens):
        raise ConfigError("The server needs a token for each workspace, in ASCII with no spaces.")
    tokens = {token: workspace_name(name) for token, name in tokens.items()}
    options.one_of("isolation", isolation, ISOLATIONS)
    host = local_host_of(Host(ceiling=ceiling))
    if not 0 <= grace < 10**6:
        raise ConfigError(f"The grace period is a number of seconds, and not {grace!r}.")
    workspaces = set(tokens.values())
    limits = Limits(
        conversations=max_conversations,
        runs=options.count("max_runs", max_runs),
        idle_timeout=options.positive("idle_timeout", idle_timeout),
        quotas=quotas_of(workspaces, quotas or {}, conversations=max_conversations, runs=max_runs),
    )
    service = Service(Folder(folder), Store(Place(store)), host, tokens, limits, isolation, model)
    service.grace = grace

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if resume:
            service.keep_resuming()
        try:
            yield
        finally:
            await service.aclose()
            service.store.close()

    # FastAPI's own documentation pages would load scripts from elsewhere.
    app = _App(
        title="Spec27",
        version=version("spec27-host"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    app.state.templates = environment(jinja2.PackageLoader("spec27_host.server"))
    app.add_middleware(
        Guard, tokens=tokens, sessions=service.sessions, fairness=service.fairness, refuse=_on_error
    )
    app.add_middleware(RequestLog, metrics=service.metrics)
    # This only adds the token to the OpenAPI document. Guard is what enforces it.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    for module in (operator_api, runs_api, live_api, monitoring_api):
        app.include_router(module.router, dependencies=bearer, responses=errors.DOCUMENTED)
    for router in pages.ROUTERS:
        app.include_router(router)
    app.include_router(monitoring_api.public)
    app.get("/static/{name}", include_in_schema=False)(static)
    for kind in errors.HANDLED:
        app.add_exception_handler(kind, _on_error)
    return app


def static(request: Request, name: str) -> Response:
    """Serve the pages' scripts or their stylesheet, which extends that of the HTML report."""
    assets = Path(__file__).with_name("static")
    if name in ("live.js", "idiomorph.min.js"):
        return Response((assets / name).read_bytes(), media_type="text/javascript")
    if name == "style.css":
        shared = request.app.state.templates.get_template(name).render()
        return Response(shared + "\n" + (assets / "pages.css").read_text(), media_type="text/css")
    raise errors.Refusal(404, "not_found", "There is no such file.")


async def _on_error(request: Request, error: Exception) -> Response:
    """Answer an error: as JSON for the API, and as a page for a browser."""
    refusal = request.state.refusal = errors.refusal_of(error)
    if refusal.status == 405:
        # Starlette names the methods of only the first route that has this path.
        for path, methods in request.app.openapi()["paths"].items():
            if re.search(re.sub(r"{\w+}", "[^/]+", path) + "$", request.scope["path"]):
                refusal.headers = {"Allow": ", ".join(methods).upper()}
    wants_a_page = "text/html" in request.headers.get("accept", "") or refusal.status != 405
    if "/v1/" in request.scope["path"] or not wants_a_page:
        return errors.json_response(refusal.body(), refusal.status, refusal.headers)
    return refusal_page(request, refusal)
