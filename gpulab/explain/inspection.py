"""Calling the code a few more times, to look inside the kernels that matter."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

from gpulab.cuda import context, counters, devices
from gpulab.cuda.activity import Op, demangle
from gpulab.cuda.launch import SHIPPED
from gpulab.cuda.launch_hooks import Hooks, Launched, hooked
from gpulab.errors import CudaError, DeviceFaultError, TracingError
from gpulab.explain.causes.kernels import is_sizeable
from gpulab.explain.causes.waste import is_tuned, may_be_uncoalesced
from gpulab.explain.observation import Observation
from gpulab.timing.contender import Contender
from gpulab.trace import counted
from gpulab.trace.counted import Counted
from gpulab.trace.kernels import Key, alike, alone, key_of, typical
from gpulab.trace.origins import other_threads_may_use_cuda
from gpulab.trace.trace import Trace

MOST_SECONDS = 2.5
MOST_KERNELS = 8
_LEAST_SHARE = 0.03  # Of the call.
_PER_LAUNCH = 40e-6  # What the hooks add.
_FEWEST_PASSES = 7  # On any chip.
_PATCHED = 15  # How many times as slow a kernel may be in a patched copy.
_WITHOUT = "Kernels are judged by their launches alone, without hardware counters."
_WITHOUT_WIDTHS = (
    "The widths of loads and stores were not counted, so uncoalesced ones and float64 arrays may be missed."
)
_TOO_LONG = "Reading them would take too long. Explain a shorter call, such as one on a smaller input."


def inspect_kernels(seen: Observation, contender: Contender) -> Observation:
    """The observation with what could be learned, and a note on what could not."""
    if not (trace := seen.trace) or not (groups := that_matter(trace, seen.wall)):
        return seen
    seen = replace(seen, shipped=shipped_in(trace))
    inspection, why = Inspection(seen, contender, groups), ""
    try:
        _check_possible(seen, trace)
        with hooked() as hooks:
            inspection.survey(hooks)
            inspection.count(hooks)
    except DeviceFaultError:
        raise
    except TracingError as error:
        why = str(error)
    except Exception as error:
        contender.timed_call()  # If the fault is the code's own, this raises it again.
        why = f"Reading them failed: {error!r}."
    seen = inspection.added_to(seen)
    return replace(seen, notes=(*seen.notes, f"{_WITHOUT_WIDTHS if seen.counted else _WITHOUT} {why}")) if why else seen


def shipped_in(trace: Trace) -> tuple[str, ...]:
    return tuple(sorted({demangle(symbol.encode()) for symbol in list(SHIPPED)} & {op.name for op in trace.kernels}))


def that_matter(trace: Trace, wall: float) -> dict[Key, list[Op]]:
    groups = alike(filter(is_sizeable, alone(trace)))
    totals = {key: sum(op.seconds for op in ops) * trace.repeats for key, ops in groups.items()}
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)[:MOST_KERNELS]
    return {key: groups[key] for key in ranked if totals[key] >= _LEAST_SHARE * wall}


def _check_possible(seen: Observation, trace: Trace) -> None:
    if (asked := os.environ.get("GPULAB_COUNTERS")) == "0":
        raise TracingError("GPULAB_COUNTERS=0 turns them off.")
    if seen.others_load:
        raise TracingError("Other processes keep this GPU busy, and their work would be counted too. Wait for them.")
    if seen.other_processes and asked != "1":
        raise TracingError(
            "Other processes hold this GPU, and counting can crash this one's context if they start work. Close them, "
            "or set GPULAB_COUNTERS=1 if they will stay idle."
        )
    if other_threads_may_use_cuda():
        raise TracingError("Other threads may be calling CUDA. Explain it while none runs.")
    if any("BeginCapture" in call.name for call in trace.calls):
        raise TracingError("The code captures a CUDA graph. Explain the launches without it.")
    if seen.wall + _PER_LAUNCH * len(trace.ops) * trace.repeats > MOST_SECONDS:
        raise TracingError(_TOO_LONG)


class Inspection:
    """What it has learned stays, whichever step fails."""

    def __init__(self, seen: Observation, contender: Contender, groups: dict[Key, list[Op]]) -> None:
        self._seen, self._contender, self._groups = seen, contender, groups
        self._deadline, self._per_call = perf_counter() + MOST_SECONDS, 0.0
        self._launches = Counter[Key]()
        self._local: dict[Key, int] = {}
        self._counted: list[Counted] = []

    def added_to(self, seen: Observation) -> Observation:
        assert seen.trace
        ops = tuple(op._replace(local=self._local.get(key_of(op), op.local)) for op in seen.trace.ops)
        keys = set(map(key_of, ops))
        return replace(
            seen, trace=replace(seen.trace, ops=ops), counted=tuple(x for x in self._counted if x.key in keys)
        )

    def survey(self, hooks: Hooks) -> None:
        """How often one call launches each kernel, and the local memory that its records leave out."""

        def after(launch: Launched) -> None:
            if launch.key in self._groups:
                self._launches[launch.key] += 1
                if self._launches[launch.key] == 1:
                    with suppress(CudaError):
                        self._local[launch.key] = launch.local_memory()

        began = perf_counter()
        self._contender.prepare()
        hooks.run(self._contender.call, lambda _: None, after)
        self._contender.wait()
        self._per_call = perf_counter() - began

    def count(self, hooks: Hooks) -> None:
        if not (keys := [key for key in self._groups if self._launches[key]]):
            raise TracingError("These kernels run in a CUDA graph or another context. Explain their plain launches.")
        self._check_time(_FEWEST_PASSES * self._per_call)
        gpu = context.current_index()
        peak = devices.attribute(gpu, "MEMORY_CLOCK_RATE") * 2e3 * devices.attribute(gpu, "GLOBAL_MEMORY_BUS_WIDTH") / 8
        with counters.chip() as chip:
            read = self._read(hooks, chip, counted.METRICS, keys, self._per_call)
            found = (Counted(*key, typical(self._groups[key]).seconds, peak, read[key]) for key in keys if key in read)
            self._counted = [each for each in found if each.is_plausible]
            if not self._counted:
                raise TracingError("What they counted does not match the trace. Make every call do the same work.")
            plain = [x for x in self._counted if not is_tuned(self._groups[x.key][0], x, self._seen)]
            widths = [name for names in counted.USED.values() for name in names]
            self._add_patched(hooks, chip, widths, list(filter(may_be_uncoalesced, plain)))
            with suppress(TracingError):  # No finding rests on these, so they come last.
                self._add_patched(hooks, chip, list(counted.OPERATIONS), plain)

    def _add_patched(self, hooks: Hooks, chip: tuple[bytes, Any], metrics: list[str], kernels: list[Counted]) -> None:
        """Metrics that CUPTI counts in a patched copy of each kernel."""
        if kernels:
            per_call = self._per_call + _PATCHED * sum(x.seconds for x in kernels)
            read = self._read(hooks, chip, metrics, [x.key for x in kernels], per_call)
            self._counted = [replace(x, values=x.values | read.get(x.key, {})) for x in self._counted]

    def _read(
        self, hooks: Hooks, chip: tuple[bytes, Any], metrics: Sequence[str], keys: list[Key], per_call: float
    ) -> dict[Key, dict[str, float]]:
        """One call for each pass that the metrics need."""
        with ExitStack() as exits:
            plan = counters.Plan(exits, chip[0], metrics, chip[1])
            self._check_time(plan.passes * per_call)
            profiler = counters.Profiler(exits, plan, len(keys))
            for _ in range(plan.passes + 1):
                self._check_time(per_call)
                self._contender.prepare()
                with profiler.one_pass():
                    self._call(hooks, profiler, keys)
                if profiler.is_done:
                    return {keys[number]: values for number, values in profiler.values().items()}
        raise TracingError("CUPTI asked for more passes than it had planned.")

    def _call(self, hooks: Hooks, profiler: counters.Profiler, keys: list[Key]) -> None:
        """With a range around one launch of each kernel: the typical one, where the trace tells which that is."""
        left = {key: self._turn(key) for key in keys}

        def before(launch: Launched) -> None:
            if launch.key in left:
                left[launch.key] -= 1
                if not left[launch.key]:
                    launch.drain(self._deadline)
                    profiler.push(keys.index(launch.key))

        def after(launch: Launched) -> None:
            if left.get(launch.key) == 0:
                del left[launch.key]
                launch.drain(self._deadline)
                profiler.pop()

        hooks.run(self._contender.call, before, after)
        self._contender.wait()
        if left:
            raise TracingError("The calls differ in their launches. Make every call do the same work.")

    def _turn(self, key: Key) -> int:
        ops = self._groups[key]
        return ops.index(typical(ops)) + 1 if len(ops) == self._launches[key] else 1

    def _check_time(self, seconds: float) -> None:
        if perf_counter() + seconds > self._deadline:
            raise TracingError(_TOO_LONG)
