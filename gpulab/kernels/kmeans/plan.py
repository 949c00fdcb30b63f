"""Which kernels a problem gets, and in what shape. Nothing here needs a GPU."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gpulab.cuda.arrays import BFLOAT16
from gpulab.cuda.devices import tensor_paths
from gpulab.cuda.launch import RawKernel
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.rounding import ceil_div, round_up

FEW_FEATURES = 9
"""Up to here the screen's copies would outweigh the data, and differences are cheap."""
FEW_CLUSTERS, SHORT_ROW = 32, 64
"""Within both, a point is so little work that many light warps beat a few warpgroups."""
HELD_PITCH = 128
"""The longest rows for which three warpgroups have registers to spare."""
STAYING_PITCH = 448
"""The longest rows that stay in shared memory, for three warpgroups."""
HEAVY_POINT = 2**16
"""From this many clusters x features on, a point's products far outweigh keeping its lead and gathering its row."""
RECHECK_SPAN, RECHECK_BLOCKS = 8192, 4
"""The most points to a block, and the blocks to an SM."""
MOST_STAGES = 32
OVERSAMPLING, MOST_ROUNDS = 4, 16
"""The seeding draws at least this many candidates for each centre, in at most this many batches."""
WHOLE_BATCH, ALLOWED_ROUNDS = 1024, 6
"""Up to this many centres a batch is as large as k, and distant groups may take at least this many rounds."""
MOST_QUEUES = 512
"""Of pairs of clusters that the merging must measure, one for each block that screens them."""
FLOAT32 = np.dtype(np.float32)
ELEMENTS: tuple[np.dtype[Any], ...] = (FLOAT32, np.dtype(np.float16), BFLOAT16)
"""The types that the kernels read as they are."""
_ELEMENT_OF = {dtype: index for index, dtype in enumerate(ELEMENTS)}
_STEP, _BARRIER_BYTES = 64, 1024


@cache
def kernel_of(file: str, name: str, **defines: int) -> RawKernel:
    """By default a kernel that does not read the data, and so is the same for every type of it."""
    usual = {"ELEMENT": 0, "VECTOR": 1, "SHORT_LABELS": 0}
    return RawKernel(Path(__file__).with_name(f"{file}.cu"), name, tuple((usual | defines).items()))


@dataclass(frozen=True)
class Problem:
    count: int
    features: int
    clusters: int
    dtype: np.dtype[Any] = FLOAT32
    cosine: bool = False
    """Whether the kernels scale each row to a length of 1 as they read it."""
    alignment: int = 4
    """Each row's address is a multiple of this many values."""
    short_labels: bool = False
    """Whether they have 16 bits, which only the path without a screen allows."""

    @property
    def pitch(self) -> int:
        """The length of a row of the screen's copies."""
        return round_up(self.features, 8)

    @cached_property
    def batch(self) -> int:
        """The candidates of one round of the seeding. They fill the same tiles as the centres, so no kernel is new."""
        return min(max(ceil_div(self.clusters, 2), min(self.clusters, WHOLE_BATCH), 16), self.count)

    @cached_property
    def candidates(self) -> int:
        """The most that the seeding draws. Distant groups need more rounds, which memory may not allow."""
        least = ceil_div(OVERSAMPLING * self.clusters, self.batch)
        room = max(self.count * self.dtype.itemsize // 32, 4096) // self.batch
        return self.batch * max(min(max(2048 // self.batch, ALLOWED_ROUNDS), MOST_ROUNDS, room), least)

    @cached_property
    def averaged(self) -> int:
        """The candidates whose means are taken at a time, in the memory of the centres' sums."""
        return max(self.clusters, min(self.candidates, max(self.count // 128, 2**16 // (self.features + 1))))

    @property
    def slots(self) -> int:
        """For which the points compete, to be drawn or to refill an empty cluster."""
        return max(self.clusters, 4096)

    @property
    def copies(self) -> int:
        """Of the clusters' sums."""
        return min(max(2**15 // (self.clusters * (self.features + 1)), 1), 16)

    @property
    def digit_bytes(self) -> int:
        """Of one digit of all those copies."""
        return 8 * self.copies * self.clusters * (self.features + 1)

    def kernel(self, file: str, name: str, **defines: int) -> RawKernel:
        """A kernel that reads the data a value at a time."""
        return kernel_of(file, name, ELEMENT=_ELEMENT_OF[self.dtype], SHORT_LABELS=int(self.short_labels), **defines)

    def row_kernel(self, file: str, name: str, **defines: int) -> RawKernel:
        """A kernel that reads the data in loads as wide as its alignment allows."""
        return self.kernel(file, name, VECTOR=math.gcd(self.features, self.alignment), **defines)

    def gather_kernel(self, source: np.dtype[Any], name: str = "gather") -> RawKernel:
        return self.kernel("gather", name, KIND=ord(source.kind), BYTES=source.itemsize)


@lru_cache
def with_clusters(problem: Problem, clusters: int) -> Problem:
    return replace(problem, clusters=clusters)


@dataclass(frozen=True)
class Plan:
    path: str
    tile: int = 16
    """Centres screened at a time."""
    columns: int = 4
    """Of a lane's table of scores."""
    rows: int = 2
    """A wgmma block's warpgroups, or an mma warp's fragments."""
    held: bool = False
    """Whether wgmma takes the points from registers."""
    zigzag: bool = False
    """Whether rows that pass through for each tile do so in alternate directions."""
    each: int = 2
    """Points to a thread, where distances come from differences."""
    depth: int = 32
    """The most features that those kernels stage at a time."""
    accumulate_threads: int = 512
    accumulate_span: int = 8192
    parts: int = 1
    """With several, the screen has room for one part of the points, whose copy is made anew for each labelling."""
    leads: bool = True
    """Whether there is room for them, which takes a single part."""

    @property
    def screens(self) -> bool:
        return self.path != "direct"

    @property
    def skips(self) -> bool:
        """Whether a fit keeps each point's lead, and screens only the points whose lead has run out."""
        return self.screens and self.leads

    def part(self, problem: Problem) -> int:
        """The points of each part but the last."""
        return ceil_div(problem.count, self.parts)

    def padded(self, problem: Problem) -> int:
        return round_up(problem.clusters, self.tile)

    def screen_kernel(self, problem: Problem) -> RawKernel:
        shape = {"TILE": self.tile, "COLUMNS": self.columns, "ONE_TILE": problem.clusters <= min(self.tile, 128)}
        if self.path == "mma":
            return kernel_of("sm80_screen", "screen_points", **shape, FRAGMENTS=self.rows)
        substeps = ceil_div(problem.pitch if self.held else (problem.pitch - 1) % _STEP + 1, 16)
        shape |= {"WARPGROUPS": self.rows, "HELD": self.held, "SUBSTEPS": 4 if self.zigzag else substeps}
        shape |= {"ZIGZAG": self.zigzag}
        return kernel_of("sm90_screen", "screen_points", **shape)

    def recheck_kernel(self, problem: Problem) -> RawKernel:
        return problem.row_kernel("recheck", "recheck", MOST_POINTS=RECHECK_SPAN, BLOCKS_PER_SM=RECHECK_BLOCKS)

    def partner_kernel(self, problem: Problem, name: str) -> RawKernel:
        file = "sm90_partners" if self.path == "wgmma" else "sm80_partners"
        return kernel_of(file, name, VECTOR=math.gcd(problem.features, 4))

    def direct_kernel(self, problem: Problem, name: str) -> RawKernel:
        depth = min(max(power_of_two(problem.features), 4), self.depth)
        return problem.kernel("sm50_direct", name, EACH=self.each, DEPTH=depth, COSINE=problem.cosine)

    def accumulate_kernel(self, problem: Problem, plain: bool) -> RawKernel:
        """`plain` says that there are no weights, and that the sums have one digit."""
        lanes = min(power_of_two(ceil_div(problem.features, 4)), 32)
        shape = {"THREADS": self.accumulate_threads, "MOST_POINTS": self.accumulate_span, "LANES": lanes}
        return problem.kernel("accumulate", "accumulate", **shape, PLAIN=plain, COSINE=problem.cosine)

    def kernels(self, problem: Problem) -> list[RawKernel]:
        """One from each file that an unweighted fit compiles."""
        if self.screens:
            own = [
                self.screen_kernel(problem),
                self.recheck_kernel(problem),
                kernel_of("select", "select_points"),
                self.partner_kernel(problem, "bound_costs"),
            ]
        else:
            own = [self.direct_kernel(problem, "label_points")]
        return [
            *own,
            problem.row_kernel("seeding", "draw_batch"),
            *(kernel_of("sm50_partners", "find_partners", EACH=each) for each in (1, 2, 4)),
            kernel_of("merging", "choose_merges"),
            self.accumulate_kernel(problem, plain=True),
            problem.row_kernel("summary", "sample_features"),
            problem.row_kernel("passes", "copy_points"),
            kernel_of("conclude", "conclude"),
            kernel_of("recentre", "recentre"),
        ]

    def stages(self, problem: Problem, shared: int) -> tuple[int, int, int]:
        """The wgmma screen's stages of points and of centres, and the bytes of shared memory that it then takes."""
        of_points, of_centres, room = 64 * self.rows * LINE_BYTES, self.tile * LINE_BYTES, shared - _BARRIER_BYTES
        steps, tiles = ceil_div(problem.pitch, _STEP), ceil_div(problem.clusters, self.tile)
        beside_all_centres = (room - tiles * steps * of_centres) // of_points
        if tiles * steps <= MOST_STAGES and beside_all_centres > (steps if tiles > 1 else 2):
            points, centres = beside_all_centres, tiles * steps
        else:
            if tiles > 1 and steps * of_points + 3 * of_centres <= room:
                points = max(steps, min(2 * steps, (room - 5 * of_centres) // of_points))
            else:
                points = room // (of_points + of_centres)
            centres = min((room - points * of_points) // of_centres, MOST_STAGES)
        return points, centres, _BARRIER_BYTES + points * of_points + centres * of_centres


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@cache
def paths_of(architecture: str) -> tuple[str, ...]:
    return ("direct", *tensor_paths(architecture))


def plan_on(path: str, problem: Problem) -> Plan:
    """The usual shape of one path."""
    if path == "direct":
        return Plan(path)
    tile = min(max(power_of_two(problem.clusters), 16), 128 if path == "wgmma" else 64)
    if path == "mma":
        return Plan(path, tile, min(tile // 4, 8), rows=4 if tile == 16 else 2)
    if problem.pitch > STAYING_PITCH and problem.clusters > tile:
        return Plan(path, 256, 16, rows=2, zigzag=True)
    held = problem.pitch <= HELD_PITCH
    return Plan(path, tile, min(tile // 4, 16), rows=3, held=held)


@lru_cache
def choose_plan(problem: Problem, architecture: str) -> Plan:
    light = problem.clusters <= FEW_CLUSTERS and problem.features <= SHORT_ROW
    wanted = 0 if problem.features <= FEW_FEATURES else 1 if light else 2
    return plan_on(paths_of(architecture)[: wanted + 1][-1], problem)


def span_for(count: int, blocks: int, unit: int, most: int) -> int:
    """Points to a block: a multiple of `unit`, at most `most`, that spreads them over whole waves of `blocks`."""
    return round_up(ceil_div(count, blocks * ceil_div(count, blocks * most)), unit)
