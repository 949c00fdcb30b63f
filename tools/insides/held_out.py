"""Twins that were written before any counter was read, and on which no threshold was chosen."""

from tools.insides.launches import MEDIUM, SMALL, Launch, add_twins, over

SQUASHED = over(MEDIUM, "squashed", MEDIUM)

add_twins(
    "held_out",
    {
        "uncoalesced": {
            "grey_image": (over(MEDIUM, "grey_down", MEDIUM), over(MEDIUM, "grey_along", MEDIUM)),
            "particles": (over(SMALL, "move_structures"), over(SMALL, "move_arrays", SMALL)),
            "running_maximum": (over(2**18, "running_maximum", 1), over(2**18, "running_maximum", 2**18)),
        },
        "bank_conflicts": {
            "distances": (over(2**20, "distances", 16), over(2**20, "distances", 17)),
            "column_filter": tuple(Launch("column_filter", 2**14, (32, 32), n, 256 * 33) for n in (32, 33)),
        },
        "divergence": {
            "hailstones": (over(SMALL, "hailstones", 1), over(SMALL, "hailstones", 32)),
            "eight_kinds": (over(SMALL, "eight_kinds", 1), over(SMALL, "eight_kinds", 32)),
        },
        "atomic_contention": {
            "dot_product": (over(2**20, "dot_by_atomics", 2**20), Launch("sum_by_warps", 1024, 256, 2**21)),
            "cluster_sums": (over(2**20, "cluster_sums", 10), over(2**20, "cluster_sums", 2**18)),
            "shared_weights": (over(2**20, "shared_weights", 4), over(2**20, "shared_weights", 1024)),
        },
        "register_spills": {
            "small_matrices": (over(2**20, "squares_in_loops"), over(2**20, "squares_unrolled")),
            "long_filter": (over(2**20, "filter_capped", 32), over(2**20, "filter_free", 32)),
        },
        "low_occupancy": {
            "few_small_blocks": (Launch("squashed", 256, 64, MEDIUM), SQUASHED),
            "blocks_of_eight": (over(MEDIUM, "squashed", MEDIUM, 8), SQUASHED),
            "chase_beside_shared_memory": tuple(over(SMALL, "pointer_chase", MEDIUM, 128, n) for n in (72_000, 0)),
        },
        "host_memory": {
            "host_stencil": (over(SMALL, "three_points", SMALL, on_host="x"), over(SMALL, "three_points", SMALL)),
            "host_result": (over(SMALL, "squashed", SMALL, on_host="y"), over(SMALL, "squashed", SMALL)),
        },
        "precision": {
            "long_waves": (over(SMALL, "long_waves", 32), over(SMALL, "short_waves", 32)),
            "long_weights": (over(MEDIUM, "long_weights"), over(MEDIUM, "short_weights")),
        },
    },
)
