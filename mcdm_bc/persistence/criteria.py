"""The stored form of a run's ranking options: the key `priorities` of `run.json`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mcdm_bc.decision import Criteria, DecisionMatrix
from mcdm_bc.decision.criteria_spec import CriterionSpec, MetricSpec, Requirement
from mcdm_bc.decision.fuzzy import FuzzyNumber, ParsedNumber
from mcdm_bc.persistence.codec import Codec, RecordCodec, encode_json_value
from mcdm_bc.runs.records import RankingConfig


def _encode_joined_table(table: DecisionMatrix) -> dict[str, Any]:
    return {
        "name": table.name,
        "cells": encode_json_value(table.frame.to_dict()),
        "percent": sorted(table.percent_columns),
    }


def _decode_joined_table(stored_fields: Mapping[str, Any]) -> DecisionMatrix:
    frame = pd.DataFrame(stored_fields["cells"])
    return DecisionMatrix(frame, stored_fields["name"], frozenset(stored_fields["percent"]))


def _encode_fuzzy_number(number: FuzzyNumber) -> dict[str, float]:
    """Return the stored fields of `number`, with "mode_high" only if `core_low < core_high`."""
    stored_fields = {"low": number.low, "mode": number.core_low, "high": number.high}
    if number.core_low < number.core_high:
        stored_fields["mode_high"] = number.core_high
    return {key: float(vertex) for key, vertex in stored_fields.items()}


def _decode_fuzzy_number(stored_fields: Mapping[str, Any]) -> FuzzyNumber:
    vertices = {"mode_high": stored_fields["mode"], **stored_fields}
    return FuzzyNumber(*(float(vertices[key]) for key in ("low", "mode", "mode_high", "high")))


PARSED_NUMBER = Codec(
    ParsedNumber,
    lambda number: [number.value, number.is_percent],
    lambda stored: ParsedNumber(float(stored[0]), stored[1]),
)
FUZZY_NUMBER = Codec(FuzzyNumber, _encode_fuzzy_number, _decode_fuzzy_number)
METRIC_SPEC = RecordCodec(
    MetricSpec,
    lambda spec: {
        "family": spec.family,
        "parameters": spec.parameters,
        "given": None,  # a Python function is never stored
        "by": spec.by,
        "across": spec.across,
    },
    get_excluded_fields=lambda spec: [spec.custom_metric],
)
CRITERION_SPEC = RecordCodec(
    CriterionSpec,
    lambda spec: {
        "name": spec.name,
        "weight": spec.weight,
        "direction": spec.direction,
        "preference": spec.preference,
        "thresholds": spec.thresholds,
        "scale": spec.scale,
        "missing": spec.missing,
        "labels": spec.labels,
        "optional": spec.optional,
        "group": spec.group,
        "target": spec.target,
        "measure": spec.metric_spec,
    },
    PARSED_NUMBER,
    METRIC_SPEC,
    FUZZY_NUMBER,
    get_excluded_fields=lambda spec: [spec.code, spec.has_explicit_preference],
)
REQUIREMENT_CODEC = RecordCodec(
    Requirement,
    lambda requirement: {
        "name": requirement.name,
        "operator": requirement.operator,
        "bound": requirement.bound,
    },
)
CRITERIA_CODEC = RecordCodec(
    Criteria,
    lambda criteria: {
        "name": criteria.name,
        "description": criteria.description,
        "specs": criteria.specs,
        "requirements": criteria.requirements,
        "terms": criteria.terms,
        "weighting": criteria.weighting,
        "overrides": criteria.overrides,
        "groups": criteria.groups,
        "members": criteria.members,
        "cutoff": criteria.cutoff,
        "fallback": criteria.fallback_specs,
    },
    CRITERION_SPEC,
    REQUIREMENT_CODEC,
    FUZZY_NUMBER,
    get_excluded_fields=lambda criteria: [criteria.has_default_weights, criteria.provenance],
)
RANKING_CONFIG = RecordCodec(
    RankingConfig,
    lambda config: {
        "criteria": config.criteria,
        "joined": config.joined_tables,
        "consensus": config.consensus,
        "cutoff": config.cutoff,
    },
    CRITERIA_CODEC,
    Codec(DecisionMatrix, _encode_joined_table, _decode_joined_table),
)
