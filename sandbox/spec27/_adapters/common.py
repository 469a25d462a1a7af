"""What the adapters for frameworks share: reports of tools, replies, and requests for approval."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from spec27._channel import tell
from spec27._refusals import is_refused_by_a_server
from spec27._reporting import to_json_or_repr

_AGREEMENT = re.compile(
    r"\W*(y|yes|yeah|yep|ok|okay|sure|true|(i )?(approve|confirm|agree)d?|go ahead|proceed"
    r"|(please )?do it|please do)\b",
    re.I,
)
# Any other word may take the agreement back, as in "OK, forget it".
_HARMLESS = (
    "y yes yeah yep ok okay sure true i approve approved confirm confirmed agree agreed go ahead "
    "proceed please do it that this the my and with of for to is s all now thanks thank you "
    "sounds looks good fine right correct great perfect exactly absolutely course"
)
_asked = ""
"""The latest request for approval."""


def declare_tools(names: Iterable[str]) -> None:
    """Tell the host that these tools exist, and that `report_run` is called whenever one runs."""
    tell("frameworktools", sorted({str(name)[:200] for name in names})[:2000])


def report_run(name: str, arguments: object, result: object) -> None:
    """Tell the host that the framework has run a tool."""
    if not is_refused_by_a_server(result := as_data(result)):
        tell("frameworkran", str(name)[:200], *map(to_json_or_repr, (arguments, result)))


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
    global _asked
    _asked = "\n".join(f"Approve {name}({to_json_or_repr(parsed(args))})?" for name, args in calls)
    return _asked


def approves(message: str) -> bool:
    """Whether a message is a plain yes, which may repeat words of the request. Others decline."""
    said, allowed = (set(re.findall(r"[^\W_]+", t.lower())) for t in (message, _HARMLESS))
    allowed.update(re.findall(r"[^\W_]+", _asked.lower()))
    allowed -= {"no", "not", "never"}
    return bool(_AGREEMENT.match(message)) and said <= allowed and "?" not in message


def refusal(message: str) -> str:
    """Return what the model is told in place of the result of a call that the user declined."""
    return f"The user did not approve this call, and said: {message}"
