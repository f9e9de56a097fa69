"""The input and result types of resamplers, class weighting, and random resampling."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.exceptions import DiagnosticError
from mcdm_bc.resampling.neighbors import NeighborGraph

# Up to this size, all-numeric data resamples exactly as in imbalanced-learn. Matching its
# tie-breaking requires its slower neighbor search.
_MAX_ROWS_FOR_IMBLEARN_TIES = 30_000

CategoricalBlocks = tuple[tuple[int, ...], ...]
# The minority-to-majority ratio after resampling, or the target size of each class.
SamplingStrategy = float | Mapping[int, int]


@dataclass(frozen=True, eq=False)
class Resampled:
    """The resampled training rows.

    Do not modify the arrays, which may be shared with other results.
    """

    X: Floats
    y: Ints
    weights: Floats | None = None
    note: Diagnostic | None = None  # the reason that resampling was skipped or adjusted
    sample_indices: Ints | None = None  # the input row of each row; None if any is synthetic


class ResamplingSkippedError(DiagnosticError):
    """The exception raised to skip resampling, with the reason as its diagnostic."""


class ResamplingData:
    """Training rows, with the neighbor graphs and SMOTE result that resamplers have cached."""

    def __init__(
        self, X: Floats, y: Ints, categorical_blocks: CategoricalBlocks = (), workers: int = 1
    ) -> None:
        self.X = X
        self.y = y
        self.categorical = categorical_blocks
        self.workers = workers
        self._original_row_count = len(y)
        self.smote_cache: dict[object, tuple[ResamplingData, list[Diagnostic]]] = {}
        self._class_graphs: dict[int, NeighborGraph] = {}

    @cached_property
    def class_indices(self) -> dict[int, Ints]:
        """The row indices of each class, in ascending order of class code."""
        return {
            int(class_code): np.flatnonzero(self.y == class_code)
            for class_code in np.unique(self.y)
        }

    @cached_property
    def class_counts(self) -> dict[int, int]:
        return {
            class_code: len(row_indices) for class_code, row_indices in self.class_indices.items()
        }

    @property
    def minority_class(self) -> int:
        return min(self.class_counts, key=self.class_counts.__getitem__)

    @property
    def majority_classes(self) -> list[int]:
        """All class codes except `minority_class`."""
        return [class_code for class_code in self.class_counts if class_code != self.minority_class]

    @cached_property
    def neighbor_graph(self) -> NeighborGraph:
        return self._build_graph(self.X)

    def get_class_graph(self, class_code: int) -> NeighborGraph:
        """Return the neighbor graph of the rows of the class `class_code`.

        The graph's node indices index `class_indices[class_code]`.
        """
        if class_code not in self._class_graphs:
            self._class_graphs[class_code] = self._build_graph(
                self.X[self.class_indices[class_code]]
            )
        return self._class_graphs[class_code]

    def with_rows(self, X: Floats, y: Ints) -> ResamplingData:
        """Return a new `ResamplingData` of `X` and `y`, with empty caches.

        `categorical`, `workers` and `_original_row_count`, which selects the tie-breaking, are
        copied.
        """
        new_data = ResamplingData(X, y, self.categorical, self.workers)
        new_data._original_row_count = self._original_row_count
        return new_data

    def select_rows(self, row_indices: Ints) -> Resampled:
        return Resampled(self.X[row_indices], self.y[row_indices], sample_indices=row_indices)

    def append_rows(self, rows_by_class: Mapping[int, Floats]) -> Resampled:
        """Return the original rows, followed by the synthetic rows in `rows_by_class`."""
        synthetic_labels = [
            np.full(len(synthetic_rows), class_code)
            for class_code, synthetic_rows in rows_by_class.items()
        ]
        return Resampled(
            np.vstack([self.X, *rows_by_class.values()]),
            np.concatenate([self.y, *synthetic_labels]),
        )

    def _build_graph(self, X: Floats) -> NeighborGraph:
        is_small = min(len(X), self._original_row_count) <= _MAX_ROWS_FOR_IMBLEARN_TIES
        return NeighborGraph(
            X, imblearn_ties=is_small and not self.categorical, workers=self.workers
        )


@dataclass(frozen=True)
class ResamplingContext:
    """The training data, random seed and collected diagnostics of one resampler call."""

    data: ResamplingData
    seed: int
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def make_rng(self) -> np.random.RandomState:
        """Return a newly seeded `RandomState`, the generator type that imbalanced-learn uses."""
        return np.random.RandomState(self.seed)

    def limit_neighbor_count(self, k: int, row_count: int) -> int:
        """Return `min(k, row_count - 1)`, and record a diagnostic if `k` is reduced."""
        if k >= row_count:
            message = t"k was lowered from {k} to {row_count - 1}, for only {row_count} rows"
            self.diagnostics.append(Diagnostic("neighbor-count-reduced", message))
        return min(k, row_count - 1)


def count_rows_to_add(data: ResamplingData, ratio: SamplingStrategy) -> dict[int, int]:
    """Return the number of rows to add to each class of `data` to reach `ratio`.

    Counts are rounded down, as in imbalanced-learn.
    """
    max_class_size = max(data.class_counts.values())
    row_deficits = {
        class_code: ratio.get(class_code, 0) - row_count
        if isinstance(ratio, Mapping)
        else int(max_class_size * ratio - row_count)
        for class_code, row_count in data.class_counts.items()
    }
    if max(row_deficits.values()) <= 0:
        raise _make_ratio_met_error(ratio)
    return {
        class_code: row_count for class_code, row_count in row_deficits.items() if row_count > 0
    }


def count_rows_to_keep(data: ResamplingData, ratio: SamplingStrategy) -> dict[int, int]:
    """Return the target size of each class of `data` that may be undersampled.

    `ratio` is the target minority-to-majority ratio, or a mapping from class to target size.
    """
    if not isinstance(ratio, Mapping):
        max_class_size = int(min(data.class_counts[data.minority_class] / ratio, len(data.y)))
        target_sizes = dict.fromkeys(data.majority_classes, max_class_size)
    else:
        target_sizes = dict(ratio)
    if all(
        target_size >= data.class_counts[class_code]
        for class_code, target_size in target_sizes.items()
    ):
        raise _make_ratio_met_error(ratio)
    return {
        class_code: min(target_size, data.class_counts[class_code])
        for class_code, target_size in target_sizes.items()
    }


def keep_all_rows(context: ResamplingContext) -> Resampled:
    return Resampled(context.data.X, context.data.y)


def apply_class_weights(context: ResamplingContext, *, ratio: float = 1.0) -> Resampled:
    """Return the rows of `context.data` with sample weights of mean 1.

    The total weight of each class is at least `ratio` times the total weight of the largest class.
    """
    data = context.data
    target_weight = ratio * max(data.class_counts.values())
    if data.class_counts[data.minority_class] >= target_weight:
        message = t"every row has the same weight: {_make_ratio_met_error(ratio).diagnostic}"
        context.diagnostics.append(Diagnostic("uniform-class-weights", message))
    sample_weights = np.empty(len(data.y))
    for row_indices in data.class_indices.values():
        sample_weights[row_indices] = max(target_weight / len(row_indices), 1)
    return Resampled(data.X, data.y, sample_weights / sample_weights.mean())


def oversample_randomly(context: ResamplingContext, *, ratio: SamplingStrategy = 1.0) -> Resampled:
    data, rng = context.data, context.make_rng()
    row_deficits = count_rows_to_add(data, ratio).items()
    duplicate_indices = [
        rng.choice(data.class_indices[class_code], row_count)
        for class_code, row_count in row_deficits
    ]
    return data.select_rows(np.concatenate([np.arange(len(data.y)), *duplicate_indices]))


def undersample_randomly(context: ResamplingContext, *, ratio: SamplingStrategy = 1.0) -> Resampled:
    data, rng = context.data, context.make_rng()
    target_sizes = count_rows_to_keep(data, ratio)
    kept_indices = [
        rng.choice(row_indices, target_sizes[class_code], replace=False)
        if class_code in target_sizes
        else row_indices
        for class_code, row_indices in data.class_indices.items()
    ]
    return data.select_rows(np.concatenate(kept_indices))


def _make_ratio_met_error(ratio: SamplingStrategy) -> ResamplingSkippedError:
    target_description = (
        "the requested sizes" if isinstance(ratio, Mapping) else f"a ratio of {ratio:g}"
    )
    return ResamplingSkippedError(
        "ratio-already-met", t"the classes already meet {target_description}"
    )
