"""The audit pipeline, which builds a `Dataset` from a `Table` and `DataOptions`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import cast

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Ints
from mcdm_bc.data.audit.columns import ColumnSelection, select_columns
from mcdm_bc.data.audit.groups import (
    Grouping,
    GroupingRule,
    group_by_patient,
    group_duplicates,
    group_frequency_weighted_rows,
)
from mcdm_bc.data.audit.leakage import find_follow_up_times, find_leaks, make_leakage_finding
from mcdm_bc.data.audit.missing_values import mask_missing_codes
from mcdm_bc.data.audit.oversampling import detect_oversampling
from mcdm_bc.data.audit.roles import ColumnRoles, resolve_roles
from mcdm_bc.data.audit.rows import (
    AuditError,
    AuditFinding,
    add_table_name,
    collect_errors,
    detect_frequency_table,
    drop_unlabelled_rows,
    drop_zero_count_rows,
    expand_frequency_weights,
    is_contingency_table,
)
from mcdm_bc.data.audit.target import (
    EncodedTarget,
    encode_target,
    find_labelled_rows,
    make_placeholder_target,
)
from mcdm_bc.data.catalogue import NO_PRESET, Preset
from mcdm_bc.data.dataset import Dataset, compute_content_hash
from mcdm_bc.data.metadata import SampleMetadata
from mcdm_bc.data.schema import Schema
from mcdm_bc.data.variable import Variable, to_frame
from mcdm_bc.data_options import DataOptions
from mcdm_bc.diagnostics import Diagnostic, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, run_in_threads


def audit_table(table: Table, options: DataOptions, preset: Preset = NO_PRESET) -> Dataset:
    """Return the `Dataset` for `table`, with all blocking findings in `Dataset.stops`.

    `preset` contains the defaults for a public dataset. Only invalid `options` raise `InputError`.
    """
    findings: list[AuditFinding] = []
    with prefix_table_errors(table.name):
        roles = resolve_roles(table.frame, options, preset, findings)
    table = mask_missing_codes(table, roles)
    table, frequency_weights, encoded_target = select_labelled_samples(
        table, roles, preset, findings
    )
    y = encoded_target.y
    selection = select_columns(
        table, roles, Variable("", y.astype(np.float64), encoded_target.classes)
    )
    findings += selection.findings
    feature_columns, subject_key = selection.columns, selection.subject_key
    patient_ids = subject_key.extract_ids(table.frame[subject_key.column]) if subject_key else None
    grouping, groups = Grouping(), None
    if patient_ids is not None:
        with collect_errors(findings, patient_ids.name):
            grouping = group_by_patient(patient_ids, frequency_weights)
    has_features_and_classes = bool(feature_columns) and len(encoded_target.classes) > 1
    if has_features_and_classes and frequency_weights is None:
        findings += detect_frequency_table(feature_columns, y, roles.keep)
    if has_features_and_classes and not (
        roles.count and is_contingency_table(feature_columns, y, table.frame, roles.count)
    ):
        grouping = _audit_repeated_rows(
            grouping, feature_columns, encoded_target, frequency_weights, roles, findings
        )
    with collect_errors(findings, roles.count):
        feature_columns, y, groups = expand_frequency_weights(
            frequency_weights, feature_columns, y, grouping.codes
        )
    leak_reason_by_column = find_follow_up_times(feature_columns, roles.target or "", y)
    if has_features_and_classes:
        leak_reason_by_column |= find_leaks(feature_columns, y, encoded_target.classes, groups)
    kept_leak_diagnostics = [
        Diagnostic(
            "kept-target-leakage", t"{quote_value(name)} is kept as requested, but it {reason}."
        )
        for name, reason in leak_reason_by_column.items()
        if name in roles.keep
    ]
    leak_reason_by_column = {
        name: reason for name, reason in leak_reason_by_column.items() if name not in roles.keep
    }
    schema = _build_schema(table, roles, selection, encoded_target)
    dataset = build_dataset(
        table,
        schema,
        feature_columns,
        y,
        groups,
        positive=encoded_target.positive,
        grouping_rule=grouping.rule,
        patient_ids=patient_ids,
        metadata=SampleMetadata.from_table(table, frequency_weights, roles, selection.identifiers),
        diagnostics=[*selection.diagnostics, *grouping.diagnostics, *kept_leak_diagnostics],
    )
    findings += [
        make_leakage_finding(name, reason) for name, reason in leak_reason_by_column.items()
    ]
    return replace(
        dataset,
        credit=preset.credit,
        dropped=selection.drop_reasons,
        leaks=leak_reason_by_column,
        stops=tuple(findings),
    )


def _audit_repeated_rows(
    grouping: Grouping,
    columns: Sequence[Variable],
    target: EncodedTarget,
    frequency_weights: Ints | None,
    roles: ColumnRoles,
    findings: list[AuditFinding],
) -> Grouping:
    """Return `grouping`, extended by the duplicates in `columns` and by `frequency_weights`.

    Evidence that a class of `target` was oversampled is appended to `findings`. If `roles` disable
    grouping, that evidence is returned in `Grouping.diagnostics` instead.
    """
    y, classes, is_grouped = target.y, target.classes, grouping.codes is not None
    oversampling_diagnostic, extended_grouping = run_in_threads(
        lambda: detect_oversampling(columns, y, classes, is_grouped=is_grouped),
        lambda: grouping if roles.is_ungrouped else group_duplicates(grouping, columns, y, classes),
        row_count=len(y),
    )
    if oversampling_diagnostic and roles.is_ungrouped:
        diagnostic = Diagnostic(
            "optimistic-scores", t"Scores may be far too high: {oversampling_diagnostic}"
        )
        return Grouping(diagnostics=(diagnostic,))
    if oversampling_diagnostic:
        findings.append(AuditFinding(None, oversampling_diagnostic))
    if frequency_weights is None or roles.is_ungrouped:
        return cast("Grouping", extended_grouping)
    return group_frequency_weighted_rows(extended_grouping, columns, y, frequency_weights)


def _build_schema(
    table: Table, roles: ColumnRoles, selection: ColumnSelection, target: EncodedTarget
) -> Schema:
    """Return the `Schema` of `table`, from its `roles`, its column `selection` and its `target`."""
    target_name, subject_key = roles.target or "", selection.subject_key
    return Schema(
        inputs=tuple(selection.features),
        target=target_name,
        classes=target.classes,
        labels=target.labels,
        identifiers=tuple(selection.identifiers),
        columns=tuple(table.frame.columns),
        group=subject_key.column if subject_key else None,
        count=roles.count,
        group_pattern=subject_key.pattern if subject_key else None,
        missing_label_codes=(
            *table.missing_codes.get(target_name, ()),
            *roles.get_missing_codes(target_name),
            *target.missing_codes,
        ),
        decimal=table.decimal,
        recodes=table.recodes,
    )


def build_dataset(
    table: Table,
    schema: Schema,
    columns: Sequence[Variable],
    y: Ints,
    groups: Ints | None,
    *,
    positive: str | None,
    grouping_rule: GroupingRule,
    patient_ids: pd.Series | None,
    metadata: SampleMetadata,
    diagnostics: Iterable[Diagnostic],
) -> Dataset:
    """Return the `Dataset` for `table`, with an inferred or a stored `schema`.

    `columns`, `y` and `groups` have one value per sample, so any frequency weights are already
    expanded. `diagnostics` are appended to those of `table`. `positive`, `grouping_rule`,
    `patient_ids` and `metadata` are stored unchanged.
    """
    return Dataset(
        name=PurePath(table.name).name,
        hash=compute_content_hash(columns, y, schema.classes, groups),
        target=schema.target,
        X=to_frame(columns),
        y=y,
        classes=schema.classes,
        positive=positive,
        groups=groups,
        grouping_rule=grouping_rule,
        notices=strip_directory(table, [*table.diagnostics, *diagnostics]),
        schema=schema,
        patient_ids=patient_ids,
        metadata=metadata,
    )


def require_passed_audit(dataset: Dataset, table_name: str) -> Dataset:
    """Return `dataset`, or raise `AuditError` if `dataset.stops` is not empty.

    `table_name` identifies the table in the error message.
    """
    if dataset.stops:
        raise AuditError(dataset.stops, table_name)
    return dataset


def select_labelled_samples(
    table: Table, roles: ColumnRoles, preset: Preset, findings: list[AuditFinding]
) -> tuple[Table, Ints | None, EncodedTarget]:
    """Drop the rows of `table` with no label or a count of 0, and encode the target.

    Return the table with diagnostics for the dropped rows, the frequency weights, and the
    `EncodedTarget`. `roles` names the target and count columns, and `preset` may supply the class
    labels. Blocking errors are appended to `findings`.
    """
    target_column, frequency_weights, encoded_target = roles.target, None, None
    diagnostics: list[Diagnostic] = []
    missing_codes: tuple[str, ...] = ()
    if target_column is not None:
        with collect_errors(findings, target_column):
            is_labelled, missing_codes, diagnostics = find_labelled_rows(
                table.frame[target_column], target_column in roles.keep
            )
            table, label_diagnostics = drop_unlabelled_rows(
                table, target_column, is_labelled, roles.group
            )
            diagnostics += label_diagnostics
    has_labels = not findings
    with collect_errors(findings, roles.count):
        table, frequency_weights, count_diagnostics = drop_zero_count_rows(table, roles.count)
        diagnostics += count_diagnostics
    if target_column is not None and has_labels:
        value_labels: Mapping[str, str] = table.value_labels.get(target_column, {})
        if target_column == preset.target:
            value_labels = {str(code): label for code, label in preset.labels.items()}
        with collect_errors(findings, target_column):
            encoded_target = replace(
                encode_target(table.frame[target_column], frequency_weights, roles, value_labels),
                missing_codes=missing_codes,
            )
    encoded_target = encoded_target or make_placeholder_target(len(table.frame))
    findings += encoded_target.findings
    return (
        replace(table, diagnostics=(*table.diagnostics, *diagnostics, *encoded_target.diagnostics)),
        frequency_weights,
        encoded_target,
    )


def strip_directory(table: Table, diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Replace the path of `table` in `diagnostics` with its file name.

    This prevents a report from disclosing the directory.
    """
    return tuple(
        diagnostic.replace_parameter(table.name, PurePath(table.name).name)
        for diagnostic in diagnostics
    )


@contextmanager
def prefix_table_errors(table_name: str) -> Iterator[None]:
    """Prefix `table_name` to the message of any `InputError` that is raised in the block."""
    try:
        yield
    except InputError as error:
        diagnostic = add_table_name(error.diagnostic, table_name)
        if diagnostic is error.diagnostic:
            raise
        raise InputError(diagnostic) from None
