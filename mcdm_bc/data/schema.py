"""The schema of a training table, which applies the training encoding to new tables."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.arrays import Ints, Mask
from mcdm_bc.data.feature import EncodedColumn, Feature, select_labels_or_codes
from mcdm_bc.data.variable import Variable, format_cell, match_codes, match_levels, to_frame
from mcdm_bc.diagnostics import Diagnostic, format_list, pluralize, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import Recodes, Table, apply_recodes, map_columns, match_columns

MISSING_LABELS = ("unknown", "not known", "missing", "pending", "NA")
# These also denote a missing label, unless the classes are `-` and `+`.
PLACEHOLDER_LABELS = ("-", "--", "–", "—", ".", "n.a.", "null")

# Increment when the audit's features or groups change, so that older runs use their stored schema.
AUDIT_VERSION = 3


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """The features of a new table, encoded by a `Schema`."""

    columns: list[EncodedColumn]
    diagnostics: tuple[Diagnostic, ...]  # deviations from the training table

    @property
    def variables(self) -> list[Variable]:
        return [column.variable for column in self.columns]

    @property
    def features(self) -> pd.DataFrame:
        return to_frame(self.variables)

    @property
    def is_empty(self) -> Mask:
        """The mask of the rows in which every feature is missing."""
        is_empty: Mask = np.logical_and.reduce(
            [column.warning_masks["gap"] for column in self.columns]
        )
        return is_empty


@dataclass(frozen=True)
class Schema:
    """The columns, feature encodings and class labels of a training table.

    Its methods raise `InputError` with the row and column of an invalid cell.
    """

    inputs: tuple[Feature, ...]
    target: str
    classes: tuple[str, ...]
    labels: Mapping[str, int]  # label in the training table: class code
    identifiers: tuple[str, ...]  # ID columns that are copied to the prediction output
    columns: tuple[str, ...]  # all columns of the training table, in order
    group: str | None = None
    count: str | None = None
    original_classes: tuple[str | bool | int | float, ...] = ()  # labels with their original types
    group_pattern: str | None = None  # regex that extracts the subject ID from `group`
    missing_label_codes: tuple[str, ...] = ()
    decimal: str | None = None  # the training table's decimal mark
    audit_version: int = AUDIT_VERSION
    recodes: Recodes = field(default_factory=dict)

    @property
    def typed_classes(self) -> NDArray[Any]:
        """The class labels by class code, with the types that were passed in Python.

        Labels from a file are converted to integers or booleans where possible.
        """
        class_labels = self.original_classes or self.classes
        if not self.original_classes:
            if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in self.classes):
                class_labels = tuple(map(int, self.classes))
            elif set(self.classes) == {"False", "True"}:
                class_labels = tuple(label == "True" for label in self.classes)
        return np.array(class_labels, dtype=object if isinstance(class_labels[0], str) else None)

    def recode_table(self, table: Table, *, roles_only: bool = False) -> Table:
        """Return `table` with `recodes` applied. If `roles_only` is True, features are skipped."""
        if not self.recodes:
            return table
        column_map = self.locate_columns(table.frame)
        columns_to_recode = self.recodes.keys() & column_map.keys()
        if roles_only:
            columns_to_recode -= {feature.name for feature in self.inputs}
        return apply_recodes(
            table, {column_map[name]: self.recodes[name] for name in sorted(columns_to_recode)}
        )

    def encode_features(
        self, table: Table, optional_features: Collection[str] = ()
    ) -> EncodedTable:
        """Return the `EncodedTable` for `table`, with one row per table row.

        The features named in `optional_features` may be absent, and cause no diagnostics.
        """
        table = self.recode_table(table)
        frame = table.frame
        column_map = self.locate_columns(frame)
        features = [
            feature
            for feature in self.inputs
            if feature.name in column_map or feature.name not in optional_features
        ]
        missing_columns = [feature.name for feature in features if feature.name not in column_map]
        if missing_columns:
            raise _make_missing_columns_error(
                missing_columns, [name for name in frame.columns if name not in column_map.values()]
            )
        encoded_columns = map_columns(
            lambda feature: feature.encode_column(table, column_map[feature.name]),
            features,
            len(frame),
        )
        diagnostics = [
            diagnostic
            for column in encoded_columns
            if column.variable.name not in optional_features
            for diagnostic in column.diagnostics
        ]
        is_renamed = any(name != actual_name for name, actual_name in column_map.items())
        if is_renamed and self._has_positional_names(frame):
            message = t"There is no header, so the columns are matched by position."
            diagnostics.insert(0, Diagnostic("columns-matched-by-position", message))
        return EncodedTable(encoded_columns, tuple(diagnostics))

    def encode_target(self, table: Table) -> Ints:
        """Return the class code of each row of `table`.

        The code is −1 if the row's label or the whole target column is missing.
        """
        target_column = self.locate_columns(table.frame).get(self.target)
        if target_column is None:
            return np.full(len(table.frame), -1)
        cells = select_labels_or_codes(table, target_column, list(self.labels))
        label_indices = match_levels(cells, list(self.labels))
        is_unknown = (label_indices == len(self.labels)) & ~match_codes(
            cells, [*MISSING_LABELS, *PLACEHOLDER_LABELS, *self.missing_label_codes]
        )
        if is_unknown.any():
            location = (
                f"row {cells.index[is_unknown.argmax()]}, column {quote_value(target_column)}"
            )
            raise make_unknown_name_error(
                "class", format_cell(cells.iloc[is_unknown.argmax()]), self.labels, location
            )
        class_codes: Ints = np.array([*self.labels.values(), -1, -1], dtype=np.intp)[label_indices]
        return class_codes

    def locate_columns(self, frame: pd.DataFrame) -> dict[str, str]:
        """Map each training column that is present in `frame` to its name in `frame`."""
        if self._has_positional_names(frame):
            return dict(zip(self._infer_layout(frame), frame.columns, strict=True))
        role_columns = [name for name in (self.target, self.group, self.count) if name is not None]
        return match_columns([*self.columns, *role_columns], frame)

    def _has_positional_names(self, frame: pd.DataFrame) -> bool:
        had_no_header = _has_default_names(self.columns)
        return _has_default_names(frame.columns) or (
            had_no_header and any(feature.name not in frame.columns for feature in self.inputs)
        )

    def _infer_layout(self, frame: pd.DataFrame) -> tuple[str, ...]:
        """Return the training columns in a headerless `frame`, based on the column count."""
        feature_names = {feature.name for feature in self.inputs}
        non_target_columns = set(self.columns) - {self.target}
        column_sets = [
            set(self.columns),
            non_target_columns,
            feature_names | set(self.identifiers),
            feature_names | {self.target},
            feature_names,
        ]
        candidate_layouts = [
            tuple(name for name in self.columns if name in column_set) for column_set in column_sets
        ]
        matching_layouts = list(
            dict.fromkeys(layout for layout in candidate_layouts if len(layout) == frame.shape[1])
        )
        if len(matching_layouts) > 1:
            matching_layouts = [
                layout
                for layout in matching_layouts
                if self._has_valid_target_column(frame, layout)
            ]
        if len(matching_layouts) == 1:
            return matching_layouts[0]
        raise InputError(
            "ambiguous-columns",
            t"without a header, these {pluralize(frame.shape[1], 'column')} cannot be identified. "
            t"Provide the {len(self.columns)} columns of the training table in the same order, or "
            t"only the {pluralize(len(feature_names), 'feature')}.",
        )

    def _has_valid_target_column(self, frame: pd.DataFrame, layout: tuple[str, ...]) -> bool:
        if self.target not in layout:
            return True
        cells = frame.iloc[:, layout.index(self.target)]
        return bool((match_levels(cells, list(self.labels)) < len(self.labels)).all())


def _has_default_names(column_names: Sequence[str]) -> bool:
    """Return True if `column_names` are "1", "2", …, as in a table with no header."""
    return all(name == str(position) for position, name in enumerate(column_names, 1))


def _make_missing_columns_error(
    missing_columns: Sequence[str], unused_columns: Sequence[str]
) -> InputError:
    close_matches = get_close_matches(missing_columns[0], unused_columns, n=1)
    hint = (
        t" If {quote_value(close_matches[0])} is {quote_value(missing_columns[0])}, rename it."
        if close_matches
        else t""
    )
    return InputError(
        "missing-column",
        t"the table is missing {pluralize(len(missing_columns), 'column')} that the model needs: "
        t"{format_list(map(quote_value, missing_columns), 10)}. Add "
        t"{'it' if len(missing_columns) == 1 else 'them'}; cells may be empty.{hint}",
    )
