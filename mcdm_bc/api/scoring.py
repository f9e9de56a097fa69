"""Evaluation of external predictions (`score`) and export of predictions or a model (`export`)."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import pandas as pd

from mcdm_bc.api.boundary import emit_exclusion_warnings, emit_warnings, parse_read_options
from mcdm_bc.api.evaluation import PositiveSelector, load_with_positive_class
from mcdm_bc.api.prediction import export_model, reload_dataset
from mcdm_bc.api.ranking_options import RankingOptions, list_input_files, open_matrix
from mcdm_bc.config import StudyConfig, apply_keywords
from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.execution.cache import open_task_cache
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io import ReadOptions, recode_table
from mcdm_bc.io.csv_writer import to_csv
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_output, write_output
from mcdm_bc.persistence import get_default_directory, is_run, load_run, save_run
from mcdm_bc.persistence.data_schema import decode_schema
from mcdm_bc.persistence.model_card import is_onnx_path
from mcdm_bc.runs import Run


@with_isolated_state
def score(
    X: Any,
    y: Any = None,
    *,
    columns: str | Sequence[str] = (),
    models: Iterable[Any] | Mapping[str, Any] = (),
    fold: str | None = None,
    groups: Any = None,
    counts: Any = None,
    trust: bool = False,
    out: AnyPath | bool | None = None,
    overwrite: bool = False,
    select_positive: PositiveSelector | None = None,
    **settings: Any,
) -> Run:
    """Evaluate external predictions or trained models as a run, without refitting.

    Args:
        X: A DataFrame or an array, or the path of a table.
        y: One label per row, or the name of the target column.
        columns: The columns of `X` with probabilities, scores or classes. A score column can
            specify a threshold, as in `"NEWS>=5"`. By default, if there are no `models`, the
            columns that contain probabilities.
        models: Model files, `Classifier`s or fitted scikit-learn classifiers, or a dict of them.
        fold: The column that gives each row's cross-validation fold, unless it is named `fold`.
        groups: The patient ID of each row, or the name of the ID column. The intervals treat each
            patient as one observation.
        counts: The frequency weight of each row, or the name of the column of weights.
        trust: The `trust` argument of `load_model`, which is used to load a model file.
        out: The output run directory, or True for a subdirectory of `runs/`. By default
            no file is written.
        overwrite: If True, replace a run in `out` whose data or predictions differ.
        select_positive: A callback that takes the target's name and labels, and returns the
            positive class if it is ambiguous.
        **settings: `positive`, `by`, `site`, `missing`, `seed`, `risk_thresholds`, `criteria`,
            and the read and ranking options, with the same meaning as in `evaluate`.

    Example:
        table = mcdm_bc.export(run)
        print(mcdm_bc.score(table, run.data.target).matrix[["roc_auc", "oe_ratio"]])
    """
    column_names = [columns] if isinstance(columns, str) else list(columns)
    config = apply_keywords(StudyConfig(), settings)

    def score_with_positive_class(positive: str | None) -> Run:
        study_config = apply_keywords(config, {"positive": positive})
        return _score_predictions(
            X, study_config, column_names, models, fold, trust, y=y, groups=groups, counts=counts
        )

    run = load_with_positive_class(score_with_positive_class, select_positive)
    emit_warnings(run.notices)
    emit_exclusion_warnings(run.excluded)
    if not out:
        return run
    directory = (
        get_default_directory(run.data.name, run.data.hash) if out is True else expand_path(out)
    )
    return _save_scored_run(run, directory, overwrite)


def _score_predictions(
    X: Any,
    config: StudyConfig,
    prediction_columns: Sequence[str],
    models: Any,
    fold_column: str | None,
    trust: bool,
    *,
    y: Any = None,
    groups: Any = None,
    counts: Any = None,
) -> Run:
    from mcdm_bc.data.in_memory import build_table_with_roles, to_dataframe
    from mcdm_bc.data.loading import resolve_data_source
    from mcdm_bc.prediction.external import PredictionSources, score_external_predictions

    data_options, (saved_models, estimators) = config.data_options, _load_models(models, trust)
    values_by_role = {"y": y, "groups": groups, "counts": counts}
    if isinstance(X, str | os.PathLike):
        decimal_mark = next((model.schema.decimal for model in saved_models.values()), None)
        table, _, data_source = resolve_data_source(X, data_options.read, decimal_mark)
        feature_frame = table.frame
    else:
        data_options.read.validate_for_frame()
        feature_frame, data_source = to_dataframe(X), None
        table, values_by_role, _ = build_table_with_roles(
            feature_frame, values_by_role, align_by_label=feature_frame is X
        )
        table = recode_table(table, data_options.read.recode)
    role_columns = {
        "target": values_by_role["y"],
        "group": values_by_role["groups"],
        "count": values_by_role["counts"],
    }
    data_options = replace(
        data_options,
        **{
            role: column_name
            for role, column_name in role_columns.items()
            if column_name is not None
        },
    )
    return score_external_predictions(
        table,
        data_options,
        PredictionSources(prediction_columns, saved_models, estimators, feature_frame, fold_column),
        RankingOptions.from_keywords(**config.ranking_options).resolve_config_for_run,
        source=data_source,
        seed=config.seed,
        risk_thresholds=config.risk_thresholds,
    )


def _save_scored_run(run: Run, run_directory: Path, overwrite: bool) -> Run:
    with open_task_cache(run_directory, load_run):  # the lock that `evaluate` holds while it runs
        if (
            is_run(run_directory)
            and not overwrite
            and load_run(run_directory).data.hash != run.data.hash
        ):
            raise InputError(
                "output-exists",
                t"{run_directory} holds a finished run of other data or predictions, and was not "
                t"changed. Choose another {Option('out')}, or pass {Option('overwrite', True)}.",
            )
        return save_run(run, run_directory)


def _load_models(models: Any, trust: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Load `models`, and return two dicts by model name: `Classifier`s and other estimators.

    `trust` is passed to `Classifier.load` for each path in `models`.
    """
    if not isinstance(models, Mapping):
        model_list = models if isinstance(models, list | tuple) else [models]
        model_names = list(map(_get_model_name, model_list))
        if len(set(model_names)) < len(model_names):
            model_names = [
                f"{model_name} {number}" for number, model_name in enumerate(model_names, 1)
            ]
        models = dict(zip(model_names, model_list, strict=True))
    if not models:
        return {}, {}
    from mcdm_bc.prediction.classifier import Classifier

    loaded_models = {
        str(model_name): Classifier.load(model, trust)
        if isinstance(model, str | os.PathLike)
        else model
        for model_name, model in models.items()
    }
    saved_models = {
        model_name: model
        for model_name, model in loaded_models.items()
        if isinstance(model, Classifier)
    }
    return saved_models, {
        model_name: model
        for model_name, model in loaded_models.items()
        if model_name not in saved_models
    }


def _get_model_name(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return Path(model).stem
    return str(model.card.candidate) if hasattr(model, "card") else type(model).__name__


class _DataOption(Option):
    """A reference to `--data` that renders as `data=`, the keyword of `export`, instead of `X=`."""

    def format_keyword(self) -> str:
        return "data="


@with_isolated_state
def export(
    source: Any,
    *,
    cutoff: str | None = None,
    data: AnyPath | None = None,
    include_training_rows: bool = False,
    trust: bool = False,
    out: AnyPath | None = None,
    overwrite: bool = False,
    **read_options: Any,
) -> pd.DataFrame:
    """Return a run's held-out predictions, or write a model as ONNX and return its inputs.

    The result has one row per sample and test split, or one row per input of the ONNX model.

    Args:
        source: A run, its directory, or a ranking of it; or a `Classifier` or its file.
        cutoff: The threshold rule that maps scores to classes. By default, the rule of `source`.
        data: The path of the run's dataset, from which the IDs are read. By default, the path
            stored in the run.
        include_training_rows: If True, export a model even if it contains training rows.
        trust: The `trust` argument of `load_model`.
        out: The path of a model's .onnx file, or of a run's CSV file. If None, no CSV is written.
        overwrite: If True, replace an output file that was edited or has another type.
        **read_options: Read options for `data`, which override those of the run.

    Example:
        mcdm_bc.export(run).to_csv("held-out.csv", index=False)
    """
    from mcdm_bc.prediction.prediction_table import build_predictions_frame

    is_path = isinstance(source, str | os.PathLike)
    if _is_model_path(source) if is_path else hasattr(source, "card"):
        if cutoff or data or any(read_options.values()):
            raise InputError(
                "invalid-argument",
                t"{Option('cutoff')}, {_DataOption('data')} and the read options apply to a run. "
                t"A model is exported with the cut-off that `fit` gave it.",
            )
        return export_model(source, out, include_training_rows, trust, overwrite)
    if is_onnx_path(out):
        raise InputError(
            "unsupported-output-format",
            t"a run is exported as CSV. To write one of its candidates to {out}, use `fit`.",
        )
    if is_path and not expand_path(source).is_dir():
        source = load_run(source)
    matrix = open_matrix(source)
    run = matrix.require_run("export")
    check_output(out, OutputKind.EXPORT, overwrite, [data, *list_input_files(run)])
    if cutoff:
        run = run.apply_ranking_config(RankingOptions(cutoff=cutoff).resolve_config(matrix))
    predictions = build_predictions_frame(
        run, _get_id_columns(run, data, parse_read_options(read_options))
    )
    if out is not None:
        write_output(out, to_csv(predictions), OutputKind.EXPORT, overwrite)
    return predictions


def _is_model_path(path: AnyPath) -> bool:
    return expand_path(path).suffix in (".skops", ".onnx") or is_zipfile(expand_path(path))


def _get_id_columns(
    run: Run, data_path: AnyPath | None, read_options: ReadOptions
) -> dict[str, pd.Series]:
    """Return the ID columns of `run` by name, read from `data_path` with `read_options`.

    `data_path` defaults to the run's data source. If the IDs cannot be read, raise `InputError` for
    an explicit `data_path`, and otherwise warn and return an empty dict.
    """
    if not (run.config and decode_schema(run.schema).identifiers) or run.config.validation.test:
        return {}
    if id_columns := _read_id_columns(run, data_path or run.data.source, read_options):
        return id_columns
    if data_path:
        raise InputError("data-mismatch", t"{data_path} is not the data that this run measured.")
    message = t"To include the ids, pass the run's table with {_DataOption('data')}."
    emit_warnings([Diagnostic("missing-ids", message)])
    return {}


def _read_id_columns(
    run: Run, data_path: AnyPath | None, read_options: ReadOptions
) -> dict[str, pd.Series]:
    from mcdm_bc.data import DATASETS

    if data_path is None or not (data_path in DATASETS or expand_path(data_path).exists()):
        return {}
    dataset = reload_dataset(run, read_options, data_path)
    if dataset.hash != run.data.hash:
        return {}
    metadata = dataset.metadata
    return {
        column_name: metadata.get_raw_column(column_name)
        for column_name in dataset.schema.identifiers
        if column_name in metadata.table.frame
    }
