"""Times thousands of GEMM plans on the first GPU, for tools/fit_gemm_costs.py. It takes minutes on an H100.

python -m tools.sweep_gemm SWEEP.jsonl [CASES]
"""

import json
import math
import random
import sys
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gpulab.cuda import context
from gpulab.cuda.devices import gpus
from gpulab.inputs.shapes import Shape
from gpulab.kernels.gemm.chip import Chip, chip_of
from gpulab.kernels.gemm.cost import ranked_plans
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.rounding import round_up
from gpulab.studies.gemm.cases import TYPES, Case, random_shapes
from gpulab.studies.gemm.contest import build_kernels, require_accurate, run_plan
from tools.gemm_bench import Bench

_SEED = 7  # not the study's, whose random shapes stay unseen
_BATCHES = (1, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)


def shapes() -> list[Shape]:
    """Random ones of the study's kinds, then layers of a model at small batches or with few outputs."""
    draw, found = random.Random(_SEED), random_shapes(120, _SEED)
    for index in range(100):
        n, k = (round_up(round(math.exp(draw.uniform(math.log(700), math.log(10_000)))), 64) for _ in "nk")
        sizes = (draw.choice(_BATCHES), n) if index % 6 else (n + draw.randrange(64), draw.randrange(8, 100))
        found.append(Shape(*sizes, k, draw.choice(("NN", "NT"))))
    return found


def contenders(case: Case, chip: Chip) -> list[Plan]:
    """The model's favourites, and some that it doubts, in case it is wrong about them."""
    ranked = ranked_plans(case.problem, chip, "wgmma")
    favourites = 7 if ranked[0][0] > 100 else 28
    doubted = [plan for time, plan in ranked[favourites:] if time < 1.7 * ranked[0][0]]
    sampled = random.Random(str(case)).sample(doubted, min(len(doubted), favourites // 3))
    return [plan for _, plan in ranked[:favourites]] + sampled


def main(path: str, most: str = "1000") -> None:
    device = gpus()[0]
    with context.activate(device), Path(path).open("w") as file:
        chip, bench = chip_of(device, device.architecture), Bench(device)
        cases = [Case(shape, np.dtype(dtype), "random") for shape in shapes() for dtype in TYPES][: int(most)]
        jobs = {case: contenders(case, chip) for case in cases}
        build_kernels([(plan, case) for case, plans in jobs.items() for plan in plans], chip.architecture)
        for case, plans in tqdm(jobs.items()):
            bench.load(case)
            times = []
            for plan in plans:
                time, error = bench.run(partial(run_plan, plan, device))
                require_accurate(str(plan), case, error)
                times.append((plan, round(time, 3)))
            print(json.dumps({"shape": case.shape, "type": case.dtype.name, "chip": chip, "plans": times}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
