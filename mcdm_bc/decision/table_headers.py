"""Recognition of the labels of criteria settings, and of the columns of fuzzy numbers' vertices.

Both apply to a criteria table and to the settings inside a decision matrix.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import pandas as pd

from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.criteria_spec import find_choice
from mcdm_bc.decision.fuzzy import parse_finite_number
from mcdm_bc.io import is_missing_number

THRESHOLD_FIELDS = ("q", "p", "s")
SETTING_FIELDS = ("weight", "direction", "preference", *THRESHOLD_FIELDS)
# Patterns of the normalized header of a column of experts, and of one expert's name, such as DM1.
EXPERT_HEADER = (
    "(expert|decisionmaker|dm|rater|respondent|evaluator|assessor|reviewer|judge|panell?ist"
    "|clinician|stakeholder)s?(id|name|no)?"
)
EXPERT_NAME = rf"({EXPERT_HEADER}|e|d)\d+"

# By normalized label, the fields that the label may denote, in order of precedence.
_FIELDS_BY_LABEL = {
    "(fuzzy|relative|normali[sz]ed|final|global|ahp|bwm|critic|entropy)?"
    "(weight(ing|age)?|importance)(weight)?|[wk]|w[ij]|pesos?|poids|ponderation|gewicht(ung)?"
    "|bobot|wag[ai]|vah[ay]|ag[ıi]rl[ıi]k(lar)?|веса?|权重": ("weight",),
    "(preference|optimi[sz]ation)?direction|min(or)?max|max(or)?min|benefitcost|costbenefit"
    "|objective|optimi[sz]ation|sense|goal|impact|isbenefit|maximi[sz]e": ("direction",),
    "type": ("direction", "preference"),
    "(pref(erence)?)?(function|func|fn)(type)?|preferencetype|generali[sz]ed|f": ("preference",),
    "preference": ("preference", "direction", "p"),
    "(threshold)?qj?|qthreshold|q?indifference(threshold)?(qj?)?": ("q",),
    "(threshold)?pj?|pthreshold|ppreference(threshold)?|(strict)?preference(threshold(pj?)?|p)": (
        "p",
    ),
    "sj?|sigma|σ|s?gauss(ian)?(threshold|parameter)?s?": ("s",),
    "unit(ofmeasure(ment)?)?": ("unit",),
}
_LABEL_PATTERNS = {
    re.compile(f"(?:{pattern})(?:(?<=...)s)?"): fields
    for pattern, fields in _FIELDS_BY_LABEL.items()
}
# Words that qualify a label, as in "Weight of criterion (%)" or "Threshold for PROMETHEE".
_LABEL_QUALIFIER = re.compile(
    r"(\bof\b[ _]*)?criteri(on|a)|\bfor\b.*|\((%|[wW]j?)\)", re.IGNORECASE
)


@lru_cache(maxsize=8192)
def find_label_fields(label: str) -> tuple[str, ...]:
    """Return the settings fields that the row or column label `label` may denote."""
    label_key = normalize_name(_LABEL_QUALIFIER.sub("", label))
    return next(
        (fields for pattern, fields in _LABEL_PATTERNS.items() if pattern.fullmatch(label_key)), ()
    )


def is_blank(cell: object) -> bool:
    return is_missing_number(cell.strip()) if isinstance(cell, str) else pd.isna(cell) is True


def has_valid_choices(field: str, cells: Collection[object]) -> bool:
    """Return True if `cells` have a non-blank cell, and each is a valid value of `field`."""
    present_cells = [cell for cell in cells if not is_blank(cell)]
    return bool(present_cells) and all(find_choice(field, cell) for cell in present_cells)


def identify_settings[K](labeled_cells: Mapping[K, tuple[str, Sequence[object]]]) -> dict[K, str]:
    """Return the settings field of each (label, cells) pair in `labeled_cells` that has one.

    If a label has several meanings, as `Type` has, it denotes the first field that no other label
    denotes and for which its cells are valid.
    """
    candidate_fields_by_key = {
        key: find_label_fields(label) for key, (label, _) in labeled_cells.items()
    }
    fields_by_key = {
        key: candidate_fields[0]
        for key, candidate_fields in candidate_fields_by_key.items()
        if len(candidate_fields) == 1
    }
    has_indifference = any("indiff" in label.lower() for label, _ in labeled_cells.values())
    for key, candidate_fields in candidate_fields_by_key.items():
        if len(candidate_fields) < 2:
            continue
        cells = labeled_cells[key][1]
        unassigned_fields = [
            field for field in candidate_fields if field not in fields_by_key.values()
        ] or [candidate_fields[0]]
        # If there is an `Indifference` label, the numbers under `Preference` are thresholds, not
        # function codes.
        if "p" in unassigned_fields and has_indifference and any(map(parse_finite_number, cells)):
            unassigned_fields = ["p"]
        valid_fields = (field for field in unassigned_fields if has_valid_choices(field, cells))
        fields_by_key[key] = next(valid_fields, unassigned_fields[0])
    return {key: fields_by_key[key] for key in labeled_cells if key in fields_by_key}


_VERTEX_HEADER = re.compile(r"(?:(.*?)[ _.:(\[-]+)?([A-Za-z]+[1-4]?)[)\]]?(?: \(\d+\))?")
_LOW, _HIGH = "(l|low|lower|left|min)", "(u|h|r|up|upper|high|right|max)"
_MODE = "(m|mid|middle|medium|mode|modal|peak)"
_VERTEX_NAMES = re.compile(f"{_LOW} ({_MODE}|m1 m2) {_HIGH}", re.IGNORECASE)
_BOUND_NAMES = re.compile("l u|low high|lower upper", re.IGNORECASE)
_SAMPLED_ROWS = 50


def find_vertex_columns(
    frame: pd.DataFrame, default_name: str, *, has_intervals: bool = False
) -> dict[str, list[str]]:
    """Return the headers of each group of columns in `frame` that forms fuzzy numbers, by name.

    A group without a common name, such as `l`, `m` and `u`, is named `default_name`. Two columns
    form an interval only if `has_intervals` is True, because they may be confidence limits.
    """
    headers, headers_by_group, start_index = frame.columns.tolist(), {}, 0
    while start_index < len(headers) - 1:
        for vertex_count in (4, 3, 2) if has_intervals else (4, 3):
            window_headers = headers[start_index : start_index + vertex_count]
            group_name = (
                _find_vertex_group_name(frame, window_headers, start_index)
                if len(window_headers) == vertex_count
                else None
            )
            if group_name is not None:
                headers_by_group[group_name or default_name] = window_headers
                start_index += vertex_count - 1
                break
        start_index += 1
    return headers_by_group


def _find_vertex_group_name(
    frame: pd.DataFrame, headers: list[str], start_index: int
) -> str | None:
    """Return the common name of `headers`, or None unless they are vertices of fuzzy numbers.

    `start_index` is the index of the first of `headers` in `frame`. Suffixes such as l, m and u are
    sufficient. The suffixes a to d, or a header that spans the columns, also require ascending
    values. The table reader names a spanned column `Cost (2)`, or by its position.
    """
    header_matches = [match for header in headers if (match := _VERTEX_HEADER.fullmatch(header))]
    group_name, joined_suffixes = None, " ".join(match[2] for match in header_matches)
    if len(header_matches) == len(headers) and len({match[1] for match in header_matches}) == 1:
        if _VERTEX_NAMES.fullmatch(joined_suffixes):
            return header_matches[0][1] or ""
        if _BOUND_NAMES.fullmatch(joined_suffixes) and header_matches[0][1] not in frame:
            return header_matches[0][1]
        is_sequence = re.fullmatch("a b c( d)?|a1 a2 a3( a4)?", joined_suffixes)
        group_name = header_matches[0][1] if is_sequence else None
    if (
        len(headers) > 2
        and not headers[0].isdecimal()
        and all(
            header in (f"{headers[0]} ({offset})", str(start_index + offset))
            for offset, header in enumerate(headers[1:], 2)
        )
    ):
        group_name = headers[0]
    if group_name is None:
        return None
    sampled_rows = frame[headers].head(_SAMPLED_ROWS).to_numpy(object)
    parsed_rows = [list(filter(None, map(parse_finite_number, row))) for row in sampled_rows]
    complete_rows = [row for row in parsed_rows if len(row) == len(headers)]
    return (
        group_name if complete_rows and all(row == sorted(row) for row in complete_rows) else None
    )


def merge_vertex_columns(frame: pd.DataFrame, groups: Mapping[str, list[str]]) -> pd.DataFrame:
    """Return `frame` with each of the column `groups` merged into cells such as "(1; 2; 3)".

    A row that has one distinct non-blank cell in a group keeps that cell.
    """

    def join_vertices(cells: Sequence[object]) -> object:
        present_cells = list(dict.fromkeys(cell for cell in cells if not is_blank(cell)))
        if len(present_cells) > 1:
            return f"({'; '.join('?' if is_blank(cell) else str(cell) for cell in cells)})"
        return next(iter(present_cells or filter(pd.notna, cells)), None)

    for group_name, (first_header, *other_headers) in groups.items():
        vertex_rows = frame[[first_header, *other_headers]].to_numpy(object).tolist()
        frame = frame.drop(columns=other_headers).assign(
            **{first_header: pd.Series(map(join_vertices, vertex_rows), frame.index, object)}
        )
        frame = frame.rename(columns={first_header: group_name})
    return frame
