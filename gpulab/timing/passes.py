"""The passes behind `measure` and `race`: first calls, then wall samples, then GPU samples."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter

from gpulab.timing.cold_cache import evictor
from gpulab.timing.conditions import read_state, shares_of_ceilings
from gpulab.timing.contender import Contender, waiting_on
from gpulab.timing.events import EventClock, Stopwatch
from gpulab.timing.options import Options, Work
from gpulab.timing.sampling import sample_rounds
from gpulab.timing.statistics import half_width, median
from gpulab.timing.timing import Samples, Timing

DEFAULT_BUDGET = 0.5
"""Seconds of sampling per contender."""

_SIDE_SHARE = 0.15  # Of the budget, for the clock that does not count.
_NOISY = 0.05
_TOO_SHORT = 5e-6


def time_contenders(
    works: Mapping[str, Work], options: Options, on_result: Callable[[str, object], None] | None = None
) -> dict[str, Timing]:
    """Time the callables in interleaved rounds. `on_result` sees each one's first result before the next one runs."""
    device = options.device
    with waiting_on(device) as wait:
        before = [options.setup] if options.setup else []
        if options.cache == "cold":
            before.append(evictor(device))
        contenders = [Contender(name, work, wait, before) for name, work in works.items()]
        first_calls = {}
        for contender in contenders:
            first_calls[contender.name], result = contender.first_call()
            if on_result:
                on_result(contender.name, result)
            del result  # Or two large results would be alive at once.
        clocks = {}
        if device.is_gpu:
            stopwatch = Stopwatch(device)
            clocks = {contender.name: EventClock(contender, stopwatch) for contender in contenders}
        wall, gpu = _sample(contenders, clocks, options)
        state, state_notes = read_state(device)

    def timing(name: str) -> Timing:
        clock = clocks.get(name)
        samples = Samples(*(tuple(each / options.calls for each in taken.get(name, ())) for taken in (wall, gpu)))
        notes = clock.notes(median(gpu[name])) if clock else []
        if median(wall[name]) < _TOO_SHORT and not clock:
            notes.append("The timer's own cost matters at this scale. Repeat the work in a loop, and pass calls=.")
        return Timing(
            contender=name,
            samples=samples,
            workload=dict(options.workload),
            device=str(device),
            by=options.by,
            first_call=first_calls[name] / options.calls,
            method=clock.method if clock else "wall",
            cache=options.cache,
            flops=None if options.flops is None else float(options.flops),
            nbytes=None if options.nbytes is None else float(options.nbytes),
            clocks=dict(state),
            notes=(*notes, *state_notes),
        )

    return {name: _judged(timing(name), options) for name in works}


def _sample(
    contenders: list[Contender], clocks: Mapping[str, EventClock], options: Options
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Each clock gets calls of its own, so that neither pays for the other's instruments."""
    budget = options.budget or DEFAULT_BUDGET * len(contenders)
    # Without a budget from the user, a slow callable gets the rounds that a useful interval takes.
    least = 2 if options.budget else 3 if len(contenders) == 1 else 5
    walls = {contender.name: contender.wall for contender in contenders}
    if not clocks:
        return sample_rounds(walls, budget=budget, least=least), {}
    gpus = {name: clock.sample for name, clock in clocks.items()}
    if options.by == "wall":
        wall = sample_rounds(walls, budget=budget * (1 - _SIDE_SHARE), least=least)
        return wall, sample_rounds(gpus, budget=budget * _SIDE_SHARE, least=1)
    started = perf_counter()
    wall = sample_rounds(walls, budget=budget * _SIDE_SHARE, least=1)
    return wall, sample_rounds(gpus, budget=budget - (perf_counter() - started), least=least)


def _judged(timing: Timing, options: Options) -> Timing:
    shares, notes = shares_of_ceilings(timing.seconds, options)
    if half_width(timing.interval) > _NOISY:
        notes.append("The interval is wide. A larger budget= or a quieter machine would narrow it.")
    return replace(timing, metrics=shares, notes=(*timing.notes, *notes))
