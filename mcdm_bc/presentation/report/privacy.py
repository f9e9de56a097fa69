"""Redaction of directory names and of the dataset's cell values from a report."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mcdm_bc.diagnostics import (
    Cell,
    Diagnostic,
    Option,
    Parameter,
    Part,
    format_for_cli,
    format_list,
)
from mcdm_bc.presentation.formatting import get_file_name
from mcdm_bc.runs import SourcedRanking

_PATH_START = r"""(?<![^\s'"{(=])"""
_PATH_SEGMENTS = r"""[\\/]+(?:(?!\s)[^'",\\/]+(?<!\s)[\\/]+)+"""
_DIRECTORY_PATTERN = re.compile(rf"{_PATH_START}(?:~|[A-Za-z]:)?{_PATH_SEGMENTS}")
# In prose, a path must have a known root or end in a file name, unlike "€ /patient/year".
_PATH_ROOT = r"~|[A-Za-z]:|(?=/(?:home|Users|root|tmp|var|mnt|media|srv|Volumes)/|\\\\)"
_PROSE_DIRECTORY_PATTERN = re.compile(
    rf"{_PATH_START}(?:(?:{_PATH_ROOT}){_PATH_SEGMENTS}|{_PATH_SEGMENTS}(?=[^\\/,;.]+\.[A-Za-z]))"
)
_REDACTION_DIAGNOSTIC = Diagnostic(
    "redacted-notices", t"Notices that quote a cell of the data are left out."
)


def strip_directories(text: str) -> str:
    """Return `text` with each absolute path reduced to its last component."""
    return _DIRECTORY_PATTERN.sub("", text)


def truncate_at_cell(diagnostic: Diagnostic) -> Diagnostic:
    """Return `diagnostic` truncated before its first `Cell` and the preceding separator."""
    leading_parts: list[Part] = []
    for part in diagnostic.parts:
        if isinstance(part, Diagnostic) and part.has_cell_values:
            return Diagnostic(diagnostic.code, [*leading_parts, truncate_at_cell(part)])
        if isinstance(part, Cell):
            if leading_parts:
                leading_parts[-1] = Parameter(format_for_cli(leading_parts[-1]).removesuffix(": "))
            return Diagnostic(diagnostic.code, leading_parts)
        leading_parts.append(part)
    return diagnostic


def redact_rankings(
    rankings: Sequence[SourcedRanking], paths: Iterable[str]
) -> list[SourcedRanking]:
    """Return copies of `rankings` without directory names or cell values of the dataset.

    `paths` are the input files other than the matrix and the criteria files.
    """
    rankings = list(map(_rename_datasets, rankings))
    all_paths = {
        *paths,
        *(name for ranking in rankings for name in (ranking.name, ranking.matrix.name)),
    }
    dataset_matrices = rankings[0].matrix.dataset_matrices.values()
    all_paths |= {matrix.name for matrix in dataset_matrices}
    has_sample_data = bool(rankings[0].matrix.runs)
    file_names_by_path = {
        path: get_file_name(path) for path in sorted(all_paths, key=len, reverse=True)
    }

    ranking_names = _disambiguate_names([file_names_by_path[ranking.name] for ranking in rankings])

    def shorten_paths(diagnostic: Diagnostic) -> Diagnostic:
        for path, name in file_names_by_path.items():
            # Fast path: most reasons contain no path, and there may be a million of them.
            if path != name and (path in diagnostic or diagnostic.find_parts(Option)):
                diagnostic = diagnostic.replace_parameter(path, name)
        return diagnostic

    def redact_diagnostic(diagnostic: Diagnostic) -> Diagnostic:
        if "candidate-error" in diagnostic.codes:
            diagnostic = truncate_at_cell(diagnostic)
        # Without `has_sample_data`, a cell is a decision matrix value, which the report already
        # displays.
        return (
            _REDACTION_DIAGNOSTIC
            if has_sample_data and diagnostic.has_cell_values
            else shorten_paths(diagnostic)
        )

    return [
        replace(
            ranking,
            matrix=replace(ranking.matrix, name=file_names_by_path[ranking.matrix.name]),
            criteria_config=replace(
                ranking.criteria_config,
                name=name,
                description=_PROSE_DIRECTORY_PATTERN.sub("", ranking.criteria_config.description),
                provenance=_PROSE_DIRECTORY_PATTERN.sub("", ranking.criteria_config.provenance),
            ),
            excluded={
                alternative: shorten_paths(truncate_at_cell(reason))
                for alternative, reason in ranking.excluded.items()
            },
            notices=tuple(map(redact_diagnostic, ranking.notices)),
        )
        for ranking, name in zip(rankings, ranking_names, strict=True)
    ]


def _rename_datasets(ranking: SourcedRanking) -> SourcedRanking:
    """Return `ranking` with each run's dataset named by its data file instead of its directory."""
    matrix = ranking.matrix
    if not matrix.runs_by_dataset:
        return ranking
    new_names = {
        name: f"{run.data.name} ({position})"
        for position, (name, run) in enumerate(matrix.runs_by_dataset.items(), 1)
        if name != run.data.name
    }
    matrices = {
        new_names.get(name, name): dataset_matrix
        for name, dataset_matrix in matrix.dataset_matrices.items()
    }
    new_names = {matrix.name: format_list(matrices, 4), **new_names}
    # A purely numeric name would also match counts, and discloses nothing.
    old_names = [re.escape(name) for name in new_names if not name.isdigit()]
    name_pattern = re.compile(rf"(?<![^ ])(?:{'|'.join(old_names)})(?![^ ,])")

    def rename_dataset_in_part[P: Part](part: P) -> P:
        if isinstance(part, Diagnostic):
            return type(part)(part.code, map(rename_dataset_in_part, part.parts))
        if isinstance(part, Parameter) and old_names:
            return replace(
                part, text=name_pattern.sub(lambda match: new_names[match[0]], part.text)
            )
        return part

    return replace(
        ranking,
        matrix=replace(matrix, name=new_names[matrix.name], dataset_matrices=matrices),
        excluded={
            name: rename_dataset_in_part(reason) for name, reason in ranking.excluded.items()
        },
        notices=tuple(map(rename_dataset_in_part, ranking.notices)),
    )


def _disambiguate_names(file_names: list[str]) -> list[str]:
    """Return `file_names`, with each duplicate prefixed by its 1-based position."""
    return [
        f"{position}: {name}" if file_names.count(name) > 1 else name
        for position, name in enumerate(file_names, 1)
    ]
