"""File input and output. Every table that the package reads is parsed here into a DataFrame."""

from mcdm_bc.io.cells import MISSING_MARKERS, is_missing_number, parse_number
from mcdm_bc.io.column_validation import validate_numeric_columns
from mcdm_bc.io.reader import extract_zip_member, parse_table, read_table, read_toml
from mcdm_bc.io.recode import apply_recodes, recode_table
from mcdm_bc.io.table import (
    ReadOptions,
    Recodes,
    Table,
    find_column,
    map_column_blocks,
    map_columns,
    match_columns,
    run_in_threads,
)
from mcdm_bc.io.typed_formats import convert_frame_to_table

__all__ = [
    "MISSING_MARKERS",
    "ReadOptions",
    "Recodes",
    "Table",
    "apply_recodes",
    "convert_frame_to_table",
    "extract_zip_member",
    "find_column",
    "is_missing_number",
    "map_column_blocks",
    "map_columns",
    "match_columns",
    "parse_number",
    "parse_table",
    "read_table",
    "read_toml",
    "recode_table",
    "run_in_threads",
    "validate_numeric_columns",
]
