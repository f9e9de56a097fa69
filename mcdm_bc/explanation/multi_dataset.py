"""Comparisons over several datasets: mean ranks, win counts and significance tests."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd

from mcdm_bc.decision.analysis.weights import compute_dataset_flows, get_dataset_values
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import to_nested_dict
from mcdm_bc.presentation.formatting import format_numbers, format_p_value, get_short_label
from mcdm_bc.statistics import hypothesis_tests
from mcdm_bc.statistics.hypothesis_tests import SIGNIFICANCE_LEVEL, MeanRanks

NET_FLOW = "phi"
_MAX_CRITERIA = 7
_NO_RESAMPLER = "none"
_RESAMPLER_PATTERN = re.compile(
    r"none|.*(smote|sampl).*|r[ou]s|adasyn|enn|enus|tomek", re.IGNORECASE
)


class MultiDatasetAnalysis(Analysis[pd.DataFrame]):
    """Friedman and Wilcoxon tests of the alternatives over the datasets.

    The result is indexed by criterion (`phi` for the net flow) and alternative. The columns are the
    mean rank, and the `wins`, `ties`, `losses`, `mean_difference`, p-values and `verdict` against
    `reference`. The row of `reference` has only the mean rank.
    """

    name = "across"
    title = "Across the data sets"
    needs_competitors = True
    methods_heading = "Data sets"
    factor: ClassVar[str] = "alternative"
    json_key: ClassVar[str] = "across_tests"
    chart_name: ClassVar[str] = "critical_difference"

    def refusal(self) -> Diagnostic | None:
        if not self.ranking.data_sets:
            return Diagnostic(
                "single-data-set",
                t"{self.ranking.matrix.name} is one data set, and this analysis compares several. "
                t"Give several runs, or a table with a column headed dataset.",
            )
        return None

    @cached_property
    def values_by_criterion(self) -> dict[str, pd.DataFrame]:
        """For each criterion, a table of datasets × levels of `factor`, where higher is better."""
        tables_by_criterion = {
            NET_FLOW: compute_dataset_flows(self.ranking),
            **get_dataset_values(self.ranking),
        }
        tables_by_criterion = {
            criterion: self.aggregate_values(dataset_values.rename(columns=str))
            for criterion, dataset_values in tables_by_criterion.items()
        }
        sorted_levels = (
            tables_by_criterion[NET_FLOW]
            .mean()
            .round(12)
            .sort_values(ascending=False, kind="stable")
            .index
        )
        return {
            criterion: dataset_values[sorted_levels]
            for criterion, dataset_values in tables_by_criterion.items()
        }

    @cached_property
    def mean_ranks(self) -> dict[str, MeanRanks]:
        return {
            criterion: hypothesis_tests.compute_mean_ranks(dataset_values)
            for criterion, dataset_values in self.values_by_criterion.items()
        }

    @property
    def reference(self) -> str:
        """The level of `factor` with the highest mean net flow.

        Every other level is tested against this level.
        """
        return str(self.values_by_criterion[NET_FLOW].columns[0])

    def aggregate_values(self, values: pd.DataFrame) -> pd.DataFrame:
        """Reduce `values` (datasets × alternatives) to one column for each level of `factor`."""
        return values

    def compute(self) -> pd.DataFrame:
        return pd.concat(
            {
                criterion: self._compare_with_reference(criterion)
                for criterion in self.values_by_criterion
            },
            names=["criterion"],
        )

    def table(self) -> pd.DataFrame:
        table = self.result.reset_index()
        friedman_p_values = {
            criterion: rank_test.friedman_p for criterion, rank_test in self.mean_ranks.items()
        }
        return table.assign(
            friedman_p=table["criterion"].map(friedman_p_values), against=self.reference
        )

    def json(self) -> dict[str, Any]:
        tests_by_criterion = {
            criterion: {
                "friedman_p": rank_test.friedman_p,
                f"{self.factor}s": to_nested_dict(self.result.loc[criterion]),
            }
            for criterion, rank_test in self.mean_ranks.items()
        }
        return {self.json_key: {"against": self.reference, "criteria": tests_by_criterion}}

    def summary(self) -> Iterable[str]:
        rank_test = self.mean_ranks[NET_FLOW]
        runner_up = self._compare_with_reference(NET_FLOW).drop(self.reference).iloc[0]
        yield (
            f"Over {rank_test.dataset_count} data sets, {self.reference} has a mean rank of "
            f"{rank_test.ranks[self.reference]:.2f}; against {runner_up.name} it wins on "
            f"{runner_up['losses']:.0f}, ties on {runner_up['ties']:.0f} and loses on "
            f"{runner_up['wins']:.0f}. {self._describe_significance(NET_FLOW)}"
        )

    def sections(self, view: View) -> Iterator[Section]:
        criterion = view.metric if view.metric in self.values_by_criterion else NET_FLOW
        comparisons, rank_test = self._compare_with_reference(criterion), self.mean_ranks[criterion]
        visible_rows = comparisons.iloc[: view.max_rows]
        cell_rows = [
            [
                level,
                f"{row.mean_rank:.2f}",
                *([""] * 5 if level == self.reference else _format_test_cells(row)),
            ]
            for level, row in zip(visible_rows.index, visible_rows.itertuples(), strict=True)
        ]
        column_labels = (
            self.factor,
            "mean rank",
            "wins–ties–losses",
            "difference",
            "p",
            "Holm",
            "verdict",
        )
        is_summarized = view.medium != "alone" and any(self.summary())
        criterion_label = "net flow" if criterion == NET_FLOW else view.format_criterion(criterion)
        significance_clause = (
            "; a verdict other than tied needs both" if len(comparisons) > 2 else ""
        )
        yield Section(
            f"{self.title}, by {criterion_label}",
            [
                *self.list_notes(),
                *([] if is_summarized else [self._describe_significance(criterion)]),
            ],
            columns=zip(column_labels, zip(*cell_rows, strict=True), strict=True),
            note=(
                f"Each against {self.reference}, by Wilcoxon's signed-rank test; a positive "
                f"difference is better. Friedman's test of equal mean ranks gives "
                f"p {_format_p_relation(rank_test.friedman_p)}{significance_clause}."
            ),
            omitted_count=len(comparisons) - len(visible_rows),
        )
        if criterion == NET_FLOW and len(self.values_by_criterion) > 2:
            yield self._make_criteria_section(view, visible_rows.index)

    def list_notes(self) -> list[str]:
        return []

    def exhibits(self) -> Iterator[CaptionedFigure]:
        if len(self.mean_ranks[NET_FLOW].ranks) > 2:
            yield self.make_captioned_figure()

    def make_captioned_figure(self) -> CaptionedFigure:
        from mcdm_bc.presentation.plots.decision import plot_mean_ranks

        rank_test = self.mean_ranks[NET_FLOW]
        caption = (
            f"Mean ranks by net flow over {rank_test.dataset_count} data sets. The markers give "
            f"the verdicts of the table: each {self.factor} against {self.reference}, by "
            "Wilcoxon's signed-rank test with Holm's adjustment."
        )
        verdicts = self._compare_with_reference(NET_FLOW)["verdict"]
        figure = plot_mean_ranks(rank_test.ranks, verdicts)
        return CaptionedFigure(
            self.chart_name, f"Mean ranks of the {self.factor}s", caption, figure
        )

    def methods(self) -> Iterable[str]:
        yield (
            f"Flows were computed within each of the {len(self.ranking.data_sets)} data sets "
            f"({format_list(self.ranking.matrix.dataset_matrices, 30)}) and averaged with equal "
            "weight."
        )
        tests_text = "The winner's net flows were compared with its competitor's"
        adjustment_clause = ""
        if len(self.ranking.alternatives) > 2:
            tests_text = (
                "Friedman's test compared the ranks by net flow. Conditional on its significance, "
                "the winner was compared with each competitor"
            )
            adjustment_clause = " with Holm's adjustment"
        yield (
            f"{tests_text} by Wilcoxon's two-sided signed-rank test{adjustment_clause} at the 5% "
            "level (Demšar, J Mach Learn Res 2006;7:1). The confidence set consists of the winner "
            "and every competitor that was not significantly worse."
        )

    @cached_property
    def _comparison_cache(self) -> dict[str, pd.DataFrame]:
        return {}

    def _compare_with_reference(self, criterion: str) -> pd.DataFrame:
        """Return the cached mean ranks on `criterion`, with the tests against `reference`."""
        if criterion not in self._comparison_cache:
            test_results = hypothesis_tests.compare_with_reference(
                self.values_by_criterion[criterion], self.reference
            )
            comparisons = (
                self.mean_ranks[criterion]
                .ranks.to_frame("mean_rank")
                .join(test_results.convert_dtypes())
            )
            float_dtypes = dict.fromkeys(("mean_difference", "p_value", "p_holm"), float)
            self._comparison_cache[criterion] = comparisons.astype(float_dtypes).rename_axis(
                self.factor
            )
        return self._comparison_cache[criterion]

    def _describe_significance(self, criterion: str) -> str:
        rank_test = self.mean_ranks[criterion]
        comparisons = self._compare_with_reference(criterion).drop(self.reference)
        if (
            hypothesis_tests.compute_min_p_value(rank_test.dataset_count, len(comparisons))
            >= SIGNIFICANCE_LEVEL
        ):
            return (
                f"With {rank_test.dataset_count} data sets, no test can tell {self.reference} from "
                f"another {self.factor}: even winning on all would not be significant."
            )
        clauses = [
            f"significantly {verdict} than {self.reference}: {format_list(significant_levels, 4)}"
            for verdict in ("better", "worse")
            if len(significant_levels := comparisons.index[comparisons["verdict"] == verdict])
        ]
        no_difference_text = f"no {self.factor} differs significantly from {self.reference}"
        return f"By the tests, {'; '.join(clauses) or no_difference_text}."

    def _make_criteria_section(self, view: View, top_alternatives: pd.Index) -> Section:
        weights = self.ranking.weights.sort_values(ascending=False, kind="stable")
        columns = [(self.factor, [*top_alternatives, "Friedman p"])]
        for criterion in weights.index[:_MAX_CRITERIA]:
            rank_test = self.mean_ranks[criterion]
            cells = [
                *format_numbers(rank_test.ranks[top_alternatives], ".2f"),
                format_p_value(rank_test.friedman_p),
            ]
            is_report = view.medium == "report"
            criterion_label = (
                view.format_criterion(criterion) if is_report else get_short_label(criterion)
            )
            columns.append((criterion_label, cells))
        return Section(
            f"Mean ranks of the {self.factor}s on the highest-weighted criteria", columns=columns
        )


class ByModelAnalysis(MultiDatasetAnalysis):
    """The comparison of models, each averaged over the resamplers that all models share."""

    name = "by-model"
    title = "Models across the data sets"
    factor = "model"
    other_factor: ClassVar[str] = "resampler"
    json_key = "by_model"
    chart_name = "critical_difference_by_model"

    def refusal(self) -> Diagnostic | None:
        if skip_reason := super().refusal():
            return skip_reason
        if (
            self._complete_grid[self.factor].nunique() < 2
            or self._factor_levels[self.other_factor].nunique() < 2
        ):
            return Diagnostic(
                "no-model-resampler-grid",
                t"this analysis needs alternatives named like svm+smote, with several models and "
                t"resamplers in each combination.",
            )
        return None

    def aggregate_values(self, values: pd.DataFrame) -> pd.DataFrame:
        values_by_level = values[self._complete_grid.index].T.groupby(
            self._complete_grid[self.factor], sort=False
        )
        return values_by_level.mean(skipna=False).T

    def summary(self) -> Iterable[str]:
        return ()

    def methods(self) -> Iterable[str]:
        return ()

    def list_notes(self) -> list[str]:
        other_levels = self._complete_grid[self.other_factor].unique()
        return [f"Each {self.factor} is its mean over {format_list(other_levels, 8)}."]

    @cached_property
    def _factor_levels(self) -> pd.DataFrame:
        """The model and the resampler of each alternative, parsed from its name."""
        alternative_names = self.ranking.alternatives.astype("str")
        name_parts = alternative_names.str.extract(r"(?s)([^+@]*)(?:\+([^@]*))?(@.*)?").set_axis(
            alternative_names
        )
        model_names, resampler_names = name_parts[0], name_parts[1].fillna(_NO_RESAMPLER)
        if (
            model_names.str.fullmatch(_RESAMPLER_PATTERN).any()
            and not name_parts[1].dropna().str.fullmatch(_RESAMPLER_PATTERN).any()
        ):
            model_names, resampler_names = resampler_names, model_names
        return pd.DataFrame(
            {"model": model_names + name_parts[2].fillna(""), "resampler": resampler_names}
        )

    @cached_property
    def _complete_grid(self) -> pd.DataFrame:
        """The rows of `_factor_levels` that form a complete models × resamplers grid.

        Every level of `factor` is therefore averaged over the same levels of `other_factor`.
        """
        level_pairs = self._factor_levels.drop_duplicates()
        if self.factor == "model":
            # Drop the models with one resampler, such as a blend, which would limit the complete
            # grid to that resampler.
            resampler_counts = level_pairs.groupby("model")["resampler"].transform("size")
            level_pairs = level_pairs[resampler_counts > 1]
        level_counts = level_pairs.groupby(self.other_factor)[self.factor].transform("size")
        return level_pairs[level_counts == level_pairs[self.factor].nunique()]


class ByResamplerAnalysis(ByModelAnalysis):
    """The comparison of each resampler with the resampler "none".

    Values are averaged over the models that were evaluated with every resampler.
    """

    name = "by-resampler"
    title = "Resamplers across the data sets"
    factor = "resampler"
    other_factor = "model"
    json_key = "by_resampler"
    chart_name = "critical_difference_by_resampler"

    @property
    def reference(self) -> str:
        return (
            _NO_RESAMPLER
            if _NO_RESAMPLER in self.values_by_criterion[NET_FLOW]
            else super().reference
        )


def _format_test_cells(test_result: Any) -> list[str]:
    return [
        f"{test_result.wins}–{test_result.ties}–{test_result.losses}",
        f"{test_result.mean_difference:+z.4f}",
        format_p_value(test_result.p_value),
        format_p_value(test_result.p_holm),
        test_result.verdict,
    ]


def _format_p_relation(p_value: float) -> str:
    """Return `p_value` with its relational operator, such as "= 0.03" or "< 0.001"."""
    return (
        format_p_value(p_value).replace("<", "< ")
        if p_value < 0.001
        else f"= {format_p_value(p_value)}"
    )
