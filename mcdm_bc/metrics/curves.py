"""The curves and histograms that a run's charts plot.

Every curve is evaluated on a fixed grid or over bins, so it does not disclose one sample's score or
probability. With three or more classes, curves are one-vs-rest and macro-averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcdm_bc.arrays import Floats, Ints, group_indices_by_code, safe_divide
from mcdm_bc.metrics.base import BootstrapWeights, HeldOutSamples, MetricInput, Predictions
from mcdm_bc.metrics.calibration import assign_calibration_bins
from mcdm_bc.metrics.registry import METRICS
from mcdm_bc.metrics.roc import count_roc_points, get_class_columns

_RATE_GRID = np.arange(501) / 500
MIN_BIN_SIZE = 10  # distinct samples per point of a calibration curve
_RISK_BIN_COUNT = 20
_AXIS_LIMITS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True, eq=False)
class Curve:
    x: Floats
    y: Floats


def compute_roc_curve(samples: HeldOutSamples, predictions: Predictions) -> Curve:
    """Return the ROC curve of `predictions`, averaged over the splits of `samples`.

    The curve is the recall by false positive rate.
    """

    def interpolate_recall(true_positives: Floats, false_positives: Floats) -> Floats:
        return np.asarray(
            np.interp(
                _RATE_GRID,
                false_positives / false_positives[-1],
                true_positives / true_positives[-1],
            )
        )

    return Curve(
        np.append(0, _RATE_GRID),
        np.append(0, _average_over_splits(samples, predictions, interpolate_recall)),
    )


def compute_precision_recall_curve(samples: HeldOutSamples, predictions: Predictions) -> Curve:
    """Return the PR curve of `predictions`, averaged over the splits of `samples`.

    The precision at each recall is taken at the first threshold that reaches that recall.
    """

    def compute_precision(true_positives: Floats, false_positives: Floats) -> Floats:
        threshold_indices = np.searchsorted(true_positives / true_positives[-1], _RATE_GRID[1:])
        return (
            true_positives[threshold_indices]
            / (true_positives + false_positives)[threshold_indices]
        )

    return Curve(_RATE_GRID[1:], _average_over_splits(samples, predictions, compute_precision))


def compute_calibration_curve(samples: HeldOutSamples, predictions: Predictions) -> Curve:
    """Return the calibration curve of `predictions` on `samples`.

    Each point is the mean probability and the observed frequency in one decile. Bins with
    fewer than `MIN_BIN_SIZE` distinct samples are merged.
    """
    class_columns = get_class_columns(predictions.probability)
    y_proba = np.concatenate([class_proba for _, class_proba in class_columns])
    is_positive = np.concatenate([samples.y_true == class_code for class_code, _ in class_columns])
    bin_indices = _merge_small_bins(
        assign_calibration_bins(y_proba), np.tile(samples.sample_index, len(class_columns))
    )
    bin_sizes = np.bincount(bin_indices)
    return Curve(
        np.bincount(bin_indices, y_proba) / bin_sizes,
        np.bincount(bin_indices, is_positive) / bin_sizes,
    )


def compute_net_benefit_curve(
    samples: HeldOutSamples, y_proba: Floats, thresholds: Floats
) -> Floats:
    """Return the net benefit on `samples` at each of `thresholds`.

    A sample is predicted positive if `y_proba` is at or above the threshold.
    """
    unit_weights, predictions = (
        BootstrapWeights(samples),
        Predictions(samples.y_true, y_proba, y_proba),
    )
    metric_inputs = (
        MetricInput(unit_weights, predictions, [threshold]) for threshold in thresholds
    )
    return np.array(
        [METRICS["net_benefit"].value(metric_input).mean() for metric_input in metric_inputs]
    )


def make_decision_curve_thresholds(risk_thresholds: tuple[float, ...]) -> Floats:
    """Return 49 evenly spaced probability thresholds for a decision curve.

    The thresholds lie strictly between 0 and an axis limit derived from `1.5 *
    max(risk_thresholds)`.
    """
    return np.arange(1, 50) / 50 * _round_axis_limit(1.5 * max(risk_thresholds))


def compute_risk_histogram(
    samples: HeldOutSamples, predictions: Predictions, bin_edges: Floats
) -> Floats:
    """Return the fraction of each class of `samples` (rows) in each bin (columns).

    `bin_edges` divides `predictions.probability` into bins, and the last bin has no upper bound.
    With three or more classes, the probability is that of the sample's true class.
    """
    y_proba = predictions.probability
    if y_proba.ndim > 1:
        y_proba = y_proba[np.arange(len(y_proba)), samples.y_true]
    bin_indices = np.searchsorted(bin_edges[1:-1], y_proba, side="right")
    return normalize_rows(_count_by_class(samples, bin_indices, len(bin_edges) - 1))


def compute_risk_bin_edges(*predictions: Predictions) -> Floats:
    """Return equal-width bin edges for the probabilities of `predictions`.

    The edges range from 0 to the highest 99.5th percentile, rounded up.
    """
    max_probability = max(
        float(np.quantile(candidate_predictions.probability, 0.995))
        for candidate_predictions in predictions
    )
    return np.linspace(0, _round_axis_limit(max_probability), _RISK_BIN_COUNT + 1)


def compute_confusion_matrix(samples: HeldOutSamples, predictions: Predictions) -> Floats:
    """Return the confusion matrix of `predictions` on `samples`, averaged over repeats.

    Rows are true classes, and columns are predicted classes.
    """
    return _count_by_class(samples, predictions.label, len(samples.classes)) / samples.n_repeats


def normalize_rows(counts: Floats) -> Floats:
    return safe_divide(counts, counts.sum(axis=1, keepdims=True))


def _average_over_splits(
    samples: HeldOutSamples,
    predictions: Predictions,
    compute_curve: Callable[[Floats, Floats], Floats],
) -> Floats:
    """Return the mean of `compute_curve` over the splits, with `samples.split_weights`.

    `compute_curve` takes the true and false positive counts at each threshold of
    `predictions.score`. Each split has a separate curve, because scores are comparable only within
    a split.
    """
    rows_by_split, class_curves = group_indices_by_code(samples.split_index), []
    for class_code, class_scores in get_class_columns(predictions.score):
        is_positive = samples.y_true == class_code
        split_curves, curve_weights = [], []
        for row_indices, split_weight in zip(
            rows_by_split, samples.split_weights[class_code], strict=True
        ):
            if 0 < is_positive[row_indices].sum() < len(row_indices):
                sorted_indices = row_indices[np.argsort(-class_scores[row_indices])]
                roc_counts = count_roc_points(
                    is_positive[sorted_indices], class_scores[sorted_indices]
                )
                split_curves.append(compute_curve(*roc_counts))
                curve_weights.append(split_weight)
        if split_curves:
            class_curves.append(np.average(split_curves, axis=0, weights=curve_weights))
    return np.asarray(np.mean(class_curves, axis=0))


def _merge_small_bins(bin_indices: Ints, sample_index: Ints) -> Ints:
    """Return `bin_indices` renumbered, with each small bin merged into an adjacent bin.

    A bin is small if its rows have fewer than `MIN_BIN_SIZE` distinct values of `sample_index`.
    """
    merged_bin_indices, merged_bin_index, first_bin_index = np.zeros_like(bin_indices), 0, 0
    for last_bin_index in np.unique(bin_indices).tolist():
        is_in_bin = (bin_indices >= first_bin_index) & (bin_indices <= last_bin_index)
        merged_bin_indices[is_in_bin] = merged_bin_index
        if len(np.unique(sample_index[is_in_bin])) >= MIN_BIN_SIZE:
            merged_bin_index, first_bin_index = merged_bin_index + 1, last_bin_index + 1
    return np.minimum(merged_bin_indices, max(merged_bin_index - 1, 0))


def _count_by_class(samples: HeldOutSamples, column_indices: Ints, column_count: int) -> Floats:
    """Return the contingency table of `samples.y_true` (rows) and `column_indices` (columns).

    The table has `column_count` columns.
    """
    cell_count = len(samples.classes) * column_count
    return (
        np.bincount(samples.y_true * column_count + column_indices, minlength=cell_count)
        .reshape(-1, column_count)
        .astype(float)
    )


def _round_axis_limit(max_value: float) -> float:
    return next((limit for limit in _AXIS_LIMITS if max_value <= limit), 1.0)
