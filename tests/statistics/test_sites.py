"""The weighting and pooling of sites, against scikit-learn, SciPy and statsmodels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

import mcdm_bc
from benchmarks import sites as sites_benchmark
from mcdm_bc.explanation.subgroups import SiteAnalysis
from mcdm_bc.metrics import METRICS, HeldOutSamples, Predictions, curves
from mcdm_bc.runs import CandidateResult
from mcdm_bc.runs.run import make_run
from mcdm_bc.statistics import meta_analysis
from mcdm_bc.statistics.usability import AblationScores, estimate_usability

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
DATA_DIRECTORY = Path(__file__).parent / "data"


def analyze_sites(table):
    run = mcdm_bc.score(table, "outcome", positive=1, columns="risk", site="hospital")
    return mcdm_bc.explain(run).get_analysis(SiteAnalysis)


def compute_van_elteren_auc(y_true, y_score, sites):
    weights, aucs = [], []
    for site in np.unique(sites):
        y, scores = y_true[sites == site], y_score[sites == site]
        if 0 < y.sum() < len(y):
            weights.append(y.sum() * (len(y) - y.sum()) / (len(y) + 1))
            aucs.append(roc_auc_score(y, scores))
    return np.average(aucs, weights=weights)


@pytest.fixture(scope="module")
def small_site_run():
    return mcdm_bc.evaluate(
        DATA_DIRECTORY / "one-small-site.csv",
        "outcome",
        site="hospital",
        models={"lr": {"grid": {}}},
        resamplers=["none"],
        probes=False,
        jobs=1,
    )


def test_sites_without_events_are_pooled_and_tested():
    table = pd.read_csv(DATA_DIRECTORY / "sites-without-events.csv")
    analysis = analyze_sites(table)
    totals = table.groupby("hospital")[["outcome", "risk"]].sum()
    poisson_fit = sm.GLM(
        totals["outcome"], np.ones(12), sm.families.Poisson(), exposure=totals["risk"]
    ).fit(cov_type="HC3")
    pooled = analysis.pool_metric("oe_ratio")
    assert pooled["estimate"] == pytest.approx(np.exp(poisson_fit.params.item()))
    assert pooled["estimate"] == pytest.approx(0.78, abs=0.005)
    half_width = stats.t.ppf(0.975, 11) * poisson_fit.bse.item() * np.sqrt(12 / 11)
    expected_limits = pooled["estimate"] * np.exp([-half_width, half_width])
    assert [pooled["low"], pooled["high"]] == pytest.approx(expected_limits, rel=0.02)
    assert (pooled["sites"], analysis.pool_metric("roc_auc")["sites"]) == (12, 8)
    assert analysis.compute_heterogeneity_p_values("hospital")["oe_ratio"] < 1e-6
    assert "O/E differs between the 12 sites" in next(analysis.summary())
    _, low, high = analysis.winner_intervals.loc["hospital", "H08", "oe_ratio"]
    assert (low, high) == pytest.approx((0, -np.log(0.025) / totals.loc["H08", "risk"]))


def test_site_with_one_event_has_a_wide_auc_interval():
    analysis = analyze_sites(pd.read_csv(DATA_DIRECTORY / "sites-with-few-events.csv"))
    intervals = analysis.winner_intervals.loc["hospital", "H08"]
    assert intervals.loc["roc_auc"].tolist() == pytest.approx([0.48, 0.13, 0.86], abs=0.01)
    assert intervals.loc["balanced_accuracy", ["low", "high"]].isna().all()


@pytest.mark.parametrize("auc", [0, 0.3, 0.75, 1])
def test_newcombe_interval_of_one_pair_is_the_wilson_interval(auc):
    expected = sm.stats.proportion_confint(auc, 1, method="wilson")
    assert meta_analysis.compute_newcombe_interval(auc, 1, 1) == pytest.approx(expected, abs=2e-4)


def test_matrix_curve_and_pooling_weight_a_small_site_alike(small_site_run):
    samples, predictions = small_site_run.cases, small_site_run.candidates[0].predictions
    expected = compute_van_elteren_auc(samples.y_true, predictions.score, samples.split_index)
    assert expected == pytest.approx(0.73, abs=0.005)
    assert small_site_run.matrix.loc["lr", "roc_auc"] == pytest.approx(expected)
    interval = small_site_run.intervals.loc["lr", "roc_auc"]
    assert interval["high"] - interval["low"] < 0.08
    pooled = mcdm_bc.explain(small_site_run).get_analysis(SiteAnalysis).pooled_metrics
    assert pooled["estimate"].to_dict() == pytest.approx(
        small_site_run.matrix.loc["lr", pooled.index].to_dict()
    )
    curve = curves.compute_roc_curve(samples, predictions)
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(expected, abs=0.002)
    # With equal weights, the small site's only positive would be a step of 0.2 near x = 0.83.
    assert np.diff(curve.y[curve.x > 0.5]).max() < 0.01


def test_partial_auc_has_the_same_site_weights(small_site_run):
    criteria = {"whole": {"metric": "partial_auc", "max_fpr": 1, "weight": 1}}
    values = mcdm_bc.rank(small_site_run, {"criteria": criteria}).values
    assert values.loc["lr", "whole"] == pytest.approx(small_site_run.matrix.loc["lr", "roc_auc"])


def test_usability_criteria_use_the_split_weights():
    scores = [AblationScores((10, 20), auc, auc, 0.6, auc, auc, (0.6,)) for auc in (0.7, 1.0)]
    result = estimate_usability([scores], 10, 0.25, 0, split_weights=np.array([99.0, 1.0]))
    assert result.curves[0, -1] == pytest.approx(0.703)


def test_stored_equal_site_weights_are_kept_and_stated(small_site_run):
    assert not small_site_run.has_unweighted_sites
    unweighted_run = make_run(
        small_site_run.data,
        replace(small_site_run.cases, site_column=None),
        small_site_run.candidates,
        config=small_site_run.config,
    )
    stored_run = replace(small_site_run, bootstrap=unweighted_run.bootstrap)
    assert stored_run.matrix.loc["lr", "roc_auc"] == pytest.approx(0.61, abs=0.02)
    assert stored_run.has_unweighted_sites


@pytest.mark.parametrize("seed", range(5))
def test_between_site_variance_equals_statsmodels(seed):
    rng = np.random.default_rng(seed)
    values, variances = rng.normal(size=7), rng.uniform(0.01, 0.2, 7)
    expected = combine_effects(values, variances, method_re="pm").tau2
    assert meta_analysis.estimate_between_variance(values, variances) == pytest.approx(
        expected, abs=1e-4
    )


def test_equal_sites_give_the_random_effects_intervals_of_statsmodels():
    rng = np.random.default_rng(0)
    sites = np.arange(8).repeat(200)
    y_true = np.arange(1600) % 2
    is_flagged = rng.random(1600) < rng.uniform(0.3, 0.8, 8)[sites]
    risks = np.where(is_flagged, 0.9, 0.1)
    pooled = meta_analysis.pool_subgroups(
        HeldOutSamples.from_single_split(("0", "1"), y_true),
        np.split(np.arange(1600), 8),
        Predictions(is_flagged.astype(np.intp), risks, risks),
        [METRICS["recall"]],
        (),
        seed=0,
    ).loc["recall"]
    recalls = is_flagged[y_true == 1].reshape(8, 100).mean(axis=1)
    mean = recalls.mean()
    reference = combine_effects(recalls, np.full(8, mean * (1 - mean) / 100), method_re="pm")
    variances = reference.sd_eff_w_re**2 + np.array([0, reference.tau2])
    half_widths = stats.t.ppf(0.975, [7, 6]) * np.sqrt(variances) / (mean * (1 - mean))
    expected = expit(np.log(mean / (1 - mean)) + np.outer(half_widths, [-1, 1]))
    assert pooled["estimate"] == pytest.approx(reference.mean_effect_re)
    assert pooled[["low", "high", "new_low", "new_high"]].tolist() == pytest.approx(
        expected.ravel(), abs=0.005
    )
    chi_squared = stats.chi2_contingency([100 * recalls, 100 - 100 * recalls]).statistic
    assert stats.chi2.isf(pooled["p_value"], 7) == pytest.approx(chi_squared, rel=0.2)


def test_perfect_recall_has_the_clopper_pearson_interval():
    y_true = np.arange(60) % 2
    table = pd.DataFrame({"outcome": y_true, "risk": 0.2 + 0.6 * y_true})
    pooled = analyze_sites(table.assign(hospital=list("ABC") * 20)).pool_metric("recall")
    expected = stats.binomtest(30, 30).proportion_ci()
    assert (pooled["low"], pooled["high"]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_matrix_tests_curves_and_sentences_agree_with_unequal_sites(small_site_run, seed):
    rng = np.random.default_rng(seed)
    sizes = np.array([600, 300, *rng.integers(8, 20, 10)])
    sites = np.arange(len(sizes)).repeat(sizes)
    y_true = (rng.random(len(sites)) < 0.3).astype(np.intp)
    samples = replace(
        HeldOutSamples.from_single_split(("no", "yes"), y_true),
        split_index=sites,
        repeat_by_split=np.zeros_like(sizes),
        train_sizes=len(sites) - sizes,
        subgroup_levels={"hospital": tuple(map(str, range(len(sizes))))},
        subgroup_codes=sites[None],
        site_column="hospital",
    )
    candidates = []
    # "a" is better at the two large sites, and "b" at the ten small ones.
    for name, separations in {"a": (1.5, 0.3), "b": (rng.uniform(0.6, 1.5), 3)}.items():
        risks = expit(rng.normal(size=len(sites)) + np.where(sites < 2, *separations) * y_true - 1)
        predictions = Predictions((risks > 0.5).astype(np.intp), risks, risks)
        candidates.append(CandidateResult(name, name, "none", None, predictions, ()))
    run = make_run(small_site_run.data, samples, candidates)
    explanation = mcdm_bc.explain(run, {"roc_auc": 1})
    winner, rival = explanation.ranking.alternatives
    tests = explanation.tests.xs(rival, level="rival")
    for metric in "roc_auc", "pr_auc", "recall", "specificity", "log_loss":
        difference = run.matrix.loc[winner, metric] - run.matrix.loc[rival, metric]
        assert tests.loc[metric, "difference"] == pytest.approx(difference)
    winner_curve, rival_curve = (
        curves.compute_roc_curve(samples, run.get_candidate(name).predictions)
        for name in (winner, rival)
    )
    assert np.trapezoid(winner_curve.y - rival_curve.y, winner_curve.x) == pytest.approx(
        tests.loc["roc_auc", "difference"], abs=0.002
    )
    (sentence,) = explanation.sentences_by_analysis["tests"]
    assert ("significantly better" in sentence) == (tests.loc["roc_auc", "low"] > 0)
    assert "worse" not in sentence


@pytest.mark.slow
def test_report_counts_hidden_sites_and_does_not_name_them():
    table = pd.read_csv(DATA_DIRECTORY / "sites-without-events.csv")
    html = mcdm_bc.report(analyze_sites(table).run).html
    assert "Pooled over 12 sites" in html
    assert "4 of the 12 cannot be shown, but all are pooled" in html
    assert "H07" in html
    assert not any(f">{site}<" in html or f"({site})" in html for site in ("H08", "H11"))


@pytest.mark.release
@pytest.mark.parametrize("setting", sites_benchmark.SETTINGS)
def test_pooled_estimates_are_unbiased_and_their_intervals_cover(setting):
    summary = sites_benchmark.summarize_setting(setting, 200)
    bias = summary["estimate"] - sites_benchmark.TRUE_VALUES
    assert (bias.abs() < 3 * summary["standard_error"]).all()
    assert (summary["coverage"] >= 0.9).all()
