"""Selection of the criteria and alternatives to rank, with exclusion diagnostics."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mcdm_bc.arrays import Mask
from mcdm_bc.decision.catalogue import (
    RESOURCE_CRITERIA,
    UNIT_SCALES,
    find_mentioned_criterion,
    identify_criterion,
    is_class_average,
    is_negated,
    normalize_name,
)
from mcdm_bc.decision.columns import CriterionColumn, defuzzify_term, parse_column
from mcdm_bc.decision.criteria import Criteria, distribute_group_weights
from mcdm_bc.decision.criteria_spec import CriterionSpec, Requirement
from mcdm_bc.decision.criterion import resolve_direction
from mcdm_bc.decision.fuzzy import (
    DEFAULT_TERMS,
    FuzzyNumber,
    LinguisticScale,
    ParsedNumber,
    parse_finite_number,
)
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError, prefix_errors

_MAIN_SCORE = re.compile(
    r"(metrics)?(mean|avg|best|final|overall)?(test|val|valid|validation|cv|eval)?"
    r"(score|(metric|objective)?values?\d*|metric|objective|performance|fitness)(test|val|mean)?"
)
_OPTUNA_OBJECTIVE = re.compile(r"values?_.+")
_NON_SCORE_HEADER = re.compile(r"train|std|(^|[^a-z])(sd|se)($|[^a-z])|rank|low|high|upper|gap")


def _select_default_criteria(matrix: DecisionMatrix) -> list[str]:
    """Return the score criteria of `matrix` that have a known direction.

    If there are no such criteria, return the time and size criteria. Equal weights for scores and
    times would favor the null model, which is the fastest.
    """
    known_names = matrix.known_criteria
    score_names = [name for name in known_names if name not in RESOURCE_CRITERIA]
    score_names += sorted(matrix.directions)
    return score_names if any(map(matrix.has_values, score_names)) else known_names


def _validate_main_score(
    matrix: DecisionMatrix, criteria: Criteria, selected_names: Collection[str]
) -> None:
    """Raise `InputError` if `selected_names` omits the probable main score of `matrix`.

    The check is skipped unless every spec of `criteria` is optional.
    """
    if matrix.default_criteria or not all(spec.optional for spec in criteria.specs):
        return
    required_names = {
        matrix.find_criterion(requirement.name) for requirement in criteria.requirements
    }
    criterion_names = [
        name for name, header in matrix.headers.items() if header not in matrix.joined_table_names
    ]
    score_names = [
        name for name in criterion_names if name in selected_names and name not in RESOURCE_CRITERIA
    ]
    names_before_first_score = (
        criterion_names[: criterion_names.index(score_names[0])] if score_names else criterion_names
    )
    numeric_headers = {
        header for header, dtype in matrix.frame.dtypes.items() if dtype.kind in "iuf"
    }
    for name in criterion_names:
        header = matrix.headers[name]
        if (
            name in selected_names
            or name in required_names
            or identify_criterion(header)
            or not matrix.has_values(name)
        ):
            continue
        header_key = normalize_name(header)
        is_main_score = _MAIN_SCORE.fullmatch(header_key) or _OPTUNA_OBJECTIVE.fullmatch(header)
        is_unrecognized = name not in matrix.directions and header in numeric_headers
        if (is_main_score and is_unrecognized) or (
            name in names_before_first_score and _is_unused_score(header, selected_names)
        ):
            raise _make_unrecognized_score_error(
                matrix, header, "looks like the main score, but is not a known criterion"
            )
    if not score_names and selected_names and not criteria.overrides:
        other_headers = [
            matrix.headers[name]
            for name in criterion_names
            if name not in RESOURCE_CRITERIA and matrix.has_values(name)
        ]
        if float_headers := [
            header for header in other_headers if matrix.frame[header].dtype.kind == "f"
        ]:
            raise _make_unrecognized_score_error(
                matrix,
                float_headers[0],
                "would be ignored, so only times and sizes would be ranked",
            )


def _is_unused_score(header: str, selected_names: Collection[str]) -> bool:
    """Return True if `header` mentions a known score that is not in `selected_names`."""
    criterion_info = find_mentioned_criterion(header)
    if (
        criterion_info is None
        or criterion_info.name in selected_names
        or criterion_info.name in RESOURCE_CRITERIA
    ):
        return False
    return not (is_class_average(header) or _NON_SCORE_HEADER.search(header.lower()))


def _make_unrecognized_score_error(
    matrix: DecisionMatrix, header: str, error_detail: str
) -> InputError:
    return InputError(
        "unrecognized-score",
        t"{matrix.name}: {header!r} {error_detail}. Set its direction with "
        t"{Option('weights', {header: '1:max'})} (or :min; 0:max ignores it), or rename it to one "
        t"of `mcdm-bc list criteria`.",
    )


def select_criteria(
    matrix: DecisionMatrix, criteria: Criteria
) -> tuple[dict[str, CriterionSpec], list[str]]:
    """Match `criteria` to the columns of `matrix`, and apply overrides and group weights.

    Return the specs by criterion name, and the names of the optional specs that have no values.
    """
    specs_by_name: dict[str, CriterionSpec] = {}
    unavailable_names = []
    active_specs = criteria.get_active_specs(matrix.cutoff) or [
        CriterionSpec(name, optional=True) for name in _select_default_criteria(matrix)
    ]
    for spec in active_specs:
        if spec.optional and not matrix.has_values(spec.name):
            unavailable_names.append(spec.name)
            continue
        with prefix_errors(criteria.name):
            name = matrix.find_criterion(spec.name) or matrix.require_criterion(
                spec.code or spec.name
            )
            if name in specs_by_name:
                raise InputError(
                    "duplicate-criterion",
                    t"{specs_by_name[name].name!r} and {spec.name!r} are the same column. Remove "
                    t"one.",
                )
        if matrix.headers[name] not in matrix.incomplete_criteria:
            specs_by_name[name] = spec

    # The default weight is "M" if an override is fuzzy, such as "VH", and 1 otherwise.
    has_fuzzy_override = any(
        spec.weight and not spec.weight.is_crisp for spec in criteria.overrides
    )
    default_weight = DEFAULT_TERMS["M"] if has_fuzzy_override else FuzzyNumber.from_crisp(1)
    group_weights = dict(criteria.groups)
    for override in criteria.overrides:
        if override.weight and (group := criteria.find_group(override.name)):
            group_weights[group] = override.weight
            continue
        with prefix_errors(Option("weights")):
            name = matrix.require_criterion(override.name)
        spec = replace(specs_by_name.get(name, override), optional=False)
        if override.weight:
            spec = replace(spec, weight=override.weight, group=None)
        if override.direction:
            spec = replace(spec, name=name, direction=resolve_direction(override, name))
        specs_by_name[name] = spec
    for name in matrix.directions.keys() & specs_by_name.keys():
        specs_by_name[name] = replace(
            specs_by_name[name], direction=specs_by_name[name].direction or matrix.directions[name]
        )
    _validate_main_score(matrix, criteria, specs_by_name)
    specs_by_name = distribute_group_weights(specs_by_name, group_weights)
    specs_by_name = {
        name: spec if spec.weight else replace(spec, weight=default_weight)
        for name, spec in specs_by_name.items()
    }
    return specs_by_name, unavailable_names


def build_incomplete_criteria_diagnostics(
    matrix: DecisionMatrix, criteria: Criteria, selected_names: Iterable[str]
) -> list[Diagnostic]:
    """Return diagnostics for the `criteria` ignored for missing values in `matrix`.

    The criteria in `selected_names` are not reported. The missing values were not measured, so they
    must not be imputed as the worst.
    """
    requested_names = (
        matrix.find_criterion(spec.name) for spec in criteria.get_active_specs(matrix.cutoff)
    )
    names_by_reason: dict[str, list[str]] = {}
    for name in requested_names:
        if (
            name
            and name not in selected_names
            and matrix.headers[name] in matrix.incomplete_criteria
        ):
            reason = matrix.incomplete_criteria[matrix.headers[name]]
            names_by_reason.setdefault(reason, []).append(name)
    return [
        Diagnostic("incomplete-criteria", t"Ignored {format_list(names, 10)}, because {reason}.")
        for reason, names in names_by_reason.items()
    ]


def select_alternatives(
    matrix: DecisionMatrix,
    criteria: Criteria,
    columns: dict[str, CriterionColumn],
    terms_by_criterion: dict[str, LinguisticScale],
) -> tuple[Mask, dict[str, Diagnostic]]:
    """Return the mask of the rows of `matrix` to rank, and each exclusion's reason.

    The requirements of `criteria` are evaluated on the parsed `columns`. `terms_by_criterion`
    contains each criterion's linguistic scale.
    """
    exclusion_reasons = dict(matrix.excluded)
    alternatives = matrix.frame.index
    is_eligible = matrix.is_eligible
    is_competing = is_eligible.copy()
    if _uses_predicted_classes(matrix, criteria, columns):
        exclusion_reasons = {**matrix.degenerate_alternatives, **exclusion_reasons}
        is_competing &= ~alternatives.isin(list(matrix.degenerate_alternatives))
    for requirement in criteria.requirements:
        with prefix_errors(f'requirement "{requirement}"'):
            criterion_name = matrix.require_criterion(requirement.name)
            terms = terms_by_criterion.get(criterion_name, criteria.terms)
            bound_text, unit_factor, unit_symbol = _split_unit(
                requirement.bound, matrix, criterion_name
            )
            is_satisfied, actual_values = _evaluate_requirement(
                replace(requirement, bound=bound_text),
                unit_factor,
                matrix,
                criterion_name,
                columns.get(criterion_name),
                terms,
            )
        is_violated = is_eligible & ~is_satisfied
        parsed_bound = parse_finite_number(bound_text)
        condition = f"{requirement.operator} {requirement.bound}"
        for alternative, value in zip(
            alternatives[is_violated].astype("str").tolist(),
            actual_values[is_violated].tolist(),
            strict=True,
        ):
            actual_value = Diagnostic(
                "actual-value",
                t"{requirement.name} is {_format_actual_value(value, parsed_bound, unit_symbol)}",
            )
            reason = t"{actual_value}, not {condition}"
            if previous_reason := exclusion_reasons.get(alternative):
                reason = t"{previous_reason}; {reason}"
            exclusion_reasons[alternative] = Diagnostic("unmet-requirement", reason)
        is_competing &= is_satisfied
    return is_competing, exclusion_reasons


def _uses_predicted_classes(
    matrix: DecisionMatrix, criteria: Criteria, selected_names: Iterable[str]
) -> bool:
    used_names = [
        *selected_names,
        *(matrix.find_criterion(requirement.name) for requirement in criteria.requirements),
    ]
    return any(
        metric.needs == "classes"
        for header, metric in matrix.metrics.items()
        if header in used_names
    )


def build_dataset_requirement_diagnostics(
    matrix: DecisionMatrix,
    criteria: Criteria,
    is_competing: Mask,
    terms_by_criterion: dict[str, LinguisticScale],
) -> list[Diagnostic]:
    """Return a diagnostic if a requirement of `criteria` is met only on average.

    The rows where `is_competing` is True are checked on each dataset of `matrix`.
    `terms_by_criterion` contains each criterion's linguistic scale.
    """
    if not (matrix.dataset_matrices and criteria.requirements):
        return []
    dataset_masks = []
    for dataset_matrix in matrix.dataset_matrices.values():
        unfiltered_matrix = replace(dataset_matrix, excluded={})
        is_satisfied, _ = select_alternatives(unfiltered_matrix, criteria, {}, terms_by_criterion)
        dataset_masks.append(is_satisfied)
    violation_counts = np.sum(~np.array(dataset_masks) & is_competing, axis=0)
    alternatives = matrix.frame.index
    violation_descriptions = [
        f"{alternatives[row_index]} on {violation_counts[row_index]}"
        for row_index in np.flatnonzero(violation_counts)
    ]
    diagnostic = Diagnostic(
        "requirement-unmet-on-dataset",
        t"Requirements are checked against the means over the {len(matrix.dataset_matrices)} "
        t"datasets. These alternatives violate one on some datasets: "
        t"{format_list(violation_descriptions)}.",
    )
    return [diagnostic] if violation_descriptions else []


def build_unused_column_diagnostics(
    matrix: DecisionMatrix, criteria: Criteria, selected_names: set[str]
) -> list[Diagnostic]:
    """Return diagnostics for the potential criteria in `matrix` that are unused.

    A column is used if it is in `selected_names` or in a requirement of `criteria`.
    """
    selected_names = selected_names | {
        matrix.find_criterion(requirement.name) or "" for requirement in criteria.requirements
    }
    selected_names |= matrix.uncertainty_columns
    unused_headers = [
        header for name, header in matrix.headers.items() if name not in selected_names
    ]
    if criteria.specs:  # a criteria file omits a known criterion deliberately
        unused_headers = [
            header
            for header in unused_headers
            if not (identify_criterion(header) or header in matrix.metrics)
        ]
    resource_headers = [
        header
        for header in unused_headers
        if (criterion_info := identify_criterion(header))
        and criterion_info.name in RESOURCE_CRITERIA
    ]
    unused_headers = [header for header in unused_headers if header not in resource_headers]
    diagnostics = []
    if resource_headers:
        diagnostics.append(
            Diagnostic(
                "unweighted-costs",
                t"Times and sizes have no weight by default when there is a score: "
                t"{format_list(resource_headers)}. To include one, pass a weight, such as "
                t"{Option('weights', {resource_headers[0]: 'L'})}.",
            )
        )
    if unused_headers:
        diagnostics.append(
            Diagnostic(
                "unused-columns",
                t"Ignored {format_list(unused_headers)}. To include a column, set its direction "
                t"with {Option('weights', {unused_headers[0]: 'M:max'})} (or :min), or see "
                t"`mcdm-bc criteria new`.",
            )
        )
    return diagnostics


def _split_unit(bound: str, matrix: DecisionMatrix, criterion_name: str) -> tuple[str, float, str]:
    """Split `bound`, such as "5 ms", into its number, and the factor and symbol of its unit.

    The accepted units are those that are displayed for `criterion_name` of `matrix`. Any other
    `bound` is returned unchanged, with a factor of 1.
    """
    unit_scales: Iterable[tuple[float, str]] = (
        [(1, matrix.units[criterion_name])] if criterion_name in matrix.units else ()
    )
    # Only a run's matrix has `default_criteria`.
    if matrix.default_criteria and matrix.headers[criterion_name] in matrix.nullable_columns:
        unit_scales = UNIT_SCALES.get(criterion_name, ())
        if criterion_name == "samples_needed":
            unit_scales, bound = [(1, "rows")], re.sub(r"(?<=\d),(?=\d{3}\b)", "", bound)
    for factor, unit_symbol in unit_scales:
        if match := re.fullmatch(rf"(.*[\d.])\s*{re.escape(unit_symbol)}", bound, re.IGNORECASE):
            return match[1], factor, unit_symbol
    return bound, 1, ""


def _evaluate_requirement(
    requirement: Requirement,
    unit_factor: float,
    matrix: DecisionMatrix,
    criterion_name: str,
    column: CriterionColumn | None,
    terms: LinguisticScale,
) -> tuple[Mask, NDArray[np.generic]]:
    """Return the mask of the rows that satisfy `requirement`, and each row's value.

    `column` is the parsed column of `criterion_name`, or None to parse it from `matrix`. `terms` is
    the linguistic scale of the cells and the bound. The values are divided by `unit_factor`.
    """
    cells = matrix.frame[matrix.headers[criterion_name]]
    parsed_bound = parse_finite_number(requirement.bound)
    bound = parsed_bound.value if parsed_bound else defuzzify_term(requirement.bound, terms)
    if bound is None:
        is_equal = (
            cells.map(normalize_name, na_action="ignore") == normalize_name(requirement.bound)
        ).to_numpy(bool)
        if requirement.operator not in ("==", "!=") or not is_equal.any():
            raise InputError(
                "invalid-requirement-bound",
                t"{requirement.bound!r} is neither a number nor a value of {criterion_name}.",
            )
        is_satisfied = (
            is_equal if requirement.operator == "==" else ~is_equal & cells.notna().to_numpy()
        )
        return is_satisfied, cells.to_numpy()
    column = column or parse_column(matrix, criterion_name, terms)
    if parsed_bound is None and column.criterion_info:
        raise InputError(
            "invalid-requirement-bound",
            t"{criterion_name} is numeric, so the bound must be a number, not "
            t"{requirement.bound!r}.",
        )
    if parsed_bound and column.criterion_info and column.criterion_info.is_rate and abs(bound) > 1:
        raise InputError(
            "invalid-requirement-bound",
            t"{criterion_name} is a fraction. Write {bound:g}% or {bound / 100:g}.",
        )
    if parsed_bound and parsed_bound.is_percent and not column.accepts_percent:
        raise InputError(
            "invalid-percentage", t"the values of {criterion_name} are not fractions. Remove the %."
        )
    values = (-column.values if is_negated(requirement.name) else column.values) / unit_factor
    actual_values = cells.to_numpy() if column.is_linguistic else values
    return requirement.is_satisfied_by(values, bound), actual_values


def _format_actual_value(value: object, bound: ParsedNumber | None, unit: str) -> str:
    """Format `value` in `unit`, with enough digits to distinguish it from `bound`."""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "missing"
    digit_count = 12 if bound and f"{value:.4g}" == f"{bound.value:.4g}" else 4
    if bound and bound.is_percent:
        return f"{value * 100:.{digit_count}g}%"
    return f"{value:.{digit_count if abs(value) < 1000 else 12}g} {unit}".rstrip()
