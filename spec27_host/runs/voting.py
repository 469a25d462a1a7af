"""Votes in the arena, and what they change: `human_preference`, verdicts and the ranking."""

from collections import defaultdict
from functools import cache

import anyio
import msgspec

from spec27_host.agentclash.card import is_from_a_pack
from spec27_host.records.figures.ratings import bradley_terry
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.runs.resources import Evaluation
from spec27_host.runs.view import RunView
from spec27_host.specs.model import Spec
from spec27_host.store import arena
from spec27_host.store.store import Store


class Standing(msgspec.Struct):
    """One agent's place in the arena's ranking."""

    agent: str
    rating: int
    """The Bradley-Terry strength on the Elo scale: 400 points more means odds of ten to one."""
    wins: int
    votes: int
    ties: int = 0


def vote(
    store: Store,
    workspace: str,
    task: str,
    winner: str,
    details: object = None,
    *,
    is_undone: bool = False,
) -> None:
    """Record or take back a vote, and bring up to date the verdicts of a pack that scores votes."""
    changed = []

    @cache
    def spec_of(run_id: str, name: str | None) -> Spec:
        return store.plan(run_id, name).spec

    def rescore(run_id: str, result: Result) -> Result:
        spec = spec_of(run_id, result.spec)
        case = next(case for case in spec.cases if case.name == result.case)
        if not is_from_a_pack(case):
            return result
        grader = Evaluation(spec, Masker([]), plays=False).grader(case, result.agent, log=None)
        updated = anyio.run(grader.update, result)
        changed.append(_outcomes(updated) != _outcomes(result))
        return updated

    run_id = arena.vote(store, workspace, task, winner, details, rescore, is_undone=is_undone)
    if any(changed):
        store.refresh_summary(run_id, lambda run: RunView(store, run).summary)


def _outcomes(result: Result) -> list[object]:
    """Return what a run's summary and totals hold of a result, and a vote can change."""
    return [result.verdict, *(check.passed for check in result.checks)]


def ranking(store: Store, workspace: str, run_id: str | None = None) -> list[Standing]:
    """Rank the agents by their arena votes, best first."""
    wins, ties = arena.outcomes(store, workspace, run_id)
    points: dict[tuple[str, str], float] = defaultdict(float, wins)
    for (one, other), count in ties.items():  # A tie is half a win for each.
        points[one, other] += count / 2
        points[other, one] += count / 2
    standings = [
        Standing(
            agent,
            round(rating),
            wins=sum(count for (winner, _), count in wins.items() if winner == agent),
            votes=sum(count for pair, count in (wins + ties).items() if agent in pair),
            ties=sum(count for pair, count in ties.items() if agent in pair),
        )
        for agent, rating in bradley_terry(points).items()
    ]
    return sorted(standings, key=lambda standing: (-standing.rating, standing.agent))
