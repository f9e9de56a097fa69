"""The encoding of a feature, fitted on the training table and applied to new tables."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.data.variable import (
    Variable,
    format_cell,
    is_numeric,
    match_codes,
    match_levels,
    normalize_level,
    to_categorical_variable,
    to_numeric_variable,
)
from mcdm_bc.diagnostics import Cell, Diagnostic, format_list, pluralize, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import MISSING_MARKERS, Table, is_missing_number, parse_number
from mcdm_bc.io.columns import format_cell_advice, strip_units

_MAX_SAMPLED_ROWS = 5_000
_MAX_ORDINAL_SPAN = 10
_MIN_VALUES_FOR_BOUNDS = 50  # minimum sample count to infer the bounds of a scale
_MIN_SHIFTED_VALUES = 5
# the last level, appended for values that are absent from the training table
UNSEEN_LEVEL = "(unseen)"
_INVALID_DATE = Diagnostic("invalid-date", t"is not a date in the format YYYY-MM-DD. Reformat it")
_INVALID_NUMBER = Diagnostic("invalid-number", t"is not a number")
_INFINITE_VALUE = Diagnostic("infinite-value", t"is not a finite number")

FeatureType = Literal["number", "date", "levels", "digests"]


class ColumnSummary(NamedTuple):
    """The minimum and maximum of a numeric column, and statistics of a subsample of its rows."""

    minimum: float
    maximum: float
    sample_count: int
    is_integer: bool
    percentile_5: float
    percentile_95: float

    @property
    def expected_range(self) -> tuple[float, ...]:
        """The observed range, extended by 50% on each side, or () if the range is degenerate.

        The lower bound of a positive column stays above zero. An integer column whose range is at
        most `_MAX_ORDINAL_SPAN` is treated as an ordinal scale, and is not extended.
        """
        minimum, maximum, value_range = self.minimum, self.maximum, self.maximum - self.minimum
        if not 1e-100 < value_range < 1e100:
            return ()
        if (
            value_range <= _MAX_ORDINAL_SPAN
            and self.sample_count >= _MIN_VALUES_FOR_BOUNDS
            and self.is_integer
        ):
            return minimum, maximum
        lower_bound, upper_bound = _round_range_outwards(
            minimum - value_range / 2, maximum + value_range / 2, value_range
        )
        if minimum > value_range / 10:  # detects values that are scaled by 0.1 or less
            lower_bound = max(
                lower_bound, _round_range_outwards(0.7 * minimum, minimum, 0.7 * minimum)[0]
            )
        # A missing-value code such as −1 or −9 must be out of range.
        if minimum >= 0 and self.sample_count >= _MIN_VALUES_FOR_BOUNDS:
            lower_bound = max(lower_bound, 0.0)
        return lower_bound, upper_bound

    @property
    def central_range(self) -> tuple[float, ...]:
        """The 5th and 95th percentiles, rounded outwards, or () if they cannot be estimated."""
        lower_bound, upper_bound = self.percentile_5, self.percentile_95
        if self.sample_count < 20 or not 1e-100 < upper_bound - lower_bound < 1e100:
            return ()
        return _round_range_outwards(lower_bound, upper_bound, (upper_bound - lower_bound) / 10)


def summarize_columns(column_matrix: Floats) -> list[ColumnSummary]:
    """Return a summary of each column in `column_matrix`, of shape (n_columns, n_rows)."""
    sorted_subsample = np.sort(_subsample_rows(column_matrix))  # NaN sorts last
    observed_counts, column_indices = (
        (~np.isnan(sorted_subsample)).sum(axis=1),
        np.arange(len(column_matrix)),
    )
    statistics = (
        np.fmin.reduce(column_matrix, axis=1),
        np.fmax.reduce(column_matrix, axis=1),
        observed_counts,
        ~(sorted_subsample > np.floor(sorted_subsample)).any(axis=1),
        sorted_subsample[column_indices, observed_counts // 20],
        sorted_subsample[column_indices, observed_counts - 1 - observed_counts // 20],
    )
    field_values = (np.asarray(statistic).tolist() for statistic in statistics)
    return list(map(ColumnSummary, *field_values, strict=True))


def _has_distribution_shift(values: Floats, central_range: tuple[float, ...]) -> bool:
    """Return True if 60% or more of `values` are below, or 60% or more above, `central_range`.

    Without a distribution shift, 5% are expected in each tail. The tail must also contain at least
    `_MIN_SHIFTED_VALUES` values.
    """
    subsample = _subsample_rows(values)
    tail_count = max((subsample < central_range[0]).sum(), (subsample > central_range[1]).sum())
    return bool(tail_count >= max(_MIN_SHIFTED_VALUES, 0.6 * (~np.isnan(subsample)).sum()))


def _subsample_rows(values: Floats) -> Floats:
    return values[..., :: values.shape[-1] // _MAX_SAMPLED_ROWS + 1]


def _round_range_outwards(minimum: float, maximum: float, scale: float) -> tuple[float, float]:
    """Round `minimum` down and `maximum` up, to the leading decimal digit of `scale`."""
    decimal_places = -math.floor(math.log10(scale))
    rounding_step = 10.0**-decimal_places
    lower_bound, upper_bound = (
        math.floor(minimum / rounding_step) * rounding_step,
        math.ceil(maximum / rounding_step) * rounding_step,
    )
    return round(lower_bound, decimal_places), round(upper_bound, decimal_places)


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A column of a new table as model input, with its deviations from the training column."""

    variable: Variable
    warning_masks: Mapping[str, Mask]  # warning type, such as "gap": mask of the affected rows
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class Feature:
    """The fitted encoding of one column.

    A `Feature` is saved with runs and models, so it contains no value that identifies a patient.
    """

    name: str
    dtype: FeatureType  # "digests": the hashed levels of a kept identifier or text column
    levels: tuple[str, ...] = ()
    expected_range: tuple[float, ...] = ()  # rounded bounds outside the training range
    central_range: tuple[float, ...] = ()  # rounded 5th and 95th percentiles
    missing_codes: tuple[str, ...] = ()
    value_labels: Mapping[str, str] = field(default_factory=dict)  # code in the file: level

    @property
    def kind(self) -> str:
        return "numeric" if self.dtype in ("number", "date") else "categorical"

    def encode_column(self, table: Table, column: str) -> EncodedColumn:
        """Return `column` of `table` as an `EncodedColumn`, using the fitted encoding."""
        if self.kind == "numeric":
            cells = table.get_coded_column(column)
            encoded_column = self._encode_numeric_column(
                self._mask_missing_codes(cells, table), table.decimal
            )
        else:
            encoded_column = self._encode_categorical_column(
                self._mask_missing_codes(self._read_level_cells(table, column), table)
            )
        # A single-level feature is an indicator: an empty cell means false, not missing.
        is_missing = np.isnan(encoded_column.variable.values) & (len(self.levels) != 1)
        diagnostics = encoded_column.diagnostics
        if is_missing.all():
            message = t"{quote_value(column)} is missing in every row."
            diagnostics = (Diagnostic("empty-column", message), *diagnostics)
        return EncodedColumn(
            encoded_column.variable,
            {"gap": is_missing, **encoded_column.warning_masks},
            diagnostics,
        )

    def _mask_missing_codes(self, cells: pd.Series, table: Table) -> pd.Series:
        return (
            cells.mask(match_codes(cells, self.missing_codes, table.decimal))
            if self.missing_codes
            else cells
        )

    def _read_level_cells(self, table: Table, column: str) -> pd.Series:
        """Return the cells of `column` in `table`, with missing markers and value labels resolved.

        `self.levels` determines whether `NA` is a level or a missing value, because `table` may
        have too few rows to infer this.
        """
        cells = select_labels_or_codes(table, column, self.levels)
        if MISSING_MARKERS.intersection(self.levels) and cells.hasnans:
            cells = table.get_raw_column(column).where(cells.isna(), cells)
        if not is_numeric(cells):
            cells = cells.mask(cells.isin(MISSING_MARKERS.difference(self.levels)))
        if self.value_labels:
            label_lookup = pd.Series(
                [*self.value_labels.values(), None, None], dtype="str"
            ).to_numpy()
            mapped_labels = pd.Series(
                label_lookup[match_levels(cells, list(self.value_labels))], cells.index, "str"
            )
            cells = cells.astype(object).where(
                mapped_labels.isna() | cells.isin(self.levels), mapped_labels
            )
        return cells

    def _encode_numeric_column(self, cells: pd.Series, decimal: str | None) -> EncodedColumn:
        values = _parse_numeric_column(cells, self.dtype, decimal).values
        warning_masks, diagnostics = {}, []
        if self.central_range and _has_distribution_shift(values, self.central_range):
            warning_masks["shifted"] = ~np.isnan(values)
            median = Cell(f"{np.nanmedian(values):.3g}")
            diagnostics.append(
                Diagnostic(
                    "distribution-shift",
                    t"The distribution of {quote_value(cells.name)} has shifted: its median is "
                    t"{median}, but 90% of the training values were between "
                    t"{self.central_range[0]:g} and {self.central_range[1]:g}. Check the unit.",
                )
            )
        lower_bound, upper_bound = self.expected_range or (-np.inf, np.inf)
        if (is_out_of_range := (values < lower_bound) | (values > upper_bound)).any():
            warning_masks["out of range"] = is_out_of_range
            diagnostics.append(
                Diagnostic(
                    "out-of-range-value",
                    t"{quote_value(cells.name)} has "
                    t"{pluralize(int(is_out_of_range.sum()), 'value')} outside the training range, "
                    t"first in row {cells.index[is_out_of_range.argmax()]} "
                    t"({Cell(format_cell(cells.iloc[is_out_of_range.argmax()]))}). Check the unit, "
                    t"and any missing-value code.",
                )
            )
        return EncodedColumn(Variable(self.name, values), warning_masks, tuple(diagnostics))

    def _encode_categorical_column(self, cells: pd.Series) -> EncodedColumn:
        level_codes = match_levels(
            _hash_cells(cells) if self.dtype == "digests" else cells, self.levels
        )
        if (
            is_unseen := level_codes == len(self.levels)
        ).any():  # the reader strips the header's unit
            level_codes[is_unseen] = match_levels(
                cells[is_unseen], strip_units(self.levels, self.name)
            )
        encoded_values = np.where(level_codes < 0, np.nan, level_codes)
        is_unseen = level_codes == len(self.levels)
        if not is_unseen.any():
            return EncodedColumn(Variable(self.name, encoded_values, self.levels), {}, ())
        unseen_cells = cells[is_unseen]
        unseen_examples = format_list(
            (quote_value(format_cell(cell)) for cell in unseen_cells.unique().tolist()), 3
        )
        unseen_label = UNSEEN_LEVEL
        while unseen_label in self.levels:
            unseen_label += "*"
        diagnostic = Diagnostic(
            "unseen-level",
            t"{quote_value(cells.name)} has {pluralize(len(unseen_cells), 'row')} with a level "
            t"that was absent or rare in training: {Cell(unseen_examples)}, first in row "
            t"{unseen_cells.index[0]}. The model cannot use that value, so the prediction for such "
            t"a row may be wrong. Check the spelling.",
        )
        variable = Variable(self.name, encoded_values, (*self.levels, unseen_label))
        return EncodedColumn(variable, {"unseen level": is_unseen}, (diagnostic,))


def select_labels_or_codes(table: Table, column: str, levels: Sequence[str]) -> pd.Series:
    """Return `column` of `table` as value labels or as raw codes.

    The representation with fewer cells outside `levels` is selected.
    """
    if column not in table.value_labels:
        return table.frame[column]
    representations = table.frame[column], table.get_coded_column(column)
    return min(
        representations, key=lambda cells: (match_levels(cells, levels) == len(levels)).sum()
    )


def fit_feature(cells: pd.Series, dtype: FeatureType) -> tuple[Feature, Variable]:
    """Return the `Feature` of type `dtype` for `cells`, and the encoded `Variable`.

    `cells` is a column of the training data.
    """
    if dtype in ("number", "date"):
        variable = _parse_numeric_column(cells, dtype)
        (summary,) = summarize_columns(variable.values[np.newaxis])
        feature = Feature(
            variable.name,
            dtype,
            expected_range=summary.expected_range,
            central_range=summary.central_range,
        )
        return feature, variable
    variable = to_categorical_variable(_hash_cells(cells) if dtype == "digests" else cells)
    return Feature(variable.name, dtype, variable.levels or ()), variable


def _parse_numeric_column(
    cells: pd.Series, dtype: FeatureType, decimal: str | None = None
) -> Variable:
    """Return `cells` as a `Variable` of finite numbers, or raise `InputError`.

    If `dtype` is "date", the numbers are days since 1970. `decimal` is the decimal mark of numbers
    in text cells.
    """
    if is_numeric(cells):
        numbers = cells
        if dtype == "date":
            _raise_for_invalid_cells(cells, cells.notna(), _INVALID_DATE)
    elif dtype == "date":
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        _raise_for_invalid_cells(cells, dates.isna() & cells.notna(), _INVALID_DATE)
        numbers = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    else:
        cells = cells.mask(cells.isin(list(filter(is_missing_number, cells.dropna().unique()))))
        numbers = _parse_numbers(cells, decimal)
        _raise_for_invalid_cells(cells, numbers.isna() & cells.notna(), _INVALID_NUMBER)
    variable = to_numeric_variable(numbers)
    _raise_for_invalid_cells(cells, np.isinf(variable.values), _INFINITE_VALUE)
    return variable


def _parse_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """Return `cells` as floats, with NaN for each cell that is not a number.

    The decimal mark is `decimal` or a comma, whichever leaves fewer distinct cells unparsed.
    """
    unique_indices, unique_cells = pd.factorize(cells)
    cell_texts = [format_cell(cell) for cell in unique_cells.tolist()]
    numbers_per_mark = (
        [parse_number(text, decimal_mark) for text in cell_texts] for decimal_mark in (decimal, ",")
    )
    numbers = min(numbers_per_mark, key=lambda parsed_numbers: parsed_numbers.count(None))
    values = np.array([*numbers, None], dtype=np.float64)[unique_indices]
    return pd.Series(values, cells.index, name=cells.name)


def _raise_for_invalid_cells(
    cells: pd.Series, is_invalid: pd.Series | np.ndarray, reason: Diagnostic
) -> None:
    if is_invalid.any():
        first_index = is_invalid.argmax()
        count_suffix = (
            t" ({is_invalid.sum():,} cells are affected)" if is_invalid.sum() > 1 else t""
        )
        cell_text = format_cell(cells.iloc[first_index])
        advice = t"" if reason is _INVALID_DATE else t" {format_cell_advice(cells.name, cell_text)}"
        raise InputError(
            reason.code,
            t"row {cells.index[first_index]}, column {quote_value(cells.name)}: "
            t"{Cell(quote_value(cell_text))} {reason}{count_suffix}.{advice}",
        )


def _hash_cells(cells: pd.Series) -> pd.Series:
    def hash_value(value: object) -> str:
        level_bytes = normalize_level(format_cell(value)).encode(errors="replace")
        return "#" + hashlib.blake2s(level_bytes, digest_size=6).hexdigest()

    return cells.map(hash_value, na_action="ignore")
