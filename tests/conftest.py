import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpulab.cuda import compiler, driver, listings, nvrtc
from gpulab.cuda.context import activate
from gpulab.cuda.devices import gpu_required, gpus
from gpulab.cuda.nvcc import find as find_nvcc
from gpulab.cuda.streams import as_stream
from gpulab.errors import CompileError, NoGpuError
from gpulab.peers.optional import gpu_library
from tests.spin import GpuSpin

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX would take most of the memory.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            gpus()
        except NoGpuError as error:
            if gpu_required():
                pytest.fail(f"GPULAB_REQUIRE_GPU=1, but: {error}", pytrace=False)
            pytest.skip("not run: needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and gpu_required():
        report.outcome = "failed"
        report.longrepr = f"GPULAB_REQUIRE_GPU=1, but this GPU test skipped: {report.longrepr}"
    return report


@pytest.fixture
def gpu():
    """The first GPU, current for the whole test."""
    with activate(gpus()[0]):
        yield gpus()[0]


@pytest.fixture(params=["this driver", "before CUDA 12.5"])
def each_driver(request, monkeypatch):
    if request.param != "this driver":
        provides, new = driver.provides, ("cuCtxRecordEvent", "cuCtxWaitEvent")
        monkeypatch.setattr(driver, "provides", lambda symbol: symbol not in new and provides(symbol))
    return request.param


@pytest.fixture
def torch():
    return gpu_library("torch") or pytest.skip("not run: needs PyTorch built for CUDA")


@pytest.fixture
def delay(gpu):
    """Keeps a stream busy for some tens of milliseconds, by a clock that holds when the GPU is shared."""
    spin = GpuSpin(0.025)
    return lambda handle, times=1: [spin.launch(as_stream(handle)) for _ in range(times)]


@pytest.fixture(scope="session")
def nvcc():
    return find_nvcc() or pytest.skip("not run: needs nvcc")


@pytest.fixture
def disassembler():
    return next(listings._disassemblers(), None) or pytest.skip("not run: needs nvdisasm or cuobjdump")


@pytest.fixture
def build_for(nvcc):
    """Compiles kernels for an architecture and returns their images, or skips where this nvcc does not know it.

    One kernel of each file also goes through NVRTC, as it does for a user who has no nvcc.
    """

    def build(architecture, kernels):
        kernels = list(kernels)
        for kernel in {each.source: each for each in kernels}.values():
            if architecture == "sm_90a" and nvrtc.library():
                assert nvrtc.compile_file(kernel.source, architecture, compiler.options(dict(kernel.defines)))
        try:
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(lambda kernel: kernel.build(architecture), kernels))
        except CompileError as error:
            if "cannot build for" in str(error):
                pytest.skip(f"not run: this nvcc cannot build for {architecture}")
            raise

    return build


@pytest.fixture
def shell(tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "gpulab")
    yield shell
    InteractiveShell.clear_instance()
