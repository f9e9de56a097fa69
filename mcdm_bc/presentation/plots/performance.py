"""Plots of the candidates' held-out performance, learning curves, timings and importance."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from mcdm_bc.arrays import Floats
from mcdm_bc.decision import KNOWN_CRITERIA
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.metrics import curves
from mcdm_bc.presentation.formatting import format_criterion_value, get_criterion_title
from mcdm_bc.presentation.plots.style import (
    FIGURE_WIDTH,
    GRID_COLOR,
    MUTED_COLOR,
    NEUTRAL_COLOR,
    SEQUENTIAL_COLORMAP,
    TEXT_COLOR,
    CandidateColors,
    add_legend,
    apply_style,
    compute_rows_height,
    create_axes,
    create_figure,
    create_row_axes,
    format_label,
    format_labels,
    get_color,
    get_line_styles,
    set_row_labels,
)
from mcdm_bc.runs import HeldOutSamples, Predictions, Run

_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": MUTED_COLOR, "linewidth": 0.8}
_UNIT_AXIS_LIMITS = (-0.01, 1.01)
_INSET_AUC_THRESHOLD = 0.95  # above this, the ROC curves need a magnified inset
_MAX_LABELED_CLASSES = 12  # in a confusion matrix


@apply_style()
def plot_roc(run: Run, colors: CandidateColors) -> Figure:
    figure, axes = create_axes(xlim=_UNIT_AXIS_LIMITS, ylim=_UNIT_AXIS_LIMITS)
    axes.set(xlabel="False positive rate (1 − specificity)", ylabel="Recall (sensitivity)")
    axes.plot([0, 1], [0, 1], **_REFERENCE_LINE_STYLE)
    auc_scores = run.matrix["roc_auc"]
    lines = _draw_candidate_curves(axes, run, colors, curves.compute_roc_curve)
    if auc_scores[list(colors)].min() > _INSET_AUC_THRESHOLD:
        inset_axes = axes.inset_axes((0.58, 0.09, 0.4, 0.39), xlim=(-0.004, 0.2), ylim=(0.8, 1.004))
        inset_axes.set(xticks=[0, 0.1, 0.2], yticks=[0.8, 0.9, 1])
        inset_axes.tick_params(labelsize=8)
        inset_axes.spines[:].set_visible(True)
        _draw_candidate_curves(inset_axes, run, colors, curves.compute_roc_curve)
    add_legend(figure, lines, auc_scores)
    return figure


@apply_style()
def plot_precision_recall(run: Run, colors: CandidateColors) -> Figure:
    figure, axes = create_axes(xlim=_UNIT_AXIS_LIMITS, ylim=_UNIT_AXIS_LIMITS)
    axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (positive predictive value)")
    axes.axhline(run.cases.prevalence, **_REFERENCE_LINE_STYLE)
    lines = _draw_candidate_curves(axes, run, colors, curves.compute_precision_recall_curve)
    add_legend(figure, lines, run.matrix["pr_auc"])
    return figure


@apply_style()
def plot_calibration(run: Run, colors: CandidateColors) -> Figure:
    colors = _require_output("risks", run, colors)
    figure, axes = create_axes(xlabel="Mean predicted risk", ylabel="Observed proportion")
    lines = _draw_candidate_curves(
        axes, run, colors, curves.compute_calibration_curve, marker="o", markersize=3.5
    )
    axis_max = min(1.08 * max(axes.dataLim.x1, axes.dataLim.y1, 0.001), 1)
    axes.plot([0, axis_max], [0, axis_max], **_REFERENCE_LINE_STYLE)
    axes.set(xlim=(-0.02 * axis_max, 1.02 * axis_max), ylim=(-0.02 * axis_max, 1.02 * axis_max))
    add_legend(figure, lines)
    return figure


@apply_style()
def plot_decision_curve(run: Run, colors: CandidateColors) -> Figure:
    colors = _require_output("risks", run, colors)
    figure, axes = create_axes(xlabel="Risk threshold", ylabel="Net benefit per case")
    thresholds = curves.make_decision_curve_thresholds(run.risk_thresholds)

    def compute_curve(samples: HeldOutSamples, predictions: Predictions) -> curves.Curve:
        return curves.Curve(
            thresholds,
            curves.compute_net_benefit_curve(samples, predictions.probability, thresholds),
        )

    axes.axvspan(min(run.risk_thresholds), max(run.risk_thresholds), color=GRID_COLOR, alpha=0.45)
    lines = _draw_candidate_curves(axes, run, colors, compute_curve)
    treat_all_scores = np.ones_like(run.candidates[0].predictions.score)
    (treat_all_line,) = axes.plot(
        thresholds,
        curves.compute_net_benefit_curve(run.cases, treat_all_scores, thresholds),
        **_REFERENCE_LINE_STYLE,
    )
    treat_none_line = axes.axhline(0, color=TEXT_COLOR, linewidth=0.8)
    prevalence = run.cases.prevalence
    axes.set(xlim=(0, thresholds[-1] + thresholds[0]), ylim=(-0.12 * prevalence, 1.05 * prevalence))
    add_legend(figure, {**lines, "Treat all": treat_all_line, "Treat none": treat_none_line})
    return figure


@apply_style()
def plot_risk_by_outcome(run: Run, colors: CandidateColors) -> Figure:
    colors = _require_output("risks", run, colors)
    predictions_by_candidate = _get_predictions(run, colors)
    bin_edges, classes = (
        curves.compute_risk_bin_edges(*predictions_by_candidate.values()),
        run.cases.classes,
    )
    figure = create_figure(FIGURE_WIDTH, 0.9 + 0.7 * max(len(colors), 3))
    all_axes = figure.subplots(len(colors), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, title, (candidate_name, color) in zip(
        all_axes, format_labels(colors, 60), colors.items(), strict=True
    ):
        proportions = curves.compute_risk_histogram(
            run.cases, predictions_by_candidate[candidate_name], bin_edges
        )
        if len(classes) == 2:
            for bar_heights, fill_color in (proportions[1], color), (-proportions[0], "#B5B5B5"):
                axes.bar(
                    bin_edges[:-1],
                    bar_heights,
                    np.diff(bin_edges) * 0.92,
                    align="edge",
                    color=fill_color,
                )
        else:
            axes.bar(
                bin_edges[:-1],
                proportions.mean(axis=0),
                bin_edges[1] * 0.92,
                align="edge",
                color=color,
            )
        axes.axhline(0, **_REFERENCE_LINE_STYLE)
        axes.set_title(title, fontsize=8.5, loc="center", pad=0)
        axes.tick_params(labelsize=7.5, bottom=axes is all_axes[-1])
        axes.spines["bottom"].set_visible(axes is all_axes[-1])
    # A square-root scale keeps the bins with small counts visible.
    sqrt_transforms = (lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: y * np.abs(y))
    all_axes[-1].set_yscale("function", functions=sqrt_transforms)
    max_height = max(np.abs(axes.dataLim.intervaly).max() for axes in all_axes)
    tick = max((tick for tick in (0.1, 0.25, 0.5) if tick <= max_height), default=0.05)
    signs = (-1, 0, 1) if len(classes) == 2 else (0, 1)
    all_axes[-1].set_yticks(
        [sign * tick for sign in signs], [f"{abs(sign) * tick:.0%}" for sign in signs]
    )
    all_axes[-1].set(xlim=(0, bin_edges[-1]), ylim=(1.1 * max_height * signs[0], 1.1 * max_height))
    all_axes[-1].xaxis.set_major_formatter(PercentFormatter(1))
    if len(classes) == 2:
        negative_label, positive_label = format_labels(classes, 18)
        all_axes[-1].set_xlabel(
            f"Predicted risk: {positive_label} above the line, {negative_label} below"
        )
    else:
        all_axes[-1].set_xlabel("Probability given to the true class")
    figure.supylabel("Proportion of the class (square-root scale)", fontsize=9)
    return figure


@apply_style()
def plot_confusion_matrices(run: Run, colors: CandidateColors) -> Figure:
    colors = _require_output("classes", run, colors)
    has_few_classes = len(run.cases.classes) <= 6
    class_labels = (
        format_labels(run.cases.classes, 10, max_lines=2)
        if has_few_classes
        else format_labels(run.cases.classes, 18)
    )
    column_count = min(
        len(colors), 3 if len(class_labels) <= 3 else 2 if len(class_labels) <= 6 else 1
    )
    row_count = math.ceil(len(colors) / column_count)
    figure = create_figure(FIGURE_WIDTH, 0.7 + row_count * min(FIGURE_WIDTH / column_count, 3.0))
    titles = format_labels(colors, 48 // column_count, max_lines=3)
    for panel_index, (candidate_name, predictions) in enumerate(
        _get_predictions(run, colors).items()
    ):
        axes = figure.add_subplot(row_count, column_count, panel_index + 1)
        _draw_confusion_matrix(
            axes, curves.compute_confusion_matrix(run.cases, predictions), colors[candidate_name]
        )
        axes.set_title(titles[panel_index], fontsize=8.5, loc="center")
        if len(class_labels) <= _MAX_LABELED_CLASSES:
            tick_positions = np.arange(len(class_labels)) + 0.5
            max_label_length = max(
                len(line) for label in class_labels for line in label.splitlines() or [""]
            )
            rotation = 90 if len(class_labels) * max_label_length * column_count > 60 else 0
            axes.set_xticks(tick_positions, class_labels, fontsize=7.5, rotation=rotation)
            axes.set_yticks(
                tick_positions,
                [""] * len(tick_positions) if panel_index % column_count else class_labels,
                fontsize=7.5,
            )
    figure.supxlabel("Predicted class", fontsize=9)
    figure.supylabel("True class", fontsize=9)
    return figure


def _draw_confusion_matrix(axes: Axes, confusion_matrix: Floats, color: str) -> None:
    row_proportions = np.nan_to_num(curves.normalize_rows(confusion_matrix))
    colormap = LinearSegmentedColormap.from_list("", [(color, 0.04), (color, 0.55)])
    axes.pcolormesh(row_proportions, cmap=colormap, vmin=0, vmax=1, edgecolor="white", linewidth=1)
    axes.set(ylim=(len(confusion_matrix), 0), xticks=[], yticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(confusion_matrix) > _MAX_LABELED_CLASSES:
        return
    decimals = 0 if (confusion_matrix == confusion_matrix.round()).all() else 1
    font_size = 8 if len(confusion_matrix) <= 4 else 7
    for (row, column), count in np.ndenumerate(confusion_matrix):
        percentage_text = (
            f"\n{row_proportions[row, column]:.1%}" if len(confusion_matrix) == 2 else ""
        )
        cell_text = f"{count:,.{decimals}f}{percentage_text}"
        axes.text(column + 0.5, row + 0.5, cell_text, ha="center", va="center", fontsize=font_size)


def _get_predictions(run: Run, colors: CandidateColors) -> dict[str, Predictions]:
    return {name: run.get_candidate(name).predictions for name in colors}


def select_candidates_by_output(output: str, run: Run, colors: CandidateColors) -> CandidateColors:
    """Return the entries of `colors` whose predictions in `run` contain `output`.

    `output` is "classes" or "risks".
    """
    predictions_by_candidate = _get_predictions(run, colors)
    return {
        name: color
        for name, color in colors.items()
        if output in predictions_by_candidate[name].available_outputs
    }


def _require_output(output: str, run: Run, colors: CandidateColors) -> CandidateColors:
    if selected_colors := select_candidates_by_output(output, run, colors):
        return selected_colors
    raise InputError(
        "missing-outputs",
        t"this chart needs {output}, and there are none from {format_list(colors, 4)}.",
    )


def _draw_candidate_curves(
    axes: Axes,
    run: Run,
    colors: CandidateColors,
    compute_curve: Callable[[HeldOutSamples, Predictions], curves.Curve],
    **line_options: Any,
) -> dict[str, Any]:
    line_styles, lines_by_candidate = get_line_styles(colors), {}
    for candidate_name, predictions in _get_predictions(run, colors).items():
        curve = compute_curve(run.cases, predictions)
        (lines_by_candidate[candidate_name],) = axes.plot(
            curve.x, curve.y, **line_styles[candidate_name], **line_options
        )
    return lines_by_candidate


# Resampling shifts the predicted labels, which ROC AUC would not show.
DEFAULT_METRIC = "balanced_accuracy"
_MAX_ROWS = 15
_MAX_HEAT_MAP_COLUMNS = 8
_MAX_HEAT_MAP_ROWS = 25


@apply_style()
def plot_learning_curves(run: Run, colors: CandidateColors) -> Figure:
    curves_by_name = {
        candidate.name: candidate.learning_curve
        for candidate in run.candidates
        if candidate.learning_curve
    }
    if not curves_by_name:
        raise InputError(
            "no-learning-curves",
            t"this run has no learning curves. Run it again with {Option('probes', True)}.",
        )
    figure, axes = create_axes(xscale="log", xlabel="Training rows", ylabel="Held-out ROC AUC")
    lines_by_candidate = {}
    for candidate_name, style in get_line_styles(colors).items():
        train_sizes, auc_scores = (
            curves_by_name[candidate_name].sizes,
            curves_by_name[candidate_name].roc_auc,
        )
        (lines_by_candidate[candidate_name],) = axes.plot(
            train_sizes, auc_scores, marker="o", markersize=3.5, **style
        )
    axes.set_xticks(train_sizes, [f"{size:,.0f}" for size in train_sizes])
    axes.minorticks_off()
    axes.grid(axis="y")
    add_legend(figure, lines_by_candidate)
    return figure


@apply_style()
def plot_resampler_heat_map(run: Run, criterion: str = DEFAULT_METRIC) -> Figure:
    """Return a heat map of `criterion` in `run`, by model and resampler.

    Only the rows and columns with the best values of `criterion` are shown.
    """
    grid = run.pivot_by_resampler(criterion).T
    if grid.shape[1] > max(grid.shape[0], _MAX_HEAT_MAP_COLUMNS):
        grid = grid.T
    grid = _select_best_rows(
        _select_best_rows(grid, _MAX_HEAT_MAP_ROWS, criterion).T, _MAX_HEAT_MAP_COLUMNS, criterion
    ).T
    figure, axes = create_row_axes(
        list(grid.index), margin_height=1.1, row_height=0.36 if len(grid) < 9 else 0.24
    )
    scores = _orient_scores(grid, criterion).to_numpy()
    min_score, max_score = np.nanmin(scores), np.nanmax(scores)
    column_indices, row_indices = (np.arange(size) for size in grid.shape[::-1])
    # The darkest shades are unused, because text on them would be illegible.
    color_limits = {"vmin": min_score, "vmax": min_score + 1.6 * (max_score - min_score) + 1e-12}
    axes.pcolormesh(
        column_indices,
        row_indices,
        scores,
        cmap=SEQUENTIAL_COLORMAP,
        edgecolor="white",
        **color_limits,
    )
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        cell_text = format_criterion_value(criterion, value, is_measured=True)
        font_weight = "bold" if scores[row, column] == max_score else "normal"
        axes.text(column, row, cell_text, ha="center", va="center", fontsize=8, weight=font_weight)
    tick_labels = format_labels(grid.columns, 16)
    is_rotated = sum(map(len, tick_labels)) > 36
    axes.set_xticks(
        column_indices,
        tick_labels,
        rotation=40 if is_rotated else 0,
        ha="right" if is_rotated else "center",
    )
    axes.set(xlim=(-0.5, len(column_indices) - 0.5), title=get_criterion_title(criterion))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


@apply_style()
def plot_times(run: Run, ranked_names: list[str], colors: CandidateColors) -> Figure:
    titles_by_criterion = {"fit_time": "Training, per fit", "predict_time": "Scoring 1,000 rows"}
    timings = run.matrix.reindex(
        ranked_names[:_MAX_ROWS], columns=list(titles_by_criterion)
    ).dropna(subset="fit_time")
    if timings.empty:
        raise InputError(
            "no-timings", t"these predictions were made elsewhere, so nothing was timed."
        )
    figure = create_figure(FIGURE_WIDTH, 1.0 + compute_rows_height(list(timings.index)))
    marker_colors = [colors.get(name, NEUTRAL_COLOR) for name in timings.index]
    for axes, (name, title) in zip(
        figure.subplots(1, 2, sharey=True), titles_by_criterion.items(), strict=True
    ):
        seconds = timings[name].clip(lower=1e-6)
        axes.scatter(seconds, range(len(timings)), c=marker_colors, s=28)
        exponent_range = np.floor(np.log10(seconds.min())), np.floor(np.log10(seconds.max())) + 1
        axes.set(
            xscale="log",
            title=title,
            xlim=(0.7 * 10 ** exponent_range[0], 1.4 * 10 ** exponent_range[1]),
        )
        axes.xaxis.set_major_locator(LogLocator(numticks=4))
        axes.xaxis.set_major_formatter(
            lambda value, _: format_criterion_value("fit_time", value, is_measured=True)
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(axis="x", labelsize=8)
        axes.grid()
        set_row_labels(axes, list(timings.index), ranked_names)
    return figure


@apply_style()
def plot_importance(run: Run, candidate_name: str, color: str) -> Figure:
    importances = run.get_candidate(candidate_name).importance[:_MAX_ROWS]
    if not importances:
        raise InputError(
            "no-importance", t"this run measured no importance. Set importance = true in the study."
        )
    figure, axes = create_row_axes(
        [importance.feature for importance in importances], margin_height=1.1
    )
    standard_deviations = np.nan_to_num([importance.sd for importance in importances])
    error_bar_style = {"ecolor": TEXT_COLOR, "elinewidth": 0.8}
    mean_importances = [importance.mean for importance in importances]
    axes.barh(
        range(len(importances)),
        mean_importances,
        0.62,
        xerr=standard_deviations,
        color=color,
        error_kw=error_bar_style,
    )
    axes.set(
        title=format_label(candidate_name, 44), xlabel="ROC AUC lost when the feature is shuffled"
    )
    axes.grid(axis="x")
    return figure


@apply_style()
def plot_sweep(run: Run, colors: CandidateColors, criterion: str = DEFAULT_METRIC) -> Figure:
    if not run.sweep:
        raise InputError("no-sweep", t"this run has no ratio sweep. Set sweep = true in the study.")
    figure, axes = create_axes(ylabel=get_criterion_title(criterion))
    lines_by_candidate = {}
    for candidate_name, style in get_line_styles(colors).items():
        points = sorted(
            (point.ratio, point.metrics[criterion])
            for point in run.sweep
            if point.candidate == candidate_name
        )
        ratios, metric_values = np.reshape(points, (-1, 2)).T
        (lines_by_candidate[candidate_name],) = axes.plot(
            ratios, metric_values, marker="o", markersize=3.5, **style
        )
    axes.set_xlabel("Minority class size, relative to the majority class")
    axes.set_xticks(sorted({point.ratio for point in run.sweep}))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")
    add_legend(figure, lines_by_candidate)
    return figure


def _orient_scores(grid: pd.DataFrame, criterion: str) -> pd.DataFrame:
    """Return the values of `criterion` in `grid`, transformed so that greater is better."""
    return KNOWN_CRITERIA[criterion].orient_values(grid)


def _select_best_rows(grid: pd.DataFrame, max_rows: int, criterion: str) -> pd.DataFrame:
    """Return the `max_rows` rows of `grid` with the highest row maximum.

    Values of `criterion` are first oriented so that greater is better. The row "none" is always
    included.
    """
    row_maxima = _orient_scores(grid, criterion).max(axis=1).mask(grid.index == "none", np.inf)
    return grid[grid.index.isin(row_maxima.nlargest(max_rows).index)]


@apply_style()
def plot_forest(
    panels: Mapping[str, pd.DataFrame],
    overall_values: Mapping[str, float],
    summary_row_count: int = 0,
) -> Figure:
    """Return a forest plot with a panel for each table in `panels`.

    The tables share an index and have the columns `estimate`, `low` and `high`. The last
    `summary_row_count` rows of each table are summaries. `overall_values` contains each panel's
    reference value.
    """
    row_labels = next(iter(panels.values())).index
    row_positions = np.arange(len(row_labels))
    figure = create_figure(7, 1.0 + 0.26 * len(row_positions))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    colors = [
        get_color(0) if row < len(row_positions) - summary_row_count else TEXT_COLOR
        for row in row_positions
    ]
    for axes, (title, table) in zip(all_axes, panels.items(), strict=True):
        axes.axvline(overall_values[title], color=MUTED_COLOR, linewidth=0.8, linestyle="--")
        axes.hlines(row_positions, table["low"], table["high"], colors, linewidth=1.4)
        axes.scatter(table["estimate"], row_positions, s=18, c=colors, zorder=3)
        axes.set_title(format_label(title), loc="center")
        axes.grid(axis="y", color=GRID_COLOR, linewidth=0.5)
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    all_axes[0].set_yticks(row_positions, format_labels(list(row_labels), 40))
    all_axes[0].set_ylim(len(row_positions) - 0.5, -0.5)
    return figure
