"""What a measurement depends on besides its code. Nothing here names the user or the host."""

import os
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpulab.cuda import driver, nvcc, nvml
from gpulab.cuda.devices import Device, cpu
from gpulab.errors import NoGpuError

# Libraries that can change a timing, by the name that they are imported under.
_LIBRARIES = (
    *("gpulab", "numpy", "scipy", "sklearn", "gensim", "numba", "flashlib", "flash_kmeans", "faiss"),
    *("cuda.bindings", "cupy", "torch", "triton", "jax", "tensorflow"),
)


def environment(device: Device, libraries: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Describe this machine and one of its devices. `libraries` adds versions that Python cannot see."""
    return {
        "device": str(device),
        "gpu": device.name if device.is_gpu else None,
        "driver": nvml.driver_version() if device.is_gpu else None,
        "cuda": _cuda_release() if device.is_gpu else None,
        "architecture": device.architecture or None,
        "libraries": _loaded_libraries() | {name: str(version) for name, version in (libraries or {}).items()},
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "wsl": "microsoft" in platform.release().lower(),
        "cpu": cpu().name,
        "threads": len(os.sched_getaffinity(0)),
        "clocks": nvml.clocks(device) if device.is_gpu else {},
    }


def _cuda_release() -> str | None:
    """The toolkit that compiles the kernels, or without one, the newest that the driver runs."""
    if found := nvcc.find():
        return nvcc.version(found)
    with suppress(NoGpuError):
        return driver.version()
    return None


def _loaded_libraries() -> dict[str, str]:
    """Only what has been imported counts: a library that is merely installed changed nothing."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    versions["pycuda"] = getattr(sys.modules.get("pycuda"), "VERSION_TEXT", None)
    return {"python": platform.python_version()} | {name: str(found) for name, found in versions.items() if found}
