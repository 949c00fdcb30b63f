"""What the clusters of real data look like."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from gpulab.kernels.rounding import ceil_div
from gpulab.results.style import captioned, figure
from gpulab.studies.kmeans.real_data import DIGITS, PHOTO, Subject

_MOST_DOTS = 5000


def picture(subject: Subject, fitted: Any, source: str) -> Figure:
    draw = {PHOTO: _photo, DIGITS: _digits}.get(subject.name, _scatter)
    return captioned(*draw(subject, fitted.cluster_centers_, fitted.labels_), source)


def _photo(subject: Subject, centres: Any, labels: Any) -> tuple[Figure, str]:
    fig, axes = figure(1, 2, size=(9, 3.7))
    repainted = centres[labels].round().clip(0, 255).astype(np.uint8).reshape(subject.values.shape)
    for ax, image in zip(axes, (subject.values, repainted), strict=True):
        ax.imshow(image)
        ax.set_title(f"{len(np.unique(image @ [65536, 256, 1])):,} colours")
        ax.set_axis_off()
    return fig, "A photo by danielbuechele (CC BY 2.0), and each pixel replaced by its centre"


def _digits(subject: Subject, centres: Any, labels: Any) -> tuple[Figure, str]:
    fig, axes = figure(1, len(centres), size=(9, 1.7))
    for index, ax in enumerate(axes):
        ax.imshow(centres[index].reshape(8, 8), cmap="Greys")
        ax.set_title(str(np.count_nonzero(labels == index)), loc="center", fontweight="normal", fontsize=9)
        ax.set_axis_off()
    return fig, "The centres of the handwritten digits, with each cluster's size"


def _scatter(subject: Subject, centres: Any, labels: Any) -> tuple[Figure, str]:
    step = ceil_div(len(labels), _MOST_DOTS)
    dots, names = subject.points[::step], ("first feature", "second feature")
    if min(dots.shape) > 2 and np.ptp(dots, axis=0).any():
        projection = PCA(2, random_state=0).fit(dots)
        dots, centres = projection.transform(dots), projection.transform(centres)
        names = ("first principal component", "second principal component")
    elif dots.shape[1] == 1:
        dots, centres = np.c_[dots, labels[::step]], np.c_[centres, range(len(centres))]
        names = ("the feature", "cluster")
    fig, (left, right) = figure(1, 2, size=(9, 4), width_ratios=(3, 2))
    colours = np.resize([*(f"C{index}" for index in range(7)), "silver"], len(centres))
    left.scatter(*dots.T[:2], s=8, c=colours[labels[::step]], alpha=0.6, linewidths=0)
    left.scatter(*centres.T[:2], marker="x", color="black")
    left.set(title="Points and centres", xlabel=names[0], ylabel=names[1])
    right.bar(range(len(centres)), np.bincount(labels, minlength=len(centres)), color=colours)
    right.set(title="Sizes", xlabel="cluster", ylabel="points")
    right.locator_params(integer=True)
    return fig, f"Your {len(labels):,} points in {len(centres)} clusters"
