"""A resolved criterion: its spec, completed with defaults from the catalogue and the column."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.catalogue import identify_criterion, is_negated
from mcdm_bc.decision.columns import CriterionColumn
from mcdm_bc.decision.criteria_spec import CriterionSpec, MetricSpec
from mcdm_bc.decision.flows import MACHINE_EPSILON, THRESHOLDS_BY_PREFERENCE, PreferenceFunction
from mcdm_bc.decision.fuzzy import FuzzyNumber, LinguisticScale
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.metrics import CriterionInfo
from mcdm_bc.metrics.base import Direction, Scale

# Default thresholds as multiples of s. Each function is 0.5 near the Gaussian's midpoint.
_THRESHOLD_MULTIPLIERS: Mapping[str, Mapping[str, float]] = {
    "ushape": {"q": 1},
    "vshape": {"p": 2},
    "level": {"q": 0.5, "p": 2},
    "linear": {"q": 0.5, "p": 2},
    "gaussian": {"s": 1},
}
_MAD_TO_SD = 1.4826
_MIN_POSITIVE = 1e-305


@dataclass(frozen=True)
class Criterion:
    """A criterion with all defaults resolved.

    The indifference threshold `q`, the preference threshold `p` and the Gaussian threshold `s` are
    in the criterion's unit, or ratios on a log scale. Unused thresholds are None.
    """

    name: str
    weight: FuzzyNumber  # not normalized
    direction: Direction
    preference: str
    q: float | None = None
    p: float | None = None
    s: float | None = None
    scale: Scale = "linear"
    missing: str | None = None
    labels: LinguisticScale = field(default_factory=dict)
    zero_substitute: float = 1.0  # replaces 0 on a log scale
    is_s_estimated: bool = False
    target: float | None = None  # the optimal value, if `direction` is "target"
    metric_spec: MetricSpec | None = None
    group: str | None = None

    @property
    def thresholds(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in THRESHOLDS_BY_PREFERENCE[self.preference]}

    @cached_property
    def preference_function(self) -> PreferenceFunction:
        """The preference function, whose inputs are the results of `orient_values`."""
        to_difference = math.log if self.scale == "log" else float
        difference_thresholds = {
            key: to_difference(threshold) for key, threshold in self.thresholds.items()
        }
        return PreferenceFunction(self.preference, **difference_thresholds)

    def orient_values(self, values: ArrayLike) -> Floats:
        """Transform `values` to the comparison scale, on which higher is better.

        The last axis indexes the alternatives. A missing value becomes the worst value on that
        axis, or stays NaN if `missing` is "neutral".
        """
        oriented_values = np.asarray(values, dtype=float)
        if self.scale == "log":
            oriented_values = np.log(
                np.where(oriented_values <= 0, self.zero_substitute, oriented_values)
            )
        if self.target is not None:
            oriented_values = -abs(
                oriented_values - (math.log(self.target) if self.scale == "log" else self.target)
            )
        if self.direction == "min":
            oriented_values = -oriented_values
        is_missing = np.isnan(oriented_values)
        if self.missing == "neutral" or not is_missing.any():
            return oriented_values
        worst_values = np.nan_to_num(np.fmin.reduce(oriented_values, axis=-1, keepdims=True))
        return np.where(is_missing, worst_values, oriented_values)

    def orient_trapezoids(self, trapezoids: Floats) -> Floats:
        """Apply `orient_values` to the support and the core of each of `trapezoids`.

        The result has shape (4, alternatives), with the worst bound of the support first.
        """
        vertices = trapezoids.T
        if self.scale == "log":  # a support that starts at 0 includes arbitrarily small values
            vertices = np.where(vertices[3] > 0, vertices.clip(_MIN_POSITIVE), vertices)
        lower_bounds, upper_bounds = vertices[:2], vertices[:1:-1]
        worst_bounds, best_bounds = np.sort(
            self.orient_values([lower_bounds, upper_bounds]), axis=0
        )
        if self.target is not None:
            best_bounds = self.orient_values(np.clip(self.target, lower_bounds, upper_bounds))
        return np.concatenate([worst_bounds, best_bounds[::-1]])

    def reestimate_parameters(self, values: Floats) -> Criterion:
        """Return a copy whose data-dependent parameters are estimated from `values`."""
        zero_substitute = _choose_zero_substitute(values) if self.scale == "log" else 1.0
        s = (
            _estimate_dispersion(values, self.scale, zero_substitute)
            if self.is_s_estimated
            else self.s
        )
        return replace(self, s=s, zero_substitute=zero_substitute)


def compute_default_thresholds(preference: str, s: float, scale: Scale) -> dict[str, float]:
    """Return the thresholds of `preference` that correspond to a Gaussian's `s` on `scale`."""
    return {
        key: s**multiplier if scale == "log" else s * multiplier
        for key, multiplier in _THRESHOLD_MULTIPLIERS.get(preference, {}).items()
    }


def resolve_criterion(
    spec: CriterionSpec, criterion_name: str, header: str, column: CriterionColumn
) -> Criterion:
    """Return a `Criterion` named `criterion_name`, with defaults for the unset fields of `spec`.

    The defaults come from the catalogue, or are estimated from `column`. `header` is the column's
    header, which may determine the direction.
    """
    criterion_info, values = column.criterion_info, column.values
    scale = spec.scale or (criterion_info.scale if criterion_info else "linear")
    zero_substitute = 1.0
    if scale == "log":
        if (values < 0).any():
            raise InputError(
                "negative-on-log-scale",
                t'{np.nanmin(values):g} has no logarithm. Set scale = "linear".',
            )
        zero_substitute = _choose_zero_substitute(values)
    thresholds = _validate_thresholds(spec, scale, column)
    is_s_estimated = False
    if not thresholds and spec.preference != "usual":
        if criterion_info and criterion_info.s and scale == criterion_info.scale:
            thresholds = compute_default_thresholds(spec.preference, criterion_info.s, scale)
        elif spec.preference == "gaussian":
            thresholds = {"s": _estimate_dispersion(values, scale, zero_substitute)}
            is_s_estimated = True
    if missing_keys := [
        key for key in THRESHOLDS_BY_PREFERENCE[spec.preference] if key not in thresholds
    ]:
        raise InputError(
            "missing-threshold",
            t"the {spec.preference} preference function needs {' and '.join(missing_keys)}. "
            t"Add it.",
        )
    direction, target = resolve_direction(spec, header, criterion_info), None
    if direction == "target":
        target = criterion_info.target if criterion_info and spec.target is None else spec.target
        if target is None or (scale == "log" and target <= 0):
            raise InputError(
                "invalid-criterion-target",
                t"set the optimal value, such as target = 1. On a log scale, it must be above 0.",
            )
    return Criterion(
        criterion_name,
        spec.weight or FuzzyNumber.from_crisp(1),
        direction,
        spec.preference,
        scale=scale,
        missing=spec.missing,
        labels=spec.labels,
        zero_substitute=zero_substitute,
        is_s_estimated=is_s_estimated,
        target=target,
        metric_spec=spec.metric_spec,
        group=spec.group,
        **thresholds,
    )


def resolve_direction(
    spec: CriterionSpec, header: str, criterion_info: CriterionInfo | None = None
) -> Direction:
    """Return the direction that `spec` sets, or else that of `criterion_info`.

    `criterion_info` defaults to the catalogue entry for the column header `header`.
    """
    if spec.direction is None:
        if criterion_info := criterion_info or identify_criterion(header):
            return criterion_info.direction
        raise InputError(
            "missing-direction",
            t'the direction is unknown. Set direction = "max" or "min", or pass '
            t"{Option('weights', {spec.name: 'H:max'})}.",
        )
    # `parse_column` restores the sign of a negated column.
    return invert_direction(spec.direction) if is_negated(spec.name) else spec.direction


def invert_direction(direction: Direction) -> Direction:
    return {"min": "max", "max": "min"}.get(direction, direction)  # type: ignore[return-value]


def _validate_thresholds(
    spec: CriterionSpec, scale: Scale, column: CriterionColumn
) -> dict[str, float]:
    """Return the explicit thresholds of `spec`, validated against `scale` and `column`."""
    for key, (value, is_percent) in spec.thresholds.items():
        if scale == "log" and (is_percent or value < 1 or (key == "s" and value == 1)):
            raise InputError(
                "invalid-threshold",
                t"{key} = {value:g} is invalid on a log scale, where thresholds are ratios: {key} "
                t'= 2 is a doubling. For a difference, set scale = "linear".',
            )
        if is_percent and not column.accepts_percent:
            raise InputError(
                "invalid-percentage",
                t"{key} is a percentage, but the values are not fractions. Write it in their unit.",
            )
        if 0 < value < _MIN_POSITIVE:
            raise InputError(
                "invalid-threshold", t'{key} = {value:g} is too small. Use preference = "usual".'
            )
    return {key: threshold.value for key, threshold in spec.thresholds.items()}


def _choose_zero_substitute(values: Floats) -> float:
    """Return half the smallest positive element of `values`, or 1 if there is none."""
    positive_values = values[values > 0]
    return max(float(positive_values.min()) / 2, _MIN_POSITIVE) if len(positive_values) else 1.0


def _estimate_dispersion(values: Floats, scale: Scale, zero_substitute: float) -> float:
    """Return the median absolute deviation of `values`, scaled to a standard deviation.

    If `scale` is "log", the result is a ratio, and `zero_substitute` is the lower bound to which
    `values` are clipped.
    """
    observed_values = values[~np.isnan(values)]
    if scale == "log":
        log_values = np.log(observed_values.clip(zero_substitute))
        log_dispersion = _estimate_dispersion(log_values, "linear", 0)
        return math.exp(min(max(log_dispersion, 1e-12), 300))
    if not len(observed_values):
        return 1.0
    median = np.median(observed_values)
    deviations = np.abs(observed_values - median)
    tolerance = max(4 * MACHINE_EPSILON * abs(median), _MIN_POSITIVE)
    median_deviation = np.median(deviations)
    if median_deviation <= tolerance:  # most values are equal, so use the others' deviations
        nonzero_deviations = deviations[deviations > tolerance]
        return (
            float(np.quantile(nonzero_deviations, 0.5, method="lower"))
            if len(nonzero_deviations)
            else 1.0
        )
    return float(_MAD_TO_SD * median_deviation)
