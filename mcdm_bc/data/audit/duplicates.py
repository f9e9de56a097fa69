"""Detection of duplicated samples, as distinct from rows that are equal by chance.

A repeated row is tested against its expected repeat count, assuming independent columns. In a
low-cardinality table, many repeats are probable and occur in every class. A duplicate is an
improbable repeat.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.variable import Variable

# Thresholds on a row's expected number of chance repeats.
_PLAUSIBLE_REPEAT_COUNT = 1.0
_UNLIKELY_REPEAT_COUNT = 0.02
_NEGLIGIBLE_REPEAT_COUNT = 1e-9

_MIN_DUPLICATED_FRACTION = 0.05  # of a class's distinct rows, to count it as oversampled
_MAX_CROSS_CLASS_FRACTION = 0.2  # of a class's distinct rows that also occur in another class
_PREFILTER_COLUMN_COUNT = 3
_HASH_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # as in SplitMix64


def hash_rows(columns: Sequence[Variable]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row of `columns`."""
    hashes = np.zeros(len(columns[0].values), dtype=np.uint64)
    for column in columns:
        hashes ^= column.bits
        for multiplier in _HASH_MULTIPLIERS:
            hashes ^= hashes >> np.uint64(32)
            hashes *= multiplier
    return hashes


def find_duplicates(columns: Sequence[Variable], y: Ints) -> Ints | None:
    """Return the index of each row's first occurrence in `columns`, or None without duplicates.

    The first occurrence is the first equal row with the same class in `y`. A row that is not a
    duplicate maps to its own index.
    """
    row_indices = _find_repeated_rows(columns)
    if not row_indices.size:
        return None
    repeated_rows = pd.DataFrame(
        {
            "key": hash_rows([column.take(row_indices) for column in columns]),
            "class": y[row_indices],
        }
    )
    first_indices = (
        pd.Series(row_indices)
        .groupby([repeated_rows["key"], repeated_rows["class"]])
        .transform("first")
    )
    original_indices = np.arange(len(y))
    original_indices[row_indices] = first_indices
    is_first_occurrence = original_indices == np.arange(len(y))
    is_in_other_class = np.zeros(len(y), dtype=bool)
    is_in_other_class[row_indices] = repeated_rows.groupby("key")["class"].transform("nunique") > 1
    cross_class_fraction = max(
        is_in_other_class[is_first_occurrence & (y == class_code)].mean()
        for class_code in np.unique(y)
    )
    if cross_class_fraction > _MAX_CROSS_CLASS_FRACTION:
        return None
    is_duplicated = _mark_duplicated_rows(columns, y, original_indices, is_first_occurrence)
    return (
        np.where(is_duplicated[original_indices], original_indices, np.arange(len(y)))
        if is_duplicated.any()
        else None
    )


def find_training_duplicates(
    training_columns: Sequence[Variable], test_columns: Sequence[Variable]
) -> Mask:
    """Return the mask of the rows of `test_columns` that duplicate a training row.

    A row that equals a row of `training_columns` by chance is not a duplicate.
    """
    training_hashes, test_hashes = hash_rows(training_columns), hash_rows(test_columns)
    row_indices = np.flatnonzero(pd.Index(training_hashes).isin(test_hashes))
    duplicated_rows = row_indices[
        len(training_hashes) * _compute_row_probabilities(training_columns, row_indices)
        < _NEGLIGIBLE_REPEAT_COUNT
    ]
    is_duplicate: Mask = pd.Index(test_hashes).isin(training_hashes[duplicated_rows])
    return is_duplicate


def _compute_row_probabilities(columns: Sequence[Variable], row_indices: Ints) -> Floats:
    """Return the probability of each row in `row_indices`, for independent `columns`.

    Missing values are ignored, because missingness is correlated across columns.
    """
    probabilities = np.ones(len(row_indices))
    for column in columns:
        value_codes = pd.factorize(column.bits)[0]
        frequencies = np.bincount(value_codes)[value_codes[row_indices]] / len(value_codes)
        probabilities *= np.where(np.isnan(column.values[row_indices]), 1, frequencies)
        if (probabilities * len(value_codes) < _NEGLIGIBLE_REPEAT_COUNT).all():
            break
    return probabilities


def _find_repeated_rows(columns: Sequence[Variable]) -> Ints:
    """Return the indices of the rows that occur more than once in `columns`.

    A few high-cardinality columns usually distinguish all rows, so that the remaining columns need
    not be hashed.
    """
    columns_by_cardinality = sorted(
        columns[:100], key=lambda column: -len(pd.unique(column.bits[:1_000]))
    )
    row_indices = np.flatnonzero(
        _mask_repeated_values(hash_rows(columns_by_cardinality[:_PREFILTER_COLUMN_COUNT]))
    )
    if not row_indices.size:
        return row_indices
    return row_indices[
        _mask_repeated_values(hash_rows([column.take(row_indices) for column in columns]))
    ]


def _mask_repeated_values(hashes: NDArray[np.uint64]) -> Mask:
    sorted_hashes = np.sort(hashes)
    is_repeated: Mask = pd.Index(hashes).isin(
        sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    )
    return is_repeated


def _mark_duplicated_rows(
    columns: Sequence[Variable],
    y: Ints,
    original_indices: Ints,
    is_first_occurrence: Mask,
) -> Mask:
    """Return the mask of the rows in `is_first_occurrence` whose repeats are not due to chance.

    `original_indices` maps each row to its first occurrence. The probability of a repeat is
    estimated from `columns` within each class of `y`.
    """
    is_duplicated = np.zeros(len(y), dtype=bool)
    occurrence_counts = np.bincount(original_indices, minlength=len(y))
    repeated_rows = np.flatnonzero(occurrence_counts > 1)
    for class_code in np.unique(y[repeated_rows]):
        class_rows = np.flatnonzero(y == class_code)
        row_indices = repeated_rows[y[repeated_rows] == class_code]
        distinct_count = is_first_occurrence[class_rows].sum()
        class_columns = [column.take(class_rows) for column in columns]
        expected_repeats = distinct_count * _compute_row_probabilities(
            class_columns, np.searchsorted(class_rows, row_indices)
        )
        # Ignore rows with an outlying frequency, which may consist of default values.
        median_occurrence_count = np.median(
            occurrence_counts[class_rows][is_first_occurrence[class_rows]]
        )
        is_evidence = occurrence_counts[row_indices] <= max(20, 10 * median_occurrence_count)
        unlikely_count = (is_evidence & (expected_repeats < _UNLIKELY_REPEAT_COUNT)).sum()
        if unlikely_count >= max(3, _MIN_DUPLICATED_FRACTION * distinct_count):
            is_duplicated[row_indices] = expected_repeats < _PLAUSIBLE_REPEAT_COUNT
        elif (is_evidence & (expected_repeats < _NEGLIGIBLE_REPEAT_COUNT)).all():
            is_duplicated[row_indices] = True
    return is_duplicated


# The checks below use near-duplicates: rows that agree in all columns but one. Rows that are equal
# by chance have many near-duplicates, however the columns depend on each other. Duplication creates
# equal rows without creating near-duplicates.


_MAX_ROWS = 20_000
_MAX_COLUMNS = 60
_MIN_EXCESS = 0.15  # over the other classes, in the fraction of repeated rows and in kappa


def is_explained_by_chance(columns: Sequence[Variable], y: Ints, original_indices: Ints) -> bool:
    """Return True if chance explains the duplicates in each class of `y`.

    `original_indices` maps each row to its first occurrence. The expected number of duplicates is
    estimated from the near-duplicate rates in `columns`.
    """
    is_first_occurrence = original_indices == np.arange(len(y))
    unique_columns = _drop_recoded_columns(columns, int(is_first_occurrence.sum()) // 4)
    if len(unique_columns) < len(columns) and find_duplicates(unique_columns, y) is None:
        return True
    for class_code in np.unique(y[~is_first_occurrence]):
        row_indices = np.flatnonzero(is_first_occurrence & (y == class_code))
        if len(row_indices) > _MAX_ROWS or len(columns) > _MAX_COLUMNS:
            return False
        expected_repeats = 0.0
        for match_probability, match_counts in _iter_near_duplicate_counts(
            [column.take(row_indices) for column in columns]
        ):
            if match_probability < 0.5:
                expected_repeats = max(
                    expected_repeats,
                    match_counts.sum() / 2 * match_probability / (1 - match_probability),
                )
        duplicated_count = len(
            np.unique(original_indices[~is_first_occurrence & (y == class_code)])
        )
        if expected_repeats < 0.25 * duplicated_count:
            return False
    return True


def find_oversampled_class(columns: Sequence[Variable], y: Ints) -> int | None:
    """Return the code of a class in `y` that was oversampled by duplication, or None.

    This check covers `columns` of such low cardinality that no single repeat is improbable.
    """
    if not 3 <= len(columns) <= _MAX_COLUMNS:
        return None
    if len(_find_repeated_rows([column.take(slice(_MAX_ROWS)) for column in columns])) < 30:
        return None
    rng, class_counts = np.random.default_rng(0), np.bincount(y)
    for class_code in np.flatnonzero((class_counts >= 60) & (class_counts < 0.7 * len(y))).tolist():
        sample_size = min(class_counts[class_code], len(y) - class_counts[class_code], _MAX_ROWS)
        row_samples = (
            rng.permutation(np.flatnonzero(subset))[:sample_size]
            for subset in (y == class_code, y != class_code)
        )
        class_columns, other_columns = (
            [column.take(row_indices) for column in columns] for row_indices in row_samples
        )
        is_repeated_in_class, is_repeated_in_other_classes = (
            np.unique(hash_rows(subset), return_counts=True)[1] > 1
            for subset in (class_columns, other_columns)
        )
        if (
            is_repeated_in_class.sum() >= 15
            and is_repeated_in_class.mean() > is_repeated_in_other_classes.mean() + _MIN_EXCESS
        ):
            excess_kappas = _compute_conditional_kappas(class_columns) - np.nan_to_num(
                _compute_conditional_kappas(other_columns)
            )
            if np.fmin.reduce(excess_kappas) > _MIN_EXCESS:
                return int(class_code)
    return None


def _drop_recoded_columns(columns: Sequence[Variable], max_distinct_count: int) -> list[Variable]:
    """Return one column from each set of `columns` that are one-to-one recodings of each other.

    The matches of recoded columns are not independent. Columns with more than `max_distinct_count`
    distinct values are always kept.
    """
    column_by_partition = {}
    for column in columns:
        value_codes = pd.factorize(column.bits)[0]
        partition_key = (
            xxhash.xxh3_64_digest(value_codes)
            if value_codes.max() < max_distinct_count
            else column.name
        )
        column_by_partition[partition_key] = column
    return list(column_by_partition.values())


def _compute_conditional_kappas(columns: list[Variable]) -> Floats:
    """Return each column's Cohen's kappa between rows that agree in all the other `columns`."""
    duplicate_counts = _count_other_matches(hash_rows(columns))
    return np.array(
        [
            (
                (duplicate_counts[match_counts > 0] / match_counts[match_counts > 0]).mean()
                - match_probability
            )
            / (1 - match_probability)
            if match_counts.any() and match_probability < 0.9
            else np.nan
            for match_probability, match_counts in _iter_near_duplicate_counts(columns)
        ]
    )


def _iter_near_duplicate_counts(columns: list[Variable]) -> Iterator[tuple[float, Ints]]:
    """Yield the match probability and the near-duplicate counts for each of `columns`.

    The match probability is the probability that two rows are equal in the column. A row's
    near-duplicate count is the number of other rows that equal it in all the remaining columns.
    """
    column_hashes = [
        hash_rows([column]) * np.uint64(2 * column_index + 1)
        for column_index, column in enumerate(columns)
    ]
    row_hashes = np.sum(column_hashes, axis=0, dtype=np.uint64)
    for hashes in column_hashes:
        yield (
            _count_other_matches(hashes).mean() / len(hashes),
            _count_other_matches(row_hashes - hashes),
        )


def _count_other_matches(hashes: NDArray[np.uint64]) -> Ints:
    """Return, for each of `hashes`, the number of other entries with the same value."""
    hash_codes = pd.factorize(hashes)[0]
    match_counts: Ints = np.bincount(hash_codes)[hash_codes] - 1
    return match_counts
