"""CUDA events, on the default stream of the current context."""

import weakref

from gpulab.cuda import context, driver
from gpulab.errors import CudaError


class Event:
    def __init__(self) -> None:
        self._handle = driver.call("cuEventCreate", 0)
        weakref.finalize(self, driver.release, "cuEventDestroy", self._handle)

    def record(self) -> None:
        driver.call("cuEventRecord", self._handle, 0)

    def record_after_every_stream(self) -> None:
        """A driver before CUDA 12.5 needs a wait on the host for that, in which another process can take the GPU."""
        if driver.provides("cuCtxRecordEvent"):
            driver.call("cuCtxRecordEvent", context.current_handle(), self._handle)
        else:
            context.synchronize()
            self.record()

    def record_before_every_stream(self) -> None:
        """Later work waits for it. With a driver before CUDA 12.5, that on non-blocking streams does not."""
        self.record()
        if driver.provides("cuCtxWaitEvent"):
            driver.call("cuCtxWaitEvent", context.current_handle(), self._handle)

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
