"""The study's findings in words. Each function says what its timings allow, which may be nothing."""

from collections.abc import Sequence

from gpulab.results.compare.comparison import Comparison
from gpulab.results.compare.effects import Effect
from gpulab.results.compare.estimates import Estimate
from gpulab.studies.generations import tables
from gpulab.studies.generations.builds import GEMM, THIS_CARD
from gpulab.studies.generations.training import AGAIN, STEP
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds

_SUBJECTS = {STEP: "AlexNet", GEMM: "the GEMM"}


def on_report(reported: Comparison) -> str:
    card, stack = (format_ratio(reported.effect(factor).speedup) for factor in ("gpu", "cudnn"))
    return f"In the reported case it was the library: the new card gave {card} the speed, and the new stack {stack}."


def on_machine(timings: Sequence[Timing]) -> str:
    return " ".join(filter(None, [_stacks(timings), _waiting(timings), _drift(timings), _builds(timings)]))


def on_cards(comparison: Comparison) -> str:
    changes: dict[tuple[str, str], list[Effect]] = {}
    for effect in from_baselines(comparison):
        if "gpu" in effect.before:
            changes.setdefault((effect.before["gpu"], effect.after["gpu"]), []).append(effect)
    gaps = [str(gap) for gap in comparison.gaps if gap.factors[0].startswith("gpu")]
    return " ".join([_card(*cards, effects) for cards, effects in changes.items()] or gaps[:1])


def from_baselines(comparison: Comparison) -> list[Effect]:
    """The effects that start from a factor's baseline. Those between two later levels follow from them."""
    reached = [(effect.subject, effect.after) for effect in comparison.effects]
    return [effect for effect in comparison.effects if (effect.subject, effect.before) not in reached]


def _stacks(timings: Sequence[Timing]) -> str:
    steps = tables.steps(timings)
    if not steps:
        return ""
    base = tables.baseline(timings) or next(iter(steps.values()))
    name = next(stack for stack, step in steps.items() if step is base)
    changes = [
        f"{' and '.join(new for new, old in zip(stack, name, strict=True) if new != old)} gives "
        + format_ratio(base.seconds / step.seconds)
        + " (within the noise)" * _within_noise(base, step)
        for stack, step in steps.items()
        if step is not base
    ]
    rate = f"The network trains at {tables.images_per_second(base)[0]:,.0f} images/s with {name}."
    return f"{rate} On the same hardware, {', '.join(changes)}." if changes else rate


def _within_noise(a: Timing, b: Timing) -> bool:
    """As `compare` judges it, so that the words agree with the figure's interval."""
    return (Estimate.of_median(a.counted) - Estimate.of_median(b.counted)).within_noise()


def _waiting(timings: Sequence[Timing]) -> str:
    best = min(tables.steps(timings).values(), key=lambda step: step.seconds, default=None)
    if best is None or best.by != "gpu" or best.method != "trace":
        return ""
    return (
        f"These count the GPU's time: the quickest step keeps it busy for {format_seconds(best.seconds)}, and takes "
        f"{format_seconds(best.wall)} from Python."
    )


def _drift(timings: Sequence[Timing]) -> str:
    base, again = tables.baseline(timings), next((each for each in timings if each.contender == AGAIN), None)
    return f"A new process alone gives {format_ratio(base.seconds / again.seconds)}." if base and again else ""


def _builds(timings: Sequence[Timing]) -> str:
    speeds: dict[str, list[float]] = {}
    for builds in tables.products(timings).values():
        for name, timing in builds.items():
            if name != THIS_CARD and THIS_CARD in builds:
                speeds.setdefault(name, []).append(builds[THIS_CARD].seconds / timing.seconds)
    costs = ", and ".join(f"{_span(min(each), max(each))} as built for {name}" for name, each in speeds.items())
    return f"Against its build for this card, gpulab's GEMM runs at {costs}." if costs else ""


def _card(before: str, after: str, effects: Sequence[Effect]) -> str:
    gains = " and ".join(f"{_span(*effect.range)} on {_SUBJECTS[effect.subject]}" for effect in effects)
    others = ", ".join(dict.fromkeys(name for effect in effects for name in effect.before if name != "gpu"))
    proviso = f"together with a change of {others}, which the runs cannot separate" if others else "with all else equal"
    return f"Going from {before} to {after}, {proviso}, gives {gains}."


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(format_ratio, (low, high))))
