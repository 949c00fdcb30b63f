"""A vocabulary that grows on the GPU, and the launches that turn text into its numbers."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpulab.cuda import arrays, memory
from gpulab.cuda.launch import RawKernel
from gpulab.kernels.rounding import ceil_div

_SOURCE = Path(__file__).with_name("reading.cu")
COUNT_WORDS = RawKernel(_SOURCE, "count_words")
FIND_WORDS = RawKernel(_SOURCE, "find_words")
FIND_SLOTS = RawKernel(_SOURCE, "find_slots")
STORE_WORDS = RawKernel(_SOURCE, "store_words")
NUMBER_TOKENS = RawKernel(_SOURCE, "number_tokens")
REHASH = RawKernel(_SOURCE, "rehash")
RENUMBER = RawKernel(_SOURCE, "renumber")

HASH_MULTIPLIER = 0x100000001B3
STRETCH = 1024

_THREADS = 256


class Table(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("slots", "bytes", "offsets", "counts", "firsts")),
        *((name, ctypes.c_uint64) for name in ("last_slot", "hash_multiplier")),
    ]


class Words(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("text", "starts", "slots", "tokens")),
        ("count", ctypes.c_uint32),
    ]


class Tokenizer:
    """Lives in the current context. reading.cu describes its arrays. Words are numbered in no particular order."""

    def __init__(self) -> None:
        self.paired = False
        """Whether any line has had two words."""
        self._words = self._bytes = self._tokens = self._slots = 0
        self._buffers: dict[str, Any] = {}
        arrays.fill_bytes(self._room("offsets", 8), 8, 0)

    def tokens(self, text: bytearray) -> Any:
        """A GPUArray of the tokens in a piece from `texts_of_file`, or None if it has no words."""
        size, warps = len(text), ceil_div(len(text), STRETCH)
        on_gpu, per_warp = self._room("text", size + 1), self._room("per warp", 4 * warps)
        arrays.write(on_gpu, np.frombuffer(text, np.uint8))
        arrays.fill_bytes(on_gpu + size, 1, ord(" "))
        _launch(COUNT_WORDS, 32 * warps, on_gpu, size, STRETCH, per_warp)
        counts = self._get("per warp", warps, np.uint32)
        if not (count := int(counts.sum())):
            return None
        arrays.write(per_warp, np.cumsum(counts, dtype=np.uint32) - counts)

        tokens, table, results = _empty(count, np.uint32), self._table(count, size), self._room("results", 16)
        words = Words(on_gpu, self._room("starts", 4 * count), self._room("found", 4 * count), tokens.ptr, count)
        arrays.fill_bytes(tokens.ptr, tokens.nbytes, 0)
        arrays.fill_bytes(results, 16, 0)
        _launch(FIND_WORDS, 32 * warps, words, size, STRETCH, per_warp)
        _launch(FIND_SLOTS, count, words, table)
        _launch(STORE_WORDS, count, words, table, self._words, self._bytes, self._tokens, results)
        _launch(NUMBER_TOKENS, count, words, table, results + 8)
        added, paired = self._get("results", 2, np.uint64).tolist()
        self._words += added >> 32
        self._bytes += added & 0xFFFFFFFF
        self._tokens += count
        self.paired |= bool(paired)
        return tokens

    def vocabulary(self) -> tuple[Any, NDArray[np.int64], NDArray[np.int64]]:
        """By number: the words as an Arrow array, their counts, and how many tokens came before each one's first."""
        offsets, text = self._get("offsets", self._words + 1, np.int64), self._get("bytes", self._bytes, np.uint8)
        words = pa.Array.from_buffers(pa.large_string(), self._words, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
        return words, self._get("counts", self._words, np.int64), self._get("firsts", self._words, np.int64)

    def _table(self, count: int, size: int) -> Table:
        """With room for another `count` words of `size` bytes in all."""
        most, old = self._words + count, self._slots
        self._slots = max(old, 1 << (2 * most - 1).bit_length())
        table = Table(
            self._room("slots", 4 * self._slots),
            self._room("bytes", self._bytes + size),
            self._room("offsets", 8 * (most + 1)),
            self._room("counts", 8 * most),
            self._room("firsts", 8 * most),
            self._slots - 1,
            HASH_MULTIPLIER,
        )
        if self._slots > old:
            arrays.fill_bytes(table.slots, 4 * self._slots, 0xFF)
            _launch(REHASH, self._words, table, self._words)
        return table

    def _room(self, name: str, nbytes: int) -> int:
        """The address of a buffer of at least that size, which keeps its contents when it grows."""
        old = self._buffers.get(name)
        if old is None or old.nbytes < nbytes:
            self._buffers[name] = _empty(1 << (nbytes - 1).bit_length(), np.uint8)
            if old is not None:
                memory.copy(self._buffers[name].ptr, old.ptr, old.nbytes)
        return int(self._buffers[name].ptr)

    def _get(self, name: str, count: int, dtype: type) -> NDArray[Any]:
        return arrays.to_host(arrays.dense(self._room(name, 1), (count,), np.dtype(dtype)))


def renumber(tokens: Any, ranks: Any) -> None:
    """Replace each token's number by that element of `ranks`. Both are GPUArrays."""
    _launch(RENUMBER, tokens.size, tokens, tokens.size, ranks)


def _empty(count: int, dtype: type) -> Any:
    """A GPUArray that any thread may free. After an error, one of the reader's may be the one to collect it."""
    owner, layout = arrays.allocate((count,), dtype)
    return arrays.gpuarray().GPUArray((count,), dtype, base=owner, gpudata=layout.pointer)


def _launch(kernel: RawKernel, threads: int, *args: Any) -> None:
    if threads:
        kernel.bind(ceil_div(threads, _THREADS), _THREADS, *args)()
