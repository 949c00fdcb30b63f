"""Recognizing a device array that was seen before, in less time than describing it would take."""

import sys
from collections.abc import Hashable
from typing import Any

from gpulab.cuda.arrays import interface_of
from gpulab.cuda.streams import DEFAULT, Stream, as_stream, stream_of


def glance(array: Any) -> tuple[Hashable, int | None]:
    """All that a bound launch depends on, or None for a host array, and the handle of the stream that it asks for."""
    torch = sys.modules.get("torch")
    # PyTorch builds its interface and its stream objects in Python, which takes longer than a launch.
    if torch and type(array) is torch.Tensor and array.is_cuda and array.layout is torch.strided:
        current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        if current_stream and not array.is_nested:
            identity = array.data_ptr(), array.shape, array.stride(), array.dtype, array.requires_grad
            return identity, current_stream(array.get_device())
    face = interface_of(array)
    if face is None:
        return None, 0
    identity = face["data"], face["shape"], face.get("strides"), face["typestr"], face.get("mask") is None
    return identity, None if torch and isinstance(array, torch.Tensor) else face.get("stream") or 0


def choose_stream(stream: Any, arrays: tuple[Any, ...], handles: tuple[int | None, ...]) -> Stream:
    """`stream` if given, else the one that the arrays ask for. A handle of None is one that a glance could not tell."""
    if stream is not None:
        return as_stream(stream)
    if None in handles or len(set(handles)) > 1:
        return stream_of(arrays, [interface_of(array) for array in arrays])
    return as_stream(handles[0]) if handles[0] else DEFAULT
