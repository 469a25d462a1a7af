"""Votes in the arena, and what they change: `human_preference`, verdicts and the ranking."""

import math
from functools import cache

import msgspec

from spec27_host.records.results import Result
from spec27_host.runs.view import RunView
from spec27_host.scoring import scorecard
from spec27_host.specs.model import Case
from spec27_host.store import arena
from spec27_host.store.store import Store

_ROUNDS = 200


class Standing(msgspec.Struct):
    agent: str
    rating: int
    """Bradley and Terry's strength on Elo's scale: 400 more is ten to one."""
    wins: int
    votes: int


def vote(store: Store, workspace: str, task: str, winner: str, details: object = None) -> None:
    changed = []

    @cache
    def cases(run_id: str) -> dict[str, Case]:
        return {case.name: case for case in store.plan(run_id).spec.cases}

    def rescore(run_id: str, result: Result) -> None:
        before, card = result.verdict, cases(run_id)[result.case].scorecard
        if card and any(dimension.source == "human_preference" for dimension in card.dimensions):
            scorecard.conclude(card, result)
        changed.append(result.verdict != before)

    run_id = arena.vote(store, workspace, task, winner, details, rescore)
    if any(changed):
        store.refresh_summary(run_id, lambda run: RunView(store, run).summary)


def ranking(store: Store, workspace: str, run_id: str | None = None) -> list[Standing]:
    wins = arena.wins(store, workspace, run_id)
    won = {agent: sum(n for (a, _), n in wins.items() if a == agent) for p in wins for agent in p}
    strength = dict.fromkeys(won, 1.0)
    for _ in range(_ROUNDS):
        for agent in strength:
            met = sum(
                n / (strength[a] + strength[b]) for (a, b), n in wins.items() if agent in (a, b)
            )
            # One drawn game with an average agent keeps an unbeaten one's rating finite.
            strength[agent] = (won[agent] + 0.5) / (met + 1 / (strength[agent] + 1))
    standings = [
        Standing(
            agent,
            round(1000 + 400 * math.log10(strength[agent])),
            won[agent],
            sum(count for pair, count in wins.items() if agent in pair),
        )
        for agent in strength
    ]
    return sorted(standings, key=lambda standing: (-standing.rating, standing.agent))
