"""Column selection: the features, the dropped columns with reasons, and the subject ID column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.column_types import (
    DROP_REASONS,
    IDENTIFIER_TYPES,
    ColumnType,
    infer_column_type,
)
from mcdm_bc.data.audit.groups import (
    SubjectKey,
    forward_fill_ids,
    has_repeated_values,
    infer_subject_key,
)
from mcdm_bc.data.audit.missing_values import (
    detect_suspicious_zeros,
    find_missing_codes,
    make_missing_code_diagnostic,
)
from mcdm_bc.data.audit.roles import ColumnRoles
from mcdm_bc.data.audit.rows import AuditFinding, collect_errors, is_contingency_table
from mcdm_bc.data.dataset import MAX_LEVELS
from mcdm_bc.data.feature import ColumnSummary, Feature, FeatureType, fit_feature, summarize_columns
from mcdm_bc.data.variable import Variable, is_numeric, match_codes, stack_numeric_columns
from mcdm_bc.data_options import NO_GROUPS
from mcdm_bc.diagnostics import Diagnostic, Option, format_list, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, map_column_blocks, validate_numeric_columns

_MAX_ABSOLUTE_VALUE = 1e30  # tree models use float32


@dataclass
class ColumnDecision:
    """The audit's result for one column: a fitted feature, a drop reason, or blocking findings."""

    cells: pd.Series
    column_type: ColumnType
    drop_reason: Diagnostic | None = None
    fitted_feature: tuple[Feature, Variable] | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    findings: list[AuditFinding] = field(default_factory=list)


def _audit_columns(
    columns: Sequence[pd.Series], table: Table, roles: ColumnRoles
) -> list[ColumnDecision]:
    """Return the `ColumnDecision` for each of `columns` from `table`, given `roles`.

    Numeric columns are converted in one batch, which is faster for a wide table.
    """
    first_column_name = table.frame.columns[0]
    decisions = [
        _classify_column(cells, cells.name == first_column_name, table, roles) for cells in columns
    ]
    kept_decisions = [
        decision for decision in decisions if not (decision.drop_reason or decision.findings)
    ]
    typed_decisions = [
        (decision, _choose_feature_type(decision.cells, decision.column_type, roles))
        for decision in kept_decisions
    ]
    numeric_decisions = [
        decision
        for decision, dtype in typed_decisions
        if dtype == "number" and is_numeric(decision.cells)
    ]
    numeric_columns = _read_numeric_columns([decision.cells for decision in numeric_decisions])
    for decision, dtype in typed_decisions:
        with collect_errors(decision.findings, name := decision.cells.name):
            if name in numeric_columns:
                _assign_numeric_feature(decision, *numeric_columns[name], table, roles)
            else:
                _assign_feature(decision, decision.cells, dtype, table, roles)
    for decision in decisions:
        if decision.cells.name == roles.group:
            decision.column_type = ColumnType.IDENTIFIER
    return decisions


def _classify_column(
    cells: pd.Series, is_first_column: bool, table: Table, roles: ColumnRoles
) -> ColumnDecision:
    """Return the `ColumnDecision` for `cells`, with a type and any drop reason, but no feature.

    `is_first_column` is True for the first column of `table`. `roles` contains the configured
    column roles.
    """
    column_name = cells.name
    column_type = infer_column_type(
        cells, is_first_column=is_first_column, has_header=table.has_header
    )
    if column_name in table.nominal_columns and column_type in (ColumnType.NUMBER, ColumnType.CODE):
        column_type = ColumnType.CATEGORY
    decision = ColumnDecision(cells, column_type, _get_drop_reason(column_name, column_type, roles))
    if is_numeric(cells):
        return decision
    # A typo makes a numeric column parse as text. It must not be typed as categorical or as an ID.
    has_explicit_role = (
        column_name in roles.drop or column_name in roles.categorical or column_name == roles.group
    )
    if not (
        has_explicit_role
        or (column_type in IDENTIFIER_TYPES and column_name in names.IDENTIFIER_PATTERN)
    ):
        with collect_errors(decision.findings, column_name):
            category_hint = t"If the values are codes, pass {Option('categorical', column_name)}."
            decision.diagnostics += validate_numeric_columns(table, [column_name], category_hint)
    return replace(decision, drop_reason=None) if decision.findings else decision


def _get_drop_reason(
    column_name: str, column_type: ColumnType, roles: ColumnRoles
) -> Diagnostic | None:
    if column_name in roles.keep:
        return None
    if column_name in roles.drop:
        return roles.drop[column_name]
    if column_name == roles.group:
        return Diagnostic("group-column", t"identifier: the group column")
    if column_name in roles.categorical and column_type not in (
        ColumnType.EMPTY,
        ColumnType.CONSTANT,
    ):
        return None
    return DROP_REASONS.get(column_type)


def _read_numeric_columns(columns: Sequence[pd.Series]) -> dict[str, tuple[Floats, ColumnSummary]]:
    if not columns:
        return {}
    column_matrix = stack_numeric_columns(columns)
    column_records = zip(columns, column_matrix, summarize_columns(column_matrix), strict=True)
    return {cells.name: (values, summary) for cells, values, summary in column_records}


def _assign_numeric_feature(
    decision: ColumnDecision,
    values: Floats,
    summary: ColumnSummary,
    table: Table,
    roles: ColumnRoles,
) -> None:
    """Set the numeric feature of `decision` from `values` and their `summary`.

    Detected missing-value codes are masked first, unless the column is in `roles.keep`. The feature
    also stores the codes that `table` and `roles` declare.
    """
    cells, column_name = decision.cells, decision.cells.name
    detected_codes = (
        ()
        if column_name in roles.keep
        else find_missing_codes(cells, summary.minimum, summary.maximum)
    )
    if detected_codes:
        is_missing = match_codes(cells, detected_codes)
        decision.diagnostics.append(
            make_missing_code_diagnostic(cells, detected_codes, int(is_missing.sum()))
        )
        cells = cells.mask(is_missing)
        values, summary = _read_numeric_columns([cells])[column_name]
        if summary.minimum == summary.maximum:  # an indicator: one value, or missing
            _assign_feature(decision, cells, "levels", table, roles, detected_codes)
            return
    if (
        summary.minimum == 0
        and column_name not in roles.keep
        and (zeros_diagnostic := detect_suspicious_zeros(cells))
    ):
        decision.diagnostics.append(zeros_diagnostic)
    if max(summary.maximum, -summary.minimum) > _MAX_ABSOLUTE_VALUE:
        raise InputError(
            "value-too-large",
            t"row {cells.abs().idxmax()}, column {quote_value(column_name)}: the absolute value "
            t"exceeds the limit of {_MAX_ABSOLUTE_VALUE:g}. Use a larger unit, or pass "
            t"{Option('drop', column_name)}.",
        )
    missing_codes = (*_get_declared_missing_codes(column_name, table, roles), *detected_codes)
    feature = Feature(
        column_name,
        "number",
        expected_range=summary.expected_range,
        central_range=summary.central_range,
        missing_codes=missing_codes,
    )
    decision.fitted_feature = feature, Variable(column_name, values)


def _assign_feature(
    decision: ColumnDecision,
    cells: pd.Series,
    dtype: FeatureType,
    table: Table,
    roles: ColumnRoles,
    detected_codes: tuple[str, ...] = (),
) -> None:
    feature, variable = fit_feature(cells, dtype)
    missing_codes = (*_get_declared_missing_codes(cells.name, table, roles), *detected_codes)
    value_labels = table.value_labels.get(cells.name, {}) if dtype == "levels" else {}
    decision.fitted_feature = (
        replace(feature, missing_codes=missing_codes, value_labels=value_labels),
        variable,
    )
    decision.diagnostics += _iter_feature_diagnostics(feature, decision.column_type, roles)


def _get_declared_missing_codes(
    column_name: str, table: Table, roles: ColumnRoles
) -> tuple[str, ...]:
    return *table.missing_codes.get(column_name, ()), *roles.get_missing_codes(column_name)


def _iter_feature_diagnostics(
    feature: Feature, column_type: ColumnType, roles: ColumnRoles
) -> Iterator[Diagnostic]:
    feature_name = feature.name
    if feature.dtype == "date":
        yield Diagnostic("date-feature", t"{quote_value(feature_name)} is read as days since 1970.")
    if (
        column_type is ColumnType.CODE
        and feature.dtype == "levels"
        and feature_name not in roles.categorical
    ):
        yield Diagnostic(
            "numeric-codes",
            t"The name {quote_value(feature_name)} suggests codes, so the column is read as "
            t"categorical. To read it as numeric, pass {Option('keep', feature_name)}.",
        )
    if len(feature.levels) > MAX_LEVELS:
        yield Diagnostic(
            "high-cardinality",
            t"{quote_value(feature_name)} has {len(feature.levels):,} levels. The {MAX_LEVELS} "
            t"most frequent in the training rows are one-hot encoded and, by default, all are "
            t"target-encoded.",
        )


def _choose_feature_type(
    cells: pd.Series, column_type: ColumnType, roles: ColumnRoles
) -> FeatureType:
    if column_type is ColumnType.EMPTY:
        return "number"
    if cells.name not in roles.categorical:
        if is_numeric(cells):
            is_nominal = column_type is ColumnType.CODE and cells.name not in roles.keep
            return "levels" if is_nominal or column_type is ColumnType.CATEGORY else "number"
        if column_type is ColumnType.DATE:
            return "date"
    requires_hashing = (
        column_type in {*IDENTIFIER_TYPES, ColumnType.TEXT, ColumnType.DATE}
        or cells.name == roles.group
    )
    return "digests" if requires_hashing else "levels"


_INFERRED_ID_REASON = Diagnostic(
    "inferred-identifier-column", t"identifier: rows with the same value appear to be one subject's"
)


@dataclass(frozen=True)
class ColumnSelection:
    """The `ColumnDecision` for every column except the target and the count column."""

    decisions: dict[str, ColumnDecision]
    subject_key: SubjectKey | None = None  # rows with the same key form a group

    @property
    def features(self) -> list[Feature]:
        return [
            decision.fitted_feature[0]
            for decision in self.decisions.values()
            if decision.fitted_feature
        ]

    @property
    def columns(self) -> list[Variable]:
        return [
            decision.fitted_feature[1]
            for decision in self.decisions.values()
            if decision.fitted_feature
        ]

    @property
    def drop_reasons(self) -> dict[str, Diagnostic]:
        return {
            name: decision.drop_reason
            for name, decision in self.decisions.items()
            if decision.drop_reason
        }

    @property
    def identifiers(self) -> list[str]:
        return [
            name
            for name, decision in self.decisions.items()
            if decision.column_type in IDENTIFIER_TYPES
        ]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [
            diagnostic
            for decision in self.decisions.values()
            for diagnostic in decision.diagnostics
        ]

    @property
    def findings(self) -> list[AuditFinding]:
        findings = [
            finding for decision in self.decisions.values() for finding in decision.findings
        ]
        if findings or self.features:
            return findings
        if not self.decisions:
            message = t"there is no column besides the target. Add the feature columns."
        else:
            drop_summary = format_list(
                f"{quote_value(name)} ({reason})" for name, reason in self.drop_reasons.items()
            )
            message = (
                t"no feature is left. Dropped: {drop_summary}. Restore a column with "
                t"{Option('keep')}."
            )
        return [AuditFinding(None, Diagnostic("no-features", message))]


def select_columns(table: Table, roles: ColumnRoles, target: Variable) -> ColumnSelection:
    """Return the `ColumnSelection` for `table`, with the subject ID column, if any.

    The target and count columns in `roles` are not audited. The encoded `target` is used to infer
    which rows belong to one subject.
    """
    columns = [
        cells for name, cells in table.frame.items() if name not in (roles.target, roles.count)
    ]
    decisions = map_column_blocks(
        lambda column_block: _audit_columns(column_block, table, roles), columns, len(table.frame)
    )
    selection = ColumnSelection({decision.cells.name: decision for decision in decisions})
    if roles.group or roles.is_ungrouped:
        return replace(selection, subject_key=SubjectKey(roles.group) if roles.group else None)
    id_column = _find_patient_id_column(selection, roles)
    if (
        roles.count
        and is_contingency_table(selection.columns, target.codes, table.frame, roles.count)
    ) or (
        id_column and has_repeated_values(forward_fill_ids(selection.decisions[id_column].cells))
    ):
        return replace(selection, subject_key=SubjectKey(id_column) if id_column else None)
    # If the patient ID is unique per row, clusters of similar rows are not subjects.
    excluded_columns = {*roles.categorical, *roles.metadata_columns}
    subject_id_candidates = (
        []
        if id_column
        else [
            cells
            for decision in decisions
            if decision.cells.name not in excluded_columns
            and (cells := _get_potential_subject_ids(decision)) is not None
        ]
    )
    identifier_columns = [selection.decisions[name].cells for name in selection.identifiers]
    inferred_key = infer_subject_key(
        subject_id_candidates, identifier_columns, [*selection.columns, target]
    )
    if inferred_key:
        _record_inferred_subjects(selection.decisions[inferred_key.column], inferred_key, roles)
    return replace(
        selection, subject_key=inferred_key or (SubjectKey(id_column) if id_column else None)
    )


def _find_patient_id_column(selection: ColumnSelection, roles: ColumnRoles) -> str | None:
    """Return the column of `selection` whose name denotes a patient ID.

    The column is returned even if it is in `roles.drop` or `roles.keep`. If there is no such
    column, return the first other identifier column with repeated values, or None.
    """
    columns_by_type: dict[ColumnType, list[pd.Series]] = {
        column_type: [] for column_type in ColumnType
    }
    for name, decision in selection.decisions.items():
        if decision.column_type in IDENTIFIER_TYPES and name not in roles.metadata_columns:
            columns_by_type[decision.column_type].append(decision.cells)
    patient_columns = [
        cells
        for cells in columns_by_type[ColumnType.IDENTIFIER]
        if cells.name in names.PATIENT_ID_PATTERN
    ]
    other_id_columns = [
        cells
        for cells in columns_by_type[ColumnType.IDENTIFIER]
        if cells.name not in roles.keep | roles.categorical and _is_unambiguous_id(cells)
    ]
    if not columns_by_type[ColumnType.IDENTIFIER]:
        other_id_columns = [
            cells
            for cells in columns_by_type[ColumnType.PERSONAL]
            if cells.name in names.FULL_NAME_PATTERN
        ]
    candidate_columns = (
        patient_columns
        if len(patient_columns) == 1
        else [*filter(has_repeated_values, patient_columns or other_id_columns), *patient_columns]
    )
    return candidate_columns[0].name if candidate_columns else None


def _is_unambiguous_id(cells: pd.Series) -> bool:
    """Return True if `cells` are numeric, have an ID name, or over 90% of them contain a digit.

    This excludes text that different subjects may share, such as personal names.
    """
    if is_numeric(cells) or cells.name in names.IDENTIFIER_PATTERN:
        return True
    return (
        cells.name not in names.CODE_PATTERN
        and cells.dropna().iloc[:200].str.contains(r"\d").mean() > 0.9
    )


def _get_potential_subject_ids(decision: ColumnDecision) -> pd.Series | None:
    """Return the cells of `decision` to test as a subject ID.

    Return None if a column of that type cannot be a subject ID.
    """
    cells = decision.cells
    if (
        decision.column_type in IDENTIFIER_TYPES
        and (filled_ids := forward_fill_ids(cells)) is not cells
    ):
        return filled_ids
    excluded_types = (
        ColumnType.EMPTY,
        ColumnType.CONSTANT,
        ColumnType.ROW_NUMBER,
        ColumnType.DATE,
        ColumnType.TEXT,
    )
    return None if decision.column_type in excluded_types else cells


def _record_inferred_subjects(
    decision: ColumnDecision, subject_key: SubjectKey, roles: ColumnRoles
) -> None:
    """Add a diagnostic for the inferred `subject_key` to `decision`.

    Unless the column may be a measurement, mark it as an identifier and drop it. If the column is
    in `roles.keep`, any categorical levels are hashed instead.
    """
    column_name = subject_key.column
    if not subject_key.is_possible_measurement:
        decision.column_type = ColumnType.IDENTIFIER
        if decision.fitted_feature and column_name not in roles.keep:
            decision.drop_reason = _INFERRED_ID_REASON
            decision.fitted_feature, decision.diagnostics = None, []
        elif decision.fitted_feature and decision.fitted_feature[0].dtype == "levels":
            decision.fitted_feature = fit_feature(decision.cells, "digests")
    key_description = (
        f"a part of {quote_value(column_name)}" if subject_key.pattern else quote_value(column_name)
    )
    decision.diagnostics.append(
        Diagnostic(
            "inferred-groups",
            t"Rows that share {key_description} appear to belong to one subject: they are more "
            t"similar or more regular than chance explains. If the rows are independent, pass "
            t"{Option('group', NO_GROUPS)}.",
        )
    )
