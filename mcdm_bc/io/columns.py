"""Type inference for columns of cells."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.cells import (
    MISSING_MARKERS,
    clean_cell,
    is_missing_number,
    is_number,
    is_percent,
    parse_with_decimal_mark,
)
from mcdm_bc.io.table import LONG_COLUMN_ROWS, Table, map_columns

_STRING_DTYPE = pd.StringDtype(na_value=np.nan)

_FLOAT_TYPE = pa.float64()
_EXACT_INTEGER_LIMIT = 1e15
_SAMPLE_SIZE = 32
_MISSING_MARKER_ARRAY = pa.array(sorted(MISSING_MARKERS))
_LONG_IDENTIFIER_PATTERN = re.compile(r"0\d{4,}|\d{16,}")
_ABBREVIATION_PATTERN = re.compile(r"(?!NO$|YES$)[A-Z]{2,5}")
_GENOTYPE_PATTERN = re.compile(r"([a-z])\1")
_HEADER_UNIT_PATTERN = re.compile(r"(?:[(\[] ?([^\d()\[\]][^()\[\]]*?) ?[)\]]|[ _]([a-zµμ]{2,}))$")
SPREADSHEET_ERROR_PATTERN = re.compile(
    r"#(?:DIV/0!|NAME\?|(?:VALUE|REF|NUM|SPILL|CALC)!)|Err:\d{3}"
)

BOOLEAN_SPELLINGS = dict.fromkeys(["yes", "y", "true", "1"], True) | dict.fromkeys(
    ["no", "n", "false", "0"], False
)


@dataclass(frozen=True)
class _ParsedColumn:
    values: Any
    is_percent: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()


class _AmbiguousDecimalError(Exception):
    """Raised for a cell, `args[0]`, whose numeric value depends on the decimal mark."""


def build_table(
    columns: Mapping[str, pa.ChunkedArray | NDArray[Any]],
    row_numbers: NDArray[np.int64],
    source_name: str,
    *,
    diagnostics: Sequence[Diagnostic] = (),
    has_header: bool = True,
    nominal_levels: Mapping[str, Collection[str]] = {},
    decimal: str | None = None,
) -> Table:
    """Return a `Table` named `source_name`, parsed from `columns`.

    Each column is an array of text cells or of finite numbers, and `row_numbers` becomes the index.
    `nominal_levels` maps each categorical column to its declared levels, which are never read as
    missing values. `decimal` is the decimal mark, if known. `has_header` is False if the source has
    no header row. `diagnostics` precede those of the columns.
    """

    def parse_named_column(column: str) -> _ParsedColumn:
        cells = columns[column]
        try:
            return _parse_column(cells, column, decimal, nominal_levels.get(column))
        except _AmbiguousDecimalError as error:
            cell = error.args[0]
            cleaned_cells = strip_units(
                [clean_cell(text or "") for text in np.asarray(cells)], column
            )
            row_number = row_numbers[cleaned_cells.index(cell)]
            raise InputError(
                "ambiguous-decimal-mark",
                t"{source_name}, row {row_number}, column {quote_value(column)}: the comma in "
                t"{Cell(quote_value(cell))} may be a decimal mark or a thousands separator. Pass "
                t"{Option('decimal', 'comma')} or {Option('decimal', 'point')}.",
            ) from None

    parsed_columns = dict(
        zip(columns, map_columns(parse_named_column, list(columns), len(row_numbers)), strict=True)
    )
    values_by_column = {header: column.values for header, column in parsed_columns.items()}
    column_diagnostics = [
        diagnostic.with_location(f"{source_name}, column {quote_value(header)}")
        for header, column in parsed_columns.items()
        for diagnostic in column.diagnostics
    ]
    return Table(
        # Copying consolidates the columns into blocks, which is faster only for many short columns.
        frame=pd.DataFrame(
            values_by_column, index=pd.Index(row_numbers), copy=len(row_numbers) < LONG_COLUMN_ROWS
        ),
        name=source_name,
        diagnostics=(*diagnostics, *column_diagnostics),
        has_header=has_header,
        percent_columns=frozenset(
            header for header, column in parsed_columns.items() if column.is_percent
        ),
        nominal_columns=frozenset(nominal_levels),
        decimal=decimal,
        raw_cells={
            header: cells for header, cells in columns.items() if not isinstance(cells, np.ndarray)
        },
    )


def _parse_column(
    cells: pa.ChunkedArray | NDArray[Any],
    column_name: str,
    decimal: str | None,
    declared_levels: Collection[str] | None,
) -> _ParsedColumn:
    is_nominal = declared_levels is not None
    if isinstance(cells, np.ndarray):
        return _ParsedColumn(_try_cast_to_integers(cells))
    if not (is_nominal or _is_first_cell_text(cells)):
        if (integers := _cast_short_integers(cells)) is not None:
            return _ParsedColumn(integers)
        if (floats := _cast_numbers(cells, decimal)) is not None:
            return _ParsedColumn(_try_cast_to_integers(floats))
    # Slow path: parse each distinct cell once.
    dictionary_array = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    levels = [clean_cell(level or "") for level in dictionary_array.dictionary.to_pylist()]
    level_codes = dictionary_array.indices.to_numpy()
    if is_nominal:
        return _ParsedColumn(_build_text_array(levels, level_codes, declared_levels))
    levels = strip_units(levels, column_name)
    numeric_column, diagnostics = _parse_numeric_levels(levels, decimal), tuple[Diagnostic, ...]()
    if numeric_column is None:
        levels, diagnostics = _clean_text_levels(levels, level_codes)
        numeric_column = _parse_numeric_levels(levels, decimal) if diagnostics else None
    if numeric_column is None:
        return _ParsedColumn(_build_text_array(levels, level_codes, None), diagnostics=diagnostics)
    values = _try_cast_to_integers(numeric_column.values[level_codes])
    return _ParsedColumn(
        values, numeric_column.is_percent, (*diagnostics, *numeric_column.diagnostics)
    )


def get_header_unit(header: str) -> str | None:
    """Return the unit suffix of `header`, or None: `mm` for `Size (mm)` and for `size_mm`."""
    match = _HEADER_UNIT_PATTERN.search(header)
    return match and (match[1] or match[2])


def strip_units(cells: Sequence[str], header: str) -> list[str]:
    """Return `cells` without the unit in `header`, where that unit follows a number."""
    unit = get_header_unit(header)
    # If all numbers have a percent sign, they are read as fractions, as under any other header.
    if unit is None or (
        unit == "%" and not any(is_number(cell) and not is_percent(cell) for cell in cells)
    ):
        return list(cells)
    return [
        number_text
        if cell.endswith(unit) and is_number(number_text := cell.removesuffix(unit).rstrip())
        else cell
        for cell in cells
    ]


def _is_first_cell_text(cells: pa.ChunkedArray) -> bool:
    first_cell = cells[0].as_py() or ""
    return first_cell[:1].isalpha() and first_cell not in MISSING_MARKERS


def _cast_short_integers(cells: pa.ChunkedArray) -> NDArray[np.int64] | None:
    """Cast `cells` to int64 if all are integers of at most two characters.

    Return None otherwise, or if `cells` has a missing value or fewer than `LONG_COLUMN_ROWS` rows.
    Such integer columns are common, and need none of the checks in `_cast_numbers`.
    """
    if len(cells) < LONG_COLUMN_ROWS or cells.null_count:
        return None
    if _get_max_length(cells[:_SAMPLE_SIZE]) > 2 or _get_max_length(cells) > 2:
        return None
    return _try_cast_cells(cells, pa.int64())


def _get_max_length(cells: pa.ChunkedArray) -> int:
    return int(pc.max(pc.binary_length(cells)).as_py() or 0)


def _cast_numbers(cells: pa.ChunkedArray, decimal: str | None) -> Floats | None:
    """Cast `cells` to floats with Arrow, using the decimal mark `decimal`.

    Return None if any cell needs the full parser.
    """
    if len(cells) > 1000 and _cast_numbers(cells[:_SAMPLE_SIZE], decimal) is None:
        return None  # a cast that fails on every cell is slow
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    values = _try_cast_cells(cells, _FLOAT_TYPE)
    if values is None:
        cells = pc.ascii_trim_whitespace(cells)
        values = _try_cast_cells(
            pc.if_else(pc.is_in(cells, _MISSING_MARKER_ARRAY), None, cells), _FLOAT_TYPE
        )
    if (
        values is None
        or max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= _EXACT_INTEGER_LIMIT
    ):
        return None
    return None if _are_head_values_integers(values) and _is_zero_padded(cells, values) else values


def _try_cast_cells(cells: pa.ChunkedArray, dtype: pa.DataType) -> NDArray[Any] | None:
    try:
        return np.asarray(cells.cast(dtype))
    except pa.ArrowInvalid:
        return None


def _are_head_values_integers(values: Floats) -> bool:
    """Return True if none of the first `_SAMPLE_SIZE` of `values` has a fractional part."""
    return not any(value % 1 > 0 for value in values[:_SAMPLE_SIZE].tolist())


def _is_zero_padded(cells: pa.ChunkedArray, values: Floats) -> bool:
    """Return True if `values` are integers and one of their `cells` is zero-padded.

    A zero-padded cell has a leading zero and at least five digits.
    """
    return bool(
        _get_max_length(cells) >= 5
        and pc.any(pc.match_substring_regex(cells, r"^0\d{4}")).as_py()
        and not (values > np.floor(values)).any()
    )


def _try_cast_to_integers(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as int64 if the conversion is exact, and otherwise unchanged."""
    if not _are_head_values_integers(values):
        return values
    if not max(values.max(), -values.min()) < _EXACT_INTEGER_LIMIT:  # also true if a value is NaN
        return values
    integers = values.astype(np.int64)
    return integers if np.array_equal(integers, values) else values


def _parse_numeric_levels(levels: list[str], decimal: str | None) -> _ParsedColumn | None:
    """Return the distinct cells `levels` as numbers, or None if they are not numeric.

    `decimal` selects the decimal mark if both marks are possible.
    """
    point_values, comma_values = _parse_all_levels(levels, "."), _parse_all_levels(levels, ",")
    level_values = (
        comma_values
        if point_values is None or (decimal == "," and comma_values is not None)
        else point_values
    )
    if level_values is None or _is_identifier_column(levels):
        return None
    has_percent_sign = np.array([is_percent(level) for level in levels])
    if has_percent_sign.any() and (np.abs(level_values[~has_percent_sign]) > 1).any():
        return None  # 96 next to 97.5% may be missing its percent sign
    diagnostic = None
    if (
        point_values is not None
        and comma_values is not None
        and (is_ambiguous := np.abs(point_values - comma_values) > 0).any()
    ):
        ambiguous_cell, assumed_value = (
            levels[is_ambiguous.argmax()],
            level_values[is_ambiguous.argmax()],
        )
        if decimal is None and "," in ambiguous_cell:
            raise _AmbiguousDecimalError(ambiguous_cell)
        if (decimal or ".") not in ambiguous_cell:
            diagnostic = Diagnostic(
                "assumed-decimal-mark",
                t"read {Cell(quote_value(ambiguous_cell))} as {Cell(f'{assumed_value:g}')}. Pass "
                t"{Option('decimal')} to set the decimal mark.",
            )
    return _ParsedColumn(
        level_values, bool(has_percent_sign.any()), (diagnostic,) if diagnostic else ()
    )


def _parse_all_levels(levels: list[str], decimal: str) -> Floats | None:
    level_values = np.full(len(levels), np.nan)
    for level_index, level in enumerate(levels):
        value = parse_with_decimal_mark(level, decimal)
        if value is not None:
            level_values[level_index] = value
        elif not is_missing_number(level):
            return None
    return level_values


def _is_identifier_column(levels: list[str]) -> bool:
    """Return True if `levels` are integers that would lose leading zeros or precision."""
    is_all_digits = all(level.isdecimal() or is_missing_number(level) for level in levels)
    return is_all_digits and any(map(_LONG_IDENTIFIER_PATTERN.fullmatch, levels))


def _clean_text_levels(
    levels: list[str], level_codes: NDArray[np.int32]
) -> tuple[list[str], tuple[Diagnostic, ...]]:
    """Return `levels` with spelling variants merged and spreadsheet errors replaced by "".

    Diagnostics for both changes are also returned. `level_codes` contains each row's index in
    `levels`. If any level is a number, the spreadsheet errors are kept, so that
    `validate_numeric_columns` reports their rows.
    """
    diagnostics = []
    replacements = _find_spelling_variants(levels, level_codes)
    if replacements:
        variant, canonical_spelling = next(iter(replacements.items()))
        message = (
            t"merged near-identical spellings: {Cell(quote_value(variant))} is read as "
            t"{Cell(quote_value(canonical_spelling))}."
        )
        diagnostics.append(Diagnostic("merged-spellings", message))
    spreadsheet_errors = list(filter(SPREADSHEET_ERROR_PATTERN.fullmatch, levels))
    if spreadsheet_errors and not any(map(is_number, levels)):
        replacements |= dict.fromkeys(spreadsheet_errors, "")
        message = (
            t"the spreadsheet error {Cell(quote_value(spreadsheet_errors[0]))} is read as missing."
        )
        diagnostics.append(Diagnostic("spreadsheet-error", message))
    if replacements:
        levels = [replacements.get(level, level) for level in levels]
    return levels, tuple(diagnostics)


def _build_text_array(
    levels: list[str], level_codes: NDArray[np.int32], declared_levels: Collection[str] | None
) -> Any:
    missing_markers = MISSING_MARKERS.difference(
        declared_levels or _find_abbreviated_levels(levels)
    )
    level_array = pa.array(
        [None if level in missing_markers else level for level in levels], pa.large_string()
    )
    return pd.array(level_array.take(level_codes), dtype=_STRING_DTYPE)


def _find_abbreviated_levels(levels: list[str]) -> list[str]:
    """Return `["NA"]` if `NA` is one of several abbreviations in `levels`, and otherwise `[]`.

    `NA` means North America next to `EU` and `AS`, but a missing value next to `left` or `YES`.
    """
    other_levels = (
        [level for level in levels if level not in MISSING_MARKERS] if "NA" in levels else []
    )
    are_abbreviations = len(other_levels) > 1 and all(
        map(_ABBREVIATION_PATTERN.fullmatch, other_levels)
    )
    return ["NA"] if are_abbreviations and min(map(len, other_levels)) == 2 else []


def normalize_spelling(level: str) -> str:
    """Return `level` case-folded and without trailing periods. A genotype (`Aa`) is unchanged."""
    spelling_key = normalize("NFKC", level).casefold().rstrip(".")
    return (
        level
        if len(spelling_key) == 2 and _GENOTYPE_PATTERN.fullmatch(spelling_key)
        else spelling_key
    )


def _find_spelling_variants(levels: list[str], level_codes: NDArray[np.int32]) -> dict[str, str]:
    """Map each variant among `levels` to the most frequent equivalent spelling.

    `level_codes` contains each row's index in `levels`. Variants differ in case or a trailing
    period, or are synonyms in a yes/no column. A typo such as `3.99.` is not a variant of a number.
    """
    spelling_keys = list(map(normalize_spelling, levels))
    # Among other levels, digits may be codes, and without a `yes`, `N` may be an initial.
    is_boolean = all(
        spelling_key in BOOLEAN_SPELLINGS
        or is_missing_number(spelling_key)
        or SPREADSHEET_ERROR_PATTERN.fullmatch(level)
        for level, spelling_key in zip(levels, spelling_keys, strict=True)
    )
    if is_boolean or "y" in spelling_keys or "yes" in spelling_keys:
        spelling_keys = [
            str(BOOLEAN_SPELLINGS[spelling_key])
            if spelling_key in BOOLEAN_SPELLINGS and (is_boolean or spelling_key.isalpha())
            else spelling_key
            for spelling_key in spelling_keys
        ]
    category_count = len(set(spelling_keys))
    # If most values are unique, the column contains identifiers and not categories.
    if category_count == len(levels) or 2 * category_count > len(level_codes):
        return {}
    canonical_by_key: dict[str, str] = {}
    for level_index in np.argsort(-np.bincount(level_codes), kind="stable"):
        if levels[level_index] not in MISSING_MARKERS:
            canonical_by_key.setdefault(spelling_keys[level_index], levels[level_index])
    return {
        level: canonical_by_key[spelling_key]
        for level, spelling_key in zip(levels, spelling_keys, strict=True)
        if level not in MISSING_MARKERS
        and level != canonical_by_key[spelling_key]
        and not is_number(spelling_key)
    }


def format_cell_advice(column: str, cell: str, *, allows_missing: bool = True) -> Template:
    """Return a hint that names the options to resolve an invalid `cell` of a numeric `column`.

    The hint includes the `recode` option, and the `missing` option if `allows_missing` is True.
    """
    advice = t"To read it as a number, pass {Option('recode', f'{column}:{cell}=NUMBER')}."
    if allows_missing:
        advice += t" If the value is missing, pass {Option('missing', f'{column}={cell}')}."
    return advice
