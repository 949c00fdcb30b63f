"""Runs one plan of each kind on arrays that are allocated to the byte, for compute-sanitizer to watch.

The race checker is very slow, so each has few blocks and steps. Two stages make those few go round the ring.
"""

import itertools
import sys

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import gpus
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.launches import Call
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Product

PATHS = {"fma": "portable", "mma": "mma", "persistent": "wgmma", "split_k": "wgmma"}


def runs(float32):
    """M, N, K and a plan. B is stored transposed."""
    step, split = (32, "packed") if float32 else (64, "direct")
    yield 70, 9, 4 * step + 1, Plan("fma", False, 64, 16, slices=2)
    yield 70, 9, 17, Plan("fma", False, 128, 128)
    yield 70, 9, 4 * step + 1, Plan("mma", False, 64, 32, "packed", "packed", stages=3)
    yield 520, 16, 3 * step, Plan("persistent", False, 128, 16, "direct", split)
    yield 300, 16, 3 * step, Plan("persistent", False, 128, 16, "direct", split, multicast_x=2)
    if float32:  # The infinity sends the second patch through the safe path.
        yield 300, 16, 4 * step, Plan("persistent", False, 128, 16, "halves", "halves", stages=3)
        yield 140, 16, 6 * step, Plan("persistent", False, 128, 16, "halves", "halves", stages=3, multicast_x=2)
    else:
        yield 140, 136, 8 * step, Plan("persistent", False, 128, 136)
        yield 300, 136, step, Plan("persistent", False, 128, 136)
        yield 40, 200, 3 * step, Plan("split_k", True, 192, 40, cluster=2, multicast_x=2)
    yield 32, 128, 4 * step, Plan("split_k", True, 128, 32, cluster=2, overlaid=True)
    yield 100, 16, 6 * step, Plan("split_k", False, 64, 16, cluster=2, multicast_x=2)
    yield 100, 100, 3 * step, Plan("split_k", False, 128, 128)
    yield 100, 24, 3 * step, Plan("split_k", False, 64, 16, multicast_x=2, multicast_y=2)
    yield 16, 64, 7 * step, Plan("split_k", True, 64, 16, cluster=3)
    yield 16, 64, 4 * step, Plan("split_k", True, 64, 16, "direct", split, cluster=2, slices=2)
    yield 61, 7, 2 * step + 1, Plan("split_k", False, 64, 8, "threads", "threads")
    yield 61, 7, 2 * step + 2, Plan("split_k", False, 64, 8, "threads", "threads", cluster=2)


def main(dtype):
    gpu, random = gpus()[0], np.random.default_rng(0)
    with context.activate(gpu):
        # With room for one cluster only, persistent blocks take several tiles.
        chip = chip_of(gpu, gpu.architecture)._replace(clusters=(1,) * 8)
        for (m, n, k, plan), batch in zip(runs(dtype == "float32"), itertools.cycle([(), (2,), ()])):
            if PATHS[plan.schedule] in chip.paths:
                print(plan, flush=True)
                a, b = (random.uniform(-1, 1, (*batch, rows, k)).astype(dtype) for rows in (m, n))
                a[..., -1, -1], b[..., -1, 0] = np.inf, np.nan  # so that the last row and column are computed again
                held = [arrays.to_device(x) for x in (a, b, np.full((*batch, m, n), np.nan, dtype))]
                left, right, out = map(arrays.layout_of, held)
                Call(Product(left, right.mT, out), plan, chip, gpu.index)(DEFAULT)
                np.testing.assert_allclose(held[2].get(), a.astype(float) @ b.mT, rtol=1e-3, atol=1e-3)
    print("All were right.")


if __name__ == "__main__":
    main(sys.argv[1])
