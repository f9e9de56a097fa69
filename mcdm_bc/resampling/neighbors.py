"""The exact Euclidean nearest-neighbor search that all resamplers share."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mcdm_bc.arrays import Floats, Ints, Mask

_MAX_SPLIT_IMBALANCE = 16  # a child contains at least 1/16 of its parent's points
_SPLIT_SAMPLE_SIZE = 128  # points sampled to select the split column


@dataclass(frozen=True)
class _SplitNode:
    column: int
    left_max: float
    right_min: float
    bounds: tuple[float, float]  # the range of `column` that the ancestor nodes allow
    left: _Node
    right: _Node


_Node = _SplitNode | slice


class _KDTree:
    """A k-d tree. Each leaf is a slice of `point_order`, a permutation of the point indices."""

    def __init__(self, points: Floats, leaf_size: int) -> None:
        self._points = points
        self._leaf_size = leaf_size
        self.point_order = np.arange(len(points))
        self._root = self._build_node(0, len(points), {})

    def iter_containing_leaves(self, queries: Floats) -> Iterator[tuple[slice, Ints]]:
        """Yield each leaf with the indices of the `queries` that lie in that leaf."""
        stack = [(self._root, np.arange(len(queries)))]
        while stack:
            node, query_indices = stack.pop()
            if isinstance(node, slice):
                yield node, query_indices
                continue
            is_right = queries[query_indices, node.column] > node.left_max / 2 + node.right_min / 2
            stack += [
                branch
                for branch in [
                    (node.right, query_indices[is_right]),
                    (node.left, query_indices[~is_right]),
                ]
                if len(branch[1])
            ]

    def iter_leaves_in_radius(
        self, queries: Floats, squared_radii: Floats
    ) -> Iterator[tuple[slice, Ints]]:
        """Yield each leaf with the indices of the `queries` whose search radius may intersect it.

        The caller may reduce `squared_radii` in place during iteration.
        """
        query_columns = np.ascontiguousarray(queries.T)
        stack = [(self._root, np.arange(len(queries)), np.zeros(len(queries)))]
        while stack:
            node, query_indices, min_distances = stack.pop()
            in_range_indices = np.flatnonzero(min_distances < squared_radii[query_indices])
            if not len(in_range_indices):
                continue
            query_indices = query_indices[in_range_indices]
            if isinstance(node, slice):
                yield node, query_indices
                continue
            query_coordinates, (lower_bound, upper_bound) = (
                query_columns[node.column][query_indices],
                node.bounds,
            )
            base_distances = min_distances[in_range_indices] - _compute_interval_distance(
                query_coordinates, lower_bound, upper_bound
            )
            stack.append(
                (
                    node.right,
                    query_indices,
                    base_distances
                    + _compute_interval_distance(query_coordinates, node.right_min, upper_bound),
                )
            )
            stack.append(
                (
                    node.left,
                    query_indices,
                    base_distances
                    + _compute_interval_distance(query_coordinates, lower_bound, node.left_max),
                )
            )

    def _build_node(
        self, start: int, stop: int, bounds_by_column: dict[int, tuple[float, float]]
    ) -> _Node:
        point_count, point_indices = stop - start, self.point_order[start:stop]
        if point_count <= self._leaf_size:
            return slice(start, stop)
        split_column = int(
            self._points[point_indices[:: max(1, point_count // _SPLIT_SAMPLE_SIZE)]]
            .var(axis=0)
            .argmax()
        )
        coordinates = self._points[point_indices, split_column]
        # The mean falls between the levels of a discrete column, which improves pruning.
        left_size = int(np.count_nonzero(coordinates <= coordinates.mean()))
        if min(left_size, point_count - left_size) * _MAX_SPLIT_IMBALANCE < point_count:
            left_size = point_count // 2
        sort_order = np.argsort(coordinates, kind="stable")
        point_indices[:] = point_indices[sort_order]
        left_max, right_min = coordinates[sort_order[left_size - 1 : left_size + 1]]
        column_bounds = bounds_by_column.get(split_column, (-np.inf, np.inf))
        left_child = self._build_node(
            start,
            start + left_size,
            bounds_by_column | {split_column: (column_bounds[0], left_max)},
        )
        right_child = self._build_node(
            start + left_size,
            stop,
            bounds_by_column | {split_column: (right_min, column_bounds[1])},
        )
        return _SplitNode(split_column, left_max, right_min, column_bounds, left_child, right_child)


def _compute_interval_distance(
    coordinates: Floats, lower_bound: float, upper_bound: float
) -> Floats:
    """Return the squared distance from each of `coordinates` to [`lower_bound`, `upper_bound`]."""
    squared_distances: Floats = np.square(
        coordinates - np.minimum(np.maximum(coordinates, lower_bound), upper_bound)
    )
    return squared_distances


_LEAF_SIZE = 512
_MAX_PRODUCT_ELEMENTS = 2**17  # fits in the CPU cache
_MAX_CHUNK_ELEMENTS = 2**20  # in a temporary array of differences
_MIN_QUERIES_PER_THREAD = 4096
_MAX_FLOAT32_COLUMNS = 1000  # rounding error grows with the column count, and loosens the bounds
_UNDERFLOW_MARGIN = 1e-30


class NeighborSearch:
    """An exact search for the `k` nearest `points`, in memory linear in the input size.

    A k-d tree prunes whole leaves. In the remaining leaves, a float32 matrix product gives a lower
    bound of each squared distance. The pairs that pass this bound are computed in float64, so
    rounding in the product never selects a neighbor. A result depends neither on other queries nor
    on `workers`.
    """

    def __init__(self, points: Floats, k: int, workers: int = 1) -> None:
        self._k = k
        self._workers = workers
        self._points = points
        leaf_size = max(_LEAF_SIZE, _MAX_SPLIT_IMBALANCE * k)  # each leaf needs at least k points
        self._tree = _KDTree(points, leaf_size)
        column_count = points.shape[1]
        self._dtype = np.float32 if column_count <= _MAX_FLOAT32_COLUMNS else np.float64
        self._rounding_error = (column_count + 4) * float(np.finfo(self._dtype).eps)
        sampled_points = points[:: max(1, len(points) // 16)]
        self._center = np.sort(sampled_points, axis=0)[len(sampled_points) // 2]

    def find_nearest(self, queries: Floats) -> tuple[Floats, Ints]:
        """Return the squared distances and indices of the neighbors of each of `queries`.

        The neighbors are in order of ascending distance.
        """
        thread_count = min(self._workers, len(queries) // _MIN_QUERIES_PER_THREAD)
        with _get_threadpool_controller().limit(limits=1):
            if thread_count < 2:
                return self._search_batch(queries)
            with ThreadPoolExecutor(thread_count) as pool:
                batch_results = list(
                    pool.map(self._search_batch, np.array_split(queries, thread_count))
                )
        squared_distances, neighbor_indices = zip(*batch_results, strict=True)
        return np.vstack(squared_distances), np.vstack(neighbor_indices)

    def _search_batch(self, queries: Floats) -> tuple[Floats, Ints]:
        top_k_neighbors = _TopKNeighbors(queries, self._points, self._k)
        pair_filter = _LowerBoundFilter(
            queries, self._points, self._center, self._dtype, self._rounding_error
        )
        containing_leaf_starts = np.empty(len(queries), np.intp)
        for leaf, query_indices in self._tree.iter_containing_leaves(queries):
            containing_leaf_starts[query_indices] = leaf.start
            top_k_neighbors.add_pairs(
                *pair_filter.select_nearest_pairs(
                    query_indices, self._tree.point_order[leaf], self._k
                )
            )
        for leaf, query_indices in self._tree.iter_leaves_in_radius(
            queries, top_k_neighbors.squared_radii
        ):
            if len(
                query_indices := query_indices[containing_leaf_starts[query_indices] != leaf.start]
            ):
                top_k_neighbors.add_pairs(
                    *pair_filter.select_pairs_in_radius(
                        query_indices,
                        self._tree.point_order[leaf],
                        top_k_neighbors.squared_radii[query_indices],
                    )
                )
        return top_k_neighbors.squared_distances, top_k_neighbors.indices


class _LowerBoundFilter:
    """A filter of query-point pairs by a lower bound of their squared distance."""

    def __init__(
        self, queries: Floats, points: Floats, center: Floats, dtype: type, rounding_error: float
    ) -> None:
        self._rounding_error = rounding_error
        # Dividing by the largest magnitude prevents float32 overflow.
        self._scale = max(queries.max(), -queries.min(), points.max(), -points.min()) or 1.0
        self._query_vectors, self._query_norms = self._augment_vectors(queries, center, dtype)
        self._query_vectors[:, :-1] *= -2
        self._query_vectors[:, -1] = 1
        self._point_vectors, _ = self._augment_vectors(points, center, dtype)

    def select_nearest_pairs(
        self, query_indices: Ints, point_indices: Ints, k: int
    ) -> tuple[Ints, Ints]:
        """Return the query and point indices of the pairs that may be nearest neighbors.

        For each of `query_indices`, the pairs include the `k` nearest points in `point_indices`.
        """
        flat_indices = []
        for query_slice, lower_bounds in self._iter_lower_bounds(query_indices, point_indices):
            kth_lower_bounds = np.partition(lower_bounds, k - 1, axis=1)[:, k - 1]
            distance_limits = (
                kth_lower_bounds
                + 16
                * self._rounding_error
                * (np.abs(kth_lower_bounds) + self._query_norms[query_indices[query_slice]])
                + _UNDERFLOW_MARGIN
            )
            flat_indices.append(
                np.flatnonzero(lower_bounds <= distance_limits[:, None])
                + query_slice.start * len(point_indices)
            )
        query_positions, point_positions = np.divmod(
            np.concatenate(flat_indices), len(point_indices)
        )
        return query_indices[query_positions], point_indices[point_positions]

    def select_pairs_in_radius(
        self, query_indices: Ints, point_indices: Ints, squared_radii: Floats
    ) -> tuple[Ints, Ints]:
        """Return the query and point indices of the pairs that may be within the search radius.

        The result includes every pair of `query_indices` and `point_indices` whose squared distance
        is within the query's entry of `squared_radii`.
        """
        squared_radii = squared_radii / self._scale / self._scale * (1 + self._rounding_error)
        distance_limits = (
            squared_radii - self._query_norms[query_indices] + _UNDERFLOW_MARGIN
        ).astype(self._point_vectors.dtype)[:, None]
        flat_indices = [
            np.flatnonzero(lower_bounds <= distance_limits[query_slice])
            + query_slice.start * len(point_indices)
            for query_slice, lower_bounds in self._iter_lower_bounds(query_indices, point_indices)
        ]
        query_positions, point_positions = np.divmod(
            np.concatenate(flat_indices), len(point_indices)
        )
        return query_indices[query_positions], point_indices[point_positions]

    def _iter_lower_bounds(
        self, query_indices: Ints, point_indices: Ints
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield slices of `query_indices`, each with a matrix of lower bounds for `point_indices`.

        Each entry is a lower bound of the squared distance, minus the query's squared norm.
        """
        point_vectors = np.ascontiguousarray(self._point_vectors[point_indices].T)
        chunk_size = _MAX_PRODUCT_ELEMENTS // len(point_indices)
        product_buffer = np.empty(
            (min(chunk_size, len(query_indices)), len(point_indices)), point_vectors.dtype
        )
        for start in range(0, len(query_indices), chunk_size):
            query_vectors = self._query_vectors.take(
                query_indices[start : start + chunk_size], axis=0
            )
            yield (
                slice(start, start + chunk_size),
                np.matmul(query_vectors, point_vectors, out=product_buffer[: len(query_vectors)]),
            )

    def _augment_vectors(
        self, vectors: Floats, center: Floats, dtype: type
    ) -> tuple[Floats, Floats]:
        """Return the scaled `vectors - center` as `dtype`, and the squared norms.

        The squared norms are also appended as the last column, and are reduced so that rounding
        cannot cause an overestimate.
        """
        centered_vectors = vectors - center
        centered_vectors /= self._scale
        squared_norms = (1 - 2 * self._rounding_error) * compute_squared_norms(centered_vectors)
        return np.concatenate(
            [centered_vectors, squared_norms[:, None]], axis=1, dtype=dtype
        ), squared_norms


class _TopKNeighbors:
    """The current `k` nearest points of each query. Ties keep the earlier point."""

    def __init__(self, queries: Floats, points: Floats, k: int) -> None:
        self._queries = queries
        self._points = points
        self.squared_distances = np.full((len(queries), k), np.inf)
        self.indices = np.zeros((len(queries), k), np.intp)
        self.squared_radii = np.full(len(queries), np.inf)

    def add_pairs(self, query_indices: Ints, point_indices: Ints) -> None:
        """Update each query's `k` nearest points with the pairs (`query_indices`, `point_indices`).

        `query_indices` must be sorted.
        """
        squared_distances = np.empty(len(query_indices))
        chunk_size = max(1, _MAX_CHUNK_ELEMENTS // self._points.shape[1])
        for chunk_start in range(0, len(query_indices), chunk_size):
            differences = self._queries.take(
                query_indices[chunk_start : chunk_start + chunk_size], axis=0
            )
            differences -= self._points.take(
                point_indices[chunk_start : chunk_start + chunk_size], axis=0
            )
            squared_distances[chunk_start : chunk_start + chunk_size] = compute_squared_norms(
                differences
            )
        nearer_indices = np.flatnonzero(squared_distances < self.squared_radii[query_indices])
        if len(nearer_indices):
            self._merge_pairs(
                query_indices[nearer_indices],
                point_indices[nearer_indices],
                squared_distances[nearer_indices],
            )

    def _merge_pairs(
        self, query_indices: Ints, point_indices: Ints, squared_distances: Floats
    ) -> None:
        k = self.indices.shape[1]
        unique_query_indices = query_indices[
            np.append(True, query_indices[1:] != query_indices[:-1])
        ]
        point_indices = np.append(self.indices[unique_query_indices], point_indices)
        # Complex numbers sort by their real part first: here by query, then by distance.
        sort_keys = np.empty(len(point_indices), complex)
        sort_keys.real = np.append(np.repeat(unique_query_indices, k), query_indices)
        sort_keys.imag = np.append(self.squared_distances[unique_query_indices], squared_distances)
        query_offsets = np.searchsorted(query_indices, unique_query_indices) + k * np.arange(
            len(unique_query_indices)
        )
        nearest_indices = np.argsort(sort_keys, kind="stable")[
            query_offsets[:, None] + np.arange(k)
        ]
        self.squared_distances[unique_query_indices], self.indices[unique_query_indices] = (
            sort_keys.imag[nearest_indices],
            point_indices[nearest_indices],
        )
        self.squared_radii[unique_query_indices] = sort_keys.imag[nearest_indices[:, -1]]


def find_distinct_rows(X: Floats) -> tuple[Ints, Ints]:
    """Return the first index of each distinct row of `X`, and the inverse indices."""
    X_normalized = np.ascontiguousarray(X + 0.0)
    row_bytes = X_normalized.view(np.dtype((np.void, X.itemsize * X.shape[1]))).ravel()
    _, first_indices, inverse_indices = np.unique(row_bytes, return_index=True, return_inverse=True)
    return first_indices, inverse_indices


def compute_squared_norms(vectors: Floats) -> Floats:
    squared_norms: Floats = np.einsum("ij,ij->i", vectors, vectors)
    return squared_norms


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()


_MIN_SEARCH_K = 3  # a smaller k reuses this search, so Tomek links, ENN and SPIDER share one
_TIE_TOLERANCE = 1e-11  # relative to the squared norm; closer distances may be ordered either way


class NeighborGraph:
    """The nearest-neighbor graph of the rows of `X`, computed lazily.

    Each duplicate row is assigned different neighbors among its duplicates, in a fixed shuffled
    order. Otherwise the same k rows would be the neighbors of thousands of rows, and in a file
    sorted by class these k rows would all have the same class.
    """

    def __init__(self, X: Floats, *, imblearn_ties: bool = False, workers: int = 1) -> None:
        self._X = X
        self._imblearn_ties = imblearn_ties
        first_indices, self._point_index = find_distinct_rows(X)
        self._points = X[first_indices]
        self._workers = workers
        self._search_cache: dict[int, tuple[NeighborSearch, Floats, Ints]] = {}

        permutation = np.random.default_rng(0).permutation(len(X))
        self._rows_by_point = permutation[np.argsort(self._point_index[permutation], kind="stable")]
        self._row_counts = np.bincount(self._point_index)
        self._row_offsets = np.cumsum(self._row_counts) - self._row_counts
        self._row_positions = np.empty(len(X), np.intp)
        self._row_positions[self._rows_by_point] = np.arange(len(X))

    def find_nearest(self, k: int, row_indices: Ints | None = None) -> Ints:
        """Return the indices of the `k` nearest other rows for each of `row_indices`.

        Neighbors are sorted by ascending distance. `row_indices` defaults to all rows.
        """
        return self._find_nearest_rows(
            k, np.arange(len(self._X)) if row_indices is None else row_indices
        )[0]

    def find_nearest_as_imblearn(self, k: int, row_indices: Ints | None = None) -> Ints:
        """Return `find_nearest(k, row_indices)`, with imbalanced-learn's tie-breaking.

        The tie-breaking applies only if `imblearn_ties` is set. Ties depend on scikit-learn's
        traversal order, so tied rows are queried with scikit-learn. imbalanced-learn drops the
        first result, so the neighbors of a duplicate row can include the row itself.
        """
        row_indices = np.arange(len(self._X)) if row_indices is None else row_indices
        neighbor_indices, squared_distances = self._find_nearest_rows(k, row_indices)
        if (
            self._imblearn_ties
            and (is_tied := self._detect_ties(row_indices, squared_distances)).any()
        ):
            point_indices, inverse_indices = np.unique(
                self._point_index[row_indices[is_tied]], return_inverse=True
            )
            neighbor_indices[is_tied] = self._query_sklearn(self._points[point_indices], k)[
                inverse_indices, 1:
            ]
        return neighbor_indices

    def _find_nearest_rows(self, k: int, row_indices: Ints) -> tuple[Ints, Floats]:
        # One extra neighbor is the row itself, and a second detects a tie for the k-th neighbor.
        extra_neighbor_count = 2 if self._imblearn_ties else 1
        squared_distances, point_indices = self._find_nearest_points(
            self._point_index[row_indices], max(k, _MIN_SEARCH_K) + extra_neighbor_count
        )
        neighbor_count = min(k + extra_neighbor_count, len(self._X))
        if len(self._points) == len(self._X):
            neighbor_indices, squared_distances = (
                self._rows_by_point[point_indices[:, :neighbor_count]],
                squared_distances[:, :neighbor_count],
            )
        else:
            neighbor_indices, squared_distances = self._expand_points_to_rows(
                row_indices, point_indices, squared_distances, neighbor_count
            )
        is_after_self = np.logical_or.accumulate(
            neighbor_indices[:, :k] == row_indices[:, None], axis=1
        )
        return np.where(
            is_after_self, neighbor_indices[:, 1 : k + 1], neighbor_indices[:, :k]
        ), squared_distances

    def _find_nearest_points(self, point_indices: Ints, k: int) -> tuple[Floats, Ints]:
        k = min(k, len(self._points))
        if k not in self._search_cache:
            result_shape = len(self._points), k
            neighbor_search = NeighborSearch(self._points, k, self._workers)
            self._search_cache[k] = (
                neighbor_search,
                np.empty(result_shape),
                np.full(result_shape, -1, np.intp),
            )
        neighbor_search, squared_distances, neighbor_indices = self._search_cache[k]
        is_requested = np.zeros(len(self._points), bool)
        is_requested[point_indices] = True
        uncached_indices = np.flatnonzero(is_requested & (neighbor_indices[:, 0] < 0))
        if len(uncached_indices):
            squared_distances[uncached_indices], neighbor_indices[uncached_indices] = (
                neighbor_search.find_nearest(self._points[uncached_indices])
            )
        return squared_distances[point_indices], neighbor_indices[point_indices]

    def _expand_points_to_rows(
        self,
        query_row_indices: Ints,
        nearest_point_indices: Ints,
        squared_distances: Floats,
        neighbor_count: int,
    ) -> tuple[Ints, Floats]:
        """Return `neighbor_count` neighbor indices per query row, and their squared distances.

        For each of `query_row_indices`, the neighbors are rows that equal the distinct points
        `nearest_point_indices`. `squared_distances` gives the distances to those points.
        """
        row_indices = np.arange(len(query_row_indices))
        cumulative_counts = np.cumsum(self._row_counts[nearest_point_indices], axis=1)
        column_indices = np.column_stack(
            [
                (cumulative_counts <= neighbor_rank).sum(axis=1)
                for neighbor_rank in range(neighbor_count)
            ]
        )
        point_indices = nearest_point_indices[row_indices[:, None], column_indices]
        # Subtracting the row's position makes duplicates mutual neighbors, as Tomek links require.
        duplicate_offsets = np.arange(neighbor_count) - self._row_positions[query_row_indices, None]
        sorted_row_indices = (
            self._row_offsets[point_indices] + duplicate_offsets % self._row_counts[point_indices]
        )
        return self._rows_by_point[sorted_row_indices], squared_distances[
            row_indices[:, None], column_indices
        ]

    def _detect_ties(self, row_indices: Ints, squared_distances: Floats) -> Mask:
        magnitudes = compute_squared_norms(self._X)[row_indices] + squared_distances[:, -1]
        is_tied: Mask = (
            np.diff(squared_distances, axis=1).min(axis=1) <= _TIE_TOLERANCE * magnitudes
        )
        return is_tied

    def _query_sklearn(self, queries: Floats, k: int) -> Ints:
        # scikit-learn selects brute force at fit time if k is at least half the row count.
        uses_brute_force = k + 1 >= len(self._X) // 2
        neighbor_search = (
            self._fit_sklearn_search(k + 1) if uses_brute_force else self._sklearn_search
        )
        # The thread count affects tie-breaking.
        with _get_sklearn_threadpool_controller().limit(limits=1):
            neighbor_indices: Ints = neighbor_search.kneighbors(
                queries, k + 1, return_distance=False
            )
        return neighbor_indices

    @cached_property
    def _sklearn_search(self) -> Any:
        return self._fit_sklearn_search(1)

    def _fit_sklearn_search(self, k: int) -> Any:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=k).fit(self._X)


@cache
def _get_sklearn_threadpool_controller() -> Any:
    # A controller covers only previously loaded libraries, so scikit-learn needs a separate one.
    return ThreadpoolController()
