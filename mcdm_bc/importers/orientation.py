"""The conversion step that transposes a table whose rows are criteria."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mcdm_bc.decision.catalogue import identify_criterion, normalize_name
from mcdm_bc.decision.criteria_tables import CODE_HEADER, COMMENT_HEADER
from mcdm_bc.decision.matrix import MAX_COLUMNS
from mcdm_bc.decision.table_headers import find_label_fields
from mcdm_bc.importers.alternatives import NAME_HEADERS
from mcdm_bc.importers.layouts import identify_label_columns
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    VALUE_COLUMN,
    Results,
)
from mcdm_bc.importers.settings import LabeledRow, find_candidate_rows

_CRITERION_HEADER_PATTERN = re.compile("(criteri(on|a)|metrics?|measures?|attributes?)(name)?")
_CRITERION_CODE_PATTERN = re.compile(r"(c|crit|criterion)\d+")
_MAX_SAMPLED_NAMES = 50
_MIN_VARIANCE_RATIO = 4


def transpose_results(results: Results) -> Results:
    """Transpose `results` if it has one row per criterion, so that the rows are alternatives."""
    frame = results.frame
    if results.has_criteria_in_rows is not None or len(frame) > MAX_COLUMNS:
        return results
    name_header = _find_name_column(results)
    has_criteria_in_rows = _has_criteria_in_rows(results, name_header) if name_header else None
    if has_criteria_in_rows is False and frame[name_header].is_unique:
        return replace(results, has_criteria_in_rows=False)
    if not (name_header and has_criteria_in_rows) or _is_long_table(results, name_header):
        return results
    if frame[name_header].hasnans:
        raise results.make_error("missing-criterion-name", t"a row has no criterion name. Add one.")
    if not frame[name_header].is_unique:
        duplicate_name = frame[name_header][frame[name_header].duplicated()].iloc[0]
        raise results.make_error(
            "duplicate-criterion",
            t"the criterion {duplicate_name!r} appears more than once. Rename one.",
        )
    name_index = frame.columns.get_loc(name_header)
    value_headers = [
        other_header
        for column_index, other_header in enumerate(frame.columns)
        if find_label_fields(other_header)
        or (column_index > name_index and not _is_description_header(other_header))
    ]
    cells = results.get_raw_cells().set_index(name_header)[
        [value_header for value_header in value_headers if value_header != name_header]
    ]
    cells = cells.T.rename_axis(index=ALTERNATIVE_COLUMN, columns=None).reset_index()
    return replace(results.replace_cells(cells), has_criteria_in_rows=True).add_diagnostic(
        "transposed-table", t"the criteria are in rows, so each column is read as an alternative."
    )


def _is_description_header(header: str) -> bool:
    header_key = normalize_name(header)
    is_bound = header_key in ("min", "max")
    return not is_bound and any(
        pattern.fullmatch(header_key)
        for pattern in (CODE_HEADER, COMMENT_HEADER, _CRITERION_HEADER_PATTERN)
    )


def _find_name_column(results: Results) -> str | None:
    """Return the header of the leading text column of `results` that may name criteria, or None."""
    frame = results.frame
    text_headers = [str(header) for header, dtype in frame.dtypes[:3].items() if dtype.kind == "O"]
    named_headers = [
        header
        for header in text_headers
        if _CRITERION_HEADER_PATTERN.fullmatch(normalize_name(header))
    ]
    if text_headers[:1] != [frame.columns[0]]:
        return next(iter(named_headers), None)
    if CODE_HEADER.fullmatch(normalize_name(text_headers[0])):
        named_headers += [header for header in text_headers if normalize_name(header) == "name"]
    if not named_headers or _count_requested_criteria(results, frame[text_headers[0]].tolist()):
        return text_headers[0]
    return named_headers[0]


def _count_requested_criteria(results: Results, labels: Sequence[object]) -> int:
    requested_keys = set(map(normalize_name, results.requested_criteria))
    return sum(normalize_name(label) in requested_keys for label in labels) if requested_keys else 0


def _has_criteria_in_rows(results: Results, name_header: str) -> bool | None:
    """Return whether the column `name_header` of `results` names criteria, or None if undecidable.

    The evidence is, in order of precedence: the requested criteria, known criteria, directions or
    preference functions, weights, codes such as C1, and the header together with the values.
    """
    frame = results.frame
    other_headers = [
        other_header for other_header in results.columns if other_header != name_header
    ]
    row_names = [str(name) for name in frame[name_header].iloc[:_MAX_SAMPLED_NAMES].tolist()]
    requested_header_count, requested_name_count = (
        _count_requested_criteria(results, other_headers),
        _count_requested_criteria(results, row_names),
    )
    if requested_header_count != requested_name_count:
        return requested_name_count > requested_header_count
    if not other_headers or any(map(identify_criterion, other_headers)):
        return False
    candidate_rows = list(find_candidate_rows(results)[0].values())
    settings_columns = [
        LabeledRow(name, frame[name].tolist()) for name in other_headers if find_label_fields(name)
    ]
    if any(row.find_choice_field() for row in candidate_rows):
        return False
    if sum(identify_criterion(name) is not None for name in row_names) >= min(2, len(frame) / 2):
        return True
    is_criterion_header = bool(_CRITERION_HEADER_PATTERN.fullmatch(normalize_name(name_header)))
    for column in settings_columns:
        # Among alternatives, a column `Type` may contain the codes 1 to 6, and `Weight` a mass.
        choice_field = column.find_choice_field()
        is_weight = find_label_fields(column.label) == ("weight",)
        if choice_field == "direction" or (choice_field and not column.numbers):
            return True
        if is_weight and (is_criterion_header or column.has_sum(1) or column.has_sum(100)):
            return True
    if any(
        find_label_fields(row.label) == ("weight",) and row.has_sum(1) for row in candidate_rows
    ):
        return False
    for labels, is_in_rows in (other_headers, False), (row_names, True):
        if (
            sum(bool(_CRITERION_CODE_PATTERN.fullmatch(normalize_name(label))) for label in labels)
            > 1
        ):
            return is_in_rows
    return not _has_homogeneous_columns(frame[other_headers]) if is_criterion_header else None


def _has_homogeneous_columns(frame: pd.DataFrame) -> bool:
    """Return True if the log magnitudes in `frame` vary less within columns than within rows.

    The mean row variance must exceed `_MIN_VARIANCE_RATIO` times the mean column variance.
    """
    absolute_values = frame.apply(pd.to_numeric, errors="coerce").astype(float).abs()
    log_magnitudes = pd.DataFrame(np.log(absolute_values.where(absolute_values > 0)))
    return bool(
        _MIN_VARIANCE_RATIO * log_magnitudes.var().mean() < log_magnitudes.var(axis=1).mean()
    )


def _is_long_table(results: Results, name_header: str) -> bool:
    """Return True if `results` has label columns other than the criterion column `name_header`."""
    frame = identify_label_columns(results).frame
    name_headers = results.find_headers(NAME_HEADERS)
    return bool({VALUE_COLUMN, DATASET_COLUMN, FOLD_COLUMN} & set(frame)) or bool(
        set(name_headers) - {name_header}
        or (ALTERNATIVE_COLUMN in frame and name_header != ALTERNATIVE_COLUMN)
    )
