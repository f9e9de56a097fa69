"""Selection of a sheet in an xlsx, xls or ods workbook, and its conversion to a `Grid`."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mcdm_bc.diagnostics import Cell, Diagnostic, Option, pluralize
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import limits
from mcdm_bc.io.grid import Grid
from mcdm_bc.io.layout import is_total_label
from mcdm_bc.io.table import ReadOptions
from mcdm_bc.io.typed_formats import format_cell

Sheet = list[list[Any]]
CellRange = tuple[tuple[int, int], tuple[int, int]]  # (top, left), (bottom, right)

_MIN_SHEET_SIZE_RATIO = 5
_DIMENSION_PATTERN = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FORMULA_CELL = re.compile(
    rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"(?P<attributes>[^<>]*)>\s*'
    rb"<f\b[^<>]*(?:/>|>[^<]*</f>)\s*(?:<v[^<>]*>(?P<value>[^<]*))?"
)
_RECALCULATION_FLAG = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_HIDDEN_ROW = re.compile(rb'<row [^<>]*hidden="(?:1|true)"')
_ISO_DURATION = re.compile(r"PT(\d{1,6})H(\d\d)M(\d\d(?:\.\d+)?)S")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(
    content: bytes, source_name: str, options: ReadOptions
) -> tuple[Grid, list[Diagnostic]]:
    with _translate_workbook_errors(source_name):
        sheets_by_title = _load_sheets(content, source_name, options.sheet)
        sheet_title, diagnostics = _select_sheet(sheets_by_title, source_name)
        sheet = sheets_by_title[sheet_title]
        if content.startswith(b"PK"):
            diagnostics += _update_sheet_from_xml(content, sheet_title, sheet, source_name)
    diagnostics += _convert_durations(sheet, source_name)
    rows = ([_format_sheet_cell(cell, options.decimal) for cell in row] for row in sheet)
    return Grid.from_rows(rows, source_name), diagnostics


def find_table_sheets(content: bytes, source_name: str) -> list[str]:
    """Return the titles of the visible sheets that contain a table in the workbook `content`.

    `source_name` prefixes error messages.
    """
    with _translate_workbook_errors(source_name):
        sheets_by_title = _load_sheets(content, source_name, None, min_sheet_count=2)
    return [title for title, rows in sheets_by_title.items() if _count_table_cells(rows)]


@contextmanager
def _translate_workbook_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except InputError, KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in calamine's Rust is not an Exception
        raise InputError(
            "corrupt-file",
            t"{source_name}: the workbook cannot be opened ({Cell(str(error))}). Remove any "
            t"password and save it again, or save the sheet as CSV.",
        ) from None


def _update_sheet_from_xml(
    content: bytes, title: str, sheet: Sheet, source_name: str
) -> list[Diagnostic]:
    """Update `sheet` from the XML of the sheet `title` in the workbook `content`.

    This handles what calamine omits: uncalculated formulas, hidden rows, and the merged cells and
    durations of ods files. Return a diagnostic, prefixed with `source_name`, if any rows are
    hidden.
    """
    hidden_row_count = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" in archive.namelist():
            workbook_xml = archive.read("xl/workbook.xml")
            sheet_xml = archive.read(_find_sheet_member(archive, workbook_xml, title))
            _check_formulas_calculated(workbook_xml, sheet_xml, sheet, source_name)
            hidden_row_count = len(_HIDDEN_ROW.findall(sheet_xml)) if b"hidden=" in sheet_xml else 0
        elif "content.xml" in archive.namelist():
            _parse_ods_durations(sheet)
            for row_index, row_element in _iter_ods_rows(archive.read("content.xml"), title):
                if row_element.get(
                    f"{_ODS_TABLE}visibility", "visible"
                ) != "visible" and row_index < len(sheet):
                    hidden_row_count += int(row_element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                for cell_range in _iter_ods_merged_ranges(row_element, row_index):
                    _fill_merged_range(sheet, cell_range)
    diagnostic = Diagnostic(
        "hidden-rows",
        t"{source_name}: the sheet has "
        t"{pluralize(hidden_row_count, 'hidden or filtered row')}, and "
        t"all rows are read. To read only the visible rows, copy them to a new sheet.",
    )
    return [diagnostic] if hidden_row_count else []


def _find_sheet_member(archive: zipfile.ZipFile, workbook_xml: bytes, title: str) -> str:
    """Return the name of the member of the xlsx `archive` for the sheet `title`.

    `workbook_xml` is the content of `xl/workbook.xml`.
    """
    sheet_elements = ElementTree.fromstring(workbook_xml).iterfind(".//{*}sheet")
    attributes = next(
        sheet_element.attrib
        for sheet_element in sheet_elements
        if sheet_element.get("name") == title
    )
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target_path = next(
        relationship.attrib["Target"]
        for relationship in relationships
        if relationship.get("Id") == relationship_id
    )
    return "xl/" + target_path.removeprefix("/").removeprefix("xl/")


def _check_formulas_calculated(
    workbook_xml: bytes, sheet_xml: bytes, sheet: Sheet, source_name: str
) -> None:
    """Raise InputError if a formula in `sheet_xml` has no calculated result.

    Rows of totals in `sheet` are exempt. Libraries that write formulas store no result, or store 0
    for all formulas and request a recalculation in `workbook_xml`. `source_name` prefixes the error
    message.
    """
    formula_matches = list(_FORMULA_CELL.finditer(sheet_xml)) if b"</f>" in sheet_xml else []
    has_placeholders = _RECALCULATION_FLAG.search(workbook_xml) and all(
        formula_match["value"] in (None, b"", b"0") for formula_match in formula_matches
    )
    for formula_match in formula_matches:
        has_result = formula_match["value"] or b't="str"' in formula_match["attributes"]
        if has_result and not has_placeholders:
            continue
        row_number = int(formula_match["row"])
        cells = sheet[row_number - 1] if row_number <= len(sheet) else []
        if not any(is_total_label(str(cell)) for cell in cells):
            raise InputError(
                "uncalculated-formula",
                t"{source_name}, cell {formula_match['column'].decode()}{row_number}: the "
                t"formula was "
                t"never calculated, so the file does not contain its value. Open the workbook in "
                t"a spreadsheet program, recalculate it (Ctrl+Shift+F9 in LibreOffice) and save "
                t"it.",
            )


def _iter_ods_rows(content_xml: bytes, title: str) -> Iterator[tuple[int, ElementTree.Element]]:
    """Yield the index and element of each row of the sheet `title` in `content_xml`.

    Nothing is yielded if `content_xml` has no merged or hidden rows.
    """
    if b"number-rows-spanned" not in content_xml and b"table:visibility" not in content_xml:
        return
    for table_element in ElementTree.fromstring(content_xml).iter(f"{_ODS_TABLE}table"):
        if table_element.get(f"{_ODS_TABLE}name") == title:
            row_index = 0
            for row_element in table_element.iter(f"{_ODS_TABLE}table-row"):
                yield row_index, row_element
                row_index += int(row_element.get(f"{_ODS_TABLE}number-rows-repeated", 1))


def _iter_ods_merged_ranges(
    row_element: ElementTree.Element, row_index: int
) -> Iterator[CellRange]:
    column_index = 0
    for cell_element in row_element:
        if (row_span := int(cell_element.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
            column_span = int(cell_element.get(f"{_ODS_TABLE}number-columns-spanned", 1))
            yield (
                (row_index, column_index),
                (row_index + row_span - 1, column_index + column_span - 1),
            )
        column_index += int(cell_element.get(f"{_ODS_TABLE}number-columns-repeated", 1))


def _parse_ods_durations(sheet: Sheet) -> None:
    """Convert the duration columns of `sheet` to timedelta.

    Calamine returns a duration under 24 hours as a time of day, and a longer one as ISO 8601 text.
    """
    for column_index, column in enumerate(zip(*sheet, strict=True)):
        if not any(isinstance(cell, str) and _ISO_DURATION.fullmatch(cell) for cell in column):
            continue
        for row, cell in zip(sheet, column, strict=True):
            duration_text = (
                f"{cell:PT%HH%MM%S.%fS}" if isinstance(cell, datetime.time) else str(cell)
            )
            if match := _ISO_DURATION.fullmatch(duration_text):
                hours, minutes, seconds = map(float, match.groups())
                row[column_index] = datetime.timedelta(
                    hours=hours, minutes=minutes, seconds=seconds
                )


def _fill_merged_range(sheet: Sheet, cell_range: CellRange) -> None:
    """Copy the top cell of `cell_range` to the range's other rows in `sheet`.

    A range that spans more than one column is not filled.
    """
    (first_row, first_column), (last_row, last_column) = cell_range
    if (
        first_column == last_column
        and first_row < len(sheet)
        and first_column < len(sheet[first_row])
    ):
        for row in sheet[first_row + 1 : last_row + 1]:
            row[first_column] = sheet[first_row][first_column]


def _convert_durations(sheet: Sheet, source_name: str) -> list[Diagnostic]:
    """Replace each duration in `sheet` by its number of hours.

    Return a diagnostic, prefixed with `source_name`, if `sheet` has any durations.
    """
    duration_rows = [row for row in sheet if datetime.timedelta in map(type, row)]
    for row in duration_rows:
        row[:] = [
            cell.total_seconds() / 3600 if isinstance(cell, datetime.timedelta) else cell
            for cell in row
        ]
    diagnostic = Diagnostic("durations-as-hours", t"{source_name}: durations are read as hours.")
    return [diagnostic] if duration_rows else []


def _format_sheet_cell(cell: object, decimal: str | None) -> str:
    """Format `cell` as text, with `decimal` as the decimal mark.

    As in a CSV export, a formula error becomes text instead of a missing value.
    """
    return cell.value if isinstance(cell, CellError) else format_cell(cell, decimal)


def _load_sheets(
    content: bytes, source_name: str, selector: str | None, min_sheet_count: int = 1
) -> dict[str, Sheet]:
    """Return the sheet `selector` of the workbook `content`, keyed by title.

    If `selector` is None, return all visible sheets. The result is {} if fewer than
    `min_sheet_count` sheets match. `source_name` prefixes error messages.
    """
    supports_merged_cells = True
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_sheet_dimensions(archive, source_name)
            supports_merged_cells = "content.xml" not in archive.namelist()  # unsupported for ods
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        worksheet_metadata = [
            sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if selector is None:
            selected_titles = [
                sheet.name
                for sheet in worksheet_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            ]
        else:
            selected_titles = [
                find_sheet([sheet.name for sheet in worksheet_metadata], str(selector), source_name)
            ]
        selected_titles = selected_titles if len(selected_titles) >= min_sheet_count else []
        return {
            title: _read_sheet(workbook, title, supports_merged_cells) for title in selected_titles
        }


def _check_sheet_dimensions(archive: zipfile.ZipFile, source_name: str) -> None:
    """Raise `InputError` if a sheet's cell range in `archive` exceeds the size limit.

    Calamine allocates memory for every cell in the range, including empty cells. `source_name`
    prefixes the error message.
    """
    for member in archive.namelist():
        with archive.open(member) as stream:
            dimension_match = _DIMENSION_PATTERN.search(stream.read(2000))
        if dimension_match is None:
            continue
        column_count = sum(
            (letter - 64) * 26**i for i, letter in enumerate(reversed(dimension_match[1]))
        )
        if column_count * int(dimension_match[2]) > limits.MAX_SHEET_CELLS:
            raise InputError(
                "too-many-cells",
                t"{source_name}: a sheet extends to cell "
                t"{(dimension_match[1] + dimension_match[2]).decode()}, which exceeds the limit of "
                t"{limits.MAX_SHEET_CELLS:,} cells. Save the table as CSV.",
            )


def find_sheet(titles: list[str], selector: str, source_name: str) -> str:
    titles_by_position = {str(position): title for position, title in enumerate(titles, 1)}
    titles_by_selector = titles_by_position | {title.strip().casefold(): title for title in titles}
    if selector.strip().casefold() not in titles_by_selector:
        raise make_unknown_name_error("sheet", selector, titles, source_name)
    return titles_by_selector[selector.strip().casefold()]


def _read_sheet(workbook: CalamineWorkbook, title: str, supports_merged_cells: bool) -> Sheet:
    sheet = workbook.get_sheet_by_name(title, load_merged_cells=supports_merged_cells)
    rows: Sheet = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for cell_range in (supports_merged_cells and sheet.merged_cell_ranges) or ():
        _fill_merged_range(rows, cell_range)
    return rows


def _select_sheet(
    sheets_by_title: dict[str, Sheet], source_name: str
) -> tuple[str, list[Diagnostic]]:
    if not sheets_by_title:
        raise InputError(
            "no-visible-sheet",
            t"{source_name}: the workbook has no visible sheet. Pass {Option('sheet')} with the "
            t"name of a hidden one.",
        )
    cell_counts = {title: _count_table_cells(rows) for title, rows in sheets_by_title.items()}
    largest_title = max(cell_counts, key=cell_counts.__getitem__)
    table_titles = [title for title, cell_count in cell_counts.items() if cell_count]
    title_list = ", ".join(map(repr, table_titles))
    if (
        sum(
            cell_count * _MIN_SHEET_SIZE_RATIO > cell_counts[largest_title]
            for cell_count in cell_counts.values()
        )
        > 1
    ):
        raise InputError(
            "ambiguous-sheet",
            t"{source_name}: several sheets contain a table. Pass {Option('sheet')} with one of "
            t"{title_list}.",
        )
    diagnostic = Diagnostic(
        "assumed-sheet",
        t"{source_name}: read sheet {largest_title!r}, the largest of {title_list}. Pass "
        t"{Option('sheet')} to select another.",
    )
    return largest_title, [diagnostic] if len(table_titles) > 1 else []


def _count_table_cells(rows: Sheet) -> int:
    row_cell_counts = [cell_count for row in rows if (cell_count := len(row) - row.count("")) > 1]
    return sum(row_cell_counts) if len(row_cell_counts) > 1 else 0
