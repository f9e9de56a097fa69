"""Disclosure control of the training data statistics that a model file stores.

Every stored level, range and quantile is derived from at least `MIN_AGGREGATE_SIZE` samples.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.config import MIN_AGGREGATE_SIZE
from mcdm_bc.data import MAX_LEVELS, Feature, Schema
from mcdm_bc.data.feature import summarize_columns
from mcdm_bc.estimators.aggregation import count_frequent_levels
from mcdm_bc.estimators.dataset import NumericDataset

_STRATUM_EDGES = np.array([0, 0.02, 0.12, 0.26, 0.42, 0.58, 0.74, 0.88, 0.98, 1])  # as quantiles


def pool_rare_levels(dataset: NumericDataset, row_indices: Ints) -> NumericDataset:
    """Return `dataset` with the levels that are rare in `row_indices` recoded as unseen."""
    X, levels_by_column = dataset.X.copy(), list(dataset.layout.levels)
    for column_index, levels in enumerate(dataset.layout.levels):
        if levels is not None:
            level_codes, is_observed = X[:, column_index], ~np.isnan(X[:, column_index])
            observed_codes = level_codes[row_indices][is_observed[row_indices]]
            frequent_codes = np.sort(count_frequent_levels(observed_codes)[0]).astype(np.intp)
            new_codes = np.full(len(levels) + 1, -1)
            new_codes[frequent_codes] = np.arange(len(frequent_codes))
            level_codes[is_observed] = new_codes[level_codes[is_observed].astype(np.intp)]
            levels_by_column[column_index] = tuple(levels[code] for code in frequent_codes)
    return replace(dataset, X=X, layout=replace(dataset.layout, levels=tuple(levels_by_column)))


def restrict_schema(schema: Schema, train: NumericDataset) -> Schema:
    """Return `schema` with only the levels of `train`, and with ranges computed from `train`.

    Each tail of `MIN_AGGREGATE_SIZE` values is replaced with its mean before a range is computed.
    """
    features = []
    for feature, levels, column_values in zip(
        schema.inputs, train.layout.levels, train.X.T, strict=True
    ):
        if levels is None:
            features.append(
                _restrict_ranges(feature, np.sort(column_values[~np.isnan(column_values)]))
            )
        else:
            value_labels = {
                code: label for code, label in feature.value_labels.items() if label in levels
            }
            features.append(replace(feature, levels=levels, value_labels=value_labels))
    return replace(schema, inputs=tuple(features))


def _restrict_ranges(feature: Feature, sorted_values: Floats) -> Feature:
    if len(sorted_values) < 2 * MIN_AGGREGATE_SIZE:
        return replace(feature, expected_range=(), central_range=())
    is_integer = (sorted_values == np.floor(sorted_values)).all()
    lower_tail, upper_tail = sorted_values[:MIN_AGGREGATE_SIZE], sorted_values[-MIN_AGGREGATE_SIZE:]
    for tail, round_outwards in ((lower_tail, np.floor), (upper_tail, np.ceil)):
        tail[:] = round_outwards(tail.mean()) if is_integer else tail.mean()
    (column_summary,) = summarize_columns(sorted_values[np.newaxis])
    return replace(
        feature,
        expected_range=column_summary.expected_range,
        central_range=column_summary.central_range,
    )


def summarize_marginals(train: NumericDataset) -> dict[str, Any]:
    """Return `ModelCard.population`: the marginal distribution of each feature of `train`."""
    marginals_by_feature = {}
    for feature_name, levels, column_values in zip(
        train.layout.names, train.layout.levels, train.X.T, strict=True
    ):
        observed_values = column_values[~np.isnan(column_values)]
        support_values, proportions = (
            compute_quantiles(observed_values)
            if levels is None
            else _find_frequent_levels(observed_values)
        )
        stored_values: list[float | None] = support_values.tolist()
        proportions = proportions * len(observed_values) / len(column_values)
        if len(observed_values) < len(column_values) or not stored_values:
            stored_values = [*stored_values, None]
            proportions = np.append(proportions, 1 - len(observed_values) / len(column_values))
        marginals_by_feature[feature_name] = {
            "values": stored_values,
            "shares": proportions.round(2).clip(min=0.005).tolist(),
        }
    return marginals_by_feature


def compute_quantiles(observed_values: Floats) -> tuple[Floats, Floats]:
    """Return the distinct quantiles of `observed_values`, and their proportions.

    The quantiles are taken at the midpoints of the nine strata, and are rounded. At least
    `MIN_AGGREGATE_SIZE` values are in the tail beyond each quantile.
    """
    if len(observed_values) <= 2 * MIN_AGGREGATE_SIZE:
        return observed_values[:0], observed_values[:0]
    tail_fraction = (MIN_AGGREGATE_SIZE + 0.5) / len(observed_values)
    stratum_midpoints = ((_STRATUM_EDGES[:-1] + _STRATUM_EDGES[1:]) / 2).clip(
        tail_fraction, 1 - tail_fraction
    )
    quantiles = np.quantile(observed_values, stratum_midpoints, method="inverted_cdf")
    if quantile_range := quantiles[-3] - quantiles[2] or np.ptp(quantiles):
        decimal_places = 1 - math.floor(math.log10(quantile_range))
        quantiles = np.array([round(value, decimal_places) for value in quantiles.tolist()]) + 0.0
    quantiles, inverse_indices = np.unique(quantiles, return_inverse=True)
    return quantiles, np.bincount(inverse_indices, np.diff(_STRATUM_EDGES)).astype(float)


def _find_frequent_levels(observed_codes: Floats) -> tuple[Floats, Floats]:
    """Return up to `MAX_LEVELS` frequent level codes in `observed_codes`, and their proportions."""
    level_codes, level_counts = count_frequent_levels(observed_codes)
    return level_codes[:MAX_LEVELS], level_counts[:MAX_LEVELS] / max(len(observed_codes), 1)
