"""Tests on files exported by the real tools. The scripts in `tool_outputs/` regenerate them."""

from pathlib import Path

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from mcdm_bc.importers import IMPORTERS, Importer
from tests.assertions import assert_diagnostic, raises_diagnostic

OUTPUT_DIRECTORY = Path(__file__).with_name("tool_outputs")


def read_tool_output(file_name):
    return pd.read_csv(OUTPUT_DIRECTORY / file_name)


@pytest.mark.parametrize(
    ("file_name", "name_column", "score_column", "direction", "criterion"),
    [
        ("autogluon.csv", "model", "score_val", "max", "log_loss"),
        ("autogluon_test.csv", "model", "score_test", "max", "log_loss"),
        ("mljar_auc.csv", "name", "metric_value", "max", "roc_auc"),
        ("mljar_auc_frame.csv", "name", "metric_value", "min", "roc_auc"),
        ("mljar_logloss.csv", "name", "metric_value", "min", "log_loss"),
        ("mljar_r2.csv", "name", "metric_value", "max", "r2"),
        ("mljar_r2_frame.csv", "name", "metric_value", "min", "r2"),
        ("h2o.csv", "model_id", "auc", "max", "roc_auc"),
        ("lazypredict.csv", "Model", "ROC AUC", "max", "roc_auc"),
        ("lazypredict_cv.csv", "Model", "ROC AUC CV Mean", "max", "roc_auc"),
        ("optuna_named.csv", "number", "values_log_loss", "min", "log_loss"),
    ],
)
@pytest.mark.parametrize("load_source", [Path, pd.read_csv], ids=["file", "frame"])
def test_a_leaderboard_is_ranked_by_its_score(
    load_source, file_name, name_column, score_column, direction, criterion
):
    scores = (
        read_tool_output(file_name)
        .astype({name_column: "str"})
        .set_index(name_column)[score_column]
        .dropna()
    )
    ranking = mcdm_bc.rank(load_source(OUTPUT_DIRECTORY / file_name))
    assert scores.agg(f"idx{direction}") in ranking.winners
    assert ranking.values[criterion].abs().to_dict() == pytest.approx(scores.abs().to_dict())
    assert not {"fit_time", "predict_time"} & set(ranking.weights.index)


def test_unknown_metric_uses_direction_from_tool():
    assert (
        mcdm_bc.rank(read_tool_output("autogluon.csv").assign(eval_metric="pac")).flows.index[-1]
        == "Dummy"
    )
    mljar = read_tool_output("mljar_logloss.csv").assign(metric_type="mape")
    assert mcdm_bc.rank(mljar).flows.index[-1] == "1_Baseline"
    with raises_diagnostic("unrecognized-score", "'metric_value'"):
        mcdm_bc.rank(mljar.assign(metric_type="user_defined_metric"))


@pytest.mark.parametrize(
    "file_name", ["lazypredict.csv", "lazypredict_cv.csv", "autogluon_test.csv"]
)
def test_class_weighted_recall_cannot_satisfy_requirement(file_name):
    with raises_diagnostic("class-weighted-average", "recall"):
        mcdm_bc.rank(OUTPUT_DIRECTORY / file_name, require="recall>=0.6")


def test_lazypredict_falls_back_to_test_scores_if_cv_scores_are_missing():
    results = read_tool_output("lazypredict_cv.csv")
    results.loc[1, results.columns.str.contains("CV")] = None
    expected = results.set_index("Model")["Accuracy"].to_dict()
    assert mcdm_bc.rank(results).values["accuracy"].to_dict() == expected


def test_lazypredict_regressors_are_ranked_by_r2_and_rmse(write_results):
    ranking = mcdm_bc.rank(
        write_results(
            "Model,Adjusted R-Squared,R-Squared,RMSE,Time Taken\n"
            "Ridge,0.2938,0.3580,56.457,0.1027\nLasso,0.2913,0.3557,56.557,0.1016\n"
            "DummyRegressor,-0.1002,-0.0001,70.464,0.0041\nTree,-1.4,-1.2,104.5,0.1136\n"
        )
    )
    assert list(ranking.alternatives) == ["Ridge", "Lasso", "DummyRegressor", "Tree"]
    assert list(ranking.weights.index) == ["r2", "rmse"]


def test_optuna_unnamed_objective_requires_direction_and_skips_incomplete_trials():
    with raises_diagnostic("unrecognized-score", Option("weights", {"value": "1:max"})):
        mcdm_bc.rank(OUTPUT_DIRECTORY / "optuna.csv")
    complete_values = (
        read_tool_output("optuna.csv").query("state == 'COMPLETE'").set_index("number")["value"]
    )
    ranking = mcdm_bc.rank(OUTPUT_DIRECTORY / "optuna.csv", weights={"value": "1:min", "recall": 0})
    assert list(ranking.alternatives) == list(map(str, complete_values.sort_values().index))
    assert_diagnostic(ranking.notices[0], "skipped-unfinished-runs", "'2' and '4'")


def test_autolog_uses_held_out_scores_regardless_of_dataset_name():
    runs = read_tool_output("mlflow_autolog.csv").set_index("tags.mlflow.runName")
    ranking = mcdm_bc.rank(OUTPUT_DIRECTORY / "mlflow_autolog.csv")
    held_out_scores = runs.filter(like="_score-2_").sum(axis="columns")
    assert ranking.values["accuracy"].to_dict() == pytest.approx(held_out_scores.to_dict())
    assert ranking.values["recall"]["dummy"] == 0
    assert ranking.winners == ["lr"]
    with raises_diagnostic("training-scores-only"):
        mcdm_bc.rank(runs.filter(regex="^(?!.*unknown_dataset)").reset_index())


def test_mlflow_search_trials_are_ranked_without_parent_run():
    runs = read_tool_output("mlflow_search.csv").set_index("tags.mlflow.runName")[
        "metrics.rank_test_score"
    ]
    ranks = mcdm_bc.rank(OUTPUT_DIRECTORY / "mlflow_search.csv").flows["rank"]
    assert ranks.to_dict() == runs.dropna().to_dict()


def test_failed_trial_in_mlflow_export_is_skipped(write_results):
    header = "Start Time,Run ID,Name,Status,C,mean_fit_time,mean_test_score,rank_test_score\n"
    rows = "2026,0a,a,FINISHED,1,0.1,0.9,2\n2026,1a,b,FINISHED,2,0.4,0.92,1\n"
    rows += "2026,2a,c,FAILED,3,0.1,0.99,1\n"
    assert list(mcdm_bc.rank(write_results(header + rows)).alternatives) == ["b", "a"]


@pytest.mark.parametrize(
    ("name_template", "expected"),
    [("{generated}", "model=lr"), ("{model}", "lr"), ("{model}_seed{seed}", "lr")],
)
def test_runs_differing_only_in_seed_are_grouped_as_folds(name_template, expected):
    runs = read_tool_output("mlflow_seeds.csv")
    parts = runs[["tags.mlflow.runName", "params.model", "params.seed"]].to_numpy()
    runs["tags.mlflow.runName"] = [
        name_template.format(generated=run_name, model=model, seed=seed)
        for run_name, model, seed in parts
    ]
    ranking = mcdm_bc.rank(runs)
    means = runs.groupby("params.model")["metrics.test_auc"].mean().sort_values(ascending=False)
    assert ranking.winners == [expected]
    assert ranking.values["roc_auc"].tolist() == pytest.approx(means.tolist())
    assert len(ranking.fold_values) == 9


def test_tracker_dataset_parameter_gives_multi_dataset_ranking():
    runs = read_tool_output("mlflow_seeds.csv").rename(columns={"params.seed": "params.dataset"})
    assert sorted(mcdm_bc.rank(runs).data_sets) == ["0", "1", "2"]
    with raises_diagnostic("duplicate-run"):
        mcdm_bc.rank(pd.concat([runs, runs[:1].assign(run_id="again")]))


def test_wandb_crashed_runs_and_training_scores_are_ignored(write_results):
    # Handwritten with the columns of the UI export, because generating one requires an account.
    ranking = mcdm_bc.rank(
        write_results(
            "Name,State,Notes,Created,Runtime,seed,lr,precision,val/accuracy,train/accuracy\n"
            "calm-run-1,finished,-,2026-01-01,45,1,0.1,16,0.90,0.91\n"
            "bold-run-2,crashed,-,2026-01-01,5,1,0.3,16,0.97,0.97\n"
            "warm-run-3,finished,-,2026-01-01,47,1,0.01,32,0.85,0.99\n"
        )
    )
    assert list(ranking.alternatives) == ["calm-run-1", "warm-run-3"]
    assert list(ranking.weights.index) == ["accuracy"]


def test_caret_summary_and_resamples_give_the_same_flows():
    summary_ranking, fold_ranking = (
        mcdm_bc.rank(OUTPUT_DIRECTORY / f"caret{suffix}.csv") for suffix in ("", "_resample")
    )
    pd.testing.assert_frame_equal(summary_ranking.flows, fold_ranking.flows)
    results = read_tool_output("caret.csv").set_index("k")
    assert summary_ranking.winners == [f"k={results['ROC'].idxmax()}"]
    assert list(summary_ranking.weights.index) == ["roc_auc", "recall", "specificity"]
    # With five folds, the corrected variance is (1/5 + 1/4) times the variance between folds.
    assert summary_ranking.standard_errors["roc_auc"]["k=9"] == pytest.approx(
        results["ROCSD"][9] * 0.45**0.5
    )


def test_caret_resamples_headers_are_split_into_model_and_metric():
    values = mcdm_bc.rank(OUTPUT_DIRECTORY / "caret_resamples.csv").values
    assert values["recall"]["tree"] == pytest.approx(
        read_tool_output("caret_resamples.csv")["tree~Sens"].mean()
    )


@pytest.mark.parametrize(("first_layout", "second_layout"), [("rank", "folds"), ("tune", "wide")])
def test_tidymodels_layouts_give_the_same_ranking(first_layout, second_layout):
    first_ranking, second_ranking = (
        mcdm_bc.rank(OUTPUT_DIRECTORY / f"tidymodels_{layout}.csv")
        for layout in (first_layout, second_layout)
    )
    pd.testing.assert_frame_equal(first_ranking.flows, second_ranking.flows)
    assert set(first_ranking.weights.index) == {
        "roc_auc",
        "recall",
        "specificity",
        "kappa",
        "log_loss",
    }


def test_tidymodels_import_keeps_workflow_names_and_corrects_standard_errors():
    ranking, fold_ranking = (
        mcdm_bc.rank(OUTPUT_DIRECTORY / f"tidymodels_{layout}.csv") for layout in ("rank", "folds")
    )
    assert [ranking.alternatives[0], ranking.alternatives[-1]] == ["base_glm", "base_null"]
    deviation = fold_ranking.fold_values.loc["base_glm", "kappa"].std()
    expected = deviation * (1 / 6 + 1 / 5) ** 0.5
    assert ranking.standard_errors["kappa"]["base_glm"] == pytest.approx(expected)


def test_mlr3_tasks_are_datasets():
    summary_ranking, fold_ranking = (
        mcdm_bc.rank(OUTPUT_DIRECTORY / f"mlr3{suffix}.csv") for suffix in ("", "_folds")
    )
    pd.testing.assert_frame_equal(summary_ranking.flows, fold_ranking.flows)
    assert summary_ranking.data_sets == ["iris", "sonar", "german_credit"]
    means = read_tool_output("mlr3.csv").groupby("learner_id")["classif.ce"].mean()
    assert summary_ranking.values["error_rate"].to_dict() == pytest.approx(means.to_dict())


def test_weka_schemes_are_ranked_over_folds_and_datasets():
    schemes = ["J48 -C 0.25 -M 2", "J48 -U -M 2", "ZeroR"]
    csv_ranking, arff_ranking = (
        mcdm_bc.rank(OUTPUT_DIRECTORY / "weka.csv"),
        mcdm_bc.rank(OUTPUT_DIRECTORY / "weka.arff"),
    )
    assert list(csv_ranking.alternatives) == list(arff_ranking.alternatives) == schemes
    assert (len(csv_ranking.data_sets), len(arff_ranking.fold_values)) == (2, 9)
    zero_r = read_tool_output("weka.csv").query("Key_Scheme == 'weka.classifiers.rules.ZeroR'")
    assert csv_ranking.values["accuracy"]["ZeroR"] == pytest.approx(
        zero_r["Percent_correct"].mean() / 100
    )


def test_custom_importer_needs_only_a_registry_entry(monkeypatch):
    importer = Importer(
        lambda results: results.has_columns("treffer"),
        lambda results: results.rename_columns({"Treffer": "recall"}),
    )
    monkeypatch.setitem(IMPORTERS, "custom", importer)
    results = pd.DataFrame({"Treffer": [0.8, 0.9]}, ["a", "b"])
    assert mcdm_bc.rank(results, require="recall>0.85").winners == ["b"]
