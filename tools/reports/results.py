"""What today's rules make of the saved observations. Needs no GPU."""

import gzip
import json
from functools import cache

import pandas as pd

from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.observation import Observation
from tools.reports import FOLDER

LEAST_GAIN = 1.3
"""A program counts only if its report's remedy makes it this much faster on the recorded GPU."""


@cache
def outcomes() -> pd.DataFrame:
    rows = []
    for path in sorted(FOLDER.glob("*.json.gz")):
        saved = json.loads(gzip.decompress(path.read_bytes()))
        slow, fixed = (Diagnosis(Observation.from_dict(saved[side])) for side in ("slow", "fixed"))
        found, left = ([each.cause for each in side.findings if each.cause != "first_call"] for side in (slow, fixed))
        rows.append(
            {"program": slow.observation.name, "held_out": saved["group"] == "held_out", "gpu": slow.observation.model}
            | {"source": saved["source"], "cause": saved["cause"], "first": next(iter(found), "none")}
            | {"gain": slow.wall / fixed.wall, "stays": saved["cause"] in left, "is_clean": not left}
        )
    return pd.DataFrame(rows).eval(f"counts = gain >= {LEAST_GAIN}").eval("right = first == cause")
