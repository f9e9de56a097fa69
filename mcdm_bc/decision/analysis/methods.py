"""The comparison of PROMETHEE II with other MCDM methods, which pymcdm computes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.flows import has_variation
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking, compute_ranks


@dataclass(frozen=True, eq=False)
class MethodComparison:
    """The scores and ranks under other MCDM methods, and their agreement with PROMETHEE II.

    A method is omitted if it is undefined for the criterion values, for example because of a
    division by zero.
    """

    ranks: pd.DataFrame  # alternatives × methods
    agreement: pd.DataFrame  # by method: spearman, weighted_spearman and same_winner
    scores: pd.DataFrame  # alternatives × methods; higher is better, except for VIKOR's Q

    def get_winners(self, method: str) -> list[str]:
        return [str(name) for name in self.ranks.index[self.ranks[method] == 1]]


def second_opinion(ranking: Ranking) -> MethodComparison:
    """Rank the alternatives of `ranking` by TOPSIS, VIKOR, MABAC and COCOSO, with its weights."""
    from pymcdm.correlations import weighted_spearman  # deferred, because it imports pyplot

    scores = pd.DataFrame(_compute_scores(ranking), ranking.alternatives)
    ranks = pd.DataFrame(index=scores.index)
    for method, method_scores in scores.items():
        sign = -1 if method == "VIKOR" else 1
        ranks[method] = compute_ranks(sign * method_scores.to_numpy())
    promethee_ranks, midranks = ranking.flows["rank"], ranking.flows["rank"].rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation_rows = [
            (
                np.corrcoef(midranks, method_midranks)[0, 1],
                weighted_spearman(midranks.to_numpy(), method_midranks.to_numpy()),
            )
            for _, method_midranks in ranks.rank().items()
        ]
    rank_correlations = pd.DataFrame(
        correlation_rows, ranks.columns.rename("method"), ["spearman", "weighted_spearman"]
    )
    rank_correlations["same_winner"] = (ranks == 1).eq(promethee_ranks == 1, axis="index").all()
    return MethodComparison(ranks, rank_correlations, scores)


def _compute_scores(ranking: Ranking) -> dict[str, Floats]:
    """Return the scores of the alternatives of `ranking` under each method that is defined."""
    from pymcdm import methods, normalizations

    benefit_values, weights = _compute_benefit_values(ranking)
    if not len(weights):
        return {}
    methods_by_name = {
        # Hwang and Yoon's normalization. pymcdm's default is min-max, which gives other ranks.
        "TOPSIS": methods.TOPSIS(normalizations.vector_normalization),
        "VIKOR": methods.VIKOR(v=0.5),
        "MABAC": methods.MABAC(),
        "COCOSO": methods.COCOSO(),
    }
    if not _can_apply_vikor(benefit_values, weights):
        del methods_by_name["VIKOR"]
    with np.errstate(all="ignore"):
        scores_by_method = {
            method_name: method(benefit_values, weights, np.ones(len(weights)), validation=False)
            for method_name, method in methods_by_name.items()
        }
    return {
        method_name: scores
        for method_name, scores in scores_by_method.items()
        if np.isfinite(scores).all()
    }


def _can_apply_vikor(values: Floats, weights: Floats) -> bool:
    """Return True if VIKOR's denominators for `values` and `weights` are nonzero.

    The denominators are the ranges of the total regret S and of the maximum regret R. Both must
    exceed `TIE_TOLERANCE`.
    """
    regrets = weights * (values.max(axis=0) - values) / np.ptp(values, axis=0)
    return bool(min(np.ptp(regrets.sum(axis=1)), np.ptp(regrets.max(axis=1))) > TIE_TOLERANCE)


def _compute_benefit_values(ranking: Ranking) -> tuple[Floats, Floats]:
    """Return the values of `ranking` with cost criteria negated, and the normalized weights.

    A log scale applies only to the distance from a target. Constant criteria, on which pymcdm
    fails, and criteria with zero weight are omitted.
    """
    oriented_columns = {
        criterion.name: replace(
            criterion, scale="linear" if criterion.target is None else criterion.scale
        ).orient_values(ranking.values[criterion.name])
        for criterion in ranking.criteria
    }
    frame, weights = pd.DataFrame(oriented_columns), ranking.weights.to_numpy()
    values = frame.fillna(frame.mean()).to_numpy()
    is_used = has_variation(values) & (weights > 0)
    values, weights = values[:, is_used], weights[is_used]
    # Every method is invariant to a column's scale. The division prevents overflow and underflow.
    return values / np.abs(values).max(axis=0), weights / weights.sum()
