"""Versions of the CUDA stack, for records."""

import re
import subprocess
from contextlib import suppress

from gpulab.cuda import driver
from gpulab.cuda.compiler import find_nvcc
from gpulab.errors import CompileError, NoGpuError


def cuda_versions() -> dict[str, str]:
    """`nvcc` (the toolkit's release) and `driver` (the newest CUDA that the driver runs), each where present."""
    versions = {}
    with suppress(CompileError):
        banner = subprocess.run([find_nvcc(), "--version"], capture_output=True, text=True).stdout
        if release := re.search(r"release ([\d.]+)", banner):
            versions["nvcc"] = release[1]
    with suppress(NoGpuError):
        versions["driver"] = driver.version()
    return versions
