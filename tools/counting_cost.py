"""Times what reading hardware counters adds to a diagnosis, for calls of several lengths, and stores that.

python -m tools.counting_cost

It needs an idle GPU. `python -m tools.write_results` then publishes the table.
"""

import json
from functools import partial
from time import perf_counter

from gpulab.cuda import context
from gpulab.cuda.devices import default_gpu
from gpulab.explain.inspection import inspect_kernels
from gpulab.resources import data_path
from gpulab.timing.contender import Contender
from tools.insides import CASES, planted
from tools.insides.__main__ import traced

STORED = data_path("counting_cost.json")
ROUNDS = (1, 40, 70)
"""Of all the uncoalesced kernels, for which the most is read."""


def repeat(launches, rounds):
    for launch in launches * rounds:
        launch()


def main():
    with context.activate(default_gpu()):
        names = [name for name in planted.UNCOALESCED if name != "product_by_columns"]
        launches = [CASES[name].make(False) for name in names]
        rows = []
        for rounds in ROUNDS:
            (seen,) = traced({("all", False): (work := partial(repeat, launches, rounds))}).values()
            began = perf_counter()
            counted = inspect_kernels(seen, Contender("all", work, context.synchronize)).counted
            rows.append({"call": seen.wall, "counted": len(counted), "added": perf_counter() - began})
    STORED.write_text(json.dumps({"gpu": default_gpu().name, "calls": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
