import numpy as np
import pytest

from gpulab.cuda import arrays
from gpulab.cuda.arrays import DeviceArray


@pytest.fixture
def view_on_gpu(gpu):
    """Uploads `base`, and gives the GPU's version of `view`, a NumPy view of it, and the upload."""
    kept = []

    def upload(base, view):
        kept.append(arrays.to_device(base))
        offset = view.ctypes.data - base.ctypes.data
        return DeviceArray(kept[-1].ptr + offset, view.shape, view.strides, view.dtype), kept[-1]

    return upload


@pytest.fixture
def random_bits():
    """Gives `count` values of a type, with every bit pattern equally likely."""
    random = np.random.default_rng(0)
    return lambda count, dtype: np.frombuffer(bytearray(random.bytes(count * np.dtype(dtype).itemsize)), dtype)
