"""Loading criteria from a built-in name, TOML, a table, a list or a dict."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criteria_spec import WEIGHTING_DESCRIPTIONS
from mcdm_bc.decision.criteria_tables import parse_criteria_table, parse_order
from mcdm_bc.decision.table_headers import find_label_fields
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import ReadOptions, read_table, read_toml
from mcdm_bc.io.files import AnyPath, expand_path, is_file
from mcdm_bc.io.reader import list_table_sheets

type CriteriaSource = Criteria | str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame

CRITERIA_SHEET_TITLE = re.compile("criteri(on|a)(weights?|settings)?|weights?")

_CRITERIA_SUFFIXES = (".toml", ".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_MAX_LIST_BYTES = 20_000
_LIST_HEADER = re.compile("criteri(on|a)|names?|metrics?|order(ofimportance)?")
# Matches a delimiter, TOML syntax, or a weight after a space.
_STRUCTURED_LINE = re.compile(r'[,;|\[]|=\s*["\d]|\s([\d.]+|V?[LMH]|weight)$', re.IGNORECASE)


def list_builtin_files() -> dict[str, Path]:
    """Return the path of each built-in criteria file, by name."""
    package_directory = Path(__file__).parents[1]
    # The directory is inside the package in a wheel, and next to it in a checkout.
    directory = (
        package_directory if (package_directory / "criteria").is_dir() else package_directory.parent
    )
    return {path.stem: path for path in sorted(directory.glob("criteria/*.toml"))}


def _is_builtin_name(name: str) -> bool:
    return name.casefold().replace("_", "-") in (*WEIGHTING_DESCRIPTIONS, *list_builtin_files())


def expand_criteria_directories[T](sources: Iterable[T]) -> list[T | str]:
    """Return `sources`, with each directory replaced by its criteria files in order of name.

    A built-in name takes precedence over a directory of that name. Hidden files and the lock files
    of spreadsheet programs are skipped.
    """
    expanded_sources: list[T | str] = []
    for source in sources:
        source_name = str(source) if isinstance(source, str | os.PathLike) else ""
        if not os.path.isdir(os.path.expanduser(source_name)) or _is_builtin_name(source_name):  # noqa: PTH111, PTH112
            expanded_sources.append(source)
            continue
        criteria_paths = [
            str(path)
            for path in sorted(expand_path(source_name).iterdir())
            if path.suffix.lower() in _CRITERIA_SUFFIXES and path.name[0] not in ".~"
        ]
        if not criteria_paths:
            raise InputError(
                "no-criteria-files",
                t"{source_name}: the directory contains no criteria file. Their names end in "
                t"{', '.join(_CRITERIA_SUFFIXES)}.",
            )
        expanded_sources += criteria_paths
    return expanded_sources


def load_criteria(source: CriteriaSource, sheet: str | None = None) -> Criteria:
    """Return the `Criteria` that `source` specifies.

    `source` is a built-in name, a path, an order ("a > b"), a dict or a DataFrame. `sheet`
    selects a sheet of a workbook, and defaults to one with a title such as "Criteria".
    """
    if isinstance(source, Criteria):
        return source
    if isinstance(source, pd.DataFrame):
        frame = source if pd.api.types.is_integer_dtype(source.index) else source.reset_index()
        return parse_criteria_table(frame, "criteria")
    if isinstance(source, Mapping):
        is_document = isinstance(source.get("criteria") or source.get("groups"), Mapping)
        is_document = is_document or isinstance(source.get("order"), list | tuple)
        return _parse_document(source if is_document else {"criteria": source}, "criteria")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "invalid-type",
            t"criteria must be a name, a path, a dict or a DataFrame, not {type(source).__name__}.",
        )
    return _load_criteria_by_name(os.fspath(source), sheet)


def _load_criteria_by_name(source_name: str, sheet: str | None) -> Criteria:
    builtin_files = list_builtin_files()
    path = expand_path(source_name)
    if not is_file(path):
        builtin_key = source_name.casefold().replace("_", "-")
        if builtin_key in WEIGHTING_DESCRIPTIONS:
            return Criteria(builtin_key, WEIGHTING_DESCRIPTIONS[builtin_key], weighting=builtin_key)
        if builtin_key in builtin_files:
            return _load_builtin_file(builtin_files[builtin_key])
        if ">" in source_name:
            return parse_order([source_name], source_name)
        if path.name == path.stem != "-":
            raise make_unknown_name_error(
                "criteria file", source_name, [*builtin_files, *WEIGHTING_DESCRIPTIONS]
            )
    if path.resolve() in builtin_files.values():
        return _load_builtin_file(path)
    if source_name.casefold().endswith(".toml"):
        return _parse_document(read_toml(path), source_name)
    if sheet_titles := list_table_sheets(path):
        matching_titles = (
            title for title in sheet_titles if CRITERIA_SHEET_TITLE.fullmatch(normalize_name(title))
        )
        if not (sheet := sheet or next(matching_titles, None)):
            raise InputError(
                "ambiguous-sheet",
                t"{source_name}: several sheets contain a table. Pass {Option('criteria_sheet')} "
                t"with one of {', '.join(map(repr, sheet_titles))}, or name that sheet Criteria.",
            )
    elif lines := _read_name_list(path):
        return parse_order(lines, source_name)
    return parse_criteria_table(read_criteria_table(path, sheet), source_name)


class _CriteriaTableOptions(ReadOptions):
    """Read options that prevent a settings row from being dropped as an annotation row."""

    def find_body_rows(self, head_rows: Sequence[Sequence[str]]) -> list[int]:
        has_settings_rows = all(find_label_fields(row[0]) for row in head_rows[1:])
        return list(range(1, len(head_rows))) if has_settings_rows else []


def read_criteria_table(
    path: AnyPath, sheet: str | None, decimal: str | None = None
) -> pd.DataFrame:
    """Return the criteria table in `sheet` of the file `path`, whose decimal mark is `decimal`."""
    table = read_table(path, _CriteriaTableOptions(sheet=sheet, decimal=decimal))
    if not table.has_header and len(table.frame.columns) == 2:
        return table.frame.set_axis(["criterion", "weight"], axis="columns")
    return table.frame


def _read_name_list(path: Path) -> list[str]:
    """Return the lines of `path` if it contains one name per line, and otherwise [].

    A file larger than `_MAX_LIST_BYTES` gives []. Spaces are not delimiters, because a name may
    contain spaces.
    """
    if not path.is_file() or path.stat().st_size > _MAX_LIST_BYTES:
        return []
    try:
        table = read_table(path, ReadOptions(header=False, delimiter="tab"))
    except InputError:  # the table reader will report the error
        return []
    lines = [line.strip(',;"') for line in table.frame.iloc[:, 0].dropna().astype("str")]
    lines = [line for line in lines if line and not line.startswith("#")]
    if len(table.frame.columns) > 1 or any(map(_STRUCTURED_LINE.search, lines)):
        return []
    return [line for line in lines if not _LIST_HEADER.fullmatch(normalize_name(line))]


def _parse_document(document: Mapping[str, Any], criteria_name: str) -> Criteria:
    """Parse `document`, the contents of a criteria file, into `Criteria` named `criteria_name`.

    An `order` key is converted to weights for the criteria that the order lists.
    """
    if "order" not in document:
        return Criteria.from_document(document, criteria_name)
    order, criterion_tables = document["order"], document.get("criteria", {})
    if not isinstance(order, list | tuple | str) or not isinstance(criterion_tables, Mapping):
        raise InputError(
            "invalid-order",
            t'{criteria_name}: order must be a list, such as ["recall", "precision"].',
        )
    order_criteria = parse_order(
        [order] if isinstance(order, str) else list(map(str, order)), criteria_name
    )
    criterion_tables = dict(criterion_tables)
    for spec in order_criteria.specs:
        criterion_fields = criterion_tables.get(spec.name, {})
        if not isinstance(criterion_fields, Mapping) or "weight" in criterion_fields:
            raise InputError(
                "conflicting-weights",
                t"{criteria_name}: {spec.name!r} has a weight. Remove it, or remove order.",
            )
        criterion_tables[spec.name] = {
            "direction": spec.direction,
            **criterion_fields,
            "weight": spec.weight,
        }
    other_sections = {key: value for key, value in document.items() if key != "order"}
    return Criteria.from_document(
        {"description": order_criteria.description, **other_sections, "criteria": criterion_tables},
        criteria_name,
    )


def _load_builtin_file(path: Path) -> Criteria:
    criteria = Criteria.from_document(read_toml(path), path.stem)
    return criteria.map_specs(lambda spec: replace(spec, optional=True))
