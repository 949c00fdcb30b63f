import struct
from pathlib import Path

import numpy as np
import pytest

from gpulab.cuda import compiler
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.signature import Signature, read_signature
from gpulab.errors import InputError

SCALE = Signature("scale", "", ("float*", "long long", "float"))


class Foreign:
    def __init__(self, dtype="float32", strides=None):
        self.__cuda_array_interface__ = DeviceArray(4096, (8,), strides, np.dtype(dtype)).__cuda_array_interface__


@pytest.mark.parametrize("architecture", ["sm_80", "compute_80"])
def test_types_are_read_from_the_build(architecture, nvcc):
    image = compiler.build(Path(__file__).with_name("kernels.cu"), architecture, {})
    assert read_signature(image, "scale").types == SCALE.types
    assert read_signature(image, "add_pair").types == ("unsigned char", "Pair", "long long*")
    with pytest.raises(InputError, match="No kernel is called 'scal'"):
        read_signature(image, "scal")


def test_python_numbers_take_the_parameters_types():
    assert b"".join(SCALE.encode((Foreign(), np.int8(-3), 2))) == struct.pack("<Qqf", 4096, -3, 2)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((Foreign(), 1), "takes 3 arguments, not 2"),
        ((np.ones(8, "float32"), 1, 1), "not on the GPU"),
        ((Foreign("float64"), 1, 1), "an array of float64"),
        ((Foreign(strides=(8,)), 1, 1), "strided view"),
        ((Foreign(), 1.5, 1), "Argument 2 .* must be long long"),
        ((Foreign(), 2**63, 1), "too big"),
        ((Foreign(), 1, "1"), "Argument 3 .* got str"),
    ],
)
def test_wrong_arguments_are_refused(args, cause):
    with pytest.raises(InputError, match=cause):
        SCALE.encode(args)
