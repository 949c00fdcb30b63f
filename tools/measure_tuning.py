"""Searches one space with `tune`, exhaustively and with Kernel Tuner, races the winners, and stores the outcome.

python -m tools.measure_tuning

It needs a GPU, and for Kernel Tuner that and CuPy. `python -m tools.write_results` then publishes the table.
"""

import json
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import gpulab
from gpulab.resources import data_path

STORED = data_path("tuning_runs.json")
SOURCE = Path(__file__).with_name("tuned_product.cu")
SIDE, SECONDS_EACH = 2048, 0.1
MACROS = {"ACROSS": [8, 16, 32], "DOWN": [8, 16], "WIDE": [2, 4, 8], "TALL": [2, 4, 8]}
SPACE = MACROS | {"group": [1, 2, 4, 16]}


def operands():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, SIDE, SIDE)).astype(np.float32)
    return a, b, a @ b


def maker(a, b):
    a, b, c = map(gpulab.to_device, (a, b, np.zeros_like(a)))

    def make(group, **macros):
        kernel, block = gpulab.Kernel(SOURCE, "product", defines=macros), (macros["ACROSS"], macros["DOWN"])
        grid = SIDE // (block[0] * macros["WIDE"]), SIDE // (block[1] * macros["TALL"])

        def run():
            kernel(grid, block, a, b, c, SIDE, group)
            return c

        return run

    return make


def by_tune(a, b, expected):
    return [gpulab.tune(maker(a, b), SPACE, reference=expected).best]


def points_of(space):
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def build_in_turn():
    for macros in points_of(MACROS):
        _ = gpulab.Kernel(SOURCE, "product", defines=macros).signature


def exhaustively(a, b, _):
    """Gives its best three, so that the noise of one measurement does not flatter the others."""
    build_in_turn()
    make = maker(a, b)
    options = {"budget": SECONDS_EACH, "method": "events", "restore": False}
    return sorted(points_of(SPACE), key=lambda point: gpulab.measure(make(**point), **options).seconds)[:3]


def by_kernel_tuner(a, b, expected):
    """With NVRTC, its quickest compiler, and so that points with the same macros share a build."""
    from kernel_tuner import tune_kernel
    from kernel_tuner.accuracy import Tunable

    group = Tunable("group", {each: np.int32(each) for each in SPACE["group"]})
    results, _ = tune_kernel(
        "product",
        SOURCE.read_text(),
        (SIDE, SIDE),
        [a, b, np.zeros_like(a), np.int32(SIDE), group],
        dict(SPACE),
        block_size_names=["ACROSS", "DOWN"],
        grid_div_x=["ACROSS", "WIDE"],
        grid_div_y=["DOWN", "TALL"],
        defines={name: name for name in MACROS},
        answer=[None, None, expected, None, None],
        atol=1e-3,
        lang="cupy",
        quiet=True,
    )
    best = min(results, key=lambda each: each["time"])
    return [{name: int(best[name]) for name in SPACE}]


def timed(search):
    """Importing and starting CUDA are left out."""
    data = operands()
    gpulab.measure(gpulab.to_device(np.zeros(1)).get, budget=0.01)
    for module in ("cupy", "kernel_tuner") if search is by_kernel_tuner else ():
        __import__(module)
    started = perf_counter()
    return search(*data), perf_counter() - started


def from_cold(search):
    with TemporaryDirectory() as cache:
        variables = dict.fromkeys(("GPULAB_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"), cache)
        return gpulab.in_new_process(timed, search, variables=variables)


def searches():
    peer = {f"Kernel Tuner {version('kernel_tuner')}": by_kernel_tuner} if find_spec("kernel_tuner") else {}
    return {"`tune`": by_tune, "Exhaustive": exhaustively} | peer


def store(found):
    a, b, expected = operands()
    make = maker(a, b)
    works = {str(point): make(**point) for points, _ in found.values() for point in points}
    race = gpulab.race(works, reference=expected, budget=0.3)
    rows = []
    for name, (points, seconds) in found.items():
        best = min(points, key=lambda point: race.timings[str(point)].seconds)
        rows.append({"search": name, "seconds": seconds, "point": best, "kernel": race.timings[str(best)].seconds})
    about = {"gpu": gpulab.devices()[0].name, "side": SIDE}
    about |= {"points": len(points_of(SPACE)), "builds": len(points_of(MACROS))}
    STORED.write_text(json.dumps(about | {"seconds_each": SECONDS_EACH, "searches": rows}, indent=1) + "\n")


if __name__ == "__main__":
    store({name: from_cold(search) for name, search in searches().items()})
