"""Tracking task outcomes, and aggregating them with the baselines into the records of a run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from mcdm_bc.data import SampleMetadata
from mcdm_bc.data.audit.missing_values import validate_no_sentinels
from mcdm_bc.data.predictions import validate_score_direction
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.estimators.predictor import PlattCalibrator
from mcdm_bc.evaluation import usability
from mcdm_bc.evaluation.costs import COST_CRITERIA
from mcdm_bc.evaluation.plan import Plan, PlannedSplit, Task
from mcdm_bc.evaluation.tasks import TaskResult
from mcdm_bc.exceptions import InputError
from mcdm_bc.execution.scheduler import TaskFailure
from mcdm_bc.metrics.roc import compute_roc_auc
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram, ThresholdRule
from mcdm_bc.runs import CandidateResult, HeldOutSamples, Predictions, SweepPoint, measure
from mcdm_bc.runs.records import Importance
from mcdm_bc.runs.run import apply_threshold_rule
from mcdm_bc.statistics.usability import AblationScores


class AggregatedResults:
    """The task outcomes of a plan, concatenated over its splits for each candidate."""

    def __init__(
        self,
        plan: Plan,
        outcomes: Mapping[Task, TaskResult | TaskFailure],
        threshold_rules: Mapping[str, ThresholdRule],
    ) -> None:
        """Aggregate the `outcomes` of the tasks of `plan`.

        `threshold_rules` are applied to the sweep here, because the sweep's predictions are not
        stored.
        """
        self._plan, self._outcomes, self._threshold_rules = plan, outcomes, threshold_rules
        self.ablation_scores: dict[str, list[AblationScores]] = {}
        self.samples = self._build_held_out_samples(None)
        self.candidates: list[CandidateResult] = []
        self.failures: dict[str, Diagnostic] = {}
        self.diagnostics: list[Diagnostic] = []
        for candidate_index, candidate_name in self._sort_candidates_by_model():
            task_results = self._get_results(candidate_index, None)
            if isinstance(task_results, TaskFailure):
                self.failures[candidate_name] = task_results.reason
            else:
                self.candidates.append(self._build_candidate_result(candidate_index, task_results))
                if plan.study.config.probes:
                    self.ablation_scores[candidate_name] = [
                        task_result.ablation_scores
                        for task_result in task_results
                        if task_result.ablation_scores
                    ]
        self.diagnostics += self._iter_blend_diagnostics()
        self.diagnostics += _iter_training_diagnostics(self.candidates)
        self.sweep = list(self._iter_sweep_points())

    def _iter_blend_diagnostics(self) -> Iterator[Diagnostic]:
        for blend in self._plan.candidates:
            failed_member_names = [
                member.name for member in blend.members if member.name in self.failures
            ]
            if failed_member_names and blend.name not in self.failures:
                failed_names_text = format_list(failed_member_names)
                message = (
                    t"{blend.name} is built without {failed_names_text}, which gave no result."
                )
                yield Diagnostic("blend-member-failed", message)

    def _sort_candidates_by_model(self) -> list[tuple[int, str]]:
        """Return the index and name of each candidate, in the order of the study's models."""
        models, candidates = self._plan.study.models, self._plan.candidates
        sorted_indices = sorted(
            range(len(candidates)),
            key=lambda candidate_index: models.index(candidates[candidate_index].model),
        )
        return [
            (candidate_index, candidates[candidate_index].name)
            for candidate_index in sorted_indices
        ]

    def _get_split_indices(self, sweep_ratio: float | None) -> list[int]:
        return [
            split_index
            for split_index, split in enumerate(self._plan.splits)
            if split.sweep_ratio == sweep_ratio
        ]

    def _get_results(
        self, candidate_index: int, sweep_ratio: float | None
    ) -> list[TaskResult] | TaskFailure:
        """Return the result of the candidate `candidate_index` on each split with `sweep_ratio`.

        Return the first `TaskFailure` instead if any of these tasks failed.
        """
        outcomes = [
            self._outcomes.get(Task(split_index, candidate_index))
            for split_index in self._get_split_indices(sweep_ratio)
        ]
        failure = next((outcome for outcome in outcomes if isinstance(outcome, TaskFailure)), None)
        return failure or [outcome for outcome in outcomes if isinstance(outcome, TaskResult)]

    def _build_held_out_samples(self, sweep_ratio: float | None) -> HeldOutSamples:
        dataset = self._plan.dataset
        splits = [
            self._plan.splits[split_index] for split_index in self._get_split_indices(sweep_ratio)
        ]
        test_indices = np.concatenate([split.test for split in splits])
        return HeldOutSamples(
            classes=dataset.classes,
            y_true=dataset.y[test_indices],
            sample_index=test_indices,
            group=test_indices if dataset.groups is None else dataset.groups[test_indices],
            split_index=np.repeat(np.arange(len(splits)), [len(split.test) for split in splits]),
            repeat_by_split=np.array([split.repeat for split in splits]),
            train_sizes=np.array([len(split.train) for split in splits]),
            site_column=dataset.site,
        )

    def _build_candidate_result(
        self, candidate_index: int, task_results: Sequence[TaskResult]
    ) -> CandidateResult:
        candidate, predictions = (
            self._plan.candidates[candidate_index],
            _concatenate_predictions(task_results),
        )
        cost_table = pd.DataFrame(
            [task_result.costs for task_result in task_results], columns=COST_CRITERIA, dtype=float
        )
        auc_losses = [
            task_result.auc_losses for task_result in task_results if task_result.auc_losses
        ]
        feature_names = self._plan.dataset.layout.names
        dropped_features = getattr(candidate.preprocessor, "drop", ())
        importances: tuple[Importance, ...] = ()
        if len(auc_losses) == self.samples.n_splits:
            split_weights = self.samples.split_weights.mean(axis=0)
            importances = usability.summarize_importance(auc_losses, feature_names, split_weights)
        # Ablations cannot modify the steps inside a hyperparameter search estimator.
        unmeasurable_search_criteria = (
            ("tuning_impact", "scaling_impact")
            if candidate.model.pipeline_steps
            else ("tuning_impact",)
        )
        return CandidateResult(
            name=candidate.name,
            model=candidate.model.name,
            resampler=candidate.resampler.name,
            variant=candidate.variant,
            predictions=predictions,
            fit_records=tuple(task_result.fit_record for task_result in task_results),
            measurements=cost_table.median().to_dict(),
            split_costs={
                criterion_name: cost_values.dropna().tolist()
                for criterion_name, cost_values in cost_table.drop(columns="n_features").items()
            },
            unmeasurable_criteria=unmeasurable_search_criteria
            if candidate.model.is_search_estimator
            else (),
            native_label=predictions.label,
            histograms=tuple(
                task_result.histogram for task_result in task_results if task_result.histogram
            ),
            importance=tuple(
                feature_importance
                for feature_importance in importances
                if feature_importance.feature not in dropped_features
            ),
        )

    def _iter_sweep_points(self) -> Iterator[SweepPoint]:
        study = self._plan.study
        for sweep_ratio in filter(self._get_split_indices, study.config.sweep):
            samples = self._build_held_out_samples(sweep_ratio)
            for candidate_index, candidate_name in self._sort_candidates_by_model():
                task_results = self._get_results(candidate_index, sweep_ratio)
                if not isinstance(task_results, TaskFailure):
                    thresholded_result = apply_threshold_rule(
                        self._build_candidate_result(candidate_index, task_results),
                        samples,
                        self._threshold_rules[candidate_name],
                    )
                    values_by_metric = measure(
                        samples,
                        thresholded_result.predictions,
                        study.config.risk_thresholds or None,
                    )
                    yield SweepPoint(sweep_ratio, candidate_name, values_by_metric)
                elif candidate_name not in self.failures:
                    message = (
                        t"In the sweep at {sweep_ratio:.0%}, {candidate_name} {task_results.reason}"
                    )
                    self.diagnostics.append(Diagnostic("sweep-candidate-failed", message))


def _concatenate_predictions(task_results: Sequence[TaskResult]) -> Predictions:
    return Predictions.concatenate([task_result.predictions for task_result in task_results])


def _iter_training_diagnostics(candidates: Sequence[CandidateResult]) -> Iterator[Diagnostic]:
    """Yield each distinct training diagnostic of `candidates` once.

    Each diagnostic reports its maximum split count over `candidates`.
    """
    split_counts: Counter[Diagnostic] = Counter()
    for candidate in candidates:
        split_counts |= Counter(
            diagnostic
            for fit_record in candidate.fit_records
            for diagnostic in fit_record.diagnostics
        )
    for diagnostic, split_count in split_counts.items():
        total_split_count, final_punctuation = (
            len(candidates[0].fit_records),
            "" if diagnostic.endswith(".") else ".",
        )
        yield Diagnostic(
            "training-note",
            t"In {split_count} of {total_split_count} splits, {diagnostic}{final_punctuation}",
        )


class TaskTracker:
    """The recorded outcomes of a plan's tasks, and the number of completed splits."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.outcomes: dict[Task, TaskResult | TaskFailure] = {}
        self.completed_split_count = 0  # leading splits in which every task has an outcome

    def add_outcome(self, task: Task, outcome: TaskResult | TaskFailure) -> None:
        self.outcomes.setdefault(task, outcome)
        if isinstance(outcome, TaskFailure):
            self.outcomes |= dict.fromkeys(self.plan.get_dependent_tasks(task), outcome)
        while self.completed_split_count < len(self.plan.splits) and not self.get_pending_tasks(
            self.completed_split_count
        ):
            self.completed_split_count += 1

    def get_pending_tasks(self, split_index: int) -> list[Task]:
        return [
            task for task in self.plan.iter_split_tasks(split_index) if task not in self.outcomes
        ]


def read_baselines(
    metadata_tables: Sequence[SampleMetadata], code_by_label: Mapping[str, int], plan: Plan
) -> dict[str, Predictions]:
    """Return each baseline's predictions by name, concatenated over `metadata_tables`.

    `code_by_label` maps class labels to class codes. Baseline names and score directions are
    validated against the candidates and the dataset of `plan`.
    """
    column_counts = Counter(
        baseline_column.column for baseline_column in set(metadata_tables[0].baseline_columns)
    )
    if repeated_names := [
        baseline_name
        for baseline_name, occurrence_count in column_counts.items()
        if occurrence_count > 1
    ]:
        raise InputError(
            "duplicate-baseline",
            t"{Option('baseline')} names {min(repeated_names)!r} with different cut-offs. Keep "
            t"one, or copy the column under another name.",
        )
    for metadata in metadata_tables:
        for baseline_column in metadata.baseline_columns:
            validate_no_sentinels(metadata.table.frame[baseline_column.column])
    baselines_by_table = [metadata.read_baselines(code_by_label) for metadata in metadata_tables]
    candidate_names = {candidate.name for candidate in plan.candidates}
    if conflicting_names := baselines_by_table[0].keys() & candidate_names:
        raise InputError(
            "baseline-name-conflict",
            t"the baseline {min(conflicting_names)!r} has a candidate's name. Rename the column.",
        )
    merged_predictions = map(
        Predictions.concatenate,
        zip(*(table_baselines.values() for table_baselines in baselines_by_table), strict=True),
    )
    baselines = dict(zip(baselines_by_table[0], merged_predictions, strict=True))
    for baseline_name, predictions in baselines.items():
        validate_score_direction(baseline_name, predictions, plan.dataset.y, plan.dataset.groups)
    return baselines


def build_baseline_result(baseline_name: str, baseline: Predictions, plan: Plan) -> CandidateResult:
    """Return the `CandidateResult` of the fixed `baseline` on the outer splits of `plan`.

    `baseline_name` is the candidate name of the result. Probabilities and labels are used
    unchanged. Other scores are calibrated on each split's training rows.
    """
    outer_splits = [split for split in plan.splits if split.sweep_ratio is None]
    if (
        baseline.available_outputs == {"classes", "scores"}
        and np.isin(baseline.score, (0, 1)).all()
    ):
        test_predictions = baseline.take(np.concatenate([split.test for split in outer_splits]))
        return CandidateResult(baseline_name, baseline_name, "none", None, test_predictions, ())
    split_predictions, histograms = zip(
        *(_predict_baseline_split(baseline, split, plan) for split in outer_splits), strict=True
    )
    predictions = Predictions.concatenate(split_predictions)
    return CandidateResult(
        baseline_name,
        baseline_name,
        "none",
        None,
        predictions,
        (),
        native_label=predictions.label,
        histograms=histograms,
    )


def compute_baseline_ablation_scores(
    baseline: Predictions, plan: Plan, reference_scores: list[AblationScores]
) -> list[AblationScores]:
    """Return the ablation scores of `baseline` for each ablated split of `plan`.

    The training sizes are copied from `reference_scores`. Every ablation of a split has the same
    ROC AUC, because a fixed score does not depend on training size, scaling, tuning or noise
    features.
    """
    ablated_splits = [split for split in plan.splits if split.ablation_plan]
    aucs = (
        compute_roc_auc(plan.dataset.y[split.test], baseline.score[split.test])
        for split in ablated_splits
    )
    return [
        AblationScores(
            split_reference_scores.sizes,
            auc,
            auc,
            auc,
            auc,
            auc,
            (auc,) * len(split_reference_scores.curve),
        )
        for auc, split_reference_scores in zip(aucs, reference_scores, strict=True)
    ]


def _predict_baseline_split(
    baseline: Predictions, split: PlannedSplit, plan: Plan
) -> tuple[Predictions, OutOfFoldHistogram]:
    """Return the test predictions of `baseline` on `split`, and a histogram of the training scores.

    Missing probabilities are obtained by Platt scaling, which is fitted to the training labels in
    `plan.dataset`.
    """
    train_scores = baseline.score[split.train]
    y_train = plan.dataset.y[split.train]
    test_predictions = baseline.take(split.test)
    has_probabilities = "risks" in baseline.available_outputs
    calibrator = PlattCalibrator.fit(train_scores, y_train, 1e-6 if has_probabilities else None)
    if not has_probabilities:
        test_predictions = replace(test_predictions, probability=calibrator(test_predictions.score))
    if "classes" not in baseline.available_outputs:
        test_predictions = replace(
            test_predictions, label=(test_predictions.probability >= 0.5).astype(np.intp)
        )
    return test_predictions, OutOfFoldHistogram.from_scores(
        train_scores, y_train, calibrator(train_scores)
    )


def add_subgroups(
    samples: HeldOutSamples, metadata_tables: Sequence[SampleMetadata]
) -> HeldOutSamples:
    """Return `samples` with the subgroups, row numbers and site column of `metadata_tables`.

    `metadata_tables` contains the metadata of the dataset, followed by that of any test set.
    """
    subgroups_by_table = [
        metadata.read_subgroups(metadata_tables[0]) for metadata in metadata_tables
    ]
    subgroup_columns = {
        column_name: union_categoricals(
            [subgroups[column_name] for subgroups in subgroups_by_table]
        )
        for column_name in subgroups_by_table[0]
    }
    subgroup_codes = [column.codes[samples.sample_index] for column in subgroup_columns.values()]
    row_numbers = np.concatenate([metadata.row_numbers for metadata in metadata_tables])
    return replace(
        samples,
        source_row=row_numbers[samples.sample_index],
        subgroup_levels={
            column_name: tuple(column.categories)
            for column_name, column in subgroup_columns.items()
        },
        subgroup_codes=np.array(subgroup_codes, dtype=np.intp) if subgroup_codes else None,
        site_column=metadata_tables[0].site_column,
    )
