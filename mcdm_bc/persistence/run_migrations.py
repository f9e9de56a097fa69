"""Conversion of a `run.json` from an earlier release to the current stored form."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from mcdm_bc.decision import load_criteria
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, Parameter
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence.criteria import RANKING_CONFIG
from mcdm_bc.persistence.run_records import encode_diagnostic
from mcdm_bc.runs.records import EvaluationProcedure, RankingConfig

_FAILURE_PATTERN = re.compile(r"(.*?failed with \w+: )(.*)", re.DOTALL)

# The built-in models of the releases that did not store `model_complexity`.
_MODELS_BY_COMPLEXITY = (
    "lr-rfe", "lasso", "lr", "nnet", "svm-linear", "dt", "nb", "gam", "bagged-lr", "knn",
    "svm-poly", "svm", "gp", "mlp", "rf", "et", "xgb", "lightgbm", "catboost", "nets",
    "voting", "blend",
)  # fmt: skip

# The keys and built-in models of format 1.
_COLUMN_ROLES = ("target", "positive", "group", "count", "drop", "keep", "categorical")
_READ_OPTIONS = ("sheet", "member", "header", "delimiter", "decimal", "encoding")
_MODEL_DESCRIPTIONS = {
    "svm": "SVM, RBF kernel",
    "svm-linear": "SVM, linear kernel",
    "svm-poly": "SVM, polynomial kernel of degree 2",
    "knn": "k nearest neighbours",
    "lr": "Logistic regression",
    "lr-rfe": "Logistic regression on the half of the features that recursive elimination keeps",
    "nb": "Gaussian naive Bayes",
    "dt": "Decision tree",
    "rf": "Random forest",
    "xgb": "Gradient-boosted trees (XGBoost)",
    "nnet": "Neural network with no hidden layer",
    "mlp": "Neural network with one hidden layer of 32 units",
    "bagged-lr": "Ten logistic regressions, each on a bootstrap of the rows",
    "voting": "Mean probability of an SVM, logistic regression and kNN",
}
_ENCODING_STEPS = {"mark_gaps": False, "target_encode": False}
_KERNEL_MODELS = ("svm", "svm-linear", "svm-poly", "voting")


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return `manifest`, the content of a `run.json` of any format, with every current key."""
    if manifest["format_version"] == 1:
        manifest = _migrate_format_1(manifest)
    if "diagnostics" not in manifest:
        manifest = manifest | {"diagnostics": _convert_messages(manifest, manifest["notices"])}
    if manifest["design"] and "model_complexity" not in manifest:
        complexity_by_model = {
            model_name: _MODELS_BY_COMPLEXITY.index(stored_model["model"])
            for model_name, stored_model in manifest["design"]["models"].items()
            if stored_model.get("model")
        }
        manifest = manifest | {"model_complexity": complexity_by_model}
    return manifest


def infer_procedure(manifest: Mapping[str, Any]) -> EvaluationProcedure:
    """Return the procedure that evaluated the run of the migrated `manifest`.

    Only format 1 trained models without storing their out-of-fold scores. Unlike `format_version`,
    the absence of these scores still identifies such a run after the run is saved again.
    """
    if manifest["design"] is None or manifest["can_be_cut"]:
        return EvaluationProcedure()
    return EvaluationProcedure(
        calibrates_log_odds=False,
        always_rescores_after_tuning=False,
        shares_learning_curve_target=False,
        max_scored_rows=manifest["design"]["probe_rows"],
    )


def _convert_messages(
    manifest: Mapping[str, Any], stored_diagnostics: list[list[Any]]
) -> dict[str, Any]:
    """Return the `diagnostics` entry for a `manifest` that stores its messages as plain text.

    `stored_diagnostics` contains [text, has_cell_values] pairs, which become the `notices` list.
    """
    exclusion_reasons = {
        exclusion_key: {
            candidate_name: _convert_message(reason_text)
            for candidate_name, reason_text in manifest[exclusion_key].items()
        }
        for exclusion_key in ("failed", "chance_level")
    }
    return {
        "notices": [
            _convert_message(*stored_diagnostic) for stored_diagnostic in stored_diagnostics
        ],
        **exclusion_reasons,
    }


def _convert_message(message_text: str, has_cell_values: bool = False) -> dict[str, Any]:
    message_parts: list[Parameter | Cell] = [Parameter(message_text)]
    if has_cell_values:
        message_parts = [Cell(message_text)]
    elif failure_match := _FAILURE_PATTERN.fullmatch(
        message_text
    ):  # a library's message may quote a cell
        message_parts = [Parameter(failure_match[1]), Cell(failure_match[2])]
    return encode_diagnostic(Diagnostic("stored", message_parts))


def _migrate_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    stored_study = manifest["study"]
    stored_design = _convert_study(stored_study, is_grouped=bool(manifest["data"]["grouped_by"]))
    diagnostics = _convert_messages(manifest, _flag_reader_diagnostics(manifest))
    try:
        ranking_config = RankingConfig(tuple(map(load_criteria, stored_study["criteria"])))
    except InputError:
        ranking_config = RankingConfig()
        message = t"The run's criteria file can no longer be read. Pass {Option('criteria')}."
        diagnostics["notices"].append(encode_diagnostic(Diagnostic("unreadable-criteria", message)))
    message = t"This run has format 1, and keeps the classes that it stored."
    diagnostics["notices"].append(encode_diagnostic(Diagnostic("legacy-run-format", message)))
    return manifest | {
        "design": stored_design,
        "seed": stored_study["seed"],
        "diagnostics": diagnostics,
        "priorities": RANKING_CONFIG.encode(ranking_config),
        "cutoffs": {
            candidate["name"]: stored_design["models"][candidate["model"]]["cutoff"] or "own"
            for candidate in manifest["candidates"]
        },
        "can_be_cut": False,
    }


def _flag_reader_diagnostics(manifest: Mapping[str, Any]) -> list[list[Any]]:
    """Return a [text, has_cell_values] pair for each warning in the format 1 `manifest`.

    `has_cell_values` is True if the text starts with a table's name. Such a warning comes from the
    table reader, and may quote a cell.
    """
    test_name = _get_file_name(manifest["study"]["validation"]["test"] or "X")
    table_names = (manifest["data"]["name"], "X", "y", test_name)
    table_name_pattern = re.compile(rf"(?:{'|'.join(map(re.escape, table_names))})(?::|, | \()")
    return [
        [message_text, bool(table_name_pattern.match(message_text))]
        for message_text in manifest["notices"]
    ]


def _convert_study(stored_study: dict[str, Any], is_grouped: bool) -> dict[str, Any]:
    """Return the `design` entry of `run.json`, converted from the format 1 `stored_study`.

    If `is_grouped` is True, a hold-out is described as a fraction of groups instead of samples.
    """
    return stored_study | {
        "models": {
            name: _convert_model(stored_model, stored_study)
            for name, stored_model in stored_study["models"].items()
        },
        "preprocessing": stored_study["preprocessing"] | _ENCODING_STEPS,
        "variants": {
            name: preprocessing | _ENCODING_STEPS
            for name, preprocessing in stored_study["variants"].items()
        },
        "risk_thresholds": stored_study["risk_thresholds"] or [],
        "validation": _convert_validation(stored_study["validation"], is_grouped),
        "reading": {
            "options": {role: stored_study[role] for role in _COLUMN_ROLES},
            "read": {option: stored_study.get(option) for option in _READ_OPTIONS},
        },
    }


def _convert_model(stored_model: dict[str, Any], stored_study: dict[str, Any]) -> dict[str, Any]:
    model_name = stored_model.get("model")
    cutoff_source = (
        stored_model
        if stored_model.get("recall") or stored_model.get("threshold")
        else stored_study
    )
    recall, threshold = cutoff_source.get("recall"), cutoff_source.get("threshold")
    description = (
        _MODEL_DESCRIPTIONS[model_name]
        if model_name
        else stored_model.get("estimator") or stored_model["object"]
    )
    return stored_model | {
        "description": description,
        "approximated": stored_study["approximate_kernels"] and model_name in _KERNEL_MODELS,
        "cutoff": f"recall>={recall}" if recall else threshold and f"risk>={threshold}",
    }


def _convert_validation(validation: dict[str, Any], is_grouped: bool) -> dict[str, Any]:
    if validation["test"]:
        description = f"one given test set ({_get_file_name(validation['test'])})"
    elif validation["holdout"]:
        sampling_unit = "groups" if is_grouped else "cases"
        description = (
            f"a stratified hold-out of {100 * validation['holdout']:.6g}% of the {sampling_unit}"
        )
    else:
        description = f"stratified {validation['folds']}-fold cross-validation"
    if validation["repeats"] > 1:
        description += f", repeated {validation['repeats']:,} times"
    inner_description = f"stratified {validation['inner_folds']}-fold cross-validation"
    return validation | {"description": description, "inner_description": inner_description}


def _get_file_name(path: str) -> str:
    return PureWindowsPath(path).name
