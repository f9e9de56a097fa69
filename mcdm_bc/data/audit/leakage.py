"""Detection of target leakage: class-specific values, perfect separation and follow-up times.

Detected leakage is a blocking finding, and never modifies a feature.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.rows import AuditFinding
from mcdm_bc.data.variable import Variable, format_cell
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list, quote_value

_MAX_SCREENED_ROWS_PER_CLASS = 2_000  # in the first pass
_FAMILYWISE_ERROR_RATE = 0.01  # probability of flagging any column of a table by chance
_HIGH_COVERAGE = 0.97
_MAX_CODE_VALUES = 12  # a numeric column with at most this many values may be nominal
_MAX_SEPARATING_COLUMNS = 2

_RECODED_TARGET = Diagnostic("recoded-target", t"is the target in another coding")
_PERFECT_SEPARATION = Diagnostic(
    "perfect-separation", t"leaks the target: one threshold on it separates the classes perfectly"
)


def make_leakage_finding(column_name: str, reason: Diagnostic) -> AuditFinding:
    message = (
        t"{quote_value(column_name)} {reason}. Target leakage makes the scores optimistically "
        t"biased. Pass {Option('drop', column_name)}, or {Option('keep', column_name)} if it is "
        t"known at prediction time."
    )
    return AuditFinding(column_name, Diagnostic("target-leakage", message))


def find_leaks(
    columns: Sequence[Variable],
    y: Ints,
    classes: Sequence[str],
    groups: Ints | None,
) -> dict[str, Diagnostic]:
    """Map the name of each of `columns` that leaks the target `y` to the reason.

    The reason is a clause that follows the column name in a message, with class labels from
    `classes`. `groups`, if not None, reduce the effective sample size of the significance tests.
    """
    sampled_rows = _sample_rows_per_class(y)
    column_matrix = np.array([column.values[sampled_rows] for column in columns])
    # Treat each group as one observation.
    rows_per_group = 1 if groups is None else len(y) / (groups.max() + 1)
    log_alpha = math.log(_FAMILYWISE_ERROR_RATE / len(columns)) * rows_per_group
    reason_by_column = {}
    for column in compress(
        columns, _has_ties(column_matrix, int(np.bincount(y[sampled_rows]).min()) // 2)
    ):
        if _detect_leaking_values(column.take(sampled_rows), y[sampled_rows], classes, 0.0) and (
            reason := _detect_leaking_values(column, y, classes, log_alpha)
        ):
            reason_by_column[column.name] = reason
    if (
        len(classes) == 2
        and _compute_hypergeometric_log_pmf(int(y.sum()), len(y), int(y.sum())) < log_alpha
    ):
        separating_columns = [
            column.name
            for column in compress(columns, _has_perfect_separation(column_matrix, y[sampled_rows]))
            if column.levels is None and _has_perfect_separation(column.values[np.newaxis], y)[0]
        ]
        # If many columns separate the classes, the classes are separable without leakage.
        if len(separating_columns) <= min(_MAX_SEPARATING_COLUMNS, (len(columns) - 1) // 2):
            reason_by_column = (
                dict.fromkeys(separating_columns, _PERFECT_SEPARATION) | reason_by_column
            )
    return reason_by_column


def _sample_rows_per_class(y: Ints) -> Ints:
    rng = np.random.default_rng(0)
    rows_by_class = [np.flatnonzero(y == class_code) for class_code in range(y.max() + 1)]
    return np.concatenate(
        [
            rng.choice(
                class_rows, min(len(class_rows), _MAX_SCREENED_ROWS_PER_CLASS), replace=False
            )
            for class_rows in rows_by_class
        ]
    )


def _has_ties(column_matrix: Floats, min_tie_count: int) -> Mask:
    sorted_values = np.fmin(column_matrix, np.inf)  # NaN becomes inf, so that missing values tie
    sorted_values.sort(axis=1)
    has_ties: Mask = (sorted_values[:, 1:] == sorted_values[:, :-1]).sum(axis=1) >= min_tie_count
    return has_ties


def _has_perfect_separation(column_matrix: Floats, y: Ints) -> Mask:
    """Return the mask of the columns on which one threshold separates the two classes of `y`.

    `column_matrix` has shape (n_columns, n_rows). A column does not qualify if 20% or more of its
    values are missing in either class.
    """
    class_values = column_matrix[:, y == 0], column_matrix[:, y == 1]
    # Halved to avoid overflow.
    class_minima = np.array([np.fmin.reduce(values, axis=1) for values in class_values]) / 2
    class_maxima = np.array([np.fmax.reduce(values, axis=1) for values in class_values]) / 2
    separation, value_range = (
        class_minima.max(axis=0) - class_maxima.min(axis=0),
        class_maxima.max(axis=0) - class_minima.min(axis=0),
    )
    # In a small sample, a strong legitimate feature often separates the classes by a small margin.
    min_separation = 0 if np.bincount(y).min() >= 50 else value_range / 3
    is_mostly_observed = (
        np.maximum(*(np.isnan(values).mean(axis=1) for values in class_values)) < 0.2
    )
    is_separating: Mask = (separation > min_separation) & is_mostly_observed
    return is_separating


def _detect_leaking_values(
    column: Variable, y: Ints, classes: Sequence[str], log_alpha: float
) -> Diagnostic | None:
    """Return a `Diagnostic` if `column` has values specific to a class of `y`, else None.

    All rows are tested, and then only the observed rows, because a related outcome is often defined
    for only some samples, and its missing values mask the leakage. `classes` are the class labels,
    and `log_alpha` is the log of the significance level.
    """
    reason = _detect_class_specific_values(column, y, classes, log_alpha)
    is_observed = ~np.isnan(column.values)
    if reason or is_observed.all():
        return reason
    observed_y = y[is_observed]
    if np.bincount(observed_y, minlength=len(classes)).min() < _MIN_EVENTS:
        return None
    reason = _detect_class_specific_values(column.take(is_observed), observed_y, classes, log_alpha)
    return reason and Diagnostic(
        "leak-in-observed-rows", t"{reason}, among the {len(observed_y):,} rows that have a value"
    )


def _detect_class_specific_values(
    column: Variable, y: Ints, classes: Sequence[str], log_alpha: float
) -> Diagnostic | None:
    """Return a `Diagnostic` if a set of values of `column` predicts a class of `y`, else None.

    The set must have a false positive rate near zero. A missing value counts as a value. `classes`
    are the class labels, and `log_alpha` is the log of the significance level.
    """
    value_codes, unique_values = pd.factorize(column.values, use_na_sentinel=False)
    flat_counts = np.bincount(
        value_codes * len(classes) + y, minlength=len(unique_values) * len(classes)
    )
    contingency_table: Ints = flat_counts.reshape(len(unique_values), len(classes))
    class_counts = contingency_table.sum(axis=0)
    for class_code in np.argsort(class_counts, kind="stable"):
        class_size = class_counts[class_code]
        in_class_counts = contingency_table[:, class_code]
        out_of_class_counts = contingency_table.sum(axis=1) - in_class_counts
        # Most of the majority class may legitimately lack a risk factor that all the minority has.
        is_majority = class_size == class_counts.max() and not (
            len(classes) == 2 and class_code == 1
        )
        default_coverage = _HIGH_COVERAGE if is_majority else 0.5
        for is_selected, min_coverage, log_test_count in _iter_candidate_value_sets(
            column, in_class_counts, out_of_class_counts, default_coverage
        ):
            true_positives = int(in_class_counts[is_selected].sum())
            false_positives = int(out_of_class_counts[is_selected].sum())
            max_error_rate = (
                1 - _HIGH_COVERAGE if true_positives >= _HIGH_COVERAGE * class_size else 0.01
            )
            if (
                true_positives > min_coverage * class_size
                and false_positives <= max_error_rate * min(true_positives, len(y) - class_size)
                and _compute_hypergeometric_log_pmf(
                    class_size, len(y), true_positives, false_positives
                )
                + log_test_count
                <= log_alpha
            ):
                if (
                    len(classes) == 2
                    and true_positives == class_size
                    and not false_positives
                    and len(unique_values) == 2
                ):
                    return _RECODED_TARGET
                return Diagnostic(
                    "class-specific-values",
                    t"leaks the target: it is "
                    t"{Cell(_format_value_set(column, unique_values, is_selected))} for "
                    t"{true_positives / class_size:.0%} of the rows of class "
                    t"{quote_value(classes[class_code])} and for "
                    t"{f'only {false_positives:,}' if false_positives else 'none'} of the others",
                )
    return None


def _iter_candidate_value_sets(
    column: Variable, in_class_counts: Ints, out_of_class_counts: Ints, default_coverage: float
) -> Iterator[tuple[Mask, float, float]]:
    """Yield a mask for each set of values of `column` that may be specific to a class.

    `in_class_counts` and `out_of_class_counts` are each value's frequencies inside and outside the
    class. Each mask is yielded with two numbers. The first is the minimum fraction of the class
    that the set must cover: `default_coverage` or `_HIGH_COVERAGE`. The second is the log of the
    number of sets of the same type, for the Bonferroni correction.
    """
    value_count, out_of_class_total = len(in_class_counts), out_of_class_counts.sum()
    is_non_default = np.arange(value_count) != out_of_class_counts.argmax()
    is_exclusive = out_of_class_counts <= (1 - _HIGH_COVERAGE) * in_class_counts
    if column.levels is not None or value_count <= 3:
        yield is_non_default, default_coverage, 0.0
        yield is_exclusive, default_coverage, value_count * math.log(2)
        return
    # The maximum of a valid ordinal scale may occur in one class only, if the sample is small.
    if out_of_class_total >= 30:
        yield is_non_default, default_coverage if out_of_class_total >= 200 else _HIGH_COVERAGE, 0.0
    if (
        value_count <= _MAX_CODE_VALUES
        and in_class_counts.sum() + out_of_class_total >= 20 * value_count
    ):
        yield is_exclusive, _HIGH_COVERAGE, value_count * math.log(2)
    if in_class_counts.max() >= 10:
        yield (
            np.arange(value_count) == in_class_counts.argmax(),
            _HIGH_COVERAGE,
            math.log(value_count),
        )


def _compute_hypergeometric_log_pmf(
    class_size: int, row_count: int, true_positives: int, false_positives: int = 0
) -> float:
    """Return the hypergeometric log probability of `true_positives` rows in a class.

    `true_positives + false_positives` rows are sampled from `row_count` rows, of which `class_size`
    are in the class.
    """

    def compute_log_binomial(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    return (
        compute_log_binomial(class_size, true_positives)
        + compute_log_binomial(row_count - class_size, false_positives)
        - compute_log_binomial(row_count, true_positives + false_positives)
    )


def _format_value_set(column: Variable, unique_values: Floats, is_selected: Mask) -> str:
    def format_value(value: float) -> str:
        if math.isnan(value):
            return "missing"
        return quote_value(column.levels[int(value)]) if column.levels else format_cell(value)

    if is_selected.sum() > 1 and (~is_selected).sum() == 1:
        return f"not {format_value(unique_values[~is_selected][0].item())}"
    value_texts = [format_value(value) for value in unique_values[is_selected].tolist()]
    return value_texts[0] if len(value_texts) == 1 else f"one of {format_list(value_texts, 3)}"


_FOLLOW_UP_NAME = Diagnostic(
    "follow-up-name",
    t"is named as a survival or follow-up time, which is known only with the outcome",
)
_TIME_TO_TARGET_NAME = Diagnostic(
    "time-to-target-name",
    t"is named as a time to the outcome, which is known only with the outcome",
)
_ENDPOINT_STATUS_NAME = Diagnostic(
    "endpoint-status-name",
    t"is named as the status of a survival endpoint, which is known only after follow-up",
)
_FOLLOW_UP_DISTRIBUTION = Diagnostic(
    "follow-up-distribution",
    t"is distributed like a follow-up time: it starts near zero and is short in one class, and is "
    t"long in the other. Such a time is known only with the outcome",
)
_MIN_EVENTS = 8
_MAX_FOLLOW_UP_ROWS = 20_000
_MAX_FOLLOW_UP_COLUMNS = 200  # in a wider table, only columns with a matching name are checked


def find_follow_up_times(
    columns: Sequence[Variable], target_name: str, y: Ints
) -> dict[str, Diagnostic]:
    """Map the name of each apparent follow-up time or status in `columns` to a reason.

    The reason is a clause that follows the column name in a message. `target_name` is the name of
    the target column, and `y` contains the class codes.
    """
    sampled_rows = slice(None, None, len(y) // _MAX_FOLLOW_UP_ROWS + 1)
    is_wide = len(columns) > _MAX_FOLLOW_UP_COLUMNS
    if is_wide:  # among hundreds of columns, one would match by chance, so require a name
        columns = [
            column
            for column in columns
            if column.name in names.TIME_PATTERN
            or column.name in names.FOLLOW_UP_PATTERN
            or column.name in names.ENDPOINT_STATUS_PATTERN
        ]
    reason_by_column = {
        column.name: reason
        for column in columns
        if (
            reason := _detect_follow_up_time(
                column.take(sampled_rows), target_name, y[sampled_rows]
            )
        )
    }
    name_hinted_reasons = {
        name: reason
        for name, reason in reason_by_column.items()
        if name in names.TIME_PATTERN or reason is not _FOLLOW_UP_DISTRIBUTION
    }
    # If many columns have this distribution, none of them is a follow-up time.
    return (
        name_hinted_reasons
        if is_wide or len(reason_by_column) - len(name_hinted_reasons) > 2
        else reason_by_column
    )


def _detect_follow_up_time(column: Variable, target_name: str, y: Ints) -> Diagnostic | None:
    column_name = column.name
    if column_name in names.ENDPOINT_STATUS_PATTERN and column_name not in names.PAST_TIME_PATTERN:
        return _ENDPOINT_STATUS_NAME
    has_time_name, has_target_name = (
        column_name in names.TIME_PATTERN,
        names.has_common_word(column_name, target_name),
    )
    if column_name in names.FOLLOW_UP_PATTERN or (
        has_time_name and has_target_name and column_name not in names.PAST_TIME_PATTERN
    ):
        # A name such as OS may also denote the event indicator, or the left eye.
        has_numbers = column.levels is None or any(map(str.isdigit, "".join(column.levels)))
        if has_numbers and pd.Series(column.values).nunique() > 2:
            return (
                _FOLLOW_UP_NAME if column_name in names.FOLLOW_UP_PATTERN else _TIME_TO_TARGET_NAME
            )
    if (
        column.levels is not None
        or column_name in names.PAST_TIME_PATTERN
        or np.fmin.reduce(column.values) < 0
    ):
        return None
    # Any class but the largest may be the event: for `survived`, it is class 0.
    if has_time_name or has_target_name:
        class_counts = np.bincount(y)
        event_classes = {*np.flatnonzero(class_counts < class_counts.max()).tolist(), 1}
        has_follow_up_distribution = any(
            _has_follow_up_distribution(column.values, y, event_class, has_name_hint=True)
            for event_class in event_classes
        )
    else:  # class 1 is the positive class
        has_follow_up_distribution = y.max() == 1 and _has_follow_up_distribution(
            column.values, y, 1, has_name_hint=False
        )
    return _FOLLOW_UP_DISTRIBUTION if has_follow_up_distribution else None


def _has_follow_up_distribution(
    values: Floats, y: Ints, event_class: int, *, has_name_hint: bool
) -> bool:
    """Return True if `values` are distributed like times to an event or censoring.

    A row has the event if `y` equals `event_class`. If `has_name_hint` is False, the test is
    stricter, because many valid features have a similar distribution.
    """
    is_observed = ~np.isnan(values)
    event_times = np.sort(values[is_observed & (y == event_class)])
    censored_times = np.sort(values[is_observed & (y != event_class)])
    # A column of fractions is not a time.
    if min(len(event_times), len(censored_times)) < _MIN_EVENTS or censored_times[-1] <= 3:
        return False
    shortest_time, event_lower_quartile, event_median = event_times[
        (len(event_times) * np.array([0.02, 0.25, 0.5])).astype(int)
    ]
    if (
        shortest_time >= (0.45 if has_name_hint else 0.3) * event_median
        or censored_times[len(censored_times) // 10] == 0
    ):
        return False
    mean_rank = np.searchsorted(censored_times, event_times, side="right").mean()
    auc = 1 - mean_rank / len(censored_times)
    standard_error = np.sqrt((1 / len(event_times) + 1 / len(censored_times)) / 12)
    if len(np.unique(values)) < 10 or auc - 0.5 < 3 * standard_error:
        return False
    if has_name_hint:
        return bool(auc >= 0.68)
    censored_median = censored_times[len(censored_times) // 2]
    longest_time = censored_times[int(len(censored_times) * 0.98)]
    # Events occur from the first day on, and the end of the study bounds the censored times.
    return bool(
        auc >= 0.82
        and 0 < event_lower_quartile <= 0.68 * event_median
        and longest_time <= 3.2 * censored_median
    )
