"""Writing and reading prediction tables, and assigning rows to folds and groups."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.groups import group_by_patient
from mcdm_bc.data.audit.roles import ColumnRoles
from mcdm_bc.data.predictions import (
    ScoreColumn,
    make_label_predictions,
    read_class_codes,
    read_numeric_predictions,
    read_predictions,
)
from mcdm_bc.data.variable import match_levels
from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.diagnostics import Diagnostic, Option, format_list, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.layouts import FOLD_HEADERS
from mcdm_bc.io import Table, find_column
from mcdm_bc.metrics.base import NO_CLASS, Predictions
from mcdm_bc.prediction.layouts import (
    PROBABILITY_SUM_TOLERANCE,
    CandidateColumns,
    OutputColumn,
    find_candidates,
    find_skipped_headers,
    validate_no_complements,
)
from mcdm_bc.runs import HeldOutSamples, Run

_CASE_COLUMN = "case"
_GROUP_COLUMN = "case_group"
_REPEAT_COLUMN = "repeat"
_FOLD_COLUMN = "fold"
POSITIVE_CLASS_COLUMN = "positive_class"


def build_predictions_frame(run: Run, id_columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return a DataFrame with one row per held-out prediction of `run`.

    `id_columns` maps the name of each identifier column to its values, one per sample.
    """
    samples = run.cases
    generated_columns: dict[str, object] = (
        {} if samples.source_row is None else {"row": samples.source_row}
    )
    generated_columns[_CASE_COLUMN] = samples.sample_index + 1
    if run.data.grouped_by:
        generated_columns[_GROUP_COLUMN] = samples.group + 1
    generated_columns |= {
        _REPEAT_COLUMN: samples.repeat_by_split[samples.split_index] + 1,
        _FOLD_COLUMN: samples.split_index + 1,
    }
    if run.data.positive is not None:
        generated_columns[POSITIVE_CLASS_COLUMN] = run.data.positive
    input_columns = {
        column_name: column.array.take(samples.sample_index)
        for column_name, column in id_columns.items()
    }
    if samples.subgroup_codes is not None:
        for (column_name, levels), subgroup_codes in zip(
            samples.subgroup_levels.items(), samples.subgroup_codes, strict=True
        ):
            input_columns[column_name] = pd.Categorical.from_codes(subgroup_codes, levels)
    input_columns[run.data.target] = pd.Categorical.from_codes(samples.y_true, samples.classes)
    generated_names = {column_name.casefold() for column_name in generated_columns}
    columns = generated_columns | {
        f"{column_name} (input)"
        if column_name.casefold() in generated_names
        else column_name: column_values
        for column_name, column_values in input_columns.items()
    }
    for candidate in run.candidates:
        output_columns = _iter_output_columns(candidate.predictions, samples.classes)
        columns |= {
            f"{candidate.name}:{suffix}": column_values for suffix, column_values in output_columns
        }
    return pd.DataFrame(columns)


def _iter_output_columns(
    predictions: Predictions, classes: Sequence[str]
) -> Iterator[tuple[str, object]]:
    if "classes" in predictions.available_outputs:
        yield "class", pd.Categorical.from_codes(predictions.label, classes)
    risk_outputs = (
        {"risk": predictions.probability} if "risks" in predictions.available_outputs else {}
    )
    for output_name, output_values in (risk_outputs | {"score": predictions.score}).items():
        if output_values.ndim == 1:
            yield output_name, output_values
        else:
            yield from (
                (f"{output_name}:{label}", class_values)
                for label, class_values in zip(classes, output_values.T, strict=True)
            )


def _read_exported_columns(
    table: Table, candidate_name: str, codes_by_label: Mapping[str, int]
) -> Predictions:
    """Return the `Predictions` of `candidate_name` in the exported `table`.

    The column names are `candidate_name` plus `:class`, `:score` or `:risk`, and any may be absent.
    `codes_by_label` maps class labels to class codes.
    """
    n_classes = len(set(codes_by_label.values()))
    y_score, y_proba = (
        _read_numeric_output(table, f"{candidate_name}:{output_name}", codes_by_label)
        for output_name in ("score", "risk")
    )
    y_pred = None
    if f"{candidate_name}:class" in table.frame:
        y_pred = read_class_codes(table.frame[f"{candidate_name}:class"], codes_by_label)
    if y_proba is not None:
        predictions = _make_predictions_from_proba(candidate_name, y_proba, y_pred)
        return predictions if y_score is None else replace(predictions, score=y_score)
    if y_score is None:
        assert y_pred is not None
        return make_label_predictions(y_pred, n_classes)
    y_pred = np.full(len(y_score), NO_CLASS) if y_pred is None else y_pred
    return Predictions(y_pred, y_score, np.full_like(y_score, np.nan))


def _make_predictions_from_proba(
    candidate_name: str, y_proba: Floats, y_pred: Ints | None
) -> Predictions:
    """Return the `Predictions` of `candidate_name`, after validating the probabilities `y_proba`.

    If `y_pred` is None, the most probable class is predicted.
    """
    has_invalid_sum = (
        y_proba.ndim > 1 and np.abs(y_proba.sum(axis=1) - 1).max() > PROBABILITY_SUM_TOLERANCE
    )
    if has_invalid_sum or y_proba.min() < 0 or y_proba.max() > 1:
        raise InputError(
            "invalid-probabilities",
            t"the risks of {quote_value(candidate_name)} must be between 0 and 1, and sum to 1.",
        )
    if y_pred is None:
        y_pred = y_proba.argmax(axis=1) if y_proba.ndim > 1 else (y_proba >= 0.5).astype(np.intp)
    return Predictions(y_pred, y_proba, y_proba)


def _read_numeric_output(
    table: Table, column_prefix: str, codes_by_label: Mapping[str, int]
) -> Floats | None:
    """Return the values of the columns of `table` named `column_prefix` or `column_prefix:CLASS`.

    The result is the positive class's column if binary, one column per class if multiclass, or None
    if there is no such column. `codes_by_label` maps class labels to class codes.
    """
    n_classes = len(set(codes_by_label.values()))
    if n_classes == 2 and column_prefix in table.frame:
        return read_numeric_predictions(table, column_prefix)
    column_names = [
        column_name
        for column_name in table.frame
        if column_name == column_prefix or column_name.startswith(f"{column_prefix}:")
    ]
    if not column_names:
        return None
    class_names = pd.Series(
        [column_name.removeprefix(f"{column_prefix}:") for column_name in column_names]
    )
    class_codes = np.array([*codes_by_label.values(), -1])[
        match_levels(class_names, list(codes_by_label))
    ].tolist()
    required_codes = [1] if n_classes == 2 else range(n_classes)
    if any(class_codes.count(code) != 1 for code in required_codes):
        raise InputError(
            "missing-class-column",
            t"each class requires exactly one column named '{column_prefix}:CLASS'.",
        )
    class_columns = [
        read_numeric_predictions(table, column_names[class_codes.index(code)])
        for code in required_codes
    ]
    return class_columns[0] if n_classes == 2 else np.column_stack(class_columns)


_FOLD_HEADERS = re.compile(rf"{FOLD_HEADERS}|iteration")
_REPEAT_HEADERS = re.compile("(cv|random)?(repeat|repetition|rep|seed)(id|idx|no|number)?")
# The labels of rsample and caret, whose columns are named `id`, `id2` or `Resample`.
_FOLD_LABELS = r"(?i)(fold|resample|bootstrap) ?\d+(\.rep\d+)?|train/test split|validation"
_REPEAT_LABELS = r"(?i)repeat ?\d+"
# The repeat within a fold label. Each bootstrap or Monte Carlo resample is a separate repeat.
_EMBEDDED_REPEAT = r"(?i)(?:\.rep|^resample|^bootstrap) ?(\d+)$"
_SAMPLE_ID_NAMES = names.NamePattern(
    rf"{_CASE_COLUMN}|row( ?(id|ids|index))?", names.SAMPLE_ID_PATTERN.pattern
)
_MAX_FOLDS = 2_000


@dataclass(frozen=True, eq=False)
class FoldAssignment:
    """The samples of a table of predictions, sorted by split."""

    samples: HeldOutSamples
    sort_indices: Ints  # the indices that sort the table's samples into the order of `samples`
    grouped_by: str | None
    columns: tuple[str, ...]  # the fold, repeat, sample id and group columns that were used

    def iter_diagnostics(self) -> Iterator[Diagnostic]:
        if self.grouped_by:
            yield Diagnostic(
                "clustered-bootstrap",
                t"The bootstrap resamples rows with the same "
                t"{quote_value(self.grouped_by)} together.",
            )
        if self.samples.n_splits > 1:
            yield Diagnostic(
                "fold-averaged-auc",
                t"AUCs are averaged over the {self.samples.n_splits:,} folds of the table.",
            )


def find_split_columns(
    frame: pd.DataFrame, roles: ColumnRoles, fold_column: str | None, has_features: bool
) -> tuple[str | None, str | None]:
    """Return the names of the fold and repeat columns of `frame`, each None if absent.

    The columns are detected by header or by values, excluding the target, count and dropped columns
    of `roles`. A non-None `fold_column` overrides the detection. If `has_features` is True, a
    header such as `seed` or `split` is ignored, because the column may be a feature.
    """
    fold_column = find_column(frame, fold_column) if fold_column else None
    candidate_columns = [
        column_name
        for column_name in frame
        if column_name not in (roles.target, roles.count, fold_column, *roles.drop)
    ]
    if has_features:
        candidate_columns = [
            column_name
            for column_name in candidate_columns
            if re.search("(?i)fold|repe|resample", column_name)
        ]

    def find_matches(header_pattern: re.Pattern[str], value_pattern: str) -> list[str]:
        matching_columns = [
            column_name
            for column_name in candidate_columns
            if header_pattern.fullmatch(normalize_name(column_name))
            or frame[column_name].iloc[:100].astype("str").str.fullmatch(value_pattern).all()
        ]
        return sorted(
            matching_columns,
            key=lambda column_name: (
                column_name not in (_FOLD_COLUMN, _REPEAT_COLUMN),
                frame[column_name].nunique() == 1,
                "fold" not in column_name.casefold(),
            ),
        )

    repeat_columns = find_matches(_REPEAT_HEADERS, _REPEAT_LABELS)
    fold_columns = [
        column_name
        for column_name in find_matches(_FOLD_HEADERS, _FOLD_LABELS)
        if column_name not in repeat_columns
    ]
    for column_name in fold_columns:
        if (
            is_training := np.isin(match_levels(frame[column_name], ["train", "training"]), (0, 1))
        ).any():
            raise InputError(
                "training-predictions",
                t"row {frame.index[is_training.argmax()]}, column {quote_value(column_name)}: "
                t"this is a "
                t"training row, and predictions for those overestimate performance. Remove the "
                t"training rows, or pass {Option('drop', column_name)} to score all rows together.",
            )
    return fold_column or next(iter(fold_columns), None), next(iter(repeat_columns), None)


def find_id_columns(frame: pd.DataFrame, roles: ColumnRoles) -> list[str]:
    """Return the columns of `frame` that identify samples, patients or groups.

    The column `roles.group` is included regardless of its name.
    """
    return [
        column_name
        for column_name in frame
        if column_name in (roles.group, _GROUP_COLUMN)
        or column_name in _SAMPLE_ID_NAMES
        or column_name in names.PATIENT_ID_PATTERN
    ]


def assign_folds(
    frame: pd.DataFrame,
    row_positions: Ints,
    classes: tuple[str, ...],
    y_true: Ints,
    roles: ColumnRoles,
    split_columns: tuple[str | None, str | None],
    group_columns: Iterable[str | None],
) -> FoldAssignment:
    """Return each sample's repeat, fold and group, read from the columns of `frame`.

    `row_positions` is each sample's row, and `y_true` is each sample's index into `classes`.
    `split_columns` are the fold and repeat columns. `group_columns` are the columns that grouped
    the models' training data, and apply only if `roles.group` is unset.
    """
    fold_column, repeat_column = split_columns
    unreserved_columns = [
        column_name
        for column_name in frame
        if column_name not in (roles.target, roles.count, fold_column, repeat_column, *roles.drop)
    ]
    id_column = (
        _find_matching_column(unreserved_columns, _SAMPLE_ID_NAMES)
        if fold_column or repeat_column
        else None
    )
    group_candidates = [
        _GROUP_COLUMN,
        *group_columns,
        *(
            column_name
            for column_name in frame
            if column_name in names.PATIENT_ID_PATTERN or column_name in names.SAMPLE_ID_PATTERN
        ),
    ]
    group_column = roles.group or next(
        (
            column_name
            for column_name in group_candidates
            if column_name in frame and column_name not in split_columns
        ),
        None,
    )
    group_column = None if roles.is_ungrouped else group_column

    def encode_column(column: str | None) -> Ints:
        if column and frame[column].isna().any():
            row_label = frame[column].isna().idxmax()
            raise InputError(
                "missing-value",
                t"row {row_label}, column {quote_value(column)}: the value is missing. Fill it in.",
            )
        codes = pd.factorize(frame[column], sort=True)[0] if column else np.zeros(len(frame), int)
        return np.asarray(codes[row_positions], dtype=np.intp)

    repeat_codes, fold_codes = encode_column(repeat_column), encode_column(fold_column)
    if fold_column and id_column and not repeat_column and frame[id_column].duplicated().any():
        repeat_labels = frame[fold_column].astype("str").str.extract(_EMBEDDED_REPEAT)[0]
        repeat_codes = pd.factorize(repeat_labels.fillna(""), sort=True)[0][row_positions]
    split_index = np.unique(
        repeat_codes * (fold_codes.max() + 1) + fold_codes, return_inverse=True
    )[1]
    if split_index.max() >= _MAX_FOLDS:
        raise InputError(
            "too-many-folds",
            t"there are over {_MAX_FOLDS:,} folds. "
            t"To pool them, pass {Option('drop', fold_column or repeat_column)}.",
        )
    sample_ids = np.arange(len(y_true))
    if repeat_codes.any():
        sample_ids = encode_column(id_column or group_column)
        if pd.DataFrame({"repeat": repeat_codes, "case": sample_ids}).duplicated().any():
            raise InputError(
                "missing-case-id",
                t"{quote_value(str(repeat_column or fold_column))} numbers repeats, so a column "
                t"{quote_value(_CASE_COLUMN)} must identify each row's case. "
                t"If they are not repeats, pass {Option('drop', repeat_column or fold_column)}.",
            )
    elif id_column and not roles.count and not roles.is_ungrouped and not group_column:
        group_column = id_column  # the rows of a sample that several folds test form one cluster
    first_row_indices = row_positions[np.unique(sample_ids, return_index=True)[1]]
    grouping = (
        group_by_patient(frame[group_column].iloc[first_row_indices], None)
        if group_column
        else None
    )
    cluster_ids = (
        sample_ids if grouping is None or grouping.codes is None else grouping.codes[sample_ids]
    )
    sort_indices, split_sizes = np.argsort(split_index, kind="stable"), np.bincount(split_index)
    samples = HeldOutSamples(
        classes,
        y_true[sort_indices],
        sample_ids[sort_indices],
        cluster_ids[sort_indices],
        split_index[sort_indices],
        repeat_by_split=repeat_codes[np.unique(split_index, return_index=True)[1]],
        train_sizes=sample_ids.max() + 1 - split_sizes,
    )
    used_columns = tuple(filter(None, [fold_column, repeat_column, id_column, group_column]))
    return FoldAssignment(
        samples, sort_indices, grouping.rule.column if grouping else None, used_columns
    )


def _find_matching_column(
    column_names: Iterable[str], name_pattern: names.NamePattern
) -> str | None:
    """Return the first of `column_names` that matches `name_pattern`, or None.

    `case` takes precedence over `row`, since a row with a frequency weight is several samples.
    """
    return min(
        (column_name for column_name in column_names if column_name in name_pattern),
        key=lambda column_name: column_name != _CASE_COLUMN,
        default=None,
    )


_DEFAULT_CUTOFF_DIAGNOSTIC = Diagnostic(
    "default-risk-cutoff",
    t"The default cut-off of a risk is 0.5. {Option('cutoff', 'risk>=0.1')} sets another.",
)


def select_candidates(
    columns: Sequence[OutputColumn],
    column_specs: Sequence[str],
    codes_by_label: Mapping[str, int],
    table: Table,
) -> Iterator[tuple[str, CandidateColumns, ScoreColumn]]:
    """Yield the name, `CandidateColumns` and `ScoreColumn` of each candidate in `column_specs`.

    A spec, such as "NEWS>=5", names a candidate detected in `columns`, or a column of `table`. In a
    long table, a column name selects every model. `codes_by_label` maps class labels to class
    codes.
    """
    candidates = find_candidates(columns, codes_by_label)
    for column_spec in column_specs:
        score_column = ScoreColumn.parse(column_spec, dict.fromkeys([*table.frame, *candidates]))
        requested_name = score_column.column
        if requested_name in candidates:
            yield requested_name, candidates[requested_name], score_column
            continue
        matching_columns = [column for column in columns if column.name == requested_name]
        for column in matching_columns or [OutputColumn(requested_name, "", table, requested_name)]:
            is_only_spec = column.model and len(column_specs) == 1
            candidate = next(
                (
                    detected_candidate
                    for detected_candidate in candidates.values()
                    if detected_candidate.is_confidence and detected_candidate.output is column
                ),
                CandidateColumns(column),
            )
            yield column.model if is_only_spec else column.header, candidate, score_column


def detect_candidates(
    columns: Sequence[OutputColumn], codes_by_label: Mapping[str, int]
) -> tuple[dict[str, CandidateColumns], list[Diagnostic]]:
    """Return the candidates among `columns`, keyed by name, and diagnostics.

    The diagnostics list the used and unused columns. `codes_by_label` maps class labels to class
    codes.
    """
    candidates = find_candidates(columns, codes_by_label)
    if not candidates:
        column_names = dict.fromkeys(column.name for column in columns)
        raise InputError(
            "no-prediction-columns",
            t"no column contains risks from 0 to 1. Pass {Option('column')} with any of "
            t"{format_list(map(quote_value, column_names), 12)}, "
            t"or pass a saved model with {Option('model')}.",
        )
    validate_no_complements(candidates.values())
    descriptions = [
        candidate_name
        if len(candidate.columns) == 1
        else f"{candidate_name} (from {', '.join(column.name for column in candidate.columns)})"
        for candidate_name, candidate in candidates.items()
    ]
    diagnostics = [
        Diagnostic(
            "detected-prediction-columns",
            t"Scored: {format_list(descriptions, 20)}. Pass {Option('column')} to choose others.",
        )
    ]
    if skipped_headers := find_skipped_headers(columns, candidates.values(), codes_by_label):
        diagnostics.append(
            Diagnostic(
                "skipped-prediction-columns",
                t"Not scored: {format_list(map(quote_value, skipped_headers), 20)}. If they "
                t"contain scores or classes, pass each candidate with {Option('column')}.",
            )
        )
    return candidates, diagnostics


def read_candidate(
    candidate_name: str,
    candidate: CandidateColumns,
    score_column: ScoreColumn,
    codes_by_label: Mapping[str, int],
) -> tuple[Predictions, list[Diagnostic]]:
    """Return the per-row `Predictions` in the columns of `candidate`, and diagnostics.

    The threshold of `score_column` is applied, if set. `codes_by_label` maps class labels to class
    codes. `candidate_name` is used in error messages.
    """
    output_column, label_column = candidate.output, candidate.label
    y_pred = (
        read_predictions(label_column.table, ScoreColumn(label_column.name), codes_by_label).label
        if label_column
        else None
    )
    if candidate.export_name:
        predictions = _read_exported_columns(
            output_column.table, candidate.export_name, codes_by_label
        )
    elif candidate.class_risks:
        y_proba = candidate.sum_class_probabilities(
            lambda column: read_numeric_predictions(column.table, column.name)
        )
        y_proba = y_proba[:, 1] if y_proba.shape[1] == 2 else y_proba
        predictions = _make_predictions_from_proba(candidate_name, y_proba, y_pred)
    elif label_column:
        output_values = read_numeric_predictions(output_column.table, output_column.name)
        y_proba = (
            np.where(y_pred == 1, output_values, 1 - output_values)
            if candidate.is_confidence
            else output_values
        )
        predictions = _make_predictions_from_proba(candidate_name, y_proba, y_pred)
    else:
        score_column = replace(score_column, column=output_column.name)
        predictions = read_predictions(output_column.table, score_column, codes_by_label)
    if score_column.operator and (len(candidate.columns) > 1 or candidate.export_name):
        probabilities = (
            predictions.probability if "risks" in predictions.available_outputs else None
        )
        output_values = predictions.score if probabilities is None else probabilities
        frame = pd.DataFrame({candidate_name: output_values.reshape(len(output_values), -1)[:, 0]})
        predictions = read_predictions(
            Table(frame, output_column.table.name),
            replace(score_column, column=candidate_name),
            codes_by_label,
        )
    has_native_threshold = label_column or candidate.export_name or score_column.operator
    uses_default_threshold = (
        "risks" in predictions.available_outputs
        and predictions.score.ndim == 1
        and not has_native_threshold
    )
    return predictions, [_DEFAULT_CUTOFF_DIAGNOSTIC] if uses_default_threshold else []
