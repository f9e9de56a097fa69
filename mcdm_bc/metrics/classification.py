"""The metrics of a confusion matrix, and the areas under the ROC and precision-recall curves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcdm_bc.arrays import Floats, nanmean, safe_divide
from mcdm_bc.metrics.base import ConfusionCounts, Metric, MetricInput


def compute_rate(counts: ConfusionCounts, numerator: Floats, denominator: Floats) -> Floats:
    """Return `numerator / denominator` for the positive class of binary `counts`.

    If `counts` is multiclass, return the macro average over the classes that have samples.
    """
    if counts.actual_counts.shape[-1] == 2:
        return safe_divide(numerator[..., 1], denominator[..., 1])
    # A class that is never predicted scores 0. Skipping it would inflate the macro average.
    class_rates = np.nan_to_num(safe_divide(numerator, denominator))
    return nanmean(np.where(counts.actual_counts > 0, class_rates, np.nan), axis=-1)


def _mask_single_class_values(counts: ConfusionCounts, metric_values: Floats) -> Floats:
    """Return `metric_values`, with NaN where `counts` has fewer than two true classes."""
    return np.where(np.count_nonzero(counts.actual_counts, axis=-1) > 1, metric_values, np.nan)


def _compute_accuracy(counts: ConfusionCounts) -> Floats:
    return safe_divide(counts.true_positives.sum(axis=-1), counts.total[..., 0])


def _compute_recall(counts: ConfusionCounts) -> Floats:
    return compute_rate(counts, counts.true_positives, counts.actual_counts)


def _compute_specificity(counts: ConfusionCounts) -> Floats:
    return compute_rate(counts, counts.true_negatives, counts.total - counts.actual_counts)


def _compute_precision(counts: ConfusionCounts) -> Floats:
    return compute_rate(counts, counts.true_positives, counts.predicted_counts)


def _compute_npv(counts: ConfusionCounts) -> Floats:
    return compute_rate(counts, counts.true_negatives, counts.total - counts.predicted_counts)


def _compute_f1(counts: ConfusionCounts) -> Floats:
    return compute_rate(
        counts, 2 * counts.true_positives, counts.actual_counts + counts.predicted_counts
    )


def _compute_balanced_accuracy(counts: ConfusionCounts) -> Floats:
    return _mask_single_class_values(
        counts, nanmean(safe_divide(counts.true_positives, counts.actual_counts), axis=-1)
    )


def _compute_g_mean(counts: ConfusionCounts) -> Floats:
    with np.errstate(divide="ignore"):
        log_recalls = np.log(safe_divide(counts.true_positives, counts.actual_counts))
    return _mask_single_class_values(counts, np.exp(nanmean(log_recalls, axis=-1)))


def _count_disagreeing_pairs(
    counts: ConfusionCounts, left_margin: Floats, right_margin: Floats
) -> Floats:
    """Return the number of sample pairs in `counts` whose classes differ.

    `left_margin` gives the class counts of the first sample of a pair, and `right_margin` gives
    those of the second sample.
    """
    return np.asarray(counts.total[..., 0] ** 2 - np.vecdot(left_margin, right_margin))


def _compute_covariance(counts: ConfusionCounts) -> Floats:
    chance_agreement = np.vecdot(counts.actual_counts, counts.predicted_counts)
    return np.asarray(counts.true_positives.sum(axis=-1) * counts.total[..., 0] - chance_agreement)


def _compute_mcc(counts: ConfusionCounts) -> Floats:
    true_variance, predicted_variance = (
        _count_disagreeing_pairs(counts, margin, margin)
        for margin in (counts.actual_counts, counts.predicted_counts)
    )
    correlation = safe_divide(
        _compute_covariance(counts), np.sqrt(true_variance * predicted_variance)
    )
    return _mask_single_class_values(counts, np.nan_to_num(correlation))


def _compute_kappa(counts: ConfusionCounts) -> Floats:
    chance_disagreement = _count_disagreeing_pairs(
        counts, counts.actual_counts, counts.predicted_counts
    )
    return _mask_single_class_values(
        counts, safe_divide(_compute_covariance(counts), chance_disagreement)
    )


@dataclass(frozen=True)
class ConfusionFormula:
    """A metric's `value` function that applies `formula` to the confusion counts."""

    formula: Callable[[ConfusionCounts], Floats]

    def __call__(self, metric_input: MetricInput) -> Floats:
        return self.formula(metric_input.confusion_counts)


_make_label_metric = partial(Metric, direction="max", unit="fraction", s=0.02, needs="classes")

# fmt: off
LABEL_METRICS = (
    _make_label_metric("accuracy", "acc.", description="Proportion of correct predictions",
        spellings=("acc", "classification accuracy"),
        value=ConfusionFormula(_compute_accuracy),
        get_denominator=lambda counts: counts.total[..., 0]),
    _make_label_metric("balanced_accuracy", "bal.acc.", description="Mean of each class's recall",
        spellings=("balanced acc", "bal acc", "bacc"),
        value=ConfusionFormula(_compute_balanced_accuracy)),
    _make_label_metric("recall", "recall", description="True positive rate (sensitivity)",
        spellings=("sensitivity", "sens", "tpr", "true positive rate"),
        value=ConfusionFormula(_compute_recall),
        get_denominator=lambda counts: counts.actual_counts[..., 1]),
    _make_label_metric("specificity", "spec.", description="True negative rate",
        spellings=("spec", "tnr", "true negative rate"),
        value=ConfusionFormula(_compute_specificity),
        get_denominator=lambda counts: counts.actual_counts[..., 0]),
    _make_label_metric("precision", "prec.", description="Positive predictive value",
        spellings=("prec", "ppv", "positive predictive value"),
        value=ConfusionFormula(_compute_precision),
        get_denominator=lambda counts: counts.predicted_counts[..., 1]),
    _make_label_metric("npv", "NPV", description="Negative predictive value",
        spellings=("negative predictive value",),
        value=ConfusionFormula(_compute_npv),
        get_denominator=lambda counts: counts.predicted_counts[..., 0]),
    _make_label_metric("f1", "F1", description="Harmonic mean of precision and recall",
        spellings=("f measure", "f1 measure", "f score"),
        value=ConfusionFormula(_compute_f1)),
    _make_label_metric("mcc", "MCC", description="Matthews correlation coefficient",
        spellings=("matthews corrcoef", "matthews correlation", "matthews correlation coefficient"),
        value=ConfusionFormula(_compute_mcc), signed=True, bounds=(-1, 1)),
    _make_label_metric("kappa", "kappa", description="Cohen's agreement beyond chance",
        spellings=("cohen kappa", "cohen's kappa"),
        value=ConfusionFormula(_compute_kappa), signed=True, bounds=(-1, 1)),
    _make_label_metric("g_mean", "G-mean", description="Geometric mean of each class's recall",
        spellings=("geometric mean",),
        value=ConfusionFormula(_compute_g_mean)),
)

SCORE_METRICS = (
    Metric("roc_auc", "AUC", "max", "fraction", 0.01,
        "Probability that a positive case outscores a negative one",
        ("auc", "auroc", "auc roc", "c statistic", "roc", "area under roc"),
        needs="scores", value=lambda metric_input: metric_input.curve_areas[0]),
    Metric("pr_auc", "PR AUC", "max", "fraction", 0.02,
        "Average precision over all recalls",
        ("average precision", "auprc", "aucpr", "precision recall auc"),
        needs="scores", value=lambda metric_input: metric_input.curve_areas[1],
        has_small_sample_bias=True),
)
# fmt: on
