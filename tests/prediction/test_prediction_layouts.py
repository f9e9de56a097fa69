"""Long and wide tables of predictions give the same candidates and values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import mcdm_bc
from mcdm_bc.diagnostics import Option
from mcdm_bc.io import read_table
from mcdm_bc.prediction.layouts import validate_distinct_samples
from tests.assertions import assert_diagnostic, raises_diagnostic

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
ROW_COUNT = 60
# The scripts `make_predictions.*` in the parent directory regenerate these files.
TOOL_DIRECTORY = Path(__file__).parents[1] / "importers" / "tool_outputs" / "predictions"
TOOL_AUCS = pd.concat(map(pd.read_csv, sorted(TOOL_DIRECTORY.glob("*_aucs.csv"))))


@pytest.fixture(scope="module")
def wide_table():
    X, y = make_classification(ROW_COUNT, n_features=5, flip_y=0.1, random_state=0)
    models = {
        "lr": LogisticRegression(),
        "nb": GaussianNB(),
        "tree": DecisionTreeClassifier(random_state=0),
    }
    risks = {
        name: cross_val_predict(model, X, y, cv=3, method="predict_proba")[:, 1]
        for name, model in models.items()
    }
    return pd.DataFrame({"outcome": np.where(y, "yes", "no"), **risks})


@pytest.fixture(scope="module")
def multiclass_predictions():
    X, y = make_classification(ROW_COUNT, n_informative=4, n_classes=3, random_state=0)
    y = np.array(["ductal", "lobular", "mixed"])[y]
    return y, cross_val_predict(GaussianNB(), X, y, cv=3, method="predict_proba")


def assert_aucs(run, wide_table, column_by_candidate):
    y = wide_table["outcome"] == "yes"
    assert sum(run.data.class_counts.values()) == ROW_COUNT
    assert run.matrix["roc_auc"].to_dict() == pytest.approx(
        {
            name: metrics.roc_auc_score(y, wide_table[column])
            for name, column in column_by_candidate.items()
        }
    )


def to_labels(is_positive):
    return np.where(is_positive, "yes", "no")


def make_tidymodels_table(wide_table):
    """Return the layout of `collect_predictions` for a workflow set, with shuffled rows."""
    return pd.concat(
        pd.DataFrame(
            {
                "wflow_id": name,
                ".config": "Preprocessor1_Model1",
                ".row": wide_table.index + 1,
                "outcome": wide_table["outcome"],
                ".pred_class": to_labels(wide_table[name] >= 0.5),
                ".pred_no": 1 - wide_table[name],
                ".pred_yes": wide_table[name],
            }
        )
        for name in ("lr", "nb", "tree")
    ).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda table: table.melt("outcome"),
        lambda table: (
            table.assign(patient_id=table.index)
            .melt(["patient_id", "outcome"], var_name="Model", value_name="risk")
            .sort_values("risk")
        ),
        make_tidymodels_table,
    ],
)
def test_each_model_of_a_long_table_is_a_candidate(wide_table, reshape):
    run = mcdm_bc.score(reshape(wide_table), "outcome")
    assert_aucs(run, wide_table, {name: name for name in ("lr", "nb", "tree")})


@pytest.mark.parametrize("name", TOOL_AUCS["file"].unique())
def test_predictions_of_a_real_library_give_its_own_aucs(name):
    target = "obs" if name.startswith("caret") else "outcome"
    run = mcdm_bc.score(TOOL_DIRECTORY / f"{name}.csv", target)
    expected = TOOL_AUCS[TOOL_AUCS["file"] == name].set_index("candidate")["roc_auc"]
    assert run.matrix["roc_auc"].to_dict() == pytest.approx(expected.to_dict(), abs=5e-5)
    assert sum(run.data.class_counts.values()) == (40 if name == "tidymodels_augment" else 60)


def test_rows_of_a_long_table_are_paired_by_id(wide_table):
    table = make_tidymodels_table(wide_table)
    risks = {
        candidate.name: candidate.predictions.probability
        for candidate in mcdm_bc.score(table, "outcome").candidates
    }
    assert sorted(zip(risks["lr"], risks["nb"], strict=True)) == sorted(
        zip(wide_table["lr"], wide_table["nb"], strict=True)
    )


def test_long_table_scores_a_model_without_probabilities(wide_table):
    table = wide_table.assign(nb=wide_table["nb"] * 8 - 4).melt("outcome")
    assert_aucs(mcdm_bc.score(table, "outcome"), wide_table, {n: n for n in ("lr", "nb", "tree")})


def test_hyperparameter_identifies_the_models_of_repeated_rows(wide_table):
    table = wide_table.reset_index(names="rowIndex").drop(columns="tree")
    table = table.rename(columns={"lr": 2, "nb": 4}).melt(["rowIndex", "outcome"], var_name="mtry")
    assert_aucs(mcdm_bc.score(table, "outcome"), wide_table, {"2": "lr", "4": "nb"})


@pytest.mark.parametrize(
    ("column", "expected"), [("value", ["lr", "nb", "tree"]), ("nb>=0.2", ["nb"])]
)
def test_column_selects_a_column_or_a_model_of_a_long_table(wide_table, column, expected):
    run = mcdm_bc.score(wide_table.melt("outcome"), "outcome", columns=column)
    assert_aucs(run, wide_table, {name: name for name in expected})


def test_missing_prediction_in_a_long_table_is_reported_with_its_row(wide_table, tmp_path):
    table = wide_table.melt("outcome")
    table.loc[70, "value"] = None
    table.to_csv(path := tmp_path / "long.csv", index=False)
    with raises_diagnostic("missing-prediction", "row 72"):
        mcdm_bc.score(path, "outcome")


@pytest.mark.parametrize(
    ("column", "first_row", "code"),
    [("model", 1, "unaligned-models"), ("Verfahren", 0, "ambiguous-model-column")],
)
def test_models_are_pooled_only_on_request(wide_table, column, first_row, code):
    table = wide_table.melt("outcome", var_name=column)[first_row:]
    with raises_diagnostic(code, Option("drop", column)):
        mcdm_bc.score(table, "outcome")
    run = mcdm_bc.score(table, "outcome", drop=column)
    assert sum(run.data.class_counts.values()) == len(table)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda table: table.drop(columns="variable"),
        lambda table: table.assign(variable=None),
        lambda table: table.rename(columns={"variable": "Verfahren"}).drop([0, 179]),
        lambda table: table.sort_values(["variable", "outcome"]).drop(columns="variable"),
        lambda table: table.iloc[np.argsort(table.index % ROW_COUNT)].drop(columns="variable"),
    ],
    ids=["absent", "empty", "unequal", "sorted by class", "interleaved"],
)
def test_unnamed_models_are_pooled_only_on_request(wide_table, reshape):
    table = reshape(wide_table.melt("outcome")).reset_index(drop=True)
    with raises_diagnostic("unnamed-models", Option("group", "none")):
        mcdm_bc.score(table, "outcome")
    assert mcdm_bc.score(table, "outcome", group="none").matrix["roc_auc"].item() == (
        pytest.approx(metrics.roc_auc_score(table["outcome"], table["value"]))
    )


def test_unrecognized_model_column_is_detected_in_shuffled_rows(wide_table):
    table = wide_table.melt("outcome", var_name="Verfahren").sort_values("value", ignore_index=True)
    with raises_diagnostic("ambiguous-model-column", Option("drop", "Verfahren")):
        mcdm_bc.score(table, "outcome")


@pytest.mark.parametrize("row_count", [8, 30, 200, 5000])
@pytest.mark.parametrize("prevalence", [0.02, 0.2, 0.5])
def test_independent_cases_are_not_detected_as_unnamed_models(row_count, prevalence):
    rng, keys = np.random.default_rng(0), pd.DataFrame(index=range(row_count))
    for _ in range(10):
        y = (rng.permutation(row_count) < max(2, prevalence * row_count)).astype(np.intp)
        for y_variant in y, np.sort(y), (np.arange(row_count) % 4 == 0).astype(np.intp):
            assert validate_distinct_samples(keys, y_variant) is None


def test_repeated_row_id_without_a_model_column_is_rejected(wide_table):
    table = wide_table.reset_index(names="row").melt(["row", "outcome"]).drop(columns="variable")
    with raises_diagnostic("duplicate-predictions", Option("drop", "row")):
        mcdm_bc.score(table, "outcome")
    assert sum(mcdm_bc.score(table, "outcome", drop="row").data.class_counts.values()) == len(table)


def test_row_per_model_and_class_is_one_candidate_per_model(wide_table):
    table = wide_table.melt("outcome", ["lr", "nb"], var_name="model", value_name="yes")
    table = table.assign(no=1 - table["yes"]).melt(["outcome", "model"], var_name="class")
    assert_aucs(mcdm_bc.score(table, "outcome"), wide_table, {"lr": "lr", "nb": "nb"})


def test_probabilities_of_only_0_and_1_are_scored(wide_table):
    table = wide_table.rename(columns={"lr": "lr_proba", "tree": "tree_proba"}).drop(columns="nb")
    assert_aucs(
        mcdm_bc.score(table, "outcome"), wide_table, {"lr_proba": "lr", "tree_proba": "tree"}
    )


def test_unscored_columns_are_listed_and_can_be_selected(wide_table):
    table = wide_table.assign(nb=wide_table["nb"] * 8).rename(columns={"tree": "smoker"})
    run = mcdm_bc.score(table, "outcome")
    assert_diagnostic(
        run.notices, "skipped-prediction-columns", "'nb'", "'smoker'", Option("column")
    )
    run = mcdm_bc.score(table, "outcome", columns=["nb", "smoker"])
    assert_aucs(run, wide_table, {"nb": "nb", "smoker": "tree"})


def test_column_of_0_and_1_under_a_model_name_is_scored(wide_table):
    assert_aucs(
        mcdm_bc.score(wide_table, "outcome"), wide_table, {n: n for n in ("lr", "nb", "tree")}
    )


def test_score_column_with_stray_text_is_listed(wide_table):
    table = wide_table.assign(
        nb=(8 * wide_table["nb"]).astype(str).mask(wide_table.index == 3, "x")
    )
    assert_diagnostic(mcdm_bc.score(table, "outcome").notices, "skipped-prediction-columns", "'nb'")


@pytest.mark.parametrize("columns", [["nb"], ["lr", "nb"]])
def test_infinite_risk_is_reported_with_its_row(wide_table, columns):
    table = wide_table.assign(nb=wide_table["nb"].mask(wide_table.index == 3, np.inf))
    with raises_diagnostic("invalid-number", "row 4", "'inf'"):
        mcdm_bc.score(table[["outcome", *columns]], "outcome")


def test_reversed_column_check_counts_each_patient_once():
    y, risks = np.repeat([0, 0, 0, 1, 1, 1], 40), np.repeat([0.9, 0.6, 0.2, 0.7, 0.3, 0.1], 40)
    table = pd.DataFrame({"outcome": to_labels(y), "risk": risks})
    with raises_diagnostic("reversed-predictions"):
        mcdm_bc.score(table, "outcome")
    run = mcdm_bc.score(table, "outcome", groups=np.arange(6).repeat(40))
    assert run.matrix["roc_auc"].item() == pytest.approx(metrics.roc_auc_score(y, risks))


def test_risk_column_with_stray_text_is_not_skipped(wide_table):
    table = wide_table.assign(nb=wide_table["nb"].astype(str).mask(wide_table.index == 3, "0.3x"))
    with pytest.raises(mcdm_bc.InputError, match=r"0\.3x"):
        mcdm_bc.score(table, "outcome")


@pytest.mark.parametrize(
    ("label", "negative", "positive"),
    [(".pred_class", ".pred_no", ".pred_yes"), ("predict", "p0", "p1"), ("pred", "no", "yes")],
)
def test_columns_of_both_classes_are_one_candidate(wide_table, label, negative, positive):
    risks = wide_table["lr"]
    table = wide_table[["outcome"]].assign(
        **{label: to_labels(risks >= 0.3), negative: 1 - risks, positive: risks}
    )
    run = mcdm_bc.score(table, "outcome")
    assert_aucs(run, wide_table, {positive: "lr"})
    assert run.matrix["recall"].item() == pytest.approx(
        (risks[table["outcome"] == "yes"] >= 0.3).mean()
    )


def test_copy_of_the_target_is_not_a_predicted_label(wide_table):
    y, risks = wide_table["outcome"], wide_table["lr"]
    table = pd.DataFrame({"outcome": y, "label": y, "prob_no": 1 - risks, "prob_yes": risks})
    assert mcdm_bc.score(table, "outcome").matrix["accuracy"].item() == pytest.approx(
        metrics.accuracy_score(y, to_labels(risks >= 0.5))
    )


def test_complementary_columns_of_unknown_classes_need_a_choice(wide_table):
    table = wide_table[["outcome"]].assign(benign=1 - wide_table["lr"], cancer=wide_table["lr"])
    with raises_diagnostic("ambiguous-class-columns", Option("column")):
        mcdm_bc.score(table, "outcome")
    assert_aucs(mcdm_bc.score(table, "outcome", columns="cancer"), wide_table, {"cancer": "lr"})


def test_fold_and_repeat_are_recognized_by_their_labels(wide_table):
    table = wide_table[["outcome", "lr"]].reset_index(names=".row")
    table["id2"] = [f"Fold{index % 3}" for index in table.index]
    fold_aucs = [
        metrics.roc_auc_score(rows["outcome"], rows["lr"]) for _, rows in table.groupby("id2")
    ]
    repeated_table = pd.concat([table.assign(id=f"Repeat{repeat}") for repeat in (1, 2)])
    for variant in table.rename(columns={"id2": "id"}), repeated_table.reset_index(drop=True):
        run = mcdm_bc.score(variant, "outcome")
        assert run.data.grouped_by is None
        assert run.bootstrap.cluster_count == ROW_COUNT
        assert run.matrix["roc_auc"].item() == pytest.approx(np.mean(fold_aucs))


def test_training_rows_are_scored_only_on_request(wide_table):
    table = wide_table[["outcome", "lr"]].assign(split=["test"] * 20 + ["train"] * 40)
    with raises_diagnostic("training-predictions", Option("drop", "split")):
        mcdm_bc.score(table, "outcome")
    assert_aucs(mcdm_bc.score(table, "outcome", drop="split"), wide_table, {"lr": "lr"})


@pytest.mark.parametrize(
    ("columns", "is_long"),
    [
        (["prob_ductal", "prob_lobular", "prob_mixed"], False),
        (["0", "1", "2"], False),
        (["ductal", "lobular", "mixed"], True),
    ],
)
def test_column_per_class_is_one_multiclass_candidate(multiclass_predictions, columns, is_long):
    y, y_proba = multiclass_predictions
    table = pd.DataFrame(y_proba, columns=columns).assign(truth=y).iloc[:, ::-1]
    matrix = mcdm_bc.score(table.melt("truth") if is_long else table, "truth").matrix
    assert matrix["accuracy"].item() == pytest.approx(
        metrics.accuracy_score(y, np.unique(y)[y_proba.argmax(axis=1)])
    )


def test_positive_class_selects_its_column_among_three(multiclass_predictions):
    y, y_proba = multiclass_predictions
    table = pd.DataFrame(y_proba, columns=np.unique(y)).assign(truth=y)
    assert mcdm_bc.score(table, "truth", positive="mixed").matrix["roc_auc"].item() == (
        pytest.approx(metrics.roc_auc_score(y == "mixed", y_proba[:, 2]))
    )


@pytest.mark.parametrize(
    ("threshold", "columns"), [(0.5, ()), (0.3, ()), (0.5, "prediction_score>=0.2")]
)
def test_score_of_the_predicted_label_is_converted_to_a_risk(wide_table, threshold, columns):
    risks = wide_table["lr"]
    table = wide_table[["outcome"]].assign(
        prediction_label=to_labels(risks >= threshold),
        prediction_score=risks.where(risks >= threshold, 1 - risks),
    )
    run = mcdm_bc.score(table, "outcome", columns=columns)
    assert_aucs(run, wide_table, {"prediction_score": "lr"})
    assert run.matrix["recall"].item() == pytest.approx(
        (risks[table["outcome"] == "yes"] >= (0.2 if columns else threshold)).mean()
    )


@pytest.mark.parametrize("header", ["confidence", "score", "probability", "certainty"])
@pytest.mark.parametrize("prefix", ["", "lr_"])
def test_confidence_in_the_predicted_label_is_not_scored_as_a_risk(wide_table, prefix, header):
    is_predicted_positive = wide_table["lr"] >= 0.5
    table = wide_table[["outcome"]].copy()
    table[f"{prefix}prediction"] = to_labels(is_predicted_positive)
    table[f"{prefix}{header}"] = np.random.default_rng(0).uniform(0.1, 1, ROW_COUNT)
    run = mcdm_bc.score(table, "outcome")
    expected_recall = metrics.recall_score(table["outcome"] == "yes", is_predicted_positive)
    assert run.matrix["recall"].to_dict() == pytest.approx({f"{prefix}prediction": expected_recall})
    assert_diagnostic(run.notices, "skipped-prediction-columns", f"'{prefix}{header}'")


def test_probability_of_the_predicted_label_is_converted_under_any_header(wide_table):
    risks = wide_table["lr"]
    table = wide_table[["outcome"]].assign(
        prediction=to_labels(risks >= 0.5), certainty=np.maximum(risks, 1 - risks)
    )
    assert_aucs(mcdm_bc.score(table, "outcome"), wide_table, {"certainty": "lr"})


def test_risk_beside_labels_of_varying_thresholds_is_scored(wide_table):
    y_pred = wide_table["lr"] >= np.resize([0.3, 0.5, 0.7], ROW_COUNT)
    table = wide_table[["outcome"]].assign(pred=to_labels(y_pred), proba=wide_table["lr"])
    assert mcdm_bc.score(table, "outcome").matrix.loc["proba", "roc_auc"] == pytest.approx(
        metrics.roc_auc_score(table["outcome"], table["proba"])
    )


def test_risk_beside_its_predicted_label_is_unchanged(wide_table):
    risks = 0.5 + wide_table["lr"] / 2
    table = wide_table[["outcome"]].assign(lr_pred=to_labels(risks >= 0.8), lr_proba=risks)
    assert_aucs(mcdm_bc.score(table, "outcome"), wide_table, {"lr_proba": "lr"})


def test_labels_and_ids_with_a_formula_prefix_survive_export(mcdm, wide_table, tmp_path):
    table = pd.DataFrame(
        {
            "patient_id": [f"-N{index}" if index else "x;=1+1" for index in wide_table.index],
            "x": wide_table["lr"],
            "outcome": wide_table["outcome"].map({"yes": "+ve", "no": "-ve"}),
        }
    )
    table.to_csv(path := tmp_path / "cases.csv", index=False)
    options = {"resamplers": ["none"], "probes": False, "jobs": 1, "folds": 2}
    run = mcdm_bc.evaluate(path, "outcome", positive="+ve", models=["nb"], **options)
    mcdm_bc.export(run, out=(exported_path := tmp_path / "held-out.csv"))

    result = mcdm(
        "score", exported_path, "--target", "outcome", "--out", tmp_path / "r", "--format", "json"
    )

    assert json.loads(result.stdout)["values"]["nb"]["recall"] == pytest.approx(
        run.matrix.loc["nb", "recall"]
    )
    assert set(read_table(exported_path).get_raw_column("patient_id")) == set(table["patient_id"])
