"""Conversion of arbitrary Python values to strict JSON values."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import pandas as pd

from mcdm_bc.diagnostics import Diagnostic


def to_json_value(value: object, *, infinity_as_text: bool = False) -> Any:
    """Return `value` as JSON types. A DataFrame becomes records, and an unknown object its repr.

    NaN becomes null. Infinity becomes a string if `infinity_as_text` is True, and otherwise null.
    """

    def convert_item(item: object) -> Any:
        if isinstance(item, float):
            if math.isfinite(item):
                return float(item)
            return str(item) if infinity_as_text and math.isinf(item) else None
        if isinstance(item, Diagnostic):
            return item.format_for_cli()
        if item is None or isinstance(item, str | int):
            return item
        if isinstance(item, pd.DataFrame):
            return convert_item(item.to_dict("records"))
        if isinstance(item, Mapping | pd.Series):
            return {str(key): convert_item(element) for key, element in item.items()}
        if isinstance(item, list | tuple):
            return [convert_item(element) for element in item]
        if isinstance(item, type):
            return format_stable_repr(item)
        if is_dataclass(item):
            return {field.name: convert_item(getattr(item, field.name)) for field in fields(item)}
        if hasattr(item, "tolist"):
            return convert_item(item.tolist())
        return None if item is pd.NA else format_stable_repr(item)

    return convert_item(value)


def format_stable_repr(value: object) -> str:
    """Return `repr(value)` on one line and without memory addresses."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(value).split()))


def parse_infinities(value: Any) -> Any:
    """Return the JSON `value` with its infinity strings converted to floats.

    `to_json_value` writes these strings if `infinity_as_text` is True.
    """
    if isinstance(value, dict):
        return {key: parse_infinities(element) for key, element in value.items()}
    if isinstance(value, list):
        return [parse_infinities(element) for element in value]
    return float(value) if value in ("inf", "-inf") else value
