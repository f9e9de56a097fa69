"""Model files are written with the released type names, attribute names and card keys."""

import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mcdm_bc
from mcdm_bc.stored_types import STORED_TYPES, stored_as
from tests import datasets
from tests.assertions import raises_diagnostic

FIXTURE_DIRECTORY = Path(__file__).parent / "3"
MODEL_PATH = FIXTURE_DIRECTORY / "models" / "lr.skops"
MODEL_PATHS = sorted(FIXTURE_DIRECTORY.glob("models/*.skops"))
FORMAT_2_DIRECTORY = FIXTURE_DIRECTORY.with_name("2")
ALL_MODEL_PATHS = [*MODEL_PATHS, *FORMAT_2_DIRECTORY.glob("**/*.skops")]
TABLE = pd.read_csv(FIXTURE_DIRECTORY / "cases.csv", keep_default_na=False, na_values=[""])
X, Y = TABLE.drop(columns="y"), TABLE["y"]

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


@dataclass
class Passthrough:
    python_name: int

    def transform(self, X):
        return np.nan_to_num(X)


def read_member(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


def read_stored_names(*paths):
    """Return a (type name, attribute names) pair for each of our types in the model files."""
    names = set()

    def collect_names(node):
        if node.get("__module__") == "mcdm-bc":
            state = node["content"]
            attributes = state["content"] if state["__loader__"] == "DictNode" else ()
            names.add((f"mcdm-bc.{node['__class__']}", frozenset(attributes)))
        return node

    for path in paths:
        json.loads(read_member(path, "schema.json"), object_hook=collect_names)
    return names


def read_top_level_nodes(path):
    return json.loads(read_member(path, "schema.json"))["content"]


def read_row_hashes(path):
    hashes = mcdm_bc.load_model(path).training_hashes
    row_hashes = hashes.rows["all"]
    return hashes.table_digest, row_hashes.hashes.tolist(), row_hashes.false_match_probability


def collect_key_paths(value, prefix=""):
    if isinstance(value, list):
        return [path for item in value for path in collect_key_paths(item, prefix)]
    if not isinstance(value, dict):
        return [prefix]
    return [path for key in value for path in collect_key_paths(value[key], f"{prefix}/{key}")]


@pytest.fixture
def model_with_passthrough():
    """A model whose transformer has an attribute that is stored under another name."""
    model = mcdm_bc.load_model(FIXTURE_DIRECTORY / "models" / "lasso.skops")
    estimator = LogisticRegression().fit(np.eye(model.n_features_in_)[:2], [0, 1])
    model.predictor = replace(model.predictor, transformer=Passthrough(7), estimator=estimator)
    stored_as("passthrough", old="python_name")(Passthrough)
    yield model
    del STORED_TYPES[Passthrough]


def test_every_declared_type_and_attribute_is_in_a_fixture():
    declared_names = {(entry.name, frozenset(entry.attributes)) for entry in STORED_TYPES.values()}
    assert declared_names <= read_stored_names(*ALL_MODEL_PATHS)


@pytest.mark.slow
def test_loading_alone_registers_every_type_of_the_fixtures():
    program = (
        "import sys, mcdm_bc; from mcdm_bc.stored_types import STORED_TYPES;"
        "mcdm_bc.load_model(sys.argv[1]); print(*(entry.name for entry in STORED_TYPES.values()))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, MODEL_PATH], text=True)
    assert sorted(output.split()) == sorted(
        {name for name, _ in read_stored_names(*ALL_MODEL_PATHS)}
    )


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_a_reloaded_model_is_saved_with_the_same_names_card_and_digest(path, tmp_path):
    if path.stem in ("catboost", "lightgbm"):
        pytest.importorskip(path.stem)
    mcdm_bc.load_model(path, trust=True).save(copy := tmp_path / "copy.skops")
    assert read_stored_names(copy) == read_stored_names(path)
    assert read_member(copy, "card.json") == read_member(path, "card.json")
    actual, expected = read_top_level_nodes(copy), read_top_level_nodes(path)
    assert list(actual) == list(expected)
    assert actual["card_digest"]["content"] == expected["card_digest"]["content"]


def test_a_refitted_model_has_the_same_names_card_keys_and_row_hashes(tmp_path):
    run = datasets.evaluate(X, Y, models={"lr": {"grid": {}}}, folds=2)
    mcdm_bc.fit(run, "lr", X, Y).save(path := tmp_path / "model.skops")
    actual, expected = (json.loads(read_member(file, "card.json")) for file in (path, MODEL_PATH))
    assert read_stored_names(path) == read_stored_names(MODEL_PATH)
    assert collect_key_paths(actual) == collect_key_paths(expected)
    assert read_row_hashes(path) == read_row_hashes(MODEL_PATH)
    mcdm_bc.fit(FORMAT_2_DIRECTORY / "run", "lr+enus", X, Y).save(path)
    assert read_row_hashes(path) == read_row_hashes(FORMAT_2_DIRECTORY / "model.skops")


def test_a_recalibration_has_the_same_card_keys(tmp_path):
    shifted_table = TABLE.assign(x1=TABLE["x1"] + 0.1)
    mcdm_bc.recalibrate(MODEL_PATH, shifted_table, slope=True).save(
        path := tmp_path / "model.skops"
    )
    fixture_path = FIXTURE_DIRECTORY / "models" / "lr-recalibrated.skops"
    actual, expected = (json.loads(read_member(file, "card.json")) for file in (path, fixture_path))
    assert read_stored_names(path) == read_stored_names(fixture_path)
    assert collect_key_paths(actual) == collect_key_paths(expected)


@pytest.mark.slow
def test_freshly_fitted_estimators_have_the_released_names(tmp_path):
    models = ["gam", "gp", "lasso", "nets", "svm", "blend", {"own": LogisticRegression()}]
    settings = {"folds": 2, "probes": False, "jobs": 1, "approximate_kernels": True}
    run = mcdm_bc.evaluate(X, Y, models=models, resamplers=["none"], **settings)
    released_names = read_stored_names(*ALL_MODEL_PATHS)
    for name in run.matrix.index:
        mcdm_bc.fit(run, name, X, Y).save(tmp_path / "model.skops")
        assert read_stored_names(tmp_path / "model.skops") <= released_names


def test_an_attribute_is_translated_in_both_directions(model_with_passthrough, tmp_path):
    model_with_passthrough.save(path := tmp_path / "model.skops")
    assert ("mcdm-bc.passthrough", frozenset({"old"})) in read_stored_names(path)
    assert vars(mcdm_bc.load_model(path).predictor.transformer) == {"python_name": 7}


def test_an_undeclared_attribute_is_not_saved(model_with_passthrough, tmp_path):
    model_with_passthrough.predictor.transformer.cache = 1
    with raises_diagnostic("undeclared-attribute", "Passthrough", "'cache'"):
        model_with_passthrough.save(tmp_path / "model.skops")
    assert not (tmp_path / "model.skops").exists()
