"""The fastest that a device reads memory and does arithmetic, measured on first use and kept for the process."""

from functools import cache

from gpulab.cuda.devices import Device, resolve
from gpulab.cuda.launch import build_together
from gpulab.errors import InputError
from gpulab.timing.ceilings import cpu, gpu
from gpulab.timing.lock import exclusively

ARITHMETIC = ("float64", "float32", "tf32", "float16")
"""The first two are fused multiply-adds. The last two are tensor cores, accumulating in float32."""
KINDS = ("memory", *ARITHMETIC)


def ceiling(device: str | Device, kind: str) -> float | None:
    """Bytes per second for "memory", else operations per second. None where the device has no such unit."""
    if kind not in KINDS:
        raise InputError(f"There is no ceiling called {kind!r}. Use one of {', '.join(KINDS)}.")
    chosen = resolve(device)
    return _measured(chosen, chosen.architecture, kind)


def ceilings(device: str | Device = "auto") -> dict[str, float]:
    """Every ceiling that the device has."""
    if (chosen := resolve(device)).is_gpu:
        target = chosen.architecture
        build_together([gpu.READ, *filter(None, (gpu.arithmetic_kernel(target, kind) for kind in ARITHMETIC))], target)
    return {kind: rate for kind in KINDS if (rate := ceiling(device, kind)) is not None}


@cache
def _measured(device: Device, architecture: str, kind: str) -> float | None:
    with exclusively():
        return gpu.rate(device, architecture, kind) if device.is_gpu else cpu.rate(kind)
