"""Comparison of one matrix's rankings under several criteria files, and their consensus."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_spec import CriterionSpec
from mcdm_bc.decision.criterion import Criterion
from mcdm_bc.decision.fuzzy import FuzzyNumber
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.decision.promethee import rank_matrix
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking, build_flows_table, rank_descending
from mcdm_bc.decision.selection import select_criteria
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError


@dataclass(frozen=True)
class Conflict:
    """Two criteria files with different winners, and the criteria that favor each winner.

    The field names are keys of the JSON output.
    """

    files: tuple[str, str]
    winners: tuple[str, str]
    reasons: tuple[tuple[str, ...], tuple[str, ...]]  # largest effect first
    ruled_out: tuple[bool, bool]  # whether that file's requirements exclude the other's winner


@dataclass(frozen=True, eq=False, repr=False)
class Comparison[M: DecisionMatrix = DecisionMatrix]:
    """The rankings of one decision matrix under several criteria files.

    Tables have one column per file. A missing value marks an alternative that the file's
    requirements exclude.
    """

    rankings: tuple[Ranking[M], ...]
    is_panel: bool = False  # whether the final ranking is their consensus

    def __repr__(self) -> str:
        return f"Ranks under each criteria file\n{self.ranks!r}"

    def _repr_html_(self) -> str:
        return str(self.ranks.to_html(max_rows=60, border=0))

    @cached_property
    def names(self) -> list[str]:
        """A short, unique name for each criteria file."""
        full_names = [ranking.name for ranking in self.rankings]
        file_stems = [Path(name).stem for name in full_names]
        short_names = file_stems if len(set(file_stems)) == len(set(full_names)) else full_names
        name_counts = Counter(short_names)
        return [
            f"{name} ({file_number})" if name_counts[name] > 1 else name
            for file_number, name in enumerate(short_names, 1)
        ]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """The rank of each alternative under each file, sorted by mean rank."""
        ranks = self._concatenate_columns([ranking.flows["rank"] for ranking in self.rankings])
        row_order = np.argsort(ranks.fillna(len(ranks) + 1).mean(axis=1).to_numpy(), kind="stable")
        return ranks.iloc[row_order].astype("Int64")

    @cached_property
    def phi(self) -> pd.DataFrame:
        phi = self._concatenate_columns([ranking.flows["phi"] for ranking in self.rankings])
        return phi.loc[self.ranks.index]

    @property
    def rank_ranges(self) -> pd.Series:
        """The difference between each alternative's worst and best rank."""
        ranks = self.ranks.astype(float)
        return (ranks.max(axis=1) - ranks.min(axis=1)).astype(int)

    @property
    def weights(self) -> pd.DataFrame:
        return self._concatenate_columns([ranking.weights for ranking in self.rankings]).fillna(0.0)

    @property
    def common_winners(self) -> list[str]:
        """The alternatives that rank first under every file."""
        is_winner = (self.ranks == 1).fillna(False).all(axis=1)
        return [str(name) for name in self.ranks.index[is_winner]]

    @property
    def agreement(self) -> dict[tuple[str, str], float]:
        """Spearman's correlation for each pair of files, over the alternatives that both rank."""
        correlations = self.ranks.astype(float).corr(method="spearman")
        return {
            (name_a, name_b): float(correlations.loc[name_a, name_b])
            for name_a, name_b in combinations(self.names, 2)
        }

    @property
    def conflicts(self) -> list[Conflict]:
        ranking_pairs = combinations(zip(self.names, self.rankings, strict=True), 2)
        return [
            Conflict(
                (name_a, name_b),
                (ranking_a.winners[0], ranking_b.winners[0]),
                (
                    _find_decisive_criteria(ranking_a, ranking_b),
                    _find_decisive_criteria(ranking_b, ranking_a),
                ),
                (
                    ranking_b.winners[0] in ranking_a.excluded,
                    ranking_a.winners[0] in ranking_b.excluded,
                ),
            )
            for (name_a, ranking_a), (name_b, ranking_b) in ranking_pairs
            if not set(ranking_a.winners) & set(ranking_b.winners)
        ]

    @cached_property
    def consensus(self) -> pd.DataFrame:
        """The group PROMETHEE result: the mean of the flows under each criteria file.

        Only the alternatives that no criteria file excludes are ranked.
        """
        panel_rankings = self._panel_rankings
        alternatives = panel_rankings[0].matrix.frame.index
        common_alternatives = alternatives[alternatives.isin(panel_rankings[0].alternatives)]
        member_flows = [
            member_ranking.flows.loc[common_alternatives, ["phi_plus", "phi_minus"]]
            for member_ranking in panel_rankings
        ]
        phi_plus, phi_minus = np.mean(member_flows, axis=0).T
        return build_flows_table(
            common_alternatives, phi_plus, phi_minus, *rank_descending(phi_plus - phi_minus)
        )

    @cached_property
    def final_ranking(self) -> Ranking[M]:
        """The first ranking or, if `is_panel`, a ranking by the mean of the members' weights."""
        if not self.is_panel:
            return self.rankings[0]
        if len({ranking.matrix.cutoff for ranking in self.rankings}) > 1:
            raise InputError(
                "conflicting-cutoffs",
                t"the criteria files set different cut-offs, and their consensus needs one. Pass "
                t"{Option('cutoff')}.",
            )
        specs_by_name: dict[str, CriterionSpec] = {}
        scaled_weights_by_name = defaultdict[str, list[FuzzyNumber]](list)
        reference_criteria: dict[str, Criterion] = {}
        for member_ranking in self._panel_rankings:
            member_specs = select_criteria(member_ranking.matrix, member_ranking.criteria_config)[0]
            weight_sum = sum(criterion.weight.centroid for criterion in member_ranking.criteria)
            divisor = weight_sum * len(self._panel_rankings)
            for criterion in member_ranking.criteria:
                criterion_name = criterion.name
                unweighted_criterion = replace(
                    criterion, weight=FuzzyNumber.from_crisp(1), group=None
                )
                if (
                    reference_criteria.setdefault(criterion_name, unweighted_criterion)
                    != unweighted_criterion
                ):
                    raise InputError(
                        "conflicting-criterion-settings",
                        t"the criteria files compare {criterion_name} in different ways, so no "
                        t"single set of weights gives their consensus. Use the same direction and "
                        t"thresholds for it.",
                    )
                scaled_weights_by_name[criterion_name].append(criterion.weight.scale(1 / divisor))
                specs_by_name[criterion_name] = replace(
                    member_specs[criterion_name],
                    weight=FuzzyNumber.sum(scaled_weights_by_name[criterion_name]),
                )
        consensus_criteria = Criteria(
            f"the consensus of {format_list(self.names)}",
            specs=tuple(specs_by_name.values()),
            requirements=tuple(
                {
                    requirement: 0
                    for ranking in self.rankings
                    for requirement in ranking.criteria_config.requirements
                }
            ),
            terms={
                term: fuzzy_number
                for ranking in self.rankings
                for term, fuzzy_number in ranking.criteria_config.terms.items()
            },
            cutoff=self.rankings[0].matrix.cutoff,
        )
        return rank_matrix(self.rankings[0].matrix, consensus_criteria)

    @cached_property
    def _panel_rankings(self) -> list[Ranking]:
        """Each file's ranking of the alternatives that no file excludes."""
        exclusion_reasons = {
            alternative: reason
            for ranking in self.rankings
            for alternative, reason in ranking.excluded.items()
        }
        return [
            ranking
            if len(ranking.excluded) == len(exclusion_reasons)
            else _rank_with_exclusions(ranking, exclusion_reasons)
            for ranking in self.rankings
        ]

    def _concatenate_columns(self, columns: list[pd.Series]) -> pd.DataFrame:
        return pd.concat(columns, axis="columns", keys=self.names, sort=False)


def inherit_specs(criteria_files: Sequence[Criteria]) -> list[Criteria]:
    """Return `criteria_files`, with the first explicit specs copied to each item without specs.

    An objective weighting, such as "entropy", has no specs.
    """
    spec_source = next((criteria for criteria in criteria_files if criteria.specs), None)
    return [
        criteria.with_specs_from(spec_source) if spec_source and not criteria.specs else criteria
        for criteria in criteria_files
    ]


def _rank_with_exclusions(ranking: Ranking, exclusion_reasons: dict[str, Diagnostic]) -> Ranking:
    return rank_matrix(replace(ranking.matrix, excluded=exclusion_reasons), ranking.criteria_config)


def _find_decisive_criteria(ranking: Ranking, other_ranking: Ranking) -> tuple[str, ...]:
    """Return up to three criteria that cause `ranking` and `other_ranking` to disagree.

    Each criterion favors the winner of `ranking` over the winner of `other_ranking`, by a larger
    weighted flow difference in `ranking` than in `other_ranking`.
    """
    winners = ranking.winners[0], other_ranking.winners[0]

    def compute_advantages(member_ranking: Ranking) -> pd.Series:
        if not set(winners).isdisjoint(member_ranking.excluded):
            return pd.Series(dtype=float)
        winner_flows, other_winner_flows = (
            member_ranking.criterion_flows.iloc[member_ranking.get_position(winner_name)]
            for winner_name in winners
        )
        return (winner_flows - other_winner_flows) * member_ranking.weights

    positive_differences = compute_advantages(ranking)[
        lambda differences: differences > TIE_TOLERANCE
    ]
    other_advantages = compute_advantages(other_ranking).reindex(
        positive_differences.index, fill_value=0.0
    )
    excess_advantages = positive_differences - other_advantages
    is_decisive = excess_advantages > TIE_TOLERANCE
    decisive_advantages = (
        excess_advantages[is_decisive] if is_decisive.any() else positive_differences
    )
    return tuple(decisive_advantages.sort_values(ascending=False).index[:3])
