"""Finding the copy of one of NVIDIA's libraries that suits this process, its driver and its GPUs."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpulab.cuda import driver
from gpulab.cuda.devices import gpus
from gpulab.errors import NoGpuError

_MAJORS = (13, 12)
_OLDEST_FOR_13 = (7, 5)


def usable_majors() -> list[int]:
    """The CUDA releases that can work here, newest first. Without a GPU, any."""
    try:
        newest = int(driver.version().partition(".")[0])
        if any(gpu.capability < _OLDEST_FOR_13 for gpu in gpus()):
            newest = 12
    except NoGpuError:
        newest = _MAJORS[0]
    return [major for major in _MAJORS if major <= newest]


def wheel_of(name: str) -> str:
    """The package on PyPI that brings a usable "cupti" or "nvrtc"."""
    return f"nvidia-cuda-{name}" + "-cu12" * (usable_majors()[0] == 12)


def toolkit() -> Path:
    return Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")


def load(name: str) -> ctypes.CDLL | None:
    """The copy that PyTorch or JAX has loaded, else this environment's, else the system's. None if none can work."""
    files = [f"lib{name}.so.{major}" for major in usable_majors()]
    for file, mode in [*((file, os.RTLD_NOLOAD) for file in files), *((file, 0) for file in _candidates(files))]:
        with suppress(OSError):
            return ctypes.CDLL(file, mode)
    return None


def folder_of(library: ctypes.CDLL) -> Path:
    origin = ctypes.create_string_buffer(4096)
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), 6, origin)  # RTLD_DI_ORIGIN
    return Path(os.fsdecode(origin.value))


def _candidates(files: list[str]) -> Iterator[str]:
    ours = [*(folder for site in sys.path for folder in Path(site).glob("nvidia/*/lib")), Path(sys.prefix, "lib")]
    for folders in (ours, [toolkit() / "lib64", toolkit() / "extras/CUPTI/lib64"]):
        yield from (str(folder / file) for file in files for folder in folders if (folder / file).exists())
    yield from files  # Wherever the system's loader looks.
