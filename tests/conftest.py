import pytest

from gpulab.cuda.context import activate
from gpulab.cuda.devices import gpu_required, gpus
from gpulab.errors import NoGpuError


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
