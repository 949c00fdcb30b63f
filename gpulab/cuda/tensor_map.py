"""Tensor maps, which tell Hopper's TMA how to cut a matrix into tiles."""

import ctypes
from collections.abc import Callable
from typing import TypeVar

from gpulab.cuda import driver
from gpulab.cuda.prototypes import CU

LINE_BYTES = 128
PLANE_BYTES, MOST_PLANES = 16, 2**31
_ALIGNMENT = 128

S = TypeVar("S", bound=ctypes.Structure)


class TensorMap(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_uint64 * 16),)


def tile_map(
    pointer: int, itemsize: int, lines: int, length: int, pitch: int, box_lines: int, planes: int = 0
) -> TensorMap:
    """A map of `lines` runs of `length` elements, `pitch` bytes apart.

    A copy fetches LINE_BYTES of `box_lines` runs into swizzled shared memory, with zeros for all that lies outside.
    With `planes`, the map has a third dimension: that many such matrices, which start PLANE_BYTES apart.
    """
    made = aligned(TensorMap)
    driver.call(
        "cuTensorMapEncodeTiled",
        ctypes.addressof(made),
        CU[f"TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"],
        3 if planes else 2,
        pointer,
        (ctypes.c_uint64 * 3)(length, lines, planes),
        (ctypes.c_uint64 * 2)(pitch, PLANE_BYTES),
        (ctypes.c_uint32 * 3)(LINE_BYTES // itemsize, box_lines, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        CU["TENSOR_MAP_INTERLEAVE_NONE"],
        CU["TENSOR_MAP_SWIZZLE_128B"],
        CU["TENSOR_MAP_L2_PROMOTION_L2_128B"],
        CU["TENSOR_MAP_FLOAT_OOB_FILL_NONE"],
    )
    return made


def aligned(kind: type[S]) -> S:
    """A new map or struct of maps, which lies where the driver can write them."""
    room = ctypes.create_string_buffer(ctypes.sizeof(kind) + _ALIGNMENT)
    return kind.from_buffer(room, -ctypes.addressof(room) % _ALIGNMENT)


def mover(tensor_map: TensorMap) -> Callable[[int], None]:
    """A function that points this map at another address."""
    replace, place = driver.unchecked("cuTensorMapReplaceAddress"), ctypes.byref(tensor_map)

    def move(address: int) -> None:
        if status := replace(place, ctypes.c_void_p(address)):
            raise driver.failure(status, "cuTensorMapReplaceAddress")

    return move
