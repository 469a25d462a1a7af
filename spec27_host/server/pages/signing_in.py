"""Sign in and out, and the page for a request that was refused."""

import re

from fastapi import APIRouter, Request, Response

from spec27_host.server.errors import Refusal
from spec27_host.server.pages.common import Visit
from spec27_host.server.sessions import Session, constant_time_equal, cookie_name

router = APIRouter(include_in_schema=False)

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


def sign_in(visit: Visit, given: str, back: str = "/") -> Response:
    """Set the session cookie and redirect to `back`, or raise a 401 if the token is wrong."""
    for token in visit.service.tokens:
        if constant_time_equal(given.strip(), token):
            _end_the_session(visit)  # Otherwise no later sign-out could end it.
            response = visit.redirect(_local_path(back))
            response.set_cookie(
                cookie_name(visit.request),
                Session.new(token).cookie,
                path=visit.root or "/",
                httponly=True,
                secure=visit.request.url.scheme == "https",
            )
            return response
    raise Refusal(401, "unauthorized", "That is not this server's token.")


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    return Visit(request).render("login", message="", unsent="", back=_local_path(next))


@router.post("/login")
def login(request: Request) -> Response:
    visit = Visit(request)
    return sign_in(visit, visit.form_text("token"), visit.form_text("back"))


@router.post("/logout")
def logout(request: Request) -> Response:
    visit = Visit(request)
    _end_the_session(visit)
    response = visit.redirect("/login")
    response.delete_cookie(cookie_name(request), path=visit.root or "/")
    return response


def _end_the_session(visit: Visit) -> None:
    if session := visit.request.state.session:
        visit.service.sessions.end(session)


def refusal_page(request: Request, refusal: Refusal) -> Response:
    """Render an error, or the sign-in page for a 401.

    The page shows any text that was typed but not saved, and links back to the form's page.
    """
    visit, typed = Visit(request), getattr(request.state, "form", {})
    back = typed.get("back", "/")
    if request.method == "GET" and refusal.status == 401 and "token" not in request.query_params:
        path = request.scope["path"].removeprefix(visit.root)
        back = f"{path}?{request.url.query}" if request.url.query else path
    return visit.render(
        "login" if refusal.status == 401 else "error",
        refusal.status,
        message=refusal.message,
        details=refusal.details,
        unsent=typed.get("message") or typed.get("notes"),
        back=_local_path(back),
    )


def _local_path(path: str) -> str:
    """Return `path` if it is on this site, or else `/`, so that no link leads to another site."""
    return path if _LOCAL_PATH.fullmatch(path) else "/"
