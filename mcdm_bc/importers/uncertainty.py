"""Conversion of reported uncertainties (SD, SE, intervals) to standard errors.

An uncertainty is either in the value's cell, as in `0.91 ± 0.02`, or in a separate column.
"""

import re
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcdm_bc.decision.analysis.acceptability import compute_fold_standard_error
from mcdm_bc.decision.catalogue import identify_criterion, normalize_name
from mcdm_bc.diagnostics import format_list
from mcdm_bc.importers.results import VALUE_COLUMN, Results, get_standard_error_header
from mcdm_bc.io import parse_number

_NUMBER_PATTERN = r"[-+−]?(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:[eE][-+]?\d+)?(?: ?%)?"
_MARKUP_PATTERN = r"[*_†‡§ ]*"  # bold or footnote markers
_ESTIMATE_PATTERN = re.compile(
    rf"{_MARKUP_PATTERN}(?P<value>{_NUMBER_PATTERN}){_MARKUP_PATTERN}"
    rf"(?:(?:±|\+/?[-−]) ?(?P<plus_minus>{_NUMBER_PATTERN})"
    rf"|[(\[](?P<bracketed>[^()\[\]]{{1,60}})[)\]])?{_MARKUP_PATTERN}"
)
_BRACKETED_UNCERTAINTY = re.compile(
    rf"(?:±|\+/?-|SD|SE|std)?[:= ]*({_NUMBER_PATTERN})", re.IGNORECASE
)
_INTERVAL_PATTERN = re.compile(
    rf"(?:[^(]*(?:CI|IQR)[:, ]*)?({_NUMBER_PATTERN}) ?(?:[-–—−,;~]|to) ?({_NUMBER_PATTERN})"
)
_MAX_SAMPLED_CELLS = 20


class _Estimate(NamedTuple):
    """A value parsed from one cell, with its uncertainty if the cell has one."""

    value: float
    is_percent: bool
    uncertainty: float = np.nan  # for an interval, its half-width
    notation: str = ""  # "±", "()", "interval", or "" if there is no uncertainty


def is_numeric_column(cells: pd.Series) -> bool:
    """Return True if `cells` are numeric, with or without an uncertainty.

    For an object column, more than half of the first `_MAX_SAMPLED_CELLS` non-missing cells must
    parse as estimates.
    """
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "iuf"
    sampled_texts = [
        str(cell) for cell in cells.head(10 * _MAX_SAMPLED_CELLS).dropna().head(_MAX_SAMPLED_CELLS)
    ]
    return 2 * sum(_parse_estimate(text) is not None for text in sampled_texts) > len(sampled_texts)


def _parse_estimate(text: str) -> _Estimate | None:
    """Parse `text` such as `0.91`, `0.91 ± 0.02` or `0.91 (0.87–0.95)`. Return None if invalid."""
    match = _ESTIMATE_PATTERN.fullmatch(text) if len(text) < 200 else None
    value = parse_number(match["value"]) if match else None
    if match is None or value is None:
        return None
    is_percent, bracketed_text = "%" in match["value"], (match["bracketed"] or "").strip()
    uncertainty_match = _BRACKETED_UNCERTAINTY.fullmatch(bracketed_text)
    has_decimal_comma = uncertainty_match and "," in match["value"]
    if not has_decimal_comma and (interval_match := _INTERVAL_PATTERN.fullmatch(bracketed_text)):
        center, lower_bound, upper_bound = _parse_in_common_unit(
            match["value"], *interval_match.groups()
        )
        if lower_bound <= center <= upper_bound:
            return _Estimate(
                center,
                "%" in "".join(interval_match.groups()) or is_percent,
                (upper_bound - lower_bound) / 2,
                "interval",
            )
    uncertainty_text = match["plus_minus"] or (uncertainty_match[1] if uncertainty_match else None)
    if uncertainty_text is None:
        return None if bracketed_text else _Estimate(value, is_percent)
    if bracketed_text and "%" in uncertainty_text and match["value"].isdecimal():
        return None  # a count and its percentage
    center, uncertainty = _parse_in_common_unit(match["value"], uncertainty_text)
    notation = "±" if match["plus_minus"] else "()"
    return (
        _Estimate(center, is_percent or "%" in uncertainty_text, uncertainty, notation)
        if uncertainty >= 0
        else None
    )


def _parse_in_common_unit(*number_texts: str) -> list[float]:
    """Return the `number_texts` of one cell as floats in a common unit, with NaN if invalid.

    A percent sign applies to all of `number_texts` (`91 ± 2%`). If the first number is a fraction
    with no percent sign (`0.91 ± 2%`), each number is parsed separately.
    """
    numbers = [
        np.nan if (number := parse_number(text)) is None else number for text in number_texts
    ]
    if not any("%" in text for text in number_texts) or (
        "%" not in number_texts[0] and abs(numbers[0]) <= 1
    ):
        return numbers
    return [
        number if "%" in text else round(number / 100, 15)
        for number, text in zip(numbers, number_texts, strict=True)
    ]


def _parse_half_width(cell: object) -> float:
    """Return half the width of an interval `cell` such as `0.87–0.95`, or NaN."""
    match = _INTERVAL_PATTERN.fullmatch(str(cell).strip("()[] "))
    lower_bound, upper_bound = _parse_in_common_unit(*match.groups()) if match else (np.nan, np.nan)
    return abs(upper_bound - lower_bound) / 2


_DEFAULT_FOLD_COUNT = 5

_MISSING_MARKER_PATTERN = re.compile(r"[-–—−.]*|n/?a", re.IGNORECASE)
_STANDARD_DEVIATION_PATTERN = "sd|std|stdev|stddev|standarddeviation"
_STANDARD_ERROR_PATTERN = "se|sem|stderr|stderror|standarderror"
_LOWER_BOUND_PATTERN, _UPPER_BOUND_PATTERN = (
    rf"(95)?(ci|conf)?({end})(95)?(ci)?" for end in ("low|lower|lo", "high|upper|hi")
)
_FOLD_COUNT_HEADERS = "n?folds|nsplits|nruns|nseeds"


def extract_standard_errors(results: Results) -> Results:
    """Split each value in `results` from its uncertainty, and add a column of standard errors."""
    headers_by_interpretation: dict[str, list[str]] = {}
    headers = [*results.columns, *([VALUE_COLUMN] if VALUE_COLUMN in results.frame else [])]
    for header in [*results.text_columns, *headers[len(results.columns) :]]:
        interpretation = None
        if results.frame[header].dtype.kind == "O" and is_numeric_column(results.frame[header]):
            results, interpretation = _parse_estimate_column(results, header)
        if interpretation:
            headers_by_interpretation.setdefault(interpretation, []).append(header)
    uncertainty_columns = find_uncertainty_columns(results, headers)
    for header, (uncertainty_headers, uncertainty_type) in uncertainty_columns.items():
        if get_standard_error_header(header) not in results.frame:
            uncertainty = (
                _compute_half_widths(results, uncertainty_headers)
                if uncertainty_type == "interval"
                else results.frame[uncertainty_headers[0]]
            )
            standard_errors, interpretation = _convert_to_standard_errors(
                results, uncertainty, uncertainty_type, uncertainty_headers[0]
            )
            results = results.assign_columns({get_standard_error_header(header): standard_errors})
            results = replace(
                results, uncertainty_columns=results.uncertainty_columns | set(uncertainty_headers)
            )
            headers_by_interpretation.setdefault(interpretation, []).extend(uncertainty_headers)
    for interpretation, parsed_headers in headers_by_interpretation.items():
        column_list = format_list(
            ["the values" if header == VALUE_COLUMN else header for header in parsed_headers]
        )
        results = results.add_diagnostic(
            "parsed-uncertainty", t"read {interpretation} in {column_list}."
        )
    return results


def _parse_estimate_column(results: Results, header: str) -> tuple[Results, str | None]:
    """Parse the text column `header` into values and standard errors.

    Return the updated `results`, and a description of how the uncertainty was interpreted, if any.
    """
    cells = results.frame[header]
    texts_by_cell = {cell: str(cell).strip() for cell in cells.dropna().map(str).unique()}
    estimates_by_cell = {
        cell: estimate
        for cell, text in texts_by_cell.items()
        if (estimate := _parse_estimate(text))
    }
    if all(parse_number(cell) is not None for cell in estimates_by_cell):
        return results, None  # numbers mixed with labels, which a criteria file may define
    cell_keys = cells.map(str, na_action="ignore")
    values = cell_keys.map(
        {cell: estimate.value for cell, estimate in estimates_by_cell.items()}
    ).astype(float)
    invalid_cells = [
        cell
        for cell, text in texts_by_cell.items()
        if cell not in estimates_by_cell and not _MISSING_MARKER_PATTERN.fullmatch(text)
    ]
    if invalid_cells:  # keep them, so that the later error message quotes them
        values = values.astype(object).mask(cell_keys.isin(invalid_cells), cells)
    if all(estimate.is_percent for estimate in estimates_by_cell.values()):
        results = replace(results, percent_columns=results.percent_columns | {header})
    results = results.assign_columns({header: values})

    notations = {estimate.notation for estimate in estimates_by_cell.values()} - {""}
    uncertainties = cell_keys.map(
        {cell: estimate.uncertainty for cell, estimate in estimates_by_cell.items()}
    ).astype(float)
    if not notations:
        return results, None
    if "interval" in notations and len(notations) > 1:
        raise results.make_error(
            "mixed-uncertainty-formats",
            t"column {header!r} mixes intervals with other measures of uncertainty. Use one kind.",
        )
    if notations == {"()"} and _is_rank_annotation(uncertainties, values):
        return results, "the numbers in brackets as ranks, and ignored them,"
    uncertainty_type = "interval" if "interval" in notations else "unspecified"
    standard_errors, interpretation = _convert_to_standard_errors(
        results, uncertainties, uncertainty_type, f"{header} {next(iter(texts_by_cell))}"
    )
    return results.assign_columns(
        {get_standard_error_header(header): standard_errors}
    ), interpretation


def _is_rank_annotation(bracketed_numbers: pd.Series, scores: pd.Series) -> bool:
    """Return True if `bracketed_numbers` may be ranks of `scores`, as in `0.763 (2.5)`.

    Published comparisons across datasets use that notation.
    """
    observed_numbers = bracketed_numbers.dropna()
    are_half_integers = (observed_numbers >= 1).all() and (2 * observed_numbers % 1 == 0).all()
    has_decimals = (pd.to_numeric(scores, errors="coerce") % 1 > 0).any()
    return bool(are_half_integers and has_decimals and (observed_numbers % 1 == 0).mean() > 0.5)


def _convert_to_standard_errors(
    results: Results, uncertainty: pd.Series, uncertainty_type: str, context_text: str
) -> tuple[pd.Series, str]:
    """Return `uncertainty` as standard errors, and a description of the interpretation.

    `uncertainty_type` is "error", "interval", "deviation" or "unspecified". `context_text` contains
    the header and a sample cell, and is searched for terms such as `SE` or `CI`. `results` may have
    a column of fold counts.
    """

    def has_keyword(pattern: str) -> bool:
        return any(
            re.fullmatch(pattern, word) for word in re.findall("[a-z]+", context_text.lower())
        )

    if uncertainty_type == "error" or (
        uncertainty_type == "unspecified" and has_keyword(_STANDARD_ERROR_PATTERN)
    ):
        return uncertainty, "a standard error"
    if has_keyword("ci") or (uncertainty_type == "interval" and not has_keyword("iqr|range|min")):
        level_match = re.search(r"([5-9]\d) ?% ?(CI|conf)", context_text, re.IGNORECASE)
        confidence_percent = int(level_match[1]) if level_match else 95
        z_critical = NormalDist().inv_cdf(0.5 + confidence_percent / 200)
        return uncertainty / z_critical, f"a {confidence_percent}% confidence interval"
    dispersion_description = "a standard deviation"
    # Convert half the IQR, or half the range of five normal values, to a standard deviation.
    if uncertainty_type == "interval":
        dispersion_description, uncertainty = (
            ("quartiles", uncertainty / 0.674)
            if has_keyword("iqr")
            else ("a range", uncertainty / 1.163)
        )
    count_headers = [
        header
        for header in results.find_headers(_FOLD_COUNT_HEADERS)
        if results.frame[header].dtype.kind == "i"
    ]
    fold_count = (
        results.frame[count_headers[0]].clip(lower=2) if count_headers else _DEFAULT_FOLD_COUNT
    )
    fold_description = (
        f"the folds that {count_headers[0]} counts"
        if count_headers
        else f"folds, assumed to be {_DEFAULT_FOLD_COUNT},"
    )
    standard_errors = compute_fold_standard_error(uncertainty, fold_count)
    return standard_errors, f"{dispersion_description} over {fold_description}"


def find_uncertainty_columns(
    results: Results, headers: list[str]
) -> dict[str, tuple[list[str], str]]:
    """Map each score among the `headers` of `results` to its uncertainty columns.

    Each value is the list of those columns' headers, and their type: "error", "interval" or
    "deviation".
    """
    types_by_pattern = {
        _STANDARD_DEVIATION_PATTERN: "deviation",
        _STANDARD_ERROR_PATTERN: "error",
        _LOWER_BOUND_PATTERN: "low",
        _UPPER_BOUND_PATTERN: "high",
    }
    types_by_pattern[r"(95)?ci(95)?"] = "interval"
    combined_pattern = re.compile("|".join(f"({pattern})" for pattern in types_by_pattern))
    if not any(combined_pattern.search(header_key) for header_key in results.headers_by_key):
        return {}
    ordered_headers = [header for header in results.frame if header in headers]
    score_headers = [
        header
        for header in ordered_headers
        if header == VALUE_COLUMN or header in results.directions or identify_criterion(header)
    ]
    headers_by_stem = {
        re.sub("^metrics|mean|avg", "", normalize_name(header)): header for header in score_headers
    }
    headers_by_score: dict[str, dict[str, str]] = {}
    for column_index, header in enumerate(ordered_headers):
        if header in score_headers:
            continue
        header_key = normalize_name(
            re.sub(r" \(\d+\)$", "", header)
        )  # the reader's suffix for duplicates
        header_key = header_key.removeprefix("metrics")
        preceding_headers = [
            preceding_header
            for preceding_header in ordered_headers[max(column_index - 3, 0) : column_index]
            if preceding_header in score_headers
        ]
        for pattern, uncertainty_type in types_by_pattern.items():
            stem, match_count = re.subn(f"^({pattern})|({pattern})$", "", header_key, count=1)
            score_header = (
                headers_by_stem.get(stem) if stem else next(reversed(preceding_headers), None)
            )
            if (
                match_count
                and score_header
                and (uncertainty_type == "interval" or results.frame[header].dtype.kind in "if")
            ):
                headers_by_score.setdefault(score_header, {})[uncertainty_type] = header
    uncertainty_columns: dict[str, tuple[list[str], str]] = {}
    for score_header, headers_by_type in headers_by_score.items():
        if single_column_types := [
            uncertainty_type
            for uncertainty_type in ("error", "interval", "deviation")
            if uncertainty_type in headers_by_type
        ]:
            uncertainty_columns[score_header] = (
                [headers_by_type[single_column_types[0]]],
                single_column_types[0],
            )
        elif len(headers_by_type) == 2:
            uncertainty_columns[score_header] = (
                [headers_by_type["low"], headers_by_type["high"]],
                "interval",
            )
    return uncertainty_columns


def _compute_half_widths(results: Results, headers: list[str]) -> pd.Series:
    """Return the interval half-widths from the columns `headers` of `results`.

    `headers` names two columns of bounds, one column of intervals such as `0.87–0.95`, or one
    column of half-widths.
    """
    first_column, *other_columns = (results.frame[header] for header in headers)
    if other_columns:
        return (other_columns[0] - first_column).abs() / 2
    return (
        first_column.map(_parse_half_width).astype(float)
        if first_column.dtype.kind == "O"
        else first_column
    )
