"""Sensitivity of the net flows to the weights, and per-dataset tables of values and flows.

Net flows are linear in the weights, so the sensitivity results are exact.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.flows import compute_flow_bounds
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking
from mcdm_bc.exceptions import InputError


@dataclass(frozen=True)
class RankSwapWeight:
    """The weight of one criterion at which two alternatives swap ranks.

    The field names are keys of the JSON output.
    """

    criterion: str
    weight: float  # the current normalized weight
    tipping_point: float  # the normalized weight at which they tie
    as_given: float  # `tipping_point` on the scale of the unnormalized weights


@dataclass(frozen=True, eq=False)
class PairComparison:
    """A comparison of the alternatives `a` and `b` by criterion.

    `table` has `weight`, `value_a`, `value_b`, `preference` (of a over b; negative for b over a),
    `difference` (the criterion's contribution to `lead`), and `tipping_point` (NaN if there is
    none).
    """

    a: str
    b: str
    lead: float  # φ(a) − φ(b)
    table: pd.DataFrame
    reversal: RankSwapWeight | None  # the smallest single-weight change; None if tied or impossible


def contributions(ranking: Ranking) -> pd.DataFrame:
    """Return each criterion's weighted contribution to each net flow of `ranking`."""
    return ranking.criterion_flows * ranking.weights


def stability(ranking: Ranking) -> pd.DataFrame:
    """Return the weight stability intervals of each criterion of `ranking`.

    The ratios between the other weights are held constant. The columns are `weight`; `winner_low`
    and `winner_high`, between which the winner is unchanged; `wins_below` and `wins_above`, the
    winners outside that interval; and `order_low` and `order_high`, between which the complete
    ranking is unchanged.
    """
    phi, alternatives = ranking.flows["phi"].to_numpy(), ranking.alternatives
    rows_by_criterion = {}
    for (criterion_name, weight), criterion_slopes in zip(
        ranking.weights.items(), _compute_flow_slopes(ranking).T, strict=True
    ):
        winner_low, winner_high, *new_winner_indices = _find_stability_interval(
            weight, phi[0] - phi, criterion_slopes[0] - criterion_slopes
        )
        order_low, order_high, _, _ = _find_stability_interval(
            weight, -np.diff(phi), -np.diff(criterion_slopes)
        )
        new_winners = [
            None if index is None else str(alternatives[index]) for index in new_winner_indices
        ]
        rows_by_criterion[criterion_name] = (
            weight,
            winner_low,
            winner_high,
            *new_winners,
            order_low,
            order_high,
        )
    winner_columns = ["winner_low", "winner_high", "wins_below", "wins_above"]
    column_names = ["weight", *winner_columns, "order_low", "order_high"]
    table = pd.DataFrame.from_dict(rows_by_criterion, "index", columns=column_names).rename_axis(
        "criterion"
    )
    return table.astype({"wins_below": "str", "wins_above": "str"})


def compare_pair(ranking: Ranking, a: object, b: object) -> PairComparison:
    """Decompose φ(`a`) − φ(`b`) in `ranking` by criterion.

    Also find the smallest weight change that reverses the order of `a` and `b`.
    """
    position_a, position_b = ranking.get_position(a), ranking.get_position(b)
    if position_a == position_b:
        raise InputError(
            "duplicate-alternative", t"{a} is named twice. Pass two different alternatives."
        )
    flows, weights = ranking.criterion_flows, ranking.weights
    weighted_differences = (flows.iloc[position_a] - flows.iloc[position_b]) * weights
    flow_difference = float(weighted_differences.sum())
    slopes = _compute_flow_slopes(ranking)
    crossing_weights = weights - flow_difference / _mask_zero_slopes(
        slopes[position_a] - slopes[position_b]
    )
    crossing_weights = crossing_weights.where(
        _is_interior_weight(crossing_weights.to_numpy()) & (abs(flow_difference) > TIE_TOLERANCE)
    )
    table = pd.DataFrame(
        {
            "weight": weights,
            "value_a": ranking.values.iloc[position_a],
            "value_b": ranking.values.iloc[position_b],
            "preference": ranking.preference(a, b) - ranking.preference(b, a),
            "difference": weighted_differences,
            "tipping_point": crossing_weights,
        }
    ).rename_axis("criterion")
    rank_swap = None
    if crossing_weights.notna().any():
        criterion_name = (crossing_weights - weights).abs().idxmin()
        crossing_weight = float(crossing_weights[criterion_name])
        other_weight_sum = sum(
            criterion.weight.centroid
            for criterion in ranking.criteria
            if criterion.name != criterion_name
        )
        rank_swap = RankSwapWeight(
            criterion_name,
            float(weights[criterion_name]),
            crossing_weight,
            other_weight_sum * crossing_weight / (1 - crossing_weight),
        )
    return PairComparison(
        str(a),
        str(b),
        flow_difference if abs(flow_difference) > TIE_TOLERANCE else 0.0,
        table,
        rank_swap,
    )


def fuzzy_flows(ranking: Ranking) -> pd.DataFrame:
    """Return `phi`, and its bounds `low` and `high` over the supports of the weights and cells.

    If `ranking` has no explicit weights, the bounds are over all weight vectors.
    """
    min_weights, _, _, max_weights = ranking.weight_trapezoids.T
    if not ranking.has_explicit_weights:
        min_weights, max_weights = np.zeros_like(min_weights), np.ones_like(max_weights)
    flow_bounds = np.stack([ranking.criterion_flows.to_numpy()] * 2)
    for criterion_index in ranking.weights.index.get_indexer(ranking.fuzzy_criteria):
        dataset_bounds = []
        for criterion, column in ranking.get_dataset_columns(criterion_index):
            worst_values, _, _, best_values = criterion.orient_trapezoids(column.trapezoids)
            dataset_bounds.append(
                compute_flow_bounds(worst_values, best_values, criterion.preference_function)
            )
        flow_bounds[:, :, criterion_index] = np.array(dataset_bounds).mean(axis=0)
    min_flows = -_compute_max_weighted_mean(-flow_bounds[0], min_weights, max_weights)
    max_flows = _compute_max_weighted_mean(flow_bounds[1], min_weights, max_weights)
    phi = ranking.flows["phi"]
    return pd.DataFrame(
        {"low": np.minimum(min_flows, phi), "phi": phi, "high": np.maximum(max_flows, phi)}
    )


def _compute_max_weighted_mean(flows: Floats, min_weights: Floats, max_weights: Floats) -> Floats:
    """Return the maximum weighted mean of each row of `flows`, over bounded weights.

    Each weight is between `min_weights` and `max_weights`. At the optimum, for some k, the k
    criteria with the highest flows have their maximum weight, and the other criteria have their
    minimum weight.
    """
    order = np.argsort(-flows, axis=1)
    weight_ranges = (max_weights - min_weights)[order]
    cumulative_gains = np.cumsum(weight_ranges * np.take_along_axis(flows, order, axis=1), axis=1)
    weight_sums = min_weights.sum() + weight_ranges.cumsum(axis=1)
    # Raising the best criterion's weight never lowers the mean, so k = 0 can be skipped.
    weighted_means = ((flows @ min_weights)[:, None] + cumulative_gains) / np.where(
        weight_sums > 0, weight_sums, np.nan
    )
    return np.asarray(np.nanmax(weighted_means, axis=1))


def _compute_flow_slopes(ranking: Ranking) -> Floats:
    """Return the derivative of φ with respect to each normalized weight of `ranking`.

    The result has shape (alternatives, criteria).
    """
    flows, weights = ranking.criterion_flows.to_numpy(), ranking.weights.to_numpy()
    other_weights = _sum_other_terms(weights)
    other_mean_flows = _sum_other_terms(flows * weights) / np.where(
        other_weights > 0, other_weights, 1
    )
    # If all other weights are zero, there is nothing to redistribute.
    return np.asarray(np.where(other_weights > 0, flows - other_mean_flows, 0))


def _sum_other_terms(terms: Floats) -> Floats:
    """Return, for each element of `terms`, the sum of the others along the last axis.

    Subtracting each element from the total would cause catastrophic cancellation if one element
    dominates the sum.
    """
    leave_one_out_sums = np.zeros_like(terms)
    leave_one_out_sums[..., 1:] += terms[..., :-1].cumsum(axis=-1)
    leave_one_out_sums[..., :-1] += terms[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return leave_one_out_sums


def _find_stability_interval(
    weight: float, differences: Floats, slopes: Floats
) -> tuple[float, float, int | None, int | None]:
    """Return the interval around `weight` in which all flow `differences` keep their sign or tie.

    `slopes` are their derivatives. The result is the lower and upper bound, then the index of the
    difference that changes sign at each bound, or None.
    """
    is_tied = differences <= TIE_TOLERANCE
    slopes = _mask_zero_slopes(slopes)
    crossing_weights = weight - np.where(is_tied, 0, differences) / slopes
    can_cross = _is_interior_weight(crossing_weights) | (is_tied & ~np.isnan(slopes))
    weight_bounds = [0.0, 1.0]
    crossing_indices: list[int | None] = [None, None]
    for side_index, sign in enumerate((1, -1)):
        # A change in either direction breaks a tie, but favors the other alternative in only one.
        candidate_indices = np.flatnonzero(can_cross & ((sign * slopes > 0) | is_tied))
        if len(candidate_indices):
            distances = sign * (weight - crossing_weights[candidate_indices])
            nearest_indices = candidate_indices[distances <= distances.min() + TIE_TOLERANCE]
            steepest_index = nearest_indices[np.argmax(sign * slopes[nearest_indices])]
            weight_bounds[side_index] = float(crossing_weights[steepest_index])
            if weight_bounds[side_index] != side_index:  # the bound is inside (0, 1)
                crossing_indices[side_index] = (
                    int(steepest_index) if sign * slopes[steepest_index] > 0 else 0
                )
    return weight_bounds[0], weight_bounds[1], crossing_indices[0], crossing_indices[1]


def _mask_zero_slopes(slopes: Floats) -> Floats:
    return np.where(np.abs(slopes) > TIE_TOLERANCE, slopes, np.nan)


def _is_interior_weight(weights: Floats) -> np.ndarray:
    """Return the mask of `weights` that are strictly between 0 and 1."""
    return (weights > TIE_TOLERANCE) & (weights < 1 - TIE_TOLERANCE)


def get_dataset_values(ranking: Ranking) -> dict[str, pd.DataFrame]:
    """Map each criterion of `ranking` to a datasets × alternatives frame of values.

    The values are oriented so that higher is better: a cost, or the logarithm of a cost, is
    negated.
    """
    oriented_values = ranking.oriented_by_data_set
    return {
        name: pd.DataFrame(
            oriented_values[:, :, criterion_index], ranking.data_sets, ranking.alternatives
        )
        for criterion_index, name in enumerate(ranking.weights.index)
    }


def compute_dataset_flows(ranking: Ranking) -> pd.DataFrame:
    """Return φ within each dataset of `ranking`, as datasets × alternatives."""
    flows = ranking.flows_by_data_set @ ranking.weights.to_numpy()
    return pd.DataFrame(flows, ranking.data_sets, ranking.alternatives)
