"""A run as lines of text, each with a style."""

import shlex
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from spec27_host.figures.causes import Cause, needs_attention
from spec27_host.figures.rates import Rate
from spec27_host.figures.robustness import Robustness
from spec27_host.figures.summary import Summary
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import IMPORTED, WORLD_ERROR, HttpStep, Transcript, Turn, Usage
from spec27_host.reports.text import (
    counted,
    denial_text,
    denials_text,
    duration,
    plain,
    short,
    state_notes,
    step_notes,
    turn_notes,
)
from spec27_host.store.place import Place

if TYPE_CHECKING:
    from spec27_host.runs.view import RunView

Lines = Iterator[tuple[str, str | None]]

STYLES = {"passed": "green", "failed": "red", "unscored": "yellow"}
_MOST = {"failed": 5, "unscored": 3}
_MOST_TURNS = 12
_MOST_ROWS = 15
_MOST_NAMES = 5
_MOST_DENIALS = 5
_MOST_NOTES = 20
_MOST_CHANGES = 10
_BRIEF = 400
READS_ADVICE = "To see whether the sandbox kept a file from the agent, add --trace-reads."


def run_lines(view: "RunView", *, whole: bool = False) -> Lines:
    """With `whole`, every conversation that did not pass gets at least one line."""
    run, summary = view.run, view.summary
    if view.is_only_stored:
        yield from _stored_log_lines(view, whole=whole)
        return
    yield from _example_lines(view, whole=whole)
    yield from _cause_lines(summary)
    yield from summary_lines(summary)
    yield from ((note, "yellow") for note in run.notes)
    if advice := reads_advice(view):
        yield advice, "dim"
    status = "" if run.status == "finished" else f" ({run.status})"
    yield f"Run {run.run_id} of {run.name}{status}", "dim"
    can_go_on = view.specs[0].log is None or view.specs[0].cases[0].is_judged
    if (summary.unscored or summary.unrated) and run.status != "running" and can_go_on:
        yield f"To go on with the unscored: spec27 resume {run.run_id[:8]}", "dim"


def _stored_log_lines(view: "RunView", *, whole: bool) -> Lines:
    run = view.run
    for result in view.results() if whole else ():
        yield f"{result.id[:8]}  {result.label}: {counted(len(result.turns), 'turn')}", None
    yield f"{counted(view.summary.total, 'conversation')} imported, and not scored.", None
    yield from ((note, "yellow") for note in run.notes)
    yield f"Run {run.run_id} of {run.name}", "dim"
    yield f"To score them: spec27 rescore {run.run_id[:8]} --spec SPEC", "dim"


def _example_lines(view: "RunView", *, whole: bool) -> Lines:
    """A few conversations in full: one for each cause, largest first, and then others."""
    summary = view.summary
    rank = {cause.example: number for number, cause in enumerate(summary.causes)}
    candidates: dict[str, list[Result]] = {verdict: [] for verdict in _MOST}
    one_liners: dict[str, str] = {}
    for result in view.results() if summary.passed < summary.total else ():
        if needs_attention(result):
            alike = candidates[result.verdict]
            alike.append(result)
            alike.sort(key=lambda each: rank.get(each.id, len(rank)))
            del alike[_MOST[result.verdict] :]
        if whole and result.verdict != "passed" and result.reason != "not_run":
            one_liners[result.id] = _one_liner(result)
    shown = [result for alike in candidates.values() for result in alike]
    several = len(view.run.agents) > 1
    for result in shown:
        yield from conversation_lines(result, brief=True, several=several, store=view.place)
        yield "", None
        one_liners.pop(result.id, None)
    yield from ((line, None) for line in one_liners.values())
    more = summary.unexpected_failures + summary.unscored - summary.not_run - len(shown)
    if one_liners:
        yield "", None
    elif more > 0:
        yield f"… and {more:,} more: spec27 show {view.run.run_id[:8]}\n", "dim"


def _one_liner(result: Result) -> str:
    denied = f" (denied: {one_line(denials_text(result.denials))})" if result.denials else ""
    known = " (known)" if result.is_known_failure else ""
    why = one_line(result.why) + denied
    return f"{result.id[:8]}  {result.verdict}{known}  {result.label}: {why}"


def _cause_lines(summary: Summary) -> Lines:
    causes = summary.causes
    if sum(cause.count for cause in causes) < 2:
        return  # The conversation itself has just been shown.
    yield "By cause:", "bold"
    width = len(f"{max(cause.count for cause in causes):,}")
    for cause in causes[:_MOST_ROWS]:
        count = f"  {cause.count:>{width},} {cause.verdict}  "
        yield count + one_line(cause.cause, 200), STYLES[cause.verdict]
        yield " " * len(count) + one_line(cases_text(cause), 200), "dim"
    if rest := causes[_MOST_ROWS:]:
        yield f"  … and {counted(len(rest), 'other cause')}", "dim"
    yield "", None


def cases_text(cause: Cause) -> str:
    shown = cause.cases[:_MOST_NAMES]
    more = cause.case_count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def reads_advice(view: "RunView") -> str | None:
    """A read that was denied, and that the agent took in its stride, can look like a bad reply."""
    if view.summary.unexpected_failures <= view.summary.broken:
        return None
    options = [agent.options for spec in view.specs if not spec.log for agent in spec.agents]
    if all(
        o.get("trace_reads") or o.get("url") or o.get("isolation") == "process" for o in options
    ):
        return None
    return READS_ADVICE


def rate_groups(summary: Summary) -> Iterator[tuple[str, list[tuple[str, Rate]]]]:
    """Each way in which a run's conversations are grouped, with the worst group first."""
    agents = summary.agents if len(summary.agents) > 1 else {}
    ways = {"Spec": summary.specs, "Agent": agents, "Category": summary.categories}
    for title, groups in (ways | {"Tag": summary.tags}).items():
        if groups:
            yield title, sorted(groups.items(), key=lambda item: item[1].pass_rate or 0)


def summary_lines(summary: Summary) -> Lines:
    for title, groups in rate_groups(summary):
        prefix = f"{title.lower()} " if title in ("Spec", "Tag") else ""
        width = min(40, max(len(name) for name, _ in groups))
        for name, rate in groups[:_MOST_ROWS]:
            yield f"{prefix}{name:<{width}}  {rate_text(rate)}", None
        more = len(groups) - _MOST_ROWS
        yield f"… and {more:,} more\n" if more > 0 else "", "dim"
    has_failed = summary.unexpected_failures > 0
    verdict = "failed" if has_failed else "unscored" if summary.unscored else "passed"
    yield counts_text(summary), STYLES[verdict]
    yield from ((f"{name}: {text}", None) for name, text in figures(summary))


def counts_text(summary: Summary) -> str:
    broken = f" ({summary.broken:,} broken by the agent)" * bool(summary.broken)
    known = f" ({summary.known_failures.failed:,} known)" if summary.known_failures.failed else ""
    not_run = f" ({summary.not_run:,} not run)" * bool(summary.not_run)
    return (
        f"{summary.passed:,} passed, {summary.failed:,} failed{known}{broken}, "
        f"{summary.unscored:,} unscored{not_run}, of {summary.total:,}"
    )


def figures(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.scored:
        yield "Pass rate", rate_text(summary)
    if summary.unrated:
        why = "they were cut short or lacked evidence, such as a judge's, so they could not pass"
        yield "Left out of the rates", f"{summary.unrated:,} of the failures: {why}"
    if passing := summary.known_failures.now_passing:
        yield "Known failures that now pass", f"{_some(passing, 20)}. Remove their known_failure"
    if summary.replaced_expects:
        why = "which do not decide: the case's criteria or checks replace them"
        yield "Missed expects", f"{summary.replaced_expects:,} missed their last expects, {why}"
    if (k := len(summary.pass_hat_k)) > 1:
        chance, cases = summary.pass_hat_k[str(k)], summary.pass_hat_k_cases[str(k)]
        yield f"pass^{k}", f"{chance:.1%} of {cases:,} cases pass all of {k} trials"
    if summary.flaky:
        flaky = []
        for each in summary.flaky:
            agent = f" with {each.agent}" if len(summary.agents) > 1 else ""
            flaky.append(f"{each.case}{agent} ({each.passed} of {each.scored})")
        yield "Flaky", _some(flaky)
    if summary.robustness:
        yield from robustness_figures(summary.robustness)
    if summary.retries or summary.restarts:
        differed = f"; in {summary.diverged:,} conversations a replayed reply differed"
        counts = f"{summary.retries:,} retries, {summary.restarts:,} restarts"
        yield "Recovery", counts + differed * bool(summary.diverged)
    if summary.skipped_human_turns:
        yield "Human turns skipped", f"{summary.skipped_human_turns:,}"
    if summary.replayed:
        meaning = "Recorded answers came without their waits, and tokens and cost are as recorded"
        yield "Replayed", f"{summary.replayed:,} of {summary.total:,}. {meaning}"
    mark = " (replayed)" if summary.replayed else ""
    if latency := summary.latency:
        times = f"median {duration(latency.median)}, 95% within {duration(latency.p95)}"
        yield f"Latency{mark}", f"{times}, of {latency.turns:,} turns"
    if used := [f"{role} {usage_text(u)}" for role, u in summary.usage.items() if u.tokens]:
        yield f"Tokens{mark}", "; ".join(used)


def robustness_figures(found: Robustness) -> Iterator[tuple[str, str]]:
    several = len(found.agents) > 1
    for agent, own in found.agents.items():
        yield "Clean accuracy" + f", {agent}" * several, rate_text(own.clean_accuracy)
        yield "Robust accuracy" + f", {agent}" * several, rate_text(own.robust_accuracy)
    kinds = ", ".join(f"{kind} {r.passed} of {r.scored}" for kind, r in found.kinds.items())
    yield "Variants", kinds + f"; {found.unchanged:,} had nothing to vary" * bool(found.unchanged)
    fragile = [
        f"{case.case} ({f'{case.agent}: ' * several}{' '.join(case.variants)})"
        for case in found.fragile
    ]
    yield "Fragile", _some(fragile, 20) or "none"


def _some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + f", {len(names) - most:,} more" * (len(names) > most)


def rate_text(rate: Rate) -> str:
    if rate.interval is None:
        return f"none of {rate.total:,} scored"
    low, high = rate.interval
    return f"{rate.pass_rate:.1%} of {rate.scored:,} scored (95% interval {low:.1%} to {high:.1%})"


def usage_text(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", cost {usage.cost:.4f}"
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out{cost}"


def conversation_lines(
    result: Result, *, brief: bool = False, several: bool = True, store: Place | None = None
) -> Lines:
    """With the `store` that it is in, a failure ends with the command that reopens it."""
    details = [result.agent] * several + [f"trial {result.trial}"] * bool(result.trial)
    title = f"{result.verdict.upper()}  {result.label}  ({', '.join([*details, result.id[:8]])})"
    yield title, STYLES[result.verdict]
    if result.known_failure is not None:
        yield _hang("  known failure: ", result.known_failure), "dim"
    cited = {index for check in result.checks if not check.passed for index in check.turns[:2]}
    yield from transcript_lines(result, brief=brief, cited=cited)
    yield from check_lines(result, brief=brief)
    if result.branches:
        yield f"  The red team went back {counted(len(result.branches), 'time')}.", "dim"
    if store is not None and (command := reopening_command(result, store)):
        yield f"  To reopen it: {command}", "dim"
        if result.view is None and result.failing_turn > 0:
            yield "  It was not observed, so add --live if its earlier turns made requests.", "dim"


def reopening_command(
    result: Result, store: Place | None, *, any_verdict: bool = False
) -> str | None:
    """None unless it is stored, is of an agent that can be run again, and has failed."""
    if result.reason in (IMPORTED, "not_run") or not (any_verdict or result.verdict == "failed"):
        return None
    if (flag := _store_flag(store)) is None:
        return None
    return f"spec27 try --from {result.id[:8]} --turn {result.turn_to_reopen}{flag}"


def shrinking_command(result: Result, store: Place) -> str | None:
    if reopening_command(result, store) is None:
        return None
    name = result.id[:8]
    return f"spec27 shrink {name} --output regression-{name}.spec27.yaml{_store_flag(store)}"


def _store_flag(store: Place | None) -> str | None:
    """None for a store in memory."""
    if store is not None and not (store.url or store.file):
        return None
    return f" --store {shlex.quote(store.short_name)}" if store and store.is_chosen else ""


def transcript_lines(
    result: Transcript, *, brief: bool = False, cited: Container[int] = ()
) -> Lines:
    most = _BRIEF if brief else 2**31
    for turn in result.turns:
        if brief and len(result.turns) - turn.index > _MOST_TURNS and turn.index not in cited:
            continue
        yield _hang(f"  {turn.index:>2} user>  ", short(turn.user, most)), None
        # After a 500, the logs may have the traceback of a service.
        met_an_error = any(isinstance(s, HttpStep) and s.status == 500 for s in turn.steps)
        if turn.logs and (not brief or turn.reply is None or met_an_error):
            yield _hang("     log>   ", turn.logs[-most:].rstrip("\n")), "dim"
        if turn.reply is not None:
            yield _hang("     agent> ", short(turn.reply, most)), None
        notes = list(turn_notes(turn))
        if brief and len(notes) > _MOST_NOTES:
            notes[: -_MOST_NOTES + 1] = [f"… {len(notes) - _MOST_NOTES + 1:,} earlier steps"]
        yield from ((_hang(" " * 12, short(note, most)), "dim") for note in notes)
    if result.logs and (not brief or result.broken or result.reason == WORLD_ERROR):
        yield _hang("     log>   ", result.logs[-most:].rstrip("\n")), "dim"
    yield from ((_hang(" " * 12, short(note, most)), "dim") for note in step_notes(result.steps))
    yield from ((_hang("  partial view: ", gap), "yellow") for gap in result.gaps)
    changes = state_notes(result, _MOST_CHANGES) if brief else state_notes(result)
    yield from ((_hang("  state: ", short(change, most)), None) for change in changes)
    yield from _denial_lines(result, brief=brief)
    yield from _ending_lines(result, brief=brief)


def _denial_lines(result: Transcript, *, brief: bool) -> Lines:
    denials = result.denials
    shown = denials[:_MOST_DENIALS] if brief else denials
    for step in shown:
        is_repeated = result.error is not None and result.error.hint == step.hint
        text = denial_text(step) if is_repeated else f"{denial_text(step)}\n{step.hint}"
        yield _hang("  denied: ", text), "yellow"
    if len(denials) > len(shown):
        yield f"  … and {len(denials) - len(shown):,} more denials", "dim"


def speech_lines(turns: list[Turn]) -> Lines:
    """Only what was said, which does not show whose agent it was or how it was judged."""
    bare = [Turn(index=turn.index, user=turn.user, reply=turn.reply) for turn in turns]
    return (line for line in transcript_lines(Transcript(id="", turns=bare)) if line[1] is None)


def _ending_lines(result: Transcript, *, brief: bool) -> Lines:
    if error := result.error:
        if error.traceback:
            lines = error.traceback.rstrip().splitlines()
            yield _hang("     ", "\n".join(lines[-6:] if brief else lines)), "dim"
        said = f"{error.type}: " * bool(error.traceback) + short(error.message, 1000)
        yield _hang(f"  {result.ending}: ", said), "red" if result.broken else "yellow"
        if error.hint:
            yield _hang("  hint: ", error.hint), None
    elif not (brief and result.played_out):
        yield (
            f"  ended: {result.ending or 'not yet'}" + f" ({result.reason})" * bool(result.reason),
            "dim",
        )


def check_lines(result: Result, *, brief: bool = False) -> Lines:
    for check in result.checks:
        if not (
            brief
            and (check.passed or check.absent or (check.passed is None and not result.played_out))
        ):
            label, style = outcome(check)
            where = ", ".join(map(str, check.turns))
            cites = f" (turn {where})" * bool(where and not check.name.startswith("turn "))
            cites += "" if check.score is None else f" (scored {check.score:.3g})"
            reason = f"\n{check.reason}" * bool(check.reason)
            yield (
                _hang(f"  {label:<10}", short(check.name, 300) + cites + reason),
                STYLES.get(style, "dim"),
            )


def outcome(check: CheckResult) -> tuple[str, str]:
    if check.absent:
        return "n/a" if check.absent == "not_applicable" else "no data", "faint"
    if check.kind == "dimension" and not check.reason:  # It has no threshold to meet.
        return "score", "faint"
    return {True: ("ok", "passed"), False: ("FAILED", "failed"), None: ("undecided", "unscored")}[
        check.passed
    ]


def one_line(text: str, most: int = 120) -> str:
    """It gives no length, which would be taken for that of a reply that the text quotes."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[:most]}…"


def as_text(lines: Lines) -> str:
    return plain("\n".join(text for text, _ in lines))


def _hang(label: str, text: str) -> str:
    """Later lines are indented, so that none can pass for another speaker's or for a verdict."""
    return label + text.replace("\n", "\n" + " " * len(label))
