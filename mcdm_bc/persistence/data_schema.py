"""The stored form of a `Schema`.

Ranking a run imports neither this module nor the `data` package.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from mcdm_bc.data import Feature, GroupingRule, Schema, StoredSchema
from mcdm_bc.data.schema import AUDIT_VERSION
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence.codec import RecordCodec
from mcdm_bc.runs import Run

# The audit of release 0.1.0 stored no version, and its grouping rule only as text.
_LEGACY_AUDIT_VERSION = 1
_LEGACY_DUPLICATES_TEXT = "copies of a case"

FEATURE_CODEC = RecordCodec(
    Feature,
    lambda feature: {
        "name": feature.name,
        "form": feature.dtype,
        "levels": feature.levels,
        "usual": feature.expected_range,
        "middle": feature.central_range,
        "gaps": feature.missing_codes,
        "codes": feature.value_labels,
    },
)
SCHEMA_CODEC = RecordCodec(
    Schema,
    lambda schema: {
        "inputs": schema.inputs,
        "target": schema.target,
        "classes": schema.classes,
        "labels": schema.labels,
        "identifiers": schema.identifiers,
        "columns": schema.columns,
        "group": schema.group,
        "count": schema.count,
        "given_classes": schema.original_classes,
        "group_part": schema.group_pattern,
        "no_labels": schema.missing_label_codes,
        "decimal": schema.decimal,
        "audit": schema.audit_version,
        "recodes": schema.recodes,
    },
    FEATURE_CODEC,
)


def encode_schema(schema: Schema) -> dict[str, Any]:
    stored_fields = SCHEMA_CODEC.encode(schema)
    return {key: value for key, value in stored_fields.items() if key != "recodes" or value}


def decode_schema(stored_fields: Mapping[str, Any]) -> Schema:
    """Return the `Schema` for `stored_fields`.

    Raise `InputError` if `stored_fields` is invalid.
    """
    try:
        return SCHEMA_CODEC.decode({"audit": _LEGACY_AUDIT_VERSION, **stored_fields})
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(
            "corrupt-schema",
            t"the stored schema of the input columns is damaged ({error}). Create the run or the "
            t"model again.",
        ) from error


def decode_legacy_audit(run: Run) -> StoredSchema | None:
    """Return the stored schema and grouping rule of `run`.

    Return None unless the schema has `_LEGACY_AUDIT_VERSION`, whose results the current audit may
    not reproduce.
    """
    schema = decode_schema(run.schema or {})
    if schema.audit_version >= AUDIT_VERSION:
        return None
    grouped_by = run.data.grouped_by
    if grouped_by in (None, schema.group):
        return StoredSchema(schema, GroupingRule(grouped_by))
    group_column = None if grouped_by == _LEGACY_DUPLICATES_TEXT else schema.group
    return StoredSchema(schema, GroupingRule(group_column, by_duplicates=True))
