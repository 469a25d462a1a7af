"""What the pages share: rendering, the signed-in workspace, and reading a form."""

import uuid
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from spec27_host.server.errors import Refusal

PAGE_SIZE = 50


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
    """Render the template `name`, with the values that every page needs."""
    state = request.state
    shared = {
        "root": root_of(request),
        "workspace": state.workspace,
        "csrf": state.csrf,
        "page": name,
        "new_id": lambda: str(uuid.uuid4()),
    }
    template = request.app.state.templates.get_template(f"{name}.html")
    return HTMLResponse(template.render(shared | values), status)


def root_of(request: Request) -> str:
    """Return the path at which the app is mounted, which is empty if it is served directly."""
    return str(request.scope.get("root_path", ""))


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(root_of(request) + path, 303)


def query(**values: object) -> str:
    """Return a URL's query string, without the values that are empty."""
    return "?" + urlencode({key: value for key, value in values.items() if value != ""})


async def _workspace(request: Request) -> str:
    if not request.state.workspace:
        raise Refusal(401, "unauthorized", "")
    return str(request.state.workspace)


Workspace = Annotated[str, Depends(_workspace)]
"""The type of a route's parameter that receives the signed-in workspace. It requires a sign-in."""


def form_text(request: Request, name: str) -> str:
    return str(request.state.form.get(name, "")).replace("\r\n", "\n")


def form_number(request: Request, name: str) -> int:
    text = form_text(request, name)
    if not (text.isdecimal() and len(text) < 10):
        raise Refusal(400, "invalid_request", f"The form's {name} must be a whole number.")
    return int(text)


def form_id(request: Request, name: str) -> str:
    """Return the id that a form was rendered with, or a new id if the form has none."""
    try:
        return str(uuid.UUID(form_text(request, name) or uuid.uuid4().hex))
    except ValueError:
        raise Refusal(400, "invalid_request", f"The form's {name} is not an id.") from None
