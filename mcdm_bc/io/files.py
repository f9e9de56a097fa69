"""Path helpers and atomic file writing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type AnyPath = str | os.PathLike[str]


def expand_path(path: AnyPath) -> Path:
    """Return `path` as a `Path`, with a leading `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser rejects unknown users)


def is_file(path: AnyPath) -> bool:
    """Return True if `path` is a file.

    Unlike `Path.is_file`, this function accepts a `path` that exceeds the file name length limit.
    """
    return os.path.isfile(expand_path(path))  # noqa: PTH113


def write_file(path: AnyPath, content: str | bytes) -> Path:
    with open_atomic(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return expand_path(path)


@contextmanager
def open_atomic(path: AnyPath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success. On an error, `path` is unchanged."""
    expanded_path = expand_path(path)
    # A pipe or a device cannot be replaced.
    if expanded_path.exists() and not expanded_path.is_file():
        with expanded_path.open("wb") as file:
            yield file
        return
    target_path = expanded_path.resolve()
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                if target_path.exists():
                    shutil.copymode(target_path, temporary_path)
                yield file
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        if error.filename not in (None, os.fspath(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
