"""The analysis that compares the PROMETHEE II ranking with those of other MCDM methods."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mcdm_bc.decision import analysis
from mcdm_bc.diagnostics import format_list
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.presentation.content import Section
from mcdm_bc.presentation.formats import concatenate_columns, to_nested_dict
from mcdm_bc.presentation.formatting import format_numbers


class MethodComparisonAnalysis(Analysis[analysis.MethodComparison]):
    """The rankings of other MCDM methods, and their agreement with PROMETHEE's ranking."""

    name = "second-opinion"
    title = "Comparison with other methods"
    needs_competitors = True

    def compute(self) -> analysis.MethodComparison:
        return analysis.second_opinion(self.ranking)

    def table(self) -> pd.DataFrame:
        return concatenate_columns(
            self.ranking.flows["rank"].rename("PROMETHEE"),
            self.result.ranks,
            self.result.scores.add_suffix(" score"),
        )

    def json(self) -> dict[str, Any]:
        ranks = self.result.ranks.iloc[: self.context.leader_count]
        results_by_method = {
            method: {
                "winners": self.result.get_winners(method),
                **rank_correlations,
                "ranks": ranks[method],
                "scores": self.result.scores[method].iloc[: len(ranks)],
            }
            for method, rank_correlations in to_nested_dict(self.result.agreement).items()
        }
        return {"second_opinion": results_by_method}

    def sections(self, view: View) -> Iterator[Section]:
        rank_correlations = self.result.agreement
        if rank_correlations.empty:
            yield self.make_list_section(view, [])
            return
        columns = {
            "method": rank_correlations.index,
            "its winner": [
                format_list(self.result.get_winners(method), 2)
                for method in rank_correlations.index
            ],
            "rank of our winner": self.result.ranks.iloc[0],
            "Spearman": format_numbers(rank_correlations["spearman"], "z.2f"),
            "weighted": format_numbers(rank_correlations["weighted_spearman"], "z.2f"),
        }
        note = "These methods have no thresholds, so a trivial difference can count in full."
        yield Section(self.title, columns=columns.items(), note=note, text_columns=["its winner"])
        if view.medium == "alone":
            scores, ranks = self.result.scores[: view.max_rows], self.result.ranks[: view.max_rows]
            score_columns = {
                method: map("{:z.4f} ({})".format, scores[method], ranks[method], strict=True)
                for method in scores
            }
            yield Section(
                "Scores and ranks",
                columns={"alternative": scores.index, **score_columns}.items(),
                note="Higher is better, except for VIKOR's Q.",
                omitted_count=len(self.result.scores) - len(scores),
            )

    def methods(self) -> Iterator[str]:
        parameter_suffixes = {"TOPSIS": " (vector normalisation)", "VIKOR": " (v = 0.5)"}
        if method_descriptions := [
            method + parameter_suffixes.get(method, "") for method in self.result.scores
        ]:
            yield (
                f"The ranking was compared with {format_list(method_descriptions)}, as computed "
                "by pymcdm."
            )
