import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from mcdm_bc.metrics.calibration import compute_information_matrix, fit_logistic_calibration
from mcdm_bc.runs import HeldOutSamples, Predictions, measure


def test_binary_fit_equals_unpenalized_logistic_regression():
    rng = np.random.default_rng(0)
    logits = rng.normal(scale=3, size=500)
    y = (rng.random(500) < expit(0.5 * logits - 1)).astype(float)
    expected = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected.fit(logits[:, None], y)

    coefficients = fit_logistic_calibration(logits[None], y[None], np.zeros(2))

    assert coefficients == pytest.approx([expected.coef_.item(), expected.intercept_.item()])
    design_matrix = np.column_stack([logits, np.ones(500)])
    variances = expected.predict_proba(logits[:, None]).prod(axis=1)
    expected_information = design_matrix.T * variances @ design_matrix
    information = compute_information_matrix(logits[None], coefficients)
    assert information == pytest.approx(expected_information)


@pytest.mark.parametrize("scale", [1, 30])
def test_intercepts_with_a_fixed_slope_reproduce_the_class_counts(scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(loc=scale, scale=scale, size=(2, 300))
    targets = np.eye(3)[1:, rng.integers(3, size=300)]

    slope, *intercepts = fit_logistic_calibration(
        logits, targets, np.array([1.0, 0, 0]), fit_slope=False
    )

    scores = np.vstack([np.zeros(300), logits + np.array(intercepts)[:, None]])
    assert slope == 1
    assert softmax(scores, axis=0)[1:].sum(axis=1) == pytest.approx(targets.sum(axis=1))


@pytest.mark.parametrize("logit", [-36.0, -1.0, 2.5])
def test_constant_logits_are_calibrated_to_the_prevalence(logit):
    logits, targets = np.full((1, 40), logit), (np.arange(40) < 10)[None].astype(float)
    slope, intercept = fit_logistic_calibration(logits, targets, np.zeros(2))
    assert slope * logit + intercept == pytest.approx(np.log(10 / 30))


def test_slope_is_undefined_for_probabilities_that_differ_only_by_rounding():
    y_true = (np.arange(40) < 10).astype(np.intp)
    y_proba = 0.25 + 1e-15 * (np.arange(40) % 3)
    samples = HeldOutSamples.from_single_split(("B", "M"), y_true)
    values = measure(samples, Predictions(y_true, y_proba, y_proba))
    assert np.isnan(values["calibration_slope"])


def test_risks_rounded_to_zero_do_not_determine_the_calibration_slope():
    rng = np.random.default_rng(0)
    y_proba = 1 / (1 + np.exp(-rng.normal(-2, 2.5, 3000)))
    y_true = (rng.random(3000) < y_proba).astype(np.intp)
    y_true[np.flatnonzero(y_proba < 0.005)[:2]] = 1
    samples = HeldOutSamples.from_single_split(("0", "1"), y_true)
    exact_slope, rounded_slope = (
        measure(samples, Predictions(y_true, risks, risks))["calibration_slope"]
        for risks in (y_proba, y_proba.round(2))
    )
    assert rounded_slope == pytest.approx(exact_slope, abs=0.02)
