"""The kernels' argument structs, field for field."""

from ctypes import Structure, c_double, c_int, c_longlong, c_void_p
from typing import Any

from gpulab.cuda.tensor_map import TensorMap

RUNNING, CONVERGED, EMPTY_CLUSTER, SETTLED = range(4)
"""The first word of `Progress`. The second counts the iterations."""
NEAR_TIE, MOST_PASSES = -1, 63


def _all(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Points(Structure):
    _fields_ = (*_all(c_void_p, "data weights stretches"), ("pitch", c_longlong), *_all(c_int, "count features"))


class Screen(Structure):
    _fields_ = (
        *_all(c_void_p, "points centres point_norms centre_norms rounding shortlists origin"),
        *_all(c_int, "pitch columns padded"),
    )


class Selection(Structure):
    _fields_ = (*_all(c_void_p, "leads list drift ranges"), *_all(c_int, "points room always"))


class Sphere(Structure):
    _fields_ = (("offset", c_void_p), ("scale", c_double))


class Conclusion(Structure):
    _fields_ = (*_all(c_double, "variance rounding_error"), ("digits", c_int))


class Sums(Structure):
    _fields_ = (*_all(c_void_p, "totals scales"), *_all(c_int, "clusters copies digits"))


class Clusters(Structure):
    _fields_ = (*_all(c_void_p, "means weights rows counts partners"), ("features", c_int))


class Merges(Structure):
    _fields_ = _all(c_void_p, "joiners roots counts")


class Queues(Structure):
    _fields_ = (*_all(c_void_p, "pairs lengths"), ("room", c_int))


class Schedule(Structure):
    _fields_ = (("counts", c_int * (MOST_PASSES + 1)),)


class Maps(Structure):
    _fields_ = (("points", TensorMap), ("centres", TensorMap))
