"""Specifications of criteria, metrics and requirements, and the parsers of their fields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.decision.catalogue import identify_criterion, normalize_name
from mcdm_bc.decision.flows import THRESHOLDS_BY_PREFERENCE
from mcdm_bc.decision.fuzzy import (
    DEFAULT_TERMS,
    FuzzyNumber,
    LinguisticScale,
    ParsedNumber,
    find_term,
    normalize_term,
    parse_finite_number,
    parse_fuzzy_number,
)
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError, make_unknown_name_error, prefix_errors
from mcdm_bc.io import match_columns
from mcdm_bc.metrics import METRICS, HeldOutSamples, Metric
from mcdm_bc.metrics.base import Direction, Scale
from mcdm_bc.metrics.registry import (
    FACTORY_PARAMETERS,
    FRACTION_PARAMETERS,
    METRIC_FACTORIES,
    SUBGROUP_AGGREGATIONS,
    make_custom_metric,
    make_subgroup_metric,
)

_METRIC_FIELDS = (
    "metric",
    "needs",
    "by",
    "across",
    *dict.fromkeys(key for keys in FACTORY_PARAMETERS.values() for key in keys),
)

CRITERION_FIELDS = (
    "weight",
    "direction",
    "preference",
    "q",
    "p",
    "s",
    "scale",
    "missing",
    "require",
    "labels",
    "target",
    *_METRIC_FIELDS,
)
WEIGHTING_DESCRIPTIONS = {
    "equal": "All criteria have equal weights.",
    "entropy": "Weights increase with the dispersion of a criterion's values.",
    "critic": "Weights increase with dispersion and decrease with correlation between criteria.",
}
_CHOICES_BY_KEY = {
    "direction": ("max", "min", "target"),
    "preference": tuple(THRESHOLDS_BY_PREFERENCE),
    "scale": ("linear", "log"),
    "missing": ("worst", "neutral"),
    "weighting": tuple(WEIGHTING_DESCRIPTIONS),
}
# By field, the pattern of each value's aliases after `normalize_name`. Preference functions are
# also numbered, as by Brans and Vincke (1985) and, with the prefix "t", in pyDecision.
_CHOICE_PATTERNS = {
    "direction": {
        "max": r"max(imum|imi[sz](e|ation))?|benefit|beneficial|gain|profit|positive|[+↑▲]"
        "|higher|(higher|more)(is)?better",
        "min": "min(imum|imi[sz](e|ation))?|costs?|nonbenefi(t|cial)|negative|[-−–↓▼]"
        "|lower|(lower|less)(is)?better",
    },
    "preference": {
        name: f"(t|type)?({number}|{numeral})|({aliases})(criterion|function)?"
        for number, (name, numeral, aliases) in enumerate(
            [
                ("usual", "i", "usual"),
                ("ushape", "ii", "ushaped?|quasi"),
                ("vshape", "iii", "vshaped?"),
                ("level", "iv", "level"),
                ("linear", "v", "linear|vshape2|(vshape|linear)(with)?indiff(erence)?"),
                ("gaussian", "vi", "gauss(ian)?"),
            ],
            1,
        )
    },
    "scale": {"log": "logarithmic"},
}

_OPERATOR_ALIASES = {"≥": ">=", "=>": ">=", "≤": "<=", "=<": "<=", "=": "==", "≠": "!="}
_CONDITION_PATTERN = re.compile(r"(.*?)(>=|=>|<=|=<|==|!=|[<>=≥≤≠])([^<>=≥≤≠]+)", re.DOTALL)


@dataclass(frozen=True)
class MetricSpec:
    """A metric that criteria define: a metric family with parameters, or a Python object."""

    family: str | None  # or a registered metric's name; None for a Python object
    parameters: Mapping[str, float] = field(default_factory=dict)
    custom_metric: Any = None  # the Python object as a Metric; never stored
    by: str | None = None  # the column that defines subgroups
    across: str = "gap"  # "gap" for the difference between subgroups, or "worst"

    def build_metric(self, name: str) -> Metric:
        """Return the metric that this spec defines, under `name`."""
        if self.family:
            metric = METRICS.get(self.family) or METRIC_FACTORIES[self.family](**self.parameters)
        elif (metric := self.custom_metric) is None:
            raise InputError(
                "unstored-metric-function",
                t"{name} is a Python function, which a run directory does not store. Pass "
                t"{Option('criteria')} with the same criteria again, or with others.",
            )
        if self.by:
            metric = make_subgroup_metric(
                metric, self.by, self.across, partial(_find_subgroup_column, self.by)
            )
        return replace(metric, name=name, label=name, spellings=())


def _find_subgroup_column(subgroup_name: str, samples: HeldOutSamples) -> str:
    if not samples.subgroup_levels:
        raise InputError(
            "no-subgroups",
            t"the run has no subgroups. Run it again with {Option('by', subgroup_name)}.",
        )
    if matched_columns := match_columns([subgroup_name], samples.subgroup_levels):
        return matched_columns[subgroup_name]
    raise make_unknown_name_error("column of subgroups", subgroup_name, samples.subgroup_levels)


def _parse_metric_spec(
    criterion_name: str, criterion_fields: Mapping[str, Any]
) -> MetricSpec | None:
    """Return the `MetricSpec` that `criterion_fields` define for `criterion_name`, or None."""
    metric_fields = {
        key: criterion_fields[key] for key in _METRIC_FIELDS if key in criterion_fields
    }
    if not metric_fields:
        return None
    subgroup_name, aggregation = metric_fields.pop("by", None), metric_fields.pop("across", None)
    if (subgroup_name is None) != (aggregation is None) or aggregation not in (
        None,
        *SUBGROUP_AGGREGATIONS,
    ):
        raise InputError(
            "invalid-subgroup-metric",
            t'for subgroups, set both by = "COLUMN" and across = "gap" or "worst".',
        )
    metric_spec = _parse_base_metric(criterion_name, metric_fields, criterion_fields)
    return (
        metric_spec
        if subgroup_name is None
        else replace(metric_spec, by=str(subgroup_name), across=aggregation)
    )


def _parse_base_metric(
    criterion_name: str, metric_fields: dict[str, Any], criterion_fields: Mapping[str, Any]
) -> MetricSpec:
    """Return the `MetricSpec` of `criterion_name`, before aggregation across subgroups.

    `metric_fields` is the subset of `criterion_fields` that defines the metric.
    """
    metric_definition = metric_fields.pop("metric", criterion_name)
    if criterion_info := identify_criterion(criterion_name):
        raise InputError(
            "reserved-metric-name",
            t"its name is an alias of {criterion_info.name}. To define a metric, choose "
            t"another name.",
        )
    if isinstance(metric_definition, Metric):
        return MetricSpec(None, custom_metric=metric_definition)
    if callable(metric_definition):
        if "direction" not in criterion_fields:
            raise InputError(
                "missing-direction", t'the direction is unknown. Set direction = "max" or "min".'
            )
        required_output = metric_fields.get("needs")
        if required_output not in (None, "classes", "scores", "risks"):
            raise make_unknown_name_error("needs", required_output, ["classes", "scores", "risks"])
        return MetricSpec(
            None, custom_metric=make_custom_metric(metric_definition, required_output)
        )
    families_by_key = {normalize_name(family): family for family in METRIC_FACTORIES}
    family = families_by_key.get(normalize_name(metric_definition)) or getattr(
        identify_criterion(str(metric_definition)), "name", ""
    )
    if family not in METRIC_FACTORIES and family not in METRICS:
        raise make_unknown_name_error("metric", metric_definition, [*METRIC_FACTORIES, *METRICS])
    if set(metric_fields) != set(expected_keys := FACTORY_PARAMETERS.get(family, ())):
        raise InputError(
            "invalid-metric-parameter",
            t"{family} takes {format_list(expected_keys) or 'no parameter'}.",
        )
    return MetricSpec(
        family, {key: _parse_metric_parameter(key, value) for key, value in metric_fields.items()}
    )


def _parse_metric_parameter(parameter_name: str, raw_value: object) -> float:
    number, max_value = (
        parse_finite_number(raw_value),
        1 if parameter_name in FRACTION_PARAMETERS else 1e9,
    )
    if number is None or not 0 < number.value <= max_value:
        raise InputError(
            "invalid-metric-parameter",
            t"{parameter_name} must be a number above 0 and at most {max_value:,.0f}, not "
            t"{raw_value!r}.",
        )
    return number.value


@dataclass(frozen=True)
class CriterionSpec:
    """The user's specification of one criterion.

    A field that is None defaults to a value that depends on the criterion's column.
    """

    name: str
    weight: FuzzyNumber | None = None
    direction: Direction | None = None
    preference: str = "gaussian"
    thresholds: Mapping[str, ParsedNumber] = field(default_factory=dict)  # by "q", "p" and "s"
    scale: Scale | None = None
    missing: str | None = None
    labels: LinguisticScale = field(default_factory=dict)  # the terms in the column's cells
    optional: bool = False  # if True, skipped with a warning when the matrix lacks it
    group: str | None = None  # if set, `weight` is relative to the group's other members
    target: float | None = None
    metric_spec: MetricSpec | None = None  # set if the criterion defines a metric
    # The following fields match the spec to a matrix and its settings, and are not stored.
    code: str | None = field(default=None, compare=False)  # a second name, such as "C1"
    has_explicit_preference: bool = field(default=False, compare=False)


def normalize_criterion_name(name: str) -> str:
    """Return a key that all aliases of the criterion `name` share.

    Qualified names, such as `f1_macro` and `f1_micro`, keep distinct keys.
    """
    criterion_info = identify_criterion(name)
    is_exact_alias = criterion_info and normalize_name(name) in map(
        normalize_name, (criterion_info.name, *criterion_info.spellings)
    )
    return criterion_info.name if criterion_info and is_exact_alias else normalize_name(name)


def parse_spec(
    criterion_name: str, criterion_fields: Mapping[str, Any], terms: LinguisticScale
) -> CriterionSpec:
    preference = parse_choice("preference", criterion_fields.get("preference")) or "gaussian"
    return CriterionSpec(
        name=criterion_name,
        weight=parse_weight(criterion_fields["weight"], terms)
        if "weight" in criterion_fields
        else None,
        direction=parse_choice(
            "direction",
            criterion_fields.get("direction", "target" if "target" in criterion_fields else None),
        ),
        preference=preference,
        thresholds=_parse_thresholds(preference, criterion_fields),
        scale=parse_choice("scale", criterion_fields.get("scale")),
        missing=parse_choice("missing", criterion_fields.get("missing")),
        labels=_parse_labels(criterion_fields["labels"]) if "labels" in criterion_fields else {},
        target=_parse_target(criterion_fields),
        metric_spec=_parse_metric_spec(criterion_name, criterion_fields),
        has_explicit_preference=not criterion_fields.keys().isdisjoint(("preference", "s")),
    )


def _parse_target(criterion_fields: Mapping[str, Any]) -> float | None:
    if "target" not in criterion_fields:
        return None
    if (number := parse_finite_number(criterion_fields["target"])) is None:
        raise InputError(
            "invalid-criterion-target",
            t"target must be a number, the optimal value, not {criterion_fields['target']!r}.",
        )
    if parse_choice("direction", criterion_fields.get("direction")) not in (None, "target"):
        raise InputError(
            "invalid-criterion-target",
            t'target requires direction = "target". Remove target or direction.',
        )
    return number.value


def normalize_keys(table: Mapping[Any, Any], valid_keys: tuple[str, ...]) -> dict[str, Any]:
    """Return `table` with its keys normalized to `valid_keys`, and without None values."""
    normalized_table = {}
    for raw_key, value in table.items():
        if (valid_key := _index_keys(valid_keys).get(normalize_name(raw_key))) is None:
            raise make_unknown_name_error("key", raw_key, valid_keys)
        if valid_key in normalized_table:
            raise InputError("duplicate-key", t"{valid_key} is given twice. Remove one.")
        if value is not None:
            normalized_table[valid_key] = value
    return normalized_table


@cache
def _index_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """Return a dict from `normalize_name(key)` to `key`, for each of `keys`."""
    return {normalize_name(key): key for key in keys}


def parse_choice(field_name: str, raw_value: object) -> Any:
    """Return the allowed value of `field_name` that `raw_value` denotes.

    Return None if `raw_value` is None, and raise InputError if it denotes no allowed value.
    """
    if raw_value is None:
        return None
    if (choice := find_choice(field_name, raw_value)) is None:
        raise make_unknown_name_error(field_name, raw_value, _CHOICES_BY_KEY[field_name])
    return choice


def find_choice(field_name: str, raw_value: object) -> str | None:
    """Return the allowed value of `field_name` that `raw_value` denotes, or None."""
    normalized_value = normalize_name(raw_value)
    if normalized_value in _CHOICES_BY_KEY.get(field_name, ()):
        return normalized_value
    if number := parse_finite_number(raw_value):
        if field_name == "direction":
            return {1.0: "max", -1.0: "min"}.get(number.value)
        normalized_value = f"{number.value:g}"
    patterns_by_choice = _CHOICE_PATTERNS.get(field_name, {})
    return next(
        (
            choice
            for choice, pattern in patterns_by_choice.items()
            if re.fullmatch(pattern, normalized_value)
        ),
        None,
    )


def parse_weight(raw_value: object, terms: LinguisticScale) -> FuzzyNumber:
    weight = parse_fuzzy_number(raw_value) or (
        find_term(raw_value, terms) if isinstance(raw_value, str) else None
    )
    if weight is None:
        raise make_unknown_name_error(
            "weight", raw_value, [*terms, "a number", "[low, mode, high]"]
        )
    if weight.low < 0:
        raise InputError(
            "negative-weight",
            t"the weight {raw_value!r} is negative. If lower values are better, use "
            t'direction = "min".',
        )
    return weight


def validate_weights(specs: list[CriterionSpec], weighting: str | None) -> None:
    """Raise `InputError` if only some of `specs` have weights.

    If `weighting` is set, raise `InputError` if any of `specs` has a weight.
    """
    weighted_names = [spec.name for spec in specs if spec.weight]
    unweighted_names = [spec.name for spec in specs if not spec.weight]
    if weighted_names and weighting:
        raise InputError(
            "conflicting-weights",
            t"criterion {weighted_names[0]!r} has a weight. Remove it, or remove weighting.",
        )
    if weighted_names and unweighted_names:
        raise InputError(
            "missing-weight",
            t'criterion {unweighted_names[0]!r} has no weight. Add one, such as weight = "M".',
        )


def _parse_thresholds(preference: str, fields: Mapping[str, Any]) -> dict[str, ParsedNumber]:
    thresholds: dict[str, ParsedNumber] = {}
    for key in (key for key in ("q", "p", "s") if key in fields):
        if key not in THRESHOLDS_BY_PREFERENCE[preference]:
            accepting_functions = " or ".join(
                shape
                for shape, threshold_keys in THRESHOLDS_BY_PREFERENCE.items()
                if key in threshold_keys
            )
            accepted_keys = " and ".join(THRESHOLDS_BY_PREFERENCE[preference]) or "no threshold"
            raise InputError(
                "unused-threshold",
                t"the {preference} preference function takes {accepted_keys}, not {key}. "
                t"Remove {key}, or set preference to {accepting_functions}.",
            )
        threshold = parse_finite_number(fields[key])
        if threshold is None or threshold.value < 0 or (key == "s" and threshold.value == 0):
            lower_bound = "above 0" if key == "s" else "of 0 or more"
            raise InputError(
                "invalid-threshold",
                t"{key} must be a number {lower_bound}, such as 0.02 or 2%, not {fields[key]!r}.",
            )
        thresholds[key] = threshold
    if len(thresholds) == 2 and thresholds["q"].value > thresholds["p"].value:
        raise InputError(
            "invalid-threshold",
            t"the indifference threshold q = {fields['q']} is above the preference threshold p = "
            t"{fields['p']}. Swap them.",
        )
    return thresholds


def _parse_labels(raw_value: object) -> LinguisticScale:
    """Parse `raw_value`, a {term: value} mapping or a list of terms in ascending order.

    The terms of a list are assigned consecutive integers from 1.
    """
    if isinstance(raw_value, str):
        raw_value = [
            term.strip() for term in raw_value.replace("<", ",").replace(";", ",").split(",")
        ]
    if isinstance(raw_value, list | tuple):
        return _parse_terms([(term, level) for level, term in enumerate(raw_value, 1)], "labels")
    if not isinstance(raw_value, Mapping):
        raise InputError(
            "invalid-terms",
            t'labels must be terms in ascending order, such as ["poor", "fair", "good"].',
        )
    return _parse_terms(list(raw_value.items()), "labels")


def parse_linguistic_scale(raw_value: object) -> LinguisticScale:
    """Parse `raw_value`, the `[scale]` section of a criteria file.

    The result extends `DEFAULT_TERMS`, unless a value in `raw_value` exceeds 1.
    """
    if not isinstance(raw_value, Mapping):
        raise InputError(
            "invalid-terms", t"[scale] must be a table of terms, such as essential = [0.8, 1, 1]."
        )
    custom_terms = _parse_terms(list(raw_value.items()), "[scale]")
    if any(fuzzy_number.high > 1 for fuzzy_number in custom_terms.values()):
        return custom_terms  # on a scale of 1 to 9, the default "VH" would be the lowest weight
    return {
        term: default_number
        for term, default_number in DEFAULT_TERMS.items()
        if not find_term(term, custom_terms)
    } | dict(custom_terms)


def _parse_terms(term_definitions: list[tuple[Any, Any]], location: str) -> LinguisticScale:
    terms_by_key: dict[str, tuple[str, FuzzyNumber]] = {}
    for term, value in term_definitions:
        with prefix_errors(f"{location}, {term!r}"):
            fuzzy_number = parse_fuzzy_number(value)
            if fuzzy_number is None:
                raise InputError(
                    "invalid-fuzzy-number", t"{value!r} is neither a number nor [low, mode, high]."
                )
            if normalize_term(term) in terms_by_key:
                raise InputError("duplicate-term", t"the term is defined twice. Remove one.")
        terms_by_key[normalize_term(term)] = str(term), fuzzy_number
    return dict(terms_by_key.values())


@dataclass(frozen=True)
class Requirement:
    """A hard constraint on a criterion. Alternatives that violate it are not ranked."""

    name: str
    operator: str
    bound: str  # unparsed, because its meaning depends on the column

    @classmethod
    def parse(cls, text: object, name: str = "") -> Requirement:
        """Parse `text`, a condition such as "recall>=0.95".

        If `name` is passed, `text` omits the criterion name, as in ">= 0.95".
        """
        match = (
            _CONDITION_PATTERN.fullmatch(text)
            if isinstance(text, str) and len(text) < 500
            else None
        )
        if not match or not match[3].strip() or bool(match[1].strip()) == bool(name):
            example = (
                '">= 0.95"' if name else '"recall>=0.95", in quotes so that the shell keeps it'
            )
            raise InputError(
                "invalid-requirement",
                t"cannot parse the requirement {text!r}. Write it like {example}.",
            )
        return cls(
            name or match[1].strip(), _OPERATOR_ALIASES.get(match[2], match[2]), match[3].strip()
        )

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {self.bound}"

    def is_satisfied_by(self, values: Floats, bound: float) -> Mask:
        """Compare `values` with `bound` by `operator`. Equality allows for rounding error."""
        is_equal = np.abs(values - bound) <= 1e-15 * abs(bound)
        is_above, is_below = (values > bound) & ~is_equal, (values < bound) & ~is_equal
        masks_by_operator = {
            ">": is_above,
            "<": is_below,
            "==": is_equal,
            "!=": is_above | is_below,
        }
        masks_by_operator |= {">=": is_above | is_equal, "<=": is_below | is_equal}
        return np.asarray(masks_by_operator[self.operator])
