"""Resolution of `DataOptions` to column roles, and inference of the target column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import pandas as pd

from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.rows import AuditFinding, collect_errors
from mcdm_bc.data.catalogue import Preset
from mcdm_bc.data.predictions import ScoreColumn
from mcdm_bc.data.variable import format_cell
from mcdm_bc.data_options import NO_GROUPS, DataOptions
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list, quote_value
from mcdm_bc.exceptions import InputError, prefix_errors
from mcdm_bc.io import find_column, match_columns

MAX_CLASSES = 50


def _infer_target(frame: pd.DataFrame) -> str:
    """Return the name of the target column of `frame`, inferred from the column names.

    Raise `InputError`, listing any candidate columns, if the target is missing or ambiguous.
    """
    name_matches = [name for name in frame.columns if name in names.OUTCOME_PATTERN]
    if len(name_matches) == 1 and name_matches[0].casefold() != "y":
        return str(name_matches[0])
    valid_matches = [name for name in name_matches if 2 <= frame[name].nunique() <= MAX_CLASSES]
    if len(valid_matches) == 1:
        return str(valid_matches[0])
    candidate_names = valid_matches or _rank_target_candidates(frame)
    if not candidate_names:
        raise InputError(
            "missing-target",
            t"cannot infer the target: no column has only a few distinct values. Name it with "
            t"{Option('target')}.",
        )
    candidate_list = format_list(
        f"{quote_value(name)} ({_format_frequent_labels(frame[name])})" for name in candidate_names
    )
    raise InputError(
        "ambiguous-target",
        t"cannot infer the target. Likely columns: {Cell(candidate_list)}. Name it, for example "
        t"with {Option('target', candidate_names[0])}.",
    )


def _rank_target_candidates(frame: pd.DataFrame) -> list[str]:
    distinct_counts = frame.head(20_000).nunique()
    outer_columns = {frame.columns[0], frame.columns[-1]}

    def get_sort_key(column_name: str) -> tuple[int, bool]:
        score = (
            2 * (column_name in names.OUTCOME_KEYWORD_PATTERN)
            + (distinct_counts[column_name] == 2)
            + (column_name in outer_columns)
        )
        return score, column_name == frame.columns[-1]

    low_cardinality_columns = [
        column_name
        for column_name, distinct_count in distinct_counts.items()
        if 2 <= distinct_count <= 10
    ]
    return sorted(
        low_cardinality_columns or list(distinct_counts.index[distinct_counts == 1]),
        key=get_sort_key,
        reverse=True,
    )


def _format_frequent_labels(cells: pd.Series) -> str:
    return format_list(
        (quote_value(format_cell(value)) for value in cells.value_counts().index.tolist()), 3
    )


_COMPATIBLE_ROLES = (
    {"group", "drop"},
    {"group", "keep"},
    {"target", "keep"},
    *({"categorical", role} for role in ("target", "group", "drop", "keep")),
    *(
        {"by", role}
        for role in ("group", "drop", "keep", "categorical", "site", "time", "baseline")
    ),
    *({"drop", role} for role in ("site", "time", "baseline")),
    {"site", "categorical"},
    {"site", "group"},
)


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column, from the options and the preset, with column names resolved."""

    target: str | None
    positive: str | float | None
    group: str | None
    is_ungrouped: bool  # True if `group` is `NO_GROUPS`
    count: str | None
    drop: Mapping[str, Diagnostic]  # column: reason
    keep: frozenset[str]
    categorical: frozenset[str]
    missing: Mapping[str | None, list[str]]  # column: missing-value codes; None is for all columns
    by: tuple[str, ...] = ()
    site: str | None = None
    time: str | None = None
    baseline: tuple[ScoreColumn, ...] = ()

    @property
    def metadata_columns(self) -> dict[str, Diagnostic]:
        """The site, time and baseline columns, each with the reason that it is not a feature."""
        reason_by_column = {
            self.site: Diagnostic("site-column", t"the site column"),
            self.time: Diagnostic("time-column", t"the time column"),
        }
        for baseline in self.baseline:
            reason_by_column[baseline.column] = Diagnostic("baseline-column", t"a baseline")
        return {name: reason for name, reason in reason_by_column.items() if name}

    def get_missing_codes(self, column: str) -> list[str]:
        return [*self.missing.get(None, ()), *self.missing.get(column, ())]


def resolve_roles(
    frame: pd.DataFrame, options: DataOptions, preset: Preset, findings: list[AuditFinding]
) -> ColumnRoles:
    """Return the column roles of `frame`. `options` take precedence over `preset`.

    If the target cannot be inferred, the error is appended to `findings`.
    """
    _validate_target_is_not_row(frame, options)
    is_ungrouped = is_grouping_disabled(options) and options.group not in frame.columns
    baseline_columns = tuple(
        ScoreColumn.parse(baseline_spec, frame) for baseline_spec in options.baseline
    )
    selectors_by_role = {
        "target": _to_tuple(options.target),
        "group": () if is_ungrouped else _to_tuple(options.group),
        "count": _to_tuple(options.count),
        "drop": options.drop,
        "keep": options.keep,
        "categorical": options.categorical,
        "by": options.by,
        "site": _to_tuple(options.site),
        "time": _to_tuple(options.time),
        "baseline": [baseline_spec.column for baseline_spec in baseline_columns],
    }
    columns_by_role = {
        role: [find_column(frame, column) for column in columns]
        for role, columns in selectors_by_role.items()
    }
    with collect_errors(findings):
        columns_by_role["target"] = columns_by_role["target"] or [
            preset.target or _infer_unassigned_target(frame, columns_by_role)
        ]
    _validate_role_compatibility(columns_by_role)
    target_column = next(iter(columns_by_role["target"]), None)
    assigned_columns = {name for columns in columns_by_role.values() for name in columns}
    if not columns_by_role["count"] and preset.count and preset.count not in assigned_columns:
        columns_by_role["count"] = [preset.count]
    preset_drop_reasons = {
        name: Diagnostic("preset-drop", t"{reason}")
        for name, reason in preset.drop.items()
        if name not in assigned_columns
    }
    if preset.target and preset.target not in assigned_columns:
        preset_drop_reasons[preset.target] = Diagnostic(
            "preset-target", t"the dataset's default target"
        )
    preset_positive = preset.positive if target_column == preset.target else None
    roles = ColumnRoles(
        target=target_column,
        positive=preset_positive if options.positive is None else options.positive,
        group=next(iter(columns_by_role["group"]), None),
        is_ungrouped=is_ungrouped,
        count=next(iter(columns_by_role["count"]), None),
        drop=preset_drop_reasons
        | dict.fromkeys(columns_by_role["drop"], Diagnostic("requested-drop", t"as requested")),
        keep=frozenset(columns_by_role["keep"]),
        categorical=frozenset({*columns_by_role["categorical"], *preset.categorical}),
        missing=parse_missing_codes(frame, options.missing),
        by=tuple(dict.fromkeys(columns_by_role["by"])),
        site=next(iter(columns_by_role["site"]), None),
        time=next(iter(columns_by_role["time"]), None),
        baseline=baseline_columns,
    )
    return replace(roles, drop={**roles.drop, **roles.metadata_columns})


def _validate_target_is_not_row(frame: pd.DataFrame, options: DataOptions) -> None:
    """Raise InputError if `options.target` names a row of `frame` and no column.

    A row's name is its cell in the first column.
    """
    target = options.target
    if not isinstance(target, str) or target.isdecimal() or match_columns([target], frame):
        return
    row_labels = frame.iloc[:, 0].dropna().astype("str")
    matching_rows = row_labels.index[row_labels.str.casefold() == target.casefold()]
    if len(matching_rows) == 1 and not options.read.transpose:
        raise InputError(
            "target-is-row",
            t"{quote_value(target)} is the label of row {matching_rows[0]}, not a column. If each "
            t"column is a case, pass {Option('transpose', True)}.",
        )


def parse_missing_codes(
    columns: Iterable[str], code_specs: Iterable[str]
) -> dict[str | None, list[str]]:
    """Return the missing-value codes in `code_specs`, keyed by a name from `columns`.

    `glucose=0` applies to one column. `-99` and `<=5` apply to all columns, and have the key None.
    """
    codes_by_column: dict[str | None, list[str]] = {}
    for code_spec in code_specs:
        column_selector, _, code = str(code_spec).partition("=")
        if code and any(map(str.isalnum, column_selector)):
            with prefix_errors(Option("missing")):
                column_name = find_column(columns, column_selector)
            codes_by_column.setdefault(column_name, []).append(code.strip())
        else:
            codes_by_column.setdefault(None, []).append(str(code_spec).strip())
    return codes_by_column


def is_grouping_disabled(options: DataOptions) -> bool:
    return str(options.group).casefold() == NO_GROUPS and options.group is not None


def _to_tuple(column: str | int | None) -> tuple[str | int, ...]:
    return () if column is None else (column,)


def _infer_unassigned_target(frame: pd.DataFrame, columns_by_role: Mapping[str, list[str]]) -> str:
    assigned_columns = {
        *columns_by_role["drop"],
        *columns_by_role["group"],
        *columns_by_role["count"],
        *columns_by_role["baseline"],
        *columns_by_role["by"],
    }
    return _infer_target(frame.drop(columns=list(assigned_columns)) if assigned_columns else frame)


def _validate_role_compatibility(columns_by_role: Mapping[str, list[str]]) -> None:
    for role, other_role in combinations(columns_by_role, 2):
        shared_columns = set(columns_by_role[role]) & set(columns_by_role[other_role])
        if shared_columns and {role, other_role} not in _COMPATIBLE_ROLES:
            raise InputError(
                "conflicting-roles",
                t"the column {quote_value(min(shared_columns))} is passed to both {Option(role)} "
                t"and {Option(other_role)}. Choose one.",
            )
