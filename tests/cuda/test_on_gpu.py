import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpulab.cuda import arrays, compiler, driver
from gpulab.cuda.launch import RawKernel
from gpulab.errors import InputError, OutOfMemoryError

pytestmark = pytest.mark.gpu
SOURCE = Path(__file__).with_name("kernels.cu")
PRODUCT = """
import numpy as np, gpulab
a = np.arange(64 * 64, dtype="float32").reshape(64, 64) % 7
"""


class Pair(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_longlong))


def run(program, **environment):
    command = [sys.executable, "-c", PRODUCT + program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_arguments_arrive_through_both_bindings(gpu):
    total, stream = arrays.empty(1, "int64"), driver.pycuda().Stream(flags=1)
    for number, where in enumerate((None, stream, stream.handle)):
        RawKernel(SOURCE, "add_pair")(1, 1, number, Pair(20, 2**40), total, stream=where)
        stream.synchronize()
        assert total.get()[0] == 2**40 + 20 + number


def test_a_struct_of_the_wrong_size_is_refused(gpu):
    short = type("Pair", (ctypes.Structure,), {"_fields_": [("first", ctypes.c_int)]})
    with pytest.raises(InputError, match="expects 16 bytes"):
        RawKernel(SOURCE, "add_pair")(1, 1, 1, short(), None)


def test_a_damaged_cache_entry_is_rebuilt(gpu):
    entry = compiler.cache_entry(SOURCE, gpu.architecture, {"DAMAGED": 1})
    entry.parent.mkdir(parents=True, exist_ok=True)
    entry.write_bytes(b"rubbish")
    values = arrays.to_device(np.ones(3, "float32"))
    RawKernel(SOURCE, "scale").specialized(DAMAGED=1)(1, 32, values, 3, 2)
    assert values.get().tolist() == [2, 2, 2]


def test_out_of_memory_says_how_much_and_does_no_harm(gpu):
    with pytest.raises(OutOfMemoryError, match="GB is free"):
        arrays.empty(2 * gpu.memory, "uint8")
    assert arrays.to_device(np.arange(3)).get().tolist() == [0, 1, 2]


def test_a_fault_is_explained_on_every_later_call():
    printed = run(f"""
from pathlib import Path
from gpulab.cuda import context, launch
def crash():
    with context.activate(gpulab.devices()[0]):
        launch.RawKernel(Path({str(SOURCE)!r}), "scale")(1, 32, 8, 32, 1)
        context.synchronize()
for step in (crash, lambda: gpulab.matmul(a, a)):
    try:
        step()
    except gpulab.GpulabError as error:
        print(error)
""")
    assert printed.count("restart Python") == 2


def test_the_users_own_pycuda_context_is_kept():
    run("""
import pycuda.autoinit, pycuda.driver, pycuda.gpuarray
mine = pycuda.gpuarray.to_gpu(a)
assert (gpulab.matmul(mine, mine, stream=pycuda.driver.Stream()).get() == a @ a).all()
assert pycuda.driver.Context.get_current() == pycuda.autoinit.context
""")


def test_a_first_call_from_a_thread_exits_cleanly():
    run("""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as pool:
    assert (pool.submit(gpulab.matmul, a, a).result() == a @ a).all()
assert (gpulab.matmul(a, a) == a @ a).all()
""")


def test_ptx_for_an_older_architecture_runs():
    run("assert (gpulab.matmul(a, a) == a @ a).all()", GPULAB_ARCH="compute_75")
