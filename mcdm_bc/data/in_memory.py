"""Building a `Dataset` or a `Table` from a DataFrame or arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.data.audit.pipeline import (
    audit_table,
    require_passed_audit,
)
from mcdm_bc.data.dataset import Dataset
from mcdm_bc.data.loading import StoredSchema, apply_stored_schema
from mcdm_bc.data.variable import match_levels
from mcdm_bc.data_options import DataOptions, normalize_missing_codes
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import (
    Table,
    convert_frame_to_table,
    recode_table,
)

ColumnSelector = str | int | Iterable[str | int]

_TABLE_NAME = "X"


def dataset_from_arrays(
    X: Any,
    y: Any,
    *,
    positive: str | float | None = None,
    groups: Any = None,
    counts: Any = None,
    drop: ColumnSelector = (),
    keep: ColumnSelector = (),
    categorical: ColumnSelector = (),
    missing: Any = (),
    stored_schema: StoredSchema | None = None,
    **metadata_options: Any,
) -> Dataset:
    """Audit the DataFrame or 2-D array `X` like a file, and return the `Dataset`.

    `y`, `groups` and `counts` each have one value per row of `X`, in row order, or name a column of
    `X`. The columns of an array are named by their 1-based position. `positive` is the label of the
    positive class. `drop`, `keep` and `categorical` select the columns to exclude, to keep despite
    the audit, and to read as categories. `missing` contains missing-value codes: `-99`,
    `"glucose=0"`, a list of such codes, or `{"glucose": 0}`. `metadata_options` are the remaining
    options, which name columns of `X`. If `stored_schema` is passed, that schema is applied instead
    of the audit.
    """
    if y is None:
        raise InputError(
            "missing-target", t"y is missing. Pass one label per row, or the name of a column of X."
        )
    options = DataOptions(
        positive=positive,
        drop=_normalize_columns(X, drop),
        keep=_normalize_columns(X, keep),
        categorical=_normalize_columns(X, categorical),
        missing=normalize_missing_codes(missing),
        **metadata_options,
    )
    dataset = inspect_arrays(
        X, y, options, groups=groups, counts=counts, stored_schema=stored_schema
    )
    return require_passed_audit(dataset, _TABLE_NAME)


def inspect_arrays(
    X: Any,
    y: Any,
    options: DataOptions,
    *,
    groups: Any = None,
    counts: Any = None,
    stored_schema: StoredSchema | None = None,
) -> Dataset:
    """Audit `X` like `dataset_from_arrays`, but return blocking errors in `stops`.

    If `y`, `groups` or `counts` is None, the corresponding column in `options` is used. If `y` is
    None and `options` names no target, the target is inferred in the same way as for a file. If
    `stored_schema` is passed, that schema is applied instead of the audit.
    """
    frame = to_dataframe(X)
    values_by_role = {
        "y": options.target if y is None else y,
        "groups": options.group if groups is None else groups,
        "counts": options.count if counts is None else counts,
    }
    previous_schema = stored_schema.schema if stored_schema else None
    stored_name_by_role = (
        {
            "y": previous_schema.target,
            "groups": previous_schema.group,
            "counts": previous_schema.count,
        }
        if previous_schema
        else {}
    )
    table, column_by_role, added_columns = build_table_with_roles(
        frame,
        values_by_role,
        stored_name_by_role,
        align_by_label=frame is X and not previous_schema,
    )
    raw_columns = (
        dict(zip(table.frame, (cells for _, cells in frame.items()), strict=False)) | added_columns
    )
    index_names = []
    for cells in _extract_index_columns(frame):
        table, name = _append_column(table, cells, "row label")
        index_names.append(name)
    # These are not columns of `X`, so a new table need not have them.
    auxiliary_columns = {*index_names, *added_columns}
    index_columns = [name for name in index_names if name not in column_by_role.values()]
    options = replace(
        options,
        target=column_by_role["y"],
        group=column_by_role["groups"],
        count=column_by_role["counts"],
        drop=(*_normalize_columns(X, options.drop), *index_columns),
        keep=_normalize_columns(X, options.keep),
        categorical=_normalize_columns(X, options.categorical),
    )
    options.read.validate_for_frame()
    table = recode_table(table, options.read.recode)
    dataset = (
        apply_stored_schema(table, stored_schema) if stored_schema else audit_table(table, options)
    )
    target_column = dataset.target
    schema = replace(
        dataset.schema,
        columns=tuple(name for name in dataset.schema.columns if name not in auxiliary_columns),
        identifiers=tuple(
            name for name in dataset.schema.identifiers if name not in auxiliary_columns
        ),
        original_classes=()
        if dataset.stops or target_column in table.recoded_rows
        else _get_original_classes(dataset, raw_columns[target_column], table.frame[target_column]),
    )
    return replace(
        dataset,
        name="data",
        original_names={" ".join(name.split()): name for name in frame if isinstance(name, str)},
        declared_categorical=tuple(sorted(table.nominal_columns)),
        schema=schema,
        dropped={
            name: reason
            for name, reason in dataset.dropped.items()
            if name not in auxiliary_columns
        },
    )


def build_table_with_roles(
    frame: pd.DataFrame,
    values_by_role: Mapping[str, Any],
    new_name_by_role: Mapping[str, str | None] | None = None,
    *,
    align_by_label: bool,
) -> tuple[Table, dict[str, Any], dict[str, pd.Series]]:
    """Return `frame` as a `Table`, with each array in `values_by_role` appended as a column.

    Also return the column name of each role, and the appended Series by column name.
    `new_name_by_role` optionally maps each role to the name of its new column. A value that is
    already a column name or position is not appended. If `align_by_label` is True, a Series is
    aligned with the index of `frame` by `_align_series`.
    """
    table, column_by_role, added_columns = convert_array_to_table(frame), dict(values_by_role), {}
    for role, role_values in values_by_role.items():
        if not isinstance(role_values, str | int | None):
            cells = _to_series(role_values, role, frame.index, align_by_label=align_by_label)
            cells = cells.rename(new_name_by_role[role]) if new_name_by_role else cells
            table, column_by_role[role] = _append_column(table, cells, role)
            added_columns[column_by_role[role]] = cells
    return table, column_by_role, added_columns


def convert_array_to_table(X: Any, decimal: str | None = None) -> Table:
    """Return the DataFrame or 2-D array `X` as a `Table`.

    Array columns are numbered from 1. `decimal` is the decimal mark of numbers in text cells.
    """
    frame = to_dataframe(X)
    return replace(
        convert_frame_to_table(frame, _TABLE_NAME, decimal=decimal),
        has_header=frame.columns.dtype.kind not in "iu",
    )


def to_dataframe(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "toarray"):
        raise InputError(
            "sparse-input",
            t"{_TABLE_NAME} must be dense, but is a sparse matrix. Pass X.toarray().",
        )
    if hasattr(X, "to_pandas"):  # Polars and Arrow tables
        return to_dataframe(X.to_pandas())
    cells = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if cells.ndim != 2:
        raise InputError(
            "invalid-shape",
            t"{_TABLE_NAME} must be a DataFrame or a 2-D array with one row per case, but its "
            t"shape is {cells.shape}.",
        )
    return pd.DataFrame(cells, columns=range(1, cells.shape[1] + 1), copy=False).infer_objects()


def _to_series(
    values: Any, parameter_name: str, index: pd.Index, *, align_by_label: bool
) -> pd.Series:
    """Return `values` as a Series with one value per entry of `index`.

    `parameter_name` is used in error messages. If `align_by_label` is True, a Series with a
    different index is aligned by `_align_series`.
    """
    row_count = len(index)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        cells = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
        values = cells[:, 0] if cells.shape == (row_count, 1) else cells
    if values.shape != (row_count,):
        raise InputError(
            "invalid-shape",
            t"{parameter_name} must have one value for each of the {row_count:,} rows of X, but "
            t"its shape is {values.shape}.",
        )
    if align_by_label and isinstance(values, pd.Series) and not values.index.equals(index):
        values = _align_series(values, index, parameter_name)
    return pd.Series(values).infer_objects()


def _align_series(values: pd.Series, index: pd.Index, parameter_name: str) -> pd.Series:
    """Return `values` in the order of `index`.

    If the alignment is ambiguous, raise an `InputError` that names `parameter_name`.
    """
    # A default index may contain the row labels of `X`, or be the result of `reset_index`.
    has_default_index = any(
        row_index.equals(pd.RangeIndex(len(index))) for row_index in (index, values.index)
    )
    has_same_labels = values.index.is_unique and index.is_unique and index.isin(values.index).all()
    if has_same_labels != has_default_index:
        return values.loc[index] if has_same_labels else values
    raise InputError(
        "index-mismatch",
        t"{_TABLE_NAME} and {parameter_name} have different indexes, so their alignment is "
        t"ambiguous. Pass {parameter_name}.loc[X.index] to align by label, or "
        t"{parameter_name}.to_numpy() by position.",
    )


def _extract_index_columns(frame: pd.DataFrame) -> list[pd.Series]:
    """Return the index levels of `frame` that may be subject IDs, as non-feature columns."""
    index_levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    return [
        pd.Series(index_level)
        for index_level in index_levels
        if index_level.name not in frame
        and (index_level.name or index_level.dtype.kind == "O" or not index_level.is_unique)
    ]


def _append_column(table: Table, new_cells: pd.Series, default_name: str) -> tuple[Table, str]:
    """Return `table` with `new_cells` appended as a column, and that column's unique name.

    `default_name` is used if `new_cells` has no name, and as a suffix if the name is a duplicate.
    """
    column_name = (
        new_cells.name
        if isinstance(new_cells.name, str) and new_cells.name.strip()
        else default_name
    )
    cells = convert_frame_to_table(new_cells.to_frame(column_name), default_name).frame.iloc[:, 0]
    column_name = cells.name
    while column_name.casefold() in table.frame.columns.str.casefold():
        column_name = f"{column_name} ({default_name})"
    return replace(
        table, frame=pd.concat([table.frame, cells.rename(column_name)], axis=1)
    ), column_name


def _normalize_columns(X: Any, column_selector: ColumnSelector) -> tuple[str | int, ...]:
    """Return `column_selector` as a tuple of column names and positions.

    An integer that is not a column label of `X` is a 1-based position.
    """
    column_labels = X.columns if isinstance(X, pd.DataFrame) else ()
    selectors = (
        [column_selector]
        if isinstance(column_selector, str | int | np.integer)
        else list(column_selector)
    )
    return tuple(str(column) if column in column_labels else column for column in selectors)


def _get_original_classes(
    dataset: Dataset, raw_labels: pd.Series, parsed_labels: pd.Series
) -> tuple[Any, ...]:
    """Return the most frequent value in `raw_labels` for each class of `dataset`.

    `parsed_labels` determine each row's class. Fall back to the class names if a class has no such
    value or the types are mixed.
    """
    class_codes = match_levels(parsed_labels, dataset.classes)
    label_counts_by_class = [
        raw_labels[class_codes == class_code].value_counts()
        for class_code in range(len(dataset.classes))
    ]
    original_labels = tuple(
        np.asarray(value_counts.index[0]).item()
        for value_counts in label_counts_by_class
        if value_counts.any()
    )
    label_types = set(map(type, original_labels))
    has_uniform_type = len(original_labels) == len(label_counts_by_class) and label_types in (
        {str},
        {bool},
        {int},
        {float},
    )
    return original_labels if has_uniform_type else dataset.classes
