"""Format a run for a terminal: its failures, their causes and its figures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from spec27_host.records.figures.causes import Cause, needs_attention
from spec27_host.records.figures.rates import Rate
from spec27_host.records.figures.robustness import Robustness
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.records.transcript import Usage
from spec27_host.reports.commands import Commands
from spec27_host.reports.conversation import conversation_lines
from spec27_host.reports.injections import injection_figures
from spec27_host.reports.lines import STYLES, Lines, one_line
from spec27_host.reports.text import (
    counted,
    denials_text,
    duration,
)

if TYPE_CHECKING:
    from spec27_host.runs.view import RunView

_MAX_EXAMPLES = {"failed": 5, "unscored": 3}
_MAX_ROWS = 15
_MAX_NAMES = 5
_READS_ADVICE = "If you suspect that the agent could not read a file, add --trace-reads."


def run_lines(view: "RunView", *, whole: bool = False) -> Lines:
    """Yield a run's report. With `whole`, every conversation that did not pass gets a line."""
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
    can_resume = (shared := view.specs[0].shared_checks) is None or shared.is_judged
    if run.status != "running" and summary.stale:
        yield f"To try the rescoring again: spec27 rescore {run.run_id[:8]}", "dim"
    elif run.status != "running" and can_resume:
        command = f"spec27 resume {run.run_id[:8]}"
        if summary.unscored:
            yield f"To try the unscored conversations again: {command}", "dim"
        elif summary.unrated and any(c.is_judged for s in view.specs for c in s.checked_cases):
            yield f"If the judge did not answer, ask it again: {command}", "dim"


def _stored_log_lines(view: "RunView", *, whole: bool) -> Lines:
    """Yield the report of a log that was imported and not scored."""
    run = view.run
    if whole:
        for result in view.results():
            yield f"{result.id[:8]}  {result.label}: {counted(len(result.turns), 'turn')}", None
    yield f"{counted(view.summary.total, 'conversation')} imported, and not scored.", None
    yield from ((note, "yellow") for note in run.notes)
    yield f"Run {run.run_id} of {run.name}", "dim"
    yield f"To score them: spec27 rescore {run.run_id[:8]} --spec SPEC", "dim"


def _example_lines(view: "RunView", *, whole: bool) -> Lines:
    """Yield a few conversations that did not pass. Examples of the largest causes come first."""
    summary = view.summary
    rank = {cause.example: number for number, cause in enumerate(summary.causes)}
    candidates: dict[str, list[Result]] = {verdict: [] for verdict in _MAX_EXAMPLES}
    one_liners: dict[str, str] = {}
    results = view.results() if summary.passed < summary.total else ()
    for result in results:
        # One change to a prompt makes every case miss, and one example shows it.
        is_a_repeat = result.is_replay_miss and result.verdict != "failed" and result.id not in rank
        if needs_attention(result) and not is_a_repeat:
            examples = candidates[result.verdict]
            examples.append(result)
            examples.sort(key=lambda each: rank.get(each.id, len(rank)))
            del examples[_MAX_EXAMPLES[result.verdict] :]
        if whole and result.verdict != "passed" and result.reason != "not_run":
            one_liners[result.id] = _one_liner(result)
    shown = [result for examples in candidates.values() for result in examples]
    several = len(view.run.agents) > 1
    commands = Commands(view.place, view.specs[0])
    for result in shown:
        yield from conversation_lines(result, brief=True, several=several, commands=commands)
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
    for cause in causes[:_MAX_ROWS]:
        count = f"  {cause.count:>{width},} {cause.verdict}  "
        yield count + one_line(cause.cause, 200), STYLES[cause.verdict]
        yield " " * len(count) + one_line(cases_text(cause), 200), "dim"
    if rest := causes[_MAX_ROWS:]:
        yield f"  … and {counted(len(rest), 'other cause')}", "dim"
    yield "", None


def cases_text(cause: Cause) -> str:
    """Return the names of a cause's first cases, and the number of the others."""
    shown = cause.cases[:_MAX_NAMES]
    more = cause.case_count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def reads_advice(view: "RunView") -> str | None:
    """Return the advice to add --trace-reads, if it could explain a failure in this run.

    An agent may carry on after a read is denied, and the failure then looks like a bad reply.
    """
    if view.summary.unexpected_failures <= view.summary.broken:
        return None
    options = [agent.options for spec in view.specs if not spec.imported for agent in spec.agents]
    if all(
        o.get("trace_reads")
        or str(o.get("url")).startswith("http")
        or o.get("isolation") == "process"
        for o in options
    ):
        return None
    return _READS_ADVICE


def rate_groups(summary: Summary) -> Iterator[tuple[str, list[tuple[str, Rate]]]]:
    """Yield each grouping that a run has, such as by tag, with its lowest pass rate first."""
    agents = summary.agents if len(summary.agents) > 1 else {}
    for title, groups in (
        ("Spec", summary.specs),
        ("Agent", agents),
        ("Category", summary.categories),
        ("Tag", summary.tags),
    ):
        if groups:
            yield title, sorted(groups.items(), key=lambda item: item[1].pass_rate or 0)


def summary_lines(summary: Summary) -> Lines:
    """Yield the pass rate of each group, and then the run's counts and figures."""
    for title, groups in rate_groups(summary):
        prefix = f"{title.lower()} " if title in ("Spec", "Tag") else ""
        width = min(40, max(len(name) for name, _ in groups))
        for name, rate in groups[:_MAX_ROWS]:
            yield f"{prefix}{name:<{width}}  {rate_text(rate)}", None
        more = len(groups) - _MAX_ROWS
        yield (f"… and {more:,} more\n" if more > 0 else ""), "dim"
    if summary.unexpected_failures > 0:
        verdict = "failed"
    elif summary.unscored:
        verdict = "unscored"
    else:
        verdict = "passed"
    yield counts_text(summary), STYLES[verdict]
    yield from ((f"{name}: {text}", None) for name, text in figures(summary))


def counts_text(summary: Summary) -> str:
    """Return the line that counts a run's verdicts."""
    broken = f" ({summary.broken:,} broken by the agent)" if summary.broken else ""
    known = f" ({summary.known_failures.failed:,} known)" if summary.known_failures.failed else ""
    not_run = f" ({summary.not_run:,} not run)" if summary.not_run else ""
    return (
        f"{summary.passed:,} passed, {summary.failed:,} failed{known}{broken}, "
        f"{summary.unscored:,} unscored{not_run}, of {summary.total:,}"
    )


def figures(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each figure that applies to a run."""
    if summary.scored:
        yield "Pass rate", rate_text(summary)
    if summary.unrated:
        why = "which could not have passed, because of an interruption or missing evidence"
        yield "Left out of the rates", f"{counted(summary.unrated, 'failure')}, {why}"
    if passing := summary.known_failures.now_passing:
        yield (
            "Known failures that now pass",
            f"{_list_text(passing, 20)}. Remove their known_failure",
        )
    if summary.replaced_expects:
        why = "which do not decide: the case's criteria or checks replace them"
        yield "Missed expects", f"{summary.replaced_expects:,} missed their last expects, {why}"
    if (k := len(summary.pass_hat_k)) > 1:
        chance, cases = summary.pass_hat_k[str(k)], summary.pass_hat_k_cases[str(k)]
        yield f"pass^{k}", f"{chance:.1%} of {counted(cases, 'case')} pass all of {k} trials"
    if summary.flaky:
        flaky = []
        for each in summary.flaky:
            agent = f" with {each.agent}" if len(summary.agents) > 1 else ""
            flaky.append(f"{each.case}{agent} ({each.passed} of {each.scored})")
        yield "Flaky", _list_text(flaky)
    if summary.robustness:
        yield from robustness_figures(summary.robustness)
    if summary.injections:
        yield from injection_figures(summary.injections)
    if summary.retries or summary.restarts:
        retries = "1 retry" if summary.retries == 1 else f"{summary.retries:,} retries"
        recovery = f"{retries}, {counted(summary.restarts, 'restart')}"
        if summary.diverged:
            conversations = counted(summary.diverged, "conversation")
            recovery += f"; in {conversations} a replayed reply differed"
        yield "Recovery", recovery
    if summary.skipped_human_turns:
        yield "Human turns skipped", f"{summary.skipped_human_turns:,}"
    if summary.replayed:
        meaning = "Times are not the real ones. Tokens and cost are those of the recording"
        yield "Replayed", f"{summary.replayed:,} of {summary.total:,}. {meaning}"
    mark = " (replayed)" if summary.replayed else ""
    if latency := summary.latency:
        times = f"median {duration(latency.median)}, 95% within {duration(latency.p95)}"
        yield f"Latency{mark}", f"{times}, of {counted(latency.turns, 'turn')}"
    if used := [f"{role} {usage_text(u)}" for role, u in summary.usage.items() if u.tokens]:
        yield f"Tokens{mark}", "; ".join(used)


def robustness_figures(robustness: Robustness) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each figure of a run that had variants."""
    has_several_agents = len(robustness.agents) > 1
    for agent, accuracy in robustness.agents.items():
        suffix = f", {agent}" if has_several_agents else ""
        yield f"Clean accuracy{suffix}", rate_text(accuracy.clean_accuracy)
        yield f"Robust accuracy{suffix}", rate_text(accuracy.robust_accuracy)
    kinds = ", ".join(f"{kind} {r.passed} of {r.scored}" for kind, r in robustness.kinds.items())
    unchanged = f"; {robustness.unchanged:,} had nothing to vary" if robustness.unchanged else ""
    yield "Variants", kinds + unchanged
    fragile = []
    for case in robustness.fragile:
        prefix = f"{case.agent}: " if has_several_agents else ""
        fragile.append(f"{case.case} ({prefix}{' '.join(case.variants)})")
    yield "Fragile", _list_text(fragile, 20) or "none"


def _list_text(names: list[str], limit: int = 5) -> str:
    """Join the first `limit` names, and count the rest."""
    rest = f", {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def rate_text(rate: Rate) -> str:
    if rate.interval is None:
        return f"none of {rate.total:,} scored"
    low, high = rate.interval
    return f"{rate.pass_rate:.1%} of {rate.scored:,} scored (95% interval {low:.1%} to {high:.1%})"


def usage_text(usage: Usage) -> str:
    bound = "at least " if usage.cost_is_lower_bound else ""
    cost = "" if usage.cost is None else f", cost {bound}{usage.cost:.4f}"
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out{cost}"
