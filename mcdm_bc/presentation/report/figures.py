"""The report's captioned figures of a run, and its shaded decision matrix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import to_hex

from mcdm_bc.arrays import split_into_chunks
from mcdm_bc.decision import Criterion
from mcdm_bc.presentation.content import CaptionedFigure
from mcdm_bc.presentation.formatting import (
    format_expanded_column,
    format_interval,
    get_criterion_title,
)
from mcdm_bc.presentation.plots import performance
from mcdm_bc.presentation.plots.style import DIVERGING_COLORMAP, CandidateColors
from mcdm_bc.runs import Run, SourcedRanking


def iter_performance_figures(run: Run, colors: CandidateColors) -> Iterator[CaptionedFigure]:
    split_count, repeat_count = run.cases.n_splits, run.cases.n_repeats
    split_note = f"The mean of the {split_count:,} splits' curves. " if split_count > 1 else ""
    if split_note and run.cases.site_column:
        curve_count = np.count_nonzero(run.cases.split_weights.any(axis=0))
        split_noun = "sites" if run.config else "splits"
        split_note = (
            f"The mean of the curves of the {curve_count:,} {split_noun} with more than one class, "
            "weighted by their class counts. "
        )
    is_multiclass = len(run.cases.classes) > 2
    macro_note = " One-vs-rest curves are macro-averaged over the classes." if is_multiclass else ""
    repeat_note = f" Counts are means over {repeat_count:,} repeats." if repeat_count > 1 else ""
    yield CaptionedFigure(
        "roc",
        "ROC curves",
        f"{split_note}The diagonal is chance, and ROC AUC is in brackets.{macro_note}",
        performance.plot_roc(run, colors),
    )
    yield CaptionedFigure(
        "precision_recall",
        "Precision-recall curves",
        f"{split_note}The horizontal line is the prevalence, and PR AUC is in brackets."
        f"{macro_note}",
        performance.plot_precision_recall(run, colors),
    )
    if performance.select_candidates_by_output("risks", run, colors):
        yield from _iter_probability_figures(run, colors, macro_note)
    if performance.select_candidates_by_output("classes", run, colors):
        yield CaptionedFigure(
            "confusion",
            "Confusion matrices",
            f"Held-out cases by true and predicted class, shaded by their proportion of the true "
            f"class.{repeat_note}",
            performance.plot_confusion_matrices(run, colors),
        )


def _iter_probability_figures(
    run: Run, colors: CandidateColors, macro_note: str
) -> Iterator[CaptionedFigure]:
    is_multiclass = len(run.cases.classes) > 2
    pooling_note = " The probabilities of all the classes are pooled." if is_multiclass else ""
    yield CaptionedFigure(
        "calibration",
        "Calibration",
        "Cases in up to ten equal-frequency bins. On the diagonal, the observed proportion equals "
        f"the predicted risk.{pooling_note}",
        performance.plot_calibration(run, colors),
    )
    yield CaptionedFigure(
        "decision_curve",
        "Decision curves",
        "True positives minus false positives weighted by the odds of the risk threshold. A "
        "model helps where it is above both default strategies. The shaded thresholds are those of "
        f"the net benefit criterion.{macro_note}",
        performance.plot_decision_curve(run, colors),
    )
    yield CaptionedFigure(
        "risk_by_outcome",
        "Risk by outcome",
        "The predicted probability of the true class, averaged over the classes."
        if is_multiclass
        else "Histograms of predicted risk by true class. The last bin includes higher risks.",
        performance.plot_risk_by_outcome(run, colors),
    )


def iter_usability_figures(
    run: Run, ranked_names: list[str], colors: CandidateColors
) -> Iterator[CaptionedFigure]:
    winner = run.get_candidate(ranked_names[0])
    if winner.learning_curve:
        yield CaptionedFigure(
            "learning_curves",
            "Learning curves",
            "ROC AUC after training on fewer rows, averaged over subsamples and made monotone. A "
            "curve that still rises at its end would gain from more cases.",
            performance.plot_learning_curves(run, colors),
        )
    if run.config and len(run.config.resamplers) > 1:
        yield CaptionedFigure(
            "resampler_heat_map",
            "Resampler × model",
            "Darker is better, on a scale stretched to these cells, so a strong shade may be a "
            "small gain. Of a large grid, the rows and columns with the best cells are shown.",
            performance.plot_resampler_heat_map(run),
        )
    if "fit_time" in winner.measurements:
        yield CaptionedFigure(
            "times",
            "Training and prediction times",
            "Medians on one core of the machine that ran the study, on a log scale. A fit includes "
            "preprocessing and resampling, but not tuning.",
            performance.plot_times(run, ranked_names, colors),
        )
    if winner.importance:
        yield CaptionedFigure(
            "importance",
            "Permutation importance",
            "The winner's leading predictors: the mean over the splits, with one standard "
            "deviation. Correlated predictors substitute for each other, and so look less "
            "important.",
            performance.plot_importance(run, winner.name, colors[winner.name]),
        )
    if run.sweep:
        yield CaptionedFigure(
            "sweep",
            "Minority ratio sweep",
            "The whole validation, repeated with the minority class randomly subsampled.",
            performance.plot_sweep(run, colors),
        )


MAX_MATRIX_CRITERIA = 40
_MAX_SHADE_INTENSITY = 0.62  # of the colormap; text on darker shades would be illegible
_MAX_TABLE_WIDTH = 92  # characters that fit on an A4 page, excluding the row labels


@dataclass(frozen=True)
class ShadedCell:
    value: str
    interval: str
    color: str


@dataclass(frozen=True)
class ShadedColumn:
    criterion: Criterion
    title: str
    cells: list[ShadedCell]

    @property
    def width(self) -> int:
        """The column width in characters, with `title` wrapped at spaces and underscores."""
        title_words = re.split(r"[\s_]", self.title)
        value_words = [word for cell in self.cells for word in cell.value.split()]
        interval_widths = [len(cell.interval) * 4 // 5 for cell in self.cells]  # in a smaller font
        return max(*map(len, title_words + value_words), *interval_widths) + 2


def build_shaded_tables(ranking: SourcedRanking, row_count: int) -> list[list[ShadedColumn]]:
    """Return the first `row_count` rows of the matrix of `ranking`, split into page-width tables.

    Only the `MAX_MATRIX_CRITERIA` highest-weighted criteria are included.
    """
    alternatives = ranking.alternatives[:row_count]
    top_weights = ranking.weights.nlargest(MAX_MATRIX_CRITERIA)
    run_intervals = run.intervals if (run := ranking.matrix.run) else None

    def build_column(criterion: Criterion) -> ShadedColumn:
        name = criterion.name
        value_texts = format_expanded_column(ranking, name, slice(row_count))
        interval_texts = [""] * len(alternatives)
        if run_intervals is not None and name in run_intervals.index.unique("criterion"):
            interval_bounds = run_intervals.xs(name, level="criterion").loc[alternatives]
            interval_texts = list(
                map(format_interval, interval_bounds["low"], interval_bounds["high"], strict=True)
            )
        colors = map(get_flow_color, ranking.criterion_flows[name].iloc[:row_count])
        return ShadedColumn(
            criterion,
            get_criterion_title(name, ranking.labels),
            list(map(ShadedCell, value_texts, interval_texts, colors, strict=True)),
        )

    columns = [
        build_column(criterion) for criterion in ranking.criteria if criterion.name in top_weights
    ]
    index_chunks = split_into_chunks([column.width for column in columns], _MAX_TABLE_WIDTH)
    return [[columns[index] for index in chunk] for chunk in index_chunks]


def get_flow_color(flow: float) -> str:
    """Return the hex color of a single-criterion net `flow`: blue for 1, orange for −1."""
    return to_hex(DIVERGING_COLORMAP(0.5 - _MAX_SHADE_INTENSITY * flow / 2))
