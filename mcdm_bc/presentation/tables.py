"""Captioned tables, and their serialization as paginated LaTeX and as an XLSX workbook."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, split_into_chunks
from mcdm_bc.presentation.formats import build_workbook, escape_latex
from mcdm_bc.presentation.formatting import format_cell, format_number, sanitize_text

_MAX_DECIMALS = 6
_MAX_ROWS = 200  # in LaTeX; the workbook contains all rows
_MAX_TABLE_WIDTH = 116  # characters, including 2 between columns; `\resizebox` fits them to a line
_MAX_TABLE_LINES = 36
_MAX_CELL_WIDTH = 32  # characters
_MAX_PENDING_FLOATS = 16  # LaTeX fails at 52

_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{lmodern,booktabs,graphicx,float}
\floatplacement{table}{H}
\setlength{\belowcaptionskip}{4pt}
"""


@dataclass(frozen=True, eq=False)
class CaptionedTable:
    """A table for a paper, with its `name` and `caption`. The index of `frame` labels the rows."""

    name: str  # the stem of the LaTeX file, and the name of the worksheet
    caption: str
    frame: pd.DataFrame
    decimals: int | None = 4  # of each float column; None derives them from the column's values

    def iter_columns(self) -> Iterator[tuple[str, pd.Series, int | None]]:
        """Yield the header, cells and decimal places of each index level and column.

        The decimal places are None if the column has no common precision.
        """
        for header, cells in self.frame.reset_index(allow_duplicates=True).items():
            is_float = cells.dtype.kind == "f"
            decimals = (self.decimals or count_decimals(cells.to_numpy())) if is_float else None
            yield str(header), cells, decimals


def count_decimals(values: Floats, significant_digits: int = 4) -> int | None:
    """Return the decimal places for a column of `values`, or None if fixed notation is unsuitable.

    If at most `significant_digits` + 2 places represent all `values` exactly, return the minimum
    such count. Otherwise, the maximum magnitude has `significant_digits`, and the minimum magnitude
    has two, up to `_MAX_DECIMALS` places.
    """
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(magnitudes) and not 1e-4 <= magnitudes.max() < 1e12:
        return None
    for decimals in range(significant_digits + 3):
        if np.allclose(magnitudes.round(decimals), magnitudes, rtol=1e-14, atol=0):
            return decimals
    max_exponent, min_exponent = np.ceil(np.log10([magnitudes.max(), magnitudes.min()]))
    return int(np.clip(max(significant_digits - max_exponent, 2 - min_exponent), 0, _MAX_DECIMALS))


def serialize_tables(tables: Sequence[CaptionedTable]) -> dict[str, str | bytes]:
    """Return the file contents for `tables`, keyed by file name.

    Each table has a LaTeX file, which tables.tex includes. tables.xlsx has a worksheet per table.
    """
    latex_by_name = {table.name: format_table_environments(table) for table in tables}
    captions = pd.DataFrame(
        {"Sheet": list(latex_by_name), "Caption": [table.caption for table in tables]}
    )
    columns_by_sheet = {table.name: table.iter_columns() for table in tables}
    columns_by_sheet["captions"] = ((str(name), cells, None) for name, cells in captions.items())
    return {
        **{f"{name}.tex": latex_source for name, latex_source in latex_by_name.items()},
        "tables.tex": _format_document(latex_by_name),
        "tables.xlsx": build_workbook(columns_by_sheet),
    }


def format_table_environments(table: CaptionedTable) -> str:
    """Return `table` as `table` environments, which need the packages booktabs and graphicx.

    A table that exceeds a page is split into parts, which repeat the header and the index.
    """
    caption, index_level_count = table.caption, table.frame.index.nlevels
    if len(table.frame) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS} of {len(table.frame):,} rows are shown."
    # Each column is a list of cells, starting with the header. Each cell is a list of lines.
    columns, alignments = [], []
    for header, cells, decimals in table.iter_columns():
        columns.append(_wrap_column(header, cells.iloc[:_MAX_ROWS], decimals))
        is_numeric = pd.api.types.is_numeric_dtype(cells.dropna().infer_objects())
        alignments.append("r" if is_numeric else "l")
    column_widths = [2 + max(len(line) for cell in column for line in cell) for column in columns]
    row_heights = [max(map(len, row)) for row in zip(*columns, strict=True)]
    column_groups = _paginate_indices(column_widths, index_level_count, _MAX_TABLE_WIDTH)
    row_groups = _paginate_indices(row_heights, 1, _MAX_TABLE_LINES)
    lines = [r"% Requires \usepackage{booktabs,graphicx}."]
    for part_index, (column_indices, row_indices) in enumerate(product(column_groups, row_groups)):
        header, *body = (
            " & ".join(
                _format_multiline_cell(
                    columns[column][row], alignments[column], "t" if row else "b"
                )
                for column in column_indices
            )
            + r" \\"
            for row in row_indices
        )
        if part_index and part_index % _MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
        lines += [
            r"\begin{table}",
            r"\addtocounter{table}{-1}\caption[]{Continued.}"
            if part_index
            else rf"\caption{{{escape_latex(sanitize_text(caption))}}}\label{{tab:{table.name}}}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(alignments[column] for column in column_indices)}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])


def _format_document(sources_by_name: Mapping[str, str]) -> str:
    """Return a LaTeX document with an input command for each key of `sources_by_name`.

    Under pdflatex, an undeclared Unicode character in the sources is typeset as its code point.
    """
    non_ascii_characters = sorted(set(re.findall(r"[^\0-\x7f]", "".join(sources_by_name.values()))))
    declarations = [
        rf"\ifcsname u8:\detokenize{{{character}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{ord(character):04X}}}{{(U+{ord(character):04X})}}\fi"
        for character in non_ascii_characters
    ]
    input_commands = [rf"\input{{{name}}}" for name in sources_by_name]
    lines = [*declarations, r"\begin{document}", *input_commands, r"\end{document}", ""]
    return _PREAMBLE + "\n".join(lines)


def _wrap_column(header: str, cells: pd.Series, decimals: int | None) -> list[list[str]]:
    """Return the lines of `header` and of each of `cells`, whose floats have `decimals` places."""
    cell_texts = [
        format_number(value, "z.6g" if decimals is None else f"z.{decimals}f")
        if isinstance(value, float)
        else format_cell(value)
        for value in cells.tolist()
    ]
    header = sanitize_text(header)
    # Wrap a header to about two lines of 16 characters, or at most about four longer lines.
    header_width = max(min(len(header) // 2 + 3, 16), len(header) // 4)
    header_width = max(header_width, *map(len, [*cell_texts, *header.split()]))
    return [
        textwrap.wrap(header, min(header_width, _MAX_CELL_WIDTH)) or [""],
        *(
            [text] if len(text) <= _MAX_CELL_WIDTH else textwrap.wrap(text, _MAX_CELL_WIDTH) or [""]
            for text in cell_texts
        ),
    ]


def _format_multiline_cell(lines: Sequence[str], alignment: str, baseline: str) -> str:
    """Return `lines` as one LaTeX cell. `alignment` and `baseline` are arguments of `tabular`."""
    text = r"\\".join(map(escape_latex, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _paginate_indices(sizes: Sequence[int], header_count: int, max_size: int) -> list[list[int]]:
    """Return the indices of `sizes`, split into pages whose sizes sum to at most `max_size`.

    Every page starts with the first `header_count` indices.
    """
    index_chunks = split_into_chunks(sizes[header_count:], max_size - sum(sizes[:header_count]))
    return [[*range(header_count), *(chunk + header_count)] for chunk in index_chunks]
