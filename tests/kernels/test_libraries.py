"""Every kernel with every library's arrays: the result's type and allocator, and the order of work on streams."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import gpulab
from gpulab import parallel
from gpulab.cuda import arrays, context, driver, exchange
from gpulab.cuda.events import Event, can_order_every_stream
from gpulab.cuda.graphs import Graph
from gpulab.cuda.streams import new_stream
from gpulab.errors import InputError, OutOfMemoryError

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

# Small whole numbers, so that every answer is exact.
SQUARE = np.random.default_rng(0).integers(-4, 5, (64, 64)).astype(np.float32)
POINTS = np.float32(np.arange(300)[:, None] % 3 * [10, 20, 30] + SQUARE.ravel()[:900].reshape(300, 3) / 4)
LABELS = np.arange(300, dtype=np.int32) % 3


def clustering():
    return gpulab.KMeans(3, init=POINTS[:3])


fitted = cache(lambda: clustering().fit(POINTS))
# The call, its input, and what it gives.
KERNELS = {
    "matmul": (lambda x, **options: gpulab.matmul(x, x, **options), SQUARE, lambda: SQUARE @ SQUARE),
    "sort": (parallel.sort, SQUARE.ravel(), lambda: np.sort(SQUARE.ravel())),
    "sum": (parallel.sum, SQUARE, lambda: float(SQUARE.sum())),
    "fit_predict": (lambda x: clustering().fit_predict(x), POINTS, lambda: LABELS),
    "predict": (lambda x: fitted().predict(x), POINTS, lambda: LABELS),
    "transform": (
        lambda x: fitted().transform(x),
        POINTS,
        lambda: np.float32(cdist(POINTS, fitted().cluster_centers_)),
    ),
}
WITH_ARRAY_RESULT = [name for name in KERNELS if name != "sum"]
LIBRARIES = ["torch", "cupy", "jax", "numba", "pycuda"]


def uploader(library):
    if library == "pycuda":
        return arrays.to_device
    module = pytest.importorskip({"jax": "jax.numpy", "numba": "numba.cuda"}.get(library, library))
    if library == "torch":
        return partial(module.tensor, device="cuda")
    return module.to_device if library == "numba" else module.asarray


def fetch(array):
    """As a user of its library would."""
    for method in ("cpu", "get", "copy_to_host"):
        if hasattr(array, method):
            return np.asarray(getattr(array, method)())
    return np.asarray(array)


def assert_right(result, kernel):
    assert_allclose(fetch(result), KERNELS[kernel][2](), rtol=1e-6, strict=True)


def address(array):
    return exchange.operand(array, "x", "").pointer


@contextmanager
def working_on(library, stream, array):
    """Makes a stream the library's current one, and gives the array as it is used there."""
    module = sys.modules[library]
    if not stream.handle:
        yield array
    elif library == "numba":
        yield array.bind(module.cuda.external_stream(stream.handle))
    elif library == "torch":
        with module.cuda.stream(module.cuda.ExternalStream(stream.handle)):
            yield array
    else:
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream.handle))
        wrap = getattr(module.cuda.Stream, "from_external", None)
        with wrap(foreign) if wrap else module.cuda.ExternalStream(stream.handle):
            yield array


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_result_is_a_new_array_of_its_inputs_library(library, kernel):
    call, values, _ = KERNELS[kernel]
    given = uploader(library)(values)
    results = [call(given) for _ in range(3)]
    assert len(set(map(address, [given, *results]))) == 4
    for result in results:
        assert type(result) is type(given)
        assert_right(result, kernel)
    assert_array_equal(fetch(given), values)


@pytest.mark.parametrize("library", LIBRARIES)
def test_empty_results(library):
    put = uploader(library)
    assert parallel.sort(put(np.zeros(0, np.int32))).shape == (0,)
    assert gpulab.matmul(put(SQUARE[:0]), put(SQUARE)).shape == (0, 64)
    for _ in range(2):
        assert_array_equal(fetch(gpulab.matmul(put(np.ones((3, 0), "f")), put(SQUARE[:0]))), np.zeros((3, 64)))


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
def test_results_come_from_their_librarys_allocator(torch, kernel):
    call, values, _ = KERNELS[kernel]
    cupy, tools = pytest.importorskip("cupy"), pytest.importorskip("pycuda.tools")
    pool = tools.DeviceMemoryPool()
    in_use = [
        (uploader("torch")(values), torch.cuda.memory_allocated),
        (cupy.asarray(values), cupy.get_default_memory_pool().used_bytes),
        (arrays.gpuarray().to_gpu(values, pool.allocate), lambda: pool.active_blocks),
    ]
    gc.collect()
    for given, count in in_use:
        before, result = count(), call(given)
        assert count() > before
        del result
        assert count() == before


ORDERS = [
    (library, kernel, home, explicit)
    for library in ("torch", "cupy", "numba", "pycuda")
    for kernel in KERNELS
    for home in ("default", "side")[: 1 if library == "pycuda" else 2]
    for explicit in (None, "side", "blocking", "default")[: 4 if kernel in ("matmul", "sort", "sum") else 1]
]


@pytest.mark.parametrize(("library", "kernel", "home", "explicit"), ORDERS)
def test_a_call_comes_after_its_librarys_earlier_work_and_before_its_later(delay, library, kernel, home, explicit):
    def stream_called(name):
        makers = {"side": new_stream, "blocking": driver.pycuda().Stream, "default": lambda: SimpleNamespace(handle=0)}
        return makers[name]()

    call, values, expected = KERNELS[kernel]
    own, other = stream_called(home), stream_called(explicit or "default")
    options = {"stream": other.handle} if explicit else {}
    source, copy = arrays.to_device(values), arrays.to_device(np.zeros_like(expected()))
    with working_on(library, own, uploader(library)(values)) as given:
        context.synchronize()
        where, kept = address(given), [call(given, **options) for _ in range(2)]
        context.synchronize()
        arrays.fill_bytes(where, values.nbytes, 0)
        context.synchronize()
        for late in (own, other) if explicit else (own,):
            delay(late.handle)
            driver.call("cuMemcpyDtoDAsync", where, source.ptr, values.nbytes, own.handle)
            kept.append(result := call(given, **options))
            driver.call("cuMemsetD8Async", where, 0, values.nbytes, own.handle)  # as a new owner of that memory might
            if kernel != "sum":
                driver.call("cuMemcpyDtoDAsync", copy.ptr, address(result), copy.nbytes, own.handle)
            context.synchronize()
            assert_right(result if kernel == "sum" else copy, kernel)


@pytest.mark.parametrize("kernel", ["matmul", "sort"])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_operand_may_be_dropped_while_another_stream_has_yet_to_read_it(delay, library, kernel):
    (call, values, _), stream = KERNELS[kernel], new_stream()
    given = uploader(library)(values)
    for _ in range(4):
        delay(stream.handle)
        result = call(given * 1, stream=stream)
        litter = [given * 0 for _ in range(4)]
        assert_right(result, kernel)
        del litter


@pytest.mark.parametrize(
    ("kernel", "explicit"), [*((name, False) for name in KERNELS), ("matmul", True), ("sum", True)]
)
def test_a_jax_operand_is_read_after_it_is_computed_and_before_it_is_donated(delay, kernel, explicit):
    jax = pytest.importorskip("jax")
    (call, values, _), stream = KERNELS[kernel], new_stream()
    ballast = jax.numpy.full((4096, 4096), 1 / 4096)

    @jax.jit
    def slowly(x, ballast):
        for _ in range(30):
            ballast = ballast @ ballast
        return x * jax.numpy.round(4096 * ballast[0, 0])

    spoil, given = jax.jit(lambda x: x * 0 - 1, donate_argnums=0), jax.numpy.asarray(values)
    for _ in range(4):
        delay(stream.handle if explicit else 0, int(explicit))
        operand = slowly(given, ballast)
        result = call(operand, **({"stream": stream} if explicit else {}))
        spoil(operand).block_until_ready()
        assert_right(result if kernel == "sum" else result + 0, kernel)


def test_jax_cannot_be_written_or_traced():
    jax = pytest.importorskip("jax")
    given = jax.numpy.asarray(SQUARE)
    with pytest.raises(InputError, match="read-only"):
        gpulab.matmul(given, given, given + 1)
    with pytest.raises(InputError, match="cannot be traced"):
        jax.jit(parallel.sum)(given)
    assert_right(jax.jit(lambda: gpulab.matmul(given, given) + 0)(), "matmul")


def test_results_chain_on_a_side_stream(torch):
    ones = torch.ones(2048, 2048, device="cuda")
    torch.cuda.synchronize()
    for factor in range(1, 8):
        with torch.cuda.stream(torch.cuda.Stream()):
            product = gpulab.matmul(ones * factor, ones / 2048)
            keys = parallel.sort(gpulab.matmul(product, product).flatten())
            assert parallel.sum(keys) == factor**2 * 2048**3


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
def test_record_stream_keeps_a_results_memory(torch, delay, kernel):
    (call, values, _), side = KERNELS[kernel], torch.cuda.Stream()
    given = uploader("torch")(values)
    other = given.flip(0) + 7
    for _ in range(4):
        result = call(given)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            delay(side.cuda_stream)
            copy = result.clone()
        result.record_stream(side)
        del result
        later = [call(other) for _ in range(3)]
        torch.cuda.synchronize()
        assert_right(copy, kernel)
        del later


def test_a_gpuarray_may_be_dropped_while_any_stream_has_yet_to_read_it(delay, each_driver):
    given, other, copy = (arrays.to_device(values.ravel()) for values in (SQUARE, SQUARE + 9, 0 * SQUARE))
    result, stream = parallel.sort(given), new_stream()
    context.synchronize()
    delay(stream.handle, 4)
    driver.call("cuMemcpyDtoDAsync", copy.ptr, result.ptr, copy.nbytes, stream.handle)
    del result
    for _ in range(50):
        parallel.sort(other)
    stream.synchronize()
    assert_right(copy, "sort")


def test_dropping_small_gpuarrays_does_not_wait_for_the_gpu(delay):
    given, held = arrays.to_device(SQUARE), Event()
    for _ in range(50):
        gpulab.matmul(given, given)
    delay(0, 20)
    held.record()
    for _ in range(50):
        gpulab.matmul(given, given)
    assert held.reached() != can_order_every_stream()


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
@pytest.mark.parametrize("library", LIBRARIES)
def test_results_made_in_another_thread_are_freed(library, kernel):
    call, values, _ = KERNELS[kernel]
    given, addresses = uploader(library)(values), []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(60):
            result = pool.submit(call, given).result()
            addresses.append(address(result))
    assert_right(result, kernel)
    assert len(set(addresses)) < 45


def test_a_gpuarrays_memory_can_be_passed_to_a_pycuda_kernel_and_freed():
    source = "__global__ void negate(float* x) { x[blockIdx.x] *= -1; }"
    negate = pytest.importorskip("pycuda.compiler").SourceModule(source).get_function("negate")
    result = parallel.sort(arrays.to_device(SQUARE.ravel()))
    for argument in (result, result.gpudata):
        negate(argument, block=(1, 1, 1), grid=(result.size, 1))
    assert_right((result + result.copy()) / np.float32(2), "sort")
    result.gpudata.free()


def test_large_gpuarrays_are_freed_by_a_thread_that_never_used_the_gpu():
    tall, wide = arrays.to_device(np.ones((4096, 8), "f")), arrays.to_device(np.ones((8, 4096), "f"))
    results = [gpulab.matmul(tall, wide)]
    where = results[0].ptr
    with ThreadPoolExecutor(1) as pool:
        pool.submit(results.clear).result()
    with pytest.raises(InputError, match="no GPU's memory"):
        arrays.gpu_index(where)


@pytest.mark.parametrize(("first", "second"), [(a, b) for a in ["numpy", *LIBRARIES] for b in LIBRARIES if a != b])
def test_of_two_libraries_the_first_on_the_gpu_gives_the_result(first, second):
    a, b = uploader(first)(SQUARE), uploader(second)(SQUARE)
    for _ in range(2):
        result = gpulab.matmul(a, b)
        assert type(result) is type(b if first == "numpy" else a)
        assert_right(result, "matmul")


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
def test_host_arrays_of_pytorch_and_jax_give_their_like(torch, kernel):
    (call, values, _), jax = KERNELS[kernel], pytest.importorskip("jax")
    for given in (torch.tensor(values), jax.device_put(values, jax.devices("cpu")[0])):
        result = call(given)
        assert (type(result), result.device) == (type(given), given.device)
        assert_right(result, kernel)


class OnlyDLPack:
    def __init__(self, tensor):
        self.tensor, self.device = tensor, tensor.device

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class WithNamespace(OnlyDLPack):
    def __array_namespace__(self):
        return sys.modules["torch"]


@pytest.mark.parametrize("kernel", WITH_ARRAY_RESULT)
@pytest.mark.parametrize("protocol", ["interface", "dlpack", "namespace"])
def test_an_unknown_library_is_ordered_by_its_protocol(torch, protocol, kernel, delay):
    (call, values, _), side = KERNELS[kernel], torch.cuda.Stream()
    source = uploader("torch")(values)
    call(source)
    tensor = torch.zeros_like(source)
    torch.cuda.synchronize()
    given = {
        "interface": SimpleNamespace(
            __cuda_array_interface__=tensor.__cuda_array_interface__ | {"version": 3, "stream": side.cuda_stream}
        ),
        "dlpack": OnlyDLPack(tensor),
        "namespace": WithNamespace(tensor),
    }[protocol]
    with torch.cuda.stream(side):
        delay(side.cuda_stream)
        tensor.copy_(source)
        result = call(given)
    assert type(result).__name__ == ("Tensor" if protocol == "namespace" else "GPUArray")
    assert_right(result, kernel)


@pytest.mark.parametrize("kernel", ["matmul", "sort"])
def test_graphs_capture_pytorchs_allocation_and_a_stream_that_is_not_its_own(torch, kernel):
    call, values, _ = KERNELS[kernel]
    given = uploader("torch")(0 * values)
    out, theirs = call(given), torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs):
        result = call(given)
    ours = Graph(lambda stream: call(given, out=out, stream=stream))
    given.copy_(torch.tensor(values))
    theirs.replay()
    ours.launch()
    assert_right(result, kernel)
    assert_right(out, kernel)


UNSUPPORTED = [(kernel, name) for kernel in KERNELS for name in ("float8_e4m3fn", "float8_e5m2")]
UNSUPPORTED += [("sort", "bfloat16"), ("sum", "bfloat16")]


@pytest.mark.parametrize("library", ["torch", "cupy", "jax", "pycuda"])
def test_a_product_of_bfloat16_is_in_its_librarys_own_type(library):
    host = SQUARE.astype(pytest.importorskip("ml_dtypes").bfloat16)
    given = uploader(library)(SQUARE).bfloat16() if library == "torch" else uploader(library)(host)
    result = gpulab.matmul(given, given)
    assert (type(result), result.dtype) == (type(given), given.dtype)
    assert_array_equal(fetch(result.float() if library == "torch" else result), (SQUARE @ SQUARE).astype(host.dtype))


@pytest.mark.parametrize(("kernel", "name"), UNSUPPORTED)
def test_an_unsupported_type_is_named_in_every_library(torch, kernel, name):
    call, values, _ = KERNELS[kernel]
    host = values.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    given = [host, uploader("torch")(values).to(getattr(torch, name)), uploader("jax")(host), arrays.to_device(host)]
    given += [uploader("cupy")(host)] if name == "bfloat16" else []
    for array in given:
        with pytest.raises(InputError, match=f"holds {name}, but"):
            call(array)


@pytest.mark.parametrize("library", ["torch", "cupy", "numba", "pycuda"])
def test_a_result_that_cannot_fit_says_how_large_it_is(library):
    put = uploader(library)
    with pytest.raises(OutOfMemoryError, match=r"4\.4e\+03 GB was asked for"):
        gpulab.matmul(put(np.ones((2**20, 1), "f")), put(np.ones((1, 2**20), "f")))


def test_tensors_need_no_pycuda(torch):
    program = """
import sys
sys.modules["pycuda"] = None
import gpulab, torch
x = torch.arange(4096.0, device="cuda").reshape(64, 64) % 5
assert torch.equal(gpulab.matmul(x, x), x @ x) and torch.equal(gpulab.matmul(x, x.cpu().numpy()), x @ x)
assert torch.equal(gpulab.parallel.sort(x.flatten()), x.flatten().sort().values)
assert gpulab.parallel.sum(x) == x.sum()
fitted = gpulab.KMeans(5, random_state=0).fit(x[:, :3].double())
assert torch.equal(fitted.transform(x[:, :3]).argmin(1).int(), fitted.predict(x[:, :3]))
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)
    assert finished.returncode == 0, finished.stderr
