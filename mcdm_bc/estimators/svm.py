"""Support vector machines, exact and approximate. One kernel computation scores every C."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import solve
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC
from sklearn.utils import gen_batches

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.estimators.aggregation import compute_centers
from mcdm_bc.estimators.base import (
    Estimator,
    EstimatorFactory,
    Grid,
    GridScorer,
    Model,
    Params,
    PathClassifier,
    convert_scores_to_classes,
    fit_estimator,
    make_path_model,
    map_batches,
    predict_scores,
    score_parameter_path,
)
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.stored_types import stored_as

_BATCH_SIZE = 2_048  # rows per batch, so that temporary arrays fit in the CPU cache
_MAX_NEWTON_STEPS = 100


def _resolve_kernel_params(svc: Estimator, X: Floats) -> dict[str, float]:
    """Return the kernel parameters of `svc` as numbers, resolving `gamma` on `X` as `SVC` does."""
    gamma = svc.gamma
    if isinstance(gamma, str):
        gamma = 1.0 / {"scale": X.shape[1] * X.var() or 1.0, "auto": X.shape[1]}[gamma]
    return {"gamma": gamma, "degree": svc.degree, "coef0": svc.coef0}


def compute_kernel(X: Floats, centers: Floats, metric: str, **kernel_params: Any) -> Floats:
    """Return `pairwise_kernels` of `X` and `centers`, with `metric` and `kernel_params`.

    The RBF kernel is inlined, because on small inputs scikit-learn's validation dominates the time.
    """
    if metric != "rbf":
        return np.asarray(pairwise_kernels(X, centers, metric, filter_params=True, **kernel_params))
    exponents = X @ (2 * centers.T) - (X**2).sum(axis=1)[:, None] - (centers**2).sum(axis=1)
    if X is centers:
        np.fill_diagonal(exponents, 0)
    return np.asarray(np.exp(kernel_params["gamma"] * exponents.clip(max=0)))


@stored_as(
    "approximate-svm",
    "C",
    "kernel",
    "gamma",
    "degree",
    "coef0",
    "n_components",
    "multi_class",
    "random_state",
    "classes_",
    "coef_",
    map_="feature_map_",
)
class ApproximateSVC(PathClassifier):
    """A Nyström feature map on means of training rows, followed by a linear SVM.

    The classifier takes the kernel parameters of `SVC`, minimises the objective of `LinearSVC` by
    Newton's method, and is one-vs-rest ("ovr") or one-vs-one ("ovo") by `multi_class`. If
    n_samples ≫ n_features, Newton's method on BLAS is many times faster than `LinearSVC`, and needs
    no second copy of the mapped rows.
    """

    multi_class = "ovr"  # for files that do not store it

    def __init__(
        self,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_components: int = 300,
        multi_class: str = "ovr",
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.multi_class = multi_class
        self.random_state = random_state

    def _iter_fits(self, train: ModelInput, values: Sequence[float]) -> Iterator[None]:
        if min(values) <= 0:
            raise ValueError(f"C must be above 0, not {min(values)}")
        X, y = train.X, train.y
        self.feature_map_ = None
        if self.kernel != "linear":
            rng = np.random.default_rng(self.random_state)
            centers = compute_centers(train.before_resampling, self.n_components, rng)
            self.feature_map_ = Nystroem(
                self.kernel,
                n_components=len(centers),
                random_state=self.random_state,
                **_resolve_kernel_params(self, X),
            ).fit(centers)
        unique_indices, sample_weights = _merge_duplicates(X, y, train.weights)
        features = self._map_features(X[unique_indices])
        y, class_codes = y[unique_indices], range(len(self.classes_))
        binary_problems: list[tuple[Any, int]]  # the rows and the positive class of each binary SVM
        if len(class_codes) > 2 and self.multi_class == "ovo":
            binary_problems = [
                (np.isin(y, class_pair), class_pair[1])
                for class_pair in combinations(class_codes, 2)
            ]
        else:
            binary_problems = [
                (slice(None), class_code)
                for class_code in (class_codes if len(class_codes) > 2 else [1])
            ]
        solvers = [
            _SquaredHingeSolver(
                features[row_selector],
                y[row_selector] == positive_class,
                sample_weights[row_selector],
            )
            for row_selector, positive_class in binary_problems
        ]
        for C in values:
            self.coef_ = np.column_stack([solver.solve_coefficients(C) for solver in solvers])
            yield

    def decision_function(self, X: Floats) -> Floats:
        margins = map_batches(lambda batch: self._map_features(batch) @ self.coef_, X)
        return combine_margins(margins, len(self.classes_), self.multi_class)

    def predict(self, X: Floats) -> Any:
        return self.classes_[convert_scores_to_classes(self.decision_function(X), 0)]

    def _map_features(self, X: Floats) -> Floats:
        """Return the kernel features of `X`, with a last column of ones for the intercept."""
        if (feature_map := self.feature_map_) is None:
            return np.column_stack([X, np.ones(len(X))])
        features = np.ones((len(X), feature_map.n_components + 1))
        kernel_params = {"gamma": feature_map.gamma, "degree": self.degree, "coef0": self.coef0}
        for batch in gen_batches(len(X), _BATCH_SIZE):
            kernel = compute_kernel(X[batch], feature_map.components_, self.kernel, **kernel_params)
            features[batch, :-1] = kernel @ feature_map.normalization_.T
        return features


def combine_margins(margins: Floats, class_count: int, multi_class: str) -> Floats:
    """Return the `margins` of the binary SVMs as one score per class, or one per row if binary.

    If `multi_class` is "ovo", `margins` has a column for each pair of classes, and is positive for
    the second class. As in `SVC`, a score is then a vote count, with ties broken by the margins.
    """
    if class_count == 2 or multi_class != "ovo":
        return margins[:, 0] if class_count == 2 else margins
    first_class_one_hot, second_class_one_hot = np.eye(class_count)[
        np.array(np.triu_indices(class_count, 1))
    ]
    margin_sums = margins @ (second_class_one_hot - first_class_one_hot)
    votes = (margins > 0) @ second_class_one_hot + (margins <= 0) @ first_class_one_hot
    return np.asarray(votes + margin_sums / (3 * (np.abs(margin_sums) + 1)))


def _merge_duplicates(X: Floats, y: Ints, sample_weights: Floats | None) -> tuple[Ints, Floats]:
    """Return the first index and the summed `sample_weights` of each distinct (`X`, `y`) row."""
    labeled_rows = np.ascontiguousarray(np.column_stack([X, y]))
    _, first_indices, inverse_indices = np.unique(
        labeled_rows.view(f"V{labeled_rows[0].nbytes}").ravel(),
        return_index=True,
        return_inverse=True,
    )
    return first_indices, np.bincount(inverse_indices, sample_weights).astype(np.float64)


class _SquaredHingeSolver:
    """A Newton solver of ½‖w‖² + C Σ weight · max(0, 1 − sign · x·w)².

    The active set is the set of rows with positive slack. The objective is quadratic while the
    active set is unchanged.
    """

    def __init__(self, X: Floats, is_positive: Any, weights: Floats) -> None:
        self.X, self.signs, self.weights = X, np.where(is_positive, 1.0, -1.0), weights
        self.w = np.zeros(X.shape[1])
        self.slack = np.ones(len(X))
        self.is_active = np.zeros(len(X), dtype=bool)
        self.gram = np.zeros((X.shape[1], X.shape[1]))  # of the active rows

    def solve_coefficients(self, C: float) -> Floats:
        for _ in range(_MAX_NEWTON_STEPS):
            self._update_active_set(self.slack > 0)
            weighted_residuals = (self.weights * self.signs * self.slack * self.is_active) @ self.X
            hessian = np.eye(len(self.w)) + 2 * C * self.gram
            step = solve(
                hessian,
                2 * C * weighted_residuals - self.w,
                assume_a="pos",
                check_finite=False,
            )
            margin_change = self.signs * (self.X @ step)
            is_exact = np.array_equal(self.slack - margin_change > 0, self.is_active)
            step_length = 1.0 if is_exact else self._find_step_length(step, margin_change, C)
            self.w = self.w + step_length * step
            self.slack = self.slack - step_length * margin_change
            if is_exact or np.abs(step_length * margin_change).max() < 1e-10:
                break
        return self.w

    def _update_active_set(self, is_active: Any) -> None:
        """Store `is_active`, and update `gram` from the rows that entered or left the set."""
        for sign, has_changed in (
            (1, is_active & ~self.is_active),
            (-1, self.is_active & ~is_active),
        ):
            changed_indices = np.flatnonzero(has_changed)
            for start in range(0, len(changed_indices), _BATCH_SIZE):
                batch_indices = changed_indices[start : start + _BATCH_SIZE]
                X_weighted = self.X[batch_indices] * np.sqrt(self.weights[batch_indices])[:, None]
                self.gram += sign * (X_weighted.T @ X_weighted)
        self.is_active = is_active

    def _find_step_length(self, step: Floats, margin_change: Floats, C: float) -> float:
        """Return the first of 1, 1/2, 1/4, … for which `step` does not increase the loss.

        `margin_change` is the change in each row's margin for a full `step`, and `C` is the weight
        of the squared hinge loss.
        """

        def compute_loss(step_length: float) -> float:
            w = self.w + step_length * step
            slack = np.maximum(self.slack - step_length * margin_change, 0)
            return float(w @ w / 2 + C * self.weights @ slack**2)

        step_length, initial_loss = 1.0, compute_loss(0.0)
        while step_length > 1e-12 and compute_loss(step_length) > initial_loss:
            step_length /= 2
        return step_length


# Without scaling, which one ablation omits, libsvm can take minutes to converge.
_MAX_LIBSVM_ITERATIONS = 300_000
# Above this row count, libsvm's on-demand kernel evaluation is faster than precomputing.
_MAX_PRECOMPUTED_ROWS = 2_000
_KERNEL_PARAMS = frozenset({"C", "kernel", "gamma", "degree", "coef0", "random_state"})


def _score_exact_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    def iter_path_scores(svc: Estimator, C_values: list[float]) -> Iterator[Floats]:
        fit_input, X_test = train, X
        if len(train.y) <= _MAX_PRECOMPUTED_ROWS:
            kernel_params = _resolve_kernel_params(svc, train.X)
            train_kernel = compute_kernel(train.X, train.X, svc.kernel, **kernel_params)
            fit_input = ModelInput(train_kernel, train.y, train.weights)
            X_test = compute_kernel(X, train.X, svc.kernel, **kernel_params)
            svc.kernel = "precomputed"
        for svc.C in C_values:
            yield predict_scores(fit_estimator(svc, fit_input), X_test)

    return score_parameter_path("C", make_estimator, grid_points, iter_path_scores)


def make_svm_model(
    description: str,
    grid: Grid,
    large_sample_grid: Grid | None = None,
    *,
    complexity: int,
    **kernel_params: Any,
) -> Model:
    """Return the `Model` of an exact SVM, with `ApproximateSVC` as large-data variant.

    `kernel_params` are passed to both estimators. `large_sample_grid`, if given, replaces `grid`
    for large samples. `description` and `complexity` are passed to `Model`.
    """
    large_sample_defaults: tuple[Params, Grid] = {}, large_sample_grid or grid
    approximate_model = make_path_model(
        partial(ApproximateSVC, **kernel_params),
        description,
        grid,
        large_sample_defaults=large_sample_defaults,
        uses_feature_selection=False,
        uses_centers=kernel_params["kernel"] != "linear",
    )
    # With `break_ties`, a multiclass prediction is the class with the highest score.
    build_exact_svc = partial(
        SVC, max_iter=_MAX_LIBSVM_ITERATIONS, break_ties=True, **kernel_params
    )
    grid_scorer = GridScorer(_score_exact_grid, _KERNEL_PARAMS)
    return Model(
        description,
        build_exact_svc,
        grid,
        grid_scorer,
        large_sample_defaults=large_sample_defaults,
        large_data_variant=approximate_model,
        contains_training_rows=True,
        complexity=complexity,
    )
