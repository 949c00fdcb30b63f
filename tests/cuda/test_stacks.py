"""Drivers and machines that no test machine has, from a stand-in for the driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import ctypes, os, sys, types
sys.modules["pycuda"] = None
import gpulab
from gpulab.cuda import context, devices, driver, libraries
waits = (ctypes.c_int * 3).in_dll(ctypes.CDLL("libcuda.so.1"), "waits")
def start(index): return driver.call("cuDevicePrimaryCtxRetain", index)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("driver"), shutil.which("gcc") or pytest.skip("not run: needs gcc")
    source = Path(__file__).with_name("driver.c")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", folder / "it.so"], check=True
    )

    def run(program, version=12020, capability=8):
        stack = {"DRIVER_VERSION": str(version), "CAPABILITY": str(capability), "GPULAB_REQUIRE_GPU": "0"}
        code = f"import ctypes; ctypes.CDLL({str(folder / 'it.so')!r})" + PRELUDE + program
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | stack)
        return (result.stdout + result.stderr).strip()

    return run


def test_auto_is_the_current_gpu_or_else_one_in_use(run):
    program = """
print(devices.resolve(), devices.gpus_in_use())
start(2); print(devices.resolve())
driver.call("cuCtxSetCurrent", start(1)); print(devices.resolve())
"""
    assert run(program).split() == ["cuda:0", "[]", "cuda:2", "cuda:1"]


def test_auto_waits_for_every_gpu_in_use_and_a_named_one_for_itself(run):
    program = """
with gpulab.phases(device="cuda:0"): start(2)
print(waits[2])
with gpulab.phases(): start(1)
print(*map(bool, waits), context.current_index())
"""
    assert run(program).split() == ["0", "True", "True", "True", "0"]


def test_a_timing_follows_the_work_and_leaves_the_users_current_gpu(run):
    program = """
from contextlib import nullcontext
from gpulab.cuda.activity import Op
from gpulab.timing import passes, session
from gpulab.trace.trace import Trace
ran = Trace(1, 1, (Op("kernel", "a", 0, 1, device=0), Op("kernel", "b", 0, 9, device=2)))
session.tracing = lambda calls: nullcontext(types.SimpleNamespace(trace=lambda contender: ran))
passes.sample_gpu = lambda *args, **options: {}
current = set()
timing = gpulab.measure(lambda: (start(2), current.add(context.current_index())), budget=0.01)
print(timing.device, current, waits[2] > len(timing.samples.wall), context.current_index())
"""
    assert run(program) == "cuda:2 {0} True 0"


@pytest.mark.parametrize(
    "call", ["gpulab.measure(int)", "gpulab.devices()", "gpulab.phases(device='cuda').__enter__()"]
)
def test_a_forked_child_is_told_to_spawn(run, call):
    printed = run(f"""
gpulab.devices()
if not os.fork():
    try: {call}
    except gpulab.GpulabError as error: print(error, gpulab.measure(int, device="cpu", budget=0.01).device)
    sys.exit()
print("status", os.wait()[1])
""")
    assert 'get_context("spawn")' in printed and printed.endswith("cpu\nstatus 0")


def test_what_a_driver_lacks_is_put_into_words(run):
    assert "runs CUDA 12.2, which lacks cuFuncGetParamInfo. Update" in run("driver.call('cuFuncGetParamInfo', 0, 0)")


@pytest.mark.parametrize("started", [False, True])
def test_a_gpu_that_is_in_use_and_out_of_reach_is_not_timed_as_the_cpu(run, started):
    program = f"""
backend = types.SimpleNamespace(is_initialized=lambda: {started})
sys.modules["torch"] = types.SimpleNamespace(cuda=backend, xpu=backend)
print(devices.resolve())
"""
    printed = run(program, version=11080)
    assert "PyTorch is using a GPU" in printed and "release 525" in printed if started else printed == "cpu"


@pytest.mark.parametrize(("version", "capability", "major"), [(12020, 8, 12), (13000, 8, 13), (13000, 6, 12)])
def test_the_library_that_is_loaded_suits_the_driver_and_the_card(run, tmp_path, version, capability, major):
    for release, folder in ((12, "cuda_x"), (13, "cu13")):
        (home := tmp_path / "nvidia" / folder / "lib").mkdir(parents=True)
        command = ["gcc", "-shared", "-xc", "-", f"-Wl,-soname,libx.so.{release}", "-o", home / f"libx.so.{release}"]
        subprocess.run(command, input=f"int release() {{ return {release}; }}", text=True, check=True)
    program = f"sys.path.append({str(tmp_path)!r}); print(libraries.load('x').release())"
    assert run(program, version, capability) == str(major)
    loaded = f"ctypes.CDLL({str(tmp_path / 'nvidia/cuda_x/lib/libx.so.12')!r}); {program}"
    assert run(loaded, version, capability) == "12"
