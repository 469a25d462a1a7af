"""What the pages share: the signed-in workspace, reading a form, and answering."""

import uuid
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from spec27_host.server.errors import Refusal
from spec27_host.server.service import Service

PAGE_SIZE = 50


class Visit:
    """One request for a page. It reads the request's form, and makes the response."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.app.state.service
        self.store = self.service.store
        self.workspace: str = request.state.workspace or ""
        """Empty if nobody is signed in."""
        self.root: str = request.scope.get("root_path", "")
        """The path at which the app is mounted, which is empty if it is served directly."""

    def render(self, name: str, status: int = 200, /, **values: Any) -> Response:
        """Render the template `name`, with the values that every page needs."""
        shared = {
            "root": self.root,
            "workspace": self.workspace,
            "csrf": self.request.state.csrf,
            "page": name,
            "new_id": uuid.uuid4,
        }
        template = self.request.app.state.templates.get_template(f"{name}.html")
        return HTMLResponse(template.render(shared | values), status)

    def redirect(self, path: str) -> Response:
        return RedirectResponse(self.root + path, 303)

    def form_text(self, name: str) -> str:
        return str(self.request.state.form.get(name, "")).replace("\r\n", "\n")

    def form_number(self, name: str) -> int:
        text = self.form_text(name)
        if not (text.isdecimal() and len(text) < 10):
            raise Refusal(400, "invalid_request", f"The form's {name} must be a whole number.")
        return int(text)

    def form_id(self, name: str) -> str:
        """Return the id that a form was rendered with, or a new id if the form has none."""
        try:
            return str(uuid.UUID(self.form_text(name) or uuid.uuid4().hex))
        except ValueError:
            raise Refusal(400, "invalid_request", f"The form's {name} is not an id.") from None


async def _signed_in(request: Request) -> Visit:
    if not request.state.workspace:
        raise Refusal(401, "unauthorized", "")
    return Visit(request)


SignedIn = Annotated[Visit, Depends(_signed_in)]
"""The type of a route's parameter that receives the Visit. It requires a sign-in."""


def query(**values: object) -> str:
    """Return a URL's query string, without the values that are empty."""
    return "?" + urlencode({key: value for key, value in values.items() if value != ""})
