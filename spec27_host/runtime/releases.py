"""Follow the symbolic links in an agent's paths, which a deployment swaps for a new release."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Links(Generic[T]):
    """Notices when a symbolic link among an agent's paths gets a new target.

    `make_again` builds the agent from its paths as they were named.
    """

    def __init__(self, paths: list[str], make_again: Callable[[], T]) -> None:
        self._targets = {path: real for path in paths if (real := os.path.realpath(path)) != path}
        self._make_again = make_again
        self._latest: T | None = None

    def latest(self) -> T | None:
        """Return the agent that the links lead to, or None if they have never changed."""
        targets = {path: os.path.realpath(path) for path in self._targets}
        if targets != self._targets:
            self._latest, self._targets = self._make_again(), targets
        return self._latest
