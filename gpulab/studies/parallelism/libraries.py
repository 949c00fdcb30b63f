"""gpulab's sum and sort against the GPU libraries', on resident data. Both libraries sort by radix."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpulab.cuda import arrays
from gpulab.cuda.devices import Device
from gpulab.kernels.parallel.bitonic_sort import sort
from gpulab.kernels.parallel.network import passes
from gpulab.kernels.parallel.tree_sum import sum as gpu_sum
from gpulab.peers.optional import gpu_library
from gpulab.studies.parallelism.break_even import crossing
from gpulab.studies.parallelism.contest import Entrant, contest, races, require_equal
from gpulab.studies.parallelism.limits import Limits
from gpulab.studies.parallelism.programs import SORT, SUM, random_keys
from gpulab.timing.measure import measure
from gpulab.timing.race import race
from gpulab.timing.timing import Label, Timing
from gpulab.timing.units import format_rate, format_seconds

OURS = "gpulab"
_SUM_ROUNDS = 50
SORT_SIZES = {"quick": [2**n for n in range(12, 23, 2)], "full": [2**n for n in (10, 12, 14, *range(16, 23), 24)]}


def time_libraries(program: str, size: int, gpu: Device) -> list[Timing]:
    """Every call allocates its result, as a user's would. A sum ends as a Python number."""
    keys = random_keys(size)
    resident = arrays.to_device(keys)
    works: dict[str, Callable[[], Any]] = {
        OURS: partial(gpu_sum, resident) if program == SUM else partial(sort, resident)
    }
    if torch := gpu_library("torch"):
        tensor = torch.as_tensor(resident, device=str(gpu))
        works["PyTorch"] = lambda: tensor.sum().item() if program == SUM else torch.sort(tensor).values
    if program == SORT and (cupy := gpu_library("cupy")):
        works["CuPy"] = partial(cupy.sort, cupy.asarray(resident))
    labels: dict[str, Label] = {"part": "libraries", "program": program, "size": size}
    if program == SUM:
        # Warm, as the ceiling is measured: PyTorch's temporaries would leave the next sum a cache to write back.
        entrants = {name: Entrant(work, gpu) for name, work in works.items()}
        return contest(entrants, keys.sum(dtype=np.int64), labels, _SUM_ROUNDS)
    expected = np.sort(keys)
    for name, work in works.items():
        require_equal(work(), expected, name, labels)
    if len(works) == 1:
        return [measure(works[OURS], name=OURS, device=gpu, budget=0.05, workload=labels)]
    return list(race(works, device=gpu, budget=0.12, workload=labels, check=False).timings.values())


def sum_table(timings: Sequence[Timing], limits: Limits) -> pd.DataFrame:
    rows = []
    for size, contenders in races(timings, "size", part="libraries", program=SUM).items():
        for name, timing in contenders.timings.items():
            rate = 4 * size / timing.wall
            rates = format_rate(rate, "B"), f"{rate / limits['gpu memory']:.1%}"
            rows.append((name, f"{size:,}", format_seconds(timing.wall), *rates))
    return pd.DataFrame(rows, columns=["sum by", "values", "wall time", "rate", "of the read bandwidth"])


def sort_curves(timings: Sequence[Timing]) -> dict[str, dict[int, Timing]]:
    found: dict[str, dict[int, Timing]] = {}
    for size, contenders in races(timings, "size", part="libraries", program=SORT).items():
        for name, timing in contenders.timings.items():
            found.setdefault(name, {})[size] = timing
    return found


def sort_table(timings: Sequence[Timing]) -> pd.DataFrame:
    rows = []
    for size, contenders in races(timings, "size", part="libraries", program=SORT).items():
        row = {"keys": f"{size:,}", "bitonic passes": passes(size)}
        row |= {name: format_seconds(timing.wall) for name, timing in contenders.timings.items()}
        rows.append(row | {"winner": contenders.winner or "too close to call"})
    return pd.DataFrame(rows)


def radix_takes_over(timings: Sequence[Timing]) -> dict[str, str]:
    """For each library, the size from which its sort stays ahead in wall time."""
    walls = {name: {size: each.wall for size, each in curve.items()} for name, curve in sort_curves(timings).items()}
    found = {name: crossing(curve, walls[OURS]) for name, curve in walls.items() if name != OURS}
    # Radix sort does less work for each key, so a gap that has not begun to close is no proof that it never will.
    return {name: f"over {max(walls[name]):,}" if size == "never" else size for name, size in found.items()}
