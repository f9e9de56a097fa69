"""Extraction of a table from a Markdown or LaTeX document into a `Grid` of text cells."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcdm_bc.diagnostics import Diagnostic, Option, format_list, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io.grid import Grid

_MAX_DOCUMENT_BYTES = 5_000_000  # larger files are not searched for markup
_TABLE_MARKER = re.compile(rb"[\r\n][ \t]*\|?[ \t:]*-[-: \t]*\||\\begin\{(tabular|longtable)")

_LINK_PATTERN = re.compile(r"!?\[([^\[\]]*)\]\([^()]*\)")
_HTML_TAG_PATTERN = re.compile(
    r"<sup>[^<]*</sup>|</?(b|i|u|em|strong|ins|sub|code|span|a|small|br)\b[^<>]*>"
)
_EMPHASIS_PATTERN = re.compile(r"(?<![\w\\])(\*{1,3}|_{1,3}|`|~~)(?=\S)(.+?)(?<=[^\s\\])\1(?!\w)")

_BRACE_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_TABULAR_PATTERN = re.compile(
    rf"\\begin\{{(?:tabular|longtable|(tabular[x*y]))\}}(?(1){_BRACE_GROUP})"
    rf"(?:\[\w\])?\s*{_BRACE_GROUP}"
    r"(.*?)\\end\{(?:tabular[x*y]?|longtable)\}",
    re.DOTALL,
)
_CAPTION_PATTERN = re.compile(rf"\\caption({_BRACE_GROUP})")
_NON_TEXT_COMMAND = re.compile(  # commands whose arguments are not cell text
    r"\\(?:cmidrule|cline|addlinespace|label|caption|cite[pt]?|(?:cell|row|text)?color|footnote"
    r"|tnote|[hv]space|phantom|rotatebox|textsuperscript)(?![a-z])\*?(?:\([a-z]*\)|\[[^\[\]]*\])*"
    rf"(?:{_BRACE_GROUP})?|\^(?:\{{[^{{}}\d]*\}}|\\[a-z]+|[*a-z])"
)
_MULTICOLUMN_PATTERN = re.compile(rf"\\multicolumn\{{(\d{{1,3}})\}}{_BRACE_GROUP}")
_MULTIROW_PATTERN = re.compile(rf"\\multirow(?:\[\w\])?\{{(\d{{1,4}})\}}(?:{_BRACE_GROUP}|\*)")
_LATEX_SYMBOLS = {
    "pm": "±",
    "textpm": "±",
    "uparrow": "↑",
    "downarrow": "↓",
    "times": "×",
    "kappa": "kappa",
    "textless": "<",
    "textgreater": ">",
}
_LATEX_TOKEN_PATTERN = re.compile(r"\\([a-zA-Z]+)|\\(.)|[_^](?=[{\d\\])|[{}$]|~|-{2,3}")


class _MarkupTable(NamedTuple):
    title: str
    rows: list[list[str]]
    first_line_number: int


def read_markup_table(
    content: bytes, source_name: str, selector: str | None
) -> tuple[Grid, list[Diagnostic]] | None:
    """Return the table in `content` whose title or 1-based position is `selector`.

    The result is a `Grid` and diagnostics, or None if `content` contains no Markdown or LaTeX
    table. `source_name` prefixes messages.
    """
    marker_match = _TABLE_MARKER.search(content) if len(content) <= _MAX_DOCUMENT_BYTES else None
    if marker_match is None or _is_inside_quoted_cell(content, marker_match.start()):
        return None
    document = re.sub(r"\x1b\[[\d;]*m", "", content.decode())  # ANSI color codes from a terminal
    tables = [*_iter_markdown_tables(document), *_iter_latex_tables(document)]
    if not tables:
        return None
    table = _select_table(tables, source_name, selector)
    grid = Grid.from_rows(table.rows, source_name)
    diagnostic = Diagnostic(
        "assumed-sheet",
        t"{source_name}: read the table under {quote_value(table.title)}, one of {len(tables)}.",
    )
    numbered_grid = replace(grid, row_numbers=np.arange(len(grid)) + table.first_line_number)
    return numbered_grid, [diagnostic] if len(tables) > 1 else []


def _is_inside_quoted_cell(content: bytes, offset: int) -> bool:
    """Return True if byte `offset` of `content` is in a quoted CSV cell, where markup is data."""
    return content.count(b'"', 0, offset) % 2 == 1 and bool(re.match(rb"[^\r\n#]*[,;\t]", content))


def _select_table(
    tables: list[_MarkupTable], source_name: str, selector: str | None
) -> _MarkupTable:
    numbered_titles = [
        f"{position} ({table.title})" if table.title else str(position)
        for position, table in enumerate(tables, 1)
    ]
    if selector is not None:
        position_matches = [
            table for position, table in enumerate(tables, 1) if str(position) == selector
        ]
        matching_tables = position_matches or [
            table for table in tables if table.title.casefold() == selector.casefold()
        ]
        if len(matching_tables) != 1:
            raise make_unknown_name_error("table", selector, numbered_titles, source_name)
        return matching_tables[0]
    numeric_tables = [table for table in tables if _is_numeric_table(table)] or tables
    if len(numeric_tables) > 1:
        raise InputError(
            "ambiguous-sheet",
            t"{source_name} contains several tables: {format_list(numbered_titles)}. Pass "
            t"{Option('sheet')} with the number of one.",
        )
    return numeric_tables[0]


def _is_numeric_table(table: _MarkupTable) -> bool:
    cells = [cell for row in table.rows[1:] for cell in row[1:] if cell]
    return 3 * sum(bool(re.match(r"[-−.]?\d", cell)) for cell in cells) > len(cells)


def _iter_markdown_tables(document: str) -> Iterator[_MarkupTable]:
    lines, title, table_stop = re.split(r"\r\n?|\n", document), "", 0
    for line_index, line in enumerate(lines):
        if line.startswith("#") and "|" not in line:
            title = line.strip("# ")
        elif line_index > table_stop and "|" in lines[line_index - 1] and _is_separator_row(line):
            table_stop = next(
                (i for i in range(line_index, len(lines)) if "|" not in lines[i]), len(lines)
            )
            rows = [
                [] if _is_separator_row(row) else _parse_markdown_row(row)
                for row in lines[line_index - 1 : table_stop]
            ]
            yield _MarkupTable(title, rows, line_index)


def _is_separator_row(line: str) -> bool:
    return "|" in line and "-" in line and not line.strip("|:- \t")


def _parse_markdown_row(line: str) -> list[str]:
    row_text = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
    cells = []
    for cell in re.split(r"(?<!\\)\|", row_text):
        if len(cell) < 1000:
            cell = re.sub(
                r"(?<!\\)\$([^$]+)\$(?!\d)", lambda match: _convert_latex_to_text(match[1]), cell
            )
            cell = _HTML_TAG_PATTERN.sub(" ", _LINK_PATTERN.sub(r"\1", cell))
            cell = _EMPHASIS_PATTERN.sub(r"\2", _EMPHASIS_PATTERN.sub(r"\2", cell))
        cells.append(html.unescape(re.sub(r"\\([^\w\s]|_)", r"\1", cell)).strip())
    return cells


def _iter_latex_tables(document: str) -> Iterator[_MarkupTable]:
    document = re.sub(r"(?<!\\)%.*", "", document)
    for environment in re.split(r"\\begin\{table\*?\}", document):
        caption_match = _CAPTION_PATTERN.search(environment)
        for tabular_match in _TABULAR_PATTERN.finditer(environment):
            yield _MarkupTable(
                _convert_latex_to_text(caption_match[1]) if caption_match else "",
                _parse_latex_rows(tabular_match[2]),
                1,
            )


def _parse_latex_rows(tabular_body: str) -> list[list[str]]:
    tabular_body = re.sub(
        rf"\\(makecell|shortstack|thead)(\[\w+\])?({_BRACE_GROUP})", _join_cell_lines, tabular_body
    )
    rows: list[list[str]] = []
    row_spans: dict[int, tuple[str, int]] = {}  # column index: (text, end row index)
    for line in re.split(
        r"\\\\(?:\[[^\[\]]*\])?|\\tabularnewline", _NON_TEXT_COMMAND.sub("", tabular_body)
    ):
        row: list[str] = []
        for cell in re.split(r"(?<!\\)&", line):
            multicolumn_match, multirow_match = (
                _MULTICOLUMN_PATTERN.search(cell),
                _MULTIROW_PATTERN.search(cell),
            )
            cell_text = _convert_latex_to_text(
                _MULTIROW_PATTERN.sub("", _MULTICOLUMN_PATTERN.sub("", cell))
            )
            if multirow_match and rows:
                row_spans[len(row)] = cell_text, len(rows) + int(multirow_match[1])
            upper_cell, span_stop = row_spans.get(len(row), ("", 0))
            row.append(cell_text or (upper_cell if len(rows) < span_stop else ""))
            row += [""] * (int(multicolumn_match[1]) - 1 if multicolumn_match else 0)
        is_subheading = len(rows) > 1 and len(row) > 1 and "&" not in line
        if 0 < len(rows) < 3 and _is_index_name_row(row, rows[-1]):
            rows[-1] = [
                upper_cell or lower_cell
                for upper_cell, lower_cell in zip(rows[-1], row, strict=True)
            ]
        elif any(row) and not is_subheading:
            rows.append(row)
    return rows


def _is_index_name_row(row: list[str], header_row: list[str]) -> bool:
    """Return True if `row` has only the index names, which pandas writes below `header_row`."""
    return (
        len(row) == len(header_row)
        and not header_row[0]
        and not any(map(all, zip(row, header_row, strict=True)))
    )


def _join_cell_lines(match: re.Match[str]) -> str:
    return match[3].replace("\\\\", " ")


def _convert_latex_to_text(cell: str) -> str:
    def replace_token(token: re.Match[str]) -> str:
        if token[1]:
            return _LATEX_SYMBOLS.get(token[1], "")
        if token[2]:
            return " " if token[2] in " ,;:!" else token[2]
        return {"~": " ", "--": "–", "---": "–"}.get(token[0], "")

    # Outside math mode, an unescaped underscore is part of a name and not a subscript.
    segments = re.split(r"(?<!\\)(\$[^$]*\$)", cell)
    cell = "".join(
        segment if segment.startswith("$") else re.sub(r"(?<!\\)_", r"\\_", segment)
        for segment in segments
    )
    return " ".join(_LATEX_TOKEN_PATTERN.sub(replace_token, cell).split())
