"""The default study on datasets with many samples or many features."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.evaluation.fold import Fold
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

UNTUNED_NB = {"nb": {"grid": {}}}


@pytest.mark.parametrize(
    ("positive_count", "split_count"), [(1_200, 5), (1_250, 4), (2_600, 2), (5_000, 1)]
)
def test_folds_are_tested_until_they_contain_1000_minority_samples(positive_count, split_count):
    X, y = datasets.make_numeric(12_000, prevalence=positive_count / 12_000)
    plan = datasets.make_plan(X, y, folds=None)
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    assert len(plan.splits) == split_count
    for split, (train, test) in zip(plan.splits, folds, strict=False):
        assert (split.train.tolist(), split.test.tolist()) == (train.tolist(), test.tolist())


def test_partial_cross_validation_is_reported_and_the_final_fit_uses_all_rows():
    X, y = datasets.make_numeric(8_000, prevalence=0.4)
    run = datasets.evaluate(X, y, folds=None)
    assert run.config.validation.description.startswith("2 of the folds of stratified 5-fold")
    assert_diagnostic(run.notices, "partial-cross-validation", "3,200 cases", "1,280")
    assert mcdm_bc.fit(run, "lr", X, y).card.cases == 8_000


def count_inner_folds(plan):
    train = plan.dataset.take(plan.splits[0].train)
    return len(
        Fold(train, plan.candidates[0].preprocessor, plan.study.training_config).inner_splits
    )


def test_inner_folds_stop_early_unless_validation_is_explicit():
    X, y = datasets.make_numeric(8_000, prevalence=0.4)
    assert count_inner_folds(datasets.make_plan(X, y, folds=None)) == 1
    assert count_inner_folds(datasets.make_plan(X, y, folds=None, inner_cases=1_000)) == 2
    explicit_plan = datasets.make_plan(X, y, folds=5)
    assert (len(explicit_plan.splits), count_inner_folds(explicit_plan)) == (5, 3)


def test_very_large_dataset_is_tested_on_one_fold():
    plan = datasets.make_plan(*datasets.make_numeric(120_000, prevalence=0.1), folds=None)
    assert [(len(split.train), len(split.test)) for split in plan.splits] == [(110_000, 10_000)]


def test_large_dataset_is_calibrated_on_a_holdout():
    X, y = datasets.make_numeric(6_000, prevalence=0.4, separation=0.6)
    settings = {"tuning_rows": 1_000, "inner_cases": 150, "holdout": 0.25}
    run = datasets.evaluate(
        X, y, models={"dt": {"grid": {}}}, **settings
    )  # an unpruned tree memorizes its training set
    assert run.candidates[0].fit_records[0].counts_before == (2_700 - 225, 1_800 - 150)
    assert run.matrix["calibration_slope"].item() == pytest.approx(1, abs=0.4)
    assert "About 8.3% of each training set" in mcdm_bc.report(run).html


def test_subgroups_force_full_cross_validation():
    X, y = datasets.make_numeric(8_000, prevalence=0.4)
    run = datasets.evaluate(X.assign(sex=np.resize(["f", "m"], 8_000)), y, by="sex", folds=None)
    assert len(run.cases.sample_index) == 8_000


def test_tested_folds_requires_k_fold_validation():
    X, y = datasets.make_numeric()
    assert len(datasets.make_plan(X, y, folds=10, tested_folds=3).splits) == 3
    with raises_diagnostic("inapplicable-option", "tested_folds"):
        datasets.make_plan(X, y, holdout=0.2, tested_folds=1)


def test_screening_equals_select_k_best_within_each_fold():
    X, y = datasets.make_numeric(90, column_count=60)
    run = datasets.evaluate(X, y, models={"nb": {"grid": {}, "screen": 5}}, calibrate=False)
    pipeline = make_pipeline(StandardScaler(), SelectKBest(k=5), GaussianNB())
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = cross_val_predict(pipeline, X, y, cv=folds, method="predict_proba")[
        run.cases.sample_index, 1
    ]
    np.testing.assert_allclose(run.candidates[0].predictions.probability, expected, atol=1e-9)
    assert run.matrix["n_features"].item() == 5


def test_wide_noise_dataset_scores_at_chance_level():
    X, y = datasets.make_numeric(80, prevalence=0.35, separation=0, column_count=1_200)
    run = datasets.evaluate(X, y, models=["nb", "lr"], resamplers=["none", "smote"], folds=None)
    assert run.matrix["n_features"].tolist() == [256, 256, 1_200, 1_200]
    assert run.matrix["roc_auc"].max() < 0.65
    assert run.config.validation.repeats == 2


def test_model_with_a_custom_grid_is_not_screened():
    plan = datasets.make_plan(*datasets.make_numeric(60, column_count=300), models=UNTUNED_NB)
    assert plan.candidates[0].model.config.screen is False


def test_a_screened_model_is_saved_and_described(tmp_path):
    X, y = datasets.make_numeric(60, column_count=300, separation=2)
    run = datasets.evaluate(X, y, models=["lasso"])
    model = mcdm_bc.fit(run, "lasso", X, y)
    model.save(tmp_path / "model.skops")
    loaded_model = mcdm_bc.load_model(tmp_path / "model.skops")
    np.testing.assert_allclose(loaded_model.predict_proba(X), model.predict_proba(X))
    assert pd.Series(loaded_model.predict(X) == y).mean() > 0.9
    assert "x1" in repr(mcdm_bc.describe(loaded_model))
    assert "256 encoded columns" in mcdm_bc.report(run).html
