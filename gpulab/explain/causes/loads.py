"""How busy a kernel keeps each unit of the GPU, and so where it lies on the roofline."""

from typing import NamedTuple

from gpulab.cuda.activity import UPLOAD
from gpulab.explain.causes.kernels import BLOCK_START, PRODUCT, named
from gpulab.explain.observation import PCIE_4, Observation
from gpulab.timing.units import format_rate, format_share
from gpulab.trace import counted
from gpulab.trace.counted import Counted
from gpulab.trace.names import short_name

SECTOR = 32
NEAR, _WAITING = 0.7, 0.4
_MOSTLY = 0.7  # Of a product's instructions. With so many multiply-adds, few of them can be for indices.
ARITHMETIC = ("issue", "integer", "special", "float32", "float64", "tensor")
_WORDS = {
    "memory": "memory bandwidth",
    "host": "the link to the host",
    "blocks": "starting blocks",
    "L1": "L1 and shared memory",
    "L2": "the L2 cache",
    "issue": "instruction issue",
    "integer": "integer arithmetic",
    "special": "special functions and conversions",
    "float32": "float32 arithmetic",
    "float64": "float64 arithmetic",
    "tensor": "the tensor cores",
}
_REMEDIES = {"L1": "fewer accesses", "L2": "fewer accesses", "blocks": "fewer blocks, each with more elements,"}

Loads = dict[str, float]
"""The share of a kernel's time that each unit would need at its peak."""


def loads_of(kernel: Counted, seen: Observation) -> Loads:
    cycles = kernel.total(counted.CYCLES)

    def share(counter: str) -> float:
        peak = kernel.total(f"{counter}.avg.peak_sustained")
        return kernel.total(f"{counter}.avg") / peak / cycles if peak else 0.0

    loads = {unit: max(map(share, counters)) for unit, counters in counted.UNITS.items()}
    sectors = kernel.total(*counted.SECTORS.values(), *counted.LOCAL)
    loads["L1"] = max(loads["L1"], sectors / 4 / max(seen.sm_count, 1) / cycles)  # An L1 serves 128 bytes a cycle.
    loads["memory"] = memory_share(kernel.total(counted.DRAM), kernel)
    loads["host"] = SECTOR * kernel.total(*counted.HOST) / seen.ceilings.get(UPLOAD, PCIE_4) / kernel.seconds
    loads["blocks"] = kernel.blocks * BLOCK_START / kernel.seconds
    return {unit: min(load, 1.0) for unit, load in loads.items()}


def memory_share(nbytes: float, kernel: Counted) -> float:
    return nbytes / kernel.memory_peak / kernel.seconds if kernel.memory_peak else 0.0


class Place(NamedTuple):
    """One launch on the roofline."""

    name: str
    seconds: float
    nbytes: float
    operations: float | None
    """None where they could not be counted."""
    limit: str
    """The busiest unit."""
    share: float


def roofline(seen: Observation) -> list[Place]:
    places = []
    for kernel in seen.counted:
        limit, share = max(loads_of(kernel, seen).items(), key=lambda item: item[1])
        work = kernel.total(counted.DRAM), operations_of(kernel)
        places.append(Place(short_name(kernel.name), kernel.seconds, *work, limit, share))
    return places


def operations_of(kernel: Counted) -> float | None:
    if tensor := kernel.total(*counted.TENSOR):
        return tensor
    if counted.OPERATIONS.keys() <= kernel.values.keys():
        return sum(weight * kernel.values[name] for name, weight in counted.OPERATIONS.items())
    products = kernel.total(counted.FLOAT32, counted.FLOAT64)
    if named(kernel.name, PRODUCT) and products >= _MOSTLY * kernel.total(counted.THREAD_INSTRUCTIONS):
        return 2 * products
    return None


def describe(place: Place) -> str:
    operations = place.operations if place.limit in ("float32", "float64", "tensor") else None
    arithmetic = f" and runs {format_rate(operations / place.seconds, 'op')}" if operations else ""
    return (
        f"By its counters, `{place.name}` moves {format_rate(place.nbytes / place.seconds, 'B')}{arithmetic}. It is "
        f"nearest to the ceiling of {_WORDS[place.limit]}, at {format_share(place.share)}."
    )


def judge(place: Place) -> str:
    """For a kernel in which no cause was found."""
    if place.share < _WAITING:
        return f"`{place.name}` is near no ceiling, so it mostly waits. Nsight Compute shows on which lines."
    if place.share < NEAR:
        return f"`{place.name}` reaches {format_share(place.share)} of the nominal peak of {_WORDS[place.limit]}."
    remedy = _REMEDIES.get(place.limit, "less work or fewer bits")
    return f"`{place.name}` is near the ceiling of {_WORDS[place.limit]}, so only {remedy} would help."
