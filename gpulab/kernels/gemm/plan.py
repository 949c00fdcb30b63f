"""One way to run a product, and the launch geometry that follows from it. It mirrors the kernels' constants."""

from pathlib import Path
from typing import Literal, NamedTuple

from gpulab.cuda.launch import RawKernel
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.problem import Problem
from gpulab.kernels.rounding import ceil_div, round_up

Schedule = Literal["fma", "mma", "persistent", "split_k"]
# How an operand reaches shared memory: as it lies, through a block's own loader warps, or by way of an aligned copy.
# A float32 Y that comes as it lies is split after it has landed. "halves" is a copy in float16 parts, of both operands.
Feed = Literal["direct", "threads", "packed", "halves"]

MAX_CLUSTER = 8
MAX_STAGES = 24
BARRIER_BYTES = 1024
HALF_AN_SM = 113 * 1024  # of shared memory on Hopper, where the driver takes 1 KB of each block's share
_PIECE_BYTES = 512
_DEEP_STEPS = 8
# A split-K launch admits the next when each block has this much left to ask for. That one then prefetches about what
# memory delivers between the two, and any sooner would only compete with this one.
_LEAD_BYTES, _PREFETCHED_BYTES = 80 * 1024, 4e6
_PREFETCHED_BY_PERSISTENT = 1.5e6  # whose blocks start only as those before them end
_KERNEL_NAMES = {"fma": "fma", "mma": "mma.sync", "persistent": "persistent wgmma", "split_k": "wgmma"}
_FEED_NAMES = {"threads": "loaded by threads", "packed": "packed"}

_HERE = Path(__file__).parent
SOURCES = {
    "fma": RawKernel(_HERE / "sm50_fma.cu", "gemm"),
    "mma": RawKernel(_HERE / "sm80_mma.cu", "gemm"),
    "persistent": RawKernel(_HERE / "sm90_persistent.cu", "gemm"),
    "split_k": RawKernel(_HERE / "sm90_split_k.cu", "gemm"),
    "pack": RawKernel(_HERE / "pack.cu", "pack"),
    "pack_halves": RawKernel(_HERE / "pack_halves.cu", "pack_halves"),
    "reduce": RawKernel(_HERE / "reduce.cu", "reduce"),
}


class Plan(NamedTuple):
    """With `swap`, B plays X and A plays Y. K is cut into `slices` along the grid, and again within a `cluster`.

    Blocks on `multicast_x` by `multicast_y` tiles fetch shared operands once. Both kinds make up one CUDA cluster.
    With `overlaid`, a cluster exchanges its sums where the operands were, which costs a barrier and saves room.
    """

    schedule: Schedule
    swap: bool
    tile_x: int
    tile_y: int
    x_feed: Feed = "direct"
    y_feed: Feed = "direct"
    cluster: int = 1
    slices: int = 1
    stages: int = 2
    multicast_x: int = 1
    multicast_y: int = 1
    overlaid: bool = False

    def __str__(self) -> str:
        feeds = dict(zip("BA" if self.swap else "AB", (self.x_feed, self.y_feed), strict=True))
        tile = (self.tile_y, self.tile_x) if self.swap else (self.tile_x, self.tile_y)
        words = ["{} {}x{}".format(_KERNEL_NAMES[self.schedule], *tile)]
        words += [f"{name} {_FEED_NAMES[feed]}" for name, feed in feeds.items() if feed in _FEED_NAMES]
        words += ["float16 parts"] * self.in_halves
        counts = {"{}-way split-K": self.cluster * self.slices, "multicast cluster of {}": self.multicast}
        return ", ".join([*words, *(text.format(count) for text, count in counts.items() if count > 1)])

    @property
    def on_hopper(self) -> bool:
        return self.schedule in ("persistent", "split_k")

    @property
    def by_threads(self) -> bool:
        return "threads" in (self.x_feed, self.y_feed)

    @property
    def multicast(self) -> int:
        return self.multicast_x * self.multicast_y

    @property
    def launches(self) -> int:
        return 1 + self.packs + (self.slices > 1)

    @property
    def packs(self) -> bool:
        return self.in_halves or "packed" in (self.x_feed, self.y_feed)

    @property
    def in_halves(self) -> bool:
        return self.x_feed == "halves"

    def splits_y(self, problem: Problem) -> bool:
        """Whether Y lies in shared memory as two K-major planes of TF32."""
        return self.on_hopper and problem.float32 and not self.in_halves

    def has_splitters(self, problem: Problem) -> bool:
        return self.splits_y(problem) and self.y_feed == "direct"

    def majors(self, problem: Problem) -> tuple[bool, bool]:
        """Whether X and Y are MN-major in shared memory."""
        x, y = problem.sides(self.swap)
        return (False, False) if self.in_halves else (x.mn_major, y.mn_major and not self.splits_y(problem))

    def tiles(self, problem: Problem) -> tuple[int, int]:
        """Of one matrix, along X and Y."""
        x, y = problem.sides(self.swap)
        return ceil_div(x.rows, self.tile_x), ceil_div(y.rows, self.tile_y)

    def clusters_along(self, problem: Problem) -> tuple[int, int]:
        """The same in clusters, or lone blocks."""
        tiles_x, tiles_y = self.tiles(problem)
        return ceil_div(tiles_x, self.multicast_x), ceil_div(tiles_y, self.multicast_y)

    def clusters(self, problem: Problem) -> int:
        """How many it takes to give each tile of the batch its own."""
        down, across = self.clusters_along(problem)
        return problem.matrices * down * across

    def steps_ahead(self, problem: Problem) -> tuple[int, int, int]:
        """How many first steps of X and of Y a block prefetches, and how many last ones overlap the next launch."""
        x, y = (
            side.matrices * side.rows * LINE_BYTES * (feed == "direct")
            for side, feed in zip(problem.sides(self.swap), (self.x_feed, self.y_feed), strict=True)
        )
        wanted = _PREFETCHED_BY_PERSISTENT if self.schedule == "persistent" else _PREFETCHED_BYTES
        steps = round(wanted / max((x + y) * self.cluster * self.slices, 1))
        return steps * bool(x), steps * bool(y), _LEAD_BYTES // sum(self.tile_bytes(problem))

    def read_once(self, problem: Problem) -> tuple[bool, bool]:
        """Whether X and Y need not stay in L2, because only one or two tiles want each part, at about the same time."""
        (x, y), (tiles_x, tiles_y) = problem.sides(self.swap), self.tiles(problem)
        return tiles_y <= (2 if x.rows >= y.rows else 1), tiles_x <= 2 < tiles_y and y.rows > x.rows

    def tile_bytes(self, problem: Problem) -> tuple[int, int]:
        """X's and Y's share of a stage."""
        x_mn, y_mn = self.majors(problem)
        x_lines = round_up(self.tile_x, problem.step) if x_mn else self.tile_x
        y_lines = round_up(self.tile_y, problem.step) if y_mn else self.tile_y
        return x_lines * LINE_BYTES, y_lines * LINE_BYTES * (1 + self.splits_y(problem))

    def staging_bytes(self, problem: Problem) -> int:
        """A finished tile, or the part that is staged at a time, with its padding, whichever way the output lies."""
        parts = 2 if self.schedule == "persistent" and self.tile_y > 128 else 1
        columns = ceil_div(self.tile_y // 8, parts) * 8
        return self.tile_x * columns * problem.itemsize + max(self.tile_x * 8 * problem.itemsize, columns * 16)

    def staging_buffers(self, problem: Problem) -> int:
        """Of a persistent block. A shallow 16-bit tile takes longer to write than to multiply, and with a second
        buffer the writers never wait. A second one of floats would leave too few stages."""
        return 2 if not problem.float32 and problem.steps < _DEEP_STEPS else 1

    def shared_bytes(self, problem: Problem) -> int:
        ring = self.stages * sum(self.tile_bytes(problem))
        if not self.on_hopper:
            return ring if self.schedule == "mma" else 0
        if self.schedule == "persistent":
            return BARRIER_BYTES + ring + self.staging_buffers(problem) * self.staging_bytes(problem)
        if self.cluster == 1:
            return BARRIER_BYTES + max(ring, self.staging_bytes(problem))
        inbox = round_up(self.tile_x // 16 * self.tile_y // 8, self.cluster) * _PIECE_BYTES
        return BARRIER_BYTES + (max(ring, inbox) if self.overlaid else ring + inbox)

    def threads(self, problem: Problem) -> int:
        if self.schedule != "split_k":
            return {"fma": 256, "mma": 128, "persistent": 384}[self.schedule]
        if self.by_threads:  # as many loader warps as the registers allow
            return 640 if self._registers_held(problem) <= 64 else 512
        return 2 * self.tile_x + (128 if self._borrows(problem) or self.has_splitters(problem) else 32)

    def registers_fit_twice(self, problem: Problem) -> bool:
        """Whether two split-K blocks can share an SM's registers."""
        spare = 8 if self._borrows(problem) else 32
        return not self.by_threads and self._registers_held(problem) + spare <= self._math_registers(problem, 2)

    def shares_sm(self, problem: Problem) -> bool:
        """Whether a second block fits beside this one: another of its own, or the next launch's."""
        return (
            self.schedule == "split_k"
            and self.registers_fit_twice(problem)
            and self.shared_bytes(problem) <= HALF_AN_SM
        )

    def _borrows(self, problem: Problem) -> bool:
        """Whether split-K's multiplying warps take registers from the others."""
        return problem.float32 and self.tile_x == 128 and self.tile_y > 16 and not self.by_threads

    def _math_registers(self, problem: Problem, blocks: int) -> int:
        """How many a multiplying thread has, with this many split-K blocks on an SM."""
        if self._borrows(problem):
            return 232 if blocks == 1 else 104
        warps_per_scheduler = ceil_div(blocks * self.threads(problem), 128)  # which has 512 registers for each lane
        return min(512 // warps_per_scheduler // 8 * 8, 255)

    def _registers_held(self, problem: Problem) -> int:
        """A multiplying thread's sums and operands."""
        return self.tile_y + 32 if problem.float32 else self.tile_y // 2

    def kernel(self, problem: Problem) -> RawKernel:
        defines = problem.defines | {"TILE_X": self.tile_x, "TILE_Y": self.tile_y}
        if self.schedule != "fma":
            defines["X_MN_MAJOR"], defines["Y_MN_MAJOR"] = self.majors(problem)
        if self.schedule == "persistent":
            defines["IN_HALVES"] = self.in_halves
        if self.schedule == "mma":
            defines["STAGES"] = self.stages
        if self.schedule == "split_k":
            defines["X_BY_THREADS"], defines["Y_BY_THREADS"] = self.x_feed == "threads", self.y_feed == "threads"
            defines["Y_SPLIT_HERE"], defines["THREADS"] = self.has_splitters(problem), self.threads(problem)
            defines["BLOCKS_PER_SM"] = 1 + self.shares_sm(problem)
            defines["MATH_REGISTERS"] = self._math_registers(problem, 1 + self.shares_sm(problem))
        return SOURCES[self.schedule].specialized(**defines)

    def packer(self, problem: Problem) -> RawKernel:
        return SOURCES["pack_halves" if self.in_halves else "pack"].specialized(**problem.defines)

    def kernels(self, problem: Problem) -> list[RawKernel]:
        """Everything that it launches."""
        reducer = SOURCES["reduce"].specialized(**problem.defines)
        return [self.kernel(problem), *[self.packer(problem)] * self.packs, *[reducer] * (self.slices > 1)]
