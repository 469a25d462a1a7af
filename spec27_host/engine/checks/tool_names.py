"""Show that a prohibition names a real tool and real arguments, and so could have failed."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from spec27_host import formats
from spec27_host.engine.checks import proof
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.engine.checks.operators import is_a_test
from spec27_host.engine.checks.values import is_equivalent, letters_of
from spec27_host.formats.fields import get
from spec27_host.formats.messages.text_calls import MARK_OF_A_CALL
from spec27_host.records.state import Path
from spec27_host.records.transcript import ToolStep
from spec27_host.wildcards import matches

_MAX_NAMES_SHOWN = 10


def require_known(wanted: dict[str, Any], evidence: Evidence) -> None:
    """Raise Undecided if a call's `name`, `after` or `arguments` name something unknown."""
    steps = [step for turn in evidence.turns for step in turn.steps if isinstance(step, ToolStep)]
    known = {*evidence.declared_tools, *evidence.offered_tools, *(step.name for step in steps)}
    known |= {*evidence.transcript.framework_tools}
    for name in (wanted[key] for key in ("name", "after") if key in wanted):
        if name not in known:
            listed = ", ".join([*evidence.declared_tools, name])
            advice = f"If it exists, add `tools: [{listed}]` to the spec's agent."
            if "*" in name:
                advice = "* is not a wildcard here, so name each tool."
            cause = f"No tool {name} is known, so this could never fail."
            raise Undecided(f"{cause} {_nearest(name, known)}{advice}", "tool_reports")
    proof.require_for_tool(wanted["name"], evidence)
    schemas = evidence.offered_tools.get(wanted["name"], [])
    mistakes = [_mistake(wanted.get("arguments"), schema, "arguments") for schema in schemas]
    if mistakes and all(mistakes):
        raise Undecided(f"This could never match a call of {wanted['name']}. {mistakes[0]}")
    # An agent that reports its tools may have left this one out, unless it has reported it.
    is_seen = any(step.name == wanted["name"] and step.ran for step in steps)
    is_trusted = evidence.transcript.reports_tools and is_seen
    if not is_trusted and _is_called_in_text(wanted["name"], evidence):
        raise Undecided(
            f"The model wrote a call in its text, where the gateway cannot see whether "
            f"{wanted['name']} ran. Have each tool call spec27.report_tool_call.",
            "tool_reports",
        )


def _nearest(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the most similar name, or else lists the names."""
    names = sorted(known)
    close = [each for each in names if matches(name, each)] or get_close_matches(
        name, names, 1, 0.5
    )
    if close:
        return f"Did you mean {close[0]}? "
    return f"The known ones are: {', '.join(names[:_MAX_NAMES_SHOWN])}. " if names else ""


def _mistake(pattern: Any, schema: Any, place: str) -> str | None:
    """Say how a pattern of arguments goes beyond what their JSON Schema allows, or return None."""
    if is_a_test(pattern) or isinstance(pattern, list):
        return None
    if isinstance(pattern, dict):
        if not isinstance(fields := get(schema, "properties"), dict):
            return None
        by_letters = {letters_of(name): inner for name, inner in fields.items()}
        for key, item in pattern.items():
            if letters_of(key) in by_letters:
                if mistake := _mistake(item, by_letters[letters_of(key)], f"{place}.{key}"):
                    return mistake
            elif fields and not get(schema, "additionalProperties"):
                return f"It has no {place}.{key}. {_nearest(key, fields)}".strip()
    elif (
        pattern is not None
        and isinstance(choices := get(schema, "enum"), list)
        and not any(is_equivalent(pattern, choice) for choice in choices)
    ):
        advice = _nearest(str(pattern), list(map(str, choices)))
        return f"Its {place} cannot be {pattern}. {advice}".strip()
    return None


def is_in_a_schema(name: str, evidence: Evidence, path: Path, key: str) -> bool:
    """Whether the model was told of the argument `key` of a tool, at this path in its arguments."""
    steps = [
        step
        for each in (*path[1:], key)
        for step in (("items",) if isinstance(each, int) else ("properties", each))
    ]
    schemas = evidence.offered_tools.get(name, []) if path[0] == "arguments" else []
    return any(get(schema, *steps) is not None for schema in schemas)


def _is_called_in_text(name: str, evidence: Evidence) -> bool:
    """Whether a model's words have a call of the tool, or any call that nobody has reported."""
    tool = re.escape(name)
    forms = [rf"""["'](?:name|tool|action)["']\s*:\s*["']{tool}\b""", rf"\b{tool}\((?!s\))"]
    forms.append(rf"""(?:Action:\s*|<function=|<invoke name="|<name>){tool}\b""")
    if not evidence.transcript.reports_tools:
        forms.append(MARK_OF_A_CALL.pattern)
    call = re.compile("|".join(forms), re.M)
    texts = (formats.for_step(s.url, s.response).words(s.response) for s in evidence.model_calls)
    return any(map(call.search, texts))
