"""From the slow example to the fast one, always fixing what `explain` ranks first."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gpulab.cuda.devices import Device
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.explain import explain
from gpulab.studies.your_code import heat
from gpulab.timing.options import Work
from gpulab.timing.outputs import Referee
from gpulab.timing.sweep import Sweep, sweep

SIDES = (8, 16, 32, 64, 128, 256, 512)


class Step(NamedTuple):
    fixed: str
    """The cause that was fixed to get here. Empty for the first step."""
    diagnosis: Diagnosis


def walk(device: Device, side: int) -> Iterator[Step]:
    """Each version is checked against NumPy first. A mistake that is too cheap to be a finding stays in."""
    grid, referee = heat.initial_grid(side), Referee(0)
    referee.check("NumPy", heat.on_cpu(grid))
    example, mistakes, fixed = heat.Heat(grid), set(heat.MISTAKES), ""
    for number in range(1, len(heat.MISTAKES) + 2):
        name, version = f"Version {number}", partial(example.run, frozenset(mistakes))
        referee.check(name, version())
        # The slow versions need longer, or two samples would leave their intervals useless.
        diagnosis = explain(version, device=device, name=name, budget=0.1 * 2.5 ** len(mistakes))
        yield Step(fixed, diagnosis)
        if not (fixed := next((each.cause for each in diagnosis.findings if each.cause in mistakes), "")):
            return
        mistakes.remove(fixed)


def break_even(device: Device) -> Sweep:
    """NumPy against the fast version with its transfers, by the grid's side."""

    def make(side: int) -> dict[str, Work]:
        grid = heat.initial_grid(side)
        return {"NumPy": partial(heat.on_cpu, grid), "GPU": partial(heat.Heat(grid).from_host, grid)}

    return sweep(make, SIDES, device=device, method="events", budget=0.05)
