"""gpulab's GEMM as built for older architectures, and for the card that it runs on."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gpulab.cuda import context
from gpulab.cuda.devices import Device
from gpulab.cuda.versions import cuda_versions
from gpulab.inputs.shapes import Shape
from gpulab.studies.gemm.cases import TYPES, Case
from gpulab.studies.gemm.contest import Operands, build_kernels, chosen_plan, contest, run_plan
from gpulab.timing.timing import Timing

GEMM, BUILD, THIS_CARD = "gpulab GEMM", "built for", "this card"
_SHAPES = {"AlexNet's fc7": Shape(256, 4096, 4096, "NT"), "large square": Shape(4096, 4096, 4096, "NN")}
CASES = [Case(shape, np.dtype(dtype), name) for dtype in TYPES for name, shape in _SHAPES.items()]


def targets(device: Device, full: bool = True) -> dict[str, str]:
    """Each build's GPULAB_ARCH, the oldest first. The driver translates an older card's PTX for this one."""
    older = {}
    # CUDA 13 builds for nothing before Turing. Later cards do without Maxwell, so that their runs match under both.
    if (5, 3) < device.capability <= (7, 5) and cuda_versions().get("nvcc", "").startswith("12."):
        older["Maxwell"] = "compute_50"
    if device.capability > (7, 5):
        older["Turing"] = "compute_75"
    if full and device.capability >= (9, 0):
        older["Ampere"] = "compute_80"
    return older | {THIS_CARD: device.architecture}


def time_build(name: str, device: Device) -> Iterator[Timing]:
    """Check and time the kernels that `matmul` picks under this process's GPULAB_ARCH, as the GEMM study does."""
    with context.activate(device):
        plans = {case: chosen_plan(case, device) for case in CASES}
        build_kernels([(plan, case) for case, plan in plans.items()], device.architecture)
        for case, plan in plans.items():
            (timing,) = contest({GEMM: (Operands(case), partial(run_plan, plan, device))}, case, "builds", device)
            yield replace(timing, workload=timing.workload | {BUILD: name}, kernels=(str(plan),))
