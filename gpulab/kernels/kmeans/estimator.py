"""`gpulab.KMeans`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from gpulab.cuda import arrays, context, driver
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.placement import device_for
from gpulab.cuda.streams import stream_of
from gpulab.errors import InputError
from gpulab.kernels.kmeans import arguments
from gpulab.kernels.kmeans.assignment import all_distances, assign
from gpulab.kernels.kmeans.dataset import Dataset, Matrix
from gpulab.kernels.kmeans.lloyd import Lloyd
from gpulab.kernels.kmeans.plan import Plan
from gpulab.kernels.kmeans.seeding import seed_at_random, seed_greedily
from gpulab.timing.phases import phase


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """k-means on a GPU, as a scikit-learn estimator. Each point gets its nearest centre to float32 accuracy.

    `X` is anything that scikit-learn takes as a dense matrix, or any library's device array. float16 and float32 are
    used as they are, and other types are rounded to float32. Every method waits for its result.

    Args:
        n_clusters: How many centres to find.
        init: "k-means++", "random", or an array of the first centres.
        n_init: How many times to start afresh, keeping the lowest inertia. An array as `init` is run once.
        max_iter: The most iterations of one start.
        tol: Stop once the centres' squared shifts add up to this share of the features' mean variance. With 0, stop
            once no label changes.
        random_state: A seed or a `numpy.random.RandomState`. With a seed, a fit repeats bit for bit on the same GPU.
        device: Where host data goes. A device array is clustered where it is.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_: As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        device: "str | Device" = "auto",
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.random_state, self.device = max_iter, tol, random_state, device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        clusters = arguments.require_count(self.n_clusters, "n_clusters", arguments.MOST_CLUSTERS)
        most, tol = arguments.require_count(self.max_iter, "max_iter"), arguments.require_tolerance(self.tol)
        matrix = arguments.matrix_of(self, X, fitting=True)
        count, features = matrix.shape
        if count < clusters:
            raise InputError(f"X has n_samples={count}, fewer than n_clusters={clusters}. Ask for fewer clusters.")
        seed = _SEEDINGS.get(self.init) if isinstance(self.init, str) else None
        given = None if seed else arguments.centres_of(self.init, "init", clusters, features)
        auto = 10 if seed is seed_at_random else 1
        starts = arguments.require_count(auto if self.n_init == "auto" else self.n_init, "n_init")
        weights, unit = arguments.weights_of(sample_weight, count)
        random = self._generator()

        with self._placed(X, matrix, clusters, weights=weights, centres=given) as data:
            lloyd, least = Lloyd(data, tol), np.inf
            for _ in range(starts if seed else 1):
                with phase("initialize"):
                    if seed:
                        seed(data, random)
                with phase("iterate"):
                    outcome = lloyd.run(most)
                    assign(data)
                    inertia = data.inertia()
                if inertia < least:
                    with phase("download"):
                        least, best, centres, labels = inertia, outcome, data.centres(), data.labels()
        if best.unfilled:
            message = f"X has only {clusters - best.unfilled} distinct points, fewer than n_clusters={clusters}."
            warnings.warn(f"{message} The other clusters are empty.", ConvergenceWarning, stacklevel=2)
        self.cluster_centers_, self.labels_ = centres.astype(_result_type(matrix)), labels
        self.inertia_, self.n_iter_, self._n_features_out = least * unit, best.iterations, clusters
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`: as a PyCUDA GPUArray if `X` is on a GPU."""
        labels, layout = self.fit(X, sample_weight=sample_weight).labels_, arrays.describe(X)
        if layout is None:
            return labels
        with context.activate(device_for([layout], self.device)):
            return arrays.to_device(labels)

    def predict(self, X: Any) -> Any:
        """The index of each point's nearest centre, as int32. A tie goes to the lower index."""
        matrix, centres = self._fitted(X)
        with self._placed(X, matrix, len(centres), centres=centres) as data:
            with phase("assign"):
                assign(data)
            with phase("download"):
                if not isinstance(matrix, DeviceArray):
                    return data.labels()
                labels = arrays.empty(data.problem.count, np.int32)
                driver.call("cuMemcpyDtoDAsync", labels.ptr, data.memory["labels"], labels.nbytes, data.stream.handle)
                return labels

    def transform(self, X: Any) -> Any:
        """The distance from each point to each centre. This alone makes an n x k matrix."""
        matrix, centres = self._fitted(X)
        with self._placed(X, matrix, len(centres), centres=centres, plan=Plan("direct")) as data:
            with phase("distances"):
                distances = all_distances(data)
                data.stream.synchronize()
            with phase("download"):
                on_gpu = isinstance(matrix, DeviceArray)
                return distances if on_gpu else distances.get().astype(_result_type(matrix), copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` about the fitted centres."""
        matrix, centres = self._fitted(X)
        weights, unit = arguments.weights_of(sample_weight, matrix.shape[0])
        with self._placed(X, matrix, len(centres), weights=weights, centres=centres) as data, phase("assign"):
            assign(data)
            return -data.inertia() * unit

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _generator(self) -> np.random.Generator:
        try:
            return np.random.default_rng(check_random_state(self.random_state).randint(2**32, size=4))
        except ValueError:
            raise InputError(
                f"random_state is {self.random_state!r}. Give None, a seed from 0 to 2**32 - 1 or a RandomState."
            ) from None

    def _fitted(self, X: Any) -> tuple[Matrix, Any]:
        check_is_fitted(self)
        matrix, centres = arguments.matrix_of(self, X, fitting=False), self.cluster_centers_
        return matrix, arguments.centres_of(centres, "cluster_centers_", len(centres), matrix.shape[1])

    @contextmanager
    def _placed(self, X: Any, matrix: Matrix, clusters: int, **options: Any) -> Iterator[Dataset]:
        gpu = device_for([matrix], self.device)
        with context.activate(gpu):
            stream = stream_of([X], [arrays.interface_of(X)])
            yield Dataset(matrix, clusters, gpu, stream=stream, **options)
            stream.synchronize()


_SEEDINGS = {"k-means++": seed_greedily, "random": seed_at_random}


def _result_type(matrix: Matrix) -> type[np.floating[Any]]:
    return np.float32 if matrix.dtype in (np.float16, np.float32) else np.float64
