"""Recovering the equation of a model whose log-odds are linear, as a table or a formula."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from xlsxwriter.utility import xl_col_to_name

from mcdm_bc.arrays import Floats
from mcdm_bc.data import MAX_LEVELS, Feature, Schema
from mcdm_bc.data.variable import find_boolean_aliases, normalize_level
from mcdm_bc.inspection.inspector import MISSING_CODE, UNSEEN_CODE, ModelInspector, is_close
from mcdm_bc.io import parse_number
from mcdm_bc.io.columns import get_header_unit
from mcdm_bc.presentation.formatting import sanitize_text

_MAX_ROUNDING_ERROR = 1e-6  # the largest change in a probability from rounding the coefficients
_MAX_BOUND_LOG_ODDS = 18  # a bound beyond this changes no probability by `_MAX_ROUNDING_ERROR`


@dataclass(frozen=True, eq=False)
class Term:
    """One feature's contribution to the log-odds. NaN marks a value that the model rejects."""

    coefficients: Floats  # one if numeric; else one per level, and a last one for unseen levels
    missing_effect: float
    is_numeric: bool

    def __call__(self, feature_values: Floats) -> Floats:
        filled_values = np.nan_to_num(feature_values)
        effects = (
            self.coefficients * filled_values
            if self.is_numeric
            else self.coefficients[filled_values.astype(int)]
        )
        return np.where(np.isnan(feature_values), self.missing_effect, effects)

    @property
    def is_used(self) -> bool:
        return bool(np.nan_to_num(np.append(self.coefficients, self.missing_effect)).any())


@dataclass(frozen=True, eq=False)
class Equation:
    intercept: float
    terms: tuple[Term, ...]
    lower_bound: float = -np.inf  # of the log-odds; finite if calibration clips probabilities
    upper_bound: float = np.inf

    def __call__(self, X: Floats) -> Floats:
        total_effect = sum(
            term(feature_values) for term, feature_values in zip(self.terms, X.T, strict=True)
        )
        return np.asarray(
            np.clip(self.intercept + total_effect, self.lower_bound, self.upper_bound)
        )

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.lower_bound, self.upper_bound]).any())

    def round_coefficients(self, significant_digits: int) -> Self:
        def round_value(value: float) -> float:
            return float(f"{value:.{significant_digits}g}")

        terms = tuple(
            Term(
                np.array([*map(round_value, term.coefficients)]),
                round_value(term.missing_effect),
                term.is_numeric,
            )
            for term in self.terms
        )
        return type(self)(
            round_value(self.intercept),
            terms,
            round_value(self.lower_bound),
            round_value(self.upper_bound),
        )


def find_equation(inspector: ModelInspector) -> Equation | None:
    """Return the linear equation of `inspector.model`, or None for a nonlinear model."""
    if not inspector.is_additive_within_bounds:
        return None
    terms = tuple(
        _estimate_term(inspector, column_index) for column_index in range(len(inspector.features))
    )
    intercept = float(
        inspector.reference_log_odds - Equation(0, terms)(inspector.reference_sample[None])[0]
    )
    equation = Equation(intercept, terms)
    X = np.vstack([*inspector.test_samples, _make_extreme_samples(inspector, terms)])
    equation_log_odds, model_log_odds = equation(X), inspector.predict_log_odds(X)
    min_log_odds, max_log_odds = model_log_odds.min(), model_log_odds.max()
    if not is_close(equation_log_odds.clip(min_log_odds, max_log_odds), model_log_odds).all():
        return None
    if min_log_odds > -_MAX_BOUND_LOG_ODDS and not is_close(equation_log_odds.min(), min_log_odds):
        equation = replace(equation, lower_bound=float(min_log_odds))
    if max_log_odds < _MAX_BOUND_LOG_ODDS and not is_close(equation_log_odds.max(), max_log_odds):
        equation = replace(equation, upper_bound=float(max_log_odds))
    return equation


def round_equation(equation: Equation, inspector: ModelInspector) -> Equation:
    """Return `equation` with rounded coefficients.

    The result has the fewest significant digits, at least four, that preserve the predicted
    probabilities on `inspector.test_samples`.
    """
    X = inspector.test_samples[0]
    y_proba = expit(equation(X))
    for digit_count in range(4, 17):
        if (
            np.abs(expit(equation.round_coefficients(digit_count)(X)) - y_proba).max()
            <= _MAX_ROUNDING_ERROR / 2
        ):
            break
    return equation.round_coefficients(digit_count)


def _estimate_term(inspector: ModelInspector, column_index: int) -> Term:
    special_value_codes = inspector.special_value_codes[column_index]
    reference_value = inspector.reference_sample[column_index]
    accepts_missing = bool(np.isnan(special_value_codes).any())
    if inspector.features[column_index].kind == "numeric":
        step_size = inspector.get_range_width(column_index) / 64
        effects = inspector.compute_effects(
            column_index,
            np.array(
                [reference_value + step_size, MISSING_CODE if accepts_missing else reference_value]
            ),
        )
        slope = effects[0] / step_size
        missing_effect = effects[1] + slope * reference_value
        missing_effect = 0.0 if abs(missing_effect) < 1e-10 else missing_effect
        return Term(
            np.array([slope]), missing_effect if accepts_missing else np.nan, is_numeric=True
        )
    level_codes, n_levels = (
        inspector.get_level_codes(column_index),
        len(inspector.features[column_index].levels),
    )
    effects = inspector.compute_effects(column_index, level_codes)
    unseen_effect = effects[-1] if UNSEEN_CODE in special_value_codes else np.nan
    missing_effect = effects[n_levels] if accepts_missing else np.nan
    return Term(np.append(effects[:n_levels], unseen_effect), missing_effect, is_numeric=False)


def _make_extreme_samples(inspector: ModelInspector, terms: tuple[Term, ...]) -> Floats:
    """Return the samples that minimize and maximize the sum of `terms`.

    The samples are used to detect clipping. Their values are derived from the feature ranges and
    levels in `inspector`.
    """
    extreme_columns = []
    for column_index, term in enumerate(terms):
        if term.is_numeric:
            extreme_offsets = inspector.get_range_width(column_index) * np.array([-1e3, 1e3])
            feature_values = inspector.reference_sample[column_index] + extreme_offsets
        else:
            feature_values = inspector.get_level_codes(column_index)
        extreme_columns.append(feature_values[np.argsort(term(feature_values))[[0, -1]]])
    return np.column_stack(extreme_columns)


_TABLE_COLUMNS = ("term", "feature", "level", "coefficient", "if_missing", "odds_ratio", "per")
_MISSING_TOKENS = ("", "NA", "N/A", "?", "NaN", "NULL")


def build_terms_table(equation: Equation, inspector: ModelInspector) -> pd.DataFrame:
    """Return the terms of `equation` as a table, with feature names from `inspector`.

    The log-odds of a sample are the sum of the terms that apply to that sample.
    """
    table_rows: list[dict[str, Any]] = [{"term": "constant", "coefficient": equation.intercept}]
    for column_index, (feature, term) in enumerate(
        zip(inspector.features, equation.terms, strict=True)
    ):
        if term.is_used:
            term_rows = (
                [_build_numeric_row(term, inspector, column_index)]
                if term.is_numeric
                else _iter_level_rows(term, feature)
            )
            table_rows += [{"feature": feature.name, **row} for row in term_rows]
    for bound_name, bound in ("lowest", equation.lower_bound), ("highest", equation.upper_bound):
        if math.isfinite(bound):
            table_rows.append({"term": bound_name, "coefficient": bound})
    table = pd.DataFrame(table_rows, columns=_TABLE_COLUMNS)
    with np.errstate(over="ignore"):
        odds_ratios = np.exp(table["coefficient"] * table["per"].astype(float).fillna(1))
    return table.assign(odds_ratio=odds_ratios.where(table["feature"].notna()))


def _build_numeric_row(term: Term, inspector: ModelInspector, column_index: int) -> dict[str, Any]:
    """Return the table row of the numeric `term`.

    The unit of the odds ratio, `per`, is a power of 10 derived from the value range of
    `inspector.marginals[column_index]`.
    """
    marginal_values = inspector.marginals[column_index].values
    value_range = (
        float(np.ptp(marginal_values[~np.isnan(marginal_values)]))
        if np.isfinite(marginal_values).any()
        else 0
    )
    odds_ratio_unit = (
        1.0
        if not value_range or 1 <= value_range < 300
        else 10.0 ** math.floor(math.log10(value_range / 3))
    )
    term_type = "date" if inspector.features[column_index].dtype == "date" else "number"
    return {
        "term": term_type,
        "coefficient": term.coefficients[0],
        "if_missing": term.missing_effect,
        "per": odds_ratio_unit,
    }


def _iter_level_rows(term: Term, feature: Feature) -> Iterator[dict[str, Any]]:
    unseen_effect, has_many_levels = term.coefficients[-1], len(feature.levels) > MAX_LEVELS
    for level, coefficient in zip(feature.levels, term.coefficients, strict=False):
        if not (has_many_levels and coefficient == unseen_effect):
            yield {"term": "level", "level": level, "coefficient": coefficient}
    if term.missing_effect == unseen_effect:
        if unseen_effect:
            yield {"term": "missing or other", "coefficient": unseen_effect}
        return
    for term_type, coefficient in ("missing", term.missing_effect), ("other", unseen_effect):
        if not math.isnan(coefficient):
            yield {"term": term_type, "coefficient": coefficient}


def format_formula(equation: Equation, schema: Schema) -> str:
    """Return `equation` as a spreadsheet formula for the predicted probability.

    The formula refers to row 2 of a sheet with the training table's columns, `schema.columns`.
    """
    intercept, summands = equation.intercept, []
    column_indices = {
        column_name: column_index for column_index, column_name in enumerate(schema.columns)
    }
    for feature, term in zip(schema.inputs, equation.terms, strict=True):
        if not term.is_used:
            continue
        cell_expression = f"{xl_col_to_name(column_indices[feature.name])}2"
        cell_expression = _format_recodes(
            cell_expression, schema.recodes.get(feature.name, {}), schema.decimal
        )
        if term.is_numeric:
            summands.append(_format_numeric_term(term, feature, cell_expression))
        else:
            unseen_effect = float(np.nan_to_num(term.coefficients[-1]))
            intercept += unseen_effect
            summands += _iter_level_terms(term, feature, cell_expression, unseen_effect)
    log_odds_expression = _format_sum(intercept, summands)
    if math.isfinite(equation.upper_bound):
        log_odds_expression = f"MIN({_format_number(equation.upper_bound)},{log_odds_expression})"
    if math.isfinite(equation.lower_bound):
        log_odds_expression = f"MAX({_format_number(equation.lower_bound)},{log_odds_expression})"
    return f"=1/(1+EXP(MIN(700,-({log_odds_expression}))))"  # EXP overflows above about 700


def _format_recodes(
    cell_expression: str, replacements: Mapping[str, str], decimal_separator: str | None
) -> str:
    """Return a spreadsheet expression for the value of `cell_expression` after `replacements`.

    `decimal_separator` is used to parse the numbers in `replacements`.
    """
    recoded_expression = cell_expression
    for old_value, new_value in replacements.items():
        old_number, new_number = (
            parse_number(old_value, decimal_separator),
            parse_number(new_value, decimal_separator),
        )
        condition = _format_membership_test(cell_expression, [old_value])
        if old_number is not None:
            condition = (
                f"IF(ISNUMBER({cell_expression}),"
                f"{cell_expression}={_format_number(old_number)},{condition})"
            )
        replacement_literal = (
            _format_string_literal(new_value) if new_number is None else _format_number(new_number)
        )
        recoded_expression = f"IF({condition},{replacement_literal},{recoded_expression})"
    return recoded_expression


def _format_sum(intercept: float, summands: list[str]) -> str:
    return _format_number(intercept) + "".join(
        summand if summand[0] == "-" else f"+{summand}" for summand in summands
    )


def _format_numeric_term(term: Term, feature: Feature, cell_expression: str) -> str:
    value_expression = (
        f"({cell_expression}-DATE(1970,1,1))" if feature.dtype == "date" else cell_expression
    )
    if feature.dtype == "number" and (header_unit := get_header_unit(feature.name)):
        value_expression = (
            f"IF(ISNUMBER({cell_expression}),{cell_expression},"
            f'VALUE(SUBSTITUTE({cell_expression},{_format_string_literal(header_unit)},"")))'
        )
    product_expression = f"{_format_number(term.coefficients[0])}*{value_expression}"
    missing_effect_literal = (
        "NA()" if math.isnan(term.missing_effect) else _format_number(term.missing_effect)
    )
    missing_condition = _format_membership_test(cell_expression, ["", *feature.missing_codes])
    return (
        f"IF({missing_condition},{missing_effect_literal},"
        f"IFERROR({product_expression},{missing_effect_literal}))"
    )


def _iter_level_terms(
    term: Term, feature: Feature, cell_expression: str, unseen_effect: float
) -> Iterator[str]:
    casefolded_levels = {level.casefold() for level in feature.levels}
    index_by_normalized_level = {
        normalize_level(level): level_index for level_index, level in enumerate(feature.levels)
    }
    level_index_by_alias = find_boolean_aliases(index_by_normalized_level)
    for level_index, (level, coefficient) in enumerate(
        zip(feature.levels, term.coefficients, strict=False)
    ):
        if coefficient != unseen_effect:
            level_aliases = [
                alias
                for alias in level_index_by_alias
                if level_index_by_alias[alias] == level_index
                and alias not in index_by_normalized_level
            ]
            condition = _format_membership_test(cell_expression, [level, *level_aliases])
            if len(casefolded_levels) < len(feature.levels):  # the = operator is case-insensitive
                condition = f"EXACT(TRIM({cell_expression}),{_format_string_literal(level)})"
            yield f"{_format_number(coefficient - unseen_effect)}*({condition})"
    if term.missing_effect != unseen_effect and not math.isnan(term.missing_effect):
        missing_tokens = [
            token
            for token in (*_MISSING_TOKENS, *feature.missing_codes)
            if token.casefold() not in casefolded_levels
        ]
        condition = _format_membership_test(cell_expression, missing_tokens)
        yield f"{_format_number(term.missing_effect - unseen_effect)}*({condition})"


def _format_membership_test(cell_expression: str, tokens: Sequence[str]) -> str:
    conditions = [f"TRIM({cell_expression})={_format_string_literal(token)}" for token in tokens]
    return conditions[0] if len(conditions) == 1 else f"OR({','.join(conditions)})"


def _format_string_literal(text: str) -> str:
    return '"' + " ".join(sanitize_text(text).split()).replace('"', '""') + '"'


def _format_number(value: float) -> str:
    return f"{value:.13G}"
