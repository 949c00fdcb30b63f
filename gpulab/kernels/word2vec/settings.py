"""What to train, under gensim's names."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from gpulab.errors import InputError

_WHOLE = {
    "vector_size": (1, 1024),
    "window": (1, 255),
    "negative": (1, 100),
    "min_count": (0, 2**62),
    "epochs": (1, 10**6),
    "sg": (0, 1),
    "seed": (0, 2**64 - 1),
}
_REAL = {"sample": (0, math.inf), "alpha": (0, 1), "min_alpha": (0, 1), "ns_exponent": (-2, 2)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    vector_size: int = 100
    window: int = 5
    negative: int = 5
    min_count: int = 5
    sample: float = 1e-3
    epochs: int = 5
    sg: int = 1
    seed: int = 1
    alpha: float = 0.03
    min_alpha: float = 1e-4
    ns_exponent: float = 0.75

    def __post_init__(self) -> None:
        for name, (low, high) in _WHOLE.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise InputError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
            object.__setattr__(self, name, int(value))
        for name, (least, most) in _REAL.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not (least <= float(value) <= most and math.isfinite(value)):
                allowed = f"from {least} to {most}" if math.isfinite(most) else f"of {least} or more"
                raise InputError(f"{name} is {value!r}. Give a finite number {allowed}.")
            object.__setattr__(self, name, float(value))
        if not self.alpha or self.min_alpha > self.alpha:
            raise InputError(
                f"The learning rate would go from alpha={self.alpha} to min_alpha={self.min_alpha}. "
                "Make alpha positive, and at least min_alpha."
            )

    def alpha_at(self, progress: float) -> float:
        """The learning rate once a share of all training is done."""
        return self.alpha + (self.min_alpha - self.alpha) * progress
