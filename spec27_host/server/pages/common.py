"""What the pages share: rendering, the signed-in workspace, and reading a form."""

import uuid
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from spec27_host.server.errors import Refusal

PAGE_SIZE = 50


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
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
    return str(request.scope.get("root_path", ""))


def go(request: Request, path: str) -> Response:
    return RedirectResponse(root_of(request) + path, 303)


def query(**values: object) -> str:
    return "?" + urlencode({key: value for key, value in values.items() if value != ""})


async def _workspace(request: Request) -> str:
    if not request.state.workspace:
        raise Refusal(401, "unauthorized", "")
    return str(request.state.workspace)


Workspace = Annotated[str, Depends(_workspace)]


def field(request: Request, name: str) -> str:
    return str(request.state.form.get(name, "")).replace("\r\n", "\n")


def number(request: Request, name: str) -> int:
    text = field(request, name)
    if not (text.isdecimal() and len(text) < 10):
        raise Refusal(400, "invalid_request", f"The form needs a {name}.")
    return int(text)


def identifier(request: Request, name: str) -> str:
    """The id that a form was rendered with, or a new one if it has none."""
    try:
        return str(uuid.UUID(field(request, name) or uuid.uuid4().hex))
    except ValueError:
        raise Refusal(400, "invalid_request", f"The form's {name} is not an id.") from None
