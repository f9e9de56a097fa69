"""Fitting a run's candidate on all rows, and reading the feature marginals of its model card."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from mcdm_bc.arrays import Floats
from mcdm_bc.config import MIN_AGGREGATE_SIZE, StudyConfig
from mcdm_bc.data import MAX_LEVELS, Dataset, Feature
from mcdm_bc.diagnostics import Cell, Diagnostic, Option
from mcdm_bc.estimators.base import Model
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.preprocessing import Preprocessing
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.estimators.used_columns import find_used_columns
from mcdm_bc.evaluation.disclosure import (
    compute_quantiles,
    pool_rare_levels,
    restrict_schema,
    summarize_marginals,
)
from mcdm_bc.evaluation.plan import get_library_versions
from mcdm_bc.evaluation.study import restore_study
from mcdm_bc.evaluation.training import train_final_model
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.persistence.data_schema import decode_legacy_audit, encode_schema
from mcdm_bc.persistence.model_card import ModelCard, make_training_rows_warning
from mcdm_bc.persistence.model_migrations import get_imputed_values
from mcdm_bc.persistence.private_file import TrainingHashes
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.prediction.onnx_export import make_export_error, require_onnx_extra
from mcdm_bc.prediction.overlap import compute_row_digest, compute_row_hashes, hash_patient_ids
from mcdm_bc.runs import Run


@dataclass(frozen=True, eq=False)
class Marginal:
    """A feature's marginal distribution, and its median or mode as `reference_value`.

    `values` are numbers in ascending order, or level codes by descending frequency. NaN comes last.
    """

    values: Floats
    proportions: Floats
    reference_value: float

    @classmethod
    def from_values(cls, feature: Feature, values: Any, proportions: Any) -> Self:
        values = np.array(values, dtype=float)
        proportions = np.array(proportions) / np.sum(proportions)
        cumulative_proportions = np.cumsum(proportions[~np.isnan(values)])
        if not len(cumulative_proportions):
            reference_value = 0.0 if feature.kind == "numeric" else np.nan
        elif feature.kind == "numeric":
            reference_value = values[
                np.searchsorted(cumulative_proportions, cumulative_proportions[-1] / 2)
            ]
        else:  # for a checkbox, which has one level, a missing value means unchecked
            reference_value = values[proportions.argmax() if len(feature.levels) == 1 else 0]
        return cls(values, proportions, float(reference_value))


def get_marginals(model: Classifier) -> list[Marginal]:
    """Return the marginal distribution of each feature of `model`.

    The marginals are estimated from the schema if the model card has no `population`.
    """
    features, stored_marginals = model.schema.inputs, model.card.population
    if stored_marginals:
        return [
            Marginal.from_values(
                feature,
                stored_marginals[feature.name]["values"],
                stored_marginals[feature.name]["shares"],
            )
            for feature in features
        ]
    imputed_values = get_imputed_values(model.base_predictor)
    return [
        _estimate_marginal(feature, imputed_values.get(column_index))
        for column_index, feature in enumerate(features)
    ]


def _estimate_marginal(feature: Feature, imputed_value: float | None) -> Marginal:
    """Return a marginal estimated from the range or levels of `feature`.

    This is the fallback for a model of format 1. `imputed_value`, unless None, is the center of a
    numeric feature's marginal.
    """
    if feature.kind != "numeric":
        level_codes = np.arange(min(len(feature.levels), MAX_LEVELS))
        return Marginal.from_values(feature, level_codes, np.ones(len(level_codes)))
    lower_bound, upper_bound = feature.expected_range or (imputed_value or 0, imputed_value or 0)
    center = (lower_bound + upper_bound) / 2 if imputed_value is None else imputed_value
    if (lower_bound, upper_bound) == (-1, 2) and center in (
        0,
        1,
    ):  # the stored range of a 0/1 feature
        return Marginal(np.array([0.0, 1.0]), np.full(2, 0.5), center)
    # The stored range is about twice as wide as the data.
    offsets = np.array(
        [
            (lower_bound - center) / 3,
            (lower_bound - center) / 8,
            0,
            (upper_bound - center) / 8,
            (upper_bound - center) / 3,
        ]
    )
    return Marginal.from_values(
        feature, *compute_quantiles(np.repeat(center + offsets, [20, 50, 60, 50, 20]))
    )


def get_config_and_model_name(run: Run, candidate_name: str) -> tuple[StudyConfig, str]:
    if run.config is None:
        raise InputError(
            "external-predictions",
            t"this run's predictions are external, so it has no model to fit.",
        )
    if candidate_name in run.baselines:
        raise InputError(
            "baseline-not-fittable",
            t"{candidate_name} is a baseline score, so it cannot be fitted. Name a model.",
        )
    if candidate_name in run.failed:
        raise InputError(
            "candidate-failed",
            t"{candidate_name} cannot be fitted: in the run it {run.failed[candidate_name]}",
        )
    return run.config, run.get_candidate(candidate_name).model


def _get_model_names(run: Run, candidate_name: str) -> list[str]:
    """Return the model name of `candidate_name` in `run`, then those of any blend members."""
    config, model_name = get_config_and_model_name(run, candidate_name)
    is_blend = config.models[model_name].members
    member_names = run.get_candidate(candidate_name).fit_records[0].params if is_blend else ()
    return [model_name, *(run.get_candidate(member_name).model for member_name in member_names)]


def _get_model_registry_entries(run: Run, candidate_name: str) -> list[Model | None]:
    """Return the `MODELS` entry of each model that `candidate_name` of `run` uses.

    The entry is None for a custom estimator.
    """
    config = get_config_and_model_name(run, candidate_name)[0]
    return [
        (model_config.approximated and MODELS[model_config.model].large_data_variant)
        or MODELS[model_config.model]
        if model_config.model
        else None
        for model_config in (
            config.models[model_name] for model_name in _get_model_names(run, candidate_name)
        )
    ]


def contains_training_rows(run: Run, candidate_name: str) -> bool | None:
    """Return whether `candidate_name` of `run` stores training rows, or None if unknown."""
    registry_entries = _get_model_registry_entries(run, candidate_name)
    if any(
        registry_entry and registry_entry.contains_training_rows
        for registry_entry in registry_entries
    ):
        return True
    return False if all(registry_entries) else None


def validate_kernel_centers(run: Run, candidate_name: str) -> None:
    """Raise `InputError` if `run` validated `candidate_name` with rows as kernel centers."""
    uses_centers = any(
        registry_entry and registry_entry.uses_centers
        for registry_entry in _get_model_registry_entries(run, candidate_name)
    )
    if uses_centers and run.config and run.config.min_aggregate_size == 1:
        raise InputError(
            "outdated-candidate",
            t"an earlier release validated {candidate_name} with training rows as its "
            t"kernel centers. They "
            t"are now means of rows, so the run's metrics would not describe the model. Update the "
            t"run first: mcdm-bc run {run.directory or 'RUN'}",
        )


def validate_onnx_support(run: Run, candidate_name: str) -> None:
    """Raise `InputError` if a model of `candidate_name` in `run` has no ONNX converter."""
    require_onnx_extra()
    for model_name, registry_entry in zip(
        _get_model_names(run, candidate_name),
        _get_model_registry_entries(run, candidate_name),
        strict=True,
    ):
        if not (registry_entry and registry_entry.supports_onnx):
            raise make_export_error(
                candidate_name, model_name if registry_entry else f"the custom model {model_name}"
            )


def fit_candidate(
    run: Run,
    candidate_name: str,
    dataset: Dataset,
    custom_estimators: Mapping[str, Any],
    splitter: Any = None,
) -> Classifier:
    """Return the `Classifier` for `candidate_name` of `run`, fitted on all of `dataset`.

    `custom_estimators`, keyed by model name, and `splitter` are the Python objects that a run
    directory cannot store.
    """
    if dataset.hash != run.data.hash:
        raise InputError(
            "data-mismatch",
            t"{dataset.name} is not the data that this run measured ({len(dataset.y):,} cases "
            t"against {sum(run.data.class_counts.values()):,}; the values, their order or the "
            t"groups differ), so its metrics would not describe the model. Pass the same data, "
            t"or run the study again.",
        )
    numeric_dataset = NumericDataset.from_dataset(dataset)
    config = get_config_and_model_name(run, candidate_name)[0]
    study = restore_study(
        config, _get_model_names(run, candidate_name), numeric_dataset, custom_estimators, splitter
    )
    candidate = next(
        candidate for candidate in study.candidates if candidate.name == candidate_name
    )
    row_indices = study.get_included_rows(numeric_dataset)
    # Built-in preprocessing pools the rare levels in every fit, so this only removes their names.
    if all(
        member.model.is_built_in or isinstance(member.preprocessor, Preprocessing)
        for member in candidate.members or [candidate]
    ):
        numeric_dataset = pool_rare_levels(numeric_dataset, row_indices)
    training_set = numeric_dataset.take(row_indices)
    try:
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            predictor, fit_record, out_of_fold_histogram = train_final_model(
                candidate, training_set, study.training_config
            )
    except Exception as error:  # an estimator can raise any exception
        raise InputError(
            "fit-failed",
            t"{candidate_name} failed on the full training set: {Cell(summarize_error(error))}",
        ) from error
    threshold_rule = run.threshold_rules[candidate_name]
    predictor = replace(predictor, threshold=threshold_rule.fit_threshold(out_of_fold_histogram))
    if math.isinf(predictor.threshold.value):
        raise InputError(
            "degenerate-cutoff",
            t'on the full training set, {candidate_name} meets "{threshold_rule.text}" only by '
            t"predicting one class "
            t"for every case. Choose another candidate, or another {Option('cutoff')}.",
        )
    validated_metrics = run.matrix.loc[candidate_name].reindex(run.bootstrap.criteria).dropna()
    card = ModelCard(
        candidate=candidate_name,
        data=run.data.name,
        cases=len(training_set.y),
        positive=dataset.positive,
        params=fit_record.params,
        flip_risk=predictor.probability_threshold if out_of_fold_histogram else None,
        cutoff=threshold_rule.text,
        holds_rows=contains_training_rows(run, candidate_name),
        validated=validated_metrics.to_dict(),
        risk_thresholds=list(run.risk_thresholds),
        schema=encode_schema(restrict_schema(dataset.schema, training_set)),
        versions=get_library_versions(),
        population=summarize_marginals(training_set),
    )
    X = training_set.X
    row_hashes = {"all": compute_row_hashes(X)}
    if len(used_columns := find_used_columns(predictor, X.shape[1]) or [0]) < X.shape[1]:
        row_hashes["used"] = compute_row_hashes(X[:, used_columns])
    id_hashes = np.zeros(0, np.uint64)
    if dataset.patient_ids is not None:
        id_hashes = hash_patient_ids(dataset.patient_ids)
    training_hashes = TrainingHashes(
        compute_row_digest(numeric_dataset.X),
        {feature_subset: hashes for feature_subset, hashes in row_hashes.items() if hashes},
        np.unique(id_hashes[id_hashes > 0]),
    )
    return Classifier(card, numeric_dataset.layout, predictor, training_hashes)


def iter_fit_diagnostics(run: Run, card: ModelCard) -> Iterator[Diagnostic]:
    if reason := run.excluded.get(card.candidate):
        yield Diagnostic("candidate-excluded", t"The run excluded {card.candidate}: {reason}")
    if decode_legacy_audit(run):
        yield Diagnostic(
            "outdated-audit",
            t"This run's data was audited by version 0.1.0, which missed hidden patient ids, "
            t"oversampling and missing-value codes. `mcdm-bc inspect` shows whether it has any.",
        )
    if card.versions != run.versions:
        yield Diagnostic(
            "library-version-mismatch",
            t"The run used other library versions, so its metrics may not describe this model.",
        )
    if run.config and run.config.min_aggregate_size == 1:
        yield Diagnostic(
            "outdated-aggregation",
            t"An earlier release made this run. Its models could use a level or an extreme value "
            t"of under {MIN_AGGREGATE_SIZE} cases, and this model cannot. `mcdm-bc run` on its "
            t"directory updates the metrics.",
        )
    if not run.procedure.calibrates_log_odds:
        yield Diagnostic(
            "outdated-calibration",
            t"The run has format 1, whose calibration method differs from this model's.",
        )
    if card.holds_rows is not False:
        yield make_training_rows_warning(card)
