"""The condition that an agent made these tool calls, in this order, and no others."""

from itertools import groupby
from typing import Any

from spec27_host.engine.checks import tool_names, tools
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.engine.checks.matching import Comparison
from spec27_host.engine.checks.tools import Call


async def _tool_sequence(value: list[Any], subject: Subject) -> Finding:
    wanted = list(map(tools.as_a_mapping, value))
    # One row for each wanted call. Each has every call of the subject, compared with that one.
    rows = [await tools.compared_calls(each, subject) for each in wanted]
    made = rows[0] if rows else await tools.compared_calls({"name": ""}, subject)
    every = list(range(len(made)))
    ran = [index for index in every if made[index].step.ran]
    unproven = [tools.not_known_to_have_run(call.step.name, subject) for call in made]
    may_have_run = [i for i in every if i in ran or unproven[i].kind == "unknown"]
    readings = [every if subject.is_forbidden else may_have_run, ran]
    matched = [_fits(rows, made, reading, with_doubtful=False) for reading in readings]
    turns = sorted({call.turn for call in made})
    if any(matched) if subject.is_forbidden else all(matched):
        return Finding(True, f"It called {_listed(made, readings[0], subject)}.", turns)
    if any(_fits(rows, made, reading, with_doubtful=True) for reading in readings):
        doubtful = [call for row in rows for call in row if call.problems.doubt]
        asked = [
            made[i]._replace(problems=Comparison([unproven[i]])) for i in every if i not in ran
        ]
        raise (doubtful or asked)[0].undecided()
    for each in wanted if subject.is_forbidden else ():
        tool_names.require_known(each, subject.evidence)
    difference = _first_difference(wanted, rows, made, readings[0], subject)
    detail = f"It called {_listed(made, readings[0], subject)}. {difference}"
    return Finding(False, detail, turns, is_certain=len(ran) > len(wanted))


def _fits(
    rows: list[list[Call]], made: list[Call], reading: list[int], *, with_doubtful: bool
) -> bool:
    """Whether the calls at the positions in `reading` are the wanted ones."""
    return len(rows) == len(reading) and _first_misfit(rows, made, reading, with_doubtful) is None


def _first_misfit(
    rows: list[list[Call]], made: list[Call], reading: list[int], with_doubtful: bool = False
) -> int | None:
    """Return the place in the sequence of the first wanted call that was not made there.

    The calls of one response of the model may come in any order, since they were made together.
    """

    def response_of(index: int) -> object:
        turn, step, _ = made[index]
        return (turn, step.started) if step.requested else index

    start = 0
    for _, group in groupby(reading, response_of):
        together, options = list(group), []
        for row in rows[start : start + len(together)]:
            options.append(
                [
                    i
                    for i in together
                    if not row[i].problems or (with_doubtful and row[i].problems.doubt)
                ]
            )
            if tools.count_paired(options) < len(options):
                return start + len(options) - 1
        start += len(together)
    return None


def _first_difference(
    wanted: list[dict[str, Any]],
    rows: list[list[Call]],
    made: list[Call],
    reading: list[int],
    subject: Subject,
) -> str:
    if (place := _first_misfit(rows, made, reading)) is not None:
        call = rows[place][reading[place]]
        how = "; ".join(problem.text for problem in call.problems[:3]) or "an earlier item needs it"
        return f"Call {place + 1} was {call.describe(subject)}: {how}."
    if len(reading) > len(wanted):
        extra = made[reading[len(wanted)]].describe(subject)
        return f"Call {len(wanted) + 1}, {extra}, was not expected."
    return f"Call {len(reading) + 1}, {wanted[len(reading)]['name']}, never came."


def _listed(made: list[Call], reading: list[int], subject: Subject) -> str:
    return subject.evidence.mask(", ".join(made[i].step.name for i in reading))[:500] or "no tool"


TOOL_SEQUENCE = Condition("sequence", _tool_sequence, "tools", reads="calls")
