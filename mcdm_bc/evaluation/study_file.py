"""Loading a study from a study file or a run.

This module imports no model library, so that worker processes can start before those imports.
"""

import copy
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mcdm_bc.config import ModelConfig, StudyConfig, ValidationConfig, apply_keywords, parse_study
from mcdm_bc.data import DATASETS
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import read_toml
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.json_values import parse_infinities, to_json_value
from mcdm_bc.options import Location, get_values, parse_labels, replace_values, split_names
from mcdm_bc.persistence import is_run_started, list_run_directories
from mcdm_bc.persistence.run_directory import load_stored_study
from mcdm_bc.runs import Run
from mcdm_bc.runs.records import RankingConfig

_INHERITED_KEYS = ("approximate_kernels", "recall", "threshold")  # per-model defaults


def load_studies(
    source: AnyPath | None, keywords: Mapping[str, Any]
) -> tuple[list[tuple[StudyConfig, RankingConfig | None]], bool]:
    """Return one `load_study` result per dataset, and True if `source` lists datasets.

    `source` may also be a directory of runs. `keywords` contains the option overrides, and is
    passed to `load_study`.
    """
    if (
        source is None
        or source in DATASETS
        or not (run_directories := list_run_directories(source))
    ):
        config, ranking_config = load_study(source, keywords)
        studies = [(study, ranking_config) for study in config.split_by_dataset()]
        return studies, isinstance(config.data, tuple)
    if keywords.get("data"):
        raise InputError(
            "run-required",
            t"{Option('data')} applies to one run. Give one of "
            t"{format_list(map(str, run_directories), 8)}.",
        )
    parent_directory = keywords.get("out") or source
    return [
        load_study(
            run_directory,
            {**keywords, "out": os.fspath(Path(parent_directory, run_directory.name))},
        )
        for run_directory in run_directories
    ], True


def load_study(
    source: AnyPath | None, keywords: Mapping[str, Any]
) -> tuple[StudyConfig, RankingConfig | None]:
    """Return the study of `source` with `keywords` applied, and the ranking options.

    `source` is a study file, a run directory, a table, a dataset's name, or None. The ranking
    options are None unless `source` is a run.
    """
    if source is None:
        return apply_keywords(StudyConfig(), keywords), None
    if Path(source).suffix.lower() == ".toml":
        return apply_keywords(_read_study_file(expand_path(source)), keywords), None
    if source not in DATASETS and is_run_started(source):
        return _extend_study(source, keywords)
    if (data_source := keywords.get("data")) is not None:
        raise InputError(
            "conflicting-options", t"two data sets are given: {source} and {data_source}. Give one."
        )
    return apply_keywords(StudyConfig(data=os.fspath(source)), keywords), None


def get_data_source(run: Run) -> str:
    """Return the file path or dataset name from which the data of `run` can be reloaded."""
    return _require_data_source(run.data.source)


def _require_data_source(data_source: str | None) -> str:
    if data_source is None or not (data_source in DATASETS or Path(data_source).exists()):
        reason_text = (
            f"is no longer at {data_source}" if data_source else "did not come from a file"
        )
        raise InputError(
            "data-unavailable",
            t"the run's data {reason_text}. Give it again, with {Option('data')}.",
        )
    return data_source


def _read_study_file(path: Path) -> StudyConfig:
    study_table = read_toml(path)
    if not study_table:
        raise InputError(
            "empty-study", t'{path} has no settings. Start with its data: data = "cases.csv".'
        )
    if "scheduler" in study_table:
        raise InputError(
            "scheduler-in-study",
            t"{path}: a study file cannot name a scheduler, since the data would be sent there "
            t"without your consent. Pass {Option('scheduler')} instead.",
        )
    return _resolve_paths(parse_study(study_table, Location(str(path))), path.parent)


def _resolve_paths(config: StudyConfig, directory: Path) -> StudyConfig:
    """Return `config` with its relative paths joined to `directory`."""

    def resolve_path(relative_path: str) -> str:
        return str(directory / expand_path(relative_path))

    def resolve_data(data_source: str) -> str:
        return data_source if data_source in ("-", *DATASETS) else resolve_path(data_source)

    def parse_source_names(option_name: str) -> list[str]:
        """Return the file paths or built-in names in the option `option_name` of `config`."""
        option_values = getattr(config, option_name)
        return [
            str(source_name)
            for option_value in option_values
            for source_name in parse_labels(option_value, option_name, config.location)
        ]

    criteria_sources, join_paths = parse_source_names("criteria"), parse_source_names("join")
    resolved_settings: dict[str, Any] = {
        "criteria": tuple(
            resolve_path(name) if Path(name).suffix or name.endswith("/") else name
            for name in criteria_sources
        ),
        "join": tuple(map(resolve_path, join_paths)),
    }
    if isinstance(config.data, tuple):
        resolved_settings["data"] = tuple(
            {**dataset_settings, "data": resolve_data(dataset_settings["data"])}
            for dataset_settings in config.data
        )
    elif config.data is not None:
        resolved_settings["data"] = resolve_data(config.data)
    if config.out is not None:
        resolved_settings["out"] = resolve_path(config.out)
    if config.validation.test is not None:
        resolved_settings["test"] = resolve_path(config.validation.test)
    return replace_values(config, resolved_settings)


def get_explicit_settings(config: StudyConfig) -> dict[str, Any]:
    """Return the settings that `config` sets explicitly, among those that `resolve_study` modifies.

    The result has the layout of a study file, and contains only JSON values.
    """

    def get_non_default_values(
        section_config: object, included_keys: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return the values of `section_config` that are non-default or in `included_keys`."""
        default_values = get_values(type(section_config)())
        option_items = get_values(section_config).items()
        return {
            option_name: value
            for option_name, value in option_items
            if option_name in included_keys or value != default_values[option_name]
        }

    settings = {
        "validation": get_non_default_values(config.validation),
        "preprocessing": get_non_default_values(config.preprocessing),
        "variants": {
            component_name: get_non_default_values(variant_config, variant_config.overridden_keys)
            for component_name, variant_config in config.variants.items()
            if variant_config.overridden_keys is not None
        },
        "models": {
            component_name: get_non_default_values(model_config)
            for component_name, model_config in config.models.items()
        }
        or None,
        **{key: getattr(config, key) for key in _INHERITED_KEYS},
    }
    return dict(to_json_value(settings, infinity_as_text=True))


def _clear_derived_settings(config: StudyConfig) -> StudyConfig:
    """Return `config` with the settings that `resolve_study` derived reset to their unset values.

    Explicit settings, and the lists of models, resamplers and variants, are preserved.
    """
    if config.explicit_settings is None:
        # An older run does not record its explicit settings. This combination of values is the
        # default for a large dataset.
        is_default = config.validation.tested_folds and config.validation.inner_cases == 500
        return copy.replace(config, validation=ValidationConfig()) if is_default else config
    explicit_config = parse_study(parse_infinities(config.explicit_settings), config.location)
    return copy.replace(
        config,
        validation=explicit_config.validation,
        preprocessing=explicit_config.preprocessing,
        variants={**config.variants, **explicit_config.variants},
        models={
            model_name: copy.replace(
                explicit_config.models.get(model_name, ModelConfig()),
                members=model_config.members,
                resamplers=model_config.resamplers,
            )
            for model_name, model_config in config.models.items()
        },
        **{option_name: getattr(explicit_config, option_name) for option_name in _INHERITED_KEYS},
    )


def _extend_study(
    run_path: AnyPath, keywords: Mapping[str, Any]
) -> tuple[StudyConfig, RankingConfig]:
    """Return the `StudyConfig` and the `RankingConfig` of the run at `run_path`.

    The option overrides in `keywords` are applied to the study. The models and resamplers of
    `keywords` are added to those of the run.
    """
    stored_study, directory = load_stored_study(run_path)
    location = Location(f"the study of {run_path}")
    config = _clear_derived_settings(
        copy.replace(_require_restorable_config(stored_study.config), location=location)
    )
    new_models = _find_new_components(config.models, keywords.get("models"))
    new_resamplers = _find_new_components(config.resamplers, keywords.get("resamplers"))
    new_resampler_names = tuple(
        resampler for resampler in new_resamplers if isinstance(resampler, str)
    )
    model_configs = {
        model_name: copy.replace(
            model_config,
            resamplers=model_config.resamplers and model_config.resamplers + new_resampler_names,
        )
        for model_name, model_config in config.models.items()
    }
    inferred_positive = stored_study.positive if keywords.get("target") is None else None
    default_keywords = {
        "data": keywords.get("data") or _require_data_source(stored_study.data_source),
        "positive": config.data_options.positive or inferred_positive,
        "out": str(directory),
    }
    component_keywords = {
        "models": [model_configs, *new_models],
        "resamplers": [config.resamplers, *new_resamplers],
    }
    config = apply_keywords(
        apply_keywords(config, default_keywords), {**keywords, **component_keywords}
    )
    if keywords.get("recall") or keywords.get("threshold"):  # these replace the stored rule
        return config, copy.replace(stored_study.ranking_config, cutoff=None)
    return config, stored_study.ranking_config


def _require_restorable_config(config: StudyConfig | None) -> StudyConfig:
    if config is None:
        raise InputError(
            "no-study", t"this run's predictions were made elsewhere, so it has no study to extend."
        )
    object_names = [
        model_name for model_name, model_config in config.models.items() if model_config.object
    ]
    if config.validation.splitter:
        object_names.append("its splitter")
    if object_names:
        raise InputError(
            "object-not-stored",
            t"a run directory does not store Python objects, such as "
            t"{format_list(object_names)}. Call "
            t"`evaluate` as before, with the same `out` and more models.",
        )
    return config


def _find_new_components(
    existing_configs: Mapping[str, Any], requested_components: Any
) -> list[Any]:
    """Return the `requested_components` whose names are not keys of `existing_configs`.

    A component is a model or a resampler. Names are compared case-insensitively.
    """
    existing_names = {name.casefold() for name in existing_configs}
    return [
        component
        for component in split_names(() if requested_components is None else requested_components)
        if not isinstance(component, str) or component.casefold() not in existing_names
    ]
