"""Which GPU library a callable uses, so that fixes can be given in its terms."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

from gpulab.timing.options import Work
from gpulab.timing.traces.trace import Trace

_LIBRARIES = ("torch", "jax", "cupy", "numba", "pycuda")
_KERNEL_NAMES = {"torch": r"\bat::|^triton_", "cupy": r"^cupy_", "numba": r"cudapy|\[abi:v\d"}
_MOST_OBJECTS = 2000


def library_of(work: Work, trace: Trace | None) -> str:
    """Judged by its kernels' names, else by what it refers to, else by what is imported. Empty if none tells."""
    names = {op.name for op in trace.kernels} if trace else set()
    for library, pattern in _KERNEL_NAMES.items():
        if any(re.search(pattern, name) for name in names):
            return library
    for thing in islice(_reachable(work), _MOST_OBJECTS):
        if (home := _home(thing)) in _LIBRARIES:
            return home
    # gpulab imports PyCUDA itself, so that says nothing.
    imported = [library for library in _LIBRARIES[:-1] if library in sys.modules]
    return imported[0] if len(imported) == 1 else ""


def _home(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else type(thing).__module__
    return str(name).partition(".")[0].removesuffix("lib")  # JAX's arrays come from jaxlib.


def _reachable(work: Work) -> Iterator[object]:
    """What the callable refers to, nearest first."""
    queue: list[object] = [work]
    known = {id(work)}
    for thing in queue:
        yield thing
        with suppress(Exception):  # Reading an attribute of the user's object can run any code.
            for other in islice(_references(thing), 100):
                if id(other) not in known:
                    known.add(id(other))
                    queue.append(other)


def _references(thing: Any) -> Iterator[object]:
    if isinstance(thing, partial):
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, list | tuple):
        yield from thing
    elif isinstance(code := getattr(thing, "__code__", None), CodeType):
        yield getattr(thing, "__self__", None)
        yield from (thing.__globals__[name] for name in code.co_names if name in thing.__globals__)
        yield from (cell.cell_contents for cell in getattr(thing, "__closure__", None) or ())
    elif not isinstance(thing, ModuleType | type):
        yield from vars(thing).values()
