"""The hashes that detect a model's training rows and training patients in a new table."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.data.audit.groups import forward_fill_ids
from mcdm_bc.data.variable import format_cell, normalize_level
from mcdm_bc.persistence.private_file import RowHashes

_HASH_SPACE_PER_ROW = 4_096
_SIGNIFICANCE_LEVEL = 0.01


def compute_row_hashes(X: Floats) -> RowHashes | None:
    """Return the hashes of the distinct rows of `X`.

    Return None if the estimated probability of a false match is 0.5 or more. The hashes are
    truncated to a collision rate of 1/4,096, so they cannot be inverted.
    """
    unique_hashes, hash_counts = np.unique(_hash_rows(X), return_counts=True)
    match_probability = (hash_counts[hash_counts > 1].sum() + 0.5) / len(
        X
    ) + 1 / _HASH_SPACE_PER_ROW
    if match_probability >= 0.5:
        return None
    return RowHashes(
        np.sort(_truncate_hashes(unique_hashes, len(unique_hashes))), float(match_probability)
    )


def find_training_rows(training_hashes: RowHashes, X: Floats) -> Mask:
    """Return a mask of the rows of `X` whose hashes are in `training_hashes`.

    The mask is all False unless the match count is significant in a binomial test against
    `training_hashes.false_match_probability`.
    """
    row_hashes = _hash_rows(X)
    is_match: Mask = pd.Index(_truncate_hashes(row_hashes, len(training_hashes.hashes))).isin(
        training_hashes.hashes
    )
    match_count, row_count = len(pd.unique(row_hashes[is_match])), len(pd.unique(row_hashes))
    if (
        match_count
        and bdtrc(match_count - 1, row_count, training_hashes.false_match_probability)
        < _SIGNIFICANCE_LEVEL
    ):
        return is_match
    return np.zeros_like(is_match)


def compute_row_digest(X: Floats) -> str:
    """Return a SHA-256 digest of the rows of `X` that is independent of the row order."""
    return hashlib.sha256(np.sort(_hash_rows(X)).tobytes()).hexdigest()


def hash_patient_ids(patient_ids: pd.Series) -> NDArray[np.uint64]:
    """Return a hash of each of `patient_ids`, or 0 for a missing id.

    Ids are normalized first, so leading zeros and letter case are ignored.
    """
    id_codes, unique_ids = pd.factorize(forward_fill_ids(patient_ids))
    normalized_ids = [
        normalize_level(format_cell(patient_id)) for patient_id in unique_ids.tolist()
    ]
    id_hashes = pd.util.hash_array(np.array(normalized_ids, dtype=object))
    return np.asarray(np.append(id_hashes, np.uint64(0))[id_codes])


def _hash_rows(X: Floats) -> NDArray[np.uint64]:
    frame = pd.DataFrame(np.nan_to_num(X, nan=np.inf))
    return np.asarray(pd.util.hash_pandas_object(frame, index=False))


def _truncate_hashes(hashes: NDArray[np.uint64], stored_count: int) -> NDArray[np.uint64]:
    return hashes % np.uint64(stored_count * _HASH_SPACE_PER_ROW + 1)
