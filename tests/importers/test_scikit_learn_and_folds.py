import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB

import mcdm_bc
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers import read_matrix
from tests.assertions import assert_diagnostic, raises_diagnostic

X, Y = make_classification(200, 6, flip_y=0.1, random_state=0)
GRID = {"C": [0.001, 0.03, 1.0]}

PYCARET = """\
,Model,Accuracy,AUC,Recall,Prec.,F1,Kappa,MCC,TT (Sec)
ridge,Ridge Classifier,0.96,0.0,0.93,0.97,0.95,0.91,0.92,0.01
lr,Logistic Regression,0.95,0.99,0.92,0.95,0.93,0.89,0.9,0.3
nb,Naive Bayes,0.9,0.97,0.85,0.9,0.87,0.8,0.8,0.01
"""
FOLDS = """\
model,fold,accuracy,recall
svm,1,0.9,0.8
svm,2,1.0,0.9
knn,1,0.8,0.7
knn,2,0.9,0.5
"""


def run_grid_search(scoring, grid=GRID):
    search = GridSearchCV(LogisticRegression(), grid, scoring=scoring, refit=False, cv=3)
    return pd.DataFrame(search.fit(X, Y).cv_results_)


def test_pycaret_rows_are_named_by_model_and_zero_auc_is_undefined(make_source):
    matrix = read_matrix(make_source(pd.read_csv(io.StringIO(PYCARET), index_col=0)))
    assert list(matrix.frame.index) == ["Ridge Classifier", "Logistic Regression", "Naive Bayes"]
    assert matrix.frame["AUC"].isna().tolist() == [True, False, False]
    assert matrix.nullable_columns == {"AUC"}
    assert len(matrix.known_criteria) == len(matrix.frame.columns) == 8
    assert_diagnostic(matrix.notices[-1], "undefined-auc", "Ridge Classifier")


def test_search_candidates_are_named_by_parameters_and_keep_folds(make_source):
    table = run_grid_search(["accuracy", "neg_log_loss"])
    matrix = read_matrix(make_source(table))
    assert list(matrix.frame.index) == ["C=0.001", "C=0.03", "C=1.0"]
    assert set(matrix.known_criteria) == {"accuracy", "log_loss", "fit_time", "predict_time"}
    folds = matrix.folds.loc["C=0.03", "mean_test_accuracy"].tolist()
    assert folds == pytest.approx([table[f"split{n}_test_accuracy"][1] for n in range(3)])


@pytest.mark.parametrize("label", ["neg_log_loss", "log_loss"])
def test_a_negated_loss_ranks_as_scikit_learn_ranks_it(make_source, label):
    table = run_grid_search({label: "neg_log_loss"})
    flows = mcdm_bc.rank(make_source(table), {"log_loss": {"weight": 1}}).flows
    ranks = flows["rank"][["C=0.001", "C=0.03", "C=1.0"]]
    assert ranks.tolist() == table[f"rank_test_{label}"].tolist()


def test_search_with_unnamed_score_is_not_ranked_by_timings_alone(make_source):
    table = run_grid_search("neg_log_loss")
    assert "mean_test_score" in [
        criterion.name for criterion in mcdm_bc.rank(make_source(table)).criteria
    ]
    ranks = mcdm_bc.rank(make_source(table), {"mean_test_score": {"weight": 1}}).flows["rank"]
    assert ranks[["C=0.001", "C=0.03", "C=1.0"]].tolist() == table["rank_test_score"].tolist()


@pytest.mark.filterwarnings("ignore")
def test_failed_fits_are_skipped_and_reported(make_source):
    matrix = read_matrix(make_source(run_grid_search(["accuracy"], {"C": [-1, 1, 2]})))
    assert list(matrix.frame.index) == ["C=1", "C=2"]
    assert_diagnostic(matrix.notices[0], "skipped-failed-fits", "'C=-1'")


def test_concatenated_and_subset_searches_get_unique_names(make_source):
    table = run_grid_search(["accuracy"])
    concatenated_table = pd.concat(
        [table.assign(model="a"), table.assign(model="b")], ignore_index=True
    )
    assert read_matrix(make_source(concatenated_table)).frame.index[3] == "b C=0.001"
    subset = table[["param_C", "mean_test_accuracy"]].iloc[[0, 1, 1]].reset_index(drop=True)
    assert list(read_matrix(make_source(subset)).frame.index) == [
        "C=0.001",
        "C=0.03 (2)",
        "C=0.03 (3)",
    ]


def test_only_last_halving_iteration_is_ranked(make_source):
    search = HalvingGridSearchCV(
        LogisticRegression(), {"C": [0.01, 0.1, 1, 10]}, factor=2, cv=2, random_state=0
    ).fit(X, Y)
    matrix = read_matrix(make_source(pd.DataFrame(search.cv_results_)))
    assert len(matrix.frame) == search.n_candidates_[-1]


def test_mlflow_import_keeps_metrics_and_skips_unfinished_and_parent_runs(make_source):
    runs = pd.DataFrame(
        {
            "run_id": [letter * 32 for letter in "abcdef"],
            "status": ["FINISHED"] * 4 + ["FAILED", "FINISHED"],
            "metrics.recall": [0.9, 0.8, 0.7, 0.6, 0.99, None],
            "params.precision": ["32"] * 6,
            "tags.mlflow.runName": ["svm", "rf", "rf", None, "broken", "parent"],
        }
    )
    matrix = read_matrix(make_source(runs))
    assert matrix.frame["metrics.recall"].to_dict() == {
        "svm": 0.9,
        "rf (bbbbbbbb)": 0.8,
        "rf (cccccccc)": 0.7,
        "dddddddd": 0.6,
    }
    assert list(matrix.frame) == ["metrics.recall"]
    assert_diagnostic(matrix.notices[0], "skipped-unfinished-runs", "'broken'")
    assert_diagnostic(matrix.notices[1], "skipped-unscored-rows", "'parent'")


def test_mlflow_ui_export_without_prefixes_is_imported(write_results):
    text = (
        "Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,depth,accuracy\n"
        "2024-01-02 10:00:00,1.2s,ab12,svm,LOCAL,a.py,me,FINISHED,,0.9\n"
        "2024-01-02 10:01:00,3.1s,cd34,rf,LOCAL,a.py,me,FINISHED,3,0.8\n"
    )
    assert read_matrix(write_results(text)).frame["accuracy"].to_dict() == {"svm": 0.9, "rf": 0.8}


@pytest.mark.parametrize(
    ("auc_values", "is_kept"), [([0.9, 0.8], False), ([None, None], False), ([0.97, 0.91], True)]
)
def test_lazypredict_auc_is_kept_unless_equal_to_balanced_accuracy(
    make_source, auc_values, is_kept
):
    table = pd.DataFrame(
        {"Balanced Accuracy": [0.9, 0.8], "ROC AUC": auc_values, "Time Taken": [0.1, 0.2]},
        index=pd.Index(["SVC", "GaussianNB"], name="Model"),
    )
    assert ("roc_auc" in read_matrix(make_source(table)).known_criteria) == is_kept


@pytest.mark.parametrize("summary", ["", "svm,Mean,0.95,0.85\nsvm,Std,0.05,0.05\n"])
def test_folds_are_averaged_and_kept(write_results, summary):
    matrix = read_matrix(write_results(FOLDS + summary))
    assert list(matrix.frame.index) == ["svm", "knn"]
    np.testing.assert_allclose(matrix.frame, [[0.95, 0.85], [0.85, 0.6]])
    assert matrix.folds.loc["knn", "recall"].tolist() == [0.7, 0.5]


def test_folds_are_averaged_when_labels_are_in_frame_index():
    table = pd.read_csv(io.StringIO(FOLDS))
    for index in "model", ["model", "fold"]:
        assert read_matrix(table.set_index(index)).frame["recall"]["knn"] == pytest.approx(0.6)


def test_second_name_column_disambiguates_alternatives(write_results):
    table = pd.read_csv(io.StringIO(FOLDS))
    concatenated_table = pd.concat([table.assign(sampler="none"), table.assign(sampler="smote")])
    names = ["svm+none", "knn+none", "svm+smote", "knn+smote"]
    assert list(read_matrix(write_results(concatenated_table)).frame.index) == names


def test_stacked_cross_validate_results_need_no_fold_column(make_source):
    models = {"lr": LogisticRegression(), "nb": GaussianNB()}
    scores = {
        name: cross_validate(model, X, Y, scoring=["recall"]) for name, model in models.items()
    }
    table = pd.concat([pd.DataFrame(result).assign(model=name) for name, result in scores.items()])
    means = read_matrix(make_source(table)).frame["test_recall"]
    assert means["nb"] == pytest.approx(scores["nb"]["test_recall"].mean())


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        (FOLDS + "knn,2,0.9,0.5\n", "duplicate-alternative", ["row 6: 'knn'", "fold 2"]),
        (
            FOLDS.replace("0.7", "O.7"),
            "unknown-name",
            ["column 'recall', alternative 'knn, fold 1'", "'O.7'"],
        ),
        (FOLDS.replace("0.7", "70"), "mixed-percentages", ["'knn, fold 1' has 70"]),
        (FOLDS.replace("0.7", ""), "missing-criterion-value", ["knn"]),
        ("model,C,recall\n" + "a,1,0.9\na,2,0.8\na,3,0.7\n" * 1, "duplicate-alternative", ["'a'"]),
        ("model,recall\nsvm,0.9\nsvm,0.8\nknn,0.7\n", "duplicate-alternative", ["'svm'"]),
    ],
)
def test_invalid_fold_rows_are_rejected_before_averaging(write_results, text, code, values):
    with raises_diagnostic(code, *values):
        mcdm_bc.rank(write_results(text))


@pytest.mark.parametrize("corner_header", ["", "Metric", "Model"])
def test_transposed_table_gives_the_same_ranking(write_results, corner_header):
    text = "model,accuracy,recall,fit_time\nsvm,0.975,0.9,12\nknn,0.95,0.96,0.5\n"
    transposed_text = (
        f"{corner_header},weight,svm,knn\n"
        "accuracy,H,97.5%,95%\nrecall,VH,0.9,0.96\nfit_time,L,12,0.5\n"
    )
    weights = {"accuracy": "H", "recall": "VH", "fit_time": "L"}
    expected = mcdm_bc.rank(write_results(text), weights).flows
    pd.testing.assert_frame_equal(mcdm_bc.rank(write_results(transposed_text)).flows, expected)


HEADERS = ["model", "fold", "seed", "AUC", "Prec.", "Kappa", "params", "mean_test_score", "iter"]
HEADERS += ["n_resources", "split0_test_score", "param_C", "run_id", "status", "metrics.f1", ""]
HEADERS += ["ROC AUC", "Balanced Accuracy", "Time Taken", "metric", "weight"]
HEADERS += ["dataset", "value", "std", "split", "pima", "glass", "number", "state", "name"]
HEADERS += [".metric", "mean", "n", "std_err", "Resample", "Key_Scheme", "classif.ce", "score_val"]
HEADERS += ["fit_time", "score_time", "test_f1", "metric_type", "metric_value", "model_type"]
CELLS = ["svm", "knn", "recall", "1", "2", "0", "0.5", "97%", "", "Mean", "FAILED", "-1"]
CELLS += ["test", "train", "0.9 ± 0.1", "0.9 (0.8-1)", "COMPLETE", "finished", "auc"]


@given(st.data())
def test_arbitrary_headers_and_cells_give_ranking_or_input_error(write_results, data):
    headers = data.draw(st.lists(st.sampled_from(HEADERS), min_size=2, max_size=14, unique=True))
    row = st.lists(st.sampled_from(CELLS), min_size=len(headers), max_size=len(headers))
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    try:
        ranking = mcdm_bc.rank(write_results("\n".join(map(",".join, [headers, *rows]))))
    except InputError, mcdm_bc.NothingToRank:
        return
    assert ranking.alternatives.is_unique


def test_pycaret_class_weighted_recall_is_excluded():
    scores = {"Accuracy": [0.96, 0.63], "AUC": [0.99, 0.5], "Recall": [0.96, 0.63]}
    table = pd.DataFrame({"Model": ["Ridge", "Dummy"], **scores, "Prec.": 0.9, "Kappa": [0.9, 0]})
    ranking = mcdm_bc.rank(table)
    assert [criterion.name for criterion in ranking.criteria] == ["accuracy", "roc_auc", "kappa"]
    assert_diagnostic(ranking.notices, "class-weighted-average")


def test_search_timings_are_not_default_criteria(make_source):
    table = run_grid_search("neg_log_loss").assign(
        mean_fit_time=[0.001, 0.004, 0.016], mean_score_time=[1e-3, 4e-3, 0.02]
    )
    ranking = mcdm_bc.rank(make_source(table))
    assert list(ranking.weights.index) == ["mean_test_score"]
    assert (
        ranking.flows["rank"][["C=0.001", "C=0.03", "C=1.0"]].tolist()
        == table["rank_test_score"].tolist()
    )
    assert "fit_time" in mcdm_bc.rank(make_source(table), weights={"fit_time": 1}).weights


@pytest.mark.parametrize("average", ["weighted", "micro"])
def test_weighted_or_micro_recall_cannot_satisfy_requirement(make_source, average):
    table = make_source(run_grid_search([f"recall_{average}", "roc_auc"]))
    assert list(mcdm_bc.rank(table).weights.index) == ["roc_auc"]
    with raises_diagnostic("class-weighted-average", "recall"):
        mcdm_bc.rank(table, require="recall>=0.95")


@pytest.fixture(scope="module")
def cv_results():
    models = {"lr": LogisticRegression(), "nb": GaussianNB(), "weak": LogisticRegression(C=1e-4)}
    scoring = ["roc_auc", "neg_log_loss", "jaccard"]
    return {
        name: cross_validate(model, X, Y, scoring=scoring, return_train_score=True)
        for name, model in models.items()
    }


@pytest.mark.parametrize("source_type", ["dict", "two levels", "named levels", "file"])
def test_concatenated_cross_validate_results_give_models_with_folds(
    cv_results, write_results, source_type
):
    frame = pd.concat({name: pd.DataFrame(scores) for name, scores in cv_results.items()})
    frame_with_level_names = frame.rename_axis(["model", "fold"])
    sources = {
        "dict": cv_results,
        "two levels": frame,
        "named levels": frame_with_level_names,
        "file": write_results(frame),
    }
    ranking = mcdm_bc.rank(sources[source_type])
    assert list(ranking.weights.index) == ["roc_auc", "log_loss", "test_jaccard"]
    assert ranking.fold_values.groupby(level=0).size().to_dict() == {"lr": 5, "nb": 5, "weak": 5}
    expected = {name: -scores["test_neg_log_loss"].mean() for name, scores in cv_results.items()}
    assert ranking.values["log_loss"].to_dict() == pytest.approx(expected)


def test_cv_results_and_score_dicts_are_accepted():
    search = GridSearchCV(LogisticRegression(), GRID, scoring="roc_auc", cv=3).fit(X, Y)
    assert mcdm_bc.rank(search.cv_results_).winners == [f"C={search.best_params_['C']}"]
    scores = {
        f"C={c}": cross_val_score(LogisticRegression(C=c), X, Y, scoring="neg_log_loss")
        for c in GRID["C"]
    }
    assert mcdm_bc.rank(scores).winners == [max(scores, key=lambda name: scores[name].mean())]
    assert mcdm_bc.rank({"a": {"recall": 0.8}, "b": {"recall": 0.9}}).winners == ["b"]
    assert mcdm_bc.rank({"model": ["a", "b"], "recall": [0.8, 0.9]}).winners == ["b"]
    with raises_diagnostic("single-model-folds"):
        mcdm_bc.rank(cross_validate(GaussianNB(), X, Y))
