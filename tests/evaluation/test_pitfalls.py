"""Common evaluation pitfalls: leakage, label encoding, rare classes and degenerate inputs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_info, threadpool_limits

import mcdm_bc
from mcdm_bc.evaluation.plan import Task
from mcdm_bc.evaluation.tasks import TaskRunner
from mcdm_bc.resampling import RESAMPLERS
from tests import datasets
from tests.assertions import assert_diagnostic


@pytest.mark.parametrize("labels", [("B", "M"), (2, 4), (0, 2), (False, True), ("no", "yes")])
def test_results_do_not_depend_on_the_label_encoding(labels):
    X, y = datasets.make_numeric()
    run = datasets.evaluate(X, np.array(labels)[y])
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(run), datasets.get_untimed_matrix(datasets.evaluate(X, y))
    )
    y_pred = run.candidates[0].predictions.label
    assert run.matrix["recall"].item() == pytest.approx(
        y_pred[y[run.cases.sample_index] == 1].mean()
    )


def test_id_column_of_a_sorted_file_does_not_leak_the_target():
    X, y = datasets.make_numeric(300, separation=0)
    run = datasets.evaluate(X.assign(id=range(300)), np.sort(y), models=["dt"])
    assert run.matrix["roc_auc"].item() == pytest.approx(0.5, abs=0.1)


def test_rows_of_one_patient_share_a_fold():
    X, y = datasets.make_numeric(100, separation=0, column_count=8)
    rows = np.repeat(np.arange(100), 3)
    X = X.iloc[rows].reset_index(drop=True) + np.random.default_rng(0).normal(0, 0.01, (300, 8))
    settings = {"models": {"knn": {"grid": {"n_neighbors": [1]}}}, "folds": 10}
    grouped_run = datasets.evaluate(X.assign(patient_id=1_000 + rows), y[rows], **settings)
    assert grouped_run.matrix["roc_auc"].item() == pytest.approx(0.5, abs=0.12)
    assert datasets.evaluate(X, y[rows], groups="none", **settings).matrix["roc_auc"].item() > 0.95


def test_six_positives_reduce_the_fold_and_neighbor_counts():
    run = datasets.evaluate(
        *datasets.make_tiny(), models=["lr", "knn"], resamplers=["smote"], folds=10
    )
    assert run.config.validation.folds == 6
    assert_diagnostic(run.notices, "fold-count-reduced", "6 folds", "10")
    assert_diagnostic(run.notices, "training-note", "smote")
    assert run.matrix.notna().all(axis=None)


def test_each_error_is_reported_if_every_candidate_fails(mcdm, tmp_path):
    datasets.write_csv(tmp_path / "cases.csv", *datasets.make_numeric())
    study = tmp_path / "study.toml"
    study.write_text(
        'data = "cases.csv"\nresamplers = ["none"]\n'
        "[models.lr]\nparams = { C = -1 }\n[models.dt]\nparams = { max_depth = 0 }\n"
    )
    result = mcdm("run", study, "--jobs", 1, "--out", tmp_path / "run")
    assert result.exit_code == 1
    assert "'C'" in result.stderr
    assert "'max_depth'" in result.stderr


def test_xgboost_accepts_unseen_levels_and_special_characters_in_names():
    X, y = datasets.make_mixed()
    X.loc[0, "site"] = "both"
    run = datasets.evaluate(X, y, models={"xgb": {"grid": {"n_estimators": [10]}}})
    assert run.matrix["roc_auc"].item() > 0.75


def test_skipped_resampling_is_recorded():
    X, y = datasets.make_numeric(90, separation=8)
    run = datasets.evaluate(X, y, resamplers=["adasyn"], keep=list(X))
    assert all(
        record.counts_after == record.counts_before and record.diagnostics
        for record in run.candidates[0].fit_records
    )
    assert_diagnostic(run.notices, "training-note", "adasyn")


def test_frequency_weights_equal_repeated_rows():
    X, y = datasets.make_numeric(60)
    counts = np.random.default_rng(0).integers(1, 6, 60)
    rows = np.repeat(np.arange(60), counts)
    weighted_run = datasets.evaluate(X, y, counts=counts, resamplers=["smote"])
    expanded_run = datasets.evaluate(X.iloc[rows], y[rows], resamplers=["smote"])
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(weighted_run), datasets.get_untimed_matrix(expanded_run)
    )


class ThreadCounter(GaussianNB):
    thread_counts = frozenset()

    def fit(self, X, y):
        ThreadCounter.thread_counts |= {pool["num_threads"] for pool in threadpool_info()}
        return super().fit(X, y)


def test_a_task_uses_one_thread():
    plan = datasets.make_plan(*datasets.make_numeric(), models={"counter": ThreadCounter()})
    with threadpool_limits(2):
        TaskRunner(plan)(Task(0, 0))
    assert ThreadCounter.thread_counts == {1}


@pytest.mark.release
def test_random_labels_rarely_produce_a_winner():
    aucs, winner_count = [], 0
    for seed in range(20):
        X, y = datasets.make_numeric(200, separation=0, seed=seed, column_count=10)
        models = {"rf": {"grid": {"n_estimators": [30]}}, "xgb": {"grid": {}}}
        models |= dict.fromkeys(["svm", "knn", "lr", "nb"])
        run = datasets.evaluate(X, y, models=models, resamplers=["ros"], folds=10, seed=seed)
        aucs.append(run.matrix["roc_auc"].mean())
        try:
            winner_count += len(mcdm_bc.rank(run).flows) > 0
        except mcdm_bc.NothingToRank:
            continue
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.025)
    assert winner_count <= 2


@pytest.mark.release
def test_no_resampler_finds_a_signal_in_random_labels():
    models = {"knn": {"grid": {}}, "dt": {"grid": {}}}  # both memorize any leaked rows
    aucs = [
        datasets.evaluate(
            *datasets.make_numeric(300, separation=0, seed=seed),
            models=models,
            resamplers=list(RESAMPLERS),
            folds=5,
            calibrate=False,
        ).matrix["roc_auc"]
        for seed in range(20)
    ]
    means = pd.concat(aucs, axis=1).mean(axis=1)
    assert len(means) == 2 * len(RESAMPLERS) - 1
    assert means.max() < 0.53


@pytest.mark.release
def test_sepsis_frequency_table_scores_like_the_full_table(public_data):
    full_table = pd.read_csv(public_data / "sepsis.csv")
    frequency_table = full_table.value_counts().reset_index()
    settings = {"target": 4, "positive": 0, "models": ["lr", "xgb"]}
    aucs = [
        datasets.evaluate(full_table, **settings).matrix["roc_auc"],
        datasets.evaluate(frequency_table, counts="count", **settings).matrix["roc_auc"],
    ]
    np.testing.assert_allclose(*aucs, atol=0.02)
    assert aucs[0].min() > 0.68
