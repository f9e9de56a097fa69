"""The Methods paragraphs on a run's training and validation. Each is a generator of sentences."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from mcdm_bc.config import (
    ModelConfig,
    StudyConfig,
    TunableConfig,
)
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.metrics import METRICS
from mcdm_bc.metrics.calibration import CALIBRATION_BIN_COUNT
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_percent,
    lowercase_first_letter,
    sanitize_text,
)
from mcdm_bc.presentation.report.data_methods import (
    describe_data,
    describe_preprocessing,
    has_resampling,
)
from mcdm_bc.presentation.report.privacy import strip_directories, truncate_at_cell
from mcdm_bc.presentation.summaries import (
    describe_subsample,
    describe_validation,
    format_class_counts,
    group_candidates_by_rule,
)
from mcdm_bc.runs import Run

_RIDGE_MODELS = ("lr", "lr-rfe", "bagged-lr", "gam")
_MARGIN_MODELS = ("svm", "svm-linear", "svm-poly", "rbf")  # they predict no probabilities
_RANK_GAUSS_MODELS = ("gam", "gp", "nets")
_RESAMPLER_CITATIONS = {
    "smote": "Chawla et al., J Artif Intell Res 2002;16:321",
    "enus": "Tran et al. 2022, doi:10.1371/journal.pone.0269135",
}


def _describe_splits(run: Run, config: StudyConfig) -> Iterator[str]:
    yield f"Performance was estimated by {strip_directories(describe_validation(run))}."
    if config.validation.site:
        yield (
            "This is internal-external cross-validation (Steyerberg and Harrell, J Clin Epidemiol "
            "2016;69:245)."
        )
    if run.cases.n_splits > run.cases.n_repeats and _list_tuned_candidates(run, config):
        yield (
            "Tuning was repeated within each training set, which makes it nested cross-validation "
            "(Varma and Simon, BMC Bioinformatics 2006;7:91)."
        )
    if run.cases.n_splits == 1:
        class_counts = dict(zip(run.cases.classes, run.cases.class_counts.tolist(), strict=True))
        yield (
            f"Each candidate was trained on {run.cases.train_sizes[0]:,} cases and tested on "
            f"{sum(class_counts.values()):,} ({format_class_counts(class_counts)})."
        )
    elif len(run.measurements) > 1:
        yield "Every candidate had the same splits."
    if run.data.grouped_by:
        yield (
            f"Cases were grouped by {run.data.grouped_by}, and no group was divided between "
            "training and held-out rows, in inner splits either."
        )


def _describe_metrics(run: Run) -> Iterator[str]:
    min_threshold, max_threshold = min(run.risk_thresholds), max(run.risk_thresholds)
    repeat_count = run.cases.n_repeats
    scores_text = "uncalibrated scores" if run.config else "the scores as given"
    if run.cases.n_splits > repeat_count:
        repeats_clause = " and averaged over the repeats" if repeat_count > 1 else ""
        split_noun = "sites" if run.config and run.config.validation.site else "folds"
        if _has_output(run, "classes") or _has_output(run, "risks"):
            yield f"Counts and losses were pooled over the {split_noun}{repeats_clause}."
        is_weighted = run.cases.site_column and not run.has_unweighted_sites
        weights_text = (
            "van Elteren's weights, n₁n₀/(n₁ + n₀ + 1)" if is_weighted else "equal weights"
        )
        yield (
            f"ROC AUC and PR AUC (average precision) were computed on {scores_text}, and averaged "
            f"over the {split_noun} with {weights_text}."
        )
    else:
        yield f"ROC AUC and PR AUC were computed on {scores_text}."
        if repeat_count > 1:
            yield "Every metric was averaged over the hold-outs."
    if len(run.data.class_counts) > 2:
        yield "Binary metrics were macro averages of each class against the rest."
    if not _has_output(run, "risks"):
        return
    yield f"Calibration error used {CALIBRATION_BIN_COUNT} equal-frequency bins."
    thresholds_text = f"taken at a risk threshold of {min_threshold:.3g}"
    if min_threshold < max_threshold:
        thresholds_text = (
            f"averaged over {len(run.risk_thresholds)} risk thresholds from {min_threshold:.3g} to "
            f"{max_threshold:.3g}"
        )
    yield f"Net benefit (Vickers and Elkin, Med Decis Making 2006;26:565) was {thresholds_text}."


def _describe_additional_measurements(run: Run, config: StudyConfig) -> Iterator[str]:
    samples = run.cases
    if config.probes:
        is_target_shared = run.procedure.shares_learning_curve_target
        target_level = "90% of the best candidate's" if is_target_shared else "95% of its"
        yield (
            "Four criteria of usability were measured by held-out ROC AUC, refitting with each "
            "split's selected hyperparameters: the training rows at which the learning curve "
            f"reached {target_level} final gain over chance; the loss without scaling; the gain "
            "over the untuned model; and the fraction of the gain over chance kept when as many "
            "shuffled columns as real ones were added."
        )
    if config.probes and samples.train_sizes.max() > config.probe_rows:
        yield f"These refits were on {describe_subsample(config.probe_rows)}."
    yield "Training and prediction times were medians over the splits, on one core."
    if config.importance:
        yield "Permutation importance was the held-out ROC AUC lost by shuffling a predictor."
    max_scored_rows = run.procedure.max_scored_rows
    if (config.probes or config.importance) and np.bincount(
        samples.split_index
    ).max() > max_scored_rows:
        yield f"For this, the held-out rows were reduced to {describe_subsample(max_scored_rows)}."
    if ratios := sorted({point.ratio for point in run.sweep}):
        yield (
            "The validation was repeated with the minority class randomly subsampled to "
            f"{format_list(map(format_percent, ratios))} of the other."
        )


def _describe_candidates(run: Run, config: StudyConfig) -> Iterator[str]:
    factor_texts = [pluralize(len(config.models), "model")]
    if len(config.resamplers) > 1:
        factor_texts.append(f"{len(config.resamplers)} treatments of imbalance")
    if config.variants:
        factor_texts.append(pluralize(len(config.variants), "preprocessing variant"))
    candidate_count_text = pluralize(len(run.measurements) + len(run.failed), "candidate")
    yield f"The study had {candidate_count_text}, made from {format_list(factor_texts)}."
    model_descriptions = (
        f"{name} ({'; '.join([_describe_model(model), *_describe_hyperparameters(model, {})])})"
        for name, model in config.models.items()
    )
    yield f"Models: {format_list(model_descriptions, 40)}."
    for resamplers in dict.fromkeys(model.resamplers for model in config.models.values()):
        if resamplers and set(resamplers) < set(config.resamplers):
            model_names = [
                name for name, model in config.models.items() if model.resamplers == resamplers
            ]
            restriction_clause = f"only with {format_list(resamplers)}"
            restriction_clause = (
                "without resampling" if resamplers == ("none",) else restriction_clause
            )
            yield f"The study ran {format_list(model_names, 40)} {restriction_clause}."
    yield from _describe_approximations(config)
    for max_features in sorted({model.screen for model in config.models.values() if model.screen}):
        screened_models = format_list(
            name for name, model in config.models.items() if model.screen == max_features
        )
        yield (
            f"Only the {max_features:,} encoded columns with the highest F statistic in each "
            f"training set were given to {screened_models}."
        )
    if run.failed:
        reasons_text = format_list(
            f"{name} ({sanitize_text(truncate_at_cell(reason))})"
            for name, reason in run.failed.items()
        )
        yield f"{pluralize(len(run.failed), 'candidate')} gave no result: {reasons_text}."


def _describe_approximations(config: StudyConfig) -> Iterator[str]:
    """Yield sentences on the kernel approximations and microaggregation in `config.models`."""

    def select_models(*built_in_names: str) -> list[str]:
        return [name for name, model in config.models.items() if model.model in built_in_names]

    svm_names = [name for name, model in config.models.items() if model.approximated]
    if svm_names := list(dict.fromkeys([*svm_names, *select_models("rbf")])):
        yield (
            f"In {format_list(svm_names)}, the SVM was a linear one with squared hinge loss, on a "
            "Nyström approximation of any non-linear kernel."
        )
    if (min_size := config.min_aggregate_size) == 1:
        return
    kernel_names = [name for name in svm_names if name not in select_models("svm-linear")]
    for model_names, method_text in (
        (
            [*kernel_names, *select_models("gp")],
            f"the Nyström centres were means of {min_size} neighbouring training cases of one "
            "class (microaggregation), with noisy copies added if these were few",
        ),
        (
            select_models(*_RANK_GAUSS_MODELS),
            f"the knots of the rank-Gauss transform were means of {min_size} consecutive values",
        ),
        (
            select_models("dt", "rf", "et", "lightgbm", "catboost"),
            f"numeric predictors were winsorised at the {min_size} most extreme cases of each tail",
        ),
        (
            select_models("xgb"),
            f"numeric predictors were binned, with {min_size} or more cases per bin",
        ),
    ):
        if model_names:
            yield f"In {format_list(model_names)}, {method_text}."


def _describe_baselines(run: Run) -> Iterator[str]:
    if run.baselines:
        yield (
            f"{format_list(run.baselines)} entered as an existing score, and was no predictor. "
            "Risks and classes were used as given; points were converted to risks by a logistic "
            "regression on each split's training rows."
        )


def _describe_external_predictions(run: Run) -> Iterator[str]:
    yield f"The predictions of {format_list(run.measurements, 40)} were made elsewhere."
    yield "Nothing was trained, tuned or recalibrated here."


def _describe_model(model: ModelConfig) -> str:
    if not model.model:
        return f"user-supplied: {strip_directories(model.description)}"
    clauses = [lowercase_first_letter(model.description)]
    parameter_names = " ".join([*model.params, *(model.grid or {})])
    if model.model in _RIDGE_MODELS and not re.search("l1_ratio|penalty", parameter_names):
        clauses.append("ridge (L2) penalty of strength 1/C")
    if model.model in _RANK_GAUSS_MODELS:
        clauses.append("rank-Gauss transform of the predictors")
    return "; ".join(clauses)


def _describe_hyperparameters(
    tunable_config: TunableConfig, defaults: Mapping[str, object]
) -> Iterator[str]:
    for parameter_name, value in {**defaults, **tunable_config.params}.items():
        if parameter_name not in (tunable_config.grid or {}):
            yield strip_directories(
                f"{parameter_name} = {defaults.get(parameter_name) if value is None else value}"
            )
    for parameter_name, grid_values in (tunable_config.grid or {}).items():
        yield strip_directories(f"{parameter_name} in {{{', '.join(map(str, grid_values))}}}")


def _list_tuned_candidates(run: Run, config: StudyConfig) -> list[str]:
    """Return the candidates of `run` whose model or resampler in `config` has a grid to search."""

    def has_grid(tunable_config: TunableConfig | None) -> bool:
        grid = (tunable_config and tunable_config.grid) or {}
        return any(len(values) > 1 for values in grid.values())

    return [
        candidate.name
        for candidate in run.candidates
        if has_grid(config.models.get(candidate.model))
        or has_grid(config.resamplers.get(candidate.resampler))
    ]


def _describe_tuning(run: Run, config: StudyConfig) -> Iterator[str]:
    inner_validation = _describe_inner_validation(run, config)
    if _list_tuned_candidates(run, config):
        yield f"Where a candidate had a grid, it was searched exhaustively by {inner_validation}."
        metric_name = format_criterion_name(config.tune_by)
        selection_text = f"best mean {metric_name} over the inner folds"
        if config.tune_by == "log_loss":
            selection_text = "lowest log loss of the pooled inner out-of-fold predictions"
            selection_text += ", after Platt scaling of those predictions," * config.calibrate
        elif METRICS[config.tune_by].needs == "classes":
            selection_text += ", at the model's default decision threshold,"
        yield (
            f"The hyperparameters with the {selection_text} were used to refit it on the "
            "training set."
        )
    else:
        yield (
            "The study tuned no hyperparameters. Any out-of-fold scores that calibration or a "
            f"threshold needed came from {inner_validation}."
        )
    min_class_count, inner_folds = config.validation.inner_cases, config.validation.inner_folds or 1
    minority_class_count = max(
        min(record.counts_before) for record in run.candidates[0].fit_records
    )
    if min_class_count and minority_class_count * (1 - 1 / inner_folds) >= min_class_count:
        yield (
            f"No more inner folds were fitted once {min_class_count:,} cases of each class were "
            "held out."
        )
    if run.cases.train_sizes.max() > config.tuning_rows:
        yield f"The inner folds were taken from {describe_subsample(config.tuning_rows)}."
        if config.validation.set_aside:
            percentage = format_percent(config.validation.set_aside)
            yield (
                f"About {percentage} of each training set, stratified by class, was held out from "
                "that and the refit. The refit's scores on it served as the out-of-fold scores."
            )
        elif run.procedure.always_rescores_after_tuning or any(
            rule.is_learned for rule in group_candidates_by_rule(run)
        ):
            yield (
                "The chosen hyperparameters were then scored again on inner folds of all the rows."
            )


def _describe_blends(run: Run) -> Iterator[str]:
    blends = [candidate for candidate in run.candidates if run.is_blend(candidate.name)]
    for blend in blends:
        yield f"The candidate {blend.name} combined {format_list(blend.fit_records[0].params, 40)}."
    if blends:
        yield (
            "A blend was a stacked ensemble (Breiman, Mach Learn 1996;24:49) of its members' "
            "calibrated log-odds. In each training set, its non-negative weights minimised the log "
            "loss of the inner out-of-fold predictions, with a quadratic penalty towards equal "
            "weights that sum to 1."
        )


def _describe_inner_validation(run: Run, config: StudyConfig) -> str:
    min_class_count = min(
        min(fit_record.counts_before)
        for candidate in run.candidates
        for fit_record in candidate.fit_records
    )
    can_reduce_folds = min_class_count < (config.validation.inner_folds or 0) or run.data.grouped_by
    fold_reduction_clause = (
        " (with fewer folds if the rarest class required it)" if can_reduce_folds else ""
    )
    return f"{config.validation.inner_description} within each training set{fold_reduction_clause}"


def _describe_resampling(run: Run, config: StudyConfig) -> Iterator[str]:
    if not has_resampling(config):
        yield "The study applied no resampling and no class weights."
        return
    from mcdm_bc.resampling import RESAMPLERS  # slow to import

    descriptions = []
    for name, resampler_config in config.resamplers.items():
        resampler = RESAMPLERS[resampler_config.resampler]
        clauses = [
            lowercase_first_letter(resampler.description),
            *_describe_hyperparameters(resampler_config, resampler.defaults),
        ]
        if citation := _RESAMPLER_CITATIONS.get(resampler_config.resampler):
            clauses.append(citation)
        descriptions.append(f"{name} ({'; '.join(clauses)})")
    yield f"Treatments: {format_list(descriptions, 40)}."
    yield (
        "Each was applied after preprocessing and to training rows alone, in the inner folds too. "
        "Held-out rows were never resampled."
    )
    for name, resampler_config in config.resamplers.items():
        is_changed = [
            record.counts_before != record.counts_after
            for candidate in run.candidates
            if candidate.resampler == name and not run.is_blend(candidate.name)
            for record in candidate.fit_records
        ]
        if (
            resampler_config.resampler not in ("none", "class-weight")
            and is_changed
            and not any(is_changed)
        ):
            yield f"The class counts of every training set were unchanged by {name}."


def _describe_calibration(run: Run, config: StudyConfig) -> Iterator[str]:
    calibration_description = "Platt scaling, a logistic regression on the inner out-of-fold scores"
    calibrated_models = list(config.models)
    if config.calibrate:
        yield (
            f"Scores were calibrated to risks by {calibration_description}, which had the natural "
            "prevalence."
        )
    else:
        yield "The models' own probabilities were used, without calibration."
        calibrated_models = [
            name for name, model in config.models.items() if model.model in _MARGIN_MODELS
        ]
        if any(model.model is None for model in config.models.values()):
            yield (
                f"A user-supplied model had {calibration_description}, only if it gave no "
                "probabilities."
            )
        if not calibrated_models:
            return
        yield f"Lacking these, {format_list(calibrated_models)} had {calibration_description}."
    is_multiclass = len(run.data.class_counts) > 2
    if run.procedure.calibrates_log_odds:
        if any(
            0 <= candidate.predictions.score.min() <= candidate.predictions.score.max() <= 1
            for candidate in run.candidates
            if candidate.model in calibrated_models
        ):
            yield "Scores that were probabilities were first clipped and converted to log-odds."
        if is_multiclass:
            yield "The classes were calibrated jointly, with one slope and an intercept each."
    elif is_multiclass:
        yield "One-vs-rest sigmoids were fitted, and the results were normalised to sum to 1."


def _describe_thresholds(run: Run) -> Iterator[str]:
    for rule, candidate_names in group_candidates_by_rule(run).items():
        rule_description = rule.format_text(format_criterion_name).methods
        yield (
            f"For {format_list(candidate_names)}, {lowercase_first_letter(rule_description)}"
            if len(candidate_names) < len(run.rule_texts)
            else rule_description
        )
    for name, condition in run.applied_explicit_cutoffs.items():
        yield f"{name} kept its stated cut-off: cases were called positive at {name}{condition}."


def describe_study(run: Run) -> dict[str, str]:
    """Return the paragraphs on the data, training and measurement of `run`, keyed by heading."""
    paragraphs: dict[str, Iterable[str]] = {"Data": describe_data(run)}
    if config := run.config:
        paragraphs |= {
            "Missing values and preprocessing": describe_preprocessing(run, config),
            "Candidates": chain(_describe_candidates(run, config), _describe_baselines(run)),
            "Imbalance correction": _describe_resampling(run, config),
            "Validation": _describe_splits(run, config),
            "Tuning": chain(_describe_tuning(run, config), _describe_blends(run)),
            "Calibration": _describe_calibration(run, config),
        }
    else:
        paragraphs["Candidates"] = _describe_external_predictions(run)
    paragraphs |= {
        "Threshold": _describe_thresholds(run) if _has_output(run, "classes") else (),
        "Performance measures": _describe_metrics(run),
        "Further measurements": _describe_additional_measurements(run, config) if config else (),
    }
    return {heading: " ".join(sentences) for heading, sentences in paragraphs.items()}


def _has_output(run: Run, output: str) -> bool:
    """Return True if any candidate of `run` predicts `output`, which is "classes" or "risks"."""
    return any(output not in run.missing_outputs.get(name, ()) for name in run.measurements)
