"""A decision maker's criteria, weights and requirements, independent of any decision matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mcdm_bc.arrays import round_significant
from mcdm_bc.decision.catalogue import identify_criterion, normalize_name
from mcdm_bc.decision.criteria_spec import (
    CRITERION_FIELDS,
    CriterionSpec,
    Requirement,
    normalize_criterion_name,
    normalize_keys,
    parse_choice,
    parse_linguistic_scale,
    parse_spec,
    parse_weight,
    validate_weights,
)
from mcdm_bc.decision.fuzzy import DEFAULT_TERMS, FuzzyNumber, LinguisticScale
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError, prefix_errors
from mcdm_bc.metrics.base import Metric
from mcdm_bc.metrics.thresholds import ThresholdRule

_DOCUMENT_KEYS = (
    "description",
    "criteria",
    "scale",
    "weighting",
    "groups",
    "cutoff",
    "without_cutoff",
)


def distribute_group_weights(
    specs: Mapping[str, CriterionSpec], groups: Mapping[str, FuzzyNumber]
) -> dict[str, CriterionSpec]:
    """Return `specs` with each weight in `groups` divided among the group's members in `specs`."""
    distributed_specs = dict(specs)
    for group_name, group_weight in groups.items():
        member_specs = {
            criterion_name: spec
            for criterion_name, spec in specs.items()
            if spec.group == group_name
        }
        relative_weights = {
            criterion_name: spec.weight.centroid if spec.weight else 1
            for criterion_name, spec in member_specs.items()
        }
        for criterion_name, spec in member_specs.items():
            weight_fraction = relative_weights[criterion_name] / (
                sum(relative_weights.values()) or 1
            )
            distributed_specs[criterion_name] = replace(
                spec, weight=group_weight.scale(weight_fraction)
            )
    return distributed_specs


def aggregate_group_weights(
    specs: list[CriterionSpec],
) -> tuple[tuple[CriterionSpec, ...], dict[str, FuzzyNumber]]:
    """Return `specs` with within-group weights, and the total weight of each group.

    Each member's weight becomes a fraction of its group's weight. This is the inverse of
    `distribute_group_weights`.
    """
    weights_by_name = {spec.name: spec.weight or FuzzyNumber.from_crisp(1) for spec in specs}
    group_weights = {
        group: FuzzyNumber.sum(weights_by_name[spec.name] for spec in specs if spec.group == group)
        for group in dict.fromkeys(spec.group for spec in specs if spec.group)
    }

    def to_relative_weight(spec: CriterionSpec) -> CriterionSpec:
        if not spec.group:
            return spec
        group_weight = group_weights[spec.group].centroid
        weight_fraction = weights_by_name[spec.name].centroid / group_weight if group_weight else 1
        return replace(spec, weight=FuzzyNumber.from_crisp(round_significant(weight_fraction, 12)))

    return tuple(map(to_relative_weight, specs)), group_weights


def _parse_groups(
    specs: tuple[CriterionSpec, ...], group_tables: object, terms: LinguisticScale
) -> tuple[tuple[CriterionSpec, ...], dict[str, FuzzyNumber]]:
    """Parse `group_tables`, the `[groups]` section, into updated `specs` and weights by group.

    The `group` field is set for each member in `specs`. A default spec is added for each member
    that is not in `specs`. `terms` is the linguistic scale of the weights.
    """
    example_text = 'Write it like [groups.usability] with weight = "M" and members = ["a", "b"].'
    if not isinstance(group_tables, Mapping):
        raise InputError("invalid-group", t"groups must be tables. {example_text}")
    all_specs, group_weights = list(specs), {}
    for group_name, group_table in group_tables.items():
        with prefix_errors(f"group {group_name!r}"):
            group_fields = (
                normalize_keys(group_table, ("weight", "members"))
                if isinstance(group_table, Mapping)
                else {}
            )
            member_names = group_fields.get("members")
            member_names = (
                member_names.split(",") if isinstance(member_names, str) else member_names
            )
            if (
                "weight" not in group_fields
                or not member_names
                or not isinstance(member_names, list | tuple)
            ):
                raise InputError(
                    "invalid-group", t"a group needs a weight and members. {example_text}"
                )
            group_weights[str(group_name)] = parse_weight(group_fields["weight"], terms)
            for member_name in (str(raw_member).strip() for raw_member in member_names):
                spec_keys = [normalize_criterion_name(spec.name) for spec in all_specs]
                member_key = normalize_criterion_name(member_name)
                if member_key not in spec_keys:
                    all_specs.append(CriterionSpec(member_name, group=str(group_name)))
                elif (spec := all_specs[spec_index := spec_keys.index(member_key)]).group:
                    raise InputError(
                        "duplicate-group-member",
                        t"{member_name!r} is already in the group {spec.group!r}. Keep it in one "
                        t"group.",
                    )
                else:
                    all_specs[spec_index] = replace(spec, group=str(group_name))
            validate_weights([spec for spec in all_specs if spec.group == str(group_name)], None)
    if conflicting_names := [
        spec.name for spec in all_specs if not spec.group and spec.name in group_weights
    ]:
        raise InputError(
            "group-name-conflict",
            t"{conflicting_names[0]!r} names both a group and another criterion. Rename one.",
        )
    return tuple(all_specs), group_weights


@dataclass(frozen=True)
class Criteria:
    """The criteria to rank by, with their weights, preference functions and requirements.

    If `specs` is empty, the known criteria of the decision matrix are used.
    """

    name: str
    description: str = ""
    specs: tuple[CriterionSpec, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    terms: LinguisticScale = field(default_factory=lambda: DEFAULT_TERMS)
    weighting: str | None = None  # a key of WEIGHTINGS, if the specs have no weights
    overrides: tuple[CriterionSpec, ...] = ()  # weights and directions that take precedence
    groups: Mapping[str, FuzzyNumber] = field(default_factory=dict)  # total weights
    members: tuple[Criteria, ...] = ()  # each panel member's criteria, if merged from a table
    cutoff: str | None = None  # the threshold rule that converts a run's scores to classes
    fallback_specs: tuple[CriterionSpec, ...] = ()  # replace `specs` if `cutoff` is not applied
    # The following fields apply to a matrix that contains settings, and are not stored.
    has_default_weights: bool = field(default=False, compare=False)  # no weights or weighting set
    provenance: str = ""  # which file or sheet supplies each type of setting

    @classmethod
    def from_document(cls, document: Mapping[str, Any], name: str) -> Criteria:
        """Parse `document`, the contents of a criteria file. `name` prefixes error messages."""
        with prefix_errors(name):
            sections = normalize_keys(document, _DOCUMENT_KEYS)
            terms = parse_linguistic_scale(sections.get("scale", {}))
            criterion_tables = sections.get("criteria", {})
            if not isinstance(criterion_tables, Mapping) or not (
                criterion_tables or sections.get("groups") or sections.get("scale")
            ):
                raise InputError(
                    "no-criteria",
                    t"no criteria are defined. Add one, such as [criteria.recall] with weight = "
                    t'"VH".',
                )
            specs, requirements = _parse_criterion_tables(criterion_tables, terms)
            specs, group_weights = _parse_groups(specs, sections.get("groups", {}), terms)
            weighting = parse_choice("weighting", sections.get("weighting"))
            ungrouped_specs = [spec for spec in specs if not spec.group]
            validate_weights(
                [
                    *ungrouped_specs,
                    *(CriterionSpec(*group_item) for group_item in group_weights.items()),
                ],
                weighting,
            )
            cutoff = ThresholdRule.parse(sections["cutoff"]).text if "cutoff" in sections else None
            fallback_specs = _parse_fallback_specs(
                sections.get("without_cutoff", {}), cutoff, terms
            )
        has_default_weights = not (weighting or group_weights or any(spec.weight for spec in specs))
        return cls(
            name,
            str(sections.get("description", "")),
            specs,
            requirements,
            terms,
            "equal" if has_default_weights else weighting,
            groups=group_weights,
            cutoff=cutoff,
            fallback_specs=fallback_specs,
            has_default_weights=has_default_weights,
        )

    def map_specs(self, transform: Callable[[CriterionSpec], CriterionSpec]) -> Criteria:
        """Return a copy with `transform` applied to each of `specs` and `fallback_specs`."""
        specs = tuple(map(transform, self.specs))
        fallback_specs = tuple(map(transform, self.fallback_specs))
        return replace(self, specs=specs, fallback_specs=fallback_specs)

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that the specs, overrides and requirements name or define."""
        specs = (*self.specs, *self.fallback_specs, *self.overrides)
        criterion_names = [spec.name for spec in specs]
        criterion_names += [requirement.name for requirement in self.requirements]
        known_metrics = {
            criterion_info.name: criterion_info
            for criterion_info in map(identify_criterion, criterion_names)
            if isinstance(criterion_info, Metric)
        }
        return [
            *known_metrics.values(),
            *(spec.metric_spec.build_metric(spec.name) for spec in specs if spec.metric_spec),
        ]

    def get_active_specs(self, cutoff: str | None) -> tuple[CriterionSpec, ...]:
        """Return the specs to use for a matrix whose threshold rule is `cutoff`.

        Weights that assume a fixed recall or specificity are misleading under another type of rule.
        In that case, `fallback_specs` are returned, if there are any.
        """
        is_same_rule_type = (
            self.cutoff
            and cutoff
            and ThresholdRule.parse(cutoff).rule_type == ThresholdRule.parse(self.cutoff).rule_type
        )
        return self.specs if is_same_rule_type else self.fallback_specs or self.specs

    def find_group(self, name: str) -> str | None:
        """Return the key in `groups` that matches `name` by `normalize_name`, or None."""
        return {normalize_name(group): group for group in self.groups}.get(normalize_name(name))

    @property
    def has_objective_weights(self) -> bool:
        return self.weighting in ("entropy", "critic")

    def with_weights(self, weights: Mapping[str, Any]) -> Criteria:
        """Return a copy with `weights` as overrides.

        The form "H:min" also sets a direction, and "min" or "max" sets only the direction.
        """
        overrides = list(self.overrides)
        for criterion_name, raw_weight in weights.items():
            with prefix_errors(Option("weights", {str(criterion_name): str(raw_weight)})):
                weight, direction = raw_weight, None
                if isinstance(raw_weight, str) and ":" in raw_weight:
                    weight, direction = raw_weight.rsplit(":", 1)
                elif str(raw_weight).lower() in {"min", "max"} - self.terms.keys():
                    weight, direction = "", raw_weight
                overrides.append(
                    CriterionSpec(
                        str(criterion_name),
                        None if direction and not weight else parse_weight(weight, self.terms),
                        parse_choice("direction", direction),
                    )
                )
        return replace(self, overrides=tuple(overrides))

    def with_specs_from(self, other: Criteria) -> Criteria:
        """Return a copy that applies this weighting to the specs and requirements of `other`."""
        unweighted_criteria = other.map_specs(lambda spec: replace(spec, weight=None))
        return replace(
            self,
            specs=unweighted_criteria.specs,
            fallback_specs=unweighted_criteria.fallback_specs,
            terms=other.terms,
            cutoff=other.cutoff,
            requirements=tuple(dict.fromkeys(self.requirements + other.requirements)),
        )

    def with_requirements(self, *conditions: str) -> Criteria:
        """Return a copy with `conditions`, such as "recall>=0.95", added to the requirements."""
        with prefix_errors(Option("require")):
            requirements = tuple(map(Requirement.parse, conditions))
        return replace(self, requirements=self.requirements + requirements)


def _parse_criterion_tables(
    criterion_tables: Mapping[Any, Any], terms: LinguisticScale
) -> tuple[tuple[CriterionSpec, ...], tuple[Requirement, ...]]:
    specs, requirements = [], []
    for raw_name, raw_spec in criterion_tables.items():
        criterion_name = str(raw_name).strip()
        with prefix_errors(f"criterion {criterion_name!r}"):
            criterion_fields = (
                normalize_keys(raw_spec, CRITERION_FIELDS)
                if isinstance(raw_spec, Mapping)
                else {"weight": raw_spec}
            )
            conditions = criterion_fields.get("require", [])
            for condition in conditions if isinstance(conditions, list | tuple) else [conditions]:
                requirements.append(Requirement.parse(condition, criterion_name))
            if set(criterion_fields) != {"require"}:
                specs.append(parse_spec(criterion_name, criterion_fields, terms))
    return tuple(specs), tuple(requirements)


def _parse_fallback_specs(
    criterion_tables: object, cutoff: str | None, terms: LinguisticScale
) -> tuple[CriterionSpec, ...]:
    """Return the specs in `criterion_tables`, the `[without_cutoff]` section.

    `terms` is the linguistic scale of the weights. Raise InputError if the section is not empty but
    the criteria file sets no `cutoff`.
    """
    with prefix_errors("[without_cutoff]"):
        if not isinstance(criterion_tables, Mapping) or (criterion_tables and not cutoff):
            raise InputError(
                "invalid-fallback-weights",
                t"expected a table of weights, in a file that sets cutoff.",
            )
        specs, requirements = _parse_criterion_tables(criterion_tables, terms)
        if requirements:
            raise InputError(
                "invalid-fallback-weights",
                t"requirements apply with or without the cut-off. Move them to [criteria].",
            )
        return specs
