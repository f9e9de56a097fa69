"""Loading and saving a released run changes no stored key, value or array.

The runs in `2/runs` have synthetic data and 40 bootstrap replicates. Never regenerate them.
A metric that they lack cannot be added, since it would have more replicates.
"""

import importlib
import json
import pkgutil
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

import mcdm_bc
from mcdm_bc import persistence
from mcdm_bc.diagnostics import Cell, Diagnostic, Option
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.explanation.performance import describe_training_variance
from mcdm_bc.persistence import load_run, save_run
from mcdm_bc.persistence.codec import RecordCodec
from mcdm_bc.persistence.run_migrations import migrate_manifest
from mcdm_bc.persistence.run_records import decode_run
from mcdm_bc.runs.records import EvaluationProcedure
from tests.assertions import assert_diagnostic

FORMATS = Path(__file__).parent
RUNS = FORMATS / "2" / "runs"
RUN_DIRECTORIES = sorted(RUNS.glob("*/"))
# Written before `design` had all of its optional keys.
EARLY_RUN = FORMATS / "2" / "run"


def read_manifest(directory):
    return json.loads((directory / "run.json").read_text())


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize("directory", [EARLY_RUN, *RUN_DIRECTORIES], ids=lambda path: path.name)
def test_load_and_save_preserves_format_2(directory, tmp_path):
    save_run(load_run(directory), tmp_path)

    expected, actual = read_manifest(directory), read_manifest(tmp_path)
    assert actual.keys() == expected.keys() | {
        "diagnostics",
        "model_complexity",
        "explicit_cutoffs",
    }
    assert actual["files"].keys() == expected["files"].keys()
    skipped_keys = {"files", "checksum", *(["design"] if directory == EARLY_RUN else [])}
    expected["draws"] |= {"equal_splits": True, "variance_method": None, "split_costs": {}}
    for key in expected.keys() - skipped_keys:
        assert actual[key] == expected[key], key

    assert (tmp_path / "matrix.csv").read_bytes() == (directory / "matrix.csv").read_bytes()
    for file_name in "draws.npz", "predictions.npz":
        expected, actual = read_arrays(directory / file_name), read_arrays(tmp_path / file_name)
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)


@pytest.mark.parametrize("directory", RUN_DIRECTORIES, ids=lambda path: path.name)
def test_released_run_keeps_its_estimates_and_replicates(directory):
    run, arrays = load_run(directory), read_arrays(directory / "draws.npz")
    np.testing.assert_array_equal(run.intervals["estimate"], arrays["estimate"].ravel())
    np.testing.assert_array_equal(run.bootstrap.replicates, arrays["values"])
    assert describe_training_variance(run) == ""


def test_released_run_orders_its_models_by_complexity():
    run = load_run(RUNS / "consensus")
    built_in_models = {
        name: MODELS[model.model] for name, model in run.config.models.items() if model.model
    }
    expected = sorted(built_in_models, key=lambda name: built_in_models[name].complexity)
    assert len(expected) > 1
    assert sorted(run.model_complexity, key=run.model_complexity.get) == expected


def test_stored_priorities_give_the_released_flows():
    expected = json.loads((RUNS / "expected.json").read_text())["three-classes"]
    assert mcdm_bc.rank(RUNS / "three-classes").flows["phi"].to_dict() == pytest.approx(expected)


def test_stored_criteria_and_joined_tables_load_with_their_types():
    priorities = load_run(RUNS / "scored").ranking_config
    (criteria,), (table,) = priorities.criteria, priorities.joined_tables
    specs = {spec.name: spec for spec in criteria.specs}
    assert criteria.groups["ranking"].vertices == (0.5, 0.75, 1)
    assert list(map(str, criteria.requirements)) == ["roc_auc >= 0.55", "price < 100"]
    assert specs["roc_auc"].thresholds["q"].is_percent
    assert specs["early_auc"].metric_spec.parameters == {"max_fpr": 0.2}
    assert (table.frame.loc["points", "effort"], table.percent_columns) == ("easy", {"uptake"})


def test_diagnostics_keep_their_codes_and_parts(tmp_path):
    options = (
        t"{Option('drop', 'age')}, {Option('header', False)} or {Option('recode', {'a': 'b'})}"
    )
    cause = Diagnostic("cause", t"{3:,} rows have {Cell('Smith')}")
    notice = Diagnostic("notice", t"{cause}. Pass {options}.")
    run = load_run(RUNS / "scored")
    run = replace(run, notices=(notice,), failed={"a": cause}, chance_level={"noise": notice})
    loaded = load_run(save_run(run, tmp_path).directory)

    actual = [*loaded.notices, loaded.failed["a"], loaded.chance_level["noise"]]
    for diagnostic, expected in zip(actual, [notice, cause, notice], strict=True):
        assert (diagnostic.codes, diagnostic.parts) == (expected.codes, expected.parts)
        assert diagnostic.find_parts(Cell) == [Cell("Smith")]
    text = "3 rows have Smith. Pass --drop age, --no-header or --recode a=b."
    manifest = read_manifest(tmp_path)
    assert manifest["notices"] == [[text, True]]
    assert manifest["chance_level"] == {"noise": text}
    stored_parts = [{"parameter": "3"}, " rows have ", {"cell": "Smith"}]
    assert manifest["diagnostics"]["failed"] == {"a": {"code": "cause", "parts": stored_parts}}


def test_messages_stored_as_text_load_as_diagnostics():
    manifest = read_manifest(RUNS / "three-classes")
    manifest["notices"] = [["Dropped 'id'.", False], ["Row 3 has 'Smith'.", True]]
    run = decode_run(migrate_manifest(manifest), read_arrays(RUNS / "three-classes" / "draws.npz"))

    assert [notice.code for notice in run.notices] == ["stored", "stored"]
    cells = [notice.find_parts(Cell) for notice in run.notices]
    assert cells == [[], [Cell("Row 3 has 'Smith'.")]]
    failure = run.failed["broken@narrow"]
    assert failure == manifest["failed"]["broken@narrow"]
    assert failure.find_parts(Cell) == [Cell(failure.partition("InvalidParameterError: ")[2])]
    assert_diagnostic(load_run(RUNS / "scored").chance_level["noise"], "stored", "0.455")


def test_a_run_of_format_1_keeps_its_procedure_when_saved_again(tmp_path):
    run = load_run(FORMATS / "1" / "run")
    reloaded = load_run(save_run(run, tmp_path).directory)
    assert reloaded.procedure == run.procedure != EvaluationProcedure()
    assert reloaded.notices == run.notices
    assert (
        load_run(EARLY_RUN).procedure
        == load_run(RUNS / "scored").procedure
        == EvaluationProcedure()
    )


def test_every_field_of_a_stored_record_is_stored_or_excluded():
    modules = pkgutil.walk_packages(persistence.__path__, f"{persistence.__name__}.")
    codecs = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, RecordCodec)
    }
    assert codecs
    for codec in codecs:
        names = [*filter(None, codec.field_names.values()), *codec.excluded_names]
        assert sorted(names) == sorted(field.name for field in fields(codec.cls)), codec.cls


@dataclass
class Point:
    horizontal: float
    vertical: float = 0.0


@dataclass
class Polygon:
    vertices: tuple[Point, ...]


def test_stored_keys_are_independent_of_field_names():
    point_codec = RecordCodec(Point, lambda point: {"x": point.horizontal, "y": point.vertical})
    codec = RecordCodec(Polygon, lambda polygon: {"points": polygon.vertices}, point_codec)
    assert codec.encode(Polygon((Point(np.inf, np.nan),))) == {"points": [{"x": "inf", "y": None}]}
    assert codec.decode({"points": [{"x": "inf"}]}) == Polygon((Point(np.inf),))
    assert np.isnan(point_codec.decode({"x": None}).horizontal)


def test_a_nested_record_needs_its_own_codec():
    codec = RecordCodec(Polygon, lambda polygon: {"points": polygon.vertices})
    with pytest.raises(TypeError, match=r"no nested codec.*Point"):
        codec.encode(Polygon(()))
