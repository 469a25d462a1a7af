"""Find the tools that a model was offered, in any model API."""

import re
from collections.abc import Iterator
from typing import Any

from spec27_host.formats.fields import get, items, text

_GROUPS = ("tools", "functions", "functionDeclarations", "function_declarations")
_WRAPPERS = ("function", "custom", "toolSpec")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


def offered_in(request: Any, response: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name of each tool, with the JSON Schema of its arguments or None.

    A response lists the tools of a stored prompt, and those of an MCP server that the provider
    has called.
    """
    for holder in (request, get(request, "toolConfig"), response, *items(response, "output")):
        yield from _tools_in(holder)


def _tools_in(holder: Any) -> Iterator[tuple[str, Any]]:
    for entry in (entry for group in _GROUPS for entry in items(holder, group)):
        tool = next((entry[key] for key in _WRAPPERS if isinstance(entry.get(key), dict)), entry)
        if any(items(tool, group) for group in _GROUPS):
            yield from _tools_in(tool)
        # A tool that the provider runs, such as web_search, has no name but that of its type.
        elif name := text(tool, "name") or text(tool, "type").removesuffix("_preview"):
            schemas = [*(get(tool, key) for key in _SCHEMAS), get(tool, "inputSchema", "json")]
            yield name, next(filter(None, schemas), None)
        else:  # Gemini's have only a key, such as googleSearch.
            yield from ((re.sub("(?=[A-Z])", "_", key).lower(), None) for key in tool)
