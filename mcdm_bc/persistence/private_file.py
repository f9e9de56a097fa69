"""`MODEL.private`: the hashes of a model's training samples, stored apart from the model file."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_output
from mcdm_bc.persistence.model_card import is_onnx_path


@dataclass(frozen=True, eq=False)
class RowHashes:
    """Short hashes of a model's distinct training rows."""

    hashes: NDArray[np.uint64]
    false_match_probability: float  # of a new row, by a hash collision or equal values


@dataclass(frozen=True, eq=False)
class TrainingHashes:
    table_digest: str
    # The key "all" hashes every feature, and "used" hashes the features that the model uses. A key
    # is absent if duplicate rows are too frequent for a match to identify a row.
    rows: Mapping[str, RowHashes]
    patient_ids: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))


def get_private_path(model_path: AnyPath) -> Path:
    return Path(f"{str(expand_path(model_path)).removesuffix('.skops')}.private")


def check_model_outputs(
    model_path: AnyPath | None, overwrite: bool, input_files: Iterable[object] = ()
) -> None:
    """Apply `check_output` to `model_path` and its private file.

    `overwrite` and `input_files` are passed to `check_output`. Raise `InputError` if `model_path`
    has an extension other than .skops or .onnx.
    """
    if model_path is None:
        return
    check_output(model_path, OutputKind.MODEL, overwrite, input_files := list(input_files))
    if (suffix := expand_path(model_path).suffix).lower() not in ("", ".skops", ".onnx"):
        raise InputError(
            "unsupported-output-format",
            t"{model_path}: a model is saved as .skops or .onnx, not {suffix}.",
        )
    if not is_onnx_path(model_path):
        check_output(get_private_path(model_path), OutputKind.PRIVATE, overwrite, input_files)


def encode_private_file(training_hashes: TrainingHashes, card_digest: str) -> bytes:
    """Return `training_hashes` as an .npz archive, for the model with `card_digest`."""
    arrays_by_name: dict[str, Any] = {"model": card_digest, "table": training_hashes.table_digest}
    for feature_subset, row_hashes in training_hashes.rows.items():
        arrays_by_name |= {
            feature_subset: row_hashes.hashes,
            f"{feature_subset}_chance": row_hashes.false_match_probability,
        }
    np.savez(buffer := io.BytesIO(), ids=training_hashes.patient_ids, **arrays_by_name)
    return buffer.getvalue()


def read_private_file(model_path: AnyPath, card_digest: str) -> TrainingHashes | Diagnostic:
    """Return the hashes in the private file of `model_path`, or a diagnostic if unavailable.

    Hashes are accepted only if they were saved for the model with `card_digest`.
    """
    private_path = get_private_path(model_path)
    try:
        with private_path.open("rb") as file, np.load(file) as npz_archive:
            if npz_archive["model"] != card_digest:
                return Diagnostic(
                    "private-file-mismatch", t"{private_path.name} belongs to another model"
                )
            row_hashes = {
                feature_subset: RowHashes(
                    npz_archive[feature_subset], float(npz_archive[f"{feature_subset}_chance"])
                )
                for feature_subset in ("all", "used")
                if feature_subset in npz_archive
            }
            return TrainingHashes(str(npz_archive["table"]), row_hashes, npz_archive["ids"])
    except FileNotFoundError:
        return Diagnostic(
            "private-file-missing", t"{private_path.name} is not beside the model file"
        )
    except OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
        return Diagnostic("private-file-unreadable", t"{private_path.name} cannot be read")
