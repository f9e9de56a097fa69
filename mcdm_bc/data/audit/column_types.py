"""Inference of a column's type from its name and values. The target is never used."""

import re
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.data.audit import names
from mcdm_bc.data.variable import is_numeric
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.io.column_validation import coerce_to_numbers

_MAX_CATEGORY_VALUES = 30  # a column with at most this many values may be categorical
_MIN_CONSTANT_FRACTION = 0.95  # minimum fraction of observed cells in a constant column
_MIN_ID_DISTINCT_FRACTION = 0.05  # distinct values per row
_SAMPLE_SIZE = 200
_MIN_DATE_NUMBER = 10_000  # numeric dates are larger: 20240131, or a spreadsheet's 45322
_MONTH_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{{4}})"
    rf"|\d\d?[-. ]+{_MONTH_PATTERN}[-, ]+\d{{2,4}}"
    rf"|{_MONTH_PATTERN} \d\d?,? \d{{4}})([ t,]+\d\d?:\d\d.*)?"
    r"|([01]\d|2[0-3]):[0-5]\d:[0-5]\d",
    re.IGNORECASE,
)
_PREFIXED_NUMBER_PATTERN = re.compile(r"(\D+)\d[\d_-]*")


class ColumnType(Enum):
    """The type of a column's content."""

    NUMBER = auto()
    CATEGORY = auto()
    CODE = auto()  # nominal numbers, such as `ward_id`
    EMPTY = auto()
    CONSTANT = auto()
    IDENTIFIER = auto()
    ROW_NUMBER = auto()
    PERSONAL = auto()
    DATE = auto()
    TEXT = auto()


# Columns of the other types are features.
DROP_REASONS = {
    ColumnType.EMPTY: Diagnostic("empty-column", t"empty"),
    ColumnType.CONSTANT: Diagnostic("constant-column", t"constant: the same in every row"),
    ColumnType.IDENTIFIER: Diagnostic("identifier-column", t"identifier"),
    ColumnType.ROW_NUMBER: Diagnostic("row-number-column", t"identifier: row numbers"),
    ColumnType.PERSONAL: Diagnostic(
        "personal-column", t"identifier: a name, address or phone number"
    ),
    ColumnType.DATE: Diagnostic(
        "date-column", t"a date or time: derive an age or an interval from it"
    ),
    ColumnType.TEXT: Diagnostic("free-text-column", t"free text"),
}
IDENTIFIER_TYPES = frozenset({ColumnType.IDENTIFIER, ColumnType.ROW_NUMBER, ColumnType.PERSONAL})


def infer_column_type(cells: pd.Series, *, is_first_column: bool, has_header: bool) -> ColumnType:
    """Return the `ColumnType` of `cells`.

    `is_first_column` is True for the first column of a table. `has_header` is True if the table has
    a header row.
    """
    if is_numeric(cells):
        return _infer_numeric_type(cells.name, cells.to_numpy(), is_first_column, has_header)
    column_type = _infer_text_type(cells.name, cells.dropna(), len(cells))
    is_inferred_id = (
        column_type is ColumnType.IDENTIFIER and cells.name not in names.IDENTIFIER_PATTERN
    )
    if is_inferred_id and (numbers := coerce_to_numbers(cells)) is not None:
        return _infer_numeric_type(cells.name, numbers.to_numpy(), is_first_column, has_header)
    return column_type


def _infer_numeric_type(
    column_name: str, cells: NDArray[Any], is_first_column: bool, has_header: bool
) -> ColumnType:
    head_cells = cells[:_SAMPLE_SIZE]
    if (head_cells > np.floor(head_cells)).any() and np.fmin.reduce(head_cells) < np.fmax.reduce(
        head_cells
    ):
        # Fast path: non-integer values in the first cells identify a continuous column.
        if column_name in names.SAMPLE_ID_PATTERN:
            return ColumnType.IDENTIFIER
        return (
            ColumnType.DATE
            if column_name in names.DATE_PATTERN and np.fmin.reduce(head_cells) > _MIN_DATE_NUMBER
            else ColumnType.NUMBER
        )
    is_missing = np.isnan(cells)
    observed_values = cells[~is_missing] if is_missing.any() else cells
    if not observed_values.size:
        return ColumnType.EMPTY
    minimum, maximum = float(observed_values.min()), float(observed_values.max())
    if minimum == maximum:
        # An indicator column is 1 or empty, where empty means false. Imputation would make it
        # constant.
        return (
            ColumnType.CATEGORY
            if len(observed_values) < _MIN_CONSTANT_FRACTION * len(cells)
            else ColumnType.CONSTANT
        )
    if column_name in names.DATE_PATTERN and minimum > _MIN_DATE_NUMBER:
        return ColumnType.DATE
    if observed_values.dtype.kind == "f" and (observed_values > np.floor(observed_values)).any():
        return ColumnType.NUMBER
    if column_name in names.PHONE_PATTERN and minimum > _MIN_DATE_NUMBER:
        return ColumnType.PERSONAL
    if _is_id_by_name(column_name, observed_values):
        return ColumnType.IDENTIFIER
    if _is_row_number(observed_values, minimum, maximum):
        return ColumnType.ROW_NUMBER
    if is_first_column and _is_first_column_id(
        observed_values, has_header and not column_name.isdecimal()
    ):
        return ColumnType.IDENTIFIER
    if column_name in names.CODE_PATTERN and len(pd.unique(observed_values)) > 2:
        return ColumnType.CODE
    if _is_numeric_date(observed_values, minimum, maximum):
        return ColumnType.DATE
    return (
        ColumnType.IDENTIFIER
        if _is_long_code(observed_values, minimum, maximum)
        else ColumnType.NUMBER
    )


def _infer_text_type(column_name: str, observed_cells: pd.Series, row_count: int) -> ColumnType:
    unique_values = observed_cells.unique()
    sampled_values = [str(value) for value in unique_values[:_SAMPLE_SIZE]]
    if not sampled_values:
        return ColumnType.EMPTY
    if len(observed_cells) >= _MIN_CONSTANT_FRACTION * row_count and len(unique_values) == 1:
        return ColumnType.CONSTANT
    if np.mean([_DATE_PATTERN.fullmatch(value) is not None for value in sampled_values]) >= 0.8:
        return ColumnType.DATE
    has_word_levels = len(unique_values) <= 10 and not any(
        map(str.isdigit, "".join(sampled_values))
    )
    if not has_word_levels and _is_id_by_name(
        column_name, observed_cells
    ):  # `patient` may be "in" or "out"
        return ColumnType.IDENTIFIER
    distinct_fraction = len(unique_values) / len(observed_cells)
    mean_word_count = np.mean([len(value.split()) for value in sampled_values])
    if column_name in names.PERSONAL_DATA_PATTERN and (
        len(unique_values) > 10 or distinct_fraction > 0.5
    ):
        return ColumnType.PERSONAL
    if (distinct_fraction > 0.5 and mean_word_count >= 4) or (
        distinct_fraction > 0.2
        and mean_word_count >= 3
        and len(unique_values) > _MAX_CATEGORY_VALUES
    ):
        return ColumnType.TEXT
    if len(unique_values) <= _MAX_CATEGORY_VALUES and (
        distinct_fraction < 0.9 or len(unique_values) < 10
    ):
        return ColumnType.CATEGORY
    if distinct_fraction > 0.5 or (
        distinct_fraction >= _MIN_ID_DISTINCT_FRACTION and _has_common_id_prefix(sampled_values)
    ):
        return ColumnType.IDENTIFIER
    return ColumnType.CATEGORY


def _is_id_by_name(column_name: str, values: NDArray[np.number] | pd.Series) -> bool:
    """Return True if `column_name` matches an ID pattern and `values` have high cardinality.

    The minimum cardinality depends on the pattern that `column_name` matches.
    """
    if column_name not in names.IDENTIFIER_PATTERN:
        return False
    if column_name in names.PATIENT_ID_PATTERN or column_name in names.SAMPLE_ID_PATTERN:
        return any(len(pd.unique(subset)) > 2 for subset in (values[:_SAMPLE_SIZE], values))
    distinct_count = len(pd.unique(values))
    distinct_fraction = distinct_count / len(values)
    if (
        column_name in names.GENERIC_ID_PATTERN
    ):  # an `eye_id` has few rows per value, a `ward_id` many
        return distinct_fraction > 0.5 or (
            distinct_count > _MAX_CATEGORY_VALUES and distinct_fraction >= _MIN_ID_DISTINCT_FRACTION
        )
    return distinct_fraction > 0.9


def _is_row_number(values: NDArray[np.number], minimum: float, maximum: float) -> bool:
    """Return True if `values` are unique, and consecutive or dense in [`minimum`, `maximum`].

    For n values, dense means that the interval contains at most n²/50 integers.
    """
    row_count, range_size = len(values), maximum - minimum + 1
    is_consecutive = range_size == row_count >= 10 and minimum in (0, 1)
    is_dense = row_count <= range_size <= row_count**2 / 50
    return (is_consecutive or is_dense) and len(pd.unique(values)) == row_count


def _is_numeric_date(values: NDArray[np.number], minimum: float, maximum: float) -> bool:
    """Return True if `values`, ranging from `minimum` to `maximum`, are numerically encoded dates.

    The formats are spreadsheet serial dates from 2000 to 2039, and YYYYMMDD, such as 20240131.
    """
    if len(values) < 20:
        return False
    if 36_526 <= minimum < maximum <= 51_135:
        # Unlike measurements, serial dates span at most ten years or exclude weekends.
        has_narrow_range, weekend_fraction = (
            maximum - minimum <= 3_700,
            np.isin(values % 7, (0, 1)).mean(),
        )
        excludes_weekends = weekend_fraction < 2 / 7 - 3.3 * np.sqrt(
            10 / 49 / len(np.unique(values))
        )
        return bool(
            (values % 10).any() and (has_narrow_range or excludes_weekends)
        )  # multiples of 10 are amounts, such as salaries
    return 19_000_101 <= minimum < maximum <= 20_991_231 and bool(
        ((values // 100 % 100 <= 12) & (values % 100 <= 31)).all()
    )


def _is_long_code(values: NDArray[np.number], minimum: float, maximum: float) -> bool:
    """Return True if `values` are mostly distinct integers with 9 to 15 significant digits.

    `minimum` and `maximum` are the bounds of `values`, and must differ by less than a factor of 10.
    """
    has_code_magnitude = len(values) >= 20 and 1e8 <= minimum < 1e15 and maximum < 10 * minimum
    return (
        has_code_magnitude
        and (values % 10 != 0).mean() > 0.7
        and len(pd.unique(values)) > len(values) / 2
    )


def _is_first_column_id(values: NDArray[np.number], has_name: bool) -> bool:
    """Return True if the integer `values` of a table's first column appear to be IDs.

    `has_name` is True if the column has a header. Without one, unsorted `values` may also be IDs.
    """
    if len(values) < 20:
        return False
    differences = np.diff(values)
    if (differences > 0).all():  # an ID, unless the table is sorted by a measurement
        return bool(not has_name or np.median(differences) <= 3 or values[0] >= 100_000)
    if has_name:
        return False
    distinct_count = len(pd.unique(values))
    is_counter = values[0] in (0, 1) and np.isin(differences, (0, 1)).all()
    return bool(
        distinct_count >= max(20, _MIN_ID_DISTINCT_FRACTION * len(values))
        and (is_counter or np.median(values) >= 10_000)
    )


def _has_common_id_prefix(sampled_values: list[str]) -> bool:
    """Return True if all `sampled_values` are a common prefix and a number, as in P001."""
    matches = [_PREFIXED_NUMBER_PATTERN.fullmatch(value) for value in sampled_values]
    return all(matches) and len({match[1].casefold() for match in matches if match}) == 1
