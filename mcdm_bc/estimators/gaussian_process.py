"""A Gaussian process classifier at its posterior mode, with a length scale for each feature.

The kernel is exp(−distance), on rank-Gauss features. scikit-learn's classifier optimizes its length
scales on all rows and through the logistic link, which takes minutes instead of 0.05 s.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.estimators.aggregation import compute_centers
from mcdm_bc.estimators.base import LogOddsClassifier, make_path_model
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.estimators.linear import iter_ridge_path
from mcdm_bc.estimators.onnx_graph import Tensor, compute_squared_distances
from mcdm_bc.estimators.rank_gauss import RankGaussTransformer
from mcdm_bc.stored_types import stored_as

_RMS_DISTANCE = 0.5  # between two rows, after scaling by relevance
_KERNEL_JITTER = 0.01  # keeps the kernel matrix positive definite in float32
_NOISE_VARIANCE = 0.3  # of the regression from which relevance is learned
_RELEVANCE_BATCH_SIZE = 300
_RELEVANCE_LEARNING_RATE = 0.3
_MAX_ROWS = 50_000  # limits the memory of the kernel features


@stored_as(
    "gaussian-process",
    "C",
    "n_centres",
    "relevance_steps",
    "random_state",
    "classes_",
    "scales_",
    "intercept_",
    "dual_coef_",
    warp_="rank_gauss_",
    centres_="centers_",
)
class LaplaceKernelClassifier(LogOddsClassifier):
    """A Gaussian process classifier with a Laplace kernel of variance `C`.

    The kernel is a Nyström approximation on at most `n_centres` means of training rows.
    """

    def __init__(
        self,
        C: float = 20.0,
        n_centres: int = 1_000,
        relevance_steps: int = 5,
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.n_centres = n_centres
        self.relevance_steps = relevance_steps
        self.random_state = random_state

    def _iter_fits(self, train: ModelInput, values: Sequence[float]) -> Iterator[None]:
        rng = np.random.default_rng(self.random_state)
        self.rank_gauss_ = RankGaussTransformer(
            train.before_resampling.X, train.before_resampling.y
        )
        row_indices = _permute_row_indices(train.y, rng)[:_MAX_ROWS]
        X = self.rank_gauss_.transform(train.X[row_indices]).astype(np.float32)
        y = train.y[row_indices]
        weights = None if train.weights is None else train.weights[row_indices]
        self.scales_ = _fit_feature_scales(X, y, self.relevance_steps, rng)
        X *= self.scales_
        scaled_input = replace(
            train.before_resampling,
            X=self.rank_gauss_.transform(train.before_resampling.X) * self.scales_,
        )
        self.centers_ = compute_centers(scaled_input, self.n_centres, rng).astype(np.float32)
        cholesky_factor = _compute_cholesky(
            _compute_kernel(self.centers_, self.centers_), _KERNEL_JITTER
        )
        # A ridge penalty on these features is equivalent to the Gaussian process prior.
        kernel_features = solve_triangular(
            cholesky_factor,
            _compute_kernel(X, self.centers_).T,
            lower=True,
            check_finite=False,
        ).T
        for coefficients, self.intercept_ in iter_ridge_path(kernel_features, y, values, weights):
            self.dual_coef_ = solve_triangular(
                cholesky_factor, coefficients.T, lower=True, trans="T"
            )
            yield

    def _compute_log_odds(self, X: Floats) -> Floats:
        similarities = _compute_kernel(
            self.rank_gauss_.transform(X) * self.scales_, self.centers_.astype(np.float64)
        )
        return np.asarray(similarities @ self.dual_coef_ + self.intercept_)

    def to_onnx(self, X: Tensor) -> Tensor:
        X = self.rank_gauss_.to_onnx(X) * self.scales_
        distances = Tensor("Sqrt", compute_squared_distances(X, self.centers_))
        scores: Tensor = (-distances).exp() @ self.dual_coef_ + self.intercept_
        return scores


def _compute_kernel(X: Any, centers: Any) -> Any:
    exponents = _compute_distances(X, centers)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)


def _compute_distances(X: Any, centers: Any) -> Any:
    squared_distances = X @ (-2 * centers.T)
    squared_distances += (X**2).sum(axis=1)[:, None]
    squared_distances += (centers**2).sum(axis=1)
    return np.sqrt(np.abs(squared_distances, out=squared_distances), out=squared_distances)


def _compute_cholesky(kernel_matrix: Any, noise_variance: float) -> Any:
    """Return the lower Cholesky factor of `kernel_matrix` + `noise_variance` × I.

    `kernel_matrix` must have a unit diagonal, and is overwritten.
    """
    np.fill_diagonal(kernel_matrix, 1 + noise_variance)
    return cholesky(kernel_matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _permute_row_indices(y: Ints, rng: np.random.Generator) -> Ints:
    """Return a permutation of the indices of `y`, drawn with `rng`.

    The permutation starts with one index of each class.
    """
    permutation = rng.permutation(len(y))
    first_indices = np.unique(y[permutation], return_index=True)[1]
    return np.append(permutation[first_indices], np.delete(permutation, first_indices))


def _fit_feature_scales(X: Any, y: Ints, step_count: int, rng: np.random.Generator) -> Any:
    """Return the scale of each column of `X`, fitted to the class codes `y`.

    The fit takes `step_count` Adam steps on the log posterior, with minibatches drawn with `rng`.
    """
    variances = X.var(axis=0) + 1e-9
    log_scales, first_moment, second_moment = np.zeros((3, X.shape[1]))

    def compute_scales() -> Any:
        rms_distance = np.sqrt(2 * np.exp(2 * log_scales) @ variances)
        return (np.exp(log_scales) * _RMS_DISTANCE / rms_distance).astype(np.float32)

    for step in range(1, step_count + 1):
        batch_indices = _permute_row_indices(y, rng)[:_RELEVANCE_BATCH_SIZE]
        X_scaled = X[batch_indices] * compute_scales()
        targets = np.eye(y.max() + 1, dtype=np.float32)[y[batch_indices]]
        gradient = compute_evidence_gradient(X_scaled, targets - targets.mean(axis=0))
        scaled_variances = np.exp(2 * log_scales) * variances
        # The RMS distance is held constant, and each log scale has a standard normal prior.
        gradient = (
            gradient - gradient.sum() * scaled_variances / scaled_variances.sum() - log_scales
        )
        first_moment = 0.5 * first_moment + 0.5 * gradient
        second_moment = 0.7 * second_moment + 0.3 * gradient**2
        gradient_rms = np.sqrt(second_moment / (1 - 0.7**step))
        log_scales += (
            _RELEVANCE_LEARNING_RATE * first_moment / (1 - 0.5**step) / (gradient_rms + 0.5)
        )
    return compute_scales()


def compute_evidence_gradient(X: Any, targets: Any) -> Any:
    """Return the gradient of −n log(tr Tᵀ K⁻¹ T) − log |K| with respect to the log scales.

    T is `targets`, and K is the kernel matrix of `X` plus the noise variance.
    """
    distances = _compute_distances(X, X)
    kernel_matrix = np.exp(-distances)
    kernel_slopes = kernel_matrix / np.where(distances < 0.01, np.inf, distances)
    lower_triangle = np.tril(
        lapack.spotri(_compute_cholesky(kernel_matrix, _NOISE_VARIANCE), lower=True)[0]
    )
    kernel_inverse = lower_triangle + np.tril(lower_triangle, -1).T
    dual_coef = kernel_inverse @ targets
    pair_weights = (
        dual_coef @ dual_coef.T * (len(X) / (dual_coef * targets).sum()) - kernel_inverse
    ) * kernel_slopes
    return ((pair_weights @ X) * X).sum(axis=0) - pair_weights.sum(axis=1) @ X**2


GAUSSIAN_PROCESS = make_path_model(
    LaplaceKernelClassifier,
    "Gaussian process that learns each column's relevance",
    {"C": [20, 4, 100]},
    ignores_scale=True,
    uses_centers=True,
    complexity=130,
)
