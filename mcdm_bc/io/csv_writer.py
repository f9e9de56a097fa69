"""CSV output that is escaped against formula injection. `clean_cell` removes the escapes."""

import io
import re
from contextlib import suppress

import pandas as pd

# Control characters, line separators and bidirectional overrides.
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")

_MAX_PANDAS_CSV_ROWS = 10_000  # a longer frame is written by Arrow

_FORMULA_PATTERN = r"\s*(?:[=@]|[+-](?!(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$))"
# A spreadsheet with the list separator ";" splits at ";" even inside quotes, unless the line starts
# with the quote. Tabs need no pattern, because control characters are replaced.
_EMBEDDED_FORMULA_PATTERN = re.compile(r';(?=[\s"]*(?:[=@]|[+-](?![\d.]+(?:;|$))))')


def to_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV at full precision, with cells escaped against formula injection."""
    escaped_frame = frame.copy(deep=False)
    for column_index, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column) and _may_need_escaping(column):
            unique_indices, unique_cells = pd.factorize(column)
            escaped_frame.isetitem(
                column_index,
                _escape_formulas(unique_cells).array.take(unique_indices, allow_fill=True),
            )
    escaped_frame.columns = _escape_formulas(frame.columns)
    if len(escaped_frame) > _MAX_PANDAS_CSV_ROWS:
        with suppress(ValueError, TypeError):  # a cell needs quoting, or a column has mixed types
            csv_body = _to_unquoted_csv_rows(escaped_frame)
            if ";" not in csv_body:
                return _to_quoted_csv(escaped_frame[:0]) + csv_body
    return _to_quoted_csv(escaped_frame)


def _to_quoted_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, also quoting cells that contain ";". Cells must be single-line."""
    # The `csv` module quotes each cell that contains a character of the line terminator.
    return str(frame.to_csv(index=False, lineterminator=";\n")).replace(";\n", "\n")


def _to_unquoted_csv_rows(frame: pd.DataFrame) -> str:
    """Return the rows of `frame` as CSV, or raise ValueError if a cell needs quoting.

    Arrow writes numbers ten times as fast as pandas, but quotes either all strings or none.
    """
    import pyarrow.csv

    buffer = io.BytesIO()
    write_options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(
        pyarrow.Table.from_pandas(frame, preserve_index=False), buffer, write_options
    )
    return buffer.getvalue().decode()


def _may_need_escaping(column: pd.Series) -> bool:
    """Return False if no cell of `column` needs escaping. This is a fast path for ID columns."""
    return column.dtype != "str" or bool(column.str.contains("^[ =@+-]|;|[^ -~]").any())


def _escape_formulas(cells: pd.Index) -> pd.Index:
    """Return `cells` as text without control characters, and with `'` prefixed to formulas."""
    cell_texts = cells.astype("str").str.replace(CONTROL_CHARACTERS.pattern, " ", regex=True)
    if cell_texts.str.contains(";", regex=False).any():
        cell_texts = cell_texts.str.replace(_EMBEDDED_FORMULA_PATTERN, ";'", regex=True)
    # The slower pattern, which exempts numbers such as "-1", runs only on prefixed texts.
    prefixed_texts = cell_texts[cell_texts.str.match(r"\s*[=@+-]")]
    is_formula = cell_texts.isin(
        [text for text in prefixed_texts if re.match(_FORMULA_PATTERN, text)]
    )
    return cell_texts.where(~is_formula, "'" + cell_texts)
