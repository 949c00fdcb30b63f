"""Memory straight from the driver. It needs no PyCUDA, and any thread may let go of it."""

import weakref

from gpulab.cuda import driver
from gpulab.cuda.prototypes import CU


class Buffer:
    """Bytes in the current context, freed with this object. `pinned` ones are the host's, which the GPU can reach."""

    def __init__(self, nbytes: int, *, pinned: bool = False) -> None:
        self.nbytes = nbytes
        if pinned:
            self.pointer: int = driver.call("cuMemHostAlloc", max(nbytes, 1), CU["MEMHOSTALLOC_DEVICEMAP"])
        else:
            self.pointer = driver.call("cuMemAlloc", max(nbytes, 1))
        weakref.finalize(self, driver.release, "cuMemFreeHost" if pinned else "cuMemFree", self.pointer)


def copy(target: int, source: int, nbytes: int) -> None:
    """Between any two addresses, of the host or a GPU, on the default stream."""
    driver.call("cuMemcpy", target, source, nbytes)
