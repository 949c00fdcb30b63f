"""The functions and structures of cuda.h that gpulab uses. A test holds them against the header.

A symbol keeps its signature in every later driver, so this one table serves CUDA 12 and 13, whichever `cuda-bindings`
the user's other libraries have pinned. Each POINTER is an output. Handles and device addresses are plain integers.
"""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

HANDLE = ADDRESS = c_uint64
_INT, _HANDLE, _SIZE = POINTER(c_int), POINTER(HANDLE), POINTER(c_size_t)

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_INT,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDeviceTotalMem_v2": (_SIZE, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuDevicePrimaryCtxGetState": (c_int, _INT, _INT),
    "cuCtxGetCurrent": (_HANDLE,),
    "cuCtxSetCurrent": (HANDLE,),
    "cuCtxGetDevice": (_INT,),
    "cuCtxGetId": (HANDLE, _HANDLE),
    "cuStreamGetId": (HANDLE, _HANDLE),
    "cuCtxSynchronize": (),
    "cuCtxRecordEvent": (HANDLE, HANDLE),
    "cuCtxWaitEvent": (HANDLE, HANDLE),
    "cuMemGetInfo_v2": (_SIZE, _SIZE),
    "cuMemAlloc_v2": (_HANDLE, c_size_t),
    "cuMemFree_v2": (ADDRESS,),
    "cuMemGetAddressRange_v2": (_HANDLE, _SIZE, ADDRESS),
    "cuMemHostAlloc": (_HANDLE, c_size_t, c_uint),
    "cuMemHostRegister_v2": (HANDLE, c_size_t, c_uint),
    "cuMemHostUnregister": (HANDLE,),
    "cuMemFreeHost": (c_void_p,),
    "cuMemPoolCreate": (_HANDLE, c_void_p),
    "cuMemPoolSetAttribute": (HANDLE, c_int, c_void_p),
    "cuMemAllocFromPoolAsync": (_HANDLE, c_size_t, HANDLE, HANDLE),
    "cuMemFreeAsync": (ADDRESS, HANDLE),
    "cuMemcpy": (ADDRESS, ADDRESS, c_size_t),
    "cuMemcpyHtoDAsync_v2": (ADDRESS, c_void_p, c_size_t, HANDLE),
    "cuMemcpyDtoHAsync_v2": (c_void_p, ADDRESS, c_size_t, HANDLE),
    "cuMemcpyDtoDAsync_v2": (ADDRESS, ADDRESS, c_size_t, HANDLE),
    "cuMemsetD8Async": (ADDRESS, c_ubyte, c_size_t, HANDLE),
    "cuMemsetD32Async": (ADDRESS, c_uint, c_size_t, HANDLE),
    "cuPointerGetAttribute": (c_void_p, c_int, ADDRESS),
    "cuModuleLoadData": (_HANDLE, c_char_p),
    "cuModuleGetFunction": (_HANDLE, HANDLE, c_char_p),
    "cuFuncGetAttribute": (_INT, c_int, HANDLE),
    "cuKernelGetAttribute": (_INT, c_int, HANDLE, c_int),
    "cuFuncSetAttribute": (HANDLE, c_int, c_int),
    "cuFuncGetParamInfo": (HANDLE, c_size_t, _SIZE, _SIZE),
    "cuOccupancyMaxActiveClusters": (_INT, HANDLE, c_void_p),
    "cuLaunchKernelEx": (c_void_p, HANDLE, c_void_p, c_void_p),
    "cuStreamCreate": (_HANDLE, c_uint),
    "cuStreamDestroy_v2": (HANDLE,),
    "cuStreamGetFlags": (HANDLE, POINTER(c_uint)),
    "cuStreamIsCapturing": (HANDLE, _INT),
    "cuStreamQuery": (HANDLE,),
    "cuStreamSynchronize": (HANDLE,),
    "cuStreamWaitEvent": (HANDLE, HANDLE, c_uint),
    "cuStreamBeginCapture_v2": (HANDLE, c_int),
    "cuStreamEndCapture": (HANDLE, _HANDLE),
    "cuStreamGetCaptureInfo_v2": (HANDLE, _INT, _HANDLE, _HANDLE, c_void_p, c_void_p),
    "cuThreadExchangeStreamCaptureMode": (c_void_p,),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventDestroy_v2": (HANDLE,),
    "cuEventRecord": (HANDLE, HANDLE),
    "cuEventQuery": (HANDLE,),
    "cuEventSynchronize": (HANDLE,),
    "cuEventElapsedTime": (POINTER(c_float), HANDLE, HANDLE),
    "cuGraphInstantiateWithFlags": (_HANDLE, HANDLE, c_uint64),
    "cuGraphGetNodes": (HANDLE, c_void_p, _SIZE),
    "cuGraphLaunch": (HANDLE, HANDLE),
    "cuGraphDestroy": (HANDLE,),
    "cuGraphExecDestroy": (HANDLE,),
    "cuGraphRetainUserObject": (HANDLE, HANDLE, c_uint, c_uint),
    "cuUserObjectCreate": (_HANDLE, c_void_p, c_void_p, c_uint, c_uint),
    "cuTensorMapEncodeTiled": (c_void_p, c_int, c_uint, ADDRESS, *[c_void_p] * 4, *[c_int] * 4),
    "cuTensorMapReplaceAddress": (c_void_p, ADDRESS),
}

CU = {
    "DEVICE_ATTRIBUTE_CLOCK_RATE": 13,
    "DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
    "DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE": 36,
    "DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH": 37,
    "DEVICE_ATTRIBUTE_L2_CACHE_SIZE": 38,
    "DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR": 39,
    "DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
    "DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
    "DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 81,
    "DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    "DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED": 115,
    "EVENT_DISABLE_TIMING": 2,
    "FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": 1,
    "FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": 3,
    "FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
    "GRAPH_USER_OBJECT_MOVE": 1,
    "LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION": 4,
    "LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": 6,
    "MEM_ALLOCATION_TYPE_PINNED": 1,
    "MEM_LOCATION_TYPE_DEVICE": 1,
    "MEMHOSTALLOC_DEVICEMAP": 2,
    "MEMPOOL_ATTR_RELEASE_THRESHOLD": 4,
    "POINTER_ATTRIBUTE_DEVICE_ORDINAL": 9,
    "STREAM_CAPTURE_MODE_THREAD_LOCAL": 1,
    "STREAM_CAPTURE_MODE_RELAXED": 2,
    "STREAM_NON_BLOCKING": 1,
    "TENSOR_MAP_DATA_TYPE_UINT16": 1,
    "TENSOR_MAP_DATA_TYPE_UINT32": 2,
    "TENSOR_MAP_FLOAT_OOB_FILL_NONE": 0,
    "TENSOR_MAP_INTERLEAVE_NONE": 0,
    "TENSOR_MAP_L2_PROMOTION_L2_128B": 2,
    "TENSOR_MAP_SWIZZLE_128B": 3,
    "USER_OBJECT_NO_DESTRUCTOR_SYNC": 1,
}
"""The header's constants, without their prefix CU_."""


class CUlaunchAttribute(Structure):
    _fields_ = (("id", c_int), ("pad", c_int), ("value", c_uint * 16))


class CUlaunchConfig(Structure):
    _fields_ = (
        *((f"{extent}Dim{axis}", c_uint) for extent in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        ("hStream", HANDLE),
        ("attrs", POINTER(CUlaunchAttribute)),
        ("numAttrs", c_uint),
    )


class CUmemPoolProps(Structure):
    _fields_ = (
        ("allocType", c_int),
        ("handleTypes", c_int),
        ("location", c_int * 2),
        ("win32SecurityAttributes", c_uint64 * 9),  # With the later fields, which stay zero.
    )
