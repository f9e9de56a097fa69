"""`Variable`, the audit's array form of a column, and matching of codes and levels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.diagnostics import format_list, quote_value
from mcdm_bc.io import parse_number
from mcdm_bc.io.columns import BOOLEAN_SPELLINGS

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)", re.ASCII)
_MAX_EXACT_DIGITS = 15  # longer digit strings are codes that float conversion would merge
# Files store booleans in either form.
_BOOLEAN_ALIASES = {"1": "true", "0": "false", "true": "1", "false": "0"}
_POWERS_OF_TEN = np.array([[1e1], [1e2], [1e3], [1e4], [1e5], [1e6]])
_ROUNDING_SCALES = np.array([1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1.0])
_MAX_UNCONSOLIDATED_COLUMNS = 90  # pandas warns of fragmentation above 100 blocks
_CHUNK_SIZE = 16_384  # values; a chunk fits in the CPU cache


@dataclass(frozen=True, eq=False)
class Variable:
    """A numeric column, or a categorical one if it has `levels`, stored as float64."""

    name: str
    values: Floats  # numbers, or indices into `levels`; NaN if missing
    levels: tuple[str, ...] | None = None

    @property
    def bits(self) -> NDArray[np.uint64]:
        """The bit patterns of `values`, under which two missing values compare equal."""
        return self.values.view(np.uint64)

    @property
    def codes(self) -> Ints:
        """The indices into `levels`, with −1 for a missing value."""
        return np.fmax(self.values, -1).astype(np.intp)

    def take(self, row_selector: NDArray[Any] | slice) -> Variable:
        return Variable(self.name, self.values[row_selector], self.levels)


def to_numeric_variable(cells: pd.Series) -> Variable:
    return Variable(cells.name, stack_numeric_columns([cells])[0])


def stack_numeric_columns(columns: Sequence[pd.Series]) -> Floats:
    """Return `columns` as a matrix of shape (n_columns, n_rows), rounded to ten digits.

    Spreadsheet programs export ten digits to CSV, so after rounding, a workbook and its CSV export
    have equal values. Magnitudes below 1e-3 or of at least 1e6 are not rounded.
    """
    column_arrays = [cells.to_numpy(dtype=np.float64) for cells in columns]
    stacked_values = (
        np.concatenate(column_arrays)
        if len(column_arrays) > 1
        else np.ascontiguousarray(column_arrays[0])
    )
    chunks = [
        stacked_values[start : start + _CHUNK_SIZE]
        for start in range(0, len(stacked_values), _CHUNK_SIZE)
    ]
    with np.errstate(all="ignore"):
        if any(cells.dtype.kind == "f" for cells in columns) and not all(
            map(_has_at_most_four_decimals, chunks)
        ):
            stacked_values = np.concatenate([round_to_ten_digits(chunk) for chunk in chunks])
    return stacked_values.reshape(len(column_arrays), len(column_arrays[0]))


def _has_at_most_four_decimals(values: Floats) -> bool:
    """Return True if `values` have at most four decimals, so that rounding can be skipped."""
    rounded_values = _normalize_bit_patterns(np.rint(values * 1e4) / 1e4)
    return np.array_equal(rounded_values.view(np.uint64), values.view(np.uint64))


def round_to_ten_digits(values: Floats) -> Floats:
    magnitudes = np.abs(values)
    scale = _ROUNDING_SCALES[(magnitudes >= _POWERS_OF_TEN).sum(axis=0, dtype=np.uint8)]
    # Leading zeros are not significant: 0.0071116601 has eight digits, and is not rounded.
    fractional_scale = np.where(magnitudes < 1e-2, 1e12, np.where(magnitudes < 1e-1, 1e11, 1e10))
    is_exempt = (
        (magnitudes < 1e-3)
        | (magnitudes >= 1e6)
        | ((magnitudes < 1) & (np.rint(values * fractional_scale) / fractional_scale == values))
    )
    return _normalize_bit_patterns(np.where(is_exempt, values, np.rint(values * scale) / scale))


def _normalize_bit_patterns(values: Floats) -> Floats:
    """Canonicalize the zeros and NaNs of `values` in place, so that equal values hash equally."""
    values += 0.0
    np.copyto(values, np.nan, where=np.isnan(values))
    return values


def to_categorical_variable(cells: pd.Series) -> Variable:
    """Return `cells` as a categorical variable, with a case-insensitive order of levels."""
    unique_indices, unique_cells = pd.factorize(cells)
    cell_texts = [format_cell(cell) for cell in unique_cells.tolist()]
    levels = sorted(set(cell_texts), key=_get_level_sort_key)
    index_by_level = {level: index for index, level in enumerate(levels)}
    level_indices = np.array([*(index_by_level[text] for text in cell_texts), np.nan])
    return Variable(cells.name, level_indices[unique_indices], tuple(levels))


def match_levels(cells: pd.Series, levels: Sequence[str]) -> Ints:
    """Return the index in `levels` of each of `cells`.

    The index is −1 for a missing cell, and `len(levels)` for a cell that matches no level.
    """
    cell_codes, unique_cells = pd.factorize(cells)
    index_by_level = {level: index for index, level in enumerate(levels)}
    index_by_key = {normalize_level(level): index for level, index in index_by_level.items()}
    index_by_key = find_boolean_aliases(index_by_key) | index_by_key
    unique_indices = [
        index_by_level.get(cell_text, index_by_key.get(normalize_level(cell_text), len(levels)))
        for cell_text in map(format_cell, unique_cells.tolist())
    ]
    level_indices: Ints = np.array([*unique_indices, -1], dtype=np.intp)[cell_codes]
    return level_indices


def find_boolean_aliases(index_by_key: Mapping[str, int]) -> dict[str, int]:
    """Map each alternative spelling of a boolean level in `index_by_key` to that level's index.

    In a 1/2 coding, `1` may not mean yes, so words and digits match only if all levels are boolean.
    """
    is_boolean = index_by_key.keys() <= BOOLEAN_SPELLINGS.keys()
    has_yes = "y" in index_by_key or "yes" in index_by_key
    return {
        alias: index
        for level_key, index in index_by_key.items()
        if level_key in BOOLEAN_SPELLINGS
        for alias, boolean_value in BOOLEAN_SPELLINGS.items()
        if boolean_value == BOOLEAN_SPELLINGS[level_key]
        and (
            is_boolean
            or alias == _BOOLEAN_ALIASES.get(level_key)
            or (has_yes and (level_key + alias).isalpha())
        )
    }


def match_codes(cells: pd.Series, codes: Sequence[str], decimal: str | None = None) -> Mask:
    """Return the mask of the `cells` that are in `codes`, such as `-99` or `not done`.

    `decimal` is the decimal mark for a numeric code that contains a comma.
    """
    if is_numeric(cells):
        numeric_codes = [parse_number(code, decimal if "," in code else ".") for code in codes]
        return np.isin(cells.to_numpy(), [number for number in numeric_codes if number is not None])
    unique_indices, unique_cells = pd.factorize(cells)
    code_keys = {normalize_level(code) for code in codes}
    unique_match_mask = [
        normalize_level(format_cell(cell)) in code_keys for cell in unique_cells.tolist()
    ]
    is_match: Mask = np.array([*unique_match_mask, False])[unique_indices]
    return is_match


def to_frame(columns: Sequence[Variable]) -> pd.DataFrame:
    """Return `columns` as a DataFrame of float64 and category columns.

    The data is copied only for a wide table, to consolidate the pandas blocks.
    """
    arrays_by_name = {
        column.name: column.values
        if column.levels is None
        else pd.Categorical.from_codes(column.codes, categories=column.levels)
        for column in columns
    }
    return pd.DataFrame(arrays_by_name, copy=len(columns) > _MAX_UNCONSOLIDATED_COLUMNS)


def from_frame(frame: pd.DataFrame) -> list[Variable]:
    """Return the columns of `frame` as variables. This is the inverse of `to_frame`."""
    return [
        to_numeric_variable(cells) if is_numeric(cells) else _from_categorical(name, cells.array)
        for name, cells in frame.items()
    ]


def _from_categorical(name: str, cells: pd.Categorical) -> Variable:
    return Variable(name, np.where(cells.codes < 0, np.nan, cells.codes), tuple(cells.categories))


def is_numeric(cells: pd.Series) -> bool:
    return bool(cells.dtype.kind in "iuf")


def format_cell(value: object) -> str:
    """Return `value` as text, with no decimals if it is an integer: 2, not 2.0."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def normalize_level(level: str) -> str:
    """Return the comparison key of `level`, which is equal for 1, 1.0 and 01, or Yes and YES."""
    normalized_text = " ".join(level.casefold().replace("−", "-").split())
    return format_cell(float(normalized_text)) if _is_number(normalized_text) else normalized_text


def _is_number(text: str) -> bool:
    return len(text) <= _MAX_EXACT_DIGITS and _NUMBER_PATTERN.fullmatch(text) is not None


def _get_level_sort_key(level: str) -> tuple[float, str, str]:
    """Return the sort key of `level`: numeric levels sort by value, before text levels."""
    level_key = normalize_level(level)
    return (float(level_key) if _is_number(level_key) else np.inf), level_key, level


def format_class_counts(class_counts: Mapping[str, int]) -> str:
    return format_list(f"{quote_value(label)} ({count:,})" for label, count in class_counts.items())
