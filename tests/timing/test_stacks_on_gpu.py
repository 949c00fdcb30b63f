"""The timers in a process of their own: from wheels alone, beside other threads, and after a fork."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

WHEELS_ALONE = """
import sys
sys.modules["pycuda"] = None
import gpulab, gpulab.cuda.nvcc
gpulab.cuda.nvcc.find = lambda: None
"""
PRODUCTS = {
    "torch": "import torch; a = torch.rand(4096, 4096, device='cuda', dtype=torch.float64)",
    "cupy": "import cupy; a = cupy.random.rand(4096, 4096)",
    "jax": "import jax; jax.config.update('jax_enable_x64', True); a = jax.numpy.ones((4096, 4096))",
}


def run(program, **variables):
    variables = os.environ | variables
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, env=variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("library", PRODUCTS)
def test_the_timers_need_neither_pycuda_nor_nvcc(library, tmp_path):
    pytest.importorskip(library)
    checks = """
flops = 2 * 4096**3
t = gpulab.measure(lambda: a @ a, flops=flops, nbytes=3 * a.nbytes, budget=0.05)
assert t.method == "trace" and t.shares.keys() >= {"memory", "float16"} and flops / t.gpu < 1e14, t
assert t.wall > 0.9 * t.gpu and "nvcc" not in str(gpulab.measure(lambda: a @ a, method="events", budget=0.02))
assert gpulab.sweep(lambda n: {"x": lambda: a + a, "y": lambda: 2 * a}, [1], budget=0.02, cache="cold").races
assert gpulab.explain(lambda: float((a @ a)[0, 0]), budget=0.02).parts["kernels"] > flops / 1e14
with gpulab.phases() as p, p.phase("product"):
    product = a @ a
assert p.seconds["product"] > flops / 1e14, p
"""
    run(WHEELS_ALONE + PRODUCTS[library] + checks, GPULAB_CACHE=str(tmp_path))


def test_threads_can_measure_while_another_launches():
    """The thread that never rests leaves the others little of the GIL, so slow imports come before it starts."""
    run("""
import faulthandler, sys, threading, gpulab
faulthandler.dump_traceback_later(30, exit=True)
from concurrent.futures import ThreadPoolExecutor
from gpulab.cuda import context
from gpulab.timing.events import HOLD
import llvmlite.binding, scipy.special
sys.setswitchinterval(1e-3)
launch, done = lambda: HOLD(1, 32, 1000), threading.Event()
def keep_launching():
    with context.activate(gpulab.devices()[0]):
        while not done.is_set():
            launch()
with ThreadPoolExecutor(3) as pool:
    pool.submit(keep_launching)
    try:
        assert {t.method for t in pool.map(lambda _: gpulab.measure(launch, budget=0.01), range(12))} == {"trace"}
    finally:
        done.set()
""")


@pytest.mark.parametrize("before", ["gpulab.measure(int, budget=0.01)", "import torch; torch.ones(1, device='cuda')"])
def test_a_forked_child_is_told_to_spawn(before):
    printed = run(f"""
import os, sys, numpy, gpulab
{before}
if not os.fork():
    for use in (lambda: gpulab.measure(int), lambda: gpulab.parallel.sum(numpy.ones(3))):
        try:
            use()
        except gpulab.GpulabError as error:
            print(error, flush=True)
    sys.exit()
print("status", os.wait()[1])
""")
    assert printed.count("spawn") == 2 and printed.endswith("status 0\n")


def test_the_kernels_take_pytorchs_tensors_with_neither_pycuda_nor_nvcc(torch, tmp_path):
    checks = """
import torch, gpulab.kernels.gemm.tuning
gpulab.kernels.gemm.tuning._FINALISTS = 2
a = torch.rand(512, 512, device="cuda")
torch.testing.assert_close(gpulab.matmul(a, a, tune=True), a @ a, rtol=1e-4, atol=0)
assert torch.equal(gpulab.parallel.sort(a[0]), a[0].sort().values)
assert abs(gpulab.parallel.sum(a) - a.double().sum().item()) < 1e-6
"""
    run(WHEELS_ALONE + checks, GPULAB_CACHE=str(tmp_path))
