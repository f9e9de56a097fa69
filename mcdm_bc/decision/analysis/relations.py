"""Relations among alternatives and among criteria.

These are PROMETHEE I outranking, dominance, rank reversal, the GAIA plane, and correlated criteria.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.flows import PreferenceFunction
from mcdm_bc.decision.promethee import rank_matrix
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking
from mcdm_bc.diagnostics import Diagnostic

MAX_PAIRWISE_ALTERNATIVES = 200  # pairwise analyses cover only this many top alternatives

NEAR_DUPLICATE_CORRELATION = 0.95  # between two criteria's net flows
MIN_ALTERNATIVES_FOR_CORRELATION = 5  # with fewer, high correlations often occur by chance
_MAX_DUPLICATE_PAIRS = 200


def outranking(ranking: Ranking) -> pd.DataFrame:
    """Return the PROMETHEE I outranking matrix of the top alternatives of `ranking`.

    A row's alternative outranks a column's alternative if it is better on φ+ or φ−, and worse on
    neither.
    """
    plus_differences, minus_differences, alternatives = _compute_flow_differences(ranking)
    outranking_matrix = (np.minimum(plus_differences, minus_differences) >= -TIE_TOLERANCE) & (
        np.maximum(plus_differences, minus_differences) > TIE_TOLERANCE
    )
    return pd.DataFrame(outranking_matrix, alternatives, alternatives)


def covering_edges(ranking: Ranking) -> tuple[tuple[str, str], ...]:
    """Return the PROMETHEE I graph's edges: the transitive reduction of `outranking(ranking)`."""
    outranking_table = outranking(ranking)
    outranking_matrix, alternative_names = (
        outranking_table.to_numpy(),
        list(map(str, outranking_table.index)),
    )
    return tuple(
        (alternative_names[a], alternative_names[b])
        for a, b in np.argwhere(outranking_matrix & ~(outranking_matrix @ outranking_matrix))
    )


def shortfalls(ranking: Ranking) -> pd.DataFrame:
    """Return the winner's trade-offs by criterion, by decreasing weighted preference.

    The column `value` is the value of the winner of `ranking`, `best_value` is the value of the
    alternative in the column `best`, and `preference` is the preference degree of that alternative
    over the winner. A criterion has no row if its weight is zero or no alternative is preferred to
    the winner.
    """
    values, rows_by_criterion = ranking.values, {}
    for criterion in ranking.criteria:
        name, oriented_values = criterion.name, ranking.oriented_values[criterion.name].to_numpy()
        best_index = int(np.argmax(np.where(np.isnan(oriented_values), -np.inf, oriented_values)))
        preference_degree = float(
            criterion.preference_function(oriented_values[best_index], oriented_values[0])
        )
        if preference_degree > TIE_TOLERANCE and criterion.weight.centroid > 0:
            winner_value, best_value = values[name].iloc[[0, best_index]]
            rows_by_criterion[name] = (
                winner_value,
                str(ranking.alternatives[best_index]),
                best_value,
                preference_degree,
            )
    sorted_names = sorted(
        rows_by_criterion, key=lambda name: -rows_by_criterion[name][3] * ranking.weights[name]
    )
    column_names = ["value", "best", "best_value", "preference"]
    return pd.DataFrame(
        [rows_by_criterion[name] for name in sorted_names],
        pd.Index(sorted_names, name="criterion"),
        column_names,
    )


def incomparable(ranking: Ranking) -> tuple[tuple[str, str], ...]:
    """Return the pairs of top alternatives in `ranking` that φ+ and φ− order differently.

    Each pair starts with the better-ranked alternative.
    """
    plus_differences, minus_differences, alternatives = _compute_flow_differences(ranking)
    is_incomparable = (np.minimum(plus_differences, minus_differences) < -TIE_TOLERANCE) & (
        np.maximum(plus_differences, minus_differences) > TIE_TOLERANCE
    )
    alternative_names = list(map(str, alternatives))
    return tuple(
        (alternative_names[a], alternative_names[b])
        for a, b in np.argwhere(np.triu(is_incomparable))
    )


def dominated(ranking: Ranking) -> dict[str, tuple[str, ...]]:
    """Map each dominated top alternative of `ranking` to its Pareto dominators.

    Only criteria with a positive weight are considered. A fuzzy number is at least as good as
    another if each of its vertices is (the fuzzy max order), and so is its centroid.
    """
    alternative_names = ranking.alternatives[:MAX_PAIRWISE_ALTERNATIVES].astype("str")
    oriented_values = ranking.oriented_by_data_set[
        :, :MAX_PAIRWISE_ALTERNATIVES, ranking.weights.to_numpy() > 0
    ]
    is_better, is_incomparable = np.zeros(
        (2, len(alternative_names), len(alternative_names)), dtype=bool
    )
    comparison_columns = list(np.hstack(list(oriented_values)).T)
    for criterion_index in ranking.weights.index.get_indexer(ranking.fuzzy_criteria):
        if ranking.weights.iloc[criterion_index] > 0:
            for criterion, parsed_column in ranking.get_dataset_columns(criterion_index):
                vertices = criterion.orient_trapezoids(parsed_column.trapezoids)
                comparison_columns.extend(vertices[:, :MAX_PAIRWISE_ALTERNATIVES])
    for column in comparison_columns:
        is_better |= PreferenceFunction("usual")(column[:, None], column) > 0
        is_incomparable |= np.isnan(column[:, None]) != np.isnan(column)
    is_dominated = is_better.T & ~is_better & ~is_incomparable
    return {
        alternative: tuple(alternative_names[is_dominator])
        for alternative, is_dominator in zip(alternative_names, is_dominated, strict=True)
        if is_dominator.any()
    }


def removals(ranking: Ranking) -> dict[str, tuple[str, ...]]:
    """Return the rank reversals of `ranking`.

    The result maps each non-winner whose removal changes rank 1 to the new winners.
    """
    n_alternatives, n_winners = len(ranking.alternatives), len(ranking.winners)
    if n_alternatives <= MAX_PAIRWISE_ALTERNATIVES and _has_data_dependent_parameters(ranking):
        non_winners = map(str, ranking.alternatives[n_winners:])
        winners_by_removal = {
            removed_name: tuple(_rank_without_alternative(ranking, removed_name).winners)
            for removed_name in non_winners
        }
        return {
            removed_name: winners
            for removed_name, winners in winners_by_removal.items()
            if set(winners) != set(ranking.winners)
        }

    # Removing one alternative changes an unnormalized net flow by at most 1.
    flow_sums = ranking.flows["phi"].to_numpy() * (n_alternatives - 1)
    n_contenders = min(
        int(np.sum(flow_sums >= flow_sums[0] - 2 - n_alternatives * TIE_TOLERANCE)),
        max(MAX_PAIRWISE_ALTERNATIVES, n_winners),
    )
    if n_contenders == 1 or n_winners > MAX_PAIRWISE_ALTERNATIVES:
        return {}
    remaining_sums = np.array(
        [
            flow_sum - _compute_net_preference(ranking, contender_index)
            for contender_index, flow_sum in enumerate(flow_sums[:n_contenders])
        ]
    )
    np.fill_diagonal(remaining_sums, -np.inf)
    is_winner = remaining_sums >= remaining_sums.max(axis=0) - TIE_TOLERANCE * max(
        n_alternatives - 2, 1
    )
    is_reversal = (is_winner != (np.arange(n_contenders) < n_winners)[:, None]).any(axis=0)
    is_reversal[:n_winners] = False
    alternative_names = ranking.alternatives.astype("str")
    contender_names = alternative_names[:n_contenders].to_numpy()
    return {
        alternative_names[removed_index]: tuple(contender_names[is_winner[:, removed_index]])
        for removed_index in np.flatnonzero(is_reversal)
    }


def _compute_flow_differences(ranking: Ranking) -> tuple[Floats, Floats, pd.Index]:
    """Return the pairwise φ+ and φ− differences of the top alternatives of `ranking`.

    Also return the names of those alternatives.
    """
    flows = ranking.flows.iloc[:MAX_PAIRWISE_ALTERNATIVES]
    phi_plus, phi_minus = flows["phi_plus"].to_numpy(), flows["phi_minus"].to_numpy()
    return phi_plus[:, None] - phi_plus, phi_minus - phi_minus[:, None], flows.index


def _compute_net_preference(ranking: Ranking, position: int) -> Floats:
    """Return π(a, x) − π(x, a) for every alternative x of `ranking`.

    `position` is the index of the alternative a.
    """
    outgoing_degrees = ranking.compute_preference_degrees(position, slice(None))
    incoming_degrees = ranking.compute_preference_degrees(slice(None), position)
    return np.asarray(ranking.weights.to_numpy() @ (outgoing_degrees - incoming_degrees))


def _has_data_dependent_parameters(ranking: Ranking) -> bool:
    """Return True if a weight, threshold or imputed value of `ranking` is data-dependent."""
    criterion_columns = np.vstack(list(ranking.values_by_data_set)).T
    return ranking.criteria_config.has_objective_weights or any(
        criterion.is_s_estimated
        or (criterion.missing == "worst" and np.isnan(column).any())
        or (criterion.scale == "log" and (column == 0).any())
        for criterion, column in zip(ranking.criteria, criterion_columns, strict=True)
    )


def _rank_without_alternative(ranking: Ranking, alternative: str) -> Ranking:
    reason = Diagnostic("removed-alternative", t"removed")
    matrix = replace(ranking.matrix, excluded={**ranking.matrix.excluded, alternative: reason})
    reduced_ranking = rank_matrix(matrix, ranking.criteria_config)
    if ranking.criteria_config.has_objective_weights:
        return reduced_ranking
    return reduced_ranking.with_weights(
        {criterion.name: criterion.weight for criterion in ranking.criteria}
    )


@dataclass(frozen=True, eq=False)
class GaiaPlane:
    """The first two principal components, `u` and `v`, of the unicriterion net flows."""

    alternatives: pd.DataFrame
    criteria: pd.DataFrame
    decision_axis: tuple[float, float]  # the projection of the normalized weights
    quality: float  # δ, the explained variance ratio; NaN if the total variance is zero


def gaia(ranking: Ranking) -> GaiaPlane:
    """Project the alternatives, criteria and weights of `ranking` onto the GAIA plane."""
    flows = ranking.criterion_flows  # already centered, because each column sums to zero
    _, singular_values, components = np.linalg.svd(flows.to_numpy(), full_matrices=False)
    component_variances = singular_values**2
    loadings = np.zeros((flows.shape[1], 2))
    for component_index, component in enumerate(
        components[:2][singular_values[:2] > TIE_TOLERANCE]
    ):
        # A component's sign is arbitrary. Orient it so that better alternatives have higher values.
        alignment = component @ ranking.weights.to_numpy()
        alignment = (
            alignment if abs(alignment) > TIE_TOLERANCE else component[np.abs(component).argmax()]
        )
        loadings[:, component_index] = component * np.sign(alignment)
    criterion_loadings = pd.DataFrame(loadings, flows.columns.rename("criterion"), ["u", "v"])
    u, v = ranking.weights.to_numpy() @ loadings
    explained_variance_ratio = (
        component_variances[:2].sum() / component_variances.sum()
        if singular_values[0] > TIE_TOLERANCE
        else np.nan
    )
    return GaiaPlane(
        flows @ criterion_loadings,
        criterion_loadings,
        (float(u), float(v)),
        float(explained_variance_ratio),
    )


def near_duplicates(ranking: Ranking) -> pd.DataFrame:
    """Return the pairs of highly correlated criteria of `ranking` with positive weights.

    The columns are the criteria `a` and `b`, the `correlation` of their net flows, and their total
    `weight`.
    """
    flows = ranking.criterion_flows.to_numpy()
    weights, criterion_names = ranking.weights.to_numpy(), ranking.weights.index
    flow_norms = np.linalg.norm(flows, axis=0)
    is_usable = (
        (flow_norms > TIE_TOLERANCE)
        & (weights > 0)
        & (len(flows) >= MIN_ALTERNATIVES_FOR_CORRELATION)
    )
    unit_flows = flows / np.where(is_usable, flow_norms, np.inf)
    correlation_matrix = np.triu(unit_flows.T @ unit_flows, 1).clip(max=1)
    indices_a, indices_b = np.nonzero(correlation_matrix >= NEAR_DUPLICATE_CORRELATION)
    pair_order = np.argsort(-correlation_matrix[indices_a, indices_b].round(12), kind="stable")[
        :_MAX_DUPLICATE_PAIRS
    ]
    indices_a, indices_b = indices_a[pair_order], indices_b[pair_order]
    pair_statistics = {
        "correlation": correlation_matrix[indices_a, indices_b],
        "weight": weights[indices_a] + weights[indices_b],
    }
    return pd.DataFrame(
        {"a": criterion_names[indices_a], "b": criterion_names[indices_b], **pair_statistics}
    )
