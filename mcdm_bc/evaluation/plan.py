"""Planning a study: its splits, a pure task per candidate and split, cache keys and diagnostics."""

import hashlib
import json
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple, Self

import numpy as np

from mcdm_bc import __version__
from mcdm_bc.arrays import Ints
from mcdm_bc.config import StopReason
from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.estimators.boosting import get_xgboost_import_error
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.preprocessing import PipelineSteps, RawPreprocessing
from mcdm_bc.estimators.registry import LARGE_DATA_THRESHOLD
from mcdm_bc.evaluation.fold import compute_calibration_fraction
from mcdm_bc.evaluation.splitters import (
    KFoldSplitter,
    compute_subsample_size,
    count_independent_samples,
    get_min_class_size,
)
from mcdm_bc.evaluation.study import Candidate, Preprocessor, Study, TrainingConfig
from mcdm_bc.evaluation.usability import AblationPlan, compute_curve_sizes
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence.study import encode_model, encode_preprocessing, encode_resampler

MIN_CLASS_SIZE = 4  # one test sample, and three for tuning and calibration
_SMALL_DATASET_SIZE = 300
_MIN_ABLATED_SPLITS, _MAX_ABLATED_SPLITS = 3, 5
_TARGET_ABLATED_SAMPLES_PER_CLASS = 100  # counted in the test sets
MAX_SPLITS = 20_000
MAX_SPLIT_ROWS = 200_000_000


class Task(NamedTuple):
    split_index: int
    candidate_index: int


@dataclass(frozen=True, eq=False)
class PlannedSplit:
    """The `train` and `test` row indices of one split, and the extra measurements to take on it."""

    train: Ints
    test: Ints
    repeat: int
    sweep_ratio: float | None = None  # None outside a sweep
    ablation_plan: AblationPlan | None = None
    measures_importance: bool = False

    @cached_property
    def fingerprint(self) -> list[Any]:
        """The values that identify this split in a task's cache key."""
        index_hashes = [
            hashlib.sha256(indices.tobytes()).hexdigest() for indices in (self.train, self.test)
        ]
        ablation_fingerprint = self.ablation_plan and {
            "rows": self.ablation_plan.max_rows,
            "sizes": self.ablation_plan.curve_sizes,
            "n_splits": self.ablation_plan.n_splits,
            "split": self.ablation_plan.split_index,
        }
        return [index_hashes, ablation_fingerprint, self.measures_importance]


@dataclass(frozen=True, eq=False)
class Plan:
    """The dataset, candidates and splits, which are sent to each worker once."""

    dataset: NumericDataset
    study: Study
    candidates: tuple[Candidate, ...]
    splits: tuple[PlannedSplit, ...]
    diagnostics: tuple[Diagnostic, ...]
    card_size: int = 0  # the size in bytes of a model file, excluding the predictor

    def iter_tasks(self) -> Iterator[Task]:
        for split_index in range(len(self.splits)):
            yield from self.iter_split_tasks(split_index)

    def iter_split_tasks(self, split_index: int) -> Iterator[Task]:
        for candidate_index, candidate in enumerate(self.candidates):
            if not candidate.model.is_blend:
                yield Task(split_index, candidate_index)

    def get_dependent_tasks(self, failed_task: Task) -> set[Task]:
        """Return the tasks with the same candidate and sweep ratio as `failed_task`.

        These tasks are skipped after the failure.
        """
        sweep_ratio = self.splits[failed_task.split_index].sweep_ratio
        return {
            Task(split_index, failed_task.candidate_index)
            for split_index, split in enumerate(self.splits)
            if split.sweep_ratio == sweep_ratio
        }

    @property
    def n_outer_splits(self) -> int:
        """The number of splits, excluding the splits of the class-ratio sweep."""
        return sum(split.sweep_ratio is None for split in self.splits)

    @property
    def calibration_fraction(self) -> float:
        return compute_calibration_fraction(
            self.dataset.without_features().take(self.splits[0].train), self.study.training_config
        )

    def truncate_splits(self, completed_split_count: int) -> Self:
        """Return a copy of the plan that is limited to the first `completed_split_count` splits.

        Repeats have equal weight, so an incomplete repeat is also excluded, unless it is the first
        repeat. An incomplete sweep ratio is excluded. The copy has no splits if the truncated
        splits do not test every class.
        """
        splits = self.splits[:completed_split_count]
        if completed_split_count < len(self.splits):
            next_split = self.splits[completed_split_count]
            if next_split.sweep_ratio is not None:
                splits = tuple(
                    split for split in splits if split.sweep_ratio != next_split.sweep_ratio
                )
            elif next_split.repeat:
                splits = tuple(split for split in splits if split.repeat != next_split.repeat)
            tested_classes = {
                class_code
                for split in splits
                for class_code in np.unique(self.dataset.y[split.test])
            }
            splits = splits if len(tested_classes) == self.dataset.n_classes else ()
        return replace(self, splits=splits)

    @cached_property
    def blend_member_names(self) -> set[str]:
        return {member.name for candidate in self.candidates for member in candidate.members}

    def compute_cache_key(self, task: Task, cache_context: Mapping[str, Any]) -> str | None:
        """Return a hash of `cache_context` and every other input of `task`.

        `cache_context` contains the inputs that all tasks share. Return None if the task's model
        has no fingerprint.
        """
        candidate, split = self.candidates[task.candidate_index], self.splits[task.split_index]
        if candidate.model.fingerprint is None:
            return None
        key_inputs = [
            cache_context,
            _encode_training_config(self.study.training_config),
            split.fingerprint,
            split.measures_importance
            and [task.split_index, candidate.name in self.blend_member_names],
            [
                candidate.name,
                encode_model(candidate.model.config) | {"cutoff": None, "resamplers": []},
                candidate.model.fingerprint,
            ],
            encode_resampler(candidate.resampler.config),
            _encode_preprocessor(candidate.preprocessor),
        ]
        return hashlib.sha256(json.dumps(key_inputs, default=repr).encode()).hexdigest()[:32]


def _encode_training_config(config: TrainingConfig) -> dict[str, Any]:
    return {
        "seed": config.seed,
        "inner_folds": config.inner_folds,
        "inner_cases": config.inner_cases,
        "tune_by": config.tune_by,
        "tuning_rows": config.tuning_rows,
        "calibrate": config.calibrate,
        "splitter": config.splitter.describe_inner_splits(0),
    }


def _encode_preprocessor(preprocessor: Preprocessor) -> dict[str, Any] | bool:
    """Return the settings of `preprocessor` as a dict for a task's cache key.

    Return False if `preprocessor` is part of a custom pipeline.
    """
    if isinstance(preprocessor, PipelineSteps):
        return False
    if isinstance(preprocessor, RawPreprocessing):
        return {
            "steps": encode_preprocessing(preprocessor.preprocessing),
            "numbered": preprocessor.is_built_in,
            "gap_level": preprocessor.adds_missing_level,
        }
    return encode_preprocessing(preprocessor)


def make_plan(dataset: NumericDataset, study: Study) -> Plan:
    """Return the `Plan` of `study` on `dataset`, including the splits of any class-ratio sweep.

    Raise InputError if a class is too small, a split is invalid, or the split count exceeds a
    limit.
    """
    row_indices, diagnostics = study.get_included_rows(dataset), []
    if len(row_indices) < len(dataset.y):
        message = (
            t"Complete cases only: {len(dataset.y) - len(row_indices):,} with a missing value are "
            t"excluded from training and testing, and {len(row_indices):,} remain."
        )
        diagnostics.append(Diagnostic("incomplete-cases-excluded", message))
    train_indices = row_indices[~dataset.is_predefined_test[row_indices]]
    test_indices = row_indices[dataset.is_predefined_test[row_indices]]
    label_only_dataset = dataset.without_features().take(train_indices)
    _validate_class_sizes(label_only_dataset)
    splitter, splitter_diagnostic = study.training_config.splitter.adapt_to_dataset(
        label_only_dataset
    )
    study = study.with_splitter(splitter, dataset)
    diagnostics += filter(None, [splitter_diagnostic])
    _validate_split_count(dataset.take(row_indices), study)
    repeat_seeds = _generate_repeat_seeds(study)
    splits = _add_ablation_plans(
        list(_iter_planned_splits(dataset, [row_indices] * len(repeat_seeds), study)),
        dataset,
        study,
    )
    for sweep_ratio in study.config.sweep:
        rows_by_repeat = [
            train_indices[_undersample_minority(label_only_dataset, sweep_ratio, seed)]
            for seed in repeat_seeds
        ]
        if all(map(len, rows_by_repeat)):
            sweep_splits = _iter_planned_splits(
                dataset,
                [np.append(sampled_indices, test_indices) for sampled_indices in rows_by_repeat],
                study,
            )
            splits += [replace(split, sweep_ratio=sweep_ratio) for split in sweep_splits]
        else:
            message = (
                t"The sweep skips {sweep_ratio:.0%}: the data cannot be subsampled to that ratio."
            )
            diagnostics.append(Diagnostic("sweep-ratio-skipped", message))
    for split in splits:
        _validate_split(split, dataset)
    return Plan(dataset, study, tuple(study.candidates), tuple(splits), tuple(diagnostics))


def _validate_split(split: PlannedSplit, dataset: NumericDataset) -> None:
    is_class_missing = np.bincount(dataset.y[split.train], minlength=dataset.n_classes) == 0
    if is_class_missing.any():
        raise InputError(
            "class-missing-from-training",
            t"class {dataset.classes[is_class_missing.argmax()]!r} is in so few groups that a "
            t"training fold would have none of it. Merge it with another class, or try another "
            t"{Option('seed')}.",
        )
    groups = np.arange(len(dataset.y)) if dataset.groups is None else dataset.groups
    if not len(split.test) or np.isin(groups[split.test], groups[split.train], kind="table").any():
        raise InputError(
            "invalid-split",
            t"the splitter leaves no test rows, or puts a case or group on both sides of a split. "
            t"If there are groups, use a group-aware splitter, such as StratifiedGroupKFold.",
        )


def _validate_class_sizes(dataset: NumericDataset) -> None:
    class_names, class_sizes = dataset.classes, count_independent_samples(dataset)
    if class_sizes.min() < MIN_CLASS_SIZE:
        size_unit_text = "case(s)" if dataset.groups is None else "group(s)"
        raise InputError(
            "class-too-small",
            t"class {class_names[class_sizes.argmin()]!r} has {class_sizes.min()} "
            t"{size_unit_text}, and validation needs "
            t"at least {MIN_CLASS_SIZE} of each class. Check its spelling, merge it with "
            t"another class, or remove its rows.",
        )


def _validate_split_count(dataset: NumericDataset, study: Study) -> None:
    split_count = (
        study.training_config.splitter.count_splits(dataset)
        * study.repeats
        * (1 + len(study.config.sweep))
    )
    n_rows = len(dataset.y)
    if split_count > MAX_SPLITS or split_count * n_rows > MAX_SPLIT_ROWS:
        raise InputError(
            "too-many-splits",
            t"this study has {split_count:,} splits of {n_rows:,} cases. The limits are "
            t"{MAX_SPLITS:,} splits, and {MAX_SPLIT_ROWS:,} splits × cases. Use fewer folds or "
            t"repeats.",
        )


def _generate_repeat_seeds(study: Study) -> list[int]:
    """Return one seed for each repeat of `study`.

    The first repeat uses the seed of `study`, to match scikit-learn's folds.
    """
    derived_seeds = np.random.SeedSequence(study.training_config.seed).generate_state(
        study.repeats - 1
    )
    return [study.training_config.seed, *derived_seeds.tolist()]


def _iter_planned_splits(
    dataset: NumericDataset, rows_by_repeat: list[Ints], study: Study
) -> Iterator[PlannedSplit]:
    """Yield the splits of `dataset` that the splitter of `study` generates.

    `rows_by_repeat` lists the row indices to split in each repeat. A split that tests a sample a
    second time starts a new repeat.
    """
    repeat_index = -1
    for row_indices, seed in zip(rows_by_repeat, _generate_repeat_seeds(study), strict=True):
        repeat_dataset = (
            dataset if len(row_indices) == len(dataset.y) else dataset.take(row_indices)
        )
        is_tested = np.ones(len(row_indices), dtype=bool)
        for train_indices, test_indices in study.training_config.splitter.splits(
            repeat_dataset, seed
        ):
            if is_tested[test_indices].any():
                repeat_index, is_tested[:] = repeat_index + 1, False
            is_tested[test_indices] = True
            yield PlannedSplit(row_indices[train_indices], row_indices[test_indices], repeat_index)


def _add_ablation_plans(
    splits: list[PlannedSplit], dataset: NumericDataset, study: Study
) -> list[PlannedSplit]:
    splits = [replace(split, measures_importance=study.config.importance) for split in splits]
    if not study.config.probes:
        return splits
    max_train_size = min(
        compute_subsample_size(dataset.y[split.train], study.config.probe_rows) for split in splits
    )
    curve_sizes = compute_curve_sizes(
        dataset.y, min(len(split.train) for split in splits), max_train_size
    )
    ablated_split_count = _count_ablated_splits(splits, dataset)
    for split_index, split in enumerate(splits[:ablated_split_count]):
        splits[split_index] = replace(
            split,
            ablation_plan=AblationPlan(
                study.config.probe_rows, curve_sizes, ablated_split_count, split_index
            ),
        )
    return splits


def _count_ablated_splits(splits: list[PlannedSplit], dataset: NumericDataset) -> int:
    if (
        dataset.site
        or dataset.time
        or (len(dataset.y) <= _SMALL_DATASET_SIZE and not dataset.is_wide)
    ):
        # Sites and periods are heterogeneous, and a small dataset needs every repeat.
        return len(splits)
    # Use complete repeats, since each tests every sample once.
    last_repeat_index = splits[:_MAX_ABLATED_SPLITS][-1].repeat
    eligible_splits = [split for split in splits if split.repeat <= last_repeat_index]
    class_counts_by_split = [
        np.bincount(dataset.y[split.test], minlength=dataset.n_classes) for split in eligible_splits
    ]
    cumulative_min_class_counts = np.cumsum(class_counts_by_split, axis=0).min(axis=1)
    required_split_count = (
        int((cumulative_min_class_counts < _TARGET_ABLATED_SAMPLES_PER_CLASS).sum()) + 1
    )
    return min(max(required_split_count, _MIN_ABLATED_SPLITS), len(eligible_splits))


def _undersample_minority(dataset: NumericDataset, ratio: float, seed: int) -> Ints:
    """Return row indices of `dataset` with the minority-to-majority `ratio`.

    The minority rows are sampled with the random `seed`. Return an empty array if undersampling
    cannot reach `ratio`, or leaves a class smaller than `MIN_CLASS_SIZE`.
    """
    is_minority = dataset.y == np.bincount(dataset.y).argmin()
    minority_indices, majority_indices = np.flatnonzero(is_minority), np.flatnonzero(~is_minority)
    target_size = round(ratio * len(majority_indices))
    sampled_indices = np.random.default_rng(seed).permutation(minority_indices)[:target_size]
    row_indices = np.sort(np.append(majority_indices, sampled_indices))
    is_feasible = (
        target_size <= len(minority_indices)
        and get_min_class_size(dataset.take(row_indices)) >= MIN_CLASS_SIZE
    )
    return row_indices if is_feasible else row_indices[:0]


def iter_plan_diagnostics(plan: Plan) -> Iterator[Diagnostic]:
    yield from plan.diagnostics
    study, y = plan.study, plan.dataset.y[plan.splits[0].train]
    if approximated_names := [model.name for model in study.models if model.config.approximated]:
        yield Diagnostic(
            "kernel-approximated",
            t"{', '.join(approximated_names)}: as by default above {LARGE_DATA_THRESHOLD:,} "
            t"cases, the SVM has squared hinge loss, and any non-linear kernel is a Nyström "
            t"approximation.",
        )
    if (
        isinstance(splitter := study.training_config.splitter, KFoldSplitter)
        and splitter.tested_folds
    ):
        test_indices = np.unique(
            np.concatenate([split.test for split in plan.splits if split.sweep_ratio is None])
        )
        minority_count = np.bincount(plan.dataset.y[test_indices]).min()
        yield Diagnostic(
            "partial-cross-validation",
            t"The study tests only {splitter.tested_folds} of {splitter.folds} folds: "
            t"{len(test_indices):,} cases, with {minority_count:,} of the rarest class. "
            t"{Option('folds', 5)} tests every case.",
        )
    for max_columns in sorted(
        {model.config.screen for model in study.models if model.config.screen}
    ):
        screened_names_text = ", ".join(
            model.name for model in study.models if model.config.screen == max_columns
        )
        yield Diagnostic(
            "features-screened",
            t"{screened_names_text}: each fit uses the {max_columns:,} columns whose class means "
            t"differ most in its training rows.",
        )
    max_rows_by_step = {"The grid searches": study.training_config.tuning_rows}
    if study.config.probes:
        max_rows_by_step["The probes"] = study.config.probe_rows
    for step_name, max_rows in max_rows_by_step.items():
        if (subsample_size := compute_subsample_size(y, max_rows)) < len(y):
            yield Diagnostic(
                "training-rows-subsampled",
                t"{step_name} use a stratified subsample of about {subsample_size:,} of each "
                t"split's {len(y):,} training rows.",
            )
    if calibration_fraction := plan.calibration_fraction:
        yield Diagnostic(
            "calibration-holdout",
            t"{calibration_fraction:.1%} of the training rows are held out, to calibrate the "
            t"fit on the rest.",
        )
    if any(
        preprocessing_config.impute == "drop"
        for preprocessing_config in study.config.variants.values() or [study.config.preprocessing]
    ):
        yield Diagnostic(
            "incomplete-training-rows-dropped",
            t"Incomplete rows are dropped from training only. Every test row is scored, with "
            t"missing values imputed by training medians, so that all candidates are evaluated "
            t"on the same cases.",
        )
    if pipeline_names := [model.name for model in study.models if model.pipeline_steps]:
        yield Diagnostic(
            "pipeline-replaces-preprocessing",
            t"{', '.join(pipeline_names)}: a pipeline gets the audited columns, and its "
            t"steps replace the study's preprocessing.",
        )
    if study.config.probes and (
        search_names := [model.name for model in study.models if model.is_search_estimator]
    ):
        yield Diagnostic(
            "search-not-probed",
            t"{', '.join(search_names)}: the probes cannot modify a search object, so the ranking "
            t"omits the criteria that need it. Give the estimator with a grid instead.",
        )


def make_unfinished_diagnostic(
    stop_reason: StopReason, completed_split_count: int, planned_split_count: int
) -> Diagnostic:
    cause_text = "The budget ended" if stop_reason == "budget" else "The run was interrupted"
    return Diagnostic(
        "unfinished-run",
        t"{cause_text}, and every candidate is measured on the same {completed_split_count:,} of "
        t"the {planned_split_count:,} planned splits. The same command resumes the run.",
    )


def get_library_versions() -> dict[str, str]:
    library_names = ("numpy", "pandas", "scipy", "scikit-learn", "imbalanced-learn")
    # XGBoost's version is read from the module, because two distributions provide it.
    xgboost_version = (
        "not loaded" if get_xgboost_import_error() else import_module("xgboost").__version__
    )
    return {
        "mcdm-bc": __version__,
        "python": platform.python_version(),
        **{library_name: version(library_name) for library_name in library_names},
        "xgboost": xgboost_version,
    }
