"""The Methods paragraphs on a run's data and preprocessing. Each is a generator of sentences."""

from collections.abc import Iterator

from mcdm_bc.config import (
    MIN_MISSING_FOR_INDICATOR,
    PreprocessingConfig,
    StudyConfig,
)
from mcdm_bc.data import MAX_LEVELS
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.persistence.data_schema import decode_schema
from mcdm_bc.presentation.formatting import (
    format_percent,
    sanitize_text,
)
from mcdm_bc.presentation.summaries import (
    format_class_counts,
)
from mcdm_bc.runs import Run
from mcdm_bc.statistics.intervals import ASSUMED_NAGELKERKE_R2, MinimumSampleSize

_SCALING_PHRASES = {
    "standard": "numeric predictors were standardised",
    "minmax": "numeric predictors were scaled to the range 0 to 1",
    "robust": "numeric predictors were scaled by their median and interquartile range",
    "none": "numeric predictors were not scaled",
}
_IMPUTATION_PHRASES = {
    "median": "any missing numeric values were replaced by the training median",
    "mean": "any missing numeric values were replaced by the training mean (in a binary column, "
    "by the mode)",
    "drop": "incomplete training rows were excluded, and missing values in held-out rows were "
    "replaced by the training median",
}


def describe_data(run: Run) -> Iterator[str]:
    dataset_summary, class_counts = run.data, run.data.class_counts
    yield (
        f"The data set ({dataset_summary.name}) held {sum(class_counts.values()):,} cases "
        f"({format_class_counts(class_counts)})."
    )
    if count_column := run.schema and decode_schema(run.schema).count:
        yield f"Each row represented as many separate cases as its count ({count_column})."
    positive_clause = (
        f", with {dataset_summary.positive} as the positive class"
        if dataset_summary.positive is not None
        else ""
    )
    yield f"The outcome was {dataset_summary.target}{positive_clause}."
    numeric_count = sum(feature["kind"] == "numeric" for feature in dataset_summary.features)
    counts_by_type = {
        "numeric": numeric_count,
        "categorical": len(dataset_summary.features) - numeric_count,
    }
    feature_counts_text = format_list(
        f"{count:,} {feature_type}" for feature_type, count in counts_by_type.items() if count
    )
    if feature_counts_text:
        noun = "predictors" if len(dataset_summary.features) > 1 else "predictor"
        yield f"The study used {feature_counts_text} {noun}."
    if dataset_summary.dropped:
        dropped_column_texts = (
            f"{name} ({sanitize_text(reason)})" for name, reason in dataset_summary.dropped.items()
        )
        yield f"Not used: {format_list(dropped_column_texts)}."
    if dataset_summary.parameter_count:
        yield from _describe_sample_size(run, dataset_summary.parameter_count)
    if dataset_summary.credit:
        yield f"Source: {dataset_summary.credit.rstrip('.')}."


def _describe_sample_size(run: Run, parameter_count: int) -> Iterator[str]:
    class_counts = run.data.class_counts.values()
    sample_count, event_count = sum(class_counts), min(class_counts)
    yield (
        f"The predictors had {pluralize(parameter_count, 'candidate parameter')}, with "
        f"{event_count / parameter_count:,.{1 if event_count >= parameter_count else 3}f} cases of "
        "the rarest class for each."
    )
    if len(class_counts) > 2:
        return
    min_sample_size = MinimumSampleSize.from_assumed_r2(
        parameter_count, event_count / sample_count
    ).minimum
    yield (
        "By the three criteria of Riley et al. (Stat Med 2019;38:1276), a logistic regression with "
        f"an assumed Nagelkerke R² of {ASSUMED_NAGELKERKE_R2} needs at least {min_sample_size:,} "
        f"independent cases, which is {'more' if min_sample_size > sample_count else 'no more'} "
        "than the data set held; more flexible models need more."
    )
    if (auc := round(float(run.matrix["roc_auc"].max()), 2)) > 0.5:
        min_sample_size = MinimumSampleSize.from_auc(
            parameter_count, event_count / sample_count, auc
        ).minimum
        yield f"Computed post hoc for the best held-out AUC ({auc:.2f}), it is {min_sample_size:,}."
    if run.data.grouped_by:
        yield "The cases were grouped, so the effective sample size is smaller than their number."


def describe_preprocessing(run: Run, config: StudyConfig) -> Iterator[str]:
    features = run.data.features
    missing_counts = {
        feature["name"]: feature["missing"] for feature in features if feature["missing"]
    }
    if missing_counts:
        sorted_names = sorted(missing_counts, key=missing_counts.__getitem__, reverse=True)
        counts_text = format_list(
            (f"{name} ({missing_counts[name]:,})" for name in sorted_names), 8
        )
        yield (
            f"Values were missing in {pluralize(len(missing_counts), 'predictor')}: {counts_text}."
        )
    else:
        yield "No predictor of the data set had a missing value."
    if missing_counts and config.complete_cases:
        yield "Cases with a missing value were excluded from training and testing."
    yield "Every step was fitted on training rows alone."
    if (min_aggregate_size := config.min_aggregate_size) > 1 and any(
        model.model for model in config.models.values()
    ):
        yield (
            f"For disclosure control in the built-in models, any level with under "
            f"{min_aggregate_size} training cases was pooled, and any numeric predictor with under "
            f"{min_aggregate_size} values away from its median was dropped."
        )
    for name, steps in (config.variants or {"": config.preprocessing}).items():
        steps_text = "; ".join(_describe_preprocessing_steps(steps, run, config))
        yield (
            f"In the variant {name}, {steps_text}."
            if name
            else f"{steps_text[0].upper()}{steps_text[1:]}."
        )
    if raw_input_models := [name for name, model in config.models.items() if model.input == "raw"]:
        exception_clause = ", except for synthetic rows" if has_resampling(config) else ""
        yield (
            f"The predictors reached {format_list(raw_input_models)} unencoded and unscaled, with "
            f"their missing values{exception_clause}."
        )
    if any(model.model is None for model in config.models.values()):
        yield (
            "A user-supplied estimator that held a pipeline was given the audited columns, and its "
            "own steps replaced these steps."
        )


def _describe_preprocessing_steps(
    steps: PreprocessingConfig, run: Run, config: StudyConfig
) -> Iterator[str]:
    used_features = [feature for feature in run.data.features if feature["name"] not in steps.drop]
    # The missing values of a separate test set are not counted.
    can_have_missing = not config.complete_cases and any(
        (feature["missing"] or config.validation.test)
        and (feature["kind"] == "numeric" or steps.impute == "drop")
        for feature in used_features
    )
    feature_types = {feature["kind"] for feature in used_features}
    if steps.drop:
        yield f"the predictors did not include {format_list(steps.drop)}"
    if can_have_missing:
        yield _IMPUTATION_PHRASES[steps.impute]
    needs_indicator = any(
        feature["missing"] >= MIN_MISSING_FOR_INDICATOR
        for feature in used_features
        if feature["kind"] == "numeric"
    )
    if needs_indicator and can_have_missing and steps.mark_gaps and steps.impute != "drop":
        yield (
            f"a numeric column with {MIN_MISSING_FOR_INDICATOR} or more missing values in training "
            "got a missing indicator"
        )
    if "numeric" in feature_types:
        yield from _describe_numeric_steps(steps)
    if "categorical" in feature_types:
        has_missing = any(
            feature["missing"] for feature in used_features if feature["kind"] == "categorical"
        )
        missing_clause = (
            ", with missing values as a separate level"
            if has_missing and steps.impute != "drop" and not config.complete_cases
            else ""
        )
        yield f"categories were one-hot encoded{missing_clause}"
        schema_features = decode_schema(run.schema).inputs if run.schema else ()
        if high_cardinality_names := [
            feature.name
            for feature in schema_features
            if len(feature.levels) > MAX_LEVELS and feature.name not in steps.drop
        ]:
            target_clause = ", with cross-fitted target encoding if more remained"
            yield (
                f"of {format_list(high_cardinality_names)}, at most the {MAX_LEVELS} most frequent "
                f"levels had a separate column{target_clause * steps.target_encode}"
            )
    if steps.rfe:
        column_count_text = pluralize(steps.rfe, "column")
        yield f"recursive elimination by logistic regression kept at most {column_count_text}"


def _describe_numeric_steps(steps: PreprocessingConfig) -> Iterator[str]:
    if steps.outliers == "quartiles":
        yield "values over 1.5 interquartile ranges beyond a quartile were replaced by it"
    if max_correlation := steps.max_correlation:
        yield (
            f"a numeric column was removed if its |r| with an earlier kept one exceeded "
            f"{max_correlation:g}"
        )
    yield _SCALING_PHRASES[steps.scale]
    if n_components := steps.pca:
        components_text = f"at most {pluralize(int(n_components), 'principal component')}"
        if n_components < 1:
            percentage = format_percent(n_components)
            components_text = (
                f"the principal components that explained {percentage} of their variance"
            )
        yield f"continuous columns were replaced by {components_text}"


def has_resampling(config: StudyConfig) -> bool:
    return any(resampler.resampler != "none" for resampler in config.resamplers.values())
