"""Importers for caret, tidymodels and mlr3 (as saved by `write.csv`), Weka and scikit-learn."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.decision.analysis.acceptability import compute_fold_standard_error
from mcdm_bc.decision.catalogue import find_mentioned_criterion, identify_criterion, is_negated
from mcdm_bc.exceptions import InputError
from mcdm_bc.importers.alternatives import NAME_HEADERS
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    CRITERION_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    VALUE_COLUMN,
    Importer,
    Results,
    add_first_class_diagnostic,
    disambiguate_duplicates,
    format_parameters,
    get_standard_error_header,
    join_columns,
)

_YARDSTICK_CRITERIA = {
    "kap": "kappa",
    "f_meas": "f1",
    "bal_accuracy": "balanced_accuracy",
    "mn_log_loss": "log_loss",
    "brier_class": "brier",
    "rsq": "r2",
}
_YARDSTICK_MAXIMIZED_METRICS = (
    "j_index",
    "gain_capture",
    "ccc",
    "rsq_trad",
    "roc_aunp",
    "roc_aunu",
)
_YARDSTICK_LOSSES = ("mape", "smape", "mase", "huber_loss", "classification_cost")
_TIDYMODELS_HEADERS = (
    "wflow_id",
    ".config",
    ".metric",
    ".estimator",
    ".estimate",
    "mean",
    "std_err",
    "n",
)
_MLR3_CRITERIA = {
    "ce": "error_rate",
    "bbrier": "brier",
    "mbrier": "brier",
    "fbeta": "f1",
    "rsq": "r2",
}
_MLR3_TIMES = {"time_train": "fit_time", "time_predict": "predict_time"}


def _is_caret(results: Results) -> bool:
    has_sd_columns = any(f"{header}SD" in results.frame for header in results.columns)
    has_caret_columns = has_sd_columns or "Resample" in results.frame
    return has_caret_columns and not results.find_headers(NAME_HEADERS)


def _convert_caret(results: Results) -> Results:
    """Return the caret `results` with named alternatives and standard column names.

    `results` is `$results` or `$resample` of a trained model, or `$values` of `resamples`.
    """
    results = results.drop_unnamed_columns()
    results = results.rename_columns({"Resample": FOLD_COLUMN})
    if pair_headers := [header for header in results.columns if "~" in header]:
        long_frame = results.frame.melt(
            [header for header in [FOLD_COLUMN] if header in results.frame],
            pair_headers,
            "pair",
            VALUE_COLUMN,
        )
        long_frame[[ALTERNATIVE_COLUMN, CRITERION_COLUMN]] = long_frame.pop("pair").str.rsplit(
            "~", n=1, expand=True
        )
        results = replace(results, frame=long_frame, table=None)
        return add_first_class_diagnostic(
            results, "caret", list(long_frame[CRITERION_COLUMN].unique())
        )
    # prSummary's AUC is the area under the precision-recall curve.
    if results.has_columns("auc", "precision", "recall", "f"):
        new_names = {"AUC": "pr_auc", "F": "f1"}
        results = results.rename_columns(
            new_names
            | {f"{old_name}SD": f"{new_name}SD" for old_name, new_name in new_names.items()}
        )
    score_headers = [
        header
        for header in results.columns
        if find_mentioned_criterion(header) or f"{header}SD" in results.frame
    ]
    parameter_headers = [
        header
        for header in results.columns
        if header not in score_headers and not header.endswith("SD")
    ]
    results = add_first_class_diagnostic(results, "caret", score_headers)
    if ALTERNATIVE_COLUMN in results.frame:
        return results
    return results.assign_columns(
        {ALTERNATIVE_COLUMN: format_parameters(results.frame[parameter_headers])}
    ).drop_columns(parameter_headers)


def _is_tidymodels(results: Results) -> bool:
    dotted_headers = (
        header for header in results.find_headers("metric|config") if header.startswith(".")
    )
    return any(dotted_headers) or results.has_columns("wflowid", "metric")


def _convert_tidymodels(results: Results) -> Results:
    """Return the tidymodels `results` with one alternative per workflow configuration.

    `results` is the output of `collect_metrics` or `rank_results`: long or wide, averaged or per
    fold.
    """
    results = results.normalize_headers(_TIDYMODELS_HEADERS)
    frame = results.frame
    fold_headers = [header for header in ("id", "id2") if header in frame]
    if fold_headers:
        results = results.assign_columns(
            {FOLD_COLUMN: join_columns([frame[header] for header in fold_headers], "/")}
        )
    metadata_headers = results.find_headers(
        r"wflowid|config|preproc(essor)?|model|rank|id2?|iter|estimator"
    )
    metadata_headers += list(filter(results.is_unnamed, results.columns))
    value_header = next((header for header in ("mean", ".estimate") if header in frame), None)
    if ".metric" in frame and value_header:
        score_headers = [".metric", value_header, "n", "std_err"]
        criterion_names = frame[".metric"].replace(_YARDSTICK_CRITERIA)
        if ".estimator" in frame:
            is_class_weighted = frame[".estimator"].isin(["macro_weighted", "micro"])
            criterion_names = criterion_names.mask(
                is_class_weighted, criterion_names.astype("str") + "_weighted"
            )
        results = results.assign_columns(
            {CRITERION_COLUMN: criterion_names, VALUE_COLUMN: frame[value_header]}
        )
        metric_names = list(criterion_names.dropna().astype("str").unique())
    else:
        results = results.rename_columns(_YARDSTICK_CRITERIA)
        yardstick_metrics = (*_YARDSTICK_MAXIMIZED_METRICS, *_YARDSTICK_LOSSES)
        score_headers = metric_names = [
            header
            for header in results.columns
            if identify_criterion(header) or header in yardstick_metrics
        ]
    if VALUE_COLUMN in results.frame and {"std_err", "n"} <= set(frame.select_dtypes("number")):
        # tidymodels' standard error assumes independent resamples, but their rows overlap.
        standard_errors = compute_fold_standard_error(
            frame["std_err"] * frame["n"] ** 0.5, frame["n"].clip(lower=2)
        )
        results = results.assign_columns({get_standard_error_header(VALUE_COLUMN): standard_errors})
        results = results.add_diagnostic(
            "corrected-standard-error",
            t"read std_err as the standard error over n resamples, and corrected it for their "
            t"overlap.",
        )
    parameter_headers = [
        header for header in results.columns if header not in score_headers + metadata_headers
    ]
    results = results.assign_columns(
        {ALTERNATIVE_COLUMN: _build_workflow_names(frame, parameter_headers)}
    )
    results = results.select_columns([] if VALUE_COLUMN in results.frame else score_headers)
    results = results.set_direction(_YARDSTICK_MAXIMIZED_METRICS).set_direction(
        _YARDSTICK_LOSSES, "min"
    )
    return add_first_class_diagnostic(results, "tidymodels", metric_names)


def _build_workflow_names(frame: pd.DataFrame, parameter_headers: list[str]) -> pd.Series:
    """Return the workflow name of each row of `frame`.

    If a workflow has several configurations, the name includes the row's configuration: the values
    in the columns `parameter_headers`, or else `.config`.
    """
    configurations = (
        format_parameters(frame[parameter_headers])
        if parameter_headers or ".config" not in frame
        else frame[".config"]
    )
    if "wflow_id" not in frame:
        return (
            join_columns([frame["model"], configurations], " ")
            if "model" in frame
            else configurations
        )
    has_variants = configurations.groupby(frame["wflow_id"]).transform("nunique") > 1
    return (
        frame["wflow_id"]
        .astype("str")
        .mask(has_variants, join_columns([frame["wflow_id"], configurations], " "))
    )


def _find_mlr3_measures(results: Results) -> dict[str, str]:
    header_matches = (
        re.fullmatch(r"(?:classif|regr)\.(\w+)", header) for header in results.columns
    )
    return {match[0]: _MLR3_CRITERIA.get(match[1], match[1]) for match in header_matches if match}


def _convert_mlr3(results: Results) -> Results:
    """Return the mlr3 `results` with named alternatives and standard column names.

    `results` is the `$aggregate()` or `$score()` output of a benchmark, or a tuning archive.
    """
    frame, names_by_measure = results.frame, _find_mlr3_measures(results)
    if "learner_id" in frame:
        name_columns = [frame["learner_id"]]
        if "resampling_id" in frame and frame["resampling_id"].nunique() > 1:
            name_columns.append(frame["resampling_id"])
        alternative_names = join_columns(name_columns, " ")
    else:
        leading_headers = results.columns[: results.columns.index(next(iter(names_by_measure)))]
        alternative_names = format_parameters(
            frame[[header for header in leading_headers if not results.is_unnamed(header)]]
        )
    new_names = (
        names_by_measure | _MLR3_TIMES | {"task_id": DATASET_COLUMN, "iteration": FOLD_COLUMN}
    )
    return (
        results.assign_columns({ALTERNATIVE_COLUMN: alternative_names})
        .select_columns(new_names)
        .rename_columns(new_names)
    )


CARET_IMPORTER = Importer(_is_caret, _convert_caret)
TIDYMODELS_IMPORTER = Importer(_is_tidymodels, _convert_tidymodels)
MLR3_IMPORTER = Importer(lambda results: bool(_find_mlr3_measures(results)), _convert_mlr3)


_WEKA_KEYS = ("Key_Dataset", "Key_Run", "Key_Fold", "Key_Scheme", "Key_Scheme_options")
# Weka's other columns (about fifty in all) are mostly counts, entropies or duplicates of these.
_WEKA_CLASSIFICATION_CRITERIA = {
    "Percent_correct": "accuracy",
    "Kappa_statistic": "kappa",
    "Matthews_correlation": "mcc",
    "Area_under_ROC": "roc_auc",
    "Area_under_PRC": "pr_auc",
    "IR_recall": "recall",
    "True_negative_rate": "specificity",
    "IR_precision": "precision",
    "F_measure": "f1",
}
_WEKA_REGRESSION_CRITERIA = {"Root_mean_squared_error": "rmse", "Mean_absolute_error": "mae"}
_WEKA_COST_CRITERIA = {
    "Elapsed_Time_training": "fit_time",
    "Elapsed_Time_testing": "predict_time",
    "Serialized_Model_Size": "model_size",
}


def _convert_weka(results: Results) -> Results:
    results = results.normalize_headers(
        [
            *_WEKA_KEYS,
            *_WEKA_CLASSIFICATION_CRITERIA,
            *_WEKA_REGRESSION_CRITERIA,
            *_WEKA_COST_CRITERIA,
        ]
    )
    frame = results.frame
    scheme_names = frame["Key_Scheme"].astype("str").str.replace(r"^.*\.", "", regex=True)
    if "Key_Scheme_options" in frame:
        scheme_options = frame["Key_Scheme_options"].astype("str").fillna("").str.strip("'")
        has_variants = scheme_options.groupby(scheme_names).transform("nunique") > 1
        scheme_names = scheme_names.mask(
            has_variants, (scheme_names + " " + scheme_options).str.strip()
        )
    label_columns = {ALTERNATIVE_COLUMN: scheme_names}
    if fold_columns := [frame[header] for header in ("Key_Run", "Key_Fold") if header in frame]:
        label_columns[FOLD_COLUMN] = join_columns(fold_columns, "/")
    score_names = (
        _WEKA_CLASSIFICATION_CRITERIA if "Percent_correct" in frame else _WEKA_REGRESSION_CRITERIA
    )
    new_names = score_names | _WEKA_COST_CRITERIA | {"Key_Dataset": DATASET_COLUMN}
    results = (
        results.assign_columns(label_columns).select_columns(new_names).rename_columns(new_names)
    )
    # Weka writes ? for a score that a fold does not define, such as precision with no positives.
    results = replace(results, nullable_columns=frozenset(results.columns))
    return add_first_class_diagnostic(results, "Weka", results.columns)


WEKA_IMPORTER = Importer(lambda results: results.has_columns("keyscheme"), _convert_weka)


_SPLIT_SCORE_HEADER = re.compile(r"split(\d+)_(test_.+)")
_SEARCH_DETAIL_HEADER = re.compile(
    r"split\d+_|rank_|param_|params$|std_\w+_time$|iter$|n_resources$"
)


def convert_dict_to_frame(results: Mapping[Any, Any]) -> pd.DataFrame:
    """Return `results`, a dict of columns or of scores by model name, as a DataFrame."""
    model_results = list(results.values())
    try:
        if model_results and all(
            isinstance(model_result, Mapping | pd.DataFrame) for model_result in model_results
        ):
            if not any(
                np.ndim(cell) for model_result in model_results for _, cell in model_result.items()
            ):
                return pd.DataFrame.from_dict(dict(results), "index")
            frames_by_model = {
                str(model_name): pd.DataFrame(model_result)
                for model_name, model_result in results.items()
            }
        elif any(
            identify_criterion(str(key)) or str(key).startswith("mean_test") for key in results
        ):
            return pd.DataFrame(results)
        else:
            frames_by_model = {
                str(model_name): pd.DataFrame({"test_score": scores})
                for model_name, scores in results.items()
            }
        return pd.concat(frames_by_model).droplevel(1)
    except (TypeError, ValueError) as error:
        raise InputError(
            "invalid-results-dict",
            t"cannot convert this dict to a table ({error}). Pass a search's cv_results_, or "
            t"{{name: the result of cross_validate}}.",
        ) from None


def _is_sklearn_search(results: Results) -> bool:
    required_prefixes = "meantest", ("ranktest", "split0test", "stdtest", "param")
    return all(
        any(header_key.startswith(prefixes) for header_key in results.headers_by_key)
        for prefixes in required_prefixes
    )


def _convert_sklearn_search(original_results: Results) -> Results:
    """Return `original_results` with one alternative per hyperparameter setting.

    `original_results` is the `cv_results_` of a scikit-learn search, and is returned unchanged if
    the candidates cannot be named.
    """
    snake_case_names = {header: "_".join(header.split()) for header in original_results.columns}
    results = original_results.rename_columns(
        {
            header: snake_case_name
            if snake_case_name.startswith("param_")
            else snake_case_name.lower()
            for header, snake_case_name in snake_case_names.items()
        }
    )
    name_headers = [
        header
        for header in results.text_columns
        if not (
            _SEARCH_DETAIL_HEADER.match(header)
            or header.startswith(("mean_", "std_"))
            or identify_criterion(header)
        )
    ]
    if (candidate_names := _build_candidate_names(results, name_headers)) is None:
        return original_results
    results = results.assign_columns({ALTERNATIVE_COLUMN: candidate_names})
    frame = results.frame
    if {"iter", "n_resources"} <= set(frame.select_dtypes("integer")):
        frame = frame[frame["iter"] == frame["iter"].max()]
        results = results.add_diagnostic(
            "selected-last-halving-round",
            t"only the last round of successive halving is ranked; the others used less data.",
        )
    frame = frame.assign(
        **{
            ALTERNATIVE_COLUMN: disambiguate_duplicates(
                frame[ALTERNATIVE_COLUMN], range(1, len(frame) + 1)
            )
        }
    )
    mean_headers = [header for header in frame if header.startswith("mean_test")]
    is_failed = frame[mean_headers].isna().all(axis="columns")
    results = replace(results, frame=frame).drop_rows(
        is_failed, "skipped-failed-fits", "whose fits failed"
    )
    results = _expand_splits(results.drop_columns(name_headers).drop_unnamed_columns())
    return apply_scorer_convention(
        results.drop_columns(filter(_SEARCH_DETAIL_HEADER.match, results.columns)), mean_headers
    )


def apply_scorer_convention(results: Results, headers: list[str]) -> Results:
    """Return `results` with `headers` marked as scikit-learn scores, which are maximized.

    A loss with negative values is renamed to `neg_*`, regardless of the scorer's configured name.
    """
    numeric_frame = results.frame[headers].select_dtypes("number")
    negated_names = {
        header: header.replace("test_", "test_neg_", 1)
        for header, cells in numeric_frame.items()
        if is_negated(f"neg_{header}") and not is_negated(header) and (cells < 0).any()
    }
    results = results.rename_columns(negated_names).set_direction(set(headers) - set(negated_names))
    for header in (header for header in results.directions if header.endswith("test_score")):
        results = results.add_diagnostic(
            "unnamed-score",
            t"the table does not say what {header} measures, only that higher is better. Rename "
            t"it ({header.removesuffix('score')}roc_auc, say) to use that criterion's threshold.",
        )
    return results


def _build_candidate_names(results: Results, name_headers: list[str]) -> pd.Series | None:
    """Return the hyperparameters of each row of `results` as text.

    If `results` concatenates several searches, the text is prefixed with the row's model name from
    the columns `name_headers`. Return None if `results` has neither hyperparameters nor split
    scores.
    """
    frame = results.frame
    name_columns = [
        frame[header] for header in (ALTERNATIVE_COLUMN, *name_headers) if header in frame
    ]
    parameter_names = {
        header: header.removeprefix("param_")
        for header in results.columns
        if header.startswith("param_")
    }
    if "params" in results.text_columns:
        name_columns.append(frame["params"].map(_format_params_dict))
    elif parameter_names:
        name_columns.append(
            format_parameters(frame[list(parameter_names)].rename(columns=parameter_names))
        )
    elif not any(map(_SPLIT_SCORE_HEADER.fullmatch, results.columns)):
        return None  # a summary table with the same headers, not a search
    return join_columns(name_columns or [pd.Series(range(1, len(frame) + 1), frame.index)], " ")


def _format_params_dict(params: object) -> str:
    """Format `params` such as `{'svc__C': 1, 'kernel': 'rbf'}` as `svc__C=1, kernel=rbf`."""
    dict_text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", str(params))
    return (
        " ".join(dict_text.strip("{}").replace("': ", "=").replace("'", "").split()) or "defaults"
    )


def _expand_splits(results: Results) -> Results:
    """Expand `results` to one row per split, if the split scores reproduce its mean scores."""
    frame = results.frame
    numeric_frame = frame.select_dtypes("number")
    scores_by_split: dict[int, dict[str, pd.Series]] = {}
    for header in numeric_frame:
        if (match := _SPLIT_SCORE_HEADER.fullmatch(header)) and f"mean_{match[2]}" in numeric_frame:
            scores_by_split.setdefault(int(match[1]), {})[f"mean_{match[2]}"] = frame[header]
    if not scores_by_split:
        return results
    shared_frame = frame[[header for header in frame if not _SPLIT_SCORE_HEADER.fullmatch(header)]]
    stacked_frame = pd.concat(
        shared_frame.assign(**split_scores, **{FOLD_COLUMN: split_index})
        for split_index, split_scores in scores_by_split.items()
    )
    score_headers = list(next(iter(scores_by_split.values())))
    mean_scores = stacked_frame.groupby(ALTERNATIVE_COLUMN, sort=False)[score_headers].mean(
        skipna=False
    )
    if not np.allclose(mean_scores, frame[score_headers], rtol=1e-3, atol=1e-3, equal_nan=True):
        return results
    std_headers = [header for header in results.columns if header.startswith("std_")]
    return replace(results, frame=stacked_frame.reset_index(drop=True), table=None).drop_columns(
        std_headers
    )


def _find_test_columns(results: Results) -> list[str]:
    return [header for header in results.columns if header.startswith("test_")]


def _is_cross_validate(results: Results) -> bool:
    test_headers = _find_test_columns(results)
    return bool(test_headers) and (
        results.has_columns("fittime", "scoretime") or results.columns == ["test_score"]
    )


def _convert_cross_validate(results: Results) -> Results:
    if ALTERNATIVE_COLUMN not in results.frame and not results.text_columns:
        raise results.make_error(
            "single-model-folds",
            t"these are the folds of one model. Stack several models' results, with a column "
            t"that names them.",
        )
    unused_headers = [
        header
        for header in results.columns
        if header.startswith("train_") or header in ("estimator", "indices")
    ]
    unused_headers = [
        header for header in unused_headers if header != "estimator" or not results.table
    ]
    return apply_scorer_convention(
        results.drop_columns(unused_headers), _find_test_columns(results)
    )


SKLEARN_SEARCH_IMPORTER = Importer(_is_sklearn_search, _convert_sklearn_search)
CROSS_VALIDATE_IMPORTER = Importer(_is_cross_validate, _convert_cross_validate)
