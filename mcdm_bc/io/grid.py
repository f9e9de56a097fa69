"""`Grid`: the raw text cells of a file, before a table is detected in them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mcdm_bc.arrays import Ints, Mask
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.cells import (
    clean_cell,
)
from mcdm_bc.io.limits import check_shape

_STRING_TYPE = pa.string()
_BATCH_ROWS = 5000
_SAMPLE_SIZE = 64
_MAX_PADDING_CELLS = 20_000_000


@dataclass(frozen=True)
class Grid:
    """Text columns of equal length, with each row's number and cell count in the source file."""

    columns: list[pa.ChunkedArray]
    row_numbers: NDArray[np.int64]
    row_lengths: NDArray[np.int64]

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[str | None]], source_name: str) -> Grid:
        """Return a grid of `rows`, which may differ in length.

        `rows` are converted in batches to limit peak memory. `source_name` prefixes error messages.
        """
        row_iterator = iter(rows)
        batch_grids: list[Grid] = []
        while row_batch := list(islice(row_iterator, _BATCH_ROWS)):
            row_lengths = np.array([len(row) for row in row_batch])
            _check_padding(row_lengths, sum(map(len, batch_grids)), source_name)
            columns = list(zip_longest(*row_batch, fillvalue="")) or [("",) * len(row_batch)]
            column_arrays = [
                pa.chunked_array([pa.array(column, _STRING_TYPE)]) for column in columns
            ]
            batch_grids.append(cls(column_arrays, np.arange(1, len(row_batch) + 1), row_lengths))
        return (
            batch_grids[0] if len(batch_grids) == 1 else cls.concatenate(batch_grids, source_name)
        )

    @classmethod
    def concatenate(cls, grids: Sequence[Grid], source_name: str) -> Grid:
        """Return `grids` concatenated vertically, with the rows renumbered from 1.

        `source_name` prefixes error messages.
        """
        row_lengths = np.concatenate([np.zeros(0, np.int64), *(grid.row_lengths for grid in grids)])
        _check_padding(row_lengths, 0, source_name)
        chunks_by_column: list[list[pa.Array]] = [[] for _ in range(row_lengths.max(initial=1))]
        for grid in grids:
            null_column = pa.chunked_array([pa.nulls(len(grid), _STRING_TYPE)])
            for chunks, column in zip(
                chunks_by_column, chain(grid.columns, repeat(null_column)), strict=False
            ):
                chunks += column.chunks
        columns = [pa.chunked_array(chunks, _STRING_TYPE) for chunks in chunks_by_column]
        return cls(columns, np.arange(1, len(row_lengths) + 1), row_lengths)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def slice_rows(self, start: int, stop: int | None = None) -> Grid:
        row_slice = slice(start, stop)
        return Grid(
            [column[row_slice] for column in self.columns],
            self.row_numbers[row_slice],
            self.row_lengths[row_slice],
        )

    def drop_rows(self, row_indices: Ints) -> Grid:
        if not len(row_indices):
            return self
        is_kept = np.ones(len(self), bool)
        is_kept[row_indices] = False
        arrow_mask = pa.array(is_kept)
        columns = [column.filter(arrow_mask) for column in self.columns]
        return Grid(columns, self.row_numbers[is_kept], self.row_lengths[is_kept])

    def iter_cells(self, row_index: int) -> Iterator[str]:
        """Yield the cleaned cells of row `row_index` lazily."""
        return (clean_cell(column[row_index].as_py() or "") for column in self.columns)

    def get_row(self, row_index: int) -> list[str]:
        return list(self.iter_cells(row_index))

    def find_matching_rows(self, cells: Iterable[str]) -> Ints:
        """Return the indices of the rows that equal `cells`."""
        row_indices = np.arange(len(self))
        for column, cell in zip(self.columns, cells, strict=True):
            if not len(row_indices):
                break
            candidate_cells = column if len(row_indices) == len(self) else column.take(row_indices)
            row_indices = row_indices[_mask_equal_cells(candidate_cells, cell)]
        return row_indices


def _check_padding(row_lengths: NDArray[np.int64], row_offset: int, source_name: str) -> None:
    """Raise InputError if padding every row to `max(row_lengths)` would use too much memory.

    `row_offset` is the number of preceding rows. `source_name` prefixes the error message.
    """
    max_row_length = int(row_lengths.max(initial=1))
    check_shape(row_offset + len(row_lengths), max_row_length, source_name)
    if len(row_lengths) * max_row_length > _MAX_PADDING_CELLS + 100 * row_lengths.sum():
        raise InputError(
            "row-length-mismatch",
            t"{source_name}, row {row_offset + row_lengths.argmax() + 1}: {max_row_length:,} "
            t"cells, far more than the other rows have. Correct or remove that row.",
        )


def mask_non_empty(column: pa.ChunkedArray) -> Mask:
    return ~_mask_equal_cells(column, "")


def is_empty_column(column: pa.ChunkedArray) -> bool:
    head_cells = column[:_SAMPLE_SIZE]
    return not mask_non_empty(head_cells).any() and not mask_non_empty(column).any()


def _mask_equal_cells(column: pa.ChunkedArray, cell: str) -> Mask:
    trimmed_cells = pc.utf8_trim(column, " \t\xa0\0\x1a")
    return np.asarray(pc.equal(trimmed_cells, cell).fill_null(cell == ""))
