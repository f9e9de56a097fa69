"""Holm's adjustment, the corrected variance, and rank tests over datasets (Demšar, 2006).

In the rank tests, `values` has one row per dataset and one column per alternative, and greater is
better. A dataset with a missing value is dropped.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats

SIGNIFICANCE_LEVEL = 0.05
# The largest samples with an exact signed-rank test, as in SciPy.
_MAX_EXACT_SIZE, _MAX_EXACT_SIZE_WITH_TIES = 50, 13
_TIE_DECIMALS = 12  # values that are equal to this many decimals are tied


@dataclass(frozen=True, eq=False)
class MeanRanks:
    """The mean rank of each alternative over the datasets, with the p-value of Friedman's test."""

    ranks: pd.Series  # by alternative; 1 is best
    friedman_p: float  # NaN if the test is undefined
    dataset_count: int


def adjust_holm(p_values: Floats) -> Floats:
    """Return `p_values` after Holm's step-down adjustment. A NaN does not count as a test."""
    sort_order = np.argsort(p_values)
    remaining_counts = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(p_values))
    adjusted_p_values = np.empty_like(p_values)
    adjusted_p_values[sort_order] = np.maximum.accumulate(
        p_values[sort_order] * remaining_counts
    ).clip(max=1)
    return adjusted_p_values


def compute_corrected_variance(variance: Any, n_splits: Any, test_train_ratio: Any) -> Any:
    """Return the variance of a mean over `n_splits` overlapping splits.

    The result is `(1 / n_splits + test_train_ratio) * variance`, where `variance` is the sample
    variance between splits and `test_train_ratio` is n_test / n_train.
    """
    return (1 / n_splits + test_train_ratio) * variance


def compute_mean_ranks(values: pd.DataFrame) -> MeanRanks:
    """Return the mean ranks of the columns of `values`, with a tie-corrected Friedman test."""
    ranks = values.dropna().round(_TIE_DECIMALS).rank(axis="columns", ascending=False)
    dataset_count, alternative_count = ranks.shape
    centered_ranks = ranks.to_numpy() - (alternative_count + 1) / 2
    p_value = math.nan
    if alternative_count == 2:  # Friedman's test reduces to the sign test, which is exact
        win_count, loss_count = (
            int((centered_ranks[:, 0] < 0).sum()),
            int((centered_ranks[:, 0] > 0).sum()),
        )
        tail_outcome_count = sum(
            math.comb(win_count + loss_count, success_count)
            for success_count in range(min(win_count, loss_count) + 1)
        )
        p_value = min(2 * tail_outcome_count / 2 ** (win_count + loss_count), 1)
    elif dataset_count > 1 and (sum_of_squares := (centered_ranks**2).sum()) > 0:
        p_value = _compute_chi_squared_tail(
            (alternative_count - 1) * (centered_ranks.sum(axis=0) ** 2).sum() / sum_of_squares,
            alternative_count - 1,
        )
    return MeanRanks(ranks.mean(), p_value, dataset_count)


def compare_with_reference(values: pd.DataFrame, reference: object) -> pd.DataFrame:
    """Compare each other column of `values` with the column `reference`.

    Return a table of `wins`, `ties`, `losses`, `mean_difference`, `p_value`, `p_holm` and
    `verdict`. `p_value` is from Wilcoxon's two-sided signed-rank test, and `p_holm` is adjusted
    over the compared columns. `verdict` is "better" or "worse", by the sign of the rank sum, if
    `p_holm` is significant and, with three or more columns, so is Friedman's test. Otherwise
    `verdict` is "tied".
    """
    values = values.dropna()
    differences = (
        values.drop(columns=reference).sub(values[reference], axis="index").round(_TIE_DECIMALS)
    )
    ranks = differences.abs().where(differences != 0).rank().fillna(0).to_numpy()
    signed_ranks = np.sign(differences.to_numpy()) * ranks
    p_values = np.array(list(map(_compute_wilcoxon_p_value, signed_ranks.T)))
    adjusted_p_values = adjust_holm(p_values)
    is_significant = adjusted_p_values < SIGNIFICANCE_LEVEL
    if len(p_values) > 1:
        is_significant &= compute_mean_ranks(values).friedman_p < SIGNIFICANCE_LEVEL
    direction_labels = np.where(signed_ranks.sum(axis=0) > 0, "better", "worse")
    outcome_counts = {
        "wins": (differences > 0).sum(),
        "ties": (differences == 0).sum(),
        "losses": (differences < 0).sum(),
    }
    test_columns = {
        "mean_difference": differences.mean(),
        "p_value": p_values,
        "p_holm": adjusted_p_values,
        "verdict": np.where(is_significant, direction_labels, "tied"),
    }
    return pd.DataFrame(outcome_counts | test_columns)


def compute_min_p_value(dataset_count: int, competitor_count: int) -> float:
    """Return the smallest `p_holm` of `compare_with_reference` on `dataset_count` datasets.

    `competitor_count` is the number of comparisons. The minimum is attained by an alternative that
    is better on every dataset.
    """
    return min(competitor_count * 2.0 ** (1 - dataset_count), 1)


def _compute_wilcoxon_p_value(signed_ranks: Floats) -> float:
    """Return the two-sided p-value for `signed_ranks`, in which a zero difference has rank 0.

    SciPy is not used, because `rank` must not import it, and its exact test with ties is slow.
    """
    ranks = np.sort(np.abs(signed_ranks[signed_ranks != 0]))
    has_ties = len(np.unique(ranks)) < len(signed_ranks)
    if len(ranks) and len(signed_ranks) > (
        _MAX_EXACT_SIZE_WITH_TIES if has_ties else _MAX_EXACT_SIZE
    ):
        return math.erfc(abs(signed_ranks.sum()) / math.sqrt(2 * (ranks @ ranks)))
    doubled_statistic = round(ranks.sum() - abs(signed_ranks.sum()))  # of the smaller rank sum
    return min(2 * float(_compute_rank_sum_cdf(tuple(ranks))[doubled_statistic]), 1)


@lru_cache(maxsize=64)
def _compute_rank_sum_cdf(ranks: tuple[float, ...]) -> Floats:
    """Return the CDF of twice the sum of a uniformly random subset of the half-integer `ranks`."""
    probabilities = np.zeros(round(2 * sum(ranks)) + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities = (probabilities + np.roll(probabilities, round(2 * rank))) / 2
    return probabilities.cumsum()


def _compute_chi_squared_tail(statistic: float, degrees_of_freedom: int) -> float:
    """Return the chi-squared survival function at `statistic` for `degrees_of_freedom`.

    A finite series is used, so that the `rank` command does not import SciPy.
    """
    if statistic <= 0:
        return 1.0
    half_statistic = statistic / 2
    powers = np.arange(degrees_of_freedom % 2 / 2, degrees_of_freedom / 2)
    series_terms = (
        math.exp(power * math.log(half_statistic) - half_statistic - math.lgamma(power + 1))
        for power in powers
    )
    return min(
        math.fsum(series_terms)
        + (math.erfc(math.sqrt(half_statistic)) if degrees_of_freedom % 2 else 0),
        1,
    )
