"""Late imports of the two driver bindings, and their failures put into words."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from gpulab.errors import CudaError, DeviceFaultError, NoGpuError, OutOfMemoryError

_OUT_OF_MEMORY = 2
# The CUresult codes after which the driver refuses every further call in the process.
_FAULTS = (700, 702, 710, 714, 715, 716, 717, 718, 719)
_STREAM_CAPTURE = range(900, 909)


@cache
def bindings() -> Any:
    """`cuda.bindings.driver`, initialized."""
    try:
        module = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise _not_installed("cuda-bindings", error) from None
    try:
        (status,) = module.cuInit(0)
    except (RuntimeError, OSError):
        raise NoGpuError(
            "No NVIDIA driver was found (libcuda.so.1 does not load). Install the driver and check that "
            "`nvidia-smi` lists your GPU. The timers and the studies also take the device cpu."
        ) from None
    if status:
        raise NoGpuError(
            f"The NVIDIA driver offers no usable GPU ({status.name}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. "
            "The timers and the studies also take the device cpu."
        )
    return module


@cache
def pycuda() -> Any:
    """`pycuda.driver`, initialized."""
    bindings()
    try:
        module = import_module("pycuda.driver")
    except ImportError as error:
        raise _not_installed("PyCUDA", error) from None
    module.init()
    return module


def _not_installed(package: str, error: ImportError) -> NoGpuError:
    return NoGpuError(
        f"{package} cannot be imported ({error}). Install gpulab with its `cuda` extra, or use environment.yml."
    )


def call(name: str, *args: Any) -> Any:
    """Call a driver function by name and return what it gives back: nothing, one value or a list."""
    status, *values = getattr(bindings(), name)(*args)
    if status:
        raise failure(status, name)
    return values[0] if len(values) == 1 else values or None


def failure(status: int, action: str) -> CudaError:
    """The error to raise for a CUresult."""
    reason = _reason(status)
    if status == _OUT_OF_MEMORY:
        return OutOfMemoryError(
            f"The GPU is out of memory ({action}). Use a smaller size, free other arrays, or look in `nvidia-smi` "
            "for another process that holds memory."
        )
    if status in _FAULTS:
        return DeviceFaultError(
            f"A kernel crashed on the GPU: {reason}. It may have been launched before this call, by any library. "
            "The GPU stays unusable in this process, so restart Python or the Jupyter kernel. "
            "`compute-sanitizer python ...` finds the line."
        )
    if status in _STREAM_CAPTURE:
        return CudaError(
            f"{action} failed: {reason}. While a graph is being captured, pass device arrays, `out=` and the "
            "capturing stream, so that nothing is allocated, copied to the host or synchronized."
        )
    return CudaError(f"{action} failed: {reason} (CUDA error {int(status)}).")


def _reason(status: int) -> str:
    _, text = bindings().cuGetErrorString(bindings().CUresult(status))
    return text.decode() if text else "unknown error"


@contextmanager
def translated() -> Iterator[None]:
    """Give PyCUDA's exceptions, which carry a text but no code, the same wording as `call`'s."""
    try:
        yield
    except pycuda().Error as error:
        for status in (_OUT_OF_MEMORY, *_FAULTS, *_STREAM_CAPTURE):
            if _reason(status) in str(error):
                raise failure(status, str(error).partition(" failed")[0]) from error
        raise
