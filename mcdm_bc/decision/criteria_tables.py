"""Parsing of criteria tables: weights, ranks, pairwise comparisons and panels."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_spec import CRITERION_FIELDS, find_choice
from mcdm_bc.decision.elicitation import (
    ACCEPTABLE_CONSISTENCY_RATIO,
    compute_ahp_weights,
    compute_rank_order_weights,
    merge_panel_criteria,
)
from mcdm_bc.decision.flows import THRESHOLDS_BY_PREFERENCE
from mcdm_bc.decision.fuzzy import LinguisticScale, parse_finite_number
from mcdm_bc.decision.table_headers import (
    THRESHOLD_FIELDS,
    find_label_fields,
    find_vertex_columns,
    identify_settings,
    is_blank,
    merge_vertex_columns,
)
from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError, make_unknown_name_error, prefix_errors

_FieldsByRow = dict[str, dict[str, Any]]

_FIELD_KEYS = {*map(normalize_name, CRITERION_FIELDS), "group"}
_NAME_HEADER = re.compile("criteri(on|a)(name)?|name|metric")
CODE_HEADER = re.compile("(criteri(on|a))?(code|id|symbol)|c[ij]|no")
_RANK_HEADER = re.compile(r"\b(rank(ing)?|order|place|position|priority)\b", re.IGNORECASE)
COMMENT_HEADER = re.compile(
    "(description|comment|note|remark|reason|rationale|why|source|unit)s?|min|max"
)
_AGGREGATE_HEADER = re.compile("mean|average|avg|median|total|sum|sd|std")
_LIST_MARKER = re.compile(r"^(\d+[.)]|[-*•])\s+")
_TERM_HEADER = re.compile(
    r"linguistic\w*|(term|label|word|abbreviation|rating)s?|symbol|code|meaning|description"
)
_ORDER_DESCRIPTION = "From an order of importance."


class _CriteriaRows(NamedTuple):
    """The non-blank cells of a criteria table by row name, and the table's linguistic scale."""

    criteria: _FieldsByRow
    groups: _FieldsByRow
    terms: LinguisticScale | None


def convert_scale_table(frame: pd.DataFrame) -> pd.DataFrame | None:
    """Return `frame` with the columns `term` and `value`, or None unless it is a linguistic scale.

    A scale has columns of terms, then one fuzzy number per row. If there are both full terms and
    abbreviations, the result has the abbreviations.
    """
    frame = frame.rename(columns=str)
    frame = merge_vertex_columns(frame, find_vertex_columns(frame, "value"))
    header_keys = list(map(normalize_name, frame.columns[:-1]))
    if frame.empty or not header_keys or not all(map(_TERM_HEADER.fullmatch, header_keys)):
        return None
    # If the last column contains weights, a column headed `term` contains criterion names.
    required_header = "linguistic" if find_label_fields(frame.columns[-1]) else "linguistic|term"
    if not any(re.match(required_header, header_key) for header_key in header_keys):
        return None
    term_columns = (cells.astype("str") for _, cells in frame.iloc[:, :-1].items())
    terms = min(term_columns, key=lambda cells: cells.str.len().mean())
    terms = terms.str.replace(r".+\((\w+)\)$", r"\1", regex=True)  # "Very good (VG)"
    return pd.DataFrame({"term": terms, "value": frame.iloc[:, -1]})


def normalize_criteria_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the criteria table `frame` with a row per criterion, and field names as headers.

    The column of names, if there is one, is renamed `criterion`.
    """
    frame = frame.rename(columns=str)
    frame = merge_vertex_columns(frame, find_vertex_columns(frame, "weight"))
    if frame.empty or not frame.columns.is_unique:
        return frame
    row_labels = frame.iloc[:, 0].astype("str").fillna("")
    if all(map(find_label_fields, row_labels)) and not all(
        map(find_label_fields, frame.columns[1:])
    ):
        frame = frame.iloc[:, 1:].set_axis(row_labels).T.rename_axis("criterion").reset_index()
    row_keys = {normalize_name(cell) for cell in frame.iloc[:, 0]}
    fields_by_header = identify_settings(
        {header: (header, frame[header].tolist()) for header in frame}
    )
    # A header that names a row is part of a pairwise comparison, unless it is the only such header.
    if sum(normalize_name(header) in row_keys for header in frame) > 1:
        fields_by_header = {
            header: field
            for header, field in fields_by_header.items()
            if normalize_name(header) not in row_keys
        }
    other_headers = [
        header
        for header in frame
        if header not in fields_by_header and not COMMENT_HEADER.fullmatch(normalize_name(header))
    ]
    name_headers = [
        header for header in other_headers if _NAME_HEADER.fullmatch(normalize_name(header))
    ]
    name_headers += [
        header
        for header in other_headers
        if header in frame.columns[:2]
        and normalize_name(header) not in _FIELD_KEYS
        and not _RANK_HEADER.fullmatch(header)
    ]
    new_headers = dict.fromkeys(name_headers[:1], "criterion")
    code_headers = [
        header
        for header in other_headers
        if header not in new_headers and CODE_HEADER.fullmatch(normalize_name(header))
    ]
    new_headers |= dict.fromkeys(code_headers[:1], "code")
    # If any header is unrecognized, a single-letter header is a panel member's initial.
    is_panel = any(
        normalize_name(header) not in _FIELD_KEYS for header in other_headers - new_headers.keys()
    )
    field_counts = Counter(fields_by_header.values())
    new_headers |= {
        header: field
        for header, field in fields_by_header.items()
        if field_counts[field] == 1 and not (is_panel and len(header) == 1)
    }
    return frame.rename(columns=new_headers)


def parse_criteria_table(
    frame: pd.DataFrame, name: str, terms: LinguisticScale | None = None
) -> Criteria:
    """Parse the criteria table `frame` into `Criteria` named `name`.

    `frame` contains one weight or rank column, pairwise comparisons, a panel, or only a linguistic
    scale. A panel has one column of weights or ranks per member. `name` also prefixes error
    messages. `terms` is the linguistic scale, if it is not the default.
    """
    if (scale := convert_scale_table(frame)) is not None:
        if not scale["term"].is_unique:
            raise InputError("duplicate-term", t"{name}: a term is defined twice. Remove one.")
        return Criteria.from_document({"scale": dict(scale.to_numpy(object))}, name)
    frame = normalize_criteria_table(frame)
    if "criterion" not in frame or not frame.columns.is_unique:
        raise InputError(
            "invalid-criteria-table",
            t"{name}: a criteria table needs one column of names, headed criterion, and one each "
            t"for any of: {', '.join(CRITERION_FIELDS)}. A TOML file's name must end in .toml.",
        )
    codes_by_criterion = dict(
        zip(frame["criterion"].astype("str"), frame.get("code", ()), strict=False)
    )
    value_columns = [
        header
        for header in frame.columns.difference(["criterion", "code"], sort=False)
        if not COMMENT_HEADER.fullmatch(normalize_name(header))
    ]
    if not value_columns:
        return parse_order(frame["criterion"].dropna().astype("str").tolist(), name)
    if "direction" in frame and "+" in frame["direction"].tolist():
        frame = frame.replace({"direction": dict.fromkeys("-−–", "min")})  # not a blank cell
    criterion_rows, group_rows = _parse_table_rows(frame[["criterion", *value_columns]], name)
    criteria = _parse_weight_layout(
        _CriteriaRows(criterion_rows, group_rows, terms), value_columns, name
    )
    return criteria.map_specs(
        lambda spec: replace(
            spec, code=None if is_blank(code := codes_by_criterion.get(spec.name)) else str(code)
        )
    )


def _parse_weight_layout(
    table_rows: _CriteriaRows, value_columns: list[str], source_name: str
) -> Criteria:
    """Parse `table_rows` into `Criteria` named `source_name`.

    The headers `value_columns` determine the layout: weights, ranks, pairwise comparisons or a
    panel.
    """
    extra_columns = [
        header for header in value_columns if normalize_name(header) not in _FIELD_KEYS
    ]
    has_weights = "weight" in map(normalize_name, value_columns)
    # `recall` is both a field and a criterion, and S may be a panel member's initial.
    criterion_columns = [
        header
        for header in value_columns
        if normalize_name(header) in map(normalize_name, table_rows.criteria)
    ]
    if not has_weights and (
        len(criterion_columns) > 1 or set(criterion_columns) & set(extra_columns)
    ):
        return _parse_pairwise_table(
            table_rows.criteria, list(dict.fromkeys(criterion_columns + extra_columns)), source_name
        )
    if not extra_columns:
        return _build_criteria(table_rows, source_name)
    if any(len(header) == 1 for header in extra_columns):
        extra_columns = [
            header for header in value_columns if header in extra_columns or len(header) == 1
        ]
    if not has_weights and len(extra_columns) == 1 and _RANK_HEADER.search(extra_columns[0]):
        return _parse_weight_column(extra_columns[0], extra_columns, table_rows, source_name)
    member_columns = [
        header
        for header in extra_columns
        if not _AGGREGATE_HEADER.fullmatch(normalize_name(header))
    ]
    if has_weights or len(member_columns) < 2:
        raise make_unknown_name_error(
            "column", extra_columns[0], [*CRITERION_FIELDS, "group", "rank", "notes"], source_name
        )
    with prefix_errors(source_name):
        member_criteria = tuple(
            _parse_weight_column(column, extra_columns, table_rows, column.removesuffix(" weight"))
            for column in member_columns
        )
        return replace(merge_panel_criteria(member_criteria, source_name), members=member_criteria)


def parse_order(lines: list[str], name: str) -> Criteria:
    """Return `Criteria` named `name`, with rank-order centroid weights for `lines`.

    `lines` list the criteria by decreasing importance. `=` joins equally important criteria, and
    `>` is equivalent to a line break.
    """
    importance_levels = [
        level for line in lines for level in _LIST_MARKER.sub("", line.strip()).split(">")
    ]
    ranked_names = [
        (ranked_name.strip(), rank)
        for rank, level in enumerate(importance_levels)
        for ranked_name in level.split("=")
    ]
    if len(ranked_names) < 2 or not all(ranked_name for ranked_name, _ in ranked_names):
        raise InputError(
            "invalid-order",
            t'{name}: an order needs at least two names, such as "recall > precision = f1".',
        )
    duplicate_name, occurrence_count = Counter(
        ranked_name for ranked_name, _ in ranked_names
    ).most_common(1)[0]
    if occurrence_count > 1:
        raise InputError(
            "duplicate-criterion",
            t"{name}: {duplicate_name!r} is listed twice. List each criterion once.",
        )
    criterion_tables = {}
    for ranked_name, weight in compute_rank_order_weights(dict(ranked_names)).items():
        criterion_name, _, direction = ranked_name.rpartition(":")
        has_direction = direction.strip().lower() in ("max", "min")
        direction_fields = {"direction": direction} if has_direction else {}
        criterion_tables[criterion_name if has_direction else ranked_name] = {
            "weight": weight,
            **direction_fields,
        }
    return Criteria.from_document(
        {"description": _ORDER_DESCRIPTION, "criteria": criterion_tables}, name
    )


def _parse_table_rows(frame: pd.DataFrame, source_name: str) -> tuple[_FieldsByRow, _FieldsByRow]:
    """Return the non-empty cells of the criterion rows and the group rows of `frame`.

    Both dicts are keyed by the row's `criterion` cell. `source_name` prefixes error messages.
    """
    group_column = next((header for header in frame if normalize_name(header) == "group"), None)
    group_keys = (
        set() if group_column is None else set(frame[group_column].dropna().map(normalize_name))
    )
    criterion_rows: _FieldsByRow = {}
    group_rows: _FieldsByRow = {}
    for row_number, cells in zip(frame.index, frame.to_dict("records"), strict=True):
        row_fields = {key: cell for key, cell in cells.items() if not is_blank(cell)}
        criterion_name = str(row_fields.pop("criterion", ""))
        destination_rows = (
            group_rows
            if group_column not in row_fields and normalize_name(criterion_name) in group_keys
            else criterion_rows
        )
        if not criterion_name:
            raise InputError(
                "missing-criterion-name",
                t"{source_name}, row {row_number}: the criterion's name is missing. Add it.",
            )
        if criterion_name in destination_rows:
            raise InputError(
                "duplicate-criterion",
                t"{source_name}, row {row_number}: {criterion_name!r} is listed twice. Give each "
                t"criterion one row.",
            )
        destination_rows[criterion_name] = {
            "group" if key == group_column else key: value for key, value in row_fields.items()
        }
    return criterion_rows, group_rows


def _build_criteria(table_rows: _CriteriaRows, source_name: str, description: str = "") -> Criteria:
    """Return `Criteria` named `source_name`, with the specs, groups and scale of `table_rows`.

    A sentence that lists any unused thresholds is appended to `description`.
    """
    group_tables = {
        normalize_name(group): (group, dict(row_fields))
        for group, row_fields in table_rows.groups.items()
    }
    criteria_tables, ignored_thresholds = {}, []
    for criterion_name, row_fields in table_rows.criteria.items():
        if "group" in row_fields:
            _, group_table = group_tables.setdefault(
                normalize_name(row_fields["group"]), (str(row_fields["group"]), {})
            )
            group_table.setdefault("members", []).append(criterion_name)
        criteria_tables[criterion_name], unused_keys = _match_thresholds_to_function(row_fields)
        criteria_tables[criterion_name].pop("group", None)
        ignored_thresholds += [f"{key} of {criterion_name}" for key in unused_keys]
    if ignored_thresholds and all(
        parse_finite_number(row_fields.get("preference")) == (1, False)
        for row_fields in table_rows.criteria.values()
    ):
        raise InputError(
            "ambiguous-preference",
            t"{source_name}: there are thresholds, but every preference function is 1, the usual "
            t"function, which has none. Programs number the functions differently, so name each: "
            t"{', '.join(THRESHOLDS_BY_PREFERENCE)}.",
        )
    if ignored_thresholds:
        description += f" The preference functions do not use {format_list(ignored_thresholds, 4)}."
    document = {
        "description": description.strip(),
        "scale": table_rows.terms or {},
        "criteria": criteria_tables,
        "groups": dict(group_tables.values()),
    }
    return Criteria.from_document(document, source_name)


def _match_thresholds_to_function(
    criterion_fields: dict[str, Any],
) -> tuple[dict[str, Any], list[str]]:
    """Return `criterion_fields` without unused thresholds, and the keys of those that are nonzero.

    A table often has every threshold for every criterion. If `criterion_fields` name no preference
    function, it is inferred from the nonzero thresholds, and is "linear" for q and p.
    """
    thresholds_by_key = {
        key: parse_finite_number(criterion_fields[key])
        for key in THRESHOLD_FIELDS
        if key in criterion_fields
    }
    nonzero_keys = tuple(
        key for key, number in thresholds_by_key.items() if not number or number.value
    )
    if "preference" in criterion_fields:
        preference = find_choice("preference", criterion_fields["preference"])
    else:
        functions_by_keys = {
            threshold_keys: function_name
            for function_name, threshold_keys in THRESHOLDS_BY_PREFERENCE.items()
        }
        preference = functions_by_keys.get(nonzero_keys) if thresholds_by_key else None
    if preference is None:
        return dict(criterion_fields), []
    unused_keys = [
        key for key in thresholds_by_key if key not in THRESHOLDS_BY_PREFERENCE[preference]
    ]
    used_fields = {key: cell for key, cell in criterion_fields.items() if key not in unused_keys}
    return used_fields | {"preference": preference}, [
        key for key in unused_keys if key in nonzero_keys
    ]


def _parse_weight_column(
    weight_header: str, extra_columns: list[str], table_rows: _CriteriaRows, source_name: str
) -> Criteria:
    """Return `Criteria` named `source_name`, from the column `weight_header` of `table_rows`.

    The column contains weights or ranks. The cells in `extra_columns` are dropped.
    """
    all_rows = [*table_rows.criteria.values(), *table_rows.groups.values()]
    weights_by_row = {
        row_index: row[weight_header]
        for row_index, row in enumerate(all_rows)
        if weight_header in row
    }
    ranks_by_row = {
        str(row_index): number.value
        for row_index, cell in weights_by_row.items()
        if (number := parse_finite_number(cell))
    }
    is_order = bool(_RANK_HEADER.search(weight_header))
    if is_order and (len(ranks_by_row) < len(weights_by_row) or not ranks_by_row):
        raise InputError(
            "invalid-order",
            t"{source_name}: the column {weight_header!r} must contain ranks, with 1 for the most "
            t"important.",
        )
    if is_order:
        weights_by_row = {
            int(row_index): weight
            for row_index, weight in compute_rank_order_weights(ranks_by_row).items()
        }
    elif "weight" not in weight_header.lower() and _contains_only_ranks(all_rows, extra_columns):
        raise InputError(
            "ambiguous-ranks-or-weights",
            t"{source_name}: the numbers 1 to {len(all_rows)} may be ranks or weights. For ranks, "
            t"name the column '{weight_header} rank'; for weights, '{weight_header} weight'.",
        )
    weighted_rows = [
        {key: cell for key, cell in row.items() if key not in extra_columns}
        | ({"weight": weights_by_row[row_index]} if row_index in weights_by_row else {})
        for row_index, row in enumerate(all_rows)
    ]
    weighted_criteria = dict(zip(table_rows.criteria, weighted_rows, strict=False))
    weighted_groups = dict(
        zip(table_rows.groups, weighted_rows[len(table_rows.criteria) :], strict=True)
    )
    return _build_criteria(
        _CriteriaRows(weighted_criteria, weighted_groups, table_rows.terms),
        source_name,
        _ORDER_DESCRIPTION if is_order else "",
    )


def _contains_only_ranks(rows: list[dict[str, Any]], columns: list[str]) -> bool:
    """Return True if each of `columns` is a permutation of 1 to n, for more than two `rows`."""
    expected_ranks = set(range(1, len(rows) + 1))
    return len(rows) > 2 and all(
        {row.get(column) for row in rows} == expected_ranks for column in columns
    )


def _parse_pairwise_table(
    rows_by_criterion: _FieldsByRow, comparison_headers: list[str], source_name: str
) -> Criteria:
    """Return `Criteria` named `source_name`, with AHP weights from pairwise comparisons.

    The comparisons are in the columns `comparison_headers` of `rows_by_criterion`.
    """
    headers_by_key = {normalize_name(header): header for header in comparison_headers}
    rows_by_criterion = {
        criterion: row
        for criterion, row in rows_by_criterion.items()
        if normalize_name(criterion) in headers_by_key
        or not _AGGREGATE_HEADER.fullmatch(normalize_name(criterion))
    }
    with prefix_errors(source_name):
        if unmatched_rows := [
            criterion
            for criterion in rows_by_criterion
            if normalize_name(criterion) not in headers_by_key
        ]:
            raise InputError(
                "non-square-comparisons",
                t"{unmatched_rows[0]!r} has a row but no column. Give each criterion both.",
            )
        if unmatched_columns := [
            header
            for header in comparison_headers
            if normalize_name(header) not in set(map(normalize_name, rows_by_criterion))
        ]:
            raise InputError(
                "non-square-comparisons",
                t"{unmatched_columns[0]!r} has a column but no row. Give each criterion both.",
            )
        ratios = [
            [
                _parse_ratio(
                    row.get(headers_by_key[normalize_name(column_criterion)]),
                    row_criterion,
                    column_criterion,
                )
                for column_criterion in rows_by_criterion
            ]
            for row_criterion, row in rows_by_criterion.items()
        ]
        weights, consistency_ratio = compute_ahp_weights(list(rows_by_criterion), np.array(ratios))
    weighted_rows = {
        criterion: {key: value for key, value in row.items() if key not in comparison_headers}
        | {"weight": weights[criterion]}
        for criterion, row in rows_by_criterion.items()
    }
    description = f"From pairwise comparisons, with a consistency ratio of {consistency_ratio:.3f}"
    if consistency_ratio > ACCEPTABLE_CONSISTENCY_RATIO:
        description += f", above the usual limit of {ACCEPTABLE_CONSISTENCY_RATIO}"
    return _build_criteria(_CriteriaRows(weighted_rows, {}, None), source_name, f"{description}.")


def _parse_ratio(cell: object, row_name: str, column_name: str) -> float:
    """Return the ratio in `cell`, such as 3, "1/3" or "=1/3", or NaN if `cell` is None.

    `row_name` and `column_name` identify the compared criteria in the error message.
    """
    if cell is None:
        return np.nan
    parsed_operands = [
        parse_finite_number(operand.strip()) for operand in str(cell).removeprefix("=").split("/")
    ]
    operand_values = [operand.value for operand in parsed_operands if operand]
    if (
        len(operand_values) == len(parsed_operands)
        and len(operand_values) <= 2
        and all(operand_values[1:])
    ):
        ratio = (
            operand_values[0] / operand_values[1] if len(operand_values) == 2 else operand_values[0]
        )
        if ratio <= 100:
            return ratio
    raise InputError(
        "invalid-comparison",
        t"{row_name} against {column_name} is {str(cell)!r}. Write a number from 1/9 to 9. A "
        t"spreadsheet turns 1/3 into a date, unless it is typed as =1/3.",
    )
