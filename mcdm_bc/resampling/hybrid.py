"""SPIDER and SPIDER2, and the clustering-based resamplers AHC and SBC.

SPIDER duplicates misclassified minority rows, and removes or relabels noisy majority rows. With
more than two classes, the rarest is the minority and all others are the majority.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from mcdm_bc.arrays import Floats, Ints, Mask
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.exceptions import InputError
from mcdm_bc.resampling.base import (
    CategoricalBlocks,
    Resampled,
    ResamplingContext,
    ResamplingData,
    ResamplingSkippedError,
    SamplingStrategy,
    count_rows_to_add,
    count_rows_to_keep,
)
from mcdm_bc.resampling.neighbors import find_distinct_rows
from mcdm_bc.resampling.under_sampling import is_misclassified


def apply_spider(context: ResamplingContext, *, k: int = 3, mode: str = "weak") -> Resampled:
    data = context.data
    k = context.limit_neighbor_count(k, len(data.y))
    neighbor_indices = data.neighbor_graph.find_nearest(k)
    is_noisy = is_misclassified(data.y, data.y[neighbor_indices])
    is_minority = data.y == data.minority_class
    is_safe_majority = ~is_minority & ~is_noisy
    noisy_indices = np.flatnonzero(is_minority & is_noisy)

    duplicate_counts = np.where(
        is_minority & (is_noisy | (mode == "strong")),
        is_safe_majority[neighbor_indices].sum(axis=1),
        0,
    )
    if mode == "strong":
        misclassified_indices, extended_neighbor_indices = _find_misclassified_with_larger_k(
            data, data.y, noisy_indices, k
        )
        duplicate_counts[misclassified_indices] = is_safe_majority[extended_neighbor_indices].sum(
            axis=1
        )
    y = data.y.copy()
    if mode == "relabel":
        adjacent_indices = neighbor_indices[noisy_indices].ravel()
        y[adjacent_indices[is_noisy[adjacent_indices]]] = data.minority_class
    return _build_spider_result(data, y, ~is_noisy | (y == data.minority_class), duplicate_counts)


def apply_spider2(
    context: ResamplingContext, *, k: int = 3, mode: str = "strong", relabel: bool = True
) -> Resampled:
    data, minority_class = context.data, context.data.minority_class
    neighbor_indices = data.neighbor_graph.find_nearest(
        context.limit_neighbor_count(k, len(data.y))
    )
    is_noisy = is_misclassified(data.y, data.y[neighbor_indices]) & (data.y != minority_class)
    y = np.where(is_noisy, minority_class, data.y)
    is_kept = ~is_noisy | relabel
    duplicate_counts = np.zeros(len(y), np.intp)
    if mode != "none" and (y[is_kept] != minority_class).any():
        cleaned_data = data if is_kept.all() else data.with_rows(data.X[is_kept], y[is_kept])
        k = context.limit_neighbor_count(k, len(cleaned_data.y))
        duplicate_counts[is_kept] = _count_spider2_duplicates(
            cleaned_data, y[is_kept], minority_class, k, is_strong_mode=mode == "strong"
        )
    return _build_spider_result(data, y, is_kept, duplicate_counts)


def _count_spider2_duplicates(
    data: ResamplingData, y: Ints, minority_class: int, k: int, *, is_strong_mode: bool
) -> Ints:
    """Return the number of duplicates that SPIDER2 adds for each row of `data`.

    For a row of `minority_class` that `k` neighbors misclassify under the labels `y`, the count is
    the other-class votes minus the minority votes, plus one. For other rows it is 0. If
    `is_strong_mode` is True and `k` + 2 neighbors also misclassify a row, their votes are used
    instead.
    """

    def compute_vote_deficits(neighbor_indices: Ints) -> Ints:
        vote_deficits: Ints = neighbor_indices.shape[1] - 2 * (
            y[neighbor_indices] == minority_class
        ).sum(axis=1)
        return vote_deficits

    minority_indices = np.flatnonzero(y == minority_class)
    neighbor_indices = data.neighbor_graph.find_nearest(k, minority_indices)
    is_noisy = is_misclassified(y[minority_indices], y[neighbor_indices])
    duplicate_counts = np.zeros(len(y), np.intp)
    duplicate_counts[minority_indices[is_noisy]] = (
        compute_vote_deficits(neighbor_indices[is_noisy]) + 1
    )
    if is_strong_mode:
        misclassified_indices, extended_neighbor_indices = _find_misclassified_with_larger_k(
            data, y, minority_indices[is_noisy], k
        )
        duplicate_counts[misclassified_indices] = (
            compute_vote_deficits(extended_neighbor_indices) + 1
        )
    return duplicate_counts


def _find_misclassified_with_larger_k(
    data: ResamplingData, y: Ints, row_indices: Ints, k: int
) -> tuple[Ints, Ints]:
    """Return the `row_indices` that `k` + 2 neighbors misclassify, and the neighbors' indices.

    The neighbors are rows of `data`, and vote with the labels `y`.
    """
    extended_neighbor_indices = data.neighbor_graph.find_nearest(
        min(k + 2, len(y) - 1), row_indices
    )
    is_noisy = is_misclassified(y[row_indices], y[extended_neighbor_indices])
    return row_indices[is_noisy], extended_neighbor_indices[is_noisy]


def _build_spider_result(
    data: ResamplingData, y: Ints, is_kept: Mask, duplicate_counts: Ints
) -> Resampled:
    if is_kept.all() and not duplicate_counts.any() and np.array_equal(y, data.y):
        raise ResamplingSkippedError(
            "no-rows-changed", t"no row needs duplicating, relabelling or removing"
        )
    row_indices = np.concatenate(
        [np.flatnonzero(is_kept), np.repeat(np.arange(len(y)), duplicate_counts)]
    )
    return Resampled(data.X[row_indices], y[row_indices], sample_indices=row_indices)


_MAX_AHC_ROWS = 12_000  # Ward's method stores all pairwise distances twice: 1.2 GB at this size


def apply_ahc(context: ResamplingContext) -> Resampled:
    data = context.data
    row_deficits = count_rows_to_add(data, 1.0)
    class_sizes = {
        class_code: data.class_counts[class_code]
        for class_code in row_deficits
        if data.class_counts[class_code] > 1
    }
    if not class_sizes:
        raise ResamplingSkippedError("single-row-class", t"no minority class has two rows to merge")
    if max(class_sizes.values()) > _MAX_AHC_ROWS:
        raise InputError(
            "too-many-rows",
            t"it clusters at most {_MAX_AHC_ROWS:,} rows of a minority class, and one has "
            t"{max(class_sizes.values()):,}. Use smote or enus.",
        )
    return data.append_rows(
        {
            class_code: _compute_cluster_centers(
                data.X[data.class_indices[class_code]], data.categorical
            )
            for class_code in class_sizes
        }
    )


def _compute_cluster_centers(points: Floats, categorical_blocks: CategoricalBlocks) -> Floats:
    """Return the center of each cluster in the Ward linkage tree of `points`.

    The center is the mode in the columns of `categorical_blocks`, and the mean in all other
    columns.
    """
    from scipy.cluster.hierarchy import ward
    from scipy.spatial.distance import pdist

    linkage_matrix = ward(pdist(points))
    merged_pairs = linkage_matrix[:, :2].astype(np.intp)
    cluster_means = _sum_clusters(points, merged_pairs) / linkage_matrix[:, 3:]
    # Rounding error can put a mean outside the range of the points.
    centers: Floats = np.clip(cluster_means, points.min(axis=0), points.max(axis=0))
    for block_columns in categorical_blocks:
        first_indices, level_codes = find_distinct_rows(points[:, block_columns])
        mode_codes = _sum_clusters(np.eye(len(first_indices))[level_codes], merged_pairs).argmax(
            axis=1
        )
        centers[:, block_columns] = points[first_indices[mode_codes, None], block_columns]
    return centers


def _sum_clusters(leaf_values: Floats, merged_pairs: Ints) -> Floats:
    """Return the sum of the `leaf_values` in each cluster that `merged_pairs` creates."""
    cluster_sums = np.vstack([leaf_values, np.empty_like(leaf_values[1:])])
    for cluster_index, (left_index, right_index) in enumerate(
        merged_pairs.tolist(), start=len(leaf_values)
    ):
        np.add(cluster_sums[left_index], cluster_sums[right_index], out=cluster_sums[cluster_index])
    return cluster_sums[len(leaf_values) :]


def apply_sbc(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, clusters: int = 5
) -> Resampled:
    data, rng = context.data, context.make_rng()
    target_sizes = count_rows_to_keep(data, ratio)
    cluster_labels = _assign_kmeans_clusters(context, clusters)
    minority_counts_by_cluster = np.bincount(
        cluster_labels[data.class_indices[data.minority_class]], minlength=cluster_labels.max() + 1
    )
    kept_indices = []
    for class_code, row_indices in data.class_indices.items():
        if target_sizes.get(class_code, len(row_indices)) == len(row_indices):
            kept_indices.append(row_indices)
            continue
        class_counts_by_cluster = np.bincount(
            cluster_labels[row_indices], minlength=len(minority_counts_by_cluster)
        )
        cluster_weights = class_counts_by_cluster / np.maximum(minority_counts_by_cluster, 1)
        cluster_sample_sizes = np.minimum(
            np.rint(target_sizes[class_code] * cluster_weights / cluster_weights.sum()),
            class_counts_by_cluster,
        )
        kept_indices += [
            rng.choice(
                row_indices[cluster_labels[row_indices] == cluster_index],
                int(sample_size),
                replace=False,
            )
            for cluster_index, sample_size in enumerate(cluster_sample_sizes)
        ]
    return data.select_rows(np.concatenate(kept_indices))


def _assign_kmeans_clusters(context: ResamplingContext, cluster_count: int) -> Ints:
    from sklearn.cluster import KMeans

    first_indices, inverse_indices = find_distinct_rows(context.data.X)
    if cluster_count > len(first_indices):
        message = (
            t"clusters was lowered from {cluster_count} to the {len(first_indices)} distinct rows"
        )
        context.diagnostics.append(Diagnostic("cluster-count-reduced", message))
    kmeans = KMeans(min(cluster_count, len(first_indices)), n_init=3, random_state=context.seed)
    with threadpool_limits(1):  # threads would make the summation order nondeterministic
        kmeans.fit(context.data.X[first_indices], sample_weight=np.bincount(inverse_indices))
    cluster_labels: Ints = kmeans.labels_[inverse_indices]
    return cluster_labels
