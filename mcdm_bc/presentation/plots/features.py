"""Plots of features: distributions by class, correlations, and a saved model's effect curves."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mcdm_bc.data import HISTOGRAM_BIN_COUNT, FeatureProfile, Profile
from mcdm_bc.presentation.formatting import format_cell
from mcdm_bc.presentation.plots.style import (
    DIVERGING_COLORMAP,
    MUTED_COLOR,
    TEXT_COLOR,
    apply_style,
    create_figure,
    format_label,
    format_labels,
    get_color,
)
from mcdm_bc.presentation.summaries import MISSING_LABEL, EffectCurve

_MAX_PANELS = 30
_MAX_CORRELATION_FEATURES = 40
_MAX_VIOLIN_SAMPLES = 5_000  # per class, for the kernel density estimate


def iter_exploration_charts(profile: Profile) -> Iterator[tuple[str, Figure]]:
    """Yield (file stem, figure) for each chart that applies to the features of `profile`."""
    numeric_count = sum(feature.kind == "numeric" for feature in profile.features)
    if numeric_count:
        yield "violins", _plot_violins(profile)
    if numeric_count < len(profile.features):
        yield "levels", _plot_level_proportions(profile)
    if numeric_count > 1:
        yield "correlations", _plot_correlations(profile)


@apply_style()
def _plot_violins(profile: Profile) -> Figure:
    """Return violin plots of the numeric features of `profile`, by class.

    Each violin shows the median and quartiles.
    """
    dataset = profile.dataset
    figure, panels = _create_panels(profile, "numeric", "Numeric features by class", 5, (2.3, 1.9))
    for axes, feature in panels:
        for class_code in range(len(dataset.classes)):
            feature_values = dataset.X[feature.name][dataset.y == class_code].dropna()
            if not feature_values.empty:
                _draw_violin(axes, feature_values, class_code)
        axes.set(xticks=[], xlim=(-0.6, len(dataset.classes) - 0.4))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure


@apply_style()
def _plot_level_proportions(profile: Profile) -> Figure:
    """Return bar charts of the categorical features of `profile`, by class.

    Each bar is the proportion of a class at one of the feature's most frequent levels.
    """
    dataset = profile.dataset
    figure, panels = _create_panels(
        profile, "categorical", "Categorical features by class", 3, (3.8, 2.2)
    )
    bar_height = 0.8 / len(dataset.classes)
    for axes, feature in panels:
        column = dataset.X[feature.name]
        top_levels = column.value_counts().head(HISTOGRAM_BIN_COUNT).sort_index().index
        positions = np.arange(len(top_levels))
        for class_code in range(len(dataset.classes)):
            proportions = (
                column[dataset.y == class_code].value_counts(normalize=True)[top_levels].fillna(0)
            )
            axes.barh(
                positions - 0.4 + class_code * bar_height,
                proportions,
                bar_height,
                align="edge",
                color=get_color(class_code),
            )
        axes.set_yticks(positions, format_labels(top_levels, 26))
        axes.invert_yaxis()
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


@apply_style()
def _plot_correlations(profile: Profile) -> Figure:
    """Return a heat map of Pearson correlations of the numeric features of `profile`.

    The features are ordered by hierarchical clustering.
    """
    features = profile.select_top_features(_MAX_CORRELATION_FEATURES, "numeric")
    correlations = _reorder_by_clustering(
        profile.dataset.X[[feature.name for feature in features]].corr()
    )
    side_length = 4.5 + 0.17 * len(correlations)
    figure = create_figure(
        side_length + 1, side_length, _format_title(profile, "Pearson correlation", features)
    )
    axes = figure.subplots()
    image = axes.pcolormesh(
        correlations, cmap=DIVERGING_COLORMAP.with_extremes(bad="0.8"), vmin=-1, vmax=1
    )
    positions, tick_labels = (
        np.arange(len(correlations)) + 0.5,
        format_labels(correlations.columns, 26),
    )
    axes.set_xticks(positions, tick_labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(positions, tick_labels)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    if len(correlations) <= 12:
        for (row, column), correlation in np.ndenumerate(correlations.to_numpy()):
            text_color = "white" if abs(correlation) > 0.8 else TEXT_COLOR
            axes.text(
                column + 0.5,
                row + 0.5,
                format_cell(correlation, 2),
                ha="center",
                va="center",
                c=text_color,
                size=8,
            )
    figure.colorbar(image, shrink=0.6, ticks=[-1, -0.5, 0, 0.5, 1])
    return figure


def _create_panels(
    profile: Profile,
    feature_type: str,
    title: str,
    column_count: int,
    panel_size: tuple[float, float],
) -> tuple[Figure, list[tuple[Axes, FeatureProfile]]]:
    features = profile.select_top_features(_MAX_PANELS, feature_type)
    row_count = math.ceil(len(features) / column_count)
    column_count = math.ceil(len(features) / row_count)
    width, height = max(7, column_count * panel_size[0]), row_count * panel_size[1] + 1
    figure = create_figure(width, height, _format_title(profile, title, features))
    panels = [
        (figure.add_subplot(row_count, column_count, subplot_number), feature)
        for subplot_number, feature in enumerate(features, 1)
    ]
    feature_labels = format_labels((feature.name for feature in features), 24)
    for name, (axes, feature) in zip(feature_labels, panels, strict=True):
        axes.set_title(f"{name}\nAUC {format_cell(feature.auc, 2)}", size=9)
    class_counts = profile.dataset.class_counts
    figure.legend(
        [Patch(color=get_color(class_code)) for class_code in range(len(class_counts))],
        [
            f"{name} ({count:,})"
            for name, count in zip(format_labels(class_counts), class_counts.values(), strict=True)
        ],
        loc="outside lower center",
        ncols=min(len(class_counts), 5),
    )
    return figure, panels


def _format_title(profile: Profile, title: str, features: Sequence[FeatureProfile]) -> str:
    total_count = sum(feature.kind == features[0].kind for feature in profile.features)
    truncation_note = (
        f" (the {len(features)} of {total_count:,} with the highest AUC)"
        if len(features) < total_count
        else ""
    )
    return f"{profile.dataset.name}: {title}{truncation_note}"


def _draw_violin(axes: Axes, feature_values: pd.Series, class_code: int) -> None:
    subsample = feature_values.sample(min(len(feature_values), _MAX_VIOLIN_SAMPLES), random_state=0)
    if subsample.nunique() > 1:
        axes.violinplot(
            subsample.to_numpy(),
            [class_code],
            widths=0.85,
            showextrema=False,
            facecolor=(get_color(class_code), 0.75),
        )
    lower_quartile, median, upper_quartile = feature_values.quantile([0.25, 0.5, 0.75])
    axes.plot(
        [class_code, class_code],
        [lower_quartile, upper_quartile],
        color=TEXT_COLOR,
        linewidth=2,
        solid_capstyle="butt",
    )
    axes.plot(
        class_code, median, "o", markersize=4, markerfacecolor="white", markeredgecolor=TEXT_COLOR
    )


def _reorder_by_clustering(correlations: pd.DataFrame) -> pd.DataFrame:
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = 1 - correlations.abs().fillna(0).clip(upper=1).to_numpy()
    linkage_matrix = linkage(
        distances[np.triu_indices(len(correlations), 1)], "average", optimal_ordering=True
    )
    return correlations.iloc[leaves_list(linkage_matrix), leaves_list(linkage_matrix)]


_MAX_EFFECT_PANELS = 12
_MAX_EFFECT_LEVELS = 10
_MAX_EFFECT_COLUMNS = 3


@apply_style()
def plot_effects(
    curves: Sequence[EffectCurve], candidate: str, positive: str | None, are_exact: bool
) -> Figure:
    top_curves = curves[:_MAX_EFFECT_PANELS]
    column_count = min(max(len(top_curves), 2), _MAX_EFFECT_COLUMNS)
    row_count = max(math.ceil(len(top_curves) / column_count), 1)
    features_text = (
        f"the {len(top_curves)} strongest features"
        if len(curves) > len(top_curves)
        else "each feature"
    )
    figure = create_figure(
        3.1 * column_count, 2.4 * row_count + 0.5, f"{candidate}, by {features_text}"
    )
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for axes, curve in zip(panels, top_curves, strict=False):
        _draw_effect_curve(axes, curve)
        if are_exact:
            axes.axhline(0, color=MUTED_COLOR, linewidth=0.6)
    for axes in panels[len(top_curves) :]:
        axes.set_visible(False)
    class_suffix = f" of {format_label(positive, 20)}" if positive else ""
    figure.supylabel(
        f"Log-odds{class_suffix}, from the typical case"
        if are_exact
        else f"Mean risk{class_suffix}",
        size=9,
    )
    return figure


def _draw_effect_curve(axes: Axes, curve: EffectCurve) -> None:
    axes.set_title(
        format_label(curve.feature)
        + (f" (class {format_label(curve.class_name, 12)})" if curve.class_name else "")
    )
    axes.grid(axis="y")
    if curve.line_points is not None:
        axes.plot(
            *curve.line_points,
            color=get_color(0),
            marker="o" if len(curve.line_points[1]) < 10 else None,
        )
        axes.xaxis.set_major_locator(
            MaxNLocator(3 if curve.line_points[0].dtype.kind == "M" else 5)
        )
        if curve.value_labels[-1] == MISSING_LABEL:
            axes.axhline(curve.effects[-1], color=get_color(1), linestyle=":", label="if missing")
            axes.legend()
        return
    extreme_indices = np.argsort(-np.abs(curve.effects - np.median(curve.effects)), kind="stable")
    level_indices = np.sort(extreme_indices[:_MAX_EFFECT_LEVELS])
    axes.plot(curve.effects[level_indices], "o", color=get_color(0))
    tick_labels = [
        format_label(curve.value_labels[level_index], 16) for level_index in level_indices
    ]
    has_long_labels = max(map(len, tick_labels)) * len(tick_labels) > 30
    rotation, alignment = (35, "right") if has_long_labels else (0, "center")
    axes.set_xticks(
        range(len(level_indices)),
        tick_labels,
        rotation=rotation,
        ha=alignment,
        rotation_mode="anchor",
    )
    axes.set_xlim(-0.5, len(level_indices) - 0.5)
    if len(level_indices) < len(curve.value_labels):
        axes.set_xlabel(
            f"the most extreme {len(level_indices)} of {len(curve.value_labels):,} levels"
        )
