"""Sign in and out, and the page for a request that was refused."""

import re

from fastapi import APIRouter, Request, Response

from spec27_host.server.errors import Refusal
from spec27_host.server.guard import cookie_name, derive, same
from spec27_host.server.pages.common import field, go, render, root_of
from spec27_host.server.service import Served

router = APIRouter(include_in_schema=False)

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def sign_in(service: Served, request: Request, given: str, then: str = "/") -> Response:
    for token in service.tokens:
        if same(given.strip(), token):
            response = go(request, _own_page(then))
            response.set_cookie(
                cookie_name(request),
                derive(token, "session"),
                path=root_of(request) or "/",
                httponly=True,
                secure=request.url.scheme == "https",
            )
            return response
    raise Refusal(401, "unauthorized", "That is not this server's token.")


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    return render(request, "login", message="", unsent="", back=_own_page(next))


@router.post("/login")
def login(service: Served, request: Request) -> Response:
    return sign_in(service, request, field(request, "token"), field(request, "back"))


@router.post("/logout")
def logout(request: Request) -> Response:
    response = go(request, "/login")
    response.delete_cookie(cookie_name(request), path=root_of(request) or "/")
    return response


def refusal_page(request: Request, refusal: Refusal) -> Response:
    """It shows what was typed, and leads back to the page that the form was on."""
    typed = getattr(request.state, "form", {})
    back = typed.get("back", "/")
    if request.method == "GET" and refusal.status == 401 and "token" not in request.query_params:
        path = request.scope["path"].removeprefix(root_of(request))
        back = f"{path}?{request.url.query}" if request.url.query else path
    return render(
        request,
        "login" if refusal.status == 401 else "error",
        refusal.status,
        message=refusal.message,
        unsent=typed.get("message") or typed.get("notes"),
        back=_own_page(back),
    )


def _own_page(path: str) -> str:
    """So that a link to the sign-in cannot lead on to another site."""
    return path if _OWN_PAGE.fullmatch(path) else "/"
