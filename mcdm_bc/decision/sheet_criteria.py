"""Combination of the settings in a matrix's file with the criteria that override them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mcdm_bc.arrays import round_significant
from mcdm_bc.decision.catalogue import identify_criterion
from mcdm_bc.decision.columns import parse_column
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_spec import WEIGHTING_DESCRIPTIONS, CriterionSpec
from mcdm_bc.decision.criteria_tables import parse_criteria_table
from mcdm_bc.decision.fuzzy import DEFAULT_TERMS, ParsedNumber
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.decision.selection import select_criteria
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError


def apply_sheet_settings(
    matrix: DecisionMatrix, criteria: Criteria, *, is_default: bool = False
) -> Criteria:
    """Return `criteria` with each unset field taken from `matrix.settings`.

    If `is_default` is True, the user passed no criteria, so any settings replace `criteria`.
    """
    for location, table in matrix.settings.items():
        if "term" in table and criteria.terms == DEFAULT_TERMS:
            criteria = replace(criteria, terms=parse_criteria_table(table, location).terms)
    sheet_criteria = [
        parse_criteria_table(table, location, criteria.terms).map_specs(
            partial(_convert_thresholds, matrix=matrix, criteria=criteria)
        )
        for location, table in matrix.settings.items()
        if "term" not in table and not set(table) <= {"criterion", "code", "unit"}
    ]
    if not sheet_criteria:
        return criteria
    criteria = sheet_criteria.pop(0) if is_default else criteria
    settings_by_source = {criteria.name: _list_settings(criteria)}
    for fallback_criteria in sheet_criteria:
        previous_settings = _list_settings(criteria)
        criteria = _merge_criteria_defaults(criteria, fallback_criteria, matrix)
        settings_by_source[fallback_criteria.name] = _list_settings(criteria) - previous_settings
    provenance_clauses = [
        f"{format_list(sorted({setting for setting, _ in settings}))} from {location}"
        for location, settings in settings_by_source.items()
        if settings
    ]
    description = criteria.description
    if criteria.has_default_weights:
        description = f"{WEIGHTING_DESCRIPTIONS['equal']} {description}".strip()
    return replace(criteria, description=description, provenance="; ".join(provenance_clauses))


def _list_settings(criteria: Criteria) -> set[tuple[str, str]]:
    """Return a (type of setting, criterion name) pair for each setting in `criteria`."""
    settings = set() if criteria.has_default_weights else {("weights", "")}
    for spec in criteria.specs:
        values_by_setting = {
            "directions": spec.direction,
            "preference functions": _has_preference(spec),
            "thresholds": spec.thresholds,
        }
        settings |= {
            (setting, spec.name) for setting, is_set in values_by_setting.items() if is_set
        }
    return settings


def _has_preference(spec: CriterionSpec) -> bool:
    return spec.has_explicit_preference or spec.preference != "gaussian" or bool(spec.thresholds)


def _find_column(spec: CriterionSpec, matrix: DecisionMatrix) -> str | None:
    return matrix.find_criterion(spec.name) or matrix.find_criterion(spec.code or spec.name)


def _merge_criteria_defaults(
    criteria: Criteria, fallback_criteria: Criteria, matrix: DecisionMatrix
) -> Criteria:
    """Return `criteria` with each unset field copied from `fallback_criteria`.

    Two specs correspond if they resolve to the same column of `matrix`.
    """
    default_specs = {_find_column(spec, matrix): spec for spec in fallback_criteria.specs}
    uses_default_weights = (
        criteria.has_default_weights and not fallback_criteria.has_default_weights
    )

    def fill_spec(spec: CriterionSpec) -> CriterionSpec:
        column_name = _find_column(spec, matrix)
        default_spec = default_specs.get(column_name) if column_name else None
        if uses_default_weights:
            if default_spec is None and column_name:
                raise InputError(
                    "missing-weight",
                    t"{spec.name!r} has a weight in neither {criteria.name} nor "
                    t"{fallback_criteria.name}.",
                )
            spec = (
                replace(spec, weight=default_spec.weight, group=default_spec.group)
                if default_spec
                else spec
            )
        if default_spec is None:
            return spec
        if not spec.thresholds and (
            spec.preference == default_spec.preference or not _has_preference(spec)
        ):
            spec = replace(
                spec,
                preference=default_spec.preference,
                has_explicit_preference=_has_preference(spec) or _has_preference(default_spec),
                thresholds=default_spec.thresholds,
                scale=spec.scale or default_spec.scale,
            )
        return replace(
            spec,
            direction=spec.direction or default_spec.direction,
            target=spec.target if spec.direction else default_spec.target,
            missing=spec.missing or default_spec.missing,
            labels=spec.labels or default_spec.labels,
        )

    # Specs that set `missing` or `labels` amend `fallback_criteria`, and do not restrict the
    # selection of criteria.
    is_amendment = all(spec.missing or spec.labels for spec in criteria.specs)
    if not criteria.specs or (is_amendment and criteria.has_default_weights):
        specs_by_name = {
            _find_column(spec, matrix) or spec.name: replace(spec, weight=None, group=None)
            for spec in (*fallback_criteria.specs, *criteria.specs)
        }
        criteria = replace(criteria, specs=tuple(specs_by_name.values()))
    if uses_default_weights:
        criteria = replace(
            criteria,
            weighting=fallback_criteria.weighting,
            groups=fallback_criteria.groups,
            has_default_weights=False,
        )
    requirements = tuple(dict.fromkeys(criteria.requirements + fallback_criteria.requirements))
    return replace(criteria.map_specs(fill_spec), requirements=requirements)


def _convert_thresholds(
    spec: CriterionSpec, matrix: DecisionMatrix, criteria: Criteria
) -> CriterionSpec:
    """Return `spec` with its thresholds converted from the unit of the cells of `matrix`.

    A known criterion would otherwise read them as fractions, or as ratios on a log scale.
    `criteria` define the linguistic terms. Raise InputError if the unit is ambiguous.
    """
    matrix = next(iter(matrix.dataset_matrices.values()), matrix)
    criterion_name = _find_column(spec, matrix)
    if not (spec.thresholds and criterion_name) or spec.scale == "log":
        return spec
    labels = {
        _find_column(other_spec, matrix): other_spec.labels for other_spec in criteria.specs
    }.get(criterion_name)
    terms = labels or spec.labels or criteria.terms
    column = parse_column(matrix, criterion_name, terms, bool(spec.direction))
    header, unit_factor = matrix.headers[criterion_name], abs(column.scale_factor)
    max_threshold = max(
        (0, *(value for value, is_percent in spec.thresholds.values() if not is_percent))
    )
    value_range = np.nan_to_num(np.fmax.reduce(column.values) - np.fmin.reduce(column.values))
    has_percent_signs = header in matrix.percent_columns
    is_rate = column.criterion_info and column.criterion_info.is_rate
    if (has_percent_signs and max_threshold >= 1) or (is_rate and max_threshold > 1):
        unit_factor = 0.01
    elif column.is_linguistic and max_threshold > max(1, *(term.high for term in terms.values())):
        raise InputError(
            "threshold-outside-scale",
            t"{matrix.describe_column(criterion_name)}: the threshold {max_threshold:g} exceeds "
            t"the linguistic scale. Correct it, or define your scale in a sheet titled Scale or "
            t"in the [scale] table of a {Option('criteria')} file.",
        )
    # A workbook stores a cell displayed as 95% as 0.95, so the percent sign may be invisible.
    elif (has_percent_signs and 0 < 2 * value_range < max_threshold) or (
        column.accepts_percent and max_threshold > 1 and 0 < 10 * value_range < max_threshold
    ):
        raise InputError(
            "ambiguous-threshold",
            t"{matrix.describe_column(criterion_name)}: the threshold {max_threshold:g} far "
            t"exceeds the range of the values, {value_range:g}. Write the thresholds with %: "
            t"{max_threshold:g}% for percentage points, or {100 * max_threshold:g}% to keep this "
            t"value.",
        )
    thresholds = {
        key: number
        if number.is_percent
        else ParsedNumber(round_significant(number.value * unit_factor, 15))
        for key, number in spec.thresholds.items()
    }
    return replace(
        spec,
        thresholds=thresholds,
        scale="linear" if identify_criterion(criterion_name) else spec.scale,
    )


def check_weight_overrides(
    matrix: DecisionMatrix, criteria: Criteria, weights: Mapping[str, object]
) -> None:
    """Raise InputError if an override in `weights` is at most 1, but other weights exceed 1.

    This applies to a percentage, a fuzzy weight, or a fraction if the weights of `criteria` sum to
    more than 99. `matrix` resolves the criterion names.
    """
    centroids_by_name = {
        _find_column(spec, matrix): spec.weight.centroid for spec in criteria.specs if spec.weight
    }
    kept_names = centroids_by_name.keys() - set(map(matrix.find_criterion, map(str, weights)))
    if max((centroids_by_name[name] for name in kept_names), default=0) <= 1:
        return
    weight_sum = sum(centroids_by_name.values())
    for override in criteria.overrides:
        weight, weight_text = override.weight, str(weights.get(override.name, ""))
        if not (weight_text and weight and 0 < weight.high <= 1):
            continue
        if "%" in weight_text or not weight.is_crisp or (weight.high < 1 and weight_sum > 99):
            raise InputError(
                "weight-outside-scale",
                t"{Option('weights', {override.name: weight_text})} is on a scale of 0 to 1, "
                t"but the weights of {criteria.name} sum to {weight_sum:g}. Pass a number on their "
                t"scale.",
            )


def check_directions(matrix: DecisionMatrix, criteria: Criteria) -> None:
    """Raise InputError, listing the headers, if any of `criteria` has no direction in `matrix`."""
    missing_headers = [
        matrix.headers[name]
        for name, spec in select_criteria(matrix, criteria)[0].items()
        if not (spec.direction or identify_criterion(matrix.headers[name]))
    ]
    if missing_headers:
        raise InputError(
            "missing-direction",
            t"{matrix.name} gives no direction for {format_list(map(repr, missing_headers))}. Add "
            t"min or max for each under the label direction, or pass "
            t"{Option('weights', dict.fromkeys(missing_headers, 'max'))}, with min where less is "
            t"better.",
        )
