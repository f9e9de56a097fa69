"""A transform that makes features nearly normal, regardless of their scale, skew and outliers."""

import numpy as np
from scipy.special import ndtri

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.estimators.aggregation import compute_tail_bounds, compute_window_means
from mcdm_bc.estimators.base import MAX_FEATURES, select_k_best
from mcdm_bc.estimators.onnx_graph import Tensor, gather_values, make_constant, stack_columns
from mcdm_bc.stored_types import stored_as

_KNOT_COUNT = 65
_BINARY_RANGE = 1.5  # between a binary feature's two values; a continuous one has an SD of 1


@stored_as(
    "warp",
    "columns",
    "knots",
    numbers="continuous_indices",
    centres="means",
    stretches="scales",
    heights="knot_values",
)
class RankGaussTransformer:
    """A map from each continuous value to the mean of its normal score and soft-clipped z-score.

    Ranks alone discard distances, and z-scores alone are dominated by outliers. The map is constant
    outside the knots, which are means of several values. At most `MAX_FEATURES` columns are kept,
    by `select_k_best`.
    """

    def __init__(self, X: Floats, y: Ints) -> None:
        self.columns = select_k_best(X, y, MAX_FEATURES)
        sorted_values = np.sort(X[:, self.columns].T, axis=1)
        minima, maxima = sorted_values[:, :1], sorted_values[:, -1:]
        is_continuous = ((sorted_values > minima) & (sorted_values < maxima)).any(axis=1)
        is_varying = np.less(*compute_tail_bounds(sorted_values.T))
        self.continuous_indices = np.flatnonzero(is_varying & is_continuous)
        self.means = sorted_values.mean(axis=1)
        is_binary = is_varying & ~is_continuous
        self.scales = _BINARY_RANGE / np.where(is_binary, (maxima - minima)[:, 0], np.inf)
        self.knots, self.knot_values = _fit_knots(sorted_values[self.continuous_indices])

    def transform(self, X: Floats) -> Floats:
        X = X[:, self.columns]
        X_transformed: Floats = (X - self.means) * self.scales
        for column_index, knots, knot_values in zip(
            self.continuous_indices, self.knots, self.knot_values, strict=True
        ):
            X_transformed[:, column_index] = np.interp(X[:, column_index], knots, knot_values)
        return X_transformed

    def transform_with_splines(self, X: Floats, n_splines: int, scale: float) -> Floats:
        """Return `transform(X)`, followed by `n_splines` I-splines per continuous column.

        The splines are quadratic, and are multiplied by `scale`. A ridge penalty on the spline
        coefficients shrinks each curve towards a linear function.
        """
        X_transformed = self.transform(X)
        minima, maxima = self.knot_values[:, 0], self.knot_values[:, -1]
        spline_positions = (
            (X_transformed[:, self.continuous_indices] - minima)
            / (maxima - minima)
            * (n_splines + 1)
        )
        knot_offsets = (
            (spline_positions[:, :, None] - np.arange(1, n_splines + 1))
            .clip(-1, 1)
            .reshape(len(X), -1)
        )
        return np.hstack([X_transformed, scale * knot_offsets * (2 - np.abs(knot_offsets))])

    def to_onnx(self, X: Tensor, n_splines: int = 0, scale: float = 1.0) -> Tensor:
        """Return `transform_with_splines(X, n_splines, scale)` as a tensor."""
        X = X.take_columns(self.columns)
        X_linear = (X - self.means) * self.scales
        if not (curve_count := len(self.continuous_indices)):
            return X_linear
        curves = _interpolate_columns(
            X.take_columns(self.continuous_indices), self.knots, self.knot_values
        )
        column_order = np.arange(len(self.columns))
        column_order[self.continuous_indices] = len(self.columns) + np.arange(curve_count)
        X = stack_columns([X_linear, curves]).take_columns(column_order)
        if not n_splines:
            return X
        minima, maxima = self.knot_values[:, 0], self.knot_values[:, -1]
        positions = (curves - minima) / (maxima - minima) * (n_splines + 1)
        curve_indices, spline_indices = np.divmod(np.arange(curve_count * n_splines), n_splines)
        offsets = (positions.take_columns(curve_indices) - (spline_indices + 1.0)).clip(-1, 1)
        return stack_columns([X, offsets * scale * (-abs(offsets) + 2)])


def _interpolate_columns(X: Tensor, knots: Floats, knot_values: Floats) -> Tensor:
    """Return `np.interp` of each column of `X`, with its row of `knots` and `knot_values`."""
    X, knot_count = X.clip(knots[:, 0], knots[:, -1]), knots.shape[1]
    knot_intervals, value_increments = (
        np.diff(values, append=values[:, -1:]) for values in (knots, knot_values)
    )
    slopes = value_increments / np.where(knot_intervals > 0, knot_intervals, np.inf)
    first_indices, flat_knots = np.arange(len(knots)) * knot_count, make_constant(knots.ravel())
    knot_indices = make_constant(first_indices)
    for step in 2 ** np.arange(knot_count.bit_length())[::-1]:  # ONNX has no searchsorted
        next_indices = Tensor("Min", knot_indices + step, first_indices + knot_count - 1)
        knot_indices = knot_indices.replace(
            gather_values(flat_knots, next_indices) <= X, next_indices
        )
    distances = X - gather_values(flat_knots, knot_indices)
    return gather_values(slopes.ravel(), knot_indices) * distances + gather_values(
        knot_values.ravel(), knot_indices
    )


def _fit_knots(sorted_values: Floats) -> tuple[Floats, Floats]:
    """Return the knots and their transformed values, for each row of `sorted_values`."""
    knots = compute_window_means(sorted_values, _KNOT_COUNT)
    doubled_ranks = [
        row.searchsorted(row_knots, "left") + row.searchsorted(row_knots, "right")
        for row, row_knots in zip(sorted_values, knots, strict=True)
    ]
    normal_scores = ndtri(np.reshape(doubled_ranks, knots.shape) / (2 * sorted_values.shape[1]))
    z_scores = _standardize_rows(knots, sorted_values)
    scores = _standardize_rows(normal_scores) + _standardize_rows(
        z_scores / np.hypot(1, z_scores / 3)
    )
    # An end knot is a mean, so the map is extrapolated by one segment for the values beyond it.
    return _extrapolate_rows(knots), _extrapolate_rows(_standardize_rows(scores))


def _extrapolate_rows(values: Floats) -> Floats:
    return np.pad(values, ((0, 0), (1, 1)), "reflect", reflect_type="odd")


def _standardize_rows(values: Floats, reference_values: Floats | None = None) -> Floats:
    """Return `values` standardized by the row means and SDs of `reference_values`.

    `reference_values` defaults to `values`.
    """
    reference_values = values if reference_values is None else reference_values
    means, stds = (
        reference_values.mean(axis=1, keepdims=True),
        reference_values.std(axis=1, keepdims=True),
    )
    return np.asarray((values - means) / stds)
