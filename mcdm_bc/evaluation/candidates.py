"""The models and resamplers of a study, resolved against their registries.

The only code that a study file may reference is a classifier class or an unfitted classifier.
"""

import copy
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sklearn.base import ClassifierMixin, clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from mcdm_bc.config import (
    ALL_COMPONENTS,
    CUTOFF_KEYS,
    ModelConfig,
    ResamplerConfig,
    StudyConfig,
    TunableConfig,
)
from mcdm_bc.diagnostics import Cell, format_list
from mcdm_bc.estimators.base import (
    LABEL_KEYED_PARAMETERS,
    MAX_FEATURES,
    Estimator,
    Grid,
    GridScorer,
    LabelDecodingClassifier,
    Model,
    Params,
    configure_estimator,
    convert_class_weight_keys,
    get_training_labels,
    is_catboost,
)
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.preprocessing import PipelineSteps, contains_pipeline
from mcdm_bc.estimators.registry import MODELS, filter_available_models
from mcdm_bc.exceptions import InputError, make_unknown_name_error, prefix_errors, summarize_error
from mcdm_bc.json_values import format_stable_repr, parse_infinities, to_json_value
from mcdm_bc.options import Location, require_choice
from mcdm_bc.resampling import RESAMPLERS

PAPER_MODELS = ("svm", "knn", "lr", "nb", "rf", "xgb")
EXTRA_DEFAULT_MODELS = ("lasso", "gam", "et", "gp", "nets")
# The other default models increased the blend's time and size, and did not reduce its log loss.
DEFAULT_MEMBERS = ("rbf", "xgb", "gam", "et", "gp", "nets")
DEFAULT_RESAMPLERS = ("none", "enus")
_PUBLIC_PATH = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+")


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A study's model, with its resolved configuration and an unfitted `prototype`."""

    name: str
    definition: Model
    params: Params
    grid: Grid
    prototype: Estimator  # seeded, with `params` set
    config: ModelConfig  # resolved
    fingerprint: str | None = ""  # identifies the class's code; None disables caching
    pipeline_steps: PipelineSteps | None = None
    unresolved_config: ModelConfig | None = None  # unresolved; may contain custom estimators
    # Each grid point of a custom pipeline's preprocessing steps, with those steps.
    step_grid: tuple[tuple[Params, PipelineSteps], ...] = ()
    labels: Any = None  # the fitted label of each class code; None to fit on the codes

    @property
    def is_built_in(self) -> bool:
        return self.config.model is not None

    @property
    def is_blend(self) -> bool:
        return self.config.model == "blend"

    def uses_resampler(self, resampler: ResamplerSpec) -> bool:
        return resampler.name in (self.config.resamplers or [resampler.name])

    @property
    def is_search_estimator(self) -> bool:
        """True if `prototype` is a hyperparameter search estimator, such as GridSearchCV."""
        return any(hasattr(self.prototype, key) for key in ("param_grid", "param_distributions"))

    @property
    def grid_scorer(self) -> GridScorer | None:
        """The optimized grid scorer, if one supports every key of `params` and `grid`."""
        scorer = self.definition.grid_scorer
        return (
            scorer
            if scorer and scorer.supported_parameters.issuperset([*self.params, *self.grid])
            else None
        )

    @property
    def grid_points(self) -> list[Params]:
        return list(ParameterGrid(dict(self.grid)))

    def create_estimator(self, grid_point: Params, n_rows: int) -> Estimator:
        """Return an unfitted copy of `prototype` with the parameters in `grid_point`.

        A neighbor count parameter is capped at `n_rows`, the training set size.
        """
        estimator = copy.deepcopy(self.prototype)
        if grid_point:
            estimator.set_params(**copy.deepcopy(dict(grid_point)))
        neighbor_count_parameter = self.definition.neighbors_parameter
        if neighbor_count_parameter and estimator.get_params()[neighbor_count_parameter] > n_rows:
            estimator.set_params(**{neighbor_count_parameter: n_rows})
        return estimator if self.labels is None else LabelDecodingClassifier(estimator, self.labels)


@dataclass(frozen=True)
class ResamplerSpec:
    """A study's resampler, with its fixed `params` and its tuning `grid`."""

    name: str
    registry_name: str
    params: Params
    grid: Grid

    @property
    def grid_points(self) -> list[Params]:
        return list(ParameterGrid(dict(self.grid)))

    @property
    def config(self) -> ResamplerConfig:
        return ResamplerConfig(
            resampler=self.registry_name,
            params=_normalize_json_values(self.params),
            grid=_normalize_json_values(self.grid),
        )


def resolve_resamplers(config: StudyConfig) -> tuple[ResamplerSpec, ...]:
    """Return a validated `ResamplerSpec` for each of `config.resamplers`.

    If `config.resamplers` is empty, `DEFAULT_RESAMPLERS` are used.
    """
    resampler_configs = config.resamplers or dict.fromkeys(DEFAULT_RESAMPLERS, ResamplerConfig())
    resamplers = []
    for resampler_name, resampler_config in _expand_all_keyword(
        resampler_configs, RESAMPLERS, ResamplerConfig()
    ).items():
        location = config.location.enter_table(f"resamplers.{resampler_name}")
        registry_name = require_choice(RESAMPLERS)(
            resampler_config.resampler or resampler_name,
            "resampler",
            location if resampler_config.resampler else config.location,
        )
        resampler_spec = ResamplerSpec(
            resampler_name,
            registry_name,
            resampler_config.params,
            _get_grid(resampler_config, {}, location),
        )
        with prefix_errors(location):
            for grid_point in resampler_spec.grid_points:
                RESAMPLERS[registry_name].validate_params({**resampler_spec.params, **grid_point})
        resamplers.append(resampler_spec)
    return tuple(resamplers)


def resolve_models(config: StudyConfig, dataset: NumericDataset) -> tuple[ModelSpec, ...]:
    """Return the models of `config`, resolved for `dataset`.

    Blend members that `config` does not list are appended.
    """
    model_configs = _expand_all_keyword(
        config.models or _get_default_models(config), filter_available_models(MODELS), ModelConfig()
    )
    models = {
        model_name: _resolve_model(model_name, model_config, config, dataset)
        for model_name, model_config in model_configs.items()
    }
    blends = [model for model in models.values() if model.is_blend]
    # By default, a blend's members are the study's other models, if there are at least two.
    default_member_names = [
        model_name for model_name, model in models.items() if not model.is_blend
    ]
    if len(default_member_names) < 2:
        default_member_names = list(
            dict.fromkeys([*default_member_names, *_get_default_members(config)])
        )
    for blend in blends:
        location = f"{config.location}, members of {blend.name}"
        member_names = []
        for model_name in blend.config.members or default_member_names:
            if model_name not in models and model_name.casefold() not in MODELS:
                raise make_unknown_name_error("model", model_name, [*models, *MODELS], location)
            member_names.append(model_name if model_name in models else model_name.casefold())
        for model_name in member_names:
            if model_name not in models:
                models[model_name] = _resolve_model(model_name, ModelConfig(), config, dataset)
        if any(models[model_name].is_blend for model_name in member_names):
            raise InputError(
                "nested-blend", t"{location}: a blend cannot be a member. Name its members instead."
            )
        if len(set(member_names)) < max(len(member_names), 2):
            raise InputError(
                "invalid-members", t"{location}: name at least two models, and each once."
            )
        resolved_config = copy.replace(blend.config, members=tuple(member_names))
        models[blend.name] = replace(blend, config=resolved_config)
    return tuple(models.values())


def _get_default_models(config: StudyConfig) -> dict[str, ModelConfig]:
    """Return the configuration of each default model, by model name.

    If `config.resamplers` is empty, only `PAPER_MODELS` are resampled.
    """
    extra_model_config = ModelConfig(resamplers=() if config.resamplers else ("none",))
    model_configs = dict.fromkeys(filter_available_models(PAPER_MODELS), ModelConfig())
    member_names = _get_default_members(config)
    for model_name in (*EXTRA_DEFAULT_MODELS, *member_names):
        model_configs.setdefault(model_name, extra_model_config)
    return model_configs | {"blend": copy.replace(extra_model_config, members=member_names)}


def _get_default_members(config: StudyConfig) -> tuple[str, ...]:
    """Return the default blend members. If `config` approximates kernels, `svm` replaces `rbf`."""
    return tuple(
        "svm" if name == "rbf" and config.approximate_kernels else name
        for name in filter_available_models(DEFAULT_MEMBERS)
    )


def _expand_all_keyword[T](
    configs_by_name: Mapping[str, T], all_names: Iterable[str], default_config: T
) -> Mapping[str, T]:
    """Return `configs_by_name` with the key "all" replaced by the keys `all_names`.

    Each added key maps to `default_config`. Return `configs_by_name` unchanged unless the value of
    "all" equals `default_config`.
    """
    if configs_by_name.get(ALL_COMPONENTS) != default_config:
        return configs_by_name
    return dict.fromkeys(all_names, default_config) | {
        name: configs_by_name[name] for name in configs_by_name if name != ALL_COMPONENTS
    }


def _resolve_model(
    model_name: str, model_config: ModelConfig, config: StudyConfig, dataset: NumericDataset
) -> ModelSpec:
    """Return the `ModelSpec` for `model_name`, after validating `model_config`.

    The study's `config` provides the defaults. `dataset` provides the class labels and the sample
    and feature counts.
    """
    location = config.location.enter_table(f"models.{model_name}")
    if model_config.estimator is None:
        model_spec = _create_built_in_model(
            model_name, model_config, config, len(dataset.y), location
        )
    else:
        model_spec = _create_custom_model(model_name, model_config, config.seed, location)
    model_spec = _apply_class_labels(model_spec, dataset.labels, location)
    if model_config.members and not model_spec.is_blend:
        raise InputError(
            "inapplicable-option", t'{location}: only a blend has members. Add model = "blend".'
        )
    input_type = model_config.input or model_spec.definition.input
    if input_type == "raw" and model_spec.is_built_in and model_spec.definition.input != "raw":
        raise InputError(
            "inapplicable-option",
            t"{location}: this model takes only encoded columns. Remove input.",
        )
    if model_config.screen and (
        input_type == "raw" or model_spec.pipeline_steps or model_spec.is_blend
    ):
        raise InputError(
            "inapplicable-option",
            t"{location}: only a model of encoded columns takes screen. Remove it.",
        )
    cutoff_source = model_config if model_config.cutoff else config
    cutoff_keys = [key for key in CUTOFF_KEYS if getattr(cutoff_source, key) is not None]
    if model_config.cutoff:
        cutoff_keys.remove("cutoff")  # derived from `threshold` and `recall`
    if len(cutoff_keys) > 1:
        raise InputError(
            "conflicting-options",
            t"{location if model_config.cutoff else config.location}: "
            t"{format_list(cutoff_keys)} each set the cut-off. Keep one.",
        )
    resolved_config = copy.replace(
        model_spec.config,
        input="encoded" if model_spec.pipeline_steps else input_type,
        screen=_resolve_max_features(model_config, model_spec.definition, dataset),
        members=model_config.members,
        resamplers=model_config.resamplers,
        threshold=cutoff_source.threshold,
        recall=cutoff_source.recall,
    )
    return replace(model_spec, config=resolved_config)


def _resolve_max_features(
    model_config: ModelConfig, model: Model, dataset: NumericDataset
) -> int | bool:
    """Return the maximum number of encoded columns for `model`, or False for no limit.

    `model_config.screen` takes precedence if set. The default limit is the sample count of
    `dataset`, and at least `MAX_FEATURES`, because more columns increase the fit time and variance.
    """
    if model_config.screen is not None:
        return model_config.screen
    max_columns = max(MAX_FEATURES, len(dataset.y))
    uses_feature_selection = model.uses_feature_selection and model_config.grid is None
    return (
        max_columns if uses_feature_selection and len(dataset.layout.names) > max_columns else False
    )


def _apply_class_labels(model_spec: ModelSpec, class_labels: Any, location: Location) -> ModelSpec:
    """Return `model_spec` configured for the dataset's original `class_labels`.

    A built-in model with no parameter in `LABEL_KEYED_PARAMETERS` is returned unchanged. `location`
    is used in error messages.
    """
    if model_spec.is_built_in and not any(
        parameter_name.endswith(LABEL_KEYED_PARAMETERS)
        for parameter_name in (*model_spec.params, *model_spec.grid)
    ):
        return model_spec
    convert_keys = partial(convert_class_weight_keys, labels=class_labels, location=str(location))
    params = model_spec.prototype.get_params()
    model_spec.prototype.set_params(
        **{
            parameter_name: convert_keys(parameter_name, params[parameter_name])
            for parameter_name in params
            if parameter_name.endswith("class_weight")
        }
    )
    grid = {
        parameter_name: [convert_keys(parameter_name, value) for value in grid_values]
        for parameter_name, grid_values in model_spec.grid.items()
    }
    return replace(
        model_spec, grid=grid, labels=get_training_labels(model_spec.prototype, class_labels)
    )


def _create_built_in_model(
    model_name: str,
    model_config: ModelConfig,
    config: StudyConfig,
    sample_count: int,
    location: Location,
) -> ModelSpec:
    registry_name = require_choice(MODELS)(
        model_config.model or model_name,
        "model",
        location if model_config.model else config.location,
    )
    exact_model = MODELS[registry_name]
    model = (config.approximate_kernels and exact_model.large_data_variant) or exact_model
    if import_error := model.get_import_error():
        raise InputError("library-unavailable", t"{import_error}")
    if not model.is_installed:
        raise InputError(
            "library-unavailable",
            t"{location}: {registry_name} needs a library that is not installed. Install the extra "
            t"of that name, or run: pip install {model.extra}",
        )
    default_params, default_grid = model.get_params_and_grid(sample_count)
    params = (
        {**default_params, **model_config.params}
        if model_config.grid is None
        else model_config.params
    )
    default_grid = {
        parameter_name: grid_values
        for parameter_name, grid_values in default_grid.items()
        if parameter_name not in params
    }
    grid = _get_grid(model_config, default_grid, location)
    prototype = _build_estimator(model.build, params, grid, config.seed, location)
    resolved_config = ModelConfig(
        description=model.description,
        model=registry_name,
        approximated=model is not exact_model,
        params=_normalize_json_values(params),
        grid=_normalize_json_values(grid),
    )
    fingerprint = version(model.extra) if model.extra else ""
    return ModelSpec(model_name, model, params, grid, prototype, resolved_config, fingerprint)


def _create_custom_model(
    model_name: str, model_config: ModelConfig, seed: int, location: Location
) -> ModelSpec:
    if model_config.model is not None:
        raise InputError(
            "conflicting-options", t"{location}: give either model or estimator, not both."
        )
    estimator_source, params, grid = (
        model_config.estimator,
        model_config.params,
        _get_grid(model_config, {}, location),
    )
    resolved_config = ModelConfig(
        params=_normalize_json_values(params), grid=_normalize_json_values(grid)
    )
    if isinstance(estimator_source, str):
        imported_estimator = _import_classifier(estimator_source, location)
        if inspect.isclass(imported_estimator):
            # Some classes list a parameter in `get_params` only after it is passed.
            estimator = _build_estimator(
                partial(imported_estimator, **params), {}, grid, seed, location
            )
        else:
            _validate_classifier(imported_estimator, location)
            estimator = _build_estimator(
                partial(clone, imported_estimator), params, grid, seed, location
            )
        resolved_config = copy.replace(
            resolved_config, description=estimator_source, estimator=estimator_source
        )
        fingerprint = _hash_source(
            imported_estimator.__module__
            if inspect.isclass(imported_estimator)
            else estimator_source.rpartition(".")[0]
        )
    else:
        _validate_classifier(estimator_source, location)
        estimator = _build_estimator(partial(clone, estimator_source), params, grid, seed, location)
        resolved_config = copy.replace(
            resolved_config,
            description=format_stable_repr(estimator_source),
            object=format_stable_repr(estimator_source),
        )
        fingerprint, model_config = (
            None,
            copy.replace(model_config, estimator=clone(estimator_source)),
        )
    _validate_classifier(estimator, location)
    pipeline_steps, classifier = (
        PipelineSteps.split_estimator(estimator)
        if contains_pipeline(estimator)
        else (None, estimator)
    )
    step_grid: tuple[tuple[Params, PipelineSteps], ...] = ()
    if classifier is not estimator:
        grid, step_grid = _split_pipeline_grid(grid, estimator, location)
    model = Model(
        type(classifier).__name__,
        partial(clone, classifier),
        supports_sample_weight=has_fit_parameter(classifier, "sample_weight"),
    )
    return ModelSpec(
        model_name,
        model,
        params,
        grid,
        classifier,
        resolved_config,
        fingerprint,
        pipeline_steps,
        model_config,
        step_grid,
    )


def _get_grid(component_config: TunableConfig, default_grid: Grid, location: Location) -> Grid:
    """Return a copy of `component_config.grid`, or of `default_grid` if that grid is None.

    Raise InputError at `location` if a grid parameter is also in `component_config.params`.
    """
    grid = default_grid if component_config.grid is None else component_config.grid
    for parameter_name in grid:
        if parameter_name in component_config.params:
            raise InputError(
                "conflicting-options",
                t"{location}: {parameter_name!r} is in both params and grid. Keep one.",
            )
    return {parameter_name: list(grid_values) for parameter_name, grid_values in grid.items()}


def _split_pipeline_grid(
    grid: Grid, pipeline: Estimator, location: Location
) -> tuple[Grid, tuple[tuple[Params, PipelineSteps], ...]]:
    """Split `grid` into the grid of the last step of `pipeline` and a `ModelSpec.step_grid`.

    Raise InputError at `location` if `grid` replaces the last step.
    """
    if (classifier_step_name := pipeline.steps[-1][0]) in grid:
        raise InputError(
            "untunable-step",
            t"{location}: a grid cannot replace the classifier {classifier_step_name!r}. Give each "
            t"classifier as a separate model.",
        )
    classifier_prefix = f"{classifier_step_name}__"
    preprocessing_grid = {
        parameter_name: grid_values
        for parameter_name, grid_values in grid.items()
        if not parameter_name.startswith(classifier_prefix)
    }
    step_grid = tuple(
        (
            grid_point,
            PipelineSteps.split_estimator(clone(pipeline).set_params(**copy.deepcopy(grid_point)))[
                0
            ],
        )
        for grid_point in ParameterGrid(preprocessing_grid)
        if grid_point
    )
    return {
        parameter_name.removeprefix(classifier_prefix): grid[parameter_name]
        for parameter_name in grid
        if parameter_name not in preprocessing_grid
    }, step_grid


def _normalize_json_values(values_by_parameter: Mapping[str, Any]) -> Any:
    """Return `values_by_parameter` after a JSON round trip, as if read from `run.json`."""
    return parse_infinities(to_json_value(values_by_parameter, infinity_as_text=True))


def _build_estimator(
    estimator_factory: Callable[[], Estimator],
    params: Params,
    grid: Grid,
    seed: int,
    location: Location,
) -> Estimator:
    """Return the result of `estimator_factory()`, with `params` and the random `seed` set.

    Raise InputError at `location` if construction fails, or if `params` or `grid` has an unknown
    parameter name.
    """
    try:
        estimator = estimator_factory()
        valid_parameter_names = estimator.get_params()
        if is_catboost(estimator):
            valid_parameter_names = inspect.signature(type(estimator)).parameters
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            "invalid-estimator", t"{location}: the estimator cannot be created: {Cell(str(error))}"
        ) from error
    for parameter_name in (*params, *grid):
        if parameter_name not in valid_parameter_names:
            raise make_unknown_name_error(
                "parameter", parameter_name, valid_parameter_names, str(location)
            )
    return configure_estimator(estimator.set_params(**params), seed)


def _import_classifier(import_path: str, location: Location) -> Any:
    """Import and return the classifier class or instance at the dotted `import_path`.

    Raise InputError at `location` if the import fails or the object is not a classifier.
    """
    invalid_path_error = InputError(
        "not-a-classifier",
        t"{location}: estimator must name a scikit-learn classifier class, such as "
        t'"sklearn.ensemble.ExtraTreesClassifier", or a variable with a pipeline, such as '
        t'"my_models.pipeline"; {import_path!r} is not one.',
    )
    # Importing executes a module, so programs (`__main__`) and the standard library are rejected.
    if (
        not _PUBLIC_PATH.fullmatch(import_path)
        or import_path.partition(".")[0] in sys.stdlib_module_names
    ):
        raise invalid_path_error
    module_name, _, class_name = import_path.rpartition(".")
    try:
        imported_estimator = getattr(importlib.import_module(module_name), class_name, None)
    except ImportError as error:
        raise InputError(
            "library-unavailable",
            t"{location}: cannot import {module_name!r} ({error}). Install it, or add its "
            t"directory to PYTHONPATH.",
        ) from error
    if not _is_classifier_class(
        imported_estimator if inspect.isclass(imported_estimator) else type(imported_estimator)
    ):
        raise invalid_path_error
    return imported_estimator


def _is_classifier_class(cls: type) -> bool:
    has_scores = hasattr(cls, "predict_proba") or hasattr(cls, "decision_function")
    is_estimator = hasattr(cls, "fit") and hasattr(cls, "get_params")
    return issubclass(cls, ClassifierMixin) or (is_estimator and has_scores)


def _validate_classifier(estimator: Any, location: Location) -> None:
    """Raise InputError at `location` unless `estimator` is an unfitted classifier.

    Like `cross_val_score`, accept any base class that supports `fit`, `clone` and tags.
    """
    try:
        unfitted_clone = clone(estimator)
        can_classify = is_classifier(unfitted_clone) or (
            _is_classifier_class(type(unfitted_clone)) and not is_regressor(unfitted_clone)
        )
    except (TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            "not-a-classifier",
            t"{location}: {estimator!r} is not an instance of a classifier that scikit-learn can "
            t"cross-validate ({summarize_error(error)}).",
        ) from error
    if not can_classify:
        raise InputError("not-a-classifier", t"{location}: {estimator!r} is not a classifier.")
    components = [estimator, *estimator.get_params().values()]
    if any(isinstance(component, FrozenEstimator) for component in components):
        raise InputError(
            "frozen-estimator",
            t"{location}: a FrozenEstimator is not refitted in each fold, so it may have seen the "
            t"test rows. Give an unfitted estimator.",
        )
    if _is_fitted(estimator) and not _is_fitted(unfitted_clone):
        raise InputError(
            "fitted-estimator",
            t"{location}: this {type(estimator).__name__} is already fitted, and a study would "
            t"refit it in every split. To evaluate the fitted model, `score` its predictions for "
            t"cases that it has not seen. To evaluate its configuration, give "
            t"sklearn.base.clone(model).",
        )


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _hash_source(module_name: str) -> str | None:
    """Return the library version and source hash of `module_name`, for cache invalidation.

    Return None if the module has no source file.
    """
    package = sys.modules[module_name.partition(".")[0]]
    source_path = getattr(sys.modules[module_name], "__file__", None)
    if source_path is None:
        return None
    source_digest = hashlib.sha256(Path(source_path).read_bytes()).hexdigest()
    return f"{getattr(package, '__version__', '')} {source_digest}"
