"""Editing of a ranking's criteria, and in-place updates of the text of a criteria file."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tomlkit

from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_toml import format_ranking_toml, get_applied_cutoff
from mcdm_bc.decision.ranking import Ranking
from mcdm_bc.decision.selection import select_criteria

_PREFERENCE_KEYS = ("preference", "q", "p", "s")


def flatten_criteria(ranking: Ranking) -> Criteria:
    """Return criteria that reproduce `ranking`, with one spec for each of `ranking.criteria`.

    Overrides, group weights, objective weights and fallback weights are resolved into the specs.
    """
    specs_by_name = select_criteria(ranking.matrix, ranking.criteria_config)[0]
    return replace(
        ranking.criteria_config,
        specs=tuple(
            replace(specs_by_name[criterion.name], weight=criterion.weight, optional=False)
            for criterion in ranking.criteria
        ),
        cutoff=get_applied_cutoff(ranking),
        weighting=None,
        overrides=(),
        groups={},
        members=(),
        fallback_specs=(),
    )


def update_cutoff(toml_text: str, cutoff: str) -> str:
    """Return `toml_text`, a criteria file, with its threshold rule set to `cutoff`."""
    document = tomlkit.parse(toml_text)
    document["cutoff"] = cutoff
    return document.as_string()


def update_criteria_toml(toml_text: str, old_ranking: Ranking, new_ranking: Ranking) -> str:
    """Return `toml_text`, the criteria file of `old_ranking`, with the settings of `new_ranking`.

    Only the keys whose values differ between the rankings are written. Comments, key order and
    whitespace are preserved.
    """
    document: Any = tomlkit.parse(toml_text)
    old_criteria, matrix = old_ranking.criteria_config, new_ranking.matrix
    is_fallback = old_criteria.get_active_specs(matrix.cutoff) != old_criteria.specs
    old_entries, new_entries = _build_entries(old_ranking), _build_entries(new_ranking)
    if not old_ranking.weights.equals(new_ranking.weights):  # a file sets all weights or none
        for spec in old_criteria.get_active_specs(matrix.cutoff):
            if spec.weight is None:
                old_entries["criteria", matrix.require_criterion(spec.name)].pop("weight", None)
    for section, entry_name in old_entries | new_entries:
        old_fields, new_fields = (
            entries.get((section, entry_name), {}) for entries in (old_entries, new_entries)
        )
        changed_keys = [
            key for key in new_fields | old_fields if old_fields.get(key) != new_fields.get(key)
        ]
        if not set(changed_keys).isdisjoint(
            _PREFERENCE_KEYS
        ):  # thresholds have defaults only as a set
            changed_keys = list(dict.fromkeys([*changed_keys, *_PREFERENCE_KEYS]))
        for key in changed_keys:
            table_name = "without_cutoff" if is_fallback and key != "require" else section
            section_table = document.setdefault(table_name, tomlkit.table(is_super_table=True))
            aliases = (
                alias for alias in section_table if matrix.find_criterion(alias) == entry_name
            )
            _set_field(section_table, next(aliases, entry_name), key, new_fields.get(key))
    return str(document.as_string())


def _build_entries(ranking: Ranking) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the explicit fields of each group and criterion of `ranking`, by section and name."""
    document = tomllib.loads(format_ranking_toml(ranking))
    fields_by_entry = {
        ("groups", entry_name): fields for entry_name, fields in document.get("groups", {}).items()
    }
    for entry_name, fields in document["criteria"].items():
        fields_by_entry.setdefault(
            ("criteria", ranking.matrix.require_criterion(entry_name)), {}
        ).update(fields)
    for criterion in ranking.criteria:
        if criterion.is_s_estimated:
            fields_by_entry["criteria", criterion.name].pop("s", None)
    return fields_by_entry


def _set_field(section_table: Any, entry_name: str, key: str, value: object) -> None:
    """Set `key` to `value` in the entry `entry_name` of the tomlkit `section_table`.

    If `value` is None, delete `key`. If its line has a trailing comment, the line is commented out
    instead.
    """
    if entry_name in section_table and not isinstance(
        section_table[entry_name], Mapping
    ):  # as in recall = "VH"
        if key == "weight" and value is not None:
            section_table[entry_name] = value
            return
        section_table[entry_name] = tomlkit.inline_table().add(
            "weight", section_table.unwrap()[entry_name]
        )
    if value is not None:
        section_table.setdefault(entry_name, {})[key] = value
    elif key in section_table.get(entry_name, {}):
        old_item = section_table[entry_name].pop(key)
        if comment := old_item.trivia.comment:
            section_table[entry_name].add(
                tomlkit.comment(f"{key} = {old_item.as_string()}  {comment}")
            )
        if (
            not section_table[entry_name] and key == "require"
        ):  # an empty entry would be a criterion
            section_table[entry_name][key] = []
