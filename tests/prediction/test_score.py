import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import mcdm_bc
from mcdm_bc import charts
from mcdm_bc.diagnostics import Option
from mcdm_bc.execution.cache import open_task_cache
from tests.assertions import assert_diagnostic, raises_diagnostic

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
FAST_OPTIONS = {"resamplers": ["none"], "probes": False, "jobs": 1}


def make_table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    table["true"] = expit(1.5 * table["a"] + table["b"] - 1)
    table["died"] = np.where(rng.random(n) < table["true"], "yes", "no")
    table["high"] = expit(0.6 * logit(table["true"]) + 1.2)
    table["points"] = (2 * table["a"] + 5).round()
    table["call"] = np.where(table["a"] > 0.5, "yes", "no")
    return table


def test_probability_column_is_scored_without_recalibration():
    table = make_table()
    y, y_proba = table["died"] == "yes", table["high"]
    actual = mcdm_bc.score(table, "died", risk_thresholds=[0.3]).matrix.loc["high"]
    glm_fit = sm.GLM(y, sm.add_constant(logit(y_proba)), sm.families.Binomial()).fit()
    is_treated = y_proba >= 0.3
    assert actual[["calibration_slope", "oe_ratio", "net_benefit"]].tolist() == pytest.approx(
        [
            glm_fit.params.iloc[1],
            y.sum() / y_proba.sum(),
            (is_treated & y).mean() - (is_treated & ~y).mean() * 0.3 / 0.7,
        ],
        abs=1e-6,
    )
    assert actual["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, y_proba))
    assert actual["recall"] == pytest.approx(metrics.recall_score(y, y_proba >= 0.5))
    assert actual["brier"] == pytest.approx(metrics.brier_score_loss(y, y_proba))


def test_calibration_intercept_matches_a_glm_with_an_offset():
    table = make_table()
    y, ones = table["died"] == "yes", np.ones(len(table))
    glm_fit = sm.GLM(y, ones, sm.families.Binomial(), offset=logit(table["high"])).fit()
    run = mcdm_bc.score(table, "died", columns="high")
    explanation = mcdm_bc.explain(run, "clinical", weights={"calibration_intercept": "M"})
    estimate, low, high = explanation.intervals.loc["high", "calibration_intercept"]
    assert estimate == pytest.approx(glm_fit.params.iloc[0], abs=1e-6)
    assert [low, high] == pytest.approx(glm_fit.conf_int().iloc[0].tolist(), abs=0.04)


def test_true_probabilities_outrank_overestimated_ones():
    explanation = mcdm_bc.explain(mcdm_bc.score(make_table(), "died"), "clinical")
    assert explanation.first_place["true"] > 0.99


def test_criteria_that_a_score_cannot_provide_are_excluded():
    run = mcdm_bc.score(make_table(), "died", columns=["points", "high"])
    ranking = mcdm_bc.rank(run)
    assert list(ranking.weights.index) == ["roc_auc"]
    assert any("no risks from points" in notice for notice in ranking.notices)


@pytest.mark.parametrize("column", ["points>=6", "low<=-6"])
def test_column_spec_can_include_a_threshold(column):
    table = make_table().assign(low=lambda table: -table["points"])
    y, actual = table["died"] == "yes", mcdm_bc.score(table, "died", columns=column).matrix.iloc[0]
    assert actual["recall"] == pytest.approx(metrics.recall_score(y, table["points"] >= 6))
    assert actual["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, table["points"]))


def test_no_threshold_is_fitted_on_the_scored_samples():
    table = make_table()
    run = mcdm_bc.score(table, "died", columns=["true", "call"])
    with raises_diagnostic("cutoff-needs-training-rows", "recall>=0.9"):
        mcdm_bc.rank(run, cutoff="recall>=0.9")
    assert mcdm_bc.rank(run, "screening").matrix.cutoff == "own"
    recalls = mcdm_bc.rank(run, cutoff="risk>=0.2").values["recall"]
    positives = table[table["died"] == "yes"]
    assert recalls.to_dict() == pytest.approx(
        {"true": (positives["true"] >= 0.2).mean(), "call": (positives["call"] == "yes").mean()}
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda table: table["true"].mask(table.index == 3), ("missing-prediction", "1 row")),
        (lambda table: 1 - table["true"], ("reversed-predictions", "'other'")),
        (lambda table: table["call"].mask(table.index == 3, "maybe"), ("unknown-name", "maybe")),
    ],
)
def test_invalid_prediction_column_is_rejected(change, expected):
    with raises_diagnostic(*expected):
        mcdm_bc.score(make_table().assign(other=change), "died", columns="other")


def test_fitted_estimators_are_not_refitted():
    train_table, test_table = make_table(seed=1), make_table()
    features = list("abc")
    models = [
        cls().fit(train_table[features], train_table["died"])
        for cls in (LogisticRegression, LinearSVC)
    ]
    matrix = mcdm_bc.score(test_table[features], test_table["died"], models=models).matrix
    assert matrix.loc["LogisticRegression", "log_loss"] == pytest.approx(
        metrics.log_loss(test_table["died"], models[0].predict_proba(test_table[features]))
    )
    assert matrix.loc["LinearSVC", "roc_auc"] == pytest.approx(
        metrics.roc_auc_score(test_table["died"], models[1].decision_function(test_table[features]))
    )
    with raises_diagnostic("not-fitted", "LogisticRegression"):
        mcdm_bc.score(test_table[features], test_table["died"], models=[LogisticRegression()])


def test_score_and_predict_give_a_saved_model_the_same_metrics(mcdm, tmp_path):
    columns = [*"abc", "died"]
    train_table, test_table = make_table(seed=1)[columns], make_table()[columns]
    run = mcdm_bc.evaluate(train_table, "died", models=["lr"], folds=3, **FAST_OPTIONS)
    mcdm_bc.fit(run, "lr", train_table, "died").save(model := tmp_path / "m.skops")
    pd.concat([test_table, train_table[:50]]).to_csv(path := tmp_path / "new.csv", index=False)

    score_result = mcdm(
        "score", path, "--model", model, "--out", tmp_path / "r", "--format", "json"
    )
    predict_result = mcdm("predict", model, path, "-o", tmp_path / "p.csv", "--format", "json")

    assert_diagnostic(score_result.diagnostics, "excluded-training-rows", "50 rows")
    values = json.loads(score_result.stdout)["values"]["m"]
    validation_rows = {row["criterion"]: row for row in json.loads(predict_result.stdout)}
    for name in "roc_auc", "recall", "oe_ratio", "calibration_slope":
        assert validation_rows[name]["external"] == pytest.approx(values[name])
        assert validation_rows[name]["low"] < values[name] < validation_rows[name]["high"]
    assert validation_rows["net_benefit"]["no_model"] > 0


def make_multiclass(table):
    return table.assign(died=pd.cut(table["a"] + table["c"], 3, labels=list("xyz")).astype(str))


@pytest.mark.parametrize(
    ("change", "study"),
    [
        (lambda table: table, {"folds": 3, "repeats": 2, "baseline": ["points", "call"]}),
        (lambda table: table.assign(patient_id=table.index // 2), {"holdout": 0.3, "repeats": 3}),
        (lambda table: table.assign(n=table.index % 3), {"folds": 3, "counts": "n"}),
        (make_multiclass, {"folds": 3}),
    ],
)
def test_scoring_exported_predictions_reproduces_the_metrics(mcdm, tmp_path, change, study):
    table = make_table(300)[["a", "b", "died", "c", *study.get("baseline", [])]]
    change(table).drop(columns="c").to_csv(path := tmp_path / "t.csv", index=False)
    run = mcdm_bc.evaluate(
        path, "died", models=["lr", "nb"], out=tmp_path / "a", **study, **FAST_OPTIONS
    )

    mcdm("export", tmp_path / "a", "-o", tmp_path / "p.csv")
    result = mcdm("score", tmp_path / "p.csv", "--target", "died", "--out", tmp_path / "b")

    assert result.exit_code == 0, result.stderr
    rescored_run = mcdm_bc.load_run(tmp_path / "b")
    pd.testing.assert_frame_equal(
        rescored_run.matrix, run.matrix[list(rescored_run.matrix)], atol=1e-12
    )
    assert rescored_run.bootstrap.cluster_count == run.bootstrap.cluster_count


def test_export_has_the_source_row_numbers_and_ids(tmp_path):
    table = make_table(200)[["a", "b", "died"]]
    table.insert(0, "patient_id", [f"{n:05}" for n in range(7, 207)])
    table.loc[3, "died"] = None
    table.to_csv(path := tmp_path / "t.csv", index=False)
    run = mcdm_bc.evaluate(path, "died", models=["nb"], folds=3, **FAST_OPTIONS)

    exported_table = mcdm_bc.export(run)

    source_rows = table.iloc[exported_table["row"] - 2]  # row 1 is the header
    assert exported_table["patient_id"].tolist() == source_rows["patient_id"].tolist()
    assert exported_table["died"].tolist() == source_rows["died"].tolist()
    path.unlink()
    assert "patient_id" not in mcdm_bc.export(run)


@pytest.mark.parametrize("columns", [["true", "high"], ["points", "true"], ["call"], ["points"]])
def test_every_kind_of_column_is_explained_and_reported(mcdm, tmp_path, columns):
    table = make_table().assign(sex=lambda table: np.where(table["c"] > 0, "f", "m"))
    mcdm_bc.score(table, "died", columns=columns, by="sex", out=tmp_path / "r")
    assert "sex" in mcdm("explain", tmp_path / "r", "--all").stdout
    page = mcdm_bc.report(tmp_path / "r").html
    assert "Nothing was trained" in page
    assert "nan" not in page.split("<script")[0].replace("malignan", "").replace("dominan", "")


def test_charts_omit_a_score_without_probabilities_or_classes():
    run = mcdm_bc.score(make_table(), "died", columns=["points", "high"])
    for chart in charts.calibration, charts.decision_curve:
        legend_labels = [text.get_text() for text in chart(run).legends[0].texts]
        assert "high" in legend_labels
        assert "points" not in legend_labels
    for chart in charts.confusion, charts.risk_by_outcome:
        assert [axes.get_title("center") for axes in chart(run).axes] == ["high"]
        with raises_diagnostic("missing-outputs", "points"):
            chart(run, candidates="points")
    with raises_diagnostic("no-timings"):
        charts.times(run)


def test_explain_accepts_a_subgroup_criterion_as_metric(mcdm, tmp_path):
    table = make_table().assign(Age_group=lambda table: np.where(table["c"] > 0, "old", "young"))
    criterion = {"metric": "recall", "by": "age group", "across": "gap"}
    mcdm_bc.score(table, "died", by="Age_group", criteria={"fair": criterion}, out=tmp_path)
    stdout = mcdm("explain", tmp_path, "--metric", "fair").stdout
    assert "each competitor on fair" in stdout
    assert "by Age_group" in stdout


def test_run_with_a_different_threshold_is_not_overwritten(tmp_path):
    mcdm_bc.score(make_table(), "died", columns="points>=5", out=tmp_path)
    mcdm_bc.score(make_table(), "died", columns="points>=5", out=tmp_path)
    with raises_diagnostic("output-exists", Option("overwrite", True)):
        mcdm_bc.score(make_table(), "died", columns="points>=7", out=tmp_path)


def test_run_on_different_data_is_not_overwritten(tmp_path):
    mcdm_bc.score(make_table(), "died", out=tmp_path)
    with raises_diagnostic("output-exists", Option("overwrite", True)):
        mcdm_bc.score(make_table(seed=1), "died", out=tmp_path)


def test_directory_of_a_live_run_is_not_written(tmp_path):
    with (
        open_task_cache(tmp_path, mcdm_bc.load_run),
        raises_diagnostic("run-directory-locked", Option("out")),
    ):
        mcdm_bc.score(make_table(60), "died", out=tmp_path, overwrite=True)
    assert not (tmp_path / "run.json").exists()
    assert mcdm_bc.score(make_table(60), "died", out=tmp_path).directory == tmp_path


def test_unrelated_file_in_the_output_directory_is_kept(tmp_path):
    (path := tmp_path / "matrix.csv").write_text("a,b\n1,2\n")
    with raises_diagnostic("not-a-run-directory", Option("out")):
        mcdm_bc.score(make_table(60), "died", out=tmp_path)
    assert path.read_text() == "a,b\n1,2\n"
