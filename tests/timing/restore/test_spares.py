import random
import weakref
from itertools import count

import pytest

from gpulab.timing.restore import spares
from gpulab.timing.restore.spares import Block


@pytest.fixture
def alive(monkeypatch):
    """The buffers that have not been freed. Their addresses count up from 1."""
    buffers, addresses = weakref.WeakSet(), count(1)

    class Buffer:
        def __init__(self, nbytes):
            self.nbytes, self.pointer = nbytes, next(addresses)
            buffers.add(self)

    monkeypatch.setattr(spares, "Buffer", Buffer)
    return buffers


def test_only_a_small_block_of_the_same_gpu_and_size_is_reused_and_only_within_the_block(alive):
    with spares.recycling():
        asked = [(0, 64), (1, 64), (0, 32), (0, 64), (0, 2**26), (0, 2**26)]
        assert [Block(*each).pointer for each in asked] == [1, 2, 3, 1, 4, 5]
        late = Block(0, 32)
        spares.release()
        assert len(alive) == 1
        Block(0, 8)
    del late
    assert not alive
    assert [Block(0, 64).pointer for _ in range(2)] == [7, 8]


def test_blocks_in_use_never_share_memory_and_few_are_kept(alive):
    rng, held = random.Random(0), []
    with spares.recycling():
        for _ in range(500):
            held = [each for each in held if rng.random() < 0.9] + [Block(0, rng.randrange(1, 20))]
            assert len({each.pointer for each in held}) == len(held) >= len(alive) - spares._MOST
