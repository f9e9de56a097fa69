"""Missing-value codes: declared in the options, or detected as outlying sentinel values."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.roles import ColumnRoles, parse_missing_codes
from mcdm_bc.data.audit.rows import replace_columns
from mcdm_bc.data.schema import Schema
from mcdm_bc.data.variable import format_cell, is_numeric, match_codes
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list, pluralize, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, parse_number

_SENTINEL_CODE_PATTERN = re.compile(r"-?9+(\.9+)?")
# Repeated 9s, and survey non-response codes such as 77, 88 and 97.
_SENTINEL_PATTERN = re.compile(r"-?(9+(\.9+)?|9*[78]|9+6|88+|77+|666+)")
_MAX_CODES_PER_TAIL = 6
_SAMPLE_SIZE = 5_000
# The distances of 0 from the minimum and from the median of the positive values, in their SDs.
_MIN_DISTANCES_BY_CODE = {0.0: (1.0, 3.5), -1.0: (0.5, 2.5)}  # 0 is more often a true value
_SUSPICIOUS_ZERO_DISTANCES = (0.5, 2.5)


def mask_missing_codes(table: Table, roles: ColumnRoles) -> Table:
    """Return `table` with each cell that matches a code in `roles.missing` set to NaN.

    A diagnostic is added for each entry of `roles.missing` that matches no cell.
    """
    if not roles.missing:
        return table
    masked_columns, diagnostics = {}, []
    for column_name, cells in table.frame.items():
        # Table-wide codes do not apply to IDs and counts, where 99 or 9 is a valid value.
        is_exempt = (
            column_name in (roles.count, roles.group)
            or column_name in names.PATIENT_ID_PATTERN
            or column_name in names.SAMPLE_ID_PATTERN
        )
        missing_codes = (
            roles.missing.get(column_name, [])
            if is_exempt
            else roles.get_missing_codes(column_name)
        )
        if not missing_codes:
            continue
        representations = (
            (cells, table.get_coded_column(column_name))
            if column_name in table.value_labels
            else (cells,)
        )
        is_missing = np.logical_or.reduce(
            [
                match_codes(representation, missing_codes, table.decimal)
                for representation in representations
            ]
        )
        if is_missing.any():
            masked_columns[column_name] = cells.mask(is_missing)
    for column_name in roles.missing:
        if column_name not in masked_columns and (column_name is not None or not masked_columns):
            location = "the table" if column_name is None else quote_value(column_name)
            message = t"No cell of {location} contains the code passed to {Option('missing')}."
            diagnostics.append(Diagnostic("unused-missing-code", message))
    table = replace(table, diagnostics=(*table.diagnostics, *diagnostics))
    return replace_columns(table, pd.DataFrame(masked_columns))


def add_missing_codes(schema: Schema, code_specs: Iterable[str]) -> Schema:
    """Return a copy of `schema` that also treats the codes in `code_specs` as missing values."""
    codes_by_column = parse_missing_codes([*schema.columns, schema.target], code_specs)
    global_codes = codes_by_column.get(None, [])
    features = [
        replace(
            feature,
            missing_codes=(
                *feature.missing_codes,
                *global_codes,
                *codes_by_column.get(feature.name, ()),
            ),
        )
        for feature in schema.inputs
    ]
    missing_label_codes = (
        *schema.missing_label_codes,
        *global_codes,
        *codes_by_column.get(schema.target, ()),
    )
    return replace(schema, inputs=tuple(features), missing_label_codes=missing_label_codes)


def find_missing_label_codes(labels: list[str]) -> list[str]:
    """Return the `labels` that are missing-value sentinels, such as 99.

    The magnitude of a sentinel must exceed twice that of every other numeric label.
    """
    sentinel_labels = [label for label in labels if _SENTINEL_PATTERN.fullmatch(label)]
    other_magnitudes = [
        abs(number)
        for label in labels
        if label not in sentinel_labels and (number := parse_number(label)) is not None
    ]
    sentinel_labels = [
        code for code in sentinel_labels if abs(float(code)) > 2 * max(other_magnitudes, default=0)
    ]
    return sentinel_labels if any(map(_SENTINEL_CODE_PATTERN.fullmatch, sentinel_labels)) else []


def find_missing_codes(cells: pd.Series, minimum: float, maximum: float) -> tuple[str, ...]:
    """Return the sentinel values, such as −9, 999 or 0, that are outliers of `cells`.

    `minimum` and `maximum` are the bounds of `cells`.
    """
    if sentinel_codes := _find_sentinels(cells, minimum, maximum):
        cells = cells.mask(match_codes(cells, sentinel_codes))
        minimum = cells.min()
    distance_thresholds = _MIN_DISTANCES_BY_CODE.get(minimum)
    if distance_thresholds and _is_outlying_minimum(
        cells.to_numpy(), minimum, *distance_thresholds
    ):
        return (*sentinel_codes, format_cell(minimum))
    return sentinel_codes


def validate_no_sentinels(cells: pd.Series) -> None:
    """Raise `InputError` if the predictions in `cells` contain a sentinel such as −9 or 99."""
    if not is_numeric(cells):
        return
    sentinels = _find_sentinels(cells, cells.min(), cells.max())
    if missing_codes := [
        code for code in sentinels if not 0 < float(code) < 10
    ]:  # 9 may be a valid score
        raise InputError(
            "missing-prediction-code",
            t"row {cells.index[match_codes(cells, missing_codes).argmax()]}, column "
            t"{quote_value(cells.name)}: {Cell(format_list(missing_codes))} is a common "
            t"missing-value code, and far from the other predictions. Candidates are compared on "
            t"the same cases, so fill in or remove those rows.",
        )


def _find_sentinels(cells: pd.Series, minimum: float, maximum: float) -> tuple[str, ...]:
    if not (
        _SENTINEL_PATTERN.fullmatch(format_cell(minimum))
        or _SENTINEL_PATTERN.fullmatch(format_cell(maximum))
    ):
        return ()
    sorted_values = np.sort(cells.to_numpy())
    sorted_values = sorted_values[: cells.count()]  # NaN sorts last
    unique_values = sorted_values[np.append(True, sorted_values[1:] != sorted_values[:-1])]
    max_low_count = _count_leading_sentinels(unique_values[:_MAX_CODES_PER_TAIL], sign=-1)
    max_high_count = _count_leading_sentinels(unique_values[::-1][:_MAX_CODES_PER_TAIL], sign=1)
    for high_count, low_count in sorted(
        np.ndindex(max_high_count + 1, max_low_count + 1), key=sum, reverse=True
    ):
        kept_values = unique_values[low_count : len(unique_values) - high_count]
        if not kept_values.size:
            continue
        start_index = sorted_values.searchsorted(kept_values[0])
        stop_index = sorted_values.searchsorted(kept_values[-1], "right")
        tails = sorted_values[:start_index], sorted_values[stop_index:]
        if all(
            _is_separated_from_data(
                np.unique(tail), len(tail), sorted_values[start_index:stop_index]
            )
            for tail in tails
        ):
            return tuple(format_cell(code) for tail in tails for code in np.unique(tail))
    return ()


def make_missing_code_diagnostic(
    cells: pd.Series, missing_codes: Iterable[str], missing_count: int
) -> Diagnostic:
    return Diagnostic(
        "missing-value-code",
        t"In {quote_value(cells.name)}, {Cell(format_list(missing_codes))} is read as a missing "
        t"value ({pluralize(missing_count, 'row')}): it is a common missing-value code, and far "
        t"from the other values. To read it as a number, pass {Option('keep', cells.name)}.",
    )


def detect_suspicious_zeros(cells: pd.Series) -> Diagnostic | None:
    """Return a diagnostic if the zeros in the non-negative `cells` may be missing values.

    These zeros are outliers, but below the distance threshold of `find_missing_codes`.
    """
    values = cells.to_numpy()
    if not _is_outlying_minimum(values, 0, *_SUSPICIOUS_ZERO_DISTANCES):
        return None
    option = Option("missing", f"{cells.name}=0")
    return Diagnostic(
        "suspicious-zeros",
        t"{quote_value(cells.name)} is 0 in {pluralize(int((values == 0).sum()), 'row')}, far "
        t"below its other values. If 0 means a missing value, pass {option}.",
    )


def _is_outlying_minimum(
    values: Floats, minimum: float, min_distance: float, median_distance: float
) -> bool:
    """Return True if `minimum` is a repeated outlier of `values`, such as a glucose of 0.

    The minimum and median of the other values must be `min_distance` and `median_distance` SDs
    above 0.
    """
    if not 3 <= np.count_nonzero(values == minimum) < len(values) / 2:
        return False
    subsample = values[:: len(values) // _SAMPLE_SIZE + 1]
    subsample = subsample[subsample > minimum]
    return bool(
        subsample.size
        and subsample.min() >= min_distance * (std := subsample.std())
        and np.median(subsample) >= median_distance * std
        and len(np.unique(subsample)) > 10
    )


def _count_leading_sentinels(tail_values: Floats, sign: int) -> int:
    """Return the number of leading `tail_values` that are sentinels with the given `sign`."""
    is_sentinel = [
        value * sign > 0 and bool(_SENTINEL_PATTERN.fullmatch(format_cell(value)))
        for value in tail_values
    ]
    return [*is_sentinel, False].index(False)


def _is_separated_from_data(sentinels: Floats, occurrence_count: int, data_values: Floats) -> bool:
    """Return True if `sentinels` are outliers of the sorted `data_values`.

    `occurrence_count` is the number of cells that contain one of `sentinels`.
    """
    if not sentinels.size:
        return True
    min_magnitude, minimum, maximum = np.abs(sentinels).min(), data_values[0], data_values[-1]
    value_range = maximum - minimum
    has_nines = any(_SENTINEL_CODE_PATTERN.fullmatch(format_cell(code)) for code in sentinels)
    if 0 < sentinels[0] < 10:
        return (has_nines or maximum <= 2) and _is_outside_ordinal_scale(
            sentinels[0], occurrence_count, data_values
        )
    if not (has_nines or np.abs(sentinels).max() > 100):
        return False
    if sentinels[0] < 0:
        if minimum >= 0 and (occurrence_count > 1 or min_magnitude > 10):
            return True
        return bool(minimum + min_magnitude > value_range * (1 if min_magnitude > 10 else 3))
    if min_magnitude - maximum <= max(
        value_range * (1 if occurrence_count > 1 else 3), maximum / 4
    ):
        return False
    # A long-tailed column may be top-coded at the largest number that fits its field width.
    return bool(maximum <= max(30, 5 * np.median(data_values)) or min_magnitude >= 9 * maximum)


def _is_outside_ordinal_scale(sentinel: float, occurrence_count: int, data_values: Floats) -> bool:
    """Return True if `data_values` are consecutive integers up to 6, and below `sentinel` − 1.

    `data_values` must be sorted, and `occurrence_count` is the number of cells that equal
    `sentinel`. A count variable is excluded by its decaying frequencies: the highest level of an
    ordinal scale is frequent.
    """
    minimum, maximum = data_values[0], data_values[-1]
    if minimum < 0 or maximum > min(6, sentinel - 2):
        return False
    levels, level_counts = np.unique(data_values, return_counts=True)
    if len(levels) != maximum - minimum + 1:
        return False
    is_top_level_common = len(levels) > 1 and level_counts[-1] >= max(10, len(data_values) / 20)
    is_possible_count = minimum == 0 and maximum > 1 and occurrence_count == 1
    return bool(
        (maximum <= 4 and occurrence_count >= 5) or (is_top_level_common and not is_possible_count)
    )
