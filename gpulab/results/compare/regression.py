"""The check behind --fail-slower."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gpulab.errors import InputError
from gpulab.results.compare import wording
from gpulab.results.compare.comparison import Comparison
from gpulab.results.compare.effects import Effect, Pair

_TOO_LARGE = 2
"""So many times the time never passes, even where the noise could explain it."""


def parse_limit(text: str) -> float:
    """10% gives 0.1. A bare number could mean either, so it is refused."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%", text.strip())
    if not match:
        raise InputError(f"--fail-slower is {text!r}. Give a percentage with its sign, such as 10%.")
    return float(match[1]) / 100


def find_slowdowns(comparison: Comparison, limit: float) -> list[Effect]:
    """The single pairs, and whole effects, that take over `limit` more time and are slower beyond the noise."""
    effects = comparison.effects
    across = [replace(e, pairs=pairs) for e in _with_reverses(effects) if (pairs := tuple(filter(_is_later, e.pairs)))]
    # With several paths the question is whether a later one is slower, not how the devices within one compare.
    checked = across or list(effects)
    if not checked:
        raise InputError("No two runs differ in just one factor, so there is no slowdown to check. Give two runs.")
    checked += [replace(effect, pairs=(pair,)) for effect in checked if len(effect.pairs) > 1 for pair in effect.pairs]
    slower = [effect for effect in checked if -effect.estimate.log > math.log1p(limit) + 1e-9]
    # Of hundreds of unchanged workloads a few would fall outside their own intervals, so all share one confidence.
    clear = [e for e in slower if e.interval and not e.estimate.within_noise(among=len(checked))]
    if not clear and (unknown := next((effect for effect in slower if not effect.interval), None)):
        raise InputError(
            f"Changing {unknown} takes {1 / unknown.speedup - 1:.0%} more time, but a value measured once does not "
            "show the noise. Repeat each measurement, one row each."
        )
    if not clear and (vague := next((effect for effect in slower if effect.speedup <= 1 / _TOO_LARGE), None)):
        raise InputError(
            f"Changing {vague} takes {1 / vague.speedup - 1:.0%} more time, but the samples are too few or too noisy "
            "to confirm it. Repeat each measurement more often."
        )
    if not clear and comparison.failures:
        named = " ".join(wording.first_few(comparison.failures))
        raise InputError(f"What failed cannot be checked for a slowdown. {named} Run that again.")
    return sorted(clear, key=lambda effect: effect.speedup)


def _with_reverses(effects: Sequence[Effect]) -> list[Effect]:
    return [each for effect in effects for each in (effect, effect.reversed())]


def _is_later(pair: Pair) -> bool:
    return pair.after.source > pair.before.source
