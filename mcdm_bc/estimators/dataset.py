"""Numeric forms of a dataset: before preprocessing, and as the input of an estimator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data import Dataset
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.stored_types import stored_as

_WIDE_FEATURE_COUNT = 1_000


@stored_as("layout", "names", "levels", declared="category_dtype_columns", spelled="original_names")
@dataclass(frozen=True)
class FeatureLayout:
    """The feature names, and the levels of each categorical feature."""

    names: tuple[str, ...]
    levels: tuple[tuple[str, ...] | None, ...]
    category_dtype_columns: tuple[str, ...] = ()  # passed with the dtype `category`
    original_names: Mapping[str, str] = field(default_factory=dict)  # in the input DataFrame

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        features = dataset.X
        levels = tuple(
            tuple(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else None
            for dtype in features.dtypes
        )
        return cls(
            tuple(features.columns),
            levels,
            dataset.declared_categorical,
            dict(dataset.original_names),
        )

    def to_matrix(self, features: pd.DataFrame) -> Floats:
        """Return `features` as a float matrix, with one column for each of `names`.

        Categorical values become level codes: NaN if missing, and −1 if unseen. A column that is
        absent from `features` is filled with 0.
        """
        X = np.zeros((len(features), len(self.names)), order="F")  # a DataFrame's memory order
        for column_index, feature_name in enumerate(self.names):
            if (column := features.get(feature_name)) is None:
                continue
            if (levels := self.levels[column_index]) is None:
                X[:, column_index] = column
            else:
                level_codes = np.append(pd.Index(levels).get_indexer(column.cat.categories), np.nan)
                X[:, column_index] = level_codes[column.cat.codes]
        return X

    def to_frame(self, X: Floats) -> pd.DataFrame:
        """Return `X` as a DataFrame with the original column names and dtypes.

        A custom pipeline may select columns by name or by dtype.
        """
        frame = pd.DataFrame(X, columns=self.names)
        for feature_name, levels in zip(self.names, self.levels, strict=True):
            if levels is not None:
                column = pd.Categorical.from_codes(
                    frame[feature_name].fillna(-1).astype(int), levels
                )
                frame[feature_name] = (
                    column
                    if feature_name in self.category_dtype_columns
                    else pd.Series(column, dtype="str")
                )
        return frame.rename(columns=self.original_names)


@dataclass(frozen=True, eq=False)
class NumericDataset:
    """A dataset as numeric arrays, before any preprocessing is fitted."""

    X: Floats
    y: Ints
    groups: Ints | None
    layout: FeatureLayout
    classes: tuple[str, ...]  # the labels as strings, indexed by class code
    labels: Any  # the labels in their original dtype, as passed to estimators
    is_predefined_test: Mask  # True for the rows of a study's separate test set
    split_key: Floats  # each sample's site code or time, if the study splits by one; else 0
    site: str | None = None  # the name of the column that `split_key` comes from
    time: str | None = None

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def is_wide(self) -> bool:
        """Whether the feature count, rather than the sample count, dominates the cost of a fit."""
        return len(self.layout.names) > _WIDE_FEATURE_COUNT

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        layout = FeatureLayout.from_dataset(dataset)
        X = np.ascontiguousarray(layout.to_matrix(dataset.X))
        class_fields = dataset.classes, dataset.schema.typed_classes
        metadata, split_key = dataset.metadata, np.zeros(len(X))
        if metadata.site_column or metadata.time_column:
            split_key = (
                metadata.read_sites().codes.astype(float)
                if metadata.site_column
                else metadata.read_times()
            )
        field_values = X, dataset.y, dataset.groups, layout, *class_fields, np.zeros(len(X), bool)
        return cls(*field_values, split_key, metadata.site_column, metadata.time_column)

    def append_test_set(self, test_dataset: Dataset) -> Self:
        """Return a copy with `test_dataset` appended, and marked in `is_predefined_test`."""
        groups = None
        if self.groups is not None or test_dataset.groups is not None:
            train_groups, test_groups = (
                np.arange(len(dataset.y)) if dataset.groups is None else dataset.groups
                for dataset in (self, test_dataset)
            )
            groups = np.append(train_groups, test_groups + train_groups.max() + 1)
        X = np.vstack([self.X, self.layout.to_matrix(test_dataset.X)])
        y, is_predefined_test = np.append(self.y, test_dataset.y), np.arange(len(X)) >= len(self.y)
        return replace(
            self,
            X=X,
            y=y,
            groups=groups,
            is_predefined_test=is_predefined_test,
            split_key=np.zeros(len(X)),
        )

    def without_features(self) -> Self:
        """Return a copy with no feature columns, so that `take` copies no feature values."""
        return replace(self, X=self.X[:, :0])

    def take(self, indices: Ints) -> Self:
        groups = None if self.groups is None else self.groups[indices]
        return replace(
            self,
            X=self.X[indices],
            y=self.y[indices],
            groups=groups,
            is_predefined_test=self.is_predefined_test[indices],
            split_key=self.split_key[indices],
        )


@dataclass(frozen=True, eq=False)
class ModelInput:
    """The preprocessed training data that is passed to an estimator's `fit`."""

    X: Any  # a float matrix, unless a custom pipeline or raw input produced another type
    y: Ints
    weights: Floats | None = None
    # The column indices of each one-hot block and binary feature, if known.
    categorical_blocks: tuple[tuple[int, ...], ...] | None = None
    diagnostic: Diagnostic | None = None  # a warning from the resampler
    preprocessing_seconds: float = 0.0  # includes resampling
    # For raw input: returns the encoded rows, on which a resampler computes distances.
    get_encoded: Callable[[], ModelInput] | None = None
    groups: Ints | None = None
    unresampled: ModelInput | None = None  # set if a resampler produced `X`

    @property
    def before_resampling(self) -> ModelInput:
        """The input before resampling, from which the stored aggregates are computed."""
        return self.unresampled or self

    def select_columns(self, column_indices: Ints) -> Self:
        unresampled = self.unresampled and self.unresampled.select_columns(column_indices)
        return replace(self, X=self.X.take(column_indices, axis=1), unresampled=unresampled)
