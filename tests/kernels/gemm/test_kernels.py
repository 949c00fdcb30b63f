"""Every kernel against float64, with poisoned outputs and guard bands."""

import itertools
import random

import pytest

from gpulab.kernels.gemm.candidates import candidates

pytestmark = pytest.mark.gpu

OPS = ("NN", "NT", "TN", "TT")
SCALINGS = ((1.0, 0.0), (0.5, 0.5))
# The sizes that openai-gemm's own tests take.
SMALL = (*range(1, 10), 16, 32, 64, 65, 72, 120, 127, 128, 192)
MEDIUM = (32, 64, 128, 192, 778, 785, 786, 787, 794)
LARGE = (32, 64, 128, 1532, 1535, 1536, 1537, 1540, 3073, 4095)


def plans_by_kernel(arena, a, b):
    found = {}
    for path in arena.chip.paths:
        for plan in candidates(arena.problem(a, b), arena.chip, path):
            found.setdefault("halves" if plan.in_halves else plan.schedule, []).append(plan)
    return found


def run_sizes(arena, sizes, op):
    choose = random.Random(op).choice
    for m, n, k in sizes:
        a, b = arena.operands(m, n, k, op)
        for plans in plans_by_kernel(arena, a, b).values():
            for alpha, beta in SCALINGS:
                arena.add(a, b, choose(plans), alpha, beta)
    arena.check()


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("op", OPS)
def test_all_small_sizes(arena, op, half):
    run_sizes(arena, itertools.product(SMALL[half::2], SMALL, SMALL), op)


@pytest.mark.parametrize("op", OPS)
def test_sampled_larger_sizes(large_arena, op):
    pick = random.Random(op).choices
    run_sizes(large_arena, [*(pick(MEDIUM, k=3) for _ in range(20)), *(pick(LARGE, k=3) for _ in range(4))], op)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "layout", [{"slack": 8}, {"offset": 1}, {"offset": 4, "slack": 4}, {"offset": 2, "slack": 3}, {"step": 2}], ids=str
)
def test_sliced_and_offset_operands_and_outputs(arena, op, layout):
    choose = random.Random(op).choice
    for m, n, k in ((200, 136, 328), (24, 264, 1096)):
        a, b = arena.operands(m, n, k, op, **layout)
        for plans, transposed, scaling in itertools.product(
            plans_by_kernel(arena, a, b).values(), (False, True), (*SCALINGS, (-2.0, 0.0))
        ):
            arena.add(a, b, choose(plans), *scaling, transposed=transposed, **layout)
    arena.check()


@pytest.mark.parametrize("op", OPS)
def test_every_cut_of_a_deep_k(arena, op):
    for m, n, k in ((24, 40, 30_000), (13, 67, 20_011)):
        a, b = arena.operands(m, n, k, op)
        plans = itertools.chain(*plans_by_kernel(arena, a, b).values())
        cuts = {
            (plan.schedule, plan.cluster, plan.slices, plan.multicast): plan
            for plan in plans
            if plan.cluster * plan.slices > 1
        }
        for plan in cuts.values():
            arena.add(a, b, plan, 0.5, 0.5)
    arena.check()


@pytest.mark.parametrize("op", OPS)
def test_blocks_that_take_several_tiles(arena, op):
    a, b = arena.operands(2440, 2100, 136, op)
    found = plans_by_kernel(arena, a, b)
    plans = found["persistent"] + found.get("halves", [])
    widths, multicasts = (
        {(plan.in_halves, plan.tile_y): plan for plan in plans},
        {(plan.in_halves, plan.multicast_x, plan.multicast_y): plan for plan in plans},
    )
    for plan, scaling in zip([*widths.values(), *multicasts.values()], itertools.cycle(SCALINGS)):
        arena.add(a, b, plan, *scaling, transposed=plan.tile_y % 3 == 0)
    arena.check()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("depth", [72, 520])
def test_each_way_that_a_tile_leaves(arena, op, depth):
    """Deep ones go by TMA, unless the output has gaps or is not aligned. Shallow 16-bit ones take two buffers."""
    batch = (2,) * (op == "NT")
    a, b = arena.operands(1096, 1000, depth, op, batches=(batch, batch))
    arena.chip = arena.chip._replace(clusters=(6,) * 8)  # so that each block takes several
    found = plans_by_kernel(arena, a, b)
    kinds = {
        (plan.in_halves, plan.swap, plan.tile_y // 100): plan for plan in found["persistent"] + found.get("halves", [])
    }
    for plan, scaling in zip(kinds.values(), itertools.cycle(SCALINGS)):
        for layout in ({"slack": 8}, {"step": 2}, {"offset": 1, "slack": 3}):
            arena.add(a, b, plan, *scaling, **layout)
    arena.check()


@pytest.mark.parametrize("op", OPS)
def test_every_height_of_tile_with_every_kind_of_exchange(arena, op):
    a, b = arena.operands(392, 200, 1096, op)
    plans = plans_by_kernel(arena, a, b)["split_k"]
    random.Random(op).shuffle(plans)
    kinds = {(plan.tile_x, plan.cluster > 1, plan.overlaid, plan.multicast > 1): plan for plan in plans}
    assert any(plan.overlaid for plan in kinds.values())
    for plan, scaling in itertools.product(kinds.values(), SCALINGS):
        arena.add(a, b, plan, *scaling)
    arena.check()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("layout", [{}, {"offset": 1, "slack": 3}], ids=str)
def test_batches(arena, op, layout):
    choose = random.Random(op).choice
    for sizes, *batches in (
        ((136, 72, 200), (3,), (3,)),
        ((24, 264, 1096), (2, 1), (3,)),
        ((8, 16, 40), (50, 1, 2), (1, 4, 2)),
        ((16, 40, 9000), (1,), (2,)),
    ):
        a, b = arena.operands(*sizes, op, batches=batches, **layout)
        for plans in plans_by_kernel(arena, a, b).values():
            arena.add(a, b, choose(plans), *choose(SCALINGS), transposed=choose((False, True)), **layout)
    arena.check()


@pytest.mark.parametrize("op", OPS)
def test_many_small_matrices(arena, op):
    if "mma" not in arena.chip.paths:
        pytest.skip("not run: needs Ampere")
    batch = (4 * arena.chip.sm_count + 1,)
    for sizes in ((32, 32, 32), (5, 41, 19), (40, 56, 24), (8, 8, 200)):
        a, b = arena.operands(*sizes, op, batches=(batch, batch))
        problem = arena.problem(a, b)
        assert arena.chip.has_many_small(problem)
        for plan, scaling in zip(candidates(problem, arena.chip, "mma"), itertools.cycle(SCALINGS)):
            arena.add(a, b, plan, *scaling)
    arena.check()
