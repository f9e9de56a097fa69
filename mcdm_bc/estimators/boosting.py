"""Gradient boosting with XGBoost, LightGBM and CatBoost. One fit scores every tree count."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import logit

from mcdm_bc.arrays import Floats
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.estimators.aggregation import clip_tails, round_down_to_bins
from mcdm_bc.estimators.base import (
    Estimator,
    EstimatorFactory,
    GridScorer,
    Model,
    Params,
    convert_to_scores,
    fit_estimator,
    predict_scores,
    score_parameter_path,
)
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.estimators.onnx_graph import FLOAT, ConversionError, Tensor, stack_columns
from mcdm_bc.exceptions import summarize_error


@cache
def get_xgboost_import_error() -> Diagnostic | None:
    """Return a diagnostic if XGBoost cannot be imported, or else None.

    XGBoost's macOS wheels do not bundle libomp.
    """
    try:
        import_module("xgboost")
    except (ImportError, ValueError) as error:  # XGBoostError is a ValueError
        if "libomp" in str(error).rpartition("Error message")[2]:
            message = t"XGBoost cannot load without libomp. Install that with: brew install libomp"
            return Diagnostic("missing-libomp", message)
        return Diagnostic("library-load-failed", t"XGBoost cannot load: {summarize_error(error)}")
    return None


def _build_xgboost() -> Estimator:
    from xgboost.sklearn import XGBClassifier

    return XGBClassifier(n_estimators=100, n_jobs=1)


def _score_xgboost_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    import xgboost

    get_quantile_matrix = cache(
        partial(xgboost.QuantileDMatrix, train.X, train.y, weight=train.weights, nthread=1)
    )
    n_classes = int(train.y.max()) + 1
    objective_params = (
        {"objective": "multi:softprob", "num_class": n_classes} if n_classes > 2 else {}
    )

    def iter_path_scores(classifier: Estimator, tree_counts: list[int]) -> Iterator[Floats]:
        train_matrix = get_quantile_matrix(max_bin=classifier.max_bin)
        booster = xgboost.Booster(classifier.get_xgb_params() | objective_params, [train_matrix])
        # `update` would compare feature names on every iteration, and an array has none.
        vars(booster)["_assign_dmatrix_features"] = lambda _: None
        for iteration in range(tree_counts[-1]):
            booster.update(train_matrix, iteration)
        for tree_count in tree_counts:
            yield convert_to_scores(booster.inplace_predict(X, iteration_range=(0, tree_count)))

    return score_parameter_path("n_estimators", make_estimator, grid_points, iter_path_scores)


def convert_xgboost(classifier: Estimator, X: Tensor) -> Tensor:
    """Return the probabilities of the XGBoost `classifier` for `X`.

    onnxmltools converts the trees. Their sum is passed through XGBoost's float32 link function,
    because calibration amplifies the rounding errors of a probability near 0 or 1.
    """
    from onnx.helper import get_attribute_value
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    booster_config = json.loads(classifier.get_booster().save_config())["learner"][
        "gradient_booster"
    ]
    if booster_config["name"] != "gbtree":
        raise ConversionError(f"XGBoost with booster={booster_config['name']!r}")
    input_type = FloatTensorType([None, classifier.n_features_in_])
    ensemble_node = convert_xgboost(classifier, initial_types=[("X", input_type)]).graph.node[0]
    attributes = {
        attribute.name.replace("class_", "target_"): get_attribute_value(attribute)
        for attribute in ensemble_node.attribute
        if attribute.name.startswith(("nodes_", "class_"))
    }
    intercepts = classifier.intercept_
    is_binary = len(intercepts) == 1
    attributes["base_values"] = (logit(intercepts) if is_binary else intercepts).tolist()
    margins = Tensor(
        "TreeEnsembleRegressor", X.cast(FLOAT), n_targets=len(intercepts), **attributes
    )
    if not is_binary:
        return margins.softmax().cast()
    y_proba = Tensor("Reciprocal", (-margins).exp() + np.float32(1)).cast()
    return stack_columns([-y_proba + 1, y_proba])


_XGBOOST_PARAMS = {"learning_rate": 0.06, "colsample_bynode": 0.4, "min_child_weight": 0.5}
XGBOOST_MODEL = Model(
    "Gradient-boosted trees (XGBoost)",
    _build_xgboost,
    {"n_estimators": [25, 50, 100, 200]},
    GridScorer(
        _score_xgboost_grid,
        frozenset(
            {"n_estimators", "max_depth", "learning_rate", "min_child_weight", "gamma"}
            | {"subsample", "colsample_bytree", "reg_alpha", "reg_lambda", "random_state"}
            | {"colsample_bynode", "max_bin"}
        ),
    ),
    get_import_error=get_xgboost_import_error,
    ignores_scale=True,
    uses_feature_selection=True,
    fixed_params=_XGBOOST_PARAMS | {"max_depth": 4, "subsample": 0.6, "max_bin": 64},
    large_sample_defaults=(
        _XGBOOST_PARAMS | {"subsample": 0.8, "max_bin": 256},
        {"max_depth": [3, 6], "n_estimators": [50, 100, 200, 400]},
    ),
    coarsen_input=round_down_to_bins,
    complexity=170,
)


def _build_lightgbm() -> Estimator:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1)


def _build_catboost() -> Estimator:
    from catboost import CatBoostClassifier

    # By default CatBoost derives `learning_rate` from the tree count.
    return CatBoostClassifier(n_estimators=200, learning_rate=0.05)


def _make_tree_count_scorer(tree_count_keyword: str, *supported_parameters: str) -> GridScorer:
    """Return a `GridScorer` that fits once, and predicts with each tree count.

    `tree_count_keyword` names the prediction method's argument for the tree count. The scorer
    supports `supported_parameters` in addition to `n_estimators` and `learning_rate`.
    """

    def score_grid(
        make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Any
    ) -> list[Floats]:
        def iter_path_scores(booster: Estimator, tree_counts: list[int]) -> Iterator[Floats]:
            fit_estimator(booster.set_params(n_estimators=tree_counts[-1]), train)
            for tree_count in tree_counts:
                yield predict_scores(booster, X, **{tree_count_keyword: tree_count})

        return score_parameter_path("n_estimators", make_estimator, grid_points, iter_path_scores)

    return GridScorer(
        score_grid, frozenset({"n_estimators", "learning_rate", *supported_parameters})
    )


_LIGHTGBM_PARAMS = {
    "learning_rate": 0.05,
    "min_child_samples": 10,
    "colsample_bytree": 0.6,
    "subsample": 0.7,
    "subsample_freq": 1,
    "reg_lambda": 1.0,
}
LIGHTGBM_MODEL = Model(
    "Gradient-boosted trees (LightGBM), on raw categories and gaps",
    _build_lightgbm,
    {"num_leaves": [4, 24], "n_estimators": [25, 50, 100, 200, 400]},
    _make_tree_count_scorer("num_iteration", "num_leaves", *_LIGHTGBM_PARAMS),
    fixed_params=_LIGHTGBM_PARAMS,
    input="raw",
    extra="lightgbm",
    supports_onnx=False,
    coarsen_input=clip_tails,
    complexity=180,
)
CATBOOST_MODEL = Model(
    "Gradient-boosted trees (CatBoost), on raw categories and gaps",
    _build_catboost,
    {"n_estimators": [50, 100, 200, 400]},
    _make_tree_count_scorer("ntree_end", "depth", "border_count", "l2_leaf_reg"),
    fixed_params={"depth": 5, "border_count": 128},
    input="raw",
    extra="catboost",
    supports_onnx=False,
    coarsen_input=clip_tails,
    complexity=190,
)
