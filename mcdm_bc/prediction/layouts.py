"""Conversion of long and wide tables of predictions to one tidy form: columns by candidate."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.audit import names
from mcdm_bc.data.variable import format_class_counts, is_numeric, match_levels
from mcdm_bc.data_options import NO_GROUPS
from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.diagnostics import Cell, Option, format_list, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.alternatives import NAME_HEADERS
from mcdm_bc.importers.results import join_columns
from mcdm_bc.io import Table
from mcdm_bc.metrics.roc import compute_roc_auc

_MODEL_HEADERS = re.compile(rf"({NAME_HEADERS}|wflow|workflow|config|clf|algo)(id)?|variable|class")
_COVARIATE_HEADERS = re.compile("(alternative|candidate|method|option|run|name).*|class")
_ROW_ID_NAMES = names.NamePattern(r"row( ?(id|ids|index))?")
_PREDICTION_WORDS = re.compile(r"\b(pred(s|ict|icted|ictions?)?|prob(s|as?|abilit(y|ies))?)\b")
_OUTPUT_WORDS = re.compile(
    rf"{_PREDICTION_WORDS.pattern}|\b(class|label|response|score|confidence|risk|p|y)\b"
)
# Abbreviations that are also clinical flags, such as RF (rheumatoid factor), are omitted.
_MODEL_WORDS = re.compile(
    r"\b(tree|forest|cart|rpart|knn|svm|svc|xgb|xgboost|bayes|logistic|classifier|clf|model)\d*\b"
)
_EXPORT_COLUMN_PATTERN = re.compile(r"(.+?):(class|score|risk)(?::(.+))?")
_MIN_SAMPLES_PER_MODEL = 10  # shorter sequences of labels can be equal by chance
_MIN_RISK_LABEL_AUC = 0.9  # of a risk for its predicted label, if thresholds differ between folds
PROBABILITY_SUM_TOLERANCE = 0.02


def split_rows_by_model(
    frame: pd.DataFrame, y: Ints, possible_model_columns: Sequence[str], key_columns: Sequence[str]
) -> tuple[list[str], dict[str, Ints]]:
    """Return the `possible_model_columns` that identify models, and each model's row positions.

    The positions in `frame` are aligned across models: by `key_columns` (folds and ids), then by
    row order. Aligned rows must have the same class code in `y`. A wide table has no model column,
    and one model with an empty name.
    """
    has_unique_key = any(frame[key_column].is_unique for key_column in key_columns)
    key_columns = [key_column for key_column in key_columns if not frame[key_column].is_unique]
    row_id_column = next(
        (key_column for key_column in key_columns if key_column in _ROW_ID_NAMES), None
    )
    model_columns: list[str] = []
    row_indices_by_model = {"": np.arange(len(frame))}
    for column in sorted(possible_model_columns, key=lambda name: not _is_model_header(name)):
        cells, has_model_header = frame[column], _is_model_header(column)
        is_explicit_header = has_model_header and not _COVARIATE_HEADERS.fullmatch(
            normalize_name(column)
        )
        if not is_explicit_header and not _is_balanced(cells):
            continue
        model_names = join_columns([frame[name] for name in [*model_columns, column]], " ")
        if model_names.nunique() == len(row_indices_by_model):
            continue
        aligned_row_indices = _align_rows(frame[key_columns], y, model_names)
        if aligned_row_indices is None and is_explicit_header:
            row_counts_text = format_class_counts(
                model_names.value_counts(ascending=True).to_dict()
            )
            raise InputError(
                "unaligned-models",
                t"the models in {quote_value(column)} differ in their cases, folds or outcomes. "
                t"Rows per model: {Cell(row_counts_text)}. Keep only the cases that all of them "
                t"predict. To pool all rows as one model, pass {Option('drop', column)}.",
            )
        if aligned_row_indices is None and not _has_equal_samples(
            frame[key_columns], y, model_names
        ):
            continue
        if aligned_row_indices is None or not (has_model_header or row_id_column):
            raise InputError(
                "ambiguous-model-column",
                t"every value of {quote_value(column)} has the same outcomes. If its values are "
                t"models, rename the column to 'model'. If not, pass {Option('drop', column)}.",
            )
        model_columns.append(column)
        row_indices_by_model = aligned_row_indices
    if row_id_column and not has_unique_key:
        is_duplicate = frame.duplicated([*key_columns, *model_columns])
        if is_duplicate.any():
            raise InputError(
                "duplicate-predictions",
                t"row {is_duplicate.idxmax()} repeats an earlier value of "
                t"{quote_value(row_id_column)}. "
                t"Name each row's model in a column 'model', or its repeat in 'repeat'. If the "
                t"rows are different cases, pass {Option('drop', row_id_column)}.",
            )
    return model_columns, row_indices_by_model


def validate_distinct_samples(key_frame: pd.DataFrame, y: Ints) -> None:
    """Raise `InputError` if the rows repeat a sample sequence, which indicates unnamed models.

    Rows are compared by the class codes `y`, and by the fold, id and dropped columns in
    `key_frame`.
    """
    if any(key_column in _ROW_ID_NAMES for key_column in key_frame):
        return  # `split_rows_by_model` has checked the row ids
    sample_codes = _encode_samples(key_frame.assign(**{"(class)": y}))
    if _has_interleaved_models(sample_codes, y) or _has_stacked_models(sample_codes):
        suggested_group = next(
            (key_column for key_column in key_frame if key_column in names.PATIENT_ID_PATTERN),
            NO_GROUPS,
        )
        raise InputError(
            "unnamed-models",
            t"the sequence of outcomes repeats, as if several models predict the same cases. Name "
            t"each row's model in a column 'model'. If the rows are different cases of one model, "
            t"pass {Option('group', suggested_group)}.",
        )


def _encode_run_lengths(codes: Ints) -> tuple[Ints, Ints]:
    """Return the run-length encoding of `codes`: each run's value, and each run's length."""
    run_starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return codes[run_starts], np.diff(run_starts, append=len(codes))


def _has_interleaved_models(sample_codes: Ints, y: Ints) -> bool:
    """Return True if the run lengths of `sample_codes` have a common divisor.

    This is evidence only if the class codes `y` have many runs of irregular lengths.
    """
    class_run_lengths = _encode_run_lengths(y)[1]
    is_irregular = (
        len(class_run_lengths) >= _MIN_SAMPLES_PER_MODEL and np.ptp(class_run_lengths) > 0
    )
    return bool(is_irregular and np.gcd.reduce(_encode_run_lengths(sample_codes)[1]) > 1)


def _has_stacked_models(sample_codes: Ints) -> bool:
    """Return True if `sample_codes` is periodic, or if many of its long subsequences recur.

    The subsequence test detects blocks that differ in a few rows. A period shorter than `2 *
    _MIN_SAMPLES_PER_MODEL` indicates a matched design, and gives False.
    """
    code_bytes = sample_codes.tobytes()
    period = (2 * code_bytes).find(code_bytes, 1) // sample_codes.itemsize
    if period < len(sample_codes):
        return period >= 2 * _MIN_SAMPLES_PER_MODEL
    run_values, run_lengths = _encode_run_lengths(sample_codes)
    window_size = 2 * len(run_values).bit_length()  # too long to recur by chance
    run_hashes = pd.util.hash_array(run_values * len(sample_codes) + run_lengths)
    hash_coefficients = pd.util.hash_array(np.arange(window_size))
    window_counts = np.unique(
        np.convolve(run_hashes, hash_coefficients, "valid"), return_counts=True
    )[1]
    return bool((window_counts > 1).sum() >= max(window_size, len(window_counts) / 4))


def _is_model_header(column_name: str) -> bool:
    return _MODEL_HEADERS.fullmatch(normalize_name(column_name)) is not None


def _is_prediction_header(column_name: str) -> bool:
    return _PREDICTION_WORDS.search(names.normalize_name(column_name)) is not None


def _is_balanced(cells: pd.Series) -> bool:
    """Return True if `cells` has two or more distinct values with equal counts.

    The count must be at least `_MIN_SAMPLES_PER_MODEL`.
    """
    if len(cells) > 1000 and cells.iloc[:1000].is_unique and cells.dtype.kind == "f":
        return False  # fast path for continuous columns
    row_counts = cells.value_counts(dropna=False, sort=False)
    return len(row_counts) > 1 and row_counts.min() == row_counts.max() >= _MIN_SAMPLES_PER_MODEL


def _encode_samples(key_frame: pd.DataFrame) -> Ints:
    """Return an integer code for each row of `key_frame`. Equal rows have equal codes."""
    if not len(key_frame.columns):
        return np.zeros(len(key_frame), dtype=np.intp)
    return np.asarray(
        key_frame.groupby(list(key_frame), dropna=False, sort=False).ngroup(), dtype=np.intp
    )


def _has_equal_samples(key_frame: pd.DataFrame, y: Ints, model_names: pd.Series) -> bool:
    """Return True if each model in `model_names` has the same multiset of rows.

    Rows are compared by their values in `key_frame` and their class codes in `y`.
    """
    return _align_rows(key_frame.assign(**{"(class)": y}), y, model_names) is not None


def _align_rows(key_frame: pd.DataFrame, y: Ints, model_names: pd.Series) -> dict[str, Ints] | None:
    """Return the row positions of each model in `model_names`, aligned by `key_frame`.

    The positions follow the first model's row order. Return None if the models differ in row count,
    in `key_frame` values or in the class codes `y`.
    """
    sample_codes = _encode_samples(key_frame)
    model_codes, unique_model_names = pd.factorize(model_names)
    if len(set(np.bincount(model_codes))) > 1:
        return None
    row_indices = np.lexsort((sample_codes, model_codes)).reshape(len(unique_model_names), -1)
    row_indices = row_indices[:, np.argsort(row_indices[0])]
    if any(
        (row_codes[row_indices] != row_codes[row_indices[0]]).any()
        for row_codes in (sample_codes, y)
    ):
        return None
    return dict(zip(unique_model_names, row_indices, strict=True))


@dataclass(frozen=True, eq=False)
class OutputColumn:
    """The column `name` of a prediction table, restricted to the rows of `model`.

    The index of `table` contains the row numbers of the input file.
    """

    header: str  # the name that the column would have in a wide table
    model: str
    table: Table
    name: str

    @property
    def cells(self) -> pd.Series:
        return self.table.frame[self.name]

    @property
    def numbers(self) -> Floats:
        """The cells as floats, with NaN for text."""
        return np.asarray(pd.to_numeric(self.cells, errors="coerce"), dtype=float)

    @property
    def stem(self) -> list[str]:
        """The words of `header` that identify the model: `lr` for both `lr_pred` and `lr_proba`."""
        return _OUTPUT_WORDS.sub("", names.normalize_name(self.header)).split()


@dataclass(frozen=True, eq=False)
class CandidateColumns:
    """The columns that contain one candidate's predictions."""

    output: OutputColumn  # the column that names the candidate
    class_risks: tuple[tuple[int, OutputColumn], ...] = ()  # class code and probability column
    label: OutputColumn | None = None
    is_confidence: bool = False  # `output` is the probability of the class in `label`
    export_name: str | None = None  # the prefix of the columns `NAME:class`, `NAME:risk`, ...

    @property
    def columns(self) -> list[OutputColumn]:
        columns = [column for _, column in self.class_risks] or [self.output]
        return [*columns, self.label] if self.label else columns

    def sum_class_probabilities(self, read_column: Callable[[OutputColumn], Floats]) -> Floats:
        """Return the class probabilities, summed into one column per class code.

        `read_column` returns the values of a column. Several labels share a code if the option
        `positive` is set.
        """
        class_codes = [code for code, _ in self.class_risks]
        label_probabilities = np.column_stack(
            [read_column(column) for _, column in self.class_risks]
        )
        return np.asarray(label_probabilities @ np.eye(max(class_codes) + 1)[class_codes])


def list_output_columns(
    tables_by_model: Mapping[str, Table], column_names: Sequence[str]
) -> list[OutputColumn]:
    """Return an `OutputColumn` for each of `column_names` in each model's table.

    A column that is equal in all of `tables_by_model` is returned only once, unless the header
    names a prediction.
    """
    first_table, *other_tables = tables_by_model.values()
    varying_names = [
        column_name
        for column_name in column_names
        if other_tables
        and (
            _is_prediction_header(column_name)
            or not all(
                table.frame[column_name].array.equals(first_table.frame[column_name].array)
                for table in other_tables
            )
        )
    ]
    return [
        OutputColumn(
            f"{model_name} {column_name}" if len(varying_names) > 1 else model_name,
            model_name,
            table,
            column_name,
        )
        for model_name, table in tables_by_model.items()
        for column_name in varying_names
    ] + [
        OutputColumn(column_name, "", first_table, column_name)
        for column_name in column_names
        if column_name not in varying_names
    ]


def find_candidates(
    columns: Sequence[OutputColumn], codes_by_label: Mapping[str, int]
) -> dict[str, CandidateColumns]:
    """Return the `CandidateColumns` of each candidate detected in `columns`, by name.

    `codes_by_label` maps class labels to class codes.
    """
    candidates: dict[str, CandidateColumns] = {}
    probability_columns, label_columns = [], []
    for column in columns:
        if match := _EXPORT_COLUMN_PATTERN.fullmatch(column.name):
            candidate_name = f"{column.model} {match[1]}".strip()
            candidates[candidate_name] = CandidateColumns(column, export_name=match[1])
        elif _has_class_labels(column.cells, codes_by_label):
            label_columns.append(column)
        elif _has_probabilities(column):
            probability_columns.append(column)
    # A fully grown tree has probabilities of only 0 and 1, which also read as class labels.
    numeric_columns = [
        *probability_columns,
        *(output_column for output_column in label_columns if is_numeric(output_column.cells)),
    ]
    candidates |= _iter_class_probabilities(numeric_columns, codes_by_label)
    used_columns = {column for candidate in candidates.values() for column in candidate.columns}
    is_binary = max(codes_by_label.values()) == 1
    for column in probability_columns:
        if is_binary and column not in used_columns:
            candidates[column.header] = CandidateColumns(column)
    for column in label_columns:
        is_unused = column not in used_columns and not _attach_label_column(
            candidates, column, codes_by_label
        )
        has_model_name = _MODEL_WORDS.search(names.normalize_name(column.name))
        if is_unused and (has_model_name or _is_prediction_header(column.header)):
            candidates[column.header] = CandidateColumns(column)
    # In a long table every model is a candidate, including one with uncalibrated scores.
    scored_models = {
        output_column.model
        for candidate in candidates.values()
        for output_column in candidate.columns
    } | {""}
    for column in columns:
        is_output = column in label_columns or (is_binary and is_numeric(column.cells))
        if column.model not in scored_models and is_output and column.cells.notna().any():
            candidates[column.header] = CandidateColumns(column)
    return _key_by_model_name(candidates, columns)


def _has_class_labels(cells: pd.Series, codes_by_label: Mapping[str, int]) -> bool:
    """Return True if the non-missing `cells` are all keys of `codes_by_label`, or all 0 or 1."""
    if cells.iloc[:1000].nunique() > 2 * len(codes_by_label):
        return False
    unique_values = cells.dropna().drop_duplicates()
    return not unique_values.empty and bool(
        unique_values.isin((0, 1)).all()
        or (match_levels(unique_values, list(codes_by_label)) < len(codes_by_label)).all()
    )


def _is_mostly_numeric(cells: pd.Series) -> bool:
    sampled_cells = cells.dropna().iloc[:100]
    return bool(2 * pd.to_numeric(sampled_cells, errors="coerce").count() >= len(sampled_cells))


def _has_probabilities(column: OutputColumn) -> bool:
    """Return True if `column` has numbers from 0 to 1.

    Non-numeric and infinite cells are rejected later, when `column` is read.
    """
    if not _is_mostly_numeric(column.cells):
        return False
    numbers = pd.Series(column.numbers).loc[np.isfinite]
    is_in_range = numbers.between(0, 1)
    if _is_prediction_header(column.header):
        return bool(is_in_range.mean() > 0.9)
    return bool(is_in_range.all() and numbers.min() < numbers.max() and (numbers % 1).any())


def _iter_class_probabilities(
    columns: Sequence[OutputColumn], codes_by_label: Mapping[str, int]
) -> Iterator[tuple[str, CandidateColumns]]:
    """Yield a name and `CandidateColumns` for each set of per-class `columns` that sum to 1.

    The headers of a set differ only in the class label, or in the class index in scikit-learn's
    sorted order. `codes_by_label` maps class labels to class codes.
    """
    class_codes = set(codes_by_label.values())
    has_numeric_labels = all(map(str.isdecimal, codes_by_label))
    sorted_labels = sorted(
        codes_by_label, key=lambda label: int(label) if has_numeric_labels else label
    )
    codes_by_index = {
        str(index): codes_by_label[label] for index, label in enumerate(sorted_labels)
    }
    for codes_by_token in (
        {label.casefold(): code for label, code in codes_by_label.items()},
        codes_by_index,
    ):
        token_alternation = "|".join(map(re.escape, sorted(codes_by_token, key=len, reverse=True)))
        class_token_pattern = re.compile(rf"(?<!\d)({token_alternation})(?![^\W_])", re.IGNORECASE)
        class_columns_by_stem = defaultdict(list)
        for column in columns:
            for match in list(class_token_pattern.finditer(column.header))[-1:]:
                stem = column.header[: match.start()] + column.header[match.end() :]
                class_columns_by_stem[stem].append((codes_by_token[match[0].casefold()], column))
        for stem, class_columns in class_columns_by_stem.items():
            member_columns = [column for _, column in class_columns]
            if {code for code, _ in class_columns} != class_codes or not _sums_to_one(
                member_columns
            ):
                continue
            columns = [column for column in columns if column not in member_columns]
            output_column = dict(class_columns)[1]
            is_one_column = len(class_codes) == 2 and output_column.header != output_column.model
            candidate_name = (
                output_column.header if is_one_column else stem.strip(" ._-:()") or "risk"
            )
            yield (
                candidate_name,
                CandidateColumns(replace(output_column, header=stem), tuple(class_columns)),
            )


def _sums_to_one(columns: Sequence[OutputColumn]) -> bool:
    """Return True if over 90% of the row sums of `columns` are 1 ± `PROBABILITY_SUM_TOLERANCE`."""
    row_sums = np.sum([column.numbers for column in columns], axis=0)
    return bool((np.abs(row_sums - 1) <= PROBABILITY_SUM_TOLERANCE).mean() > 0.9)


def _attach_label_column(
    candidates: dict[str, CandidateColumns],
    label_column: OutputColumn,
    codes_by_label: Mapping[str, int],
) -> bool:
    """Attach `label_column` to the candidate whose probabilities determine its predicted labels.

    `candidates` is modified in place. Return False if no candidate matches. A related numeric
    column that does not discriminate the predicted labels is a confidence score on an unknown
    scale, and is removed from `candidates`. `codes_by_label` maps class labels to class codes.
    """
    label_indices = match_levels(label_column.cells, list(codes_by_label))
    class_codes = np.array([*codes_by_label.values(), 0, 0])[label_indices]
    is_positive = (
        np.asarray(label_column.cells == 1)
        if (label_indices == len(codes_by_label)).any()
        else class_codes == 1
    )
    is_prediction = _is_prediction_header(label_column.header)
    related_names = [
        candidate_name
        for candidate_name, candidate in candidates.items()
        if candidate.output.stem[: len(label_column.stem)] == label_column.stem
    ]
    for candidate_name in related_names:
        candidate = candidates[candidate_name]
        output_column = candidate.output
        is_pair = output_column.stem == label_column.stem or (
            is_prediction and len(related_names) == 1
        )
        if candidate.label or candidate.export_name or not is_pair:
            continue
        if not candidate.class_risks and _has_class_labels(output_column.cells, codes_by_label):
            continue
        if candidate.class_risks:
            y_proba = candidate.sum_class_probabilities(lambda column: column.numbers)
            is_argmax = y_proba[np.arange(len(class_codes)), class_codes] == y_proba.max(axis=1)
            is_binary = y_proba.shape[1] == 2
            is_confidence = False
            is_risk = _is_thresholded(y_proba[:, 1], is_positive) if is_binary else is_argmax.all()
        else:
            output_values = output_column.numbers
            is_risk = _is_thresholded(output_values, is_positive) and (
                is_positive.any() or output_values.min() < 0.5
            )
            is_confidence = not is_risk and _is_thresholded(
                np.where(is_positive, output_values, 1 - output_values), is_positive
            )
        if is_risk or is_confidence:
            candidates[candidate_name] = replace(
                candidate, label=label_column, is_confidence=is_confidence
            )
            return True
        if (
            is_prediction
            and not candidate.class_risks
            and not _is_probability_column(output_column, is_positive)
        ):
            del candidates[candidate_name]
    return False


def _is_probability_column(column: OutputColumn, is_positive: Mask) -> bool:
    """Return True if the header of `column` contains "risk", or its values discriminate well.

    The values must have a ROC AUC of at least `_MIN_RISK_LABEL_AUC` for `is_positive`.
    """
    if "risk" in column.header.casefold() or not np.isfinite(column.numbers).all():
        return True  # an invalid cell is rejected when it is read
    return not compute_roc_auc(is_positive.astype(np.intp), column.numbers) < _MIN_RISK_LABEL_AUC


def _is_thresholded(scores: Floats, is_positive: Mask) -> bool:
    """Return True if no score in `scores` at a False `is_positive` exceeds one at a True."""
    return not scores[~is_positive].max(initial=-np.inf) > scores[is_positive].min(initial=np.inf)


def _key_by_model_name(
    candidates: Mapping[str, CandidateColumns], columns: Sequence[OutputColumn]
) -> dict[str, CandidateColumns]:
    """Return `candidates` in the order of `columns`, with sole candidates keyed by model name.

    A candidate keeps its key if its model has other candidates.
    """
    indices_by_column = {column: index for index, column in enumerate(columns)}
    candidate_counts = Counter(candidate.output.model for candidate in candidates.values())
    renamed_candidates = {}
    for candidate_name in sorted(
        candidates,
        key=lambda candidate_name: indices_by_column[candidates[candidate_name].columns[0]],
    ):
        model_name, *other_models = {column.model for column in candidates[candidate_name].columns}
        is_only_candidate = model_name and not other_models and candidate_counts[model_name] == 1
        renamed_candidates[model_name if is_only_candidate else candidate_name] = candidates[
            candidate_name
        ]
    return renamed_candidates


def find_skipped_headers(
    columns: Sequence[OutputColumn],
    candidates: Collection[CandidateColumns],
    codes_by_label: Mapping[str, int],
) -> list[str]:
    """Return the headers of possible prediction `columns` that none of `candidates` uses.

    The keys of `codes_by_label` are used to recognize a column of class labels.
    """
    used_columns = {column for candidate in candidates for column in candidate.columns}
    return [
        column.header
        for column in columns
        if column not in used_columns
        and not _EXPORT_COLUMN_PATTERN.fullmatch(column.name)
        and (column.cells.nunique() > 1 or _is_prediction_header(column.name))
        and (
            column.model
            or _is_mostly_numeric(column.cells)
            or _has_class_labels(column.cells, codes_by_label)
            or _is_prediction_header(column.name)
        )
    ]


def validate_no_complements(candidates: Collection[CandidateColumns]) -> None:
    """Raise `InputError` if two of `candidates` are probabilities of complementary classes."""
    columns = [
        candidate.output
        for candidate in candidates
        if not (candidate.class_risks or candidate.export_name)
    ]
    for column_pair in combinations(columns, 2):
        row_sums = sum(
            pd.to_numeric(column.cells.iloc[:200], errors="coerce").array for column in column_pair
        )
        if (np.abs(row_sums - 1) <= PROBABILITY_SUM_TOLERANCE).all():
            raise InputError(
                "ambiguous-class-columns",
                t"{format_list(quote_value(column.header) for column in column_pair)} sum to "
                t"1, but their "
                t"names do not identify the classes. Pass the positive class's column with "
                t"{Option('column')}.",
            )
