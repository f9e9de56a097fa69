"""The stored keys and array names of a run, and the run's (de)serialization."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcdm_bc.config import StudyConfig
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, Parameter, Part, format_for_cli
from mcdm_bc.metrics import HeldOutSamples, Predictions
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram
from mcdm_bc.persistence.codec import Codec, RecordCodec, encode_json_value
from mcdm_bc.persistence.criteria import RANKING_CONFIG
from mcdm_bc.persistence.study import decode_study, encode_study
from mcdm_bc.runs.records import (
    CandidateResult,
    DataSummary,
    FitRecord,
    Importance,
    LearningCurve,
    SweepPoint,
)
from mcdm_bc.runs.run import HeldOutResults, Run
from mcdm_bc.statistics.bootstrap import BootstrapResult

type Arrays = dict[str, NDArray[Any]]

# An optional array that is None is in neither `run.json` nor its archive.
_OPTIONAL_ARRAYS = ("probes", "row", "subgroup", "own_label")

DATA_SUMMARY = RecordCodec(
    DataSummary,
    lambda data: {
        "name": data.name,
        "source": data.source,
        "hash": data.hash,
        "target": data.target,
        "class_counts": data.class_counts,
        "positive": data.positive,
        "features": data.features,
        "dropped": data.dropped,
        "grouped_by": data.grouped_by,
        "credit": data.credit,
        "parameters": data.parameter_count,
    },
)
SWEEP_POINT = RecordCodec(
    SweepPoint,
    lambda point: {"ratio": point.ratio, "candidate": point.candidate, "metrics": point.metrics},
)
BOOTSTRAP_CODEC = RecordCodec(
    BootstrapResult,
    lambda bootstrap: {
        "alternatives": bootstrap.alternatives,
        "criteria": bootstrap.criteria,
        "estimate": bootstrap.estimate,
        "values": bootstrap.replicates,
        "out_of_bag": bootstrap.out_of_bag,
        "by_split": bootstrap.by_split,
        "inflation": bootstrap.small_sample_bias,
        "units": bootstrap.cluster_count,
        "units_by_class": bootstrap.cluster_counts_by_class,
        "test_to_train": bootstrap.test_train_ratio,
        "probes": bootstrap.usability_replicates,
        "equal_splits": bootstrap.has_equal_splits,
        "variance_method": bootstrap.variance_method,
        "split_costs": bootstrap.split_costs,
    },
    get_excluded_fields=lambda bootstrap: [bootstrap.custom_metrics],
)
RUN_CODEC = RecordCodec(
    Run,
    lambda run: {
        "data": run.data,
        "design": run.config,
        "seed": run.seed,
        "versions": run.versions,
        "schema": run.schema,
        "risk_thresholds": run.risk_thresholds,
        "at_floor": run.left_censored,
        "short_of_level": run.right_censored,
        "cutoffs": run.rule_texts,
        "can_be_cut": run.supports_rethresholding,
        "lacking": run.missing_outputs,
        "baselines": run.baselines,
        "explicit_cutoffs": run.explicit_cutoffs,
        "model_complexity": run.model_complexity,
        "sweep": run.sweep,
        "measured": run.measurements,
        "priorities": run.ranking_config,
        "draws": run.bootstrap,
    },
    DATA_SUMMARY,
    Codec(StudyConfig, encode_study, decode_study),
    SWEEP_POINT,
    RANKING_CONFIG,
    BOOTSTRAP_CODEC,
    get_excluded_fields=lambda run: [
        *(run.notices, run.failed, run.chance_level),  # see `encode_run`
        *(run.read_held_out, run.directory, run.procedure),  # set on loading
    ],
)
SAMPLES_CODEC = RecordCodec(
    HeldOutSamples,
    lambda samples: {
        "classes": samples.classes,
        "truth": samples.y_true,
        "case": samples.sample_index,
        "group": samples.group,
        "split": samples.split_index,
        "repeat_of_split": samples.repeat_by_split,
        "train_sizes": samples.train_sizes,
        "row": samples.source_row,
        "levels": samples.subgroup_levels,
        "subgroup": samples.subgroup_codes,
        "site": samples.site_column,
    },
)
PREDICTIONS_CODEC = RecordCodec(
    Predictions,
    lambda predictions: {
        "label": predictions.label,
        "score": predictions.score,
        "probability": predictions.probability,
    },
)
HISTOGRAM_CODEC = RecordCodec(
    OutOfFoldHistogram,
    lambda histogram: {
        "bottom": histogram.bin_min,
        "top": histogram.bin_max,
        "cases": histogram.sample_counts,
        "positives": histogram.positive_counts,
        "expected": histogram.expected_positives,
    },
)
# The diagnostics of a split are stored as one string, or null.
_FIT_DIAGNOSTICS = Codec[tuple[Diagnostic, ...]](
    tuple[Diagnostic, ...],
    lambda diagnostics: " | ".join(map(format_for_cli, diagnostics)) or None,
    lambda text: tuple(
        Diagnostic("stored", [Parameter(message)])
        for message in str(text or "").split(" | ")
        if message
    ),
)
FIT_RECORD = RecordCodec(
    FitRecord,
    lambda record: {
        "params": record.params,
        "counts_before": record.counts_before,
        "counts_after": record.counts_after,
        "flip_risk": record.probability_threshold,
        "note": record.diagnostics,
    },
    _FIT_DIAGNOSTICS,
)
LEARNING_CURVE = RecordCodec(
    LearningCurve, lambda curve: {"sizes": curve.sizes, "roc_auc": curve.roc_auc}
)
IMPORTANCE_CODEC = RecordCodec(
    Importance,
    lambda importance: {
        "feature": importance.feature,
        "mean": importance.mean,
        "sd": importance.sd,
        "top_three": importance.top_three_fraction,
    },
)
CANDIDATE_CODEC = RecordCodec(
    CandidateResult,
    lambda candidate: {
        "name": candidate.name,
        "model": candidate.model,
        "resampler": candidate.resampler,
        "variant": candidate.variant,
        "predictions": candidate.predictions,
        "trainings": candidate.fit_records,
        "measured": candidate.measurements,
        "learning_curve": candidate.learning_curve,
        "importance": candidate.importance,
        "own_label": candidate.native_label,
        "inner": candidate.histograms,
    },
    PREDICTIONS_CODEC,
    FIT_RECORD,
    LEARNING_CURVE,
    IMPORTANCE_CODEC,
    HISTOGRAM_CODEC,
    # Unmeasurable criteria are omitted from "measured", and `split_costs` is stored with the
    # bootstrap.
    get_excluded_fields=lambda candidate: [candidate.unmeasurable_criteria, candidate.split_costs],
)


def encode_run(run: Run) -> tuple[dict[str, Any], Arrays, Arrays]:
    """Return the content of `run.json`, and the arrays of `draws.npz` and `predictions.npz`."""
    manifest = RUN_CODEC.encode(run)
    manifest["draws"], bootstrap_arrays = _separate_arrays(manifest["draws"])
    manifest["cases"], prediction_arrays = _separate_arrays(SAMPLES_CODEC.encode(run.cases))
    manifest["candidates"] = []
    for candidate_index, candidate in enumerate(run.candidates):
        stored_candidate, candidate_arrays = _encode_candidate(candidate)
        manifest["candidates"].append(stored_candidate)
        prediction_arrays |= {
            f"{candidate_index}_{array_name}": array
            for array_name, array in candidate_arrays.items()
        }
    stored_diagnostics = [encode_diagnostic(diagnostic) for diagnostic in run.notices]
    manifest["notices"] = [
        [diagnostic.format_for_cli(), diagnostic.has_cell_values]
        for diagnostic in map(decode_diagnostic, stored_diagnostics)
    ]
    manifest["diagnostics"] = {"notices": stored_diagnostics}
    for exclusion_key, exclusion_reasons in {
        "failed": run.failed,
        "chance_level": run.chance_level,
    }.items():
        manifest[exclusion_key] = {
            candidate_name: format_for_cli(reason)
            for candidate_name, reason in exclusion_reasons.items()
        }
        manifest["diagnostics"][exclusion_key] = {
            candidate_name: encode_diagnostic(reason)
            for candidate_name, reason in exclusion_reasons.items()
        }
    return manifest, bootstrap_arrays, prediction_arrays


def decode_run(manifest: Mapping[str, Any], bootstrap_arrays: Arrays) -> Run:
    """Return the run for `manifest` and `bootstrap_arrays`.

    The caller sets `read_held_out`, which loads the held-out predictions.
    """
    stored_diagnostics = manifest["diagnostics"]
    failure_reasons, chance_level_reasons = (
        {
            candidate_name: decode_diagnostic(reason)
            for candidate_name, reason in stored_diagnostics[exclusion_key].items()
        }
        for exclusion_key in ("failed", "chance_level")
    )
    run = RUN_CODEC.decode({**manifest, "draws": manifest["draws"] | bootstrap_arrays})
    run_diagnostics = tuple(map(decode_diagnostic, stored_diagnostics["notices"]))
    return replace(
        run, notices=run_diagnostics, failed=failure_reasons, chance_level=chance_level_reasons
    )


def decode_held_out_predictions(
    manifest: Mapping[str, Any], prediction_arrays: Arrays
) -> HeldOutResults:
    candidates = tuple(
        _decode_candidate(
            stored_candidate, _select_arrays_by_prefix(prediction_arrays, f"{candidate_index}_")
        )
        for candidate_index, stored_candidate in enumerate(manifest["candidates"])
    )
    return SAMPLES_CODEC.decode(manifest["cases"] | prediction_arrays), candidates


def encode_diagnostic(diagnostic: str) -> dict[str, Any]:
    """Return the code and the parts of `diagnostic` as a dict.

    A plain string is assigned the code "stored".
    """
    if not isinstance(diagnostic, Diagnostic):
        diagnostic = Diagnostic("stored", [Parameter(diagnostic)])
    return {"code": diagnostic.code, "parts": [_encode_part(part) for part in diagnostic.parts]}


def decode_diagnostic(stored_fields: Mapping[str, Any]) -> Diagnostic:
    return Diagnostic(stored_fields["code"], map(_decode_part, stored_fields["parts"]))


def _encode_part(part: Part) -> str | dict[str, Any]:
    match part:
        case Diagnostic():
            return encode_diagnostic(part)
        case Parameter():
            return {"parameter": part.text}
        case Cell():
            return {"cell": part.text}
        case Option():
            return {"option": part.name, "value": encode_json_value(part.value)}
        case _:
            return part


def _decode_part(stored_value: Any) -> Part:
    match stored_value:
        case str():
            return stored_value
        case {"parameter": text}:
            return Parameter(text)
        case {"cell": text}:
            return Cell(text)
        case {"option": name, "value": value}:
            return Option(name, value)
        case _:
            return decode_diagnostic(stored_value)


def _encode_candidate(candidate: CandidateResult) -> tuple[dict[str, Any], Arrays]:
    """Return the `run.json` entry and the arrays of `candidate`.

    The out-of-fold histograms of the splits are concatenated.
    """
    stored_candidate, arrays_by_name = _separate_arrays(CANDIDATE_CODEC.encode(candidate))
    arrays_by_name = stored_candidate.pop("predictions") | arrays_by_name
    split_histograms: Sequence[Arrays] = stored_candidate["inner"]
    stored_candidate["inner"] = [len(histogram["top"]) for histogram in split_histograms]
    for array_name in split_histograms[0] if split_histograms else ():
        arrays_by_name[f"inner_{array_name}"] = np.concatenate(
            [histogram[array_name] for histogram in split_histograms]
        )
    return stored_candidate, arrays_by_name


def _decode_candidate(
    stored_candidate: Mapping[str, Any], arrays_by_name: Arrays
) -> CandidateResult:
    inner_arrays = _select_arrays_by_prefix(arrays_by_name, "inner_")
    bin_counts = stored_candidate["inner"] if inner_arrays else []
    split_histograms = [
        {
            array_name: array[end_index - bin_count : end_index]
            for array_name, array in inner_arrays.items()
        }
        for bin_count, end_index in zip(bin_counts, np.cumsum(bin_counts), strict=True)
    ]
    return CANDIDATE_CODEC.decode(
        {
            **stored_candidate,
            **arrays_by_name,
            "predictions": arrays_by_name,
            "inner": split_histograms,
        }
    )


def _separate_arrays(stored_fields: Mapping[str, Any]) -> tuple[dict[str, Any], Arrays]:
    """Partition `stored_fields` into JSON values and NumPy arrays."""
    arrays = {key: value for key, value in stored_fields.items() if isinstance(value, np.ndarray)}
    array_names = {*arrays, *_OPTIONAL_ARRAYS}
    return {key: value for key, value in stored_fields.items() if key not in array_names}, arrays


def _select_arrays_by_prefix(arrays_by_name: Arrays, prefix: str) -> Arrays:
    """Return the items of `arrays_by_name` whose keys start with `prefix`, minus that prefix."""
    return {
        array_name.removeprefix(prefix): arrays_by_name[array_name]
        for array_name in arrays_by_name
        if array_name.startswith(prefix)
    }
