"""Analyses of the candidates' metrics within each subgroup and at each site."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcdm_bc.diagnostics import Diagnostic, Option, format_list, pluralize
from mcdm_bc.explanation.analysis import RunAnalysis, View
from mcdm_bc.metrics import Metric
from mcdm_bc.metrics.registry import MIN_SUBGROUP_CLASS_SIZE, count_distinct_samples
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import concatenate_columns
from mcdm_bc.presentation.formatting import format_percent
from mcdm_bc.statistics.hypothesis_tests import adjust_holm
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL
from mcdm_bc.statistics.meta_analysis import (
    POOLED_FIELDS,
    compute_subgroup_intervals,
    pool_subgroups,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_DEFAULT_METRIC_LABELS = {
    "roc_auc": "AUC",
    "recall": "recall",
    "specificity": "specificity",
    "oe_ratio": "O/E",
}
_MAX_PLOTTED_LEVELS = 40


class SubgroupAnalysis(RunAnalysis[pd.DataFrame]):
    """The metrics and their intervals within each subgroup, and tests of heterogeneity."""

    name = "subgroups"
    title = "Subgroups"
    report_part = "performance"
    methods_heading = "Subgroups"
    small_level_phrases = ("cannot be tested", "cannot be shown")  # in the terminal and the report
    no_columns_diagnostic = Diagnostic(
        "no-subgroups",
        t"this run has no subgroups. Run it again with {Option('by', 'COL')}, "
        t"which refits nothing.",
    )

    @property
    def columns(self) -> list[str]:
        """The names of the columns that define the subgroups."""
        return [
            name for name in self.run.cases.subgroup_levels if name != self.run.cases.site_column
        ]

    def refusal(self) -> Diagnostic | None:
        return super().refusal() or (None if self.columns else self.no_columns_diagnostic)

    def compute(self) -> pd.DataFrame:
        return self._compute_intervals(list(self.run.bootstrap.alternatives))

    @cached_property
    def winner_intervals(self) -> pd.DataFrame:
        return self._compute_intervals([self.context.winner]).droplevel("alternative")

    @cached_property
    def class_counts(self) -> dict[str, pd.DataFrame]:
        """For each column, a table of sample counts with shape levels × classes."""
        samples = self.run.cases
        return {
            column: pd.DataFrame(
                {
                    level: count_distinct_samples(samples, row_indices)
                    for level, row_indices in samples.get_subgroup_indices(column).items()
                }
            ).T
            for column in self.columns
        }

    def compute_heterogeneity_p_values(self, column: str) -> pd.Series:
        """Return the Holm-adjusted p-value of Cochran's Q for each of `_default_metrics`.

        The test compares the levels of `column` from `_get_compared_levels`.
        """
        p_values = self._pool_compared_levels(column, self._default_metrics)["p_value"]
        return pd.Series(adjust_holm(p_values.to_numpy(float)), p_values.index)

    def summary(self) -> Iterator[str]:
        for column in self.columns:
            p_values = self.compute_heterogeneity_p_values(column)
            if p_values.isna().all():
                yield f"The subgroups of {column} are too small to compare."
            elif len(heterogeneous_metrics := p_values.index[p_values < 1 - CONFIDENCE_LEVEL]):
                range_texts = (
                    self._describe_range(column, metric_name)
                    for metric_name in heterogeneous_metrics
                )
                yield f"It does not do equally well across {column}: {'; '.join(range_texts)}."
            else:
                yield (
                    f"These cases show no difference across {column} in its "
                    f"{self._format_default_metrics()}, which does not rule one out."
                )

    def table(self) -> pd.DataFrame:
        return concatenate_columns(self.result)

    def json(self) -> dict[str, Any]:
        results_by_column: dict[str, dict[str, Any]] = {column: {} for column in self.columns}
        for (column, level), level_rows in self.result.groupby(level=[0, 1], sort=False):
            class_counts, level_rows = (
                self.class_counts[column].loc[level],
                level_rows.droplevel([0, 1]),
            )
            rows_by_candidate = {
                candidate_name: candidate_rows.droplevel(0)
                for candidate_name, candidate_rows in level_rows.groupby(level=0, sort=False)
            }
            results_by_column[column][level] = {
                "cases": class_counts.sum(),
                "events": class_counts[1] if len(class_counts) == 2 else None,
                "values": {
                    candidate_name: candidate_rows["estimate"].to_dict()
                    for candidate_name, candidate_rows in rows_by_candidate.items()
                },
                "intervals": {
                    candidate_name: candidate_rows[["low", "high"]].to_dict("index")
                    for candidate_name, candidate_rows in rows_by_candidate.items()
                },
            }
        p_values_by_column = {
            column: self.compute_heterogeneity_p_values(column).to_dict() for column in self.columns
        }
        return {"subgroups": results_by_column, "subgroups_differ_p": p_values_by_column}

    def sections(self, view: View) -> Iterator[Section]:
        metrics = self._get_requested_metrics(view) or self._default_metrics
        for column in self.columns:
            yield from self._iter_column_sections(column, metrics, view.medium == "report")

    def _iter_column_sections(
        self, column: str, metrics: list[str], is_report: bool
    ) -> Iterator[Section]:
        """Yield the tables of `metrics` for the subgroups of `column`.

        Yield a single table if `is_report` is True, and otherwise one table per two metrics.
        """
        class_counts, reportable_levels = (
            self.class_counts[column],
            self._get_reportable_levels(column),
        )
        levels = reportable_levels if is_report else list(class_counts.index)
        suppressed_count = len(class_counts) - len(reportable_levels)
        note = f"Each estimate has its {format_percent(CONFIDENCE_LEVEL)} interval."
        if suppressed_count:
            note += (
                f" With under {MIN_SUBGROUP_CLASS_SIZE} cases of a class, {suppressed_count} of "
                f"the {len(class_counts)} {self.small_level_phrases[is_report]}."
            )
        counts_by_label = {"cases": class_counts.sum(axis=1)}
        if self._n_classes == 2:
            counts_by_label["positive"] = class_counts[1]
        if suppressed_count and is_report:
            # Round the counts, since a suppressed count equals the total minus the displayed
            # counts.
            counts_by_label = {
                label: level_counts.round(-1) for label, level_counts in counts_by_label.items()
            }
            note += " The counts are rounded to tens."
        count_columns = [(column, levels)]
        count_columns += [
            (label, [f"{count:,}" for count in level_counts[levels]])
            for label, level_counts in counts_by_label.items()
        ]
        metric_columns = [
            (
                _DEFAULT_METRIC_LABELS.get(name, name),
                _format_estimates(self._get_winner_rows(column, name).loc[levels]),
            )
            for name in metrics
        ]
        metrics_per_table = len(metric_columns) if is_report else 2
        for start_index in range(0, len(metric_columns), metrics_per_table):
            yield Section(
                "" if start_index else f"{self.context.winner} by {column}",
                columns=[
                    *count_columns,
                    *metric_columns[start_index : start_index + metrics_per_table],
                ]
                if levels
                else (),
                note=note if start_index + metrics_per_table >= len(metric_columns) else "",
            )

    def exhibits(self) -> Iterator[CaptionedFigure]:
        if any(map(self._get_reportable_levels, self.columns)):
            caption = (
                f"{self.context.winner} with {format_percent(CONFIDENCE_LEVEL)} intervals. The "
                "dashed line is its estimate on all cases. O/E is observed over expected "
                "positives, and 1 is best."
            )
            level_count = sum(map(len, self.class_counts.values()))
            plotted_count = sum(len(self._get_plotted_levels(column)) for column in self.columns)
            if plotted_count < level_count:
                caption += f" Of the {level_count:,} {self.name}, {plotted_count:,} are drawn."
            yield CaptionedFigure(self.name, self.title, caption, self.plot_forest())

    def plot_forest(self) -> Figure:
        from mcdm_bc.presentation.plots.performance import plot_forest

        intervals_by_metric, summary_row_count = {}, 0
        for metric in self._default_metrics:
            subgroup_frames = []
            for column in self.columns:
                levels = self._get_plotted_levels(column)
                intervals = self._get_winner_rows(column, metric).loc[levels]
                subgroup_frames.append(intervals.add_prefix(f"{column}: ", axis=0))
            summary_rows = self._build_summary_rows(metric)
            intervals_by_metric[_DEFAULT_METRIC_LABELS[metric]] = pd.concat(
                [*subgroup_frames, summary_rows]
            )
            summary_row_count = len(summary_rows)
        overall_values = self.run.matrix.loc[self.context.winner].rename(_DEFAULT_METRIC_LABELS)
        return plot_forest(intervals_by_metric, overall_values.to_dict(), summary_row_count)

    def methods(self) -> Iterator[str]:
        yield (
            f"Every metric was also computed within each subgroup of {format_list(self.columns)}, "
            "from the same held-out predictions and cut-offs, with a separate bootstrap."
        )
        if any(len(self._get_compared_levels(column)) > 1 for column in self.columns):
            yield (
                f"Subgroups with at least {MIN_SUBGROUP_CLASS_SIZE} cases of each class were "
                f"compared by Cochran's Q on {self._format_default_metrics()}, with Holm's "
                "adjustment over these metrics."
            )

    @property
    def _n_classes(self) -> int:
        return len(self.run.cases.classes)

    @property
    def _default_metrics(self) -> list[str]:
        """The metrics of `_DEFAULT_METRIC_LABELS` that are defined for the winner."""
        winner_values = self.run.matrix.loc[self.context.winner]
        return [name for name in _DEFAULT_METRIC_LABELS if pd.notna(winner_values.get(name))]

    @property
    def _within_group_metrics(self) -> dict[str, Metric]:
        """The run's metrics by name, excluding the between-subgroup metrics."""
        return {
            metric.name: metric
            for metric in self.run.bootstrap.metrics
            if not metric.compares_subgroups
        }

    def _format_default_metrics(self) -> str:
        return format_list(_DEFAULT_METRIC_LABELS[name] for name in self._default_metrics)

    def _get_requested_metrics(self, view: View) -> list[str]:
        return [view.metric] if view.metric in self._within_group_metrics else []

    def _compute_intervals(self, candidate_names: Sequence[str]) -> pd.DataFrame:
        run = self.run
        predictions_by_candidate = {
            name: run.get_candidate(name).predictions for name in candidate_names
        }
        metrics = list(self._within_group_metrics.values())
        intervals_by_column = {
            column: compute_subgroup_intervals(
                run.cases, column, predictions_by_candidate, metrics, run.risk_thresholds, run.seed
            )
            for column in self.columns
        }
        return pd.concat(intervals_by_column, names=["column"])

    def _get_winner_rows(self, column: str, metric: str) -> pd.DataFrame:
        intervals = self.winner_intervals.xs(column).xs(metric, level="criterion")
        return intervals.loc[self.class_counts[column].index]

    def _build_summary_rows(self, metric: str) -> pd.DataFrame:
        """Return the summary rows of `metric` to plot below the subgroups.

        The result is empty except in `SiteAnalysis`.
        """
        return self.winner_intervals.iloc[:0].reset_index(drop=True)

    def _get_reportable_levels(self, column: str) -> list[str]:
        """Return the levels of `column` whose class sizes are all >= `MIN_SUBGROUP_CLASS_SIZE`."""
        class_counts = self.class_counts[column]
        return list(class_counts.index[class_counts.min(axis=1) >= MIN_SUBGROUP_CLASS_SIZE])

    def _get_plotted_levels(self, column: str) -> list[str]:
        return self._get_reportable_levels(column)[:_MAX_PLOTTED_LEVELS]

    def _get_compared_levels(self, column: str) -> list[str]:
        """Return the levels of `column` to include in the heterogeneity test and the pooling."""
        return self._get_reportable_levels(column)

    def _pool_compared_levels(self, column: str, metric_names: Sequence[str]) -> pd.DataFrame:
        """Return the winner's `metric_names`, pooled over the compared levels of `column`."""
        run, levels = self.run, self._get_compared_levels(column)
        if not levels:
            return pd.DataFrame({"p_value": np.nan}, metric_names)
        indices_by_level = run.cases.get_subgroup_indices(column)
        return pool_subgroups(
            run.cases,
            [indices_by_level[level] for level in levels],
            run.get_candidate(self.context.winner).predictions,
            [self._within_group_metrics[name] for name in metric_names],
            run.risk_thresholds,
            run.seed,
        )

    def _describe_range(self, column: str, metric: str) -> str:
        """Return a clause with the minimum and maximum of `metric` over the levels of `column`.

        Both values are omitted if either level has fewer than `MIN_SUBGROUP_CLASS_SIZE` samples of
        a class.
        """
        metric_label, levels = _DEFAULT_METRIC_LABELS[metric], self._get_compared_levels(column)
        estimates = self._get_winner_rows(column, metric).loc[levels, "estimate"].dropna()
        if not {estimates.idxmin(), estimates.idxmax()} <= set(self._get_reportable_levels(column)):
            return f"{metric_label} differs between the {len(estimates):,} sites"
        return (
            f"{metric_label} runs from {estimates.min():.2f} ({estimates.idxmin()}) to "
            f"{estimates.max():.2f} ({estimates.idxmax()})"
        )


def _format_estimates(intervals: pd.DataFrame) -> list[str]:
    """Return the `estimate` of each row of `intervals` as text, with any `low` and `high`."""
    return [
        "–"
        if np.isnan(estimate)
        else f"{estimate:z.2f}" + ("" if np.isnan(low) else f" ({low:z.2f}–{high:z.2f})")
        for estimate, low, high in intervals[["estimate", "low", "high"]].to_numpy()
    ]


class SiteAnalysis(SubgroupAnalysis):
    """The subgroup analysis by site, with a random-effects meta-analysis of the sites."""

    name = "sites"
    title = "Sites"
    methods_heading = "Sites"
    small_level_phrases = ("cannot be estimated precisely", "cannot be shown, but all are pooled")
    no_columns_diagnostic = Diagnostic(
        "no-sites", t"this run has no sites. Make one with {Option('site', 'COL')}."
    )

    @property
    def columns(self) -> list[str]:
        return [self.run.cases.site_column] if self.run.cases.site_column else []

    @cached_property
    def pooled_metrics(self) -> pd.DataFrame:
        """The winner's `POOLED_FIELDS`, with a row per metric."""
        pooled_results = self._pool_compared_levels(
            self.columns[0], list(self._within_group_metrics)
        )
        return pooled_results[list(POOLED_FIELDS)]

    def pool_metric(self, metric: str) -> dict[str, float]:
        """Return the winner's pooled `metric`, with its confidence and prediction intervals."""
        return dict(self.pooled_metrics.astype(object).loc[metric])

    def summary(self) -> Iterator[str]:
        yield from super().summary()
        pooled_by_metric = {
            metric_name: self.pool_metric(metric_name)
            for metric_name in ("roc_auc", "oe_ratio")
            if metric_name in self._default_metrics
        }
        range_texts = [
            f"an {_DEFAULT_METRIC_LABELS[metric_name]} of {estimates['new_low']:.2f} to "
            f"{estimates['new_high']:.2f}"
            for metric_name, estimates in pooled_by_metric.items()
            if pd.notna(estimates["new_low"])
        ]
        if range_texts:
            level_text = format_percent(CONFIDENCE_LEVEL)
            yield f"At a new site, expect {format_list(range_texts)} ({level_text} range)."

    def json(self) -> dict[str, Any]:
        metrics = self.pooled_metrics.index
        site_fields = {"column": self.columns[0], "alternative": self.context.winner}
        return super().json() | {
            "sites": site_fields
            | {"pooled": {metric: self.pool_metric(metric) for metric in metrics}}
        }

    def sections(self, view: View) -> Iterator[Section]:
        yield from super().sections(view)
        metrics = self._get_requested_metrics(view) or [*self._default_metrics, "calibration_slope"]
        estimates = self.pooled_metrics.loc[metrics].dropna(subset="estimate")
        prediction_intervals = estimates[["new_low", "new_high"]].to_numpy()
        columns = [
            (
                "metric",
                [
                    _DEFAULT_METRIC_LABELS.get(metric_name) or view.format_criterion(metric_name)
                    for metric_name in estimates.index
                ],
            ),
            ("sites", [f"{count:,}" for count in estimates["sites"]]),
            ("pooled", _format_estimates(estimates)),
            (
                "at a new site",
                [
                    "–" if np.isnan(low) else f"{low:z.2f} to {high:z.2f}"
                    for low, high in prediction_intervals
                ],
            ),
        ]
        site_count = len(self.class_counts[self.columns[0]])
        note = (
            f"The range should hold {format_percent(CONFIDENCE_LEVEL)} of sites like these. It "
            "needs three or more."
        )
        if (estimates["sites"] < site_count).any():
            note += " A metric is undefined at a site that lacks a class which it needs."
        if self.run.has_unweighted_sites:
            note += (
                " An earlier release stored this run, so its matrix and tests give every site's "
                "AUC the same weight. Run it again to weight them as here."
            )
        yield Section(f"Pooled over {pluralize(site_count, 'site')}", columns=columns, note=note)

    def methods(self) -> Iterator[str]:
        site_count = len(self.class_counts[self.columns[0]])
        yield (
            f"Every metric was also computed at each of the {pluralize(site_count, 'site')} in "
            f"{self.columns[0]}."
        )
        if site_count < 2:
            return
        yield (
            "Pooled estimates weighted each site by its denominator (for O/E, its expected "
            "count), and within-site AUCs had the weights of van Elteren (Bull Int Stat Inst "
            "1960;37:351), so sites without events needed no continuity correction. The variance "
            "of a pooled estimate included the between-site variance (as in Henmi and Copas, Stat "
            "Med 2010;29:2969), estimated after Paule and Mandel (J Res Natl Bur Stand "
            "1982;87:377) from jackknife pseudo-values. Intervals used Student's t with "
            "Satterthwaite's degrees of freedom and the delta method, on the logit scale for rates "
            "and the log scale for O/E."
        )
        if site_count > 2:
            yield (
                "The range at a new site is the prediction interval of Higgins, Thompson and "
                "Spiegelhalter (J R Stat Soc A 2009;172:137)."
            )
        yield (
            f"Heterogeneity was tested by Cochran's Q on {self._format_default_metrics()}, with "
            "Holm's adjustment over these metrics."
        )

    def _get_compared_levels(self, column: str) -> list[str]:
        return list(self.class_counts[column].index)

    def _build_summary_rows(self, metric: str) -> pd.DataFrame:
        estimates = self.pool_metric(metric)
        intervals_by_label = {
            "Pooled": [estimates["estimate"], estimates["low"], estimates["high"]],
            "A new site": [np.nan, estimates["new_low"], estimates["new_high"]],
        }
        return pd.DataFrame(intervals_by_label, ["estimate", "low", "high"]).T
