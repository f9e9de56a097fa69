import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import calibration, metrics

from mcdm_bc.metrics import curves
from mcdm_bc.runs import Predictions, measure
from tests.runs.synthetic import make_samples, simulate_predictions


def make_predictions(seed=0, *, n=300, n_classes=2, decimals=None, **split_options):
    rng = np.random.default_rng(seed)
    samples = make_samples(
        rng.permutation(n) % n_classes, seed=seed, **{"folds": 3} | split_options
    )
    return samples, simulate_predictions(samples, 1.2, rng, decimals=decimals)


def iter_splits(samples, predictions):
    for split in np.unique(samples.split_index):
        yield (
            samples.y_true[samples.split_index == split],
            predictions.score[samples.split_index == split],
        )


@given(seed=st.integers(0, 1000), decimals=st.sampled_from([None, 0, 1]))
def test_roc_curve_is_the_mean_of_sklearn_curves(seed, decimals):
    samples, predictions = make_predictions(seed, n=90, decimals=decimals)
    curve = curves.compute_roc_curve(samples, predictions)
    expected = [
        np.interp(curve.x[1:], *metrics.roc_curve(*split, drop_intermediate=False)[:2])
        for split in iter_splits(samples, predictions)
    ]
    assert (curve.x[0], curve.y[0]) == (0, 0)
    assert curve.y[1:] == pytest.approx(np.mean(expected, axis=0))


@given(seed=st.integers(0, 1000), decimals=st.sampled_from([None, 0, 1]))
def test_precision_matches_sklearn_at_the_first_threshold_reaching_each_recall(seed, decimals):
    samples, predictions = make_predictions(seed, n=90, decimals=decimals)
    curve, expected = curves.compute_precision_recall_curve(samples, predictions), []
    for split in iter_splits(samples, predictions):
        precision, recall, _ = metrics.precision_recall_curve(*split)
        expected.append(precision[(recall[:, None] >= curve.x).sum(axis=0) - 1])
    assert curve.y == pytest.approx(np.mean(expected, axis=0))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_areas_under_the_curves_match_the_metrics(n_classes):
    samples, predictions = make_predictions(n_classes=n_classes, repeats=2)
    values, roc = measure(samples, predictions), curves.compute_roc_curve(samples, predictions)
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(values["roc_auc"], abs=0.002)
    precision = curves.compute_precision_recall_curve(samples, predictions).y
    assert precision.mean() == pytest.approx(values["pr_auc"], abs=0.002)


def test_scores_are_compared_within_a_split_only():
    samples, predictions = make_predictions()
    shifted_predictions = Predictions(
        predictions.label, predictions.score + 50 * samples.split_index, predictions.probability
    )
    for compute_curve in curves.compute_roc_curve, curves.compute_precision_recall_curve:
        assert compute_curve(samples, shifted_predictions).y == pytest.approx(
            compute_curve(samples, predictions).y
        )


def test_single_class_split_is_skipped():
    samples, predictions = make_predictions()
    samples.y_true[samples.split_index == 0] = 0
    roc = curves.compute_roc_curve(samples, predictions)
    areas = [metrics.roc_auc_score(*split) for split in list(iter_splits(samples, predictions))[1:]]
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(np.mean(areas), abs=0.002)


def test_calibration_curve_matches_sklearn():
    samples, predictions = make_predictions()
    curve = curves.compute_calibration_curve(samples, predictions)
    prob_true, prob_pred = calibration.calibration_curve(
        samples.y_true, predictions.probability, n_bins=10, strategy="quantile"
    )
    assert curve.x == pytest.approx(prob_pred)
    assert curve.y == pytest.approx(prob_true)


@pytest.mark.parametrize(("n", "repeats"), [(9, 1), (25, 1), (25, 20), (64, 1)])
def test_calibration_bins_have_a_minimum_size(n, repeats):
    samples, predictions = make_predictions(n=n, repeats=repeats)
    curve = curves.compute_calibration_curve(samples, predictions)
    assert 1 <= len(curve.x) <= max(n // curves.MIN_BIN_SIZE, 1)
    assert not np.isin(curve.x, predictions.probability).any()


def test_net_benefit_follows_its_definition():
    samples, predictions = make_predictions(repeats=2)
    y_proba = predictions.probability.round(1)  # so that some lie on a threshold
    for threshold in 0.1, 0.3, 0.7:
        _, fp, _, tp = metrics.confusion_matrix(samples.y_true, y_proba >= threshold).ravel()
        expected = (tp - fp * threshold / (1 - threshold)) / len(y_proba)
        assert curves.compute_net_benefit_curve(
            samples, y_proba, np.array([threshold])
        ) == pytest.approx([expected])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_decision_curve_averages_to_the_criterion(n_classes):
    samples, predictions = make_predictions(n_classes=n_classes, repeats=3, holdout=0.3)
    thresholds = np.array([0.2, 0.35, 0.5])
    benefit = curves.compute_net_benefit_curve(samples, predictions.probability, thresholds).mean()
    assert benefit == pytest.approx(measure(samples, predictions, thresholds)["net_benefit"])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_confusion_matrix_is_averaged_over_repeats(n_classes):
    samples, predictions = make_predictions(n_classes=n_classes, repeats=3)
    counts = curves.compute_confusion_matrix(samples, predictions)
    assert counts == pytest.approx(metrics.confusion_matrix(samples.y_true, predictions.label) / 3)
    assert counts.sum() == pytest.approx(300)


def test_risks_are_binned_by_true_class_and_the_last_bin_is_open():
    samples, predictions = make_predictions()
    edges = np.linspace(0, 0.6, 7)
    fractions = curves.compute_risk_histogram(samples, predictions, edges)
    for code in 0, 1:
        counts, _ = np.histogram(
            predictions.probability[samples.y_true == code].clip(max=0.6), edges
        )
        assert fractions[code] == pytest.approx(counts / counts.sum())
