"""Logistic calibration, and the metrics of predicted probabilities."""

from math import inf

import numpy as np

from mcdm_bc.arrays import Floats, Ints, Mask, expit, safe_divide
from mcdm_bc.metrics.base import HeldOutSamples, Metric, MetricInput

# Logistic calibration: a softmax of `slope * logits + intercepts`, fitted by Newton's method. Platt
# scaling and recalibration both fit this model. Class 0 is the reference class. `logits` and
# `targets` have a row for each other class and a column for each sample, so a binary problem has
# one row. `coefficients` gives the slope, followed by an intercept for each row.


_MAX_ITERATIONS = 100
_MAX_STEP_HALVINGS = 100
_DECREMENT_TOLERANCE = 1e-10  # of the squared Newton decrement, per sample
_STEP_TOLERANCE = 1e-3  # for saturated probabilities, where any decrement is small
_LOSS_ROUNDING = 1e-13  # per sample
_RIDGE_PENALTY = np.finfo(float).eps


def fit_logistic_calibration(
    logits: Floats, targets: Floats, initial_coefficients: Floats, *, fit_slope: bool = True
) -> Floats:
    """Return the coefficients that minimize the cross-entropy with `targets`.

    Args:
        logits: The log-odds of each class against the reference class.
        targets: The class indicators, or smoothed probabilities.
        initial_coefficients: The initial values for the optimization.
        fit_slope: If False, the slope is fixed at its initial value.
    """
    sample_count, free_indices = logits.shape[1], slice(0 if fit_slope else 1, None)
    target_sums = np.append(np.vdot(targets, logits), targets.sum(axis=1))
    ridge_matrix, newton_step = (
        _RIDGE_PENALTY * np.eye(len(initial_coefficients)),
        np.zeros(len(initial_coefficients)),
    )
    coefficients = initial_coefficients
    probabilities, log_partition = _compute_softmax(logits, coefficients)
    for _ in range(_MAX_ITERATIONS):
        residuals = probabilities - targets
        gradient = np.append(np.vdot(residuals, logits), residuals.sum(axis=1))
        hessian = _compute_hessian(logits, probabilities) + ridge_matrix
        # Constant logits make the Hessian singular, so `np.linalg.solve` would raise.
        newton_step[free_indices] = np.linalg.lstsq(
            hessian[free_indices, free_indices], gradient[free_indices]
        )[0]
        is_stationary = gradient @ newton_step < _DECREMENT_TOLERANCE * sample_count
        if is_stationary and np.abs(newton_step).max() < _STEP_TOLERANCE:
            return coefficients - newton_step
        max_log_partition = log_partition + _LOSS_ROUNDING * sample_count
        for _ in range(_MAX_STEP_HALVINGS):
            probabilities, log_partition = _compute_softmax(logits, coefficients - newton_step)
            # The loss is `log_partition - coefficients @ target_sums`, and must not rise.
            if log_partition + newton_step @ target_sums <= max_log_partition:
                break
            newton_step /= 2
        coefficients = coefficients - newton_step
    return coefficients


def compute_information_matrix(logits: Floats, coefficients: Floats) -> Floats:
    """Return the Fisher information of `coefficients`, summed over the samples.

    `logits` gives the log-odds of each class (rows) against the reference class, with one column
    per sample.
    """
    return _compute_hessian(logits, _compute_softmax(logits, coefficients)[0])


def _compute_softmax(logits: Floats, coefficients: Floats) -> tuple[Floats, float]:
    """Return the non-reference class probabilities, and the summed log partition.

    `logits` is multiplied by the slope `coefficients[0]` and shifted by the class intercepts
    `coefficients[1:]`.
    """
    calibrated_logits = coefficients[0] * logits + coefficients[1:, None]
    max_logits = calibrated_logits.max(axis=0, initial=0)
    exponentials = np.exp(calibrated_logits - max_logits)
    partition = np.exp(-max_logits) + exponentials.sum(axis=0)
    return exponentials / partition, float(max_logits.sum() + np.log(partition).sum())


def _compute_hessian(logits: Floats, probabilities: Floats) -> Floats:
    """Return the Hessian of the cross-entropy with respect to the slope and the intercepts.

    `probabilities` is the calibrated softmax of `logits`, without the reference class.
    """
    weighted_logit_deviations = probabilities * (logits - (probabilities * logits).sum(axis=0))
    hessian = np.empty((len(logits) + 1, len(logits) + 1))
    hessian[0, 0] = np.vdot(weighted_logit_deviations, logits)
    hessian[0, 1:] = hessian[1:, 0] = weighted_logit_deviations.sum(axis=1)
    hessian[1:, 1:] = -probabilities @ probabilities.T
    np.fill_diagonal(hessian[1:, 1:], np.vecdot(probabilities, 1 - probabilities))
    return hessian


CALIBRATION_BIN_COUNT = 10
_MAX_DEFAULT_RISK_THRESHOLD = 0.9
_MIN_LOGIT_RANGE = 1e-6  # logits with a smaller range are constant up to rounding error
_MIN_INFORMATION = 1e-9  # with less Fisher information, the intercept is not identifiable
_PROBABILITY_EPSILON = np.finfo(float).eps


def compute_default_risk_thresholds(samples: HeldOutSamples) -> tuple[float, ...]:
    """Return seven evenly spaced thresholds from half to twice `samples.prevalence`.

    The highest threshold is at most `_MAX_DEFAULT_RISK_THRESHOLD`.
    """
    max_threshold = min(2 * samples.prevalence, _MAX_DEFAULT_RISK_THRESHOLD)
    return tuple(np.linspace(samples.prevalence / 2, max_threshold, 7).tolist())


def assign_calibration_bins(y_proba: Floats) -> Ints:
    """Return the decile bin of each entry of `y_proba`. Equal probabilities share a bin."""
    bin_edges = np.percentile(y_proba, np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1) * 100)
    return np.searchsorted(bin_edges[1:-1], y_proba)


def _compute_log_loss(metric_input: MetricInput) -> Floats:
    y_true, y_proba = metric_input.truth, metric_input.risk
    if y_proba.ndim == 1:
        true_class_proba = np.where(y_true == 1, y_proba, 1 - y_proba)
    else:
        true_class_proba = y_proba[np.arange(len(y_true)), y_true]
    return metric_input.mean(
        -np.log(np.clip(true_class_proba, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON))
    )


def _compute_brier_score(metric_input: MetricInput) -> Floats:
    squared_errors = [
        (y_proba - is_class) ** 2 for is_class, y_proba in metric_input.one_vs_rest_pairs
    ]
    return metric_input.mean(np.sum(squared_errors, axis=0))


def _compute_calibration_error(metric_input: MetricInput) -> Floats:
    class_errors, bin_indices = [], np.empty_like(metric_input.truth)
    for is_class, y_proba in metric_input.one_vs_rest_pairs:
        for row_indices in metric_input.bootstrap_weights.pool_indices:
            bin_indices[row_indices] = assign_calibration_bins(y_proba[row_indices])
        bin_residuals = metric_input.bootstrap_weights.sum_by_code(
            bin_indices, CALIBRATION_BIN_COUNT, is_class - y_proba
        )
        class_errors.append(np.abs(bin_residuals).sum(axis=-1))
    return metric_input.divide_by_sample_count(np.mean(class_errors, axis=0))


def _compute_net_benefit(metric_input: MetricInput) -> Floats:
    """Return the net benefit of `metric_input`, averaged over the risk thresholds.

    A sample is predicted positive if the probability is at least the threshold. A false positive is
    weighted by the odds of the threshold.
    """
    thresholds, net_benefits = metric_input.risk_thresholds, []
    cumulative_odds = np.append(0, np.cumsum(thresholds / (1 - thresholds)))
    for is_class, y_proba in metric_input.one_vs_rest_pairs:
        thresholds_met_counts = np.searchsorted(thresholds, y_proba, side="right")
        net_benefits.append(
            np.where(is_class, thresholds_met_counts, -cumulative_odds[thresholds_met_counts])
        )
    return metric_input.mean(np.mean(net_benefits, axis=0) / len(thresholds))


def _compute_oe_ratio(metric_input: MetricInput) -> Floats:
    class_ratios = [
        safe_divide(metric_input.mean(is_class), metric_input.mean(y_proba))
        for is_class, y_proba in metric_input.one_vs_rest_pairs
    ]
    return np.asarray(np.mean(class_ratios, axis=0))


def _compute_calibration_slope(metric_input: MetricInput) -> Floats:
    """Return the slope of a logistic regression of label on logit in `metric_input`.

    The regression is fitted once per repeat or split. A replicate takes one Newton step from that
    fit, which approximates a refit and is much faster.
    """
    bootstrap_weights, class_slopes = metric_input.bootstrap_weights, []
    for is_class, y_proba in metric_input.one_vs_rest_pairs:
        logits, y_fitted = _compute_logits(y_proba), np.empty_like(y_proba)
        pool_slopes = np.empty(len(bootstrap_weights.pool_indices))
        for pool_index, row_indices in enumerate(bootstrap_weights.pool_indices):
            pool_slopes[pool_index], y_fitted[row_indices] = _fit_slope(
                logits[row_indices], is_class[row_indices]
            )
        term_sums = (
            bootstrap_weights.sum_by_code(0, 1, newton_term)[..., 0]
            for newton_term in _compute_newton_terms(logits, is_class, y_fitted)
        )
        class_slopes.append(pool_slopes + _compute_slope_step(*term_sums))
    return np.asarray(np.mean(class_slopes, axis=0))


def _compute_calibration_intercept(metric_input: MetricInput) -> Floats:
    """Return the calibration intercept of the probabilities in `metric_input`.

    The intercept is the logit offset that makes the mean probability equal the prevalence. Each
    bootstrap replicate takes one Newton step from the point estimate, as in
    `_compute_calibration_slope`.
    """
    bootstrap_weights, class_intercepts = metric_input.bootstrap_weights, []
    for is_class, y_proba in metric_input.one_vs_rest_pairs:
        logits, y_fitted = _compute_logits(y_proba), np.empty_like(y_proba)
        pool_intercepts = np.empty(len(bootstrap_weights.pool_indices))
        for pool_index, row_indices in enumerate(bootstrap_weights.pool_indices):
            pool_intercepts[pool_index], y_fitted[row_indices] = _fit_intercept(
                logits[row_indices], is_class[row_indices]
            )
        mean_residual = metric_input.mean(is_class - y_fitted)
        mean_variance = metric_input.mean(y_fitted * (1 - y_fitted))
        class_intercepts.append(pool_intercepts + safe_divide(mean_residual, mean_variance))
    return np.asarray(np.mean(class_intercepts, axis=0))


def _compute_logits(y_proba: Floats) -> Floats:
    """Return the log-odds of `y_proba`, clipped to [epsilon, 1 - epsilon].

    Epsilon is half the minimum nonzero distance of `y_proba` from 0 or 1, because a probability of
    exactly 0 or 1 is assumed to be rounded. Clipping at machine precision would give log-odds of
    ±36, whose leverage would dominate the calibration slope.
    """
    boundary_distances = np.minimum(y_proba, 1 - y_proba)
    positive_distances = boundary_distances[boundary_distances > 0]
    clip_epsilon = max(
        positive_distances.min() / 2 if len(positive_distances) else 0, _PROBABILITY_EPSILON
    )
    clipped_probabilities = y_proba.clip(clip_epsilon, 1 - clip_epsilon)
    return np.asarray(np.log(clipped_probabilities / (1 - clipped_probabilities)))


def _fit_intercept(logits: Floats, is_positive: Mask) -> tuple[float, Floats]:
    """Regress `is_positive` on `logits` with slope 1, by logistic regression.

    Return the intercept, or NaN if undefined, and the fitted probabilities.
    """
    if is_positive.any() and not is_positive.all():
        targets, identity_coefficients = is_positive[None].astype(float), np.array([1.0, 0.0])
        _, intercept = fit_logistic_calibration(
            logits[None], targets, identity_coefficients, fit_slope=False
        )
        y_fitted = expit(logits + intercept)
        if np.vdot(y_fitted, 1 - y_fitted) > _MIN_INFORMATION:
            return intercept, y_fitted
    return np.nan, np.full_like(logits, 0.5)


def _fit_slope(logits: Floats, is_positive: Mask) -> tuple[float, Floats]:
    """Regress `is_positive` on `logits`, and return the slope and the fitted probabilities.

    The slope is NaN if `logits` is constant, or if `logits` separates the two classes.
    """
    positive_logits, negative_logits = logits[is_positive], logits[~is_positive]
    if (
        len(positive_logits)
        and len(negative_logits)
        and positive_logits.min() < negative_logits.max()
        and negative_logits.min() < positive_logits.max()
        and np.ptp(logits) > _MIN_LOGIT_RANGE
    ):
        initial_coefficients = np.array([0, np.log(len(positive_logits) / len(negative_logits))])
        slope, intercept = fit_logistic_calibration(
            logits[None], is_positive[None].astype(float), initial_coefficients
        )
        return slope, expit(slope * logits + intercept)
    return np.nan, np.full_like(logits, 0.5)


def _compute_newton_terms(logits: Floats, is_positive: Mask, y_fitted: Floats) -> list[Floats]:
    """Return each sample's terms of the gradient and Hessian of the log likelihood.

    The model is a logistic regression of `is_positive` on `logits`, with the fitted probabilities
    `y_fitted`.
    """
    residual, variance = is_positive - y_fitted, y_fitted * (1 - y_fitted)
    return [residual, residual * logits, variance, variance * logits, variance * logits**2]


def _compute_slope_step(*term_sums: Floats) -> Floats:
    """Return the Newton step of the slope in each replicate.

    `term_sums` are the weighted sums of the five arrays from `_compute_newton_terms`.
    """
    (
        intercept_gradient,
        slope_gradient,
        intercept_information,
        cross_information,
        slope_information,
    ) = term_sums
    return safe_divide(
        intercept_information * slope_gradient - cross_information * intercept_gradient,
        intercept_information * slope_information - cross_information**2,
    )


def _compute_scaled_gini(class_priors: Floats) -> float:
    """Return twice the Gini impurity of `class_priors`, capped at 1.

    For a rare class, the result is approximately 4 × prevalence.
    """
    return min(2 * float(1 - class_priors @ class_priors), 1)


def _compute_entropy(class_priors: Floats) -> float:
    """Return the entropy of `class_priors` in bits, at most 1."""
    return min(-float(class_priors @ np.log2(class_priors.clip(_PROBABILITY_EPSILON))), 1)


# fmt: off
PROBABILITY_METRICS = (
    Metric("log_loss", "log loss", "min", "nats", 0.05,
        "Mean negative log likelihood of the risks", ("cross entropy",),
        needs="risks", value=_compute_log_loss, bounds=(0, inf), interval="log",
        compute_preference_threshold=lambda class_priors: (
            0.05 * _compute_entropy(class_priors))),
    Metric("brier", "Brier", "min", "squared risk", 0.01,
        "Mean squared error of the risks", ("brier score loss", "brier loss"),
        needs="risks", value=_compute_brier_score, multiclass_bounds=(0, 2),
        compute_preference_threshold=lambda class_priors: (
            0.01 * _compute_scaled_gini(class_priors))),
    Metric("calibration_error", "calib.", "min", "fraction", 0.02,
        "Mean difference between predicted and observed risk",
        ("ece", "expected calibration error"),
        needs="risks", value=_compute_calibration_error, interval="symmetric",
        has_small_sample_bias=True, is_estimable_per_split=False,
        compute_preference_threshold=lambda class_priors: (
            0.02 * _compute_scaled_gini(class_priors) ** 0.5)),
    Metric("calibration_slope", "slope", "target", "ratio", 0.1,
        "Under 1 if risks are too extreme, and over 1 if too moderate", signed=True, target=1,
        needs="risks", value=_compute_calibration_slope, bounds=(-inf, inf), interval="symmetric",
        is_estimable_per_split=False),
    Metric("calibration_intercept", "intercept", "target", "log-odds", 0.1,
        "Under 0 where risks are too high, and over 0 where too low", signed=True, target=0,
        needs="risks", value=_compute_calibration_intercept, bounds=(-inf, inf),
        interval="symmetric", is_estimable_per_split=False),
    Metric("oe_ratio", "O/E", "target", "ratio", 1.1,
        "Observed over expected positives", ("oe", "observed expected ratio"), "log", target=1,
        needs="risks", value=_compute_oe_ratio, bounds=(0, inf), interval="log",
        is_estimable_per_split=False),
    Metric("net_benefit", "net ben.", "max", "per case", 0.01,
        "True minus false positives, weighted by the risk threshold", signed=True,
        needs="risks", value=_compute_net_benefit, bounds=(-inf, inf), interval="symmetric",
        compute_preference_threshold=lambda priors: (
            0.02 * (priors[1] if len(priors) == 2 else 1 / len(priors)))),
)
# fmt: on
