"""flashlib and flash-kmeans, two k-means for PyTorch tensors written in Triton, where they are installed."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.devices import Device
from gpulab.peers.optional import gpu_library

# flash-kmeans' top level would stand in a slow PyTorch loop for missing Triton, so its own module is asked.
_HOMES = {
    "flashlib": ("flashlib", "flash_kmeans"),
    "flash-kmeans": ("flash_kmeans.kmeans_triton_impl", "batch_kmeans_Euclid"),
}


def contenders(
    points: NDArray[Any], start: NDArray[Any], iterations: int, device: str | Device
) -> dict[str, Callable[..., tuple[Any, Any]]]:
    """For each installed library, a call that iterates from `start` on a copy of the points that stays on the GPU.

    A call returns the centres, and the labels by the centres before the last, as tensors. It takes another
    number of `iterations` by keyword.
    """
    functions = {}
    for name, (module, function) in _HOMES.items():
        with suppress(ImportError):
            functions[name] = getattr(import_module(module), function)
    if not functions or (torch := gpu_library("torch")) is None:
        return {}
    batch = torch.tensor(points, device=str(device))[None]
    first = torch.tensor(start, dtype=batch.dtype, device=str(device))[None]
    return {
        name: partial(_iterate, function, batch, first, iterations=iterations) for name, function in functions.items()
    }


def warm_up(points: int, features: int, clusters: int, dtype: str, device: str | Device) -> None:
    """Fill Triton's cache on disk. Both libraries compile anew for each shape and type."""
    zeros = np.zeros((points, features), dtype)
    for call in contenders(zeros, zeros[:clusters], 1, device).values():
        call()


def _iterate(function: Callable[..., Any], batch: Any, first: Any, iterations: int) -> tuple[Any, Any]:
    # tol=0 spares flashlib a wait in every iteration. It overwrites the centres that it is given.
    labels, centres, _ = function(batch, first.shape[1], max_iters=iterations, tol=0.0, init_centroids=first.clone())
    return centres[0], labels[0]
