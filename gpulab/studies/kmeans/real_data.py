"""Clustering a photo's colours, handwritten digits, or the reader's own points."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.cluster
from numpy.typing import NDArray
from sklearn.datasets import load_digits, load_sample_image

from gpulab.cuda.devices import Device
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.peers import scikit_kmeans
from gpulab.studies.kmeans import checks
from gpulab.studies.kmeans.cases import OURS, Shape, part_of
from gpulab.timing.timing import Samples, Timing
from gpulab.timing.units import format_seconds

PART = "real data"
PHOTO, DIGITS, OWN = "photo", "digits", "your data"


class Subject(NamedTuple):
    """The last axis of `values` holds a point's features."""

    name: str
    values: NDArray[Any]
    clusters: int
    starts: int = 1
    seeds: int = 5

    @property
    def points(self) -> NDArray[np.float32]:
        return np.asarray(self.values, np.float32).reshape(-1, self.values.shape[-1])

    @property
    def shape(self) -> Shape:
        return Shape(self.values[..., 0].size, self.values.shape[-1], self.clusters)


def bundled(photo_step: int) -> list[Subject]:
    # One start's inertia on the digits varies by more than the contenders differ, so each takes the best of ten.
    photo = load_sample_image("china.jpg")[::photo_step, ::photo_step]
    return [Subject(PHOTO, photo, 16), Subject(DIGITS, load_digits().data, 10, starts=10)]


def cluster(subject: Subject, device: Device) -> tuple[list[Timing], Any]:
    """Whole fits with default settings, one for each seed, and the last fitted estimator: gpulab's on a GPU."""
    kinds: dict[str, Callable[..., Any]] = {scikit_kmeans.NAME: sklearn.cluster.KMeans}
    if device.is_gpu:
        kinds[OURS] = partial(KMeans, device=device)
    points, timings = subject.points, []
    labels = subject.shape.labels(PART, data=subject.name)
    for name, kind in kinds.items():
        if name == OURS:
            first = kind(subject.clusters, random_state=0).fit(points)
            checks.require_nearest(points, first.cluster_centers_, first.labels_, OURS)
        seconds, inertias = [], []
        for seed in range(subject.seeds):
            started = perf_counter()
            fitted = kind(subject.clusters, n_init=subject.starts, random_state=seed).fit(points)
            seconds.append(perf_counter() - started)
            inertias.append(fitted.inertia_)
        where, metrics = str(device) if name == OURS else "cpu", {"inertia": float(np.mean(inertias))}
        timings.append(
            Timing(contender=name, samples=Samples(tuple(seconds)), workload=labels, device=where, metrics=metrics)
        )
    return timings, fitted


def inertia_excess(timings: Sequence[Timing]) -> dict[Any, float]:
    """By what share gpulab's mean inertia exceeds scikit-learn's, on each data set."""
    inertia = {(each.workload["data"], each.contender): each.metrics["inertia"] for each in part_of(timings, PART)}
    pairs = {data: (ours, inertia[data, scikit_kmeans.NAME]) for (data, name), ours in inertia.items() if name == OURS}
    return {data: ours / theirs - 1 for data, (ours, theirs) in pairs.items() if theirs}


def table(timings: Sequence[Timing]) -> pd.DataFrame:
    rows = [
        {
            "data": timing.workload["data"],
            "shape": str(Shape.of(timing)),
            "contender": timing.contender,
            "seeds": len(timing.samples.wall),
            "median fit": format_seconds(timing.wall),
            "mean inertia": f"{timing.metrics['inertia']:.5g}",
        }
        for timing in part_of(timings, PART)
    ]
    return pd.DataFrame(rows)
