from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdm_bc
from mcdm_bc.decision.analysis import rank_acceptability
from mcdm_bc.runs import HeldOutSamples, Predictions, measure
from mcdm_bc.runs.inference import compare_candidates, correct_selection_bias
from mcdm_bc.statistics.hypothesis_tests import adjust_holm
from mcdm_bc.statistics.intervals import compute_metric_intervals
from tests.runs.synthetic import (
    make_samples,
    make_synthetic_run,
    simulate_predictions,
    simulate_run,
)

FIVE_FOLDS = {"folds": 5}


def compare_winner(run, criteria=None):
    ranking = mcdm_bc.rank(run, criteria)
    winner, *competitors = ranking.alternatives
    return compare_candidates(ranking, run.bootstrap, winner, competitors)


def compute_rank_one_acceptability(run):
    return rank_acceptability(mcdm_bc.rank(run), run.bootstrap).first_place


@pytest.mark.parametrize("separation", [1.5, 3.5, 30])
def test_rate_interval_approximates_wilson_even_for_a_perfect_score(separation):
    run = simulate_run({"a": separation})
    intervals = compute_metric_intervals(run.bootstrap)
    recall, low, high = intervals.loc[("a", "recall")]
    positives = run.data.class_counts["M"]
    wilson = stats.binomtest(round(recall * positives), positives).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx(wilson, abs=0.006)
    assert (intervals["low"] < intervals["high"]).loc["a"].loc[:"pr_auc"].all()


def test_the_corrected_t_test_follows_its_formula():
    run = simulate_run({"a": 2.5, "b": 2.2}, split_options={"folds": 5, "repeats": 3})
    is_correct = [candidate.predictions.label == run.cases.y_true for candidate in run.candidates]
    differences_by_split = (
        pd.Series(1.0 * is_correct[0] - is_correct[1]).groupby(run.cases.split_index).mean()
    )
    posterior = stats.t(
        14, differences_by_split.mean(), np.sqrt((1 / 15 + 1 / 4) * differences_by_split.var())
    )
    result = compare_candidates(mcdm_bc.rank(run), run.bootstrap, "a", ["b"]).loc[("accuracy", "b")]
    assert result["method"] == "corrected t"
    assert result["p_value"] == pytest.approx(2 * min(posterior.cdf(0), posterior.sf(0)))
    assert (result["low"], result["high"]) == pytest.approx(posterior.interval(0.95))
    probabilities = np.diff(posterior.cdf([-np.inf, -0.02, 0.02, np.inf]))
    assert list(result[["worse", "equal", "better"]]) == pytest.approx(probabilities)


def test_lower_loss_is_better_and_margin_comes_from_the_criterion():
    run = simulate_run({"a": 3, "b": 1})
    result = compare_winner(run, {"log_loss": {"weight": 1, "s": 0.1}}).loc[("log_loss", "b")]
    assert result["difference"] < 0
    assert result["better"] > 0.99
    assert result["margin"] == 0.1


def test_holm_adjustment_ignores_nan():
    p_values = adjust_holm(np.array([0.04, 0.01, np.nan, 0.03, 0.005, 0.9]))
    assert p_values == pytest.approx([0.09, 0.04, np.nan, 0.09, 0.025, 0.9], nan_ok=True)


def test_single_test_set_uses_the_paired_bootstrap():
    run = simulate_run({"a": 2.5, "b": 1.8}, n=1500, split_options={"holdout": 0.4})
    is_correct = [
        1.0 * (candidate.predictions.label == run.cases.y_true) for candidate in run.candidates
    ]
    result = compare_winner(run).loc[("accuracy", "b")]
    assert result["method"] == "bootstrap"
    expected = stats.ttest_rel(*is_correct).confidence_interval()
    assert (result["low"], result["high"]) == pytest.approx(expected, abs=0.003)


def test_identical_candidates_are_equal_and_share_rank_one():
    samples = make_samples(np.arange(200) < 70)
    predictions = simulate_predictions(samples, 2, np.random.default_rng(0))
    run = make_synthetic_run(samples, {"a": predictions, "b": predictions})
    assert (compare_winner(run)[["p_value", "equal"]] == 1).all(axis=None)
    assert list(compute_rank_one_acceptability(run)) == [0.5, 0.5]


def test_zero_variance_between_folds_is_not_significant():
    rows = np.arange(40)
    y_true, split = rows % 2, rows // 20
    samples = HeldOutSamples(
        ("B", "M"), y_true, rows, rows, split, np.array([0, 0]), np.array([20, 20])
    )
    y_pred = np.where(rows % 20 == 1, 0, y_true)
    predictions = [
        Predictions(label, 1.0 * y_true, 0.1 + 0.8 * label) for label in (y_true, y_pred)
    ]
    result = compare_winner(make_synthetic_run(samples, dict(zip("ab", predictions, strict=True))))
    assert result.loc[("accuracy", "b"), "p_value"] > 0.1


def test_precision_test_is_inconclusive_with_one_positive_prediction():
    samples = make_samples(np.arange(200) < 70)
    baseline = simulate_predictions(samples, 2, np.random.default_rng(0))
    one_positive = replace(baseline, label=1 * (np.arange(200) == samples.y_true.argmax()))
    run = make_synthetic_run(samples, {"one": one_positive, "usual": baseline})
    result = compare_candidates(mcdm_bc.rank(run, "clinical"), run.bootstrap, "one", ["usual"])
    assert result.loc[("precision", "usual"), "method"] == "cannot tell"
    assert result.loc[("precision", "usual"), ["p_value", "better"]].isna().all()


def test_perfect_precision_on_ten_predictions_is_not_significant():
    samples = make_samples(np.arange(2_000) < 700, folds=1)
    baseline = simulate_predictions(samples, 2.4, np.random.default_rng(0))
    ten_positives = replace(baseline, label=1 * (samples.y_true * samples.y_true.cumsum() > 690))
    run = make_synthetic_run(samples, {"ten": ten_positives, "usual": baseline})
    result = compare_candidates(mcdm_bc.rank(run, "clinical"), run.bootstrap, "ten", ["usual"])
    exact_p_value = run.matrix.loc["usual", "precision"] ** 10
    assert min(exact_p_value, result.loc[("precision", "usual"), "p_value"]) > 0.05


def test_large_difference_is_significant_with_three_folds():
    run = simulate_run({"a": 3, "b": 1, "c": 1, "d": 1}, split_options={"folds": 3})
    assert "significantly better than all 3 rivals" in " ".join(mcdm_bc.explain(run).summary)


def test_summary_claims_no_robustness_without_replicates():
    run, ratings = simulate_run({"a": 2, "b": 2}), pd.DataFrame({"ease": [9, 1]}, ["a", "b"])
    criteria = {"ease": {"weight": "VH", "direction": "max", "s": 1}, "roc_auc": "VL"}
    table = pd.DataFrame({"recall": [0.9, 0.5], "npv": [0.9, 0.5]})
    for explanation in (
        mcdm_bc.explain(run, criteria, join=ratings),
        mcdm_bc.explain(table, "screening"),
    ):
        assert "taken as exact" in " ".join(explanation.summary)
        assert "lead is firm" not in " ".join(explanation.summary)


def test_replicates_of_repeats_follow_rubins_rules():
    samples, rng = make_samples(np.arange(300) < 100, folds=5, repeats=4), np.random.default_rng(0)
    predictions = simulate_predictions(samples, 2, rng)
    repeat = samples.repeat_by_split[samples.split_index]
    y_pred = 1 * (predictions.score > np.array([-0.2, 0, 0.1, 0.3])[repeat])
    run = make_synthetic_run(samples, {"a": replace(predictions, label=y_pred)})
    is_negative = samples.y_true == 0
    specificities = pd.Series(1 - y_pred[is_negative]).groupby(repeat[is_negative]).mean()
    within_variance = np.mean(specificities * (1 - specificities) / 200)
    replicates = run.bootstrap.select_criteria(["specificity"]).replicates
    assert replicates.mean() == pytest.approx(specificities.mean(), abs=0.005)
    assert replicates.std() == pytest.approx(
        np.sqrt(within_variance + (1 + 1 / 4) * specificities.var()), rel=0.06
    )


def test_a_clear_winner_needs_no_correction():
    run = simulate_run({"a": 3, "b": 1})
    scores = correct_selection_bias(mcdm_bc.rank(run), run.bootstrap).scores
    assert list(scores["corrected"]) == pytest.approx(list(scores["measured"]), abs=0.008)


def test_bias_correction_reapplies_requirements():
    run = simulate_run(dict.fromkeys("abcdefgh", 2.0))
    ranking = mcdm_bc.rank(run, require=f"recall>={run.matrix['recall'].max() - 1e-9}")
    correction = correct_selection_bias(ranking, run.bootstrap)
    estimate, _, corrected_estimate = correction.scores.loc["recall"]
    assert corrected_estimate < estimate - 0.02
    assert 0.4 < correction.requirement_pass_rate < 0.7


def test_bias_correction_accepts_a_joined_table_without_excluded_candidates():
    run = simulate_run({"a": 3, "b": 2.9, "c": 1})
    ratings = pd.DataFrame({"cost": [1, 2]}, ["a", "b"])
    ranking = mcdm_bc.rank(run, weights={"cost": "M:min"}, require="recall>0.85", join=ratings)
    assert correct_selection_bias(ranking, run.bootstrap).scores.notna().all(axis=None)


@pytest.mark.release
def test_equal_models_have_mean_rank_one_acceptability_of_one_half():
    runs = (simulate_run({"a": 2, "b": 2}, seed=s, split_options=FIVE_FOLDS) for s in range(300))
    acceptabilities = [compute_rank_one_acceptability(run)["a"] for run in runs]
    assert np.mean(acceptabilities) == pytest.approx(0.5, abs=0.05)  # three standard errors
    assert np.mean(np.array(acceptabilities) > 0.95) < 0.1  # false confidence is rare


@pytest.mark.slow
def test_dominant_model_has_rank_one_acceptability_near_one():
    runs = (simulate_run({"a": 2.6, "b": 1.6}, seed=s, split_options=FIVE_FOLDS) for s in range(40))
    assert np.mean([compute_rank_one_acceptability(run)["a"] for run in runs]) > 0.98


@pytest.mark.release
@pytest.mark.parametrize(
    ("group_count", "group_size", "prevalence", "separation"),
    [(300, 1, 0.35, 1.5), (569, 1, 0.37, 3.8), (150, 3, 0.35, 1.5)],
    ids=["ordinary", "near-perfect", "grouped"],
)
def test_intervals_have_nominal_coverage(group_count, group_size, prevalence, separation):
    rng, thresholds = np.random.default_rng(0), [0.2, 0.4]
    population = HeldOutSamples.from_single_split(
        ("B", "M"), (rng.random(500_000) < prevalence).astype(np.intp)
    )
    true_values = pd.Series(
        measure(population, simulate_predictions(population, separation, rng), thresholds)
    )
    group, is_covered = np.arange(group_count).repeat(group_size), []
    for seed in range(300):
        samples = make_samples((rng.random(group_count) < prevalence)[group], group=group, folds=5)
        predictions = {"a": simulate_predictions(samples, separation, rng, by="group")}
        run = make_synthetic_run(samples, predictions, seed=seed, risk_thresholds=thresholds)
        bounds = compute_metric_intervals(run.bootstrap).loc["a"]
        is_covered.append(true_values.between(bounds["low"], bounds["high"]))
    coverage = pd.DataFrame(is_covered).mean()
    assert coverage.mean() == pytest.approx(0.95, abs=0.02)
    assert coverage.min() > 0.9, coverage


@pytest.mark.release
def test_correction_removes_selection_bias():
    scores = []
    for seed in range(80):
        run = simulate_run(
            dict.fromkeys("abcdefgh", 1.5), n=200, seed=seed, split_options=FIVE_FOLDS
        )
        scores.append(
            correct_selection_bias(mcdm_bc.rank(run), run.bootstrap).scores.loc["accuracy"]
        )
    bias = pd.DataFrame(scores).mean() - stats.norm.cdf(0.75)
    assert bias["measured"] > 0.03
    assert abs(bias["corrected"]) < 0.008


@pytest.mark.release
@pytest.mark.parametrize("split_options", [FIVE_FOLDS, {"folds": 1}], ids=["folds", "one test set"])
def test_type_one_error_rate_is_near_alpha(split_options):
    p_values = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        samples = make_samples(rng.random(300) < 0.35, **split_options)
        run = make_synthetic_run(
            samples, {name: simulate_predictions(samples, 2, rng) for name in "ab"}, seed=seed
        )
        p_values.append(compare_winner(run)["p_value"])
    assert np.mean(np.array(p_values) < 0.05) < 0.07
