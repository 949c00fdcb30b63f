"""Reading an array's layout from a DLPack capsule. The structures are those of dlpack.h."""

from ctypes import (
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
    pythonapi,
)
from typing import Any

import numpy as np

from gpulab.cuda.arrays import DeviceArray, dense_strides, numpy_type

REFUSALS = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)
"""What producers raise for an array that they cannot export."""
_CUDA, _CUDA_MANAGED = 2, 13
_READ_ONLY = 1
_SIZED = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMED = dict(
    enumerate(("bool", *(f"float8_{each}" for each in _FLOAT8), "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"), 6)
)

_capsule_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensorVersioned(Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    )


def is_on_gpu(array: Any) -> bool:
    try:
        return array.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    except REFUSALS:
        return False


def export(array: Any) -> Any:
    """A capsule of the array's own memory. Its producer makes the default stream wait until the values are there."""
    try:
        return array.__dlpack__(stream=None, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=None)


def layout_in(capsule: Any) -> DeviceArray:
    """The capsule is not consumed, so it still releases the array when it goes."""
    name = _capsule_name(capsule)
    address, readonly = _capsule_pointer(capsule, name), False
    if name == b"dltensor_versioned":
        managed = DLManagedTensorVersioned.from_address(address)
        tensor, readonly = managed.dl_tensor, bool(managed.flags & _READ_ONLY)
    else:
        tensor = DLTensor.from_address(address)
    shape, dtype = tuple(tensor.shape[: tensor.ndim]), _dtype_of(tensor)
    strides = dense_strides(shape, dtype)
    if tensor.strides:
        strides = tuple(dtype.itemsize * stride for stride in tensor.strides[: tensor.ndim])
    return DeviceArray(tensor.data + tensor.byte_offset, shape, strides, dtype, readonly)


def _dtype_of(tensor: DLTensor) -> np.dtype[Any]:
    name = _NAMED.get(tensor.code) or f"{_SIZED.get(tensor.code, 'opaque')}{tensor.bits}"
    return numpy_type(name if tensor.lanes == 1 else f"{name}_x{tensor.lanes}")
