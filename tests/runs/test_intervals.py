import random

import pytest

from spec27_host.records.figures.rates import RateTally, wilson
from spec27_host.records.figures.ratings import bradley_terry


def interval(cases):
    """Each case is its passes and its trials."""
    tally = RateTally()
    for name, (passed, trials) in enumerate(cases):
        tally.add("passed", str(name), times=passed)
        tally.add("failed", str(name), times=trials - passed)
    return tally.rate().interval


def test_trials_that_always_agree_add_no_certainty(run):
    cases = [{"turns": [{"say": word, "expect": {"equals": "a"}}]} for word in "aaab"]
    summary = run({"cases": cases, "category": "all"}, trials=10)["summary"]
    (of_agent,) = summary["agents"].values()
    for rate in (summary, of_agent, summary["categories"]["all"]):
        assert rate["interval"] == pytest.approx(wilson(3, 4), abs=1e-6)
    assert interval([(50, 50)] * 4) == wilson(4, 4)


def test_trials_of_flaky_cases_do_add_certainty():
    low, high = interval([(10, 20)] * 30)
    assert 0.43 < low < 0.47 and 0.53 < high < 0.57


@pytest.mark.parametrize("cases", [4, 10, 50])
@pytest.mark.parametrize("trials", [1, 20])
@pytest.mark.parametrize("shape", [(0.03, 0.01), (0.75, 0.25), (3, 1), (30, 10)])
def test_the_interval_holds_the_true_rate(cases, trials, shape):
    """Each case's own rate is drawn from a beta distribution whose mean is 0.75."""
    chance, rounds = random.Random(27), 300

    def once():
        rates = [chance.betavariate(*shape) for _ in range(cases)]
        return interval([(sum(chance.random() < p for _ in range(trials)), trials) for p in rates])

    assert sum(low <= 0.75 <= high for low, high in (once() for _ in range(rounds))) / rounds > 0.91


def test_the_bradley_terry_fit_converges():
    wins = {("a", "b"): 700, ("b", "a"): 300, ("b", "c"): 60, ("c", "b"): 40}
    assert {name: round(r) for name, r in bradley_terry(wins).items()} == {
        "a": 1122,
        "b": 975,
        "c": 905,
    }
    unbeaten = bradley_terry({("a", "b"): 10**6, ("c", "d"): 1})
    assert unbeaten["a"] + unbeaten["b"] == pytest.approx(2000) and round(unbeaten["c"]) == 1131
