"""Checking what `KMeans` is given. Nothing here needs a GPU."""

import math
import threading
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, check_random_state, validate_data

from gpulab.cuda import arrays, context, exchange
from gpulab.cuda.arrays import BFLOAT16, DeviceArray
from gpulab.cuda.exchange import device_for
from gpulab.cuda.ordering import fork
from gpulab.errors import InputError
from gpulab.kernels.kmeans.centring import UNCHANGED, Centring, unit_rows
from gpulab.kernels.kmeans.placing import Matrix
from gpulab.kernels.kmeans.statistics import LARGEST

MOST_POINTS, MOST_FEATURES, MOST_CLUSTERS = 2_000_000_000, 2**16, 2**20
_TAKES = "KMeans takes booleans, integers, bfloat16, float16, float32 or float64"
_reseeded, _reseeding = np.random.RandomState(), threading.Lock()
"""Making a RandomState takes as long as several iterations, and seeding one does not."""


def require_count(value: object, name: str, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not 1 <= int(value) <= most:
        limit = "1 or more" if most == math.inf else f"from 1 to {most:,}"
        raise InputError(f"{name} is {value!r}. Give a whole number, {limit}.")
    return int(value)


def require_tolerance(tol: object) -> float:
    if not isinstance(tol, (int, float, Real)) or not 0 <= float(tol) < math.inf:
        raise InputError(f"tol is {tol!r}. Give a finite number, 0 or more.")
    return float(tol)


def generator_of(random_state: Any) -> np.random.Generator:
    try:
        with _reseeding:
            if seeded := isinstance(random_state, Integral):
                _reseeded.seed(int(random_state))
            words = (_reseeded if seeded else check_random_state(random_state)).randint(2**32, size=4)
    except ValueError:
        raise InputError(
            f"random_state is {random_state!r}. Give None, a seed from 0 to 2**32 - 1 or a RandomState."
        ) from None
    return np.random.default_rng(words)


def is_cosine(metric: object) -> bool:
    if not isinstance(metric, str) or metric not in ("euclidean", "cosine"):
        raise InputError(f"metric is {metric!r}. Use 'euclidean' or 'cosine'.")
    return metric == "cosine"


def layout_of(X: Any) -> DeviceArray | None:
    return exchange.device_layout(X, "X", _TAKES, bfloat16=True)


def matrix_of(estimator: Any, X: Any, *, fitting: bool) -> Matrix:
    """`X` as a host array or a device layout. Its features are noted on `estimator`, or checked against it."""
    layout = layout_of(X)
    if layout is None and np.ma.is_masked(X):
        raise InputError("X has masked values, which k-means cannot skip. Drop those rows, or fill them in.")
    if layout is not None:
        _require_readable(layout)
    matrix = _validated(estimator, X, layout, fitting)
    if matrix.dtype.kind not in "biuf" and matrix.dtype != BFLOAT16:
        raise InputError(f"X holds {matrix.dtype}. Convert it to numbers, such as float32.")
    if matrix.shape[0] > MOST_POINTS or matrix.shape[1] > MOST_FEATURES:
        raise InputError(
            f"X has shape {matrix.shape}, and the limits are {MOST_POINTS:,} points and {MOST_FEATURES:,} features. "
            "Cluster a sample of the rows, or reduce the features first."
        )
    return matrix


def _validated(estimator: Any, X: Any, layout: DeviceArray | None, fitting: bool) -> Matrix:
    if layout is not None and fitting:  # scikit-learn would take as long as an iteration to do just this.
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = layout.shape[1]
        return layout
    try:
        # Looking for NaN here would take longer than the upload, so the GPU does it.
        checked: Matrix = validate_data(
            estimator, layout or X, reset=fitting, skip_check_array=layout is not None, ensure_all_finite=False
        )
    except ValueError as error:
        raise InputError(f"X cannot be clustered. {error}") from None
    except np.exceptions.DTypePromotionError:
        raise InputError("X has columns of dates or durations. Drop them, or convert them to numbers.") from None
    return checked


def weights_of(sample_weight: Any, count: int) -> tuple[NDArray[np.float32] | None, float]:
    """The weights divided by a power of two so that the largest is from 1 to 2, and that power."""
    if sample_weight is None:
        return None, 1.0
    given = np.full(count, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = _small_array(given, "sample_weight").astype(np.float64, copy=False)
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}. Give one weight for each of the {count:,} points.")
    if weights.min() < 0 or not weights.any():
        raise InputError(
            "sample_weight is negative somewhere, or zero everywhere. Give weights of 0 or more, not all 0."
        )
    unit = 2.0 ** (math.frexp(weights.max())[1] - 1)
    return (weights / unit).astype(np.float32), unit


def centres_of(given: Any, name: str, clusters: int, features: int) -> NDArray[Any]:
    if isinstance(given, str) or callable(given):
        raise InputError(f"{name} is {given!r}. Use 'k-means++', 'random' or an array of centres.")
    centres = _small_array(given, name)
    if centres.shape != (clusters, features):
        raise InputError(f"{name} has shape {centres.shape}. Give n_clusters x n_features, {(clusters, features)}.")
    return centres


def directions(
    centres: NDArray[Any], name: str, centring: Centring = UNCHANGED, found: bool = False
) -> NDArray[np.float32]:
    """The centres at a length of 1, as the kernels take them.

    Those that have it to float32's accuracy keep their bits, if they are not to be centred or were `found` so.
    """
    if not (pointing := centres.any(axis=1)).all():
        raise InputError(f"Row {pointing.argmin()} of {name} is all zeros, so it has no cosine. Give it a direction.")
    with np.errstate(over="ignore"):
        off = np.abs(np.einsum("ij,ij->i", centres, centres, dtype=np.float64) - 1) > 2**-22
        moved = centring.apply(centres).astype(np.float32)
    off |= centring.spherical and not found
    moved[off] = centring.apply(unit_rows(centres[off]))
    return moved


def centred(centres: NDArray[Any], name: str, centring: Centring) -> NDArray[np.float32]:
    """The result of `centres_of`, as the kernels take it."""
    if centres.dtype == np.float32 and not centring.changes_values:
        return centres
    with np.errstate(over="ignore"):
        moved = centring.apply(centres)
    if max(moved.max(), -moved.min()) > 2 * LARGEST:
        raise InputError(f"{name} has values too far from the data for float32 to square. Scale it and the data down.")
    return moved.astype(np.float32, copy=False)


def _small_array(given: Any, name: str) -> NDArray[Any]:
    """In float32 if it is given so and its values are within LARGEST, and otherwise in float64."""
    plain = type(given) is np.ndarray and given.dtype == np.float32 and given.ndim and given.size
    if plain and given.min() >= -LARGEST and given.max() <= LARGEST:
        return np.asarray(given)  # The checks below would take as long as an iteration.
    layout = exchange.device_layout(given, name, _TAKES, bfloat16=True)
    try:
        host = given if layout is None else _fetched(given, layout)
        return np.asarray(check_array(host, dtype=np.float64, ensure_2d=False, input_name=name))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be an array of finite numbers. {error}") from None


def _fetched(array: Any, layout: DeviceArray) -> NDArray[Any]:
    with context.activate(device_for([layout], "auto")):
        fork(None, exchange.homes_of(array)).synchronize()
        return arrays.as_floats(arrays.to_host(layout))


def _require_readable(layout: DeviceArray) -> None:
    if len(layout.shape) != 2 or not layout.size:
        raise InputError(f"X has shape {layout.shape}. Reshape it to points x features, with at least one of each.")
    size = layout.dtype.itemsize
    if size > 8 or not layout.dtype.isnative or any(offset % size for offset in (layout.pointer, *layout.strides)):
        raise InputError(f"X holds {layout.dtype} values that are too wide, byte-swapped or unaligned. Copy it.")
