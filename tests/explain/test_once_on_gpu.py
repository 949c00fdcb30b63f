"""Commands, watched blocks and PyTorch's own traces, on a real GPU."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpulab
from gpulab.explain.runs import explain_trace

pytestmark = pytest.mark.gpu
PROGRAMS = Path(__file__).with_name("programs")


def explained(*words):
    command = [sys.executable, "-m", "gpulab", "explain", "--json", "--", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


@pytest.fixture
def step(torch):
    net = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 8)).cuda()
    x, optimizer = torch.randn(4096, 4096, device="cuda"), torch.optim.SGD(net.parameters(), 1e-6)

    def step():
        loss = net(x).sum()
        loss.backward()
        optimizer.step()

    return step


def check_places(diagnosis):
    assert "net(x).sum()" in diagnosis.lines.name[0] and diagnosis.lines.seconds[0] > 0.8 * diagnosis.gpu
    assert diagnosis.modules.name[0] == "Sequential.0" and diagnosis.modules.seconds[0] > 0.7 * diagnosis.gpu
    assert set(diagnosis.ops.name[:2]) == {"aten::addmm", "aten::mm"}
    assert diagnosis.ops.seconds.sum() <= diagnosis.gpu and diagnosis.peak_memory > 4 * 4 * 4096**2


def test_a_function_has_lines_layers_and_operators(step):
    check_places(gpulab.explain(step))


def test_a_watched_loop_has_them_too(step):
    with gpulab.watch() as watch:
        for _ in range(30):
            step()
    assert watch.diagnosis.steps == 30
    check_places(watch.diagnosis)


def test_a_failing_script_is_explained(torch):
    status, result = explained(sys.executable, PROGRAMS / "train.py", 65, 4096, "fail")
    assert (status, result["steps"]) == (1, 65) and result["modules"][0]["name"] == "Net.wide"
    assert "self.wide(x)" in result["lines"][0]["name"]
    assert any(each["every"] == 20 and "time.sleep" in each["what"] for each in result["course"]["recurring"])


@pytest.mark.parametrize("ending", [[], ["reset"]])
def test_a_native_program_is_explained(gpu, nvcc, tmp_path, ending):
    subprocess.run([nvcc, f"-arch={gpu.architecture}", PROGRAMS / "native.cu", "-o", tmp_path / "native"], check=True)
    status, result = explained("sh", "-c", " ".join([str(tmp_path / "native"), "40", *ending]))
    assert (status, result["steps"], result["findings"][0]["cause"]) == (0, 40, "serial_kernel")
    assert 2**26 <= result["peak_memory"] < 2**27


def test_jaxs_autotuner_is_not_taken_for_the_loop():
    if not find_spec("jax"):
        pytest.skip("not run: needs JAX")
    code = """import jax
step, x = jax.jit(lambda x: jax.numpy.tanh(x @ x)), jax.numpy.ones((2048, 2048))
for _ in range(30):
    x = step(x).block_until_ready()"""
    assert explained(sys.executable, "-c", code)[1]["steps"] == 30


def test_inductors_autotuner_is_not_taken_for_the_loop(torch):
    step, x = torch.compile(lambda x: (x * 2).sin()), torch.ones(2**24, device="cuda")
    with gpulab.watch() as watch:
        for _ in range(20):
            step(x)
    assert watch.diagnosis.steps == 20 and watch.diagnosis.ops.name[0].startswith("triton_")


def test_pytorchs_own_trace_is_explained(torch, tmp_path):
    code = f"""import runpy, sys, torch
sys.argv = ["train.py", "8", "4096"]
with torch.profiler.profile(with_stack=True, record_shapes=True, profile_memory=True) as profile:
    runpy.run_path({str(PROGRAMS / "train.py")!r})
profile.export_chrome_trace({str(tmp_path / "trace.json")!r})"""
    subprocess.run([sys.executable, "-c", "import torch._dynamo\n" + code], check=True, timeout=200)
    diagnosis = explain_trace(tmp_path / "trace.json")
    assert diagnosis.steps == 8 and diagnosis.modules.name[0] == "Net_0.Linear_0"
    assert diagnosis.lines.name[0].endswith("in forward") and diagnosis.peak_memory > 4 * 4 * 4096**2
