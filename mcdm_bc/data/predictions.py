"""Reading a column of external predictions: probabilities, scores or class labels."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data.variable import format_cell, is_numeric, match_levels
from mcdm_bc.diagnostics import Option, pluralize, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import Table, find_column, validate_numeric_columns
from mcdm_bc.metrics.base import NO_CLASS, Predictions
from mcdm_bc.metrics.roc import compute_roc_auc

_THRESHOLD_PATTERN = re.compile(r"(.+?)\s*([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+))\s*(%?)")
_MAX_FRACTION = 2  # a percentage of a reference value may exceed 100%
_COMPARISON_OPERATORS = {">=": np.greater_equal, ">": np.greater, "<=": np.less_equal, "<": np.less}


@dataclass(frozen=True)
class ScoreColumn:
    """A prediction column with an optional threshold: `NEWS`, `NEWS>=5` or `GCS<=8`."""

    column: str
    operator: str = ""
    threshold: float = 0.0
    threshold_text: str = ""  # as written, such as "20%"

    @classmethod
    def parse(cls, column_spec: str | int, columns: Iterable[str]) -> Self:
        column_names = list(columns)
        match = (
            None if column_spec in column_names else _THRESHOLD_PATTERN.fullmatch(str(column_spec))
        )
        if match is None:
            return cls(find_column(column_names, column_spec))
        threshold = float(match[3]) / (100 if match[4] else 1)
        return cls(find_column(column_names, match[1]), match[2], threshold, match[3] + match[4])


def format_explicit_cutoffs(score_columns: Iterable[ScoreColumn]) -> dict[str, str]:
    """Map each of `score_columns` with a threshold to its condition, such as ">=5".

    The keys are the column names.
    """
    return {
        score_column.column: score_column.operator + score_column.threshold_text
        for score_column in score_columns
        if score_column.operator
    }


def read_predictions(
    table: Table, score_column: ScoreColumn, class_code_by_label: Mapping[str, int]
) -> Predictions:
    """Return the `Predictions` in `score_column` of `table`, one per row.

    `class_code_by_label` maps target labels to class codes.
    """
    cells, n_classes = table.frame[score_column.column], len(set(class_code_by_label.values()))
    has_class_labels = (
        match_levels(cells.drop_duplicates(), list(class_code_by_label)) < len(class_code_by_label)
    ).all()
    if not score_column.operator and (has_class_labels or n_classes > 2):
        return make_label_predictions(read_class_codes(cells, class_code_by_label), n_classes)
    if n_classes > 2:
        raise InputError(
            "binary-only",
            t"{quote_value(score_column.column)}: a cut-off needs two classes. Pass "
            t"{Option('positive')}.",
        )
    if (
        not is_numeric(cells)
        and not score_column.operator
        and cells.nunique() <= len(class_code_by_label) + 2
    ):
        read_class_codes(cells, class_code_by_label)  # raises an error that names the unknown label
    scores = read_numeric_predictions(table, score_column.column)
    if not score_column.operator and np.isin(scores, (0, 1)).all():
        return make_label_predictions(scores.astype(np.intp), n_classes)
    if score_column.threshold_text.endswith("%") and scores.max() > _MAX_FRACTION:
        condition = score_column.operator + score_column.threshold_text.removesuffix("%")
        raise InputError(
            "cutoff-unit-mismatch",
            t"the cut-off {score_column.threshold_text} means {score_column.threshold:g}, but the "
            t"values of {quote_value(cells.name)} are not fractions. Write it in the column's "
            t'unit: "{cells.name}{condition}".',
        )
    is_reversed = score_column.operator.startswith("<")
    is_probability = not is_reversed and scores.min() >= 0 and scores.max() <= 1
    if score_column.operator:
        y_pred = _COMPARISON_OPERATORS[score_column.operator](
            scores, score_column.threshold
        ).astype(np.intp)
    else:
        y_pred = (
            (scores >= 0.5).astype(np.intp) if is_probability else np.full(len(scores), NO_CLASS)
        )
    y_proba = scores if is_probability else np.full(len(scores), np.nan)
    return Predictions(y_pred, -scores if is_reversed else scores, y_proba)


def validate_score_direction(
    column_name: str, predictions: Predictions, y_true: Ints, groups: Ints | None = None
) -> None:
    """Raise `InputError` if `predictions` have a ROC AUC more than 4 standard errors below 0.5.

    Such an AUC means that the column `column_name` predicts the other class of `y_true`, or that
    its scores are inverted. In the standard error, each of `groups` that has a single class counts
    as one sample.
    """
    is_included = np.ones(len(y_true), dtype=bool)
    if groups is not None:
        is_included = np.isin(groups, np.intersect1d(groups[y_true == 0], groups[y_true == 1]))
        is_included[np.unique(groups, return_index=True)[1]] = True
    class_counts = np.bincount(y_true[is_included], minlength=2)
    if len(class_counts) == 2 and class_counts.all():
        auc = compute_roc_auc(y_true, predictions.score)
        if auc < 0.5 - 4 * np.sqrt((class_counts.sum() + 1) / (12 * class_counts.prod())):
            raise InputError(
                "reversed-predictions",
                t"{quote_value(column_name)} is lower in the positive class (ROC AUC {auc:.2f}). "
                t"If it predicts the other class, name that class with {Option('positive')}. If "
                t"low "
                t'values mean high risk, add a cut-off, such as "{column_name}<=8".',
            )


def make_label_predictions(y_pred: Ints, n_classes: int) -> Predictions:
    """Return predictions whose labels and scores derive from the class codes `y_pred`.

    The scores are one-hot vectors unless `n_classes` is 2.
    """
    y_score = y_pred.astype(float) if n_classes == 2 else np.eye(n_classes)[y_pred]
    return Predictions(y_pred, y_score, np.full_like(y_score, np.nan))


def read_class_codes(cells: pd.Series, class_code_by_label: Mapping[str, int]) -> Ints:
    label_indices = match_levels(_require_complete_column(cells), list(class_code_by_label))
    if (is_unknown := label_indices == len(class_code_by_label)).any():
        location = f"row {cells.index[is_unknown.argmax()]}, column {quote_value(cells.name)}"
        raise make_unknown_name_error(
            "class", format_cell(cells.iloc[is_unknown.argmax()]), class_code_by_label, location
        )
    return np.array(list(class_code_by_label.values()), dtype=np.intp)[label_indices]


def read_numeric_predictions(table: Table, column: str) -> Floats:
    cells = _require_complete_column(table.frame[column])
    if not is_numeric(cells):
        validate_numeric_columns(table, [column], allows_missing=False)
        raise InputError(
            "invalid-predictions",
            t"{quote_value(column)} contains neither numbers nor class labels.",
        )
    scores: Floats = cells.to_numpy(float)
    if not (is_finite := np.isfinite(scores)).all():
        row_number = cells.index[is_finite.argmin()]
        raise InputError(
            "infinite-value",
            t"row {row_number}, column {quote_value(column)}: a prediction must be finite.",
        )
    return scores


def _require_complete_column(cells: pd.Series) -> pd.Series:
    if (is_missing := cells.isna()).any():
        raise InputError(
            "missing-prediction",
            t"row {is_missing.idxmax()}, column {quote_value(cells.name)}: the prediction is "
            t"missing in {pluralize(int(is_missing.sum()), 'row')}. Candidates are compared on the "
            t"same cases, so fill in or remove those rows.",
        )
    return cells
