"""The training kernels, and what each is compiled for."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpulab.cuda.launch import RawKernel
from gpulab.kernels.rounding import ceil_div, round_up
from gpulab.kernels.word2vec.collisions import Delays, Limits
from gpulab.kernels.word2vec.settings import Settings

TILES = RawKernel(Path(__file__).with_name("tiles.cu"), "train_tiles")
WINDOWS = RawKernel(Path(__file__).with_name("windows.cu"), "train_windows")
PAIRS = RawKernel(Path(__file__).with_name("pairs.cu"), "train_pairs")

_LARGEST_GROUP = 8


class Tuning(NamedTuple):
    """Choices that are gpulab's and not the user's."""

    kernel: RawKernel = TILES
    """WINDOWS stands in for TILES where that cannot run, or would overshoot."""
    ring: bool = True
    """WINDOWS keeps the context words' rows in shared memory, where they fit."""
    warps_per_sm: int | None = None
    """More hide more latency, but make every row staler. Each kernel has its own default."""
    run_length: int = 2048
    """The most tokens that a block trains on in one launch."""
    row_alignment: int = 32
    """In elements. A row that starts on a cache line takes the fewest requests."""
    limits: Limits = Limits()


@dataclass(frozen=True)
class Shape:
    """For WINDOWS and PAIRS."""

    settings: Settings
    tuning: Tuning
    ring: bool

    dtype = np.dtype(np.float32)

    @property
    def owners(self) -> int:
        """The threads that hold four floats of each row."""
        return ceil_div(self.settings.vector_size, 4)

    @property
    def warps(self) -> int:
        return ceil_div(self.owners, 32)

    @property
    def stride(self) -> int:
        return round_up(self.settings.vector_size, self.tuning.row_alignment)

    @property
    def groups(self) -> int:
        """The centre word and the negatives are held in registers in this many turns."""
        return ceil_div(self.settings.negative + 1, _LARGEST_GROUP)

    @property
    def group(self) -> int:
        return ceil_div(self.settings.negative + 1, self.groups)

    @property
    def columns(self) -> int:
        return self.groups * self.group

    @property
    def shared(self) -> int:
        return (2 * self.settings.window + 1) * 2 * self.owners * 16 if self.ring else 0

    @property
    def blocks_per_sm(self) -> int:
        return max(1, round((self.tuning.warps_per_sm or 12) / self.warps))

    @property
    def delays(self) -> Delays:
        return Delays(2 * self.settings.window + 2 if self.ring else 2, 1)

    @property
    def kernel(self) -> RawKernel:
        return (PAIRS if self.tuning.kernel == PAIRS else WINDOWS).specialized(
            OWNERS=self.owners,
            STRIDE=self.stride,
            GROUP=self.group,
            GROUPS=self.groups,
            SKIP_GRAM=self.settings.sg,
            RING=self.ring,
            BLOCKS_PER_SM=self.blocks_per_sm,
        )


@dataclass(frozen=True)
class TileShape:
    """For TILES."""

    settings: Settings
    tuning: Tuning

    dtype = np.dtype(np.float16)
    shared = 0

    @property
    def tiles(self) -> int:
        """Eight windows reach this many times eight words."""
        return 1 + ceil_div(self.settings.window, 4)

    @property
    def chunks(self) -> int:
        """A warp holds this many times 32 dimensions of each row."""
        return ceil_div(self.settings.vector_size, 32 * self.warps)

    @property
    def warps(self) -> int:
        """As few as have the registers for their rows."""
        return ceil_div(self.settings.vector_size, 32 * (4 if self.tiles <= 3 else 3 if self.tiles == 4 else 2))

    @property
    def fits(self) -> bool:
        """Whether one multiprocessor has the registers for a block."""
        return self.tiles <= 6 and self.warps <= 8

    @property
    def stride(self) -> int:
        return round_up(self.settings.vector_size, self.tuning.row_alignment)

    @property
    def columns(self) -> int:
        return round_up(self.settings.negative + 1, 2)

    @property
    def blocks_per_sm(self) -> int:
        return max(1, (self.tuning.warps_per_sm or 8) // self.warps)

    @property
    def delays(self) -> Delays:
        """Beside the ring, one tile is on its way. So is one batch of 16 targets, beside the one in use."""
        return Delays(8 * (self.tiles + 1), 2 * 16 / self.columns)

    @property
    def kernel(self) -> RawKernel:
        return TILES.specialized(
            PIECES=ceil_div(self.settings.vector_size, 8),
            STRIDE=self.stride,
            CHUNKS=self.chunks,
            TILES=self.tiles,
            COLUMNS=self.columns,
            SKIP_GRAM=self.settings.sg,
            BLOCKS_PER_SM=self.blocks_per_sm,
        )
