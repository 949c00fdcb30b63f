"""The GPU peers of one run. One that fails its trial, or gives a wrong answer, loses only its own place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from gpulab.errors import DeviceFaultError

T = TypeVar("T")


@dataclass(frozen=True)
class Rivals:
    functions: Mapping[str, Callable[..., Any]]
    skipped: list[str]
    """Gets a reason for each failure."""

    def each(self, case: object, attempt: Callable[[str, Callable[..., Any]], T]) -> dict[str, T]:
        """What `attempt` gives for each name and function, where it does not raise."""
        results = {}
        for name, function in self.functions.items():
            try:
                results[name] = attempt(name, function)
            except Exception as error:  # Triton and PyTorch have many ways to turn down a shape.
                self.excuse(name, case, error)
        return results

    def excuse(self, name: str, case: object, error: Exception) -> None:
        if isinstance(error, DeviceFaultError):  # Nothing more can run in this process.
            raise error
        self.skipped.append(f"{name} on {case}, which failed ({error!r:.200})")
