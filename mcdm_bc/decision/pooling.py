"""Pooling of the decision matrices of several datasets or several experts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import nanmean
from mcdm_bc.decision.catalogue import identify_criterion, is_negated
from mcdm_bc.decision.columns import RATING_SEPARATOR, AmbiguousSignError, parse_column
from mcdm_bc.decision.fuzzy import DEFAULT_TERMS
from mcdm_bc.decision.matrix import DecisionMatrix, normalize_row_name
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.exceptions import InputError


def combine_dataset_matrices(
    dataset_matrices: Mapping[str, DecisionMatrix], name: str, notices: Sequence[Diagnostic] = ()
) -> DecisionMatrix:
    """Return a matrix named `name` of the means over `dataset_matrices`.

    The matrix has only the criteria that are common to all datasets, and its diagnostics start with
    `notices`. An alternative is excluded unless it has a row in every dataset, because a mean over
    only the easier datasets would be optimistically biased.
    """
    alternatives = _merge_alternatives(dataset_matrices.values())
    exclusion_reasons, exclusion_diagnostics = _combine_exclusions(dataset_matrices, alternatives)
    dataset_matrices = {
        criterion_name: _reindex_alternatives(matrix, alternatives)
        for criterion_name, matrix in dataset_matrices.items()
    }
    first_matrix, *other_matrices = matrices = list(dataset_matrices.values())
    common_criteria, criterion_diagnostics = _find_common_criteria(matrices, name)
    column_means = {
        criterion_name: _average_column(matrices, criterion_name)
        for criterion_name in common_criteria
    }
    has_common_cutoff = all(matrix.cutoff == first_matrix.cutoff for matrix in other_matrices)
    return DecisionMatrix(
        pd.DataFrame(column_means, alternatives),
        name,
        percent_columns=frozenset(
            criterion_name
            for criterion_name in common_criteria
            if identify_criterion(criterion_name)
        ),
        nullable_columns=frozenset(
            criterion_name
            for criterion_name in common_criteria
            if any(matrix.headers[criterion_name] in matrix.nullable_columns for matrix in matrices)
        ),
        excluded=exclusion_reasons,
        notices=(*notices, *exclusion_diagnostics, *criterion_diagnostics),
        default_criteria=first_matrix.default_criteria,
        directions=first_matrix.directions,
        unavailable_criteria={
            criterion_name: reason
            for matrix in matrices
            for criterion_name, reason in matrix.unavailable_criteria.items()
        },
        uncertainty_columns=first_matrix.uncertainty_columns,
        dataset_matrices=dataset_matrices,
        cutoff=first_matrix.cutoff if has_common_cutoff else None,
        metrics=first_matrix.metrics,
        settings=_get_common_settings(matrices, name),
        degenerate_alternatives={
            alternative: reason
            for alternative, reason in first_matrix.degenerate_alternatives.items()
            if all(alternative in matrix.degenerate_alternatives for matrix in other_matrices)
        },
    )


def _merge_alternatives(matrices: Iterable[DecisionMatrix]) -> pd.Index:
    """Return the union of the rows of `matrices`, in order of first occurrence."""
    alternatives, *other_indices = (matrix.frame.index for matrix in matrices)
    for index in other_indices:
        if not index.equals(alternatives):
            alternatives = alternatives.astype("str").union(index.astype("str"), sort=False)
    return alternatives


def _find_common_criteria(
    matrices: Sequence[DecisionMatrix], matrix_name: str
) -> tuple[list[str], list[Diagnostic]]:
    """Return the criteria that all `matrices` have, and a diagnostic if there are any others.

    `matrix_name` prefixes error messages.
    """
    matrix_counts_by_criterion = Counter(
        criterion_name for matrix in matrices for criterion_name in matrix.headers
    )
    common_criteria = [
        criterion_name
        for criterion_name in matrix_counts_by_criterion
        if matrix_counts_by_criterion[criterion_name] == len(matrices)
    ]
    if not common_criteria:
        raise InputError(
            "no-common-criteria", t"{matrix_name}: the datasets have no criterion in common."
        )
    missing_criteria = [
        criterion_name
        for criterion_name in matrix_counts_by_criterion
        if matrix_counts_by_criterion[criterion_name] < len(matrices)
    ]
    diagnostic = Diagnostic(
        "criteria-missing-in-data-sets",
        t"Ignored, because some datasets lack them: {format_list(missing_criteria)}.",
    )
    return common_criteria, [diagnostic] if missing_criteria else []


def _get_common_settings(
    matrices: Iterable[DecisionMatrix], matrix_name: str
) -> Mapping[str, pd.DataFrame]:
    """Return the `settings` that `matrices` share, ignoring the matrices without settings.

    Raise InputError, prefixed with `matrix_name`, if the settings differ.
    """
    settings_by_content = {
        "".join(table.to_csv(index=False) for table in matrix.settings.values()): matrix.settings
        for matrix in matrices
        if matrix.settings
    }
    if len(settings_by_content) > 1:
        raise InputError(
            "conflicting-settings",
            t"{matrix_name}: the tables contain different criteria settings. Keep them in one "
            t"table.",
        )
    return next(iter(settings_by_content.values()), {})


def _combine_exclusions(
    dataset_matrices: Mapping[str, DecisionMatrix], alternatives: pd.Index
) -> tuple[dict[str, Diagnostic], list[Diagnostic]]:
    """Return the reason for each excluded alternative, and diagnostics.

    `alternatives` is the union of the rows of `dataset_matrices`. An alternative that only some of
    `dataset_matrices` exclude is still ranked, and is reported in a diagnostic.
    """
    missing_datasets: dict[str, list[str]] = {}
    dataset_exclusions: dict[str, dict[str, Diagnostic]] = {}
    for dataset, matrix in dataset_matrices.items():
        if len(matrix.frame) < len(alternatives):
            for alternative in alternatives.difference(
                matrix.frame.index.astype("str"), sort=False
            ):
                missing_datasets.setdefault(alternative, []).append(dataset)
        for alternative, reason in matrix.excluded.items():
            dataset_exclusions.setdefault(alternative, {})[dataset] = reason
    exclusion_reasons = {
        alternative: Diagnostic(
            "missing-data-set-result", t"no result on {format_list(datasets, 5)}"
        )
        for alternative, datasets in missing_datasets.items()
    }
    for alternative, reasons_by_dataset in dataset_exclusions.items():
        if (
            alternative in missing_datasets
            or len(reasons_by_dataset) == len(dataset_matrices)
            or alternative not in alternatives
        ):
            dataset, reason = next(iter(reasons_by_dataset.items()))
            exclusion_reasons[alternative] = Diagnostic(
                "excluded-on-data-set", t"on {dataset}, {reason}"
            )
    partial_exclusions = {
        dataset: [
            alternative for alternative in matrix.excluded if alternative not in exclusion_reasons
        ]
        for dataset, matrix in dataset_matrices.items()
    }
    return exclusion_reasons, [
        Diagnostic(
            "partial-exclusion",
            t"{dataset} alone would exclude {format_list(excluded_names, 4)}: "
            t"{dataset_matrices[dataset].excluded[excluded_names[0]]}",
        )
        for dataset, excluded_names in partial_exclusions.items()
        if excluded_names
    ]


def _reindex_alternatives(matrix: DecisionMatrix, alternatives: pd.Index) -> DecisionMatrix:
    if matrix.frame.index.equals(alternatives):
        return matrix
    return replace(
        matrix, frame=matrix.frame.set_axis(matrix.frame.index.astype("str")).reindex(alternatives)
    )


def _average_column(dataset_matrices: list[DecisionMatrix], criterion_name: str) -> object:
    """Return the mean of the column `criterion_name` over `dataset_matrices`, as an array.

    A known criterion is converted to its unit first. A non-numeric column is summarized as text.
    """
    dataset_columns = [matrix.frame[matrix.headers[criterion_name]] for matrix in dataset_matrices]
    if any(cells.dtype.kind not in "iuf" for cells in dataset_columns):
        return _join_row_cells(dataset_columns)
    if criterion_info := identify_criterion(criterion_name):
        try:
            dataset_values = [
                parse_column(matrix, criterion_name, DEFAULT_TERMS).values
                for matrix in dataset_matrices
            ]
        except AmbiguousSignError:
            return np.mean(dataset_columns, axis=0)
        # Two columns of the same criterion keep their headers, and one of them may be negated.
        return np.mean(dataset_values, axis=0) * (
            -1 if criterion_name != criterion_info.name and is_negated(criterion_name) else 1
        )
    return np.mean([cells.to_numpy(float, na_value=np.nan) for cells in dataset_columns], axis=0)


def _join_row_cells(columns: Sequence[pd.Series]) -> object:
    """Return one string per row of `columns`: the common value, or the joined "H / VH / H"."""
    summaries = []
    for row in zip(*(cells.tolist() for cells in columns), strict=True):
        present_cells = [cell for cell in row if pd.isna(cell) is not True]
        cell_texts = list(map(str, present_cells))
        summaries.append(
            RATING_SEPARATOR.join(cell_texts)
            if len(set(cell_texts)) > 1
            else [*present_cells, None][0]
        )
    return pd.array(summaries, dtype=object)


def pool_expert_matrices(
    expert_matrices: Mapping[str, DecisionMatrix], name: str, notices: Sequence[Diagnostic] = ()
) -> DecisionMatrix:
    """Return a matrix named `name` that pools `expert_matrices`, which has one matrix per expert.

    Each pooled cell is the mean of the fuzzy numbers of the experts who rated it. Rows are matched
    by name, and columns by criterion, ignoring case and spaces. The diagnostics of the result start
    with `notices`.
    """
    first_matrix = next(iter(expert_matrices.values()))
    if len(expert_matrices) == 1:
        return replace(first_matrix, name=name, notices=(*notices, *first_matrix.notices))
    row_names_by_key: dict[str, object] = {}
    headers_by_key: dict[str, object] = {}
    frames_by_expert, percent_columns = {}, set()
    for expert, matrix in expert_matrices.items():
        frame = matrix.frame
        row_labels = _align_labels(frame.index, frame.index, row_names_by_key)
        column_labels = _align_labels(frame.columns, matrix.headers, headers_by_key)
        frames_by_expert[expert] = frame.set_axis(row_labels).set_axis(
            column_labels, axis="columns"
        )
        percent_columns |= set(column_labels[frame.columns.isin(matrix.percent_columns)])
    alternatives = pd.Index(row_names_by_key.values())
    frames_by_expert = {
        expert: frame.reindex(alternatives, columns=[*headers_by_key.values()])
        for expert, frame in frames_by_expert.items()
    }
    pooled_columns = {}
    for header in headers_by_key.values():
        ratings = [frame[header] for frame in frames_by_expert.values()]
        is_numeric = all(cells.dtype.kind in "iuf" for cells in ratings)
        pooled_columns[header] = (
            nanmean(np.array([cells.to_numpy(float, na_value=np.nan) for cells in ratings]), axis=0)
            if is_numeric
            else _join_row_cells(ratings)
        )
    pooled_frame = pd.DataFrame(pooled_columns, alternatives)
    return DecisionMatrix(
        pooled_frame,
        name,
        frozenset(percent_columns),
        notices=(*notices, *_build_unrated_cell_diagnostics(frames_by_expert, pooled_frame, name)),
        directions=first_matrix.directions,
        expert_matrices={
            expert: DecisionMatrix(frame, f"{name}, expert {expert!r}")
            for expert, frame in frames_by_expert.items()
        },
    )


def _align_labels(
    labels: pd.Index, names: Iterable[object], labels_by_key: dict[str, object]
) -> pd.Index:
    """Return `labels`, each replaced by the entry of `labels_by_key` for an equivalent name.

    `names` has one name per label. New labels are added to `labels_by_key`. If two of `names`
    differ only in case or spaces, the names must match exactly.
    """
    name_keys = list(map(normalize_row_name, names))
    if len(set(name_keys)) < len(name_keys):
        name_keys = list(map(str, names))
    return pd.Index(
        [labels_by_key.setdefault(key, label) for key, label in zip(name_keys, labels, strict=True)]
    )


def _build_unrated_cell_diagnostics(
    frames_by_expert: Mapping[str, pd.DataFrame], pooled_frame: pd.DataFrame, location: str
) -> list[Diagnostic]:
    """Return a diagnostic if a table in `frames_by_expert` lacks a cell of `pooled_frame`.

    `location` prefixes the message.
    """
    cell_descriptions = []
    for expert, frame in frames_by_expert.items():
        row_indices, column_indices = np.nonzero(
            frame.isna().to_numpy() & pooled_frame.notna().to_numpy()
        )
        if len(row_indices):
            count_suffix = f" and {len(row_indices) - 1:,} more" if len(row_indices) > 1 else ""
            alternative, header = str(frame.index[row_indices[0]]), frame.columns[column_indices[0]]
            cell_descriptions.append(f"{expert} ({alternative!r} on {header!r}{count_suffix})")
    diagnostic = Diagnostic(
        "missing-expert-ratings",
        t"{location}: some cells are not rated by {format_list(cell_descriptions)}. Each takes "
        t"the mean of the other experts' ratings.",
    )
    return [diagnostic] if cell_descriptions else []
