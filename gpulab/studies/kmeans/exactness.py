"""Who still finds the nearest centre when the data lies far from zero."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from gpulab.cuda.devices import Device
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.peers import flash, scikit_kmeans
from gpulab.studies.kmeans import checks
from gpulab.studies.kmeans.cases import OURS, Shape, normal_points
from gpulab.studies.kmeans.rivals import Rivals

SHAPE = Shape(5000, 128, 100)
OFFSETS = (0, 100, 10_000)
EXPANDED = "NumPy, expanded formula"


def shares(device: Device, rivals: Rivals) -> list[dict[str, Any]]:
    """After one iteration in float32, each contender's labels against the centres by which it chose them."""
    return [
        {"contender": name, "offset": offset, "share": checks.share_nearest(*result)}
        for offset in OFFSETS
        for name, result in _results(offset, device, rivals).items()
    ]


def _results(offset: int, device: Device, rivals: Rivals) -> dict[str, tuple[Any, Any, Any]]:
    """Each contender's points, centres and labels."""
    points = normal_points(SHAPE.points, SHAPE.features) + offset
    start = points[: SHAPE.clusters]

    def label(_: str, function: Callable[..., Any]) -> tuple[Any, Any, Any]:
        peer = flash.Lloyd(function, points, start, device)
        peer.run(1)
        return points, start, peer.labels()

    fitted = scikit_kmeans.iterate(points, start, 1)
    results = {
        EXPANDED: (points, start, ((start * start).sum(axis=1) - 2 * points @ start.T).argmin(axis=1)),
        scikit_kmeans.NAME: (points, fitted.cluster_centers_, fitted.labels_),
        **rivals.each(f"the data offset by {offset:,}", label),
    }
    if device.is_gpu:
        fitted = KMeans(SHAPE.clusters, init=start, max_iter=1, device=device).fit(points)
        results[OURS] = (points, fitted.cluster_centers_, fitted.labels_)
        checks.require_nearest(*results[OURS], OURS)
    return results


def table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    wide = pd.DataFrame(rows).pivot_table("share", "contender", "offset", sort=False)
    wide = wide.map("{:.2%}".format, na_action="ignore")
    return wide.rename(columns="offset {:,}".format).rename_axis(columns=None).reset_index()
