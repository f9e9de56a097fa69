"""The `run` and `list` commands."""

import json

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.evaluation.costs import COST_CRITERIA
from mcdm_bc.metrics import METRICS
from mcdm_bc.statistics.usability import USABILITY_CRITERIA
from tests import datasets
from tests.assertions import assert_diagnostic

FAST_FLAGS = ["--models", "lr,nb", "--folds", 3, "--jobs", 1]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return datasets.write_csv(tmp_path / "cases.csv", *datasets.make_mixed())


def test_run_output_equals_rank_output_for_its_directory(mcdm, data):
    result = mcdm("run", data, "--target", "outcome", *FAST_FLAGS, "-c", "screening")
    (directory,) = data.parent.glob("runs/cases-????????")
    assert result.stdout == mcdm("rank", f"runs/{directory.name}").stdout
    assert "positive class yes (36)" in result.stdout
    matrix = pd.read_csv(directory / "matrix.csv", index_col="alternative")
    assert list(matrix) == [*METRICS, *USABILITY_CRITERIA, *COST_CRITERIA]


def test_heading_shows_the_validation_and_the_cutoff(mcdm, data):
    lines = mcdm("run", data, *FAST_FLAGS, "--no-probes", "--recall", 0.95).stdout.splitlines()
    assert lines[1:3] == [
        "Tested:  stratified 3-fold cross-validation",
        "Cut-off: set for 95% recall in training",
    ]


def test_default_criteria_warn_about_unmeasured_probes(mcdm, data):
    output = json.loads(mcdm("run", data, *FAST_FLAGS, "--no-probes", "--format", "json").stdout)
    assert len(output["criteria"]) == 6
    assert any("samples_needed" in notice for notice in output["notices"])


def test_data_flag_overrides_the_study_file(mcdm, data):
    study = data.with_name("study.toml")
    study.write_text("data = 'wdbc'\nimportance = true\nsweep = [0.2]\ncriteria = 'clinical'\n")
    result = mcdm("run", study, "--data", data, *FAST_FLAGS)
    for text in ("120 cases", "clinical", "Permutation importance", "ratio sweep"):
        assert text in result.stdout
    rank_output = json.loads(mcdm("rank", *data.parent.glob("runs/*"), "--format", "json").stdout)
    assert [point["ratio"] for point in rank_output["sweep"]] == [0.2] * 4
    assert len(rank_output["importance"]["lr"]) == 6


@pytest.mark.parametrize(
    ("arguments", "code", "value"),
    [
        (["missing.csv"], "file-not-found", "missing.csv"),
        (["missing.toml"], "file-not-found", "missing.toml"),
        (["cases.csv", "--target", "outcom"], "unknown-name", "mean 'outcome'"),
        (["cases.csv", "--models", "svn"], "unknown-name", "mean 'svm'"),
        (["cases.csv", "-c", "screning"], "unknown-name", "mean 'screening'"),
        (["cases.csv", "--recall", 95], "invalid-value", "fraction"),
    ],
)
def test_invalid_input_fails_before_creating_a_run_directory(mcdm, data, arguments, code, value):
    result = mcdm("run", *arguments, "--jobs", 1)
    assert (result.exit_code, result.stdout) == (2, "")
    assert_diagnostic(result.diagnostics, code, value)
    assert value in result.stderr
    assert not data.with_name("runs").exists()


@pytest.mark.parametrize(
    ("registry", "names"),
    [
        ("datasets", "wdbc wisconsin coimbra birads bcsc"),
        (
            "models",
            "svm rbf svm-linear svm-poly knn lr lr-rfe lasso gam gp nb dt rf et xgb lightgbm "
            "catboost nnet mlp nets bagged-lr voting blend",
        ),
        (
            "resamplers",
            "none enus smote blsmote sl-smote adasyn adoms ahc ros rus enn tl cnn cnn-tl ncl oss "
            "sbc smote-enn smote-tl spider spider2 class-weight",
        ),
    ],
)
def test_list_prints_the_registry_names(mcdm, registry, names):
    entries = json.loads(mcdm("list", registry, "--format", "json").stdout)
    assert [entry["name"] for entry in entries] == names.split()


def test_a_callback_selects_an_ambiguous_positive_class():
    X, y = datasets.make_numeric()
    calls = []

    def select_positive(column, labels):
        calls.append((column, sorted(labels)))
        return "left"

    table = X.assign(side=["left" if label else "right" for label in y])
    run = datasets.evaluate(table, "side", select_positive=select_positive)
    assert (calls, run.data.positive) == ([("side", ["left", "right"])], "left")


def test_default_directory_name_is_stable_across_releases(data):
    run = mcdm_bc.evaluate(data, "outcome", out=True, **datasets.FAST_SETTINGS)
    assert run.directory.name == "cases-6ec4d562"
