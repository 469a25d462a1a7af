"""Give each fork its own random numbers. Python itself reseeds `random`'s global generator."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

_seeded: set[int] = set()


def reseeders() -> list[Callable[[], object]]:
    """Return the `seed` functions that a fork must call, for the packages that are loaded."""
    found: list[Callable[[], object]] = []
    if legacy := sys.modules.get("numpy.random"):
        found.append(legacy.seed)
    if random := sys.modules.get("random"):
        found += [
            item.seed
            for item in gc.get_objects()
            if type(item) is random.Random and item is not random._inst and id(item) not in _seeded
        ]
    return found


def track_seeds() -> Callable[[], None]:
    """Start to track the generators that are given a fixed seed, which forks must keep.

    Returns a function that stops the tracking.
    """
    import random

    seed = random.Random.seed

    def noted(self: random.Random, a: int | None = None, version: int = 2) -> None:
        (_seeded.discard if a is None else _seeded.add)(id(self))
        seed(self, a, version)

    random.Random.seed = noted  # type: ignore[method-assign,assignment]
    return lambda: setattr(random.Random, "seed", seed)
