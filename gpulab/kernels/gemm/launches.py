"""Binds a plan to a product: the launches of one call, and the places in their arguments that hold addresses."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gpulab.cuda.launch import Launch
from gpulab.cuda.scratch import StreamMemory, with_scratch
from gpulab.cuda.streams import Stream
from gpulab.cuda.tensor_map import TensorMap, aligned, mover, tile_map
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.grids import bands_of, cuts_of
from gpulab.kernels.gemm.packing import bind_packing, packed, packed_bytes, packings
from gpulab.kernels.gemm.plan import SOURCES, Plan
from gpulab.kernels.gemm.problem import Multicast, Operand, Output, Problem, Product
from gpulab.kernels.rounding import ceil_div

_HELPER_THREADS = 128
_A, _B, _OUT, _ALPHA, _BETA, _SCRATCH = _SOURCES = tuple(range(6))
_UNSET = (None,) * 6

Variables = tuple[int, int, int, float, float]
"""What may change from call to call: the addresses of a, b and out, then alpha and beta."""
Source = tuple[int, int]
"""One of those or the scratch memory's address, and an offset from it."""


class Maps(ctypes.Structure):
    _fields_ = (("x", TensorMap), ("y", TensorMap), ("y_low", TensorMap))


class Hints(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("x_ahead", "y_ahead", "lead", "x_once", "y_once"))


class Call:
    """A product, ready to repeat while GPU `index` and the same context are current. It holds addresses, no data.

    Without a plan, K is 0 and the output is only scaled.
    """

    def __init__(self, product: Product, plan: Plan | None, chip: Chip, index: int) -> None:
        self._index, self._lock = index, threading.Lock()
        self._own = product.a.pointer, product.b.pointer, product.out.pointer, product.alpha, product.beta
        self._scratch_bytes = sum(scratch_parts(plan, product.problem)) if plan else 0
        self._setters: list[list[tuple[Callable[[Any], object], int]]] = [[] for _ in _UNSET]
        self._launches = [
            each.live() for each in (self._bind(product, plan, chip) if plan else self._scale_only(product))
        ]
        self._now: tuple[float | None, ...] = _UNSET
        self._kept: StreamMemory | None = None  # the default stream's, which saves asking for it again

    def __call__(self, stream: Stream) -> None:
        self.at(self._own, stream)

    def at(self, variables: Variables, stream: Stream) -> None:
        """The addresses of a and b must be the same as at first modulo LINE_BYTES."""
        kept = self._kept
        if not self._scratch_bytes:
            self._launch(variables, 0, stream)
        elif kept and not stream.handle:
            with kept.lock:
                self._launch(variables, kept.reserve(self._scratch_bytes, stream), stream)
        else:
            kept = with_scratch(self._index, self._scratch_bytes, stream, partial(self._launch, variables))
            if not stream.handle:
                self._kept = kept

    def _launch(self, variables: Variables, scratch: int, stream: Stream) -> None:
        wanted = (*variables, scratch)
        with self._lock:
            if wanted != (now := self._now):
                self._now = _UNSET  # in case this is interrupted
                for source in _SOURCES:
                    if wanted[source] != now[source]:
                        for setter, offset in self._setters[source]:
                            setter(wanted[source] + offset)
                self._now = wanted
            for launch in self._launches:
                launch(stream)

    def _track(self, struct: ctypes.Structure, source: Source, field: str = "data") -> None:
        self._setters[source[0]].append((partial(setattr, struct, field), source[1]))

    def _scale_only(self, product: Product) -> Iterator[Launch]:
        out = Output.of(product.out, 0.0, product.beta, 0, *product.operands)
        self._track(out, (_OUT, 0))
        self._track(out, (_BETA, 0), "beta")
        yield _reduce(out, product.problem, dependent=False)

    def _bind(self, product: Product, plan: Plan, chip: Chip) -> Iterator[Launch]:
        problem, order = product.problem, slice(None, None, -1 if plan.swap else 1)
        operands, sources = list(product.operands[order]), [(_A, 0), (_B, 0)][order]
        out = Output.of(
            product.out.mT if plan.swap else product.out, product.alpha, product.beta, plan.slices, *operands
        )
        for struct, source in zip((out.whole_x, out.whole_y, out), (*sources, (_OUT, 0)), strict=True):
            self._track(struct, source)
        self._track(out, (_ALPHA, 0), "alpha")
        self._track(out, (_BETA, 0), "beta")
        copies = scratch_parts(plan, problem)
        if plan.slices > 1:
            self._track(out, (_SCRATCH, copies[0] + copies[1]), "partials")
        jobs = packings(operands, plan, problem)
        for side, job in enumerate(jobs.each):
            if job.blocks:
                self._track(job.whole, sources[side])
                operands[side], sources[side] = (
                    packed(operands[side], side, plan, problem),
                    (_SCRATCH, side * copies[0]),
                )
                self._track(job.packed, sources[side])
            self._track(operands[side], sources[side])
        if plan.packs:
            yield bind_packing(jobs, plan, problem)

        kernel, threads, shared = plan.kernel(problem), plan.threads(problem), plan.shared_bytes(problem)
        multicast, together = Multicast(plan.multicast_x, plan.multicast_y), plan.cluster * plan.multicast
        grid = (plan.clusters(problem) * together, plan.slices)
        if plan.on_hopper:
            maps = self._maps(operands, sources, jobs.each[1].low_offset * problem.itemsize, plan, problem)
            hints = Hints(*plan.steps_ahead(problem), *plan.read_once(problem))
            if plan.schedule == "persistent":
                grid = min(grid[0], chip.clusters[together - 1] * together), 1
                buffers_apart = (plan.staging_buffers(problem) - 1) * plan.staging_bytes(problem)
                rest: tuple[object, ...] = (multicast, hints, bands_of(plan, problem), buffers_apart)
            else:
                rest = plan.cluster, multicast, hints, cuts_of(plan, problem), int(plan.overlaid)
            arguments = (maps, *operands, out, plan.stages, *rest)
            yield kernel.bind(grid, threads, *arguments, shared=shared, cluster=together, dependent=True)
        else:
            yield kernel.bind(grid, threads, *operands, out, shared=shared)
        if plan.slices > 1:
            yield _reduce(out, problem, plan.on_hopper)

    def _maps(
        self, operands: list[Operand], sources: list[Source], low_offset: int, plan: Plan, problem: Problem
    ) -> Maps:
        maps = aligned(Maps)
        for name, side, offset in [("x", 0, 0), ("y", 1, 0), *[("y_low", 1, low_offset)] * bool(low_offset)]:
            if (plan.x_feed, plan.y_feed)[side] != "threads":
                operand, (base, start) = operands[side], sources[side]
                tile, sharers = (plan.tile_y, plan.multicast_x) if side else (plan.tile_x, plan.multicast_y)
                lines, length, pitch, _ = operand.lines()
                box = (problem.step if operand.mn_major else tile) // sharers
                planes = operand.stack.planes(problem.itemsize) if problem.matrices > 1 else 0
                made = tile_map(operand.data, problem.itemsize, lines, length, pitch * problem.itemsize, box, planes)
                setattr(maps, name, made)
                self._setters[base].append((mover(getattr(maps, name)), start + offset))
        return maps


def scratch_parts(plan: Plan, problem: Problem) -> tuple[int, int, int]:
    """The bytes of packed X, packed Y and the slices' sums, in the order that they lie."""
    x, y = problem.sides(plan.swap)
    partials = plan.slices * problem.matrices * x.rows * y.rows * 4 if plan.slices > 1 else 0
    return packed_bytes(0, plan, problem), packed_bytes(1, plan, problem), partials


def _reduce(out: Output, problem: Problem, dependent: bool) -> Launch:
    kernel, blocks = (
        SOURCES["reduce"].specialized(**problem.defines),
        ceil_div(out.matrices * out.xs * out.ys, _HELPER_THREADS),
    )
    return kernel.bind(blocks, _HELPER_THREADS, out, dependent=dependent)
