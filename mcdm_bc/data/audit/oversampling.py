"""Detection of synthetic rows, from SMOTE and its variants or from duplication with added noise.

Each check compares one class with the others, because the majority class is never oversampled.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.variable import Variable
from mcdm_bc.data_options import NO_GROUPS
from mcdm_bc.diagnostics import Diagnostic, Option, format_list, quote_value

_MIN_ROWS = 30
_NEIGHBOR_COUNT = 20
_DENSITY_NEIGHBOR_COUNT = 40
_MAX_VALUES = 1_000_000  # maximum rows × columns; columns are omitted to meet this limit
_MAX_COLUMNS = 120
_MAX_CONTINUOUS_COLUMNS = 30
_MIN_DISTINCT_VALUES = 12  # for a column to count as continuous
_SAMPLE_SIZE = 1_000
_MAX_DENSITY_ROWS = 200_000


class _NeighborStatistics:
    """Nearest-neighbor statistics of the rows `row_indices` of one class, in numeric `columns`."""

    def __init__(self, columns: list[Floats], row_indices: Ints) -> None:
        columns = columns[: max(5, _MAX_VALUES // len(row_indices))]
        column_matrix = np.array([values[row_indices] for values in columns]).reshape(
            len(columns), len(row_indices)
        )
        self._column_matrix = column_matrix.compress(np.isfinite(column_matrix).all(axis=0), axis=1)
        self._has_enough_data = len(columns) >= 2 and self._column_matrix.shape[1] >= _MIN_ROWS

    @cached_property
    def collinear_fraction(self) -> float:
        """The fraction of rows that lie on the line segment between two other rows."""
        if not self._has_enough_data:
            return 0.0
        subsample = _subsample_rows(self._column_matrix)
        # Allow for rounding in the file, and for integer columns that were cast back to integers.
        tolerance = 1.01 * _infer_resolution(subsample) + 2e-5 * np.abs(subsample).max(axis=1)
        tolerance += 1e-4 * _compute_std(subsample)
        is_between = [
            _is_between_neighbors(offsets / tolerance) for offsets in self._neighbor_offsets
        ]
        return float(np.logical_or(*is_between).mean())

    @cached_property
    def near_duplicate_fraction(self) -> float:
        """The fraction of rows whose sorted neighbor distances have a discontinuity near zero."""
        if not self._has_enough_data or len(self._column_matrix) < 4:
            return 0.0
        distances = np.sort(
            np.linalg.norm(self._neighbor_offsets[0] / _compute_std(self._column_matrix), axis=2),
            axis=1,
        )
        current_distances, next_distances = distances[:, :-1], distances[:, 1:]
        return float(
            ((current_distances > 0) & (current_distances < 0.5 * next_distances))
            .any(axis=1)
            .mean()
        )

    @cached_property
    def distance_ratios(self) -> list[float]:
        """The median ratio of the distances to the 1st and the 40th nearest neighbor.

        The first ratio uses standardized columns, and the second uses unscaled columns.
        """
        unique_rows = np.unique(self._column_matrix, axis=1)
        if unique_rows.shape[1] < max(
            1.5 * _DENSITY_NEIGHBOR_COUNT, 0.7 * self._column_matrix.shape[1]
        ):
            return [np.nan, np.nan]  # too few rows, or too many duplicates
        median_ratios = []
        for scale in _compute_scales(unique_rows):
            offsets = _compute_neighbor_offsets(unique_rows, scale, _DENSITY_NEIGHBOR_COUNT)
            distances = np.sort(np.linalg.norm(offsets / scale, axis=2), axis=1)
            median_ratios.append(float(np.median(distances[:, 1] / distances[:, -1])))
        return median_ratios

    @cached_property
    def _neighbor_offsets(self) -> list[Floats]:
        return [
            _compute_neighbor_offsets(self._column_matrix, scale, _NEIGHBOR_COUNT)
            for scale in _compute_scales(self._column_matrix)
        ]


def _infer_resolution(column_matrix: Floats) -> Floats:
    """Return the resolution, such as 0.01, of each column in `column_matrix`.

    The resolution is the unit of the last decimal place, or 0 for a column with more than six
    decimals.
    """
    resolutions = 10.0 ** -np.arange(7)
    unit_multiples = column_matrix[:, :, np.newaxis] / resolutions
    is_multiple = ~(np.abs(unit_multiples - np.rint(unit_multiples)) > 1e-3).any(axis=1)
    return np.asarray(
        np.where(is_multiple.any(axis=1), resolutions[is_multiple.argmax(axis=1)], 0.0)
    )


def _subsample_rows(column_matrix: Floats) -> Floats:
    return column_matrix[:, :: column_matrix.shape[1] // _SAMPLE_SIZE + 1]


def _compute_std(column_matrix: Floats) -> Floats:
    std = _subsample_rows(column_matrix).std(axis=1)
    return np.where(std > 0, std, 1.0)


def _compute_scales(column_matrix: Floats) -> tuple[Floats, Floats]:
    """Return the column scales of `column_matrix` for standardized and for raw distances.

    A resampler may use either distance.
    """
    std = _compute_std(column_matrix)
    return std, np.full(len(std), std.max())


def _compute_neighbor_offsets(column_matrix: Floats, scale: Floats, n_neighbors: int) -> Floats:
    """Return the vectors from sampled rows of `column_matrix` to their `n_neighbors` neighbors.

    The nearest rows are found after each column is divided by its `scale`. The result has shape
    (n_sampled_rows, n_neighbors + 1, n_columns), and includes each row itself.
    """
    points = column_matrix.T
    means = _subsample_rows(column_matrix).mean(axis=1, keepdims=True)
    scaled_matrix = (column_matrix - means) / scale[:, np.newaxis]
    scaled_matrix = scaled_matrix.clip(-1e6, 1e6, out=scaled_matrix).astype(np.float32)
    half_squared_norms = np.einsum("ij,ij->j", scaled_matrix, scaled_matrix) / 2
    anchor_count = min(len(points), 120 if len(points) < 20_000 else 12)
    anchor_indices = np.random.default_rng(0).choice(len(points), anchor_count, replace=False)
    neighbor_indices = [
        np.argpartition(
            half_squared_norms - scaled_matrix[:, anchor_index] @ scaled_matrix, n_neighbors
        )[: n_neighbors + 1]
        for anchor_index in anchor_indices
    ]
    offsets: Floats = points[np.array(neighbor_indices)] - points[anchor_indices, np.newaxis]
    return offsets


def _is_between_neighbors(offsets: Floats) -> Mask:
    """Return the mask of the rows that are significantly collinear with two of their neighbors.

    `offsets` are in units of the rounding tolerance.
    """
    first_indices, second_indices = np.triu_indices(offsets.shape[1], 1)
    segment_start, segment_vector = (
        offsets[:, first_indices],
        offsets[:, second_indices] - offsets[:, first_indices],
    )
    with np.errstate(all="ignore"):
        interpolation_factor = -(segment_start * segment_vector).sum(axis=2) / (
            segment_vector**2
        ).sum(axis=2)
        distance_from_line = np.abs(
            segment_start + interpolation_factor[..., np.newaxis] * segment_vector
        ).max(axis=2)
    # One column determines the position on the line. Each other column is an independent test.
    log_lengths = np.log10(np.maximum(np.abs(segment_vector) / 2, 1))
    log_probability = log_lengths.max(axis=2) - log_lengths.sum(axis=2)
    is_on_segment = (
        (distance_from_line <= 1.5)
        & (np.abs(interpolation_factor - 0.5) < 0.48)
        & (log_probability < -2.5)
    )
    is_between: Mask = is_on_segment.any(axis=1)
    return is_between


_INDEPENDENT_ROWS_HINT = (
    t"To treat the rows as independent anyway, pass {Option('group', NO_GROUPS)}."
)
_SYNTHETIC_SAMPLES = Diagnostic(
    "synthetic-samples",
    t"as after SMOTE. Models would be tested on interpolations of their training rows. Use the "
    t"table from before oversampling, and choose a resampler in the study. "
    t"{_INDEPENDENT_ROWS_HINT}",
)


def detect_oversampling(
    columns: Sequence[Variable], y: Ints, classes: Sequence[str], *, is_grouped: bool
) -> Diagnostic | None:
    """Return a diagnostic if a class of `y` has synthetic or near-duplicate rows.

    Such rows in `columns` bias the held-out metrics upwards. `classes` are the class labels. If
    `is_grouped` is True, the near-duplicate and density tests are skipped.
    """
    numeric_columns = [column for column in columns if column.levels is None][:_MAX_COLUMNS]
    continuous_columns, class_counts = _select_continuous_columns(numeric_columns), np.bincount(y)

    @cache
    def compute_statistics(class_code: int) -> _NeighborStatistics:
        return _NeighborStatistics(continuous_columns, np.flatnonzero(y == class_code))

    for class_code in np.flatnonzero(
        (class_counts >= _MIN_ROWS) & (class_counts < 0.7 * len(y))
    ).tolist():
        class_description = f"rows of class {quote_value(classes[class_code])}"
        other_classes = [
            other_class for other_class in range(len(class_counts)) if other_class != class_code
        ]
        collinear_fraction = compute_statistics(class_code).collinear_fraction
        is_frequent = collinear_fraction >= (0.1 if len(continuous_columns) > 3 else 0.3)
        if is_frequent and any(
            collinear_fraction > 4 * compute_statistics(other_class).collinear_fraction
            for other_class in other_classes
        ):
            return Diagnostic(
                "collinear-rows",
                t"about {collinear_fraction:.0%} of the {class_description} lie on a straight "
                t"line between two others of their class, {_SYNTHETIC_SAMPLES}",
            )
        if (
            not is_grouped
            and (near_duplicate_fraction := compute_statistics(class_code).near_duplicate_fraction)
            >= 0.7
        ):
            return Diagnostic(
                "near-duplicate-rows",
                t"about {near_duplicate_fraction:.0%} of the {class_description} are "
                t"near-duplicates of a few others, as with one patient's visits, or oversampling "
                t"with added noise. Models would be tested on near-duplicates of their training "
                t"rows. Name the patient column with {Option('group')}, or use the table from "
                t"before oversampling. {_INDEPENDENT_ROWS_HINT}",
            )
        interpolated_columns = _find_interpolated_columns(numeric_columns, y == class_code)
        if len(interpolated_columns) > 1:
            return Diagnostic(
                "interpolated-values",
                t"in {format_list(map(quote_value, interpolated_columns), 3)}, "
                t"{class_description} have values between those of the other rows, "
                t"{_SYNTHETIC_SAMPLES}",
            )
        equal_size_classes = [
            other_class
            for other_class in other_classes
            if class_counts[other_class] == class_counts[class_code]
        ]
        if not is_grouped and any(
            _has_higher_class_density(numeric_columns, y, class_code, other_class)
            for other_class in equal_size_classes
        ):
            return Diagnostic(
                "dense-balanced-class",
                t"the classes are exactly equal in size, and the {class_description} are far "
                t"closer to each other than the rest are, {_SYNTHETIC_SAMPLES}",
            )
    return None


def _select_continuous_columns(numeric_columns: Sequence[Variable]) -> list[Floats]:
    """Return the high-cardinality, mostly observed `numeric_columns`, by descending cardinality."""
    subsample = pd.DataFrame(
        dict(enumerate(_subsample_values(column.values) for column in numeric_columns))
    )
    distinct_counts = subsample.nunique()[subsample.isna().mean() < 0.01]
    column_indices = (
        distinct_counts[distinct_counts >= _MIN_DISTINCT_VALUES]
        .sort_values(ascending=False, kind="stable")
        .index
    )
    if len(column_indices) < 2:
        return []
    # Monotonically related columns, such as age and its square, are locally collinear too.
    rank_correlations = np.abs(
        np.corrcoef(subsample[column_indices].rank().fillna(len(subsample) / 2).T)
    )
    is_redundant = np.tril(rank_correlations > 0.95, -1).any(axis=1)
    return [
        numeric_columns[index].values
        for index in column_indices[~is_redundant][:_MAX_CONTINUOUS_COLUMNS]
    ]


def _find_interpolated_columns(numeric_columns: Sequence[Variable], is_in_class: Mask) -> list[str]:
    """Return the names of the `numeric_columns` in which one class has extra decimal places.

    `is_in_class` is the mask of the rows of that class, which is compared with all other rows.
    """
    class_rows = _subsample_values(np.flatnonzero(is_in_class))
    other_rows = _subsample_values(np.flatnonzero(~is_in_class))
    column_names = []
    for column in numeric_columns if len(other_rows) >= 50 else ():
        class_values, other_values = column.values[class_rows], column.values[other_rows]
        resolution = _infer_resolution(other_values[np.newaxis])[0]
        if resolution >= 0.01 and np.fmin.reduce(other_values) < np.fmax.reduce(other_values):
            off_grid_values = class_values[
                np.abs(class_values / resolution - np.rint(class_values / resolution)) > 1e-3
            ]
            # Oversampling keeps the original rows, so some values stay on the grid.
            is_interpolated = (
                0.1 * len(class_values) <= len(off_grid_values) <= 0.98 * len(class_values)
            )
            if (
                is_interpolated
                and len(np.unique(off_grid_values % resolution)) >= 10
                and np.isnan(other_values).mean() < 0.01
            ):
                column_names.append(column.name)
    return column_names


def _has_higher_class_density(
    numeric_columns: Sequence[Variable], y: Ints, class_code: int, other_class: int
) -> bool:
    """Return True if the rows of `class_code` are denser than those of `other_class`.

    `y` contains the class codes, and distances are measured in the complete `numeric_columns`. The
    standardized and raw `distance_ratios` of `class_code` must be below 0.65 and 0.55 times those
    of `other_class`, respectively. This detects interpolated rows that were truncated to integers,
    and so are not exactly collinear.
    """
    complete_columns = [
        column.values for column in numeric_columns if not np.isnan(column.values).any()
    ]
    if len(complete_columns) < 3 or len(y) > _MAX_DENSITY_ROWS:
        return False
    class_ratios, other_ratios = (
        _NeighborStatistics(complete_columns, np.flatnonzero(y == code)).distance_ratios
        for code in (class_code, other_class)
    )
    return bool(
        class_ratios[0] < 0.65 * other_ratios[0] and class_ratios[1] < 0.55 * other_ratios[1]
    )


def _subsample_values(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // _SAMPLE_SIZE + 1]
