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
from gpulab.cuda.streams import Stream, default_stream
from gpulab.cuda.tensor_map import LINE_BYTES
from gpulab.kernels.gemm.arguments import TAKES, check_factors, check_layouts, check_path, overlap
from gpulab.kernels.gemm.batches import as_batches, product_shape
from gpulab.kernels.gemm.chip import chip_of
from gpulab.kernels.gemm.cost import best_plan
from gpulab.kernels.gemm.launches import Call, Variables
from gpulab.kernels.gemm.problem import Product
from gpulab.kernels.gemm.tuning import tuned_plan
from gpulab.timing.phases import phase

_Call = tuple[Any, ...]
"""The identities of a, b and out, then the options, and the context."""

_planned: dict[_Call, "_Planned"] = {}  # whatever the addresses
_checked: dict[_Call, "_Planned"] = {}  # at these addresses
_MOST_REMEMBERED = 8192
_NO_OUT = (0,)
_ON_THE_DEFAULT_STREAM = (0, 0, 0)


def multiply(
    a: Any, b: Any, out: Any, alpha: float, beta: float, stream: Any, device: Any, path: str, tune: bool
) -> Any:
    """`matmul`, without gradients."""
    if type(alpha) is not float or type(beta) is not float or (beta and out is None):
        check_factors(alpha, beta, out)
        alpha, beta = float(alpha), float(beta)
    (key_a, home_a), (key_b, home_b) = library_of(a).identify(a), library_of(b).identify(b)
    key_out, home_out = (_NO_OUT, home_a) if out is None else library_of(out).identify(out)
    call = key_a, key_b, key_out, device, path, bool(tune), context.current_id() if _planned else None
    try:
        planned = _checked.get(call)
    except TypeError:  # something unhashable, which the checks below will name
        planned = key_out = None
    on_gpu = key_a and key_b and key_out
    if planned or (on_gpu and (planned := _recognized(call))):
        return planned.run((key_a[0], key_b[0], key_out[0], alpha, beta), a, out, stream, (home_a, home_b, home_out))

    given = [exchange.operand(_bare(x), name, TAKES, bfloat16=True) for x, name in ((a, "a"), (b, "b"))]
    target = None if out is None else exchange.target(_bare(out), TAKES, bfloat16=True)
    check_layouts(given[0], given[1], target)
    check_path(path)
    gpu = device_for([*given, target], device)
    with context.activate(gpu):
        homes = exchange.homes_of(a, b, out)
        with phase("upload"):
            copies, (left, right) = zip(*map(arrays.uploaded, given), strict=True)
            spare, into = _destination(given, target, beta)
        # The look-up above misses arrays whose GPU was not the current one.
        layouts = _anywhere((*call[:-1], context.current_id())) if on_gpu else ()
        planned = _planned.get(layouts) or _Planned((left, right, into), gpu, path, tune)
        at = left.pointer, right.pointer, into.pointer, alpha, beta
        if on_gpu:
            _remember(_planned, layouts, planned)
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


def _anywhere(call: _Call) -> _Call:
    """With only so much of each address as a plan depends on."""
    a, b, out = call[:3]
    return a[0] % LINE_BYTES, b[0] % LINE_BYTES, out[0] % 4, a[1:], b[1:], out[1:], *call[3:]


def _recognized(call: _Call) -> "_Planned | None":
    planned = _planned.get(_anywhere(call))
    if planned is None or not planned.suits([key[0] for key in call[:3] if key is not _NO_OUT]):
        return None
    _remember(_checked, call, planned)
    return planned


def _remember(known: dict[_Call, "_Planned"], call: _Call, planned: "_Planned") -> None:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[call] = planned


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
        self, layouts: tuple[DeviceArray, DeviceArray, DeviceArray], gpu: Device, path: str, tune: bool
    ) -> None:
        assert gpu.index is not None
        self._layouts, self._index, self._out = layouts, gpu.index, layouts[2]
        self._reaches = [(each.span[0] - each.pointer, each.span[1] - each.pointer) for each in layouts]
        chip = chip_of(gpu, gpu.architecture)
        chip.check_path(path)
        self.launch = _nothing
        if self._out.size:
            product, plan = Product(*as_batches(*layouts)), None
            if (problem := product.problem).depth:
                path = chip.choose_path(path, problem)
                plan = tuned_plan(product, chip, path, gpu) if tune else best_plan(problem, chip, path)
            self.launch = Call(product, plan, chip, gpu.index).at

    def suits(self, at: list[int]) -> bool:
        """Whether a, b and any `out` at these addresses are on its GPU, with `out` clear of the others."""
        for address, (start, end) in zip(at, self._reaches, strict=False):
            if start < end and not (address and gpu_index(address) == self._index):
                return False
        low, high = self._reaches[2]
        for address, (start, end), layout in zip(at[:2] if at[2:] else (), self._reaches, self._layouts, strict=False):
            near = address + start < at[2] + high and at[2] + low < address + end
            if near and overlap(replace(self._out, pointer=at[2]), replace(layout, pointer=address)):
                return False
        return True

    def run(self, at: Variables, like: Any, out: Any, stream: Any, homes: Homes) -> Any:
        """Multiply into `out`, or else into a new array of the same library as `like`."""
        with phase("multiply"):
            if out is None:
                out, address, home = exchange.empty_like(like, self._out.shape, self._out.dtype)
                at, homes = (at[0], at[1], address, at[3], at[4]), (homes[0], homes[1], home)
            if stream is None and homes == _ON_THE_DEFAULT_STREAM:
                self.launch(at, default_stream())
            else:
                run_ordered(partial(self.launch, at), stream, homes)
        return out


def _nothing(variables: Variables, stream: Stream) -> None:
    """The launch for an empty output."""
