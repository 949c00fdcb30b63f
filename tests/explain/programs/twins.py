"""What the slow programs of every library share."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.cu").read_text()
LARGE = 2**26  # Elements: far more than any cache holds.
MEDIUM = 2**23
SIDE = 8192


@dataclass(frozen=True)
class Twins:
    """A program with one planted cause, and the same with that cause fixed. A healthy program has no slow twin."""

    slow: Callable | None
    fixed: Callable
    options: dict = field(default_factory=dict)


def registry():
    """A dict of programs by name, and the decorator that adds to it."""
    programs = {}
    return programs, lambda make: programs.setdefault(make.__name__, make)


def python_work():
    return sum(step * step for step in range(150_000))


def never_seen():
    """A constant that no compile cache has met."""
    return random.randrange(2**30)
