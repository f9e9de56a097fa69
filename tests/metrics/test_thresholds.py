"""Tests of threshold rules, which are fitted on training rows and can change after a run."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import percentileofscore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.diagnostics import Option
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram, ThresholdRule
from mcdm_bc.runs.run import apply_threshold_rule
from tests import datasets
from tests.assertions import raises_diagnostic

X, Y = datasets.make_numeric(240, prevalence=0.2, separation=0.9)
CANDIDATE_OPTIONS = {"models": ["lr", "nb"], "resamplers": ["none", "ros"]}
SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=25)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return datasets.evaluate(
        X, Y, out=tmp_path_factory.mktemp("run"), **CANDIDATE_OPTIONS
    ).directory


def fit_threshold_value(rule, scores, y, y_proba=None):
    y_proba = np.full(len(y), 0.5) if y_proba is None else y_proba
    return (
        ThresholdRule.parse(rule)
        .fit_threshold(OutOfFoldHistogram.from_scores(scores, y, y_proba))
        .value
    )


@given(SCORES, SCORES, st.integers(1, 100))
def test_target_rate_maximizes_the_other_rate_on_the_roc_curve(positives, negatives, percent):
    scores = np.array(positives + negatives, dtype=float)
    y, min_rate = np.repeat([1, 0], [len(positives), len(negatives)]), percent / 100 - 1e-12
    fpr, recalls, _ = roc_curve(y, scores, drop_intermediate=False)
    is_positive = scores > fit_threshold_value(f"recall>={percent}%", scores, y)
    assert is_positive[y == 1].mean() >= min_rate
    assert is_positive[y == 0].mean() == pytest.approx(fpr[recalls >= min_rate].min())
    is_positive = scores > fit_threshold_value(f"specificity>={percent}%", scores, y)
    assert 1 - is_positive[y == 0].mean() >= min_rate
    assert is_positive[y == 1].mean() == pytest.approx(recalls[1 - fpr >= min_rate].max())


@given(st.lists(st.integers(1, 19), min_size=2, max_size=12, unique=True))
def test_best_mcc_maximizes_the_expected_mcc(twentieths):
    y_proba = np.array(twentieths) / 20

    def compute_expected_mcc(is_positive):
        y_true, weights = np.repeat([1, 0], len(y_proba)), np.append(y_proba, 1 - y_proba)
        return matthews_corrcoef(y_true, np.tile(is_positive, 2), sample_weight=weights)

    is_positive = y_proba > fit_threshold_value(
        "best mcc", y_proba, np.arange(len(y_proba)) % 2, y_proba
    )
    assert 0 < is_positive.sum() < len(y_proba)
    max_mcc = max(compute_expected_mcc(y_proba > risk) for risk in np.sort(y_proba)[:-1])
    assert compute_expected_mcc(is_positive) == pytest.approx(max_mcc, abs=1e-5)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.99, 1])
def test_binned_scores_still_meet_the_target_recall(level):
    rng = np.random.default_rng(0)
    y = (rng.random(50_000) < 0.1).astype(int)
    scores = rng.normal(size=len(y)) + 2 * y
    assert len(OutOfFoldHistogram.from_scores(scores, y, scores).bin_max) <= 1_200
    recall = (scores > fit_threshold_value(f"recall>={level}", scores, y))[y == 1].mean()
    assert level <= recall <= level + 0.006


def test_threshold_matches_sklearn_out_of_fold_threshold():
    run = datasets.evaluate(X, Y, models={"lr": {"grid": {}}}, cutoff="specificity>=0.8")
    folds, labels = StratifiedKFold(3, shuffle=True, random_state=0), []
    model = make_pipeline(StandardScaler(), LogisticRegression())
    for train, test in folds.split(X, Y):
        oof_scores = cross_val_predict(
            model, X.iloc[train], Y[train], cv=folds, method="decision_function"
        )
        fpr, recalls, thresholds = roc_curve(Y[train], oof_scores, drop_intermediate=False)
        valid_indices = np.flatnonzero(fpr <= 0.2)
        best_indices = valid_indices[recalls[valid_indices] == recalls[valid_indices].max()]
        midpoint = (thresholds[best_indices[0]] + thresholds[best_indices[-1] + 1]) / 2
        labels += list(
            model.fit(X.iloc[train], Y[train]).decision_function(X.iloc[test]) > midpoint
        )
    assert run.candidates[0].predictions.label.tolist() == labels


@pytest.mark.parametrize("rule", ["best mcc", "recall>=0.9", "specificity>=0.9", "cost=10:1"])
def test_thresholds_do_not_depend_on_test_labels(run_directory, rule):
    run = mcdm_bc.load_run(run_directory)
    inverted_samples = replace(run.cases, y_true=1 - run.cases.y_true)
    labels = (
        apply_threshold_rule(
            run.candidates[0], samples, ThresholdRule.parse(rule)
        ).predictions.label
        for samples in (run.cases, inverted_samples)
    )
    np.testing.assert_array_equal(*labels)


@pytest.mark.parametrize(
    ("rule", "study"),
    [
        ("recall>=0.9", {"recall": 0.9}),
        ("risk>=0.1", {"threshold": 0.1}),
        ("cost=9:1", {"threshold": 0.1}),
    ],
)
def test_rethresholding_equals_evaluating_with_the_rule(run_directory, rule, study, mcdm, tmp_path):
    datasets.evaluate(X, Y, out=tmp_path, **CANDIDATE_OPTIONS, **study)
    actual, expected = (
        json.loads(mcdm("rank", *arguments, "--format", "json").stdout)
        for arguments in ([run_directory, "--cutoff", rule], [tmp_path])
    )
    assert actual["ranking"] == expected["ranking"]
    assert actual["values"]["lr"]["recall"] == expected["values"]["lr"]["recall"]
    assert actual["cutoff"] == rule


def test_option_overrides_study_and_study_overrides_criteria_file(run_directory):
    def get_applied_rule(source, *criteria, **options):
        return mcdm_bc.rank(source, *criteria, **options).matrix.cutoff

    run_with_threshold = datasets.evaluate(X, Y, threshold=0.3)
    assert get_applied_rule(run_directory) == "best mcc"
    assert get_applied_rule(run_directory, "screening") == "recall>=0.95"
    assert get_applied_rule(run_with_threshold, "screening") == "risk>=0.3"
    assert get_applied_rule(run_with_threshold, "screening", cutoff="own") == "own"
    assert get_applied_rule(mcdm_bc.rank(run_directory, cutoff="own"), weights={"f1": "L"}) == "own"


def test_oversampling_does_not_raise_recall_under_a_common_rule(run_directory):
    native_recalls, mcc_recalls = (
        mcdm_bc.rank(run_directory, cutoff=rule).values["recall"] for rule in ("own", "best mcc")
    )
    assert native_recalls["lr+ros"] > native_recalls["lr"] + 0.15
    assert mcc_recalls["lr+ros"] == pytest.approx(mcc_recalls["lr"], abs=0.07)


def test_screening_weights_recall_only_without_a_target_recall(run_directory):
    assert "recall" not in mcdm_bc.rank(run_directory, "screening", cutoff="recall>=0.8").weights
    table = pd.DataFrame({"recall": [0.99, 0.6], "specificity": [0.8, 0.99]}, ["finds", "misses"])
    multiclass_run = datasets.evaluate(*datasets.make_multiclass())
    for source, options in [(table, {}), (run_directory, {"cutoff": "own"}), (multiclass_run, {})]:
        assert mcdm_bc.rank(source, "screening", **options).weights.idxmax() == "recall"


@pytest.mark.parametrize("rule", ["risk>=1e-9", "risk>=0.999999"])
def test_constant_classifier_is_excluded_under_label_criteria(run_directory, rule):
    with raises_diagnostic("constant-classifier", error_type=mcdm_bc.NothingToRank):
        mcdm_bc.rank(run_directory, "screening", cutoff=rule)
    assert not mcdm_bc.rank(run_directory, "clinical", cutoff=rule).excluded


def test_degenerate_threshold_excludes_a_candidate_only_under_that_rule():
    X, y = datasets.make_numeric(900, prevalence=0.06, separation=1)
    run = datasets.evaluate(X, y, models={"knn": {"grid": {"n_neighbors": [9]}}, "lr": {}})
    assert list(mcdm_bc.rank(run, "screening").excluded) == ["knn"]
    assert not mcdm_bc.rank(run).excluded
    with raises_diagnostic("degenerate-cutoff"):
        mcdm_bc.fit(run, "knn", X, y, criteria="screening", include_training_rows=True)


def test_saved_model_applies_the_threshold_rule(run_directory, tmp_path):
    mcdm_bc.fit(run_directory, None, X, Y, criteria="screening").save(tmp_path / "model.skops")
    model = mcdm_bc.load_model(tmp_path / "model.skops")
    ranking = mcdm_bc.rank(run_directory, "screening")
    assert model.card.cutoff == "recall>=0.95"
    assert model.card.validated["specificity"] == ranking.values["specificity"].iloc[0]
    X_new, y_true = datasets.make_numeric(5_000, prevalence=0.2, separation=0.9, seed=3)
    assert model.predict(X_new)[y_true == 1].mean() == pytest.approx(0.95, abs=0.05)


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("Sensitivity ≥ 95 %", "recall>=0.95"),
        ("risk >= 0,1", "risk>=0.1"),
        ("Best  MCC", "best mcc"),
    ],
)
def test_parse_normalizes_rule_text(raw_text, expected):
    assert ThresholdRule.parse(raw_text).text == expected


@pytest.mark.parametrize("rule", ["recall", "recall>=95", "recall<=0.9", "cost=0:1", "0.3", ""])
def test_invalid_rule_is_rejected(run_directory, rule):
    with raises_diagnostic(
        "cutoff-out-of-range" if rule == "recall>=95" else "invalid-cutoff", rule
    ):
        mcdm_bc.rank(run_directory, cutoff=rule)


def test_cutoff_option_requires_a_run():
    with raises_diagnostic("run-required", Option("cutoff")):
        mcdm_bc.rank(pd.DataFrame({"recall": [0.9, 0.8]}), cutoff="own")


def test_clipped_probabilities_do_not_inflate_threshold_variance():
    run = datasets.evaluate("wdbc", None, models=["lr", "nb"], folds=10, recall=0.98)
    nb_predictions, is_negative = run.candidates[1].predictions, run.cases.y_true == 0
    split_minimums = (
        pd.Series(nb_predictions.probability).groupby(run.cases.split_index).transform("min")
    )
    assert (nb_predictions.probability == split_minimums)[is_negative].mean() > 0.5
    split_specificities = (
        pd.Series(nb_predictions.label == 0)[is_negative]
        .groupby(run.cases.split_index[is_negative])
        .mean()
    )
    assert (
        run.bootstrap.replicates_by_criterion["specificity"][:, 1].std()
        < 2 * split_specificities.std()
    )


def test_histogram_cdf_matches_scipy_percentileofscore():
    scores, queries = np.array([1.0, 1, 1, 2, 4, 4, 7, 9]), np.array([0, 1, 1.5, 4, 9, 10])
    histogram = OutOfFoldHistogram.from_scores(scores, np.arange(8) % 2, np.full(8, 0.5))
    for tie_weight, kind in [(0, "strict"), (0.5, "mean"), (1, "weak")]:
        expected = percentileofscore(scores, queries, kind) / 100
        np.testing.assert_allclose(histogram.compute_cdf(queries, tie_weight), expected)
