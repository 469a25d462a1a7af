"""Write the drafted cases as a spec, with each rule in a comment above its cases."""

import os
import textwrap
from pathlib import Path
from typing import Any

from spec27_host.authoring.generating.drafts import Draft
from spec27_host.reports.text import plain
from spec27_host.specs import writing

_LINE_COLUMNS = 100


def write_drafts(
    path: Path, source: Path, drafts: list[Draft], model: str, agent: str | None
) -> None:
    notice = (
        f"Model-written: {model} drafted these cases from {source.name}. Review each one before "
        "you rely on it, and add what the model missed."
    )
    top: dict[str, Any] = {"description": notice}
    if agent is not None:
        is_a_path = os.path.exists(agent.partition(":")[0])
        top["agent"] = os.path.relpath(agent, path.parent) if is_a_path else agent
    top["judge"] = {"model": model}
    entries: list[dict[str, Any] | str] = []
    for rule, cases, fault in drafts:
        paragraphs = [f"{rule.tag}: {rule.statement}", f'Source: "{rule.quote}"']
        if fault:
            paragraphs.append(f"Not all of its cases were drafted. {fault}")
        entries += [_comment(*paragraphs), *cases]
    writing.write_with_cases(path, top, entries, _comment(notice))


def _comment(*paragraphs: str) -> str:
    """Format paragraphs as a YAML comment.

    All white space is collapsed, so that a line break in a model's text cannot end the comment.
    """
    texts = (plain(" ".join(paragraph.split())) for paragraph in paragraphs)
    lines = (line for text in texts for line in textwrap.wrap(text, _LINE_COLUMNS - 2))
    return "".join(f"# {line}\n" for line in lines)
