"""For each cause, slow kernels of CUDA C++ in several shapes, and their fixed twins."""

from tools.insides.launches import LARGE, MEDIUM, SMALL, Launch, add_twins, over, square

TILES = (256, 256), (32, 8), 8192
FULL_GRID = Launch("twice", 8192, 256, MEDIUM)
SUM_BY_WARPS = Launch("sum_by_warps", 1024, 256, 2**20)
PRIME = 1_000_003

UNCOALESCED = {
    "transpose": (Launch("transpose", *TILES), Launch("transpose_padded", *TILES)),
    "row_sums": (over(2**18, "sums", 1), over(2**18, "sums", 2**18)),
    "one_field_of_eight": (over(2**23, "one_field", 8), over(2**23, "one_field", 1)),
    "one_field_of_four": (over(MEDIUM, "one_field", 4), over(MEDIUM, "one_field", 1)),
    "blur_by_columns": (square(4096, "blur_by_columns"), square(4096, "blur_by_rows")),
    "blur_in_small_blocks": (square(8192, "blur_by_columns", (16, 16)), square(8192, "blur_by_rows", (16, 16))),
    "product_by_columns": (square(1024, "product_by_columns"), square(1024, "product_by_rows")),
    "own_chunks": (over(MEDIUM // 32, "own_chunks", 32), FULL_GRID),
    "gather": (over(MEDIUM, "gather", PRIME), over(MEDIUM, "gather", 1)),
    "scatter": (over(MEDIUM, "scatter", PRIME), over(MEDIUM, "scatter", 1)),
    "matrix_times_vector": (over(2**16, "row_per_thread", 1024), over(2**21, "row_per_warp", 1024)),
    "wide_matrix_times_vector": (over(8192, "row_per_thread", 8192, 128), over(2**18, "row_per_warp", 8192)),
}
BANK_CONFLICTS = {
    "tile": (Launch("transpose_tiled", *TILES), Launch("transpose_padded", *TILES)),
    "table_by_eights": (over(2**20, "look_up", 8), over(2**20, "look_up", 1)),
    "table_by_twos": (over(2**20, "look_up", 2), over(2**20, "look_up", 1)),
    "gram_matrix": (square(1024, "gram", (32, 32)), square(1024, "gram_padded", (32, 32))),
    "tree_sum": (over(LARGE // 8, "tree_strided"), over(LARGE // 8, "tree_packed")),
    "own_rows": (over(2**20, "own_rows", 32, 128, 128 * 132), over(2**20, "own_rows", 33, 128, 128 * 132)),
}
DIVERGENCE = {
    "four_branches": (over(SMALL, "branches", 1), over(SMALL, "branches", 32)),
    "two_branches": (over(SMALL, "two_ways", 1), over(SMALL, "two_ways", 32)),
    "ragged_loops": (over(SMALL, "ragged", 1), over(SMALL, "ragged", 256)),
    "long_tail": (over(SMALL, "long_tail", 1), over(SMALL, "long_tail", 32)),
    "first_lane": (over(2**21, "first_lane_sums", 256), over(2**21, "all_lanes_sum", 256)),
}
ATOMIC_CONTENTION = {
    "one_sum": (over(2**20, "sum_by_atomics"), SUM_BY_WARPS),
    "one_shared_sum": (Launch("sum_by_shared_atomics", 1024, 256, 2**20), SUM_BY_WARPS),
    **{
        f"bins_{bins}": (over(SMALL, "bins", bins), over(SMALL // 32, "bins_by_blocks", bins, shared=4 * bins))
        for bins in (8, 256, 4096)
    },
    "weighted_bins": (over(SMALL, "weighted_bins", 64), over(SMALL, "weighted_bins", 2**20)),
    "segment_sums": (over(MEDIUM, "segment_sums", 1024), over(MEDIUM, "segment_sums_by_warps", 1024)),
    "compare_and_swap": (over(2**15, "sum_by_swaps", 128, 64), over(2**15, "segment_sums_by_warps", 256, 64)),
    "shared_totals": (over(LARGE // 32, "shared_totals", 2), over(LARGE // 32, "shared_totals", 256)),
}
REGISTER_SPILLS = {
    "indexed_array": (over(2**20, "indexed_array", 8), over(2**20, "unrolled_array", 8)),
    "capped_registers": (over(2**20, "capped_registers", 8), over(2**20, "free_registers", 8)),
    "own_counts": (over(2**19, "own_counts", 128), over(2**19, "own_counts_shared", 128)),
    "median_filter": (over(2**21, "median_in_loops"), over(2**21, "median_unrolled")),
    "moments": (over(2**18, "moments_capped", 128), over(2**18, "moments_free", 128)),
}
LOW_OCCUPANCY = {
    "small_grid": (Launch("twice", 96, 128, MEDIUM), FULL_GRID),
    "one_block_each": (Launch("twice", 132, 256, MEDIUM), FULL_GRID),
    "two_blocks_each": (Launch("twice", 264, 256, MEDIUM), FULL_GRID),
    "much_shared_memory": (Launch("twice", 8192, 32, MEDIUM, 40_000), FULL_GRID),
    "most_shared_memory": (over(MEDIUM, "twice", MEDIUM, 256, 100_000), over(MEDIUM, "twice", MEDIUM)),
    "blocks_of_one_warp": (over(MEDIUM, "twice", MEDIUM, 32), over(MEDIUM, "twice", MEDIUM)),
    "blocks_of_half_a_warp": (over(MEDIUM, "twice", MEDIUM, 16), over(MEDIUM, "twice", MEDIUM)),
    "few_chains": (Launch("chains", 132, 64, SMALL), over(SMALL, "chains", SMALL)),
    "chains_on_half": (Launch("chains", 48, 1024, SMALL), over(SMALL, "chains", SMALL)),
    "chains_beside_shared_memory": (over(SMALL, "chains", SMALL, 128, 200_000), over(SMALL, "chains", SMALL, 128)),
}
HOST_MEMORY = {
    "host_input": (over(SMALL, "twice", SMALL, on_host="x"), over(SMALL, "twice", SMALL)),
    "host_output": (over(SMALL // 4, "wide_copy", on_host="y"), over(SMALL // 4, "wide_copy")),
    "host_table": (over(2**18, "table_look_ups", SMALL, on_host="x"), over(2**18, "table_look_ups", SMALL)),
    "host_chains": (over(SMALL, "chains", SMALL, on_host="x"), over(SMALL, "chains", SMALL)),
}
PRECISION = {
    "long_constants": (over(SMALL, "long_constants", 128), over(SMALL, "short_constants", 128)),
    "long_series": (over(SMALL, "long_series", 64), over(SMALL, "short_series", 64)),
    "long_pull": (over(2**18, "long_pull", 1024), over(2**18, "short_pull", 1024)),
    "long_gelu": (over(MEDIUM, "long_gelu"), over(MEDIUM, "short_gelu")),
    "long_orbit": (over(SMALL, "long_orbit", 1024), over(SMALL, "short_orbit", 1024)),
}

add_twins(
    "planted",
    {
        "uncoalesced": UNCOALESCED,
        "bank_conflicts": BANK_CONFLICTS,
        "divergence": DIVERGENCE,
        "atomic_contention": ATOMIC_CONTENTION,
        "register_spills": REGISTER_SPILLS,
        "low_occupancy": LOW_OCCUPANCY,
        "host_memory": HOST_MEMORY,
        "precision": PRECISION,
    },
)
