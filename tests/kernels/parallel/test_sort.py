from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from gpulab import parallel
from gpulab.cuda import arrays, context
from gpulab.cuda.graphs import Graph
from gpulab.cuda.streams import new_stream

pytestmark = pytest.mark.gpu

TYPES = ("int32", "uint32", "float32")
LENGTHS = (0, 1, 2, 3, 33, 1000, *(2**bits + step for bits in (11, 12, 13, 16, 17, 18) for step in (-1, 0, 1)))


def assert_sorted(result, keys):
    """In NumPy's order, and made of the same bits, which NaNs and zeros could hide from a comparison of values."""
    assert result.dtype == keys.dtype
    assert_array_equal(result, np.sort(keys))
    assert_array_equal(np.sort(result.view(np.uint32)), np.sort(keys.view(np.uint32)))


@pytest.mark.parametrize("dtype", TYPES)
def test_any_length_and_nothing_written_beyond(dtype, view_on_gpu, random_bits):
    for length in (*LENGTHS, 100_003, 2**20 + 1, 3_000_001):
        keys, around = random_bits(length, dtype), np.full(length + 128, 7, dtype)
        out, whole = view_on_gpu(around, around[64:-64])
        source = arrays.to_device(keys)
        assert parallel.sort(source, out) is out
        result = whole.get()
        assert_sorted(result[64:-64], keys)
        assert (result[:64] == 7).all() and (result[-64:] == 7).all()
        assert source.get().tobytes() == keys.tobytes()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(hnp.arrays(st.sampled_from(TYPES), st.integers(0, 20_000)))
def test_it_agrees_with_numpy(keys):
    assert_sorted(parallel.sort(keys), keys)


def test_nans_of_both_signs_come_last():
    keys = np.array([np.nan, 1, -np.nan, np.inf, 0.0, -0.0, -np.inf, 1e-45, -1] * 1001, np.float32)
    assert_sorted(parallel.sort(keys), keys)


@pytest.mark.parametrize("keys", [np.arange(70_000), np.arange(70_000)[::-1], np.full(70_000, 2**31 - 1)])
def test_ordered_reversed_and_equal_keys(keys):
    assert_array_equal(parallel.sort(keys.astype(np.int32)), np.sort(keys))


def test_strided_views_and_sorting_in_place(view_on_gpu, random_bits):
    table = random_bits(3 * 50_001, "int32").reshape(-1, 3)
    column, whole = view_on_gpu(table, table[::-1, 1])
    assert_array_equal(parallel.sort(column).get(), np.sort(table[:, 1]))
    parallel.sort(column, column)
    table[::-1, 1].sort()
    assert_array_equal(whole.get(), table)


def test_host_and_device_arrays_mix(gpu, random_bits):
    keys = random_bits(10_000, "int32")
    assert_sorted(parallel.sort(keys, arrays.empty(10_000, np.int32)).get(), keys)
    source, out = arrays.to_device(keys), np.zeros(20_000, np.int32)[::2]
    assert parallel.sort(source, out) is out
    assert_sorted(out.copy(), keys)
    assert_array_equal(source.get(), keys)


def test_memory_is_not_reused_while_a_view_of_a_result_lives(gpu, random_bits):
    first, second = random_bits(5000, "int32"), random_bits(5000, "int32")
    view, source = parallel.sort(arrays.to_device(first))[10:], arrays.to_device(second)
    others = [parallel.sort(source) for _ in range(20)]
    assert len({result.ptr for result in others}) == 20
    assert_array_equal(view.get(), np.sort(first)[10:])


def test_sorts_on_several_streams_and_threads_at_once(gpu, random_bits):
    def repeat(keys, own_stream):
        with context.activate(gpu):
            stream, source = new_stream() if own_stream else None, arrays.to_device(keys)
            return [result.get() for result in [parallel.sort(source, stream=stream) for _ in range(10)]]

    jobs = [random_bits(2**21 + 5, "uint32") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for keys, results in zip(jobs, pool.map(repeat, jobs, [False, False, True, True]), strict=True):
            assert (np.array(results) == np.sort(keys)).all()


def test_a_graph_sorts_new_data_on_each_replay(gpu, random_bits):
    source, out = arrays.empty(100_000, np.int32), arrays.empty(100_000, np.int32)
    graph = Graph(lambda stream: parallel.sort(source, out, stream=stream))
    for _ in range(3):
        keys = random_bits(100_000, "int32")
        source.set(keys)
        graph.launch()
        assert_sorted(out.get(), keys)


def test_a_tensor_is_sorted_on_pytorchs_stream(torch):
    keys, source = torch.randn(300_000, device="cuda"), torch.zeros(300_000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        parallel.sort(source)
        torch.cuda._sleep(50_000_000)  # on any other stream, the sort would overtake the copy
        source.copy_(keys)
        result = parallel.sort(source)
        assert_sorted(result.cpu().numpy(), keys.cpu().numpy())


def test_the_most_keys_that_fit(gpu, torch):
    count = min(2**31, context.free_memory() // 32)
    keys = torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32, device="cuda")
    total = parallel.sum(keys)
    parallel.sort(keys, keys)
    assert bool((keys[1:] >= keys[:-1]).all())
    assert parallel.sum(keys) == total
    del keys
    torch.cuda.empty_cache()
