"""Baselines, subgroups, and validation by site or by time."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import mcdm_bc
from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.evaluation.splitters import LeaveOneSiteOutSplitter, TemporalSplitter
from mcdm_bc.explanation.subgroups import SiteAnalysis, SubgroupAnalysis
from tests.assertions import raises_diagnostic

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
FAST_SETTINGS = {"models": ["lr"], "resamplers": ["none"], "probes": False, "jobs": 1}


def make_table(n=1200, seed=0, logit_shift=lambda table: 0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=list("ab"))
    table["clinic"] = rng.choice(list("ABCDE"), n)
    table["year"] = rng.integers(2010, 2020, n)
    table["risk"] = expit(table["a"] + table["b"] - 1)
    risk = expit(table["a"] + table["b"] - 1 + logit_shift(table))
    return table.assign(died=(rng.random(n) < risk).astype(int))


def evaluate_table(table, *extra_columns, **study):
    return mcdm_bc.evaluate(
        table[["a", "b", "died", *extra_columns]], "died", positive=1, **FAST_SETTINGS | study
    )


def test_baseline_is_a_candidate_and_not_a_feature():
    table = make_table().assign(risk=lambda t: t["risk"] / 2, points=lambda t: (3 * t["a"]).round())
    run = evaluate_table(
        table, "risk", "points", baseline=["risk", "points>=2"], probes=True, folds=3
    )
    matrix = run.matrix
    assert [feature["name"] for feature in run.data.features] == ["a", "b"]
    assert matrix.loc["risk", "oe_ratio"] == pytest.approx(
        table["died"].sum() / table["risk"].sum()
    )
    assert matrix.loc["points", "oe_ratio"] == pytest.approx(1, abs=0.02)
    assert matrix.loc["risk", ["tuning_impact", "noise_tolerance"]].tolist() == [0, 1]
    native_recall = mcdm_bc.rank(run, cutoff="own").matrix.frame.loc["points", "recall"]
    assert native_recall == pytest.approx(metrics.recall_score(table["died"], table["points"] >= 2))
    targeted_recalls = mcdm_bc.rank(run, cutoff="recall>=0.9").matrix.frame["recall"]
    assert targeted_recalls.between(0.87, 0.96).all()
    assert "existing score" in mcdm_bc.report(run).methods["Candidates"]
    with raises_diagnostic("baseline-not-fittable", "risk"):
        mcdm_bc.fit(run, "risk", table, "died")


def test_check_sets_the_exit_code(mcdm, tmp_path):
    table = make_table().assign(twin=lambda t: t["risk"] * 0.99, noise=lambda t: t["year"] / 3000)
    mcdm_bc.score(table, "died", positive=1, columns=["risk", "twin", "a", "noise"], out=tmp_path)

    def get_exit_code(a, b, claim):
        return mcdm("explain", tmp_path, a, b, "--metric", "auc", "--check", claim).exit_code

    assert [get_exit_code("risk", b, "better") for b in ("a", "twin", "noise")] == [0, 3, 0]
    assert [get_exit_code(a, "risk", "no-worse") for a in ("twin", "a")] == [0, 3]
    assert mcdm("explain", tmp_path, "--check", "better").exit_code == 2


def test_variant_cost_is_the_sum_of_its_feature_costs():
    variants = {"both": {}, "one": {"only": ["a"]}}
    costs = pd.DataFrame({"price": [10, 200]}, pd.Index(["a", "b"], name="feature"))
    run = evaluate_table(
        make_table(), variants=variants, folds=3, join=costs, weights={"price": "H:min"}
    )
    assert mcdm_bc.rank(run).values["price"].to_dict() == {"lr@both": 210, "lr@one": 10}
    with raises_diagnostic("missing-feature-cost", "'b'"):
        mcdm_bc.rank(run, join=costs[:1])


def test_subgroup_metrics_use_only_the_subgroup_rows(mcdm, tmp_path):
    table = make_table()
    table.loc[:39, "clinic"] = None
    mcdm_bc.score(table, "died", positive=1, columns="risk", by=["clinic", "a"], out=tmp_path)
    subgroups = json.loads(mcdm("explain", tmp_path, "--format", "json").stdout)["subgroups"]
    for level, rows in table.fillna("not recorded").groupby("clinic"):
        subgroup = subgroups["clinic"][level]
        assert (subgroup["cases"], subgroup["events"]) == (len(rows), rows["died"].sum())
        assert subgroup["values"]["risk"]["roc_auc"] == pytest.approx(
            metrics.roc_auc_score(rows["died"], rows["risk"])
        )
    for output_format in "table", "csv", "markdown":
        assert (
            "not recorded"
            in mcdm("explain", tmp_path, "--table", "subgroups", "--format", output_format).stdout
        )
    assert [band["cases"] for band in subgroups["a"].values()] == [300] * 4


def test_criteria_measure_subgroup_disparity_and_the_worst_subgroup():
    table = make_table(logit_shift=lambda t: t["clinic"] == "A")
    run = mcdm_bc.score(table, "died", positive=1, columns="risk", by="clinic")
    base_spec = {"metric": "recall", "by": "clinic", "weight": "H"}
    criteria = {"gap": base_spec | {"across": "gap"}, "floor": base_spec | {"across": "worst"}}
    explanation = mcdm_bc.explain(run, {"criteria": criteria})
    recalls = (table["risk"] >= 0.5)[table["died"] == 1].groupby(table["clinic"]).mean()
    assert explanation.ranking.values.loc["risk"].to_dict() == pytest.approx(
        {"gap": np.ptp(recalls), "floor": recalls.min()}
    )
    assert "floor" in mcdm_bc.report(explanation.ranking).html
    widths = explanation.intervals.loc["risk"].eval("high - low")
    assert widths["floor"] > 1.3 * widths["recall"]


def test_report_suppresses_small_subgroups():
    table = make_table()
    table.loc[:6, "clinic"] = "Zanzibar"
    run = mcdm_bc.score(table, "died", positive=1, columns="risk", by="clinic")
    report = mcdm_bc.report(run)
    assert "subgroups" in report.figures
    assert "Zanzibar" not in report.html


def test_disparity_test_has_power_and_few_false_positives():
    def has_disparity(table):
        run = mcdm_bc.score(table, "died", positive=1, columns="risk", by="clinic")
        return (
            mcdm_bc.explain(run)
            .get_analysis(SubgroupAnalysis)
            .compute_heterogeneity_p_values("clinic")
            .min()
            < 0.05
        )

    assert has_disparity(make_table(logit_shift=lambda t: 1.2 * (t["clinic"] == "A")))
    assert sum(has_disparity(make_table(500, seed)) for seed in range(12)) <= 1


def test_miscalibrated_site_is_detected():
    table = make_table(2500, logit_shift=lambda t: 1.5 * (t["clinic"] == "C"))
    run = evaluate_table(table, "clinic", site="clinic")
    analysis = mcdm_bc.explain(run).get_analysis(SiteAnalysis)
    ratios = analysis.winner_intervals.xs("oe_ratio", level="criterion").loc["clinic"]
    assert ratios.loc["C", "low"] > 1.4
    assert abs(run.matrix.loc["lr", "oe_ratio"] - 1) < 0.05
    assert analysis.pool_metric("oe_ratio")["new_high"] > ratios.loc["C", "estimate"]
    assert analysis.pool_metric("oe_ratio")["estimate"] == pytest.approx(
        run.matrix.loc["lr", "oe_ratio"]
    )
    assert "sites" in mcdm_bc.report(run).figures


def test_concept_drift_lowers_temporal_validation_auc():
    table = make_table(2000, logit_shift=lambda t: -2 * t["b"] * (t["year"] >= 2015))
    table["late"] = (table["year"] >= 2015) + np.random.default_rng(0).normal(0, 0.1, len(table))
    shuffled_run = evaluate_table(table, "late", models=["knn"], folds=5)
    temporal_run = evaluate_table(table, "late", "year", models=["knn"], time="year", folds=1)
    assert temporal_run.matrix["roc_auc"].item() < shuffled_run.matrix["roc_auc"].item() - 0.1
    data = table[["a", "b", "died", "late", "year"]]
    assert list(
        mcdm_bc.fit(temporal_run, "knn", data, "died", include_training_rows=True).feature_names_in_
    ) == [
        "a",
        "b",
        "late",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_no_split_trains_on_the_future_or_on_a_tested_patient(seed):
    table = make_table(300, seed).drop(columns="risk")
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.pop("year") * 9 % 70, "D")
    patients = np.random.default_rng(seed).integers(250, size=300)
    dataset = NumericDataset.from_dataset(
        dataset_from_arrays(table, "died", positive=1, groups=patients, time="when")
    )
    splitter, times = TemporalSplitter("when", 4), table["when"].to_numpy()
    for train, test in splitter.splits(dataset, 0):
        assert times[train].max() < times[test].min()
        assert not set(patients[train]) & set(patients[test])
        for inner_train, inner_test in splitter.inner_splits(dataset.take(train), 3, 0):
            assert times[train][inner_train].max() < times[train][inner_test].min()
    dataset = NumericDataset.from_dataset(
        dataset_from_arrays(table, "died", positive=1, site="clinic")
    )
    tested_sites = [
        set(table["clinic"][test])
        for _, test in LeaveOneSiteOutSplitter("clinic").splits(dataset, 0)
    ]
    assert tested_sites == [{site} for site in "ABCDE"]


@pytest.mark.parametrize(
    ("study", "code", "value"),
    [
        ({"site": "clinic", "time": "year"}, "conflicting-options", "site and time"),
        ({"site": "clinic", "holdout": 0.2}, "conflicting-options", "site and holdout"),
        ({"by": "nowhere"}, "unknown-name", "nowhere"),
    ],
)
def test_conflicting_or_unknown_settings_are_rejected(study, code, value):
    with raises_diagnostic(code, value):
        evaluate_table(make_table(200), "clinic", "year", **study)


def test_a_time_column_of_text_is_rejected():
    with raises_diagnostic("invalid-date", "'clinic'"):
        evaluate_table(make_table(200), "clinic", "year", time="clinic")


def test_predefined_test_set_has_subgroups_and_baselines(tmp_path):
    for name, seed in ("train", 0), ("test", 1):
        make_table(400, seed).to_csv(tmp_path / f"{name}.csv", index=False)
    study = {"test": tmp_path / "test.csv", "by": "clinic", "baseline": "risk", "positive": 1}
    run = mcdm_bc.evaluate(tmp_path / "train.csv", "died", **study, **FAST_SETTINGS)
    test = make_table(400, 1)
    assert run.matrix.loc["risk", "brier"] == pytest.approx(((test.risk - test.died) ** 2).mean())
    assert mcdm_bc.export(run)["clinic"].tolist() == test["clinic"].tolist()
