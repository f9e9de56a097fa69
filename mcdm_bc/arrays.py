"""Array type aliases, and arithmetic in which NaN means undefined."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]  # indices, codes and counts
Mask = NDArray[np.bool_]


def safe_divide(numerator: Floats, denominator: Floats | Ints) -> Floats:
    """Return `numerator / denominator`, or NaN where `denominator` is not positive."""
    quotient: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return quotient


def round_significant(value: float, digit_count: int) -> float:
    """Return `value` rounded to `digit_count` significant digits."""
    return float(f"{value:.{digit_count}g}")


def split_into_chunks(item_sizes: Sequence[int], max_chunk_size: int) -> list[Ints]:
    """Split the indices of `item_sizes` into the fewest chunks of nearly equal length.

    The `item_sizes` of each chunk sum to at most `max_chunk_size`, unless the chunk has one index.
    """
    indices, size_array = np.arange(len(item_sizes)), np.asarray(item_sizes)
    chunks = [indices]
    while len(chunks) < len(item_sizes) and any(
        len(chunk) > 1 and size_array[chunk].sum() > max_chunk_size for chunk in chunks
    ):
        chunks = np.array_split(indices, len(chunks) + 1)
    return chunks


def expit(log_odds: Floats) -> Floats:
    """Return the logistic function of `log_odds`, without the cost of importing SciPy."""
    probabilities: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return probabilities


def log_softmax(logits: Floats) -> Floats:
    """Return the log softmax of `logits` (classes × samples). SciPy's is slower on small arrays."""
    shifted_logits = logits - logits.max(axis=0)
    return np.asarray(shifted_logits - np.log(np.exp(shifted_logits).sum(axis=0)))


def nanmean(values: Floats, axis: int) -> Floats:
    """Return the mean of `values` along `axis`, ignoring NaN, without NumPy's warning."""
    return safe_divide(np.nansum(values, axis=axis), np.sum(~np.isnan(values), axis=axis))


def concatenate_records[Record](records: Sequence[Record]) -> Record:
    """Concatenate `records`, whose fields are all arrays, field by field."""
    first_record = records[0]
    arrays_by_field = {
        field_name: np.concatenate([vars(record)[field_name] for record in records])
        for field_name in vars(first_record)
    }
    return type(first_record)(**arrays_by_field)


def group_indices_by_code(codes: Ints) -> list[Ints]:
    """Return the indices of each distinct value of `codes`, in ascending order of value."""
    sort_order = np.argsort(codes, kind="stable")
    return np.split(sort_order, np.flatnonzero(np.diff(codes[sort_order])) + 1)
