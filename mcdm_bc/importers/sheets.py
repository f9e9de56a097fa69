"""The options for reading a decision matrix, and the roles of the sheets in its workbook."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated

import pandas as pd

from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.criteria_files import CRITERIA_SHEET_TITLE, read_criteria_table
from mcdm_bc.decision.criteria_tables import convert_scale_table, normalize_criteria_table
from mcdm_bc.decision.table_headers import (
    EXPERT_HEADER,
    EXPERT_NAME,
    SETTING_FIELDS,
)
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.results import match_cells
from mcdm_bc.importers.settings import find_settings_in_head
from mcdm_bc.io import ReadOptions, Table, read_table
from mcdm_bc.io.files import AnyPath
from mcdm_bc.io.reader import list_table_sheets
from mcdm_bc.options import LABEL_CONSTRAINT, Flag

EXPERT_SHEETS = "sheets"  # the value of `expert` for a workbook with a sheet per expert

_EXPERT_TITLE_PATTERN = re.compile(f"{EXPERT_NAME}|({EXPERT_HEADER})[a-h]")
_SCALE_TITLE = re.compile("(fuzzy|rating)?scales?|linguistic(scale|term|variable)?s?")
_VERTEX_LIST = r"[(\[]?[\d.]+([,; ]+[\d.]+){2,}[)\]]?"
_NAME_CONSTRAINT = replace(LABEL_CONSTRAINT, convert=str)


@dataclass(frozen=True)
class MatrixOptions(ReadOptions):
    """Options for reading a decision matrix, in addition to those for any table."""

    expert: Annotated[
        str | None,
        _NAME_CONSTRAINT,
        Flag(
            "COL",
            f"The column that names each rating's expert, or {EXPERT_SHEETS!r} for a sheet per "
            "expert.  [default: detected]",
        ),
    ] = None
    criteria_sheet: Annotated[
        str | None,
        _NAME_CONSTRAINT,
        Flag(
            "NAME",
            "The sheet of criteria in the -c workbook, or else in the matrix's workbook.  "
            "[default: one named Criteria or Weights]",
        ),
    ] = None

    def find_body_rows(self, head_rows: Sequence[Sequence[str]]) -> list[int]:
        return find_settings_in_head(head_rows)


@dataclass(frozen=True)
class Workbook:
    """The tables of a matrix's file, by role. A file of another format has one table."""

    name: str
    tables: dict[str, Table]  # the matrix, or one matrix per expert
    settings: dict[str, pd.DataFrame] = field(
        default_factory=dict
    )  # criteria or terms, by location


def read_sheets(path: AnyPath, options: MatrixOptions) -> Workbook:
    """Read the matrices and criteria tables in the file `path` with `options`."""
    sheet_titles = list_table_sheets(path)
    if not sheet_titles and (options.criteria_sheet or options.expert == EXPERT_SHEETS):
        option = (
            Option("criteria_sheet") if options.criteria_sheet else Option("expert", EXPERT_SHEETS)
        )
        raise InputError(
            "invalid-argument",
            t"{option} needs a workbook with several tables, which {path} is not.",
        )
    if options.criteria_sheet:
        criteria_titles = [_find_title(sheet_titles, str(options.criteria_sheet), path)]
    else:
        criteria_titles = _filter_titles(sheet_titles, CRITERIA_SHEET_TITLE, options.sheet)
    settings_by_location = {}
    for title in criteria_titles:
        table = normalize_criteria_table(read_criteria_table(path, title, options.decimal))
        has_settings = "weight" in title.lower() or not set(table).isdisjoint(SETTING_FIELDS)
        if options.criteria_sheet or has_settings:  # otherwise the sheet is only a description
            settings_by_location[f"{path}, sheet {title!r}"] = table
    other_titles = [title for title in sheet_titles if title not in criteria_titles]
    scales_by_title = _read_scales(path, other_titles, options)
    settings_by_location |= {
        f"{path}, sheet {title!r}": scale for title, scale in scales_by_title.items()
    }
    matrix_titles = [title for title in other_titles if title not in scales_by_title]
    expert_titles = _filter_titles(matrix_titles, _EXPERT_TITLE_PATTERN, None)
    if options.expert == EXPERT_SHEETS:
        expert_titles = matrix_titles
    if not options.sheet and len(expert_titles) > 1:
        tables_by_expert = {
            title: read_table(path, replace(options, sheet=title)) for title in expert_titles
        }
        return Workbook(str(path), tables_by_expert, settings_by_location)
    if not options.sheet and len(matrix_titles) == 1:
        options = replace(options, sheet=matrix_titles[0])
    try:
        table = read_table(path, options)
    except InputError as error:
        if not sheet_titles or error.diagnostic.code != "ambiguous-sheet":
            raise
        raise InputError(
            error.diagnostic.code,
            t"{error.diagnostic} If each has one expert's ratings, pass "
            t"{Option('expert', EXPERT_SHEETS)}; if one has the criteria, pass "
            t"{Option('criteria_sheet')}.",
        ) from None
    return Workbook(table.name, {"": table}, settings_by_location)


def _read_scales(
    path: AnyPath, sheet_titles: list[str], options: MatrixOptions
) -> dict[str, pd.DataFrame]:
    """Return `{title: scale}` for the linguistic scale among the `sheet_titles` of `path`, or {}.

    A scale of crisp numbers needs a title such as Scale. `options` provides the decimal separator,
    and the title of the matrix's sheet. Raise InputError for several scales or an invalid one.
    """
    scales_by_title, scale_titles = {}, _filter_titles(sheet_titles, _SCALE_TITLE, options.sheet)
    for title in sheet_titles:
        with suppress(InputError):  # the sheet may have any other content
            scale = convert_scale_table(read_criteria_table(path, title, options.decimal))
            if scale is not None and (
                title in scale_titles or match_cells(scale["value"], _VERTEX_LIST).all()
            ):
                scales_by_title[title] = scale
    if len(scales_by_title) > 1 or not scales_by_title.keys() >= set(scale_titles):
        raise InputError(
            "invalid-terms",
            t"{path}, sheet {[*scale_titles, *scales_by_title][0]!r}: the linguistic scale must "
            t"be a single table, with a column Term, then a column of fuzzy numbers or the "
            t"columns l, m and u. If the sheet is not a scale, rename it.",
        )
    return scales_by_title


def _find_title(titles: list[str], selector: str, path: AnyPath) -> str:
    from mcdm_bc.io.workbook import find_sheet  # imported only for a workbook

    return find_sheet(titles, selector, str(path))


def _filter_titles(
    titles: list[str], pattern: re.Pattern[str], excluded_title: str | None
) -> list[str]:
    """Return the `titles` that match `pattern`, except for `excluded_title`."""
    keys_by_title = {title: normalize_name(title) for title in titles}
    return [
        title
        for title, title_key in keys_by_title.items()
        if pattern.fullmatch(title_key) and title_key != normalize_name(excluded_title)
    ]
