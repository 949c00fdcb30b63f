"""Causes inside kernels, judged from their launch shapes, their names and the declared work."""

import re
from collections import defaultdict
from functools import lru_cache

from gpulab.cuda.activity import Op
from gpulab.explain.causes.host import TINY_KERNEL
from gpulab.explain.finding import Estimate, at_lines
from gpulab.explain.fixes import FLOAT32, LIBRARYS_KERNEL, OWN_KERNEL, REDUCTION, SIXTEEN_BITS, TF32
from gpulab.explain.observation import Observation
from gpulab.explain.split import KERNELS, Split
from gpulab.timing.ceilings import ARITHMETIC
from gpulab.timing.units import format_count, format_rate, format_seconds, format_share
from gpulab.trace.names import short_name
from gpulab.trace.spans import length, union, without

_WARP = 32
_NARROW = 0.25  # Of the GPU's SMs, or of a warp's lanes.
_GOOD_BANDWIDTH = 0.5  # Of the ceiling, which is for pure reading.
_NEAR = 0.6
BLOCK_START = 0.6e-9
"""The least time between two blocks' starts, on an H100. It limits a kernel whose blocks each move under 2 kB."""
_FIRST_TENSOR_CORES, _FIRST_TF32 = 70, 80  # On a GeForce, TF32 runs at the speed of float32.
_WITHOUT_TENSOR_CORES = r"GTX|\bMX ?\d|\bT\d{3,4}\b"  # The small Turing chips.

# The share of a kernel's time that a fix saves, where its speed-up is 2x or more: each is within 2x of any such saving.
_SAVED_BY_FLOAT32, _SAVED_BY_TENSOR_CORES, _SAVED_BY_PADDING = 0.5, 0.75, 0.6

PRODUCT = r"gemm|nvjet|xmma|cutlass|cudnn|convolve|flash|fmha"
COLLECTIVE = r"^(void )?nccl"
FALLBACK_CONVOLUTION = (
    r"implicit_convolve(Nd)?_[sdh]gemm|convolve_common_engine|conv2d_grouped_direct|naive_conv|conv_depthwise3d"
    r"|[dw]grad\w*_(engine|alg\d)|wgrad2d_grouped_direct|convolveNd_\w+_engine"
)
_VENDORS = (
    r"\b(cub|thrust|cusolver\w*|cusparse\w*)::|internal::gemvx|^[sdcz]gemm_largek|^magma_|nvjet|xmma|cutlass|cudnn|cublas|nccl|fmha|flash::"
    r"|^(maxwell|volta|turing|ampere)_|\b(gemv2\w+|gemvx|gemvNSP_kernel|gemmk1_kernel|gemmSN_\w+|(regular|vector)_fft\w*)<"
)
# Generated kernels are `extern "C"`, so their names have no parameters.
_GENERATED = r"\bat::|^(cupyx?_|triton_(poi|red|per|tem|for)_|wrapped_|\w*_fusion)\w*$"
_MAYBE_A_LIBRARYS = rf"^triton_|{PRODUCT}"
_DOUBLE = r"<double|lambda\(double|double( const)?\*|float64|complex128|f64|(?<![a-z])[dz]gemm|_d\d+gemm"
_PLAIN_PRODUCT = r"(?<![a-z])sgemm|_ffma|_simt_|_scudnn"
_REDUCTION = r"(?i)scan|reduce|cum(sum|prod)|cupy_(sum|mean|var|(arg)?(max|min))"
_UNALIGNED = r"tensorop\w*_align[12]\b"


def serial_kernel(seen: Observation, split: Split) -> Estimate | None:
    narrow = narrow_kernels(seen, split)
    if not narrow:
        return None
    others = union(set(split.trace.kernels) - set(narrow))
    alone = without(union(narrow), others)
    # Narrow kernels on several streams fill the GPU together.
    used = sum(op.seconds * _share_used(op, seen) for op in narrow) / length(union(narrow))
    worst = max(narrow, key=lambda op: op.seconds)
    whose = LIBRARYS_KERNEL if is_librarys(worst) else OWN_KERNEL
    return Estimate(
        split.cost(alone, KERNELS) * (1 - used) if used < _NARROW else 0,
        f"`{short_name(worst.name)}` runs for {format_seconds(worst.seconds)} as {format_count(worst.blocks, 'block')} "
        f"of {format_count(worst.threads, 'thread')}. This GPU has {seen.sm_count} multiprocessors, and each needs "
        "hundreds of threads." + lines_of(narrow, split),
        (whose, REDUCTION) if whose == LIBRARYS_KERNEL and named(worst.name, _REDUCTION) else (whose,),
    )


def low_bandwidth(seen: Observation, split: Split, limited: set[Op]) -> Estimate | None:
    """`limited` has the kernels that something else is known to limit."""
    if not seen.nbytes or "memory" not in seen.ceilings or not split.seconds[KERNELS]:
        return None
    floor, rate = seen.nbytes / seen.ceilings["memory"], seen.nbytes / split.seconds[KERNELS]
    if seen.flops:  # Of unknown precision, so any unit that is fast enough may be the limit.
        limits = [seen.flops / seen.ceilings[kind] for kind in ARITHMETIC if kind in seen.ceilings]
        floor = max([floor, *(limit for limit in limits if limit <= 1.1 * split.seconds[KERNELS])])
    # Kernels that are tiny, narrow or full of arithmetic are slow for reasons of their own.
    others = limited.union(narrow_kernels(seen, split))
    movers = [op for op in sizeable(split) if op not in others and not named(op.name, PRODUCT)]
    seconds = split.cost(union(movers), KERNELS)
    if floor >= _GOOD_BANDWIDTH * seconds:
        return None
    doubt = " Without counters, arithmetic, atomics or divergence cannot be ruled out as the limit." * (
        not seen.counted
    )
    return Estimate(
        seconds - floor,
        f"The kernels move the declared bytes at {format_rate(rate, 'B')}, which is "
        f"{format_share(rate / seen.ceilings['memory'])} of this GPU's {format_rate(seen.ceilings['memory'], 'B')}. "
        f"The longest is `{longest(movers)}`.{doubt}" + lines_of(movers, split),
    )


def precision(seen: Observation, split: Split, faulty: set[Op], measured: set[Op]) -> Estimate | None:
    """A product in `faulty` has a cause inside it, which is to be mended first. Counters have judged the `measured`."""
    doubles = [op for op in sizeable(split) if is_named_double(op) and op not in measured]
    plain = [op for op in sizeable(split) if named(op.name, _PLAIN_PRODUCT) and not is_named_double(op)]
    plain = [op for op in plain if op not in faulty]
    faster = faster_products(seen.model, seen.capability) if plain else ()
    slowly = "multiply matrices without the tensor cores"
    return Estimate.joined(
        [
            by_name(doubles, _saved_by_float32(doubles), "work in float64", split, FLOAT32) if doubles else None,
            by_name(plain, _SAVED_BY_TENSOR_CORES, slowly, split, *faster) if faster else None,
        ]
    )


def _saved_by_float32(ops: list[Op]) -> float:
    """The same blocks have to start, however few bytes they move."""
    savings = (min(_SAVED_BY_FLOAT32 * op.seconds, max(op.seconds - op.blocks * BLOCK_START, 0)) for op in ops)
    return sum(savings) / sum(op.seconds for op in ops)


def faster_products(model: str, capability: int) -> tuple[str, ...]:
    """The types in which a card multiplies matrices faster than in float32."""
    if capability < _FIRST_TENSOR_CORES or (capability == 75 and re.search(_WITHOUT_TENSOR_CORES, model)):
        return ()
    return (SIXTEEN_BITS, TF32) if capability >= _FIRST_TF32 and "GeForce" not in model else (SIXTEEN_BITS,)


def unaligned(seen: Observation, split: Split) -> Estimate | None:
    ops = [op for op in sizeable(split) if named(op.name, _UNALIGNED) and not is_named_double(op)]
    what = "multiply matrices whose rows do not start on 16-byte boundaries"
    return by_name(ops, _SAVED_BY_PADDING, what, split) if ops else None


def by_name(ops: list[Op], saved: float, what: str, split: Split, *variants: str) -> Estimate:
    seconds = split.cost(union(ops), KERNELS)
    evidence = f"Kernels that {what} take {format_seconds(seconds)}, led by `{longest(ops)}`."
    return Estimate(seconds * saved, evidence + lines_of(ops, split), variants)


def is_librarys(op: Op) -> bool:
    """Whether it is, or by its name may be, a library's."""
    return is_from_a_library(op) or named(op.name, _MAYBE_A_LIBRARYS)


def is_from_a_library(op: Op) -> bool:
    return op.operator.startswith("aten::") or named(op.name, _GENERATED) or is_vendors(op)


def is_vendors(op: Op) -> bool:
    """Whether it is one of NVIDIA's tuned kernels."""
    return named(op.name, _VENDORS)


def is_named_double(op: Op) -> bool:
    return named(op.name, _DOUBLE)


def is_near_a_ceiling(seen: Observation, split: Split) -> bool:
    """By the declared work."""
    floors = [(seen.nbytes, "memory"), (seen.flops, "float32")]
    seconds = _NEAR * split.seconds[KERNELS]
    return any(work / seen.ceilings[kind] >= seconds for work, kind in floors if work and kind in seen.ceilings)


def sizeable(split: Split) -> list[Op]:
    return list(filter(is_sizeable, split.trace.kernels))


def is_sizeable(op: Op) -> bool:
    """Whether a kernel computes for a while. A collective's time is the link's, and the other GPUs'."""
    return op.seconds > TINY_KERNEL and not named(op.name, COLLECTIVE)


def narrow_kernels(seen: Observation, split: Split) -> list[Op]:
    # A short kernel with few blocks is simply a small job, such as the last step of a reduction.
    return [op for op in sizeable(split) if op.seconds > 3 * TINY_KERNEL and _share_used(op, seen) < _NARROW]


def _share_used(op: Op, seen: Observation) -> float:
    if not (seen.sm_count and op.blocks):  # A saved trace may not tell.
        return 1
    return min(op.blocks / seen.sm_count, 1) * min(op.threads / _WARP, 1)


@lru_cache(maxsize=4096)
def named(name: str, pattern: str) -> bool:
    return re.search(pattern, name) is not None


def shapes_of(op: Op) -> list[list[int]]:
    """Those of its operator's inputs that have two dimensions or more."""
    return [list(map(int, each.split(","))) for each in re.findall(r"\[(\d+(?:, ?\d+)+)\]", op.shapes)]


def longest(ops: list[Op]) -> str:
    totals: dict[str, float] = defaultdict(float)
    for op in ops:
        totals[op.name] += op.seconds
    return short_name(max(totals, key=totals.__getitem__))


def lines_of(ops: list[Op], split: Split) -> str:
    return at_lines((split.line_of(op), op.seconds) for op in ops)
