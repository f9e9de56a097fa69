"""Conversion steps that name the alternatives and drop training and summary rows."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from mcdm_bc.decision.catalogue import identify_criterion, normalize_name
from mcdm_bc.decision.columns import is_criterion_value
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    CRITERION_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    VALUE_COLUMN,
    Results,
    join_columns,
    match_cells,
)

NAME_HEADERS = (
    "(alternative|candidate|model|classifier|estimator|algorithm|method|pipeline|option|run"
    "|learner)s?(name)?|name"
)


def assign_alternative_names(results: Results) -> Results:
    """Add `ALTERNATIVE_COLUMN` to `results`, so that every row has a unique key."""
    if DATASET_COLUMN in results.frame:  # published tables name a dataset only in its first row
        results = results.assign_columns({DATASET_COLUMN: results.frame[DATASET_COLUMN].ffill()})
    if ALTERNATIVE_COLUMN not in results.frame:
        name_header = _find_name_column(results)
        if name_header is None:
            return _assign_default_names(results)
        results = _assign_names_from_column(results, name_header)
    if not _mask_duplicates(results).any():
        return results
    results = _disambiguate_names(results.drop_unnamed_columns())
    if (
        FOLD_COLUMN not in results.frame
        and _mask_duplicates(results).any()
        and _has_unlabeled_folds(results)
    ):
        rows_by_key = results.frame.groupby(_get_key_columns(results), dropna=False)
        results = results.assign_columns({FOLD_COLUMN: rows_by_key.cumcount()})
    _check_no_duplicates(results)
    return results


def _get_key_columns(results: Results) -> list[str]:
    return (
        [*results.label_columns, CRITERION_COLUMN]
        if CRITERION_COLUMN in results.frame
        else results.label_columns
    )


def _mask_duplicates(results: Results) -> pd.Series:
    return results.frame.duplicated(_get_key_columns(results))


def _find_name_column(results: Results) -> str | None:
    """Return the header of the column of `results` that names the alternatives, or None.

    A header that matches `NAME_HEADERS` is preferred, then a leading text column, then an ID
    column.
    """
    frame, headers = results.frame, results.columns
    id_headers = [
        header
        for header in headers[:1]
        if results.is_unnamed(header) or normalize_name(header) in ("id", "no")
    ]
    is_long_table = len(results.label_columns) > 0 or VALUE_COLUMN in frame
    leading_headers = headers if is_long_table else headers[: 1 + len(id_headers)]
    text_headers = [
        header for header in leading_headers if pd.api.types.is_string_dtype(frame[header].dropna())
    ]
    text_headers = [header for header in text_headers if not is_criterion_column(frame[header])]
    candidate_headers = results.find_headers(NAME_HEADERS) + text_headers
    if results.table and not (candidate_headers or id_headers):  # names after a rank or a score
        candidate_headers = [
            header
            for header in results.text_columns
            if header in headers[:3]
            and header not in results.requested_criteria
            and frame[header].nunique() == len(frame)
            and not (
                is_criterion_column(frame[header]) or frame[header].str.match(r"[(\[\d]").all()
            )
        ]
    unique_headers = [header for header in candidate_headers if frame[header].is_unique]
    # If no single column is unique, start from the leftmost; `_disambiguate_names` adds others.
    ordered_headers = [header for header in headers if header in candidate_headers]
    return next(iter(unique_headers + ordered_headers + id_headers), None)


def is_criterion_column(cells: pd.Series) -> bool:
    """Return True if `cells` is named after a known criterion, or starts with criterion values.

    Only the first 20 non-missing cells are tested with `is_criterion_value`.
    """
    return bool(identify_criterion(cells.name)) or all(
        map(is_criterion_value, cells.dropna().iloc[:20])
    )


def _assign_default_names(results: Results) -> Results:
    """Return `results`, which has no name column, with `ALTERNATIVE_COLUMN` added.

    The names are the dataset names if present, else a DataFrame's index or a file's row numbers.
    """
    frame = results.frame
    if DATASET_COLUMN in frame:
        if not frame[DATASET_COLUMN].is_unique:
            raise results.make_error(
                "missing-name-column", t"no column names the alternatives. Add one, named model."
            )
        return results.rename_columns({DATASET_COLUMN: ALTERNATIVE_COLUMN})
    if results.table is None:
        return results.assign_columns({ALTERNATIVE_COLUMN: frame.index})
    diagnostic = Diagnostic(
        "numbered-alternatives",
        t"{results.name} has no column of names, so its alternatives are numbered from 1.",
    )
    numbered_results = results.assign_columns(
        {ALTERNATIVE_COLUMN: pd.RangeIndex(1, len(frame) + 1).astype("str")}
    )
    return replace(numbered_results, diagnostics=(*results.diagnostics, diagnostic))


def _assign_names_from_column(results: Results, name_header: str) -> Results:
    alternative_names = results.get_raw_column(name_header)
    if alternative_names.hasnans:
        raise results.make_error(
            "missing-alternative-name",
            t"the name in column {name_header!r} is missing. Give each alternative a name.",
            alternative_names.index[alternative_names.isna()][0],
        )
    return results.set_name_column(name_header)


def _disambiguate_names(results: Results) -> Results:
    """Return `results` with duplicate alternative names made unique by appended text cells.

    The cells come from the text columns that distinguish the duplicates, such as a resampler
    column.
    """
    for header in results.text_columns:
        frame = results.frame
        if not _mask_duplicates(results).any():
            break
        cells = frame[header]
        varies_within_name = (
            cells.groupby(frame[ALTERNATIVE_COLUMN].to_numpy()).nunique(dropna=False).max() > 1
        )
        if varies_within_name and not cells.is_unique and not is_criterion_column(cells):
            qualified_names = join_columns([frame[ALTERNATIVE_COLUMN], cells], "+")
            results = results.assign_columns({ALTERNATIVE_COLUMN: qualified_names}).drop_columns(
                [header]
            )
    return results


def _has_unlabeled_folds(results: Results) -> bool:
    """Return True if the rows of `results` with equal names are cross-validation folds.

    Every name must have the same number of rows, and the rows of one name may differ only in their
    scores.
    """
    rows_by_key = results.frame.groupby(_get_key_columns(results), dropna=False)
    varying_headers = [
        header for header in results.columns if rows_by_key[header].nunique().max() > 1
    ]
    score_matches = [
        identify_criterion(header) or re.fullmatch("(test|train)_.*|score", header)
        for header in varying_headers
    ]
    group_sizes = rows_by_key.size()
    if results.frame[ALTERNATIVE_COLUMN].nunique() < 2:
        return False
    return bool(
        group_sizes.min() == group_sizes.max() > 2
        and all(score_matches)
        and (score_matches or VALUE_COLUMN in results.frame)
    )


def _check_no_duplicates(results: Results) -> None:
    frame, is_duplicate = results.frame, _mask_duplicates(results).to_numpy()
    if not is_duplicate.any():
        return
    key_columns = _get_key_columns(results)
    duplicate_key = frame[key_columns].iloc[is_duplicate.argmax()]
    message_suffix = "more than once. Give each alternative its own name."
    if len(key_columns) == 1:
        message_suffix += " For several experts' ratings, add a column Expert."
        row_numbers_text = format_list(
            frame.index[frame[ALTERNATIVE_COLUMN] == duplicate_key[ALTERNATIVE_COLUMN]]
        )
        raise replace(results, name=f"{results.name}, rows {row_numbers_text}").make_error(
            "duplicate-alternative",
            t"{str(duplicate_key[ALTERNATIVE_COLUMN])!r} appears {message_suffix}",
        )
    key_description = format_list(
        f"{key_column.strip('()')} {duplicate_key[key_column]}" for key_column in key_columns[1:]
    )
    raise results.make_error(
        "duplicate-alternative",
        t"{str(duplicate_key[ALTERNATIVE_COLUMN])!r} has {key_description} {message_suffix}",
        frame.index[is_duplicate][0],
    )


SUMMARY_NAMES = (
    r"(overall |grand )?(mean|average|avg\.?|median|overall|std\.?( ?dev\.?)?|standard deviation"
    r"|sd)( \(?ranks?\)?|:)?|ranks?|wins|min|max|w/t/l"
)
# Rows that a worked example adds below a decision matrix.
_BOUND_NAME = re.compile(
    r"(min|max)(imum)?|range|total|sum|(anti.?)?ideal( best| worst)?|best|worst", re.IGNORECASE
)
_SPLIT_SUFFIX = r"([ _-]?(set|data|scores?))?"
_TRAINING_SPLIT = rf"(train(ing)?|resubstitution|apparent|in[ -]sample){_SPLIT_SUFFIX}"
# In order of preference: only the first split that a table contains is ranked.
_HELD_OUT_SPLITS = (
    rf"(test(ing)?|hold[ -]?out|held[ -]out|external|out[ -]of[ -]sample){_SPLIT_SUFFIX}",
    rf"(cv|xval|oof|cross[ _-]?validat(ion|ed)){_SPLIT_SUFFIX}",
    rf"(val|valid|validation|dev|eval){_SPLIT_SUFFIX}",
)
_HEAD_ROW_COUNT = 200  # rows that are tested before a full column scan


def select_held_out_rows(results: Results) -> Results:
    """Keep only the held-out rows of `results`, if a column names each row's split."""
    split_pattern = "|".join([_TRAINING_SPLIT, *_HELD_OUT_SPLITS])
    for header in results.text_columns:
        split_labels = results.frame[header]
        if (
            not match_cells(split_labels.head(_HEAD_ROW_COUNT), split_pattern).all()
            or not match_cells(split_labels, split_pattern).all()
        ):
            continue
        name_columns = (
            results.frame[name_header]
            for name_header in (ALTERNATIVE_COLUMN, *results.text_columns)
            if name_header in results.frame
        )
        if not match_cells(split_labels, _TRAINING_SPLIT).any() and next(name_columns).is_unique:
            continue  # each alternative has one row, so the column is only an annotation
        is_held_out = next(
            (
                mask
                for pattern in _HELD_OUT_SPLITS
                if (mask := match_cells(split_labels, pattern)).any()
            ),
            None,
        )
        if is_held_out is None:
            raise results.make_error(
                "training-scores-only",
                t"column {header!r} marks every score as a training score, which rewards "
                t"overfitting. Provide scores on held-out samples.",
            )
        results = replace(results, frame=results.frame[is_held_out].drop(columns=header))
        if not is_held_out.all():
            dropped_splits = format_list(map(repr, split_labels[~is_held_out].unique()))
            results = results.add_diagnostic(
                "selected-held-out-rows",
                t"ranked the rows whose {header} is {split_labels[is_held_out].iloc[0]!r}, and not "
                t"{dropped_splits}.",
            )
    return results


def find_held_out_headers(headers: list[str]) -> list[str]:
    """Return the `headers` that name a held-out split, such as `test`, in order of preference."""
    return [
        header
        for pattern in _HELD_OUT_SPLITS
        for header in headers
        if re.fullmatch(pattern, header, re.IGNORECASE)
    ]


def drop_summary_rows(results: Results) -> Results:
    """Drop the rows of `results` that aggregate the other datasets, folds or alternatives."""
    for label_column in DATASET_COLUMN, FOLD_COLUMN:
        if label_column in results.frame and (
            summary_names := _find_summary_names(results.frame[label_column])
        ):
            results = replace(
                results, frame=results.frame[~results.frame[label_column].isin(summary_names)]
            )
            results = results.add_diagnostic(
                "skipped-summary-rows",
                t"skipped the summary rows {format_list(map(repr, summary_names))}.",
            )
    frame = results.frame
    summary_names = _find_summary_names(frame[ALTERNATIVE_COLUMN])
    reversed_names = (name for name in frame[ALTERNATIVE_COLUMN][::-1] if name not in summary_names)
    summary_names += list(takewhile(lambda name: _BOUND_NAME.fullmatch(str(name)), reversed_names))
    is_summary = frame[ALTERNATIVE_COLUMN].isin(summary_names)
    if not summary_names or is_summary.all():
        return results
    if _is_summary_of_other_rows(results, is_summary):
        return results.drop_rows(is_summary, "skipped-summary-rows", "that summarise the others")
    return results.add_diagnostic(
        "ranked-summary-name",
        t"ranked {format_list(map(repr, summary_names))} too, because the values do not summarise "
        t"the other rows.",
    )


def _find_summary_names(labels: pd.Series) -> list[str]:
    if labels.dtype.kind != "O":
        return []
    return list(labels[match_cells(labels, SUMMARY_NAMES)].unique())


def _is_summary_of_other_rows(results: Results, has_summary_name: pd.Series) -> bool:
    """Return True if the `has_summary_name` rows of `results` summarize the other rows.

    An imputer or an ensemble may also be named "mean", so the values and row order are checked.
    """
    frame = results.frame
    group_columns = [
        label_column for label_column in results.label_columns if label_column != ALTERNATIVE_COLUMN
    ]
    if group_columns:
        first_key = frame.loc[has_summary_name, group_columns].iloc[0]
        frame = frame[frame[group_columns].eq(first_key).all(axis="columns")]
    is_summary = has_summary_name[frame.index].to_numpy()
    if not is_summary[-1] or is_summary.all():
        return False
    numeric_frame = frame[results.columns].select_dtypes("number").dropna(axis="columns", how="all")
    other_rows = numeric_frame[~is_summary]
    column_statistics = (
        other_rows.mean(),
        other_rows.median(),
        other_rows.std(),
        other_rows.std(ddof=0),
    )
    column_minima, column_maxima = other_rows.min(), other_rows.max()
    column_bounds = np.array(
        [column_minima, column_maxima, column_maxima - column_minima, other_rows.sum()], float
    )
    for row_index, summary_row in numeric_frame[is_summary].iterrows():
        is_bound = np.isclose(column_bounds, summary_row.to_numpy(float), atol=0).any(axis=0)
        row_name = str(frame[ALTERNATIVE_COLUMN][row_index])
        if _BOUND_NAME.fullmatch(row_name) and len(is_bound) > 1 and is_bound.all():
            return True
        tolerance = summary_row.map(_get_rounding_unit) * 1.01
        if any(
            ((summary_row - statistic).abs() <= tolerance).mean() > 0.5
            for statistic in column_statistics
        ):
            return True
    return False


def _get_rounding_unit(value: float) -> float:
    """Return the unit of the last decimal digit of `value`, at most 0.01 if `abs(value) <= 1`."""
    decimal_digits = np.format_float_positional(value, 9, trim="-").partition(".")[2]
    return 10.0 ** -max(len(decimal_digits), 2 if abs(value) <= 1 else 0)
