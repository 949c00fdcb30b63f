"""The cost model of Hopper's kernels: what a plan asks of the GPU, and how long each kind of demand takes."""

from typing import Any, NamedTuple

import numpy as np

from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem, Side
from gpulab.kernels.rounding import ceil_div

_SECTOR_BYTES = 32


class Rates(NamedTuple):
    """Microseconds for one of each, or a plain factor. `python -m tools.fit_gemm_costs` fits them to an H100."""

    launch: float = 0.0278
    launch_unshared: float = 0.33
    launch_crowded: float = 0.46
    launch_clustered: float = 0.0408
    launch_persistent: float = 0.0278
    launch_loaders: float = 0.458
    dram: float = 1.1
    dram_shared: float = 0.374
    dram_multicast: float = 0.00533
    dram_idle_sms: float = 0.022
    dram_narrow: float = 0.0044
    dram_written: float = 0.483
    dram_off_sector: float = 0.0458
    dram_prefetched: float = 0.186
    l2_megabyte: float = 0.118
    l2_off_line: float = 0.271
    l2_off_sector: float = 0.556
    column_16: float = 0.00194
    step_16: float = 0.0135
    column_32: float = 0.0052
    step_32: float = 0.143
    column_halves: float = 0.00351
    step_halves: float = 0.131
    chain_column_32: float = 0.000653
    chain_32: float = 0.121
    split_column: float = 0.00232
    power_kilocolumn: float = 0.00794
    trip_multicast: float = 0.0182
    step_multicast: float = 0.000974
    step_padded: float = 0.0274
    step_cramped: float = 0.0215
    line_received: float = 0.000154
    line_requested: float = 0.000446
    line_off: float = 1.54
    line_shared: float = 0.000149
    request_step: float = 0.0363
    request_panel: float = 0.0276
    round_trip: float = 0.823
    line_by_words: float = 0.00356
    line_by_registers: float = 0.0052
    line_transposed: float = 0.00507
    loader_step: float = 0.0207
    tile: float = 1.6
    tile_kilobyte: float = 0.0244
    tile_staged: float = 0.251
    tile_handed: float = 0.277
    tile_persistent: float = 0.263
    tile_shared: float = 0.195
    wave_shared: float = 0.631
    wave_doubled: float = 0.0373
    wave_even: float = 0.139
    exchange: float = 0.124
    exchange_overlaid: float = 0.211
    exchange_block: float = 0.00737
    exchange_kilobyte: float = 0.0447
    exchange_piece: float = 0.0497
    pack: float = 2.3
    pack_dram: float = 1.21
    pack_transposed: float = 1.1
    reduce: float = 2.28
    reduce_dram: float = 1.97
    reduce_slice: float = 0.0665
    tail: float = 0.695
    sharpness: float = 4.35
    step_sharpness: float = 2.71


class Demands(NamedTuple):
    """Counts for one plan. Those named `dram_` are microseconds at the memory's nominal bandwidth."""

    tf32: float
    halves: float
    persistent: float
    shares_sm: float
    splitters: float
    loaders: float
    clustered: float
    cluster: float
    lockstep: float
    """Whether it multicasts the smaller operand, which ties together blocks that each stream their own larger one."""
    padded: float
    """Whether Y's tile is fetched wider than it is multiplied."""
    busy: float
    """The share of the SMs that have a block."""
    blocks: float
    early: float
    """The share of the blocks that find room to start while the launch before is still running."""
    doubled: float
    """Whether an SM is likely to get two blocks, though there are no more of them than SMs."""
    waves: float
    """Of blocks, with one on each SM."""
    even_waves: float
    """The same, were blocks spread evenly."""
    steps: float
    stages: float
    warpgroups: float
    columns: float
    lines_received: float
    lines_shared: float
    """Written to shared memory and read from it, in one step."""
    panels: float
    lines_requested: float
    lines_off_line: float
    lines_off_sector: float
    lines_by_words: float
    lines_by_registers: float
    lines_transposed: float
    tile_kilobytes: float
    staged: float
    overlaid: float
    exchanged_kilobytes: float
    pieces: float
    dram_read: float
    dram_shared: float
    """What several clusters ask for, by how far they repeat each other."""
    dram_narrow: float
    dram_off_sector: float
    dram_written: float
    packs: float
    dram_packed: float
    dram_transposed: float
    slices: float
    dram_partials: float


def demands(plan: Plan, problem: Problem, chip: Chip) -> Demands:
    x, y = problem.sides(plan.swap)
    together, per_byte = plan.cluster * plan.multicast, 1e6 / chip.bandwidth
    clusters, tiles = plan.clusters(problem) * plan.slices, plan.tiles(problem)
    counts = dict.fromkeys(Demands._fields, 0.0)

    def add_operand(side: Side, feed: str, lines: float, sharers: int, is_x: bool) -> None:
        dram = side.matrices * side.rows * problem.depth * problem.itemsize * per_byte
        split = plan.splits_y(problem) and not is_x
        planes, copied = 2 if split and feed == "packed" else 1, feed in ("packed", "halves")
        lines /= 2 / planes if split else 1
        counts["dram_read"] += dram * planes
        counts["dram_shared"] += dram * planes * (1 - 1 / ceil_div(tiles[is_x], sharers))
        if copied:
            counts["dram_packed"] += dram * (1 + planes)
            counts["dram_transposed"] += dram * (split and side.mn_major)
        if feed == "threads":
            by_words = not split and (problem.float32 or side.alignment >= 4)
            kind = "transposed" if split and side.mn_major else "by_words" if by_words else "by_registers"
            counts[f"lines_{kind}"] += lines
        else:
            counts["lines_received"] += lines
        # Rows past the operand's edge are filled with zeros, not fetched.
        requested = lines / sharers * side.rows / (tiles[0] * plan.tile_x if is_x else tiles[1] * plan.tile_y)
        counts["lines_requested"] += requested
        if not copied:
            counts["lines_off_line"] += requested * (side.alignment < LINE_BYTES)
            counts["lines_off_sector"] += requested * (side.alignment < _SECTOR_BYTES)
            counts["dram_off_sector"] += dram * (side.alignment < _SECTOR_BYTES)
            counts["dram_narrow"] += dram * (is_x and side.mn_major) * problem.step / plan.tile_x

    x_bytes, y_bytes = plan.tile_bytes(problem)
    add_operand(x, plan.x_feed, x_bytes / LINE_BYTES, plan.multicast_y, is_x=True)
    add_operand(y, plan.y_feed, y_bytes / LINE_BYTES, plan.multicast_x, is_x=False)
    sums, exchanges, outputs = plan.tile_x * plan.tile_y, plan.cluster > 1, problem.matrices * x.rows * y.rows
    shares, at_once, warpgroups = plan.shares_sm(problem), chip.clusters[together - 1], plan.tile_x // 64
    reads = 3 if plan.splits_y(problem) else 1.5 if plan.in_halves else 1
    x_mn, y_mn = plan.majors(problem)
    return Demands(**counts)._replace(
        early=min(max((1 + shares) * at_once / clusters - 1, 0), 1),
        doubled=shares and 2 * clusters > at_once and clusters * together < chip.sm_count and together < 3,
        lines_shared=(x_bytes + y_bytes) / LINE_BYTES
        + plan.tile_x
        + plan.tile_y * (warpgroups * reads + 2 * plan.has_splitters(problem)),
        panels=(plan.tile_x // problem.step if x_mn else 1) + (ceil_div(plan.tile_y, problem.step) if y_mn else 1),
        staged=not (exchanges or plan.swap or problem.float32),
        overlaid=plan.overlaid,
        tf32=plan.splits_y(problem),
        halves=plan.in_halves,
        packs=plan.packs,
        persistent=plan.schedule == "persistent",
        shares_sm=shares,
        splitters=plan.has_splitters(problem),
        loaders=plan.by_threads,
        clustered=together > 1,
        cluster=plan.cluster,
        lockstep=(plan.multicast_x if x.rows >= y.rows else plan.multicast_y) > 1,
        padded=plan.majors(problem)[1] and plan.tile_y % problem.step > 0,
        busy=min(clusters * together / chip.sm_count, 1),
        blocks=clusters * together,
        waves=ceil_div(clusters, at_once),
        even_waves=max(clusters * together / chip.sm_count, 1),
        steps=ceil_div(problem.steps, plan.cluster * plan.slices),
        stages=plan.stages,
        warpgroups=warpgroups,
        columns=plan.tile_y,
        tile_kilobytes=sums * problem.itemsize / 1e3 * (not exchanges),
        exchanged_kilobytes=sums * 4e-3 * (1 - 1 / plan.cluster),
        pieces=ceil_div(plan.tile_y // 8, plan.cluster) * exchanges,
        dram_written=outputs * problem.itemsize * per_byte,
        slices=plan.slices * (plan.slices > 1),
        dram_partials=plan.slices * (plan.slices > 1) * outputs * 8 * per_byte,
    )


def predict(d: Demands, r: Rates) -> Any:
    """Microseconds. It is plain arithmetic, so that the fit can pass a NumPy array for each demand."""
    alone = 1 - d.shares_sm
    start = (
        r.launch
        + (1 - d.early) * r.launch_unshared
        + (d.early < 1) * r.launch_crowded
        + d.clustered * r.launch_clustered
    )
    start += d.persistent * r.launch_persistent + d.loaders * r.launch_loaders

    # Blocks that share an SM spread more evenly than whole waves.
    waves = d.waves - d.shares_sm * r.wave_shared * (d.waves - d.even_waves)
    waves = waves + d.doubled * r.wave_doubled
    step = _step(d, r)
    ending = r.tile + d.tile_kilobytes * r.tile_kilobyte * (1 + d.staged * r.tile_staged)
    ending += d.overlaid * r.exchange_overlaid + (d.cluster - 1) * r.exchange_block
    ending += (d.cluster > 1) * r.exchange + d.exchanged_kilobytes * r.exchange_kilobyte + d.pieces * r.exchange_piece
    exposed = (
        d.persistent * np.where(d.tf32 + d.halves, r.tile_persistent, r.tile_handed)
        + d.shares_sm * r.tile_shared
        + (alone - d.persistent)
    )
    between_tiles = exposed * ending + (alone - d.persistent) * r.round_trip
    sm = waves * d.steps * step + (waves - 1) * between_tiles

    dram = d.dram_read * r.dram + d.dram_narrow * r.dram_narrow + d.dram_off_sector * r.dram_off_sector
    dram += d.dram_written * r.dram_written + d.dram_shared * r.dram_shared
    dram *= 1 + d.lockstep * r.dram_multicast + (1 - d.busy) ** 2 * r.dram_idle_sms
    dram *= 1 + (d.waves - d.even_waves) / d.waves * (d.waves > 1) * r.wave_even
    dram = dram**2 / (dram + d.early * r.dram_prefetched)
    lines = d.lines_requested + d.lines_off_line * r.l2_off_line + d.lines_off_sector * r.l2_off_sector
    l2 = d.blocks * d.steps * lines * LINE_BYTES / 1e6 * r.l2_megabyte

    # With every SM's tensor cores at work the clock drops, so idle SMs cost less than their share.
    products = 1 + 2 * d.tf32 + d.halves / 2
    power = d.blocks * d.steps * d.warpgroups * d.columns * products * r.power_kilocolumn / 1e3

    packing = d.packs * r.pack + d.dram_packed * r.pack_dram + d.dram_transposed * r.pack_transposed
    reducing = (d.slices > 0) * r.reduce + d.dram_partials * r.reduce_dram + d.slices * r.reduce_slice
    return start + packing + _slowest(r.sharpness, sm, dram, l2, power) + step * r.tail + ending + reducing


def _step(d: Demands, r: Rates) -> Any:
    """One block's time for one step of K, were nothing else running."""
    columns = d.columns * d.warpgroups / 2
    tensor = (1 - d.tf32 - d.halves) * (columns * r.column_16 + r.step_16)
    tensor += d.tf32 * (columns * r.column_32 + r.step_32) + d.halves * (columns * r.column_halves + r.step_halves)
    tensor += d.splitters * d.columns * r.split_column
    # A warpgroup waits for each step's float32 products, unless another block's work fills the gap.
    chain = d.tf32 * (d.columns * r.chain_column_32 + r.chain_32)
    chain = chain / (1 + d.shares_sm * (d.waves > 1))
    requests = (d.lines_requested + d.lines_off_line * r.line_off) * r.line_requested
    asking = r.request_step + d.panels * r.request_panel
    loading = d.lines_by_words * r.line_by_words + d.lines_by_registers * r.line_by_registers
    loading += d.lines_transposed * r.line_transposed + d.loaders * r.loader_step
    latency = r.round_trip / d.stages * (d.steps > d.stages) * (1 + d.lockstep * r.trip_multicast)
    step = _slowest(
        r.step_sharpness,
        tensor,
        chain,
        d.lines_received * r.line_received,
        requests,
        asking,
        d.lines_shared * r.line_shared,
        loading,
        latency,
    )
    cramped = d.shares_sm * (d.warpgroups - 1)
    return step + d.lockstep * r.step_multicast + d.padded * r.step_padded + cramped * r.step_cramped


def _slowest(sharpness: float, *times: Any) -> Any:
    """A maximum that grows as others come near it, since limits never overlap perfectly."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)
