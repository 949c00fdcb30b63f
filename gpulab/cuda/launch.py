"""Kernels: compiled on first use, loaded once per context, launched with checked arguments."""

import ctypes
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from gpulab.cuda import compiler, context, driver
from gpulab.cuda.devices import gpus
from gpulab.cuda.prototypes import CU, CUlaunchAttribute, CUlaunchConfig
from gpulab.cuda.signature import Signature, read_signature
from gpulab.cuda.streams import DEFAULT, Stream, as_stream
from gpulab.errors import CudaError, DeviceFaultError, InputError, OutOfMemoryError

Extent = int | tuple[int, ...]
SHIPPED: set[str] = set()
"""The symbols of gpulab's own kernels that have been loaded."""


@dataclass(frozen=True)
class RawKernel:
    """The `__global__` function `name` of a .cu file, built with the macros in `defines`. Making one is free.

    It takes memory that is on the current GPU already. `gpulab.Kernel` adds uploads, devices and stream ordering.
    """

    source: Path
    name: str
    defines: tuple[tuple[str, int], ...] = ()

    def specialized(self, **defines: int) -> "RawKernel":
        return RawKernel(self.source, self.name, tuple({**dict(self.defines), **defines}.items()))

    def build(self, architecture: str) -> bytes:
        """Compile into the cache. Needs no GPU."""
        return compiler.build(self.source, architecture, dict(self.defines))

    def bind(
        self, grid: Extent, block: Extent, *args: Any, shared: int = 0, cluster: int = 1, dependent: bool = False
    ) -> "Launch":
        """A launch in the current context, checked and packed once so that repeating it is cheap.

        `shared` is dynamic shared memory in bytes, and `cluster` groups blocks along x. With `dependent`, the kernel
        may start while the one before it still runs, and must wait for it before touching global memory.
        """
        return Launch(self._loaded(), _xyz(grid), _xyz(block), args, shared, cluster, dependent)

    def __call__(self, grid: Extent, block: Extent, *args: Any, shared: int = 0, stream: Any = None) -> None:
        self.bind(grid, block, *args, shared=shared)(as_stream(stream))

    def resident_clusters(self, cluster: int, block: int, shared: int) -> int:
        """How many clusters of this kernel the current GPU runs at once."""
        config = _config((cluster, 1, 1), _xyz(block), shared, cluster, False)
        return int(driver.call("cuOccupancyMaxActiveClusters", self._loaded().handle, ctypes.byref(config)))

    def _loaded(self) -> "_Function":
        return _load(self, gpus()[context.current_index()].architecture, context.current_id())


def build_together(kernels: Iterable[RawKernel], architecture: str) -> None:
    """Fill the compile cache on all cores. The kernels of one file and one set of macros share a build."""
    builds = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for kernel in kernels:  # Each starts as it comes, so a generator's own work overlaps the builds.
            if (key := (kernel.source, frozenset(kernel.defines))) not in builds:
                builds[key] = pool.submit(kernel.build, architecture)
    for build in builds.values():
        build.result()


class _Function:
    """A kernel in one context. PyCUDA exposes no handle, so it loads the image for itself."""

    def __init__(self, image: bytes, name: str) -> None:
        self._image = image + b"\0"  # PTX is read as a C string
        module = driver.call("cuModuleLoadData", self._image)
        self.signature: Signature = read_signature(image, name)
        self.handle = driver.call("cuModuleGetFunction", module, self.signature.symbol.encode())
        # Offsets depend on the compiler (a leading tensor map is not at 0), so only the driver can be trusted.
        # Before CUDA 12.4 it does not tell them, and packs the arguments itself.
        self._layout: list[tuple[int, int]] | None = None
        if driver.provides("cuFuncGetParamInfo"):
            self._layout = [driver.call("cuFuncGetParamInfo", self.handle, i) for i in range(len(self.signature.types))]
        self._size = max((offset + size for offset, size in self._layout or ()), default=0)
        static = driver.call("cuFuncGetAttribute", CU["FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"], self.handle)
        self._shared = gpus()[context.current_index()].shared_per_block - static
        driver.call("cuFuncSetAttribute", self.handle, CU["FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"], self._shared)

    @cached_property
    def pycuda(self) -> Any:
        """The same kernel as PyCUDA launches it, or None where it cannot."""
        if self._layout is None or not driver.has_pycuda() or driver.pycuda().Context.get_current() is None:
            return None
        pycuda = driver.pycuda()
        function = pycuda.module_from_buffer(self._image).get_function(self.signature.symbol)
        function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, self._shared)
        # It is kept until the process ends, when PyCUDA would warn that it cannot unload another thread's module.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
        return function.prepare(f"{self._size}s")

    def pack(self, values: list[bytes]) -> bytes:
        """The arguments at their offsets, as PyCUDA takes them."""
        packed = bytearray(self._size)
        for kind, (offset, size), value in zip(self.signature.types, self._layout or (), values, strict=False):
            if len(value) != size:
                raise InputError(f"{self.signature} expects {size} bytes for {kind}, but Python's has {len(value)}.")
            packed[offset : offset + size] = value
        return bytes(packed)


@cache
def _load(kernel: RawKernel, architecture: str, context_id: int | None, rebuild: bool = True) -> _Function:
    image = kernel.build(architecture)
    try:
        function = _Function(image, kernel.name)
    except (DeviceFaultError, OutOfMemoryError):
        raise
    except CudaError as error:
        # The cached image may be damaged, or come from a toolkit that is newer than this driver.
        if rebuild and compiler.discard(kernel.source, architecture, dict(kernel.defines)):
            return _load(kernel, architecture, context_id, rebuild=False)
        raise CudaError(
            f"The driver cannot load {kernel.source.name} built for {architecture}: {error} Update the NVIDIA driver "
            "to match nvcc or NVRTC, and unset GPULAB_ARCH if it names another GPU."
        ) from None
    if kernel.source.is_relative_to(Path(__file__).parents[1]):
        SHIPPED.add(function.signature.symbol)
    return function


class Launch:
    """A bound launch. PyCUDA, if installed, makes it unless it is clustered, dependent, live or on a foreign stream."""

    def __init__(
        self,
        function: _Function,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        shared: int,
        cluster: int,
        dependent: bool,
    ) -> None:
        self._function, self._grid, self._block, self._shared = function, grid, block, shared
        values = function.signature.encode(args)
        self._structs = {index: arg for index, arg in enumerate(args) if isinstance(arg, ctypes.Structure)}
        self._packed = function.pack(values)
        self._plain = function.pycuda if cluster == 1 and not dependent else None
        self._pointers: Any = (ctypes.c_char_p * len(values))(*values)
        self._on_streams: dict[int, Callable[[], int]] = {}
        self._shape = (grid, block, shared, cluster, dependent)

    def live(self) -> Callable[[Stream], None]:
        """The launch, reading the struct arguments where they lie. Changing one is far cheaper than binding anew."""
        for index, struct in self._structs.items():
            self._pointers[index] = ctypes.addressof(struct)
        return self._by_driver

    def __call__(self, stream: Stream = DEFAULT) -> None:
        if self._plain is not None and (stream.pycuda is not None or not stream.handle):
            try:
                self._plain.prepared_async_call(
                    self._grid, self._block, stream.pycuda, self._packed, shared_size=self._shared
                )
            except driver.pycuda().Error:
                with driver.translated():
                    raise
        else:
            self._by_driver(stream)

    def _by_driver(self, stream: Stream) -> None:
        if status := (self._on_streams.get(stream.handle) or self._on(stream.handle))():
            raise driver.failure(status, f"Launching {self._function.signature.name}")

    def _on(self, stream: int) -> Callable[[], int]:
        config, handle = ctypes.byref(_config(*self._shape, stream)), ctypes.c_void_p(self._function.handle)
        bound = partial(driver.unchecked("cuLaunchKernelEx"), config, handle, self._pointers, None)
        self._on_streams = {**dict(list(self._on_streams.items())[-3:]), stream: bound}
        return bound


def _xyz(extent: Extent) -> tuple[int, ...]:
    return (*(map(int, extent) if isinstance(extent, tuple) else [int(extent)]), 1, 1)[:3]


def _config(
    grid: tuple[int, ...], block: tuple[int, ...], shared: int, cluster: int, dependent: bool, stream: int = 0
) -> CUlaunchConfig:
    wanted: dict[str, tuple[int, ...]] = {"CLUSTER_DIMENSION": (cluster, 1, 1)} if cluster > 1 else {}
    if dependent:
        wanted["PROGRAMMATIC_STREAM_SERIALIZATION"] = (1,)
    attributes = [CUlaunchAttribute(CU[f"LAUNCH_ATTRIBUTE_{name}"], value=value) for name, value in wanted.items()]
    return CUlaunchConfig(*grid, *block, shared, stream, (CUlaunchAttribute * len(wanted))(*attributes), len(wanted))
