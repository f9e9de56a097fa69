"""Saving a run and its checkpoints, and tracking the run's time budget.

A saved run is not replaced by an unfinished run with fewer splits.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mcdm_bc.config import StudyConfig
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence import is_run, load_run, save_run
from mcdm_bc.persistence.run_directory import PENDING_STUDY
from mcdm_bc.persistence.study import encode_study
from mcdm_bc.runs import Run

_OVERWRITE_HINT = t"Choose another {Option('out')}, or pass {Option('overwrite', True)}."
_FIRST_CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_INTERVAL_FACTOR = 100  # the interval, as a multiple of the last save's duration


class CheckpointWriter:
    """A writer of a run and its checkpoints to `directory`.

    Nothing is written if `directory` is None.
    """

    def __init__(
        self, directory: Path | None, config: StudyConfig, data_hash: str, overwrite: bool
    ) -> None:
        """Check that `directory` contains no conflicting run, unless `overwrite` is True.

        Raise InputError if the run in `directory` has a different `config` or `data_hash`.
        """
        self._directory = directory
        existing_run = (
            _load_existing_run(directory, overwrite) if directory and is_run(directory) else None
        )
        changed_options = (
            _find_changed_options(existing_run, config, data_hash) if existing_run else []
        )
        self._has_existing_run = existing_run is not None
        if changed_options and not overwrite:
            raise InputError(
                "run-exists",
                t"{directory} contains a run that differs in its "
                t"{format_list(changed_options)}, and is left unchanged. {_OVERWRITE_HINT}",
            )
        self._saved_split_count = (
            _count_splits(existing_run) if existing_run and not changed_options else 0
        )
        self._next_checkpoint_time = time.monotonic() + _FIRST_CHECKPOINT_SECONDS

    def is_checkpoint_due(self, split_count: int, force: bool = False) -> bool:
        """Return True if a checkpoint of `split_count` splits should be saved.

        If `force` is True, the checkpoint interval is ignored.
        """
        return (
            bool(self._directory)
            and split_count > self._saved_split_count
            and (force or time.monotonic() >= self._next_checkpoint_time)
        )

    def save_checkpoint(self, build_run: Callable[[], Run]) -> None:
        """Save `build_run()`, so that a killed run can be ranked on its completed splits."""
        start_time = time.monotonic()
        self.write_run(build_run())
        save_seconds = time.monotonic() - start_time
        self._next_checkpoint_time = start_time + _CHECKPOINT_INTERVAL_FACTOR * save_seconds

    def write_run(self, run: Run) -> Run:
        """Save `run`, unless the existing run has more results.

        Return `run`, with `run.directory` set if it was saved.
        """
        if self._directory is None:
            return run
        if self._has_existing_run and not run.measurements:
            (self._directory / PENDING_STUDY).unlink(missing_ok=True)
            return run
        is_unfinished = run.config and run.config.validation.stopped_by
        if is_unfinished and _count_splits(run) < self._saved_split_count:
            diagnostic = Diagnostic(
                "earlier-run-kept",
                t"{self._directory} keeps its earlier results, which are based on more splits.",
            )
            return replace(run, notices=(*run.notices, diagnostic))
        save_run(run, self._directory)
        self._saved_split_count = _count_splits(run)
        return replace(run, directory=self._directory)  # its predictions stay in memory


def _load_existing_run(directory: Path, overwrite: bool) -> Run | None:
    """Return the run in `directory`, or None if there are no results to preserve.

    If the run is unreadable, raise InputError, or return None if `overwrite` is True.
    """
    try:
        existing_run = load_run(directory)
    except InputError as error:
        if overwrite:
            return None
        raise InputError(
            "unreadable-run",
            t"{directory} contains a run that cannot be opened: {error.diagnostic} "
            t"{_OVERWRITE_HINT}",
        ) from error
    return existing_run if existing_run.measurements else None


def _find_changed_options(existing_run: Run, config: StudyConfig, data_hash: str) -> list[str]:
    """Return the names of the options of `config` that differ from those of `existing_run`.

    Return `["data"]` if `existing_run` has no study, or if its dataset hash is not `data_hash`.
    """
    if existing_run.config is None or existing_run.data.hash != data_hash:
        return ["data"]
    options, existing_options = _flatten_config(config), _flatten_config(existing_run.config)
    existing_options.pop("explicit", None)  # only the resolved values affect a result
    if existing_run.config.validation.tested_folds and _tests_all_folds_for_subgroups(config):
        # Every sample is now tested, so no result is replaced by a less precise one.
        del options["folds"], options["tested_folds"], options["set_aside"]
    return [
        option_name
        for option_name, value in options.items()
        if existing_options.get(option_name, value) != value
    ]


def _tests_all_folds_for_subgroups(config: StudyConfig) -> bool:
    return bool(config.data_options.by) and not (config.explicit_settings or {}).get("validation")


def _flatten_config(config: StudyConfig) -> dict[str, Any]:
    """Return the stored settings of `config` that can change a candidate's result."""
    settings = encode_study(config)
    settings |= settings.pop("validation")
    # These keys are derived from the dataset hash, the test set hash and the other settings.
    for derived_key in ("reading", "test", "description", "inner_description", "stopped_by"):
        del settings[derived_key]
    # These keys select candidates or apply after the run, and do not affect any fit.
    for model_settings in settings["models"].values():
        del model_settings["members"], model_settings["resamplers"], model_settings["cutoff"]
    for table_name in ("models", "resamplers", "variants"):
        settings |= {
            f"{table_name}.{component_name}": component_settings
            for component_name, component_settings in settings.pop(table_name).items()
        }
    return settings


def _count_splits(run: Run) -> int:
    return len(run.bootstrap.by_split)


# Time reserved after the last fit, for computing the metrics, saving and ranking.
_RESERVED_SECONDS, _RESERVED_FRACTION = 1.5, 0.05


@dataclass(frozen=True)
class TimeBudget:
    """A wall-clock limit of `seconds`, counted from `start_time`."""

    seconds: float = math.inf
    start_time: float = field(default_factory=time.monotonic)

    @property
    def fit_deadline(self) -> float:
        """The `time.monotonic` value at which fitting must stop for the run to end in time."""
        return self.start_time + self.seconds * (1 - _RESERVED_FRACTION) - _RESERVED_SECONDS

    def iter_sub_budgets(self, run_count: int) -> Iterator[Self]:
        """Yield `run_count` budgets, each the remaining time divided by the remaining run count."""
        for remaining_count in range(run_count, 0, -1):
            current_time = time.monotonic()
            remaining_seconds = self.start_time + self.seconds - current_time
            yield replace(
                self, seconds=remaining_seconds / remaining_count, start_time=current_time
            )
