"""CUDA graphs, which replay many launches for the host cost of one."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulab.cuda import driver
from gpulab.cuda.events import Event
from gpulab.cuda.prototypes import CU
from gpulab.cuda.streams import DEFAULT, Stream, new_stream


class Graph:
    """What `work(stream)` launches, captured in the current context and not yet run.

    `begin(stream)` starts the capture, for a library that has to do so itself.
    """

    def __init__(
        self,
        work: Callable[[Stream], object],
        stream: Stream | None = None,
        begin: Callable[[Stream], None] | None = None,
    ) -> None:
        stream = stream or new_stream()
        (begin or begin_capture)(stream)
        try:
            work(stream)
        except BaseException:
            driver.release("cuStreamEndCapture", stream.handle)
            raise
        graph = driver.call("cuStreamEndCapture", stream.handle)
        try:
            self.nodes = int(driver.call("cuGraphGetNodes", graph, None))
            self._executable = driver.call("cuGraphInstantiateWithFlags", graph, 0)
        finally:
            driver.release("cuGraphDestroy", graph)
        weakref.finalize(self, driver.release, "cuGraphExecDestroy", self._executable)
        self.memory: list[Any] = []
        """The owners of memory that must live as long as the graph."""

    def launch(self, stream: Stream = DEFAULT) -> None:
        driver.call("cuGraphLaunch", self._executable, stream.handle)

    def replay_seconds(self, before: Callable[[], object] = lambda: None) -> Iterator[float]:
        """Without end, one replay's time between events. It is for ranking many graphs, where `measure` is too slow."""
        start, end = Event(), Event()
        self.launch()  # which uploads it
        while True:
            before()
            start.record()
            self.launch()
            end.record()
            end.synchronize()
            yield end.seconds_since(start)


def begin_capture(stream: Stream) -> None:
    driver.call("cuStreamBeginCapture", stream.handle, CU["STREAM_CAPTURE_MODE_THREAD_LOCAL"])


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread allocate and free memory, which a capture otherwise forbids."""
    mode = ctypes.byref(ctypes.c_int(CU["STREAM_CAPTURE_MODE_RELAXED"]))
    driver.call("cuThreadExchangeStreamCaptureMode", mode)
    try:
        yield
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", mode)
