"""Readers for sources that declare column types: DataFrames, Parquet, SPSS, Stata, SAS and ARFF.

Their cells are cleaned in the same way as those of a text file.
"""

import datetime
import faulthandler
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from mcdm_bc.arrays import Floats
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, quote_value
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.io import limits
from mcdm_bc.io.cells import clean_cell
from mcdm_bc.io.columns import build_table
from mcdm_bc.io.files import expand_path
from mcdm_bc.io.grid import Grid
from mcdm_bc.io.layout import parse_grid
from mcdm_bc.io.limits import check_shape
from mcdm_bc.io.table import ReadOptions, Table, deduplicate_names

_EXACT_INTEGER_LIMIT = 2**53
_FLOAT32_DTYPES = ("float32", "Float32", "float[pyarrow]")


def convert_frame_to_table(
    frame: pd.DataFrame, source_name: str, *, row_labels: bool = False, decimal: str | None = None
) -> Table:
    """Return `frame` as a `Table` named `source_name`, with rows numbered from 1.

    Columns of dtype `category` are nominal. If `row_labels` is True, a named or non-integer index
    becomes the first column. `decimal` is the decimal mark of numbers in text cells.
    """
    limits.check_shape(len(frame), len(frame.columns), source_name)
    if frame.empty:
        raise InputError("empty-table", t"{source_name}: the table is empty.")
    columns = [column for _, column in frame.items()]
    if row_labels and (any(frame.index.names) or frame.index.dtype.kind not in "iu"):
        index_levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        columns = [pd.Series(level) for level in index_levels if level.name not in frame] + columns
    column_names, diagnostics = deduplicate_names(
        [_format_column_name(column.name) for column in columns], source_name
    )
    series_by_name = dict(zip(column_names, columns, strict=True))
    return build_table(
        {header: _extract_cells(column, decimal) for header, column in series_by_name.items()},
        np.arange(1, len(frame) + 1),
        source_name,
        diagnostics=diagnostics,
        nominal_levels={
            header: ["NA"]
            for header, column in series_by_name.items()
            if column.dtype.name == "category"
        },
        decimal=decimal,
    )


def read_parquet(content: bytes, source_name: str, decimal: str | None) -> Table:
    import pyarrow.parquet

    try:
        parquet_file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        metadata = parquet_file.metadata
        limits.check_shape(metadata.num_rows, metadata.num_columns, source_name)
        uncompressed_size = sum(
            metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)
        )
        limits.check_size(uncompressed_size, source_name, is_decompressed=True)
        frame = parquet_file.read().to_pandas(integer_object_nulls=True)
        # Parquet preserves only text categories, so restore the others from pandas' metadata.
        for column_metadata in (parquet_file.schema_arrow.pandas_metadata or {}).get("columns", ()):
            if column_metadata["pandas_type"] == "categorical" and column_metadata["name"] in frame:
                frame[column_metadata["name"]] = frame[column_metadata["name"]].astype("category")
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            "corrupt-file",
            t"{source_name}: the Parquet file is corrupt ({Cell(str(error))}). Save it again.",
        ) from None
    return convert_frame_to_table(frame, source_name, row_labels=True, decimal=decimal)


def transpose_table(table: Table, options: ReadOptions) -> Table:
    """Return `table` with its rows and columns swapped, if `options.transpose` is True."""
    if not options.transpose:
        return table
    text_frame = table.frame.map(format_cell, decimal=options.decimal).where(
        table.frame.notna(), ""
    )
    grid = Grid.from_rows([list(table.frame), *text_frame.to_numpy().tolist()], table.name)
    return parse_grid(grid, table.name, options, table.diagnostics, delimiter=None)


def format_cell(value: object, decimal: str | None = None) -> str:
    """Format `value` as it would appear in a CSV file whose decimal mark is `decimal`."""
    if isinstance(value, float | np.floating | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _format_column_name(label: object) -> str:
    level_labels = label if isinstance(label, tuple) else (label,)
    return clean_cell(
        " ".join(
            format_cell(level_label) for level_label in level_labels if level_label is not None
        )
    )


def _extract_cells(column: pd.Series, decimal: str | None) -> pa.ChunkedArray | NDArray[Any]:
    if column.dtype.kind in "iuf":
        numbers = _convert_to_float64(column)
        exact_limit = np.inf if column.dtype.kind == "f" else _EXACT_INTEGER_LIMIT
        if not (np.abs(numbers) >= exact_limit).any():
            return numbers
    if isinstance(column.dtype, pd.StringDtype):
        return pa.table({"cells": column})["cells"]
    value_missing_pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    cells = [
        None if is_missing else format_cell(value, decimal)
        for value, is_missing in value_missing_pairs
    ]
    return pa.chunked_array([cells], pa.large_string())


def _convert_to_float64(column: pd.Series) -> Floats:
    """Convert `column` to float64. A float32 is converted via text, so that 0.9 stays 0.9."""
    if column.dtype.name in _FLOAT32_DTYPES:
        float32_values = pa.array(column.to_numpy(np.float32, na_value=np.nan))
        return np.array(float32_values.cast(pa.large_string()).cast(pa.float64()))
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


ValueLabels = dict[str, dict[Any, str]]  # by column and code

_STATISTICAL_SIGNATURES = {
    "sav": rb"\$FL[23]@",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}


def detect_statistical_format(content: bytes) -> str | None:
    return next(
        (
            file_format
            for file_format, signature in _STATISTICAL_SIGNATURES.items()
            if re.match(signature, content)
        ),
        None,
    )


def read_statistical_file(
    content: bytes, file_format: str, source_name: str, options: ReadOptions
) -> Table:
    """Return the `Table` named `source_name` in the SPSS, Stata or SAS file `content`.

    `file_format` is the result of `detect_statistical_format`, and `options` supplies the encoding
    and the decimal mark. A column in which every value is labeled is categorical.
    """
    import loky

    try:
        # ReadStat's C code can crash on a corrupt file, so run it in a subprocess.
        with loky.ProcessPoolExecutor(1) as executor:
            frame, metadata, labels_by_column = executor.submit(
                _parse_with_readstat, content, file_format, source_name, options.encoding
            ).result()
    except InputError:
        raise
    except Exception as error:
        cause = (
            "it is corrupt" if isinstance(error, loky.BrokenProcessPool) else summarize_error(error)
        )
        raise InputError(
            "corrupt-file",
            t"{source_name}: the file cannot be read ({Cell(cause)}). If the encoding is the "
            t"cause, pass {Option('encoding')}; otherwise save the file again.",
        ) from None
    missing_codes, value_labels = {}, {}
    for column, missing_ranges in metadata.missing_ranges.items():
        cells = frame[column]
        cells_in_range = (
            cells[cells.between(missing_range["lo"], missing_range["hi"])]
            for missing_range in missing_ranges
        )
        column_missing_codes = pd.unique(
            pd.concat([*cells_in_range, *map(pd.Series, missing_ranges)])
        )
        frame[column] = cells.mask(cells.isin(column_missing_codes))
        missing_codes[column] = tuple(map(format_cell, column_missing_codes))
    for column, labels_by_code in labels_by_column.items():
        if column in frame and set(frame[column].dropna()) - {""} <= labels_by_code.keys():
            value_labels[column] = {
                format_cell(code): clean_cell(label) for code, label in labels_by_code.items()
            }
            frame[column] = frame[column].map(labels_by_code).astype("category")
    table = convert_frame_to_table(frame, source_name, decimal=options.decimal)
    return replace(table, missing_codes=missing_codes, value_labels=value_labels)


def _parse_with_readstat(
    content: bytes, file_format: str, source_name: str, encoding: str | None
) -> tuple[pd.DataFrame, Any, ValueLabels]:
    import pyreadstat

    faulthandler.disable()
    read_file = getattr(pyreadstat, f"read_{file_format}")
    read_arguments: dict[str, Any] = {"encoding": encoding}
    if file_format == "sav":
        # Keep SPSS's missing-value codes, which a later CSV file may also use.
        read_arguments["user_missing"] = True
    _, metadata = read_file(io.BytesIO(content), metadataonly=True, **read_arguments)
    limits.check_shape(metadata.number_rows or 0, metadata.number_columns, source_name)
    frame, metadata = read_file(io.BytesIO(content), **read_arguments)
    float32_columns = [
        column
        for column, storage_type in metadata.readstat_variable_types.items()
        if storage_type == "float"
    ]
    frame = frame.astype(dict.fromkeys(frame[float32_columns].select_dtypes("number"), "float32"))
    labels_by_column = metadata.variable_value_labels or _read_sas_catalog_labels(
        metadata.variable_to_label, source_name
    )
    return frame, metadata, labels_by_column


def _read_sas_catalog_labels(format_by_column: dict[str, str], source_name: str) -> ValueLabels:
    """Return each column's value labels from a SAS catalog file, or {} if none exists.

    The catalog must be in the directory of `source_name`. `format_by_column` maps column names to
    SAS format names.
    """
    import pyreadstat

    path = expand_path(source_name)
    for catalog_path in path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"):
        if catalog_path.is_file():
            labels_by_format = pyreadstat.read_sas7bcat(catalog_path)[1].value_labels
            return {
                column: labels_by_format[format_name]
                for column, format_name in format_by_column.items()
                if format_name in labels_by_format
            }
    return {}


_QUOTED_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ARFF_SIGNATURE = re.compile(rb"(?:\s|%[^\r\n]*+)*+@(?:relation|attribute)\s", re.IGNORECASE)
_ARFF_ATTRIBUTE_PATTERN = re.compile(
    rf"@attribute\s+({_QUOTED_STRING}|[^\s{{]+)\s*(.*)", re.IGNORECASE
)
_ARFF_VALUE_PATTERN = re.compile(rf"(?:^|,)((?:{_QUOTED_STRING}|[^,])*+)")
_SPACE_DELIMITED_VALUE_PATTERN = re.compile(rf"{_QUOTED_STRING}|\S+")
_ARFF_COMMENT_PATTERN = re.compile(rf"({_QUOTED_STRING})|%.*")
_INSTANCE_WEIGHT_PATTERN = re.compile(r"[,\s}]\s*(\{\s*[\d.]+\s*\})$")
_ARFF_ESCAPE_PATTERN = re.compile(r"""\\(['"\\%])""")


def is_arff(content: bytes) -> bool:
    return _ARFF_SIGNATURE.match(content) is not None


def read_arff(arff_text: str, source_name: str, diagnostics: list[Diagnostic]) -> Table:
    stripped_lines = enumerate(map(_strip_comment, re.split(r"\r\n?|\n", arff_text)), 1)
    numbered_lines = ((line_number, line) for line_number, line in stripped_lines if line)
    attributes = _parse_attributes(numbered_lines, source_name)
    data_lines = dict(numbered_lines)
    if not attributes or not data_lines:
        raise InputError(
            "invalid-arff",
            t"{source_name}: an ARFF or KEEL file needs @attribute lines, @data and rows.",
        )
    check_shape(len(data_lines), len(attributes), source_name)
    # A sparse row omits zeros, and zero for a nominal attribute is its first level.
    default_values = [levels[0] if levels else "0" for _, levels in attributes]
    grid = Grid.from_rows(
        (
            _parse_arff_row(line, default_values, f"{source_name}, row {line_number}")
            for line_number, line in data_lines.items()
        ),
        source_name,
    )
    column_names, name_diagnostics = deduplicate_names(
        [attribute_name for attribute_name, _ in attributes], source_name
    )
    return build_table(
        dict(zip(column_names, grid.columns, strict=True)),
        np.array(list(data_lines)),
        source_name,
        diagnostics=diagnostics + name_diagnostics,
        nominal_levels={
            column: set(levels) - {""}
            for column, (_, levels) in zip(column_names, attributes, strict=True)
            if levels
        },
        decimal=".",
    )


def _strip_comment(line: str) -> str:
    return (
        _ARFF_COMMENT_PATTERN.sub(lambda match: match[1] or "", line) if "%" in line else line
    ).strip()


def _parse_attributes(
    numbered_lines: Iterator[tuple[int, str]], source_name: str
) -> list[tuple[str, list[str]]]:
    """Consume `numbered_lines` up to `@data`; return each attribute's name and nominal levels.

    `source_name` prefixes error messages.
    """
    attributes = []
    for line_number, line in numbered_lines:
        if line.lower().startswith("@data"):
            break
        if match := _ARFF_ATTRIBUTE_PATTERN.fullmatch(line):
            attribute_type = match[2]
            if attribute_type.lower().startswith("relational"):
                raise InputError(
                    "arff-relational-attribute",
                    t"{source_name}, row {line_number}: relational attributes are not supported. "
                    t"Flatten this one first.",
                )
            nominal_levels = (
                _split_values(attribute_type[1:].rsplit("}", 1)[0])
                if attribute_type.startswith("{")
                else []
            )
            attributes.append((_parse_arff_value(match[1]), nominal_levels))
    return attributes


def _parse_arff_row(line: str, default_values: list[str], location: str) -> list[str]:
    if line.endswith("}") and (weight_match := _INSTANCE_WEIGHT_PATTERN.search(line)):
        raise InputError(
            "arff-instance-weight",
            t"{location}: {Cell(weight_match[1])} is an instance weight, which is not supported. "
            t"If the weights are frequencies, make them an attribute and pass its name as "
            t"{Option('count')}.",
        )
    if line.startswith("{") and line.endswith("}"):
        return _parse_sparse_row(line[1:-1], default_values, location)
    row_values = _split_values(line if "," in line else line.replace("\t", ","))
    if len(row_values) == 1:
        row_values = [
            _parse_arff_value(value) for value in _SPACE_DELIMITED_VALUE_PATTERN.findall(line)
        ]
    if len(row_values) == len(default_values) + 1 and line.endswith(","):
        row_values.pop()
    if len(row_values) != len(default_values):
        raise InputError(
            "row-length-mismatch",
            t"{location}: {len(row_values)} values for {len(default_values)} attributes. Write ? "
            t"for a missing value, and quote any value that contains a comma.",
        )
    return row_values


def _parse_sparse_row(row_text: str, default_values: list[str], location: str) -> list[str]:
    row = default_values.copy()
    for index_value_pair in filter(None, map(str.strip, _ARFF_VALUE_PATTERN.findall(row_text))):
        index_text, _, value = index_value_pair.partition(" ")
        if not (index_text.isdecimal() and len(index_text) < 10 and int(index_text) < len(row)):
            raise InputError(
                "invalid-arff",
                t"{location}: expected an attribute index and a value, got "
                t"{Cell(quote_value(index_value_pair))}.",
            )
        row[int(index_text)] = _parse_arff_value(value)
    return row


def _split_values(line: str) -> list[str]:
    line = line.replace("<null>", "?")
    if "'" in line or '"' in line:
        return [_parse_arff_value(value) for value in _ARFF_VALUE_PATTERN.findall(" " + line)]
    return ["" if value == "?" else value for value in map(str.strip, line.split(","))]


def _parse_arff_value(value: str) -> str:
    value = value.strip()
    if value == "?":  # a quoted '?' may be a declared level
        return ""
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = _ARFF_ESCAPE_PATTERN.sub(r"\1", value[1:-1])
    return clean_cell(value)
