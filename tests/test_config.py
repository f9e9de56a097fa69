"""Each declared option is a study key, a keyword and a flag, and is stored with a run."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pytest

from mcdm_bc import InputError
from mcdm_bc.cli import inspection, ranking, run
from mcdm_bc.cli.options import format_flags
from mcdm_bc.config import (
    DATA_KEYS,
    READ_KEYS,
    STUDY_OPTIONS,
    UNSTORED_KEYS,
    VALIDATION_KEYS,
    StudyConfig,
    apply_keywords,
    parse_study,
)
from mcdm_bc.data import DataOptions
from mcdm_bc.io import ReadOptions
from mcdm_bc.options import (
    INLINE_MARKER,
    KEYWORD_LOCATION,
    get_values,
    parse_options,
    require_integer,
)
from mcdm_bc.persistence.study import decode_study, encode_study
from tests.assertions import raises_diagnostic

EXAMPLE_VALUES = (
    "comma",
    "mcc",
    True,
    False,
    7,
    200,
    0.25,
    {"recall": "VH"},
    {"small": {}},
    {"pca": 2},
)
FLAG_KEYS = [key for key, spec in STUDY_OPTIONS.items() if spec.flag]


def find_example(key):
    """Return a valid value of `key` that is not its default, and the study that it gives."""
    for value in EXAMPLE_VALUES:
        with suppress(InputError):
            if (config := apply_keywords(StudyConfig(), {key: value})) != StudyConfig():
                return value, config
    pytest.fail(f"Add a valid value of {key} to EXAMPLE_VALUES.")


def parse_flags(command, arguments):
    params = command.make_context(command.name, list(arguments)).params
    return {key: value for key, value in params.items() if key in STUDY_OPTIONS}


@pytest.mark.parametrize("key", STUDY_OPTIONS)
def test_every_option_is_a_keyword_and_a_study_key(key):
    value, expected = find_example(key)
    table = {"validation": {key: value}} if key in VALIDATION_KEYS else {key: value}
    assert parse_study(table, KEYWORD_LOCATION) == expected
    defaults = get_values(StudyConfig())
    assert [name for name, actual in get_values(expected).items() if actual != defaults[name]] == [
        key
    ]


@pytest.mark.parametrize("key", FLAG_KEYS)
def test_every_declared_flag_of_run_equals_its_keyword(key):
    # --variants selects among existing tables.
    base_config = apply_keywords(StudyConfig(), {"variants": {"small": {}, "large": {}}})
    value = "small" if key == "variants" else find_example(key)[0]
    keywords = parse_flags(run.run_command, format_flags({key: value}))
    assert (
        apply_keywords(base_config, keywords)
        == apply_keywords(base_config, {key: value})
        != base_config
    )


def test_run_has_no_other_flags():
    names = {parameter.name for parameter in run.run_command.params}
    assert names == {*FLAG_KEYS, "source", "scheduler", "overwrite", "output_format"}
    assert apply_keywords(StudyConfig(), parse_flags(run.run_command, [])) == StudyConfig()


@pytest.mark.parametrize("key", [key for key in DATA_KEYS if STUDY_OPTIONS[key].flag.is_shared])
def test_shared_data_and_read_options_are_flags_of_other_commands(key):
    value, config = find_example(key)
    arguments = ["table.csv", *format_flags({key: value})]
    keywords = parse_flags(inspection.inspect_command, arguments)
    assert parse_options(DataOptions, {key: keywords[key]}) == config.data_options
    if key in READ_KEYS:
        keywords = parse_flags(ranking.rank_command, arguments)
        assert parse_options(ReadOptions, {key: keywords[key]}) == config.data_options.read


@pytest.mark.parametrize("key", STUDY_OPTIONS)
def test_every_option_is_stored_unless_it_is_declared_unstored(key):
    encoded_study = encode_study(find_example(key)[1])
    assert (encoded_study == encode_study(StudyConfig())) == (key in UNSTORED_KEYS)
    assert encode_study(decode_study(json.loads(json.dumps(encoded_study)))) == encoded_study


def test_the_stored_study_keeps_the_keys_and_values_of_format_2():
    manifest = json.loads((Path(__file__).parent / "formats/2/run/run.json").read_bytes())
    expected = manifest["design"]
    expected["models"]["lr"] |= {"screen": False}
    expected["validation"] |= {
        "tested_folds": None,
        "inner_cases": None,
        "set_aside": 0,
        "stopped_by": None,
    }
    assert encode_study(decode_study(manifest["design"])) == expected


def test_a_new_field_needs_only_its_declaration():
    @dataclass(frozen=True)
    class Options:
        horizon: Annotated[int | None, require_integer(1)] = None
        read: Annotated[ReadOptions, INLINE_MARKER] = field(default_factory=ReadOptions)

    assert parse_options(Options, {"horizon": 5, "sheet": 2}) == Options(5, ReadOptions(sheet="2"))
    with raises_diagnostic("invalid-value", "horizon", "at least 1", "not 0"):
        parse_options(Options, {"horizon": 0})
    with raises_diagnostic("unknown-name", "'horizn'", "mean 'horizon'"):
        parse_options(Options, {"horizn": 5})
