"""CUDA graphs, which replay many launches for the host cost of one."""

import weakref
from collections.abc import Callable

from gpulab.cuda import driver
from gpulab.cuda.prototypes import CU
from gpulab.cuda.streams import DEFAULT, Stream, new_stream


class Graph:
    """What `work(stream)` launches, captured in the current context and not yet run."""

    def __init__(self, work: Callable[[Stream], object]) -> None:
        stream = new_stream()
        driver.call("cuStreamBeginCapture", stream.handle, CU["STREAM_CAPTURE_MODE_THREAD_LOCAL"])
        try:
            work(stream)
        except BaseException:
            driver.release("cuStreamEndCapture", stream.handle)
            raise
        graph = driver.call("cuStreamEndCapture", stream.handle)
        try:
            self._executable = driver.call("cuGraphInstantiateWithFlags", graph, 0)
        finally:
            driver.release("cuGraphDestroy", graph)
        weakref.finalize(self, driver.release, "cuGraphExecDestroy", self._executable)

    def launch(self, stream: Stream = DEFAULT) -> None:
        driver.call("cuGraphLaunch", self._executable, stream.handle)
