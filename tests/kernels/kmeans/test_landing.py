"""The labels' host memory is used again only once nothing refers to it."""

import os
import pickle
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpulab import KMeans
from gpulab.cuda import driver
from gpulab.kernels.kmeans import landing

pytestmark = pytest.mark.gpu
COUNT = landing.LEAST_BYTES // 4


@pytest.fixture
def blocks(monkeypatch, gpu):
    monkeypatch.setattr(landing, "_blocks", defaultdict(list))
    yield lambda: [block for each in landing._blocks.values() for block in each]
    for each in landing._blocks.values():
        for block in each:
            block.unpin()


def fitted(period, count=COUNT):
    """Labels that repeat with this period."""
    points = np.float32(np.arange(count) % period)[:, None]
    return KMeans(period, init=points[:period], max_iter=1).fit(points).labels_


def test_labels_that_are_kept_or_viewed_stay_as_they_are_and_are_not_pinned(blocks):
    kept = {period: fitted(period)[::1][: COUNT - 1] for period in range(2, 7)}
    for period, labels in kept.items():
        assert_array_equal(labels, np.arange(COUNT - 1) % period)
    assert not any(block.pinned for block in blocks())


def test_memory_that_is_let_go_of_is_pinned_for_the_next_fit_of_any_size(blocks):
    kept = []
    for period, count in enumerate([COUNT + 9, COUNT, 3 * COUNT, 3 * COUNT, 5 * COUNT, COUNT, COUNT, COUNT], 2):
        labels = fitted(period, count)
        assert_array_equal(labels, np.arange(count) % period)
        kept += [(period, labels)] * (period > 6)
        del labels
    assert len(blocks()) == landing.MOST_BLOCKS
    assert all(block.pinned for block in blocks())
    for period, labels in kept:
        assert labels.flags.writeable
        assert_array_equal(pickle.loads(pickle.dumps(labels)), np.arange(COUNT) % period)


def test_labels_still_arrive_if_the_driver_declines_to_pin(blocks, monkeypatch):
    call = driver.call

    def declining(name, *args):
        if name == "cuMemHostRegister":
            raise driver.failure(driver.INVALID_VALUE, name)
        return call(name, *args)

    monkeypatch.setattr(driver, "call", declining)
    for period in (2, 3):
        assert_array_equal(fitted(period), np.arange(COUNT) % period)
    assert [block.pinned for block in blocks()] == [False]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_pinned_labels_and_the_parent_goes_on(blocks):
    fitted(2)
    labels, (wait, go) = fitted(3), os.pipe()
    assert blocks()[0].pinned
    if not (child := os.fork()):
        os.read(wait, 1)
        os._exit(int((labels != np.arange(COUNT) % 3).any()))
    try:
        labels[:] = 0
        del labels
        assert_array_equal(fitted(5), np.arange(COUNT) % 5)
    finally:
        os.write(go, b"!")
        status = os.waitpid(child, 0)[1]
        os.close(wait), os.close(go)
    assert status == 0
