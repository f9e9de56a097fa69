"""The built-in metrics, and the factories of parameterized, custom and subgroup metrics."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from mcdm_bc.arrays import Floats, Ints, nanmean, safe_divide
from mcdm_bc.diagnostics import Cell
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.metrics.base import (
    BootstrapWeights,
    ConfusionCounts,
    HeldOutSamples,
    Metric,
    MetricInput,
    Predictions,
)
from mcdm_bc.metrics.calibration import PROBABILITY_METRICS, compute_default_risk_thresholds
from mcdm_bc.metrics.classification import (
    LABEL_METRICS,
    SCORE_METRICS,
    ConfusionFormula,
    compute_rate,
)
from mcdm_bc.metrics.roc import count_roc_points, get_class_columns

METRICS: dict[str, Metric] = {
    metric.name: metric for metric in (*LABEL_METRICS, *SCORE_METRICS, *PROBABILITY_METRICS)
}


def measure(
    cases: HeldOutSamples, predictions: Predictions, risk_thresholds: Sequence[float] | None = None
) -> dict[str, float]:
    """Return every metric of `predictions`, keyed by metric name.

    A metric that is undefined on `cases` is NaN. Net benefit is averaged over `risk_thresholds`,
    which by default are derived from the prevalence.
    """
    thresholds = (
        compute_default_risk_thresholds(cases) if risk_thresholds is None else risk_thresholds
    )
    metric_values = compute_metrics(
        METRICS.values(), MetricInput(BootstrapWeights(cases), predictions, thresholds)
    )
    return dict(zip(METRICS, metric_values[0].tolist(), strict=True))


def compute_metrics(metrics: Iterable[Metric], metric_input: MetricInput) -> Floats:
    """Return `metrics` of `metric_input`, with shape (replicates, metrics).

    Each value is the mean over the repeats or splits in which the metric is defined.
    """
    return np.stack(
        [nanmean(metric.compute_values(metric_input), axis=1) for metric in metrics], axis=-1
    )


def compute_null_model_metrics(
    metrics: Sequence[Metric], class_counts: Ints, risk_thresholds: Sequence[float]
) -> dict[str, float]:
    """Return `metrics` of the null model on data with `class_counts`, keyed by name.

    The null model predicts the majority class and the class priors. Net benefit is averaged over
    `risk_thresholds`.
    """
    class_codes, class_priors = np.arange(len(class_counts)), class_counts / class_counts.sum()
    y_proba = (
        np.full(2, class_priors[1])
        if len(class_counts) == 2
        else np.tile(class_priors, (len(class_counts), 1))
    )
    samples = HeldOutSamples.from_single_split(("",) * len(class_counts), class_codes)
    predictions = Predictions(np.full_like(class_codes, class_counts.argmax()), y_proba, y_proba)
    class_count_weights = BootstrapWeights(
        samples, (class_codes, class_counts[None].astype(np.int32))
    )
    overall_metrics = [metric for metric in metrics if not metric.compares_subgroups]
    metric_input = MetricInput(class_count_weights, predictions, risk_thresholds)
    metric_values = compute_metrics(overall_metrics, metric_input)[0].tolist()
    values_by_name = {
        metric.name: value for metric, value in zip(overall_metrics, metric_values, strict=True)
    }
    return {metric.name: values_by_name.get(metric.name, np.nan) for metric in metrics}


_MAX_CHUNK_ELEMENTS = 1 << 20
_FPR_TOLERANCE = 1e-12
# scikit-learn's names for a metric's second argument.
_INPUT_BY_PARAMETER_NAME = {
    "y_pred": "classes",
    "y_score": "scores",
    "y_prob": "risks",
    "y_proba": "risks",
}


def _make_fbeta_metric(beta: float) -> Metric:
    def compute_fbeta(counts: ConfusionCounts) -> Floats:
        return compute_rate(
            counts,
            (1 + beta**2) * counts.true_positives,
            beta**2 * counts.actual_counts + counts.predicted_counts,
        )

    description = f"F score in which recall counts {beta:g} times as much as precision"
    return replace(METRICS["f1"], description=description, value=ConfusionFormula(compute_fbeta))


def _make_cost_metric(miss: float, false_alarm: float) -> Metric:
    def compute_cost(counts: ConfusionCounts) -> Floats:
        false_negatives = counts.actual_counts - counts.true_positives
        false_positives = counts.predicted_counts - counts.true_positives
        total_cost = miss * false_negatives + false_alarm * false_positives
        return compute_rate(counts, total_cost, counts.total + np.zeros_like(total_cost))

    # With equal costs, this is equivalent to the preference threshold of accuracy.
    def compute_preference_threshold(class_priors: Floats) -> float:
        return 0.04 * float(min(miss * class_priors[-1], false_alarm * (1 - class_priors[-1])))

    return Metric(
        name="cost",
        label="cost",
        direction="min",
        unit="per case",
        s=0.01 * (miss + false_alarm),
        description=f"Mean cost per case, with {miss:g} for a false negative and {false_alarm:g} "
        "for a false positive",
        needs="classes",
        value=ConfusionFormula(compute_cost),
        bounds=(0, max(miss, false_alarm)),
        compute_preference_threshold=compute_preference_threshold,
    )


def _make_partial_auc_metric(max_fpr: float) -> Metric:
    def compute_area(tpr: Floats, fpr: Floats) -> Floats:
        fpr_increments = np.diff(np.minimum(fpr, max_fpr))
        tpr_increments = np.diff(tpr) * np.nan_to_num(safe_divide(fpr_increments, np.diff(fpr)))
        partial_area = np.vecdot(fpr_increments, tpr[:, :-1] + tpr_increments / 2)
        return np.asarray((1 + (partial_area - max_fpr**2 / 2) / (max_fpr - max_fpr**2 / 2)) / 2)

    def compute_values(metric_input: MetricInput) -> Floats:
        return _average_roc_statistic(
            metric_input,
            metric_input.score,
            metric_input.bootstrap_weights.split_indices,
            compute_area,
        )

    description = f"ROC AUC up to a false positive rate of {max_fpr:g}, standardised after McClish"
    return replace(METRICS["roc_auc"], description=description, value=compute_values)


def _make_recall_at_specificity(specificity: float) -> Metric:
    def find_max_recall(tpr: Floats, fpr: Floats) -> Floats:
        return np.asarray(np.where(fpr <= 1 - specificity + _FPR_TOLERANCE, tpr, 0).max(axis=1))

    return _make_operating_point_metric(
        f"Highest recall at a specificity of at least {specificity:g}", find_max_recall
    )


def _make_specificity_at_recall(recall: float) -> Metric:
    def find_max_specificity(tpr: Floats, fpr: Floats) -> Floats:
        return np.asarray(np.where(tpr >= recall - _FPR_TOLERANCE, 1 - fpr, 0).max(axis=1))

    return _make_operating_point_metric(
        f"Highest specificity at a recall of at least {recall:g}", find_max_specificity
    )


METRIC_FACTORIES: Mapping[str, Callable[..., Metric]] = {
    "fbeta": _make_fbeta_metric,
    "cost": _make_cost_metric,
    "partial_auc": _make_partial_auc_metric,
    "recall_at": _make_recall_at_specificity,
    "specificity_at": _make_specificity_at_recall,
}
FACTORY_PARAMETERS = {
    name: tuple(inspect.signature(factory).parameters) for name, factory in METRIC_FACTORIES.items()
}
FRACTION_PARAMETERS = ("max_fpr", "specificity", "recall")  # the parameters that are at most 1


def make_custom_metric(
    metric_function: Callable[[Any, Any], float], required_output: Any
) -> Metric:
    """Return a `Metric` that calls `metric_function(y_true, outputs)`.

    `required_output` selects the outputs: "classes", "scores" or "risks". If it is None, it is
    inferred from the name of the function's second parameter. Labels are class codes, with 1 for
    the positive class.
    """
    parameter_names = list(inspect.signature(metric_function).parameters)
    if required_output is None and len(parameter_names) > 1:
        required_output = _INPUT_BY_PARAMETER_NAME.get(parameter_names[1])
    if required_output is None:
        raise InputError(
            "missing-metric-input",
            t'specify the input of its function: needs = "classes", "scores" or "risks".',
        )

    def compute_values(metric_input: MetricInput) -> Floats:
        outputs = {
            "classes": metric_input.label,
            "scores": metric_input.score,
            "risks": metric_input.risk,
        }[required_output]
        bootstrap_weights, y_true = metric_input.bootstrap_weights, metric_input.truth

        def score_rows(row_indices: Ints, cluster_weights: Ints) -> float:
            resampled_indices = row_indices.repeat(
                cluster_weights[bootstrap_weights.cluster_index[row_indices]]
            )
            if required_output == "scores" and len(np.unique(y_true[resampled_indices])) < len(
                bootstrap_weights.samples.classes
            ):
                return np.nan
            try:
                return (
                    float(metric_function(y_true[resampled_indices], outputs[resampled_indices]))
                    if len(resampled_indices)
                    else np.nan
                )
            except Exception as error:  # a custom function can raise any exception
                message = t"a criterion's function failed: {Cell(summarize_error(error))}"
                raise InputError("metric-function-failed", message) from error

        rows_by_pool = (
            bootstrap_weights.split_indices
            if required_output == "scores"
            else [[subset_indices] for subset_indices in bootstrap_weights.pool_indices]
        )
        pool_values = (
            [
                [score_rows(subset_indices, replicate_weights) for subset_indices in rows_by_split]
                for replicate_weights in bootstrap_weights.weights
            ]
            for rows_by_split in rows_by_pool
        )
        pool_means = []
        for rows_by_split, split_values in zip(
            rows_by_pool, map(np.array, pool_values), strict=True
        ):
            weights = bootstrap_weights.get_split_weights(rows_by_split).mean(axis=0)
            weights = weights if len(rows_by_split) > 1 else np.ones(1)
            pool_means.append(
                safe_divide(
                    np.nansum(split_values * weights, axis=1), ~np.isnan(split_values) @ weights
                )
            )
        return np.stack(pool_means, axis=1)

    return Metric(
        name="custom",
        label="custom",
        direction="max",
        unit="unspecified",
        s=0,
        description=f"The function {getattr(metric_function, '__name__', 'given')}",
        signed=True,
        needs=required_output,
        value=compute_values,
        bounds=(-inf, inf),
        interval="symmetric",
    )


def _make_operating_point_metric(
    description: str, compute_statistic: Callable[[Floats, Floats], Floats]
) -> Metric:
    """Return a metric that applies `compute_statistic` to the ROC curve of each repeat.

    `description` is the metric's display text. The curve combines the probabilities of all splits
    of the repeat, because one split has too few samples to estimate an operating point with a high
    target rate.
    """

    def compute_values(metric_input: MetricInput) -> Floats:
        return _average_roc_statistic(
            metric_input,
            metric_input.risk,
            [[row_indices] for row_indices in metric_input.bootstrap_weights.pool_indices],
            compute_statistic,
        )

    return replace(
        METRICS["f1"],
        description=description,
        needs="risks",
        value=compute_values,
        is_estimable_per_split=False,
    )


def _average_roc_statistic(
    metric_input: MetricInput,
    scores: Floats,
    rows_by_pool: list[list[Ints]],
    compute_statistic: Callable[[Floats, Floats], Floats],
) -> Floats:
    """Return the mean of `compute_statistic(tpr, fpr)` in each repeat or split.

    `rows_by_pool` lists, for each repeat or split, the row indices of each ROC curve. The
    curves use `scores` with the true classes and bootstrap weights of `metric_input`, and are
    weighted as in `compute_mean_areas`. `compute_statistic` takes one curve per row.
    """
    bootstrap_weights, class_columns = metric_input.bootstrap_weights, get_class_columns(scores)
    weighted_sums = np.zeros(
        (2, len(class_columns), len(bootstrap_weights.weights), len(rows_by_pool))
    )
    for pool_index, rows_by_split in enumerate(rows_by_pool):
        for class_index, (class_code, class_scores) in enumerate(class_columns):
            split_weights = (
                bootstrap_weights.get_split_weights(rows_by_split)[class_code]
                if len(rows_by_split) > 1
                else [1]
            )
            for row_indices, split_weight in zip(rows_by_split, split_weights, strict=True):
                for replicate_slice, true_positives, false_positives in _iter_roc_chunks(
                    metric_input, row_indices, class_code, class_scores
                ):
                    pair_weight = true_positives[:, -1] * false_positives[:, -1]
                    roc_rates = (
                        cumulative_counts / np.maximum(cumulative_counts[:, -1:], 1)
                        for cumulative_counts in (true_positives, false_positives)
                    )
                    positive_count = int(
                        np.count_nonzero(metric_input.truth[row_indices] == class_code)
                    )
                    curve_weight = (
                        split_weight
                        * pair_weight
                        / max(positive_count * (len(row_indices) - positive_count), 1)
                    )
                    weighted_sums[:, class_index, replicate_slice, pool_index] += (
                        curve_weight * compute_statistic(*roc_rates),
                        curve_weight,
                    )
    return nanmean(safe_divide(*weighted_sums), axis=0)


def _iter_roc_chunks(
    metric_input: MetricInput, row_indices: Ints, class_code: int, class_scores: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield slices of replicates, each with the true and false positive counts.

    The counts are for the rows `row_indices` of `metric_input`, at descending thresholds of
    `class_scores`. `class_code` is the positive class.
    """
    row_indices = row_indices[np.argsort(-class_scores[row_indices])]
    is_class, bootstrap_weights = (
        metric_input.truth[row_indices] == class_code,
        metric_input.bootstrap_weights,
    )
    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // len(row_indices))
    for chunk_start in range(0, len(bootstrap_weights.weights), chunk_size):
        replicate_slice = slice(chunk_start, chunk_start + chunk_size)
        sample_weights = bootstrap_weights.weights[replicate_slice].take(
            bootstrap_weights.cluster_index[row_indices], axis=1
        )
        yield (
            replicate_slice,
            *count_roc_points(is_class, class_scores[row_indices], sample_weights),
        )


SUBGROUP_AGGREGATIONS = ("gap", "worst")
MIN_SUBGROUP_CLASS_SIZE = 10  # smaller subgroups are omitted from criteria and reports


def select_subgroup(
    samples: HeldOutSamples, row_indices: Ints, candidate_predictions: Iterable[Predictions]
) -> tuple[HeldOutSamples, list[Predictions]]:
    """Return the rows `row_indices` of `samples` and of each of `candidate_predictions`.

    A subgroup has few samples per split, so each repeat becomes one split, with probabilities as
    scores.
    """
    repeat_codes, split_codes = np.unique(
        samples.repeat_by_split[samples.split_index[row_indices]], return_inverse=True
    )
    spans_splits = len(np.unique(samples.split_index[row_indices])) > len(repeat_codes)
    subgroup_samples = HeldOutSamples(
        samples.classes,
        samples.y_true[row_indices],
        samples.sample_index[row_indices],
        samples.group[row_indices],
        split_codes,
        repeat_by_split=np.arange(len(repeat_codes)),
        train_sizes=np.zeros_like(repeat_codes),
    )
    subgroup_predictions = (predictions.take(row_indices) for predictions in candidate_predictions)
    return subgroup_samples, [
        replace(selected_predictions, score=selected_predictions.probability)
        if spans_splits and "risks" in selected_predictions.available_outputs
        else selected_predictions
        for selected_predictions in subgroup_predictions
    ]


def count_distinct_samples(
    samples: HeldOutSamples, row_indices: Ints | slice = slice(None)
) -> Ints:
    """Return the number of distinct `samples` of each class at `row_indices`."""
    first_indices = np.unique(samples.sample_index[row_indices], return_index=True)[1]
    return np.bincount(samples.y_true[row_indices][first_indices], minlength=len(samples.classes))


def make_subgroup_metric(
    metric: Metric,
    subgroup_name: str,
    aggregation: str,
    resolve_column: Callable[[HeldOutSamples], str],
) -> Metric:
    """Return a metric that aggregates `metric` over subgroups.

    `aggregation` is "gap" for the difference between subgroups, or "worst" for the worst subgroup's
    value. `resolve_column` returns the subgroup column that `subgroup_name` names. The worst
    subgroup is selected in each replicate, so the replicates include the sampling noise of small
    subgroups.
    """

    @lru_cache(maxsize=1)  # all candidates have the same samples
    def get_subgroup_rows(samples: HeldOutSamples) -> list[Ints]:
        return _select_large_subgroups(samples, resolve_column(samples))

    def compute_values(metric_input: MetricInput) -> Floats:
        subgroup_indices = get_subgroup_rows(metric_input.bootstrap_weights.samples)
        subgroup_values = np.array(
            [
                _compute_subgroup_values(metric, metric_input, row_indices)
                for row_indices in subgroup_indices
            ]
        )
        if aggregation == "worst":
            worst_indices = np.nan_to_num(metric.orient_values(subgroup_values), nan=inf).argmin(
                axis=0
            )
            aggregate_values = np.take_along_axis(subgroup_values, worst_indices[None], axis=0)[0]
        else:
            maximum, minimum = np.fmax.reduce(subgroup_values), np.fmin.reduce(subgroup_values)
            aggregate_values = (
                safe_divide(maximum, minimum) if metric.scale == "log" else maximum - minimum
            )
        return np.asarray(
            np.repeat(
                aggregate_values[:, None], len(metric_input.bootstrap_weights.pool_indices), axis=1
            )
        )

    subgroup_metric = replace(
        metric,
        value=compute_values,
        is_estimable_per_split=False,
        get_denominator=None,
        compares_subgroups=True,
    )
    if aggregation == "worst":
        return replace(
            subgroup_metric, description=f"{metric.label} in the worst subgroup of {subgroup_name}"
        )
    return replace(
        subgroup_metric,
        description=f"Disparity in {metric.label} between the subgroups of {subgroup_name}",
        direction="min",
        target=None,
        bounds=(1, inf) if metric.scale == "log" else (0, metric.bounds[1] - metric.bounds[0]),
        multiclass_bounds=None,
        interval="symmetric",
        has_small_sample_bias=True,
    )


def _select_large_subgroups(samples: HeldOutSamples, subgroup_column: str) -> list[Ints]:
    """Return the row indices of each level of `subgroup_column` that is large enough to compare.

    A level needs `MIN_SUBGROUP_CLASS_SIZE` distinct `samples` of each class. Raise InputError if
    fewer than two levels qualify.
    """
    subgroup_indices = samples.get_subgroup_indices(subgroup_column).values()
    large_subgroups = [
        row_indices
        for row_indices in subgroup_indices
        if count_distinct_samples(samples, row_indices).min() >= MIN_SUBGROUP_CLASS_SIZE
    ]
    if len(large_subgroups) < 2:
        raise InputError(
            "too-few-subgroups",
            t"fewer than two subgroups of {subgroup_column!r} have {MIN_SUBGROUP_CLASS_SIZE} "
            t"cases of each class, so they cannot be compared. Merge some levels.",
        )
    return large_subgroups


def _compute_subgroup_values(
    metric: Metric, metric_input: MetricInput, row_indices: Ints
) -> Floats:
    all_weights = metric_input.bootstrap_weights
    samples, (predictions,) = select_subgroup(
        all_weights.samples, row_indices, [metric_input.predictions]
    )
    subgroup_weights = BootstrapWeights(
        samples, (all_weights.cluster_index[row_indices], all_weights.weights)
    )
    return nanmean(
        metric.compute_values(
            MetricInput(subgroup_weights, predictions, metric_input.risk_thresholds)
        ),
        1,
    )
