"""Checking contenders against a known answer, then timing them in interleaved rounds."""

from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.studies.jobs import WrongResultError
from gpulab.timing.race_result import Race
from gpulab.timing.sampling import sample_rounds
from gpulab.timing.timing import Label, Samples, Timing

_BUDGET = 0.15
_ROUNDS = (5, 60)
_SHORT = 5e-3


class Entrant(NamedTuple):
    """`work` returns its answer once its device has finished."""

    work: Callable[[], Any]
    device: "str | Device" = "cpu"


def contest(
    entrants: Mapping[str, Entrant], expected: Any, workload: Mapping[str, Label], rounds: int | None = None
) -> list[Timing]:
    """Wall times, for `rounds` rounds or else for a short while. Unlike in `race`, the CPU's runs wait for no GPU."""
    samplers = {}
    for name, entrant in entrants.items():
        seconds, answer = _timed(entrant.work)
        require_equal(answer, expected, name, workload)
        samplers[name] = _Sampler(entrant.work, seconds)
    least, most = (rounds, rounds) if rounds else _ROUNDS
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


class _Sampler:
    """Times a call. A short one first runs untimed, so that its rivals have not cooled its caches or its threads."""

    def __init__(self, work: Callable[[], Any], first_call: float) -> None:
        self._work, self._quickest = work, first_call

    def __call__(self) -> float:
        if self._quickest < _SHORT:
            self._work()
        seconds, _ = _timed(self._work)
        self._quickest = min(self._quickest, seconds)
        return seconds


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The result outlives the clock, so that freeing it is in nobody's time."""
    started = perf_counter()
    result = work()
    return perf_counter() - started, result
