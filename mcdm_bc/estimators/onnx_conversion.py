"""Conversion of a predictor's components to ONNX, by `to_onnx` methods or library converters."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import LabelBinarizer

from mcdm_bc.estimators.base import Estimator, has_decision_function
from mcdm_bc.estimators.blend import BlendClassifier
from mcdm_bc.estimators.boosting import convert_xgboost
from mcdm_bc.estimators.neighbors import convert_neighbors
from mcdm_bc.estimators.onnx_graph import INT64, OPSETS, ConversionError, Tensor
from mcdm_bc.metrics.thresholds import DecisionThreshold


class TensorPredictions(NamedTuple):
    """`Predictions` as tensors. `label` has shape (N, 1), and the others have a column per class.

    A binary model's score is column 1. If that is a margin, column 0 is zero.
    """

    label: Tensor
    score: Tensor
    probability: Tensor

    def apply_threshold(self, threshold: DecisionThreshold) -> Self:
        """Return a copy with the labels of `threshold.predict_labels`."""
        labels_by_basis = {
            "own": self.label,
            "likeliest": self.probability.argmax(),
            "score": self.score.take_columns([1]) > threshold.value,
            "risk": self.probability.take_columns([1]) >= threshold.value,
        }
        return self._replace(label=labels_by_basis[threshold.basis].cast(INT64))


def convert_transformer(transformer: Any, X: Tensor) -> Tensor:
    if not hasattr(transformer, "to_onnx"):
        raise ConversionError("a custom pipeline, or a model on raw categories")
    X_transformed: Tensor = transformer.to_onnx(X)
    return X_transformed


def convert_classifier(classifier: Estimator, X: Tensor, class_count: int) -> TensorPredictions:
    """Return the outputs of `classifier` for `X`, with `class_count` classes.

    The scores are the margins, or the probabilities if `classifier` has no `decision_function`.
    """
    if isinstance(classifier, BlendClassifier):
        scores = classifier.to_onnx(X, class_count)
    elif hasattr(classifier, "to_onnx"):
        scores = classifier.to_onnx(X)
        if class_count == 2 and has_decision_function(classifier):
            scores = Tensor("Pad", scores, [0, 1, 0, 0])
    elif type(classifier) is KNeighborsClassifier:
        scores = convert_neighbors(classifier, X)
    elif type(classifier).__name__ == "XGBClassifier":
        scores = convert_xgboost(classifier, X)
    elif type(classifier) in (BaggingClassifier, GaussianNB, MLPClassifier):
        scores = y_proba = _convert_with_skl2onnx(classifier, X)
        if has_decision_function(classifier):
            scores = _convert_with_skl2onnx(classifier, X, raw_scores=True)
            scores = scores * [0.0, 1.0] if class_count == 2 else scores
        return TensorPredictions(y_proba.argmax(), scores, y_proba)
    else:
        raise ConversionError(type(getattr(classifier, "estimator", classifier)).__name__)
    y_proba = scores.softmax() if has_decision_function(classifier) else scores
    return TensorPredictions(scores.argmax(), scores, y_proba)


def _convert_with_skl2onnx(classifier: Estimator, X: Tensor, **options: bool) -> Tensor:
    from skl2onnx import to_onnx
    from skl2onnx.helpers.onnx_helper import select_model_inputs_outputs

    classifier = copy.copy(classifier)
    # skl2onnx reads this attribute of an MLP, which a model file does not store.
    classifier._label_binarizer = LabelBinarizer().fit(classifier.classes_)
    model = to_onnx(
        classifier,
        np.zeros((1, classifier.n_features_in_)),
        target_opset=OPSETS,
        options={id(classifier): {"zipmap": False, **options}},
    )
    return Tensor("Subgraph", X, graph=select_model_inputs_outputs(model, "probabilities").graph)
