"""What a compile target, such as sm_90a or compute_75, can run."""

import re

TENSOR_PATHS = ("mma", "wgmma")
"""The tensor-core instructions that gpulab uses, the oldest first."""


def generation_of(architecture: str) -> int:
    """50 for Maxwell, 90 for Hopper and so on."""
    return int(re.sub(r"\D", "", architecture))


def tensor_paths(architecture: str) -> tuple[str, ...]:
    return TENSOR_PATHS[: (generation_of(architecture) >= 80) + architecture.endswith("_90a")]
