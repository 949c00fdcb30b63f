from dataclasses import replace

import numpy as np
import pytest

from gpulab.kernels.gemm.chip import Chip
from gpulab.kernels.gemm.cost import best_plan
from gpulab.peers.alexnet import FLOAT16, FLOAT32
from gpulab.studies.generations import builds, limits, training
from gpulab.studies.jobs import WrongResultError


def test_each_stack_of_a_quick_run_changes_one_thing(card):
    base, *others = training.stacks(card, full=False)
    assert base in training.BASELINES
    assert [sum(a != b for a, b in zip(base, other, strict=True)) for other in others] == [1, 1, 1, 1]
    assert "TF32" not in str(training.stacks(replace(card, capability=(7, 5)), full=True))


@pytest.mark.parametrize(
    ("capability", "nvcc", "older"),
    [
        ((5, 2), "12.9", []),
        ((6, 1), "12.9", ["Maxwell"]),
        ((7, 5), "13.0", []),
        ((8, 6), "12.9", ["Turing"]),
        ((9, 0), "13.0", ["Turing", "Ampere"]),
    ],
)
def test_a_card_gets_the_older_builds_that_nvcc_can_make(card, monkeypatch, capability, nvcc, older):
    monkeypatch.setattr(builds, "cuda_versions", lambda: {"nvcc": nvcc})
    assert list(builds.targets(replace(card, capability=capability))) == [*older, builds.THIS_CARD]


@pytest.mark.parametrize(("target", "schedule"), [("compute_75", "fma"), ("compute_80", "mma")])
def test_the_older_builds_compile_and_use_their_own_instructions(build_for, target, schedule):
    chip, case = Chip(target, 132, 227 * 1024, 3e12), builds.CASES[-1]
    plan = best_plan(case.problem, chip, chip.choose_path("auto", case.problem.float32))
    assert plan.schedule == schedule
    assert any(b"mma.sync" in ptx for ptx in build_for(target, plan.kernels(case.problem))) == (schedule == "mma")


@pytest.mark.parametrize(("scores", "gradient"), [(1.001, 1), (1, 2), (np.nan, 1), (1, np.nan)])
def test_wrong_scores_or_one_wrong_gradient_fail_the_check(scores, gradient):
    exact = [np.arange(1.0, 5)] * 3
    assert training.require_accurate(exact, exact, FLOAT32) == {"error": 0, "gradient error": 0}
    with pytest.raises(WrongResultError, match="not timed"):
        training.require_accurate([scores * exact[0], exact[1], gradient * exact[2]], exact, FLOAT32)


def test_the_prediction_is_bound_by_arithmetic_and_by_memory():
    rates = {"float32": 1e13, "memory": 1e30}
    assert limits.most_images(rates, FLOAT32, 256) == pytest.approx(1e13 / limits.step_flops())
    starved = {"float32": 1e30, "memory": 1e9}
    assert limits.most_images(starved, FLOAT16, 256) == pytest.approx(2 * limits.most_images(starved, FLOAT32, 256))
