"""Files that each format version wrote, from synthetic data, still load. Never regenerate them."""

import json
import re
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.decision import list_builtin_files
from mcdm_bc.estimators import aggregation, preprocessing
from mcdm_bc.persistence import model_file
from mcdm_bc.persistence.run_directory import FORMAT_VERSION
from tests.assertions import assert_diagnostic

FORMATS = Path(__file__).parent
VERSIONS = sorted(path for path in FORMATS.iterdir() if path.name.isdigit())
RUN_VERSIONS = [path for path in VERSIONS if (path / "run").exists()]


@pytest.fixture(params=RUN_VERSIONS, ids=lambda path: f"format {path.name}")
def format_directory(request):
    return request.param


def read_expected(format_directory, key):
    return json.loads((format_directory / "expected.json").read_text())[key]


def read_samples(format_directory):
    table = pd.read_csv(format_directory / "cases.csv", keep_default_na=False, na_values=[""])
    return table.drop(columns="y"), table["y"]


def test_the_current_format_has_fixtures():
    assert RUN_VERSIONS[-1].name == str(FORMAT_VERSION)
    assert VERSIONS[-1].name == str(model_file.FORMAT_VERSION)


@pytest.mark.usefixtures("blank_charts")
def test_a_run_of_format_2_loads_completely():
    run = mcdm_bc.load_run(FORMATS / "2" / "run")
    ranking = mcdm_bc.rank(run, cutoff="recall>=0.5")
    assert ranking.flows["phi"].to_dict() == pytest.approx(read_expected(FORMATS / "2", "phi"))
    assert run.baselines == ("x2",)
    assert (
        sum(map(len, run.cases.get_subgroup_indices("site").values()))
        == len(run.cases.source_row)
        == 90
    )
    assert {"sweep", "learning_curves"} <= mcdm_bc.report(run).figures.keys()


def test_a_run_of_format_1_loads_completely():
    format_directory = FORMATS / "1"
    run = mcdm_bc.load_run(format_directory / "run")
    general_criteria = tomllib.loads(list_builtin_files()["general"].read_text())["criteria"]
    general_criteria["log_loss"]["s"] = 0.05  # by default it now follows the prevalence
    ranking = mcdm_bc.rank(run, general_criteria, cutoff="recall>=0.5")
    assert ranking.flows["phi"].to_dict() == pytest.approx(read_expected(format_directory, "phi"))
    assert_diagnostic(ranking.notices[-1], "legacy-run-format")
    assert mcdm_bc.rank(run, {"calibration_slope": "H"}).values.notna().all(axis=None)
    assert run.sweep
    for candidate in run.candidates:
        assert len(candidate.predictions.probability) == len(run.cases.y_true) == 90
        assert candidate.learning_curve
        assert candidate.importance
    assert "3-fold cross-validation" in mcdm_bc.report(run).html


def test_loaded_and_refitted_models_reproduce_the_stored_predictions(format_directory, monkeypatch):
    for module in (aggregation, preprocessing):  # these formats encoded a level of any size
        monkeypatch.setattr(module, "MIN_AGGREGATE_SIZE", 1)
    X, y = read_samples(format_directory)
    for model in (
        mcdm_bc.load_model(format_directory / "model.skops"),
        mcdm_bc.fit(format_directory / "run", "lr+enus", X, y),
    ):
        assert model.predict_proba(X[:5])[:, 1] == pytest.approx(
            read_expected(format_directory, "risks"), abs=1e-3
        )


@pytest.mark.parametrize(
    "path", sorted(FORMATS.glob("*/models/*.skops")), ids=lambda path: path.stem
)
def test_every_model_type_reproduces_the_stored_predictions(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    X = read_samples(path.parents[1])[0][:12]
    if path.stem in ("catboost", "lightgbm"):
        pytest.importorskip(path.stem)
    model = mcdm_bc.load_model(path, trust=path.stem.startswith("own-pipeline"))
    assert model.predict(X).tolist() == expected["classes"]
    np.testing.assert_allclose(model.predict_proba(X), expected["risks"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bagged-lr", "dt", "knn", "mlp", "svm-three-classes", "xgb"])
def test_a_resaved_legacy_model_has_no_library_object_and_the_same_predictions(name, tmp_path):
    model = mcdm_bc.load_model(FORMATS / "1" / "models" / f"{name}.skops")
    model.save(path := tmp_path / "again.skops")
    assert not re.search(rb'"(sklearn|xgboost)\.', zipfile.ZipFile(path).read("schema.json"))
    X = read_samples(FORMATS / "1")[0]
    assert (mcdm_bc.load_model(path).predict(X) == model.predict(X)).all()


@pytest.mark.parametrize("path", ["1/models/dt.skops", "1/models/rf.skops", "2/models/et.skops"])
def test_released_trees_load_without_the_private_tree_class(path, monkeypatch):
    monkeypatch.delattr("sklearn.tree._tree.Tree")
    assert mcdm_bc.load_model(FORMATS / path).card.holds_rows is False


def test_a_resaved_legacy_model_contains_no_module_paths(tmp_path):
    model = mcdm_bc.load_model(FORMATS / "1" / "models" / "voting-large.skops")
    model.save(tmp_path / "again.skops")
    assert b"mcdm_bc" not in zipfile.ZipFile(tmp_path / "again.skops").read("schema.json")
    X = read_samples(FORMATS / "1")[0]
    reloaded_model = mcdm_bc.load_model(tmp_path / "again.skops")
    assert (reloaded_model.predict_proba(X) == model.predict_proba(X)).all()


def test_a_run_of_format_1_keeps_its_own_tuning_and_encoding():
    design = mcdm_bc.load_run(FORMATS / "1" / "run").config
    assert (design.tune_by, design.validation.inner_folds) == ("roc_auc", 3)
    assert not design.preprocessing.mark_gaps
    assert not design.preprocessing.target_encode
