"""Launch plans and builds, without a GPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.listings import sass_of
from gpulab.cuda.signature import read_signature
from gpulab.errors import InputError
from gpulab.kernels.gemm.cost import best_plan, ranked_plans
from gpulab.kernels.gemm.launches import scratch_parts
from gpulab.kernels.gemm.plan import MAX_CLUSTER, MAX_STAGES, SOURCES, Plan
from gpulab.kernels.gemm.problem import Operand, Problem, Side

sizes = st.integers(0, 20).flatmap(lambda bits: st.integers(1, 2**bits))
sides = st.builds(Side, sizes, st.booleans(), st.sampled_from([0, 4, 16, 128]), st.just(1))
problems = st.builds(Problem, st.sampled_from([2, 4]), sizes, sides, sides, st.sampled_from([1, 1, 3, 500]))

BATCH_OF_BFLOAT16 = {"matrices": 3, "bfloat16": True}


def product(m, n, k, itemsize=2, aligned=True):
    alignment = 128 if aligned else itemsize
    return Problem(itemsize, k, Side(m, False, alignment), Side(n, True, alignment))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(problems)
def test_every_candidate_can_launch(chips, problem):
    for chip in chips.values():
        for path in chip.paths:
            plans = ranked_plans(problem, chip, path)
            assert plans
            for time, plan in plans:
                parts = plan.cluster * plan.slices
                assert 0 < time < np.inf
                assert plan.shared_bytes(problem) <= chip.shared_per_block
                assert plan.multicast == 1 or not plan.by_threads
                assert plan.cluster * plan.multicast <= MAX_CLUSTER and plan.slices < 2**16 and parts <= problem.steps
                # A stage is released only once the next has arrived, so one alone would deadlock.
                assert min(2, -(-problem.steps // parts)) <= plan.stages <= MAX_STAGES
                assert plan.schedule != "split_k" or plan.slices == 1 or plan.cluster > 1
                assert all(size % 128 == 0 for size in scratch_parts(plan, problem)[:2])
                for side, feed in zip(problem.sides(plan.swap), (plan.x_feed, plan.y_feed), strict=True):
                    assert side.aligned or feed != "direct" or plan.schedule == "fma"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(-20, 20), st.integers(-20, 20))
def test_an_operands_lines_cover_the_arrays_elements(rows, depth, down, across):
    operand = Operand.of(DeviceArray(0, (rows, depth), (2 * down, 2 * across), np.dtype("float16")))
    count, length, pitch, step = operand.lines()
    lines = np.add.outer(np.arange(count) * pitch, np.arange(length) * step)
    wanted = np.add.outer(np.arange(rows) * down, np.arange(depth) * across)
    np.testing.assert_array_equal(lines.T if operand.mn_major else lines, wanted)


def test_the_cost_model_fills_the_gpu_and_spares_large_operands_a_copy(chips):
    def plan(*args, **options):
        return best_plan(product(*args, **options), chips["Hopper"], "wgmma")

    assert plan(8192, 8192, 8192).schedule == "persistent"
    assert plan(8191, 8191, 8191, aligned=False).packs
    assert plan(8192, 8192, 8192, 4).in_halves and not plan(64, 8192, 8192, 4).in_halves
    assert plan(4, 1536, 8192).swap and plan(4, 1536, 8192).cluster > 1
    assert plan(1, 8191, 8191, aligned=False).x_feed == "threads"
    assert plan(32, 32, 500_000).slices > 1


def test_only_operands_that_few_tiles_want_leave_l2_first():
    plan = Plan("split_k", False, 128, 64)
    assert plan.read_once(product(4096, 64, 4096)) == (True, False)
    assert plan.read_once(product(128, 4096, 4096)) == (False, True)
    assert plan.read_once(product(4096, 4096, 4096)) == (False, False)


@pytest.mark.parametrize("shape", [(5_000_000, 1024, 2048), (1024, 2_000_000, 4096), (1024, 1024, 4_000_000)])
def test_huge_float32_operands_are_not_copied_for_speed(chips, shape):
    m, n, k = shape
    problem = Problem(4, k, Side(m, False, 128), Side(n, False, 128))
    assert sum(scratch_parts(best_plan(problem, chips["Hopper"], "wgmma"), problem)) < 2**32


def test_no_plan_has_more_tiles_than_a_kernel_can_count(chips):
    problem = product(1, 32, 512)._replace(matrices=2**30)
    assert max(plan.clusters(problem) for _, plan in ranked_plans(problem, chips["Hopper"], "wgmma")) == 2**30


def test_paths_follow_the_architecture(chips):
    problems = [product(32, 32, 32, itemsize) for itemsize in (2, 4)]
    chosen = {name: [chip.choose_path("auto", each) for each in problems] for name, chip in chips.items()}
    assert chosen == {"Maxwell": ["portable"] * 2, "Ampere": ["mma", "portable"], "Hopper": ["wgmma"] * 2}
    with pytest.raises(InputError, match="not available on sm_86"):
        chips["Ampere"].choose_path("wgmma", problems[0])


def test_many_small_matrices_get_small_tiles(chips):
    problem = product(24, 32, 32)._replace(matrices=4096)
    assert [chip.choose_path("auto", problem) for chip in chips.values()] == ["portable", "mma", "mma"]
    assert chips["Hopper"].choose_path("wgmma", problem) == "wgmma"
    plan = best_plan(problem, chips["Hopper"], "mma")
    assert (plan.tile_x, plan.tile_y, plan.launches) == (32, 32, 1)


@pytest.mark.parametrize("architecture", ["sm_50", "sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_every_kernel_builds_for_other_gpus(architecture, build_for):
    for problem in (
        product(100, 100, 100, 4),
        product(100, 100, 100),
        product(100, 100, 100)._replace(**BATCH_OF_BFLOAT16),
    ):
        kernels = Plan("fma", False, 64, 16, slices=2).kernels(problem)
        if int(architecture[3:]) >= 80:
            kernels += Plan("mma", False, 64, 32, "packed").kernels(problem)
        build_for(architecture, kernels)


@pytest.mark.parametrize(("itemsize", "more"), [(2, {}), (4, {}), (2, BATCH_OF_BFLOAT16)])
def test_every_kernel_builds_for_hopper(itemsize, more, build_for):
    plans = [
        Plan("fma", False, 128, 128, slices=2),
        Plan("mma", True, 128, 256 // itemsize, "packed"),
        Plan("persistent", False, 128, 512 // itemsize, "direct", "packed"),
        *[Plan("persistent", False, 128, 128, "halves", "halves")] * (itemsize == 4),
        Plan("split_k", True, 128, 128),
        *[Plan("split_k", True, 192, 184)] * (itemsize == 2),
        Plan("split_k", False, 64, 8, "threads", "threads"),
    ]
    kernels = [kernel for plan in plans for kernel in plan.kernels(product(100, 100, 100, itemsize)._replace(**more))]
    unused = {name for name, source in SOURCES.items() if source.source not in {kernel.source for kernel in kernels}}
    assert unused == (set() if itemsize == 4 else {"pack_halves"})
    build_for("sm_90a", kernels)


@pytest.mark.parametrize("itemsize", [2, 4])
def test_staged_tiles_leave_in_16_byte_stores(itemsize, build_for, disassembler):
    kernel = Plan("persistent", False, 128, 512 // itemsize, "direct", "packed").kernel(
        product(100, 100, 100, itemsize)
    )
    (image,) = build_for("sm_90a", [kernel])
    assert "STG.E.128" in sass_of(image, read_signature(image, kernel.name).symbol)
