"""flashlib and flash-kmeans, two k-means for PyTorch tensors written in Triton, where they are installed."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda.devices import Device

# flash-kmeans' top level would stand in a slow PyTorch loop for missing Triton, so its own module is asked.
_HOMES = {
    "flashlib": ("flashlib", "flash_kmeans"),
    "flash-kmeans": ("flash_kmeans.kmeans_triton_impl", "batch_kmeans_Euclid"),
}
NAMES = tuple(_HOMES)


def usable(gpu: Device) -> tuple[dict[str, Callable[..., Any]], list[str]]:
    """The function of each library that runs on this GPU, and why the others do not."""
    found, reasons, trial = {}, [], np.eye(128, dtype=np.float32)
    for name, (module, function) in _HOMES.items():
        try:
            entry = getattr(import_module(module), function)
            Lloyd(entry, trial, trial[:16], gpu).run(1)
        except ImportError as error:
            reasons.append(f"{name}, which is not installed ({error})")
        except Exception as error:  # Triton and PyTorch have many ways to turn down a GPU.
            reasons.append(f"{name}, which does not run here ({error!r:.200})")
        else:
            found[name] = entry
    return found, reasons


class Lloyd:
    """Iterations of one of the `usable` functions, on a copy of the points that stays on the GPU."""

    def __init__(self, function: Callable[..., Any], points: NDArray[Any], start: NDArray[Any], gpu: Device) -> None:
        torch = import_module("torch")
        self._function, self._points = function, torch.tensor(points, device=str(gpu))[None]
        self._start = torch.tensor(start, dtype=self._points.dtype, device=str(gpu))[None]

    def run(self, iterations: int) -> None:
        # tol=0 spares flashlib a wait in every iteration. It overwrites the centres that it is given.
        self._labels, self._centres, _ = self._function(
            self._points, self._start.shape[1], max_iters=iterations, tol=0.0, init_centroids=self._start.clone()
        )

    def centres(self) -> Any:
        return self._centres[0].float().cpu().numpy()

    def labels(self) -> Any:
        """By the centres from before the last iteration."""
        return self._labels[0].cpu().numpy()
