"""Recognise the stock message that stands in place of the result of a tool that did not run.

The adapters read their frameworks' results with this, and the host reads what goes to a model.
"""

import re
from typing import Any

from spec27._paths import at_path

_OF_MCP_SERVERS = (
    r"Error executing tool \S+: \d+ validation error|Input validation error|MCP error -32602"
    r"|Unknown tool: "
)
_OF_FRAMEWORKS = (
    # The OpenAI Agents SDK. It says the first also for a tool that ran and raised.
    r"An error occurred while (running the tool|parsing tool arguments)"
    r"|Tool execution was not approved"
    # LangChain.
    r"|Error invoking tool '|Error: \S+ is not a valid tool|User rejected the tool call"
    # Pydantic AI.
    r"|\d+ validation errors?\b|Unknown tool name: |The tool call was denied"
    # ADK, and Vercel's AI SDK.
    r"|Invoking `\S+` failed as the following mandatory|This tool call (is rejected|requires conf)"
    r"|Invalid input for tool |Model tried to call unavailable tool"
)
# A hand-written loop sends back its own words, or the exception of a lookup or of a call.
_NO_SUCH_TOOL = (
    r"(unknown|unrecogni[sz]ed|unsupported|invalid|no such|no handler for) (tool|function)"
    r"|(tool|function) (\S+ )?(is |was )?(not (found|available|defined|implemented)|does not exist)"
)
_MISTAKE = (
    r"(Key|Name|Attribute|Reference|Type|Syntax|Import|JSONDecode)Error|has no attribute"
    r"|is not (defined|a function|callable|subscriptable|iterable|valid JSON)|: '\w+'$"
    r"|unexpected (keyword|token)|missing \d+ required|positional arguments? but|Expecting value"
    r"|argument after \*|indices must be|object must be|propert\w+ .*of (undefined|null)"
)
# An exception's trace, the text of a KeyError, and a call that nothing has awaited.
_NO_ANSWER = r"Traceback \(most recent|'\w+'$|<(coroutine|async_generator) object|\[object Promise"
_ERROR = r"(?=.{0,30}?(error|exception|failed))"
_PLACES = ("", "error", "text", "0.text", "content.0.text")


def is_refused_by_a_server(result: Any) -> bool:
    """Whether a result is an MCP server's word that it would not run the tool."""
    return _starts_with(_OF_MCP_SERVERS, result)


def shows_a_run(result: Any) -> bool:
    """Whether a result that went back to a model shows that its tool ran."""
    mistake = f".{{0,200}}?({_NO_SUCH_TOOL}|{_MISTAKE})"
    if isinstance(error := at_path(result, "error"), str) and re.match(f"(?i){mistake}", error):
        return False
    own = f"{_NO_ANSWER}|(?i:{_NO_SUCH_TOOL}|{_ERROR}{mistake})"
    return not _starts_with(f"{_OF_MCP_SERVERS}|{_OF_FRAMEWORKS}|{own}", result)


def _starts_with(pattern: str, result: Any) -> bool:
    texts = (at_path(result, place) for place in _PLACES)
    return any(isinstance(text, str) and re.match(pattern, text) for text in texts)
