"""Robustness analyses: rank acceptability, weight stability and fuzzy flows.

This module also describes the effect of the requirements.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from mcdm_bc.decision import TIE_TOLERANCE, analysis, rank_matrix
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.explanation.flows import MIN_REPORTED_PREFERENCE
from mcdm_bc.explanation.performance import describe_training_variance
from mcdm_bc.presentation.confidence_set import (
    CONFIDENCE_SET_METHOD,
    describe_confidence_set,
    describe_simplest_alternative,
)
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import concatenate_columns, to_nested_dict
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_numbers,
    format_proportion,
    format_requirement,
    format_weights_title,
)
from mcdm_bc.runs import SourcedRanking

# This threshold is two-sided: either of two equal alternatives can rank first by chance, so the
# total type I error rate is 5%.
_MIN_ROBUST_ACCEPTABILITY = 0.975
_MIN_ROBUST_CLUSTERS = 20  # with fewer clusters, the bootstrap underestimates the variance
_RESAMPLING_UNITS = {
    "cases": "test cases",
    "folds": "folds",
    "spreads": "values",
    "data sets": "data sets",
    "experts": "experts and their ratings",
    "fuzzy cells": "fuzzy values",
}


class AcceptabilityAnalysis(Analysis[analysis.Acceptability]):
    """The frequency of each rank when the weights and the values are resampled (SMAA)."""

    name = "acceptability"
    title = "Rank acceptability: the proportion of iterations in each rank"
    needs_competitors = True
    section_media = ("overview",)

    def compute(self) -> analysis.Acceptability:
        return analysis.rank_acceptability(self.ranking, self.run.bootstrap if self.run else None)

    @property
    def tied_alternatives(self) -> tuple[str, ...]:
        """The members of the confidence set, or () if there is no confidence set."""
        return self.result.confidence_set.members if self.result.confidence_set else ()

    def summary(self) -> Iterator[str]:
        acceptability, members = self.result, self.tied_alternatives
        if acceptability.confidence_set:
            yield describe_confidence_set(self.ranking, members)
        # Omit the rank-1 acceptability for a statistical tie, since it is split among
        # near-identical alternatives.
        if acceptability.is_stochastic and not (len(members) > 1 and acceptability.toss_up):
            yield self._describe_robustness()

    def table(self) -> pd.DataFrame:
        return concatenate_columns(self.result.ranks.add_prefix("rank_"))

    def json(self) -> dict[str, Any]:
        acceptability = self.result
        return {
            "first_place": acceptability.first_place,
            "toss_up": acceptability.toss_up,
            "acceptability": {
                "ranks": dict(
                    zip(acceptability.ranks.index, acceptability.ranks.to_numpy(), strict=True)
                ),
                "draws": acceptability.draws,
                "weights": acceptability.weights,
                "values": acceptability.values,
                "held_fixed": acceptability.held_fixed,
                "note": self._describe_sampling(),
            },
        }

    def sections(self, view: View) -> Iterator[Section]:
        notes = [self._describe_sampling()]
        if not self.result.is_stochastic:
            yield Section(self.title, notes)
            return
        rank_proportions = self.result.ranks.iloc[: view.max_rows, :5]
        columns = {
            "": rank_proportions.index,
            **{
                f"#{rank}": map(format_proportion, rank_proportions[rank])
                for rank in rank_proportions
            },
        }
        if varying_inputs := self.context.get_analysis(FuzzyFlowAnalysis).describe_inputs():
            flow_ranges = analysis.fuzzy_flows(self.ranking).iloc[: len(rank_proportions)]
            columns["min φ"] = format_numbers(flow_ranges["low"], "+z.4f")
            columns["max φ"] = format_numbers(flow_ranges["high"], "+z.4f")
            notes.append(f"The range of φ is exact, as {varying_inputs}.")
        if (remaining_fraction := 1 - rank_proportions[1].sum()) >= 0.005:
            notes.append(f"Those not shown are first in {format_proportion(remaining_fraction)}.")
        yield Section(self.title, columns=columns.items(), note=" ".join(notes))

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision

        if self.result.is_stochastic:
            description = f"How often each alternative took each rank. {self._describe_sampling()}"
            caption = decision.format_caption(description, self.ranking)
            chart = decision.plot_acceptability(self.result)
            yield CaptionedFigure("acceptability", "Rank acceptability", caption, chart)

    def methods(self) -> Iterator[str]:
        if self.result.confidence_set and not self.ranking.data_sets:
            yield CONFIDENCE_SET_METHOD
            if self.result.values in ("experts", "fuzzy cells"):
                yield "The set reflects the stated ratings only, and has no guaranteed coverage."
        if self.result.is_stochastic:
            yield (
                "Robustness was assessed by stochastic multicriteria acceptability analysis (SMAA; "
                "Lahdelma and Salminen, Oper Res 2001;49:444): a rank acceptability is the "
                "proportion of Monte Carlo iterations with that rank."
            )
            yield self._describe_sampling()

    def _describe_robustness(self) -> str:
        acceptability, ranking, winner = self.result, self.ranking, self.context.winner
        weights_clause = {
            "triangles": "the weights vary within their ranges",
            "simplex": "the weights are picked at random",
        }.get(acceptability.weights)
        values_clause = (
            None
            if acceptability.values == "fixed"
            else f"the {_RESAMPLING_UNITS[acceptability.values]} are redrawn"
        )
        sampling_clause = f"When {format_list(filter(None, [values_clause, weights_clause]))}"
        acceptabilities = acceptability.first_place.rename(str)
        frequency_text = f"comes first {format_proportion(acceptabilities.iloc[0])} of the time"
        if acceptability.toss_up:
            competitor_texts = [
                f"{name} {format_proportion(acceptabilities.get(name))}"
                for name in acceptability.toss_up
                if name != winner
            ]
            frequencies_text = format_list([f"{winner} {frequency_text}", *competitor_texts], 4)
            verdict_text = "depends on the weights" if self.tied_alternatives else "is a toss-up"
            sentence = f"First place {verdict_text}. {sampling_clause}, {frequencies_text}."
            if simplest_text := describe_simplest_alternative(ranking, acceptability.toss_up):
                return f"{sentence} The simplest of these is {simplest_text}."
            return sentence
        if ranking.weights[list(acceptability.held_fixed)].sum() >= 0.5 - TIE_TOLERANCE:
            fixed_inputs_text = (
                format_list(
                    (
                        format_criterion_name(name, ranking.labels)
                        for name in acceptability.held_fixed
                    ),
                    4,
                )
                if values_clause
                else "the values"
            )
            return (
                f"{sampling_clause}, {winner} {frequency_text}. That does not say how firm its "
                f"lead is, as {fixed_inputs_text} had to be taken as exact."
            )
        sentence = (
            f"The lead is {self._classify_winner_robustness()}. {sampling_clause}, {winner} "
            f"{frequency_text}."
        )
        runner_up = ranking.alternatives[1]
        absolute_preferences = ranking.preference(winner, runner_up) + ranking.preference(
            runner_up, winner
        )
        if (absolute_preferences[ranking.weights > 0] < MIN_REPORTED_PREFERENCE).all():
            return f"{sentence} In practice {runner_up} is as good: no gap between them matters."
        return sentence

    def _classify_winner_robustness(self) -> str:
        if self.run and (cluster_count := self.run.bootstrap.cluster_count) < _MIN_ROBUST_CLUSTERS:
            return f"probable, but rests on only {cluster_count} independent groups or cases"
        if 0 < (expert_count := len(self.ranking.matrix.expert_matrices)) < _MIN_ROBUST_CLUSTERS:
            return f"probable, but rests on only {expert_count} experts"
        is_tied = len(self.tied_alternatives) > 1
        if is_tied or self.result.first_place.iloc[0] < _MIN_ROBUST_ACCEPTABILITY:
            return "probable, but not firm"
        return "firm"

    def _describe_sampling(self) -> str:
        acceptability = self.result
        if not acceptability.is_stochastic:
            return (
                "The weights and values are exact numbers, so there is nothing to sample. Give "
                "linguistic or fuzzy weights or values to see how much their uncertainty matters."
            )
        weights_clause = {
            "triangles": "the weights from their fuzzy numbers",
            "simplex": "uniformly random weights, as none were stated",
        }.get(acceptability.weights)
        grouping_clause = (
            f" by {self.run.data.grouped_by}" if self.run and self.run.data.grouped_by else ""
        )
        variance_clause = (
            ", with training variance" if self.run and describe_training_variance(self.run) else ""
        )
        values_clause = {
            "cases": (
                f"one bootstrap sample of the cases{grouping_clause} for all the "
                f"candidates{variance_clause}"
            ),
            "folds": "the values from their variation over the folds",
            "spreads": "the values from their reported uncertainty, independently by alternative",
            "data sets": "a bootstrap of the data sets, plus one with a random winner",
            "experts": "a bootstrap of the experts",
        }.get(acceptability.values)
        if self.ranking.fuzzy_criteria:
            cells_clause = "each fuzzy cell from its fuzzy number"
            values_clause = ", then ".join(filter(None, [values_clause, cells_clause]))
        fixed_criterion_labels = [
            self.ranking.get_label(criterion_name) for criterion_name in acceptability.held_fixed
        ]
        fixed_inputs = fixed_criterion_labels if values_clause else ["every criterion's values"]
        if not weights_clause:
            fixed_inputs.append("the weights")
        if values_clause and self.ranking.criteria_config.requirements:
            fixed_inputs.append("which alternatives meet the requirements")
        sampled_inputs = ", and ".join(filter(None, [weights_clause, values_clause]))
        note = f"Each of {acceptability.draws:,} iterations samples {sampled_inputs}."
        if len(acceptability.first_place) < len(self.ranking.alternatives):
            note += f" Only the first {len(acceptability.first_place):,} take part."
        return f"{note} Held fixed: {format_list(fixed_inputs)}." if fixed_inputs else note


class StabilityAnalysis(Analysis[pd.DataFrame]):
    """The interval of each weight within which the winner, or the full ranking, is unchanged."""

    name = "stability"
    title = "Weight stability: one weight varies, the rest keep their proportions"
    needs_competitors = True
    section_media = ("overview",)

    def compute(self) -> pd.DataFrame:
        return analysis.stability(self.ranking)

    def methods(self) -> Iterator[str]:
        if len(self.ranking.criteria) > 1:
            yield (
                "Weight stability intervals (Mareschal, Eur J Oper Res 1988;33:54) varied one "
                "weight at a time, with the others in proportion."
            )

    def summary(self) -> Iterator[str]:
        if len(self.ranking.winners) > 1:
            return
        column_pairs = ("winner_low", "wins_below"), ("winner_high", "wins_above")
        weight_changes = [
            (
                abs(row[bound_column] - row["weight"]),
                row[winner_column],
                describe_weight_change(
                    self.ranking, criterion_name, row["weight"], row[bound_column]
                ),
            )
            for criterion_name, row in self.result.iterrows()
            for bound_column, winner_column in column_pairs
            if isinstance(row[winner_column], str)
        ]
        if weight_changes:
            _, competitor, change_text = min(weight_changes)
            yield (
                f"The smallest change of one weight that changes the winner is to {change_text}; "
                f"then {competitor} wins."
            )
        else:
            yield f"{self.context.winner} stays first however far any one weight moves."

    def table(self) -> pd.DataFrame:
        return concatenate_columns(self.ranking.apply_labels(self.result))

    def json(self) -> dict[str, Any]:
        intervals_by_criterion = {
            criterion_name: {
                "weight": row["weight"],
                "winner": [row["winner_low"], row["winner_high"]],
                "order": [row["order_low"], row["order_high"]],
                "wins_beyond": [row["wins_below"], row["wins_above"]],
            }
            for criterion_name, row in self.result.iterrows()
        }
        return {"stability": intervals_by_criterion}

    def sections(self, view: View) -> Iterator[Section]:
        intervals = self.ranking.apply_labels(self.result)
        columns = {
            "criterion": intervals.index,
            "weight": format_numbers(intervals["weight"], "z.1%"),
            "same winner": map(
                _format_weight_range, intervals["winner_low"], intervals["winner_high"], strict=True
            ),
            "winner below": intervals["wins_below"].fillna(""),
            "winner above": intervals["wins_above"].fillna(""),
            "same order": map(
                _format_weight_range, intervals["order_low"], intervals["order_high"], strict=True
            ),
        }
        yield Section(
            self.title, columns=columns.items(), text_columns=("winner below", "winner above")
        )

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision

        if len(self.result) > 1:
            caption = (
                "How far one weight can move, while the others keep their proportions, before the "
                "winner or the order changes. On the right is who wins below (↓) and above (↑) the "
                f"interval. Weights: {format_weights_title(self.ranking)}."
            )
            intervals = self.ranking.apply_labels(self.result)
            chart = decision.plot_stability(intervals, self.ranking.alternatives)
            yield CaptionedFigure("stability", "Stability intervals", caption, chart)


def describe_weight_change(
    ranking: SourcedRanking, criterion: str, old_weight: float, new_weight: float
) -> str:
    decimals = 1 if abs(new_weight - old_weight) >= 0.001 else 4
    verb, preposition = ("raise", "over") if new_weight > old_weight else ("lower", "under")
    range_text = f"from {old_weight:.{decimals}%} to {preposition} {new_weight:.{decimals}%}"
    return f"{verb} the share of {format_criterion_name(criterion, ranking.labels)} {range_text}"


def _format_weight_range(low: float, high: float) -> str:
    return "any" if (low, high) == (0, 1) else f"{100 * low:z.1f}–{high:z.1%}"


class FuzzyFlowAnalysis(Analysis[pd.DataFrame]):
    """The minimum and maximum of each net flow over the supports of the weights and cells."""

    name = "fuzzy-flows"
    title = "The exact range of each net flow over the fuzzy weights and values"
    needs_competitors = True
    section_media = ()

    def compute(self) -> pd.DataFrame:
        return analysis.fuzzy_flows(self.ranking)

    def describe_inputs(self) -> str:
        """Return a clause on the inputs that vary, or "" if all are crisp."""
        weight_source = self.context.get_analysis(AcceptabilityAnalysis).result.weights
        fuzzy_inputs = ["weights"] if weight_source == "triangles" else []
        fuzzy_inputs += ["fuzzy values"] if self.ranking.fuzzy_criteria else []
        clauses = ["the weights vary freely"] if weight_source == "simplex" else []
        if fuzzy_inputs:
            clauses.append(f"the {format_list(fuzzy_inputs)} vary within their ranges")
        return " and ".join(clauses)

    def methods(self) -> Iterator[str]:
        if varying_inputs := self.describe_inputs():
            yield f"The range of each net flow is its minimum and maximum as {varying_inputs}."

    def json(self) -> dict[str, Any]:
        return {"fuzzy_flows": to_nested_dict(self.result.iloc[: self.context.leader_count])}

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision

        if not (varying_inputs := self.describe_inputs()):
            return
        ranking = self.ranking
        description = (
            f"The minimum and maximum of each net flow as {varying_inputs}. The flows are "
            "dependent, so overlapping ranges need not mean that the order can change."
        )
        chart = decision.plot_fuzzy_flows(self.result)
        yield CaptionedFigure(
            "fuzzy_flows", "Fuzzy net flows", decision.format_caption(description, ranking), chart
        )


def describe_requirement_effect(ranking: SourcedRanking) -> Iterator[str]:
    """Yield a sentence on whether the requirements of `ranking` changed its winner."""
    if not (requirements := ranking.criteria_config.requirements):
        return
    requirements_text = format_list(map(format_requirement, requirements), 4)
    has_one_requirement = len(requirements) == 1
    unconstrained_ranking = _rank_without_requirements(ranking)
    if unconstrained_ranking and not set(unconstrained_ranking.winners) & set(ranking.winners):
        unconstrained_winner = unconstrained_ranking.winners[0]
        exclusion_reason = ranking.excluded.get(unconstrained_winner)
        reason_clause = (
            f", but it is ruled out: {_format_reason_without_bounds(exclusion_reason)}"
            if exclusion_reason
            else ""
        )
        subject = "A requirement" if has_one_requirement else "The requirements"
        yield (
            f"{subject} decided this: {requirements_text}. Otherwise {unconstrained_winner} "
            f"would rank first{reason_clause}."
        )
        return
    unconstrained_clause = (
        f", and would rank first without {'it' if has_one_requirement else 'them'}"
        if unconstrained_ranking
        else ""
    )
    noun = "requirement" if has_one_requirement else "requirements"
    yield f"{ranking.winners[0]} meets the {noun} that {requirements_text}{unconstrained_clause}."


def _format_reason_without_bounds(reason: Diagnostic) -> str:
    """Return the criterion values in the exclusion `reason`, without the requirement bounds."""
    causes = (reason, *reason.find_parts(Diagnostic))
    return "; ".join(cause for cause in causes if cause.code != "unmet-requirement")


def _rank_without_requirements(ranking: SourcedRanking) -> SourcedRanking | None:
    if not ranking.excluded:
        return ranking
    try:
        return rank_matrix(ranking.matrix, replace(ranking.criteria_config, requirements=()))
    except InputError:  # the excluded alternatives have missing values
        return None
