"""Which GPU library a callable uses, so that fixes can be given in its terms."""

import re
import sys
from itertools import islice
from types import ModuleType

from gpulab.timing.options import Work
from gpulab.timing.restore.reach import Found, walk
from gpulab.trace.trace import Trace

_LIBRARIES = ("torch", "jax", "cupy", "numba", "pycuda")
_KERNEL_NAMES = {"torch": r"\bat::|^triton_", "cupy": r"^cupy_", "numba": r"cudapy|\[abi:v\d"}
_MOST_OBJECTS = 2000


def library_of(work: Work, trace: Trace | None) -> str:
    """Judged by its kernels' names, else by what it refers to, else by what is imported. Empty if none tells."""
    names = {op.name for op in trace.kernels} if trace else set()
    for library, pattern in _KERNEL_NAMES.items():
        if any(re.search(pattern, name) for name in names):
            return library
    for visit in islice(walk([Found(work, "")], {}), _MOST_OBJECTS):
        if (home := _home(visit.found.thing)) in _LIBRARIES:
            return home
    # gpulab imports PyCUDA itself, so that says nothing.
    imported = [library for library in _LIBRARIES[:-1] if library in sys.modules]
    return imported[0] if len(imported) == 1 else ""


def _home(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else type(thing).__module__
    return str(name).partition(".")[0].removesuffix("lib")  # JAX's arrays come from jaxlib.
