"""The study's tables, each from one machine's timings."""

from collections.abc import Mapping, Sequence

import pandas as pd

from gpulab.peers.alexnet import FLOAT16, FLOAT32, TF32, Stack
from gpulab.studies.generations import limits
from gpulab.studies.generations.builds import BUILD, GEMM, THIS_CARD
from gpulab.studies.generations.training import BASELINES, CPU_STEP, LAYERS, PASSES, STEP, stack_of
from gpulab.timing.statistics import rate_interval
from gpulab.timing.timing import Timing
from gpulab.timing.units import format_rate, format_ratio, format_seconds, format_share


def steps(timings: Sequence[Timing]) -> dict[Stack, Timing]:
    return {stack_of(timing): timing for timing in timings if timing.contender in (STEP, CPU_STEP)}


def baseline(timings: Sequence[Timing]) -> Timing | None:
    return next((step for stack, step in steps(timings).items() if stack in BASELINES), None)


def images_per_second(step: Timing) -> tuple[float, float, float]:
    """The median rate, and the ends of its 99% interval."""
    batch = float(step.workload["batch"])
    return batch / step.seconds, *rate_interval(batch, step.interval)


def products(timings: Sequence[Timing]) -> dict[str, dict[str, Timing]]:
    """For each shape and type, its timing under each build."""
    found: dict[str, dict[str, Timing]] = {}
    for timing in timings:
        if timing.contender == GEMM:
            found.setdefault("{class}, {type}".format(**timing.workload), {})[str(timing.workload[BUILD])] = timing
    return found


def prediction(ceilings: Mapping[str, float], batch: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "precision": precision,
            "arithmetic": format_rate(limits.peak(ceilings, precision), "FLOP"),
            "memory": format_rate(ceilings["memory"], "B"),
            "images/s, by arithmetic alone": f"{limits.peak(ceilings, precision) / limits.step_flops():,.0f}",
            "images/s, with memory traffic": f"{limits.most_images(ceilings, precision, batch):,.0f}",
        }
        for precision in (FLOAT32, TF32, FLOAT16)
        if precision.lower() in ceilings
    )


def by_stack(timings: Sequence[Timing], ceilings: Mapping[str, float]) -> pd.DataFrame:
    rows, base = [], baseline(timings)
    for stack, step in steps(timings).items():
        rate, low, high = images_per_second(step)
        row = {"stack": str(stack), "images/s": f"{rate:,.0f}", "99% interval": f"{low:,.0f} to {high:,.0f}"}
        if base:
            row["speed"] = "baseline" if step is base else format_ratio(base.seconds / step.seconds)
        if ceilings:
            most = limits.most_images(ceilings, stack.precision, int(step.workload["batch"]))
            row["of predicted"] = format_share(rate / most)
        row["step"] = format_seconds(step.seconds)
        passes = (each for each in timings if each.contender == PASSES and stack_of(each) == stack)
        row |= {str(each.workload["pass"]): format_seconds(each.seconds) for each in passes}
        if step.by == "gpu":
            row["step's wall time"] = format_seconds(step.wall)
        rows.append(row | {"error of scores": f"{step.metrics['error']:.0e}"})
    return pd.DataFrame(rows)


def by_layer(timings: Sequence[Timing]) -> pd.DataFrame:
    rows: dict[tuple[object, object], dict[str, object]] = {}
    for timing in timings:
        if timing.contender == LAYERS:
            where = {name: timing.workload[name] for name in ("layer", "pass")}
            row = rows.setdefault((where["layer"], where["pass"]), dict(where))
            row[str(stack_of(timing))] = format_seconds(timing.seconds)
    return pd.DataFrame(rows.values())


def by_build(timings: Sequence[Timing]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "product": product,
            BUILD: build,
            "time": format_seconds(timing.seconds),
            "rate": format_rate((timing.flops or 0) / timing.seconds, "FLOP"),
            "speed": format_ratio(builds[THIS_CARD].seconds / timing.seconds) if THIS_CARD in builds else None,
            "kernel": ", ".join(timing.kernels),
        }
        for product, builds in products(timings).items()
        for build, timing in builds.items()
    )
