"""Running Python just before and after each kernel launch, of any library, through CUPTI's callbacks.

A callback takes the GIL on the launching thread, so no other thread of the user's may be calling CUDA meanwhile.
The kernels of a graph make no such launch.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_uint, c_uint32, c_uint64, c_void_p
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

from gpulab.cuda import activity, context, cupti, driver
from gpulab.cuda.prototypes import CU, CUlaunchConfig
from gpulab.errors import CudaError, TracingError

DRIVER_API = 1  # CUpti_CallbackDomain. The runtime's launches pass through the driver's.
LAUNCHES = {
    307: "LaunchKernel",
    442: "LaunchKernel_ptsz",
    477: "LaunchCooperativeKernel",
    478: "LaunchCooperativeKernel_ptsz",
    652: "LaunchKernelEx",
    653: "LaunchKernelEx_ptsz",
}
_PER_THREAD_STREAM = 2


class CallbackData(ctypes.Structure):
    _fields_ = (
        ("callbackSite", c_int),
        *((name, c_uint64) for name in ("functionName", "functionParams", "functionReturnValue")),
        ("symbolName", c_char_p),
        ("context", c_uint64),
    )


class LaunchParams(ctypes.Structure):
    _fields_ = (
        ("f", c_uint64),
        *((f"{extent}Dim{axis}", c_uint) for extent in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        ("hStream", c_uint64),
    )


class LaunchExParams(ctypes.Structure):
    _fields_ = (("config", ctypes.POINTER(CUlaunchConfig)), ("f", c_uint64))


class Launched(NamedTuple):
    key: tuple[str, int, int]
    """The kernel's name, its blocks, and the threads in each."""
    function: int
    stream: int

    def local_memory(self) -> int:
        """Bytes per thread. The handle is a function's, or from some runtimes a kernel's."""
        size = CU["FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES"]
        try:
            return int(driver.call("cuFuncGetAttribute", size, self.function))
        except CudaError:
            return int(driver.call("cuKernelGetAttribute", size, self.function, context.current_index()))

    def drain(self, deadline: float) -> None:
        """Wait for its stream, but not for ever: a kernel may itself be waiting for what the host does next."""
        while True:
            try:
                driver.call("cuStreamQuery", self.stream)
                return
            except CudaError as error:
                if error.status != driver.NOT_READY:
                    raise
            if perf_counter() > deadline:
                raise TracingError("A kernel did not end in time by itself.")


Hook = Callable[[Launched], None]


class Hooks:
    def __init__(self) -> None:
        self._hooks: tuple[Hook, ...] = ()
        self._error: BaseException | None = None
        self._context = 0
        self.callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)(self._called)

    def run(self, call: Callable[[], object], before: Hook, after: Hook) -> None:
        """`call()`, with hooks on its launches in the current context. A hook's error is raised once it is over."""
        self._hooks, self._error, self._context = (before, after), None, context.current_handle()
        try:
            call()
        finally:
            self._hooks = ()
        if self._error:
            raise self._error

    def _called(self, _: int, domain: int, number: int, address: int) -> None:
        hooks = self._hooks
        if not hooks or domain != DRIVER_API or number not in LAUNCHES:
            return
        self._hooks = ()  # While one runs, and for good if it fails.
        try:
            data = CallbackData.from_address(address)
            launch = _launched(LAUNCHES[number], data)
            # A captured launch does not run, and waiting for its stream would spoil the graph.
            if data.context == self._context and not driver.call("cuStreamIsCapturing", launch.stream):
                hooks[data.callbackSite](launch)
            self._hooks = hooks
        except BaseException as error:  # ctypes would print and drop it, even a Ctrl-C.
            self._error = error


def _launched(api: str, data: CallbackData) -> Launched:
    params: Any = (LaunchExParams if "Ex" in api else LaunchParams).from_address(data.functionParams)
    shape = params.config.contents if "Ex" in api else params
    blocks, threads = (
        shape.gridDimX * shape.gridDimY * shape.gridDimZ,
        shape.blockDimX * shape.blockDimY * shape.blockDimZ,
    )
    stream = shape.hStream or _PER_THREAD_STREAM * api.endswith("_ptsz")
    return Launched((activity.demangle(data.symbolName or b"unnamed"), blocks, threads), params.f, stream)


_hooks = cache(Hooks)  # One for the process, so that its callback is never freed.


@contextmanager
def hooked() -> Iterator[Hooks]:
    with cupti.calling_back(_hooks().callback, DRIVER_API, LAUNCHES, context.synchronize):
        yield _hooks()
