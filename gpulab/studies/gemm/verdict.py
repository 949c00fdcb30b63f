"""The study's findings in words."""

from collections.abc import Iterator

import pandas as pd

from gpulab.studies.gemm.contest import OURS
from gpulab.studies.gemm.tables import ALL_DEEPBENCH, by_class


def on_gpu(shapes: pd.DataFrame) -> str:
    if shapes.empty:
        return "No shape fitted in this GPU's memory."
    raced = shapes.dropna(subset="ratio")
    if raced.empty:
        best = (shapes["flops"] / shapes[OURS]).max() / 1e12
        return f"gpulab reaches up to {best:.3g} TFLOP/s. cuBLAS is not installed, so there was no race."
    return " ".join([*_means(by_class(shapes)), _losses(raced), *_tensor_cores(raced)])


def _tensor_cores(raced: pd.DataFrame) -> Iterator[str]:
    if any(not plan.startswith("fma") for plan in raced.loc[raced["type"] == "float32", "plan"]):
        yield "In float32 gpulab uses tensor cores and cuBLAS, with TF32 off, does not."


def _means(classes: pd.DataFrame) -> Iterator[str]:
    sentence = "On {} {}, gpulab's speed against cuBLAS is {} (geometric means)."
    for name, which in ((ALL_DEEPBENCH, "DeepBench shapes"), ("random", "random shapes"), ("yours", "of your shapes")):
        rows = classes[classes["class"] == name]
        if len(rows):
            means = " and ".join(f"{row['speed-up']:.2f}x in {row['type']}" for row in rows.to_dict("records"))
            yield sentence.format(rows["shapes"].max(), which, means)
            sentence = "On {} {}, it is {}."


def _losses(raced: pd.DataFrame) -> str:
    losses = raced[raced["high"] < 1]
    if losses.empty:
        return "It loses no race beyond the noise."
    worst = losses.loc[losses["ratio"].idxmin()]
    where = "{M} x {N} x {K} {op} in {type}".format(**worst)
    return f"It loses {len(losses)} of {len(raced)} races, at worst {worst['ratio']:.2f}x on {where}."


def on_cpu(table: pd.DataFrame) -> str:
    if table.empty:
        return "Every shape was too large to run on a CPU."
    low, high = table["GFLOP/s"].min(), table["GFLOP/s"].max()
    if len(table) == 1:
        return f"On this CPU, NumPy multiplies float32 at {low:,g} GFLOP/s (one shape)."
    return f"On this CPU, NumPy multiplies float32 at {low:,g} to {high:,g} GFLOP/s ({len(table)} shapes)."
