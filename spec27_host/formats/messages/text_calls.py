"""Find the tool calls that a model has written in its text, as open models' templates have it."""

import re
from typing import Any

from msgspec.structs import replace

from spec27_host.formats.fields import parsed, text
from spec27_host.formats.messages.events import Event, call_in

_TAGGED = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S)
_XML_NAME = re.compile(
    r'\s*(?:<function=|<(?:invoke|function) name="|<(?:tool_)?name>)?([\w.-]+)(?=["<>\n])'
)
_XML_ARGUMENT = re.compile(
    r'(?:<parameter=|<parameter name="|<arg_key>)([\w.-]+)(?:"?>|</arg_key>\s*<arg_value>)([^<]*)<'
)
_XML_ARGUMENTS = re.compile(r"<(?:arguments|parameters)>([^<]*)<")
MARK_OF_A_CALL = re.compile(
    r"<tool_call|<function_?calls?>|<function=|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|^Action: \w+\s+Action Input:",
    re.M,
)
"""Matches how a call begins in the text of a model, or of a ReAct agent."""


def calls_written_in(said: Event) -> list[Event]:
    """Split an agent's text into its words, and the calls that it has between <tool_call> tags."""
    if not MARK_OF_A_CALL.search(said.text):
        return [said]
    calls = [_call_in(found) for found in _TAGGED.findall(said.text)]
    if not all(text(call, "name") for call in calls):
        calls = []
    words = _TAGGED.sub("", said.text).strip() if calls else said.text
    if mark := MARK_OF_A_CALL.search(words):
        said = replace(said, doubt=f"{mark[0][:20]} in a model's text")
    return [*([replace(said, text=words)] if words or not calls else []), *map(call_in, calls)]


def _call_in(written: str) -> Any:
    """Read a call in JSON or in XML. Returns None unless it is one whole call."""
    if isinstance(data := parsed(written.strip()), dict):
        return data
    name, pairs = _XML_NAME.match(written), _XML_ARGUMENT.findall(written)
    if whole := _XML_ARGUMENTS.search(written):
        arguments = parsed(whole[1].strip())
    else:
        arguments = {key: parsed(value.strip()) for key, value in pairs}
    # Each tag that has been read is closed once, so any further tag holds something else.
    is_all_read = written.count("</") <= 1 + (2 if "<arg_key>" in written else 1) * (
        len(pairs) or bool(whole)
    )
    return {"name": name[1], "arguments": arguments} if name and is_all_read else None
