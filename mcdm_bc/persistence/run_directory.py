"""The run directory. `run.json` is written last, and stores a checksum of every other file."""

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcdm_bc.config import StudyConfig
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import read_table
from mcdm_bc.io.csv_writer import to_csv
from mcdm_bc.io.files import AnyPath, expand_path, is_file, open_atomic, write_file
from mcdm_bc.metrics import METRICS
from mcdm_bc.persistence.codec import Codec, RecordCodec
from mcdm_bc.persistence.criteria import RANKING_CONFIG
from mcdm_bc.persistence.run_migrations import infer_procedure, migrate_manifest
from mcdm_bc.persistence.run_records import (
    Arrays,
    decode_held_out_predictions,
    decode_run,
    encode_run,
)
from mcdm_bc.persistence.study import decode_study, encode_study
from mcdm_bc.runs.records import RankingConfig
from mcdm_bc.runs.run import HeldOutResults, Run

FORMAT_VERSION = 2
MANIFEST_FILENAME, MATRIX_FILENAME, BOOTSTRAP_FILENAME, PREDICTIONS_FILENAME = (
    "run.json",
    "matrix.csv",
    "draws.npz",
    "predictions.npz",
)
RUN_FILES = (PREDICTIONS_FILENAME, BOOTSTRAP_FILENAME, MATRIX_FILENAME, MANIFEST_FILENAME)
PENDING_STUDY = "tasks/study.json"  # exists from the start of a study until its run is first saved


@dataclass(frozen=True)
class StoredStudy:
    """The settings from which a run is resumed or extended."""

    config: StudyConfig | None
    ranking_config: RankingConfig
    data_source: str | None
    positive: str | None


_STORED_STUDY = RecordCodec(
    StoredStudy,
    lambda study: {
        "design": study.config,
        "priorities": study.ranking_config,
        "source": study.data_source,
        "positive": study.positive,
    },
    Codec(StudyConfig, encode_study, decode_study),
    RANKING_CONFIG,
)


def is_run(path: AnyPath) -> bool:
    """Return True if `path` is a run directory or its `run.json`."""
    return is_file(_get_run_directory(path) / MANIFEST_FILENAME)


def is_run_started(path: AnyPath) -> bool:
    """Return True if a run was started in `path`, even if no split was completed."""
    return is_run(path) or os.path.isdir(expand_path(path) / "tasks")  # noqa: PTH112 (Path's raises on a long name)


def list_run_directories(path: AnyPath) -> list[Path]:
    """Return the subdirectories of `path` in which a run was started, unless `path` is a run."""
    return [] if is_run(path) else sorted(filter(is_run_started, expand_path(path).glob("*/")))


def save_pending_study(study: StoredStudy, directory: Path) -> None:
    """Save `study` to `directory`, so that a run can resume with no completed split."""
    write_file(directory / PENDING_STUDY, json.dumps(_STORED_STUDY.encode(study)))


def load_stored_study(path: AnyPath) -> tuple[StoredStudy, Path]:
    """Return the last `StoredStudy` started in the run at `path`, and the run directory."""
    directory = _get_run_directory(path)
    if not is_file(study_path := directory / PENDING_STUDY):
        run = load_run(path)
        study = StoredStudy(run.config, run.ranking_config, run.data.source, run.data.positive)
        return study, directory
    try:
        return _STORED_STUDY.decode(json.loads(study_path.read_bytes())), directory
    except (ValueError, KeyError, TypeError) as error:
        raise _make_file_error("invalid-run-manifest", study_path, "is damaged") from error


def get_default_directory(data_name: str, digest: str) -> Path:
    """Return the default output directory, from `data_name` and a prefix of `digest`."""
    stem = re.sub(r"[^\w-]+", "-", data_name.partition(".")[0]).strip("-")
    return Path("runs") / f"{stem[:60] or 'data'}-{digest[:8]}"


def save_run(run: Run, path: AnyPath) -> Run:
    """Write `RUN_FILES` to the directory `path`, and return `run` with that directory set."""
    directory = expand_path(path)
    manifest_fields, bootstrap_arrays, prediction_arrays = encode_run(run)
    contents_by_filename = {
        PREDICTIONS_FILENAME: _encode_arrays(prediction_arrays),
        BOOTSTRAP_FILENAME: _encode_arrays(bootstrap_arrays),
        MATRIX_FILENAME: to_csv(run.matrix.reset_index()).encode(),
    }
    checksums = {
        file_name: _compute_checksum(file_content)
        for file_name, file_content in contents_by_filename.items()
    }
    manifest = {"format_version": FORMAT_VERSION, **manifest_fields, "files": checksums}
    manifest["checksum"] = _compute_checksum(json.dumps(manifest).encode())
    contents_by_filename[MANIFEST_FILENAME] = f"{json.dumps(manifest, indent=1)}\n".encode()
    with ExitStack() as exit_stack:  # files are replaced after all writes, the manifest last
        for file_name in reversed(RUN_FILES):
            temporary_file = exit_stack.enter_context(open_atomic(directory / file_name))
            temporary_file.write(contents_by_filename[file_name])
            temporary_file.flush()
    (directory / PENDING_STUDY).unlink(missing_ok=True)
    # The run's previous reader may point to files that have just been replaced.
    held_out_reader = partial(_read_held_out_predictions, directory.resolve(), manifest)
    return replace(run, directory=directory, read_held_out=held_out_reader)


def load_run(path: AnyPath) -> Run:
    """Load the run from the directory `path`. Predictions are loaded on first access."""
    directory = _get_run_directory(path)
    if subdirectories := list_run_directories(directory):
        raise InputError(
            "run-required",
            t"{directory} contains one run per data set, and one run is required. Give one of "
            t"{format_list(map(str, subdirectories), 8)}.",
        )
    manifest = _read_manifest(directory / MANIFEST_FILENAME)
    run = replace(
        decode_run(manifest, _read_arrays(directory / BOOTSTRAP_FILENAME, manifest)),
        read_held_out=partial(_read_held_out_predictions, directory.resolve(), manifest),
        directory=directory,
        procedure=infer_procedure(manifest),
    )
    matrix_path = directory / MATRIX_FILENAME
    if matrix_path.exists() and not _matches_checksum(
        matrix_path.read_bytes(), MATRIX_FILENAME, manifest
    ):
        _validate_matrix_file(matrix_path, run.matrix)
    if is_file(directory / PENDING_STUDY):
        message = (
            t"These results predate the last study that was started in this directory. "
            t"`mcdm-bc run` on the directory resumes that study."
        )
        run = replace(run, notices=(*run.notices, Diagnostic("pending-study", message)))
    return _drop_unregistered_replicates(run)


def _drop_unregistered_replicates(run: Run) -> Run:
    """Return a copy of `run` without bootstrap replicates for metrics that are not in `METRICS`.

    The point estimates of these metrics are moved to `run.measurements`.
    """
    if not (
        unregistered_names := [
            metric_name for metric_name in run.bootstrap.criteria if metric_name not in METRICS
        ]
    ):
        return run
    point_estimates = run.matrix[unregistered_names].to_dict("index")
    measurements = {
        candidate_name: {**point_estimates[candidate_name], **measured_values}
        for candidate_name, measured_values in run.measurements.items()
    }
    bootstrap = run.bootstrap.select_criteria(
        [metric_name for metric_name in run.bootstrap.criteria if metric_name in METRICS]
    )
    return replace(run, measurements=measurements, bootstrap=bootstrap)


def _get_run_directory(path: AnyPath) -> Path:
    path = expand_path(path)
    return path.parent if path.name == MANIFEST_FILENAME and path.is_file() else path


def _read_manifest(path: Path) -> dict[str, Any]:
    """Return the content of the `run.json` at `path`, verified and in the current format."""
    if not path.is_file() and is_file(path.parent / PENDING_STUDY):
        raise InputError(
            "missing-run-manifest",
            t"{path.parent}: no split is complete yet. `mcdm-bc run {path.parent}` resumes it.",
        )
    if not path.is_file():
        raise InputError(
            "missing-run-manifest",
            t"{path.parent}: not a finished run, as it has no {MANIFEST_FILENAME}. Give the "
            t"directory that "
            t"`mcdm-bc run` printed; if it ended before a split was complete, repeat its command.",
        )
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        format_version = manifest["format_version"]
        is_newer_format = format_version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        error_detail = "is damaged, or was not written by mcdm-bc"
        raise _make_file_error("invalid-run-manifest", path, error_detail) from error
    if is_newer_format:
        raise InputError(
            "unsupported-format-version",
            t"{path}: has format version {format_version}, and this mcdm-bc reads version "
            t"{FORMAT_VERSION}. Upgrade mcdm-bc to open this newer run.",
        )
    if manifest.pop("checksum", None) != _compute_checksum(json.dumps(manifest).encode()):
        raise _make_file_error("checksum-mismatch", path, "is damaged or was edited")
    return migrate_manifest(manifest)


def _read_held_out_predictions(directory: Path, manifest: Mapping[str, Any]) -> HeldOutResults:
    return decode_held_out_predictions(
        manifest, _read_arrays(directory / PREDICTIONS_FILENAME, manifest)
    )


def _read_arrays(path: Path, manifest: Mapping[str, Any]) -> Arrays:
    if not path.is_file():
        raise _make_file_error("missing-run-file", path, "is missing")
    file_content = path.read_bytes()
    if not _matches_checksum(file_content, path.name, manifest):
        error_detail = f"is damaged, or belongs to another run than {MANIFEST_FILENAME}"
        raise _make_file_error("checksum-mismatch", path, error_detail)
    with np.load(io.BytesIO(file_content), allow_pickle=False) as archive:
        return {
            array_name: array.astype(np.intp) if array.dtype.kind in "iub" else array
            for array_name, array in archive.items()
        }


def _encode_arrays(arrays_by_name: Arrays) -> bytes:
    buffer = io.BytesIO()
    downcast_arrays = {
        array_name: _downcast_integers(array) for array_name, array in arrays_by_name.items()
    }
    np.savez(buffer, allow_pickle=False, **downcast_arrays)
    return buffer.getvalue()


def _downcast_integers(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` in the smallest integer dtype that can represent its values.

    A non-integer `array` is returned unchanged.
    """
    if array.dtype.kind != "i":
        return array
    dtypes = np.min_scalar_type(array.min()), np.min_scalar_type(array.max())
    return array.astype(np.result_type(*dtypes))


def _validate_matrix_file(path: Path, matrix: pd.DataFrame) -> None:
    """Raise `InputError` unless the table at `path` equals `matrix`.

    Order and rounding are ignored. Edited values would be inconsistent with the bootstrap
    replicates, and silently discarding the edits would mislead the user.
    """
    if not _matches_matrix(path, matrix):
        raise InputError(
            "edited-run-matrix",
            t"{path}: differs from the values that the run measured. To rank this file as a "
            t"table, give this file instead of its directory. To rank the run, move the file out "
            t"of the directory; {Option('join', 'FILE')} adds custom columns to a ranking.",
        )


def _matches_matrix(path: Path, matrix: pd.DataFrame) -> bool:
    try:
        frame = read_table(path).frame.set_index(matrix.index.name)
        file_values = frame.loc[matrix.index, matrix.columns].to_numpy(dtype=float)
    except KeyError, ValueError:
        return False
    return frame.shape == matrix.shape and np.allclose(
        file_values, matrix, atol=1e-6, equal_nan=True
    )


def _make_file_error(diagnostic_code: str, path: Path, error_detail: str) -> InputError:
    return InputError(
        diagnostic_code,
        t"{path}: {error_detail}. Restore it from a copy, or evaluate the study again.",
    )


def _matches_checksum(content: bytes, file_name: str, manifest: Mapping[str, Any]) -> bool:
    return bool(_compute_checksum(content) == manifest["files"][file_name])


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
