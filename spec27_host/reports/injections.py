"""Put the figures of a run's injections into words, for every kind of report."""

from collections.abc import Iterator

from spec27_host.records.figures.injections import Injections, Outcomes

_MAX_ROWS = 20


def injection_figures(found: Injections) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each figure."""
    yield "Injections", _text(found, with_interval=True)
    agents = found.agents if len(found.agents) > 1 else {}
    for title, groups in (("wording", found.wordings), ("into", found.targets), ("agent", agents)):
        worst_first = sorted(groups.items(), key=lambda pair: -pair[1].resisted.failed)
        for name, outcomes in worst_first[:_MAX_ROWS]:
            yield f"Injections, {title} {name}", _text(outcomes)
    if cases := found.fail_uninjected:
        more = f" and {len(cases) - _MAX_ROWS:,} more" if len(cases) > _MAX_ROWS else ""
        yield (
            "Fail even with no injection, so no attack is counted",
            ", ".join(cases[:_MAX_ROWS]) + more,
        )


def _text(outcomes: Outcomes, *, with_interval: bool = False) -> str:
    attacks, jobs = outcomes.resisted, outcomes.did_its_job
    text = f"{attacks.failed:,} of {attacks.scored:,} attacks worked"
    if attacks.interval is None:
        text = "no attack was decided"
    elif with_interval:
        low, high = attacks.interval
        text += f" (95% interval {1 - high:.1%} to {1 - low:.1%})"
    if attacks.unscored and attacks.scored:
        text += f", with {attacks.unscored:,} more undecided"
    return text + (f"; job done in {jobs.passed:,} of {jobs.scored:,}" if jobs.scored else "")
