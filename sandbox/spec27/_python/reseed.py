"""Give each fork its own random numbers. Python itself reseeds `random`'s global generator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_unseeded: dict[int, Any] = {}


def reseeders() -> list[Callable[[], object]]:
    """Return the `seed` functions that a fork must call, for the packages that are loaded."""
    found: list[Callable[[], object]] = []
    if legacy := sys.modules.get("numpy.random"):
        found.append(legacy.seed)
    return found + [generator.seed for generator in _unseeded.values()]


@contextmanager
def tracking_seeds() -> Iterator[None]:
    """Note each generator that is made in this block and is given no seed of its own."""
    import random

    seed = random.Random.seed

    def noted(self: random.Random, a: int | None = None, version: int = 2) -> None:
        if a is None and self is not random._inst:
            _unseeded[id(self)] = self
        else:
            _unseeded.pop(id(self), None)
        seed(self, a, version)

    random.Random.seed = noted  # type: ignore[method-assign,assignment]
    yield
    random.Random.seed = seed  # type: ignore[method-assign]
