import os
import subprocess
import sys

import pytest

import gpulab
from gpulab.cuda.devices import Device, resolve
from gpulab.errors import InputError


def without_a_gpu(program, **environment):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GPULAB_REQUIRE_GPU": "0"} | environment
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)


def test_the_cpu_comes_last():
    assert gpulab.devices()[-1] == resolve(" CPU ")
    assert str(resolve("cpu")) == "cpu"


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="Use 'auto', 'cpu' or 'cuda:N'"):
        resolve("gpu0")


def test_auto_falls_back_to_the_cpu_unless_a_gpu_is_required():
    program = "from gpulab.cuda.devices import resolve; print(resolve('auto'))"
    assert without_a_gpu(program).stdout == "cpu\n"
    assert "NoGpuError" in without_a_gpu(program, GPULAB_REQUIRE_GPU="1").stderr


def test_a_kernel_without_a_gpu_says_what_to_do():
    message = without_a_gpu("import gpulab, numpy; a = numpy.eye(2, dtype='f'); gpulab.matmul(a, a)").stderr
    assert "NoGpuError" in message
    assert "nvidia-smi" in message or "`cuda` extra" in message


def test_the_target_is_the_cards_own_unless_forced(monkeypatch):
    monkeypatch.delenv("GPULAB_ARCH", raising=False)
    cards = [Device("card", 1, 0, capability=capability) for capability in ((6, 1), (9, 0), (12, 0))]
    assert [card.architecture for card in cards] == ["sm_61", "sm_90a", "sm_120"]
    monkeypatch.setenv("GPULAB_ARCH", "compute_50")
    assert cards[1].architecture == "compute_50"
    monkeypatch.setenv("GPULAB_ARCH", "hopper")
    with pytest.raises(InputError, match="GPULAB_ARCH"):
        _ = cards[1].architecture
