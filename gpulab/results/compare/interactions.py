"""Where the effect of one factor depends on the level of another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from gpulab.results.compare.effects import Effect, Speedup
from gpulab.results.compare.estimates import Estimate

LEAST = 1.05
"""Separate runs differ by a few percent for reasons that no sample shows, so smaller interactions go unreported."""


@dataclass(frozen=True)
class Interaction(Speedup):
    """One change in two settings, on the workloads that both have. `speedup` is the second's over the first's."""

    factors: tuple[str, str]
    first: Effect
    second: Effect
    estimate: Estimate


def measure_interactions(effects: Sequence[Effect]) -> Iterator[Interaction]:
    """Every square of four settings among one subject's effects, once each."""
    order = list(dict.fromkeys(effect.factor for effect in effects))
    for effect in effects:
        # A square shows in the effects of both its factors. The earlier factor reports it.
        later = order[order.index(effect.factor) + 1 :]
        parts = [{tuple(pair.workload.items()): pair for pair in part.pairs} for part in effect.split()]
        for a, b in combinations(parts, 2):
            held_a, held_b = (next(iter(part.values())).held for part in (a, b))
            other = " + ".join(name for name in held_a if held_a[name] != held_b[name])
            if other in later and (shared := [workload for workload in a if workload in b]):
                first, second = (
                    Effect(effect.subject, effect.before, effect.after, tuple(part[w] for w in shared))
                    for part in (a, b)
                )
                yield Interaction((effect.factor, other), first, second, second.estimate - first.estimate)


def notable(interactions: Sequence[Interaction]) -> list[Interaction]:
    """Those that are large and beyond the noise, the largest first."""
    large = [each for each in interactions if abs(each.estimate.log) > math.log(LEAST)]
    clear = [each for each in large if not each.estimate.within_noise(among=len(interactions))]
    return sorted(clear, key=lambda each: -abs(each.estimate.log))
