"""Estimates within subgroups, their heterogeneity, and their random-effects meta-analysis.

A site may have zero events, so site estimates are not transformed, and the weights do not depend on
the estimated within-site variances. Either would bias the pooled estimate away from zero.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, expit, safe_divide
from mcdm_bc.metrics import BootstrapWeights, HeldOutSamples, Metric, MetricInput, Predictions
from mcdm_bc.metrics.registry import (
    MIN_SUBGROUP_CLASS_SIZE,
    compute_metrics,
    count_distinct_samples,
    select_subgroup,
)
from mcdm_bc.metrics.roc import WeightMatrix
from mcdm_bc.statistics.bootstrap import bootstrap_metrics, sample_bootstrap_weights
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL, compute_metric_intervals

POOLED_FIELDS = ("sites", "estimate", "low", "high", "new_low", "new_high")
_REPLICATE_COUNT = 400
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_ZERO_TOLERANCE = 1e-9


def compute_subgroup_intervals(
    samples: HeldOutSamples,
    subgroup_column: str,
    candidates: Mapping[str, Predictions],
    metrics: Sequence[Metric],
    risk_thresholds: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """Return a table of confidence intervals, indexed by subgroup level, alternative and criterion.

    The columns are `estimate`, `low` and `high`. `samples` is divided by the levels of
    `subgroup_column`. `candidates`, `metrics`, `risk_thresholds` and `seed` are as in
    `bootstrap_metrics`. With fewer than `MIN_SUBGROUP_CLASS_SIZE` samples of a class the bootstrap
    underestimates the variance, so only closed-form intervals are returned.
    """
    intervals_by_level = {}
    for level, row_indices in samples.get_subgroup_indices(subgroup_column).items():
        subgroup_samples, predictions = select_subgroup(samples, row_indices, candidates.values())
        predictions_by_name = dict(zip(candidates, predictions, strict=True))
        intervals = compute_metric_intervals(
            bootstrap_metrics(
                subgroup_samples, predictions_by_name, metrics, risk_thresholds, seed, {}
            )
        )
        class_counts = count_distinct_samples(subgroup_samples)
        if class_counts.min() < MIN_SUBGROUP_CLASS_SIZE:
            intervals = _apply_small_sample_limits(
                intervals, metrics, subgroup_samples, predictions_by_name
            )
        intervals_by_level[level] = intervals
    return pd.concat(intervals_by_level, names=["level"])


def _apply_small_sample_limits(
    intervals: pd.DataFrame,
    metrics: Sequence[Metric],
    subgroup: HeldOutSamples,
    predictions_by_candidate: Mapping[str, Predictions],
) -> pd.DataFrame:
    """Return `intervals` with closed-form confidence limits for `subgroup`, or NaN if none exist.

    The proportions among `metrics` keep their Wilson intervals. With two classes, ROC AUC has
    Newcombe's interval, and O/E has the exact Poisson interval for the probabilities in
    `predictions_by_candidate`.
    """
    from scipy.special import gammaincinv

    class_counts = count_distinct_samples(subgroup)
    proportion_names = {metric.name for metric in metrics if metric.get_denominator}
    confidence_limits = intervals[["low", "high"]].to_numpy(copy=True)
    for row_index, ((candidate_name, criterion_name), estimate) in enumerate(
        intervals["estimate"].items()
    ):
        if np.isnan(estimate) or criterion_name in proportion_names:
            continue
        confidence_limits[row_index] = np.nan
        if len(class_counts) == 2 and criterion_name == "roc_auc":
            confidence_limits[row_index] = compute_newcombe_interval(estimate, *class_counts)
        elif len(class_counts) == 2 and criterion_name == "oe_ratio":
            count_limits = gammaincinv(
                class_counts[1] + np.arange(2), [1 - _UPPER_QUANTILE, _UPPER_QUANTILE]
            )
            expected_count = (
                predictions_by_candidate[candidate_name].probability.mean() * class_counts.sum()
            )
            confidence_limits[row_index] = np.nan_to_num(count_limits) / expected_count
    return intervals.assign(low=confidence_limits[:, 0], high=confidence_limits[:, 1])


def compute_newcombe_interval(auc: float, negative_count: int, positive_count: int) -> Floats:
    """Return the score interval of `auc`, for `negative_count` and `positive_count` samples.

    This is method 5 of Newcombe (Stat Med 2006;25:559), solved on a grid with a step of 0.0001.
    """
    from scipy.special import ndtri

    auc_grid = np.linspace(0, 1, 10_001)
    mean_count = (negative_count + positive_count) / 2
    shape_factor = 1 + (mean_count - 1) * (
        (1 - auc_grid) / (2 - auc_grid) + auc_grid / (1 + auc_grid)
    )
    variances = auc_grid * (1 - auc_grid) * shape_factor / (negative_count * positive_count)
    is_in_interval = (auc_grid - auc) ** 2 <= ndtri(
        _UPPER_QUANTILE
    ) ** 2 * variances + _ZERO_TOLERANCE
    return np.asarray(auc_grid[is_in_interval][[0, -1]])


def pool_subgroups(
    samples: HeldOutSamples,
    subgroup_indices: Sequence[Ints],
    predictions: Predictions,
    metrics: Sequence[Metric],
    risk_thresholds: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """Return a table with a row of `POOLED_FIELDS` and a heterogeneity `p_value` per metric.

    `subgroup_indices` lists each subgroup's row indices in `samples` and `predictions`. `metrics`,
    `risk_thresholds` and `seed` are as in `bootstrap_metrics`.

    The pooled estimate is the metric of all these rows, with ROC statistics computed within the
    subgroups. Each subgroup is represented by its jackknife pseudo-value (Busing et al., 1999),
    which equals the within-subgroup estimate for a proportion, O/E or ROC AUC.
    """
    samples, predictions, level_codes = _stratify_by_subgroup(
        samples, subgroup_indices, predictions
    )

    def build_input(cluster_weights: tuple[Ints, WeightMatrix] | None) -> MetricInput:
        return MetricInput(BootstrapWeights(samples, cluster_weights), predictions, risk_thresholds)

    subgroup_indicators = np.eye(len(subgroup_indices), dtype=np.int32)
    estimates = compute_metrics(metrics, build_input(None))[0]
    leave_one_out_values = compute_metrics(
        metrics, build_input((level_codes, 1 - subgroup_indicators))
    )
    bootstrap_weights = sample_bootstrap_weights(samples.group, _REPLICATE_COUNT, seed)
    replicates = compute_metrics(metrics, build_input(bootstrap_weights))
    sampling_variances = pd.DataFrame(replicates).var().to_numpy()
    subgroup_input = build_input((level_codes, subgroup_indicators))

    fields_by_metric = {}
    for metric_index in np.flatnonzero(~np.isnan(estimates)).tolist():
        metric, estimate = metrics[metric_index], estimates[metric_index]
        denominators, inverse_variances = _compute_subgroup_denominators(metric, subgroup_input)
        subgroup_weights = safe_divide(denominators, denominators.sum(keepdims=True))
        pseudo_value_deviations = safe_divide(
            (estimate - leave_one_out_values[:, metric_index]) * (1 - subgroup_weights),
            subgroup_weights,
        )
        # Scale the variances so that the weighted mean has the bootstrap variance.
        variances = safe_divide(np.ones(len(subgroup_weights)), inverse_variances)
        variances *= safe_divide(
            sampling_variances[[metric_index]],
            np.nansum(subgroup_weights**2 * variances, keepdims=True),
        )
        is_usable = ~np.isnan(pseudo_value_deviations + variances)
        fields_by_metric[metric.name] = {
            "sites": np.count_nonzero(denominators),
            "estimate": estimate,
        }
        bounds = metric.get_bounds(len(samples.classes))
        if sampling_variances[metric_index] > _ZERO_TOLERANCE**2:
            fields_by_metric[metric.name] |= _fit_random_effects(
                estimate,
                pseudo_value_deviations[is_usable],
                variances[is_usable],
                subgroup_weights[is_usable],
                bounds,
            )
        elif bounds == (0, 1) and round(estimate, 9) in bounds:  # the Clopper-Pearson interval
            interval_width = 1 - (1 - _UPPER_QUANTILE) ** (1 / denominators.sum())
            fields_by_metric[metric.name] |= {
                "low": max(estimate - interval_width, 0),
                "high": min(estimate + interval_width, 1),
            }
    pooled_table = pd.DataFrame.from_dict(fields_by_metric, "index").reindex(
        [metric.name for metric in metrics], columns=[*POOLED_FIELDS, "p_value"]
    )
    return pooled_table.fillna({"sites": 0}).astype({"sites": int})


def _stratify_by_subgroup(
    samples: HeldOutSamples, subgroup_indices: Sequence[Ints], predictions: Predictions
) -> tuple[HeldOutSamples, Predictions, Ints]:
    """Return `samples` and `predictions` at `subgroup_indices`, and each row's subgroup index.

    Each subgroup of each repeat becomes a split. Raw scores are comparable only within an original
    split, so probabilities replace the scores if a subgroup spans several splits.
    """
    row_indices, level_count = np.concatenate(subgroup_indices), len(subgroup_indices)
    level_codes = np.repeat(np.arange(level_count), list(map(len, subgroup_indices)))
    split_index, predictions = samples.split_index[row_indices], predictions.take(row_indices)
    strata, stratum_codes = np.unique(
        samples.repeat_by_split[split_index] * level_count + level_codes, return_inverse=True
    )
    spans_splits = len(np.unique(split_index * level_count + level_codes)) > len(strata)
    if spans_splits and "risks" in predictions.available_outputs:
        predictions = replace(predictions, score=predictions.probability)
    stratified_samples = HeldOutSamples(
        samples.classes,
        samples.y_true[row_indices],
        samples.sample_index[row_indices],
        samples.group[row_indices],
        stratum_codes,
        repeat_by_split=strata // level_count,
        train_sizes=np.zeros_like(strata),
        site_column="stratum",  # selects van Elteren's weights
    )
    return stratified_samples, predictions, level_codes


def _compute_subgroup_denominators(
    metric: Metric, subgroup_input: MetricInput
) -> tuple[Floats, Floats]:
    """Return each subgroup's denominator of `metric`, and its relative inverse variance.

    Each replicate of `subgroup_input` selects one subgroup.
    """
    bootstrap_weights = subgroup_input.bootstrap_weights
    samples, is_binary = bootstrap_weights.samples, len(bootstrap_weights.samples.classes) == 2

    def sum_by_subgroup(row_values: Floats | None) -> Floats:
        return np.asarray(bootstrap_weights.sum_by_code(0, 1, row_values).mean(axis=(1, 2)))

    if is_binary and metric.name == "oe_ratio":
        y_proba = subgroup_input.risk
        expected_counts = sum_by_subgroup(y_proba)
        return expected_counts, safe_divide(
            expected_counts**2, sum_by_subgroup(y_proba * (1 - y_proba))
        )
    if metric.needs == "scores":
        row_weights = samples.split_weights.mean(axis=0) / np.bincount(samples.split_index)
        denominators = sum_by_subgroup(row_weights[samples.split_index])
    elif is_binary and metric.get_denominator:
        denominators = metric.get_denominator(subgroup_input.confusion_counts).mean(axis=1)
    else:
        denominators = sum_by_subgroup(None)
    return denominators, denominators


def _fit_random_effects(
    mean: float, deviations: Floats, variances: Floats, weights: Floats, bounds: tuple[float, float]
) -> dict[str, float]:
    """Return the confidence and prediction limits of `mean`, and the p-value of Cochran's Q.

    `mean` is the average under `weights` of subgroup estimates with these `deviations` and
    within-subgroup `variances`. The weights are fixed, and only the variance of `mean` includes the
    between-subgroup variance (Henmi and Copas, 2010). The limits are within `bounds`.
    """
    from scipy.special import chdtrc, stdtrit

    subgroup_count = len(deviations)
    if subgroup_count < 2:
        return {}
    tau_squared = estimate_between_variance(deviations, variances)
    variance_of_mean = np.sum(weights**2 * (variances + tau_squared))
    # Satterthwaite's degrees of freedom are fewer than k − 1 if a few subgroups dominate.
    tau_information = np.sum((variances + tau_squared) ** -2)
    degrees_of_freedom = tau_information * (variance_of_mean / np.sum(weights**2)) ** 2
    # The second critical value is from Higgins, Thompson and Spiegelhalter (2009). It is NaN for
    # two subgroups.
    critical_values = stdtrit(
        np.minimum(degrees_of_freedom, [subgroup_count - 1, subgroup_count - 2]), _UPPER_QUANTILE
    )
    confidence_low, confidence_high = _compute_bounded_limits(
        mean, critical_values[0] * np.sqrt(variance_of_mean), bounds
    )
    prediction_low, prediction_high = _compute_bounded_limits(
        mean, critical_values[1] * np.sqrt(variance_of_mean + tau_squared), bounds
    )
    p_value = chdtrc(subgroup_count - 1, _compute_cochran_q(deviations, variances))
    return {
        "low": confidence_low,
        "high": confidence_high,
        "new_low": prediction_low,
        "new_high": prediction_high,
        "p_value": p_value,
    }


def estimate_between_variance(estimates: Floats, variances: Floats) -> float:
    """Return Paule and Mandel's between-study variance of `estimates` with these `variances`."""
    from scipy.optimize import brentq

    def compute_q_residual(tau_squared: float) -> float:
        return _compute_cochran_q(estimates, variances + tau_squared) - (len(estimates) - 1)

    return (
        float(brentq(compute_q_residual, 0, estimates.var(ddof=1)))
        if compute_q_residual(0) > 0
        else 0
    )


def _compute_cochran_q(estimates: Floats, variances: Floats) -> float:
    return float(
        np.sum((estimates - np.average(estimates, weights=1 / variances)) ** 2 / variances)
    )


def _compute_bounded_limits(mean: float, half_width: float, bounds: tuple[float, float]) -> Floats:
    """Return `mean` ± `half_width`, by the delta method on a scale that respects `bounds`.

    The scale is the logit with two finite bounds, the logarithm with a finite lower bound, and
    otherwise linear.
    """
    offsets, (lower_bound, upper_bound) = half_width * np.array([-1, 1]), bounds
    distance_to_lower, distance_to_upper = mean - lower_bound, upper_bound - mean
    if np.isinf(distance_to_lower) or min(distance_to_lower, distance_to_upper) <= 0:
        return np.asarray((mean + offsets).clip(*bounds))
    if np.isinf(distance_to_upper):
        return np.asarray(
            lower_bound + distance_to_lower * np.exp((offsets / distance_to_lower).clip(max=700))
        )
    logits = np.log(distance_to_lower / distance_to_upper) + offsets * (
        1 / distance_to_lower + 1 / distance_to_upper
    )
    return np.asarray(lower_bound + (distance_to_lower + distance_to_upper) * expit(logits))
