"""Where a study's GPU figures come from: this run, or on a CPU a record that ships with gpulab."""

from gpulab.cuda.devices import Device
from gpulab.errors import InputError
from gpulab.results.records import Record, recorded
from gpulab.results.verdicts import recorded_on


def stand_in(study: str, device: Device) -> Record | None:
    """The record that stands in for a GPU, or None if the device is one."""
    if device.is_gpu:
        return None
    records = recorded(study)
    if not records:
        raise InputError(f"gpulab's data has no recorded GPU run of {study}. Reinstall gpulab, or run it on a GPU.")
    return records[0]


def caption(device: Device, stored: Record | None, *also: str) -> str:
    """Name the source of the GPU figures. `also` is any other hardware that took part."""
    return recorded_on(stored, *also) if stored else f"Measured on {' and '.join([device.name, *also])}"


def joint_verdict(on_cpu: str, source: str, on_gpu: str) -> str:
    """The verdict of a run on a CPU: its own findings, then on a new line the recorded ones under their caption."""
    return f"{on_cpu}\n{source}: {on_gpu[0].lower()}{on_gpu[1:]}"
