"""Terminal rendering of a dataset's profile and audit errors."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcdm_bc.arrays import Ints
from mcdm_bc.data import Dataset, FeatureProfile, Profile
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.presentation.formatting import (
    UNDEFINED_PLACEHOLDER,
    format_cell,
    format_numbers,
    format_p_value,
    sanitize_text,
)
from mcdm_bc.presentation.terminal import create_table, make_text, render_columns, render_frame
from mcdm_bc.statistics.intervals import ASSUMED_NAGELKERKE_R2

_MAX_ROWS = 50
_MAX_DISPLAYED_LEVELS = 6
_MAX_VALUES_WIDTH = 32
_MAX_HISTOGRAM_CLASSES = 6
_SPARKLINE_CHARACTERS = " ▁▂▃▄▅▆▇█"
_DIRECTION_ARROWS = {"higher": "↑", "lower": "↓", None: " "}


def render_profile(profile: Profile) -> list[RenderableType]:
    """Return the output of the `inspect` command for `profile`, without audit errors."""
    renderables: list[RenderableType] = [
        _render_summary(profile),
        "",
        _render_features(profile),
        _render_legend(profile),
    ]
    if not profile.correlated_pairs.empty:
        caveat = "The p-values take rows as independent, and ignore that these pairs were picked."
        renderables += [
            "",
            _render_correlations(profile.correlated_pairs),
            make_text(caveat, "dim"),
        ]
    if profile.dataset.dropped:
        renderables += ["", _render_dropped_columns(profile)]
    return renderables


def render_audit_errors(dataset: Dataset) -> list[RenderableType]:
    if not dataset.stops:
        return ["", make_text("Nothing in this table would stop a run.", "green")]
    grid = Table.grid(padding=(0, 1))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for error_number, error in enumerate(dataset.stops[:_MAX_ROWS], 1):
        reason = sanitize_text(error.reason)
        if not reason.partition(",")[0].endswith(dataset.name):  # a file name keeps its case
            reason = reason[:1].upper() + reason[1:]
        grid.add_row(f"{error_number}.", make_text(reason))
    if len(dataset.stops) > _MAX_ROWS:
        grid.add_row("", f"{len(dataset.stops) - _MAX_ROWS:,} more; --format json gives them all.")
    if not dataset.has_outcome:
        grid.add_row(
            "", make_text("The checks that need the outcome will follow once it is.", "dim")
        )
    return ["", make_text("A run would stop until this is settled:", "bold red"), grid]


def _render_summary(profile: Profile) -> Table:
    dataset = profile.dataset
    sample_count, min_class_count = len(dataset.y), min(dataset.class_counts.values())
    class_lines = [
        make_text(f"{name}: {count:,} ({count / sample_count:.1%})").append(
            ", the positive class" if name == dataset.positive else "", "bold"
        )
        for name, count in dataset.class_counts.items()
    ]
    numeric_count = sum(feature.kind == "numeric" for feature in profile.features)
    events_per_parameter = profile.events_per_parameter
    texts_by_label = {
        "Data": make_text(dataset.name, "bold").append(f", {sample_count:,} cases"),
        "Features": make_text(
            f"{numeric_count:,} numeric, {len(profile.features) - numeric_count:,} categorical"
        ),
        "Outcome": make_text(dataset.target),
        "Classes": Text("\n").join(class_lines),
        "Imbalance": make_text(f"{profile.imbalance_ratio:,.2f} to 1, {profile.imbalance_degree}"),
        "Events": make_text(
            f"{events_per_parameter:,.{1 if events_per_parameter >= 1 else 3}f} per parameter "
            f"({min_class_count:,} in the rarest class, "
            f"{pluralize(profile.parameter_count, 'parameter')})"
        ),
    }
    if not dataset.has_outcome:
        texts_by_label = {
            "Data": texts_by_label["Data"],
            "Features": texts_by_label["Features"],
            "Outcome": make_text("not settled"),
        }
    if profile.sample_sizes:
        texts_by_label["Needed"] = _render_required_sample_size(profile)
    if dataset.groups is not None:
        texts_by_label["Groups"] = make_text(
            f"{dataset.groups.max() + 1:,}, by {dataset.grouped_by}"
        )
    if dataset.credit:
        texts_by_label["Credit"] = make_text(dataset.credit)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in texts_by_label.items():
        grid.add_row(name, value)
    return grid


def _render_required_sample_size(profile: Profile) -> Text:
    dataset, sample_sizes = profile.dataset, profile.sample_sizes
    sample_count, min_size = len(dataset.y), sample_sizes[None].minimum
    line = make_text(f"{min_size:,} cases by Riley's criteria: ")
    if sample_count < min_size:
        line.append(f"{min_size - sample_count:,} short", "bold yellow")
    elif dataset.groups is not None and dataset.groups.max() + 1 < min_size:
        line.append("enough rows, but too few groups", "bold yellow")
    else:
        line.append("enough", "green")
    sizes_by_auc_text = ", ".join(
        f"{size.minimum:,} for {auc}" for auc, size in sample_sizes.items() if auc
    )
    return line.append(
        f"\nThat is for a regression with a Nagelkerke R² of {ASSUMED_NAGELKERKE_R2}."
        f"\nBy expected AUC: {sizes_by_auc_text}.",
        "dim",
    )


def _render_features(profile: Profile) -> Table:
    classes = profile.dataset.classes
    table = create_table()
    table.add_column("Feature", overflow="fold")
    table.add_column("Values", max_width=_MAX_VALUES_WIDTH, overflow="fold")
    for header in ("Missing", "Outliers", "AUC "):
        table.add_column(header, justify="right", no_wrap=True)
    for header in classes if len(classes) <= 2 else ("Class", "Shape"):
        table.add_column(make_text(header), max_width=10, overflow="fold")
    for feature in profile.select_top_features(_MAX_ROWS):
        table.add_row(
            make_text(feature.name, "bold red" if feature.name in profile.dataset.leaks else ""),
            make_text(_format_values(feature, profile.dataset)),
            f"{feature.missing:,}",
            UNDEFINED_PLACEHOLDER if feature.outliers is None else f"{feature.outliers:,}",
            format_cell(feature.auc, 2) + _DIRECTION_ARROWS[feature.direction],
            *_render_histograms(feature, classes),
        )
    return table


def _format_values(feature: FeatureProfile, dataset: Dataset) -> str:
    """Return the range of a numeric `feature`, or the first levels of a categorical one.

    The levels come from `dataset.schema`. If the levels are stored as hashes, only the level count
    is returned.
    """
    if feature.kind == "numeric":
        return f"{feature.min:g} to {feature.max:g}" if feature.distinct else UNDEFINED_PLACEHOLDER
    count_text = pluralize(feature.distinct, "level")
    (encoding,) = (
        input_encoding
        for input_encoding in dataset.schema.inputs
        if input_encoding.name == feature.name
    )
    if encoding.dtype == "digests":
        return count_text
    return f"{count_text}: {format_list(encoding.levels, _MAX_DISPLAYED_LEVELS)}"


def _render_histograms(feature: FeatureProfile, classes: tuple[str, ...]) -> list[Text]:
    sparklines = [
        Text(_format_sparkline(bin_counts), "yellow" if class_code % 2 else "blue", no_wrap=True)
        for class_code, bin_counts in enumerate(feature.histogram[:_MAX_HISTOGRAM_CLASSES])
    ]
    if len(classes) <= 2:
        return sparklines
    class_labels = [make_text(class_label) for class_label in classes[:_MAX_HISTOGRAM_CLASSES]]
    for class_label in class_labels:
        class_label.truncate(10, overflow="ellipsis")
    return [Text("\n").join(class_labels), Text("\n").join(sparklines)]


def _format_sparkline(bin_counts: Ints) -> str:
    heights = np.ceil(
        bin_counts / bin_counts.max(initial=1) * (len(_SPARKLINE_CHARACTERS) - 1)
    ).astype(int)
    return "".join(_SPARKLINE_CHARACTERS[height] for height in heights)


def _render_legend(profile: Profile) -> Text:
    dataset = profile.dataset
    reference_class = "the positive class" if dataset.positive else f"class {dataset.classes[-1]}"
    legend = (
        "AUC is of the feature alone"
        + (
            f"; ↑ means higher in {reference_class}. "
            if len(dataset.classes) == 2
            else ", averaged over classes. "
        )
        + "Each class's bars run from low to high values, or over the most frequent levels."
    )
    if not dataset.has_outcome:
        legend = "The bars run from low to high values, or over the most frequent levels."
    if len(profile.features) > _MAX_ROWS:
        legend += (
            f" These are the {_MAX_ROWS} of {len(profile.features):,} features with the highest "
            "AUC; --format csv gives them all."
        )
    return make_text(legend, "dim")


def _render_correlations(feature_pairs: pd.DataFrame) -> Table:
    columns: list[tuple[str, Iterable[object]]] = [
        ("Most correlated", feature_pairs.a),
        ("With", feature_pairs.b),
    ]
    for method in "pearson", "spearman":
        columns.append((method.capitalize(), format_numbers(feature_pairs[method])))
        columns.append(("p", map(format_p_value, feature_pairs[f"{method}_p"])))
    return render_columns(columns, ["With"], padding=1)


def _render_dropped_columns(profile: Profile) -> Table:
    rows = [(name, sanitize_text(reason)) for name, reason in profile.dataset.dropped.items()]
    if (omitted_count := len(rows) - _MAX_ROWS) > 0:
        rows[_MAX_ROWS:] = [(f"{omitted_count:,} more", "--format json gives them all")]
    return render_frame(pd.DataFrame(rows, columns=["Dropped", "Why (--keep restores a column)"]))
