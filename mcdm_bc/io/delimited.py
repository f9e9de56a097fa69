"""Delimiter detection, and the splitting of CSV and similar text into a `Grid`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcdm_bc.exceptions import InputError
from mcdm_bc.io import limits
from mcdm_bc.io.grid import Grid
from mcdm_bc.io.limits import MAX_COLUMNS, check_shape

_CANDIDATE_DELIMITERS = "\t;|,"  # in order of preference: a comma is often a decimal mark
_SNIFFED_LINES = 60
_MAX_HEAD_ROWS, _MAX_HEAD_CELLS = 40, 200_000
_TAIL_BYTES = 1000
_FAST_PATH_MIN_BYTES = 50_000
_BLOCK_BYTES = 1 << 22
_QUOTED_OR_BRACKETED = re.compile(r'"[^"]*"|\([^()\n]*\)|\[[^\[\]\n]*\]')
_SPACED_DECIMAL_COMMA = re.compile(r"(?<=\S) +-?\d+,\d+%?(?!\S)|(?<!\S)-?\d+,\d+%?(?= +\S)")
_LINE_BREAK = re.compile(rb"[\r\n]")
_IGNORED_LINE = re.compile(r'(```\w*|"?sep=."?)\s*')
_FUZZY_NUMBER = re.compile(r'"[^"]*"|((?<![^\s,;])[(\[][-\d. ]+(?:[,;][-\d. ]+){1,3}[)\]])')


def detect_delimiter(content: bytes) -> str:
    """Return the delimiter of the text `content`, or " " for runs of spaces and tabs."""
    uncommented_lines = dropwhile(
        lambda line: line.startswith(("#", "\r", "\n")), _iter_lines(content)
    )
    head_lines = list(islice(uncommented_lines, _SNIFFED_LINES)) or islice(
        _iter_lines(content), _SNIFFED_LINES
    )
    head_text = _QUOTED_OR_BRACKETED.sub("x", "".join(head_lines))
    masked_lines = [
        _SPACED_DECIMAL_COMMA.sub("x", line) if " " in line else line
        for line in head_text.splitlines()
        if line.strip()
    ]
    delimiter_counts = [sum(map(line.count, _CANDIDATE_DELIMITERS)) for line in masked_lines]
    upper_quartile_count = (
        sorted(delimiter_counts)[len(delimiter_counts) * 3 // 4] if delimiter_counts else 0
    )
    # csv.Sniffer needs uniform lines, so omit title rows and list each delimiter once per line.
    sniffer_sample = "\n".join(
        "".join(delimiter for delimiter in _CANDIDATE_DELIMITERS if delimiter in line)
        for line, delimiter_count in zip(masked_lines, delimiter_counts, strict=True)
        if 2 * delimiter_count > upper_quartile_count > 0
    )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_CANDIDATE_DELIMITERS)
    try:
        return sniffer.sniff(sniffer_sample, _CANDIDATE_DELIMITERS).delimiter
    except csv.Error:
        return "," if upper_quartile_count else " "


def split_cells(content: bytes, delimiter: str, source_name: str) -> Grid:
    """Return the UTF-8 text `content` as a `Grid`, split at `delimiter`.

    `source_name` prefixes error messages.
    """
    if delimiter == " ":
        return _split_at_spaces(content, source_name)
    grid = (
        _split_uniform_rows(content, delimiter, source_name)
        if len(content) > _FAST_PATH_MIN_BYTES
        else None
    )
    if grid is None:
        grid = Grid.from_rows(
            _iter_records(_iter_lines(content), delimiter, source_name), source_name
        )
    if _has_multiline_cells(grid, content):
        _check_quotes_closed(grid, content, delimiter, source_name)
    return grid


def _iter_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _iter_records(lines: Iterable[str], delimiter: str, source_name: str) -> Iterator[list[str]]:
    preprocessed_lines = (_preprocess_line(line, delimiter, source_name) for line in lines)
    record_count = 0
    try:
        for record in csv.reader(preprocessed_lines, delimiter=delimiter, skipinitialspace=True):
            record_count += 1
            yield record
    except csv.Error:
        raise _build_unclosed_quote_error(source_name, record_count + 1) from None


def _preprocess_line(line: str, delimiter: str, source_name: str) -> str:
    if len(line) > MAX_COLUMNS and delimiter != " ":
        check_shape(1, line.count(delimiter), source_name)
    if "(" in line or "[" in line:  # an unquoted fuzzy number is one cell
        return _FUZZY_NUMBER.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], line)
    return "" if _IGNORED_LINE.fullmatch(line) else line


def _split_uniform_rows(content: bytes, delimiter: str, source_name: str) -> Grid | None:
    """Return `content` as a `Grid`, split at `delimiter` by Arrow's CSV reader.

    Arrow is faster than the `csv` module. The leading records, and the lines in the last
    `_TAIL_BYTES` bytes, are split separately. Return None unless all other rows have the same cell
    count. `source_name` prefixes error messages.
    """
    lines, line_copies = tee(_iter_lines(content))
    head_records = _take_head_records(_iter_records(lines, delimiter, source_name))
    head_text = "|".join(map("|".join, head_records))
    line_break_count = head_text.count("\n") + head_text.count("\r") - head_text.count("\r\n")
    body_start = len("".join(islice(line_copies, len(head_records) + line_break_count)).encode())
    body_stop = content.find(b"\n", max(body_start, len(content) - _TAIL_BYTES)) + 1
    if content.count(b'"', body_stop) % 2:  # `body_stop` is inside a quoted cell
        body_stop = len(content)
    column_count = max(map(len, head_records[-2:]), default=0)
    if body_stop <= body_start or not column_count:
        return None
    is_large = len(content) > limits.MAX_CELLS  # each cell takes at least one byte
    check_shape(content.count(b"\n") if is_large else 1, column_count, source_name)
    has_quotes = content.find(b'"', body_start) >= 0
    body_grid = _split_with_arrow(
        pa.py_buffer(content)[body_start:body_stop], column_count, delimiter, has_quotes
    )
    if body_grid is None:
        return None
    tail_records = _iter_records(_iter_lines(content[body_stop:]), delimiter, source_name)
    # Make empty cells null, as in the body: one empty string would fail a column's Arrow cast.
    head_grid, tail_grid = (
        Grid.from_rows(([cell or None for cell in row] for row in records), source_name)
        for records in (head_records, tail_records)
    )
    return Grid.concatenate([head_grid, body_grid, tail_grid], source_name)


def _take_head_records(records: Iterator[list[str]]) -> list[list[str]]:
    head_records = []
    for record in islice(records, _MAX_HEAD_ROWS):
        head_records.append(record)
        if sum(map(len, head_records)) > _MAX_HEAD_CELLS:
            break
    return head_records


def _split_with_arrow(
    content: pa.Buffer, column_count: int, delimiter: str, has_quotes: bool
) -> Grid | None:
    column_names = [str(index) for index in range(column_count)]
    try:
        arrow_table = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(
                column_names=column_names, block_size=_BLOCK_BYTES + 10_000 * column_count
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(column_names, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return Grid(
        arrow_table.columns,
        np.arange(1, len(arrow_table) + 1),
        np.full(len(arrow_table), column_count),
    )


def _split_at_spaces(content: bytes, source_name: str) -> Grid:
    def iter_stripped_lines() -> Iterator[str]:
        return (line.replace("\t", " ").strip() for line in _iter_lines(content))

    def count_ragged_rows(records: Iterable[list[str]]) -> int:
        cell_counts = [len(row) for row in records]
        return sum(cell_count != cell_counts[-1] or cell_count < 2 for cell_count in cell_counts)

    # In a space-aligned table, two or more spaces separate columns, and cells may contain one.
    head_lines = list(islice(filter(None, iter_stripped_lines()), _SNIFFED_LINES))
    split_at_space_runs = re.compile(" {2,}").split
    if count_ragged_rows(map(split_at_space_runs, head_lines)) < count_ragged_rows(
        _iter_records(head_lines, " ", source_name)
    ):
        return Grid.from_rows(map(split_at_space_runs, iter_stripped_lines()), source_name)
    uncommented_lines = ("" if line.startswith("# ") else line for line in iter_stripped_lines())
    return Grid.from_rows(_iter_records(uncommented_lines, " ", source_name), source_name)


def _has_multiline_cells(grid: Grid, content: bytes) -> bool:
    """Return True if `grid` has fewer rows than `content` has lines.

    The lines are not counted if all quotes are paired on one line, such as the header.
    """
    first_quote_offset, last_quote_offset = content.find(b'"'), content.rfind(b'"')
    are_quotes_on_one_line = not _LINE_BREAK.search(content, first_quote_offset, last_quote_offset)
    if first_quote_offset < 0 or (
        are_quotes_on_one_line
        and content.count(b'"', first_quote_offset, last_quote_offset + 1) % 2 == 0
    ):
        return False
    return len(grid) < (content.count(b"\n") or content.count(b"\r")) + (content[-1] not in b"\r\n")


def _check_quotes_closed(grid: Grid, content: bytes, delimiter: str, source_name: str) -> None:
    """Raise InputError if an unclosed quote merged several rows into one cell of `grid`.

    `grid` is the text `content`, split at `delimiter`. `source_name` prefixes the error message.
    """
    column_count = len(grid.columns)
    has_unpaired_quote = content.count(b'"') % 2
    escaped_delimiter = f"\\x{ord(delimiter):02x}"
    row_pattern = (
        f"[\r\n]([^\r\n{escaped_delimiter}]*{escaped_delimiter}){{{min(column_count - 1, 500)}}}"
    )
    for column in grid.columns if has_unpaired_quote or column_count > 3 else ():
        contains_row = np.asarray(pc.match_substring_regex(column, row_pattern).fill_null(False))
        if contains_row.any():
            raise _build_unclosed_quote_error(source_name, grid.row_numbers[contains_row.argmax()])


def _build_unclosed_quote_error(source_name: str, row_number: int) -> InputError:
    return InputError(
        "unclosed-quote",
        t"{source_name}, row {row_number}: a cell spans the following rows, probably because a "
        t'quote (") is not closed. Close the quote or remove it.',
    )
