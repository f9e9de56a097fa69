"""Conversion steps that separate the criteria's settings from the alternatives.

A settings row is detected from its label and its cells. Settings columns are first converted to
rows by `orientation.transpose_results`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.columns import is_criterion_value
from mcdm_bc.decision.criteria_tables import COMMENT_HEADER
from mcdm_bc.decision.fuzzy import parse_finite_number
from mcdm_bc.decision.table_headers import (
    EXPERT_NAME,
    SETTING_FIELDS,
    find_label_fields,
    has_valid_choices,
    identify_settings,
    is_blank,
)
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.layouts import identify_label_columns
from mcdm_bc.importers.results import CRITERION_COLUMN, Results
from mcdm_bc.io import MISSING_MARKERS

# The number of leading and of trailing rows to classify. Any other row is classified only if its
# label is in `_COMMON_LABELS`.
_EDGE_ROW_COUNT = 20
_SUM_TOLERANCE = 0.011  # relative; for weights that were rounded to two decimals
_COMMON_LABELS = [
    convert_case(label)
    for label in ("weight", "weights", "type", "types", "direction", "min/max")
    for convert_case in (str.lower, str.title, str.upper)
]
_MAX_LABEL_COLUMNS = 3
# A row adjacent to the settings may contain thresholds if most of its values are below this
# fraction of their column's minimum.
_THRESHOLD_ROW_MAX_RATIO = 0.2
_BRACKETED_NUMBERS_PATTERN = re.compile(r"[(\[][-\d.,; %]+[)\]]")
# The cells that identify a row without a recognized label.
_CELL_KEYWORDS_BY_FIELD = {
    "direction": re.compile(r"(min|max)(imi[sz]e|imum)?|cost|benefit|profit", re.IGNORECASE),
    "preference": re.compile(r"usual|[uv].?shape.*|level|linear|gaussian", re.IGNORECASE),
}
_EXPERT_WEIGHT_PATTERN = re.compile(f"weights?({EXPERT_NAME})|({EXPERT_NAME})weights?")
# By field, the keywords that make an unrecognized label ambiguous if it is adjacent to the
# settings.
_LABEL_KEYWORDS_BY_FIELD = {
    "weight": re.compile("weight|importance|priorit|significance|coefficient", re.IGNORECASE),
    "q": re.compile(r"indifference|\bq\b"),
    "p": re.compile(r"[Tt]hreshold|[Pp]arameter|\bp\b"),
}
_ID_HEADER_PATTERN = re.compile(r"id|no|code|symbol|index|a[ij]|unnamed\d*|1|#")
# Labels that are also plausible names of alternatives.
_AMBIGUOUS_LABEL_PATTERN = re.compile(".|weighting|gauss(ian)?|sigma")
# The labels of the rows of Visual PROMETHEE and pymcdm that do not affect the flows.
_DESCRIPTION_LABEL_PATTERN = re.compile("cluster|group|clustergroup|scale|description")
_SECTION_LABEL_PATTERN = re.compile("(preference|statistic|evaluation|alternative|action)s")
_STATISTIC_LABEL_PATTERN = re.compile("m(in|ax)(imum)?|average|mean|standarddev(iation)?")
# The pattern that every cell must match, by row label.
_CELL_PATTERNS_BY_LABEL = {
    "thresholds": "abs(olute)?",
    "active": r"yes|true|1(\.0)?|x",
    **dict.fromkeys(("veto", "vetothreshold"), ".*"),
}
_SKIPPED_FIELD = "skipped"
_FIELD_DESCRIPTIONS = {
    "weight": "weights",
    "direction": "directions",
    "preference": "preference functions",
    "q": "indifference thresholds",
    "p": "preference thresholds",
    "s": "Gaussian thresholds",
    "unit": "units",
}


class LabeledRow(NamedTuple):
    """The label of a row or column, which may be empty, and its remaining cells."""

    label: str
    cells: Sequence[object]

    @property
    def values(self) -> list[object]:
        return [cell for cell in self.cells if not is_blank(cell)]

    @property
    def numbers(self) -> list[float]:
        """The non-blank cells as numbers, or [] if any of them is not a number."""
        numbers = list(map(parse_finite_number, self.values))
        return [number.value for number in numbers if number] if all(numbers) else []

    def has_sum(self, expected_sum: float) -> bool:
        """Return True if the cells are two or more positive numbers that sum to `expected_sum`.

        The relative tolerance is `_SUM_TOLERANCE`.
        """
        # This partial sum rejects almost every alternative without parsing its cells.
        if (
            sum(cell for cell in self.cells if isinstance(cell, float) and cell > 0)
            > 2 * expected_sum
        ):
            return False
        numbers = self.numbers
        return (
            len(numbers) > 1
            and min(numbers) > 0
            and abs(sum(numbers) / expected_sum - 1) < _SUM_TOLERANCE
        )

    def find_choice_field(self) -> str | None:
        """Return "direction" or "preference" if the label and cells identify that field."""
        for field, keyword_pattern in _CELL_KEYWORDS_BY_FIELD.items():
            if field in find_label_fields(self.label):
                is_match = has_valid_choices(field, self.cells)
            else:
                is_match = (
                    all(
                        isinstance(cell, str) and keyword_pattern.fullmatch(cell)
                        for cell in self.cells[-2:]
                    )
                    and len(self.cells) > 1
                    and has_valid_choices(field, self.cells)
                )
            if is_match:
                return field
        return None


def find_settings_in_head(head_rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the `head_rows` that may be settings rows rather than the header."""
    settings_indices, header_cell_count = [], 0
    for index, head_row in enumerate(head_rows):
        is_indented = len(head_row) > 2 and not head_row[0] and find_label_fields(head_row[1])
        label, *cells = head_row[1:] if is_indented else head_row
        row = LabeledRow(label, cells)
        if header_cell_count > 1 and find_label_fields(label):
            is_setting = header_cell_count >= len(row.values)
        elif header_cell_count > 1:
            is_setting = bool(
                LabeledRow("", [label, *cells][-max(len(cells), 2) :]).find_choice_field()
            )
        elif find_label_fields(label):
            is_setting = all(map(_is_criterion_cell, row.values)) or bool(row.find_choice_field())
        else:  # `,Cost,Benefit` is a header, whose cells are distinct
            has_duplicates = len(set(row.values)) < len(row.values)
            is_setting = not label and bool(
                row.has_sum(1) or (has_duplicates and row.find_choice_field())
            )
        if is_setting and row.values:
            settings_indices.append(index)
        elif header_cell_count < 2:
            header_cell_count = bool(label) + len(row.values)
    return settings_indices if len(settings_indices) < len(head_rows) else []


def find_candidate_rows(results: Results) -> tuple[dict[int, LabeledRow], int]:
    """Return the rows of `results` that may be settings, and the number of label columns.

    The rows are keyed by their positional index in `results.frame`.
    """
    frame, row_indices = results.frame, list(range(len(results.frame)))
    if len(frame) > 2 * _EDGE_ROW_COUNT:
        is_candidate = np.zeros(len(frame), bool)
        for _, labels in frame.iloc[:, :_MAX_LABEL_COLUMNS].select_dtypes(exclude="number").items():
            is_candidate |= labels.isin(_COMMON_LABELS).to_numpy()
        is_candidate[:_EDGE_ROW_COUNT] = is_candidate[-_EDGE_ROW_COUNT:] = True
        row_indices = np.flatnonzero(is_candidate).tolist()
        frame = frame.take(row_indices)
    cell_rows = frame.to_numpy(object).tolist()
    label_column_count, rows_by_index = _count_label_columns(frame.columns[0], cell_rows), {}
    for index, cells in zip(row_indices, cell_rows, strict=True):
        labels = [cell for cell in cells[:label_column_count] if not is_blank(cell)]
        rows_by_index[index] = LabeledRow(
            str(labels[-1]) if labels else "", cells[label_column_count:]
        )
    return rows_by_index, label_column_count


def _count_label_columns(first_header: str, cell_rows: list[list[object]]) -> int:
    """Return the number of label columns in `cell_rows`: any ID columns and the name column.

    `first_header` is the header of the first column.
    """

    def is_name_column(column_index: int) -> bool:
        cells = [row[column_index] for row in cell_rows[:: len(cell_rows) // 5 + 1]]
        name_flags = [isinstance(cell, str) and not _is_criterion_cell(cell) for cell in cells]
        return 2 * sum(name_flags) > len(cells)

    has_identifiers = _ID_HEADER_PATTERN.fullmatch(normalize_name(first_header))
    if not has_identifiers and is_name_column(0):
        return 1
    labeled_rows = [row for row in cell_rows if find_label_fields(str(row[0]))]
    if any(not is_blank(row[1]) for row in labeled_rows):
        return 1
    column_indices = range(1, min(_MAX_LABEL_COLUMNS, len(cell_rows[0]) - 1))
    default_count = int(bool(has_identifiers or labeled_rows))
    return next((index + 1 for index in column_indices if is_name_column(index)), default_count)


def _is_criterion_cell(cell: object) -> bool:
    """Return True if `cell` is a number, a linguistic term or a bracketed fuzzy number."""
    return is_criterion_value(str(cell)) or bool(_BRACKETED_NUMBERS_PATTERN.fullmatch(str(cell)))


def may_have_settings_rows(frame: pd.DataFrame) -> bool:
    """Return False if no row of the numeric `frame`, indexed by label, can be a settings row.

    This is a fast precondition of `extract_settings_rows`, and may return false positives.
    """
    values = frame.to_numpy(float)
    has_settings_values = (np.abs(np.nansum(values, axis=1) - 1) < _SUM_TOLERANCE) | (
        (np.abs(values[:, -1]) == 1) & (values == -1).any(axis=1)
    )
    return bool(has_settings_values.any()) or any(
        find_label_fields(label) or "weight" in label.lower() for label in frame.index.tolist()
    )


def extract_settings_rows(results: Results) -> Results:
    """Move the settings rows of `results` to `results.settings`."""
    if len(results.frame.columns) < 2:
        return results
    candidate_rows, label_column_count = find_candidate_rows(results)
    if not any(find_label_fields(row.label) for row in candidate_rows.values()):
        if (reordered_results := _move_label_column_first(results)) is not results:
            return extract_settings_rows(reordered_results)
    elif CRITERION_COLUMN in identify_label_columns(results).frame:
        return results  # in a long table, a row `Weight` is a value of that criterion
    fields_by_index = _classify_rows(results, candidate_rows)
    if not fields_by_index:
        return results
    cells = results.get_raw_cells()
    setting_indices = [index for index, field in fields_by_index.items() if field != _SKIPPED_FIELD]
    settings = cells.iloc[setting_indices, label_column_count:].set_axis(
        [fields_by_index[index] for index in setting_indices]
    )
    settings = settings.mask(settings.isin(MISSING_MARKERS))
    is_alternative = ~np.isin(np.arange(len(cells)), list(fields_by_index))
    _check_alternatives_contiguous(results, candidate_rows, np.flatnonzero(is_alternative))
    # Exclude comment columns and the column of weight totals from the criteria.
    is_comment_column = [
        not any(
            _is_criterion_cell(cell) or has_valid_choices("direction", [cell])
            for cell in column.dropna()
        )
        if COMMENT_HEADER.fullmatch(normalize_name(header))
        else normalize_name(header) in ("total", "sum")
        and cells[header][is_alternative].isna().all()
        for header, column in settings.items()
    ]
    cells = cells.drop(columns=settings.columns[is_comment_column])
    settings = settings.drop(columns=settings.columns[is_comment_column])
    interpretations = [
        f"{_describe_row(results, candidate_rows, index)} as "
        f"{_FIELD_DESCRIPTIONS.get(fields_by_index[index], 'weights')}"
        for index in setting_indices
    ]
    skipped_labels = [
        repr(candidate_rows[index].label) for index in fields_by_index.keys() - setting_indices
    ]
    skipped_text = f", and skipped {format_list(sorted(skipped_labels))}" if skipped_labels else ""
    results = results.replace_cells(cells[is_alternative])
    if label_column_count == 1 and not (results.text_columns or results.label_columns):
        results = results.set_name_column(results.columns[0])  # names such as years
    return _set_settings(results, settings.T).add_diagnostic(
        "read-settings", t"read {format_list(interpretations)}{skipped_text}."
    )


def _move_label_column_first(results: Results) -> Results:
    """Move a text column of `results` that contains common settings labels to the front."""
    frame = results.frame
    for header in results.text_columns[:_MAX_LABEL_COLUMNS] + results.text_columns[-1:]:
        if header == frame.columns[0]:
            continue
        labels = frame[header][frame[header].isin(_COMMON_LABELS)]
        if len(labels) and labels.is_unique and not frame.iloc[:, 0].isin(_COMMON_LABELS).any():
            return replace(results, frame=frame[[header, *frame.columns.drop(header)]])
    return results


def _set_settings(results: Results, settings: pd.DataFrame) -> Results:
    """Return `results` with `settings`, which has a row per criterion and a column per field."""
    criterion_names = settings.drop(columns="unit", errors="ignore").dropna(how="all").index
    return replace(
        results,
        settings=settings.rename_axis(index="criterion", columns=None),
        requested_criteria=results.requested_criteria | set(criterion_names),
    )


def _classify_rows(results: Results, candidate_rows: dict[int, LabeledRow]) -> dict[int, str]:
    """Return the field of each of the `candidate_rows` of `results` that is not an alternative.

    Both dicts are keyed by row index. Raise InputError if a row is ambiguous, or if two rows have
    the same field.
    """
    labeled_rows = {
        index: row
        for index, row in candidate_rows.items()
        if find_label_fields(row.label) and row.values
    }
    fields_by_index = identify_settings(labeled_rows)
    # Numbers outside −1 to 7 are not direction or preference function codes, regardless of the
    # label.
    ambiguous_fields = {
        index: fields_by_index.pop(index)
        for index, row in labeled_rows.items()
        if _AMBIGUOUS_LABEL_PATTERN.fullmatch(normalize_name(row.label))
        or (
            fields_by_index[index] in _CELL_KEYWORDS_BY_FIELD
            and not set(row.numbers) <= set(range(-1, 8))
        )
    }
    for index, row in candidate_rows.items():
        if index in fields_by_index:
            continue
        if _EXPERT_WEIGHT_PATTERN.fullmatch(normalize_name(row.label)):
            fields_by_index[index] = row.label
        elif (field := row.find_choice_field()) and (len(row.label) != 1 or not row.numbers):
            fields_by_index[index] = field
    alternative_rows = {
        index: row for index, row in candidate_rows.items() if index not in fields_by_index
    }
    # An ambiguous row between two alternatives is classified as an alternative.
    unambiguous_indices = alternative_rows.keys() - ambiguous_fields.keys()
    interior_indices = {
        index for index in candidate_rows if {index - 1, index + 1} <= unambiguous_indices
    }
    for index in sorted(
        unambiguous_indices - {index for index in interior_indices if candidate_rows[index].label}
    ):
        if field := _classify_unlabeled_row(results, alternative_rows, index):
            fields_by_index[index] = field
    # Classify weights first, because each detected setting is evidence for the remaining rows.
    for index in sorted(
        ambiguous_fields.keys() - fields_by_index.keys() - interior_indices,
        key=lambda row_index: SETTING_FIELDS.index(ambiguous_fields[row_index]),
    ):
        if field := _classify_ambiguous_row(
            results, alternative_rows, index, ambiguous_fields[index], fields_by_index
        ):
            fields_by_index[index] = field
    if not fields_by_index or len(fields_by_index) == len(results.frame):
        return {}
    skipped_rows = _find_skipped_rows(results, candidate_rows, fields_by_index)
    alternative_rows = {
        index: row
        for index, row in candidate_rows.items()
        if index not in fields_by_index | skipped_rows
    }
    for index in alternative_rows:
        is_adjacent = index - 1 in fields_by_index or index + 1 in fields_by_index
        if is_adjacent and (
            field := _find_candidate_field(alternative_rows, index, fields_by_index)
        ):
            raise _make_ambiguous_row_error(results, candidate_rows, index, field)
    for field, row_count in Counter(fields_by_index.values()).items():
        if row_count > 1:
            row_descriptions = [
                _describe_row(results, candidate_rows, row_index)
                for row_index in fields_by_index
                if fields_by_index[row_index] == field
            ]
            raise results.make_error(
                "duplicate-setting",
                t"{format_list(row_descriptions)} each give {field}. Remove one.",
            )
    return dict(sorted((skipped_rows | fields_by_index).items()))


def _find_candidate_field(
    alternative_rows: dict[int, LabeledRow], row_index: int, fields_by_index: dict[int, str]
) -> str | None:
    """Return the settings field that `alternative_rows[row_index]` may contain, or None.

    `fields_by_index` contains the fields of the detected settings rows, one of which is adjacent to
    `row_index`. A field is not returned if all `alternative_rows` suggest it.
    """

    def list_suggested_fields(row: LabeledRow) -> list[str]:
        suggested_fields = [
            field_name
            for field_name, keyword_pattern in _LABEL_KEYWORDS_BY_FIELD.items()
            if keyword_pattern.search(row.label)
        ]
        if (
            row.has_sum(1)
            or row.has_sum(100)
            or re.fullmatch(EXPERT_NAME, normalize_name(row.label))
        ):
            suggested_fields.append("weight")
        return suggested_fields

    # A field that is not in `_FIELD_DESCRIPTIONS` is one expert's weights.
    detected_fields = {
        field if field in _FIELD_DESCRIPTIONS else "weight" for field in fields_by_index.values()
    }
    for field in list_suggested_fields(alternative_rows[row_index]):
        if field not in detected_fields and not all(
            field in list_suggested_fields(row) for row in alternative_rows.values()
        ):
            return field
    return (
        "q"
        if len(alternative_rows) > 2
        and _is_outlier_row(alternative_rows, row_index, _THRESHOLD_ROW_MAX_RATIO)
        else None
    )


def _classify_ambiguous_row(
    results: Results,
    rows_by_index: dict[int, LabeledRow],
    row_index: int,
    field: str,
    fields_by_index: dict[int, str],
) -> str | None:
    """Return `field` if `rows_by_index[row_index]` is a setting, or None for an alternative.

    A label such as `P` may denote either, so the row's cells and the other labels are tested.
    `fields_by_index` contains the fields already detected in `results`. Raise InputError if the row
    remains ambiguous.
    """
    row = rows_by_index[row_index]
    letter_distances = [
        abs(ord(label) - ord(row.label))
        for label, _ in rows_by_index.values()
        if len(label) == len(row.label) == 1
        and label.isalpha()
        and label.isupper() == row.label.isupper()
        and not find_label_fields(label)
    ]
    if min(letter_distances, default=3) < 3:  # part of a series, such as P, Q, R
        return None
    if field in _CELL_KEYWORDS_BY_FIELD:
        return field if fields_by_index and has_valid_choices(field, row.cells) else None
    if field == "weight":
        has_evidence = (
            row.has_sum(1) or row.has_sum(100) or _is_outlier_row(rows_by_index, row_index)
        )
    else:
        has_evidence = "preference" in fields_by_index.values() or (
            field != "s" and _is_outlier_row(rows_by_index, row_index)
        )
    if has_evidence or (fields_by_index and not letter_distances and field != "s"):
        return field
    if not fields_by_index and (letter_distances or field == "s"):
        return None
    raise _make_ambiguous_row_error(results, rows_by_index, row_index, field)


def _classify_unlabeled_row(
    results: Results, rows_by_index: dict[int, LabeledRow], row_index: int
) -> str | None:
    """Return the settings field inferred from the cells of `rows_by_index[row_index]`, or None.

    Raise InputError, located in `results`, if the cells match a field but the row has a label,
    because the row may then be an alternative.
    """
    row = rows_by_index[row_index]
    if (
        not row.label
        and len(rows_by_index) > 1
        and row.values
        and not any(map(_is_criterion_cell, row.values))
    ):
        return "unit" if row_index == min(rows_by_index) else None
    # Only the last cell is tested first, because this function is called for every table.
    last_number = parse_finite_number(row.cells[-1])
    if last_number is None or abs(last_number.value) > 1:
        return None
    if len(row.cells) > 1 and abs(last_number.value) == 1:
        field = (
            "direction" if -1 in row.numbers and has_valid_choices("direction", row.cells) else None
        )
    else:
        field = "weight" if row.has_sum(1) else None
    if field is None or not _is_outlier_row(rows_by_index, row_index):
        return None
    if row.label:
        raise _make_ambiguous_row_error(results, rows_by_index, row_index, field)
    return field


def _is_outlier_row(
    rows_by_index: dict[int, LabeledRow], row_index: int, max_ratio: float | None = None
) -> bool:
    """Return True if most numbers in `rows_by_index[row_index]` are outliers in their columns.

    A number is an outlier if it is outside [min − |min| / 2, max + |max|] of the other rows. If
    `max_ratio` is set, an outlier is instead positive and below `max_ratio` × min. Rows that may be
    settings are excluded from the range.
    """
    other_rows = [
        row.cells
        for other_index, row in rows_by_index.items()
        if other_index != row_index
        and not find_label_fields(row.label)
        and not has_valid_choices("direction", row.cells)
    ]
    outlier_flags = []
    for cell, *other_cells in zip(rows_by_index[row_index].cells, *other_rows, strict=True):
        other_values = [number.value for number in map(parse_finite_number, other_cells) if number]
        if (number := parse_finite_number(cell)) and other_values:
            minimum, maximum = min(other_values), max(other_values)
            is_in_range = minimum - abs(minimum) / 2 <= number.value <= maximum + abs(maximum)
            outlier_flags.append(
                0 < number.value < max_ratio * minimum if max_ratio else not is_in_range
            )
    return 2 * sum(outlier_flags) > len(outlier_flags)


def _find_skipped_rows(
    results: Results, candidate_rows: dict[int, LabeledRow], fields_by_index: dict[int, str]
) -> dict[int, str]:
    """Map the indices of the ignorable `candidate_rows` of `results` to `_SKIPPED_FIELD`.

    These are statistics, description and section rows. The settings rows in `fields_by_index` are
    excluded.
    """
    label_keys_by_index = {
        index: normalize_name(row.label)
        for index, row in candidate_rows.items()
        if index not in fields_by_index
    }
    # An alternative may be named Min, Max or Average, so require both a min and a max row.
    has_statistics = {"min", "max"} <= {
        label_key.removesuffix("imum") for label_key in label_keys_by_index.values()
    }
    skipped_indices = []
    for index, label_key in label_keys_by_index.items():
        row_values = candidate_rows[index].values
        for value in row_values if label_key in _CELL_PATTERNS_BY_LABEL else ():
            if not re.fullmatch(_CELL_PATTERNS_BY_LABEL[label_key], str(value), re.IGNORECASE):
                raise results.make_error(
                    "unsupported-setting",
                    t"{_describe_row(results, candidate_rows, index)} has {value!r}, which is not "
                    t"supported. Give absolute thresholds, and the weight 0 to an inactive "
                    t"criterion.",
                )
        if (
            label_key in _CELL_PATTERNS_BY_LABEL
            or (has_statistics and _STATISTIC_LABEL_PATTERN.fullmatch(label_key))
            or (
                _DESCRIPTION_LABEL_PATTERN.fullmatch(label_key)
                and not candidate_rows[index].numbers
            )
            or (
                not row_values
                and (_SECTION_LABEL_PATTERN.fullmatch(label_key) or find_label_fields(label_key))
            )
        ):
            skipped_indices.append(index)
    return dict.fromkeys(skipped_indices, _SKIPPED_FIELD)


def _check_alternatives_contiguous(
    results: Results, rows_by_index: dict[int, LabeledRow], alternative_indices: np.ndarray
) -> None:
    """Raise InputError if the `alternative_indices` of `results` are not contiguous.

    A separated row is probably a setting with an unrecognized label. The message quotes the row's
    label from `rows_by_index`.
    """
    contiguous_runs = sorted(
        np.split(alternative_indices, np.flatnonzero(np.diff(alternative_indices) > 1) + 1), key=len
    )
    if len(contiguous_runs) > 1:
        separated_index = int(contiguous_runs[0][0])
        rows_by_index = {
            separated_index: LabeledRow(str(results.frame.iat[separated_index, 0]), ())
        } | rows_by_index
        raise results.make_error(
            "ambiguous-settings-row",
            t"{_describe_row(results, rows_by_index, separated_index)} is separated from the "
            t"other alternatives by settings. Move it next to them, or label it as one of "
            t"{', '.join(SETTING_FIELDS)}. If the criteria are in rows, pass "
            t"{Option('transpose', True)}.",
        )


def _describe_row(results: Results, rows_by_index: dict[int, LabeledRow], row_index: int) -> str:
    label = rows_by_index[row_index].label
    if results.has_criteria_in_rows:
        return f"column {label!r}"
    return f"row {results.frame.index[row_index]}" + (f" ({label!r})" if label else "")


def _make_ambiguous_row_error(
    results: Results, rows_by_index: dict[int, LabeledRow], row_index: int, field: str
) -> InputError:
    row, new_label = rows_by_index[row_index], _FIELD_DESCRIPTIONS[field]
    label_header = results.frame.columns[find_candidate_rows(results)[1] - 1]
    hint = t""
    if results.table and label_header in results.columns:
        hint = t", as {Option('recode', f'{label_header}:{row.label}={new_label}')} does"
    return results.make_error(
        "ambiguous-settings-row",
        t"{_describe_row(results, rows_by_index, row_index)}, with {format_list(row.values, 4)}, "
        t"may be a setting or an alternative. Move an alternative between two others, or give a "
        t"setting a label such as {new_label!r}{hint}.",
    )


def extract_settings_columns(results: Results) -> Results:
    """Move the settings columns of `results` to `results.settings`, if it is a long table.

    A hyperparameter may have the same header, so the column must also have valid settings that are
    constant for each criterion.
    """
    if CRITERION_COLUMN not in results.frame:
        return results
    settings_headers = [header for header in results.columns if find_label_fields(header)]
    rows_by_criterion = results.frame.groupby(CRITERION_COLUMN, sort=False)
    columns_by_header = {
        header: LabeledRow(header, results.frame[header].drop_duplicates().tolist())
        for header in settings_headers
        if rows_by_criterion[header].nunique().max() == 1
    }
    fields_by_header = {
        header: field
        for header, field in identify_settings(columns_by_header).items()
        if field == "unit"
        or columns_by_header[header].find_choice_field()
        or (
            field not in _CELL_KEYWORDS_BY_FIELD
            and all(map(_is_criterion_cell, columns_by_header[header].values))
        )
    }
    if all(len(header) == 1 or field == "unit" for header, field in fields_by_header.items()):
        return results
    settings = rows_by_criterion[list(fields_by_header)].first().rename(columns=fields_by_header)
    return _set_settings(results.drop_columns(fields_by_header), settings).add_diagnostic(
        "read-settings",
        t"read {format_list(map(repr, fields_by_header))} as the criteria's settings.",
    )
