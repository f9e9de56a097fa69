"""Validation of text columns that are mostly numeric."""

import re
from collections import Counter
from collections.abc import Iterable
from string.templatelib import Template

import numpy as np
import pandas as pd
import pyarrow as pa

from mcdm_bc.diagnostics import Cell, Diagnostic, Option, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.cells import (
    is_missing_number,
    is_number,
    is_percent,
    parse_number,
    parse_with_decimal_mark,
)
from mcdm_bc.io.columns import SPREADSHEET_ERROR_PATTERN, format_cell_advice
from mcdm_bc.io.table import Table

_CATEGORY_CODE = re.compile(r"[A-Z]{1,3}\d+(\.\d+)?|\d+[A-Z]")
_NUMBER_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*( [^\W\d]\S{0,9}| ?°[CF]?|[a-zµμ][^\s\d]{0,9})")
_MAX_UNITS = 3
_MAX_NUMERIC_LEVELS = 10
_MIN_CATEGORY_COUNT = 3
_MAX_SAMPLED_CELLS = 2000
_MAX_REPORTED_ROWS = 3


def validate_numeric_columns(
    table: Table,
    columns: Iterable[str],
    category_hint: Template | str = "",
    *,
    allows_missing: bool = True,
) -> list[Diagnostic]:
    """Raise InputError if one of `columns` in `table` is mostly numeric, but has invalid cells.

    The error message names the row. Columns of codes (`250`, `V57`) or grades (`1`, `2`,
    `anaplastic`) are accepted, and a diagnostic is returned for each. The sentence `category_hint`
    is appended to the error message if the values may be codes. If `allows_missing` is True, the
    message also explains how to declare a missing-value code.
    """
    hint_suffix = t" {category_hint}" if category_hint else t""
    diagnostics = []
    for column in columns:
        cells = table.frame[column]
        if pd.api.types.is_numeric_dtype(cells) or column in table.nominal_columns:
            continue
        if _has_units(_count_sampled_cells(cells)):
            raise _build_unit_error(table, column, hint_suffix)
        cell_counts, invalid_cells = _find_non_numbers(cells)
        if invalid_cells and not _is_categorical(cell_counts, invalid_cells):
            may_be_codes = _has_ordinal_levels(cell_counts, invalid_cells) or any(
                map(_CATEGORY_CODE.fullmatch, invalid_cells)
            )
            raise _build_invalid_number_error(
                table,
                cells[cells.isin(invalid_cells)],
                hint_suffix if may_be_codes else t"",
                allows_missing,
            )
        if invalid_cells:
            diagnostics.append(
                Diagnostic(
                    "mixed-type-column",
                    t"{table.name}, column {quote_value(column)}: read as categorical, because it "
                    t"contains {Cell(quote_value(invalid_cells[0]))} as well as numbers.",
                )
            )
    return diagnostics


def coerce_to_numbers(cells: pd.Series) -> pd.Series | None:
    """Return the text `cells` as numbers, with NaN for each cell that cannot be parsed.

    Return None for a column that `validate_numeric_columns` accepts.
    """
    has_units = _has_units(_count_sampled_cells(cells))
    cell_counts, invalid_cells = _find_non_numbers(cells)
    if not has_units and (not invalid_cells or _is_categorical(cell_counts, invalid_cells)):
        return None
    number_by_cell = {}
    for cell in cells.dropna().unique():
        match = _NUMBER_WITH_UNIT.fullmatch(cell) if has_units else None
        number_by_cell[cell] = parse_number(cell.removesuffix(match[1]) if match else cell, ".")
    return cells.map(number_by_cell).astype(np.float64)


def _find_non_numbers(cells: pd.Series) -> tuple[dict[str, int], list[str]]:
    """Return the value counts and the invalid values of `cells`.

    Unless most cells are numeric, both results contain only the spreadsheet errors.
    """
    if not _is_mostly_numeric(_count_sampled_cells(cells)):
        error_counts = cells[cells.str.startswith(("#", "Err:"))].value_counts()
        cell_counts = {
            cell: count
            for cell, count in error_counts.items()
            if SPREADSHEET_ERROR_PATTERN.fullmatch(cell)
        }
        return cell_counts, list(cell_counts)
    cell_counts = {
        cell: count for cell, count in cells.value_counts().items() if _is_non_missing(cell)
    }
    return cell_counts, _find_invalid_cells(cell_counts)


def _is_non_missing(cell: str) -> bool:
    return not is_missing_number(cell)


def _count_sampled_cells(cells: pd.Series) -> dict[str, int]:
    non_null_cells = pa.array(cells.array).drop_null()
    return Counter(non_null_cells[:: len(non_null_cells) // _MAX_SAMPLED_CELLS + 1].to_pylist())


def _has_units(cell_counts: dict[str, int]) -> bool:
    """Return True if most distinct cells in `cell_counts` are numbers with a unit suffix.

    There must be more than `_MAX_NUMERIC_LEVELS` such cells, with at most `_MAX_UNITS` distinct
    units. Such a column would otherwise be treated as categorical or as identifiers.
    """
    unit_suffixes = [
        match[1] for cell in cell_counts if (match := _NUMBER_WITH_UNIT.fullmatch(cell))
    ]
    return (
        len(unit_suffixes) > max(_MAX_NUMERIC_LEVELS, len(cell_counts) / 2)
        and len(set(unit_suffixes)) <= _MAX_UNITS
    )


def _is_mostly_numeric(cell_counts: dict[str, int]) -> bool:
    """Return True if 50% of all cells, or 80% of the distinct cells, in `cell_counts` are numbers.

    The second condition covers a column whose most frequent cell is a detection limit (`<0.5`).
    Accounting negatives (`(1.6)`, `1.6-`) count as numbers, so that they are reported as invalid.
    """
    non_missing_counts = [count for cell, count in cell_counts.items() if _is_non_missing(cell)]
    number_counts = [count for cell, count in cell_counts.items() if is_number(cell.strip("()-"))]
    is_half_numeric = 2 * sum(number_counts) >= sum(non_missing_counts)
    return is_half_numeric or len(number_counts) >= 0.8 * len(non_missing_counts)


def _find_invalid_cells(cell_counts: dict[str, int]) -> list[str]:
    """Return the keys of `cell_counts` that do not match the most frequent number format."""
    mismatches_by_format = [
        [
            cell
            for cell in cell_counts
            if parse_with_decimal_mark(cell, decimal_mark) is None
            or is_percent(cell) != has_percent_sign
        ]
        for decimal_mark in ".,"
        for has_percent_sign in (False, True)
    ]
    return min(
        mismatches_by_format, key=lambda mismatches: sum(cell_counts[cell] for cell in mismatches)
    )


def _is_categorical(cell_counts: dict[str, int], invalid_cells: list[str]) -> bool:
    """Return True if `invalid_cells` are category codes or grades, not malformed numbers.

    `cell_counts` maps the column's distinct cells to their frequencies.
    """
    if any(is_number(cell) or SPREADSHEET_ERROR_PATTERN.fullmatch(cell) for cell in invalid_cells):
        return False
    code_count = sum(bool(_CATEGORY_CODE.fullmatch(cell)) for cell in invalid_cells)
    if code_count >= max(_MIN_CATEGORY_COUNT, 0.9 * len(invalid_cells)):
        return True
    return _has_ordinal_levels(cell_counts, invalid_cells) and all(
        cell_counts[cell] >= _MIN_CATEGORY_COUNT or cell == "None" for cell in invalid_cells
    )


def _has_ordinal_levels(cell_counts: dict[str, int], invalid_cells: list[str]) -> bool:
    """Return True if the numeric keys of `cell_counts` are at most `_MAX_NUMERIC_LEVELS` integers.

    The numeric keys are those that are not in `invalid_cells`.
    """
    numeric_cells = cell_counts.keys() - set(invalid_cells)
    return len(numeric_cells) <= _MAX_NUMERIC_LEVELS and not any(
        (parse_number(cell, ".") or 0) % 1 for cell in numeric_cells
    )


def _build_unit_error(table: Table, column: str, message_suffix: Template) -> InputError:
    cells = table.frame[column].dropna()
    row_number, cell = next(
        (row_number, cell)
        for row_number, cell in cells.items()
        if _NUMBER_WITH_UNIT.fullmatch(cell)
    )
    return InputError(
        "number-with-unit",
        t"{table.name}, row {row_number}, column {quote_value(column)}: "
        t"{Cell(quote_value(cell))} is a "
        t"number with a unit. Convert the values to one unit, and add it to the header in "
        t"parentheses.{message_suffix}",
    )


def _build_invalid_number_error(
    table: Table, invalid_cells: pd.Series, message_suffix: Template, allows_missing: bool
) -> InputError:
    column = invalid_cells.name
    (row_number, cell), *other_cells = invalid_cells.head(_MAX_REPORTED_ROWS).items()
    error_detail = (
        "is not formatted like the other numbers" if is_number(cell) else "is not a number"
    )
    location = t"{table.name}, row {row_number}, column {quote_value(column)}"
    message = location + t": {Cell(quote_value(cell))} {error_detail}."
    if other_cells:
        example_list = ", ".join(
            f"{quote_value(cell)} in row {row_number}" for row_number, cell in other_cells
        )
        omitted_count = len(invalid_cells) - _MAX_REPORTED_ROWS
        overflow_text = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        message += t" Likewise {Cell(example_list)}{overflow_text}."
    if not table.has_header and row_number == table.frame.index[0]:
        message += t" If that row is the header, pass {Option('header', True)}."
    advice = format_cell_advice(column, cell, allows_missing=allows_missing)
    return InputError("invalid-number", t"{message} {advice}{message_suffix}")
