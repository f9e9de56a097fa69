"""Display formatting of numbers, intervals, names, criteria and decision matrix values."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import PureWindowsPath
from types import MappingProxyType

import numpy as np
import pandas as pd

from mcdm_bc.arrays import round_significant
from mcdm_bc.decision import KNOWN_CRITERIA, Ranking
from mcdm_bc.decision.catalogue import UNIT_SCALES
from mcdm_bc.decision.criteria_spec import Requirement
from mcdm_bc.decision.fuzzy import LinguisticScale
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.io.csv_writer import CONTROL_CHARACTERS
from mcdm_bc.runs import SourcedRanking
from mcdm_bc.statistics.usability import CENSORED_SIZE_FACTOR

UNDEFINED_PLACEHOLDER = "–"


def sanitize_text(value: object) -> str:
    """Return `value` as one line of text without control characters."""
    return CONTROL_CHARACTERS.sub(
        " ", value.format_for_cli() if isinstance(value, Diagnostic) else str(value)
    )


def format_cell(value: object, decimals: int = 4) -> str:
    """Return `value` as the text of a table cell.

    A float has `decimals` decimal places, and a missing value is a dash.
    """
    if value is None or value is pd.NA:
        return UNDEFINED_PLACEHOLDER
    if isinstance(value, float | np.floating):
        return UNDEFINED_PLACEHOLDER if math.isnan(value) else f"{value:z.{decimals}f}"
    return sanitize_text(value)


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else format_cell(p_value, 3)


def format_proportion(proportion: float | None) -> str:
    """Format `proportion` as an integer percentage that is never rounded to 0% or 100%."""
    if proportion is None or math.isnan(proportion):
        return "–"
    return (
        "<1%"
        if 0 < proportion < 0.005
        else ">99%"
        if 0.995 <= proportion < 1
        else f"{proportion:.0%}"
    )


def format_interval(low: float, high: float, format_spec: str = "z.3f") -> str:
    if math.isnan(low) or math.isnan(high):
        return ""
    return f"{low:{format_spec}}{' to ' if low < 0 else '–'}{high:{format_spec}}".replace("-", "−")


def format_number(value: float, format_spec: str = "z.3f") -> str:
    """Return `value` formatted by `format_spec`, with a typographic minus sign.

    NaN is formatted as a dash.
    """
    return (
        UNDEFINED_PLACEHOLDER if math.isnan(value) else f"{value:{format_spec}}".replace("-", "−")
    )


def get_file_name(path: str) -> str:
    return PureWindowsPath(path).name or path  # splits at both slashes and backslashes


def lowercase_first_letter(description: str) -> str:
    """Return `description` with a lowercase first letter.

    An initial acronym or name is left unchanged.
    """
    is_acronym = description[:2].isupper() and description[1:2] != " "
    is_proper_name = is_acronym or description.startswith(("Gaussian", "Brier"))
    return description if is_proper_name else description[:1].lower() + description[1:]


def format_percent(proportion: float) -> str:
    """Format `proportion` as a percentage without trailing zeros: 0.2 is 20%, 0.975 is 97.5%."""
    return f"{100 * proportion:.6g}%"


def format_numbers(values: Iterable[float], format_spec: str = "z.3f") -> list[str]:
    return [
        UNDEFINED_PLACEHOLDER if math.isnan(value) else f"{value:{format_spec}}" for value in values
    ]


_MAX_CONTEXT_NAMES = 300
_WORD_PATTERN = re.compile(r"[^\s_+@,()]{1,16}[\s_+@,()]*|[\s_+@,()]+")


def abbreviate_names(
    names: Iterable[object], max_length: int, context_names: Iterable[object] = ()
) -> list[str]:
    """Abbreviate `names` to `max_length` characters.

    Each abbreviation keeps the words that distinguish the name from the other `names` and from
    `context_names`. A suffix such as " #2" is appended to duplicate abbreviations.
    """
    full_names = list(map(str, names))
    words_by_name = {
        name: _WORD_PATTERN.findall(sanitize_text(name))
        for name in [*full_names, *map(str, islice(context_names, _MAX_CONTEXT_NAMES))]
    }
    abbreviations = {
        name: _abbreviate_words(words_by_name[name], words_by_name.values(), max_length)
        for name in full_names
    }
    total_counts, running_counts = Counter(abbreviations.values()), Counter[str]()
    for name, abbreviation in abbreviations.items():
        if total_counts[abbreviation] > 1:
            running_counts[abbreviation] += 1
            abbreviations[name] = f"{abbreviation} #{running_counts[abbreviation]}"
    return [abbreviations[name] for name in full_names]


def _abbreviate_words(
    words: list[str], context_word_lists: Iterable[list[str]], max_length: int
) -> str:
    if len(full_name := "".join(words)) <= max_length:
        return full_name
    # Sort in descending order, because the highest index distinguishes `words` from the name with
    # the longest common prefix.
    difference_indices = sorted(
        {
            _find_first_difference(words, other_words)
            for other_words in context_word_lists
            if other_words != words
        },
        reverse=True,
    )
    kept_indices: set[int] = set()
    for index in difference_indices:
        if len(_join_with_ellipses(words, kept_indices | {index})) <= max_length:
            kept_indices.add(index)
    for index in range(len(words)):
        if len(_join_with_ellipses(words, kept_indices | {index})) > max_length:
            break
        kept_indices.add(index)
    return (
        _join_with_ellipses(words, kept_indices)
        if kept_indices
        else f"{full_name[: max_length - 1]}…"
    )


def _find_first_difference(words: Sequence[str], other_words: Sequence[str]) -> int:
    """Return the first index at which `words` differs from `other_words`.

    If one is a prefix of the other, return the prefix length, clipped to the last index of `words`.
    """
    word_pairs = enumerate(zip(words, other_words, strict=False))
    return next(
        (index for index, (word, compared_word) in word_pairs if word != compared_word),
        min(len(other_words), len(words) - 1),
    )


def _join_with_ellipses(words: Sequence[str], kept_indices: Collection[int]) -> str:
    text = "".join(word if index in kept_indices else "…" for index, word in enumerate(words))
    return re.sub(r"[\s,(]*…+", "…", text)


_NO_LABELS = MappingProxyType[str, str]({})
_CRITERION_TITLES = {
    "npv": "NPV",
    "mcc": "MCC",
    "g_mean": "G-mean",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "brier": "Brier score",
    "oe_ratio": "O/E ratio",
    "n_features": "Number of features",
}
_TERM_NAMES = {"VL": "very low", "L": "low", "M": "medium", "H": "high", "VH": "very high"}
_OPERATOR_PHRASES = {
    ">=": "at least ",
    "<=": "at most ",
    ">": "over ",
    "<": "under ",
    "==": "",
    "!=": "other than ",
}


def get_criterion_title(name: str, labels: Mapping[str, str] = _NO_LABELS) -> str:
    """Return the display title of the criterion `name`.

    The user's label in `labels` (`Ranking.labels`) takes precedence over a built-in title.
    """
    if name in labels or name not in KNOWN_CRITERIA:
        return sanitize_text(labels.get(name, name))
    return _CRITERION_TITLES.get(name, name.replace("_", " ").capitalize())


def format_criterion_name(criterion: str, labels: Mapping[str, str] = _NO_LABELS) -> str:
    """Return `get_criterion_title(criterion, labels)` for use within a sentence."""
    title = get_criterion_title(criterion, labels)
    if criterion in labels or title == criterion:
        return title
    return "negative predictive value" if criterion == "npv" else lowercase_first_letter(title)


def get_criterion_description(name: str) -> str:
    """Return the description of the criterion `name`, or "" for a custom criterion."""
    return KNOWN_CRITERIA[name].description if name in KNOWN_CRITERIA else ""


def expand_term(term: str, terms: LinguisticScale) -> str:
    """Expand a `term` such as VH to "very high", if `terms` includes the five default terms.

    A custom scale may define the same abbreviation differently.
    """
    return _TERM_NAMES.get(term.upper(), term) if terms.keys() >= _TERM_NAMES.keys() else term


def format_requirement(requirement: Requirement) -> str:
    criterion_name = format_criterion_name(requirement.name)
    return f"{criterion_name} must be {_OPERATOR_PHRASES[requirement.operator]}{requirement.bound}"


def format_weights_title(ranking: Ranking) -> str:
    """Return the name of the criteria file of `ranking`.

    The name is followed by any criteria that --weight overrides.
    """
    overridden_names = dict.fromkeys(
        format_criterion_name(ranking.matrix.find_criterion(spec.name) or spec.name, ranking.labels)
        for spec in ranking.criteria_config.overrides
    )
    return (
        f"{ranking.name} (changed for {format_list(overridden_names, 4)})"
        if overridden_names
        else ranking.name
    )


def sort_criteria_by_weight(ranking: SourcedRanking) -> list[str]:
    """Return the criterion names of `ranking`, in descending order of weight.

    Only criteria with a positive weight are included.
    """
    weights = ranking.weights.sort_values(ascending=False, kind="stable")
    return list(weights.index[weights > 0])


def get_short_label(name: str, labels: Mapping[str, str] = _NO_LABELS) -> str:
    """Return the column heading of the criterion `name`: its entry in `labels`, if any."""
    if name in labels or name not in KNOWN_CRITERIA:
        return get_criterion_title(name, labels)
    return KNOWN_CRITERIA[name].label


def format_criterion_value(
    name: str, value: float, *, is_measured: bool = False, is_left_censored: bool = False
) -> str:
    """Return the display text for a `value` of the criterion `name`.

    If `is_measured` is True, `value` comes from a run, so the unit is known and is displayed. If
    `is_left_censored` is True, a measured `samples_needed` value is prefixed with "≤".
    """
    if math.isnan(value):
        return UNDEFINED_PLACEHOLDER
    if is_measured and name == "samples_needed":
        return f"{'≤ ' if is_left_censored else ''}{value:,.0f}"
    if is_measured and name in UNIT_SCALES:
        unit_factor, unit = next(
            (scale for scale in UNIT_SCALES[name] if value >= scale[0]), UNIT_SCALES[name][-1]
        )
        return f"{_format_significant_digits(value / unit_factor)} {unit}"
    criterion_info = KNOWN_CRITERIA.get(name)
    if (
        criterion_info.scale == "linear" or criterion_info.target if criterion_info else is_measured
    ) and abs(value) < 10:
        return f"{value:z.3f}"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:z,.6g}"


def format_column(ranking: SourcedRanking, name: str, rows: slice) -> list[str]:
    """Return the formatted `rows` of the decision matrix column `name` of `ranking`.

    Censored values are marked. A fuzzy number or a mean of terms is displayed as its centroid.
    """
    values, matrix = ranking.values[name].iloc[rows], ranking.matrix
    is_pooled = bool(matrix.dataset_matrices or matrix.expert_matrices)
    if name in ranking.linguistic_criteria and is_pooled:
        return format_numbers(values)
    if name in ranking.linguistic_criteria:
        ratings = ranking.matrix.frame[ranking.matrix.headers[name]].loc[values.index]
        return [
            UNDEFINED_PLACEHOLDER if math.isnan(value) else sanitize_text(rating)
            for value, rating in zip(values, ratings, strict=True)
        ]
    if matrix.expert_matrices or name in ranking.fuzzy_criteria:  # round repeating decimals
        values = values.map(
            lambda value: value if abs(value) >= 1000 else round_significant(value, 4)
        )
    run = ranking.matrix.run
    left_censored, right_censored = (run.left_censored, run.right_censored) if run else ((), ())
    is_measured = (
        bool(ranking.matrix.runs)
        and ranking.matrix.headers[name] in ranking.matrix.nullable_columns
    )
    return [
        f"> {value / CENSORED_SIZE_FACTOR:,.0f}"
        if alternative in right_censored and name == "samples_needed"
        else format_criterion_value(
            name, value, is_measured=is_measured, is_left_censored=alternative in left_censored
        )
        for alternative, value in values.items()
    ]


def format_expanded_column(ranking: SourcedRanking, name: str, rows: slice) -> list[str]:
    """Return the formatted `rows` of the column `name` of `ranking`.

    Linguistic terms are expanded, unless the criterion has custom labels.
    """
    cell_texts = format_column(ranking, name, rows)
    if any(criterion.labels for criterion in ranking.criteria if criterion.name == name):
        return cell_texts
    return [expand_term(text, ranking.criteria_config.terms) for text in cell_texts]


def format_matrix_value(ranking: SourcedRanking, alternative: str, criterion: str) -> str:
    """Return the value of `alternative` on `criterion` in `ranking`, formatted for a sentence."""
    row_index = ranking.get_position(alternative)
    return format_expanded_column(ranking, criterion, slice(row_index, row_index + 1))[0]


def _format_significant_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
