"""Racing the same contenders at many sizes, to find where the lead changes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulab.cuda.devices import Device, resolve
from gpulab.errors import InputError
from gpulab.timing.contender import waiting_on
from gpulab.timing.display import Displayed, Summary
from gpulab.timing.options import Work, plain_labels, require_callable, require_positive
from gpulab.timing.race import race
from gpulab.timing.race_result import Race
from gpulab.timing.timing import ClockName, Label, Timing
from gpulab.timing.units import format_seconds

if TYPE_CHECKING:
    import pandas as pd

Amount = float | Callable[[Any], float] | None


@dataclass(frozen=True, repr=False)
class Sweep(Displayed):
    """One race per size, from the smallest size to the largest."""

    races: dict[float, Race]

    @property
    def timings(self) -> dict[tuple[float, str], Timing]:
        return {(size, name): timing for size, each in self.races.items() for name, timing in each.timings.items()}

    @property
    def table(self) -> "pd.DataFrame":
        """A row per size and contender: `seconds`, its interval from `low` to `high`, and whether it `won`."""
        return self.frame[["size", "contender", "seconds", "low", "high", "won"]]

    @property
    def break_even(self) -> float | None:
        """The smallest size from which the last winner is never beaten, or None if no other contender ever wins."""
        decided = self._decided()
        changes = [size for (_, before), (size, after) in pairwise(decided) if before != after]
        return changes[-1] if changes else None

    @property
    def verdict(self) -> str:
        return " ".join([self._outcome(), *self._at_sizes(Race._warnings)])

    def _outcome(self) -> str:
        decided, even = self._decided(), self.break_even
        if not decided:
            return "Too close to call at every size."
        leader = decided[-1][1]
        if even is None:
            where = "every size" if len(decided) == len(self.races) else "every size that is not too close to call"
            return f"{leader} wins at {where}, from {min(self.races):,} to {max(self.races):,}."
        size, rival = [(size, winner) for size, winner in decided if size < even][-1]
        return f"{leader} wins from size {even:,}; at {size:,}, {rival} still wins."

    def _decided(self) -> list[tuple[float, str]]:
        return [(size, winner) for size, each in self.races.items() if (winner := each.winner) is not None]

    def _summary(self) -> Summary:
        times = {key: format_seconds(timing.seconds) for key, timing in self.timings.items()}
        names = list(dict.fromkeys(name for _, name in times))
        rows = [
            [f"{size:,}", *(times.get((size, name), "") for name in names), each.winner or "too close to call"]
            for size, each in self.races.items()
        ]
        return Summary(self.verdict, rows, ["size", *names, "winner"], self._at_sizes(Race._timing_notes))

    def _at_sizes(self, remarks_of: Callable[[Race], list[str]]) -> list[str]:
        """Each remark once, with its sizes unless it holds at all."""
        sizes: dict[str, list[str]] = {}
        for size, each in self.races.items():
            for remark in remarks_of(each):
                sizes.setdefault(remark, []).append(f"{size:,}")
        return [
            remark if len(at) == len(self.races) else f"At size {' and '.join(at)}: {remark}"
            for remark, at in sizes.items()
        ]


def sweep(
    make: Callable[[Any], Mapping[str, Work]],
    sizes: Iterable[float],
    *,
    reference: str | Callable[[Any], object] | None = None,
    device: str | Device = "auto",
    setup: Work | None = None,
    restore: bool = True,
    cache: str = "warm",
    flops: Amount = None,
    nbytes: Amount = None,
    budget: float | None = None,
    by: ClockName = "wall",
    method: str = "auto",
    workload: Mapping[str, Label] | None = None,
    check: bool = True,
    tolerance: float | None = None,
) -> Sweep:
    """Race the contenders that `make(size)` returns, at each size.

    The options are those of `race`. `budget` is per size, and `flops`, `nbytes` and `reference` may be functions of
    the size. `reference(size)` is called after `make(size)`.
    """
    require_callable(make, "make")
    given = list(sizes) if isinstance(sizes, Iterable) else []
    if not given:
        raise InputError(f"sizes is {sizes!r}. Give one or more numbers, such as [2**n for n in range(10, 25, 2)].")
    for size in given:
        require_positive(size, "A size", "items")
    labels, chosen, races = plain_labels(workload), resolve(device), {}
    with waiting_on(chosen):  # So that `make` allocates on the device that is timed.
        for size in sorted({np.asarray(size).item() for size in given}):
            try:
                races[size] = race(
                    make(size),
                    reference=reference(size) if callable(reference) else reference,
                    device=device,
                    setup=setup,
                    restore=restore,
                    cache=cache,
                    flops=flops(size) if callable(flops) else flops,
                    nbytes=nbytes(size) if callable(nbytes) else nbytes,
                    budget=budget,
                    by=by,
                    method=method,
                    workload={**labels, "size": size},
                    check=check,
                    tolerance=tolerance,
                )
            except Exception as error:
                error.add_note(f"Raised at size {size:,} of the sweep.")
                raise
    return Sweep(races)
