"""Label encoding of the target column, and inference of the labelled rows and positive class."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Ints, Mask
from mcdm_bc.data.audit.missing_values import find_missing_label_codes
from mcdm_bc.data.audit.names import normalize_name
from mcdm_bc.data.audit.roles import MAX_CLASSES, ColumnRoles
from mcdm_bc.data.audit.rows import AuditFinding
from mcdm_bc.data.schema import MISSING_LABELS, PLACEHOLDER_LABELS
from mcdm_bc.data.variable import (
    Variable,
    format_cell,
    format_class_counts,
    is_numeric,
    match_codes,
    match_levels,
    to_categorical_variable,
)
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list, join_parts, quote_value
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import parse_number

# English, German, French, Spanish, Portuguese, Italian, Dutch, Nordic and Polish, without accents.
_POSITIVE_PATTERN = re.compile(
    r"yes|ja|oui|si|sim|tak|true|wahr|vrai|verdadero|pos(iti[vfe]\w*)?|pozytywn\w+|present[eo]?"
    r"|presence|malig\w*|bo(e)?sartig|kwaadaardig|cancer\w*|cancro|\w*krebs|kanker|tumou?r\w*"
    r"|\w*carcinoma?|disease[ds]?|sick|ill|(er)?krank\w*|malad\w+|enferm\w+|doen[tc]\w+|malat\w+"
    r"|ziek\w*|sjuk|syk|chor[ya]|patients?|cases?|fall|caso?|affected|infected|patholog\w+"
    r"|a(b)?norma+l\w*|auffa(e)?llig|dead|died?|deaths?|deceased|expired|tot|(ver|ge)storben"
    r"|mort[aeo]?|decede\w*|deces|muert[aeo]|fallecid[ao]|obito|overleden|dod|zgon|events?"
    r"|relapsed?|recurr\w+|re[zc]idiv\w*|progress\w+|fail\w*|fraud\w*|default\w*|spam|bad"
)
_NEGATIVE_PATTERN = re.compile(
    r"false|falsch|faux|fals[oa]|neg(ati[vfe]\w*)?|negatywn\w+|absen[tc]\w*|ausente|assente"
    r"|beni[gn]\w*|gutartig|goedaardig|healthy?|gesund\w*|saine?s?|san[oa]s?|saudavel|gezond|frisk"
    r"|zdrow\w+|norma+l\w*|[ck]ontrol\w*|temoins?|alive|living|surviv(ed|ors?|al)|(u(e)?ber)?leb\w+"
    r"|vivante?|viv[oa]|levend\w*|censored|remission|recovered|good|ok"
)
_NEGATION_PATTERN = re.compile(
    r"no|not|non|none|never|without|free|nein|nicht|kein\w*|ohne|frei|pas|sans|aucune?|sin|nao|sem"
    r"|senza|nee|niet|geen|zonder|nej|nei|ikke|inte|nie|bez|brak"
)
_NEGATING_AFFIX_PATTERN = re.compile(
    r"(?:not|non|no|un|nicht|kein|nie)(\w{3,})|(\w{3,})(?:free|frei)"
)
# M and F do not imply a positive class.
_NEGATIVE_BY_POSITIVE_LETTER = {"m": "b", "y": "n", "t": "f", "+": "-"}
_RANK_BY_PREFIX = {"low": 0, "high": 1, "<": 0, "≤": 0, ">": 1, "≥": 1}
_MAX_NUMERIC_CLASSES = 20


def infer_positive_class(class_counts: Mapping[str, int]) -> str | None:
    """Return the positive label of the two in `class_counts`, or None if ambiguous.

    If the labels differ in polarity, return the label with the higher polarity. Otherwise return
    the minority label, if its ordinal value is higher than that of the majority label.
    """
    first_label, second_label = class_counts
    polarities = (
        _get_label_polarity(first_label, second_label),
        _get_label_polarity(second_label, first_label),
    )
    if polarities[0] != polarities[1]:
        return first_label if polarities[0] > polarities[1] else second_label
    minority_label, majority_label = sorted(class_counts, key=class_counts.__getitem__)
    minority_value = _parse_ordinal_value(minority_label)
    majority_value = _parse_ordinal_value(majority_label)
    if (
        minority_value is None
        or majority_value is None
        or minority_value <= majority_value
        or class_counts[minority_label] == class_counts[majority_label]
    ):
        return None
    return minority_label


def _get_label_polarity(label: str, other_label: str) -> int:
    """Return 1 if `label` denotes the presence of a condition, −1 for its absence, else 0.

    `other_label` is the label of the other class, which disambiguates single letters and negating
    affixes.
    """
    if _NEGATIVE_BY_POSITIVE_LETTER.get(label.casefold()) == other_label.casefold():
        return 1
    if label.casefold() == "n" and other_label.isalpha():  # no, negative, normal, nein, non
        return -1
    words, other_words = _split_label(label), _split_label(other_label)
    is_negated = any(map(_NEGATION_PATTERN.fullmatch, words))
    for word in list(words):  # affixes: `notckd` with `ckd`, `unhealthy`, `tumorfrei`
        match = _NEGATING_AFFIX_PATTERN.fullmatch(word)
        if match is None or (match[1] and _get_word_polarity([word])):  # `normal` is not `no rmal`
            continue
        stem = match[1] or match[2]
        if stem in "".join(other_words) or _get_word_polarity([stem]):
            is_negated, words = True, [*words, stem]
    return -(_get_word_polarity(words) or 1) if is_negated else _get_word_polarity(words)


def _get_word_polarity(words: list[str]) -> int:
    """Return the polarity of `words`. Negative terms take precedence, as in "benign tumour"."""
    if any(map(_NEGATIVE_PATTERN.fullmatch, words)):
        return -1
    return int(any(map(_POSITIVE_PATTERN.fullmatch, words)))


def _split_label(label: str) -> list[str]:
    ascii_label = unicodedata.normalize("NFKD", label.replace("ø", "o")).encode("ascii", "ignore")
    return normalize_name(ascii_label.decode()).split()


def _parse_ordinal_value(label: str) -> float | None:
    """Return a number by which `label` can be ordered, or None.

    Examples of ordered labels are `2` and `4`, or `<=50K` and `>50K`.
    """
    prefix_ranks = [
        rank for prefix, rank in _RANK_BY_PREFIX.items() if label.casefold().startswith(prefix)
    ]
    return prefix_ranks[0] if prefix_ranks else parse_number(label)


@dataclass(frozen=True, eq=False)
class EncodedTarget:
    """The class code of each row, the class labels, and the audit's findings about the target."""

    y: Ints
    classes: tuple[str, ...]
    positive: str | None = None
    labels: Mapping[str, int] = field(default_factory=dict)  # label in a file: class code
    missing_codes: tuple[str, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    findings: tuple[AuditFinding, ...] = ()


def make_placeholder_target(row_count: int) -> EncodedTarget:
    """Return a single-class target with `row_count` rows.

    The placeholder allows a table with an invalid target to be profiled.
    """
    return EncodedTarget(np.zeros(row_count, dtype=np.intp), ("all",))


def find_labelled_rows(
    cells: pd.Series, is_kept: bool
) -> tuple[Mask, tuple[str, ...], list[Diagnostic]]:
    """Return the mask of labelled `cells`, any missing-label codes, and a diagnostic.

    If `is_kept` is True, the detection of missing-label codes is skipped.
    """
    unique_cells = pd.Series(cells.unique()).dropna()
    is_missing_label = match_codes(unique_cells, MISSING_LABELS)
    is_labelled = cells.notna().to_numpy()
    if is_missing_label.any():
        is_labelled = is_labelled & ~match_codes(cells, MISSING_LABELS)
    if is_kept:
        return is_labelled, (), []
    distinct_labels = [
        format_cell(value)
        for value in unique_cells[~is_missing_label].head(2 * MAX_CLASSES).tolist()
    ]
    placeholder_labels = (
        []
        if "+" in distinct_labels
        else [label for label in distinct_labels if label.lower() in PLACEHOLDER_LABELS]
    )
    missing_label_codes = [
        *placeholder_labels,
        *find_missing_label_codes(
            [label for label in distinct_labels if label not in placeholder_labels]
        ),
    ]
    if not missing_label_codes or len(distinct_labels) - len(missing_label_codes) < 2:
        return is_labelled, (), []
    diagnostic = Diagnostic(
        "missing-label-code",
        t"In {quote_value(cells.name)}, "
        t"{Cell(format_list(map(quote_value, missing_label_codes)))} is read as a missing label. "
        t"To read it as a class, pass {Option('keep', cells.name)}.",
    )
    return (
        is_labelled & ~match_codes(cells, missing_label_codes),
        tuple(missing_label_codes),
        [diagnostic],
    )


def encode_target(
    cells: pd.Series,
    frequency_weights: Ints | None,
    roles: ColumnRoles,
    value_labels: Mapping[str, str],
) -> EncodedTarget:
    """Return the `EncodedTarget` for the target `cells`, none of which is missing.

    `frequency_weights` are the numbers of samples per row, or None. `value_labels` maps a file's
    codes to labels. If `roles.positive` is None, the positive class of a binary target is inferred.
    """
    target_variable = _to_class_variable(
        cells, is_declared_categorical=cells.name in roles.categorical
    )
    distinct_labels = target_variable.levels or ()
    class_counts = dict(
        zip(
            distinct_labels,
            np.bincount(target_variable.codes, frequency_weights).astype(int).tolist(),
            strict=True,
        )
    )
    diagnostics, findings = [], []
    positive_label = (
        None
        if roles.positive is None
        else _resolve_label(roles.positive, target_variable, value_labels)
    )
    if positive_label is None and len(distinct_labels) == 2:
        positive_label = infer_positive_class(class_counts)
        if positive_label is None:
            findings.append(_make_ambiguous_positive_finding(target_variable.name, class_counts))
    if positive_label is None:
        classes = (
            distinct_labels
            if len(distinct_labels) > 2
            else tuple(sorted(class_counts, key=lambda label: -class_counts[label]))
        )
        class_code_by_label = {label: classes.index(label) for label in distinct_labels}
    else:
        other_counts = {
            label: count for label, count in class_counts.items() if label != positive_label
        }
        classes = (
            next(iter(other_counts)) if len(other_counts) == 1 else f"not {positive_label}",
            positive_label,
        )
        class_code_by_label = {label: int(label == positive_label) for label in distinct_labels}
        if len(other_counts) > 1:
            other_classes = Cell(format_class_counts(other_counts))  # no report lists them
            message = (
                t"{quote_value(positive_label)} is classified against the rest: {other_classes}."
            )
            diagnostics.append(Diagnostic("one-vs-rest", message))
    y = np.array(list(class_code_by_label.values()), dtype=np.intp)[target_variable.codes]
    class_codes_by_raw_code = {
        code: class_code_by_label[label]
        for code, label in value_labels.items()
        if label in class_code_by_label and code not in class_code_by_label
    }
    findings += _find_singleton_classes(cells, y, frequency_weights, classes)
    return EncodedTarget(
        y,
        classes,
        positive_label,
        class_code_by_label | class_codes_by_raw_code,
        (),
        tuple(diagnostics),
        tuple(findings),
    )


def _to_class_variable(cells: pd.Series, is_declared_categorical: bool) -> Variable:
    """Return `cells` as class labels, or raise `InputError` for an invalid target.

    If `is_declared_categorical` is True, a numeric column with at most `MAX_CLASSES` distinct
    values is not rejected as continuous.
    """
    target_variable = to_categorical_variable(cells)
    distinct_count = len(target_variable.levels or ())
    if is_numeric(cells) and (distinct_count > MAX_CLASSES or not is_declared_categorical):
        is_continuous = distinct_count > 10 and (
            (cells % 1).any() or (np.bincount(target_variable.codes) == 1).sum() > 1
        )
        if is_continuous or distinct_count > _MAX_NUMERIC_CLASSES:
            message = (
                t"the target {quote_value(cells.name)} is numeric with {distinct_count:,} distinct "
                t"values, and regression is not supported. Bin it into classes, or name a column "
                t"of class labels with {Option('target')}."
            )
            if distinct_count <= MAX_CLASSES:
                message += t" If the values are codes, pass {Option('categorical', cells.name)}."
            raise InputError("continuous-target", message)
    if distinct_count > MAX_CLASSES:
        raise InputError(
            "too-many-classes",
            t"the target {quote_value(cells.name)} has {distinct_count:,} distinct values, but the "
            t"limit is {MAX_CLASSES} classes. Name a column of class labels with "
            t"{Option('target')}.",
        )
    if distinct_count < 2:
        raise InputError(
            "single-class",
            t"the target {quote_value(cells.name)} has only the class "
            t"{quote_value(format_cell(cells.iloc[0]))}, but a classifier needs two. Add cases of "
            t"another class, or name another column with {Option('target')}.",
        )
    return target_variable


def _resolve_label(label: str | float, column: Variable, value_labels: Mapping[str, str]) -> str:
    """Return the level of `column` that `label` names, directly or by a code in `value_labels`."""
    levels = column.levels or ()
    level_by_alias = {**value_labels, **{level: level for level in levels}}
    alias_index = match_levels(pd.Series([format_cell(label).strip("'\"")]), list(level_by_alias))[
        0
    ]
    matched_level: str | None = [*level_by_alias.values(), None][alias_index]
    if matched_level is None or matched_level not in levels:
        raise make_unknown_name_error(
            "class", format_cell(label), levels, f"column {quote_value(column.name)}"
        )
    return matched_level


def _make_ambiguous_positive_finding(
    target_column: str, class_counts: Mapping[str, int]
) -> AuditFinding:
    option_list = join_parts(" or ", (Option("positive", label) for label in class_counts))
    message = (
        t"cannot infer the positive class of {quote_value(target_column)}, which has "
        t"{format_class_counts(class_counts)}. Pass {option_list}."
    )
    return AuditFinding(
        target_column, Diagnostic("ambiguous-positive-class", message), tuple(class_counts)
    )


def _find_singleton_classes(
    cells: pd.Series, y: Ints, frequency_weights: Ints | None, classes: tuple[str, ...]
) -> list[AuditFinding]:
    return [
        AuditFinding(
            cells.name,
            Diagnostic(
                "singleton-class",
                t"row {cells.index[np.argmax(y == class_code)]}, column "
                t"{quote_value(cells.name)}: this is the only case of class "
                t"{quote_value(classes[class_code])}, so the class cannot be in both a training "
                t"and a test set. Correct the label with "
                t"{Option('recode', f'{cells.name}:{classes[class_code]}=LABEL')}, or exclude the "
                t"row with {Option('missing', f'{cells.name}={classes[class_code]}')}.",
            ),
        )
        for class_code in np.flatnonzero(np.bincount(y, frequency_weights) < 2)
    ]
