"""Grouping of rows that must share a fold: by patient ID, by duplication, or by an inferred ID."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.data.audit import names
from mcdm_bc.data.audit.duplicates import (
    find_duplicates,
    find_oversampled_class,
    hash_rows,
    is_explained_by_chance,
)
from mcdm_bc.data.variable import Variable, is_numeric
from mcdm_bc.data_options import NO_GROUPS
from mcdm_bc.diagnostics import Diagnostic, Option, pluralize, quote_value
from mcdm_bc.exceptions import InputError


@dataclass(frozen=True)
class GroupingRule:
    """The rule that assigns rows to groups. By default, rows are not grouped."""

    column: str | None = None  # rows with the same value in this column
    by_duplicates: bool = False  # also rows that are duplicates of each other

    def describe(self) -> str | None:
        """Return the grouping keys (`column`, duplicate rows) as text, or None without any."""
        key_descriptions = [self.column, "duplicate rows" if self.by_duplicates else None]
        return " and ".join(filter(None, key_descriptions)) or None


@dataclass(frozen=True, eq=False)
class Grouping:
    """The group code of each row, and the grouping rule.

    The group codes are None if the rows are not grouped.
    """

    codes: Ints | None = None
    rule: GroupingRule = GroupingRule()
    diagnostics: tuple[Diagnostic, ...] = ()


def has_repeated_values(cells: pd.Series) -> bool:
    return any(subset.dropna().duplicated().any() for subset in (cells.iloc[:20_000], cells))


_MIN_MISSING_ID_FRACTION = 0.05  # minimum fraction of missing IDs for a forward fill
_MAX_REPEATED_ID_FRACTION = 0.25  # maximum fraction of duplicated IDs for a forward fill
_LONG_MISSING_RUN_LENGTH = 20


def forward_fill_ids(cells: pd.Series) -> pd.Series:
    """Return `cells`, forward-filled if each ID occurs only in the first row of its group.

    Return `cells` unchanged if over `_MAX_REPEATED_ID_FRACTION` of the IDs are duplicates, or if
    most missing IDs form one contiguous run, as after appending a table without IDs.
    """
    is_missing = cells.isna().to_numpy()
    if is_missing.mean() < _MIN_MISSING_ID_FRACTION or is_missing.all():
        return cells
    longest_missing_run = np.bincount(np.cumsum(~is_missing)[is_missing]).max()
    is_mostly_one_run = longest_missing_run > max(_LONG_MISSING_RUN_LENGTH, is_missing.sum() / 2)
    if is_mostly_one_run or cells[~is_missing].duplicated().mean() > _MAX_REPEATED_ID_FRACTION:
        return cells
    return cells.ffill()


def group_by_patient(cells: pd.Series, frequency_weights: Ints | None) -> Grouping:
    """Return the `Grouping` of the rows by their patient ID in `cells`.

    `frequency_weights` are the numbers of samples per row, or None. A row whose ID is still missing
    after `forward_fill_ids` is a separate group. If each patient has one sample, the result has no
    groups.
    """
    patient_ids = cells if is_numeric(cells) else cells.mask(cells == "NA").str.lower()
    group_codes = pd.factorize(forward_fill_ids(patient_ids))[0]
    filled_count = int((group_codes >= 0).sum() - patient_ids.count())
    is_missing = group_codes < 0
    if is_missing.any():
        group_codes = pd.factorize(
            np.where(is_missing, -1 - np.arange(len(group_codes)), group_codes)
        )[0]
    if group_codes.max() + 1 == (
        len(group_codes) if frequency_weights is None else frequency_weights.sum()
    ):
        return Grouping()
    if not group_codes.any():
        raise InputError(
            "single-group",
            t"every row has the same {quote_value(cells.name)}, so no group can be held out. Name "
            t"another column with {Option('group')}.",
        )
    message = (
        t"Rows with the same {quote_value(cells.name)} stay in one fold: "
        t"{pluralize(len(group_codes), 'row')} in {pluralize(group_codes.max() + 1, 'group')}."
    )
    if filled_count:
        message += (
            t" Each row where it is empty ({filled_count:,}) takes the value above it. If the rows"
            t" are independent, pass {Option('group', NO_GROUPS)}."
        )
    if is_missing.any():
        message += t" Each row where it is missing ({is_missing.sum():,}) is a separate group."
    return Grouping(group_codes, GroupingRule(cells.name), (Diagnostic("grouped-rows", message),))


def group_frequency_weighted_rows(
    grouping: Grouping, columns: Sequence[Variable], y: Ints, frequency_weights: Ints
) -> Grouping:
    """Return a `Grouping` in which the samples of each frequency-weighted row share a group.

    Rows that are equal in `columns` share a group, unless some also have the same class in `y`,
    which shows that rows are individuals. `grouping` is returned unchanged if it already has
    groups, or if all `frequency_weights` are 1.
    """
    if grouping.codes is not None or frequency_weights.max() == 1:
        return grouping
    diagnostic = Diagnostic(
        "counted-duplicates",
        t"The rows are not the cells of a contingency table, so the cases that a row counts are "
        t"treated as duplicates, and stay in one fold. If they are independent, pass "
        t"{Option('group', NO_GROUPS)}.",
    )
    original_indices = _find_first_equal_rows(columns)
    if pd.DataFrame({"original": original_indices, "class": y}).duplicated().any():
        original_indices = np.arange(len(y))
    return _extend_grouping(grouping, original_indices, diagnostic)


def _find_first_equal_rows(columns: Sequence[Variable]) -> Ints:
    """Return each row's first occurrence: the lowest index with equal `columns`."""
    row_codes = pd.factorize(hash_rows(columns))[0]
    return np.asarray(np.unique(row_codes, return_index=True)[1][row_codes])


def group_duplicates(
    grouping: Grouping, columns: Sequence[Variable], y: Ints, classes: Sequence[str]
) -> Grouping:
    """Return `grouping`, extended so that duplicate rows in `columns` share a group.

    `y` contains the class codes, and `classes` contains the class labels for the diagnostic.
    """
    original_indices = find_duplicates(columns, y)
    if original_indices is not None and is_explained_by_chance(columns, y, original_indices):
        original_indices = None
    class_code = find_oversampled_class(columns, y)
    if class_code is not None and _has_undetected_duplicates(
        original_indices, columns, y == class_code
    ):
        diagnostic = Diagnostic(
            "oversampled-class",
            t"Class {quote_value(classes[class_code])} has far more duplicate rows than the "
            t"others, as after oversampling, so identical rows stay in one fold. If the file was "
            t"oversampled, use the original: duplicates still distort the prevalence.",
        )
        return _extend_grouping(grouping, _find_first_equal_rows(columns), diagnostic)
    if original_indices is None or (
        grouping.codes is not None and (grouping.codes[original_indices] == grouping.codes).all()
    ):
        return grouping
    duplicate_counts = np.bincount(y[original_indices != np.arange(len(y))], minlength=len(classes))
    count_summary = ", ".join(
        f"{count:,} of class {quote_value(label)}"
        for label, count in zip(classes, duplicate_counts, strict=True)
        if count
    )
    message = t"Duplicate rows ({count_summary}) stay in the same fold as their originals."
    if (duplicate_counts > 0.05 * np.bincount(y)).any():
        message += (
            t" If the file was oversampled, use the original: duplicates still distort the"
            t" prevalence, and therefore precision and calibration."
        )
    return _extend_grouping(grouping, original_indices, Diagnostic("duplicate-rows", message))


def _has_undetected_duplicates(
    original_indices: Ints | None, columns: Sequence[Variable], is_in_class: Mask
) -> bool:
    """Return True if `original_indices` misses a duplicate among the `is_in_class` rows.

    Rows are duplicates if they are equal in `columns`.
    """
    distinct_count = len(pd.unique(hash_rows(columns)[is_in_class]))
    return (
        original_indices is None or len(pd.unique(original_indices[is_in_class])) > distinct_count
    )


def _extend_grouping(
    grouping: Grouping, original_indices: Ints, diagnostic: Diagnostic
) -> Grouping:
    group_codes = merge_duplicate_groups(grouping.codes, original_indices)
    if grouping.codes is not None:
        message = t"{diagnostic} That leaves {pluralize(int(group_codes.max()) + 1, 'group')}."
        diagnostic = Diagnostic(diagnostic.code, message)
    rule = replace(grouping.rule, by_duplicates=True)
    return Grouping(group_codes, rule, (*grouping.diagnostics, diagnostic))


def merge_duplicate_groups(groups: Ints | None, original_indices: Ints) -> Ints:
    """Return `groups`, merged so that row i shares a group with `original_indices[i]`."""
    if groups is None:
        return np.asarray(pd.factorize(original_indices)[0])
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_count = groups.max() + 1
    adjacency = coo_array(
        (np.ones(len(groups)), (groups, groups[original_indices])), shape=(group_count, group_count)
    )
    return np.asarray(pd.factorize(connected_components(adjacency, directed=False)[1][groups])[0])


# The functions below infer from the other columns whether a column is a subject ID. Each sampled
# row is compared with a peer row, which has the same value, and with a control row, which has the
# next higher or lower value. For an age or a score, both are equally distant. For an ID, the peer
# is closer.


_COMPARISON_COUNT = 2_000


@dataclass(frozen=True)
class GroupSimilarity:
    """The similarity of rows that share a column's value, relative to control rows."""

    distance_ratio: float  # mean distance to peers / mean distance to controls
    z_score: float  # of the difference in distance, with each distinct value as one observation
    similar_column_count: int  # columns in which peers are significantly closer
    has_similar_target: bool


def _compute_group_similarity(
    candidate_values: Floats, covariates: Sequence[Variable]
) -> GroupSimilarity:
    """Return the similarity in `covariates` of the rows that have equal `candidate_values`.

    `covariates` are the table's other columns, and `covariates[-1]` is the target.
    """
    anchor_rows, peer_rows, control_rows, value_codes = _sample_comparisons(candidate_values)
    random_rows = np.random.default_rng(0).permutation(anchor_rows)
    covariate_matrix = np.array(
        [
            column.values[np.r_[anchor_rows, peer_rows, control_rows, random_rows]]
            for column in covariates
        ]
    ).T
    is_categorical = np.array([column.levels is not None for column in covariates])
    row_values, *comparison_values = np.split(
        np.where(is_categorical, covariate_matrix, pd.DataFrame(covariate_matrix).rank(pct=True)), 4
    )
    peer_distances, control_distances, random_distances = (
        np.abs(row_values - other_values) for other_values in comparison_values
    )
    peer_distances, control_distances, random_distances = (
        np.where(is_categorical, np.sign(distances) / 2, distances)
        for distances in (peer_distances, control_distances, random_distances)
    )
    # Ignore duplicate rows, and covariates that `values` determine, such as age by birth year.
    is_distinct = (np.nansum(peer_distances, axis=1) > 0) & (
        np.nansum(control_distances, axis=1) > 0
    )
    is_redundant = ~is_categorical & (
        np.nansum(control_distances, axis=0) < 0.15 * np.nansum(random_distances, axis=0)
    )
    is_valid = (
        ~np.isnan(peer_distances + control_distances) & is_distinct[:, np.newaxis] & ~is_redundant
    )
    peer_distances = np.where(is_valid, peer_distances, 0)
    control_distances = np.where(is_valid, control_distances, 0)
    distance_differences = (
        pd.DataFrame(control_distances - peer_distances).groupby(value_codes).sum().to_numpy()
    )
    with np.errstate(all="ignore"):
        distance_ratios = peer_distances.sum(axis=0) / control_distances.sum(axis=0)
        z_scores = _compute_z_scores(distance_differences)
        # Ignore covariates, such as a visit number, that differ most between peers.
        is_informative = ~(z_scores < -2.5)
        return GroupSimilarity(
            distance_ratio=float(
                peer_distances[:, is_informative].sum() / control_distances[:, is_informative].sum()
            ),
            z_score=float(_compute_z_scores(distance_differences[:, is_informative].sum(axis=1))),
            similar_column_count=int(((distance_ratios < 0.9) & (z_scores > 2.5)).sum()),
            has_similar_target=bool(distance_ratios[-1] < 0.3 and z_scores[-1] > 4),
        )


def _compute_z_scores(differences: Floats) -> Floats:
    z_scores: Floats = differences.sum(axis=0) / np.sqrt((differences**2).sum(axis=0))
    return z_scores


def _sample_comparisons(values: Floats) -> tuple[Ints, Ints, Ints, Ints]:
    """Return random row indices of `values`, and their peers, controls and value codes.

    A peer is another row with the same value. A control is a row with an adjacent distinct value.
    """
    rng = np.random.default_rng(0)
    sorted_rows = np.argsort(values, kind="stable")  # NaN sorts last
    value_counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    value_offsets = np.cumsum(value_counts) - value_counts

    def select_rows(codes: Ints, offsets: Ints) -> Ints:
        row_indices: Ints = sorted_rows[value_offsets[codes] + offsets % value_counts[codes]]
        return row_indices

    sampling_weights = np.where(value_counts > 1, value_counts, 0)
    value_codes = rng.choice(
        len(value_counts), _COMPARISON_COUNT, p=sampling_weights / sampling_weights.sum()
    )
    control_codes = np.abs(value_codes + rng.choice([-1, 1], len(value_codes)))
    control_codes[control_codes == len(value_counts)] -= 2
    row_offsets = rng.integers(value_counts[value_codes])
    peer_rows = select_rows(value_codes, row_offsets + rng.integers(1, value_counts[value_codes]))
    return (
        select_rows(value_codes, row_offsets),
        peer_rows,
        select_rows(control_codes, rng.integers(value_counts[control_codes])),
        value_codes,
    )


_MIN_REPEATED_VALUES = 8
_MAX_COLUMNS = 60  # as candidates and as covariates, from both ends of a wide table
_MAX_ROWS = 50_000
_HEAD_ROW_COUNT = 5_000
_TOKEN_PATTERN = "(?:[A-Za-z]+|[0-9]+)"
_SEPARATOR_PATTERN = "[^A-Za-z0-9]*"
_MAX_TOKENS = 10


@dataclass(frozen=True)
class _RepeatStatistics:
    """The frequency statistics of a column's repeated values."""

    distinct_count: int
    rows_per_value: float
    group_size_variation: float  # coefficient of variation of the number of rows per value
    adjacent_fraction: float  # fraction of repeats that directly follow an equal value
    is_consecutive: bool  # the distinct values are consecutive integers from 0 or 1

    @property
    def is_balanced(self) -> bool:
        """Whether the group sizes are underdispersed, as in a panel study.

        The mean group size must be at least 1.8, and the variance-to-mean ratio below 0.3.
        """
        return (
            self.rows_per_value >= 1.8 and self.group_size_variation**2 * self.rows_per_value < 0.3
        )


@dataclass(frozen=True, eq=False)
class SubjectKey:
    """The column, or the substring of its cells, that identifies subjects."""

    column: str
    pattern: str | None = None  # regex whose first group extracts the subject ID from a longer text
    is_possible_measurement: bool = False  # such as a baseline weight, in a table with no ID column

    def extract_ids(self, cells: pd.Series) -> pd.Series:
        return extract_subject_ids(cells, self.pattern)


def extract_subject_ids(cells: pd.Series, pattern: str | None) -> pd.Series:
    """Return the first capture group of `pattern` for each of `cells`.

    A cell that does not match `pattern` is returned unchanged.
    """
    if pattern is None or is_numeric(cells):
        return cells
    return cells.str.replace(pattern, r"\1", regex=True)


def infer_subject_key(
    candidate_columns: Sequence[pd.Series],
    identifier_columns: Iterable[pd.Series],
    covariates: Sequence[Variable],
) -> SubjectKey | None:
    """Return the `SubjectKey` of the column that identifies subjects, or None.

    Qualifying `candidate_columns` are ordered by these criteria: not a possible measurement,
    balanced group sizes, adjacency of equal values, and similarity in `covariates`. If no candidate
    qualifies, use the qualifying substring of `identifier_columns` with the fewest distinct values.
    """
    row_count = len(covariates[-1].values)
    sampled_rows = np.sort(
        np.random.default_rng(0).choice(row_count, min(row_count, _MAX_ROWS), replace=False)
    )
    covariates = [column.take(sampled_rows) for column in _limit_columns(covariates)]
    sort_keys = {}
    for cells in _limit_columns(
        [column for column in candidate_columns if _is_plausible_subject_id(column)]
    ):
        if group_statistics := _evaluate_subject_column(cells.iloc[sampled_rows], covariates):
            repeat_stats, similarity = group_statistics
            subject_key = SubjectKey(
                cells.name, is_possible_measurement=_is_possible_measurement(cells, repeat_stats)
            )
            # Time-invariant traits also qualify, but rank lower: two subjects may share a value.
            sort_keys[subject_key] = (
                subject_key.is_possible_measurement,
                not repeat_stats.is_balanced,
                -round(repeat_stats.adjacent_fraction, 2),
                round(similarity.distance_ratio, 1),
            )
    if sort_keys:
        return min(sort_keys, key=sort_keys.__getitem__)
    subject_counts = {}
    for cells in (
        column.iloc[sampled_rows] for column in identifier_columns if not is_numeric(column)
    ):
        for pattern in _iter_id_patterns(cells):
            if group_statistics := _evaluate_subject_column(
                extract_subject_ids(cells, pattern), covariates
            ):
                subject_counts[SubjectKey(cells.name, pattern)] = group_statistics[0].distinct_count
    return min(subject_counts, key=subject_counts.__getitem__, default=None)


def _limit_columns[T](columns: Sequence[T]) -> list[T]:
    """Return at most `_MAX_COLUMNS` of `columns`: the last 10 and the leading columns."""
    return [*columns[: _MAX_COLUMNS - 10], *columns[_MAX_COLUMNS - 10 :][-10:]]


def _is_plausible_subject_id(cells: pd.Series) -> bool:
    """Return True if `cells` are integers or text, and sorted or of high cardinality.

    Only the first `_HEAD_ROW_COUNT` cells are checked.
    """
    head_cells = (
        cells.to_numpy()[:_HEAD_ROW_COUNT]
        if is_numeric(cells)
        else pd.factorize(cells.iloc[:_HEAD_ROW_COUNT])[0]
    )
    if (head_cells > np.floor(head_cells)).any():
        return False
    has_contiguous_values = (head_cells[1:] == head_cells[:-1]).mean() > 0.9
    return bool(
        has_contiguous_values
        or len(pd.unique(head_cells)) >= min(math.sqrt(len(cells) / 3), _HEAD_ROW_COUNT / 10)
    )


def _evaluate_subject_column(
    cells: pd.Series, covariates: Sequence[Variable]
) -> tuple[_RepeatStatistics, GroupSimilarity] | None:
    """Return the repeat statistics of `cells` and the group similarity in `covariates`.

    Return None if `cells` do not identify subjects. docs/reference/data-checks.md gives the error
    rates.
    """
    is_numeric_column = is_numeric(cells)
    if is_numeric_column:
        candidate_values = cells.to_numpy(dtype=np.float64)
    else:
        value_codes = pd.factorize(cells, sort=True)[0]
        candidate_values = np.where(value_codes < 0, np.nan, value_codes)
    observed_values = candidate_values[~np.isnan(candidate_values)]
    value_counts = np.unique(observed_values, return_counts=True)[1]
    observed_count = len(observed_values)
    if (
        value_counts > 1
    ).sum() < _MIN_REPEATED_VALUES or value_counts.max() > 0.15 * observed_count:
        return None
    adjacent_count = (observed_values[1:] == observed_values[:-1]).sum()
    adjacent_fraction = adjacent_count / (observed_count - len(value_counts))
    is_consecutive = (
        is_numeric_column
        and observed_values.min() in (0, 1)
        and np.ptp(observed_values) == len(value_counts) - 1
    )
    repeat_stats = _RepeatStatistics(
        len(value_counts),
        value_counts.mean(),
        value_counts.std() / value_counts.mean(),
        adjacent_fraction,
        is_consecutive,
    )
    if repeat_stats.group_size_variation > (1.5 if adjacent_fraction > 0.98 else 1.1):
        return None
    similarity = _compute_group_similarity(
        candidate_values, [column for column in covariates if column.name != cells.name]
    )
    # Rows with the same location also share coordinates, so require a similar target.
    if cells.name in names.LOCATION_PATTERN and not similarity.has_similar_target:
        return None
    is_code = is_numeric_column or bool(cells.dropna().iloc[:100].str.contains(r"\d").all())
    is_year = is_numeric_column and observed_values.min() >= 1900 and observed_values.max() <= 2100
    return (
        (repeat_stats, similarity)
        if _has_subject_evidence(repeat_stats, similarity, is_code, is_year)
        else None
    )


def _has_subject_evidence(
    repeat_stats: _RepeatStatistics, similarity: GroupSimilarity, is_code: bool, is_year: bool
) -> bool:
    # A category has few values with many rows each; a subject ID has many values with few rows.
    size_ratio = repeat_stats.rows_per_value / repeat_stats.distinct_count
    is_contiguous = repeat_stats.adjacent_fraction > 0.9
    if size_ratio > (2.5 if is_code else 1):
        return (
            is_code
            and is_contiguous
            and similarity.distance_ratio < 0.55
            and similarity.z_score >= 3
        )
    if is_contiguous and not is_year:
        is_panel = (
            repeat_stats.is_balanced and size_ratio <= 0.5 and repeat_stats.distinct_count >= 25
        )
        # For a score, over 7 of the integers would be expected to have no row (Poisson).
        is_counter = (
            repeat_stats.is_consecutive
            and repeat_stats.distinct_count * math.exp(-repeat_stats.rows_per_value) > 7
        )
        if (
            is_panel
            or is_counter
            or similarity.z_score >= (2.7 if repeat_stats.is_balanced else 3.3)
        ):
            return True
    if repeat_stats.is_balanced and size_ratio <= 1 and not is_year and similarity.z_score >= 3.3:
        return True
    if (
        is_code
        and repeat_stats.adjacent_fraction > 0.4
        and similarity.distance_ratio < 0.7
        and similarity.z_score >= 2.7
    ):
        return True
    if is_code and similarity.has_similar_target:
        return True
    # With many small groups, even a weak similarity is significant.
    max_distance_ratio = 0.95 if is_code and repeat_stats.rows_per_value <= 12 else 0.75
    is_strongly_similar = similarity.distance_ratio < 0.6 and similarity.z_score >= 3.3
    # One similar column may be a recoding of the candidate, so require two.
    return similarity.similar_column_count >= 2 and (
        is_strongly_similar
        or (similarity.distance_ratio < max_distance_ratio and similarity.z_score >= 6.5)
    )


def _is_possible_measurement(cells: pd.Series, repeat_stats: _RepeatStatistics) -> bool:
    """Return True if `cells` are non-consecutive numbers strictly between 1 and 1000.

    Return False if `repeat_stats.adjacent_fraction` exceeds 0.98, which means that `cells` are
    sorted in blocks.
    """
    if not is_numeric(cells) or repeat_stats.adjacent_fraction > 0.98:
        return False
    minimum, maximum = cells.min(), cells.max()
    return bool(
        minimum > 1 and maximum < 1000 and repeat_stats.distinct_count < maximum - minimum + 1
    )


def _iter_id_patterns(cells: pd.Series) -> Iterator[str]:
    """Yield a regex for each prefix and each token of the text IDs `cells` whose values repeat."""
    head_cells = cells.dropna().iloc[:_HEAD_ROW_COUNT].astype("str")
    if head_cells.empty or head_cells.str.contains(r"\d").mean() < 0.9:
        return
    token_count = min(int(head_cells.str.count(_TOKEN_PATTERN).median()), _MAX_TOKENS)
    seen_distinct_counts = {head_cells.nunique()}
    prefix_spans = [(0, end) for end in range(1, token_count)]
    token_spans = [(i, i + 1) for i in range(token_count)]
    for start, stop in prefix_spans + token_spans:
        prefix_pattern = f"(?:{_TOKEN_PATTERN}{_SEPARATOR_PATTERN}){{{start}}}"
        id_pattern = f"(?:{_TOKEN_PATTERN}{_SEPARATOR_PATTERN}){{{stop - start - 1}}}"
        pattern = f"^{_SEPARATOR_PATTERN}{prefix_pattern}({id_pattern}{_TOKEN_PATTERN}).*$"
        distinct_count = extract_subject_ids(head_cells, pattern).nunique()
        if distinct_count >= _MIN_REPEATED_VALUES and distinct_count not in seen_distinct_counts:
            seen_distinct_counts.add(distinct_count)
            yield pattern
