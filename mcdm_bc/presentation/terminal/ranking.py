"""Terminal rendering of a ranking: its heading, its table and its rainbow chart."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from string import ascii_letters

import numpy as np
import pandas as pd
from rich.cells import cell_len
from rich.columns import Columns
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcdm_bc.decision import Ranking
from mcdm_bc.decision.analysis import Acceptability, ConfidenceSet
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.presentation.confidence_set import describe_confidence_set
from mcdm_bc.presentation.export import select_top_rows
from mcdm_bc.presentation.formatting import (
    format_column,
    format_numbers,
    format_percent,
    format_proportion,
    get_short_label,
    lowercase_first_letter,
    sanitize_text,
    sort_criteria_by_weight,
)
from mcdm_bc.presentation.summaries import (
    describe_null_model,
    describe_threshold_rules,
    describe_validation,
    group_candidates_by_rule,
)
from mcdm_bc.presentation.terminal import (
    create_table,
    join_blocks,
    make_text,
    measure_longest_word,
    render_columns,
    render_omitted_count,
)
from mcdm_bc.runs import Run, SourcedRanking

DEFAULT_MAX_ROWS = 200  # the row limit if `max_rows` is None
_MAX_LIST_LINES = 30
_BAR_HALF_WIDTH = 5  # characters on each side of zero
_MIN_NAME_WIDTH = 12
_MIN_SCORE_COLUMNS = 2
_UNIT_SUFFIXES = {  # of a run's measurements
    "predict_time": "/1,000 rows",
    "latency": "/row",
    "samples_needed": " (rows)",
    "scaling_impact": " (ΔAUC)",
    "tuning_impact": " (ΔAUC)",
}


def render_ranking(
    ranking: SourcedRanking, width: int, max_rows: int | None, acceptability: Acceptability | None
) -> list[RenderableType]:
    """Return the heading, table, footnotes and excluded alternatives of `ranking`.

    `width` is the available width in characters. `max_rows` is the maximum rank shown, and None
    shows `DEFAULT_MAX_ROWS` rows. `acceptability`, if given, adds the confidence set.
    """
    top_flows = (
        select_top_rows(ranking.flows, max_rows)
        if max_rows
        else ranking.flows.iloc[:DEFAULT_MAX_ROWS]
    )
    confidence_set = acceptability.confidence_set if acceptability else None
    table = _render_ranking_table(ranking, top_flows, width, confidence_set)
    footnotes = [
        *render_omitted_count(len(ranking.flows) - len(top_flows)),
        *_render_confidence_set_summary(ranking, confidence_set),
    ]
    if run := ranking.matrix.run:
        footnotes += _render_null_model(ranking, run)
    legend = render_legend(get_term_definitions(ranking, top_flows.index, acceptability))
    return join_blocks(
        render_heading(ranking), [table], footnotes, legend, render_exclusions(ranking.excluded)
    )


def render_heading(ranking: SourcedRanking) -> list[Text]:
    """Return the lines that name the data source, validation and weights of `ranking`."""
    overrides_text = format_list(
        list(dict.fromkeys(spec.name for spec in ranking.criteria_config.overrides)), 4
    )
    description = f", changed for {overrides_text}" if overrides_text else ""
    if ranking.criteria_config.description and not overrides_text:
        description = f". {ranking.criteria_config.description}"
    weights_line = Text.assemble(
        "Weights: ", make_text(ranking.name, "bold"), make_text(description)
    )
    provenance = ranking.criteria_config.provenance
    override_clause = f"; overridden for {overrides_text} by --weight" if overrides_text else ""
    return [
        render_source_line(ranking),
        *render_validation_lines(ranking.matrix.run),
        *_render_dataset_lines(ranking),
        weights_line,
        *([make_text(f"Sources: {provenance}{override_clause}")] if provenance else []),
    ]


def _render_dataset_lines(ranking: SourcedRanking) -> list[Text]:
    runs_by_dataset = ranking.matrix.runs_by_dataset
    rule_descriptions = dict.fromkeys(
        rule_description
        for run in runs_by_dataset.values()
        for rule_description in describe_threshold_rules(run)
    )
    dataset_lines = [
        make_text(f"Data:    {dataset_name}, {run.data.size_description}")
        for dataset_name, run in runs_by_dataset.items()
    ]
    return [
        *dataset_lines[:_MAX_LIST_LINES],
        *(make_text(f"Cut-off: {rule_description}") for rule_description in rule_descriptions),
    ]


def render_validation_lines(run: Run | None) -> list[Text]:
    if run is None:
        return []
    groups_clause = f", grouped by {run.data.grouped_by}" if run.data.grouped_by else ""
    complete_cases_clause = (
        ", complete cases only" if run.config and run.config.complete_cases else ""
    )
    lines = [
        f"Tested:  {describe_validation(run)}{groups_clause}{complete_cases_clause}",
        *(f"Cut-off: {rule}" for rule in describe_threshold_rules(run)),
    ]
    return list(map(make_text, lines))


def render_source_line(ranking: SourcedRanking) -> Text:
    if (run := ranking.matrix.run) is None:
        description = pluralize(len(ranking.matrix.frame), "alternative")
        datasets_clause = f" across {len(ranking.data_sets)} data sets (mean flows and values)"
        description += datasets_clause if ranking.data_sets else ""
        return Text.assemble(
            "Matrix:  ", make_text(ranking.matrix.name, "bold"), f", {description}"
        )
    return Text.assemble(
        "Data:    ", make_text(run.data.name, "bold"), ", ", make_text(run.data.size_description)
    )


def render_bar(value: float, max_value: float, half_width: int = _BAR_HALF_WIDTH) -> Text:
    """Render `value` as a bar of half-block characters from a zero line.

    A bar for `max_value` is `half_width` characters long.
    """
    half_block_count = round(2 * half_width * abs(value) / max_value) if max_value > 1e-12 else 0
    full_count, half_count = divmod(min(half_block_count, 2 * half_width), 2)
    left_bar = "▐" * half_count + "█" * full_count if value < 0 else ""
    right_bar = "█" * full_count + "▌" * half_count if value > 0 else ""
    return Text.assemble(
        (left_bar.rjust(half_width), "red"), ("│", "dim"), (right_bar.ljust(half_width), "blue")
    )


def render_exclusions(exclusion_reasons: Mapping[str, str]) -> list[Text]:
    lines = [
        make_text(f"  {name}: {sanitize_text(reason)}")
        for name, reason in list(exclusion_reasons.items())[:_MAX_LIST_LINES]
    ]
    if len(exclusion_reasons) > _MAX_LIST_LINES:
        lines.append(
            make_text(f"  and {len(exclusion_reasons) - _MAX_LIST_LINES:,} more; see --format json")
        )
    return [make_text("Excluded", "bold"), *lines] if lines else []


def _render_ranking_table(
    ranking: SourcedRanking,
    top_flows: pd.DataFrame,
    width: int,
    confidence_set: ConfidenceSet | None,
) -> Table:
    max_flow = float(ranking.flows["phi"].abs().max())
    name = "candidate" if ranking.matrix.run else "alternative"
    columns = [
        ("rank", [make_text(rank) for rank in top_flows["rank"]]),
        (name, [make_text(alternative) for alternative in top_flows.index]),
        ("φ+", [make_text(f"{flow:.4f}") for flow in top_flows["phi_plus"]]),
        ("φ−", [make_text(f"{flow:.4f}") for flow in top_flows["phi_minus"]]),
        ("φ", [make_text(f"{flow:+z.4f}") for flow in top_flows["phi"]]),
        ("", [render_bar(flow, max_flow) for flow in top_flows["phi"]]),
    ]
    if confidence_set:
        probability_texts = format_confidence_cells(top_flows.index, confidence_set)
        columns.append(("beats #1", list(map(make_text, probability_texts))))

    max_name_width = max(width // 3, _MIN_NAME_WIDTH, measure_longest_word(top_flows.index))
    name_width = min(_measure_column_width(*columns[1]), max_name_width)
    score_columns = (
        (
            get_column_header(ranking, name),
            list(map(make_text, format_column(ranking, name, slice(len(top_flows))))),
        )
        for name in sort_criteria_by_weight(ranking)
    )
    first_score_columns = list(islice(score_columns, _MIN_SCORE_COLUMNS))

    def get_remaining_width() -> int:
        return (
            width
            - name_width
            - sum(_measure_column_width(*column) + 1 for column in [columns[0], *columns[2:]])
        )

    # Drop the bar, and then φ+ and φ−, if the first scores do not fit.
    for optional_labels in ("",), ("φ+", "φ−"):
        if get_remaining_width() < sum(
            _measure_column_width(*column) + 1 for column in first_score_columns
        ):
            columns = [column for column in columns if column[0] not in optional_labels]
    for column in chain(first_score_columns, score_columns):
        if _measure_column_width(*column) >= get_remaining_width():
            break
        columns.append(column)

    table = create_table()
    table.padding = (0, 0)
    for index, (label, cells) in enumerate(columns):
        if index == 1:
            table.add_column(make_text(label), overflow="fold")
        else:
            table.add_column(
                make_text(label),
                justify="right" if label else "left",
                no_wrap=True,
                width=_measure_column_width(label, cells),
            )
    for rank, *row in zip(top_flows["rank"], *(cells for _, cells in columns), strict=True):
        table.add_row(*row, style="bold" if rank == 1 else None)
    return table


def get_column_header(ranking: SourcedRanking, criterion_name: str) -> str:
    """Return the column header of `criterion_name` in `ranking`, with any unit its cells omit."""
    matrix = ranking.matrix
    unit_suffix = (
        f" ({sanitize_text(matrix.units[criterion_name])})"
        if criterion_name in matrix.units
        else ""
    )
    if matrix.runs and matrix.headers[criterion_name] not in matrix.joined_table_names:
        unit_suffix = _UNIT_SUFFIXES.get(criterion_name, "")
    return get_short_label(criterion_name, ranking.labels) + unit_suffix


def format_confidence_cells(
    alternatives: Iterable[object], confidence_set: ConfidenceSet
) -> list[str]:
    """Return the formatted probability that each of `alternatives` outranks the winner.

    The members of `confidence_set` have the suffix "*".
    """
    return [
        format_proportion(confidence_set.p_beats_winner.get(alternative))
        + ("*" if str(alternative) in confidence_set.members else " ")
        for alternative in alternatives
    ]


def _measure_column_width(label: str, cells: list[Text]) -> int:
    return max(cell.cell_len for cell in [Text(label), *cells])


def _render_null_model(ranking: SourcedRanking, run: Run) -> list[Text]:
    null_scores = run.no_model
    metric_names = [
        name for name in sort_criteria_by_weight(ranking) if pd.notna(null_scores.get(name))
    ]
    scores_text = ", ".join(
        f"{get_short_label(name, ranking.labels)} {null_scores[name]:z.3f}"
        for name in metric_names[:5]
    )
    return (
        [make_text(f"No model, {describe_null_model(run)}: {scores_text}.")] if metric_names else []
    )


def _render_confidence_set_summary(
    ranking: SourcedRanking, confidence_set: ConfidenceSet | None
) -> list[Text]:
    if confidence_set:
        sentence = describe_confidence_set(ranking, confidence_set.members)
        return [make_text(sentence, "yellow" if len(confidence_set.members) > 1 else "")]
    if len(ranking.winners) > 1:
        return [make_text(f"{format_list(ranking.winners, 4)} share first place.", "yellow")]
    return []


def render_legend(definitions: Mapping[str, str]) -> list[Text]:
    return [make_text(f"{term}: {definition}.", "dim") for term, definition in definitions.items()]


def get_term_definitions(
    ranking: SourcedRanking, alternatives: Iterable[object], acceptability: Acceptability | None
) -> dict[str, str]:
    """Return the definitions of the terms in a table of `alternatives` of `ranking`, keyed by term.

    The terms are the flows, the confidence set of `acceptability`, the resamplers of
    `alternatives`, and the learned threshold rules.
    """
    definitions = {"φ": "net flow, −1 to 1: how far it outranks others (φ+) less the reverse (φ−)"}
    if acceptability and acceptability.confidence_set:
        fixed_inputs = format_list(
            (ranking.get_label(name) for name in acceptability.held_fixed), 4
        )
        sampled_inputs = "values" if acceptability.values == "spreads" else acceptability.values
        fixed_inputs_clause = f", with {fixed_inputs} held fixed" if fixed_inputs else ""
        marker_description = "the confidence set"
        if acceptability.values in ("experts", "fuzzy cells"):
            marker_description = (
                "those that these ratings do not rule out; it is not a significance test"
            )
        definitions["beats #1"] = (
            f"how often it outranks the winner when the {sampled_inputs} are resampled"
            f"{fixed_inputs_clause}. * marks {marker_description}"
        )
    resampler_names = {str(name).partition("@")[0].partition("+")[2] for name in alternatives}
    for run in ranking.matrix.runs:
        from mcdm_bc.resampling import RESAMPLERS  # slow to import, and only a run needs it

        for name, config in run.config.resamplers.items() if run.config else ():
            if name in resampler_names and (resampler := RESAMPLERS.get(config.resampler)):
                description = lowercase_first_letter(resampler.description)
                definitions[f"+{name}"] = f"resampler; {description}"
        for rule in group_candidates_by_rule(run):
            if rule.is_learned:
                definitions[rule.text] = _describe_learned_rule(rule)
    return definitions


def _describe_learned_rule(rule: ThresholdRule) -> str:
    objective_text = f"{rule.rule_type} reaches {format_percent(rule.level)}"
    if rule.rule_type == "best":
        metric_name = rule.text.removeprefix("best ")
        objective_text = (
            f"{'Matthews correlation' if metric_name == 'mcc' else metric_name} is highest"
        )
    return f"cut off at the risk where {objective_text} in training"


# Okabe and Ito's colorblind-safe palette, without black.
_CRITERION_COLORS = (
    "#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7", "#999999",
)  # fmt: skip
_MAX_NAME_WIDTH = 24  # longer names wrap between words


def render_rainbow(
    title: str, ranking: Ranking, contributions: pd.DataFrame, width: int, *, is_brief: bool = False
) -> list[RenderableType]:
    """Return `title`, a stacked bar for each row of `contributions`, and a legend.

    The net flows and weights come from `ranking`. The legend has a column of contributions for each
    alternative that fits in `width` characters. If `is_brief` is True, the header and those columns
    are omitted.
    """
    alternative_names = [str(name) for name in contributions.index]
    max_name_width = max(_MAX_NAME_WIDTH, measure_longest_word(alternative_names))
    name_width = min(max(map(cell_len, [*alternative_names, "alternative"])), max_name_width)
    bars = render_rainbow_bars(contributions, max(width - name_width - 12, 10))
    phi_texts = format_numbers(ranking.flows["phi"].iloc[: len(alternative_names)], "+z.4f")
    rainbow_table = render_columns([("", alternative_names), ("φ", phi_texts), (" ", bars)], [" "])
    rainbow_table.columns[0].max_width = name_width
    rainbow_table.show_header = not is_brief

    legend_labels = [
        Text.assemble(render_swatch(index), " ", make_text(ranking.get_label(name)))
        for index, name in enumerate(ranking.apply_labels(contributions).columns)
    ]
    if is_brief:
        legend = Columns(legend_labels[: len(ascii_letters)], padding=(0, 2))
        return [make_text(title, "bold"), rainbow_table, legend]
    legend_columns: list[tuple[str, Iterable[object]]] = [
        ("criterion", legend_labels),
        ("weight", format_numbers(ranking.weights, "z.1%")),
    ]
    remaining_width = width - max(label.cell_len for label in legend_labels) - 10
    for name, row in zip(alternative_names, contributions.to_numpy(), strict=True):
        remaining_width -= max(cell_len(name), 7) + 2
        if remaining_width < 0 and len(legend_columns) > 2:
            break
        legend_columns.append((name, format_numbers(row, "+z.4f")))
    omitted_lines = render_omitted_count(len(ranking.alternatives) - len(alternative_names))
    return join_blocks(
        [make_text(title, "bold"), rainbow_table, *omitted_lines], [render_columns(legend_columns)]
    )


def render_swatch(index: int, length: int = 1) -> Text:
    """Render `length` cells in the letter and color of the criterion at `index`."""
    letter = ascii_letters[index] if index < len(ascii_letters) else "·"
    color = _CRITERION_COLORS[index % len(_CRITERION_COLORS)]
    return Text(letter * length, f"{'#ffffff' if color == '#0072b2' else '#000000'} on {color}")


def render_rainbow_bars(contributions: pd.DataFrame, width: int) -> list[Text]:
    """Return a stacked bar for each row of `contributions`, within `width` characters.

    The bars have a common scale, with negative values left of zero.
    """
    values = contributions.to_numpy()
    negative_magnitudes, positive_magnitudes = (-values).clip(0), values.clip(0)
    left_extent, right_extent = (
        negative_magnitudes.sum(axis=1).max(),
        positive_magnitudes.sum(axis=1).max(),
    )
    scale = (width - 2) / (left_extent + right_extent) if left_extent + right_extent > 1e-12 else 0
    bars = []
    for negative_lengths, positive_lengths in zip(
        negative_magnitudes * scale, positive_magnitudes * scale, strict=True
    ):
        left_bar = Text().join(reversed(_render_segments(negative_lengths)))
        left_bar.pad_left(round(left_extent * scale) - len(left_bar))
        bars.append(Text.assemble(left_bar, ("│", "dim"), *_render_segments(positive_lengths)))
    return bars


def _render_segments(segment_lengths: np.ndarray) -> list[Text]:
    # Rounding cumulative lengths keeps rounding errors from accumulating.
    cell_counts = np.diff(segment_lengths.cumsum().round().astype(int), prepend=0)
    return [
        render_swatch(criterion_index, cell_count)
        for criterion_index, cell_count in enumerate(cell_counts)
        if cell_count
    ]
