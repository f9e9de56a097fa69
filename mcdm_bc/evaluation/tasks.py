"""Running a task on one split, serializing its result, and deriving the results of blends."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.config import MAX_SCORED_ROWS
from mcdm_bc.diagnostics import Cell, Diagnostic
from mcdm_bc.estimators.base import convert_scores_to_classes
from mcdm_bc.estimators.blend import compute_blend_scores, convert_to_probabilities
from mcdm_bc.estimators.used_columns import find_used_columns
from mcdm_bc.evaluation.costs import (
    TIMED_SPLIT_COUNT,
    measure_prediction_times,
    measure_predictor_size,
)
from mcdm_bc.evaluation.fold import Fold, get_cpu_time
from mcdm_bc.evaluation.plan import Plan, Task, get_library_versions
from mcdm_bc.evaluation.splitters import subsample_dataset
from mcdm_bc.evaluation.training import BlendFit, fit_blend, train_candidate
from mcdm_bc.evaluation.usability import (
    AblationRunner,
    compute_ablation_scores,
    compute_auc_losses,
    iter_permuted_scores,
)
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.execution.cache import Arrays
from mcdm_bc.execution.scheduler import TaskFailure, Workload
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram
from mcdm_bc.persistence.run_records import decode_diagnostic, encode_diagnostic
from mcdm_bc.runs import FitRecord, Predictions
from mcdm_bc.statistics.usability import AblationScores

_MAX_SMALL_TABLE_CELLS = 100_000
# Increment when `encode_result` or a model's fit changes. Another format is a cache miss.
_CACHE_FORMAT = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskResult:
    """The predictions and measurements of one candidate on one split."""

    predictions: Predictions
    fit_record: FitRecord
    histogram: OutOfFoldHistogram | None
    costs: dict[str, float]  # predict_time, latency and model_size only in the timed splits
    ablation_scores: AblationScores | None
    auc_losses: list[float] | None
    # The inputs of a blend:
    used_columns: list[int]
    probabilities: dict[str, Floats]  # calibrated; for the inner folds, test set and ablations
    inner_y: Ints


def create_workload(plan: Plan) -> Workload[Task, TaskResult]:
    return Workload(
        create_runner=partial(TaskRunner, plan),
        get_affinity=lambda task: (
            task.split_index,
            plan.candidates[task.candidate_index].preprocessor,
        ),
        get_dependent_tasks=plan.get_dependent_tasks,
        get_versions=get_library_versions,
        runs_user_code=not all(candidate.model.is_built_in for candidate in plan.candidates),
        is_small=plan.dataset.X.size <= _MAX_SMALL_TABLE_CELLS,
    )


class TaskRunner:
    """A worker's task executor, which caches the most recent fold.

    Results do not depend on the cache.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._threadpool_controller = ThreadpoolController()
        self._cached_fold: tuple[Any, Fold, AblationRunner | None] | None = None

    @with_isolated_state
    def __call__(self, task: Task) -> TaskResult | TaskFailure:
        with self._threadpool_controller.limit(limits=1):
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    return self._run_task(task)
            except InputError as error:
                return TaskFailure(error.diagnostic)
            except Exception as error:  # one candidate's error must not stop the others
                return TaskFailure(describe_failure(error))

    def _run_task(self, task: Task) -> TaskResult:
        plan = self._plan
        candidate, split = plan.candidates[task.candidate_index], plan.splits[task.split_index]
        test_set = plan.dataset.take(split.test)
        fold_key = (task.split_index, candidate.preprocessor)
        if self._cached_fold is None or self._cached_fold[0] != fold_key:
            self._cached_fold = None  # release the previous fold's memory first
            fold = Fold(
                plan.dataset.take(split.train), candidate.preprocessor, plan.study.training_config
            )
            ablation_runner = (
                AblationRunner(fold, test_set, split.ablation_plan) if split.ablation_plan else None
            )
            self._cached_fold = fold_key, fold, ablation_runner
        _, fold, ablation_runner = self._cached_fold

        fit_result = train_candidate(candidate, fold)
        start_time = get_cpu_time()
        predictions = fit_result.predictor.predict(test_set.X)
        predict_seconds = get_cpu_time() - start_time
        used_column_indices = find_used_columns(fit_result.predictor, test_set.X.shape[1])
        costs_by_criterion = {
            "fit_time": fit_result.fit_seconds,
            "n_features": len(used_column_indices),
        }
        if task.split_index < TIMED_SPLIT_COUNT:
            costs_by_criterion |= measure_prediction_times(
                fit_result.predictor, test_set.X, predict_seconds
            )
            costs_by_criterion["model_size"] = plan.card_size + measure_predictor_size(
                fit_result.predictor
            )
        probabilities_by_key = {
            "inner": fit_result.inner_proba,
            "test": fit_result.calibrator(predictions.score),
        }
        ablation_scores = auc_losses = None
        if split.ablation_plan and fit_result.fold is not fold:
            ablation_runner = AblationRunner(fit_result.fold, test_set, split.ablation_plan)
        if ablation_runner:
            ablation_scores, scores_by_ablation = ablation_runner.score_candidate(
                candidate, fit_result.hyperparameters, predictions.score
            )
            probabilities_by_key |= {
                ablation_name: fit_result.calibrator(y_scores)
                for ablation_name, y_scores in scores_by_ablation.items()
            }
        if split.measures_importance:
            seed = plan.study.training_config.seed
            test_subsample = subsample_dataset(test_set, MAX_SCORED_ROWS, seed)
            permuted_scores: Iterable[Floats] = iter_permuted_scores(
                fit_result.predictor, test_subsample.X, [seed, task.split_index]
            )
            # These arrays are large, so they are kept only for a blend's members.
            if candidate.name in plan.blend_member_names:
                permuted_scores = list(permuted_scores)
                probabilities_by_key["shuffled"] = np.stack(
                    [fit_result.calibrator(y_scores) for y_scores in permuted_scores]
                )
            auc_losses = compute_auc_losses(permuted_scores, test_subsample.y)
        return TaskResult(
            predictions=predictions,
            fit_record=fit_result.record,
            histogram=fit_result.histogram,
            costs=costs_by_criterion,
            ablation_scores=ablation_scores,
            auc_losses=auc_losses,
            used_columns=used_column_indices,
            probabilities=probabilities_by_key,
            inner_y=fit_result.inner_y,
        )


def describe_failure(error: Exception) -> Diagnostic:
    """Return a diagnostic with the type and the message of a candidate's `error`.

    The message is marked as a `Cell`, because it may quote a row of the dataset.
    """
    error_type_name, _, message = summarize_error(error).partition(": ")
    message_suffix = t": {Cell(message)}" if message else t""
    return Diagnostic("candidate-error", t"failed with {error_type_name}{message_suffix}")


def encode_result(task_result: TaskResult) -> Arrays:
    """Return `task_result` serialized as a dict of arrays for the task cache.

    The keys are explicit, and do not depend on the field names of `TaskResult`.
    """
    fit_record, predictions, histogram = (
        task_result.fit_record,
        task_result.predictions,
        task_result.histogram,
    )
    metadata = {
        "format": _CACHE_FORMAT,
        "params": dict(fit_record.params),
        "class_counts": [fit_record.counts_before, fit_record.counts_after],
        "threshold": fit_record.probability_threshold,
        "notes": [encode_diagnostic(diagnostic) for diagnostic in fit_record.diagnostics],
        "costs": task_result.costs,
        "ablations": task_result.ablation_scores and astuple(task_result.ablation_scores),
        "auc_losses": task_result.auc_losses,
        "columns": task_result.used_columns,
        "probabilities": list(task_result.probabilities),
    }
    arrays: dict[str, Any] = {
        "metadata": np.frombuffer(json.dumps(metadata).encode(), dtype=np.uint8),
        "label": predictions.label,
        "score": predictions.score,
        "probability": predictions.probability,
        "inner_y": task_result.inner_y,
    }
    if histogram:
        arrays["bin_statistics"] = np.stack(
            [histogram.bin_min, histogram.bin_max, histogram.expected_positives]
        )
        arrays["bin_counts"] = np.stack([histogram.sample_counts, histogram.positive_counts])
    return arrays | {
        f"probability {probability_key}": y_proba
        for probability_key, y_proba in task_result.probabilities.items()
    }


def decode_result(arrays: Arrays) -> TaskResult:
    """Deserialize `arrays`, the output of `encode_result`, to a `TaskResult`.

    Raise LookupError, TypeError or ValueError if `arrays` has a different format.
    """
    metadata = json.loads(arrays["metadata"].tobytes())
    if metadata["format"] != _CACHE_FORMAT:
        raise ValueError(f"cache format {metadata['format']!r} is not {_CACHE_FORMAT}")
    counts_before, counts_after = map(tuple, metadata["class_counts"])
    diagnostics = tuple(map(decode_diagnostic, metadata["notes"]))
    histogram = ablation_scores = None
    if "bin_counts" in arrays:
        bin_min, bin_max, expected_positives = arrays["bin_statistics"]
        sample_counts, positive_counts = arrays["bin_counts"]
        histogram = OutOfFoldHistogram(
            bin_min, bin_max, sample_counts, positive_counts, expected_positives
        )
    if metadata["ablations"]:
        (
            train_sizes,
            full_auc,
            tuned_auc,
            untuned_auc,
            unscaled_auc,
            noisy_auc,
            learning_curve_aucs,
        ) = metadata["ablations"]
        ablation_scores = AblationScores(
            tuple(train_sizes),
            full_auc,
            tuned_auc,
            untuned_auc,
            unscaled_auc,
            noisy_auc,
            tuple(learning_curve_aucs),
        )
    return TaskResult(
        predictions=Predictions(arrays["label"], arrays["score"], arrays["probability"]),
        fit_record=FitRecord(
            metadata["params"], counts_before, counts_after, metadata["threshold"], diagnostics
        ),
        histogram=histogram,
        costs=metadata["costs"],
        ablation_scores=ablation_scores,
        auc_losses=metadata["auc_losses"],
        used_columns=metadata["columns"],
        probabilities={
            probability_key: arrays[f"probability {probability_key}"]
            for probability_key in metadata["probabilities"]
        },
        inner_y=arrays["inner_y"],
    )


def iter_blend_outcomes(
    plan: Plan, outcomes: Mapping[Task, TaskResult | TaskFailure]
) -> Iterator[tuple[Task, TaskResult | TaskFailure]]:
    """Yield the task and outcome of each blend of `plan` on each split.

    The blends are built from their members' results in `outcomes`. A member that failed in any
    split is excluded.
    """
    candidate_index_by_name = {
        candidate.name: candidate_index for candidate_index, candidate in enumerate(plan.candidates)
    }
    blends = [candidate for candidate in plan.candidates if candidate.model.is_blend]
    for _, grouped_split_indices in groupby(
        range(len(plan.splits)),
        lambda outer_split_index: plan.splits[outer_split_index].sweep_ratio,
    ):
        split_indices = list(grouped_split_indices)
        for blend in blends:
            results_by_member = {}
            for member in blend.members:
                member_outcomes = (
                    outcomes.get(Task(outer_split_index, candidate_index_by_name[member.name]))
                    for outer_split_index in split_indices
                )
                member_results = [
                    outcome for outcome in member_outcomes if isinstance(outcome, TaskResult)
                ]
                if len(member_results) == len(split_indices):
                    results_by_member[member.name] = member_results
            for result_index, outer_split_index in enumerate(split_indices):
                task = Task(outer_split_index, candidate_index_by_name[blend.name])
                if len(results_by_member) < 2:
                    message = t"cannot apply: fewer than two of its members gave a result"
                    yield task, TaskFailure(Diagnostic("too-few-blend-members", message))
                else:
                    split_results = {
                        member_name: member_results[result_index]
                        for member_name, member_results in results_by_member.items()
                    }
                    yield task, _build_blend_result(plan, outer_split_index, split_results)


def _build_blend_result(
    plan: Plan, split_index: int, results_by_member: Mapping[str, TaskResult]
) -> TaskResult:
    """Return the `TaskResult` of a blend on the split `split_index` of `plan`.

    The blend weights are fitted to the out-of-fold probabilities in `results_by_member`.
    """

    def collect_probabilities(probability_key: str) -> dict[str, Floats]:
        return {
            member_name: member_result.probabilities[probability_key]
            for member_name, member_result in results_by_member.items()
            if probability_key in member_result.probabilities
        }

    split = plan.splits[split_index]
    first_result = next(iter(results_by_member.values()))
    start_time = get_cpu_time()
    blend_fit = fit_blend(
        collect_probabilities("inner"), first_result.inner_y, first_result.fit_record
    )
    blend_fit_seconds = get_cpu_time() - start_time
    weighted_results = [results_by_member[member_name] for member_name in blend_fit.weights]
    costs_by_criterion = {
        cost_name: sum(member_result.costs[cost_name] for member_result in weighted_results)
        for cost_name in first_result.costs
    }
    used_columns = sorted(
        {
            column_index
            for member_result in weighted_results
            for column_index in member_result.used_columns
        }
    )
    costs_by_criterion |= {
        "fit_time": costs_by_criterion["fit_time"] + blend_fit_seconds,
        "n_features": len(used_columns),
    }
    if "model_size" in costs_by_criterion:  # the members share one card
        costs_by_criterion["model_size"] -= (len(weighted_results) - 1) * plan.card_size

    blend_scores = blend_fit.compute_scores(collect_probabilities("test"))
    predictions = Predictions(
        convert_scores_to_classes(blend_scores, 0),
        blend_scores,
        convert_to_probabilities(blend_scores),
    )
    test_set = plan.dataset.without_features().take(split.test)
    y = subsample_dataset(test_set, MAX_SCORED_ROWS, plan.study.training_config.seed).y
    ablation_scores = auc_losses = None
    if split.ablation_plan and first_result.ablation_scores:
        ablation_keys = {
            probability_key
            for member_result in results_by_member.values()
            for probability_key in member_result.probabilities
            if probability_key.startswith("probe")
        }
        ablation_y_scores = {
            probability_key: _compute_blend_ablation_scores(
                probability_key,
                collect_probabilities(probability_key),
                blend_fit,
                len(results_by_member),
            )
            for probability_key in ablation_keys
        }
        ablation_scores = compute_ablation_scores(
            ablation_y_scores, y, split.ablation_plan, first_result.ablation_scores.sizes[-1]
        )
    if split.measures_importance:
        permuted_proba = collect_probabilities("shuffled")
        proba_by_column = (
            dict(zip(permuted_proba, member_proba, strict=True))
            for member_proba in zip(*permuted_proba.values(), strict=True)
        )
        auc_losses = compute_auc_losses(map(blend_fit.compute_scores, proba_by_column), y)
    return TaskResult(
        predictions=predictions,
        fit_record=blend_fit.record,
        histogram=blend_fit.histogram,
        costs=costs_by_criterion,
        ablation_scores=ablation_scores,
        auc_losses=auc_losses,
        used_columns=used_columns,
        probabilities={},
        inner_y=first_result.inner_y,
    )


def _compute_blend_ablation_scores(
    ablation_key: str,
    probabilities_by_member: Mapping[str, Floats],
    blend_fit: BlendFit,
    member_count: int,
) -> Floats | None:
    """Return the scores of `blend_fit` for the ablation `ablation_key`.

    Return None if a required member is missing from `probabilities_by_member`. The weights are a
    blend's hyperparameters, so the untuned blend is the mean of all `member_count` untuned members.
    """
    if ablation_key == "probe untuned":
        return (
            compute_blend_scores(
                [*probabilities_by_member.values()], np.full(member_count, 1 / member_count)
            )
            if len(probabilities_by_member) == member_count
            else None
        )
    available_member_names = [
        member_name for member_name in blend_fit.weights if member_name in probabilities_by_member
    ]
    # On the learning curve, a member that cannot be fitted is omitted from the blend.
    if not available_member_names or (
        len(available_member_names) < len(blend_fit.weights)
        and not ablation_key.startswith("probe curve")
    ):
        return None
    member_weights = np.array(
        [blend_fit.weights[member_name] for member_name in available_member_names]
    )
    return compute_blend_scores(
        [probabilities_by_member[member_name] for member_name in available_member_names],
        member_weights,
    )
