"""The time of one iteration: everybody makes the same iterations from the same centres, with the data in place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import gmean

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import Device
from gpulab.kernels.kmeans.assignment import assign
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.kernels.kmeans.lloyd import Lloyd
from gpulab.peers import flash, scikit_kmeans
from gpulab.studies.kmeans import checks
from gpulab.studies.kmeans.cases import OURS, RACE_ITERATIONS, Shape, first_centres, normal_points, part_of
from gpulab.studies.kmeans.rivals import Rivals
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.units import format_bytes, format_ratio, format_seconds

PART, SCALING = "iteration", "scaling"
WITH_SET_UP = f"{OURS}, whole fit"
TYPES = ("float32", "float16")
_BUDGET = 1.5  # Seconds for a race, in which one round of four contenders is 80 iterations.


def time_shape(shape: Shape, device: Device, rivals: Rivals) -> list[Timing]:
    """scikit-learn runs once, in float32, and its centres are the reference for the rest."""
    points = normal_points(shape.points, shape.features)
    start, started = first_centres(points, shape.clusters), perf_counter()
    reference = scikit_kmeans.iterate(points, start, RACE_ITERATIONS)
    samples = Samples(((perf_counter() - started) / reference.n_iter_,))
    timings = [Timing(contender=scikit_kmeans.NAME, samples=samples, workload=shape.labels(PART, dtype=TYPES[0]))]
    for dtype in TYPES if device.is_gpu else ():
        timings += _race(points.astype(dtype, copy=False), start, reference.cluster_centers_, device, rivals)
    return timings


def _race(points: NDArray[Any], start: NDArray[Any], reference: Any, gpu: Device, rivals: Rivals) -> list[Timing]:
    resident = arrays.to_device(points)
    data = Dataset(arrays.layout_of(resident), len(start), gpu, centres=start)
    estimator = KMeans(len(start), init=start, max_iter=RACE_ITERATIONS, tol=0)
    ours: dict[str, Callable[[], Any]] = {OURS: _iterations(data, start), WITH_SET_UP: partial(estimator.fit, resident)}
    for work in ours.values():
        work()
    assign(data)
    checks.require_nearest(points, data.centres(), data.labels(), OURS)
    checks.require_as_good(points, data.centres(), reference, OURS)
    checks.require_as_good(points, estimator.cluster_centers_, reference, WITH_SET_UP)

    def enter(name: str, function: Callable[..., Any]) -> Callable[[], Any]:
        peer = flash.Lloyd(function, points, start, gpu)
        peer.run(RACE_ITERATIONS)
        checks.require_as_good(points, peer.centres(), reference, name)
        return partial(peer.run, RACE_ITERATIONS)

    shape, dtype = Shape(len(points), points.shape[1], len(start)), points.dtype.name
    case, labels = f"{shape} in {dtype}", shape.labels(PART, dtype=dtype)
    timed = partial(race, device=gpu, calls=RACE_ITERATIONS, workload=labels, budget=_BUDGET, check=False)
    theirs = rivals.each(case, enter)
    try:
        timings = timed(ours | theirs).timings
    except Exception as error:
        if not theirs:
            raise
        rivals.excuse(" and ".join(theirs), case, error)
        timings = timed(ours).timings
    # A fit that converged early did less than the others.
    return [each for name, each in timings.items() if name != WITH_SET_UP or estimator.n_iter_ == RACE_ITERATIONS]


def _iterations(data: Dataset, start: NDArray[Any]) -> Callable[[], Any]:
    lloyd = Lloyd(data, tol=None)

    def run() -> None:
        data.set_centres(start)
        lloyd.run(RACE_ITERATIONS)

    return run


def time_scaling(shape: Shape, gpu: Device) -> list[Timing]:
    """Whole fits of a tenth of the points and of all, with the GPU memory that each takes."""
    points, timings = normal_points(shape.points, shape.features), []
    estimator = KMeans(shape.clusters, max_iter=RACE_ITERATIONS, tol=0, random_state=0, device=gpu)
    for size in (shape.shrunk(10), shape):
        some = points[: size.points]
        checks.require_nearest(some, estimator.fit(some).cluster_centers_, estimator.labels_, OURS)
        timing = measure(
            partial(estimator.fit, some), device=gpu, name=OURS, restore=False, workload=size.labels(SCALING)
        )
        free, data = context.free_memory(), Dataset(some, size.clusters, gpu)
        timings.append(replace(timing, metrics={"bytes": free - context.free_memory(), "data_bytes": some.nbytes}))
        del data
    return timings


def seconds(timings: Sequence[Timing], read: Callable[[Timing], float] = attrgetter("seconds")) -> pd.DataFrame:
    """A row for each shape and type, and a column for each contender."""
    rows: dict[tuple[str, Any], dict[str, float]] = {}
    for timing in part_of(timings, PART):
        rows.setdefault((str(Shape.of(timing)), timing.workload["dtype"]), {})[timing.contender] = read(timing)
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["shape", "type"]))


def leads(timings: Sequence[Timing], ours: str = OURS) -> pd.Series:
    """gpulab's speed-up over the faster of its GPU peers. It is empty if none ran."""
    frame = seconds(timings)
    peers = frame.columns.intersection(flash.NAMES)
    return (frame[peers].min(axis=1) / frame.get(ours, np.nan)).dropna()


def mean_leads(timings: Sequence[Timing], ours: str = OURS) -> dict[str, float]:
    return dict(leads(timings, ours).groupby(level="type", sort=False).agg(gmean))


def table(timings: Sequence[Timing]) -> pd.DataFrame:
    cells = seconds(timings).map(format_seconds, na_action="ignore")
    if len(lead := leads(timings)):
        cells["speed-up over the faster GPU peer"] = lead.map(format_ratio)
        cells["that of the whole fit"] = leads(timings, WITH_SET_UP).map(format_ratio)
    return cells.reset_index()


def scaling_table(timings: Sequence[Timing]) -> pd.DataFrame:
    scaled = part_of(timings, SCALING)
    rows = [
        {
            "shape": str(Shape.of(timing)),
            "whole fit": format_seconds(timing.wall),
            "relative": format_ratio(timing.wall / scaled[0].wall),
            "GPU memory": format_bytes(timing.metrics["bytes"]),
            "memory / data": format_ratio(timing.metrics["bytes"] / timing.metrics["data_bytes"]),
        }
        for timing in scaled
    ]
    return pd.DataFrame(rows)
