"""The `Metric` type and its inputs: held-out samples, predictions and bootstrap weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mcdm_bc.arrays import (
    Floats,
    Ints,
    Mask,
    concatenate_records,
    group_indices_by_code,
    safe_divide,
)
from mcdm_bc.metrics.roc import WeightMatrix, compute_mean_areas, get_class_columns

NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class HeldOutSamples:
    """The test samples of all splits, concatenated in split order.

    With two classes, code 1 is the positive class. A sample occurs at most once per repeat. Each
    trial of a repeated hold-out is a repeat with one split.
    """

    classes: tuple[str, ...]
    y_true: Ints  # the class code of each row
    sample_index: Ints  # index of the sample in the dataset
    group: Ints  # the bootstrap cluster; equals `sample_index` without groups
    split_index: Ints  # the split index of each row, in ascending order
    repeat_by_split: Ints  # one entry per split
    train_sizes: Ints  # one entry per split; 0 if unknown
    source_row: Ints | None = None  # row number in the input file
    subgroup_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    subgroup_codes: Ints | None = None  # indices into those levels, shape (columns, rows)
    site_column: str | None = None  # the subgroup column that identifies the site

    def get_subgroup_indices(self, column: str) -> dict[str, Ints]:
        """Return the row indices of each level of the subgroup `column` that occurs."""
        assert self.subgroup_codes is not None
        level_codes = self.subgroup_codes[list(self.subgroup_levels).index(column)]
        return {
            self.subgroup_levels[column][level_codes[row_indices[0]]]: row_indices
            for row_indices in group_indices_by_code(level_codes)
        }

    @property
    def n_splits(self) -> int:
        return len(self.repeat_by_split)

    @cached_property
    def split_weights(self) -> Floats:
        """The weight of each split in a mean of ROC statistics, with shape (classes, splits).

        Folds have equal weights. Sites differ in size, so with `site_column` a split with n₁
        samples of the class and n₀ others has van Elteren's (1960) weight, n₁n₀ / (n₁ + n₀ + 1).
        """
        class_counts_by_split = np.zeros((len(self.classes), self.n_splits))
        if self.site_column is None:
            return class_counts_by_split + 1
        np.add.at(class_counts_by_split, (self.y_true, self.split_index), 1)
        split_sizes = class_counts_by_split.sum(axis=0)
        return np.asarray(
            class_counts_by_split * (split_sizes - class_counts_by_split) / (split_sizes + 1)
        )

    @property
    def n_repeats(self) -> int:
        return len(np.unique(self.repeat_by_split))

    @property
    def class_counts(self) -> Ints:
        """The row count of each class code. A sample counts once per split that tests it."""
        return np.bincount(self.y_true, minlength=len(self.classes))

    @property
    def prevalence(self) -> float:
        """The fraction of positive samples, or 1/K with K > 2 classes."""
        return float(np.mean(self.y_true)) if len(self.classes) == 2 else 1 / len(self.classes)

    def take(self, indices: Ints) -> Self:
        """Return the rows at `indices`. Splits and repeats keep their numbers."""
        return replace(
            self,
            y_true=self.y_true[indices],
            sample_index=self.sample_index[indices],
            group=self.group[indices],
            split_index=self.split_index[indices],
            source_row=None if self.source_row is None else self.source_row[indices],
            subgroup_codes=None if self.subgroup_codes is None else self.subgroup_codes[:, indices],
        )

    @classmethod
    def from_single_split(cls, classes: tuple[str, ...], y_true: Ints) -> Self:
        row_indices, zeros = np.arange(len(y_true)), np.zeros_like(y_true)
        return cls(classes, y_true, row_indices, row_indices, zeros, zeros[:1], zeros[:1])


@dataclass(frozen=True, eq=False)
class Predictions:
    """One candidate's predictions, with the same rows as `HeldOutSamples`.

    With two classes, `score` and `probability` are vectors for the positive class. Otherwise both
    arrays have one column per class. Scores are uncalibrated, and comparable only within a split.

    In external predictions, missing labels are `NO_CLASS` and missing probabilities are NaN.
    """

    label: Ints
    score: Floats
    probability: Floats

    @property
    def available_outputs(self) -> set[str]:
        """The subset of "classes", "scores" and "risks" that these predictions contain."""
        outputs = {"scores"}
        if self.label[0] != NO_CLASS:
            outputs.add("classes")
        if not np.isnan(self.probability.flat[0]):
            outputs.add("risks")
        return outputs

    def take(self, indices: Ints) -> Self:
        return type(self)(self.label[indices], self.score[indices], self.probability[indices])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return concatenate_records(parts)


@dataclass(frozen=True, eq=False)
class ConfusionCounts:
    """The diagonal and margins of confusion matrices. The last axis is the class."""

    true_positives: Floats
    actual_counts: Floats
    predicted_counts: Floats

    @property
    def total(self) -> Floats:
        return np.asarray(self.actual_counts.sum(axis=-1, keepdims=True))

    @property
    def true_negatives(self) -> Floats:
        """The one-vs-rest true negative count of each class."""
        return self.total - self.actual_counts - self.predicted_counts + self.true_positives


class BootstrapWeights:
    """Bootstrap weights of `samples`, and the row indices of each repeat or split.

    A metric is computed on each repeat, or on each split if `by_split` is True. `n_pools` denotes
    the number of these repeats or splits. `weights` has shape (replicates, clusters), and
    `cluster_index` gives each row's cluster. By default there is one replicate, in which every
    sample has weight 1.
    """

    def __init__(
        self,
        samples: HeldOutSamples,
        cluster_weights: tuple[Ints, WeightMatrix] | None = None,
        *,
        by_split: bool = False,
    ) -> None:
        self.samples = samples
        self.cluster_index, self.weights = cluster_weights or (
            np.zeros_like(samples.y_true),
            np.ones((1, 1), np.int32),
        )
        pool_codes = (
            samples.split_index if by_split else samples.repeat_by_split[samples.split_index]
        )
        self.pool_indices = group_indices_by_code(pool_codes)
        # Scores are comparable only within a split, so each pool is also divided by split.
        self.split_indices = [
            [
                row_indices[within_pool_indices]
                for within_pool_indices in group_indices_by_code(samples.split_index[row_indices])
            ]
            for row_indices in self.pool_indices
        ]
        self._cluster_pool_index = (
            self.cluster_index * len(self.pool_indices)
            + np.unique(pool_codes, return_inverse=True)[1]
        )
        self._float_weights = self.weights.astype(float)

    def sum_by_code(
        self, codes: Ints | int, code_count: int, values: Floats | Mask | None = None
    ) -> Floats:
        """Return the weighted sum of `values` by code, or the weighted count if None.

        `codes` gives each row's code, from 0 to `code_count - 1`. The result has shape (replicates,
        repeats or splits, `code_count`).
        """
        n_clusters, n_pools = self.weights.shape[1], len(self.pool_indices)
        cluster_sums = np.bincount(
            self._cluster_pool_index * code_count + codes, values, n_clusters * n_pools * code_count
        )
        # The replicate axis is contiguous, because NumPy sums slowly along a short last axis.
        weighted_sums: Floats = cluster_sums.reshape(n_clusters, -1).T @ self._float_weights.T
        return weighted_sums.reshape(n_pools, code_count, -1).transpose(2, 0, 1)

    def get_split_weights(self, rows_by_split: Sequence[Ints]) -> Floats:
        """Return the columns of `samples.split_weights` for the splits in `rows_by_split`."""
        first_row_indices = [row_indices[0] for row_indices in rows_by_split]
        return self.samples.split_weights[:, self.samples.split_index[first_row_indices]]

    @cached_property
    def class_totals(self) -> Floats:
        return self.sum_by_code(self.samples.y_true, len(self.samples.classes))


class MetricInput:
    """The argument of `Metric.value`: labels and predictions under bootstrap weights.

    `truth`, `label`, `score` and `risk` have one row per test sample. The methods return arrays of
    shape (replicates, repeats or splits).
    """

    def __init__(
        self,
        bootstrap_weights: BootstrapWeights,
        predictions: Predictions,
        risk_thresholds: ArrayLike,
    ) -> None:
        self.bootstrap_weights, self.truth = bootstrap_weights, bootstrap_weights.samples.y_true
        self.predictions = predictions
        self.label, self.score = predictions.label, predictions.score
        self.risk = predictions.probability
        self.risk_thresholds = np.sort(np.asarray(risk_thresholds, dtype=float))

    def mean(self, values: Floats | Mask) -> Floats:
        """Return the weighted mean of `values`, which has one entry per test sample."""
        return self.divide_by_sample_count(self.bootstrap_weights.sum_by_code(0, 1, values)[..., 0])

    def divide_by_sample_count(self, totals: Floats) -> Floats:
        return safe_divide(totals, self.bootstrap_weights.class_totals.sum(axis=-1))

    @property
    def one_vs_rest_pairs(self) -> list[tuple[Mask, Floats]]:
        """The indicator vector and the predicted probabilities of each class.

        With two classes, only the positive class is included.
        """
        return [
            (self.truth == class_code, y_proba)
            for class_code, y_proba in get_class_columns(self.risk)
        ]

    @cached_property
    def confusion_counts(self) -> ConfusionCounts:
        bootstrap_weights, n_classes = (
            self.bootstrap_weights,
            len(self.bootstrap_weights.samples.classes),
        )
        true_positives = bootstrap_weights.sum_by_code(
            self.truth, n_classes, self.truth == self.label
        )
        return ConfusionCounts(
            true_positives,
            bootstrap_weights.class_totals,
            bootstrap_weights.sum_by_code(self.label, n_classes),
        )

    @cached_property
    def curve_areas(self) -> Floats:
        """The ROC AUC and the PR AUC, with shape (2, replicates, repeats or splits)."""
        bootstrap_weights = self.bootstrap_weights
        return np.stack(
            [
                compute_mean_areas(
                    self.truth,
                    self.score,
                    rows_by_split,
                    bootstrap_weights.get_split_weights(rows_by_split),
                    bootstrap_weights.cluster_index,
                    bootstrap_weights.weights,
                )
                for rows_by_split in bootstrap_weights.split_indices
            ],
            axis=-1,
        )


Direction = Literal["max", "min", "target"]
Scale = Literal["linear", "log"]


@dataclass(frozen=True)
class CriterionInfo:
    """The name, direction, unit and default preference threshold of a built-in criterion."""

    name: str
    label: str  # abbreviation for table headers
    direction: Direction
    unit: str
    s: float  # smallest practically relevant difference; a ratio on a log scale
    description: str
    spellings: tuple[str, ...] = ()
    scale: Scale = "linear"
    signed: bool = False  # True if values can be negative
    target: float | None = None  # the optimum, if `direction` is "target"

    def orient_values(self, values: Any) -> Any:
        """Return `values` transformed so that greater is better."""
        if self.direction == "target":
            return -abs(values - self.target)
        return values if self.direction == "max" else -values

    @property
    def is_rate(self) -> bool:
        """True if the criterion is at most 1, so that larger values must be percentages."""
        return self.unit == "fraction"


@dataclass(frozen=True, kw_only=True)
class Metric(CriterionInfo):
    """A criterion that is computed from held-out predictions.

    `value` computes the metric under sample weights: unit weights give the point estimate, and
    bootstrap weights give the replicates.
    """

    needs: Literal["classes", "scores", "risks"]
    value: Callable[[MetricInput], Floats]
    bounds: tuple[float, float] = (0, 1)
    multiclass_bounds: tuple[float, float] | None = None  # replaces `bounds` with 3+ classes
    interval: Literal["wilson", "symmetric", "log"] = "wilson"  # "wilson" needs finite bounds
    # Returns the denominator of a rate. The default denominator is the size of the rarest class.
    get_denominator: Callable[[ConfusionCounts], Floats] | None = None
    has_small_sample_bias: bool = False  # True if biased upward in small samples
    is_estimable_per_split: bool = True  # False if one split has too few samples
    compares_subgroups: bool = False  # True if the metric is undefined within one subgroup
    # Computes `s` from the class priors, for a metric whose range shrinks with the prevalence.
    compute_preference_threshold: Callable[[Floats], float] | None = None

    def compute_values(self, metric_input: MetricInput) -> Floats:
        """Return the metric of `metric_input`, by replicate and by repeat or split.

        All values are NaN if the predictions lack the output that `needs` names.
        """
        if self.needs in metric_input.predictions.available_outputs:
            return self.value(metric_input)
        bootstrap_weights = metric_input.bootstrap_weights
        return np.full(
            (len(bootstrap_weights.weights), len(bootstrap_weights.pool_indices)), np.nan
        )

    def adjust_to_priors(self, class_priors: Floats) -> Self:
        """Return a copy whose preference threshold `s` is scaled for `class_priors`."""
        return (
            replace(self, s=self.compute_preference_threshold(class_priors))
            if self.compute_preference_threshold
            else self
        )

    def get_bounds(self, n_classes: int) -> tuple[float, float]:
        return self.bounds if n_classes == 2 else self.multiclass_bounds or self.bounds
