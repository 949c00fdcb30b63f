"""Calling the NVIDIA driver, which needs no Python package, and its failures put into words."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from gpulab.cuda.prototypes import PROTOTYPES
from gpulab.errors import CudaError, DeviceFaultError, NoGpuError, OutOfMemoryError

INVALID_VALUE, _OUT_OF_MEMORY, _NOT_INITIALIZED, NOT_READY = 1, 2, 3, 600
# The CUresult codes after which the driver refuses every further call in the process.
_FAULTS = (700, 702, 710, 714, 715, 716, 717, 718, 719)
_STREAM_CAPTURE = range(900, 909)
_OLDEST = 12000
_INPUT, _OUTPUT = (1,), (2,)  # ctypes' flags for a parameter

_UPDATE = "Update the NVIDIA driver to release {} or later."
_FORKED = (
    "This process was forked from one that had used CUDA, so it cannot use the GPU. Start it with "
    '`multiprocessing.get_context("spawn")`, or pass device="cpu" for code that needs no GPU.'
)


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoGpuError(
            "No NVIDIA driver was found (libcuda.so.1 does not load). Install the driver and check that "
            "`nvidia-smi` lists your GPU. The timers and the studies also take the device cpu."
        ) from None
    status, release = library.cuInit(0), ctypes.c_int()
    if status == _NOT_INITIALIZED:
        raise CudaError(_FORKED)
    if status:
        raise NoGpuError(
            f"The NVIDIA driver offers no usable GPU ({_reason(library, status)}). Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES. The timers and the studies also take the device cpu."
        )
    library.cuDriverGetVersion(ctypes.byref(release))
    if release.value < _OLDEST:
        raise NoGpuError(f"The driver runs CUDA {_dotted(release.value)}, and gpulab needs 12. {_UPDATE.format(525)}")
    return library


@cache
def function(name: str) -> Callable[..., Any]:
    """A driver function. It takes its inputs, returns its output or a tuple of them, and raises if it fails."""
    symbol = name if name in PROTOTYPES else f"{name}_v2"
    if not provides(symbol):
        raise CudaError(f"The driver runs CUDA {version()}, which lacks {name}. {_UPDATE.format(550)}")
    kinds = PROTOTYPES[symbol]
    flags = tuple(_OUTPUT if issubclass(kind, ctypes._Pointer) else _INPUT for kind in kinds)
    bound: Any = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)((symbol, _library()), flags)

    def check(status: int, _: object, arguments: object) -> object:
        if status:
            raise failure(status, name)
        return arguments

    bound.errcheck = check
    return bound  # type: ignore[no-any-return]


@cache
def unchecked(symbol: str) -> Callable[..., int]:
    """The same for where a microsecond counts. It takes ctypes' own objects, and returns the status."""
    return _library()[symbol]


def call(name: str, *args: Any) -> Any:
    return function(name)(*args)


def provides(symbol: str) -> bool:
    return hasattr(_library(), symbol)


def release(name: str, *args: Any) -> None:
    """Call a function that frees something. After a fault or a fork, or at exit, there is nothing left to free."""
    with suppress(CudaError):
        call(name, *args)


def version() -> str:
    """The newest CUDA that the driver runs, such as "12.4"."""
    return _dotted(call("cuDriverGetVersion"))


def _dotted(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _forget() -> None:
    """A forked child asks the driver anew, and is told that it cannot use it."""
    function.cache_clear()
    unchecked.cache_clear()
    _library.cache_clear()


os.register_at_fork(after_in_child=_forget)


def pycuda() -> Any:
    """`pycuda.driver`, initialized."""
    _library()
    if isinstance(module := _import_pycuda(), ImportError):
        raise NoGpuError(
            f"This needs PyCUDA, which cannot be imported ({module}). Install gpulab with its `cuda` extra, or use "
            "environment.yml."
        )
    return module


def has_pycuda() -> bool:
    _library()
    return not isinstance(_import_pycuda(), ImportError)


@cache
def _import_pycuda() -> Any:
    try:
        module = import_module("pycuda.driver")
    except ImportError as error:
        return error
    module.init()
    return module


def failure(status: int, action: str) -> CudaError:
    """The error to raise for a CUresult."""
    reason = _reason(_library(), status)
    if status == _OUT_OF_MEMORY:
        error: CudaError = OutOfMemoryError(
            f"The GPU is out of memory ({action}). Use a smaller size, free other arrays, or look in `nvidia-smi` "
            "for another process that holds memory."
        )
    elif status in _FAULTS:
        error = DeviceFaultError(
            f"A kernel crashed on the GPU: {reason}. It may have been launched before this call, by any library. "
            "The GPU stays unusable in this process, so restart Python or the Jupyter kernel. "
            "`compute-sanitizer python ...` finds the line."
        )
    elif status in _STREAM_CAPTURE:
        error = CudaError(
            f"{action} failed: {reason}. While a graph is being captured, pass device arrays, `out=` and the "
            "capturing stream, so that nothing is allocated, copied to the host or synchronized."
        )
    else:
        error = CudaError(
            _FORKED if status == _NOT_INITIALIZED else f"{action} failed: {reason} (CUDA error {status})."
        )
    error.status = status
    return error


def _reason(library: ctypes.CDLL, status: int) -> str:
    text = ctypes.c_char_p()
    library.cuGetErrorString(status, ctypes.byref(text))
    return (text.value or b"unknown error").decode()


@contextmanager
def translated() -> Iterator[None]:
    """Give PyCUDA's exceptions, which carry a text but no code, the same wording as `call`'s."""
    errors = pycuda().Error
    try:
        yield
    except errors as error:
        for status in (_OUT_OF_MEMORY, _NOT_INITIALIZED, *_FAULTS, *_STREAM_CAPTURE):
            if _reason(_library(), status) in str(error):
                raise failure(status, str(error).partition(" failed")[0]) from error
        raise
