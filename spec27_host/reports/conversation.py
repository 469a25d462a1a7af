"""Format one conversation for a terminal: its turns, its ending and its checks."""

from collections.abc import Container

from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import WORLD_ERROR, HttpStep, Transcript, Turn
from spec27_host.reports.commands import Commands
from spec27_host.reports.lines import STYLES, Lines, labelled
from spec27_host.reports.text import (
    counted,
    denial_text,
    short,
    state_notes,
    step_notes,
    turn_notes,
)

_MAX_TURNS = 12
_MAX_DENIALS = 5
_MAX_NOTES = 20
_MAX_CHANGES = 10
_MAX_BRIEF_CHARACTERS = 400


def conversation_lines(
    result: Result,
    *,
    brief: bool = False,
    several: bool = True,
    commands: Commands | None = None,
) -> Lines:
    """Yield a conversation's verdict, transcript and checks.

    `several` says that the run has several agents, so the title names this conversation's agent.
    With `commands`, a failure ends with the command that reopens it.
    """
    details = [result.agent] if several else []
    if result.trial:
        details.append(f"trial {result.trial}")
    title = f"{result.verdict.upper()}  {result.label}  ({', '.join([*details, result.id[:8]])})"
    yield title, STYLES[result.verdict]
    if result.known_failure is not None:
        yield labelled("  known failure: ", result.known_failure), "dim"
    if result.is_stale:
        yield "  A rescoring has not finished this conversation. These results are old.", "yellow"
    cited = {index for check in result.checks if not check.passed for index in check.turns[:2]}
    yield from transcript_lines(result, brief=brief, cited=cited)
    yield from check_lines(result, brief=brief)
    if result.branches:
        yield f"  The red team went back {counted(len(result.branches), 'time')}.", "dim"
    if commands and result.verdict == "failed" and (command := commands.reopen(result)):
        yield f"  To reopen it: {command}", "dim"
        if result.view is None and result.failing_turn > 0:
            yield "  If the agent used the network in the earlier turns, add --live.", "dim"


def transcript_lines(
    result: Transcript, *, brief: bool = False, cited: Container[int] = ()
) -> Lines:
    """Yield a conversation's turns, logs, changes in state, denials and ending.

    `brief` shortens long texts, and shows only the last turns and those whose index is in `cited`.
    """
    limit = _MAX_BRIEF_CHARACTERS if brief else 2**31
    for turn in result.turns:
        if brief and len(result.turns) - turn.index > _MAX_TURNS and turn.index not in cited:
            continue
        yield labelled(f"  {turn.index:>2} user>  ", short(turn.user, limit)), None
        # After a 500, the logs may have the traceback of a service.
        met_an_error = any(isinstance(s, HttpStep) and s.status == 500 for s in turn.steps)
        if turn.logs and (not brief or turn.reply is None or met_an_error):
            yield labelled("     log>   ", turn.logs[-limit:].rstrip("\n")), "dim"
        if turn.reply is not None:
            yield labelled("     agent> ", short(turn.reply, limit)), None
        notes = list(turn_notes(turn))
        if brief and len(notes) > _MAX_NOTES:
            omitted = len(notes) - (_MAX_NOTES - 1)
            notes = [f"… {omitted:,} earlier steps", *notes[omitted:]]
        yield from ((labelled(" " * 12, short(note, limit)), "dim") for note in notes)
    if result.logs and (not brief or result.broken or result.reason == WORLD_ERROR):
        yield labelled("     log>   ", result.logs[-limit:].rstrip("\n")), "dim"
    yield from (
        (labelled(" " * 12, short(note, limit)), "dim") for note in step_notes(result.steps)
    )
    yield from ((labelled("  partial view: ", gap), "yellow") for gap in result.gaps)
    changes = state_notes(result, _MAX_CHANGES) if brief else state_notes(result)
    yield from ((labelled("  state: ", short(change, limit)), None) for change in changes)
    yield from _denial_lines(result, brief=brief)
    yield from _ending_lines(result, brief=brief)


def _denial_lines(result: Transcript, *, brief: bool) -> Lines:
    denials = result.denials
    shown = denials[:_MAX_DENIALS] if brief else denials
    for step in shown:
        is_repeated = result.error is not None and result.error.hint == step.hint
        text = denial_text(step) if is_repeated else f"{denial_text(step)}\n{step.hint}"
        yield labelled("  denied: ", text), "yellow"
    if len(denials) > len(shown):
        yield f"  … and {counted(len(denials) - len(shown), 'more denial')}", "dim"


def speech_lines(turns: list[Turn]) -> Lines:
    """Yield only the messages and replies, which reveal neither the agent nor the verdict."""
    bare = [Turn(index=turn.index, user=turn.user, reply=turn.reply) for turn in turns]
    lines = transcript_lines(Transcript(id="", turns=bare))
    return ((text, style) for text, style in lines if style is None)


def _ending_lines(result: Transcript, *, brief: bool) -> Lines:
    if error := result.error:
        if error.traceback:
            lines = error.traceback.rstrip().splitlines()
            yield labelled("     ", "\n".join(lines[-6:] if brief else lines)), "dim"
        message = short(error.message, 1000)
        if error.traceback:
            message = f"{error.type}: {message}"
        yield labelled(f"  {result.ending}: ", message), "red" if result.broken else "yellow"
        if error.hint:
            yield labelled("  hint: ", error.hint), None
    elif not (brief and result.played_out):
        reason = f" ({result.reason})" if result.reason else ""
        yield f"  ended: {result.ending or 'not yet'}{reason}", "dim"


def check_lines(result: Result, *, brief: bool = False) -> Lines:
    """Yield each check's outcome. `brief` keeps only the checks that explain the verdict."""
    for check in result.checks:
        was_cut_short = check.passed is None and not result.played_out
        if brief and (check.passed or check.absent or was_cut_short):
            continue
        label, style = outcome(check)
        text = short(check.name, 300)
        if check.turns and not check.name.startswith("turn "):
            text += f" (turn {', '.join(map(str, check.turns))})"
        if check.score is not None:
            text += f" (scored {check.score:.3g})"
        if check.reason:
            text += f"\n{check.reason}"
        yield labelled(f"  {label:<10}", text), STYLES.get(style, "dim")


def outcome(check: CheckResult) -> tuple[str, str]:
    """Return the label of a check's outcome, and its style: a verdict, or `faint`."""
    if check.absent:
        return ("n/a" if check.absent == "not_applicable" else "no data"), "faint"
    if check.kind == "dimension" and not check.reason:  # It has no threshold to meet.
        return "score", "faint"
    if check.passed is None:
        return "undecided", "unscored"
    return ("ok", "passed") if check.passed else ("FAILED", "failed")
