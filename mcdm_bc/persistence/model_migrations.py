"""Migration of model files of earlier formats.

Format 1 identified classes by their module paths. Formats 1 and 2 stored scikit-learn's objects in
their private layout, and the hashes of the training rows.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import expit

from mcdm_bc.arrays import Floats
from mcdm_bc.estimators.base import (
    Estimator,
    check_finite_scores,
    convert_scores_to_classes,
    convert_to_scores,
    has_decision_function,
)
from mcdm_bc.estimators.onnx_conversion import (
    TensorPredictions,
    convert_classifier,
    convert_transformer,
)
from mcdm_bc.estimators.onnx_graph import Tensor
from mcdm_bc.estimators.portable import TREE_TYPES, convert_to_portable, map_components
from mcdm_bc.estimators.predictor import AnyPredictor, has_log_odds_output
from mcdm_bc.estimators.preprocessing import FeatureEncoder, Transformer
from mcdm_bc.metrics import Predictions
from mcdm_bc.metrics.thresholds import DecisionThreshold, ThresholdRule
from mcdm_bc.persistence.model_card import ModelCard
from mcdm_bc.persistence.private_file import RowHashes, TrainingHashes
from mcdm_bc.stored_types import stored_as


@stored_as("sigmoids", "slopes", "intercepts")
@dataclass(frozen=True, eq=False)
class Sigmoids:
    """The coefficients of Platt scaling."""

    slopes: Floats
    intercepts: Floats


@stored_as("sigmoid-predictor", "transformer", "estimator", "sigmoid", "threshold", "cut")
@dataclass(frozen=True, eq=False)
class SigmoidPredictor:
    """The predictor of format 1: a transformer, an estimator and optional Platt scaling."""

    transformer: Transformer
    estimator: Estimator
    sigmoid: Sigmoids | None
    threshold: float | None  # on the probability; if set, it determines the class
    cut: float | None  # a threshold on the raw score; if None, the estimator predicts the class

    def predict(self, X: Floats) -> Predictions:
        X_transformed, estimator = self.transformer.transform(X), self.estimator
        compute_scores = (
            estimator.decision_function
            if has_decision_function(estimator)
            else estimator.predict_proba
        )
        y_score = check_finite_scores(convert_to_scores(compute_scores(X_transformed)))
        if self.sigmoid is None:
            y_proba = convert_to_scores(estimator.predict_proba(X_transformed))
        else:
            y_proba = expit(y_score * self.sigmoid.slopes + self.sigmoid.intercepts)
            if y_proba.ndim > 1:
                y_proba = np.maximum(y_proba, np.finfo(float).tiny)
                y_proba /= y_proba.sum(axis=1, keepdims=True)
        y_pred: Any
        if self.threshold is not None:
            y_pred = y_proba >= self.threshold
        else:
            y_pred = (
                estimator.predict(X_transformed)
                if self.cut is None
                else convert_scores_to_classes(y_score, self.cut)
            )
        return Predictions(np.asarray(y_pred, dtype=np.intp).ravel(), y_score, y_proba)

    def to_onnx(self, X: Tensor, class_count: int) -> TensorPredictions:
        X_transformed = convert_transformer(self.transformer, X)
        y_pred, scores, y_proba = convert_classifier(self.estimator, X_transformed, class_count)
        if self.sigmoid is not None:
            logits = scores * self.sigmoid.slopes + self.sigmoid.intercepts
            if class_count == 2:
                y_proba = (logits * [0.0, 1.0]).softmax()
            else:  # the normalized sigmoids
                y_proba = (-((-logits).clip(-700, 700).exp() + 1).log()).softmax()
        threshold = DecisionThreshold("own")
        if self.threshold is not None:
            threshold = DecisionThreshold("risk", self.threshold)
        elif self.cut is not None and class_count == 2:
            threshold = DecisionThreshold("score", self.cut)
        return TensorPredictions(y_pred, scores, y_proba).apply_threshold(threshold)

    def get_log_odds_coefficients(self) -> tuple[float, float] | None:
        if self.sigmoid is not None:
            return self.sigmoid.slopes.item(), self.sigmoid.intercepts.item()
        return (1, 0) if has_log_odds_output(self.estimator) else None


_FORMAT_1_NAMES = {
    "calibration.Sigmoid": "sigmoids",
    "models.approximate_svm.ApproximateSVC": "approximate-svm",
    "own_steps.FittedSteps": "fitted-steps",
    "preprocessing.Encoder": "encoder",
    "preprocessing.Levels": "levels",
    "preprocessing.Numbers": "numbers",
    "rows.Layout": "layout",
    "training.Predictor": "sigmoid-predictor",
}
FORMAT_1_TYPES = {
    **{f"mcdm_bc.evaluation.{old}": f"mcdm-bc.{new}" for old, new in _FORMAT_1_NAMES.items()},
    # The legacy `Network` class differed from `MLPClassifier` only in `fit`.
    "mcdm_bc.evaluation.models.network.Network": (
        "sklearn.neural_network._multilayer_perceptron.MLPClassifier"
    ),
}


def unpack_tree_nodes(estimator_node: dict[str, Any]) -> None:
    """Make skops load the trees of a tree or forest `estimator_node` as dicts of arrays.

    The constructor of scikit-learn's private `Tree` differs between releases.
    """

    def unpack_node(node: dict[str, Any]) -> Any:
        return node["content"] if node.get("__loader__") == "TreeNode" else node

    tree_classes = {("sklearn", cls.__name__) for cls in TREE_TYPES}
    if (estimator_node["__module__"].split(".")[0], estimator_node["__class__"]) in tree_classes:
        estimator_node |= json.loads(json.dumps(estimator_node), object_hook=unpack_node)


def migrate_predictor(predictor: AnyPredictor) -> Any:
    """Return the format 1 or 2 `predictor` with its estimators converted to portable classes.

    `predictor` must have been loaded from an archive that `unpack_tree_nodes` modified.
    """

    def restore_trees(estimator: Any) -> Any:
        if type(estimator) in TREE_TYPES:
            for tree_estimator in getattr(estimator, "estimators_", [estimator]):
                tree_nodes = tree_estimator.tree_["nodes"]
                tree_estimator.tree_ = SimpleNamespace(
                    {
                        field_name: tree_nodes[field_name]
                        for field_name in ("feature", "threshold", "missing_go_to_left")
                    },
                    children_left=tree_nodes["left_child"],
                    children_right=tree_nodes["right_child"],
                    value=tree_estimator.tree_["values"],
                )
        return estimator

    return convert_to_portable(map_components(predictor, restore_trees))


def migrate_hashes(
    stored_card: Mapping[str, Any], stored_objects: Mapping[str, Any]
) -> TrainingHashes:
    """Return the training hashes from the `stored_card` and `stored_objects` of format 1 or 2."""
    row_hashes = (
        {"all": RowHashes(*hashes)} if (hashes := stored_objects.get("fingerprints")) else {}
    )
    return TrainingHashes(stored_card["training_digest"], row_hashes)


def get_cutoff_rule(card: ModelCard, predictor: AnyPredictor) -> ThresholdRule:
    """Return the threshold rule of the model with `card` and `predictor`.

    The only rule that format 1 stored was a probability threshold.
    """
    if card.cutoff is not None:
        return ThresholdRule.parse(card.cutoff)
    if isinstance(predictor, SigmoidPredictor) and predictor.threshold is not None:
        return ThresholdRule("risk", f"risk>={predictor.threshold}", predictor.threshold)
    return ThresholdRule.parse("own")


def get_imputed_values(predictor: AnyPredictor) -> dict[int, float]:
    """Return the training median or mean that `predictor` imputes, by column index.

    These values are the fallback for a card with no `population`.
    """
    if not (
        isinstance(predictor, SigmoidPredictor)
        and isinstance(predictor.transformer, FeatureEncoder)
    ):
        return {}
    numeric_transformer = predictor.transformer.numeric_transformer
    return dict(
        zip(
            numeric_transformer.columns.tolist(),
            numeric_transformer.fill_values.tolist(),
            strict=True,
        )
    )
