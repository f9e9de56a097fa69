"""Validation protocols: splits, repeats, sweeps, subsampling and permutation importance."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.estimators.dataset import FeatureLayout, NumericDataset
from mcdm_bc.evaluation.splitters import (
    iter_stratified_folds,
    make_stratified_permutation,
    split_holdout,
)
from mcdm_bc.evaluation.usability import summarize_importance
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic


@given(st.integers(0, 1_000), st.integers(2, 5), st.booleans())
def test_splits_are_group_disjoint_and_contain_every_class(seed, folds, has_single_class_groups):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(30), rng.integers(1, 5, 30))
    y = ((groups < 6) & (has_single_class_groups | (rng.random(len(groups)) < 0.5))).astype(np.intp)
    y[np.searchsorted(groups, np.arange(6))] = 1
    dataset = NumericDataset(
        np.empty((len(y), 0)),
        y,
        groups,
        FeatureLayout((), ()),
        ("0", "1"),
        np.arange(2),
        np.zeros(len(y), bool),
        np.zeros(len(y)),
    )
    splits = list(iter_stratified_folds(dataset, folds, seed))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))
    for train, test in [*splits, split_holdout(dataset, 0.2, seed)]:
        assert not set(groups[train]) & set(groups[test])
        assert set(y[train]) == set(y[test]) == {0, 1}


@given(st.integers(5, 40), st.integers(40, 200), st.integers(0, 99))
def test_every_prefix_of_a_stratified_permutation_is_stratified(
    minority_count, majority_count, seed
):
    y = np.repeat([1, 0], [minority_count, majority_count])
    cumulative_positives = np.cumsum(y[make_stratified_permutation(y, seed)])
    assert np.abs(cumulative_positives - np.arange(1, len(y) + 1) * y.mean()).max() <= 1


def test_repeats_use_new_folds():
    run = datasets.evaluate(*datasets.make_numeric(), repeats=2)
    assert run.cases.repeat_by_split.tolist() == [0, 0, 0, 1, 1, 1]
    first_repeat, second_repeat = np.split(run.cases.sample_index, 2)
    assert sorted(first_repeat) == sorted(second_repeat) == list(range(120))
    assert first_repeat.tolist() != second_repeat.tolist()


def test_repeated_holdout_uses_distinct_stratified_splits():
    run = datasets.evaluate(*datasets.make_numeric(100), holdout=0.2, repeats=5)
    assert run.cases.train_sizes.tolist() == [80] * 5
    assert np.bincount(run.cases.split_index, run.cases.y_true).tolist() == [6] * 5
    assert len({tuple(indices) for indices in np.split(run.cases.sample_index, 5)}) == 5


def test_predefined_test_set_auc_equals_scikit_learn(tmp_path):
    (X, y), (X_test, y_test) = datasets.make_numeric(), datasets.make_numeric(60, seed=1)
    data = datasets.write_csv(tmp_path / "train.csv", X, y)
    test = datasets.write_csv(tmp_path / "test.csv", X_test.iloc[:, ::-1], y_test)
    run = datasets.evaluate(data, models={"lr": {"grid": {}}}, test=test, probes=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    expected = roc_auc_score(y_test, pipeline.decision_function(X_test))
    assert run.matrix["roc_auc"].item() == pytest.approx(expected)


def test_sweep_undersamples_the_minority_and_skips_infeasible_ratios():
    X, y = datasets.make_numeric(400, prevalence=0.25, separation=0.8)
    settings = {"sweep": [0.05, 0.3, 0.5], "resamplers": ["none", "enus"], "cutoff": "own"}
    splits = [
        split for split in datasets.make_plan(X, y, **settings).splits if split.sweep_ratio == 0.05
    ]
    assert np.bincount(y[np.concatenate([split.test for split in splits])]).tolist() == [300, 15]
    run = datasets.evaluate(X, y, **settings)
    recall = {(point.ratio, point.candidate): point.metrics["recall"] for point in run.sweep}
    assert recall[0.05, "lr+enus"] > recall[0.05, "lr"] + 0.3
    assert_diagnostic(run.notices, "sweep-ratio-skipped", "50%")
    run_without_sweep = datasets.evaluate(X, y, resamplers=["none", "enus"], cutoff="own")
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(run), datasets.get_untimed_matrix(run_without_sweep)
    )


def test_each_sweep_repeat_samples_different_minority_rows():
    X, y = datasets.make_numeric(400, prevalence=0.25)
    splits = [
        split
        for split in datasets.make_plan(X, y, sweep=[0.05], holdout=0.2, repeats=2).splits
        if split.sweep_ratio
    ]
    first_repeat, second_repeat = ({*split.train, *split.test} for split in splits)
    assert len(first_repeat) == len(second_repeat) == 315
    assert first_repeat != second_repeat


def test_importance_finds_the_informative_columns():
    run = datasets.evaluate(*datasets.make_numeric(400, column_count=6), importance=True)
    importance = run.candidates[0].importance
    assert {entry.feature for entry in importance[:3]} == {"x0", "x1", "x2"}
    assert [entry.top_three_fraction for entry in importance] == [1, 1, 1, 0, 0, 0]
    assert abs(importance[-1].mean) < 0.01


def test_top_three_credit_is_divided_among_ties_and_excludes_zero_losses():
    losses = [[0.3, 0.2, 0.1, 0.1], [0.3, 0, 0, 0]]
    assert [entry.top_three_fraction for entry in summarize_importance(losses, "abcd")] == [
        1,
        0.5,
        0.25,
        0.25,
    ]


def test_subsampling_applies_to_tuning_and_probes_but_not_the_final_fit():
    run = datasets.evaluate(
        *datasets.make_numeric(3_000), tuning_rows=800, probe_rows=700, probes=True
    )
    assert sum(run.candidates[0].fit_records[0].counts_before) == 2_000
    assert run.candidates[0].learning_curve.sizes[-2] == 700
    assert sum(notice.code == "training-rows-subsampled" for notice in run.notices) == 2


def test_too_small_class_is_named_in_the_error():
    with raises_diagnostic("class-too-small", "class '1' has 3"):
        datasets.evaluate(*datasets.make_numeric(60, prevalence=0.05, separation=0.1))


def test_too_many_splits_are_rejected():
    with raises_diagnostic("too-many-splits", "30,000"):
        datasets.evaluate(*datasets.make_numeric(), folds=30, repeats=1_000)


def test_complete_cases_equals_dropping_incomplete_rows():
    X, y = datasets.make_mixed(200)
    is_complete = X.notna().all(axis=1).to_numpy()
    run = datasets.evaluate(X, y, complete_cases=True, sweep=[0.2])
    expected_run = datasets.evaluate(X[is_complete], y[is_complete], sweep=[0.2])
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(run), datasets.get_untimed_matrix(expected_run)
    )
    assert run.sweep[0].metrics["roc_auc"] == expected_run.sweep[0].metrics["roc_auc"]
    assert mcdm_bc.fit(run, "lr", X, y).card.cases == is_complete.sum()


def test_a_dropped_feature_has_no_importance():
    run = datasets.evaluate(
        *datasets.make_numeric(), importance=True, preprocessing={"drop": ["x0"]}
    )
    assert {entry.feature for entry in run.candidates[0].importance} == {"x1", "x2", "x3"}
