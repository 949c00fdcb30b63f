import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab import parallel
from gpulab.errors import InputError
from gpulab.kernels.parallel.collatz import KERNEL, candidates, longest_among
from gpulab.kernels.parallel.jump_tables import JUMP_BITS, jump_tables

# Each chain passes 2**56, and the last three pass 2**64.
HIGH_CLIMBERS = (319_804_831, 23_035_537_407, 45_871_962_271, 3_716_509_988_199)


def chain(n):
    terms = [n]
    while n > 1:
        terms.append(n := 3 * n + 1 if n % 2 else n // 2)
    return terms


def longest(starts):
    return max(((start, len(chain(start))) for start in starts), key=lambda found: found[1])


@settings(derandomize=True, database=None)
@given(st.integers(2**JUMP_BITS, 2**70))
def test_a_jump_lands_on_the_chain(n):
    high, low = divmod(n, 2**JUMP_BITS)
    factor, addend, steps, terms = (int(column[low]) for column in jump_tables())
    assert chain(n)[steps] == high * factor + addend
    assert terms == len(chain(low))


def test_no_start_outside_the_candidates_wins():
    for below in range(2, 150):
        assert longest(candidates(below)) == longest(range(1, below))


@pytest.mark.gpu
def test_small_limits_and_ties():
    for below in (*range(2, 60), 4095, 4096, 4097, 6171, 6172):
        assert parallel.longest_collatz(below) == longest(range(1, below))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("below", "expected"),
    [(10**4, (6171, 262)), (10**5, (77_031, 351)), (10**6, (837_799, 525)), (10**9, (670_617_279, 987))],
)
def test_known_records(below, expected):
    assert parallel.longest_collatz(below) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("threads", [1, 7, 32, 513, 10**9])
def test_the_number_of_threads_changes_nothing(threads):
    assert parallel.longest_collatz(10**5, threads=threads) == (77_031, 351)


@pytest.mark.gpu
def test_chains_that_outgrow_64_bits(gpu):
    assert all(max(chain(start)) > 2**64 for start in HIGH_CLIMBERS[1:])
    for starts in (*(range(start, start + 1) for start in HIGH_CLIMBERS), range(2**48 - 3000, 2**48)):
        assert longest_among(starts, gpu) == longest(starts)


@pytest.mark.gpu
def test_a_chain_that_outgrows_the_wide_type_is_an_error(gpu):
    start = HIGH_CLIMBERS[-1]
    with pytest.raises(InputError, match=f"{start:,} outgrows"):
        longest_among(range(start, start + 50), gpu, kernel=KERNEL.specialized(WIDE_BITS=72))
