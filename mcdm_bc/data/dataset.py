"""The audited `Dataset`, its content hash and its number of model parameters."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data.audit.groups import GroupingRule
from mcdm_bc.data.audit.rows import AuditFinding
from mcdm_bc.data.metadata import SampleMetadata
from mcdm_bc.data.schema import Schema
from mcdm_bc.data.variable import Variable, normalize_level
from mcdm_bc.diagnostics import Diagnostic

_BATCH_SIZE = 2_000
_MAX_LEVELS_FOR_RANK = 1_000
MAX_LEVELS = 30  # one-hot encoded per column; less frequent levels are pooled


def count_parameters(X: pd.DataFrame, max_levels: int) -> int:
    """Return the parameter count of a linear model on `X`, excluding the intercept.

    Each non-constant numeric column adds one parameter. Each categorical level that is linearly
    independent of the other levels adds one parameter. All but the `max_levels` most frequent
    levels are pooled.
    """
    numeric_columns = X.select_dtypes("float64")
    numeric_parameter_count = int((numeric_columns.max() > numeric_columns.min()).sum())
    codes_by_column = [
        _encode_by_frequency(cells, max_levels) for _, cells in X.select_dtypes("category").items()
    ]
    dummy_count = sum(int(column_codes.max()) for column_codes in codes_by_column)
    # With few rows per level, some levels would be linearly dependent by chance.
    can_use_rank = 0 < dummy_count <= min(_MAX_LEVELS_FOR_RANK, len(X) / 4)
    return numeric_parameter_count + (
        _compute_one_hot_rank(codes_by_column) - 1 if can_use_rank else dummy_count
    )


def _encode_by_frequency(cells: pd.Series, max_levels: int) -> Ints:
    """Return the frequency rank of each level in `cells`, 0 for the most frequent.

    The result has one rank per cell. Missing values count as a level, and ranks are capped at
    `max_levels`.
    """
    level_codes = cells.cat.codes.to_numpy(np.intp) + 1
    frequency_ranks = np.argsort(np.argsort(-np.bincount(level_codes), kind="stable"))
    return np.asarray(frequency_ranks.clip(max=max_levels).astype(np.int8)[level_codes])


def _compute_one_hot_rank(codes_by_column: list[Ints]) -> int:
    """Return the rank of the one-hot encoding of the level codes in `codes_by_column`.

    Rows are added in batches. Only rows that are not orthogonal to the current null space can
    increase the rank, so the others are skipped.
    """
    column_offsets = np.cumsum(
        [0, *(int(column_codes.max()) + 1 for column_codes in codes_by_column)]
    )
    gram_matrix = np.zeros((column_offsets[-1], column_offsets[-1]))
    rng = np.random.default_rng(0)
    row_indices, rank = np.arange(len(codes_by_column[0])), 0
    while len(row_indices):
        row_indices = row_indices[:: len(row_indices) // _BATCH_SIZE + 1]
        one_hot_matrix = np.zeros((len(row_indices), column_offsets[-1]))
        for column_offset, column_codes in zip(column_offsets, codes_by_column, strict=False):
            one_hot_matrix[
                np.arange(len(row_indices)), column_offset + column_codes[row_indices]
            ] = 1
        gram_matrix += one_hot_matrix.T @ one_hot_matrix
        eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
        null_space = eigenvectors[:, eigenvalues < 1e-7]
        previous_rank, rank = rank, len(eigenvalues) - null_space.shape[1]
        if rank == previous_rank:
            break
        null_vector: Floats = np.dot(null_space, rng.normal(size=null_space.shape[1]))
        residuals = sum(
            null_vector[column_offset:][column_codes]
            for column_offset, column_codes in zip(column_offsets, codes_by_column, strict=False)
        )
        row_indices = np.flatnonzero(np.abs(residuals) > 1e-6)
    return rank


@dataclass(frozen=True, eq=False)
class Dataset:
    """Audited samples, one per row, ready for evaluation. No feature is derived from the target."""

    name: str
    hash: str
    target: str
    X: pd.DataFrame = field(repr=False)  # float64 and category columns, not imputed
    y: Ints = field(repr=False)  # class codes; with two classes, 1 is the positive class
    classes: tuple[str, ...]  # class labels, indexed by class code
    positive: str | None  # None with three or more classes
    groups: Ints | None = field(repr=False)  # 0, 1, … in order of first appearance
    grouping_rule: GroupingRule
    notices: tuple[Diagnostic, ...]
    schema: Schema = field(repr=False)
    metadata: SampleMetadata = field(repr=False)
    # A file's absolute path or a dataset's name; None for arrays and stdin.
    source: str | None = None
    credit: str | None = None
    dropped: Mapping[str, Diagnostic] = field(default_factory=dict)  # column: reason
    # Blocking findings, and the reason for each leaking column. Empty except after `inspect`.
    stops: tuple[AuditFinding, ...] = ()
    leaks: Mapping[str, Diagnostic] = field(default_factory=dict)
    declared_categorical: tuple[str, ...] = ()  # DataFrame columns with the dtype `category`
    # Maps each normalized column name to the name in the DataFrame.
    original_names: Mapping[str, str] = field(default_factory=dict)
    # The raw patient ID column, used to check a test set for overlap. Not serialized.
    patient_ids: pd.Series | None = field(default=None, repr=False)

    @property
    def grouped_by(self) -> str | None:
        """The description of `grouping_rule`, or None if the rows are not grouped."""
        return self.grouping_rule.describe()

    @property
    def has_outcome(self) -> bool:
        """Whether the target was encoded. If False, `stops` contains the audit error."""
        return len(self.classes) > 1

    @property
    def class_counts(self) -> dict[str, int]:
        sample_counts = np.bincount(self.y, minlength=len(self.classes))
        return dict(zip(self.classes, sample_counts.tolist(), strict=True))

    @property
    def parameter_count(self) -> int:
        return count_parameters(self.X, MAX_LEVELS)

    @property
    def features(self) -> tuple[dict[str, Any], ...]:
        """The name, kind (numeric or categorical) and missing-value count of each feature."""
        missing_counts = self.X.isna().sum().tolist()
        return tuple(
            {"name": feature.name, "kind": feature.kind, "missing": missing_count}
            for feature, missing_count in zip(self.schema.inputs, missing_counts, strict=True)
        )


def compute_content_hash(
    columns: Sequence[Variable],
    y: Ints,
    classes: Sequence[str],
    groups: Ints | None,
) -> str:
    """Return a hash of the values in `columns`, `y`, `classes` and `groups`.

    Column names do not affect the hash.
    """
    label_lists = [classes, *(column.levels or () for column in columns)]
    level_keys = [[normalize_level(label) for label in labels] for labels in label_lists]
    hasher = xxhash.xxh3_128(json.dumps([len(y), level_keys]).encode())
    for column in columns:
        hasher.update(np.ascontiguousarray(column.bits, dtype="<u8").data)
    for code_array in (y,) if groups is None else (y, groups):
        hasher.update(np.ascontiguousarray(code_array, dtype="<i8").data)
    return hasher.hexdigest()
