"""Rate players from who beat whom: the Bradley-Terry model, on Elo's scale."""

import math
from collections.abc import Mapping

_TOLERANCE = 1e-9
_MAX_STEPS = 200


def bradley_terry(wins: Mapping[tuple[str, str], float]) -> dict[str, float]:
    """Return each player's rating, given the number of games that each (winner, loser) pair had.

    A rating of 1000 is average, and a lead of 400 means odds of ten to one. Each player is also
    given one drawn game with an average player, which keeps an unbeaten player's rating finite. The
    fit uses Newton's method, because the usual iteration needs thousands of rounds to converge when
    so weak a prior is combined with many votes.
    """
    names = sorted({name for pair in wins for name in pair})
    index = {name: number for number, name in enumerate(names)}
    strengths = [0.0] * len(index)  # As logarithms.
    for _ in range(_MAX_STEPS):
        gradient = [0.5 - _win_probability(strength) for strength in strengths]
        curvature = [[0.0] * len(index) for _ in index]
        for player, strength in enumerate(strengths):
            curvature[player][player] = _win_probability(strength) * _win_probability(-strength)
        for (winner, loser), games in wins.items():
            a, b = index[winner], index[loser]
            upset = _win_probability(strengths[b] - strengths[a])
            for player, other, sign in ((a, b, 1), (b, a, -1)):
                gradient[player] += sign * games * upset
                curvature[player][player] += games * upset * (1 - upset)
                curvature[player][other] -= games * upset * (1 - upset)
        step = _solve(curvature, gradient)
        longest = max(map(abs, step), default=0)
        # Far from the answer, a whole step could overshoot it.
        strengths = [
            old + move / max(1, longest) for old, move in zip(strengths, step, strict=True)
        ]
        if longest < _TOLERANCE:
            break
    return {name: 1000 + 400 * strengths[number] / math.log(10) for name, number in index.items()}


def _win_probability(advantage: float) -> float:
    return 1 / (1 + math.exp(-advantage))


def _solve(matrix: list[list[float]], values: list[float]) -> list[float]:
    """Solve a linear system by Gauss-Jordan elimination.

    The matrix is diagonally dominant, so it needs no pivoting.
    """
    rows = [[*row, value] for row, value in zip(matrix, values, strict=True)]
    for column in range(len(rows)):
        pivot = rows[column]
        for number, row in enumerate(rows):
            if number != column and (factor := row[column] / pivot[column]):
                rows[number] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
    return [row[-1] / row[number] for number, row in enumerate(rows)]
