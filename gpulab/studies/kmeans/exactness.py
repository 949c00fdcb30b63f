"""Who still finds the nearest centre when the data lies far from zero."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from gpulab.cuda.devices import Device
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.peers import flash, scikit_kmeans
from gpulab.studies.kmeans import checks
from gpulab.studies.kmeans.cases import OURS, Shape, normal_points

SHAPE = Shape(5000, 128, 100)
OFFSETS = (0, 100, 10_000)
EXPANDED = "NumPy, expanded formula"


def shares(device: Device, peers: Mapping[str, Callable[..., Any]]) -> list[dict[str, Any]]:
    """After one iteration in float32, each contender's labels against the centres by which it chose them."""
    rows = []
    for offset in OFFSETS:
        points = normal_points(SHAPE.points, SHAPE.features) + offset
        start = points[: SHAPE.clusters]
        fitted = scikit_kmeans.iterate(points, start, 1)
        results = {
            EXPANDED: (start, ((start * start).sum(axis=1) - 2 * points @ start.T).argmin(axis=1)),
            scikit_kmeans.NAME: (fitted.cluster_centers_, fitted.labels_),
        }
        for name, function in peers.items():
            peer = flash.Lloyd(function, points, start, device)
            peer.run(1)
            results[name] = (start, peer.labels())
        if device.is_gpu:
            fitted = KMeans(SHAPE.clusters, init=start, max_iter=1, device=device).fit(points)
            results[OURS] = (fitted.cluster_centers_, fitted.labels_)
            checks.require_nearest(points, *results[OURS], OURS)
        for name, result in results.items():
            rows.append({"contender": name, "offset": offset, "share": checks.share_nearest(points, *result)})
    return rows


def table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    wide = pd.DataFrame(rows).pivot_table("share", "contender", "offset", sort=False).map("{:.2%}".format)
    return wide.rename(columns="offset {:,}".format).rename_axis(columns=None).reset_index()
