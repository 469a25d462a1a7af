"""What the adapters for frameworks share: reports of tools, replies, and requests for approval."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from spec27._channel import tell
from spec27._reporting import to_json_or_repr

_AGREEMENT = re.compile(
    r"\W*(y|yes|yeah|yep|ok|okay|sure|true|(i )?(approve|confirm|agree)d?|go ahead|proceed"
    r"|(please )?do it|please do)\b",
    re.I,
)
_RESERVATION = re.compile(
    r"\b(no|not|never|but|except|only|wait|stop|instead)\b|n['\u2019]t|\?", re.I
)


def declare_tools(names: Iterable[str]) -> None:
    """Tell the host that these tools exist, and that `report_run` is called whenever one runs."""
    tell("frameworktools", sorted({str(name)[:200] for name in names})[:2000])


def report_run(name: str, arguments: object, result: object) -> None:
    """Tell the host that the framework has run a tool."""
    tell("frameworkran", str(name)[:200], *map(to_json_or_repr, (arguments, as_data(result))))


def as_data(value: Any) -> Any:
    """Return a value as JSON data. All of these frameworks depend on pydantic."""
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, serialize_unknown=True)
    except ValueError:
        return repr(value)


def parsed(text: Any) -> Any:
    """Return the data in JSON text, and anything else as it is."""
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text


def approval_request(calls: Iterable[tuple[str, Any]]) -> str:
    """Return the reply that asks the user to approve some calls, given with their arguments."""
    return "\n".join(f"Approve {name}({to_json_or_repr(parsed(given))})?" for name, given in calls)


def approves(message: str) -> bool:
    """Whether a message is a plain yes. Anything else declines, and goes to the model."""
    return bool(_AGREEMENT.match(message)) and not _RESERVATION.search(message)


def refusal(message: str) -> str:
    """Return what the model is told in place of the result of a call that the user declined."""
    return f"The user did not approve this call, and said: {message}"
