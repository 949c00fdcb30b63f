"""CUDA events, on the default stream of the current context."""

import weakref

from gpulab.cuda import context, driver
from gpulab.errors import CudaError


def can_order_every_stream() -> bool:
    """Whether an event can be recorded before or after every stream, which takes a driver for CUDA 12.5."""
    return driver.provides("cuCtxRecordEvent") and driver.provides("cuCtxWaitEvent")


class Event:
    def __init__(self) -> None:
        self._handle = driver.call("cuEventCreate", 0)
        weakref.finalize(self, driver.release, "cuEventDestroy", self._handle)

    def record(self) -> None:
        driver.call("cuEventRecord", self._handle, 0)

    def record_after_every_stream(self) -> None:
        """The context's own record waits for all, but bears the time of just one. So the default stream takes it up."""
        driver.call("cuCtxRecordEvent", context.current_handle(), self._handle)
        driver.call("cuStreamWaitEvent", 0, self._handle, 0)
        self.record()

    def record_before_every_stream(self) -> None:
        self.record()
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
