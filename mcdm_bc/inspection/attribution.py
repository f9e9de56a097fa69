"""Feature effects: additive curves, partial dependence, and per-sample Shapley attributions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data import Feature
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.inspection.equation import Equation, find_equation
from mcdm_bc.inspection.inspector import ModelInspector
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.presentation.summaries import EffectCurve

_CURVE_RESOLUTION = 80
_MAX_SYNTHETIC_SAMPLES, _MIN_SYNTHETIC_SAMPLES = 200, 4
_CELL_BUDGET = 20_000_000  # across all features; determines the synthetic sample count


def compute_additive_curves(inspector: ModelInspector) -> list[EffectCurve]:
    """Return the effect curve of each feature that the model in `inspector` uses.

    An effect is a change in the log-odds of the reference sample. The curves are sorted by
    descending effect size.
    """
    effect_curves = []
    for column_index, (feature, marginal) in enumerate(
        zip(inspector.features, inspector.marginals, strict=True)
    ):
        grid_values = (
            _get_numeric_grid(inspector, column_index)
            if feature.kind == "numeric"
            else _get_level_grid(inspector, column_index)
        )
        if not (effects := inspector.compute_effects(column_index, grid_values)).any():
            continue
        marginal_effects = inspector.compute_effects(column_index, marginal.values)
        effect_size = float(
            np.abs(marginal_effects - marginal_effects @ marginal.proportions)
            @ marginal.proportions
        )
        curve = EffectCurve(
            feature.name, _format_values(inspector, column_index, grid_values), effects, effect_size
        )
        observed_values = grid_values[~np.isnan(grid_values)]
        if feature.kind == "numeric":
            fine_grid = (
                np.linspace(observed_values[0], observed_values[-1], _CURVE_RESOLUTION)
                if len(observed_values) > 2
                else observed_values
            )
            fine_grid = np.union1d(fine_grid, observed_values)
            curve = replace(
                curve,
                line_points=(
                    _to_axis_values(feature, fine_grid),
                    inspector.compute_effects(column_index, fine_grid),
                ),
            )
        effect_curves.append(curve)
    return sorted(effect_curves, key=lambda curve: -curve.effect_size)


def _get_numeric_grid(inspector: ModelInspector, column_index: int) -> Floats:
    marginal_values = inspector.marginals[column_index].values
    expected_range = inspector.features[column_index].expected_range
    observed_values = marginal_values[~np.isnan(marginal_values)]
    # A rare binary feature has the same value in all nine strata.
    observed_values = (
        observed_values
        if len(observed_values) > 1
        else np.union1d(
            np.append(observed_values, expected_range), inspector.reference_sample[column_index]
        )
    )
    return np.append(observed_values, marginal_values[np.isnan(marginal_values)])


def _get_level_grid(inspector: ModelInspector, column_index: int) -> Floats:
    marginal_values = inspector.marginals[column_index].values
    if inspector.features[column_index].dtype == "digests":
        return marginal_values
    return np.append(
        np.arange(len(inspector.features[column_index].levels)),
        marginal_values[np.isnan(marginal_values)],
    )


def _format_values(
    inspector: ModelInspector, column_index: int, feature_values: Floats
) -> list[str]:
    return [inspector.format_value(column_index, value) for value in feature_values]


def _to_axis_values(feature: Feature, feature_values: Floats) -> Any:
    return pd.to_datetime(feature_values, unit="D") if feature.dtype == "date" else feature_values


def get_synthetic_sample_count(inspector: ModelInspector) -> int:
    return int(
        np.clip(
            _CELL_BUDGET // (9 * len(inspector.features) ** 2),
            _MIN_SYNTHETIC_SAMPLES,
            _MAX_SYNTHETIC_SAMPLES,
        )
    )


def compute_partial_dependence(inspector: ModelInspector) -> list[EffectCurve]:
    """Return the partial dependence of the model in `inspector`, by descending effect size."""
    sample_count = get_synthetic_sample_count(inspector)
    synthetic_samples, effect_curves = inspector.generate_samples(sample_count), []
    class_names = inspector.model.schema.classes
    for column_index, (feature, marginal) in enumerate(
        zip(inspector.features, inspector.marginals, strict=True)
    ):
        sort_indices = np.argsort(marginal.values)
        grid_values, proportions = marginal.values[sort_indices], marginal.proportions[sort_indices]
        X = np.tile(synthetic_samples, (len(grid_values), 1))
        X[:, column_index] = np.repeat(grid_values, sample_count)
        y_proba = inspector.predict_proba(X).reshape(len(grid_values), sample_count, -1)
        mean_proba = np.tensordot(proportions, y_proba, 1)
        mean_deviations = proportions @ np.abs(y_proba - mean_proba).mean(axis=1)
        if (effect_size := float(mean_deviations.max())) < 1e-9:
            continue
        mean_curve = y_proba.mean(axis=1)[:, mean_deviations.argmax()]
        class_name = class_names[mean_deviations.argmax()] if len(class_names) > 2 else None
        curve = EffectCurve(
            feature.name,
            _format_values(inspector, column_index, grid_values),
            mean_curve,
            effect_size,
            class_name,
        )
        if feature.kind == "numeric":
            is_observed = ~np.isnan(grid_values)
            curve = replace(
                curve,
                line_points=(
                    _to_axis_values(feature, grid_values[is_observed]),
                    mean_curve[is_observed],
                ),
            )
        effect_curves.append(curve)
    return sorted(effect_curves, key=lambda curve: -curve.effect_size)


def build_effect_curve_table(effect_curves: list[EffectCurve], effect_column: str) -> pd.DataFrame:
    table_rows = [
        (curve.feature, curve.class_name, value_label, effect)
        for curve in effect_curves
        for value_label, effect in zip(curve.value_labels, curve.effects.tolist(), strict=True)
    ]
    return _drop_empty_class_column(
        pd.DataFrame(table_rows, columns=["feature", "class", "value", effect_column])
    )


def build_dependence_table(effect_curves: list[EffectCurve]) -> pd.DataFrame:
    table_rows = []
    for curve in effect_curves:
        min_index, max_index = curve.effects.argmin(), curve.effects.argmax()
        extremum_values = (
            curve.value_labels[min_index],
            curve.effects[min_index],
            curve.value_labels[max_index],
            curve.effects[max_index],
        )
        table_rows.append((curve.feature, curve.class_name, curve.effect_size, *extremum_values))
    extremum_column_names = ["lowest_at", "lowest_risk", "highest_at", "highest_risk"]
    return _drop_empty_class_column(
        pd.DataFrame(table_rows, columns=["feature", "class", "moves_risk", *extremum_column_names])
    )


def _drop_empty_class_column(table: pd.DataFrame) -> pd.DataFrame:
    return table if table["class"].notna().any() else table.drop(columns="class")


_MAX_REPORTED_FEATURES = 3
_PREDICTIONS_PER_SAMPLE = 400  # determines the permutation count
_MAX_PERMUTATION_PAIRS = 8  # a pair is a permutation and its reverse


@dataclass(frozen=True, eq=False)
class _AttributionMethod:
    """A method of attributing a model's log-odds to its features.

    `compute_attributions(X, class_indices)` returns an array of shape (n_samples, n_features).
    """

    inspector: ModelInspector
    compute_attributions: Callable[[Floats, Ints], Floats]
    method_description: str


def _select_attribution_method(model: Classifier) -> _AttributionMethod:
    inspector = ModelInspector(model)
    equation = find_equation(inspector)
    exact_description = "They are exact, since this model is additive."
    if equation and not equation.is_bounded:
        return _AttributionMethod(
            inspector,
            lambda X, _: _compute_linear_attributions(equation, inspector, X),
            exact_description,
        )
    inspector.validate_feature_count()
    if inspector.is_additive:
        return _AttributionMethod(
            inspector, lambda X, _: _compute_additive_attributions(inspector, X), exact_description
        )
    permutations = _sample_permutations(len(inspector.features))
    return _AttributionMethod(
        inspector,
        lambda X, class_indices: _estimate_shapley_values(
            inspector, X, class_indices, permutations
        ),
        "The features interact, so these are Shapley values from "
        f"{len(permutations)} permutations.",
    )


def _compute_linear_attributions(
    equation: Equation, inspector: ModelInspector, X: Floats
) -> Floats:
    X_reference = inspector.reference_sample[None]
    attributions = [
        term(X[:, column_index]) - term(X_reference[:, column_index])
        for column_index, term in enumerate(equation.terms)
    ]
    return np.column_stack(attributions)


def _compute_additive_attributions(inspector: ModelInspector, X: Floats) -> Floats:
    unique_values_and_inverses = (
        np.unique(feature_values, return_inverse=True) for feature_values in X.T
    )
    return np.column_stack(
        [
            inspector.compute_effects(column_index, feature_values)[inverse_indices]
            for column_index, (feature_values, inverse_indices) in enumerate(
                unique_values_and_inverses
            )
        ]
    )


def _sample_permutations(n_features: int) -> Ints:
    """Return antithetic permutations of `n_features` feature indices.

    The seed is fixed, so that the attributions of a row do not depend on other rows.
    """
    rng = np.random.default_rng(0)
    pair_count = int(
        np.clip(_PREDICTIONS_PER_SAMPLE // (2 * n_features), 1, _MAX_PERMUTATION_PAIRS)
    )
    forward_permutations = np.array([rng.permutation(n_features) for _ in range(pair_count)])
    return np.vstack([forward_permutations, forward_permutations[:, ::-1]])


def _estimate_shapley_values(
    inspector: ModelInspector, X: Floats, class_indices: Ints, permutations: Ints
) -> Floats:
    """Return each feature's mean marginal contribution to the log-odds of each sample.

    The mean is over `permutations`. Each permutation is an order in which the values of
    `inspector.reference_sample` are replaced with the values of a row of `X`. `class_indices`
    selects the log-odds column for each row.
    """
    n_features = X.shape[1]
    attributions, feature_ranks = np.zeros_like(X), np.argsort(permutations, axis=1)
    reference_log_odds = np.broadcast_to(
        inspector.reference_log_odds.reshape(-1)[class_indices], len(X)
    )
    equals_reference = (inspector.reference_sample == X) | (
        np.isnan(X) & np.isnan(inspector.reference_sample)
    )
    for batch_slice in gen_batches(len(X), max(inspector.batch_size // permutations.size, 1)):
        sample_indices, permutation_indices, permutation_steps = np.nonzero(
            ~equals_reference[batch_slice][:, permutations]
        )
        if not len(sample_indices):
            continue
        X_coalitions = np.where(
            feature_ranks[permutation_indices] <= permutation_steps[:, None],
            X[batch_slice][sample_indices],
            inspector.reference_sample,
        )
        log_odds = inspector.predict_log_odds(X_coalitions).reshape(len(sample_indices), -1)
        log_odds = log_odds[
            np.arange(len(sample_indices)), class_indices[batch_slice][sample_indices]
        ]
        is_first_in_permutation = (
            np.diff(sample_indices * len(permutations) + permutation_indices, prepend=-1) != 0
        )
        contributions = log_odds - np.where(
            is_first_in_permutation,
            reference_log_odds[batch_slice][sample_indices],
            np.roll(log_odds, 1),
        )
        flat_indices = (
            sample_indices * n_features + permutations[permutation_indices, permutation_steps]
        )
        attributions[batch_slice] = np.bincount(
            flat_indices, contributions, attributions[batch_slice].size
        ).reshape(-1, n_features)
    return attributions / len(permutations)


def _build_attribution_table(
    attributor: _AttributionMethod, features: pd.DataFrame, y_pred: Ints
) -> pd.DataFrame:
    """Return a table of the largest attributions from `attributor` for each row of `features`.

    `y_pred` contains the predicted class codes, which select the explained class of a multiclass
    model.
    """
    inspector, reported_count = attributor.inspector, min(_MAX_REPORTED_FEATURES, features.shape[1])
    class_indices = y_pred if inspector.model.card.positive is None else np.zeros_like(y_pred)
    batch_tables = []
    for batch_slice in gen_batches(len(features), inspector.batch_size):
        X = inspector.model.layout.to_matrix(features.iloc[batch_slice])
        attributions = attributor.compute_attributions(X, class_indices[batch_slice])
        top_indices = np.argsort(-np.abs(attributions), axis=1, kind="stable")[:, :reported_count]
        top_effects = np.take_along_axis(attributions, top_indices, axis=1)
        top_values = np.take_along_axis(X, top_indices, axis=1)
        values_by_column: dict[str, object] = {}
        for rank_index in range(reported_count):
            descriptions = _format_feature_values(
                inspector, top_indices[:, rank_index], top_values[:, rank_index]
            )
            values_by_column[f"reason_{rank_index + 1}"] = descriptions.where(
                np.abs(top_effects[:, rank_index]) > 1e-9
            )
            values_by_column[f"effect_{rank_index + 1}"] = top_effects[:, rank_index]
        values_by_column["effect_rest"] = (
            attributions.sum(axis=1) - top_effects.sum(axis=1)
        ).round(12) + 0.0
        values_by_column["typical_log_odds"] = inspector.reference_log_odds.reshape(-1)[
            class_indices[batch_slice]
        ]
        batch_tables.append(pd.DataFrame(values_by_column))
    return pd.concat(batch_tables, ignore_index=True)


def _format_feature_values(
    inspector: ModelInspector, column_indices: Ints, feature_values: Floats
) -> pd.Series:
    """Return a string such as "age = 71" for each pair of `column_indices` and `feature_values`.

    `inspector` provides the feature names and formats the values.
    """
    descriptions = np.empty(len(feature_values), dtype=object)
    for column_index in np.unique(column_indices).tolist():
        is_in_column, feature_name = (
            column_indices == column_index,
            inspector.features[column_index].name,
        )
        unique_values, inverse_indices = np.unique(
            feature_values[is_in_column], return_inverse=True
        )
        unique_descriptions = [
            f"{feature_name} = {inspector.format_value(column_index, value)}"
            for value in unique_values.tolist()
        ]
        descriptions[is_in_column] = np.array(unique_descriptions, dtype=object)[inverse_indices]
    return pd.Series(descriptions, dtype="str")


def explain_predictions(
    model: Classifier, features: pd.DataFrame, y_pred: Ints
) -> tuple[pd.DataFrame, Diagnostic]:
    """Return a table of the largest attributions for each row of `features`, and a diagnostic.

    `y_pred` contains the class codes that `model` predicted. The diagnostic names the attribution
    method.
    """
    attributor = _select_attribution_method(model)
    class_name = model.card.positive or "the predicted class"
    diagnostic = Diagnostic(
        "attribution-method",
        t"The effects are changes in the log-odds of {class_name}, from the typical case that "
        t"`mcdm-bc describe` shows. {attributor.method_description} "
        t"They describe the model, and are not causal.",
    )
    return _build_attribution_table(attributor, features, y_pred), diagnostic
