import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.metrics import geometric_mean_score
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from mcdm_bc.metrics import METRICS, BootstrapWeights, MetricInput
from mcdm_bc.metrics.calibration import compute_default_risk_thresholds
from mcdm_bc.metrics.registry import compute_metrics
from mcdm_bc.metrics.roc import compute_roc_auc
from mcdm_bc.runs import HeldOutSamples, Predictions, measure
from mcdm_bc.statistics.bootstrap import (
    MAX_CLUSTERS,
    compute_standard_error,
    sample_bootstrap_weights,
)
from tests.runs.synthetic import (
    make_samples,
    make_synthetic_run,
    simulate_predictions,
    simulate_run,
)

THRESHOLDS = [0.1, 0.25, 0.5]
PROTOCOLS = {
    "k-fold": {"folds": 4},
    "repeated k-fold": {"folds": 3, "repeats": 2},
    "hold-outs": {"holdout": 0.4, "repeats": 3},
    "one test set": {"holdout": 0.5},
}


def make_one_vs_rest_pairs(y_true, values):
    if values.ndim == 1:
        return [(y_true == 1, values)]
    return [(y_true == code, column) for code, column in enumerate(values.T)]


def compute_calibration_error(is_positive, y_proba):
    observed, expected = calibration_curve(is_positive, y_proba, n_bins=10, strategy="quantile")
    edges = np.percentile(y_proba, np.linspace(0, 1, 11) * 100)
    sizes = np.bincount(np.searchsorted(edges[1:-1], y_proba))
    return np.average(np.abs(observed - expected), weights=sizes[sizes > 0])


def compute_calibration_intercept(is_positive, y_proba):
    return brentq(lambda shift: np.sum(is_positive - expit(logit(y_proba) + shift)), -20, 20)


def compute_calibration_slope(is_positive, y_proba):
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return model.fit(logit(y_proba)[:, None], is_positive).coef_.item()


def compute_net_benefit(is_positive, y_proba, weight):
    gains = [(y_proba >= t) * np.where(is_positive, 1, -t / (1 - t)) for t in THRESHOLDS]
    return np.average(np.mean(gains, axis=0), weights=weight)


def compute_reference_metrics(y_true, y_pred, y_proba, weight=None):
    weight_options = {"sample_weight": weight}
    average_options = {"average": "binary" if y_proba.ndim == 1 else "macro", **weight_options}
    tables = sk.multilabel_confusion_matrix(y_true, y_pred, **weight_options)
    tn, fp, fn, _ = tables[1 if y_proba.ndim == 1 else slice(None)].reshape(-1, 4).T
    class_pairs = make_one_vs_rest_pairs(y_true, y_proba)
    return {
        "accuracy": sk.accuracy_score(y_true, y_pred, **weight_options),
        "balanced_accuracy": sk.balanced_accuracy_score(y_true, y_pred, **weight_options),
        "recall": sk.recall_score(y_true, y_pred, **average_options),
        "specificity": np.mean(tn / (tn + fp)),
        "precision": sk.precision_score(y_true, y_pred, **average_options),
        "npv": np.mean(tn / (tn + fn)),
        "f1": sk.f1_score(y_true, y_pred, **average_options),
        "mcc": sk.matthews_corrcoef(y_true, y_pred, **weight_options),
        "kappa": sk.cohen_kappa_score(y_true, y_pred, **weight_options),
        "g_mean": geometric_mean_score(y_true, y_pred, **weight_options),
        "log_loss": sk.log_loss(y_true, y_proba, **weight_options),
        "brier": sk.brier_score_loss(y_true, y_proba, **weight_options),
        "net_benefit": np.mean([compute_net_benefit(*pair, weight) for pair in class_pairs]),
        "calibration_error": np.mean([compute_calibration_error(*pair) for pair in class_pairs]),
        "calibration_slope": np.mean([compute_calibration_slope(*pair) for pair in class_pairs]),
        "calibration_intercept": np.mean(
            [compute_calibration_intercept(*pair) for pair in class_pairs]
        ),
        "oe_ratio": np.mean(
            [
                np.average(y, weights=weight) / np.average(class_proba, weights=weight)
                for y, class_proba in class_pairs
            ]
        ),
    }


def compute_reference_areas(y_true, score, weight=None):
    target = y_true if score.ndim == 1 else np.eye(score.shape[1])[y_true]
    return {
        "roc_auc": sk.roc_auc_score(target, score, sample_weight=weight),
        "pr_auc": sk.average_precision_score(target, score, sample_weight=weight),
    }


def make_predictions(n_classes, n=150, **split_options):
    rng = np.random.default_rng(n_classes)
    samples = make_samples(rng.integers(n_classes, size=n), **split_options)
    return samples, simulate_predictions(samples, 1.2, rng, decimals=1)  # rounding makes ties


def average_results(results):
    return {name: np.mean([result[name] for result in results]) for name in results[0]}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_counts_are_pooled_in_a_repeat_and_areas_averaged_over_folds(protocol, n_classes):
    samples, predictions = make_predictions(n_classes, **PROTOCOLS[protocol])
    repeat = samples.repeat_by_split[samples.split_index]
    repeats, folds = (
        [codes == c for c in np.unique(codes)] for codes in (repeat, samples.split_index)
    )
    expected = average_results(
        [
            compute_reference_metrics(
                samples.y_true[r], predictions.label[r], predictions.probability[r]
            )
            for r in repeats
        ]
    ) | average_results(
        [compute_reference_areas(samples.y_true[f], predictions.score[f]) for f in folds]
    )
    assert measure(samples, predictions, THRESHOLDS) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_replicate_matches_sklearn_with_sample_weights(n_classes):
    samples, predictions = make_predictions(n_classes, folds=1)
    cluster_index, weights = sample_bootstrap_weights(samples.group, 2, seed=0)
    replicates = compute_metrics(
        METRICS.values(),
        MetricInput(BootstrapWeights(samples, (cluster_index, weights)), predictions, THRESHOLDS),
    )
    for values, weight in zip(replicates, weights[:, cluster_index], strict=True):
        expected = compute_reference_metrics(
            samples.y_true, predictions.label, predictions.probability, weight
        )
        expected |= compute_reference_areas(samples.y_true, predictions.score, weight)
        for name in "error", "slope", "intercept":  # these are approximated from the unweighted fit
            del expected[f"calibration_{name}"]
        actual = dict(zip(METRICS, values, strict=True))
        assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_split_metrics_use_only_the_rows_of_that_split():
    samples, predictions = make_predictions(2, folds=3)
    rows = samples.split_index == 1
    expected = compute_reference_metrics(
        samples.y_true[rows], predictions.label[rows], predictions.probability[rows]
    )
    expected |= compute_reference_areas(samples.y_true[rows], predictions.score[rows])
    actual = make_synthetic_run(
        samples, {"a": predictions}, risk_thresholds=THRESHOLDS
    ).bootstrap.by_split[1, 0]
    assert dict(zip(METRICS, actual, strict=True)) == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), min_size=1, max_size=30))
def test_roc_auc_is_the_fraction_of_concordant_pairs(rows):
    pairs = [(a > b) + (a == b) / 2 for y, a in rows if y for z, b in rows if not z]
    expected = np.mean(pairs) if pairs else np.nan
    assert compute_roc_auc(*zip(*rows, strict=True)) == pytest.approx(expected, nan_ok=True)


def test_single_class_folds_are_excluded_from_the_areas():
    samples = make_samples([1] * 4 + [0] * 56)
    predictions = simulate_predictions(samples, 1, np.random.default_rng(0))
    folds = [samples.split_index == s for s in np.unique(samples.split_index[samples.y_true == 1])]
    expected = average_results(
        [compute_reference_areas(samples.y_true[f], predictions.score[f]) for f in folds]
    )
    actual = measure(samples, predictions)
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert not np.isnan(list(actual.values())).any()


def test_precision_is_undefined_without_positive_predictions():
    y_true = np.array([0, 0, 0, 1])
    actual = measure(
        HeldOutSamples.from_single_split(("B", "M"), y_true),
        Predictions(0 * y_true, 0.0 * y_true, 0.0 * y_true),
    )
    assert np.isnan(actual["precision"])
    assert [actual[name] for name in ("recall", "f1", "mcc", "g_mean", "roc_auc")] == [0] * 4 + [
        0.5
    ]
    assert actual["log_loss"] == pytest.approx(sk.log_loss(y_true, 0.0 * y_true))


def test_a_class_that_is_never_predicted_lowers_the_macro_precision():
    samples, predictions = make_predictions(3, folds=1)
    label = np.minimum(predictions.label, 1)
    expected = sk.precision_score(samples.y_true, label, average="macro", zero_division=0)
    actual = measure(samples, Predictions(label, predictions.score, predictions.probability))
    assert actual["precision"] == pytest.approx(expected)


@pytest.mark.parametrize("positive_count", [5, 10, 13])
def test_calibration_intercept_is_undefined_for_saturated_probabilities(positive_count):
    y_true = (np.arange(20) < positive_count).astype(np.intp)
    predictions = Predictions(y_true, y_true.astype(float), y_true.astype(float))
    values = measure(HeldOutSamples.from_single_split(("B", "M"), y_true), predictions)
    assert np.isnan(values["calibration_intercept"])


def test_two_class_metrics_are_undefined_on_single_class_samples():
    samples = HeldOutSamples.from_single_split(("B", "M"), np.zeros(20, dtype=np.intp))
    actual = measure(samples, simulate_predictions(samples, 1, np.random.default_rng(0)))
    undefined_names = {name for name, value in actual.items() if np.isnan(value)}
    assert undefined_names == {
        "balanced_accuracy",
        "recall",
        "mcc",
        "kappa",
        "g_mean",
        "roc_auc",
        "pr_auc",
        "calibration_slope",
        "calibration_intercept",
    }


@pytest.mark.parametrize(
    ("positive_count", "expected_range"), [(10, (0.05, 0.2)), (60, (0.3, 0.9))]
)
def test_default_risk_thresholds_span_half_to_twice_the_prevalence(positive_count, expected_range):
    thresholds = compute_default_risk_thresholds(make_samples(np.arange(100) < positive_count))
    assert (thresholds[0], thresholds[-1]) == pytest.approx(expected_range)


def test_run_stores_its_risk_thresholds():
    run = simulate_run({"a": 2}, risk_thresholds=[0.2, 0.3])
    assert run.risk_thresholds == (0.2, 0.3)
    expected = measure(run.cases, run.candidates[0].predictions, [0.2, 0.3])
    assert run.matrix.loc["a"].to_dict() == expected


def test_replicates_are_paired_and_independent_of_other_candidates():
    samples, predictions = make_predictions(2, folds=1)
    other_predictions = simulate_predictions(samples, 2, np.random.default_rng(9))
    single_replicates = make_synthetic_run(samples, {"a": predictions}).bootstrap.replicates[:, 0]
    joint_replicates = make_synthetic_run(
        samples, {"other": other_predictions, "a": predictions, "duplicate": predictions}
    ).bootstrap.replicates
    np.testing.assert_allclose(joint_replicates[:, 1], single_replicates, atol=1e-12)
    np.testing.assert_array_equal(joint_replicates[:, 1], joint_replicates[:, 2])


@pytest.mark.parametrize(
    ("group_count", "group_size", "repeats"),
    [(200, 1, 1), (200, 4, 1), (200, 1, 3), (3 * MAX_CLUSTERS, 1, 1)],
)
def test_standard_error_depends_on_groups_not_duplicates_or_repeats(
    group_count, group_size, repeats
):
    rng = np.random.default_rng(0)
    group = np.arange(group_count).repeat(group_size)
    samples = make_samples((rng.random(group_count) < 0.4)[group], group=group, repeats=repeats)
    bootstrap = make_synthetic_run(
        samples, {"a": simulate_predictions(samples, 1.5, rng, by="group")}
    ).bootstrap
    accuracy, error = (
        bootstrap.estimate[0, 0],
        compute_standard_error(bootstrap.replicates, bootstrap.cluster_count)[0, 0],
    )
    assert error == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / group_count), rel=0.12)
