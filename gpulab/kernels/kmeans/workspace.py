"""The memory of one call, and the launches that work in it."""

from typing import Any

from gpulab.cuda import context
from gpulab.cuda.devices import Device
from gpulab.cuda.launch import Extent, Launch, RawKernel
from gpulab.cuda.streams import Stream
from gpulab.kernels.kmeans.launches import bound
from gpulab.kernels.kmeans.memory import Arena, Needs, pass_blocks, regions
from gpulab.kernels.kmeans.plan import Plan, Problem, paths_of

THREADS = 256
"""Of the kernels in every file that names no other number."""


class Workspace:
    """`gpu` must be current for as long as it is used."""

    def __init__(self, problem: Problem, plan: Plan, needs: Needs, gpu: Device, stream: Stream) -> None:
        self.problem, self.plan, self.gpu, self.stream = problem, plan, gpu, stream
        self._dependent, self._context = "wgmma" in paths_of(gpu.architecture), context.current_id()
        self.memory = Arena(regions(problem, plan, needs), stream)
        self.blocks = min(pass_blocks(problem), 12 * gpu.sm_count)
        """Of a pass over the data."""

    def launch(self, kernel: RawKernel, blocks: int, *args: Any, threads: int = THREADS) -> None:
        self.bind(kernel, blocks, threads, *args, dependent=False)(self.stream)

    def bind(
        self, kernel: RawKernel, blocks: Extent, threads: int, *args: Any, shared: int = 0, dependent: bool = True
    ) -> Launch:
        """Hopper sets a `dependent` launch up while the one before still runs, so its kernel must await that."""
        return bound(self._context, kernel, blocks, threads, args, shared, dependent and self._dependent)
