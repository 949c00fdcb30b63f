"""Times thousands of GEMM plans on the first GPU, for tools/fit_gemm_costs.py. It takes minutes on an H100.

python -m tools.sweep_gemm SWEEP.jsonl [CASES]
"""

import json
import math
import random
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gpulab.cuda import context
from gpulab.cuda.devices import gpus
from gpulab.cuda.launch import build_together
from gpulab.inputs.shapes import OPS, Shape, random_shapes
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import ranked_plans
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.planning import dense_problem
from gpulab.kernels.rounding import round_up
from tools.gemm_bench import Bench

_SEED = 7  # not the study's, whose random shapes stay unseen
_BATCHES = (1, 4, 8, 16, 24, 32, 48, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 640, 768, 1024)


def shapes() -> list[Shape]:
    """Random ones of the study's kinds, a model's layers with few rows or outputs, and middling, deep and shallow."""
    draw, found = random.Random(_SEED), random_shapes(120, _SEED)

    def size(least: int, most: int, unit: int) -> int:
        return round_up(round(math.exp(draw.uniform(math.log(least), math.log(most)))), unit)

    for index in range(400):
        n, k = (size(700, 10_000, 64) for _ in "nk")
        sizes = (draw.choice(_BATCHES), n) if index % 6 else (n + draw.randrange(64), draw.randrange(8, 100))
        found.append(Shape(*sizes, k, draw.choice(("NN", "NT"))))
    for index in range(200):
        m, n, k = (size(200, 6000, 8 if index % 2 else 64) for _ in "mnk")
        found.append(Shape(m, n, k, draw.choice(("NN", "NT", "NN", "NT", "TN"))))
    for index in range(50):
        m, n = (size(24, 600, 8 if index % 2 else 64) for _ in "mn")
        found.append(Shape(m, n, size(8000, 150_000, 64), draw.choice(OPS)))
    for index in range(70):
        m, n = (size(*span, 8 if index % 2 else 64) for span in ((1500, 30_000), (64, 6000)))
        found.append(Shape(m, n, size(16, 400, 8 if index % 2 else 64), draw.choice(("NN", "NT"))))
    return found


def contenders(ranked: list[tuple[float, Plan]]) -> list[Plan]:
    """The model's favourites, the best of the next tiles, and some at random, in case it is wrong about them."""
    count = 3 if ranked[0][0] > 150 else 10
    near = [plan for time, plan in ranked if time < 1.6 * ranked[0][0]]
    kinds: dict[object, Plan] = {}
    for plan in near[count:]:
        kinds.setdefault((*plan[:6], plan.cluster > 1), plan)
    sampled = random.Random(len(near)).sample(near[: 12 * count], min(len(near), count))
    return list(dict.fromkeys([*near[:count], *list(kinds.values())[:count], *sampled]))


def main(path: str, most: str = "2000") -> None:
    device = gpus()[0]
    with context.activate(device), Path(path).open("w") as file:
        chip, bench = chip_of(device, device.architecture), Bench(device)
        cases = [(shape, np.dtype(dtype)) for shape in shapes() for dtype in ("float32", "float16")][: int(most)]
        jobs = {case: contenders(ranked_plans(dense_problem(*case), chip, "wgmma")) for case in cases}
        kernels = [
            each for case, plans in jobs.items() for plan in plans for each in plan.kernels(dense_problem(*case))
        ]
        build_together(kernels, chip.architecture)
        for (shape, dtype), plans in tqdm(jobs.items()):
            bench.load(shape, dtype)
            times = [(plan, round(bench.microseconds(plan), 3)) for plan in plans]
            print(json.dumps({"shape": shape, "type": dtype.name, "chip": chip, "plans": times}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
