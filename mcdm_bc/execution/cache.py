"""The cache of task results in a run directory, from which an interrupted run resumes."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.files import open_atomic, write_file

type Arrays = Mapping[str, Any]

_MARKER_PATH = "tasks/about-mcdm-bc.txt"
_MARKER_TEXT = "Finished tasks, from which mcdm-bc resumes or extends this run. Safe to delete.\n"
_FILE_MANAGER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


class TaskCache:
    """A cache of task results, stored as `.npz` files in `directory`.

    The cache is disabled if `directory` is None.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory

    def get[Result](self, key: str | None, decoder: Callable[[Arrays], Result]) -> Result | None:
        """Return the entry for `key`, converted from the stored arrays by `decoder`.

        Return None if the entry is missing, corrupt or in another format.
        """
        if self._directory is None or key is None:
            return None
        try:
            with (self._directory / f"{key}.npz").open("rb") as file, np.load(file) as arrays:
                return decoder(arrays)
        except OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile:
            return None

    def put(self, key: str | None, arrays: Arrays) -> None:
        if self._directory is None or key is None:
            return
        try:
            with open_atomic(self._directory / f"{key}.npz") as file:
                np.savez(file, **arrays)
        except OSError as error:
            raise InputError(
                "task-cache-write-failed",
                t"{self._directory.parent}: cannot save a finished task ({error.strerror}). The "
                t"earlier ones are kept: fix that, and the same command resumes.",
            ) from error


@contextmanager
def open_task_cache(
    directory: Path | None, load_run: Callable[[Path], object]
) -> Iterator[TaskCache]:
    """Lock `directory`, and yield its task cache.

    `directory` must be new or empty, contain the marker file, or be loadable by `load_run`. If
    `directory` is None, the cache is disabled.
    """
    if directory is None:
        yield TaskCache(None)
        return
    _validate_run_directory(directory, load_run)
    write_file(directory / _MARKER_PATH, _MARKER_TEXT)
    try:
        lock = FileLock(directory / "tasks" / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            "run-directory-locked",
            t"{directory}: another run is writing here. Wait for it, or choose "
            t"another {Option('out')}.",
        ) from error
    with lock:
        yield TaskCache(directory / "tasks")


def _validate_run_directory(directory: Path, load_run: Callable[[Path], object]) -> None:
    if not directory.exists():
        return
    directory_error = InputError(
        "not-a-run-directory",
        t"{directory} contains something other than a run, and is left unchanged. Choose a new or "
        t"empty directory for {Option('out')}.",
    )
    if not directory.is_dir():
        raise directory_error
    existing_paths = (path for path in directory.rglob("*") if path != directory / "tasks")
    if (directory / _MARKER_PATH).exists() or all(
        path.name in _FILE_MANAGER_FILES for path in existing_paths
    ):
        return
    try:
        load_run(directory)
    except InputError as error:
        raise directory_error from error
