"""Launches of the .cu files here, which all take the same two arrays."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from gpulab.cuda.launch import Extent, RawKernel
from gpulab.cuda.memory import Buffer
from tools.insides import CASES, Case

LARGE, MEDIUM, SMALL = 2**26, 2**24, 2**22


class Launch(NamedTuple):
    kernel: str
    grid: Extent
    block: Extent
    n: int = 0
    shared: int = 0
    on_host: str = ""
    """The array that lies in pinned memory: "x" or "y"."""


def over(count: int, kernel: str, n: int = 0, block: int = 256, shared: int = 0, on_host: str = "") -> Launch:
    """With a thread for each of `count` values."""
    return Launch(kernel, count // block, block, n, shared, on_host)


def square(side: int, kernel: str, block: tuple[int, int] = (32, 8)) -> Launch:
    return Launch(kernel, (side // block[0], side // block[1]), block, side)


def kernel_named(name: str) -> RawKernel:
    definition = re.compile(rf"^KERNEL\(.*\b{name}\) {{|^__global__ void {name}\(", re.MULTILINE)
    (source,) = (each for each in Path(__file__).parent.glob("*.cu") if definition.search(each.read_text()))
    return RawKernel(source, name)


@cache
def _arrays() -> dict[str, Buffer]:
    arrays = {"x": Buffer(4 * LARGE), "y": Buffer(4 * LARGE), "host": Buffer(4 * SMALL, pinned=True)}
    for name in ("x", "host"):
        kernel_named("fill")(arrays[name].nbytes // 1024, 256, arrays[name].pointer)
    return arrays


def bound(launch: Launch) -> Callable[[], object]:
    """In the current context."""
    x, y = (_arrays()["host" if launch.on_host == name else name].pointer for name in "xy")
    return kernel_named(launch.kernel).bind(launch.grid, launch.block, x, y, launch.n, shared=launch.shared)


def add_twins(group: str, causes: dict[str, dict[str, tuple[Launch, Launch]]]) -> None:
    for cause, pairs in causes.items():
        for name, pair in pairs.items():
            CASES[name] = Case(partial(lambda pair, fixed: bound(pair[fixed]), pair), cause, group)
