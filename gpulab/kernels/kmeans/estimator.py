"""`gpulab.KMeans`."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpulab.cuda import arrays, context, driver, exchange
from gpulab.cuda.arrays import DeviceArray
from gpulab.cuda.devices import Device
from gpulab.cuda.exchange import device_for
from gpulab.cuda.ordering import fork
from gpulab.errors import InputError
from gpulab.kernels.kmeans import arguments
from gpulab.kernels.kmeans.assignment import all_distances, assign
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring, for_predicting, is_narrow, suited_to
from gpulab.kernels.kmeans.dataset import Dataset
from gpulab.kernels.kmeans.lloyd import Lloyd
from gpulab.kernels.kmeans.placing import Matrix, sample_of
from gpulab.kernels.kmeans.plan import Plan
from gpulab.kernels.kmeans.progress import Progress
from gpulab.kernels.kmeans.seeding import seed_at_random, seed_by_merging
from gpulab.timing.phases import phase


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """k-means on a GPU, as a scikit-learn estimator. Each point gets its nearest centre to float32 accuracy.

    `X` is anything that scikit-learn takes as a dense matrix, or any library's device array. float32, float16 and a
    device's bfloat16 are used as they are. Other types are centred in float64 and then rounded to float32, so a large
    offset costs no precision. For the cosine it is their unit vectors that are centred.
    Every method waits for its result, which is an array of the same library as `X`.

    Args:
        n_clusters: How many centres to find.
        metric: "euclidean", or "cosine" to cluster the points' directions. The centres then have a length of 1, and
            distances and the inertia are of 1 - cosine.
        init: "k-means++", "random", or an array of the first centres. The first draws too many centres, in batches,
            and merges them.
        n_init: How many times to start afresh, keeping the lowest inertia. An array as `init` is run once.
        max_iter: The most iterations of one start.
        tol: Stop once the centres' squared shifts add up to this share of the features' mean variance. With 0, stop
            once no label changes.
        random_state: A seed or a `numpy.random.RandomState`. With a seed, a fit repeats bit for bit on the same GPU.
        progress: Whether a fit that takes over a second shows a bar.
        device: Where host data goes. A device array is clustered where it is.

    Attributes:
        cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_: As in scikit-learn.
        gpu_bytes_: The GPU memory that the fit allocated, and has freed again.
    """

    _centring: Centring | None = None
    _cosine: bool | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        progress: bool = True,
        device: "str | Device" = "auto",
    ) -> None:
        self.n_clusters, self.metric, self.init, self.n_init, self.progress = n_clusters, metric, init, n_init, progress
        self.max_iter, self.tol, self.random_state, self.device = max_iter, tol, random_state, device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        clusters = arguments.require_count(self.n_clusters, "n_clusters", arguments.MOST_CLUSTERS)
        most, tol = arguments.require_count(self.max_iter, "max_iter"), arguments.require_tolerance(self.tol)
        cosine, matrix = arguments.is_cosine(self.metric), arguments.matrix_of(self, X, fitting=True)
        count, features = matrix.shape
        if count < clusters:
            raise InputError(f"X has n_samples={count}, fewer than n_clusters={clusters}. Ask for fewer clusters.")
        seeding = self.init if isinstance(self.init, str) and self.init in ("k-means++", "random") else None
        given = None if seeding else arguments.centres_of(self.init, "init", clusters, features)
        auto = 10 if seeding == "random" else 1
        starts = arguments.require_count(auto if self.n_init == "auto" else self.n_init, "n_init")
        weights, unit = arguments.weights_of(sample_weight, count)
        random = arguments.generator_of(self.random_state) if seeding else None
        centring = UNCHANGED if is_narrow(matrix.dtype) else suited_to(sample_of(matrix, X, self.device), cosine)
        first = None if given is None else _for_kernels(given, "init", centring, cosine)

        options = {"weights": weights, "centres": first, "centring": centring, "seeded": seeding == "k-means++"}
        with (
            closing(Progress(self.progress)) as bar,
            self._placed(X, matrix, clusters, cosine=cosine, **options) as data,
        ):
            lloyd, least, starts = Lloyd(data, tol), np.inf, starts if seeding else 1
            for start in range(starts):
                name = "k-means" if starts == 1 else f"k-means, start {start + 1} of {starts}"
                with phase("initialize"):
                    if random and seeding == "k-means++":
                        seed_by_merging(data, lloyd.means, random, partial(bar.show, f"{name}, seeding"))
                    elif random:
                        seed_at_random(data, random)
                with phase("iterate"):
                    outcome = lloyd.run(most, partial(_show_iteration, bar, name, most))
                with phase("download"):
                    inertia, *found = lloyd.result()
                    if inertia < least:
                        least, best, (centres, labels) = inertia, outcome, found
        if best.unfilled:
            message = f"X has only {clusters - best.unfilled} distinct points, fewer than n_clusters={clusters}."
            warnings.warn(f"{message} The other clusters are empty.", ConvergenceWarning, stacklevel=2)
        self.cluster_centers_, self.labels_ = centring.undo(centres).astype(_result_type(matrix), copy=False), labels
        self.inertia_, self.n_iter_ = _inertia_of(data, least) * unit, best.iterations
        self.gpu_bytes_, self._cosine = lloyd.means.nbytes, cosine
        self._centring, self._n_features_out = None if centring is UNCHANGED else centring, clusters
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_` as an array of the same library as `X`."""
        labels, layout = self.fit(X, sample_weight=sample_weight).labels_, arguments.layout_of(X)
        if layout is None:
            return exchange.host_result(X, labels)
        with context.activate(device_for([layout], self.device)):
            result, address, home = exchange.empty_like(X, labels.shape, labels.dtype)
            fork(None, (home,)).synchronize()
            arrays.write(address, labels)
        return result

    def predict(self, X: Any) -> Any:
        """The index of each point's nearest centre, as int32. A tie goes to the lower index."""
        matrix = self._checked(X)
        with self._fitted(X, matrix) as data:
            with phase("assign"):
                assign(data)
            with phase("download"):
                if not isinstance(matrix, DeviceArray):
                    return exchange.host_result(X, data.labels())
                labels, address, home = exchange.empty_like(X, (data.problem.count,), np.dtype(np.int32))
                fork(data.stream, (home,))
                nbytes = 4 * data.problem.count
                driver.call("cuMemcpyDtoDAsync", address, data.memory["labels"], nbytes, data.stream.handle)
                return labels

    def transform(self, X: Any) -> Any:
        """The distance from each point to each centre, as float32 on a GPU. This alone makes an n x k matrix."""
        matrix = self._checked(X)
        shape = (matrix.shape[0], len(self.cluster_centers_))
        # The result comes first, so that one too large is refused before any work.
        with context.activate(device_for([matrix], self.device)):
            if isinstance(matrix, DeviceArray):
                distances, address, home = exchange.empty_like(X, shape, np.dtype(np.float32))
                with self._fitted(X, matrix, plan=Plan("direct")) as data, phase("distances"):
                    fork(data.stream, (home,))
                    all_distances(data, address, _unit_of(data))
                return distances
            _memory, layout = arrays.allocate(shape, np.float32)
            with self._fitted(X, matrix, plan=Plan("direct")) as data, phase("distances"):
                all_distances(data, layout.pointer)
            with phase("download"):
                distances, unit = arrays.to_host(layout).astype(_result_type(matrix), copy=False), _unit_of(data)
                return exchange.host_result(X, distances if unit == 1 else distances * unit)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` about the fitted centres."""
        matrix = self._checked(X)
        weights, unit = arguments.weights_of(sample_weight, matrix.shape[0])
        with self._fitted(X, matrix, weights=weights) as data, phase("assign"):
            assign(data)
            return -_inertia_of(data, data.inertia()) * unit

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return arguments.matrix_of(self, X, fitting=False)

    def _fitted(self, X: Any, matrix: Matrix, **options: Any) -> AbstractContextManager[Dataset]:
        """`X` on the GPU, with the fitted centres."""
        name, clusters = "cluster_centers_", len(self.cluster_centers_)
        centres = arguments.centres_of(self.cluster_centers_, name, clusters, matrix.shape[1])
        cosine = arguments.is_cosine(self.metric) if self._cosine is None else self._cosine
        centring = for_predicting(centres, self._centring, matrix.dtype, cosine)
        moved = _for_kernels(centres, name, centring, cosine, found=centring is self._centring)
        options |= {"centres": moved, "centring": centring, "cosine": cosine, "iterated": False}
        return self._placed(X, matrix, clusters, **options)

    @contextmanager
    def _placed(self, X: Any, matrix: Matrix, clusters: int, **options: Any) -> Iterator[Dataset]:
        gpu = device_for([matrix], self.device)
        with context.activate(gpu):
            stream = fork(None, exchange.homes_of(X))
            yield Dataset(matrix, clusters, gpu, stream=stream, **options)
            stream.synchronize()


def _for_kernels(
    centres: NDArray[Any], name: str, centring: Centring, cosine: bool, found: bool = False
) -> NDArray[np.float32]:
    return (
        arguments.directions(centres, name, centring, found) if cosine else arguments.centred(centres, name, centring)
    )


def _inertia_of(data: Dataset, squares: float) -> float:
    """Between unit vectors, 1 - cosine is half of the squared distance."""
    return data.centring.undo_squares(squares) / (2 if data.sphere.scale else 1)


def _unit_of(data: Dataset) -> float:
    """Of what `all_distances` measures."""
    return _inertia_of(data, 1) if data.sphere.scale else 1 / data.centring.scale


def _show_iteration(bar: Progress, name: str, most: int, done: int) -> None:
    bar.show(f"{name}, iteration {done} of at most {most}", done / most)


def _result_type(matrix: Matrix) -> type[np.floating[Any]]:
    return np.float32 if is_narrow(matrix.dtype) else np.float64
