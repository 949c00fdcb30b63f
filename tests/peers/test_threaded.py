import numpy as np
import pytest

from gpulab.kernels.parallel.jump_tables import jump_tables
from gpulab.peers.threaded.bitonic_sort import bitonic_sort
from gpulab.peers.threaded.collatz import Search
from gpulab.peers.threaded.tree_sum import tree_sum

pytestmark = pytest.mark.parametrize("threaded", [False, True])


@pytest.mark.parametrize("length", [0, 1, 5, 128, 129, 8192, 8193, 100_000])
def test_sum_and_sort_agree_with_numpy(length, threaded):
    keys = np.random.default_rng(length).integers(-(2**31), 2**31, length, np.int32)
    assert tree_sum(keys, threaded=threaded) == sum(keys.tolist())
    np.testing.assert_array_equal(bitonic_sort(keys, threaded=threaded), np.sort(keys))


@pytest.mark.parametrize(
    ("starts", "expected"),
    [(range(1, 2), (1, 1)), (range(1, 20), (18, 21)), (range(1, 10**6), (837_799, 525))],
)
def test_known_longest_chains(starts, expected, threaded):
    assert Search(jump_tables()).longest(starts, threaded=threaded) == expected


@pytest.mark.parametrize("start", [319_804_831, 23_035_537_407, 3_716_509_988_199, 2**48 - 1])
def test_chains_that_outgrow_a_machine_word(start, threaded):
    n, terms = start, 1
    while n > 1:
        n, terms = 3 * n + 1 if n % 2 else n // 2, terms + 1
    assert Search(jump_tables()).longest(range(start, start + 1), threaded=threaded) == (start, terms)
