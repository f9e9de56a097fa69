"""Conversion steps for fuzzy numbers in several columns, and for several experts' ratings."""

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd

from mcdm_bc.decision.criteria_spec import find_choice
from mcdm_bc.decision.fuzzy import parse_finite_number
from mcdm_bc.decision.table_headers import (
    EXPERT_HEADER,
    EXPERT_NAME,
    find_label_fields,
    find_vertex_columns,
    merge_vertex_columns,
)
from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.alternatives import is_criterion_column
from mcdm_bc.importers.results import Results, match_cells
from mcdm_bc.importers.uncertainty import is_numeric_column
from mcdm_bc.io import find_column

_RATING_HEADER = "rating"
# A criterion and an expert in either order, such as "Cost E1" or "DM 2: Cost".
_EXPERT_CODE_PATTERN = r"(?P<expert>(?:expert|decision maker|rater|dm|e|d)[ _]?\d+)"
_COMPOUND_HEADER_PATTERNS = (
    re.compile(rf"(?P<criterion>.+?)[ _.:(-]+{_EXPERT_CODE_PATTERN}\)?", re.IGNORECASE),
    re.compile(rf"{_EXPERT_CODE_PATTERN}[ _.:-]+(?P<criterion>.+)", re.IGNORECASE),
)
_AGGREGATE_NAME_PATTERN = (
    "mean|average|median|aggregated?|total"  # summaries in a column of experts
)


def merge_fuzzy_columns(results: Results) -> Results:
    """Merge each group of vertex columns in `results` into one column of fuzzy numbers."""
    # Unnamed vertices are the ratings of a long table if they come last, and otherwise weights.
    has_settings = match_cells(results.frame.iloc[:, 0], "w|weights?|direction|type|min/max").any()
    vertex_groups = find_vertex_columns(results.frame, "", has_intervals=bool(has_settings))
    if not vertex_groups:
        return results
    if vertex_headers := vertex_groups.pop("", None):
        vertex_groups[
            _RATING_HEADER if vertex_headers[-1] == results.frame.columns[-1] else "weight"
        ] = vertex_headers
    cells = merge_vertex_columns(results.get_raw_cells(), vertex_groups)
    group_descriptions = [
        format_list(map(repr, vertex_headers)) for vertex_headers in vertex_groups.values()
    ]
    overflow_text = (
        f", and {len(vertex_groups) - 1} more such groups," if len(vertex_groups) > 1 else ""
    )
    return results.replace_cells(cells).add_diagnostic(
        "merged-vertex-columns", t"read {group_descriptions[0]}{overflow_text} as fuzzy numbers."
    )


def split_experts(results: Results, selector: str | None) -> dict[str, Results]:
    """Return the table of each expert in `results`, or {} if it has no experts.

    `selector` names the column of experts. If it is None, that column is recognized by its header,
    and otherwise each expert may have a column of ratings, or one per criterion.
    """
    expert_header = (
        find_column(results.frame, selector, results.name)
        if selector
        else _find_expert_column(results)
    )
    if expert_header is None:
        return _split_expert_columns(results) or _split_compound_headers(results)
    if weight_headers := results.find_headers(f"({EXPERT_HEADER})(weight|importance)s?"):
        raise results.make_error(
            "unsupported-setting",
            t"{weight_headers[0]!r} is not supported, because the experts count equally. Remove "
            t"the column, or pool the ratings yourself.",
        )
    cells = results.get_raw_cells()
    # Published tables name a group of rows only in its first row.
    leading_headers = list(cells.columns[: cells.columns.get_loc(expert_header)])
    expert_names = (
        results.frame[expert_header]
        if expert_header in results.text_columns
        else cells[expert_header]
    )
    cells = cells.drop(columns=expert_header)
    if results.find_headers("criteri(on|a)"):
        cells = cells.rename(columns=dict.fromkeys(results.find_headers("score"), _RATING_HEADER))
    cells[leading_headers] = cells[leading_headers].ffill()
    if cells.columns.empty or expert_names.isna().all():
        raise results.make_error(
            "empty-matrix", t"no ratings accompany the experts in {expert_header!r}."
        )
    # A settings row has its label in either column, and is assigned to the adjacent expert.
    row_labels = cells.iloc[:, 0].fillna(expert_names).fillna("")
    is_setting = row_labels.map(find_label_fields).astype(bool)
    expert_names = expert_names.mask(is_setting & cells.iloc[:, 0].isna())
    cells.iloc[:, 0] = cells.iloc[:, 0].mask(is_setting, row_labels)
    is_pooled = match_cells(expert_names.ffill(), _AGGREGATE_NAME_PATTERN)
    is_kept = ~is_pooled | (is_setting & expert_names.isna())
    expert_names = expert_names.mask(is_pooled).ffill().bfill()
    return {
        str(expert): results.replace_cells(expert_cells)
        for expert, expert_cells in cells[is_kept].groupby(expert_names[is_kept], sort=False)
    }


def _find_expert_column(results: Results) -> str | None:
    """Return the header of the column of expert names in `results`, or None.

    Both the expert names and the alternative names must have duplicates. Otherwise the experts may
    be the alternatives, or an attribute of the alternatives.
    """
    frame = results.frame
    for header in results.find_headers(EXPERT_HEADER):
        name_columns = [
            frame[name_header].ffill().dropna()
            for name_header in (header, *frame.columns.drop(header)[:1])
        ]
        if header not in results.requested_criteria and not any(
            cells.is_unique for cells in name_columns
        ):
            return header
    return None


def _split_expert_columns(results: Results) -> dict[str, Results]:
    """Return a long table per expert, if `results` has a column of ratings for each, or else {}."""
    expert_headers = results.find_headers(EXPERT_NAME)
    if len(expert_headers) < 2 or not results.find_headers("criteri(on|a)"):
        return {}
    cells = results.get_raw_cells()
    label_cells = cells.drop(columns=expert_headers)
    if len(label_cells.columns) < 2 or is_criterion_column(label_cells.iloc[:, 1]):
        return {}
    label_cells.iloc[:, 0] = label_cells.iloc[:, 0].ffill()
    if label_cells.iloc[:, 0].is_unique:
        return {}
    return {
        header: results.replace_cells(label_cells.assign(**{_RATING_HEADER: cells[header]}))
        for header in expert_headers
    }


def _split_compound_headers(results: Results) -> dict[str, Results]:
    """Return a table per expert if `results` has headers such as `Cost E1`, or else {}.

    Each expert must have the same criteria. The other columns are copied to every table.
    """
    criteria_by_expert: dict[str, dict[str, str]] = {}
    for header in results.columns:
        header_matches = (pattern.fullmatch(header) for pattern in _COMPOUND_HEADER_PATTERNS)
        if match := next(filter(None, header_matches), None):
            criteria_by_expert.setdefault(match["expert"], {})[header] = match["criterion"]
    criterion_by_header = {
        compound_header: criterion_name
        for expert_criteria in criteria_by_expert.values()
        for compound_header, criterion_name in expert_criteria.items()
    }
    if (
        len(criteria_by_expert) < 2
        or len(
            {frozenset(expert_criteria.values()) for expert_criteria in criteria_by_expert.values()}
        )
        > 1
        or not results.requested_criteria.isdisjoint(criterion_by_header)
        or not set(criterion_by_header.values()).isdisjoint(results.columns)
    ):
        return {}
    cells = results.get_raw_cells()
    is_setting = cells.iloc[:, 0].fillna("").map(find_label_fields).astype(bool)
    is_numeric = is_numeric_column(cells.loc[~is_setting, next(iter(criterion_by_header))])
    if is_numeric and any(re.fullmatch(r"[dD][ _]?\d+", expert) for expert in criteria_by_expert):
        return {}  # D1 may be a day or a dataset
    for _, criterion_settings in cells.loc[is_setting, list(criterion_by_header)].T.groupby(
        criterion_by_header
    ):
        cells.update(
            criterion_settings.ffill().bfill().T
        )  # a setting may be in only one expert's column
    return {
        expert: results.replace_cells(
            cells.drop(columns=list(criterion_by_header.keys() - expert_criteria.keys())).rename(
                columns=expert_criteria
            )
        )
        for expert, expert_criteria in criteria_by_expert.items()
    }


def merge_expert_settings(tables: Mapping[str, Results], source_name: str) -> pd.DataFrame | None:
    """Return the settings in the experts' `tables` as one table, or None if there are none.

    Weights that differ between the experts are returned in one column per expert. Raise InputError,
    prefixed with `source_name`, if any other setting differs.
    """
    settings_by_expert = {
        expert: table.settings for expert, table in tables.items() if table.settings is not None
    }
    if len(settings_by_expert) < 2:
        return next(iter(settings_by_expert.values()), None)
    settings = pd.concat(settings_by_expert, names=["expert"])
    weights = settings.pop("weight").dropna() if "weight" in settings else None
    rows_by_criterion = settings.groupby("criterion", sort=False)
    for field in settings.columns:
        normalized_cells = settings[field].dropna().map(partial(_normalize_setting, field))
        if (is_conflict := normalized_cells.groupby("criterion").nunique() > 1).any():
            raise InputError(
                "conflicting-settings",
                t"{source_name}: the experts differ on the {field} of {is_conflict.idxmax()!r}, "
                t"and only weights and ratings can be pooled. Use the same {field}.",
            )
    merged_settings = rows_by_criterion.first()
    if weights is None:
        return merged_settings
    weights_by_expert = weights.unstack("expert", sort=False)
    if (weights_by_expert.nunique(axis="columns", dropna=False) == 1).all():
        return merged_settings.assign(weight=weights_by_expert.iloc[:, 0])
    return merged_settings.join(weights_by_expert.add_suffix(" weight"))


def _normalize_setting(field: str, cell: object) -> object:
    return find_choice(field, cell) or parse_finite_number(cell) or str(cell).lower()
