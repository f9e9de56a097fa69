"""A fast path that encodes a few rows without the fixed cost of building a `Table`."""

from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.data import Feature, Schema
from mcdm_bc.data.variable import format_cell, round_to_ten_digits
from mcdm_bc.io import parse_number

_MAX_ROW_COUNT = 4  # more rows can have a distribution shift, which `Schema` reports
_MAX_MAGNITUDE = 1e15  # a larger integer is not exact as a float


class RowEncoder:
    """An encoder of the features at `column_indices` of `schema`, for rows that need no parsing."""

    def __init__(self, schema: Schema, column_indices: list[int]) -> None:
        self._features = features = [schema.inputs[index] for index in column_indices]
        self._is_supported = not schema.recodes and all(
            feature.dtype in ("number", "levels") and not feature.value_labels
            for feature in features
        )
        self._array_names = [str(index + 1) for index in range(len(schema.inputs))]
        self._lookups = [_make_code_lookup(feature, schema.decimal) for feature in features]
        self._bounds = [
            feature.expected_range or (-_MAX_MAGNITUDE, _MAX_MAGNITUDE) for feature in features
        ]
        if [feature.name for feature in schema.inputs] != self._array_names:
            self._array_names = []  # matching an array to named columns gives a warning

    def encode_rows(self, X: Any) -> Floats | None:
        """Return the encoded features of `X`, or None if `X` requires parsing or validation."""
        if isinstance(X, pd.DataFrame) and 0 < len(X) <= _MAX_ROW_COUNT:
            column_names, dtypes = X.columns.tolist(), set(X.dtypes.tolist())
        elif isinstance(X, np.ndarray) and X.ndim == 2 and 0 < len(X) <= _MAX_ROW_COUNT:
            column_names, dtypes = self._array_names, {X.dtype}
        else:
            return None
        index_by_name = {name: index for index, name in enumerate(column_names)}
        has_narrow_floats = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes)
        if not self._is_supported or has_narrow_floats or len(index_by_name) != X.shape[1]:
            return None
        encoded_values = []
        for row in (X.to_numpy() if isinstance(X, pd.DataFrame) else X).tolist():
            for feature, code_lookup, (lower_bound, upper_bound) in zip(
                self._features, self._lookups, self._bounds, strict=True
            ):
                if feature.name not in index_by_name:
                    return None
                cell = row[index_by_name[feature.name]]
                if feature.dtype == "levels":
                    cell = code_lookup.get(format_cell(cell)) if pd.notna(cell) is True else None
                elif (
                    type(cell) not in (float, int)
                    or cell in code_lookup
                    or not lower_bound <= cell <= upper_bound
                ):
                    cell = None
                if cell is None:
                    return None
                encoded_values.append(cell)
        return round_to_ten_digits(np.array(encoded_values, dtype=np.float64)).reshape(len(X), -1)


def _make_code_lookup(feature: Feature, decimal_mark: str | None) -> dict[Any, int]:
    """Return a dict from each level of a categorical `feature` to its integer code.

    For a numeric `feature`, the keys are its missing-value codes, parsed with `decimal_mark`.
    """
    if feature.dtype == "levels":
        return {level: code for code, level in enumerate(feature.levels)}
    return {
        parse_number(code, decimal_mark if "," in code else "."): 0
        for code in feature.missing_codes
    }
