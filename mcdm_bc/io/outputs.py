"""Output file writing that replaces only an unmodified output of the same `OutputKind`.

A CSV file has no field for a checksum, so each output's kind and SHA-256 are recorded in the user
state directory, under a hash of its path. A file with no record is never replaced by default.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from enum import Enum
from pathlib import Path

import platformdirs

from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.files import AnyPath, expand_path, is_file, open_atomic, write_file


class OutputKind(Enum):
    """The type of an output file.

    A member's name is stored in the file's checksum record, and a member's value is shown in
    messages.
    """

    MODEL = "a model"
    PRIVATE = "a model's private file"
    PREDICTIONS = "a table of predictions"
    EXPORT = "an export"
    REPORT = "a report"
    CHART = "a chart"
    TABLE = "a table of a report"
    CRITERIA = "a criteria file"


def write_output(path: AnyPath, content: str | bytes, kind: OutputKind, overwrite: bool) -> Path:
    """Write `content` to `path` atomically, record its checksum, and return the path.

    `check_output` is applied first, with `kind` and `overwrite`.
    """
    content_bytes = content.encode() if isinstance(content, str) else content
    write_outputs([(path, content_bytes, kind)], overwrite)
    return expand_path(path)


def write_outputs(outputs: Sequence[tuple[AnyPath, bytes, OutputKind]], overwrite: bool) -> None:
    """Apply `write_output` with `overwrite` to each (path, content, kind) in `outputs`.

    No file is replaced until the content of all files has been written.
    """
    with ExitStack() as exit_stack:
        for path, content, kind in outputs:
            check_output(path, kind, overwrite)
            file = exit_stack.enter_context(open_atomic(path))
            file.write(content)
            file.flush()
    for path, content, kind in outputs:
        with suppress(OSError):  # the state directory may be read-only
            record_path = _get_record_path(expand_path(path))
            record_path.unlink(missing_ok=True)  # if the write fails, no stale record remains
            write_file(record_path, f"{kind.name} {hashlib.sha256(content).hexdigest()}")


def check_output(
    path: AnyPath | None, kind: OutputKind, overwrite: bool, inputs: Iterable[object] = ()
) -> None:
    """Raise InputError if an output of `kind` may not replace `path`.

    Call this function before any slow computation. If `overwrite` is True, any file except those in
    `inputs` may be replaced. Items of `inputs` that are not paths are ignored.
    """
    if path is None or not is_file(path):
        return
    output_path = expand_path(path)
    input_files = (
        source for source in inputs if isinstance(source, str | os.PathLike) and is_file(source)
    )
    if any(output_path.samefile(expand_path(input_file)) for input_file in input_files):
        raise InputError(
            "output-is-input",
            t"{path} is an input, and would be overwritten. Choose another name.",
        )
    if (
        not overwrite
        and output_path.stat().st_size
        and (conflict_reason := _find_conflict(output_path, kind))
    ):
        raise InputError(
            "output-exists",
            t"{path} was not replaced: {conflict_reason}. Choose another name, or pass "
            t"{Option('overwrite', True)}.",
        )


def check_chart_outputs(
    directory: AnyPath | None,
    chart_names: Iterable[str],
    overwrite: bool,
    inputs: Iterable[object] = (),
) -> None:
    """Apply `check_output` to the files in `directory` of each of `chart_names`.

    `overwrite` and `inputs` are passed to `check_output`. If `directory` is None, nothing is
    checked.
    """
    if directory is not None:
        inputs = list(inputs)
        for chart_name in chart_names:
            for path in get_chart_paths(directory, chart_name):
                check_output(path, OutputKind.CHART, overwrite, inputs)


def get_chart_paths(directory: AnyPath, chart_name: str) -> list[Path]:
    """Return the paths of the SVG, PDF and PNG files of `chart_name` in `directory`."""
    return [
        expand_path(directory) / f"{chart_name}.{extension}" for extension in ("svg", "pdf", "png")
    ]


def _get_record_path(path: Path) -> Path:
    path_hash = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return platformdirs.user_state_path("mcdm-bc", appauthor=False) / "outputs" / path_hash


def _find_conflict(path: Path, kind: OutputKind) -> str | None:
    """Return the reason that `path` is not an unmodified output of `kind`, or None if it is one."""
    try:
        recorded_kind, recorded_checksum = _get_record_path(path).read_text("ascii").split()
    except OSError, ValueError:
        return "there is no record that mcdm-bc wrote it, so it may contain your data or edits"
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != recorded_checksum:
            return "it has changed since mcdm-bc wrote it"
    return None if recorded_kind == kind.name else f"it is not {kind.value}"
