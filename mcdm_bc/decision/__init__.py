"""Fuzzy PROMETHEE: criteria, decision matrices, preference functions, flows and rankings.

This package does not depend on estimators or on their evaluation.
"""

from mcdm_bc.decision.catalogue import KNOWN_CRITERIA, identify_criterion
from mcdm_bc.decision.comparison import Comparison, Conflict, inherit_specs
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_files import CriteriaSource, list_builtin_files, load_criteria
from mcdm_bc.decision.criteria_spec import WEIGHTING_DESCRIPTIONS
from mcdm_bc.decision.criteria_toml import format_ranking_toml, format_template_toml
from mcdm_bc.decision.criterion import Criterion
from mcdm_bc.decision.flows import PreferenceFunction, compute_unicriterion_flows
from mcdm_bc.decision.fuzzy import DEFAULT_TERMS, FuzzyNumber
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.decision.pooling import combine_dataset_matrices, pool_expert_matrices
from mcdm_bc.decision.promethee import load_default_criteria, rank_matrix
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking, rank_descending

__all__ = [
    "DEFAULT_TERMS",
    "KNOWN_CRITERIA",
    "TIE_TOLERANCE",
    "WEIGHTING_DESCRIPTIONS",
    "Comparison",
    "Conflict",
    "Criteria",
    "CriteriaSource",
    "Criterion",
    "DecisionMatrix",
    "FuzzyNumber",
    "PreferenceFunction",
    "Ranking",
    "combine_dataset_matrices",
    "compute_unicriterion_flows",
    "format_ranking_toml",
    "format_template_toml",
    "identify_criterion",
    "inherit_specs",
    "list_builtin_files",
    "load_criteria",
    "load_default_criteria",
    "pool_expert_matrices",
    "rank_descending",
    "rank_matrix",
]
