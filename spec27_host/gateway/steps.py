"""Turn what the gateway read into a turn's steps, tool calls and usage, counting nothing twice."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from spec27_host.gateway.formats.format import Call
from spec27_host.gateway.reading import Reading
from spec27_host.records.transcript import ToolStep, Usage


def tool_steps(readings: list[Reading]) -> list[ToolStep]:
    """The calls that models made. A call's result is in the agent's next request."""
    steps: list[ToolStep] = []
    waiting: list[tuple[int, Call]] = []
    for reading in readings:
        for answer in reading.results:
            found = next((pair for pair in waiting if _answers(answer, pair[1])), None)
            if found is not None:
                waiting.remove(found)
                step = steps[found[0]]
                seconds = round(max(0, reading.step.started - step.started), 6)
                steps[found[0]] = replace(step, result=answer.result, seconds=seconds)
        ended = reading.step.started + reading.step.seconds
        asked = []
        for call in reading.calls:
            if call.result is None:
                asked.append((len(steps), call))
            steps.append(
                ToolStep(
                    source="observed",
                    started=ended,
                    name=str(call.name)[:200],
                    arguments=call.arguments,
                    result=call.result,
                )
            )
        waiting = asked + waiting  # Ids can repeat, and an answer is to the latest call.
    return steps


def _answers(answer: Call, call: Call) -> bool:
    """Each part that both of them have must agree. Clients make up an id if there was none."""
    pairs = [(answer.id or None, call.id or None), (answer.name, call.name)]
    known = [given == asked for given, asked in pairs if given is not None and asked is not None]
    has_arguments = isinstance(answer.arguments, dict) and isinstance(call.arguments, dict)
    return bool(known) and all(known) and (not has_arguments or answer.arguments == call.arguments)


def merge_tools(observed: list[ToolStep], reported: list[ToolStep]) -> list[ToolStep]:
    """A call that was both seen and reported becomes one step, with all that either says."""
    merged, unmatched = observed.copy(), list(range(len(observed)))
    left = reported
    # Exact twins first, so that a report with no arguments cannot take another's.
    tests: list[Callable[[Any, Any], bool]] = [lambda a, b: bool(a == b), _do_not_conflict]
    for agree in tests:
        reports, left = left, []
        for report in reports:
            same = (n for n in unmatched if observed[n].name == report.name)
            number = next((n for n in same if agree(observed[n].arguments, report.arguments)), None)
            if number is None:
                left.append(report)
            else:
                unmatched.remove(number)
                merged[number] = _combined(observed[number], report)
    return merged + left


def _do_not_conflict(seen: Any, reported: Any) -> bool:
    """A tool may report defaults that the model left out, or leave out what it was given."""
    if isinstance(seen, dict) and isinstance(reported, dict):
        shared = seen.keys() & reported.keys()
        is_related = bool(shared) or not (seen and reported)
        return is_related and all(_is_same(seen[key], reported[key]) for key in shared)
    if isinstance(seen, dict) and reported is not None:  # It was reported by position.
        values = reported if isinstance(reported, list) else [reported]
        return all(any(_is_same(value, each) for each in seen.values()) for value in values)
    return seen is None or reported is None


def _is_same(first: Any, second: Any) -> bool:
    return bool(first == second or str(first) == str(second))


def _combined(seen: ToolStep, report: ToolStep) -> ToolStep:
    arguments = seen.arguments if seen.arguments is not None else report.arguments
    if isinstance(seen.arguments, dict) and isinstance(report.arguments, dict):
        arguments = seen.arguments | report.arguments
    # The report has the tool's own value, which the model may have been given only as text.
    result = seen.result if report.result is None else report.result
    return replace(seen, arguments=arguments, result=result)


def merge_usage(calls: list[Usage], reported: Usage | None) -> Usage | None:
    """What was seen, unless the agent reports more, which it must then have used elsewhere too."""
    if not calls:
        return reported
    seen = Usage()
    for usage in calls:
        seen.add(usage)
    if any(usage.cost is None for usage in calls):
        seen.cost = None  # A part of the cost would pass for the whole.
    if reported is None:
        return seen
    if reported.tokens > seen.tokens:
        return reported
    return replace(seen, cost=reported.cost) if seen.cost is None else seen
