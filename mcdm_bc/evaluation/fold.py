"""A training fold and its inner splits, which cache preprocessing and resampling."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from mcdm_bc.arrays import Ints
from mcdm_bc.estimators.base import Params, select_k_best
from mcdm_bc.estimators.dataset import ModelInput, NumericDataset
from mcdm_bc.estimators.preprocessing import FeatureEncoder, Transformer
from mcdm_bc.evaluation.candidates import ModelSpec, ResamplerSpec
from mcdm_bc.evaluation.splitters import (
    compute_subsample_size,
    count_independent_samples,
    get_min_class_size,
    split_holdout,
    subsample_dataset,
)
from mcdm_bc.evaluation.study import Candidate, Preprocessor, TrainingConfig
from mcdm_bc.exceptions import InputError
from mcdm_bc.resampling import Resampling, resample
from mcdm_bc.resampling.registry import detect_binary_blocks

# CPU time, so that system load does not affect the ranking. On Windows, the CPU clock has a
# resolution of 16 ms, which is longer than many fits.
get_cpu_time = time.perf_counter if sys.platform == "win32" else time.thread_time


_MAX_CALIBRATION_FRACTION = 0.1


class PreprocessedData:
    """Preprocessed training data, which is resampled on demand."""

    def __init__(
        self, model_input: ModelInput, seed: int, reuse_neighbor_search: bool = True
    ) -> None:
        self.unresampled = model_input
        self._seed = seed
        self._reuse_neighbor_search = reuse_neighbor_search
        self._resampler: ResamplerSpec | None = None
        self._resampled_inputs: dict[str, ModelInput] = {}
        self._resampling: Resampling | None = None
        self._selected_columns: dict[int, Ints] = {}

    def select_columns(self, model: ModelSpec) -> Ints | None:
        """Return the column indices that univariate feature selection keeps for `model`.

        Return None if `model` uses all columns. The selection is fitted before resampling, so
        synthetic samples cannot affect the result.
        """
        if (max_columns := model.config.screen) and max_columns not in self._selected_columns:
            self._selected_columns[max_columns] = select_k_best(
                self.unresampled.X, self.unresampled.y, max_columns
            )
        return self._selected_columns[max_columns] if max_columns else None

    def get_model_input(self, candidate: Candidate, grid_point: Params) -> ModelInput:
        """Return the training data of `candidate`, after resampling and feature selection.

        `grid_point` contains the tuned parameters of `candidate.resampler`.
        """
        model_input = self._get_resampled_input(candidate.resampler, grid_point)
        if (column_indices := self.select_columns(candidate.model)) is not None:
            model_input = model_input.select_columns(column_indices)
        if coarsen_input := candidate.model.definition.coarsen_input:
            return replace(
                model_input, X=coarsen_input(model_input.X, model_input.before_resampling.X)
            )
        return model_input

    def _get_resampled_input(self, resampler: ResamplerSpec, grid_point: Params) -> ModelInput:
        if resampler.registry_name == "none":
            return self.unresampled
        # Tasks are ordered by resampler, so only the current resampler's results are cached.
        if resampler != self._resampler:
            self._resampler, self._resampled_inputs = resampler, {}
        if repr(grid_point) not in self._resampled_inputs:
            params = {**resampler.params, **grid_point}
            self._resampled_inputs[repr(grid_point)] = self._resample_input(
                resampler.registry_name, params
            )
        return self._resampled_inputs[repr(grid_point)]

    def _resample_input(self, resampler_name: str, params: dict[str, Any]) -> ModelInput:
        unresampled_input, start_time = self.unresampled, get_cpu_time()
        if resampler_name == "class-weight":  # class weights depend only on the labels
            sample_weights = resample(
                resampler_name,
                unresampled_input.y[:, None],
                unresampled_input.y,
                seed=self._seed,
                **params,
            ).weights
            return replace(unresampled_input, weights=sample_weights)
        resampling = self._resampling or self._create_resampling(resampler_name)
        if self._reuse_neighbor_search:
            self._resampling = resampling
        resampling_result = resampling.resample(resampler_name, **params)
        X = resampling_result.X
        if unresampled_input.get_encoded:
            X = (
                unresampled_input.X
                if resampling_result.sample_indices is None
                else unresampled_input.X.iloc[resampling_result.sample_indices].reset_index(
                    drop=True
                )
            )
        elif hasattr(unresampled_input.X, "columns"):
            X = type(unresampled_input.X)(X, columns=unresampled_input.X.columns)
        preprocessing_seconds = (
            unresampled_input.preprocessing_seconds + get_cpu_time() - start_time
        )
        return ModelInput(
            X,
            resampling_result.y,
            None,
            unresampled_input.categorical_blocks,
            resampling_result.note,
            preprocessing_seconds,
            unresampled=unresampled_input,
        )

    def _create_resampling(self, resampler_name: str) -> Resampling:
        numeric_input = (
            self.unresampled.get_encoded() if self.unresampled.get_encoded else self.unresampled
        )
        X, categorical_blocks = numeric_input.X, numeric_input.categorical_blocks
        if categorical_blocks is None:  # a custom pipeline may output text or NaN
            has_text = hasattr(X, "columns") and X.select_dtypes("number").shape != X.shape
            if has_text or np.isnan(X := np.asarray(X, dtype=np.float64)).any():
                raise InputError(
                    "resampler-needs-numbers",
                    t"cannot apply: {resampler_name} needs numbers from the pipeline, none missing",
                )
            categorical_blocks = detect_binary_blocks(X)
        return Resampling(X, self.unresampled.y, seed=self._seed, categorical=categorical_blocks)


class ValidationSplit(PreprocessedData):
    """Preprocessed training data, and the held-out `X_test` and `y_test` to score a fit on."""

    def __init__(
        self, preprocessor: Preprocessor, train: NumericDataset, test: NumericDataset, seed: int
    ) -> None:
        transformer, model_input = preprocessor.fit(train, seed)
        super().__init__(model_input, seed)
        self.X_test, self.y_test = transformer.transform(test.X), test.y

    def get_test_features(self, model: ModelSpec) -> Any:
        column_indices = self.select_columns(model)
        return self.X_test if column_indices is None else self.X_test.take(column_indices, axis=1)


def compute_calibration_fraction(train: NumericDataset, config: TrainingConfig) -> float:
    """Return the fraction of `train` to hold out for calibration.

    A result of 0 means that the inner folds are used instead. The result is positive only if
    `train` has more than `config.tuning_rows` rows, where a small calibration set avoids a second
    fit on nearly all rows.
    """
    holdout_fraction = (config.inner_cases or np.inf) / get_min_class_size(train)
    return (
        holdout_fraction
        if holdout_fraction <= _MAX_CALIBRATION_FRACTION and len(train.y) > config.tuning_rows
        else 0
    )


class Fold:
    """The training set of one outer split or of the final model, with its fitted preprocessing."""

    def __init__(
        self, train: NumericDataset, preprocessor: Preprocessor, config: TrainingConfig
    ) -> None:
        self.dataset = train
        self.calibration_set: NumericDataset | None = None  # held out from `train`
        if calibration_fraction := compute_calibration_fraction(train, config):
            train, self.calibration_set = map(
                train.take, split_holdout(train, calibration_fraction, config.seed)
            )
        self.train, self.preprocessor, self.config = train, preprocessor, config
        start_time = get_cpu_time()
        self._transformer, model_input = preprocessor.fit(train, config.seed)
        model_input = replace(model_input, preprocessing_seconds=get_cpu_time() - start_time)
        # Each resampler runs a separate neighbor search, so that fit times are comparable.
        self.full_train = PreprocessedData(model_input, config.seed, reuse_neighbor_search=False)

    def get_transformer(self, model: ModelSpec) -> Transformer:
        column_indices = self.full_train.select_columns(model)
        return (
            self._transformer
            if column_indices is None
            else cast(FeatureEncoder, self._transformer).select_columns(column_indices)
        )

    @cached_property
    def inner_splits(self) -> list[ValidationSplit]:
        """The tuning splits of `train`, subsampled to about `config.tuning_rows` rows.

        A smaller training set is not subsampled.
        """
        dataset = subsample_dataset(self.train, self.config.tuning_rows, self.config.seed)
        return list(self._iter_inner_splits(dataset))

    @cached_property
    def full_size_inner_splits(self) -> list[ValidationSplit]:
        """The inner splits of the full training set, without subsampling.

        The result is `inner_splits` if `train` needs no subsampling. Otherwise splits are added
        until their total test size reaches the subsample size.
        """
        target_size, splits = compute_subsample_size(self.train.y, self.config.tuning_rows), []
        if target_size == len(self.train.y):
            return self.inner_splits
        for split in self._iter_inner_splits(self.train):
            splits.append(split)
            if sum(len(inner_split.y_test) for inner_split in splits) >= target_size:
                break
        return splits

    def _iter_inner_splits(self, dataset: NumericDataset) -> Iterator[ValidationSplit]:
        seed = self.config.seed
        fold_count = min(self.config.inner_folds, get_min_class_size(dataset))
        if fold_count < 2:
            raise ValueError("a training fold has too few cases of one class to tune or calibrate")
        held_out_counts = np.zeros(dataset.n_classes)
        for train_indices, test_indices in self.config.splitter.inner_splits(
            dataset, fold_count, seed
        ):
            test_set = dataset.take(test_indices)
            yield ValidationSplit(self.preprocessor, dataset.take(train_indices), test_set, seed)
            held_out_counts += count_independent_samples(test_set)
            if held_out_counts.min() >= (self.config.inner_cases or np.inf):
                return
