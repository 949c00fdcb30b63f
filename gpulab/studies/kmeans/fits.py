"""Whole fits from a NumPy array, split into phases: the misleading timer, the true phases, and the race."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.peers import scikit_kmeans
from gpulab.studies.kmeans import checks
from gpulab.studies.kmeans.cases import FIT_ITERATIONS, OURS, SWEPT_CLUSTERS, Shape, normal_points, part_of
from gpulab.timing.phases import phase, phases
from gpulab.timing.sampling import round_orders
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.units import format_ratio, format_seconds

MISLEADING, SWEEP, RACE = "one timer", "phases", "whole fit"
UPLOAD, CPU_SEEDING = "upload", "initialize"
_CANDIDATES_PER_CLUSTER = 10


def time_misleading(shape: Shape, device: Device) -> list[Timing]:
    """What h2o4gpu's timer enclosed. Without a GPU, a copy in memory stands in for the upload."""
    points = normal_points(shape.points, shape.features)

    def start_up(clusters: int) -> None:
        with phase(UPLOAD):
            arrays.to_device(points) if device.is_gpu else points.copy()
        with phase(CPU_SEEDING):
            scikit_kmeans.seed(points[: _CANDIDATES_PER_CLUSTER * clusters], clusters, 0)

    start_up(SWEPT_CLUSTERS[0])
    works = {shape._replace(clusters=k): partial(start_up, k) for k in SWEPT_CLUSTERS}
    return _split(works, MISLEADING, "upload and CPU initialization", device, runs=1)


def time_sweep(shape: Shape, device: Device, runs: int) -> list[Timing]:
    """gpulab's phases at each k, or scikit-learn's on a CPU."""
    shapes = [shape._replace(clusters=k) for k in SWEPT_CLUSTERS]
    return _time_ours(shapes, SWEEP, device, runs) if device.is_gpu else _time_theirs(shapes, SWEEP, device)


def time_race(shape: Shape, gpu: Device, runs: int) -> list[Timing]:
    return _time_ours([shape], RACE, gpu, runs) + _time_theirs([shape], RACE, "cpu")


def _time_ours(shapes: Sequence[Shape], part: str, gpu: Device, runs: int) -> list[Timing]:
    points = normal_points(shapes[0].points, shapes[0].features)
    estimator = partial(KMeans, max_iter=FIT_ITERATIONS, tol=0, random_state=0, device=gpu)
    works = {shape: partial(estimator(shape.clusters).fit, points) for shape in shapes}
    for work in works.values():
        _check(points, work())
    return _split(works, part, OURS, gpu, runs)


def _time_theirs(shapes: Sequence[Shape], part: str, cpu: "str | Device") -> list[Timing]:
    points = normal_points(shapes[0].points, shapes[0].features)
    scikit_kmeans.fit(points[:1000], 2, 2, 0)
    works = {shape: partial(scikit_kmeans.fit, points, shape.clusters, FIT_ITERATIONS, 0) for shape in shapes}
    return _split(works, part, scikit_kmeans.NAME, cpu, runs=1)


def _check(points: NDArray[Any], fitted: KMeans) -> None:
    checks.require_nearest(points, fitted.cluster_centers_, fitted.labels_, OURS)


def _split(
    works: Mapping[Shape, Callable[[], Any]], part: str, name: str, device: "str | Device", runs: int
) -> list[Timing]:
    """A timing for each phase of each work. The rounds are shuffled, since a fit's start depends on the one before."""
    found: dict[Shape, dict[str, Timing]] = {shape: {} for shape in works}
    for shape in chain.from_iterable(islice(round_orders(list(works), Random(0)), runs)):
        with phases(device=device, name=name, workload=shape.labels(part)) as split:
            fitted = works[shape]()
        metrics = {} if fitted is None else {"iterations": float(fitted.n_iter_), "inertia": float(fitted.inertia_)}
        for step, timing in split.timings.items():
            earlier = found[shape][step].samples.wall if step in found[shape] else ()
            found[shape][step] = replace(timing, samples=Samples((*earlier, timing.wall)), metrics=metrics)
    return [timing for steps in found.values() for timing in steps.values()]


def phase_seconds(timings: Sequence[Timing], part: str, by: str = "clusters") -> pd.DataFrame:
    """A row for each k or each contender, and a column for each phase. They are means, so that they add up."""
    rows: dict[Any, dict[Any, float]] = {}
    for timing in part_of(timings, part):
        row = rows.setdefault(timing.workload.get(by, timing.contender), {})
        row[timing.workload["phase"]] = float(np.mean(timing.samples.wall))
    return pd.DataFrame.from_dict(rows, orient="index")


def upload_spread(timings: Sequence[Timing]) -> float | None:
    """How much longer the slowest k's median upload takes than the quickest's."""
    medians = [timing.wall for timing in part_of(timings, SWEEP) if timing.workload["phase"] == UPLOAD]
    return max(medians) / min(medians) - 1 if medians else None


def phase_table(timings: Sequence[Timing]) -> pd.DataFrame:
    seconds = phase_seconds(timings, SWEEP)
    counts = {timing.workload["clusters"]: int(timing.metrics["iterations"]) for timing in part_of(timings, SWEEP)}
    table = seconds.assign(total=seconds.sum(axis=1)).map(format_seconds).assign(iterations=pd.Series(counts))
    return table.rename_axis("k").reset_index()


def race_table(timings: Sequence[Timing]) -> pd.DataFrame:
    seconds = phase_seconds(timings, RACE, by="contender")
    totals, metrics = seconds.sum(axis=1), {timing.contender: timing.metrics for timing in part_of(timings, RACE)}
    rows = [
        {
            "contender": name,
            **{step: format_seconds(seconds.at[name, step]) for step in ("initialize", "iterate")},
            "whole fit": format_seconds(total),
            "relative": format_ratio(total / totals.min()),
            "iterations": int(metrics[name]["iterations"]),
            "inertia": f"{metrics[name]['inertia']:.5g}",
        }
        for name, total in totals.items()
    ]
    return pd.DataFrame(rows)
