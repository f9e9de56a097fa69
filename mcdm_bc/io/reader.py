"""Entry points for reading tables and TOML files, including gzip and zip archives.

A table's format is detected from its content, never from its file name.
"""

import gzip
import io
import os
import re
import sys
import tomllib
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mcdm_bc.diagnostics import Option, format_list, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import limits
from mcdm_bc.io.cells import convert_to_utf8
from mcdm_bc.io.delimited import detect_delimiter, split_cells
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.layout import parse_grid
from mcdm_bc.io.markup import read_markup_table
from mcdm_bc.io.recode import recode_table
from mcdm_bc.io.table import ReadOptions, Table
from mcdm_bc.io.typed_formats import (
    detect_statistical_format,
    is_arff,
    read_arff,
    read_parquet,
    read_statistical_file,
    transpose_table,
)

_CHUNK_BYTES = 1 << 24
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".data", ".dat", ".arff", ".parquet", ".gz"}
_STATISTICAL_SUFFIXES = {".sav", ".zsav", ".dta", ".sas7bdat", ".xpt"}
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_PARQUET_MAGIC = b"PAR1\x15"
_MAX_ARCHIVE_DEPTH = 3
_DEFAULT_OPTIONS = ReadOptions()
_UNSUPPORTED_FORMATS = {
    "a PDF": rb"%PDF-",
    "an archive other than zip or gzip": rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.{257})ustar",
    "an R data file": rb"RD[XA]\d\n|X\n\0\0",
    "HTML or XML": rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table))",
    "JSON": rb'\s*(\[\s*)?\{\s*"',
}
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x19]")


def _read_bytes(path: AnyPath) -> bytes:
    """Read the file at `path`, or standard input if `path` is `-`."""
    if str(path) == "-":
        return _read_stream(sys.stdin.buffer, "stdin")
    try:
        with expand_path(path).open("rb") as stream:
            file_size = os.fstat(stream.fileno()).st_size  # 0 for a pipe
            limits.check_size(file_size, str(path))
            return stream.read() if file_size else _read_stream(stream, str(path))
    except FileNotFoundError:
        raise InputError(
            "file-not-found", t"{path}: there is no such file. Check the name and the directory."
        ) from None
    except IsADirectoryError:
        raise InputError(
            "path-is-directory", t"{path}: this is a directory. Pass a file in it."
        ) from None
    except OSError as error:
        raise InputError("unreadable-file", t"{path}: {error.strerror}.") from None


def _decompress_gzip(compressed_content: bytes, source_name: str) -> bytes:
    with (
        _translate_archive_errors(source_name),
        gzip.open(io.BytesIO(compressed_content)) as stream,
    ):
        # The last four bytes are the size, unless the file is truncated. Deflate's maximum
        # compression ratio is about 1,000 to 1.
        declared_size = int.from_bytes(compressed_content[-4:], "little")
        limits.check_size(
            declared_size if declared_size < 1100 * len(compressed_content) else 0,
            source_name,
            is_decompressed=True,
        )
        return _read_stream(stream, source_name, is_decompressed=True)


def _is_zipped_workbook(archive_content: bytes, source_name: str) -> bool:
    with (
        _translate_archive_errors(source_name),
        zipfile.ZipFile(io.BytesIO(archive_content)) as archive,
    ):
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            return False
        limits.check_size(
            sum(member.file_size for member in archive.infolist()),
            source_name,
            is_decompressed=True,
        )
        return True


def extract_zip_member(
    archive_content: bytes, source_name: str, member: str | None
) -> tuple[bytes, str]:
    """Return the content and the file name of `member` in the zip file `archive_content`.

    If `member` is None, select the only file that could be a table. `source_name` prefixes error
    messages.
    """
    with (
        _translate_archive_errors(source_name),
        zipfile.ZipFile(io.BytesIO(archive_content)) as archive,
    ):
        selected_member = _select_member(archive.namelist(), source_name, member)
        limits.check_size(
            archive.getinfo(selected_member).file_size, source_name, is_decompressed=True
        )
        with archive.open(selected_member) as stream:
            member_content = _read_stream(stream, source_name, is_decompressed=True)
        return member_content, PurePosixPath(selected_member).name


def _select_member(member_names: list[str], source_name: str, requested_member: str | None) -> str:
    path_by_member = {
        member: path
        for member in member_names
        if not member.endswith("/") and not (path := PurePosixPath(member)).name.startswith(".")
    }
    if not path_by_member:
        raise InputError("empty-archive", t"{source_name}: the archive is empty.")
    if requested_member is None:
        supported_suffixes = _TABLE_SUFFIXES | _WORKBOOK_SUFFIXES | _STATISTICAL_SUFFIXES
        matching_members = [
            member
            for member, path in path_by_member.items()
            if path.suffix.lower() in supported_suffixes
        ] or list(path_by_member)
    elif requested_member in path_by_member:
        matching_members = [requested_member]
    else:
        matching_members = [
            member
            for member, path in path_by_member.items()
            if path.name.casefold() == requested_member.casefold()
        ]
    if not matching_members:
        raise make_unknown_name_error("member", requested_member, path_by_member, source_name)
    if len(matching_members) > 1:
        member_list = format_list(map(repr, matching_members), 25)
        raise InputError(
            "ambiguous-member",
            t"{source_name}: the archive contains several files. Pass {Option('member')} with one "
            t"of {member_list}.",
        )
    return matching_members[0]


def _read_stream(
    stream: IO[bytes] | gzip.GzipFile, source_name: str, *, is_decompressed: bool = False
) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        limits.check_size(buffer.tell() + len(chunk), source_name, is_decompressed=is_decompressed)
        buffer.write(chunk)
    return buffer.getvalue()


@contextmanager
def _translate_archive_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            "corrupt-file",
            t"{source_name}: the archive is corrupt or encrypted ({error}). Extract it, or "
            t"download it again.",
        ) from None


def read_table(
    source: AnyPath, options: ReadOptions = _DEFAULT_OPTIONS, default_decimal: str | None = None
) -> Table:
    """Read the table in the file `source`, or on standard input if `source` is `-`.

    `default_decimal` is the decimal mark for an ambiguous cell such as `11.200`, if neither
    `options` nor the other cells determine it.
    """
    source_name = "stdin" if str(source) == "-" else str(Path(source))
    table = parse_table(_read_bytes(source), source_name, options, default_decimal)
    return recode_table(table, options.recode)


def list_table_sheets(path: AnyPath) -> list[str]:
    """Return the titles of the sheets that contain a table in the workbook `path`.

    Return [] if `path` is not a workbook, or has fewer than two such sheets.
    """
    if Path(path).suffix.lower() not in _WORKBOOK_SUFFIXES:
        return []
    from mcdm_bc.io.workbook import find_table_sheets

    content = _read_bytes(path)
    is_zip = content.startswith(_ZIP_MAGIC)
    is_workbook = (
        _is_zipped_workbook(content, str(path)) if is_zip else content.startswith(_XLS_MAGIC)
    )
    sheet_titles = find_table_sheets(content, str(path)) if is_workbook else []
    return sheet_titles if len(sheet_titles) > 1 else []


def parse_table(
    content: bytes,
    source_name: str,
    options: ReadOptions = _DEFAULT_OPTIONS,
    default_decimal: str | None = None,
) -> Table:
    """Return the `Table` in the file `content`, parsed as in `read_table`.

    `source_name` is used in messages. `default_decimal` is the decimal mark if `options` sets none
    and none is detected.
    """
    content, source_name = _unpack_archives(content, source_name, options.member)
    # Workbooks, Parquet and statistical files need the decimal mark only for their text cells.
    typed_options = replace(options, decimal=options.decimal or default_decimal)
    if content.startswith((*_ZIP_MAGIC, _XLS_MAGIC)):
        from mcdm_bc.io.workbook import read_workbook

        grid, diagnostics = read_workbook(content, source_name, typed_options)
        return parse_grid(grid, source_name, typed_options, diagnostics, delimiter=None)
    if content.startswith(_PARQUET_MAGIC):
        return transpose_table(
            read_parquet(content, source_name, typed_options.decimal), typed_options
        )
    if file_format := detect_statistical_format(content):
        table = read_statistical_file(content, file_format, source_name, typed_options)
        return transpose_table(table, typed_options)
    for format_description, signature in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, content):
            raise _build_unsupported_format_error(source_name, format_description)
    content, diagnostics = convert_to_utf8(content, source_name, options.encoding)
    if content.count(0, 0, 200) > len(content[:200]) // 3:
        raise InputError(
            "unknown-encoding",
            t"{source_name}: the file is not plain text. If it is UTF-16, pass "
            t"{Option('encoding', 'utf-16-le')}.",
        )
    if _CONTROL_BYTE.search(content, 0, 2000):
        raise _build_unsupported_format_error(source_name, "binary data")
    if is_arff(content):
        return transpose_table(read_arff(content.decode(), source_name, diagnostics), options)
    if not options.delimiter and (
        markup_table := read_markup_table(content, source_name, options.sheet)
    ):
        grid, markup_diagnostics = markup_table
        diagnostics = [*diagnostics, *markup_diagnostics]
        return parse_grid(grid, source_name, options, diagnostics, "|", default_decimal)
    delimiter = options.delimiter or detect_delimiter(content)
    grid = split_cells(content, delimiter, source_name)
    return parse_grid(grid, source_name, options, diagnostics, delimiter, default_decimal)


def _unpack_archives(content: bytes, source_name: str, member: str | None) -> tuple[bytes, str]:
    for _ in range(_MAX_ARCHIVE_DEPTH):
        if content.startswith(_GZIP_MAGIC):
            content = _decompress_gzip(content, source_name)
        elif content.startswith(_ZIP_MAGIC) and not _is_zipped_workbook(content, source_name):
            content, member_name = extract_zip_member(content, source_name, member)
            source_name, member = f"{source_name}/{member_name}", None
        else:
            return content, source_name
    raise InputError(
        "nested-archive",
        t"{source_name}: the file is an archive nested in other archives. Extract it first.",
    )


def _build_unsupported_format_error(source_name: str, format_description: str) -> InputError:
    return InputError(
        "unsupported-format",
        t"{source_name}: the file is {format_description}. Save the table as CSV, xlsx or Parquet.",
    )


_TOML_HINTS = {
    r"[“”‘’]": 'Use straight quotes (").',
    r'=\s*"[^"]*\\': "Write a path with / or in single quotes.",
    r"=\s*-?\d+,\d": "Write decimals with a point.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lowercase.",
    r"=\s*(#|$)": "Give the key a value, or remove the line.",
    r"=\s*([^\W\d]|[<>]|[\d.]+\s*%)": "Put text in quotes.",
    r"^\s*\[[^\"']*\w \w": "Put quotes around a name that has spaces.",
}


def read_toml(path: AnyPath) -> dict[str, Any]:
    content = _read_bytes(path)
    if len(content) > limits.MAX_TOML_BYTES:
        limit_megabytes = limits.MAX_TOML_BYTES / 1e6
        raise InputError(
            "file-too-large",
            t"{path}: the file exceeds the limit of {limit_megabytes:g} MB for TOML. Check "
            t"the path.",
        )
    toml_text = convert_to_utf8(content, str(path))[0].decode()
    toml_text = unicodedata.normalize("NFC", toml_text).replace("\xa0", " ")
    lines = ["" if line.startswith("```") else line for line in re.split(r"\r\n?|\n", toml_text)]
    try:
        return tomllib.loads("\n".join(lines) + "\n")
    except tomllib.TOMLDecodeError as error:
        raise _build_syntax_error(error, lines, str(path)) from None
    except RecursionError, ValueError:
        raise InputError(
            "invalid-toml", t"{path}: a value is too long or nested too deeply."
        ) from None


def _build_syntax_error(
    error: tomllib.TOMLDecodeError, lines: list[str], source_name: str
) -> InputError:
    if error.pos >= len(error.doc):
        return InputError(
            "invalid-toml",
            t"{source_name}, at the end: {error.msg}. Close every quote and bracket.",
        )
    line = lines[error.lineno - 1].strip()
    hints = (f" {hint}" for pattern, hint in _TOML_HINTS.items() if re.search(pattern, line[:200]))
    return InputError(
        "invalid-toml",
        t"{source_name}, line {error.lineno}: invalid TOML: {quote_value(line)}. "
        t"{error.msg}.{next(hints, '')}",
    )
