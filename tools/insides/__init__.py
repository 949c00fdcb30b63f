"""Kernels with one planted cause each, and healthy ones, to count how often `explain` is right inside a kernel.

Each is a function of `fixed`, which gives the slow callable or its twin.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

GROUPS = ("planted", "held_out", "libraries", "healthy")
FOLDER = Path(__file__).parents[2] / "tests" / "explain" / "counted"

Make = Callable[[bool], Callable[[], object]]


class Case(NamedTuple):
    make: Make
    cause: str
    """Empty for healthy code, which has no twin."""
    group: str


CASES: dict[str, Case] = {}


def case(cause: str = "") -> Callable[[Make], Make]:
    def add(make: Make) -> Make:
        CASES[make.__name__] = Case(make, cause, make.__module__.rpartition(".")[2])
        return make

    return add
