"""`StudyConfig`, which is built from a study file, keywords, flags or a stored run.

A field with a parser is a key of the study file and a keyword of `evaluate`. A field with a `Flag`
is also an option of the `run` command. A field that is None, or an empty `models` or `resamplers`,
is unset. `resolve_study` returns a `StudyConfig` in which the unset and derived fields have values.
"""

import copy
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct, field

from mcdm_bc.data_options import DataOptions
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.io import ReadOptions
from mcdm_bc.io.files import expand_path
from mcdm_bc.options import (
    ANY_VALUE_CONSTRAINT,
    BOOLEAN_CONSTRAINT,
    FRACTION_CONSTRAINT,
    INCLUSIVE_FRACTION_CONSTRAINT,
    INLINE_MARKER,
    KEYWORD_LOCATION,
    TEXT_CONSTRAINT,
    Constraint,
    Flag,
    Location,
    allow_false,
    get_option_specs,
    get_values,
    is_integer,
    is_number,
    parse_labels,
    parse_values,
    replace_values,
    require_choice,
    require_integer,
    split_names,
    to_list,
    validate_table,
)

StopReason = Literal["budget", "interruption"]
MAX_SCORED_ROWS = 5_000  # a larger test set is subsampled, for the probes and for importance
# The minimum missing-value count in a numeric training column for `mark_gaps` to apply.
MIN_MISSING_FOR_INDICATOR = 10
MIN_AGGREGATE_SIZE = 5  # minimum sample count for any statistic in a model file
MAX_FOLDS = 1_000
MAX_GRID_POINTS = 10_000
ALL_COMPONENTS = "all"  # in `models` or `resamplers`, expands to every built-in name
DEFAULT_SWEEP = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
TUNING_METRICS = (
    "log_loss", "roc_auc", "pr_auc", "accuracy", "balanced_accuracy", "f1", "mcc", "g_mean"
)  # fmt: skip
SPLITTER_KEYS = ("folds", "holdout", "test", "splitter")
CUTOFF_KEYS = ("threshold", "recall", "cutoff")
RANKING_KEYS = ("criteria", "weights", "require", "cutoff", "join", "consensus")

# A resolved study has the defaults of these keys, and `run.json` does not store them in `design`.
UNSTORED_KEYS = (
    "description", "data", "recall", "threshold", "jobs", "timeout", "budget", "out", *RANKING_KEYS
)  # fmt: skip

_SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_PER_UNIT |= {"h": 3_600, "hr": 3_600, "hour": 3_600}
_DURATION_TERM = rf"(\d+\.?\d*|\.\d+) *(?:({'|'.join(filter(None, _SECONDS_PER_UNIT))})s? *|$)"


def get_model_name(candidate_name: str) -> str:
    """Return the model name in `candidate_name`, such as `svm` for `svm+enus@small`."""
    return re.split("[+@]", candidate_name)[0]


def parse_duration(duration: object) -> float | None:
    """Return the seconds in a `duration` such as 90, "5m" or "1h 30min", or None if invalid."""
    duration_text = str(duration).strip().casefold()
    number_unit_pairs = re.findall(_DURATION_TERM + r"(?![a-z])", duration_text)
    # "1h30" may mean minutes or seconds, and "5ms" is neither.
    is_ambiguous = (
        len(number_unit_pairs) > 1 and not number_unit_pairs[-1][1]
    ) or "ms" in duration_text
    if is_ambiguous or not re.fullmatch(f"(?:{_DURATION_TERM})+", duration_text):
        return None
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in number_unit_pairs)


def _parse_mapping(raw_value: Any, option_name: str, location: Location) -> dict[str, Any]:
    return validate_table(raw_value, location.enter_table(option_name))


def _parse_weights(raw_value: Any, option_name: str, location: Location) -> dict[str, Any]:
    weights = _parse_mapping(raw_value, option_name, location)
    return {
        criterion_name: weight for criterion_name, weight in weights.items() if weight is not None
    }


def _parse_grid(raw_value: Any, option_name: str, location: Location) -> dict[str, list[Any]]:
    grid = {
        parameter_name: to_list(parameter_values)
        for parameter_name, parameter_values in _parse_mapping(
            raw_value, option_name, location
        ).items()
    }
    for parameter_name, parameter_values in grid.items():
        if not parameter_values:
            raise InputError(
                "empty-grid", t"{location}: the grid has no values for {parameter_name!r}."
            )
    if (point_count := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
        raise InputError(
            "grid-too-large",
            t"{location}: the grid has {point_count:,} points; the limit is {MAX_GRID_POINTS:,}.",
        )
    return grid


def _parse_names(raw_value: Any, option_name: str, location: Location) -> tuple[str, ...]:
    if not (names := split_names(parse_labels(raw_value, option_name, location))):
        raise InputError("empty-list", t"{location}: {option_name} is empty. Name at least one.")
    return tuple(map(str, names))


def _parse_risk_thresholds(
    raw_value: Any, option_name: str, location: Location
) -> tuple[float, ...]:
    return tuple(
        sorted(
            {
                FRACTION_CONSTRAINT(threshold, option_name, location)
                for threshold in to_list(raw_value)
            }
        )
    )


def _parse_sweep(raw_value: Any, option_name: str, location: Location) -> tuple[float, ...]:
    if isinstance(raw_value, bool):
        return DEFAULT_SWEEP if raw_value else ()
    return tuple(
        sorted(
            {
                INCLUSIVE_FRACTION_CONSTRAINT(minority_ratio, option_name, location)
                for minority_ratio in to_list(raw_value)
            }
        )
    )


def _parse_jobs(raw_value: Any, option_name: str, location: Location) -> int | None:
    """Return `raw_value` as a worker count, or None if it is -1 (all cores, as in scikit-learn).

    `option_name` and `location` identify the option in error messages.
    """
    uses_all_cores = is_number(raw_value) and raw_value == -1
    return (
        None if uses_all_cores else int(require_integer(1, 1_024)(raw_value, option_name, location))
    )


def _parse_sources(raw_value: Any, _option_name: str, _location: Location) -> tuple[Any, ...]:
    """Return a list or tuple `raw_value` as a tuple, and wrap any other value in a 1-tuple."""
    return tuple(raw_value) if isinstance(raw_value, list | tuple) else (raw_value,)


def _parse_data(raw_value: Any, option_name: str, location: Location) -> Any:
    if not isinstance(raw_value, list | tuple):
        return TEXT_CONSTRAINT(raw_value, option_name, location)
    dataset_tables = []
    for dataset_spec in raw_value:
        dataset_table = (
            dataset_spec if isinstance(dataset_spec, Mapping) else {option_name: dataset_spec}
        )
        if not isinstance(dataset_table.get(option_name), str | os.PathLike):
            example = '{ data = "cases.csv", target = "outcome" }'
            raise InputError(
                "invalid-data-entry",
                t"{location}: each entry of data is a name, a path, or a table like {example}.",
            )
        dataset_name = os.fspath(dataset_table[option_name])
        data_options = {
            option: dataset_table[option] for option in dataset_table if option != option_name
        }
        dataset_location = Location(f"{location}, data {dataset_name!r}")
        dataset_tables.append(
            {option_name: dataset_name} | _parse_table(DataOptions, data_options, dataset_location)
        )
    if not dataset_tables:
        raise InputError("empty-list", t"{location}: data is empty. Name at least one data set.")
    return tuple(dataset_tables)


def _parse_preprocessing(
    raw_value: Any, option_name: str, location: Location
) -> PreprocessingConfig:
    parsed_values = _parse_table(PreprocessingConfig, raw_value, location.enter_table(option_name))
    return PreprocessingConfig(**parsed_values)


def _parse_variants(
    raw_value: Any, option_name: str, location: Location
) -> dict[str, PreprocessingConfig]:
    variants = {}
    for variant_name, variant_table in _parse_mapping(raw_value, option_name, location).items():
        if variant_table is not None:
            _validate_name(variant_name, location)
            parsed_values = _parse_table(
                PreprocessingConfig,
                variant_table,
                location.enter_table(f"{option_name}.{variant_name}"),
            )
            variants[variant_name] = PreprocessingConfig(
                **parsed_values, overridden_keys=frozenset(parsed_values)
            )
    return variants


def _parse_components(raw_value: Any, option_name: str, location: Location) -> dict[str, Any]:
    """Return a `ModelConfig` or `ResamplerConfig` for each component name in `raw_value`.

    `option_name` is "models" or "resamplers". `raw_value` contains names, estimator instances or
    mappings from names to TOML tables. `location` prefixes error messages.
    """
    config_type = ModelConfig if option_name == "models" else ResamplerConfig
    named_specs: list[tuple[Any, Any]] = []
    for list_element in split_names(raw_value):
        if isinstance(list_element, Mapping):
            named_specs += list_element.items()
        elif isinstance(list_element, str):
            named_specs.append((list_element.casefold(), None))
        elif hasattr(list_element, "fit"):
            named_specs.append((type(list_element).__name__, list_element))
        else:
            expected_description = "a list of names, or a table for each name"
            raise InputError(
                "invalid-value",
                t"{location}: {option_name} must be {expected_description}, not {raw_value!r}.",
            )
    if not named_specs:
        raise InputError(
            "empty-list",
            t"{location}: {option_name} is empty. Name at least one, or {ALL_COMPONENTS}.",
        )
    configs_by_name: dict[str, Any] = {}
    for component_name, component_spec in named_specs:
        _validate_name(component_name, location)
        if component_name in configs_by_name and (ALL_COMPONENTS, None) not in named_specs:
            raise InputError(
                "duplicate-name",
                t"{location}: {option_name} names {component_name!r} twice. Use unique names.",
            )
        configs_by_name[component_name] = _parse_component(
            config_type, component_spec, location.enter_table(f"{option_name}.{component_name}")
        )
    return configs_by_name


def _parse_component(config_type: type, component_spec: Any, location: Location) -> Any:
    if isinstance(component_spec, config_type):
        return component_spec
    if isinstance(component_spec, str):
        component_spec = {"model" if config_type is ModelConfig else "resampler": component_spec}
    elif config_type is ModelConfig and hasattr(component_spec, "fit"):
        component_spec = {"estimator": component_spec}
    return config_type(
        **_parse_table(config_type, {} if component_spec is None else component_spec, location)
    )


def _validate_name(name: Any, location: Location) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[^+@,\s]([^+@,]*[^+@,\s])?", name):
        raise InputError(
            "invalid-name",
            t"{location}: {name!r} cannot be a name. Use text without + @ or commas, which join "
            t"the parts of a candidate's name.",
        )


_PCA_CONSTRAINT = Constraint(
    "an integer number of components, or a fraction of the variance such as 0.95",
    lambda value: (is_number(value) and 0 < value < 1) or (is_integer(value) and value >= 1),
    lambda value: float(value) if value < 1 else int(value),
)
_SECONDS_CONSTRAINT = Constraint(
    "a number of seconds", lambda value: is_number(value) and value > 0, float
)
_DURATION_CONSTRAINT = Constraint(
    "a time such as 90s, 5m or 1h30m", lambda value: bool(parse_duration(value)), parse_duration
)


class TunableConfig(Struct, frozen=True, kw_only=True):
    """The fixed hyperparameters `params`, and the hyperparameter `grid` to search.

    If `grid` is None, the built-in grid is used.
    """

    params: Annotated[Mapping[str, Any], _parse_mapping] = field(default_factory=dict)
    grid: Annotated[Mapping[str, list[Any]] | None, _parse_grid] = None


class ModelConfig(TunableConfig, frozen=True, kw_only=True):
    """The configuration in a `[models.NAME]` table.

    After resolution, one of `model`, `estimator` and `object` is set.
    """

    model: Annotated[str | None, TEXT_CONSTRAINT] = None  # a built-in name
    estimator: Annotated[Any, ANY_VALUE_CONSTRAINT] = None  # a class's import path, or an instance
    input: Annotated[str | None, require_choice(("encoded", "raw"))] = None
    # The maximum number of encoded columns.
    screen: Annotated[int | bool | None, allow_false(require_integer(1))] = None
    members: Annotated[tuple[str, ...], _parse_names] = ()  # the base models of a blend
    resamplers: Annotated[tuple[str, ...], _parse_names] = ()  # empty selects all resamplers
    threshold: Annotated[float | None, FRACTION_CONSTRAINT] = None
    recall: Annotated[float | None, INCLUSIVE_FRACTION_CONSTRAINT] = None
    # Derived.
    description: str = ""  # such as "Random forest", an import path or a repr
    object: str | None = None  # the repr of an `estimator` instance
    approximated: bool = False  # True if the model's large-data approximation is used

    @property
    def cutoff(self) -> str | None:
        """The threshold rule that is equivalent to `recall` or `threshold`, or None."""
        if self.recall:
            return f"recall>={self.recall}"
        return f"risk>={self.threshold}" if self.threshold else None


class ResamplerConfig(TunableConfig, frozen=True, kw_only=True):
    """The resampler name and hyperparameters in a `[resamplers.NAME]` TOML table."""

    resampler: Annotated[str, TEXT_CONSTRAINT] = ""  # a built-in name; by default, NAME


class PreprocessingConfig(Struct, frozen=True, kw_only=True):
    """The preprocessing steps of the `[preprocessing]` table or of a variant.

    The fields are in execution order. A value of False disables a step.
    """

    drop: Annotated[tuple[str, ...], parse_labels] = ()
    only: Annotated[tuple[str, ...], parse_labels] = ()  # resolving converts it to `drop`
    impute: Annotated[str, require_choice(("median", "mean", "drop"))] = "median"
    mark_gaps: Annotated[bool, BOOLEAN_CONSTRAINT] = True  # add missing indicators
    target_encode: Annotated[bool, BOOLEAN_CONSTRAINT] = True  # for high-cardinality columns
    outliers: Annotated[str, require_choice(("keep", "quartiles"))] = "keep"
    max_correlation: Annotated[float | bool, allow_false(FRACTION_CONSTRAINT)] = False
    scale: Annotated[str, require_choice(("standard", "minmax", "robust", "none"))] = "standard"
    pca: Annotated[int | float | bool, allow_false(_PCA_CONSTRAINT)] = False
    rfe: Annotated[int | bool, allow_false(require_integer(1))] = False  # columns to keep
    # The keys that an unresolved variant sets. It inherits the others from `[preprocessing]`.
    overridden_keys: frozenset[str] | None = None


class ValidationConfig(Struct, frozen=True, kw_only=True):
    """The configuration in the `[validation]` table.

    The corresponding keywords and flags have no prefix.
    """

    folds: Annotated[
        int | None,
        copy.replace(
            require_integer(1, MAX_FOLDS),
            expected=f"an integer from 2 to {MAX_FOLDS:,} (or 1, with time)",
        ),
        Flag("N", "Cross-validation folds.  [default: 5, repeated for a small dataset]", int),
    ] = None
    tested_folds: Annotated[int | None, require_integer(1, MAX_FOLDS)] = None  # None for all
    repeats: Annotated[
        int | None,
        require_integer(1, 1_000),
        Flag("N", "Repeat the validation on new splits.", int),
    ] = None
    holdout: Annotated[
        float | None,
        FRACTION_CONSTRAINT,
        Flag("FRACTION", "Hold out this fraction as the test set.", float),
    ] = None
    test: Annotated[
        str | None, TEXT_CONSTRAINT, Flag("DATA", "Use this table as the test set.", Path)
    ] = None
    splitter: Annotated[Any, ANY_VALUE_CONSTRAINT] = (
        None  # an instance; once resolved, its description
    )
    inner_folds: Annotated[int | None, require_integer(2, 100)] = None
    # The inner folds stop once they have held out this many samples of each class.
    inner_cases: Annotated[int | None, require_integer(1)] = None
    # Derived.
    description: str = ""  # such as "stratified 10-fold cross-validation"
    inner_description: str = ""
    test_hash: str | None = None
    site: str | None = None  # `site` and `time` name the column that defines the splits
    time: str | None = None
    set_aside: float = 0  # the fraction of the first training set that is used for calibration
    stopped_by: StopReason | None = None  # set if the run ended before its last split

    @property
    def may_skip_samples(self) -> bool:
        """Whether some samples may be in no test set.

        If so, the class proportions of the tested samples may differ from those of the dataset.
        """
        return any((self.test, self.splitter, self.time, self.tested_folds, self.stopped_by))

    def mark_stopped(
        self, reason: StopReason, completed_count: int, planned_count: int
    ) -> ValidationConfig:
        description = self.description
        if completed_count < planned_count:
            description += f", stopped after {completed_count:,} of {planned_count:,} splits"
        return copy.replace(self, stopped_by=reason, description=description)


class StudyConfig(Struct, frozen=True, kw_only=True):
    """The candidates, data, validation, execution and ranking options of a study."""

    description: Annotated[Any, ANY_VALUE_CONSTRAINT] = None  # free text, which the program ignores
    # A path or a dataset name, or a tuple of mappings with `data` and the data options.
    data: Annotated[
        str | tuple[Mapping[str, Any], ...] | None,
        _parse_data,
        Flag(
            "DATA",
            "Override the study file's dataset. Several datasets give one pooled ranking.",
            list,
        ),
    ] = None
    data_options: Annotated[DataOptions, INLINE_MARKER] = field(default_factory=DataOptions)
    complete_cases: Annotated[bool, BOOLEAN_CONSTRAINT] = False

    models: Annotated[
        Mapping[str, ModelConfig],
        _parse_components,
        Flag("A,B", "Model names, or all. See `mcdm-bc list models`."),
    ] = field(default_factory=dict)
    resamplers: Annotated[
        Mapping[str, ResamplerConfig],
        _parse_components,
        Flag("A,B", "Resampler names, or all. See `mcdm-bc list resamplers`."),
    ] = field(default_factory=dict)
    preprocessing: Annotated[PreprocessingConfig, _parse_preprocessing] = PreprocessingConfig()
    variants: Annotated[
        Mapping[str, PreprocessingConfig],
        _parse_variants,
        Flag("A,B", "Run only these variants of the study."),
    ] = field(default_factory=dict)
    approximate_kernels: Annotated[bool | None, BOOLEAN_CONSTRAINT] = None

    validation: Annotated[ValidationConfig, INLINE_MARKER] = ValidationConfig()
    tune_by: Annotated[str, require_choice(TUNING_METRICS)] = "log_loss"
    tuning_rows: Annotated[int, require_integer(100)] = 20_000
    calibrate: Annotated[bool, BOOLEAN_CONSTRAINT] = True
    # `resolve_study` copies `recall` and `threshold` to each model that sets neither.
    recall: Annotated[
        float | None,
        INCLUSIVE_FRACTION_CONSTRAINT,
        Flag("R", "Tune each threshold for this recall.", float),
    ] = None
    threshold: Annotated[
        float | None,
        FRACTION_CONSTRAINT,
        Flag("RISK", "Decision threshold on the predicted probability.", float),
    ] = None
    risk_thresholds: Annotated[
        tuple[float, ...], _parse_risk_thresholds
    ] = ()  # empty for the default

    probes: Annotated[
        bool, BOOLEAN_CONSTRAINT, Flag(None, "Run the usability ablations.  [default: probes]")
    ] = True
    probe_rows: Annotated[int, require_integer(100)] = 2_000
    importance: Annotated[bool, BOOLEAN_CONSTRAINT, Flag(None, "Add permutation importance.")] = (
        False
    )
    sweep: Annotated[
        tuple[float, ...], _parse_sweep, Flag(None, "Also evaluate at minority ratios of 5–50%.")
    ] = ()
    seed: Annotated[
        int, require_integer(0, 2**31 - 1), Flag("N", "Random seed.  [default: 0]", int)
    ] = 0

    jobs: Annotated[
        int | None, _parse_jobs, Flag("N", "Number of worker processes.  [default: all cores]", int)
    ] = None
    timeout: Annotated[
        float | None,
        _SECONDS_CONSTRAINT,
        Flag("SECONDS", "Time limit per candidate and split.", float),
    ] = None
    budget: Annotated[
        float | None,
        _DURATION_CONSTRAINT,
        Flag("TIME", "Time limit, such as 5m. Ranks the completed splits."),
    ] = None
    out: Annotated[
        str | None, TEXT_CONSTRAINT, Flag("DIR", "Run directory.  [default: runs/DATA-HASH]", Path)
    ] = None

    criteria: Annotated[
        tuple[Any, ...],
        _parse_sources,
        Flag(
            "CRITERIA",
            "A criteria file, a directory of files, a built-in name (see `mcdm-bc criteria "
            "list`), or a weighting method: entropy, critic or equal.  [default: the source's]",
            names=("-c", "--criteria"),
        ),
    ] = ()
    weights: Annotated[
        Mapping[str, Any],
        _parse_weights,
        Flag(
            "NAME=WEIGHT",
            "Set one weight, direction or both: recall=VH, recall=0.8, cost=min or cost=H:min.",
            dict,
            names=("--weight",),
        ),
    ] = field(default_factory=dict)
    require: Annotated[
        tuple[str, ...],
        parse_labels,
        Flag("CONDITION", 'Filter the alternatives by a constraint, such as "recall>=0.95".'),
    ] = ()
    cutoff: Annotated[
        str | None,
        TEXT_CONSTRAINT,
        Flag(
            "RULE",
            'The decision threshold rule: "recall>=0.95", "specificity>=0.95", "risk>=0.1", '
            '"cost=10:1", "best mcc" or "own".  [default: that of the criteria, or best mcc]',
        ),
    ] = None
    join: Annotated[
        tuple[Any, ...],
        _parse_sources,
        Flag(
            "TABLE",
            "Add custom criteria from a table with one row per alternative or model.",
            Path,
        ),
    ] = ()
    consensus: Annotated[
        bool, BOOLEAN_CONSTRAINT, Flag(None, "Aggregate several -c as an equally weighted panel.")
    ] = False

    # Derived: the result of `get_explicit_settings` before resolving. None in an older run.
    explicit_settings: Mapping[str, Any] | None = None
    min_aggregate_size: int = MIN_AGGREGATE_SIZE  # 1 if the run's models stored individual samples
    location: Location = KEYWORD_LOCATION  # the source of the study, for error messages

    @property
    def output_directory(self) -> Path | None:
        return None if self.out is None else expand_path(self.out)

    @property
    def ranking_options(self) -> dict[str, Any]:
        """The keywords that configure the ranking of the run."""
        return {key: getattr(self, key) for key in RANKING_KEYS}

    def get_candidate_features(self, candidate: str, features: Iterable[str]) -> list[str]:
        """Return the subset of `features` that is the input of `candidate`.

        If `candidate` is a baseline, return the baseline's column.
        """
        if (model_config := self.models.get(get_model_name(candidate))) is None:
            return [candidate]
        preprocessing_config = self.variants.get(candidate.partition("@")[2], self.preprocessing)
        has_pipeline_steps = model_config.model is None and self.variants and "@" not in candidate
        return [
            feature_name
            for feature_name in features
            if has_pipeline_steps or feature_name not in preprocessing_config.drop
        ]

    def split_by_dataset(self) -> list[StudyConfig]:
        """Return one `StudyConfig` for each dataset in `data`.

        If `data` is a tuple, the output directory of each result is a subdirectory of `out`.
        """
        if not isinstance(self.data, tuple):
            return [copy.replace(self, data="wdbc") if self.data is None else self]
        dataset_names = [
            Path(dataset_table["data"]).name.partition(".")[0] or "data"
            for dataset_table in self.data
        ]
        if len(set(dataset_names)) < len(dataset_names):
            dataset_names = [
                f"{dataset_name}-{number}" for number, dataset_name in enumerate(dataset_names, 1)
            ]
        parent_directory = self.output_directory
        return [
            _merge_values(
                self,
                {**dataset_table, "out": parent_directory and str(parent_directory / dataset_name)},
            )
            for dataset_table, dataset_name in zip(self.data, dataset_names, strict=True)
        ]


STUDY_OPTIONS = get_option_specs(StudyConfig)
READ_KEYS = tuple(get_option_specs(ReadOptions))
DATA_KEYS = tuple(get_option_specs(DataOptions))  # includes READ_KEYS
VALIDATION_KEYS = tuple(get_option_specs(ValidationConfig))
TOP_LEVEL_KEYS = (*(key for key in STUDY_OPTIONS if key not in VALIDATION_KEYS), "validation")


def parse_study(table: Mapping[str, Any], location: Location) -> StudyConfig:
    """Parse `table`, a mapping with the keys of a study file, and return the `StudyConfig`.

    `location` identifies the source of `table` in error messages.
    """
    _validate_keys(table, TOP_LEVEL_KEYS, location)
    return replace_values(StudyConfig(location=location), _parse_study_values(table, location))


def apply_keywords(config: StudyConfig, keywords: Mapping[str, Any]) -> StudyConfig:
    """Return a copy of `config` with the non-None values of `keywords` applied.

    A name in the keyword `models`, `resamplers` or `variants` selects the configuration that has
    that name in `config`.
    """
    overrides = {key: value for key, value in keywords.items() if value is not None}
    _validate_keys(overrides, (*TOP_LEVEL_KEYS, *VALIDATION_KEYS), KEYWORD_LOCATION)
    for key in overrides.keys() & {"models", "resamplers"}:
        existing_components = {
            component_name.casefold(): {component_name: component_config}
            for component_name, component_config in getattr(config, key).items()
        }
        overrides[key] = [
            existing_components.get(component_spec.casefold(), component_spec)
            if isinstance(component_spec, str)
            else component_spec
            for component_spec in split_names(overrides[key])
        ]
    variant_override = {}
    if not isinstance(overrides.get("variants", {}), Mapping):
        variant_override["variants"] = _select_variants(
            config, split_names(overrides.pop("variants"))
        )
    return _merge_values(
        config, _parse_study_values(overrides, KEYWORD_LOCATION) | variant_override
    )


def _parse_study_values(table: Mapping[str, Any], location: Location) -> dict[str, Any]:
    top_level_table = {key: value for key, value in table.items() if key not in VALIDATION_KEYS}
    validation_table = {key: value for key, value in table.items() if key in VALIDATION_KEYS}
    validation_location = location.enter_table("validation")
    validation_table |= validate_table(top_level_table.pop("validation", {}), validation_location)
    validation_values = _parse_table(ValidationConfig, validation_table, validation_location)
    return parse_values(StudyConfig, top_level_table, location) | validation_values


def _parse_table(config_type: type, table: Any, location: Location) -> dict[str, Any]:
    _validate_keys(table, get_option_specs(config_type), location)
    return parse_values(config_type, table, location)


def _validate_keys(table: Any, valid_keys: Collection[str], location: Location) -> None:
    for key in validate_table(table, location):
        if key in valid_keys:
            continue
        # In TOML, a key belongs to the preceding [table], so report the expected table.
        if key in VALIDATION_KEYS:
            raise InputError("misplaced-key", t"{location}: {key} belongs under [validation].")
        if key in TOP_LEVEL_KEYS:
            raise InputError(
                "misplaced-key", t"{location}: {key} belongs at the top, above the first [table]."
            )
        raise make_unknown_name_error("key", key, valid_keys, str(location))


def _select_variants(
    config: StudyConfig, variant_names: list[Any]
) -> dict[str, PreprocessingConfig]:
    if not config.variants:
        raise InputError(
            "no-variants",
            t"{Option('variants')} selects among a study file's [variants], and there are none.",
        )
    for variant_name in map(str, variant_names):
        if variant_name not in config.variants:
            raise make_unknown_name_error("variant", variant_name, config.variants)
    return {variant_name: config.variants[variant_name] for variant_name in map(str, variant_names)}


def _merge_values(config: StudyConfig, overrides: Mapping[str, Any]) -> StudyConfig:
    """Return a copy of `config` with `overrides`, the parsed values by option name, applied.

    Options of `config` that are mutually exclusive with a key of `overrides` are reset to None.
    """
    current_values, merged_values = get_values(config), dict[str, Any]()
    if overrides.keys() & set(CUTOFF_KEYS):
        merged_values |= dict.fromkeys(CUTOFF_KEYS)
    if overrides.keys() & set(SPLITTER_KEYS):
        merged_values |= dict.fromkeys((*SPLITTER_KEYS, "tested_folds"))
        if config.validation.holdout and "holdout" not in overrides:
            # the value was a hold-out count, not a k-fold repeat count
            merged_values["repeats"] = None
    for key, value in overrides.items():
        is_cumulative = key in (*DATA_KEYS, "require") and STUDY_OPTIONS[key].is_collection
        if key == "weights":
            merged_values[key] = {**current_values[key], **value}
        else:
            merged_values[key] = (*current_values[key], *value) if is_cumulative else value
    return replace_values(config, merged_values)
