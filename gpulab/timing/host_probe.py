"""How fast the host is while wall samples are taken. `compare` takes it out of the drift between processes.

On a shared machine a core loses up to half its speed for seconds at a time, which no number of samples averages out.
"""

import sys
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np

from gpulab.timing.contender import time_queued
from gpulab.timing.timing import Samples, Timing

PROBE = "host_probe_seconds"

_PERIOD = 0.005


class HostProbe:
    """Times a fixed piece of Python between two samples, at most every few milliseconds."""

    def __init__(self) -> None:
        self._due, self._probe, self._waited = 0.0, 0.0, time_queued()
        self._samples: dict[str, list[tuple[float, float, float]]] = defaultdict(list)

    def sample(self, name: str, sampler: Callable[[], float]) -> float:
        seconds, waited = sampler(), 0.0
        if perf_counter() >= self._due:  # As it is after any long wait, which is then this sample's.
            waited = time_queued() - self._waited
            self._probe = min(_probe(), _probe())  # The first finds the caches cold.
            self._due, self._waited = perf_counter() + _PERIOD, time_queued()
        self._samples[name].append((seconds, waited, self._probe))
        return seconds

    def noted_in(self, timing: Timing) -> Timing:
        """With the probe's time that goes with its wall time, lengthened as that was by waits for a core."""
        if _is_instrumented():  # That slows the probe as a busy host would, and so would pass for one.
            return timing
        walls, waits, probes = np.transpose(self._samples[timing.contender][-len(timing.samples.wall) :])
        usual = float(np.median(probes))
        # What the samples would have been on a steady host, in seconds still, since the rules for stalls go by those.
        steady = np.maximum(walls - waits, walls.min()) * usual / probes
        taken, ideal = (replace(timing, samples=Samples(tuple(each)), by="wall").seconds for each in (walls, steady))
        return replace(timing, metrics=timing.metrics | {PROBE: usual * taken / ideal}) if ideal else timing


def _is_instrumented() -> bool:
    monitored = hasattr(sys, "monitoring") and any(
        sys.monitoring.get_tool(tool) and sys.monitoring.get_events(tool) for tool in range(6)
    )
    return bool(sys.gettrace() or sys.getprofile() or tracemalloc.is_tracing() or monitored)


def _probe() -> float:
    # Records are compared by this, so it must never change.
    started = perf_counter()
    sum([len(str(i * i)) for i in range(200)])
    return perf_counter() - started
