"""Serialization of criteria as TOML, and criteria files generated from a ranking or a matrix."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from mcdm_bc.decision.catalogue import RESOURCE_CRITERIA, identify_criterion, is_negated
from mcdm_bc.decision.columns import RATING_SEPARATOR, parse_column
from mcdm_bc.decision.criteria import Criteria, aggregate_group_weights
from mcdm_bc.decision.criteria_spec import CriterionSpec
from mcdm_bc.decision.criterion import Criterion, invert_direction
from mcdm_bc.decision.fuzzy import DEFAULT_TERMS, FuzzyNumber, LinguisticScale, ParsedNumber
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.decision.promethee import load_default_criteria
from mcdm_bc.decision.ranking import Ranking
from mcdm_bc.decision.selection import select_criteria
from mcdm_bc.exceptions import InputError

_TEMPLATE_HEADER = """\
# Edit this file, then pass it to `mcdm-bc rank` with -c. To exclude a criterion, delete it;
# to include one that is commented out, remove each # before its lines.
#
# weight      VL, L, M, H or VH; a number; or [low, mode, high]
# direction   "max" if more is better, "min" if less is, or "target" with target = 1
# preference  "gaussian" (the default, with s), "usual", "ushape" (q), "vshape" (p),
#             "level" or "linear" (q and p)
# s           a difference that matters; on scale = "log", a ratio
# missing     "worst" or "neutral", if the column has missing values
# require     a hard limit, such as ">= 0.9"
"""
_TEMPLATE_DESCRIPTION = "What matters here, in one line."
_DIRECTION_PLACEHOLDER = '# direction = "max"  # needed: "max" or "min"'
_GROUP_WEIGHT_COMMENT = "  # relative weight within its group"
_MAX_LABELS = 12


def format_criteria_toml(criteria: Criteria) -> str:
    return "".join(split_criteria_toml(criteria))


def split_criteria_toml(criteria: Criteria) -> list[str]:
    """Return `criteria` as TOML segments, with each top-level weight at an odd index.

    A top-level weight is the weight of a group or of an ungrouped criterion. Each group's table
    precedes the table of the group's first member.
    """
    terms = criteria.terms
    top_level_fields = {"description": format_toml_string(criteria.description)}
    if criteria.cutoff:
        top_level_fields["cutoff"] = format_toml_string(criteria.cutoff)
    fields_by_table: dict[str, dict[str, str]] = {}
    top_level_tables: set[str] = set()
    if terms != DEFAULT_TERMS:
        fields_by_table["scale"] = {
            format_toml_key(term): _format_fuzzy_number(fuzzy_number)
            for term, fuzzy_number in terms.items()
        }
    for spec in criteria.specs:
        top_level_tables.add(
            f"groups.{format_toml_key(spec.group)}"
            if spec.group
            else f"criteria.{format_toml_key(spec.name)}"
        )
        if spec.group:
            member_names = [member.name for member in criteria.specs if member.group == spec.group]
            weight = format_toml_weight(criteria.groups[spec.group], terms)
            fields_by_table[f"groups.{format_toml_key(spec.group)}"] = {
                "weight": weight,
                "members": _format_array(member_names),
            }
        fields_by_table[f"criteria.{format_toml_key(spec.name)}"] = _format_spec_fields(spec, terms)
    for name in dict.fromkeys(requirement.name for requirement in criteria.requirements):
        conditions = [
            f"{requirement.operator} {requirement.bound}"
            for requirement in criteria.requirements
            if requirement.name == name
        ]
        criterion_fields = fields_by_table.setdefault(f"criteria.{format_toml_key(name)}", {})
        criterion_fields["require"] = (
            format_toml_string(conditions[0]) if len(conditions) == 1 else _format_array(conditions)
        )
    fields_by_table |= {
        f"without_cutoff.{format_toml_key(spec.name)}": _format_spec_fields(spec, terms)
        for spec in criteria.fallback_specs
    }
    segments = [_format_assignments(top_level_fields)]
    for name, table in fields_by_table.items():
        segments[-1] += f"\n[{name}]\n"
        if name in top_level_tables and "weight" in table:
            segments[-1] += "weight = "
            segments += [table.pop("weight"), "\n"]
        segments[-1] += _format_assignments(table)
    return segments


def format_weight(weight: FuzzyNumber, terms: LinguisticScale) -> str:
    """Return `weight` as a linguistic term from `terms`, or else in numeric form."""
    matching_term = next(
        (term for term, term_weight in terms.items() if term_weight == weight), None
    )
    return matching_term or _format_fuzzy_number(weight)


def format_toml_weight(weight: FuzzyNumber, terms: LinguisticScale = DEFAULT_TERMS) -> str:
    """Return `weight` as TOML: a quoted term from `terms`, a number or an array."""
    weight_text = format_weight(weight, terms)
    return (
        format_toml_string(weight_text)
        if weight_text in terms and weight_text != _format_fuzzy_number(weight)
        else weight_text
    )


def format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else format_toml_string(name)


def format_toml_string(text: str) -> str:
    json_text = json.dumps(text, ensure_ascii=False)  # every JSON escape is valid in TOML
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in json_text)


def _format_spec_fields(spec: CriterionSpec, terms: LinguisticScale) -> dict[str, str]:
    formatted_fields = {}
    if spec.weight:
        formatted_fields["weight"] = format_toml_weight(spec.weight, terms) + (
            _GROUP_WEIGHT_COMMENT if spec.group else ""
        )
    if spec.direction:
        formatted_fields["direction"] = format_toml_string(spec.direction)
    if spec.thresholds or spec.preference != "gaussian":
        formatted_fields["preference"] = format_toml_string(spec.preference)
    formatted_fields |= {
        key: _format_number(threshold.value) for key, threshold in spec.thresholds.items()
    }
    formatted_fields |= {
        key: format_toml_string(value)
        for key in ("scale", "missing")
        if (value := getattr(spec, key))
    }
    if spec.target is not None:
        formatted_fields["target"] = _format_number(spec.target)
    if spec.metric_spec and spec.metric_spec.family:
        formatted_fields["metric"] = format_toml_string(spec.metric_spec.family)
        formatted_fields |= {
            key: _format_number(value) for key, value in spec.metric_spec.parameters.items()
        }
        if spec.metric_spec.by:
            formatted_fields |= {
                "by": format_toml_string(spec.metric_spec.by),
                "across": format_toml_string(spec.metric_spec.across),
            }
    if spec.labels:
        label_assignments = (
            f"{format_toml_key(term)} = {_format_fuzzy_number(value)}"
            for term, value in spec.labels.items()
        )
        formatted_fields["labels"] = f"{{ {', '.join(label_assignments)} }}"
    return formatted_fields


def _format_assignments(fields: Mapping[str, str]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in fields.items())


def _format_array(texts: list[str]) -> str:
    return f"[{', '.join(map(format_toml_string, texts))}]"


def _format_fuzzy_number(number: FuzzyNumber) -> str:
    vertex_text = ", ".join(map(_format_number, number.vertices))
    return vertex_text if number.is_crisp else f"[{vertex_text}]"


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_ranking_toml(ranking: Ranking, description: str | None = None) -> str:
    """Return a criteria file that reproduces `ranking`, with every default explicit.

    `description`, if passed, replaces the description of the ranking's criteria.
    """
    return "".join(split_ranking_toml(ranking, description))


def split_ranking_toml(ranking: Ranking, description: str | None = None) -> list[str]:
    """Return the text of `format_ranking_toml(ranking, description)` in segments.

    The weights of `ranking.by_group` are at the odd indices.
    """
    dataset_criteria = zip(*ranking.criteria_by_data_set, strict=True)
    specs, group_weights = aggregate_group_weights(
        list(map(_to_explicit_spec, ranking.criteria, dataset_criteria, strict=True))
    )
    criteria_config = ranking.criteria_config
    return split_criteria_toml(
        Criteria(
            criteria_config.name,
            description or criteria_config.description,
            specs,
            criteria_config.requirements,
            criteria_config.terms,
            groups=group_weights,
            cutoff=get_applied_cutoff(ranking),
        )
    )


def get_applied_cutoff(ranking: Ranking) -> str | None:
    """Return the `cutoff` of a criteria file that reproduces `ranking`.

    If a run's candidates have different rules, this is the rule for those without a fixed one.
    """
    matrix = ranking.matrix
    return matrix.cutoff or (ranking.criteria_config.cutoff if matrix.default_criteria else None)


def format_template_toml(matrix: DecisionMatrix, sheet_criteria: Criteria | None = None) -> str:
    """Return a criteria file with one entry per column of `matrix`.

    `sheet_criteria` are the settings in the file of `matrix`. If there are any, or if some columns
    have known directions, the other entries are commented out.
    """
    default_weights = {spec.name: spec.weight for spec in load_default_criteria(matrix).specs}
    blocks_by_name = {
        name: _format_template_entry(matrix, name, default_weights.get(name))
        for name in matrix.headers
    }
    complete_names = [name for name, (_, is_complete) in blocks_by_name.items() if is_complete]
    score_names = [name for name in complete_names if name not in RESOURCE_CRITERIA]
    active_names = (
        [name for name in complete_names if name in default_weights]
        or score_names
        or complete_names
        or list(blocks_by_name)
    )
    preamble = f"description = {format_toml_string(_TEMPLATE_DESCRIPTION)}\n"
    if sheet_criteria:
        sheet_names = list(select_criteria(matrix, sheet_criteria)[0])
        preamble, active_names = _format_sheet_criteria(matrix, sheet_criteria, sheet_names), []
        for name in sheet_names:
            del blocks_by_name[name]
    toml_blocks = [
        block if name in active_names else re.sub(r"(?m)^(?=[^#\n])", "# ", block)
        for name, (block, _) in sorted(
            blocks_by_name.items(), key=lambda entry: entry[0] not in active_names
        )
    ]
    return "\n".join([_TEMPLATE_HEADER + preamble, *toml_blocks])


def _format_sheet_criteria(
    matrix: DecisionMatrix, criteria: Criteria, criterion_names: list[str]
) -> str:
    """Return `criteria` as TOML, with comments on units and missing directions.

    `criterion_names` has the key in `matrix.headers` for each of `criteria.specs`.
    """
    specs_by_name = {
        name: replace(spec, name=matrix.headers[name])
        for name, spec in zip(criterion_names, criteria.specs, strict=True)
    }
    toml_text = format_criteria_toml(
        replace(criteria, description=_TEMPLATE_DESCRIPTION, specs=tuple(specs_by_name.values()))
    )
    for name, spec in specs_by_name.items():
        header_lines = [f"[criteria.{format_toml_key(spec.name)}]"]
        if name in matrix.units:
            header_lines.append(f"# unit: {format_toml_string(matrix.units[name])}")
        if not (spec.direction or identify_criterion(spec.name)):
            header_lines.append(_DIRECTION_PLACEHOLDER)
        toml_text = toml_text.replace(f"\n{header_lines[0]}\n", "\n".join(["", *header_lines, ""]))
    return toml_text


def _format_template_entry(
    matrix: DecisionMatrix, criterion_name: str, weight: FuzzyNumber | None
) -> tuple[str, bool]:
    """Return the TOML entry for `criterion_name` of `matrix`, and whether the entry is complete.

    A complete entry is valid without editing. If `weight` is None, the weight is "M" (medium).
    """
    cells = matrix.frame[matrix.headers[criterion_name]]
    criterion_info = identify_criterion(matrix.headers[criterion_name])
    lines = [
        f"[criteria.{format_toml_key(criterion_name)}]",
        f"weight = {format_toml_weight(weight or DEFAULT_TERMS['M'])}",
    ]
    try:
        is_in_known_unit = bool(parse_column(matrix, criterion_name, DEFAULT_TERMS).criterion_info)
        is_parsable = True
    except InputError:
        is_in_known_unit = is_parsable = False
    if criterion_info and is_in_known_unit:
        unit_description = (
            "a ratio" if criterion_info.scale == "log" else f"unit: {criterion_info.unit}"
        )
        direction_text = {"max": "more", "min": "less"}.get(
            criterion_info.direction, f"nearer {criterion_info.target}"
        )
        criterion_info = matrix.metrics.get(criterion_name, criterion_info)
        lines += [f"s = {criterion_info.s:.12g}  # {unit_description}"]
        lines.insert(0, f"# {criterion_info.description}; {direction_text} is better.")
    elif criterion_name in matrix.directions:
        lines.append(f'direction = "{matrix.directions[criterion_name]}"')
    elif not (criterion_info and is_parsable):
        lines.append(_DIRECTION_PLACEHOLDER)
    if not is_parsable and cells.dtype.kind not in "iuf":
        ratings = cells.dropna().astype("str")
        if matrix.expert_matrices or matrix.dataset_matrices:
            ratings = ratings.str.split(RATING_SEPARATOR).explode()
        labels = ratings.unique()[:_MAX_LABELS]
        label_list = ", ".join(map(format_toml_string, labels))
        lines.append(f"# labels = [{label_list}]  # needed: in ascending order")
    if cells.hasnans and matrix.headers[criterion_name] not in matrix.nullable_columns:
        lines.append('missing = "worst"  # the column has missing values; or "neutral"')
    is_complete = is_parsable and bool(criterion_info or criterion_name in matrix.directions)
    return "\n".join(lines) + "\n", is_complete


def _to_explicit_spec(
    criterion: Criterion, dataset_criteria: tuple[Criterion, ...]
) -> CriterionSpec:
    """Convert `criterion` to a spec, without thresholds that vary in `dataset_criteria`."""
    has_common_thresholds = all(
        dataset_criterion.thresholds == criterion.thresholds
        for dataset_criterion in dataset_criteria
    )
    return CriterionSpec(
        criterion.name,
        criterion.weight,
        invert_direction(criterion.direction)
        if is_negated(criterion.name)
        else criterion.direction,
        criterion.preference,
        {
            threshold_key: ParsedNumber(threshold)
            for threshold_key, threshold in criterion.thresholds.items()
            if has_common_thresholds
        },
        criterion.scale,
        criterion.missing,
        criterion.labels,
        group=criterion.group,
        target=criterion.target,
        metric_spec=criterion.metric_spec,
    )
