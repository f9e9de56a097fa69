"""The paired cluster bootstrap of held-out predictions, and the test against chance level."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from mcdm_bc.arrays import Floats, Ints, nanmean
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.metrics import METRICS, BootstrapWeights, HeldOutSamples, Metric, MetricInput
from mcdm_bc.metrics.base import Predictions
from mcdm_bc.metrics.registry import compute_metrics
from mcdm_bc.metrics.roc import WeightMatrix
from mcdm_bc.statistics.costs import sample_median_costs
from mcdm_bc.statistics.usability import USABILITY_CRITERIA

_METRIC_ARRAY_FIELDS = ("estimate", "replicates", "out_of_bag", "by_split", "small_sample_bias")
_MAX_THRESHOLDS = 20
_MAX_SPLIT_SIZE_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """The point estimates and bootstrap replicates of a run's metrics.

    The last two axes of each array are (alternatives, criteria). An undefined metric is NaN.
    """

    alternatives: tuple[str, ...]
    criteria: tuple[str, ...]
    estimate: Floats  # on all samples
    replicates: Floats  # axis 0 is the replicate; all alternatives share its resample
    out_of_bag: Floats  # axis 0 is the replicate; on its out-of-bag samples
    by_split: Floats  # axis 0 is the split
    small_sample_bias: Floats  # the upward bias on the out-of-bag samples
    cluster_count: int  # independent samples or groups
    cluster_counts_by_class: tuple[int, ...]  # the clusters that contain each class
    test_train_ratio: float  # mean test rows over mean training rows
    # The shape is (replicates, alternatives, usability criteria).
    usability_replicates: Floats | None = None
    has_equal_splits: bool = True  # False if the test sets differ in size, as sites do
    # "rubin" for Rubin's rules, or None for a run from an earlier release.
    variance_method: str | None = None
    # The timings and model sizes, indexed by criterion, alternative and split.
    split_costs: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    custom_metrics: Mapping[str, Metric] = field(default_factory=dict)  # those not in `METRICS`

    @property
    def metrics(self) -> list[Metric]:
        return [self.custom_metrics.get(name) or METRICS[name] for name in self.criteria]

    @property
    def replicates_by_criterion(self) -> dict[str, Floats]:
        """The replicates of each metric, usability criterion and cost criterion, by criterion name.

        Each array has shape (replicates, alternatives). The metrics' deviations are scaled to
        follow Student's t, as in the intervals, because a bootstrap of few clusters underestimates
        the tails.
        """
        rng, cluster_count = np.random.default_rng(0), self.cluster_count
        t_scale_factors = np.sqrt(
            cluster_count / rng.chisquare(max(cluster_count - 1, 1), (len(self.replicates), 1, 1))
        )
        scaled_replicates = self.replicates + np.nan_to_num(self.replicates - self.estimate) * (
            t_scale_factors - 1
        )
        metric_bounds = _get_metric_bounds(self.metrics, len(self.cluster_counts_by_class))
        replicates = dict(
            zip(
                self.criteria,
                np.moveaxis(scaled_replicates.clip(*metric_bounds), -1, 0),
                strict=True,
            )
        )
        if self.usability_replicates is not None:
            replicates |= zip(
                USABILITY_CRITERIA, np.moveaxis(self.usability_replicates, -1, 0), strict=True
            )
        for criterion_name, costs_by_candidate in self.split_costs.items():
            replicates[criterion_name] = sample_median_costs(
                costs_by_candidate, len(self.replicates), rng
            )
        return replicates

    def select_criteria(self, criteria: Sequence[str]) -> Self:
        column_indices = [self.criteria.index(name) for name in criteria]
        arrays_by_field = {
            name: getattr(self, name)[..., column_indices] for name in _METRIC_ARRAY_FIELDS
        }
        return replace(self, criteria=tuple(criteria), **arrays_by_field)

    def merge_criteria(self, other: Self) -> Self:
        """Return a copy that includes the metrics of `other`.

        A metric of `other` replaces an existing metric with the same name.
        """
        arrays_by_field: dict[str, Any] = {
            field_name: np.concatenate(
                [getattr(other, field_name), getattr(self, field_name)], axis=-1
            )
            for field_name in _METRIC_ARRAY_FIELDS
        }
        custom_metrics = {**self.custom_metrics, **other.custom_metrics}
        combined_result = replace(
            self,
            criteria=other.criteria + self.criteria,
            custom_metrics=custom_metrics,
            **arrays_by_field,
        )
        return combined_result.select_criteria(list(dict.fromkeys(self.criteria + other.criteria)))


def compute_standard_error(replicates: Floats, cluster_count: int) -> Floats:
    """Return the standard deviation of `replicates` along axis 0.

    Bessel's correction is applied for a sample size of `cluster_count`.
    """
    deviations = replicates - nanmean(replicates, axis=0)
    variance = nanmean(deviations**2, axis=0)
    standard_error: Floats = np.sqrt(variance * cluster_count / max(cluster_count - 1, 1))
    return standard_error


def _get_metric_bounds(metrics: Sequence[Metric], n_classes: int) -> Floats:
    """Return the lower and upper bounds of `metrics`, with shape (2, metrics)."""
    return np.array([metric.get_bounds(n_classes) for metric in metrics], dtype=float).T


def has_complete_repeats(samples: HeldOutSamples) -> bool:
    """Return True if `samples` has two or more repeats, and each one tests every sample.

    Such repeats differ only by training variance.
    """
    sample_count = len(np.unique(samples.sample_index))
    return samples.n_repeats > 1 and len(samples.sample_index) == samples.n_repeats * sample_count


def _sample_between_fit_noise(fit_values: Floats, n_replicates: int, seed: list[int]) -> Floats:
    """Return Gaussian noise with the between-fit term of Rubin's rules, (1 + 1/m) B.

    B is the covariance of `fit_values` over the m fits on axis 0. The result has `n_replicates` on
    axis 0. The same `seed` pairs the noise of different candidates by fit.
    """
    fit_count = len(fit_values)
    deviations = np.nan_to_num(fit_values - nanmean(fit_values, axis=0))
    normal_deviates = np.random.default_rng(seed).normal(size=(fit_count, n_replicates))
    return np.tensordot(normal_deviates.T, deviations, 1) * math.sqrt(
        (1 + 1 / fit_count) / max(fit_count - 1, 1)
    )


@dataclass(frozen=True, eq=False)
class SplitThresholds:
    """The threshold of each split and the score of each sample, on a scale common to all splits."""

    thresholds: Sequence[float]
    sample_scores: Floats

    def compute_metrics(self, metrics: Sequence[Metric], metric_input: MetricInput) -> Floats:
        """Return `metrics` of all samples of `metric_input`, with shape (thresholds, metrics)."""
        values_by_threshold = []
        for threshold in self.thresholds[:_MAX_THRESHOLDS]:
            y_pred = (self.sample_scores >= threshold).astype(np.intp)
            predictions = replace(metric_input.predictions, label=y_pred)
            thresholded_input = MetricInput(metric_input.bootstrap_weights, predictions, ())
            values_by_threshold.append(compute_metrics(metrics, thresholded_input)[0])
        return np.array(values_by_threshold)


# Above this count, groups are randomly merged into this many clusters. Sums of independent groups
# are independent, so the variance is the same (to about 3%), and the weight matrix stops growing
# with the data.
MAX_CLUSTERS = 2048


def _choose_replicate_count(n_rows: int) -> int:
    """Return the number of bootstrap replicates, which decreases with `n_rows`.

    The minimum, 200 replicates, gives a Monte Carlo error of 5%.
    """
    return 1000 if n_rows <= 5_000 else 400 if n_rows <= 50_000 else 200


def sample_bootstrap_weights(
    groups: Ints, n_replicates: int, seed: int
) -> tuple[Ints, WeightMatrix]:
    """Return each row's cluster index, and multinomial counts drawn with `seed`.

    Rows with the same value of `groups` are in the same cluster. The counts have shape
    (`n_replicates`, clusters).
    """
    rng = np.random.default_rng(seed)
    distinct_groups, cluster_index = np.unique(groups, return_inverse=True)
    n_clusters = min(len(distinct_groups), MAX_CLUSTERS)
    if n_clusters < len(distinct_groups):
        cluster_index = (rng.permutation(len(distinct_groups)) % n_clusters)[cluster_index]
    sampled_clusters = rng.integers(n_clusters, size=(n_replicates, n_clusters))
    sampled_clusters += n_clusters * np.arange(n_replicates)[:, None]
    draw_counts = np.bincount(sampled_clusters.ravel(), minlength=sampled_clusters.size).reshape(
        sampled_clusters.shape
    )
    return cluster_index, draw_counts.astype(np.int32)


def bootstrap_metrics(
    samples: HeldOutSamples,
    candidates: Mapping[str, Predictions],
    metrics: Sequence[Metric],
    risk_thresholds: Sequence[float],
    seed: int,
    split_thresholds: Mapping[str, SplitThresholds],
) -> BootstrapResult:
    """Return `metrics` of `candidates` on all `samples`, by split and by replicate.

    The replicates are drawn with `seed`, and are paired across candidates. Net benefit is averaged
    over `risk_thresholds`. `split_thresholds` has an entry for each candidate whose threshold
    differs between splits.

    A bootstrap of fixed predictions omits the variance of training, so the replicates follow
    Rubin's rules: the bootstrap variance within one repeat, plus the variance between the repeats,
    plus the variance between the splits' thresholds.
    """
    n_replicates, n_splits = _choose_replicate_count(len(samples.y_true)), samples.n_splits
    unit_weights = BootstrapWeights(samples)
    split_weights = BootstrapWeights(samples, by_split=True)
    needs_labels = np.array([metric.needs == "classes" for metric in metrics])
    label_metrics = list(compress(metrics, needs_labels))

    values_by_repeat = np.empty((samples.n_repeats, len(candidates), len(metrics)))
    values_by_split = np.empty((n_splits, *values_by_repeat.shape[1:]))
    training_noise = np.zeros((n_replicates, *values_by_repeat.shape[1:]))
    for candidate_index, (candidate_name, predictions) in enumerate(candidates.items()):
        overall_input = MetricInput(unit_weights, predictions, risk_thresholds)
        split_input = MetricInput(split_weights, predictions, risk_thresholds)
        for metric_values, metric_input in (
            (values_by_repeat, overall_input),
            (values_by_split, split_input),
        ):
            metric_values[:, candidate_index] = np.transpose(
                [metric.compute_values(metric_input)[0] for metric in metrics]
            )
        if candidate_name in split_thresholds and label_metrics:
            values_by_threshold = split_thresholds[candidate_name].compute_metrics(
                label_metrics, overall_input
            )
            training_noise[:, candidate_index, needs_labels] = _sample_between_fit_noise(
                values_by_threshold, n_replicates, [seed, 1]
            )
    estimate = nanmean(values_by_repeat, axis=0)

    # Each replicate uses one complete repeat. Hold-out trials overlap only in part, so they are
    # resampled together.
    cluster_index, draw_counts = sample_bootstrap_weights(samples.group, n_replicates, seed)
    is_repeated = has_complete_repeats(samples)
    rows_by_repeat = unit_weights.pool_indices if is_repeated else [np.arange(len(samples.y_true))]
    replicates = np.empty((2, *training_noise.shape))
    for repeat_index, row_indices in enumerate(rows_by_repeat[:n_replicates]):
        replicate_slice = slice(repeat_index, None, len(rows_by_repeat))
        # The out-of-bag weights follow the in-bag ones. Fortran order speeds up the AUC's column
        # gathers.
        stacked_weights = np.asfortranarray(
            np.vstack([draw_counts[replicate_slice], draw_counts[replicate_slice] == 0])
        )
        replicate_weights = BootstrapWeights(
            samples.take(row_indices), (cluster_index[row_indices], stacked_weights)
        )
        for candidate_index, predictions in enumerate(candidates.values()):
            metric_input = MetricInput(
                replicate_weights, predictions.take(row_indices), risk_thresholds
            )
            metric_values = compute_metrics(metrics, metric_input).reshape(2, -1, len(metrics))
            replicates[:, replicate_slice, candidate_index] = metric_values
        if is_repeated:
            training_noise[replicate_slice] += estimate - values_by_repeat[repeat_index]
    if is_repeated:
        training_noise += _sample_between_fit_noise(values_by_repeat, n_replicates, [seed, 3])
    replicates[0] = (replicates[0] + training_noise).clip(
        *_get_metric_bounds(metrics, len(samples.classes))
    )
    small_sample_bias = _correct_small_sample_bias(replicates, estimate, metrics)

    split_sizes = np.bincount(samples.split_index)
    mean_train_size = float(np.mean(samples.train_sizes))
    return BootstrapResult(
        alternatives=tuple(candidates),
        criteria=tuple(metric.name for metric in metrics),
        estimate=estimate,
        replicates=replicates[0],
        out_of_bag=replicates[1],
        by_split=values_by_split,
        small_sample_bias=small_sample_bias,
        cluster_count=len(np.unique(samples.group)),
        cluster_counts_by_class=tuple(
            len(np.unique(samples.group[samples.y_true == class_code]))
            for class_code in range(len(samples.classes))
        ),
        test_train_ratio=float(split_sizes.mean()) / mean_train_size if mean_train_size else 0.0,
        has_equal_splits=bool(split_sizes.max() <= _MAX_SPLIT_SIZE_RATIO * split_sizes.min()),
        variance_method="rubin",
        custom_metrics={
            metric.name: metric for metric in metrics if metric is not METRICS.get(metric.name)
        },
    )


def _correct_small_sample_bias(
    replicates: Floats, estimate: Floats, metrics: Sequence[Metric]
) -> Floats:
    """Center `replicates` on `estimate` in place, and return the small-sample bias.

    Only the `metrics` that set `has_small_sample_bias` are centered. The bias differs between
    candidates. `replicates[0]` is in-bag and `replicates[1]` is out-of-bag.
    """
    bias = np.zeros_like(estimate)
    for metric_index, metric in enumerate(metrics):
        if metric.has_small_sample_bias:
            centering_offsets = estimate[:, metric_index] - nanmean(
                replicates[..., metric_index], axis=1
            )
            replicates[..., metric_index] = (
                replicates[..., metric_index] + centering_offsets[:, None]
            ).clip(*metric.bounds)
            bias[:, metric_index] = np.fmax(-centering_offsets[1], 0)
    return bias


# Critical z values for a ROC AUC above 0.5. At least one candidate must exceed
# `WINNER_Z_THRESHOLD`, and every ranked candidate must exceed `INCLUSION_Z_THRESHOLD`.
WINNER_Z_THRESHOLD = 3.7
INCLUSION_Z_THRESHOLD = 2.3


def find_chance_level_candidates(
    samples: HeldOutSamples, bootstrap: BootstrapResult
) -> dict[str, Diagnostic]:
    """Return a diagnostic for each candidate in `bootstrap` with a chance-level ROC AUC.

    `samples` determines the bounds of the standard error. These candidates are excluded from the
    ranking, because a chance-level model is optimal on every usability criterion.
    """
    auc_column_index = bootstrap.criteria.index("roc_auc")
    aucs = bootstrap.estimate[:, auc_column_index]
    if np.isnan(aucs).all():
        message = t"ROC AUC is undefined, as no test split holds two classes"
        return dict.fromkeys(bootstrap.alternatives, Diagnostic("undefined-auc", message))

    bootstrap_errors = np.nan_to_num(
        compute_standard_error(bootstrap.replicates[..., auc_column_index], bootstrap.cluster_count)
    )
    standard_errors = np.clip(bootstrap_errors, *compute_null_error_bounds(samples))
    has_winner = np.any(aucs > 0.5 + WINNER_Z_THRESHOLD * standard_errors)
    min_aucs = 0.5 + (INCLUSION_Z_THRESHOLD if has_winner else WINNER_Z_THRESHOLD) * standard_errors
    return {
        candidate_name: _make_exclusion_diagnostic(auc, min_auc)
        for candidate_name, auc, min_auc in zip(bootstrap.alternatives, aucs, min_aucs, strict=True)
        if not (has_winner and auc >= min_auc)
    }


def compute_null_error_bounds(samples: HeldOutSamples) -> Floats:
    """Return the lower and upper bounds of the standard error of a chance-level ROC AUC.

    The bounds differ only if a group in `samples`, such as a hospital, contains several classes:
    the effective size of such a group is between 1 and its sample count. Repeats and single-class
    splits do not increase the effective sample size.
    """
    class_error_bounds = []
    for class_code in [1] if len(samples.classes) == 2 else range(len(samples.classes)):
        is_positive = samples.y_true == class_code
        positive_counts = np.bincount(samples.split_index, is_positive)
        has_both_classes = (positive_counts > 0) & (
            positive_counts < np.bincount(samples.split_index)
        )
        is_usable = has_both_classes[samples.split_index]
        if not is_usable.any():
            continue
        class_masks = is_usable & is_positive, is_usable & ~is_positive
        groups_by_class = [np.unique(samples.group[class_mask]) for class_mask in class_masks]
        mixed_groups = np.intersect1d(groups_by_class[0], groups_by_class[1], assume_unique=True)
        is_in_mixed_group = np.isin(samples.group, mixed_groups)
        min_effective_sizes = [len(class_groups) for class_groups in groups_by_class]
        max_effective_sizes = [
            group_count
            - len(mixed_groups)
            + len(np.unique(samples.sample_index[class_mask & is_in_mixed_group]))
            for group_count, class_mask in zip(min_effective_sizes, class_masks, strict=True)
        ]
        class_error_bounds.append(
            [
                _compute_null_standard_error(*max_effective_sizes),
                _compute_null_standard_error(*min_effective_sizes),
            ]
        )
    # The mean of the classes' errors bounds the error of their mean, however they correlate.
    mean_error_bounds: Floats = np.mean(class_error_bounds, axis=0)
    return mean_error_bounds


def _compute_null_standard_error(n_positive: int, n_negative: int) -> float:
    return float(np.sqrt((n_positive + n_negative + 1) / (12 * n_positive * n_negative)))


def _make_exclusion_diagnostic(auc: float, min_auc: float) -> Diagnostic:
    if min_auc >= 1:
        message = t"too few independent cases to tell ROC AUC {auc:.3f} from chance"
        return Diagnostic("chance-test-underpowered", message)
    message = t"not clearly better than chance (ROC AUC {auc:.3f}; needs over {min_auc:.3f})"
    return Diagnostic("chance-level", message)
