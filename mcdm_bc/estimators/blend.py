"""The blend: a weighted sum of other candidates' calibrated log-odds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.estimators.base import Model
from mcdm_bc.estimators.onnx_graph import Tensor
from mcdm_bc.stored_types import stored_as

_PROBABILITY_EPSILON = 1e-6  # lower clip of a member's class probabilities
# The penalties are added to the summed log loss, so their effect decreases with the sample count.
# They shrink the weights of a small sample toward equality.
_UNEQUAL_WEIGHTS_PENALTY = 20.0
_WEIGHT_SUM_PENALTY = 10.0


@stored_as("blend", "names_", "weights_", "members_")
class BlendClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A stacked ensemble of fitted `members_`, each of which takes the unprocessed features."""

    names_: list[str]
    members_: list[Any]
    weights_: Floats

    def decision_function(self, X: Floats) -> Floats:
        return _compute_log_odds(
            [member.predict(X).probability for member in self.members_], self.weights_
        )

    def predict_proba(self, X: Floats) -> Floats:
        log_odds = self.decision_function(X)
        return (
            _to_class_columns(expit(log_odds)) if log_odds.ndim == 1 else softmax(log_odds, axis=1)
        )

    def to_onnx(self, X: Tensor, class_count: int) -> Tensor:
        """Return the log-odds of each of `class_count` classes against the first, for `X`."""
        weighted_log_probas = [
            member.to_onnx(X, class_count).probability.clip(_PROBABILITY_EPSILON, 1).log() * weight
            for member, weight in zip(self.members_, self.weights_, strict=True)
        ]
        logits: Tensor = sum(weighted_log_probas[1:], weighted_log_probas[0])
        return logits - logits.take_columns([0])


@stored_as("untouched")
class Passthrough:
    """The identity transformer of a blend, whose members each include their preprocessing."""

    def transform(self, X: Floats) -> Floats:
        return X

    def to_onnx(self, X: Tensor) -> Tensor:
        return X


def compute_blend_scores(member_probabilities: Sequence[Floats], weights: Floats) -> Floats:
    """Return the blend's scores from `member_probabilities` and the members' `weights`.

    The scores are the weighted sum of the log-odds if binary, and the blended probabilities if
    multiclass.
    """
    scores = _compute_log_odds(member_probabilities, weights)
    return scores if scores.ndim == 1 else np.asarray(softmax(scores, axis=1))


def convert_to_probabilities(scores: Floats) -> Floats:
    """Return the probabilities for `scores` from `compute_blend_scores`."""
    return np.asarray(expit(scores)) if scores.ndim == 1 else scores


def fit_blend_weights(member_probabilities: Sequence[Floats], y: Ints) -> Floats:
    """Return the non-negative member weights that minimise the penalised log loss.

    `member_probabilities` contains each member's out-of-fold probabilities for the class codes `y`.
    """
    member_log_proba = _stack_log_probabilities(member_probabilities)
    one_hot = np.eye(member_log_proba.shape[1])[y]

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        log_proba = log_softmax(member_log_proba @ weights, axis=1)
        deviations, weight_sum_excess = weights - weights.mean(), weights.sum() - 1
        penalty = (
            _UNEQUAL_WEIGHTS_PENALTY * deviations @ deviations
            + _WEIGHT_SUM_PENALTY * weight_sum_excess**2
        )
        gradient = np.tensordot(np.exp(log_proba) - one_hot, member_log_proba)
        gradient += 2 * (
            _UNEQUAL_WEIGHTS_PENALTY * deviations + _WEIGHT_SUM_PENALTY * weight_sum_excess
        )
        return penalty - (one_hot * log_proba).sum(), gradient

    equal_weights = np.full(len(member_probabilities), 1 / len(member_probabilities))
    weights = np.asarray(
        minimize(
            compute_loss, equal_weights, jac=True, bounds=[(0, None)] * len(member_probabilities)
        ).x
    )
    weights = weights.round(3)  # so that the displayed weights are exact
    return weights if weights.any() else equal_weights


def _compute_log_odds(member_probabilities: Sequence[Floats], weights: Floats) -> Floats:
    class_logits: Floats = _stack_log_probabilities(member_probabilities) @ weights
    return class_logits[:, 1] - class_logits[:, 0] if class_logits.shape[1] == 2 else class_logits


def _stack_log_probabilities(member_probabilities: Sequence[Floats]) -> Floats:
    """Return the clipped logarithms of `member_probabilities` as one array.

    The shape is (n_samples, n_classes, n_members).
    """
    class_proba = np.stack(
        [_to_class_columns(y_proba) for y_proba in member_probabilities], axis=2, dtype=np.float64
    )
    return np.asarray(np.log(class_proba.clip(min=_PROBABILITY_EPSILON)))


def _to_class_columns(y_proba: Floats) -> Floats:
    return np.column_stack([1 - y_proba, y_proba]) if y_proba.ndim == 1 else y_proba


BLEND_MODEL = Model("A weighted sum of other candidates' log-odds", BlendClassifier, complexity=220)
