"""The public functions that fit, load, describe, apply and recalibrate a final model."""

from __future__ import annotations  # `inspect.signature` must not evaluate type-only imports

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcdm_bc.api.boundary import emit_warnings, parse_read_options, split_read_options
from mcdm_bc.api.evaluation import STUDIES_BY_SAMPLES, build_dataset
from mcdm_bc.api.ranking_options import (
    AnyCriteria,
    Rankable,
    RankingOptions,
    list_input_files,
    open_matrix,
)
from mcdm_bc.decision import Ranking
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io import ReadOptions, Table, read_table, recode_table
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_chart_outputs, check_output, write_output
from mcdm_bc.persistence import load_run
from mcdm_bc.persistence.model_card import is_onnx_path as is_onnx_path
from mcdm_bc.persistence.model_card import read_decimal_mark
from mcdm_bc.persistence.private_file import check_model_outputs
from mcdm_bc.presentation.formats import format_frame, to_xlsx
from mcdm_bc.runs import Run

if TYPE_CHECKING:
    from mcdm_bc.data import Dataset
    from mcdm_bc.inspection.description import Description
    from mcdm_bc.prediction.classifier import Classifier
    from mcdm_bc.prediction.recalibration import RecalibrationResult
    from mcdm_bc.prediction.validation import ScoringResult


EFFECTS_CHART_NAME = "effects"
_FORMAT_BY_SUFFIX = {".csv": "csv", ".txt": "csv", "": "csv", ".json": "json", ".xlsx": "xlsx"}


def load_model(path: AnyPath, *, trust: bool = False) -> Classifier:
    """Load the model file `path` as a scikit-learn classifier that accepts a DataFrame.

    Args:
        path: The file that `mcdm-bc fit` or `Classifier.save` wrote.
        trust: If True, also load types that no built-in model uses. Such types can execute
            arbitrary code, so set `trust` only if the author of `path` is trusted.

    Example:
        from sklearn.datasets import load_breast_cancer

        new_cases = load_breast_cancer(as_frame=True).data.head()
        print(mcdm_bc.load_model("model.skops").predict_proba(new_cases))
    """
    from mcdm_bc.prediction.classifier import Classifier

    return Classifier.load(path, trust)


@with_isolated_state
def describe(
    model: Classifier | AnyPath,
    *,
    out: AnyPath | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Description:
    """Return the equation and odds ratios, effect curves or partial dependence of `model`.

    Args:
        model: A `Classifier`, or the path of a model file.
        out: The output directory for the feature effects chart, as SVG, PDF and PNG.
        overwrite: If True, replace an output file that was edited or has another type.
        trust: The `trust` argument of `load_model`.

    Example:
        description = mcdm_bc.describe(model)
        print(description.kind, description.table)
    """
    from mcdm_bc.inspection.description import Description

    check_chart_outputs(out, [EFFECTS_CHART_NAME], overwrite, [model])
    description = Description(_resolve_model(model, trust))
    if out is not None:
        from mcdm_bc.presentation.plots.style import save_figure

        save_figure(description.chart(), out, EFFECTS_CHART_NAME, overwrite)
    return description


def predict(
    model: Classifier | AnyPath,
    X: Any,
    *,
    out: AnyPath | None = None,
    why: bool = False,
    overwrite: bool = False,
    trust: bool = False,
    missing: Any = (),
    **read_options: Any,
) -> pd.DataFrame:
    """Return the predictions of `model` for `X`, as the table that `mcdm-bc predict` writes.

    Args:
        model: A `Classifier`, or the path of a model file.
        X: A file, a DataFrame or an array. A DataFrame's index is kept.
        out: The path of a .csv, .xlsx or .json output file. If None, no file is written.
        why: If True, add each sample's three largest feature attributions (Shapley values).
        overwrite: If True, replace an output file that was edited or has another type.
        trust: The `trust` argument of `load_model`.
        missing: Additional missing-value codes: `-99`, `{"glucose": 0}`, or a list.

    Example:
        print(mcdm_bc.predict(model, new_cases, why=True))
    """
    _, scoring_result = predict_with_details(
        model,
        X,
        out=out,
        why=why,
        overwrite=overwrite,
        trust=trust,
        missing=missing,
        **read_options,
    )
    predictions = scoring_result.predictions
    return predictions.set_axis(X.index) if isinstance(X, pd.DataFrame) else predictions


@with_isolated_state
def predict_with_details(
    model: Classifier | AnyPath,
    X: Any,
    *,
    out: AnyPath | None = None,
    why: bool = False,
    overwrite: bool = False,
    trust: bool = False,
    missing: Any = (),
    **read_options: Any,
) -> tuple[Classifier, ScoringResult]:
    """Return the loaded `model` and its `ScoringResult` for the samples `X`.

    The result contains the predictions and any external validation metrics. The parameters are
    those of `predict`.
    """
    check_output(out, OutputKind.PREDICTIONS, overwrite, [model, X])
    if out is not None:
        output_format = _get_output_format(out)
    model, table = _load_model_and_table(model, trust, X, None, parse_read_options(read_options))

    from mcdm_bc.data import normalize_missing_codes
    from mcdm_bc.inspection.attribution import explain_predictions
    from mcdm_bc.prediction.validation import score_table

    scoring_result = score_table(
        model, table, normalize_missing_codes(missing), explain_predictions if why else None
    )
    emit_warnings(scoring_result.diagnostics)
    if out is not None:
        predictions = scoring_result.predictions
        file_content = (
            to_xlsx(predictions)
            if output_format == "xlsx"
            else format_frame(predictions, output_format)
        )
        write_output(out, file_content, OutputKind.PREDICTIONS, overwrite)
    return model, scoring_result


def recalibrate(
    model: Classifier | AnyPath,
    X: Any,
    y: Any = None,
    *,
    out: AnyPath | None = None,
    slope: bool = False,
    overwrite: bool = False,
    trust: bool = False,
    missing: Any = (),
    **read_options: Any,
) -> Classifier:
    """Return a copy of `model` recalibrated on `X` and `y`, with the same threshold rule.

    Args:
        model: A `Classifier`, or the path of a model file.
        X: Samples from the target population: a file, a DataFrame or an array.
        y: The labels of `X`. If None, they are read from the target column of `X`.
        out: The path of the output model file. If None, no file is written.
        slope: If True, update the calibration slope in addition to the intercept.
        overwrite: If True, replace an output file that was edited or has another type.
        trust: The `trust` argument of `load_model`.
        missing: The `missing` argument of `predict`.

    Example:
        cases, benign = load_breast_cancer(return_X_y=True, as_frame=True)
        diagnosis = benign.map({0: "malignant", 1: "benign"})
        local = mcdm_bc.recalibrate(model, cases * 1.1, diagnosis)  # a 10% sensor bias
        print(local.card.recalibrations[-1]["intercept"])
    """
    return recalibrate_with_details(
        model,
        X,
        y,
        out=out,
        slope=slope,
        overwrite=overwrite,
        trust=trust,
        missing=missing,
        **read_options,
    ).model


@with_isolated_state
def recalibrate_with_details(
    model: Classifier | AnyPath,
    X: Any,
    y: Any = None,
    *,
    out: AnyPath | None = None,
    slope: bool = False,
    overwrite: bool = False,
    trust: bool = False,
    missing: Any = (),
    **read_options: Any,
) -> RecalibrationResult:
    """Recalibrate `model` on `X` and `y`, and return a `RecalibrationResult`.

    The result contains the new model, the threshold rule and the changed metrics. The parameters
    are those of `recalibrate`.
    """
    check_model_outputs(out, overwrite, [model, X])
    model, table = _load_model_and_table(model, trust, X, y, parse_read_options(read_options))

    from mcdm_bc.data import normalize_missing_codes
    from mcdm_bc.prediction.recalibration import recalibrate_model

    recalibration = recalibrate_model(model, table, slope, normalize_missing_codes(missing))
    emit_warnings(recalibration.diagnostics)
    if out is not None:
        recalibration.model.save(out, overwrite=overwrite)
    return recalibration


def export_model(
    model: Classifier | AnyPath,
    out: AnyPath | None,
    include_training_rows: bool,
    trust: bool,
    overwrite: bool,
) -> pd.DataFrame:
    """Write `model` to the ONNX file `out`, and return the table of that file's inputs.

    The other parameters are those of `export`.
    """
    from mcdm_bc.prediction.onnx_inputs import describe_inputs

    if out is None or not is_onnx_path(out):
        raise InputError(
            "unsupported-output-format",
            t"a model is exported to an .onnx file. Pass {Option('output', 'model.onnx')}.",
        )
    check_model_outputs(out, overwrite, [model])
    model = _resolve_model(model, trust)
    if model.card.holds_rows and not include_training_rows:
        raise InputError(
            "training-rows-required",
            t"{model.card.candidate} contains training rows, so {out} would disclose them. Fit "
            t"another model, or pass {Option('include_training_rows', True)} and protect the file "
            t"as you do the data.",
        )
    model.save(out, overwrite=overwrite)
    return describe_inputs(model.schema, [model.schema.inputs[i] for i in model.used_columns])


def _get_output_format(out: AnyPath) -> str:
    suffix = expand_path(out).suffix
    if suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(
            "unsupported-output-format",
            t"{Option('output')} writes .csv, .xlsx or .json, not {suffix}.",
        )
    return _FORMAT_BY_SUFFIX[suffix.lower()]


def _load_model_and_table(
    model: Classifier | AnyPath, trust: bool, X: Any, y: Any, read_options: ReadOptions
) -> tuple[Classifier, Table]:
    if isinstance(model, str | os.PathLike) and isinstance(X, str | os.PathLike) and y is None:
        with ThreadPoolExecutor(1) as executor:  # a large table is read while the libraries load
            table_future = executor.submit(read_table, X, read_options, read_decimal_mark(model))
            return _resolve_model(model, trust), table_future.result()
    model = _resolve_model(model, trust)
    table = _build_input_table(model, X, y, replace(read_options, recode=()))
    return model, recode_table(table, read_options.recode)


def _resolve_model(model: Classifier | AnyPath, trust: bool) -> Classifier:
    from mcdm_bc.prediction.classifier import Classifier

    if isinstance(model, str | os.PathLike):
        return Classifier.load(model, trust)
    if not isinstance(model, Classifier):
        raise InputError(
            "invalid-argument",
            t"model must come from `mcdm_bc.fit`, or be its file, not a {type(model).__name__}.",
        )
    return model


def _build_input_table(model: Classifier, X: Any, y: Any, read_options: ReadOptions) -> Table:
    """Return the path or array `X` as a `Table` of inputs for `model`.

    `y`, if not None, becomes the target column. The decimal mark in `read_options` overrides the
    one in the model's schema.
    """
    from mcdm_bc.data import convert_array_to_table

    schema = model.schema
    if isinstance(X, str | os.PathLike):
        if y is not None:
            raise InputError(
                "invalid-argument",
                t"a file holds its outcome in the column {schema.target!r}. Omit y.",
            )
        return read_table(X, read_options, schema.decimal)
    read_options.validate_for_frame()
    decimal_mark = read_options.decimal or schema.decimal
    table = convert_array_to_table(X, decimal_mark)
    if y is None:
        return table
    frame = X if isinstance(X, pd.DataFrame) else table.frame.reset_index(drop=True)
    if not table.has_header:
        schema_names_by_column = {
            column: schema_name
            for schema_name, column in schema.locate_columns(table.frame).items()
        }
        frame = table.frame.rename(columns=schema_names_by_column)
    if np.shape(y) != (len(frame),):
        raise InputError(
            "length-mismatch", t"y must hold one outcome for each of the {len(frame):,} rows of X."
        )
    if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and not y.index.equals(X.index):
        raise InputError(
            "index-mismatch", t"X and y have different indexes. Align them, or pass y.to_numpy()."
        )
    return convert_array_to_table(frame.assign(**{schema.target: np.asarray(y)}), decimal_mark)


@with_isolated_state
def fit(
    run: Run | Ranking | AnyPath,
    candidate: str | None = None,
    X: Any = None,
    y: Any = None,
    *,
    criteria: AnyCriteria = None,
    groups: Any = None,
    counts: Any = None,
    estimator: Any = None,
    splitter: Any = None,
    include_training_rows: bool = False,
    out: AnyPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Classifier:
    """Fit `candidate` on the full dataset of `run`, with the procedure used in each fold.

    Args:
        run: A run, its directory, or a ranking of it.
        candidate: The candidate's name. By default, the winner under `criteria`, which defaults to
            the criteria stored in `run`.
        X: The data that was passed to `evaluate`, with `y`, `groups` and `counts`. If None, the
            data is read from the path stored in `run`.
        estimator: The custom estimator that was passed to `evaluate`, if `run` was loaded from
            disk. For a blend, a dict of custom estimators by name.
        splitter: The custom splitter that was passed to `evaluate`, if it overrides `inner_splits`.
        include_training_rows: If True, allow a model that contains training rows: `knn`, an exact
            SVM, `voting`, or a blend with one of them. If False, these raise `InputError`.
        out: The path of a .skops file, beside which MODEL.private is written, or of an .onnx file.
            If None, no file is written.
        overwrite: If True, replace an output file that was edited or has another type.
        **options: The ranking options, and read options that override those of `run`.

    Example:
        model = mcdm_bc.fit(run, criteria="clinical")
        model.save("model.skops")
    """
    from mcdm_bc.prediction.fitting import (
        contains_training_rows,
        iter_fit_diagnostics,
        validate_kernel_centers,
        validate_onnx_support,
    )

    if not isinstance(candidate, str | None):
        raise InputError(
            "invalid-argument",
            t"fit takes (run, candidate, X, y). For the winner, pass None as candidate.",
        )
    read_options, ranking_keywords = split_read_options(options)
    ranking_options = RankingOptions.from_keywords(criteria, **ranking_keywords)
    source = load_run(run) if isinstance(run, str | os.PathLike) else run
    if out is not None:
        input_files = [X, *ranking_options.input_files, *list_input_files(source)]
        check_model_outputs(out, overwrite, input_files)
    run, candidate, criteria_names = _select_candidate(source, candidate, ranking_options)
    validate_kernel_centers(run, candidate)
    if is_onnx_path(out):
        validate_onnx_support(run, candidate)
    if contains_training_rows(run, candidate) and not include_training_rows:
        raise _make_training_rows_error(run, candidate, ranking_options, source)
    model = _train_candidate(
        run, candidate, (X, y, groups, counts), read_options, estimator, splitter
    )
    model.card = replace(model.card, selected_by=criteria_names)
    emit_warnings(iter_fit_diagnostics(run, model.card))
    if out is not None:
        model.save(out, overwrite=overwrite)
    return model


def _make_training_rows_error(
    run: Run, candidate_name: str, ranking_options: RankingOptions, source: Rankable
) -> InputError:
    """Return the `InputError` for fitting `candidate_name` of `run`, which stores training rows.

    The message suggests the top-ranked candidate without training rows, from the ranking of
    `source` under `ranking_options`.
    """
    from mcdm_bc.prediction.fitting import contains_training_rows

    advice = t"No ranked candidate works without them. Add a model such as rbf or lr to the run"
    with suppress(InputError):  # a named candidate can be fitted even if nothing can be ranked
        comparison = ranking_options.compare(source)
        ranking = comparison.final_ranking if comparison.is_panel else comparison.rankings[0]
        for ranked_name in ranking.flows.index:
            if (
                ranked_name not in run.baselines
                and contains_training_rows(run, ranked_name) is False
            ):
                advice = t"The best candidate that needs none is {ranked_name}. Fit that"
                break
    return InputError(
        "training-rows-required",
        t"{candidate_name} predicts from its training rows, so the model would disclose them. "
        t"{advice}, or "
        t"pass {Option('include_training_rows', True)} and protect the model as you do the data.",
    )


def _select_candidate(
    source: Rankable, candidate_name: str | None, ranking_options: RankingOptions
) -> tuple[Run, str, str | None]:
    """Return the thresholded run of `source`, a candidate name and the criteria file names.

    If `candidate_name` is None, the winner under `ranking_options` is selected. Otherwise
    `candidate_name` is returned, with None instead of the criteria file names.
    """
    matrix = open_matrix(source)
    run = matrix.require_run("fit")
    if candidate_name:
        return (
            run.apply_ranking_config(ranking_options.resolve_config(matrix)),
            candidate_name,
            None,
        )
    comparison = ranking_options.compare(source)
    rankings = [comparison.final_ranking] if comparison.is_panel else comparison.rankings
    winners = list(
        dict.fromkeys(winner_name for ranking in rankings for winner_name in ranking.winners)
    )
    criteria_names = format_list(ranking.name for ranking in rankings)
    if len(winners) > 1:
        raise InputError(
            "ambiguous-winner",
            t"{format_list(winners)} each rank first under {criteria_names}. Name one to fit.",
        )
    ranked_runs = [ranked_run for ranking in rankings if (ranked_run := ranking.matrix.run)]
    if len({ranked_run.rule_texts[winners[0]] for ranked_run in ranked_runs}) > 1:
        raise InputError(
            "conflicting-cutoffs",
            t"{criteria_names} set different cut-offs. Choose one, with {Option('criteria')} or "
            t"{Option('cutoff')}.",
        )
    return ranked_runs[0], winners[0], criteria_names


def _train_candidate(
    run: Run,
    candidate_name: str,
    fit_inputs: tuple[Any, ...],
    read_options: ReadOptions,
    estimator: Any,
    splitter: Any,
) -> Classifier:
    """Fit `candidate_name` of `run`, and return the `Classifier`.

    `fit_inputs` is the tuple (X, y, groups, counts), in which any item may be None. `read_options`
    override those of `run`. `estimator` and `splitter` are the custom instances that were passed to
    `evaluate`, or None. For a blend, `estimator` maps names to estimators.
    """
    from mcdm_bc.evaluation.study_file import get_data_source
    from mcdm_bc.prediction.fitting import fit_candidate, get_config_and_model_name

    config, model_name = get_config_and_model_name(run, candidate_name)
    estimators_by_name = {} if estimator is None else {model_name: estimator}
    if estimators_by_name and config.models[model_name].members:
        if not isinstance(estimator, Mapping):
            raise InputError(
                "invalid-argument",
                t"for a blend, pass your estimators by name: estimator={{name: ...}}.",
            )
        estimators_by_name = dict(estimator)
    if study := STUDIES_BY_SAMPLES.get(run.cases):
        estimators_by_name = {
            model_spec.name: model_spec.unresolved_config for model_spec in study.models
        } | estimators_by_name
        splitter = splitter or (
            study.training_config.splitter if config.validation.splitter else None
        )
    X, y, groups, counts = fit_inputs
    X = get_data_source(run) if X is None else X
    dataset = reload_dataset(run, read_options, X, y, groups, counts)
    return fit_candidate(run, candidate_name, dataset, estimators_by_name, splitter)


def reload_dataset(
    run: Run,
    read_options: ReadOptions,
    X: Any,
    y: Any = None,
    groups: Any = None,
    counts: Any = None,
) -> Dataset:
    """Return the dataset in `X`, loaded with the data options of `run`.

    `read_options` override the stored read options. `y`, `groups` and `counts` are passed to
    `build_dataset`.
    """
    from mcdm_bc.persistence.data_schema import decode_legacy_audit

    assert run.config
    data_options = run.config.data_options
    read_overrides = {
        option_name: value for option_name, value in vars(read_options).items() if value is not None
    }
    read_overrides["recode"] = (*data_options.read.recode, *read_options.recode)
    data_options = replace(data_options, read=replace(data_options.read, **read_overrides))
    if stored_schema := decode_legacy_audit(run):
        # A stored schema cannot express every grouping, which the current audit may reproduce.
        with suppress(InputError):
            dataset = build_dataset(X, y, groups, counts, data_options, stored_schema)
            if dataset.hash == run.data.hash:
                return dataset
    return build_dataset(X, y, groups, counts, data_options)
