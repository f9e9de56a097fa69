"""Tests of parameterized, custom and null-model metrics against reference implementations."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import mcdm_bc
from mcdm_bc.decision import format_ranking_toml
from mcdm_bc.diagnostics import Option
from mcdm_bc.metrics import BootstrapWeights, MetricInput
from mcdm_bc.metrics.registry import METRIC_FACTORIES, compute_metrics
from mcdm_bc.persistence import save_run
from mcdm_bc.statistics.bootstrap import sample_bootstrap_weights
from tests import datasets
from tests.assertions import raises_diagnostic
from tests.runs.synthetic import make_samples, simulate_predictions, simulate_run


def compute_roc_rates(y, y_proba, weight):
    return metrics.roc_curve(y, y_proba, sample_weight=weight, drop_intermediate=False)[:2]


def compute_cost(y, predictions, weight):
    (_, fp), (fn, _) = metrics.confusion_matrix(y, predictions.label, sample_weight=weight)
    return (10 * fn + 2 * fp) / weight.sum()


def compute_recall_at_specificity(y, predictions, weight):
    fpr, recalls = compute_roc_rates(y, predictions.probability, weight)
    return recalls[fpr <= 0.1 + 1e-12].max()


def compute_specificity_at_recall(y, predictions, weight):
    fpr, recalls = compute_roc_rates(y, predictions.probability, weight)
    return 1 - fpr[recalls >= 0.9 - 1e-12].min()


REFERENCE_METRICS = {
    "fbeta": (
        {"beta": 2},
        lambda y, predictions, weight: metrics.fbeta_score(
            y, predictions.label, beta=2, sample_weight=weight
        ),
    ),
    "cost": ({"miss": 10, "false_alarm": 2}, compute_cost),
    "partial_auc": (
        {"max_fpr": 0.2},
        lambda y, predictions, weight: metrics.roc_auc_score(
            y, predictions.score, max_fpr=0.2, sample_weight=weight
        ),
    ),
    "recall_at": ({"specificity": 0.9}, compute_recall_at_specificity),
    "specificity_at": ({"recall": 0.9}, compute_specificity_at_recall),
}


@pytest.fixture(scope="module")
def run():
    return simulate_run({"a": 2.2, "b": 1.2}, n=200, split_options={"folds": 2})


@pytest.mark.parametrize("decimals", [None, 0])
@pytest.mark.parametrize("metric_name", METRIC_FACTORIES)
def test_parameterized_metric_matches_reference_under_sample_weights(metric_name, decimals):
    samples = make_samples(np.arange(150) < 50, folds=1)
    predictions = simulate_predictions(samples, 1.2, np.random.default_rng(0), decimals=decimals)
    cluster_index, weights = sample_bootstrap_weights(samples.group, 5, seed=0)
    parameters, compute_reference = REFERENCE_METRICS[metric_name]
    metric_input = MetricInput(
        BootstrapWeights(samples, (cluster_index, weights)), predictions, [0.5]
    )
    actual = compute_metrics([METRIC_FACTORIES[metric_name](**parameters)], metric_input)[:, 0]
    assert actual == pytest.approx(
        [
            compute_reference(samples.y_true, predictions, weight)
            for weight in weights[:, cluster_index]
        ]
    )


@pytest.mark.parametrize("metric_name", METRIC_FACTORIES)
def test_parameterized_metric_is_ranked_bootstrapped_tested_and_saved(
    metric_name, run, mcdm, tmp_path
):
    criteria = {
        "custom": {"metric": metric_name, "weight": "H", **REFERENCE_METRICS[metric_name][0]}
    }
    explanation = mcdm_bc.explain(run, criteria)
    assert explanation.winner == "a"
    assert explanation.acceptability.held_fixed == ()
    estimate, low, high = explanation.intervals.loc[("a", "custom")]
    assert low < estimate == explanation.ranking.values.loc["a", "custom"] < high
    assert explanation.tests.loc[("custom", "b"), "better"] > 0.9

    (tmp_path / "custom.toml").write_text(format_ranking_toml(explanation.ranking))
    options = save_run(run, tmp_path / "run").directory, "-c", tmp_path / "custom.toml"
    assert (
        json.loads(mcdm("rank", *options, "--format", "json").stdout)["values"]["a"]["custom"]
        == estimate
    )
    assert "custom" in mcdm("explain", *options, "--metric", "custom").stdout


def test_custom_function_matches_the_equivalent_builtin_metric():
    run = simulate_run({"a": 2, "b": 1}, n=60, split_options={"folds": 2})

    def compute_squared_error(y_true, y_prob):
        return np.mean((y_true - y_prob) ** 2)

    explanation = mcdm_bc.explain(
        run, {"custom": {"metric": compute_squared_error, "direction": "min", "s": 0.01}}
    )
    replicates = explanation.run.bootstrap.replicates_by_criterion
    assert explanation.ranking.values["custom"].to_dict() == pytest.approx(
        run.matrix["brier"].to_dict()
    )
    np.testing.assert_allclose(replicates["custom"], replicates["brier"], atol=1e-9)


def test_run_directory_does_not_store_a_custom_function(tmp_path):
    criteria = {"hit_rate": {"metric": lambda y, y_pred: (y == y_pred).mean(), "direction": "max"}}
    run = datasets.evaluate(*datasets.make_numeric(), criteria=criteria, out=tmp_path)
    assert mcdm_bc.rank(run).values["hit_rate"].item() == pytest.approx(
        run.matrix["accuracy"].item()
    )
    with raises_diagnostic("unstored-metric-function", "hit_rate", Option("criteria")):
        mcdm_bc.rank(tmp_path)
    assert mcdm_bc.rank(tmp_path, "general").winners == ["lr"]


@pytest.mark.parametrize(
    ("entry", "code", "value"),
    [
        ({"x": {"metric": "fbeta"}}, "invalid-metric-parameter", "fbeta takes beta"),
        ({"x": {"metric": "fbetta", "beta": 2}}, "unknown-name", "Did you mean 'fbeta'"),
        (
            {"x": {"metric": "recall_at", "specificity": 95}},
            "invalid-metric-parameter",
            "at most 1",
        ),
        ({"f1": {"metric": "fbeta", "beta": 2}}, "reserved-metric-name", "f1"),
        ({"x": {"metric": metrics.f1_score}}, "missing-direction", "direction"),
        ({"x": {"metric": lambda a, b: 0, "direction": "max"}}, "missing-metric-input", "needs"),
        ({"recall": {"direction": "target"}}, "invalid-criterion-target", "target = 1"),
    ],
)
def test_invalid_metric_entry_is_rejected(run, entry, code, value):
    with raises_diagnostic(code, value):
        mcdm_bc.rank(run, entry)


def test_calibration_slope_and_replicates_match_logistic_regression():
    run = simulate_run({"a": 1.5}, n=400, split_options={"folds": 1})
    x, y = logit(run.candidates[0].predictions.probability)[:, None], run.cases.y_true
    cluster_index, weights = sample_bootstrap_weights(run.cases.group, 1000, seed=0)

    def fit_slope(weight=None):
        return LogisticRegression(C=np.inf, tol=1e-10).fit(x, y, weight).coef_.item()

    assert run.matrix.loc["a", "calibration_slope"] == pytest.approx(fit_slope(), abs=1e-5)
    replicates = run.bootstrap.replicates_by_criterion["calibration_slope"][:20, 0]
    assert replicates == pytest.approx(
        [fit_slope(weight[cluster_index]) for weight in weights[:20]], abs=0.06
    )


def test_target_criterion_ranks_by_distance_from_the_target():
    table = pd.DataFrame({"calibration slope": [0.6, 1.1, 1.5], "pH": [7.0, 6.0, 7.5]}, list("abc"))
    assert list(mcdm_bc.rank(table, {"calibration_slope": 1}).alternatives) == list("bac")
    ranking = mcdm_bc.rank(table, {"pH": {"direction": "target", "target": 7.4, "s": 0.5}})
    assert list(ranking.alternatives) == list("cab")
    assert mcdm_bc.rank(table, tomllib.loads(format_ranking_toml(ranking))).flows.equals(
        ranking.flows
    )
    reciprocal_ratios = pd.DataFrame({"O/E": [0.5, 2.0]}, list("ab"))
    assert mcdm_bc.rank(reciprocal_ratios).winners == list("ab")


def test_preference_thresholds_scale_with_the_prevalence():
    def get_preference_thresholds(prevalence):
        run = simulate_run({"a": 2}, n=3_000, prevalence=prevalence, split_options={"folds": 1})
        return pd.Series(
            {criterion.name: criterion.s for criterion in mcdm_bc.rank(run, "clinical").criteria}
        )

    balanced_thresholds, rare_thresholds = (
        get_preference_thresholds(0.5),
        get_preference_thresholds(0.03),
    )
    assert balanced_thresholds[["net_benefit", "brier", "log_loss"]].tolist() == pytest.approx(
        [0.01, 0.01, 0.05], rel=0.05
    )
    assert (rare_thresholds / balanced_thresholds)[
        ["net_benefit", "brier", "log_loss"]
    ].max() < 0.25
    assert rare_thresholds["roc_auc"] == balanced_thresholds["roc_auc"]


@pytest.mark.parametrize("make_dataset", [datasets.make_numeric, datasets.make_multiclass])
@pytest.mark.usefixtures("blank_charts")
def test_null_model_matches_dummy_classifier(make_dataset, mcdm, tmp_path):
    X, y = make_dataset()
    datasets.evaluate(X, y, out=tmp_path)
    null_metrics = json.loads(mcdm("rank", tmp_path, "--format", "json").stdout)["no_model"]
    dummy = DummyClassifier().fit(X, y)
    assert null_metrics["accuracy"] == pytest.approx(dummy.score(X, y))
    assert null_metrics["log_loss"] == pytest.approx(metrics.log_loss(y, dummy.predict_proba(X)))
    assert null_metrics["roc_auc"] == 0.5
    assert f"acc. {null_metrics['accuracy']:.3f}" in mcdm("rank", tmp_path).stdout
    assert "Against the null model" in mcdm_bc.report(tmp_path).html


def test_null_model_net_benefit_is_the_better_of_treat_all_and_treat_none(run):
    prevalence, thresholds = run.cases.y_true.mean(), np.array(run.risk_thresholds)
    treat_all = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
    assert run.no_model["net_benefit"] == pytest.approx(treat_all.clip(0).mean())
