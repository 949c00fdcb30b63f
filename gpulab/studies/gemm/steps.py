"""What each technique buys: one shape of each class on ever better plans."""

from functools import partial

from gpulab.cuda.devices import Device
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import ranked_plans
from gpulab.kernels.gemm.plan import Plan
from gpulab.studies.gemm.cases import Case
from gpulab.studies.gemm.contest import THEIRS, Multiply, Operands, chosen_plan, contest, run_plan
from gpulab.timing.timing import Timing

STEPS = ("multiply-adds", "mma.sync", "wgmma and TMA", "split K or persistent", "dependent launch")


def samples(cases: list[Case]) -> list[Case]:
    """The first case of each class and type, random shapes aside."""
    firsts = {(case.group, case.dtype): case for case in reversed(cases) if case.group != "random"}
    return [case for case in cases if case in firsts.values()]


def ladder(case: Case, device: Device) -> dict[str, Plan]:
    """The steps that this GPU can take."""
    chip, problem = chip_of(device, device.architecture), case.problem
    plans = [chosen_plan(case, device, path) for path in chip.paths]
    if "wgmma" in chip.paths:
        best = plans.pop()
        # The plain form gives each block one tile and all of K, and reads through the copy engine alone.
        first = next(
            plan
            for _, plan in ranked_plans(problem, chip, "wgmma")
            if plan.schedule == "split_k" and plan.cluster * plan.team == 1 and not plan.by_threads
        )
        plans += [first._replace(early=False), best._replace(early=False), best]
    return dict(zip(STEPS, plans, strict=False))


def climb(case: Case, device: Device) -> list[Timing]:
    operands = Operands(case)
    ways: dict[str, Multiply] = {name: partial(run_plan, plan, device) for name, plan in ladder(case, device).items()}
    if theirs := operands.best_cublas(device):
        ways[THEIRS] = theirs
    return contest({name: (operands, multiply) for name, multiply in ways.items()}, case, "steps", device)
