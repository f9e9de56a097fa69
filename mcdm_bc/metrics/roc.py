"""The ROC AUC and the PR AUC, vectorized over bootstrap replicates.

`weights` has shape (replicates, clusters), and `cluster_index` gives each sample's column index in
`weights`. The weights are integers, because integer cumulative sums are exact and ten times faster
than floating-point cumulative sums.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcdm_bc.arrays import Floats, Ints, Mask, nanmean, safe_divide

WeightMatrix = NDArray[np.int32]

_MAX_CHUNK_ELEMENTS = 1 << 18  # fits in the CPU cache


def get_class_columns(class_outputs: Floats) -> list[tuple[int, Floats]]:
    """Return the (class code, column) pairs of the scores or probabilities `class_outputs`.

    A 1-D `class_outputs` is the column of the positive class.
    """
    return [(1, class_outputs)] if class_outputs.ndim == 1 else list(enumerate(class_outputs.T))


def compute_roc_auc(y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Return the ROC AUC, macro-averaged if `y_score` is 2-D, or NaN if `y_true` has one class."""
    class_codes = np.asarray(y_true)
    unit_weights = np.zeros(len(class_codes), dtype=np.intp), np.ones((1, 1), dtype=np.int32)
    scores, folds = np.asarray(y_score, float), [np.arange(len(class_codes))]
    fold_weights = np.ones((2 if scores.ndim == 1 else scores.shape[1], 1))
    return float(compute_mean_areas(class_codes, scores, folds, fold_weights, *unit_weights)[0, 0])


def count_roc_points(
    is_positive: Mask, score: Floats, weights: NDArray[np.integer] | None = None
) -> tuple[Floats, Floats]:
    """Return the true and false positives at each distinct threshold, from (0, 0).

    `is_positive` and `score` must be in order of descending `score`. With `weights` of shape
    (replicates, samples), the results have a row for each replicate.
    """
    tie_end_indices = np.flatnonzero(np.append(score[1:] != score[:-1], True))

    def compute_cumulative_counts(mask: Mask) -> Floats:
        weighted_counts = mask if weights is None else weights * mask
        cumulative_counts = np.zeros((*weighted_counts.shape[:-1], len(tie_end_indices) + 1))
        cumulative_counts[..., 1:] = weighted_counts.cumsum(axis=-1).take(tie_end_indices, axis=-1)
        return cumulative_counts

    return compute_cumulative_counts(is_positive), compute_cumulative_counts(~is_positive)


def compute_histogram_auc(positive_counts: Ints | Floats, negative_counts: Ints | Floats) -> Floats:
    """Return the ROC AUC from the histograms `positive_counts` and `negative_counts`.

    The last axis of each histogram is in order of ascending score.
    """
    concordant_pairs = (
        positive_counts * (negative_counts.cumsum(axis=-1) - negative_counts / 2)
    ).sum(axis=-1)
    return safe_divide(
        concordant_pairs, positive_counts.sum(axis=-1) * negative_counts.sum(axis=-1)
    )


def compute_mean_areas(
    y_true: Ints,
    y_score: Floats,
    folds: Sequence[Ints],
    fold_weights: Floats,
    cluster_index: Ints,
    weights: WeightMatrix,
) -> Floats:
    """Return the ROC AUC and PR AUC of `y_score` for `y_true`, by replicate.

    The result has shape (2, replicates). It is averaged over `folds` with `fold_weights`, of shape
    (classes, folds), then over the classes. `weights` has shape (replicates, clusters), and
    `cluster_index` gives each row's cluster.
    """
    class_areas = []
    for class_code, class_scores in get_class_columns(y_score):
        area_sums = np.zeros((3, len(weights)))
        for row_indices, fold_weight in zip(folds, fold_weights[class_code], strict=True):
            area_sums += fold_weight * _compute_weighted_areas(
                y_true[row_indices] == class_code,
                class_scores[row_indices],
                cluster_index[row_indices],
                weights,
            )
        class_areas.append(safe_divide(area_sums[:2], area_sums[2]))
    return nanmean(np.array(class_areas), axis=0)


def _compute_weighted_areas(
    is_positive: Mask, y_score: Floats, cluster_index: Ints, weights: WeightMatrix
) -> Floats:
    """Return a fold's weighted ROC AUC and PR AUC, and the fold weight.

    The areas are those of `y_score` for the labels `is_positive`. `cluster_index` gives each row's
    column in `weights`.

    Each area is multiplied by the fold weight, which is the mean weight of the fold's
    positive-negative pairs: 1 with unit `weights`, and 0 if a class is missing. Equal fold weights
    would underestimate the variance when folds have one or two positives.
    """
    area_sums = np.zeros((3, len(weights)))
    if is_positive.all() or not is_positive.any():
        return area_sums
    sort_order = np.argsort(-y_score)
    positive_indices, negative_indices = (
        sort_order[is_positive[sort_order]],
        sort_order[~is_positive[sort_order]],
    )
    # Recall changes only at the score of a positive, so no other threshold is evaluated.
    positive_sort_keys, negative_sort_keys = -y_score[positive_indices], -y_score[negative_indices]
    tie_ends = (
        np.flatnonzero(np.append(positive_sort_keys[1:] != positive_sort_keys[:-1], True)) + 1
    )
    negatives_above = np.searchsorted(
        negative_sort_keys, positive_sort_keys[tie_ends - 1], side="left"
    )
    negatives_at_or_above = np.searchsorted(
        negative_sort_keys, positive_sort_keys[tie_ends - 1], side="right"
    )
    positive_clusters, negative_clusters = (
        cluster_index[positive_indices],
        cluster_index[negative_indices],
    )

    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // len(y_score))
    for chunk_start in range(0, len(weights), chunk_size):
        chunk_weights = weights[chunk_start : chunk_start + chunk_size].T
        cumulative_tps = _compute_cumulative_weights(chunk_weights, positive_clusters).take(
            np.append(0, tie_ends), axis=0
        )
        cumulative_fps = _compute_cumulative_weights(chunk_weights, negative_clusters)
        true_positive_increments, true_positives = (
            np.diff(cumulative_tps, axis=0).astype(float),
            cumulative_tps[1:],
        )
        false_positives = cumulative_fps.take(negatives_at_or_above, axis=0)
        pair_weight = cumulative_tps[-1] * cumulative_fps[-1].astype(float)
        discordant_weight = (
            np.einsum(
                "ij,ij->j",
                true_positive_increments,
                false_positives + cumulative_fps.take(negatives_above, axis=0),
            )
            / 2
        )
        precision_sum = np.einsum(
            "ij,ij->j",
            true_positive_increments,
            true_positives / np.maximum(true_positives + false_positives, 1),
        )
        area_sums[:, chunk_start : chunk_start + chunk_size] = (
            pair_weight - discordant_weight,
            precision_sum * cumulative_fps[-1],
            pair_weight,
        )
    return area_sums / (len(positive_indices) * len(negative_indices))


def _compute_cumulative_weights(weights: WeightMatrix, cluster_index: Ints) -> WeightMatrix:
    """Return the cumulative sum, from zero, of the rows `cluster_index` of `weights`."""
    cumulative_weights = np.zeros((len(cluster_index) + 1, weights.shape[1]), dtype=np.int32)
    np.cumsum(
        weights.take(cluster_index, axis=0), axis=0, dtype=np.int32, out=cumulative_weights[1:]
    )
    return cumulative_weights
