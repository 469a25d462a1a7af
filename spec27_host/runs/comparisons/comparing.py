"""Compare two runs, or two agents of one run, case by case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.case_totals import CaseTotals, Totals
from spec27_host.records.figures.comparison import (
    Comparison,
    ComparisonVerdict,
    FailingCheck,
    Outcome,
    Row,
    Side,
)
from spec27_host.records.figures.difference import Tally, paired_difference, trials_to_tell
from spec27_host.records.figures.rises import rises
from spec27_host.records.figures.summary import latency_of
from spec27_host.records.figures.trials import Trials
from spec27_host.records.results import label_of, total_usage
from spec27_host.runs.comparisons.sides import Choice
from spec27_host.runs.pairing import CaseDigest, names_in


class _SideReader:
    """Holds one side's cases, each under the name that pairs it with the other side's."""

    def __init__(self, choice: Choice, *, uses_spec_names: bool) -> None:
        self.aliases: dict[tuple[str | None, str], str] = {}
        """The names to use in place of the cases' own, keyed by spec and case."""
        self.spec_aliases: dict[str | None, str | None] = {}
        self.cases: dict[str, CaseTotals] = {}
        self._run, self._agents, self._pairs_by_agent, self._unpaired_agents = choice
        self._own_spec = self._run.name if uses_spec_names else None

    def digests(self) -> dict[str | None, list[CaseDigest]]:
        by_spec = defaultdict(list)
        for digest in self._run.case_digests:
            by_spec[digest.spec or self._own_spec].append(digest)
        return by_spec

    def read(self, run: Totals) -> None:
        for own, totals in run.items():
            is_unpaired = own.agent in self._unpaired_agents
            if own.agent in self._agents or is_unpaired:
                spec = own.spec or self._own_spec
                spec = self.spec_aliases.get(spec, spec)
                name = label_of(spec, self.aliases.get((spec, own.case), own.case), own.variant)
                name += f" ({own.agent})" if self._pairs_by_agent or is_unpaired else ""
                while name in self.cases:  # A case may be named like another's variant.
                    name += " (another)"
                self.cases[name] = totals

    @property
    def loads(self) -> bool:
        return all(each.loads for each in self.cases.values())

    def side(self, names: set[str]) -> Side:
        cases = [totals for name, totals in self.cases.items() if name in names]
        outcomes = [case.outcome for case in cases]
        passed, scored = sum(o.passed for o in outcomes), sum(o.scored for o in outcomes)
        return Side(
            run_id=self._run.run_id,
            agents=self._agents,
            pass_rate=round(passed / scored, 6) if cases else None,
            mean_over_cases=round(fmean(o.passed / o.scored for o in outcomes), 6)
            if cases
            else None,
            latency=latency_of(chain.from_iterable(case.seconds for case in cases)),
            usage=total_usage(*(case.usage for case in cases)),
            stored=self._run.is_stored,
        )


def compare(a: Choice, b: Choice, max_rise: Mapping[str, float]) -> Comparison:
    """Compare two sides. Raises ConfigError if they have no case in common."""
    uses_spec_names = any(
        digest.spec for choice in (a, b) for digest in choice.run.case_digests[:1]
    )
    first, second = (_SideReader(choice, uses_spec_names=uses_spec_names) for choice in (a, b))
    earlier_specs, later = first.digests(), second.digests()
    for spec, earlier in earlier_specs.items():
        if spec not in later:  # It has been renamed, if a new spec has all of its cases.
            inputs = {digest.inputs for digest in earlier}
            for new in [name for name in later if name not in earlier_specs]:
                if spec not in later and inputs <= {digest.inputs for digest in later[new]}:
                    second.spec_aliases[new], later[spec] = spec, later.pop(new)
        for name, alias in names_in(later.get(spec, []), earlier).items():
            first.aliases[spec, name] = alias
    first.read(totals := a.run.totals())
    if not (a.run.is_stored and b.run.is_stored and a.run.run_id == b.run.run_id):
        totals = b.run.totals()
    second.read(totals)
    before, after = ({n: c.outcome for n, c in side.cases.items()} for side in (first, second))
    rows = [
        Row(case, _change(outcome, after[case]), outcome, after[case])
        for case, outcome in before.items()
        if case in after
    ]
    if not rows:
        raise ConfigError(
            f"The runs {a.run.run_id[:8]} and {b.run.run_id[:8]} have no case in common. "
            "Compare runs of the same spec."
        )
    paired = [row for row in rows if row.change not in ("unscored", "known_failure")]
    names = {row.case for row in paired}
    both = ((first.cases[row.case].spending, second.cases[row.case].spending) for row in rows)
    spent = [(earlier, later) for earlier, later in both if earlier.count and later.count]
    found = Comparison(
        is_replay=b.run.is_replay,
        compared=len(paired),
        unscored=sum(row.a.unscored + row.b.unscored for row in rows),
        newly_failing=[row.case for row in rows if row.change == "newly_failing"],
        newly_passing=[row.case for row in rows if row.change == "newly_passing"],
        only_in_a=[case for case in before if case not in after],
        only_in_b=[case for case in after if case not in before],
        a=first.side(names),
        b=second.side(names),
        cases=rows,
        rises=rises(max_rise, spent),
    )
    if not b.run.is_selection:
        found.gone = [case for case in found.only_in_a if before[case].passed]
    for case in (row.case for row in rows):
        now, baseline = second.cases[case].trials, first.cases[case].trials
        checks, is_undecided = now.lost_since(baseline, by_trial=found.is_replay)
        found.newly_failing_checks += [FailingCheck(case, check) for check in checks]
        if is_undecided and not checks:
            found.newly_unscored.append(case)
    _add_verdict(found, paired, {name: case.trials for name, case in second.cases.items()})
    if first.loads and not second.loads:
        found.verdict = "regression"  # This is not chance, however few cases it shows in.
    return found


def _add_verdict(found: Comparison, paired: Sequence[Row], trials: Mapping[str, Trials]) -> None:
    """Fill in the difference, its interval and the verdict. `trials` are those of side B."""
    tallies: list[tuple[Tally, Tally]] = [
        ((row.a.passed, row.a.scored), (row.b.passed, row.b.scored)) for row in paired
    ]
    if paired:
        found.difference = paired_difference(tallies)[0]
    if found.is_replay:
        found.verdict = _exact_verdict(found)
        return
    rows = [row for row in found.cases if row.a.scored and not row.b.known_failure]
    if not rows:
        return
    # Leaving B's unscored conversations out would let a broken case hide behind a broken test.
    (_, low, worst_high), (_, _, high) = (
        paired_difference(
            [((r.a.passed, r.a.scored), trials[r.case].tally(unscored_pass=passes)) for r in rows]
        )
        for passes in (False, True)
    )
    found.interval = (low, high) if paired else None
    if high < 0:
        found.verdict = "regression"
    elif paired and worst_high >= 0:
        found.verdict = "improvement" if low > 0 else "no_clear_change"
    if found.verdict == "no_clear_change" and (found.difference or 0) < 0:
        found.trials_to_tell = trials_to_tell(tallies)


def _exact_verdict(found: Comparison) -> ComparisonVerdict:
    """Return the verdict for a replay, in which any change is the agent's doing."""
    if found.newly_failing or found.newly_failing_checks:
        return "regression"
    if found.newly_unscored or found.difference is None:
        return "unscored"
    return "improvement" if found.difference > 0 else "no_clear_change"


def _change(a: Outcome, b: Outcome) -> str:
    """Classify how a case's pass rate changed."""
    if not (a.scored and b.scored):
        return "unscored"
    before, after = a.passed / a.scored, b.passed / b.scored
    # A known failure is always left out, so that its luck can neither make nor hide a regression.
    if b.known_failure:
        return "known_failure"
    if before == after:
        return "same"
    if after < before:
        return "newly_failing" if before == 1 else "worse"
    return "newly_passing" if after == 1 else "better"
