"""Runs one plan of each kind on arrays that are allocated to the byte, for compute-sanitizer to watch."""

import sys

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import gpus
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import ranked_plans
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.problem import Product

SHAPES = [(136, 200, 1816), (21, 131, 1733), (10, 70, 1702)]


def kind(plan):
    return plan.schedule, plan.x_feed, plan.y_feed, plan.cluster > 1, plan.slices > 1, plan.team > 1, plan.tile_y > 64


def main(dtype):
    gpu, random, seen = gpus()[0], np.random.default_rng(0), set()
    with context.activate(gpu):
        chip = chip_of(gpu, gpu.architecture)
        for m, n, k in SHAPES:
            a, b = (random.uniform(-1, 1, shape).astype(dtype) for shape in ((m, k), (k, n)))
            held = [arrays.to_device(a), arrays.to_device(b), arrays.empty((m, n), dtype)]
            product, exact = Product(*map(arrays.layout_of, held)), a.astype(float) @ b
            for path in chip.paths:
                plans = {kind(plan): plan for _, plan in reversed(ranked_plans(product.problem, chip, path))}
                for new in plans.keys() - seen:
                    arrays.fill_bytes(held[2].ptr, held[2].nbytes, 0xFF)
                    Call(product, plans[new], chip, gpu.index)(DEFAULT)
                    np.testing.assert_allclose(held[2].get(), exact, rtol=1e-3, atol=1e-3, err_msg=repr(plans[new]))
                seen |= plans.keys()
    print(f"Ran {len(seen)} kinds of plan.")


if __name__ == "__main__":
    main(sys.argv[1])
