"""The stored form of a resolved study: the key `design` of `run.json`.

Task keys and default directory names are hashes of this form, so the key order is fixed. A key that
an earlier release did not write defaults to the value that the earlier release used.
"""

from collections.abc import Mapping
from typing import Any

from mcdm_bc.config import (
    ModelConfig,
    PreprocessingConfig,
    ResamplerConfig,
    StudyConfig,
    ValidationConfig,
)
from mcdm_bc.data_options import DataOptions
from mcdm_bc.io import ReadOptions
from mcdm_bc.json_values import parse_infinities
from mcdm_bc.persistence.codec import encode_json_value

type StoredFields = Mapping[str, Any]


def encode_study(config: StudyConfig) -> dict[str, Any]:
    stored_fields = {
        "models": {name: encode_model(model) for name, model in config.models.items()},
        "resamplers": {
            name: encode_resampler(resampler) for name, resampler in config.resamplers.items()
        },
        "validation": _encode_validation(config.validation),
        "preprocessing": encode_preprocessing(config.preprocessing),
        "variants": {
            name: encode_preprocessing(preprocessing)
            for name, preprocessing in config.variants.items()
        },
        "reading": _encode_data_options(config.data_options),
        "seed": config.seed,
        "tune_by": config.tune_by,
        "tuning_rows": config.tuning_rows,
        "calibrate": config.calibrate,
        "complete_cases": config.complete_cases,
        "approximate_kernels": config.approximate_kernels,
        "probes": config.probes,
        "probe_rows": config.probe_rows,
        "importance": config.importance,
        "sweep": config.sweep,
        "risk_thresholds": config.risk_thresholds,
    }
    if config.min_aggregate_size > 1:
        stored_fields["min_cases"] = config.min_aggregate_size
    if config.explicit_settings is not None:
        stored_fields["explicit"] = config.explicit_settings
    return dict(encode_json_value(stored_fields))


def decode_study(stored_fields: StoredFields) -> StudyConfig:
    return StudyConfig(
        models={name: _decode_model(model) for name, model in stored_fields["models"].items()},
        resamplers={
            name: _decode_resampler(resampler)
            for name, resampler in stored_fields["resamplers"].items()
        },
        validation=_decode_validation(stored_fields["validation"]),
        preprocessing=_decode_preprocessing(stored_fields["preprocessing"]),
        variants={
            name: _decode_preprocessing(preprocessing)
            for name, preprocessing in stored_fields["variants"].items()
        },
        data_options=_decode_data_options(stored_fields["reading"]),
        seed=stored_fields["seed"],
        tune_by=stored_fields["tune_by"],
        tuning_rows=stored_fields["tuning_rows"],
        calibrate=stored_fields["calibrate"],
        complete_cases=stored_fields.get("complete_cases", False),
        approximate_kernels=stored_fields["approximate_kernels"],
        probes=stored_fields["probes"],
        probe_rows=stored_fields["probe_rows"],
        importance=stored_fields["importance"],
        sweep=tuple(stored_fields["sweep"]),
        risk_thresholds=tuple(stored_fields["risk_thresholds"]),
        explicit_settings=stored_fields.get("explicit"),
        min_aggregate_size=stored_fields.get("min_cases", 1),
    )


def encode_model(model_config: ModelConfig) -> dict[str, Any]:
    return {
        "params": encode_json_value(model_config.params),
        "grid": encode_json_value(model_config.grid or {}),
        "description": model_config.description,
        "model": model_config.model,
        "estimator": model_config.estimator,
        "object": model_config.object,
        "input": model_config.input,
        "screen": model_config.screen,
        "members": list(model_config.members),
        "resamplers": list(model_config.resamplers),
        "approximated": model_config.approximated,
        "cutoff": model_config.cutoff,
    }


def _decode_model(stored_fields: StoredFields) -> ModelConfig:
    metric_name, _, cutoff_value = (stored_fields["cutoff"] or "").partition(">=")
    return ModelConfig(
        params=parse_infinities(stored_fields["params"]),
        grid=parse_infinities(stored_fields["grid"]),
        description=stored_fields["description"],
        model=stored_fields.get("model"),
        estimator=stored_fields.get("estimator"),
        object=stored_fields.get("object"),
        input=stored_fields.get("input", "encoded"),
        screen=stored_fields.get("screen", False),
        members=tuple(stored_fields.get("members", ())),
        resamplers=tuple(stored_fields.get("resamplers", ())),
        approximated=stored_fields["approximated"],
        recall=float(cutoff_value) if metric_name == "recall" else None,
        threshold=float(cutoff_value) if metric_name == "risk" else None,
    )


def encode_resampler(resampler_config: ResamplerConfig) -> dict[str, Any]:
    return {
        "params": encode_json_value(resampler_config.params),
        "grid": encode_json_value(resampler_config.grid or {}),
        "resampler": resampler_config.resampler,
    }


def _decode_resampler(stored_fields: StoredFields) -> ResamplerConfig:
    return ResamplerConfig(
        params=parse_infinities(stored_fields["params"]),
        grid=parse_infinities(stored_fields["grid"]),
        resampler=stored_fields["resampler"],
    )


def encode_preprocessing(config: PreprocessingConfig) -> dict[str, Any]:
    return {
        "drop": list(config.drop),
        "impute": config.impute,
        "mark_gaps": config.mark_gaps,
        "target_encode": config.target_encode,
        "outliers": config.outliers,
        "max_correlation": config.max_correlation,
        "scale": config.scale,
        "pca": config.pca,
        "rfe": config.rfe,
    }


def _decode_preprocessing(stored_fields: StoredFields) -> PreprocessingConfig:
    return PreprocessingConfig(
        drop=tuple(stored_fields["drop"]),
        impute=stored_fields["impute"],
        mark_gaps=stored_fields["mark_gaps"],
        target_encode=stored_fields["target_encode"],
        outliers=stored_fields["outliers"],
        max_correlation=stored_fields["max_correlation"],
        scale=stored_fields["scale"],
        pca=stored_fields["pca"],
        rfe=stored_fields["rfe"],
    )


def _encode_validation(validation: ValidationConfig) -> dict[str, Any]:
    return {
        "description": validation.description,
        "inner_description": validation.inner_description,
        "folds": validation.folds,
        "tested_folds": validation.tested_folds,
        "holdout": validation.holdout,
        "test": validation.test,
        "test_hash": validation.test_hash,
        "site": validation.site,
        "time": validation.time,
        "splitter": validation.splitter,
        "repeats": validation.repeats,
        "inner_folds": validation.inner_folds,
        "inner_cases": validation.inner_cases,
        "set_aside": validation.set_aside,
        "stopped_by": validation.stopped_by,
    }


def _decode_validation(stored_fields: StoredFields) -> ValidationConfig:
    return ValidationConfig(
        description=stored_fields["description"],
        inner_description=stored_fields["inner_description"],
        folds=stored_fields.get("folds"),
        tested_folds=stored_fields.get("tested_folds"),
        holdout=stored_fields.get("holdout"),
        test=stored_fields.get("test"),
        test_hash=stored_fields.get("test_hash"),
        site=stored_fields.get("site"),
        time=stored_fields.get("time"),
        splitter=stored_fields.get("splitter"),
        repeats=stored_fields["repeats"],
        inner_folds=stored_fields["inner_folds"],
        inner_cases=stored_fields.get("inner_cases"),
        set_aside=stored_fields.get("set_aside", 0),
        stopped_by=stored_fields.get("stopped_by"),
    )


def _encode_data_options(options: DataOptions) -> dict[str, Any]:
    return {
        "options": {
            "target": options.target,
            "positive": options.positive,
            "group": options.group,
            "count": options.count,
            "drop": options.drop,
            "keep": options.keep,
            "categorical": options.categorical,
            "by": options.by,
            "site": options.site,
            "time": options.time,
            "baseline": options.baseline,
            "missing": options.missing,
        },
        "read": {
            "sheet": options.read.sheet,
            "member": options.read.member,
            "header": options.read.header,
            "delimiter": options.read.delimiter,
            "decimal": options.read.decimal,
            "encoding": options.read.encoding,
            **({"recode": options.read.recode} if options.read.recode else {}),
            # Stored only if set, so that older runs keep their fingerprint.
            **({"transpose": True} if options.read.transpose else {}),
        },
    }


def _decode_data_options(stored_fields: StoredFields) -> DataOptions:
    option_fields, read_fields = stored_fields["options"], stored_fields["read"]
    return DataOptions(
        target=option_fields.get("target"),
        positive=option_fields.get("positive"),
        group=option_fields.get("group"),
        count=option_fields.get("count"),
        drop=tuple(option_fields.get("drop", ())),
        keep=tuple(option_fields.get("keep", ())),
        categorical=tuple(option_fields.get("categorical", ())),
        by=tuple(option_fields.get("by", ())),
        site=option_fields.get("site"),
        time=option_fields.get("time"),
        baseline=tuple(option_fields.get("baseline", ())),
        missing=tuple(option_fields.get("missing", ())),
        read=ReadOptions(
            sheet=read_fields.get("sheet"),
            member=read_fields.get("member"),
            header=read_fields.get("header"),
            transpose=read_fields.get("transpose"),
            delimiter=read_fields.get("delimiter"),
            decimal=read_fields.get("decimal"),
            encoding=read_fields.get("encoding"),
            recode=tuple(read_fields.get("recode", ())),
        ),
    )
