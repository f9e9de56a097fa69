"""Fitted estimators as NumPy arrays, which are independent of library versions.

A built-in model is converted immediately after fitting, so validation measures the saved form.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.estimators.base import Estimator, convert_scores_to_classes, map_batches
from mcdm_bc.estimators.linear import LinearClassifier
from mcdm_bc.estimators.onnx_graph import (
    FLOAT,
    INT64,
    ConversionError,
    Tensor,
    compute_squared_distances,
    gather_values,
)
from mcdm_bc.estimators.preprocessing import FittedPipelineSteps
from mcdm_bc.estimators.svm import ApproximateSVC, combine_margins
from mcdm_bc.stored_types import STORED_TYPES, stored_as

_ONNX_TREE_ATTRIBUTES = (
    "nodes_treeids", "nodes_nodeids", "nodes_modes", "nodes_featureids", "nodes_values",
    "nodes_truenodeids", "nodes_falsenodeids",
    "target_treeids", "target_nodeids", "target_ids", "target_weights",
)  # fmt: skip


@stored_as("scaler", "offsets", "scales")
@dataclass(frozen=True, eq=False)
class Scaler:
    offsets: Floats
    scales: Floats

    def transform(self, X: Floats) -> Floats:
        return (X - self.offsets) / self.scales


@stored_as(
    "tree-ensemble",
    "classes_",
    "roots",
    "features",
    "thresholds",
    "missing_goes_left",
    "children",
    "leaf_proba",
)
@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The mean class probabilities of decision trees, whose splits are concatenated.

    In `roots` and `children`, i ≥ 0 is the split i, and i < 0 is the row ~i of `leaf_proba`. A row
    goes left if its feature, as a float32, is at most the threshold.
    """

    classes_: Any
    roots: Ints
    features: Ints
    thresholds: Floats
    missing_goes_left: Mask
    children: Ints  # left and right
    leaf_proba: Floats

    def predict_proba(self, X: Any) -> Floats:
        return map_batches(self._predict_batch, np.ascontiguousarray(X, dtype=np.float32))

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def to_onnx(self, X: Tensor) -> Tensor:
        """Return the probabilities for `X`, which has no missing values.

        The tree operator outputs float32, so it only finds the leaves, which are summed in float64.
        """
        # Rounding a threshold down to float32 changes no comparison with a float32 feature.
        thresholds = self.thresholds.astype(np.float32)
        np.nextafter(thresholds, -np.inf, out=thresholds, where=thresholds > self.thresholds)
        features, children = self.features.tolist(), self.children.tolist()
        nodes, leaves = list[tuple[Any, ...]](), list[tuple[Any, ...]]()
        for tree_id, root in enumerate(self.roots.tolist()):
            queue = [root]
            for node_id, node in enumerate(queue):
                if node < 0:
                    nodes.append((tree_id, node_id, "LEAF", 0, 0.0, 0, 0))
                    leaves.append((tree_id, node_id, tree_id, float(~node)))
                else:
                    split_fields = (
                        features[node],
                        float(thresholds[node]),
                        len(queue),
                        len(queue) + 1,
                    )
                    nodes.append((tree_id, node_id, "BRANCH_LEQ", *split_fields))
                    queue += children[node]
        attribute_values = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
        attributes = dict(
            zip(_ONNX_TREE_ATTRIBUTES, attribute_values, strict=True), n_targets=len(self.roots)
        )
        leaf_indices = Tensor("TreeEnsembleRegressor", X.cast(FLOAT), **attributes).cast(INT64)
        return gather_values(self.leaf_proba, leaf_indices).sum(keepdims=False) / len(self.roots)

    def _predict_batch(self, X: Any) -> Floats:
        current_nodes = np.repeat(self.roots, len(X))  # one per tree and row
        row_offsets = np.tile(np.arange(len(X)) * X.shape[1], len(self.roots))
        active_indices, has_missing = np.flatnonzero(current_nodes >= 0), np.isnan(X).any()
        while len(active_indices):
            split_indices = current_nodes.take(active_indices)
            feature_values = X.take(
                row_offsets.take(active_indices) + self.features.take(split_indices)
            )
            goes_right = feature_values > self.thresholds.take(split_indices)
            if has_missing:
                goes_right |= np.isnan(feature_values) & ~self.missing_goes_left.take(split_indices)
            current_nodes[active_indices] = children = self.children.take(
                2 * split_indices + goes_right
            )
            active_indices = active_indices.compress(children >= 0)
        return np.asarray(
            self.leaf_proba.take(~current_nodes.reshape(-1, len(X)), axis=0).mean(axis=0)
        )


@stored_as(
    "kernel-machine", "classes_", "kernel_params", "centers", "coef", "intercept", "multi_class"
)
@dataclass(frozen=True, eq=False)
class KernelMachine:
    """An SVM: the margins are kernel(X, `centers`) @ `coef` + `intercept`."""

    classes_: Any
    kernel_params: dict[str, Any]  # `metric`, `gamma`, `degree` and `coef0`
    centers: Floats | None  # None if the margins are X @ `coef` + `intercept`
    coef: Floats
    intercept: Floats
    multi_class: str  # for `combine_margins`

    def decision_function(self, X: Any) -> Floats:
        margins = map_batches(self._compute_margins, np.asarray(X, dtype=np.float64))
        return combine_margins(margins, len(self.classes_), self.multi_class)

    def predict(self, X: Any) -> Any:
        return self.classes_[convert_scores_to_classes(self.decision_function(X), 0)]

    def to_onnx(self, X: Tensor) -> Tensor:
        if self.centers is not None:
            X = _convert_kernel(X, self.centers, **self.kernel_params)
        margins, class_count = X @ self.coef + self.intercept, len(self.classes_)
        if class_count == 2 or self.multi_class != "ovo":
            return margins
        first_class_one_hot, second_class_one_hot = np.eye(class_count)[
            np.array(np.triu_indices(class_count, 1))
        ]
        margin_sums = margins @ (second_class_one_hot - first_class_one_hot)
        votes = (margins > 0).cast() @ (
            second_class_one_hot - first_class_one_hot
        ) + first_class_one_hot.sum(axis=0)
        return votes + margin_sums / ((abs(margin_sums) + 1) * 3)

    def _compute_margins(self, X: Floats) -> Floats:
        if self.centers is not None:
            X = pairwise_kernels(X, self.centers, filter_params=True, **self.kernel_params)
        return np.asarray(X @ self.coef + self.intercept)


def _convert_kernel(
    X: Tensor, centers: Floats, metric: str, gamma: float, degree: int, coef0: float
) -> Tensor:
    """Return a `Tensor` for the kernel matrix of `X` and `centers`.

    `metric`, `gamma`, `degree` and `coef0` have the same meaning as in `pairwise_kernels`.
    """
    dot_products = X @ centers.T
    tensors_by_metric = {
        "rbf": (compute_squared_distances(X, centers) * -gamma).exp(),
        "poly": Tensor("Pow", dot_products * gamma + coef0, float(degree)),
        "sigmoid": Tensor("Tanh", dot_products * gamma + coef0),
        "linear": dot_products,
    }
    if metric not in tensors_by_metric:
        raise ConversionError(f"the kernel {metric!r}")
    return tensors_by_metric[metric]


def _convert_trees(estimator: Estimator) -> TreeEnsemble:
    trees = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]

    def concatenate_nodes(attribute: str) -> Any:
        return np.concatenate([getattr(tree, attribute) for tree in trees])

    node_counts = [len(tree.feature) for tree in trees]
    root_indices = np.cumsum([0, *node_counts[:-1]])
    children = np.column_stack(list(map(concatenate_nodes, ["children_left", "children_right"])))
    is_split = children[:, 0] >= 0
    node_codes = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    return TreeEnsemble(
        estimator.classes_,
        node_codes[root_indices],
        concatenate_nodes("feature")[is_split],
        concatenate_nodes("threshold")[is_split],
        concatenate_nodes("missing_go_to_left")[is_split].astype(bool),
        node_codes[(children + np.repeat(root_indices, node_counts)[:, None])[is_split]],
        concatenate_nodes("value")[~is_split, 0],
    )


def _convert_svc(svc: Estimator) -> Any:
    if hasattr(svc, "predict_proba") or svc.kernel not in ("rbf", "poly", "linear", "sigmoid"):
        return svc
    class_count, coef, intercept = len(svc.classes_), svc.dual_coef_.T, svc.intercept_
    if class_count > 2:  # libsvm omits zero coefficients, and negates the margins
        vector_classes = np.repeat(np.arange(class_count), svc.n_support_)
        pair_coefs = [
            coef[:, second_class - 1] * (vector_classes == first_class)
            + coef[:, first_class] * (vector_classes == second_class)
            for first_class, second_class in combinations(range(class_count), 2)
        ]
        coef, intercept = -np.column_stack(pair_coefs), -intercept
    kernel_params = {"metric": svc.kernel, "degree": svc.degree, "coef0": svc.coef0}
    kernel_params["gamma"] = float(svc._gamma)  # no public attribute has the value of "scale"
    return KernelMachine(svc.classes_, kernel_params, svc.support_vectors_, coef, intercept, "ovo")


def _convert_approximate_svc(svc: ApproximateSVC) -> KernelMachine:
    kernel_params, centers, coef = {"metric": svc.kernel}, None, svc.coef_[:-1]
    if feature_map := svc.feature_map_:
        kernel_params |= {key: getattr(feature_map, key) for key in ("gamma", "degree", "coef0")}
        centers, coef = feature_map.components_, feature_map.normalization_.T @ coef
    return KernelMachine(svc.classes_, kernel_params, centers, coef, svc.coef_[-1], svc.multi_class)


def _convert_logistic_regression(estimator: Estimator) -> Any:
    regression = estimator.estimator_ if isinstance(estimator, RFE) else estimator
    if type(regression) is not LogisticRegression:
        return estimator
    linear_classifier = LinearClassifier()
    linear_classifier.classes_, linear_classifier.intercept_ = (
        regression.classes_,
        regression.intercept_,
    )
    linear_classifier.coef_ = np.zeros((len(regression.coef_), estimator.n_features_in_))
    linear_classifier.coef_[:, getattr(estimator, "support_", slice(None))] = regression.coef_
    return linear_classifier


TREE_TYPES = (DecisionTreeClassifier, ExtraTreesClassifier, RandomForestClassifier)
_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys(TREE_TYPES, _convert_trees),
    **dict.fromkeys((LogisticRegression, RFE), _convert_logistic_regression),
    SVC: _convert_svc,
    ApproximateSVC: _convert_approximate_svc,
    StandardScaler: lambda scaler: Scaler(scaler.mean_, scaler.scale_),
    RobustScaler: lambda scaler: Scaler(scaler.center_, scaler.scale_),
    MinMaxScaler: lambda scaler: Scaler(scaler.data_min_, 1 / scaler.scale_),
}


def convert_to_portable(component: Any) -> Any:
    """Return a copy of the fitted `component`, with its estimators and scalers as NumPy arrays."""
    return map_components(component, lambda part: _CONVERTERS.get(type(part), lambda _: _)(part))


def map_components(component: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of `component`, with `convert` applied recursively to all its attributes.

    The steps of a custom pipeline are not converted.
    """
    component = convert(component)
    if isinstance(component, list):
        return [map_components(item, convert) for item in component]
    if type(component) in STORED_TYPES and not isinstance(component, FittedPipelineSteps):
        attributes = vars(component := copy.copy(component))
        attributes |= {
            attribute_name: map_components(value, convert)
            for attribute_name, value in attributes.items()
        }
    return component
