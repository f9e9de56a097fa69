"""Undersamplers that select rows by their nearest neighbors, alone or after SMOTE."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.resampling.base import Resampled, ResamplingContext, ResamplingData, SamplingStrategy
from mcdm_bc.resampling.neighbors import NeighborSearch, compute_squared_norms, find_distinct_rows
from mcdm_bc.resampling.over_sampling import get_smote_data

# The classes to undersample. None means all except the rarest.
_TargetClasses = Collection[int] | None


def is_misclassified(labels: Ints, neighbor_labels: Ints) -> Mask:
    """Return the mask of the rows that a majority vote of `neighbor_labels` misclassifies.

    A row is misclassified if another class has more votes than the row's entry in `labels`.
    """
    same_class_votes = (neighbor_labels == labels[:, None]).sum(axis=1)
    is_outvoted = np.zeros(len(labels), bool)
    for class_code in np.unique(neighbor_labels):
        is_outvoted |= (neighbor_labels == class_code).sum(axis=1) > same_class_votes
    return is_outvoted


def _mask_removable_rows(data: ResamplingData, target_classes: _TargetClasses) -> Mask:
    return np.isin(
        data.y, data.majority_classes if target_classes is None else list(target_classes)
    )


def apply_enn(
    context: ResamplingContext, classes: _TargetClasses = None, *, k: int = 3, vote: str = "all"
) -> Resampled:
    data = context.data
    candidate_indices = np.flatnonzero(_mask_removable_rows(data, classes))
    candidate_labels = data.y[candidate_indices]
    k = context.limit_neighbor_count(k, len(data.y))
    neighbor_labels = data.y[data.neighbor_graph.find_nearest_as_imblearn(k, candidate_indices)]
    is_noisy = (
        (neighbor_labels != candidate_labels[:, None]).any(axis=1)
        if vote == "all"
        else is_misclassified(candidate_labels, neighbor_labels)
    )
    kept_indices = np.delete(np.arange(len(data.y)), candidate_indices[is_noisy])
    return data.select_rows(kept_indices[np.argsort(data.y[kept_indices], kind="stable")])


def apply_tomek_links(context: ResamplingContext, classes: _TargetClasses = None) -> Resampled:
    return context.data.select_rows(_filter_tomek_links(context.data, classes))


def _filter_tomek_links(data: ResamplingData, target_classes: _TargetClasses) -> Ints:
    """Return the row indices of `data`, except for the rows of `target_classes` in Tomek links.

    If `target_classes` is None, the majority classes are filtered.
    """
    # Every link has an end outside the largest class, so that class need not be searched.
    start_indices = np.flatnonzero(
        data.y != max(data.class_counts, key=data.class_counts.__getitem__)
    )
    end_indices = data.neighbor_graph.find_nearest_as_imblearn(1, start_indices)[:, 0]
    is_cross_class = data.y[start_indices] != data.y[end_indices]
    start_indices, end_indices = start_indices[is_cross_class], end_indices[is_cross_class]
    is_mutual = data.neighbor_graph.find_nearest_as_imblearn(1, end_indices)[:, 0] == start_indices
    is_linked = np.zeros(len(data.y), bool)
    is_linked[start_indices[is_mutual]] = is_linked[end_indices[is_mutual]] = True
    return np.flatnonzero(~(is_linked & _mask_removable_rows(data, target_classes)))


def apply_neighborhood_cleaning(context: ResamplingContext, *, k: int = 3) -> Resampled:
    data = context.data
    neighbor_indices = data.neighbor_graph.find_nearest(
        context.limit_neighbor_count(k, len(data.y))
    )
    is_noisy = is_misclassified(data.y, data.y[neighbor_indices])
    is_majority = _mask_removable_rows(data, None)
    is_noisy[neighbor_indices[is_noisy & ~is_majority]] = True
    return data.select_rows(np.flatnonzero(~(is_noisy & is_majority)))


def apply_smote_enn(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    return _clean_smote_output(apply_enn, context, ratio, k)


def apply_smote_tomek(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    return _clean_smote_output(apply_tomek_links, context, ratio, k)


def _clean_smote_output(
    clean_rows: Callable[[ResamplingContext, _TargetClasses], Resampled],
    context: ResamplingContext,
    ratio: SamplingStrategy,
    k: int,
) -> Resampled:
    if len(set(context.data.class_counts.values())) == 1 and not isinstance(ratio, Mapping):
        message = t"the classes are of equal size, so the rows were only cleaned"
        context.diagnostics.append(Diagnostic("oversampling-skipped", message))
    else:
        context = replace(context, data=get_smote_data(context, ratio, k))
    return replace(clean_rows(context, context.data.class_counts), sample_indices=None)


_CHUNK_SIZE = 1024
_TIE_TOLERANCE = 1e-9  # a minority row must be nearer by more than rounding error

# Takes a class's rows, their squared distances to the minority class and the index of the first
# prototype. Returns the indices of the prototypes.
_PrototypeSelector = Callable[[Floats, Floats, int], Ints]


def apply_cnn(context: ResamplingContext, classes: _TargetClasses = None) -> Resampled:
    return context.data.select_rows(
        _select_prototypes(context, classes, _condense_points_sequentially)
    )


def apply_cnn_tomek(context: ResamplingContext, classes: _TargetClasses = None) -> Resampled:
    return _clean_prototypes(
        context.data, _select_prototypes(context, classes, _condense_points_sequentially), classes
    )


def apply_one_sided_selection(context: ResamplingContext) -> Resampled:
    return _clean_prototypes(
        context.data, _select_prototypes(context, None, _condense_points_in_batch), None
    )


def _clean_prototypes(
    data: ResamplingData, prototype_indices: Ints, target_classes: _TargetClasses
) -> Resampled:
    """Return the rows of `data` at `prototype_indices`, with Tomek links removed.

    The links are computed among those rows, and only rows of `target_classes` are removed.
    """
    # Use the majority of the input, which may be the rarer class among the prototypes.
    target_classes = data.majority_classes if target_classes is None else target_classes
    prototype_data = data.with_rows(data.X[prototype_indices], data.y[prototype_indices])
    return data.select_rows(prototype_indices[_filter_tomek_links(prototype_data, target_classes)])


def _select_prototypes(
    context: ResamplingContext,
    target_classes: _TargetClasses,
    prototype_selector: _PrototypeSelector,
) -> Ints:
    """Return the indices of the rows of `context.data` that `prototype_selector` keeps.

    The selector is applied to each of `target_classes` except the minority class. All rows of the
    other classes are kept.
    """
    data, rng = context.data, context.make_rng()
    minority_rows = data.X[data.class_indices[data.minority_class]]
    neighbor_search = NeighborSearch(
        minority_rows[find_distinct_rows(minority_rows)[0]], 1, data.workers
    )
    kept_indices = []
    for class_code, row_indices in data.class_indices.items():
        if class_code != data.minority_class and (
            target_classes is None or class_code in target_classes
        ):
            class_points = data.X[row_indices]
            first_indices, inverse_indices = find_distinct_rows(class_points)
            squared_distances, _ = neighbor_search.find_nearest(class_points[first_indices])
            minority_distances = squared_distances[inverse_indices, 0] * (1 + _TIE_TOLERANCE)
            row_indices = row_indices[
                prototype_selector(class_points, minority_distances, rng.randint(len(row_indices)))
            ]
        kept_indices.append(row_indices)
    return np.concatenate(kept_indices)


def _condense_points_in_batch(
    points: Floats, minority_distances: Floats, initial_index: int
) -> Ints:
    return np.append(
        initial_index,
        np.flatnonzero(_is_nearer_to_minority(points, minority_distances, points[initial_index])),
    )


def _condense_points_sequentially(
    points: Floats, minority_distances: Floats, initial_index: int
) -> Ints:
    """Return the indices of the `points` that one pass of Hart's condensing rule keeps.

    `initial_index` is the first prototype, and `minority_distances` is each point's squared
    distance to the nearest minority row. All prototypes have the same class, so a correctly
    classified row stays correct. Duplicates are therefore skipped, and rows are checked in chunks.
    """
    prototype_indices = [initial_index]
    distinct_indices = np.sort(find_distinct_rows(points)[0])
    for chunk_start in range(0, len(distinct_indices), _CHUNK_SIZE):
        chunk_indices = distinct_indices[chunk_start : chunk_start + _CHUNK_SIZE]
        prototype_distances, _ = NeighborSearch(points[prototype_indices], 1).find_nearest(
            points[chunk_indices]
        )
        misclassified_indices = chunk_indices[
            minority_distances[chunk_indices] < prototype_distances[:, 0]
        ]
        while len(misclassified_indices):
            prototype_indices.append(int(misclassified_indices[0]))
            misclassified_indices = misclassified_indices[
                _is_nearer_to_minority(
                    points[misclassified_indices],
                    minority_distances[misclassified_indices],
                    points[misclassified_indices[0]],
                )
            ]
    return np.array(prototype_indices)


def _is_nearer_to_minority(points: Floats, minority_distances: Floats, prototype: Floats) -> Mask:
    """Return a mask of the `points` nearer to the minority class than to `prototype`.

    `minority_distances` is each point's squared distance to the nearest minority row.
    """
    return minority_distances < compute_squared_norms(points - prototype)
