"""The example: heat spreading over a grid, with mistakes that can be removed one at a time."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays
from gpulab.cuda.launch import Kernel, Launch

SPREAD = Kernel(Path(__file__).with_name("heat.cu"), "spread")
STEPS = 8
MISTAKES = ("transfers", "serial_kernel", "allocations", "hidden_syncs")
"""Named after the causes that `explain` should find."""


def initial_grid(side: int) -> NDArray[np.float32]:
    """Small whole numbers, whose means over STEPS steps float32 holds exactly."""
    return (np.add.outer(np.arange(side) % 7, np.arange(side) % 5) ** 2).astype(np.float32)


def on_cpu(grid: NDArray[np.float32]) -> NDArray[np.float32]:
    edged = np.zeros((len(grid) + 2,) * 2, np.float32)
    inner = edged[1:-1, 1:-1]
    inner[:] = grid
    for _ in range(STEPS):
        edged[0], edged[-1] = edged[-2], edged[1]
        edged[:, 0], edged[:, -1] = edged[:, -2], edged[:, 1]
        np.divide(edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:], 4, out=inner)
    return inner


class Heat:
    """A grid in the current context. The arrays are PyCUDA's."""

    def __init__(self, grid: NDArray[np.float32]) -> None:
        self.start = arrays.to_device(grid)
        self.buffers = [arrays.empty(grid.shape, np.float32) for _ in range(2)]
        self._launches: dict[tuple[int, int, int], Launch] = {}

    def run(self, mistakes: Collection[str] = ()) -> Any:
        grid = self.start
        blocks = 4 if "serial_kernel" in mistakes else len(grid)
        for step in range(STEPS):
            out = self.buffers[step % 2]
            if "allocations" in mistakes:
                out = arrays.empty(grid.shape, np.float32)
            spread = self._bind(blocks, grid, out)
            spread()
            if "hidden_syncs" in mistakes:
                assert np.isfinite(out[0, :1].get())
            if "transfers" in mistakes:
                out.set(out.get())
            grid = out
        return grid

    def _bind(self, blocks: int, grid: Any, out: Any) -> Launch:
        """One step's launch. Checking its arguments takes longer than running it, so that is done once."""
        key = blocks, grid.ptr, out.ptr
        if key not in self._launches:
            self._launches[key] = SPREAD.bind(blocks, 256, grid, out, len(grid))
        return self._launches[key]

    def from_host(self, grid: NDArray[np.float32]) -> Any:
        """The fast version, for data that starts and ends on the host."""
        self.start.set(grid)
        return self.run().get()
