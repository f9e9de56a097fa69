"""Conversion of a file, a DataFrame or scikit-learn's result dicts to a `DecisionMatrix`."""

import os
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.decision import (
    DEFAULT_TERMS,
    DecisionMatrix,
    FuzzyNumber,
    combine_dataset_matrices,
    identify_criterion,
    pool_expert_matrices,
)
from mcdm_bc.decision.catalogue import is_negated
from mcdm_bc.decision.columns import AmbiguousSignError, parse_column
from mcdm_bc.decision.fuzzy import validate_digit_groups
from mcdm_bc.diagnostics import Diagnostic, Option, format_list, join_parts
from mcdm_bc.exceptions import InputError, prefix_errors
from mcdm_bc.importers import (
    alternatives,
    layouts,
    leaderboards,
    ml_libraries,
    orientation,
    ratings,
    results,
    settings,
    uncertainty,
)
from mcdm_bc.importers.layouts import identify_label_columns, is_label_header
from mcdm_bc.importers.ml_libraries import convert_dict_to_frame
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    Importer,
    Results,
    get_standard_error_header,
    join_columns,
)
from mcdm_bc.importers.sheets import MatrixOptions, Workbook, read_sheets
from mcdm_bc.io import ReadOptions, Table
from mcdm_bc.io.files import AnyPath, expand_path

_SUMMARY_NAME_PATTERN = re.compile(alternatives.SUMMARY_NAMES, re.IGNORECASE)


def _convert_to_matrix(results: Results) -> DecisionMatrix:
    for label_column in results.label_columns:
        if (is_missing := results.frame[label_column].isna()).any():
            raise results.make_error(
                "missing-row-label",
                t"the name of the {label_column.strip('()')} is missing.",
                is_missing.idxmax(),
            )
    if DATASET_COLUMN in results.frame and results.frame[DATASET_COLUMN].nunique() == 1:
        results = results.drop_columns([DATASET_COLUMN])
    if len(results.label_columns) == 1:
        return _build_single_dataset_matrix(results)
    results = _normalize_units(results)
    folds = None
    if FOLD_COLUMN in results.frame:
        results, folds = _average_folds(results)
    if DATASET_COLUMN not in results.frame:
        return replace(_build_single_dataset_matrix(results), folds=folds)
    if any(get_standard_error_header(header) in results.frame for header in results.columns):
        results = results.add_diagnostic(
            "ignored-uncertainty",
            t"ignored the reported uncertainties, because the datasets are resampled instead.",
        )
    values, dataset_matrices = _get_values_by_alternative(results), {}
    for dataset, row_indices in results.frame.groupby(DATASET_COLUMN, sort=False).indices.items():
        location = f"{results.name}, dataset {str(dataset)!r}"
        dataset_matrices[str(dataset)] = _build_matrix(
            replace(results, name=location, diagnostics=()), values.take(row_indices)
        )
    return combine_dataset_matrices(dataset_matrices, results.name, results.diagnostics)


def _get_values_by_alternative(results: Results) -> pd.DataFrame:
    return results.frame[results.columns].set_axis(pd.Index(results.frame[ALTERNATIVE_COLUMN]))


def _build_single_dataset_matrix(results: Results) -> DecisionMatrix:
    frame, values = results.frame, _get_values_by_alternative(results)
    header_by_error_header = {
        get_standard_error_header(header): header
        for header in values
        if get_standard_error_header(header) in frame
    }
    standard_errors = (
        frame[list(header_by_error_header)]
        .rename(columns=header_by_error_header)
        .set_axis(values.index)
        if header_by_error_header
        else None
    )
    return _build_matrix(results, values, standard_errors)


def _build_matrix(
    results: Results, values: pd.DataFrame, standard_errors: pd.DataFrame | None = None
) -> DecisionMatrix:
    return DecisionMatrix(
        values,
        results.name,
        results.percent_columns,
        results.nullable_columns,
        notices=results.diagnostics,
        standard_errors=standard_errors,
        directions={
            header: direction
            for header, direction in results.directions.items()
            if header in values
        },
        unavailable_criteria=results.unavailable_criteria,
        uncertainty_columns=results.uncertainty_columns,
    )


def _normalize_units(results: Results) -> Results:
    """Return `results` with each known criterion converted to numbers in one unit.

    This step precedes the averaging of rows, and raises InputError for an invalid cell, which the
    mean would otherwise hide.
    """
    criterion_frame = results.frame[list(filter(identify_criterion, results.columns))]
    try:
        return _convert_criterion_columns(results, criterion_frame.reset_index(drop=True))
    except InputError:
        # Retry with row labels for the error message. Building the labels is slow, so the first
        # attempt omits them.
        label_texts = [results.frame[ALTERNATIVE_COLUMN]]
        label_texts += [
            f"{label_column.strip('()')} " + results.frame[label_column].astype("str")
            for label_column in results.label_columns[1:]
        ]
        return _convert_criterion_columns(
            results, criterion_frame.set_axis(join_columns(label_texts, ", "))
        )


def _convert_criterion_columns(results: Results, criterion_frame: pd.DataFrame) -> Results:
    row_matrix = DecisionMatrix(
        criterion_frame, results.name, results.percent_columns, results.nullable_columns
    )
    converted_columns = {}
    for criterion_name, header in row_matrix.headers.items():
        try:
            parsed_column = parse_column(
                row_matrix, criterion_name, DEFAULT_TERMS, has_direction=True
            )
        except AmbiguousSignError:
            continue
        if parsed_column.criterion_info:
            converted_columns[header] = (
                -parsed_column.values if is_negated(header) else parsed_column.values
            )
    percent_columns = results.percent_columns | converted_columns.keys()
    return replace(
        results.assign_columns(converted_columns), percent_columns=frozenset(percent_columns)
    )


def _average_folds(results: Results) -> tuple[Results, pd.DataFrame | None]:
    """Return `results` averaged over its folds, and the values indexed by alternative and fold.

    The second item is None if `results` has several datasets.
    """
    frame, key_columns = results.frame, results.label_columns[:-1]
    rows_by_key = frame.groupby(key_columns, sort=False)
    numeric_headers = list(frame[results.columns].select_dtypes("number"))
    text_headers = [header for header in results.columns if header not in numeric_headers]
    varying_headers = [header for header in text_headers if rows_by_key[header].nunique().max() > 1]
    # Propagate missing values, because omitting a failed fold would bias the mean.
    fold_means = rows_by_key[numeric_headers].mean(skipna=False)
    fold_means = fold_means.join(rows_by_key[text_headers].first()) if text_headers else fold_means
    min_folds, max_folds = np.quantile(rows_by_key.size(), [0, 1]).astype(int)
    fold_count_text = f"{max_folds}" if min_folds == max_folds else f"{min_folds} to {max_folds}"
    mean_results = replace(results, frame=fold_means[results.columns].reset_index()).drop_columns(
        varying_headers
    )
    mean_results = mean_results.add_diagnostic(
        "averaged-folds", t"each alternative's values are the means of its {fold_count_text} folds."
    )
    if varying_headers:
        mean_results = mean_results.add_diagnostic(
            "varying-text-columns",
            t"ignored {format_list(varying_headers)}, whose text differs between folds.",
        )
    if DATASET_COLUMN in frame:
        return mean_results, None
    fold_values = frame.set_index([ALTERNATIVE_COLUMN, FOLD_COLUMN])[numeric_headers]
    return mean_results, fold_values.rename_axis(["alternative", "fold"])


# The first matching importer is used. Trackers come first: they may contain other tools' columns.
IMPORTERS: dict[str, Importer] = {
    "MLflow": leaderboards.MLFLOW_IMPORTER,
    "Weights & Biases": leaderboards.WANDB_IMPORTER,
    "Optuna": leaderboards.OPTUNA_IMPORTER,
    "scikit-learn search": ml_libraries.SKLEARN_SEARCH_IMPORTER,
    "scikit-learn cross_validate": ml_libraries.CROSS_VALIDATE_IMPORTER,
    "AutoGluon": leaderboards.AUTOGLUON_IMPORTER,
    "mljar": leaderboards.MLJAR_IMPORTER,
    "H2O": leaderboards.H2O_IMPORTER,
    "PyCaret": leaderboards.PYCARET_IMPORTER,
    "LazyPredict": leaderboards.LAZYPREDICT_IMPORTER,
    "tidymodels": ml_libraries.TIDYMODELS_IMPORTER,
    "mlr3": ml_libraries.MLR3_IMPORTER,
    "caret": ml_libraries.CARET_IMPORTER,
    "Weka": ml_libraries.WEKA_IMPORTER,
}


type ResultsSource = AnyPath | pd.DataFrame | Mapping[Any, Any]

# The steps that separate the settings of a table that no importer recognizes.
_SETTINGS_STEPS = (orientation.transpose_results, settings.extract_settings_rows)
# The steps that apply to every table, after its importer's conversion or `_SETTINGS_STEPS`.
_CONVERSION_STEPS = (
    alternatives.select_held_out_rows,
    identify_label_columns,
    settings.extract_settings_columns,
    layouts.stack_column_groups,
    layouts.melt_results,
    uncertainty.extract_standard_errors,
    alternatives.assign_alternative_names,
    layouts.pivot_results,
    alternatives.drop_summary_rows,
    results.exclude_class_averages,
    results.set_directions_from_arrows,
)


def read_matrix(
    source: ResultsSource,
    options: ReadOptions | None = None,
    requested_criteria: Collection[str] = (),
) -> DecisionMatrix:
    """Read the path, DataFrame or dict of results `source` as a `DecisionMatrix`.

    `options` control how a file is parsed. `requested_criteria` names the criteria to rank by, for
    a table that has no criterion names.
    """
    options = MatrixOptions(**vars(options or ReadOptions()))
    if isinstance(source, str | os.PathLike):
        workbook = read_sheets(expand_path(source), options)
        tables_by_title = {
            title: Results(
                table.frame,
                f"{table.name}, sheet {title!r}" if title else table.name,
                table,
                diagnostics=table.diagnostics,
                percent_columns=table.percent_columns,
            )
            for title, table in workbook.tables.items()
        }
    else:
        frame = _convert_to_frame(source, options)
        workbook = Workbook("the matrix", {})
        tidy_table = Results(frame, workbook.name)
        if not options.expert and _is_decision_matrix(tidy_table, requested_criteria):
            # No other conversion step can affect such a table.
            tidy_table = results.exclude_class_averages(tidy_table)
            tidy_table = results.set_directions_from_arrows(tidy_table)
            if tidy_table.frame is frame:
                return _build_matrix(tidy_table, frame)
        tables_by_title = {"": Results(_convert_index_to_columns(frame), workbook.name)}
    settings_criterion_names = (table.get("criterion", ()) for table in workbook.settings.values())
    requested_names = frozenset(map(str, chain(requested_criteria, *settings_criterion_names)))
    tables_by_title = {
        title: replace(
            table, requested_criteria=requested_names, has_criteria_in_rows=options.transpose
        )
        for title, table in tables_by_title.items()
    }
    tidy_tables = _convert_tables(tables_by_title, options)
    matrices_by_expert = {
        expert: _convert_to_matrix(table) for expert, table in tidy_tables.items()
    }
    matrix = matrices_by_expert.get("") or _pool_experts(matrices_by_expert, workbook.name)
    embedded_settings = ratings.merge_expert_settings(tidy_tables, workbook.name)
    if embedded_settings is None and not workbook.settings:
        return matrix
    embedded_tables = (
        {}
        if embedded_settings is None
        else {workbook.name: _select_settings(embedded_settings, matrix)}
    )
    return replace(matrix, settings=workbook.settings | embedded_tables)


def _convert_to_frame(source: object, options: MatrixOptions) -> pd.DataFrame:
    """Return `source` as a DataFrame. Raise InputError for `options` that apply only to files."""
    if not isinstance(source, pd.DataFrame | pd.Series | Mapping):
        raise InputError(
            "invalid-type", t"a table must be a DataFrame or a path, not {type(source).__name__}."
        )
    for option_name in "recode", "criteria_sheet":
        if getattr(options, option_name):
            raise InputError(
                "invalid-argument",
                t"{Option(option_name)} applies to a file, not a {type(source).__name__}.",
            )
    options.validate_for_frame()
    if isinstance(source, Mapping):
        return convert_dict_to_frame(source)
    return source if isinstance(source, pd.DataFrame) else pd.DataFrame(source)


def _convert_tables(
    tables_by_title: dict[str, Results], options: MatrixOptions
) -> dict[str, Results]:
    """Convert `tables_by_title` to the tidy layout, and return the tables keyed by expert name.

    Without experts, the only key is "". `options` may name the column of experts.
    """
    tidy_tables = {}
    for sheet_title, table in tables_by_title.items():
        _check_not_empty(table)
        importer = _find_importer(table)
        expert_tables = {sheet_title: table if importer else ratings.merge_fuzzy_columns(table)}
        if not (sheet_title or importer):
            expert_tables = (
                ratings.split_experts(expert_tables[""], options.expert) or expert_tables
            )
        for expert, expert_table in expert_tables.items():
            tidy_table = expert_table
            for step in [importer.convert] if importer else _SETTINGS_STEPS:
                _check_not_empty(tidy_table)
                tidy_table = step(tidy_table)
            if tidy_table.table and not options.decimal:
                _validate_thousands_separators(tidy_table.table)
            for step in _CONVERSION_STEPS:
                _check_not_empty(tidy_table)
                tidy_table = step(tidy_table)
            _check_not_empty(tidy_table)
            tidy_tables[expert] = tidy_table
    return tidy_tables


def _find_importer(table: Results) -> Importer | None:
    return next((importer for importer in IMPORTERS.values() if importer.can_convert(table)), None)


def _pool_experts(
    matrices_by_expert: dict[str, DecisionMatrix], matrix_name: str
) -> DecisionMatrix:
    """Return `matrices_by_expert` pooled into one `DecisionMatrix` named `matrix_name`."""
    diagnostics = dict.fromkeys(
        chain.from_iterable(matrix.notices for matrix in matrices_by_expert.values())
    )
    expert_matrices = {
        expert: replace(matrix, notices=()) for expert, matrix in matrices_by_expert.items()
    }
    diagnostic = Diagnostic(
        "pooled-experts", t"{matrix_name}: pooled the ratings of {format_list(matrices_by_expert)}."
    )
    return pool_expert_matrices(expert_matrices, matrix_name, [*diagnostics, diagnostic])


def _select_settings(settings_table: pd.DataFrame, matrix: DecisionMatrix) -> pd.DataFrame:
    """Return the rows of `settings_table`, indexed by criterion, that apply to `matrix`.

    A row is selected if its criterion is in `matrix` and has a setting. If `settings_table` has no
    weights, a known direction is also sufficient.
    """
    has_setting = settings_table.drop(columns="unit", errors="ignore").notna().any(axis="columns")
    has_weights = any("weight" in field.lower() for field in settings_table)
    is_selected = [
        matrix.find_criterion(criterion_name) is not None
        and (
            is_configured
            or not has_setting.any()
            or (
                not has_weights
                and bool(identify_criterion(criterion_name) or criterion_name in matrix.directions)
            )
        )
        for criterion_name, is_configured in has_setting.items()
    ]
    return settings_table[is_selected].reset_index()


def _validate_thousands_separators(table: Table) -> None:
    """Raise InputError if a number in `table` may be a fuzzy number, such as 100,200,300."""
    hint = t" To read the commas as thousands separators, pass {Option('decimal', 'point')}."
    numeric_frame = table.frame.select_dtypes("number")
    for header in numeric_frame.columns[(numeric_frame.to_numpy(float) >= 1e6).any(axis=0)]:
        with prefix_errors(f"{table.name}, column {header!r}"):
            validate_digit_groups(table.get_raw_column(header).dropna().tolist(), hint)


def _is_decision_matrix(table: Results, requested_criteria: Collection[str]) -> bool:
    """Return True if `table` has the tidy layout, and was not written by a known tool.

    Each column must be numeric, and a known criterion or one of `requested_criteria`. The rows must
    be numbered, or have unique names that cannot denote settings or summaries.
    """
    frame = table.frame
    index, headers = frame.index, frame.columns.tolist()
    if frame.empty or len(set(headers)) < len(headers) or is_label_header(str(index.name)):
        return False
    unknown_headers = [header for header in headers if header not in requested_criteria]
    if not all(
        isinstance(header, str) and identify_criterion(header) for header in unknown_headers
    ):
        return False
    if not all(dtype.kind in "if" for dtype in frame.dtypes) or _find_importer(table):
        return False
    if not all(map(identify_criterion, headers)) and uncertainty.find_uncertainty_columns(
        table, headers
    ):
        return False
    if isinstance(index, pd.RangeIndex):
        return index.name is None
    if index.dtype != "str" or not index.is_unique or index.hasnans:
        return False
    return not settings.may_have_settings_rows(frame) and not any(
        map(_SUMMARY_NAME_PATTERN.fullmatch, index.tolist())
    )


def _check_not_empty(results: Results) -> None:
    if len(results.frame) and len(results.frame.columns) > len(results.label_columns):
        return
    reasons = join_parts("", (t" {diagnostic}" for diagnostic in results.diagnostics[-2:]))
    raise InputError(
        "empty-matrix",
        t"{results.name} contains nothing to rank. A decision matrix has a row per alternative: "
        t"its name, then a column per criterion.{reasons}",
    )


def _convert_index_to_columns(source_frame: pd.DataFrame) -> pd.DataFrame:
    frame = source_frame.set_axis(
        [_flatten_header(header) for header in source_frame.columns], axis="columns"
    )
    if not frame.columns.is_unique:
        duplicate_name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(
            "duplicate-column-name",
            t"the matrix: the column {duplicate_name!r} appears more than once. Rename one.",
        )
    for header in (header for header, dtype in frame.dtypes.items() if dtype == "object"):
        frame[header] = frame[header].map(_make_cell_hashable)
    index, label_columns = frame.index, {}
    if not isinstance(index, pd.MultiIndex):
        if index.name is None and pd.api.types.is_integer_dtype(index):
            return frame if index.is_unique else frame.reset_index(drop=True)
        index_name = str(index.name)
        label_columns[index_name if is_label_header(index_name) else ALTERNATIVE_COLUMN] = (
            index.array
        )
    else:
        name_columns = []
        for level, level_name in enumerate(index.names):
            level_values = index.get_level_values(level)
            if is_label_header(str(level_name)):
                label_columns[str(level_name)] = level_values.array
            elif level_name is None and level and pd.api.types.is_integer_dtype(level_values):
                label_columns[f"level_{level}"] = level_values.array  # row numbers from pd.concat
            else:
                name_columns.append(pd.Series(level_values))
        if name_columns:
            label_columns[ALTERNATIVE_COLUMN] = join_columns(name_columns, "+").array
    frame = frame.reset_index(drop=True).drop(columns=list(label_columns), errors="ignore")
    frame = pd.concat([pd.DataFrame(label_columns), frame], axis="columns")
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _make_cell_hashable(cell: object) -> object:
    if isinstance(cell, FuzzyNumber):
        return f"{cell}"
    if isinstance(cell, list | tuple | np.ndarray):  # a triangular fuzzy number
        return ", ".join(map(str, cell))
    return cell if isinstance(cell, Hashable) else str(cell)


def _flatten_header(header: object) -> str:
    return " ".join(map(str, header)).strip() if isinstance(header, tuple) else str(header)
