"""Detection of the table within a `Grid`.

Comment, title and annotation rows, empty rows and columns, totals and footnotes are removed.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from mcdm_bc.diagnostics import Cell, Diagnostic, Option, pluralize, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.cells import (
    MISSING_MARKERS,
    clean_cell,
    detect_decimal_mark,
    is_number,
    is_text,
    parse_number,
)
from mcdm_bc.io.columns import build_table
from mcdm_bc.io.grid import Grid, is_empty_column, mask_non_empty
from mcdm_bc.io.table import ReadOptions, Table, deduplicate_names

Row = Sequence[str]

_HEAD_ROW_COUNT = 80
_MAX_TITLE_ROWS = 30
_UNIT_PATTERN = re.compile(
    r"[(\[]\D.*[)\]]|[^\W_]+/[^\W\d_]\S*|%|[$€£]|°[CF]|[kmµμnc]?[gms]|[mdµμ]?l|[kmg]b|mmhg|bpm|"
    r"(year|yr|month|week|day|hour|minute|min|second|sec|unit|count|point|percent)s?|usd|eur",
    re.IGNORECASE,
)
_MAX_ANNOTATION_ROWS = 5
# A header, with "." for an empty cell, in which some names span three or four columns.
_SPANNING_HEADER = re.compile(r"[x.](x|x\.{2,3})+")
_TYPE_NAME = re.compile(
    r"c|continuous|d|discrete|num(ber|eric)?|int(eger)?\d*|float\d*|double|real", re.IGNORECASE
)
# A malformed number, a formula error, or a criterion's direction or linguistic weight.
_VALUE_LIKE_TEXT = re.compile(
    r"[<>≤≥~]? ?\d\S*|#\S+|(min|max)(imi[sz]e|imum)?|benefit|V?[LH]|M", re.IGNORECASE
)


@dataclass(frozen=True)
class _HeaderLayout:
    """Row indices of the parts of a header.

    The rows between `name_row_index` and `body_start` are annotation rows, such as units. Any other
    row before `body_start` is a title row.
    """

    body_start: int
    name_row_index: int | None = None
    group_row_index: int | None = None


def _detect_header_layout(
    head_rows: Sequence[Row], row_numbers: Sequence[int], has_header: bool | None
) -> _HeaderLayout:
    """Return the indices of the header rows and the first data row in `head_rows`.

    `head_rows` contains no empty rows, and `row_numbers` are their row numbers in the file. If
    `has_header` is None, the presence of a header is detected.
    """
    table_start = _find_table_start(head_rows, row_numbers)
    if (
        has_header is not False
        and table_start
        and _SPANNING_HEADER.fullmatch(
            "".join("x" if cell else "." for cell in head_rows[table_start - 1])
        )
        and not _is_header(head_rows[table_start], head_rows[table_start + 1 :])
    ):
        table_start -= 1
    if has_header is False or (
        has_header is None and not _is_header(head_rows[table_start], head_rows[table_start + 1 :])
    ):
        # Without a header, a sparse row is data, unless it is a single text cell.
        return _HeaderLayout(
            next((i for i in range(table_start) if not _is_title_row(head_rows[i])), table_start)
        )
    if len(head_rows) > table_start + 2:
        upper_row, lower_row, body_rows = (
            head_rows[table_start],
            head_rows[table_start + 1],
            head_rows[table_start + 2 :],
        )
        numeric_column_cells = [
            lower_row[column_index] for column_index in _find_numeric_columns(body_rows)
        ]
        if _is_units_row(lower_row, numeric_column_cells):
            return _HeaderLayout(
                _find_body_start(head_rows, table_start, table_start + 2),
                name_row_index=table_start,
            )
        if (
            numeric_column_cells
            and all(map(is_text, numeric_column_cells))
            and _is_group_header(upper_row, lower_row)
        ):
            return _HeaderLayout(
                _find_body_start(head_rows, table_start + 1, table_start + 2),
                table_start + 1,
                table_start,
            )
    has_duplicate_names = (
        table_start > 0
        and row_numbers[table_start - 1] + 1 == row_numbers[table_start]
        and _has_duplicate_cells(head_rows[table_start])
    )
    has_group_row = has_duplicate_names and _count_non_empty_cells(head_rows[table_start - 1]) > 1
    return _HeaderLayout(
        _find_body_start(head_rows, table_start, table_start + 1),
        table_start,
        table_start - 1 if has_group_row else None,
    )


def _count_comment_rows(grid: Grid) -> int:
    """Return the number of leading rows of `grid` that are `#` comments.

    Names and identifiers can also start with `#`. Such rows are therefore comments only if the next
    row is a header, or if they contain no number and the last `#` row can be the header.
    """
    comment_count = next(
        (
            row_index
            for row_index, cell in enumerate(grid.columns[0])
            if (cell.as_py() or "")[:1] != "#"
        ),
        0,
    )
    if not comment_count:
        return 0
    first_row, *body_rows = _get_head_rows(grid.slice_rows(comment_count))
    numeric_column_cells = [
        first_row[column_index] for column_index in _find_numeric_columns(body_rows)
    ]
    is_header = (
        all(map(is_text, numeric_column_cells))
        if numeric_column_cells
        else comment_count > 1 and _is_header(first_row, body_rows)
    )
    if is_header and not _is_units_row(first_row, numeric_column_cells):
        return comment_count
    has_numbers = any(is_number(cell) for i in range(comment_count) for cell in grid.iter_cells(i))
    return 0 if has_numbers else comment_count - 1


def _find_body_start(head_rows: Sequence[Row], name_row_index: int, row_index: int) -> int:
    """Return the index of the first non-annotation row of `head_rows`, from `row_index`.

    `name_row_index` is the index of the row of column names.
    """
    stop_index = min(row_index + _MAX_ANNOTATION_ROWS, len(head_rows))
    while row_index < stop_index and _is_annotation_row(
        head_rows[row_index],
        head_rows[row_index + 1 :],
        follows_annotation=row_index > name_row_index + 1,
    ):
        row_index += 1
    return row_index


def _is_annotation_row(row: Row, body_rows: Sequence[Row], *, follows_annotation: bool) -> bool:
    """Return True if `row` describes the columns of `body_rows` instead of containing data.

    An annotation row has no number in a numeric column and no level in a categorical column. The
    cells are distinct descriptions or type names, whereas repeated text (`failed`, `tumour`) is
    data. If `follows_annotation` is True, `row` may be sparse, like the row of column roles in an
    Orange file.
    """
    numeric_column_indices = _find_numeric_columns(body_rows)
    numeric_column_cells = [row[column] for column in numeric_column_indices]
    level_matches = _match_category_levels(row, body_rows, set(numeric_column_indices))
    if any(map(is_number, numeric_column_cells)) or any(level_matches):
        return False
    text_cells = list(filter(is_text, numeric_column_cells))
    descriptions = [cell for cell in text_cells if not _TYPE_NAME.fullmatch(cell)]
    if descriptions and (
        2 * len(set(descriptions)) <= len(descriptions)
        or 2 * sum(bool(_VALUE_LIKE_TEXT.fullmatch(cell)) for cell in descriptions)
        >= len(descriptions)
    ):
        return False
    # Without a discrete column, such as a target, the row may be an alternative in a matrix.
    contradicts_discrete_column = any(
        is_text(cell) and 3 * len(set(column)) <= len(column)
        for cell, column in zip(row, zip(*body_rows, strict=True), strict=False)
    )
    is_dense = (
        2 * len(text_cells) > len(numeric_column_cells)
        if numeric_column_cells
        else len(level_matches) > 2
    )
    return contradicts_discrete_column and (is_dense or follows_annotation)


def _prefix_group_names(column_names: Row, group_names: Row) -> list[str]:
    """Return `column_names`, disambiguated by the header row `group_names` above them.

    A duplicate name is prefixed with its group name, and an empty name is replaced by it.
    """
    name_counts = Counter(column_names)
    full_names, current_group = [], ""
    for name, group_name in zip(column_names, group_names, strict=True):
        current_group = group_name or current_group
        full_names.append(
            f"{current_group} {name}".strip()
            if name and name_counts[name] > 1
            else name or group_name
        )
    return full_names


def _count_non_empty_cells(row: Row) -> int:
    return sum(map(bool, row))


def _has_duplicate_cells(row: Row) -> bool:
    return len(set(filter(None, row))) < _count_non_empty_cells(row)


def _is_title_row(row: Row) -> bool:
    return _count_non_empty_cells(row) == 1 and any(map(is_text, row))


def _find_table_start(head_rows: Sequence[Row], row_numbers: Sequence[int]) -> int:
    """Return the index of the first row of `head_rows` after the title rows.

    A title row has at most half the upper quartile of the rows' non-empty cell counts, or is
    metadata (`Date:`, `# ...`), or is separated from a full-width header by an empty line. Empty
    lines are detected as gaps in `row_numbers`.
    """
    non_empty_counts = [_count_non_empty_cells(row) for row in head_rows]
    upper_quartile_count = sorted(non_empty_counts)[len(non_empty_counts) * 3 // 4]
    table_start = 0
    for row_index, non_empty_count in enumerate(
        non_empty_counts[: min(_MAX_TITLE_ROWS, len(head_rows) - 1)]
    ):
        is_corner_empty = (
            non_empty_count == upper_quartile_count - 1
            and not head_rows[row_index][0]
            and head_rows[row_index + 1][0]
        )
        if non_empty_count >= upper_quartile_count or is_corner_empty:
            break
        is_separated = (
            row_numbers[row_index + 1] > row_numbers[row_index] + 1
            and non_empty_counts[row_index + 1] >= upper_quartile_count
        )
        if is_separated and _is_header(head_rows[row_index + 1], head_rows[row_index + 2 :]):
            return row_index + 1
        is_metadata = head_rows[row_index][0].endswith(":") or head_rows[row_index][0].startswith(
            "# "
        )
        if table_start == row_index and (
            2 * non_empty_count <= upper_quartile_count or is_metadata
        ):
            table_start += 1
    return table_start


def _find_numeric_columns(body_rows: Sequence[Row]) -> list[int]:
    return [
        column_index
        for column_index, cells in enumerate(zip(*body_rows, strict=True))
        if sum(map(is_number, cells)) > sum(map(is_text, cells))
    ]


def _is_header(row: Row, following_rows: Sequence[Row]) -> bool:
    """Return True if the cell types and values of `row` differ from those of `following_rows`."""
    body_rows = [other_row for other_row in following_rows if other_row != row]
    if not body_rows:
        return not any(map(is_number, row))
    numeric_column_indices = _find_numeric_columns(body_rows)
    numeric_column_cells = [row[column_index] for column_index in numeric_column_indices]
    text_count = sum(map(is_text, numeric_column_cells))
    numbers = [
        value for cell in numeric_column_cells if (value := parse_number(cell, ".")) is not None
    ]
    level_matches = _match_category_levels(row, body_rows, set(numeric_column_indices))
    if numbers and level_matches and all(level_matches):
        return False
    if text_count >= max(len(numbers), 1):
        return True
    if not numbers:
        return 2 * sum(level_matches) <= len(level_matches) and any(
            cell not in MISSING_MARKERS for cell in row
        )
    # Column names can be numbers (0, 1, 2…, years, wavelengths), but then they increase.
    is_increasing = all(number < next_number for number, next_number in pairwise(numbers))
    if is_increasing and (
        text_count
        or ((len(numbers) > 2 or numbers == [0, 1]) and level_matches and not any(level_matches))
    ):
        return True
    return (
        len(numbers) > 2 and not any(level_matches) and _is_numbered_header(row, numbers, body_rows)
    )


def _match_category_levels(
    row: Row, body_rows: Sequence[Row], numeric_column_indices: set[int]
) -> list[bool]:
    """Return, per categorical column of `body_rows`, whether the cell of `row` is a level.

    The columns in `numeric_column_indices` are skipped.
    """
    level_matches = []
    for column_index, cells in enumerate(zip(*body_rows, strict=True)):
        levels = {cell.casefold() for cell in cells}
        if column_index in numeric_column_indices or row[column_index] in MISSING_MARKERS:
            continue
        if row[column_index].casefold() in levels or 3 * len(levels) <= len(cells):
            level_matches.append(row[column_index].casefold() in levels)
    return level_matches


def _is_numbered_header(row: Row, numbers: list[float], body_rows: Sequence[Row]) -> bool:
    """Return True if the `numbers` in `row` are consecutive, and atypical of `body_rows`."""
    if any(next_number - number != 1 for number, next_number in pairwise(numbers)):
        return False
    cell_column_pairs = zip(row, zip(*body_rows, strict=True), strict=True)
    unseen_count = sum(cell not in column_cells for cell, column_cells in cell_column_pairs)
    has_decimals = any("." in cell or "," in cell for cell in body_rows[0] if is_number(cell))
    return len(numbers) > 7 or (has_decimals and 2 * unseen_count > len(row))


def _is_units_row(row: Row, numeric_column_cells: Row) -> bool:
    text_cells = [cell for cell in row if is_text(cell)]
    unit_cells = [
        cell for cell in text_cells if _UNIT_PATTERN.fullmatch(cell) and cell not in ("M", "L")
    ]
    text_count = sum(map(is_text, numeric_column_cells))
    has_only_units = text_count == len(unit_cells) == len(text_cells)
    covers_numeric_columns = has_only_units or 0 < len(numeric_column_cells) <= 2 * text_count
    return (
        covers_numeric_columns
        and 2 * len(unit_cells) > len(text_cells)
        and not any(map(is_number, row))
    )


def _is_group_header(upper_row: Row, lower_row: Row) -> bool:
    has_spanning_cell = any(
        column_name and not group_name
        for group_name, column_name in zip(upper_row[1:], lower_row[1:], strict=True)
    )
    return has_spanning_cell or _has_duplicate_cells(upper_row)


_MAX_FOOTER_ROWS = 10
_MIN_SHORT_ROW_FRACTION = 0.05
_HORIZONTAL_RULE = re.compile(r":?[-=]*:?")
_TOTAL_PATTERN = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_FOOTNOTE_PATTERN = re.compile(r"[*†#(].*|\S+: .*|\S+( \S+){4,}", re.DOTALL)


def parse_grid(
    grid: Grid,
    source_name: str,
    options: ReadOptions,
    diagnostics: Sequence[Diagnostic],
    delimiter: str | None,
    default_decimal: str | None = None,
) -> Table:
    """Return the `Table` named `source_name` in `grid`, parsed with `options`.

    `delimiter` is None if the cells came from a workbook. `diagnostics` precede those from parsing.
    `default_decimal` is the decimal mark if `options` sets none and none is detected.
    """
    grid = grid.drop_rows(grid.find_matching_rows([""] * len(grid.columns)))
    if len(grid) > 1 and all(map(_HORIZONTAL_RULE.fullmatch, grid.iter_cells(1))):
        grid = grid.drop_rows(np.array([1]))
    if not len(grid):
        raise InputError("empty-table", t"{source_name}: the file is empty.")
    if comment_count := _count_comment_rows(grid):
        diagnostics = [*diagnostics, _make_title_rows_diagnostic(grid, comment_count, source_name)]
        grid = grid.slice_rows(comment_count)
    grid, head_rows, layout, body = _split_header(grid, options)
    body, footer_diagnostics = _strip_footer(body, source_name)
    column_names = [""] * len(grid.columns)
    if layout.name_row_index is not None:
        # Concatenated exports repeat the header.
        body = body.drop_rows(body.find_matching_rows(grid.iter_cells(layout.name_row_index)))
        column_names, body = _extract_column_names(grid, layout, body, delimiter)
    if not len(body):
        raise InputError("empty-table", t"{source_name}: the table has a header but no rows.")
    used_indices = _find_used_columns(column_names, body)
    row_length_diagnostics = (
        _check_row_lengths(grid, layout, body, column_names, used_indices, source_name, delimiter)
        if delimiter
        else []
    )
    diagnostics = [
        *diagnostics,
        *_make_skipped_header_diagnostics(grid, layout, source_name),
        *footer_diagnostics,
        *row_length_diagnostics,
    ]
    if options.transpose:
        transposed_rows = (
            [column_names[column_index], *body.columns[column_index].to_pylist()]
            for column_index in used_indices
        )
        grid, options = (
            Grid.from_rows(transposed_rows, source_name),
            replace(options, transpose=False),
        )
        return parse_grid(grid, source_name, options, diagnostics, delimiter, default_decimal)
    unique_names, name_diagnostics = deduplicate_names(
        [column_names[column_index] for column_index in used_indices], source_name
    )
    detected_decimal = (
        detect_decimal_mark(cell for row in head_rows[layout.body_start :] for cell in row)
        if delimiter
        else None
    )
    if (delimiter, default_decimal) == (";", "."):
        default_decimal = None  # semicolons suggest decimal commas
    return build_table(
        {
            column: body.columns[column_index]
            for column, column_index in zip(unique_names, used_indices, strict=True)
        },
        body.row_numbers,
        source_name,
        diagnostics=[*diagnostics, *name_diagnostics],
        has_header=layout.name_row_index is not None,
        decimal=options.decimal or detected_decimal or default_decimal,
    )


def _split_header(grid: Grid, options: ReadOptions) -> tuple[Grid, list[Row], _HeaderLayout, Grid]:
    """Detect the header of `grid`, ignoring the rows that `options.find_body_rows` selects.

    Return `grid` without the ignored rows, the first `_HEAD_ROW_COUNT` rows of that grid, their
    `_HeaderLayout`, and the `Grid` of data rows, which includes the ignored rows.
    """
    full_grid, head_rows = grid, _get_head_rows(grid)
    if not options.transpose and (body_indices := options.find_body_rows(head_rows)):
        grid = grid.drop_rows(np.array(body_indices))
        head_rows = _get_head_rows(grid)
    row_numbers = grid.row_numbers[:_HEAD_ROW_COUNT].tolist()
    if options.transpose:  # the header is detected after the transposition
        table_start = _find_table_start(head_rows, row_numbers)
        layout = _HeaderLayout(table_start + 1, name_row_index=table_start)
    else:
        layout = _detect_header_layout(head_rows, row_numbers, options.header)
    if grid is full_grid:
        return grid, head_rows, layout, grid.slice_rows(layout.body_start)
    header_indices = np.searchsorted(full_grid.row_numbers, grid.row_numbers[: layout.body_start])
    return grid, head_rows, layout, full_grid.drop_rows(header_indices)


def _get_head_rows(grid: Grid) -> list[Row]:
    """Return the first `_HEAD_ROW_COUNT` rows of `grid`, with cleaned cells.

    Only the first 50 and the last 10 columns are included.
    """
    columns = grid.columns[:50] + grid.columns[50:][-10:]
    cells_by_column = [
        [clean_cell(cell or "") for cell in column[:_HEAD_ROW_COUNT].to_pylist()]
        for column in columns
    ]
    return list(zip(*cells_by_column, strict=True))


def _get_first_cell(row: Row) -> str:
    return next(filter(None, row), "")


def _make_skipped_header_diagnostics(
    grid: Grid, layout: _HeaderLayout, source_name: str
) -> list[Diagnostic]:
    if layout.name_row_index is None:
        title_count, annotation_indices = layout.body_start, range(0)
    else:
        title_count = layout.name_row_index - (layout.group_row_index is not None)
        annotation_indices = range(layout.name_row_index + 1, layout.body_start)
    diagnostics = (
        [_make_title_rows_diagnostic(grid, title_count, source_name)] if title_count else []
    )
    for row_index in annotation_indices:
        first_cell = quote_value(_get_first_cell(grid.get_row(row_index)))
        diagnostics.append(
            Diagnostic(
                "skipped-annotation-row",
                t"{source_name}: skipped row {grid.row_numbers[row_index]}, which contains "
                t"units or "
                t"descriptions of the columns ({Cell(first_cell)}).",
            )
        )
    return diagnostics


def _make_title_rows_diagnostic(grid: Grid, row_count: int, source_name: str) -> Diagnostic:
    first_cell = quote_value(_get_first_cell(grid.get_row(0)))
    return Diagnostic(
        "skipped-title-rows",
        t"{source_name}: skipped {pluralize(row_count, 'row')} above the table "
        t"({Cell(first_cell)}).",
    )


def _strip_footer(body: Grid, source_name: str) -> tuple[Grid, list[Diagnostic]]:
    """Return `body` without trailing totals and notes, and a diagnostic per removed row.

    `source_name` prefixes the diagnostics.
    """
    body_stop = len(body)
    diagnostics: list[Diagnostic] = []
    while body_stop > max(1, len(body) - _MAX_FOOTER_ROWS) and (
        footer_description := _classify_footer_row(body, body_stop - 1)
    ):
        body_stop -= 1
        first_cell = quote_value(_get_first_cell(body.get_row(body_stop)))
        row_number = body.row_numbers[body_stop]
        message = (
            t"{source_name}: skipped row {row_number}, {footer_description} ({Cell(first_cell)})."
        )
        diagnostics.insert(0, Diagnostic("skipped-footer-row", message))
    return (body.slice_rows(0, body_stop) if diagnostics else body), diagnostics


def is_total_label(cell: str) -> bool:
    return _TOTAL_PATTERN.fullmatch(cell) is not None


def _classify_footer_row(body: Grid, row_index: int) -> str | None:
    """Return "a total" or "a note" if row `row_index` of `body` is a footer, else None."""
    row = body.get_row(row_index)
    non_empty_cells = [cell for cell in row if cell]
    if len(non_empty_cells) > 1 and not any(map(is_total_label, non_empty_cells)):
        return None
    text_cells = [cell for cell in non_empty_cells if is_text(cell)]
    if len(text_cells) == 1 and is_total_label(text_cells[0]):
        preceding_cells = pc.utf8_lower(body.columns[row.index(text_cells[0])][:row_index])
        return "a total" if preceding_cells.index(text_cells[0].lower()).as_py() < 0 else None
    if len(non_empty_cells) == len(text_cells) == 1 and sum(map(bool, body.get_row(0))) > 1:
        is_separated = body.row_numbers[row_index] > body.row_numbers[row_index - 1] + 1
        return "a note" if is_separated or _FOOTNOTE_PATTERN.fullmatch(text_cells[0]) else None
    return None


def _extract_column_names(
    grid: Grid, layout: _HeaderLayout, body: Grid, delimiter: str | None
) -> tuple[list[str], Grid]:
    """Return the column names in `grid`, and `body` without any index name row.

    `layout` locates the header rows. An index name row contains only the name of the first column.
    `delimiter` is None for a workbook.
    """
    assert layout.name_row_index is not None
    column_names = grid.get_row(layout.name_row_index)
    if layout.group_row_index is not None:
        column_names = _prefix_group_names(column_names, grid.get_row(layout.group_row_index))
    if len(body) < 2:
        return column_names, body
    if delimiter and _has_row_labels(int(grid.row_lengths[layout.name_row_index]), body, delimiter):
        column_names = ["", *column_names[:-1]]
    first_row = body.iter_cells(0)
    # pandas writes the index name on a separate row.
    if not column_names[0] and is_text(index_name := next(first_row)) and not any(first_row):
        return [index_name, *column_names[1:]], body.slice_rows(1)
    return column_names, body


def _has_row_labels(header_cell_count: int, body: Grid, delimiter: str) -> bool:
    """Return True if `body` starts with a column of row labels that has no header cell.

    R and pandas write such tables. `header_cell_count` is the length of the header row. If
    `delimiter` is a comma, the labels must start with 1 and 2.
    """
    if body.row_lengths[-1] != header_cell_count + 1 or is_empty_column(
        body.columns[header_cell_count]
    ):
        return False
    if delimiter not in " \t" and (body.row_lengths != header_cell_count + 1).any():
        return False
    # With commas, the extra cell may be the end of a number that has a decimal comma.
    if delimiter == "," and [body.get_row(0)[0], body.get_row(1)[0]] != ["1", "2"]:
        return False
    return len(body.columns[0].unique()) == len(body)


def _find_used_columns(column_names: Row, body: Grid) -> list[int]:
    used_indices = [
        column_index
        for column_index, name in enumerate(column_names)
        if name or not is_empty_column(body.columns[column_index])
    ]
    # Unnamed columns are identified by position, so keep the empty ones between them.
    return (
        used_indices
        if any(column_names) or not used_indices
        else list(range(used_indices[0], used_indices[-1] + 1))
    )


def _check_row_lengths(
    grid: Grid,
    layout: _HeaderLayout,
    body: Grid,
    column_names: Row,
    used_indices: list[int],
    source_name: str,
    delimiter: str,
) -> list[Diagnostic]:
    """Raise InputError if a row's cell count in `body` suggests misaligned cells.

    Return a diagnostic if short rows are accepted. The expected count comes from `column_names`,
    `used_indices` and the header row that `layout` locates in `grid`. Without a header, the most
    frequent count is expected. If `delimiter` is a space, short rows are never accepted.
    `source_name` prefixes messages.
    """
    if layout.name_row_index is None:
        expected_length = int(np.bincount(body.row_lengths).argmax())
    else:
        named_column_count = max(
            (column_index + 1 for column_index in used_indices if column_names[column_index]),
            default=0,
        )
        expected_length = max(named_column_count, int(grid.row_lengths[layout.name_row_index]))
    is_too_long = np.zeros(len(body), bool)
    for column in body.columns[expected_length:]:
        is_too_long |= mask_non_empty(column)
    expected_length = min(expected_length, max(used_indices, default=0) + 1)
    is_too_short = body.row_lengths < expected_length
    # Some programs omit trailing empty cells in every row. If short rows are rare, they are errors.
    is_invalid = (
        is_too_long | is_too_short
        if delimiter == " " or is_too_short.mean() < _MIN_SHORT_ROW_FRACTION
        else is_too_long
    )
    if is_invalid.any():
        row_index = is_invalid.argmax()
        raise InputError(
            "row-length-mismatch",
            t"{source_name}, row {body.row_numbers[row_index]}: {body.row_lengths[row_index]} "
            t"cells, but the table has {expected_length} columns. Give each column a name and "
            t"each row a cell for it, and quote any cell that contains {delimiter!r}. If that is "
            t"not the delimiter, pass {Option('delimiter')}.",
        )
    if not is_too_short.any():
        return []
    diagnostic = Diagnostic(
        "short-rows",
        t"{source_name}: too few cells in {pluralize(int(is_too_short.sum()), 'row')}, first in "
        t"row {body.row_numbers[is_too_short.argmax()]}. The absent cells are read as missing "
        t"values.",
    )
    return [diagnostic]
