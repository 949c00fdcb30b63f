"""`gpulab.watch`."""

import sys
from contextlib import ExitStack
from time import perf_counter
from typing import Any

from gpulab.cuda.devices import Device, resolve
from gpulab.errors import InputError, TracingError
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.runs import observe_recording
from gpulab.timing.options import require_positive
from gpulab.trace.once import Recording, recording_block


class Watch:
    def __init__(self, device: Device, name: str, declared: dict[str, Any]) -> None:
        self._device, self._name, self._declared = device, name, declared
        self._diagnosis: Diagnosis | None = None
        self._ended = False

    def __enter__(self) -> "Watch":
        self._exits, self._recording, self._diagnosis, self._ended = ExitStack(), Recording(), None, False
        try:
            if self._device.is_gpu:
                self._recording = self._exits.enter_context(recording_block(self._device, sys._getframe(1)))
        except TracingError as error:
            self._recording.problem = str(error)
        self._began = perf_counter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        self._recording.seconds = perf_counter() - self._began
        try:
            self._exits.close()
        except Exception as failure:
            if error is None:  # Otherwise the block's own error tells of the same fault, and must not be hidden.
                raise
            self._recording.problem = str(failure)
        self._ended = True

    @property
    def diagnosis(self) -> Diagnosis:
        """Of what the block did, also if it raised an exception."""
        if not self._ended:
            raise InputError("The diagnosis is ready once the `with gpulab.watch()` block has ended. Ask after it.")
        if self._diagnosis is None:
            seen = observe_recording(self._recording, self._name, self._device, **self._declared)
            self._diagnosis = Diagnosis(seen, options=("device", *self._declared))
            self._recording = Recording()
        return self._diagnosis


def watch(
    *, device: str | Device = "auto", name: str = "The block", flops: float | None = None, nbytes: float | None = None
) -> Watch:
    """Trace a `with` block, which runs once, as it is. Afterwards, `diagnosis` says where its time went.

    If the block has a loop, the diagnosis is of one step of that. `flops` and `nbytes` are those of the whole block.
    """
    declared = {"flops": flops, "nbytes": nbytes}
    for option, unit in (("flops", "operations"), ("nbytes", "bytes")):
        if declared[option] is not None:
            require_positive(declared[option], option, unit)
    return Watch(resolve(device), str(name), declared)
