import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc import InputError
from mcdm_bc.diagnostics import Option
from mcdm_bc.importers import read_matrix
from tests.assertions import raises_diagnostic

DATASETS, MODELS = ["pima", "glass1", "ecoli1", "haberman"], ["svm", "rf", "knn"]
FOLD_SCORES = pd.DataFrame(
    np.random.default_rng(0).uniform(0.7, 0.95, (36, 2)).round(3),
    pd.MultiIndex.from_product([DATASETS, MODELS, [1, 2, 3]], names=["dataset", "model", "fold"]),
    pd.Index(["accuracy", "roc_auc"], name="metric"),
)
MEANS = FOLD_SCORES.groupby(["dataset", "model"], sort=False).mean()
PIMA_SCORES = FOLD_SCORES.loc["pima"]


def to_long_format(frame):
    return frame.stack().rename("value").reset_index()


def flatten_columns(frame):
    return frame.set_axis([" ".join(pair[::-1]) for pair in frame], axis=1).reset_index()


def assert_flows_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.flows, expected.flows, check_index_type=False)


@pytest.mark.parametrize(
    "table",
    [
        FOLD_SCORES,
        FOLD_SCORES.reset_index(),
        FOLD_SCORES.reset_index().sample(frac=1, random_state=0),
        FOLD_SCORES.reset_index().drop(columns="fold"),
        100 * FOLD_SCORES,
        to_long_format(FOLD_SCORES),
        to_long_format(MEANS),
        FOLD_SCORES.stack().unstack("fold").add_prefix("fold").reset_index(),
        MEANS.stack().unstack("dataset").reset_index(),
        MEANS.stack().unstack("model").reset_index(),
        flatten_columns(MEANS.unstack("dataset")),
        flatten_columns(MEANS.unstack("model")),
    ],
)
def test_every_multi_dataset_layout_gives_the_same_ranking(make_source, table):
    ranking = mcdm_bc.rank(make_source(table))
    assert sorted(ranking.data_sets) == sorted(DATASETS)
    assert_flows_equal(ranking, mcdm_bc.rank(MEANS))


@pytest.mark.parametrize(
    "table",
    [
        to_long_format(PIMA_SCORES),
        to_long_format(MEANS.loc["pima"]),
        PIMA_SCORES.reset_index().assign(dataset="pima"),
        PIMA_SCORES.stack().unstack("fold").add_prefix("Fold ").reset_index(),
        PIMA_SCORES.stack().unstack("model").reset_index(),
        PIMA_SCORES.reset_index().rename(columns={"fold": "run"}),
    ],
)
def test_every_single_dataset_layout_gives_the_same_ranking(make_source, table):
    ranking = mcdm_bc.rank(make_source(table))
    assert ranking.data_sets == []
    assert_flows_equal(ranking, mcdm_bc.rank(MEANS.loc["pima"]))


@pytest.mark.parametrize("columns", ["dataset", "model"])
def test_wide_table_takes_its_criterion_from_weights(make_source, columns):
    wide_table = make_source(MEANS["roc_auc"].unstack(columns).assign(Mean=0.8))
    assert_flows_equal(
        mcdm_bc.rank(wide_table, weights={"roc_auc": 1}), mcdm_bc.rank(MEANS, {"roc_auc": 1})
    )


@pytest.mark.parametrize("offset", [0, 0.6], ids=["low", "high"])
def test_direction_of_unlabelled_scores_is_never_inferred(make_source, offset):
    log_losses = offset + 1 - MEANS["accuracy"].unstack("dataset")
    with raises_diagnostic("unrecognized-score", Option("weights", {"score": "1:max"})):
        mcdm_bc.rank(make_source(log_losses))
    min_ranking, max_ranking = (
        mcdm_bc.rank(make_source(log_losses), weights={"score": weight})
        for weight in ("1:min", "1:max")
    )
    assert min_ranking.winners == [log_losses.mean(axis=1).idxmin()]
    assert list(max_ranking.alternatives) == list(min_ranking.alternatives)[::-1]


def test_columns_are_datasets_only_with_benchmark_names_or_explicit_criterion(write_results):
    wide_table = MEANS["roc_auc"].unstack("dataset")
    assert (
        mcdm_bc.rank(wide_table, {name: {"direction": "max"} for name in DATASETS}).data_sets == []
    )
    town_table = wide_table.set_axis(["Leeds", "York", "Hull", "Bath"], axis=1)
    for weights in None, {"recall": 1}:
        with pytest.raises(InputError):
            mcdm_bc.rank(town_table, weights=weights)
    assert len(mcdm_bc.rank(town_table, weights={"score": "1:max"}).data_sets) == 4
    assert list(mcdm_bc.rank(write_results(town_table.rename_axis("AUC"))).weights.index) == [
        "roc_auc"
    ]


def test_hyperparameter_named_metric_is_not_a_criterion_column(write_results):
    text = "model,metric,accuracy\na,euclidean,0.9\nb,manhattan,0.8\n"
    assert list(mcdm_bc.rank(write_results(text)).alternatives) == ["a", "b"]


@pytest.mark.parametrize("header", ["split", "dataset", "set"])
@pytest.mark.parametrize("split_name", ["test", "Validation"])
def test_training_rows_are_not_folds(write_results, header, split_name):
    rows = f"svm,train,1.0\nsvm,{split_name},0.80\nknn,train,0.88\nknn,{split_name},0.87\n"
    text = f"model,{header},accuracy\n{rows}"
    assert mcdm_bc.rank(write_results(text)).values["accuracy"].to_dict() == {
        "knn": 0.87,
        "svm": 0.8,
    }
    with raises_diagnostic("training-scores-only", repr(header)):
        mcdm_bc.rank(write_results(f"model,{header},accuracy\nsvm,train,1.0\nknn,train,0.88\n"))


def test_test_column_is_preferred_to_validation_column():
    scores = {"val_auc": [0.9, 0.8], "test_auc": [0.7, 0.8], "train_auc": [1, 0.9]}
    assert mcdm_bc.rank(pd.DataFrame(scores, ["a", "b"])).winners == ["b"]


@pytest.mark.parametrize(
    ("rows", "expected_count"),
    [
        ("Mean,0.93,0.915\n", 2),
        ("Average,0.93,0.92\nSD,0.028,0.021\n", 2),
        ("Average,0.97,0.96\n", 3),  # an ensemble
        ("mean,0.93,0.915\niterative,0.93,0.915\n", 4),  # imputers
    ],
)
def test_summary_row_is_distinguished_from_alternative_with_same_name(
    write_results, rows, expected_count
):
    ranking = mcdm_bc.rank(
        write_results(f"model,accuracy,recall\nsvm,0.95,0.93\nknn,0.91,0.90\n{rows}")
    )
    assert len(ranking.alternatives) == expected_count


@pytest.mark.parametrize(
    "columns",
    [
        {"score": [1.0, 2], "fit_time": [1, 2]},
        {"objective": [1.0, 2], "recall": [0.9, 0.8]},
        {"AUC in Leeds": [0.7, 0.9], "recall": [0.9, 0.8]},
        {"Gini": [0.4, 0.8], "fit_time": [1, 2]},
        {"train_accuracy": [0.9, 1], "fit_time": [1, 2]},
    ],
)
@pytest.mark.parametrize("criteria", [None, "deployment"])
def test_unrecognized_main_score_raises(columns, criteria):
    table, header = pd.DataFrame(columns, ["a", "b"]), next(iter(columns))
    with raises_diagnostic("unrecognized-score", repr(header)):
        mcdm_bc.rank(table, criteria)
    assert mcdm_bc.rank(table, criteria, weights={header: "9:max"}).winners == ["b"]


def test_timing_only_table_is_ranked_and_arrows_set_direction():
    assert mcdm_bc.rank(pd.DataFrame({"fit_time": [5, 1]}, ["a", "b"])).winners == ["b"]
    assert mcdm_bc.rank(pd.DataFrame({"FID ↓": [5.0, 1], "BLEU↑": [3, 4]}, ["a", "b"])).winners == [
        "b"
    ]


@pytest.mark.parametrize("index_name", ["site", "task", "key", "variable", "dataset"])
def test_name_column_may_have_dataset_or_criterion_header(make_source, index_name):
    cells = {"area": [80, 90, 70], "access": [65, 75, 95], "soil": ["poor", "good", "good"]}
    table = pd.DataFrame(cells, pd.Index(["north", "south", "west"], name=index_name))
    criteria = {name: {"direction": "max"} for name in cells}
    criteria["soil"]["labels"] = ["poor", "good"]
    expected = mcdm_bc.rank(table.rename_axis("name"), criteria)
    assert_flows_equal(mcdm_bc.rank(make_source(table), criteria), expected)
    assert (
        index_name == "dataset"
        or len(read_matrix(make_source(table[["area", "access"]])).frame) == 3
    )


def test_split_column_drops_no_rows_if_names_are_unique(write_results):
    assert len(mcdm_bc.rank(write_results("model,on,accuracy\na,test,0.9\nb,dev,0.8\n")).flows) == 2


def test_split_columns_of_long_table_are_not_datasets(write_results):
    text = "model,metric,train,val,test\na,auc,1,0.9,0.7\nb,auc,0.8,0.8,0.8\n"
    assert mcdm_bc.rank(write_results(text)).values["roc_auc"].to_dict() == {"b": 0.8, "a": 0.7}


def test_trailing_mean_column_is_not_a_fold(make_source):
    table = PIMA_SCORES.stack().unstack("fold").add_prefix("fold")
    ranking = mcdm_bc.rank(make_source(table.assign(mean=table.mean(axis=1)).reset_index()))
    assert len(ranking.fold_values) == 9


def describe_matrix(frame, requested_criteria):
    """Return the fields of the matrix that `frame` converts to, or the code of the error."""
    try:
        matrix = read_matrix(frame, requested_criteria=requested_criteria)
    except InputError as error:
        return error.diagnostic.code
    return (
        matrix.frame.to_csv(),
        matrix.standard_errors is None,
        [diagnostic.code for diagnostic in matrix.notices],
        dict(matrix.directions),
        set(matrix.unavailable_criteria),
        [table.to_csv() for table in matrix.settings.values()],
    )


def test_shortcut_for_tidy_frames_equals_the_full_conversion(monkeypatch):
    rng = np.random.default_rng(0)
    headers = ["accuracy", "recall", "AUC", "Prec.", "Kappa", "f1_weighted", "fit_time", "CA"]
    headers += ["AUC_std", "cost", "BLEU ↑", "score_time", "test_f1"]
    names = ["svm", "knn", "rf", "lr", "nb", "dt", "A", "B", "Mean", "Weight", "Type"]
    for _ in range(60):
        columns = rng.choice(headers, rng.integers(1, 6), replace=False).tolist()
        frame = pd.DataFrame(rng.uniform(0.6, 1, (3, len(columns))).round(2), columns=columns)
        frame[frame.columns.intersection(["accuracy", "CA", "recall"])] = 0.0
        frame += (frame == 0) * np.array([[0.7], [0.8], [0.9]])
        if rng.random() < 0.8:
            frame.index = rng.choice(names, 3, replace=False).tolist()
        requested_criteria = columns if rng.random() < 0.6 else []
        actual = describe_matrix(frame, requested_criteria)
        with monkeypatch.context() as patch:
            patch.setattr("mcdm_bc.importers.reader._is_decision_matrix", lambda *_: False)
            assert actual == describe_matrix(frame, requested_criteria), frame
