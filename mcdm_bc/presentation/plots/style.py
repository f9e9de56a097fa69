"""The style, colors, labels and layout that all charts share, and figure export.

Plot inside `apply_style()`, which is also a decorator, on a figure from `create_figure`. Pass user
text through `format_labels`. Figures are not registered with pyplot, so they do not need to be
closed and do not open a window.
"""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mcdm_bc.decision import Ranking
from mcdm_bc.io.files import AnyPath
from mcdm_bc.io.outputs import OutputKind, get_chart_paths, write_output
from mcdm_bc.presentation.formatting import abbreviate_names

# Okabe and Ito's palette for color-blind readers, then five of Paul Tol's muted colors.
COLOR_PALETTE = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442",
    "#332288", "#882255", "#999933", "#44AA99", "#117733",
)  # fmt: skip
TEXT_COLOR = "#222222"
MUTED_COLOR = "#767676"
GRID_COLOR = "#E4E4E4"
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list(
    "diverging", [COLOR_PALETTE[0], "#FAFAFA", COLOR_PALETTE[1]]
)
SEQUENTIAL_COLORMAP = LinearSegmentedColormap.from_list("sequential", ["#FAFAFA", COLOR_PALETTE[0]])

_RC_PARAMS: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.prop_cycle": cycler(color=COLOR_PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.titlesize": 12,
    "figure.titleweight": "bold",
    "font.size": 9,
    "grid.color": GRID_COLOR,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts
    "savefig.dpi": 300,
    "svg.fonttype": "none",  # SVG text elements are small, searchable and support any script
    "svg.hashsalt": "mcdm-bc",  # makes the SVG output deterministic
    "text.color": TEXT_COLOR,
    "xtick.color": MUTED_COLOR,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.color": MUTED_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
}
# The date is omitted to make the output deterministic.
_METADATA_BY_FORMAT = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": "mcdm-bc"},
}


class NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot."""

    def _repr_svg_(self) -> str:
        return to_svg(self)


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the package's matplotlib style, and restore the previous `rcParams` on exit."""
    with matplotlib.style.context(_RC_PARAMS, after_reset=True), warnings.catch_warnings():
        # The SVG keeps the text of glyphs that the bundled font lacks.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        yield


def create_figure(width: float, height: float, title: str | None = None) -> Figure:
    """Return an empty figure of `width` by `height` inches, with an optional `title`."""
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(format_label(title, 90), x=0.01, ha="left")
    return figure


def get_color(index: int) -> str:
    return COLOR_PALETTE[index % len(COLOR_PALETTE)]


def format_labels(
    names: Iterable[object],
    width: int = 32,
    max_lines: int = 1,
    context_names: Iterable[object] = (),
) -> list[str]:
    """Return `names` as distinct abbreviated labels, wrapped at `width` characters.

    The labels are abbreviated to fit about `max_lines` lines, and are distinguishable from
    `context_names`. Mathtext is escaped.
    """
    # Wrapping at word boundaries fills about three quarters of each further line.
    max_length = width + (max_lines - 1) * (width * 3 // 4)
    abbreviations = abbreviate_names(names, max_length, context_names)
    line_pattern = re.compile(rf".{{1,{width + 3}}}(?:(?<=[\s_+-])|$)|.{{{width}}}")
    wrapped_texts = (
        "\n".join(map(str.rstrip, line_pattern.findall(text))) for text in abbreviations
    )
    return [text.replace("$", r"\$") for text in wrapped_texts]


def format_label(text: object, max_length: int = 32) -> str:
    """Return `text` as a label abbreviated to `max_length` characters.

    Unlike with `format_labels`, the result is not guaranteed to differ from other labels.
    """
    return format_labels([text], max_length)[0]


@apply_style()
def to_svg(figure: Figure) -> str:
    return _render_figure(figure, "svg").decode()


@apply_style()
def save_figure(figure: Figure, directory: AnyPath, name: str, overwrite: bool) -> list[Path]:
    """Write `figure` to `directory` as `name`.svg, .pdf and .png, and return the paths.

    `directory` is created if missing. If `overwrite` is True, any existing file is replaced.
    """
    return [
        write_output(path, _render_figure(figure, path.suffix[1:]), OutputKind.CHART, overwrite)
        for path in get_chart_paths(directory, name)
    ]


def _render_figure(figure: Figure, file_format: str) -> bytes:
    """Return the bytes of `figure` in `file_format`.

    The layout is slower than drawing, so the layout engine runs only if `figure.stale` is True.
    """
    buffer, layout_engine = io.BytesIO(), figure.get_layout_engine()
    figure.set_layout_engine(layout_engine if figure.stale else None)
    try:
        figure.savefig(buffer, format=file_format, metadata=_METADATA_BY_FORMAT.get(file_format))
    finally:
        figure.set_layout_engine(layout_engine)
    figure.stale = False
    return buffer.getvalue()


# Colors by candidate name, in plotting order.
type CandidateColors = Mapping[str, str]

_MAX_COLORED_CANDIDATES = 5  # lower-ranked candidates get NEUTRAL_COLOR
NEUTRAL_COLOR = "#9A9A9A"
FIGURE_WIDTH = 4.9  # inches: half a printed page, or a full phone screen
_RESERVED_LEGEND_HEIGHT = 0.6  # inches of the height of a figure with a legend
# Yellow is excluded, because its contrast with white is too low for a line.
_CANDIDATE_PALETTE = tuple(color for color in COLOR_PALETTE if color != "#F0E442")
# Paul Tol's muted and light schemes, so that criteria and candidates differ in color.
_CRITERION_PALETTE = (
    "#332288", "#88CCEE", "#CC6677", "#DDCC77", "#117733", "#AA4499",
    "#44AA99", "#882255", "#BBCC33", "#EE8866", "#77AADD", "#FFAABB",
)  # fmt: skip
_DASH_PATTERNS = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.5, 1.2, 1.5)), (0, (3, 3)))


def assign_candidate_colors(
    ranked_names: Iterable[object], selected_names: Sequence[str] | None = None
) -> CandidateColors:
    """Assign colors to `selected_names`, which defaults to the top `ranked_names`.

    A top-ranked candidate has the same color with and without `selected_names`.
    """
    top_colors = dict(
        zip(map(str, ranked_names), _CANDIDATE_PALETTE[:_MAX_COLORED_CANDIDATES], strict=False)
    )
    if selected_names is None:
        return top_colors
    fallback_colors = cycle(_CANDIDATE_PALETTE[_MAX_COLORED_CANDIDATES:])
    return {name: top_colors.get(name) or next(fallback_colors) for name in selected_names}


def get_row_colors(ranked_frame: pd.DataFrame) -> list[str]:
    colors = assign_candidate_colors(ranked_frame.index)
    return [colors.get(str(name), NEUTRAL_COLOR) for name in ranked_frame.index]


def assign_criterion_colors(*rankings: Ranking) -> dict[str, str]:
    """Return a hex color for each criterion of `rankings`, keyed by criterion name.

    A criterion has the same color in all `rankings`. Colors are unique within a ranking until
    `_CRITERION_PALETTE` is exhausted.
    """
    colors_by_criterion: dict[str, str] = {}
    criteria_by_ranking = [list(ranking.weights.index) for ranking in rankings]
    for criterion_name in dict.fromkeys(chain(*criteria_by_ranking)):
        usage_counts = Counter(
            colors_by_criterion.get(other_name)
            for criterion_names in criteria_by_ranking
            if criterion_name in criterion_names
            for other_name in criterion_names
        )
        colors_by_criterion[criterion_name] = min(_CRITERION_PALETTE, key=usage_counts.__getitem__)
    return colors_by_criterion


def get_line_styles(colors: CandidateColors) -> dict[str, dict[str, Any]]:
    """Return the line properties of each candidate in `colors`.

    The first line is the thickest and is drawn on top. Dash patterns distinguish the lines in
    grayscale print.
    """
    return {
        name: {
            "color": color,
            "linestyle": _DASH_PATTERNS[index % len(_DASH_PATTERNS)],
            "linewidth": 1.3 if index else 2.0,
            "zorder": 3 - index / 100,
        }
        for index, (name, color) in enumerate(colors.items())
    }


def create_axes(height: float = 4.0, **axes_options: Any) -> tuple[Figure, Axes]:
    figure = create_figure(FIGURE_WIDTH, height)
    return figure, figure.add_subplot(**axes_options)


def create_row_axes(
    names: Sequence[object],
    margin_height: float = 0.9,
    row_height: float = 0.24,
    context_names: Iterable[object] = (),
) -> tuple[Figure, Axes]:
    """Return a figure and axes with a labeled row for each of `names`, top to bottom.

    `margin_height` is the height outside the rows, and `row_height` is the minimum height of a row,
    both in inches. The abbreviated labels are distinguishable from `context_names`.
    """
    figure, axes = create_axes(margin_height + compute_rows_height(names, row_height))
    set_row_labels(axes, names, context_names)
    return figure, axes


def compute_rows_height(names: Sequence[object], row_height: float = 0.24) -> float:
    """Return the total height in inches of the rows for `names`.

    `row_height` is the minimum height of a row, and is increased for wrapped labels.
    """
    line_count = max((text.count("\n") + 1 for text in _format_row_labels(names)), default=1)
    return max(row_height, 0.15 * line_count + 0.04) * max(len(names), 3)


def _format_row_labels(names: Sequence[object], context_names: Iterable[object] = ()) -> list[str]:
    return format_labels(names, 24, max_lines=2, context_names=context_names)


def set_row_labels(
    axes: Axes, names: Sequence[object], context_names: Iterable[object] = ()
) -> None:
    axes.set_yticks(range(len(names)), _format_row_labels(names, context_names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def add_legend(figure: Figure, handles: Mapping[str, Any], scores: pd.Series | None = None) -> None:
    """Add a legend of `handles` to `figure`, below the axes. A tall legend extends `figure`.

    Each of `scores` is appended to its label in parentheses. Labels are passed explicitly, because
    matplotlib skips labels that start with an underscore.
    """
    legend_labels = format_labels(handles, 56, max_lines=2)
    if scores is not None:
        legend_labels = [
            f"{label} ({scores[name]:.3f})"
            for label, name in zip(legend_labels, handles, strict=True)
        ]
    max_length = max(map(len, legend_labels))
    column_count = 3 if max_length <= 17 else 2 if max_length <= 27 else 1
    legend = figure.legend(
        list(handles.values()),
        legend_labels,
        loc="outside lower center",
        ncols=column_count,
        columnspacing=1.2,
        fontsize=8.5,
    )
    excess_height = legend.get_window_extent().height / figure.dpi - _RESERVED_LEGEND_HEIGHT
    figure.set_figheight(figure.get_figheight() + max(excess_height, 0))
