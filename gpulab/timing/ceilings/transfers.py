"""How fast the host and the GPU exchange bytes."""

from functools import cache, partial

import numpy as np

from gpulab.cuda import arrays, context, driver
from gpulab.cuda.activity import DOWNLOAD, UPLOAD
from gpulab.cuda.devices import Device
from gpulab.timing.contender import Contender
from gpulab.timing.options import Work
from gpulab.timing.sampling import sample_rounds

_BYTES = 32 * 2**20


def copiers(nbytes: int, *, pinned: bool) -> dict[str, Work]:
    """For each direction, a function that copies `nbytes` between buffers of its own, in the current context."""
    pycuda = driver.pycuda()
    host = pycuda.pagelocked_empty(nbytes, np.uint8) if pinned else np.empty(nbytes, np.uint8)
    host.fill(1)
    device = arrays.empty(nbytes, np.uint8).gpudata
    return {UPLOAD: partial(pycuda.memcpy_htod, device, host), DOWNLOAD: partial(pycuda.memcpy_dtoh, host, device)}


@cache
def link_rates(device: Device) -> dict[str, float]:
    """Bytes per second in each direction, for a large copy with pinned memory."""
    with context.activate(device):
        works = copiers(_BYTES, pinned=True)
        walls = {name: Contender(name, work, context.synchronize).wall for name, work in works.items()}
        return {name: _BYTES / min(times) for name, times in sample_rounds(walls, budget=0.02, least=3).items()}
