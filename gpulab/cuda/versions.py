"""Versions of the CUDA stack, for records."""

from contextlib import suppress

from gpulab.cuda import driver, nvcc
from gpulab.errors import NoGpuError


def cuda_versions() -> dict[str, str]:
    """`nvcc` (the toolkit's release) and `driver` (the newest CUDA that the driver runs), each where present."""
    versions = {"nvcc": nvcc.version(found)} if (found := nvcc.find()) else {}
    with suppress(NoGpuError):
        versions["driver"] = driver.version()
    return versions
