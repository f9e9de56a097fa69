"""Analyses of the net flows: contributions by criterion, the GAIA plane, and duplicate criteria."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from rich.console import RenderableType

from mcdm_bc.decision import TIE_TOLERANCE, analysis
from mcdm_bc.decision.analysis.relations import MIN_ALTERNATIVES_FOR_CORRELATION
from mcdm_bc.diagnostics import format_list
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import concatenate_columns, to_nested_dict
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_matrix_value,
    format_number,
)
from mcdm_bc.presentation.terminal.ranking import render_rainbow

MIN_REPORTED_PREFERENCE = 0.05  # a preference degree, from 0 to 1
_MIN_RELIABLE_QUALITY = 0.7  # the proportion of the variance that the GAIA plane explains


class ContributionAnalysis(Analysis[pd.DataFrame]):
    """The decomposition of each net flow by criterion, and the winner's trade-offs."""

    name = "contributions"
    title = "Contribution of each criterion to each net flow"
    needs_competitors = True
    section_media = ("overview",)

    def compute(self) -> pd.DataFrame:
        return analysis.contributions(self.ranking)

    def summary(self) -> Iterator[str]:
        winner, format_value = self.context.winner, partial(format_matrix_value, self.ranking)
        format_name = partial(format_criterion_name, labels=self.ranking.labels)
        tradeoffs = analysis.shortfalls(self.ranking)
        best_by_criterion = tradeoffs.loc[
            tradeoffs["preference"] >= MIN_REPORTED_PREFERENCE, "best"
        ]
        positive_contributors = list_positive_contributors(self.result.iloc[0])
        # Exclude the criteria on which a competitor's preference degree over the winner is at least
        # `MIN_REPORTED_PREFERENCE`.
        if other_contributors := [
            criterion_name
            for criterion_name in positive_contributors
            if criterion_name not in best_by_criterion.index
        ]:
            contributor_descriptions = (
                f"{format_name(criterion_name)} ({format_value(winner, criterion_name)})"
                for criterion_name in other_contributors[:3]
            )
            yield f"{winner} is the best, or nearly so, on {format_list(contributor_descriptions)}."
        elif positive_contributors:
            yield f"{winner} is the best compromise, and owes its place to no single strength."
        tradeoff_clauses = [
            f"{competitor} does better on {format_name(criterion_name)} "
            f"({format_value(competitor, criterion_name)} against "
            f"{format_value(winner, criterion_name)})"
            for criterion_name, competitor in best_by_criterion.iloc[:2].items()
        ]
        if tradeoff_clauses:
            yield f"Choosing it has a price: {', and '.join(tradeoff_clauses)}."
        else:
            yield "No rival is noticeably better on any criterion that has weight."

    def table(self) -> pd.DataFrame:
        return concatenate_columns(
            self.ranking.flows["phi"], self.ranking.apply_labels(self.result)
        )

    def json(self) -> dict[str, Any]:
        return super().json() | {"shortfalls": to_nested_dict(analysis.shortfalls(self.ranking))}

    def render_terminal(self, view: View) -> Iterator[list[RenderableType]]:
        ranking = self.ranking if view.medium == "alone" else self.ranking.by_group
        contributions = analysis.contributions(ranking).iloc[: view.max_rows]
        yield render_rainbow(self.title, ranking, contributions, view.width)

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision, flows

        caption = decision.format_caption(
            "Each criterion's contribution to each net flow.", self.ranking
        )
        grouped_ranking = self.ranking.by_group
        figure = decision.plot_rainbow(analysis.contributions(grouped_ranking), grouped_ranking)
        yield CaptionedFigure("rainbow", "Rainbow", caption, figure)
        caption = decision.format_caption(
            "The height of a point is its net flow. An alternative outranks those in the cone "
            "below it, and two whose cones cross are incomparable.",
            self.ranking,
        )
        figure = flows.plot_diamond(self.ranking.flows)
        yield CaptionedFigure("diamond", "PROMETHEE diamond", caption, figure)
        if (criterion_count := len(self.ranking.criteria)) > 1:
            description = (
                "The net flows as one weight varies, and the others keep their proportions. The "
                "order changes where two lines cross."
            )
            if criterion_count > flows.MAX_WEIGHT_PANELS:
                description += f" The panels cover the {flows.MAX_WEIGHT_PANELS} largest weights."
            caption = decision.format_caption(description, self.ranking)
            figure = flows.plot_walking_weights(self.ranking)
            yield CaptionedFigure("walking_weights", "Walking weights", caption, figure)

    def methods(self) -> Iterator[str]:
        for group_name, member_names in self.ranking.groups.items():
            members_text = format_list(
                format_criterion_name(criterion_name, self.ranking.labels)
                for criterion_name in member_names
            )
            yield (
                f"The group {group_name} has one weight, sampled once and divided among "
                f"{members_text}."
            )


def list_positive_contributors(contributions: pd.Series) -> list[str]:
    """Return the index labels of the positive `contributions`, in descending order of value."""
    positive_contributions = contributions[contributions > TIE_TOLERANCE].round(12)
    return list(positive_contributions.sort_values(ascending=False, kind="stable").index)


class GaiaAnalysis(Analysis[analysis.GaiaPlane]):
    """The projection of the alternatives and criteria on the first two principal components."""

    name = "gaia"
    title = "The GAIA plane"
    needs_competitors = True
    section_media = ("overview",)

    def compute(self) -> analysis.GaiaPlane:
        return analysis.gaia(self.ranking)

    def table(self, max_alternatives: int | None = None) -> pd.DataFrame:
        plane = self.result
        coordinates_by_kind = {
            "alternative": plane.alternatives.iloc[:max_alternatives],
            "criterion": self.ranking.apply_labels(plane.criteria),
            "decision axis": pd.DataFrame([plane.decision_axis], ["weights"], ["u", "v"]),
        }
        return concatenate_columns(pd.concat(coordinates_by_kind, names=["kind", "name"]))

    def json(self) -> dict[str, Any]:
        return {
            "gaia": {
                "alternatives": to_nested_dict(
                    self.result.alternatives.iloc[: self.context.leader_count]
                ),
                "criteria": to_nested_dict(self.result.criteria),
                "decision_axis": dict(zip("uv", self.result.decision_axis, strict=True)),
                "quality": self.result.quality,
            }
        }

    def sections(self, view: View) -> Iterator[Section]:
        explained_variance_ratio = self.result.quality
        if view.medium == "alone":
            yield Section(
                f"{self.title}: δ = {format_number(explained_variance_ratio, 'z.1%')}",
                columns=self.table(view.max_rows).items(),
                omitted_count=len(self.result.alternatives[view.max_rows :]),
                text_columns=["name"],
            )
        elif not math.isnan(explained_variance_ratio):
            variance_text = f"It explains δ = {explained_variance_ratio:.0%} of the variance"
            yield self.make_list_section(
                view, [f"{variance_text}; --table gaia gives the coordinates."]
            )

    def exhibits(self) -> Iterator[CaptionedFigure]:
        from mcdm_bc.presentation.plots import decision

        if len(self.ranking.criteria) == 1:
            return
        description = (
            "Nearby points have similar profiles. Each grey axis points to alternatives that do "
            "well on its criterion, and the arrow is the decision axis. These axes are scaled by "
            "one common factor, and the shortest are omitted."
        )
        if self.result.quality < _MIN_RELIABLE_QUALITY:
            description += " This plane explains little of the variance, so it is only approximate."
        caption = decision.format_caption(description, self.ranking, decision.MAX_GAIA_POINTS)
        figure = decision.plot_gaia(self.result, self.ranking)
        yield CaptionedFigure("gaia", "GAIA plane", caption, figure)


class DuplicateCriteriaAnalysis(Analysis[pd.DataFrame]):
    """The pairs of criteria with highly correlated net flows, which are double-counted."""

    name = "duplicates"
    title = "Near-duplicate criteria, which count twice"
    needs_competitors = True

    def compute(self) -> pd.DataFrame:
        return analysis.near_duplicates(self.ranking)

    def table(self) -> pd.DataFrame:
        return self.result.replace(dict.fromkeys(["a", "b"], self.ranking.labels))

    def json(self) -> dict[str, Any]:
        return {"near_duplicates": self.result}

    def sections(self, view: View) -> Iterator[Section]:
        pair_descriptions = [
            f"{format_list(map(view.format_criterion, (pair.a, pair.b)))} "
            f"(r = {pair.correlation:.2f}; together {pair.weight:.1%} of the weight)"
            for pair in self.table().itertuples()
        ]
        has_few_alternatives = len(self.ranking.alternatives) < MIN_ALTERNATIVES_FOR_CORRELATION
        yield self.make_list_section(
            view, ["too few alternatives to tell"] if has_few_alternatives else pair_descriptions
        )
