"""Tell from its source whether an agent's lasting loop only tidies the agent's own memory.

A server's sweep of expired sessions does, and so can make no request however long it runs. A call
that is not known to be harmless counts against the loop.
"""

import re
from typing import NamedTuple

_HARMLESS = re.compile(
    r"if|elif|for|while|in|not|and|or|is|of|return|del|with|await|async|function|catch|except"
    r"|len|list|tuple|dict|set|sorted|any|all|min|max|sum|int|float|str|round|abs|print|Number"
    r"|items|keys|values|entries|from|copy|clear|pop|popitem|popleft|discard|remove|append|push"
    r"|has|splice|shift|forEach|filter|time|monotonic|now|utcnow|Date|getTime|timedelta|timestamp"
    r"|total_seconds|sleep|wait|wait_for|is_set|Event|Timer|start|setTimeout|unref|call_later"
    r"|get_running_loop|debug|info|warn|warning|error|exception|log|collect"
)
_ALSO_OF_CLIENTS = ("get", "delete")
_CALL = re.compile(r"(?:(\w+)\.)?(\w+|[)\]]|\?\.)\s*\(")
_CALLBACK = re.compile(r"\b(?:forEach|filter|setTimeout)\(\s*(?:\w+\.)*(\w+)\s*[,)]")
_DEFINED = re.compile(r"\b(?:def|function) (\w+)")
_ITERATED = re.compile(
    r"\b(?:of|in) (?:list\()?(?:\w+\.)*(\w+)\s*[):]|(\w+)\.(?:items|keys|entries|forEach)\("
)
_COMMENT = re.compile(r"(?m)^\s*(#|//).*")


class Loop(NamedTuple):
    seconds: int
    """How long it waits between two rounds."""
    doubtful_call: str | None
    """A call of its own that may reach beyond the agent's memory."""


def loops_in(status: bytes) -> list[Loop]:
    """Read the loops of a status, as `late_work.py` in the sandbox describes it."""
    found = (re.match(rb"(?s)loop -?(\d{1,18}) (.*)", each) for each in status.split(b"\0"))
    return [
        Loop(int(each[1]), _doubtful_call_in(each[2].decode(errors="replace")))
        for each in filter(None, found)
    ]


def _doubtful_call_in(source: str) -> str | None:
    source = _COMMENT.sub("", source)
    own = set(_DEFINED.findall(source))
    collections = {name for names in _ITERATED.findall(source) for name in names if name}
    for owner, name in [*_CALL.findall(source), *(("", n) for n in _CALLBACK.findall(source))]:
        is_of_a_collection = name in _ALSO_OF_CLIENTS and owner in collections
        is_own = name in own and owner in ("", "self", "this")
        if not (is_own or is_of_a_collection or _HARMLESS.fullmatch(name)):
            return name if name.isidentifier() and name != "unknown" else "other code"
    return None
