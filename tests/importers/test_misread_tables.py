"""Regression tests on tables that release 0.1.0 rejected or misread.

The other modules in this directory cover each type of defect without these external files.
"""

import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests.assertions import raises_diagnostic

EXPECTED_RESULTS = {  # file name: (winner, number of alternatives)
    "mljar.csv": ("3_Default_Xgboost", 3),
    "autogluon.csv": ("WeightedEnsemble_L2", 4),
    "lazy_reg.csv": ("Ridge", 5),
    "grid1.csv": ("n_neighbors=31, weights=distance", 12),
    "caret.csv": ("mtry=2", 3),
    "ci.csv": ("rf", 3),
    "lazy_cv.csv": ("LogisticRegression", 5),
    "mlflow_autolog.csv": ("lr", 4),
    "mlflow_search.csv": ("b", 2),
    "mlflow_seeds.csv": ("lr", 3),
    "optuna_named.csv": ("4", 8),
    "optuna_pruned.csv": ("1", 6),
    "wb.csv": ("calm-run-1", 2),
    "tidy_long.csv": ("base_rf", 3),
    "weka.csv": ("NaiveBayes", 2),
    "train_test_rows.csv": ("knn", 2),
    "mean_row.csv": ("svm", 2),
    "cv_concat.csv": ("lr", 4),
    "six_long.csv": ("lr+enn", 8),
    "six_wide.csv": ("dt+enn", 8),
    "plus_minus.csv": ("rf", 3),
    "paren.csv": ("lr", 4),
    "md_heading.md": ("rf", 3),
    "md_bold.md": ("rf", 3),
    "latex.tex": ("rf", 3),
}


@pytest.fixture
def tables_directory(public_data):
    directory = public_data.parent / "faults" / "results"
    if not directory.is_dir():
        pytest.skip("needs the tables in faults/results, beside the public data sets")
    return directory


@pytest.mark.parametrize("file_name", EXPECTED_RESULTS)
def test_expected_alternative_wins(tables_directory, file_name):
    weights = {"score": "1:max"} if file_name == "six_wide.csv" else None  # it names no metric
    ranking = mcdm_bc.rank(tables_directory / file_name, weights=weights)
    assert (*ranking.winners, len(ranking.alternatives)) == EXPECTED_RESULTS[file_name]
    assert len(ranking.data_sets) == (6 if file_name.startswith("six") else 0)
    assert ranking.standard_errors.size or file_name not in (
        "plus_minus.csv",
        "paren.csv",
        "ci.csv",
    )
    assert ranking.fold_values is not None or file_name not in ("weka.csv", "mlflow_seeds.csv")


@pytest.mark.parametrize("file_name", ["lazy.csv", "cv_weighted.csv"])
def test_class_weighted_recall_cannot_satisfy_requirement(tables_directory, file_name):
    with raises_diagnostic("class-weighted-average", "recall"):
        mcdm_bc.rank(tables_directory / file_name, require="recall>=0.95")


def test_unnamed_objective_requires_direction(tables_directory):
    with raises_diagnostic("unrecognized-score", Option("weights")):
        mcdm_bc.rank(tables_directory / "optuna.csv")
    assert mcdm_bc.rank(tables_directory / "optuna.csv", weights={"value": "1:max"}).winners == [
        "1"
    ]
