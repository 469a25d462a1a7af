"""Find the tools that a model was offered, in any model API."""

import re
from collections.abc import Iterator
from typing import Any

from spec27_host.formats.fields import get, items, text

_GROUPS = ("tools", "functions", "functionDeclarations", "function_declarations")
TOOL_KEYS = (*_GROUPS, "toolConfig")
_WRAPPERS = ("function", "custom", "toolSpec")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


def offered_in(request: Any, response: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name of each tool, with the JSON Schema of its arguments or None.

    A response lists the tools of a stored prompt, and those of an MCP server that the provider
    has called.
    """
    for holder in (request, response, *items(response, "output")):
        for name, tool in definitions_in(holder):
            schemas = [*(get(tool, key) for key in _SCHEMAS), get(tool, "inputSchema", "json")]
            yield name, next(filter(None, schemas), None)


def definitions_in(holder: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the whole definition of each tool in a request or a response."""
    holders = (holder, get(holder, "toolConfig"))
    for entry in (entry for each in holders for group in _GROUPS for entry in items(each, group)):
        tool = next((entry[key] for key in _WRAPPERS if isinstance(entry.get(key), dict)), entry)
        if any(items(tool, group) for group in _GROUPS):
            yield from definitions_in(tool)
        # A tool that the provider runs, such as web_search, has no name but that of its type.
        elif name := text(tool, "name") or text(tool, "type").removesuffix("_preview"):
            yield name, tool
        else:  # Gemini's have only a key, such as googleSearch.
            yield from ((re.sub("(?=[A-Z])", "_", key).lower(), {}) for key in tool)
