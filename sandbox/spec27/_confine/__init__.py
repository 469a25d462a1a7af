"""Confinement, one kernel mechanism to a file."""

from __future__ import annotations

from spec27._confine import family


def narrow(descriptors: list[int]) -> None:
    family.found()
