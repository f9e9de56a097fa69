"""Recalibration of a model's intercept, and optionally slope, on a new population."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data import prefix_table_errors
from mcdm_bc.diagnostics import Diagnostic, Option, pluralize, quote_value
from mcdm_bc.estimators.predictor import (
    PlattCalibrator,
    RecalibratedPredictor,
    choose_probability_clip,
    compute_predicted_log_odds,
    convert_to_log_odds,
)
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table
from mcdm_bc.metrics.calibration import compute_information_matrix, fit_logistic_calibration
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram, ThresholdRule
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.prediction.overlap import compute_row_digest
from mcdm_bc.prediction.validation import ONLY_TRAINING_ROWS, TablePredictions
from mcdm_bc.runs import HeldOutSamples, measure


def _fit_logistic_recalibration(
    log_odds: Floats, y: Ints, fit_slope: bool
) -> tuple[PlattCalibrator, dict[str, float]]:
    """Return a `PlattCalibrator` fitted to `log_odds` and class codes `y`, and standard errors.

    The fit is by unpenalised maximum likelihood. The standard errors are keyed by coefficient name.
    The intercept is included only for two classes, and the slope only if `fit_slope` is True.
    """
    logits = (
        np.column_stack([np.zeros_like(log_odds), log_odds]) if log_odds.ndim == 1 else log_odds
    )
    n_classes = logits.shape[1]
    if fit_slope:
        _validate_slope_is_estimable(logits, y)
    relative_logits = (logits[:, 1:] - logits[:, :1]).T
    one_hot_targets = np.eye(n_classes)[1:, y]
    initial_coefficients = np.append(0 if fit_slope else 1, np.zeros(n_classes - 1))
    coefficients = fit_logistic_calibration(
        relative_logits, one_hot_targets, initial_coefficients, fit_slope=fit_slope
    )
    if coefficients[0] <= 0:
        raise InputError(
            "negative-calibration-slope",
            t"the slope would be {coefficients[0]:.2f}: a higher risk is associated with fewer "
            t"events. Check the columns and the outcome's coding. "
            t"The model may not suit this population.",
        )
    free_parameters = slice(0 if fit_slope else 1, None)
    information_matrix = compute_information_matrix(relative_logits, coefficients)[
        free_parameters, free_parameters
    ]
    parameter_errors = np.sqrt(np.diag(np.linalg.pinv(information_matrix))).tolist()
    standard_errors = {"intercept": parameter_errors[-1]} if n_classes == 2 else {}
    standard_errors |= {"slope": parameter_errors[0]} if fit_slope else {}
    calibrator = PlattCalibrator(None, float(coefficients[0]), np.append(0, coefficients[1:]))
    return calibrator, standard_errors


def _validate_slope_is_estimable(logits: Floats, y: Ints) -> None:
    """Raise an error if `logits` are constant or completely separate the classes of `y`.

    Intercepts that classify every sample correctly exist unless a cycle of classes has a negative
    total margin. The Floyd–Warshall algorithm detects such a cycle.
    """
    relative_logits = logits - logits[:, :1]
    if not np.ptp(relative_logits, axis=0).any():
        raise InputError(
            "constant-risk",
            t"the model predicts the same risk for all these cases. Omit {Option('slope', True)}.",
        )
    sample_margins = logits[np.arange(len(y)), y, None] - logits
    class_margins = np.array(
        [sample_margins[y == class_code].min(axis=0) for class_code in range(logits.shape[1])]
    )
    for intermediate_class in range(len(class_margins)):
        class_margins = np.minimum(
            class_margins,
            class_margins[:, [intermediate_class]] + class_margins[intermediate_class],
        )
    if (class_margins.diagonal() >= 0).all():
        raise InputError(
            "complete-separation",
            t"the model separates the classes of these cases completely, so the slope has no "
            t"finite estimate. Omit {Option('slope', True)}, or give more cases.",
        )


_MIN_CLASS_SIZE = 5
_RECOMMENDED_CLASS_SIZE = 100
_PROBABILITY_EPSILON = 1e-12
_REPORTED_METRICS = (
    "oe_ratio",
    "calibration_slope",
    "brier",
    "net_benefit",
    "recall",
    "specificity",
)


@dataclass(frozen=True, eq=False)
class RecalibrationResult:
    model: Classifier
    rule: ThresholdRule
    metrics: pd.DataFrame  # `criterion`, `before` and `after`, on the recalibration samples
    diagnostics: tuple[Diagnostic, ...]


def recalibrate_model(
    model: Classifier, table: Table, fit_slope: bool, missing_markers: Sequence[str] = ()
) -> RecalibrationResult:
    """Return the result of recalibrating `model` on the labelled rows of `table`.

    Training rows are excluded. If `fit_slope` is True, the slope is fitted as well as the
    intercept. `missing_markers` extends the missing-value codes of the schema.
    """
    table_predictions = TablePredictions.from_table(
        model, table, missing_markers, requires_target=True
    )
    y = table_predictions.y_true[table_predictions.validation_indices]
    classes = model.schema.classes
    base_predictions = table_predictions.predictions.take(table_predictions.validation_indices)
    with prefix_table_errors(table.name):
        _validate_class_sizes(table_predictions, classes)
        probability_clip = choose_probability_clip(
            base_predictions.probability.astype(float), _PROBABILITY_EPSILON
        )
        log_odds = compute_predicted_log_odds(model.predictor, base_predictions, probability_clip)
        calibrator, standard_errors = _fit_logistic_recalibration(log_odds, y, fit_slope)
        threshold_rule = model.threshold_rule
        score_histogram = (
            OutOfFoldHistogram.from_scores(log_odds, y, calibrator(log_odds))
            if log_odds.ndim == 1
            else None
        )
        predictor = RecalibratedPredictor(
            model.predictor,
            probability_clip,
            calibrator,
            threshold_rule.fit_threshold(score_histogram),
        )
        if math.isinf(predictor.threshold.value):
            raise InputError(
                "degenerate-cutoff",
                t'on these cases, the model meets "{threshold_rule.text}" only by '
                t"predicting one class for "
                t"every case. Fit it with another {Option('cutoff')}.",
            )
    recalibration_record = {
        "data": PurePath(table.name).name,
        "cases": dict(zip(classes, np.bincount(y).tolist(), strict=True)),
        "updated": "intercept and slope" if fit_slope else "intercept",
        "intercept": calibrator.intercepts[1].item()
        if score_histogram
        else calibrator.intercepts.tolist(),
        "slope": calibrator.slope,
        "standard_errors": standard_errors,
        "digest": compute_row_digest(
            model.to_matrix(table_predictions.features)[table_predictions.labeled_indices]
        ),
    }
    card = replace(
        model.card,
        flip_risk=_compute_probability_threshold(predictor, model.card.flip_risk)
        if score_histogram
        else None,
        recalibrations=[*model.card.recalibrations, recalibration_record],
    )
    recalibrated_model = Classifier(card, model.layout, predictor, model.training_hashes)
    diagnostics = (
        *table_predictions.diagnostics,
        *_iter_diagnostics(
            table_predictions, classes, standard_errors.get("slope"), calibrator.slope
        ),
    )
    samples = HeldOutSamples.from_single_split(classes, y)
    predictions_by_stage = {
        "before": base_predictions,
        "after": predictor.recalibrate(base_predictions),
    }
    metrics = pd.DataFrame(
        {
            stage: measure(samples, predictions_by_stage[stage], card.risk_thresholds)
            for stage in predictions_by_stage
        }
    )
    reported_metrics = (
        metrics.reindex(_REPORTED_METRICS).dropna(how="all").rename_axis("criterion").reset_index()
    )
    return RecalibrationResult(recalibrated_model, threshold_rule, reported_metrics, diagnostics)


def _compute_probability_threshold(
    predictor: RecalibratedPredictor, base_threshold: float | None
) -> float | None:
    threshold = predictor.threshold
    if threshold.basis == "risk":
        return threshold.value
    if threshold.basis == "likeliest":
        return 0.5
    if threshold.basis == "score":
        return float(predictor.calibrator(np.array([threshold.value]))[0])
    if base_threshold is None:
        return None
    return float(
        predictor.calibrator(convert_to_log_odds(np.array([base_threshold]), predictor.clip))[0]
    )


def _validate_class_sizes(table_predictions: TablePredictions, classes: tuple[str, ...]) -> None:
    if table_predictions.labeled_indices.size and not table_predictions.validation_indices.size:
        raise InputError(ONLY_TRAINING_ROWS)
    class_name, class_size = _find_smallest_class(table_predictions, classes)
    if class_size < _MIN_CLASS_SIZE:
        raise InputError(
            "too-few-cases",
            t"{quote_value(class_name)} has {pluralize(class_size, 'new case')}, and "
            t"recalibration requires "
            t"at least {_MIN_CLASS_SIZE} of each class.",
        )


def _find_smallest_class(
    table_predictions: TablePredictions, classes: tuple[str, ...]
) -> tuple[str, int]:
    class_counts = np.bincount(
        table_predictions.y_true[table_predictions.validation_indices], minlength=len(classes)
    )
    return classes[class_counts.argmin()], int(class_counts.min())


def _iter_diagnostics(
    table_predictions: TablePredictions,
    classes: tuple[str, ...],
    slope_standard_error: float | None,
    slope: float,
) -> Iterator[Diagnostic]:
    if training_count := len(table_predictions.labeled_indices) - len(
        table_predictions.validation_indices
    ):
        yield Diagnostic(
            "excluded-training-rows",
            t"Excluded {pluralize(training_count, 'case')} that the model was trained on.",
        )
    if unlabeled_count := int(
        ((table_predictions.y_true < 0) | table_predictions.samples.is_empty).sum()
    ):
        yield Diagnostic(
            "excluded-unlabelled-rows",
            t"Excluded {pluralize(unlabeled_count, 'row')} "
            t"with the outcome or every feature missing.",
        )
    class_name, class_size = _find_smallest_class(table_predictions, classes)
    if class_size < _RECOMMENDED_CLASS_SIZE:
        yield Diagnostic(
            "small-recalibration-sample",
            t"{quote_value(class_name)} has only {class_size} cases. Below about "
            t"{_RECOMMENDED_CLASS_SIZE}, the recalibration and any cut-off that is fitted on them "
            t"are imprecise.",
        )
    if slope_standard_error is not None and slope < 1.96 * slope_standard_error:
        yield Diagnostic(
            "nonsignificant-slope",
            t"The slope does not differ significantly from 0: the model may not discriminate in "
            t"this population.",
        )
