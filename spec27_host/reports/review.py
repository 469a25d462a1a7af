"""Show what has changed since a run's cases were last recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from spec27_host.records.review import Change, Review
from spec27_host.reports.lines import Lines, one_line
from spec27_host.reports.markup import code, code_block, table
from spec27_host.reports.text import counted

_TITLE = "Changes since the last recording"
_MAX_EDITS = 10
_MAX_CASES = 30
_MAX_CHANGES = 12
_MAX_CHARACTERS = 400


def lines(review: Review) -> Lines:
    """Yield the review for a terminal."""
    if not review.recorded_again:
        return
    yield f"\n{_TITLE}:", "bold"
    for what, edits in _edits(review):
        yield f"  {one_line(what)}", None
        yield from (line for edit in edits for line in _old_and_new(edit))
    for case, changes in _cases(review):
        yield f"  {one_line(case)}", "bold"
        for change in changes:
            yield f"    {change.what}", None
            yield from _old_and_new(change, "  ")
    yield f"  {_counts(review)}", "dim"


def markdown_parts(review: Review) -> Iterator[str]:
    if not review.recorded_again:
        return
    yield f"### {_TITLE}"
    yield _counts(review)
    for what, edits in _edits(review):
        diff = "\n".join(text.strip() for edit in edits for text, _ in _old_and_new(edit))
        yield f"{code(what)}\n\n{code_block(diff, 'diff')}"
    for case, changes in _cases(review):
        rows = [
            [c.what, *(code(t or "(nothing)", _MAX_CHARACTERS) for t in c[1:])] for c in changes
        ]
        yield f"**{code(case)}**\n\n{table([['', 'Before', 'Now'], *rows])}"


def recorded_text(conversations: int, kinds: Iterable[str]) -> str:
    """Say what was recorded, and how many credentials of each kind were kept out of it."""
    start, counts = f"Recorded {counted(conversations, 'conversation')}", Counter(kinds)
    if not counts:
        return f"{start}, and found no credentials to replace."
    listed = ", ".join(counted(count, kind) for kind, count in sorted(counts.items()))
    return f"{start}, with stand-ins for {counted(counts.total(), 'credential')}: {listed}."


def _edits(review: Review) -> Iterator[tuple[str, list[Change]]]:
    """Yield the edits that the most conversations have, by the text that they are in."""
    common = sorted(review.edits, key=lambda edit: (-review.edits[edit], edit))[:_MAX_EDITS]
    for what in dict.fromkeys(edit.what for edit in common):
        yield what, [edit for edit in common if edit.what == what]


def _cases(review: Review) -> Iterator[tuple[str, list[Change]]]:
    """Yield the cases that have changed, and first those with another verdict."""
    ordered = sorted(review.cases.items(), key=lambda pair: (pair[1][0].what != "Verdict", pair[0]))
    for case, changes in islice(ordered, _MAX_CASES):
        # The state comes last, and must not be crowded out by many turns.
        yield case, changes[: _MAX_CHANGES - 1] + changes[_MAX_CHANGES - 1 :][-1:]


def _old_and_new(change: Change, indent: str = "") -> Lines:
    yield f"    {indent}- {one_line(change.old or '(nothing)', _MAX_CHARACTERS)}", "red"
    yield f"    {indent}+ {one_line(change.new or '(nothing)', _MAX_CHARACTERS)}", "green"


def _counts(review: Review) -> str:
    compared = counted(review.recorded_again - review.not_comparable, "conversation")
    text = f"{len(review.cases):,} of {compared} changed in replies, tool calls, state or verdict."
    if len(review.cases) > _MAX_CASES:
        text += f" The first {_MAX_CASES} are shown."
    if (more := len(review.edits) - _MAX_EDITS) > 0:
        text += f" {counted(more, 'more passage')} of prompts or tools changed."
    if review.not_comparable:
        text += f" For {review.not_comparable:,} more, the old recording has no replies to compare."
    return text
