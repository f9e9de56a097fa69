"""Ranking of a decision matrix by fuzzy PROMETHEE II, with explicit or objective weights."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.decision.columns import AmbiguousSignError, CriterionColumn, parse_column
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_files import load_criteria
from mcdm_bc.decision.criteria_spec import CriterionSpec
from mcdm_bc.decision.criterion import Criterion, resolve_criterion
from mcdm_bc.decision.flows import compute_flows_by_criterion, has_variation
from mcdm_bc.decision.fuzzy import FuzzyNumber, LinguisticScale
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking
from mcdm_bc.decision.selection import (
    build_dataset_requirement_diagnostics,
    build_incomplete_criteria_diagnostics,
    build_unused_column_diagnostics,
    select_alternatives,
    select_criteria,
)
from mcdm_bc.diagnostics import Diagnostic, Option, Part, format_list, join_parts
from mcdm_bc.exceptions import InputError, NothingToRank, prefix_errors

_MAX_EXCLUSION_REASONS = 200


def compute_objective_weights(ranking: Ranking) -> pd.Series:
    """Return entropy or CRITIC weights, as `ranking` specifies. A constant criterion gets 0."""
    from pymcdm.weights import critic_weights, entropy_weights

    oriented_values = ranking.oriented_values.fillna(ranking.oriented_values.mean())
    varying_criteria = [
        criterion
        for criterion in ranking.criteria
        if has_variation(oriented_values[criterion.name].to_numpy())
    ]
    varying_names = [criterion.name for criterion in varying_criteria]
    raw_weights = np.zeros(len(varying_criteria))
    if len(varying_criteria) > 1:
        with np.errstate(all="ignore"):
            if ranking.criteria_config.weighting == "entropy":
                benefit_columns = [
                    _convert_to_benefit_values(
                        criterion, oriented_values[criterion.name].to_numpy()
                    )
                    for criterion in varying_criteria
                ]
                raw_weights = entropy_weights(np.column_stack(benefit_columns))
            # If all correlations are 1, pymcdm would derive weights from rounding error.
            elif (
                not np.corrcoef(oriented_values[varying_names], rowvar=False).min()
                > 1 - TIE_TOLERANCE
            ):
                raw_weights = critic_weights(oriented_values[varying_names].to_numpy())
    weights = pd.Series(0.0, oriented_values.columns)
    # Both methods are undefined if all criteria agree. Any weights then give the same order.
    is_valid = np.isfinite(raw_weights).all() and raw_weights.sum() > 0
    weights[varying_names or slice(None)] = raw_weights.clip(0) if is_valid else 1.0
    return weights / weights.sum()


def _convert_to_benefit_values(criterion: Criterion, oriented_values: Floats) -> Floats:
    """Convert `oriented_values` to positive benefit values, for entropy weights.

    Positive benefits are unchanged, and positive costs are inverted. The values of any other
    `criterion` are rescaled to [1, 2].
    """
    if criterion.scale == "log":
        return np.exp(oriented_values)
    if criterion.direction == "max" and (oriented_values > 0).all():
        return oriented_values
    if criterion.direction == "min" and (oriented_values < 0).all():
        return -1 / oriented_values
    return np.asarray(1 + (oriented_values - oriented_values.min()) / np.ptp(oriented_values))


def load_default_criteria(matrix: DecisionMatrix) -> Criteria:
    return load_criteria(matrix.default_criteria or "equal")


def rank_matrix[M: DecisionMatrix](matrix: M, criteria: Criteria) -> Ranking[M]:
    """Rank the alternatives of `matrix` that satisfy the requirements of `criteria`."""
    if not matrix.is_eligible.any():
        raise _make_no_alternatives_error(dict(matrix.excluded))
    if not criteria.specs and matrix.default_criteria:
        criteria = criteria.with_specs_from(load_default_criteria(matrix))
    specs_by_name, unavailable_names = select_criteria(matrix, criteria)
    terms_by_criterion = {
        name: spec.labels or criteria.terms for name, spec in specs_by_name.items()
    }
    columns_by_name, column_diagnostics = _parse_columns(
        matrix, criteria, specs_by_name, terms_by_criterion
    )
    diagnostics = [
        *matrix.notices,
        *build_unused_column_diagnostics(matrix, criteria, set(specs_by_name)),
        *column_diagnostics,
        *_build_cutoff_diagnostics(matrix, criteria),
        *build_incomplete_criteria_diagnostics(matrix, criteria, specs_by_name),
    ]
    if unavailable_names:
        diagnostics.append(
            Diagnostic(
                "unavailable-criteria",
                t"{criteria.name!r} ranks on {len(columns_by_name)} of its criteria, because "
                t"{matrix.name} has no values of {format_list(unavailable_names)}.",
            )
        )

    is_competing, exclusion_reasons = select_alternatives(
        matrix, criteria, columns_by_name, terms_by_criterion
    )
    if not is_competing.any():
        raise _make_no_alternatives_error(exclusion_reasons)
    dataset_rankings = {}
    for dataset, dataset_matrix in matrix.dataset_matrices.items():
        dataset_columns = {
            name: parse_column(
                dataset_matrix, name, terms_by_criterion[name], bool(specs_by_name[name].direction)
            )
            for name in columns_by_name
        }
        dataset_rankings[dataset] = _compute_ranking(
            dataset_matrix, criteria, specs_by_name, dataset_columns, is_competing
        )
    diagnostics += build_dataset_requirement_diagnostics(
        matrix, criteria, is_competing, terms_by_criterion
    )
    ranking = _compute_ranking(matrix, criteria, specs_by_name, columns_by_name, is_competing)
    ranking = replace(ranking, excluded=exclusion_reasons, notices=(*diagnostics, *ranking.notices))
    if dataset_rankings:
        ranking = ranking.with_dataset_rankings(dataset_rankings)
    return _apply_objective_weights(ranking) if criteria.has_objective_weights else ranking


def _build_cutoff_diagnostics(matrix: DecisionMatrix, criteria: Criteria) -> list[Diagnostic]:
    """Return a diagnostic if the threshold rule of `criteria` is not applied to `matrix`."""
    active_specs = criteria.get_active_specs(matrix.cutoff)
    if criteria.fallback_specs and active_specs is criteria.fallback_specs:
        message = (
            t"{criteria.name!r} uses its [without_cutoff] weights, because its cut-off "
            t"{criteria.cutoff!r} is not applied to {matrix.name}."
        )
        return [Diagnostic("fallback-weights", message)]
    if criteria.cutoff and not matrix.default_criteria:
        message = t"The cut-off of {criteria.name!r} is not applied to a table of results."
        return [Diagnostic("cutoff-not-applied", message)]
    return []


def _compute_ranking[M: DecisionMatrix](
    matrix: M,
    criteria: Criteria,
    specs_by_name: dict[str, CriterionSpec],
    columns_by_name: dict[str, CriterionColumn],
    is_competing: Mask,
) -> Ranking[M]:
    """Return the `Ranking` of the rows of `matrix` where `is_competing` is True.

    `specs_by_name` and `columns_by_name` contain the spec and the parsed column of each criterion
    selected from `criteria`.
    """
    alternatives = matrix.frame.index
    if not is_competing.all():
        alternatives = alternatives[is_competing]
        columns_by_name = {
            name: column.select_rows(is_competing) for name, column in columns_by_name.items()
        }
    resolved_criteria, oriented_columns, diagnostics = [], [], []
    for name, column in columns_by_name.items():
        spec = _resolve_missing_policy(specs_by_name[name], matrix, name, column, alternatives)
        with prefix_errors(f"{criteria.name}: criterion {spec.name!r}"):
            criterion = resolve_criterion(spec, name, matrix.headers[name], column)
        oriented_columns.append(criterion.orient_values(column.values))
        resolved_criteria.append(criterion)
        diagnostics += _build_threshold_range_diagnostics(criterion, column)
    diagnostics += _build_estimated_threshold_diagnostics(resolved_criteria, matrix)
    phi_plus, phi_minus = compute_flows_by_criterion(
        oriented_columns, [criterion.preference_function for criterion in resolved_criteria]
    )
    return Ranking(
        matrix,
        criteria,
        tuple(resolved_criteria),
        excluded={},
        notices=tuple(diagnostics),
        _alternatives=alternatives,
        _columns=tuple(columns_by_name.values()),
        _positive_flows=phi_plus,
        _negative_flows=phi_minus,
    )


def _parse_columns(
    matrix: DecisionMatrix,
    criteria: Criteria,
    specs_by_name: dict[str, CriterionSpec],
    terms_by_criterion: dict[str, LinguisticScale],
) -> tuple[dict[str, CriterionColumn], list[Diagnostic]]:
    """Return the parsed column of `matrix` for each key of `specs_by_name`, and diagnostics.

    `terms_by_criterion` contains each criterion's linguistic scale. There is one diagnostic for
    each optional criterion that is skipped. If no column remains, raise an InputError that names
    `criteria`.
    """
    columns_by_name, diagnostics = {}, []
    for name, spec in specs_by_name.items():
        try:
            columns_by_name[name] = parse_column(
                matrix, name, terms_by_criterion[name], bool(spec.direction)
            )
        except AmbiguousSignError as error:
            if not spec.optional or len(specs_by_name) == 1:
                raise
            diagnostics.append(Diagnostic("ignored-criterion", t"Ignored {error.diagnostic}"))
    if not columns_by_name:
        raise InputError(
            "no-usable-criteria",
            t"{matrix.name} has no column that {criteria.name!r} can rank by; it has "
            t"{format_list(list(matrix.headers.values()))}. Set the direction of each in a row "
            t"such as `direction,min,max`, or in a file from `mcdm-bc criteria new` passed as "
            t"{Option('criteria')}.",
        )
    return columns_by_name, diagnostics


def _resolve_missing_policy(
    spec: CriterionSpec,
    matrix: DecisionMatrix,
    criterion_name: str,
    column: CriterionColumn,
    alternatives: pd.Index,
) -> CriterionSpec:
    """Return `spec` with a policy for any missing values in `column`.

    If `spec` has no policy, use "worst" if `criterion_name` is nullable in `matrix`. Otherwise
    raise an InputError that lists the `alternatives` with a missing value.
    """
    header = matrix.headers[criterion_name]
    is_missing = np.isnan(column.values)
    if is_missing.any() and not spec.missing:
        if header in matrix.nullable_columns:
            return replace(spec, missing="worst")
        alternative_names = format_list(
            [repr(str(criterion_name)) for criterion_name in alternatives[is_missing]]
        )
        raise InputError(
            "missing-criterion-value",
            t"{matrix.describe_column(criterion_name)}: missing value for {alternative_names}. "
            t"Fill it in, "
            t'or set missing = "worst" or "neutral" for the criterion in a criteria file.',
        )
    return spec


def _build_threshold_range_diagnostics(
    criterion: Criterion, column: CriterionColumn
) -> list[Diagnostic]:
    """Return a diagnostic for each threshold of `criterion` that is out of range.

    Such a threshold cannot be exceeded by any difference between fractions. The check applies only
    if `column` is a rate and the scale is linear.
    """
    if not (
        column.criterion_info and column.criterion_info.is_rate and criterion.scale == "linear"
    ):
        return []
    return [
        Diagnostic(
            "threshold-too-wide",
            t"{criterion.name}: {key} = {value:g} exceeds any difference between fractions. For "
            t'percentage points, write {key} = "{value:g}%".',
        )
        for key, value in criterion.thresholds.items()
        if value > 1 or (value == 1 and key != "p")
    ]


def _build_estimated_threshold_diagnostics(
    criteria: list[Criterion], matrix: DecisionMatrix
) -> list[Diagnostic]:
    threshold_descriptions = [
        matrix.labels.get(criterion.name, criterion.name)
        + (", within each dataset" if matrix.dataset_matrices else f" s = {criterion.s:.4g}")
        for criterion in criteria
        if criterion.is_s_estimated
    ]
    if not threshold_descriptions:
        return []
    diagnostic = Diagnostic(
        "estimated-thresholds",
        t"Thresholds estimated from the dispersion of the values: "
        t"{format_list(threshold_descriptions, 30)}. Set s to a relevant difference, so that they "
        t"do not depend on the alternatives.",
    )
    return [diagnostic]


def _apply_objective_weights[M: DecisionMatrix](ranking: Ranking[M]) -> Ranking[M]:
    overridden_names = {
        ranking.matrix.require_criterion(spec.name)
        for spec in ranking.criteria_config.overrides
        if spec.weight
    }
    weights = compute_objective_weights(ranking).drop(list(overridden_names))
    weighted_ranking = ranking.with_weights(
        {name: FuzzyNumber.from_crisp(weight) for name, weight in weights.items()}
    )
    return replace(weighted_ranking, criteria_config=ranking.criteria_config)


def _make_no_alternatives_error(exclusion_reasons: dict[str, Diagnostic]) -> NothingToRank:
    reason_lines: list[Part] = [
        _replace_control_characters(Diagnostic("excluded-alternative", t"{alternative}: {reason}"))
        for alternative, reason in list(exclusion_reasons.items())[:_MAX_EXCLUSION_REASONS]
    ]
    if len(exclusion_reasons) > _MAX_EXCLUSION_REASONS:
        reason_lines.append(f"and {len(exclusion_reasons) - _MAX_EXCLUSION_REASONS:,} more")
    return NothingToRank(
        "no-alternatives", join_parts("\n  ", ["nothing is left to rank.", *reason_lines])
    )


def _replace_control_characters(part: Part) -> Part:
    """Return `part` with a space in place of each line break or control character."""
    if isinstance(part, Option):
        return part
    if isinstance(part, Diagnostic):
        return Diagnostic(part.code, map(_replace_control_characters, part.parts))
    text = part if isinstance(part, str) else part.text
    return type(part)("".join(char if char.isprintable() else " " for char in text))
