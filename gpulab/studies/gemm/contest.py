"""Checks contenders against float64 and then races them: operands cold, launches hidden in a graph."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.cuda.graphs import Graph
from gpulab.cuda.launch import build_together
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import best_plan
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.matmul import matmul
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Product
from gpulab.peers import cublas
from gpulab.studies.gemm.cases import Case
from gpulab.studies.gemm.operands import (
    COLD_BYTES,
    FILLS,
    Referee,
    bytes_needed,
    fill_uniform,
    operand_sets,
    sets_needed,
)
from gpulab.studies.jobs import WrongResultError
from gpulab.timing.events import HOLD
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.timing import Timing

OURS, THEIRS, PADDED = "gpulab", "cuBLAS", "cuBLAS, padded"
_GRAPH_SECONDS = 1e-3  # long enough that starting the graph and reading the clock cost under 1%
_MOST_CALLS = 256
_ROUNDS = 16

Multiply = Callable[[Product, Stream], object]


def require_accurate(name: str, case: Case, error: float) -> None:
    if not error <= _error_limit(case):
        raise WrongResultError(
            f"{name} is wrong on {case}: a row is off by {error:.2g}. Please report this to its authors."
        )


def _error_limit(case: Case) -> float:
    """Above any honest rounding, and far below what a wrong index or a missed step of K gives."""
    rounding = 2e-3 if case.dtype.name == "float16" else 1e-7 * (20 + math.sqrt(case.shape.k))
    # A short row can be small by chance, which inflates its relative error.
    return rounding * (100 if case.shape.n < 8 else 1)


class Operands:
    """One case's operand sets on the current GPU."""

    def __init__(self, case: Case, padded: bool = False) -> None:
        self.case, count = case, sets_needed(case.shape, case.dtype)
        self._memory = arrays.empty(
            bytes_needed(case.shape, case.dtype, count, padded) // case.dtype.itemsize, case.dtype
        )
        fill_uniform(self._memory.ptr, self._memory.size, case.dtype)
        self.sets = operand_sets(case.shape, case.dtype, count, self._memory.ptr, padded)
        self._referee = Referee(self.sets[0])

    def error_of(self, multiply: Multiply) -> float:
        self._referee.poison()
        multiply(self.sets[0], DEFAULT)
        return self._referee.error()

    def graph(self, multiply: Multiply, passes: int = 1) -> Graph:
        return Graph(lambda stream: [multiply(product, stream) for product in self.sets * passes])

    def seconds(self, multiply: Multiply, device: Device) -> float:
        """A quick reading of one call."""
        launch = self.graph(multiply).launch
        return measure(launch, device=device, by="gpu", method="events", calls=len(self.sets), budget=2e-3).seconds

    def best_cublas(self, device: Device) -> Multiply | None:
        """The fastest of the heuristic's algorithms that is also accurate."""
        if cublas.version() is None:
            return None
        offered = [partial(_run_cublas, algorithm) for algorithm in cublas.Gemm(*self.sets[0][:3]).algorithms()]
        ranked = sorted(offered, key=lambda multiply: self.seconds(multiply, device))
        return next((multiply for multiply in ranked if self.error_of(multiply) <= _error_limit(self.case)), None)


def _run_cublas(algorithm: cublas.Algorithm, product: Product, stream: Stream) -> None:
    algorithm(product.a, product.b, product.out, stream)


def _run_ours(product: Product, stream: Stream) -> None:
    matmul(product.a, product.b, product.out, stream=stream)


def run_plan(plan: Plan, device: Device, product: Product, stream: Stream) -> None:
    assert device.index is not None
    Call(product, plan, chip_of(device, device.architecture), device.index)(stream)


def chosen_plan(case: Case, device: Device, path: str = "auto") -> Plan:
    chip, problem = chip_of(device, device.architecture), case.problem
    return best_plan(problem, chip, chip.choose_path(path, problem.float32))


def build_kernels(plans: Iterable[tuple[Plan, Case]], architecture: str) -> None:
    """Compile side by side all that the contests of these plans need."""
    kernels = [kernel for plan, case in plans for kernel in plan.kernels(case.problem)]
    build_together([*kernels, *FILLS.values(), HOLD], architecture)


def against_cublas(case: Case, device: Device) -> list[Timing]:
    """gpulab, cuBLAS where it is installed, and for a ragged case cuBLAS on operands that were padded beforehand."""
    operands = Operands(case)
    entrants: dict[str, tuple[Operands, Multiply]] = {OURS: (operands, _run_ours)}
    for name, theirs in ({THEIRS: operands} | ({PADDED: Operands(case, padded=True)} if case.ragged else {})).items():
        if multiply := theirs.best_cublas(device):
            entrants[name] = (theirs, multiply)
    ours, *rivals = contest(entrants, case, "shapes", device)
    return [replace(ours, kernels=(str(chosen_plan(case, device)),)), *rivals]


def contest(entrants: Mapping[str, tuple[Operands, Multiply]], case: Case, part: str, device: Device) -> list[Timing]:
    errors = {name: operands.error_of(multiply) for name, (operands, multiply) in entrants.items()}
    for name, error in errors.items():
        require_accurate(name, case, error)
    sets = sets_needed(case.shape, case.dtype)
    one_pass = [sets * operands.seconds(multiply, device) for operands, multiply in entrants.values()]
    passes = max(1, min(math.ceil(_GRAPH_SECONDS / min(one_pass)), _MOST_CALLS // sets))
    graphs = {name: operands.graph(multiply, passes).launch for name, (operands, multiply) in entrants.items()}
    options: dict[str, object] = {
        "device": device,
        "by": "gpu",
        "method": "events",  # The gaps between a graph's launches count too.
        "calls": sets * passes,
        "cache": "warm" if sets * case.nbytes >= COLD_BYTES else "cold",
        "budget": _ROUNDS * sum(passes * seconds + 5e-4 for seconds in one_pass),
        "workload": case.workload(part),
    }
    if len(graphs) > 1:
        timings = race(graphs, check=False, **options).timings  # type: ignore[arg-type]
    else:
        timings = {name: measure(launch, name=name, **options) for name, launch in graphs.items()}  # type: ignore[arg-type]
    return [
        replace(timing, cache="cold", flops=case.flops, nbytes=case.nbytes, metrics={"error": errors[name]})
        for name, timing in timings.items()
    ]
