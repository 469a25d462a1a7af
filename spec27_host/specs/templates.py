"""Fill {{name}} placeholders."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from spec27_host.specs.documents import typed

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_][A-Za-z0-9_.]*)\s*\}\}")


def render(
    text: str,
    values: Mapping[str, Any],
    unknown: Callable[[str], object] = lambda _: None,
    escape: Callable[[str], str] = str,
) -> str:
    """A placeholder with no value stays as it is, and `unknown` hears its name."""

    def fill(match: re.Match[str]) -> str:
        value: Any = values
        for key in match[1].split("."):
            if not isinstance(value, Mapping) or key not in value:
                unknown(match[1])
                return match[0]
            value = value[key]
        return escape(as_text(value))

    return _PLACEHOLDER.sub(fill, text) if "{{" in text else text


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return json.dumps(typed(value), separators=(",", ":"), ensure_ascii=False)


def leaves(value: Any) -> list[str]:
    """The text of each single value in it that is not blank."""
    if isinstance(value, (dict, list)):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [text] if (text := as_text(value)).strip() else []
