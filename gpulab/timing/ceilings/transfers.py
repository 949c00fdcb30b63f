"""How fast the host and the GPU exchange bytes."""

import ctypes
from functools import cache

from gpulab.cuda import context, memory
from gpulab.cuda.activity import DOWNLOAD, UPLOAD
from gpulab.cuda.devices import Device
from gpulab.timing.contender import Contender
from gpulab.timing.options import Work
from gpulab.timing.sampling import sample_rounds

_BYTES = 32 * 2**20


def copiers(nbytes: int, *, pinned: bool) -> dict[str, Work]:
    """For each direction, a function that copies `nbytes` between buffers of its own, in the current context."""
    host = memory.Buffer(nbytes, pinned=True) if pinned else ctypes.create_string_buffer(nbytes)
    device = memory.Buffer(nbytes)

    def on_host() -> int:
        return host.pointer if isinstance(host, memory.Buffer) else ctypes.addressof(host)

    ctypes.memset(on_host(), 1, nbytes)
    return {
        UPLOAD: lambda: memory.copy(device.pointer, on_host(), nbytes),
        DOWNLOAD: lambda: memory.copy(on_host(), device.pointer, nbytes),
    }


@cache
def link_rates(device: Device) -> dict[str, float]:
    """Bytes per second in each direction, for a large copy with pinned memory."""
    with context.activate(device):
        works = copiers(_BYTES, pinned=True)
        walls = {name: Contender(name, work, context.synchronize).wall for name, work in works.items()}
        return {name: _BYTES / min(times) for name, times in sample_rounds(walls, budget=0.02, least=3).items()}
