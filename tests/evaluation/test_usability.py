"""The usability probes, learning curves and feature counts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.evaluation.usability import compute_curve_sizes
from mcdm_bc.statistics.usability import (
    AblationScores,
    compute_samples_needed,
    estimate_usability,
    fit_isotonic_regression,
)
from tests import datasets


def test_scaling_and_tuning_impacts_equal_scikit_learn_auc_differences():
    X, y = datasets.make_numeric(240, separation=0.8)
    X["x3"] *= 100
    run = datasets.evaluate(X, y, models={"knn": {"grid": {"n_neighbors": [25]}}}, probes=True)

    def compute_auc(*steps):
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        return cross_val_score(make_pipeline(*steps), X, y, cv=folds, scoring="roc_auc").mean()

    tuned_auc, row = compute_auc(StandardScaler(), KNeighborsClassifier(25)), run.matrix.loc["knn"]
    assert row["scaling_impact"] == pytest.approx(tuned_auc - compute_auc(KNeighborsClassifier(25)))
    assert row["tuning_impact"] == pytest.approx(
        tuned_auc - compute_auc(StandardScaler(), KNeighborsClassifier())
    )
    assert min(row["scaling_impact"], row["tuning_impact"]) > 0
    assert 0.6 < row["noise_tolerance"] < 1


def test_ablation_that_improves_auc_is_clipped():
    ablation_scores = AblationScores(
        (20, 40, 100),
        full_train=0.8,
        tuned=0.8,
        untuned=0.82,
        unscaled=0.81,
        noisy=0.85,
        curve=(0.9, 0.7),
    )
    result = estimate_usability([[ablation_scores]], 10, 0.25, seed=0)
    assert result.estimate.tolist() == [[20, 0, 0, 1]]
    assert result.curves[0] == pytest.approx([0.8, 0.8, 0.8])


def test_samples_needed_interpolates_the_size_at_the_target_auc():
    # 90% of the best gain is 0.86, half-way from 0.82 to 0.9, and √(100 · 399) is just under 200.
    curves = np.array([[0.7, 0.82, 0.9], [0.8, 0.8, 0.8], [0.87, 0.87, 0.87]])
    assert compute_samples_needed(curves, np.array([25, 100, 399])).tolist() == [200, 2 * 399, 25]
    assert np.isnan(compute_samples_needed(np.array([[0.4, 0.5]]), np.array([25, 100]))).all()


@given(st.integers(0, 10_000))
def test_dominating_curve_never_needs_more_samples(seed):
    rng = np.random.default_rng(seed)
    lower_curve, other_curve = rng.uniform(0.5, 0.9, (2, 5)).round(1)
    higher_curve = lower_curve + rng.uniform(0, 0.1, 5) * rng.integers(2, size=5)
    curves = fit_isotonic_regression(np.array([lower_curve, higher_curve, other_curve]))
    np.testing.assert_allclose(curves[0], isotonic_regression(lower_curve).x)
    required_sizes = compute_samples_needed(curves, 20.0 * 2 ** np.arange(5))
    assert not required_sizes[1] > required_sizes[0]


def test_probe_criteria_have_bootstrap_replicates():
    run = datasets.evaluate(
        *datasets.make_numeric(separation=0.7), models=["knn", "nb"], probes=True
    )
    assert np.nanstd(run.bootstrap.replicates_by_criterion["noise_tolerance"], axis=0).min() > 0.01
    assert mcdm_bc.explain(run).acceptability.held_fixed == ()


def test_n_features_counts_input_columns():
    X, y = datasets.make_mixed()
    variants = {"all": {}, "fewer": {"drop": ["site"], "pca": 1}, "two": {"rfe": 2}}
    counts = datasets.evaluate(X, y, variants=variants).matrix["n_features"]
    assert counts.to_dict() == {"lr@all": 6, "lr@fewer": 5, "lr@two": 2}
    assert (
        datasets.evaluate(*datasets.make_numeric(), models=["lr-rfe"]).matrix["n_features"].item()
        == 2
    )


def test_learning_curve_starts_at_ten_minority_samples():
    y = np.repeat([1, 0], [50, 450])
    assert compute_curve_sizes(y, 450, 450) == compute_curve_sizes(y, 450, 400) == (100, 200)
    assert compute_curve_sizes(y, 9_000, 500) == (100, 200, 500)
    assert compute_curve_sizes(y, 90, 90) == ()


def test_learning_curve_of_a_large_dataset_ends_at_the_full_fit():
    X, y = datasets.make_numeric(3_000, separation=0.2, column_count=40)
    run = datasets.evaluate(X, y, models={"nb": {"grid": {}}}, probes=True, probe_rows=700)
    curve = run.candidates[0].learning_curve
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    full_auc = cross_val_score(GaussianNB(), X, y, cv=folds, scoring="roc_auc").mean()
    assert curve.sizes[-2:] == (700, 2_000)
    assert curve.roc_auc[-2] < curve.roc_auc[-1] == pytest.approx(full_auc)


def test_a_result_does_not_depend_on_the_other_candidates():
    X, y = datasets.make_mixed()
    single_run = datasets.evaluate(X, y, models=["dt"], resamplers=["enus"], probes=True)
    combined_run = datasets.evaluate(
        X, y, models=["nb", "dt"], resamplers=["smote", "enus"], probes=True
    )
    expected = datasets.get_untimed_matrix(single_run).drop(
        columns="samples_needed"
    )  # Its target AUC depends on the best candidate.
    pd.testing.assert_frame_equal(
        expected, combined_run.matrix.loc[expected.index, expected.columns]
    )


@pytest.mark.parametrize("make_dataset", [datasets.make_tiny, datasets.make_multiclass])
def test_probes_are_defined_on_tiny_and_multiclass_data(make_dataset):
    run = datasets.evaluate(
        *make_dataset(), models=["knn", "nb"], resamplers=["smote"], probes=True
    )
    assert run.matrix.notna()[["samples_needed", "noise_tolerance"]].all(axis=None)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.ignores_scale])
def test_models_declared_scale_invariant_are_scale_invariant(name):
    variants = {"scaled": {}, "unscaled": {"scale": "none"}}
    run = datasets.evaluate(
        *datasets.make_mixed(), models={name: {"grid": {}}}, holdout=0.5, variants=variants
    )
    scaled_auc, unscaled_auc = run.matrix["roc_auc"]
    assert scaled_auc == pytest.approx(unscaled_auc, abs=0.005)


@pytest.mark.parametrize(
    ("row_count", "prevalence", "expected"),
    [(300, 0.4, 25), (600, 0.4, 3), (600, 0.24, 4), (600, 0.05, 5)],
)
def test_probed_split_count_depends_on_the_minority_sample_count(row_count, prevalence, expected):
    plan = datasets.make_plan(
        *datasets.make_numeric(row_count, prevalence), folds=None, probes=True
    )
    assert sum(split.ablation_plan is not None for split in plan.splits) == expected
