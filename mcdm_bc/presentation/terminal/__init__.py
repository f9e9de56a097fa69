"""Terminal output: results to stdout, diagnostics to stderr. Strings are never parsed as markup."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column, Table
from rich.text import Text

from mcdm_bc.presentation.content import Section
from mcdm_bc.presentation.formats import (
    format_cells,
    format_frame,
    get_numeric_column_mask,
    to_json,
)
from mcdm_bc.presentation.formatting import format_cell, sanitize_text

_UNLIMITED_WIDTH = 10**6


def create_console(*, stderr: bool = False) -> Console:
    """Return a console with markup, emoji codes and highlighting disabled.

    If `stderr` is True, the console writes to standard error.
    """
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def make_text(value: object, style: str = "") -> Text:
    """Return `value` as text in the Rich `style`, without markup or control characters."""
    return Text(sanitize_text(value), style)


def measure_longest_word(cells: Iterable[object]) -> int:
    return max((cell_len(word) for cell in cells for word in str(cell).split()), default=0)


class _WordWrapTable(Table):
    """A table that wraps its cells only between words, unless one word exceeds the console width.

    Columns that do not fit continue in a further table, which repeats the first column.
    """

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if (
            console.measure(self, options=options.update_width(_UNLIMITED_WIDTH)).maximum
            <= options.max_width
        ):
            yield from super().__rich_console__(console, options)
            return
        spacing = 1 + 2 * self.padding[1]
        first_column, *other_columns = (
            replace(
                column,
                width=column.width or max(measure_longest_word([column.header, *column.cells]), 1),
            )
            for column in self.columns
        )
        column_groups = [[first_column]]
        for column in other_columns:
            if (
                len(column_groups[-1]) > 1
                and _sum_widths([*column_groups[-1], column], spacing) > options.max_width
            ):
                column_groups.append([replace(first_column)])
            column_groups[-1].append(column)
        for group_index, columns in enumerate(column_groups):
            table = copy(self)
            table.columns, table.title = columns, None if group_index else self.title
            _distribute_free_width(columns, options.max_width - _sum_widths(columns, spacing))
            yield from [""] * bool(group_index)
            yield from Table.__rich_console__(table, console, options)


def _sum_widths(columns: Sequence[Column], spacing: int) -> int:
    return sum((column.width or 0) + spacing for column in columns) - spacing


def _distribute_free_width(columns: Sequence[Column], free_width: int) -> None:
    """Distribute `free_width` among `columns`, up to the width of each column's longest line.

    The columns are processed in ascending order of width deficit.
    """
    deficits = sorted(
        (
            max(
                cell_len(line)
                for cell in (column.header, *column.cells)
                for line in str(cell).split("\n")
            )
            - (column.width or 0),
            index,
        )
        for index, column in enumerate(columns)
    )
    for position, (deficit, index) in enumerate(deficits):
        increment = max(min(deficit, free_width // (len(columns) - position)), 0)
        columns[index].width = (columns[index].width or 0) + increment
        free_width -= increment


def create_table(title: str | None = None) -> Table:
    """Return an empty table in the package's style, with an optional `title`."""
    return _WordWrapTable(
        title=make_text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def render_frame(frame: pd.DataFrame, title: str | None = None) -> Table:
    """Return `frame` as a table with an optional `title`, without the index.

    Long text is wrapped, not truncated.
    """
    table = create_table(title)
    header, *rows = format_cells(frame)
    for column_label, is_numeric in zip(header, get_numeric_column_mask(frame), strict=True):
        table.add_column(
            Text(column_label), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def render_columns(
    columns: Sequence[tuple[str, Iterable[object]]],
    text_columns: Collection[str] = (),
    padding: int = 0,
) -> Table:
    """Return a table of `columns`, which are (label, values) pairs.

    The first column and the columns labeled in `text_columns` are left-aligned. `padding` is the
    horizontal cell padding, in characters.
    """
    table = create_table()
    table.padding = (0, padding)
    for index, (label, _) in enumerate(columns):
        is_left_aligned = index == 0 or label in text_columns
        table.add_column(
            make_text(label), justify="left" if is_left_aligned else "right", overflow="fold"
        )
    for row in zip(*(values for _, values in columns), strict=True):
        table.add_row(
            *(value if isinstance(value, Text) else make_text(format_cell(value)) for value in row)
        )
    return table


def join_blocks(*blocks: Iterable[RenderableType]) -> list[RenderableType]:
    """Concatenate the non-empty `blocks`, separated by blank lines."""
    renderables: list[RenderableType] = []
    for block in filter(None, map(list, blocks)):
        renderables += ["", *block] if renderables else block
    return renderables


def render_omitted_count(count: int) -> list[Text]:
    return [make_text(f"{count:,} more not shown; --top N shows more.", "dim")] if count else []


def show_renderables(*renderables: RenderableType) -> None:
    """Print `renderables` to stdout, each on a new line."""
    console = create_console()
    for renderable in renderables:
        console.print(renderable)


def show_lines(lines: Iterable[str], style: str = "", *, stderr: bool = False) -> None:
    """Print `lines` in `style`, unwrapped so that a command or path can be copied.

    If `stderr` is True, print to standard error.
    """
    for line in lines:
        create_console(stderr=stderr).print(make_text(line, style), soft_wrap=True)


def show_frame(frame: pd.DataFrame, output_format: str, title: str | None = None) -> None:
    """Print `frame` in `output_format`, without the index.

    `title` is shown only if `output_format` is "table".
    """
    if output_format == "table":
        show_renderables(render_frame(frame, title))
    else:
        write_stdout(format_frame(frame, output_format))


def show_results(frame: pd.DataFrame, output_format: str, positive: str | None) -> None:
    """Print `frame` in `output_format`, with a column for the `positive` class.

    The column makes an export self-contained, and is omitted if `positive` is None.
    """
    show_frame(frame if positive is None else frame.assign(positive=positive), output_format)


def show_json(value: object) -> None:
    write_stdout(to_json(value))


def write_stdout(content: str) -> None:
    """Write `content` to stdout unchanged."""
    sys.stdout.write(content)


def show_diagnostics(diagnostics: Iterable[str]) -> None:
    """Print each distinct item of `diagnostics` to stderr."""
    console = create_console(stderr=True)
    for diagnostic in dict.fromkeys(diagnostics):
        line = Text.assemble(("Note: ", "yellow"), sanitize_text(diagnostic))
        console.print(line, soft_wrap=not console.is_terminal)


def render_section(section: Section) -> Iterator[RenderableType]:
    if section.title:
        yield make_text(section.title, "bold")
    yield from map(make_text, section.sentences)
    yield from (make_text(f"  {item}") for item in section.items)
    if columns := list(section.columns):
        if section.sentences:
            yield ""
        yield render_columns(columns, section.text_columns)
    yield from render_omitted_count(section.omitted_count)
    if section.note:
        yield make_text(section.note, "dim")


@contextmanager
def show_progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Display a progress bar, and yield a callback for the completed and total task counts."""
    console = create_console(stderr=True)
    progress_bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("remaining"),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=24 * 3600,  # in seconds; averages over all completed tasks
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task_id = progress_bar.add_task("Reading the data", total=None)

    def update_progress(completed_count: int, total_count: int) -> None:
        if progress_bar.tasks[0].total is None:  # exclude cached tasks from the speed estimate
            progress_bar.reset(
                task_id, total=total_count, completed=completed_count, description="Evaluating"
            )
        progress_bar.update(task_id, completed=completed_count)

    with progress_bar:
        yield update_progress
