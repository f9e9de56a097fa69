"""The `recode` option, which replaces the cells of a column before its type is inferred."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from mcdm_bc.diagnostics import Cell, Diagnostic, Option, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.cells import clean_cell, detect_decimal_mark, parse_number, parse_with_decimal_mark
from mcdm_bc.io.columns import build_table, normalize_spelling
from mcdm_bc.io.table import Recodes, Table, find_column

# The separator is the last `=` that is not part of `<=` or `>=`.
_REPLACEMENT_PATTERN = re.compile(r"(.*)(?<![<>])=(.*)", re.DOTALL)
_MAX_EXACT_DIGITS = 15  # longer digit strings are codes that float conversion would merge


def recode_table(table: Table, recode_rules: Iterable[str]) -> Table:
    """Return `table` with the "COL:OLD=NEW" `recode_rules` applied, and unused rules reported."""
    recodes: dict[str, dict[str, str]] = {}
    for recode_rule in recode_rules:
        column, old_cell, new_cell = _parse_recode_rule(recode_rule, table)
        recodes.setdefault(column, {})[old_cell] = new_cell
    return apply_recodes(table, recodes, report_unused=True)


def _parse_recode_rule(recode_rule: str, table: Table) -> tuple[str, str, str]:
    """Return the column name in `table`, the old cell and the new cell of `recode_rule`.

    `recode_rule` has the form COL:OLD=NEW, where the column name may contain a colon.
    """
    prefix_columns = [
        name for name in table.frame if recode_rule.casefold().startswith(f"{name.casefold()}:")
    ]
    column_selector = (
        recode_rule[: max(map(len, prefix_columns))]
        if prefix_columns
        else recode_rule.partition(":")[0]
    )
    if not (match := _REPLACEMENT_PATTERN.fullmatch(recode_rule[len(column_selector) + 1 :])):
        raise InputError(
            "invalid-recode",
            t"{Option('recode')} must have the form COL:OLD=NEW, not {quote_value(recode_rule)}.",
        )
    column = find_column(table.frame, column_selector, table.name)
    return column, clean_cell(match[1]), clean_cell(match[2])


def apply_recodes(table: Table, recodes: Recodes, *, report_unused: bool = False) -> Table:
    """Return `table` with `recodes` applied, and the affected columns parsed again.

    A cell is replaced at most once, also across calls, so `1=2` with `2=1` swaps two codes. If
    `report_unused` is True, a diagnostic is added for each recode that matches no cell.
    """
    for column, replacements in recodes.items():
        table, used_cells = _recode_column(table, column, replacements)
        diagnostics = [
            Diagnostic(
                "unused-recode",
                t"No cell of {quote_value(column)} is {Cell(quote_value(old_cell))}, which "
                t"was passed "
                t"to {Option('recode')}.",
            )
            for old_cell in replacements
            if report_unused and old_cell not in used_cells
        ]
        table = replace(
            table,
            diagnostics=(*table.diagnostics, *diagnostics),
            recodes={**table.recodes, column: {**replacements, **table.recodes.get(column, {})}},
        )
    return table


def _recode_column(
    table: Table, column: str, replacements: Mapping[str, str]
) -> tuple[Table, set[str | None]]:
    """Return `table` with `replacements` applied to `column`, and the keys that matched a cell."""
    cells, decimal = table.get_raw_column(column).fillna(""), table.decimal
    if column not in table.raw_cells and table.frame[column].dtype.kind in "iuf":
        cells, decimal = cells.str.removesuffix(".0"), "."
    level_codes, unique_cells = pd.factorize(cells)
    levels = unique_cells.tolist()
    decimal = detect_decimal_mark(levels) or decimal
    old_cell_by_key = {
        _get_match_key(old_cell, decimal if "," in old_cell else "."): old_cell
        for old_cell in replacements
    }
    matched_old_cells = [
        level if level in replacements else old_cell_by_key.get(_get_match_key(level, decimal))
        for level in levels
    ]
    new_cell_by_level = {
        level: _convert_decimal_mark(replacements[old_cell], decimal or ".")
        for level, old_cell in zip(levels, matched_old_cells, strict=True)
        if old_cell is not None
    }
    was_recoded = cells.index.isin(table.recoded_rows.get(column, ()))
    is_recoded = (
        np.array([old_cell is not None for old_cell in matched_old_cells])[level_codes]
        & ~was_recoded
    )
    if not is_recoded.any():
        return table, set(matched_old_cells)
    cells = cells.mask(is_recoded, cells.map(new_cell_by_level))
    is_nominal = column in table.nominal_columns
    parsed_table = build_table(
        {column: pa.chunked_array([cells.tolist()], pa.large_string())},
        cells.index.to_numpy(),
        table.name,
        nominal_levels={column: set(table.frame[column].dropna().unique())} if is_nominal else {},
        decimal=decimal,
    )
    frame = table.frame.copy(deep=False)
    frame[column] = parsed_table.frame[column]
    value_labels = dict(table.value_labels)
    if labels_by_code := value_labels.get(column):
        value_labels[column] = {
            code: new_cell_by_level.get(label, label) for code, label in labels_by_code.items()
        }
    recoded_table = replace(
        table,
        frame=frame,
        diagnostics=tuple(dict.fromkeys([*table.diagnostics, *parsed_table.diagnostics])),
        percent_columns=table.percent_columns - {column} | parsed_table.percent_columns,
        raw_cells={**table.raw_cells, **parsed_table.raw_cells},
        value_labels=value_labels,
        recoded_rows={**table.recoded_rows, column: cells.index[is_recoded | was_recoded]},
    )
    return recoded_table, set(matched_old_cells)


def _get_match_key(cell: str, decimal: str | None) -> str | float:
    """Return a key that is equal for all spellings of the number or level `cell`.

    `decimal` is the decimal mark.
    """
    number = parse_number(cell, decimal) if len(cell) <= _MAX_EXACT_DIGITS else None
    return normalize_spelling(cell) if number is None else number


def _convert_decimal_mark(cell: str, decimal: str) -> str:
    """Return `cell` with `decimal` as its decimal mark.

    Only a number that is written with the other decimal mark is changed.
    """
    number = parse_number(cell, decimal if "," in cell else ".")
    if number is None or parse_with_decimal_mark(cell, decimal) == number:
        return cell
    return str(number).replace(".", decimal)
