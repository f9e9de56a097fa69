"""Paired tests between candidates, and the correction of the winner's scores for selection bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Mask, safe_divide
from mcdm_bc.decision import TIE_TOLERANCE, Criterion, Ranking, rank_matrix
from mcdm_bc.decision.analysis.acceptability import align_replicates, compute_sampled_flows
from mcdm_bc.decision.catalogue import is_negated
from mcdm_bc.decision.criteria_spec import Requirement
from mcdm_bc.decision.fuzzy import parse_finite_number
from mcdm_bc.exceptions import InputError
from mcdm_bc.metrics import Metric
from mcdm_bc.statistics.bootstrap import BootstrapResult, compute_standard_error
from mcdm_bc.statistics.hypothesis_tests import adjust_holm, compute_corrected_variance
from mcdm_bc.statistics.intervals import (
    CONFIDENCE_LEVEL,
    compute_metric_intervals,
    count_denominator_clusters,
)

INCONCLUSIVE_LABEL = "cannot tell"
_MIN_SPLITS = 10  # for the t-test over the splits
_MIN_CLUSTERS = 5  # the minimum denominator of a rate for any test
_ZERO_TOLERANCE = 1e-12


def compare_candidates(
    ranking: Ranking, bootstrap: BootstrapResult, candidate: str, competitors: Sequence[str]
) -> pd.DataFrame:
    """Return tests of `candidate` against `competitors`, by criterion and competitor.

    `bootstrap` provides the metric values, and `ranking` provides the criteria's directions and
    margins.

    The columns are `difference` (candidate − competitor in the decision matrix) with `low` and
    `high`; the two-sided `p_value`, and `p_holm` over a criterion's competitors; the posterior
    probabilities that `candidate` is `better`, practically `equal` (within `margin`) or `worse`;
    and the `method`.
    """
    candidate_index = [bootstrap.alternatives.index(candidate)]
    competitor_indices = [bootstrap.alternatives.index(competitor) for competitor in competitors]
    fallback_errors, tables_by_metric = _compute_fallback_errors(bootstrap), {}
    for metric_index, metric in enumerate(bootstrap.metrics):
        criterion = next(
            (
                ranked_criterion
                for ranked_criterion in ranking.criteria
                if ranked_criterion.name == metric.name
            ),
            None,
        )
        metric_arrays = (bootstrap.estimate, bootstrap.by_split, bootstrap.replicates)
        comparable_arrays = (
            _convert_to_target_distance(metric_array[..., metric_index], criterion or metric)
            for metric_array in metric_arrays
        )
        overall_differences, split_differences, replicate_differences = (
            comparable_array[..., candidate_index] - comparable_array[..., competitor_indices]
            for comparable_array in comparable_arrays
        )
        n_splits = len(split_differences)
        split_variance = split_differences.var(axis=0, ddof=min(n_splits - 1, 1))
        standard_error = np.sqrt(
            compute_corrected_variance(split_variance, n_splits, bootstrap.test_train_ratio)
        )
        # The t-test needs enough equal splits, and a defined, nonzero variance between them.
        uses_t_test = (standard_error > _ZERO_TOLERANCE) & (
            metric.is_estimable_per_split and bootstrap.has_equal_splits and n_splits >= _MIN_SPLITS
        )
        pair_fallback_errors = np.hypot(
            fallback_errors[candidate_index, metric_index],
            fallback_errors[competitor_indices, metric_index],
        )
        extra_errors = np.where(
            np.abs(overall_differences) > _ZERO_TOLERANCE, pair_fallback_errors, 0
        )
        standard_error = np.where(
            uses_t_test,
            standard_error,
            np.hypot(
                compute_standard_error(replicate_differences, bootstrap.cluster_count), extra_errors
            ),
        )
        denominator_counts = np.broadcast_to(
            count_denominator_clusters(metric, bootstrap), len(bootstrap.alternatives)
        )
        has_too_few_samples = (
            np.minimum(denominator_counts[candidate_index], denominator_counts[competitor_indices])
            < _MIN_CLUSTERS
        )
        has_too_few_samples |= np.isnan(replicate_differences).mean(axis=0) > 1 - CONFIDENCE_LEVEL
        test_table = _test_differences(
            overall_differences,
            np.where(has_too_few_samples, np.nan, standard_error),
            np.where(uses_t_test, n_splits - 1, bootstrap.cluster_count - 1),
            *_get_sign_and_margin(criterion, ranking.matrix.metrics.get(metric.name, metric)),
        )
        test_methods = np.where(uses_t_test, "corrected t", "bootstrap")
        test_table["method"] = np.where(
            test_table["p_value"].isna(), INCONCLUSIVE_LABEL, test_methods
        )
        tables_by_metric[metric.name] = test_table.set_axis(pd.Index(competitors, dtype="str"))
    return pd.concat(tables_by_metric, names=["criterion", "rival"])


def _convert_to_target_distance(metric_values: Floats, criterion: Criterion | Metric) -> Floats:
    """Return the absolute distance of `metric_values` from `criterion.target`.

    If `criterion.target` is None, return `metric_values` unchanged.
    """
    return metric_values if criterion.target is None else np.abs(metric_values - criterion.target)


def _compute_fallback_errors(bootstrap: BootstrapResult) -> Floats:
    """Return a substitute standard error for each alternative and criterion of `bootstrap`.

    An entry is half the confidence interval's width if the replicates are constant, and otherwise
    0. A score of 10/10 has a bootstrap standard error of 0, but is still uncertain.
    """
    intervals = compute_metric_intervals(bootstrap)
    interval_widths = (
        (intervals["high"] - intervals["low"]).to_numpy().reshape(bootstrap.estimate.shape)
    )
    return np.asarray(
        np.where(
            compute_standard_error(bootstrap.replicates, bootstrap.cluster_count) > _ZERO_TOLERANCE,
            0,
            interval_widths / 2,
        )
    )


def _get_sign_and_margin(criterion: Criterion | None, metric: Metric) -> tuple[int, float]:
    """Return the sign of an improvement, and the margin of practical equivalence.

    Both come from `criterion`, or from `metric` if `criterion` is None. The margin also comes from
    `metric` unless `criterion` has a linear scale and a nonzero `q` or `s`.
    """
    margin = (criterion.q or criterion.s) if criterion and criterion.scale == "linear" else None
    default_margin = metric.s - 1 if metric.scale == "log" else metric.s  # a ratio to a target of 1
    return (1 if (criterion or metric).direction == "max" else -1), margin or default_margin


def _test_differences(
    differences: Floats,
    standard_errors: Floats,
    degrees_of_freedom: Floats,
    sign: int,
    margin: float,
) -> pd.DataFrame:
    """Return the test results for `differences`, which have `standard_errors`.

    Student's t with `degrees_of_freedom` is both the null distribution and the posterior. `sign` is
    1 if a positive difference is an improvement, or else -1. A difference within `margin` counts as
    practically equal.
    """
    from scipy.special import stdtr, stdtrit

    # With zero variance, the difference is either zero or untestable.
    is_zero = (np.abs(differences) <= _ZERO_TOLERANCE) & ~np.isnan(standard_errors)
    differences = np.where(is_zero, 0, differences)
    standard_errors = np.where(
        standard_errors > _ZERO_TOLERANCE,
        standard_errors,
        np.where(is_zero, _ZERO_TOLERANCE**2, np.nan),
    )
    half_width = stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2) * standard_errors
    p_value = 2 * stdtr(degrees_of_freedom, -np.abs(differences) / standard_errors)
    superiority_probability, inferiority_probability = (
        stdtr(degrees_of_freedom, (direction * differences - margin) / standard_errors)
        for direction in (sign, -sign)
    )
    return pd.DataFrame(
        {
            "difference": differences,
            "low": (differences - half_width).round(15),
            "high": (differences + half_width).round(15),
            "p_value": p_value,
            "p_holm": adjust_holm(p_value),
            "better": superiority_probability,
            "equal": (1 - superiority_probability - inferiority_probability).clip(0),
            "worse": inferiority_probability,
            "margin": margin,
        }
    )


@dataclass(frozen=True, eq=False)
class BiasCorrection:
    """The winner's metrics after bootstrap bias correction (BBC-CV).

    `scores` has one row per criterion. `measured` is the winner's estimate, `out_of_bag` is the
    mean out-of-bag value of each replicate's winner, and `corrected` is the worse of the two, so
    that the winner is not credited with another candidate's higher scores.
    """

    scores: pd.DataFrame
    # The fraction of replicates in which the winner meets the requirements on metrics, if any.
    requirement_pass_rate: float | None


def correct_selection_bias(ranking: Ranking, bootstrap: BootstrapResult) -> BiasCorrection:
    """Return the metrics of the winner of `ranking`, corrected for selection bias.

    The selection, including the requirements, is repeated on each replicate of `bootstrap` and
    scored out of bag. The criterion weights are fixed. See Tsamardinos, Greasidou and Borboudakis
    (2018), doi:10.1007/s10994-018-5714-4.
    """
    metric_requirements = [
        requirement
        for requirement in ranking.criteria_config.requirements
        if ranking.matrix.require_criterion(requirement.name) in bootstrap.criteria
    ]
    criterion_values = _get_unfiltered_values(metric_requirements, ranking)
    replicates = align_replicates(bootstrap, criterion_values.index)
    is_eligible = np.ones((len(bootstrap.replicates), len(criterion_values)), dtype=bool)
    for requirement in metric_requirements:
        is_eligible &= _is_requirement_met(
            requirement, replicates[ranking.matrix.require_criterion(requirement.name)]
        )

    criterion_flows = compute_sampled_flows(
        ranking.criteria, criterion_values, replicates, is_eligible
    )
    net_flows = np.where(is_eligible, ranking.weights.to_numpy() @ criterion_flows, -np.inf)
    is_selected = is_eligible & (net_flows >= net_flows.max(axis=1, keepdims=True) - TIE_TOLERANCE)
    selection_weights = is_selected / np.maximum(is_selected.sum(axis=1, keepdims=True), 1)

    oob_values = bootstrap.out_of_bag[
        :,
        [bootstrap.alternatives.index(candidate_name) for candidate_name in criterion_values.index],
    ]
    weighted_sums = [
        np.einsum("da,dac->c", selection_weights, summand)
        for summand in (np.nan_to_num(oob_values), ~np.isnan(oob_values))
    ]
    oob_means, winner_name = safe_divide(*weighted_sums), ranking.winners[0]
    estimates = bootstrap.estimate[bootstrap.alternatives.index(winner_name)]
    metric_estimates = zip(bootstrap.metrics, estimates, oob_means, strict=True)
    worse_values = [
        min(estimate, oob_value, key=metric.orient_values)
        for metric, estimate, oob_value in metric_estimates
    ]
    score_table = pd.DataFrame(
        # A single candidate has no selection bias, so its estimates need no correction.
        {
            "measured": estimates,
            "out_of_bag": oob_means,
            "corrected": worse_values if len(criterion_values) > 1 else estimates,
        },
        pd.Index(bootstrap.criteria, name="criterion"),
    )
    pass_rate = (
        float(is_eligible[:, criterion_values.index.get_loc(winner_name)].mean())
        if metric_requirements
        else None
    )
    return BiasCorrection(score_table, pass_rate)


def _get_unfiltered_values(requirements: list[Requirement], ranking: Ranking) -> pd.DataFrame:
    """Return `ranking.values`, including the candidates that fail `requirements`."""
    if not requirements:
        return ranking.values
    other_requirements = tuple(
        requirement
        for requirement in ranking.criteria_config.requirements
        if requirement not in requirements
    )
    try:
        return rank_matrix(
            ranking.matrix, replace(ranking.criteria_config, requirements=other_requirements)
        ).values
    except InputError:  # a joined table may omit the excluded candidates
        return ranking.values


def _is_requirement_met(requirement: Requirement, metric_values: Floats) -> Mask:
    bound = parse_finite_number(requirement.bound)
    assert bound is not None, "ranking rejects a non-numeric bound on a metric"
    return requirement.is_satisfied_by(
        -metric_values if is_negated(requirement.name) else metric_values, bound.value
    )
