"""The content of each panel of `weigh`, as lines of text. Only the visible rows are formatted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd
from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from mcdm_bc.api.weighing import WeighingSession
from mcdm_bc.decision.analysis import compare_pair
from mcdm_bc.decision.analysis.weights import compute_dataset_flows
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.presentation.formatting import (
    abbreviate_names,
    format_column,
    format_interval,
    sort_criteria_by_weight,
)
from mcdm_bc.presentation.summaries import ConfusionSummary, describe_candidate, format_count
from mcdm_bc.presentation.terminal import make_text
from mcdm_bc.presentation.terminal.ranking import (
    get_column_header,
    render_bar,
    render_rainbow_bars,
    render_swatch,
)
from mcdm_bc.runs import Run, SourcedRanking

_MIN_RAINBOW_WIDTH, _MAX_RAINBOW_WIDTH = 14, 80
_MIN_GAUGE_WIDTH, _MAX_GAUGE_WIDTH = 10, 25


@dataclass(frozen=True)
class Column:
    header: Text | str
    cells: Sequence[Text | str]
    is_left_aligned: bool = False

    @property
    def texts(self) -> list[Text]:
        """The header and the cells, without control characters."""
        cells = (self.header, *self.cells)
        return [cell if isinstance(cell, Text) else make_text(cell) for cell in cells]

    @property
    def width(self) -> int:
        """The width in characters, without padding."""
        return max(cell_len(str(cell)) for cell in (self.header, *self.cells))


def _get_column_spacing(width: int) -> int:
    """Return the number of spaces between the columns of a table in `width` characters."""
    return 1 if width < 100 else 2


def _measure_table_width(columns: Iterable[Column], spacing: int) -> int:
    return sum(column.width + spacing for column in columns)


def render_table(columns: Iterable[Column], spacing: int = 2) -> list[Text]:
    """Return the header and rows of `columns`, with `spacing` spaces after each column."""
    padded_columns = []
    for column in columns:
        width, cells = column.width, []
        for text in column.texts:
            padding = " " * (width - text.cell_len)
            cells.append(
                (text, padding + " " * spacing)
                if column.is_left_aligned
                else (padding, text, " " * spacing)
            )
        padded_columns.append(cells)
    header, *rows = (
        Text.assemble(*(part for cell in cells for part in cell))
        for cells in zip(*padded_columns, strict=True)
    )
    header.stylize_before("dim")
    return [header, *rows]


def make_button(label: str, action: str, style: str = "") -> Text:
    """Return `label` in `style`, as text that runs the screen's `action` when clicked."""
    return Text.assemble(
        (make_text(label).plain, Style.parse(style) + Style(meta={"action": action}))
    )


def render_section_divider(title: str, width: int, note: str = "") -> Text:
    """Return a horizontal line of `width` characters, labeled with `title` and `note`."""
    title_text, note = make_text(f"{title} ", "bold"), f" {note}" if note else ""
    line = "─" * max(width - title_text.cell_len - cell_len(note), 1)
    return Text.assemble(title_text, make_text(line + note, "dim"))


def render_tabs(session: WeighingSession, width: int) -> Text:
    """Return a tab for each draft of `session`, scrolled to show the active tab.

    `width` is the available width in characters.
    """
    tabs = [
        make_button(
            f" {draft.name}{'*' * draft.is_modified}{'!' * bool(draft.error)} ",
            f"activate_draft({index})",
            ("bold reverse " if index == session.active_index else "")
            + ("red" if draft.error else "cyan"),
        )
        for index, draft in enumerate(session.drafts)
    ]
    first_tab_index = 0
    while (
        first_tab_index < session.active_index
        and sum(tab.cell_len for tab in tabs[first_tab_index : session.active_index + 1])
        > width - 2
    ):
        first_tab_index += 1
    return Text.assemble("…" * bool(first_tab_index), *tabs[first_tab_index:])


def _format_row_range(rows: range, row_count: int) -> str:
    return f"{rows.start + 1:,}–{rows.stop:,} of {row_count:,}" if len(rows) < row_count else ""


def _render_rank_change(session: WeighingSession, alternative: object, rank: int) -> Text:
    if session.reference is None:
        return Text()
    old_rank = session.reference[1].flows["rank"].get(alternative)
    if old_rank is None:
        return Text("new", "cyan")
    if old_rank == rank:
        return Text()
    return (
        Text(f"↑{old_rank - rank}", "green")
        if old_rank > rank
        else Text(f"↓{rank - old_rank}", "red")
    )


def render_ranking(
    session: WeighingSession,
    rows: range,
    width: int,
    cursor_index: int,
    criterion_index: int,
    confidence_cells: Sequence[str] | None,
) -> list[Text]:
    """Return the title, the header and `rows` of the ranking of `session`, in `width` characters.

    The excluded alternatives follow the ranked ones. The row at `cursor_index` is highlighted, and
    the column of the criterion at `criterion_index` has priority. `confidence_cells` is the
    confidence set column for the ranked `rows`, or None to omit that column.
    """
    ranking = session.draft.ranking
    ranked_count, row_slice = len(ranking.flows), slice(rows.start, rows.stop)
    flows = ranking.flows.iloc[row_slice]
    alternative_labels = abbreviate_names(flows.index, max(width // 4, 12))
    columns = [
        Column("#", list(map(str, flows["rank"]))),
        Column(
            "   ", [_render_rank_change(session, *item) for item in flows["rank"].items()], True
        ),
        Column("candidate" if ranking.matrix.runs else "alternative", alternative_labels, True),
        Column("φ+", [f"{flow:.4f}" for flow in flows["phi_plus"]]),
        Column("φ−", [f"{flow:.4f}" for flow in flows["phi_minus"]]),
        Column("φ", [Text(f"{flow:+z.4f}", "bold") for flow in flows["phi"]]),
        *([] if confidence_cells is None else [Column("beats #1", confidence_cells)]),
    ]
    spacing = _get_column_spacing(width)
    free_width = width - 2 - _measure_table_width(columns, spacing)
    max_values_width = free_width - max(_MIN_RAINBOW_WIDTH, free_width // 3) - 1
    value_columns = _select_value_columns(
        session, row_slice, criterion_index, max_values_width, spacing
    )
    rainbow_width = min(
        free_width - _measure_table_width(value_columns, spacing) - spacing, _MAX_RAINBOW_WIDTH
    )
    if rainbow_width > 4 and len(flows):
        bars = render_rainbow_bars(
            ranking.criterion_flows.iloc[row_slice] * ranking.weights, rainbow_width
        )
        columns.append(Column("rainbow".ljust(rainbow_width), bars, True))
    header, *lines = render_table([*columns, *value_columns], spacing)
    exclusions = islice(
        ranking.excluded.items(),
        max(rows.start - ranked_count, 0),
        max(rows.stop - ranked_count, 0),
    )
    lines += [
        Text.assemble(make_text(f"✗ {alternative}: "), make_text(exclusion_reason), style="dim")
        for alternative, exclusion_reason in exclusions
    ]
    notes = [
        f"↑↓ against {session.reference[0]}" if session.reference else "",
        f"{len(ranking.excluded):,} excluded" if ranking.excluded else "",
        _format_row_range(rows, ranked_count + len(ranking.excluded)),
    ]
    title = render_section_divider("Ranking", width, " · ".join(filter(None, notes)))
    label_width = _measure_table_width(columns[:3], spacing) - spacing
    return [
        title,
        Text("  ") + header,
        *_highlight_selected_row(lines, cursor_index - rows.start, label_width),
    ]


def _highlight_selected_row(lines: list[Text], selected_index: int, label_width: int) -> list[Text]:
    """Return `lines` indented, with a cursor on the line at `selected_index`.

    The first `label_width` characters of that line are in reverse video.
    """
    marked_lines = [Text.assemble("  ", line) for line in lines]
    if 0 <= selected_index < len(lines):
        marked_lines[selected_index] = Text.assemble(("> ", "bold"), lines[selected_index])
        marked_lines[selected_index].stylize("reverse", 2, 2 + label_width)
    return marked_lines


def _select_value_columns(
    session: WeighingSession, rows: slice, criterion_index: int, width: int, spacing: int
) -> list[Column]:
    """Return as many criterion columns as fit in `width` characters.

    The criterion at `criterion_index` is selected first. Each column contains `rows`, and is
    followed by `spacing` spaces. The columns are sorted by the saved weights of `session`, so their
    order is stable while a weight is edited.
    """
    ranking = session.draft.ranking
    selected_name = ranking.criteria[criterion_index].name
    saved_names = sort_criteria_by_weight(session.draft.saved_ranking)
    criterion_names = dict.fromkeys([*saved_names, *ranking.weights.index])
    columns_by_criterion = {}
    for criterion_name in dict.fromkeys([selected_name, *criterion_names]):
        (header,) = abbreviate_names([get_column_header(ranking, criterion_name)], 18)
        style = "bold underline not dim" if criterion_name == selected_name else ""
        column = Column(make_text(header, style), format_column(ranking, criterion_name, rows))
        if (width := width - column.width - spacing) < 0:
            break
        columns_by_criterion[criterion_name] = column
    return [
        columns_by_criterion[criterion_name]
        for criterion_name in criterion_names
        if criterion_name in columns_by_criterion
    ]


def format_preference(preference: str, thresholds: Mapping[str, float]) -> str:
    """Return `preference` and its `thresholds` as editor text, to four significant digits."""
    assignments = (
        f"{symbol}={float(f'{threshold:.4g}'):.12g}" for symbol, threshold in thresholds.items()
    )
    return " ".join([preference, *assignments])


def _render_stability_gauge(weight: float, low: float, high: float, width: int) -> Text:
    """Return a 0–1 axis of `width` cells that marks `weight` and the interval `low` to `high`."""
    start, stop, marker_index = (
        round(low * width),
        round(high * width),
        min(int(weight * width), width - 1),
    )
    axis_line = Text.assemble(
        ("╌" * start, "red"), ("━" * (stop - start), "green"), ("╌" * (width - stop), "red")
    )
    return Text.assemble(axis_line[:marker_index], ("●", "bold"), axis_line[marker_index + 1 :])


def render_weights(
    ranking: SourcedRanking, stability: pd.DataFrame, rows: range, width: int, cursor_index: int
) -> list[Text]:
    """Return the title, the header and `rows` of the weights of `ranking`, in `width` characters.

    `stability` contains the stability intervals. The row at `cursor_index` is highlighted.
    """
    criteria = ranking.criteria[rows.start : rows.stop]
    intervals = list(stability.iloc[rows.start : rows.stop].itertuples())
    terms_by_weight = {weight: term for term, weight in ranking.criteria_config.terms.items()}
    criterion_labels = [ranking.get_label(criterion.name) for criterion in criteria]
    weight_texts = [
        terms_by_weight.get(criterion.weight, f"{criterion.weight.centroid:.3g}")
        for criterion in criteria
    ]
    weight_cells = [
        Text.assemble(
            make_button("◂", "step_weight(-1)", "cyan"),
            make_text(weight.center(6), "bold"),
            make_button("▸", "step_weight(1)", "cyan"),
        )
        if index == cursor_index
        else f" {weight.center(6)} "
        for index, weight in zip(rows, weight_texts, strict=True)
    ]
    replacement_winner_texts = [
        " ".join(
            template.format(*abbreviate_names([winner_name], max(width // 8, 10)))
            for template, winner_name in (("↓{}", row.wins_below), ("↑{}", row.wins_above))
            if pd.notna(winner_name)
        )
        for row in intervals
    ]
    columns = [
        Column("criterion", abbreviate_names(criterion_labels, max(width // 4, 12)), True),
        Column("", list(map(render_swatch, rows))),
        Column("weight ", weight_cells),
        Column("share", [f"{row.weight:.1%}" for row in intervals]),
        Column(
            " same #1",
            [
                "any"
                if (row.winner_low, row.winner_high) == (0, 1)
                else f"{round(100 * row.winner_low, 1):g}–{round(100 * row.winner_high, 1):g}%"
                for row in intervals
            ],
        ),
        Column("else #1", replacement_winner_texts, True),
    ]
    spacing = _get_column_spacing(width)
    free_width = width - 2 - spacing - _measure_table_width(columns, spacing)
    preference_column = Column(
        "preference",
        [
            make_text(
                f"{criterion.direction:3} "
                + format_preference(criterion.preference, criterion.thresholds),
                "dim",
            )
            for criterion in criteria
        ],
        True,
    )
    if free_width - preference_column.width - spacing >= _MIN_GAUGE_WIDTH:
        columns.append(preference_column)
        free_width -= preference_column.width + spacing
    if (gauge_width := min(free_width, _MAX_GAUGE_WIDTH)) >= _MIN_GAUGE_WIDTH:
        gauges = [
            _render_stability_gauge(row.weight, row.winner_low, row.winner_high, gauge_width)
            for row in intervals
        ]
        columns.insert(4, Column("0" + "100%".rjust(gauge_width - 1), gauges))
    header, *lines = render_table(columns, spacing)
    title = render_section_divider("Weights", width, _format_row_range(rows, len(ranking.criteria)))
    return [
        title,
        Text("  ") + header,
        *_highlight_selected_row(lines, cursor_index - rows.start, columns[0].width),
    ]


def describe_winner_errors(ranking: SourcedRanking) -> str:
    """Return a sentence that names the winner of `ranking` and, for a run, its error counts."""
    winners, run = ranking.winners, ranking.matrix.run
    if len(winners) > 1:
        return f"{format_list(winners, 3)} share first place."
    errors_text = describe_errors(run, winners[0])
    return f"{winners[0]} ranks first{errors_text and ': '}{errors_text}."


def describe_errors(run: Run | None, candidate_name: str) -> str:
    """Return a clause with the false negative and false positive counts of `candidate_name`.

    A multiclass candidate has one misclassification count. Return "" if `run` is None or the
    candidate predicts no labels.
    """
    if not (confusion_summary := run and ConfusionSummary.from_run(run, candidate_name)):
        return ""
    cohort_text = f"per {confusion_summary.cohort_size:,} cases"
    if not confusion_summary.is_binary:
        return f"{cohort_text}, {format_count(confusion_summary.error_count)} in the wrong class"
    count_texts = confusion_summary.positive_counts.format_counts()
    return (
        f"{cohort_text}, {count_texts['false_negatives']} of {count_texts['positives']} missed and "
        f"{count_texts['false_positives']} false alarm"
        f"{'s' * (count_texts['false_positives'] != '1')}"
    )


def render_comparison(ranking: SourcedRanking, index: int, width: int) -> list[Text]:
    """Return a table of the net flow differences by criterion for the alternative at `index`.

    The alternative is compared with the winner of `ranking`, or with the runner-up if `index` is 0.
    `width` is the available width in characters.
    """
    if not index < len(ranking.flows) > 1:
        return []
    pair_slice = slice(index, None, -index) if index else slice(2)  # `index`, then the other row
    full_names = ranking.alternatives[pair_slice]
    short_names = abbreviate_names(full_names, max(width // 5, 8))
    pair = compare_pair(ranking, *full_names)
    differences = pair.table["difference"].sort_values(ascending=False, kind="stable")
    criterion_labels = [ranking.get_label(criterion_name) for criterion_name in differences.index]
    value_texts = zip(
        *(
            format_column(ranking, criterion_name, pair_slice)
            for criterion_name in differences.index
        ),
        strict=True,
    )
    columns = [
        Column("criterion", abbreviate_names(criterion_labels, width // 4), True),
        *map(Column, short_names, value_texts, strict=True),
        Column("Δφ", [f"{difference:+z.4f}" for difference in differences]),
    ]
    half_width = min((width - _measure_table_width(columns, 2) - 3) // 2, 12)
    if half_width > 1:
        max_difference = differences.abs().max()
        bars = [render_bar(difference, max_difference, half_width) for difference in differences]
        columns.append(
            Column("weaker".rjust(half_width) + " stronger" if half_width > 7 else "", bars, True)
        )
    title = render_section_divider(
        f"{short_names[0]} against {short_names[1]}", width, f"Δφ {pair.lead:+z.4f}"
    )
    return [title, *render_table(columns)]


def render_alternative(ranking: SourcedRanking, index: int, width: int) -> list[Text]:
    """Return the detail page of the alternative at `index` of `ranking`, in `width` characters."""
    alternative, run = ranking.alternatives[index], ranking.matrix.run
    rank, phi = ranking.flows["rank"].iloc[index], ranking.flows["phi"].iloc[index]
    lines = [
        make_text(f"{alternative}: rank {rank:,} of {len(ranking.flows):,}, φ {phi:+z.4f}", "bold")
    ]
    if run:
        sentences = filter(
            None, [describe_candidate(run, alternative), describe_errors(run, alternative)]
        )
        lines += [make_text(f"{sentence[0].upper()}{sentence[1:]}.") for sentence in sentences]
    lines += [Text(), *render_comparison(ranking, index, width)]
    if run:
        intervals = run.intervals.loc[alternative].dropna(subset="estimate")
        columns = [
            Column("metric", list(intervals.index), True),
            Column("estimate", [f"{estimate:z.3f}" for estimate in intervals["estimate"]]),
            Column(
                "95% interval",
                [format_interval(row.low, row.high) for row in intervals.itertuples()],
                True,
            ),
        ]
        lines += [Text(), render_section_divider("Metrics", width), *render_table(columns)]
    elif ranking.data_sets:
        dataset_flows, runs_by_dataset = (
            compute_dataset_flows(ranking),
            ranking.matrix.runs_by_dataset,
        )
        ranks = dataset_flows.rank(axis="columns", method="min", ascending=False)[alternative]
        columns = [
            Column("data set", ranking.data_sets, True),
            Column("rank", [f"{rank:.0f}" for rank in ranks]),
            Column("φ", [f"{flow:+z.4f}" for flow in dataset_flows[alternative]]),
            Column(
                "",
                [
                    describe_errors(runs_by_dataset.get(dataset_name), alternative)
                    for dataset_name in ranking.data_sets
                ],
                True,
            ),
        ]
        lines += [
            Text(),
            render_section_divider(pluralize(len(dataset_flows), "data set"), width),
            *render_table(columns),
        ]
    return lines
