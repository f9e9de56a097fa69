"""Logistic regression with a ridge penalty, with an L1 penalty, and on splines.

The ridge solver takes the same L-BFGS steps as scikit-learn's, but skips the input validation and
conversions that dominate its time on small data.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from mcdm_bc.arrays import Floats, Ints, log_softmax
from mcdm_bc.estimators.base import (
    Estimator,
    EstimatorFactory,
    GridScorer,
    LogOddsClassifier,
    Model,
    Params,
    make_path_model,
    score_parameter_path,
)
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.estimators.onnx_graph import Tensor
from mcdm_bc.estimators.rank_gauss import RankGaussTransformer
from mcdm_bc.stored_types import stored_as

_MAX_ITERATIONS = 1_000
_LINE_SEARCH_OPTIONS = {"maxls": 50, "ftol": 64 * np.finfo(float).eps}

build_logistic_regression = partial(LogisticRegression, max_iter=_MAX_ITERATIONS)


def iter_ridge_path(
    X: Any, y: Ints, C_values: Sequence[float], sample_weights: Floats | None
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the coefficients and intercepts fitted with each of `C_values`.

    The model is a ridge logistic regression of `y` on `X`, weighted by `sample_weights`.
    """
    feature_means = X.mean(axis=0)
    X_centered = np.asarray(
        X - feature_means, dtype=np.float32
    )  # L-BFGS then needs fewer, faster steps
    for C in C_values:
        coefficients, intercepts = _fit_ridge_logistic(
            X_centered, y, sample_weights, C, tolerance=2e-4
        )
        yield coefficients, intercepts - coefficients @ feature_means


def _fit_ridge_logistic(
    X: Any, y: Ints, sample_weights: Floats | None, C: float, tolerance: float
) -> tuple[Floats, Floats]:
    """Return the coefficients and intercepts of a ridge logistic fit of `y` on `X`.

    `sample_weights` may be None, `C` is the inverse penalty strength, and `tolerance` is the
    gradient tolerance of L-BFGS. The result has one row per class if multiclass, and one row if
    binary.
    """
    one_hot = np.unique(y)[:, None] == y
    if len(one_hot) < 2:
        raise ValueError("the training data contains only one class")
    n_outputs = 1 if len(one_hot) == 2 else len(one_hot)
    sample_weights = np.ones(len(y)) if sample_weights is None else sample_weights
    normalized_weights, penalty = (
        sample_weights / sample_weights.sum(),
        1 / (C * sample_weights.sum()),
    )
    targets, logits = one_hot * normalized_weights, np.zeros(one_hot.shape)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        coefficients, intercepts = parameters[:-n_outputs], parameters[-n_outputs:, None]
        logits[-n_outputs:] = coefficients.astype(X.dtype).reshape(n_outputs, -1) @ X.T + intercepts
        log_proba = log_softmax(logits)
        residuals = np.exp(log_proba[-n_outputs:]) * normalized_weights - targets[-n_outputs:]
        gradient = (residuals.astype(X.dtype) @ X).ravel() + penalty * coefficients
        loss = penalty / 2 * (coefficients @ coefficients) - np.vdot(targets, log_proba)
        return loss, np.concatenate([gradient, residuals.sum(axis=1)])

    initial_parameters = np.zeros(n_outputs * (X.shape[1] + 1))
    solver_options = {"maxiter": _MAX_ITERATIONS, "gtol": tolerance, **_LINE_SEARCH_OPTIONS}
    solution = minimize(
        compute_loss, initial_parameters, method="L-BFGS-B", jac=True, options=solver_options
    ).x
    return solution[:-n_outputs].reshape(n_outputs, -1), solution[-n_outputs:]


def _score_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    def iter_path_scores(estimator: Estimator, C_values: list[float]) -> Iterator[Floats]:
        for C in C_values:
            coefficients, intercepts = _fit_ridge_logistic(
                train.X, train.y, train.weights, C, estimator.tol
            )
            logits = X @ coefficients.T + intercepts
            yield logits[:, 0] if len(intercepts) == 1 else softmax(logits, axis=1)

    return score_parameter_path("C", make_estimator, grid_points, iter_path_scores)


LOGISTIC_MODEL = Model(
    "Logistic regression",
    build_logistic_regression,
    {"C": [1, 0.1, 10]},
    GridScorer(_score_grid, frozenset({"C", "random_state"})),
    large_sample_defaults=({}, {"C": [1, 0.1]}),
    complexity=30,
)


_SPLINE_SCALE = 1.0


@stored_as(
    "additive-model", "C", "n_splines", "classes_", "coef_", "intercept_", warp_="rank_gauss_"
)
class SplineLogisticClassifier(LogOddsClassifier):
    """A generalised additive model: the log-odds are a sum of one spline per feature."""

    def __init__(self, C: float = 0.1, n_splines: int = 5) -> None:
        self.C = C
        self.n_splines = n_splines

    def _iter_fits(self, train: ModelInput, values: Sequence[float]) -> Iterator[None]:
        self.rank_gauss_ = RankGaussTransformer(
            train.before_resampling.X, train.before_resampling.y
        )
        for solution in iter_ridge_path(
            self._expand_splines(train.X), train.y, values, train.weights
        ):
            self.coef_, self.intercept_ = solution
            yield

    def _compute_log_odds(self, X: Floats) -> Floats:
        return np.asarray(self._expand_splines(X) @ self.coef_.T + self.intercept_)

    def to_onnx(self, X: Tensor) -> Tensor:
        splines = self.rank_gauss_.to_onnx(X, self.n_splines, _SPLINE_SCALE)
        return splines @ self.coef_.T + self.intercept_

    def _expand_splines(self, X: Floats) -> Floats:
        return self.rank_gauss_.transform_with_splines(X, self.n_splines, _SPLINE_SCALE)


@stored_as("linear", "classes_", "coef_", "intercept_")
class LinearClassifier(LogOddsClassifier):
    """A fitted classifier whose log-odds are `X @ coef_.T + intercept_`."""

    coef_: Floats
    intercept_: Floats

    def _compute_log_odds(self, X: Floats) -> Floats:
        return np.asarray(X @ self.coef_.T + self.intercept_)

    def to_onnx(self, X: Tensor) -> Tensor:
        return X @ self.coef_.T + self.intercept_


@stored_as("lasso", "C", "random_state", "classes_", "coef_", "intercept_")
class L1LogisticClassifier(LinearClassifier):
    """L1-penalised logistic regression by liblinear. Multiclass problems are fitted one-vs-rest."""

    def __init__(self, C: float = 0.3, random_state: int | None = None) -> None:
        self.C = C
        self.random_state = random_state

    def _iter_fits(self, train: ModelInput, values: Sequence[float]) -> Iterator[None]:
        X, y, weights = train.X, train.y, train.weights
        positive_classes = [1] if y.max() == 1 else range(y.max() + 1)
        # liblinear penalises the intercept too, but a large scaling makes that negligible.
        solver_params = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 10, "tol": 1e-3}
        for C in values:
            estimators = [
                LogisticRegression(C=C, random_state=self.random_state, **solver_params).fit(
                    X, y == positive_class, weights
                )
                for positive_class in positive_classes
            ]
            self.coef_ = np.concatenate([estimator.coef_ for estimator in estimators])
            self.intercept_ = np.concatenate([estimator.intercept_ for estimator in estimators])
            yield


GAM_MODEL = make_path_model(
    SplineLogisticClassifier,
    "Logistic regression on splines",
    {"C": [0.1, 0.02, 0.5, 2.5]},
    ignores_scale=True,
    complexity=80,
)
LASSO_MODEL = make_path_model(
    L1LogisticClassifier,
    "Logistic regression with the lasso's penalty",
    {"C": [0.3, 0.08, 1.5]},
    complexity=20,
)
