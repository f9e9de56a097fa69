"""Preprocessing, fitted on training rows only: built-in steps, custom pipelines and raw input."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.config import MIN_AGGREGATE_SIZE, MIN_MISSING_FOR_INDICATOR, PreprocessingConfig
from mcdm_bc.data import MAX_LEVELS
from mcdm_bc.estimators.aggregation import compute_tail_means, count_frequent_levels
from mcdm_bc.estimators.base import Estimator, configure_estimator, encode_labels
from mcdm_bc.estimators.dataset import FeatureLayout, ModelInput, NumericDataset
from mcdm_bc.estimators.onnx_graph import INT64, Tensor, gather_values, stack_columns
from mcdm_bc.stored_types import stored_as

_MISSING_CODE = -2  # a level code; −1 is an unseen level
_PRIOR_SAMPLE_COUNT = 10
_TARGET_ENCODING_FOLDS = 5


@stored_as("levels", "column", "codes", pools_the_rest="has_infrequent_levels")
class OneHotBlock:
    """One-hot encoding of the most frequent levels of `column`. Missing values are a level."""

    def __init__(self, X: Floats, column_index: int) -> None:
        self.column = column_index
        frequent_codes, level_counts = count_frequent_levels(_get_level_codes(X, column_index))
        pooled_count = len(X) - level_counts[:MAX_LEVELS].sum()
        self.has_infrequent_levels = bool(
            len(frequent_codes) and pooled_count >= MIN_AGGREGATE_SIZE
        )
        # Two levels need one column. Any other level is then encoded as the more frequent one.
        is_binary = len(frequent_codes) <= 2 and not self.has_infrequent_levels
        self.codes = frequent_codes[1:] if is_binary else frequent_codes[:MAX_LEVELS]

    @property
    def n_features_out(self) -> int:
        return len(self.codes) + self.has_infrequent_levels

    def transform(self, X: Floats) -> Any:
        one_hot = _get_level_codes(X, self.column)[:, None] == self.codes
        return (
            np.column_stack([one_hot, ~one_hot.any(axis=1)])
            if self.has_infrequent_levels
            else one_hot
        )


@stored_as("gaps", "column")
class MissingIndicatorBlock:
    """A missing-value indicator for a numeric `column`, since missingness can be informative."""

    n_features_out = 1

    def __init__(self, column_index: int) -> None:
        self.column = column_index

    def transform(self, X: Floats) -> Any:
        return np.isnan(X[:, [self.column]])


@stored_as("rates", "column", "codes", table="encodings")
class TargetEncoderBlock:
    """Target encoding: each level's class proportions minus the overall proportions.

    The encoding is shrunk towards 0, which is the encoding of an unseen level and of a level with
    fewer than `MIN_AGGREGATE_SIZE` samples. A binary target is encoded in one column.
    """

    def __init__(self, train: NumericDataset, column_index: int) -> None:
        self.column = column_index
        self.codes = np.sort(count_frequent_levels(_get_level_codes(train.X, column_index))[0])
        level_indices = self._get_level_indices(train.X)
        self.encodings = self._compute_encodings(level_indices, _standardize_targets(train))[:-1]

    @property
    def n_features_out(self) -> int:
        return int(self.encodings.shape[1])

    def transform(self, X: Floats) -> Any:
        return np.vstack([self.encodings, np.zeros(self.n_features_out)])[
            self._get_level_indices(X)
        ]

    def _get_level_indices(self, X: Floats) -> Ints:
        """Return the index in `codes` of each row of `X`, or `len(codes)` for any other level."""
        codes = _get_level_codes(X, self.column)
        level_indices = np.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        return np.where(self.codes[level_indices] == codes, level_indices, len(self.codes))

    def encode_out_of_fold(self, train: NumericDataset, seed: int) -> Floats:
        """Return cross-fitted encodings of `train`, which prevent target leakage.

        Rows or groups are assigned to folds at random with `seed`.
        """
        groups = np.arange(len(train.y)) if train.groups is None else train.groups
        fold_indices = (
            np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
            % _TARGET_ENCODING_FOLDS
        )
        level_indices = self._get_level_indices(train.X)
        targets = _standardize_targets(train)
        encodings = np.empty_like(targets)
        for is_held_out in (fold_indices == fold for fold in range(_TARGET_ENCODING_FOLDS)):
            encodings[is_held_out] = self._compute_encodings(
                level_indices[~is_held_out], targets[~is_held_out]
            )[level_indices[is_held_out]]
        return encodings

    def _compute_encodings(self, level_indices: Ints, targets: Floats) -> Floats:
        n_levels = len(self.codes) + 1
        target_sums = np.column_stack(
            [np.bincount(level_indices, target_column, n_levels) for target_column in targets.T]
        )
        target_sums[-1] = 0
        return np.asarray(
            target_sums
            / (np.bincount(level_indices, minlength=n_levels) + _PRIOR_SAMPLE_COUNT)[:, None]
        )


def _standardize_targets(train: NumericDataset) -> Floats:
    """Return 5 × the z-scores of the one-hot targets of `train`.

    With this factor, the encodings of an informative column have approximately the variance of a
    standardised feature.
    """
    one_hot = np.eye(train.n_classes)[train.y][:, 1 if train.n_classes == 2 else 0 :]
    return np.asarray(5 * (one_hot - one_hot.mean(axis=0)) / one_hot.std(axis=0).clip(min=1e-9))


def _get_level_codes(X: Floats, column_index: int) -> Floats:
    return np.nan_to_num(X[:, column_index], nan=_MISSING_CODE)


SCALER_CLASSES = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "robust": RobustScaler,
    "none": None,
}


class Transformer(Protocol):
    def transform(self, X: Floats) -> Any: ...


class Preprocessing(PreprocessingConfig, frozen=True):
    """The built-in preprocessing steps of a study."""

    def without_scaling(self) -> Self:
        return structs.replace(self, scale="none")

    def get_column_mask(self, train: NumericDataset) -> Mask:
        dropped_names = set(self.drop)
        return np.array([name not in dropped_names for name in train.layout.names])

    def select_rows(self, train: NumericDataset) -> NumericDataset:
        """Return `train`, without the incomplete rows if `impute` is "drop"."""
        if self.impute != "drop":
            return train
        has_missing = np.isnan(train.X[:, self.get_column_mask(train)]).any(axis=1)
        train = train.take(np.flatnonzero(~has_missing))
        if len(np.unique(train.y)) < train.n_classes:
            raise ValueError("dropping incomplete rows leaves a class with no training rows")
        return train

    def fit(self, train: NumericDataset, seed: int) -> tuple[Transformer, ModelInput]:
        train, is_used = self.select_rows(train), self.get_column_mask(train)
        is_numeric = np.array([levels is None for levels in train.layout.levels])
        numeric_transformer = NumericTransformer(
            train.X, np.flatnonzero(is_used & is_numeric), self, seed
        )
        one_hot_blocks = [
            OneHotBlock(train.X, int(column_index))
            for column_index in np.flatnonzero(is_used & ~is_numeric)
        ]
        high_cardinality_columns = [
            block.column
            for block in one_hot_blocks
            if self.target_encode
            and len(count_frequent_levels(_get_level_codes(train.X, block.column))[0]) > MAX_LEVELS
        ]
        target_blocks = [
            TargetEncoderBlock(train, column_index) for column_index in high_cardinality_columns
        ]
        missing_counts = np.isnan(train.X).sum(axis=0)
        incomplete_columns = np.flatnonzero(
            (is_used & is_numeric)
            & (missing_counts >= MIN_MISSING_FOR_INDICATOR)
            & (len(train.y) - missing_counts >= MIN_AGGREGATE_SIZE)
        )
        indicator_blocks = [
            MissingIndicatorBlock(int(column_index))
            for column_index in incomplete_columns
            if self.mark_gaps
        ]
        encoder = FeatureEncoder(
            numeric_transformer, [*one_hot_blocks, *indicator_blocks, *target_blocks]
        )
        X = encoder.transform(train.X)
        if not X.shape[1]:
            raise ValueError(f"no feature varies in {MIN_AGGREGATE_SIZE} or more training rows")
        if target_blocks:
            out_of_fold_encodings = np.hstack(
                [block.encode_out_of_fold(train, seed) for block in target_blocks]
            )
            X[:, -out_of_fold_encodings.shape[1] :] = out_of_fold_encodings
        if self.rfe and self.rfe < X.shape[1]:
            selector = RFE(LogisticRegression(max_iter=1_000), n_features_to_select=self.rfe)
            encoder.selected_indices = (
                selector.set_params(step=0.05).fit(X, train.y).get_support(True)
            )
            X = X.take(encoder.selected_indices, axis=1)
        return encoder, ModelInput(
            X, train.y, categorical_blocks=encoder.get_categorical_blocks(), groups=train.groups
        )


@stored_as(
    "numbers",
    "columns",
    "quartiles",
    "scaler",
    "pca",
    flags="is_binary",
    fill="fill_values",
    kept="uncorrelated_indices",
)
class NumericTransformer:
    """Imputation, outlier replacement, decorrelation, scaling and PCA of the numeric columns.

    A column is dropped if fewer than `MIN_AGGREGATE_SIZE` values differ from its median, since its
    mean and its coefficient would disclose those samples.
    """

    def __init__(self, X: Floats, column_indices: Ints, config: Preprocessing, seed: int) -> None:
        X_numeric = X.take(column_indices, axis=1)
        is_deviating = np.abs(X_numeric - _compute_fill_values(X_numeric, True, "median")) > 0
        is_varying = is_deviating.sum(axis=0) >= MIN_AGGREGATE_SIZE
        column_indices, X_numeric = column_indices[is_varying], X_numeric.compress(is_varying, 1)
        minima, maxima = np.fmin.reduce(X_numeric), np.fmax.reduce(X_numeric)
        # A binary column is categorical: it has no outliers and no intermediate values.
        is_binary = ((X_numeric == minima) | (X_numeric == maxima) | np.isnan(X_numeric)).all(
            axis=0
        )
        self.columns, self.is_binary = column_indices, is_binary
        self.fill_values = _compute_fill_values(X_numeric, is_binary, config.impute)
        self.quartiles = (
            _compute_quartiles(X_numeric, is_binary) if config.outliers == "quartiles" else None
        )
        self.uncorrelated_indices: Ints | None = None
        self.scaler: Any = None
        self.pca: Any = None
        if config.max_correlation and len(column_indices):
            self.uncorrelated_indices = _select_uncorrelated_columns(
                self.transform(X), config.max_correlation
            )
            self.is_binary = is_binary[self.uncorrelated_indices]
        if (scaler_class := SCALER_CLASSES[config.scale]) and len(column_indices):
            X_unscaled = self.transform(X)
            if scaler_class is MinMaxScaler:  # it stores the range of its input
                X_unscaled = compute_tail_means(X_unscaled)
            self.scaler = scaler_class().fit(X_unscaled)
        if config.pca and not self.is_binary.all():
            X_continuous = self.transform(X)[:, ~self.is_binary]
            n_components = (
                config.pca if config.pca < 1 else min(int(config.pca), *X_continuous.shape)
            )
            self.pca = PCA(n_components, random_state=seed).fit(X_continuous)

    def transform(self, X: Floats) -> Floats:
        X_numeric: Floats = X.take(self.columns, axis=1)
        np.copyto(X_numeric, self.fill_values, where=np.isnan(X_numeric))
        if self.quartiles is not None:
            q1, q3 = self.quartiles
            np.copyto(X_numeric, q1, where=X_numeric < q1 - 1.5 * (q3 - q1))
            np.copyto(X_numeric, q3, where=X_numeric > q3 + 1.5 * (q3 - q1))
        if self.uncorrelated_indices is not None:
            X_numeric = X_numeric.take(self.uncorrelated_indices, axis=1)
        if self.scaler is not None:
            X_numeric = self.scaler.transform(X_numeric)
        if self.pca is not None:
            X_numeric = np.hstack(
                [self.pca.transform(X_numeric[:, ~self.is_binary]), X_numeric[:, self.is_binary]]
            )
        return np.asarray(X_numeric)

    def to_onnx(self, X: Tensor) -> Tensor:
        X = X.take_columns(self.columns)
        X = X.replace(X.is_nan(), self.fill_values)
        if self.quartiles is not None:
            q1, q3 = self.quartiles
            lower_fences, upper_fences = q1 - 1.5 * (q3 - q1), q3 + 1.5 * (q3 - q1)
            X = X.replace(lower_fences > X, q1).replace(upper_fences < X, q3)
        if self.uncorrelated_indices is not None:
            X = X.take_columns(self.uncorrelated_indices)
        if self.scaler is not None:
            X = (X - self.scaler.offsets) / self.scaler.scales
        if self.pca is not None:
            X_centered = X.take_columns(np.flatnonzero(~self.is_binary)) - self.pca.mean_
            X_binary = X.take_columns(np.flatnonzero(self.is_binary))
            X = stack_columns([X_centered @ self.pca.components_.T, X_binary])
        return X

    def get_source_columns(self) -> list[list[int]]:
        """Return the indices of the input columns that each output column depends on."""
        column_indices = (
            self.columns
            if self.uncorrelated_indices is None
            else self.columns[self.uncorrelated_indices]
        )
        if self.pca is None:
            return list(column_indices[:, None].tolist())
        component_sources = [column_indices[~self.is_binary].tolist()] * int(self.pca.n_components_)
        return [*component_sources, *column_indices[self.is_binary, None].tolist()]

    def get_binary_output_mask(self) -> list[bool]:
        if self.pca is None:
            return list(self.is_binary)
        return [False] * int(self.pca.n_components_) + [True] * int(self.is_binary.sum())


def _compute_fill_values(X_numeric: Floats, is_binary: Any, strategy: str) -> Floats:
    if not X_numeric.size:
        return np.zeros(X_numeric.shape[1])
    sorted_values = np.sort(X_numeric, axis=0)  # NaN sorts last; faster than nanmedian on wide data
    observed_counts, column_indices = (
        (~np.isnan(X_numeric)).sum(axis=0),
        np.arange(X_numeric.shape[1]),
    )
    lower_medians = sorted_values[(observed_counts - 1) // 2, column_indices]
    upper_medians = sorted_values[observed_counts // 2, column_indices]
    centers = (
        np.nanmean(X_numeric, axis=0) if strategy == "mean" else (lower_medians + upper_medians) / 2
    )
    return np.asarray(np.where(is_binary, lower_medians, centers))


def _compute_quartiles(X_numeric: Floats, is_binary: Any) -> Floats:
    quartiles = np.nanquantile(X_numeric, [0.25, 0.75], axis=0).reshape(2, -1)
    # If the quartiles are equal, every other value is an outlier and the column becomes constant.
    is_exempt = is_binary | (quartiles[0] == quartiles[1])
    return np.where(is_exempt, [[-np.inf], [np.inf]], quartiles)


def _select_uncorrelated_columns(X_numeric: Floats, max_correlation: float) -> Ints:
    """Return the indices of a greedy selection of uncorrelated columns of `X_numeric`.

    A column is selected if its absolute correlation with each previously selected column is at most
    `max_correlation`.
    """
    centered_values = X_numeric - X_numeric.mean(axis=0)
    unit_vectors = (
        centered_values / np.maximum(np.linalg.norm(centered_values, axis=0), np.finfo(float).tiny)
    ).T
    is_selected = np.ones(len(unit_vectors), dtype=bool)
    for start_index in range(0, len(unit_vectors), 256):
        exceeds_limit = (
            np.abs(unit_vectors[start_index : start_index + 256] @ unit_vectors[start_index:].T)
            > max_correlation
        )
        for offset, is_correlated in enumerate(exceeds_limit):
            if is_selected[start_index + offset]:
                is_selected[start_index + offset + 1 :] &= ~is_correlated[offset + 1 :]
    return np.flatnonzero(is_selected)


@stored_as(
    "encoder", numbers="numeric_transformer", categories="blocks", selected="selected_indices"
)
class FeatureEncoder:
    """The fitted built-in preprocessing steps.

    The output has the numeric columns, followed by the columns of each block.
    """

    def __init__(
        self,
        numeric_transformer: NumericTransformer,
        blocks: list[OneHotBlock | MissingIndicatorBlock | TargetEncoderBlock],
    ) -> None:
        self.numeric_transformer, self.blocks = numeric_transformer, blocks
        self.selected_indices: Ints | None = None

    def transform(self, X: Floats) -> Floats:
        X_encoded = self.numeric_transformer.transform(X)
        if self.blocks:
            X_encoded = np.hstack([X_encoded, *(block.transform(X) for block in self.blocks)])
        return (
            X_encoded
            if self.selected_indices is None
            else X_encoded.take(self.selected_indices, axis=1)
        )

    def to_onnx(self, X: Tensor) -> Tensor:
        block_outputs = [_convert_block(block, X) for block in self.blocks if block.n_features_out]
        X = stack_columns([self.numeric_transformer.to_onnx(X), *block_outputs])
        return X if self.selected_indices is None else X.take_columns(self.selected_indices)

    def select_columns(self, column_indices: Ints) -> FeatureEncoder:
        """Return a copy that outputs only the columns at `column_indices`."""
        encoder = FeatureEncoder(self.numeric_transformer, self.blocks)
        encoder.selected_indices = (
            column_indices
            if self.selected_indices is None
            else self.selected_indices[column_indices]
        )
        return encoder

    def get_source_columns(self) -> list[list[int]]:
        """Return the indices of the input columns that each output column depends on."""
        source_columns = self.numeric_transformer.get_source_columns()
        source_columns += [
            [block.column] for block in self.blocks for _ in range(block.n_features_out)
        ]
        return (
            source_columns
            if self.selected_indices is None
            else [source_columns[index] for index in self.selected_indices]
        )

    def get_categorical_blocks(self) -> tuple[tuple[int, ...], ...]:
        """Return the output column indices of each binary feature and one-hot block."""
        is_binary = self.numeric_transformer.get_binary_output_mask()
        column_ranges = [
            range(column_index, column_index + 1)
            for column_index, is_binary_column in enumerate(is_binary)
            if is_binary_column
        ]
        end_index = len(is_binary)
        for block in self.blocks:
            block_columns = range(end_index, end_index := end_index + block.n_features_out)
            if not isinstance(block, TargetEncoderBlock):
                column_ranges.append(block_columns)
        selected_columns = (
            range(end_index) if self.selected_indices is None else self.selected_indices.tolist()
        )
        output_indices = {
            column_index: index for index, column_index in enumerate(selected_columns)
        }
        output_blocks = (
            tuple(
                output_indices[column_index]
                for column_index in block_columns
                if column_index in output_indices
            )
            for block_columns in column_ranges
        )
        return tuple(block_columns for block_columns in output_blocks if block_columns)


def _convert_block(
    block: OneHotBlock | MissingIndicatorBlock | TargetEncoderBlock, X: Tensor
) -> Tensor:
    """Return a `Tensor` for `block.transform(X)`, using a lookup table indexed by level code."""
    if isinstance(block, MissingIndicatorBlock):
        return X.take_columns([block.column]).is_nan().cast()
    level_codes = np.arange(
        _MISSING_CODE, block.codes.max() + 2
    )  # the last represents all higher codes
    outputs_by_code = block.transform(
        np.broadcast_to(level_codes[:, None], (len(level_codes), block.column + 1))
    )
    column = X.take_columns(block.column)
    column = Tensor("Min", column.replace(column.is_nan(), _MISSING_CODE), level_codes[-1])
    return gather_values(outputs_by_code.astype(np.float64), (column - _MISSING_CODE).cast(INT64))


SCALER_TYPES = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)


def _get_pipeline_components(estimator: Estimator) -> list[Any]:
    return [estimator, *estimator.get_params().values()]


def contains_pipeline(estimator: Estimator) -> bool:
    return any(isinstance(component, Pipeline) for component in _get_pipeline_components(estimator))


@dataclass(frozen=True, eq=False)
class PipelineSteps:
    """All but the last step of a custom pipeline. A study's resampler runs after these steps."""

    steps: tuple[Any, ...]
    has_column_transformer: bool  # a ColumnTransformer drops unlisted columns
    selects_by_position: bool

    @classmethod
    def split_estimator(cls, estimator: Estimator) -> tuple[Self, Estimator]:
        """Return the preprocessing steps and the final classifier of `estimator`.

        A hyperparameter search that wraps a pipeline is returned whole, as the classifier.
        """
        column_transformers = [
            component
            for component in _get_pipeline_components(estimator)
            if isinstance(component, ColumnTransformer)
        ]
        column_selectors = [
            columns
            for transformer in column_transformers
            for *_, columns in transformer.transformers
        ]
        selector_flags = (
            bool(column_transformers),
            any(map(_selects_columns_by_position, column_selectors)),
        )
        if not isinstance(estimator, Pipeline):
            return cls((), *selector_flags), estimator
        *steps, classifier = (step for _, step in estimator.steps)
        active_steps = (step for step in steps if not isinstance(step, str | None))
        return cls(tuple(active_steps), *selector_flags), classifier

    def without_scaling(self) -> Self:
        steps = [clone(step) for step in self.steps if not isinstance(step, SCALER_TYPES)]
        for step in steps:
            scaler_keys = [
                key
                for key, component in step.get_params().items()
                if isinstance(component, SCALER_TYPES)
            ]
            step.set_params(**dict.fromkeys(scaler_keys, "passthrough"))
        return replace(self, steps=tuple(steps))

    def fit(self, train: NumericDataset, seed: int) -> tuple[Transformer, ModelInput]:
        X, y, transformers = train.layout.to_frame(train.X), train.labels[train.y], []
        for step in (configure_estimator(clone(step), seed) for step in self.steps):
            if hasattr(step, "fit_resample"):
                X, y = step.fit_resample(X, y)
            else:
                X = step.fit_transform(X, y)
                transformers.append(step)
        model_input = ModelInput(_to_dense_array(X), encode_labels(y, train.labels))
        return FittedPipelineSteps(train.layout, transformers), model_input


@stored_as("fitted-steps", "layout", "transformers")
@dataclass(frozen=True, eq=False)
class FittedPipelineSteps:
    layout: FeatureLayout
    transformers: list[Any]

    def transform(self, X: Floats) -> Any:
        X_transformed = self.layout.to_frame(X)
        for step in self.transformers:
            X_transformed = step.transform(X_transformed)
        return _to_dense_array(X_transformed)


def _selects_columns_by_position(column_selector: Any) -> bool:
    column_keys = (
        [column_selector.start, column_selector.stop]
        if isinstance(column_selector, slice)
        else np.ravel(column_selector)
    )
    return any(isinstance(key, Integral | np.bool_) for key in column_keys)


def _to_dense_array(X: Any) -> Any:
    return X.toarray() if issparse(X) else X


_MISSING_LEVEL = "\N{EMPTY SET} missing"


@dataclass(frozen=True)
class RawPreprocessing:
    """The preprocessing of a raw-input model, which only drops columns or rows."""

    preprocessing: Preprocessing
    # Pools rare levels, and numbers the columns: LightGBM rejects a comma or a bracket in a name.
    is_built_in: bool
    adds_missing_level: bool  # CatBoost rejects missing values in a categorical column

    @property
    def drop(self) -> tuple[str, ...]:
        return self.preprocessing.drop

    def without_scaling(self) -> Self:
        # Scaling affects only the distances that a resampler computes.
        return replace(self, preprocessing=self.preprocessing.without_scaling())

    def fit(self, train: NumericDataset, seed: int) -> tuple[Transformer, ModelInput]:
        train, layout = self.preprocessing.select_rows(train), train.layout
        column_indices = np.flatnonzero(self.preprocessing.get_column_mask(train))
        feature_names = tuple(
            f"x{i}" if self.is_built_in else layout.names[i] for i in column_indices
        )
        levels = tuple(layout.levels[i] for i in column_indices)
        frequent_codes = {
            output_index: count_frequent_levels(train.X[:, column_index])[0]
            for output_index, column_index in enumerate(column_indices)
            if self.is_built_in and levels[output_index] is not None
        }
        original_names = {} if self.is_built_in else layout.original_names
        transformer = RawFrameTransformer(
            FeatureLayout(feature_names, levels, feature_names, original_names),
            column_indices,
            self.adds_missing_level,
            tuple(frequent_codes.items()),
        )
        model_input = ModelInput(transformer.transform(train.X), train.y)
        return transformer, replace(
            model_input, get_encoded=lambda: self.preprocessing.fit(train, seed)[1]
        )


@stored_as("raw-frame", "layout", "columns", "frequent_codes", gap_level="adds_missing_level")
@dataclass(frozen=True, eq=False)
class RawFrameTransformer:
    layout: FeatureLayout
    columns: Ints
    adds_missing_level: bool
    # (column index, level codes) pairs. Any other level of that column becomes a missing value.
    frequent_codes: tuple[tuple[int, Floats], ...] = ()

    def transform(self, X: Floats) -> pd.DataFrame:
        X = X[:, self.columns]
        for column_index, level_codes in self.frequent_codes:
            X[~np.isin(X[:, column_index], level_codes), column_index] = np.nan
        frame = self.layout.to_frame(X)
        if self.adds_missing_level:
            for feature_name, column in frame.select_dtypes("category").items():
                frame[feature_name] = column.cat.add_categories(_MISSING_LEVEL).fillna(
                    _MISSING_LEVEL
                )
        return frame
