"""Sensitivity, robustness and outranking analyses. Each is a function of a `Ranking`."""

from mcdm_bc.decision.analysis.acceptability import Acceptability, rank_acceptability
from mcdm_bc.decision.analysis.confidence_set import ConfidenceSet
from mcdm_bc.decision.analysis.experts import ExpertAgreement, compare_experts
from mcdm_bc.decision.analysis.methods import MethodComparison, second_opinion
from mcdm_bc.decision.analysis.relations import (
    MAX_PAIRWISE_ALTERNATIVES,
    GaiaPlane,
    covering_edges,
    dominated,
    gaia,
    incomparable,
    near_duplicates,
    outranking,
    removals,
    shortfalls,
)
from mcdm_bc.decision.analysis.weights import (
    PairComparison,
    RankSwapWeight,
    compare_pair,
    contributions,
    fuzzy_flows,
    stability,
)

__all__ = [
    "MAX_PAIRWISE_ALTERNATIVES",
    "Acceptability",
    "ConfidenceSet",
    "ExpertAgreement",
    "GaiaPlane",
    "MethodComparison",
    "PairComparison",
    "RankSwapWeight",
    "compare_experts",
    "compare_pair",
    "contributions",
    "covering_edges",
    "dominated",
    "fuzzy_flows",
    "gaia",
    "incomparable",
    "near_duplicates",
    "outranking",
    "rank_acceptability",
    "removals",
    "second_opinion",
    "shortfalls",
    "stability",
]
