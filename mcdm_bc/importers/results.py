"""`Results`, the intermediate form of every imported table, and helpers shared by importers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mcdm_bc.decision.catalogue import (
    RESOURCE_CRITERIA,
    find_mentioned_criterion,
    identify_criterion,
    is_class_average,
    normalize_name,
)
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, parse_number
from mcdm_bc.io.columns import build_table
from mcdm_bc.metrics.base import Direction

ALTERNATIVE_COLUMN, DATASET_COLUMN, FOLD_COLUMN = LABEL_COLUMNS = (
    "(alternative)",
    "(dataset)",
    "(fold)",
)
CRITERION_COLUMN, VALUE_COLUMN = (
    "(criterion)",
    "(value)",
)  # present only until a long table is pivoted
_STANDARD_ERROR_PREFIX = "(error) "
_UNNAMED_HEADER_PATTERN = re.compile(r"index|(unnamed|level)\d*|")


@dataclass(frozen=True, eq=False)
class Results:
    """An immutable table of results during its conversion to a decision matrix.

    In the tidy layout, `frame` has one row per alternative, dataset and fold, identified by the
    applicable `LABEL_COLUMNS`. Every other column contains a criterion's values, or their standard
    errors under `get_standard_error_header(header)`. The index contains the row numbers, for
    messages. Methods that change the table return a copy.
    """

    frame: pd.DataFrame
    name: str
    table: Table | None = None  # the source, if it is a file
    requested_criteria: frozenset[str] = frozenset()  # the criteria with a configured weight
    diagnostics: tuple[Diagnostic, ...] = ()
    percent_columns: frozenset[str] = frozenset()
    nullable_columns: frozenset[str] = frozenset()  # columns in which NaN is an undefined metric
    # The direction of each score that is not a known criterion.
    directions: Mapping[str, Direction] = field(default_factory=dict)
    # By criterion name, the diagnostic that explains why the criterion cannot be ranked.
    unavailable_criteria: Mapping[str, Diagnostic] = field(default_factory=dict)
    # The headers of the columns from which the standard errors were computed.
    uncertainty_columns: frozenset[str] = frozenset()
    has_criteria_in_rows: bool | None = None  # the source's orientation, once it is known
    settings: pd.DataFrame | None = None  # a row per criterion, and a column per field

    @cached_property
    def headers_by_key(self) -> dict[str, str]:
        """The headers in `columns`, keyed by `normalize_name`."""
        return {normalize_name(header): header for header in self.columns}

    @cached_property
    def columns(self) -> list[str]:
        """The headers of the source table, without the label, value and standard-error columns."""
        reserved_prefixes = (*LABEL_COLUMNS, CRITERION_COLUMN, VALUE_COLUMN, _STANDARD_ERROR_PREFIX)
        return [
            header
            for header in self.frame.columns.tolist()
            if not header.startswith(reserved_prefixes)
        ]

    @cached_property
    def label_columns(self) -> list[str]:
        return [label for label in LABEL_COLUMNS if label in self.frame]

    @cached_property
    def text_columns(self) -> list[str]:
        """The headers in `columns` whose dtype is text or object."""
        dtypes = dict(self.frame.dtypes.items())
        return [header for header in self.columns if dtypes[header].kind == "O"]

    def has_columns(self, *header_keys: str) -> bool:
        return self.headers_by_key.keys() >= set(header_keys)

    def get_column(self, header_key: str) -> pd.Series:
        return self.frame[self.headers_by_key[header_key]]

    def find_headers(self, pattern: str | re.Pattern[str]) -> list[str]:
        """Return the headers whose `normalize_name` fully matches `pattern`."""
        return [header for header in self.columns if re.fullmatch(pattern, normalize_name(header))]

    def is_unnamed(self, header: str) -> bool:
        """Return True if `header` is a placeholder for an index, from pandas, R or the reader."""
        is_positional = header in ("1", "2", "3") and bool(self.table and self.table.has_header)
        return (
            is_positional or _UNNAMED_HEADER_PATTERN.fullmatch(normalize_name(header)) is not None
        )

    def get_raw_column(self, header: str) -> pd.Series:
        """Return the column `header` as unparsed text, preserving names such as `007` and `NA`."""
        cells, table = self.frame[header], self.table
        if table and header in table.frame and cells.dtype == table.frame[header].dtype:
            return table.get_raw_column(header).reindex(cells.index)
        return cells.astype("str")

    def get_raw_cells(self) -> pd.DataFrame:
        """Return all columns as unparsed text, in which numbers have a decimal point."""
        cells = pd.DataFrame({header: self.get_raw_column(header) for header in self.frame})
        if not (self.table and self.table.decimal):
            return cells
        decimal = self.table.decimal
        numbers_by_cell = {
            cell: f"{number:.17g}" if number % 1 == 0 else repr(number)
            for cell in pd.unique(cells.to_numpy(object).ravel())
            if isinstance(cell, str)
            and (cell.count(",") == 1 or (decimal == "," and "." in cell))
            and "%" not in cell
            and (number := parse_number(cell, decimal)) is not None
        }
        return (
            cells.map(lambda cell: numbers_by_cell.get(cell, cell)).astype("str")
            if numbers_by_cell
            else cells
        )

    def replace_cells(self, cells: pd.DataFrame) -> Results:
        """Return a copy whose table is parsed from the text `cells`, with new column types."""
        table = build_table(
            {
                header: pa.chunked_array([column.fillna("").tolist()], pa.string())
                for header, column in cells.items()
            },
            cells.index.to_numpy(),
            self.name,
            nominal_levels={ALTERNATIVE_COLUMN: cells[ALTERNATIVE_COLUMN].dropna().tolist()}
            if ALTERNATIVE_COLUMN in cells
            else {},
            decimal="." if self.table and self.table.decimal else None,
        )
        return replace(self, frame=table.frame, table=table, percent_columns=table.percent_columns)

    def add_diagnostic(self, code: str, message: Template) -> Results:
        diagnostic = Diagnostic(code, message).with_location(self.name)
        return replace(self, diagnostics=(*self.diagnostics, diagnostic))

    def assign_columns(self, columns: Mapping[str, object]) -> Results:
        return replace(self, frame=self.frame.assign(**columns))

    def set_name_column(self, header: str) -> Results:
        return self.assign_columns({ALTERNATIVE_COLUMN: self.get_raw_column(header)}).drop_columns(
            [header]
        )

    def select_columns(self, headers: Iterable[str]) -> Results:
        """Return a copy with only `headers` among `columns`. Label columns are always kept."""
        return self.drop_columns(set(self.columns) - set(headers))

    def drop_columns(self, headers: Iterable[str]) -> Results:
        dropped_headers = [
            dropped_header
            for header in headers
            for dropped_header in (header, get_standard_error_header(header))
        ]
        return replace(self, frame=self.frame.drop(columns=dropped_headers, errors="ignore"))

    def drop_unnamed_columns(self) -> Results:
        return self.drop_columns(filter(self.is_unnamed, self.columns))

    def rename_columns(self, name_mapping: Mapping[str, str]) -> Results:
        """Return a copy with the columns renamed by `name_mapping`.

        An existing column whose header equals a new name is replaced.
        """
        name_mapping = {
            old_name: new_name
            for old_name, new_name in name_mapping.items()
            if old_name in self.frame
        }
        frame = self.drop_columns(set(name_mapping.values()) - set(name_mapping)).frame
        frame = frame.rename(
            columns=name_mapping
            | {
                get_standard_error_header(old_name): get_standard_error_header(new_name)
                for old_name, new_name in name_mapping.items()
            }
        )
        percent_columns = frozenset(
            name_mapping.get(header, header) for header in self.percent_columns
        )
        return replace(
            self, frame=frame.loc[:, ~frame.columns.duplicated()], percent_columns=percent_columns
        )

    def normalize_headers(self, headers: Iterable[str]) -> Results:
        """Rename columns to their match in `headers`, ignoring case and punctuation."""
        return self.rename_columns(
            {self.headers_by_key.get(normalize_name(header), header): header for header in headers}
        )

    def set_direction(self, headers: Iterable[str], direction: Direction = "max") -> Results:
        """Return a copy with `direction` set for those of `headers` that are not known criteria."""
        unknown_headers = [header for header in headers if not identify_criterion(header)]
        return replace(
            self, directions={**self.directions, **dict.fromkeys(unknown_headers, direction)}
        )

    def drop_rows(self, mask: pd.Series, code: str, description: str) -> Results:
        """Drop the rows in `mask`, and add a diagnostic with `code` if there are any.

        The diagnostic contains `description` and the names of the dropped alternatives.
        """
        if not mask.any():
            return self
        dropped_names = self.frame.loc[mask, ALTERNATIVE_COLUMN].astype("str").unique()
        remaining_results = replace(self, frame=self.frame[~mask])
        return remaining_results.add_diagnostic(
            code, t"skipped the rows {description}: {format_list(map(repr, dropped_names))}."
        )

    def make_error(self, code: str, message: Template, row_number: object = None) -> InputError:
        location = self.name if row_number is None else f"{self.name}, row {row_number}"
        return InputError(Diagnostic(code, message).with_location(location))


class Importer(NamedTuple):
    """A predicate that detects one tool's table, and the conversion step specific to that tool."""

    can_convert: Callable[[Results], bool]
    convert: Callable[[Results], Results]


def get_standard_error_header(header: str) -> str:
    return _STANDARD_ERROR_PREFIX + header


def match_cells(cells: pd.Series, pattern: str) -> pd.Series:
    """Return the mask of the `cells` that fully match the regex `pattern`, ignoring case."""
    return cells.astype("str").str.fullmatch(pattern, case=False)


def disambiguate_duplicates(names: pd.Series, suffixes: Iterable[object]) -> pd.Series:
    """Return `names`, with the corresponding item of `suffixes` appended to each duplicate."""
    suffixed_names = [f"{name} ({suffix})" for name, suffix in zip(names, suffixes, strict=True)]
    return names.mask(names.duplicated(keep=False), suffixed_names)


def join_columns(columns: list[pd.Series], separator: str) -> pd.Series:
    joined_column, *other_columns = (column.astype("str").fillna("none") for column in columns)
    for other_column in other_columns:
        joined_column = joined_column + separator + other_column
    return joined_column


def format_parameters(parameters: pd.DataFrame) -> pd.Series:
    """Format each row of `parameters` like `C=1, kernel=rbf`."""
    row_texts = (
        ", ".join(
            f"{parameter_name}={value}"
            for parameter_name, value in row.items()
            if pd.isna(value) is not True
        )
        for _, row in parameters.astype(object).iterrows()
    )
    return pd.Series([row or "defaults" for row in row_texts], parameters.index, dtype="str")


_PER_CLASS_METRICS = ("recall", "precision", "f1")


def exclude_class_averages(results: Results) -> Results:
    """Mark the support-weighted metrics in `results` as unavailable.

    Support-weighted recall equals accuracy, so even a dummy classifier has a high value.
    """
    frame = results.frame
    criterion_names = {
        header: criterion_info.name
        for header in results.columns
        if (criterion_info := identify_criterion(header))
    }
    # Orange writes its accuracy as CA, which is too ambiguous to be an alias.
    accuracy_columns = [
        frame[header]
        for header in results.columns
        if criterion_names.get(header) == "accuracy" or header == "CA"
    ]
    recall_headers = [header for header, name in criterion_names.items() if name == "recall"]
    for header in recall_headers:
        # With balanced classes, a macro average also equals accuracy, and is valid.
        if re.search("macro|sens", normalize_name(header)):
            continue
        is_equal = any(_is_equal_to_accuracy(frame[header], cells) for cells in accuracy_columns)
        if is_equal and frame[header].nunique() > 1:
            return drop_class_weighted_metrics(
                results, f"{header!r} equals the accuracy in every row"
            )
    average_headers = [
        header
        for header in results.columns
        if is_class_average(header) and header not in criterion_names
    ]
    has_scores = not RESOURCE_CRITERIA.issuperset(criterion_names.values())
    for header in average_headers:
        if criterion_info := find_mentioned_criterion(header):
            diagnostic = Diagnostic(
                "class-weighted-average",
                t"{header!r} is averaged by class size, so it is not the "
                t"{criterion_info.name} of a "
                t"class.",
            )
            remaining_directions = {
                name: direction
                for name, direction in results.directions.items()
                if name != header or not has_scores
            }
            results = replace(
                results,
                unavailable_criteria={
                    **results.unavailable_criteria,
                    criterion_info.name: diagnostic,
                },
                directions=remaining_directions,
            )
    return results


def drop_class_weighted_metrics(results: Results, evidence: str) -> Results:
    """Return `results` without the support-weighted recall, precision and F1 columns.

    `evidence` is the reason that the metrics are considered weighted, for the diagnostic.
    """
    weighted_headers = [
        header
        for header in results.columns
        if (criterion_info := identify_criterion(header))
        and criterion_info.name in _PER_CLASS_METRICS
    ]
    if not weighted_headers:
        return results
    reason = (
        f"Such a recall is not the sensitivity, as it is averaged by class size ({evidence}). "
        "Measure it for the positive class."
    )
    unavailable_criteria = dict.fromkeys(
        _PER_CLASS_METRICS,
        Diagnostic("class-weighted-average", t"Ignored {format_list(weighted_headers)}. {reason}"),
    )
    results = replace(
        results, unavailable_criteria={**results.unavailable_criteria, **unavailable_criteria}
    )
    return results.drop_columns(weighted_headers).add_diagnostic(
        "class-weighted-average", t"ignored {format_list(weighted_headers)}. {reason}"
    )


def add_first_class_diagnostic(
    results: Results, tool_name: str, criterion_names: list[str]
) -> Results:
    """Return `results` with a diagnostic that `tool_name` treats the first class as positive.

    If none of `criterion_names` denotes recall, `results` is returned unchanged.
    """
    if not any(
        (criterion_info := identify_criterion(criterion_name)) and criterion_info.name == "recall"
        for criterion_name in criterion_names
    ):
        return results
    return results.add_diagnostic(
        "first-class-positive", t"{tool_name} treats the first class as positive by default."
    )


def set_directions_from_arrows(results: Results) -> Results:
    """Return `results` with the direction "max" for ↑ headers and "min" for ↓ headers.

    Published tables use these arrows.
    """
    for header in results.columns:
        if "↑" in header or "↓" in header:
            results = results.set_direction([header], "min" if "↓" in header else "max")
    return results


def get_negated_header(header: str) -> str:
    """Return `neg_<criterion>` if `header` is a known criterion to minimize, else `header`."""
    criterion_info = identify_criterion(header)
    return (
        f"neg_{criterion_info.name}"
        if criterion_info and criterion_info.direction == "min"
        else header
    )


def _is_equal_to_accuracy(recall: pd.Series, accuracy: pd.Series) -> bool:
    if recall.dtype.kind != "f" or accuracy.dtype.kind != "f":
        return bool(recall.equals(accuracy))
    differences = np.abs(recall.to_numpy(float) - accuracy.to_numpy(float))
    return bool(np.count_nonzero(differences < 1e-9) > 1 and not (differences >= 1e-9).any())
