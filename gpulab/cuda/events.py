"""CUDA events, on the default stream of the current context."""

import weakref

from gpulab.cuda import driver
from gpulab.errors import CudaError


class Event:
    def __init__(self) -> None:
        self._handle = driver.call("cuEventCreate", 0)
        weakref.finalize(self, driver.release, "cuEventDestroy", self._handle)

    def record(self) -> None:
        driver.call("cuEventRecord", self._handle, 0)

    def synchronize(self) -> None:
        driver.call("cuEventSynchronize", self._handle)

    def reached(self) -> bool:
        try:
            driver.call("cuEventQuery", self._handle)
        except CudaError as error:
            if error.status != driver.NOT_READY:
                raise
            return False
        return True

    def seconds_since(self, start: "Event") -> float:
        return float(driver.call("cuEventElapsedTime", start._handle, self._handle)) / 1000
