"""What regions of memory held at one moment: a copy, or else a checksum."""

import ctypes
import os
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gpulab.cuda import context, driver, memory
from gpulab.cuda.devices import gpus
from gpulab.cuda.launch import RawKernel
from gpulab.errors import OutOfMemoryError
from gpulab.timing.restore.regions import Region

CHECKSUM = RawKernel(Path(__file__).with_name("checksum.ptx"), "checksum")
_THREADS, _WORDS_PER_THREAD = 256, 64
_PIECE = 2**24  # The bytes that a host thread takes at a time.
_GPU_SHARE, _HOST_SHARE = 1 / 8, 1 / 3  # Of the free memory, for copies.


class Image:
    def __init__(self, region: Region, name: str) -> None:
        self.region, self.name = region, name
        self.nbytes = len(range(*region.locate()))
        self.copy: memory.Buffer | np.ndarray[Any, Any] | None = None
        self.checksum: Hashable = None

    def address(self) -> int | None:
        """Where the region lies now. None once it has been freed or resized."""
        low, high = self.region.locate()
        return low if high - low == self.nbytes else None

    def copy_address(self) -> int:
        assert self.copy is not None
        return self.copy.pointer if isinstance(self.copy, memory.Buffer) else self.copy.ctypes.data


def room_on(gpu: int | None) -> int:
    """The bytes that copies may take there."""
    if gpu is None:
        return int(_HOST_SHARE * psutil.virtual_memory().available)
    with _on(gpu):
        return int(_GPU_SHARE * context.free_memory())


def capture(images: Sequence[Image], copied: Sequence[Image]) -> None:
    """Note what each holds now. Those in `copied` get a copy while there is room, on their GPU or the host."""
    room, taken = cache(partial(room_on, None)), 0  # The host's is slow to ask for, and often not needed.
    for gpu, group in _by_gpu(copied):
        on_gpu = 0 if gpu is None else room_on(gpu)
        for image in group:
            if image.nbytes <= on_gpu:
                with suppress(OutOfMemoryError):
                    image.copy, on_gpu = memory.Buffer(image.nbytes), on_gpu - image.nbytes
            if image.copy is None and taken + image.nbytes <= room():
                image.copy, taken = np.empty(image.nbytes, np.uint8), taken + image.nbytes
            if image.copy is not None and (address := image.address()):
                _move(image.copy_address(), address, image)
    # The host compares with the copy itself, which is quicker.
    summed = [image for image in images if image.copy is None or image.region.gpu is not None]
    for image, checksum in _checksums(summed):
        image.checksum = checksum


def changed(images: Sequence[Image]) -> list[Image]:
    """Those whose region now holds something else."""
    compare, found = ctypes.CDLL(None).memcmp, set()
    compare.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    for image in images:
        address = image.address()
        if not address or (
            image.checksum is None and any(_in_pieces(compare, image.nbytes, address, image.copy_address()))
        ):
            found.add(image)
    summed = [image for image in images if image.checksum is not None and image not in found]
    found |= {image for image, checksum in _checksums(summed) if checksum != image.checksum}
    return [image for image in images if image in found]


def put_back(images: Sequence[Image]) -> None:
    for _, group in _by_gpu([image for image in images if image.copy is not None]):
        for image in group:
            if address := image.address():
                _move(address, image.copy_address(), image)


def clear(images: Sequence[Image]) -> None:
    """Fill their regions with zeros."""
    for gpu, group in _by_gpu(images):
        for image in group:
            if (address := image.address()) and gpu is None:
                ctypes.memset(address, 0, image.nbytes)
            elif address:
                driver.call("cuMemsetD8Async", address, 0, image.nbytes, 0)


def _move(target: int, source: int, image: Image) -> None:
    if image.region.gpu is None:
        _in_pieces(ctypes.memmove, image.nbytes, target, source)
    else:
        memory.copy(target, source, image.nbytes)


def _on(gpu: int | None) -> AbstractContextManager[None]:
    return nullcontext() if gpu is None else context.activate(gpus()[gpu])


def _by_gpu(images: Sequence[Image]) -> Iterator[tuple[int | None, list[Image]]]:
    """Each GPU's images, while it is current and none of its streams has other work. The host's come as None."""
    for gpu in dict.fromkeys(image.region.gpu for image in images):
        wait: Callable[[], None] = (lambda: None) if gpu is None else context.synchronize
        with _on(gpu):
            wait()
            yield gpu, [image for image in images if image.region.gpu == gpu]
            wait()


def _checksums(images: Sequence[Image]) -> list[tuple[Image, Hashable]]:
    found: list[tuple[Image, Hashable]] = []
    for gpu, group in _by_gpu(images):
        spans = [image.region.locate() for image in group]
        found += zip(group, _on_host(spans) if gpu is None else _on_gpu(spans, gpu), strict=True)
    return found


def _in_pieces(work: Callable[..., int], nbytes: int, *addresses: int) -> tuple[int, ...]:
    """`work(*addresses, nbytes)` for each piece of host memory, on all cores."""
    if nbytes <= _PIECE:
        return (work(*addresses, nbytes),)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        pieces = [
            (*(each + start for each in addresses), min(_PIECE, nbytes - start)) for start in range(0, nbytes, _PIECE)
        ]
        return tuple(pool.map(lambda piece: work(*piece), pieces))


def _on_host(spans: list[tuple[int, int]]) -> list[Hashable]:
    def checksum(address: int, nbytes: int) -> int:
        return zlib.crc32((ctypes.c_char * nbytes).from_address(address))

    return [_in_pieces(checksum, high - low, low) for low, high in spans]


def _on_gpu(spans: list[tuple[int, int]], gpu: int) -> list[Hashable]:
    sums = np.zeros(len(spans), np.uint64)
    room = memory.allocation(sums.nbytes)
    driver.call("cuMemsetD8Async", room, 0, sums.nbytes, 0)
    for index, (low, high) in enumerate(spans):
        # Allocations are aligned to more than a word, so whole words stay within them.
        words = -(-high // 8) - low // 8
        blocks = min(words // (_THREADS * _WORDS_PER_THREAD) + 1, 8 * gpus()[gpu].sm_count)
        CHECKSUM(blocks, _THREADS, low // 8 * 8, words, room + 8 * index)
    memory.copy(sums.ctypes.data, room, sums.nbytes)
    return list(sums.tolist())
