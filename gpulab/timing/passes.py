"""The passes behind `measure` and `race`: first calls, then wall samples, then GPU samples."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from gpulab.timing.cold_cache import evictor
from gpulab.timing.conditions import read_state, shares_of_ceilings
from gpulab.timing.contender import Contender, waiting_on
from gpulab.timing.gpu_time import GpuSamples, sample_gpu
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
    works: Mapping[str, Work],
    options: Options,
    on_result: Callable[[str, object], None] | None = None,
    *,
    wall_only: bool = False,
) -> dict[str, Timing]:
    """Time the callables in interleaved rounds. `on_result` sees each one's first result before the next one runs."""
    device = options.device
    with waiting_on(device) as wait:
        before = untimed_steps(options)
        contenders = [Contender(name, work, wait, before) for name, work in works.items()]
        first_calls = {}
        for contender in contenders:
            first_calls[contender.name], result = contender.first_call()
            if on_result:
                on_result(contender.name, result)
            del result  # Or two large results would be alive at once.
        budget = options.budget or DEFAULT_BUDGET * len(contenders)
        # Without a budget from the user, a slow callable gets the rounds that a useful interval takes.
        least = 2 if options.budget else 3 if len(contenders) == 1 else 5
        # Each clock gets calls of its own, so that neither pays for the other's instruments.
        counts, aside = (budget * (1 - _SIDE_SHARE) if device.is_gpu else budget, least), (budget * _SIDE_SHARE, 1)
        for_wall, for_gpu = (counts, aside) if options.by == "wall" else (aside, counts)
        wall = sample_rounds({each.name: each.wall for each in contenders}, budget=for_wall[0], least=for_wall[1])
        state, state_notes = read_state(device)
        gpu = {}
        if device.is_gpu and not wall_only:
            gpu = sample_gpu(contenders, options, budget=for_gpu[0], least=for_gpu[1])
        if options.by == "gpu":
            state, state_notes = read_state(device)

    def timing(name: str) -> Timing:
        on_gpu = gpu.get(name, GpuSamples([], "wall", []))
        samples = Samples(*(tuple(each / options.calls for each in taken) for taken in (wall[name], on_gpu.seconds)))
        notes = list(on_gpu.notes)
        if median(wall[name]) < _TOO_SHORT and not device.is_gpu:
            notes.append("The timer's own cost matters at this scale. Repeat the work in a loop, and pass calls=.")
        return Timing(
            contender=name,
            samples=samples,
            workload=dict(options.workload),
            device=str(device),
            by=options.by,
            first_call=first_calls[name] / options.calls,
            method=on_gpu.method,
            cache=options.cache,
            flops=None if options.flops is None else float(options.flops),
            nbytes=None if options.nbytes is None else float(options.nbytes),
            clocks=dict(state),
            notes=(*notes, *state_notes),
            kernels=on_gpu.kernels,
        )

    return {name: _judged(timing(name), options) for name in works}


def untimed_steps(options: Options) -> list[Work]:
    """What runs before each call. The device must be current."""
    return [
        *([options.setup] if options.setup else []),
        *([evictor(options.device)] if options.cache == "cold" else []),
    ]


def _judged(timing: Timing, options: Options) -> Timing:
    shares, notes = shares_of_ceilings(timing.seconds, options)
    if half_width(timing.interval) > _NOISY:
        notes.append("The interval is wide. A larger budget= or a quieter machine would narrow it.")
    return replace(timing, metrics=shares, notes=(*timing.notes, *notes))
