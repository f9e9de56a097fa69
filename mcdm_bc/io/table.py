"""`ReadOptions` and `Table`, with helpers that look up, name and iterate over columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdm_bc.diagnostics import Diagnostic, Option, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io.cells import clean_cell
from mcdm_bc.options import (
    BOOLEAN_CONSTRAINT,
    LABEL_CONSTRAINT,
    TEXT_CONSTRAINT,
    Constraint,
    Flag,
    to_list,
)

_DELIMITERS_BY_NAME = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "pipe": "|",
}
_UNCLEAN_CELL_PATTERN = r"""^$|^[ '"]|;'| $|[^ -~]"""
_DECIMAL_MARKS_BY_NAME = {"point": ".", ".": ".", "comma": ",", ",": ","}

LONG_COLUMN_ROWS = 20_000  # minimum row count at which columns are processed in threads

type Recodes = Mapping[str, Mapping[str, str]]  # the new cell, by column and old cell

_RECODE_CONSTRAINT = Constraint(
    'text such as "COL:OLD=NEW", or a list of it',
    lambda value: all(isinstance(entry, str) for entry in to_list(value)),
    lambda value: tuple(to_list(value)),
)


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a file.

    A field that is None is detected from the file's content. Each field is also a study key, a
    keyword argument and a command-line flag.
    """

    sheet: Annotated[
        str | None,
        replace(LABEL_CONSTRAINT, convert=str),
        Flag("NAME", "The workbook's sheet, by name or position."),
    ] = None
    member: Annotated[
        str | None, TEXT_CONSTRAINT, Flag("FILE", "The file to read inside a zip archive.")
    ] = None
    header: Annotated[
        bool | None,
        BOOLEAN_CONSTRAINT,
        Flag(None, "Whether the table has a header row.  [default: detected]"),
    ] = None
    transpose: Annotated[
        bool | None,
        BOOLEAN_CONSTRAINT,
        Flag(None, "Transpose the table: its first column is the header."),
    ] = None
    delimiter: Annotated[
        str | None,
        TEXT_CONSTRAINT,
        Flag(
            "MARK",
            "The delimiter: comma, semicolon, tab, space or a character.  [default: detected]",
        ),
    ] = None
    decimal: Annotated[
        str | None,
        TEXT_CONSTRAINT,
        Flag("MARK", "The decimal mark: point or comma.  [default: detected]"),
    ] = None
    encoding: Annotated[
        str | None,
        TEXT_CONSTRAINT,
        Flag("NAME", "The text encoding, such as cp1251.  [default: detected]"),
    ] = None
    recode: Annotated[
        tuple[str, ...],
        _RECODE_CONSTRAINT,
        Flag("COL:OLD=NEW", "Replace OLD with NEW in COL. Stored with the model. Repeatable."),
    ] = ()

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            delimiter = _DELIMITERS_BY_NAME.get(self.delimiter.lower(), self.delimiter)
            if (
                len(delimiter) != 1
                or not delimiter.isascii()
                or delimiter.isalnum()
                or delimiter in '"\r\n\0'
            ):
                raise make_unknown_name_error("delimiter", self.delimiter, _DELIMITERS_BY_NAME)
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal is not None:
            if self.decimal.lower() not in _DECIMAL_MARKS_BY_NAME:
                raise make_unknown_name_error("decimal mark", self.decimal, ["point", "comma"])
            object.__setattr__(self, "decimal", _DECIMAL_MARKS_BY_NAME[self.decimal.lower()])

    def find_body_rows(self, head_rows: Sequence[Sequence[str]]) -> list[int]:
        """Return the indices of the `head_rows` that header detection must treat as data rows.

        The indices may include rows above the header. This implementation returns [], and a
        subclass may override it.
        """
        return []

    def validate_for_frame(self) -> None:
        """Raise InputError if `transpose` is set, because it applies only to files."""
        if self.transpose:
            raise InputError(
                "invalid-argument",
                t"{Option('transpose', True)} applies to a file. Pass the transposed table, such "
                t"as `frame.T`, with {Option('transpose', False)}.",
            )


@dataclass(frozen=True, eq=False)
class Table:
    """A parsed and cleaned table.

    Each column of `frame` is int64, float64 or text, with NaN for missing values; a column that
    mixes numbers and text is text. The index contains each row's number in the source file.

    `nominal_columns` are those that the file declares as categorical. `decimal` is the file's
    decimal mark, if known. `raw_cells` contains the unparsed text. `missing_codes` are the codes
    that the file declares as missing, which are NaN in `frame`. `value_labels` maps each code in
    the file to the label that replaces it in `frame`. `recodes` have been applied, and changed the
    `recoded_rows` of each column.
    """

    frame: pd.DataFrame
    name: str
    diagnostics: tuple[Diagnostic, ...] = ()
    has_header: bool = True
    percent_columns: frozenset[str] = frozenset()
    nominal_columns: frozenset[str] = frozenset()
    decimal: str | None = None
    raw_cells: Mapping[str, pa.ChunkedArray] = field(default_factory=dict, repr=False)
    missing_codes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    recodes: Recodes = field(default_factory=dict)
    recoded_rows: Mapping[str, pd.Index] = field(default_factory=dict, repr=False)

    def get_coded_column(self, column: str) -> pd.Series:
        """Return `column` with its value labels replaced by the file's codes."""
        code_by_label = {label: code for code, label in self.value_labels.get(column, {}).items()}
        return self.frame[column].map(code_by_label) if code_by_label else self.frame[column]

    def get_raw_column(self, column: str) -> pd.Series:
        """Return `column` as unparsed text (`007`, `1.10`, `NA`), for identifiers and names."""
        if column not in self.raw_cells:
            return self.frame[column].astype("str")
        cleaned_cells = cells = self.raw_cells[column]
        if pc.any(pc.match_substring_regex(cells, _UNCLEAN_CELL_PATTERN)).as_py():
            cleaned_cells = [clean_cell(cell or "") or None for cell in cells.to_pylist()]
        return pd.Series(cleaned_cells, index=self.frame.index, name=column, dtype="str")


def match_columns(requested_names: Sequence[str], available_names: Iterable[str]) -> dict[str, str]:
    """Map each of `requested_names` to its match in `available_names`.

    An exact match takes precedence. Otherwise the match is the only available name that differs
    solely in case, spaces and `_`. Names without a match are omitted.
    """
    available_names = set(available_names)
    column_map = {name: name for name in requested_names if name in available_names}
    unmatched_by_key = defaultdict(list)
    for name in available_names - column_map.keys():
        unmatched_by_key[_normalize_name(name)].append(name)
    for name in requested_names:
        if name not in column_map and len(unmatched_by_key[_normalize_name(name)]) == 1:
            column_map[name] = unmatched_by_key[_normalize_name(name)].pop()
    return column_map


def find_column(columns: Iterable[str], name_or_position: str | int, location: str = "") -> str:
    """Return the name in `columns` that matches `name_or_position`. Positions start at 1.

    `columns` may be a DataFrame. `location` prefixes an error message.
    """
    column_names = list(columns)
    selector = clean_cell(str(name_or_position))
    if isinstance(name_or_position, str) and (
        column_map := match_columns([selector], column_names)
    ):
        return column_map[selector]
    if not (selector.isdecimal() and len(selector) < 10):
        raise make_unknown_name_error("column", name_or_position, column_names, location)
    if not 1 <= int(selector) <= len(column_names):
        message = t"there is no column {selector}. Positions are 1 to {len(column_names)}."
        raise InputError(Diagnostic("column-out-of-range", message).with_location(location))
    return column_names[int(selector) - 1]


def _normalize_name(name: str) -> str:
    return "".join(name.casefold().replace("_", " ").split())


def deduplicate_names(
    column_names: Sequence[str], source_name: str
) -> tuple[list[str], list[Diagnostic]]:
    """Return `column_names` made unique, and a diagnostic if any name was a duplicate.

    An empty name is replaced by its 1-based position. `source_name` prefixes the diagnostic.
    """
    cleaned_names = [" ".join(name.split()) for name in column_names]
    original_names = set(cleaned_names)
    duplicate_counts: Counter[str] = Counter()
    unique_names: dict[str, None] = {}
    renamed_pairs = []
    for position, name in enumerate(cleaned_names, 1):
        candidate_name = base_name = name or str(position)
        while candidate_name in unique_names or (
            candidate_name != name and candidate_name in original_names
        ):
            duplicate_counts[base_name] += 1
            candidate_name = f"{base_name} ({duplicate_counts[base_name] + 1})"
        if name and candidate_name != name:
            renamed_pairs.append((name, candidate_name))
        unique_names[candidate_name] = None
    if not renamed_pairs:
        return list(unique_names), []
    old_name, new_name = renamed_pairs[0]
    overflow_text = (
        f", and likewise for {len(renamed_pairs) - 1:,} more" if len(renamed_pairs) > 1 else ""
    )
    diagnostic = Diagnostic(
        "duplicate-column-name",
        t"{source_name}: several columns are named {quote_value(old_name)}; one was renamed to "
        t"{quote_value(new_name)}{overflow_text}.",
    )
    return list(unique_names), [diagnostic]


def map_columns[T](function: Callable[[Any], T], columns: Sequence[Any], row_count: int) -> list[T]:
    """Return the result of `function` for each of `columns`.

    Threads are used if `row_count` is at least `LONG_COLUMN_ROWS`. They run in parallel, because
    Arrow and NumPy release the GIL.
    """
    if row_count < LONG_COLUMN_ROWS:
        return list(map(function, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, columns))


def run_in_threads(*functions: Callable[[], Any], row_count: int) -> list[Any]:
    """Call each of `functions`, and return the results in the same order.

    Threads are used if `row_count` is at least `LONG_COLUMN_ROWS`.
    """
    return map_columns(lambda function: function(), functions, row_count)


def map_column_blocks[T](
    function: Callable[[Any], list[T]], columns: Sequence[Any], row_count: int
) -> list[T]:
    """Apply `function` to blocks of `columns`, and concatenate the per-column results.

    The block size decreases as `row_count` increases, to a minimum of one column.
    """
    block_size = LONG_COLUMN_ROWS // max(row_count, 1) + 1
    blocks = [columns[start : start + block_size] for start in range(0, len(columns), block_size)]
    return [
        column_result
        for block_results in map_columns(function, blocks, row_count)
        for column_result in block_results
    ]
