"""k-nearest neighbours. One neighbour query scores every k."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from mcdm_bc.arrays import Floats, Ints, Mask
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
from mcdm_bc.estimators.onnx_graph import ConversionError, Tensor, compute_squared_distances


def _score_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    train_size = len(train.y)
    estimators = [make_estimator(grid_point) for grid_point in grid_points]
    if len(estimators) == 1 or any(
        knn.weights not in ("uniform", "distance") for knn in estimators
    ):
        return [predict_scores(fit_estimator(knn, train), X) for knn in estimators]

    @cache
    def query_neighbors(neighbor_count: int, metric: str, p: float) -> tuple[Floats, Ints]:
        neighbor_search = KNeighborsClassifier(1, metric=metric, p=p).fit(train.X, train.y)
        distances, neighbor_indices = neighbor_search.kneighbors(X, neighbor_count)
        return distances, train.y[neighbor_indices]

    def iter_path_scores(knn: Estimator, k_values: list[int]) -> Iterator[Floats]:
        distances, neighbor_labels = query_neighbors(
            min(k_values[-1] + 1, train_size), knn.metric, knn.p
        )
        weights = _compute_vote_weights(distances, knn.weights)[:, :, None]
        cumulative_votes = np.cumsum(
            weights * (neighbor_labels[:, :, None] == np.unique(train.y)), axis=1
        )
        is_ambiguous = _find_boundary_ties(distances, neighbor_labels)
        for k in (min(k, train_size) for k in k_values):
            scores = convert_to_scores(
                cumulative_votes[:, k - 1] / cumulative_votes[:, k - 1].sum(axis=1, keepdims=True)
            )
            if k < train_size and is_ambiguous[:, k - 1].any():
                # The tie-breaking among equidistant rows depends on k, so query with this k.
                needs_refit = is_ambiguous[:, k - 1]
                scores[needs_refit] = predict_scores(
                    fit_estimator(knn.set_params(n_neighbors=k), train), X[needs_refit]
                )
            yield scores

    return score_parameter_path("n_neighbors", make_estimator, grid_points, iter_path_scores)


def _compute_vote_weights(distances: Floats, weighting: str) -> Floats:
    """Return the vote weights of `distances` under `weighting`, as in scikit-learn.

    If `weighting` is "distance" and a row has neighbours at distance 0, all other neighbours of
    that row have weight 0.
    """
    if weighting != "distance":
        return np.ones_like(distances)
    has_exact_match = distances[:, :1] == 0
    return np.where(has_exact_match, distances == 0, 1 / np.where(has_exact_match, 1, distances))


def _find_boundary_ties(distances: Floats, neighbor_labels: Ints) -> Mask:
    """Return a mask, by query row and k, of the distance ties that may change the prediction.

    A tie is a pair of equal `distances` at neighbours k and k + 1. `neighbor_labels` contains the
    class code of each neighbour.
    """
    is_tied = np.isclose(distances[:, :-1], distances[:, 1:], rtol=1e-9, atol=1e-7)
    has_mixed_tie = (is_tied & (neighbor_labels[:, :-1] != neighbor_labels[:, 1:])).any(
        axis=1, keepdims=True
    )
    is_tied_with_last = np.logical_and.accumulate(is_tied[:, ::-1], axis=1)[:, ::-1]
    is_ambiguous: Mask = (is_tied & has_mixed_tie) | is_tied_with_last
    return is_ambiguous


def convert_neighbors(knn: Estimator, X: Tensor) -> Tensor:
    """Return the probabilities of `knn` for `X`, rejecting rows that depend on tie-breaking.

    skl2onnx's converter would select other equidistant neighbours than scikit-learn does.
    """
    if (knn.weights, knn.effective_metric_) != ("uniform", "euclidean"):
        raise ConversionError(
            f"kNN with weights={knn.weights!r} and metric={knn.effective_metric_!r}"
        )
    k, one_hot = knn.n_neighbors, np.eye(len(knn.classes_))[knn._y]
    distances = compute_squared_distances(X, knn._fit_X)
    kth_distances = Tensor("TopK", distances, [k], largest=0).take_columns([k - 1])
    tolerances = (kth_distances + (X * X).sum() + 1) * 1e-14
    votes = (distances < kth_distances - tolerances).cast() @ one_hot
    tied_votes = (distances < kth_distances + tolerances).cast() @ one_hot - votes
    remaining_count = -votes.sum() + k
    votes += Tensor("Min", tied_votes, remaining_count)
    probabilities: Tensor = votes / k
    return probabilities.reject_rows(votes.sum() > k)


NEAREST_NEIGHBORS = Model(
    "k nearest neighbours",
    KNeighborsClassifier,
    {"n_neighbors": [5, 9, 15, 25, 45]},
    GridScorer(_score_grid, frozenset({"n_neighbors", "weights", "p", "metric"})),
    neighbors_parameter="n_neighbors",
    uses_feature_selection=True,
    supports_sample_weight=False,
    probability_resolution=0.02,
    contains_training_rows=True,
    complexity=100,
)
