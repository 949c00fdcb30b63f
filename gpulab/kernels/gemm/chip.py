"""What the planner knows about a GPU."""

from functools import cache
from typing import NamedTuple

from gpulab.cuda.devices import TENSOR_PATHS, Device, attribute, generation_of, tensor_paths
from gpulab.errors import InputError
from gpulab.kernels.gemm.plan import MAX_CLUSTER, SOURCES
from gpulab.kernels.gemm.problem import Problem

PATHS = ("portable", *TENSOR_PATHS)


class Chip(NamedTuple):
    """`clusters[n - 1]` is how many clusters of n blocks run at once with an SM for each block."""

    architecture: str
    sm_count: int
    shared_per_block: int
    bandwidth: float
    clusters: tuple[int, ...] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        return ("portable", *tensor_paths(self.architecture))

    def has_many_small(self, problem: Problem) -> bool:
        """Whether a batch gives most SMs a matrix, and one small tile covers each."""
        return 2 * problem.matrices >= self.sm_count and max(problem.a.rows, problem.b.rows) <= 64

    def choose_path(self, path: str, problem: Problem) -> str:
        if path == "auto":
            # Gaming cards run TF32 no faster than plain float32, so three products of it would be a loss.
            slow_tf32 = generation_of(self.architecture) not in (80, 90, 100, 103)
            if problem.float32 and slow_tf32:
                return "portable"
            # wgmma's tiles would be mostly empty, and few of its blocks fit on an SM.
            return "mma" if "mma" in self.paths and self.has_many_small(problem) else self.paths[-1]
        self.check_path(path)
        return path

    def check_path(self, path: str) -> None:
        if path != "auto" and path not in self.paths:
            raise InputError(
                f"path={path!r} is not available on {self.architecture}. Use 'auto' or one of {self.paths}."
            )


@cache
def chip_of(device: Device, architecture: str) -> Chip:
    """Describe the current GPU, for kernels built for `architecture`."""
    assert device.index is not None
    bandwidth = (
        2e3 * attribute(device.index, "MEMORY_CLOCK_RATE") * attribute(device.index, "GLOBAL_MEMORY_BUS_WIDTH") / 8
    )
    chip = Chip(architecture, device.sm_count, device.shared_per_block, bandwidth)
    if "wgmma" not in chip.paths:
        return chip
    # SMs come in groups whose sizes differ from card to card, and a cluster cannot straddle two.
    probe = SOURCES["reduce"].specialized(FLOAT32=0, BFLOAT16=0, BATCHED=0)
    counts = (probe.resident_clusters(size, 128, device.shared_per_block) for size in range(2, MAX_CLUSTER + 1))
    return chip._replace(clusters=(device.sm_count, *counts))
