"""What today's rules make of the saved counters. Needs no GPU."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import pandas as pd

from gpulab.explain.causes.insides import look_inside
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.finding import Finding
from gpulab.explain.observation import Observation
from tools.insides import FOLDER, GROUPS

LEAST_GAIN = 1.3
"""A case counts only if its twin is this much faster on the recorded GPU."""


def saved() -> Iterator[tuple[str, str, str, list[Observation]]]:
    """Each case's group, name and cause, and what was seen of it and of its twin."""
    for group in GROUPS:
        for name, (cause, *sides) in json.loads(gzip.decompress((FOLDER / f"{group}.json.gz").read_bytes())).items():
            yield group, name, cause, list(map(Observation.from_dict, sides))


def found_inside(seen: Observation) -> list[Finding]:
    diagnosis = Diagnosis(seen)
    return [each for each in diagnosis.findings if each.cause in look_inside(seen, diagnosis.split)[0]]


@cache
def twins(*, counters: bool = True) -> pd.DataFrame:
    rows = []
    for group, name, cause, sides in saved():
        if cause:
            slow, fixed = (Diagnosis(each if counters else replace(each, counted=())) for each in sides)
            first = next(iter(slow.findings), Finding("none", 0, "", ""))
            rows.append(
                {"case": name, "held_out": group == "held_out", "gpu": slow.observation.model, "cause": cause}
                | {"first": first.cause, "gain": slow.gpu / fixed.gpu, "ratio": first.seconds / (slow.gpu - fixed.gpu)}
                | {
                    "stays": cause in [each.cause for each in fixed.findings],
                    "next": bool(found_inside(fixed.observation)),
                }
            )
    frame = pd.DataFrame(rows).eval(f"counts = gain >= {LEAST_GAIN}")
    return frame.eval("right = first == cause and 0.5 <= ratio <= 2 and not stays")


@cache
def healthy() -> dict[str, list[str]]:
    """The causes that are found inside each healthy case's kernels."""
    return {name: [each.cause for each in found_inside(sides[0])] for _, name, cause, sides in saved() if not cause}


def by_cause() -> pd.DataFrame:
    def row(cause: str, cases: pd.DataFrame) -> dict[str, str]:
        ratios, denied = cases.query("first == cause").ratio, twins(counters=False).loc[cases.index]
        return {
            "cause": f"`{cause}`",
            "right": f"{cases.right.sum()} of {len(cases)}",
            "estimate over real saving": f"{ratios.min():.2f} to {ratios.max():.2f}",
            "twins with another cause": str(cases.next.sum()),
            "right without counters": str(denied.right.sum()),
            "another cause without counters": str(len(denied.query("first != cause and first != 'none'"))),
        }

    return pd.DataFrame(row(*each) for each in twins().query("counts").groupby("cause", sort=False))
