"""The description of a saved model: its equation, additive curves or partial dependence."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.inspection import attribution, equation
from mcdm_bc.inspection.equation import Equation, find_equation, round_equation
from mcdm_bc.inspection.inspector import ModelInspector
from mcdm_bc.json_values import to_json_value
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.presentation import summaries
from mcdm_bc.presentation.summaries import describe_decision_threshold, describe_recalibration

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_FORMULA_LENGTH = 8_192  # characters, in Excel


class Description:
    """A saved model's equation, additive curves or partial dependence.

    `kind` is "equation", "curves" or "drivers", and `table` contains the values. `formula()`
    returns an equation as a spreadsheet formula.
    """

    def __init__(self, model: Classifier) -> None:
        self.card = model.card
        self._inspector = inspector = ModelInspector(model)
        self._equation = _round_printable_equation(find_equation(inspector), inspector)
        if not self._equation:
            inspector.validate_feature_count()

    @property
    def kind(self) -> Literal["equation", "curves", "drivers"]:
        return (
            "equation" if self._equation else "curves" if self._inspector.is_additive else "drivers"
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        if self._equation:
            return equation.build_terms_table(self._equation, self._inspector)
        if self.kind == "drivers":
            return attribution.build_dependence_table(self._curves)
        points_table = attribution.build_effect_curve_table(self._curves, "log_odds")
        return points_table.assign(odds_ratio=np.exp(points_table["log_odds"].astype(float)))

    def formula(self) -> str:
        """Return the spreadsheet formula for row 2, with columns in training table order."""
        if not self._equation:
            raise InputError(
                "no-equation",
                t"{self.card.candidate} has no linear equation for a spreadsheet formula. Fit a "
                t"linear candidate, such as lr, or use `mcdm-bc predict`.",
            )
        formula = equation.format_formula(self._equation, self._inspector.model.schema)
        if len(formula) > _MAX_FORMULA_LENGTH:
            raise InputError(
                "formula-too-long",
                t"the formula has {len(formula):,} characters, and a cell's limit is "
                t"{_MAX_FORMULA_LENGTH:,}. Take the coefficients from the model's table, which "
                t"`mcdm-bc describe MODEL --format csv` prints.",
            )
        return formula

    def chart(self) -> Figure:
        """Plot the curves of the features with the largest effects."""
        from mcdm_bc.presentation.plots.features import plot_effects

        is_additive = self._inspector.is_additive
        return plot_effects(self._curves, self.card.candidate, self.card.positive, is_additive)

    @property
    def typical(self) -> dict[str, str]:
        """The reference sample of the curves and attributions: each feature's median or mode."""
        inspector = self._inspector
        indexed_values = enumerate(zip(inspector.features, inspector.reference_sample, strict=True))
        return {
            feature.name: inspector.format_value(column_index, value)
            for column_index, (feature, value) in indexed_values
        }

    @property
    def members(self) -> dict[str, float]:
        """Each blend member's weight on the log-odds. Empty if the model is not a blend."""
        return self._inspector.model.blend_weights

    @property
    def header_lines(self) -> list[str]:
        card = self.card
        lines = [f"{card.candidate}, trained on {card.cases:,} cases of {card.data}."]
        if sorted_member_weights := sorted(
            self.members.items(), key=lambda name_and_weight: -name_and_weight[1]
        ):
            weights_text = format_list(
                (f"{weight:g} × {member_name}" for member_name, weight in sorted_member_weights),
                len(sorted_member_weights),
            )
            lines.append(f"It sums its members' log-odds: {weights_text}.")
        return [*lines, *map(describe_recalibration, card.recalibrations), self._table_explanation]

    @property
    def footer_lines(self) -> list[str]:
        return list(self._iter_footer_lines())

    def to_json(self) -> dict[str, Any]:
        card, inspector = self.card, self._inspector
        values_by_key: dict[str, Any] = {
            "candidate": card.candidate,
            "kind": self.kind,
            "positive": card.positive,
            "cutoff": card.cutoff,
            "flip_risk": card.flip_risk,
            "recalibrations": card.recalibrations,
            "members": self.members,
            "typical": self.typical,
            "typical_risk": self._reference_probability,
            "unused": self._unused_features,
            self.kind: self.table,
        }
        if self._equation:
            values_by_key["formula"] = equation.format_formula(
                self._equation, inspector.model.schema
            )
        elif self.kind == "drivers":
            values_by_key["mean_risks"] = attribution.build_effect_curve_table(self._curves, "risk")
        json_fields: dict[str, Any] = to_json_value(values_by_key)
        return json_fields

    def __str__(self) -> str:
        table_text = summaries.format_description_table(self.kind, self.table).to_string(
            index=False
        )
        return "\n".join([*self.header_lines, "", table_text, "", *self.footer_lines])

    __repr__ = __str__

    @cached_property
    def _curves(self) -> list[summaries.EffectCurve]:
        inspector = self._inspector
        return (
            attribution.compute_additive_curves(inspector)
            if inspector.is_additive
            else attribution.compute_partial_dependence(inspector)
        )

    @property
    def _reference_probability(self) -> float | None:
        return (
            None if self.card.positive is None else float(expit(self._inspector.reference_log_odds))
        )

    @property
    def _unused_features(self) -> list[str]:
        used_features = set(self.table["feature"])
        return [
            feature.name
            for feature in self._inspector.features
            if feature.name not in used_features
        ]

    @property
    def _table_explanation(self) -> str:
        positive_class = self.card.positive
        if self.kind == "equation":
            return summaries.describe_equation_table(positive_class)
        if self.kind == "curves":
            return summaries.describe_curves_table(
                positive_class, float(self._inspector.reference_log_odds)
            )
        return summaries.describe_partial_dependence_table(
            positive_class, attribution.get_synthetic_sample_count(self._inspector)
        )

    def _iter_footer_lines(self) -> Iterator[str]:
        card = self.card
        if self._unused_features:
            heading = "Without effect" if self.kind == "equation" else "No effect found"
            yield f"{heading}: {format_list(self._unused_features, 30)}."
        reference_text = format_list(
            (
                f"{feature_name} {formatted_value}"
                for feature_name, formatted_value in self.typical.items()
            ),
            30,
        )
        risk_text = (
            ""
            if self._reference_probability is None
            else f", with a risk of {self._reference_probability:.3g},"
        )
        yield f"The typical case{risk_text} has {reference_text}."
        if hashed_feature_names := [
            feature.name for feature in self._inspector.features if feature.dtype == "digests"
        ]:
            hashed_names_text = format_list(hashed_feature_names)
            yield (
                f"The levels of {hashed_names_text} are stored only as digests, which start with #."
            )
        if not card.population:
            yield (
                "A model of format 1 does not store its features' distributions. The "
                "typical case, and any values shown, are estimated from their ranges."
            )
        if card.cutoff:
            yield f"Cut-off: {ThresholdRule.parse(card.cutoff).describe()}."
        yield describe_decision_threshold(card.positive, card.flip_risk)
        yield summaries.CAVEATS_BY_KIND[self.kind]


def _round_printable_equation(
    equation: Equation | None, inspector: ModelInspector
) -> Equation | None:
    """Return `equation` with rounded coefficients, or None if `equation` is None or unprintable.

    An equation is unprintable if it uses one of `inspector.features` whose levels are stored as
    hashes.
    """
    if equation is None:
        return None
    feature_term_pairs = zip(inspector.features, equation.terms, strict=True)
    if any(feature.dtype == "digests" and term.is_used for feature, term in feature_term_pairs):
        return None
    return round_equation(equation, inspector)
