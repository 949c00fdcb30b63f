"""A product of any library's arrays: checked and planned once for each layout, and then only launched."""

from dataclasses import replace
from functools import partial
from typing import Any

from gpulab.cuda import arrays, context, exchange
from gpulab.cuda.array_libraries import library_of
from gpulab.cuda.arrays import DeviceArray, gpu_index
from gpulab.cuda.devices import Device
from gpulab.cuda.exchange import Operand, device_for
from gpulab.cuda.ordering import Homes, fork, run_ordered
from gpulab.cuda.streams import Stream
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.arguments import TAKES, check_layouts, check_path, overlap
from gpulab.kernels.gemm.batches import as_batches, product_shape
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import best_plan
from gpulab.kernels.gemm.launches import Addresses, Call
from gpulab.kernels.gemm.problem import Product
from gpulab.kernels.gemm.tuning import tuned_plan
from gpulab.timing.phases import phase

# By everything that went into them but the addresses.
_planned: dict[tuple[Any, ...], "_Planned"] = {}
_MOST_REMEMBERED = 4096
_NO_OUT = (0,)


def multiply(
    a: Any, b: Any, out: Any, alpha: float, beta: float, stream: Any, device: Any, path: str, tune: bool
) -> Any:
    """`matmul`, without gradients."""
    (key_a, home_a), (key_b, home_b) = library_of(a).identify(a), library_of(b).identify(b)
    key_out, home_out = (_NO_OUT, home_a) if out is None else library_of(out).identify(out)
    key = None
    if key_a and key_b and key_out:
        at = key_a[0], key_b[0], key_out[0]
        alignments = at[0] % LINE_BYTES, at[1] % LINE_BYTES, at[2] % 4
        key = (key_a[1:], key_b[1:], key_out[1:], alignments, alpha, beta, device, path, bool(tune))
        try:
            planned = _planned.get((key, context.current_id())) if _planned else None
        except TypeError:  # something unhashable, which the checks below will name
            planned = None
        if planned is not None and (at in planned.checked or planned.suits(at)):
            return planned.run(at, a, out, stream, (home_a, home_b, home_out))

    given = [exchange.operand(_bare(x), name, TAKES, bfloat16=True) for x, name in ((a, "a"), (b, "b"))]
    target = None if out is None else exchange.target(_bare(out), TAKES, bfloat16=True)
    check_layouts(given[0], given[1], target, alpha, beta)
    check_path(path)
    gpu = device_for([*given, target], device)
    with context.activate(gpu):
        homes = exchange.homes_of(a, b, out)
        with phase("upload"):
            copies, (left, right) = zip(*map(arrays.uploaded, given), strict=True)
            spare, into = _destination(given, target, beta)
        planned = _Planned((left, right, into), float(alpha), float(beta), gpu, path, tune)
        at = left.pointer, right.pointer, into.pointer
        if key:
            if len(_planned) >= _MOST_REMEMBERED:
                _planned.clear()
            _planned[key, context.current_id()] = planned
        if spare is None:
            result = planned.run(at, b if key_a is None else a, out, stream, homes)
            if any(copies):
                fork(stream, homes).synchronize()  # the uploaded copy is about to be freed
            return result
        with phase("multiply"):
            planned.launch(at, chosen := fork(stream, homes))
        with phase("download"):
            chosen.synchronize()
            return exchange.host_result(a, arrays.to_host(into), out)


def _bare(array: Any) -> Any:
    return array.detach() if getattr(array, "requires_grad", False) else array


def _destination(given: list[Operand], target: Operand | None, beta: float) -> tuple[object, DeviceArray]:
    """Where the kernel writes, after the memory for it if the result is for the host. A new one has no address yet."""
    a, b = given
    shape = product_shape(a.shape, b.shape)
    if target is None and (isinstance(a, DeviceArray) or isinstance(b, DeviceArray)):
        return None, arrays.dense(0, shape, a.dtype)
    if target is not None and (isinstance(target, DeviceArray) or beta != 0):
        return arrays.uploaded(target)
    return arrays.allocate(shape, a.dtype)


class _Planned:
    """A product of arrays laid out like these, in the context that was current when it was made."""

    def __init__(
        self,
        layouts: tuple[DeviceArray, DeviceArray, DeviceArray],
        alpha: float,
        beta: float,
        gpu: Device,
        path: str,
        tune: bool,
    ) -> None:
        assert gpu.index is not None
        self._layouts, self._index, self._out = layouts, gpu.index, layouts[2]
        self._reaches = [(each.span[0] - each.pointer, each.span[1] - each.pointer) for each in layouts]
        self.checked = {tuple(each.pointer for each in layouts)}
        chip = chip_of(gpu, gpu.architecture)
        path = chip.choose_path(path, self._out.dtype.itemsize == 4)
        self.launch = _nothing
        if self._out.size:
            product, plan = Product(*as_batches(*layouts), alpha, beta), None
            if (problem := product.problem).depth:
                plan = tuned_plan(product, chip, path, gpu) if tune else best_plan(problem, chip, path)
            self.launch = Call(product, plan, chip, gpu.index).at

    def suits(self, at: Addresses) -> bool:
        """Whether arrays at these addresses are on its GPU, with `out` clear of the others. 0 stands for a new one."""
        for address, (start, end) in zip(at, self._reaches, strict=True):
            if address and start < end and gpu_index(address) != self._index:
                return False
        low, high = self._reaches[2]
        for address, (start, end), layout in zip(at[:2] if at[2] else (), self._reaches, self._layouts, strict=False):
            near = address + start < at[2] + high and at[2] + low < address + end
            if near and overlap(replace(self._out, pointer=at[2]), replace(layout, pointer=address)):
                return False
        if len(self.checked) >= _MOST_REMEMBERED:
            self.checked.clear()
        self.checked.add(at)
        return True

    def run(self, at: Addresses, like: Any, out: Any, stream: Any, homes: Homes) -> Any:
        """Multiply into `out`, or else into a new array of the same library as `like`."""
        with phase("multiply"):
            if out is None:
                out, address, home = exchange.empty_like(like, self._out.shape, self._out.dtype)
                at, homes = (at[0], at[1], address), (*homes, home)
            run_ordered(partial(self.launch, at), stream, homes)
        return out


def _nothing(addresses: Addresses, stream: Stream) -> None:
    """The launch for an empty output."""
