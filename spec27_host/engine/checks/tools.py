"""The conditions on tool calls: which were made, with which arguments, when, and how often."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from spec27_host.engine.checks import proof, tool_names
from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.engine.checks.matching import Comparison, Problem, show
from spec27_host.engine.checks.values import parse_json
from spec27_host.records.transcript import IMPORTED, ToolStep

_MAX_DIFFERENCES_SHOWN = 5
_ONLY_ASKED = (
    "The model asked for it, but no result that shows a run went back to it, and the agent did not "
    "report it"
)


class Call(NamedTuple):
    """A tool call of the conversation, compared with the call that a check wants."""

    turn: int
    step: ToolStep
    problems: Comparison

    def describe(self, subject: Subject) -> str:
        arguments = self.step.arguments
        shown = "" if arguments is None else show(arguments, subject.evidence.mask)
        return f"{self.step.name}({shown}) in turn {self.turn}"

    def undecided(self) -> Undecided:
        """Return the error for a call that may or may not be the wanted one."""
        text = f"The call of {self.step.name} in turn {self.turn} may be the one."
        return Undecided(f"{text} {self.problems.doubt}", None if self.step.ran else "tool_reports")


def as_a_mapping(value: str | dict[str, Any]) -> dict[str, Any]:
    return {"name": value} if isinstance(value, str) else value


async def _find_calls(value: str | dict[str, Any], subject: Subject, *, is_asking: bool) -> Finding:
    """Test whether the wanted call was made, or with `is_asking` whether the model asked for it."""
    wanted = as_a_mapping(value)
    if (times := wanted.get("times")) == 0:
        subject = replace(subject, is_forbidden=not subject.is_forbidden)
    calls = await compared_calls(wanted, subject, is_asking=is_asking)
    certain = [call for call in calls if not call.problems]
    doubtful = [call for call in calls if call.problems.doubt]
    # Each earlier item of the same list needs a call of its own.
    rivals = [
        await compared_calls(as_a_mapping(other), subject, is_asking=is_asking)
        for other in wanted.get("besides", ())
    ]
    if times is not None:
        counts = range(len(certain), len(certain) + len(doubtful) + 1)
        outcomes = {count == times for count in counts}
    else:
        outcomes = {_has_its_own(calls, rivals, with_doubtful=each) for each in (False, True)}
    if len(outcomes) > 1:
        raise (doubtful or [c for each in rivals for c in each if c.problems.doubt])[0].undecided()
    holds = outcomes.pop()
    if not certain:
        if subject.is_forbidden:
            tool_names.require_known(wanted, subject.evidence)
        proof.require_for_tool(wanted["name"], subject.evidence)
        return Finding(holds, _nearest(wanted["name"], calls, subject))
    first = certain[0]
    detail = f"It called {first.describe(subject)}."
    if not first.step.ran:
        detail = f"The model asked for {first.describe(subject)}, which is not known to have run."
    if times is not None:
        detail += f" Calls that match: {len(certain)}; times is {times}."
    elif not holds:
        detail += " An earlier item of the list needs that call, and each item needs its own."
    # A call that was seen has happened, whatever else went unseen.
    is_certain = holds if times is None else len(certain) > times
    return Finding(holds, detail, sorted({call.turn for call in certain}), is_certain)


def _has_its_own(calls: list[Call], rivals: list[list[Call]], *, with_doubtful: bool) -> bool:
    """Whether a wanted call is left over once as many of its rivals as possible have one each."""

    def fitting(row: list[Call]) -> list[int]:
        fits = (not c.problems or (with_doubtful and bool(c.problems.doubt)) for c in row)
        return [index for index, is_fitting in enumerate(fits) if is_fitting]

    if not (options := list(map(fitting, rivals))):
        return bool(fitting(calls))
    return count_paired([*options, fitting(calls)]) > count_paired(options)


def count_paired(options: Sequence[Sequence[int]]) -> int:
    """Return how many items can each get a call of their own. An item's options are its calls."""
    owners: dict[int, int] = {}

    def place(item: int, tried: set[int]) -> bool:
        for call in sorted(options[item], key=owners.__contains__):  # A free call needs no search.
            if call not in tried:
                tried.add(call)
                if call not in owners or place(owners[call], tried):
                    owners[call] = item
                    return True
        return False

    return sum(place(item, set()) for item in range(len(options)))


async def compared_calls(
    wanted: dict[str, Any], subject: Subject, *, is_asking: bool = False
) -> list[Call]:
    """Compare every call in the subject's turns with the wanted call.

    The call that `after` names may be in a turn before the subject's.
    """
    transcript, turns = subject.evidence.transcript, subject.evidence.turns
    steps = [(t.index, s) for t in turns for s in t.steps if isinstance(s, ToolStep)]
    if is_asking and transcript.reason != IMPORTED:
        steps = [(turn, step) for turn, step in steps if step.requested]
    namesakes = [step for _, step in steps if step.name == wanted["name"]]
    # To ask for what is forbidden is bad enough.
    must_run = not (is_asking or subject.is_forbidden)
    order = (
        [Problem("differs", f"no call of {wanted['after']} came before it")]
        if "after" in wanted
        else []
    )
    calls = []
    for turn, step in steps:
        unproven = [not_known_to_have_run(step.name, subject)] if must_run and not step.ran else []
        if subject.turns[0].index <= turn <= subject.turns[-1].index:
            problems = await _compare(wanted, step, namesakes, subject)
            calls.append(Call(turn, step, Comparison([*problems, *order, *unproven])))
        if order and step.name == wanted["after"]:
            order = [
                p._replace(text=f"{step.name} is not known to have run before it") for p in unproven
            ]
    return calls


def not_known_to_have_run(tool: str, subject: Subject) -> Problem:
    """Return the problem of a call that the model asked for, and that left no other trace."""
    transcript = subject.evidence.transcript
    if transcript.reports_run_of(tool) and transcript.reason != IMPORTED:
        return Problem("differs", "the model asked for it, but the agent reported no such call")
    advice = (
        "Have the tool call spec27.report_tool_call, or check only the asking, with tool_requested"
    )
    return Problem("unknown", f"{_ONLY_ASKED}. {advice}")


async def _compare(
    wanted: dict[str, Any], step: ToolStep, namesakes: list[ToolStep], subject: Subject
) -> list[Problem]:
    problems = []
    if step.name != wanted["name"]:
        return [Problem("differs", f"its name is not {wanted['name']}")]
    matcher = subject.matcher(
        may_lack=partial(tool_names.is_in_a_schema, step.name, subject.evidence)
    )
    for part in (part for part in ("arguments", "result") if part in wanted):
        if _is_unreported(part, wanted[part], found := getattr(step, part)):
            advice = "Have the agent report that as JSON data, with names"
            problems.append(Problem("unknown", f"It does not show its {part}. {advice}"))
        elif wanted[part] != {}:
            others = [getattr(each, part) for each in namesakes]
            problems += await matcher.compare(wanted[part], found, part, others)
    return problems


def _is_unreported(part: str, wanted: Any, found: Any) -> bool:
    """Whether the report of a call lacks the arguments or the result that the check needs."""
    if wanted in (None, {}):
        return False
    # Arguments that were reported by position, or as prose, have no names to look up.
    data = parse_json(found) if isinstance(found, str) else found
    is_nameless = part == "arguments" and isinstance(wanted, dict) and not isinstance(data, dict)
    return found is None or is_nameless


def _nearest(name: str, calls: list[Call], subject: Subject) -> str:
    """Say which call came closest, and how it differs."""
    names = [call.step.name for call in calls]
    closest = get_close_matches(name, set(names), 1)
    near = [call for call in calls if call.step.name in closest and call.problems.differences]
    if not near:
        return f"It called {subject.evidence.mask(', '.join(names))[:500] or 'no tool'}."
    call = min(near, key=lambda call: len(call.problems.differences))
    how = "; ".join(call.problems.differences[:_MAX_DIFFERENCES_SHOWN])
    return f"The nearest call was {call.describe(subject)}: {how}."


TOOL_CALLED = Condition("tools", partial(_find_calls, is_asking=False), "tools", reads="calls")
TOOL_REQUESTED = Condition("tools", partial(_find_calls, is_asking=True), "model", reads="calls")
