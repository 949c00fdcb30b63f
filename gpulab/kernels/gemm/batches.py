"""NumPy's rules for the shapes of a product, and the fewest batch axes that express them."""

from math import prod

from gpulab.cuda.arrays import DeviceArray
from gpulab.errors import InputError
from gpulab.kernels.gemm.problem import BATCH_AXES

MOST_MATRICES = 2**30

Axis = tuple[int, int, int, int]
"""An extent, and its stride in a, b and out."""


def product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """As in `numpy.matmul`. The sides may be PyTorch's symbolic ones."""
    if not a or not b:
        raise InputError(f"a is {a} and b is {b}, but matmul takes no scalars. Scale by one with alpha=.")
    if a[-1] != b[-min(len(b), 2)]:
        raise InputError(f"a is {a} and b is {b}, but a needs as many columns as b has rows. Is a transpose missing?")
    batch, count = [], max(len(a), len(b)) - 2
    for left, right in zip(*((1,) * (count - len(each[:-2])) + each[:-2] for each in (a, b)), strict=True):
        if left != 1 and right != 1 and left != right:
            raise InputError(f"a is {a} and b is {b}, whose leading axes do not broadcast. Make each pair equal, or 1.")
        batch.append(right if left == 1 else left)
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def as_batches(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Views of the same elements, as matrices with the same leading axes.

    A batch that shares one operand becomes more rows or columns of the other, where the strides allow.
    """
    rank = max(len(a.shape), len(b.shape), 2) - 2
    out_strides = iter(out.strides[rank:])
    rows = (a.shape[-2], a.strides[-2], 0, next(out_strides)) if len(a.shape) > 1 else (1, 0, 0, 0)
    columns = (b.shape[-1], 0, b.strides[-1], next(out_strides)) if len(b.shape) > 1 else (1, 0, 0, 0)
    axes: list[Axis] = []
    for index in reversed(range(rank)):
        place = index - rank - 2
        in_a, in_b = (x.strides[place] if len(x.shape) >= -place and x.shape[place] > 1 else 0 for x in (a, b))
        axis = out.shape[index], in_a, in_b, out.strides[index]
        if axis[0] == 1:
            continue
        if not in_b and (joined := _joined(axis, rows)):
            rows = joined
        elif not in_a and (joined := _joined(axis, columns)):
            columns = joined
        elif axes and (joined := _joined(axis, axes[0])):
            axes[0] = joined
        else:
            axes.insert(0, axis)
    if len(axes) > BATCH_AXES or prod(axis[0] for axis in axes) > MOST_MATRICES:
        raise InputError(
            f"a is {a.shape} and b is {b.shape}, but a batch can have {MOST_MATRICES:,} matrices, along at most "
            f"{BATCH_AXES} axes that cannot be merged. Multiply it in parts, or make the operands contiguous."
        )
    depth = a.shape[-1], a.strides[-1], b.strides[-min(len(b.shape), 2)], 0

    def view(array: DeviceArray, which: int, *last: Axis) -> DeviceArray:
        shape, strides = (tuple(axis[part] for axis in (*axes, *last)) for part in (0, which))
        return DeviceArray(array.pointer, shape, strides, array.dtype)

    return view(a, 1, rows, depth), view(b, 2, depth, columns), view(out, 3, rows, columns)


def _joined(outer: Axis, inner: Axis) -> Axis | None:
    if outer[0] * inner[0] > MOST_MATRICES:
        return None
    if inner[0] == 1:
        return outer
    follows = all(far == inner[0] * near for far, near in zip(outer[1:], inner[1:], strict=True))
    return (outer[0] * inner[0], *inner[1:]) if follows else None
