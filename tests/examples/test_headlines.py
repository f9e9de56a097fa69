"""The comparisons in docs/papers.md, against the published figures."""

import numpy as np
import pandas as pd
import pytest

import mcdm_bc

pytestmark = pytest.mark.release


@pytest.fixture
def _public_sets(public_data, monkeypatch):
    monkeypatch.setenv("MCDM_BC_DATA", str(public_data))


def evaluate_example(study, **overrides):
    run = mcdm_bc.evaluate(f"examples/{study}", jobs=1, **overrides)
    assert not run.excluded
    return run


def get_percentages(run, criterion, published):
    return (100 * run.matrix.loc[list(published), criterion]).to_dict()


@pytest.mark.usefixtures("_public_sets")
def test_tran_xgboost_accuracy_is_within_one_point():
    run = evaluate_example("tran2022/study.toml", models=["xgb-fixed"], importance=False)
    assert len(run.candidates) == 4
    assert len(run.cases.train_sizes) == 100
    assert 100 * run.matrix["accuracy"].mean() == pytest.approx(97.14, abs=1)


@pytest.mark.usefixtures("_public_sets")
def test_tran_top_xgboost_feature_is_bare_nuclei():
    run = evaluate_example(
        "tran2022/study.toml", models=["xgb-fixed"], variants=["all"], repeats=10
    )
    assert [candidate.importance[0].feature for candidate in run.candidates] == ["Bare_Nuclei"] * 2


@pytest.mark.usefixtures("_public_sets")
def test_tran_enus_gains_reproduce_except_for_f1():
    run = evaluate_example("tran2022/sweep.toml", sweep=[0.05, 0.1, 0.15], repeats=10)
    points = pd.DataFrame([point.metrics for point in run.sweep])
    uses_enus = np.array([point.candidate.endswith("+enus") for point in run.sweep])
    gain = 100 * (points[uses_enus].mean() - points[~uses_enus].mean())

    assert gain["balanced_accuracy"] == pytest.approx(3.74, abs=2)
    assert gain["recall"] == pytest.approx(8.36, abs=2)
    assert gain["specificity"] < 0 < gain["f1"] < 3.83 - 2


@pytest.mark.usefixtures("_public_sets")
def test_2024_baselines_reproduce_except_for_the_decision_tree():
    run = evaluate_example("baselines2024/study.toml")
    published = {"rf": 97.81, "lr": 97.08}
    assert get_percentages(run, "accuracy", published) == pytest.approx(published, abs=2)

    tree = next(candidate for candidate in run.candidates if candidate.name == "dt")
    is_correct = pd.Series(tree.predictions.label == run.cases.y_true)
    accuracy_by_split = 100 * is_correct.groupby(run.cases.split_index).mean()
    assert accuracy_by_split.mean() + 2 < 96.35 < accuracy_by_split.quantile(0.975)


def test_rasool_accuracies_reproduce_but_full_recall_does_not():
    run = evaluate_example("rasool2022/study.toml", repeats=3)
    published = {"svm-poly": 98.25, "lr": 96.66, "lr-rfe": 98.06, "knn-plain": 95.43}
    published |= {"knn": 97.01, "bagged-lr": 97.01, "voting": 97.61}
    assert get_percentages(run, "accuracy", published) == pytest.approx(published, abs=2)

    full_recall = run.matrix.loc[["lr-full-recall", "voting-full-recall"]]
    assert full_recall["recall"].between(0.98, 1, inclusive="left").all()
    assert (full_recall["accuracy"] < 0.9).all()


@pytest.mark.usefixtures("_public_sets")
def test_rasool_svm_accuracies_reproduce_on_coimbra():
    published = {"svm-linear": 72.09, "svm-poly": 76.42}
    run = evaluate_example("rasool2022/study.toml", data="coimbra", models=list(published))
    assert get_percentages(run, "accuracy", published) == pytest.approx(published, abs=2)


def test_mustapha_winner_reproduces_on_wdbc():
    run = evaluate_example("mustapha2022/study.toml")
    published = {"svm": 99.0, "lr": 97.5}
    assert get_percentages(run, "accuracy", published) == pytest.approx(published, abs=2)
    assert list(mcdm_bc.rank(run, "general").flows.index[:2]) == ["svm", "lr"]


def test_mustapha_birads_accuracy_exceeds_the_attainable_maximum(public_data):
    table = pd.read_csv(public_data / "mammographic_masses.data", header=None, na_values="?")
    duplicate_groups = table.dropna().groupby([0, 1, 2, 3, 4])[5]
    max_correct = np.maximum(
        duplicate_groups.sum(), duplicate_groups.size() - duplicate_groups.sum()
    )
    assert (max_correct.sum(), duplicate_groups.size().sum()) == (780, 830)
