"""Libraries that a study uses where they are installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def gpu_library(name: str) -> Any | None:
    """PyTorch ("torch") or CuPy ("cupy"), or None where it is missing or was built without CUDA."""
    try:
        library = import_module(name)
    except ImportError:
        return None
    return library if library.cuda.is_available() else None


def missing_gpu_libraries() -> list[str]:
    return [name for name, module in (("PyTorch", "torch"), ("CuPy", "cupy")) if gpu_library(module) is None]


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    """PyTorch's own error is no MemoryError."""
    try:
        yield
    except RuntimeError as error:
        if (torch := sys.modules.get("torch")) and isinstance(error, torch.cuda.OutOfMemoryError):
            raise MemoryError(str(error)) from error
        raise
