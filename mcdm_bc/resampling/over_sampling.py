"""Oversamplers that interpolate synthetic rows between a row and a same-class neighbor."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.random import RandomState

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.resampling.base import (
    Resampled,
    ResamplingContext,
    ResamplingData,
    ResamplingSkippedError,
    SamplingStrategy,
    count_rows_to_add,
)

_BORDERLINE_NEIGHBOR_COUNT = 10

# Takes (class_code, row_count, k), and returns `row_count` synthetic rows of that class.
_RowGenerator = Callable[[int, int, int], Floats]


def _oversample_classes(
    context: ResamplingContext, ratio: SamplingStrategy, k: int, generate_rows: _RowGenerator
) -> Resampled:
    """Return `context.data` with synthetic rows for each class that is below `ratio`.

    `generate_rows` takes the class code, the synthetic row count and the neighbor count, which is
    at most `k`. A class that cannot be oversampled is skipped with a diagnostic.
    """
    rows_by_class, skip_reasons = {}, []
    for class_code, row_count in count_rows_to_add(context.data, ratio).items():
        try:
            if context.data.class_counts[class_code] == 1:
                raise ResamplingSkippedError(
                    "single-row-class", t"a class of one row has no neighbour"
                )
            rows_by_class[class_code] = generate_rows(
                class_code,
                row_count,
                context.limit_neighbor_count(k, context.data.class_counts[class_code]),
            )
        except ResamplingSkippedError as reason:
            skip_reasons.append(reason.diagnostic)
    if not rows_by_class:
        raise ResamplingSkippedError(skip_reasons[0])
    context.diagnostics.extend(
        Diagnostic("class-not-oversampled", t"a class got no synthetic rows: {reason}")
        for reason in skip_reasons
    )
    return context.data.append_rows(rows_by_class)


def _sample_pairs(rng: RandomState, neighbor_indices: Ints, pair_count: int) -> tuple[Ints, Ints]:
    """Return `pair_count` random row indices, and the index of a random neighbor of each row.

    `neighbor_indices` has shape (rows, k). The pairs are sampled with `rng`.
    """
    row_indices, column_indices = np.divmod(
        rng.randint(neighbor_indices.size, size=pair_count), neighbor_indices.shape[1]
    )
    return row_indices, neighbor_indices[row_indices, column_indices]


def _copy_parent_categories(
    data: ResamplingData,
    synthetic_rows: Floats,
    start_indices: Ints,
    end_indices: Ints,
    interpolation_factors: Floats,
    rng: RandomState,
) -> Floats:
    """Return `synthetic_rows`, with each categorical block copied in place from `data`.

    A block is copied from the row in `end_indices` with probability `interpolation_factors`, or
    else from the row in `start_indices`. The choice is sampled with `rng`.
    """
    interpolation_factors = np.broadcast_to(interpolation_factors, synthetic_rows.shape)
    for block_columns in data.categorical:
        parent_indices = np.where(
            rng.uniform(size=len(synthetic_rows)) < interpolation_factors[:, block_columns[0]],
            end_indices,
            start_indices,
        )
        synthetic_rows[:, block_columns] = data.X[parent_indices[:, None], block_columns]
    return synthetic_rows


def _interpolate_rows(
    data: ResamplingData,
    class_code: int,
    parent_pairs: tuple[Ints, Ints],
    interpolation_factors: Floats,
    rng: RandomState,
) -> Floats:
    """Return rows interpolated between `parent_pairs` at the `interpolation_factors`.

    `parent_pairs` indexes the rows of class `class_code` in `data`. Each categorical block is
    copied from one parent, sampled with `rng`.
    """
    start_indices, end_indices = (
        data.class_indices[class_code][within_class_indices]
        for within_class_indices in parent_pairs
    )
    start_points = data.X[start_indices]
    synthetic_rows = data.X[end_indices]
    synthetic_rows -= start_points
    synthetic_rows *= interpolation_factors
    synthetic_rows += start_points
    return _copy_parent_categories(
        data, synthetic_rows, start_indices, end_indices, interpolation_factors, rng
    )


def apply_smote(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    smote_data = get_smote_data(context, ratio, k)
    return Resampled(smote_data.X, smote_data.y)


def get_smote_data(context: ResamplingContext, ratio: SamplingStrategy, k: int) -> ResamplingData:
    """Return `context.data`, oversampled to `ratio` by SMOTE with `k` neighbors.

    The latest result is cached for SMOTE-ENN and SMOTE-Tomek.
    """
    data = context.data

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        rng = context.make_rng()
        parent_pairs = _sample_pairs(
            rng, data.get_class_graph(class_code).find_nearest_as_imblearn(k), synthetic_count
        )
        return _interpolate_rows(
            data, class_code, parent_pairs, rng.uniform(size=(synthetic_count, 1)), rng
        )

    cache_key = context.seed, tuple(ratio.items()) if isinstance(ratio, Mapping) else ratio, k
    if cache_key not in data.smote_cache:
        smote_context = replace(context, diagnostics=[])
        smote_result = _oversample_classes(smote_context, ratio, k, generate_rows)
        data.smote_cache = {
            cache_key: (data.with_rows(smote_result.X, smote_result.y), smote_context.diagnostics)
        }
    smote_data, diagnostics = data.smote_cache[cache_key]
    context.diagnostics.extend(diagnostics)
    return smote_data


def apply_enus(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    data, rng = context.data, context.make_rng()

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        parent_pairs = _sample_pairs(
            rng, data.get_class_graph(class_code).find_nearest(k), synthetic_count
        )
        return _interpolate_rows(
            data, class_code, parent_pairs, rng.random((synthetic_count, data.X.shape[1])), rng
        )

    return _oversample_classes(context, ratio, k, generate_rows)


def apply_borderline_smote(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    data = context.data
    m_neighbors = min(_BORDERLINE_NEIGHBOR_COUNT, len(data.y) - 1)

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        other_class_counts = _count_other_class_neighbors(data, class_code, m_neighbors)
        danger_indices = np.flatnonzero(
            (other_class_counts >= m_neighbors / 2) & (other_class_counts < m_neighbors)
        )
        if not len(danger_indices):
            raise ResamplingSkippedError(
                "no-borderline-rows", t"no minority row lies on the border between the classes"
            )
        rng = context.make_rng()
        neighbor_indices = data.get_class_graph(class_code).find_nearest_as_imblearn(
            k, danger_indices
        )
        start_indices, end_indices = _sample_pairs(rng, neighbor_indices, synthetic_count)
        interpolation_factors = rng.uniform(size=(synthetic_count, 1))
        return _interpolate_rows(
            data,
            class_code,
            (danger_indices[start_indices], end_indices),
            interpolation_factors,
            rng,
        )

    return _oversample_classes(context, ratio, k, generate_rows)


def apply_adasyn(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    data, rng = context.data, context.make_rng()

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        other_class_fractions = _count_other_class_neighbors(data, class_code, k) / k
        if not other_class_fractions.any():
            raise ResamplingSkippedError(
                "no-other-class-neighbors", t"no minority row has a neighbour of another class"
            )
        synthetic_counts_by_row = np.rint(
            other_class_fractions / other_class_fractions.sum() * synthetic_count
        ).astype(np.intp)
        if not synthetic_counts_by_row.any():
            raise ResamplingSkippedError(
                "no-synthetic-rows", t"each row's count of synthetic rows rounds to zero"
            )
        start_indices = np.repeat(np.arange(len(synthetic_counts_by_row)), synthetic_counts_by_row)
        neighbor_indices = data.get_class_graph(class_code).find_nearest_as_imblearn(k)
        end_indices = neighbor_indices[start_indices, rng.choice(k, len(start_indices))]
        return _interpolate_rows(
            data,
            class_code,
            (start_indices, end_indices),
            rng.uniform(size=(len(start_indices), 1)),
            rng,
        )

    return _oversample_classes(context, ratio, k, generate_rows)


def apply_safe_level_smote(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    data, rng = context.data, context.make_rng()

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        safe_levels = (
            data.y[data.neighbor_graph.find_nearest(k, data.class_indices[class_code])]
            == class_code
        ).sum(axis=1)
        neighbor_indices = data.get_class_graph(class_code).find_nearest(k)
        eligible_pairs = np.argwhere(safe_levels[:, None] + safe_levels[neighbor_indices] > 0)
        if not len(eligible_pairs):
            raise ResamplingSkippedError(
                "no-same-class-neighbors", t"no minority row has a neighbour of the same class"
            )
        start_indices, neighbor_ranks = eligible_pairs[
            rng.randint(len(eligible_pairs), size=synthetic_count)
        ].T
        end_indices = neighbor_indices[start_indices, neighbor_ranks]
        start_safe_levels, end_safe_levels = (
            safe_levels[start_indices, None],
            safe_levels[end_indices, None],
        )
        # Bias the factor towards the parent with the higher safe level, by the ratio of the levels.
        interpolation_factors = rng.random((synthetic_count, data.X.shape[1]))
        interpolation_factors *= np.minimum(start_safe_levels, end_safe_levels) / np.maximum(
            start_safe_levels, end_safe_levels
        )
        np.subtract(
            1,
            interpolation_factors,
            out=interpolation_factors,
            where=start_safe_levels < end_safe_levels,
        )
        return _interpolate_rows(
            data, class_code, (start_indices, end_indices), interpolation_factors, rng
        )

    return _oversample_classes(context, ratio, k, generate_rows)


def _count_other_class_neighbors(data: ResamplingData, class_code: int, k: int) -> Ints:
    """Return the other-class neighbor count of each row of class `class_code` in `data`.

    The count is among the row's `k` nearest neighbors.
    """
    neighbor_indices = data.neighbor_graph.find_nearest_as_imblearn(
        k, data.class_indices[class_code]
    )
    other_class_counts: Ints = (data.y[neighbor_indices] != class_code).sum(axis=1)
    return other_class_counts


_MAX_CHUNK_ELEMENTS = 2**22


def apply_adoms(
    context: ResamplingContext, *, ratio: SamplingStrategy = 1.0, k: int = 5
) -> Resampled:
    data, rng = context.data, context.make_rng()

    def generate_rows(class_code: int, synthetic_count: int, k: int) -> Floats:
        row_indices = data.class_indices[class_code]
        numeric_rows = data.X[row_indices]
        numeric_rows[:, [column for block in data.categorical for column in block]] = 0
        neighbor_indices = data.get_class_graph(class_code).find_nearest(k)
        start_indices, end_indices = _sample_pairs(rng, neighbor_indices, synthetic_count)
        interpolation_factors = rng.uniform(size=(synthetic_count, 1))
        principal_axes = _compute_principal_axes(numeric_rows, neighbor_indices)[start_indices]
        directions = numeric_rows[end_indices] - numeric_rows[start_indices]
        signs = np.where(np.einsum("ij,ij->i", directions, principal_axes) > 0, 1, -1)
        principal_axes *= (
            interpolation_factors * (signs * np.linalg.norm(directions, axis=1))[:, None]
        )
        return _copy_parent_categories(
            data,
            numeric_rows[start_indices] + principal_axes,
            row_indices[start_indices],
            row_indices[end_indices],
            interpolation_factors,
            rng,
        )

    return _oversample_classes(context, ratio, k, generate_rows)


def _compute_principal_axes(points: Floats, neighbor_indices: Ints) -> Floats:
    """Return the first principal axis of each point's neighborhood, as a unit vector.

    The neighborhood of `points[i]` consists of that point and `points[neighbor_indices[i]]`.
    """
    neighborhood_indices = np.column_stack([np.arange(len(points)), neighbor_indices])
    principal_axes = np.empty_like(points)
    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // (neighborhood_indices.shape[1] * points.shape[1]))
    for chunk_start in range(0, len(points), chunk_size):
        chunk_points = points[neighborhood_indices[chunk_start : chunk_start + chunk_size]]
        chunk_points -= chunk_points.mean(axis=1, keepdims=True)
        principal_axes[chunk_start : chunk_start + chunk_size] = np.linalg.svd(
            chunk_points, full_matrices=False
        ).Vh[:, 0]
    return principal_axes
