"""Serialization of a DataFrame as CSV, Markdown, LaTeX, JSON or XLSX.

User text is escaped. The index is never written, so call `reset_index()` first to include the index
labels.
"""

import io
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.exceptions import InputError
from mcdm_bc.io.csv_writer import to_csv
from mcdm_bc.json_values import to_json_value
from mcdm_bc.presentation.formatting import format_cell, sanitize_text

_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH_COMMANDS = {
    **dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_LETTERS.split(), strict=True)),
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "±": "pm", "×": "times", "∞": "infty"},
}
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {symbol: f"$\\{command}$" for symbol, command in _MATH_COMMANDS.items()}
    | {
        symbol: f"${{}}^{text}$"
        for symbol, text in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)
    }
    | {symbol: f"${{}}_{digit}$" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    # After a row's closing \\, a bare [ or * would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "−": "$-$",
    }
)


def format_frame(frame: pd.DataFrame, output_format: str) -> str:
    """Return `frame` serialized in `output_format`, with a trailing newline.

    `output_format` must not be "table".
    """
    if output_format == "json":
        return to_json(frame)
    return {"csv": to_csv, "markdown": to_markdown, "latex": to_latex}[output_format](frame)


def to_markdown(frame: pd.DataFrame) -> str:
    header, *body = [
        [_MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text) for text in row]
        for row in format_cells(frame)
    ]
    alignment_row = [
        "---:" if is_numeric else ":---" for is_numeric in get_numeric_column_mask(frame)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignment_row, *body])


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally."""
    # An empty group breaks the ligatures that would turn -- into a dash and ,, into a quote.
    segments = re.split("(?<=-)(?=-)|(?<=,)(?=,)", unicodedata.normalize("NFC", text))
    return "{}".join(segment.translate(_LATEX_ESCAPES) for segment in segments)


def to_latex(frame: pd.DataFrame) -> str:
    """Return `frame` as a `tabular` environment that requires no LaTeX package."""
    header, *body = [" & ".join(map(escape_latex, row)) + r" \\" for row in format_cells(frame)]
    alignments = "".join(
        "r" if is_numeric else "l" for is_numeric in get_numeric_column_mask(frame)
    )
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def to_json(value: object) -> str:
    """Return `value` as strict JSON.

    A DataFrame is serialized as a list of records, and NaN is serialized as `null`.
    """
    return json.dumps(to_json_value(value), indent=2, allow_nan=False) + "\n"


def format_cells(frame: pd.DataFrame) -> list[list[str]]:
    """Return the header and the rows of `frame` as display strings."""
    rows = frame.itertuples(index=False, name=None)
    return [
        [sanitize_text(name) for name in frame.columns],
        *([format_cell(value) for value in row] for row in rows),
    ]


def get_numeric_column_mask(frame: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]


def concatenate_columns(*parts: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Concatenate `parts` column-wise, with their index as the first columns."""
    return pd.concat(parts, axis="columns").reset_index(allow_duplicates=True)


def flatten_lists(
    lists_by_name: Mapping[str, Sequence[str]], key_column: str, item_column: str
) -> pd.DataFrame:
    """Return a table with one row for each item of each list in `lists_by_name`.

    The column `key_column` contains the list's key, and `item_column` contains the item.
    """
    return pd.DataFrame(
        [(name, value) for name in lists_by_name for value in lists_by_name[name]],
        columns=[key_column, item_column],
    )


def to_nested_dict(frame: pd.DataFrame) -> dict[str, Any]:
    """Return `frame` as dicts nested by index level, and then by column."""
    if frame.index.nlevels == 1:
        return dict(frame.to_dict("index"))
    return {
        key: to_nested_dict(group.droplevel(0)) for key, group in frame.groupby(level=0, sort=False)
    }


_MAX_XLSX_ROWS = 1_048_575  # Excel's limit, excluding the header
_MAX_COLUMN_WIDTH = 60  # characters
_NUMBER_TYPES = (float, int, np.number)


def to_xlsx(frame: pd.DataFrame) -> bytes:
    return build_workbook({"Sheet1": [(name, cells, None) for name, cells in frame.items()]})


def build_workbook(sheets: Mapping[str, Iterable[tuple[str, pd.Series, int | None]]]) -> bytes:
    """Return an XLSX workbook of `sheets`, which maps a worksheet's name to its columns.

    A column is a header, its cells, and the decimal places to display or None. Text is never
    written as a formula.
    """
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        header_format = workbook.add_format({"bold": True})
        for sheet_name, columns in sheets.items():
            sheet = workbook.add_worksheet(sheet_name)
            sheet.freeze_panes(1, 0)
            for column_index, (header, cells, decimals) in enumerate(columns):
                if len(cells) > _MAX_XLSX_ROWS:
                    raise InputError(
                        "too-many-rows",
                        t"a worksheet is limited to {_MAX_XLSX_ROWS:,} rows, but the table has "
                        t"{len(cells):,}. Write a .csv.",
                    )
                number_format = (
                    workbook.add_format({"num_format": f"{0:.{decimals}f}"}) if decimals else None
                )
                sheet.write_string(0, column_index, header, header_format)
                non_null_cells = cells.reset_index(drop=True).dropna()
                cell_values = non_null_cells.tolist()
                for row_index, value in zip(
                    (non_null_cells.index + 1).tolist(), cell_values, strict=True
                ):
                    if isinstance(value, _NUMBER_TYPES) and not isinstance(value, bool):
                        sheet.write_number(row_index, column_index, value, number_format)
                    else:
                        sheet.write_string(row_index, column_index, str(value))
                column_width = max(map(len, [header, *map(format_cell, cell_values[:100])]))
                sheet.set_column(
                    column_index, column_index, min(column_width, _MAX_COLUMN_WIDTH) + 2
                )
    return buffer.getvalue()
