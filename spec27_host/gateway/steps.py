"""Turn what the gateway read into a turn's steps, tool calls and usage, counting nothing twice."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from spec27._refusals import shows_a_run
from spec27_host import formats
from spec27_host.formats.codec import Call
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.records.entries import Ran
from spec27_host.records.transcript import ModelStep, ToolStep, Usage


def tool_steps(readings: list[ParsedExchange]) -> list[ToolStep]:
    """Return a step for each tool call that a model made, with its result from a later request.

    After those come the calls at MCP servers that no model asked for.
    """
    steps: list[ToolStep] = []
    waiting: list[tuple[int, Call]] = []
    for reading in readings:
        for result in reading.results:
            found = next(((at, call) for at, call in waiting if _is_result_of(result, call)), None)
            if found is not None:
                waiting.remove(found)
                position, _ = found
                step = steps[position]
                seconds = round(max(0, reading.step.started - step.started), 6)
                ran = shows_a_run(result.result)
                steps[position] = replace(step, result=result.result, seconds=seconds, ran=ran)
        ended = reading.step.started + reading.step.seconds
        asked = []
        for call in reading.calls:
            if not call.ran:
                asked.append((len(steps), call))
            steps.append(
                ToolStep(
                    source="observed",
                    started=ended,
                    name=(call.name or "")[:200],
                    arguments=call.arguments,
                    result=call.result,
                    ran=call.ran,
                )
            )
        waiting = asked + waiting  # Ids can repeat, and a result belongs to the latest call.
    at_servers = [
        ToolStep(
            source="observed",
            started=reading.step.started,
            seconds=reading.step.seconds,
            name=(call.name or "")[:200],
            arguments=call.arguments,
            result=call.result,
            ran=call.ran,
            requested=False,
        )
        for reading in readings
        for call in reading.at_a_server
    ]
    return merge_tools(steps, at_servers)


class LateResults:
    """Finds the results that go back to a model in a later turn than their calls.

    That happens if a person must approve a call, or if the agent replies with a tool's own result.
    """

    def __init__(self) -> None:
        self._answered: list[Call] = []
        self._waiting: list[tuple[int, ToolStep, Call]] = []

    def after_turn(
        self, turn: int, readings: list[ParsedExchange], tools: list[ToolStep]
    ) -> Iterator[Ran]:
        """Note a turn's calls, and yield the earlier calls whose results it has sent.

        `tools` are the turn's steps from `merge_tools`, which begin with those that were observed.
        """
        calls = [call for reading in readings for call in reading.calls]
        own = list(zip(tools, calls, strict=False))
        self._answered += [call for step, call in own if step.ran]
        for report in tools[len(calls) :]:  # The agent's report is the step that shows it running.
            for entry in [each for each in self._waiting if each[1].name == report.name][-1:]:
                self._waiting.remove(entry)
                self._answered.append(entry[2])
        requests = [reading.step for reading in readings if isinstance(reading.step, ModelStep)]
        # The first request may be the only one with the result, and the last has the most history.
        for request in requests[:1] + requests[1:][-1:] if self._waiting else ():
            yield from self._found_in(request)
        self._waiting += [(turn, step, call) for step, call in own if not step.ran]

    def _found_in(self, step: ModelStep) -> Iterator[Ran]:
        codec = formats.for_step(step.url, step.response)
        results = codec.results(step.request, whole_history=True)

        def take(call: Call) -> Call | None:
            found = next((result for result in results if _is_result_of(result, call)), None)
            if found is not None:
                results.remove(found)
            return found

        for call in self._answered:  # Ids can repeat, so these take their own results first.
            take(call)
        for entry in self._waiting.copy():
            turn, asked, call = entry
            if (result := take(call)) is not None:
                self._waiting.remove(entry)
                self._answered.append(call)
                if shows_a_run(result.result):
                    yield Ran(turn, asked, result.result)


def _is_result_of(result: Call, call: Call) -> bool:
    """Whether a result belongs to a call: each field that both of them have must agree.

    The id is not required, because clients make one up if the model gave none.
    """
    pairs = [(result.id or None, call.id or None), (result.name, call.name)]
    known = [given == asked for given, asked in pairs if given is not None and asked is not None]
    has_arguments = isinstance(result.arguments, dict) and isinstance(call.arguments, dict)
    return bool(known) and all(known) and (not has_arguments or result.arguments == call.arguments)


def merge_tools(observed: list[ToolStep], reported: list[ToolStep]) -> list[ToolStep]:
    """Merge the tool calls that the gateway observed with those that the agent reported.

    A call that is in both lists becomes one step, with the details from both.
    """
    merged, unmatched = observed.copy(), list(range(len(observed)))
    left = reported
    # Pair equal arguments first, so that a report with no arguments cannot take another's call.
    tests: list[Callable[[Any, Any], bool]] = [lambda a, b: bool(a == b), _do_not_conflict]
    for agree in tests:
        reports, left = left, []
        for report in reports:
            same = (n for n in unmatched if _is_same_tool(observed[n], report))
            number = next((n for n in same if agree(observed[n].arguments, report.arguments)), None)
            if number is None:
                left.append(report)
            else:
                unmatched.remove(number)
                merged[number] = _combined(observed[number], report)
    return merged + left


def _is_same_tool(seen: ToolStep, other: ToolStep) -> bool:
    """Whether two steps name one tool. A client may put an MCP server's name before its tools'."""
    has_a_prefix = other.source == "observed" and re.search(
        rf"[\W_]{re.escape(other.name)}$", seen.name
    )
    return seen.name == other.name or bool(has_a_prefix)


def _do_not_conflict(seen: Any, reported: Any) -> bool:
    """Whether observed and reported arguments could belong to the same call.

    A tool may report defaults that the model left out, or leave out arguments that it was given.
    """
    if isinstance(seen, dict) and isinstance(reported, dict):
        shared = seen.keys() & reported.keys()
        is_related = bool(shared) or not (seen and reported)
        return is_related and all(_is_same(seen[key], reported[key]) for key in shared)
    if isinstance(seen, dict) and reported is not None:  # The arguments are positional.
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
    return replace(seen, arguments=arguments, result=result, ran=seen.ran or report.ran)


def merge_usage(calls: list[Usage], reported: Usage | None) -> Usage | None:
    """Return a turn's usage: the sum of the observed calls, unless the agent reports more.

    An agent that reports more must also have used a model that the gateway did not see.
    """
    if not calls:
        return reported
    seen = Usage()
    for usage in calls:
        seen.add(usage)
    if reported is None:
        return seen
    if reported.tokens > seen.tokens:
        return reported
    if seen.has_whole_cost or reported.cost is None:
        return seen
    return replace(seen, cost=reported.cost, cost_is_lower_bound=reported.cost_is_lower_bound)
