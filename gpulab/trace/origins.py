"""Telling the user's code from libraries'."""

import sys
import sysconfig

_CORE = {"gpulab", "pycuda", "pytools", "cupy", "cupyx", "torch", "triton", "numba", "jax", "jaxlib", "numpy"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_core(module: object) -> bool:
    """Whether a module's name is that of an array library, of Python's own, or of gpulab. None holds users' data."""
    package = str(module).partition(".")[0]
    return package in _CORE or (package in sys.stdlib_module_names and is_library_module(module))


def is_library(file: str, module: object) -> bool:
    installed = "-packages" in file or file.startswith(_STANDARD_LIBRARY)
    generated = file.startswith("<") and not file.startswith(("<ipython", "<stdin", "<python-input"))
    return installed or generated or str(module).partition(".")[0] in _CORE


def is_library_module(name: object) -> bool:
    """A module that has no file is built in if Python names it so, and otherwise a notebook or a string."""
    file = getattr(sys.modules.get(str(name)), "__file__", None)
    if name != "__main__" and isinstance(file, str):
        return is_library(file, name)
    return str(name).partition(".")[0] in _CORE | sys.stdlib_module_names
