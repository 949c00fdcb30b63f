"""Checks and times the variants of the k-means kernels on the first GPU. Each group starts with the usual plan.

python -m tools.tune_kmeans [--shrink TIMES] [--only screens|sums|seedings|uploads]
python -m tools.tune_kmeans --build sm_90a      (fills the compile cache, and needs no GPU)
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpulab.cuda import arrays, context
from gpulab.cuda.devices import Device, gpus
from gpulab.cuda.launch import build_together
from gpulab.cuda.streams import DEFAULT
from gpulab.kernels.kmeans import upload
from gpulab.kernels.kmeans.assignment import assign, assignment
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.lloyd import Lloyd
from gpulab.kernels.kmeans.means import Means
from gpulab.kernels.kmeans.plan import ELEMENTS, FLOAT32, HELD_PITCH, Plan, Problem, choose_plan, paths_of, plan_on
from gpulab.kernels.kmeans.seeding import seed_by_merging
from gpulab.kernels.kmeans.structs import NEAR_TIE

ITERATIONS = 20
REPORTED = Problem(261_000, 298, 1000)
# The notebook's shapes, two that lie where the plan changes path, and one whose rows stream.
SHAPES = (
    Problem(1_000_000, 128, 100),
    Problem(1_000_000, 128, 1000),
    Problem(4_000_000, 32, 10),
    REPORTED,
    Problem(1_000_000, 128, 32),
    Problem(1_000_000, 10, 200),
    Problem(250_000, 768, 1000),
)
GROUPS = ("screens", "sums", "seedings", "uploads")


def screens(problem: Problem, architecture: str) -> Iterator[Plan]:
    paths = paths_of(architecture)
    yield from (plan_on(path, problem) for path in paths)
    if "mma" in paths:
        yield from (replace(plan_on("mma", problem), rows=rows) for rows in (1, 2))
    if "wgmma" not in paths:
        return
    usual = replace(plan_on("wgmma", problem), held=False)
    if usual.zigzag:
        yield replace(usual, zigzag=False)
        return
    if problem.clusters <= usual.tile:
        yield from (replace(usual, rows=rows, columns=min(usual.columns, 8)) for rows in (2, 4))
        return
    yield from (usual, Plan("wgmma", 192, 8, rows=3), Plan("wgmma", 256, 16, rows=2), Plan("wgmma", 64, 16, rows=4))
    yield replace(usual, rows=2, held=True)
    if problem.pitch <= HELD_PITCH:
        yield from (replace(usual, columns=8, held=True), Plan("wgmma", 256, 16, rows=2, held=True))


def variants(problem: Problem, architecture: str, group: str) -> list[Plan]:
    usual = choose_plan(problem, architecture)
    if group == "uploads" or (problem.dtype != FLOAT32 and group != "screens"):
        return []
    others = {
        "screens": [] if problem.dtype != FLOAT32 else list(screens(problem, architecture)),
        "sums": [replace(usual, accumulate_threads=1024), replace(usual, accumulate_threads=256, accumulate_span=4096)],
        "seedings": [],
    }
    return list(dict.fromkeys([usual, *others[group]]))


def normal_points(problem: Problem) -> NDArray[Any]:
    values = np.random.default_rng(0).standard_normal((problem.count, problem.features), np.float32)
    return values.astype(problem.dtype, copy=False)


def build(architecture: str, problems: list[Problem], groups: list[str]) -> None:
    plans = [(p, plan) for p in problems for group in groups for plan in variants(p, architecture, group)]
    plans += [(problem, Plan("direct")) for problem in problems]
    build_together([each for problem, plan in plans for each in plan.kernels(problem)], architecture)
    print(f"{len(plans)} plans are built for {architecture}.", flush=True)


def microseconds(*works: Callable[[], Any], repeats: int = 1) -> float:
    """The least of three times for doing the works in turn."""
    times = []
    for _ in range(3):
        context.synchronize()
        started = perf_counter()
        for work in works * repeats:
            work()
        context.synchronize()
        times.append(perf_counter() - started)
    return 1e6 * min(times) / repeats


class Bench:
    """One shape on the GPU, with centres two iterations old and their labels by float32 differences."""

    def __init__(self, problem: Problem, gpu: Device) -> None:
        self.problem, self.points = problem, normal_points(problem)
        self._resident, self.start = arrays.to_device(self.points), self.points[: problem.clusters].astype(np.float32)
        self.place = partial(Dataset, arrays.layout_of(self._resident), problem.clusters, gpu, centres=self.start)
        direct = self.place(plan=Plan("direct"))
        Lloyd(direct, None).run(2)
        self.centres, self.labels = direct.centres(), direct.labels()

    def wrong_labels(self, labels: NDArray[np.int32]) -> int:
        """Those that differ from the direct kernel's, and not by a tie."""
        differ = np.flatnonzero(labels != self.labels)
        if len(differ) > 1000 or labels.min() < 0 or labels.max() >= len(self.centres):
            return len(differ)
        points = self.points[differ].astype(np.float64)
        ours, theirs = (((points - self.centres[each[differ]]) ** 2).sum(axis=1) for each in (labels, self.labels))
        return int(np.count_nonzero(ours > theirs * (1 + 2e-6)))

    def iteration(self, plan: Plan) -> str:
        data = self.place(plan=plan)
        lloyd = Lloyd(data, None)
        first, *others = assignment(data)
        data.set_centres(self.centres)
        first()
        close = np.mean(data.labels() == NEAR_TIE)
        screen, both = microseconds(first, repeats=5), microseconds(first, *others, repeats=5)
        wrong = self.wrong_labels(data.labels())
        whole = microseconds(partial(data.set_centres, self.start), partial(lloyd.run, ITERATIONS))
        labels = data.memory.read("before", np.int32, self.problem.count)
        largest = np.bincount(labels).argmax()
        mean = self.points[labels == largest].mean(axis=0, dtype=np.float64)
        verdict = "right" if np.allclose(data.centres()[largest], mean, rtol=0, atol=1e-6) else "WRONG MEAN"
        times = f"{whole / ITERATIONS:7.0f} us an iteration, screen {screen:5.0f}, recheck {both - screen:3.0f}"
        return f"{times}, {close:.1%} near ties, {f'{wrong} WRONG LABELS' if wrong else verdict}"

    def seeding(self, plan: Plan) -> str:
        data = self.place(plan=plan, seeded=True)
        means = Means(data)
        took = microseconds(lambda: seed_by_merging(data, means, np.random.default_rng(0)))
        distinct = len(np.unique(data.centres(), axis=0)) == self.problem.clusters
        assign(data)
        return f"{took:7.0f} us in all, inertia {data.inertia():.4g}{'' if distinct else ', WRONG: repeated centres'}"


def name_of(plan: Plan, group: str) -> str:
    if group == "screens":
        return (
            f"{plan.path} {plan.tile}/{plan.columns} x{plan.rows}{' held' * plan.held}{' zigzag' * plan.zigzag}"
            if plan.screens
            else plan.path
        )
    return f"accumulate {plan.accumulate_threads}/{plan.accumulate_span}" if group == "sums" else "seeding"


def time_uploads(problem: Problem) -> Iterator[str]:
    points, usual = normal_points(problem), upload.MOST_THREADS
    target = arrays.empty(points.shape, points.dtype)
    yield f"upload by the driver: {points.nbytes / microseconds(partial(target.set, points)) / 1e3:.1f} GB/s"
    for upload.MOST_THREADS in (2, 4, 12, usual):
        arrays.fill_bytes(int(target.ptr), target.nbytes, 0)
        rate = (
            points.nbytes / microseconds(partial(upload.upload, points, points.dtype, int(target.ptr), DEFAULT)) / 1e3
        )
        verdict = "right" if np.array_equal(target.get(), points) else "WRONG"
        yield f"upload on {upload.MOST_THREADS} threads: {rate:.1f} GB/s, {verdict}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", metavar="ARCHITECTURE")
    parser.add_argument("--shrink", type=int, default=1, metavar="TIMES")
    parser.add_argument("--only", choices=GROUPS)
    options = parser.parse_args()
    shapes = {shape: replace(shape, count=shape.count // options.shrink) for shape in SHAPES}
    problems = [replace(shape, dtype=dtype) for shape in shapes.values() for dtype in ELEMENTS[:2]]
    groups = [options.only] if options.only else list(GROUPS)
    build(options.build or gpus()[0].architecture, problems, groups)
    if options.build:
        return 0
    gpu, wrong = gpus()[0], False
    with context.activate(gpu):
        for problem in problems:
            print(f"{problem.count:,} x {problem.features}, k = {problem.clusters}, {problem.dtype}", flush=True)
            bench = Bench(problem, gpu)
            for group in groups:
                for plan in variants(problem, gpu.architecture, group):
                    # The name comes first, so that a crash or a hang shows whose it is.
                    print(f"  {name_of(plan, group):22}", end="", flush=True)
                    line = bench.seeding(plan) if group == "seedings" else bench.iteration(plan)
                    print(line, flush=True)
                    wrong |= "WRONG" in line
        for line in time_uploads(shapes[REPORTED]) if "uploads" in groups else ():
            print(line, flush=True)
            wrong |= "WRONG" in line
    return wrong


if __name__ == "__main__":
    raise SystemExit(main())
