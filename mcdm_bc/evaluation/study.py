"""Resolving a study against its dataset: the defaults, the splitter and the candidates."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from msgspec.structs import asdict

from mcdm_bc.arrays import Ints
from mcdm_bc.config import (
    MAX_FOLDS,
    MIN_AGGREGATE_SIZE,
    SPLITTER_KEYS,
    STUDY_OPTIONS,
    UNSTORED_KEYS,
    PreprocessingConfig,
    StudyConfig,
    ValidationConfig,
    apply_keywords,
)
from mcdm_bc.diagnostics import Option
from mcdm_bc.estimators.base import is_catboost
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.preprocessing import PipelineSteps, Preprocessing, RawPreprocessing
from mcdm_bc.estimators.registry import LARGE_DATA_THRESHOLD
from mcdm_bc.evaluation.candidates import (
    ModelSpec,
    ResamplerSpec,
    resolve_models,
    resolve_resamplers,
)
from mcdm_bc.evaluation.splitters import (
    HoldoutSplitter,
    KFoldSplitter,
    LeaveOneSiteOutSplitter,
    PredefinedTestSplitter,
    SklearnSplitterAdapter,
    Splitter,
    TemporalSplitter,
    get_min_class_size,
)
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import find_column
from mcdm_bc.options import KEYWORD_LOCATION, Location, replace_values, require_integer
from mcdm_bc.resampling import RESAMPLERS

_DEFAULT_FOLDS, _DEFAULT_REPEATED_FOLDS = 5, 10
_MAX_DEFAULT_REPEATS, _TARGET_TEST_SAMPLES = 6, 1_500
# Two models that disagree on a tenth of this many samples differ in recall by a standard error of
# 0.01, which is half of the ranking's indifference threshold.
_TARGET_TEST_SAMPLES_PER_CLASS = 1_000
_MIN_LARGE_FOLD_SIZE = 10_000
_DEFAULT_INNER_SAMPLE_COUNT = 500  # per class, to tune, calibrate and set a threshold
_SMALL_CLASS_SIZE = 30  # below this size, a 3-fold split leaves too few training samples

Preprocessor = Preprocessing | RawPreprocessing | PipelineSteps


@dataclass(frozen=True)
class TrainingConfig:
    """The settings for tuning and calibrating a candidate on any training set."""

    seed: int
    inner_folds: int
    inner_cases: int | None  # the target number of held-out samples per class
    tune_by: str
    tuning_rows: int
    calibrate: bool
    splitter: Splitter


@dataclass(frozen=True, eq=False)
class Candidate:
    """A combination of a model, a resampler and a preprocessing variant."""

    model: ModelSpec
    resampler: ResamplerSpec
    variant: str | None
    preprocessor: Preprocessor
    members: tuple[Candidate, ...] = ()  # of a blend

    @property
    def name(self) -> str:
        resampler_suffix = "" if self.resampler.name == "none" else f"+{self.resampler.name}"
        return self.model.name + resampler_suffix + (f"@{self.variant}" if self.variant else "")


@dataclass(frozen=True, eq=False)
class Study:
    """A resolved `config`, with the estimators, resamplers and splitter that it names."""

    config: StudyConfig
    models: tuple[ModelSpec, ...]
    resamplers: tuple[ResamplerSpec, ...]
    training_config: TrainingConfig

    @property
    def repeats(self) -> int:
        return self.config.validation.repeats or 1

    def get_included_rows(self, dataset: NumericDataset) -> Ints:
        """Return the indices of the rows of `dataset` that the study uses."""
        if self.config.complete_cases:
            return np.flatnonzero(~np.isnan(dataset.X).any(axis=1))
        return np.arange(len(dataset.y))

    @property
    def candidates(self) -> list[Candidate]:
        """The candidates, ordered to maximize cache reuse, with the blends last."""
        variants: list[tuple[str | None, PreprocessingConfig]] = [*self.config.variants.items()]
        model_resampler_pairs = [
            (model, resampler)
            for resampler, model in product(self.resamplers, self.models)
            if model.uses_resampler(resampler)
        ]
        all_candidates = [
            Candidate(
                model,
                resampler,
                variant_name,
                _create_preprocessor(model, resampler, preprocessing_config),
            )
            for variant_name, preprocessing_config in variants
            or [(None, self.config.preprocessing)]
            for model, resampler in model_resampler_pairs
            if not model.pipeline_steps
        ]
        all_candidates += [
            Candidate(model, resampler, None, model.pipeline_steps)
            for model, resampler in model_resampler_pairs
            if model.pipeline_steps
        ]
        base_candidates = [
            candidate for candidate in all_candidates if not candidate.model.is_blend
        ]
        base_candidates.sort(
            key=lambda candidate: isinstance(candidate.preprocessor, RawPreprocessing)
        )
        return [
            *base_candidates,
            *(
                _attach_members(candidate, base_candidates)
                for candidate in all_candidates
                if candidate.model.is_blend
            ),
        ]

    def with_splitter(self, splitter: Splitter, dataset: NumericDataset) -> Self:
        """Return a copy that uses `splitter`, with `config.validation` updated to match.

        `dataset` is used only to describe the splits.
        """
        training_config = replace(self.training_config, splitter=splitter)
        splitter_description = splitter.describe(dataset)
        is_built_in = type(splitter) in (
            KFoldSplitter,
            HoldoutSplitter,
            PredefinedTestSplitter,
            LeaveOneSiteOutSplitter,
            TemporalSplitter,
        )
        validation_config = ValidationConfig(
            description=splitter_description
            + (f", repeated {self.repeats:,} times" if self.repeats > 1 else ""),
            inner_description=splitter.describe_inner_splits(training_config.inner_folds),
            repeats=self.repeats,
            inner_folds=training_config.inner_folds,
            inner_cases=training_config.inner_cases,
            # The fields of a built-in splitter are keys of the study.
            **(vars(splitter) if is_built_in else {"splitter": splitter_description}),
        )
        return replace(
            self,
            config=copy.replace(self.config, validation=validation_config),
            training_config=training_config,
        )


def _create_preprocessor(
    model: ModelSpec, resampler: ResamplerSpec, config: PreprocessingConfig
) -> Preprocessor:
    preprocessing = Preprocessing(**asdict(config))
    # Synthetic rows exist only in encoded form, which every built-in model accepts.
    has_synthetic_rows = (
        model.is_built_in and RESAMPLERS[resampler.registry_name].creates_synthetic_rows
    )
    if model.config.input == "encoded" or has_synthetic_rows:
        return preprocessing
    return RawPreprocessing(
        preprocessing,
        is_built_in=model.is_built_in,
        adds_missing_level=is_catboost(model.prototype),
    )


def _attach_members(blend: Candidate, base_candidates: list[Candidate]) -> Candidate:
    """Return `blend` with its members selected from `base_candidates`.

    A member has the same resampler as `blend` and, unless it is a custom pipeline, the same
    preprocessing variant.
    """
    candidates_by_model = {
        candidate.model.name: candidate
        for candidate in base_candidates
        if candidate.resampler is blend.resampler and candidate.variant in (blend.variant, None)
    }
    members = (
        candidates_by_model[member_name]
        for member_name in blend.model.config.members
        if member_name in candidates_by_model
    )
    return replace(blend, members=tuple(members))


def resolve_study(config: StudyConfig, dataset: NumericDataset) -> Study:
    """Return the `Study` for `config`, with each unset option resolved to its default.

    Raise InputError if `config` is invalid for `dataset`, or names an unknown model or resampler.
    """
    location = config.location
    if config.approximate_kernels is None:
        config = copy.replace(config, approximate_kernels=len(dataset.y) > LARGE_DATA_THRESHOLD)
    training_config = _resolve_training_config(config, dataset)
    preprocessing = _resolve_preprocessing(
        config.preprocessing, PreprocessingConfig(), dataset, location.enter_table("preprocessing")
    )
    variants = {
        name: _resolve_preprocessing(
            variant, preprocessing, dataset, location.enter_table(f"variants.{name}")
        )
        for name, variant in config.variants.items()
    }
    models, resamplers = resolve_models(config, dataset), resolve_resamplers(config)
    resampler_names = [resampler.name for resampler in resamplers]
    for model in models:
        for name in model.config.resamplers:
            if name not in resampler_names:
                model_location = f"{location}, resamplers of {model.name}"
                raise make_unknown_name_error("resampler", name, resampler_names, model_location)
    if config.sweep and dataset.n_classes > 2:
        raise InputError(
            "requires-two-classes",
            t"{location}: sweep needs two classes, and the data has {dataset.n_classes}. Set one "
            t"against the rest with {Option('positive')}.",
        )
    resolved_config = copy.replace(
        replace_values(config, {key: STUDY_OPTIONS[key].default for key in UNSTORED_KEYS}),
        models={model.name: model.config for model in models},
        resamplers={resampler.name: resampler.config for resampler in resamplers},
        preprocessing=preprocessing,
        variants=variants,
        validation=ValidationConfig(repeats=_resolve_repeats(config.validation, dataset)),
        min_aggregate_size=MIN_AGGREGATE_SIZE,
        location=KEYWORD_LOCATION,
    )
    return Study(resolved_config, models, resamplers, training_config).with_splitter(
        training_config.splitter, dataset
    )


def restore_study(
    config: StudyConfig,
    model_names: Sequence[str],
    dataset: NumericDataset,
    custom_estimators: Mapping[str, Any],
    splitter: Any,
) -> Study:
    """Return the study of a run's `config`, resolved again for `dataset`.

    `model_names[0]` is the model to restore, and `model_names[1:]` are that model's blend members.
    A run stores no Python objects, so the caller passes `custom_estimators`, keyed by model name,
    and any custom `splitter`.
    """
    models = {}
    for model_name in model_names:
        if config.models[model_name].object and custom_estimators.get(model_name) is None:
            example_argument = "..." if len(model_names) == 1 else f"{{{model_name!r}: ...}}"
            raise InputError(
                "object-not-stored",
                t"{model_name} was given as Python objects, which a run directory does not store. "
                t"Pass what `evaluate` was given for it: mcdm_bc.fit(run, {model_names[0]!r}, "
                t"X, y, estimator={example_argument}).",
            )
        member_names = tuple(model_names[1:]) if model_name == model_names[0] else ()
        stored_config = copy.replace(config.models[model_name], members=member_names, resamplers=())
        models[model_name] = (
            stored_config
            if custom_estimators.get(model_name) is None
            else custom_estimators[model_name]
        )
    study = resolve_study(
        copy.replace(
            apply_keywords(config, {"models": models}),
            validation=copy.replace(config.validation, splitter=splitter),
            location=Location("the run's study"),
        ),
        dataset,
    )
    for model in study.models:
        expected_config = config.models[model.name]
        ignored_keys = ("description", "members", "resamplers", "threshold", "recall")
        if (
            copy.replace(
                model.config, **{key: getattr(expected_config, key) for key in ignored_keys}
            )
            != expected_config
        ):
            raise InputError(
                "estimator-mismatch",
                t"this estimator is not the one that the run measured: "
                t"{expected_config.description}, "
                t"with params {expected_config.params} and grid {expected_config.grid}.",
            )
    inner_description = config.validation.inner_description
    if study.config.validation.inner_description != inner_description:
        raise InputError(
            "object-not-stored",
            t"the run tuned by {inner_description}, and its directory does not store that "
            t"splitter. Pass what `evaluate` was given: mcdm_bc.fit(run, splitter=...).",
        )
    return study


def _resolve_preprocessing(
    config: PreprocessingConfig,
    base_config: PreprocessingConfig,
    dataset: NumericDataset,
    location: Location,
) -> PreprocessingConfig:
    """Return `config` with `config.drop` resolved to feature names of `dataset`.

    An unresolved variant inherits from `base_config`. `location` is used in error messages.
    """
    feature_names = list(dataset.layout.names)
    dropped_columns = [
        find_column(feature_names, str(column), str(location)) for column in config.drop
    ]
    if selected_columns := {
        find_column(feature_names, str(column), str(location)) for column in config.only
    }:
        dropped_columns = [
            feature_name
            for feature_name in feature_names
            if feature_name not in selected_columns or feature_name in dropped_columns
        ]
    if config.overridden_keys is not None:
        dropped_columns = (
            dropped_columns if selected_columns else [*base_config.drop, *dropped_columns]
        )
        config = copy.replace(
            base_config,
            **{option_name: getattr(config, option_name) for option_name in config.overridden_keys},
        )
    if set(dropped_columns) >= set(feature_names):
        raise InputError("no-features", t"{location}: drop leaves no feature.")
    return copy.replace(config, drop=tuple(dict.fromkeys(dropped_columns)), only=())


def _resolve_training_config(config: StudyConfig, dataset: NumericDataset) -> TrainingConfig:
    validation_config, location = config.validation, config.location.enter_table("validation")
    has_small_class = np.bincount(dataset.y[~dataset.is_predefined_test]).min() < _SMALL_CLASS_SIZE
    return TrainingConfig(
        seed=config.seed,
        inner_folds=validation_config.inner_folds or (5 if has_small_class else 3),
        inner_cases=_resolve_inner_sample_count(validation_config, dataset, location),
        tune_by=config.tune_by,
        tuning_rows=config.tuning_rows,
        calibrate=config.calibrate,
        splitter=_create_splitter(
            validation_config, dataset, bool(config.data_options.by), location
        ),
    )


def _has_explicit_splits(validation: ValidationConfig, dataset: NumericDataset) -> bool:
    split_keys = (*SPLITTER_KEYS, "repeats", "tested_folds")
    is_configured = any(getattr(validation, key) is not None for key in split_keys)
    return bool(is_configured or dataset.site or dataset.time)


def _resolve_repeats(validation: ValidationConfig, dataset: NumericDataset) -> int:
    """Return the number of repeats for `validation`.

    The default number decreases with the sample count of `dataset`.
    """
    if _has_explicit_splits(validation, dataset):
        return validation.repeats or 1
    # Two repeats suffice to estimate the variance between repeats.
    max_repeats = 2 if dataset.is_wide else _MAX_DEFAULT_REPEATS
    return min(max(_TARGET_TEST_SAMPLES // len(dataset.y), 1), max_repeats)


def _resolve_inner_sample_count(
    validation: ValidationConfig, dataset: NumericDataset, location: Location
) -> int | None:
    if validation.inner_cases and (dataset.site or dataset.time or validation.splitter is not None):
        raise InputError(
            "inapplicable-option",
            t"{location}: inner_cases needs random folds or a hold-out. Remove it.",
        )
    if (
        validation.inner_cases
        or validation.inner_folds
        or _has_explicit_splits(validation, dataset)
    ):
        return validation.inner_cases
    return (
        _DEFAULT_INNER_SAMPLE_COUNT
        if get_min_class_size(dataset) > _DEFAULT_INNER_SAMPLE_COUNT
        else None
    )


def _create_splitter(
    validation: ValidationConfig, dataset: NumericDataset, has_subgroups: bool, location: Location
) -> Splitter:
    _validate_splitter_keys(validation, dataset, location)
    if dataset.site:
        return LeaveOneSiteOutSplitter(dataset.site)
    if dataset.time:
        return TemporalSplitter(dataset.time, validation.folds or _DEFAULT_FOLDS)
    if validation.holdout:
        return HoldoutSplitter(validation.holdout)
    if validation.test is not None:
        return PredefinedTestSplitter(validation.test)
    if validation.splitter is not None:
        return _wrap_splitter(validation.splitter, location)
    # Subgroups need every sample to be tested.
    if not _has_explicit_splits(validation, dataset) and not has_subgroups:
        return _create_default_splitter(dataset)
    fold_count = validation.folds or (
        _DEFAULT_REPEATED_FOLDS if validation.repeats else _DEFAULT_FOLDS
    )
    require_integer(2, MAX_FOLDS)(fold_count, "folds", location)
    tested_folds = require_integer(1, fold_count)(
        validation.tested_folds or fold_count, "tested_folds", location
    )
    return KFoldSplitter(fold_count, tested_folds if tested_folds < fold_count else None)


def _validate_splitter_keys(
    validation: ValidationConfig, dataset: NumericDataset, location: Location
) -> None:
    configured_keys = [
        option_name
        for option_name, column in (("site", dataset.site), ("time", dataset.time))
        if column
    ]
    configured_keys += [
        option_name for option_name in SPLITTER_KEYS if getattr(validation, option_name) is not None
    ]
    if validation.tested_folds and configured_keys not in ([], ["folds"]):
        raise InputError(
            "inapplicable-option", t"{location}: tested_folds applies only to folds. Remove it."
        )
    is_repeated = validation.repeats not in (None, 1)
    if dataset.time and not dataset.site:  # here `folds` is the number of periods
        configured_keys = [option_name for option_name in configured_keys if option_name != "folds"]
    if is_repeated and (dataset.site or dataset.time):
        configured_keys.append("repeats")
    if len(configured_keys) > 1:
        raise InputError(
            "conflicting-options",
            t"{location}: {' and '.join(configured_keys)} each set the splits. Keep one.",
        )
    if is_repeated and validation.test is not None:
        raise InputError(
            "inapplicable-option",
            t"{location}: a given test set cannot be repeated. Remove repeats.",
        )


def _wrap_splitter(splitter: Any, location: Location) -> Splitter:
    if isinstance(splitter, Splitter):
        return splitter
    if not hasattr(splitter, "get_n_splits") or not hasattr(splitter, "get_metadata_routing"):
        raise InputError(
            "invalid-value",
            t"{location}: splitter must be a Splitter or one of scikit-learn's, given in Python, "
            t"not {splitter!r}.",
        )
    return SklearnSplitterAdapter(splitter)


def _create_default_splitter(dataset: NumericDataset) -> KFoldSplitter:
    """Return the default k-fold splitter for `dataset`.

    If the rarest class exceeds `_TARGET_TEST_SAMPLES_PER_CLASS`, only the folds needed to reach
    that count are tested.
    """
    test_set_count = max(get_min_class_size(dataset), 1) / _TARGET_TEST_SAMPLES_PER_CLASS
    max_folds = min(test_set_count, len(dataset.y) / _MIN_LARGE_FOLD_SIZE, MAX_FOLDS)
    fold_count = max(_DEFAULT_FOLDS, int(max_folds))
    tested_folds = math.ceil(fold_count / test_set_count)
    return KFoldSplitter(fold_count, tested_folds if tested_folds < fold_count else None)
