"""The cost model of Hopper's kernels: what a plan asks of the GPU, and how long each kind of demand takes."""

from math import gcd
from typing import Any, NamedTuple

from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.plan import Plan
from gpulab.kernels.gemm.problem import Problem, Side
from gpulab.kernels.rounding import ceil_div, round_up

_SECTOR_BYTES = 32
_NARROW = 64  # Columns. Such a tile is never staged last.


class Rates(NamedTuple):
    """Microseconds for one of each, or a plain factor. `python -m tools.fit_gemm_costs` fits them to an H100."""

    launch_unshared: float = 0.0378
    launch_crowded: float = 0.416
    launch_clustered: float = 0.173
    launch_loaders: float = 0.326
    launch_splitters: float = 0.541
    launch_stage: float = 0.00176
    launch_round: float = 2.12
    launch_uneven: float = 0.093
    dram: float = 1.0
    dram_shared: float = 0.353
    dram_written: float = 1.02
    dram_off_sector: float = 0.161
    dram_prefetched: float = 0.0968
    dram_kept: float = 0.0597
    dram_shared_lockstep: float = 0.18
    dram_idle_sms: float = 0.043
    dram_straggling: float = 0.111
    dram_uneven: float = 0.0155
    l2_megabyte: float = 0.0638
    l2_off_line: float = 0.503
    l2_off_sector: float = 0.79
    l2_multicast: float = 0.616
    l2_halves: float = 0.417
    column_16: float = 0.002
    column_32: float = 0.0044
    step_32: float = 0.136
    column_halves: float = 0.0026
    step_halves: float = 0.114
    split_column: float = 0.00206
    power_kilocolumn: float = 0.00594
    trip_multicast: float = 0.226
    trip_joint: float = 0.0856
    trip_streaming: float = 1.22
    trip_held: float = 0.78
    trip_loaders: float = 1.0
    step_cramped: float = 0.0225
    step_doubled: float = 0.0132
    step_doubled_odd: float = 0.154
    step_three_groups: float = 0.224
    step_loaders: float = 0.312
    step_paired: float = 0.149
    line_requested: float = 0.000567
    line_off: float = 2.01
    line_multicast: float = 0.641
    line_made_up: float = 3.97
    line_shared: float = 0.00027
    request_step: float = 0.0102
    request_panel: float = 0.0366
    round_trip: float = 0.518
    line_by_words: float = 0.00345
    line_by_registers: float = 0.00525
    line_transposed: float = 0.00377
    loader_step: float = 0.0324
    tile: float = 1.45
    tile_kilobyte: float = 0.0154
    tile_staged: float = 0.473
    tile_half_sectors: float = 0.062
    tile_three_groups: float = 0.0738
    tile_handed: float = 0.265
    tile_persistent: float = 0.512
    wave_shared: float = 0.196
    wave_uneven: float = 0.202
    wave_even: float = 0.173
    exchange_overlaid: float = 0.271
    exchange_kilobyte: float = 0.0346
    exchange_piece: float = 0.0677
    exchange_sliced: float = 0.0683
    pack: float = 2.01
    pack_halves: float = 0.0582
    pack_dram: float = 0.849
    pack_transposed: float = 1.0
    reduce: float = 1.09
    reduce_dram: float = 0.94
    reduce_slice: float = 0.0796
    tail: float = 0.822
    sharpness: float = 3.57
    step_sharpness: float = 4.46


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
    joint: float
    """Whether it multicasts the larger operand, whose stages are then refilled only once all have read them."""
    busy: float
    """The share of the SMs that have a block."""
    blocks: float
    early: float
    """The share of the blocks that find room to start while the launch before is still running."""
    doubled: float
    """Whether an SM can get two blocks, though there are no more of them than SMs."""
    uneven: float
    """Whether some SMs get two blocks and others none, because a packing or a reducing launch is in the way."""
    rounds: float
    """How many times blocks that share an SM are replaced."""
    straggling: float
    """The share of their places that stay empty in the last of several rounds."""
    waves: float
    """Of blocks, with one on each SM."""
    even_waves: float
    """The same, were blocks spread evenly."""
    steps: float
    stages: float
    warpgroups: float
    columns: float
    lines_shared: float
    """Written to shared memory and read from it, in one step."""
    panels: float
    """Copies that TMA is asked for in one step."""
    lines_requested: float
    lines_multicast: float
    lines_made_up: float
    """Those beyond the last row of an operand that is smaller than a tile, which TMA fills with zeros."""
    lines_off_line: float
    lines_off_sector: float
    lines_by_words: float
    lines_by_registers: float
    lines_transposed: float
    tile_kilobytes: float
    staged: float
    """Whether the last tile leaves through shared memory."""
    half_sector_kilobytes: float
    """What a block writes from its registers in halves of sectors."""
    overlaid: float
    exchanged_kilobytes: float
    pieces: float
    dram_read: float
    dram_shared: float
    """What several clusters ask for, by how far they repeat each other."""
    dram_kept: float
    """What is read without leave to evict it first."""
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
    counts, majors, once = dict.fromkeys(Demands._fields, 0.0), plan.majors(problem), plan.read_once(problem)

    def add_operand(side: Side, feed: str, lines: float, sharers: int, is_x: bool) -> None:
        dram = side.matrices * side.rows * problem.depth * problem.itemsize * per_byte
        split = plan.splits_y(problem) and not is_x
        planes, copied = 2 if split and feed == "packed" else 1, feed in ("packed", "halves")
        lines /= 2 / planes if split else 1
        length = side.rows if majors[not is_x] else problem.depth
        copy = dram * planes * round_up(length, problem.step) / length if copied else dram
        counts["dram_read"] += copy
        counts["dram_kept"] += copy * (not once[not is_x])
        counts["dram_shared"] += copy * (1 - 1 / ceil_div(tiles[is_x], sharers))
        if copied:
            counts["dram_packed"] += dram + copy
            counts["dram_transposed"] += dram * (split and side.mn_major)
        if feed == "threads":
            by_words = not split and (problem.float32 or side.alignment >= 4)
            kind = "transposed" if split and side.mn_major else "by_words" if by_words else "by_registers"
            counts[f"lines_{kind}"] += lines
        # A tile at the edge steps back and fetches all of its rows, unless the operand has fewer.
        real = min(side.rows / (plan.tile_x if is_x else plan.tile_y), 1)
        requested = lines / sharers * real
        counts["lines_requested"] += requested
        counts["lines_made_up"] += lines * (1 - real) * (feed != "threads")
        counts["lines_multicast"] += requested * (sharers > 1)
        if not copied:
            # Where Y's rows run along memory, a tile's width also moves the next tile off the lines.
            moves = side.mn_major and not is_x and tiles[1] > 1
            alignment = min(side.alignment, gcd(plan.tile_y * problem.itemsize * moves, LINE_BYTES))
            counts["lines_off_line"] += requested * (1 - alignment / LINE_BYTES)
            counts["lines_off_sector"] += requested * (alignment < _SECTOR_BYTES)
            counts["dram_off_sector"] += dram * (side.alignment < _SECTOR_BYTES)

    x_bytes, y_bytes = plan.tile_bytes(problem)
    add_operand(x, plan.x_feed, x_bytes / LINE_BYTES, plan.multicast_y, is_x=True)
    add_operand(y, plan.y_feed, y_bytes / LINE_BYTES, plan.multicast_x, is_x=False)
    sums, exchanges, outputs = plan.tile_x * plan.tile_y, plan.cluster > 1, problem.matrices * x.rows * y.rows
    shares, at_once, warpgroups = plan.shares_sm(problem), chip.clusters[together - 1], plan.tile_x // 64
    reads = 3 if plan.splits_y(problem) else 1.5 if plan.in_halves else 1
    rounds = ceil_div(clusters, 2 * at_once) if shares else 1
    y_passes = warpgroups * reads + 2 * plan.has_splitters(problem)
    x_mn, y_mn = majors
    across = not (plan.swap or problem.float32)  # A lane's pair of 16 bits then lies along the output's rows.
    staged = across and not exchanges and plan.tile_y > _NARROW
    return Demands(**counts)._replace(
        early=min(max((1 + shares) * at_once / clusters - 1, 0), 1),
        doubled=shares and at_once < 2 * clusters <= 2 * at_once and clusters * together < chip.sm_count,
        uneven=shares and plan.launches > 1 and clusters <= at_once,
        rounds=rounds - 1,
        straggling=(1 - clusters / (2 * at_once * rounds)) * (rounds > 1),
        lines_shared=(x_bytes + y_bytes) / LINE_BYTES + plan.tile_x + plan.tile_y * y_passes,
        panels=(plan.tile_x // problem.step if x_mn else 1) + (ceil_div(plan.tile_y, problem.step) if y_mn else 1),
        staged=staged,
        half_sector_kilobytes=sums * 2e-3 / plan.cluster * (across and not staged and plan.slices == 1),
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
        joint=(plan.multicast_y if x.rows >= y.rows else plan.multicast_x) > 1,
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
    alone, float32 = 1 - d.shares_sm, d.tf32 + d.halves
    step, ending = _step(d, r), _ending(d, r)
    # Blocks that share an SM spread more evenly than whole waves, and hide each other's endings.
    waves = d.waves - d.shares_sm * r.wave_shared * (d.waves - d.even_waves) + d.uneven * r.wave_uneven
    between_tiles = d.persistent * (float32 * r.tile_persistent + (1 - float32) * r.tile_handed) * ending
    between_tiles += (alone - d.persistent) * (ending + r.round_trip)
    sm = waves * d.steps * step + (waves - 1) * between_tiles

    lines = d.lines_requested + d.lines_multicast * r.l2_multicast
    lines += d.lines_off_line * r.l2_off_line + d.lines_off_sector * r.l2_off_sector
    l2 = d.blocks * d.steps * lines * LINE_BYTES / 1e6 * r.l2_megabyte * (1 + d.halves * r.l2_halves)

    # With every SM's tensor cores at work the clock drops, so idle SMs cost less than their share.
    products = 1 + 2 * d.tf32 + d.halves / 2
    power = d.blocks * d.steps * d.warpgroups * d.columns * products * r.power_kilocolumn / 1e3

    packing = d.packs * r.pack + d.halves * r.pack_halves
    packing += d.dram_packed * r.pack_dram + d.dram_transposed * r.pack_transposed
    reducing = (d.slices > 0) * r.reduce + d.dram_partials * r.reduce_dram + d.slices * r.reduce_slice
    loop = _slowest(r.sharpness, sm, _dram(d, r), l2, power) + step * r.tail
    return packing + _start(d, r) + loop + ending + reducing


def _start(d: Demands, r: Rates) -> Any:
    """What passes before the first products."""
    start = (1 - d.early) * r.launch_unshared + (d.early < 1) * r.launch_crowded + d.uneven * r.launch_uneven
    start += d.clustered * r.launch_clustered + d.stages * r.launch_stage + d.rounds * r.launch_round
    return start + d.loaders * r.launch_loaders + (1 - d.shares_sm) * d.splitters * r.launch_splitters


def _step(d: Demands, r: Rates) -> Any:
    """One block's time for one step of K, were memory and L2 to keep up."""
    columns = d.columns * d.warpgroups / 2
    tensor = (1 - d.tf32 - d.halves) * columns * r.column_16 + d.splitters * d.columns * r.split_column
    tensor += d.tf32 * (columns * r.column_32 + r.step_32) + d.halves * (columns * r.column_halves + r.step_halves)
    crowding = 1 + d.doubled * (r.step_doubled + (d.cluster > 1) * (d.cluster % 2) * r.step_doubled_odd)
    crowding += d.shares_sm * (d.warpgroups == 3) * r.step_three_groups
    tensor *= crowding + d.loaders * d.tf32 * r.step_loaders
    shared = d.lines_shared * r.line_shared * crowding
    lines = d.lines_requested + d.lines_off_line * r.line_off + d.lines_multicast * r.line_multicast
    lines += d.lines_made_up * r.line_made_up
    asking = r.request_step + d.panels * r.request_panel
    loading = d.lines_by_words * r.line_by_words + d.lines_by_registers * r.line_by_registers
    loading += d.lines_transposed * r.line_transposed + d.loaders * r.loader_step
    # A stage is asked for, arrives and is multiplied before it can be asked for again. Busy memory answers later.
    trip = 1 + d.lockstep * r.trip_multicast + d.joint * d.shares_sm * r.trip_joint + d.loaders * r.trip_loaders
    trip = trip * r.round_trip + tensor * r.trip_held + d.dram_read / (d.waves * d.steps) * r.trip_streaming
    latency = trip / d.stages * (d.steps > d.stages)
    step = _slowest(r.step_sharpness, tensor, shared, lines * r.line_requested, asking, loading, latency)
    # A warpgroup waits for each step's float32 products, unless another block's work fills the gap.
    step /= 1 + d.tf32 * d.shares_sm * (d.waves > 1) * r.step_paired
    return step + d.shares_sm * (d.warpgroups - 1) * r.step_cramped


def _ending(d: Demands, r: Rates) -> Any:
    """From a tile's last product until it is written."""
    slowed = 1 + d.staged * r.tile_staged + (d.warpgroups == 3) * r.tile_three_groups
    exchange = d.exchanged_kilobytes * r.exchange_kilobyte + d.pieces * r.exchange_piece
    exchange += d.pieces * (d.slices > 0) * r.exchange_sliced
    writing = d.tile_kilobytes * r.tile_kilobyte * slowed + d.half_sector_kilobytes * r.tile_half_sectors
    return r.tile + writing + exchange + d.overlaid * r.exchange_overlaid


def _dram(d: Demands, r: Rates) -> Any:
    dram = d.dram_read * r.dram + d.dram_written * r.dram_written + d.dram_off_sector * r.dram_off_sector
    dram += d.dram_shared * (r.dram_shared + d.lockstep * r.dram_shared_lockstep) + d.dram_kept * r.dram_kept
    # Memory is not kept busy by a last wave that is partly empty, or by few blocks.
    dram *= 1 + d.straggling * r.dram_straggling + d.uneven * r.dram_uneven
    dram *= 1 + (d.waves - d.even_waves) / d.waves * (d.waves > 1) * r.wave_even
    dram *= 1 + (1 - d.busy) * (1 - d.clustered) * r.dram_idle_sms
    return dram**2 / (dram + d.early * r.dram_prefetched)


def _slowest(sharpness: float, *times: Any) -> Any:
    """A maximum that grows as others come near it, since limits never overlap perfectly."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)
