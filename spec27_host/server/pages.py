"""The pages. They are whole without script; `live.js` only keeps them fresh."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from spec27_host.runs import calibration, voting
from spec27_host.server.errors import Refusal
from spec27_host.server.guard import COOKIE, derive, same
from spec27_host.server.operator_api import reviewer
from spec27_host.server.runs_api import Filter, Offset, Position, Verdict
from spec27_host.server.service import Served
from spec27_host.store import arena, browsing, reviews, waits

router = APIRouter(include_in_schema=False)

_PAGE = 50


def render(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    state = request.state
    shared = {
        "root": _root(request),
        "workspace": state.workspace,
        "csrf": state.csrf,
        "page": name,
    }
    template = request.app.state.templates.get_template(f"{name}.html")
    return HTMLResponse(template.render(shared | values), status)


def _root(request: Request) -> str:
    return str(request.scope.get("root_path", ""))


def _go(request: Request, path: str) -> Response:
    return RedirectResponse(_root(request) + path, 303)


async def _workspace(request: Request) -> str:
    if not request.state.workspace:
        raise Refusal(401, "unauthorized", "")
    return str(request.state.workspace)


Workspace = Annotated[str, Depends(_workspace)]


def _number(request: Request, field: str) -> int:
    text = request.state.form.get(field, "")
    if not (text.isdecimal() and len(text) < 10):
        raise Refusal(400, "invalid_request", f"The form needs a {field}.")
    return int(text)


def _sign_in(service: Served, request: Request, given: str) -> Response:
    for token in service.tokens:
        if same(given.strip(), token):
            response, path = _go(request, "/"), _root(request) or "/"
            secure = request.url.scheme == "https"
            session = derive(token, "session")
            response.set_cookie(COOKIE, session, path=path, httponly=True, secure=secure)
            return response
    raise Refusal(401, "unauthorized", "That is not this server's token.")


@router.post("/login")
def login(service: Served, request: Request) -> Response:
    return _sign_in(service, request, request.state.form.get("token", ""))


@router.get("/")
def runs(
    service: Served,
    request: Request,
    token: str = "",
    offset: Offset = 0,
) -> Response:
    if token:
        return _sign_in(service, request, token)
    if not (workspace := request.state.workspace):
        raise Refusal(401, "unauthorized", "")
    store = service.store
    found = store.runs(_PAGE + 1, workspace, offset)
    return render(
        request,
        "runs",
        runs=[(run, browsing.summary_of(store, run)) for run in found[:_PAGE]],
        waiting=waits.waiting(store, workspace=workspace),
        previous=offset and f"?offset={max(0, offset - _PAGE)}",
        next=len(found) > _PAGE and f"?offset={offset + _PAGE}",
    )


@router.get("/runs/{name}")
def run(
    service: Served,
    request: Request,
    workspace: Workspace,
    name: str,
    after: Position = -1,
    before: Position = -1,
    verdict: Verdict = "",
    agent: Filter = "",
    category: Filter = "",
    case: Filter = "",
) -> Response:
    store = service.store
    found = store.run(name, workspace)
    filters = {"verdict": verdict, "agent": agent, "category": category, "case": case}
    rows = browsing.page(store, found.run_id, filters, _PAGE, after=after, before=before)

    def link(**step: int) -> str | None:
        is_more = browsing.page(store, found.run_id, filters, 1, **step)
        return "?" + urlencode({k: v for k, v in filters.items() if v} | step) if is_more else None

    return render(
        request,
        "run",
        run=found,
        summary=browsing.summary_of(store, found),
        results=[result for _, result in rows],
        waiting=waits.waiting(store, found.run_id),
        filters=filters,
        previous=rows and max(after, before) >= 0 and link(before=rows[0][0]),
        next=len(rows) == _PAGE and link(after=rows[-1][0]),
    )


@router.get("/conversations/{name}")
def replay(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    run_id, result = service.store.conversation(name, workspace)
    wait = waits.waiting(service.store, result.id).get(result.id)
    return render(request, "replay", run=service.store.run(run_id), result=result, wait=wait)


@router.post("/conversations/{name}/turns")
def take_turn(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    _, result = service.store.conversation(name, workspace)
    message = request.state.form.get("message", "").replace("\r\n", "\n")
    waits.submit(service.store, result.id, message, _number(request, "turn"))
    return _go(request, f"/conversations/{result.id}")


@router.get("/reviews")
def review_queue(service: Served, request: Request, workspace: Workspace) -> Response:
    queue = reviews.queue(service.store, workspace, _PAGE)
    agreement = calibration.agreement(service.store, workspace)
    return render(request, "reviews", queue=queue, agreement=agreement)


@router.post("/reviews/{name}")
def review(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    written = reviews.Review(
        run_agent_id=name,
        score=_number(request, "score"),
        notes=request.state.form.get("notes", "")[:10_000],
        reviewer_user_id=reviewer(request),
    )
    reviews.add(service.store, workspace, written)
    return _go(request, "/reviews")


@router.get("/arena")
def arena_page(service: Served, request: Request, workspace: Workspace) -> Response:
    store = service.store
    task = next(iter(arena.pending(store, workspace, 1)), None)
    ids = {"left": task.left_run_agent_id, "right": task.right_run_agent_id} if task else {}
    sides = {side: store.conversation(name)[1].turns for side, name in ids.items()}
    return render(
        request, "arena", task=task, sides=sides, ranking=voting.ranking(store, workspace)
    )


@router.post("/arena/{task}")
def vote(service: Served, request: Request, workspace: Workspace, task: str) -> Response:
    voting.vote(service.store, workspace, task, request.state.form.get("winner", ""))
    return _go(request, "/arena")
