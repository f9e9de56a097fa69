"""Importers for AutoML leaderboards and experiment trackers.

The leaderboards are those of AutoGluon, mljar, H2O, PyCaret and LazyPredict. The trackers are
MLflow, Weights & Biases and Optuna.
"""

import re
from dataclasses import replace

import pandas as pd

from mcdm_bc.decision.catalogue import (
    RESOURCE_CRITERIA,
    find_mentioned_criterion,
    identify_criterion,
    normalize_name,
)
from mcdm_bc.diagnostics import format_list
from mcdm_bc.importers.ml_libraries import apply_scorer_convention
from mcdm_bc.importers.results import (
    ALTERNATIVE_COLUMN,
    DATASET_COLUMN,
    FOLD_COLUMN,
    Importer,
    Results,
    disambiguate_duplicates,
    drop_class_weighted_metrics,
    format_parameters,
    get_negated_header,
    join_columns,
    match_cells,
)

_MLJAR_LOSSES = ("logloss", "rmse", "mse", "mae", "mape")
_MLJAR_MAXIMIZED_METRICS = ("auc", "f1", "average_precision", "accuracy")


def _assign_names_if_present(results: Results, header_key: str) -> Results:
    return (
        results.set_name_column(results.headers_by_key[header_key])
        if results.has_columns(header_key)
        else results
    )


def _get_single_metric(results: Results, header_key: str) -> str | None:
    """Return the metric name in the column `header_key` of `results`, or None if there is none.

    Raise InputError if the column contains several distinct names.
    """
    metric_names = (
        results.get_column(header_key).dropna().astype("str").unique()
        if results.has_columns(header_key)
        else []
    )
    if len(metric_names) > 1:
        raise results.make_error(
            "mixed-metrics",
            t"the rows are scored by {format_list(metric_names)}. Keep the rows of one metric.",
        )
    return str(metric_names[0]) if len(metric_names) else None


def _convert_autogluon(results: Results) -> Results:
    """Return the scores and resource costs in the AutoGluon leaderboard `results`.

    Every score is maximized. Any extra metrics are the columns between `score_test` and
    `score_val`.
    """
    split_name = "test" if results.has_columns("scoretest") else "val"
    score_header = results.headers_by_key[f"score{split_name}"]
    metric_name = _get_single_metric(results, "evalmetric")
    extra_headers = []
    if results.has_columns("scoretest", "scoreval"):
        get_index = results.columns.index
        extra_headers = results.columns[
            get_index(score_header) + 1 : get_index(results.headers_by_key["scoreval"])
        ]
        results = results.add_diagnostic(
            "selected-test-scores", t"ranked on the test scores, and not on score_val."
        )
    score_names = {score_header: get_negated_header(metric_name or score_header)} | {
        header: get_negated_header(header) for header in extra_headers
    }
    cost_names_by_key = {
        f"predtime{split_name}": "predict_time",
        "fittime": "fit_time",
        "memorysize": "model_size",
    }
    cost_names = {
        results.headers_by_key[header_key]: criterion_name
        for header_key, criterion_name in cost_names_by_key.items()
        if results.has_columns(header_key)
    }
    results = _assign_names_if_present(results, "model").select_columns(
        [*score_names, *cost_names, *results.find_headers("dataset|fold")]
    )
    if ALTERNATIVE_COLUMN in results.frame:
        results = results.drop_rows(
            results.frame[score_header].isna(), "skipped-unscored-rows", "that have no score"
        )
    return results.rename_columns(score_names | cost_names).set_direction(score_names.values())


def _convert_mljar(results: Results) -> Results:
    """Return the mljar leaderboard `results` with a named metric column.

    mljar's `get_leaderboard` negates maximized metrics, whereas `leaderboard.csv` does not.
    """
    metric_name = _get_single_metric(results, "metrictype")
    score_header = results.headers_by_key["metricvalue"]
    scores = pd.to_numeric(results.frame[score_header], errors="coerce")
    ensemble_scores = scores[match_cells(results.get_column("modeltype"), "Ensemble")]
    results = _assign_names_if_present(results, "name").drop_columns(
        results.find_headers("modeltype|metrictype")
    )
    results = results.drop_unnamed_columns()
    if metric_name in _MLJAR_LOSSES:
        return results.rename_columns({score_header: metric_name}).set_direction(
            [metric_name], "min"
        )
    if metric_name in _MLJAR_MAXIMIZED_METRICS:
        return results.assign_columns({score_header: scores.abs()}).rename_columns(
            {score_header: metric_name}
        )
    # R² and correlations may have either sign, so infer negation from the ensemble, whose score is
    # at least that of the other models.
    if (
        metric_name in ("r2", "spearman", "pearson")
        and len(ensemble_scores)
        and scores.nunique() > 1
    ):
        sign = 1 if ensemble_scores.mean() > (scores.min() + scores.max()) / 2 else -1
        return (
            results.assign_columns({score_header: sign * scores})
            .rename_columns({score_header: metric_name})
            .set_direction([metric_name])
        )
    return results


def _convert_h2o(results: Results) -> Results:
    """Return the H2O leaderboard `results` with standard criterion names.

    MSE and mean residual deviance are dropped, because they duplicate RMSE.
    """
    results = _assign_names_if_present(results, "modelid")
    results = results.drop_columns(results.find_headers("algo|mse|meanresidualdeviance"))
    results = results.drop_unnamed_columns()
    results = results.rename_columns(
        dict.fromkeys(results.find_headers("predicttimeperrowms"), "predict_time")
    )
    for header in results.find_headers("meanperclasserror"):
        balanced_accuracy = 1 - pd.to_numeric(results.frame[header], errors="coerce")
        results = results.drop_columns([header]).assign_columns(
            {"balanced_accuracy": balanced_accuracy}
        )
    results = results.set_direction(results.find_headers("rmsle"), "min")
    return replace(results, nullable_columns=frozenset(results.find_headers("rmsle")))


def _convert_pycaret(results: Results) -> Results:
    if results.has_columns("model"):  # the index contains abbreviations
        results = _assign_names_if_present(results.drop_unnamed_columns(), "model")
    auc_header = results.headers_by_key["auc"]
    is_unscored = results.frame[auc_header] == 0
    if not is_unscored.any():
        return results
    unscored_names = results.frame.get(ALTERNATIVE_COLUMN, results.frame.iloc[:, 0])[is_unscored]
    results = results.assign_columns({auc_header: results.frame[auc_header].mask(is_unscored)})
    return replace(
        results, nullable_columns=results.nullable_columns | {auc_header}
    ).add_diagnostic(
        "undefined-auc",
        t"PyCaret writes an AUC of 0 where it could not compute one: "
        t"{format_list(unscored_names)}. That counts as the worst value; "
        t'missing = "neutral" in a criteria '
        t"file excludes it from their comparisons.",
    )


def _convert_lazypredict(results: Results) -> Results:
    results = _select_cv_or_test_scores(results)
    results = drop_class_weighted_metrics(results, "LazyPredict always uses weighted averages")
    headers_by_criterion = {
        criterion_info.name: header
        for header in results.columns
        if (criterion_info := identify_criterion(header))
    }
    if not headers_by_criterion.keys() >= {"roc_auc", "balanced_accuracy"}:
        return results
    auc_header = headers_by_criterion["roc_auc"]
    auc_values = pd.to_numeric(results.frame[auc_header], errors="coerce")
    balanced_accuracy = pd.to_numeric(
        results.frame[headers_by_criterion["balanced_accuracy"]], errors="coerce"
    )
    if ((auc_values - balanced_accuracy).abs() > 1e-9).any():
        return replace(results, nullable_columns=results.nullable_columns | {auc_header})
    return results.drop_columns([auc_header]).add_diagnostic(
        "auc-from-labels",
        t"ignored {auc_header!r}, which is empty or equals the balanced accuracy: LazyPredict "
        t"computed it from predicted labels, not from scores.",
    )


def _select_cv_or_test_scores(results: Results) -> Results:
    """Keep either the cross-validated scores or the test scores of `results`.

    The cross-validated scores are kept if they are present for every model.
    """
    cv_mean_headers = results.find_headers(".+cvmean")
    if not cv_mean_headers:
        return results
    if results.frame[cv_mean_headers].isna().any(axis=None):
        return results.drop_columns(results.find_headers(".+cv(mean|std)")).add_diagnostic(
            "selected-test-scores",
            t"ranked on the test scores, because some models have no cross-validated ones.",
        )
    test_headers = [
        results.headers_by_key.get(normalize_name(header).removesuffix("cvmean"), "")
        for header in cv_mean_headers
    ]
    class_weighted_headers = results.find_headers("(f1score|precision|recall)cvstd")
    return results.drop_columns(test_headers + class_weighted_headers).add_diagnostic(
        "selected-cv-scores", t"ranked on the cross-validated scores."
    )


AUTOGLUON_IMPORTER = Importer(
    lambda results: (
        results.has_columns("fittime")
        and (results.has_columns("scoreval") or results.has_columns("scoretest", "predtimetest"))
    ),
    _convert_autogluon,
)
MLJAR_IMPORTER = Importer(
    lambda results: results.has_columns("modeltype", "metrictype", "metricvalue"), _convert_mljar
)
H2O_IMPORTER = Importer(lambda results: results.has_columns("modelid", "rmse", "mse"), _convert_h2o)
PYCARET_IMPORTER = Importer(
    lambda results: results.has_columns("auc", "prec", "kappa"), _convert_pycaret
)
LAZYPREDICT_IMPORTER = Importer(
    lambda results: (
        results.has_columns("timetaken")
        and (
            results.has_columns("rocauc", "balancedaccuracy")
            or results.has_columns("adjustedrsquared")
        )
    ),
    _convert_lazypredict,
)


_RUN_METADATA_HEADERS = (
    "(run|experiment|parentrun)?id|name|(start|end)time|duration|runtime|source(type|name)|user"
    "|stat(us|e)|notes|tags.*|created|updated|sweep|artifacturi|hostname|step|timestamp|wandb.*"
)
_SEED_HEADERS = "(params|config)?((random|cv)?(seed|fold)|randomstate)"
_TRAINING_METRIC_PATTERN = re.compile(r"(?<![a-z])train(ing)?(?![a-z]|.time)", re.IGNORECASE)
_GENERATED_RUN_NAME_PATTERN = r"[a-z]+-[a-z]+-\d+"
# MLflow's autolog names a metric {function}[-{call}]_{dataset variable}.
_POST_TRAINING_METRIC_PATTERN = re.compile(
    r"metrics\.(?!training_|(mean|std)_score_time)"
    r"(?:(?P<estimator_score>[A-Z]\w*?_score)|(?P<metric>\w+?_(?:score|loss|error|corrcoef)))"
    r"(?:-\d+)?_(?P<dataset>.+)"
)


def _convert_mlflow(results: Results) -> Results:
    """Return the held-out metrics of the finished MLflow runs in `results`.

    `results` is `mlflow.search_runs` output (prefixed headers) or a UI export (unprefixed headers).
    """
    run_ids = results.get_column("runid").astype("str").fillna("")
    name_headers = results.find_headers("tagsmlflowrunname") or results.find_headers("name")
    run_names = (
        results.get_raw_column(name_headers[0]).fillna(run_ids.str[:8])
        if name_headers
        else run_ids.str[:8]
    )
    results = results.assign_columns({ALTERNATIVE_COLUMN: run_names})
    is_unfinished = match_cells(results.get_column("status"), "failed|killed|running|scheduled")
    is_parent = pd.Series(False, run_ids.index)
    for header in results.find_headers("(tagsmlflow)?parentrunid"):
        is_parent |= run_ids.isin(results.frame[header])
    results = results.drop_rows(is_unfinished, "skipped-unfinished-runs", "that did not finish")
    if "metrics.mean_test_score" in results.frame and is_parent.any():
        results = results.drop_rows(
            is_parent[~is_unfinished], "skipped-parent-runs", "of searches, whose trials are ranked"
        )
    return _convert_tracker_runs(_select_autolog_metrics(results), run_ids.str[:8])


def _select_autolog_metrics(results: Results) -> Results:
    """Return `results` with one column per post-training metric of MLflow's autolog.

    Only the post-training metrics that were computed on held-out data are kept.
    """
    frame = results.frame
    if "metrics.training_score" not in frame:
        return results
    default_metric = "accuracy" if "metrics.training_accuracy_score" in frame else "r2"
    scores_by_dataset: dict[str, dict[str, pd.Series]] = {}
    header_matches = list(
        filter(None, map(_POST_TRAINING_METRIC_PATTERN.fullmatch, frame.select_dtypes("number")))
    )
    for match in header_matches:
        scores_by_header = scores_by_dataset.setdefault(match["dataset"], {})
        metric_header = f"metrics.{match['metric'] or default_metric}"
        scores_by_header[metric_header] = scores_by_header.get(
            metric_header, frame[match[0]]
        ).fillna(frame[match[0]])

    def is_training_dataset(dataset_name: str) -> bool:
        # The name is often "unknown_dataset", so also compare the score with the training score.
        dataset_scores = scores_by_dataset[dataset_name].get(f"metrics.{default_metric}")
        equals_training_score = dataset_scores is not None and dataset_scores.equals(
            frame["metrics.training_score"].where(dataset_scores.notna())
        )
        return equals_training_score or "train" in dataset_name.lower()

    held_out_datasets = [
        dataset_name for dataset_name in scores_by_dataset if not is_training_dataset(dataset_name)
    ]
    held_out_datasets = [
        dataset_name for dataset_name in held_out_datasets if "test" in dataset_name.lower()
    ] or held_out_datasets
    if len(held_out_datasets) > 1:
        raise results.make_error(
            "ambiguous-held-out-data",
            t"autolog scored the models on {format_list(held_out_datasets)}. Keep the columns of "
            t"one of them.",
        )
    results = results.drop_columns(match[0] for match in header_matches)
    if not held_out_datasets:
        return results
    return results.assign_columns(scores_by_dataset[held_out_datasets[0]]).add_diagnostic(
        "selected-test-scores", t"ranked on the scores for {held_out_datasets[0]}."
    )


def _convert_wandb(results: Results) -> Results:
    results = results.assign_columns(
        {ALTERNATIVE_COLUMN: results.get_raw_column(results.headers_by_key["name"])}
    )
    is_finished = match_cells(results.get_column("state"), "finished")
    return _convert_tracker_runs(
        results.drop_rows(~is_finished, "skipped-unfinished-runs", "that did not finish"),
        results.frame.index.to_series(),
    )


def _convert_tracker_runs(results: Results, run_ids: pd.Series) -> Results:
    """Return the held-out metrics of the experiment tracker's runs in `results`.

    Runs that differ only in their seed are grouped. `run_ids` disambiguate equal run names.
    """
    headers = (
        results.drop_columns(results.find_headers(_RUN_METADATA_HEADERS))
        .drop_unnamed_columns()
        .columns
    )
    prefixed_headers = {
        header for header in headers if normalize_name(header).startswith("metrics")
    }
    if prefixed_headers:
        parameter_headers = [header for header in headers if header not in prefixed_headers]
    else:
        parameter_headers = [
            header for header in headers if _is_parameter_column(results.frame[header])
        ]
    metric_headers = [header for header in headers if header not in parameter_headers]
    search_headers = [header for header in metric_headers if "mean_test_" in header]
    held_out_headers = [
        header
        for header in metric_headers
        if not (
            _TRAINING_METRIC_PATTERN.search(header) or re.search(r"rank_test|std_\w+_time", header)
        )
    ]
    held_out_headers = [
        header for header in held_out_headers if results.frame[header].notna().any()
    ]
    if metric_headers and not held_out_headers and len(results.frame):
        raise results.make_error(
            "training-scores-only",
            t"the runs logged only training scores, which reward overfitting. Score each model on "
            t"held-out samples within its run.",
        )
    score_headers = [
        header
        for header in held_out_headers
        if header in search_headers
        or (
            (criterion_info := identify_criterion(header))
            and criterion_info.name not in RESOURCE_CRITERIA
        )
    ]
    is_unscored = results.frame[score_headers or held_out_headers].isna().all(axis="columns")
    results = results.drop_rows(is_unscored, "skipped-unscored-rows", "that logged no score")
    results = _group_repeated_runs(results, parameter_headers, run_ids)
    # Without prefixes, a parameter is indistinguishable from a custom metric that may be requested.
    results = results.select_columns(
        held_out_headers
        if prefixed_headers
        else [*held_out_headers, *_select_unknown_numeric_columns(results, parameter_headers)]
    )
    return apply_scorer_convention(
        results, [header for header in search_headers if header in held_out_headers]
    )


def _select_unknown_numeric_columns(results: Results, headers: list[str]) -> list[str]:
    frame = results.frame
    return [
        header
        for header in headers
        if header in frame and frame[header].dtype.kind in "if" and not identify_criterion(header)
    ]


def _is_parameter_column(cells: pd.Series) -> bool:
    header = str(cells.name)
    if normalize_name(header) == "precision":  # may be the floating-point precision
        return not pd.to_numeric(cells, errors="coerce").between(0, 1).any()
    return not (find_mentioned_criterion(header) or re.search("/|loss|score|error", header.lower()))


def _group_repeated_runs(
    results: Results, parameter_headers: list[str], run_ids: pd.Series
) -> Results:
    """Return `results`, grouping the runs that differ only in seed or dataset.

    Each group becomes one alternative. Runs are compared by the columns `parameter_headers`. If the
    runs cannot be grouped, each run is an alternative, and `run_ids` disambiguate equal names.
    """
    frame, run_names = results.frame, results.frame[ALTERNATIVE_COLUMN]
    varying_headers = [
        header for header in parameter_headers if frame[header].nunique(dropna=False) > 1
    ]
    seed_headers = [
        header for header in results.find_headers(_SEED_HEADERS) if header in varying_headers
    ]
    dataset_headers = [
        header
        for header in results.find_headers("(params|config)?dataset(name)?")
        if header in varying_headers
    ]
    parameter_names = {
        header: header.removeprefix("params.")
        for header in varying_headers
        if header not in seed_headers + dataset_headers
    }
    ungrouped_results = results.assign_columns(
        {ALTERNATIVE_COLUMN: disambiguate_duplicates(run_names, run_ids[frame.index])}
    )
    if not seed_headers and not dataset_headers:
        return ungrouped_results
    name_stems = run_names.mask(
        match_cells(run_names, _GENERATED_RUN_NAME_PATTERN) | (run_names == run_ids[frame.index]),
        "",
    )
    for header in seed_headers + dataset_headers:  # rf_seed1 and rf_seed2 are both rf
        name_stems = pd.Series(
            map(_strip_run_label, name_stems, results.get_raw_column(header), strict=True),
            frame.index,
            dtype="str",
        )
    headers_by_label = {FOLD_COLUMN: seed_headers, DATASET_COLUMN: dataset_headers}
    label_columns = {
        label_column: join_columns([frame[header] for header in label_headers], "/")
        for label_column, label_headers in headers_by_label.items()
        if label_headers
    }
    parameter_texts = format_parameters(
        frame[list(parameter_names)].rename(columns=parameter_names)
    )
    are_stems_distinct = (
        name_stems.ne("").all() and parameter_texts.groupby(name_stems).nunique().max() == 1
    )
    group_names = (
        name_stems if are_stems_distinct else (name_stems + " " + parameter_texts).str.strip()
    )
    run_labels = pd.DataFrame({ALTERNATIVE_COLUMN: group_names, **label_columns})
    # Without grouping, scores from different datasets would be compared directly.
    if dataset_headers and run_labels.duplicated().any():
        duplicate_run = run_labels[run_labels.duplicated()].iloc[0]
        raise results.make_error(
            "duplicate-run",
            t"{duplicate_run[ALTERNATIVE_COLUMN]!r} has several runs on "
            t"{duplicate_run[DATASET_COLUMN]!r}. Keep "
            t"one of them, or distinguish them by a seed.",
        )
    if run_labels.duplicated().any() or group_names.is_unique or group_names.nunique() == 1:
        return ungrouped_results
    results = results.assign_columns(dict(run_labels.items())).drop_columns(
        seed_headers + dataset_headers
    )
    return results.add_diagnostic(
        "grouped-runs",
        t"runs that differ only in {format_list(seed_headers + dataset_headers)} are one "
        t"alternative.",
    )


def _strip_run_label(run_name: str, label: str) -> str:
    """Return `run_name` without the seed or dataset `label` at its start or end."""
    label_pattern = rf"[-_ /]*(seed|fold|s)?[-_ =]?(?<!\d){re.escape(str(label))}(?!\d)"
    return re.sub(rf"{label_pattern}$|^{label_pattern}[-_ /]+", "", run_name) or run_name


def _convert_optuna(results: Results) -> Results:
    results = results.assign_columns(
        {ALTERNATIVE_COLUMN: results.get_column("number").astype("str")}
    )
    is_complete = match_cells(results.get_column("state"), r"(TrialState\.)?COMPLETE")
    results = results.drop_rows(
        ~is_complete, "skipped-unfinished-runs", "of trials that are not complete"
    )
    names_by_header = {}
    for header in results.columns:
        unprefixed_header = re.sub(r"^(values?|user.attrs).(?=\D)", "", header)
        if normalize_name(header).startswith("value"):
            names_by_header[header] = (
                unprefixed_header if identify_criterion(unprefixed_header) else header
            )
        elif unprefixed_header != header and not _TRAINING_METRIC_PATTERN.search(unprefixed_header):
            names_by_header[header] = unprefixed_header
    return results.select_columns(names_by_header).rename_columns(names_by_header)


MLFLOW_IMPORTER = Importer(lambda results: results.has_columns("runid", "status"), _convert_mlflow)
WANDB_IMPORTER = Importer(
    lambda results: (
        results.has_columns("name", "state") and bool(results.find_headers("runtime|created|sweep"))
    ),
    _convert_wandb,
)
OPTUNA_IMPORTER = Importer(
    lambda results: (
        results.has_columns("number", "state") and bool(results.find_headers("value.*"))
    ),
    _convert_optuna,
)
