"""The ranking by each expert's ratings, and the concordance of those rankings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.criteria import Criteria, distribute_group_weights
from mcdm_bc.decision.flows import compute_flows_by_criterion
from mcdm_bc.decision.fuzzy import compute_centroids
from mcdm_bc.decision.ranking import Ranking, compute_ranks

_MAX_PERMUTATIONS, _MIN_PERMUTATIONS = 9999, 199
_MAX_PERMUTED_RANKS = 10_000_000  # permutations × experts × alternatives


@dataclass(frozen=True, eq=False)
class ExpertAgreement:
    """The ranks and net flows by each expert's ratings, as alternatives × experts.

    A statistic is NaN if it is undefined because all alternatives are tied.
    """

    ranks: pd.DataFrame
    phi: pd.DataFrame
    spearman: pd.Series  # the correlation of each expert's ranks with the pooled ranks
    kendall_w: float  # the coefficient of concordance, from 0 to 1, corrected for ties
    p_value: float  # of the permutation test against independent random rankings
    has_individual_weights: bool  # False if every expert has the weights of the pooled ranking

    def get_winners(self, expert: str) -> list[str]:
        return [str(name) for name in self.ranks.index[self.ranks[expert] == 1]]


def compare_experts(ranking: Ranking) -> ExpertAgreement:
    """Rank the alternatives of `ranking` by the ratings of each expert.

    An expert who is also a member of the panel that set the weights has that member's weights. A
    cell that an expert did not rate takes its pooled value.
    """
    expert_names = list(ranking.matrix.expert_matrices)
    members_by_key = {
        normalize_name(member.name): member for member in ranking.criteria_config.members
    }
    expert_members = [members_by_key.get(normalize_name(expert)) for expert in expert_names]
    phi = pd.DataFrame(
        {
            expert: _compute_member_weights(ranking, member)
            @ _compute_expert_flows(ranking, expert_index)
            for expert_index, (expert, member) in enumerate(
                zip(expert_names, expert_members, strict=True)
            )
        },
        ranking.alternatives,
    )
    ranks = phi.apply(lambda flows: compute_ranks(flows.to_numpy()))
    midranks = ranks.rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        spearman = midranks.corrwith(ranking.flows["rank"].rank())
    kendall_w, p_value = compute_kendall_w(midranks.to_numpy().T)
    return ExpertAgreement(ranks, phi, spearman, kendall_w, p_value, any(expert_members))


def _compute_member_weights(ranking: Ranking, member: Criteria | None) -> Floats:
    """Return the normalized weights of the panel `member`, or those of `ranking` if it is None.

    An overridden weight, of a criterion or a group, applies to every member.
    """
    if member is None:
        return np.asarray(ranking.weights)
    matrix, criteria_config = ranking.matrix, ranking.criteria_config
    specs_by_name = {matrix.find_criterion(spec.name) or spec.name: spec for spec in member.specs}
    centroids_by_name = {
        name: spec.weight.centroid if spec.weight else 1
        for name, spec in distribute_group_weights(specs_by_name, member.groups).items()
    }
    overridden_names: set[str] = set()
    for override in criteria_config.overrides:
        if override.weight and (group := criteria_config.find_group(override.name)):
            overridden_names.update(ranking.groups.get(group, ()))
        elif override.weight:
            overridden_names.add(matrix.require_criterion(override.name))
    # The merged weights, to which the overrides are relative, sum to 1.
    weights = np.array(
        [
            criterion.weight.centroid
            if criterion.name in overridden_names
            else centroids_by_name.get(criterion.name, 0) / sum(centroids_by_name.values())
            for criterion in ranking.criteria
        ]
    )
    return np.asarray(weights / (weights.sum() or 1))


def _compute_expert_flows(ranking: Ranking, expert_index: int) -> Floats:
    """Return the unicriterion net flows of `ranking` for the expert at `expert_index`."""
    oriented_columns, preference_functions = [], []
    for criterion, column in zip(ranking.criteria, ranking.columns, strict=True):
        values = column.values
        if column.expert_ratings is not None:
            centroids = compute_centroids(column.expert_ratings[expert_index])
            values = np.where(np.isnan(centroids), values, centroids)
        expert_criterion = criterion.reestimate_parameters(values)
        oriented_columns.append(expert_criterion.orient_values(values))
        preference_functions.append(expert_criterion.preference_function)
    phi_plus, phi_minus = compute_flows_by_criterion(oriented_columns, preference_functions)
    return np.asarray(phi_plus - phi_minus)


def compute_kendall_w(midranks: Floats) -> tuple[float, float]:
    """Return Kendall's W for `midranks` (raters × alternatives), and its permutation p-value.

    W is the variance of the rank sums, relative to its value for identical rankings. The usual χ²
    approximation of the p-value is inaccurate for a few raters.
    """
    deviations = midranks - midranks.mean(axis=1, keepdims=True)
    max_sum_of_squares = len(deviations) * np.sum(deviations**2)
    if not max_sum_of_squares:
        return np.nan, np.nan
    permutation_count = np.clip(
        _MAX_PERMUTED_RANKS // deviations.size, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS
    )
    rng = np.random.default_rng(0)
    permuted_sums = sum(
        rng.permuted(np.tile(rater_deviations, (permutation_count, 1)), axis=1)
        for rater_deviations in deviations
    )
    sum_of_squares = np.sum(deviations.sum(axis=0) ** 2)  # exact, because midranks are halves
    exceedance_count = np.sum(np.sum(permuted_sums**2, axis=1) >= sum_of_squares)
    p_value = (exceedance_count + 1) / (permutation_count + 1)
    return float(sum_of_squares / max_sum_of_squares), float(p_value)
