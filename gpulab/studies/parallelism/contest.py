"""Checking contenders against a known answer, then timing them in interleaved rounds."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.errors import GpulabError
from gpulab.timing.race_result import Race
from gpulab.timing.sampling import sample_rounds
from gpulab.timing.timing import Label, Samples, Timing

_BUDGET = 0.15
_ROUNDS = (5, 60)


class WrongResultError(GpulabError):
    """A contender's answer was wrong, so nobody in its race was timed."""


class Entrant(NamedTuple):
    """`work` returns its answer once its device has finished."""

    work: Callable[[], Any]
    device: "str | Device" = "cpu"


def contest(
    entrants: Mapping[str, Entrant], expected: Any, workload: Mapping[str, Label], rounds: int | None = None
) -> list[Timing]:
    """Wall times, for `rounds` rounds or else for a short while. Unlike in `race`, the CPU's runs wait for no GPU."""
    for name, entrant in entrants.items():
        require_equal(entrant.work(), expected, name, workload)
    least, most = (rounds, rounds) if rounds else _ROUNDS
    samplers = {name: partial(_seconds, entrant.work) for name, entrant in entrants.items()}
    taken = sample_rounds(samplers, budget=_BUDGET, least=least, most=most)
    return [
        Timing(contender=name, samples=Samples(tuple(taken[name])), workload=dict(workload), device=str(entrant.device))
        for name, entrant in entrants.items()
    ]


def require_equal(answer: Any, expected: Any, name: str, workload: Mapping[str, Label]) -> None:
    layout = arrays.describe(answer)
    if not np.array_equal(answer if layout is None else arrays.to_host(layout), expected):
        raise WrongResultError(f"{name} gave a wrong answer for {dict(workload)}.")


def races(timings: Iterable[Timing], label: str, **matching: Label) -> dict[Any, Race]:
    """The timings whose workload has the `matching` labels, as one race for each value of `label`."""
    grouped: dict[Any, dict[str, Timing]] = {}
    for timing in timings:
        if matching.items() <= timing.workload.items():
            grouped.setdefault(timing.workload[label], {})[timing.contender] = timing
    return {value: Race(contenders) for value, contenders in grouped.items()}


def _seconds(work: Callable[[], Any]) -> float:
    started = perf_counter()
    result = work()
    seconds = perf_counter() - started
    del result  # only now, so that freeing it is in nobody's time
    return seconds
