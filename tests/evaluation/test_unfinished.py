"""Time budgets, interruptions, and extending a run from its stored study."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc import NothingToRank
from mcdm_bc.config import parse_duration
from mcdm_bc.diagnostics import Option
from mcdm_bc.evaluation import evaluate
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.evaluation.processes import start_process, wait_until, write_study

X, Y = datasets.make_numeric()
STUDY = {"models": ["lr", "nb", "blend"], "folds": 4, "repeats": 2, "probes": True}


@pytest.fixture
def stop_after(monkeypatch):
    """A function that limits each run to `task_count` tasks, and then raises any `error`."""
    dispatch_tasks = evaluate.dispatch_tasks

    def set_limit(task_count, error=None):
        def dispatch_with_limit(*arguments):
            yield from itertools.islice(dispatch_tasks(*arguments), task_count)
            if error:
                raise error

        monkeypatch.setattr(evaluate, "dispatch_tasks", dispatch_with_limit)

    return set_limit


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90), ("90s", 90), ("5m", 300), ("5 Minutes", 300), ("1h30m", 5_400), (".5h", 1_800),
        ("1h 5min 3s", 3_903), ("1h30", None), ("5ms", None), ("-5m", None), ("soon", None),
        ("1,5m", None), ("2d", None), ("", None),
    ],
)  # fmt: skip
def test_parse_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("budget", ["soon", 0, True])
def test_invalid_budget_is_rejected(budget):
    with raises_diagnostic("invalid-value", "budget", "90s"):
        datasets.evaluate(X, Y, budget=budget)


@pytest.mark.slow
@pytest.mark.parametrize(("task_count", "split_count"), [(3, 1), (7, 3), (8, 4), (15, 4)])
def test_partial_run_measures_every_candidate_on_the_same_splits(
    tmp_path, stop_after, task_count, split_count
):
    full_run = datasets.evaluate(X, Y, **STUDY)
    stop_after(task_count)
    partial_run = datasets.evaluate(X, Y, out=tmp_path, **STUDY)
    is_included = full_run.cases.split_index < split_count
    assert (
        partial_run.cases.sample_index.tolist() == full_run.cases.sample_index[is_included].tolist()
    )
    for partial_result, full_result in zip(
        partial_run.candidates, full_run.candidates, strict=True
    ):
        np.testing.assert_array_equal(
            partial_result.predictions.score, full_result.predictions.score[is_included]
        )
    assert f"stopped after {split_count} of 8 splits" in partial_run.config.validation.description
    assert_diagnostic(partial_run.notices, "unfinished-run", f"{split_count} of the 8")

    stop_after(None)
    resumed_run = datasets.evaluate(X, Y, out=tmp_path, **STUDY)
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(resumed_run), datasets.get_untimed_matrix(full_run)
    )
    assert mcdm_bc.load_run(tmp_path).config == full_run.config


def test_budget_too_short_for_one_split_caches_the_completed_tasks(tmp_path, stop_after, trained):
    stop_after(1)
    with raises_diagnostic("budget-too-short", "Split 1", "nb", error_type=NothingToRank):
        datasets.evaluate(X, Y, out=tmp_path, **STUDY)
    with raises_diagnostic("missing-run-manifest", tmp_path):
        mcdm_bc.rank(tmp_path)
    with raises_diagnostic("data-unavailable"):
        mcdm_bc.evaluate(tmp_path)
    assert datasets.evaluate(X, Y, out=tmp_path, **STUDY).cases.n_splits == 1
    assert trained == ["lr", "nb"]


def test_a_sweep_keeps_only_its_complete_ratios(stop_after):
    stop_after(3 + 3 + 2)
    run = datasets.evaluate(*datasets.make_numeric(300), sweep=[0.2, 0.3])
    assert [point.ratio for point in run.sweep] == [0.2]
    assert run.config.validation.description == "stratified 3-fold cross-validation"


@pytest.mark.slow
def test_an_interrupted_run_is_ranked_and_fitted(tmp_path, stop_after, mcdm):
    data, directory = datasets.write_csv(tmp_path / "cases.csv", X, Y), tmp_path / "run"
    options = ["--models", "lr,nb", "--resamplers", "none", "--jobs", 1, "--out", directory]
    stop_after(5, KeyboardInterrupt)
    assert "ranks its complete splits" in mcdm("run", data, *options, "--folds", 4).stderr
    result = mcdm("rank", directory)
    assert_diagnostic(result.diagnostics, "unfinished-run", "interrupted", "2 of the 4")
    assert "stopped after 2 of 4 splits" in mcdm_bc.report(directory).html
    assert mcdm("fit", directory, "lr", "-o", tmp_path / "model.skops").exit_code == 0
    stop_after(None)
    manifest = (directory / "run.json").read_bytes()
    result = mcdm("run", data, *options, "--folds", 3)
    assert_diagnostic(result.diagnostics, "run-exists", "folds", Option("overwrite", True))
    assert (directory / "run.json").read_bytes() == manifest
    assert mcdm("run", data, *options, "--folds", 3, "--overwrite").exit_code == 0
    assert mcdm_bc.load_run(directory).cases.n_splits == 3


def test_partial_extension_does_not_replace_the_finished_run(tmp_path, stop_after):
    datasets.evaluate(X, Y, out=tmp_path)
    stop_after(1)
    partial_run = datasets.evaluate(X, Y, out=tmp_path, models=["lr", "nb"])
    assert (list(partial_run.matrix.index), partial_run.directory) == (["lr", "nb"], None)
    assert list(mcdm_bc.load_run(tmp_path).matrix.index) == ["lr"]


STUDY_FILE = """
data = "cases.csv"
drop = ["x3"]
by = ["site"]
seed = 3
jobs = 1
criteria = "clinical"
resamplers = ["none", "ros"]
[validation]
folds = 3
[variants]
plain = {}
robust = { scale = "robust" }
[models.lr]
grid = { C = [0.1, inf] }
recall = 0.9
[models.nb]
resamplers = ["none"]
[models.blend]
members = ["lr", "nb"]
resamplers = ["none"]
"""


@pytest.mark.slow
def test_run_directory_can_be_extended_with_new_candidates(tmp_path, trained, mcdm):
    datasets.write_csv(tmp_path / "cases.csv", *datasets.make_mixed())
    (study := tmp_path / "study.toml").write_text(STUDY_FILE)
    first_run = mcdm_bc.evaluate(study, out=tmp_path / "run")
    study.write_text(STUDY_FILE + "[models.knn]\n")
    expected = mcdm_bc.evaluate(study)
    study.unlink()
    trained.clear()
    result = mcdm("run", first_run.directory, "--models", "knn,LR", "--jobs", 1, "--format", "json")
    assert set(trained) == {"knn@plain", "knn@robust", "knn+ros@plain", "knn+ros@robust"}
    extended_run = mcdm_bc.load_run(first_run.directory)
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(extended_run), datasets.get_untimed_matrix(expected)
    )
    assert extended_run.rule_texts == expected.rule_texts
    winner = json.loads(result.stdout)["ranking"][0]["alternative"]
    assert [winner] == mcdm_bc.rank(expected, "clinical").winners

    resampled_run = mcdm_bc.evaluate(first_run.directory, resamplers=["rus"], jobs=1)
    assert (
        {"nb+rus@plain", "blend+rus@plain"}
        < set(resampled_run.matrix.index)
        > set(extended_run.matrix.index)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"site": "ward", "folds": None},
        {"time": "year", "folds": 2},
        {"missing": {"x1": [-9]}, "baseline": "x0", "holdout": 0.3, "repeats": 2},
        {"sweep": [0.2], "importance": True, "threshold": 0.3, "preprocessing": {"pca": 2}},
    ],
)
def test_rerunning_a_stored_study_uses_only_the_cache(tmp_path, trained, settings):
    table = X.assign(ward=np.resize(["a", "b", "c"], len(X)), year=2000 + np.arange(len(X)) % 7)
    data = datasets.write_csv(tmp_path / "cases.csv", table, Y)
    first_run = datasets.evaluate(data, out=tmp_path / "run", **settings)
    trained.clear()
    second_run = mcdm_bc.evaluate(first_run.directory, jobs=1)
    assert not trained
    pd.testing.assert_frame_equal(second_run.matrix, first_run.matrix)


def test_extending_a_run_requires_its_original_data(tmp_path):
    data = datasets.write_csv(tmp_path / "cases.csv", X, Y)
    directory = datasets.evaluate(data, out=tmp_path / "run").directory
    moved_path = data.rename(tmp_path / "moved.csv")
    with raises_diagnostic("data-unavailable", "no longer at"):
        mcdm_bc.evaluate(directory, models=["nb"])
    assert len(mcdm_bc.evaluate(directory, data=moved_path, models=["nb"], jobs=1).matrix) == 2
    datasets.write_csv(moved_path, X[1:], Y[1:])
    with raises_diagnostic("run-exists", "its data"):
        mcdm_bc.evaluate(directory, models=["knn"], jobs=1)


@pytest.mark.slow
def test_budget_terminates_a_hanging_fit(tmp_path):
    process = start_process(
        "run", write_study(tmp_path, "HangingClassifier"), "--budget", "8s", "--out", tmp_path / "r"
    )
    assert "is still missing" in process.communicate(timeout=100)[1]
    assert process.returncode == 1


@pytest.mark.slow
def test_a_killed_run_is_ranked_on_the_splits_that_it_saved(tmp_path):
    study, directory = write_study(tmp_path, "SlowClassifier"), tmp_path / "run"
    datasets.write_csv(tmp_path / "cases.csv", *datasets.make_mixed(1_000))
    process = start_process("run", study, "--jobs", 1, "--out", directory)
    wait_until((directory / "run.json").exists)
    process.kill()
    process.communicate()
    assert 0 < mcdm_bc.load_run(directory).cases.n_splits < 10
    assert mcdm_bc.rank(directory).winners
    assert mcdm_bc.evaluate(directory, jobs=1).cases.n_splits == 10
