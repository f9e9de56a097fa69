"""The `Model` and `GridScorer` records, and shared functions and base classes."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.exceptions import make_unknown_name_error
from mcdm_bc.stored_types import stored_as

# The built-in models' parameters whose values refer to class labels.
LABEL_KEYED_PARAMETERS = ("class_weight", "priors")


def _can_compute_margins(model: LabelDecodingClassifier) -> bool:
    return hasattr(model.estimator, "decision_function")


def _can_predict_proba(model: LabelDecodingClassifier) -> bool:
    return hasattr(model.estimator, "predict_proba") or not _can_compute_margins(model)


@stored_as("relabelled", "estimator", "labels")
class LabelDecodingClassifier:
    """A wrapper that takes and returns class codes, and passes `labels[code]` to `estimator`."""

    def __init__(self, estimator: Any, labels: Any) -> None:
        self.estimator, self.labels = estimator, labels

    def fit(self, X: Any, y: Ints, **fit_params: Any) -> Self:
        self.estimator.fit(X, self.labels[y], **fit_params)
        return self

    def predict(self, X: Any) -> Ints:
        return encode_labels(self.estimator.predict(X), self.labels)

    @available_if(_can_predict_proba)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        if not hasattr(self.estimator, "predict_proba"):  # one-hot encode the predicted class
            return np.eye(len(self.labels))[self.predict(X)]
        return np.asarray(self.estimator.predict_proba(X))[:, self._column_indices]

    @available_if(_can_compute_margins)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        margins = np.asarray(self.estimator.decision_function(X))
        if margins.ndim > 1:
            return margins[:, self._column_indices]
        return margins if self._column_indices[1] == 1 else -margins

    @property
    def _column_indices(self) -> Ints:
        return encode_labels(self.labels, getattr(self.estimator, "classes_", np.sort(self.labels)))


def encode_labels(raw_labels: Any, class_labels: Any) -> Ints:
    """Return the index in `class_labels` of each of `raw_labels`, or −1 for an unknown label."""
    return np.asarray(pd.Index(class_labels).get_indexer(np.ravel(raw_labels)))


def get_training_labels(estimator: Any, labels: Any) -> Any:
    """Return `labels`, or class codes if `estimator` contains XGBoost, which requires 0, 1, …."""
    components = [estimator, *estimator.get_params().values()]
    is_xgboost = any(type(component).__module__.startswith("xgboost") for component in components)
    class_codes = np.arange(len(labels))
    return (
        class_codes if is_xgboost and set(labels.tolist()) != set(class_codes.tolist()) else labels
    )


def convert_class_weight_keys(
    parameter_name: str, parameter_value: Any, labels: Any, location: str
) -> Any:
    """Return `parameter_value`, keyed by `labels` if `parameter_name` is a `class_weight`.

    TOML keys are strings, so a study file has "1" for the label 1. `location` identifies the
    setting in the error message for an unknown class.
    """
    if parameter_name.rpartition("__")[2] != "class_weight" or not isinstance(
        parameter_value, Mapping
    ):
        return parameter_value
    labels_by_text = {str(label): label for label in labels.tolist()}
    for class_key in parameter_value:
        if class_key not in labels_by_text.values() and str(class_key) not in labels_by_text:
            raise make_unknown_name_error(
                "class", str(class_key), labels_by_text, f"{location}, {parameter_name}"
            )
    return {
        labels_by_text.get(str(class_key), class_key): weight
        for class_key, weight in parameter_value.items()
    }


type Estimator = Any  # a scikit-learn classifier
type Params = Mapping[str, Any]
type Grid = Mapping[str, Sequence[Any]]
type EstimatorFactory = Callable[[Params], Estimator]

LARGE_GRID_THRESHOLD = 2_500


@dataclass(frozen=True)
class GridScorer:
    """A scorer that shares fits across grid points.

    The scores equal the scores of a separate fit at each grid point.
    """

    # (make_estimator, grid points, training data, X_test) -> the scores of each point
    score_grid: Callable[[EstimatorFactory, Sequence[Params], ModelInput, Floats], list[Floats]]
    supported_parameters: frozenset[str]  # setting any other parameter disables the scorer
    # replaces `fit_and_check_convergence`
    fit: Callable[[Estimator, ModelInput], bool] | None = None


@dataclass(frozen=True)
class Model:
    """A registry entry: an estimator's constructor, default grid and capabilities."""

    description: str
    build: Callable[[], Estimator]
    grid: Grid = field(default_factory=dict)
    grid_scorer: GridScorer | None = None
    # The default parameters for `grid`. They do not apply if a study specifies a grid.
    fixed_params: Params = field(default_factory=dict)
    # Replaces `fixed_params` and `grid` above `LARGE_GRID_THRESHOLD` samples.
    large_sample_defaults: tuple[Params, Grid] | None = None
    # Applies `select_k_best` to wide data. Like `fixed_params`, only with the default grid.
    uses_feature_selection: bool = False
    input: str = "encoded"  # or "raw": a DataFrame with categories and missing values
    extra: str | None = None  # the required optional dependency
    get_import_error: Callable[[], Diagnostic | None] = lambda: None
    large_data_variant: Model | None = None  # replaces this model where it would be too slow
    neighbors_parameter: str | None = None  # capped at the training row count
    supports_sample_weight: bool = True
    supports_onnx: bool = True
    ignores_scale: bool = False  # rescaling a feature changes no prediction
    probability_resolution: float = 1e-6  # the smallest meaningful distance from 0 or 1
    contains_training_rows: bool = False  # the fitted model contains training rows
    uses_centers: bool = False  # the fitted model contains centers from `compute_centers`
    # (X, X before resampling) -> the training matrix, for a model that stores split thresholds
    coarsen_input: Callable[[Any, Any], Any] | None = None
    # Orders the built-in models, from a linear equation up to an ensemble of other models.
    complexity: int | None = None

    def get_params_and_grid(self, sample_count: int) -> tuple[Params, Grid]:
        if self.large_sample_defaults and sample_count > LARGE_GRID_THRESHOLD:
            return self.large_sample_defaults
        return self.fixed_params, self.grid

    @property
    def is_installed(self) -> bool:
        return self.extra is None or find_spec(self.extra) is not None


def fit_estimator(estimator: Estimator, train: ModelInput) -> Estimator:
    fit_and_check_convergence(estimator, train)
    return estimator


def fit_and_check_convergence(estimator: Estimator, train: ModelInput) -> bool:
    """Fit `estimator` to `train` in place, and return True if the solver converged."""
    fit_params: dict[str, Any] = {} if train.weights is None else {"sample_weight": train.weights}
    base_estimator = (
        estimator.estimator if isinstance(estimator, LabelDecodingClassifier) else estimator
    )
    if isinstance(base_estimator, PathClassifier):
        fit_params["unresampled"] = train.before_resampling
    if hasattr(train.X, "columns") and is_catboost(base_estimator):
        fit_params["cat_features"] = list(train.X.select_dtypes("category").columns)
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        estimator.fit(train.X, train.y, **fit_params)
    # `MLPClassifier` turns KeyboardInterrupt into a warning and returns a partly trained model.
    if any("interrupted by user" in str(warning.message) for warning in caught_warnings):
        raise KeyboardInterrupt
    return not any(issubclass(warning.category, ConvergenceWarning) for warning in caught_warnings)


def has_decision_function(estimator: Estimator) -> bool:
    return hasattr(estimator, "decision_function")


def predict_scores(estimator: Estimator, X: Any, **options: Any) -> Floats:
    """Return the scores of `estimator` for `X`, passing `options` to the prediction.

    The scores are the positive class's margins or probabilities if binary, or a probability matrix
    if multiclass. Multiclass margins are comparable only within a row, and therefore cannot rank
    the samples.
    """
    is_multiclass = len(getattr(estimator, "classes_", ())) > 2
    if not has_decision_function(estimator) or (
        is_multiclass and hasattr(estimator, "predict_proba")
    ):
        return convert_to_scores(estimator.predict_proba(X, **options))
    margins = np.asarray(estimator.decision_function(X, **options), dtype=np.float64)
    if margins.ndim == 1:
        return margins
    if hasattr(estimator, "predict_proba"):
        return convert_to_scores(estimator.predict_proba(X, **options))
    return convert_to_scores(softmax(margins, axis=1))


def convert_scores_to_classes(scores: Floats, threshold: float) -> Ints:
    """Return class codes: `scores > threshold` if binary, or the argmax if multiclass."""
    return scores.argmax(axis=1) if scores.ndim > 1 else (scores > threshold).astype(np.intp)


def check_finite_scores(scores: Floats) -> Floats:
    if not np.isfinite(scores).all():
        raise ValueError("the model returned scores that are NaN or infinite")
    return scores


def convert_to_scores(probabilities: Any) -> Floats:
    """Return the positive class's column of binary `probabilities`, or else all columns."""
    scores = np.asarray(probabilities, dtype=np.float64)
    return scores[:, 1] if scores.shape[1:] == (2,) else scores


def score_parameter_path(
    path_parameter: str,
    make_estimator: EstimatorFactory,
    grid_points: Sequence[Params],
    iter_path_scores: Callable[[Estimator, list[Any]], Iterator[Floats]],
) -> list[Floats]:
    """Return one array of sample scores for each of `grid_points`.

    Points that differ only in `path_parameter` share one fit of an estimator from `make_estimator`.
    `iter_path_scores` takes that estimator and the values of `path_parameter` in ascending order,
    and yields the scores for each value.
    """
    indices_by_params: dict[str, list[int]] = {}
    for point_index, grid_point in enumerate(grid_points):
        other_params = [
            (parameter_name, value)
            for parameter_name, value in sorted(grid_point.items())
            if parameter_name != path_parameter
        ]
        indices_by_params.setdefault(repr(other_params), []).append(point_index)
    scores_by_point: dict[int, Floats] = {}
    for point_indices in indices_by_params.values():
        estimator = make_estimator(grid_points[point_indices[0]])
        default_values = {} if path_parameter in grid_points[0] else estimator.get_params()
        parameter_values = [
            {**default_values, **grid_points[grid_index]}[path_parameter]
            for grid_index in point_indices
        ]
        _validate_positive_parameter(path_parameter, parameter_values)
        sorted_values = sorted(set(parameter_values))
        scores_by_value = dict(
            zip(sorted_values, iter_path_scores(estimator, sorted_values), strict=True)
        )
        scores_by_point.update(
            zip(point_indices, (scores_by_value[value] for value in parameter_values), strict=True)
        )
    return [scores_by_point[point_index] for point_index in range(len(grid_points))]


def _validate_positive_parameter(parameter_name: str, parameter_values: list[Any]) -> None:
    """Raise `ValueError` unless all `parameter_values` of `parameter_name` are positive.

    A shared fit does not pass every value to the estimator's library for validation, and XGBoost
    interprets a tree count of 0 as all trees.
    """
    number_type, type_name = (
        (Integral, "an integer") if parameter_name.startswith("n_") else (Real, "a number")
    )
    for value in parameter_values:
        if not (isinstance(value, number_type) and float(value) > 0):
            raise ValueError(f"{parameter_name!r} must be {type_name} above 0, not {value!r}")


def configure_estimator(estimator: Estimator, seed: int) -> Estimator:
    """Return `estimator`, modified in place to be seeded and single-threaded.

    Each unset `random_state` is set to `seed`, and `decision_function_shape` is set to "ovr".
    """
    parameters, parameter_updates = estimator.get_params(), dict[str, Any]()
    for component in filter(is_catboost, [estimator, *parameters.values()]):
        _configure_catboost(component, seed)
    for qualified_name, value in parameters.items():
        estimator_path, _, parameter_name = qualified_name.rpartition("__")
        # Outside scikit-learn, `n_jobs=None` often means all cores.
        is_third_party = not type(parameters.get(estimator_path, estimator)).__module__.startswith(
            "sklearn"
        )
        if parameter_name == "random_state" and value is None:
            parameter_updates[qualified_name] = seed
        elif parameter_name == "n_jobs" and (value or is_third_party):
            parameter_updates[qualified_name] = 1
        elif parameter_name == "decision_function_shape":
            parameter_updates[qualified_name] = "ovr"  # a column for each class, not for each pair
    return estimator.set_params(**parameter_updates)


def is_catboost(estimator: Estimator) -> bool:
    return any(cls.__module__ == "catboost.core" for cls in type(estimator).__mro__)


def _configure_catboost(catboost: Estimator, seed: int) -> None:
    """Limit `catboost` to one thread, and disable default logging and output files.

    The random state is set to `seed` unless already set.
    """
    explicit_params = catboost.get_params().keys()  # CatBoost omits defaults
    catboost.set_params(thread_count=1, allow_writing_files=False)
    if not explicit_params & {"random_seed", "random_state"}:
        catboost.set_params(random_state=seed)
    if not explicit_params & {"verbose", "silent", "logging_level"}:
        catboost.set_params(verbose=0)


_BATCH_SIZE = 1_024  # rows per batch, which bounds the memory used by prediction


def map_batches(function: Callable[[Any], Floats], X: Any) -> Floats:
    """Return the concatenated results of `function` on batches of the rows of `X`."""
    start_indices = range(0, len(X), _BATCH_SIZE)
    return np.concatenate(
        [function(X[start_index : start_index + _BATCH_SIZE]) for start_index in start_indices]
    )


class PathClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The base of classifiers that fit a path of values of `path_parameter` in `_iter_fits`."""

    path_parameter: ClassVar[str] = "C"

    def fit(
        self,
        X: Floats,
        y: Any,
        sample_weight: Floats | None = None,
        unresampled: ModelInput | None = None,
    ) -> Self:
        """Fit to `X`, `y` and `sample_weight`. `unresampled` is the data before resampling."""
        train = ModelInput(
            np.asarray(X, dtype=np.float64), y, sample_weight, unresampled=unresampled
        )
        return next(self.fit_path(train, [getattr(self, self.path_parameter)]))

    def fit_path(self, train: ModelInput, path_values: Sequence[Any]) -> Iterator[Self]:
        """Fit to `train` at each of `path_values`, and yield `self` after each fit.

        `path_values` are values of `path_parameter` in ascending order. Each fitted state equals
        that of `fit` with the same value.
        """
        self.classes_, class_codes = np.unique(train.y, return_inverse=True)
        for _ in self._iter_fits(replace(train, y=class_codes), path_values):
            yield self

    def _iter_fits(self, train: ModelInput, values: Sequence[Any]) -> Iterator[None]:
        """Set the fitted attributes for `train` at each of `values`, and yield after each."""
        raise NotImplementedError


class LogOddsClassifier(PathClassifier):
    """The base of classifiers that output log-odds. Subclasses implement `_compute_log_odds`."""

    def decision_function(self, X: Floats) -> Floats:
        X = np.asarray(X, dtype=np.float64)
        log_odds = map_batches(self._compute_log_odds, X)
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(self, X: Floats) -> Floats:
        log_odds = self.decision_function(X)
        if log_odds.ndim == 1:
            log_odds = np.column_stack([np.zeros(len(log_odds)), log_odds])
        return np.asarray(softmax(log_odds, axis=1))

    def predict(self, X: Floats) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _compute_log_odds(self, X: Floats) -> Floats:
        """Return the log-odds for `X`: one column if binary, or else one column per class."""
        raise NotImplementedError


def score_path_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    """Return the scores on `X` of a `PathClassifier` fitted to `train` at each of `grid_points`.

    `make_estimator` creates the unfitted classifier for a grid point.
    """

    def iter_path_scores(estimator: Estimator, path_values: list[Any]) -> Iterator[Floats]:
        for fitted_estimator in estimator.fit_path(train, path_values):
            yield predict_scores(fitted_estimator, X)

    path_parameter = make_estimator({}).path_parameter
    return score_parameter_path(path_parameter, make_estimator, grid_points, iter_path_scores)


def make_path_model(
    build: Callable[[], PathClassifier], description: str, grid: Grid, **model_fields: Any
) -> Model:
    """Return the `Model` for the constructor `build`, with `score_path_grid` as grid scorer.

    `description`, `grid` and `model_fields` are passed to `Model`.
    """
    grid_scorer = GridScorer(score_path_grid, frozenset(build().get_params()))
    model_fields.setdefault("uses_feature_selection", True)
    return Model(description, build, grid, grid_scorer, **model_fields)


MAX_FEATURES = 256


def select_k_best(X: Floats, y: Ints, k: int) -> Ints:
    """Return the sorted indices of the `k` columns of `X` that best separate `y`.

    Columns are ranked by the ANOVA F statistic.
    """
    if X.shape[1] <= k:
        return np.arange(X.shape[1])
    one_hot = (y[:, None] == np.unique(y)).astype(np.float64)
    class_counts = one_hot.sum(axis=0)
    between_class_variance = (
        class_counts @ (one_hot.T @ X / class_counts[:, None] - X.mean(axis=0)) ** 2
    )
    variance_ratio = between_class_variance / np.where(np.ptp(X, axis=0) > 0, X.var(axis=0), np.inf)
    return np.sort(np.argsort(-variance_ratio, kind="stable")[:k])
