"""Kernels: compiled on first use, loaded once per context, launched with checked arguments."""

import ctypes
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gpulab.cuda import compiler, context, driver
from gpulab.cuda.devices import gpus
from gpulab.cuda.signature import Signature, read_signature
from gpulab.cuda.streams import DEFAULT, Stream, as_stream
from gpulab.errors import CudaError, DeviceFaultError, InputError, OutOfMemoryError

Extent = int | tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """The `__global__` function `name` of a .cu file, built with the macros in `defines`. Making one is free."""

    source: Path
    name: str
    defines: tuple[tuple[str, int], ...] = ()

    def specialized(self, **defines: int) -> "Kernel":
        return Kernel(self.source, self.name, tuple({**dict(self.defines), **defines}.items()))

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
        return int(driver.call("cuOccupancyMaxActiveClusters", self._loaded().handle, config))

    def _loaded(self) -> "_Function":
        return _load(self, gpus()[context.current_index()].architecture, context.current_id())


def build_together(kernels: Iterable[Kernel], architecture: str) -> None:
    """Fill the compile cache on all cores. The kernels of one file and one set of macros share a build."""
    builds = {(kernel.source, frozenset(kernel.defines)): kernel for kernel in kernels}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda kernel: kernel.build(architecture), builds.values()))


class _Function:
    """A kernel in one context. PyCUDA exposes no handle, so each binding loads the image for itself."""

    def __init__(self, image: bytes, name: str) -> None:
        self._image = image + b"\0"  # PTX is read as a C string
        module = driver.call("cuModuleLoadData", self._image)
        self.signature: Signature = read_signature(image, name)
        self.handle = driver.call("cuModuleGetFunction", module, self.signature.symbol.encode())
        # Offsets depend on the compiler (a leading tensor map is not at 0), so only the driver can be trusted.
        self.layout = [driver.call("cuFuncGetParamInfo", self.handle, i) for i in range(len(self.signature.types))]
        self.size = max((offset + size for offset, size in self.layout), default=0)
        names = driver.bindings().CUfunction_attribute
        static = driver.call("cuFuncGetAttribute", names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self.handle)
        self._shared = gpus()[context.current_index()].shared_per_block - static
        limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", self.handle, limit, self._shared)

    @cached_property
    def pycuda(self) -> Any:
        pycuda = driver.pycuda()
        function = pycuda.module_from_buffer(self._image).get_function(self.signature.symbol)
        function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, self._shared)
        # It is kept until the process ends, when PyCUDA would warn that it cannot unload another thread's module.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
        return function.prepare(f"{self.size}s")

    def pack(self, args: tuple[Any, ...]) -> bytes:
        packed = bytearray(self.size)
        for kind, (offset, size), value in zip(
            self.signature.types, self.layout, self.signature.encode(args), strict=True
        ):
            if len(value) != size:
                raise InputError(f"{self.signature} expects {size} bytes for {kind}, but Python's has {len(value)}.")
            packed[offset : offset + size] = value
        return bytes(packed)


@cache
def _load(kernel: Kernel, architecture: str, context_id: int | None, rebuild: bool = True) -> _Function:
    image = kernel.build(architecture)
    try:
        return _Function(image, kernel.name)
    except (DeviceFaultError, OutOfMemoryError):
        raise
    except CudaError as error:
        # The cached image may be damaged, or come from a toolkit that is newer than this driver.
        if rebuild and compiler.discard(kernel.source, architecture, dict(kernel.defines)):
            return _load(kernel, architecture, context_id, rebuild=False)
        raise CudaError(
            f"The driver cannot load {kernel.source.name} built for {architecture}: {error} Update the NVIDIA driver "
            "to match nvcc (CUDA 12.4 at least), and unset GPULAB_ARCH if it names another GPU."
        ) from None


class Launch:
    """A bound launch. PyCUDA makes it where it can; clusters, dependent launches and foreign streams it cannot."""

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
        self._packed = function.pack(args)
        self._plain = function.pycuda if cluster == 1 and not dependent else None
        self._buffer = ctypes.create_string_buffer(self._packed)
        start = ctypes.addressof(self._buffer)
        self._pointers = (ctypes.c_void_p * len(args))(*(start + offset for offset, _ in function.layout))
        self._configs: dict[int, Any] = {}
        self._shape = (grid, block, shared, cluster, dependent)

    def __call__(self, stream: Stream = DEFAULT) -> None:
        if self._plain is not None and (stream.pycuda is not None or not stream.handle):
            try:
                self._plain.prepared_async_call(
                    self._grid, self._block, stream.pycuda, self._packed, shared_size=self._shared
                )
            except driver.pycuda().Error:
                with driver.translated():
                    raise
            return
        config = self._configs.get(stream.handle)
        if config is None:
            config = _config(*self._shape)
            config.hStream = stream.handle
            self._configs = {**dict(list(self._configs.items())[-3:]), stream.handle: config}
        address = ctypes.addressof(self._pointers)
        (status,) = driver.bindings().cuLaunchKernelEx(config, self._function.handle, address, 0)
        if status:
            raise driver.failure(status, f"Launching {self._function.signature.name}")


def _xyz(extent: Extent) -> tuple[int, ...]:
    return (*(map(int, extent) if isinstance(extent, tuple) else [int(extent)]), 1, 1)[:3]


def _config(grid: tuple[int, ...], block: tuple[int, ...], shared: int, cluster: int, dependent: bool) -> Any:
    cuda = driver.bindings()
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes = shared
    attributes = []
    if cluster > 1:
        grouping = cuda.CUlaunchAttribute()
        grouping.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        grouping.value.clusterDim.x, grouping.value.clusterDim.y, grouping.value.clusterDim.z = cluster, 1, 1
        attributes.append(grouping)
    if dependent:
        overlap = cuda.CUlaunchAttribute()
        overlap.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        attributes.append(overlap)
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config
