"""The buffers that CUPTI writes its records into.

CUPTI asks for them while it holds a lock that every launch takes. A callback in Python would wait for the GIL there,
and so deadlock with any thread that launches while it holds the GIL, as PyCUDA and Triton do. These are machine code,
compiled by the LLVM that comes with Numba.
"""

import ctypes
import mmap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import Template

BUFFER_BYTES = 2**19
_FREE, _LENT = -1, -2


class Buffers:
    """`lend` and `take` are the callbacks' addresses."""

    def __init__(self, count: int) -> None:
        import llvmlite.binding as llvm  # Late: only tracing needs it.

        self._memory = mmap.mmap(-1, count * BUFFER_BYTES, flags=mmap.MAP_PRIVATE)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._states = (ctypes.c_int64 * count)(*[_FREE] * count)
        source = Template(Path(__file__).with_suffix(".ll").read_text()).safe_substitute(
            MEMORY=self._start,
            STATES=ctypes.addressof(self._states),
            COUNT=count,
            BYTES=BUFFER_BYTES,
            FREE=_FREE,
            LENT=_LENT,
        )
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
        self.lend, self.take = (ctypes.c_void_p(self._engine.get_function_address(name)) for name in ("lend", "take"))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # CUPTI may call them until the process has ended.

    def filled(self) -> Iterator[tuple[int, int]]:
        """The address and the filled bytes of each buffer that has come back. It is free again once read.

        Those that come back meanwhile are left, since another thread can fill them faster than they are read.
        """
        for index, state in enumerate(list(self._states)):
            if state >= 0:
                yield self._start + index * BUFFER_BYTES, state
                self._states[index] = _FREE


buffers = cache(Buffers)
