"""Plots of the flows of a ranking: the PROMETHEE diamond and walking weights."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import Affine2D

from mcdm_bc.decision import Ranking
from mcdm_bc.presentation.formatting import get_criterion_title
from mcdm_bc.presentation.plots.style import (
    FIGURE_WIDTH,
    GRID_COLOR,
    MUTED_COLOR,
    NEUTRAL_COLOR,
    TEXT_COLOR,
    add_legend,
    apply_style,
    assign_candidate_colors,
    create_axes,
    create_figure,
    format_labels,
    get_line_styles,
    get_row_colors,
)

MAX_PLOTTED_ALTERNATIVES = 15
MAX_WEIGHT_PANELS = 12


@apply_style()
def plot_diamond(flows: pd.DataFrame) -> Figure:
    """Plot φ+ against φ− of the top rows of `flows`, rotated so that the height is φ."""
    top_flows = flows.iloc[:MAX_PLOTTED_ALTERNATIVES]
    points = top_flows[["phi_plus", "phi_minus"]].to_numpy()
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5]).tick_values(0, points.max() or 1))
    axis_max, colors = ticks[-1], get_row_colors(top_flows)
    figure, axes = create_axes(3.5, aspect="equal", xlim=(-0.3, 2.3), ylim=(-1.12, 1.12))
    axes.set(xticks=[], yticks=[], frame_on=False, anchor="E")
    # Maps (φ+, φ−) to (φ+ + φ−, φ+ − φ−), in units of `axis_max`.
    rotation = Affine2D.from_values(1, 1, 1, -1, 0, 0).scale(1 / axis_max)
    transform = rotation + axes.transData
    for tick in ticks:
        color = GRID_COLOR if 0 < tick < axis_max else MUTED_COLOR
        axes.plot([tick, tick], [0, axis_max], color=color, lw=0.7, transform=transform)
        axes.plot([0, axis_max], [tick, tick], color=color, lw=0.7, transform=transform)
        for sign in (1, -1) if tick else (0,):
            position = (tick / axis_max - 0.04, sign * (tick / axis_max + 0.04))
            axes.text(*position, f"{tick:.3g}", ha="right", va="center", fontsize=7.5)
    for sign, axis_label in (1, "Positive flow φ⁺"), (-1, "Negative flow φ⁻"):
        axes.text(0.26, 0.74 * sign, axis_label, rotation=45 * sign, ha="center", va="center")
    label_heights = np.linspace(1, -1, len(points)) * min(len(points) / 7, 1)
    for (phi_plus, phi_minus), (x, y), label_height, color in zip(
        points, rotation.transform(points), label_heights, colors, strict=True
    ):
        cone_coordinates = [0, phi_plus, phi_plus], [phi_minus, phi_minus, axis_max]
        axes.plot(*cone_coordinates, color=color, lw=0.9, transform=transform, zorder=3)
        axes.plot([x, 2.03, 2.3], [y, y, label_height], ":", color=color, lw=0.7)
    axes.scatter(
        points[:, 0], points[:, 1], s=30, c=colors, transform=transform, zorder=4, clip_on=False
    )
    alternative_labels = format_labels(
        top_flows.index, 24, 2 if len(points) <= 10 else 1, flows.index
    )
    axes.set_yticks(label_heights, alternative_labels, fontsize=8)
    axes.tick_params(labelleft=False, labelright=True, length=0)
    return figure


@apply_style()
def plot_walking_weights(ranking: Ranking) -> Figure:
    """Plot the top net flows of `ranking` against each criterion's normalized weight."""
    weights = ranking.weights
    criterion_names = weights.index[weights.index.isin(weights.nlargest(MAX_WEIGHT_PANELS).index)]
    column_count = min(len(criterion_names), 2 if len(criterion_names) == 4 else 3)
    row_count = math.ceil(len(criterion_names) / column_count)
    figure = create_figure(FIGURE_WIDTH, 1.1 + 1.4 * row_count)
    flows = ranking.criterion_flows.iloc[:MAX_PLOTTED_ALTERNATIVES]
    line_styles = get_line_styles(assign_candidate_colors(flows.index))
    titles = [
        get_criterion_title(criterion_name, ranking.labels) for criterion_name in criterion_names
    ]
    titles = format_labels(titles, 54 // column_count, max_lines=2)
    # A net flow is linear in a weight, so its values at 0% and 100% determine its line.
    endpoint_flows_by_criterion = {}
    for criterion_name in criterion_names:
        other_weights = weights.mask(weights.index == criterion_name, 0)
        other_weights = other_weights / other_weights.sum() if other_weights.any() else weights
        endpoint_flows_by_criterion[criterion_name] = np.array(
            [flows @ other_weights, flows[criterion_name]]
        )
    y_limits = (
        np.min([*endpoint_flows_by_criterion.values()]) - 0.02,
        np.max([*endpoint_flows_by_criterion.values()]) + 0.02,
    )
    legend_handles = {}
    for panel_index, (criterion_name, title) in enumerate(
        zip(criterion_names, titles, strict=True)
    ):
        axes = figure.add_subplot(row_count, column_count, panel_index + 1)
        lines = axes.plot(
            [0, 1], endpoint_flows_by_criterion[criterion_name], color=NEUTRAL_COLOR, lw=0.5
        )
        for line, (alternative, line_style) in zip(lines, line_styles.items(), strict=False):
            line.set(**line_style)
            legend_handles[alternative] = line
        weight_line = axes.axvline(weights[criterion_name], color=TEXT_COLOR, lw=0.8, zorder=4)
        axes.set(xlim=(0, 1), ylim=y_limits, xticks=[0, 0.5, 1])
        axes.set_title(title, fontsize=8.5)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
        axes.tick_params(labelsize=7.5, labelleft=panel_index % column_count == 0)
        axes.set_ylabel("" if panel_index % column_count else "Net flow φ")
        axes.set_xlabel("Normalised weight" if panel_index // column_count == row_count - 1 else "")
    add_legend(figure, legend_handles | {"Current weight": weight_line})
    return figure
