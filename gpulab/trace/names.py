"""Kernel names, cut down to what a reader needs."""

import re
from functools import lru_cache

_LONGEST = 80
# PyTorch and CUTLASS launch most work through a few templates, whose arguments say what the work is.
_OPERATION = re.compile(
    r"\bcutlass\w*_\w+|\b\w+_kernel_(?:cuda|impl)\w*|\b\w*Functor\w+|\b\w+(?:Functor|_functor|Ops)\b"
)
_WRAPPERS = re.compile(r"[AB]?(Unary|Binary)Functor|gpu_kernel_impl\w*")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """ "void at::native::reduce_kernel<512, ReduceOp<float, MeanOps<...>>>(...)" gives "reduce_kernel: MeanOps"."""
    plain = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    head, *rest = re.split(r"[<(\[]", plain, maxsplit=1)
    short = head.rpartition("::")[2].strip() or plain
    operations = [found for found in _OPERATION.findall("".join(rest)) if not _WRAPPERS.fullmatch(found)]
    if operations:
        short = operations[0] if operations[0].startswith("cutlass") else f"{short}: {operations[0]}"
    return short if len(short) <= _LONGEST else f"{short[: _LONGEST - 3]}..."
