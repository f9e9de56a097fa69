"""Size limits for input files. Each is checked before the corresponding memory is allocated."""

from mcdm_bc.exceptions import InputError

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 400_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_TOML_BYTES = 10_000_000


def check_size(byte_count: int, source_name: str, *, is_decompressed: bool = False) -> None:
    if byte_count > MAX_BYTES:
        verb = "decompresses to" if is_decompressed else "is"
        raise InputError(
            "file-too-large",
            t"{source_name}: the file {verb} more than the limit of {MAX_BYTES / 1e9:g} GB. Use a "
            t"sample of its rows, or fewer columns.",
        )


def check_shape(row_count: int, column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            "too-many-columns",
            t"{source_name}: the table has more than the limit of {MAX_COLUMNS:,} columns. It "
            t"needs one row per sample; select the relevant columns.",
        )
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            "too-many-cells",
            t"{source_name}: {row_count:,} rows of {column_count:,} columns exceed the limit of "
            t"{MAX_CELLS:,} cells. Use a sample of the rows, or fewer columns.",
        )
