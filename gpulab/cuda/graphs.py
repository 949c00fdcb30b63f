"""CUDA graphs, which replay many launches for the host cost of one."""

import weakref
from collections.abc import Callable

from gpulab.cuda import driver
from gpulab.cuda.streams import DEFAULT, Stream, new_stream


class Graph:
    """What `work(stream)` launches, captured in the current context and not yet run."""

    def __init__(self, work: Callable[[Stream], object]) -> None:
        cuda = driver.bindings()
        stream = new_stream()
        driver.call("cuStreamBeginCapture", stream.handle, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            work(stream)
        finally:
            status, graph = cuda.cuStreamEndCapture(stream.handle)
        if status:
            raise driver.failure(status, "Capturing a graph")
        try:
            self._executable = driver.call("cuGraphInstantiate", graph, 0)
        finally:
            cuda.cuGraphDestroy(graph)
        weakref.finalize(self, cuda.cuGraphExecDestroy, self._executable)

    def launch(self, stream: Stream = DEFAULT) -> None:
        driver.call("cuGraphLaunch", self._executable, stream.handle)
