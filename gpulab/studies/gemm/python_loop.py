"""What a call costs in a plain Python loop, where no graph hides the launches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import Device
from gpulab.errors import InputError
from gpulab.inputs.shapes import Shape
from gpulab.kernels.gemm.matmul import matmul
from gpulab.peers.optional import gpu_library
from gpulab.studies.gemm.cases import Case
from gpulab.studies.gemm.contest import chosen_plan
from gpulab.studies.jobs import WrongResultError
from gpulab.timing.measure import measure
from gpulab.timing.outputs import Referee
from gpulab.timing.timing import Timing

CASES = [
    Case(Shape(16, 1760, 1760), np.dtype("float16"), "skinny"),
    Case(Shape(16, 1760, 1760), np.dtype("float32"), "skinny"),
    Case(Shape(1281, 1281, 1281), np.dtype("float32"), "large ragged"),
]
_CALLS = 100  # few enough that the driver's queue never fills and makes the host wait


def time_loops(case: Case, device: Device) -> list[Timing]:
    """For each way to call, the host's time ("host") and the time until the GPU has finished too ("loop")."""
    m, n, k, _ = case.shape
    random = np.random.default_rng(0)
    data = [random.uniform(-1, 1, shape).astype(case.dtype) for shape in ((m, k), (k, n), (m, n))]
    calls = {"gpulab on PyCUDA": _bound(matmul, arrays.to_device, data)}
    if cupy := gpu_library("cupy"):
        calls["gpulab on CuPy"] = _bound(matmul, cupy.asarray, data)
    if torch := gpu_library("torch"):
        upload = partial(torch.tensor, device=str(device))
        calls |= {"gpulab on PyTorch": _bound(matmul, upload, data), "PyTorch's mm": _bound(torch.mm, upload, data)}
    referee, timings = Referee(None), []
    for name, call in calls.items():
        result = call()
        try:
            referee.check(name, result)
        except InputError as error:
            raise WrongResultError(f"{name} disagrees with the other ways to multiply {case}.") from error
        loop, launches = partial(_repeat, call), {"launches": float(chosen_plan(case, device).launches)}
        for part, clock in (("host", "cpu"), ("loop", device)):
            options: dict[str, Any] = {"setup": context.synchronize, "calls": _CALLS, "budget": 0.1, "method": "events"}
            timing = measure(loop, device=clock, name=name, restore=False, workload=case.workload(part), **options)
            timings.append(replace(timing, device=str(device), metrics=launches if "gpulab" in name else {}))
    return timings


def _bound(multiply: Callable[..., Any], upload: Callable[[Any], Any], data: list[Any]) -> Callable[[], Any]:
    a, b, out = map(upload, data)
    return partial(multiply, a, b, out=out)


def _repeat(call: Callable[[], object]) -> None:
    for _ in range(_CALLS):
        call()
