"""What the notebook calls."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import pandas as pd
import sklearn.cluster
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

from gpulab.cuda import context
from gpulab.cuda.devices import cpu, resolve
from gpulab.errors import InputError
from gpulab.inputs.points import read_points
from gpulab.kernels.kmeans.arguments import require_count
from gpulab.kernels.kmeans.estimator import KMeans
from gpulab.kernels.kmeans.survey import LARGEST, LEAST_SPREAD
from gpulab.peers import flash, scikit_kmeans
from gpulab.results.recording import record
from gpulab.results.records import Record
from gpulab.results.table import Table
from gpulab.studies.gpu_side import caption, joint_verdict, stand_in
from gpulab.studies.jobs import Job, Outcomes, is_full, require_run
from gpulab.studies.kmeans import cases, exactness, fits, iterations, pictures, prediction, real_data
from gpulab.studies.kmeans.findings import Findings
from gpulab.studies.kmeans.real_data import Subject
from gpulab.studies.kmeans.rivals import Rivals
from gpulab.timing.timing import Timing


class Study:
    """One run of the study. On the CPU, scikit-learn runs live, and a recorded GPU run is shown after it.

    `data` is the path of a `.npy` or CSV file to split into `clusters`, in place of the photo and the digits.
    """

    def __init__(self, device: str = "auto", *, size: str = "quick", data: str = "", clusters: int = 8) -> None:
        self._device = resolve(device)
        self._sizes = cases.sizes(full=is_full(size), on_gpu=self._device.is_gpu)
        self._notes: list[str] = []
        self._subjects = [self._own(data, clusters)] if data else real_data.bundled(self._sizes.photo_step)
        self.KMeans = partial(KMeans, device=self._device) if self._device.is_gpu else sklearn.cluster.KMeans
        """gpulab's on a GPU, and scikit-learn's on a CPU."""
        self._outcomes, self._fitted = Outcomes(), dict[str, Any]()
        self._shares: list[dict[str, Any]] = []
        self._threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
        if self._device.is_gpu:
            cases.build_kernels(self._sizes, [exactness.SHAPE, *(each.shape for each in self._subjects)], self._device)
        with self._active():
            self._limits = prediction.measure_limits(self._device) | {"threads": self._threads}
        source = f"Measured on {self._threads} threads of {cpu().name}"
        if self._device.is_gpu:
            source = caption(self._device, None, f"{self._threads} CPU threads")
        self._sides = [Findings(self._outcomes.timings, self._shares, self._outcomes.skipped, source)]
        if stored := stand_in("kmeans", self._device):
            source = caption(self._device, stored, f"{stored.tables['limits'][0]['threads']:.0f} CPU threads")
            skipped = [row["what"] for row in stored.tables.get("skipped", [])]
            self._sides.append(Findings(stored.timings, stored.tables.get("exactness", []), skipped, source))

    def __repr__(self) -> str:
        return "\n".join(
            [f"On {self._device!r}, with {self._threads} CPU threads.", *self._notes, *self._outcomes.notes]
        )

    def prediction(self) -> Table:
        shape = self._sizes.swept
        about = f"The least times for {shape.points:,} x {shape.features}, from the ceilings of {self._device.name}"
        return Table(prediction.table(shape, self._limits), about)

    def run(self) -> "Study":
        """Check and time everything, in place of any earlier run."""
        for earlier in (self._outcomes, self._shares, self._fitted):
            earlier.clear()
        with self._active():
            self._outcomes.work_through(self._jobs(self._rivals()))
        cases.normal_points.cache_clear()
        return self

    def check(self) -> str:
        """Raise if any of gpulab's answers was wrong. Such a race was not timed."""
        self._outcomes.require_right()
        return "No check failed."

    def one_timer(self) -> list[Any]:
        return self._shown(Findings.one_timer)

    def phases(self) -> list[Any]:
        return self._shown(Findings.phases)

    def whole_fit(self) -> list[Any]:
        return self._shown(Findings.whole_fit) + self._shown(Findings.scaling)

    def per_iteration(self) -> list[Any]:
        return self._shown(Findings.per_iteration)

    def exactness(self) -> list[Any]:
        return self._shown(Findings.exactness)

    def real_data(self) -> list[Any]:
        by = f"Clustered by {cases.OURS if self._device.is_gpu else scikit_kmeans.NAME}"
        done = [subject for subject in self._subjects if subject.name in self._fitted]
        return [pictures.picture(each, self._fitted[each.name], by) for each in done] + self._shown(Findings.real_data)

    def record(self) -> Record:
        """Hand this run's timings, the verdict and the key picture to the report."""
        require_run(self._outcomes.finished)
        here, gpu_side = self._sides[0], self._sides[-1]
        words = here.verdict()
        if not self._device.is_gpu:
            words = f"With a copy in memory for the transfer, {words[0].lower()}{words[1:]}"
            words = joint_verdict(words, gpu_side.source, gpu_side.verdict())
        charts = (
            shown for shown in (here.phases() if self._device.is_gpu else here.one_timer()) if isinstance(shown, Figure)
        )
        tables = {"limits": pd.DataFrame([self._limits]), "exactness": pd.DataFrame(self._shares)}
        return record(here.timings, verdict=words, figure=next(charts, None), tables=tables | self._outcomes.tables)

    def _active(self) -> AbstractContextManager[None]:
        return context.activate(self._device) if self._device.is_gpu else nullcontext()

    def _shown(self, part: Callable[[Findings], list[Any]]) -> list[Any]:
        require_run(self._outcomes.finished)
        return [shown for side in self._sides for shown in part(side)]

    def _own(self, data: str, clusters: int) -> Subject:
        values, notes = read_points(data)
        if require_count(clusters, "clusters") > len(values):
            raise InputError(f"{data} has {len(values)} points, fewer than clusters={clusters}. Ask for fewer.")
        # KMeans would refuse these only in the last job, and the rest of the run would be lost.
        low, high = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
        if max(-low.min(), high.max()) > LARGEST / 2 or 0 < (high - low).max() < 2 * LEAST_SPREAD:
            raise InputError(
                f"{data} has values from {low.min():.3g} to {high.max():.3g}, whose squared distances float32 cannot "
                "hold. Scale them to lie nearer to 1."
            )
        self._notes += notes
        return Subject(real_data.OWN, values, clusters, seeds=1 if values.size > 10**7 else 5)

    def _rivals(self) -> Rivals:
        functions, reasons = flash.usable(self._device) if self._device.is_gpu else ({}, [])
        self._outcomes.skipped += reasons
        return Rivals(functions, self._outcomes.skipped)

    def _jobs(self, rivals: Rivals) -> list[Job]:
        device, sizes = self._device, self._sizes
        on_gpu: list[Job] = [
            ("the race of whole fits", partial(fits.time_race, sizes.fitted, device, sizes.fits)),
            ("ten times the points", partial(iterations.time_scaling, sizes.scaled, device)),
        ]
        return [
            ("the one timer", partial(fits.time_misleading, sizes.swept, device)),
            ("the phases", partial(fits.time_sweep, sizes.swept, device, sizes.fits)),
            *(on_gpu if device.is_gpu else []),
            *((str(shape), partial(iterations.time_shape, shape, device, rivals)) for shape in sizes.raced),
            ("the offset data", partial(self._find_shares, rivals)),
            *((subject.name, partial(self._cluster, subject)) for subject in self._subjects),
        ]

    def _find_shares(self, rivals: Rivals) -> list[Timing]:
        self._shares += exactness.shares(self._device, rivals)
        return []

    def _cluster(self, subject: Subject) -> list[Timing]:
        timings, self._fitted[subject.name] = real_data.cluster(subject, self._device)
        return timings
