"""The study's findings in words."""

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
    sentences, classes = [], by_class(shapes)
    for name, which in ((ALL_DEEPBENCH, "DeepBench shapes"), ("random", "random shapes"), ("yours", "of your shapes")):
        rows = classes[classes["class"] == name]
        if len(rows):
            means = " and ".join(f"{row['speed-up']:.2f}x in {row['type']}" for row in rows.to_dict("records"))
            subject = "it is" if sentences else "gpulab's speed against cuBLAS is"
            sentences.append(
                f"On {rows['shapes'].max()} {which}, {subject} {means}{'' if sentences else ' (geometric means)'}."
            )
    losses = raced[raced["high"] < 1]
    if losses.empty:
        return " ".join([*sentences, "It is clearly slower on none."])
    worst = losses.loc[losses["ratio"].idxmin()]
    where = "{M} x {N} x {K} {op} in {type}".format(**worst)
    return " ".join(
        [*sentences, f"It loses {len(losses)} of {len(raced)} races, at worst {worst['ratio']:.2f}x on {where}."]
    )


def on_cpu(table: pd.DataFrame) -> str:
    if table.empty:
        return "Every shape was too large to run on a CPU."
    rates = table["GFLOP/s"]
    return f"On this CPU, NumPy multiplies float32 at {rates.min():.0f} to {rates.max():.0f} GFLOP/s ({len(table)} shapes)."
