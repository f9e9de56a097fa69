"""The stored formats. Stored keys, array names and migrations are confined to this package."""

from mcdm_bc.persistence.run_directory import (
    RUN_FILES,
    get_default_directory,
    is_run,
    is_run_started,
    list_run_directories,
    load_run,
    save_run,
)

__all__ = [
    "RUN_FILES",
    "get_default_directory",
    "is_run",
    "is_run_started",
    "list_run_directories",
    "load_run",
    "save_run",
]
