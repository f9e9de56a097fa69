"""Loading a `Dataset` from a file or a dataset name, and loading a test set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Ints
from mcdm_bc.data.audit.duplicates import find_duplicates, find_training_duplicates
from mcdm_bc.data.audit.groups import (
    GroupingRule,
    extract_subject_ids,
    group_by_patient,
    merge_duplicate_groups,
)
from mcdm_bc.data.audit.pipeline import (
    audit_table,
    build_dataset,
    prefix_table_errors,
    require_passed_audit,
)
from mcdm_bc.data.audit.roles import is_grouping_disabled, resolve_roles
from mcdm_bc.data.audit.rows import (
    drop_unlabelled_rows,
    drop_zero_count_rows,
    expand_frequency_weights,
)
from mcdm_bc.data.catalogue import DATASETS, NO_PRESET, Preset, PublicDataset, read_public_file
from mcdm_bc.data.dataset import Dataset
from mcdm_bc.data.metadata import SampleMetadata
from mcdm_bc.data.schema import Schema
from mcdm_bc.data.variable import Variable, format_cell, from_frame, match_levels
from mcdm_bc.data_options import NO_GROUPS, DataOptions
from mcdm_bc.diagnostics import Diagnostic, Option, pluralize, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import (
    ReadOptions,
    Table,
    convert_frame_to_table,
    find_column,
    read_table,
    recode_table,
)
from mcdm_bc.io.files import AnyPath, expand_path

_BCSC_TOTALS = 2_392_998, 11_638  # mammograms and cancers
# The valid codes of each of the first 15 columns of risk.txt. Column 16 is the count.
_BCSC_CODES = (
    {0, 1, 9}, set(range(1, 11)), {1, 2, 3, 4, 9}, {1, 2, 3, 4, 5, 9}, {0, 1, 9},
    {1, 2, 3, 4, 9}, {0, 1, 2, 9}, {0, 1, 2, 9}, {0, 1, 9}, {0, 1, 9}, {0, 1, 9}, {0, 1, 9},
    {0, 1}, {0, 1}, {0, 1},
)  # fmt: skip


def load_dataset(data: AnyPath, options: DataOptions | None = None) -> Dataset:
    """Read and audit `data` with `options`, and return the `Dataset`.

    `data` is a file path, `-` for stdin, or a name in `DATASETS`.
    """
    return require_passed_audit(
        inspect_dataset(data, options), "stdin" if str(data) == "-" else str(data)
    )


def inspect_dataset(data: AnyPath, options: DataOptions | None = None) -> Dataset:
    """Read and audit `data` with `options`, and return the `Dataset`.

    Unlike `load_dataset`, this function stores blocking errors in `Dataset.stops` instead of
    raising them.
    """
    options = options or DataOptions()
    table, preset, source = resolve_data_source(data, options.read)
    return replace(audit_table(table, options, preset), source=source)


def resolve_data_source(
    data_source: AnyPath, options: ReadOptions, default_decimal: str | None = None
) -> tuple[Table, Preset, str | None]:
    """Return the `Table` for `data_source`, its `Preset`, and a path or name to reload it.

    The table is read with `options`. An existing file takes precedence over a public dataset of the
    same name. `default_decimal` is the decimal mark if `options` sets none and none is detected.
    """
    # A preset names the columns that `options.recode` refers to.
    table, preset, source = _read_data_source(
        data_source, replace(options, recode=()), default_decimal
    )
    return recode_table(table, options.recode), preset, source


def _read_data_source(
    data_source: AnyPath, options: ReadOptions, default_decimal: str | None
) -> tuple[Table, Preset, str | None]:
    path = expand_path(data_source)
    dataset_name = str(data_source).casefold()
    if dataset_name in DATASETS and not path.is_file():
        public_dataset = DATASETS[dataset_name]
        table = (
            read_public_file(dataset_name, public_dataset)
            if public_dataset.file
            else _load_bundled_wdbc()
        )
        return *_apply_preset(replace(table, name=dataset_name), public_dataset), dataset_name
    if str(data_source).isidentifier() and not path.exists():
        raise make_unknown_name_error("file or dataset", str(data_source), DATASETS)
    table = read_table(data_source, options, default_decimal)
    resolved_path = str(path.resolve()) if str(data_source) != "-" and path.is_file() else None
    if not _is_bcsc(table):
        return table, NO_PRESET, resolved_path
    diagnostic = Diagnostic(
        "bcsc-detected",
        t"The columns match BCSC's risk.txt, so its column names and roles are applied.",
    )
    table = replace(table, diagnostics=(*table.diagnostics, diagnostic))
    return *_apply_preset(table, DATASETS["bcsc"]), resolved_path


def _apply_preset(table: Table, public_dataset: PublicDataset) -> tuple[Table, Preset]:
    """Return `table` with the column names and class labels of `public_dataset`, and a preset.

    The preset is `public_dataset`, without the credit if the BCSC file is incomplete.
    """
    frame = table.frame.set_axis(public_dataset.columns or table.frame.columns, axis=1)
    if public_dataset.labels:
        frame[public_dataset.target] = frame[public_dataset.target].map(public_dataset.labels)
    table = replace(table, frame=frame, has_header=True)
    if (
        not public_dataset.count
        or (frame["count"].sum(), frame["count"] @ frame["cancer"]) == _BCSC_TOTALS
    ):
        return table, public_dataset
    diagnostic = Diagnostic(
        "incomplete-bcsc",
        t"This is not the complete BCSC file of {_BCSC_TOTALS[0]:,} mammograms and "
        t"{_BCSC_TOTALS[1]:,} cancers: it is a subset, or synthetic data.",
    )
    return replace(table, diagnostics=(*table.diagnostics, diagnostic)), replace(
        public_dataset, credit=None
    )


def _load_bundled_wdbc() -> Table:
    from sklearn.datasets import load_breast_cancer

    sklearn_dataset = load_breast_cancer(as_frame=True)
    class_labels = pd.Series(
        sklearn_dataset.target_names[sklearn_dataset.target], name=DATASETS["wdbc"].target
    )
    return convert_frame_to_table(pd.concat([sklearn_dataset.data, class_labels], axis=1), "wdbc")


def _is_bcsc(table: Table) -> bool:
    frame = table.frame
    return (
        not table.has_header
        and frame.shape[1] == len(_BCSC_CODES) + 1
        and frame.dtypes.iloc[-1].kind == "i"
        and all(
            frame.iloc[:, column_index].isin(valid_codes).all()
            for column_index, valid_codes in enumerate(_BCSC_CODES)
        )
        and bool((frame.iloc[:, 1] > 4).any() and (frame.iloc[:, 12] <= frame.iloc[:, 13]).all())
    )


class _EncodedSamples(NamedTuple):
    """The labelled rows of a table, encoded by a schema, before expansion by `counts`."""

    table: Table
    columns: list[Variable]
    y: Ints
    counts: Ints | None
    patient_ids: pd.Series | None
    diagnostics: list[Diagnostic]


def load_test_set(dataset: Dataset, data: AnyPath, options: DataOptions | None = None) -> Dataset:
    """Read `data` as a test set, with the features, classes and level codes of `dataset`.

    Patients or duplicate rows shared with `dataset` raise `InputError`, unless `options` has
    `group="none"`. The group codes therefore continue after those of `dataset`.
    """
    options, schema = options or DataOptions(), dataset.schema
    read_options = replace(options.read, recode=())  # `schema` applies the recodes
    table, preset, source = resolve_data_source(data, read_options, schema.decimal)
    with prefix_table_errors(table.name):
        samples = _encode_samples(schema, table, is_grouped=dataset.groups is not None)
        missing_classes = [
            label for code, label in enumerate(schema.classes) if code not in samples.y
        ]
        if missing_classes:
            raise InputError(
                "missing-test-class",
                t"the test set has no case of class {quote_value(missing_classes[0])}, so it "
                t"cannot evaluate a classifier. Add cases of that class.",
            )
        if not is_grouping_disabled(options):
            _validate_no_overlap(
                dataset, samples.patient_ids, samples.columns, samples.table.frame.index
            )
        groups = _assign_test_groups(dataset, samples.patient_ids, samples.counts, len(samples.y))
        grouping_rule = dataset.grouping_rule if dataset.grouped_by else GroupingRule(schema.group)
        test_set = _build_dataset_from_samples(
            schema, samples, groups, grouping_rule, dataset.metadata
        )
    return replace(
        test_set,
        source=source,
        credit=preset.credit,
        dropped=dataset.dropped,
        declared_categorical=dataset.declared_categorical,
        original_names=dataset.original_names,
    )


class StoredSchema(NamedTuple):
    """The schema and grouping rule of a previous audit, to apply instead of a new audit."""

    schema: Schema
    grouping_rule: GroupingRule


def load_with_stored_schema(
    data: AnyPath, options: DataOptions, stored_schema: StoredSchema
) -> Dataset:
    """Return the `Dataset` for `data`, with `stored_schema` applied instead of an audit.

    `data` is read with `options.read`, as in `load_dataset`.
    """
    return apply_stored_schema(resolve_data_source(data, options.read)[0], stored_schema)


def apply_stored_schema(table: Table, stored_schema: StoredSchema) -> Dataset:
    """Return `table` as a dataset, with the features, classes and groups of `stored_schema`."""
    schema, grouping_rule = (
        replace(stored_schema.schema, decimal=table.decimal),
        stored_schema.grouping_rule,
    )
    with prefix_table_errors(table.name):
        samples = _encode_samples(schema, table, is_grouped=grouping_rule.column is not None)
        groups = None
        if grouping_rule.column is not None and samples.patient_ids is not None:
            groups = group_by_patient(samples.patient_ids, samples.counts).codes
        original_indices = (
            find_duplicates(samples.columns, samples.y) if grouping_rule.by_duplicates else None
        )
        if original_indices is not None:
            groups = merge_duplicate_groups(groups, original_indices)
        return _build_dataset_from_samples(schema, samples, groups, grouping_rule)


def _encode_samples(schema: Schema, table: Table, *, is_grouped: bool) -> _EncodedSamples:
    table = schema.recode_table(table)
    column_map = schema.locate_columns(table.frame)
    required_roles = {schema.target: "target", schema.count: "count"}
    if is_grouped:
        required_roles[schema.group] = "group"
    for column_name, role in required_roles.items():
        if column_name is not None and column_name not in column_map:
            raise InputError(
                "missing-column",
                t"the {role} column {quote_value(column_name)} is missing. Add it.",
            )
    table, label_diagnostics = drop_unlabelled_rows(
        table, column_map[schema.target], schema.encode_target(table) >= 0
    )
    table, frequency_weights, count_diagnostics = drop_zero_count_rows(
        table, column_map[schema.count] if schema.count else None
    )
    encoded_table = schema.encode_features(table)
    patient_ids = None
    if schema.group in column_map:
        patient_ids = extract_subject_ids(
            table.frame[column_map[schema.group]], schema.group_pattern
        )
    diagnostics = [*label_diagnostics, *count_diagnostics, *encoded_table.diagnostics]
    return _EncodedSamples(
        table,
        encoded_table.variables,
        schema.encode_target(table),
        frequency_weights,
        patient_ids,
        diagnostics,
    )


def _build_dataset_from_samples(
    schema: Schema,
    samples: _EncodedSamples,
    groups: Ints | None,
    grouping_rule: GroupingRule,
    training_metadata: SampleMetadata | None = None,
) -> Dataset:
    column_map = schema.locate_columns(samples.table.frame)
    id_columns = [column_map[name] for name in schema.identifiers if name in column_map]
    options = DataOptions(
        target=column_map[schema.target],
        by=training_metadata.subgroup_columns if training_metadata else (),
    )
    roles = resolve_roles(samples.table.frame, options, NO_PRESET, [])
    if training_metadata:
        baselines = [
            replace(baseline, column=find_column(samples.table.frame, baseline.column))
            for baseline in training_metadata.baseline_columns
        ]
        roles = replace(roles, baseline=tuple(baselines))
    feature_columns, y, groups = expand_frequency_weights(
        samples.counts, samples.columns, samples.y, groups
    )
    file_name = PurePath(samples.table.name).name
    return build_dataset(
        samples.table,
        schema,
        feature_columns,
        y,
        groups,
        positive=schema.classes[1] if len(schema.classes) == 2 else None,
        grouping_rule=GroupingRule() if groups is None else grouping_rule,
        patient_ids=samples.patient_ids,
        metadata=SampleMetadata.from_table(samples.table, samples.counts, roles, id_columns),
        diagnostics=[diagnostic.with_location(file_name) for diagnostic in samples.diagnostics],
    )


def _assign_test_groups(
    training_set: Dataset,
    patient_ids: pd.Series | None,
    frequency_weights: Ints | None,
    row_count: int,
) -> Ints | None:
    """Return the group codes of a test set, offset so that none is in `training_set`.

    The rows are grouped by `patient_ids`. `frequency_weights` are the numbers of samples per row,
    or None. If only `training_set` has groups, each of the `row_count` rows is a separate group. If
    neither set has groups, return None.
    """
    group_codes = (
        None if patient_ids is None else group_by_patient(patient_ids, frequency_weights).codes
    )
    if training_set.groups is None:
        return None if group_codes is None else group_codes + len(training_set.y)
    return (
        (np.arange(row_count) if group_codes is None else group_codes)
        + int(training_set.groups.max())
        + 1
    )


def _validate_no_overlap(
    training_set: Dataset,
    patient_ids: pd.Series | None,
    test_columns: Sequence[Variable],
    row_numbers: pd.Index,
) -> None:
    """Raise `InputError` if a test row has the patient ID or values of a training row.

    The test set's `patient_ids` and `test_columns` are compared with `training_set`. `row_numbers`
    identify the test rows in the error message.
    """
    hint = (
        t"Remove them from one of the files, or pass {Option('group', NO_GROUPS)} if they are "
        t"different cases."
    )
    if patient_ids is not None and training_set.patient_ids is not None:
        training_ids = [
            format_cell(patient_id)
            for patient_id in training_set.patient_ids.dropna().unique().tolist()
        ]
        patient_codes = match_levels(patient_ids, training_ids)
        is_shared = (patient_codes >= 0) & (patient_codes < len(training_ids))
        if is_shared.any():
            raise InputError(
                "overlapping-groups",
                t"the training data has the same {quote_value(patient_ids.name)} as "
                t"{pluralize(int(is_shared.sum()), 'test row')}, first in row "
                t"{row_numbers[is_shared.argmax()]}. {hint}",
            )
    is_duplicate = find_training_duplicates(from_frame(training_set.X), test_columns)
    if is_duplicate.any():
        raise InputError(
            "overlapping-rows",
            t"the training data has a duplicate of "
            t"{pluralize(int(is_duplicate.sum()), 'test row')}, first in row "
            t"{row_numbers[is_duplicate.argmax()]}. {hint}",
        )
