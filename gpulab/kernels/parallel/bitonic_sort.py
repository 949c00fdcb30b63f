"""`gpulab.parallel.sort`."""

from typing import Any

import numpy as np

from gpulab.cuda import arrays, context
from gpulab.cuda.arrays import DeviceArray, interface_of
from gpulab.cuda.devices import Device
from gpulab.cuda.glance import choose_stream, glance
from gpulab.cuda.placement import device_for
from gpulab.cuda.streams import DEFAULT, Stream
from gpulab.errors import InputError
from gpulab.kernels.parallel.network import MOST_KEYS, Sorter
from gpulab.kernels.parallel.operands import operand
from gpulab.kernels.parallel.workspace import recall, workspace
from gpulab.timing.phases import phase


def sort(x: Any, out: Any = None, *, stream: Any = None, device: "str | Device" = "auto") -> Any:
    """A vector of int32, uint32 or float32 in ascending order, with NaN last as in NumPy.

    `x` is a NumPy array or any library's device array, with any stride and up to 2**31 keys. The result is `out` if
    given, a NumPy array if `x` is one, and a PyCUDA GPUArray otherwise. `out=x` sorts in place. On device arrays the
    call is asynchronous, and with `out` it can be captured in a CUDA graph.

    stream: where to run; by default the arrays' own stream, or PyTorch's current one for tensors.
    device: where a NumPy array goes. A device array is sorted where it is.
    """
    identity, handle = glance(x)
    out_identity, out_handle = (None, handle) if out is None else glance(out)
    resident = identity is not None and (out is None or out_identity is not None)
    key = ("sort", identity, out_identity, device)
    repeat = recall(key) if resident else None
    if repeat is not None:
        sorter, into = repeat
        return _sort_resident(sorter, into, out, choose_stream(stream, (x, out), (handle, out_handle)))

    keys, target = operand(x, "x"), None if out is None else _writable(out)
    _check(keys, target)
    gpu = device_for([keys, target], device)
    with context.activate(gpu):
        chosen = choose_stream(stream, (x, out), (handle, out_handle))
        if resident and isinstance(keys, DeviceArray):
            return _sort_resident(*workspace().remember(key, lambda: (Sorter(keys, gpu), target)), out, chosen)
        with phase("upload"):
            kept = arrays.to_device(keys) if isinstance(keys, np.ndarray) else keys
        source = arrays.layout_of(kept)
        if not isinstance(target, DeviceArray):
            spare = arrays.empty(keys.shape, keys.dtype) if kept is keys else kept
            target = arrays.layout_of(spare)
        with phase("sort"):
            workspace().remember(("sort", source), lambda: Sorter(source, gpu)).into(target, chosen)
            chosen.synchronize()  # the uploaded copy is about to be freed
        if out_identity is not None:
            return out
        with phase("download"):
            result = arrays.to_host(target)
    if out is None:
        return result
    out[...] = result
    return out


def _sort_resident(sorter: Sorter, target: DeviceArray | None, out: Any, stream: Stream) -> Any:
    with phase("sort"):
        if target is not None:
            sorter.into(target, stream)
            return out
        result = sorter.into_new(stream)
        if stream.handle:
            DEFAULT.wait_for(stream)  # a GPUArray names no stream, so its readers will use the default one
        return result


def _writable(out: Any) -> Any:
    if isinstance(out, np.ndarray):
        target, readonly = out, not out.flags.writeable
    elif interface_of(out) is not None:
        layout = arrays.layout_of(operand(out, "out"))
        target, readonly = layout, layout.readonly  # type: ignore[assignment]
    else:
        raise InputError(f"out must be a NumPy array or a device array, not {type(out).__name__}.")
    if readonly or (target.size > 1 and target.strides == (0,)):
        raise InputError("out is read-only or a broadcast. Pass an array that can hold every key.")
    return target


def _check(keys: Any, target: Any) -> None:
    if keys.dtype.kind not in "iuf" or keys.dtype.itemsize != 4:
        raise InputError(
            f"sort takes int32, uint32 or float32 keys, but x holds {keys.dtype}. Convert it first, if its values fit."
        )
    if len(keys.shape) != 1:
        raise InputError(f"sort takes a vector, but x has shape {keys.shape}. Flatten it, or sort one row at a time.")
    if keys.size > MOST_KEYS:
        raise InputError(f"sort takes at most 2**31 keys, but x has {keys.size:,}. Sort it in parts and merge them.")
    if target is None:
        return
    if (target.shape, target.dtype) != (keys.shape, keys.dtype):
        raise InputError(f"out is {target.dtype} of shape {target.shape}. Make it {keys.dtype} of shape {keys.shape}.")
    if isinstance(keys, DeviceArray) and isinstance(target, DeviceArray):
        same = (keys.pointer, keys.strides) == (target.pointer, target.strides)
        if not same and keys.size and np.shares_memory(keys.phantom(), target.phantom()):
            raise InputError("out overlaps x in part. Pass x itself to sort in place, or a separate array.")
