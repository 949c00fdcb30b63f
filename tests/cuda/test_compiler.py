import subprocess
import sys
from pathlib import Path

import pytest

from gpulab.cuda import compiler, launch, nvrtc
from gpulab.errors import CompileError
from gpulab.timing.ceilings import ARITHMETIC, gpu
from gpulab.timing.events import HOLD


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULAB_CACHE", str(tmp_path / "cache"))
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 1;")
    (tmp_path / "put.cu").write_text('#include "value.cuh"\n__global__ void put(int* x) { *x = VALUE + EXTRA; }')
    return tmp_path / "put.cu"


def hide_compilers(monkeypatch, folder):
    monkeypatch.setattr(sys, "prefix", str(folder))
    for name in ("PATH", "CUDA_HOME"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setattr(nvrtc, "library", lambda: None)


def test_racing_processes_agree_and_their_cache_then_serves_without_nvcc(source, monkeypatch, nvcc):
    program = (
        "import sys, pathlib, gpulab.cuda.compiler as c;"
        "sys.stdout.buffer.write(c.build(pathlib.Path(sys.argv[1]), 'sm_80', {'EXTRA': 0}))"
    )
    racers = [subprocess.Popen([sys.executable, "-c", program, source], stdout=subprocess.PIPE) for _ in range(3)]
    images = [racer.communicate()[0] for racer in racers]
    assert all(image.startswith(b"\x7fELF") for image in images)
    assert len(list((compiler.cache_folder() / "kernels").iterdir())) == 1
    hide_compilers(monkeypatch, source.parent)
    assert compiler.build(source, "sm_80", {"EXTRA": 0}) in images


def test_the_key_follows_headers_macros_and_target_but_not_the_folder(source, tmp_path):
    first = compiler.cache_entry(source, "sm_80", {"EXTRA": 0})
    (tmp_path / "moved").mkdir()
    for name in ("put.cu", "value.cuh"):
        (tmp_path / "moved" / name).write_text((tmp_path / name).read_text())
    assert compiler.cache_entry(tmp_path / "moved" / "put.cu", "sm_80", {"EXTRA": 0}) == first
    assert compiler.cache_entry(source, "sm_80", {"EXTRA": 1}) != first
    assert compiler.cache_entry(source, "sm_86", {"EXTRA": 0}) != first
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 2;")
    assert compiler.cache_entry(source, "sm_80", {"EXTRA": 0}) != first


def test_a_compile_error_shows_the_line_and_caches_nothing(source, nvcc):
    with pytest.raises(CompileError, match=r'put\.cu\(2\).*"EXTRA" is undefined'):
        compiler.build(source, "sm_80", {})
    assert not list(compiler.cache_folder().glob("kernels/*"))


def test_an_architecture_that_nvcc_lacks_names_the_fix(source, nvcc):
    with pytest.raises(CompileError, match="cannot build for sm_30"):
        compiler.build(source, "sm_30", {"EXTRA": 0})


def test_no_compiler_names_the_fix(source, monkeypatch):
    hide_compilers(monkeypatch, source.parent)
    with pytest.raises(CompileError, match="pip install nvidia-cuda-nvrtc"):
        compiler.build(source, "sm_80", {"EXTRA": 0})


def test_an_unusable_cache_folder_names_the_fix(source, monkeypatch):
    monkeypatch.setenv("GPULAB_CACHE", str(Path(__file__)))
    with pytest.raises(CompileError, match="GPULAB_CACHE"):
        compiler.build(source, "sm_80", {"EXTRA": 0})


def test_a_build_is_discarded_only_where_it_can_be_made_again(source, monkeypatch, nvcc):
    build = (source, "sm_80", {"EXTRA": 0})
    compiler.build(*build)
    with monkeypatch.context() as patch:
        hide_compilers(patch, source.parent)
        assert not compiler.discard(*build) and compiler.cache_entry(*build).exists()
    assert compiler.discard(*build) and not compiler.cache_entry(*build).exists()


def test_a_kernel_that_does_not_compile_is_not_blamed_on_the_driver(source, nvcc):
    with pytest.raises(CompileError, match="EXTRA"):
        launch._load(launch.RawKernel(source, "put"), "sm_80", None)


@pytest.fixture
def without_nvcc(monkeypatch, source):
    if not nvrtc.library():
        pytest.skip("not run: needs NVRTC")
    monkeypatch.setattr("gpulab.cuda.nvcc.find", lambda: None)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_86", "sm_90a"])
def test_nvrtc_builds_all_that_the_timers_launch(without_nvcc, architecture):
    kernels = [HOLD, gpu.READ, *filter(None, (gpu.arithmetic_kernel(architecture, kind) for kind in ARITHMETIC))]
    assert all(kernel.name.encode() in kernel.build(architecture) for kernel in kernels)


def test_nvrtcs_errors_show_the_line_or_the_fix(without_nvcc, source):
    with pytest.raises(CompileError, match=r'put\.cu\(2\).*"EXTRA" is undefined'):
        compiler.build(source, "sm_80", {})
    with pytest.raises(CompileError, match="cannot build for sm_30"):
        compiler.build(source, "sm_30", {"EXTRA": 0})


def test_nvrtc_steps_in_for_an_nvcc_that_does_not_work(without_nvcc, source, monkeypatch):
    monkeypatch.setattr("gpulab.cuda.nvcc.find", lambda: "/bin/false")
    assert compiler.build(source, "sm_80", {"EXTRA": 0}).startswith(b"\x7fELF")
