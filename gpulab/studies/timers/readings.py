"""Kernels of known length under each common way of timing them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isfinite
from statistics import median
from time import perf_counter
from timeit import timeit
from typing import Any

from gpulab.cuda import context, driver
from gpulab.cuda.devices import Device
from gpulab.peers.timers import Timer
from gpulab.studies.timers.spin import GpuSpin, cpu_spin
from gpulab.timing.measure import measure
from gpulab.timing.options import Work
from gpulab.timing.statistics import median_interval
from gpulab.timing.timing import Timing

MICROSECONDS = (2, 10, 100, 1000)
TRUTH, OURS, NO_WAIT = "the kernel's own clock", "gpulab: gpu", "perf_counter, no wait"

Row = dict[str, Any]
_Once = Callable[[Work], float]


def on_gpu(device: Device, peers: Mapping[str, Timer], repeats: int) -> tuple[list[Row], list[Timing]]:
    """A row for each timer and kernel, and gpulab's own timings."""
    rows, timings = [], []
    for length in MICROSECONDS:
        spin = GpuSpin(length / 1e6)
        taken: dict[str, Sequence[float]] = {TRUTH: [spin.own_clock()]}
        for name, once in _BY_HAND.items():
            taken[name] = [_from_idle(once, spin.launch) for _ in range(repeats)]
        taken |= {name: timer(spin.launch) for name, timer in peers.items()}
        options: dict[str, Any] = {"device": device, "by": "gpu", "budget": 0.05, "workload": {"microseconds": length}}
        events = measure(spin.launch, method="events", name="gpulab, events", **options)
        ours = measure(spin.launch, name="gpulab", **options)
        taken |= {"gpulab: wall": events.samples.wall, "gpulab: gpu, from events": events.counted, OURS: ours.counted}
        rows += [{"timer": name, "microseconds": length, **summary(each)} for name, each in taken.items()]
        timings += [events, ours]
    return rows, timings


def summary(samples: Sequence[float], name: str = "seconds") -> Row:
    """The median, and its interval where that has bounds."""
    low, high = median_interval(samples)
    return {name: median(samples)} | ({"low": low, "high": high} if isfinite(high) else {})


def on_cpu(repeats: int) -> tuple[list[Row], list[Timing]]:
    """The same for a busy loop on the CPU, where a call is over when it returns."""
    rows, timings = [], []
    for length in MICROSECONDS:
        spin = partial(cpu_spin, length / 1e6)
        ours = measure(spin, device="cpu", budget=0.1, name="gpulab", workload={"microseconds": length})
        seconds = {
            "perf_counter": median(_clocked(spin) for _ in range(repeats)),
            "timeit": timeit(spin, number=repeats) / repeats,
            "gpulab: wall": ours.wall,
        }
        rows += [{"timer": name, "microseconds": length, "seconds": each} for name, each in seconds.items()]
        timings.append(ours)
    return rows, timings


def _from_idle(once: _Once, launch: Work) -> float:
    context.synchronize()
    seconds = once(launch)
    context.synchronize()
    return seconds


def _clocked(work: Work, wait: Callable[[], None] = lambda: None) -> float:
    started = perf_counter()
    work()
    wait()
    return perf_counter() - started


def _between_events(launch: Work) -> float:
    start, end = driver.pycuda().Event(), driver.pycuda().Event()
    start.record()
    launch()
    end.record()
    end.synchronize()
    return float(end.time_since(start)) / 1000


_BY_HAND: dict[str, _Once] = {
    NO_WAIT: _clocked,
    "perf_counter, then wait": partial(_clocked, wait=context.synchronize),
    "two CUDA events": _between_events,
}
