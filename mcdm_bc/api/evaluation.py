"""`evaluate` and `load_run`, and the loading of the datasets that they use."""

from __future__ import annotations  # `inspect.signature` must not evaluate type-only imports

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from mcdm_bc import persistence
from mcdm_bc.api.boundary import emit_exclusion_warnings, emit_warnings
from mcdm_bc.api.ranking_options import RankingOptions
from mcdm_bc.config import StudyConfig, apply_keywords
from mcdm_bc.evaluation import TASK_MODULE
from mcdm_bc.evaluation.checkpoints import TimeBudget
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io.files import AnyPath
from mcdm_bc.runs import HeldOutSamples, Run
from mcdm_bc.runs.records import RankingConfig

if TYPE_CHECKING:
    from mcdm_bc.data import DataOptions, Dataset, StoredSchema
    from mcdm_bc.evaluation.study import Study
    from mcdm_bc.execution.scheduler import WorkerPool

# Takes the target column's name and its labels, and returns the positive label.
type PositiveSelector = Callable[[str, Sequence[str]], str]

# A run stores no Python objects. `fit` looks up the custom estimators and splitter in this mapping,
# while the run's samples are in memory.
STUDIES_BY_SAMPLES: WeakKeyDictionary[HeldOutSamples, Study] = WeakKeyDictionary()


@with_isolated_state
def evaluate(
    X: Any = None,
    y: Any = None,
    *,
    models: Iterable[Any] | Mapping[str, Any] | None = None,
    resamplers: Iterable[Any] | Mapping[str, Any] | None = None,
    groups: Any = None,
    counts: Any = None,
    out: AnyPath | bool | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    select_positive: PositiveSelector | None = None,
    **settings: Any,
) -> Run | Any:
    """Evaluate each combination of `models` and `resamplers` by nested cross-validation.

    Args:
        X: A DataFrame, an array, the path of a table or study file, or a dataset name.
            If `X` specifies several datasets, a list of runs is returned.
            If `X` is a run directory or contains several, the runs are resumed or extended.
        y: One label per row, or the name of the target column.
        models: Built-in names, `{"name": estimator}`, or a list with both. To tune an
            estimator by grid search, pass `{"estimator": ..., "grid": {...}}` as its value.
        resamplers: Built-in names, or `{"smote": {"params": {"ratio": 0.5}}}`.
        groups: The group label of each row, or the name of the group column. No group is split
            across folds.
        counts: The frequency weight of each row, or the name of the count column.
        out: The run directory, from which an existing run is resumed. True selects the study's
            `out`, or a subdirectory of `runs/`. If None, no file is written.
        overwrite: If True, replace a run in `out` whose data or settings differ.
        scheduler: A Dask `Client` or a scheduler address. If None, local processes are used.
        select_positive: A callback that receives the target's name and labels, and returns the
            positive class if it is ambiguous. If None, an ambiguous class raises `InputError`.
        **settings: Any key of a study file or its `[validation]`, such as `positive="M"`,
            `folds=5`, `splitter=GroupKFold()`, `probes=False`, `seed=1` or `jobs=2`. `criteria`
            and the ranking options become the run's default.

    Example:
        run = mcdm_bc.evaluate("wdbc", models=["lr", "nb"], folds=5, probes=False, out="runs/two")
        print(run.matrix[["recall", "roc_auc"]])
    """
    from mcdm_bc.evaluation.study_file import load_studies
    from mcdm_bc.execution import open_pool

    if (
        isinstance(X, list)
        and X
        and all(isinstance(data_source, str | os.PathLike) for data_source in X)
    ):
        X, settings = None, {**settings, "data": X}
    is_path = X is None or isinstance(X, str | os.PathLike)
    keywords = {**settings, "models": models, "resamplers": resamplers}
    keywords["out"] = None if isinstance(out, bool) else out
    if is_path:
        columns_by_role = {"target": y, "group": groups, "count": counts}
        keywords |= {role: column for role, column in columns_by_role.items() if column is not None}
    loaded_studies, is_multi_dataset = load_studies(X if is_path else None, keywords)
    execution_config = loaded_studies[0][0]  # the datasets share the execution options
    time_budget = TimeBudget(execution_config.budget or math.inf)

    def load_study_dataset(
        study_config: StudyConfig, positive: str | None
    ) -> tuple[Dataset, StudyConfig]:
        study_config = apply_keywords(study_config, {"positive": positive})
        return build_dataset(
            study_config.data if is_path else X, y, groups, counts, study_config.data_options
        ), study_config

    with open_pool(
        scheduler,
        jobs=execution_config.jobs,
        timeout=execution_config.timeout,
        has_budget=execution_config.budget is not None,
        preload=TASK_MODULE,
    ) as pool:
        studies = [
            (
                *load_with_positive_class(partial(load_study_dataset, study), select_positive),
                ranking_config,
            )
            for study, ranking_config in loaded_studies
        ]
        runs = _run_studies(
            studies, pool, time_budget, always_save=out is True, overwrite=overwrite
        )
    return runs if is_multi_dataset else runs[0]


def load_with_positive_class[T](
    loader: Callable[[str | None], T], select_positive: PositiveSelector | None
) -> T:
    """Return `loader(None)`, retrying if the only error is an ambiguous positive class.

    The retry passes `loader` the label that `select_positive` returns. If `select_positive` is
    None, the `AuditError` is re-raised.
    """
    from mcdm_bc.data import AuditError

    try:
        return loader(None)
    except AuditError as error:
        finding, *other_findings = error.findings
        if other_findings or not finding.labels or select_positive is None:
            raise
    return loader(select_positive(str(finding.column), finding.labels))


def _run_studies(
    studies: Sequence[tuple[Dataset, StudyConfig, RankingConfig | None]],
    pool: WorkerPool,
    time_budget: TimeBudget,
    *,
    always_save: bool,
    overwrite: bool,
) -> list[Run]:
    """Validate all of `studies`, run them in order on `pool`, and return the runs.

    Each study gets an equal fraction of the remaining `time_budget`. If `always_save` is True, a
    study without an output directory is saved in the default directory. If `overwrite` is True, an
    existing run may be replaced.
    """
    from mcdm_bc.presentation.terminal import show_progress_bar

    with show_progress_bar() as progress_bar:
        # This slow import is deferred until the progress bar is visible and the workers start.
        from mcdm_bc.evaluation.evaluate import prepare_evaluation

        evaluations, runs = [], []
        ranking_options = RankingOptions.from_keywords(**studies[0][1].ranking_options)
        for dataset, config, stored_ranking_config in studies:
            evaluation = prepare_evaluation(dataset, config)
            ranking_config = ranking_options.resolve_config_for_run(
                evaluation.criteria, evaluation.features_by_candidate, stored_ranking_config
            )
            default_directory = evaluation.default_directory if always_save else None
            evaluations.append(
                (evaluation, ranking_config, config.output_directory or default_directory)
            )
        if len(evaluations) > 1:  # record every dataset first, so that an interruption loses none
            for evaluation, _, output_directory in evaluations:
                evaluation.validate_directory(output_directory, overwrite)
            for evaluation, ranking_config, output_directory in evaluations:
                evaluation.register_study(output_directory, ranking_config)
        for (evaluation, ranking_config, output_directory), run_budget in zip(
            evaluations, time_budget.iter_sub_budgets(len(evaluations)), strict=True
        ):
            dataset_name = evaluation.dataset.name if len(evaluations) > 1 else ""
            emit_warnings(
                diagnostic.with_location(dataset_name) for diagnostic in evaluation.diagnostics
            )
            run = evaluation.run(
                pool, output_directory, progress_bar, ranking_config, run_budget, overwrite
            )
            new_notices = (
                diagnostic for diagnostic in run.notices if diagnostic not in evaluation.diagnostics
            )
            emit_warnings(diagnostic.with_location(dataset_name) for diagnostic in new_notices)
            emit_exclusion_warnings(run.excluded)
            STUDIES_BY_SAMPLES[run.cases] = evaluation.plan.study
            runs.append(run)
    return runs


@with_isolated_state
def load_run(folder: AnyPath) -> Run:
    """Return the `Run` that is stored in the run directory `folder`.

    Example:
        print(mcdm_bc.load_run("runs/two"))
    """
    return persistence.load_run(folder)


def build_dataset(
    X: Any,
    y: Any,
    groups: Any,
    counts: Any,
    options: DataOptions,
    stored_schema: StoredSchema | None = None,
) -> Dataset:
    """Load the dataset at the path `X`, or build one from in-memory `X` and `y`.

    For in-memory data, `y`, `groups` and `counts` default to the columns that `options` names. If
    `stored_schema` is passed, that schema is applied instead of the audit.
    """
    from mcdm_bc.data import dataset_from_arrays, load_dataset, load_with_stored_schema

    if isinstance(X, str | os.PathLike):
        return (
            load_with_stored_schema(X, options, stored_schema)
            if stored_schema
            else load_dataset(X, options)
        )
    return dataset_from_arrays(
        X,
        options.target if y is None else y,
        positive=options.positive,
        groups=options.group if groups is None else groups,
        counts=options.count if counts is None else counts,
        drop=options.drop,
        keep=options.keep,
        categorical=options.categorical,
        missing=options.missing,
        stored_schema=stored_schema,
        **{key: getattr(options, key) for key in ("by", "site", "time", "baseline", "read")},
    )
