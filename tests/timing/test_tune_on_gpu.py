"""`gpulab.tune` on kernels."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gpulab
from tests.spin import GpuSpin

pytestmark = pytest.mark.gpu

SCALE = """
__global__ void scale(const float* x, float* y, int n) {
    static_assert(EACH != 3, "three will not do");
    if (EACH == 7) __trap();
    for (int k = 0; k < EACH - (EACH == 5); ++k) {
        const int i = (blockIdx.x * EACH + k) * blockDim.x + threadIdx.x;
        if (i < n) y[i] = 2 * x[i];
    }
}
"""
X = np.arange(2**22, dtype="f")


def scaling(x, y):
    def make(each, block):
        kernel = gpulab.Kernel(SCALE, "scale", {"EACH": each})
        return lambda: (kernel(len(X) // (each * block) + 1, block, x, y, len(X)), y)[1]

    return make


@pytest.mark.parametrize("by", ["wall", "gpu"])
def test_a_kernel_is_tuned_although_its_output_holds_the_answer(by):
    x, y = gpulab.to_device(X), gpulab.to_device(2 * X)
    found = gpulab.tune(scaling(x, y), {"each": [5, 1, 3, 4], "block": [8, 128, 256, 2048]}, 2 * X, by=by, budget=0.6)
    print(found)
    status = found.frame.set_index(["each", "block"]).status
    assert found.best["each"] in (1, 4) and found.best["block"] in (128, 256)
    assert (status[5, 256], status[3, 256], status[1, 2048]) == ("wrong", "failed", "failed")
    assert "three will not do" in found.skipped["each=3, block=256"]
    assert (y.get() == 2 * X).all()
    assert len(gpulab.record(found, verdict=found.verdict).frame) == 6


def test_by_gpu_the_hosts_time_does_not_decide(gpu, each_driver):
    def make(micros):
        launch = GpuSpin(micros * 1e-6).launch
        return lambda: (time.sleep(1e-2 / micros), launch())[1]

    found = gpulab.tune(make, {"micros": [40, 80, 20, 60, 70, 50, 30]}, by="gpu", check=False, budget=0.6)
    assert found.best == {"micros": 20}, found
    assert found.timings["micros=80"].method == ("events" if each_driver == "this driver" else "trace")


def test_cupys_kernels_do_not_inherit_a_result_from_its_memory_pool():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(X)

    def make(each):
        kernel = cupy.RawKernel(f'#define EACH {each}\nextern "C" {SCALE}', "scale")

        def work():
            kernel((len(X) // (each * 256) + 1,), (256,), (x, y := cupy.empty_like(x), np.int32(len(X))))
            return y

        return work

    found = gpulab.tune(make, {"each": [1, 5, 3, 4]}, lambda: 2 * x, budget=0.2)
    print(found)
    assert list(found.skipped) == ["each=5", "each=3"]


def test_pycudas_modules_are_compiled_in_threads_and_run_on_the_callers(gpu, recwarn):
    from pycuda.compiler import SourceModule

    x, y = gpulab.to_device(X), gpulab.to_device(0 * X)

    def make(each):
        kernel = SourceModule(f"#define EACH {each}\n{SCALE}").get_function("scale")
        return lambda: (kernel(x, y, np.int32(len(X)), grid=(len(X) // (each * 256) + 1, 1), block=(256, 1, 1)), y)[1]

    found = gpulab.tune(make, {"each": [1, 5, 2, 4]}, 2 * X, budget=0.2)
    print(found)
    assert list(found.skipped) == ["each=5"]
    assert not [each for each in recwarn if "thread" in str(each.message)]


def test_a_fault_keeps_what_was_measured():
    program = (
        "from tests.timing.test_tune_on_gpu import *\n"
        "u = gpulab.tune(scaling(gpulab.to_device(X), gpulab.to_device(X)), {'each': [1, 4, 7, 5], 'block': [256]})\n"
        "print(u, u.fault, list(u.timings), list(u.frame.status)[2:])"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    print(done.stdout, done.stderr)
    assert "{'each': 7, 'block': 256} ['each=1, block=256', 'each=4, block=256'] ['fault', 'not run']" in done.stdout
    assert done.returncode == 0


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text(encoding="utf-8")
    exec(page.partition("```python")[2].partition("```")[0], names := {})
    print(names["u"])
    assert len(names["u"].timings) == 12 and (names["y"].get() == 2).all()
