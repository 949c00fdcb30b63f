import numpy as np
import pytest
from scipy.spatial.distance import cdist


@pytest.fixture
def normal():
    """Gives seeded normal points."""
    random = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: random.standard_normal(shape, np.float32).astype(dtype)


@pytest.fixture
def assert_nearest():
    """Checks in float64 that no label's centre is farther than the nearest by more than float32 can tell."""

    def check(points, centres, labels):
        assert labels.shape == (len(points),)
        assert 0 <= labels.min() <= labels.max() < len(centres)
        distances = cdist(points.astype(np.float64), centres.astype(np.float64), "sqeuclidean")
        own, least = distances[np.arange(len(points)), labels], distances.min(axis=1)
        wrong = np.flatnonzero(~(own <= least * (1 + 2e-6)))
        assert not wrong.size, f"{wrong.size} points, first {wrong[:5]}: {own[wrong[:5]]} > {least[wrong[:5]]}"

    return check
