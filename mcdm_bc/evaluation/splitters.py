"""Splitters of a dataset into training and test rows, and stratified subsampling."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, TimeSeriesSplit

from mcdm_bc.arrays import Ints, Mask
from mcdm_bc.diagnostics import Cell, Diagnostic, pluralize, quote_value
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.exceptions import InputError
from mcdm_bc.json_values import format_stable_repr

SplitIndices = tuple[Ints, Ints]  # training rows, test rows
_MIN_SUBSAMPLE_CLASS_SIZE = 200  # samples of the rarest class


def count_independent_samples(dataset: NumericDataset) -> Ints:
    """Return the number of independent samples of each class in `dataset`.

    If `dataset` has groups, count the groups that contain the class.
    """
    if dataset.groups is None:
        return np.bincount(dataset.y, minlength=dataset.n_classes)
    group_class_pairs = np.unique(dataset.groups * dataset.n_classes + dataset.y)
    return np.bincount(group_class_pairs % dataset.n_classes, minlength=dataset.n_classes)


def get_min_class_size(dataset: NumericDataset) -> int:
    """Return the number of independent samples in the rarest class of `dataset`.

    The result is the upper bound of the fold count.
    """
    return int(count_independent_samples(dataset).min())


def iter_stratified_folds(
    dataset: NumericDataset, fold_count: int, seed: int
) -> Iterator[SplitIndices]:
    """Yield `fold_count` stratified folds of `dataset`, with each group in one fold.

    Without groups, the folds equal those of a shuffled `StratifiedKFold` with `seed` as the random
    state.
    """
    group_indices, strata = _stratify_groups(dataset)
    fold_by_group = np.empty(len(strata), dtype=np.intp)
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    # A stratum may have fewer than `fold_count` groups.
    with warnings.catch_warnings(action="ignore"):
        for fold_index, (_, test_groups) in enumerate(splitter.split(strata, strata)):
            fold_by_group[test_groups] = fold_index
    for fold_index in range(fold_count):
        is_test = fold_by_group[group_indices] == fold_index
        yield np.flatnonzero(~is_test), np.flatnonzero(is_test)


def split_holdout(dataset: NumericDataset, test_fraction: float, seed: int) -> SplitIndices:
    """Return the training and test row indices of a stratified split of `dataset`.

    About `test_fraction` of the groups are held out, sampled with the random `seed`. Each class has
    at least one test group and two training groups.
    """
    group_indices, strata = _stratify_groups(dataset)
    rng = np.random.default_rng(seed)
    is_test = np.zeros(len(strata), dtype=bool)
    for stratum in np.unique(strata):
        stratum_groups = rng.permutation(np.flatnonzero(strata == stratum))
        is_test[
            stratum_groups[
                : max(min(round(test_fraction * len(stratum_groups)), len(stratum_groups) - 2), 1)
            ]
        ] = True
    return np.flatnonzero(~is_test[group_indices]), np.flatnonzero(is_test[group_indices])


def _stratify_groups(dataset: NumericDataset) -> tuple[Ints, Ints]:
    """Return the group index of each row of `dataset`, and the stratum of each group.

    A group's stratum is the rarest class that the group contains.
    """
    if dataset.groups is None:
        return np.arange(len(dataset.y)), dataset.y
    unique_groups, group_indices = np.unique(dataset.groups, return_inverse=True)
    strata = np.empty(len(unique_groups), dtype=np.intp)
    for class_code in np.argsort(-count_independent_samples(dataset), kind="stable"):
        strata[group_indices[dataset.y == class_code]] = class_code
    return group_indices, strata


def make_stratified_permutation(y: Ints, seed: int | list[int]) -> Ints:
    """Return a permutation of the rows in which every prefix is stratified by `y`.

    The permutation is random, and is determined by `seed`.
    """
    rng = np.random.default_rng(seed)
    quantiles = np.empty(len(y))
    for class_code in np.unique(y):
        row_indices = np.flatnonzero(y == class_code)
        quantiles[row_indices] = (rng.permutation(len(row_indices)) + 0.5) / len(row_indices)
    return np.argsort(quantiles, kind="stable")


def compute_stratified_size(y: Ints, minority_count: int) -> int:
    """Return the size of a stratified subsample of the class codes `y`.

    The subsample has `minority_count` rows of the rarest class.
    """
    return math.ceil(minority_count * len(y) / int(np.unique(y, return_counts=True)[1].min()))


def compute_subsample_size(y: Ints, max_rows: int) -> int:
    """Return the size of a stratified subsample of `y`, at most `len(y)`.

    The size is `max_rows`, increased if necessary to include `_MIN_SUBSAMPLE_CLASS_SIZE` rows of
    the rarest class.
    """
    return min(len(y), max(max_rows, compute_stratified_size(y, _MIN_SUBSAMPLE_CLASS_SIZE)))


def select_subsample_indices(y: Ints, max_rows: int, seed: int) -> Ints:
    subsample_size = compute_subsample_size(y, max_rows)
    return (
        np.arange(subsample_size)
        if subsample_size == len(y)
        else np.sort(make_stratified_permutation(y, seed)[:subsample_size])
    )


def subsample_dataset(dataset: NumericDataset, max_rows: int, seed: int) -> NumericDataset:
    """Return a stratified subsample of `dataset` with a target size of `max_rows`.

    The rows are sampled with the random `seed`. Return `dataset` itself if all rows are selected.
    """
    row_indices = select_subsample_indices(dataset.y, max_rows, seed)
    return dataset if len(row_indices) == len(dataset.y) else dataset.take(row_indices)


class Splitter(ABC):
    """Base class of validation schemes: outer splits, matching inner splits and a description.

    A split is a pair of arrays: the indices in `sample` of its training rows and of its test rows.
    """

    @abstractmethod
    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        """Return the splits of `sample` for one repeat, with the random `seed`."""

    @abstractmethod
    def describe(self, sample: NumericDataset) -> str:
        """Return a noun phrase that describes the validation scheme for `sample`.

        The phrase is displayed after the words "tested by".
        """

    def inner_splits(
        self, training: NumericDataset, folds: int, seed: int
    ) -> Iterable[SplitIndices]:
        """Return the splits of an outer split's `training` set, for tuning and calibration.

        `folds` is the fold count, and `seed` is the random seed.
        """
        return iter_stratified_folds(training, folds, seed)

    def describe_inner_splits(self, folds: int) -> str:
        return f"stratified {folds}-fold cross-validation"

    def count_splits(self, sample: NumericDataset) -> int:
        return sum(1 for _ in self.splits(sample, 0))

    def adapt_to_dataset(self, sample: NumericDataset) -> tuple[Splitter, Diagnostic | None]:
        """Return the most similar splitter that `sample` supports, and a diagnostic.

        The diagnostic is None if the splitter is unchanged.
        """
        return self, None


@dataclass(frozen=True)
class KFoldSplitter(Splitter):
    """Stratified k-fold cross-validation."""

    folds: int
    tested_folds: int | None = None  # the number of leading folds to test; None for all

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        return islice(
            iter_stratified_folds(sample, self._get_feasible_fold_count(sample), seed),
            self.tested_folds,
        )

    def describe(self, sample: NumericDataset) -> str:
        tested_folds_text = f"{self.tested_folds} of the folds of " if self.tested_folds else ""
        return f"{tested_folds_text}stratified {self.folds}-fold cross-validation"

    def count_splits(self, sample: NumericDataset) -> int:
        return min(self.tested_folds or self.folds, self._get_feasible_fold_count(sample))

    def _get_feasible_fold_count(self, dataset: NumericDataset) -> int:
        return min(self.folds, get_min_class_size(dataset))

    def adapt_to_dataset(self, sample: NumericDataset) -> tuple[Splitter, Diagnostic | None]:
        if (fold_count := self._get_feasible_fold_count(sample)) == self.folds:
            return self, None
        message = t"The rarest class allows {fold_count} folds, not {self.folds}."
        tested_folds = self.tested_folds if (self.tested_folds or 0) < fold_count else None
        return KFoldSplitter(fold_count, tested_folds), Diagnostic("fold-count-reduced", message)


@dataclass(frozen=True)
class HoldoutSplitter(Splitter):
    """One stratified split that tests on the fraction `holdout`."""

    holdout: float

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        return [split_holdout(sample, self.holdout, seed)]

    def describe(self, sample: NumericDataset) -> str:
        sampling_unit_text = "cases" if sample.groups is None else "groups"
        return f"a stratified hold-out of {100 * self.holdout:.6g}% of the {sampling_unit_text}"


@dataclass(frozen=True)
class PredefinedTestSplitter(Splitter):
    """One split that tests on the rows of the separate table `test`."""

    test: str

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        if not sample.is_predefined_test.any():
            raise InputError(
                "empty-test-set", t"the test set has no complete case. Remove complete_cases."
            )
        return [
            (np.flatnonzero(~sample.is_predefined_test), np.flatnonzero(sample.is_predefined_test))
        ]

    def describe(self, sample: NumericDataset) -> str:
        return f"one given test set ({Path(self.test).name})"


@dataclass(frozen=True)
class SklearnSplitterAdapter(Splitter):
    """An adapter for a scikit-learn cross-validator."""

    splitter: Any

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        cv, sample_count = self.splitter, len(sample.y)
        if isinstance(cv, PredefinedSplit) and len(cv.test_fold) != sample_count:
            raise InputError(
                "splitter-length-mismatch",
                t"the splitter gives folds to {len(cv.test_fold):,} rows, and the study has "
                t"{sample_count:,} "
                t"cases. Remove rows with no label first, and use no counts and no sweep.",
            )
        accepts_groups = "groups" in cv.get_metadata_routing().split.requests
        try:
            return list(cv.split(sample.X, sample.y, sample.groups if accepts_groups else None))
        except ValueError as error:
            raise InputError(
                "splitter-failed",
                t"{self.describe(sample)} cannot split the cases: {Cell(str(error))}",
            ) from error

    def describe(self, sample: NumericDataset) -> str:
        splitter_class = type(self.splitter)
        return (
            splitter_class.__name__
            if splitter_class is PredefinedSplit
            else format_stable_repr(self.splitter)
        )

    def inner_splits(
        self, training: NumericDataset, folds: int, seed: int
    ) -> Iterable[SplitIndices]:
        if isinstance(self.splitter, TimeSeriesSplit):
            return list(TimeSeriesSplit(folds, gap=self.splitter.gap).split(training.y))
        return super().inner_splits(training, folds, seed)

    def describe_inner_splits(self, folds: int) -> str:
        if isinstance(self.splitter, TimeSeriesSplit):
            return f"{folds} splits that train on earlier rows and test on later ones"
        return super().describe_inner_splits(folds)


@dataclass(frozen=True)
class LeaveOneSiteOutSplitter(Splitter):
    """One split for each value of the column `site`."""

    site: str

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        sites = sample.split_key
        return [
            _make_group_disjoint_split(sample, sites != site, sites == site)
            for site in np.unique(sites)
        ]

    def describe(self, sample: NumericDataset) -> str:
        return f"leaving out each of the {len(np.unique(sample.split_key))} sites in {self.site}"


@dataclass(frozen=True)
class TemporalSplitter(Splitter):
    """Expanding-window splits, ordered by the column `time`.

    The most recent 50% of the samples are divided into at most `folds` test periods.
    """

    time: str
    folds: int

    def splits(self, sample: NumericDataset, seed: int) -> Iterable[SplitIndices]:
        return self._split_by_period(sample, self.folds)

    def describe(self, sample: NumericDataset) -> str:
        periods_text = pluralize(self.count_splits(sample), "later period")
        return f"training on the past and testing on {periods_text} of {self.time}"

    def inner_splits(
        self, training: NumericDataset, folds: int, seed: int
    ) -> Iterable[SplitIndices]:
        return self._split_by_period(training, folds, is_inner=True)

    def describe_inner_splits(self, folds: int) -> str:
        return f"up to {folds} splits that train on earlier cases and test on later ones"

    def _split_by_period(
        self, dataset: NumericDataset, fold_count: int, *, is_inner: bool = False
    ) -> list[SplitIndices]:
        splits = [
            (train_indices, test_indices)
            for train_indices, test_indices in _iter_expanding_windows(dataset, fold_count)
            if len(np.unique(dataset.y[train_indices])) == dataset.n_classes
            and (
                is_inner
                or list(_iter_expanding_windows(dataset.without_features().take(train_indices), 1))
            )
        ]
        if not splits:
            raise InputError(
                "too-few-times",
                t"{quote_value(self.time)} has too few times before the last at which every class "
                t"occurs. Tuning, training and testing each need a separate time.",
            )
        return splits


def _iter_expanding_windows(dataset: NumericDataset, fold_count: int) -> Iterator[SplitIndices]:
    """Yield up to `fold_count` expanding-window splits of `dataset`, in time order.

    Samples with equal timestamps are in the same period.
    """
    timestamps, unique_times = dataset.split_key, np.unique(dataset.split_key)
    if len(unique_times) > 1:
        quantiles = np.quantile(
            timestamps, np.linspace(0.5, 1, fold_count + 1)[:-1], method="higher"
        )
        start_times = np.unique(quantiles.clip(unique_times[1]))
        for start_time, end_time in zip(start_times, [*start_times[1:], np.inf], strict=True):
            yield _make_group_disjoint_split(
                dataset,
                timestamps < start_time,
                (timestamps >= start_time) & (timestamps < end_time),
            )


def _make_group_disjoint_split(
    dataset: NumericDataset, is_train: Mask, is_test: Mask
) -> SplitIndices:
    """Return the row indices of the masks `is_train` and `is_test`.

    Training rows whose group in `dataset.groups` occurs in the test set are removed.
    """
    if dataset.groups is not None:
        is_train = is_train & ~np.isin(dataset.groups, dataset.groups[is_test])
    return np.flatnonzero(is_train), np.flatnonzero(is_test)
