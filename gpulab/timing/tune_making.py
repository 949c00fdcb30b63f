"""Making the functions of many points, and compiling their kernels, on all cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from gpulab.cuda.devices import Device
from gpulab.cuda.kernel import Kernel
from gpulab.timing import lock
from gpulab.timing.contender import waiting_on
from gpulab.timing.options import Work, require_callable
from gpulab.timing.restore.reach import Found, walk

_SLOW = 0.01  # Seconds. A `make` that takes longer is taken to compile something itself.


class Made(NamedTuple):
    work: Work | Exception
    threaded: bool = False
    """Whether `make` ran on another thread, which may be why the point fails."""


def reached_by(work: object) -> list[Any]:
    return [visit.found.thing for visit in walk([Found(work, "the callable")], {})]


class Maker:
    """Calls `make` on the caller's thread while that is quick, and on the others once it has been slow."""

    def __init__(self, make: Callable[..., Work], device: Device, workers: int) -> None:
        self._make, self._device, self._workers = make, device, workers
        self.may_thread, self._slow = workers > 1, False
        self._given = {id(thing): thing for thing in reached_by(make)}

    def batch(self, points: Sequence[dict[str, Any]], *, here: bool = False) -> Iterator[Made]:
        """Once it is exhausted, all compiling has ended, and disturbs no timing."""
        pool = ThreadPoolExecutor(self._workers, initializer=lock.awaited.set, initargs=(True,))
        compiling: dict[object, Any] = {}
        try:
            threaded: list[tuple[dict[str, Any], Future[Made | None]]] = []
            for point in points:
                if self._slow and self.may_thread and not here:
                    threaded.append((point, pool.submit(self._on_thread, point)))
                    continue
                started = perf_counter()
                made = Made(self._call(point))
                self._slow |= perf_counter() - started > _SLOW
                yield self._compiled(made, pool, compiling)
            for point, future in threaded:
                yield self._compiled(future.result() or Made(self._call(point)), pool, compiling)
            pool.shutdown()
        finally:
            pool.shutdown(cancel_futures=True)

    def _call(self, point: dict[str, Any]) -> Work | Exception:
        try:
            require_callable(work := self._make(**point), "What make returns")
        except Exception as error:
            return error
        return work

    def _on_thread(self, point: dict[str, Any]) -> Made | None:
        """None if it holds new objects of PyCUDA's, which belong to their thread. Its compile cache is filled now."""
        with waiting_on(self._device):
            made = [Made(self._call(point), threaded=True)]
            if any(_is_from(thing, "pycuda") and id(thing) not in self._given for thing in reached_by(made[0].work)):
                made.clear()  # While the context is current.
        return made[0] if made else None

    def _compiled(self, made: Made, pool: ThreadPoolExecutor, compiling: dict[object, Any]) -> Made:
        for thing in reached_by(made.work):
            lazy = isinstance(thing, Kernel) or (_is_from(thing, "cupy") and hasattr(type(thing), "compile"))
            # Points that differ only in their launch share a build.
            if lazy and (build := thing._function if isinstance(thing, Kernel) else id(thing)) not in compiling:
                compiling[build] = thing
                pool.submit(self._compile, thing)
        return made

    def _compile(self, kernel: Any) -> None:
        with suppress(Exception), waiting_on(self._device):  # The first call raises it again, if it uses the kernel.
            kernel._image() if isinstance(kernel, Kernel) else kernel.compile()


def _is_from(thing: object, package: str) -> bool:
    return str(type(thing).__module__).startswith(f"{package}.")
