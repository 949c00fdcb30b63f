"""The study's timings as tables. They are the same for a live run and for a record."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from scipy.stats import gmean

from gpulab.studies.gemm.cases import CLASSES, DEEPBENCH_CLASSES, PUBLISHED, TYPES
from gpulab.studies.gemm.contest import OURS, PADDED, THEIRS
from gpulab.timing.race_result import Race
from gpulab.timing.timing import Timing

SHAPE = ["M", "N", "K", "op"]
ALL_DEEPBENCH = "all DeepBench"
_LAUNCH_SECONDS = 1.5e-6  # below this, starting a kernel and one trip to memory take longer than the work


def races(timings: Iterable[Timing], part: str) -> list[tuple[dict[str, Any], dict[str, Timing]]]:
    """One part's timings, grouped by workload: its labels, and its timings by contender."""
    grouped: dict[tuple[Any, ...], dict[str, Timing]] = {}
    for timing in timings:
        if timing.workload.get("part") == part:
            labels = tuple(item for item in timing.workload.items() if item[0] != "part")
            grouped.setdefault(labels, {})[timing.contender] = timing
    return [(dict(labels), contenders) for labels, contenders in grouped.items()]


def peak(ceilings: Mapping[str, float], dtype: str) -> float:
    """The most FLOP/s that a type can reach. An exact float32 product costs three of TF32."""
    tensor = ceilings.get("tf32", 0) / 3 if dtype == "float32" else ceilings.get("float16", 0)
    return max(tensor, ceilings["float32"])


def floor(flops: float, nbytes: float, dtype: str, ceilings: Mapping[str, float]) -> tuple[float, str]:
    """The least time that a product can take, and the limit that sets it."""
    limits = {
        "memory": nbytes / ceilings["memory"],
        "arithmetic": flops / peak(ceilings, dtype),
        "launch": _LAUNCH_SECONDS,
    }
    limit = max(limits, key=limits.__getitem__)
    return limits[limit], limit


def by_shape(timings: Iterable[Timing], ceilings: Mapping[str, float]) -> pd.DataFrame:
    """One row for each shape and type. `ratio` is cuBLAS's time over gpulab's, within `low` and `high`."""
    rows = []
    for labels, contenders in races(timings, "shapes"):
        ours = contenders[OURS]
        assert ours.flops and ours.nbytes
        least, limit = floor(ours.flops, ours.nbytes, labels["type"], ceilings)
        row = labels | {
            "flops": ours.flops,
            "nbytes": ours.nbytes,
            "floor": least,
            "limit": limit,
            "multiply-add floor": ours.flops / ceilings["float32"],
            "plan": ours.kernels[0],
        }
        for name, timing in contenders.items():
            row[name], row[f"{name} error"] = timing.seconds, timing.metrics["error"]
            row[f"{name} low"], row[f"{name} high"] = timing.interval
        if THEIRS in contenders:
            race = Race(contenders)
            row["ratio"], (row["low"], row["high"]) = race.speedup(OURS, THEIRS), race.interval(OURS, THEIRS)
        rows.append(row)
    measured = [OURS, THEIRS, PADDED, f"{OURS} error", f"{THEIRS} error", "ratio", "low", "high"]
    measured += [f"{name} {end}" for name in (OURS, THEIRS) for end in ("low", "high")]
    table = pd.DataFrame(
        rows,
        columns=["class", "type", *SHAPE, "flops", "nbytes", "floor", "limit", "multiply-add floor", "plan", *measured],
    )
    return table.astype(dict.fromkeys(["flops", "nbytes", "floor", *measured], float))


def by_class(shapes: pd.DataFrame) -> pd.DataFrame:
    """Geometric means and extremes of the ratios, for each type and class."""
    rows = []
    for dtype in TYPES:
        typed = shapes[shapes["type"] == dtype].dropna(subset="ratio")
        groups = {name: typed[typed["class"] == name] for name in CLASSES}
        groups[ALL_DEEPBENCH] = typed[typed["class"].isin(DEEPBENCH_CLASSES)]
        for name in (*DEEPBENCH_CLASSES, ALL_DEEPBENCH, *CLASSES[len(DEEPBENCH_CLASSES) :]):
            group, padded = groups[name], (groups[name][PADDED] / groups[name][OURS]).dropna()
            if len(group):
                ratios = {
                    "speed-up": gmean(group["ratio"]),
                    "worst": group["ratio"].min(),
                    "best": group["ratio"].max(),
                }
                ratios["over padded"] = gmean(padded) if len(padded) else float("nan")
                floors = {f"{who} / floor": gmean(group[who] / group["floor"]) for who in (OURS, THEIRS)}
                counts = {"shapes": len(group), "losses": int((group["high"] < 1).sum())}
                rows.append({"type": dtype, "class": name} | counts | ratios | floors)
    return pd.DataFrame(rows)


def beside_published(shapes: pd.DataFrame) -> pd.DataFrame:
    """openai-gemm's table redone: GFLOP/s and their ratio for each type, and the ratio that it published."""
    published = pd.read_csv(PUBLISHED).set_index(SHAPE)
    columns = {}
    for dtype in TYPES:
        rows = shapes[shapes["type"] == dtype].set_index(SHAPE)
        for who in (OURS, THEIRS):
            columns[dtype, f"{who} GFLOP/s"] = (rows["flops"] / rows[who] / 1e9).round().astype("Int64")
        columns[dtype, "ratio"] = rows["ratio"].round(2)
        columns[dtype, "published ratio"] = published[f"ratio_{dtype[-2:]}"].reindex(rows.index)
    return pd.DataFrame(columns).reindex(pd.MultiIndex.from_frame(shapes[SHAPE].drop_duplicates()))


def explained(shapes: pd.DataFrame) -> pd.DataFrame:
    """For each result: the limit that binds, how near each contender comes to it, the plan, and why it won or lost."""
    table = shapes[["type", *SHAPE, "limit"]].copy()
    for who in ("floor", OURS, THEIRS, PADDED):
        table[f"{who} (µs)"] = (shapes[who] * 1e6).round(1)
    return table.assign(
        ratio=shapes["ratio"].round(2), plan=shapes["plan"], why=list(map(_why, shapes.to_dict("records")))
    )


def _why(row: dict[str, Any]) -> str:
    if pd.isna(row["ratio"]):
        return "cuBLAS did not run"
    ours, theirs = (f"{row['floor'] / row[who]:.0%}" for who in (OURS, THEIRS))
    near, plan = f"gpulab reaches {ours} of the {row['limit']} limit, and cuBLAS {theirs}", row["plan"]
    if row["low"] <= 1 <= row["high"]:
        return f"tie: {near}"
    if row["high"] < 1:
        outcome = "loss"
        reasons = {
            "an operand is copied first": "packed" in plan,
            "threads load an operand, not the copy engine": "threads" in plan,
            "the parts of K have to be added up": "K in" in plan,
        }
    else:
        outcome = "win"
        # Where multiply-adds could keep up with memory, tensor cores buy nothing.
        needs_tensor_cores = row["type"] == "float32" and row["multiply-add floor"] > row["floor"]
        reasons = {
            "unaligned rows slow cuBLAS down": row[PADDED] < row[THEIRS] / 1.3,
            "float32 runs on tensor cores": needs_tensor_cores and not plan.startswith("fma"),
            "K is shared out, so more SMs pull on memory": "K in" in plan,
            "launches overlap": plan.startswith(("split_k", "persistent")) and row[OURS] < 10 * _LAUNCH_SECONDS,
        }
    return f"{outcome}: {'; '.join([*(reason for reason, holds in reasons.items() if holds), near])}"


def python_loop(timings: list[Timing]) -> pd.DataFrame:
    rows = []
    for (labels, host), (_, loop) in zip(races(timings, "host"), races(timings, "loop"), strict=True):
        for name, timing in host.items():
            times = {"host (µs)": round(timing.seconds * 1e6, 1), "whole call (µs)": round(loop[name].seconds * 1e6, 1)}
            case = {"type": labels["type"], "shape": "{M} x {N} x {K}".format(**labels), "call": name}
            rows.append(case | {"launches": f"{timing.metrics['launches']:.0f}" if timing.metrics else ""} | times)
    return pd.DataFrame(rows)


def on_cpu(timings: Iterable[Timing]) -> pd.DataFrame:
    rows = []
    for labels, contenders in races(timings, "numpy"):
        (timing,) = contenders.values()
        rates = {
            "NumPy (ms)": round(timing.seconds * 1e3, 2),
            "GFLOP/s": float(f"{(timing.flops or 0) / timing.seconds / 1e9:.3g}"),
        }
        rows.append(labels | rates | {"error": f"{timing.metrics['error']:.1e}"})
    return pd.DataFrame(rows)
