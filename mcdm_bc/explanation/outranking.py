"""Analyses of the relations between alternatives.

The analyses cover incomparability, dominance, rank reversal, and the comparison of two
alternatives.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from mcdm_bc.decision import analysis
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.explanation.flows import list_positive_contributors
from mcdm_bc.explanation.performance import PairedTestAnalysis, make_tests_section
from mcdm_bc.explanation.robustness import describe_weight_change
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import concatenate_columns, flatten_lists, to_nested_dict
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_matrix_value,
    format_numbers,
)
from mcdm_bc.runs.inference import compare_candidates


class IncomparabilityAnalysis(Analysis[tuple[tuple[str, str], ...]]):
    """The pairs of alternatives that the partial order of PROMETHEE I does not rank."""

    name = "incomparable"
    title = "Incomparable (PROMETHEE I): stronger in parts, weaker in others"
    needs_competitors = True
    section_media = ("overview",)

    def compute(self) -> tuple[tuple[str, str], ...]:
        return analysis.incomparable(self.ranking)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.result), columns=["a", "b"])

    def sections(self, view: View) -> Iterator[Section]:
        incomparable_groups = self.table().groupby("a", sort=False)["b"]
        yield self.make_list_section(
            view,
            [
                f"{alternative} with {format_list(incomparable_alternatives, 4)}"
                for alternative, incomparable_alternatives in incomparable_groups
            ],
        )

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision

        description = (
            "An arrow runs to one that is outranked: behind on one flow, and ahead on neither. Two "
            "with no path between them are incomparable, or tied."
        )
        chart = decision.plot_network(analysis.covering_edges(self.ranking), self.ranking)
        yield CaptionedFigure(
            "network",
            "PROMETHEE I network",
            decision.format_caption(description, self.ranking),
            chart,
        )


class DominanceAnalysis(Analysis[Mapping[str, tuple[str, ...]]]):
    """The Pareto-dominated alternatives, each with the alternatives that dominate it."""

    name = "dominated"
    title = "Dominated: another is as good on every criterion, and better on one"
    needs_competitors = True

    def compute(self) -> Mapping[str, tuple[str, ...]]:
        return analysis.dominated(self.ranking)

    def table(self) -> pd.DataFrame:
        return flatten_lists(self.result, "alternative", "dominated_by")

    def sections(self, view: View) -> Iterator[Section]:
        yield self.make_list_section(
            view,
            [
                f"{dominated_alternative}, by {format_list(dominators, 4)}"
                for dominated_alternative, dominators in self.result.items()
            ],
        )


class RankReversalAnalysis(Analysis[Mapping[str, tuple[str, ...]]]):
    """The alternatives whose removal changes the winner, each with the new winners."""

    name = "removals"
    title = "Rank reversal: alternatives whose removal would change the winner"
    needs_competitors = True

    def compute(self) -> Mapping[str, tuple[str, ...]]:
        return analysis.removals(self.ranking)

    def table(self) -> pd.DataFrame:
        return flatten_lists(self.result, "removed", "winner")

    def sections(self, view: View) -> Iterator[Section]:
        reversal_texts = [
            f"without {removed_alternative}, first place goes to {format_list(winners, 4)}"
            for removed_alternative, winners in self.result.items()
        ]
        yield self.make_list_section(view, reversal_texts)


class PairAnalysis(Analysis[analysis.PairComparison]):
    """The comparison of alternatives `a` and `b` of the context on each criterion."""

    name = "pair"
    title = "Two alternatives, criterion by criterion"
    section_media = ()

    def compute(self) -> analysis.PairComparison:
        return analysis.compare_pair(self.ranking, *self._select_pair())

    def refusal(self) -> Diagnostic | None:
        if len(self._select_pair()) == 2:
            return None
        return Diagnostic(
            "single-alternative",
            t"only {self.context.winner} is ranked, so there is no pair to compare.",
        )

    @cached_property
    def tests(self) -> pd.DataFrame | None:
        """The unadjusted paired test of each criterion, or None if there is no run."""
        if self.run is None:
            return None
        test_results = compare_candidates(
            self.ranking, self.run.bootstrap, self.result.a, [self.result.b]
        )
        return test_results.droplevel("rival").drop(columns="p_holm")

    def table(self) -> pd.DataFrame:
        pair = self.result
        table = self.ranking.apply_labels(pair.table)
        return concatenate_columns(table.rename(columns={"value_a": pair.a, "value_b": pair.b}))

    def json(self) -> dict[str, Any]:
        pair = self.result
        return {
            "pair": {
                **{
                    field_name: getattr(pair, field_name)
                    for field_name in ("a", "b", "lead", "reversal")
                },
                "summary": list(self._iter_comparison_sentences()),
                "criteria": to_nested_dict(pair.table),
                "tests": None if self.tests is None else to_nested_dict(self.tests),
            }
        }

    def sections(self, view: View) -> Iterator[Section]:
        first_name, second_name, criterion_table = self.result.a, self.result.b, self.result.table
        columns = [
            ("criterion", self.ranking.apply_labels(criterion_table).index),
            ("weight", format_numbers(criterion_table["weight"], "z.1%")),
            *(
                (
                    alternative,
                    [
                        format_matrix_value(self.ranking, alternative, criterion)
                        for criterion in criterion_table.index
                    ],
                )
                for alternative in (first_name, second_name)
            ),
            ("contribution", format_numbers(criterion_table["difference"], "+z.4f")),
            ("tied at weight", format_numbers(criterion_table["tipping_point"], "z.1%")),
        ]
        note = f"A positive contribution favours {first_name}. They sum to the difference in φ."
        yield Section(sentences=list(self._iter_comparison_sentences()), columns=columns, note=note)
        if self.tests is not None:
            metrics = (
                [view.metric]
                if view.metric
                else self.context.get_analysis(PairedTestAnalysis).weighted_metrics
            )
            title = f"Paired tests of {first_name} against {second_name}"
            note_suffix = "The p-values are not adjusted for multiple testing."
            yield make_tests_section(
                title, self.tests.loc[metrics], (first_name, second_name), note_suffix
            )

    def _select_pair(self) -> list[object]:
        """Return `context.a` and `context.b`, the names of the alternatives to compare.

        An unset name defaults to the top-ranked alternative that is not already selected.
        """
        requested_names = [name for name in (self.context.a, self.context.b) if name is not None]
        requested_indices = [self.ranking.get_position(name) for name in requested_names]
        default_names = [
            name
            for index, name in enumerate(self.ranking.alternatives[:2])
            if index not in requested_indices
        ]
        return [*requested_names, *default_names][:2]

    def _iter_comparison_sentences(self) -> Iterator[str]:
        """Yield sentences on the pair's net flow difference and the criteria that favor each
        alternative.

        A final sentence states the smallest weight change that swaps their ranks, if there is one.
        """
        pair = self.result
        higher_ranked_name, lower_ranked_name = (
            (pair.a, pair.b) if pair.lead >= 0 else (pair.b, pair.a)
        )
        contributions = pair.table["difference"] * (1 if pair.lead >= 0 else -1)
        net_flow_difference_text = f"leads {lower_ranked_name} by {abs(pair.lead):.4f} in net flow"
        yield (
            f"{higher_ranked_name} {net_flow_difference_text}."
            if pair.lead
            else f"{higher_ranked_name} and {lower_ranked_name} are tied."
        )
        for alternative, positive_contributors in (
            (higher_ranked_name, list_positive_contributors(contributions)),
            (lower_ranked_name, list_positive_contributors(-contributions)),
        ):
            if positive_contributors:
                criterion_titles = (
                    format_criterion_name(criterion_name, self.ranking.labels)
                    for criterion_name in positive_contributors
                )
                yield f"{alternative} is ahead on {format_list(criterion_titles, 4)}."
        if reversal := pair.reversal:
            change_text = describe_weight_change(
                self.ranking, reversal.criterion, reversal.weight, reversal.tipping_point
            )
            yield (
                f"The smallest change of one weight that reverses them is to {change_text}. With "
                f"the other weights as written, that is a weight of {reversal.as_given:.4g}."
            )
        elif pair.lead:
            yield "No change of one weight reverses them."
