"""Fitted predictors, which combine preprocessing, an estimator, calibration and a threshold."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mcdm_bc.arrays import Floats, Ints, log_softmax
from mcdm_bc.estimators.base import (
    Estimator,
    LogOddsClassifier,
    check_finite_scores,
    convert_scores_to_classes,
    convert_to_scores,
    has_decision_function,
    predict_scores,
)
from mcdm_bc.estimators.blend import BlendClassifier
from mcdm_bc.estimators.onnx_conversion import (
    TensorPredictions,
    convert_classifier,
    convert_transformer,
)
from mcdm_bc.estimators.onnx_graph import INT64, Tensor
from mcdm_bc.estimators.preprocessing import Transformer
from mcdm_bc.metrics import Predictions
from mcdm_bc.metrics.calibration import fit_logistic_calibration
from mcdm_bc.metrics.thresholds import DecisionThreshold
from mcdm_bc.stored_types import stored_as


def convert_to_log_odds(scores: Floats, probability_clip: float | None) -> Floats:
    """Return the log-odds of the probabilities `scores`, or log probabilities.

    Log probabilities are returned if multiclass. If `probability_clip` is None, `scores` are
    margins and are returned unchanged.
    """
    if probability_clip is None:
        return scores
    y_proba = scores.clip(probability_clip, 1 - probability_clip)
    return np.asarray(np.log(y_proba / (1 - y_proba) if scores.ndim == 1 else y_proba))


def choose_probability_clip(probabilities: Floats, resolution: float) -> float:
    """Return the distance from 0 and 1 at which to clip `probabilities`.

    The distance is half of the smallest nonzero probability, limited to [`resolution`, 0.1],
    because a vote fraction of 0 only bounds the probability.
    """
    class_proba = np.append(probabilities, 1 - probabilities)
    nonzero_proba = class_proba[class_proba > 0]
    half_minimum = nonzero_proba.min() / 2 if len(nonzero_proba) < len(class_proba) else 0
    return float(min(max(resolution, half_minimum), 0.1))


@stored_as("calibration", "clip", "slope", "intercepts")
@dataclass(frozen=True, eq=False)
class PlattCalibrator:
    """Platt scaling. Multiclass problems have one shared slope and an intercept per class."""

    clip: float | None
    slope: float
    intercepts: Floats

    @classmethod
    def fit(cls, scores: Floats, y: Ints, resolution: float | None) -> Self:
        """Return a calibrator fitted to `scores` and the class codes `y`.

        `resolution` is the resolution of the model's probabilities, or None if `scores` are
        margins.
        """
        probability_clip = (
            None if resolution is None else choose_probability_clip(scores, resolution)
        )
        return cls(
            probability_clip,
            *_fit_platt_coefficients(
                _to_class_rows(convert_to_log_odds(scores, probability_clip)), y
            ),
        )

    def get_log_odds_coefficients(self) -> tuple[float, float] | None:
        """Return the slope and intercept for two classes, or None if scores are probabilities."""
        negative_intercept, positive_intercept = self.intercepts
        return (self.slope, positive_intercept - negative_intercept) if self.clip is None else None

    def __call__(self, scores: Floats) -> Floats:
        logits = (
            self.slope * _to_class_rows(convert_to_log_odds(scores, self.clip))
            + self.intercepts[:, None]
        )
        return convert_to_scores(np.exp(log_softmax(logits)).T)

    def to_onnx(self, scores: Tensor) -> Tensor:
        logits = scores if self.clip is None else scores.clip(self.clip, 1 - self.clip).log()
        return (logits * self.slope + self.intercepts).softmax()


def _to_class_rows(logits: Floats) -> Floats:
    """Return `logits` with shape (n_classes, n_samples)."""
    return np.stack([np.zeros_like(logits), logits]) if logits.ndim == 1 else logits.T.copy()


def _fit_platt_coefficients(logits: Floats, y: Ints) -> tuple[float, Floats]:
    n_classes = len(logits)
    # Platt's smoothed targets keep the slope finite when the classes are separable.
    smoothing = (1 / (np.bincount(y, minlength=n_classes) + 2))[y]
    targets = np.where(
        np.arange(n_classes)[:, None] == y, 1 - smoothing, smoothing / (n_classes - 1)
    )
    log_priors = np.log(targets.mean(axis=1))
    logit_means = logits.mean(axis=1)
    centered_logits = logits - logit_means[:, None]
    centered_logits -= centered_logits.mean(axis=0)
    std = float(centered_logits.std())
    # A negative slope would reverse the model's ranking because of noise.
    if std <= 1e-12 * np.abs(logit_means).max() or np.vdot(centered_logits, targets) <= 0:
        return 0.0, log_priors
    standardized_logits = (centered_logits[1:] - centered_logits[0]) / std
    initial_coefficients = np.append(0, log_priors[1:] - log_priors[0])
    coefficients = fit_logistic_calibration(standardized_logits, targets[1:], initial_coefficients)
    slope, intercepts = coefficients[0] / std, np.append(0, coefficients[1:])
    # Adding a constant to all intercepts changes no probability. Match the mean of `log_priors`.
    return slope, intercepts + (log_priors - intercepts).mean() - slope * logit_means


_NATIVE_THRESHOLD = DecisionThreshold("own")


@stored_as(
    "predictor",
    "transformer",
    "estimator",
    calibration="calibrator",
    own_cut="native_threshold",
    cut="threshold",
)
@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted pipeline from unprocessed features to classes, scores and probabilities."""

    transformer: Transformer
    estimator: Estimator
    calibrator: PlattCalibrator | None
    native_threshold: float | None  # on the raw score; None delegates to `estimator.predict`
    threshold: DecisionThreshold = _NATIVE_THRESHOLD

    def predict(self, X: Floats) -> Predictions:
        X_transformed = self.transformer.transform(X)
        scores = check_finite_scores(predict_scores(self.estimator, X_transformed))
        if self.calibrator is not None:
            y_proba = self.calibrator(scores)
        elif scores.ndim == 1 and has_log_odds_output(self.estimator):
            y_proba = expit(scores)  # `predict_proba` would run every member of a blend again
        elif scores.ndim == 1 and has_decision_function(self.estimator):
            y_proba = convert_to_scores(self.estimator.predict_proba(X_transformed))
        else:
            y_proba = scores
        if self.native_threshold is None and self.threshold.basis == "own":
            y_pred = np.asarray(self.estimator.predict(X_transformed), dtype=np.intp).ravel()
        else:
            y_pred = convert_scores_to_classes(scores, self.native_threshold or 0)
        predictions = Predictions(y_pred, scores, y_proba)
        return replace(predictions, label=self.threshold.predict_labels(predictions))

    def to_onnx(self, X: Tensor, class_count: int) -> TensorPredictions:
        X_transformed = convert_transformer(self.transformer, X)
        y_pred, scores, y_proba = convert_classifier(self.estimator, X_transformed, class_count)
        if class_count > 2:
            scores = y_proba
        elif self.native_threshold is not None:
            y_pred = (scores.take_columns([1]) > self.native_threshold).cast(INT64)
        if self.calibrator is not None:
            y_proba = self.calibrator.to_onnx(scores)
        return TensorPredictions(y_pred, scores, y_proba).apply_threshold(self.threshold)

    def get_log_odds_coefficients(self) -> tuple[float, float] | None:
        """Return the slope and intercept that map a binary score to log-odds.

        Return None if the mapping is not linear.
        """
        if self.calibrator is not None:
            return self.calibrator.get_log_odds_coefficients()
        return (1, 0) if has_log_odds_output(self.estimator) else None

    @property
    def probability_threshold(self) -> float | None:
        """The binary decision threshold on the probability scale, or None if undefined."""
        score_threshold = {"score": self.threshold.value, "own": self.native_threshold}.get(
            self.threshold.basis
        )
        if score_threshold is None:
            return self.threshold.value if self.threshold.basis == "risk" else None
        if self.calibrator is not None:
            return (
                float(self.calibrator(np.array([score_threshold]))[0])
                if self.calibrator.slope
                else None
            )
        if not has_decision_function(self.estimator):
            return score_threshold
        return float(expit(score_threshold)) if has_log_odds_output(self.estimator) else None


def has_log_odds_output(estimator: Estimator) -> bool:
    """Return True if `estimator.decision_function` is the log-odds of `predict_proba`."""
    return isinstance(estimator, LogisticRegression | LogOddsClassifier | BlendClassifier)


class AnyPredictor(Protocol):
    """The protocol that fitted, recalibrated and migrated predictors implement."""

    def predict(self, X: Floats) -> Predictions: ...

    def to_onnx(self, X: Tensor, class_count: int) -> TensorPredictions: ...

    def get_log_odds_coefficients(self) -> tuple[float, float] | None:
        """Return the slope and intercept that map a binary score to log-odds.

        Return None if the mapping is not linear.
        """


@stored_as("recalibrated", "base", "clip", line="calibrator", cut="threshold")
@dataclass(frozen=True, eq=False)
class RecalibratedPredictor:
    """A predictor that passes the log-odds of `base` through `calibrator`."""

    base: AnyPredictor
    clip: float  # applied if `base` predicts a probability of 0 or 1
    calibrator: PlattCalibrator  # maps the log-odds of `base` to the new probabilities
    threshold: DecisionThreshold  # "own" keeps the classes that `base` predicts

    def predict(self, X: Floats) -> Predictions:
        return self.recalibrate(self.base.predict(X))

    def recalibrate(self, base_predictions: Predictions) -> Predictions:
        scores = compute_predicted_log_odds(self.base, base_predictions, self.clip)
        y_proba = self.calibrator(scores)
        predictions = Predictions(
            base_predictions.label, scores if scores.ndim == 1 else y_proba, y_proba
        )
        return replace(predictions, label=self.threshold.predict_labels(predictions))

    def to_onnx(self, X: Tensor, class_count: int) -> TensorPredictions:
        y_pred, scores, y_proba = self.base.to_onnx(X, class_count)
        if class_count == 2 and (coefficients := self.base.get_log_odds_coefficients()):
            scores = scores * coefficients[0] + np.array([0.0, coefficients[1]])
        else:
            scores = y_proba.clip(self.clip, 1 - self.clip).log()
            scores -= scores.take_columns([0])
        predictions = TensorPredictions(y_pred, scores, self.calibrator.to_onnx(scores))
        return predictions.apply_threshold(self.threshold)

    def get_log_odds_coefficients(self) -> tuple[float, float] | None:
        return self.calibrator.get_log_odds_coefficients()


def compute_predicted_log_odds(
    predictor: AnyPredictor, predictions: Predictions, probability_clip: float
) -> Floats:
    """Return the log-odds of `predictions`, or the log probabilities if multiclass.

    A probability near 1 loses precision, so binary log-odds are computed from `predictions.score`
    if `predictor` has log-odds coefficients. Otherwise `predictions.probability` is clipped by
    `probability_clip` and converted.
    """
    if predictions.score.ndim == 1 and (coefficients := predictor.get_log_odds_coefficients()):
        return coefficients[0] * predictions.score + coefficients[1]
    return convert_to_log_odds(predictions.probability.astype(float), probability_clip)
