"""The analysis of the rankings of individual experts."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mcdm_bc.decision import analysis
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.presentation.content import Section
from mcdm_bc.presentation.formats import concatenate_columns
from mcdm_bc.presentation.formatting import format_number, format_p_value

_MAX_DISPLAYED_EXPERTS = 10


class ExpertAnalysis(Analysis[analysis.ExpertAgreement]):
    """The ranking by each expert's ratings, and Kendall's coefficient of concordance."""

    name = "experts"
    methods_heading = "Decision matrix"
    title = "The rank by each expert's ratings"
    needs_competitors = True

    def compute(self) -> analysis.ExpertAgreement:
        return analysis.compare_experts(self.ranking)

    def refusal(self) -> Diagnostic | None:
        if self.ranking.matrix.expert_matrices:
            return None
        return Diagnostic(
            "experts-required",
            t"{self.ranking.matrix.name} does not contain the ratings of several experts. If a "
            t"column names them, pass it as {Option('expert')}.",
        )

    def summary(self) -> Iterator[str]:
        experts, winner = self.result.ranks.columns, self.context.winner
        disagreements = [
            f"{expert} prefers {format_list(winners, 3)}"
            for expert in experts
            if winner not in (winners := self.result.get_winners(expert))
        ]
        yield (
            f"{winner} ranks first for {len(experts) - len(disagreements)} of the "
            f"{len(experts)} experts"
            + (f"; {format_list(disagreements, 4)}." if disagreements else ".")
        )
        if not math.isnan(self.result.kendall_w):
            yield (
                f"The agreement of their rankings is Kendall's W = {self.result.kendall_w:.2f}, on "
                f"a scale from 0 to 1 (p-value {format_p_value(self.result.p_value)})."
            )

    def table(self) -> pd.DataFrame:
        return concatenate_columns(
            self.ranking.flows[["rank", "phi"]],
            self.result.ranks.add_prefix("rank_"),
            self.result.phi.add_prefix("phi_"),
        )

    def json(self) -> dict[str, Any]:
        agreement, leader_slice = self.result, slice(self.context.leader_count)
        return {
            "experts": {
                "ranks": agreement.ranks.iloc[leader_slice].to_dict(),
                "phi": agreement.phi.iloc[leader_slice].to_dict(),
                "spearman": agreement.spearman,
                "kendall_w": agreement.kendall_w,
                "p_value": agreement.p_value,
            }
        }

    def sections(self, view: View) -> Iterator[Section]:
        agreement = self.result
        ranks = agreement.ranks.iloc[: view.max_rows, :_MAX_DISPLAYED_EXPERTS]
        columns = [
            ("", [*ranks.index, "Spearman"]),
            ("pooled", [*self.ranking.flows["rank"].iloc[: len(ranks)], ""]),
            *(
                (expert, [*ranks[expert], format_number(agreement.spearman[expert], "z.2f")])
                for expert in ranks
            ),
        ]
        note = f"{self._describe_weights()} The last row is the correlation with the pooled ranks."
        if len(agreement.spearman) > _MAX_DISPLAYED_EXPERTS:
            note += f" Only the first {_MAX_DISPLAYED_EXPERTS} experts are shown."
        yield Section(
            self.title,
            sentences=list(self.summary()) if view.medium == "alone" else (),
            columns=columns,
            note=note,
            omitted_count=len(agreement.ranks) - len(ranks),
        )

    def methods(self) -> Iterator[str]:
        yield (
            f"The ratings of {len(self.result.spearman)} experts were pooled by the vertex-wise "
            "mean of their fuzzy numbers. The agreement of the rankings by each expert's ratings "
            "was measured by Kendall's W, corrected for ties, with a permutation test."
        )
        yield self._describe_weights()

    def _describe_weights(self) -> str:
        weights_text = "that expert's" if self.result.has_individual_weights else "the common"
        return f"Each expert's ranking uses {weights_text} weights."
