"""Scoring external predictions as a run.

No model, calibrator or threshold is fitted on the predictions.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Ints, Mask
from mcdm_bc.data import DataOptions, SampleMetadata, prefix_table_errors
from mcdm_bc.data.audit.missing_values import mask_missing_codes, validate_no_sentinels
from mcdm_bc.data.audit.pipeline import select_labelled_samples, strip_directory
from mcdm_bc.data.audit.roles import resolve_roles
from mcdm_bc.data.audit.rows import AuditError, AuditFinding
from mcdm_bc.data.audit.target import EncodedTarget
from mcdm_bc.data.catalogue import NO_PRESET
from mcdm_bc.data.dataset import compute_content_hash
from mcdm_bc.data.predictions import (
    ScoreColumn,
    format_explicit_cutoffs,
    make_label_predictions,
    read_class_codes,
    validate_score_direction,
)
from mcdm_bc.data.variable import Variable
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list, pluralize, quote_value
from mcdm_bc.evaluation.costs import measure_prediction_times
from mcdm_bc.evaluation.results import add_subgroups
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.io import Table
from mcdm_bc.metrics import METRICS, HeldOutSamples
from mcdm_bc.metrics.registry import count_distinct_samples
from mcdm_bc.prediction.layouts import (
    list_output_columns,
    split_rows_by_model,
    validate_distinct_samples,
)
from mcdm_bc.prediction.prediction_table import (
    POSITIVE_CLASS_COLUMN,
    assign_folds,
    detect_candidates,
    find_id_columns,
    find_split_columns,
    read_candidate,
    select_candidates,
)
from mcdm_bc.prediction.validation import ONLY_TRAINING_ROWS, TablePredictions
from mcdm_bc.runs import CandidateResult, DataSummary, Predictions, Run, make_run
from mcdm_bc.runs.records import RankingConfig

if TYPE_CHECKING:
    from mcdm_bc.prediction.classifier import Classifier


def _predict_fitted_estimator(
    estimator_name: str, estimator: Any, X: pd.DataFrame, codes_by_label: Mapping[str, int]
) -> Predictions:
    """Return the `Predictions` of the fitted scikit-learn `estimator` for `X`.

    `codes_by_label` maps class labels to class codes. `estimator_name` is used in error messages.
    """
    if not hasattr(estimator, "classes_"):
        raise InputError(
            "not-fitted",
            t"{estimator_name} is not a fitted classifier. To train it, use `evaluate`.",
        )
    feature_names = getattr(estimator, "feature_names_in_", None)
    if feature_names is not None and (
        missing_columns := [column for column in feature_names if column not in X]
    ):
        raise InputError(
            "missing-column",
            t"{estimator_name} requires the columns "
            t"{format_list(map(quote_value, missing_columns))}. "
            t"Add them.",
        )
    features = X.to_numpy() if feature_names is None else X[list(feature_names)]
    n_classes = len(set(codes_by_label.values()))

    def encode_classes(raw_labels: Any) -> Ints:
        class_labels = pd.Series(np.ravel(raw_labels), name=f"the classes of {estimator_name}")
        return read_class_codes(
            class_labels.astype(str) if class_labels.dtype == bool else class_labels, codes_by_label
        )

    class_codes = encode_classes(estimator.classes_)
    try:
        y_pred = estimator.predict(features)
        y_proba, decision_scores = (
            np.asarray(getattr(estimator, method_name)(features), dtype=float)
            if hasattr(estimator, method_name)
            else None
            for method_name in ("predict_proba", "decision_function")
        )
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            "prediction-failed",
            t"{estimator_name} cannot predict this table: {Cell(summarize_error(error))}",
        ) from error
    if y_proba is not None:
        proba_by_code = y_proba @ np.eye(n_classes)[class_codes]
        y_proba = proba_by_code[:, 1] if n_classes == 2 else proba_by_code
        return Predictions(encode_classes(y_pred), y_proba, y_proba)
    if decision_scores is not None and decision_scores.ndim == 1:
        y_score = decision_scores if class_codes[1] == 1 else -decision_scores
        return Predictions(encode_classes(y_pred), y_score, np.full_like(y_score, np.nan))
    return make_label_predictions(encode_classes(y_pred), n_classes)


@dataclass(frozen=True)
class PredictionSources:
    """The columns and models whose predictions are scored."""

    columns: Sequence[str] = ()  # detected automatically if there are no columns or models
    saved_models: Mapping[str, Classifier] = field(default_factory=dict)
    fitted_estimators: Mapping[str, Any] = field(default_factory=dict)  # scikit-learn classifiers
    features: pd.DataFrame | None = None  # the input of `fitted_estimators`, aligned with the table
    fold: str | None = None


def score_external_predictions(
    table: Table,
    options: DataOptions,
    sources: PredictionSources,
    get_ranking_config: Callable[[Iterable[str], Mapping[str, list[str]]], RankingConfig],
    *,
    source: str | None = None,
    seed: int = 0,
    risk_thresholds: Sequence[float] = (),
) -> Run:
    """Return a run that scores the predictions of `sources` on the target in `table`.

    `options` gives the column roles. `get_ranking_config` takes the names of the measured criteria,
    and a mapping keyed by candidate. `source` is recorded as the origin of the data. `seed` and
    `risk_thresholds` are passed to `make_run`.
    """
    findings: list[AuditFinding] = []
    for model in sources.saved_models.values():  # each model recodes its features separately
        table = model.schema.recode_table(table, roles_only=True)
    options, original_index = _infer_roles(table, options, sources), table.frame.index
    with prefix_table_errors(table.name):
        roles = resolve_roles(table.frame, options, NO_PRESET, findings)
        table = mask_missing_codes(table, roles)
        table, frequency_weights, encoded_target = select_labelled_samples(
            table, roles, NO_PRESET, findings
        )
    if findings:
        raise AuditError(tuple(findings), table.name)

    with prefix_table_errors(table.name):
        has_models = bool(sources.saved_models or sources.fitted_estimators)
        split_columns = find_split_columns(table.frame, roles, sources.fold, has_models)
        key_columns = [*filter(None, split_columns), *find_id_columns(table.frame, roles)]
        role_columns = {roles.target, roles.count, POSITIVE_CLASS_COLUMN, *roles.drop, *roles.by}
        other_columns = [name for name in table.frame if name not in {*role_columns, *key_columns}]
        model_columns, row_indices_by_model = split_rows_by_model(
            table.frame,
            encoded_target.y,
            [] if has_models else other_columns,
            [name for name in dict.fromkeys(key_columns) if name not in role_columns],
        )
        tables_by_model = {
            model: _take_rows(table, model_row_indices) if model_columns else table
            for model, model_row_indices in row_indices_by_model.items()
        }
        output_columns = list_output_columns(
            tables_by_model, [name for name in other_columns if name not in model_columns]
        )
        # The table now has one row per sample, as in the wide layout.
        table, sample_row_indices = next(
            zip(tables_by_model.values(), row_indices_by_model.values(), strict=True)
        )
        encoded_target = replace(encoded_target, y=encoded_target.y[sample_row_indices])
        frequency_weights = (
            None if frequency_weights is None else frequency_weights[sample_row_indices]
        )
        if not (has_models or roles.group or roles.is_ungrouped):
            sample_key_columns = list({*key_columns, *roles.drop, *roles.by})
            validate_distinct_samples(table.frame[sample_key_columns], encoded_target.y)
        metadata = SampleMetadata.from_table(table, frequency_weights, roles, ())

        predictions_by_name, costs_by_name, is_excluded, diagnostics = _predict_saved_models(
            sources, table, encoded_target, options.missing
        )
        row_positions = metadata.row_indices[~is_excluded[metadata.row_indices]]
        y_true = encoded_target.y[row_positions]
        if len(np.unique(y_true)) < 2:
            raise InputError(
                "single-class",
                t"the cases that no model was trained on have fewer than two classes.",
            )
        group_columns = [model.schema.group for model in sources.saved_models.values()]
        fold_assignment = assign_folds(
            table.frame,
            row_positions,
            encoded_target.classes,
            y_true,
            roles,
            split_columns,
            group_columns,
        )
        ordered_metadata = replace(
            metadata, row_indices=row_positions[fold_assignment.sort_indices]
        )
        samples = _attach_subgroups(fold_assignment.samples, ordered_metadata)
        reserved_columns = {roles.target, roles.count, *roles.drop, *fold_assignment.columns}
        row_indices = original_index.get_indexer(table.frame.index)
        predictions_by_name |= _predict_fitted_estimators(
            sources, row_indices, encoded_target, reserved_columns
        )

        codes_by_label = encoded_target.labels
        selected_candidates = list(
            select_candidates(output_columns, sources.columns, codes_by_label, table)
        )
        if not (selected_candidates or has_models):
            detected_candidates, detection_diagnostics = detect_candidates(
                output_columns, codes_by_label
            )
            selected_candidates = [
                (name, candidate_columns, ScoreColumn(name))
                for name, candidate_columns in detected_candidates.items()
            ]
            diagnostics += detection_diagnostics
        if model_columns:
            diagnostics.append(
                Diagnostic(
                    "long-predictions",
                    t"Each value of {format_list(map(quote_value, model_columns))} is a model with "
                    t"{pluralize(len(sample_row_indices), 'row')}, matched by fold and id, "
                    t"then by order.",
                )
            )
        for name, candidate_columns, score_column in selected_candidates:
            if not candidate_columns.export_name:
                validate_no_sentinels(
                    candidate_columns.output.table.frame[candidate_columns.output.name]
                )
            predictions, column_diagnostics = read_candidate(
                name, candidate_columns, score_column, codes_by_label
            )
            if name in predictions_by_name or name == roles.target:
                raise InputError(
                    "duplicate-candidate",
                    t"{quote_value(name)} is a duplicate, or is the target. Remove it.",
                )
            validate_score_direction(
                name, predictions.take(ordered_metadata.row_indices), samples.y_true, samples.group
            )
            predictions_by_name[name] = predictions
            diagnostics += [
                diagnostic for diagnostic in column_diagnostics if diagnostic not in diagnostics
            ]

    candidates = [
        _make_candidate_result(
            name, predictions.take(ordered_metadata.row_indices), costs_by_name.get(name, {})
        )
        for name, predictions in predictions_by_name.items()
    ]
    data_summary = DataSummary(
        name=PurePath(table.name).name,
        source=source,
        hash=_hash_predictions(candidates, samples),
        target=str(roles.target),
        class_counts=dict(
            zip(samples.classes, count_distinct_samples(samples).tolist(), strict=True)
        ),
        positive=encoded_target.positive,
        features=(),
        dropped={},
        grouped_by=fold_assignment.grouped_by,
        credit=None,
    )
    return make_run(
        data_summary,
        samples,
        candidates,
        seed=seed,
        risk_thresholds=risk_thresholds,
        explicit_cutoffs=format_explicit_cutoffs(
            replace(score_column, column=name) for name, _, score_column in selected_candidates
        ),
        ranking_config=get_ranking_config(
            [*METRICS, *next(iter(costs_by_name.values()), ())],
            {name: [] for name in predictions_by_name},
        ),
        notices=strip_directory(
            table, [*table.diagnostics, *diagnostics, *fold_assignment.iter_diagnostics()]
        ),
    )


def _take_rows(table: Table, row_positions: Ints) -> Table:
    """Return a `Table` with the rows of `table` at the 0-based `row_positions`."""
    raw_cells = {
        column_name: cells.take(row_positions) for column_name, cells in table.raw_cells.items()
    }
    return replace(table, frame=table.frame.iloc[row_positions], raw_cells=raw_cells)


def _infer_roles(table: Table, options: DataOptions, sources: PredictionSources) -> DataOptions:
    """Return `options` with an unset target, positive class or count column inferred.

    The values come from `sources.saved_models`. The positive class otherwise comes from
    `POSITIVE_CLASS_COLUMN`, if `table` is an export that has this column.
    """
    target_column, positive_label, count_column = options.target, options.positive, options.count
    for model in sources.saved_models.values():
        schema = model.schema
        table_columns = schema.locate_columns(table.frame)
        target_column = table_columns.get(schema.target) if target_column is None else target_column
        count_column = (
            table_columns.get(schema.count or "") if count_column is None else count_column
        )
        positive_label = model.card.positive if positive_label is None else positive_label
    if positive_label is None and POSITIVE_CLASS_COLUMN in table.frame:
        positive_label = table.frame[POSITIVE_CLASS_COLUMN].iloc[0]
    return replace(options, target=target_column, positive=positive_label, count=count_column)


def _predict_saved_models(
    sources: PredictionSources,
    table: Table,
    encoded_target: EncodedTarget,
    missing_codes: tuple[str, ...],
) -> tuple[dict[str, Predictions], dict[str, dict[str, float]], Mask, list[Diagnostic]]:
    """Return the predictions and costs of `sources.saved_models`, a row mask and diagnostics.

    The mask is True for the rows of `table` that are empty or that a model was trained on. Each
    model's classes are validated against `encoded_target`. `missing_codes` extends the
    missing-value codes of each model's schema.
    """
    predictions_by_name, costs_by_name = {}, {}
    is_excluded = np.zeros(len(table.frame), dtype=bool)
    diagnostics = list[Diagnostic]()
    for model_name, model in sources.saved_models.items():
        table_predictions = TablePredictions.from_table(
            model, replace(table, diagnostics=()), missing_codes
        )
        _validate_classes(model, encoded_target.labels)
        predictions_by_name[model_name] = table_predictions.predictions
        costs_by_name[model_name] = {
            **measure_prediction_times(
                model.predictor, model.to_matrix(table_predictions.features)
            ),
            "model_size": model.file_size,
            "n_features": len(model.used_columns),
        }
        is_excluded |= table_predictions.is_excluded
        diagnostics += table_predictions.diagnostics
    if is_excluded.all():
        raise InputError(ONLY_TRAINING_ROWS)
    if is_excluded.any():
        row_count_text = pluralize(int(is_excluded.sum()), "row")
        diagnostics.append(
            Diagnostic(
                "excluded-training-rows",
                t"Excluded {row_count_text} that a model was trained on, "
                t"or with every value missing.",
            )
        )
    return predictions_by_name, costs_by_name, is_excluded, diagnostics


def _validate_classes(model: Classifier, codes_by_label: Mapping[str, int]) -> None:
    """Raise `InputError` unless `model` has the class codes in `codes_by_label`."""
    schema = model.schema
    codes_agree = all(
        codes_by_label.get(label, code) == code for label, code in schema.labels.items()
    )
    if not codes_agree or len(schema.classes) != len(set(codes_by_label.values())):
        raise InputError(
            "class-mismatch",
            t"{model.card.candidate} has the classes "
            t"{format_list(map(quote_value, schema.classes))}. This table has other classes, "
            t"or another positive class. Check {Option('target')} and {Option('positive')}.",
        )


def _predict_fitted_estimators(
    sources: PredictionSources,
    row_indices: Ints,
    encoded_target: EncodedTarget,
    reserved_columns: set[str | None],
) -> dict[str, Predictions]:
    """Return the predictions of each of `sources.fitted_estimators`, keyed by name.

    The input is `sources.features` at `row_indices`, and `encoded_target` gives the class codes. An
    estimator without `feature_names_in_` receives all columns except `reserved_columns` and
    `sources.columns`.
    """
    if sources.features is None or not sources.fitted_estimators:
        return {}
    X = sources.features.iloc[row_indices]
    X_unreserved = X.drop(
        columns=[column for column in X if str(column) in {*reserved_columns, *sources.columns}]
    )
    return {
        estimator_name: _predict_fitted_estimator(
            estimator_name,
            estimator,
            X if hasattr(estimator, "feature_names_in_") else X_unreserved,
            encoded_target.labels,
        )
        for estimator_name, estimator in sources.fitted_estimators.items()
    }


def _attach_subgroups(samples: HeldOutSamples, ordered_metadata: SampleMetadata) -> HeldOutSamples:
    """Return `samples` with the subgroup codes of `ordered_metadata`.

    `ordered_metadata` has one row per held-out prediction.
    """
    samples_by_row = add_subgroups(
        replace(samples, sample_index=np.arange(len(samples.sample_index))), [ordered_metadata]
    )
    return replace(samples_by_row, sample_index=samples.sample_index)


def _hash_predictions(candidates: Sequence[CandidateResult], samples: HeldOutSamples) -> str:
    """Return a hash of `samples` and of all outputs of `candidates`, including their labels."""
    output_arrays = [
        array for candidate in candidates for array in vars(candidate.predictions).values()
    ]
    output_variables = [Variable("", array.ravel().astype(float)) for array in output_arrays]
    return compute_content_hash(output_variables, samples.y_true, samples.classes, samples.group)


def _make_candidate_result(
    candidate_name: str, predictions: Predictions, resource_costs: Mapping[str, float]
) -> CandidateResult:
    native_labels = predictions.label if "risks" in predictions.available_outputs else None
    return CandidateResult(
        candidate_name,
        candidate_name,
        "none",
        None,
        predictions,
        (),
        resource_costs,
        native_label=native_labels,
    )
