"""Preparing a study for a dataset, and executing its tasks to produce a run."""

import copy
import hashlib
import json
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mcdm_bc.config import StopReason, StudyConfig
from mcdm_bc.data import (
    Dataset,
    SampleMetadata,
    detect_dominant_feature,
    load_test_set,
    prefix_table_errors,
)
from mcdm_bc.data.predictions import format_explicit_cutoffs
from mcdm_bc.diagnostics import Diagnostic, format_list, quote_value
from mcdm_bc.estimators.boosting import get_xgboost_import_error
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.evaluation.checkpoints import CheckpointWriter, TimeBudget
from mcdm_bc.evaluation.costs import COST_CRITERIA, measure_card_size
from mcdm_bc.evaluation.plan import (
    Plan,
    get_library_versions,
    iter_plan_diagnostics,
    make_plan,
    make_unfinished_diagnostic,
)
from mcdm_bc.evaluation.results import (
    AggregatedResults,
    TaskTracker,
    add_subgroups,
    build_baseline_result,
    compute_baseline_ablation_scores,
    read_baselines,
)
from mcdm_bc.evaluation.splitters import PredefinedTestSplitter
from mcdm_bc.evaluation.study import Study, resolve_study
from mcdm_bc.evaluation.study_file import get_explicit_settings
from mcdm_bc.evaluation.tasks import (
    create_workload,
    decode_result,
    encode_result,
    iter_blend_outcomes,
)
from mcdm_bc.exceptions import InputError, NothingToRank
from mcdm_bc.execution.cache import TaskCache, open_task_cache
from mcdm_bc.execution.scheduler import TaskFailure, WorkerPool, dispatch_tasks
from mcdm_bc.global_state import iter_with_lock_released
from mcdm_bc.json_values import to_json_value
from mcdm_bc.metrics import METRICS
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.persistence import get_default_directory, is_run, load_run
from mcdm_bc.persistence.data_schema import encode_schema
from mcdm_bc.persistence.run_directory import StoredStudy, save_pending_study
from mcdm_bc.persistence.study import encode_study
from mcdm_bc.runs import DataSummary, Predictions, Run, make_run
from mcdm_bc.runs.records import RankingConfig
from mcdm_bc.runs.run import resolve_threshold_rules
from mcdm_bc.statistics.usability import USABILITY_CRITERIA

ProgressCallback = Callable[[int, int], None]  # takes the completed and total task counts


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A validated study with its audited dataset and task plan."""

    dataset: Dataset
    plan: Plan
    config: StudyConfig
    cache_context: dict[str, Any]  # the cache key inputs that all tasks share
    diagnostics: tuple[Diagnostic, ...]
    metadata_tables: tuple[SampleMetadata, ...]  # of the dataset, then of any test set
    baselines: Mapping[str, Predictions]  # aligned with the rows of `plan.dataset`

    @property
    def default_directory(self) -> Path:
        config = copy.replace(self.config, explicit_settings=None, min_aggregate_size=1)
        serialized_study = json.dumps(
            to_json_value([encode_study(config), self.cache_context["data"]])
        )
        return get_default_directory(
            self.dataset.name, hashlib.sha256(serialized_study.encode()).hexdigest()
        )

    @property
    def criteria(self) -> tuple[str, ...]:
        """The column names of the run's decision matrix."""
        return (*METRICS, *(USABILITY_CRITERIA if self.config.probes else ()), *COST_CRITERIA)

    @property
    def features_by_candidate(self) -> dict[str, list[str]]:
        """The input features of each candidate and baseline, keyed by name."""
        candidate_names = [*(candidate.name for candidate in self.plan.candidates), *self.baselines]
        return {
            candidate_name: self.config.get_candidate_features(
                candidate_name, self.plan.dataset.layout.names
            )
            for candidate_name in candidate_names
        }

    def validate_directory(self, directory: Path | None, overwrite: bool) -> None:
        """Raise InputError if `directory` contains a run that must not be replaced.

        If `overwrite` is True, an existing run may be replaced.
        """
        CheckpointWriter(directory, self.config, self.dataset.hash, overwrite)

    def register_study(self, directory: Path | None, ranking_config: RankingConfig) -> None:
        """Save the study and `ranking_config` to `directory`, without running any task.

        The saved study can be resumed. Nothing is saved if `directory` is None.
        """
        with open_task_cache(directory, load_run):
            self._save_pending_study(directory, ranking_config)

    def _save_pending_study(self, directory: Path | None, ranking_config: RankingConfig) -> None:
        if directory:
            dataset = self.dataset
            stored_study = StoredStudy(
                self.config, ranking_config, dataset.source, dataset.positive
            )
            save_pending_study(stored_study, directory)

    def run(
        self,
        pool: WorkerPool,
        directory: Path | None,
        on_progress: ProgressCallback,
        ranking_config: RankingConfig,
        time_budget: TimeBudget,
        overwrite: bool = False,
    ) -> Run:
        """Execute the tasks on `pool` within `time_budget`, and return the run.

        The run is saved to `directory` unless `directory` is None. If `overwrite` is True, an
        existing run may be replaced. `on_progress` receives the completed and total task counts.
        `ranking_config` determines the threshold rules, and is stored in the run.
        """
        tracker = TaskTracker(self.plan)
        threshold_rules = self._resolve_threshold_rules(ranking_config)
        with open_task_cache(directory, load_run) as cache:
            checkpoint_writer = CheckpointWriter(
                directory, self.config, self.dataset.hash, overwrite
            )
            self._save_pending_study(directory, ranking_config)

            def save_checkpoint_if_due(force: bool = False) -> None:
                is_unfinished = tracker.completed_split_count < len(self.plan.splits)
                # Checked first, because truncating the plan reads every completed split.
                if not (
                    is_unfinished
                    and checkpoint_writer.is_checkpoint_due(tracker.completed_split_count, force)
                ):
                    return
                truncated_plan = self.plan.truncate_splits(tracker.completed_split_count)
                if checkpoint_writer.is_checkpoint_due(truncated_plan.n_outer_splits, force):
                    build_run = partial(
                        self._build_run,
                        truncated_plan,
                        tracker,
                        threshold_rules,
                        ranking_config,
                        "interruption",
                    )
                    checkpoint_writer.save_checkpoint(build_run)

            try:
                with closing(
                    self._execute_tasks(tracker, pool, cache, on_progress, time_budget)
                ) as completed_splits:
                    for _ in completed_splits:
                        save_checkpoint_if_due()
            except KeyboardInterrupt as interrupt:
                save_checkpoint_if_due(force=True)
                if directory:
                    ranking_hint = (
                        " `mcdm-bc rank` ranks its complete splits." if is_run(directory) else ""
                    )
                    interrupt.add_note(
                        f"The same command resumes the run in {directory}.{ranking_hint}"
                    )
                raise
            truncated_plan = self.plan.truncate_splits(tracker.completed_split_count)
            if not truncated_plan.splits:
                raise _make_budget_error(tracker, directory)
            return checkpoint_writer.write_run(
                self._build_run(truncated_plan, tracker, threshold_rules, ranking_config, "budget")
            )

    def _resolve_threshold_rules(self, ranking_config: RankingConfig) -> dict[str, ThresholdRule]:
        n_classes, criteria = len(self.dataset.classes), ranking_config.criteria[0]
        return resolve_threshold_rules(
            self.features_by_candidate, n_classes, self.config, criteria, ranking_config.cutoff
        )

    def _execute_tasks(
        self,
        tracker: TaskTracker,
        pool: WorkerPool,
        cache: TaskCache,
        on_progress: ProgressCallback,
        time_budget: TimeBudget,
    ) -> Generator[None]:
        """Add task outcomes to `tracker`, and yield whenever a task completes a split.

        Results are read from `cache` first. The remaining tasks run on `pool` until
        `time_budget.fit_deadline`. `on_progress` receives the completed and total task counts.
        """
        cache_keys = {
            task: self.plan.compute_cache_key(task, self.cache_context)
            for task in self.plan.iter_tasks()
        }
        for task, cache_key in cache_keys.items():
            if cached_result := cache.get(cache_key, decode_result):
                tracker.add_outcome(task, cached_result)
        pending_tasks = [task for task in cache_keys if task not in tracker.outcomes]
        on_progress(len(tracker.outcomes), len(cache_keys))
        for task, outcome in iter_with_lock_released(
            dispatch_tasks(
                create_workload(self.plan), pending_tasks, pool, time_budget.fit_deadline
            )
        ):
            previous_split_count = tracker.completed_split_count
            if not isinstance(outcome, TaskFailure):
                cache.put(cache_keys[task], encode_result(outcome))
            tracker.add_outcome(task, outcome)
            on_progress(len(tracker.outcomes), len(cache_keys))
            if tracker.completed_split_count > previous_split_count:
                yield

    def _build_run(
        self,
        plan: Plan,
        tracker: TaskTracker,
        threshold_rules: Mapping[str, ThresholdRule],
        ranking_config: RankingConfig,
        stop_reason: StopReason,
    ) -> Run:
        """Return the run built from the outcomes in `tracker` on the splits of `plan`.

        `threshold_rules` are applied to the sweep, and `ranking_config` is stored in the run.
        `stop_reason` is recorded only if `plan` is truncated.
        """
        config, diagnostics = self.config, self.diagnostics
        if len(plan.splits) < len(self.plan.splits):
            validation = config.validation.mark_stopped(
                stop_reason, plan.n_outer_splits, self.plan.n_outer_splits
            )
            config = copy.replace(config, validation=validation)
            diagnostics += (
                make_unfinished_diagnostic(stop_reason, len(plan.splits), len(self.plan.splits)),
            )
        outcomes = tracker.outcomes | dict(iter_blend_outcomes(plan, tracker.outcomes))
        aggregated_results = AggregatedResults(plan, outcomes, threshold_rules)
        baselines = self.baselines if aggregated_results.candidates else {}
        for name, predictions in baselines.items():
            aggregated_results.candidates.append(build_baseline_result(name, predictions, plan))
            if reference_scores := next(iter(aggregated_results.ablation_scores.values()), None):
                aggregated_results.ablation_scores[name] = compute_baseline_ablation_scores(
                    predictions, plan, reference_scores
                )
        run = make_run(
            _summarize_dataset(self.dataset),
            add_subgroups(aggregated_results.samples, self.metadata_tables),
            aggregated_results.candidates,
            baselines=tuple(baselines),
            explicit_cutoffs=format_explicit_cutoffs(self.dataset.metadata.baseline_columns),
            seed=config.seed,
            risk_thresholds=config.risk_thresholds,
            config=config,
            model_complexity={
                name: complexity
                for name, model_config in config.models.items()
                if model_config.model and (complexity := MODELS[model_config.model].complexity)
            },
            ranking_config=ranking_config,
            versions=self.cache_context["versions"],
            ablation_scores=aggregated_results.ablation_scores,
            failed=aggregated_results.failures,
            notices=(*diagnostics, *aggregated_results.diagnostics),
            sweep=tuple(aggregated_results.sweep),
            schema=encode_schema(self.dataset.schema),
        )
        if not aggregated_results.candidates:
            return run
        dominance_diagnostics = detect_dominant_feature(self.dataset, run.matrix["roc_auc"].max())
        return replace(run, notices=(*run.notices, *dominance_diagnostics))


def _make_budget_error(tracker: TaskTracker, directory: Path | None) -> NothingToRank:
    pending_tasks = tracker.get_pending_tasks(tracker.completed_split_count)
    pending_names_text = format_list(
        (tracker.plan.candidates[task.candidate_index].name for task in pending_tasks), 6
    )
    recovery_hint = (
        "Completed tasks are kept, and the same command resumes."
        if directory
        else "Increase the budget."
    )
    return NothingToRank(
        "budget-too-short",
        t"the budget ended before the candidates had enough splits in common to be ranked. "
        t"Split {tracker.completed_split_count + 1} is still missing {pending_names_text}. "
        t"{recovery_hint}",
    )


def prepare_evaluation(dataset: Dataset, config: StudyConfig) -> Evaluation:
    """Return an `Evaluation` with `config` validated against `dataset` and its tasks planned.

    No model is fitted.
    """
    numeric_dataset = NumericDataset.from_dataset(dataset)
    study = resolve_study(config, numeric_dataset)
    _validate_column_positions(study, dataset)
    drop_diagnostics = [
        Diagnostic("dropped-column", t"Dropped {column!r} ({reason}).")
        for column, reason in dataset.dropped.items()
    ]
    diagnostics, test_hash = [*dataset.notices, *drop_diagnostics], None
    metadata_tables = [dataset.metadata]
    if isinstance(study.training_config.splitter, PredefinedTestSplitter):
        test_set = load_test_set(dataset, study.training_config.splitter.test, config.data_options)
        numeric_dataset, test_hash = numeric_dataset.append_test_set(test_set), test_set.hash
        diagnostics += test_set.notices
        metadata_tables.append(test_set.metadata)
    if import_error := get_xgboost_import_error():
        diagnostics.append(Diagnostic("library-unavailable", t"This run omits xgb. {import_error}"))
    plan = make_plan(numeric_dataset, study)
    plan = replace(plan, card_size=measure_card_size(dataset, numeric_dataset))
    validation_config = copy.replace(
        plan.study.config.validation,
        test_hash=test_hash,
        set_aside=round(plan.calibration_fraction, 3),
    )
    resolved_config = copy.replace(
        plan.study.config,
        validation=validation_config,
        explicit_settings=get_explicit_settings(config),
    )
    data_hashes = [
        dataset.hash,
        test_hash,
        hashlib.sha256(numeric_dataset.split_key.tobytes()).hexdigest(),
    ]
    # Feature names are part of the key: a study or a custom pipeline selects columns by name.
    cache_context = {
        "data": [data_hashes, numeric_dataset.layout.names],
        "versions": get_library_versions(),
    }
    diagnostics += iter_plan_diagnostics(plan)
    with prefix_table_errors(dataset.name):
        for metadata in metadata_tables:
            metadata.read_subgroups(dataset.metadata)  # fail before any task runs
        baselines = read_baselines(metadata_tables, dataset.schema.labels, plan)
    return Evaluation(
        dataset,
        plan,
        resolved_config,
        cache_context,
        tuple(diagnostics),
        tuple(metadata_tables),
        baselines,
    )


def _validate_column_positions(study: Study, dataset: Dataset) -> None:
    for model in study.models:
        if dataset.dropped and model.pipeline_steps and model.pipeline_steps.selects_by_position:
            raise InputError(
                "shifted-column-positions",
                t"{model.name} selects columns by position, and these are not passed to it, which "
                t"shifts the rest: {format_list(map(quote_value, dataset.dropped))}. Select "
                t"columns by name, or remove those from X.",
            )


def _summarize_dataset(dataset: Dataset) -> DataSummary:
    return DataSummary(
        name=dataset.name,
        source=dataset.source,
        hash=dataset.hash,
        target=dataset.target,
        class_counts=dataset.class_counts,
        positive=dataset.positive,
        features=dataset.features,
        dropped=dataset.dropped,
        grouped_by=dataset.grouped_by,
        credit=dataset.credit,
        parameter_count=dataset.parameter_count,
    )
