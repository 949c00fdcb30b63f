"""FAISS as a contender."""

import sys

import numpy as np
import pytest
import sklearn.cluster

from gpulab.peers import faiss_cpu

POINTS = np.random.default_rng(0).standard_normal((3000, 8), np.float32)


def test_it_is_left_out_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert faiss_cpu.contenders(POINTS, 4, 3) == {}


def test_from_a_start_it_iterates_on_all_the_points_as_scikit_learn_does():
    pytest.importorskip("faiss")
    centres, labels = faiss_cpu.contenders(POINTS, 4, 3, POINTS[:4])["FAISS (CPU)"]()
    theirs = sklearn.cluster.KMeans(4, init=POINTS[:4], max_iter=3, tol=0).fit(POINTS)
    np.testing.assert_allclose(centres, theirs.cluster_centers_, atol=1e-5)
    np.testing.assert_array_equal(labels, theirs.labels_)
