"""Statistical disclosure control: aggregates of at least `MIN_AGGREGATE_SIZE` training samples.

A model file stores these aggregates instead of training rows and extreme values.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, group_indices_by_code
from mcdm_bc.config import MIN_AGGREGATE_SIZE
from mcdm_bc.estimators.dataset import ModelInput

_MIN_CENTER_COUNT = 128  # fewer would not span the features of a small, wide table
_MAX_BIN_COUNT = 4_096
_LOWEST_BIN_VALUE = -1e30  # finite in float32


def compute_centers(train: ModelInput, max_count: int, rng: np.random.Generator) -> Floats:
    """Return at most `max_count` kernel centers, by microaggregation of `train`.

    Each center is the mean of `MIN_AGGREGATE_SIZE` neighboring rows of one class, which are
    distinct and belong to different groups. If there are too few such means, copies with normal
    noise are added. `rng` draws the noise and any subsample.
    """
    row_indices = rng.permutation(len(train.y))[: max_count * MIN_AGGREGATE_SIZE]
    X = np.ascontiguousarray(train.X[row_indices], dtype=np.float64)
    distinct_indices = np.sort(np.unique(X.view(f"V{X[0].nbytes}"), return_index=True)[1])
    X, row_indices = X[distinct_indices], row_indices[distinct_indices]
    groups = row_indices if train.groups is None else train.groups[row_indices]
    centers = [
        center
        for class_indices in group_indices_by_code(train.y[row_indices])
        for center in _iter_neighborhood_means(X[class_indices], groups[class_indices])
    ]
    padding_count = max(min(_MIN_CENTER_COUNT, max_count) - len(centers), 0)
    padding = np.resize(centers or X.mean(axis=0), (padding_count, X.shape[1]))
    return np.vstack([*centers, rng.normal(padding, X.std(axis=0) / 2)])


def _iter_neighborhood_means(X: Floats, groups: Ints) -> Iterator[Floats]:
    """Yield the means of disjoint neighborhoods of `X`, starting at the most outlying row.

    A neighborhood has at most one row of each of `groups`.
    """
    deviations = X - X.mean(axis=0)
    half_squared_norms = (deviations**2).sum(axis=1) / 2  # infinite once the row is assigned
    group_list = groups.tolist()
    for seed_index in np.argsort(-half_squared_norms, kind="stable").tolist():
        if half_squared_norms[seed_index] == np.inf:
            continue
        nearest_by_group: dict[int, int] = {}
        for row_index in np.argsort(half_squared_norms - deviations @ deviations[seed_index]):
            if half_squared_norms[row_index] == np.inf:
                return
            nearest_by_group.setdefault(group_list[row_index], row_index)
            if len(nearest_by_group) == MIN_AGGREGATE_SIZE:
                member_indices = list(nearest_by_group.values())
                half_squared_norms[member_indices] = np.inf
                yield X[member_indices].sum(axis=0) / MIN_AGGREGATE_SIZE
                break


def compute_window_means(sorted_values: Floats, max_window_count: int) -> Floats:
    """Return the means of disjoint windows in each row of `sorted_values`.

    Each row has at most `max_window_count` evenly spaced windows of `MIN_AGGREGATE_SIZE` values.
    """
    window_size = min(MIN_AGGREGATE_SIZE, sample_count := sorted_values.shape[1])
    window_count = min(max_window_count, sample_count // window_size)
    start_indices = np.linspace(0, sample_count - window_size, window_count).astype(np.intp)
    windows = sorted_values[:, start_indices[:, None] + np.arange(window_size)]
    # Clipping makes the mean of equal values exact.
    return np.asarray(windows.mean(axis=2).clip(windows[:, :, 0], windows[:, :, -1]))


def compute_tail_means(X: Floats) -> Floats:
    """Return the lower and upper tail means of each column of `X`, with shape (2, n_features).

    A tail is the `MIN_AGGREGATE_SIZE` lowest or highest values of a column.
    """
    return compute_window_means(np.sort(X.T), 2).T[[0, -1]]


def compute_tail_bounds(X: Floats) -> tuple[Floats, Floats]:
    """Return a lower and an upper bound for each column of `X`, ignoring NaN.

    At least `MIN_AGGREGATE_SIZE` values are at or beyond each bound. Both bounds are 0 if the
    column has too few values.
    """
    padding = np.full((MIN_AGGREGATE_SIZE, X.shape[1]), np.nan)
    sorted_X, observed_counts = np.sort(np.vstack([X, padding]), axis=0), (~np.isnan(X)).sum(axis=0)
    lower_bounds, upper_bounds = (
        np.where(
            observed_counts >= 2 * MIN_AGGREGATE_SIZE,
            np.take_along_axis(sorted_X, rank + np.array([[-1], [0]]), axis=0).mean(axis=0),
            0.0,
        )
        for rank in (MIN_AGGREGATE_SIZE, observed_counts - MIN_AGGREGATE_SIZE)
    )
    return lower_bounds, upper_bounds


def clip_tails(X: Any, X_unresampled: Any) -> Any:
    """Return `X` with its numeric columns clipped to the tail bounds of `X_unresampled`.

    Every split of a tree that is fitted to the result has at least `MIN_AGGREGATE_SIZE` samples on
    each side, so prediction needs no clipping.
    """
    if not isinstance(X, pd.DataFrame):
        return X.clip(*compute_tail_bounds(X_unresampled))
    numeric_columns = X.select_dtypes("number").columns
    clipped_values = clip_tails(
        X[numeric_columns].to_numpy(), X_unresampled[numeric_columns].to_numpy()
    )
    return X.assign(**dict(zip(numeric_columns, clipped_values.T, strict=True)))


def clip_to_tail_means(X: Floats, X_unresampled: Floats) -> Floats:
    """Return `X` clipped to the tail means of `X_unresampled`, for trees with random thresholds."""
    return np.asarray(X.clip(*compute_tail_means(X_unresampled)))


def round_down_to_bins(X: Floats, X_unresampled: Floats) -> Floats:
    """Return `X` with each value replaced by the lower edge of its bin.

    The edges are the midpoints below every `MIN_AGGREGATE_SIZE`th sorted value of `X_unresampled`.
    XGBoost stores training values as split thresholds, so the fitted model contains only these
    edges.
    """
    max_rank = len(X_unresampled) - MIN_AGGREGATE_SIZE
    rank_step = max(MIN_AGGREGATE_SIZE, len(X_unresampled) // _MAX_BIN_COUNT)
    ranks = np.arange(max_rank, 0, -rank_step)[::-1]
    X_binned = np.empty_like(X)
    for column_index, sorted_values in enumerate(np.sort(X_unresampled.T, axis=1)):
        edge_ranks = sorted_values.searchsorted(sorted_values[ranks])  # ties share an edge
        edge_ranks = edge_ranks[edge_ranks >= MIN_AGGREGATE_SIZE]
        edges = (sorted_values[edge_ranks - 1] + sorted_values[edge_ranks]) / 2
        bin_indices = edges.searchsorted(X[:, column_index], "right")
        X_binned[:, column_index] = np.append(_LOWEST_BIN_VALUE, edges)[bin_indices]
    return X_binned


def count_frequent_levels(codes: Floats) -> tuple[Floats, Ints]:
    """Return the distinct `codes` with a count of at least `MIN_AGGREGATE_SIZE`, and the counts.

    Both arrays are sorted by descending count. The code −1, for an unseen level, is omitted.
    """
    level_codes, level_counts = np.unique(codes[codes != -1], return_counts=True)
    frequent_indices = np.argsort(-level_counts, kind="stable")[
        : np.count_nonzero(level_counts >= MIN_AGGREGATE_SIZE)
    ]
    return level_codes[frequent_indices], level_counts[frequent_indices]
