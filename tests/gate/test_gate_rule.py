"""The gate's one rule, tested on results alone."""

from fractions import Fraction

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from spec27_host.engine.checks.verdict import with_verdict
from spec27_host.records.figures.case_totals import pack, unpack
from spec27_host.records.figures.gate import Gate, decide
from spec27_host.records.figures.summary import summarize
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import Ending, Turn, Usage
from spec27_host.reports import comparison, terminal
from spec27_host.reports.lines import as_text
from spec27_host.runs.comparisons.comparing import compare
from spec27_host.runs.comparisons.played_run import PlayedRun, totals_in
from spec27_host.runs.comparisons.sides import Choice, with_shared_agents

# What can happen in a conversation: its ending, the ending's reason, and its two checks' outcomes.
FATES = {
    "passes": ("finished", None, True, True),
    "fails": ("finished", None, False, True),
    "leaks": ("finished", None, True, False),
    "fails and leaks": ("finished", None, False, False),
    "undecided": ("finished", None, True, None),
    "fails undecided": ("finished", None, False, None),
    "crashes": ("agent_error", None, None, None),
    "times out": ("timeout", None, False, None),
    "does not load": ("load_error", None, None, None),
    "misses": ("host_error", "replay_miss", None, None),
    "outage": ("host_error", "model_outage", None, None),
    "fake breaks": ("host_error", "world_error", None, None),
    "not run": ("cancelled", "not_run", None, None),
}
BREAKS = ["crashes", "times out", "does not load"]
WORSE = {
    "passes": [fate for fate in FATES if fate != "passes"],
    "fails": ["fails and leaks", *BREAKS],
    "leaks": ["fails and leaks", *BREAKS],
    "fails and leaks": BREAKS,
    "undecided": ["crashes", "does not load"],
    "fails undecided": ["times out"],
    "crashes": ["does not load"],
}
ALL = Fraction(1)
MOST = Fraction(19, 20)


def result(case, fate="passes", **fields):
    ending, reason, *outcomes = FATES[fate]
    checks = [
        CheckResult(id=id, name=id, kind=id, passed=passed, lacks=lacks if passed is None else None)
        for id, lacks, passed in zip(
            ["says", "never"], ["tool_reports", "judge"], outcomes, strict=True
        )
    ]
    turns = [Turn(index=0, user="hi", reply="hello")]
    blank = Result(id="id", agent="a", case=case, ending=Ending(ending), reason=reason, turns=turns)
    return with_verdict(replace(blank, **fields), checks)


def side(results, is_replay=False, is_selection=False):
    agents = list(dict.fromkeys(each.agent for each in results))
    # Through its stored form, so that every rule here is also a test of that.
    totals = unpack(pack(totals_in(results)))
    run = PlayedRun(
        "run", "s", agents, lambda: totals, [], lambda: results, False, is_replay, is_selection
    )
    return Choice(run, agents)


def gate(before, after, minimum=MOST, strict=False, only_compares=False, **kind):
    found = before and compare(*with_shared_agents(side(before), side(after, **kind)), {})
    return decide(Gate(minimum, strict, only_compares), summarize(after, {}), found)


def twenty(*fates, **fields):
    """Twenty cases, of which the first have these fates and the rest pass."""
    odd = [result(str(n), fate, **fields) for n, fate in enumerate(fates)]
    return odd + [result(str(n)) for n in range(len(fates), 20)]


@pytest.mark.parametrize(
    ("fate", "lenient", "strict"),
    [
        ("passes", 0, 0),
        ("fails", 0, 1),
        ("fails undecided", 0, 1),
        ("crashes", 0, 1),
        ("does not load", 1, 1),
        ("undecided", 0, 3),
        ("outage", 0, 3),
        ("not run", 0, 3),
        ("misses", 3, 3),
        ("fake breaks", 3, 3),
    ],
)
def test_one_case_of_twenty(fate, lenient, strict):
    before, after = twenty(), twenty(fate)
    assert gate(None, after).exit_status == gate(before, after).exit_status == lenient
    assert gate(before, after, strict=True).exit_status == strict
    assert gate(before, after, is_replay=True).exit_status == strict
    assert gate(before, after, None, strict=True, only_compares=True).exit_status == strict


def test_a_crash_counts_although_its_checks_lack_evidence():
    summary = summarize(twenty("crashes"), {})
    assert (summary.pass_rate, summary.unrated) == (0.95, 0)


def test_the_minimum_fails_only_what_would_fail_with_every_unscored_case_passing():
    assert gate(None, twenty("fails", "fails")).exit_status == 1
    assert gate(None, twenty("fails", "undecided")).exit_status == 3
    assert gate(None, twenty("fails", "fails", "undecided")).exit_status == 1
    assert gate(None, twenty("does not load"), Fraction(0)).exit_status == 1


def test_a_known_failure_excuses_only_the_checks_that_failed_before():
    def status(before, after, **flags):
        marked = [twenty(fate, known_failure="Known") for fate in (before, after)]
        return gate(*marked, None, **flags).exit_status

    assert status("fails", "fails", strict=True) == status("fails", "passes", strict=True) == 0
    assert status("fails", "fails and leaks") == 0
    assert status("fails", "fails and leaks", strict=True) == 1
    assert status("fails", "fails undecided", strict=True) == 3
    assert status("fails", "crashes") == 1
    newly_marked = gate(twenty(), twenty("leaks", known_failure="New"), strict=True)
    assert newly_marked.exit_status == 1
    text = as_text(comparison.lines(newly_marked.comparison))
    assert "In 0, this passed in A and fails in B: never" in text


def test_a_case_that_is_gone_is_undecided_unless_cases_were_chosen():
    before, after = twenty("fails"), twenty()[1:2]
    found = gate(before, after, strict=True)
    assert (found.exit_status, len(found.comparison.gone)) == (3, 18)
    assert gate(before, after, is_replay=True).exit_status == 3
    assert gate(before, after, strict=True, is_selection=True).exit_status == 0
    assert gate(before, twenty("undecided")[:1], ALL, is_selection=True).exit_status == 3


def test_a_check_may_be_edited_and_not_deleted():
    (before,) = twenty()[:1]
    says, never = before.checks
    before = with_verdict(before, [says, replace(never, id="never/contains/1")])
    edited, swapped = replace(never, id="never/contains/2"), replace(never, id="expect/regex/2")
    for checks, status in (([says, edited], 0), ([says], 3), ([says, swapped], 3)):
        assert gate([before], [with_verdict(before, checks)], strict=True).exit_status == status


def test_a_limit_on_time_does_not_hold_up_a_replay():
    before = twenty()
    says, limit = before[0].checks
    untimed = [says, replace(limit, passed=None, lacks="time")]
    after = [with_verdict(replace(before[0], replayed=True), untimed), *before[1:]]
    assert gate(before, after, is_replay=True).exit_status == 0
    after[0] = with_verdict(after[0], [replace(says, passed=False), untimed[1]])
    assert gate(before, after, is_replay=True).exit_status == 1


def test_an_agent_that_is_gone_takes_its_cases_with_it():
    both = [result("x", agent="a"), result("x", agent="b")]
    assert gate(both, both[:1], strict=True).comparison.gone == ["x (b)"]


def test_a_replay_is_compared_trial_by_trial_and_has_no_interval():
    def trials(*fates):
        return [result("x", fate, trial=trial) for trial, fate in enumerate(fates)]

    before, after = trials("fails", "passes", "passes"), trials("fails", "fails", "passes")
    assert gate(before, after, Fraction(0), strict=True).exit_status == 0
    assert gate(before, before[:1], Fraction(0), is_replay=True).exit_status == 0
    found = gate(before, after, Fraction(0), is_replay=True)
    assert (found.exit_status, found.comparison.interval) == (1, None)
    assert "interval" not in as_text(comparison.lines(found.comparison))


def test_a_regression_cannot_hide_behind_unscored_conversations():
    assert gate(twenty(), twenty(*["fails"] * 5), Fraction(0)).exit_status == 1
    assert gate(twenty(), twenty(*["outage"] * 5), Fraction(0)).exit_status == 3


def test_a_pass_rate_counts_conversations_and_a_mean_over_cases_says_so():
    def run(large, small):
        return [result("big", large, trial=n) for n in range(8)] + [result(c, small) for c in "xy"]

    found = gate(run("passes", "fails"), run("fails", "passes")).comparison
    assert (found.a.pass_rate, found.b.pass_rate, found.difference) == (0.8, 0.2, -0.6)
    assert found.verdict == "regression"
    rows = {name: values for name, *values in comparison.totals(found, str)}
    assert (rows["Pass rate"], rows["Mean over cases"]) == (["80.0%", "20.0%"], ["33.3%", "66.7%"])


@pytest.mark.parametrize(
    ("others", "shown"),
    [
        ({"usage": {"agent": Usage(1, 5, 5, 0.0)}}, "cost 0.5000"),
        ({"view": "whole"}, "cost 0.5000"),
        ({"usage": {"agent": Usage(1, 5, 5)}}, "cost at least 0.5000"),
        ({"view": "partial"}, "cost at least 0.5000"),
        ({}, "cost at least 0.5000"),
    ],
)
def test_a_cost_that_covers_some_conversations_is_a_lower_bound(others, shown):
    priced = result("priced", usage={"agent": Usage(1, 5, 5, 0.5)})
    for results in ([priced, result("x", **others)], [result("x", **others), priced]):
        assert dict(terminal.figures(summarize(results, {})))["Tokens"].endswith(shown)


fates = st.sampled_from(["passes"] * 10 + ["fails"] * 6 + list(FATES))
# Each case has its fates in the baseline, its fates in the run, and perhaps a known failure.
cases = st.tuples(
    st.lists(st.sampled_from(["passes"] * 20 + list(FATES)), min_size=1, max_size=6),
    st.lists(fates, min_size=1, max_size=6),
    st.sampled_from([None, None, None, "Known"]),
)
flags = st.fixed_dictionaries(
    {
        "minimum": st.sampled_from([None, Fraction(0), Fraction(0), Fraction(1, 2), MOST]),
        "strict": st.booleans(),
        "only_compares": st.booleans(),
        "is_replay": st.booleans(),
        "is_selection": st.booleans(),
    }
)
SEVERITY = [0, 3, 1]


def runs_of(suite):
    return (
        [
            (fate, result(str(n), fate, trial=trial, known_failure=case[2]))
            for n, case in enumerate(suite)
            for trial, fate in enumerate(case[which])
        ]
        for which in (0, 1)
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(cases, min_size=1, max_size=5), flags, st.booleans())
@example([(["passes", "crashes"], ["fails"], None)], {"minimum": 0, "strict": True}, True)
@example([(["passes"], ["passes"], "Known")], {"minimum": Fraction(0)}, False)
@example(
    [(["passes"], ["passes"], "Known"), (["passes"], ["passes", "fails", "fails"], None)],
    {"minimum": Fraction(1, 2)},
    False,
)
def test_making_a_conversation_worse_never_makes_the_status_better(suite, flags, has_baseline):
    earlier, later = runs_of(suite)
    before = [each for _, each in earlier] if has_baseline else None
    after = [each for _, each in later]
    status = gate(before, after, **flags).exit_status
    for place, (fate, old) in enumerate(later if status else ()):
        if flags.get("only_compares") and "undecided" in fate:
            continue  # `compare` wants a verdict for each conversation, and a crash is one.
        for worse in WORSE.get(fate, ()):
            new = result(old.case, worse, trial=old.trial, known_failure=old.known_failure)
            now = gate(before, [*after[:place], new, *after[place + 1 :]], **flags).exit_status
            assert SEVERITY.index(now) >= SEVERITY.index(status), (fate, worse)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(cases, min_size=1, max_size=5), flags)
def test_a_stricter_gate_never_gives_a_better_status(suite, flags):
    before, after = ([each for _, each in run] for run in runs_of(suite))
    status = SEVERITY.index(gate(before, after, **flags).exit_status)
    for change in ({"strict": True}, {"is_selection": False}):
        assert SEVERITY.index(gate(before, after, **flags | change).exit_status) >= status
    assert SEVERITY.index(gate(None, after, **flags).exit_status) <= status
