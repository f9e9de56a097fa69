"""Blocking audit findings, row filtering, and the expansion of frequency weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.duplicates import hash_rows
from mcdm_bc.data.audit.groups import forward_fill_ids
from mcdm_bc.data.variable import Variable, format_cell
from mcdm_bc.diagnostics import (
    Cell,
    Diagnostic,
    Option,
    Parameter,
    Part,
    format_list,
    join_parts,
    pluralize,
    quote_value,
)
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, convert_frame_to_table

_MAX_REPORTED_FINDINGS = 10
MAX_SAMPLES = 10_000_000  # after frequency weights are expanded
_MAX_VALUES = 200_000_000  # samples × features, after expansion: 1.6 GB


@dataclass(frozen=True)
class AuditFinding:
    """An audit error that blocks a run, and the `column` that causes it, if any."""

    column: str | None
    reason: Diagnostic  # includes the options that resolve the error
    labels: tuple[str, ...] = ()  # the candidates, if the positive class is ambiguous


class AuditError(InputError):
    """The error raised for a table's blocking `findings`, which the message lists."""

    def __init__(self, findings: Sequence[AuditFinding], table_name: str = "") -> None:
        self.findings = tuple(findings)
        diagnostic = findings[0].reason
        if len(findings) > 1:
            message_lines = [t"the audit found {len(findings):,} errors that block a run."]
            message_lines += [
                t"- {finding.reason}" for finding in findings[:_MAX_REPORTED_FINDINGS]
            ]
            if (omitted_count := len(findings) - _MAX_REPORTED_FINDINGS) > 0:
                message_lines.append(
                    t"- And {omitted_count:,} more, which `mcdm-bc inspect` lists."
                )
            diagnostic = Diagnostic("multiple-audit-errors", join_parts("\n", message_lines))
        super().__init__(add_table_name(diagnostic, table_name))

    def __reduce__(self) -> tuple[type[InputError], tuple[Diagnostic]]:
        return InputError, (self.diagnostic,)


@contextmanager
def collect_errors(findings: list[AuditFinding], column: str | None = None) -> Iterator[None]:
    """Append an `InputError` from the block to `findings`, as a finding about `column`."""
    try:
        yield
    except InputError as error:
        findings.append(AuditFinding(column, error.diagnostic))


def add_table_name(diagnostic: Diagnostic, table_name: str) -> Diagnostic:
    """Return `diagnostic` prefixed with `table_name`, unless it already has that prefix."""
    first_part: Part = diagnostic
    while isinstance(first_part, Diagnostic):
        first_part = first_part.parts[0]
    if isinstance(first_part, Parameter) and first_part.text.startswith(table_name):
        return diagnostic
    return diagnostic.with_location(table_name)


def read_counts(cells: pd.Series) -> Ints:
    """Return `cells` as frequency weights. Invalid or excessive counts raise `InputError`."""
    frequency_weights: Floats = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
    is_valid = _is_valid_count(frequency_weights)
    if not is_valid.all():
        cell = cells.iloc[is_valid.argmin()]
        cell_text = t"missing" if pd.isna(cell) else t"{Cell(quote_value(format_cell(cell)))}"
        raise InputError(
            "invalid-count",
            t"row {cells.index[is_valid.argmin()]}, column {quote_value(cells.name)}: a count must "
            t"be a non-negative integer, but is {cell_text}. Correct the cell.",
        )
    if frequency_weights.sum() > MAX_SAMPLES:
        raise InputError(
            "too-many-cases",
            t"the counts in {quote_value(cells.name)} sum to {frequency_weights.sum():,.15g} "
            t"cases, but the limit is {MAX_SAMPLES:,}. Check that it is the count column, or use "
            t"a subsample.",
        )
    return frequency_weights.astype(np.intp)


def expand_frequency_weights(
    frequency_weights: Ints | None,
    columns: list[Variable],
    y: Ints,
    groups: Ints | None,
) -> tuple[list[Variable], Ints, Ints | None]:
    """Return `columns`, `y` and `groups` with row `i` repeated `frequency_weights[i]` times."""
    if frequency_weights is None:
        return columns, y, groups
    if frequency_weights.sum() * len(columns) > _MAX_VALUES:
        raise InputError(
            "too-many-values",
            t"the counts expand to {frequency_weights.sum():,} cases of {len(columns):,} "
            t"features, but the limit is {_MAX_VALUES:,} values. Use fewer columns, or a "
            t"subsample.",
        )
    row_indices = np.repeat(np.arange(len(frequency_weights)), frequency_weights)
    return (
        [column.take(row_indices) for column in columns],
        y[row_indices],
        None if groups is None else groups[row_indices],
    )


def detect_frequency_table(
    columns: Sequence[Variable], y: Ints, kept_columns: frozenset[str]
) -> Iterator[AuditFinding]:
    """Yield a finding if `columns` and `y` form a frequency table.

    A frequency table has a count column, and one row per combination of feature values and class.
    If each row were read as one sample, the prevalence would be wrong and the count would be a
    feature. A column in `kept_columns` is never reported as the count column.
    """
    for column in columns:
        if column.levels or column.name in kept_columns or column.name not in names.COUNT_PATTERN:
            continue
        other_columns = [other_column for other_column in columns if other_column is not column]
        if not other_columns or not _is_valid_count(column.values).all():
            continue
        row_keys = pd.DataFrame({"features": hash_rows(other_columns), "class": y})
        if not row_keys.duplicated().any() and _has_class_overlap(other_columns, y):
            message = (
                t"each combination of values has one row, so {quote_value(column.name)} appears to "
                t"be the number of cases per row. If so, pass {Option('count', column.name)}; if "
                t"it is a feature, pass {Option('keep', column.name)}."
            )
            yield AuditFinding(column.name, Diagnostic("frequency-table", message))


def is_contingency_table(
    columns: Sequence[Variable], y: Ints, frame: pd.DataFrame, count_column: str
) -> bool:
    """Return True if `frame` is a contingency table with the cell frequencies in `count_column`.

    The number of level combinations of `columns` must be at most twice the row count, or the
    classes of `y` must overlap. Each combination must also have only one row: otherwise the rows
    are individuals, and `count_column` is a sampling weight. Dropped columns count as factors,
    unless over half of their values are distinct, as in an ID.
    """
    level_counts = [len(pd.unique(column.bits)) for column in columns]
    is_grid = 2 * max(level_counts, default=0) <= len(y) and math.prod(level_counts) <= 2 * len(y)
    if not (is_grid or _has_class_overlap(columns, y)):
        return False
    if (frame[count_column] == 1).all():
        return True  # no row is expanded, so equal rows are separate samples
    feature_names = {column.name for column in columns}
    factor_names = [
        name
        for name in frame.columns.drop(count_column)
        if name in feature_names or frame[name].nunique() <= max(2, len(y) / 2)
    ]
    return not (factor_names and frame.duplicated(factor_names).any())


def _has_class_overlap(columns: Sequence[Variable], y: Ints) -> bool:
    """Return True if most rows of the rarest class of `y` also occur in another class.

    Rows are compared by their values in `columns`.
    """
    row_hashes, is_minority = pd.Index(hash_rows(columns)), y == np.bincount(y).argmin()
    return bool(row_hashes[is_minority].isin(row_hashes[~is_minority]).mean() > 0.5)


def _is_valid_count(values: Floats) -> Mask:
    is_integer: Mask = np.isfinite(values) & (values == np.floor(values))
    return is_integer & (values >= 0)


def drop_unlabelled_rows(
    table: Table, target_column: str, is_labelled: Mask, group_column: str | None = None
) -> tuple[Table, list[Diagnostic]]:
    """Return the `is_labelled` rows of `table`, and a diagnostic for any other rows.

    `target_column` is named in the messages. Patient IDs and `group_column` are forward-filled
    first, because a dropped row may contain the ID.
    """
    if not is_labelled.any():
        raise InputError(
            "no-labels",
            t"the target {quote_value(target_column)} has no labels. Name another column with "
            t"{Option('target')}.",
        )
    if is_labelled.all():
        return table, []
    non_target_columns = table.frame.columns.drop(target_column)
    if id_columns := [
        name
        for name in non_target_columns
        if name == group_column or name in names.PATIENT_ID_PATTERN
    ]:
        table = replace_columns(table, table.frame[id_columns].apply(forward_fill_ids))
    dropped_rows = table.frame.index[~is_labelled]
    diagnostic = Diagnostic(
        "unlabelled-rows",
        t"Excluded {pluralize(len(dropped_rows), 'row')} with no label in "
        t"{quote_value(target_column)} ({'rows' if len(dropped_rows) > 1 else 'row'} "
        t"{format_list(dropped_rows, 3)}).",
    )
    return _filter_rows(table, is_labelled), [diagnostic]


def drop_zero_count_rows(
    table: Table, count_column: str | None
) -> tuple[Table, Ints | None, list[Diagnostic]]:
    """Return the rows of `table` with a positive count, their counts, and diagnostics.

    If `count_column` is None, all rows are kept and the counts are None.
    """
    if count_column is None:
        return table, None, []
    frequency_weights = read_counts(table.frame[count_column])
    if not frequency_weights.any():
        raise InputError(
            "zero-counts",
            t"every count in {quote_value(count_column)} is 0. Check that it is the count column.",
        )
    diagnostic = Diagnostic(
        "expanded-counts",
        t"The counts in {quote_value(count_column)} expand "
        t"{pluralize(len(frequency_weights), 'row')} to "
        t"{pluralize(int(frequency_weights.sum()), 'case')}.",
    )
    return (
        _filter_rows(table, frequency_weights > 0),
        frequency_weights[frequency_weights > 0],
        [diagnostic] if (frequency_weights != 1).any() else [],
    )


def replace_columns(table: Table, new_columns: pd.DataFrame) -> Table:
    """Return a copy of `table` with its columns replaced by those in `new_columns`.

    A new column that contains only numbers is parsed as numeric.
    """
    frame = table.frame.copy(deep=False)
    text_columns = new_columns.select_dtypes(exclude="number")
    if not text_columns.empty:
        reparsed_columns = convert_frame_to_table(
            text_columns, table.name, decimal=table.decimal
        ).frame
        new_columns = new_columns.copy(deep=False)
        for name, cells in reparsed_columns.select_dtypes("number").items():
            new_columns[name] = cells.to_numpy()
    for name, cells in new_columns.items():
        frame[name] = cells
    return replace(table, frame=frame)


def _filter_rows(table: Table, row_mask: Mask) -> Table:
    if row_mask.all():
        return table
    frame = table.frame[row_mask]
    text_columns = frame.select_dtypes(exclude="number")
    raw_cells = {
        name: table.raw_cells[name].filter(row_mask)
        for name in text_columns
        if name in table.raw_cells
    }
    return replace_columns(replace(table, frame=frame, raw_cells=raw_cells), text_columns)
