"""Grid scorers and the fast forest fit give the same results as separate public fits."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import _tree

from mcdm_bc.config import StudyConfig, apply_keywords
from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.diagnostics import Cell
from mcdm_bc.estimators.base import fit_and_check_convergence, fit_estimator, predict_scores
from mcdm_bc.estimators.dataset import ModelInput, NumericDataset
from mcdm_bc.estimators.forest import fit_forest
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.estimators.svm import ApproximateSVC
from mcdm_bc.evaluation.candidates import resolve_models
from mcdm_bc.evaluation.training import predict_grid_scores
from tests import datasets
from tests.assertions import assert_diagnostic

DATASET = NumericDataset.from_dataset(dataset_from_arrays(*datasets.make_numeric()))
GRIDS = {
    "svm": {"C": [10, 0.1, 1], "gamma": ["scale", 0.5]},
    "rbf": {"C": [0.1, 1], "n_components": [20]},
    "svm-linear": {"C": [0.01, 0.1]},
    "svm-poly": {"C": [0.1, 1]},
    "knn": {"n_neighbors": [1, 2, 7, 20, 400], "p": [1, 2], "weights": ["uniform", "distance"]},
    "rf": {"n_estimators": [7, 3], "min_samples_leaf": [1, 4], "max_samples": [None, 0.4, 50]},
    "xgb": {"n_estimators": [3, 8], "max_depth": [2, 3], "subsample": [0.7], "max_bin": [8, 64]},
    "et": {"n_estimators": [7, 3], "min_samples_leaf": [1, 4], "criterion": ["entropy"]},
    "lr": {"C": [1, 0.01, 100, np.inf]},
    "lasso": {"C": [1, 0.05]},
    "gam": {"C": [1, 0.05], "n_splines": [0, 3]},
    "gp": {"C": [20, 2], "n_centres": [100, 1_000]},
    "nets": {"epochs": [4, 1]},
    "lightgbm": {"n_estimators": [8, 3], "num_leaves": [3, 6]},
    "catboost": {"n_estimators": [8, 3], "depth": [2, 3]},
}


def make_split(scenario):
    rng = np.random.default_rng(1)
    y = rng.integers(3 if scenario == "multiclass" else 2, size=320)
    X = rng.normal(size=(320, 5)) + y[:, None] * 0.7
    if scenario == "ties":
        X = X[:, :3].round()
    weights = rng.uniform(0.5, 3, 260) if scenario == "weighted" else None
    return ModelInput(X[:260], y[:260], weights), X[260:]


def test_every_grid_scorer_is_covered():
    assert set(GRIDS) == {name for name, model in MODELS.items() if model.grid_scorer}


@pytest.mark.parametrize("scenario", ["plain", "ties", "multiclass", "weighted"])
@pytest.mark.parametrize(
    ("name", "is_approximate"), [*((name, False) for name in GRIDS), ("svm", True)]
)
def test_grid_scorer_matches_separate_fits(name, is_approximate, scenario):
    pytest.importorskip(MODELS[name].extra or "sklearn")
    keywords = {
        "models": {name: {"grid": GRIDS[name]}},
        "seed": 3,
        "approximate_kernels": is_approximate,
    }
    (model_spec,) = resolve_models(apply_keywords(StudyConfig(), keywords), DATASET)
    train, X = make_split("plain" if scenario == "weighted" and name == "knn" else scenario)
    make_estimator = partial(model_spec.create_estimator, n_rows=len(train.y))
    assert model_spec.grid_scorer
    shared_fit_scores = predict_grid_scores(model_spec, model_spec.grid_points, train, X)
    for point, scores in zip(model_spec.grid_points, shared_fit_scores, strict=True):
        np.testing.assert_allclose(
            scores, predict_scores(fit_estimator(make_estimator(point), train), X), atol=1e-6
        )


def test_unsupported_parameter_falls_back_to_separate_fits():
    model_config = {"params": {"algorithm": "brute"}, "grid": {"n_neighbors": [3, 9]}}
    (model_spec,) = resolve_models(
        apply_keywords(StudyConfig(), {"models": {"knn": model_config}}), DATASET
    )
    train, X = make_split("plain")
    expected = predict_scores(
        fit_estimator(model_spec.create_estimator({"n_neighbors": 9}, 260), train), X
    )
    np.testing.assert_array_equal(
        predict_grid_scores(model_spec, model_spec.grid_points, train, X)[1], expected
    )


@pytest.mark.parametrize("scenario", ["plain", "ties", "multiclass", "weighted"])
@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_approximate_svm_equals_nystroem_and_liblinear(scenario, C):
    train, X = make_split(scenario)
    kernel = {"gamma": 0.3, "n_components": 40, "random_state": 0}
    actual = ApproximateSVC(C=C, **kernel).fit(train.X, train.y, train.weights)
    feature_map = FrozenEstimator(Nystroem(**kernel).fit(actual.feature_map_.components_))
    reference = make_pipeline(feature_map, LinearSVC(C=C, dual=False, tol=1e-12))
    reference.fit(train.X, train.y, linearsvc__sample_weight=train.weights)
    np.testing.assert_allclose(
        actual.decision_function(X), reference.decision_function(X), atol=1e-4
    )
    np.testing.assert_array_equal(actual.predict(X), reference.predict(X))


FORESTS = [
    RandomForestClassifier(9, criterion="entropy", min_samples_leaf=2, random_state=1),
    RandomForestClassifier(9, max_depth=3, max_features=0.7, max_samples=0.4, random_state=2),
    RandomForestClassifier(9, bootstrap=False, min_samples_split=12, random_state=3),
    RandomForestClassifier(1, max_features=None, random_state=4),
    ExtraTreesClassifier(9, min_samples_leaf=3, random_state=5),
    ExtraTreesClassifier(9, bootstrap=True, criterion="log_loss", random_state=6),
]


def assert_same_forest(actual, expected, X):
    assert actual.get_params() == expected.get_params()
    assert list(map(repr, actual.estimators_)) == list(map(repr, expected.estimators_))
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
    np.testing.assert_array_equal(actual.feature_importances_, expected.feature_importances_)
    np.testing.assert_array_equal(actual.estimators_samples_, expected.estimators_samples_)


@pytest.mark.parametrize("scenario", ["plain", "ties", "multiclass", "weighted"])
@pytest.mark.parametrize("forest", FORESTS)
def test_fast_forest_matches_scikit_learn_with_one_public_fit(forest, scenario, monkeypatch):
    train, X = make_split(scenario)
    actual, expected, public_fits = clone(forest), fit_estimator(clone(forest), train), []

    def record_fit(estimator, train):
        public_fits.append(estimator.n_estimators)
        return fit_and_check_convergence(estimator, train)

    monkeypatch.setattr("mcdm_bc.estimators.forest.fit_and_check_convergence", record_fit)
    fit_forest(actual, train)
    assert_same_forest(actual, expected, X)
    assert public_fits == [1], "scikit-learn's tree builder has changed, so forests are slower"


@pytest.mark.parametrize("change", ["gone", "other arguments", "other meaning"])
def test_fast_forest_falls_back_if_the_tree_builder_changes(change, monkeypatch):
    builder = _tree.DepthFirstTreeBuilder
    if change == "gone":
        monkeypatch.delattr(_tree, "DepthFirstTreeBuilder")
    elif change == "other arguments":
        monkeypatch.setattr(_tree, "DepthFirstTreeBuilder", partial(builder, None))
    else:
        monkeypatch.setattr(
            _tree, "DepthFirstTreeBuilder", lambda splitter, *_: builder(splitter, 2, 1, 0, 1, 0)
        )
    train, X = make_split("plain")
    fit_forest(actual := clone(FORESTS[0]), train)
    assert_same_forest(actual, fit_estimator(clone(FORESTS[0]), train), X)


@pytest.mark.parametrize("params", [{"min_samples_leaf": 0.05}, {"min_samples_split": 0.2}])
def test_fast_forest_accepts_fractional_sizes(params):
    train, X = make_split("plain")
    forest = RandomForestClassifier(9, random_state=0, **params)
    fit_forest(actual := clone(forest), train)
    assert_same_forest(actual, fit_estimator(forest, train), X)


@pytest.mark.parametrize(
    "invalid_params", [{"n_estimators": 0}, {"n_estimators": 2.5}, {"max_depth": 0}]
)
def test_fast_forest_reports_an_invalid_parameter(invalid_params):
    with pytest.raises(ValueError, match=f"The '{next(iter(invalid_params))}' parameter"):
        fit_forest(RandomForestClassifier(random_state=0, **invalid_params), make_split("plain")[0])


@pytest.mark.parametrize(
    ("name", "parameter", "invalid_value"),
    [
        ("lr", "C", "high"),
        ("lr", "C", -1.5),
        ("svm", "C", None),
        ("gam", "C", 0),
        ("rf", "n_estimators", 2.5),
        ("xgb", "n_estimators", 0),
        ("knn", "n_neighbors", -2),
    ],
)
def test_invalid_grid_value_error_names_the_parameter(name, parameter, invalid_value):
    models = {name: {"grid": {parameter: [invalid_value, 10]}}, "nb": {}}
    reason = datasets.evaluate(*datasets.make_numeric(), models=models).failed[name]
    assert_diagnostic(reason, "candidate-error", f"{parameter!r} must")
    assert [repr(parameter) in cell.text for cell in reason.find_parts(Cell)] == [True]
