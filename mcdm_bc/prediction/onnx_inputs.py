"""The inputs of an ONNX model, and their conversion to the predictor's matrix.

At export, `Feature.encode_column` is applied to the levels, missing-value codes and recoded values,
and the graph stores the results.
"""

import re
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.data import Feature, Schema, convert_array_to_table
from mcdm_bc.data.variable import normalize_level
from mcdm_bc.estimators.onnx_graph import (
    INT64,
    ConversionError,
    Tensor,
    gather_values,
    stack_columns,
)
from mcdm_bc.io import MISSING_MARKERS, apply_recodes, parse_number
from mcdm_bc.io.columns import BOOLEAN_SPELLINGS, strip_units

_MAX_DAYS = 200_000  # from 1970; a larger value is a timestamp or a number such as 20240131
_MAX_MAGNITUDE = 1e38  # fits in the float32 that trees compare
_MAX_REGEX_ALTERNATIVES = 100  # a longer regex can exceed the memory limit of RE2
_SPACE = "[\\s\N{NO-BREAK SPACE}]"


def convert_inputs(schema: Schema, used_features: Sequence[Feature]) -> Tensor:
    """Return the predictor's matrix for `schema`, rejecting rows with an invalid value.

    The graph has an input for each of `used_features`. The other columns of the matrix are 0.
    """
    column_tensors, invalid_masks = [], []
    for feature in used_features:
        input_tensor = Tensor("Input", name=feature.name)
        if feature.kind == "numeric":
            column_tensors.append(_convert_numbers(input_tensor, feature, schema))
        else:
            level_codes, is_misspelled = _convert_levels(input_tensor, feature, schema)
            column_tensors.append(level_codes)
            invalid_masks.append(is_misspelled)
    X = stack_columns(column_tensors)
    max_magnitudes = [
        _MAX_DAYS if feature.dtype == "date" else _MAX_MAGNITUDE for feature in used_features
    ]
    is_invalid = stack_columns(
        [abs(X) > np.array(max_magnitudes, dtype=float), *invalid_masks]
    ).any()
    # As in `predict`, a row is empty if all features are missing, which a checkbox never is.
    if sum(len(feature.levels) != 1 for feature in used_features) == len(schema.inputs):
        is_invalid |= ~(~X.is_nan()).any()
    used_names = pd.Index([feature.name for feature in used_features])
    column_indices = used_names.get_indexer([feature.name for feature in schema.inputs])
    # An unused feature has the index −1, which selects the column of zeros.
    X = Tensor("Pad", _round_numbers(X), [0, 0, 0, 1]).take_columns(column_indices)
    return X.reject_rows(is_invalid)


def _round_numbers(X: Tensor) -> Tensor:
    """Return `X` rounded as by `stack_numeric_columns`, so that trees branch as in `predict`."""
    magnitudes = abs(X)
    is_exempt = ~((magnitudes >= 1e-3) & (magnitudes < 1e6))
    exponents = Tensor("Floor", magnitudes.replace(is_exempt, 1).log() / np.log(10)) + 3
    scales = gather_values(
        [1e12, 1e11, 1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e4], exponents.cast(INT64)
    )
    is_exempt |= (Tensor("Round", X * scales) / scales).equals(X)
    scales = Tensor("Min", scales, 1e9)
    return (Tensor("Round", X * scales) / scales).replace(is_exempt, X)


def _encode_cells(cells: Sequence[Any], feature: Feature, schema: Schema) -> Floats:
    """Return the values that `predict` reads from `cells` in the column `feature` of `schema`."""
    table = convert_array_to_table(pd.DataFrame({feature.name: cells}), schema.decimal)
    table = apply_recodes(table, {feature.name: schema.recodes.get(feature.name, {})})
    return feature.encode_column(table, feature.name).variable.values


def _parse_cell(cell: str, schema: Schema) -> float | None:
    return parse_number(cell, schema.decimal if "," in cell else ".") if cell else np.nan


def _convert_numbers(input_tensor: Tensor, feature: Feature, schema: Schema) -> Tensor:
    special_cells = [*feature.missing_codes, *schema.recodes.get(feature.name, ())]
    if feature.dtype == "date":
        if special_cells:
            raise ConversionError(
                f"the missing-value codes or recodes of the date {feature.name!r}"
            )
        return input_tensor
    old_values = [
        value for cell in special_cells if (value := _parse_cell(cell, schema)) is not None
    ]
    new_values = _encode_cells(old_values, feature, schema).tolist() if old_values else []
    recoded_tensor = input_tensor
    for old_value, new_value in zip(old_values, new_values, strict=True):
        is_match = input_tensor.is_nan() if np.isnan(old_value) else input_tensor.equals(old_value)
        recoded_tensor = recoded_tensor.replace(is_match, new_value)
    return recoded_tensor


def _convert_levels(
    input_tensor: Tensor, feature: Feature, schema: Schema
) -> tuple[Tensor, Tensor]:
    """Return the level codes of `input_tensor`, and a mask of its unsupported level spellings.

    `input_tensor` contains the strings of `feature`, and `schema` provides the recodes. ONNX cannot
    normalize strings, so only the common spellings of each level are converted.
    """
    if feature.dtype == "digests" and feature.levels:
        raise ConversionError(f"the hashed levels of {feature.name!r}")
    known_cells = {*feature.levels, *strip_units(feature.levels, feature.name), *BOOLEAN_SPELLINGS}
    known_cells |= {
        *feature.missing_codes,
        *feature.value_labels,
        *schema.recodes.get(feature.name, ()),
    }
    known_cells |= {*MISSING_MARKERS, *map(normalize_level, known_cells)}
    known_cells |= {f"{cell}.0" for cell in known_cells if cell.removeprefix("-").isdecimal()}
    case_functions = (str, str.lower, str.upper, str.capitalize, str.title)
    spellings = sorted(
        {change_case(cell) for cell in known_cells for change_case in case_functions}
    )
    spelling_codes = _encode_cells(spellings, feature, schema)
    is_unseen = spelling_codes == len(feature.levels)
    patterns = {_make_level_pattern(cell) for cell in np.array(spellings)[~is_unseen].tolist()}
    match_masks = [
        Tensor("RegexFullMatch", input_tensor, pattern=f"(?i){_SPACE}*({'|'.join(batch)}){_SPACE}*")
        for batch in batched(sorted(patterns), _MAX_REGEX_ALTERNATIVES, strict=False)
    ]
    lookup_table = {
        "keys_strings": spellings,
        "values_floats": np.where(is_unseen, -1, spelling_codes),
    }
    level_codes = Tensor("LabelEncoder", input_tensor, **lookup_table, default_float=-2.0).cast()
    is_misspelled = level_codes.equals(-2) & stack_columns(match_masks).any()
    return level_codes.replace(level_codes.equals(-2), -1), is_misspelled


def _make_level_pattern(cell: str) -> str:
    """Return a regex for the strings that `normalize_level` maps to the same key as `cell`."""
    if match := re.fullmatch(r"(-?)0*(\d*)(?:\.(\d+))?", normalize_level(cell) or " ", re.ASCII):
        sign, integer_digits, fraction_digits = match.groups()
        fraction_pattern = rf"\.{fraction_digits}0*" if fraction_digits else r"(\.0*)?"
        return rf"{'[-−]' if sign else '[+]?'}0*{integer_digits}{fraction_pattern}"
    words = cell.lower().replace("−", "-").split()
    return f"{_SPACE}+".join(map(re.escape, words)).replace(r"\-", "[-−]")


def describe_inputs(schema: Schema, used_features: Sequence[Feature]) -> pd.DataFrame:
    """Return the name, type and accepted values of each of `used_features` of `schema`."""
    input_records = []
    for feature in used_features:
        is_numeric = feature.kind == "numeric"
        conversions = ["dates as days since 1970-01-01"] if feature.dtype == "date" else []
        conversions += [
            f"{old_cell!r} as {new_cell or 'NaN'}"
            for old_cell, new_cell in schema.recodes.get(feature.name, {}).items()
            if is_numeric and _parse_cell(old_cell, schema) is None
        ]
        input_records.append(
            {
                "name": feature.name,
                "type": "double" if is_numeric else "string",
                "missing": "NaN" if is_numeric else "",
                "levels": list(feature.levels),
                "expected_range": list(feature.expected_range),
                "conversions": conversions,
            }
        )
    return pd.DataFrame(input_records)
