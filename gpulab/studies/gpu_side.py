"""Where a study's GPU figures come from."""

from gpulab.cuda.devices import Device
from gpulab.errors import InputError
from gpulab.results.records import Record, recorded


def gpu_side(study: str, device: Device) -> tuple[Record | None, str]:
    """The record that stands in for a GPU where there is none, and a caption that names the source."""
    if device.is_gpu:
        return None, f"Measured on {device.name}"
    if not (records := recorded(study)):
        raise InputError(f"There is no recorded GPU run of {study} to show on the CPU. Run it on a GPU.")
    return records[0], f"Recorded on {records[0].machine}, {records[0].created[:10]}, not on this machine"


def is_full(size: str) -> bool:
    if size not in ("quick", "full"):
        raise InputError(f"size is {size!r}. Use 'quick' or 'full'.")
    return size == "full"
