"""One machine's results, as tables, charts and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpulab.results.table import Table
from gpulab.studies.kmeans import exactness, figures, fits, iterations, real_data
from gpulab.studies.kmeans.cases import OURS, Shape, part_of
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_ratio, format_seconds, format_share


@dataclass(frozen=True)
class Findings:
    """Each method gives what there is to show of one part, which is nothing if that part did not run."""

    timings: Sequence[Timing]
    shares: list[dict[str, Any]]
    skipped: Sequence[str]
    source: str

    def one_timer(self) -> list[Any]:
        return [figures.one_timer(self.timings, self.source)] if self._has(fits.MISLEADING) else []

    def phases(self) -> list[Any]:
        if not self._has(fits.SWEEP):
            return []
        return [figures.true_phases(self.timings, self.source), Table(fits.phase_table(self.timings), self.source)]

    def whole_fit(self) -> list[Any]:
        if not (raced := part_of(self.timings, fits.RACE)):
            return []
        return [Table(fits.race_table(raced), f"{Shape.of(raced[0])}. {self.source}")]

    def per_iteration(self) -> list[Any]:
        if not self._has(iterations.PART):
            return []
        caption = ". Skipped: ".join([self.source, *self.skipped])
        return [figures.per_iteration(self.timings, self.source), Table(iterations.table(self.timings), caption)]

    def scaling(self) -> list[Any]:
        return [Table(iterations.scaling_table(self.timings), self.source)] if self._has(iterations.SCALING) else []

    def exactness(self) -> list[Any]:
        caption = f"The share of points that got their nearest centre, {exactness.SHAPE}. {self.source}"
        return [Table(exactness.table(self.shares), caption)] if self.shares else []

    def real_data(self) -> list[Any]:
        return [Table(real_data.table(self.timings), self.source)] if self._has(real_data.PART) else []

    def verdict(self) -> str:
        sentences = (
            self._on_the_timer(),
            self._on_fits(),
            self._on_iterations(),
            self._on_quality(),
            self._on_own_data(),
        )
        return " ".join(filter(None, sentences)) or "Nothing fitted in the free memory."

    def _has(self, part: str) -> bool:
        return bool(part_of(self.timings, part))

    def _on_the_timer(self) -> str:
        if not self._has(fits.MISLEADING):
            return ""
        seconds = fits.phase_seconds(self.timings, fits.MISLEADING)
        totals, (few, *_, many) = seconds.sum(axis=1), seconds.index
        return (
            f'The "transfer time" goes from {format_seconds(totals[few])} at k = {few} to '
            f"{format_seconds(totals[many])} at k = {many}, of which the transfer is "
            f"{format_share(seconds.at[many, fits.UPLOAD] / totals[many])}. "
            "The rest is the initialization, which the timer encloses."
        )

    def _on_fits(self) -> str:
        sentences = []
        if (spread := fits.upload_spread(self.timings)) is not None:
            sentences.append(f"Timed alone, {OURS}'s median upload varies by {format_share(spread)} across k.")
        if raced := part_of(self.timings, fits.RACE):
            totals = fits.phase_seconds(raced, fits.RACE, by="contender").sum(axis=1)
            sentences.append(
                f"Its whole fit of {Shape.of(raced[0])} takes {format_seconds(totals[OURS])}, "
                f"{format_ratio(totals.drop(OURS).min() / totals[OURS])} as fast as scikit-learn."
            )
        return " ".join(sentences)

    def _on_iterations(self) -> str:
        if not self._has(iterations.PART) or not (means := iterations.mean_leads(self.timings)):
            return ""
        leads = iterations.leads(self.timings)
        words = (
            f"Per iteration, its mean speed-up over the faster GPU peer is {_by_type(means)}, and the least of "
            f"{len(leads)} is {format_ratio(leads.min())}."
        )
        # A peer's call cannot be timed without its own set-up.
        if whole := iterations.mean_leads(self.timings, iterations.WITH_SET_UP):
            count = len(iterations.leads(self.timings, iterations.WITH_SET_UP))
            words += f" With its set-up timed too, as the peers' is, the mean is {_by_type(whole)} ({count} races)."
        return words

    def _on_quality(self) -> str:
        if not (excess := real_data.inertia_excess(self.timings)):
            return ""
        gaps = ", ".join(f"{share:+.2%} ({data})" for data, share in excess.items())
        return f"Its inertia against scikit-learn's is {gaps}."

    def _on_own_data(self) -> str:
        own = [each for each in part_of(self.timings, real_data.PART) if each.workload["data"] == real_data.OWN]
        times = " and ".join(f"{format_seconds(each.wall)} with {each.contender}" for each in own)
        return f"A fit of your data ({Shape.of(own[0])}) takes {times}." if own else ""


def _by_type(leads: dict[str, float]) -> str:
    return " and ".join(f"{format_ratio(lead)} in {dtype}" for dtype, lead in leads.items())
