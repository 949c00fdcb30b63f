"""What a `gpulab.Kernel` shows of its build."""

import ctypes
import itertools
import pickle
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import gpulab
from gpulab.cuda import compiler, driver, kernel, launch, listings, nvrtc
from gpulab.cuda.footprint import A100, Footprint, Sm, occupancy
from gpulab.errors import CompileError, InputError

SOURCE = """
__global__ void before(int* x) { if (*x) return; *x = 77777; }
LINKAGE __global__ void __launch_bounds__(256, BLOCKS) mix(float* x, int n) {
    __shared__ float tile[1000];
    float kept[40];
    tile[threadIdx.x] = x[n];
    __syncthreads();
    for (int i = 0; i < 40; ++i) kept[i] = x[i * n + threadIdx.x];
    for (int turn = 0; turn < n; ++turn)
        for (int i = 0; i < 40; ++i) kept[i] = kept[i] * kept[(i + 7) % 40] + tile[turn];
    for (int i = 0; i < 40; ++i) x[i * n + threadIdx.x] = kept[i];
}
__global__ void mix2(int* x) { int a[64] = {}; a[x[1]] = 88888; *x = a[x[2]]; if (*x) __trap(); }
"""


def mix(blocks=1, linkage="", name="mix"):
    return gpulab.Kernel(SOURCE, name, {"BLOCKS": blocks, "LINKAGE": linkage})


@pytest.fixture(scope="module", params=["nvcc", "NVRTC"])
def either(request, tmp_path_factory):
    if request.param == "nvcc":
        request.getfixturevalue("nvcc")
    elif not nvrtc.library():
        pytest.skip("not run: needs NVRTC")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPULAB_CACHE", str(tmp_path_factory.mktemp("a cache")))
        patch.setattr("gpulab.cuda." + ("nvrtc.library" if request.param == "nvcc" else "nvcc.find"), lambda: None)
        yield


def test_it_shows_its_own_registers_memory_and_spills(either):
    roomy, tight, indexed = mix(), mix(8, 'extern "C"'), mix(name="mix2")
    assert 64 < roomy.registers <= 255 and (roomy.shared_memory, roomy.spills, roomy.local_memory) == (4000, 0, 0)
    assert tight.registers == 32 and tight.spills > 0 and tight.local_memory > 0
    assert (indexed.shared_memory, indexed.spills, indexed.local_memory) == (0, 0, 256)
    assert roomy.occupancy((16, 16)).limit == "registers" and tight.occupancy(256).limit == "threads"
    assert tight.occupancy(32, shared=40_000).limit == "shared memory"
    for shown in (str(tight), tight._repr_html_()):
        assert "32 per thread" in shown and "4,000 bytes per block" in shown and f"{tight.spills:,} bytes st" in shown
    assert str(pickle.loads(pickle.dumps(tight))) == str(tight)


@pytest.mark.parametrize("linkage", ["", 'extern "C"'])
def test_its_ptx_is_its_own(either, linkage):
    ptx = mix(8, linkage).ptx
    assert ptx.count(".entry") == 1 and ptx.count("{") == ptx.count("}") and "bar.sync" in ptx
    assert not re.search("77777|88888|gpulab_types|looking for", ptx)


def test_its_line_information_names_a_file_with_the_cells_lines(either, shell):
    shell.run_cell_magic("kernel", "", "__global__ void f(int* x) {\n    *x = 5;\n}")
    made = shell.user_ns["f"]
    file = Path(re.search(r'\.file\s+1 "(.*?)"', made.ptx)[1])
    line = int(re.findall(r"\.loc\s+1 (\d+)", made.ptx.partition("st.global")[0])[-1])
    assert (file.name, line, file.read_text().splitlines()[line - 1]) == ("cell.cu", 3, "    *x = 5;")
    cubin = made._function.build("sm_80")
    assert b".debug_line" in cubin and bytes(file.parent) in cubin
    assert "per thread" in shell.display_formatter.format(made)[0]["text/plain"]
    assert shell.display_formatter.format([made])[0]["text/plain"] == "[Kernel(f)]"


def test_errors_leave_out_the_caches_path(either):
    broken = gpulab.Kernel("__global__ void f() {\n oops; }", "f")
    with pytest.raises(CompileError, match=r"\nf\(2\): error"):
        _ = broken.registers
    assert "oops" in str(broken)


def test_its_sass_is_its_own_and_quotes_the_source(either, disassembler):
    tight = mix(8, 'extern "C"').sass
    assert "STL" in tight and "STL" not in mix().sass and "0x15b38" not in tight and "0x15b38" in mix(name="mix2").sass
    assert "cuobjdump" in disassembler or "// mix.cu:7  __syncthreads();" in tight


def test_sass_without_a_tool_that_works_names_the_fix(either, monkeypatch):
    for tools, words in (([], "neither was found"), (["/bin/false"], "none here works")):
        monkeypatch.setattr(listings, "_disassemblers", tools.copy)
        with pytest.raises(CompileError, match=f"nvdisasm or cuobjdump, and {words}.*pip install"):
            _ = mix().sass


def test_gpulabs_own_kernels_get_no_line_information(either):
    assert b".debug_line" not in compiler.build(Path(gpulab.__file__).parent / "timing/hold.cu", "sm_80", {})


@pytest.mark.parametrize(("block", "shared", "words"), [(2048, 0, "at most"), (0, 0, "whole"), (32, -1, "shared is")])
def test_the_occupancy_of_an_impossible_launch_is_refused(block, shared, words):
    with pytest.raises(InputError, match=words):
        mix().occupancy(block, shared=shared)


CALCULATOR = """
#include <cuda_occupancy.h>
extern "C" int blocks(int major, int minor, int threads, int memory, int registers, int block, int shared) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = major, gpu.computeMinor = minor, gpu.numSms = 1, gpu.warpSize = 32;
    gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = threads;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.reservedSharedMemPerBlock = major >= 8 ? 1024 : 0;
    gpu.sharedMemPerBlock = 49152, gpu.sharedMemPerMultiprocessor = memory;
    gpu.sharedMemPerBlockOptin = memory - gpu.reservedSharedMemPerBlock;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, block, shared)) return -1;
    return result.activeBlocksPerMultiprocessor;
}
"""


def test_occupancy_is_that_of_nvidias_calculator(nvcc, tmp_path):
    (tmp_path / "occupancy.cpp").write_text(CALCULATOR)
    flags = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "-o", "occupancy.so", "occupancy.cpp"]
    subprocess.run([nvcc, *flags], cwd=tmp_path, check=True, env={"PATH": f"{Path(nvcc).parent}:/usr/bin:/bin"})
    calculator = ctypes.CDLL(str(tmp_path / "occupancy.so")).blocks
    cards = [((6, 0), 2048, 32, 64), ((6, 1), 2048, 32, 96), ((7, 5), 1024, 16, 64), ((8, 6), 1536, 16, 100)]
    cards += [((8, 9), 1536, 24, 100), ((9, 0), 2048, 32, 228)]
    for sm in (A100, *(Sm("", *card[:3], 1024 * card[3]) for card in cards)):
        for case in itertools.product(range(8, 256, 13), (1, 32, 96, 200, 256, 672, 1024), (0, 100, 9000, 33_000)):
            ours = occupancy(Footprint(case[0], 0, 0, 0, 0), *case[1:], sm)
            assert ours.blocks == calculator(*sm.capability, sm.threads, sm.shared_memory, *case), (sm, case)


def test_a_launch_is_reused_only_for_the_very_same_arguments(nvcc, monkeypatch):
    bound, launched = [], []

    def bind(_, *args, shared):
        bound.append(text := repr((*args, shared)))
        return lambda stream: launched.append(text)

    monkeypatch.setattr(launch.RawKernel, "bind", bind)
    monkeypatch.setattr(kernel, "device_for", lambda *_: None)
    monkeypatch.setattr(kernel.context, "activate", nullcontext)
    monkeypatch.setattr(kernel.context, "current_id", lambda: 1)
    f = gpulab.Kernel("__global__ void f(float x) {}", "f")
    values = [1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(1), np.int8(1), None, 0]
    calls = [((1,), (32,), value, 0) for value in values] + [((2, 1), (32,), 1, 0), ((1,), (32,), 1, 8)]
    for *args, shared in 2 * calls:
        f(*args, shared=shared)
    assert launched == 2 * bound == 2 * list(map(repr, calls))
    f(1, 32, 1)
    for grid in (1.0, (1.0,), (2, 1.0)):
        with pytest.raises(InputError, match="whole numbers"):
            f(grid, (32,) if isinstance(grid, tuple) else 32, 1)


@pytest.mark.gpu
def test_the_driver_agrees(either, gpu):
    for each in (mix(), mix(8, 'extern "C"')):
        handle, blocks = each._function._loaded().handle, ctypes.c_int()
        reported = [driver.call("cuFuncGetAttribute", which, handle) for which in (4, 1, 3)]
        assert [each.registers, each.shared_memory, each.local_memory] == reported
        for block, shared in itertools.product((32, 96, 256), (0, 9000, 40_000)):
            ask = driver._library().cuOccupancyMaxActiveBlocksPerMultiprocessor
            assert not ask(ctypes.byref(blocks), ctypes.c_void_p(handle), block, ctypes.c_size_t(shared))
            assert each.occupancy(block, shared=shared).blocks == blocks.value
    assert gpu.name in str(each)


@pytest.mark.gpu
def test_nvrtc_reports_again_what_it_has_built_before():
    source = mix()._function.source
    assert all(b"registers" in nvrtc.report(source, "sm_80", compiler.options({})) for _ in range(2))
