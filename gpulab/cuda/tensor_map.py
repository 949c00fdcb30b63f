"""Tensor maps, which tell Hopper's copy engine (TMA) how to cut a matrix into tiles."""

import ctypes

from gpulab.cuda import driver

LINE_BYTES = 128


class TensorMap(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_uint64 * 16),)


def tile_map(pointer: int, itemsize: int, lines: int, length: int, pitch: int, box_lines: int) -> TensorMap:
    """A map of `lines` runs of `length` elements, `pitch` bytes apart.

    A copy fetches LINE_BYTES of `box_lines` runs into swizzled shared memory, with zeros for all that lies outside.
    """
    cuda = driver.bindings()
    types = cuda.CUtensorMapDataType
    encoded = driver.call(
        "cuTensorMapEncodeTiled",
        types.CU_TENSOR_MAP_DATA_TYPE_UINT16 if itemsize == 2 else types.CU_TENSOR_MAP_DATA_TYPE_UINT32,
        2,
        pointer,
        [cuda.cuuint64_t(length), cuda.cuuint64_t(lines)],
        [cuda.cuuint64_t(pitch)],
        [cuda.cuuint32_t(LINE_BYTES // itemsize), cuda.cuuint32_t(box_lines)],
        [cuda.cuuint32_t(1), cuda.cuuint32_t(1)],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return TensorMap.from_buffer_copy(ctypes.string_at(encoded.getPtr(), ctypes.sizeof(TensorMap)))
