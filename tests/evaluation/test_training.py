"""Nested tuning, calibration and thresholds, compared with scikit-learn and direct formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mcdm_bc
from benchmarks import sklearn_baseline
from mcdm_bc.estimators.predictor import PlattCalibrator
from mcdm_bc.estimators.registry import MODELS
from tests import datasets

STUDY = {
    "validation": {"folds": 3},
    "models": {
        "svm": {"grid": {"C": [0.1, 10], "kernel": ["linear", "rbf"]}},
        "knn": {"grid": {"n_neighbors": [1, 4, 15], "weights": ["distance", "uniform"]}},
        "lr": {"grid": {"C": [0.01, 1]}},
        "nb": {"grid": {}},
        "rf": {"grid": {"n_estimators": [3, 8]}},
        "xgb": {"grid": {"n_estimators": [3, 8]}},
    },
}


@pytest.mark.parametrize("resampler", ["none", "smote"])
@pytest.mark.parametrize("model", STUDY["models"])
def test_predictions_equal_a_scikit_learn_script(model, resampler, monkeypatch):
    monkeypatch.setitem(MODELS, model, replace(MODELS[model], coarsen_input=None))
    X, y = datasets.make_numeric(150)
    run = datasets.evaluate(
        X,
        y,
        models={model: STUDY["models"][model]},
        resamplers=[resampler],
        cutoff="own",
        tune_by="roc_auc",
    )
    X = np.ascontiguousarray(X)
    folds = [
        sklearn_baseline.evaluate_fold(STUDY, model, resampler, X, y, *split)
        for split in sklearn_baseline.make_outer_folds(STUDY, y)
    ]
    y_pred, y_proba = np.hstack(folds)
    np.testing.assert_array_equal(run.candidates[0].predictions.label, y_pred)
    np.testing.assert_allclose(run.candidates[0].predictions.probability, y_proba, atol=1e-5)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "balanced_accuracy"])
def test_uncalibrated_tuning_equals_grid_search(metric):
    X, y = datasets.make_numeric(150, separation=0.7)
    grid = [0.01, 0.1, 10]
    run = datasets.evaluate(
        X, y, models={"lr": {"grid": {"C": grid}}}, calibrate=False, tune_by=metric
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": grid}, scoring=metric, cv=folds)
    y_proba = cross_val_predict(search, X, y, cv=folds, method="predict_proba")[
        run.cases.sample_index, 1
    ]
    np.testing.assert_allclose(run.candidates[0].predictions.probability, y_proba, atol=1e-9)


def test_a_resampler_can_be_tuned_and_its_counts_are_recorded():
    smote = {"params": {"k": 3}, "grid": {"ratio": [0.5, 1.0]}}
    run = datasets.evaluate(
        *datasets.make_numeric(150, prevalence=0.2), resamplers={"smote": smote}
    )
    for record in run.candidates[0].fit_records:
        assert record.counts_before == (80, 20)
        assert record.counts_after == (80, 80 * record.params["smote: ratio"])


def test_calibration_restores_the_prevalence_after_oversampling():
    X, y = datasets.make_numeric(1_000, prevalence=0.05, separation=0.5)
    mean_proba = {
        calibrate: datasets.evaluate(X, y, resamplers=["smote"], calibrate=calibrate)
        .candidates[0]
        .predictions.probability.mean()
        for calibrate in (True, False)
    }
    assert mean_proba[True] == pytest.approx(0.05, abs=0.01)
    assert mean_proba[False] > 0.3


def test_sigmoid_calibration_never_reverses_the_score_order():
    y = np.repeat([1, 0], [20, 60])
    y_proba = PlattCalibrator.fit(np.arange(80.0), y, None)(np.array([0.0, 79.0]))
    assert y_proba == pytest.approx([0.25, 0.25], abs=0.01)


def test_recall_target_is_approximately_met_with_useful_specificity():
    row = datasets.evaluate(*datasets.make_numeric(900, prevalence=0.2), recall=0.95).matrix.iloc[0]
    assert row["recall"] == pytest.approx(0.95, abs=0.03)
    assert row["specificity"] > 0.5


@pytest.mark.parametrize("model", ["lr", "nb", "svm"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cutoff": "own"},
        {"recall": 0.9},
        {"threshold": 0.2},
        {"calibrate": False, "recall": 0.9},
    ],
)
def test_predicted_class_changes_at_the_reported_threshold(model, settings):
    run = datasets.evaluate(
        *datasets.make_numeric(), models=[model], resamplers=["enus"], **settings
    )
    (candidate,) = run.candidates
    model = mcdm_bc.fit(run, candidate.name, *datasets.make_numeric(), include_training_rows=True)
    X_new = datasets.make_numeric(500, seed=1)[0]
    y_proba = model.predict_proba(X_new)[:, 1]
    np.testing.assert_array_equal(model.predict(X_new), y_proba > model.card.flip_risk)
    assert "threshold" not in settings or model.card.flip_risk == 0.2


def test_recall_target_can_be_set_per_model():
    X, y = datasets.make_numeric()
    per_model_run = datasets.evaluate(
        X, y, models={"lr": {}, "sensitive": {"model": "lr", "recall": 1.0}}
    )
    study_wide_run = datasets.evaluate(X, y, recall=1.0)
    assert (
        per_model_run.matrix.loc["sensitive", "specificity"]
        == study_wide_run.matrix.loc["lr", "specificity"]
    )
    assert (
        per_model_run.matrix.loc["sensitive", "recall"] > per_model_run.matrix.loc["lr", "recall"]
    )


def test_threshold_comes_from_full_size_fits_if_tuning_is_subsampled():
    X, y = datasets.make_numeric(3_000)
    run = datasets.evaluate(
        X, y, models={"lr": {"grid": {"C": [1e-3]}}}, recall=0.9, tuning_rows=700
    )
    assert run.matrix.loc["lr", "recall"] == pytest.approx(0.9, abs=0.05)


def test_bootstrap_std_covers_seed_variation_under_a_recall_target():
    X, y = datasets.make_numeric(1_500, prevalence=0.15, separation=0.5)
    runs = [datasets.evaluate(X, y, models=["nb"], recall=0.95, folds=5, seed=n) for n in range(8)]
    specificity_index = runs[0].bootstrap.criteria.index("specificity")
    seed_std = np.std([run.matrix["specificity"].item() for run in runs])
    bootstrap_std = np.mean(
        [run.bootstrap.replicates[:, 0, specificity_index].std() for run in runs]
    )
    binomial_std = np.sqrt(0.25 / 1_275)
    assert bootstrap_std > max(seed_std, binomial_std)


PROBABILISTIC_MODELS = [
    name
    for name, model in MODELS.items()
    if not model.extra and name != "blend" and hasattr(model.build(), "predict_proba")
]


@pytest.mark.slow
@pytest.mark.parametrize("model", [*PROBABILISTIC_MODELS, LinearDiscriminantAnalysis()], ids=str)
def test_multiclass_auc_equals_scikit_learn(model, monkeypatch):
    if model in PROBABILISTIC_MODELS:  # scikit-learn's trees split on the exact values
        monkeypatch.setitem(MODELS, model, replace(MODELS[model], coarsen_input=None))
    X, y = load_iris(return_X_y=True)
    X = X[:, :2]
    model_table = {"grid": {}, "model" if isinstance(model, str) else "estimator": model}
    settings = {"models": {"one": model_table}, "drop": (), "groups": "none"}
    run = datasets.evaluate(X, y, **settings)
    pipeline = make_pipeline(
        StandardScaler(),
        datasets.make_plan(X, y, **{"models": {"one": model_table}}).study.models[0].prototype,
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(pipeline, X, y, cv=folds, scoring="roc_auc_ovr").mean()
    assert run.matrix.loc["one", "roc_auc"] == pytest.approx(expected, abs=1e-9)


def test_one_vs_one_margins_give_the_same_auc_as_one_vs_rest():
    models = {shape: SVC(decision_function_shape=shape) for shape in ("ovo", "ovr")}
    aucs = datasets.evaluate(*load_wine(return_X_y=True), models=models).matrix["roc_auc"]
    assert aucs["ovo"] == aucs["ovr"] > 0.98


@given(st.integers(0, 1_000), st.integers(3, 5))
def test_multiclass_calibration_minimizes_cross_entropy(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = np.arange(90) % n_classes
    scores = softmax(rng.normal(size=(90, n_classes)) + 2 * np.eye(n_classes)[y], axis=1)
    smoothing = 1 / (np.bincount(y)[y, None] + 2)
    targets = np.where(np.eye(n_classes)[y], 1 - smoothing, smoothing / (n_classes - 1))

    def compute_log_proba(coefficients):
        return log_softmax(coefficients[0] * np.log(scores) + coefficients[1:], axis=1)

    optimum = minimize(
        lambda coefficients: -(targets * compute_log_proba(coefficients)).sum(),
        np.zeros(n_classes + 1),
    ).x
    actual = PlattCalibrator.fit(scores, y, 1e-6)(scores)
    np.testing.assert_allclose(actual, np.exp(compute_log_proba(optimum)), atol=1e-4)


@pytest.mark.release
def test_tree_models_are_calibrated_in_the_lowest_quintile(public_data):
    study = {"drop": ["Survival Months"], "positive": "Dead", "folds": None}
    run = datasets.evaluate(public_data / "seer.csv", "Status", models=["dt", "rf", "xgb"], **study)
    for candidate in run.candidates:
        y_proba = candidate.predictions.probability
        lowest_indices = np.argsort(y_proba, kind="stable")[: len(y_proba) // 5]
        assert y_proba[lowest_indices].mean() == pytest.approx(
            run.cases.y_true[lowest_indices].mean(), abs=0.015
        )


@pytest.mark.parametrize("calibrate", [True, False])
def test_tuning_minimizes_the_log_loss_of_the_reported_probabilities(calibrate):
    X, y = datasets.make_numeric(300, column_count=30)
    grid = [1e-4, 0.03, 30]
    run = datasets.evaluate(X, y, models={"lr": {"grid": {"C": grid}}}, calibrate=calibrate)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for (rows, _), record in zip(folds.split(X, y), run.candidates[0].fit_records, strict=True):
        losses = []
        for C in grid:
            model = make_pipeline(StandardScaler(), LogisticRegression(C=C))
            z = cross_val_predict(
                model, X.iloc[rows], y[rows], cv=folds, method="decision_function"
            )
            if calibrate:
                z = (z / z.std())[:, None]
                z = LogisticRegression(C=np.inf).fit(z, y[rows]).decision_function(z)
            losses.append(log_loss(y[rows], expit(z)))
        assert losses[grid.index(record.params["C"])] == pytest.approx(min(losses), abs=1e-3)


def test_numpy_errstate_of_the_caller_does_not_fail_candidates():
    with np.errstate(all="raise"):
        assert not datasets.evaluate(*datasets.make_mixed(), models=["nb"], jobs=1).failed
