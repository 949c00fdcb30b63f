"""`gpulab.matmul` as a user calls it."""

import gc
import threading
from dataclasses import replace

import numpy as np
import pytest

import gpulab
from gpulab.cuda import arrays, context, scratch
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.graphs import Graph
from gpulab.cuda.streams import new_stream
from gpulab.errors import InputError
from gpulab.kernels.gemm import multiply, tuning
from gpulab.kernels.gemm.chip import PATHS
from gpulab.peers.gemm_reference import random_matrices, worst_row_error

pytestmark = pytest.mark.gpu
both_types = pytest.mark.parametrize("dtype", ["float16", "float32"])
LIMIT = {"float16": 4e-4, "float32": 1e-6}


def uniform(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)


def assert_product(result, a, b):
    assert result.dtype == a.dtype
    assert worst_row_error(result, a.astype(float) @ b.astype(float)) < LIMIT[a.dtype.name]


@both_types
@pytest.mark.parametrize("path", ["auto", *PATHS])
def test_numpy_in_gives_numpy_out(dtype, path):
    a, b = uniform(150, 301, dtype=dtype), uniform(77, 301, dtype=dtype).T
    assert_product(gpulab.matmul(a, b, path=path), a, b)


def test_numpy_out_with_alpha_and_beta():
    a, b, old = uniform(40, 50), uniform(50, 60), uniform(40, 120)
    out = old.copy()
    gpulab.matmul(a[::-1], b, out[:, ::2], alpha=2, beta=-1)
    np.testing.assert_allclose(out[:, ::2], 2 * a[::-1] @ b - old[:, ::2], atol=1e-4)
    np.testing.assert_array_equal(out[:, 1::2], old[:, 1::2])


def test_device_arrays_give_a_gpuarray_that_does_arithmetic(gpu):
    a, b = uniform(33, 64), uniform(64, 48)
    assert_product(gpulab.matmul(arrays.to_device(a), b).get(), a, b)
    result = gpulab.matmul(arrays.to_device(a), arrays.to_device(b))
    assert_product((result + result).get() / 2, a, b)


@pytest.mark.parametrize("shape", [(0, 4, 5), (4, 0, 5), (4, 5, 0), (0, 0, 0)])
def test_empty_sizes(shape):
    m, n, k = shape
    a, b = np.ones((m, k), "float32"), np.ones((k, n), "float32")
    np.testing.assert_array_equal(gpulab.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(gpulab.matmul(a, b, np.ones((m, n), "float32"), beta=3), np.full((m, n), 3))


@both_types
@pytest.mark.parametrize("path", PATHS)
def test_reversed_and_broadcast_cupy_views(dtype, path):
    cupy = pytest.importorskip("cupy")
    a, b = uniform(70, 90, dtype=dtype), uniform(1, 50, dtype=dtype)
    out = cupy.empty((70, 50), dtype)
    gpulab.matmul(cupy.asarray(a)[::-1, ::-1], cupy.broadcast_to(cupy.asarray(b), (90, 50)), out[::-1], path=path)
    np.testing.assert_allclose(out.get()[::-1], a[::-1, ::-1].astype(float) @ np.broadcast_to(b, (90, 50)), 1e-3, 1e-5)


def test_pytorch_stream_and_graph(torch, delay):
    a, b = uniform(300, 515), uniform(515, 1200)
    left, right, out = torch.zeros(300, 515).cuda(), torch.tensor(b).cuda(), torch.zeros(300, 1200).cuda()
    source = torch.tensor(a).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        gpulab.matmul(left, right, out)
        delay(torch.cuda.current_stream().cuda_stream)  # on any other stream, the product would overtake the copy
        left.copy_(source)
        assert gpulab.matmul(left, right, out) is out
        assert_product(out.cpu().numpy(), a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gpulab.matmul(left, right, out)
    left.mul_(2)
    graph.replay()
    assert_product(out.cpu().numpy(), 2 * a, b)
    with pytest.raises(ValueError, match="detach"):
        gpulab.matmul(left.requires_grad_(), right, out)


@pytest.mark.parametrize("path", PATHS)
def test_a_graph_sees_new_data_and_frees_its_scratch(gpu, path):
    a, b = uniform(31, 40_001), uniform(40_001, 45)
    left, right, out = arrays.to_device(0 * a), arrays.to_device(b), arrays.empty((31, 45), "float32")
    graph = Graph(lambda stream: gpulab.matmul(left, right, out, stream=stream, path=path))
    memory = scratch._held[-1]
    left.set(a)
    graph.launch()
    assert_product(out.get(), a, b)
    del graph
    gc.collect()
    for _ in range(1000):
        gpulab.matmul(left, right, out, path=path)
        context.synchronize()
        if memory not in scratch._held:
            break
    assert memory not in scratch._held


@both_types
def test_each_call_reads_what_the_one_before_wrote(gpu, dtype):
    start, shift = uniform(32, 1024, dtype=dtype), np.roll(np.eye(1024, dtype=dtype), 1, axis=1)
    here, there, weights = arrays.to_device(start), arrays.empty(start.shape, dtype), arrays.to_device(shift)

    def chain(stream):
        for _ in range(50):
            gpulab.matmul(here, weights, there, stream=stream)
            gpulab.matmul(there, weights, here, stream=stream)

    graph = Graph(chain)
    graph.launch()
    np.testing.assert_allclose(here.get(), np.roll(start, 100, axis=1), rtol=1e-6)


@both_types
@pytest.mark.parametrize("shape", [(35, 47, 60_001), (1500, 1301, 515), (16, 2048, 2048)])
def test_same_bits_on_every_run_and_beside_another_stream(gpu, dtype, shape):
    m, n, k = shape
    jobs = [[arrays.to_device(uniform(*size, dtype=dtype, seed=seed)) for size in ((m, k), (k, n))] for seed in (1, 2)]
    alone = [gpulab.matmul(*job).get() for job in jobs]
    outs, streams = [[arrays.empty((m, n), dtype) for _ in range(10)] for _ in jobs], [new_stream() for _ in jobs]

    def repeat(side):
        for out in 3 * outs[side]:
            # Bare layouts have no stream of their own through which the two sides would take turns.
            gpulab.matmul(*map(arrays.layout_of, (*jobs[side], out)), stream=streams[side].pycuda)

    threads = [threading.Thread(target=repeat, args=(side,)) for side in (0, 1)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    context.synchronize()
    for side in (0, 1):
        for out in outs[side]:
            np.testing.assert_array_equal(out.get(), alone[side])


@both_types
@pytest.mark.parametrize("shape", [(200, 1480, 1096), (2440, 2104, 136), (40_000, 72, 136), (136, 200, 30_000)])
def test_a_tile_that_steps_back_from_the_edge_gives_the_same_bits(dtype, shape):
    """With beta, no tile steps back."""
    m, n, k = shape
    a, b = uniform(m, k, dtype=dtype), uniform(k, n, dtype=dtype)
    np.testing.assert_array_equal(gpulab.matmul(a, b), gpulab.matmul(a, b, np.zeros((m, n), dtype), beta=1))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("op", ["NN", "TN"])
def test_an_operand_of_more_than_2_to_the_31_elements(gpu, path, op):
    m, n, k = 2**21 + 2051, 8, 1024
    (storage,), b = random_matrices(1, (m, k), "float16"), uniform(k, n, dtype="float16")
    a = DeviceArray(storage.ptr, (m, k), (2 * k, 2) if op == "NN" else (2, 2 * m), storage.dtype)
    result = gpulab.matmul(a, b, path=path).get()
    for row in (0, m // 2, m - 1):
        places = (a.pointer + row * a.strides[0] + i * a.strides[1] for i in range(k))
        values = np.array([arrays.to_host(DeviceArray(place, (), (), a.dtype)) for place in places])
        np.testing.assert_allclose(result[row], values.astype(float) @ b, rtol=1e-3, atol=1e-3)


@both_types
@pytest.mark.parametrize("shape", [(16, 256, 512), (1300, 700, 515), (31, 45, 40_001)])
def test_a_plan_serves_arrays_at_other_addresses(gpu, dtype, shape, monkeypatch):
    m, n, k = shape
    pairs = [(uniform(m, k, dtype=dtype, seed=seed), uniform(k, n, dtype=dtype, seed=seed)) for seed in range(3)]
    held = [[arrays.to_device(x) for x in pair] for pair in pairs]
    gpulab.matmul(*held[0])
    monkeypatch.setattr(multiply, "_Planned", None)
    for (left, right), result in [
        (pair, gpulab.matmul(held[pair[0]][0], held[pair[1]][1])) for pair in np.ndindex(3, 3)
    ]:
        assert_product(result.get(), pairs[left][0], pairs[right][1])


@both_types
@pytest.mark.parametrize("shape", [(16, 256, 512), (1300, 700, 515), (31, 45, 40_001), (8, 8, 0)])
def test_a_plan_serves_other_factors(gpu, dtype, shape, monkeypatch):
    m, n, k = shape
    a, b, old = (np.rint(uniform(*sides, dtype=dtype)) for sides in ((m, k), (k, n), (m, n)))
    product, left, right = a.astype(float) @ b.astype(float), arrays.to_device(a), arrays.to_device(b)
    gpulab.matmul(left, right, arrays.to_device(old))
    monkeypatch.setattr(multiply, "_Planned", None)
    for alpha, beta in ((-1, -1), (0.5, 0.0), (0.5, np.float32(2)), (1.0, 0.0)):
        result = gpulab.matmul(left, right, arrays.to_device(old), alpha=alpha, beta=beta)
        np.testing.assert_array_equal(result.get(), (alpha * product + beta * old).astype(dtype))


def test_scratch_memory_serves_growing_products_on_more_streams_than_keep_their_own(gpu, monkeypatch):
    monkeypatch.setattr(scratch, "_kept", {})
    streams, results = [new_stream() for _ in range(scratch._MOST_STREAMS + 2)], []
    for k in (20_001, 40_001):
        a, b = uniform(31, k), uniform(k, 45)
        left, right = arrays.to_device(a), arrays.to_device(b)
        results += [(gpulab.matmul(left, right, stream=stream, path="mma"), a, b) for stream in streams]
        context.synchronize()
    assert len(scratch._kept) == scratch._MOST_STREAMS
    for result, a, b in results:
        assert_product(result.get(), a, b)


def test_a_known_layout_is_still_refused_where_out_overlaps(gpu):
    a, b, out = (arrays.to_device(uniform(64, 64, seed=seed)) for seed in range(3))
    gpulab.matmul(a, b, out)
    with pytest.raises(InputError, match="out overlaps b"):
        gpulab.matmul(a, b, b)


@pytest.mark.parametrize("which", range(3))
def test_a_known_layout_is_still_refused_without_memory(gpu, which):
    held = [arrays.to_device(uniform(64, 64)) for _ in range(3)]
    gpulab.matmul(*(given := list(map(arrays.describe, held))))
    given[which] = replace(given[which], pointer=0)
    with pytest.raises(InputError, match="no GPU's memory"):
        gpulab.matmul(*given)


@both_types
@pytest.mark.parametrize(
    "shapes",
    [
        ((40,), (40,)),
        ((40,), (3, 40, 24)),
        ((2, 3, 9, 40), (40,)),
        ((5, 9, 40), (40, 24)),
        ((9, 40), (5, 40, 24)),
        ((2, 1, 3, 9, 40), (4, 1, 40, 24)),
        ((70_000, 2, 8), (70_000, 8, 8)),
        ((0, 9, 40), (1, 40, 24)),
        ((3, 9, 0), (3, 0, 24)),
    ],
    ids=str,
)
def test_vectors_and_batches_follow_numpy(gpu, dtype, shapes):
    a, b = (np.rint(3 * uniform(*shape, dtype=dtype)) for shape in shapes)
    np.testing.assert_array_equal(gpulab.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(gpulab.matmul(arrays.to_device(a), arrays.to_device(b)).get(), a @ b, strict=True)
    np.testing.assert_array_equal(gpulab.matmul(a, b, np.ones_like(a @ b), beta=2), a @ b + 2)


def test_tuning_is_remembered_and_leaves_the_output_right(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path)
    a, b, old = uniform(24, 512, dtype="float16"), uniform(512, 640, dtype="float16"), uniform(24, 640, dtype="float16")
    first = gpulab.matmul(a, b, old.copy(), beta=1, tune=True)
    assert worst_row_error(first, a.astype(float) @ b + old) < LIMIT["float16"]
    assert len(list(tmp_path.rglob("*.json"))) == 1
    monkeypatch.setattr(tuning, "_seconds", None)
    np.testing.assert_array_equal(gpulab.matmul(a, b, old.copy(), beta=1, tune=True), first)
