"""Conversion steps that reshape long and wide tables into the tidy layout."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from mcdm_bc.decision.catalogue import find_mentioned_criterion, identify_criterion, normalize_name
from mcdm_bc.decision.matrix import MAX_COLUMNS
from mcdm_bc.decision.table_headers import EXPERT_HEADER
from mcdm_bc.importers.alternatives import NAME_HEADERS, SUMMARY_NAMES, find_held_out_headers
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    CRITERION_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    VALUE_COLUMN,
    Results,
    get_standard_error_header,
    join_columns,
)
from mcdm_bc.importers.uncertainty import is_numeric_column

FOLD_HEADERS = (
    "(cv|outer|k|random)?(fold|split|repeat|repetition|rep|resample|seed)(id|idx|no|number)?"
)
_DATASET_HEADERS = (
    "(dataset|data|database|task|problem|benchmark|corpus|cohort|site|hospital|cent(re|er))s?"
    "(name|id)?"
)
_CRITERION_HEADERS = (
    "(eval)?(criteri(on|a)|metrics?|measures?)(name|type)?|scoring|scorer|variable|key"
)
_VALUE_HEADERS = "(metric)?(value|score|estimate|result)s?|mean(value|score)?|average|avg|median"
# Headers of value columns whose cells may be linguistic terms.
_RATING_HEADERS = "(value|rating|assessment|evaluation|judge?ment)s?"
# Public benchmark datasets (UCI, KEEL, OpenML, vision), used to detect dataset headers.
_BENCHMARK_NAME_PATTERN = re.compile(
    "(abalone|adult|australian|banknote|breast(cancer|w)?|bupa|cifar|cleveland|coimbra|covertype"
    "|creditg|dermatology|diabetes|digits|ecoli|(fashion)?mnist|german|glass|haberman|heart"
    "|hepatitis|imagenet|ionosphere|iris|letter|mammography|mushroom|(new)?thyroid|pageblocks"
    "|phoneme|pima|satimage|seer|segment|shuttle|sonar|spambase|svhn|titanic|vehicle|vowel|wbcd?"
    rf"|wdbc|wine(quality)?|wisconsin|wpbc|yeast)(\d\w*)?|({_DATASET_HEADERS}|ds)(\d+|[a-f])"
)


def is_label_header(header: str) -> bool:
    """Return True if `header` names a column of datasets, folds, criteria or experts."""
    pattern = f"{FOLD_HEADERS}|{_DATASET_HEADERS}|{_CRITERION_HEADERS}|{EXPERT_HEADER}"
    return re.fullmatch(pattern, normalize_name(header)) is not None


def identify_label_columns(results: Results) -> Results:
    """Rename the dataset, fold and criterion columns of `results` to the label headers.

    The headers are `DATASET_COLUMN`, `FOLD_COLUMN` and `CRITERION_COLUMN`.
    """
    if (
        criterion_header := _find_criterion_column(results)
    ) and CRITERION_COLUMN not in results.frame:
        value_headers = find_held_out_headers(results.columns) or _find_value_columns(results)
        value_headers += results.find_headers(f"{_RATING_HEADERS}|scores?")
        results = results.rename_columns(
            {criterion_header: CRITERION_COLUMN} | dict.fromkeys(value_headers[:1], VALUE_COLUMN)
        )
    dataset_headers = results.find_headers(_DATASET_HEADERS)
    if (
        dataset_headers
        and DATASET_COLUMN not in results.frame
        and _is_dataset_column(results, dataset_headers[0])
    ):
        results = results.rename_columns({dataset_headers[0]: DATASET_COLUMN})
    fold_headers = _find_fold_columns(results)
    if fold_headers and FOLD_COLUMN not in results.frame:
        # The labels are "REPEAT/FOLD", from which the folds of one repeat are counted.
        fold_headers.sort(key=lambda header: bool(re.search("fold|split", header, re.IGNORECASE)))
        fold_columns = [results.frame[header] for header in fold_headers]
        results = results.assign_columns(
            {
                FOLD_COLUMN: join_columns(fold_columns, "/")
                if len(fold_columns) > 1
                else fold_columns[0]
            }
        )
        results = results.drop_columns(fold_headers)
    return results


def _is_any_requested(results: Results, headers: list[str]) -> bool:
    return not set(map(normalize_name, results.requested_criteria)).isdisjoint(
        map(normalize_name, headers)
    )


def _find_criterion_column(results: Results) -> str | None:
    """Return the header of the column of criterion names in `results`, or None.

    A hyperparameter may also be named `metric`, so the header alone is not sufficient.
    """
    candidate_headers = results.find_headers(_CRITERION_HEADERS)
    header = next((header for header in candidate_headers if header in results.text_columns), None)
    if header is None or _is_any_requested(results, [header]):
        return None
    if results.has_criteria_in_rows is not None and results.frame[header].is_unique:
        return None
    if any(map(identify_criterion, results.columns)) and not results.find_headers(_VALUE_HEADERS):
        return None
    criterion_names = [str(name) for name in results.frame[header].dropna().unique()[:MAX_COLUMNS]]
    is_explicit_header = re.fullmatch("criteri(on|a)|metrics?|measures?", normalize_name(header))
    is_leading_column = (
        is_explicit_header
        and header == results.frame.columns[0]
        and not results.find_headers(_VALUE_HEADERS)
    )
    return (
        header
        if is_leading_column
        or (is_explicit_header and results.find_headers(_RATING_HEADERS))
        or any(map(find_mentioned_criterion, criterion_names))
        or _is_any_requested(results, criterion_names)
        else None
    )


def _find_value_columns(results: Results) -> list[str]:
    """Return the headers of numeric columns in `results` that match `_VALUE_HEADERS`.

    Such columns contain the values of a long table.
    """
    numeric_headers = [
        header for header in results.columns if is_numeric_column(results.frame[header])
    ]
    if len(numeric_headers) >= 3 and re.fullmatch(SUMMARY_NAMES, numeric_headers[-1].lower()):
        numeric_headers.pop()  # a trailing mean summarizes the other columns
    return [header for header in results.find_headers(_VALUE_HEADERS) if header in numeric_headers]


def _is_dataset_column(results: Results, header: str) -> bool:
    """Return True if the column `header` of `results` identifies datasets.

    A column of unique cells may instead contain alternative names (sites or tasks) or annotations.
    """
    cells, alternative_names = results.frame[header], _find_alternative_names(results, [header])
    if cells.dtype.kind == "f" or _is_any_requested(results, [header]):
        return False
    if not cells.is_unique:
        return alternative_names is None or not alternative_names.is_unique
    other_headers = [other_header for other_header in results.columns if other_header != header]
    if (
        alternative_names is not None
        or _is_any_requested(results, other_headers)
        or any(map(identify_criterion, other_headers))
    ):
        return False
    is_explicit_header = bool(re.match("data|benchmark", normalize_name(header)))
    return is_explicit_header or _has_benchmark_names(cells.astype("str"))


def _has_benchmark_names(dataset_names: Collection[str]) -> bool:
    """Return True if `dataset_names` contains enough matches of `_BENCHMARK_NAME_PATTERN`.

    At least a third of the names, and at least two, must match.
    """
    match_count = sum(
        bool(_BENCHMARK_NAME_PATTERN.fullmatch(normalize_name(name))) for name in dataset_names
    )
    return match_count >= max(len(dataset_names) / 3, 2)


def _find_alternative_names(results: Results, excluded_headers: list[str]) -> pd.Series | None:
    """Return the inferred column of alternative names in `results`, ignoring `excluded_headers`."""
    frame = results.frame
    text_headers = (
        header for header in results.text_columns if not is_numeric_column(frame[header])
    )
    candidate_headers = (
        header
        for header in (ALTERNATIVE_COLUMN, *results.find_headers(NAME_HEADERS), *text_headers)
        if header not in excluded_headers
    )
    return next((frame[header] for header in candidate_headers if header in frame), None)


def _find_fold_columns(results: Results) -> list[str]:
    frame = results.frame
    fold_headers = results.find_headers(FOLD_HEADERS)
    alternative_names = _find_alternative_names(results, fold_headers)
    if alternative_names is None:
        return [] if any(map(find_mentioned_criterion, results.columns)) else fold_headers
    if alternative_names.is_unique:
        return []
    integer_headers = [header for header in results.columns if frame[header].dtype.kind in "iu"]
    run_headers = [
        header
        for header in integer_headers
        if re.fullmatch("run(id|no|number)?", normalize_name(header))
    ]
    index_headers = [
        header
        for header in integer_headers
        if header != frame.columns[0] and results.is_unnamed(header)
    ]
    return [*run_headers, *fold_headers] or index_headers


_LABEL_DESCRIPTIONS = {
    ALTERNATIVE_COLUMN: "an alternative",
    DATASET_COLUMN: "a dataset",
    FOLD_COLUMN: "a fold",
}
DEFAULT_CRITERION_NAME = "score"  # the criterion name for a table that does not name its metric


def melt_results(results: Results) -> Results:
    """Melt `results` to one row per cell, if its columns are folds, datasets or alternatives."""
    frame = results.frame
    if VALUE_COLUMN in frame or any(map(identify_criterion, results.columns[1:])):
        return results
    value_headers = _find_numeric_columns(results)
    other_headers = [header for header in results.columns if header not in value_headers]
    if (
        len(value_headers) < 2
        or _is_any_requested(results, value_headers)
        or any(map(find_mentioned_criterion, value_headers))
    ):
        return results
    first_column_criterion = (
        other_headers[0] if other_headers and identify_criterion(other_headers[0]) else None
    )
    requested_names = [
        name
        for name in results.requested_criteria
        if identify_criterion(name) or normalize_name(name) == DEFAULT_CRITERION_NAME
    ]
    criterion_name = first_column_criterion or (
        requested_names[0] if len(requested_names) == len(results.requested_criteria) == 1 else None
    )
    label_column = _infer_column_label(
        results,
        value_headers,
        other_headers,
        has_explicit_criterion=bool(first_column_criterion)
        or criterion_name == DEFAULT_CRITERION_NAME,
    )
    if label_column is None:
        return results

    id_headers = [header for header in frame if header not in value_headers]
    long_frame = frame.melt(
        id_headers,
        value_headers,
        var_name=label_column,
        value_name=VALUE_COLUMN,
        ignore_index=False,
    )
    percent_columns = frozenset(
        [VALUE_COLUMN] if results.percent_columns >= set(value_headers) else []
    )
    results = replace(
        results,
        frame=long_frame.reset_index(drop=True),
        table=None,
        percent_columns=percent_columns,
    )
    if label_column == ALTERNATIVE_COLUMN:
        results = results.drop_columns(other_headers)
    elif first_column_criterion:
        results = results.rename_columns({first_column_criterion: ALTERNATIVE_COLUMN})
    label_description = _LABEL_DESCRIPTIONS[label_column]
    if CRITERION_COLUMN in frame:
        return results.add_diagnostic(
            "melted-table", t"each column is read as {label_description}."
        )
    results = results.add_diagnostic(
        "melted-table",
        t"each column is read as {label_description}, and its cells as "
        t"{criterion_name or DEFAULT_CRITERION_NAME}.",
    )
    return results.rename_columns({VALUE_COLUMN: criterion_name or DEFAULT_CRITERION_NAME})


def stack_column_groups(results: Results) -> Results:
    """Stack the column groups of `results` into rows.

    This applies if the headers combine a group and a criterion, as in `pima AUC` and `pima F1`.
    """
    frame = results.frame
    value_headers = _find_numeric_columns(results)
    pairs_by_header = {
        header: pair for header in value_headers if (pair := _split_group_and_criterion(header))
    }
    if (
        not value_headers
        or len(pairs_by_header) < len(value_headers)
        or _is_any_requested(results, value_headers)
    ):
        return results
    headers_by_group: dict[str, dict[str, str]] = {}
    for header, (group_name, criterion_name) in pairs_by_header.items():
        headers_by_group.setdefault(group_name, {})[header] = criterion_name
    other_headers = [header for header in results.columns if header not in value_headers]
    label_column = _infer_column_label(
        results, list(headers_by_group), other_headers, has_explicit_criterion=False
    )
    if label_column is None or len(headers_by_group) < 2:
        return results
    id_frame = frame.drop(columns=value_headers)
    stacked_frame = pd.concat(
        id_frame.assign(**{label_column: group_name}).join(
            frame[list(criterion_by_header)].rename(columns=criterion_by_header)
        )
        for group_name, criterion_by_header in headers_by_group.items()
    )
    percent_columns = frozenset(
        pairs_by_header[header][1] for header in results.percent_columns & pairs_by_header.keys()
    )
    results = replace(
        results,
        frame=stacked_frame.reset_index(drop=True),
        table=None,
        percent_columns=percent_columns,
    )
    return results.add_diagnostic(
        "stacked-column-groups",
        t"each group of columns is read as {_LABEL_DESCRIPTIONS[label_column]}.",
    )


def pivot_results(results: Results) -> Results:
    """Pivot `results` to one column per criterion, if it has `CRITERION_COLUMN`."""
    frame = results.frame
    if CRITERION_COLUMN not in frame:
        return results
    if VALUE_COLUMN not in frame:
        raise results.make_error(
            "missing-value-column",
            t"a column names the criteria, but no column is named value. Rename one.",
        )
    if frame[CRITERION_COLUMN].hasnans:
        raise results.make_error(
            "missing-criterion-name",
            t"the criterion's name is missing.",
            frame.index[frame[CRITERION_COLUMN].isna()][0],
        )
    rows_by_label = frame.groupby(results.label_columns, sort=False, dropna=False)
    # Keep only the other columns that are constant across each alternative's criteria.
    constant_headers = [
        header for header in results.columns if rows_by_label[header].nunique().max() <= 1
    ]
    group_indices, (criterion_codes, criterion_names) = (
        rows_by_label.ngroup(),
        pd.factorize(frame[CRITERION_COLUMN].astype("str")),
    )
    wide_frame = frame.loc[
        ~group_indices.duplicated().to_numpy(), [*results.label_columns, *constant_headers]
    ]
    criterion_columns = {}
    for criterion_code, criterion_name in enumerate(criterion_names):
        criterion_rows = (
            frame[criterion_codes == criterion_code]
            .set_axis(group_indices[criterion_codes == criterion_code])
            .reindex(range(len(wide_frame)))
        )
        criterion_columns[criterion_name] = criterion_rows[VALUE_COLUMN].infer_objects().array
        if get_standard_error_header(VALUE_COLUMN) in frame:
            criterion_columns[get_standard_error_header(criterion_name)] = criterion_rows[
                get_standard_error_header(VALUE_COLUMN)
            ].array
    percent_columns = frozenset(criterion_names if VALUE_COLUMN in results.percent_columns else [])
    return replace(
        results, frame=wide_frame, table=None, percent_columns=percent_columns
    ).assign_columns(criterion_columns)


def _find_numeric_columns(results: Results) -> list[str]:
    frame = results.frame
    dtype_kinds = {header: dtype.kind for header, dtype in frame.dtypes.items()}
    return [
        header
        for header in results.columns
        if not results.is_unnamed(header)
        and (dtype_kinds[header] in "iuf" or is_numeric_column(frame[header]))
    ]


def _split_group_and_criterion(header: str) -> tuple[str, str] | None:
    if identify_criterion(header):
        return None
    for separator in re.finditer(r"[ _/~]+", header):
        prefix, suffix = header[: separator.start()], header[separator.end() :]
        if identify_criterion(suffix) or identify_criterion(prefix):
            return (prefix, suffix) if identify_criterion(suffix) else (suffix, prefix)
    return None


def _infer_column_label(
    results: Results,
    value_headers: list[str],
    other_headers: list[str],
    has_explicit_criterion: bool,
) -> str | None:
    """Return the label column of `results` whose values are `value_headers`, or None.

    The label column is `FOLD_COLUMN`, `ALTERNATIVE_COLUMN` or `DATASET_COLUMN`. `other_headers` are
    the remaining columns, which may name the alternatives. If `has_explicit_criterion` is True,
    `value_headers` are accepted as dataset names without further evidence.
    """
    frame = results.frame
    header_keys = [
        normalize_name(header)
        for header in value_headers
        if not re.fullmatch(SUMMARY_NAMES, header, re.IGNORECASE)
    ]
    if header_keys and all(
        re.fullmatch(rf"({FOLD_HEADERS}|run|cv)\d+", header_key) for header_key in header_keys
    ):
        return FOLD_COLUMN
    has_names = ALTERNATIVE_COLUMN in frame or any(
        not results.is_unnamed(header) for header in other_headers
    )
    if not has_names and {DATASET_COLUMN, FOLD_COLUMN} & set(frame):
        return ALTERNATIVE_COLUMN
    if DATASET_COLUMN in frame or not (other_headers or ALTERNATIVE_COLUMN in frame):
        return None
    has_dataset_evidence = (
        has_explicit_criterion
        or _has_benchmark_names(header_keys)
        or (CRITERION_COLUMN in frame and len(header_keys) > 2)
    )
    return DATASET_COLUMN if has_dataset_evidence else None
