"""A kernel's parameter types, read from its mangled name, and arguments checked against them."""

import ctypes
import operator
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpulab.cuda.activity import demangle
from gpulab.cuda.arrays import DeviceArray, describe, type_name
from gpulab.errors import InputError

_PROBE = "gpulab_types"
_NUMBERS = {
    "char": "int8",
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__half": "float16",
    "float": "float32",
    "double": "float64",
}


@dataclass(frozen=True)
class Signature:
    name: str
    symbol: str
    types: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.types)})"

    def encode(self, args: tuple[Any, ...]) -> list[bytes]:
        """Each argument's bytes.

        A number takes a Python or NumPy number that fits. A pointer takes a contiguous device array of its type, a
        `DeviceArray` with any strides, an address or None. A struct takes the ctypes.Structure of the same name.
        """
        if len(args) != len(self.types):
            raise InputError(f"{self} takes {len(self.types)} arguments, not {len(args)}.")
        encoded = []
        for position, (kind, value) in enumerate(zip(self.types, args, strict=True), 1):
            try:
                encoded.append(_encode(kind, value))
            except (TypeError, OverflowError) as error:
                raise InputError(f"Argument {position} of {self} must be {kind}: {error}.") from None
        return encoded


def type_probe(name: str) -> str:
    """Source that puts a kernel's types into the image, also where `extern "C"` keeps them out of its own name."""
    return f'#line 1 "gpulab, looking for the kernel"\n__global__ void {_PROBE}(decltype({name})*) {{}}\n'


def read_signature(image: bytes, name: str) -> Signature:
    """The signature of the kernel `name` in a cubin or PTX image."""
    for symbol in (name, _PROBE):
        if match := re.search(rb"_Z%d%s\w+" % (len(symbol), re.escape(symbol.encode())), image):
            text = demangle(match[0]).removeprefix(f"{_PROBE}(void (*)").removesuffix(")" * (symbol == _PROBE))
            listed = text.partition("(")[2].removesuffix(")").replace(" const", "")
            types = re.split(r", (?![^<]*>)", listed) if listed else ()
            return Signature(name, match[0].decode() if symbol == name else name, tuple(types))
    raise InputError(f"No kernel is called {name!r}. Declare it at file scope.")


def _encode(kind: str, value: Any) -> bytes:
    if kind.endswith("*"):
        return _address(kind[:-1], value).to_bytes(8, "little")
    if kind not in _NUMBERS:
        if not isinstance(value, ctypes.Structure) or type(value).__name__ != kind:
            raise TypeError(f"got {type(value).__name__}, not a ctypes.Structure of that name")
        return bytes(value)
    dtype = np.dtype(_NUMBERS[kind])
    if dtype.kind != "f":
        return operator.index(value).to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i")
    if not isinstance(value, Real):
        raise TypeError(f"got {type(value).__name__}")
    return bytes(dtype.type(value).tobytes())


def _address(pointee: str, value: Any) -> int:
    if value is None or isinstance(value, int):
        return value or 0
    array = describe(value)
    if array is None:
        raise TypeError(f"got {type(value).__name__}, which is not on the GPU; upload it first")
    if pointee in _NUMBERS and array.dtype != _NUMBERS[pointee]:
        raise TypeError(f"got an array of {type_name(getattr(value, 'dtype', array.dtype))}")
    if not isinstance(value, DeviceArray) and not array.contiguous:
        raise TypeError("got a strided view, and a bare pointer would lose its strides; copy it first")
    return array.pointer
