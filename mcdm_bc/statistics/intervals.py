"""Confidence intervals of metrics, their pooling over subgroups, and minimum sample sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, safe_divide
from mcdm_bc.metrics import ConfusionCounts, Metric
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.statistics.bootstrap import BootstrapResult, compute_standard_error

CONFIDENCE_LEVEL = 0.95
_MAX_LOG_HALF_WIDTH = 50


def compute_metric_intervals(bootstrap: BootstrapResult) -> pd.DataFrame:
    """Return a table of confidence intervals, indexed by alternative and criterion of `bootstrap`.

    The columns are `estimate`, `low` and `high`. The intervals use the bootstrap standard error. A
    percentile interval would be [1, 1] for a recall of 20/20, and would undercover near that bound.
    """
    from scipy.special import stdtrit

    critical_value = stdtrit(bootstrap.cluster_count - 1, (1 + CONFIDENCE_LEVEL) / 2)
    standard_errors = compute_standard_error(bootstrap.replicates, bootstrap.cluster_count)
    confidence_limits = np.empty((*bootstrap.estimate.shape, 2))
    for column_index, metric in enumerate(bootstrap.metrics):
        estimate, standard_error = (
            bootstrap.estimate[:, column_index],
            standard_errors[:, column_index],
        )
        limit_offsets = np.multiply.outer(critical_value * standard_error, [-1, 1])
        lower_bound, upper_bound = metric.get_bounds(len(bootstrap.cluster_counts_by_class))
        if metric.interval == "symmetric":
            confidence_limits[:, column_index] = (estimate[:, None] + limit_offsets).clip(
                lower_bound, upper_bound
            )
        elif metric.interval == "log":
            log_offsets = safe_divide(limit_offsets, estimate[:, None]).clip(
                -_MAX_LOG_HALF_WIDTH, _MAX_LOG_HALF_WIDTH
            )
            confidence_limits[:, column_index] = estimate[:, None] * np.exp(log_offsets)
        else:
            metric_range = upper_bound - lower_bound
            cluster_count = count_denominator_clusters(metric, bootstrap)
            wilson_limits = _compute_wilson_interval(
                (estimate - lower_bound) / metric_range,
                standard_error / metric_range,
                cluster_count,
                critical_value,
            )
            confidence_limits[:, column_index] = lower_bound + metric_range * wilson_limits
    # Extend the lower limit by the small-sample bias.
    corrected_lower_bounds = np.maximum(confidence_limits[..., 0] - bootstrap.small_sample_bias, 0)
    confidence_limits[..., 0] = np.where(
        bootstrap.small_sample_bias > 0, corrected_lower_bounds, confidence_limits[..., 0]
    )
    table_index = pd.MultiIndex.from_product(
        [bootstrap.alternatives, bootstrap.criteria], names=["alternative", "criterion"]
    )
    lower_limits, upper_limits = confidence_limits.reshape(-1, 2).T
    estimate = bootstrap.estimate.ravel()
    limit_columns = {
        "low": np.minimum(lower_limits, estimate),
        "high": np.maximum(upper_limits, estimate),
    }
    return pd.DataFrame({"estimate": estimate, **limit_columns}, table_index)


def widen_target_rate_intervals(
    intervals: pd.DataFrame, bootstrap: BootstrapResult, rules: Mapping[str, ThresholdRule]
) -> pd.DataFrame:
    """Return `intervals`, widened for each rate that one of `rules` targets.

    With a threshold at the k-th of n samples, the rate on new samples is distributed as Beta(k,
    n+1−k), where n is the cluster count of the rate's class in `bootstrap`. The held-out rate only
    reproduces the target, so the interval is extended to cover the beta distribution.
    """
    from scipy.special import betaincinv

    intervals = intervals.copy()
    for candidate_name, rule in rules.items():
        if rule.has_target_rate:
            cluster_count = bootstrap.cluster_counts_by_class[
                1 if rule.rule_type == "recall" else 0
            ]
            threshold_rank = math.ceil(round(rule.level * cluster_count, 9))
            beta_lower_limit, beta_upper_limit = betaincinv(
                threshold_rank,
                cluster_count + 1 - threshold_rank,
                [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2],
            )
            estimate, bootstrap_low, bootstrap_high = intervals.loc[candidate_name, rule.rule_type]
            intervals.loc[(candidate_name, rule.rule_type), :] = (
                estimate,
                min(beta_lower_limit, bootstrap_low),
                max(beta_upper_limit, bootstrap_high),
            )
    return intervals


def _compute_wilson_interval(
    proportion: Floats, standard_error: Floats, cluster_count: Floats | int, critical_value: float
) -> Floats:
    """Return the Wilson interval of `proportion` for `critical_value`.

    The effective sample size is derived from `standard_error`. If the replicates are constant, as
    for a perfect score, the sample size is `cluster_count`.
    """
    variance = (proportion * (1 - proportion)).clip(0)
    has_variance = (standard_error > 1e-9) & (variance > 0)
    effective_size = np.where(
        has_variance,
        variance / np.where(has_variance, standard_error, 1) ** 2,
        np.maximum(cluster_count, 1),
    )
    shrinkage = critical_value**2 / effective_size
    half_width = np.sqrt(shrinkage * variance + shrinkage**2 / 4)
    center = (proportion + shrinkage / 2)[:, None]
    confidence_limits = (center + np.multiply.outer(half_width, [-1, 1])) / (1 + shrinkage)[:, None]
    return np.asarray(confidence_limits.clip(0, 1))


def count_denominator_clusters(metric: Metric, bootstrap: BootstrapResult) -> Floats | int:
    """Return the number of clusters of `bootstrap` in the denominator of `metric`.

    If `metric.get_denominator` is None or the problem is multiclass, return the number of clusters
    in the rarest class.
    """
    if metric.get_denominator is None or len(bootstrap.cluster_counts_by_class) > 2:
        return min(
            cluster_count for cluster_count in bootstrap.cluster_counts_by_class if cluster_count
        )
    class_recalls = np.nan_to_num(bootstrap.select_criteria(["specificity", "recall"]).estimate)
    class_totals = np.broadcast_to(bootstrap.cluster_counts_by_class, class_recalls.shape)
    true_positives = class_recalls * class_totals
    confusion_counts = ConfusionCounts(
        true_positives, class_totals, true_positives + (class_totals - true_positives)[:, ::-1]
    )
    return np.minimum(metric.get_denominator(confusion_counts), bootstrap.cluster_count)


ASSUMED_NAGELKERKE_R2 = 0.15  # recommended by Riley et al. if no earlier model gives an estimate
_MIN_SHRINKAGE_FACTOR = 0.9
_MAX_OPTIMISM = 0.05
_MARGIN_OF_ERROR = 0.05
_MAX_AUC = 0.9999


@dataclass(frozen=True)
class MinimumSampleSize:
    """The minimum sample size for a binary outcome, under each of three criteria (Riley et al.)."""

    cox_snell: float  # the R² that the model is expected to reach
    shrinkage: int  # overfitting shrinks the coefficients by 10% at most
    optimism: int  # the apparent Nagelkerke R² is too high by 0.05 at most
    overall_risk: int  # the prevalence is estimated to within 0.05

    @classmethod
    def from_r2(cls, parameter_count: int, prevalence: float, cox_snell_r2: float) -> Self:
        def compute_sample_size(shrinkage_factor: float) -> int:
            return math.ceil(
                parameter_count
                / ((shrinkage_factor - 1) * math.log1p(-cox_snell_r2 / shrinkage_factor))
            )

        return cls(
            cox_snell_r2,
            compute_sample_size(_MIN_SHRINKAGE_FACTOR),
            compute_sample_size(
                cox_snell_r2 / (cox_snell_r2 + _MAX_OPTIMISM * _compute_max_r2(prevalence))
            ),
            math.ceil((1.96 / _MARGIN_OF_ERROR) ** 2 * prevalence * (1 - prevalence)),
        )

    @classmethod
    def from_assumed_r2(cls, parameter_count: int, prevalence: float) -> Self:
        return cls.from_r2(
            parameter_count, prevalence, ASSUMED_NAGELKERKE_R2 * _compute_max_r2(prevalence)
        )

    @classmethod
    def from_auc(cls, parameter_count: int, prevalence: float, auc: float) -> Self:
        """Return the sample sizes for the R² that `auc` implies at `prevalence`.

        `parameter_count` is the number of predictor parameters. `auc` must exceed 0.5.
        """
        return cls.from_r2(parameter_count, prevalence, _convert_auc_to_r2(auc, prevalence))

    @property
    def minimum(self) -> int:
        return max(self.shrinkage, self.optimism, self.overall_risk)


def _compute_max_r2(prevalence: float) -> float:
    return -math.expm1(2 * sum(prior * math.log(prior) for prior in (prevalence, 1 - prevalence)))


def _convert_auc_to_r2(auc: float, prevalence: float) -> float:
    """Return the Cox-Snell R² that `auc` and `prevalence` imply.

    The score is assumed to be binormal with equal variances. pmsampsize estimates the same value by
    simulation.
    """
    standardized_mean_difference = math.sqrt(2) * NormalDist().inv_cdf(min(auc, _MAX_AUC))
    quadrature_nodes, quadrature_weights = np.polynomial.hermite_e.hermegauss(101)
    log_likelihood_gain = 0.0  # per sample, over the intercept-only model
    for prior in prevalence, 1 - prevalence:
        log_odds = (
            math.log(prior / (1 - prior))
            + standardized_mean_difference * quadrature_nodes
            + standardized_mean_difference**2 / 2
        )
        mean_log_loss = np.average(np.logaddexp(0, -log_odds), weights=quadrature_weights)
        log_likelihood_gain += prior * (-math.log(prior) - float(mean_log_loss))
    return -math.expm1(-2 * log_likelihood_gain)
