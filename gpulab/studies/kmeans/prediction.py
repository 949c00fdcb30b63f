"""What a device's ceilings allow."""

from collections.abc import Mapping

import pandas as pd

from gpulab.cuda.activity import UPLOAD
from gpulab.cuda.devices import Device
from gpulab.studies.kmeans.cases import SWEPT_CLUSTERS, Shape
from gpulab.timing.ceilings import ceiling
from gpulab.timing.ceilings.transfers import link_rates
from gpulab.timing.units import format_seconds


def measure_limits(device: Device) -> dict[str, float]:
    """Bytes or operations per second, and the bytes of a value as an iteration reads it."""
    memory, tensor_cores = ceiling(device, "memory"), ceiling(device, "float16")
    arithmetic = tensor_cores or ceiling(device, "float32")
    assert memory and arithmetic
    link = link_rates(device)[UPLOAD] if device.is_gpu else memory / 2
    return {"link": link, "memory": memory, "arithmetic": arithmetic, "value_bytes": 2 if tensor_cores else 4}


def table(shape: Shape, limits: Mapping[str, float]) -> pd.DataFrame:
    values = shape.points * shape.features
    reading = values * limits["value_bytes"] / limits["memory"]
    rows = []
    for clusters in SWEPT_CLUSTERS:
        multiplying = 2 * values * clusters / limits["arithmetic"]
        rows.append(
            {
                "k": clusters,
                "upload": format_seconds(4 * values / limits["link"]),
                "k-means++": format_seconds(clusters * 4 * values / limits["memory"]),
                "one iteration": format_seconds(max(reading, multiplying)),
                "which is bound by": "memory" if reading > multiplying else "arithmetic",
            }
        )
    return pd.DataFrame(rows)
