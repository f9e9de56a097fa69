"""Prediction on a new table, and external validation if the table has the target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data import EncodedTable, Schema, add_missing_codes, prefix_table_errors, read_counts
from mcdm_bc.data.audit.groups import extract_subject_ids, group_by_patient
from mcdm_bc.data.feature import EncodedColumn
from mcdm_bc.diagnostics import Cell, Diagnostic, format_list, pluralize, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table
from mcdm_bc.metrics.registry import METRICS, compute_null_model_metrics
from mcdm_bc.persistence.private_file import TrainingHashes
from mcdm_bc.prediction.classifier import Classifier
from mcdm_bc.prediction.overlap import compute_row_digest, find_training_rows, hash_patient_ids
from mcdm_bc.runs import HeldOutSamples, Predictions
from mcdm_bc.statistics.bootstrap import bootstrap_metrics
from mcdm_bc.statistics.intervals import compute_metric_intervals

ONLY_TRAINING_ROWS = Diagnostic(
    "only-training-rows",
    t"The model was trained on all of these cases or patients, so they cannot validate or "
    t"recalibrate it: the result would be optimistically biased.",
)


@dataclass(frozen=True, eq=False)
class TablePredictions:
    """A table parsed by a model's schema, and the model's predictions for each row."""

    samples: EncodedTable
    used_columns: list[EncodedColumn]  # of `samples`
    features: pd.DataFrame
    predictions: Predictions
    y_true: Ints  # −1 if the target is missing
    labeled_indices: Ints  # the rows with a target, repeated by their frequency weights
    is_training_row: Mask
    is_training_patient: Mask  # the other rows with the id of a training row
    diagnostics: tuple[Diagnostic, ...]

    @classmethod
    def from_table(
        cls,
        model: Classifier,
        table: Table,
        missing_markers: Sequence[str] = (),
        requires_target: bool = False,
    ) -> Self:
        """Return the predictions of `model` for each row of `table`.

        `table` is parsed with the schema of `model`, and `missing_markers` extends the schema's
        missing-value codes. If `requires_target` is True, a missing or invalid target column raises
        InputError.
        """
        with prefix_table_errors(table.name):
            schema = add_missing_codes(model.schema, missing_markers)
            table = schema.recode_table(table)
            encoded_table = model.encode_features(schema, table)
            table_columns = schema.locate_columns(table.frame)
            diagnostics = [*table.diagnostics, *encoded_table.diagnostics]
            if requires_target and schema.target not in table_columns:
                raise InputError(
                    "missing-target",
                    t"the target column {quote_value(schema.target)} is required. Add it.",
                )
            try:
                y_true = schema.encode_target(table)
            except InputError as error:
                if requires_target:
                    raise
                cause = Cell(error.diagnostic)
                diagnostics.append(
                    Diagnostic("validation-skipped", t"Validation was skipped: {cause}")
                )
                y_true = np.full(len(table.frame), -1)
            labeled_indices = np.flatnonzero((y_true >= 0) & ~encoded_table.is_empty)
            count_column = table_columns.get(schema.count or "")
            if count_column and labeled_indices.size:
                labeled_indices = np.repeat(
                    labeled_indices, read_counts(table.frame[count_column])[labeled_indices]
                )
        features = encoded_table.features
        X = model.to_matrix(features)
        row_digest = compute_row_digest(X[labeled_indices]) if labeled_indices.size else None
        is_training_row, is_training_patient = np.zeros((2, len(X)), dtype=bool)
        unchecked_reason: Diagnostic | Template | None = None
        if isinstance(training_hashes := model.training_hashes, Diagnostic):
            unchecked_reason = training_hashes
        elif row_digest == training_hashes.table_digest:
            is_training_row[labeled_indices] = True
        else:
            is_training_row, unchecked_reason = _match_training_rows(
                model, training_hashes, X, features
            )
            if training_hashes.patient_ids.size and schema.group in table_columns:
                patient_ids = extract_subject_ids(
                    table.frame[table_columns[schema.group]], schema.group_pattern
                )
                is_known_id = np.isin(hash_patient_ids(patient_ids), training_hashes.patient_ids)
                is_training_patient = is_known_id & ~is_training_row
            elif training_hashes.patient_ids.size:
                unchecked_reason = t"later visits need the column {schema.group!r}"
        if unchecked_reason and labeled_indices.size:
            message = (
                t"Overlap with the training cases was not checked: {unchecked_reason}. Any "
                t"overlap makes the metrics optimistic."
            )
            diagnostics.append(Diagnostic("overlap-not-checked", message))
        if is_training_patient.any():
            message = (
                t"{pluralize(int(is_training_patient.sum()), 'row')} with the same "
                t"{schema.group!r} as a training case, excluded from any metrics: "
                t"{format_list(table.frame.index[is_training_patient], 8)}. If these are other "
                t"patients, give them other ids."
            )
            diagnostics.append(Diagnostic("training-patients", message))
        if any(
            recalibration["digest"] == row_digest for recalibration in model.card.recalibrations
        ):
            diagnostics.append(
                Diagnostic(
                    "recalibration-rows",
                    t"The model was recalibrated on these cases, so the metrics of its "
                    t"calibration and its cut-off are optimistically biased.",
                )
            )
        predictions = model.predict_features(features)
        used_names = set(model.used_features)
        return cls(
            encoded_table,
            [column for column in encoded_table.columns if column.variable.name in used_names],
            features,
            predictions,
            y_true,
            labeled_indices,
            is_training_row,
            is_training_patient,
            tuple(diagnostics),
        )

    @property
    def is_excluded(self) -> Mask:
        """A mask of the rows excluded from validation: training samples and empty rows."""
        return self.is_training_row | self.is_training_patient | self.samples.is_empty

    @property
    def validation_indices(self) -> Ints:
        """The indices of the labelled rows that the model was not trained on."""
        return self.labeled_indices[~self.is_excluded[self.labeled_indices]]


def _match_training_rows(
    model: Classifier, training_hashes: TrainingHashes, X: Floats, features: pd.DataFrame
) -> tuple[Mask, Template | None]:
    """Return the mask of the rows of `X` in `training_hashes`, and why the check was skipped.

    The second item is None if the check ran. If `features` lacks a column of `model`, only the
    columns that `model` uses are compared.
    """
    feature_subset = "all" if features.shape[1] == X.shape[1] else "used"
    if feature_subset not in training_hashes.rows:
        return np.zeros(len(X), dtype=bool), t"these columns do not identify a training row"
    X = X if feature_subset == "all" else X[:, model.used_columns]
    return find_training_rows(training_hashes.rows[feature_subset], X), None


# (model, features, predicted class codes) -> (extra columns, a diagnostic that describes them)
type Explainer = Callable[[Classifier, pd.DataFrame, Ints], tuple[pd.DataFrame, Diagnostic]]


@dataclass(frozen=True, eq=False)
class ScoringResult:
    predictions: pd.DataFrame  # per input row: the ids, `prediction`, `probability` and `caution`
    validation: pd.DataFrame | None  # criterion, internal, external, low, high and no_model
    diagnostics: tuple[Diagnostic, ...]


def score_table(
    model: Classifier,
    table: Table,
    missing_markers: Sequence[str] = (),
    explainer: Explainer | None = None,
) -> ScoringResult:
    """Return the predictions of `model` for `table`, and any validation metrics.

    The metrics are computed if `table` has the target column. `missing_markers` extends the
    missing-value codes of the schema of `model`. `explainer`, if given, adds columns that explain
    each prediction.
    """
    table_predictions, schema = (
        TablePredictions.from_table(model, table, missing_markers),
        model.schema,
    )
    encoded_table = table_predictions.samples
    y_true = table_predictions.y_true
    validation_indices = table_predictions.validation_indices
    predictions = table_predictions.predictions
    diagnostics = [*table_predictions.diagnostics]
    diagnostics += _iter_row_diagnostics(table.frame.index, table_predictions)
    validation_metrics = None
    if validation_indices.size:
        frame = schema.recode_table(table, roles_only=True).frame
        group_ids = frame.get(schema.locate_columns(table.frame).get(schema.group or ""))
        validation_metrics = _compute_validation_metrics(
            model, y_true, predictions, validation_indices, group_ids
        )
        diagnostics.append(
            Diagnostic(
                "external-validation",
                t"External metrics are from {len(validation_indices):,} new cases with an outcome.",
            )
        )
    elif table_predictions.labeled_indices.size:
        diagnostics.append(ONLY_TRAINING_ROWS)
    output_frame = _build_prediction_columns(predictions, schema.classes)
    output_frame["caution"] = _format_row_warnings(table_predictions)
    if explainer:
        explanations, diagnostic = explainer(model, table_predictions.features, predictions.label)
        output_frame = output_frame.join(explanations)
        diagnostics.append(diagnostic)
    output_frame.loc[encoded_table.is_empty, output_frame.columns != "caution"] = np.nan
    id_columns = _get_identifier_columns(table, schema)
    id_columns = id_columns.rename(
        columns=lambda column_name: (
            f"{column_name} (input)" if column_name in output_frame else column_name
        )
    )
    return ScoringResult(
        pd.concat([id_columns, output_frame], axis=1), validation_metrics, tuple(diagnostics)
    )


def _iter_row_diagnostics(
    row_labels: pd.Index, table_predictions: TablePredictions
) -> Iterator[Diagnostic]:
    encoded_table, is_training_row = table_predictions.samples, table_predictions.is_training_row
    has_missing = np.logical_or.reduce(
        [column.warning_masks["gap"] for column in table_predictions.used_columns]
    )

    def format_rows(row_mask: Mask, condition_text: str) -> Template:
        return (
            t"{pluralize(int(row_mask.sum()), 'row')} {condition_text}: "
            t"{format_list(row_labels[row_mask], 8)}"
        )

    if encoded_table.is_empty.any():
        row_summary = format_rows(encoded_table.is_empty, "with every value missing")
        yield Diagnostic("empty-rows", t"{row_summary}. Such a row gets no prediction.")
    if (is_incomplete := has_missing & ~encoded_table.is_empty).any():
        row_summary = format_rows(is_incomplete, "with a missing value")
        yield Diagnostic(
            "imputed-rows",
            t"{row_summary}. Unless the training data had such missing values, each is imputed.",
        )
    if is_training_row.any():
        row_summary = format_rows(is_training_row, "that the model was trained on")
        yield Diagnostic("training-rows", t"{row_summary}. Their risks are overconfident.")


def _format_row_warnings(table_predictions: TablePredictions) -> pd.Categorical:
    """Return the warnings for each row of `table_predictions`, joined by semicolons.

    Each distinct string is built once.
    """
    encoded_table, is_training_row = table_predictions.samples, table_predictions.is_training_row
    masks_by_warning = {
        "empty row": encoded_table.is_empty,
        "training row": is_training_row,
        "training patient": table_predictions.is_training_patient,
    }
    for column in table_predictions.used_columns:
        for warning_label, warning_mask in column.warning_masks.items():
            masks_by_warning[f"{warning_label} in {column.variable.name}"] = (
                warning_mask & ~encoded_table.is_empty
            )
    message_codes, messages = np.zeros(len(is_training_row), dtype=np.intp), [""]
    for warning_text, warning_mask in masks_by_warning.items():
        previous_codes, inverse_indices = np.unique(
            message_codes[warning_mask], return_inverse=True
        )
        message_codes[warning_mask] = len(messages) + inverse_indices
        messages += [
            f"{messages[code]}; {warning_text}" if code else warning_text for code in previous_codes
        ]
    return pd.Categorical.from_codes(message_codes - 1, messages[1:]).remove_unused_categories()


def _get_identifier_columns(table: Table, schema: Schema) -> pd.DataFrame:
    """Return the identifier columns of `table` unchanged.

    These are the columns in `schema.identifiers`, and the columns that are not in the training
    table.
    """
    table_columns = schema.locate_columns(table.frame)
    model_columns = {
        table_column
        for schema_name, table_column in table_columns.items()
        if schema_name not in schema.identifiers
    }
    id_columns = [
        table.get_raw_column(column) for column in table.frame if column not in model_columns
    ]
    row_labels = table.frame.index
    # Some rows were skipped, so the output needs row numbers to align with the input.
    if not id_columns and row_labels[-1] - row_labels[0] >= len(row_labels):
        return pd.DataFrame({"row": row_labels})
    return pd.DataFrame({column.name: column.array for column in id_columns})


def _build_prediction_columns(predictions: Predictions, classes: tuple[str, ...]) -> pd.DataFrame:
    """Return the output columns for `predictions`, with class names from `classes`.

    If binary, the columns are the predicted class and the positive class's probability. If
    multiclass, the probabilities are those of the predicted class and of every class.
    """
    y_proba = predictions.probability
    columns_by_name = {"prediction": pd.Categorical.from_codes(predictions.label, classes)}
    if y_proba.ndim == 1:
        positive_class = pd.Categorical.from_codes(np.ones(len(y_proba), dtype=np.intp), classes)
        return pd.DataFrame(
            {**columns_by_name, "probability": y_proba, "probability_of": positive_class}
        )
    columns_by_name["probability"] = y_proba[np.arange(len(y_proba)), predictions.label]
    class_columns = {
        f"probability_{label}": class_proba
        for label, class_proba in zip(classes, y_proba.T, strict=True)
    }
    return pd.DataFrame(columns_by_name | class_columns)


def _compute_validation_metrics(
    model: Classifier,
    y_true: Ints,
    predictions: Predictions,
    row_indices: Ints,
    group_ids: pd.Series | None,
) -> pd.DataFrame:
    """Return the metrics of `mcdm_bc.score` for `predictions` against `y_true`.

    Only the rows at `row_indices` are scored. `group_ids`, if given, defines the bootstrap
    clusters. The risk thresholds are taken from the run that evaluated `model`.
    """
    samples = HeldOutSamples.from_single_split(model.schema.classes, y_true[row_indices])
    card = model.card
    if group_ids is not None and group_ids.nunique() > 1:
        group_codes = group_by_patient(group_ids, None).codes
        samples = (
            samples if group_codes is None else replace(samples, group=group_codes[row_indices])
        )
    metrics, risk_thresholds = list(METRICS.values()), card.risk_thresholds
    bootstrap_result = bootstrap_metrics(
        samples, {"": predictions.take(row_indices)}, metrics, risk_thresholds, 0, {}
    )
    metrics_table = (
        compute_metric_intervals(bootstrap_result).loc[""].rename(columns={"estimate": "external"})
    )
    metrics_table.insert(0, "internal", pd.Series(card.validated, dtype=float))
    metrics_table["no_model"] = pd.Series(
        compute_null_model_metrics(metrics, samples.class_counts, risk_thresholds)
    )
    return metrics_table.reset_index()
