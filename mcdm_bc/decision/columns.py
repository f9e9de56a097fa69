"""Parsing of a decision matrix column into values and fuzzy numbers in the criterion's unit."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask, safe_divide
from mcdm_bc.decision.catalogue import identify_criterion, is_negated
from mcdm_bc.decision.fuzzy import (
    DEFAULT_TERMS,
    MAX_MAGNITUDE,
    FuzzyNumber,
    LinguisticScale,
    compute_centroids,
    find_term,
    parse_finite_number,
    parse_fuzzy_number,
    parse_trapezoid_literals,
    validate_digit_groups,
)
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError, make_unknown_name_error, prefix_errors
from mcdm_bc.metrics.base import CriterionInfo

RATING_SEPARATOR = " / "  # in a pooled cell, such as "H / VH / H"

_BOOLEAN_TERMS = {
    **dict.fromkeys(("yes", "y", "true"), FuzzyNumber.from_crisp(1)),
    **dict.fromkeys(("no", "n", "false"), FuzzyNumber.from_crisp(0)),
}
_PERCENT_HEADER = re.compile(r"(?<!\d)(?<!\d )%|percent|pct", re.IGNORECASE)
_ROUNDING_TOLERANCE = 1e-9
_MEAN_TOLERANCE = 1e-14  # relative to the largest magnitude in a column


class AmbiguousSignError(InputError):
    """The error for a loss column with no positive values, whose sign convention is ambiguous."""


@dataclass(frozen=True, eq=False)
class CriterionColumn:
    """The parsed values of a criterion, in the criterion's unit.

    Rates are fractions, and missing values are NaN.
    """

    values: Floats
    criterion_info: CriterionInfo | None  # also None if the values are in another unit
    scale_factor: float = 1.0  # `values` divided by the matrix's cells
    is_linguistic: bool = False  # whether any cell is a linguistic term
    # The fuzzy numbers whose centroids are `values`, with shape (alternatives, 4). None if crisp.
    fuzzy_values: Floats | None = None
    # The fuzzy numbers of each expert, with shape (experts, alternatives, 4). NaN if unrated.
    expert_ratings: Floats | None = None

    @classmethod
    def from_trapezoids(cls, trapezoids: Floats, **fields: Any) -> Self:
        """Return a `CriterionColumn` whose `values` are the centroids of `trapezoids`.

        `fuzzy_values` is None if every trapezoid is crisp. `fields` are passed to the constructor.
        """
        if not (trapezoids[:, 0] < trapezoids[:, 3]).any():
            return cls(trapezoids[:, 0], **fields)
        return cls(
            _merge_rounding_ties(compute_centroids(trapezoids)), fuzzy_values=trapezoids, **fields
        )

    @property
    def trapezoids(self) -> Floats:
        """`fuzzy_values`, or else `values` as degenerate trapezoids."""
        if self.fuzzy_values is None:
            return np.broadcast_to(self.values[:, None], (len(self.values), 4))
        return self.fuzzy_values

    def select_rows(self, row_selector: Mask | Ints) -> Self:
        """Return a copy with only the alternatives in `row_selector`, a mask or an index array."""
        return replace(
            self,
            values=self.values[row_selector],
            fuzzy_values=None if self.fuzzy_values is None else self.fuzzy_values[row_selector],
            expert_ratings=None
            if self.expert_ratings is None
            else self.expert_ratings[:, row_selector],
        )

    @property
    def accepts_percent(self) -> bool:
        """Whether a threshold of "2%" unambiguously means 0.02."""
        return (
            bool(self.criterion_info) or not (np.abs(self.values) > 1 + _ROUNDING_TOLERANCE).any()
        )


def parse_column(
    matrix: DecisionMatrix, criterion_name: str, terms: LinguisticScale, has_direction: bool = False
) -> CriterionColumn:
    """Return the parsed and validated column of `criterion_name` in `matrix`.

    `terms` is the scale for linguistic cells. If `has_direction` is True, the user set a direction,
    which allows values outside the known criterion's range.
    """
    header = matrix.headers[criterion_name]
    if matrix.expert_matrices and header not in matrix.joined_table_names:
        return _pool_expert_column(matrix, criterion_name, terms, has_direction)
    cells = matrix.frame[header]
    if matrix.dataset_matrices and cells.dtype.kind not in "iuf":
        dataset_columns = [
            parse_column(dataset_matrix, criterion_name, terms, has_direction)
            for dataset_matrix in matrix.dataset_matrices.values()
        ]
        return CriterionColumn.from_trapezoids(
            np.mean([column.trapezoids for column in dataset_columns], axis=0),
            criterion_info=dataset_columns[0].criterion_info,
            is_linguistic=any(column.is_linguistic for column in dataset_columns),
        )
    return _parse_series(cells, matrix, criterion_name, terms, has_direction)


def _pool_expert_column(
    matrix: DecisionMatrix, criterion_name: str, terms: LinguisticScale, has_direction: bool
) -> CriterionColumn:
    """Return the column of `criterion_name`, averaged over `matrix.expert_matrices`.

    All ratings are parsed as one column, so that a scale or unit that differs between experts is
    detected. `terms` and `has_direction` are as in `parse_column`.
    """
    header, alternatives = matrix.headers[criterion_name], matrix.frame.index
    cells = pd.concat(
        expert_matrix.frame[header]
        .reindex(alternatives)
        .rename(lambda alternative, expert=expert: f"{alternative}, rated by {expert}")
        for expert, expert_matrix in matrix.expert_matrices.items()
    )
    stacked_column = _parse_series(cells, matrix, criterion_name, terms, has_direction)
    ratings = stacked_column.trapezoids.reshape(-1, len(alternatives), 4)
    return CriterionColumn.from_trapezoids(
        average_ratings(ratings, np.ones(len(ratings))),
        criterion_info=stacked_column.criterion_info,
        scale_factor=stacked_column.scale_factor,
        is_linguistic=stacked_column.is_linguistic,
        expert_ratings=ratings,
    )


def average_ratings(ratings: Floats, expert_counts: Floats) -> Floats:
    """Return the mean trapezoid of each alternative over the experts who rated it, or NaN.

    `ratings` has shape (experts, alternatives, 4). `expert_counts`, with shape (..., experts), is
    the multiplicity of each expert.
    """
    # Summing deviations from the minimum returns unanimous ratings without rounding error.
    min_ratings = np.fmin.reduce(ratings)
    mean_deviations = safe_divide(
        np.tensordot(expert_counts, np.nan_to_num(ratings - min_ratings), 1),
        np.tensordot(expert_counts, ~np.isnan(ratings), 1),
    )
    return _merge_rounding_ties(min_ratings + mean_deviations)


def _merge_rounding_ties(means: Floats) -> Floats:
    """Return `means` with one value for each group that differs only by rounding error.

    A step preference function would otherwise turn the error into a full preference.
    """
    distinct_values, inverse_indices = np.unique(means, return_inverse=True)
    tolerance = _MEAN_TOLERANCE * np.nanmax(np.abs(distinct_values), initial=0)
    is_new_group = ~(np.diff(distinct_values, prepend=-np.inf) <= tolerance)
    return np.asarray(distinct_values[is_new_group][is_new_group.cumsum() - 1][inverse_indices])


def _parse_series(
    cells: pd.Series,
    matrix: DecisionMatrix,
    criterion_name: str,
    terms: LinguisticScale,
    has_direction: bool,
) -> CriterionColumn:
    """Parse `cells`, the values of `criterion_name` in `matrix`, into a `CriterionColumn`.

    `terms` and `has_direction` are as in `parse_column`.
    """
    if cells.dtype.kind in "iufb":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
        raw_column = CriterionColumn(values, None, is_linguistic=cells.dtype.kind == "b")
        return _convert_to_unit(raw_column, cells, matrix, criterion_name, has_direction)
    raw_column, is_percent = _parse_text_cells(cells, terms, matrix.describe_column(criterion_name))
    column = _convert_to_unit(raw_column, cells, matrix, criterion_name, has_direction, is_percent)
    if raw_column.fuzzy_values is None:
        return column
    return replace(column, fuzzy_values=np.sort(raw_column.fuzzy_values * column.scale_factor))


def _convert_to_unit(
    raw_column: CriterionColumn,
    cells: pd.Series,
    matrix: DecisionMatrix,
    criterion_name: str,
    has_direction: bool,
    is_percent: bool = False,
) -> CriterionColumn:
    """Return `raw_column`, parsed from `cells`, validated and in the unit of `criterion_name`.

    `matrix` provides the header and the location for errors. `is_percent` is True if the cells had
    percent signs, so the values are already fractions. `has_direction` is as in `parse_column`.
    """
    header, location = matrix.headers[criterion_name], matrix.describe_column(criterion_name)
    criterion_info = matrix.metrics.get(header) or identify_criterion(header)
    values, is_linguistic = raw_column.values, raw_column.is_linguistic
    is_too_large = np.abs(values) > MAX_MAGNITUDE
    if is_too_large.any():
        if header not in matrix.nullable_columns:
            raise InputError(
                "non-finite-value",
                t"{location}: {_describe_first_cell(cells, is_too_large)}, which cannot be "
                t'compared. Give a finite number, or empty the cell and set missing = "worst".',
            )
        values = np.where(is_too_large, np.nan, values)
    if criterion_info is None or is_linguistic:
        return CriterionColumn(values, None, is_linguistic=is_linguistic)

    sign = -1.0 if is_negated(header) else 1.0
    values = values * sign + 0.0
    is_percent = is_percent or header in matrix.percent_columns
    max_value = (1 if is_percent else 100) if criterion_info.is_rate else np.inf
    min_value = -max_value if criterion_info.signed else 0
    is_out_of_range = (values < min_value - _ROUNDING_TOLERANCE) | (
        values > max_value + _ROUNDING_TOLERANCE
    )
    if is_out_of_range.any():
        # A minority of out-of-range rates is a data entry error, even if a direction is set.
        if has_direction and (
            not criterion_info.is_rate or is_out_of_range[~np.isnan(values)].mean() > 0.5
        ):
            return CriterionColumn(values, None if criterion_info.is_rate else criterion_info, sign)
        cell_description = _describe_first_cell(cells, is_out_of_range)
        message = t"{location}: {cell_description}, which {criterion_info.name} cannot be."
        if criterion_info.direction == "min" and not (values > 0).any():
            raise AmbiguousSignError(
                "ambiguous-sign",
                t"{message} If it was negated, rename it neg_{criterion_info.name}; "
                t"otherwise set its direction.",
            )
        raise InputError(
            "value-out-of-range",
            t"{message} Correct it, or rename the column if it is something else.",
        )
    if (
        criterion_info.is_rate
        and not is_percent
        and _is_percent_column(values, cells, criterion_info, location)
    ):
        return CriterionColumn(np.round(values / 100, 15), criterion_info, sign / 100)
    return CriterionColumn(values, criterion_info, sign)


def is_criterion_value(text: str) -> bool:
    """Return True if `text` is a number, a fuzzy number or a term, as opposed to a name.

    A range without brackets, such as "18–25", counts as a name.
    """
    with suppress(InputError):  # vertices that are out of order, such as the layer sizes (64, 32)
        if str(text).startswith(("(", "[")) and parse_fuzzy_number(text):
            return True
    return parse_finite_number(text) is not None or defuzzify_term(text, DEFAULT_TERMS) is not None


def defuzzify_term(term: object, terms: LinguisticScale) -> float | None:
    """Return the centroid of `term` in `terms`, 1 or 0 for yes or no, or else None."""
    fuzzy_number = _find_rating(term, terms)
    return fuzzy_number.centroid if fuzzy_number else None


def _find_rating(term: object, terms: LinguisticScale) -> FuzzyNumber | None:
    return find_term(term, terms) or find_term(term, _BOOLEAN_TERMS)


def _parse_text_cells(
    cells: pd.Series, terms: LinguisticScale, location: str
) -> tuple[CriterionColumn, bool]:
    """Return the column for `cells` without unit conversion, and whether all cells contain "%".

    `terms` is the linguistic scale, and `location` prefixes error messages.
    """
    cell_texts = cells if cells.dtype == "str" else cells.map(_format_cell, na_action="ignore")
    text_codes, distinct_texts = pd.factorize(
        cell_texts.astype("str").str.strip().replace("", None)
    )
    missing_trapezoid = np.full((1, 4), np.nan)  # for code −1
    trapezoids = np.concatenate([parse_trapezoid_literals(distinct_texts), missing_trapezoid])
    is_term = np.zeros(len(trapezoids), bool)
    unparsed_codes = np.flatnonzero(np.isnan(trapezoids[:-1, 0]))
    unparsed_texts = distinct_texts[unparsed_codes].tolist()
    with prefix_errors(location):
        validate_digit_groups(unparsed_texts)
    for text_code, text in zip(unparsed_codes, unparsed_texts, strict=True):
        try:
            fuzzy_number, is_term[text_code] = _parse_cell(text, terms)
        except InputError as error:
            alternative = cells.index[np.argmax(text_codes == text_code)]
            cell_location = f"{location}, alternative {str(alternative)!r}"
            raise InputError(error.diagnostic.with_location(cell_location)) from None
        trapezoids[text_code] = fuzzy_number.trapezoid
    column = CriterionColumn.from_trapezoids(
        trapezoids[text_codes], criterion_info=None, is_linguistic=bool(is_term.any())
    )
    if is_term.any():
        scale_values = [0, 1, *(fuzzy_number.centroid for fuzzy_number in terms.values())]
        is_outside_scale = (column.values < min(scale_values)) | (column.values > max(scale_values))
        if is_outside_scale.any():
            raise InputError(
                "mixed-terms-and-numbers",
                t"{location}: {_describe_first_cell(cells, is_term[text_codes])} and "
                t"{_describe_first_cell(cells, is_outside_scale)}, which is outside the linguistic "
                t"scale. Use only terms or only numbers.",
            )
    return column, bool(distinct_texts.str.contains("%", regex=False).all())


def _format_cell(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return ", ".join(map(str, cell))
    return format(cell)


def _parse_cell(text: str, terms: LinguisticScale) -> tuple[FuzzyNumber, bool]:
    """Return the fuzzy number for `text`, and whether `text` is a term of the scale `terms`."""
    if fuzzy_number := parse_fuzzy_number(text):
        return fuzzy_number, False
    if fuzzy_number := _find_rating(text, terms):
        return fuzzy_number, True
    # A joined table stores only its pooled cells. Plain numbers may be a pair, such as 120 / 80.
    rating_texts = text.split(RATING_SEPARATOR)
    if len(rating_texts) > 1 and not all(map(parse_finite_number, rating_texts)):
        ratings, term_flags = zip(
            *(_parse_cell(rating_text, terms) for rating_text in rating_texts), strict=True
        )
        mean_vertices = np.mean([rating.trapezoid for rating in ratings], axis=0)
        return FuzzyNumber(*mean_vertices.tolist()), any(term_flags)
    error = make_unknown_name_error(
        "value", text, ["a number", "(low, mode, high)", "[low, high]", *terms, "yes", "no"]
    )
    raise InputError(
        error.diagnostic.code,
        t"{error.diagnostic} Define custom terms in a sheet titled Scale, or in a "
        t"{Option('criteria')} file: under [scale], as in G = [5, 7, 9], or for one criterion as "
        t'labels = ["worst", "better", "best"].',
    )


def _is_percent_column(
    values: Floats, cells: pd.Series, criterion_info: CriterionInfo, location: str
) -> bool:
    """Return True if the `values` of the rate `criterion_info` are percentages.

    `cells` is the unparsed column. Raise an InputError that starts with `location` if the unit is
    ambiguous, or is not the same in all cells.
    """
    magnitudes = np.abs(values)
    is_large = magnitudes > 1 + _ROUNDING_TOLERANCE
    # A spreadsheet stores a cell displayed as 97% as 0.97, and no useful model scores below 1%.
    if not is_large.any() and criterion_info.direction != "min":
        return False
    is_small = (magnitudes > 0) & ~is_large
    has_percent_header = _PERCENT_HEADER.search(str(cells.name))
    if not is_large.any():
        if has_percent_header and is_small.any():
            raise InputError(
                "ambiguous-percentage",
                t"{location}: {_describe_first_cell(cells, is_small)}, which may be a fraction or "
                t"a percentage. Write % in each cell, or remove it from the header.",
            )
        return False
    # 0.9 is probably a percentage among values such as 2 and 5, but a fraction next to 97.
    is_low_percentage = (magnitudes > 2) & (magnitudes <= 10)
    if not has_percent_header and is_small.sum() > is_low_percentage.sum():
        raise InputError(
            "mixed-percentages",
            t"{location}: {_describe_first_cell(cells, is_small)} and "
            t"{_describe_first_cell(cells, is_large)}, which mixes fractions with percentages. "
            t"Use one of them, or write % in each cell.",
        )
    return True


def _describe_first_cell(cells: pd.Series, mask: Mask) -> str:
    """Return text such as "'svm' has 0.9" for the first of `cells` where `mask` is True."""
    row_index = int(np.argmax(mask))
    return f"{str(cells.index[row_index])!r} has {cells.iloc[row_index]}"
