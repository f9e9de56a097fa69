"""Tuning, fitting and calibrating a candidate or a blend, for an outer fold or the final model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
from scipy.special import expit

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.estimators.base import (
    Params,
    check_finite_scores,
    convert_scores_to_classes,
    fit_and_check_convergence,
    fit_estimator,
    has_decision_function,
    predict_scores,
)
from mcdm_bc.estimators.blend import (
    BlendClassifier,
    Passthrough,
    compute_blend_scores,
    convert_to_probabilities,
    fit_blend_weights,
)
from mcdm_bc.estimators.dataset import ModelInput, NumericDataset
from mcdm_bc.estimators.portable import convert_to_portable
from mcdm_bc.estimators.predictor import PlattCalibrator, Predictor
from mcdm_bc.evaluation.candidates import ModelSpec
from mcdm_bc.evaluation.fold import Fold, ValidationSplit, get_cpu_time
from mcdm_bc.evaluation.study import Candidate, TrainingConfig
from mcdm_bc.exceptions import InputError
from mcdm_bc.json_values import to_json_value
from mcdm_bc.metrics import METRICS, BootstrapWeights, MetricInput
from mcdm_bc.metrics.roc import compute_roc_auc
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram
from mcdm_bc.resampling import RESAMPLERS
from mcdm_bc.runs import FitRecord, HeldOutSamples, Predictions


@dataclass(frozen=True)
class Hyperparameters:
    """One grid point for the `resampler` and one grid point for the `model`.

    An empty grid point selects the default parameters.
    """

    resampler: Params
    model: Params


def get_native_threshold(model: ModelSpec) -> float:
    """Return the raw score above which `model` predicts the positive class by default."""
    return 0.0 if has_decision_function(model.prototype) else 0.5


def predict_grid_scores(
    model: ModelSpec, grid_points: Sequence[Params], model_input: ModelInput, X: Floats
) -> list[Floats]:
    """Return the scores on `X` of `model` fitted at each of `grid_points`.

    `model_input` is the training data. The grid scorer of `model` is used if available.
    """
    create_estimator = partial(model.create_estimator, n_rows=len(model_input.y))
    if grid_scorer := model.grid_scorer:
        return grid_scorer.score_grid(create_estimator, grid_points, model_input, X)
    return [
        predict_scores(fit_estimator(create_estimator(grid_point), model_input), X)
        for grid_point in grid_points
    ]


def predict_split_scores(
    candidate: Candidate, hyperparameters: Hyperparameters, split: ValidationSplit
) -> Floats:
    model_input = split.get_model_input(candidate, hyperparameters.resampler)
    (scores,) = predict_grid_scores(
        candidate.model,
        [hyperparameters.model],
        model_input,
        split.get_test_features(candidate.model),
    )
    return check_finite_scores(scores)


def fit_calibrator(model: ModelSpec, scores: Floats, y: Ints) -> PlattCalibrator:
    """Return a Platt calibrator fitted to the raw `scores` of `model` and the class codes `y`."""
    are_margins = scores.ndim == 1 and has_decision_function(model.prototype)
    return PlattCalibrator.fit(
        scores, y, None if are_margins else model.definition.probability_resolution
    )


def needs_calibration(model: ModelSpec, config: TrainingConfig) -> bool:
    """Return True if `config` requests calibration, or if `model` has no `predict_proba`."""
    return config.calibrate or not hasattr(model.prototype, "predict_proba")


def tune_hyperparameters(
    candidate: Candidate, splits: Sequence[ValidationSplit], config: TrainingConfig
) -> tuple[float, Hyperparameters, Floats]:
    """Return the best tuning score of `candidate`, the best hyperparameters and their predictions.

    The predictions are the held-out raw scores, concatenated over `splits`. The tuning metric is
    `config.tune_by`.
    """
    model = candidate.model
    resampler = candidate.resampler
    grid_points = candidate.model.grid_points
    labels_by_split = [split.y_test for split in splits]
    best_result: tuple[float, Hyperparameters, Sequence[Floats]] | None = None
    for resampler_grid_point in resampler.grid_points:
        scores_by_split = [
            predict_grid_scores(
                model,
                grid_points,
                split.get_model_input(candidate, resampler_grid_point),
                split.get_test_features(model),
            )
            for split in splits
        ]
        for grid_point, held_out_scores in zip(
            grid_points, zip(*scores_by_split, strict=True), strict=True
        ):
            tuning_score = _compute_tuning_score(
                model, config, labels_by_split, list(map(check_finite_scores, held_out_scores))
            )
            # Rounded, so that a tie goes to the first grid point regardless of summation order.
            tuning_score = round(float(np.nan_to_num(tuning_score, nan=-np.inf)), 12)
            if best_result is None or tuning_score > best_result[0]:
                best_result = (
                    tuning_score,
                    Hyperparameters(resampler_grid_point, grid_point),
                    held_out_scores,
                )
    assert best_result is not None
    return best_result[0], best_result[1], np.concatenate(best_result[2])


def _compute_tuning_score(
    model: ModelSpec,
    config: TrainingConfig,
    labels_by_split: list[Ints],
    scores_by_split: list[Floats],
) -> float:
    """Return the metric `config.tune_by` for the held-out scores of `model`.

    `scores_by_split` is scored against the true classes in `labels_by_split`. Log loss is negated,
    so that greater is better.
    """
    if config.tune_by != "log_loss":
        compute_metric = partial(
            _compute_metric, config.tune_by, threshold=get_native_threshold(model)
        )
        return float(
            np.nanmean(list(map(compute_metric, labels_by_split, scores_by_split, strict=True)))
        )
    y, y_proba = np.concatenate(labels_by_split), np.concatenate(scores_by_split)
    if needs_calibration(model, config):
        y_proba = fit_calibrator(model, y_proba, y)(y_proba)
    elif y_proba.ndim == 1 and has_decision_function(model.prototype):
        y_proba = expit(y_proba)
    true_class_proba = (
        np.where(y, y_proba, 1 - y_proba) if y_proba.ndim == 1 else y_proba[np.arange(len(y)), y]
    )
    return float(np.log(true_class_proba.clip(min=1e-15)).mean())


def _compute_metric(metric_name: str, y: Ints, scores: Floats, threshold: float) -> float:
    if metric_name == "roc_auc":
        return compute_roc_auc(y, scores)
    y_pred = convert_scores_to_classes(scores, threshold)
    if metric_name == "accuracy":
        return float(np.mean(y_pred == y))
    samples = HeldOutSamples.from_single_split(
        ("",) * (2 if scores.ndim == 1 else scores.shape[1]), y
    )
    metric_input = MetricInput(BootstrapWeights(samples), Predictions(y_pred, scores, scores), ())
    return float(METRICS[metric_name].value(metric_input)[0, 0])


@dataclass(frozen=True, eq=False)
class FitResult:
    """A candidate's fitted `predictor`, with its hyperparameters and out-of-fold predictions."""

    predictor: Predictor
    hyperparameters: Hyperparameters
    record: FitRecord
    histogram: OutOfFoldHistogram | None  # sets the threshold; None with three or more classes
    fit_seconds: float  # preprocessing, resampling and the final fit
    calibrator: PlattCalibrator  # for blends; set even if `predictor` is uncalibrated
    inner_proba: Floats
    inner_y: Ints
    fold: Fold  # with the tuned steps of a custom pipeline


def train_candidate(candidate: Candidate, fold: Fold) -> FitResult:
    """Return the result of tuning, fitting and calibrating `candidate` on `fold`.

    Raise InputError if `candidate` is not applicable.
    """
    _validate_resampler_support(candidate)
    model, resampler, config = candidate.model, candidate.resampler, fold.config
    base_fold = fold
    fold_variants = (
        (step_grid_point, Fold(base_fold.dataset, steps, config))
        for step_grid_point, steps in model.step_grid
    )
    _, hyperparameters, held_out_scores, step_params, fold = max(
        (
            (
                *tune_hyperparameters(candidate, fold_variant.inner_splits, config),
                step_grid_point,
                fold_variant,
            )
            for step_grid_point, fold_variant in (
                fold_variants if model.step_grid else [({}, base_fold)]
            )
        ),
        key=itemgetter(0),
    )
    model_input = fold.full_train.get_model_input(candidate, hyperparameters.resampler)
    estimator = model.create_estimator(hyperparameters.model, len(model_input.y))
    fit_function = (model.grid_scorer and model.grid_scorer.fit) or fit_and_check_convergence
    start_time = get_cpu_time()
    has_converged = fit_function(estimator, model_input)
    fit_seconds = model_input.preprocessing_seconds + get_cpu_time() - start_time

    transformer = fold.get_transformer(model)
    if fold.calibration_set is None:
        held_out_scores, y = _predict_out_of_fold(candidate, fold, hyperparameters, held_out_scores)
    else:
        held_out_scores = check_finite_scores(
            predict_scores(estimator, transformer.transform(fold.calibration_set.X))
        )
        y = fold.calibration_set.y
    calibrator = fit_calibrator(model, held_out_scores, y)
    y_proba = calibrator(held_out_scores)
    histogram = (
        OutOfFoldHistogram.from_scores(held_out_scores, y, y_proba)
        if held_out_scores.ndim == 1
        else None
    )

    applied_calibrator = calibrator if needs_calibration(model, config) else None
    native_threshold = get_native_threshold(model) if model.is_built_in else None
    estimator = convert_to_portable(estimator) if model.is_built_in else estimator
    predictor = Predictor(
        convert_to_portable(transformer), estimator, applied_calibrator, native_threshold
    )
    diagnostics = (
        [model_input.diagnostic.with_location(resampler.name)] if model_input.diagnostic else []
    )
    if not has_converged:
        message = t"{model.name}: the solver stopped at its limit, max_iter"
        diagnostics.append(Diagnostic("solver-not-converged", message))
    resampler_params = {
        f"{resampler.name}: {parameter_name}": value
        for parameter_name, value in hyperparameters.resampler.items()
    }
    fit_record = FitRecord(
        params=to_json_value(
            {**step_params, **hyperparameters.model, **resampler_params}, infinity_as_text=True
        ),
        counts_before=tuple(np.bincount(fold.full_train.unresampled.y).tolist()),
        counts_after=tuple(np.bincount(model_input.y).tolist()),
        probability_threshold=predictor.probability_threshold if histogram else None,
        diagnostics=tuple(diagnostics),
    )
    return FitResult(
        predictor, hyperparameters, fit_record, histogram, fit_seconds, calibrator, y_proba, y, fold
    )


def _predict_out_of_fold(
    candidate: Candidate, fold: Fold, hyperparameters: Hyperparameters, tuning_scores: Floats
) -> tuple[Floats, Ints]:
    """Return the out-of-fold scores of `candidate` on `fold`, and the true labels.

    The scores come from fits with `hyperparameters` on the full-size inner splits. `tuning_scores`
    is reused if tuning used those same splits.
    """
    splits = fold.full_size_inner_splits
    y = np.concatenate([split.y_test for split in splits])
    if splits is fold.inner_splits:
        return tuning_scores, y
    # A fit on a subsample has another score scale, which would bias the thresholds.
    scores_by_split = [predict_split_scores(candidate, hyperparameters, split) for split in splits]
    return np.concatenate(scores_by_split), y


def _validate_resampler_support(candidate: Candidate) -> None:
    model, resampler_name = candidate.model, candidate.resampler.registry_name
    if resampler_name == "class-weight" and not model.definition.supports_sample_weight:
        raise InputError(
            "class-weights-unsupported", t"cannot apply: {model.name} takes no class weights"
        )
    if (
        model.config.input == "raw"
        and not model.is_built_in
        and RESAMPLERS[resampler_name].creates_synthetic_rows
    ):
        raise InputError(
            "resampler-needs-encoded-input",
            t"cannot apply: {model.name} takes raw columns, and {resampler_name} synthesizes "
            t"encoded rows. Use a resampler that selects rows, such as ros or rus, or class-weight",
        )
    if resampler_name not in ("none", "class-weight") and model.is_search_estimator:
        raise InputError(
            "resampled-search",
            t"cannot apply: {model.name} is a search, whose inner folds would test on resampled "
            t"rows. Give its estimator with a grid, or put the sampler in its pipeline",
        )


@dataclass(frozen=True, eq=False)
class BlendFit:
    """The fitted `weights` of a blend, with its fit record and out-of-fold histogram."""

    weights: dict[str, float]  # by member name; zero weights are omitted
    record: FitRecord
    histogram: OutOfFoldHistogram | None

    def compute_scores(self, proba_by_member: Mapping[str, Floats]) -> Floats:
        return compute_blend_scores(
            [proba_by_member[member_name] for member_name in self.weights],
            np.array([*self.weights.values()]),
        )


def fit_blend(inner_proba: Mapping[str, Floats], y: Ints, member_record: FitRecord) -> BlendFit:
    """Return the blend fitted to the members' `inner_proba` and the class codes `y`.

    `inner_proba` maps each member name to out-of-fold probabilities. `member_record` is any
    member's fit record.
    """
    member_proba = list(inner_proba.values())
    weights = fit_blend_weights(member_proba, y)
    blend_scores = compute_blend_scores(member_proba, weights)
    histogram = (
        OutOfFoldHistogram.from_scores(blend_scores, y, convert_to_probabilities(blend_scores))
        if blend_scores.ndim == 1
        else None
    )
    weight_by_member = dict(zip(inner_proba, weights.tolist(), strict=True))
    fit_record = replace(
        member_record,
        params=weight_by_member,
        probability_threshold=0.5 if histogram else None,
        diagnostics=(),
    )
    return BlendFit(
        {member_name: weight for member_name, weight in weight_by_member.items() if weight},
        fit_record,
        histogram,
    )


def train_final_model(
    candidate: Candidate, dataset: NumericDataset, config: TrainingConfig
) -> tuple[Predictor, FitRecord, OutOfFoldHistogram | None]:
    """Return the predictor, fit record and histogram of the final fit of `candidate`.

    The fit uses all rows of `dataset`, with the training settings in `config`.
    """
    members = candidate.members or (candidate,)
    folds_by_preprocessor = {
        preprocessor: Fold(dataset, preprocessor, config)
        for preprocessor in {member.preprocessor for member in members}
    }
    results_by_member = {
        member.name: train_candidate(member, folds_by_preprocessor[member.preprocessor])
        for member in members
    }
    first_result = results_by_member[members[0].name]
    if not candidate.members:
        return first_result.predictor, first_result.record, first_result.histogram
    inner_proba = {
        member_name: fit_result.inner_proba for member_name, fit_result in results_by_member.items()
    }
    blend_fit = fit_blend(inner_proba, first_result.inner_y, first_result.record)
    blend_classifier = BlendClassifier()
    blend_classifier.names_, blend_classifier.weights_ = (
        list(blend_fit.weights),
        np.array([*blend_fit.weights.values()]),
    )
    blend_classifier.members_ = [
        replace(
            results_by_member[member_name].predictor,
            calibrator=results_by_member[member_name].calibrator,
            native_threshold=0.0,
        )
        for member_name in blend_fit.weights
    ]
    return (
        Predictor(Passthrough(), blend_classifier, None, native_threshold=0.0),
        blend_fit.record,
        blend_fit.histogram,
    )
