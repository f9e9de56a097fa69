"""Descriptive statistics of a dataset: class balance, per-feature profiles and correlations."""

import warnings
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data.dataset import Dataset
from mcdm_bc.data.variable import format_cell
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, quote_value
from mcdm_bc.io import map_column_blocks
from mcdm_bc.metrics.roc import compute_histogram_auc
from mcdm_bc.statistics.intervals import MinimumSampleSize

_MAX_SCREENED_ROWS = 100_000
_COLUMNS_PER_BLOCK = 500
_MIN_COMPLETE_ROWS = 10  # in which both features of a pair are observed
_PAIR_COLUMNS = ["a", "b", "rows", "pearson", "pearson_p", "spearman", "spearman_p"]
HISTOGRAM_BIN_COUNT = 10
_FOLD_COUNT = 5
_EXPECTED_AUCS = (0.7, 0.8, 0.9)
_MIN_DOMINANCE_AUC = 0.8
_MAX_DOMINANCE_ROWS = 20_000
_MIN_OUTLIER_TEST_VALUES = 20
_MAX_DIXON_RATIO = 2 / 3  # at this ratio, the distance is twice the range of the other values


def find_correlated_pairs(frame: pd.DataFrame, max_pairs: int = 10) -> pd.DataFrame:
    """Return the `max_pairs` column pairs of `frame` with the largest absolute Pearson correlation.

    Each pair is computed on the rows in which both values are observed.
    """
    from scipy import stats

    feature_matrix = frame.to_numpy()
    pair_records = []
    for index_a, index_b in _find_candidate_pairs(feature_matrix, max_pairs):
        is_complete = ~np.isnan(feature_matrix[:, index_a]) & ~np.isnan(feature_matrix[:, index_b])
        values_a, values_b = (
            feature_matrix[is_complete, index_a],
            feature_matrix[is_complete, index_b],
        )
        with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
            test_results = *stats.pearsonr(values_a, values_b), *stats.spearmanr(values_a, values_b)
        pair_records.append(
            (
                frame.columns[index_a],
                frame.columns[index_b],
                int(is_complete.sum()),
                *map(float, test_results),
            )
        )
    pair_table = pd.DataFrame(pair_records, columns=_PAIR_COLUMNS).dropna()
    return pair_table.sort_values(
        "pearson", key=abs, ascending=False, kind="stable", ignore_index=True
    )


def _find_candidate_pairs(feature_matrix: Floats, max_pairs: int) -> list[tuple[int, int]]:
    """Return the indices of the `max_pairs` most correlated column pairs of `feature_matrix`.

    The correlations are computed on at most `_MAX_SCREENED_ROWS` sampled rows.
    """
    if len(feature_matrix) > _MAX_SCREENED_ROWS:
        feature_matrix = feature_matrix[
            np.random.default_rng(0).choice(len(feature_matrix), _MAX_SCREENED_ROWS, replace=False)
        ]
    if feature_matrix.shape[1] < 2 or len(feature_matrix) < _MIN_COMPLETE_ROWS:
        return []
    normalized_values, observed_mask = _standardize_columns(feature_matrix)
    top_pairs: list[tuple[float, int, int]] = []
    for block_start in range(0, feature_matrix.shape[1], _COLUMNS_PER_BLOCK):
        correlations = _compute_absolute_correlations(
            normalized_values[:, block_start:],
            None if observed_mask is None else observed_mask[:, block_start:],
        )
        block_column_count = len(correlations)
        correlations[:, :block_column_count] = np.triu(correlations[:, :block_column_count], 1)
        # The top pairs are in the rows with the largest maxima.
        for index_a in np.argsort(-correlations.max(axis=1), kind="stable")[:max_pairs].tolist():
            if len(top_pairs) == max_pairs and correlations[index_a].max() < -top_pairs[-1][0]:
                break
            for index_b in np.argsort(-correlations[index_a], kind="stable")[:max_pairs].tolist():
                if correlations[index_a, index_b] > 0:
                    top_pairs.append(
                        (
                            -float(correlations[index_a, index_b]),
                            block_start + index_a,
                            block_start + index_b,
                        )
                    )
            top_pairs = sorted(top_pairs)[:max_pairs]
    return [(index_a, index_b) for _, index_a, index_b in top_pairs]


def _standardize_columns(
    feature_matrix: Floats,
) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
    """Return the columns of `feature_matrix`, centered and scaled to unit norm.

    Missing values become 0. Also return the mask of observed cells as floats, or None if no value
    is missing.
    """
    is_observed = ~np.isnan(feature_matrix)
    with np.errstate(all="ignore"):
        centered_values = feature_matrix - np.nansum(feature_matrix, axis=0) / is_observed.sum(
            axis=0
        )
        normalized_values = np.nan_to_num(
            centered_values / np.sqrt(np.nansum(centered_values**2, axis=0))
        )
    observed_mask = None if is_observed.all() else is_observed.astype(np.float32)
    return normalized_values.astype(np.float32), observed_mask


def _compute_absolute_correlations(
    normalized_values: NDArray[np.float32], observed_mask: NDArray[np.float32] | None
) -> NDArray[np.float32]:
    """Return absolute correlations between the columns of `normalized_values`.

    The first `_COLUMNS_PER_BLOCK` columns are correlated with all columns. `observed_mask` marks
    the non-missing cells, or is None if no cell is missing.
    """
    block_values = normalized_values[:, :_COLUMNS_PER_BLOCK].T
    dot_products: NDArray[np.float32] = block_values @ normalized_values
    if observed_mask is None:
        return np.abs(dot_products, out=dot_products)
    block_mask = observed_mask[:, :_COLUMNS_PER_BLOCK].T
    row_counts = block_mask @ observed_mask
    sum_a, sum_b = block_values @ observed_mask, block_mask @ normalized_values
    with np.errstate(all="ignore"):
        variance_product = (block_values**2 @ observed_mask - sum_a**2 / row_counts) * (
            block_mask @ normalized_values**2 - sum_b**2 / row_counts
        )
        correlations = np.abs(dot_products - sum_a * sum_b / row_counts) / np.sqrt(variance_product)
    return np.asarray(
        np.where((row_counts >= _MIN_COMPLETE_ROWS) & (variance_product > 1e-10), correlations, 0)
    )


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """The univariate statistics of one feature. `missing`, `distinct` and `outliers` are counts."""

    name: str
    kind: str
    missing: int
    distinct: int
    outliers: int | None  # beyond 1.5 interquartile ranges from the quartiles
    auc: float  # univariate, on the rows where it is observed; NaN if undefined
    direction: str | None  # "higher" or "lower" in the positive class
    min: float  # NaN for a categorical feature, and so is `max`
    max: float
    histogram: Ints  # sample counts, of shape (n_classes, n_bins)


@dataclass(frozen=True, eq=False)
class Profile:
    """The feature profiles, correlations and class balance of `dataset`."""

    dataset: Dataset
    features: tuple[FeatureProfile, ...]
    correlated_pairs: pd.DataFrame
    parameter_count: int

    @property
    def imbalance_ratio(self) -> float:
        """The size of the largest class divided by that of the smallest."""
        class_counts = self.dataset.class_counts.values()
        return max(class_counts) / min(class_counts)

    @property
    def imbalance_degree(self) -> str:
        """The category of the minority fraction, as in Table 1 of Sakri and Basheer (2023)."""
        class_counts = self.dataset.class_counts.values()
        minority_fraction = min(class_counts) / (min(class_counts) + max(class_counts))
        if minority_fraction < 0.2:
            return "extreme" if minority_fraction < 0.01 else "moderate"
        return "mild" if minority_fraction <= 0.4 else "balanced"

    @property
    def events_per_feature(self) -> float:
        return min(self.dataset.class_counts.values()) / max(len(self.features), 1)

    @property
    def events_per_parameter(self) -> float:
        return min(self.dataset.class_counts.values()) / max(self.parameter_count, 1)

    @property
    def sample_sizes(self) -> dict[float | None, MinimumSampleSize]:
        """The required sample size by expected AUC, or {} unless there are two classes.

        The key None maps to the default sample size, for an unspecified AUC.
        """
        if len(self.dataset.classes) != 2 or not self.parameter_count:
            return {}
        design_arguments = self.parameter_count, float(self.dataset.y.mean())
        default_sample_size: dict[float | None, MinimumSampleSize] = {
            None: MinimumSampleSize.from_assumed_r2(*design_arguments)
        }
        return default_sample_size | {
            auc: MinimumSampleSize.from_auc(*design_arguments, auc) for auc in _EXPECTED_AUCS
        }

    def select_top_features(
        self, max_features: int, kind: str | None = None
    ) -> list[FeatureProfile]:
        """Return up to `max_features` features of `kind` with the highest AUC, in column order."""
        features = [feature for feature in self.features if kind in (None, feature.kind)]
        indices_by_auc = np.argsort([-feature.auc for feature in features], kind="stable")
        return [features[index] for index in np.sort(indices_by_auc[:max_features])]


def compute_profile(dataset: Dataset) -> Profile:
    correlated_pairs = find_correlated_pairs(dataset.X.select_dtypes("float64"))
    return Profile(
        dataset,
        tuple(_compute_feature_profiles(dataset)),
        correlated_pairs,
        dataset.parameter_count,
    )


def _compute_feature_profiles(
    dataset: Dataset, row_slice: slice = slice(None)
) -> list[FeatureProfile]:
    y, n_classes = dataset.y[row_slice], len(dataset.classes)
    groups = np.arange(len(y)) if dataset.groups is None else dataset.groups[row_slice]
    fold_indices = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLD_COUNT
    X = dataset.X.iloc[row_slice]
    numeric_columns = X.select_dtypes("float64")

    def describe_block(column_range: range) -> list[FeatureProfile]:
        return _describe_numeric_features(
            numeric_columns.iloc[:, column_range.start : column_range.stop], y, n_classes
        )

    profiles_by_name = {
        profile.name: profile
        for profile in map_column_blocks(describe_block, range(numeric_columns.shape[1]), len(y))
    }
    for name, cells in X.select_dtypes("category").items():
        profiles_by_name[name] = _describe_categorical_feature(
            name, cells.array, y, n_classes, fold_indices
        )
    return [profiles_by_name[name] for name in X.columns.tolist()]


def _describe_numeric_features(
    frame: pd.DataFrame, y: Ints, n_classes: int
) -> list[FeatureProfile]:
    """Return the profile of each column of the numeric `frame`.

    `y` contains the codes of the `n_classes` classes. The intermediate arrays have shape
    (n_columns, n_rows), with each column sorted and its missing values last.
    """
    column_matrix = frame.to_numpy().T
    sort_indices = column_matrix.argsort(axis=1)
    column_matrix = np.take_along_axis(column_matrix, sort_indices, axis=1)
    is_observed = ~np.isnan(column_matrix)
    dense_ranks = (np.diff(column_matrix, axis=1, prepend=column_matrix[:, :1]) > 0).cumsum(axis=1)
    observed_counts = is_observed.sum(axis=1)
    distinct_counts = np.where(observed_counts > 0, dense_ranks[:, -1] + 1, 0)
    class_offsets = np.arange(len(column_matrix))[:, np.newaxis] * n_classes
    column_class_indices = (class_offsets + y[sort_indices])[is_observed]

    def count_by_class(bin_indices: Ints, bin_count: int) -> Ints:
        contingency_table = _build_contingency_table(
            column_class_indices,
            bin_indices[is_observed],
            len(column_matrix) * n_classes,
            bin_count,
        )
        return contingency_table.reshape(len(column_matrix), n_classes, bin_count)

    contingency_table = count_by_class(dense_ranks, distinct_counts.max())
    total_counts = contingency_table.sum(axis=1)
    aucs = np.array(
        [
            compute_histogram_auc(
                contingency_table[:, class_code], total_counts - contingency_table[:, class_code]
            )
            for class_code in _get_scored_classes(n_classes)
        ]
    )
    directions = np.full(len(column_matrix), None)
    if n_classes == 2:
        directions[aucs[0] > 0.5], directions[aucs[0] < 0.5] = "higher", "lower"
    q1, q3 = _compute_quantiles(column_matrix, observed_counts, 0.25, 0.75)
    outlier_counts = (
        (column_matrix < q1 - 1.5 * (q3 - q1)) | (column_matrix > q3 + 1.5 * (q3 - q1))
    ).sum(axis=1)
    histogram_bins = np.where(
        distinct_counts[:, np.newaxis] > HISTOGRAM_BIN_COUNT,
        _assign_bins(column_matrix, observed_counts),
        dense_ranks,
    )
    column_statistics = (
        len(y) - observed_counts,
        distinct_counts,
        outlier_counts,
        (0.5 + abs(aucs - 0.5)).mean(axis=0),
        directions,
        np.fmin.reduce(column_matrix, axis=1),
        np.fmax.reduce(column_matrix, axis=1),
    )
    histograms = [
        histogram[:, :distinct_count]
        for histogram, distinct_count in zip(
            count_by_class(histogram_bins, HISTOGRAM_BIN_COUNT), distinct_counts, strict=True
        )
    ]
    field_values = (
        frame.columns.tolist(),
        repeat("numeric"),
        *(statistic.tolist() for statistic in column_statistics),
    )
    return list(map(FeatureProfile, *field_values, histograms, strict=False))


def _compute_quantiles(
    sorted_values: Floats, observed_counts: Ints, *probabilities: float
) -> Floats:
    """Return the quantiles of `sorted_values` at `probabilities`.

    `observed_counts` is the number of non-missing values per column. The result has shape
    (n_probabilities, n_columns, 1). `np.nanquantile` would loop over the columns.
    """
    fractional_indices = np.outer(probabilities, (observed_counts - 1).clip(0))
    column_indices = np.arange(len(sorted_values))
    lower_values = sorted_values[column_indices, fractional_indices.astype(int)]
    upper_values = sorted_values[column_indices, np.ceil(fractional_indices).astype(int)]
    return np.asarray(lower_values + (upper_values - lower_values) * (fractional_indices % 1))[
        ..., np.newaxis
    ]


def _assign_bins(sorted_values: Floats, observed_counts: Ints) -> Ints:
    """Return the histogram bin index of each of `sorted_values`.

    `observed_counts` is the number of non-missing values per column. The bins span the 1st to the
    99th percentile.
    """
    minimum, lower_bound, upper_bound, maximum = _compute_quantiles(
        sorted_values, observed_counts, 0, 0.01, 0.99, 1
    )
    lower_bound, upper_bound = np.where(
        lower_bound < upper_bound, (lower_bound, upper_bound), (minimum, maximum)
    )
    bin_width = (upper_bound - lower_bound) / HISTOGRAM_BIN_COUNT
    # Integer columns need an integer bin width, or bins would cover unequal numbers of values.
    is_integer = ~(sorted_values > np.floor(sorted_values)).any(axis=1, keepdims=True)
    lower_bound, bin_width = np.where(
        is_integer,
        (np.floor(lower_bound), np.ceil((upper_bound - lower_bound + 1) / HISTOGRAM_BIN_COUNT)),
        (lower_bound, bin_width),
    )
    with np.errstate(all="ignore"):
        return np.asarray(
            np.clip((sorted_values - lower_bound) / bin_width, 0, HISTOGRAM_BIN_COUNT - 1).astype(
                np.intp
            )
        )


def _describe_categorical_feature(
    feature_name: str, cells: pd.Categorical, y: Ints, n_classes: int, fold_indices: Ints
) -> FeatureProfile:
    is_observed = cells.codes >= 0
    level_count = len(cells.categories)
    fold_tables = _build_contingency_table(
        fold_indices[is_observed] * n_classes + y[is_observed],
        cells.codes[is_observed],
        _FOLD_COUNT * n_classes,
        level_count,
    ).reshape(_FOLD_COUNT, n_classes, level_count)
    contingency_table = fold_tables.sum(axis=0)
    # Cross-validated, because the in-sample AUC of a column with hundreds of levels is inflated.
    aucs = [
        _compute_held_out_auc(contingency_table - test_table, test_table, class_code)
        for test_table in fold_tables
        for class_code in _get_scored_classes(n_classes)
    ]
    valid_aucs = [auc for auc in aucs if not np.isnan(auc)]
    auc = float(np.mean(valid_aucs)) if valid_aucs else np.nan
    top_level_indices = np.sort(
        np.argsort(-contingency_table.sum(axis=0), kind="stable")[:HISTOGRAM_BIN_COUNT]
    )
    missing_count = int((~is_observed).sum())
    return FeatureProfile(
        feature_name,
        "categorical",
        missing_count,
        level_count,
        None,
        auc,
        None,
        np.nan,
        np.nan,
        contingency_table[:, top_level_indices],
    )


def _get_scored_classes(n_classes: int) -> range:
    """Return the class codes whose one-vs-rest AUCs are averaged.

    If `n_classes` is 2, the only code is 1.
    """
    return range(1, 2) if n_classes == 2 else range(n_classes)


def _build_contingency_table(
    row_indices: Ints, column_indices: Ints, n_rows: int, n_columns: int
) -> Ints:
    return np.bincount(
        row_indices * n_columns + column_indices, minlength=n_rows * n_columns
    ).reshape(n_rows, n_columns)


def _compute_held_out_auc(train_table: Ints, test_table: Ints, class_code: int) -> float:
    """Return the AUC on `test_table` of the smoothed class rates in `train_table`.

    The rates are computed per level. Both tables contain sample counts, with shape (n_classes,
    n_levels). `class_code` is the code of the positive class.
    """
    prevalence = train_table[class_code].sum() / max(train_table.sum(), 1)
    level_rates, rate_indices = np.unique(
        (train_table[class_code] + prevalence) / (train_table.sum(axis=0) + 1), return_inverse=True
    )
    positive_counts, total_counts = (
        np.bincount(rate_indices, level_counts, len(level_rates))
        for level_counts in (test_table[class_code], test_table.sum(axis=0))
    )
    return float(compute_histogram_auc(positive_counts, total_counts - positive_counts))


def detect_isolated_values(profile: Profile) -> list[Diagnostic]:
    """Return a diagnostic for each feature of `profile` whose minimum or maximum is an outlier.

    An extreme value is an outlier if Dixon's ratio r10, its distance to the nearest value divided
    by the range, exceeds `_MAX_DIXON_RATIO`.
    """
    dataset, diagnostics = profile.dataset, []
    for feature in profile.features:
        # Without 3 distinct values, the feature is an indicator, which may be 1 in a single row.
        if not feature.outliers or feature.distinct < 3:
            continue
        feature_values = dataset.X[feature.name].to_numpy()
        observed_values = feature_values[~np.isnan(feature_values)]
        if len(observed_values) < _MIN_OUTLIER_TEST_VALUES:
            continue
        minimum, second_smallest, second_largest, maximum = np.partition(
            observed_values, [0, 1, -2, -1]
        )[[0, 1, -2, -1]]
        if max(second_smallest - minimum, maximum - second_largest) <= _MAX_DIXON_RATIO * (
            maximum - minimum
        ):
            continue
        is_minimum_isolated = second_smallest - minimum > maximum - second_largest
        isolated_value, *other_range = (
            (minimum, second_smallest, maximum)
            if is_minimum_isolated
            else (maximum, minimum, second_largest)
        )
        row_number = dataset.metadata.row_numbers[(feature_values == isolated_value).argmax()]
        feature_name, value_text = feature.name, format_cell(isolated_value)
        diagnostics.append(
            Diagnostic(
                "isolated-value",
                t"{quote_value(feature_name)} is {Cell(value_text)} in row {row_number}, but its "
                t"other values range from {Cell(' to '.join(map(format_cell, other_range)))}. If "
                t"that is an error, pass "
                t"{Option('recode', f'{feature_name}:{value_text}=NUMBER')} or "
                t"{Option('missing', f'{feature_name}={value_text}')}.",
            )
        )
    return diagnostics


def detect_dominant_feature(dataset: Dataset, best_auc: float) -> list[Diagnostic]:
    """Return a diagnostic if the ROC AUC of one feature of `dataset` is close to `best_auc`.

    With 0.5 subtracted from each AUC, the highest feature AUC must be at least 85% of `best_auc`,
    and the second-highest at most 75% of the highest.
    """
    if not best_auc >= _MIN_DOMINANCE_AUC or dataset.X.shape[1] < 2:
        return []
    feature_profiles = _compute_feature_profiles(
        dataset, slice(None, None, len(dataset.y) // _MAX_DOMINANCE_ROWS + 1)
    )
    eligible_features = [
        feature
        for feature in feature_profiles
        if feature.auc >= 0 and feature.missing < 0.2 * min(len(dataset.y), _MAX_DOMINANCE_ROWS)
    ]
    auc_name_pairs = sorted(
        ((feature.auc, feature.name) for feature in eligible_features), reverse=True
    )
    (top_auc, top_feature_name), (runner_up_auc, _) = [*auc_name_pairs, (0.5, ""), (0.5, "")][:2]
    if top_auc - 0.5 < 0.85 * (best_auc - 0.5) or runner_up_auc - 0.5 > 0.75 * (top_auc - 0.5):
        return []
    return [
        Diagnostic(
            "dominant-feature",
            t"{quote_value(top_feature_name)} alone has an AUC of {top_auc:.2f}, close to the "
            t"best candidate's {best_auc:.2f}; the next column has {runner_up_auc:.2f}. If it is "
            t"not known at prediction time, the scores are inflated by target leakage: pass "
            t"{Option('drop', top_feature_name)}.",
        )
    ]
