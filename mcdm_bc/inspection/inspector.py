"""A black-box wrapper of a saved model, and the synthetic samples to evaluate it on."""

import warnings
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.data import UNSEEN_LEVEL
from mcdm_bc.diagnostics import Cell
from mcdm_bc.estimators.predictor import choose_probability_clip, compute_predicted_log_odds
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.metrics import Predictions
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.prediction.fitting import get_marginals
from mcdm_bc.presentation.summaries import MISSING_LABEL

MISSING_CODE, UNSEEN_CODE = np.nan, -1.0  # in a column of level codes
_MAX_BATCH_CELLS = 2_000_000
_MAX_BATCH_SIZE = 50_000
_MAX_TEST_SAMPLES = 3_000
_PROBABILITY_EPSILON = 1e-9
_MAX_FEATURES = 2_000


def is_close(left_log_odds: Floats | float, right_log_odds: Floats | float) -> Mask:
    """Return the mask where `left_log_odds` equals `right_log_odds` up to rounding error."""
    return np.isclose(left_log_odds, right_log_odds, rtol=1e-7, atol=1e-6)


class ModelInspector:
    """A saved model as a function of its unprocessed features."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.features = model.schema.inputs
        self.marginals = get_marginals(model)
        self.reference_sample = np.array([marginal.reference_value for marginal in self.marginals])
        self.batch_size = int(np.clip(_MAX_BATCH_CELLS // len(self.features), 1, _MAX_BATCH_SIZE))

    def predict_log_odds(self, X: Floats) -> Floats:
        """Return the log-odds for `X`, with a one-vs-rest column per class if multiclass."""
        predictions = self._predict_samples(X)
        log_odds = compute_predicted_log_odds(
            self.model.predictor, predictions, self._probability_clip
        )
        return log_odds if log_odds.ndim == 1 else log_odds - np.log1p(-np.exp(log_odds))

    def predict_proba(self, X: Floats) -> Floats:
        return self._predict_samples(X).probability.astype(float)

    @cached_property
    def reference_log_odds(self) -> Floats:
        return np.asarray(self.predict_log_odds(self.reference_sample[None])[0])

    def compute_effects(self, column_index: int, feature_values: Floats) -> Floats:
        """Return the change in the reference sample's log-odds for each of `feature_values`.

        Each value is assigned to the feature at `column_index`.
        """
        batch_effects = []
        for batch_slice in gen_batches(len(feature_values), self.batch_size):
            X = np.tile(self.reference_sample, (len(feature_values[batch_slice]), 1))
            X[:, column_index] = feature_values[batch_slice]
            batch_effects.append(self.predict_log_odds(X) - self.reference_log_odds)
        effects = np.concatenate(batch_effects)
        return np.where(np.abs(effects) < 1e-12, 0, effects)

    def generate_samples(self, sample_count: int) -> Floats:
        """Return `sample_count` rows, sampling each feature independently from `marginals`."""
        rng = np.random.default_rng(0)
        return np.column_stack(
            [
                rng.choice(marginal.values, sample_count, p=marginal.proportions)
                for marginal in self.marginals
            ]
        )

    def get_level_codes(self, column_index: int) -> Floats:
        return np.append(
            np.arange(len(self.features[column_index].levels)),
            self.special_value_codes[column_index],
        )

    def get_range_width(self, column_index: int) -> float:
        """Return the width of the expected range of the numeric feature at `column_index`."""
        expected_range = self.features[column_index].expected_range
        return (
            expected_range[1] - expected_range[0]
            if expected_range
            else abs(self.reference_sample[column_index]) or 1.0
        )

    @cached_property
    def special_value_codes(self) -> list[list[float]]:
        """For each feature, which of `MISSING_CODE` and `UNSEEN_CODE` the model accepts."""
        candidate_codes = [
            [MISSING_CODE] if feature.kind == "numeric" else [MISSING_CODE, UNSEEN_CODE]
            for feature in self.features
        ]
        if self._can_predict(
            np.array(
                [
                    [feature_codes[0] for feature_codes in candidate_codes],
                    [feature_codes[-1] for feature_codes in candidate_codes],
                ]
            )
        ):
            return candidate_codes
        column_indices = np.arange(len(candidate_codes))
        return [
            [
                code
                for code in feature_codes
                if self._can_predict(
                    np.where(column_indices == column_index, code, self.reference_sample)[None]
                )
            ]
            for column_index, feature_codes in enumerate(candidate_codes)
        ]

    @cached_property
    def test_samples(self) -> tuple[Floats, Floats]:
        """Two matrices of synthetic samples, for testing additivity and linearity.

        The first is within the features' expected ranges, and the second contains outliers.
        """
        rng = np.random.default_rng(1)
        sample_count = 2 * max(min(_MAX_TEST_SAMPLES, self.batch_size) // 2, 50)
        X_in_range = self.generate_samples(sample_count)
        X_out_of_range = X_in_range.copy()
        for column_index, feature in enumerate(self.features):
            is_changed = rng.random(sample_count) < np.linspace(0, 1, sample_count)
            if feature.kind != "numeric":
                X_in_range[is_changed, column_index] = rng.choice(
                    self.get_level_codes(column_index), is_changed.sum()
                )
                continue
            center, range_width = (
                self.reference_sample[column_index],
                self.get_range_width(column_index),
            )
            lower_bound, upper_bound = feature.expected_range or (
                center - range_width,
                center + range_width,
            )
            random_values = rng.uniform(lower_bound, upper_bound, sample_count)
            if self.special_value_codes[column_index]:
                random_values[rng.random(sample_count) < 0.1] = MISSING_CODE
            X_in_range[is_changed, column_index] = random_values[is_changed]
            is_outlier = rng.random(sample_count) < min(0.5, 3 / len(self.features))
            outlier_offsets = rng.choice([-1, 1], sample_count) * 10 ** rng.uniform(
                -1, 2, sample_count
            )
            X_out_of_range[is_outlier, column_index] = (center + range_width * outlier_offsets)[
                is_outlier
            ]
        return X_in_range, X_out_of_range

    @cached_property
    def is_additive(self) -> bool:
        """Whether each feature's effect on the log-odds is independent of the other features."""
        return self.model.card.positive is not None and bool(self._swap_test_masks[0].all())

    @property
    def is_additive_within_bounds(self) -> bool:
        """True if the model is additive on the samples whose probability is not clipped."""
        return self.model.card.positive is not None and bool(
            np.logical_or(*self._swap_test_masks).all()
        )

    @cached_property
    def _swap_test_masks(self) -> tuple[Mask, Mask]:
        """Two masks over pairs of samples that exchange a subset of their feature values.

        The first mask is True where the exchange preserves the sum of the pair's log-odds. The
        second mask is True where any of these log-odds is at a bound.
        """
        rng = np.random.default_rng(2)
        X_left, X_right = np.split(rng.permutation(np.vstack(self.test_samples)), 2)
        is_swapped = rng.random(X_left.shape) < 0.5
        sample_sets = (
            X_left,
            X_right,
            np.where(is_swapped, X_right, X_left),
            np.where(is_swapped, X_left, X_right),
        )
        log_odds = np.array([self.predict_log_odds(X) for X in sample_sets])
        is_at_bound = is_close(log_odds, log_odds.min()) | is_close(log_odds, log_odds.max())
        has_same_sum = is_close(log_odds[0] + log_odds[1], log_odds[2] + log_odds[3])
        return has_same_sum, np.logical_or.reduce(is_at_bound)

    def format_value(self, column_index: int, value: float) -> str:
        feature = self.features[column_index]
        if np.isnan(value):
            return MISSING_LABEL
        if feature.kind != "numeric":
            return UNSEEN_LEVEL if value == UNSEEN_CODE else feature.levels[int(value)]
        if feature.dtype == "date":
            return str(pd.Timestamp(round(value), unit="D").date())
        return f"{value:.10g}"

    def validate_feature_count(self) -> None:
        if len(self.features) > _MAX_FEATURES:
            raise InputError(
                "too-many-features",
                t"{self.model.card.candidate} is not linear and has {len(self.features):,} "
                t"features. A nonlinear model can be inspected only up to {_MAX_FEATURES:,}.",
            )

    @cached_property
    def _probability_clip(self) -> float:
        return choose_probability_clip(
            self.predict_proba(self.generate_samples(min(200, self.batch_size))),
            _PROBABILITY_EPSILON,
        )

    def _can_predict(self, X: Floats) -> bool:
        try:
            self._predict_samples(X)
        except InputError:
            return False
        return True

    @with_isolated_state
    def _predict_samples(self, X: Floats) -> Predictions:
        batch_slices, predictor = gen_batches(len(X), self.batch_size), self.model.predictor
        try:
            with warnings.catch_warnings(action="ignore"):  # synthetic values can cause warnings
                return Predictions.concatenate(
                    [predictor.predict(X[batch_slice]) for batch_slice in batch_slices]
                )
        except ValueError as error:
            raise InputError(
                "prediction-failed",
                t"{self.model.card.candidate} cannot predict the synthetic samples that its "
                t"inspection requires: {Cell(summarize_error(error))}",
            ) from error
