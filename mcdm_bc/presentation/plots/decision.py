"""Plots of a ranking: contributions, outranking, robustness, the GAIA plane and mean ranks."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import Bbox

from mcdm_bc.decision import Ranking
from mcdm_bc.decision.analysis import Acceptability, GaiaPlane
from mcdm_bc.presentation.formatting import format_weights_title, get_criterion_title
from mcdm_bc.presentation.plots.style import (
    COLOR_PALETTE,
    GRID_COLOR,
    MUTED_COLOR,
    NEUTRAL_COLOR,
    SEQUENTIAL_COLORMAP,
    TEXT_COLOR,
    add_legend,
    apply_style,
    assign_candidate_colors,
    assign_criterion_colors,
    create_axes,
    create_row_axes,
    format_labels,
    get_color,
    get_row_colors,
)

_MAX_ROWS = 15
_MAX_RANKS = 12
_MAX_CRITERIA = 12  # the number of distinguishable colors
_MAX_INTERVALS = 25


def format_caption(description: str, ranking: Ranking, max_rows: int = _MAX_ROWS) -> str:
    """Return `description` followed by the name of the weights of `ranking`.

    The caption also reports any truncation to `max_rows` rows.
    """
    alternative_count = len(ranking.alternatives)
    truncation_note = (
        f" The first {max_rows} of {alternative_count:,} are shown."
        if alternative_count > max_rows
        else ""
    )
    return f"{description}{truncation_note} Weights: {format_weights_title(ranking)}."


@apply_style()
def plot_rainbow(contributions: pd.DataFrame, ranking: Ranking) -> Figure:
    """Return a stacked bar chart of `contributions`, with colors from `ranking`.

    Criteria other than the `_MAX_CRITERIA` largest contributors are aggregated.
    """
    top_rows, colors = contributions.iloc[:_MAX_ROWS], assign_criterion_colors(ranking)
    largest_criteria = top_rows.abs().sum().nlargest(_MAX_CRITERIA).index
    name_color_pairs = zip(
        (name for name in top_rows if name in largest_criteria), colors.values(), strict=False
    )
    segments = [
        (get_criterion_title(name, ranking.labels), top_rows[name], color)
        for name, color in name_color_pairs
    ]
    if len(other_criteria := top_rows.columns.difference(largest_criteria)):
        segments.append(
            (f"{len(other_criteria):,} others", top_rows[other_criteria].sum(axis=1), NEUTRAL_COLOR)
        )
    figure, axes = create_row_axes(
        list(top_rows.index),
        margin_height=1.2,
        row_height=0.27,
        context_names=contributions.index,
    )
    row_positions, legend_handles = np.arange(len(top_rows)), dict[str, object]()
    positive_sums, negative_sums = np.zeros((2, len(top_rows)))
    for name, segment_values, color in segments:
        bar_starts = np.where(segment_values < 0, negative_sums, positive_sums)
        legend_handles[name] = axes.barh(
            row_positions, segment_values, 0.7, bar_starts, color=color, ec="white", lw=0.4
        )
        positive_sums, negative_sums = (
            positive_sums + segment_values.clip(lower=0),
            negative_sums + segment_values.clip(upper=0),
        )
    (legend_handles["Net flow φ"],) = axes.plot(
        positive_sums + negative_sums, row_positions, "D", ms=4.5, mfc="white", mec=TEXT_COLOR
    )
    axes.axvline(0, color=TEXT_COLOR, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_xlabel("Contribution to the net flow φ")
    add_legend(figure, legend_handles)
    return figure


@apply_style()
def plot_network(edges: Iterable[tuple[str, str]], ranking: Ranking) -> Figure:
    top_flows = ranking.flows.iloc[:_MAX_ROWS]
    figure, axes = create_row_axes(
        list(top_flows.index), margin_height=0.6, row_height=0.3, context_names=ranking.alternatives
    )
    # The x offset is the rank by φ+ minus the rank by φ−, so it is 0 where they agree.
    x_offsets = (-top_flows["phi_plus"]).round(12).rank() - top_flows["phi_minus"].round(12).rank()
    coordinates = {str(name): (x, row) for row, (name, x) in enumerate(x_offsets.items())}
    arrow_style = {
        "arrowstyle": "-|>",
        "color": MUTED_COLOR,
        "shrinkA": 4,
        "shrinkB": 4,
        "linewidth": 0.9,
    }
    for source_name, target_name in edges:
        if source_name in coordinates and target_name in coordinates:
            axes.annotate(
                "", coordinates[target_name], coordinates[source_name], arrowprops=arrow_style
            )
    axes.scatter(x_offsets, range(len(top_flows)), c=get_row_colors(top_flows), s=55, zorder=4)
    half_width = max(np.abs(x_offsets).max(), 1) * 1.25
    axes.set_xlim(-half_width, half_width)
    axes.set_xticks(
        [-0.6 * half_width, 0.6 * half_width], ["← better placed by φ+", "better placed by φ− →"]
    )
    axes.tick_params(axis="x", length=0, labelsize=8)
    axes.spines["bottom"].set_visible(False)
    axes.grid(axis="y", linestyle=":")
    return figure


@apply_style()
def plot_stability(intervals: pd.DataFrame, context_names: Iterable[object] = ()) -> Figure:
    top_intervals = intervals[
        intervals.index.isin(intervals["weight"].nlargest(_MAX_INTERVALS).index)
    ]
    figure, axes = create_row_axes(
        [get_criterion_title(name) for name in top_intervals.index], 1.1, 0.3
    )
    row_positions, legend_handles = np.arange(len(top_intervals)), dict[str, object]()
    axes.barh(row_positions, 1, 0.66, color="#F4F4F4")
    for prefix, legend_label, alpha in ("winner", "Same winner", 0.3), ("order", "Same order", 1):
        low, high = top_intervals[f"{prefix}_low"], top_intervals[f"{prefix}_high"]
        legend_handles[legend_label] = axes.barh(
            row_positions, high - low, 0.66, low, color=COLOR_PALETTE[0], alpha=alpha
        )
    (legend_handles["Weight now"],) = axes.plot(
        top_intervals["weight"],
        row_positions,
        "D",
        ms=4,
        mfc="white",
        mec=TEXT_COLOR,
        clip_on=False,
        zorder=4,
    )
    _label_alternative_winners(axes, top_intervals, context_names)
    axes.set(xlim=(0, 1), xlabel="Normalised weight")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, legend_handles)
    return figure


@apply_style()
def plot_acceptability(acceptability: Acceptability) -> Figure:
    top_rows = acceptability.ranks.iloc[:_MAX_ROWS, :_MAX_RANKS]
    figure, axes = create_row_axes(
        list(top_rows.index), 1.05, 0.27, context_names=acceptability.first_place.index
    )
    ranks, row_positions = top_rows.columns.to_numpy(), np.arange(len(top_rows))
    axes.pcolormesh(
        ranks, row_positions, top_rows, cmap=SEQUENTIAL_COLORMAP, vmin=0, vmax=1, edgecolor="white"
    )
    for (row, column), proportion in np.ndenumerate(top_rows.to_numpy()):
        if proportion >= 0.005:
            percentage_text = ">99" if 0.995 <= proportion < 1 else f"{100 * proportion:.0f}"
            text_color = "white" if proportion > 0.7 else TEXT_COLOR
            axes.text(
                column + 1,
                row,
                percentage_text,
                ha="center",
                va="center",
                fontsize=8,
                color=text_color,
            )
    sampling_by_input = {
        "weights": acceptability.weights,
        acceptability.values: acceptability.values,
    }
    random_inputs = " and ".join(
        input_name for input_name, sampling in sampling_by_input.items() if sampling != "fixed"
    )
    axes.set_xlabel(
        f"Rank (% of iterations,\nsampling the {random_inputs})"
        if random_inputs
        else "Rank (no uncertain inputs)"
    )
    axes.set(xticks=ranks, xlim=(0.5, len(ranks) + 0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


@apply_style()
def plot_fuzzy_flows(ranges: pd.DataFrame) -> Figure:
    top_ranges = ranges.iloc[:_MAX_ROWS]
    figure, axes = create_row_axes(
        list(top_ranges.index), row_height=0.27, context_names=ranges.index
    )
    row_positions, row_colors = np.arange(len(top_ranges)), get_row_colors(top_ranges)
    axes.axvline(0, color=GRID_COLOR, zorder=0)
    axes.hlines(row_positions, top_ranges["low"], top_ranges["high"], row_colors, linewidth=2)
    axes.scatter(top_ranges["phi"], row_positions, c=row_colors, s=30, zorder=3)
    axes.set_xlabel("Net flow φ")
    return figure


def _label_alternative_winners(
    axes: Axes, intervals: pd.DataFrame, context_names: Iterable[object]
) -> None:
    """Label each row of `axes` with the winners below and above the stability interval.

    `intervals` gives the winners at lower and higher weights. The abbreviated names are
    distinguishable from `context_names`.
    """
    winners = pd.concat([intervals["wins_below"], intervals["wins_above"]]).dropna()
    short_labels = dict(
        zip(winners, format_labels(winners, 24, context_names=context_names), strict=True)
    )

    def format_winners(*winner_names: object) -> str:
        arrow_name_pairs = zip("↓↑", winner_names, strict=True)
        return "\n".join(
            f"{arrow} {short_labels[name]}"
            for arrow, name in arrow_name_pairs
            if isinstance(name, str)
        )

    tick_labels = list(
        map(format_winners, intervals["wins_below"], intervals["wins_above"], strict=True)
    )
    right_axis = axes.secondary_yaxis("right")
    right_axis.set_ticks(range(len(tick_labels)), tick_labels, fontsize=7.5, linespacing=1)
    right_axis.tick_params(length=0)
    right_axis.spines[:].set_visible(False)


MAX_GAIA_POINTS = 300
_MAX_LABELED_POINTS = 10
_MAX_CRITERION_AXES = 12
_MIN_AXIS_FRACTION = 0.05  # of the longest axis; shorter axes have no readable direction
# Candidate label offsets as (distance in points, angle in radians), nearest first.
_LABEL_OFFSETS = [
    (distance, step * math.pi / 4)
    for distance in (4, 12, 21, 31)
    for step in (0, 1, -1, 2, -2, 3, -3, 4)
]


@apply_style()
def plot_gaia(plane: GaiaPlane, ranking: Ranking) -> Figure:
    """Plot the alternatives, criteria and decision axis of `plane`, the GAIA plane of `ranking`."""
    points = plane.alternatives.iloc[:MAX_GAIA_POINTS]
    axis_lengths = np.hypot(*plane.criteria.to_numpy().T)
    longest_indices = np.argsort(-axis_lengths)[:_MAX_CRITERION_AXES]
    criteria = plane.criteria.iloc[
        longest_indices[axis_lengths[longest_indices] > _MIN_AXIS_FRACTION * axis_lengths.max()]
    ]
    # Only the directions of the axes matter, so they are scaled to the extent of the points.
    radius = float(np.abs(points.to_numpy()).max()) or 1.0
    # Like each criterion's axis, the decision axis is the projection of a unit vector.
    decision_axis = np.array(plane.decision_axis) / np.linalg.norm(ranking.weights)
    scale = 0.9 * radius / (max(axis_lengths.max(), np.hypot(*decision_axis)) or 1.0)
    axis_endpoints, decision_axis = criteria * scale, decision_axis * scale

    figure, axes = create_axes(4.2)
    axes.spines[:].set_visible(True)
    axes.tick_params(labelsize=7.5)
    axes.axhline(0, color=GRID_COLOR, linewidth=0.8, zorder=0)
    axes.axvline(0, color=GRID_COLOR, linewidth=0.8, zorder=0)
    for u, v in axis_endpoints.to_numpy():
        axes.plot([0, u], [0, v], color="#A8A8A8", linewidth=0.8, marker="s", ms=2.5, markevery=[1])
    arrow_style = {"arrowstyle": "-|>", "lw": 1.6, "color": TEXT_COLOR, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (decision_axis[0], decision_axis[1]), (0, 0), arrowprops=arrow_style)
    row_colors, colors = get_row_colors(points), assign_candidate_colors(points.index)
    marker_sizes = [34 if index < _MAX_LABELED_POINTS else 8 for index in range(len(points))]
    axes.scatter(
        points["u"][::-1], points["v"][::-1], marker_sizes[::-1], row_colors[::-1], zorder=3, lw=0
    )
    axes.update_datalim([decision_axis])
    axes.margins(0.13, 0.08)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel="U", ylabel="V")
    if not math.isnan(plane.quality):
        u_ratio, v_ratio = plane.quality * plane.alternatives.var() / plane.alternatives.var().sum()
        axes.set_xlabel(f"U ({u_ratio:.1%} of the variance; with V, δ = {plane.quality:.1%})")
        axes.set_ylabel(f"V ({v_ratio:.1%} of the variance)")

    figure.draw_without_rendering()  # finalizes the layout, and so the marker positions
    labeled_points = points.iloc[:_MAX_LABELED_POINTS]
    marker_positions = axes.transData.transform(
        np.vstack([labeled_points, axis_endpoints, np.linspace(0, decision_axis, 12)])
    )
    occupied_boxes = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in marker_positions]
    _add_point_label(
        axes, "Decision axis π", tuple(decision_axis), occupied_boxes, TEXT_COLOR, "normal"
    )
    point_labels = format_labels(labeled_points.index, 16, 2, context_names=points.index)
    for label, (name, u, v) in zip(point_labels, labeled_points.itertuples(), strict=True):
        _add_point_label(
            axes, label, (u, v), occupied_boxes, colors.get(str(name), TEXT_COLOR), "normal"
        )
    criterion_titles = format_labels(
        (get_criterion_title(name, ranking.labels) for name in axis_endpoints.index), 14, 2
    )
    for label, (u, v) in zip(criterion_titles, axis_endpoints.to_numpy(), strict=True):
        _add_point_label(axes, label, (u, v), occupied_boxes, MUTED_COLOR, "italic")
    return figure


def _add_point_label(
    axes: Axes,
    label: str,
    point: tuple[float, float],
    occupied_boxes: list[Bbox],
    text_color: str,
    font_style: str,
) -> None:
    """Add `label` to `axes` at the nearest offset from `point` that avoids `occupied_boxes`.

    Offsets away from the origin are preferred. The label's bounding box is appended to
    `occupied_boxes`. The label is omitted if every offset overlaps. `text_color` and `font_style`
    are matplotlib text properties.
    """
    annotation = axes.annotate(
        label,
        point,
        (0, 0),
        textcoords="offset points",
        fontsize=7.5,
        color=text_color,
        style=font_style,
    )
    annotation.set_in_layout(False)
    # The width gets 10% of padding, for other fonts and resolutions.
    label_size, pixels_per_point = (
        np.multiply(annotation.get_window_extent().size, (1.1, 1)),
        axes.figure.dpi / 72,
    )
    center, outward_angle = axes.transData.transform(point), math.atan2(point[1], point[0])

    def get_label_box(offset: tuple[int, float]) -> Bbox:
        direction = np.array(
            [math.cos(outward_angle + offset[1]), math.sin(outward_angle + offset[1])]
        )
        corner = (
            center
            + direction * offset[0] * pixels_per_point
            + (direction / np.abs(direction).max() - 1) * label_size / 2
        )
        return Bbox([corner, corner + label_size])

    def compute_overlap_penalty(offset: tuple[int, float]) -> int:
        is_outside = not all(
            axes.bbox.contains(*corner) for corner in get_label_box(offset).get_points()
        )
        return get_label_box(offset).count_overlaps(occupied_boxes) + 10 * is_outside

    best_offset = min(_LABEL_OFFSETS, key=compute_overlap_penalty)
    # The first three texts are always kept: the decision axis, its label and the winner's label.
    if compute_overlap_penalty(best_offset) and len(axes.texts) > 3:
        annotation.remove()
        return
    occupied_boxes.append(get_label_box(best_offset))
    annotation.xyann = (occupied_boxes[-1].p0 + label_size / 2 - center) / pixels_per_point
    annotation.set(ha="center", va="center")
    if best_offset[0] > _LABEL_OFFSETS[0][0]:
        edge_point = axes.transData.inverted().transform(
            center.clip(occupied_boxes[-1].p0, occupied_boxes[-1].p1)
        )
        axes.plot(
            *zip(point, edge_point, strict=True),
            ":",
            color=text_color,
            lw=0.6,
            scalex=False,
            scaley=False,
        )


_MAX_MEAN_RANK_ROWS = 60


@apply_style()
def plot_mean_ranks(mean_ranks: pd.Series, verdicts: pd.Series) -> Figure:
    """Plot `mean_ranks`, best first, each marked with its entry in `verdicts`.

    A verdict is "better", "tied" or "worse". The row that has no verdict is the reference.
    """
    top_ranks = mean_ranks.sort_values(kind="stable").iloc[:_MAX_MEAN_RANK_ROWS]
    figure, axes = create_row_axes(list(top_ranks.index), margin_height=1.5, row_height=0.2)
    reference = verdicts.index[verdicts.isna()][0]
    styles_by_verdict = {
        "reference": (f"{reference} (reference)", "D", TEXT_COLOR, TEXT_COLOR),
        "better": ("Significantly better", "^", get_color(2), get_color(2)),
        "tied": ("Not significantly different", "o", get_color(0), get_color(0)),
        "worse": ("Significantly worse", "o", "white", MUTED_COLOR),
    }
    legend_handles, row_verdicts = {}, verdicts[top_ranks.index].fillna("reference").to_numpy()
    for verdict, (label, marker, fill_color, edge_color) in styles_by_verdict.items():
        if len(row_indices := np.flatnonzero(row_verdicts == verdict)):
            legend_handles[label] = axes.scatter(
                top_ranks.iloc[row_indices],
                row_indices,
                30,
                fill_color,
                marker=marker,
                ec=edge_color,
                gid=verdict,
            )
    for row, mean_rank in enumerate(top_ranks):
        axes.annotate(
            f"{mean_rank:.2f}",
            (mean_rank, row),
            (6, 0),
            textcoords="offset points",
            va="center",
            color=MUTED_COLOR,
        )
    rank_span = top_ranks.max() - 1
    axes.set_xlim(1 - 0.04 * rank_span, 1 + 1.16 * rank_span)
    truncation_note = (
        f"; the best {len(top_ranks)} are shown" if len(top_ranks) < len(mean_ranks) else ""
    )
    axes.set_xlabel(f"Mean rank among {len(mean_ranks):,} (1 is best{truncation_note})")
    add_legend(figure, legend_handles)
    return figure
