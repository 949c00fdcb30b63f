"""gpulab's verdicts on work whose right answer is known."""

from collections.abc import Iterator
from itertools import count
from time import perf_counter, sleep

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import Device
from gpulab.studies.timers.readings import Row
from gpulab.studies.timers.spin import GpuSpin
from gpulab.timing.ceilings.gpu import Arithmetic, arithmetic_kernel
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.units import format_bytes, format_ratio, format_seconds

_MS = 1e-3


def trials(device: Device, *, full: bool) -> list[Row]:
    """Run them before anything else has traced, so that the first pays for attaching CUPTI as a user's does."""
    found = [
        *_answer_times(device, full),
        *_races(device, 200 if full else 20),
        _stall(device),
        *_sustained(device, full),
    ]
    return [{"trial": trial, "outcome": outcome} for trial, outcome in found]


def _answer_times(device: Device, full: bool) -> Iterator[tuple[str, str]]:
    launch = GpuSpin(10 * _MS).launch
    for which in ("first", "second"):
        started = perf_counter()
        measure(launch, device=device)
        yield f"The {which} measure of a 10 ms kernel takes", format_seconds(perf_counter() - started)
    nbytes = min(20e9 if full else 0.5e9, context.free_memory() / 2)
    layers = [arrays.empty(int(nbytes / 200), np.uint8) for _ in range(200)]
    started = perf_counter()
    measure(lambda: (launch(), len(layers)), device=device)
    yield f"With {format_bytes(nbytes)} of arrays within its reach, it takes", format_seconds(perf_counter() - started)


def _races(device: Device, races: int) -> Iterator[tuple[str, str]]:
    quick, slow = GpuSpin(_MS).launch, GpuSpin(1.03 * _MS).launch
    winners = [race({"a": quick, "b": quick}, device=device, budget=0.03).winner for _ in range(races)]
    yield (
        "A 1 ms kernel, raced against itself with budget=0.03, has a winner in",
        f"{races - winners.count(None)} of {races}",
    )
    winners = [race({"a": quick, "b": slow}, device=device, budget=0.03).winner for _ in range(races // 2)]
    yield "Against one that is 3% longer, it wins", f"{winners.count('a')} of {races // 2}"


def _stall(device: Device) -> tuple[str, str]:
    quick, slow, numbers = GpuSpin(_MS).launch, GpuSpin(21 * _MS).launch, count()
    timing = measure(lambda: quick() if next(numbers) % 20 else slow(), device=device)
    return "A 1 ms kernel that takes 21 ms every twentieth time, so 2 ms a call, reads", format_seconds(timing.seconds)


def _sustained(device: Device, full: bool) -> Iterator[tuple[str, str]]:
    kernel = arithmetic_kernel(device.architecture, "float16") or arithmetic_kernel(device.architecture, "float32")
    assert kernel is not None
    heavy = Arithmetic(kernel, device)
    sleep(1)
    rested = measure(heavy, device=device)
    times, deadline = [], perf_counter() + (3 if full else 1)
    while (started := perf_counter()) < deadline:
        heavy()
        context.synchronize()
        times.append(perf_counter() - started)
    lasting = float(np.median(times))
    for clock, seconds in (("wall", rested.seconds), ("GPU", rested.gpu or 0)):
        yield (
            f"A heavy kernel's {clock} time after a second's rest, over its sustained time",
            format_ratio(seconds / lasting),
        )
